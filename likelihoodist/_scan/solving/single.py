"""One feature at a time, by the code behind `evidence`.

This serves the model classes that have no batched solver, and any feature that a batched solver
does not settle.
"""

import contextvars
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from likelihoodist._adapters.base import Adapter
from likelihoodist._calls import public
from likelihoodist._errors import BadValue, FitError
from likelihoodist._evidence.common.status import Status
from likelihoodist._evidence.regression.intervals import Confidence, correction
from likelihoodist._evidence.regression.terms import Terms
from likelihoodist._inputs.declaration import Declaration
from likelihoodist._likelihoods.base import UNBOUNDED
from likelihoodist._process_state import ignoring_warnings
from likelihoodist._results.sources.regression import RegressionSource
from likelihoodist._scan.design.model import Target
from likelihoodist._scan.reading.blocks import Record


class Single:
    """One feature's regression, with the target picked out."""

    def __init__(
        self, adapter: Adapter, declaration: Declaration, target: Target, adjust: bool
    ) -> None:
        self.source = source = RegressionSource(adapter, declaration, adjust=adjust)
        self.regression, spec = source.regression, source.spec
        self.terms = None
        if target.weights is None:
            self.terms = Terms(self.regression, spec.terms, [target.label])
            self.df = int(self.terms.df[0] * self.terms.identifiable[0])
            weights = [(j, 1.0) for j in self.terms.columns[0]]
        else:
            self.df = int(target.identifiable(spec))
            weights = [(j, w) for j, w in enumerate(target.row(spec.likelihood.names)) if w]
        if self.df == 1:
            self.quantity = self.regression.quantity(weights, target.constant)

    def summary(self) -> Record:
        """Return the feature's row, with its test at 0."""
        likelihood = self.regression.likelihood
        record: Record = {
            "df": self.df,
            "nobs": likelihood.nobs,
            "df_resid": likelihood.df_resid,
            "df_model": likelihood.df_model,
            "n_penalised": likelihood.n_penalised,
            "llf": self.source.statistic("llf"),
            "rss": getattr(likelihood, "rss", np.nan),
        }
        if not self.df:
            return record | {"status": Status.NOT_IDENTIFIABLE}
        if self.terms is not None:
            own = self.terms.features()
            estimate, se, status = own.estimate[0], own.se[0], own.status[0]
        else:
            estimate = self.regression.estimate(self.quantity)
            gradient = self.quantity.gradient(self.regression.fit.optimum.u)
            se = np.sqrt(gradient @ self.regression.covariance() @ gradient)
            status = Status.OK
            if not np.isfinite(estimate):
                se, status = abs(estimate), Status.SEPARATED
            elif estimate in self.quantity.bounds:
                se, status = np.nan, Status.AT_BOUND
            elif np.isnan(correction(self.regression, self.quantity).factor):
                status = self.regression.without_variance()[0]
        return record | {"estimate": estimate, "se": se, "status": status} | self.against(0.0)

    def against(self, value: float) -> Record:
        """Test the target at a value."""
        regression = self.regression
        if self.terms is not None:
            (log_ratio,), (score,) = self.terms.features().against(value)
        elif not self.quantity.bounds[0] <= value <= self.quantity.bounds[1]:
            log_ratio = score = np.inf
        else:
            null = regression.within([self.quantity.region(value)])
            log_ratio, score = null.log_ratio, regression.z_value(null, 1)
        return {"log_ratio": log_ratio, "z": score}

    def ends(self, log_k: float | None, alpha: float) -> Record:
        """Return the outermost ends of the support set, or else of the confidence set."""
        level = Confidence(alpha) if log_k is None else log_k
        (lower,), (upper,) = self.source.hulls([self.quantity], level, [""])
        return {"lower": lower, "upper": upper}


def with_unit_scale(declaration: Declaration) -> Declaration:
    """Fix the scale at 1, so that a log ratio is half a rise in deviance, even in a perfect fit."""
    options = {name: value for name, value in declaration.options.items() if name != "cov_type"}
    return replace(declaration, options=options | {"scale": 1.0})


def perfect_fit(adapter: Adapter, declaration: Declaration, target: Target) -> Record:
    """Return the row of a feature whose likelihood is unbounded."""
    if "scale" not in adapter.other_options:
        return {"status": Status.PERFECT_FIT}
    record = Single(adapter, with_unit_scale(declaration), target, False).summary()
    if record["status"] != Status.OK or record["df_resid"] <= 0:
        return {"status": record["status"] or Status.TOO_FEW_SAMPLES, "nobs": record["nobs"]}
    # If the null fits perfectly as well, there is nothing to compare.
    weight = np.inf if record["log_ratio"] > 1e-12 * np.var(declaration.vector()[0]) else np.nan
    exact = {"se": 0 * record["se"], "llf": np.inf, "log_ratio": weight, "z": weight}
    return record | exact | {"status": Status.PERFECT_FIT}


def is_unbounded(error: Exception) -> bool:
    """Tell whether a fit failed because it was perfect."""
    return isinstance(error, FitError) and str(error) == UNBOUNDED


def restarting(function: Callable[[], Record]) -> Record:
    """Call a function again whenever its own fit moves, in place of restarting the whole scan."""
    return contextvars.Context().run(public(function))


def guarded(function: Callable[[], Record]) -> Record:
    """Turn one feature's failure into its status. A value that the model cannot have is kept."""
    try:
        with ignoring_warnings():
            return function()
    except (ValueError, ArithmeticError, LookupError, RuntimeError) as error:
        reason: Any = str(error)
        refused = isinstance(error, BadValue)
        return {"status": Status.FAILED, "reason": reason, "refused": refused}
