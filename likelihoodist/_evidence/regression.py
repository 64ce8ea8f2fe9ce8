"""Evidence from one regression: falls in its likelihood, turned into log ratios and scores.

A *drop* is a fall in the likelihood's working `value`. It becomes a log ratio once the scale is
maximised out, and is then multiplied by the adjustment for small samples and the robust factor.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import and_
from typing import Any

import numpy as np
from scipy import linalg

from likelihoodist._errors import FitError, InputError
from likelihoodist._evidence.calibration import adjustment, calibrated_score, f_score
from likelihoodist._evidence.fit import Fit, per_peak
from likelihoodist._evidence.quantity import Quantity, linear_quantity
from likelihoodist._evidence.status import beyond, settle_estimate
from likelihoodist._hypotheses.geometry import witness
from likelihoodist._hypotheses.pieces import Piece
from likelihoodist._hypotheses.tree import Linear, compare
from likelihoodist._solvers.region import Region
from likelihoodist._solvers.steps import squared_distance
from likelihoodist._types import Bools, Floats


@dataclass(frozen=True)
class Restricted:
    """The best point of a set of parameter values."""

    log_ratio: float  # How far it falls short of the maximum, after all adjustments.
    u: Floats
    pinned: Floats  # The normals of the set's equations.


class Regression:
    """A fitted likelihood, with the adjustments that its log ratios get."""

    def __init__(
        self,
        fit: Fit,
        *,
        adjust: bool = False,
        robust: Callable[[Fit], Floats] | None = None,
        robust_df: float = np.inf,
    ) -> None:
        self.fit, self.likelihood, self.robust = fit, fit.likelihood, robust
        self.robust_df, self.clipped = robust_df, False
        likelihood = self.likelihood
        self.adjusted = adjust and likelihood.calibration in ("linear", "dispersion")
        self.shrinkage = (
            adjustment(likelihood.nobs, likelihood.n_coefficients) if self.adjusted else 1.0
        )

    @per_peak
    def robust_root(self) -> Floats:
        """Return a square root of the robust covariance of u."""
        assert self.robust is not None
        values, vectors = np.linalg.eigh(self.robust(self.fit))
        self.clipped = bool(values.min(initial=0) < -1e-8 * values.max(initial=0))
        kept = values > 1e-12 * values.max(initial=0)
        return vectors[:, kept] * np.sqrt(values[kept])

    @per_peak
    def covariance(self) -> Floats:
        """Return the covariance of u from which Wald's standard errors come."""
        fit = self.fit
        if self.robust is not None:
            return self.robust_root() @ self.robust_root().T
        if len(fit.walls):
            return fit.covariance
        return self.likelihood.wald_covariance(fit.peak.u, fit.covariance)

    def robust_factor(self, region: Region) -> float:
        """Return the robust over the model-based squared Wald distance to a region.

        For one combination this is the model variance over the robust variance (Royall and Tsou,
        2003), and for several it is the vertical scaling of Chandler and Bate (2007). It is NaN
        where there is no robust variance: under separation, or with too few clusters.
        """
        if self.robust is None or not len(region.values):
            return 1.0
        fit = self.fit
        normals, gaps = region.normals(fit.peak.u), region.gaps(fit.peak.u)
        if len(gaps) == 1:
            region, gaps = Region.flat(normals, gaps), np.linalg.norm(normals, axis=1)
        if (
            np.linalg.norm(normals @ fit.weak, axis=1) > 1e-6 * np.linalg.norm(normals, axis=1)
        ).any():
            return np.nan
        model, robust = (
            squared_distance(Region(normals @ root, gaps, region.equal))
            for root in (fit.root, self.robust_root())
        )
        return 1.0 if model == 0 else robust / model if robust < 1e10 * model else np.nan

    def log_ratio(self, drop: Any, robust_factor: Any = 1.0) -> Floats:
        """Convert drops to log ratios."""
        likelihood = self.likelihood
        if likelihood.scale is not None:
            deviance = likelihood.deviance(self.fit.peak.value)
            drop = likelihood.scale.log_ratio(deviance, 2 * likelihood.unit * drop)
        return np.where(drop == 0, 0.0, drop * robust_factor * self.shrinkage)

    def drop_for(self, log_ratio: Any, robust_factor: Any = 1.0) -> Floats:
        """Convert log ratios to drops."""
        likelihood, plain = self.likelihood, log_ratio / (robust_factor * self.shrinkage)
        if likelihood.scale is None:
            return plain
        deviance = likelihood.deviance(self.fit.peak.value)
        return likelihood.scale.extra_deviance(deviance, plain) / (2 * likelihood.unit)

    def score(self, log_ratio: float, df: int, at: Floats, outer: Floats | None = None) -> float:
        """Calibrate the log ratio of a null fit, against the model whose equations are `outer`."""
        likelihood = self.likelihood
        log_ratio = max(log_ratio, 0.0) / self.shrinkage
        if self.robust is not None:
            return float(f_score(2 * log_ratio / df, df, self.robust_df))
        outer = np.zeros((0, len(at))) if outer is None else outer
        rao = np.inf
        if likelihood.calibration == "count" and 0 < log_ratio < np.inf:
            rao = likelihood.score_statistic(
                at, linalg.null_space(_unit_rows(outer)) if len(outer) else np.eye(len(at))
            )
        df_resid = likelihood.nobs - likelihood.n_coefficients + len(outer)
        return float(
            calibrated_score(likelihood.calibration, log_ratio, df, likelihood.nobs, df_resid, rao)
        )

    def quantity(self, weights: Iterable[tuple[Any, Any]], constant: float = 0.0) -> Quantity:
        """Express a linear combination of parameters."""
        dense = np.zeros(len(self.likelihood.names))
        for index, weight in weights:
            dense[index] = weight
        return linear_quantity(self.likelihood, dense, constant)

    def bounds(self, parameters: Iterable[int]) -> tuple[Linear, ...]:
        """State the limits of the parameter space."""
        lower, upper = self.likelihood.lower, self.likelihood.upper
        limits = [(j, ">=", lower[j]) for j in parameters] + [
            (j, "<=", upper[j]) for j in parameters
        ]
        return tuple(compare(*limit) for limit in limits if np.isfinite(limit[2]))  # type: ignore[arg-type]

    def best(self, piece: Piece) -> Restricted | None:
        """Return the best point of a piece, or None if it is empty."""
        for flat in piece.excluded:
            for equation in flat:
                self.quantity(equation.weights)  # Refuses what cannot be estimated.
        if (
            witness(Piece(piece.constraints + self.bounds(piece.parameters), piece.excluded))
            is None
        ):
            return None
        regions = [
            self.quantity(c.weights).region(float(c.constant), c.relation == "=")
            for c in dict.fromkeys(piece.constraints)
        ]
        u = self.fit.peak.u
        if not regions:
            return Restricted(0.0, u, np.zeros((0, len(u))))
        return self.within(reduce(and_, regions))

    def within(self, region: Region, hints: Sequence[Floats] = ()) -> Restricted:
        """Return the best point of a region."""
        peak = self.fit.within(region, hints)
        drop = max(self.fit.peak.value - peak.value, 0.0)
        log_ratio = float(self.log_ratio(drop, self.robust_factor(region)))
        if np.isnan(log_ratio):
            raise InputError(
                "There is no robust variance for this hypothesis: it involves a separated "
                "coefficient, or has more equations than there are clusters. Leave out `cov_type`."
            )
        pinned = _unit_rows(region.normals(peak.u)[region.equal])
        return Restricted(log_ratio, peak.u, linalg.orth(pinned.T).T if len(pinned) > 1 else pinned)

    def estimate(self, quantity: Quantity) -> float:
        """Return the best value: infinite under separation, and NaN if any value does as well."""
        fit = self.fit
        stand_in = quantity.value(fit.peak.u)
        for bound in quantity.bounds:
            if abs(stand_in - bound) < 1e-9 * quantity.unit:
                return bound
        if not fit.weak.size:
            return stand_in
        gradient = quantity.gradient(fit.peak.u)
        if np.linalg.norm(gradient @ fit.weak) <= 1e-9 * np.linalg.norm(gradient):
            return stand_in

        def drop(value: float) -> float:
            if not quantity.bounds[0] <= value <= quantity.bounds[1]:
                return np.inf
            try:
                there = fit.within(quantity.region(value))
                return fit.peak.value - there.value - self.likelihood.rounding(there.u)
            except FitError:  # Along a direction of escape the fit is easy.
                return np.inf

        further = drop(float(beyond(stand_in, quantity.unit)))
        return float(settle_estimate(stand_in, further, drop(0.0) if further < 1 else np.inf))

    @per_peak
    def estimates(self) -> Floats:
        """Return the best value of every parameter; NaN for an aliased one."""
        likelihood, fit = self.likelihood, self.fit
        values = likelihood.parameters(fit.peak.u)
        plain = likelihood.aliased | (
            np.isinf(likelihood.lower) & np.isinf(likelihood.upper) & (not fit.weak.size)
        )
        for j in np.flatnonzero(~plain):
            values[j] = self.estimate(self.quantity([(j, 1)]))
        return np.where(likelihood.aliased, np.nan, values)

    def at_bound(self) -> Bools:
        """Mark the parameters that are best at a finite bound."""
        likelihood, estimates = self.likelihood, self.estimates()
        return ((estimates == likelihood.lower) | (estimates == likelihood.upper)) & np.isfinite(
            estimates
        )

    @per_peak
    def parameter_covariance(self) -> Floats:
        """Return Wald's covariance of the parameters; NaN for one at a bound or at infinity."""
        likelihood, estimates = self.likelihood, self.estimates()
        jacobian = likelihood.matrix.copy()
        for j in np.flatnonzero(likelihood.curved):
            jacobian[j] = self.quantity([(j, 1)]).gradient(self.fit.peak.u)
        covariance = jacobian @ self.covariance() @ jacobian.T
        irregular = ~np.isfinite(estimates) | self.at_bound()
        covariance[irregular, :] = covariance[:, irregular] = np.nan
        infinite = np.flatnonzero(np.isinf(estimates))
        covariance[infinite, infinite] = np.inf
        return covariance


def _unit_rows(rows: Floats) -> Floats:
    return rows / np.maximum(np.linalg.norm(rows, axis=1), 1e-300)[:, None]
