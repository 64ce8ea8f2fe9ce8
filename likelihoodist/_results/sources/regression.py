"""One regression as the source of a result."""

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._adapters.base import Adapter
from likelihoodist._errors import listed, warn
from likelihoodist._evidence.adjustments.corrected_sandwich import corrected_sandwich
from likelihoodist._evidence.adjustments.sandwich import PER_ROW_KEYWORDS, Sandwich
from likelihoodist._evidence.adjustments.satterthwaite import MixedVariance
from likelihoodist._evidence.adjustments.t_likelihood import EstimatedVariance, TRegression
from likelihoodist._evidence.common.calibration import t_pvalue
from likelihoodist._evidence.common.features import Rows
from likelihoodist._evidence.common.nulls import Null
from likelihoodist._evidence.common.weighing import Description
from likelihoodist._evidence.fits.fit import Fit
from likelihoodist._evidence.fits.quantity import Quantity, extra_quantity, smooth_quantity
from likelihoodist._evidence.regression.interactions import interactions_of
from likelihoodist._evidence.regression.intervals import (
    Confidence,
    support_sets,
)
from likelihoodist._evidence.regression.log_ratios import Regression
from likelihoodist._evidence.regression.terms import Terms
from likelihoodist._evidence.regression.weighing import RegressionWeighing
from likelihoodist._hypotheses.parser import parse_linear
from likelihoodist._inputs.declaration import Declaration
from likelihoodist._likelihoods.mixed import MixedLikelihood
from likelihoodist._likelihoods.restricted import RestrictedMixedLikelihood
from likelihoodist._process_state import ignoring_warnings
from likelihoodist._results.parts.profile import Profile
from likelihoodist._results.sources.regression_profiles import (
    function_profile,
    of_parameters,
    quantity_profile,
    scale_profile,
)
from likelihoodist._results.sources.source import Source
from likelihoodist._types import Floats


class RegressionSource(Source):
    """A declared model, fitted.

    A robust covariance is the declaration's option ``cov_type``, a `Sandwich`, whose per-row
    keywords are among the declaration's with the prefix ``cov_``. `wald_df` is that to which a
    user's fit refers its statistics: infinite for the normal distribution.
    """

    def __init__(
        self,
        adapter: Adapter,
        declaration: Declaration,
        *,
        adjust: bool = True,
        model: Any = None,
        wald_df: float | None = None,
    ) -> None:
        self.adapter, self.declaration = adapter, adapter.rows(declaration)
        self.spec = adapter.build(self.declaration)
        self.sandwich: Sandwich | None = declaration.options.get("cov_type")
        self._wald_df = wald_df
        self.regression = self._regression(adjust)
        self.fit = self.regression.fit
        terms, designs = self.spec.terms, [declaration.design, *declaration.designs.values()]
        self.terms = Terms(
            self.regression, terms, self.spec.features, interactions_of(terms, designs)
        )
        self.names = pd.Index(self.fit.likelihood.names)
        self.notes: list[str] = []
        if self.sandwich:
            self.regression.robust_root()  # So that a bad request fails now.
        if model is not None:
            self.model = model

    def _regression(self, adjust: bool) -> Regression:
        """Fit the model, with the likelihood that its kind and `adjust` call for."""
        likelihood, robust = self.spec.likelihood, self._robust if self.sandwich else None
        if self.sandwich:
            self.sandwich.check_repeats(self.declaration.numeric("freq_weights"), adjust)
        if adjust and self.sandwich:
            if likelihood.strata is not None:  # A sandwich does not remove their bias.
                likelihood.strata.refuse_or_warn()
            return TRegression(Fit(likelihood), self._corrected, robust=robust)
        if adjust and isinstance(likelihood, MixedLikelihood):
            return TRegression(Fit(RestrictedMixedLikelihood(likelihood)), MixedVariance)
        return Regression(
            Fit(likelihood), adjust=adjust, robust=robust, wald_df=self._wald_df or np.inf
        )

    def _robust_rows(self) -> dict[str, Any]:
        rows = self.declaration.per_row
        return {name: rows[f"cov_{name}"] for name in PER_ROW_KEYWORDS if f"cov_{name}" in rows}

    def _robust(self, fit: Fit) -> Floats:
        assert self.sandwich is not None
        repeats = self.declaration.numeric("freq_weights")
        return self.sandwich.covariance(fit, self._robust_rows(), repeats)

    def _corrected(self, fit: Fit) -> EstimatedVariance:
        assert self.sandwich is not None
        return corrected_sandwich(self.sandwich, fit, self._robust_rows())

    @cached_property
    def model(self) -> Any:
        """The user's statsmodels model, or else one on the same rows."""
        with ignoring_warnings():
            return self.adapter.statsmodels(self.declaration)

    def __getstate__(self) -> dict[str, Any]:
        # Many statsmodels models do not survive pickling; an equal one is built when asked for.
        return {key: value for key, value in vars(self).items() if key != "model"}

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

    def estimates(self) -> Floats:
        return self.regression.estimates()

    def errors(self) -> Floats:
        return np.sqrt(np.diag(self.regression.parameter_covariance()))

    def wald_pvalues(self) -> Floats:
        uses_t = self.spec.uses_t and not self.sandwich
        df = self._wald_df or (self.fit.likelihood.df_resid if uses_t else np.inf)
        return t_pvalue(self.estimates() / self.errors(), df)

    def hulls(
        self, quantities: Sequence[Quantity], level: float | Confidence, labels: Sequence[Any]
    ) -> tuple[Floats, Floats]:
        """Return the outermost ends of each support set, with a warning where it has gaps."""
        sets = support_sets(self.regression, quantities, level)
        if broken := [label for label, pieces in zip(labels, sets, strict=True) if len(pieces) > 1]:
            warn(
                f"The support set of {listed(broken)} has gaps, and these are its outermost ends. "
                "See profile().support_set()."
            )
        ends = [
            (pieces[0][0].value, pieces[-1][1].value) if pieces else (np.nan, np.nan)
            for pieces in sets
        ]
        lower, upper = np.reshape(ends, (-1, 2)).T
        return lower, upper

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
            llf = likelihood.loglike(self.fit.optimum.value)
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
