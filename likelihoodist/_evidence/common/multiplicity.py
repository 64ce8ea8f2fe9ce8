"""The usual checks on many p-values, to set beside the fused weights."""

import numpy as np
from scipy import special

from likelihoodist._distributions import pvalue
from likelihoodist._evidence.common.ordering import sorted_with_order
from likelihoodist._types import Floats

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
