"""A block of linear models with a random intercept, and the prior of its variance.

With precisions W, the rows have the covariance sigma^2 (W^-1 + gamma Z Z'). Any cross-product
under its inverse is that of the deviations from the groups' weighted means, plus that of the means
themselves, where a group of total weight n counts n / (1 + gamma n) times. Only the second part
depends on gamma, and it has one row for each group.

gamma is given as an *inflation*, 1 + gamma m, for a group of the feature's average weight m. In a
balanced design that is the ratio of the expected mean squares between and within the groups.

The prior of a feature's residual variance sigma^2 is that of any linear scan, fitted to the
residuals within the groups, which do not depend on the inflation. With sigma^2 integrated out, each
feature has a restricted likelihood on a grid of inflations. Their prior is the distribution on that
grid under which all the features are likeliest (Kiefer and Wolfowitz, 1956).

If the features have one correlation, that prior is narrow, and the test is nearly that of limma's
``duplicateCorrelation``. If they differ it is wide, and each relies more on its own groups.

The posterior gives a mixture of t distributions, for which one t stands. A t is a normal whose
variance is inverse gamma. That one has the mixture's mean of the log of that variance, and its mean
of the variance itself, which speaks for the tails.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from likelihoodist._evidence.common.numerics import mixture_weights
from likelihoodist._likelihoods.free_scales import NormalScale
from likelihoodist._scan.batched_algebra import Batch, Cholesky, Columns, dot, total
from likelihoodist._types import Floats, Ints

# A unit column with a smaller sum of squares within the groups is constant there but for rounding.
_CONSTANT_WITHIN = 1e-12
_LARGEST_LOG_INFLATION = 50.0  # Beyond it, the variation within the groups is rounding error.
_SECTIONS = 30  # Each leaves two thirds of a bracket. The value is then right to about 1e-9.


class GLSSolution(NamedTuple):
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
        factor = Cholesky.of(self._gram, _CONSTANT_WITHIN, 1.0)
        effects = factor.forward(self._products)
        rank = (factor.pivots > _CONSTANT_WITHIN).sum(axis=0) + (self._sizes > 0).sum(axis=0)
        return np.maximum(self._squares - dot(effects, effects), 0), self.batch.nobs - rank

    def _solved(self, inflation: float | Floats) -> tuple[Floats, Cholesky, Floats]:
        """Return each group's own inflation, the factor of X' V^-1 X, and the effects."""
        growth = 1 + (inflation - 1) * self._sizes / self._typical_size
        weights = self._sizes / growth
        gram = self._gram + self._means.gram(weights)
        gram[np.diag_indices(len(gram))] += self.aliased  # This holds those coefficients at 0.
        factor = Cholesky.of(gram, np.finfo(float).tiny)
        products = self._products + self._means.project(self._mean_residuals * weights)
        return growth, factor, factor.forward(products)

    def at(self, inflation: float | Floats) -> GLSSolution:
        """Fit every feature at one inflation, or at one each."""
        growth, factor, effects = self._solved(inflation)
        between = dot(self._mean_residuals**2, self._sizes / growth)
        rss = self._squares + between - dot(effects, effects)
        tested = slice(-self.batch.n_tested, None)
        lower = factor.lower[tested, tested]
        return GLSSolution(
            np.maximum(rss, 0),
            total(np.log(growth)),
            total(np.log(factor.pivots)),
            effects[tested] + (lower * self._start[tested, None]).sum(axis=0),
            1 / (lower[-1, -1] * self.batch.columns.length),
        )

    def coordinates(self, inflation: float) -> tuple[Floats, Cholesky]:
        """Return every feature's fit in the batch's columns, and the factor of its information."""
        _, factor, effects = self._solved(inflation)
        return self._start + factor.backward(effects), factor

    def at_each(self, inflations: Floats) -> GLSSolution:
        """Fit every feature at each of some inflations, which become the first axis."""
        return GLSSolution(*map(np.array, zip(*map(self.at, inflations), strict=True)))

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

        def loglike(fits: GLSSolution) -> Floats:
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
        return found + batch.log_jacobian


_FINEST_STEP = 0.1  # In the log inflation. Rounding to it acts as 2,400 degrees of freedom would.
_STEP_GROWTH = 0.12  # Far from the typical inflation there are few features, and steps can widen,
_WIDEST_STEP = 0.5  # up to this or to the standard error of one feature's log inflation.
_REACH = 3.0  # In logs, past the largest estimate. A likelihood on 4 df is all but gone there.
# So many imaginary features are spread evenly over the grid, so that no inflation is ruled out.
_IMAGINARY_FEATURES = 1.0
# Noisy features tend to have lower correlations, so features of like variance get a prior of their
# own. Each such bin also has some imaginary features that follow the prior of all.
_FEATURES_PER_BIN, _MOST_BINS, _BORROWED_FEATURES = 500, 8, 20.0


def inflation_grid(estimates: Floats, standard_error: float) -> Floats:
    """Return inflations from 1 to beyond the largest estimate, densest near the typical one."""
    logs = np.log(np.maximum(estimates, 1))
    centre, widest, points = float(np.median(logs)), min(_WIDEST_STEP, standard_error), [0.0]
    while points[-1] < logs.max() + _REACH:
        step = _FINEST_STEP + _STEP_GROWTH * abs(points[-1] - centre)
        points.append(points[-1] + min(step, widest))
    return np.exp(points)


@dataclass(frozen=True)
class InflationPrior:
    """The probability of each inflation, with a column for each bin of features."""

    inflations: Floats
    probabilities: Floats
    edges: Floats  # Between the bins, in the moderated residual variance.

    @classmethod
    def fit(cls, inflations: Floats, likelihoods: Floats, variances: Floats) -> "InflationPrior":
        """Estimate the prior from likelihoods that have a column for each feature."""
        widths = np.gradient(np.log(inflations))
        even = _IMAGINARY_FEATURES * widths / widths.sum()
        pooled = mixture_weights(likelihoods, even)
        count = min(len(variances) // _FEATURES_PER_BIN, _MOST_BINS)
        if count < 2:
            return cls(inflations, pooled[:, None], np.zeros(0))
        edges = np.quantile(variances, np.arange(1, count) / count)
        bins, imaginary = (
            np.searchsorted(edges, variances),
            _BORROWED_FEATURES * pooled + even / count,
        )
        weights = [mixture_weights(likelihoods[:, bins == j], imaginary) for j in range(count)]
        return cls(inflations, np.column_stack(weights), edges)

    def posterior(self, likelihoods: Floats, variances: Floats) -> Floats:
        """Return the probability of each inflation, with a column for each feature."""
        joint = likelihoods * self.probabilities[:, np.searchsorted(self.edges, variances)]
        return joint / joint.sum(axis=0)

    def quantiles(self, shares: list[float]) -> Floats:
        """Return quantiles of the inflation over all the features."""
        return self.inflations[np.searchsorted(self.probabilities.mean(axis=1).cumsum(), shares)]


_MATCHING_STEPS = 8  # Of Newton's method, which approaches from one side and usually needs four.


def joint_t(
    shares: Floats, squares: Floats, variances: Floats, df: Floats
) -> tuple[Floats, Floats]:
    """Return the statistic T of several contrasts and its degrees of freedom, as `matching_t` does.

    It is taken as one fixed sum of squares, over a variance that is uncertain.
    """
    squares = squares + np.finfo(float).tiny
    mean = (shares * squares).sum(axis=0)
    variance, df = matching_t(shares, variances * mean / squares, df)
    return mean / variance, df


def matching_t(shares: Floats, variances: Floats, df: Floats) -> tuple[Floats, Floats]:
    """Return the squared scale and degrees of freedom, given the parts' along the first axis."""
    power = np.minimum(df / 4, 1)  # With few degrees of freedom only a lower moment is finite.
    logs = np.log(variances)
    mean_log = (shares * logs).sum(axis=0)
    between = np.log((shares * np.exp(power * (logs - mean_log))).sum(axis=0))

    def spread(half: Floats) -> Floats:
        """Return log E[v^power] - power E[log v], for an inverse gamma of this shape."""
        return power * special.digamma(half) - np.log(special.poch(half - power, power))

    half = df / 2
    goal = spread(half) + np.maximum(between, 0)
    for _ in range(_MATCHING_STEPS):  # The log of the spread is concave in the log of half - power.
        current, room = spread(half), half - power
        slope = special.digamma(room) - special.digamma(half) + power * special.zeta(2, half)
        half = power + room * np.exp(np.log(goal / current) * current / (slope * room))
    shift = np.log(df / 2) - special.digamma(df / 2) - np.log(half) + special.digamma(half)
    return np.exp(mean_log + shift), 2 * half
