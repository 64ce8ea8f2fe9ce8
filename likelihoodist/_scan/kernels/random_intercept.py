"""Generalised least squares for a block of features that have a random intercept.

With precisions W, the rows have the covariance sigma^2 (W^-1 + gamma Z Z'). Any cross-product
under its inverse is that of the deviations from the groups' weighted means, plus that of the means
themselves, where a group of total weight n counts n / (1 + gamma n) times. Only the second part
depends on gamma, and it has one row for each group.

gamma is given as an *inflation*, 1 + gamma m, for a group of the feature's average weight m. In a
balanced design that is the ratio of the expected mean squares between and within the groups.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from likelihoodist._likelihoods.free_scales import NormalScale
from likelihoodist._scan.kernels.batch import Batch, Cholesky, Columns, dot, total
from likelihoodist._types import Floats, Ints

# A unit column with a smaller sum of squares within the groups is constant there but for rounding.
_CONSTANT_WITHIN = 1e-12
_LARGEST_LOG_INFLATION = 50.0  # Beyond it, the variation within the groups is rounding error.
_SECTIONS = 30  # Each leaves two thirds of a bracket. The value is then right to about 1e-9.


class Fits(NamedTuple):
    """Each feature's fit at one inflation, and at unit residual variance."""

    rss: Floats
    log_volume: Floats  # The log determinant of the covariance V, less that of W^-1.
    log_information: Floats  # That of X' V^-1 X, which REML adds.
    effects: Floats  # The target's, whose squares sum to the rise in `rss` without it.
    unit_se: Floats  # Of the last coefficient.


class GroupedRows:
    """A batch, split into its parts within and between the groups."""

    def __init__(self, batch: Batch, groups: Ints) -> None:
        self.batch, self._groups = batch, groups
        factor, self.aliased, self.doubtful = batch.rank()
        # Starting from the residuals of least squares, no large mean costs any digits.
        effects, residuals = batch.least_squares(factor)
        self._start = factor.backward(effects)
        weights = np.ones((len(groups), 1)) if batch.weights is None else batch.weights
        self.plain_rss = dot(residuals * weights, residuals)
        self.total_squares = self.plain_rss + dot(effects, effects)

        members = sparse.csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))))
        self._sizes = members @ weights
        # Missing rows must not change what an inflation means, so the size is that of all the rows.
        mean_weight = total(weights) / batch.nobs[: weights.shape[1]]
        self._typical_size = mean_weight * len(groups) / members.shape[0]
        shares = weights / np.where(self._sizes > 0, self._sizes, 1)[groups]
        columns = batch.columns.shared.T[:, :, None]
        means = np.array([members @ (column * shares) for column in columns])
        self._means = Columns(np.zeros((members.shape[0], 0)), means, np.ones(1))
        self._mean_residuals = members @ (residuals * shares)

        centred = Columns(np.zeros((len(groups), 0)), columns - means[:, groups], np.ones(1))
        residuals = residuals - self._mean_residuals[groups]
        self._centred, self._residuals, self._weights = centred, residuals, weights
        self._gram = centred.gram(weights)
        self._products = centred.project(residuals * weights)
        self._squares = dot(residuals * weights, residuals)

    def within(self) -> tuple[Floats, Floats]:
        """Return the residual sum of squares and degrees of freedom, if the groups are fixed."""
        factor = Cholesky(self._gram, _CONSTANT_WITHIN, 1.0)
        effects = factor.forward(self._products)
        rank = (factor.pivots > _CONSTANT_WITHIN).sum(axis=0) + (self._sizes > 0).sum(axis=0)
        return np.maximum(self._squares - dot(effects, effects), 0), self.batch.nobs - rank

    def _solved(self, inflation: float | Floats) -> tuple[Floats, Cholesky, Floats]:
        """Return each group's own inflation, the factor of X' V^-1 X, and the effects."""
        growth = 1 + (inflation - 1) * self._sizes / self._typical_size
        weights = self._sizes / growth
        gram = self._gram + self._means.gram(weights)
        gram[np.diag_indices(len(gram))] += self.aliased  # This holds those coefficients at 0.
        factor = Cholesky(gram, np.finfo(float).tiny)
        products = self._products + self._means.project(self._mean_residuals * weights)
        return growth, factor, factor.forward(products)

    def at(self, inflation: float | Floats) -> Fits:
        """Fit every feature at one inflation, or at one each."""
        growth, factor, effects = self._solved(inflation)
        between = dot(self._mean_residuals**2, self._sizes / growth)
        rss = self._squares + between - dot(effects, effects)
        tested = slice(-self.batch.n_tested, None)
        lower = factor.lower[tested, tested]
        return Fits(
            np.maximum(rss, 0),
            total(np.log(growth)),
            total(np.log(factor.pivots)),
            effects[tested] + (lower * self._start[tested, None]).sum(axis=0),
            1 / (lower[-1, -1] * self.batch.columns.length),
        )

    def at_each(self, inflations: Floats) -> Fits:
        """Fit every feature at each of some inflations, which become the first axis."""
        return Fits(*map(np.array, zip(*map(self.at, inflations), strict=True)))

    def whitened_residuals(self, inflation: Floats) -> Floats:
        """Return residuals from which the correlation within the groups is taken out."""
        growth, factor, effects = self._solved(inflation)
        step = factor.backward(effects)
        between = (self._mean_residuals - self._means.predict(step)) / np.sqrt(growth)
        within = self._residuals - self._centred.predict(step)
        return (within + between[self._groups]) * np.sqrt(self._weights)

    def maximum(self, inflations: Floats) -> Floats:
        """Return each feature's greatest log-likelihood, searching from the best of a grid."""
        batch = self.batch

        def loglike(fits: Fits) -> Floats:
            return NormalScale(batch.nobs).loglike(fits.rss) - fits.log_volume / 2

        values, logs = loglike(self.at_each(inflations)), np.log(inflations)
        best = values.argmax(axis=0)
        low = logs[np.maximum(best - 1, 0)]
        high = np.append(logs, _LARGEST_LOG_INFLATION)[best + 1]
        for _ in range(_SECTIONS):
            left, right = (2 * low + high) / 3, (low + 2 * high) / 3
            rises = loglike(self.at(np.exp(left))) < loglike(self.at(np.exp(right)))
            low, high = np.where(rises, left, low), np.where(rises, high, right)
        found = np.maximum(loglike(self.at(np.exp((low + high) / 2))), values.max(axis=0))
        jacobian = 0 if batch.precision is None else total(np.log(batch.precision), batch.repeats)
        return found + jacobian / 2
