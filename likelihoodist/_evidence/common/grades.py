"""Royall's benchmarks in words, and the discount that keeps a grade from overstating.

A maximised ratio grows by chance with the dimensions that only the winning side is free in.
Where there are any, a weight is graded by the smaller of its log and z**2 / 2, for the z on that
many degrees of freedom.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._hypotheses.polyhedra import Piece, rank
from likelihoodist._hypotheses.tree import Linear
from likelihoodist._types import Bools, Ints

FAIRLY_STRONG, STRONG = np.log(8), np.log(32)
GRADES = ["strong against", "fairly strong against", "weak", "fairly strong", "strong", "ungraded"]
_GRADE_TYPE = pd.CategoricalDtype(GRADES)
_ROUNDING = 1e-12  # A weight of exactly 8 may arrive a rounding error short.
_ON_LIMIT = 1e-8  # A point this near a limit, relative to its size, is on it to solver precision.


def levels(log_weights: Any) -> Ints:
    """Count the benchmarks that each log weight reaches, from -2 to 2. NaN reaches none."""
    logs = np.asarray(log_weights)
    reached = np.zeros(logs.shape, dtype=np.int8)
    for benchmark in (FAIRLY_STRONG, STRONG):
        reached += logs >= benchmark - _ROUNDING
        reached -= logs <= _ROUNDING - benchmark
    return reached


def grades(log_weights: Any) -> pd.Categorical:
    """Grade log weights. NaN is ungraded."""
    codes = levels(log_weights) + GRADES.index("weak")
    codes[np.isnan(log_weights)] = GRADES.index("ungraded")
    return pd.Categorical.from_codes(codes, dtype=_GRADE_TYPE, validate=False)


def is_lowered(grade: pd.Series, log_weights: pd.Series) -> Bools:
    """Mark the grades that are weaker than their weights suggest, in either direction."""
    given = pd.Categorical(grade, dtype=_GRADE_TYPE)
    return np.asarray((given != grades(log_weights.to_numpy())) & (given != "ungraded"))


@dataclass(frozen=True)
class ActiveConstraints:
    """How many dimensions a best point has lost: to equations, and with the limits it meets."""

    by_equations: int
    in_all: int
    parameters: tuple[int, ...] = ()  # Those of the limits that it meets.

    @classmethod
    def at(cls, piece: Piece, values: Mapping[int, float]) -> "ActiveConstraints":
        """Count them for the best point of a piece."""

        def binds(limit: Linear) -> bool:
            parts = [float(weight) * values.get(j, math.nan) for j, weight in limit.weights]
            gap = abs(sum(parts) - float(limit.constant))
            return math.isfinite(gap) and gap <= _ON_LIMIT * sum(map(abs, parts))

        binding = Piece(tuple(c for c in piece.constraints if c.relation == "=" or binds(c)))
        equations = (c for c in piece.constraints if c.relation == "=")
        return cls(rank(equations), rank(binding.constraints), tuple(binding.parameters))


def discount_df(winner: ActiveConstraints, loser: ActiveConstraints) -> tuple[int, bool]:
    """Return the degrees of freedom of the discount, and whether they are those of a point null.

    An inequality that holds the loser counts as the equation at its end would, so ``x > 1`` is
    graded no higher than ``x != 1``. That is so even if the winner meets limits of its own.
    """
    equations, in_all = loser.by_equations - winner.by_equations, loser.in_all - winner.in_all
    if equations > 0:
        return max(equations, in_all), equations >= in_all
    return max(in_all, int(loser.in_all > loser.by_equations)), False
