"""Fusion over the number of features that are not null (Bickel, 2015, equations 16 to 22).

    L(H | S) = max over cells I of  L_f(H | K in I and S) * L_g(I | S)

Each group has a count of its own, or two where its sparse features are fused apart. The features
of one count are a block, and both f and g are products over the blocks.
"""

from collections.abc import Hashable, Iterable, Sequence
from fractions import Fraction
from functools import cached_property, reduce

import numpy as np
import pandas as pd

from likelihoodist._errors import FitError, InputError, suggestion
from likelihoodist._evidence.common.grades import FAIRLY_STRONG
from likelihoodist._evidence.common.nulls import NullTests
from likelihoodist._evidence.common.patterns import best_of_pieces
from likelihoodist._evidence.common.sets import Row
from likelihoodist._evidence.common.weighing import (
    NOWHERE,
    Best,
    Description,
    ImpossibleCondition,
    PureWeighing,
    Verdict,
    relative_to,
)
from likelihoodist._fusion.base import Fusion
from likelihoodist._fusion.cells import FusionOptions
from likelihoodist._fusion.conditions import allowed_counts, check_about_counts
from likelihoodist._fusion.description import describe_fusion
from likelihoodist._fusion.layout import MOST_FOR_TOTAL_PROFILE, BlockLayout, Groups
from likelihoodist._fusion.totals import best_totals, members_of, whole_row
from likelihoodist._hypotheses.geometry import satisfied
from likelihoodist._hypotheses.pieces import one_equation_each, pieces
from likelihoodist._hypotheses.tree import TRUE, And, Count, Hypothesis, Linear, leaves
from likelihoodist._types import Bools, Floats, Ints


