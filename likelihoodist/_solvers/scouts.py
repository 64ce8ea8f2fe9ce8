"""A wide search for maxima: many rough climbs at once, of which the best are then finished."""

from collections.abc import Callable

import numpy as np

from likelihoodist._solvers.batch import BatchObjective, Summit
from likelihoodist._solvers.newton import Peak
from likelihoodist._solvers.region import Region
from likelihoodist._types import Bools, Floats

_MOST_STEPS, _MOST_HILLS = 60, 8
_HOME = 0.2  # A scout this near the known maximum, in standard errors, is on its hill.


class Scouts:
    """Climbers on the flat through a `known` maximum, along orthonormal `free` columns."""

    def __init__(
        self, objective: BatchObjective, domain: Region, known: Peak, free: Floats
    ) -> None:
        self.ground = Summit(objective, known.u, known.value, free, domain)

    def explore(self, starts: Floats, depth: float, finish: Callable[[Floats], Peak]) -> None:
        """Call `finish` with a point on each other hill that comes within `depth` of the top."""
        ground, least = self.ground, 0.0
        drops, v = self._climb(self._drawn_in((starts - ground.centre) @ ground.root))
        away = np.flatnonzero((np.vecdot(v, v) > _HOME**2) | (drops < 0))
        order, top = away[np.argsort(drops[away])], ground.centre
        for _ in range(_MOST_HILLS):
            order = order[drops[order] < least + depth]
            order = order[self._parted(drops[order], v[order], (top - ground.centre) @ ground.root)]
            if not len(order):
                break
            peak, order = finish(ground.points(v[order[0]])), order[1:]
            top, least = peak.u, min(least, ground.value - peak.value)

    def _drawn_in(self, v: Floats) -> Floats:
        """Move starts that are outside the domain, or hopeless, towards the known maximum."""
        lost = np.ones(len(v), dtype=bool)
        for _ in range(8):
            lost[lost] = ~(self.ground.drops(v[lost])[0] < 1e4 * self.ground.objective.nobs)
            v[lost] /= 3
        return v[~lost]

    def _climb(self, v: Floats) -> tuple[Floats, Floats]:
        """Return the drops and points that BFGS reaches.

        It keeps whole matrices, since with a limited memory it stalls on the narrow ridges that
        lead to most other maxima.
        """
        fall, gradient = self.ground.drops(v)
        drops, points, live, stride = fall.copy(), v.copy(), np.arange(len(v)), np.ones(len(v))
        first = (0.3 + np.linalg.norm(v, axis=1) / 10) / (np.linalg.norm(gradient, axis=1) + 1e-9)
        inverse = first[:, None, None] * np.eye(v.shape[1])
        for step in range(1, _MOST_STEPS + 1):
            move = stride[:, None] * np.einsum("nij,nj->ni", inverse, gradient)
            promise, trial = np.vecdot(move, gradient), self.ground.drops(v + move)
            better = trial[0] < fall - 1e-4 * promise
            change = np.where(better[:, None], gradient - trial[1], 0)
            bend = np.vecdot(move, change)
            weight = np.where(bend > 1e-8 * promise, 1 / bend, 0)[:, None]
            turned = np.einsum("nij,nj->ni", inverse, change)
            half = weight * (move * (1 + weight * np.vecdot(change, turned)[:, None]) / 2 - turned)
            update = half[:, :, None] * move[:, None]
            inverse += update + update.mT
            inverse[better & (weight[:, 0] == 0)] *= 3  # It bends upwards, so lengthen the steps.
            v, gradient = np.where(better[:, None], v + move, v), gradient - change
            fall = np.where(better, trial[0], fall)
            stride = np.where(better, np.minimum(3 * stride, 1), stride / 4)
            if step % 4 == 0:
                drops[live], points[live] = fall, v
                going = (promise > 1e-4) & (np.vecdot(v, v) > _HOME**2)
                live, v, fall, gradient, inverse, stride = (
                    array[going] for array in (live, v, fall, gradient, inverse, stride)
                )
                if not len(live):
                    break
        return drops, points

    def _parted(self, drops: Floats, v: Floats, top: Floats) -> Bools:
        """Tell which points have a dip on the straight way to a top, or are above it."""
        shares = np.array([0.02, 0.2, 0.6, 1])[:, None, None]
        between = self.ground.drops((v + shares * (top - v)).reshape(-1, len(top)))[0]
        falls = np.diff(np.vstack([drops, between.reshape(len(shares), len(v))]), axis=0)
        return np.logical_not((falls < 1e-6).all(axis=0))
