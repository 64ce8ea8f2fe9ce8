"""The sets over which a likelihood is maximised."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from likelihoodist._solvers import differences
from likelihoodist._types import Bools, Floats

INSIDE = 1e-13  # A point this near a region, for its size, is in it but for rounding.
NEARLY_INSIDE = 1e-10  # This will do where rounding lets a point get no nearer.
# Central differences balance rounding and truncation near these roots of the machine epsilon.
_GRADIENT_STEP, _HESSIAN_STEP = 1e-5, 1e-3
_FAR = 1e10  # A larger coordinate leaves the others fewer than six decimal places.


@dataclass(frozen=True)
class NonlinearFunction:
    """A smooth function of u, which varies only along the orthonormal rows of `directions`."""

    function: Callable[[Floats], float]
    directions: Floats
    unit: float  # Its change over about one standard error.
    # Beside these sets it takes every value, as a correlation does where a variance vanishes.
    singular: tuple["Region", ...] = ()

    def gradient(self, u: Floats) -> Floats:
        """Return the gradient."""
        changes = differences.gradient(self.function, u, _GRADIENT_STEP * self.directions)
        return changes @ self.directions / _GRADIENT_STEP

    def hessian(self, u: Floats) -> Floats:
        """Return the second derivatives."""
        reduced = differences.quadratic(self.function, u, _HESSIAN_STEP * self.directions)[2]
        return self.directions.T @ reduced @ self.directions / _HESSIAN_STEP**2


@dataclass(frozen=True)
class Region:
    """The points where each of ``rows @ u``, then each curve, is at most or equal to its value."""

    rows: Floats
    values: Floats
    equal: Bools
    curves: tuple[NonlinearFunction, ...] = ()

    @classmethod
    def subspace(cls, rows: Floats, values: Floats) -> "Region":
        """Make the affine subspace ``rows @ u == values``."""
        return cls(rows, values, np.ones(len(rows), dtype=bool))

    @classmethod
    def whole(cls, size: int) -> "Region":
        """Make the region with no constraints."""
        return cls.subspace(np.zeros((0, size)), np.zeros(0))

    @classmethod
    def empty(cls, size: int) -> "Region":
        """Make a region with no points."""
        return cls.subspace(np.zeros((1, size)), np.ones(1))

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

    def without_curve(self, position: int) -> "Region":
        """Leave out the constraint on one curve."""
        kept = np.arange(len(self.values)) != len(self.rows) + position
        curves = self.curves[:position] + self.curves[position + 1 :]
        return Region(self.rows, self.values[kept], self.equal[kept], curves)

    def gaps(self, u: Floats) -> Floats:
        """Return each value minus what u gives: zero on an equality, and positive inside."""
        return self.values - np.append(self.rows @ u, [curve.function(u) for curve in self.curves])

    def holds(self, points: Floats) -> Bools:
        """Tell which rows of `points` are in a region that has no equations."""
        inside = np.all(self.rows @ points.T <= self.values[: len(self.rows), None], axis=0)
        for curve, value in zip(self.curves, self.values[len(self.rows) :], strict=True):
            inside &= np.array(list(map(curve.function, points))) <= value
        return np.asarray(inside)

    def normals(self, u: Floats) -> Floats:
        """Return the gradient of each constraint."""
        if not self.curves:
            return self.rows
        return np.vstack([self.rows, *(curve.gradient(u) for curve in self.curves)])

    def violations(self, u: Floats, gaps: Floats | None = None) -> Floats:
        """Return the part of each gap that breaks its constraint."""
        gaps = self.gaps(u) if gaps is None else gaps
        return np.where(self.equal, gaps, np.minimum(gaps, 0))

    def distance(self, u: Floats, normals: Floats, gaps: Floats | None = None) -> float:
        """Return roughly how far u lies outside, relative to its size."""
        lengths = np.sqrt((normals * normals).sum(axis=1)) + 1e-300  # A normal can be 0.
        return float(
            np.abs(self.violations(u, gaps) / lengths).max(initial=0) / (1 + np.sqrt(u @ u))
        )

    def is_too_far(self, u: Floats) -> bool:
        """Tell whether rounding would decide a point's value, and no constraint needs it so far."""
        if (size := np.abs(u).max(initial=0)) < _FAR or self.curves:
            return False
        return bool((size * np.linalg.norm(self.rows, axis=1) > 1e3 * np.abs(self.values)).all())

    def part_way(self, u: Floats, fraction: float) -> "Region":
        """Move the region back towards u, so that only a fraction of the way is left to go."""
        return replace(self, values=self.values - (1 - fraction) * self.violations(u))
