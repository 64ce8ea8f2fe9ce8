"""The pure model of independent features."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
from scipy import special

from likelihoodist._distributions import pvalue, z_of_chi2
from likelihoodist._errors import InputError, listed
from likelihoodist._evidence.common.features import LABELS, IndependentFeatures
from likelihoodist._evidence.common.grades import ActiveConstraints, discount_df
from likelihoodist._evidence.common.multiplicity import simes_pvalue
from likelihoodist._evidence.common.nulls import Null, NullTests
from likelihoodist._evidence.common.patterns import best_of_pieces
from likelihoodist._evidence.common.weighing import NOWHERE, Best, PureWeighing, Verdict
from likelihoodist._evidence.independent.named_features import NamedFeatures
from likelihoodist._evidence.independent.sorted_block import SortedBlock
from likelihoodist._hypotheses.polyhedra import Piece, pieces, with_equations
from likelihoodist._hypotheses.tokens import Vocabulary
from likelihoodist._hypotheses.tree import TRUE, Hypothesis, Linear, leaves
from likelihoodist._types import Ints


def refuse_shared_samples(features: IndependentFeatures, chosen: Sequence[int]) -> None:
    """Refuse to compare features whose estimates may be correlated.

    A correlation r changes the log weight of a difference by a factor of about 1 - r. No sample
    shows that r is near enough to 0, so it is not estimated.
    """
    if features.share_samples:
        raise InputError(
            f"{listed(features.names[list(chosen)])} were measured on the same samples, so their "
            "estimates may be correlated, and a scan has no joint likelihood to compare them by. "
            "Use evidence(): with their difference as the response if they are responses, or with "
            "all of them in one formula if they are predictors."
        )


class FeatureWeighing(PureWeighing):
    """Hypotheses about independent features. With `by_z`, each is seen through its z."""

    def __init__(self, features: IndependentFeatures, null: Null, *, by_z: bool = False) -> None:
        self.features, self.null, self.by_z = features, null, by_z
        self.vocabulary = Vocabulary(features.names)

    @cached_property
    def _tests(self) -> NullTests:
        return NullTests(self.features, self.null)

    def tests(self) -> NullTests:
        return self._tests

    def null_of(self, feature: int) -> Hypothesis:
        return self.null.holds_for(feature)

    def features_of(self, parameters: Sequence[int]) -> Ints:
        return np.array(parameters, dtype=int)

    def affected_by(self, parameters: Sequence[int]) -> Ints:
        return np.intersect1d(self.counted(), parameters)

    def design_effect(self, members: Ints) -> float:
        return self.features.design_effect(members)

    def typical_df(self, members: Ints) -> float:
        df = np.broadcast_to(self.features.score_df, len(self.features.names))[members]
        return float(np.quantile(df, 0.5, method="lower"))

    def block(self, members: Ints) -> SortedBlock:
        """Sort some features as a fusion sees them: through their z-values."""
        tests = self.tests()
        return SortedBlock(members, tests.gain[members], NamedFeatures(tests, by_z=True))

    @cached_property
    def _block(self) -> SortedBlock:
        tests, members = self.tests(), self.counted()
        if self.by_z:
            return self.block(members)
        return SortedBlock(members, tests.log_w[members], NamedFeatures(tests, by_z=False))

    def check_named(self, h: Hypothesis) -> None:
        features, tests = self.features, self.tests()
        for leaf in leaves(h):
            if not isinstance(leaf, Linear):
                continue
            is_null = len(leaf.weights) == 1 and leaf.relation == "=" and not leaf.constant
            for j, _ in leaf.weights:
                name = str(features.names[j])
                if not np.isfinite(tests.log_w[j]):
                    raise InputError(
                        f"The feature {name!r} has no likelihood to weigh its values by "
                        f"({LABELS[tests.status[j]]}). Leave it out."
                    )
                if not is_null and (not features.has_values or features.df[j] > 1):
                    cause = "a term of several columns" if features.has_values else "a bare p-value"
                    raise InputError(
                        f"{name!r} is {cause}, so it can only be compared with 0, by = or !=."
                    )
            if len(leaf.weights) > 1:
                refuse_shared_samples(features, [j for j, _ in leaf.weights])

    def possible_pieces(self, h: Hypothesis) -> list[Piece]:
        """Split a hypothesis into pieces. Features with bounds leave out those that lie beyond."""
        return pieces(h)

    def supremum(self, h: Hypothesis) -> Best:
        self.check_named(h)
        block, size = self._block, len(self.features.names)
        cases = [(piece, [piece]) for piece in map(with_equations, self.possible_pieces(h))]
        pattern, piece = best_of_pieces([block], [None], cases, size)
        if pattern.log == -np.inf:
            return NOWHERE
        active, remark = ActiveConstraints.at(piece, pattern.values), ""
        pinned = np.zeros(size, dtype=bool)
        if piece.counts:
            pinned[block.members[block.gains > 0]] = True
            pinned[pattern.non_null] = False
            pinned[list(active.parameters)] = False  # Those are counted already.
            nulls = int(pinned.sum())
            active = ActiveConstraints(
                active.by_equations + nulls * self.null.is_point, active.in_all + nulls
            )
            remark = f"with {len(pattern.non_null):,} of {len(block.members):,} features not null"
        pinned[list(active.parameters)] = True
        # A z one degree of freedom, whatever the columns of the term behind it.
        extra_columns = int((self.features.df[pinned] - 1).sum())
        return Best(pattern.log + 0.0, pattern.values, remark, (active, extra_columns))

    @cached_property
    def _through_z(self) -> "FeatureWeighing":
        other = type(self)(self.features, self.null, by_z=True)
        other._tests = self.tests()
        return other

    def verdict(
        self, sides: tuple[Hypothesis, Hypothesis], given: Hypothesis, bests: tuple[Best, Best]
    ) -> Verdict:
        winner, loser = bests
        log = winner.log - loser.log
        if loser.detail is None:
            return Verdict(log)
        (winner_active, winner_extra), (loser_active, loser_extra) = winner.detail, loser.detail
        df, is_point = discount_df(winner_active, loser_active)
        if not df:
            return Verdict(log)
        through_z = [self._through_z.best(side, given).log for side in sides]
        z = float(z_of_chi2(2 * (through_z[0] - through_z[1]), df))
        graded = min(log, z**2 / 2)
        if not is_point:
            return Verdict(graded)
        # With several features the p-value depends on their correlation: see the aggregate table.
        plain = df == 1 and given is TRUE and winner.log == 0 and not winner_active.by_equations
        return Verdict(graded, df + loser_extra - winner_extra, float(pvalue(z)) if plain else None)

    def set_weights(self, sets: Sequence[Ints]) -> Iterable[tuple[float, float]]:
        # Bickel's Theorem 4, with the negative weights that an interval null allows.
        for members in sets:
            log_w = self.tests().log_w[members]
            most, least = float(log_w.max()), float(log_w.min())
            yield (
                float(np.maximum(log_w, 0).sum()) if most > 0 else most,
                float(np.minimum(log_w, 0).sum()) if least < 0 else least,
            )

    def set_pvalue(self, members: Ints, design_effect: float | None = None) -> float:
        z = self.tests().z[members]
        # The sum of squares finds many small effects, and Simes's test a few large ones. The few
        # possible scores of a sparse feature do not have the mean square of 1 that the sum needs.
        summed = ~self.features.is_sparse(members)
        if len(z) == 1 or not summed.any():
            return simes_pvalue(z)
        effect = design_effect or self.features.design_effect(members[summed])
        squares = special.chdtrc(summed.sum() / effect, z[summed] @ z[summed] / effect)
        return float(min(2 * min(squares, simes_pvalue(z)), 1))
