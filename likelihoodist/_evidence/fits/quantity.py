"""Functions of a regression's parameters in its likelihood's coordinates, and monotone transforms.

A monotone function of one quantity, such as an odds ratio, has that quantity's profile.

Reading it that way is exact where a search is hard: at an infinite estimate, at a bound, and
where the function's own domain ends.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
from scipy import linalg, optimize

from likelihoodist._errors import InputError, listed
from likelihoodist._likelihoods.likelihood import CANCELLED, Likelihood, estimable
from likelihoodist._models.linear_mixed import covariance_names
from likelihoodist._solvers.region import NonlinearFunction, Region
from likelihoodist._solvers.root_finding import End, bisect
from likelihoodist._types import Bools, Floats, Ints

# Arbitrary steps, in standard errors. They are not round, so they miss a function's special points.
_GENERAL, _FURTHER, _REACHES = 0.37, 2.3, (0.61, -5.5)
_N_PROBES = 60  # A function that turns back at none of so many scattered points is monotone.
_HUGE = (1e100, 1e120)  # These multiples of a variance stand for infinity.


@dataclass(frozen=True)
class Quantity:
    """``shift + row @ u``, or a `curve`."""

    row: Floats
    shift: float = 0.0
    curve: NonlinearFunction | None = None
    bounds: tuple[float, float] = (-np.inf, np.inf)
    # The points where a curve has a value, for those values at which they have a simpler form.
    level_set: Callable[[float], Region | None] | None = None
    centre: float | None = None  # A well supported value, if it is a curve that may have poles.
    ratio: tuple["Quantity", "Quantity"] | None = None  # If it is one linear quantity over another.

    def value(self, u: Floats) -> float:
        """Return the quantity at a point."""
        return float(self.shift + self.row @ u) if self.curve is None else self.curve.function(u)

    def gradient(self, u: Floats) -> Floats:
        """Return its gradient at a point."""
        return self.row if self.curve is None else self.curve.gradient(u)

    @property
    def unit(self) -> float:
        """An ordinary standard error for it."""
        return float(np.linalg.norm(self.row)) if self.curve is None else self.curve.unit

    def misses(self, value: float) -> bool:
        """Tell whether this is a ratio such as 1 / b, and the value is one that it never has."""
        if self.ratio is None:
            return False
        return not (self.ratio[0].row - value * self.ratio[1].row).any()

    def profile_region(self, value: float) -> Region:
        """Return the points where the quantity equals a value, in the form that is quickest to fit.

        A ratio a / b is x where a - x b is 0, which is a subspace (Fieller, 1954). Its normal is
        not the ratio's gradient at the estimates, so robust corrections must not come from it.
        """
        if self.ratio is None:
            return self.region(value)
        top, bottom = self.ratio
        row, shift = top.row - value * bottom.row, top.shift - value * bottom.shift
        length = float(np.linalg.norm(row))
        return Quantity(row / length, shift / length).region(0.0)

    def region(self, value: float, equal: bool = True) -> Region:
        """Return the points where the quantity equals a value, or is at most that."""
        nothing = np.zeros((0, len(self.row)))
        if not equal and value >= self.bounds[1]:
            return Region.subspace(nothing, np.zeros(0))
        if (
            self.level_set
            and (equal or value == self.bounds[0])
            and (subspace := self.level_set(value))
        ):
            return subspace
        if self.curve is None:
            return Region(self.row[None], np.array([value - self.shift]), np.array([equal]))
        if self.centre is None:
            return Region(nothing, np.array([value]), np.array([equal]), (self.curve,))
        # Values are read as points on a circle, through infinity. The angle from one to another
        # is smooth across the pole of a ratio, so a search can pass from one branch to the other.
        function, centre, radius = self.curve.function, self.centre, 10 * self.unit

        def angle(u: Floats) -> float:
            here = np.float64(function(u))
            return float(
                np.arctan(
                    (here - value) * radius / (radius**2 + (here - centre) * (value - centre))
                )
            )

        return Region(
            nothing,
            np.zeros(1),
            np.array([equal]),
            (NonlinearFunction(angle, self.curve.directions, 0.1),),
        )


def linear_quantity(likelihood: Likelihood, weights: Floats, constant: float = 0.0) -> Quantity:
    """Express ``constant + weights @ parameters``. Aliased columns count as dropped, as in R."""
    used = np.flatnonzero(weights)
    if likelihood.aliased[used].any() and not estimable(likelihood, weights):
        names = [likelihood.names[j] for j in used if likelihood.aliased[j]]
        raise InputError(
            f"{listed(names)} is not identifiable: its column is empty, or earlier columns "
            "explain it. Leave it out, or use a contrast that the data can estimate."
        )
    ends = np.sort(
        weights[used] * np.array([likelihood.lower[used], likelihood.upper[used]]), axis=0
    )
    bounds = (constant + float(ends[0].sum()), constant + float(ends[1].sum()))
    row = weights[used] @ likelihood.matrix[used]
    if not likelihood.curved[used].any():
        return Quantity(row, constant + float(weights @ likelihood.origin), bounds=bounds)
    curve = _curve(likelihood, lambda u: constant + float(weights @ likelihood.parameters(u)))

    def level_set(value: float) -> Region | None:
        if len(used) == 1:
            return likelihood.level_set(int(used[0]), (value - constant) / weights[used[0]])
        if value not in bounds or np.isinf(value):
            return None
        # A sum, such as a total variance, is at a bound only where each of its parts is.
        limits = ends[bounds.index(value)] / weights[used]
        parts = [likelihood.level_set(*pair) for pair in zip(used.tolist(), limits, strict=True)]
        return reduce(Region.__and__, filter(None, parts)) if all(parts) else None

    is_simple = len(used) == 1 or (likelihood.curved[used].all() and np.isfinite(bounds).any())
    return Quantity(row, curve=curve, bounds=bounds, level_set=level_set if is_simple else None)


def used_parameters(
    likelihood: Likelihood, function: Callable[[Floats], float], u: Floats
) -> Bools:
    """Mark the parameters that a function depends on, by trying each from several points."""
    centre = likelihood.parameters(u)
    sizes = (
        np.linalg.norm(likelihood.matrix, axis=1) + 1e-3 * np.abs(centre) + 1e-3 * likelihood.curved
    )
    used = np.zeros(len(centre), dtype=bool)
    # Far out, as beside a step, a function can be constant in parameters that matter elsewhere.
    ordinary = likelihood.parameters(likelihood.start)
    for base in (
        centre,
        centre + _GENERAL * sizes,
        centre - _FURTHER * sizes,
        ordinary + _GENERAL * sizes,
    ):
        if not np.isnan(here := function(base)):
            for reach in _REACHES:
                used |= [function(base + step) != here for step in np.diag(reach * sizes)]
    if not (used := used & ~likelihood.aliased).any():
        raise InputError("The function does not depend on the parameters, so it has no profile.")
    return used


def smooth_quantity(
    likelihood: Likelihood,
    function: Callable[[Floats], float],
    interior_point: Floats,
    bounds: tuple[float, float] | None = None,
) -> Quantity:
    """Express any smooth function of the parameters. One that comes with bounds has no poles."""
    used = used_parameters(likelihood, function, interior_point)  # Only these are differenced.
    span = None
    if not likelihood.curved[used].any():
        rows = likelihood.matrix[used]
        span = linalg.orth((rows / np.linalg.norm(rows, axis=1)[:, None]).T).T
    curve = _curve(likelihood, lambda u: function(likelihood.parameters(u)), span, interior_point)
    return Quantity(
        np.zeros(len(interior_point)),
        curve=curve,
        bounds=bounds or (-np.inf, np.inf),
        centre=curve.function(interior_point) if bounds is None else None,
    )


def _is_correlation(
    likelihood: Likelihood, function: Callable[[Floats], float], used: Ints
) -> bool:
    """Tell whether a function of the `used` parameters is the correlation of two random effects."""
    names = [likelihood.names[j] for j in used]
    effects = [name.removesuffix(" Var") for name in names[::2]]
    if len(effects) != 2 or names != covariance_names(effects):
        return False
    probes = np.tile(likelihood.parameters(likelihood.start), (_N_PROBES, 1))
    rng = np.random.default_rng(0)
    one, two = np.exp(4 * rng.normal(size=(2, _N_PROBES)))
    correlations = np.linspace(-1, 1, _N_PROBES)
    probes[:, used] = np.column_stack([one**2, correlations * one * two, two**2])
    return np.allclose([*map(function, probes)], correlations, rtol=1e-12, atol=0)


def of_variances(
    likelihood: Likelihood, function: Callable[[Floats], float], interior_point: Floats
) -> Quantity | None:
    """Express a function of variances that is monotone in each, as an intraclass correlation is.

    Its bounds are then at corners of their range, and it has no poles. A search for a value
    beyond an unknown bound would fail only slowly. A correlation of random effects has known
    bounds too. Return None for any other function.
    """
    used = np.flatnonzero(used_parameters(likelihood, function, interior_point))
    if _is_correlation(likelihood, function, used):
        quantity = smooth_quantity(likelihood, function, interior_point, (-1.0, 1.0))
        assert quantity.curve is not None
        singular = tuple(filter(None, (likelihood.level_set(int(j), 0.0) for j in used[::2])))
        return replace(quantity, curve=replace(quantity.curve, singular=singular))
    if (likelihood.lower[used] != 0).any() or np.isfinite(likelihood.upper[used]).any():
        return None
    ordinary = likelihood.parameters(likelihood.start)

    def at(multiples: Floats) -> float:
        parameters = ordinary.copy()
        parameters[used] *= multiples
        return function(parameters)

    rng = np.random.default_rng(0)
    probes = np.exp(
        rng.normal(size=(_N_PROBES, len(used))) * np.linspace(0.5, 8, _N_PROBES)[:, None]
    )
    values = np.array(
        [[at(probe * step) for step in 1 + np.eye(len(used) + 1, len(used))] for probe in probes]
    )
    changes = values[:, :-1] - values[:, -1:]
    rises, falls = (changes >= 0).all(axis=0), (changes <= 0).all(axis=0)
    if (rises == falls).any():
        return None
    ends = np.array([[at(size * side) for side in (falls, rises)] for size in _HUGE])
    # A value that still moves so far out is on its way to infinity.
    is_limit = np.isclose(ends[0], ends[1], rtol=1e-12, atol=1e-30)
    low, high = np.where(is_limit, ends[1].round(30), [-np.inf, np.inf]).tolist()
    if not low <= values.min() <= values.max() <= high:
        return None
    edges = {}
    for bound, vanishing in ((low, rises), (high, falls)):
        # A bound has a simple form if it is reached just where all of those are 0.
        is_met_early = any(at(1.0 * (~vanishing | (used == j))) == bound for j in used[vanishing])
        if np.isfinite(bound) and at(1.0 * ~vanishing) == bound and not is_met_early:
            rows = np.eye(len(ordinary))[used[vanishing]]
            zeros = (linear_quantity(likelihood, row).region(0.0) for row in rows)
            edges[bound] = reduce(Region.__and__, zeros)
    quantity = smooth_quantity(likelihood, function, interior_point, (low, high))
    return replace(quantity, level_set=edges.get)


class WithExtras(Likelihood):
    """A likelihood whose `extras`, such as a mixed model's scale, are further parameters."""

    def __init__(self, plain: Likelihood) -> None:
        self._plain = plain
        self._added = [name for name in plain.extras if name not in plain.names]
        more, rows = (0, len(self._added)), [(0, len(self._added)), (0, 0)]
        super().__init__([*plain.names, *self._added], np.pad(plain.matrix, rows), plain.nobs)
        self.start, self.origin = plain.start, np.pad(plain.origin, more)
        self.aliased, self.aliases = np.pad(plain.aliased, more), np.pad(plain.aliases, rows)
        self.curved = np.pad(plain.curved, more, constant_values=True)
        self.lower = np.pad(plain.lower, more)
        self.upper = np.pad(plain.upper, more, constant_values=np.inf)

    def objective(self, u: Floats) -> float:
        return self._plain.objective(u)

    def derivatives(self, u: Floats) -> tuple[float, Floats, Floats]:
        return self._plain.derivatives(u)

    def parameters(self, u: Floats) -> Floats:
        extras = [self._plain.extras[name](u) for name in self._added]
        return np.append(self._plain.parameters(u), extras)

    def level_set(self, index: int, value: float) -> Region | None:
        if index < len(self._plain.names):
            return self._plain.level_set(index, value)
        # The extras are residual variances, which no point makes 0.
        return None if value else Region.empty(len(self.start))


def _curve(
    likelihood: Likelihood,
    function: Callable[[Floats], float],
    span: Floats | None = None,
    around: Floats | None = None,
) -> NonlinearFunction:
    if span is None:  # Leave out the coordinates that do not enter, as seen from a general point.
        axes, general = np.eye(len(likelihood.start)), likelihood.start + _GENERAL
        span = axes[[function(general + step) != function(general) for step in axes]]
    unit = np.nan
    for centre in (likelihood.start if around is None else around, likelihood.start):
        here = function(centre)
        changes = np.abs(
            [[function(centre + sign * step) - here for step in span] for sign in (1, -1)]
        )
        # The smaller side of each pair, since the other may be near a pole.
        unit = float(np.linalg.norm(np.nan_to_num(np.fmin(*changes))))
        if CANCELLED * max(abs(here), 1e-3) < unit < np.inf:
            break
    return NonlinearFunction(function, span, unit if 0 < unit < np.inf else 1.0)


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
