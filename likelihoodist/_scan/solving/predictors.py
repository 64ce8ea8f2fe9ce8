"""The solver for many predictors of one binomial or Poisson response."""

from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from likelihoodist._evidence.common.calibration import calibrated_z
from likelihoodist._scan.design.model import FEATURE
from likelihoodist._scan.design.shapes import Shape, Wide
from likelihoodist._scan.kernels.answers import (
    Answer,
    Arguments,
    Ends,
    Estimated,
    Question,
    Tested,
)
from likelihoodist._scan.kernels.batch import Cholesky, dot, product
from likelihoodist._scan.kernels.expansion import DEGREES, DEGREES_WITH_GAPS, Series, Tables
from likelihoodist._scan.kernels.newton import GLMBlock, maximise
from likelihoodist._scan.kernels.regressions import END_TOLERANCE, Rules, log_constants
from likelihoodist._scan.reading.blocks import in_blocks, on_spare_threads, spans
from likelihoodist._scan.reading.matrix import has_gaps, zero_filled
from likelihoodist._scan.reading.records import placed, share
from likelihoodist._scan.solving.glm import GLMSolver
from likelihoodist._types import Floats, Ints

_LEAST_ROWS = 200  # With fewer, the series is seldom accurate enough.
# The most that omitted terms may come to; actual errors are about ten times smaller. In a small
# scan, Newton's method for all the doubtful features costs next to nothing.
_ACCURACY_IF_LARGE, _ACCURACY, _LARGE_SCAN = 1e-5, 1e-7, 4e6
_SERIES_BLOCK = 21_000_000  # Each block's fallback holds the GIL for a fixed time, so few are best.
_MOST_TABULATED = 5e7  # Numbers in the tables, which bounds their memory.
_LEAST_CURVATURE = 1e-8  # A row with less is all but separated by the covariates.


def suits_expansion(shape: Shape, rules: Rules) -> bool:
    """Tell whether the target is the slope of the feature as it is, in a large canonical model."""
    if not (isinstance(shape, Wide) and rules.family.is_canonical and rules.calibration == "count"):
        return False
    alone = shape.model.terms_with_feature() == [FEATURE] and not shape.is_response
    plain = alone and shape.target.label == FEATURE and len(shape.rows) >= _LEAST_ROWS
    return plain and shape.rank > 1


