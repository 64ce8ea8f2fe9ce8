"""One effect for each feature, the same in every study. Its likelihood is the product of theirs.

A study's *loss* is its log ratio against a value. The losses of t likelihoods grow only as
logarithms, so their sum has several minima where the studies disagree, and all are sought.

In small studies twice the log ratio is far from chi-square. The score is therefore Stouffer's,

    z = sum of w_i z_i / sqrt(sum of w_i^2),

from the studies' calibrated signed scores. It is standard normal if the weights say nothing of the
scores, which 1 / se fails to do: a variance that is low by chance raises both. So w_i is one over
the standard error that the *null's* fit gives, se sqrt((d + t^2) / (d + 1)), of which t is
independent (Basu's theorem). For other likelihoods w_i z_i is the slope at the null, whose mean is
0 however sparse the data. The score is kept at or below the root of twice the log ratio, so that it
is 0 at the estimate.
"""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import special
from scipy.optimize import elementwise

from likelihoodist._distributions import t_log_ratio, t_quantile
from likelihoodist._evidence.common.features import ALL, Peaks, Status, Test, TFeatures
from likelihoodist._evidence.independent.matched_studies import CombinedFeatures, Study
from likelihoodist._solvers.root_finding import bracketed_step
from likelihoodist._types import Bools, Floats, Ints

# These four are in standard errors of the common effect.
_DIFFERENCE_STEP = 1e-3  # Wide enough that a refit's error does not show in a slope.
_LAST_STEP = 1e-5  # A Newton step this short leaves an error of about its square.
_FIRST_REACH = 4.0  # The longest first step. The limit then doubles, since far refits can fail.
_SAME_PEAK = 1e-2
_MOST_STEPS = 100  # About four are usual.
_SMALL_SCORE = 0.01  # Below this, a slope over its score is mostly rounding error.
_CONFLICT = 0.05  # So many null features lose their grade to the test of the studies' agreement.
_BLOCK = 2**15  # Features whose arrays stay in the cache together.


class _Factor:
    """One study's factor of the product. A feature that the study lacks loses nothing anywhere."""

    def __init__(self, study: Study) -> None:
        self.study = study
        known = np.isfinite(study.estimate) & np.isfinite(study.se)
        self.centre = np.where(known, study.estimate, 0)
        self.precision = np.where(known, 1 / study.se**2, 0)
        self.inverse_df = 1 / study.df

    def loss(self, x: Floats, chosen: Ints) -> Floats:
        return np.where(self.study.has[chosen], self.study.against(x, chosen).log_ratio, 0)

    def derivatives(self, x: Floats, chosen: Ints, unit: Floats) -> tuple[Floats, Floats]:
        """Return the slope and the curvature of the loss."""
        step = _DIFFERENCE_STEP * unit
        left, here, right = (self.loss(point, chosen) for point in (x - step, x, x + step))
        return (right - left) / (2 * step), (left + right - 2 * here) / step**2

    def weight(self, x: Floats, chosen: Ints, unit: Floats, z: Floats) -> Floats:
        """Return the weight of the study's score `z` against x."""
        slope, curvature = self.derivatives(x, chosen, unit)
        return np.where(z > _SMALL_SCORE, np.abs(slope) / z, np.sqrt(np.maximum(curvature, 0)))

    def least_curvature(self, low: Floats, high: Floats) -> Floats:
        """Return the least curvature between two values, of the t likelihood that is like this."""
        reach = np.maximum(high - self.centre, self.centre - low)
        ratio = np.minimum(self.precision * self.inverse_df * reach**2, 3)  # It is least at 3.
        return self.precision * (1 + self.inverse_df) * (1 - ratio) / (1 + ratio) ** 2


class _TFactor(_Factor):
    """A t or normal likelihood, which has closed forms."""

    def loss(self, x: Floats, chosen: Ints) -> Floats:
        squares = self.precision[chosen] * (x - self.centre[chosen]) ** 2
        return t_log_ratio(squares, self.study.df[chosen])

    def _at_null(self, x: Floats, chosen: Ints) -> tuple[Floats, Floats, Floats]:
        """Return the distance, 1 + t^2 / d, and the precision that the fit at x gives."""
        distance, precision = x - self.centre[chosen], self.precision[chosen]
        inverse_df = self.inverse_df[chosen]
        growth = 1 + precision * inverse_df * distance * distance
        return distance, growth, precision * (1 + inverse_df) / growth

    def derivatives(self, x: Floats, chosen: Ints, unit: Floats) -> tuple[Floats, Floats]:
        distance, growth, precision = self._at_null(x, chosen)
        return precision * distance, precision * (2 / growth - 1)

    def weight(self, x: Floats, chosen: Ints, unit: Floats, z: Floats) -> Floats:
        return np.sqrt(self._at_null(x, chosen)[2])


