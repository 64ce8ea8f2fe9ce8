"""Support for hypotheses in the pure model."""
