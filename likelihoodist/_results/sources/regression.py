"""One regression as the source of a result."""

import re
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._display.canvas import Span
from likelihoodist._distributions import pvalue
from likelihoodist._errors import FitError, InputError, listed, warn
from likelihoodist._evidence.common.features import Rows
from likelihoodist._evidence.common.nulls import Null
from likelihoodist._evidence.common.weighing import Description, Weighing
from likelihoodist._evidence.fits.quantity import Quantity, smooth_quantity
from likelihoodist._evidence.quantities.derived import derived_estimand, of_parameters
from likelihoodist._evidence.regression.estimands import Estimand, parameter_z
from likelihoodist._evidence.regression.fitted_model import FittedModel
from likelihoodist._evidence.regression.intervals import Confidence
from likelihoodist._evidence.regression.main_effects import main_effects
from likelihoodist._evidence.regression.surface import is_batched, joint_log_ratios, principal_band
from likelihoodist._evidence.regression.weighing import RegressionWeighing
from likelihoodist._inputs.design import Design
from likelihoodist._results.parts.profile import Profile
from likelihoodist._results.sources.regression_profiles import (
    estimand_profile,
    scale_profile,
)
from likelihoodist._results.sources.source import COARSE_GRID, FINE_GRID, Source, Surface
from likelihoodist._types import Bools, Floats, Ints

# Estimates within so many standard errors of ours differ only by an optimiser's tolerance.
_SAME_FIT = 0.01
# Two directions whose cosine is above this differ only by rounding.
_PARALLEL = 1 - 1e-15


def refuse_parallel(names: tuple[Any, Any], first: Quantity, second: Quantity, u: Floats) -> None:
    """Refuse the joint profile of two quantities that fix each other near a point."""
    directions = np.array([first.gradient(u), second.gradient(u)])
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    if abs(directions[0] @ directions[1]) > _PARALLEL:
        raise InputError(f"{names[0]!r} and {names[1]!r} fix each other. Use profile() on one.")


