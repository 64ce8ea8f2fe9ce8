"""Patterns of independent features. For any count the largest gains win, so one sort serves."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import product
from math import prod

import numpy as np

from likelihoodist._evidence.named_features import Choice, NamedFeatures
from likelihoodist._evidence.patterns import IMPOSSIBLE, Block, Limit, Pattern, refuse_past_budget
from likelihoodist._hypotheses.pieces import Piece
from likelihoodist._types import Bools, Floats, Ints


def _head_sums(values: Floats) -> Floats:
    return np.concatenate([[0.0], np.cumsum(values)])


def _tail_sums(values: Floats) -> Floats:
    return _head_sums(values[::-1])[::-1]


class SortedBlock(Block):
    """Features in order of their gain from being non-null.

    A pattern's score is minus the sum of its losses, each feature's measured from its own best.
    Losses are never subtracted from one another, so a huge gain costs the others no digits.
    """

    def __init__(self, members: Ints, gains: Floats, named: NamedFeatures) -> None:
        order = np.argsort(gains)[::-1]
        self.members, self.gains, self.named = members[order], gains[order], named

    @cached_property
    def _losses(self) -> tuple[Floats, Floats]:
        return np.maximum(self.gains, 0), np.maximum(-self.gains, 0)

    def scores(self) -> Floats:
        # A gain is half its score's square, or negative inside an interval, where the score is 0.
        return np.sqrt(2 * self._losses[0])

    def best_by_count(self) -> Floats:
        if_null, if_not = self._losses
        return -_tail_sums(if_null) - _head_sums(if_not)

    def supports(self, bonus: Floats) -> tuple[Floats, Floats]:
        # Where a feature is on the wrong side of the k largest, it swaps with the k-th or the next.
        best = self.best_by_count() + bonus
        gains, running = self.gains, np.maximum.accumulate
        below, above = running(best[:-1]), running(best[:0:-1])[::-1]
        swapped_in = np.concatenate([[-np.inf], running(best[1:-1] - gains[:-1])]) + gains
        swapped_out = (
            np.concatenate([running((best[1:-1] + gains[1:])[::-1])[::-1], [-np.inf]]) - gains
        )
        return np.maximum(below, swapped_out), np.maximum(above, swapped_in)

    def forced_score(self, ranks: Ints, non_null: bool, bonus: Floats) -> float:
        free = np.ones(len(self.gains), dtype=bool)
        free[ranks] = False
        fixed = float(self._losses[non_null][ranks].sum())
        return _fill(*self._losses, free, len(ranks) * non_null, fixed, bonus)[0]

    def searcher(self, piece: Piece, bonus: Floats) -> Callable[[Sequence[Limit]], Pattern]:
        choices = self.named.choices(piece)

        def search(limits: Sequence[Limit]) -> Pattern:
            found = (self._search(choice, limits, bonus, len(choices)) for choice in choices)
            return max(found, key=lambda pattern: pattern.log, default=IMPOSSIBLE)

        return search

    def _search(
        self, choice: Choice, limits: Sequence[Limit], bonus: Floats, repeats: int
    ) -> Pattern:
        members, (if_null, if_not) = self.members, self._losses
        order: Ints | slice = slice(None)
        if choice:
            if_null, if_not = if_null.copy(), if_not.copy()
            for rank in np.flatnonzero(np.isin(members, list(choice))):
                (if_null[rank], _), (if_not[rank], _) = choice[members[rank]]
            order = np.argsort(if_not - if_null, kind="stable")
            members, if_null, if_not = members[order], if_null[order], if_not[order]

        allowed = bonus
        partial = []
        for limit in limits:
            if limit.mask.all():
                counts = np.arange(len(bonus))
                allowed = np.where((counts < limit.low) | (counts > limit.high), -np.inf, allowed)
            else:
                partial.append(Limit(limit.mask[order], limit.low, limit.high))
        best, winner = -np.inf, None
        for taken, barred in _assignments(partial, np.isinf(if_null), np.isinf(if_not), repeats):
            fixed = float(if_not[taken].sum() + if_null[barred].sum())
            free = ~(taken | barred)
            score, extra = _fill(if_null, if_not, free, int(taken.sum()), fixed, allowed)
            if score > best:
                best, winner = score, (taken, free, extra)
        if winner is None:
            return IMPOSSIBLE
        taken, free, extra = winner
        non_null = np.concatenate([members[taken], members[free][:extra]])
        return Pattern(
            best, non_null, {j: states[j in non_null][1] for j, states in choice.items()}
        )


def _fill(
    if_null: Floats, if_not: Floats, free: Bools, taken: int, fixed: float, bonus: Floats
) -> tuple[float, int]:
    """Add the best number of free features, from the top. Return the score and that number."""
    losses = _tail_sums(if_null[free])
    if if_not.any():
        losses = losses + _head_sums(if_not[free])
    scores = bonus[taken : taken + len(losses)] - losses
    extra = int(scores.argmax())
    return float(scores[extra]) - fixed, extra


def _assignments(
    limits: Sequence[Limit], taken: Bools, barred: Bools, repeats: int
) -> Iterator[tuple[Bools, Bools]]:
    """Yield features to take and to bar, such that the best pattern is free in the rest.

    Within a set, a range of counts takes its top few and bars its tail. Where sets overlap, each
    count of the common features is tried in turn, which leaves the sets disjoint.
    """
    taken, barred = taken.copy(), barred.copy()
    for limit in limits:
        if limit.high == 0:
            barred |= limit.mask
        elif limit.low == limit.mask.sum():
            taken |= limit.mask
    if (taken & barred).any():
        return
    free = ~(taken | barred)
    ranges = [
        (lim.mask & free, lim.low - (lim.mask & taken).sum(), lim.high - (lim.mask & taken).sum())
        for lim in limits
    ]
    if any(high < 0 or low > mask.sum() for mask, low, high in ranges):
        return
    ranges = [(mask, low, high) for mask, low, high in ranges if low > 0 or high < mask.sum()]
    if not ranges:
        yield taken, barred
        return
    masks = np.array([mask for mask, _, _ in ranges])
    lows, highs = np.array([(low, high) for _, low, high in ranges]).T
    sizes, depth = masks.sum(axis=1), masks.sum(axis=0)
    common = np.flatnonzero(depth > 1)
    kinds, which = np.unique(masks[:, common].T, axis=0, return_inverse=True)
    regions = [common[which.ravel() == i] for i in range(len(kinds))]
    own = [np.flatnonzero(mask & (depth == 1)) for mask in masks]

    options = []
    for region, kind in zip(regions, kinds, strict=True):
        size = len(region)
        if (highs >= sizes)[kind].all():  # Only minimums apply, so more can always be added.
            options.append([(least, size) for least in range(min(size, lows[kind].max()) + 1)])
        elif (lows <= 0)[kind].all():  # Only maximums: so many of them must stay null.
            most_null = min(size, (sizes - highs)[kind].max())
            options.append(
                [(0, most) for most in range(size - most_null, min(size, highs[kind].min()) + 1)]
            )
        else:
            options.append([(k, k) for k in range(min(size, highs[kind].min()) + 1)])
    refuse_past_budget(repeats * prod(map(float, map(len, options))), len(taken))

    for chosen in product(*options):
        least, most = np.array(chosen, dtype=int).reshape(-1, 2).T
        spans = list(zip(np.maximum(lows - least @ kinds, 0), highs - most @ kinds, strict=True))
        if all(low <= min(high, len(ranks)) for ranks, (low, high) in zip(own, spans, strict=True)):
            take, bar = taken.copy(), barred.copy()
            for ranks, (low, high) in zip(regions + own, [*chosen, *spans], strict=True):
                take[ranks[:low]], bar[ranks[high:]] = True, True
            yield take, bar
