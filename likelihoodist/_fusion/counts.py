"""Fusion over the number of features that are not null (Bickel, 2015, equations 16 to 22).

    L(H | S) = max over cells I of  L_f(H | K in I and S) * L_g(I | S)

Each group has a count of its own, or two where its sparse features are fused apart. The features
of one count are a block, and both f and g are products over the blocks.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cached_property, reduce

import numpy as np
import pandas as pd

from likelihoodist._errors import FitError, InputError, listed, plural, suggestion
from likelihoodist._evidence.common.features import SPARSE_TOTAL
from likelihoodist._evidence.common.grades import FAIRLY_STRONG
from likelihoodist._evidence.common.nulls import NullTests
from likelihoodist._evidence.common.patterns import best_of_pieces
from likelihoodist._evidence.common.sets import Row
from likelihoodist._evidence.common.weighing import (
    NOWHERE,
    Best,
    Description,
    ImpossibleCondition,
    Verdict,
    Weighing,
    relative_to,
)
from likelihoodist._evidence.independent.weighing import FeatureWeighing
from likelihoodist._evidence.regression.weighing import RegressionWeighing
from likelihoodist._fusion.cells import FusedBlock, FusionOptions
from likelihoodist._fusion.conditions import allowed_counts, check_about_counts
from likelihoodist._fusion.totals import best_split, best_totals, members_of, total_columns
from likelihoodist._hypotheses.geometry import satisfied
from likelihoodist._hypotheses.pieces import Piece, meet, one_equation_each, pieces
from likelihoodist._hypotheses.tree import TRUE, And, Count, Hypothesis, Linear, leaves
from likelihoodist._types import Floats, Ints

_MOST_FOR_TOTAL_PROFILE = 100_000
_FEW = 20  # Within this of none or all, trying each share is quicker than finding every total.


class CountFusion(Weighing):
    """Fused support. `groups` has the single label None when the features are not grouped."""

    fused = True

    def __init__(
        self,
        pure: FeatureWeighing | RegressionWeighing,
        groups: Mapping[Hashable, Sequence[FusedBlock]],
        options: FusionOptions,
        shown: Ints | slice,
    ) -> None:
        self.pure, self.groups, self.options, self._shown = pure, groups, options, shown
        self.blocks = [fused for strata in groups.values() for fused in strata]
        self.vocabulary, self.null = pure.vocabulary, pure.null
        self._size, self._moves = len(pure.tests().log_w), pure.moves()

    def moves(self) -> int:
        return self.pure.moves()

    def _check_fresh(self) -> None:
        if self.moves() != self._moves:
            raise FitError(
                "Since this fusion was made, profiling has found a higher maximum and the fit has "
                "moved there. Call fuse() again."
            )

    def tests(self) -> NullTests:
        self._check_fresh()
        return self.pure.tests()

    def null_of(self, feature: int) -> Hypothesis:
        return self.pure.null_of(feature)

    def bounds(self, parameters: Iterable[int]) -> tuple[Linear, ...]:
        return self.pure.bounds(parameters)

    def shown(self) -> Ints | slice:
        return self._shown

    @cached_property
    def _places(self) -> tuple[Ints, Ints]:
        """Each feature's block, or -1, and its rank there."""
        owner, rank = np.full((2, self._size), -1)
        for number, fused in enumerate(self.blocks):
            owner[fused.block.members] = number
            rank[fused.block.members] = np.arange(len(fused.block.members))
        return owner, rank

    @cached_property
    def _feature_of(self) -> Ints:
        """Each parameter's feature, or -1."""
        if isinstance(self.pure, FeatureWeighing):
            return np.arange(self._size)
        features = np.full(len(self.vocabulary.names), -1)
        for term, columns in enumerate(self.pure.terms.columns):
            features[columns] = term
        return features

    def counted(self) -> Ints:
        return np.flatnonzero(self._places[0] >= 0)

    def members_of(self, group: Hashable) -> Ints:
        """Return the features of one group."""
        return members_of(self.groups[group])

    def allows_for_chance(self, members: Ints, count: int) -> bool:
        # It takes g to weigh the two sides, so they must be cells of the count of one group, or of
        # the study. Its groups share one chance of a first effect, but not of later ones.
        owners = np.unique(self._places[0][members])
        blocks = [self.blocks[owner] for owner in owners]
        if owners[0] < 0 or len(members) != sum(len(fused.block.members) for fused in blocks):
            return False
        is_group = any([*map(id, own)] == [*map(id, blocks)] for own in self.groups.values())
        is_study = count == 1 and len(blocks) == len(self.blocks)
        is_cell = all(fused.starts is None or count in fused.starts for fused in blocks)
        return (is_group or is_study) and is_cell

    # Hypotheses

    def best(self, h: Hypothesis, given: Hypothesis = TRUE) -> Best:
        self._check_fresh()
        bonuses = [fused.bonus for fused in self.blocks]
        if given is TRUE:
            return self._supremum(h, bonuses)
        owner, sizes = self._places[0], [len(fused.block.members) for fused in self.blocks]
        check_about_counts(given, owner, sizes)
        if self.options.partition is None:  # A cell is one count, so f's side does not change.
            return relative_to(
                self._supremum(And((h, given)), bonuses), self._supremum(given, bonuses).log
            )
        allowed = list(zip(self.blocks, allowed_counts(given, owner, sizes), strict=True))
        if any(fused.log_g[mask].max(initial=-np.inf) == -np.inf for fused, mask in allowed):
            raise ImpossibleCondition
        return self._supremum(h, [fused.bonus_given(mask) for fused, mask in allowed])

    def _supremum(self, h: Hypothesis, bonuses: list[Floats]) -> Best:
        if isinstance(self.pure, FeatureWeighing):
            self.pure.check_named(h)
        blocks = [fused.block for fused in self.blocks]
        cases = [
            (self._shared_out(piece, bonuses), self._parts(piece))
            for whole in pieces(h)
            for piece in (one_equation_each(whole) if len(blocks) > 1 else [whole])
        ]
        best, piece = best_of_pieces(blocks, bonuses, cases, self._size)
        if best.log == -np.inf:
            return NOWHERE
        values = dict(best.values)
        if isinstance(self.pure, RegressionWeighing):
            for block, part in zip(blocks, self._parts(piece), strict=True):
                if part.parameters:
                    dropped = Count(np.setdiff1d(block.members, best.non_null), 0, 0)
                    named = replace(part, counts=()).as_hypothesis()
                    refit = self.pure.supremum(And((named, dropped))).values
                    values |= {j: refit[j] for j in part.parameters if j in refit}
        total = sum(len(block.members) for block in blocks)
        remark = f"with {len(best.non_null):,} of {total:,} features not null"
        return Best(min(best.log, 0.0), values, remark, best.non_null)

    def _shared_out(self, piece: Piece, bonuses: list[Floats]) -> Piece:
        """Replace a piece that only limits the total of whole blocks by the best count of each."""
        if len(self.blocks) == 1 or piece.parameters or not piece.counts:
            return piece
        members = piece.counts[0].members
        owners = np.unique(self._places[0][members])
        blocks = [self.blocks[owner].block for owner in owners]
        low = max(0, *(count.low for count in piece.counts))
        high = min(len(members), *(count.high for count in piece.counts))
        is_total = len(members) == sum(len(block.members) for block in blocks) and all(
            np.array_equal(count.members, members) for count in piece.counts
        )
        distance = max(min(end, len(members) - end) for end in (low, high))
        if not (is_total and distance > _FEW and low <= high):
            return piece
        if len(owners) < 2 or owners[0] < 0 or self._is_too_large(owners):
            return piece
        supports = [self.blocks[i].block.best_by_count() + bonuses[i] for i in owners]
        split = zip(blocks, best_split(supports, low, high), strict=True)
        return replace(piece, counts=tuple(Count(np.sort(b.members), k, k) for b, k in split))

    def _is_too_large(self, owners: Iterable[int]) -> bool:
        """Tell whether to refuse the support of every total over groups, which takes N^2 steps."""
        size = sum(len(self.blocks[owner].block.members) for owner in owners)
        return len(self.groups) > 1 and size > _MOST_FOR_TOTAL_PROFILE

    def _parts(self, piece: Piece) -> list[Piece]:
        """Give each block the linear statements about its features."""
        if isinstance(self.pure, RegressionWeighing) and len(self.blocks) == 1:
            return [piece]  # Any parameter can be named, since each subset is refitted.
        parts = [Piece()] * len(self.blocks)
        for single in piece.statements():
            features = self._feature_of[single.parameters]
            owners = set(np.where(features < 0, -1, self._places[0][features]).tolist())
            if len(owners) > 1 or -1 in owners:
                raise InputError(
                    f"The statement about {listed(self.vocabulary.names[single.parameters])} does "
                    "not lie within one fused group, or mixes sparse features with others. Fuse "
                    "them together, with stratify=False for counts, or use the pure result."
                )
            (owner,) = owners
            parts[owner] = meet(parts[owner], single)
        return parts

    def is_gradable(self, h: Hypothesis) -> bool:
        # "A = 0 and B <= 0" is "none of" in other words: it keeps several features at their nulls.
        null = Fraction(repr(min(max(0.0, self.null.low), self.null.high)))
        for piece in pieces(h):
            point = dict.fromkeys(piece.parameters, null)
            named = self._feature_of[
                [c.weights[0][0] for c in piece.constraints if satisfied(c, point)]
            ]
            confined = np.zeros(self._size, dtype=bool)
            for members in [named[named >= 0], *(c.members for c in piece.counts if not c.high)]:
                confined[members] = True
            if confined.sum() > 1 and not self.allows_for_chance(np.flatnonzero(confined), 1):
                return False
        return super().is_gradable(h)

    def verdict(
        self, sides: tuple[Hypothesis, Hypothesis], given: Hypothesis, bests: tuple[Best, Best]
    ) -> Verdict:
        winner, loser = bests
        if not self.null.is_point and loser.detail is not None:
            # The named features that the winner holds to be null, and the loser does not.
            inside = np.zeros(self._size, dtype=bool)
            for leaf in (leaf for side in sides for leaf in leaves(side)):
                assert isinstance(leaf, Count | Linear)
                inside[leaf.members if isinstance(leaf, Count) else list(dict(leaf.weights))] = True
            inside[winner.detail] = False
            if (self.tests().log_w[loser.detail[inside[loser.detail]]] > -FAIRLY_STRONG).any():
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
        if self.null.is_point:
            return log_w, log_w
        # A feature is graded as inside an interval only when its own 1/8 interval is.
        return log_w, np.where((log_w < 0) & (pure > -FAIRLY_STRONG), 0, log_w)

    def set_weights(self, sets: Sequence[Ints]) -> Iterable[tuple[float, float]]:
        if not sets:
            return []
        members, sizes = np.concatenate(sets), np.array([len(own) for own in sets])
        owner, rank = (place[members] for place in self._places)
        number = np.repeat(np.arange(len(sets)), sizes)
        order = np.argsort((owner * len(sets) + number) * self._size + rank)
        none, every = np.zeros((2, len(sets)))
        for own in np.split(order, np.flatnonzero(np.diff(owner[order])) + 1):
            fused = self.blocks[owner[own[0]]]
            touched, held = np.unique(number[own], return_counts=True)
            none[touched] += fused.block.forced_scores(rank[own], held, False, fused.bonus)
            every[touched] += fused.block.forced_scores(rank[own], held, True, fused.bonus)
        # "Not all of" and "any of" are unions, so each has the support of its best member.
        not_all, any_of = (
            np.maximum.reduceat(side[members], np.cumsum(sizes) - sizes) for side in self._supports
        )
        return zip((any_of - none).tolist(), (every - not_all).tolist(), strict=True)

    def set_pvalue(self, members: Ints) -> float:
        return self.pure.set_pvalue(members, self.options.design_effect)

    def standing_rows(self) -> dict[Hashable, Row]:
        self._check_fresh()
        rows: dict[Hashable, Row] = {"all": whole_row(self.pure, self.blocks, self.options)}
        if None not in self.groups:
            rows |= {k: whole_row(self.pure, own, self.options) for k, own in self.groups.items()}
        return rows

    def count_profile(self, group: Hashable | None) -> pd.Series:
        """Return log L_g for each count of a group, or for the total."""
        self._check_fresh()
        if group is None:
            if self._is_too_large(range(len(self.blocks))):
                raise InputError(
                    f"The profile of a total over groups is limited to {_MOST_FOR_TOTAL_PROFILE:,} "
                    "features. Name a group; aggregate_table() has the total's interval."
                )
            log_g = reduce(best_totals, (fused.log_g for fused in self.blocks))
        elif group in self.groups:
            log_g = reduce(best_totals, (fused.log_g for fused in self.groups[group]))
        else:
            raise InputError(
                f"No group {group!r}. "
                f"{suggestion(group, (g for g in self.groups if g is not None))}"
            )
        return pd.Series(log_g, pd.RangeIndex(len(log_g), name="k"), name="log_support", copy=True)

    def describe(self, fit: Description) -> Description:
        pure, options = self.pure.describe(fit), self.options
        effects = [strata[0].design_effect for strata in self.groups.values()]
        low, high = f"{min(effects):.3g}", f"{max(effects):.3g}"
        groups = "" if None in self.groups else f" in {plural(len(self.groups), 'group')}"
        facts = [("Fused", plural(len(self.counted()), "feature") + groups)]
        if options.count_loglike is None:
            facts.append(("Min. effect", f"{options.min_effect:g} standard errors"))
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
        notes = ["Fused weights allow for how many features were tried, and can favour a null."]
        if all(fused.starts is not None and len(fused.starts) == 1 for fused in self.blocks):
            notes = ["The partition has one cell, so no allowance is made for how many were tried."]
        elif options.count_loglike is None:
            notes[0] += (
                f" That never rules out an effect below about {options.min_effect:g} standard "
                "errors."
            )
        if sparse := sum(len(own[1].block.members) for own in self.groups.values() if own[1:]):
            notes.append(
                f"Fused apart, so as not to dilute the others: {plural(sparse, 'feature')} with "
                f"fewer than {SPARSE_TOTAL} counts in all."
            )
        return replace(
            pure,
            title=f"Fused {pure.title[0].lower()}{pure.title[1:]}",
            facts=pure.facts + facts,
            notes=notes + pure.notes,
        )


def whole_row(
    pure: FeatureWeighing | RegressionWeighing, blocks: Sequence[FusedBlock], options: FusionOptions
) -> Row:
    """Return the aggregate row of all the features of some blocks. It speaks of counts alone."""
    members, totals = members_of(blocks), total_columns(blocks)
    weights = {name: totals.pop(name) for name in ("log_w_any", "log_w_all")}
    pvalue = pure.set_pvalue(members, options.design_effect)
    return {"size": len(members), **weights, "pvalue": pvalue, **totals}
