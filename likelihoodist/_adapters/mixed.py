"""MixedLM, by maximum likelihood."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._adapters.base import Adapter, ModelSpec
from likelihoodist._adapters.fit_statistics import ResponseResiduals
from likelihoodist._errors import InputError
from likelihoodist._inputs.declaration import Declaration
from likelihoodist._inputs.design import Design
from likelihoodist._likelihoods.links import Power
from likelihoodist._likelihoods.mixed import MixedData, MixedLikelihood
from likelihoodist._likelihoods.random_effects import RandomDesign, component_design
from likelihoodist._types import Floats, Ints

_REFITTED = "The fit that was passed was by REML, so the model was refitted by maximum likelihood."
_COMPONENT = "vc:"  # The prefix of a variance component among the declaration's designs.


class LinearMixedStatistics(ResponseResiduals):
    """Fitted values add the predicted random effects. statsmodels cannot at a variance of 0."""

    _likelihood: MixedLikelihood

    @property
    def scale(self) -> float:
        return self._likelihood.residual_variance(self._u)

    @property
    def fittedvalues(self) -> Floats:
        fixed, roots = self._means, root_weights(self._declaration)
        return fixed + self._likelihood.random_part(self._u, (self._y - fixed) * roots) / roots


class MixedLMAdapter(Adapter):
    """Random intercepts, slopes and variance components.

    Variances are in the units of the data, as in statsmodels' summary. Its `params` divides them
    by the residual variance.
    """

    row_options = ("groups", "exog_re")
    other_options = ("re_formula", "vc_formula")
    second_design = "exog_re"
    takes_random_terms = True
    statistics = LinearMixedStatistics

    def formulas(self, options: Mapping[str, Any]) -> dict[str, str]:
        components = options.get("vc_formula", {})
        if not isinstance(components, Mapping):
            raise TypeError("`vc_formula` maps names to formulas, as in {'room': '0 + C(room)'}.")
        formulas = super().formulas(options) | {
            _COMPONENT + name: components[name] for name in sorted(components)
        }
        return formulas | ({"exog_re": options["re_formula"]} if "re_formula" in options else {})

    def read_options(self, model: Any, results: Any | None) -> dict[str, Any]:
        # Nothing marks the result of `fit_regularized`, except that it lacks what `fit` records.
        regularized = results is not None and not hasattr(results, "reml")
        penalties = (getattr(model, name, None) for name in ("cov_pen", "fe_pen"))
        if regularized or any(penalty is not None for penalty in penalties):
            raise InputError(
                "This fit is penalised, so it is not the maximum of a likelihood. Pass its "
                "estimates and standard errors to lk.from_estimates instead."
            )
        if getattr(results, "freepat", None) is not None:
            raise InputError(
                "This fit is constrained by `free`, and its model is not. State independent "
                "effects with `vc_formula`, or use lk.from_estimates."
            )
        return {"groups": model.groups}

    def read_second_design(self, model: Any) -> Design | None:
        if not model.k_re:
            return None
        names = [name.removesuffix(" Var") for name in model.data.exog_re_names]
        return Design.of_columns(np.array(model.exog_re, dtype=float), names)

    def read(self, model: Any, results: Any | None) -> Declaration:
        declaration = super().read(model, results)
        designs = dict(declaration.designs)
        for name, blocks in zip(model.exog_vc.names, model.exog_vc.mats, strict=True):
            matrix = np.zeros((len(declaration.index), max(block.shape[1] for block in blocks)))
            for label, block in zip(model.group_labels, blocks, strict=True):
                matrix[model.row_indices[label], : block.shape[1]] = (
                    block.toarray() if hasattr(block, "toarray") else block
                )
            designs[_COMPONENT + name] = Design.of_columns(
                matrix, [str(j) for j in range(matrix.shape[1])]
            )
        return replace(declaration, designs=designs)

    def random_columns(self, declaration: Declaration) -> tuple[pd.DataFrame, dict[str, Floats]]:
        """Return the correlated effects' columns, and each component's."""
        groups, designs = declaration.labels("groups"), declaration.designs
        components = {
            name.removeprefix(_COMPONENT): _packed(own.matrix, groups)
            for name, own in designs.items()
            if name.startswith(_COMPONENT)
        }
        label = declaration.column_names.get("groups", "Group")
        if "exog_re" in designs:
            names = [name.replace("Intercept", label) for name in designs["exog_re"].columns]
            return pd.DataFrame(designs["exog_re"].matrix, columns=names), components
        return pd.DataFrame(1.0, range(len(groups)), [] if components else [label]), components

    def build(self, declaration: Declaration) -> ModelSpec:
        groups, (effects, components) = (
            declaration.labels("groups"),
            self.random_columns(declaration),
        )
        random = component_design(groups, effects.to_numpy(dtype=float), list(components.values()))
        names = [*covariance_names(list(effects.columns)), *(f"{name} Var" for name in components)]
        return linear_mixed_spec(declaration, random, names, [("Groups", f"{groups.max() + 1:,}")])

    def fitted_parameters(self, results: Any) -> Floats:
        covariance = np.asarray(results.cov_re)
        return np.concatenate(
            [results.fe_params, covariance[np.tril_indices(len(covariance))], results.vcomp]
        )

    def disagreement(self, declaration: Declaration, results: Any) -> str | None:
        return _REFITTED if results.method == "REML" else None

    def statsmodels(self, declaration: Declaration) -> Any:
        from statsmodels.regression.mixed_linear_model import VCSpec

        effects, components = self.random_columns(declaration)
        groups, design = declaration.per_row["groups"], declaration.design
        blocks = [
            [matrix[groups == label] for label in np.unique(groups)]
            for matrix in components.values()
        ]
        columns = [[[str(j) for j in range(block.shape[1])] for block in own] for own in blocks]
        return declaration.model_class(
            self.endog(declaration),
            declaration.rows_of(design, None),
            groups,
            exog_re=effects.set_axis(declaration.index) if effects.shape[1] else None,
            exog_vc=VCSpec(list(components), columns, blocks),
        )


def covariance_names(effects: list[str]) -> list[str]:
    """Name the lower triangle of some effects' covariance, as statsmodels does."""
    return [
        f"{effects[i]} Var" if i == j else f"{effects[j]} x {effects[i]} Cov"
        for i in range(len(effects))
        for j in range(i + 1)
    ]


