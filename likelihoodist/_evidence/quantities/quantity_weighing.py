"""Some quantities of one regression: hypotheses about them, and what their fusion may assume.

A pure weight is always that of a joint refit. A fusion sees each estimand through its z, and allows
for their correlation as a scan does, by the design effect. That alone would let those that repeat
each other add up their evidence, so the weight of "any" is also capped, by their joint test.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._distributions import pvalue
from likelihoodist._errors import InputError, listed
from likelihoodist._evidence.common.features import LABELS, ROUNDS_TO_ZERO, Status
from likelihoodist._evidence.common.nulls import Null, NullTests, SeparateNulls
from likelihoodist._evidence.common.numerics import orthonormal_rows
from likelihoodist._evidence.common.patterns import Limit, Pattern, Search
from likelihoodist._evidence.common.weighing import NOWHERE, Best, Description, log_weight
from likelihoodist._evidence.fits.fit import per_optimum
from likelihoodist._evidence.fits.quantity import Quantity
from likelihoodist._evidence.independent.named_features import NamedFeatures
from likelihoodist._evidence.independent.sorted_block import SortedBlock
from likelihoodist._evidence.quantities.held_estimands import (
    Found,
    JointFit,
    best_of_one,
    unrestricted,
)
from likelihoodist._evidence.regression.estimands import Estimand, EstimandFeatures
from likelihoodist._evidence.regression.fitted_model import FittedModel
from likelihoodist._evidence.regression.intervals import joint_log_ratios
from likelihoodist._evidence.regression.log_ratios import Restricted
from likelihoodist._evidence.regression.term_weighing import RefitWeighing
from likelihoodist._hypotheses.parser import parse_linear
from likelihoodist._hypotheses.polyhedra import Piece, meet, witness
from likelihoodist._hypotheses.tokens import Vocabulary
from likelihoodist._hypotheses.tree import (
    TRUE,
    Count,
    Hypothesis,
    Linear,
    compare,
    leaves,
    parameters_of,
)
from likelihoodist._types import Floats, Ints

_CANCELLED = 1e-9  # A sum that is a smaller share of its first term is rounding error.
_UNCORRELATED = 1e-6  # A smaller correlation is rounding error.
_ONE_AT_A_TIME = (
    "The quantities of one regression depend on each other, so a fusion weighs one of them at a "
    "time, or counts them all. For the exact weight of a statement about several, use the result "
    "before it is fused."
)
_STATUS_NOTES = {
    Status.NOT_IDENTIFIABLE: "The design cannot estimate {}, for lack of the right rows.",
    Status.CONSTANT: "The formula fixes {}, so there is no weight.",
    Status.SEPARATED: "The data are separated, so the best value of {} is a limit. Weights and "
    "interval ends are exact.",
    Status.AT_BOUND: "Best at the edge of the parameter space: {}.",
}


class Quantities:
    """Some estimands of a regression, with what a summary says of them besides the fit's facts.

    Without a `ratio_name` in that description, they are not logarithms. `compared` has, by name,
    the two levels that an estimand compares, the reference last. Marginal means have `cells`, with
    the level of each variable on each of their rows.
    """

    def __init__(
        self,
        fitted: FittedModel,
        estimands: Sequence[Estimand],
        description: Description,
        compared: dict[Any, tuple[Any, Any]] | None = None,
        cells: pd.DataFrame | None = None,
    ) -> None:
        self._compared, self.cells = compared or {}, cells
        self.terms, self.regression, self.fit = fitted.terms, fitted.regression, fitted.fit
        self.fitted, self.estimands, self.description = fitted, estimands, description
        self.names = pd.Index([estimand.name for estimand in estimands], dtype=object)
        if not len(self.names):
            raise InputError("No such levels occur together in the data, so there is no quantity.")
        if self.names.has_duplicates:
            raise InputError(
                f"Two quantities would be named {self.names[self.names.duplicated()][0]!r}. Give "
                "each level or value once."
            )
        self.null = SeparateNulls.of({estimand.name: estimand.null for estimand in estimands})

    @per_optimum
    def features(self) -> EstimandFeatures:
        """Return the estimands with their estimates."""
        return EstimandFeatures(self.regression, self.estimands)

    def comparison(self, name: Any) -> dict[str, str]:
        """Say which levels an estimand compares, and what the event is."""
        return self.fitted.declaration.comparison(self._compared.get(name))

    def find(self, what: Any) -> Estimand:
        """Find an estimand by name, or make one from a linear expression in linear ones."""
        if not isinstance(what, str):
            raise TypeError(
                "Name a quantity of this result. For a function of the parameters, use the "
                "regression's derive()."
            )
        expression = parse_linear(what, Vocabulary(self.names))
        features, parts = self.features(), []
        for index, weight in expression.weights.items():
            estimand = self.estimands[index]
            if not features.testable[index]:
                cause = LABELS[features.status[index]]
                raise InputError(f"{estimand.name!r} has no profile: {cause}.")
            if len(expression.weights) == 1 and weight == 1 and not expression.constant:
                return estimand
            quantity = estimand.known
            if estimand.transform or quantity.curve or np.isfinite(quantity.bounds).any():
                raise InputError(
                    f"{estimand.name!r} is not linear in the coefficients, so it is profiled only "
                    "by itself. Use weigh() to compare it with other quantities."
                )
            parts.append(float(weight) * np.append(quantity.row, quantity.shift))
        total = np.sum(parts, axis=0)
        if np.linalg.norm(total[:-1]) < _CANCELLED * np.linalg.norm(parts[0][:-1]):
            raise InputError(f"{what!r} is the same whatever the parameters, so it has no profile.")
        return Estimand(what, Quantity(total[:-1], total[-1] + float(expression.constant)))

    def joint_profile(self, first: Estimand, second: Estimand, x: Floats, y: Floats) -> Floats:
        """Return the log ratio at each pair of values; NaN where either cannot have its value."""
        axes = [np.array([*map(one.untransformed, at)]) for one, at in ((first, x), (second, y))]
        inside, logs = np.ix_(*map(np.isfinite, axes)), np.full((len(x), len(y)), np.nan)
        grids = (grid[inside] for grid in np.meshgrid(*axes, indexing="ij"))
        logs[inside] = joint_log_ratios(self.regression, first.known, second.known, *grids)
        return logs

    def status_notes(self) -> list[str]:
        """Explain each status that occurs."""
        features, (status, cause) = self.features(), self.regression.without_variance()
        notes = [
            text.replace("{}", listed(self.names[features.status == code]))
            for code, text in _STATUS_NOTES.items()
            if (features.status == code).any()
        ]
        lacking = ~features.testable & np.isin(features.status, (status, Status.SEPARATED))
        if lacking.any():
            notes.append(f"There is no weight for {listed(self.names[lacking])}. {cause}")
        return notes


class _DependentBlock(SortedBlock):
    """Estimands in order of their z. It refuses whatever would multiply their likelihoods."""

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
    """Hypotheses about some estimands. Each estimand is both a parameter and a feature."""

    def __init__(self, quantities: Quantities, null: Null) -> None:
        self.quantities, self.null, self.estimands = quantities, null, quantities.estimands
        self.regression, self.fit = quantities.regression, quantities.fit
        self.vocabulary = Vocabulary(quantities.features().names)

    @per_optimum
    def tests(self) -> NullTests:
        tests = NullTests(self.quantities.features(), self.null)
        if not self.null.is_point:
            self.search_intervals(tests, [i for i in tests.usable if not self._has_one_peak(i)])
        return tests

    def _has_one_peak(self, index: int) -> bool:
        return len(self.fit.modes) == 1 and not self.estimands[index].has_poles

    def null_of(self, feature: int) -> Hypothesis:
        return self.null.holds_for(feature)

    def features_of(self, parameters: Sequence[int]) -> Ints:
        return np.array(parameters, dtype=int)

    def bounds(self, parameters: Iterable[int]) -> tuple[Linear, ...]:
        limits = []
        for index in parameters:
            low, high = self.estimands[index].bounds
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
            return best_of_one(features, named[0], piece)
        if not piece.constraints and all(len(s.weights) == 1 for s in piece.linear_statements):
            return unrestricted(features)
        return JointFit(features, self.quantities.terms, piece).best()

    def best(self, h: Hypothesis, given: Hypothesis = TRUE) -> Best:
        if given is not TRUE:
            self.regression.check_condition(self._directions(h), self._directions(given))
        return super().best(h, given)

    def _directions(self, h: Hypothesis) -> Floats:
        """Return rows that span the directions in u on which a hypothesis depends."""
        counted = (i for leaf in leaves(h) if isinstance(leaf, Count) for i in leaf.members)
        named = (self.estimands[i].quantity for i in {*parameters_of(h), *counted})
        rows = (q.curve.directions if q.curve else q.row for q in named if q is not None)
        return np.vstack([np.zeros((0, len(self.fit.optimum.u))), *rows])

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
        values = {index: self._value_at(index, best, piece) for index in piece.parameters}
        return Best(0.0 - best.log_ratio, values, detail=(best, active[piece]))

    def _value_at(self, index: int, best: Restricted, piece: Piece) -> float:
        estimand = self.estimands[index]
        if np.array_equal(best.u, self.fit.optimum.u):
            return float(self.quantities.features().estimate[index])
        x, curve = estimand.known.value(best.u), estimand.known.curve
        if curve and any(np.allclose(region.gaps(best.u), 0) for region in curve.singular):
            # All values are as good there, so the one that the hypothesis states is shown.
            own = (c for c in piece.constraints if [j for j, _ in c.weights] == [index])
            return next((float(c.constant / c.weights[0][1]) for c in own), np.nan)
        size = estimand.known.unit * (1 + np.linalg.norm(best.u)) + abs(estimand.known.shift)
        return estimand.shown(x if abs(x) > 100 * ROUNDS_TO_ZERO * size else 0.0)

    def set_weights(self, sets: Sequence[Ints]) -> Iterable[tuple[float, float]]:
        for members in sets:
            size, least = len(members), float(self.tests().log_w[members].min())
            yield (
                log_weight(self, Count(members, 1, size)),
                least if least >= 0 else log_weight(self, Count(members, size, size)),
            )

    def _joint_z(self, members: Ints) -> float:
        """Return the z of the joint test that some are all null; NaN if that is refused."""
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
                    f"The profile of {self.estimands[index].name!r} may have several peaks, so a "
                    "fusion cannot weigh an inequality about it. Use the result before it is fused."
                )

    def design_effect(self, members: Ints) -> float:
        root = self.quantities.features().correlation_root(members)
        # R R' and R'R have one sum of squares, and there are far fewer parameters than contrasts.
        squares = float(((root.T @ root) ** 2).sum() - (root**2).sum()) / len(members)
        return 1 + (squares if squares > _UNCORRELATED**2 else 0.0)

    def most_for_any(self, members: Ints) -> float:
        """Return the larger of what the joint test shows, and Bonferroni's bound for the best."""
        bonferroni = self.tests().z[members].max() ** 2 / 2 - np.log(len(members))
        return float(np.fmax(self._joint_z(members) ** 2 / 2, bonferroni))

    def check_groups(self, groups: Sequence[Ints]) -> None:
        if len(groups) == 1:
            return
        members = np.concatenate(groups)
        labels = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
        features = self.quantities.features()
        root = features.correlation_root(members)
        is_tied = np.abs(root @ root.T) > _UNCORRELATED
        if len(pairs := np.argwhere(is_tied & (labels != labels[:, None]))):
            raise InputError(
                f"{listed(features.names[members[pairs[0]]])} are correlated, so they cannot be "
                "fused in separate groups. Leave out `groups`, or fuse each group with `subset`."
            )
