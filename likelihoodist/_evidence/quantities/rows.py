"""One quantity of a regression, such as a contrast or a risk ratio."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from likelihoodist._evidence.common.nulls import Null
from likelihoodist._evidence.fits.monotone import Monotone
from likelihoodist._evidence.fits.quantity import Quantity, estimable, linear_quantity
from likelihoodist._hypotheses.tree import Hypothesis, compare
from likelihoodist._likelihoods.base import Likelihood
from likelihoodist._types import Floats


@dataclass(frozen=True)
class Invertible(Monotone):
    """A monotone function whose inverse is known. Its grid is just the ends of its domain."""

    inverse_function: Callable[[float], float]

    @classmethod
    def of(
        cls,
        function: Callable[[float], float],
        inverse: Callable[[float], float],
        domain: tuple[float, float] = (-np.inf, np.inf),
    ) -> "Invertible":
        """Pair a function with its inverse."""
        return cls(function, np.array(domain), np.array([function(end) for end in domain]), inverse)

    def inverse(self, x: float) -> float:
        if x in self.values:
            return float(self.grid[0 if x == self.values[0] else 1])
        inside = self.values.min() < x < self.values.max()
        return float(self.inverse_function(x)) if inside else np.nan


def no_effect(transform: Monotone | None) -> float:
    """Return what a transform makes of 0, or 0 if that is not finite."""
    null = 0.0 if transform is None else transform(0.0)
    return null if np.isfinite(null) else 0.0


@dataclass(frozen=True)
class Row:
    """A `quantity`, or a monotone `transform` of one, which then has the same profile.

    Attributes
    ----------
    quantity : Quantity or None
        It is None if the design cannot estimate it.
    null : float
        The value that means no effect, on the scale that users see.
    at_null : Quantity or None
        For a curve, a linear quantity that always has the sign of the row less its null, if there
        is one. It makes statements about the null exact, however the rows depend on each other.
    has_poles : bool
        Whether it may pass through infinity, as a ratio of two coefficients does.
    is_derived : bool
        Whether it is a user's own nonlinear function, which may never have its null value.
    parameters : tuple of int
        Those that it is a linear combination of.
    """

    name: str
    quantity: Quantity | None
    transform: Monotone | None = None
    null: float = 0.0
    at_null: Quantity | None = None
    has_poles: bool = False
    is_derived: bool = False
    parameters: tuple[int, ...] = ()

    @classmethod
    def linear(
        cls,
        name: str,
        likelihood: Likelihood,
        weights: Floats,
        constant: float = 0.0,
        transform: Monotone | None = None,
    ) -> "Row":
        """Make the row of ``constant + weights @ parameters``, which is null where that is 0."""
        null = no_effect(transform)
        if not (np.isfinite(weights).all() and estimable(likelihood, weights)):
            return cls(name, None, null=null)
        quantity = linear_quantity(likelihood, weights, constant)
        return cls(name, quantity, transform, null, parameters=tuple(np.flatnonzero(weights)))

    @property
    def rises(self) -> bool:
        """Whether it increases with its quantity."""
        return self.transform is None or self.transform.values[-1] > self.transform.values[0]

    @property
    def bounds(self) -> tuple[float, float]:
        """The least and the greatest value that it can have or approach."""
        assert self.quantity is not None
        low, high = sorted(map(self.shown, self.quantity.bounds))
        return low, high

    def shown(self, x: float) -> float:
        """Convert a value of the quantity to the scale that users see."""
        return x if self.transform is None or np.isnan(x) else float(self.transform(x))

    def source(self, value: float) -> float:
        """Convert a user's value to the scale of the quantity; NaN if the row cannot have it."""
        if self.transform is None:
            return value
        # A search for the inverse would miss 0 by a rounding error.
        is_origin = self.transform.grid[0] <= 0 <= self.transform.grid[-1]
        return 0.0 if is_origin and self.transform(0.0) == value else self.transform.inverse(value)


@dataclass(frozen=True)
class OwnNulls(Null):
    """A point null for each row, where they differ: 0 for a difference, and 1 for a ratio."""

    values: dict[str, float] = field(default_factory=dict)

    @classmethod
    def of(cls, rows: list[Row]) -> Null:
        """Return the nulls of some rows."""
        values = {row.name: row.null for row in rows}
        if len(set(values.values())) == 1:
            return Null(rows[0].null, rows[0].null)
        return cls(np.nan, np.nan, values)

    @property
    def is_point(self) -> bool:
        return True

    @property
    def point(self) -> Floats:
        return np.array(list(self.values.values()))

    def holds_for(self, index: int) -> Hypothesis:
        return compare(index, "=", self.point[index])

    def __str__(self) -> str:
        return ", ".join(f"{value:g} for {name}" for name, value in self.values.items())
