"""A hypothesis as a union of pieces, and whether a piece holds any point.

In a piece all the statements hold at once. Fourier-Motzkin elimination tells if it is empty.

A supremum over an open set equals that over its closure, unless the set is empty. No tolerance
can tell ``0 < x < 1e-12`` from ``0 < x < 0``, so this is done in fractions.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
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


Point = dict[int, Fraction]
_MOST_INEQUALITIES = 5_000


def _weight(statement: Linear, index: int) -> Fraction:
    return next((weight for j, weight in statement.weights if j == index), Fraction(0))


def _cancel(first: Linear, second: Linear, index: int) -> Linear:
    """Add to `first` the multiple of `second` that removes a parameter."""
    factor = -_weight(first, index) / _weight(second, index)
    weights = dict(first.weights)
    for j, weight in second.weights:
        weights[j] = weights.get(j, 0) + factor * weight
    kept = sorted((j, weight) for j, weight in weights.items() if weight)
    size = abs(kept[0][1]) if kept else 1  # Normalised, so that repeats can be recognised.
    relation = "<" if second.relation == "<" else first.relation
    constant = (first.constant + factor * second.constant) / size
    return Linear(tuple((j, weight / size) for j, weight in kept), relation, constant)


def eliminate(constraints: Iterable[Linear], index: int) -> tuple[list[Linear], list[Linear]]:
    """Project a parameter away. Return the constraints that are left, and those that held it."""
    left: list[Linear] = []
    held: list[Linear] = []
    for statement in constraints:
        (held if any(j == index for j, _ in statement.weights) else left).append(statement)
    if pivot := next(([s] for s in held if s.relation == "="), None):
        return left + [_cancel(s, pivot[0], index) for s in held if s is not pivot[0]], pivot
    above = [s for s in held if _weight(s, index) > 0]
    below = [s for s in held if _weight(s, index) < 0]
    if len(above) * len(below) > _MOST_INEQUALITIES:
        raise InputError(
            "The hypothesis ties too many parameters together by inequalities: checking it takes "
            f"more than the limit of {_MOST_INEQUALITIES:,} derived ones. State fewer conditions."
        )
    return left + list(dict.fromkeys(_cancel(a, b, index) for a in above for b in below)), held


def satisfied(statement: Linear, point: Point) -> bool:
    """Tell whether a statement holds at a point."""
    gap = statement.constant - sum(weight * point.get(j, 0) for j, weight in statement.weights)
    return (
        gap == 0
        if statement.relation == "="
        else gap > 0 or (gap == 0 and statement.relation == "<=")
    )


def _inner_point(constraints: Iterable[Linear]) -> Point | None:
    """Return a point of a polyhedron that is on none of its faces that can be avoided."""
    left = list(constraints)
    # A parameter that no statement ties to another is solved by itself, which keeps the time for
    # thousands of them in proportion.
    tied = {j for statement in left if len(statement.weights) > 1 for j, _ in statement.weights}
    apart: dict[int | None, list[Linear]] = {}
    for statement in left:
        alone = next((j for j, _ in statement.weights if j not in tied), None)
        apart.setdefault(alone, []).append(statement)
    point: Point = {}
    for statements in apart.values():
        if (part := _point_by_elimination(statements)) is None:
            return None
        point |= part
    return point


def _point_by_elimination(left: list[Linear]) -> Point | None:
    steps = []
    while present := {j for statement in left for j, _ in statement.weights}:
        # Equations go first, since they add no constraints.
        solvable = (s.weights[0][0] for s in left if s.relation == "=" and s.weights)
        index = next(solvable, min(present))
        left, held = eliminate(left, index)
        steps.append((index, held))
    point: Point = {}
    if not all(satisfied(statement, point) for statement in left):
        return None
    for index, held in reversed(steps):
        lows, highs = [], []
        for statement in held:
            others = sum(w * point.get(j, 0) for j, w in statement.weights if j != index)
            weight = _weight(statement, index)
            if weight > 0 or statement.relation == "=":
                highs.append((statement.constant - others) / weight)
            if weight < 0 or statement.relation == "=":
                lows.append((statement.constant - others) / weight)
        if lows and highs:
            point[index] = (max(lows) + min(highs)) / 2
        else:
            point[index] = max(lows) + 1 if lows else min(highs) - 1 if highs else Fraction(0)
    return point


def with_equations(piece: Piece) -> Piece:
    """Turn into equations the inequalities that leave no room, as in ``abs(x) <= 0``."""
    constraints = piece.constraints
    if sum(c.relation == "<=" for c in constraints) < 2:
        return piece
    if (point := _inner_point(constraints)) is None:
        return piece
    equations = (replace(c, relation="=") for c in constraints)
    pairs = zip(equations, constraints, strict=True)
    return replace(piece, constraints=tuple(e if satisfied(e, point) else c for e, c in pairs))


def with_corners(piece: Piece, bounds: tuple[Linear, ...]) -> Piece:
    """Spell out the bounds that a piece must meet: two variances that add up to 0 are each 0."""
    if not bounds or all(len(c.weights) < 2 for c in piece.constraints):
        return piece
    if (point := _inner_point(piece.constraints + bounds)) is None:
        return piece
    met = [edge for bound in bounds if satisfied(edge := replace(bound, relation="="), point)]
    return replace(piece, constraints=tuple(reduced([*met, *piece.constraints]))) if met else piece


def reduced(constraints: Iterable[Linear]) -> list[Linear]:
    """Rewrite constraints that can hold, so that each equation's first parameter is in no other.

    The equations of a subspace are then the same, but for their order and scale, however they
    were written. Constraints that the equations imply are left out.
    """
    left = list(constraints)
    solved: list[Linear] = []
    while equations := [s for s in left if s.relation == "=" and s.weights]:
        pivot = min(equations, key=lambda statement: statement.weights[0][0])
        index = pivot.weights[0][0]
        left.remove(pivot)
        solved, left = (
            [_cancel(s, pivot, index) if _weight(s, index) else s for s in statements]
            for statements in (solved, left)
        )
        solved.append(pivot)
    return solved + [statement for statement in dict.fromkeys(left) if statement.weights]


def rank(statements: Iterable[Linear]) -> int:
    """Return how many of the statements' left sides are linearly independent."""
    left, found = [Linear(s.weights, "=", Fraction(0)) for s in statements], 0
    while left := [statement for statement in left if statement.weights]:
        left, found = eliminate(left, left[0].weights[0][0])[0], found + 1
    return found


def witness(piece: Piece) -> Point | None:
    """Return a point of the piece, or None if it is empty. Parameters left out are 0."""
    constraints = piece.constraints
    point = _inner_point(constraints)
    pending = list(piece.excluded)
    # A polyhedron that is not inside a subspace keeps its dimension on one side of it.
    while point is not None:
        here = point
        subspace = next(
            (f for f in pending if all(satisfied(equation, here) for equation in f)), None
        )
        if subspace is None:
            return point
        pending.remove(subspace)
        sides = (s for e in subspace for s in (Linear(e.weights, "<", e.constant), e.reversed("<")))
        point = None
        for side in sides:
            if (point := _inner_point((*constraints, side))) is not None:
                constraints += (side,)
                break
    return None
