"""The design effect of correlated features: D = 1 + (N - 1) * mean of r^2 over pairs.

r is the correlation of two features' residuals. With d residual degrees of freedom, r^2 has mean
1 / d for independent features, so it is debiased as (r^2 - 1/d) / (1 - 1/d). If U has the unit
residuals as columns, the sum of all r^2 is the squared norm of U'U, and so of the smaller UU'.
"""

import numpy as np

from likelihoodist._types import Floats


def smaller_gram(unit: Floats) -> Floats:
    """Return U'U or UU', whichever is smaller."""
    unit = unit if len(unit) < unit.shape[1] else unit.T
    return unit @ unit.T


def mean_squared_correlation(gram: Floats) -> float:
    """Return the mean of r^2 over pairs of features, from U'U or UU'."""
    gram = gram.astype(float, copy=False)
    count = float(gram.trace())  # A residual of zero does not count.
    squares = float(np.einsum("ij,ij", gram, gram))
    return (squares - count) / (count * (count - 1)) if count > 1.5 else 0.0


def design_effect(n_features: int, mean_square: float, df: int) -> float:
    """Return D, from residuals on at least two degrees of freedom."""
    return max(1.0, 1 + (n_features - 1) * (mean_square - 1 / df) / (1 - 1 / df))
