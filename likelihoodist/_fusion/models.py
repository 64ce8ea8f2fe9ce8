"""Fusion of any two models (Bickel, 2015, equations 16 to 22).

    L(H | S) = max over cells I of  L_f(H | phi in I and S) * L_g(I | S)

The cells and S are statements about g's parameters. Substituting phi makes them statements about
f's, so each factor is a question that a pure model already answers.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._errors import InputError, listed
from likelihoodist._evidence.feature_weighing import FeatureWeighing
from likelihoodist._evidence.grades import FAIRLY_STRONG
from likelihoodist._evidence.nulls import NullTests
from likelihoodist._evidence.weighing import (
    NOWHERE,
    Best,
    Description,
    ImpossibleCondition,
    Verdict,
    Weighing,
)
from likelihoodist._hypotheses.geometry import Point, eliminate, witness
from likelihoodist._hypotheses.parser import Expression, parse_linear
from likelihoodist._hypotheses.pieces import Piece, meet, pieces, refuse_past_limit
from likelihoodist._hypotheses.tree import (
    TRUE,
    And,
    Count,
    Hypothesis,
    Linear,
    Or,
    compare,
    hypothesis,
    leaves,
    rewrite,
)
from likelihoodist._types import Floats, Ints

MOST_CELLS = 200


@dataclass(frozen=True)
class Cell:
    """One cell of the partition, in g's parameters."""

    label: str
    statement: Hypothesis


