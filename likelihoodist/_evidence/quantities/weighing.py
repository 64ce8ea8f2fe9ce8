"""Hypotheses about the quantities of one regression, and what their fusion may assume.

A pure weight is always that of a joint refit. A fusion sees each row through its z, and allows
for their correlation as a scan does, by the design effect. That alone would let rows that repeat
each other add up their evidence, so the weight of "any" is also capped, by their joint test.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np

from likelihoodist._distributions import pvalue
from likelihoodist._errors import InputError, listed
from likelihoodist._evidence.common.matrices import orthonormal_rows
from likelihoodist._evidence.common.nulls import Null, NullTests
from likelihoodist._evidence.common.patterns import Limit, Pattern, Search
from likelihoodist._evidence.common.status import LABELS, ROUNDS_TO_ZERO
from likelihoodist._evidence.common.weighing import NOWHERE, Best
from likelihoodist._evidence.fits.fit import per_optimum
from likelihoodist._evidence.independent.named_features import NamedFeatures
from likelihoodist._evidence.independent.sorted_block import SortedBlock
from likelihoodist._evidence.quantities.features import RowFeatures
from likelihoodist._evidence.quantities.one_row import Found, best_of_one_row, unrestricted
from likelihoodist._evidence.quantities.rows import Row
from likelihoodist._evidence.quantities.several_rows import JointFit
from likelihoodist._evidence.regression.log_ratios import Restricted
from likelihoodist._evidence.regression.refit_weighing import RefitWeighing
from likelihoodist._evidence.regression.terms import Terms
from likelihoodist._hypotheses.geometry import witness
from likelihoodist._hypotheses.pieces import Piece, meet
from likelihoodist._hypotheses.tokens import Vocabulary
from likelihoodist._hypotheses.tree import Count, Hypothesis, Linear, compare, leaves, parameters_of
from likelihoodist._types import Floats, Ints

_UNCORRELATED = 1e-6  # A smaller correlation is rounding error.
_ONE_AT_A_TIME = (
    "The quantities of one regression depend on each other, so a fusion weighs one of them at a "
    "time, or counts them all. For the exact weight of a statement about several, use the result "
    "before it is fused."
)


class Quantities:
    """Some rows of a regression, whatever their nulls."""

    def __init__(self, terms: Terms, rows: Sequence[Row]) -> None:
        self.terms, self.rows = terms, rows
        self.regression, self.fit = terms.regression, terms.fit

    @per_optimum
    def features(self) -> RowFeatures:
        """Return the rows with their estimates."""
        return RowFeatures(self.regression, self.rows)


class _DependentBlock(SortedBlock):
    """Rows in order of their z. It refuses whatever would multiply their likelihoods."""

    def forced_supports(
        self, ranks: Ints, sizes: Ints, non_null: bool, count_term: Floats
    ) -> Floats:
        if not np.isin(sizes, (1, len(self.members))).all():
            raise InputError(_ONE_AT_A_TIME)
        return super().forced_supports(ranks, sizes, non_null, count_term)

    def searcher(self, piece: Piece, count_term: Floats | None) -> Search:
        search, named = super().searcher(piece, count_term), np.isin(self.members, piece.parameters)

        def checked(limits: Sequence[Limit]) -> Pattern:
            partial = [limit.mask for limit in limits if not limit.mask.all()]
            if np.logical_or.reduce([named, *partial]).sum() > 1:
                raise InputError(_ONE_AT_A_TIME)
            return search(limits)

        return checked


class QuantityWeighing(RefitWeighing):
    """Hypotheses about some rows. Each row is both a parameter and a feature."""

    def __init__(self, quantities: Quantities, null: Null) -> None:
        self.quantities, self.null, self.rows = quantities, null, quantities.rows
        self.regression, self.fit = quantities.regression, quantities.fit
        self.vocabulary = Vocabulary(quantities.features().names)

    @per_optimum
    def tests(self) -> NullTests:
        tests = NullTests(self.quantities.features(), self.null)
        if not self.null.is_point:
            self.search_intervals(tests, [i for i in tests.usable if not self._has_one_peak(i)])
        return tests

    def _has_one_peak(self, index: int) -> bool:
        return len(self.fit.modes) == 1 and not self.rows[index].has_poles

    def null_of(self, feature: int) -> Hypothesis:
        return self.null.holds_for(feature)

    def features_of(self, parameters: Sequence[int]) -> Ints:
        return np.array(parameters, dtype=int)

    def bounds(self, parameters: Iterable[int]) -> tuple[Linear, ...]:
        limits = []
        for index in parameters:
            low, high = self.rows[index].bounds
            limits += [compare(index, ">=", low)] if low > -np.inf else []
            limits += [compare(index, "<=", high)] if high < np.inf else []
        return tuple(limits)

    def _refuse_untestable(self, h: Hypothesis) -> None:
        features = self.quantities.features()
        for index in sorted(parameters_of(h)):
            if not features.testable[index]:
                raise InputError(
                    f"{features.names[index]!r} has no weight "
                    f"({LABELS[features.status[index]]}). Leave it out."
                )

    def _found(self, piece: Piece) -> Found | None:
        features, named = self.quantities.features(), piece.parameters
        if witness(meet(piece, Piece(self.bounds(named)))) is None:
            return None
        if len(named) == 1 and piece.constraints:
            return best_of_one_row(features, named[0], piece)
        if not piece.constraints and all(len(s.weights) == 1 for s in piece.linear_statements):
            return unrestricted(features)
        return JointFit(features, self.quantities.terms, piece).best()

    def supremum(self, h: Hypothesis) -> Best:
        self._refuse_untestable(h)
        active = {}

        def refit(piece: Piece) -> Restricted | None:
            if (found := self._found(piece)) is None:
                return None
            best, active[piece] = found
            return best

        if (chosen := self.best_piece(h, refit)) is None:
            return NOWHERE
        piece, best = chosen
        values = {index: self._value_at(index, best) for index in piece.parameters}
        return Best(0.0 - best.log_ratio, values, detail=(best, active[piece]))

    def _value_at(self, index: int, best: Restricted) -> float:
        row = self.rows[index]
        assert row.quantity is not None
        if np.array_equal(best.u, self.fit.optimum.u):
            return float(self.quantities.features().estimate[index])
        x = row.quantity.value(best.u)
        size = row.quantity.unit * (1 + np.linalg.norm(best.u)) + abs(row.quantity.shift)
        return row.shown(x if abs(x) > 100 * ROUNDS_TO_ZERO * size else 0.0)

    def set_weights(self, sets: Sequence[Ints]) -> Iterable[tuple[float, float]]:
        for members in sets:
            size, least = len(members), float(self.tests().log_w[members].min())
            yield (
                self.log_weight(Count(members, 1, size)),
                least if least >= 0 else self.log_weight(Count(members, size, size)),
            )

    def _joint_z(self, members: Ints) -> float:
        """Return the z of the joint test that some rows are all null; NaN if that is refused."""
        with suppress(InputError):
            best = self.supremum(Count(members, 0, 0))
            if best.detail is None:
                return np.inf
            restricted, active = best.detail
            gradients = self.quantities.features().gradients[members]
            df = active.by_equations or len(orthonormal_rows(gradients))
            return self.regression.z_value(restricted, df) if restricted.drop else 0.0
        return np.nan

    def set_pvalue(self, members: Ints, design_effect: float | None = None) -> float:
        return float(pvalue(self._joint_z(members)))

    # Fusion

    def block(self, members: Ints) -> SortedBlock:
        tests = self.tests()
        return _DependentBlock(members, tests.gain[members], NamedFeatures(tests, by_z=True))

    def check_named(self, h: Hypothesis) -> None:
        self._refuse_untestable(h)
        for leaf in (leaf for leaf in leaves(h) if isinstance(leaf, Linear)):
            if len(leaf.weights) > 1:
                raise InputError(_ONE_AT_A_TIME)
            if leaf.relation != "=" and not self._has_one_peak(index := leaf.weights[0][0]):
                raise InputError(
                    f"The profile of {self.rows[index].name!r} may have several peaks, so a "
                    "fusion cannot weigh an inequality about it. Use the result before it is fused."
                )

    def design_effect(self, members: Ints) -> float:
        correlations = self.quantities.features().correlations(members)
        np.fill_diagonal(correlations, 0)
        return 1 + float((correlations[np.abs(correlations) > _UNCORRELATED] ** 2).sum()) / len(
            members
        )

    def most_for_any(self, members: Ints) -> float:
        """Return the larger of what the joint test shows, and Bonferroni's bound for the best."""
        bonferroni = self.tests().z[members].max() ** 2 / 2 - np.log(len(members))
        return float(np.fmax(self._joint_z(members) ** 2 / 2, bonferroni))

    def check_groups(self, groups: Sequence[Ints]) -> None:
        members = np.concatenate(groups)
        labels = np.repeat(np.arange(len(groups)), [len(own) for own in groups])
        features = self.quantities.features()
        is_tied = np.abs(features.correlations(members)) > _UNCORRELATED
        if len(pairs := np.argwhere(is_tied & (labels != labels[:, None]))):
            raise InputError(
                f"{listed(features.names[members[pairs[0]]])} are correlated, so they cannot be "
                "fused in separate groups. Leave out `groups`, or fuse each group with `subset`."
            )
