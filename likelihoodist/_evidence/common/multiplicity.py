"""The usual checks on many p-values, and the design effect of correlated features.

The design effect is D = 1 + (N - 1) * the mean of r^2 over pairs.

r is the correlation of two features' residuals. With d residual degrees of freedom, r^2 has mean
1 / d for independent features, so it is debiased as (r^2 - 1/d) / (1 - 1/d). If U has the unit
residuals as columns, the sum of all r^2 is the squared norm of U'U, and so of the smaller UU'.
"""

import numpy as np
from scipy import special

from likelihoodist._distributions import pvalue
from likelihoodist._types import Floats, Ints

_LEAST_SIZE = 50_000  # Fewer values lie in the cache, where `argsort` is as fast.


def sorted_with_order(values: Floats) -> tuple[Floats, Ints]:
    """Return the values in ascending order, and their positions. There must be no NaN.

    NumPy sorts values several times faster than positions. So each value's last bits are replaced
    by its position. That can swap close neighbours, which a merge sort puts right in one pass.
    """
    if len(values) < _LEAST_SIZE:
        order = np.argsort(values)
        return values.take(order), order
    largest, low_bits = np.finfo(float).max, (1 << len(values).bit_length()) - 1
    keys = np.clip(values, -largest, largest, dtype=float)
    order = keys.view(np.int64)
    order &= ~low_bits
    order |= np.arange(len(values))
    keys.sort()
    order &= low_bits
    nearly = values.take(order)
    exact = np.argsort(nearly, kind="stable")
    return nearly.take(exact), order.take(exact)


_NULL_MEDIAN = special.chdtri(1, 0.5)  # Of a squared z.


def qvalues(pvalues: Floats) -> Floats:
    """Return Benjamini and Hochberg's adjusted p-values. A NaN stays NaN, and is not counted."""
    untested = np.isnan(pvalues)
    ranked, order = sorted_with_order(np.where(untested, 2.0, pvalues))
    count = len(order) - np.count_nonzero(untested)
    ranked[:count] *= count / np.arange(1.0, count + 1)
    ranked[count:] = np.nan
    adjusted = np.empty(len(order))
    adjusted[order] = np.fmin.accumulate(ranked[::-1])[::-1]
    return adjusted


def simes_pvalue(z: Floats) -> float:
    """Return Simes's p-value for no effect among some scores, which is their smallest q-value."""
    return float((pvalue(np.sort(z)) * len(z) / np.arange(len(z), 0, -1)).min())


def inflation(z: Floats) -> float:
    """Return the median squared z over its null value: the lambda of genomic control."""
    return float(np.median(z**2) / _NULL_MEDIAN)


def null_band(ranks: Floats, size: int) -> tuple[Floats, Floats]:
    """Return the central 95% range of the p-values of some ranks, among independent nulls."""
    low, high = (special.betaincinv(ranks, size + 1 - ranks, tail) for tail in (0.025, 0.975))
    return low, high


def minus_log10_p(z: Floats) -> Floats:
    """Return -log10 of each z's p-value, which keeps growing after that has underflowed."""
    return (special.log_ndtr(-z) + np.log(2)) / -np.log(10)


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
