"""A Cox model's predictions. It leaves the baseline hazard free, so each is a comparison."""

from dataclasses import replace
from typing import Any

import numpy as np

from likelihoodist._adapters.base import LinearMeans
from likelihoodist._errors import InputError, plural
from likelihoodist._likelihoods.links import Log
from likelihoodist._results.sources.prediction import Prediction
from likelihoodist._results.sources.regression import RegressionSource


def _log_hazards(source: RegressionSource, rows: Any, options: dict[str, Any]) -> LinearMeans:
    means = source.adapter.means(source.declaration, source.spec, rows, options)
    assert isinstance(means, LinearMeans)
    return means


def hazard_ratios(
    source: RegressionSource, exog: Any, which: str, reference: Any = None, **options: Any
) -> Prediction:
    """Compare each row's hazard with that of a reference row, named in the prediction."""
    if which not in ("mean", "linear", "hr"):
        raise InputError(
            f"A Cox model has no prediction {which!r}. Leave out `which` for log hazard ratios, "
            "or pass 'hr' for hazard ratios."
        )
    means, against = _log_hazards(source, exog, options), "a row whose covariates are all 0"
    if reference is not None:
        base = _log_hazards(source, reference, {})
        if len(base.index) != 1:
            raise InputError(f"`reference` must be one row; got {plural(len(base.index), 'row')}.")
        if not np.isfinite(base.weights.sum() + base.shift).all():
            raise InputError("`reference` has a missing value. Give it every variable.")
        means = replace(means, weights=means.weights - base.weights, shift=means.shift - base.shift)
        values = zip(source.names, base.weights[0], strict=True)
        against = ", ".join(f"{name} = {value:g}" for name, value in values)
    scope = f"relative to {against}"
    scope += ", in the same stratum" * ("strata" in source.declaration.per_row)
    if which == "hr":
        return Prediction(source, replace(means, link=Log(), scope=scope), "hazard ratio")
    return Prediction(source, replace(means, scope=scope), "log hazard ratio")
