"""The best pattern of null and non-null features that meets some limits on counts.

Features fall into blocks: one in the pure model, and one for each group in a fusion. A block
gives each pattern its log f, plus a `count_term` that depends only on its count: None in the
pure model, and log g less f's best in the cell in a fusion. Blocks are independent, so only a limit
that spans several of them ties them together, and dynamic programming shares that count out.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from math import prod

import numpy as np

from likelihoodist._errors import InputError
from likelihoodist._hypotheses.polyhedra import Piece
from likelihoodist._hypotheses.tree import Count
from likelihoodist._types import Bools, Floats, Ints

# Array elements visited, which take a few seconds.
MOST_WORK = 200_000_000
_LEAST_PASS = 2_000  # The overhead of one pass costs as much as this many elements.
_ALWAYS_ALLOWED = 20  # So many passes are made however many features there are.


def refuse_past_budget(passes: float, size: int) -> None:
    """Refuse a search that would take too many passes over the features."""
    if passes > (limit := max(MOST_WORK // max(size, _LEAST_PASS), _ALWAYS_ALLOWED)):
        raise InputError(
            f"The hypothesis, or its negation, can be met in {passes:,.0f} ways, past the limit of "
            f"{limit:,} for an exact answer on this many features. Use fewer conditions or "
            "overlapping sets, or smaller counts."
        )


@dataclass(frozen=True)
class Pattern:
    """A best point: its log-likelihood, the features that are not null there, and named values."""

    log: float
    non_null: Ints = field(default_factory=lambda: np.zeros(0, dtype=int))
    values: Mapping[int, float] = field(default_factory=dict)


IMPOSSIBLE = Pattern(-np.inf)


@dataclass(frozen=True)
class Limit:
    """A count's range, among the features of one block that a mask marks."""

    mask: Bools
    low: int
    high: int


Search = Callable[[Sequence[Limit]], Pattern]


class Block(ABC):
    """Some features, with the log-likelihood of each pattern of them."""

    members: Ints  # Positions among all the features, in the block's own order.
    refits_all_parameters = False  # If so, a piece may name parameters of other features too.

    @abstractmethod
    def searcher(self, piece: Piece, count_term: Floats | None) -> Search:
        """Prepare to find best patterns under a piece's linear statements."""

    @abstractmethod
    def z_values(self) -> Floats:
        """Return the z-values that g sees, largest first."""

    @abstractmethod
    def best_by_count(self) -> Floats:
        """Return f's best for each count from 0 to N."""

    @abstractmethod
    def supports(self, count_term: Floats) -> tuple[Floats, Floats]:
        """Return, for each member, the best support with it null, and with it not null."""

    def forced_supports(
        self, ranks: Ints, sizes: Ints, non_null: bool, count_term: Floats
    ) -> Floats:
        """Return, for each of some sets, the best support with its members all null, or all not.

        `ranks` lists the members of one set after another, each set's in increasing order.
        """
        search, scores = self.searcher(Piece(), count_term), []
        for in_set in np.split(ranks, np.cumsum(sizes)[:-1]):
            mask = np.zeros(len(self.members), dtype=bool)
            mask[in_set] = True
            scores.append(search([Limit(mask, len(in_set) * non_null, len(in_set) * non_null)]).log)
        return np.array(scores)


def best_of_pieces(
    blocks: Sequence[Block],
    count_terms: Sequence[Floats | None],
    cases: Sequence[tuple[Piece, Sequence[Piece]]],
    size: int,
) -> tuple[Pattern, Piece]:
    """Return the best pattern in a union of pieces, each with every block's part of it."""
    refuse_past_budget(len(cases), max(size, _LEAST_PASS * len(blocks)))
    best = IMPOSSIBLE, Piece()
    for piece, parts in cases:
        found = _best_pattern(blocks, count_terms, parts, piece.counts, size)
        best = (found, piece) if found.log > best[0].log else best
    return best


