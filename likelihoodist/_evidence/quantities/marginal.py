"""Estimated marginal means (Searle, Speed and Milliken, 1980), and their differences.

The reference grid has a row for each combination of the factors' levels, with every covariate at
its mean. A marginal mean is a weighted mean of the predictions at some of those rows.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._adapters.base import LinearMeans, SmoothMeans, choice
from likelihoodist._errors import InputError, listed
from likelihoodist._evidence.fits.quantity import smooth_quantity
from likelihoodist._evidence.quantities.averages import EXP, EXPIT, link_transform
from likelihoodist._evidence.quantities.predictions import (
    is_estimable_at,
    means_at,
    outcomes,
    sample_sizes,
)
from likelihoodist._evidence.quantities.rows import Row
from likelihoodist._evidence.regression.fitted_model import FittedModel
from likelihoodist._inputs.variables import Variable, Variables
from likelihoodist._types import Floats

_MOST_ENTRIES = 30_000_000  # The grid's design then takes 240 MB.
_MOST_CONTRASTS = 5_000
_CANCELLED = 1e-12  # A smaller share of the terms of a difference is their rounding error.


class ReferenceGrid:
    """The grid, with the `named` variables varying fastest, and the `weights` of its rows.

    `weights` has a row for each combination of the named variables, and a column for each of the
    `averaged` ones. `held` gives the value of each of the remaining variables.
    """

    scope = (
        ""  # With random effects, which groups its means are for, once they have been asked for.
    )

    def __init__(
        self, fitted: FittedModel, factors: Any, by: Any, at: Mapping[str, Any] | None, weights: str
    ) -> None:
        self.fitted, variables = fitted, Variables(fitted.declaration)
        if not isinstance(at or {}, Mapping):
            raise TypeError("`at` maps variables to their values, as in at={'age': [40, 60]}.")
        given = {variables.find(name): values for name, values in (at or {}).items()}
        own, groups = variables.find_all(factors), variables.find_all(by)
        if not own or len({*own, *groups}) < len(own + groups):
            raise InputError(f"Name at least one factor, and each only once; got {own + groups}.")
        sizes, every = sample_sizes(fitted), {}
        for name in variables.frame:
            found = variables.at(name, given[name]) if name in given else variables.factor(name)
            if found is None and name in own + groups:
                raise InputError(
                    f"{name!r} is a covariate, so it has no levels. Give it some, as in "
                    f"at={{{name!r}: [1, 2]}}, or use effects({name!r}) for its slope."
                )
            every[name] = found or variables.at(name, _mean(variables.frame[name], sizes))
        self.factors, self.by = ([every.pop(name) for name in names] for names in (own, groups))
        self.averaged = [one for one in every.values() if len(one.values) > 1]
        self.held = [one for one in every.values() if len(one.values) == 1]
        order = [*self.factors, *self.by, *self.averaged, *self.held]
        shape = [len(one.values) for one in order]
        if prod(shape) * len(fitted.names) > _MOST_ENTRIES:
            raise InputError(
                f"The reference grid would have {prod(shape):,} rows. Hold some of "
                f"{listed(one.name for one in self.averaged)} at one level with `at`, or use "
                "effects(), which averages over the observed rows."
            )
        places = np.unravel_index(np.arange(prod(shape)), shape, order="F")
        self.frame = pd.DataFrame(
            {one.name: variables.column(one, own) for one, own in zip(order, places, strict=True)}
        )
        variables.check_rows(self.frame)
        self.weights = self._weights(weights, sizes)

    def _weights(self, kind: str, sizes: Floats) -> Floats:
        named = [*self.factors, *self.by]
        counted = choice(
            {"weights": kind},
            "weights",
            {"equal": [], "proportional": self.averaged, "cells": named + self.averaged},
        )
        shape = [len(one.values) for one in named + self.averaged]
        # The values that a user gives a covariate are not counted, and so weigh equally.
        is_counted = [
            any(one is c for c in counted) and one.is_factor for one in named + self.averaged
        ]
        codes = [
            one.codes * flag for one, flag in zip(named + self.averaged, is_counted, strict=True)
        ]
        counts, inside = np.zeros(np.where(is_counted, shape, 1)), np.min(codes, axis=0) >= 0
        np.add.at(counts, tuple(own[inside] for own in codes), sizes[inside])
        table = np.broadcast_to(counts, shape).reshape(prod(shape[: len(named)]), -1, order="F")
        return np.asarray(table / table.sum(axis=1, keepdims=True))

    def average(self, values: Floats) -> Floats:
        """Average a matrix that has a row for each of the grid's."""
        cells = values.reshape(*self.weights.T.shape, -1)
        return np.einsum("ij,jik->ik", self.weights, cells)

    def predictors(self) -> dict[str, Floats]:
        """Return the weights on the parameters of each averaged linear predictor.

        There is one set, unless each outcome has its own, which is keyed by their names' prefix.
        """
        design, names = self.fitted.declaration.design, self.fitted.names
        prefixes = [
            prefix
            for prefix in (name.removesuffix(design.columns[-1]) for name in names)
            if all(prefix + column in names for column in design.columns)
        ]
        if not (prefixes and self.fitted.adapter.has_linear_predictor):
            raise InputError(
                f"{self.fitted.declaration.model_class.__name__} has no linear predictor. Use "
                "derive() or effects()."
            )
        averages, found = self.average(design.new_rows(self.frame).to_numpy()), {}
        for prefix in [""] if "" in prefixes else prefixes:
            found[prefix] = np.zeros((len(averages), len(names)))
            found[prefix][:, names.get_indexer(prefix + pd.Index(design.columns))] = averages
        return found


