"""One quantity, perhaps on several scales: its hypotheses, a mean difference and a correlation.

The correlation rho is that of two normal variables.

With both means and variances maximised out, the log ratio against rho is
n log cosh(atanh r - atanh rho). It is multiplied by (n - 1) / n, as is that of the slope of one
variable on the other, which it then equals at rho = 0. That makes it the t likelihood, on n - 2
degrees of freedom, of

    t = sqrt(n - 2) sinh(atanh r - atanh rho) = (r - rho) sqrt((n - 2) / ((1 - r^2) (1 - rho^2))).

This t has Student's distribution exactly at rho = 0, and very nearly elsewhere.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from likelihoodist._distributions import pvalue
from likelihoodist._errors import InputError
from likelihoodist._evidence.common.features import ALL, IndependentFeatures, Test, TFeatures
from likelihoodist._evidence.common.weighing import PureWeighing
from likelihoodist._evidence.independent.feature_weighing import FeatureWeighing
from likelihoodist._hypotheses.polyhedra import Piece, meet, pieces, witness
from likelihoodist._hypotheses.tree import Count, Hypothesis, Linear, compare, leaves
from likelihoodist._likelihoods.adjustment import TAdjustment
from likelihoodist._types import Floats, Ints

_ONE_ROW = "These rows are one comparison on several scales, not separate features."


class BasicFeatures(IndependentFeatures):
    """One quantity, or one comparison on several scales."""

    has_qvalues = False


class MeanDifference(TFeatures, BasicFeatures):
    """The feature ``difference``, with a t likelihood."""

    def __init__(self, estimate: float, se: float, df: float) -> None:
        names, status = pd.Index(["difference"], name="feature"), np.zeros(1, dtype=int)
        super().__init__(
            names, np.array([estimate]), np.array([se]), status, TAdjustment(variance_df=df)
        )


class OneQuestionWeighing(FeatureWeighing):
    """Each feature has its own profile, but several have no product of likelihoods."""

    def possible_pieces(self, h: Hypothesis) -> list[Piece]:
        # Otherwise "p < 0" would get the likelihood of its end, where an estimate can be.
        limits = []
        for feature, (low, high) in enumerate(self.features.bounds().tolist()):
            limits += [compare(feature, ">=", low)] if np.isfinite(low) else []
            limits += [compare(feature, "<=", high)] if np.isfinite(high) else []
        return [
            piece for piece in pieces(h) if witness(meet(piece, Piece(tuple(limits)))) is not None
        ]

    def check_named(self, h: Hypothesis) -> None:
        chosen = {j for leaf in leaves(h) if isinstance(leaf, Linear) for j, _ in leaf.weights}
        chosen.update(j for leaf in leaves(h) if isinstance(leaf, Count) for j in leaf.members)
        if len(chosen) > 1:
            raise InputError(f"{_ONE_ROW} State a hypothesis about one of them.")

    def fusable(self) -> PureWeighing:
        if len(self.features.names) > 1:
            raise InputError(f"{_ONE_ROW} So there is nothing to fuse.")
        return self

    def set_weights(self, sets: Sequence[Ints]) -> Iterable[tuple[float, float]]:
        # Only the nulls of no effect are the same hypothesis on every scale.
        if not np.isnan(self.null.low) and any(len(members) > 1 for members in sets):
            raise InputError(f"{_ONE_ROW} See feature_table().")
        return super().set_weights([members[:1] for members in sets])

    def set_pvalue(self, members: Ints, design_effect: float | None = None) -> float:
        return float(pvalue(self.tests().z[members[0]]))


class Correlation(BasicFeatures):
    """The one feature ``rho``, from the sample correlation of n pairs."""

    def __init__(self, r: float, n: int) -> None:
        self._df = self.score_df = n - 2.0
        self._adjustment = TAdjustment(variance_df=self._df)
        # With this standard error, Wald's test of 0 is the exact t test.
        se = np.sqrt([(1 - r) * (1 + r) / self._df])
        super().__init__(pd.Index(["rho"], name="feature"), np.array([r]), se, 1, np.zeros(1, int))

    def against(self, value: float | Floats, chosen: Ints | slice = ALL) -> Test:
        gap = np.arctanh(self.estimate[chosen]) - np.arctanh(np.clip(value, -1, 1))
        return Test(*self._adjustment.test(self._df * np.sinh(gap) ** 2))

    def support_ends(self, log_k: float, chosen: Ints | slice = ALL) -> tuple[Floats, Floats]:
        return self._around(np.sqrt(2 * self._adjustment.drop_for(log_k)), chosen)

    def confidence_ends(self, alpha: float, chosen: Ints | slice = ALL) -> tuple[Floats, Floats]:
        return self._around(self._adjustment.critical_t(alpha), chosen)

    def _around(self, t: Floats, chosen: Ints | slice) -> tuple[Floats, Floats]:
        centre, reach = np.arctanh(self.estimate[chosen]), np.arcsinh(t / np.sqrt(self._df))
        return np.tanh(centre - reach), np.tanh(centre + reach)

    def bounds(self) -> Floats:
        return np.array([[-1.0, 1.0]])

    def wald_df(self) -> float:
        return self._df
