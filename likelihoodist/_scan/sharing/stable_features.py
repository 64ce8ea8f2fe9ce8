"""Which features of a sparse count matrix are alike in all kinds of samples.

The kinds are not known, and one sparse feature says little about them. Together, the features that
differ give the residuals principal components that stand above the noise, and each feature's slope
on those is precise. A total that holds such features gives all the others a slope of the opposite
sign. So the features with the largest slopes are set aside and the total is taken again, until
the slopes of the majority centre on 0, as in least trimmed squares.
"""

import numpy as np
from scipy import linalg, special

from likelihoodist._types import Bools, Floats

_MOST_COMPONENTS = 10
# Noise alone stays near the Marchenko-Pastur edge. A component must pass it by this factor.
_ABOVE_NOISE = 1.1
# A feature is set aside if its slopes have a p-value below this. A needless loss costs little.
_LEVEL = 0.1
# A feature's variance is drawn towards the median one, which counts as this many samples.
_PRIOR_SAMPLES = 30
# The total has settled to well within its noise after this many rounds.
_ROUNDS = 6


def stable_features(counts: Floats, depths: Floats, weights: Floats) -> Bools:
    """Mark the features that follow no pattern among the samples. At least half are marked.

    `depths` are rough ones, from a total with these `weights`. A missing count is NaN.
    """
    known = ~np.isnan(counts)
    counts = np.where(known, counts, 0)
    stable = np.ones(counts.shape[1], dtype=bool)
    components = _components(_residuals(counts, known, depths, weights))
    if not (df := components.shape[1]):
        return stable
    means = np.nan_to_num(counts.sum(axis=0) / (depths @ known))
    for _ in range(_ROUNDS):
        slopes = components.T @ _residuals(counts, known, depths, weights)
        statistics = (slopes**2).sum(axis=0)
        stable = statistics <= max(special.chdtri(df, _LEVEL), np.median(statistics))
        totals = counts @ (weights * stable) / (known @ (weights * stable * means))
        depths = np.where(totals > 0, totals, depths)
    return stable


def _residuals(counts: Floats, known: Bools, depths: Floats, weights: Floats) -> Floats:
    """Return Pearson's residuals, each feature's over their moderated standard deviation."""
    # A weight is the feature's mean over its variance at a depth of 1, and these are at each depth.
    precision = known / (1 + np.outer(depths, 1 / weights - 1))
    expected = np.outer(depths, (precision * counts).sum(axis=0) / (depths @ precision))
    residuals = np.nan_to_num((counts - expected) * np.sqrt(precision / expected))
    squares = (residuals**2).sum(axis=0) / max(len(counts) - 1, 1)
    moderated = np.average(
        [squares, np.full_like(squares, np.median(squares))], 0, [len(counts), _PRIOR_SAMPLES]
    )
    return np.nan_to_num(residuals / np.sqrt(moderated))


def _components(residuals: Floats) -> Floats:
    """Return the leading principal components of the samples that stand above the noise."""
    n_samples, n_features = residuals.shape
    most = min(_MOST_COMPONENTS, n_samples // 3)
    if not most:
        return np.zeros((n_samples, 0))
    # Shallow samples have other residual variances than deep ones, which is no pattern.
    scaled = np.nan_to_num(residuals / np.linalg.norm(residuals, axis=1, keepdims=True))
    values, vectors = linalg.eigh(
        scaled @ scaled.T, subset_by_index=(n_samples - most, n_samples - 1)
    )
    # Fitting the means to few samples of uneven depth raises the edge by up to about 3 / n.
    edge = (1 + np.sqrt(n_samples / n_features)) ** 2 * (1 + 3 / n_samples)
    return vectors[:, values > _ABOVE_NOISE * edge]
