"""What marginal means and effects ask of a fitted model: its predictions at chosen rows."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg

from likelihoodist._adapters.base import LinearMeans, SmoothMeans, SurvivalChances
from likelihoodist._errors import InputError
from likelihoodist._evidence.quantities.back_transform import BackTransform
from likelihoodist._evidence.regression.fitted_model import FittedModel
from likelihoodist._inputs.design import Design
from likelihoodist._inputs.variables import Variables, coded_designs
from likelihoodist._types import Bools, Floats

Means = LinearMeans | SmoothMeans

_INSIDE = 1e-7  # A row with a smaller share outside the span of the design's rows lies inside it.
_NO_OFFSET = {"offset": 0.0, "exposure": 1.0}


def means_at(
    fitted: FittedModel,
    variables: Variables,
    rows: pd.DataFrame,
    options: Mapping[str, Any],
    *,
    are_observed: bool,
) -> Means:
    """Describe the means of some rows. Those that stand for observed ones keep their offsets."""
    declaration, given = fitted.declaration, dict(options)
    for name in _NO_OFFSET.keys() & declaration.per_row.keys() - given.keys():
        neutral = np.full(len(rows), _NO_OFFSET[name])
        given[name] = declaration.per_row[name] if are_observed else neutral
    if fitted.spec.link is None:  # Otherwise no second design enters the mean.
        given |= variables.matrices(rows, options)
    means = fitted.adapter.means(declaration, fitted.spec, rows, given)
    if fitted.adapter.absorbs_intercept and isinstance(means, LinearMeans):
        raise InputError(
            f"{declaration.model_class.__name__} has no intercept, so it predicts no mean. Compare "
            "levels with contrasts()."
        )
    return means


def back_transformed(means: Means, transform: BackTransform | None) -> Means:
    """Put each of some means on the scale of the response."""
    if transform is None or isinstance(means, SurvivalChances):
        return means
    if isinstance(means, LinearMeans):
        link, slope, intercept = transform.after(means.link)
        shift = slope * means.shift + intercept
        return replace(means, weights=slope * means.weights, shift=shift, link=link)
    low, high = np.sort(transform.mean(np.array(means.bounds))[0])
    return replace(
        means,
        function=lambda parameters, rows: transform.mean(means.function(parameters, rows))[0],
        bounds=(low, high),
    )


def has_offset(fitted: FittedModel) -> bool:
    """Tell whether the model has an offset or an exposure."""
    return not _NO_OFFSET.keys().isdisjoint(fitted.declaration.per_row)


def are_probabilities(fitted: FittedModel, means: Means) -> bool:
    """Tell whether means lie between 0 and 1, by their link or by the response's distribution."""
    if isinstance(means, SmoothMeans):
        return means.bounds == (0, 1)
    return is_binomial(fitted) or set(means.link.mean(np.array([-np.inf, np.inf]))[0]) == {0, 1}


def is_binomial(fitted: FittedModel) -> bool:
    """Tell whether the response counts outcomes among trials."""
    return fitted.fit.likelihood.adjustment.n_trials is not None


def complements(means: SmoothMeans, parameters: Floats) -> Floats:
    """Return 1 less each of some probabilities, with all its digits where they are near 1."""
    if isinstance(means, SurvivalChances):
        eta = means.location.weights @ parameters + means.location.shift
        z = (means.log_times - eta[:, None]) / parameters[-1]
        chances = np.where(np.isinf(z), z > 0, np.exp(means.link.log_mean(z)[0]))
        return chances[:, 0] if means.columns is None else chances
    chances = means.function(parameters, slice(None))
    return 1 - chances if means.columns is None else chances @ (1 - np.eye(len(means.columns)))


def sample_sizes(fitted: FittedModel) -> Floats:
    """Return how many observations each row stands for, so that grouping them changes nothing.

    Trials and frequency weights always count. Other weights do in a model of counts, and under a
    robust covariance, where they are sampling weights. Elsewhere they only state precisions.
    """
    declaration = fitted.declaration
    sizes, response = np.ones(len(declaration.index)), declaration.response.values
    if is_binomial(fitted) and np.ndim(response) == 2:
        sizes = np.asarray(response).sum(axis=1)
    names = ["freq_weights"]
    if fitted.sandwich or fitted.spec.kind == "probability":
        names += ["var_weights", "weights"]
    for name in names:
        if (weights := declaration.numeric(name)) is not None:
            sizes = sizes * weights
    return sizes


def is_estimable_at(fitted: FittedModel, rows: Any) -> Bools:
    """Mark the rows whose predictions do not depend on which aliased columns were dropped."""
    known = np.array(True)
    if fitted.fit.likelihood.aliased.any():
        for design in coded_designs(fitted.declaration):
            if design.features:
                known = known & _is_in_span(design, design.new_rows(rows).to_numpy())
    return known


def without_inestimable(fitted: FittedModel, means: SmoothMeans, rows: Any) -> SmoothMeans:
    """Make NaN the means of new rows that the data cannot estimate, such as an empty cell's."""
    if not fitted.adapter.has_linear_predictor or (known := is_estimable_at(fitted, rows)).all():
        return means
    gaps = np.where(known, 0.0, np.nan)
    gaps = gaps if means.columns is None else gaps[:, None]
    return replace(means, function=lambda at, some: means.function(at, some) + gaps[some])


def _is_in_span(design: Design, new: Floats) -> Bools:
    lengths = np.linalg.norm(design.matrix, axis=0)
    lengths[lengths == 0] = 1.0
    aliases = linalg.null_space(np.linalg.qr(design.matrix / lengths, mode="r"), _INSIDE**1.5)
    new = new / lengths
    return np.linalg.norm(new @ aliases, axis=1) <= _INSIDE * np.linalg.norm(new, axis=1)


def outcomes(
    means: SmoothMeans, function: Callable[[Floats], Floats]
) -> dict[str, Callable[[Floats], float]]:
    """Split a function of some means by outcome, keyed by the prefix of each outcome's name."""

    def of(position: int) -> Callable[[Floats], float]:
        return lambda parameters: float(np.ravel(function(parameters))[position])

    prefixes = [""] if means.columns is None else [f"{level}:" for level in means.columns]
    return {prefix: of(position) for position, prefix in enumerate(prefixes)}
