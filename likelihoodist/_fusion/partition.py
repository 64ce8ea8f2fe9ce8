"""The map phi from one model's parameters to another's, and the cells into which it is cut."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import combinations, pairwise
from numbers import Real
from typing import Any

import numpy as np

from likelihoodist._errors import InputError, listed
from likelihoodist._evidence.common.weighing import Weighing, bind
from likelihoodist._hypotheses.parser import Expression, parse_linear
from likelihoodist._hypotheses.polyhedra import (
    Piece,
    Point,
    eliminate,
    meet,
    pieces,
    refuse_past_limit,
    witness,
)
from likelihoodist._hypotheses.tree import (
    TRUE,
    And,
    Count,
    Hypothesis,
    Linear,
    Or,
    compare,
    hypothesis,
    parameters_of,
    rewrite,
)

MOST_CELLS = 200


@dataclass(frozen=True)
class Cell:
    """One cell of the partition, in g's parameters."""

    label: str
    statement: Hypothesis


class Phi:
    """Some parameters of g, each as a linear expression in the parameters of f.

    Attributes
    ----------
    arguments : list of int
        The parameters of f that it depends on.
    image : tuple of Linear
        The limits on the values that it can take, to which g is confined.
    """

    def __init__(self, phi: Mapping[Any, str], f: Weighing, g: Weighing) -> None:
        if not isinstance(phi, Mapping) or not phi:
            raise TypeError(
                "`phi` maps parameters of g to expressions in those of f, as in {'total': 'a + b'}."
            )
        self.g, self.names = g, g.vocabulary.names
        self.text = "; ".join(f"{name} = {expression}" for name, expression in phi.items())
        self.expressions: dict[int, Expression] = {}
        for name, expression in phi.items():
            columns = g.vocabulary.find(str(name))
            if columns is None or len(columns) > 1:
                cause = g.vocabulary.unknown(name) if columns is None else f"{name!r} is a term."
                raise InputError(f"The keys of `phi` are single parameters of g. {cause}")
            self.expressions[columns[0]] = parse_linear(str(expression), f.vocabulary)
        self.arguments = sorted({j for one in self.expressions.values() for j in one.weights})
        self.image = self._project(f.bounds(self.arguments))

    def _project(self, bounds: Iterable[Linear]) -> tuple[Linear, ...]:
        shift = len(self.names)  # f's parameters are numbered after g's.

        def shifted(weights: Iterable[tuple[int, Fraction]]) -> tuple[tuple[int, Fraction], ...]:
            return tuple((j + shift, weight) for j, weight in sorted(weights))

        constraints = [replace(bound, weights=shifted(bound.weights)) for bound in bounds] + [
            Linear(((key, Fraction(-1)), *shifted(one.weights.items())), "=", -one.constant)
            for key, one in self.expressions.items()
        ]
        for j in self.arguments:
            constraints = eliminate(constraints, j + shift)[0]
        return tuple(constraint for constraint in constraints if constraint.weights)

    def bind(self, statement: str | Hypothesis) -> Hypothesis:
        """Resolve a statement about phi, into linear ones."""

        def spelled_out(leaf: Hypothesis) -> Hypothesis:
            if not isinstance(leaf, Count):
                return leaf
            return Or(tuple(piece.as_hypothesis() for piece in pieces(leaf, self.g.null_of)))

        bound = rewrite(bind(self.g, statement), spelled_out)
        if strays := sorted(parameters_of(bound) - set(self.expressions)):
            raise InputError(
                f"'{hypothesis(statement)!r}' speaks of {listed(self.names[strays])}, which `phi` "
                "does not define. Cells and `given` are statements about the keys of `phi`."
            )
        return bound

    def substituted(self, statement: Hypothesis) -> Hypothesis:
        """Restate a bound statement in f's parameters."""

        def substitute(leaf: Hypothesis) -> Hypothesis:
            assert isinstance(leaf, Linear)
            parts = (self.expressions[j] * weight for j, weight in leaf.weights)
            return sum(parts, Expression(-leaf.constant)).versus_zero(leaf.relation)

        return rewrite(statement, substitute)

    def shown(self, point: Point) -> str:
        """Write a point."""
        return ", ".join(
            f"{self.names[j]} = {float(point.get(j, 0)):.15g}" for j in self.expressions
        )


