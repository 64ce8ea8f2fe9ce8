"""Answering questions about each feature: in batches, or else one at a time."""
