"""The profile of a scale that is otherwise maximised out. The coefficients' fit does not move."""

import numpy as np

from likelihoodist._errors import InputError
from likelihoodist._evidence.features import t_quantile
from likelihoodist._evidence.regression import Regression
from likelihoodist._results.profile import Profile
from likelihoodist._solvers.crossings import End, pieces_below
from likelihoodist._types import Floats


def scale_profile(regression: Regression) -> Profile:
    """Profile the error variance of a linear model, or the dispersion of a GLM."""
    likelihood, scale = regression.likelihood, regression.likelihood.scale
    assert scale is not None
    if regression.robust is not None:
        raise InputError(
            "A robust likelihood does not trust the model's scale. Leave out `cov_type`."
        )
    deviance = likelihood.deviance(regression.fit.peak.value)
    best = float(scale.best(deviance))

    def log_ratios(values: Floats) -> Floats:
        inside = (values > 0) & (values < np.inf)
        fall = scale.loglike(deviance) - scale.loglike(deviance, np.where(inside, values, best))
        return np.where(
            inside,
            regression.shrinkage * np.maximum(fall, 0),
            np.where(np.isnan(values), np.nan, np.inf),
        )

    def pieces(log_k: float) -> list[tuple[End, End]]:
        unit = best * np.sqrt(2 / likelihood.nobs)
        return pieces_below(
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
