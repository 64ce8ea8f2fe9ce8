"""The rules that turn a log ratio into a z."""

from typing import Any

import numpy as np

from likelihoodist._distributions import *  # noqa: F403
from likelihoodist._distributions import t_quantile, z_of_chi2, z_of_f
from likelihoodist._likelihoods.base import Likelihood
from likelihoodist._likelihoods.traits import Calibration
from likelihoodist._types import Floats


def calibrated_z(
    rule: Calibration,
    log_ratio: Any,
    df: Any,
    nobs: Any,
    df_resid: Any,
    rao: Any = np.inf,
    n_trials: Any = None,
) -> Floats:
    """Return the z of an unadjusted log ratio, by the rule that suits the model.

    A free scale makes chi-square far too liberal in small samples, so the ratio is read as the
    F statistic that it would be in a linear model. For sparse counts the likelihood ratio and
    Rao's statistic each run high in different places, so the smaller is taken.

    Fitted chances understate the variance of categories or ranks, as residuals do. So with N
    trials and k coefficients under the null, Rao's statistic is multiplied by (N - k) / N. That
    gives the "N - 1" chi-square of a table, and McNemar's and Mantel and Haenszel's statistics.
    """
    if rule in ("linear", "dispersion"):
        return z_of_f(df_resid / df * np.expm1(2 * log_ratio / nobs), df, df_resid)
    if rule == "quasi":
        return z_of_f(2 * log_ratio / df, df, df_resid)
    if n_trials is not None:
        rao = rao * (1 - np.maximum(nobs - df_resid - df, 0) / np.maximum(n_trials, nobs))
    return z_of_chi2(np.minimum(2 * log_ratio, rao), df)


def critical_log_ratio(rule: Calibration, alpha: float, nobs: Any, df_resid: Any) -> Floats:
    """Return the unadjusted log ratio of one contrast at which `calibrated_z` has p = `alpha`.

    The rule is one of those for an estimated scale: "linear", "dispersion" or "quasi".
    """
    squared = t_quantile(df_resid, alpha) ** 2
    return squared / 2 if rule == "quasi" else nobs / 2 * np.log1p(squared / df_resid)


def likelihood_z(
    likelihood: Likelihood, log_ratio: float, df: int, at: Floats, free: Floats
) -> float:
    """Return the z of an unadjusted log ratio, for a null fit `at` a point.

    The alternative is free along the orthonormal columns of `free`.
    """
    sample = likelihood.small_sample
    rule, nobs = sample.calibration, sample.n_informative
    uses_rao = rule == "count" and 0 < log_ratio < np.inf
    rao = likelihood.score_statistic(at, free) if uses_rao else np.inf
    df_resid = nobs - sample.n_coefficients + len(free) - free.shape[1]
    # Only the alternative can use a parameter that has no effect under the null, so it counts too.
    df += likelihood.n_unidentified(at)
    return float(calibrated_z(rule, log_ratio, df, nobs, df_resid, rao, sample.n_trials))


def adjustment(nobs: Any, n_coefficients: Any) -> Any:
    """Return the factor by which ``adjust=True`` multiplies log ratios."""
    return (nobs - n_coefficients + 1) / nobs


def adjustment_of(likelihood: Likelihood) -> float:
    """Return that factor for a likelihood: 1 if it has no free scale."""
    sample = likelihood.small_sample
    if sample.calibration in ("linear", "dispersion"):
        return float(adjustment(sample.n_informative, sample.n_coefficients))
    return 1.0
