"""What can mislead a scan of counts: uneven library sizes, and one wild count in a feature.

A count model follows the mean, so one huge count looks like an effect in that sample's group.
Such a count is left out. It is wild if, for its sample's exposure,

- it is over three times every other count of its feature, and
- a linear model of the others' logs, with a moderated variance, predicts it very badly.

The first condition keeps a stray zero from making an ordinary count in its group look wild.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from likelihoodist._errors import InputError
from likelihoodist._evidence.common.features import SPARSE_TOTAL, Status
from likelihoodist._likelihoods.basis import orthonormal_basis
from likelihoodist._scan.batched_algebra import dot, log_rates, product, total
from likelihoodist._scan.data_shapes import Shape, Wide
from likelihoodist._scan.scanner import Arguments, Scanner
from likelihoodist._scan.variance_moderation import trend_prior
from likelihoodist._types import Bools, Floats

# A few features could all have real effects, so it takes ten to show a difference in depth. The
# other two limits bound the time and the memory.
_FEWEST_FEATURES, _MOST_FEATURES, _MOST_VALUES = 10, 5_000, 1_000_000
_CLEAR_SHIFT = 3.7  # A shift of the typical feature, in its standard errors, that is no accident.
_HARMLESS_SHIFT = 0.2  # With every score shifted by so much, tests at 5% reject 5.5% of nulls.
_REAL_EFFECT = 2.5  # A score so far from the typical one has no say in what is typical.
_ALLOWED_FOR = 0.9  # Covariates that explain this share of the log totals' variance are depth.


def feature_totals(scanner: Scanner) -> Floats:
    """Return each feature's total count."""
    known = scanner.solver.shape.known_totals()
    return scanner.run(partial(_sums, scanner.solver.shape)) if known is None else known


def _sums(shape: Shape, block: Any, arguments: Arguments) -> Floats:
    counts = _counts(shape, block, arguments)
    return total(np.where(np.isfinite(counts), counts, 0), shape.per_row["repeats"])


def _counts(shape: Shape, block: Any, arguments: Arguments) -> Floats:
    assert isinstance(shape, Wide)
    return shape.used_rows(shape.read(block, arguments.checksum))


