"""The fit without the feature, and Newton's method on a likelihood that is expanded around it.

The covariates z are made orthonormal in the null fit's weights w. A point is (g, b): it moves each
row's predictor by z'g + b x, where the feature x has unit length in those weights.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from numpy.polynomial import polynomial

from likelihoodist._likelihoods.adjustment import Adjustment
from likelihoodist._likelihoods.families import Binomial
from likelihoodist._scan.kernels.batch import Cholesky, dot, product
from likelihoodist._scan.kernels.newton import TOLERANCE, GLMBlock
from likelihoodist._scan.kernels.regressions import END_TOLERANCE
from likelihoodist._solvers.brackets import move_ends_out
from likelihoodist._types import Bools, Floats, Ints

_LEAST_PIVOT = 0.3  # Those of g are near 1, unless a feature lacks a whole level of a covariate.
_LEAST_LAST_PIVOT = 1e-3  # With less, the feature is all but a covariate, or all but separated.
_MOST_STEPS = 8  # Wherever an expansion holds, Newton's method needs fewer.


@lru_cache(maxsize=16)
def monomials(size: int, degree: int) -> tuple[Ints, Ints]:
    """List the distinct products of some variables, and where each lies in a symmetric tensor."""
    distinct = list(combinations_with_replacement(range(size), degree))
    places = {factors: j for j, factors in enumerate(distinct)}
    tensor = [places[tuple(sorted(index))] for index in np.ndindex((size,) * degree)]
    return np.array(distinct, dtype=int), np.reshape(tensor, (size,) * degree)


class NullFit:
    """What all features share. `f[k]` is the k-th derivative of each row's log-likelihood."""

    def __init__(self, null: GLMBlock, u: Floats) -> None:
        eta, shared = null.predictor(u), null.columns.shared
        self.family, self.y, self.eta = null.family, null.y[:, 0], eta[:, 0]
        self.weights = product(np.ones(eta.shape), null.weights)[:, 0]
        derivatives = _derivatives(null, null.family.link.mean(eta)[0])
        self.f = f = [each[:, 0] * self.weights for each in derivatives]
        self.w, self.p = -f[2], shared.shape[1]
        self.z = z = shared @ np.linalg.inv(np.linalg.cholesky((shared.T * self.w) @ shared)).T
        pairs = self.products(2)
        self._kurtosis = (pairs * self.w) @ pairs.T
        self._cubic, self._quartic = (pairs * f[3]) @ z, (pairs * f[4]) @ pairs.T
        self._score = (f[1] @ z)[:, None]
        self.longest_row = np.sqrt((z * z).sum(axis=1).max())

    def products(self, degree: int) -> Floats:
        """Return the distinct products of the covariates, each as a row."""
        z = np.ascontiguousarray(self.z.T)
        out = np.ones((len(factors := monomials(self.p, degree)[0]), z.shape[1]))
        for factor in factors.T:
            out *= z[factor]
        return out

    def _pairs(self, g: Floats) -> Floats:
        """Return the coefficients of the square of z'g."""
        left, right = monomials(self.p, 2)[0].T
        return g[left] * g[right] * np.where(left == right, 1, 2)[:, None]

    def norm(self, g: Floats) -> Floats:
        """Return the L4 norm of z'g, in the weights w."""
        pairs = self._pairs(g)
        return np.abs(dot(self._kurtosis @ pairs, pairs)) ** 0.25

    def at(self, g: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the value, gradient and information of all the rows, to the fourth power of g."""
        places = monomials(self.p, 2)[1]
        cubic, quartic = (self._cubic @ g)[places], (self._quartic @ self._pairs(g))[places]
        third, fourth = (np.einsum("ijb,jb->ib", each, g) for each in (cubic, quartic))
        value = dot(self._score - g / 2 + third / 6 + fourth / 24, g)
        gradient = self._score - g + third / 2 + fourth / 6
        return value, gradient, np.eye(self.p)[:, :, None] - cubic - quartic / 2


def _derivatives(null: GLMBlock, mean: Floats) -> list[Floats]:
    """Return f_0 (unused) to f_8. Past the first, they are minus the cumulants."""
    if not isinstance(null.family, Binomial):
        return [0 * mean, null.y - mean, *[-mean] * 7]
    # As polynomials in p, each is p (1 - p) times the derivative of the last.
    cumulant, found = np.array([0.0, 1.0]), [0 * mean, null.y - mean]
    for _ in range(7):
        cumulant = polynomial.polymul(polynomial.polyder(cumulant), [0, 1, -1])
        found.append(-polynomial.polyval(mean, cumulant))
    return found


@dataclass
class Maximum:
    """Each feature's maximum. The value is NaN if it is in doubt."""

    point: Floats
    value: Floats
    slope: Floats  # In b.
    curvature: Floats  # Of the profile of b.


class Expansion(ABC):
    """Each feature's log-likelihood, less that of its rows at the null fit."""

    null: NullFit
    accuracy: float  # The most that the omitted terms may come to.
    length: Floats  # What each feature was divided by.
    separated: Bools  # For these the first guess of b stands for infinity.

    @abstractmethod
    def at(self, point: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the value, the gradient and the information's lower triangle."""

    @abstractmethod
    def omitted(self, point: Floats, factor: Cholesky) -> Floats:
        """Gauge the terms that are left out, given the factor of the information."""

    @abstractmethod
    def first_guess(self) -> Floats:
        """Return a point from which Newton's method needs no line search."""

    def maximum(self, b: Floats | None = None) -> Maximum:
        """Maximise over g and b, or over g alone if b is given."""
        free = ~self.separated & (b is None)
        point = self.first_guess() if b is None else np.vstack([np.zeros((self.null.p, len(b))), b])
        for _ in range(_MOST_STEPS):
            value, gradient, information = self.at(point)
            factor = Cholesky(information)
            scaled = factor.forward(gradient)
            slope = scaled[-1] * factor.lower[-1, -1]
            scaled[-1] *= free
            point += factor.backward(scaled)
            gain, sound = dot(scaled, scaled) / 2, self.omitted(point, factor) < self.accuracy
            if not (sound & (gain > TOLERANCE)).any():
                break
        sound &= (gain <= TOLERANCE) & (factor.pivots[:-1].min(axis=0) > _LEAST_PIVOT)
        sound &= (factor.pivots[-1] > _LEAST_LAST_PIVOT) | (self.separated & (b is None))
        return Maximum(point, np.where(sound, value + gain, np.nan), slope, factor.pivots[-1])

    def test(self, top: Maximum, b: Floats) -> tuple[Floats, Floats]:
        """Return the drop and Rao's statistic at b."""
        found = self.maximum(b)
        return np.maximum(top.value - found.value, 0), found.slope**2 / found.curvature

    def end(self, top: Maximum, goal: Any) -> Floats:
        """Move Wald's end to where the signed root of twice the drop meets a goal."""
        b = np.where(self.separated, np.nan, top.point[-1] + goal / np.sqrt(top.curvature))
        for _ in range(_MOST_STEPS):
            found = self.maximum(b)
            root = np.sqrt(2 * (top.value - found.value))
            miss = root - np.abs(goal)
            b = b + miss * root / found.slope
            if not (np.abs(miss) >= END_TOLERANCE).any():
                break
        return np.where(
            (np.abs(miss) < END_TOLERANCE) & ((b - top.point[-1]) * goal > 0), b, np.nan
        )

    def widened(self, top: Maximum, ends: Floats, adjustment: Adjustment, z: float) -> Floats:
        """Move ends outwards where Rao's statistic is the smaller, until they have this z."""

        def z_at(some: Ints, value: Floats) -> Floats:
            b = ends.copy()
            b[some] = value
            drop, rao = self.test(top, b)
            return adjustment.z(drop, 1, rao)[some]

        return move_ends_out(z_at, ends, ends - top.point[-1], z)
