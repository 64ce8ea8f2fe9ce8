"""ConditionalLogit and ConditionalPoisson."""

from abc import abstractmethod
from typing import Any

import numpy as np

from likelihoodist._adapters.base import Adapter, ModelSpec
from likelihoodist._adapters.fit_statistics import WithoutScale
from likelihoodist._adapters.responses import count_response
from likelihoodist._errors import InputError, plural
from likelihoodist._inputs.declaration import Declaration
from likelihoodist._likelihoods.conditional import (
    ConditionalLogitLikelihood,
    ConditionalPoissonLikelihood,
)
from likelihoodist._types import Bools, Floats


class _ConditionalAdapter(Adapter):
    absorbs_intercept = True
    statistics = WithoutScale
    likelihood: type[ConditionalLogitLikelihood | ConditionalPoissonLikelihood]
    ratio_name: str
    models_rates = False

    @abstractmethod
    def response(self, declaration: Declaration) -> tuple[Floats, list[str]]:
        """Return the checked response, with notes."""

    @abstractmethod
    def informative(self, totals: Floats, sizes: Floats) -> Bools:
        """Mark the groups whose total leaves something to chance."""

    def rows(self, declaration: Declaration) -> Declaration:
        groups, y = declaration.labels("groups"), self.response(declaration)[0]
        kept = self.informative(np.bincount(groups, y), np.bincount(groups))
        if not kept.any():
            raise InputError(
                "In every group the total decides all the responses, so there is nothing to fit."
            )
        note = f"Dropped {plural((~kept).sum(), 'group')} whose total decides all of the responses."
        return declaration if kept.all() else declaration.on_rows(kept[groups], note)

    def build(self, declaration: Declaration) -> ModelSpec:
        y, notes = self.response(declaration)
        design, groups = declaration.design, declaration.labels("groups")
        likelihood = self.likelihood(y, design.matrix, design.columns, groups, declaration.offset())
        notes.append(
            "The likelihood is conditional on each group's total, which removes its intercept."
        )
        observed = np.column_stack([y, declaration.group_fingerprints(groups)])
        facts = [("Groups", f"{groups.max() + 1:,}")]
        return ModelSpec(
            likelihood,
            design.terms,
            design.features,
            f"conditional likelihood of {self.ratio_name}s",
            observed,
            facts,
            notes,
            self.ratio_name,
            models_rates=self.models_rates,
        )


class ConditionalLogitAdapter(_ConditionalAdapter):
    """Matched sets of cases and controls."""

    row_options = ("groups", "offset")
    likelihood = ConditionalLogitLikelihood
    ratio_name = "odds ratio"

    def response(self, declaration: Declaration) -> tuple[Floats, list[str]]:
        y, notes = declaration.vector()
        declaration.refuse_rows(
            (y != 0) & (y != 1), f"The response {declaration.response.name!r}", y, "0 or 1"
        )
        return y, notes

    def informative(self, totals: Floats, sizes: Floats) -> Bools:
        return (totals > 0) & (totals < sizes)


class ConditionalPoissonAdapter(_ConditionalAdapter):
    """Counts with an intercept for each group."""

    row_options = ("groups", "offset", "exposure")
    likelihood = ConditionalPoissonLikelihood
    ratio_name = "rate ratio"
    models_rates = mishandles_exposure = True

    def read_options(self, model: Any, results: Any | None) -> dict[str, Any]:
        # This class keeps an exposure as it was given, and then ignores it.
        return {name: getattr(model, name, None) for name in self.row_options}

    def response(self, declaration: Declaration) -> tuple[Floats, list[str]]:
        return count_response(declaration), []

    def informative(self, totals: Floats, sizes: Floats) -> Bools:
        # statsmodels drops groups of equal counts too, although they are informative.
        return (totals > 0) & (sizes > 1)
