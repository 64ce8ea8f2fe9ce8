"""MNLogit and OrderedModel."""

import ast
import itertools
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special, stats

from likelihoodist._adapters.base import Adapter, LinearMeans, ModelSpec, SmoothMeans, choice
from likelihoodist._adapters.fit_statistics import MarginalEffects, McFadden, WithoutScale
from likelihoodist._errors import InputError, listed
from likelihoodist._inputs.declaration import Declaration
from likelihoodist._inputs.formula import ModelFrame
from likelihoodist._likelihoods import links
from likelihoodist._likelihoods.categories import (
    OrdinalLikelihood,
    ScipyLink,
    level_probabilities,
    multinomial_likelihood,
)
from likelihoodist._likelihoods.strata import StrataBias, find_strata
from likelihoodist._types import Floats

MOST_LEVELS = 100
# The types of levels that order themselves.
_NUMBERS = ("integer", "floating", "mixed-integer-float", "boolean")
_STRATA = StrataBias(
    inflation=1.3,
    z_per_row=0.5,
    advice="Split the response into two levels, and pass the factor as `groups` with "
    "model=ConditionalLogit. Or, for an effect on the whole population, leave the factor out and "
    "cluster on it with cov_type='cluster'.",
)


def _lists_levels(code: str) -> bool:
    """Tell whether a formula's factor is a call such as ``C(y, levels=[...])``."""
    call = ast.parse(code, mode="eval").body
    return isinstance(call, ast.Call) and "levels" in [keyword.arg for keyword in call.keywords]


class _LevelsAdapter(Adapter):
    def outcome(self, declaration: Declaration) -> pd.Categorical:
        """Return the response by the levels that occur."""
        name, values = declaration.response.name, declaration.response.values
        if not isinstance(values, pd.Categorical):
            if values.ndim > 1:
                raise InputError(f"The response {name!r} must be one column of labels.")
            values = pd.Categorical(values.astype(int) if (values % 1 == 0).all() else values)
        values = values.remove_unused_categories()
        if not 2 <= len(values.categories) <= MOST_LEVELS:
            raise InputError(
                f"The response {name!r} has {len(values.categories):,} levels, and this model "
                f"takes from 2 to the limit of {MOST_LEVELS}."
            )
        return values

    def endog(self, declaration: Declaration) -> pd.Series:
        return pd.Series(
            self.outcome(declaration).as_ordered(),
            declaration.index,
            name=declaration.response.name,
        )


class _MultinomialStatistics(WithoutScale, McFadden, MarginalEffects):
    def _by_level(self, parameters: Floats) -> Floats:
        return parameters.reshape(-1, len(self._declaration.design.columns)).T

    def _as_results(self, parameters: Floats, covariance: Floats) -> Any:
        from statsmodels.discrete.discrete_model import MultinomialResults

        fit = super()._as_results(self._by_level(parameters), covariance)
        fit.mle_retvals = {"converged": True}
        return MultinomialResults(self._model, fit)

    @property
    def fittedvalues(self) -> pd.DataFrame:
        declaration, slopes = self._declaration, self._by_level(self._parameters)
        levels = self._adapter.endog(declaration).cat.categories
        return pd.DataFrame(declaration.design.matrix @ slopes, declaration.index, levels[1:])

    @property
    def resid_misclassified(self) -> Floats:
        return 1.0 * (self._means.argmax(axis=1) != self._spec.observed[:, 0])


class MNLogitAdapter(_LevelsAdapter):
    """The multinomial logit. A term's feature is its columns for all the levels together."""

    statistics = _MultinomialStatistics

    def build(self, declaration: Declaration) -> ModelSpec:
        outcome, design = self.outcome(declaration), declaration.design
        reference, *levels = outcome.categories
        names = [[f"{level}:{column}" for column in design.columns] for level in levels]
        likelihood = multinomial_likelihood(outcome.codes.astype(int), design.matrix, names)
        firsts = len(design.columns) * np.arange(len(levels))
        terms = {
            name: np.add.outer(firsts, own).ravel().tolist() for name, own in design.terms.items()
        }
        note = f"Each level of {declaration.response.name} is compared with {reference}."
        return ModelSpec(
            likelihood,
            terms,
            design.features,
            "probability",
            outcome.codes[:, None],
            notes=[note],
            ratio_name="odds ratio",
            outcome_prefixes=[f"{level}:" for level in levels],
            strata=find_strata(design, _STRATA),
        )

    def means(
        self, declaration: Declaration, spec: ModelSpec, data: Any, options: dict[str, Any]
    ) -> LinearMeans | SmoothMeans:
        if options:
            raise TypeError(f"Predictions from MNLogit do not take {listed(options)}.")
        rows = declaration.rows_of(declaration.design, data)
        matrix = rows.to_numpy()

        def probabilities(parameters: Floats, own: slice) -> Floats:
            etas = matrix[own] @ parameters.reshape(-1, matrix.shape[1]).T
            return special.softmax(np.pad(etas, ((0, 0), (1, 0))), axis=1)

        return SmoothMeans(
            rows.index, probabilities, self.outcome(declaration).categories, (0.0, 1.0)
        )


