"""What scans of counts add: each dispersion's likelihood, and a check of the library sizes."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from likelihoodist._errors import InputError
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
from likelihoodist._scan.reading.records import Total
from likelihoodist._scan.sharing.dispersion_prior import GRID
from likelihoodist._scan.solving.glm import GLMSolver
from likelihoodist._scan.solving.scanner import Scanner
from likelihoodist._types import Bools, Floats

# Totals plainly differ if they span this ratio, and features shift by this many standard errors.
_MOST_UNEVEN, _CLEAR_SPREAD = 1.25, 8
_ROUGH_TOLERANCE = 0.02  # The gain that Newton's method predicts is nearly exact, so it can stop.


@dataclass
class DispersionData:
    """What each feature can say about its dispersion."""

    usable: Bools
    df_resid: Floats
    log_mean: Floats
    profiles: Floats  # The log-likelihood at each point of `GRID`, if it was asked for.


def dispersion_data(
    solver: GLMSolver, profiled: bool, block: Any, own: Arguments
) -> DispersionData:
    """Describe a block of counts. The profiles take most of the time, so they can be left out."""
    batch = solver.batch(solver.shape.read(block, own.checksum), own)
    aliased = batch.rank()[1]
    usable = np.isin(batch.status, (Status.OK, PENDING, Status.NOT_IDENTIFIABLE))
    usable &= ~solver.impossible(batch)
    profiles = np.full((len(GRID) * profiled, len(usable)), np.nan)
    if profiled and len(some := np.flatnonzero(usable)):
        profiles[:, some] = _profiles(solver.problem(batch.take(some), pick(aliased, some)))
    log_mean = np.log(batch.mean)
    return DispersionData(usable, batch.df_resid(aliased), log_mean, profiles)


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
    """Return each feature's total count. Refuse libraries of uneven size that have no exposure."""
    shape = scanner.solver.shape
    if isinstance(shape, Long):
        counts = product(shape.response[0], shape.template.numeric("freq_weights"))
        sums = np.append(0, np.cumsum(np.nan_to_num(counts[shape.members.order], posinf=0)))
        return sums[shape.members.starts + shape.members.sizes] - sums[shape.members.starts]
    assert isinstance(shape, Wide)
    found = scanner.run(partial(_sums, shape))
    if found.of_samples is not None:
        depths, relative, squares = found.of_samples.value
        # A few abundant features can move the totals. Depth moves most features the same way.
        systematic = np.ptp(relative) > _CLEAR_SPREAD * np.sqrt(squares.mean())
        # The formula's other terms may already allow for depth.
        others = orthonormal_basis(shape.template.design.matrix[:, shape.layout.common]).columns
        allowed = np.ptp(np.log(depths) - others @ (np.log(depths) @ others)) <= np.log(
            _MOST_UNEVEN
        )
        if systematic and not allowed and (ratio := depths.max() / depths.min()) > _MOST_UNEVEN:
            raise InputError(
                f"The samples' total counts differ by a factor of up to {ratio:.3g}, which would "
                "look like an effect in every feature. Pass exposure=lk.size_factors(counts), or "
                "exposure=1 if the totals are part of the effect."
            )
    return found.of_features


@dataclass
class _Sums:
    of_features: Floats
    of_samples: Total | None = None  # Of counts, their relative deviations, and those squared.


def _sums(shape: Wide, block: Any, arguments: Arguments) -> _Sums:
    counts = shape.used_rows(shape.read(block, arguments.checksum))
    present = np.isfinite(counts)
    known = np.where(present, counts, 0)
    sums = _Sums(total(known, shape.per_row["repeats"]))
    if shape.per_row["offset"] is None:
        mean = known.sum(axis=0) / np.maximum(present.sum(axis=0), 1)
        counts = np.where(present, counts, mean)
        relative = counts[:, mean > 0] / mean[mean > 0] - 1
        sums.of_samples = Total(np.array([v.sum(axis=1) for v in (counts, relative, relative**2)]))
    return sums
