"""Hypotheses as immutable trees: their parser and their exact geometry."""
