"""The pure model of one regression: each piece of a hypothesis is a constrained refit."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from likelihoodist._evidence.calibration import pvalue
from likelihoodist._evidence.fit import per_peak
from likelihoodist._evidence.nulls import Null, NullTests
from likelihoodist._evidence.regression import Restricted
from likelihoodist._evidence.terms import Terms
from likelihoodist._evidence.weighing import NOWHERE, Best, PureWeighing, Verdict
from likelihoodist._hypotheses.pieces import pieces
from likelihoodist._hypotheses.tokens import Vocabulary
from likelihoodist._hypotheses.tree import TRUE, And, Count, Hypothesis, Linear, leaves
from likelihoodist._types import Ints


class RegressionWeighing(PureWeighing):
    """Hypotheses about the parameters and terms of a regression."""

    def __init__(self, terms: Terms, null: Null) -> None:
        self.terms, self.null = terms, null
        self.regression, self.fit = terms.regression, terms.fit
        self.vocabulary = Vocabulary(pd.Index(self.regression.likelihood.names), terms.all_terms)

    @per_peak
    def tests(self) -> NullTests:
        return NullTests(self.terms.features(), self.null)

    def null_of(self, feature: int) -> Hypothesis:
        nulls = tuple(self.null.holds_for(j) for j in self.terms.columns[feature])
        return nulls[0] if len(nulls) == 1 else And(nulls)

    def bounds(self, parameters: Iterable[int]) -> tuple[Linear, ...]:
        return self.regression.bounds(parameters)

    def supremum(self, h: Hypothesis) -> Best:
        best: Restricted | None = None
        # Pieces with fewer constraints first: one of them often holds the maximum.
        for piece in sorted(pieces(h, self.null_of), key=lambda piece: len(piece.constraints)):
            found = self.regression.best(piece)
            if found is not None and (best is None or found.log_ratio < best.log_ratio):
                best = found
            if best is not None and best.log_ratio == 0:
                break
        if best is None or best.log_ratio == np.inf:
            return NOWHERE
        return Best(0.0 - best.log_ratio, self.values_at(h, best), detail=best)

    def values_at(self, h: Hypothesis, best: Restricted) -> dict[int, float]:
        """Return the best values of the parameters that a hypothesis names."""
        named: set[int] = set()
        for leaf in leaves(h):
            if isinstance(leaf, Count):
                named.update(j for term in leaf.members for j in self.terms.columns[term])
            elif isinstance(leaf, Linear):
                named.update(j for j, _ in leaf.weights)
        likelihood, estimates = self.regression.likelihood, self.regression.estimates()
        values = likelihood.parameters(best.u)
        size = np.abs(likelihood.matrix) @ (np.abs(best.u) + 1) + np.abs(likelihood.origin)
        values[np.abs(values) < 1e-11 * size] = 0
        if np.array_equal(best.u, self.fit.peak.u):
            values = np.where(np.isnan(estimates), values, estimates)
        return {j: float(values[j]) for j in sorted(named)}

    def verdict(
        self, sides: tuple[Hypothesis, Hypothesis], given: Hypothesis, bests: tuple[Best, Best]
    ) -> Verdict:
        log = bests[0].log - bests[1].log
        winner, loser = bests[0].detail, bests[1].detail
        if loser is None or (df := len(loser.pinned) - len(winner.pinned)) <= 0:
            return Verdict(log)
        score = self.regression.score(log, df, loser.u, winner.pinned)
        # A p-value belongs only to a test against the unrestricted model.
        p = (
            float(pvalue(score))
            if given is TRUE and winner.log_ratio == 0 and not len(winner.pinned)
            else None
        )
        return Verdict(min(log, score**2 / 2), df, p)

    def set_weights(self, members: Ints) -> tuple[float, float]:
        any_of = self.log_weight(Count(members, 1, len(members)))
        log_w = self.tests().log_w[members]
        if log_w.min() >= 0:  # The maximum has them all, and the best way out drops one.
            return any_of, float(log_w.min())
        return any_of, self.log_weight(Count(members, len(members), len(members)))

    def set_pvalue(self, members: Ints, design_effect: float | None = None) -> float:
        # The joint refit allows for correlation by itself.
        none = self.supremum(Count(members, 0, 0))
        if none.detail is None:
            return 0.0
        df = int(self.terms.df[members].sum())
        return float(pvalue(self.regression.score(-none.log, df, none.detail.u)))
