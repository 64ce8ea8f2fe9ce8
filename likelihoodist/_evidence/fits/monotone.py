"""A monotone function of one parameter, such as an odds ratio, has that parameter's profile.

Reading it that way is exact where a search is hard: at an infinite estimate, at a bound, and
where the function's own domain ends.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import optimize

from likelihoodist._solvers.root_finding import End, bisect
from likelihoodist._types import Floats


@dataclass(frozen=True)
class Monotone:
    """A function, with its values on a grid that spans its domain."""

    function: Callable[[Any], Any]
    grid: Floats
    values: Floats

    @classmethod
    def find(
        cls,
        function: Callable[[float], float],
        centre: float,
        unit: float,
        bounds: tuple[float, float],
    ) -> "Monotone | None":
        """Trace a function from its centre out to the bounds. Return None if it ever turns back."""
        # Steps start at a tenth of a standard error, and reach 1e10 of them on each side.
        spread = unit * np.sinh(np.linspace(-25, 25, 501))
        grid = np.unique(np.clip([*(centre + spread), *spread, *bounds], *bounds))
        values = np.array([function(t) for t in grid])
        defined = np.flatnonzero(~np.isnan(values))
        if not len(defined) or len(defined) <= np.ptp(defined):
            return None
        first, last = defined[[0, -1]]
        edges = [  # The last points at which the function is defined.
            bisect(lambda t: not np.isnan(function(t)), grid[i], grid[j], halvings=100)
            for i, j in ((first, first - 1), (last, last + 1))
            if 0 <= j < len(grid) and np.isfinite(grid[j])
        ]
        grid = np.unique([*grid[defined], *edges])
        values = np.array([function(t) for t in grid])
        rising, falling = (values[1:] > values[:-1]).any(), (values[1:] < values[:-1]).any()
        return cls(function, grid, values) if rising != falling else None

    def __call__(self, t: float) -> float:
        """Return the value, or its limit beyond the domain."""
        return float(self.function(float(np.clip(t, self.grid[0], self.grid[-1]))))

    @property
    def rises(self) -> bool:
        """Whether it increases."""
        return bool(self.values[-1] > self.values[0])

    def each(self, points: Floats) -> Floats:
        """Apply it to an array, in which NaN stays NaN."""
        return np.reshape([t if np.isnan(t) else self(t) for t in points.flat], points.shape)

    def inverse(self, x: float) -> float:
        """Return where the function has a value; NaN if nowhere."""
        sign = 1 if self.rises else -1
        above = int(np.searchsorted(sign * self.values, sign * x))
        if x in self.values[[0, -1]]:
            return float(self.grid[0 if x == self.values[0] else -1])
        if not 0 < above < len(self.grid):
            return np.nan
        low, high = np.nan_to_num(self.grid[above - 1 : above + 1], posinf=1e300, neginf=-1e300)
        return optimize.brentq(
            lambda t: np.arctan(self.function(t) - x),
            low,
            high,
            xtol=1e-300,
            rtol=1e-14,
            maxiter=2000,
        )

    def reached(self, pieces: list[tuple[End, End]]) -> list[tuple[End, End]]:
        """Keep the pieces of a support set that meet the domain."""
        return [(a, b) for a, b in pieces if a.value <= self.grid[-1] and b.value >= self.grid[0]]

    def image(self, pieces: list[tuple[End, End]]) -> list[tuple[End, End]]:
        """Map a support set."""

        def mapped(end: End) -> End:
            value = self(end.value)
            inside = end.status == "crossed" and self.grid[0] < end.value < self.grid[-1]
            return End(
                value, "unbounded" if np.isinf(value) else "crossed" if inside else "at_bound"
            )

        kept = [(mapped(a), mapped(b)) for a, b in self.reached(pieces)]
        return kept if self.rises else [(b, a) for a, b in reversed(kept)]


@dataclass(frozen=True)
class Invertible(Monotone):
    """A monotone function of arrays whose inverse is known. Its grid is the ends of its domain."""

    inverse_function: Callable[[float], float]

    @classmethod
    def of(
        cls,
        function: Callable[[Any], Any],
        inverse: Callable[[float], float],
        domain: tuple[float, float] = (-np.inf, np.inf),
    ) -> "Invertible":
        """Pair a function with its inverse."""
        return cls(function, np.array(domain), np.array([function(end) for end in domain]), inverse)

    def each(self, points: Floats) -> Floats:
        return self.function(np.clip(points, *self.grid))

    def inverse(self, x: float) -> float:
        if x in self.values:
            return float(self.grid[0 if x == self.values[0] else 1])
        inside = self.values.min() < x < self.values.max()
        return float(self.inverse_function(x)) if inside else np.nan
