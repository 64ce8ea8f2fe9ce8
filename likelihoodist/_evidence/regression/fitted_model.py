"""A model, declared from a formula and fitted with the likelihood that its options call for."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._calls import ignoring_warnings
from likelihoodist._errors import Aside, InputError, listed, warn
from likelihoodist._evidence.adjustments.corrected_sandwich import CorrectedSandwich
from likelihoodist._evidence.adjustments.estimated_variance import (
    FewGroupsVariance,
    MixedVariance,
    VisitsVariance,
)
from likelihoodist._evidence.adjustments.sandwich import (
    PER_ROW_KEYWORDS,
    Sandwich,
    Units,
    robust_covariance,
    unit_labels,
)
from likelihoodist._evidence.common.weighing import Description
from likelihoodist._evidence.fits.fit import Fit
from likelihoodist._evidence.regression.estimands import Estimand, interval_ends
from likelihoodist._evidence.regression.interactions import interactions_of
from likelihoodist._evidence.regression.intervals import Confidence
from likelihoodist._evidence.regression.log_ratios import Regression
from likelihoodist._evidence.regression.profiles import adjustment_of
from likelihoodist._evidence.regression.terms import Terms
from likelihoodist._inputs.declaration import Declaration
from likelihoodist._inputs.design import Design
from likelihoodist._inputs.formula import ModelFrame
from likelihoodist._likelihoods.strata import dispersion_bias
from likelihoodist._models.adapter import Adapter
from likelihoodist._models.fit_statistics import FitStatistics
from likelihoodist._models.generalised_mixed import GeneralisedMixedLikelihood
from likelihoodist._models.repeated_visits import VisitsLikelihood
from likelihoodist._types import Floats, Ints

# Covariance types that are estimates of the model's own information, or that fix its scale.
_NOT_ROBUST = {"nonrobust", "fixed scale", "fixed_scale", "opg", "oim", "eim", "approx", "none"}


def declare(
    adapter: Adapter,
    model_class: type,
    formula: str,
    data: Any,
    namespace: Mapping[str, Any],
    options: Mapping[str, Any],
    labels: Mapping[str, Any] | None = None,
    shown_as: Mapping[str, str] | None = None,
) -> Declaration:
    """Declare a model from a formula, with the options that `evidence` takes."""
    return read_frame(adapter, model_class, formula, data, namespace, options, labels, shown_as)[
        1
    ]()


def read_frame(
    adapter: Adapter,
    model_class: type,
    formula: str,
    data: Any,
    namespace: Mapping[str, Any],
    options: Mapping[str, Any],
    labels: Mapping[str, Any] | None = None,
    shown_as: Mapping[str, str] | None = None,
) -> tuple[ModelFrame, Callable[[], Declaration]]:
    """Read a model's variables. Return them, and a function that declares the model from them.

    `labels` are further values for each row, which follow the rows into `per_row`. `shown_as` has
    the columns that they came from, by which missing values are reported.
    """
    options = {name: value for name, value in options.items() if value is not None}
    sandwich, rows = read_sandwich(
        adapter, options.pop("cov_type", None), options.pop("cov_kwds", None), strict=True
    )
    missing = options.pop("missing", "drop")
    adapter.check_options(model_class, options)
    formula, options = adapter.translate(formula, options, data, namespace)
    rows |= {name: options.pop(name) for name in adapter.per_row_names(options, data)}
    rows |= labels or {}
    frame = ModelFrame(
        data, [formula, *adapter.formulas(options).values()], namespace, rows, shown_as
    )
    if missing != "drop" and not frame.kept.all():
        raise InputError(
            f"There are missing values in {listed(frame.incomplete)}, and missing={missing!r}."
        )

    def declared() -> Declaration:
        declaration = adapter.declare(model_class, formula, frame, options)
        named = {name: value for name, value in rows.items() if isinstance(value, str)}
        return replace(declaration, options=declaration.options | sandwich, column_names=named)

    return frame, declared


def read_sandwich(
    adapter: Adapter, cov_type: str | None, cov_kwds: Mapping[str, Any] | None, *, strict: bool
) -> tuple[dict[str, Sandwich], dict[str, Any]]:
    """Return the option that asks for a robust covariance, and its per-row keywords."""
    if cov_type is None or str(cov_type).lower() in (_NOT_ROBUST if not strict else {"nonrobust"}):
        if strict and cov_kwds:
            raise InputError("`cov_kwds` needs a robust `cov_type`, such as 'cluster'.")
        return {}, {}
    sandwich = Sandwich.checked(cov_type, cov_kwds or {}, strict=strict)
    keywords = dict(sandwich.keywords) | {"leverage": adapter.corrects_for_leverage}
    rows = {f"cov_{name}": keywords.pop(name) for name in PER_ROW_KEYWORDS if name in keywords}
    return {"cov_type": replace(sandwich, keywords=keywords)}, rows


# Estimates within so many standard errors of ours differ only by an optimiser's tolerance.
_SAME_FIT = 0.01


class FittedModel:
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
        if adjust and self.spec.strata is not None:
            self.spec.strata.refuse_if_small()
        self.sandwich: Sandwich | None = declaration.options.get("cov_type")
        self._wald_df = wald_df
        self.regression = self._regression(adjust)
        self.fit = self.regression.fit
        terms = self.spec.terms
        self.terms = Terms(
            self.regression, terms, self.spec.features, interactions_of(terms, self.designs)
        )
        self.names = pd.Index(self.fit.likelihood.names)
        self.notes: list[str] = []
        if (name := self.spec.dispersion) and (cause := self.dispersion_bias(name)):
            self.regression.refused[self.names.get_loc(name)] = cause
            self.notes.append(cause)
        if self.sandwich:
            self.regression.robust_root()  # So that a bad request fails now.
        if model is not None:
            self.model = model

    def _regression(self, adjust: bool) -> Regression:
        """Fit the model, with the likelihood that its kind and `adjust` call for."""
        likelihood, declaration, robust = self.spec.likelihood, self.declaration, None
        if self.sandwich:
            self.sandwich.check_repeats(repeats := declaration.numeric("freq_weights"), adjust)
            units = Units(self.sandwich, unit_labels(declaration), len(declaration.index))
            robust = partial(robust_covariance, units, repeats)
            if adjust:
                corrected = partial(CorrectedSandwich, units)
                return Regression(Fit(likelihood), adjust=True, robust=robust, variance=corrected)
        if adjust and (restricted := likelihood.restricted()) is not None:
            variance = VisitsVariance if isinstance(likelihood, VisitsLikelihood) else MixedVariance
            return Regression(Fit(restricted), adjust=True, variance=variance)
        if adjust and isinstance(likelihood, GeneralisedMixedLikelihood):
            return Regression(Fit(likelihood), adjust=True, variance=FewGroupsVariance)
        return Regression(
            Fit(likelihood),
            adjust=adjust,
            robust=robust,
            wald_df=self._wald_df or np.inf,
            design=declaration.design,
        )

    def dispersion_bias(self, name: str) -> str | None:
        """Say why a scale or dispersion has no profile, if a factor's many levels bias it."""
        if not self.regression.adjust:
            return None
        declaration = self.declaration
        sizes = declaration.numeric("freq_weights")
        return dispersion_bias(name, declaration.design, sizes, declaration.absorbed())

    def warn_of_strata(self) -> None:
        """Name any coefficient that is so precise that the bias from large strata matters."""
        if (strata := self.spec.strata) is not None:
            likelihood = self.fit.likelihood
            used = [j for name in self.spec.features for j in self.spec.terms[name]]
            errors = np.linalg.norm(likelihood.matrix[used] @ self.fit.root, axis=1)
            z_values = likelihood.parameters(self.fit.optimum.u)[used] / errors
            strata.warn_of_precise(dict(zip(self.names[used], z_values, strict=True)))

    @cached_property
    def model(self) -> Any:
        """The user's statsmodels model, or else one on the same rows."""
        with ignoring_warnings():
            return self.adapter.statsmodels(self.declaration)

    def __getstate__(self) -> dict[str, Any]:
        # Many statsmodels models do not survive pickling; an equal one is built when asked for.
        return {key: value for key, value in vars(self).items() if key != "model"}

    @property
    def llf(self) -> float:
        """The log-likelihood at the maximum."""
        return self.fit.likelihood.loglike(self.fit.optimum.value)

    @property
    def aic(self) -> float:
        return 2 * self.fit.likelihood.df.n_penalised - 2 * self.llf

    @property
    def bic(self) -> float:
        likelihood = self.fit.likelihood
        return float(np.log(likelihood.df.bic_nobs)) * likelihood.df.n_penalised - 2 * self.llf

    def statistics(self) -> FitStatistics:
        """Return the residuals and measures of fit that the model has."""
        return self.adapter.statistics_of(self.spec)(
            self.adapter,
            self.declaration,
            self.spec,
            self.fit.optimum.u,
            lambda likelihood: Fit(likelihood).optimum.u,
        )

    def estimates(self) -> Floats:
        return self.regression.estimates()

    def errors(self) -> Floats:
        return np.sqrt(np.diag(self.regression.parameter_covariance()))

    def corrected_errors(self, chosen: Ints) -> tuple[Floats, Floats]:
        """Return the standard errors and degrees of freedom behind some parameters' intervals.

        In a robust or mixed fit each parameter has a t likelihood of its own, whose scale is not
        Wald's standard error.
        """
        errors, df = self.errors()[chosen], np.full(len(chosen), np.nan)
        # Wald's variance can be negative where the corrected one is not.
        for i in np.flatnonzero(
            np.isfinite(np.diag(self.regression.parameter_covariance())[chosen])
        ):
            quantity = self.regression.quantity([(chosen[i], 1)])
            adjustment = adjustment_of(self.regression, quantity)
            spread = np.linalg.norm(quantity.gradient(self.fit.optimum.u) @ self.fit.root)
            errors[i], df[i] = spread / np.sqrt(adjustment.factor), adjustment.df
        return errors, df

    def interval_ends(
        self, estimands: Sequence[Estimand], level: float | Confidence
    ) -> tuple[Floats, Floats]:
        """Return the ends of some intervals. A kind of model may know a quicker way."""
        return interval_ends(self.regression, estimands, level)

    def compare_with(self, results: Any) -> None:
        """Say so if a user's fit is not the maximum that we found."""
        cause = self.adapter.disagreement(self.declaration, results)
        if cause is None:
            likelihood, ours = self.fit.likelihood, self.estimates()
            theirs = self.adapter.fitted_parameters(results)
            shares = theirs[likelihood.aliased] / np.diag(likelihood.aliases[likelihood.aliased])
            gaps = np.abs(theirs - likelihood.aliases @ shares - ours) / self.errors()
            largest = np.nan_to_num(gaps, nan=0, posinf=0).max(initial=0)
            if largest > _SAME_FIT or not np.isfinite(theirs).all():
                cause = (
                    "The fit that was passed was not at the maximum, or its data have been "
                    "changed in place since, so the model was refitted."
                )
        if cause is not None:
            self.notes.append(cause)
            warn(cause)

    def wald_df(self) -> float:
        """Return the degrees of freedom of Wald's statistics: infinite if they are normal."""
        uses_t = self.spec.uses_t and not self.sandwich
        return self._wald_df or (self.fit.likelihood.df.resid if uses_t else np.inf)

    @property
    def designs(self) -> list[Design]:
        """The designs from whose columns the parameters have their names."""
        return [self.declaration.design, *self.declaration.designs.values()]

    def parameter_ends(
        self, level: float | Confidence, chosen: Ints | slice
    ) -> tuple[Floats, Floats]:
        """Return the interval ends of some parameters; NaN for those that have no profile."""
        wanted = np.arange(len(self.names))[chosen]
        known, ends = self.terms.has_profile[wanted], np.full((2, len(wanted)), np.nan)
        estimands = [
            Estimand.of_parameter(self.names[j], self.regression, j) for j in wanted[known]
        ]
        ends[:, known] = self.interval_ends(estimands, level)
        return ends[0], ends[1]

    def describe(self) -> Description:
        """Return what a summary says of the fit."""
        declaration, spec, likelihood = self.declaration, self.spec, self.fit.likelihood
        facts = [
            ("Model", declaration.model_class.__name__ + self.adapter.qualifier),
            *spec.facts,
            ("Response", declaration.response.name),
        ]
        if declaration.formula is not None:
            facts.insert(1, ("Formula", " ".join(declaration.formula.split())))
        facts += [
            ("Observations", f"{likelihood.nobs:,.10g}"),
            ("Df residuals", f"{likelihood.df.resid:,.10g}"),
        ]
        if likelihood.adjustment.is_quasi:
            facts.append(("Scale", f"{likelihood.unit:.5g}"))
        else:
            facts += [("Log-likelihood", f"{self.llf:.3f}"), ("AIC", f"{self.aic:.2f}")]
        notes = [*declaration.notes, *spec.notes, *self.notes]
        notes = [Aside(note) if note == spec.scale_note else note for note in notes]
        if self.sandwich:
            facts.append(("Covariance", self.sandwich.name))
        if self.sandwich and self.sandwich.kind == "cluster":
            counts = self.sandwich.groups(unit_labels(declaration)).max(axis=0) + 1
            facts.append(("Clusters", " and ".join(f"{count:,}" for count in counts)))
        if self.sandwich and "freq_weights" in declaration.per_row:
            notes.append("Each of `freq_weights` is read as a number of identical rows.")
        if self.sandwich and declaration.per_row.keys() & {"var_weights", "weights"}:
            notes.append(
                "The weights are read as sampling weights, so they count in every average over "
                "rows, as in effects() and marginal_means()."
            )
        notes += self.regression.notes()
        if self.regression.is_corrected:
            status, cause = self.regression.without_variance()
            if (lacking := self.terms.features().status == status).any():
                notes.append(f"There is no weight for {listed(self.terms.names[lacking])}. {cause}")
        estimates = self.estimates()
        if (aliased := likelihood.aliased).any():
            others = "earlier columns" + " or absorbed factors" * bool(likelihood.n_absorbed)
            notes.append(
                f"Not identifiable, since empty or explained by {others}, and left out: "
                f"{listed(self.names[aliased])}. The other coefficients are as if those were 0."
            )
        notes += [
            f"There is no weight for {name!r}: the data cannot tell its effect from that of "
            f"{listed(others)}, which its estimate includes."
            for name, others in self.terms.replaced.items()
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
        if likelihood.search.n_random_starts:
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
