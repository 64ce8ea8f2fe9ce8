"""What marginal means and effects ask of a fitted model: its predictions at chosen rows."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg

from likelihoodist._adapters.base import LinearMeans, SmoothMeans
from likelihoodist._errors import InputError
from likelihoodist._evidence.regression.fitted_model import FittedModel
from likelihoodist._inputs.variables import coded_designs
from likelihoodist._types import Bools, Floats

_INSIDE = 1e-7  # A row with a smaller share outside the span of the design's rows lies inside it.
_NO_OFFSET = {"offset": 0.0, "exposure": 1.0}


def means_at(
    fitted: FittedModel, rows: pd.DataFrame, options: Mapping[str, Any], *, are_own: bool
) -> LinearMeans | SmoothMeans:
    """Describe the means of some rows. The model's own rows keep their offsets."""
    declaration = fitted.declaration
    offsets = {
        name: declaration.per_row[name] if are_own else np.full(len(rows), neutral)
        for name, neutral in _NO_OFFSET.items()
        if name in declaration.per_row
    }
    means = fitted.adapter.means(declaration, fitted.spec, rows, offsets | dict(options))
    if fitted.adapter.absorbs_intercept and isinstance(means, LinearMeans):
        raise InputError(
            f"{declaration.model_class.__name__} has no intercept, so it predicts no mean. Compare "
            "levels with contrasts()."
        )
    return means


def has_offset(fitted: FittedModel) -> bool:
    """Tell whether the model has an offset or an exposure."""
    return not _NO_OFFSET.keys().isdisjoint(fitted.declaration.per_row)


def are_probabilities(fitted: FittedModel, means: LinearMeans | SmoothMeans) -> bool:
    """Tell whether means lie between 0 and 1, by their link or by the response's distribution."""
    if isinstance(means, SmoothMeans):
        return means.bounds == (0, 1)
    is_binomial = fitted.fit.likelihood.small_sample.n_trials is not None
    return is_binomial or set(means.link.mean(np.array([-np.inf, np.inf]))[0]) == {0, 1}


def sample_sizes(fitted: FittedModel) -> Floats:
    """Return how many observations each row stands for, so that grouping them changes nothing."""
    declaration = fitted.declaration
    sizes, response = np.ones(len(declaration.index)), declaration.response.values
    is_binomial = fitted.fit.likelihood.small_sample.n_trials is not None
    if is_binomial and np.ndim(response) == 2:
        sizes = np.asarray(response).sum(axis=1)
    for name in ("freq_weights", "var_weights") if is_binomial else ("freq_weights",):
        if (weights := declaration.numeric(name)) is not None:
            sizes = sizes * weights
    return sizes


def is_estimable_at(fitted: FittedModel, rows: pd.DataFrame) -> Bools:
    """Mark the rows whose predictions do not depend on which aliased columns were dropped."""
    declaration, known = fitted.declaration, np.ones(len(rows), dtype=bool)
    if fitted.fit.likelihood.aliased.any():
        for design in coded_designs(declaration):
            if design.features:
                scale = _lengths(design.matrix)
                aliases = linalg.null_space(
                    np.linalg.qr(design.matrix / scale, mode="r"), _INSIDE**1.5
                )
                new = design.new_rows(rows).to_numpy() / scale
                known &= np.linalg.norm(new @ aliases, axis=1) <= _INSIDE * np.linalg.norm(
                    new, axis=1
                )
    return known


def _lengths(matrix: Floats) -> Floats:
    lengths = np.linalg.norm(matrix, axis=0)
    return np.where(lengths > 0, lengths, 1.0)


def outcomes(
    means: SmoothMeans, function: Callable[[Floats], Floats]
) -> dict[str, Callable[[Floats], float]]:
    """Split a function of some means by outcome, keyed by the prefix of each outcome's name."""

    def of(position: int) -> Callable[[Floats], float]:
        return lambda parameters: float(np.ravel(function(parameters))[position])

    prefixes = [""] if means.columns is None else [f"{level}:" for level in means.columns]
    return {prefix: of(position) for position, prefix in enumerate(prefixes)}
