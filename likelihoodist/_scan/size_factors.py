"""Library sizes of sequencing counts.

Deep counts get the median of ratios. It rests on the features that have no zero, so it fails for
sparse counts: those features are few, and their counts in a shallow sample are too high, since
they were chosen for not being 0.

Sparse counts get a weighted total instead. A sum of counts is proportional to depth whatever its
weights, provided that its features do not differ between the samples. So the weights keep any one
feature from ruling the sum, and are 0 for those that follow a pattern among the samples.

The patterns are not known, and one sparse feature says little of them. Together, the features that
differ give the residuals principal components that stand above the noise, and each feature's slope
on those is precise. A total that holds such features gives all the others a slope of the opposite
sign. So the features with the largest slopes are set aside and the total is taken again, until
the slopes of the majority centre on 0, as in least trimmed squares.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, special

from likelihoodist._calls import numerical
from likelihoodist._errors import InputError, listed
from likelihoodist._scan.feature_matrix import FeatureMatrix, as_floats
from likelihoodist._scan.parallel_blocks import BLOCK, Job, Runner, Total, spans
from likelihoodist._types import Bools, Floats, Ints

Run = Callable[[Job, Ints, Floats | None], Any]

# A median of this many ratios is precise, however many other features have zeros.
_MANY_FEATURES = 1_000
# The median of counts much below this is too coarse, and is raised by leaving out the zeros.
_LEAST_MEDIAN_COUNT = 10
# A typical negative binomial dispersion. Any value is unbiased, and the true one is most precise.
_DISPERSION = 0.3
# A feature that varies this many times more than is typical, as with one wild count, counts less.
_ERRATIC = 5
# Patterns are sought in this much of the matrix, which bounds the time and the memory.
_MOST_SAMPLES, _MOST_FEATURES = 1_500, 5_000


@numerical
def size_factors(counts: Any, *, layer: str | None = None) -> pd.Series | np.ndarray:
    """Return each sample's sequencing depth, unswayed by a minority of features that differ.

    For deep counts, such as bulk RNA-seq, it is the median of ratios (Anders and Huber, 2010). Each
    count is divided by its feature's geometric mean, and a sample's size factor is the median of
    its ratios, on the log scale. Only features that are positive in every sample take part.

    Counts are deep if those features number 1,000 or hold half of the positive counts, and their
    median is 10 or more in every sample. Otherwise, as with single cells, a size factor is a
    weighted total. An abundant feature weighs little more in it than a moderate one, and features
    that differ between kinds of samples are left out. These factors have a geometric mean of 1.

    Parameters
    ----------
    counts : DataFrame, array, sparse matrix, AnnData or Dask array
        Samples in rows, as `scan` takes them. Each sample needs a positive count.
    layer : str, optional
        The layer of an AnnData object that holds the counts; by default its ``X``.

    Returns
    -------
    Series or ndarray
        A Series if the samples have labels. Pass it to `scan` as ``exposure``.

    Examples
    --------
    >>> import likelihoodist as lk
    >>> lk.size_factors([[10, 20, 5], [40, 80, 900]])
    array([0.5, 2. ])
    """
    matrix, runner = FeatureMatrix(counts, layer=layer), Runner(progress=False)
    n_samples = matrix.values.shape[0]

    def run(job: Job, features: Ints, arguments: Floats | None) -> Any:
        plan = spans(len(features), max(BLOCK // n_samples, 1))
        return runner.run(job, matrix, features, arguments, plan, "light")

    seen = run(_margins, np.arange(len(matrix.names)), None)
    if (bad := np.flatnonzero(seen.least < 0)).size:
        raise InputError(
            f"Counts must be finite and not negative, but those of {matrix.names[bad[0]]!r} are "
            "not. Pass raw counts."
        )
    if (empty := np.flatnonzero(seen.depths.value == 0)).size:
        labels = empty if matrix.samples is None else matrix.samples[empty]
        raise InputError(
            f"There are no counts in the sample {listed(labels)}, so its depth is 0. Drop the "
            "empty samples, and check that the samples are in rows."
        )
    factors = _median_of_ratios(run, seen.n_positive, n_samples)
    if factors is None:
        factors = _weighted_totals(run, seen.mean, seen.n_positive)
    if matrix.samples is None:
        return factors
    return pd.Series(factors, matrix.samples, name="size_factor")


def _median_of_ratios(run: Run, n_positive: Ints, n_samples: int) -> Floats | None:
    """Return the factors of deep counts, or None if the counts are sparse."""
    complete = np.flatnonzero(n_positive == n_samples)
    if len(complete) < min(_MANY_FEATURES, n_positive.sum() / n_samples / 2):
        return None
    counts = run(partial(_rows, slice(None)), complete, None)
    if np.median(counts, axis=1).min() < _LEAST_MEDIAN_COUNT:
        return None
    logs = np.log(counts, out=counts)
    logs -= logs.mean(axis=0)
    return np.exp(np.median(logs, axis=1))


def _weighted_totals(run: Run, mean: Floats, n_positive: Ints) -> Floats:
    features = np.flatnonzero(n_positive)
    mean, n_positive = mean[features], n_positive[features]

    def depths(weights: Floats) -> Floats:
        observed, expected = run(_totals, features, np.array([mean, weights])).value
        return observed / expected

    # The efficient weight of a count is its mean over its variance.
    typical = 1 + _DISPERSION * mean
    pearson = run(partial(_pearson, depths(1 / typical)), features, mean)
    weights = 1 / np.maximum(typical, pearson / _ERRATIC)
    rough = depths(weights)

    rows = np.sort(np.random.default_rng(0).permutation(len(rough))[:_MOST_SAMPLES])
    columns = np.sort(np.argsort(-n_positive, kind="stable")[:_MOST_FEATURES])
    counts = run(partial(_rows, rows), features[columns], None)
    weights[columns] *= stable_features(counts, rough[rows], weights[columns])
    factors = depths(weights)
    # A very shallow sample may have no count among the stable features.
    factors = np.where(factors > 0, factors, rough)
    return factors / np.exp(np.log(factors).mean())


@dataclass
class _Margins:
    least: Floats
    n_positive: Ints
    mean: Floats
    depths: Total


def _margins(block: Any, _: None) -> _Margins:
    values = as_floats(block)
    counts = np.nan_to_num(values, nan=0, posinf=-1)
    mean = counts.sum(axis=0) / (~np.isnan(values)).sum(axis=0)
    return _Margins(counts.min(axis=0), (counts > 0).sum(axis=0), mean, Total(counts.sum(axis=1)))


def _rows(rows: Ints | slice, block: Any, _: None) -> Floats:
    return as_floats(block)[rows]


def _totals(block: Any, arguments: Floats) -> Total:
    """Sum each sample's weighted counts, and the same features' means, skipping missing counts."""
    counts, (mean, weights) = as_floats(block), arguments
    known = ~np.isnan(counts)
    return Total(np.array([np.where(known, counts, 0) @ weights, known @ (weights * mean)]))


def _pearson(depths: Floats, block: Any, mean: Floats) -> Floats:
    """Estimate each feature's variance over its mean."""
    expected = np.outer(depths, mean)
    squares = (as_floats(block) - expected) ** 2
    return np.nansum(squares / depths[:, None], axis=0) / expected.sum(axis=0)


_MOST_COMPONENTS = 10
# Noise alone stays near the Marchenko-Pastur edge. A component must pass it by this factor.
_ABOVE_NOISE = 1.1
# A feature is set aside if its slopes have a p-value below this. A needless loss costs little.
_PATTERN_LEVEL = 0.1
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
        stable = statistics <= max(special.chdtri(df, _PATTERN_LEVEL), np.median(statistics))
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
