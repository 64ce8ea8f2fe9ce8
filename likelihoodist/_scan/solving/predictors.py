"""The solver for many predictors of one binomial or Poisson response."""

from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from likelihoodist._evidence.common.calibration import calibrated_z
from likelihoodist._scan.design.model import FEATURE
from likelihoodist._scan.design.shapes import Shape, Wide
from likelihoodist._scan.kernels.batch import Cholesky, dot, product
from likelihoodist._scan.kernels.expansion import DEGREES, DEGREES_WITH_GAPS, Series, Tables
from likelihoodist._scan.kernels.newton import Problem, maximise
from likelihoodist._scan.kernels.regressions import Rules, log_constants
from likelihoodist._scan.reading.blocks import Record, in_blocks, on_spare_threads, share, spans
from likelihoodist._scan.reading.matrix import has_gaps, zero_filled
from likelihoodist._scan.solving.glm import GLMSolver
from likelihoodist._scan.solving.study import Question
from likelihoodist._types import Floats, Ints


def suits_expansion(shape: Shape, rules: Rules) -> bool:
    """Tell whether the target is the slope of the feature as it is, in a large canonical model."""
    if not (isinstance(shape, Wide) and rules.family.is_canonical and rules.calibration == "count"):
        return False
    alone = shape.model.terms_with_feature() == [FEATURE] and not shape.is_response
    plain = alone and shape.target.label == FEATURE and len(shape.rows) >= 200
    return plain and shape.rank > 1


class PredictorSolver(GLMSolver):
    """Takes each feature's answers from its series, or else from Newton's method."""

    shape: Wide

    def __init__(self, shape: Shape, rules: Rules, n_features: int) -> None:
        super().__init__(shape, rules)
        # The most that omitted terms may come to; actual errors are about ten times smaller. In
        # a small scan, Newton's method for all the doubtful features costs next to nothing.
        self._accuracy = 1e-5 if n_features * len(shape.rows) > 4e6 else 1e-7
        self._newton_width = max(GLMSolver.block_size // len(shape.rows), 1)
        self._series_width = 16 * max(8000 // len(shape.rows), 1)
        self._tables: dict[tuple[int, ...], Tables] = {}

    def plan(self, features: Ints) -> list[Any]:
        # Each block's fallback holds the GIL for a fixed time, so few large blocks are best.
        n_blocks = -(-len(features) * len(self.shape.model.data) // 21_000_000)
        return spans(len(features), max(-(-len(features) // max(n_blocks, 1)), 16))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_tables": {}}

    @cached_property
    def _null(self) -> tuple[Problem, Floats, Floats] | None:
        """The null fit, and each row's count, log probability and trials; None if it is extreme."""
        batch = self.shape.batch(np.arange(len(self.shape.model.data), dtype=float)[:, None])
        size = batch.columns.size - 1
        null = self.problem(batch, np.zeros((size, 1), dtype=bool), {})
        null = replace(null, columns=batch.columns.first(size))
        optimum = maximise(null)
        values, _, curvature = null.terms(optimum.u)
        if np.isnan(optimum.value[0]) or curvature.min() < 1e-8:
            return None
        counts = np.ones(values.shape) if batch.repeats is None else batch.repeats
        trials = counts if batch.weights is None else batch.weights
        constants = product(log_constants(batch, null.family), batch.repeats, batch.precision)
        return null, optimum.u, np.hstack([counts, values + constants, trials]).T

    def batch_job(self, question: Question, block: Any, arguments: Record) -> Record:
        job, everyone = partial(super().batch_job, question), np.arange(block.shape[1])
        newton = partial(in_blocks, job, block, width=self._newton_width, heavy=True)
        gappy = has_gaps(block) and not self.shape.depends_on_rows
        degrees = DEGREES_WITH_GAPS if gappy else DEGREES
        # A table has a row for each product of covariates, and the last term is a full tensor.
        size, n_rows = self.shape.rank, len(self.shape.rows)
        fits = max(size ** (len(degrees) - 1) * n_rows, 500 * size ** len(degrees)) < 5e7
        if not fits or self._null is None:
            return newton(everyone, arguments)
        null, u, per_row = self._null
        if degrees not in self._tables:
            self._tables[degrees] = Tables(null, u, degrees)
        series = partial(self._from_series, question, self._tables[degrees], per_row)
        width = min(10**6 // size ** (len(degrees) - 1), 2560)  # Whose series stay in the cache.
        record = in_blocks(series, block, everyone, arguments, width)
        unsettled = np.isnan([record[name] for name in question.fields]).any(axis=0)
        if len(rest := np.flatnonzero(unsettled)):
            for name, values in newton(rest, share(arguments, rest)).items():
                record[name][rest] = values
        return record

    def _from_series(
        self, question: Question, tables: Tables, per_row: Floats, block: Any, arguments: Record
    ) -> Record:
        shape, width = self.shape, block.shape[1]
        series, record = (
            Series(tables, width, self._accuracy),
            {"status": np.zeros(width, dtype=np.int8)},
        )
        totals = np.repeat(per_row.sum(axis=1)[:, None], width, axis=1)

        def add(tiles: list[slice]) -> None:
            room = np.empty(len(shape.rows) * self._series_width)
            for where in tiles:
                values, memo = shape.read(block[:, where], share(arguments, where))
                for name, own in memo.items():
                    record.setdefault(name, np.empty(width))[where] = own
                values, gaps = (
                    values if len(shape.rows) == len(values) else values[shape.rows],
                    None,
                )
                if tables.degrees == DEGREES_WITH_GAPS:
                    values, gaps = zero_filled(values)
                if gaps is not None:
                    totals[:, where] -= per_row @ gaps.astype(float)
                series.add(where, values, gaps, room[: values.size].reshape(values.shape))

        firsts = range(0, width, self._series_width)
        on_spare_threads(add, [slice(first, first + self._series_width) for first in firsts])
        series.finish()
        optimum = series.first_guess()
        top, factor = series.maximise_from(optimum, tables.p + 1)
        spread = 1 / factor.lower[-1, -1]
        if question.kind == "ends":
            goal = np.sqrt(2 * self.level(question, arguments))
            for name, side in (("lower", -1), ("upper", 1)):
                record[name] = (
                    _end(series, top, optimum[-1] + side * goal * spread, goal) / series.length
                )
            return record

        b = arguments.get("value", 0) * series.length
        if not (np.nan_to_num(b).any() or series.missing.any()):  # This is the null fit itself.
            drop, rao = np.maximum(top, 0), series.score**2
        else:
            drop, gradient, information = _restricted(series, top, b)
            scaled = Cholesky(information, 1e-12).forward(gradient)
            rao = dot(scaled, scaled)
        nobs, null_llf, trials = totals
        n_trials = trials if self.rules.has_trials else None
        record |= {
            "log_ratio": drop,
            "z": calibrated_z("count", drop, 1, nobs, nobs - tables.p - 1, rao, n_trials),
        }
        if question.kind == "against":
            return record
        return record | {
            "estimate": optimum[-1] / series.length,
            "se": spread / series.length,
            "df": np.ones(width),
            "nobs": nobs,
            "df_resid": nobs - tables.p - 1,
            "llf": null_llf + top,
        }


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
    return np.where(np.abs(root - goal) < 1e-5, b, np.nan)
