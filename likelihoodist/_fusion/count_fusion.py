"""Fusion over the number of features that are not null (Bickel, 2015, equations 16 to 22).

    L(H | S) = max over cells I of  L_f(H | K in I and S) * L_g(I | S)

Each group has a count of its own, or two where its sparse features are fused apart. The features
of one count are a block, and both f and g are products over the blocks.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cached_property, reduce

import numpy as np
import pandas as pd

from likelihoodist._errors import Aside, FitError, InputError, plural, suggestion
from likelihoodist._evidence.common.features import SPARSE_TOTAL
from likelihoodist._evidence.common.grades import levels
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
from likelihoodist._fusion.block_layout import (
    MOST_FOR_TOTAL_PROFILE,
    BlockLayout,
    Groups,
    allowed_counts,
    check_about_counts,
)
from likelihoodist._fusion.cells import (
    FusedBlock,
    FusionOptions,
    best_totals,
    count_columns,
    members_of,
    whole_row,
)
from likelihoodist._fusion.fused_weighing import Fusion
from likelihoodist._fusion.margin import Margin
from likelihoodist._hypotheses.polyhedra import one_equation_each, pieces, satisfied
from likelihoodist._hypotheses.tree import TRUE, And, Count, Hypothesis, Linear, leaves
from likelihoodist._types import Bools, Floats, Ints


class CountFusion(Fusion[PureWeighing]):
    """Fused support. `groups` has the single label None when the features are not grouped.

    `ungrouped` fuses the same features as one group, for the study's total count. The sum of the
    groups' counts would run far too low, since each group is charged for being tried.
    """

    def __init__(
        self,
        pure: PureWeighing,
        groups: Groups,
        options: FusionOptions,
        shown: Ints | slice,
        ungrouped: Callable[[], list[FusedBlock]] | None,
    ) -> None:
        super().__init__(pure)
        self._ungrouped = ungrouped
        self.groups, self.options, self._shown = groups, options, shown
        self._layout, self._moves = BlockLayout(pure, groups), pure.moves()
        self.blocks, self._size = self._layout.blocks, self._layout.n_features
        self.margin = Margin(pure.tests(), self.counted(), options.margin)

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

    def groups_of_features(self) -> dict[Hashable, Ints]:
        return {k: members_of(blocks) for k, blocks in self.groups.items() if k is not None}

    def allows_for_chance(self, members: Ints, count: int) -> bool:
        # It takes g to weigh the two sides, so they must be cells of the count of one group, or of
        # the study. Its groups share one chance of a first effect, but not of later ones.
        blocks = [self.blocks[owner] for owner in self._layout.whole_blocks(members)]
        is_group = any([*map(id, one)] == [*map(id, blocks)] for one in self.groups.values())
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
        for piece in pieces(h):
            point = {j: self._null_value(j) for j in piece.parameters}
            named = self.f.features_of(
                [c.weights[0][0] for c in piece.constraints if satisfied(c, point)]
            )
            confined = np.zeros(self._size, dtype=bool)
            for members in [named[named >= 0], *(c.members for c in piece.counts if not c.high)]:
                confined[members] = True
            if confined.sum() > 1 and not self.allows_for_chance(np.flatnonzero(confined), 1):
                return False
        return super().is_gradable(h)

    def _null_value(self, parameter: int) -> Fraction:
        """Return the value nearest 0 that a parameter's null allows."""
        null = self.null.of_feature(parameter)
        return Fraction(repr(min(max(0.0, null.low), null.high)))

    def verdict(
        self, sides: tuple[Hypothesis, Hypothesis], given: Hypothesis, bests: tuple[Best, Best]
    ) -> Verdict:
        winner, loser = bests
        log = winner.log - loser.log
        if loser.detail is None or not levels(log):
            return Verdict(log)
        held_null = self._named_features(sides)
        held_null[winner.detail] = False
        if not held_null[loser.detail].any():
            return Verdict(log)
        # The winner gains by holding named features null, so their own data must bear that out:
        # by ruling out the margin if the question is whether they are null, or else the loser.
        most = 0.0
        if all(self._is_about_null(leaf) for side in sides for leaf in leaves(side)):
            most = float(self._most_for_null(np.flatnonzero(held_null)).min())
        if levels(most) < levels(log):
            pure = self.f.best(sides[0]), self.f.best(sides[1])
            most = float(np.fmax(most, self.f.graded(sides, TRUE, pure).log))
        return Verdict(min(log, most))

    def _is_about_null(self, leaf: Hypothesis) -> bool:
        if not isinstance(leaf, Linear):
            return True
        (j, weight), *others = leaf.weights
        is_equation = leaf.relation == "=" and not others and self.null.is_point
        return is_equation and float(leaf.constant / weight) == self.null.of_feature(j).low

    def _most_for_null(self, members: Ints) -> Floats:
        """Return the largest log weight for its null by which each feature may be graded."""
        most = self.margin.most_for_null(members)
        if len(self.blocks) == 1:
            return most
        # The charge guards against false alarms. It is no evidence for a null, or arbitrary groups
        # would make some.
        uncharged = np.zeros(self._size)
        for fused in self.blocks:
            uncharged[fused.block.members] = np.subtract(*(fused.uncharged or fused).supports)
        return np.minimum(most, np.maximum(uncharged[members], 0))

    def _named_features(self, sides: Iterable[Hypothesis]) -> Bools:
        """Mark the fused features that are named. How many of a whole count is g's to judge."""
        named = np.zeros(self._size, dtype=bool)
        for leaf in (leaf for side in sides for leaf in leaves(side)):
            if isinstance(leaf, Linear):
                features = self.f.features_of([j for j, _ in leaf.weights])
                named[features[features >= 0]] = True
            elif isinstance(leaf, Count) and not (
                leaf.low > 1 and self._layout.whole_blocks(leaf.members)
            ):
                named[leaf.members] = True
        return named & (self._layout.places[0] >= 0)

    # Tables

    @cached_property
    def _supports(self) -> tuple[Floats, Floats]:
        null, non_null = np.full((2, self._size), np.nan)
        for fused in self.blocks:
            null[fused.block.members], non_null[fused.block.members] = fused.supports
        return null, non_null

    def feature_weights(self) -> tuple[Floats, Floats]:
        self._check_fresh()
        return self._feature_weights

    @cached_property
    def _feature_weights(self) -> tuple[Floats, Floats]:
        (null, non_null), pure = self._supports, self.tests().log_w
        log_w = np.where(np.isinf(pure), pure, non_null - null)
        graded, against = log_w.copy(), np.flatnonzero((levels(log_w) < 0) & np.isfinite(pure))
        graded[against] = np.maximum(log_w[against], -self._most_for_null(against))
        return log_w, graded

    def set_weights(self, sets: Sequence[Ints]) -> Iterable[tuple[float, float]]:
        if not sets:
            return []
        members, sizes = np.concatenate(sets), np.array([len(members) for members in sets])
        owner, rank = self._layout.places[:, members]
        number = np.repeat(np.arange(len(sets)), sizes)
        order = np.argsort((owner * len(sets) + number) * self._size + rank)
        none, every = np.zeros((2, len(sets)))
        for part in np.split(order, np.flatnonzero(np.diff(owner[order])) + 1):
            fused = self.blocks[owner[part[0]]]
            touched, held = np.unique(number[part], return_counts=True)
            none[touched] += fused.block.forced_supports(rank[part], held, False, fused.count_term)
            every[touched] += fused.block.forced_supports(rank[part], held, True, fused.count_term)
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
        rows["all"] |= count_columns(self.blocks_of(None))
        if None not in self.groups:
            rows |= {k: whole_row(self.f, b, self.options) for k, b in self.groups.items()}
        return rows

    @cached_property
    def _study_blocks(self) -> Sequence[FusedBlock]:
        return self.blocks if self._ungrouped is None else self._ungrouped()

    def blocks_of(self, group: Hashable | None) -> Sequence[FusedBlock]:
        """Return the blocks that give the count of a group, or the study's total."""
        if group is not None and group not in self.groups:
            raise InputError(
                f"No group {group!r}. "
                f"{suggestion(group, (g for g in self.groups if g is not None))}"
            )
        return self._study_blocks if group is None else self.groups[group]

    def count_profile(self, group: Hashable | None) -> pd.Series:
        """Return log L_g for each count of a group, or for the total."""
        self._check_fresh()
        is_sum = group is None and self._ungrouped is None
        if is_sum and self._layout.is_too_large(range(len(self.blocks))):
            raise InputError(
                f"The profile of a total over groups is limited to {MOST_FOR_TOTAL_PROFILE:,} "
                "features. Name a group; aggregate_table() has the total's interval."
            )
        log_g = reduce(best_totals, (fused.log_g for fused in self.blocks_of(group)))
        return pd.Series(log_g, pd.RangeIndex(len(log_g), name="k"), name="log_support", copy=True)

    def describe(self, fit: Description) -> Description:
        return _described(self.f.describe(fit), self.groups, self.options)


