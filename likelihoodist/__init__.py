"""Weigh statistical evidence by likelihood."""
