"""Fusion of any two models (Bickel, 2015, equations 16 to 22).

    L(H | S) = max over cells I of  L_f(H | phi in I and S) * L_g(I | S)

The cells and S are statements about g's parameters. Substituting phi makes them statements about
f's, so each factor is a question that a pure model already answers.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from likelihoodist._errors import InputError
from likelihoodist._evidence.common.grades import FAIRLY_STRONG
from likelihoodist._evidence.common.weighing import (
    NOWHERE,
    Best,
    Description,
    ImpossibleCondition,
    Verdict,
    Weighing,
)
from likelihoodist._fusion.base import Fusion
from likelihoodist._fusion.partition import Cell, Phi, read_partition
from likelihoodist._hypotheses.tree import TRUE, And, Count, Hypothesis, Not
from likelihoodist._types import Floats, Ints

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
            return ", ".join(str(names[j]) for j, own in sides.items() if own[side].detail is cell)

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
