"""The pure model of independent features."""

from functools import cached_property

import numpy as np
from scipy import special

from likelihoodist._errors import InputError
from likelihoodist._evidence.calibration import chi2_score, pvalue
from likelihoodist._evidence.features import IndependentFeatures
from likelihoodist._evidence.named_features import NamedFeatures
from likelihoodist._evidence.nulls import Null, NullTests
from likelihoodist._evidence.patterns import IMPOSSIBLE, best_pattern
from likelihoodist._evidence.sorted_block import SortedBlock
from likelihoodist._evidence.status import LABELS
from likelihoodist._evidence.weighing import NOWHERE, Best, PureWeighing, Verdict
from likelihoodist._hypotheses.pieces import Piece, pieces
from likelihoodist._hypotheses.tokens import Vocabulary
from likelihoodist._hypotheses.tree import TRUE, Hypothesis, Linear, leaves
from likelihoodist._types import Ints


class FeatureWeighing(PureWeighing):
    """Hypotheses about independent features. With `by_score`, each is seen through its score."""

    def __init__(
        self, features: IndependentFeatures, null: Null, *, by_score: bool = False
    ) -> None:
        self.features, self.null, self.by_score = features, null, by_score
        self.vocabulary = Vocabulary(features.names)

    @cached_property
    def _tests(self) -> NullTests:
        return NullTests(self.features, self.null)

    def tests(self) -> NullTests:
        return self._tests

    def null_of(self, feature: int) -> Hypothesis:
        return self.null.holds_for(feature)

    def block(self, members: Ints, *, by_score: bool) -> SortedBlock:
        """Sort some features by their gains."""
        tests = self.tests()
        gains = tests.gain if by_score else tests.log_w
        return SortedBlock(members, gains[members], NamedFeatures(tests, by_score=by_score))

    @cached_property
    def _block(self) -> SortedBlock:
        return self.block(self.counted(), by_score=self.by_score)

    def check_named(self, h: Hypothesis) -> None:
        """Refuse statements about values that the features do not have."""
        features, tests = self.features, self.tests()
        for leaf in leaves(h):
            for j, _ in leaf.weights if isinstance(leaf, Linear) else ():
                name = features.names[j]
                if not np.isfinite(tests.log_w[j]):
                    raise InputError(
                        f"The feature {name!r} has no likelihood to weigh its values by "
                        f"({LABELS[tests.status[j]]}). Leave it out."
                    )
                is_null = isinstance(leaf, Linear) and (
                    len(leaf.weights),
                    leaf.relation,
                    leaf.constant,
                ) == (1, "=", 0)
                if not is_null and (not features.has_values or features.df[j] > 1):
                    cause = "a term of several columns" if features.has_values else "a bare p-value"
                    raise InputError(
                        f"{name!r} is {cause}, so it can only be compared with 0, by = or !=."
                    )

    def supremum(self, h: Hypothesis) -> Best:
        self.check_named(h)
        block, size = self._block, len(self.features.names)
        bonus = np.zeros(len(block.members) + 1)
        pattern, best_piece = IMPOSSIBLE, Piece()
        for piece in pieces(h):
            found = best_pattern([block], [bonus], [piece], piece.counts, size)
            if found.log > pattern.log:
                pattern, best_piece = found, piece
        if pattern.log == -np.inf:
            return NOWHERE
        # The dimensions that the best point has lost: equations, and nulls that a count imposes.
        equations = {c.weights for c in best_piece.constraints if c.relation == "="}
        held = np.zeros(size, dtype=bool)
        if self.null.is_point and best_piece.counts:
            held[block.members[block.gains > 0]] = True
            held[pattern.non_null] = False
            held[[j for weights in equations for j, _ in weights]] = False
        remark = (
            f"with {len(pattern.non_null):,} of {len(block.members):,} features not null"
            if best_piece.counts
            else ""
        )
        return Best(pattern.log + 0.0, pattern.values, remark, len(equations) + int(held.sum()))

    @cached_property
    def _scored(self) -> "FeatureWeighing":
        other = FeatureWeighing(self.features, self.null, by_score=True)
        other._tests = self.tests()
        return other

    def verdict(
        self, sides: tuple[Hypothesis, Hypothesis], given: Hypothesis, bests: tuple[Best, Best]
    ) -> Verdict:
        winner, loser = bests
        log = winner.log - loser.log
        if loser.detail is None or (df := loser.detail - winner.detail) <= 0:
            return Verdict(log)
        scored = [self._scored.best(side, given).log for side in sides]
        score = float(chi2_score(2 * (scored[0] - scored[1]), df))
        # With several features the p-value depends on their correlation: see the aggregate table.
        plain = df == 1 and given is TRUE and winner.log == 0 and winner.detail == 0
        one_column = (self.features.df == 1).all()
        return Verdict(
            min(log, score**2 / 2),
            df if one_column else None,
            float(pvalue(score)) if plain else None,
        )

    def set_weights(self, members: Ints) -> tuple[float, float]:
        # Bickel's Theorem 4, with the negative weights that an interval null allows.
        log_w = self.tests().log_w[members]
        most, least = float(log_w.max()), float(log_w.min())
        any_of = float(np.maximum(log_w, 0).sum()) if most > 0 else most
        return any_of, float(np.minimum(log_w, 0).sum()) if least < 0 else least

    def set_pvalue(self, members: Ints, design_effect: float | None = None) -> float:
        score = self.tests().score[members]
        effect = self.features.design_effect(members) if design_effect is None else design_effect
        return float(special.chdtrc(len(members) / effect, score @ score / effect))
