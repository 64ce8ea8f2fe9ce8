"""One feature at a time, by the code behind `evidence`.

This serves the model classes that have no batched solver, and any feature that a batched solver
does not settle.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from likelihoodist._adapters.base import Adapter
from likelihoodist._calls import numerical, run_with_restarts
from likelihoodist._evidence.common.status import Status
from likelihoodist._evidence.regression.fitted_model import FittedModel
from likelihoodist._evidence.regression.intervals import Confidence
from likelihoodist._evidence.regression.profiles import adjustment_of
from likelihoodist._evidence.regression.terms import Terms
from likelihoodist._inputs.declaration import Declaration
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
        self.regression, spec = model.regression, model.spec
        self.terms, self.df = None, int(target.identifiable(spec))
        if target.weights is None:
            self.terms = Terms(self.regression, spec.terms, [target.label])
            self.df *= int(self.terms.df[0])
            weights = [(j, 1.0) for j in self.terms.columns[0]]
        else:
            weights = [(j, w) for j, w in enumerate(target.row(spec.likelihood.names)) if w]
        if self.df == 1:
            self.quantity = self.regression.quantity(weights, target.constant)

    def answer(self, question: Question[Any], value: Any) -> Any:
        """Answer a question. If the fit moves, only this is done again, not the whole scan."""
        work = {
            Estimated: self.summary,
            Tested: lambda: self._against(float(value)),
            Ends: lambda: self._ends(question),
        }[question.wants]
        return run_with_restarts(numerical(work))

    def summary(self) -> Estimated:
        """Return the feature's row, with its test at 0."""
        likelihood: Any = self.regression.likelihood
        row = Estimated(df=np.array(self.df), nobs=likelihood.nobs, df_resid=likelihood.df.resid)
        row.df_model, row.n_penalised = likelihood.df.model, likelihood.df.n_penalised
        row.llf = np.array(self.model.llf)
        if not self.df:
            return replace(row, status=np.array(Status.NOT_IDENTIFIABLE))
        row.estimate, row.se, row.status = self._estimate()
        row.log_ratio, row.z = self._against(0.0).pair()
        if row.status == Status.OK and self._is_undefined_at(0.0):
            row.status = np.array(Status.UNDEFINED_AT_NULL)
        if self.terms is None:
            row.score_df = np.array(adjustment_of(self.regression, self.quantity).test_df)
        else:
            row.score_df = self.terms.features().score_df[0]
        return row

    def _estimate(self) -> tuple[Any, Any, Any]:
        """Return the target's estimate, standard error and status."""
        if self.terms is not None:
            own = self.terms.features()
            return own.estimate[0], own.se[0], own.status[0]
        regression, quantity = self.regression, self.quantity
        if not np.isfinite(estimate := regression.estimate(quantity)):
            return estimate, abs(estimate), Status.SEPARATED
        if estimate in quantity.bounds:
            return estimate, np.nan, Status.AT_BOUND
        gradient = quantity.gradient(regression.fit.optimum.u)
        se = np.linalg.norm(gradient @ regression.wald_root())
        return estimate, se, Status.OK if self._has_variance else regression.without_variance()[0]

    @property
    def _has_variance(self) -> bool:
        return not np.isnan(adjustment_of(self.regression, self.quantity).factor)

    def _is_undefined_at(self, value: float) -> bool:
        likelihood = self.regression.likelihood
        return self.df == 1 and likelihood.is_undefined_on(self.quantity.region(value))

    def _against(self, value: float) -> Tested:
        if self.terms is not None:
            (log_ratio,), (z,) = self.terms.features().against(value)
        elif not self.quantity.bounds[0] <= value <= self.quantity.bounds[1]:
            log_ratio = z = np.inf
        elif not self._has_variance or self._is_undefined_at(value):
            log_ratio = z = np.nan
        else:
            null = self.regression.within([self.quantity.region(value)])
            log_ratio, z = null.log_ratio, self.regression.z_value(null, 1)
        return Tested(log_ratio=log_ratio, z=z)

    def _ends(self, question: Question[Ends]) -> Ends:
        level = Confidence(question.alpha) if question.log_k is None else question.log_k
        (lower,), (upper,) = self.model.hulls([self.quantity], level, [""])
        return Ends(lower=lower, upper=upper)


def with_unit_scale(declaration: Declaration) -> Declaration:
    """Fix the scale at 1, so that a log ratio is half a rise in deviance, even in a perfect fit."""
    options = {name: value for name, value in declaration.options.items() if name != "cov_type"}
    return replace(declaration, options=options | {"scale": 1.0})


def perfect_fit(adapter: Adapter, declaration: Declaration, target: Target) -> Estimated:
    """Return the row of a feature whose likelihood is unbounded."""
    status = np.array(Status.PERFECT_FIT)
    if "scale" not in adapter.other_options:
        return Estimated(status)
    row = Single(adapter, with_unit_scale(declaration), target, False).summary()
    if row.status != Status.OK or row.df_resid <= 0:
        return Estimated(np.array(row.status or Status.TOO_FEW_SAMPLES), nobs=row.nobs)
    # If the null fits perfectly as well, to within rounding, there is nothing to compare.
    weight = np.where(row.log_ratio > 1e-12 * np.var(declaration.vector()[0]), np.inf, np.nan)
    return replace(
        row, status=status, se=0 * row.se, llf=np.array(np.inf), log_ratio=weight, z=weight
    )
