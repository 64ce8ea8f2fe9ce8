"""A likelihood at its maximum, and its maxima under constraints."""
