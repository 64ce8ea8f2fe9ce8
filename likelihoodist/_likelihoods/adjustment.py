"""Adjustments: every conversion between a drop, a log ratio, a z and an interval's level.

A *drop* is a fall in a likelihood's objective. With any free scale maximised out, and multiplied by
any robust factor, it is a *fall* in log-likelihood. A fall implies a *statistic* T, which for one
contrast is t squared, and T gives the p-value and the confidence intervals. With `adjust`, the log
ratio is that of the t likelihood on T's d degrees of freedom,

    (d + 1) / 2 * log(1 + T / d),

as it is for any hypothesis in a linear model. Without it, the log ratio is the fall.

Each likelihood supplies one of these. Its numbers may be arrays, with a value for each feature of a
scan or for each contrast of a fit.
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Any, NamedTuple, Self

import numpy as np

from likelihoodist._distributions import t_log_ratio, t_quantile, t_statistic, z_of_chi2, z_of_f
from likelihoodist._likelihoods.free_scales import Scale
from likelihoodist._types import Floats

# Hotelling's test can run out of degrees of freedom. With this few its p-value is nearly 1.
FEWEST_TEST_DF = 1e-3
_PLAIN = "This is the plain profile likelihood, which overstates in small samples."


class FreeScale(NamedTuple):
    """A scale that is maximised out. A drop is half a rise in the `deviance`, over `unit`."""

    scale: Scale
    deviance: Any
    unit: float = 1.0


@dataclass(frozen=True)
class Adjustment:
    """The adjustment that changes nothing: twice a fall is referred to chi-square."""

    nobs: Any = np.inf  # The n of n - p: the values that say something of a scale.
    n_coefficients: Any = 0  # The p of n - p: the rank of the mean.
    n_trials: Any = None  # How many outcomes were seen, if they are categories or ranks.
    _: KW_ONLY
    adjust: bool = True
    factor: Any = 1.0  # It multiplies each fall, and is NaN for a contrast that has no variance.
    free_scale: FreeScale | None = None

    needs_score_statistic = False  # If true, `z` must be given Rao's statistic at the null's fit.
    has_exact_intervals = False  # If true, intervals agree with p-values even without `adjust`.
    is_quasi = False  # If true, there are log ratios but no log-likelihood.

    @property
    def df(self) -> Any:
        """The degrees of freedom of the t likelihood; infinite for the normal one."""
        return np.inf

    @property
    def test_df(self) -> Any:
        """Those of the t, or of the denominator of the F, behind each z."""
        return self.df

    def note(self) -> str | None:
        """Name the likelihood of one fit, if `adjust` gives a choice."""
        return None

    def scan_note(self) -> str | None:
        """Name the adjusted likelihoods of many features."""
        return None

    # One for each feature or contrast

    def times(self, factor: Any) -> Self:
        """Multiply each fall by a further factor."""
        return replace(self, factor=self.factor * factor)

    def holding(self, count: int) -> Self:
        """Return that of the model in which some of the coefficients are fixed."""
        return replace(self, n_coefficients=self.n_coefficients - count) if count else self

    def take(self, rows: Any) -> Self:
        """Pick some features. Any free scale must be one for them all."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        varying = {k: v for k, v in values.items() if isinstance(v, np.ndarray) and v.size > 1}
        return replace(self, **{k: v[rows] for k, v in varying.items()})

    @staticmethod
    def stacked(each: Sequence["Adjustment"]) -> "Adjustment":
        """Join those of some contrasts of one fit."""
        columns = {f.name: [getattr(one, f.name) for one in each] for f in fields(each[0])}
        varying = {
            k: Adjustment.stacked(v) if isinstance(v[0], Adjustment) else np.array(v)
            for k, v in columns.items()
            if any(x is not v[0] for x in v)
        }
        return replace(each[0], **varying)  # type: ignore[arg-type]

    # The steps, which subclasses replace

    def fall(self, drop: Any) -> Floats:
        """Convert drops to falls in log-likelihood."""
        if (free := self.free_scale) is not None:
            drop = free.scale.log_ratio(free.deviance, 2 * free.unit * drop)
        return np.where(drop == 0, 0.0, drop * self.factor)

    def _drop_of_fall(self, fall: Any) -> Floats:
        if (free := self.free_scale) is None:
            return fall / self.factor
        return free.scale.extra_deviance(free.deviance, fall / self.factor) / (2 * free.unit)

    def statistic(self, fall: Any) -> Floats:
        """Return the statistic T of a fall."""
        return 2 * fall

    def fall_of_statistic(self, statistic: Any) -> Floats:
        """Return the fall that has a statistic T."""
        return statistic / 2

    def _adjusted(self, fall: Any) -> Floats:
        return t_log_ratio(2 * fall, self.df)

    def _unadjusted(self, log_ratio: Any) -> Floats:
        return t_statistic(log_ratio, self.df) / 2

    def z_of_statistic(self, statistic: Any, n_tested: Any = 1) -> Floats:
        """Return the z of the statistic T of some contrasts."""
        if np.all(np.isinf(self.test_df)):
            return z_of_chi2(statistic, n_tested)
        return z_of_f(statistic / n_tested, n_tested, self.test_df)

    def tested_statistic(self, fall: Any, n_tested: Any, rao: Any) -> Floats:
        """Return the statistic from which a fall's p-value comes."""
        return self.statistic(fall)

    def z_of_fall(self, fall: Any, n_tested: Any = 1, rao: Any = np.inf) -> Floats:
        """Return the z of a fall, given Rao's statistic if that is needed."""
        return self.z_of_statistic(self.tested_statistic(fall, n_tested, rao), n_tested)

    def impose(self, drop: Any, earlier: Any) -> tuple[Floats, Any]:
        """Return the log ratio that one more block of constraints adds, by a further drop.

        `earlier` is 0 for the first block, and otherwise what this returned for the one before.
        """
        return self.log_ratio(earlier + drop) - self.log_ratio(earlier), earlier + drop

    # The conversions

    def log_ratio(self, drop: Any) -> Floats:
        """Convert drops to log ratios."""
        return self._adjusted(self.fall(drop)) if self.adjust else self.fall(drop)

    def drop_for(self, log_ratio: Any) -> Floats:
        """Convert log ratios to drops."""
        return self._drop_of_fall(self._unadjusted(log_ratio) if self.adjust else log_ratio)

    def z(self, drop: Any, n_tested: Any = 1, rao: Any = np.inf) -> Floats:
        """Return the z of a drop, which `adjust` leaves alone."""
        return self.z_of_fall(self.fall(drop), n_tested, rao)

    def test(self, statistic: Any, n_tested: Any = 1) -> tuple[Floats, Floats]:
        """Return the log ratio and the z of a statistic T."""
        fall = self.fall_of_statistic(statistic)
        log_ratio = self._adjusted(fall) if self.adjust else fall
        return log_ratio, self.z_of_statistic(statistic, n_tested)

    def drop_at(self, alpha: float) -> Floats:
        """Return the drop at the ends of a confidence interval with the error rate `alpha`.

        With `adjust` the p-value there is `alpha`, unless the interval `widens`. Without it the
        interval is R's: from chi-square, or from t in a linear model.
        """
        if not (self.adjust or self.has_exact_intervals):
            return self._drop_of_fall(t_quantile(np.inf, alpha) ** 2 / 2)
        return self._drop_of_fall(self.fall_of_statistic(self.critical_t(alpha) ** 2))

    def critical_t(self, alpha: float) -> Floats:
        """Return the t statistic whose p-value is `alpha`."""
        distinct, position = np.unique(self.test_df, return_inverse=True)  # Quantiles are slow.
        return t_quantile(distinct, alpha)[position].reshape(np.shape(self.test_df))

    @property
    def widens(self) -> bool:
        """Whether a confidence interval goes on past `drop_at`, until its z is high enough."""
        return self.adjust and self.needs_score_statistic


