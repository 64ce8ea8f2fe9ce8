"""Hypotheses about one quantity with a limited range, which may be shown on several scales."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from likelihoodist._distributions import pvalue
from likelihoodist._errors import InputError
from likelihoodist._evidence.common.features import IndependentFeatures, TFeatures
from likelihoodist._evidence.common.weighing import PureWeighing
from likelihoodist._evidence.independent.weighing import FeatureWeighing
from likelihoodist._hypotheses.polyhedra import Piece, meet, pieces, witness
from likelihoodist._hypotheses.tree import Count, Hypothesis, Linear, compare, leaves
from likelihoodist._likelihoods.adjustment import TAdjustment
from likelihoodist._types import Ints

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
    """Each row has its own profile, but several have no product of likelihoods."""

    def possible_pieces(self, h: Hypothesis) -> list[Piece]:
        # Otherwise "p < 0" would get the likelihood of its end, where an estimate can be.
        limits = []
        for row, (low, high) in enumerate(self.features.bounds().tolist()):
            limits += [compare(row, ">=", low)] if np.isfinite(low) else []
            limits += [compare(row, "<=", high)] if np.isfinite(high) else []
        return [own for own in pieces(h) if witness(meet(own, Piece(tuple(limits)))) is not None]

    def check_named(self, h: Hypothesis) -> None:
        rows = {j for leaf in leaves(h) if isinstance(leaf, Linear) for j, _ in leaf.weights}
        rows.update(j for leaf in leaves(h) if isinstance(leaf, Count) for j in leaf.members)
        if len(rows) > 1:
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