def read_partition(partition: Sequence[Any], phi: Phi) -> list[Cell]:
    """Read statements or cut points as cells that are disjoint, and that cover phi's values."""
    if isinstance(partition, str | Hypothesis) or not isinstance(partition, Iterable):
        raise TypeError("`partition` is a list of hypotheses, or of cut points.")
    partition = list(partition)
    if len(partition) > MOST_CELLS:
        raise InputError(
            f"The partition has {len(partition):,} entries, and the limit is {MOST_CELLS}."
        )
    if not partition:
        return [Cell("everywhere", TRUE)]
    if all(isinstance(cut, Real) for cut in partition):
        return _between([float(cut) for cut in partition], phi)
    cells = [Cell(repr(hypothesis(cell)), phi.bind(cell)) for cell in partition]
    space = Piece(phi.image + phi.g.bounds(phi.expressions))
    _refuse_overlap(cells, space, phi)
    _refuse_gap(cells, space, phi)
    return cells


def _between(cuts: list[float], phi: Phi) -> list[Cell]:
    if len(phi.expressions) > 1 or not np.isfinite(cuts).all() or (np.diff(cuts) <= 0).any():
        raise InputError("Cut points must be finite and increasing, and need a `phi` with one key.")
    (key,) = phi.expressions
    name = phi.names[key]
    middle = (
        Cell(
            f"{low:.15g} < {name} <= {high:.15g}",
            And((compare(key, ">", low), compare(key, "<=", high))),
        )
        for low, high in pairwise(cuts)
    )
    return [
        Cell(f"{name} <= {cuts[0]:.15g}", compare(key, "<=", cuts[0])),
        *middle,
        Cell(f"{name} > {cuts[-1]:.15g}", compare(key, ">", cuts[-1])),
    ]


def _refuse_overlap(cells: list[Cell], space: Piece, phi: Phi) -> None:
    parts = [(cell, piece) for cell in cells for piece in pieces(cell.statement)]
    if len(parts) > 2 * MOST_CELLS:
        raise InputError(
            f"The cells fall into {len(parts):,} convex parts, and the limit is {2 * MOST_CELLS}."
        )
    for (one, first), (other, second) in combinations(parts, 2):
        if one is not other and (point := witness(meet(space, first, second))) is not None:
            raise InputError(
                f"The cells {one.label!r} and {other.label!r} overlap: both hold "
                f"{phi.shown(point)}. Make each point belong to one cell."
            )


def _refuse_gap(cells: list[Cell], space: Piece, phi: Phi) -> None:
    # Cells are taken away one at a time, and empty remainders dropped, to keep the list short.
    left = [space]
    for cell in cells:
        inside = pieces(cell.statement)
        outside = _disjoint(pieces(cell.statement, holds=False))
        remainders = []
        for part in left:
            if all(witness(meet(part, piece)) is None for piece in inside):
                remainders.append(part)
            else:
                cut = (meet(part, piece) for piece in outside)
                remainders += [rest for rest in cut if witness(rest) is not None]
        left = remainders
        refuse_past_limit(len(left))
    if left:
        raise InputError(
            f"The cells leave a gap: none holds {phi.shown(witness(left[0]) or {})}. Add or widen "
            "a cell."
        )


def _disjoint(outside: list[Piece]) -> list[Piece]:
    """Make the half-spaces outside a polyhedron disjoint, so that no point is tracked twice."""
    if not all(len(piece.constraints) == 1 and not piece.excluded for piece in outside):
        return outside
    before = [pieces(piece.constraints[0], holds=False)[0] for piece in outside]
    return [meet(piece, *before[:i]) for i, piece in enumerate(outside)]