@dataclass(frozen=True)
class CountAdjustment(Adjustment):
    """For counts, categories and ranks.

    In sparse data the likelihood ratio and Rao's statistic each run high in different places, so
    the smaller is taken.

    Fitted chances understate the variance of categories or ranks, as residuals do. So with N
    trials and k coefficients under the null, Rao's statistic is multiplied by (N - k) / N. That
    gives the "N - 1" chi-square of a table, and McNemar's and Mantel and Haenszel's statistics.
    """

    needs_score_statistic = True

    def tested_statistic(self, fall: Any, n_tested: Any, rao: Any) -> Floats:
        if self.n_trials is not None:
            n_fitted = np.maximum(self.n_coefficients - n_tested, 0)
            rao = rao * (1 - n_fitted / np.maximum(self.n_trials, self.nobs))
        return np.minimum(2 * fall, rao)


@dataclass(frozen=True)
class DispersionAdjustment(Adjustment):
    """For a scale or a dispersion that is maximised out.

    That makes chi-square far too liberal in small samples, so a fall is read as the F statistic
    that it would be in a linear model. Its t likelihood is the fall times (n - p + 1) / n.
    """

    @classmethod
    def of(cls, nobs: int, n_coefficients: int) -> Self:
        """Leave at least one degree of freedom to estimate the scale."""
        n_coefficients = max(n_coefficients, 1)
        return cls(max(nobs, n_coefficients + 1), n_coefficients)

    @property
    def df(self) -> Any:
        return self.nobs - self.n_coefficients

    @property
    def multiplier(self) -> Any:
        """What `adjust` multiplies each fall by."""
        return (self.df + 1) / self.nobs

    def note(self) -> str:
        if not self.adjust:
            return _PLAIN
        return (
            "This is the adjusted profile likelihood: log ratios are multiplied by "
            f"(n - p + 1) / n = {self.multiplier:.4g}."
        )

    def scan_note(self) -> str | None:
        return "Log ratios are multiplied by (n - p + 1) / n."

    def statistic(self, fall: Any) -> Floats:
        return self.df * np.expm1(2 * fall / self.nobs)

    def fall_of_statistic(self, statistic: Any) -> Floats:
        return self.nobs / 2 * np.log1p(statistic / self.df)

    def _adjusted(self, fall: Any) -> Floats:
        return fall * self.multiplier

    def _unadjusted(self, log_ratio: Any) -> Floats:
        return log_ratio / self.multiplier


