"""The pure model of one regression: each piece of a hypothesis is a constrained refit."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from likelihoodist._distributions import pvalue
from likelihoodist._errors import InputError, listed, warn
from likelihoodist._evidence.common.grades import ActiveConstraints
from likelihoodist._evidence.common.nulls import Null, NullTests
from likelihoodist._evidence.common.status import ROUNDS_TO_ZERO, UNDEFINED_CURVE
from likelihoodist._evidence.common.weighing import (
    NOWHERE,
    Best,
    Description,
    PureWeighing,
    log_weight,
)
from likelihoodist._evidence.fits.fit import per_optimum
from likelihoodist._evidence.regression.interactions import Scope
from likelihoodist._evidence.regression.log_ratios import Restricted
from likelihoodist._evidence.regression.refit_weighing import RefitWeighing
from likelihoodist._evidence.regression.subset_fits import refuse_too_many
from likelihoodist._evidence.regression.term_block import TermBlock
from likelihoodist._evidence.regression.terms import Terms
from likelihoodist._hypotheses.polyhedra import Piece, factors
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


class RegressionWeighing(RefitWeighing):
    """Hypotheses about the parameters and terms of a regression."""

    def __init__(self, terms: Terms, null: Null) -> None:
        self.terms, self.null = terms, null
        self.regression, self.fit = terms.regression, terms.fit
        contrasts = {tuple(terms.all_terms[name]): own for name, own in terms.partial.items()}
        names = pd.Index(self.regression.likelihood.names)
        self.vocabulary = Vocabulary(names, terms.all_terms, contrasts)
        self._scope = Scope(self.vocabulary, terms.interactions)

    def noting_factors(self, statement: Hypothesis, bound: Hypothesis) -> Hypothesis:
        return self._scope.marked(statement, bound) if self.terms.interactions else bound

    def where_it_applies(self, h: Hypothesis) -> str:
        return self._scope.remark(h, TRUE, [])

    def best(self, h: Hypothesis, given: Hypothesis = TRUE) -> Best:
        if given is not TRUE:
            self.regression.check_condition(self._named(h), self._named(given))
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
        fits: list[Restricted | None] = []

        def refit(piece: Piece) -> Restricted | None:
            fits.append(self._refit(piece))
            return fits[-1]

        if (found := self.best_piece(h, refit)) is None:
            is_curve = self.regression.likelihood.search.follows_profile
            if is_curve and any(fit and fit.drop == np.inf for fit in fits):
                raise InputError(UNDEFINED_CURVE)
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
