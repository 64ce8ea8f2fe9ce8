"""Beta regression (BetaModel), with the shapes mean * precision and (1 - mean) * precision."""

from typing import Any

import numpy as np
from scipy import special

from likelihoodist._errors import InputError, UnboundedLikelihood
from likelihoodist._inputs.declaration import Declaration
from likelihoodist._inputs.design import Design
from likelihoodist._likelihoods import links
from likelihoodist._likelihoods.adjustment import DispersionAdjustment
from likelihoodist._likelihoods.families import kernel_link
from likelihoodist._likelihoods.jets import Jet
from likelihoodist._likelihoods.likelihood import UNIMODAL, DegreesOfFreedom
from likelihoodist._likelihoods.links import Link
from likelihoodist._likelihoods.row_likelihood import Predictor, RowLikelihood
from likelihoodist._likelihoods.row_model import RowModel, Rows
from likelihoodist._likelihoods.special_functions import ROUNDING
from likelihoodist._likelihoods.strata import StrataBias, find_strata
from likelihoodist._models.adapter import Adapter, ModelSpec, prefixed_terms
from likelihoodist._models.fit_statistics import PearsonResiduals, WithoutScale
from likelihoodist._types import Floats

Submodel = tuple[Link, Floats, list[str]]  # A link, a design, and its coefficients' names.
_STRATA = StrataBias(
    inflation=0.13,
    z_per_row=1.3,
    advice="Fit the logit of the response by OLS, which they do not bias.",
)


def _log_gamma(x: Jet) -> Jet:
    value = np.where(x.value > 0, special.gammaln(x.value), np.nan)
    slope = special.digamma(x.value) if x.first else value
    return x.through((value, slope, value if x.second is None else special.zeta(2, x.value)))


class _BetaLikelihood(RowLikelihood):
    link: Link

    def row_model(self) -> RowModel:
        if self.link.name not in ("logit", "probit", "cloglog", "loglog"):
            raise InputError(
                f"BetaModel with the {self.link.name} link takes no random terms. Give it a logit, "
                "probit, cloglog or log-log link."
            )
        return super().row_model()


def beta_likelihood(y: Floats, mean: Submodel, precision: Submodel) -> RowLikelihood:
    """Make the likelihood."""
    (link, design, names), (precision_link, precision_design, precision_names) = mean, precision

    def row_loglike(log_y: Floats, log_rest: Floats, eta: Jet, zeta: Jet) -> Jet:
        size = zeta.through(precision_link.mean(zeta.value))
        a = size * eta.through(link.log_mean(eta.value)).exp()
        b = size * eta.through(link.log_complement(eta.value)).exp()
        return (
            _log_gamma(size) - _log_gamma(a) - _log_gamma(b) + (a - 1) * log_y + (b - 1) * log_rest
        )

    location = Predictor.of(names, design, link.predictor(y))
    columns = location.basis.columns
    fitted = link.mean(columns @ (location.guess @ columns))[0]
    size = float(np.mean(fitted * (1 - fitted)) / np.mean((y - fitted) ** 2))
    if size > 1e20:  # The residuals are then rounding error.
        raise UnboundedLikelihood
    guess = precision_link.predictor(max(size - 1, 0.5))
    spread = Predictor.of(precision_names, precision_design, guess)
    likelihood = _BetaLikelihood(
        [location, spread],
        Rows(row_loglike, (np.log(y), np.log1p(-y))),
        len(y),
        search=UNIMODAL,
        df=DegreesOfFreedom.of(len(y), location.rank + spread.rank, 2),
        adjustment=DispersionAdjustment(len(y), location.rank),
    )
    likelihood.link = link
    likelihood.noise = ROUNDING * np.sqrt(len(y)) * size * np.log1p(size)
    return likelihood


class _BetaStatistics(PearsonResiduals, WithoutScale):
    fittedvalues = property(lambda self: self._means)

    @property
    def prsquared(self) -> float:
        return -np.expm1(-self.llr / len(self._y))


class BetaModelAdapter(Adapter):
    """Beta regression. The precision is on the scale of its link, by default the log."""

    takes_random_terms = True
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