@dataclass(frozen=True)
class LinearAdjustment(DispersionAdjustment):
    """For least squares, whose F statistic is the usual one."""

    has_exact_intervals = True


@dataclass(frozen=True, kw_only=True)
class QuasiAdjustment(Adjustment):
    """For a quasi-likelihood, whose falls are divided by a scale on n - p degrees of freedom.

    A scale that the user has fixed leaves the log ratios as they are. It is usually an estimate
    all the same, so the p-values still come from F.
    """

    is_fixed: bool = False

    is_quasi = True

    @property
    def df(self) -> Any:
        return np.inf if self.is_fixed else self.test_df

    @property
    def test_df(self) -> Any:
        return self.nobs - self.n_coefficients

    def note(self) -> str | None:
        if self.is_fixed or not self.adjust:
            return None if self.is_fixed else _PLAIN
        return (
            "This is the t likelihood, which allows for the scale's being estimated on "
            f"{self.df:,.10g} degrees of freedom."
        )

    def scan_note(self) -> str | None:
        if self.is_fixed:
            return None
        return "Each feature has a t likelihood, since its dispersion is uncertain."


@dataclass(frozen=True, kw_only=True)
class TAdjustment(Adjustment):
    """For falls that rest on a variance with `variance_df` degrees of freedom of its own.

    For q contrasts, T / q * `hotelling_df` / `variance_df` is referred to F(q, `hotelling_df`).
    For one contrast the two are the same, which is the default.
    """

    variance_df: Any = np.inf
    hotelling_df: Any = None

    has_exact_intervals = True

    @property
    def df(self) -> Any:
        return self.variance_df

    @property
    def test_df(self) -> Any:
        if self.hotelling_df is None:
            return self.df
        return np.maximum(self.hotelling_df, FEWEST_TEST_DF)

    def z_of_statistic(self, statistic: Any, n_tested: Any = 1) -> Floats:
        if self.hotelling_df is not None:
            statistic = statistic * np.where(np.isinf(self.df), 1.0, self.test_df / self.df)
        return super().z_of_statistic(statistic, n_tested)

    def impose(self, drop: Any, earlier: Any) -> tuple[Floats, Any]:
        # If block j adds T_j, and S_j is the sum of T_i / d_i so far, then the block adds
        # (d_j + 1) / 2 * log((1 + S_j) / (1 + S_(j-1))). With one d for all, those sum to the t
        # likelihood of the whole statistic.
        added = 2 * self.fall(drop)
        log_ratio = np.where(added == 0, 0.0, t_log_ratio(added / (1 + earlier), self.df))
        return log_ratio, earlier + np.where(added == 0, 0.0, added / self.df)
