"""The sets over which a likelihood is maximised."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from likelihoodist._solvers import differences
from likelihoodist._types import Bools, Floats


@dataclass(frozen=True)
class Curve:
    """A smooth function of u, which varies only along the orthonormal rows of `directions`."""

    function: Callable[[Floats], float]
    directions: Floats
    unit: float  # Its change over about one standard error.

    def _step(self, u: Floats) -> float:
        """Return a length over which the function is nearly straight, even beside a pole."""
        length = 1.0
        while length > 1e-9:
            probes = 1e-3 * length * self.directions
            here = self.function(u)
            ahead, behind = (np.array([self.function(u + s * p) for p in probes]) for s in (1, -1))
            if (
                np.abs(ahead + behind - 2 * here).max()
                <= 1e-2 * np.abs(ahead - behind).max() + 1e-5 * self.unit
            ):
                break
            length /= 30
        return length

    def gradient(self, u: Floats) -> Floats:
        """Return the gradient."""
        step = 2e-5 * self._step(u)
        return (
            differences.gradient(self.function, u, step * self.directions) @ self.directions / step
        )

    def hessian(self, u: Floats) -> Floats:
        """Return the second derivatives."""
        step = 1e-3 * self._step(u)
        reduced = differences.quadratic(self.function, u, step * self.directions)[2]
        return self.directions.T @ reduced @ self.directions / step**2


@dataclass(frozen=True)
class Region:
    """The points where each of ``rows @ u``, then each curve, is at most or equal to its value."""

    rows: Floats
    values: Floats
    equal: Bools
    curves: tuple[Curve, ...] = ()

    @classmethod
    def flat(cls, rows: Floats, values: Floats) -> "Region":
        """Make the region ``rows @ u == values``."""
        return cls(rows, values, np.ones(len(rows), dtype=bool))

    def __and__(self, other: "Region") -> "Region":
        mine, theirs = len(self.rows), len(other.rows)

        def joined(a: Floats | Bools, b: Floats | Bools) -> np.ndarray:
            return np.concatenate([a[:mine], b[:theirs], a[mine:], b[theirs:]])

        return Region(
            np.vstack([self.rows, other.rows]),
            joined(self.values, other.values),
            joined(self.equal, other.equal),
            self.curves + other.curves,
        )

    def gaps(self, u: Floats) -> Floats:
        """Return each value minus what u gives: zero on an equality, and positive inside."""
        return self.values - np.append(self.rows @ u, [curve.function(u) for curve in self.curves])

    def holds(self, points: Floats) -> Bools:
        """Tell which rows of `points` are in a region that has no equations."""
        curves = (
            [[curve.function(u) for curve in self.curves] for u in points]
            if self.curves
            else points[:, :0]
        )
        return np.asarray((np.hstack([points @ self.rows.T, curves]) <= self.values).all(axis=1))

    def normals(self, u: Floats) -> Floats:
        """Return the gradient of each constraint."""
        if not self.curves:
            return self.rows
        return np.vstack([self.rows, *(curve.gradient(u) for curve in self.curves)])

    def violations(self, u: Floats) -> Floats:
        """Return the part of each gap that breaks its constraint."""
        gaps = self.gaps(u)
        return np.where(self.equal, gaps, np.minimum(gaps, 0))

    def distance(self, u: Floats, normals: Floats) -> float:
        """Return roughly how far u lies outside, relative to its size."""
        lengths = np.maximum(np.linalg.norm(normals, axis=1), 1e-300)
        return float(np.abs(self.violations(u) / lengths).max(initial=0) / (1 + np.linalg.norm(u)))

    def part_way(self, u: Floats, fraction: float) -> "Region":
        """Move the region back towards u, so that only a fraction of the way is left to go."""
        return replace(self, values=self.values - (1 - fraction) * self.violations(u))
