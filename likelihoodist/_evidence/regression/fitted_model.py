"""A declared model, fitted with the likelihood that its options call for."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._evidence.adjustments.corrected_sandwich import CorrectedSandwich
from likelihoodist._evidence.adjustments.estimated_variance import FewGroupsVariance, MixedVariance
from likelihoodist._evidence.adjustments.sandwich import Sandwich
from likelihoodist._evidence.adjustments.units import Units, robust_covariance, unit_labels
from likelihoodist._evidence.fits.fit import Fit
from likelihoodist._evidence.regression.estimands import Estimand, interval_ends
from likelihoodist._evidence.regression.interactions import interactions_of
from likelihoodist._evidence.regression.intervals import (
    Confidence,
)
from likelihoodist._evidence.regression.log_ratios import Regression
from likelihoodist._evidence.regression.terms import Terms
from likelihoodist._inputs.declaration import Declaration
from likelihoodist._likelihoods.strata import dispersion_bias
from likelihoodist._models.adapter import Adapter
from likelihoodist._models.fit_statistics import FitStatistics
from likelihoodist._models.generalised_mixed import GeneralisedMixedLikelihood
from likelihoodist._process_state import ignoring_warnings
from likelihoodist._types import Floats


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
        terms, designs = self.spec.terms, [declaration.design, *declaration.designs.values()]
        self.terms = Terms(
            self.regression, terms, self.spec.features, interactions_of(terms, designs)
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
            return Regression(Fit(restricted), adjust=True, variance=MixedVariance)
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
        return dispersion_bias(name, declaration.design, declaration.numeric("freq_weights"))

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

    def interval_ends(
        self, estimands: Sequence[Estimand], level: float | Confidence
    ) -> tuple[Floats, Floats]:
        """Return the ends of some intervals. A kind of model may know a quicker way."""
        return interval_ends(self.regression, estimands, level)
