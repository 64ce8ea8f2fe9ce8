"""Estimated marginal means (Searle, Speed and Milliken, 1980), and their differences.

The reference grid has a row for each combination of the factors' levels, with every covariate at
its mean. A marginal mean is a weighted mean of the predictions at some of those rows.

As in emmeans, a factor may be nested in others, as strains are in genotypes. The combinations that
do not occur are then no part of the grid, and the nested factor is averaged over first.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._errors import InputError, listed
from likelihoodist._evidence.common.weighing import Description
from likelihoodist._evidence.fits.quantity import Invertible, smooth_quantity
from likelihoodist._evidence.quantities.back_transform import BackTransform, back_transform
from likelihoodist._evidence.quantities.predicted_means import (
    EXP,
    EXPIT,
    back_transformed,
    complements,
    describe_means,
    has_offset,
    is_estimable_at,
    link_transform,
    link_transforms,
    means_at,
    outcomes,
    sample_sizes,
)
from likelihoodist._evidence.quantities.quantity_weighing import Quantities
from likelihoodist._evidence.regression.estimands import Estimand, no_effect
from likelihoodist._evidence.regression.fitted_model import FittedModel
from likelihoodist._inputs.variables import Variable, Variables
from likelihoodist._models.absorbed_factors import NO_MEANS
from likelihoodist._models.adapter import LinearMeans, SmoothMeans, SurvivalChances, choice
from likelihoodist._types import Bools, Floats, Ints

_MOST_ENTRIES = 30_000_000  # The grid's design then takes 240 MB.
_MOST_CONTRASTS = 5_000
_CANCELLED = 1e-12  # A smaller share of the terms of a difference is their rounding error.


class ReferenceGrid:
    """The grid, with the `named` variables varying fastest, and the `weights` of its rows.

    `weights` has one axis for the combinations of the named variables, and one for those of the
    `averaged` ones. `held` gives the value of each of the remaining variables. `exists` marks the
    combinations of the named variables that nesting allows, and `nesting` describes it. A grid
    `for_contrasts` will give only the differences between the levels of `factors`.
    """

    def __init__(
        self,
        fitted: FittedModel,
        factors: Any,
        by: Any,
        at: Mapping[str, Any] | None,
        weights: str,
        *,
        for_contrasts: bool = False,
    ) -> None:
        self.fitted, self._kind_of_weights = fitted, weights
        self.variables = variables = Variables(fitted.declaration)
        if not isinstance(at or {}, Mapping):
            raise TypeError("`at` maps variables to their values, as in at={'age': [40, 60]}.")
        given = {variables.find(name): values for name, values in (at or {}).items()}
        compared, groups = variables.find_all(factors), variables.find_all(by)
        if not compared or len({*compared, *groups}) < len(compared + groups):
            raise InputError(
                f"Name at least one factor, and each only once; got {compared + groups}."
            )
        every = {}
        self._averages_cancel = (
            for_contrasts
            and weights != "cells"
            and all(
                names <= set(compared) for name in compared for names in variables.products(name)
            )
        )
        for name in variables.frame:
            # The levels of a contrast keep the order of the coefficients, and so their signs.
            is_listed = name in groups or (name in compared and not for_contrasts)
            describe = variables.listed if is_listed else variables.factor
            found = variables.at(name, given[name]) if name in given else describe(name)
            if found is None and name in compared + groups:
                raise InputError(
                    f"{name!r} is a covariate, so it has no levels. Give it some, as in "
                    f"at={{{name!r}: [1, 2]}}, or use effects({name!r}) for its slope."
                )
            every[name] = found or variables.at(name, _mean(variables.frame[name], self._sizes))
        self.factors, self.by = (
            [every.pop(name) for name in names] for names in (compared, groups)
        )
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
            {
                one.name: variables.column(one, cells)
                for one, cells in zip(order, places, strict=True)
            }
        )
        variables.check_rows(self.frame)
        self._order, self._shape = order, shape
        self.nesting: dict[str, list[str]] = {}
        equal, possible = self._nested_weights()
        self.exists: Bools = np.asarray(self._by_cell(possible).any(axis=1))
        named = [*self.factors, *self.by]
        # A nested factor's levels are counted within the factors that hold it.
        outer = {name for one in self.averaged for name in self.nesting.get(one.name, ())}
        frequent = [one for one in named if one.name in outer] + self.averaged
        counted = choice(
            {"weights": weights},
            "weights",
            {"equal": None, "proportional": frequent, "cells": named + self.averaged},
        )
        table = self._by_cell(equal if counted is None else (equal > 0) * self._counts(counted))
        self.weights = np.asarray(table / table.sum(axis=1, keepdims=True))

    @cached_property
    def _sizes(self) -> Floats:
        """How much each row of the data counts. That may be unclear only if it does not matter."""
        try:
            return sample_sizes(self.fitted)
        except InputError:
            if not self._averages_cancel:
                raise
            return np.ones(len(self.variables.frame))

    def _by_cell(self, values: np.ndarray) -> np.ndarray:
        """Lay out an array with an axis for each variable as `weights` is laid out."""
        n_cells = prod(self._shape[: len(self.factors) + len(self.by)])
        return np.broadcast_to(values, self._shape).reshape(n_cells, -1, order="F")

    def _tally(self, counted: Sequence[Variable], sizes: Floats) -> Floats:
        """Add up the rows of the data by some factors' levels, with an axis for each variable."""
        is_counted = [one.is_factor and any(one is c for c in counted) for one in self._order]
        codes = np.array([one.codes for one in self._order]) * np.array(is_counted)[:, None]
        counts, inside = np.zeros(np.where(is_counted, self._shape, 1)), codes.min(axis=0) >= 0
        np.add.at(counts, tuple(codes[:, inside]), sizes[inside])
        return counts

    def _counts(self, counted: Sequence[Variable]) -> Floats:
        """Count the rows that have the levels in `at`, as emmeans does.

        The values that a user gives a covariate are not counted, and so weigh equally.
        """
        sizes = self._sizes
        for one in self._order:
            sizes = sizes * (one.codes >= 0) if one.reference is not None else sizes
        return self._tally(counted, sizes)

    def _nested_weights(self) -> tuple[Floats, Bools]:
        """Return equal weights that respect any nesting, and the cells that the data allow."""
        weights, possible = np.ones([1] * len(self._shape)), np.ones([1] * len(self._shape), bool)
        if not self.fitted.fit.likelihood.aliased.any():  # Every cell then has a prediction.
            return weights, possible
        factors = [one for one in self._order if one.is_factor]
        codes = {one.name: pd.factorize(self.variables.frame[one.name])[0] for one in factors}
        for axis, inner in enumerate(self._order):
            if not inner.is_factor:
                continue
            outer = [one for one in factors if _is_nested(codes[inner.name], codes[one.name])]
            is_averaged, is_in_data = any(inner is one for one in self.averaged), bool(outer)
            if is_averaged:  # Its labels may be used again in each level of another factor.
                names = self.variables.nesting_in_formula(inner) | {one.name for one in outer}
                outer = [one for one in factors if one.name in names]
            if outer:
                occurs = self._tally([inner, *outer], np.ones(len(inner.codes))) > 0
                n_levels = occurs.sum(axis=axis, keepdims=True).clip(min=1) if is_averaged else 1
                weights = weights * occurs / n_levels
                possible = possible & occurs if is_in_data else possible
                self.nesting[inner.name] = [one.name for one in outer]
        return weights, possible

    def notes(self) -> list[str]:
        """Say what is averaged over, and what is held fixed."""
        notes = []
        if self.averaged:
            names = ", ".join(one.name for one in self.averaged)
            notes.append(
                f"These are averaged over {names}, with {self._kind_of_weights!r} weights."
            )
        for inner, outer in self.nesting.items():
            notes.append(
                f"{inner} is nested in {', '.join(outer)}, so only its levels there count."
            )
        if self.held:
            values = (
                f"{one.name} = {one.levels[0]:{'.6g' if isinstance(one.levels[0], float) else ''}}"
                for one in self.held
            )
            notes.append(f"They hold {', '.join(values)}.")
        return notes

    def average(self, values: Floats) -> Floats:
        """Average a matrix that has a row for each of the grid's."""
        cells = values.reshape(*self.weights.T.shape, -1)
        return np.einsum("ij,jik->ik", self.weights, cells)

    def predictors(self) -> dict[str, Floats]:
        """Return the weights on the parameters of each averaged linear predictor.

        There is one set, unless each outcome has one, which is keyed by their names' prefix.
        """
        design, names = self.fitted.declaration.design, self.fitted.names
        prefixes = self.fitted.spec.outcome_prefixes
        has_coefficients = all(prefixes[0] + column in names for column in design.columns)
        if not (has_coefficients and self.fitted.adapter.has_linear_predictor):
            raise InputError(
                f"{self.fitted.declaration.model_class.__name__} has no linear predictor. Use "
                "derive() or effects()."
            )
        averages, found = self.average(design.new_rows(self.frame).to_numpy()), {}
        for prefix in prefixes:
            found[prefix] = np.zeros((len(averages), len(names)))
            found[prefix][:, names.get_indexer(prefix + pd.Index(design.columns))] = averages
        return found


