"""The features of a scan, as the rest of the package sees them."""

from typing import Any

import numpy as np

from likelihoodist._errors import listed, warn
from likelihoodist._evidence.common.features import (
    ALL,
    SPARSE_TOTAL,
    IndependentFeatures,
    ResidualSums,
    Status,
    Test,
    TFeatures,
)
from likelihoodist._likelihoods.adjustment import Adjustment, LinearAdjustment, TAdjustment
from likelihoodist._scan.feature_correlation import Correlation
from likelihoodist._scan.least_squares import at_variance, residual_squares
from likelihoodist._scan.scanner import Ends, Estimated, Question, Scanner, Tested
from likelihoodist._scan.variance_moderation import VariancePrior
from likelihoodist._types import Bools, Floats, Ints

_SAME_VALUE = 1e-9  # Within this relative error, a perfect fit's estimate is the value tested.


def _blanked(status: Ints, *answers: Floats) -> list[Floats]:
    """Return some answers, with NaN for the features that have none."""
    return [np.where(status > Status.PERFECT_FIT, np.nan, values) for values in answers]


def _term_df(fits: Estimated, status: Ints) -> Ints:
    return np.where(status > Status.PERFECT_FIT, 0, np.nan_to_num(fits.df)).astype(int)


class _Correlated(IndependentFeatures):
    """Features whose residuals can be read again, to tell how they move together."""

    _correlation: Correlation

    def design_effect(self, chosen: Ints) -> float:
        return self._correlation.design_effect(chosen)

    def residual_sums(self, members: Any) -> ResidualSums | None:
        return self._correlation.residual_sums(members)


class LinearFeatures(_Correlated, TFeatures):
    """The features of a linear scan, whose profiles have closed forms.

    If they share a prior, `moderated` has each one's variance and its degrees of freedom.
    """

    def __init__(
        self,
        scanner: Scanner,
        fits: Estimated,
        prior: VariancePrior | None,
        scale: float | None,
        uses_t: bool,
    ) -> None:
        status, nobs = fits.status, fits.nobs
        rss = residual_squares(fits)
        df: Any = fits.df_resid
        adjustment: Adjustment
        if scale is not None:
            variance, adjustment = np.full(len(rss), scale), Adjustment()
        elif prior is not None:
            variance, df = prior.moderated(rss, df)
            adjustment = TAdjustment(variance_df=df)
        else:
            variance = rss / df
            adjustment = LinearAdjustment(nobs, nobs - df, adjust=scanner.solver.shape.model.adjust)
            fine = status == Status.OK
            status[fine & (rss == 0)] = Status.PERFECT_FIT
            status[fine & (df <= 0)] = Status.TOO_FEW_SAMPLES
        scaled = at_variance(fits, variance, scale)
        estimate, se, extra = _blanked(status, fits.estimate, scaled.se, fits.log_ratio)
        super().__init__(scanner.names, estimate, se, status, adjustment)
        self.llf, self.moderated = scaled.llf, None if prior is None else (variance, df)
        self.df = _term_df(fits, status)
        self.is_single = self.df <= 1
        self._uses_t = uses_t or prior is not None
        self.share_samples = scanner.solver.shape.shares_samples
        self._correlation = Correlation(scanner, np.where(rss == 0, Status.PERFECT_FIT, status))
        # If the null fits perfectly as well, there is nothing to compare.
        moot = (status == Status.PERFECT_FIT) & (2 * extra <= fits.rounding)
        self._at_zero = self.test(np.where(moot, np.nan, 2 * extra / variance), self.df)
        self._rounding = fits.se * np.sqrt(fits.rounding)
        self._variance_ratios = None if prior is None else rss / fits.df_resid / variance

    def against(self, value: float | Floats, chosen: Ints | slice = ALL) -> Test:
        if np.ndim(value) == 0 and value == 0:
            return Test(*(values[chosen] for values in self._at_zero))
        exact = (self.se[chosen] == 0) & (
            np.abs(self.estimate[chosen] - value) <= self._rounding[chosen]
        )
        elsewhere = np.where(exact, np.nan, super().against(value, chosen))
        return Test(*np.where(value == 0, [values[chosen] for values in self._at_zero], elsewhere))

    def null_inflation(self, chosen: Ints) -> float:
        # Moderation lowers large variances, so features that were chosen for their spread get null
        # scores that are too large. Under the null the tested direction is like any residual one,
        # so their residuals show by how much, and real effects do not enter. That choice also cuts
        # the scores' tails short: the whole ratio leaves almost no power at 3 a side, and its
        # square root is enough to hold the error rates.
        ratios = self._variance_ratios
        if ratios is None or not np.isfinite(ratios[chosen]).any():
            return 1.0
        return max(float(np.nanmean(ratios[chosen]) / np.nanmean(ratios)), 1.0) ** 0.5

    def test(self, squares: Floats, df: Ints) -> Test:
        """Test all features, given q times each F statistic."""
        # Without the untested features, the rest often share their degrees of freedom.
        found, tested = np.full((2, len(df)), np.nan), ~np.isnan(squares)
        found[:, tested] = self.adjustment.take(tested).test(squares[tested], df[tested].clip(1))
        return Test(*found)

    def wald_df(self) -> Floats:
        return self.df_resid if self._uses_t else np.array(np.inf)


