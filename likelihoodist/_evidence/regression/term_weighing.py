"""The pure model of one regression: each piece of a hypothesis is a constrained refit."""

import heapq
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._distributions import pvalue
from likelihoodist._errors import InputError, listed, warn
from likelihoodist._evidence.common.features import ROUNDS_TO_ZERO, UNDEFINED_CURVE
from likelihoodist._evidence.common.grades import ActiveConstraints, discount_df
from likelihoodist._evidence.common.nulls import Null, NullTests
from likelihoodist._evidence.common.weighing import (
    NOWHERE,
    Best,
    Description,
    PureWeighing,
    Verdict,
    log_weight,
)
from likelihoodist._evidence.fits.fit import Fit, per_optimum
from likelihoodist._evidence.regression.interactions import Scope
from likelihoodist._evidence.regression.log_ratios import Regression, Restricted
from likelihoodist._evidence.regression.term_block import TermBlock, refuse_too_many
from likelihoodist._evidence.regression.terms import Terms
from likelihoodist._hypotheses.polyhedra import Piece, factors, meet, with_corners, with_equations
from likelihoodist._hypotheses.tokens import Vocabulary
from likelihoodist._hypotheses.tree import (
    TRUE,
    And,
    Count,
    Hypothesis,
    Linear,
    all_zero,
    leaves,
    parameters_of,
)
from likelihoodist._types import Ints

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
        has_missed = False
        while queue:
            bound, left, _, _, _, piece, best = heapq.heappop(queue)
            if best is None:
                if (budget := budget - 1) < 0:
                    raise InputError(
                        f"The hypothesis takes more refits than the limit of {MOST_BRANCHES:,}. "
                        "State fewer conditions, or count fewer terms."
                    )
                piece = with_equations(with_corners(piece, self.bounds(piece.parameters)))
                best = refit(piece)
                if best is not None and best.log_ratio < np.inf:
                    push(best.log_ratio, left, piece, best)
                has_missed |= best is not None and best.drop == np.inf
            elif left:
                for option in choices[-left]:
                    push(bound, left - 1, meet(piece, option))
            else:
                return piece, best
        if has_missed and self.fit.likelihood.search.follows_profile:
            raise InputError(UNDEFINED_CURVE)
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


