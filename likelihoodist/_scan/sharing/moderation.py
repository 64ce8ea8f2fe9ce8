"""Sharing variances among the features of a linear scan (Smyth, 2004).

The prior is 1 / sigma^2 ~ chi^2(d0) / (d0 s0^2). Given it, s^2 / s0^2 is F(d, d0), so

    e = log s^2 - digamma(d / 2) + log(d / 2)

has mean log s0^2 - digamma(d0 / 2) + log(d0 / 2) and variance trigamma(d / 2) + trigamma(d0 / 2).
Matching these gives d0 and s0^2. The moderated variance is (d0 s0^2 + d s^2) / (d0 + d).

That is the constant prior. `variance_trend` and `dispersion_prior` have the default ones.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import optimize, special

from likelihoodist._errors import InputError
from likelihoodist._types import Floats

DF_RANGE = (0.5, 200.0)  # Of a fitted prior. Beyond 200, the data can hardly tell one from another.
OUTLIER_DF = 1.0  # The prior degrees of freedom of a feature whose variance is an outlier.
_ENOUGH_FEATURES = 100  # From so many, "auto" finds a prior reliable.
_FLOOR = 1e-5  # A variance of 0 has no logarithm. This floor is limma's, so that the results agree.


@dataclass(frozen=True)
class Moderation:
    """The user's options `moderate` and `prior`."""

    moderate: bool | Literal["auto"]
    prior: Literal["trend", "constant"]

    def __post_init__(self) -> None:
        if not isinstance(self.moderate, bool | np.bool_) and self.moderate != "auto":
            raise InputError(f"`moderate` is True, False or 'auto'; got {self.moderate!r}.")
        if not isinstance(self.prior, str) or self.prior not in ("trend", "constant"):
            raise InputError(f"`prior` is 'trend' or 'constant'; got {self.prior!r}.")

    def shares_among(self, n_features: int) -> bool:
        """Tell whether so many features may learn from each other."""
        return n_features >= _ENOUGH_FEATURES if self.moderate == "auto" else bool(self.moderate)


@dataclass(frozen=True)
class Trend:
    """Each feature's `own` estimate of its spread, the `prior` value, and the `moderated` one."""

    name: str
    own: Floats
    prior: Floats | float
    moderated: Floats


def refuse_too_few(variances: Floats) -> None:
    """Refuse to estimate a prior from nothing."""
    if len(variances) < 2 or not variances.any():
        raise InputError(
            "Moderation needs at least two features with residual variation. Pass moderate=False."
        )


def df_with_outliers(df_resid: Floats, prior_df: Floats | float, chance: Floats) -> Floats:
    """Return the prior degrees of freedom of features with some `chance` of being outliers.

    They make the moderated variance the mean of those under the two priors.
    """
    return 1 / ((1 - chance) / (df_resid + prior_df) + chance / (df_resid + OUTLIER_DF)) - df_resid


@dataclass(frozen=True)
class VariancePrior:
    """The prior's variance and degrees of freedom, for all the features or for each."""

    variance: Floats | float
    df: Floats | float
    pooled_df: Floats | float  # Those of all the residuals that it rests on.

    @classmethod
    def constant(cls, variances: Floats, df: Floats) -> "VariancePrior":
        """Estimate the prior from features with positive degrees of freedom."""
        refuse_too_few(variances)
        if variances.min() < _FLOOR * variances.max():
            typical = np.median(variances) or np.median(variances[variances > 0])
            variances = np.maximum(variances, _FLOOR * typical)
        halves, counts = np.unique(df / 2, return_counts=True)
        shares, logs = counts / len(df), np.log(variances)
        logs += (np.log(halves) - special.digamma(halves))[np.searchsorted(halves, df / 2)]
        excess = logs.var(ddof=1) - shares @ special.zeta(2, halves)
        if excess <= 0:
            return cls(float(variances.mean()), np.inf, float(df.sum()))
        # Trigamma lies between 1 / x and 1 / (x - 1), which brackets its inverse.
        half = optimize.brentq(lambda x: special.zeta(2, x) - excess, 0.5 / excess, 1 + 2 / excess)
        variance = np.exp(logs.mean() + special.digamma(half) - np.log(half))
        return cls(float(variance), 2 * half, float(df.sum()))

    def moderated(self, rss: Floats, df: Floats) -> tuple[Floats, Floats]:
        """Return each feature's variance and its degrees of freedom."""
        variances = self.variance + (rss - df * self.variance) / (self.df + df)
        return variances, np.minimum(df + self.df, self.pooled_df)


def piecewise_linear(points: Floats, knots: Floats) -> tuple[Floats, Floats]:
    """Return a trend's basis at some points, and the quadratic form of its squared steps."""
    units = np.eye(len(knots))
    steps = np.diff(units, axis=0)
    return np.array([np.interp(points, knots, unit) for unit in units]), steps.T @ steps