def _best_pattern(
    blocks: Sequence[Block],
    count_terms: Sequence[Floats | None],
    parts: Sequence[Piece],
    counts: Sequence[Count],
    size: int,
) -> Pattern:
    local: list[list[Limit]] = [[] for _ in blocks]
    shared: list[tuple[Count, list[Bools]]] = []
    for count in counts:
        marked = np.zeros(size, dtype=bool)
        marked[count.members] = True
        masks = [marked[block.members] for block in blocks]
        touched = [i for i, mask in enumerate(masks) if mask.any()]
        if len(touched) <= 1 or count.high == 0 or count.low == len(count.members):
            for i in touched:
                held = int(masks[i].sum())
                local[i].append(Limit(masks[i], min(count.low, held), min(count.high, held)))
        elif count.low > 0 or count.high < len(count.members):
            shared.append((count, masks))

    searches = [
        block.searcher(part, count_term)
        for block, part, count_term in zip(blocks, parts, count_terms, strict=True)
    ]
    if not shared:
        return _joined([search(limits) for search, limits in zip(searches, local, strict=True)])
    return _share_out(searches, local, shared)


def _joined(patterns: Sequence[Pattern]) -> Pattern:
    return Pattern(
        sum(pattern.log for pattern in patterns),
        np.concatenate([pattern.non_null for pattern in patterns] or [IMPOSSIBLE.non_null]),
        {j: value for pattern in patterns for j, value in pattern.values.items()},
    )


def _share_out(
    searches: Sequence[Search],
    local: Sequence[list[Limit]],
    shared: Sequence[tuple[Count, list[Bools]]],
) -> Pattern:
    """Split each shared limit into one-sided quotas, which the blocks fill between them.

    A quota asks for so many non-null features of a set, or so many null ones. Both sides of a
    range can be met by separate splits, since each only bounds what a block really has.
    """
    quotas = [(masks, count.low, True) for count, masks in shared if count.low > 0]
    quotas += [
        (masks, len(c.members) - c.high, False) for c, masks in shared if c.high < len(c.members)
    ]
    held = np.array([[mask.sum() for mask in masks] for masks, _, _ in quotas])
    needs = np.array([need for _, need, _ in quotas])
    # A block can fall short of its own size by no more than the whole set can.
    slack = held.sum(axis=1) - needs
    by_shortfall = slack < needs
    totals = np.where(by_shortfall, slack, needs)
    options = [np.minimum(held[:, i], totals) + 1 for i in range(len(searches))]
    passes = sum(prod(map(float, option)) for option in options)
    refuse_past_budget(
        passes, max(prod(map(int, totals + 1)), max(len(mask) for mask in quotas[0][0]))
    )

    def limits(i: int, shares: tuple[int, ...]) -> list[Limit]:
        out = list(local[i])
        for q, ((masks, _, non_null), share) in enumerate(zip(quotas, shares, strict=True)):
            size = int(held[q, i])
            amount = size - share if by_shortfall[q] else share
            out.append(
                Limit(masks[i], amount, size) if non_null else Limit(masks[i], 0, size - amount)
            )
        return out

    table = np.full(tuple(totals + 1), -np.inf)
    table[(0,) * len(totals)] = 0
    trail = []
    for i, search in enumerate(searches):
        splits = list(product(*map(range, options[i])))
        updated, chosen = np.full(table.shape, -np.inf), np.zeros(table.shape, dtype=int)
        for number, shares in enumerate(splits):
            source = tuple(
                slice(0, total + 1 - share) for total, share in zip(totals, shares, strict=True)
            )
            target = tuple(slice(share, None) for share in shares)
            candidate = table[source] + search(limits(i, shares)).log
            np.copyto(chosen[target], number, where=candidate > updated[target])
            np.maximum(updated[target], candidate, out=updated[target])
        table = updated
        trail.append((splits, chosen))
    if table[tuple(totals)] == -np.inf:
        return IMPOSSIBLE
    state, patterns = totals, []
    for i in reversed(range(len(searches))):
        splits, chosen = trail[i]
        shares = splits[chosen[tuple(state)]]
        patterns.append(searches[i](limits(i, shares)))
        state = state - shares
    return _joined(patterns)