class RegressionSource(FittedModel, Source):
    """A fitted model, with its profiles, its weighing and its description."""

    has_terms = True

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
        uses_t = self.spec.uses_t and not self.sandwich
        return self._wald_df or (self.fit.likelihood.df.resid if uses_t else np.inf)

    def pvalues(self, null: Null) -> Floats:
        """Test each slope against the null, and each other parameter against 0."""
        estimates, slopes, terms = self.estimates(), self.slopes(), self.terms
        values = np.zeros(len(estimates))
        values[slopes] = null.nearest(estimates[slopes])
        if not self.regression.adjust:
            return self.wald_pvalues(values)
        z, is_left = np.full(len(values), np.nan), terms.has_profile & ~np.isnan(values)
        features = self.first_parameters()[terms.is_single]
        z[features], is_left[features] = self.weighing(null).tests().z[terms.is_single], False
        z[is_left & (values == estimates)] = 0
        others = np.flatnonzero(is_left & (values != estimates))
        z[others] = parameter_z(self.regression, others, values)
        return pvalue(z)

    def support_ends(self, log_k: float | Confidence, rows: Rows) -> tuple[Floats, Floats]:
        wanted = np.arange(len(self.names))[rows]
        known, ends = self.terms.has_profile[wanted], np.full((2, len(wanted)), np.nan)
        estimands = [
            Estimand.of_parameter(self.names[j], self.regression, j) for j in wanted[known]
        ]
        ends[:, known] = self.interval_ends(estimands, log_k)
        return ends[0], ends[1]

    def confidence_ends(self, alpha: float, rows: Rows) -> tuple[Floats, Floats]:
        return self.support_ends(Confidence(alpha), rows)

    def quantity(self, what: Any) -> Quantity:
        """Read one side of a joint profile."""
        if callable(what):
            function = of_parameters(self.regression, what)
            return smooth_quantity(self.fit.likelihood, function, self.fit.interior_point())
        estimand = derived_estimand(self.terms, str(what), what)
        if estimand.transform is not None:
            raise InputError(f"To draw {what!r} against another quantity, pass both to derive().")
        return estimand.known

    def profile(self, what: Hashable | Callable[[pd.Series], float]) -> Profile:
        if what == "scale" and "scale" not in self.names and self.fit.likelihood.scale is not None:
            if cause := self.dispersion_bias("scale"):
                raise InputError(cause)
            return scale_profile(self.regression)
        name = getattr(what, "__name__", "function") if callable(what) else str(what)
        estimand = derived_estimand(self.terms, name.replace("<lambda>", "function"), what)
        return estimand_profile(self.regression, estimand)

    def weighing(self, null: Null) -> RegressionWeighing:
        return RegressionWeighing(self.terms, null)

    def surface(self, pair: tuple[Any, Any], frames: list[Span], log_k: float) -> Surface:
        regression, (first, second) = self.regression, map(self.quantity, pair)
        refuse_parallel(pair, first, second, self.fit.optimum.u)
        size = FINE_GRID if is_batched(regression, first, second) else COARSE_GRID
        slope, low, high = principal_band(regression, first, second, log_k) or (0.0, *frames[1])
        x, across = np.meshgrid(
            np.linspace(*frames[0], size), np.linspace(low, high, size), indexing="ij"
        )
        y = across + slope * x
        return x, y, 0.0 - joint_log_ratios(regression, first, second, x, y)

    def estimate_name(self) -> str:
        spec = self.spec
        if spec.ratio_name is not None:
            return super().estimate_name()
        is_linear = spec.link is not None and spec.link.name == "identity"
        return f"change in {self.declaration.response.name}" if is_linear else "coefficient"

    def event_levels(self) -> tuple[Any, Any] | None:
        values = self.declaration.response.values
        if not isinstance(values, pd.Categorical):
            return None
        levels = values.remove_unused_categories().categories
        return (levels[1], levels[0]) if len(levels) == 2 else None

    def designs(self) -> list[Design]:
        return [self.declaration.design, *self.declaration.designs.values()]

    def is_coefficient(self) -> Bools:
        coefficients = [j for own in self.spec.terms.values() for j in own]
        return np.isin(np.arange(len(self.names)), coefficients)

    def first_parameters(self) -> Ints:
        return np.array([self.terms.all_terms[name][0] for name in self.terms.names], dtype=int)

    def parameters_of(self, features: Ints) -> Ints:
        return np.concatenate([self.terms.all_terms[name] for name in self.terms.names[features]])

    def _intercepts(self) -> list[str]:
        """Find the constant terms: those that are no feature, and lie inside no interaction."""
        terms = self.spec.terms
        has_interaction = any(":" in term for term in terms)
        return [
            term
            for term in terms
            if term not in self.spec.features
            and (not has_interaction or re.fullmatch(r"(.*[_-])?([Ii]ntercept|const)", term))
        ]

    def slopes(self) -> Ints:
        constants = [j for term in self._intercepts() for j in self.spec.terms[term]]
        return np.setdiff1d(np.flatnonzero(self.is_coefficient()), constants)

    def main_effects(self, weighing: Weighing) -> tuple[pd.DataFrame | None, list[str]]:
        outer = (*self.spec.features, *self._intercepts())
        if not (inner := [term for term in self.spec.terms if term not in outer]):
            return None, []
        if self.terms.interactions and not weighing.fused and weighing.null == Null():
            with suppress(FitError, InputError):
                return main_effects(self.weighing(Null())), [
                    "A main effect is weighed after all the terms that do not contain it (Type "
                    "II), and is not in the row 'all'. Where an interaction matters, see "
                    "contrasts() with `by`."
                ]
        return None, [
            f"No weight is listed for {listed(inner)}, inside an interaction. See term_table()."
        ]

    def term_notes(self, exponentiate: bool) -> list[str]:
        is_baseline = exponentiate and bool(self._intercepts())
        return ["An exponentiated intercept is a baseline, not a ratio."] * is_baseline

    def describe(self) -> Description:
        declaration, spec, likelihood = self.declaration, self.spec, self.fit.likelihood
        facts = [
            ("Model", declaration.model_class.__name__),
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
        if self.sandwich:
            facts.append(("Covariance", self.sandwich.name))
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