def root_weights(declaration: Declaration) -> Floats:
    """Return the square root of each row's precision weight."""
    given = (declaration.numeric(name) for name in ("weights", "var_weights"))
    return np.sqrt(next((own for own in given if own is not None), np.ones(len(declaration.index))))


def linear_mixed_spec(
    declaration: Declaration, random: RandomDesign, names: list[str], facts: list[tuple[str, str]]
) -> ModelSpec:
    """Make a linear mixed model from its covariances' `names`, and Z times `root_weights`."""
    (y, notes), design = declaration.vector(), declaration.design
    offset, roots = declaration.offset(), root_weights(declaration)
    whitened = (y if offset is None else y - offset) * roots, design.matrix * roots[:, None]
    data = MixedData(*whitened, random, np.log(roots).sum())
    likelihood = MixedLikelihood(data, [*design.columns, *names])
    notes.append(
        "The fit is by maximum likelihood, not REML. The residual variance is maximised out, "
        "and the other variances are in the units of the data."
    )
    return ModelSpec(
        likelihood,
        design.terms,
        design.features,
        "density",
        y[:, None],
        facts,
        notes,
        link=Power(1),
        scale_note=notes[-1],
        intercept_groups=_intercept_groups(random, roots),
    )


def _intercept_groups(random: RandomDesign, roots: Floats) -> Ints | None:
    """Return each row's group, if the only random effect is an intercept."""
    z = random.matrix
    if len(random.pairs) > 1 or (np.diff(z.indptr) != 1).any():
        return None
    if not np.allclose(z.data / roots, z.data[0] / roots[0], rtol=1e-10, atol=0):
        return None
    return np.unique(random.clusters * random.width + z.indices, return_inverse=True)[1]


def _packed(matrix: Floats, groups: Ints) -> Floats:
    """Move each group's columns that are not empty to the left, so that few are needed."""
    rows, columns = np.nonzero(matrix)
    used = np.zeros((groups.max() + 1, matrix.shape[1]), dtype=bool)
    used[groups[rows], columns] = True
    places = np.cumsum(used, axis=1) - 1
    packed = np.zeros((len(matrix), max(places.max(initial=0) + 1, 1)))
    packed[rows, places[groups[rows], columns]] = matrix[rows, columns]
    return packed
