"""What is `given` on a fusion over counts: a statement about the counts themselves.

`owner` holds each feature's group, and `sizes` the size of each group.
"""

from collections.abc import Sequence

import numpy as np

from likelihoodist._errors import InputError
from likelihoodist._hypotheses.tree import And, Count, Hypothesis, Not, Or, leaves
from likelihoodist._types import Bools, Ints


def _groups(statement: Hypothesis, owner: Ints) -> list[int]:
    counted = (leaf.members for leaf in leaves(statement) if isinstance(leaf, Count))
    return sorted({int(group) for members in counted for group in np.unique(owner[members])})


def check_about_counts(given: Hypothesis, owner: Ints, sizes: Sequence[int]) -> None:
    """Refuse a condition that speaks of anything but the counts of whole groups."""
    for leaf in leaves(given):
        whole = sum(sizes[group] for group in _groups(leaf, owner))
        if not isinstance(leaf, Count) or len(leaf.members) != whole:
            raise InputError(
                "On a fused result, `given` is a statement about the count of all the fused "
                "features, or of whole groups, such as ~lk.at_least(51). Put other conditions "
                "in both the hypothesis and `against`."
            )


def allowed_counts(given: Hypothesis, owner: Ints, sizes: Sequence[int]) -> list[Bools]:
    """Read a condition as a set of counts for each group."""
    allowed = [np.ones(size + 1, dtype=bool) for size in sizes]
    for part in given.parts if isinstance(given, And) else (given,):
        group, *others = _groups(part, owner) or [0]
        if others:
            raise InputError(
                "With both `groups` and a `partition`, each part of `given` must be about one "
                "group's count. Join such parts with &, or fuse without the partition."
            )
        allowed[group] &= _holds(part, np.arange(sizes[group] + 1))
    return allowed


def _holds(statement: Hypothesis, counts: Ints) -> Bools:
    """Evaluate a statement about one count."""
    if isinstance(statement, Count):
        counts = counts * (len(statement.members) > 0)
        return (statement.low <= counts) & (counts <= statement.high)
    if isinstance(statement, Not):
        return ~_holds(statement.part, counts)
    assert isinstance(statement, And | Or)
    parts = np.reshape([_holds(part, counts) for part in statement.parts], (-1, len(counts)))
    return np.asarray(parts.all(axis=0) if isinstance(statement, And) else parts.any(axis=0))
