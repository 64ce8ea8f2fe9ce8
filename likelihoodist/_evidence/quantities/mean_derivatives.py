"""Means of predictions over many rows, with their exact derivatives in the coordinates u.

Means that cannot be negative are added up from their logarithms, so that a ratio keeps its digits
where one of them goes to 0, as it does with a zero cell.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy import linalg

from likelihoodist._evidence.fits.fit import Fit
from likelihoodist._evidence.fits.quantity import Invertible, Quantity
from likelihoodist._likelihoods.links import Link, WithDerivatives
from likelihoodist._solvers.region import NonlinearFunction
from likelihoodist._types import Floats

_NO_DIRECTION = 1e-12  # A smaller share of the largest singular value is rounding error.
_THIRD_STEP = 1e-4  # Links have two derivatives. This step gives the third, for Hessians alone.


class Predictors(NamedTuple):
    """Linear predictors ``matrix @ u + shift``, each with its share of a mean."""

    matrix: Floats
    shift: Floats
    shares: Floats

    def at(self, u: Floats) -> Floats:
        return self.matrix @ u + self.shift


# It takes u, and how many derivatives are wanted, and returns the value or those derivatives.
Differentiable = Callable[[Floats, int], Floats]


def mean_of(function: Callable[[Floats], WithDerivatives], rows: Predictors) -> Differentiable:
    """Return the mean of a function of the linear predictors."""

    def mean(u: Floats, order: int) -> Floats:
        terms = rows.shares * function(rows.at(u))[order]
        return (terms.sum(), terms @ rows.matrix)[order] if order < 2 else _weighted(rows, terms)

    return mean


def _weighted(rows: Predictors, weights: Floats) -> Floats:
    return (rows.matrix.T * weights) @ rows.matrix


def log_mean_of(*parts: tuple[Callable[[Floats], WithDerivatives], Predictors]) -> Differentiable:
    """Return the log of the sum of some means, each given by the logs of its terms."""
    rows = Predictors(*map(np.concatenate, zip(*(rows for _, rows in parts), strict=True)))

    def log_mean(u: Floats, order: int) -> Floats:
        each = (function(part.at(u)) for function, part in parts)
        logs, first, second = map(np.concatenate, zip(*each, strict=True))
        terms = rows.shares * np.exp(logs - (top := logs.max()))
        if not order:
            return top + np.log(terms.sum())
        terms /= terms.sum()
        gradient = (terms * first) @ rows.matrix
        if order == 1:
            return gradient
        return _weighted(rows, terms * (second + first**2)) - np.outer(gradient, gradient)

    return log_mean


def mean_slope(link: Link, rows: Predictors, slopes: Predictors) -> Differentiable:
    """Return the mean slope of the predictions, given that of the linear predictors."""

    def slope(u: Floats, order: int) -> Floats:
        eta, rates = rows.at(u), rows.shares * slopes.at(u)
        _, first, second = link.mean(eta)
        if not order:
            return rates @ first
        if order == 1:
            return (rates * second) @ rows.matrix + (rows.shares * first) @ slopes.matrix
        step = _THIRD_STEP * np.clip(np.abs(eta), _THIRD_STEP, 1)
        third = (link.mean(eta + step)[2] - link.mean(eta - step)[2]) / (2 * step)
        mixed = (rows.matrix.T * (rows.shares * second)) @ slopes.matrix
        return _weighted(rows, rates * third) + mixed + mixed.T

    return slope


def signed_sum(added: Sequence[Differentiable], taken: Sequence[Differentiable]) -> Differentiable:
    """Return the sum of some functions, less that of others."""
    return lambda u, order: np.asarray(
        sum(term(u, order) for term in added) - sum(term(u, order) for term in taken)
    )


def compressed(function: Differentiable, size: float) -> tuple[Differentiable, Invertible]:
    """Return arcsinh(function / size), and the transform that undoes it.

    A function that grows exponentially along a separating direction then grows in a straight line,
    which a search can follow.
    """

    def arcsinh(u: Floats, order: int) -> Floats:
        value = function(u, 0)
        if not order:
            return np.arcsinh(value / size)
        root = np.hypot(size, value)
        gradient = function(u, 1) / root
        if order == 1:
            return gradient
        return function(u, 2) / root - np.outer(gradient, gradient) * value / root

    return arcsinh, Invertible.of(lambda x: size * np.sinh(x), lambda d: np.arcsinh(d / size))


@dataclass(frozen=True)
class _ExactFunction(NonlinearFunction):
    exact: Differentiable = field(kw_only=True)

    def gradient(self, u: Floats) -> Floats:
        return self.exact(u, 1)

    def hessian(self, u: Floats) -> Floats:
        return self.exact(u, 2)


def span_of(parts: Sequence[Predictors]) -> Floats:
    """Return the orthonormal directions of u along which some linear predictors change."""
    triangle = np.asarray(np.linalg.qr(np.vstack([part.matrix for part in parts]), mode="r"))
    return linalg.orth(triangle.T, _NO_DIRECTION).T


def exact_quantity(fit: Fit, function: Differentiable, parts: Sequence[Predictors]) -> Quantity:
    """Express a function of some linear predictors."""
    unit = float(np.linalg.norm(function(fit.interior_point(), 1)))
    curve = _ExactFunction(lambda u: float(function(u, 0)), span_of(parts), unit, exact=function)
    return Quantity(np.zeros(len(fit.optimum.u)), curve=curve)
