"""The likelihoods of one proportion, and of the difference, ratio and odds ratio of two.

A logistic regression has the same likelihood, but a group without successes or without failures
puts its maximum at infinity. Here each comparison leaves one nuisance parameter, in which the
likelihood has one maximum, so a bracketed root of its score is exact at any counts.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import optimize, special

from likelihoodist._distributions import t_quantile
from likelihoodist._evidence.common.features import ALL, Status, Test
from likelihoodist._evidence.independent.one_question import BasicFeatures
from likelihoodist._likelihoods.adjustment import CountAdjustment
from likelihoodist._types import Floats, Ints

_FAR = 60.0  # A chance with these log odds is nothing, beside any number of trials.
_LARGEST_EXPONENT = 600.0  # With `_FAR` added, its exponential is still a float.


class Counts(NamedTuple):
    """One group's outcomes."""

    successes: int
    failures: int


class _Chance(NamedTuple):
    p: float
    q: float  # It is 1 - p, but keeps its precision near 0.
    slope: float  # That of p in the nuisance parameter.


class _Scale(NamedTuple):
    """The range of a quantity, and a map onto it from all the real numbers."""

    bounds: tuple[float, float]
    from_line: Callable[[float], float]
    to_line: Callable[[float], float]


_PROPORTION = _Scale((0.0, 1.0), special.expit, special.logit)
_DIFFERENCE = _Scale((-1.0, 1.0), np.tanh, np.arctanh)
_RATIO = _Scale((0.0, np.inf), np.exp, np.log)


def _logistic(log_odds: float) -> _Chance:
    p, q = 1 / (1 + math.exp(-log_odds)), 1 / (1 + math.exp(log_odds))
    return _Chance(p, q, p * q)


# Each of these gives the smaller and the larger chance, at a value of the nuisance parameter.


def _with_difference(gap: float, nuisance: float) -> tuple[_Chance, _Chance]:
    p, q, slope = (part * (1 - gap) for part in _logistic(nuisance))
    return _Chance(p, q + gap, slope), _Chance(p + gap, q, slope)


def _with_ratio(log_ratio: float, nuisance: float) -> tuple[_Chance, _Chance]:
    larger, share = _logistic(nuisance), math.exp(-log_ratio)
    rest = share * larger.q - math.expm1(-log_ratio)
    return _Chance(share * larger.p, rest, share * larger.slope), larger


def _with_odds_ratio(log_ratio: float, nuisance: float) -> tuple[_Chance, _Chance]:
    # The nuisance parameter is stretched, so that either group's log odds can be anything.
    middle = nuisance * (1 + log_ratio / (2 * _FAR))
    return _logistic(middle - log_ratio / 2), _logistic(middle + log_ratio / 2)


