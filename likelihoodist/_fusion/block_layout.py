"""Which block of a fusion over counts each feature, and each statement, belongs to.

What is `given` on such a fusion is a statement about the counts themselves. In the functions that
read it, `owner` holds each feature's block, and `sizes` the size of each block.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from likelihoodist._errors import InputError, listed
from likelihoodist._evidence.common.weighing import PureWeighing
from likelihoodist._fusion.cells import FusedBlock, best_split
from likelihoodist._hypotheses.polyhedra import Piece, meet
from likelihoodist._hypotheses.tree import And, Count, Hypothesis, Not, Or, leaves
from likelihoodist._types import Bools, Floats, Ints

MOST_FOR_TOTAL_PROFILE = 100_000
_FEW = 20  # Within this of none or all, trying each share is quicker than finding every total.

Groups = Mapping[Hashable, Sequence[FusedBlock]]


class BlockLayout:
    """The blocks of all groups, numbered in order. A feature that is not fused has block -1."""

    def __init__(self, pure: PureWeighing, groups: Groups) -> None:
        self._pure, self._groups = pure, groups
        self.blocks = [fused for strata in groups.values() for fused in strata]
        self.sizes = np.array([len(fused.block.members) for fused in self.blocks])
        self.n_features = len(pure.tests().log_w)

    @cached_property
    def places(self) -> Ints:
        """Two rows: each feature's block, and its rank there."""
        places = np.full((2, self.n_features), -1)
        for number, fused in enumerate(self.blocks):
            places[0, fused.block.members] = number
            places[1, fused.block.members] = np.arange(self.sizes[number])
        return places

    def whole_blocks(self, members: Ints) -> list[int]:
        """Return the blocks that are made up of exactly these features; none if there are none."""
        owners = np.unique(self.places[0, members])
        is_whole = (owners >= 0).all() and len(members) == self.sizes[owners].sum()
        return owners.tolist() if is_whole else []

    def is_too_large(self, owners: Iterable[int]) -> bool:
        """Tell whether to refuse the support of every total over groups, which takes N^2 steps."""
        return len(self._groups) > 1 and self.sizes[list(owners)].sum() > MOST_FOR_TOTAL_PROFILE

    def split_total(self, piece: Piece, count_terms: list[Floats]) -> Piece:
        """Replace a piece that only limits the total of whole blocks by the best count of each."""
        if len(self.blocks) == 1 or piece.parameters or not piece.counts:
            return piece
        members = piece.counts[0].members
        owners = self.whole_blocks(members)
        low = max(0, *(count.low for count in piece.counts))
        high = min(len(members), *(count.high for count in piece.counts))
        is_total = len(owners) > 1 and all(np.array_equal(c.members, members) for c in piece.counts)
        distance = max(min(end, len(members) - end) for end in (low, high))
        if not (is_total and distance > _FEW and low <= high) or self.is_too_large(owners):
            return piece
        blocks = [self.blocks[owner].block for owner in owners]
        supports = [self.blocks[i].block.best_by_count() + count_terms[i] for i in owners]
        split = zip(blocks, best_split(supports, low, high), strict=True)
        return replace(piece, counts=tuple(Count(np.sort(b.members), k, k) for b, k in split))

    def split_statements(self, piece: Piece) -> list[Piece]:
        """Give each block the linear statements about its features."""
        if len(self.blocks) == 1 and self.blocks[0].block.refits_all_parameters:
            return [piece]
        parts = [Piece()] * len(self.blocks)
        for single in piece.statements():
            features = self._pure.features_of(single.parameters)
            owners = set(np.where(features < 0, -1, self.places[0, features]).tolist())
            if len(owners) > 1 or -1 in owners:
                names = self._pure.vocabulary.names[single.parameters]
                raise InputError(
                    f"The statement about {listed(names)} does not lie within one fused group, or "
                    "mixes sparse features with others. Fuse them together, with stratify=False "
                    "for counts, or use the pure result."
                )
            (owner,) = owners
            parts[owner] = meet(parts[owner], single)
        return parts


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
