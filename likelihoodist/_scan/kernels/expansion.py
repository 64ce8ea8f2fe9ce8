"""Logistic and Poisson scans of predictors, by a Taylor series around the fit without them.

Let the covariates z be orthonormal in the null fit's weights w, and let x be a feature's residual
on them, scaled to unit length. With f_k the k-th derivative of a row's log-likelihood at the null
fit, moving its predictor by b x + z'g gives

    l(b, g) - l(0, 0) = sum over a and m of  b^a / (a! m!) * sum over rows of f_(a+m) x^a (z'g)^m

The sums over rows are matrix products of the powers of x with tables that all features share, so
the data are read once and no exponential is taken. In a large sample b x is small and z'g is of
the order of its square, so few terms are needed. The omitted ones are gauged for each feature,
and one for which they are not negligible, such as a strong or rare one, gets Newton's method.

The linear and quadratic terms are in double precision. The rest are small corrections, for which
single precision costs under 1e-7 in a log ratio.
"""

from functools import lru_cache
from itertools import combinations_with_replacement
from math import factorial

import numpy as np
from numpy.polynomial import polynomial

from likelihoodist._likelihoods.families import Binomial
from likelihoodist._scan.kernels.batch import Cholesky, dot, product
from likelihoodist._scan.kernels.newton import TOLERANCE, GLMBlock
from likelihoodist._types import Bools, Floats, Ints

# The highest power of b that goes with each power of g. The next power of g has b^0 only, and so
# is shared. Missing rows move the null fit itself, which takes one power more.
DEGREES, DEGREES_WITH_GAPS = (8, 5, 3), (8, 5, 3, 2)
_NORMS = (4, 8)
_SINGLE_RANGE = 1e-2, 1e7  # Sums of squares whose eighth powers fit in single precision.
# The least share of a feature's squares that the covariates must leave, with gaps and without.
_LEFT_WITH_GAPS, _LEFT = 0.01, 0.001
_LEAST_PIVOT = 0.3  # Pivots are near 1, unless a feature lacks a whole level of a covariate.
_MOST_STEPS = 6  # Wherever the series holds, Newton's method needs fewer.


@lru_cache(maxsize=16)
def _monomials(size: int, degree: int) -> tuple[Ints, Ints]:
    """List the distinct products of some variables, and where each lies in a symmetric tensor."""
    distinct = list(combinations_with_replacement(range(size), degree))
    places = {factors: j for j, factors in enumerate(distinct)}
    tensor = [places[tuple(sorted(index))] for index in np.ndindex((size,) * degree)]
    return np.array(distinct, dtype=int), np.reshape(tensor, (size,) * degree)


