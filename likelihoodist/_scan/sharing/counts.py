"""What scans of counts add: each dispersion's likelihood, and a check of the library sizes."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from likelihoodist._errors import InputError
from likelihoodist._evidence.common.features import SPARSE_TOTAL
from likelihoodist._evidence.common.status import Status
from likelihoodist._likelihoods.basis import orthonormal_basis
from likelihoodist._scan.design.groups import Long
from likelihoodist._scan.design.shapes import Wide
from likelihoodist._scan.kernels.answers import (
    Arguments,
)
from likelihoodist._scan.kernels.batch import PENDING, WEAK_PIVOT, pick, product, total
from likelihoodist._scan.kernels.newton import TOLERANCE, GLMBlock, maximise
from likelihoodist._scan.kernels.tally import Tally
from likelihoodist._scan.sharing.dispersion_prior import GRID
from likelihoodist._scan.solving.glm import GLMSolver
from likelihoodist._scan.solving.scanner import Scanner
from likelihoodist._types import Floats

# A few features could all have real effects, so it takes ten to show a difference in depth. The
# other two limits bound the time and the memory.
_FEWEST_FEATURES, _MOST_FEATURES, _MOST_VALUES = 10, 5_000, 1_000_000
_CLEAR_SHIFT = 3.7  # A shift of the typical feature, in its standard errors, that is no accident.
_HARMLESS_SHIFT = 0.2  # With every score shifted by so much, tests at 5% reject 5.5% of nulls.
_REAL_EFFECT = 2.5  # A score so far from the typical one has no say in what is typical.
_ALLOWED_FOR = (
    0.9  # Covariates that explain this share of the log totals' variance stand for depth.
)
_ROUGH_TOLERANCE = 0.02  # The gain that Newton's method predicts is nearly exact, so it can stop.


@dataclass
class DispersionData:
    """What each feature can say about its dispersion."""

    df_resid: Floats
    log_mean: Floats
    profiles: Floats  # The log-likelihood at each point of `GRID`.


def dispersion_data(solver: GLMSolver, block: Any, own: Arguments) -> DispersionData:
    """Describe a block of counts."""
    batch = solver.batch(solver.shape.read(block, own.checksum), own)
    aliased = batch.rank()[1]
    usable = np.isin(batch.status, (Status.OK, PENDING, Status.NOT_IDENTIFIABLE))
    usable &= ~solver.impossible(batch)
    profiles = np.full((len(GRID), len(usable)), np.nan)
    if len(some := np.flatnonzero(usable)):
        profiles[:, some] = _profiles(solver.problem(batch.take(some), pick(aliased, some)))
    profiles[:, usable & (batch.mean == 0)] = 0
    log_mean = np.log(batch.mean)
    return DispersionData(batch.df_resid(aliased), log_mean, profiles)


def _profiles(problem: GLMBlock) -> Floats:
    """Return the Cox-Reid log-likelihood of each feature, at each log alpha of the grid."""
    tally = Tally.of(problem.y, problem.weights, problem.width)
    # No alpha of the grid is so small that a difference of log-gamma functions loses much.
    counts, size = tally.counts[:, None], np.exp(-GRID)
    rising = special.gammaln(counts + size) - special.gammaln(size) + counts * GRID
    risings = (tally.weights @ rising).T
    profiles, u = [], None
    for alpha, rising in zip(np.exp(GRID), risings, strict=True):
        own = replace(problem, alpha=np.array([alpha]))
        optima = maximise(own, u, TOLERANCE if u is None else _ROUGH_TOLERANCE)
        u, lower = optima.u, optima.factor.lower
        # A separated direction has no information, and must add the same at every alpha.
        log_determinant = np.log(np.einsum("jjb->jb", lower) ** 2 + WEAK_PIVOT)
        correction = total(log_determinant * ~problem.aliased) / 2
        profiles.append(optima.value - correction + rising)
    return profiles - np.max(profiles, axis=0)


def feature_totals(scanner: Scanner) -> Floats:
    """Return each feature's total count."""
    shape = scanner.solver.shape
    if isinstance(shape, Long):
        counts = product(shape.response[0], shape.template.numeric("freq_weights"))
        sums = np.append(0, np.cumsum(np.nan_to_num(counts[shape.members.order], posinf=0)))
        return sums[shape.members.starts + shape.members.sizes] - sums[shape.members.starts]
    assert isinstance(shape, Wide)
    return scanner.run(partial(_sums, shape))


def _sums(shape: Wide, block: Any, arguments: Arguments) -> Floats:
    counts = _counts(shape, block, arguments)
    return total(np.where(np.isfinite(counts), counts, 0), shape.per_row["repeats"])


def _counts(shape: Wide, block: Any, arguments: Arguments) -> Floats:
    return shape.used_rows(shape.read(block, arguments.checksum))


def refuse_uneven_depths(scanner: Scanner, totals: Floats) -> None:
    """Refuse counts without an exposure whose features rise and fall together, beyond their noise.

    Depth moves every feature, and real effects move some, so the typical feature is judged. That
    is done along the tested term, where depth looks like an effect, and then along any direction.
    """
    shape, order = scanner.solver.shape, np.argsort(-totals, kind="stable")[: (totals > 0).sum()]
    has_exposure = shape.per_row["offset"] is not None or shape.has_amounts
    if has_exposure or not isinstance(shape, Wide) or len(order) < _FEWEST_FEATURES:
        return
    design = shape.template.design.matrix
    own = shape.layout.own(dict(enumerate(design.T[:, :, None])))[:, :, 0].T
    nuisance = [np.ones(len(design)), design[:, shape.layout.common]]
    count = len(shape.layout.tested)
    others = orthonormal_basis(np.column_stack([*nuisance, own[:, :-count]])).columns
    tested = orthonormal_basis(np.column_stack([*nuisance, own])).columns[:, others.shape[1] :]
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
