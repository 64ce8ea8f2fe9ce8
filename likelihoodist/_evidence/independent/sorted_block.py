"""Patterns of independent features. For any count the largest gains win, so one sort serves."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import product
from math import prod

import numpy as np

from likelihoodist._evidence.common.multiplicity import sorted_with_order
from likelihoodist._evidence.common.patterns import (
    IMPOSSIBLE,
    Block,
    Limit,
    Pattern,
    Search,
    refuse_past_budget,
)
from likelihoodist._evidence.independent.named_features import Choice, NamedFeatures
from likelihoodist._hypotheses.polyhedra import Piece
from likelihoodist._types import Bools, Floats, Ints


def _head_sums(values: Floats) -> Floats:
    sums = np.zeros(len(values) + 1)
    np.cumsum(values, out=sums[1:])
    return sums


def _tail_sums(values: Floats) -> Floats:
    return _head_sums(values[::-1])[::-1]


def _running_max(values: Floats) -> Floats:
    return np.fmax.accumulate(values)  # Quicker than `maximum`, and there is no NaN to pass on.


class SortedBlock(Block):
    """Features in order of their gain from being non-null.

    A pattern's log f is minus the sum of its losses, each feature's measured from its own best.
    Losses are never subtracted from one another, so a huge gain costs the others no digits.
    """

    def __init__(self, members: Ints, gains: Floats, named: NamedFeatures) -> None:
        ascending, order = sorted_with_order(gains)
        self.members, self.gains = members.take(order)[::-1], ascending[::-1].copy()
        self.named = named

    @cached_property
    def _losses(self) -> tuple[Floats, Floats]:
        return np.maximum(self.gains, 0), np.maximum(-self.gains, 0)

    def z_values(self) -> Floats:
        # A gain is half the square of its z, or negative inside an interval, where z is 0.
        scores = 2 * np.maximum(self.gains, 0)
        return np.sqrt(scores, out=scores)

    @cached_property
    def _by_count(self) -> Floats:
        if self.gains[-1] >= 0:
            return -_tail_sums(self.gains)
        if_null, if_not = self._losses
        return -_tail_sums(if_null) - _head_sums(if_not)

    def best_by_count(self) -> Floats:
        return self._by_count

    def supports(self, count_term: Floats) -> tuple[Floats, Floats]:
        # A feature is null at the counts up to its rank, and not null above. At any other count k
        # it changes sides by swapping with the k-th largest, or with the next.
        best, gains = self._by_count + count_term, self.gains
        null, non_null = _running_max(best[:-1]), _running_max(best[:0:-1])[::-1]
        swapped = _running_max((best[1:-1] + gains[1:])[::-1])[::-1]
        np.maximum(null[:-1], np.subtract(swapped, gains[:-1], out=swapped), out=null[:-1])
        swapped = _running_max(best[1:-1] - gains[:-1])
        np.maximum(non_null[1:], np.add(swapped, gains[1:], out=swapped), out=non_null[1:])
        return null, non_null

    def forced_supports(
        self, ranks: Ints, sizes: Ints, non_null: bool, count_term: Floats
    ) -> Floats:
        """Take the top t features, then add the set's members to them or remove its members.

        While t runs between two members' ranks, the same members move, so the result is one range
        of ``by_count[t] + count_term[t + moved]``. All the sets' ranges are searched together.
        """
        if sizes.max() > 10 * len(sizes):  # There are more shifts than sets to share them.
            return super().forced_supports(ranks, sizes, non_null, count_term)
        ends = np.cumsum(sizes)
        starts = np.insert(ranks + 1, ends - sizes, 0)
        stops = np.insert(ranks, ends, len(self.gains) + 1)
        moved, change = np.zeros(len(starts), dtype=int), np.zeros(len(starts))
        first = ends - sizes + np.arange(len(sizes))
        for size in np.unique(sizes):
            ranges = first[sizes == size, None] + np.arange(size + 1)
            gains = self.gains[stops[ranges[:, :-1]]]
            if non_null:
                moved[ranges] = size - np.arange(size + 1)
                change[ranges[:, :-1]] = np.cumsum(gains[:, ::-1], axis=1)[:, ::-1]
            else:
                moved[ranges] = -np.arange(size + 1)
                change[ranges[:, 1:]] = -np.cumsum(gains, axis=1)

        scores = np.full(len(starts), -np.inf)
        # With starts in decreasing order, `reduceat` wastes no work between two ranges.
        order = np.flatnonzero(starts < stops)
        order = order[np.argsort(moved[order] * len(count_term) - starts[order])]
        for alike in np.split(order, np.flatnonzero(np.diff(moved[order])) + 1):
            low, high, shift = starts[alike[-1]], stops[alike].max(), moved[alike[0]]
            values = np.append(self._by_count[low:high] + count_term[low + shift : high + shift], 0)
            edges = np.column_stack([starts[alike], stops[alike]]).ravel() - low
            scores[alike] = np.maximum.reduceat(values, edges)[::2]
        return np.maximum.reduceat(scores + change, first)

    def searcher(self, piece: Piece, count_term: Floats | None) -> Search:
        choices = self.named.choices(piece, counted=count_term is not None or bool(piece.counts))
        refuse_past_budget(len(choices), len(self.gains))
        by_count = np.zeros(len(self.gains) + 1) if count_term is None else count_term

        def search(limits: Sequence[Limit]) -> Pattern:
            found = (self._search(choice, limits, by_count, len(choices)) for choice in choices)
            return max(found, key=lambda pattern: pattern.log, default=IMPOSSIBLE)

        return search

    def _search(
        self, choice: Choice, limits: Sequence[Limit], count_term: Floats, repeats: int
    ) -> Pattern:
        members, (if_null, if_not) = self.members, self._losses
        order: Ints | slice = slice(None)
        if choice:
            if_null, if_not = if_null.copy(), if_not.copy()
            for rank in np.flatnonzero(np.isin(members, list(choice))):
                (if_null[rank], _), (if_not[rank], _) = choice[members[rank]]
            order = np.argsort(if_not - if_null, kind="stable")
            members, if_null, if_not = members[order], if_null[order], if_not[order]

        allowed = count_term
        partial = []
        for limit in limits:
            if limit.mask.all():
                counts = np.arange(len(count_term))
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
        named = set(non_null[np.isin(non_null, list(choice))].tolist()) if choice else set()
        return Pattern(best, non_null, {j: states[j in named][1] for j, states in choice.items()})


def _fill(
    if_null: Floats,
    if_not: Floats,
    free: Bools,
    taken: int,
    fixed: float,
    count_term: Floats,
) -> tuple[float, int]:
    """Add the best number of free features, from the top. Return the log f and that number."""
    losses = _tail_sums(if_null[free])
    if if_not.any():
        losses = losses + _head_sums(if_not[free])
    scores = count_term[taken : taken + len(losses)] - losses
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
    unshared = [np.flatnonzero(mask & (depth == 1)) for mask in masks]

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
        if all(
            low <= min(high, len(ranks)) for ranks, (low, high) in zip(unshared, spans, strict=True)
        ):
            take, bar = taken.copy(), barred.copy()
            for ranks, (low, high) in zip(regions + unshared, [*chosen, *spans], strict=True):
                take[ranks[:low]], bar[ranks[high:]] = True, True
            yield take, bar
