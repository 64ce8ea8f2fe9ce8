"""What the weighings of one regression share: each piece of a hypothesis is a constrained refit."""

import heapq
from collections.abc import Callable, Iterable
from itertools import count
from typing import Any

import numpy as np

from likelihoodist._distributions import pvalue
from likelihoodist._errors import InputError
from likelihoodist._evidence.common.grades import discount_df
from likelihoodist._evidence.common.nulls import NullTests
from likelihoodist._evidence.common.weighing import Best, PureWeighing, Verdict
from likelihoodist._evidence.fits.fit import Fit
from likelihoodist._evidence.regression.log_ratios import Regression, Restricted
from likelihoodist._hypotheses.polyhedra import Piece, factors, meet, with_equations
from likelihoodist._hypotheses.tree import TRUE, Count, Hypothesis

MOST_BRANCHES = 2_000


class RefitWeighing(PureWeighing):
    """The `detail` of each best point is its `Restricted` fit and its `ActiveConstraints`."""

    regression: Regression
    fit: Fit

    def moves(self) -> int:
        return self.fit.moves

    def search_intervals(self, tests: NullTests, features: Iterable[int]) -> None:
        """Weigh some features against an interval null, though its nearer end may not be best."""
        for feature in features:
            not_null = Count(np.array([feature]), 1, 1)
            outside, inside = self.supremum(not_null), self.supremum(~not_null)
            tests.log_w[feature] = outside.log - inside.log
            if inside.detail is not None:
                tests.z[feature] = self.regression.z_value(inside.detail[0], 1)
            log_w = tests.log_w[feature]
            tests.gain[feature] = tests.z[feature] ** 2 / 2 if log_w > 0 else log_w

    def best_piece(
        self, h: Hypothesis, refit: Callable[[Piece], Restricted | None]
    ) -> tuple[Piece, Restricted] | None:
        """Pick a piece from each union, by best-first search: more constraints never fit better."""
        unions = factors(h, self.null_of)
        forced = meet(*(union[0] for union in unions if len(union) == 1))
        choices = sorted((union for union in unions if len(union) != 1), key=len)
        budget, order = MOST_BRANCHES + 1 + sum(map(len, choices)), count()
        # An entry waits under its parent's log ratio until it is fitted. Deeper ones go first.
        queue: list[tuple[float, int, bool, int, int, Piece, Any]] = []

        def push(bound: float, left: int, piece: Piece, best: Restricted | None = None) -> None:
            size = len(piece.constraints)
            heapq.heappush(queue, (bound, left, best is None, size, next(order), piece, best))

        push(0.0, len(choices), forced)
        while queue:
            bound, left, _, _, _, piece, best = heapq.heappop(queue)
            if best is None:
                if (budget := budget - 1) < 0:
                    raise InputError(
                        f"The hypothesis takes more refits than the limit of {MOST_BRANCHES:,}. "
                        "State fewer conditions, or count fewer terms."
                    )
                best = refit(piece := with_equations(piece))
                if best is not None and best.log_ratio < np.inf:
                    push(best.log_ratio, left, piece, best)
            elif left:
                for option in choices[-left]:
                    push(bound, left - 1, meet(piece, option))
            else:
                return piece, best
        return None

    def verdict(
        self, sides: tuple[Hypothesis, Hypothesis], given: Hypothesis, bests: tuple[Best, Best]
    ) -> Verdict:
        log = bests[0].log - bests[1].log
        if bests[1].detail is None:
            return Verdict(log)
        (winner, winner_active), (loser, loser_active) = bests[0].detail, bests[1].detail
        df, is_point = discount_df(winner_active, loser_active)
        if not df:
            return Verdict(log)
        z = self.regression.z_value(loser, df, winner)
        graded = min(log, z**2 / 2)
        if not is_point:
            return Verdict(graded)
        # A p-value belongs only to a test against the unrestricted model.
        plain = given is TRUE and winner.log_ratio == 0 and not winner_active.by_equations
        return Verdict(graded, df, float(pvalue(z)) if plain else None)