def _mean(column: pd.Series, sizes: Floats) -> Any:
    least = column.min()
    return least + ((column - least) * (sizes / sizes.sum())).sum()


def combinations(variables: Sequence[Variable]) -> list[tuple[int, ...]]:
    """List the combinations of levels by position, with the first variable varying fastest."""
    return [place[::-1] for place in np.ndindex(*(len(one.values) for one in variables[::-1]))]


def cell_names(variables: Sequence[Variable]) -> list[list[str]]:
    """Name the levels in each combination."""
    return [[*map(Variable.level_name, variables, place)] for place in combinations(variables)]


def mean_rows(grid: ReferenceGrid, *, on_response_scale: bool) -> list[Row]:
    """Return the marginal means."""
    fitted, transform = grid.fitted, None
    names = [":".join(cell) for cell in cell_names(grid.factors + grid.by)]
    if on_response_scale or not fitted.adapter.has_linear_predictor:
        means = means_at(fitted, grid.frame, {}, are_own=False)
        grid.scope = means.scope
        if not isinstance(means, LinearMeans):
            return _averaged_means(grid, means, names)
        # These weights can hold more than the design, as a Weibull median's hold sigma.
        transform, tables = link_transform(means.link), {"": grid.average(means.weights)}
    else:
        tables = grid.predictors()
    return [
        Row.linear(prefix + name, fitted.fit.likelihood, weights, transform=transform)
        for prefix, table in tables.items()
        for name, weights in zip(names, table, strict=True)
    ]


def _averaged_means(grid: ReferenceGrid, means: SmoothMeans, names: list[str]) -> list[Row]:
    """Average predicted means that are no function of one linear predictor."""
    fit = grid.fitted.fit
    transform = {(0.0, 1.0): EXPIT, (0.0, np.inf): EXP}.get(means.bounds)
    unknown = grid.average(1.0 - is_estimable_at(grid.fitted, grid.frame))[:, 0] != 0
    rows: dict[str, list[Row]] = {}
    for i, name in enumerate(names):

        def mean(parameters: Floats, i: int = i) -> Floats:
            values = grid.average(means.function(parameters, slice(None)))[i]
            return values if transform is None else np.array([*map(transform.inverse, values)])

        for prefix, function in outcomes(means, mean).items():
            row = Row(prefix + name, None, transform, transform(0.0) if transform else 0.0)
            if not unknown[i]:
                interior, bounds = fit.interior_point(), (-np.inf, np.inf)
                row = replace(
                    row, quantity=smooth_quantity(fit.likelihood, function, interior, bounds)
                )
            rows.setdefault(prefix, []).append(row)
    return [row for own in rows.values() for row in own]


def contrast_rows(grid: ReferenceGrid, reference: Any) -> list[Row]:
    """Return the differences of the marginal means, within each combination of `by`."""
    factors, places = grid.factors, combinations(grid.factors)
    size, groups = len(places), cell_names(grid.by)
    if size < 2:
        raise InputError(f"{factors[0].name!r} has one level here, so there is nothing to compare.")
    if reference is None:
        if size * (size - 1) // 2 * len(groups) > _MOST_CONTRASTS:
            raise InputError(
                f"There would be more than {_MOST_CONTRASTS:,} contrasts. Compare each level with "
                "one, given as `ref`, or choose levels with `at`."
            )
        pairs = [(later, earlier) for later in range(size) for earlier in range(later)]
    else:
        levels = [reference] if len(factors) == 1 else reference
        if not isinstance(levels, list | tuple) or len(levels) != len(factors):
            raise InputError(f"`ref` needs a level for each of the {len(factors)} factors.")
        first = places.index(tuple(map(Variable.position, factors, levels)))
        pairs = [(other, first) for other in range(size) if other != first]
    label = ":".join(one.label for one in factors)
    cells = [" ".join(str(f.levels[i]) for f, i in zip(factors, p, strict=True)) for p in places]
    names = [f"{label}[{cells[i]} - {cells[j]}]" for i, j in pairs]
    rows = []
    for prefix, table in grid.predictors().items():
        for group, means in zip(groups, table.reshape(len(groups), size, -1), strict=True):
            for name, (i, j) in zip(names, pairs, strict=True):
                weights = means[i] - means[j]
                weights[np.abs(weights) < _CANCELLED * np.abs(means[i])] = 0
                label = prefix + ":".join([name, *group])
                rows.append(Row.linear(label, grid.fitted.fit.likelihood, weights))
    return rows
