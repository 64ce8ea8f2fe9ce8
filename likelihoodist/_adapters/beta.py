"""BetaModel."""

from typing import Any

import numpy as np

from likelihoodist._adapters.base import Adapter, ModelSpec, prefixed_terms
from likelihoodist._adapters.families import kernel_link
from likelihoodist._adapters.fit_statistics import PearsonResiduals, WithoutScale
from likelihoodist._inputs.declaration import Declaration
from likelihoodist._inputs.design import Design
from likelihoodist._likelihoods import links
from likelihoodist._likelihoods.beta import beta_likelihood
from likelihoodist._likelihoods.strata import StrataBias, find_strata

_STRATA = StrataBias(
    inflation=0.13,
    z_per_row=1.3,
    advice="Fit the logit of the response by OLS, which they do not bias.",
)


class _BetaStatistics(PearsonResiduals, WithoutScale):
    fittedvalues = property(lambda self: self._means)

    @property
    def prsquared(self) -> float:
        return -np.expm1(-self.llr / len(self._y))


class BetaModelAdapter(Adapter):
    """Beta regression. The precision is on the scale of its link, by default the log."""

    row_options = ("exog_precision",)
    other_options = ("link", "link_precision", "exog_precision_formula")
    second_design = "exog_precision"
    statistics = _BetaStatistics

    def formulas(self, options: Any) -> dict[str, str]:
        formula = options.get("exog_precision_formula")
        return super().formulas(options) if formula is None else {"exog_precision": formula}

    def read_second_design(self, model: Any) -> Design | None:
        matrix = np.array(model.exog_precision, dtype=float)
        names = [name.removeprefix("precision-") for name in model.exog_names[-matrix.shape[1] :]]
        return None if names == ["precision"] else Design.of_columns(matrix, names)

    def build(self, declaration: Declaration) -> ModelSpec:
        y, design, options = declaration.vector()[0], declaration.design, declaration.options
        declaration.refuse_rows(
            (y <= 0) | (y >= 1),
            f"For BetaModel, {declaration.response.name!r}",
            y,
            "strictly between 0 and 1",
        )
        link = kernel_link(options["link"]) if "link" in options else links.Logit()
        precision_link = (
            kernel_link(options["link_precision"]) if "link_precision" in options else links.Log()
        )
        parts = {"": design}
        matrix, names = np.ones((1, 1)), ["precision"]
        if second := declaration.designs.get("exog_precision"):
            parts["precision-"] = second
            matrix, names = second.matrix, [f"precision-{name}" for name in second.columns]
        likelihood = beta_likelihood(
            y, (link, design.matrix, design.columns), (precision_link, matrix, names)
        )
        terms, features = prefixed_terms(likelihood.names, parts)
        note = (
            f"The precision is on the {precision_link.name} scale, and is maximised out of the "
            "other profiles."
        )
        ratio = "odds ratio" if link.name == "logit" and not second else None
        return ModelSpec(
            likelihood,
            terms,
            features,
            "density",
            y[:, None],
            [("Link", link.name)],
            [note],
            ratio,
            link,
            dispersion=None if second else "precision",
            strata=find_strata(design, _STRATA),
        )

    def constructor_options(self, declaration: Declaration) -> dict[str, Any]:
        options = super().constructor_options(declaration)
        return {name: value for name, value in options.items() if name != "exog_precision_formula"}
