"""The solver for many predictors of one binomial or Poisson response."""

from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from likelihoodist._evidence.common.status import Status, settle_estimate
from likelihoodist._scan.design.shapes import Shape, Wide
from likelihoodist._scan.kernels.answers import Answer, Arguments, Ends, Estimated, Question, Tested
from likelihoodist._scan.kernels.batch import product
from likelihoodist._scan.kernels.carriers import Carriers
from likelihoodist._scan.kernels.expansion import (
    DEGREES,
    DEGREES_IF_LARGE,
    DEGREES_WITH_GAPS,
    Series,
    Tables,
)
from likelihoodist._scan.kernels.newton import maximise
from likelihoodist._scan.kernels.null_fit import Expansion, NullFit
from likelihoodist._scan.kernels.regressions import Rules
from likelihoodist._scan.reading.compact import CompactBlock
from likelihoodist._scan.reading.records import placed, share
from likelihoodist._scan.solving.glm import GLMSolver
from likelihoodist._scan.solving.plain_predictors import (
    MOST_LISTED,
    Reader,
    Sums,
    completed,
    is_plain_predictor,
    large_blocks,
)
from likelihoodist._types import Bools, Floats, Ints

# The most that omitted terms may come to; actual errors are about ten times smaller. In a small
# scan, Newton's method for all the doubtful features costs next to nothing.
_ACCURACY_IF_LARGE, _ACCURACY, _LARGE_SCAN = 1e-5, 1e-7, 4e6
_MOST_TABULATED = 5e7  # Numbers in the tables, or in a block's tensors, which bounds their memory.
# A variant is rare if it has fewer carriers than a series needs, kept within a range of shares in
# which `Carriers` is about as fast as a series.
_LEAST_CARRIERS, _RARE_SHARES = 150, (1 / 64, 1 / 16)
_FEW_RARE = 0.1
_MOST_GATHERED = 2e6  # Covariates of listed rows that are held at once.
_SAMPLED_ROWS, _BASELINE_ROWS = (64, 512), 7  # Enough to tell a rare variant, and its usual value.
_LEAST_CURVATURE = 1e-8  # A row with less is all but separated by the covariates.


def suits_expansion(shape: Shape, rules: Rules) -> bool:
    """Tell whether the features are plain predictors in a canonical model."""
    canonical = rules.family.is_canonical and rules.adjustment.needs_score_statistic
    return canonical and is_plain_predictor(shape) and _can_tabulate(shape, DEGREES)


def _can_tabulate(shape: Shape, degrees: tuple[int, ...]) -> bool:
    # A table has a column for each product of covariates, and the last term is a full tensor.
    products = shape.rank ** (len(degrees) - 1)
    return products * max(len(shape.rows), 500 * shape.rank) < _MOST_TABULATED


