"""Tempering the likelihood of the count, since real scores are correlated and imperfect.

Either fault spreads the scores a little more than the count model's null supposes, and among
thousands of features it would read that as hundreds of small effects. So each step
s = log g_k - log g_(k-1) is replaced by

    s / D                                                              if s <= 0
    max( s / U,  min( s,  z_(k)^2 / 2 - log(N / max(1, k / 1.5)) ) )   if s > 0

D is the design effect, U = max(D, N / 10), and z_(k) is the k-th largest z. The last term keeps
what the top scores prove however they depend on each other, in the manner of Bonferroni for the
first, and then of Benjamini and Hochberg (BH).

One strong hidden factor can still give hundreds of middling scores, whose steps add up. So by
default log g also has a ceiling, which keeps every feature that BH's procedure would pass over
from becoming a hit.
"""

from dataclasses import dataclass

import numpy as np

from likelihoodist._distributions import pvalue, z_of_log_p
from likelihoodist._types import Floats

# Mere spread counts as this many independent features at most. That needs no residuals, so it
# protects bare estimates and p-values too.
_MOST_INDEPENDENT = 10
# With k divided by this, real null studies have a hit about as often as Benjamini and Hochberg's
# procedure gives one at 5%.
_RANK_DIVISOR = 1.5
# No hit has a larger q-value. This is a little above the usual 5%, so that the ceiling leaves alone
# a list that ends about where BH's does.
_LARGEST_Q = 0.06
_LOG_WEAK = np.log(7)  # The most that a feature with a larger q-value gets, clearly short of 8.


@dataclass(frozen=True)
class Tempering:
    """The divisors of the steps that fall (D), and of those that rise (U)."""

    design_effect: float
    spread_effect: float
    has_ceiling: bool = False

    @classmethod
    def estimated(cls, design_effect: float, size: int, is_sparse: bool = False) -> "Tempering":
        """Return the default for features whose design effect is only an estimate.

        The p-values of sparse counts are conservative, so their log g falls steeply for no real
        reason. Its falling steps are then divided by U as well.
        """
        spread_effect = max(design_effect, size / _MOST_INDEPENDENT)
        return cls(spread_effect if is_sparse else design_effect, spread_effect, True)

    def apply(self, log_g: Floats, scores: Floats, chances: float, has_hits: bool) -> Floats:
        """Temper log g, given the scores in decreasing order. Its maximum stays at 0.

        Where a study takes several `chances` of a false alarm, any count above 0 pays for them.
        `has_hits` says that BH's procedure rejects something in the study as a whole.
        """
        if self.spread_effect > 1:
            log_g = self._stepwise(log_g, scores)
        if chances > 1:
            log_g = np.append(log_g[0] + np.log(chances), log_g[1:])
        if self.spread_effect > 1 and self.has_ceiling:
            log_g = np.minimum(log_g, _ceiling(log_g, scores, 1 if has_hits else chances))
        return log_g - log_g.max()

    def _stepwise(self, log_g: Floats, scores: Floats) -> Floats:
        size, steps = len(scores), np.diff(log_g)
        rising = np.flatnonzero(steps > 0)
        rises = steps[rising]
        proven = scores[rising] ** 2 / 2 - np.log(
            size / np.maximum(1, (rising + 1) / _RANK_DIVISOR)
        )
        steps /= self.design_effect
        steps[rising] = np.maximum(rises / self.spread_effect, np.minimum(rises, proven))
        # Summed outwards from the maximum, so that huge early steps cost the rest no digits.
        top = int(np.argmax(np.concatenate([[0], np.cumsum(steps)])))
        return np.concatenate([-np.cumsum(steps[:top][::-1])[::-1], [0], np.cumsum(steps[top:])])


def rejects_any(scores: Floats) -> bool:
    """Tell whether BH's procedure, at the ceiling's level, rejects any of some scores."""
    return bool(_bh_ratios(-np.sort(-scores)).min(initial=1) <= _LARGEST_Q)


def _bh_ratios(scores: Floats) -> Floats:
    """Return N p / rank for those scores, in decreasing order, that BH could reject."""
    p = pvalue(scores[scores >= z_of_log_p(np.log(_LARGEST_Q))])
    return p * len(scores) / np.arange(1, len(p) + 1)


def _ceiling(log_g: Floats, scores: Floats, chances: float) -> float:
    """Return how high log g may go if the first feature that BH passes over is to stay weak.

    At a count k, making that feature null costs its gain less that of the (k + 1)-th feature. The
    best of log g_k less that cost is the support for its null, and no count may far outdo it.
    """
    q = _bh_ratios(scores)
    # The first hit of a study must have a q-value that also allows for the other groups.
    is_open = q.min(initial=1) * chances <= _LARGEST_Q
    first = np.flatnonzero(q <= _LARGEST_Q)[-1] + 1 if is_open else 0
    if first == len(scores):
        return np.inf
    near = scores[scores**2 >= scores[first] ** 2 - 2 * _LOG_WEAK]
    costs = np.maximum(scores[first] ** 2 - near**2, 0) / 2
    return float((log_g[: len(near)] - costs).max() + _LOG_WEAK)
