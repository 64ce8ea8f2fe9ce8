"""One regression as the source of a result."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._errors import listed, warn
from likelihoodist._evidence.common.calibration import t_pvalue
from likelihoodist._evidence.common.features import Rows
from likelihoodist._evidence.common.nulls import Null
from likelihoodist._evidence.common.weighing import Description
from likelihoodist._evidence.fits.quantity import Quantity, extra_quantity, smooth_quantity
from likelihoodist._evidence.regression.fitted_model import FittedModel
from likelihoodist._evidence.regression.intervals import (
    Confidence,
)
from likelihoodist._evidence.regression.weighing import RegressionWeighing
from likelihoodist._hypotheses.parser import parse_linear
from likelihoodist._results.parts.profile import Profile
from likelihoodist._results.sources.regression_profiles import (
    function_profile,
    of_parameters,
    quantity_profile,
    scale_profile,
)
from likelihoodist._results.sources.source import Source
from likelihoodist._types import Floats


class RegressionSource(FittedModel, Source):
    """A fitted model, with its profiles, its weighing and its description."""

    def compare_with(self, results: Any) -> None:
        """Say so if a user's fit is not the maximum that we found."""
        cause = self.adapter.disagreement(self.declaration, results)
        if cause is None:
            likelihood, ours = self.fit.likelihood, self.estimates()
            theirs = self.adapter.fitted_parameters(results)
            shares = theirs[likelihood.aliased] / np.diag(likelihood.aliases[likelihood.aliased])
            gaps = np.abs(theirs - likelihood.aliases @ shares - ours) / self.errors()
            if (np.nan_to_num(gaps, nan=0, posinf=0) > 0.01).any() or not np.isfinite(theirs).all():
                cause = (
                    "The fit that was passed was not at the maximum, or its data have been "
                    "changed in place since, so the model was refitted."
                )
        if cause is not None:
            self.notes.append(cause)
            warn(cause)

    def wald_pvalues(self) -> Floats:
        uses_t = self.spec.uses_t and not self.sandwich
        df = self._wald_df or (self.fit.likelihood.df_resid if uses_t else np.inf)
        return t_pvalue(self.estimates() / self.errors(), df)

    def support_ends(self, log_k: float | Confidence, rows: Rows) -> tuple[Floats, Floats]:
        wanted = np.arange(len(self.names))[rows]
        known = ~self.fit.likelihood.aliased[wanted]
        ends = np.full((2, len(wanted)), np.nan)
        quantities = [self.regression.quantity([(j, 1)]) for j in wanted[known]]
        ends[:, known] = self.hulls(quantities, log_k, self.names[wanted[known]])
        return ends[0], ends[1]

    def confidence_ends(self, alpha: float, rows: Rows) -> tuple[Floats, Floats]:
        return self.support_ends(Confidence(alpha), rows)

    def quantity(self, what: Any) -> Quantity:
        """Read what to profile."""
        likelihood = self.fit.likelihood
        if callable(what):
            return smooth_quantity(
                likelihood, of_parameters(self.regression, what), self.fit.interior_point()
            )
        if not isinstance(what, str):
            raise TypeError(
                "profile() takes a parameter's name, a linear expression, or a function of the "
                "params Series."
            )
        if what in likelihood.extras and what not in self.names:
            return extra_quantity(likelihood, what)
        expression = parse_linear(what, self.weighing(Null()).vocabulary)
        return self.regression.quantity(expression.weights.items(), float(expression.constant))

    def profile(self, what: Hashable | Callable[[pd.Series], float]) -> Profile:
        if callable(what):
            return function_profile(self.regression, what)
        if what == "scale" and "scale" not in self.names and self.fit.likelihood.scale is not None:
            return scale_profile(self.regression)
        return quantity_profile(self.regression, str(what), self.quantity(what))

    def weighing(self, null: Null) -> RegressionWeighing:
        return RegressionWeighing(self.terms, null)

    def statistic(self, name: str) -> Any:
        likelihood = self.fit.likelihood
        if name == "model":
            return self.model
        if name == "cov_params":
            return pd.DataFrame(
                self.regression.parameter_covariance(), self.names, self.names, copy=True
            )
        if name in ("llf", "aic", "bic"):
            llf = self.llf
            price = 2 if name == "aic" else float(np.log(likelihood.bic_nobs))
            return llf if name == "llf" else price * likelihood.n_penalised - 2 * llf
        return float(getattr(likelihood, name))

    def describe(self) -> Description:
        declaration, spec, likelihood = self.declaration, self.spec, self.fit.likelihood
        facts = [
            ("Model", declaration.model_class.__name__),
            *spec.facts,
            ("Response", declaration.response.name),
        ]
        facts += [
            ("Observations", f"{likelihood.nobs:,.10g}"),
            ("Df residuals", f"{likelihood.df_resid:,.10g}"),
        ]
        if likelihood.calibration == "quasi":
            facts.append(("Scale", f"{likelihood.unit:.5g}"))
        else:
            facts += [
                ("Log-likelihood", f"{self.statistic('llf'):.3f}"),
                ("AIC", f"{self.statistic('aic'):.2f}"),
            ]
        notes = [*declaration.notes, *spec.notes, *self.notes]
        if self.sandwich:
            facts.append(("Covariance", self.sandwich.name))
        if self.sandwich and "freq_weights" in declaration.per_row:
            notes.append("Each of `freq_weights` is read as a number of identical rows.")
        notes += self.regression.notes()
        if self.regression.is_corrected:
            status, cause = self.regression.without_variance()
            if (lacking := self.terms.features().status == status).any():
                notes.append(f"There is no weight for {listed(self.terms.names[lacking])}. {cause}")
        estimates = self.estimates()
        if (aliased := likelihood.aliased).any():
            notes.append(
                "Not identifiable, since empty or explained by earlier columns, and left out: "
                f"{listed(self.names[aliased])}. The other coefficients are as if those were 0."
            )
        notes += [
            f"There is no weight for {name!r}: the data cannot tell its effect from that of "
            f"{listed(other_maxima)}, which its estimate includes."
            for name, other_maxima in self.terms.replaced.items()
        ]
        if (separated := ~np.isfinite(estimates) & ~aliased).any():
            notes.append(
                "The data are separated, so there is no finite estimate of "
                f"{listed(self.names[separated])}. Weights and finite interval ends are exact."
            )
        if (at_bound := self.regression.at_bound()).any():
            notes.append(
                f"Best at the edge of the parameter space: {listed(self.names[at_bound])}."
            )
        if likelihood.n_random_starts:
            notes.append(
                "A likelihood of this kind can have many maxima. Each fit is the highest from a "
                "search of scattered starts, which cannot rule out a higher one."
            )
        if len(self.fit.modes) > 1:
            notes.append(
                f"The likelihood has {len(self.fit.modes)} known local maxima. Estimates are at "
                "the highest."
            )
        if self.fit.moves:
            notes.append(
                "Profiling found a higher maximum than the first fit, and the fit moved there."
            )
        return Description("Evidence from one regression", facts, notes, spec.ratio_name)
