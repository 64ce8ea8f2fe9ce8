"""The profiles that a regression offers: of an expression, a function, or its scale."""

from dataclasses import replace
from functools import partial

import numpy as np

from likelihoodist._errors import InputError
from likelihoodist._evidence.common.features import t_quantile
from likelihoodist._evidence.regression.estimands import Estimand
from likelihoodist._evidence.regression.intervals import (
    Confidence,
)
from likelihoodist._evidence.regression.log_ratios import Regression
from likelihoodist._evidence.regression.profiles import (
    adjustment_of,
    profile_function,
    profile_scores,
)
from likelihoodist._results.parts.profile import Profile
from likelihoodist._solvers.crossings import End, sublevel_intervals
from likelihoodist._types import Floats


def estimand_profile(regression: Regression, estimand: Estimand) -> Profile:
    """Profile an estimand."""
    quantity = estimand.known
    return Profile(
        str(estimand.name),
        lambda: estimand.shown(estimand.best_quantity(regression)),
        partial(estimand.at_values, profile_function(regression, quantity)),
        partial(estimand.support_set, regression),
        lambda alpha: estimand.support_set(regression, Confidence(alpha)),
        partial(estimand.at_values, partial(profile_scores, regression, quantity)),
        lambda: float(adjustment_of(regression, quantity).df),
    )


def scale_profile(regression: Regression) -> Profile:
    """Profile a scale that is otherwise maximised out. The coefficients' fit does not move."""
    likelihood, scale = regression.likelihood, regression.likelihood.scale
    assert scale is not None
    if regression.robust is not None:
        raise InputError(
            "A robust likelihood does not trust the model's scale. Leave out `cov_type`."
        )
    deviance = likelihood.deviance(regression.fit.optimum.value)
    best = float(scale.best(deviance))
    adjustment = replace(regression.adjustment(), free_scale=None)

    def log_ratios(values: Floats) -> Floats:
        inside = (values > 0) & (values < np.inf)
        fall = scale.loglike(deviance) - scale.loglike(deviance, np.where(inside, values, best))
        return np.where(
            inside,
            adjustment.log_ratio(np.maximum(fall, 0)),
            np.where(np.isnan(values), np.nan, np.inf),
        )

    def pieces(log_k: float) -> list[tuple[End, End]]:
        unit = best * np.sqrt(2 / likelihood.nobs)
        return sublevel_intervals(
            lambda x: float(log_ratios(np.array(x))),
            log_k,
            [best],
            unit,
            (0, np.inf),
            unimodal=True,
            far=np.inf,
        )

    return Profile(
        "scale",
        lambda: best,
        log_ratios,
        pieces,
        lambda alpha: pieces(float(t_quantile(np.inf, alpha)) ** 2 / 2),
    )
