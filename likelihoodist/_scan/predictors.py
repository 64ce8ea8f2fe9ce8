"""The solver for many predictors of one binomial or Poisson response."""

from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from likelihoodist._evidence.calibration import chi2_score
from likelihoodist._scan.batch import Cholesky, dot, product
from likelihoodist._scan.blocks import Record, in_blocks, spans
from likelihoodist._scan.expansion import DEGREES, DEGREES_WITH_GAPS, Series, Tables
from likelihoodist._scan.glm import GLMSolver
from likelihoodist._scan.matrix import has_gaps, zero_filled
from likelihoodist._scan.model import FEATURE
from likelihoodist._scan.newton import Problem, maximise
from likelihoodist._scan.regressions import Rules, log_constants
from likelihoodist._scan.shapes import Shape, Wide
from likelihoodist._scan.study import Question
from likelihoodist._types import Floats


def suits_expansion(shape: Shape, rules: Rules) -> bool:
    """Tell whether the target is the slope of the feature as it is, in a large canonical model."""
    if not (isinstance(shape, Wide) and rules.family.is_canonical and rules.calibration == "count"):
        return False
    alone = shape.model.terms_with_feature() == [FEATURE] and not shape.is_response
    plain = alone and shape.target.label == FEATURE and len(shape.rows) >= 200
    return plain and shape.rank > 1


class PredictorSolver(GLMSolver):
    """Takes each feature's summary from its series, or else from Newton's method."""

    shape: Wide

    def __init__(self, shape: Shape, rules: Rules) -> None:
        super().__init__(shape, rules)
        self._newton_width = max(GLMSolver.block_size // len(shape.rows), 1)
        self._series_width = max(96_000 // len(shape.rows), 8)
        self.block_size = max(1_300_000, 8 * len(shape.model.data))
        self._tables: dict[tuple[int, ...], Tables] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_tables": {}}

    @cached_property
    def _null(self) -> tuple[Problem, Floats, Floats] | None:
        """The null fit, and each row's count and log probability; None if the fit is extreme."""
        batch = self.shape.batch(np.arange(len(self.shape.model.data), dtype=float)[:, None])
        size = batch.columns.size - 1
        null = self.problem(batch, np.zeros((size, 1), dtype=bool), {})
        null = replace(null, columns=batch.columns.first(size))
        peak = maximise(null)
        values, _, bend = null.terms(peak.u)
        if np.isnan(peak.value[0]) or bend.min() < 1e-8:
            return None
        counts = np.ones(values.shape) if batch.repeats is None else batch.repeats
        constants = product(log_constants(batch, null.family), batch.repeats, batch.precision)
        return null, peak.u, np.hstack([counts, values + constants]).T

    def batch_job(self, question: Question, block: Any, arguments: Record) -> Record:
        newton, everyone = partial(super().batch_job, question), np.arange(block.shape[1])
        gappy = has_gaps(block) and not self.shape.depends_on_rows
        degrees = DEGREES_WITH_GAPS if gappy else DEGREES
        # A table has a row for each product of covariates, and the last term is a full tensor.
        size, n_rows = self.shape.rank, len(self.shape.rows)
        fits = max(size ** (len(degrees) - 1) * n_rows, 500 * size ** len(degrees)) < 5e7
        if question.kind != "summary" or not fits or self._null is None:
            return in_blocks(newton, block, everyone, arguments, self._newton_width)
        null, u, per_row = self._null
        if degrees not in self._tables:
            self._tables[degrees] = Tables(null, u, degrees)
        series = partial(self._from_series, self._tables[degrees], per_row)
        record = in_blocks(series, block, everyone, {}, 10**6 // size ** (len(degrees) - 1))
        if len(rest := np.flatnonzero(np.isnan(record["log_ratio"]))):
            for name, values in in_blocks(newton, block, rest, {}, self._newton_width).items():
                record[name][rest] = values
        return record

    def _from_series(self, tables: Tables, per_row: Floats, block: Any, _: Record) -> Record:
        shape, width = self.shape, block.shape[1]
        series, checksums = Series(tables, width), np.empty(width)
        nobs, null_llf = totals = np.repeat(per_row.sum(axis=1)[:, None], width, axis=1)
        for where in spans(width, self._series_width):
            values, memo = shape.read(block[:, where], {})
            checksums[where], gaps = memo["checksum"], None
            values = values if len(shape.rows) == len(values) else values[shape.rows]
            if tables.degrees == DEGREES_WITH_GAPS:
                values, gaps = zero_filled(values)
            if gaps is not None:
                totals[:, where] -= per_row @ gaps.astype(float)
            series.add(where, values, gaps)

        point = np.zeros((tables.p + 1, width))
        at_null, rao = 0.0, series.score**2
        if series.missing.any():
            at_null = series.climb(point, tables.p)[0]
            _, gradient, information = series.at(point)
            scaled = Cholesky(information, 1e-12).forward(gradient)
            rao = dot(scaled, scaled)
        point[-1] = series.score
        value, factor = series.climb(point, tables.p + 1)
        log_ratio = np.maximum(value - at_null, 0)
        return {
            "estimate": point[-1] / series.length,
            "se": 1 / (factor.lower[-1, -1] * series.length),
            "log_ratio": log_ratio,
            "score": chi2_score(np.minimum(2 * log_ratio, rao), 1),
            "df": np.ones(width),
            "nobs": nobs,
            "df_resid": nobs - tables.p - 1,
            "llf": null_llf + value,
            "status": np.zeros(width, dtype=np.int8),
            "checksum": checksums,
        }