def _is_nested(inner: Ints, outer: Ints) -> bool:
    """Tell whether each level of one factor lies within one level of a coarser factor."""
    n_pairs = len(np.unique(inner * (outer.max() + 1) + outer))
    return bool(0 < outer.max() < inner.max() == n_pairs - 1)


def _mean(column: pd.Series, sizes: Floats) -> Any:
    least = column.min()
    return least + ((column - least) * (sizes / sizes.sum())).sum()


def combinations(variables: Sequence[Variable]) -> list[tuple[int, ...]]:
    """List the combinations of levels by position, with the first variable varying fastest."""
    return [place[::-1] for place in np.ndindex(*(len(one.values) for one in variables[::-1]))]


def cell_names(variables: Sequence[Variable]) -> list[list[str]]:
    """Name the levels in each combination."""
    return [[*map(Variable.level_name, variables, place)] for place in combinations(variables)]


def marginal_means(grid: ReferenceGrid, scale: str, options: Mapping[str, Any]) -> Quantities:
    """Make the quantities of `RegressionResults.marginal_means`."""
    on_response_scale = choice({"scale": scale}, "scale", {"link": False, "response": True})
    fitted, means, undo = grid.fitted, None, None
    if fitted.fit.likelihood.n_absorbed:
        raise InputError(NO_MEANS)
    if on_response_scale or options or not fitted.adapter.has_linear_predictor:
        means = means_at(fitted, grid.variables, grid.frame, options, are_observed=False)
        if on_response_scale and not isinstance(means, SurvivalChances):
            undo = back_transform(fitted)
        is_linear = isinstance(means, LinearMeans) and link_transform(means.link) is None
        if not (on_response_scale or is_linear) and fitted.adapter.has_linear_predictor:
            raise InputError(
                f"{listed(options)} applies to means, not to the linear predictor. Add "
                "scale='response'."
            )
    names = [":".join(cell) for cell in cell_names(grid.factors + grid.by)]
    if isinstance(means, SmoothMeans):
        estimands = _averaged_means(grid, means, undo, names)
    else:
        estimands = _linear_means(grid, means, undo, names)
    facts, notes = describe_means(fitted, means.scope if means else "", undo, options)
    if has_offset(fitted):
        notes.append("They have no offset, so a rate is that of one unit of exposure.")
    if fitted.adapter.absorbs_intercept and not on_response_scale:
        notes.append("The linear predictor has no intercept, so only their differences matter.")
    response, link = fitted.declaration.response.name, fitted.spec.link
    is_plain = link is not None and link.name == "identity" and undo is None
    description = Description(
        "Evidence about marginal means",
        [("Means on", f"the {scale} scale"), *facts],
        grid.notes() + notes,
        None if on_response_scale else "exp(estimate)",
        f"marginal mean of {response}" if is_plain else f"marginal mean, on the {scale} scale",
    )
    return Quantities(fitted, estimands, description, cells=_cells(grid, names, estimands))