class PredictorSolver(GLMSolver):
    """Answers from a feature's series, or from its carriers, or else by Newton's method."""

    shape: Wide

    def __init__(self, shape: Shape, rules: Rules, n_features: int) -> None:
        super().__init__(shape, rules)
        large = n_features * len(shape.rows) > _LARGE_SCAN
        self._accuracy = _ACCURACY_IF_LARGE if large else _ACCURACY
        self._degrees_with_gaps = DEGREES_IF_LARGE if large else DEGREES_WITH_GAPS
        self._tables: dict[tuple[int, ...], Tables] = {}

    def plan(self, features: Ints) -> list[Any]:
        if self._null is None:
            return super().plan(features)
        return large_blocks(self.shape, len(features), max(2 * 10**6 // self.shape.rank**3, 256))

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k != "_null"} | {"_tables": {}}

    @cached_property
    def _null(self) -> tuple[NullFit, Reader] | None:
        """The null fit and what to sum over each feature's rows, or None if it is extreme."""
        batch = self.shape.batch(np.arange(len(self.shape.model.data), dtype=float)[:, None])
        size = batch.columns.size - 1
        null = self.problem(batch, np.zeros((size, 1), dtype=bool))
        null = replace(null, columns=batch.columns.first(size))
        optimum = maximise(null)
        values, _, curvature = null.terms(optimum.u)
        if np.isnan(optimum.value[0]) or curvature.min() < _LEAST_CURVATURE:
            return None
        counts = np.ones(values.shape) if batch.repeats is None else batch.repeats
        trials = counts if batch.weights is None else batch.weights
        left_out = null.family.left_out(batch.y, batch.trials)
        constants = product(left_out, batch.repeats, batch.precision)
        fit, per_row = NullFit(null, optimum.u), np.hstack([counts, values + constants, trials])
        table = np.column_stack([fit.f[1], fit.z * fit.w[:, None]])
        return fit, Reader(self.shape, table, fit.w, per_row)

    def batch_job(self, question: Question[Any], block: Any, arguments: Arguments) -> Any:
        newton = partial(super().batch_job, question)
        if self._null is None:
            return newton(block, arguments)
        null, reader = self._null
        sums = Sums(reader, block, arguments.checksum)
        answers = question.wants.unknown(np.zeros(block.shape[1], dtype=np.int8))
        answers.checksum = sums.checksum

        def answer(expansion: Expansion, some: Ints) -> None:
            found = self._ask(expansion, question, share(arguments, some), sums.totals[:, some])
            placed(answers, found, some, block.shape[1])

        baseline, carriers, listed = _sparsity(sums.block, self.shape.layout.has_free_intercept)
        degrees = DEGREES if sums.block.missing is None else self._degrees_with_gaps
        # To pick out the common features costs as much as the series of a few rare ones.
        common = carriers > np.clip(_LEAST_CARRIERS / len(null.z), *_RARE_SHARES)
        some = np.flatnonzero(sums.usable & (common | (common.mean() > 1 - _FEW_RARE)))
        if len(some) and _can_tabulate(self.shape, degrees):
            if degrees not in self._tables:
                self._tables[degrees] = Tables(null, degrees)
            own = sums.block.take(some), sums.products[:, some], sums.squares[some]
            answer(Series(self._tables[degrees], *own, self._accuracy), some)
        some = np.flatnonzero(sums.usable & _unsettled(answers) & (listed <= MOST_LISTED))
        gathered = np.cumsum(listed[some] + 1 / _SAMPLED_ROWS[1]) * null.z.size // _MOST_GATHERED
        for part in (some[gathered == each] for each in np.unique(gathered)):
            answer(Carriers(null, sums.block.take(part), baseline[part], self._accuracy), part)
        return completed(answers, _unsettled(answers), newton, block, arguments, self.block_size)

    def _ask(
        self, expansion: Expansion, question: Question[Any], own: Arguments, totals: Floats
    ) -> Answer:
        top, length, separated = expansion.maximum(), expansion.length, expansion.separated
        status = np.where(separated, Status.SEPARATED, Status.OK)
        nobs, null_llf, trials = totals
        df_resid = nobs - len(top.point)
        adjustment = self.rules.adjustment_for(nobs, df_resid, trials)
        if question.wants is Ends:
            goal = np.sqrt(2 * question.drop(adjustment))
            ends = [expansion.end(top, side * goal) for side in (-1, 1)]
            if (z := question.further_z(adjustment)) is not None:
                ends = [expansion.widened(top, end, adjustment, z) for end in ends]
            return Ends(status, lower=ends[0] / length, upper=ends[1] / length)

        drop, rao = expansion.test(top, (0 if own.value is None else own.value) * length)
        test = Tested.of(status, adjustment, drop, 1, rao)
        if question.wants is Tested:
            return test
        row = Estimated(**vars(test), nobs=nobs, df_resid=df_resid)
        estimate = top.point[-1] / length
        row.estimate = np.where(separated, settle_estimate(estimate, 0, drop), estimate)
        row.se = np.where(separated, np.abs(row.estimate), 1 / (np.sqrt(top.curvature) * length))
        row.df, row.llf = np.ones(len(nobs)), null_llf + top.value
        return row


def _unsettled(answers: Ends | Tested) -> Bools:
    return np.isnan(np.add(*answers.pair()))


def _sparsity(block: CompactBlock, has_intercept: bool) -> tuple[np.ndarray, Floats, Floats]:
    """Guess each feature's usual value, the share of its carriers, and that with its gaps too.

    The guesses only choose among methods. Without an intercept to absorb it, the value must be 0.
    """
    n_rows = len(block.values)
    rows = np.random.default_rng(0).integers(n_rows, size=np.clip(n_rows // 16, *_SAMPLED_ROWS))
    sample = block.values[rows]
    baseline = np.zeros_like(sample[0])
    if has_intercept:
        baseline = np.sort(sample[:_BASELINE_ROWS], axis=0)[_BASELINE_ROWS // 2]
    differs, missing = sample != baseline, block.missing
    if missing is None:
        return baseline, (share_of_rows := differs.mean(axis=0)), share_of_rows
    return baseline, (differs & ~missing[rows]).mean(axis=0), (differs | missing[rows]).mean(axis=0)
