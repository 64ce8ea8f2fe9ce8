"""Coordinates for a corner of the domain, where the limit depends on the way in.

An ARMA likelihood can rise all the way to where two roots cancel on the unit circle, along a path
on which one gap is the square of another. That path is straight in the logarithms of the gaps.
"""

from collections.abc import Callable

import numpy as np
from scipy import linalg

from likelihoodist._solvers import differences
from likelihoodist._solvers.region import NEARLY_INSIDE, Region
from likelihoodist._types import Floats

_STEP = 5e-3  # For central differences. It changes a gap by half a per cent.
_LEAST_GAP = 1e-8  # A point on a bound starts this far from it, since 0 has no logarithm.
_INDEPENDENT = 1e-6  # A bound whose normal is nearer the span of the others adds no coordinate.
_REAL_GAIN = 1e-7  # This is ten times the tolerance of the search that `widened` would restart.


class LogGapObjective:
    """A function of the log gaps to the bounds within a unit of u, and of moves along them all."""

    nobs, tolerance, noise, quadratic = 1.0, 1e-8, 1e-9, False

    def __init__(self, value: Callable[[Floats], float], u: Floats, region: Region) -> None:
        self._value, self._region = value, region
        self._lengths = np.linalg.norm(region.normals(u), axis=1)
        normals, gaps = region.normals(u) / self._lengths[:, None], region.gaps(u) / self._lengths
        rows, near = normals[region.equal], []
        self._along = linalg.null_space(rows)
        for i in np.argsort(gaps[: len(region.rows)]):
            if gaps[i] < 1 and np.linalg.norm(normals[i] @ self._along) > _INDEPENDENT:
                near.append(i)
                self._along = linalg.null_space(rows := np.vstack([rows, normals[i]]))
        meeting, self._across = np.split(np.linalg.pinv(rows), [region.equal.sum()], axis=1)
        self._u, self._gaps = u + meeting @ gaps[region.equal], gaps[near]
        self.start = np.append(np.log(self._gaps.clip(_LEAST_GAP)), np.zeros(self._along.shape[1]))

    def point(self, x: Floats) -> Floats:
        """Convert to u."""
        logs, rest = np.split(x, [len(self._gaps)])
        return self._u + self._across @ (self._gaps - np.exp(logs)) + self._along @ rest

    def widened(self, x: Floats) -> Floats:
        """Return x, or a higher point with one gap wider. A tiny gap has no slope to follow."""
        # The widenings run up to exp(17), which takes the least gap to about a quarter.
        moves = np.kron(np.eye(len(self._gaps), len(x)), np.arange(1, 18, 2)[:, None])
        best = max(x + moves, key=self.objective, default=x)
        return best if self.objective(best) > self.objective(x) + _REAL_GAIN else x

    def is_near_singular_corner(self, x: Floats) -> bool:
        return False

    def objective(self, x: Floats) -> float:
        u, region = self.point(x), self._region
        inside = (np.abs(region.violations(u)) < NEARLY_INSIDE * self._lengths).all()
        return self._value(u) if inside else -np.inf

    def derivatives(self, x: Floats) -> tuple[float, Floats, Floats]:
        value, first, second = differences.quadratic(self.objective, x, _STEP * np.eye(len(x)))
        return value, first / _STEP, -second / _STEP**2
