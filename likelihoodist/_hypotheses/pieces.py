"""A hypothesis as a union of pieces, in each of which all the statements hold at once."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, combinations, product
from math import comb, prod

from likelihoodist._errors import InputError
from likelihoodist._hypotheses.tree import And, Count, Hypothesis, Linear, Not, Or

MOST_PIECES = 10_000


@dataclass(frozen=True)
class Piece:
    """A polyhedron, less some subspaces, with limits on how many features are not null."""

    constraints: tuple[Linear, ...] = ()
    # Each is a set of equations that do not all hold.
    excluded: tuple[tuple[Linear, ...], ...] = ()
    counts: tuple[Count, ...] = ()

    @property
    def linear_statements(self) -> tuple[Linear, ...]:
        """Its constraints, and the equations of the subspaces that it excludes."""
        return (*self.constraints, *chain.from_iterable(self.excluded))

    @property
    def parameters(self) -> list[int]:
        """The parameters that it speaks of."""
        return sorted({index for one in self.linear_statements for index, _ in one.weights})

    def as_hypothesis(self) -> Hypothesis:
        """State the piece."""
        return And(
            (*self.constraints, *(Not(And(subspace)) for subspace in self.excluded), *self.counts)
        )

    def statements(self) -> list["Piece"]:
        """Return a piece for each of its constraints and excluded subspaces."""
        return [Piece((one,)) for one in self.constraints] + [
            Piece(excluded=(subspace,)) for subspace in self.excluded
        ]


def meet(*parts: Piece) -> Piece:
    """Intersect pieces."""
    return Piece(
        tuple(chain.from_iterable(part.constraints for part in parts)),
        tuple(chain.from_iterable(part.excluded for part in parts)),
        tuple(chain.from_iterable(part.counts for part in parts)),
    )


def refuse_past_limit(n_pieces: int) -> None:
    """Refuse a search through too many pieces."""
    if n_pieces > MOST_PIECES:
        raise InputError(
            f"The hypothesis, or its negation, splits into more than {MOST_PIECES:,} cases, which "
            "is the limit for an exact answer. State fewer conditions, or count fewer terms."
        )


def pieces(
    node: Hypothesis, null_of: Callable[[int], Hypothesis] | None = None, holds: bool = True
) -> list[Piece]:
    """List the pieces of a hypothesis, or of its negation.

    Given `null_of`, which states that a feature is null, counts are spelled out in parameters.
    """
    if isinstance(node, Not):
        return pieces(node.part, null_of, not holds)
    if isinstance(node, Linear):
        if holds:
            return [Piece((node,))]
        if node.relation == "=":
            return [Piece(excluded=((node,),))]
        return [Piece((node.reversed("<" if node.relation == "<=" else "<="),))]
    if isinstance(node, Count):
        size = len(node.members)
        spans = [(node.low, node.high)] if holds else [(0, node.low - 1), (node.high + 1, size)]
        counts = [Count(node.members, max(a, 0), min(b, size)) for a, b in spans]
        counts = [count for count in counts if count.low <= count.high]
        if null_of is None:
            return [Piece(counts=(count,)) for count in counts]
        return [
            piece for count in counts for piece in pieces(_spelled_out(count, null_of), null_of)
        ]
    assert isinstance(node, And | Or)
    if isinstance(node, And) and not holds and node.parts:
        equations = tuple(
            part for part in node.parts if isinstance(part, Linear) and part.relation == "="
        )
        if len(equations) == len(node.parts):
            return [Piece(excluded=(equations,))]
    union = isinstance(node, Or) == holds
    options: list[list[Piece]] = []
    for part in node.parts:
        options.append(pieces(part, null_of, holds))
        if len(options[-1]) > 1:
            refuse_past_limit((sum if union else prod)(map(len, options)))
    if union:
        return list(chain.from_iterable(options))
    return [meet(*choice) for choice in product(*options)]


def factors(
    node: Hypothesis, null_of: Callable[[int], Hypothesis], holds: bool = True
) -> list[list[Piece]]:
    """Write a hypothesis as an intersection of unions of pieces, without multiplying them out."""
    if isinstance(node, Not):
        return factors(node.part, null_of, not holds)
    if isinstance(node, And | Or) and isinstance(node, And) == holds:
        return [union for part in node.parts for union in factors(part, null_of, holds)]
    if isinstance(node, Count) and holds and node.low == node.high == len(node.members):
        return [pieces(null_of(int(feature)), holds=False) for feature in node.members]
    return [pieces(node, null_of, holds)]


def _spelled_out(count: Count, null_of: Callable[[int], Hypothesis]) -> Hypothesis:
    nulls = [null_of(int(feature)) for feature in count.members]

    def some(number: int, statements: list[Hypothesis]) -> Hypothesis:
        refuse_past_limit(comb(len(statements), number))
        return Or(tuple(And(chosen) for chosen in combinations(statements, number)))

    return And(
        (some(count.low, [Not(null) for null in nulls]), some(len(nulls) - count.high, nulls))
    )


def one_equation_each(piece: Piece) -> Iterator[Piece]:
    """Split a piece so that each excluded subspace is a single equation."""
    refuse_past_limit(prod(map(len, piece.excluded)))
    for chosen in product(*piece.excluded):
        yield Piece(piece.constraints, tuple((equation,) for equation in chosen), piece.counts)
