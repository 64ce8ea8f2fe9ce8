"""Summaries, plots and reports. They read tables and compute nothing."""
