"""Logistic and Poisson likelihoods of many predictors, expanded around the fit without them.

The covariates z are made orthonormal in the null fit's weights w. A point is (g, b): it moves each
row's predictor by z'g + b x, where the feature x has unit length in those weights.

`Series` takes x as the feature's residual on the covariates. With f_k the k-th derivative of a
row's log-likelihood at the null fit,

    l(b, g) - l(0, 0) = sum over a and m of  b^a / (a! m!) * sum over rows of f_(a+m) x^a (z'g)^m

The sums over rows are matrix products of the powers of x with tables that all features share, so
the data are read once and no exponential is taken. In a large sample b x is small and z'g is of
the order of its square, so few terms are needed. The omitted ones are gauged for each feature,
and one for which they are not negligible, such as a strong or rare one, is left to another method.

The linear and quadratic terms are in double precision. The rest are small corrections, for which
single precision costs under 1e-7 in a log ratio.

`Carriers` is for predictors that are 0 in most rows, as rare variants are. Their effect b can be
large, so a series in b fails. But b enters only the few rows that carry the variant, and g moves
little. With f a row's log-likelihood and eta its predictor at the null fit,

    l(b, g) = sum over all rows of f(eta + z'g)
            + sum over the carriers of f(eta + z'g + b x)
            - sum over the carriers and the missing rows of f(eta + z'g)

The first sum is a polynomial in g that all features share, and the others are taken exactly.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations_with_replacement
from math import factorial
from typing import Any

import numpy as np
from numpy.polynomial import polynomial

from likelihoodist._likelihoods.adjustment import Adjustment
from likelihoodist._likelihoods.families import Binomial
from likelihoodist._scan.batched_algebra import Cholesky, dot, product
from likelihoodist._scan.batched_newton import TOLERANCE, GLMBlock
from likelihoodist._scan.compact_blocks import CompactBlock, RowLists, marked
from likelihoodist._scan.glm_fits import END_TOLERANCE
from likelihoodist._solvers.root_finding import move_ends_out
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

    def curvature_term(self, g: Floats, power: int) -> Floats:
        """Return the sum over rows of f_power (z'g)^(power - 2) z z', for a power of 3 or 4."""
        packed = self._cubic @ g if power == 3 else self._quartic @ self._pairs(g)
        return packed[monomials(self.p, 2)[1]]

    def at(self, g: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the value, gradient and information of all the rows, to the fourth power of g."""
        cubic, quartic = self.curvature_term(g, 3), self.curvature_term(g, 4)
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

    def guess_at(self, b: Floats) -> Floats:
        """Return the same for a given b."""
        return np.vstack([np.zeros((self.null.p, len(b))), b])

    def maximum(self, b: Floats | None = None) -> Maximum:
        """Maximise over g and b, or over g alone if b is given."""
        free = ~self.separated & (b is None)
        point = self.first_guess() if b is None else self.guess_at(b)
        for _ in range(_MOST_STEPS):
            value, gradient, information = self.at(point)
            factor = Cholesky.of(information)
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


# The highest power of b that goes with each power of g. The next power of g has b^0 only, and so
# is shared. Missing rows move the null fit itself, which takes one power more.
DEGREES, DEGREES_WITH_GAPS, DEGREES_IF_LARGE = (8, 5, 3), (8, 5, 3, 2), (8, 5, 3, 0)
# The columns of that power are most of the work. So a large scan, which asks for fewer digits,
# takes some terms by their tangents in g, near the maximum. This maps their powers of b to g's.
_BY_TANGENT = {1: 3, 2: 3, 4: 2}
_NORMS = (4, 8)
_SINGLE_RANGE = 1e-2, 1e7  # Sums of squares whose eighth powers fit in single precision.
# The least share of a feature's squares that the covariates must leave, with gaps and without.
_LEFT_WITH_GAPS, _LEFT = 0.01, 0.001


class Tables:
    """What all features share: the null fit's derivatives, times products of the covariates."""

    def __init__(self, null: NullFit, degrees: tuple[int, ...]) -> None:
        self.null, self.degrees, self.z, f = null, degrees, null.z.astype(np.float32), null.f
        products = [null.products(m) for m in range(len(degrees))]
        self.places = [monomials(null.p, m)[1] for m in range(len(degrees))]
        edges = np.cumsum([0, *map(len, products)])
        self.parts = [slice(*edges[m : m + 2]) for m in range(len(degrees))]
        self.complete = np.concatenate([each @ f[m] for m, each in enumerate(products)])

        self.tangents = {
            a: (m, self.z * (f[a + m] / factorial(a)).astype(np.float32)[:, None])
            for a, m in (_BY_TANGENT if degrees == DEGREES_IF_LARGE else {}).items()
        }
        self.drift = (f[3] @ null.z)[:, None] / (2 * null.w.sum())  # Of g with b^2, on average.

        # For each power of x, the columns of all the powers of g that go with it, and their place
        # among the sums. The first few sums are known exactly, and a last may be there for a norm.
        self.by_power: list[tuple[slice, Floats]] = []
        columns = np.vstack(products, dtype=np.float32).T
        for a in range(degrees[0] + 1):
            first, count = {1: 1 + null.p, 2: 1}.get(a, 0), sum(a <= top for top in degrees)
            table = np.empty((len(columns), edges[count] + (a in _NORMS) - first), np.float32)
            table[:, -1] = null.w
            for m, part in enumerate(self.parts[:count]):
                if part.start >= first:
                    factor = (f[a + m] / factorial(a)).astype(np.float32)[:, None]
                    out = table[:, part.start - first : part.stop - first]
                    np.multiply(columns[:, part], factor, out=out)
            self.by_power.append((slice(first, first + table.shape[1]), table))


class Series(Expansion):
    """The series of each feature in a block. `sums[a]` has the coefficients that go with b^a.

    `exact` has the features' products with f_1 and with w z, and `squares` their weighted squares.
    """

    def __init__(
        self, tables: Tables, block: CompactBlock, exact: Floats, squares: Floats, accuracy: float
    ) -> None:
        self.tables, self.null, self.accuracy = tables, tables.null, accuracy
        self.separated = np.zeros(len(squares), dtype=bool)
        self.sums = sums = np.zeros((len(tables.by_power), len(tables.complete), len(squares)))
        sums[0] = tables.complete[:, None]
        slopes, self.missing = exact[1:], np.zeros(len(squares))  # The missing rows' leverage.
        if block.missing is not None:
            lost = block.over_gaps(tables.by_power[0][1])
            sums[0] -= lost
            self.missing = -np.trace(lost[tables.parts[2]][tables.places[2]])
            slopes = Cholesky.of(-sums[0, tables.parts[2]][tables.places[2]]).solve(slopes)

        left = squares - dot(slopes, exact[1:])
        # A feature that is nearly constant, or nearly a covariate, has too few digits left.
        least = np.where(self.missing > 0, _LEFT_WITH_GAPS, _LEFT) * squares
        self.length = np.sqrt(np.where(left > least, left, np.nan))
        self.score = (exact[0] - dot(slopes, sums[0, tables.parts[1]])) / self.length
        low, high = _SINGLE_RANGE
        units = np.where(((squares > low) & (squares < high)) | (squares == 0), 1, np.sqrt(squares))
        if (units != 1).any():
            block = CompactBlock(block.values / units, block.missing)
        self._touching = sums[0, tables.parts[1]] + tables.drift * np.nan_to_num(self.score) ** 2
        tangents = self._add_powers(block, (slopes / units).astype(np.float32))
        scale = factor = units / self.length
        for a, (place, _) in enumerate(tables.by_power[1:], 1):
            sums[a, place] *= scale
            scale = scale * factor
        sums[1, 0], sums[2, 0] = self.score, -0.5
        for a, (m, _) in tables.tangents.items():
            gradient = tangents[a] * factor**a / factorial(m - 1)
            sums[a, tables.parts[1]] += gradient
            sums[a, 0] -= dot(gradient, self._touching) * (m - 1) / m
        # The norms of x, in the weights w.
        self.norms = {a: sums[a, tables.by_power[a][0]][-1] ** (1 / a) for a in _NORMS}

    def _add_powers(self, block: CompactBlock, slopes: Floats) -> dict[int, Floats]:
        """Sum the powers of the features' residuals, times the tables. Return the tangents."""
        tables, touching = self.tables, self._touching.astype(np.float32)
        tangents: dict[int, Any] = dict.fromkeys(tables.tangents, 0)
        totals: list[Any] = [0] * len(tables.by_power)
        for rows, x in block.tiles(np.float32):
            power = np.matmul(tables.z[rows], slopes, out=np.empty_like(x))
            x -= power
            if block.missing is not None:
                x *= ~block.missing[rows]
            if tangents:
                move = np.matmul(tables.z[rows], touching, out=np.empty_like(x))
                moves, work = {2: move, 3: move * move}, np.empty_like(x)
            for a, (_, table) in enumerate(tables.by_power[1:], 1):
                x_a = x if a == 1 else np.multiply(power if a > 2 else x, x, out=power)
                totals[a] += np.dot(table[rows].T, x_a)
                if a in tangents:
                    m, columns = tables.tangents[a]
                    tangents[a] += np.dot(columns[rows].T, np.multiply(x_a, moves[m], out=work))
        for a, (place, _) in enumerate(tables.by_power[1:], 1):
            self.sums[a, place] = totals[a]
        return tangents

    def first_guess(self) -> Floats:
        """Return the maximum as far as the third powers tell."""
        b = self.score
        return self.guess_at(b + b * b * (3 * self.sums[3, 0] + 4 * b * self.sums[4, 0]))

    def guess_at(self, b: Floats) -> Floats:
        sums, linear = self.sums, self.tables.parts[1]
        return np.vstack([sums[0, linear] + b * b * (sums[2, linear] + b * sums[3, linear]), b])

    def at(self, point: Floats) -> tuple[Floats, Floats, Floats]:
        tables, g, b = self.tables, point[:-1], point[-1]
        # The powers of b, and their first and second derivatives.
        exponents = np.arange(len(self.sums))[:, None]
        powers = np.zeros((3, len(exponents), len(b)))
        powers[0, 0] = 1
        for a in range(1, len(exponents)):
            np.multiply(powers[0, a - 1], b, out=powers[0, a])
        for order in (1, 2):
            np.multiply(exponents[1:], powers[order - 1, :-1], out=powers[order, 1:])
        # For derivatives in g of order 0, 1 and 2, those in b that bring the order up to 2.
        found = [np.zeros((3 - order, *(len(g),) * order, len(b))) for order in range(3)]

        def contract(tensor: Floats, in_b: int, m: int) -> None:
            for left in range(tensor.ndim - 1, -1, -1):
                if left + in_b < 3:
                    found[left][in_b] += tensor if m - left < 2 else tensor / factorial(m - left)
                if left:
                    tensor = np.einsum("...ib,ib->...b", tensor, g)

        # No derivative in g is beyond the second, so a higher power is first cut to a matrix, for
        # which only the distinct pairs of covariates are worked out.
        pairs = tuple(monomials(len(g), 2)[0].T)
        for m, top in enumerate(tables.degrees):
            coefficients = self.sums[: top + 1, tables.parts[m]]
            for in_b in range(min(top + 1, 3)):
                packed = np.einsum("ab,ajb->jb", powers[in_b, in_b : top + 1], coefficients[in_b:])
                if m == 3:
                    packed = np.einsum("jib,ib->jb", packed[tables.places[3][pairs]], g)
                contract(packed[tables.places[min(m, 2)]], in_b, m)
        contract(self.null.curvature_term(g, len(tables.degrees)), 0, len(tables.degrees))
        values, slopes, curvatures = found
        information = np.zeros((len(point), len(point), len(b)))
        information[:-1, :-1], information[-1] = -curvatures[0], -np.vstack([slopes[1], values[2]])
        return values[0], np.vstack([slopes[0], values[1]]), information

    def test(self, top: Maximum, b: Floats) -> tuple[Floats, Floats]:
        if not (np.nan_to_num(b).any() or self.missing.any()):  # This is the null fit itself.
            return np.maximum(top.value, 0), self.score**2
        return super().test(top, b)

    def omitted(self, point: Floats, factor: Cholesky) -> Floats:
        """Gauge the first omitted term of each power of g, by Hoelder's inequality."""
        # Norms in the weights w: t is the L4 norm of z'g, and s the L8 norm of b x.
        t, b = self.null.norm(point[:-1]), np.abs(point[-1])
        unit = self.norms[8]
        s = b * unit
        # The last term in b alone stands for those beyond it, in the curvature as well.
        size = (s * s + 12 * unit**2) * s**6 / factorial(8) + s**6 * t / 720
        if self.tables.degrees == DEGREES:
            return size + s**4 * t**2 / 48 + b * self.norms[4] * t**3 / 6 + t**4 / 24
        size += s**3 * t**3 / 36 + (s + t + self.missing / self.null.p) * t**4 / 24
        if not self.tables.tangents:
            return size + s**4 * t**2 / 48
        # A tangent leaves out the higher powers of g's distance from where it touches.
        away = self.null.norm(point[:-1] - self._touching)
        cubic = away**2 * (3 * self.null.norm(self._touching) + away) / 6
        size += (b * self.norms[4] + s * s / 2) * cubic + s**4 * away**2 / 48
        return size + s**5 * t**2 / 240


# The first guess moves no predictor by more than this in a step, until the gain is small.
_LONGEST_STEP, _SMALL_GAIN, _MOST_GUESSES = 1.5, 1e-2, 12
_FAR = 60  # A row whose predictor has moved this far towards its response is fitted to rounding.


class Carriers(Expansion):
    """The features of a block, each less its `baseline`, which the intercept absorbs."""

    def __init__(
        self, null: NullFit, block: CompactBlock, baseline: np.ndarray, accuracy: float
    ) -> None:
        self.null, self.accuracy = null, accuracy
        listed = block.values != baseline
        self._lists = lists = RowLists(
            marked(listed if block.missing is None else listed | block.missing)
        )
        rows, feature = lists.rows, lists.feature[:, None]
        present = (
            lists.real if block.missing is None else lists.real & ~block.missing[rows, feature]
        )
        x = np.where(present, block.values[rows, feature] - baseline[feature].astype(float), 0)
        self.length = np.sqrt(self._total(null.w[rows] * x * x))
        self._x = x / self.length[feature]
        self._y, self._eta, self._z = null.y[rows], null.eta[rows], null.z.take(rows, axis=0)
        self._single = self._z.astype(np.float32)
        self._transposed = self._single.swapaxes(1, 2).copy()
        self._weights = null.weights[rows] * lists.real
        self._present_weights = self._weights * present
        # Missing rows are counted from their value at the null fit.
        at_null = null.family.terms(self._y, self._eta, 0)[0]
        self._missing = self._total((self._weights - self._present_weights) * at_null)

        # If every carrier's response is the end of its range that b pushes it to, b is infinite.
        low, high = null.family.mean_range
        pull = np.sign(x) * ((self._y == high) * 1.0 - (self._y == low))
        self._side = np.trunc(self._total(pull) / self._total(np.abs(np.sign(x))))
        self.separated = np.abs(self._side) == 1

    def _total(self, values: Floats) -> Floats:
        return self._lists.total(values @ np.ones(values.shape[1]))

    def first_guess(self) -> Floats:
        """Return the maximum over b alone."""
        feature, sizes = self._lists.feature, np.abs(self._x)
        largest, least = np.zeros(len(self.length)), np.full(len(self.length), np.inf)
        np.maximum.at(largest, feature, sizes.max(axis=1))
        np.minimum.at(least, feature, sizes.min(axis=1, where=sizes > 0, initial=np.inf))
        b, weighted = np.zeros(len(largest)), self._present_weights * self._x
        for _ in range(_MOST_GUESSES):
            _, slope, curvature = self.null.family.terms(
                self._y, self._eta + b[feature, None] * self._x
            )
            slope = self._total(weighted * slope) * ~self.separated
            step = slope / self._total(weighted * self._x * curvature)
            b += np.clip(step, -_LONGEST_STEP / largest, _LONGEST_STEP / largest)
            if not (slope * step > 2 * _SMALL_GAIN).any():
                break
        return self.guess_at(np.where(self.separated, self._side * _FAR / least, b))

    def at(self, point: Floats) -> tuple[Floats, Floats, Floats]:
        null, lists, z, x = self.null, self._lists, self._z, self._x
        of_runs = point.T[lists.feature]
        eta = self._eta + (z @ of_runs[:, :-1, None])[:, :, 0]
        exact = [
            self._present_weights * t for t in null.family.terms(self._y, eta + of_runs[:, -1:] * x)
        ]
        values, slopes, curvatures = (
            new - self._weights * old
            for new, old in zip(exact, null.family.terms(self._y, eta), strict=True)
        )
        gradient_g, cross = lists.total(np.stack([slopes, exact[2] * x], axis=1) @ z)
        # This is a small change to the information of g, for which single precision is enough.
        weighted = self._transposed * curvatures.astype(np.float32)[:, None]
        change = lists.total(weighted @ self._single)

        value, gradient, shared = null.at(point[:-1])
        information = np.zeros((len(point), *point.shape))
        information[:-1, :-1], information[-1, :-1] = shared + change, cross
        information[-1, -1] = self._total(exact[2] * x * x)
        gradient = np.vstack([gradient + gradient_g, self._total(exact[1] * x)])
        return value + self._total(values) + self._missing, gradient, information

    def omitted(self, point: Floats, factor: Cholesky) -> Floats:
        """Bound the fifth power of z'g, in the value and in the curvature of b's profile."""
        null, g = self.null, point[:-1]
        farthest, t = null.longest_row * np.sqrt(dot(g, g)), null.norm(g)
        ridge = null.norm(factor.lower[-1, :-1] / factor.lower[-1, -1])  # How g moves with b.
        return farthest * t * t * (t * t / 120 + ridge * ridge / 6)
