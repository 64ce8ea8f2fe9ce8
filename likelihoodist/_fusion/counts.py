"""Fusion over the number of features that are not null (Bickel, 2015, equations 16 to 22).

    L(H | S) = max over cells I of  L_f(H | K in I and S) * L_g(I | S)

With groups there is one count for each, and both f and g are products over the groups.
"""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._errors import InputError, listed, plural, suggestion
from likelihoodist._evidence.feature_weighing import FeatureWeighing
from likelihoodist._evidence.grades import FAIRLY_STRONG
from likelihoodist._evidence.nulls import NullTests
from likelihoodist._evidence.patterns import IMPOSSIBLE, best_pattern
from likelihoodist._evidence.regression_weighing import RegressionWeighing
from likelihoodist._evidence.weighing import (
    NOWHERE,
    Best,
    Description,
    ImpossibleCondition,
    Verdict,
    Weighing,
    relative_to,
)
from likelihoodist._fusion.cells import FusedBlock, FusionOptions, best_totals, count_columns
from likelihoodist._hypotheses.pieces import Piece, one_equation_each, pieces
from likelihoodist._hypotheses.tree import TRUE, And, Count, Hypothesis, Linear, Not, Or, leaves
from likelihoodist._types import Bools, Floats, Ints

_MOST_FOR_TOTAL_PROFILE = 100_000


