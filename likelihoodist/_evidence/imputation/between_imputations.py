"""What the missing values cost: Rubin's total variance, and Barnard and Rubin's degrees of freedom.

With m imputations, the total covariance is W + (1 + 1 / m) B, where W is that of complete data and
B that of the estimates between imputations. A drop in the mean log-likelihood is scaled from W to
the total, as a robust likelihood's is, and is then read as the model would read it in complete
data, on fewer degrees of freedom. So each contrast has its own fraction of missing information.

B comes from each imputation's score at the combined fit, which is finite under separation.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import linalg

from likelihoodist._distributions import t_log_ratio, t_quantile, t_statistic, z_of_f
from likelihoodist._evidence.adjustments.estimated_variance import (
    EstimatedVariance,
    matched_wishart,
)
from likelihoodist._evidence.common.numerics import net_root, orthonormal_rows
from likelihoodist._evidence.fits.fit import Fit
from likelihoodist._evidence.imputation.imputed_likelihood import ImputedLikelihood, mean_root
from likelihoodist._evidence.regression.log_ratios import Regression
from likelihoodist._likelihoods.adjustment import FEWEST_TEST_DF, Adjustment, TAdjustment
from likelihoodist._likelihoods.likelihood import Likelihood, floored
from likelihoodist._solvers.differences import gradient
from likelihoodist._solvers.region import Region
from likelihoodist._solvers.root_finding import bisect
from likelihoodist._types import Floats

_ONE_ERROR = 0.5  # The drop at one standard error.
_NOTHING_MISSING = 1e-14  # A smaller share of a variance is rounding error.
_SAME_DIRECTION = 1e-3  # Separated directions that differ by a smaller angle are one.
_STEP = 1e-4  # In standard errors, for the slope of a variance.
_LARGEST_DF = 1e15  # A t likelihood with this many is the normal one, to rounding.


@dataclass(frozen=True, kw_only=True)
class ImputedAdjustment(Adjustment):
    """The `complete` data's adjustment of a drop times `factor`, on fewer degrees of freedom.

    `missing` is the share of the total variance that lies between imputations, and `between_df`
    is how well that share is known. Hotelling's test of several contrasts keeps a share
    `hotelling` of both the statistic and the degrees of freedom.
    """

    complete: Adjustment
    missing: Any
    between_df: Any
    hotelling: Any

    @property
    def needs_score_statistic(self) -> bool:  # type: ignore[override]
        return self.complete.needs_score_statistic

    def fewer(self, df: Any) -> Floats:
        """Apply the rule of Barnard and Rubin (1999). Where nothing varies, nothing is lost."""
        observed = df * (1 - 2 / (df + 3)) * (1 - self.missing)
        return np.where(self.missing == 0, df, 1 / (1 / self.between_df + 1 / observed))

    @property
    def df(self) -> Any:
        return self.fewer(self.complete.df)

    @property
    def test_df(self) -> Any:
        complete = self.complete
        df = complete.df if isinstance(complete, TAdjustment) else complete.test_df
        return np.maximum(self.fewer(df) * self.hotelling, FEWEST_TEST_DF)

    def holding(self, count: int) -> Self:
        return replace(self, complete=self.complete.holding(count))

    def fall(self, drop: Any) -> Floats:
        return self.complete.fall(super().fall(drop))

    def _drop_of_fall(self, fall: Any) -> Floats:
        return self.complete._drop_of_fall(fall) / self.factor

    def statistic(self, fall: Any) -> Floats:
        return self.complete.statistic(fall)

    def fall_of_statistic(self, statistic: Any) -> Floats:
        return self.complete.fall_of_statistic(statistic)

    def _on_fewer_df(self, log_ratio: Any) -> Floats:
        """Convert a log ratio of the complete data's t likelihood, without forming a huge t."""
        old, new = np.minimum(self.complete.df, _LARGEST_DF), np.minimum(self.df, _LARGEST_DF)
        growth = 2 * log_ratio / (old + 1)
        converted = (new + 1) / 2 * (growth + np.log1p((1 - old / new) * np.expm1(-growth)))
        return np.where(log_ratio == 0, 0.0, converted)

    def _adjusted(self, fall: Any) -> Floats:
        return self._on_fewer_df(self.complete._adjusted(fall))

    def _unadjusted(self, log_ratio: Any) -> Floats:
        statistic = t_statistic(log_ratio, self.df)
        return self.complete._unadjusted(t_log_ratio(statistic, self.complete.df))

    def impose(self, drop: Any, earlier: Any) -> tuple[Floats, Any]:
        added, earlier = self.complete.impose(super().fall(drop), earlier)
        return self._on_fewer_df(added) if self.adjust else added, earlier

    def z_of_statistic(self, statistic: Any, n_tested: Any = 1) -> Floats:
        return z_of_f(statistic * self.hotelling / n_tested, n_tested, self.test_df)

    def z_of_fall(self, fall: Any, n_tested: Any = 1, rao: Any = np.inf) -> Floats:
        complete, rao = self.complete, rao * self.factor
        z = self.z_of_statistic(complete.tested_statistic(fall, n_tested, rao), n_tested)
        return np.minimum(z, complete.z_of_fall(fall, n_tested, rao))

    def drop_at(self, alpha: float) -> Floats:
        least = self.complete.drop_at(alpha) / self.factor
        if not (self.adjust or self.complete.has_exact_intervals):
            return least
        statistic = t_quantile(self.test_df, alpha) ** 2
        return np.maximum(self._drop_of_fall(self.fall_of_statistic(statistic)), least)


