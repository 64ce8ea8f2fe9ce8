"""The adjustment of a meta-analysis for having few studies.

With equal standard errors, k studies are a linear model with k rows, so a drop implies the t
statistic of their estimates, as Knapp and Hartung (2003) use it. But tau cannot be negative. If the
estimates scatter only a share s of what their standard errors imply, a growing residual is first
charged at those errors, and raises tau only after that. With g = 2 drop / k, the statistic is

    T = (k - p) (min(g, 1 - s) + exp(max(g - 1 + s, 0)) - 1) / s.

Studies that agree by chance would then prove anything, so the evidence is never more than the drop
gives with a known tau. That is Jackson and others' (2017) remedy, in terms of the likelihood.

With unequal errors, tau rests mostly on the few precise studies. When one is ten times as precise
as two others, Knapp and Hartung's test rejects up to 28% of true nulls at 5%. So T is multiplied by
three factors, each of which is 1 for equal weights, and tends to 1 with many studies.

The first is the ratio of two Bartlett factors: that of equal weights over that of the actual ones.
Let D hold the weights 1 / (se^2 + tau^2), H be the hat matrix of the weighted design, and c a unit
vector in its span. With t = c' D c, twice the log ratio for that contrast has the mean

    1 + (t tr(H D) + t^2 / 2 + 2 c' D (I - H) D c) / tr(D^2),

to second order. The worst of the principal contrasts serves for all, so that the result is still
one likelihood, whatever the coding of the moderators.

The second is for a study that outweighs the rest. Far from the estimate, a drop measures distance
against the geometric mean of the variances, which one study can make as small as it likes. The
scatter checks only the typical variance, so T is multiplied by the ratio of the two. The third is
for two such studies that happen to agree: a small power of the weights' geometric over their
arithmetic mean, which was chosen by simulation (`tests/benchmarks/few_studies.py`).

With a known tau, what is left to allow for is that the studies themselves are small. A study's t
likelihood on d degrees of freedom is right by itself, but the variance of its slope is
(d + 1) / (d - 1) times its curvature, so a product of many overstates by as much (Neyman and Scott,
1948). A study of leverage h has the share h of the information. Of that, h^2 is taken as if the
study stood alone, with its own calibration, and the rest as if it were one of many. So a pool of
one study is that study.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from likelihoodist._distributions import t_log_ratio, t_statistic
from likelihoodist._likelihoods.adjustment import Adjustment
from likelihoodist._types import Floats

_LEAST_SCATTER = 1e-12  # Identical estimates have none, and are weighed as with a known tau.
_FEWEST_IN_POWER = 6  # The third factor's power is one over the number of studies, or over this.


@dataclass(frozen=True, kw_only=True)
class FewStudiesAdjustment(Adjustment):
    """The t likelihood of T, with its `scatter` s and the factor `trust`, or else `known` tau's."""

    known: Adjustment
    scatter: Any
    trust: Any

    @property
    def needs_score_statistic(self) -> bool:  # type: ignore[override]
        return self.known.needs_score_statistic

    @property
    def df(self) -> Any:
        return self.nobs - self.n_coefficients

    @property
    def _per_rise(self) -> Any:
        return self.df * self.trust / np.maximum(self.scatter, _LEAST_SCATTER)

    def statistic(self, fall: Any) -> Floats:
        growth = 2 * fall / self.nobs
        at_zero = np.minimum(growth, 1 - self.scatter)
        return self._per_rise * (at_zero + np.expm1(growth - at_zero))

    def fall_of_statistic(self, statistic: Any) -> Floats:
        at_zero = np.minimum(rise := statistic / self._per_rise, 1 - self.scatter)
        return self.nobs / 2 * (at_zero + np.log1p(rise - at_zero))

    def _adjusted(self, fall: Any) -> Floats:
        return np.minimum(t_log_ratio(self.statistic(fall), self.df), self.known.log_ratio(fall))

    def _unadjusted(self, log_ratio: Any) -> Floats:
        estimated = self.fall_of_statistic(t_statistic(log_ratio, self.df))
        return np.maximum(estimated, self.known.drop_for(log_ratio))

    def z_of_fall(self, fall: Any, n_tested: Any = 1, rao: Any = np.inf) -> Floats:
        return np.minimum(super().z_of_fall(fall, n_tested), self.known.z(fall, n_tested, rao))

    def drop_at(self, alpha: float) -> Floats:
        return np.maximum(super().drop_at(alpha), self.known.drop_at(alpha))


def trust_in_weights(columns: Floats, weights: Floats) -> float:
    """Return the product of the three factors, for a design of full rank."""
    geometric = np.exp(np.log(weights).mean())
    dominance = min(1.0, 1 / (geometric * typical_variance(columns, weights)))
    evenness = (geometric / weights.mean()) ** (1 / max(len(weights), _FEWEST_IN_POWER))
    return float(unequal_weights_factor(columns, weights) * dominance * evenness)


def typical_variance(columns: Floats, weights: Floats) -> float:
    """Return the variance of a typical study, as Higgins and Thompson (2002) define it."""
    return float(np.subtract(*columns.shape) / (weights @ (1 - leverages(columns, weights))))


def unequal_weights_factor(columns: Floats, weights: Floats) -> float:
    """Return the ratio of the Bartlett factors, or 1 if that is less."""
    (n_studies, rank), weights = columns.shape, weights / weights.max()
    basis = np.linalg.qr(columns * np.sqrt(weights)[:, None])[0]
    sizes, axes = np.linalg.eigh((basis.T * weights) @ basis)
    outside = weights**2 @ (basis @ axes) ** 2 - sizes**2
    excess = (sizes * sizes.sum() + sizes**2 / 2 + 2 * outside).max() / (weights @ weights)
    return min(1.0, float((1 + (rank + 0.5) / n_studies) / (1 + excess)))


def leverages(columns: Floats, weights: Floats) -> Floats:
    """Return the diagonal of the hat matrix of a weighted design of full rank."""
    return (np.linalg.qr(columns * np.sqrt(weights)[:, None])[0] ** 2).sum(axis=1)


def small_studies_factor(leverage: Floats, within: Floats, df: float | Floats) -> float:
    """Return the factor for a known tau. `within` is se^2 / (se^2 + tau^2)."""
    excess = leverage * (1 - leverage) * within**2 @ _excess(df, len(leverage))
    return float(1 / (1 + excess / leverage.sum()))


def _excess(df: float | Floats, n_studies: int) -> Floats:
    """Return 2 / (d - 1). On 1 degree of freedom it grows with the log of the number of studies."""
    return np.broadcast_to(2 / np.maximum(df - 1, 1 / (1 + np.log(n_studies))), n_studies)


def spurious_heterogeneity(se: Floats, df: float | Floats) -> float:
    """Return the z that small studies give tau^2, on average, when it is 0.

    The score of tau^2 is half the sum of the studies' squared slopes less their curvatures. In
    units of its information, each study adds e / (1 + e) for an excess e, with a variance of 2.
    """
    excess, weights = _excess(df, len(se)), (se.min() / se) ** 2
    return float(weights @ (excess / (1 + excess)) / np.sqrt(2 * weights @ weights))


def pooled_calibration(leverage: Floats, within: Floats, calibration: Floats) -> float:
    """Return z squared as a share of twice the log ratio, for a known tau, from the studies'."""
    return float(1 - (leverage * within) ** 2 @ (1 - calibration) / leverage.sum())
