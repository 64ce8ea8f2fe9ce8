"""A multistart search: rough BFGS from many random starts, of which the best are then finished."""

from collections.abc import Callable

import numpy as np

from likelihoodist._solvers.batch import BatchMaximand, WhitenedObjective
from likelihoodist._solvers.bfgs import MOST_STEPS, BatchedBFGS
from likelihoodist._solvers.newton import Optimum
from likelihoodist._solvers.region import Region
from likelihoodist._types import Bools, Floats

_MOST_FINISHED = 8  # Finishing a search is slow, so only the highest few are finished.
_SAME_MAXIMUM = 0.2  # A search this near the known maximum, in standard errors, will end there.
_ROUGH = 1e-4  # A search stops when it predicts a smaller gain in log-likelihood.
_HOPELESS = 1e4  # A start must have a smaller drop than this for each row of data.
_VALLEY = 1e-6  # A smaller fall on the way between two points may be rounding error.


class RandomStarts:
    """Searches in the plane through a `known` maximum that orthonormal `free` columns span."""

    def __init__(
        self, problem: BatchMaximand, domain: Region, known: Optimum, free: Floats
    ) -> None:
        self.plane = WhitenedObjective(problem, known.u, known.value, free, domain)

    def explore(self, starts: Floats, depth: float, finish: Callable[[Floats], Optimum]) -> None:
        """Call `finish` with a point near each other maximum within `depth` of the highest."""
        plane, least = self.plane, 0.0
        drops, v = self._search(self._usable((starts - plane.centre) @ plane.root))
        away = np.flatnonzero((np.vecdot(v, v) > _SAME_MAXIMUM**2) | (drops < 0))
        order, best = away[np.argsort(drops[away])], plane.centre
        for _ in range(_MOST_FINISHED):
            order = order[drops[order] < least + depth]
            order = order[
                self._distinct(drops[order], v[order], (best - plane.centre) @ plane.root)
            ]
            if not len(order):
                break
            optimum, order = finish(plane.points(v[order[0]])), order[1:]
            best, least = optimum.u, min(least, plane.value - optimum.value)

    def _usable(self, v: Floats) -> Floats:
        """Move starts that are outside the domain, or hopeless, towards the known maximum."""
        bad = np.ones(len(v), dtype=bool)
        for _ in range(8):
            bad[bad] = ~(self.plane.drops(v[bad])[0] < _HOPELESS * self.plane.problem.nobs)
            v[bad] /= 3
        return v[~bad]

    def _search(self, v: Floats) -> tuple[Floats, Floats]:
        """Return the drops and points that BFGS reaches."""
        bfgs = BatchedBFGS(lambda _, points: self.plane.drops(points), v, noise=0)
        drops, points = bfgs.drop.copy(), v.copy()
        # A far start's curvature is unknown, so its first step is short, whatever its gradient.
        first_step = 0.3 + np.linalg.norm(v, axis=1) / 10
        bfgs.scale = first_step / (np.linalg.norm(bfgs.gradient, axis=0) + 1e-9)
        for step in range(1, MOST_STEPS + 1):
            predicted = bfgs.step(bfgs.solve(bfgs.gradient))
            if step % 4 == 0:
                drops[bfgs.live], points[bfgs.live] = bfgs.drop, bfgs.v.T
                bfgs.keep((predicted > _ROUGH) & ((bfgs.v**2).sum(axis=0) > _SAME_MAXIMUM**2))
                if not len(bfgs.live):
                    break
        return drops, points

    def _distinct(self, drops: Floats, v: Floats, best: Floats) -> Bools:
        """Tell which points are above a maximum, or have a valley on the straight way to it."""
        shares = np.array([0.02, 0.2, 0.6, 1])[:, None, None]
        between = self.plane.drops((v + shares * (best - v)).reshape(-1, len(best)))[0]
        falls = np.diff(np.vstack([drops, between.reshape(len(shares), len(v))]), axis=0)
        return np.logical_not((falls < _VALLEY).all(axis=0))
