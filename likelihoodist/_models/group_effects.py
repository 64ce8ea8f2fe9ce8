"""The predicted effects of a mixed model's groups, and the fitted values that include them."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from likelihoodist._inputs.design import Design
from likelihoodist._models.fit_statistics import FitStatistics
from likelihoodist._types import Ints

_RANDOM_PART = "the random part"
_RESIDUALS = ["resid_response", "resid_pearson", "resid_deviance", "resid_dev", "resid_working"]
_RESIDUALS += ["resid_generalized", "resid_prob"]


class EffectLabels(NamedTuple):
    """Names for one effect of some groups, which are at `rows` and `columns` in a term's arrays."""

    grouping: str
    levels: pd.Index
    effect: str
    name: str  # What statsmodels calls the effect. It names an intercept after the grouping.
    term: int
    rows: Ints
    columns: Ints | int


def sorted_levels(labels: Any, levels: Ints) -> tuple[pd.Index, Ints]:
    """Return the groups' labels in order, and their numbers, given both for each row."""
    codes, distinct = pd.factorize(labels, sort=True)
    numbers = np.empty(len(distinct), dtype=np.intp)
    numbers[codes] = levels
    return pd.Index(distinct), numbers


class GroupStatistics(FitStatistics):
    """A model whose likelihood has `group_effects`, and whose adapter has `effect_labels`."""

    _likelihood: Any
    _adapter: Any

    @cached_property
    def _labelled(self) -> pd.DataFrame:
        found = self._likelihood.group_effects(self._u)
        labels: Iterable[EffectLabels] = self._adapter.effect_labels(self._declaration)
        parts = [
            {
                "grouping": one.grouping,
                "level": one.levels,
                "effect": one.effect,
                # The sum turns -0 into 0.
                "estimate": found[one.term][0][one.rows, one.columns] + 0.0,
                "se": found[one.term][1][one.rows, one.columns],
                "name": one.name,
            }
            for one in labels
        ]
        return pd.concat(map(pd.DataFrame, parts), ignore_index=True)

    @property
    def group_effects(self) -> pd.DataFrame:
        return self._labelled.drop(columns="name")

    @property
    def random_effects(self) -> dict[Hashable, pd.Series]:
        table, found = self._labelled, dict[Hashable, dict[str, float]]()
        keys: Sequence[Hashable] = table["level"].tolist()
        if table["grouping"].nunique() > 1:
            keys = list(zip(table["grouping"], keys, strict=True))
        for key, name, estimate in zip(keys, table["name"], table["estimate"], strict=True):
            found.setdefault(key, {})[name] = estimate
        return {key: pd.Series(effects) for key, effects in found.items()}


class _ConditionalStatistics(GroupStatistics):
    """Given its groups' effects, the model is the one without them, with one more column."""

    @cached_property
    def _given_effects(self) -> Any:
        likelihood, fixed, design = self._likelihood, self._adapter.fixed, self._declaration.design
        matrix = np.column_stack([design.matrix, likelihood.random_part(self._u)])
        declaration = replace(
            self._declaration,
            design=Design.of_columns(matrix, [*design.columns, _RANDOM_PART]),
            designs={
                k: v for k, v in self._declaration.designs.items() if k == fixed.second_design
            },
        )
        names = (spec := fixed.build(declaration)).likelihood.names
        statistics = fixed.statistics_of(spec)(
            fixed, declaration, spec, spec.likelihood.start, self._maximum_of
        )
        others = np.delete(self._parameters, likelihood.variances)
        # A GLM's scale comes last, and is no parameter without random terms.
        statistics._parameters = np.insert(others, names.index(_RANDOM_PART), 1)[: len(names)]
        return statistics

    @property
    def fittedvalues(self) -> Any:
        if (means := self._given_effects._means).ndim == 1:
            return means
        levels = self._adapter.fixed.outcome(self._declaration).categories
        return pd.DataFrame(means, self._declaration.index, levels)

    def _scale(self) -> float:
        return float(self._parameters[-1]) if self._spec.dispersion == "scale" else 1.0


def conditional_statistics(fixed: type[FitStatistics]) -> type[FitStatistics]:
    """Return the statistics under random terms, of a model that has `fixed` ones without them."""

    def given_effects(name: str) -> property:
        return property(lambda self: getattr(self._given_effects, name))

    members = {name: given_effects(name) for name in _RESIDUALS if hasattr(fixed, name)}
    if "resid_response" in members:
        members["resid"] = members["resid_response"]
    if hasattr(fixed, "scale"):
        members["scale"] = property(_ConditionalStatistics._scale)
    return type("ConditionalStatistics", (_ConditionalStatistics,), members)
