"""A model of independent rows, in the form in which random effects can be added to it.

Each row's log-likelihood is a function of a few linear predictors. Random effects shift one of
them, the *location*. That is all that `_models/integration.py` needs to know of a distribution.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from likelihoodist._likelihoods.families import Binomial, Family
from likelihoodist._likelihoods.free_scales import Scale
from likelihoodist._likelihoods.jets import Jet
from likelihoodist._likelihoods.links import Link, Log, WithDerivatives
from likelihoodist._types import Bools, Floats, Ints

_LOG_STEP = 5e-3  # A difference at five points is then right to about twelve digits.


@dataclass(frozen=True)
class Rows:
    """The rows' log-likelihoods, ``function(*data, *predictors)``.

    Each of the `data` has a value for each row, or is None. Rows lie along the predictors' last
    axis, and the other axes broadcast.
    """

    function: Callable[..., Jet]
    data: tuple[Any, ...] = ()

    def __call__(self, *predictors: Jet) -> Jet:
        return self.function(*self.data, *predictors)

    def take(self, rows: Ints) -> Self:
        """Pick some rows."""
        return replace(self, data=tuple(one if one is None else one[rows] for one in self.data))


class SquaredSinh(Link):
    """A square near 0, so that 0 is an ordinary point, and an exponential far from it."""

    name = "squared sinh"

    def predictor(self, mean: Any) -> Floats:
        return np.arcsinh(np.sqrt(mean))

    def mean(self, eta: Floats) -> WithDerivatives:
        return np.sinh(eta) ** 2, np.sinh(2 * eta), 2 * np.cosh(2 * eta)


class Dispersion(NamedTuple):
    """A last predictor that all rows share, which is the `link`'s mean of a free coordinate.

    `common` is a term of the log-likelihood that depends on nothing else.
    """

    name: str
    link: Link
    guess: float
    common: Callable[[Floats], WithDerivatives] | None = None


@dataclass(frozen=True, kw_only=True)
class RowModel:
    """Predictor k is ``columns[k] @ w + offsets[k]``, and any `dispersion` comes after them.

    The w are the coordinates u of the likelihood that made this, less any for the `dispersion`.
    But for each of `exponents`, which is a position and a unit, w is exp(unit * u).
    """

    rows: Rows
    columns: list[Floats]  # Those of a predictor that all rows share have one row.
    offsets: list[Any]
    location: int = 0
    span: slice  # The coordinates of the location's own coefficients.
    exponents: dict[int, float] = field(default_factory=dict)
    dispersion: Dispersion | None = None
    constant: float = 0.0  # It completes the log-likelihood.
    other_starts: list[Floats] = field(default_factory=list)  # Where other maxima may be found.
    # Rows that have two explanations, such as zeros that may be extra, and the log-likelihood with
    # only the one that effects of 0 do not lead to. A group of such rows can have two modes.
    ambiguous: tuple[Bools, Rows] | None = None
    has_levels: bool = False  # If true, a whole number is one of a few outcomes that can be sure.
    weights: Floats | None = None  # Those by which `rows` multiplies each row's precision.
    # A binomial or count family, given any dispersion, and its responses. It knows how a row's
    # precision follows from its mean.
    kernel: tuple[Callable[[float], Family], Floats] | None = None

    @classmethod
    def of_family(
        cls,
        family: Family,
        y: Floats,
        weights: Floats | None,
        columns: Floats,
        offset: Floats | None,
        constant: float,
    ) -> "RowModel":
        """Describe a generalised linear model, given its log-likelihood at no deviance."""
        prior = np.ones(len(y)) if weights is None else weights
        return cls(
            rows=Rows(partial(family_rows, family), (y, weights)),
            columns=[columns],
            offsets=[0.0 if offset is None else offset],
            span=slice(0, columns.shape[1]),
            constant=constant - float(prior @ family.saturated(y)),
            has_levels=isinstance(family, Binomial),
            weights=weights,
            kernel=(lambda _: family, y),
        )

    def with_scale(self, scale: Scale, guess: float) -> "RowModel":
        """Divide the deviance of a generalised linear model by a scale, which is a parameter."""
        assert self.kernel is not None
        family, y = self.kernel[0](1.0), self.kernel[1]

        def rows(y: Floats, weights: Any, saturated: Floats, eta: Jet, size: Jet) -> Jet:
            inverse = 1 / size.value
            precision = size.through((inverse, -(inverse**2), 2 * inverse**3))
            precision = precision if weights is None else precision * weights
            return (family_rows(family, y, None, eta) - saturated) * precision

        def normaliser(size: Floats) -> WithDerivatives:
            # It is nearly straight in the log of the scale, so differences there lose little.
            values = scale.normaliser(size[:, None] * np.exp(_LOG_STEP * np.arange(-2, 3)))
            first = values @ [1, -8, 0, 8, -1] / (12 * _LOG_STEP)
            second = values @ [-1, 16, -30, 16, -1] / (12 * _LOG_STEP**2)
            return values[:, 2], first / size, (second - first) / size**2

        return replace(
            self,
            rows=Rows(rows, (y, self.weights, family.saturated(y))),
            dispersion=Dispersion("scale", Log(), guess, normaliser),
            constant=0.0,
            kernel=None,
        )


def family_rows(family: Family, y: Floats, weights: Floats | None, eta: Jet) -> Jet:
    """Return the terms of an exponential family, whose predictor is the first variable."""
    value, slope, weight = family.terms(y, eta.value, 1 if eta.second is None else 2)
    rows = Jet(value, {0: slope}, None if eta.second is None else {(0, 0): -weight})
    return rows if weights is None else rows * weights