def _cells(grid: ReferenceGrid, names: list[str], estimands: list[Estimand]) -> pd.DataFrame:
    """Return the level of each variable at each mean, and its outcome if there are several."""
    named, rows = grid.factors + grid.by, np.flatnonzero(grid.exists)
    rows, places = np.resize(rows, len(estimands)), combinations(named)
    cells = pd.DataFrame(
        {one.name: [one.levels[places[i][j]] for i in rows] for j, one in enumerate(named)}
    )
    prefixes = [
        str(one.name).removesuffix(names[i]) for one, i in zip(estimands, rows, strict=True)
    ]
    if any(prefixes):
        outcome = grid.fitted.declaration.response.name
        cells.insert(
            len(named), outcome, [p.removesuffix(":") for p in prefixes], allow_duplicates=True
        )
    return cells


def _linear_means(
    grid: ReferenceGrid, means: LinearMeans | None, undo: BackTransform | None, names: list[str]
) -> list[Estimand]:
    """Average the linear predictors, and carry them through the link of any `means`."""
    fit, constant = grid.fitted.fit, 0.0
    transforms: list[Invertible | None] = [None] * len(names)
    if means is None:
        tables = grid.predictors()
    else:
        undone = back_transformed(replace(means, shift=np.zeros(1)), undo)
        assert isinstance(undone, LinearMeans)
        # These weights can hold more than the design, as a Weibull median's hold sigma.
        tables, constant = {"": grid.average(undone.weights)}, float(undone.shift[0])
        best = tables[""] @ fit.likelihood.parameters(fit.optimum.u) + constant
        transforms = link_transforms(undone.link, best)
    return [
        Estimand.linear(prefix + names[i], fit.likelihood, table[i], constant, transforms[i])
        for prefix, table in tables.items()
        for i in np.flatnonzero(grid.exists).tolist()
    ]


