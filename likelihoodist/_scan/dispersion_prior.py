"""Sharing negative binomial dispersions among features, around a trend in the mean count.

Each feature brings the likelihood of its alpha, with the coefficients profiled out and Cox and
Reid's (1987) correction for that. The prior is Smyth's for a variance, around a trend a(mean):

    1 / alpha ~ chi^2(d0) / (d0 a(mean))

log a is piecewise linear in the log mean count. It and d0 maximise the marginal likelihood, and a
feature's dispersion is then 1 / E[1 / alpha] under its posterior. For large counts this is the
moderated variance (d0 a + d alpha) / (d0 + d), which is why the test is against F(q, d + d0).
"""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

from likelihoodist._errors import InputError
from likelihoodist._scan.blocks import spans
from likelihoodist._types import Floats

GRID = np.arange(-12.0, 6.0)  # The values of log alpha at which features report.
_LEAST_DF, _MOST_DF = 0.5, 200.0
_MOST_FEATURES, _BINS = 20_000, 64


@dataclass(frozen=True)
class DispersionPrior:
    """The trend, as log alpha at some log means, and the degrees of freedom around it."""

    knots: Floats
    heights: Floats
    df: float

    @classmethod
    def fit(cls, profiles: Floats, levels: Floats) -> "DispersionPrior":
        """Estimate the prior from features' log-likelihoods on `GRID`, and their log means."""
        if len(levels) < 2:
            raise InputError(
                "Moderation needs at least two features with residual variation. Pass "
                "moderate=False."
            )
        # Features of like mean share one prior, so that an evaluation is one matrix product.
        each = -(-min(len(levels), _MOST_FEATURES) // _BINS)
        count = min(len(levels), _MOST_FEATURES) // each * each
        order = np.lexsort((profiles[-1], levels))
        bins = order[np.linspace(0, len(order) - 1, count).round().astype(int)].reshape(-1, each)
        fine, spline = _refinement(0.125)
        likelihoods = _relative(profiles.T[bins] @ spline)
        knots = np.unique(np.quantile(levels, np.linspace(0.01, 0.99, np.clip(count // 50, 1, 7))))
        centres = levels[bins].mean(axis=1)
        hats = np.array([np.interp(centres, knots, unit) for unit in np.eye(len(knots))])
        # A weak penalty carries the trend across counts too low to say anything about it.
        steps = np.diff(np.eye(len(knots)), axis=0)
        roughness = steps.T @ steps / 4

        def loss(parameters: Floats) -> tuple[float, Floats]:
            heights, half = parameters[1:], np.exp(parameters[0])
            gaps = fine - (heights @ hats)[:, None]
            log_prior = _log_prior(gaps, half)
            prior = special.softmax(log_prior, axis=1)
            marginals = (likelihoods @ prior[:, :, None])[:, :, 0] + 1e-300
            surplus = prior * (((1 / marginals)[:, None] @ likelihoods)[:, 0] - each)
            slopes = hats @ (surplus * -half * np.expm1(-gaps)).sum(axis=1) - roughness @ heights
            value = np.log(marginals).sum() - heights @ roughness @ heights / 2
            return -value / count, -np.append((surplus * log_prior).sum(), slopes) / count

        pooled = GRID[np.log(likelihoods[:, :, ::8] + 1e-3).sum(axis=1).argmax(axis=1)]
        found = optimize.minimize(
            loss,
            np.append(1.0, np.interp(knots, centres, np.clip(pooled, -6, 1))),
            jac=True,
            method="L-BFGS-B",
            bounds=[np.log([_LEAST_DF / 2, _MOST_DF / 2]), *[(GRID[0], GRID[-1] - 1)] * len(knots)],
            options={"ftol": 1e-13, "gtol": 1e-7, "maxcor": 20},
        )
        return cls(knots, found.x[1:], 2 * float(np.exp(found.x[0])))

    def trend(self, levels: Floats) -> Floats:
        """Return the prior's log alpha at some log means."""
        return np.interp(levels, self.knots, self.heights)

    def moderated(self, profiles: Floats, levels: Floats, df_resid: float) -> Floats:
        """Return each feature's dispersion."""
        # The spacing is no more than the narrowest posterior's standard deviation.
        fine, spline = _refinement(np.clip(np.sqrt(2 / (df_resid + self.df)), 0.02, 0.25))
        alpha, half = np.empty(len(levels)), self.df / 2
        for some in spans(len(levels), 500):
            # The prior, less what is constant in alpha.
            log_prior = (
                np.outer(-half * np.exp(self.trend(levels[some])), np.exp(-fine)) - half * fine
            )
            posterior = _relative(profiles.T[some] @ spline + log_prior)
            alpha[some] = posterior.sum(axis=1) / (posterior @ np.exp(-fine))
        return alpha


def _log_prior(gaps: Floats, half_df: float) -> Floats:
    return -half_df * (gaps + np.expm1(-gaps))


def _relative(logs: Floats) -> Floats:
    logs -= logs.max(axis=-1, keepdims=True)
    return np.exp(np.maximum(logs, -300, out=logs), out=logs)  # Subnormal numbers are slow.


def _refinement(spacing: float) -> tuple[Floats, Floats]:
    """Return a finer grid, and the matrix that interpolates onto it."""
    from scipy.interpolate import CubicSpline

    fine = np.linspace(GRID[0], GRID[-1], round((GRID[-1] - GRID[0]) / spacing) + 1)
    return fine, CubicSpline(GRID, np.eye(len(GRID)))(fine).T
