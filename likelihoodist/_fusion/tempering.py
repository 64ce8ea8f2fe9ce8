"""Tempering the likelihood of the count, since real scores are correlated and imperfect.

Either fault spreads the scores a little more than the count model's null supposes, and among
thousands of features it would read that as hundreds of small effects. So each step
s = log g_k - log g_(k-1) is replaced by

    s / D                                                              if s <= 0
    max( s / U,  min( s,  z_(k)^2 / 2 - log(N / max(1, k / 1.5)) ) )   if s > 0

D is the design effect, U = max(D, N / 10), and z_(k) is the k-th largest z. The last term keeps
what the top scores prove however they depend on each other, in the manner of Bonferroni for the
first, and then of Benjamini and Hochberg (BH). For scores from t statistics, the first is less by
log 2.

One strong hidden factor can still give hundreds of middling scores, whose steps add up. So by
default log g also has a ceiling, which keeps every feature that BH's procedure would pass over
from becoming a hit. With groups, only those that BH's procedure selects by their Simes p-values
can have hits (Benjamini and Bogomolov, 2014). Otherwise one real effect would open every group.

The last term also lets middling scores rule out low counts, although among correlated features a
wide spread of the nulls gives such scores too. So where D is above 1, log g has a floor: a count
below the best keeps the support that steps of s / D would leave it, as far as that changes no
feature's weight. Groups are correlated with each other, so this D is the whole study's.
"""

from dataclasses import dataclass

import numpy as np

from likelihoodist._distributions import pvalue, z_of_log_p
from likelihoodist._evidence.common.grades import FAIRLY_STRONG
from likelihoodist._evidence.common.multiplicity import qvalues
from likelihoodist._evidence.common.patterns import Block
from likelihoodist._types import Floats

# Mere spread counts as this many independent features at most. That needs no residuals, so it
# protects bare estimates and p-values too.
MOST_INDEPENDENT = 10
# With k divided by this, real null studies have a hit about as often as Benjamini and Hochberg's
# procedure gives one at 5%.
_RANK_DIVISOR = 1.5
# No hit has a larger q-value. This is a little above the usual 5%, so that the ceiling leaves alone
# a list that ends about where BH's does.
_LARGEST_Q = 0.06
_USUAL_Q = 0.05
# The count of replicated features may grow by this share. It is well inside the count's interval,
# and by simulation brings the power within 3 points of BH's.
_MOST_EXTENSION = 0.05
_LOG_WEAK = np.log(7)  # The most that a feature with a larger q-value gets, clearly short of 8.
_TILT = 1e-6  # Too little to show in a weight, and far above the rounding of log g.


@dataclass(frozen=True)
class Study:
    """What the groups of one study share."""

    n_groups: int
    level: float  # A group is selected if its Simes p-value is no larger.
    design_effect: float | None  # Of all the features, if they are in several groups.


@dataclass(frozen=True)
class Tempering:
    """The divisors of the steps that fall (D), and of those that rise (U)."""

    design_effect: float
    spread_effect: float
    is_default: bool = False  # If so, log g also gets its ceiling and its floor.
    n_candidates: int | None = None  # The N of the last term, if fewer could have scored so high.
    is_of_t: bool = False  # Whether the scores come from t statistics.

    @classmethod
    def estimated(
        cls,
        design_effect: float,
        size: int,
        is_sparse: bool = False,
        n_candidates: int | None = None,
    ) -> "Tempering":
        """Return the default for features whose design effect is only an estimate.

        The p-values of sparse counts are conservative, so their log g falls steeply for no real
        reason. Its falling steps are then divided by U as well. So are those of a count that is
        learnt from some candidates, which can miss real features.
        """
        spread_effect = max(design_effect, size / MOST_INDEPENDENT)
        falling = design_effect if n_candidates is None and not is_sparse else spread_effect
        return cls(falling, spread_effect, True, n_candidates)

    def apply(self, log_g: Floats, scores: Floats, chances: float) -> Floats:
        """Temper log g, given the scores in decreasing order. Its maximum stays at 0.

        Where a study takes several `chances` of a false alarm, any count above 0 pays for them.
        """
        if self.spread_effect > 1:
            log_g = self._stepwise(log_g, scores)
        if chances > 1:
            log_g = np.append(log_g[0] + np.log(chances), log_g[1:])
        return log_g - log_g.max()

    def capped(
        self, log_g: Floats, scores: Floats, study: Study, pvalue: float, inflation: float
    ) -> Floats:
        """Put the ceiling on tempered log g, given the Simes p-value of these features.

        BH's procedure sees their squared scores divided by `inflation`.
        """
        is_selected = pvalue <= study.level
        if self.spread_effect > 1:
            rejected = np.flatnonzero(_bh_ratios(scores / np.sqrt(inflation)) <= _LARGEST_Q)
            first = rejected[-1] + 1 if is_selected and len(rejected) else 0
            log_g = _lowered(log_g, _ceiling(log_g, scores, first))
        if study.n_groups > 1 and not is_selected:
            # This limits the weight of any effect in the group, and so that of each feature. It
            # falls as the group misses by more, as far as the charge or to 1. Otherwise many weak
            # groups would add up to a strong weight for the study.
            most = max(_LOG_WEAK - np.log(min(pvalue / study.level, study.n_groups)), 0)
            log_g = _lowered(log_g, log_g[0] + most)
        return log_g - log_g.max()

    def _stepwise(self, log_g: Floats, scores: Floats) -> Floats:
        size, steps = self.n_candidates or len(scores), np.diff(log_g)
        rising = np.flatnonzero(steps > 0)
        rises = steps[rising]
        proven = scores[rising] ** 2 / 2 - np.log(
            size / np.maximum(1, (rising + 1) / _RANK_DIVISOR)
        )
        # The normal form halves one score's ratio, since its effect has either sign. The t form
        # can exceed that, which would give more null studies a lone hit, so it is held to the same.
        proven[rising == 0] -= self.is_of_t * np.log(2)
        steps /= self.design_effect
        steps[rising] = np.maximum(rises / self.spread_effect, np.minimum(rises, proven))
        # Summed outwards from the maximum, so that huge early steps cost the rest no digits.
        top = int(np.argmax(np.concatenate([[0], np.cumsum(steps)])))
        return np.concatenate([-np.cumsum(steps[:top][::-1])[::-1], [0], np.cumsum(steps[top:])])


