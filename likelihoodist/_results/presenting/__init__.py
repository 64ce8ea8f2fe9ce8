"""Gathering what summaries, plots and reports show."""
