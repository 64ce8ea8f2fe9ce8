"""Sharing negative binomial dispersions among features, around a trend in the mean count.

Each feature brings the likelihood of its alpha, with the coefficients profiled out and Cox and
Reid's (1987) correction for that. The prior is Smyth's for a variance, around a trend a(mean):

    1 / alpha ~ chi^2(d0) / (d0 a(mean))

log a is piecewise linear in the log mean count. It and d0 maximise the marginal likelihood, and a
feature's dispersion is then 1 / E[1 / alpha] under its posterior. For large counts this is the
moderated variance (d0 a + d alpha) / (d0 + d), which is why the test is against F(q, d + d0).

A small share of the features are taken to be outliers, whose d0 is `OUTLIER_DF`. They then do not
lower the others' d0, and their own dispersions are hardly moderated.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import optimize, special

from likelihoodist._evidence.common.features import Status
from likelihoodist._scan.batched_algebra import PENDING, WEAK_PIVOT, pick, total
from likelihoodist._scan.batched_newton import TOLERANCE, GLMBlock, Tally, maximise
from likelihoodist._scan.glm_scans import GLMSolver
from likelihoodist._scan.parallel_blocks import spans
from likelihoodist._scan.scanner import Arguments
from likelihoodist._scan.variance_moderation import (
    DF_RANGE,
    OUTLIER_DF,
    df_with_outliers,
    piecewise_linear,
    refuse_too_few,
)
from likelihoodist._types import Floats, Ints

GRID = np.arange(-12.0, 6.0)  # The values of log alpha at which features report.
_OUTLIER_SHARE = 0.01  # Enough to absorb a few wild dispersions, and too few to cost others power.
_MOST_FEATURES, _BINS = 20_000, 64  # The prior has few parameters, so more would only cost time.
_FEATURES_PER_KNOT, _MOST_KNOTS = 50, 7  # The trend is smooth, and each knot needs its own data.
_SMOOTHNESS = 0.25  # A weak penalty carries the trend across counts too low to say anything.
_SUBDIVISIONS = 8  # Of each step of `GRID`, so that the narrowest prior spans several points.


@dataclass(frozen=True)
class DispersionPrior:
    """The trend, as log alpha at some log means, and the degrees of freedom around it."""

    knots: Floats
    heights: Floats
    df: float
    outlier_share: float

    @classmethod
    def fit(cls, profiles: Floats, levels: Floats, *, constant: bool = False) -> "DispersionPrior":
        """Estimate the prior from features' log-likelihoods on `GRID`, and their log means."""
        refuse_too_few(np.ones(len(levels)))
        share = 0.0 if constant else _OUTLIER_SHARE
        bins = _bins(profiles, levels)
        count = bins.size
        fine, spline = _refinement(1 / _SUBDIVISIONS)
        likelihoods = _relative(profiles.T[bins] @ spline)
        n_knots = 1 if constant else np.clip(count // _FEATURES_PER_KNOT, 1, _MOST_KNOTS)
        knots = np.unique(np.quantile(levels, np.linspace(0.01, 0.99, n_knots)))
        centres = levels[bins].mean(axis=1)
        hats, roughness = piecewise_linear(centres, knots)
        roughness *= _SMOOTHNESS

        def loss(parameters: Floats) -> tuple[float, Floats]:
            heights, half = parameters[1:], np.exp(parameters[0])
            gaps = fine - (heights @ hats)[:, None]
            halves = np.array([half, OUTLIER_DF / 2])[:, None, None]
            log_priors = _log_prior(gaps, halves)
            priors, shares = special.softmax(log_priors, axis=2), np.array([1 - share, share])
            prior = np.tensordot(shares, priors, 1)
            marginals = (likelihoods @ prior[:, :, None])[:, :, 0] + 1e-300
            gains = ((1 / marginals)[:, None] @ likelihoods)[:, 0]
            gains = gains - (priors * gains).sum(axis=2, keepdims=True)
            surplus = shares[:, None, None] * priors * gains
            slopes = hats @ (surplus * -halves * np.expm1(-gaps)).sum(axis=(0, 2))
            slopes = np.append((surplus[0] * log_priors[0]).sum(), slopes - roughness @ heights)
            value = np.log(marginals).sum() - heights @ roughness @ heights / 2
            return -value / count, -slopes / count

        # The search starts from each bin's common dispersion, with a floor against outliers.
        pooled = GRID[np.log(likelihoods[:, :, ::_SUBDIVISIONS] + 1e-3).sum(axis=1).argmax(axis=1)]
        found = optimize.minimize(
            loss,
            np.append(1.0, np.interp(knots, centres, np.clip(pooled, -6, 1))),
            jac=True,
            method="L-BFGS-B",
            bounds=[np.log(np.divide(DF_RANGE, 2)), *[(GRID[0], GRID[-1] - 1)] * len(knots)],
            options={"ftol": 1e-13, "gtol": 1e-7, "maxcor": 20},
        )
        return cls(knots, found.x[1:], 2 * float(np.exp(found.x[0])), share)

    def trend(self, levels: Floats) -> Floats:
        """Return the prior's log alpha at some log means."""
        return np.interp(levels, self.knots, self.heights)

    def moderated(self, profiles: Floats, levels: Floats, df: Floats) -> tuple[Floats, Floats]:
        """Return each feature's dispersion, and its own and the prior's degrees of freedom."""
        # The spacing is no more than the narrowest posterior's standard deviation.
        fine, spline = _refinement(np.clip(np.sqrt(2 / (df.max() + self.df)), 0.02, 0.25))
        precision, trend = np.exp(-fine), np.exp(self.trend(levels))
        alpha, marginal = np.empty((2, 2, len(levels)))
        for some in spans(len(levels), 500):
            likelihoods = _relative(profiles.T[some] @ spline)
            log_prior = np.outer(-trend[some], precision) - fine  # For d0 = 2, less a constant.
            for i, half in enumerate((self.df / 2, OUTLIER_DF / 2)):
                prior = _relative(half * log_prior)
                posterior = likelihoods * prior
                mass = posterior.sum(axis=1)
                alpha[i, some] = mass / (posterior @ precision)
                marginal[i, some] = mass / prior.sum(axis=1)
        outlying = self.outlier_share * marginal[1]
        chance = outlying / (outlying + (1 - self.outlier_share) * marginal[0])
        df_total = df + df_with_outliers(df, self.df, chance)
        return (1 - chance) * alpha[0] + chance * alpha[1], df_total


def unmoderated_dispersions(profiles: Floats) -> Floats:
    """Return where each log-likelihood on `GRID` peaks, by a parabola through its best points."""
    best = np.clip(profiles.argmax(axis=0), 1, len(GRID) - 2)
    below, at, above = np.take_along_axis(profiles, best + np.arange(-1, 2)[:, None], axis=0)
    shift = (above - below) / np.maximum(2 * (2 * at - below - above), 1e-300)
    return np.exp(GRID[best] + np.clip(shift, -1, 1) * (GRID[1] - GRID[0]))


def _bins(profiles: Floats, levels: Floats) -> Ints:
    """Put features of like mean in rows. A row shares a prior, and so needs one matrix product."""
    most = min(len(levels), _MOST_FEATURES)
    each, order = -(-most // _BINS), np.lexsort((profiles[-1], levels))
    places = np.linspace(0, len(order) - 1, most // each * each).round().astype(int)
    return order[places].reshape(-1, each)


def _log_prior(gaps: Floats, half_df: Floats) -> Floats:
    return -half_df * (gaps + np.expm1(-gaps))


def _relative(logs: Floats) -> Floats:
    logs -= logs.max(axis=-1, keepdims=True)
    return np.exp(np.maximum(logs, -300, out=logs), out=logs)  # Subnormal numbers are slow.


def _refinement(spacing: float) -> tuple[Floats, Floats]:
    """Return a finer grid, and the matrix that interpolates onto it."""
    from scipy.interpolate import CubicSpline

    fine = np.linspace(GRID[0], GRID[-1], round((GRID[-1] - GRID[0]) / spacing) + 1)
    return fine, CubicSpline(GRID, np.eye(len(GRID)))(fine).T


_ROUGH_TOLERANCE = 0.02  # The gain that Newton's method predicts is nearly exact, so it can stop.


@dataclass
class DispersionData:
    """What each feature can say about its dispersion."""

    df_resid: Floats
    log_mean: Floats
    profiles: Floats  # The log-likelihood at each point of `GRID`.


def dispersion_data(solver: GLMSolver, block: Any, arguments: Arguments) -> DispersionData:
    """Describe a block of counts."""
    batch = solver.batch(solver.shape.read(block, arguments.checksum), arguments)
    aliased = batch.rank()[1]
    usable = np.isin(batch.status, (Status.OK, PENDING, Status.NOT_IDENTIFIABLE))
    usable &= ~solver.impossible(batch)
    profiles = np.full((len(GRID), len(usable)), np.nan)
    if len(some := np.flatnonzero(usable)):
        profiles[:, some] = _profiles(solver.problem(batch.take(some), pick(aliased, some)))
    profiles[:, usable & (batch.mean == 0)] = 0
    log_mean = np.log(batch.mean)
    return DispersionData(batch.df_resid(aliased), log_mean, profiles)


def _profiles(problem: GLMBlock) -> Floats:
    """Return the Cox-Reid log-likelihood of each feature, at each log alpha of the grid."""
    tally = Tally.of(problem.y, problem.weights, problem.width)
    # No alpha of the grid is so small that a difference of log-gamma functions loses much.
    counts, size = tally.counts[:, None], np.exp(-GRID)
    rising = special.gammaln(counts + size) - special.gammaln(size) + counts * GRID
    risings = (tally.weights @ rising).T
    profiles, u = [], None
    for alpha, rising in zip(np.exp(GRID), risings, strict=True):
        at_alpha = replace(problem, alpha=np.array([alpha]))
        optima = maximise(at_alpha, u, TOLERANCE if u is None else _ROUGH_TOLERANCE)
        # Far along a separated direction rounding can stop a search, which then starts afresh.
        if u is not None and len(lost := np.flatnonzero(np.isnan(optima.value))):
            again = maximise(at_alpha.take(lost))
            optima.put(lost, slice(None), again.u, again.value, again.factor)
        u, lower = optima.u, optima.factor.lower
        # A separated direction has no information, and must add the same at every alpha.
        log_determinant = np.log(np.einsum("jjb->jb", lower) ** 2 + WEAK_PIVOT)
        correction = total(log_determinant * ~problem.aliased) / 2
        profiles.append(optima.value - correction + rising)
    return profiles - np.max(profiles, axis=0)