def _supported_point(fit: Fit, separated: Floats) -> Floats:
    """Return the maximum, moved by a standard error from where some estimates are infinite.

    Towards infinity the information vanishes. If one imputation in twenty fills an empty cell, the
    scores there would put half of it down to the imputing, which is far more than it takes from
    the finite side of the profile.
    """
    u, likelihood = fit.optimum.u, fit.likelihood
    if not separated.size:
        return u
    axes = linalg.orth(separated / np.linalg.norm(separated, axis=0), _SAME_DIRECTION)
    way = axes @ (axes.T @ (likelihood.start - u))

    def is_supported(share: float) -> bool:
        return fit.optimum.value - likelihood.objective(u + share * way) < _ONE_ERROR

    return u + bisect(is_supported, 0.0, 1.0, halvings=30) * way


def _steps(fit: Fit, point: Floats) -> Floats:
    """Return, in rows, the step that each imputation's score takes from the combined fit.

    Each is as many standard errors of that fit as the score at a `point` is of its own.
    """
    likelihood = fit.likelihood
    assert isinstance(likelihood, ImputedLikelihood)
    _, scores, information = zip(
        *(one.derivatives(point) for one in likelihood.imputations), strict=True
    )
    lengths = np.linalg.norm(fit.root, axis=0)
    face = fit.root / lengths
    values, vectors = np.linalg.eigh(face.T @ np.nan_to_num(np.mean(information, axis=0)) @ face)
    roots = np.sqrt(floored(np.abs(values)))
    # Of all the rotations from one whitening to the other, this one turns the axes least.
    left, _, right = np.linalg.svd(roots[:, None] * vectors.T * lengths)
    return np.array(scores) @ face @ (vectors / roots) @ left @ right @ fit.root.T


