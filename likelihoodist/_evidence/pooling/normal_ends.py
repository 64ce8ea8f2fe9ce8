"""A fast path to the interval ends of a meta-analysis of normal studies.

At a fixed tau the likelihood is that of weighted least squares. If its maximum there is b above
the level of the interval, a contrast with estimate m and variance V reaches m +- sqrt(2 b V). So
each end is the extreme of a function of tau alone, and tau's own ends are the roots of b. All are
found together on a grid of tau, which then closes in on each.
"""

import numpy as np

from likelihoodist._models.meta_analysis import PooledLikelihood
from likelihoodist._types import Floats

_STEPS = 0.05 * 1.35 ** np.arange(40)  # From the best tau, in about its standard errors.
_SMALL_TAUS = 0.1 * 1.35 ** np.arange(16)  # In the smallest standard error of a study.
# Four rounds narrow a bracket 4,096 times, and an end's error falls as the square of that.
_ZOOM, _N_ROUNDS = np.linspace(0, 1, 17), 4


def normal_ends(
    likelihood: PooledLikelihood, best: Floats, level: float, rows: Floats
) -> tuple[Floats, Floats] | None:
    """Return where the objective is at least `level`, or None if that is not one bounded piece.

    The first array has the lower and the upper end of each of ``rows @ u``, which leave out tau.
    The second has those of tau.
    """

    def reaches(taus: Floats) -> tuple[Floats, Floats]:
        """Return b, and in a last axis the upper ends of the rows' negatives and of the rows."""
        heights, centres, covariances = likelihood.least_squares(taus.ravel())
        spare, middle = heights - level, centres @ rows.T
        half = np.sqrt(2 * spare[:, None] * ((covariances @ rows.T) * rows.T).sum(axis=1))
        ends = np.hstack([half - middle, half + middle])
        ends[spare < 0] = -np.inf
        return spare.reshape(taus.shape), ends.reshape(*taus.shape, -1)

    tau, steps = likelihood.tau(best), likelihood.tau_unit * _STEPS
    small = likelihood.studies.se.min() * _SMALL_TAUS
    taus = np.unique(np.concatenate([[0], tau, tau + steps, (tau - steps).clip(0), small]))
    spare, ends = reaches(taus)
    inside = np.flatnonzero(spare >= 0)
    if not len(inside) or inside[-1] == len(taus) - 1 or np.ptp(inside) >= len(inside):
        return None
    # An end can have a local extreme at a small tau and another at a large one. Each is followed.
    edge = np.full(ends[:1].shape, -np.inf)
    padded = np.vstack([edge, ends, edge])
    places, owners = np.nonzero((ends > padded[:-2]) & (ends >= padded[2:]))
    low = taus[np.append(places - 1, [inside[0] - 1, inside[-1]]).clip(0)]
    high = taus[np.append(places + 1, [inside[0], inside[-1] + 1])]
    peaks, each = np.arange(len(owners)), np.arange(len(low))
    for _ in range(_N_ROUNDS):
        taus = low[:, None] + (high - low)[:, None] * _ZOOM
        spare, ends = reaches(taus)
        own = ends[peaks, :, owners]
        places, crossings = own.argmax(axis=1), ((spare[-2] < 0).sum(), (spare[-1] >= 0).sum())
        first = (np.append(places, crossings) - 1).clip(0)
        last = np.append(places + 1, crossings).clip(max=len(_ZOOM) - 1)
        low, high = taus[each, first], taus[each, last]
    furthest = np.full(2 * len(rows), -np.inf)
    np.maximum.at(furthest, owners, own.max(axis=1))
    before, after = spare[each, first][-2:], spare[each, last][-2:]
    share = np.where(before == after, 0, before / (before - after))
    return furthest.reshape(2, -1) * [[-1], [1]], low[-2:] + share * (high - low)[-2:]