def refuse_uneven_depths(scanner: Scanner, totals: Floats) -> None:
    """Refuse counts without an exposure whose features rise and fall together, beyond their noise.

    Depth moves every feature, and real effects move some, so the typical feature is judged. That
    is done along the tested term, where depth looks like an effect, and then along any direction.
    """
    shape, order = scanner.solver.shape, np.argsort(-totals, kind="stable")[: (totals > 0).sum()]
    has_exposure = shape.per_row["offset"] is not None or shape.has_amounts
    if has_exposure or not shape.shares_samples or len(order) < _FEWEST_FEATURES:
        return
    design = shape.template.design.matrix
    made = shape.layout.made_columns(dict(enumerate(design.T[:, :, None])))[:, :, 0].T
    nuisance = [np.ones(len(design)), design[:, shape.layout.common]]
    count = len(shape.layout.tested)
    others = orthonormal_basis(np.column_stack([*nuisance, made[:, :-count]])).columns
    tested = orthonormal_basis(np.column_stack([*nuisance, made])).columns[:, others.shape[1] :]
    if (df := len(design) - others.shape[1]) < 1:
        return
    most = np.clip(_MOST_VALUES // len(design), 10 * _FEWEST_FEATURES, _MOST_FEATURES)
    # Sparse features hardly show depth, so they are used only where most features are sparse.
    top = order[: max((totals >= SPARSE_TOTAL).sum(), len(order) // 2, _FEWEST_FEATURES)]
    some = np.sort(top[:: -(-len(top) // most)])
    counts = scanner.run(partial(_counts, shape), some)
    present = np.isfinite(counts) & (counts >= 0)
    mean = np.where(present, counts, 0).sum(axis=0) / present.sum(axis=0)
    counts = np.where(present, counts, mean)
    logs = np.log(np.column_stack([counts, counts.sum(axis=1)]) + 0.5)
    residuals = logs - others @ (others.T @ logs)
    depths, residuals = residuals[:, -1], residuals[:, :-1]
    # One more degree of freedom, with Poisson's variance, gives every feature some noise.
    floor = np.minimum(mean, 1) / (mean + 1)
    squares = np.vecdot(residuals.T, residuals.T) + floor
    scaled = residuals / np.sqrt(squares)
    spaces = [tested.T @ scaled] * bool(tested.size)
    if depths.var() > (1 - _ALLOWED_FOR) * logs[:, -1].var():
        spaces.append(scaled)
    if any(_move_together(parts, df) for parts in spaces):
        raise InputError(
            "The samples' total counts differ, and most features move with them by more than "
            "their noise explains. Such a difference in depth would look like an effect in "
            "every feature. Pass exposure=lk.size_factors(counts), or exposure=1 if the "
            "totals are part of the effect."
        )


def _move_together(parts: Floats, df: int) -> bool:
    """Tell whether the typical feature follows the sum of the others.

    `parts` has a column for each feature: its residuals, of length 1 at most, or a projection.
    """
    rest = parts.sum(axis=1, keepdims=True) - parts
    r = np.nan_to_num(np.vecdot(parts.T, rest.T) / np.linalg.norm(rest, axis=0))
    scores = r * np.sqrt(df / (1 - r**2))
    centre = np.median(scores)
    for _ in range(30):  # These are the steps of Tukey's bisquare.
        weights = np.maximum(1 - ((scores - centre) / _REAL_EFFECT) ** 2, 0) ** 2
        centre = weights @ scores / weights.sum() if weights.any() else centre
    # A pair of features counts in the score of each, which can double the variance of their mean.
    error = np.sqrt((2 if len(parts) > 1 else 1) / len(r))
    # The mean of r is 0 for independent features, however skewed their counts are.
    is_clear = min(centre, r.mean() * np.sqrt(df)) > _CLEAR_SHIFT * error
    return bool(is_clear and centre > _HARMLESS_SHIFT)


_LEAST_GAP = np.log(3)
_WILD_LEVEL = (
    0.01  # Of the test of a feature's largest count, after allowing for its number of samples.
)
_LEAST_FREEDOM = 1e-6  # One minus the leverage of a sample that has a coefficient to itself.


@dataclass
class _LogFits:
    """The least-squares fit of each feature's log counts, and its largest count's place in it."""

    usable: Bools
    nobs: Floats
    df_resid: Floats
    rss: Floats
    mean: Floats  # Of the other logs.
    gap: Floats  # From the next largest log.
    count: Floats
    residual: Floats
    freedom: Floats  # One minus the leverage.


def has_wild_count(scanner: Scanner) -> Bools:
    """Mark the features whose largest count is wild."""
    found = scanner.run(partial(_largest, scanner.solver.shape))
    rss, df, freedom = found.rss, found.df_resid, found.freedom
    usable = found.usable & (df > 0) & np.isfinite(rss)
    suspect = usable & (found.gap > _LEAST_GAP) & (freedom > _LEAST_FREEDOM)
    if not suspect.any() or usable.sum() < 2:
        return np.zeros(len(suspect), dtype=bool)
    excess = np.where(suspect, found.residual / freedom, 0)  # Over what the others predict.
    rss, df = np.maximum(rss - excess * found.residual, 0), df - suspect
    if (known := usable & (df > 0)).sum() < 2 or not rss[known].any():
        return np.zeros(len(suspect), dtype=bool)
    variance, df_total = trend_prior(rss, df, found.mean, known).moderated(rss, df)
    # Among zeros the logs hardly vary, although a count of a few would be no surprise.
    variance = np.maximum(variance, 1 / (1 + found.count * np.exp(-excess)))
    chance = special.stdtr(df_total, -excess * np.sqrt(freedom / variance))
    return suspect & (chance * found.nobs < _WILD_LEVEL)


def _largest(shape: Shape, block: Any, arguments: Arguments) -> _LogFits:
    """Fit each feature's logs by least squares, and describe its largest count."""
    batch = shape.batch(shape.read(block, arguments.checksum))
    logs, ranked = log_rates(batch.y, batch.offset, batch.repeats)
    top = ranked.argmax(axis=0), np.arange(ranked.shape[1])
    is_top = np.arange(len(logs))[:, None] == top[0]
    count = batch.y[top]
    batch = replace(batch, y=logs, offset=None, precision=None)
    factor, aliased, _ = batch.rank()
    residuals = batch.least_squares(factor)[1]
    scaled = factor.forward(batch.columns.project(is_top.astype(float)))
    # A row that stands for several samples is not one wild count.
    alone = True if batch.repeats is None else total(is_top * batch.repeats) == 1
    usable, df = (batch.status == Status.OK) & (count > 0), batch.df_resid(aliased)
    rss = dot(product(residuals, batch.repeats), residuals)
    mean = (total(logs, batch.repeats) - logs[top]) / (batch.nobs - 1)
    gap = (logs[top] - np.where(is_top, -np.inf, ranked).max(axis=0)) * alone
    return _LogFits(
        usable, batch.nobs, df, rss, mean, gap, count, residuals[top], 1 - dot(scaled, scaled)
    )