class _Table:
    """Rows to multiply by tiles of features.

    BLAS multiplies small matrices as they lie, in half the time that it takes to repack large
    ones, so a tall table is cut into runs of samples.
    """

    def __init__(self, rows: Floats, first: int) -> None:
        self.rows, rows = slice(first, len(rows)), rows[first:]
        size = rows.shape[1]
        runs = min(len(rows) // 8 * 4, size // 32) + 1
        length = size // runs
        self._split = length * runs
        self._runs = rows[:, : self._split].reshape(-1, runs, length).swapaxes(0, 1).copy()
        self._rest = rows[:, self._split :].copy()

    def times(self, tile: Floats) -> Floats:
        runs, _, length = self._runs.shape
        if runs == 1:  # np.dot lets other threads run, where @ does so only if its result is large.
            return np.dot(self._runs[0], tile)
        sums = np.add.reduce(self._runs @ tile[: self._split].reshape(runs, length, -1))
        return sums + self._rest @ tile[self._split :] if self._rest.size else sums


class Tables:
    """What all features share: the null fit's derivatives, times products of the covariates."""

    def __init__(self, null: GLMBlock, u: Floats, degrees: tuple[int, ...]) -> None:
        mean = null.family.link.mean(null.predictor(u))[0]
        f = [product(each, null.weights)[:, 0] for each in _derivatives(null, mean)]
        self.degrees, self.w, shared = degrees, -f[2], null.columns.shared
        z = shared @ np.linalg.inv(np.linalg.cholesky((shared.T * self.w) @ shared)).T
        self.p = z.shape[1]
        self.z = z.astype(np.float32)
        products = [z.T[_monomials(self.p, m)[0]].prod(axis=1) for m in range(len(degrees))]
        self.places = [_monomials(self.p, m)[1] for m in range(len(degrees))]
        edges = np.cumsum([0, *map(len, products)])
        self.parts = [slice(*edges[m : m + 2]) for m in range(len(degrees))]
        self.exact = np.vstack([f[1], z.T * self.w])

        def table(a: int) -> _Table:
            own = [
                f[a + m] * products[m] / factorial(a) for m, top in enumerate(degrees) if a <= top
            ]
            # A last row may be there for a norm. The first rows' sums may be known exactly.
            rows = np.vstack(own + [self.w] * (a in _NORMS), dtype=np.float32)
            return _Table(rows, {1: 1 + self.p, 2: 1}.get(a, 0))

        # For each power of x, the tables of all the powers of g that go with it.
        self.by_power = [table(a) for a in range(degrees[0] + 1)]
        self.complete = np.concatenate([own @ f[m] for m, own in enumerate(products)])
        self.last = ((products[-1] * f[len(degrees)]) @ z)[self.places[-1]]
        self.kurtosis = (products[2] * self.w) @ products[2].T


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


class Series:
    """The series of each feature in a block. `sums[a]` has the coefficients that go with b^a."""

    def __init__(self, tables: Tables, width: int, accuracy: float) -> None:
        self.tables, self.accuracy = tables, accuracy
        self.sums = np.zeros((len(tables.by_power), len(tables.complete), width))
        self.sums[0] = tables.complete[:, None]
        self.missing = np.zeros(width)  # The leverage of the rows that a feature lacks.
        self._exact, self._slopes = np.empty((tables.p + 1, width)), np.empty((tables.p, width))
        self._squares, self._units = np.ones((2, width))

    def add(self, where: slice, values: Floats, gaps: Bools | None, room: Floats) -> None:
        """Take the sums over rows for a tile of features, whose values are 0 in the `gaps`.

        `room` is scratch space of the tile's shape. Other threads wait during Python's own work,
        so all that can be is left to `finish`.
        """
        tables, sums = self.tables, self.sums[..., where]
        exact = self._exact[:, where] = np.dot(tables.exact, values)
        squares = self._squares[where] = np.dot(tables.w, np.square(values, out=room))
        slopes = exact[1:]
        if gaps is not None:
            absent = gaps.astype(np.float32, order="C")
            sums[0] -= tables.by_power[0].times(absent)
            information = -sums[0, tables.parts[2]][tables.places[2]]
            slopes = Cholesky(information).solve(slopes)
            self.missing[where] = tables.p - np.trace(information)
        self._slopes[:, where] = slopes

        x, power = room.view(np.float32).reshape(2, *values.shape)
        low, high = _SINGLE_RANGE
        if squares.max() < high and squares.min(where=squares > 0, initial=1) > low:
            np.copyto(x, values)
        else:
            units = self._units[where] = np.sqrt(np.where(squares > 0, squares, 1))
            np.divide(values, units, out=x)
            slopes = slopes / units
        x -= np.dot(tables.z, slopes.astype(np.float32), out=power)
        if gaps is not None:
            x *= np.subtract(1, absent, out=absent)
        for a, table in enumerate(tables.by_power[1:], 1):
            if a > 1:
                np.multiply(power if a > 2 else x, x, out=power)
            sums[a, table.rows] = table.times(power if a > 1 else x)

    def finish(self) -> None:
        """Scale the features' residuals to unit length, once all are added."""
        tables, sums, exact, slopes = self.tables, self.sums, self._exact, self._slopes
        left = self._squares - dot(slopes, exact[1:])
        # A feature that is nearly constant, or nearly a covariate, has too few digits left.
        least = np.where(self.missing > 0, _LEFT_WITH_GAPS, _LEFT) * self._squares
        self.length = np.sqrt(np.where(left > least, left, np.nan))
        self.score = (exact[0] - dot(slopes, sums[0, tables.parts[1]])) / self.length
        scale = factor = self._units / self.length
        for a, table in enumerate(tables.by_power[1:], 1):
            sums[a, table.rows] *= scale
            scale = scale * factor
        sums[1, 0], sums[2, 0] = self.score, -0.5
        # The norms of x, in the weights w.
        self.norms = {a: sums[a, tables.by_power[a].rows][-1] ** (1 / a) for a in _NORMS}

    def first_guess(self) -> Floats:
        """Return the maximum as far as the third powers tell."""
        sums, linear, b = self.sums, self.tables.parts[1], self.score
        b = b + b * b * (3 * sums[3, 0] + 4 * b * sums[4, 0])
        return np.vstack([sums[0, linear] + b * b * (sums[2, linear] + b * sums[3, linear]), b])

    def at(self, point: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the value, the gradient and the information's lower triangle at (g, b)."""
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
        found = [np.zeros((3 - order, *(tables.p,) * order, len(b))) for order in range(3)]

        def contract(tensor: Floats, in_b: int, m: int) -> None:
            for left in range(tensor.ndim - 1, -1, -1):
                if left + in_b < 3:
                    found[left][in_b] += tensor if m - left < 2 else tensor / factorial(m - left)
                if left:
                    tensor = np.einsum("...ib,ib->...b", tensor, g)

        for m, top in enumerate(tables.degrees):
            own = self.sums[: top + 1, tables.parts[m]]
            for in_b in range(3):
                packed = np.einsum("ab,ajb->jb", powers[in_b, in_b : top + 1], own[in_b:])
                contract(packed[tables.places[m]], in_b, m)
        contract(np.tensordot(tables.last, g, 1), 0, len(tables.degrees))
        values, slopes, curvatures = found
        information = np.zeros((len(point), len(point), len(b)))
        information[:-1, :-1], information[-1] = -curvatures[0], -np.vstack([slopes[1], values[2]])
        return values[0], np.vstack([slopes[0], values[1]]), information

    def maximise_from(self, point: Floats, free: int) -> tuple[Floats, Cholesky]:
        """Maximise over the first coordinates, in place. The value is NaN if it is in doubt."""
        for _ in range(_MOST_STEPS):
            value, gradient, information = self.at(point)
            factor = Cholesky(information[:free, :free])
            scaled = factor.forward(gradient[:free])
            point[:free] += factor.backward(scaled)
            gain, sound = dot(scaled, scaled) / 2, self._omitted(point) < self.accuracy
            if not (sound & (gain > TOLERANCE)).any():
                break
        sound &= (gain <= TOLERANCE) & (factor.pivots.min(axis=0) > _LEAST_PIVOT)
        return np.where(sound, value + gain, np.nan), factor

    def _omitted(self, point: Floats) -> Floats:
        """Gauge the first omitted term of each power of g, by Hoelder's inequality."""
        tables, g, b = self.tables, point[:-1], np.abs(point[-1])
        left, right = _monomials(tables.p, 2)[0].T
        pairs = g[left] * g[right] * np.where(left == right, 1, 2)[:, None]
        # Norms in the weights w: t is the L4 norm of z'g, and s the L8 norm of b x.
        t = np.abs(dot(tables.kurtosis @ pairs, pairs)) ** 0.25
        unit = self.norms[8]
        s = b * unit
        # The last term in b alone stands for those beyond it, in the curvature as well.
        size = (s * s + 12 * unit**2) * s**6 / factorial(8) + s**6 * t / 720 + s**4 * t**2 / 48
        if tables.degrees == DEGREES:
            return size + b * self.norms[4] * t**3 / 6 + t**4 / 24
        return size + s**3 * t**3 / 36 + (s + t + self.missing / tables.p) * t**4 / 24