class _PlainTFactor(_TFactor):
    """A t statistic whose likelihood is the plain profile. Its score has the same weight."""

    loss, derivatives = _Factor.loss, _Factor.derivatives


def _factor(study: Study) -> _Factor:
    if not isinstance(study.features, TFeatures):
        return _Factor(study)
    return _TFactor(study) if study.features.adjustment.adjust else _PlainTFactor(study)


class CommonEffects(CombinedFeatures):
    """The product of the studies' likelihoods. `se` is that of the inverse-variance mean."""

    def __init__(self, names: pd.Index, studies: Mapping[Hashable, Study]) -> None:
        super().__init__(names, studies)
        self._factors = factors = [_factor(study) for study in studies.values()]
        self.is_normal = self.is_symmetric = all(f.study.features.is_normal for f in factors)
        precision: Any = sum(f.precision for f in factors)
        self.se = np.where(self.status == Status.OK, 1 / np.sqrt(precision), np.nan)
        finite = np.isfinite(self.se)
        self._unit = self.se if finite.all() else np.where(finite, self.se, _typical(self.se))
        # These are Satterthwaite's degrees of freedom.
        inverse = sum((f.precision / precision) ** 2 * f.inverse_df for f in factors)
        self.score_df = np.where(finite, 1 / inverse, np.min([f.study.df for f in factors], axis=0))
        self.estimate = sum(f.precision * f.centre for f in factors) / precision
        if not self.is_normal:
            self._find_maxima(self.estimate)
        self.status[np.isinf(self.estimate)] = Status.SEPARATED
        self.status[np.isnan(self.estimate) & (self.status == Status.OK)] = Status.FAILED
        if len(opposed := np.flatnonzero(np.isfinite(self.estimate) & ~finite)):
            self.se[opposed] = self._derivatives(self.estimate[opposed], opposed)[1] ** -0.5

    def _loss(self, x: Floats, chosen: Ints) -> Floats:
        return np.add.reduce([factor.loss(x, chosen) for factor in self._factors])

    def _derivatives(self, x: Floats, chosen: Ints) -> Floats:
        unit = self._unit[chosen]
        return np.add.reduce([factor.derivatives(x, chosen, unit) for factor in self._factors])

    def _find_maxima(self, mean: Floats) -> None:
        """Climb from the weighted mean if the sum is convex, and else from each study's best."""
        each = np.array([factor.study.estimate for factor in self._factors])
        low, high = bracket = np.array([np.fmin.reduce(each), np.fmax.reduce(each)])
        self.estimate, self._least = np.where(low == high, low, mean), np.zeros(len(mean))
        is_convex = sum(factor.least_curvature(low, high) for factor in self._factors) > 0
        is_convex &= np.isfinite(high - low)

        single = np.flatnonzero((low < high) & is_convex)
        self.estimate[single], self._least[single] = self._climbed(mean[single], single, bracket)

        several = np.flatnonzero((low < high) & ~is_convex)
        starts = each[:, several]
        starts = np.where(np.isinf(starts), np.clip(0, low[several], high[several]), starts)
        has, owners = ~np.isnan(starts), np.broadcast_to(several, starts.shape)
        tops, losses = np.full((2, *starts.shape), np.inf)
        tops[has], losses[has] = self._climbed(starts[has], owners[has], bracket)
        best = losses.argmin(axis=0), np.arange(len(several))  # A failure's NaN wins.
        self.estimate[several], self._least[several] = tops[best], losses[best]
        is_other = has & (np.abs(tops - tops[best]) > _SAME_PEAK * self._unit[several])
        self.lesser_peaks = Peaks(owners[is_other], tops[is_other])
        self.estimate[np.isnan(self._least)] = np.nan

    def _climbed(self, starts: Floats, chosen: Ints, brackets: Floats) -> Floats:
        """Return the maximum that Newton's method reaches from each start, and the loss there."""
        found = np.full((2, len(chosen)), np.nan)
        for first in range(0, len(chosen), _BLOCK):
            block = np.arange(first, min(first + _BLOCK, len(chosen)))
            live, x, bracket = block, starts[block], brackets.take(chosen[block], axis=1)
            for count in range(_MOST_STEPS):
                slope, curvature = self._derivatives(x, chosen[live])
                unit = self._unit[chosen[live]]
                reach = _FIRST_REACH * 2.0**count * unit
                step = np.where(slope == 0, 0, -slope / np.maximum(curvature, 0))
                is_narrow = bracket[1] - bracket[0] < _LAST_STEP * _DIFFERENCE_STEP * unit
                newton = x + np.where(is_narrow, 0, np.clip(step, -reach, reach))
                found[0, live] = newton
                going = np.flatnonzero(np.abs(newton - x) > _LAST_STEP * unit)
                if not len(going):
                    break
                live, bracket = live[going], bracket.take(going, axis=1)
                x, bracket = bracketed_step(
                    x[going], newton[going], slope[going] < 0, bracket, lambda a, b: (a + b) / 2
                )
            block = block[np.isfinite(found[0, block])]
            found[1, block] = self._loss(found[0, block], chosen[block])
        return found

    def _log_ratio(self, x: Floats, chosen: Ints) -> Floats:
        return np.maximum(self._loss(x, chosen) - self._least[chosen], 0)

    def against(self, value: float | Floats, chosen: Ints | slice = ALL) -> Test:
        positions = np.arange(len(self.names))[chosen]
        x, unit = np.broadcast_to(value, len(positions)), self._unit[chosen]
        if self.is_normal:
            z = np.abs(self.estimate[chosen] - x) / self.se[chosen]
            return Test(z * z / 2, z)
        loss, total, squares = np.zeros((3, len(positions)))
        for factor in self._factors:
            study, has = factor.study, factor.study.has[chosen]
            log_ratio, z = (np.where(has, part, 0) for part in study.against(value, chosen))
            weight = factor.weight(x, positions, unit, z)
            loss += log_ratio
            total += weight * np.where(study.estimate[chosen] < x, -z, z)
            squares += weight * weight
        estimate = self.estimate[chosen]
        log_ratio = np.where(np.isnan(estimate), np.nan, np.maximum(loss - self._least[chosen], 0))
        z = np.where(squares == 0, 0, np.sign(estimate - x) * total / np.sqrt(squares))
        return Test(log_ratio, np.clip(z, 0, np.sqrt(2 * log_ratio)))

    def support_ends(self, log_k: float, chosen: Ints | slice = ALL) -> tuple[Floats, Floats]:
        return self._ends(lambda *at: np.sqrt(2 * self._log_ratio(*at)), np.sqrt(2 * log_k), chosen)

    def confidence_ends(self, alpha: float, chosen: Ints | slice = ALL) -> tuple[Floats, Floats]:
        goal = float(t_quantile(np.inf, alpha))
        return self._ends(lambda x, some: self.against(x, some).z, goal, chosen)

    def _ends(
        self, root: Callable[[Floats, Ints], Floats], goal: float, chosen: Ints | slice
    ) -> tuple[Floats, Floats]:
        """Return where a `root` reaches its goal, beyond every peak at which it has not."""
        positions, peaks = np.arange(len(self.names))[chosen], self.lesser_peaks
        if self.is_normal:
            reach = goal * self.se[chosen]
            return self.estimate[chosen] - reach, self.estimate[chosen] + reach
        near = np.flatnonzero(np.isin(peaks.features, positions))
        near = near[root(peaks.values[near], peaks.features[near]) < goal]

        def end(side: int) -> Floats:
            outermost = side * self.estimate
            np.maximum.at(outermost, peaks.features[near], side * peaks.values[near])
            ends = outermost[positions]
            # From an infinite estimate the search starts at 0, and may go either way.
            live = np.flatnonzero(ends < np.inf)
            is_finite, some = np.isfinite(ends[live]), positions[live]
            origin, unit = np.where(is_finite, ends[live], 0), goal * self._unit[some]

            def excess(distance: Floats, i: Ints) -> Floats:
                return root(side * (origin[i] + distance * unit[i]), some[i]) - goal

            each, nearest = (np.arange(len(live)),), np.where(is_finite, 0, -np.inf)
            around = elementwise.bracket_root(
                excess, np.zeros(len(live)), 1.3, xmin=nearest, args=each, maxiter=_MOST_STEPS
            )
            found = elementwise.find_root(
                excess, around.bracket, args=each, tolerances={"xatol": 1e-9, "fatol": 1e-9}
            )
            never = np.where(around.f_bracket[1] < 0, np.inf, np.nan)
            ends[live] = origin + unit * np.where(found.success, found.x, never)
            return side * ends

        return end(-1), end(1)

    def has_conflict(self, chosen: Ints) -> Bools:
        # This is Cochran's Q, from the studies' calibrated scores against the common estimate.
        estimate, df = self.estimate[chosen], self.columns["studies"][chosen] - 1
        some = np.flatnonzero(np.isfinite(estimate) & (df > 0))
        scores = [study.against(estimate[some], chosen[some]).z for study in self.studies.values()]
        conflicts = np.zeros(len(chosen), dtype=bool)
        limits = special.chdtri(np.arange(len(self.studies)), _CONFLICT)
        conflicts[some] = np.nansum(np.square(scores), axis=0) > limits[df[some]]
        return conflicts

    def wald_df(self) -> float | Floats:
        return self.score_df


def _typical(errors: Floats) -> float:
    """Return a standard error that can stand in for an infinite one, to set the size of steps."""
    finite = errors[np.isfinite(errors)]
    return float(np.median(finite)) if len(finite) else 1.0
