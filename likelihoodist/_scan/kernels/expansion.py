"""Logistic and Poisson scans of predictors, by a Taylor series around the fit without them.

Let the covariates z be orthonormal in the null fit's weights w, and let x be a feature's residual
on them, scaled to unit length. With f_k the k-th derivative of a row's log-likelihood at the null
fit, moving its predictor by b x + z'g gives

    l(b, g) - l(0, 0) = sum over a and m of  b^a / (a! m!) * sum over rows of f_(a+m) x^a (z'g)^m

The sums over rows are matrix products of the powers of x with tables that all features share, so
the data are read once and no exponential is taken. In a large sample b x is small and z'g is of
the order of its square, so few terms are needed. The omitted ones are gauged for each feature,
and one for which they are not negligible, such as a strong or rare one, is left to another method.

The linear and quadratic terms are in double precision. The rest are small corrections, for which
single precision costs under 1e-7 in a log ratio.
"""

from math import factorial

import numpy as np

from likelihoodist._scan.kernels.batch import Cholesky, dot
from likelihoodist._scan.kernels.null_fit import Expansion, Maximum, NullFit, monomials
from likelihoodist._scan.reading.compact import CompactBlock
from likelihoodist._types import Floats

# The highest power of b that goes with each power of g. The next power of g has b^0 only, and so
# is shared. Missing rows move the null fit itself, which takes one power more. Its columns
# are most of the work, so a large scan, which asks for fewer digits, pairs it with less of b.
DEGREES, DEGREES_WITH_GAPS, DEGREES_IF_LARGE = (8, 5, 3), (8, 5, 3, 2), (8, 5, 3, 1)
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
        self.complete = np.concatenate([own @ f[m] for m, own in enumerate(products)])
        self.last = ((products[-1] * f[len(degrees)]) @ null.z)[self.places[-1]]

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
            slopes = Cholesky(-sums[0, tables.parts[2]][tables.places[2]]).solve(slopes)

        left = squares - dot(slopes, exact[1:])
        # A feature that is nearly constant, or nearly a covariate, has too few digits left.
        least = np.where(self.missing > 0, _LEFT_WITH_GAPS, _LEFT) * squares
        self.length = np.sqrt(np.where(left > least, left, np.nan))
        self.score = (exact[0] - dot(slopes, sums[0, tables.parts[1]])) / self.length
        low, high = _SINGLE_RANGE
        units = np.where(((squares > low) & (squares < high)) | (squares == 0), 1, np.sqrt(squares))
        if (units != 1).any():
            block = CompactBlock(block.values / units, block.missing)
        self._add_powers(block, (slopes / units).astype(np.float32))
        scale = factor = units / self.length
        for a, (place, _) in enumerate(tables.by_power[1:], 1):
            sums[a, place] *= scale
            scale = scale * factor
        sums[1, 0], sums[2, 0] = self.score, -0.5
        # The norms of x, in the weights w.
        self.norms = {a: sums[a, tables.by_power[a][0]][-1] ** (1 / a) for a in _NORMS}

    def _add_powers(self, block: CompactBlock, slopes: Floats) -> None:
        """Sum the powers of the features' residuals, times the tables."""
        tables = self.tables
        for rows, x in block.tiles(np.float32):
            power = np.matmul(tables.z[rows], slopes, out=np.empty_like(x))
            x -= power
            if block.missing is not None:
                np.copyto(x, 0, where=block.missing[rows])
            for a, (place, table) in enumerate(tables.by_power[1:], 1):
                if a > 1:
                    np.multiply(power if a > 2 else x, x, out=power)
                self.sums[a, place] += np.dot(table[rows].T, power if a > 1 else x)

    def first_guess(self) -> Floats:
        """Return the maximum as far as the third powers tell."""
        sums, linear, b = self.sums, self.tables.parts[1], self.score
        b = b + b * b * (3 * sums[3, 0] + 4 * b * sums[4, 0])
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
        size = (s * s + 12 * unit**2) * s**6 / factorial(8) + s**6 * t / 720 + s**4 * t**2 / 48
        if self.tables.degrees == DEGREES:
            return size + b * self.norms[4] * t**3 / 6 + t**4 / 24
        a = self.tables.degrees[-1] + 1
        size += s**a * t**3 / (6 * factorial(a))
        return size + (s + t + self.missing / self.null.p) * t**4 / 24
