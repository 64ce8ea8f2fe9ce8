"""The one question that every kind of result answers: log L(H | R).

Weights and tables are written once on top of it. Subclasses add closed forms.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._errors import InputError, listed, suggestion
from likelihoodist._evidence.common.features import LABELS, labelled
from likelihoodist._evidence.common.grades import grades
from likelihoodist._evidence.common.nulls import Null, NullTests
from likelihoodist._evidence.common.patterns import Block
from likelihoodist._evidence.common.sets import Row, Sets, locate, read_sets, set_rows, set_table
from likelihoodist._hypotheses.parser import parse_hypothesis
from likelihoodist._hypotheses.polyhedra import Piece
from likelihoodist._hypotheses.tokens import Vocabulary
from likelihoodist._hypotheses.tree import (
    TRUE,
    And,
    AtLeast,
    Count,
    Hypothesis,
    Linear,
    Text,
    hypothesis,
    leaves,
    rewrite,
)
from likelihoodist._types import Bools, Floats, Ints


@dataclass(frozen=True)
class Best:
    """The support for a hypothesis, and where it is reached."""

    log: float
    values: Mapping[int, float] = field(default_factory=dict)  # Of the parameters that it names.
    remark: str = ""  # Whatever else says where: a count, or a cell.
    detail: Any = None  # What the weighing that found it needs in order to grade it.


NOWHERE = Best(-np.inf)
UNNAMED_RATIO = "exp(estimate)"
# What an exponentiated intercept or cell mean is, where a slope is one of these ratios.
BASELINE_NAMES = {
    "odds ratio": "odds",
    "risk ratio": "risk",
    "rate ratio": "rate",
    "ratio of means": "mean",
    "hazard ratio": "cumulative hazard",
    "time ratio": "time scale",
    "rate or odds ratio": "rate or odds",
}


@dataclass(frozen=True)
class Verdict:
    """How a weight is graded: by `log`, which is NaN for no grade."""

    log: float
    df: int | None = None
    pvalue: float | None = None


@dataclass(frozen=True)
class Description:
    """What a summary says besides its tables."""

    title: str
    facts: list[tuple[str, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    ratio_name: str | None = None  # What exp(estimate) is, such as "odds ratio".
    estimate_name: str | None = None  # What an estimate is, such as "risk difference".


class Weighing(ABC):
    """Support for hypotheses about the parameters and features of one result."""

    fused = False
    vocabulary: Vocabulary
    null: Null

    @abstractmethod
    def tests(self) -> NullTests:
        """Return the pure test of each feature."""

    @abstractmethod
    def best(self, h: Hypothesis, given: Hypothesis = TRUE) -> Best:
        """Return log L(h | given), for bound hypotheses."""

    @abstractmethod
    def verdict(
        self, sides: tuple[Hypothesis, Hypothesis], given: Hypothesis, bests: tuple[Best, Best]
    ) -> Verdict:
        """Grade the weight of the first side against the second, which has no more support."""

    @abstractmethod
    def null_of(self, feature: int) -> Hypothesis:
        """State, in parameters, that a feature is null."""

    @abstractmethod
    def set_pvalue(self, members: Ints) -> float:
        """Return the p-value for no effect among some features."""

    @abstractmethod
    def fusable(self) -> "PureWeighing":
        """Return this weighing if its features can be fused, and refuse otherwise."""

    def affected_by(self, parameters: Sequence[int]) -> Ints:
        """Return the counted features whose weights can depend on some parameters."""
        return self.counted()

    def moves(self) -> int:
        """Return how often a maximum has moved, which makes stale what was worked out before."""
        return 0

    def bounds(self, parameters: Iterable[int]) -> tuple[Linear, ...]:
        """State the limits of the parameter space."""
        return ()

    def describe(self, fit: Description) -> Description:
        """Add to the description of the fit."""
        return (
            fit
            if self.null == Null()
            else replace(fit, facts=[*fit.facts, ("Null", str(self.null))])
        )

    def shown(self) -> Ints | slice:
        """Return the features that the feature table lists."""
        return slice(None)

    def counted(self) -> Ints:
        """Return the features that a hypothesis about all of them counts."""
        return self.tests().usable

    def groups_of_features(self) -> Mapping[Hashable, Ints]:
        """Return the features of each fused group, if there are groups."""
        return {}

    def allows_for_chance(self, members: Ints, count: int) -> bool:
        """Tell whether the weight of so many effects in a set allows for the size of the set."""
        return False

    def where_it_applies(self, h: Hypothesis) -> str:
        """Say where a hypothesis about terms inside interactions applies, or refuse it."""
        return ""

    def noting_factors(self, statement: Hypothesis, bound: Hypothesis) -> Hypothesis:
        """Record on a bound statement the factors inside interactions that it called by name."""
        return bound

    def bind_given(self, statement: str | Hypothesis) -> Hypothesis:
        """Resolve the names in a condition."""
        return bind(self, statement)

    def is_gradable(self, h: Hypothesis) -> bool:
        """Tell whether a weight can have a grade: "any of" a set grows with the set by chance."""
        return all(
            self.allows_for_chance(leaf.members, leaf.low)
            for leaf in leaves(h)
            if isinstance(leaf, Count) and 0 < leaf.low < len(leaf.members)
        )

    def graded(
        self, sides: tuple[Hypothesis, Hypothesis], given: Hypothesis, bests: tuple[Best, Best]
    ) -> Verdict:
        """Grade the weight of the first side against the second, whichever is better supported."""
        if bests[0].log >= bests[1].log:
            verdict = self.verdict(sides, given, bests)
        else:
            verdict = self.verdict(sides[::-1], given, bests[::-1])
            verdict = replace(verdict, log=-verdict.log)
        return verdict if all(map(self.is_gradable, sides)) else replace(verdict, log=np.nan)

    def feature_weights(self) -> tuple[Floats, Floats]:
        """Return every feature's log weight, and the log weight by which it is graded."""
        return self.tests().log_w, self.tests().graded

    def set_weights(self, sets: Sequence[Ints]) -> Iterable[tuple[float, float]]:
        """Return the log weights of "any of" and "all of" each set, whose members' are finite."""
        for members in sets:
            size = len(members)
            yield (
                log_weight(self, Count(members, 1, size)),
                log_weight(self, Count(members, size, size)),
            )

    def standing_rows(self) -> dict[Hashable, Row]:
        """Return the rows of the aggregate table when no sets are given."""
        return {"all": _set_rows(self, [self.counted()])[0]}


