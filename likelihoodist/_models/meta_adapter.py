"""The model class of pooled studies, which chooses their likelihood."""

from itertools import combinations

import numpy as np

from likelihoodist._errors import InputError, listed
from likelihoodist._inputs.declaration import Declaration
from likelihoodist._likelihoods.links import Power
from likelihoodist._models.adapter import ModelSpec, StandaloneAdapter
from likelihoodist._models.meta_analysis import PooledLikelihood
from likelihoodist._models.multilevel_meta_analysis import MultilevelLikelihood
from likelihoodist._types import Ints


def _groupings(declaration: Declaration, heterogeneity: bool) -> tuple[dict[str, Ints], list[str]]:
    """Return the codes of each grouping that has a parameter, and notes on them all."""
    groupings = {name: declaration.labels(name) for name in declaration.per_row}
    notes = []
    for name, codes in list(groupings.items()):
        if heterogeneity and codes.max() + 1 == len(codes):
            del groupings[name]
            notes.append(f"Each level of {name!r} has one estimate, so its random term is tau.")
    for first, second in combinations(groupings, 2):
        if (groupings[first] == groupings[second]).all():  # Codes are in order of appearance.
            raise InputError(f"{first!r} and {second!r} make the same groups. Leave one out.")
    if groupings:
        between = (f"tau_{name} between the levels of {name!r}" for name in groupings)
        notes.append(
            f"The true effects have the standard deviation {', '.join(between)}"
            + ", and tau within them" * heterogeneity
            + ". Their sampling errors are taken to be independent."
        )
    return groupings, notes


class PooledAdapter(StandaloneAdapter):
    """The options are ``studies``, ``heterogeneity`` and ``ratio_name``, and any groups per row."""

    def build(self, declaration: Declaration) -> ModelSpec:
        design, options = declaration.design, declaration.options
        studies, heterogeneity = options["studies"], options["heterogeneity"]
        groupings, notes = _groupings(declaration, heterogeneity)
        grouped = {f"tau_{name}": codes for name, codes in groupings.items()}
        tau_names = [*grouped, *["tau"] * heterogeneity]
        if clashes := [name for name in tau_names if name in design.columns]:
            raise InputError(
                f"A moderator has the name of the parameter {listed(clashes)}. Rename it."
            )
        arguments = studies, design.matrix, design.columns, tau_names
        likelihood = (
            MultilevelLikelihood(*arguments, list(grouped.values()))
            if grouped
            else PooledLikelihood(*arguments)
        )
        counts = [(f"Groups, {name}", f"{codes.max() + 1:,}") for name, codes in groupings.items()]
        return ModelSpec(
            likelihood,
            design.terms,
            # Without moderators, the intercept is the pooled effect, whose null is the question.
            design.features or list(design.terms),
            "likelihood of an effect",
            np.column_stack([studies.centre, studies.se, studies.constant]),
            [("Effects", "random" if tau_names else "fixed"), *counts],
            notes,
            ratio_name=options["ratio_name"],
            link=Power(1),
        )


class MetaAnalysis:
    """The model class of pooled studies."""

    adapter = PooledAdapter()
