"""Whether a feature has an effect of one sign in at least r of n independent studies.

Everything rests on one question: do at least r studies lie above a value? To deny it, all but the
r - 1 strongest of those that seem to must be held at that value, so its log ratio is the sum of
theirs (Bickel's Theorem 4). Its p-value is Fisher's, from the n - r + 1 largest one-sided p-values:
the partial conjunction test of Benjamini and Heller (2008).

Replication says yes to that question for the upper end of the null, or to its mirror image for the
lower end. The opposite of a yes is that at least n - r + 1 studies lie on the other side, which is
the same question again. So a weight is below 1 where the signs disagree.

A null feature's score is as large as |N(0, 1)| only if r - 1 studies have effects, and the signs
happen to agree. Read as such scores, those of the many other nulls would hide real features from
the count. So that is learnt from the *candidates*, which look like this. A null's score is no
larger than |N(0, 1)| among them too.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import special

from likelihoodist._distributions import z_of_log_p
from likelihoodist._errors import InputError
from likelihoodist._evidence.common.features import ALL, Status, Test
from likelihoodist._evidence.common.nulls import Null, NullTests
from likelihoodist._evidence.common.weighing import Best, Verdict
from likelihoodist._evidence.independent.feature_weighing import FeatureWeighing
from likelihoodist._evidence.independent.matched_studies import CombinedFeatures, Study
from likelihoodist._hypotheses.tree import Hypothesis, Linear, leaves
from likelihoodist._types import Floats, Ints

# A candidate has this score in r - 1 studies. Of two studies, it keeps 97 in 100 features with
# effects of 3 standard errors, and 1 in 22 of those with none.
_CLEAR_SCORE = 2.0


@dataclass(frozen=True)
class NoReplication(Null):
    """Fewer than `needed` studies lie above `high`, and fewer than that many below `low`."""

    needed: int = 2

    @property
    def is_point(self) -> bool:
        return False

    def in_words(self, units: str) -> str:
        return f"{self}{units * bool(self.low or self.high)}"

    def __str__(self) -> str:
        values = Null(self.low, self.high)
        return "no replication" + f" beyond {values}" * (values != Null())


class Replications(CombinedFeatures):
    """Features that are known by their evidence of replication, and have no single value."""

    has_values = False

    def __init__(self, names: pd.Index, studies: Mapping[Hashable, Study], needed: int) -> None:
        super().__init__(names, studies, needed)
        self.score_df = np.min([study.df for study in studies.values()], axis=0)

    def against(self, value: float | Floats, chosen: Ints | slice = ALL) -> Test:
        raise InputError(
            "Replication is about several effects, so a feature has no single value to weigh. Use "
            "lk.any_of([name]) for its replicating, or combine the studies without `at_least`."
        )

    def support_ends(self, log_k: float, chosen: Ints | slice = ALL) -> tuple[Floats, Floats]:
        return self.estimate[chosen], self.estimate[chosen]

    def confidence_ends(self, alpha: float, chosen: Ints | slice = ALL) -> tuple[Floats, Floats]:
        return self.estimate[chosen], self.estimate[chosen]


def at_least(count: int, signed: Floats) -> Floats:
    """Return the log ratio and the score by which at least `count` studies lie above a value.

    `signed` holds the log ratios against that value, and then the scores, each as studies by
    features. They are negative for an estimate below it, and NaN where a study lacks the feature.
    """
    found = np.zeros((2, signed.shape[2]))
    some = np.flatnonzero((signed[0] > 0).sum(axis=0) >= count)
    # Sorting puts NaN last, so these are the available studies less the strongest.
    ratios, scores = -np.sort(-signed.take(some, axis=2), axis=1)[:, count - 1 :]
    found[0, some] = np.fmax(ratios, 0).sum(axis=0)
    found[1, some] = np.maximum(scores[0], 0) if len(scores) == 1 else _fishers_score(scores)
    return found


def _fishers_score(scores: Floats) -> Floats:
    """Return the score of twice Fisher's p-value. It is doubled since either sign would do."""
    half, count = -np.nansum(special.log_ndtr(-scores), axis=0), (~np.isnan(scores)).sum(axis=0)
    # The tail of chi-square on 2 m degrees of freedom is a sum of m Poisson terms.
    j = np.arange(len(scores))[:, None]
    terms = np.where(j < count, special.xlogy(j, half) - special.gammaln(j + 1), -np.inf)
    return z_of_log_p(np.log(2) - half + np.logaddexp.reduce(terms))


class ReplicationTests(NullTests):
    """Each feature weighed against `NoReplication`."""

    def __init__(self, features: Replications, null: NoReplication) -> None:
        studies, needed = list(features.studies.values()), features.needed
        ends = {side: end for side, end in ((1, null.high), (-1, null.low)) if np.isfinite(end)}
        signed = {end: _signed_tests(studies, end) for end in set(ends.values())}
        sides = [side * signed[end] for side, end in ends.items()]
        holds = np.array([at_least(needed, side) for side in sides])
        fails = np.min([at_least(len(studies) - needed + 1, -side) for side in sides], axis=0)

        has = np.array([study.has for study in studies])
        failed = np.any([(np.isnan(side[0]) & has).any(axis=0) for side in signed.values()], axis=0)
        self.null, self.status = null, np.where(failed, np.int8(Status.FAILED), features.status)
        blank = np.where(self.status == Status.OK, 0, np.nan)
        self.log_w = holds[:, 0].sum(axis=0) - fails[0] + blank
        self.z = holds[:, 1].max(axis=0) + blank
        self.gain = (self.z**2 - fails[1] ** 2) / 2
        best = np.array(list(ends))[holds[:, 0].argmax(axis=0)]
        if needed > 1:
            clear = [(side[1] > _CLEAR_SCORE).sum(axis=0) >= needed - 1 for side in sides]
            self.is_candidate = (np.array(clear) & (holds[:, 1] > 0)).any(axis=0)
        self.features = features
        self.columns = features.columns | {"sign": np.where(self.log_w > 0, best, 0)}

    @property
    def inside(self) -> Floats:
        # The log ratio is a sum over studies, which grows by chance.
        return -self.graded


def _signed_tests(studies: list[Study], value: float) -> Floats:
    return np.stack(
        [np.copysign(study.against(value), study.estimate - value) for study in studies], axis=1
    )


class ReplicationWeighing(FeatureWeighing):
    """Hypotheses about which features replicate. Each is a count, such as "any of"."""

    features: Replications
    null: NoReplication

    @cached_property
    def _tests(self) -> NullTests:
        return ReplicationTests(self.features, self.null)

    def check_named(self, h: Hypothesis) -> None:
        if any(isinstance(leaf, Linear) for leaf in leaves(h)):
            self.features.against(0)

    def verdict(
        self, sides: tuple[Hypothesis, Hypothesis], given: Hypothesis, bests: tuple[Best, Best]
    ) -> Verdict:
        # Either side can gain by chance from a sum over studies, and the scores allow for that.
        verdict = super().verdict(sides, given, bests)
        first, second = (self._through_z.best(side, given).log for side in sides)
        return replace(verdict, log=min(verdict.log, max(first - second, 0)))