def _described(pure: Description, groups: Groups, options: FusionOptions) -> Description:
    """Add the fusion's settings and caveats to the description of the pure result."""
    blocks = [fused for strata in groups.values() for fused in strata]
    size = sum(len(fused.block.members) for fused in blocks)
    effects = [strata[0].design_effect for strata in groups.values()]
    low, high = f"{min(effects):.3g}", f"{max(effects):.3g}"
    grouping = "" if None in groups else f" in {plural(len(groups), 'group')}"
    facts = [("Fused", plural(size, "feature") + grouping)]
    if options.count_loglike is None:
        facts.append(("Min. effect", f"{options.least_effect(size):.3g} standard errors"))
        facts.append(("Design effect", low if low == high else f"{low} to {high}"))
    else:
        facts.append(("Count likelihood", "the user's"))
    if options.partition is not None:
        cells = (
            options.partition
            if isinstance(options.partition, str)
            else ", ".join(map(str, [0, *(k for k in options.partition if k)]))
        )
        facts.append(("Cells start at", cells))
    notes = ["Fused weights allow for how many features were tried. P-values do not."]
    if all(fused.starts is not None and len(fused.starts) == 1 for fused in blocks):
        notes = ["The partition has one cell, so no allowance is made for how many were tried."]
    if sparse := sum(len(b.block.members) for strata in groups.values() for b in strata[1:]):
        notes.append(
            Aside(
                f"Fused apart, so as not to dilute the others: {plural(sparse, 'feature')} with "
                f"fewer than {SPARSE_TOTAL} counts in all."
            )
        )
    title = f"Fused {pure.title[0].lower()}{pure.title[1:]}"
    return replace(pure, title=title, facts=pure.facts + facts, notes=notes + pure.notes)