class CountFusion(Fusion[PureWeighing]):
    """Fused support. `groups` has the single label None when the features are not grouped."""

    def __init__(
        self, pure: PureWeighing, groups: Groups, options: FusionOptions, shown: Ints | slice
    ) -> None:
        super().__init__(pure)
        self.groups, self.options, self._shown = groups, options, shown
        self._layout, self._moves = BlockLayout(pure, groups), pure.moves()
        self.blocks, self._size = self._layout.blocks, self._layout.n_features

    def moves(self) -> int:
        return self.f.moves()

    def _check_fresh(self) -> None:
        if self.moves() != self._moves:
            raise FitError(
                "Since this fusion was made, profiling has found a higher maximum and the fit has "
                "moved there. Call fuse() again."
            )

    def tests(self) -> NullTests:
        self._check_fresh()
        return self.f.tests()

    def shown(self) -> Ints | slice:
        return self._shown

    def counted(self) -> Ints:
        return np.flatnonzero(self._layout.places[0] >= 0)

    def members_of(self, group: Hashable) -> Ints:
        """Return the features of one group."""
        return members_of(self.groups[group])

    def allows_for_chance(self, members: Ints, count: int) -> bool:
        # It takes g to weigh the two sides, so they must be cells of the count of one group, or of
        # the study. Its groups share one chance of a first effect, but not of later ones.
        blocks = [self.blocks[owner] for owner in self._layout.whole_blocks(members)]
        is_group = any([*map(id, own)] == [*map(id, blocks)] for own in self.groups.values())
        is_study = count == 1 and len(blocks) == len(self.blocks)
        is_cell = all(fused.starts is None or count in fused.starts for fused in blocks)
        return (is_group or is_study) and is_cell

    # Hypotheses

    def _fused_best(self, h: Hypothesis, given: Hypothesis) -> Best:
        self._check_fresh()
        count_terms = [fused.count_term for fused in self.blocks]
        if given is TRUE:
            return self._supremum(h, count_terms)
        owner, sizes = self._layout.places[0], self._layout.sizes.tolist()
        check_about_counts(given, owner, sizes)
        if self.options.partition is None:  # A cell is one count, so f's side does not change.
            return relative_to(
                self._supremum(And((h, given)), count_terms), self._supremum(given, count_terms).log
            )
        allowed = list(zip(self.blocks, allowed_counts(given, owner, sizes), strict=True))
        if any(fused.log_g[mask].max(initial=-np.inf) == -np.inf for fused, mask in allowed):
            raise ImpossibleCondition
        return self._supremum(h, [fused.count_term_given(mask) for fused, mask in allowed])

    def _supremum(self, h: Hypothesis, count_terms: list[Floats]) -> Best:
        self.f.check_named(h)
        blocks = [fused.block for fused in self.blocks]
        cases = [
            (self._layout.split_total(piece, count_terms), self._layout.split_statements(piece))
            for whole in pieces(h)
            for piece in (one_equation_each(whole) if len(blocks) > 1 else [whole])
        ]
        best, piece = best_of_pieces(blocks, count_terms, cases, self._size)
        if best.log == -np.inf:
            return NOWHERE
        values = dict(best.values)
        for block, part in zip(blocks, self._layout.split_statements(piece), strict=True):
            values |= self.f.refitted_values(part, block.members, best.non_null)
        total = self._layout.sizes.sum()
        remark = f"with {len(best.non_null):,} of {total:,} features not null"
        return Best(min(best.log, 0.0), values, remark, best.non_null)

    def is_gradable(self, h: Hypothesis) -> bool:
        # "A = 0 and B <= 0" is "none of" in other words: it keeps several features at their nulls.
        null = Fraction(repr(min(max(0.0, self.null.low), self.null.high)))
        for piece in pieces(h):
            point = dict.fromkeys(piece.parameters, null)
            named = self.f.features_of(
                [c.weights[0][0] for c in piece.constraints if satisfied(c, point)]
            )
            confined = np.zeros(self._size, dtype=bool)
            for members in [named[named >= 0], *(c.members for c in piece.counts if not c.high)]:
                confined[members] = True
            if confined.sum() > 1 and not self.allows_for_chance(np.flatnonzero(confined), 1):
                return False
        return super().is_gradable(h)

    @cached_property
    def _never_graded_null(self) -> Bools:
        """Marks the features for which a weight in favour of the null is graded as weak.

        A feature is graded as inside an interval only when its own 1/8 interval is. A sparse one
        cannot have a large z whatever its effect, and g would read that as a sign of none.
        """
        if self.null.is_point:
            return self.tests().features.is_sparse(np.arange(self._size))
        return self.tests().log_w > -FAIRLY_STRONG

    def verdict(
        self, sides: tuple[Hypothesis, Hypothesis], given: Hypothesis, bests: tuple[Best, Best]
    ) -> Verdict:
        winner, loser = bests
        if loser.detail is not None and self._never_graded_null.any():
            # The named features that the winner holds to be null, and the loser does not.
            inside = np.zeros(self._size, dtype=bool)
            for leaf in (leaf for side in sides for leaf in leaves(side)):
                assert isinstance(leaf, Count | Linear)
                inside[leaf.members if isinstance(leaf, Count) else list(dict(leaf.weights))] = True
            inside[winner.detail] = False
            if (inside & self._never_graded_null)[loser.detail].any():
                return Verdict(0.0)
        return Verdict(winner.log - loser.log)

    # Tables

    @cached_property
    def _supports(self) -> tuple[Floats, Floats]:
        null, non_null = np.full((2, self._size), np.nan)
        for fused in self.blocks:
            null[fused.block.members], non_null[fused.block.members] = fused.supports
        return null, non_null

    def feature_weights(self) -> tuple[Floats, Floats]:
        pure = self.tests().log_w
        log_w = np.full(self._size, np.nan)
        np.copyto(log_w, pure, where=np.isinf(pure))
        for fused in self.blocks:
            null, non_null = fused.supports
            log_w[fused.block.members] = non_null - null
        return log_w, np.where((log_w < 0) & self._never_graded_null, 0, log_w)

    def set_weights(self, sets: Sequence[Ints]) -> Iterable[tuple[float, float]]:
        if not sets:
            return []
        members, sizes = np.concatenate(sets), np.array([len(own) for own in sets])
        owner, rank = self._layout.places[:, members]
        number = np.repeat(np.arange(len(sets)), sizes)
        order = np.argsort((owner * len(sets) + number) * self._size + rank)
        none, every = np.zeros((2, len(sets)))
        for own in np.split(order, np.flatnonzero(np.diff(owner[order])) + 1):
            fused = self.blocks[owner[own[0]]]
            touched, held = np.unique(number[own], return_counts=True)
            none[touched] += fused.block.forced_supports(rank[own], held, False, fused.count_term)
            every[touched] += fused.block.forced_supports(rank[own], held, True, fused.count_term)
        # "Not all of" and "any of" are unions, so each has the support of its best member.
        not_all, any_of = (
            np.maximum.reduceat(side[members], np.cumsum(sizes) - sizes) for side in self._supports
        )
        return zip((any_of - none).tolist(), (every - not_all).tolist(), strict=True)

    def set_pvalue(self, members: Ints) -> float:
        return self.f.set_pvalue(members, self.options.design_effect)

    def standing_rows(self) -> dict[Hashable, Row]:
        self._check_fresh()
        rows: dict[Hashable, Row] = {"all": whole_row(self.f, self.blocks, self.options)}
        if None not in self.groups:
            rows |= {k: whole_row(self.f, own, self.options) for k, own in self.groups.items()}
        return rows

    def count_profile(self, group: Hashable | None) -> pd.Series:
        """Return log L_g for each count of a group, or for the total."""
        self._check_fresh()
        if group is None:
            if self._layout.is_too_large(range(len(self.blocks))):
                raise InputError(
                    f"The profile of a total over groups is limited to {MOST_FOR_TOTAL_PROFILE:,} "
                    "features. Name a group; aggregate_table() has the total's interval."
                )
        elif group not in self.groups:
            raise InputError(
                f"No group {group!r}. "
                f"{suggestion(group, (g for g in self.groups if g is not None))}"
            )
        blocks = self.blocks if group is None else self.groups[group]
        log_g = reduce(best_totals, (fused.log_g for fused in blocks))
        return pd.Series(log_g, pd.RangeIndex(len(log_g), name="k"), name="log_support", copy=True)

    def describe(self, fit: Description) -> Description:
        return describe_fusion(self.f.describe(fit), self.groups, self.options)
