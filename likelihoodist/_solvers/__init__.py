"""Constrained maxima and interval ends. They know no model."""