class _OrdinalStatistics(WithoutScale, McFadden):
    @property
    def resid_prob(self) -> Floats:
        chances, seen = self._means, self._spec.observed
        return (chances * np.sign(seen - np.arange(chances.shape[1]))).sum(axis=1)


class OrderedModelAdapter(_LevelsAdapter):
    """Cumulative link models. As in statsmodels, the default is the probit."""

    row_options = ("offset",)
    other_options = ("distr",)
    absorbs_intercept = True
    statistics = _OrdinalStatistics

    def _link(self, declaration: Declaration) -> links.Link:
        distr = declaration.options.get("distr", "probit")
        known = {"probit": links.Probit(), "logit": links.Logit()}
        if isinstance(distr, str):
            return choice(declaration.options, "distr", known)
        by_class = {type(stats.norm): known["probit"], type(stats.logistic): known["logit"]}
        return by_class.get(type(distr)) or ScipyLink(distr)

    def declare(
        self, model_class: type, formula: str, frame: ModelFrame, options: dict[str, Any]
    ) -> Declaration:
        declaration = super().declare(model_class, formula, frame, options)
        name, values = declaration.response.name, declaration.response.values
        if isinstance(values, pd.Categorical) and not (values.ordered or _lists_levels(name)):
            levels = values.categories
            if levels.inferred_type not in _NUMBERS or not levels.is_monotonic_increasing:
                raise InputError(
                    f"The response {name!r} is text or an unordered categorical, so the order of "
                    f"{listed(levels)} is not known. Give it by pd.Categorical(values, levels, "
                    f"ordered=True), or in the formula by C({name}, levels=[...])."
                )
        return declaration

    def read(self, model: Any, results: Any | None) -> Declaration:
        # statsmodels has replaced the response by codes, and keeps the levels apart.
        declaration = super().read(model, results)
        labels = pd.Index(model.labels)
        # Only with a formula does statsmodels insist on an order. Otherwise it keeps no record.
        is_text = labels.inferred_type == "string"
        if declaration.formula is None and is_text and labels.is_monotonic_increasing:
            raise InputError(
                f"The levels {listed(labels)} are in alphabetical order, which pandas gives to a "
                "categorical that has none. Set their order, and fit again. If this one is right, "
                "fit the model to the response's `.cat.codes`, or with a formula."
            )
        values = pd.Categorical.from_codes(np.asarray(model.endog, dtype=int), labels)
        return replace(declaration, response=replace(declaration.response, values=values))

    def build(self, declaration: Declaration) -> ModelSpec:
        outcome, link = self.outcome(declaration), self._link(declaration)
        design = declaration.design
        levels = list(outcome.categories)
        if declaration.formula and not isinstance(declaration.response.values, pd.Categorical):
            levels = list(map(float, levels))  # As statsmodels labels a formula's numbers.
        names = [*design.columns, *(f"{low}/{high}" for low, high in itertools.pairwise(levels))]
        likelihood = OrdinalLikelihood(
            link, outcome.codes.astype(int), design.matrix, names, declaration.offset()
        )
        notes = [
            f"Positive slopes favour later levels of {declaration.response.name}, in the order "
            f"{listed(outcome.categories, 10)}.",
            "As in statsmodels, each threshold after the first is shown as the log of its step "
            "from the one before.",
        ]
        ratio = "odds ratio" if link.name == "logit" else None
        return ModelSpec(
            likelihood,
            design.terms,
            design.features,
            "probability",
            outcome.codes[:, None],
            [("Link", link.name)],
            notes,
            ratio,
            strata=find_strata(design, _STRATA),
        )

    def disagreement(self, declaration: Declaration, results: Any) -> str | None:
        if len(results.model.labels) > len(self.outcome(declaration).categories):
            return (
                "Levels of the response that never occur were left out, and the model was refitted."
            )
        return None

    def means(
        self, declaration: Declaration, spec: ModelSpec, data: Any, options: dict[str, Any]
    ) -> LinearMeans | SmoothMeans:
        rows, link = declaration.rows_of(declaration.design, data), self._link(declaration)
        matrix, offset = rows.to_numpy(), declaration.new_offset(data, rows.index, options)

        def probabilities(parameters: Floats, own: slice) -> Floats:
            slopes, steps = np.split(parameters, [matrix.shape[1]])
            return level_probabilities(link, matrix[own] @ slopes + offset[own], steps)

        return SmoothMeans(
            rows.index, probabilities, self.outcome(declaration).categories, (0.0, 1.0)
        )
