"""Likelihoods that allow for a robust or an estimated variance."""
