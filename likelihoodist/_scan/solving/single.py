"""One feature at a time, by the code behind `evidence`.

This serves the model classes that have no batched solver, and any feature that a batched solver
does not settle.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from likelihoodist._calls import numerical, run_with_restarts
from likelihoodist._evidence.common.status import Status
from likelihoodist._evidence.fits.fit import per_optimum
from likelihoodist._evidence.regression.estimands import Estimand, EstimandFeatures
from likelihoodist._evidence.regression.fitted_model import FittedModel
from likelihoodist._evidence.regression.intervals import Confidence
from likelihoodist._evidence.regression.terms import Terms
from likelihoodist._inputs.declaration import Declaration
from likelihoodist._models.adapter import Adapter
from likelihoodist._scan.design.model import Target
from likelihoodist._scan.kernels.answers import (
    Ends,
    Estimated,
    Question,
    Tested,
)


class Single:
    """One feature's regression, with the target picked out."""

    def __init__(
        self, adapter: Adapter, declaration: Declaration, target: Target, adjust: bool
    ) -> None:
        self.model = model = FittedModel(adapter, declaration, adjust=adjust)
        self.regression, self.fit, self._target = model.regression, model.fit, target
        self.df = int(target.identifiable(model.spec))
        if self.df and target.weights is None:
            self._terms = Terms(self.regression, model.spec.terms, [target.label])
            self.df = int(self._terms.df[0])

    @per_optimum
    def _features(self) -> EstimandFeatures:
        """Return the target as the one feature of the regression."""
        if (target := self._target).weights is None:
            return self._terms.features()
        weights = enumerate(target.row(self.fit.likelihood.names))
        quantity = self.regression.quantity(weights, target.constant)
        return EstimandFeatures(self.regression, [Estimand(target.label, quantity)])

    def answer(self, question: Question[Any], value: Any) -> Any:
        """Answer a question. If the fit moves, only this is done again, not the whole scan."""
        work = {
            Estimated: self.summary,
            Tested: lambda: self._against(float(value)),
            Ends: lambda: self._ends(question),
        }[question.wants]
        return run_with_restarts(numerical(work))

    def summary(self) -> Estimated:
        """Return the feature's line of the table, with its test at 0."""
        likelihood: Any = self.regression.likelihood
        found = Estimated(df=np.array(self.df), nobs=likelihood.nobs, df_resid=likelihood.df.resid)
        found.df_model, found.n_penalised = likelihood.df.model, likelihood.df.n_penalised
        found.llf = np.array(self.model.llf)
        if not self.df:
            return replace(found, status=np.array(Status.NOT_IDENTIFIABLE))
        features = self._features()
        found.log_ratio, found.z = self._against(0.0).pair()
        found.estimate, found.se = features.estimate[0], features.se[0]
        found.status, found.score_df = features.status_against(0.0)[0], features.score_df[0]
        return found

    def _against(self, value: float) -> Tested:
        features = self._features()
        (log_ratio,), (z,) = features.against(value)
        if (0, value) in features.failures:  # The scan records the cause.
            raise features.failures[0, value]
        return Tested(log_ratio=log_ratio, z=z)

    def _ends(self, question: Question[Ends]) -> Ends:
        level = Confidence(question.alpha) if question.log_k is None else question.log_k
        (lower,), (upper,) = self.model.interval_ends(self._features().estimands, level)
        return Ends(lower=lower, upper=upper)


def with_unit_scale(declaration: Declaration) -> Declaration:
    """Fix the scale at 1, so that a log ratio is half a rise in deviance, even in a perfect fit."""
    options = {name: value for name, value in declaration.options.items() if name != "cov_type"}
    return replace(declaration, options=options | {"scale": 1.0})


def perfect_fit(adapter: Adapter, declaration: Declaration, target: Target) -> Estimated:
    """Return the results of a feature whose likelihood is unbounded."""
    status = np.array(Status.PERFECT_FIT)
    if "scale" not in adapter.other_options:
        return Estimated(status)
    found = Single(adapter, with_unit_scale(declaration), target, False).summary()
    if found.status != Status.OK or found.df_resid <= 0:
        return Estimated(np.array(found.status or Status.TOO_FEW_SAMPLES), nobs=found.nobs)
    # If the null fits perfectly as well, to within rounding, there is nothing to compare.
    weight = np.where(found.log_ratio > 1e-12 * np.var(declaration.vector()[0]), np.inf, np.nan)
    return replace(
        found, status=status, se=0 * found.se, llf=np.array(np.inf), log_ratio=weight, z=weight
    )