class CountFusion(Weighing):
    """Fused support. `groups` has the single label None when the features are not grouped."""

    fused = True

    def __init__(
        self,
        pure: FeatureWeighing | RegressionWeighing,
        groups: Mapping[Hashable, FusedBlock],
        options: FusionOptions,
        shown: Ints | slice,
    ) -> None:
        self.pure, self.groups, self.options, self._shown = pure, groups, options, shown
        self.blocks = list(groups.values())
        self.vocabulary, self.null = pure.vocabulary, pure.null
        self._size = len(self.tests().log_w)

    def tests(self) -> NullTests:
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

    def counted(self) -> Ints:
        return np.flatnonzero(self._places[0] >= 0)

    def whole_sets(self) -> list[Ints]:
        return [self.counted(), *(np.sort(fused.block.members) for fused in self.blocks)]

    # Hypotheses

    def best(self, h: Hypothesis, given: Hypothesis = TRUE) -> Best:
        bonuses = [fused.bonus for fused in self.blocks]
        if given is TRUE:
            return self._supremum(h, bonuses)
        self._check_given(given)
        if self.options.partition is None:  # A cell is one count, so f's side does not change.
            return relative_to(
                self._supremum(And((h, given)), bonuses), self._supremum(given, bonuses).log
            )
        allowed = self._allowed_counts(given)
        if any(
            fused.log_g[mask].max(initial=-np.inf) == -np.inf
            for fused, mask in zip(self.blocks, allowed, strict=True)
        ):
            raise ImpossibleCondition
        return self._supremum(
            h, [fused.bonus_given(mask) for fused, mask in zip(self.blocks, allowed, strict=True)]
        )

    def _supremum(self, h: Hypothesis, bonuses: list[Floats]) -> Best:
        if isinstance(self.pure, FeatureWeighing):
            self.pure.check_named(h)
        blocks, best = [fused.block for fused in self.blocks], IMPOSSIBLE
        for whole in pieces(h):
            for piece in one_equation_each(whole) if len(blocks) > 1 else [whole]:
                found = best_pattern(blocks, bonuses, self._parts(piece), piece.counts, self._size)
                best = found if found.log > best.log else best
        if best.log == -np.inf:
            return NOWHERE
        total = sum(len(block.members) for block in blocks)
        remark = f"with {len(best.non_null):,} of {total:,} features not null"
        return Best(min(best.log, 0.0), best.values, remark, best.non_null)

    def _parts(self, piece: Piece) -> list[Piece]:
        """Give each block the linear statements about its features."""
        owner = self._places[0]
        if isinstance(self.pure, RegressionWeighing):
            if len(self.blocks) == 1:  # Any parameter can be named, since each subset is refitted.
                return [piece]
            by_term, owner = owner, np.full(len(self.vocabulary.names), -1)
            for term, columns in enumerate(self.pure.terms.columns):
                owner[columns] = by_term[term]
        statements: list[tuple[list[Linear], list[tuple[Linear, ...]]]] = [
            ([], []) for _ in self.blocks
        ]
        for single in [Piece((c,)) for c in piece.constraints] + [
            Piece(excluded=(e,)) for e in piece.excluded
        ]:
            owners = set(owner[single.parameters].tolist())
            if len(owners) > 1 or -1 in owners:
                raise InputError(
                    f"The statement about {listed(self.vocabulary.names[single.parameters])} does "
                    "not lie within one fused group. Fuse them together, or use the pure result."
                )
            constraints, excluded = statements[owners.pop()]
            constraints += single.constraints
            excluded += single.excluded
        return [Piece(tuple(constraints), tuple(excluded)) for constraints, excluded in statements]

    def _check_given(self, given: Hypothesis) -> None:
        for leaf in leaves(given):
            if isinstance(leaf, Count):
                touched = np.unique(self._places[0][leaf.members])
                if len(leaf.members) == sum(len(self.blocks[i].block.members) for i in touched):
                    continue
            raise InputError(
                "On a fused result, `given` is a statement about the count of all the fused "
                "features, or of whole groups, such as ~lk.at_least(51). Put other conditions "
                "in both the hypothesis and `against`."
            )

    def _allowed_counts(self, given: Hypothesis) -> list[Bools]:
        """Read a condition as a set of counts for each group."""
        allowed = [np.ones(len(fused.log_g), dtype=bool) for fused in self.blocks]
        for part in given.parts if isinstance(given, And) else (given,):
            counted = [leaf.members for leaf in leaves(part) if isinstance(leaf, Count)]
            touched = {int(i) for members in counted for i in self._places[0][members]} or {0}
            if len(touched) > 1:
                raise InputError(
                    "With both `groups` and a `partition`, each part of `given` must be about one "
                    "group's count. Join such parts with &, or fuse without the partition."
                )
            mask = allowed[touched.pop()]
            mask &= _holds(part, np.arange(len(mask)))
        return allowed

    def verdict(
        self, sides: tuple[Hypothesis, Hypothesis], given: Hypothesis, bests: tuple[Best, Best]
    ) -> Verdict:
        winner, loser = bests
        if not self.null.is_point and loser.detail is not None:
            named = [
                leaf.members if isinstance(leaf, Count) else [j for j, _ in leaf.weights]
                for side in sides
                for leaf in leaves(side)
                if isinstance(leaf, Count | Linear)
            ]
            declared_null = np.intersect1d(
                np.setdiff1d(loser.detail, winner.detail), np.concatenate([[], *named]).astype(int)
            )
            if (self.tests().log_w[declared_null] > -FAIRLY_STRONG).any():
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
        log_w = np.where(np.isinf(pure), pure, np.nan)
        for fused in self.blocks:
            null, non_null = fused.supports
            log_w[fused.block.members] = non_null - null
        if self.null.is_point:
            return log_w, log_w
        # A feature is graded as inside an interval only when its own 1/8 interval is.
        return log_w, np.where((log_w < 0) & (pure > -FAIRLY_STRONG), 0, log_w)

    def set_weights(self, members: Ints) -> tuple[float, float]:
        null, non_null = self._supports
        owner, rank = (place[members] for place in self._places)
        none = every = 0.0
        for number in np.unique(owner):
            fused, ranks = self.blocks[number], rank[owner == number]
            none += fused.block.forced_score(ranks, False, fused.bonus)
            every += fused.block.forced_score(ranks, True, fused.bonus)
        # "Any of" and "not all of" are unions, so each has the support of its best member.
        return float(non_null[members].max() - none), float(every - null[members].max())

    def set_pvalue(self, members: Ints) -> float:
        return self.pure.set_pvalue(members, self.options.design_effect)

    def standing_rows(self) -> dict[Hashable, dict[str, Any]]:
        rows = {label: whole_row(self.pure, fused) for label, fused in self.groups.items()}
        if None in rows:
            return {"all": rows[None]}
        # Only counts inside each group's own interval can put the total inside its interval.
        spans = [(row["count_lower"], row["count_upper"]) for row in rows.values()]
        cores = (f.log_g[low : high + 1] for f, (low, high) in zip(self.blocks, spans, strict=True))
        total = count_columns(reduce(best_totals, cores), first=sum(low for low, _ in spans))
        return {"all": self.set_row(self.counted()) | total, **rows}

    def count_profile(self, group: Hashable | None) -> pd.Series:
        """Return log L_g for each count of a group, or for the total."""
        if group is None:
            if len(self.blocks) > 1 and len(self.counted()) > _MOST_FOR_TOTAL_PROFILE:
                raise InputError(
                    f"The profile of a total over groups is limited to {_MOST_FOR_TOTAL_PROFILE:,} "
                    "features. Name a group; aggregate_table() has the total's interval."
                )
            log_g = reduce(best_totals, (fused.log_g for fused in self.blocks))
        elif group in self.groups:
            log_g = self.groups[group].log_g
        else:
            raise InputError(
                f"No group {group!r}. "
                f"{suggestion(group, (g for g in self.groups if g is not None))}"
            )
        return pd.Series(log_g, pd.RangeIndex(len(log_g), name="k"), name="log_support", copy=True)

    def describe(self, fit: Description) -> Description:
        pure, options = self.pure.describe(fit), self.options
        effects = [fused.design_effect for fused in self.blocks]
        low, high = f"{min(effects):.3g}", f"{max(effects):.3g}"
        facts = [
            (
                "Fused",
                plural(len(self.counted()), "feature")
                + (f" in {plural(len(self.blocks), 'group')}" if None not in self.groups else ""),
            )
        ]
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
        if options.count_loglike is None:
            notes[0] += (
                f" That never rules out an effect below about {options.min_effect:g} standard "
                "errors."
            )
        return replace(
            pure,
            title=f"Fused {pure.title[0].lower()}{pure.title[1:]}",
            facts=pure.facts + facts,
            notes=notes + pure.notes,
        )


def whole_row(pure: FeatureWeighing | RegressionWeighing, fused: FusedBlock) -> dict[str, Any]:
    """Return the aggregate row of all of one group. It speaks of the count alone."""
    members = np.sort(fused.block.members)
    best = fused.block.best_by_count() + fused.bonus
    return {
        "size": len(members),
        "log_w_any": float(best[1:].max() - best[0]),
        "log_w_all": float(best[-1] - best[:-1].max()),
        "pvalue": pure.set_pvalue(members, fused.design_effect),
    } | count_columns(fused.log_g)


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
