"""The weight of evidence for one hypothesis against another."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from likelihoodist._display.formatting import pvalue_text, weight_text
from likelihoodist._errors import FitError, InputError
from likelihoodist._evidence.common.grades import grades
from likelihoodist._evidence.common.weighing import Best, Weighing, bind
from likelihoodist._hypotheses.tree import TRUE, And, Hypothesis, Linear, Not, Or, hypothesis

_MOST_VALUES = 4  # More parameters than this would not fit in the sentence.


@dataclass(frozen=True, repr=False)
class Weight:
    """How much better one hypothesis is supported than another. `EvidenceResults.weigh` makes it.

    Attributes
    ----------
    log : float
        The natural log of the weight. It is positive if the data favour `hypothesis`.
    grade : str
        ``"strong"`` from 32, ``"fairly strong"`` from 8, the same with ``" against"`` for their
        reciprocals, and otherwise ``"weak"``. The grade discounts what free parameters gain by
        chance, so it can be lower than the weight suggests, and ``x > 1`` is graded no higher than
        ``x != 1``. "Any of" a set is ``"ungraded"``, unless the set is
        exactly what was fused, or one group, and 0 is a cell by itself.
    df, pvalue : int or float or None
        Of the test against a point null, where there is one. For one inequality, such as
        ``x > -0.1``, `pvalue` is one-sided: it is small if the data favour the inequality.
    hypothesis, against, given : str
        The statements. `given` is empty if there is no condition.
    best_for, best_against : str
        Where each side is best supported.
    is_one_sided : bool
        Whether `pvalue` is one-sided.

    Examples
    --------
    >>> import likelihoodist as lk
    >>> weight = lk.from_estimates({"a": 3.0}, 1.0).weigh("a > 0")
    >>> weight.ratio
    90.017
    >>> weight
    The evidence for "a > 0" against its negation is strong: W = 90.0 (log W = 4.50,
    one-sided p = 0.0013). It is best supported at a = 3, and its negation at a = 0.
    """

    log: float
    grade: str
    df: int | None
    pvalue: float | None
    hypothesis: str
    against: str
    given: str
    best_for: str
    best_against: str
    is_one_sided: bool

    @property
    def ratio(self) -> float:
        """The weight itself. It is infinite past about 1e308, where `log` is still exact."""
        with np.errstate(over="ignore"):
            return float(np.exp(self.log))

    def __float__(self) -> float:
        return self.ratio

    def __repr__(self) -> str:
        negation = self.against == f"not ({self.hypothesis})"
        other = "its negation" if negation else f'"{self.against}"'
        condition = f', given "{self.given}",' if self.given else ""
        verdict = self.grade.replace(" against", ", and points the other way")
        test = "" if self.df is None else f", {self.df} df"
        if self.pvalue is not None:
            name = "one-sided p" if self.is_one_sided else "p"
            test += f", {name} = {pvalue_text(self.pvalue)}".replace("= <", "< ")
        return (
            f'The evidence for "{self.hypothesis}" against {other}{condition} is {verdict}: '
            f"W = {weight_text(self.log)} (log W = {self.log:.2f}{test}).\n"
            f"It is {self.best_for}, and {other if negation else 'the other'} "
            f"{self.best_against.removeprefix('best supported ')}."
        )


def _where(weighing: Weighing, best: Best) -> str:
    if best.log == -np.inf:
        return "impossible"
    names, found = weighing.vocabulary.names, sorted(best.values.items())
    values = [f"{names[j]} = {value + 0.0:.4g}" for j, value in found if not np.isnan(value)]
    if len(values) > _MOST_VALUES:
        values[_MOST_VALUES:] = [f"and {len(values) - _MOST_VALUES:,} more"]
    places = [f"at {', '.join(values)}"] * bool(values) + [best.remark] * bool(best.remark)
    return f"best supported {', '.join(places) or 'at the estimates'}"


def _as_one(h: Hypothesis) -> Linear | None:
    """Return a hypothesis that is one equation or inequality, with a first weight of 1 or -1."""
    if isinstance(h, And | Or) and len(h.parts) == 1:
        return _as_one(h.parts[0])
    if isinstance(h, Not) and (inner := _as_one(h.part)) is not None and inner.relation != "=":
        return inner.reversed("<")
    if not isinstance(h, Linear) or not h.weights:
        return None
    size = abs(min(h.weights)[1])
    return Linear(tuple((j, w / size) for j, w in sorted(h.weights)), h.relation, h.constant / size)


def _tested_side(first: Hypothesis, second: Hypothesis) -> Linear | None:
    """Return an inequality that is weighed against its end, or against all beyond that."""
    side, null = _as_one(first), _as_one(second)
    if side is None or null is None:
        return None
    if side.relation == "=":
        side, null = null, side
    opposites = [side.reversed("<"), side][: 1 + (null.relation == "=")]
    is_opposite = any((h.weights, h.constant) == (null.weights, null.constant) for h in opposites)
    return side if is_opposite and side.relation != "=" else None


def _one_sided_pvalue(weighing: Weighing, side: Linear) -> float | None:
    """Halve the two-sided p-value at the end of an inequality, or take that from 1.

    There is none if the end is that of the parameter space, which has no other side.
    """
    end, beyond = replace(side, relation="="), side.reversed("<")
    inside, outside = (weighing.best(h).log for h in (replace(side, relation="<"), beyond))
    if min(inside, outside) == -np.inf:
        return None
    two_sided = weighing.graded((~end, end), TRUE, (weighing.best(~end), weighing.best(end))).pvalue
    if two_sided is None:
        return None
    return two_sided / 2 if inside > outside else 1 - two_sided / 2


def weigh(
    weighing: Weighing,
    h: str | Hypothesis,
    against: str | Hypothesis | None,
    given: str | Hypothesis | None,
) -> Weight:
    """Weigh one hypothesis against another, or against its negation."""
    first = bind(weighing, h)
    second = ~first if against is None else bind(weighing, against)
    condition = TRUE if given is None else weighing.bind_given(given)
    one, other = weighing.best(first, condition), weighing.best(second, condition)
    if one.log == other.log == -np.inf:
        raise InputError(
            "Both hypotheses have likelihood 0, so neither outweighs the other. Check them for "
            "contradictions."
        )
    verdict = weighing.graded((first, second), condition, (one, other))
    side = _tested_side(first, second) if given is None and not weighing.fused else None
    one_sided = None
    if side is not None:
        with suppress(FitError, InputError):  # The weight stands, even if the end has no fit.
            one_sided = _one_sided_pvalue(weighing, side)
    stated = repr(hypothesis(h))
    return Weight(
        log=float(one.log - other.log),
        grade=str(grades([verdict.log])[0]),
        df=verdict.df,
        pvalue=verdict.pvalue if one_sided is None else one_sided,
        hypothesis=stated,
        against=f"not ({stated})" if against is None else repr(hypothesis(against)),
        given="" if given is None else repr(hypothesis(given)),
        best_for=_where(weighing, one),
        best_against=_where(weighing, other),
        is_one_sided=one_sided is not None,
    )
