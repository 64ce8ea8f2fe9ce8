"""Means of predictions over many rows, with their exact derivatives in the coordinates u.

Means that cannot be negative are added up from their logarithms, so that a ratio keeps its digits
where one of them goes to 0, as it does with a zero cell.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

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
    """Linear predictors ``columns @ (basis @ u) + shift``, each with its share of a mean.

    With a factor set to one level, all its columns are constant. Those are merged into one, so
    that the predictors of every level together take no more room than the design.
    """

    columns: Floats
    basis: Floats
    shift: Floats
    shares: Floats

    @classmethod
    def of(
        cls, weights: Floats, matrix: Floats, shift: Floats, shares: Floats, like: Self | None
    ) -> Self:
        """Express ``weights @ matrix @ u + shift``, with the columns of `like` if they serve."""
        varies = (weights != weights[0]).any(axis=0)
        columns = np.ones((len(weights), varies.sum() + 1), order="F")
        np.subtract(weights[:, varies], weights[0, varies], out=columns[:, 1:])
        if like is not None and np.array_equal(columns, like.columns):
            columns = like.columns
        return cls(columns, np.vstack([weights[0] @ matrix, matrix[varies]]), shift, shares)

    def at(self, u: Floats) -> Floats:
        return self.columns @ (self.basis @ u) + self.shift

    def summed(self, weights: Floats) -> Floats:
        """Return a weighted sum of the predictors' gradients."""
        return weights @ self.columns @ self.basis

    def crossed(self, weights: Floats, other: "Predictors") -> Floats:
        """Return a weighted sum of the outer products of their gradients with another's."""
        return self.basis.T @ ((self.columns.T * weights) @ other.columns) @ other.basis


# It takes u, and how many derivatives are wanted, and returns the value or those derivatives.
Differentiable = Callable[[Floats, int], Floats]


def mean_of(function: Callable[[Floats], WithDerivatives], rows: Predictors) -> Differentiable:
    """Return the mean of a function of the linear predictors."""

    def mean(u: Floats, order: int) -> Floats:
        terms = rows.shares * function(rows.at(u))[order]
        if not order:
            return terms.sum()
        return rows.summed(terms) if order == 1 else rows.crossed(terms, rows)

    return mean


def log_mean_of(*parts: tuple[Callable[[Floats], WithDerivatives], Predictors]) -> Differentiable:
    """Return the log of the sum of some means, each given by the logs of its terms."""

    def log_mean(u: Floats, order: int) -> Floats:
        each = [(rows, *function(rows.at(u))) for function, rows in parts]
        top = np.max([logs.max() for _, logs, _, _ in each])
        terms = [rows.shares * np.exp(logs - top) for rows, logs, _, _ in each]
        total = sum(part.sum() for part in terms)
        if not order:
            return top + np.log(total)
        gradient, hessian = np.zeros(len(u)), np.zeros((len(u), len(u)))
        for (rows, _, first, second), part in zip(each, terms, strict=True):
            gradient += rows.summed(part * first) / total
            if order == 2:
                hessian += rows.crossed(part * (second + first**2), rows) / total
        return gradient if order == 1 else hessian - np.outer(gradient, gradient)

    return log_mean


def mean_slope(link: Link, rows: Predictors, slopes: Predictors) -> Differentiable:
    """Return the mean slope of the predictions, given that of the linear predictors."""

    def slope(u: Floats, order: int) -> Floats:
        eta, rates = rows.at(u), rows.shares * slopes.at(u)
        _, first, second = link.mean(eta)
        if not order:
            return rates @ first
        if order == 1:
            return rows.summed(rates * second) + slopes.summed(rows.shares * first)
        step = _THIRD_STEP * np.clip(np.abs(eta), _THIRD_STEP, 1)
        third = (link.mean(eta + step)[2] - link.mean(eta - step)[2]) / (2 * step)
        mixed = rows.crossed(rows.shares * second, slopes)
        return rows.crossed(rates * third, rows) + mixed + mixed.T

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
    rows = [np.asarray(np.linalg.qr(part.columns, mode="r")) @ part.basis for part in parts]
    return linalg.orth(np.vstack(rows).T, _NO_DIRECTION).T


def exact_quantity(fit: Fit, function: Differentiable, parts: Sequence[Predictors]) -> Quantity:
    """Express a function of some linear predictors."""
    unit = float(np.linalg.norm(function(fit.interior_point(), 1)))
    curve = _ExactFunction(lambda u: float(function(u, 0)), span_of(parts), unit, exact=function)
    return Quantity(np.zeros(len(fit.optimum.u)), curve=curve)
