"""Fusion of any two models (Bickel, 2015, equations 16 to 22).

L(H | S) = max over cells I of  L_f(H | phi in I and S) * L_g(I | S)

The cells and S are statements about g's parameters. Substituting phi makes them statements about
f's, so each factor is a question that a pure model already answers.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import combinations, pairwise
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from likelihoodist._errors import InputError, listed
from likelihoodist._evidence.common.grades import FAIRLY_STRONG
from likelihoodist._evidence.common.weighing import (
    NOWHERE,
    Best,
    Description,
    ImpossibleCondition,
    Verdict,
    Weighing,
    bind,
)
from likelihoodist._fusion.fused_weighing import Fusion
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
    Not,
    Or,
    compare,
    hypothesis,
    parameters_of,
    rewrite,
)
from likelihoodist._types import Floats, Ints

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


MOST_AFFECTED = 500


class _Weighed(NamedTuple):
    """A cell, within a condition."""

    cell: Cell
    log_g: float
    in_f: Hypothesis  # Its statement in f's parameters.
    log_f: float


class ModelFusion(Fusion[Weighing]):
    """Support for hypotheses about f, fused with g over a partition of phi."""

    def __init__(
        self,
        f: Weighing,
        g: Weighing,
        phi: Mapping[Any, str],
        partition: Sequence[Any],
        coarse: Description,
    ) -> None:
        super().__init__(f)
        self.g, self._coarse = g, coarse
        self.phi = Phi(phi, f, g)
        self.cells = read_partition(partition, self.phi)
        self._kept: dict[tuple[str, int], Any] = {}  # By name, and by the moves so far.
        self._weighed_cells(TRUE)  # So that a model that cannot weigh its cells says so now.

    def moves(self) -> int:
        return self.f.moves() + self.g.moves()

    def bind_given(self, statement: str | Hypothesis) -> Hypothesis:
        return self.phi.bind(statement)

    def _weighed_cells(self, given: Hypothesis) -> list[_Weighed]:
        key = "cells", self.moves()
        if given is TRUE and key in self._kept:
            return self._kept[key]
        within = [And((cell.statement, given)) for cell in self.cells]
        log_g = np.array([self.g.best(And((one, *self.phi.image))).log for one in within])
        if log_g.max() == -np.inf:
            raise ImpossibleCondition
        in_f = [self.phi.substituted(one) for one in within]
        log_f = [self.f.best(one).log for one in in_f]
        weighed = list(map(_Weighed, self.cells, (log_g - log_g.max()).tolist(), in_f, log_f))
        if given is TRUE:
            self._kept[key] = weighed
        return weighed

    def _fused_best(self, h: Hypothesis, given: Hypothesis) -> Best:
        best = NOWHERE
        for cell, log_g, in_f, log_f in sorted(self._weighed_cells(given), key=lambda w: -w.log_g):
            if log_g > best.log and log_f > -np.inf:
                found = self.f.best(And((h, in_f)))
                log = min(found.log - log_f, 0.0) + log_g
                if log > best.log:
                    best = Best(log, found.values, f"in the cell {cell.label}", cell)
        return best

    def is_gradable(self, h: Hypothesis) -> bool:
        return self.f.is_gradable(h)

    def verdict(
        self, sides: tuple[Hypothesis, Hypothesis], given: Hypothesis, bests: tuple[Best, Best]
    ) -> Verdict:
        log, winner = bests[0].log - bests[1].log, sides[0]
        if not self.null.is_point and isinstance(winner, Not) and isinstance(winner.part, Count):
            # A feature is graded as inside an interval only when its own 1/8 interval is.
            doubtful = self.tests().log_w[winner.part.members] > -FAIRLY_STRONG
            if doubtful.sum() >= winner.part.low > 0:
                return Verdict(0.0)
        # f's free parameters gain as much by chance here as they do in f alone.
        alone = self.f.best(sides[0]), self.f.best(sides[1])
        if alone[0].log <= alone[1].log or alone[1].log == -np.inf:
            return Verdict(log)
        chance = alone[0].log - alone[1].log - self.f.verdict(sides, TRUE, alone).log
        return Verdict(max(log - chance, 0.0))

    def shown(self) -> Ints | slice:
        return self.f.shown()

    def counted(self) -> Ints:
        return self.f.counted()

    def set_pvalue(self, members: Ints) -> float:
        return self.f.set_pvalue(members)

    def _sides(self) -> dict[int, tuple[Best, Best]]:
        """Weigh "not null" and "null" for each feature, but for those independent of phi."""
        if (key := ("sides", self.moves())) not in self._kept:
            affected = self.f.affected_by(self.phi.arguments)
            if len(affected) > MOST_AFFECTED:
                raise InputError(
                    f"The second model bears on {len(affected):,} features, and the limit for a "
                    f"table is {MOST_AFFECTED}. Use weigh() for those that matter."
                )
            statements = {int(j): _not_null(j) for j in affected}
            self._kept[key] = {j: (self.best(h), self.best(~h)) for j, h in statements.items()}
        return self._kept[key]

    def feature_weights(self) -> tuple[Floats, Floats]:
        log_w, graded = (values.copy() for values in self.f.feature_weights())
        for j, bests in self._sides().items():
            log_w[j] = bests[0].log - bests[1].log
            graded[j] = self.graded((h := _not_null(j), ~h), TRUE, bests).log
        return log_w, graded

    def cell_table(self) -> pd.DataFrame:
        """Return each cell's support, and the features for which it decides each side."""
        names, sides = self.tests().features.names, self._sides()

        def decided(cell: Cell, side: int) -> str:
            return ", ".join(
                str(names[j]) for j, bests in sides.items() if bests[side].detail is cell
            )

        rows = [
            (log_g, log_f, decided(cell, 0), decided(cell, 1))
            for cell, log_g, _, log_f in self._weighed_cells(TRUE)
        ]
        index = pd.Index([cell.label for cell in self.cells], name="cell")
        return pd.DataFrame(rows, index, ["log_l_g", "log_l_f", "decides_not_null", "decides_null"])

    def describe(self, fit: Description) -> Description:
        pure = self.f.describe(fit)
        facts = [("Fused with", self._coarse.title), ("phi", self.phi.text)]
        note = (
            "The second model weighs the cells, and the first weighs hypotheses within each cell."
        )
        return replace(
            pure,
            title="Evidence from two fused models",
            facts=pure.facts + facts,
            notes=[note, *pure.notes],
        )


def _not_null(feature: int) -> Count:
    return Count(np.array([feature]), 1, 1)
