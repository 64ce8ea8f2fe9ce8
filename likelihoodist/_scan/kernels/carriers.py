"""Logistic and Poisson scans of predictors that are 0 in most rows, as rare variants are.

The effect b of a rare variant can be large, so a series in b fails. But b enters only the few rows
that carry the variant, and the covariates' coefficients move little. With f a row's log-likelihood
and eta its predictor at the null fit,

    l(b, g) = sum over all rows of f(eta + z'g)
            + sum over the carriers of f(eta + z'g + b x)
            - sum over the carriers and the missing rows of f(eta + z'g)

The first sum is a polynomial in g that all features share, and the others are taken exactly.
"""

import numpy as np

from likelihoodist._scan.kernels.batch import Cholesky, dot
from likelihoodist._scan.kernels.null_fit import Expansion, NullFit
from likelihoodist._scan.kernels.row_lists import RowLists
from likelihoodist._scan.reading.compact import CompactBlock, marked
from likelihoodist._types import Floats

# The first guess moves no predictor by more than this in a step, until the gain is small.
_LONGEST_STEP, _SMALL_GAIN, _MOST_STEPS = 1.5, 1e-2, 12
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
        self._own_weights = self._weights * present
        # Missing rows are counted from their value at the null fit.
        at_null = null.family.terms(self._y, self._eta, 0)[0]
        self._missing = self._total((self._weights - self._own_weights) * at_null)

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
        b, weighted = np.zeros(len(largest)), self._own_weights * self._x
        for _ in range(_MOST_STEPS):
            _, slope, curvature = self.null.family.terms(
                self._y, self._eta + b[feature, None] * self._x
            )
            slope = self._total(weighted * slope) * ~self.separated
            step = slope / self._total(weighted * self._x * curvature)
            b += np.clip(step, -_LONGEST_STEP / largest, _LONGEST_STEP / largest)
            if not (slope * step > 2 * _SMALL_GAIN).any():
                break
        b = np.where(self.separated, self._side * _FAR / least, b)
        return np.vstack([np.zeros((self.null.p, len(b))), b])

    def at(self, point: Floats) -> tuple[Floats, Floats, Floats]:
        null, lists, z, x = self.null, self._lists, self._z, self._x
        own = point.T[lists.feature]
        eta = self._eta + (z @ own[:, :-1, None])[:, :, 0]
        exact = [self._own_weights * t for t in null.family.terms(self._y, eta + own[:, -1:] * x)]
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
