"""What a result is evidence from: one regression, or many features."""
