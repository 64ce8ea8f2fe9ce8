"""The t likelihood, for contrasts whose variance is estimated on degrees of freedom of their own.

A robust fit and a mixed model differ only in their `EstimatedVariance`. With its covariance, a
fall in the likelihood becomes a statistic T, which for one contrast is t squared. On d degrees of
freedom the log ratio is

    (d + 1) / 2 * log(1 + T / d),

as it is for any hypothesis in a linear model. The p-value and the intervals come from the same T.

A hypothesis can join blocks (terms, or inequalities) whose d differ. They are imposed in turn,
the largest d first. If block j adds T_j to the statistic, and S_j is the sum of T_i / d_i so far,
it adds (d_j + 1) / 2 * log((1 + S_j) / (1 + S_(j-1))) to the log ratio. With one d for all, that
is the formula above. Otherwise a block with few degrees of freedom neither borrows those of the
others nor spoils their evidence.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from likelihoodist._distributions import t_log_ratio, t_quantile, t_statistic, z_of_f
from likelihoodist._evidence.common.matrices import orthonormal_rows
from likelihoodist._evidence.common.status import Status
from likelihoodist._evidence.fits.fit import Fit, per_optimum
from likelihoodist._evidence.regression.log_ratios import Correction, Falls, Regression, Restricted
from likelihoodist._solvers.region import Region
from likelihoodist._types import Floats

# Hotelling's test can run out of degrees of freedom. With this few its p-value is nearly 1.
_FEWEST_TEST_DF = 1e-3
_INDEPENDENT = 1e-6  # A unit contrast with less than this outside a span lies inside it.


class Reference(NamedTuple):
    """How well the covariance of q contrasts is estimated. All is NaN if it cannot be."""

    df: Any  # Of their t likelihood. In a scan, each of these has a value for every feature.
    test_df: Any  # T / q * test_df / df is referred to F(q, test_df).
    factor: Any = 1.0  # It multiplies T, if the covariance is known to be biased for them.


NO_VARIANCE = Reference(np.nan, np.nan, np.nan)


class EstimatedVariance(ABC):
    """A covariance of u that knows its own degrees of freedom."""

    # A square root of the covariance, or None if it is the likelihood's own inverse information.
    root: Floats | None = None
    note: str  # The summary's sentence on it.
    status: Status  # Of a term for which it has no variance,
    cause: str  # and why that happens, with the next step.

    @abstractmethod
    def reference(self, normals: Floats) -> Reference:
        """Describe the estimated covariance of ``normals @ u``."""


class TRegression(Regression):
    """A regression whose log ratios are those of the t likelihood."""

    def __init__(
        self,
        fit: Fit,
        variance: Callable[[Fit], EstimatedVariance],
        *,
        robust: Callable[[Fit], Floats] | None = None,
    ) -> None:
        super().__init__(fit, robust=robust)
        self._variance, self.is_corrected = variance, True

    @per_optimum
    def variance(self) -> EstimatedVariance:
        """Return the covariance on which log ratios rest. Wald's standard errors do not."""
        return self._variance(self.fit)

    @per_optimum
    def _references(self) -> dict[bytes, Reference]:
        return {}

    def reference(self, normals: Floats) -> Reference:
        """Return the degrees of freedom of some contrasts."""
        known, key = self._references(), normals.tobytes()
        if key not in known:
            is_fixed = not normals.any()
            known[key] = (
                Reference(np.inf, np.inf) if is_fixed else self.variance().reference(normals)
            )
        return known[key]

    def robust_root(self) -> Floats | None:
        return self.variance().root

    def without_variance(self) -> tuple[Status, str]:
        return self.variance().status, self.variance().cause

    def notes(self) -> list[str]:
        return [self.variance().note]

    def correction(self, region: Region) -> Correction:
        reference = self.reference(region.normals(self.fit.optimum.u))
        return Correction(self.robust_factor(region) * reference.factor, reference.df)

    def log_ratio(self, drop: Any, correction: Correction) -> Floats:
        return t_log_ratio(_statistic(drop, correction.factor), correction.df)

    def drop_for(self, log_ratio: Any, correction: Correction) -> Floats:
        return t_statistic(log_ratio, correction.df) / (2 * correction.factor)

    def confidence_level(self, alpha: float, correction: Correction) -> Floats:
        return t_log_ratio(t_quantile(correction.df, alpha) ** 2, correction.df)

    def joint_log_ratio(self, blocks: Sequence[Floats], falls: Falls) -> Floats:
        references = [self.reference(normals) for normals in blocks]
        order = np.argsort([-reference.df for reference in references], kind="stable")
        total = reached = earlier = np.zeros(())
        for count, block in enumerate(order.tolist(), 1):
            df, _, factor = references[block]
            statistic = np.maximum(_statistic(*falls(sorted(order[:count].tolist()))), reached)
            added = np.where(statistic == reached, 0.0, factor * (statistic - reached))
            total = total + np.where(added == 0, 0.0, t_log_ratio(added / (1 + earlier), df))
            reached, earlier = statistic, earlier + np.where(added == 0, 0.0, added / df)
        return np.where(np.isinf(reached) & ~np.isnan(references[order[-1]].df), np.inf, total)

    def z_value(self, null: Restricted, df: int, outer: Restricted | None = None) -> float:
        statistic = _statistic(null.drop, null.factor)
        if outer is not None and outer.drop > 0:
            statistic = statistic - _statistic(outer.drop, outer.factor)
        reference = self.reference(self.tested_normals(null, outer))
        return float(z_of_statistic(statistic * reference.factor, df, reference))

    def tested_normals(self, null: Restricted, outer: Restricted | None) -> Floats:
        """Return the contrasts by which a null fit differs from an outer one."""
        normals = null.binding
        if outer is not None and len(outer.pinned):
            # What is tested is the part of the contrasts that the outer model leaves free.
            root = self.fit.root
            own, held = (orthonormal_rows(rows @ root) for rows in (normals, outer.pinned))
            _, lengths, axes = np.linalg.svd(own - own @ held.T @ held, full_matrices=False)
            if (lengths > _INDEPENDENT).any():
                normals = axes[lengths > _INDEPENDENT] @ (root / (root**2).sum(axis=0)).T
        return normals


def z_of_statistic(statistic: Any, df: int, reference: Reference) -> Floats:
    """Calibrate the statistic T of `df` contrasts."""
    test_df = np.maximum(reference.test_df, _FEWEST_TEST_DF)
    share = np.where(np.isinf(reference.df), 1.0, test_df / reference.df)
    return z_of_f(statistic * share / df, df, test_df)


def _statistic(drop: Any, factor: Any) -> Floats:
    return np.where(drop == 0, 0.0, 2 * drop * factor)