class PredictorSolver(GLMSolver):
    """Takes each feature's answers from its series, or else from Newton's method."""

    shape: Wide

    def __init__(self, shape: Shape, rules: Rules, n_features: int) -> None:
        super().__init__(shape, rules)
        large = n_features * len(shape.rows) > _LARGE_SCAN
        self._accuracy = _ACCURACY_IF_LARGE if large else _ACCURACY
        self._newton_width = max(GLMSolver.block_size // len(shape.rows), 1)
        self._series_width = 16 * max(8000 // len(shape.rows), 1)  # A tile of about a megabyte.
        self._tables: dict[tuple[int, ...], Tables] = {}

    def plan(self, features: Ints) -> list[Any]:
        n_blocks = -(-len(features) * len(self.shape.model.data) // _SERIES_BLOCK)
        return spans(len(features), max(-(-len(features) // max(n_blocks, 1)), 16))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_tables": {}}

    @cached_property
    def _null(self) -> tuple[GLMBlock, Floats, Floats] | None:
        """The null fit, and each row's count, log probability and trials; None if it is extreme."""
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
        constants = product(log_constants(batch, null.family), batch.repeats, batch.precision)
        return null, optimum.u, np.hstack([counts, values + constants, trials]).T

    def batch_job(self, question: Question[Any], block: Any, arguments: Arguments) -> Any:
        job, everyone = partial(super().batch_job, question), np.arange(block.shape[1])
        newton = partial(in_blocks, job, block, width=self._newton_width, heavy=True)
        gappy = has_gaps(block) and not self.shape.depends_on_rows
        degrees = DEGREES_WITH_GAPS if gappy else DEGREES
        # A table has a row for each product of covariates, and the last term is a full tensor.
        size, n_rows = self.shape.rank, len(self.shape.rows)
        table = max(size ** (len(degrees) - 1) * n_rows, 500 * size ** len(degrees))
        if table >= _MOST_TABULATED or self._null is None:
            return newton(everyone, arguments)
        null, u, per_row = self._null
        if degrees not in self._tables:
            self._tables[degrees] = Tables(null, u, degrees)
        series = partial(self._from_series, question, self._tables[degrees], per_row)
        width = min(10**6 // size ** (len(degrees) - 1), 2560)  # Whose series stay in the cache.
        answers = in_blocks(series, block, everyone, arguments, width)
        unsettled = np.isnan(answers.pair()).any(axis=0)
        if question.wants is Estimated:
            unsettled |= np.isnan(answers.estimate + answers.se + answers.llf)
        if len(rest := np.flatnonzero(unsettled)):
            placed(answers, newton(rest, share(arguments, rest)), rest, len(everyone))
        return answers

    def _read_series(
        self, tables: Tables, per_row: Floats, block: Any, checksum: Floats | None
    ) -> tuple[Series, Floats, Floats]:
        """Return a block's series, each feature's sums of `per_row`, and its checksum."""
        shape, width = self.shape, block.shape[1]
        series = Series(tables, width, self._accuracy)
        totals = np.repeat(per_row.sum(axis=1)[:, None], width, axis=1)
        checksums = np.empty(width) if checksum is None else checksum

        def add(tiles: list[slice]) -> None:
            room = np.empty(len(shape.rows) * self._series_width)
            for where in tiles:
                values, gaps = shape.read(block[:, where], share(checksum, where)), None
                if checksum is None:
                    checksums[where] = shape.checksum(values)
                values = shape.used_rows(values)
                if tables.degrees == DEGREES_WITH_GAPS:
                    values, gaps = zero_filled(values)
                if gaps is not None:
                    totals[:, where] -= per_row @ gaps.astype(float)
                series.add(where, values, gaps, room[: values.size].reshape(values.shape))

        firsts = range(0, width, self._series_width)
        on_spare_threads(add, [slice(first, first + self._series_width) for first in firsts])
        series.finish()
        return series, totals, checksums

    def _from_series(
        self, question: Question[Any], tables: Tables, per_row: Floats, block: Any, own: Arguments
    ) -> Answer:
        series, totals, checksum = self._read_series(tables, per_row, block, own.checksum)
        optimum = series.first_guess()
        top, factor = series.maximise_from(optimum, tables.p + 1)
        spread = 1 / factor.lower[-1, -1]
        if question.wants is Ends:
            goal = np.sqrt(2 * self.level(question, own, None))
            lower, upper = (
                _end(series, top, optimum[-1] + s * goal * spread, goal) for s in (-1, 1)
            )
            return Ends(lower=lower / series.length, upper=upper / series.length)

        drop, rao = _test(series, top, (0 if own.value is None else own.value) * series.length)
        nobs, null_llf, trials = totals
        df_resid, n_trials = nobs - tables.p - 1, trials if self.rules.has_trials else None
        z = calibrated_z("count", drop, 1, nobs, df_resid, rao, n_trials)
        if question.wants is Tested:
            return Tested(log_ratio=drop, z=z)
        row = Estimated(checksum=checksum, log_ratio=drop, z=z, nobs=nobs, df_resid=df_resid)
        row.estimate, row.se = optimum[-1] / series.length, spread / series.length
        row.df, row.llf = np.ones(len(nobs)), null_llf + top
        return row


def _test(series: Series, top: Floats, b: Floats) -> tuple[Floats, Floats]:
    """Return the drop and Rao's statistic at b."""
    if not (np.nan_to_num(b).any() or series.missing.any()):  # This is the null fit itself.
        return np.maximum(top, 0), series.score**2
    drop, gradient, information = _restricted(series, top, b)
    scaled = Cholesky(information).forward(gradient)
    return drop, dot(scaled, scaled)


def _restricted(series: Series, top: Floats, b: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the drop with b fixed, and the gradient and information there."""
    point = np.vstack([np.zeros((series.tables.p, len(b))), b])
    value = series.maximise_from(point, series.tables.p)[0]
    return np.maximum(top - value, 0), *series.at(point)[1:]


def _end(series: Series, top: Floats, b: Floats, goal: Any) -> Floats:
    """Move Wald's end to where the root of twice the drop meets a goal."""
    for _ in range(3):
        drop, gradient = _restricted(series, top, b)[:2]
        root = np.sqrt(2 * drop)
        b = b + (root - goal) * root / gradient[-1]
    return np.where(np.abs(root - goal) < END_TOLERANCE, b, np.nan)