class RefittedFeatures(_Correlated):
    """Features whose profiles are found by fitting them again."""

    def __init__(self, scanner: Scanner, fits: Estimated, wald_df: Any) -> None:
        # A curve with no weight against 0 still has its estimate, and one against other nulls.
        status = fits.status
        has_obstacle = np.isin(status, (Status.UNDEFINED_AT_NULL, Status.NULL_NOT_REACHED))
        self._obstacles = np.where(has_obstacle, status, Status.OK)
        status[has_obstacle] = Status.OK
        estimate, se, *at_zero = _blanked(status, fits.estimate, fits.se, *fits.pair())
        if scanner.arguments.outlier is not None:
            status[scanner.arguments.outlier & (status <= Status.AT_BOUND)] = Status.OUTLIER
        super().__init__(scanner.names, estimate, se, _term_df(fits, status), status)
        self.llf, self._scanner, self._wald_df = fits.llf, scanner, wald_df
        self._at_zero = np.array(at_zero)
        self.score_df = np.where(np.isnan(fits.score_df), np.inf, fits.score_df)
        self.share_samples = scanner.solver.shape.shares_samples
        self.is_costly = not scanner.solver.batched
        self._correlation = Correlation(scanner, status)
        scanner.arguments.estimate = estimate
        self._remembered: dict[Any, Floats] = {}

    def _ask(self, question: Question[Any], chosen: Ints, value: Floats) -> Floats:
        """Return the two answers of features that have a profile, and NaN for the others."""
        answers = np.full((2, len(chosen)), np.nan)
        able = (self.status[chosen] <= Status.AT_BOUND) & (self.df[chosen] == 1)
        if able.any():
            found = self._scanner.ask(question, chosen[able], value[able])
            failed = found.status == Status.FAILED
            answers[:, able] = np.where(failed, np.nan, found.pair())
            if failed.any():
                names = self.names[np.unique(chosen[able][failed])]
                warn(
                    f"Refitting failed for {listed(names)}, which get NaN. {self._scanner.failure}"
                )
        return answers

    def _remember(
        self, question: Question[Any], chosen: Ints | slice, value: float | Floats = 0.0
    ) -> Floats:
        """Ask, keeping the last few answers that cover all the features."""
        key = None if np.ndim(value) else (question, float(value))
        if key in self._remembered:
            return self._remembered[key][:, chosen].copy()
        positions = np.arange(len(self.names))[chosen]
        answers = self._ask(question, positions, np.full(len(positions), value, dtype=float))
        if key is not None and isinstance(chosen, slice) and chosen == ALL:
            self._remembered = dict(list(self._remembered.items())[-3:]) | {key: answers.copy()}
        return answers

    def status_against(self, value: float | Floats) -> Ints:
        has_obstacle = (self._obstacles != Status.OK) & (value == 0)
        return np.where(has_obstacle, self._obstacles, self.status)

    def against(self, value: float | Floats, chosen: Ints | slice = ALL) -> Test:
        if np.all(value == 0):
            return Test(*self._at_zero[:, chosen])
        answers = self._remember(Question(Tested), chosen, value)
        perfect = self.status[chosen] == Status.PERFECT_FIT
        missed = np.abs(self.estimate[chosen] - value) > _SAME_VALUE * np.abs(value)
        answers[:, perfect & missed] = np.inf
        return Test(*np.where(value == 0, self._at_zero[:, chosen], answers))

    def _ends(self, question: Question[Ends], chosen: Ints | slice) -> tuple[Floats, Floats]:
        perfect = self.status[chosen] == Status.PERFECT_FIT
        lower, upper = np.where(perfect, self.estimate[chosen], self._remember(question, chosen))
        return lower, upper

    def support_ends(self, log_k: float, chosen: Ints | slice = ALL) -> tuple[Floats, Floats]:
        return self._ends(Question(Ends, log_k), chosen)

    def confidence_ends(self, alpha: float, chosen: Ints | slice = ALL) -> tuple[Floats, Floats]:
        return self._ends(Question(Ends, alpha=alpha), chosen)

    def wald_df(self) -> float | Floats:
        return self._wald_df

    def is_sparse(self, chosen: Ints) -> Bools:
        totals = self._scanner.totals
        return super().is_sparse(chosen) if totals is None else totals[chosen] < SPARSE_TOTAL