class ModelFusion(Weighing):
    """Support for hypotheses about f, fused with g over a partition of phi."""

    fused = True

    def __init__(
        self,
        f: Weighing,
        g: Weighing,
        phi: Mapping[Any, str],
        partition: Sequence[Any],
        coarse: Description,
    ) -> None:
        if f.fused:
            raise InputError(
                "`f` is already fused, so it cannot be confined to a cell. Pass the pure result."
            )
        if not isinstance(phi, Mapping) or not phi:
            raise TypeError(
                "`phi` maps parameters of g to expressions in those of f, as in {'total': 'a + b'}."
            )
        self.f, self.g, self._coarse = f, g, coarse
        self.vocabulary, self.null = f.vocabulary, f.null
        self._definitions = [f"{name} = {expression}" for name, expression in phi.items()]
        self.phi: dict[int, Expression] = {}
        for name, expression in phi.items():
            columns = g.vocabulary.find(str(name))
            if columns is None or len(columns) > 1:
                raise InputError(
                    f"The keys of `phi` are parameters of g. {g.vocabulary.unknown(name)}"
                )
            self.phi[columns[0]] = parse_linear(str(expression), f.vocabulary)
        self._image = self._reachable()
        self.cells = self._read_cells(partition)
        self._check_partition()

    def _reachable(self) -> tuple[Linear, ...]:
        """Describe the values that phi can take, which are the space that g is confined to."""
        shift = len(self.g.vocabulary.names)  # f's parameters are numbered after g's.
        used = sorted({j for expression in self.phi.values() for j in expression.weights})
        constraints = [
            replace(b, weights=tuple((j + shift, w) for j, w in b.weights))
            for b in self.f.bounds(used)
        ]
        for key, expression in self.phi.items():
            moved = tuple((j + shift, weight) for j, weight in sorted(expression.weights.items()))
            constraints.append(
                Linear((*compare(key, ">=", 0).weights, *moved), "=", -expression.constant)
            )
        for j in used:
            constraints = eliminate(constraints, j + shift)[0]
        return tuple(constraint for constraint in constraints if constraint.weights)

    def bind_given(self, statement: str | Hypothesis) -> Hypothesis:
        def spell_out(leaf: Hypothesis) -> Hypothesis:
            if not isinstance(leaf, Count):
                return leaf
            return Or(
                tuple(
                    And((*p.constraints, *(~And(flat) for flat in p.excluded)))
                    for p in pieces(leaf, self.g.null_of)
                )
            )

        bound = rewrite(self.g.bind(statement), spell_out)
        named = {j for leaf in leaves(bound) if isinstance(leaf, Linear) for j, _ in leaf.weights}
        if strays := sorted(named - set(self.phi)):
            raise InputError(
                f"{hypothesis(statement)!r} speaks of {listed(self.g.vocabulary.names[strays])}, "
                "which `phi` does not define. Cells and `given` are statements about the keys of "
                "`phi`."
            )
        return bound

    def _read_cells(self, partition: Sequence[Any]) -> list[Cell]:
        if isinstance(partition, str | Hypothesis) or not isinstance(partition, Iterable):
            raise TypeError("`partition` is a list of hypotheses, or of cut points.")
        partition = list(partition)
        if len(partition) > MOST_CELLS:
            raise InputError(
                f"The partition has {len(partition):,} cells, and the limit is {MOST_CELLS}."
            )
        if not partition:
            return [Cell("everywhere", TRUE)]
        if not all(isinstance(cut, Real) for cut in partition):
            return [Cell(repr(hypothesis(cell)), self.bind_given(cell)) for cell in partition]
        if len(self.phi) > 1 or not np.isfinite(partition).all() or (np.diff(partition) <= 0).any():
            raise InputError(
                "Cut points must be finite and increasing, and need a `phi` with one key."
            )
        (key,) = self.phi
        name, cells = self.g.vocabulary.names[key], []
        for low, high in zip([None, *partition], [*partition, None], strict=True):
            limits = [compare(key, ">", low)] if low is not None else []
            limits += [compare(key, "<=", high)] if high is not None else []
            label = (
                f"{name} > {low:g}"
                if high is None
                else f"{name} <= {high:g}"
                if low is None
                else f"{low:g} < {name} <= {high:g}"
            )
            cells.append(Cell(label, And(tuple(limits))))
        return cells

    def _check_partition(self) -> None:
        space = Piece(self._image + self.g.bounds(self.phi))

        def shown(point: Point) -> str:
            return ", ".join(
                f"{self.g.vocabulary.names[j]} = {float(point.get(j, 0)):.15g}" for j in self.phi
            )

        inside = [pieces(cell.statement) for cell in self.cells]
        for i, j in combinations(range(len(inside)), 2):
            for shared in (meet(space, a, b) for a in inside[i] for b in inside[j]):
                if (point := witness(shared)) is not None:
                    raise InputError(
                        f"The cells {self.cells[i].label!r} and {self.cells[j].label!r} overlap: "
                        f"both hold {shown(point)}. Make each point belong to one cell."
                    )
        # Cells are taken away one at a time, and empty remainders dropped, to keep the list short.
        left = [space]
        for cell in self.cells:
            outside = _disjoint_complement(pieces(cell.statement, holds=False))
            left = [rest for a in left for b in outside if witness(rest := meet(a, b)) is not None]
            refuse_past_limit(len(left))
        if left:
            raise InputError(
                f"The cells leave a gap: none holds {shown(witness(left[0]) or {})}. Add or widen "
                "a cell."
            )

    def _in_f(self, statement: Hypothesis) -> Hypothesis:
        def substitute(leaf: Hypothesis) -> Hypothesis:
            assert isinstance(leaf, Linear)
            total = sum(
                (self.phi[j] * weight for j, weight in leaf.weights), Expression(-leaf.constant)
            )
            return total.versus_zero(leaf.relation)

        return rewrite(statement, substitute)

    def _cell_supports(self, given: Hypothesis) -> list[tuple[Cell, float, Hypothesis, float]]:
        """Return each cell, its L_g, its statement in f's parameters, and f's support for that."""
        within = [And((cell.statement, given, *self._image)) for cell in self.cells]
        log_g = np.array([self.g.best(statement).log for statement in within])
        if log_g.max() == -np.inf:
            raise ImpossibleCondition
        in_f = [self._in_f(And((cell.statement, given))) for cell in self.cells]
        log_f = [self.f.best(statement).log for statement in in_f]
        return list(zip(self.cells, (log_g - log_g.max()).tolist(), in_f, log_f, strict=True))

    @cached_property
    def _unconditional(self) -> list[tuple[Cell, float, Hypothesis, float]]:
        return self._cell_supports(TRUE)

    def best(self, h: Hypothesis, given: Hypothesis = TRUE) -> Best:
        cells = self._unconditional if given is TRUE else self._cell_supports(given)
        best = NOWHERE
        for cell, log_g, in_f, log_f in sorted(cells, key=lambda entry: -entry[1]):
            if log_g > best.log and log_f > -np.inf:
                found = self.f.best(And((h, in_f)))
                log = min(found.log - log_f, 0.0) + log_g
                if log > best.log:
                    best = Best(log, found.values, f"in the cell {cell.label}", (cell, found))
        return best

    def verdict(
        self, sides: tuple[Hypothesis, Hypothesis], given: Hypothesis, bests: tuple[Best, Best]
    ) -> Verdict:
        log = bests[0].log - bests[1].log
        # f's free parameters gain as much by chance here as in the pure model.
        pure = self.f.best(sides[0]), self.f.best(sides[1])
        if pure[0].log <= pure[1].log or pure[1].log == -np.inf:
            return Verdict(log)
        chance = pure[0].log - pure[1].log - self.f.verdict(sides, TRUE, pure).log
        return Verdict(max(log - chance, 0.0))

    def tests(self) -> NullTests:
        return self.f.tests()

    def null_of(self, feature: int) -> Hypothesis:
        return self.f.null_of(feature)

    def bounds(self, parameters: Iterable[int]) -> tuple[Linear, ...]:
        return self.f.bounds(parameters)

    def set_pvalue(self, members: Ints) -> float:
        return self.f.set_pvalue(members)

    def _affected(self) -> Ints:
        """Return the features whose weights fusion can change: not those independent of phi."""
        usable = self.tests().usable
        if not isinstance(self.f, FeatureWeighing):
            return usable
        return np.intersect1d(
            usable, [j for expression in self.phi.values() for j in expression.weights]
        )

    @cached_property
    def _sides(self) -> dict[int, tuple[Best, Best]]:
        statements = {int(j): Count(np.array([j]), 1, 1) for j in self._affected()}
        return {j: (self.best(h), self.best(~h)) for j, h in statements.items()}

    def feature_weights(self) -> tuple[Floats, Floats]:
        tests = self.tests()
        log_w, graded = tests.log_w.copy(), tests.graded.copy()
        for j, (non_null, null) in self._sides.items():
            fused = non_null.log - null.log
            chance = np.nan_to_num(log_w[j] - graded[j])
            doubtful = fused < 0 and not self.null.is_point and log_w[j] > -FAIRLY_STRONG
            log_w[j], graded[j] = (
                fused,
                max(fused - chance, 0) if fused > 0 else 0 if doubtful else fused,
            )
        return log_w, graded

    def cell_table(self) -> pd.DataFrame:
        """Return each cell's support, and the features for which it decides each side."""
        names = self.tests().features.names
        rows = []
        for cell, log_g, _, log_f in self._unconditional:
            decided = [
                [
                    str(names[j])
                    for j, sides in self._sides.items()
                    if sides[side].detail and sides[side].detail[0] is cell
                ]
                for side in (0, 1)
            ]
            rows.append([log_g, log_f, *(", ".join(own) for own in decided)])
        index = pd.Index([cell.label for cell in self.cells], name="cell")
        return pd.DataFrame(rows, index, ["log_l_g", "log_l_f", "decides_not_null", "decides_null"])

    def describe(self, fit: Description) -> Description:
        pure = self.f.describe(fit)
        facts = [("Fused with", self._coarse.title), ("phi", "; ".join(self._definitions))]
        note = (
            "The second model weighs the cells, and the first weighs hypotheses within each cell."
        )
        return replace(
            pure,
            title="Evidence from two fused models",
            facts=pure.facts + facts,
            notes=[note, *pure.notes],
        )


def _disjoint_complement(outside: list[Piece]) -> list[Piece]:
    """Make the half-spaces outside a polyhedron disjoint, so that no point is tracked twice."""
    if not all(len(piece.constraints) == 1 and not piece.excluded for piece in outside):
        return outside
    before = [pieces(piece.constraints[0], holds=False)[0] for piece in outside]
    return [meet(piece, *before[:i]) for i, piece in enumerate(outside)]
