"""Arrays that carry their first and second derivatives in a few variables.

A row's log-likelihood is written once, as ordinary arithmetic on its linear predictors, and its
exact derivatives come along. Derivatives that are zero are left out.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from likelihoodist._likelihoods.links import Logit, WithDerivatives
from likelihoodist._types import Floats


def _sum(a: Mapping[Any, Any], b: Mapping[Any, Any]) -> dict[Any, Any]:
    return {**a, **{key: a[key] + value if key in a else value for key, value in b.items()}}


def _scaled(parts: Mapping[Any, Any], factor: Any) -> dict[Any, Any]:
    return {key: value * factor for key, value in parts.items()}


class Jet:
    """A value, with `first[i]` and `second[i, j]` for i <= j. `second` is None if not wanted."""

    __array_ufunc__ = None  # So that `array * jet` comes here.

    def __init__(
        self, value: Any, first: dict[int, Any], second: dict[tuple[int, int], Any] | None
    ) -> None:
        self.value, self.first, self.second = value, first, second

    @classmethod
    def variable(cls, value: Floats, index: int, order: int) -> "Jet":
        """Start a variable, of which `order` derivatives are wanted."""
        return cls(value, {index: 1.0} if order else {}, {} if order > 1 else None)

    def __add__(self, other: Any) -> "Jet":
        if not isinstance(other, Jet):
            return Jet(self.value + other, self.first, self.second)
        second = None if self.second is None else _sum(self.second, other.second or {})
        return Jet(self.value + other.value, _sum(self.first, other.first), second)

    def __mul__(self, other: Any) -> "Jet":
        if not isinstance(other, Jet):
            second = None if self.second is None else _scaled(self.second, other)
            return Jet(self.value * other, _scaled(self.first, other), second)
        first = _sum(_scaled(self.first, other.value), _scaled(other.first, self.value))
        second = None
        if self.second is not None:
            second = _sum(
                _scaled(self.second, other.value), _scaled(other.second or {}, self.value)
            )
            for i, mine in self.first.items():
                for j, theirs in other.first.items():
                    second = _sum(second, {(min(i, j), max(i, j)): mine * theirs * (1 + (i == j))})
        return Jet(self.value * other.value, first, second)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Jet":
        return self * -1.0

    def __sub__(self, other: Any) -> "Jet":
        return self + -other

    def through(self, curve: WithDerivatives) -> "Jet":
        """Apply a function, given its value and two derivatives at this jet's value."""
        value, slope, curvature = curve
        second = None
        if self.second is not None:
            pairs = [(i, j) for i in self.first for j in self.first if i <= j]
            outer = {(i, j): curvature * self.first[i] * self.first[j] for i, j in pairs}
            second = _sum(_scaled(self.second, slope), outer)
        return Jet(value, _scaled(self.first, slope), second)

    def exp(self) -> "Jet":
        value = np.exp(self.value)
        return self.through((value, value, value))

    def log1p(self) -> "Jet":
        inverse = 1 / (1 + self.value)
        return self.through((np.log1p(self.value), inverse, -inverse * inverse))

    def log1m_exp(self) -> "Jet":
        """Return log(1 - exp(x)): the log of the complement of a probability given by its log."""
        odds = 1 / np.expm1(-self.value)
        return self.through((np.log(-np.expm1(self.value)), -odds, -odds * (1 + odds)))

    def where(self, condition: Any, other: "Jet") -> "Jet":
        """Take this jet where the condition holds, and the other elsewhere."""

        def pick(a: Mapping[Any, Any], b: Mapping[Any, Any]) -> dict[Any, Any]:
            return {key: np.where(condition, a.get(key, 0.0), b.get(key, 0.0)) for key in {*a, *b}}

        second = None if self.second is None else pick(self.second, other.second or {})
        return Jet(
            np.where(condition, self.value, other.value), pick(self.first, other.first), second
        )

    def log_add_exp(self, other: "Jet") -> "Jet":
        """Return log(exp(x) + exp(other))."""
        mine = self.value >= other.value
        larger = self.where(mine, other)
        gap = larger - other.where(mine, self)
        return larger - gap.through(Logit().log_mean(gap.value))