class BetweenImputations(EstimatedVariance):
    """The total covariance of the combined `fit` of some regressions.

    Attributes
    ----------
    between : ndarray
        A root of (1 + 1 / m) B.
    usual_increase : float
        The mean, over the coordinates, of that covariance as a multiple of the complete data's.
    """

    def __init__(self, each: Sequence[Regression], fit: Fit) -> None:
        super().__init__()
        assert isinstance(fit.likelihood, ImputedLikelihood)
        self._each, self._fit, self._likelihood = each, fit, fit.likelihood
        self._first, self._is_robust = each[0].variance(), each[0].robust is not None
        self.status, self.cause = each[0].without_variance()
        # Scales differ a little, so the middle one converts drops, whatever the order of the list.
        by_scale = sorted(each, key=lambda one: one.likelihood.unit)
        self._shared = by_scale[len(each) // 2].adjustment()
        self.separated = np.hstack(self._in_shared_coordinates([one.fit.weak for one in each]))
        self.between, self.usual_increase = self._between()
        within = self._within([one.robust_root() for one in each], fit.root)
        # The curvature may find only a share of W, such as (n - p) / n, which `_shared` corrects.
        share = 1.0 if self._first else float(self._shared.statistic(self._shared.fall(_ONE_ERROR)))
        self._n_within = within.shape[1]
        self.root: Floats = np.hstack([within, np.sqrt(share) * self.between])
        self.deficit: Floats = self.mean_of([one.robust_deficit() for one in each])

    def mean_of(self, roots: Sequence[Floats]) -> Floats:
        """Return a root of the mean of covariances that are in each imputation's coordinates."""
        return mean_root(self._in_shared_coordinates(roots))

    def _in_shared_coordinates(self, roots: Sequence[Floats]) -> list[Floats]:
        each = zip(self._likelihood.imputations, roots, strict=True)
        return [one.turn_back @ root for one, root in each]

    def _between(self) -> tuple[Floats, float]:
        fit, likelihood, m = self._fit, self._likelihood, len(self._each)
        steps, is_variance = likelihood.moves, likelihood.is_variance
        if not likelihood.quadratic:
            steps = steps + _steps(fit, _supported_point(fit, self.separated))
        steps = (steps - steps.mean(axis=0)) * np.sqrt((1 + 1 / m) / (m - 1))
        increases = (steps**2).sum(axis=0) / (fit.root**2).sum(axis=1)
        usual = float(np.nan_to_num(increases, posinf=0).sum() / max(len(increases), 1))
        parts = [(steps * ~is_variance).T]
        if is_variance.any():
            increase = max(self._increase_of_variances(steps), usual * (fit.whitened is None))
            parts.append(np.sqrt(increase) * fit.root * is_variance[:, None])
        return mean_root([np.hstack(parts)]), usual

    def _increase_of_variances(self, steps: Floats) -> float:
        """Return the largest B over W among the covariances of random terms, and the scale.

        They all get that one, since at a variance of 0 the scores agree by symmetry.
        """
        fit, likelihood, m = self._fit, self._likelihood, len(steps)
        named = ~likelihood.aliased & ~likelihood.matrix[:, ~likelihood.is_variance].any(axis=1)

        def variances(one: Likelihood, u: Floats) -> Floats:
            return np.append(one.parameters(u)[named], [f(u) for f in one.extras.values()])

        u = fit.optimum.u
        slopes = gradient(lambda at: variances(likelihood, at), u, _STEP * np.eye(len(u))) / _STEP
        own = np.array([variances(one.likelihood, one.own(u)) for one in likelihood.imputations])
        changes = steps @ slopes + (own - own.mean(axis=0)) * np.sqrt((1 + 1 / m) / (m - 1))
        increases = (changes**2).sum(axis=0) / ((fit.root.T @ slopes) ** 2).sum(axis=0)
        return float(np.nan_to_num(increases, posinf=0).max(initial=0))

    def _within(self, roots: Sequence[Floats | None], combined: Floats) -> Floats:
        """Return a root of W, from each imputation's, where that has a meaning."""
        if not (self._is_robust or self._likelihood.has_linear_mean):
            return combined
        own = [one.fit.root if r is None else r for one, r in zip(self._each, roots, strict=True)]
        if self._is_robust:
            return self.mean_of(own)
        is_linear, root = ~self._likelihood.is_variance, combined.copy()
        mean = mean_root([one[is_linear] for one in self._in_shared_coordinates(own)])
        # The coefficients get that covariance, and keep their correlations with any variances.
        left, _, right = np.linalg.svd(mean.T @ combined[is_linear], full_matrices=False)
        root[is_linear] = mean @ left @ right
        return root

    def wald_root(self, combined: Floats) -> Floats:
        """Return a root of Wald's total covariance, given one from the combined likelihood."""
        within = self._within([one.wald_root() for one in self._each], combined)
        return np.hstack([within, self.between])

    def concerns(self, directions: Floats) -> bool:
        return bool(directions[:, ~self._likelihood.is_variance].any())

    def check_joint(self, blocks: Sequence[Floats]) -> None:
        if self._first is not None:
            turn = self._likelihood.imputations[0].turn_back
            self._first.check_joint([normals @ turn for normals in blocks])

    def check_condition(self, weighed: Floats, given: Floats) -> None:
        turn = self._likelihood.imputations[0].turn_back
        self._each[0].check_condition(weighed @ turn, given @ turn)

    def _complete(self, normals: Floats) -> Adjustment:
        """Return the adjustment that some contrasts would have in complete data, on average."""
        each, is_lost = [], False
        for regression, one in zip(self._each, self._likelihood.imputations, strict=True):
            own = normals @ one.turn_back
            if (variance := regression.variance()) is not None:
                each.append(variance.adjustment(own))
            if regression.fit.weak.size:  # A separated contrast has no robust variance.
                plane = Region.subspace(own, np.ones(len(own)))
                is_lost |= bool(np.isnan(regression.robust_factor(plane)))
            if regression.robust_deficit().size:
                is_lost |= bool(np.isnan(regression.spread(own)).any())
        complete = self._shared
        if each:
            df, factor = 1 / (1 / np.array([(one.df, one.factor) for one in each])).mean(axis=0)
            kept = np.mean([_hotelling_share(one) for one in each])
            complete = replace(each[0], variance_df=df, hotelling_df=df * kept, factor=factor)
        return complete.times(np.nan) if is_lost else complete

    def adjustment(self, normals: Floats) -> ImputedAdjustment:  # type: ignore[override]
        if (key := normals.tobytes()) not in self._known:
            self._known[key] = self._adjustment(normals)  # type: ignore[assignment]
        return self._known[key]  # type: ignore[return-value]

    def _adjustment(self, normals: Floats) -> ImputedAdjustment:  # type: ignore[override]
        complete, m = self._complete(normals), len(self._each)
        between = orthonormal_rows(normals @ self.root)[:, self._n_within :]
        if self.deficit.size and not np.isnan(complete.factor):
            rows = orthonormal_rows(normals)
            whole = net_root(rows @ self.root, rows @ self.deficit)
            between = np.linalg.pinv(whole) @ rows @ self.root[:, self._n_within :]
        shares = np.linalg.eigvalsh(between @ between.T) if len(between) else np.zeros(1)
        shares[shares < _NOTHING_MISSING] = 0
        # The complete data's factor corrects W, and so must not apply to B.
        factor = complete.factor
        correction = 1 / (1 + (factor - 1) * shares.mean())
        shares = factor * shares / (1 + (factor - 1) * shares)
        # B is a Wishart matrix on m - 1 degrees of freedom.
        squares, total = shares @ shares, shares.sum()
        t = matched_wishart(len(shares), 2 * squares / (m - 1), (squares + total**2) / (m - 1))
        return ImputedAdjustment(
            adjust=self._each[0].adjust,
            factor=correction,
            complete=complete,
            missing=shares.mean(),
            between_df=np.float64(t.df),
            hotelling=_hotelling_share(complete) / _excess_of_inverse(shares, m),
        )


def _excess_of_inverse(shares: Floats, m: int) -> float:
    """Return the factor by which the noise in B raises the mean statistic of several contrasts.

    A few imputations miss B along most directions, where the total is then too small. For equal
    increases r, the mean eigenvalue of the inverse total follows from the law of Marchenko and
    Pastur (1967). Hotelling's correction is the limit of this for a large r and many imputations.
    """
    increase, ratio = np.mean(shares / (1 - shares)), (len(shares) - 1) / (m - 1)
    middle = 1 + increase * (1 - ratio)
    return float(2 * (1 + increase) / (middle + np.sqrt(middle**2 + 4 * ratio * increase)))


def _hotelling_share(adjustment: Adjustment) -> float:
    is_t = isinstance(adjustment, TAdjustment) and np.isfinite(adjustment.df)
    return float(adjustment.test_df / adjustment.df) if is_t else 1.0
