"""The profiles that a regression offers: of an expression, a function, or its scale."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from likelihoodist._errors import InputError
from likelihoodist._evidence.common.features import t_quantile
from likelihoodist._evidence.fits.monotone import Monotone
from likelihoodist._evidence.fits.quantity import Quantity
from likelihoodist._evidence.regression.intervals import (
    Confidence,
    SupportSet,
    support_sets,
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


def quantity_profile(
    regression: Regression, name: str, quantity: Quantity, transform: Monotone | None = None
) -> Profile:
    """Profile a quantity, or a monotone function of it."""

    def mle() -> float:
        estimate = regression.estimate(quantity)
        return estimate if transform is None else transform(estimate)

    def transformed(function: Callable[[Floats], Floats], values: Floats) -> Floats:
        if transform is None:
            return function(values)
        sources = np.array([transform.inverse(x) for x in values])
        return np.where(np.isnan(sources) & ~np.isnan(values), np.inf, function(sources))

    def pieces(level: float | Confidence) -> SupportSet:
        found = support_sets(regression, [quantity], level)[0]
        return found if transform is None else transform.image(found)

    return Profile(
        name,
        mle,
        partial(transformed, profile_function(regression, quantity)),
        pieces,
        lambda alpha: pieces(Confidence(alpha)),
        partial(transformed, partial(profile_scores, regression, quantity)),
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