class Binomials(BasicFeatures):
    """Quantities of the chances of success in some groups."""

    def __init__(
        self, groups: Sequence[Counts], scales: dict[str, _Scale], estimate: Floats, se: Floats
    ) -> None:
        self._groups, self._scales = groups, list(scales.values())
        self._adjustment = CountAdjustment(len(groups), len(groups), float(sum(map(sum, groups))))
        is_at_bound = (estimate[:, None] == self.bounds()).any(axis=1)
        status = np.where(np.isfinite(estimate), is_at_bound * Status.AT_BOUND, Status.SEPARATED)
        se = np.where((status == Status.OK) & (se > 0), se, np.nan)
        super().__init__(pd.Index(list(scales), name="feature"), estimate, se, 1, status)

    def bounds(self) -> Floats:
        return np.array([scale.bounds for scale in self._scales])

    @abstractmethod
    def _chances(self, feature: int, value: float) -> Sequence[_Chance]:
        """Return each group's best chance, where a quantity has a value inside its range."""

    def _test(self, feature: int, value: float) -> tuple[float, float]:
        """Return the log ratio against a value, and Pearson's statistic."""
        (low, high), best = self._scales[feature].bounds, self.estimate[feature]
        if value == best or (np.isnan(best) and low <= value <= high):
            return 0.0, 0.0
        if not low < value < high:
            return np.inf, np.inf
        log_ratio = pearson = 0.0
        for (s, f), (p, q, _) in zip(self._groups, self._chances(feature, value), strict=True):
            log_ratio += special.rel_entr(s, (s + f) * p) + special.rel_entr(f, (s + f) * q)
            pearson += (s * q - f * p) ** 2 / ((s + f) * p * q)
        return max(log_ratio, 0.0), pearson

    def against(self, value: float | Floats, chosen: Ints | slice = ALL) -> Test:
        positions = np.arange(len(self.names))[chosen]
        tests = map(self._test, positions, np.broadcast_to(value, len(positions)).tolist())
        log_ratio, pearson = np.reshape(list(tests), (-1, 2)).T
        return Test(log_ratio, self._adjustment.z(log_ratio, 1, pearson))

    def _end(
        self, feature: int, side: int, z_of: Callable[[float, float], Any], goal: float
    ) -> float:
        """Find where a z, given the log ratio and Pearson's statistic, is `goal`."""
        scale, best = self._scales[feature], self.estimate[feature]
        bound = scale.bounds[side > 0]

        def excess(x: float) -> float:
            # The z is nearly straight. The cap hides the infinity where x rounds to a bound.
            return (
                min(float(z_of(*self._test(feature, float(scale.from_line(x))))), 2 * goal) - goal
            )

        far = side * _LARGEST_EXPONENT
        if best == bound or np.isnan(best) or excess(far) < 0:
            return bound
        near = np.clip(scale.to_line(best), -_LARGEST_EXPONENT, _LARGEST_EXPONENT)
        return float(scale.from_line(optimize.brentq(excess, near, far, xtol=1e-15, maxiter=500)))

    def _ends(
        self, chosen: Ints | slice, z_of: Callable[[float, float], Any], goal: float
    ) -> tuple[Floats, Floats]:
        positions = np.arange(len(self.names))[chosen]
        lower, upper = ([self._end(i, side, z_of, goal) for i in positions] for side in (-1, 1))
        return np.array(lower), np.array(upper)

    def support_ends(self, log_k: float, chosen: Ints | slice = ALL) -> tuple[Floats, Floats]:
        return self._ends(
            chosen, lambda log_ratio, _: math.sqrt(2 * log_ratio), math.sqrt(2 * log_k)
        )

    def confidence_ends(self, alpha: float, chosen: Ints | slice = ALL) -> tuple[Floats, Floats]:
        def z_of(log_ratio: float, pearson: float) -> Floats:
            return self._adjustment.z(log_ratio, 1, pearson)

        return self._ends(chosen, z_of, float(t_quantile(np.inf, alpha)))


class OneProportion(Binomials):
    """The feature ``p``."""

    def __init__(self, counts: Counts) -> None:
        p, q = np.array(counts, dtype=float)[:, None] / sum(counts)
        super().__init__([counts], {"p": _PROPORTION}, p, np.sqrt(p * q / sum(counts)))

    def _chances(self, feature: int, value: float) -> Sequence[_Chance]:
        return [_Chance(value, 1 - value, 0.0)]


class TwoProportions(Binomials):
    """The first group against the second, on three scales. A ratio of 0 to 0 is NaN."""

    def __init__(self, first: Counts, second: Counts) -> None:
        s, f = np.array([first, second], dtype=float).T
        p, q = s / (s + f), f / (s + f)
        estimate = np.array([p[0] - p[1], p[0] / p[1], s[0] * f[1] / (s[1] * f[0])])
        variances = np.sum([p * q / (s + f), q / s, 1 / s + 1 / f], axis=1)
        scales = {"difference": _DIFFERENCE, "ratio": _RATIO, "odds_ratio": _RATIO}
        super().__init__([first, second], scales, estimate, np.sqrt(variances) * [1, *estimate[1:]])

    def _chances(self, feature: int, value: float) -> Sequence[_Chance]:
        effect = math.log(value) if feature else value
        size, order = min(abs(effect), _LARGEST_EXPONENT), -1 if effect > 0 else 1
        pair = (_with_difference, _with_ratio, _with_odds_ratio)[feature]

        def score(nuisance: float) -> float:
            both = zip(self._groups, pair(size, nuisance)[::order], strict=True)
            return sum(s * (slope / p) - f * (slope / q) for (s, f), (p, q, slope) in both)

        best = -_FAR if score(-_FAR) <= 0 else _FAR
        if score(-_FAR) > 0 > score(_FAR):
            best = optimize.brentq(score, -_FAR, _FAR, maxiter=500)
        return pair(size, best)[::order]