def _lowered(log_g: Floats, ceiling: float) -> Floats:
    """Cut log g off at a ceiling. The plateau keeps a slight tilt, towards the best count."""
    fall = log_g.max() - log_g
    return np.where(log_g > ceiling, ceiling - _TILT * fall / (1 + fall), log_g)


def extended(log_g: Floats, scores: Floats) -> Floats:
    """Move the best count of replicated features up a little, if that keeps BH's hits from 8.

    A hit must outweigh by 8 the best feature that the count leaves out. The score of a replication
    is that of its weaker studies, so where effects are clear, the scores just beyond the count lie
    close below the real ones. Past its peak, log g therefore rises as fast as those scores fall,
    which leaves the support for each hit's null where it was.
    """
    best, rejected = int(log_g.argmax()), np.flatnonzero(_bh_ratios(scores) <= _USUAL_Q)
    if not len(rejected):
        return log_g
    gains = np.append(scores**2 / 2, 0)
    needed = int(np.count_nonzero(gains > gains[rejected[-1]] - FAIRLY_STRONG))
    end = min(needed, int(best * (1 + _MOST_EXTENSION)), len(scores))
    if end <= best:
        return log_g
    steps = np.diff(log_g[best:])
    steps[: end - best] = -np.diff(gains[best : end + 1])
    log_g = np.append(log_g[: best + 1], log_g[best] + np.cumsum(steps))
    return log_g - log_g.max()


def floored(log_g: Floats, tempered_by_d: Floats, block: Block) -> Floats:
    """Raise the support of counts below the best to what D alone leaves, and change no feature's.

    The support for a feature's null is at least that for the count just above it in rank. So each
    count can rise as far as the null of the next feature.
    """
    best = int(log_g.argmax())
    nulls = block.supports(log_g - block.best_by_count())[0][:best]
    floor = np.minimum(tempered_by_d[:best] - tempered_by_d[best], nulls)
    return np.append(np.maximum(log_g[:best], floor), log_g[best:])


def selection_level(group_pvalues: Floats) -> float:
    """Return the largest p-value of a group that BH's procedure selects."""
    n_selected = np.count_nonzero(qvalues(group_pvalues) <= _LARGEST_Q)
    return _LARGEST_Q * max(int(n_selected), 1) / len(group_pvalues)


def selection_pvalue(scores: Floats) -> float:
    """Return the Simes p-value of some scores in decreasing order, or 1 if it is far too large."""
    return float(_bh_ratios(scores).min(initial=1))


def _bh_ratios(scores: Floats) -> Floats:
    """Return N p / rank for those scores, in decreasing order, that BH could reject."""
    p = pvalue(scores[scores >= z_of_log_p(np.log(_LARGEST_Q))])
    return p * len(scores) / np.arange(1, len(p) + 1)


def _ceiling(log_g: Floats, scores: Floats, first: int) -> float:
    """Return how high log g may go if the `first` feature that BH passes over is to stay weak.

    At a count k, making that feature null costs its gain less that of the (k + 1)-th feature. The
    best of log g_k less that cost is the support for its null, and no count may far outdo it.
    """
    if first == len(scores):
        return np.inf
    near = scores[scores**2 >= scores[first] ** 2 - 2 * _LOG_WEAK]
    costs = np.maximum(scores[first] ** 2 - near**2, 0) / 2
    return float((log_g[: len(near)] - costs).max() + _LOG_WEAK)