def _averaged_means(
    grid: ReferenceGrid, means: SmoothMeans, undo: BackTransform | None, names: list[str]
) -> list[Estimand]:
    """Average predicted means that are no function of one linear predictor."""
    fit = grid.fitted.fit
    transform = {(0.0, 1.0): EXPIT, (0.0, np.inf): EXP}.get(means.bounds)
    if transform is None and undo is not None:
        transform = link_transform(undo)
    is_known = np.broadcast_to(is_estimable_at(grid.fitted, grid.frame), len(grid.frame))
    unknown = grid.average(1.0 - is_known)[:, 0] != 0
    estimands: dict[str, list[Estimand]] = {}
    for i in np.flatnonzero(grid.exists).tolist():

        def mean(parameters: Floats, i: int = i) -> Floats:
            values = grid.average(means.values(parameters))[i]
            if transform is EXPIT:
                return np.log(values / grid.average(complements(means, parameters))[i])
            return np.log(values) if transform is EXP else values

        for prefix, function in outcomes(means, mean).items():
            estimand = Estimand(prefix + names[i], None, transform, no_effect(transform))
            if not unknown[i]:
                interior, bounds = fit.interior_point(), (-np.inf, np.inf)
                estimand = replace(
                    estimand, quantity=smooth_quantity(fit.likelihood, function, interior, bounds)
                )
            estimands.setdefault(prefix, []).append(estimand)
    return [estimand for same_outcome in estimands.values() for estimand in same_outcome]


def contrasts(grid: ReferenceGrid, reference: Any) -> Quantities:
    """Make the quantities of `RegressionResults.contrasts`."""
    spec, notes = grid.fitted.spec, grid.notes()
    if spec.link is None:
        notes.append("They compare the main formula's linear predictor. For means, see effects().")
    ratio_name, estimate_name = spec.ratio_name or "exp(estimate)", "difference of marginal means"
    description = Description("Evidence about contrasts", [], notes, ratio_name, estimate_name)
    found, likelihood = differences(grid, reference), grid.fitted.fit.likelihood
    estimands = [Estimand.linear(name, likelihood, weights) for name, (weights, _) in found.items()]
    compared = {name: cells for name, (_, cells) in found.items()}
    return Quantities(grid.fitted, estimands, description, compared)


def differences(grid: ReferenceGrid, reference: Any) -> dict[str, tuple[Floats, tuple[Any, Any]]]:
    """Return each difference of means within a combination of `by`: its weights, and its cells."""
    factors, places = grid.factors, combinations(grid.factors)
    size, groups = len(places), cell_names(grid.by)
    if size < 2:
        raise InputError(f"{factors[0].name!r} has one level here, so there is nothing to compare.")
    exists = grid.exists.reshape(len(groups), size)
    if reference is None:
        if (exists.sum(axis=1) * (exists.sum(axis=1) - 1)).sum() // 2 > _MOST_CONTRASTS:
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
    found = {}
    for prefix, table in grid.predictors().items():
        tables = table.reshape(len(groups), size, -1)
        for group, means, is_there in zip(groups, tables, exists, strict=True):
            for name, (i, j) in zip(names, pairs, strict=True):
                if not (is_there[i] and is_there[j]):
                    continue
                weights = means[i] - means[j]
                weights[np.abs(weights) < _CANCELLED * np.abs(means[i])] = 0
                found[prefix + ":".join([name, *group])] = weights, (cells[i], cells[j])
    return found