class RegressionWeighing(RefitWeighing):
    """Hypotheses about the parameters and terms of a regression."""

    def __init__(self, terms: Terms, null: Null) -> None:
        self.terms, self.null = terms, null
        self.regression, self.fit = terms.regression, terms.fit
        contrasts = {
            tuple(terms.all_terms[name]): estimable for name, estimable in terms.partial.items()
        }
        names = pd.Index(self.regression.likelihood.names)
        self.vocabulary = Vocabulary(names, terms.all_terms, contrasts)
        self._scope = Scope(self.vocabulary, terms.interactions)

    def noting_factors(self, statement: Hypothesis, bound: Hypothesis) -> Hypothesis:
        return self._scope.marked(statement, bound) if self.terms.interactions else bound

    def where_it_applies(self, h: Hypothesis) -> str:
        return self._scope.remark(h, TRUE, [])

    def best(self, h: Hypothesis, given: Hypothesis = TRUE) -> Best:
        if given is not TRUE:
            rows = self.regression.likelihood.matrix
            self.regression.check_condition(*(rows[list(self._named(one))] for one in (h, given)))
        if not self.terms.interactions:
            return super().best(h, given)
        remark = self._scope.remark(h, given, factors(given, self.null_of))
        return replace(super().best(h, given), remark=remark)

    @per_optimum
    def tests(self) -> NullTests:
        tests = NullTests(self.terms.features(), self.null)
        if not self.null.is_point and len(self.fit.modes) > 1:
            # Another maximum can stand higher than the nearer end of the interval.
            self.search_intervals(tests, tests.usable)
        return tests

    def null_of(self, feature: int) -> Hypothesis:
        if self.terms.is_single[feature]:
            return self.null.holds_for(self.terms.columns[feature][0])
        return And(all_zero(self.terms.contrasts[feature]))

    def describe(self, fit: Description) -> Description:
        notes = [
            f"Part of {name!r} cannot be told from {listed(self.terms.confounded[name])}. Its "
            "weight is for the rest, as in R's drop1."
            for name in self.terms.partial
        ]
        return super().describe(replace(fit, notes=fit.notes + notes))

    def bounds(self, parameters: Iterable[int]) -> tuple[Linear, ...]:
        return self.regression.bounds(parameters)

    def fusable(self) -> PureWeighing:
        if self.null != Null():
            raise InputError(
                "The terms of a regression are fused against 0. Leave out with_null()."
            )
        return self

    def check_block_size(self, size: int) -> None:
        refuse_too_many(self.terms, size)

    def block(self, members: Ints) -> TermBlock:
        return TermBlock(self.terms, members)

    def features_of(self, parameters: Sequence[int]) -> Ints:
        terms = self.terms
        feature_of = {j: i for i, name in enumerate(terms.names) for j in terms.all_terms[name]}
        return np.array([feature_of.get(j, -1) for j in parameters], dtype=int)

    def refitted_values(self, piece: Piece, members: Ints, non_null: Ints) -> dict[int, float]:
        if not piece.parameters:
            return {}
        dropped = Count(np.setdiff1d(members, non_null), 0, 0)
        values = self.supremum(And((replace(piece, counts=()).as_hypothesis(), dropped))).values
        return {j: values[j] for j in piece.parameters if j in values}

    def _refit(self, piece: Piece) -> Restricted | None:
        self.terms.refuse_replaced(piece)
        return self.regression.best(piece, self.terms.term_of)

    def supremum(self, h: Hypothesis) -> Best:
        if (found := self.best_piece(h, self._refit)) is None:
            return NOWHERE
        piece, best = found
        values = self.values_at(h, best)
        return Best(
            0.0 - best.log_ratio, values, detail=(best, ActiveConstraints.at(piece, values))
        )

    def _named(self, h: Hypothesis) -> frozenset[int]:
        """Return the parameters that a hypothesis names, or whose terms it counts."""
        counted = (term for leaf in leaves(h) if isinstance(leaf, Count) for term in leaf.members)
        return frozenset(parameters_of(h)).union(*(self.terms.columns[term] for term in counted))

    def values_at(self, h: Hypothesis, best: Restricted) -> dict[int, float]:
        """Return the best values of the parameters that a hypothesis names."""
        named = self._named(h)
        likelihood, estimates = self.regression.likelihood, self.regression.estimates()
        values = likelihood.parameters(best.u)
        size = np.abs(likelihood.matrix) @ (np.abs(best.u) + 1) + np.abs(likelihood.origin)
        values[np.abs(values) < ROUNDS_TO_ZERO * size] = 0
        if np.array_equal(best.u, self.fit.optimum.u):
            values = np.where(np.isnan(estimates), values, estimates)
        return {j: float(values[j]) for j in sorted(named)}

    def set_weights(self, sets: Sequence[Ints]) -> Iterable[tuple[float, float]]:
        for members in sets:
            any_of, all_of = (Count(members, low, len(members)) for low in (1, len(members)))
            # If the maximum has them all, then the best way out drops the weakest.
            least = float(self.tests().log_w[members].min())
            yield (
                _or_nan(partial(log_weight, self), any_of, "log_w_any"),
                least if least >= 0 else _or_nan(partial(log_weight, self), all_of, "log_w_all"),
            )

    def set_pvalue(self, members: Ints, design_effect: float | None = None) -> float:
        def joint_test(none: Hypothesis) -> float:  # It allows for correlation by itself.
            best = self.supremum(none)
            if best.detail is None:
                return 0.0
            df = int(self.terms.df[members].sum())
            return float(pvalue(self.regression.z_value(best.detail[0], df)))

        return _or_nan(joint_test, Count(members, 0, 0), "pvalue")


def _or_nan(function: Callable[[Hypothesis], float], h: Hypothesis, column: str) -> float:
    """Keep one entry that has no answer from costing the user the whole table."""
    try:
        return function(h)
    except InputError as error:
        warn(f"An entry of `{column}` is NaN. {error}")
        return np.nan