class PureWeighing(Weighing):
    """The pure model, in which a condition only restricts the parameter space.

    A fusion over counts needs no more of it than the methods that are declared here.
    """

    @abstractmethod
    def supremum(self, h: Hypothesis) -> Best:
        """Return log L(h)."""

    @abstractmethod
    def set_pvalue(self, members: Ints, design_effect: float | None = None) -> float:
        """Return the p-value for no effect among some features, at a design effect if given."""

    @abstractmethod
    def block(self, members: Ints) -> Block:
        """Return the log-likelihoods of the patterns of null and non-null among some features."""

    @abstractmethod
    def features_of(self, parameters: Sequence[int]) -> Ints:
        """Return the feature to which each parameter belongs, or -1."""

    def fusable(self) -> "PureWeighing":
        return self

    def design_effect(self, members: Ints) -> float | None:
        """Estimate the design effect; None if the likelihood allows for correlation by itself."""
        return None

    def typical_df(self, members: Ints) -> float:
        """Return the degrees of freedom on which the count's model takes these scores to be t.

        That model gives each score a denominator of its own. The scores of one regression share
        theirs, and the t form would give them more false alarms, so they are taken as normal.
        """
        return np.inf

    def check_block_size(self, size: int) -> None:
        """Refuse to fuse so many features as one block, if that would take too long."""

    def check_groups(self, groups: Sequence[Ints]) -> None:
        """Refuse to fuse some groups apart, if their likelihoods cannot be multiplied."""

    def most_for_any(self, members: Ints) -> float:
        """Return the largest fused log weight that "any of" some features may have."""
        return np.inf

    def check_named(self, h: Hypothesis) -> None:
        """Refuse statements about values that the features do not have."""

    def refitted_values(self, piece: Piece, members: Ints, non_null: Ints) -> dict[int, float]:
        """Return the best values of a piece's parameters that a block's search leaves out."""
        return {}

    def best(self, h: Hypothesis, given: Hypothesis = TRUE) -> Best:
        if given is TRUE:
            return self.supremum(h)
        return relative_to(self.supremum(And((h, given))), self.supremum(given).log)


class ImpossibleCondition(InputError):
    """What is given has likelihood zero."""

    def __init__(
        self, message: str = "What is `given` has likelihood 0. Check it for contradictions."
    ) -> None:
        super().__init__(message)


def relative_to(best: Best, log_given: float) -> Best:
    """Divide by the support of a condition."""
    if log_given == -np.inf:
        raise ImpossibleCondition
    return replace(best, log=min(best.log - log_given, 0.0))


def bind(weighing: Weighing, statement: str | Hypothesis) -> Hypothesis:
    """Resolve the names in a hypothesis."""

    def resolve(leaf: Hypothesis) -> Hypothesis:
        if isinstance(leaf, Text):
            return parse_hypothesis(leaf.source, weighing.vocabulary)
        if not isinstance(leaf, AtLeast):
            return leaf
        members = weighing.counted() if leaf.names is None else _members(weighing, leaf.names)
        return _at_least(weighing, len(members) if leaf.count is None else leaf.count, members)

    stated = hypothesis(statement)
    return weighing.noting_factors(stated, rewrite(stated, resolve))


def _at_least(weighing: Weighing, count: int, members: Ints) -> Count:
    """State a count. A perfect fit is certain to be null, or not to be."""
    log_w = weighing.tests().log_w[members]
    uncertain = members[np.isfinite(log_w)]
    return Count(uncertain, count - int((log_w == np.inf).sum()), len(uncertain))


def positions(weighing: Weighing, names: Sequence[Hashable]) -> Ints:
    """Find features by name, and name any that is unknown."""
    known = weighing.tests().features.names
    found = locate(known, names)
    if (found < 0).any():
        name = names[int(np.argmax(found < 0))]
        hint = suggestion(name, known)
        if hint == f"Did you mean {str(name)!r}?":
            hint = f"The features are named by {known.inferred_type} values: give it as one."
        if weighing.vocabulary.terms and weighing.vocabulary.find(str(name)):
            hint = f"The features are whole terms outside any interaction: {listed(known, 12)}."
        raise InputError(f"No feature {name!r}. {hint}")
    return found


def _members(weighing: Weighing, names: Sequence[Hashable]) -> Ints:
    """Find features that have a weight, in order."""
    found, tests = np.sort(positions(weighing, names)), weighing.tests()
    if len(lacking := found[~_weighable(weighing)[found]]):
        feature = lacking[0]
        cause = "is not in the fused subset"
        if np.isnan(tests.log_w[feature]):
            cause = f"has no weight ({LABELS[tests.status[feature]]})"
        raise InputError(
            f"The feature {str(tests.features.names[feature])!r} {cause}. Leave it out."
        )
    return found


def _weighable(weighing: Weighing) -> Bools:
    """Mark the features that have a weight, finite or not."""
    weighable = np.zeros(len(weighing.tests().log_w), dtype=bool)
    weighable[weighing.shown()] = True
    return weighable & ~np.isnan(weighing.tests().log_w)


def log_weight(weighing: Weighing, h: Hypothesis) -> float:
    """Return log W(h)."""
    return weighing.best(h).log - weighing.best(~h).log


def feature_table(weighing: Weighing) -> pd.DataFrame:
    """Return a row for each feature."""
    tests, shown = weighing.tests(), weighing.shown()
    features = tests.features
    log_w, graded = weighing.feature_weights()
    columns = {
        "estimate": features.estimate[shown].copy(),
        "se": features.se[shown].copy(),
        "df": features.df[shown].copy(),
        "log_w": log_w[shown].copy(),
        "grade": grades(graded[shown]),
        "pvalue": tests.pvalues[shown].copy(),
        **({"qvalue": tests.qvalues(shown)} if features.has_qvalues else {}),
        "status": labelled(tests.status[shown].astype(np.int8)),
    }
    columns |= {name: values[shown].copy() for name, values in tests.columns.items()}
    if weighing.fused:
        columns["log_w_pure"] = tests.log_w[shown].copy()
    return pd.DataFrame(columns, index=features.names[shown], copy=False)


def _set_rows(weighing: Weighing, sets: Sequence[Ints]) -> list[Row]:
    """Return each set's row of the aggregate table."""
    return set_rows(sets, weighing.tests().log_w, weighing.set_weights, weighing.set_pvalue)


def aggregate_table(weighing: Weighing, sets: Sets | None) -> pd.DataFrame:
    """Return a row for each set of features."""
    if sets is None:
        return set_table(weighing.standing_rows())
    members, missing = read_sets(sets, weighing.tests().features.names, _weighable(weighing))
    rows = _set_rows(weighing, list(members.values()))
    return set_table(dict(zip(members, rows, strict=True)), missing)
