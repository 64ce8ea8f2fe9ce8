"""Least squares for a block of features.

With X' W X = L L' and the target last, the last entries of L^-1 X' W y are the target's effects:
their squares sum to the rise in the residual sum of squares when it is dropped. Everything is
worked out at unit variance, so that the variance can afterwards be each feature's own, or shared.
"""

from typing import Any

import numpy as np

from likelihoodist._evidence.common.status import Status
from likelihoodist._inputs.declaration import Declaration
from likelihoodist._models.adapter import Adapter
from likelihoodist._models.linear_regression import PERFECT_FIT, LinearLikelihood, known_scale
from likelihoodist._scan.design.shapes import Shape
from likelihoodist._scan.kernels.answers import (
    Arguments,
    Estimated,
    Question,
)
from likelihoodist._scan.kernels.batch import PENDING, Batch, Cholesky, dot, pick, product, total
from likelihoodist._scan.reading.blocks import BLOCK
from likelihoodist._scan.solving.scanner import Solver
from likelihoodist._scan.solving.single import Single, with_unit_scale
from likelihoodist._types import Bools, Floats, Ints

ROUNDING = (2 * PERFECT_FIT) ** 2  # The share of a sum of squares that rounding can leave.
CLOSE_FIT = 1e-4  # With less than this share left, subtraction would cost over four digits.


class LinearSolver(Solver):
    """Gives the summary at unit variance. Its `llf` is only the weights' share of that."""

    batched = has_unit_variance = True

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.can_share = "variances" if known_scale(shape.template.options) is None else None
        # Few arrays are made, so blocks can be large, unless each feature needs a large matrix.
        self.block_size = int(np.clip(4e6 / shape.rank, BLOCK, 4 * BLOCK))

    def declared(self, model: Declaration, arguments: Arguments) -> tuple[Adapter, Declaration]:
        return self.shape.model.adapter, with_unit_scale(model)

    def solve(self, block: Any, question: Question[Any], arguments: Arguments) -> Estimated:
        batch = self.shape.batch(block)
        return self.summary(batch, *batch.rank())

    def summary(self, batch: Batch, factor: Cholesky, aliased: Bools, doubtful: Bools) -> Estimated:
        """Return each feature's row, given what `Batch.rank` finds."""
        effects, rss, squares = _sums_of_squares(batch, factor)
        tested, nobs = effects[-batch.n_tested :], batch.nobs
        unit_se = 1 / (factor.lower[-1, -1] * batch.columns.length)
        if batch.n_tested > 1:
            unit_se = unit_se * np.nan
        estimate = tested[-1] * unit_se + self.shape.target.constant
        extra = dot(tested, tested) if batch.n_tested > 1 else (estimate / unit_se) ** 2

        status = batch.status
        status[(status == Status.OK) & aliased[-batch.n_tested :].any(axis=0)] = PENDING
        status[has_variance(status) & doubtful] = PENDING
        row = Estimated(
            status, estimate=estimate, se=unit_se, log_ratio=extra / 2, z=np.sqrt(extra)
        )
        row.df, row.nobs = np.array(float(batch.n_tested)), nobs
        row.df_resid, row.mean = batch.df_resid(aliased), batch.mean
        row.rss, row.rounding = rss, ROUNDING * squares
        jacobian = 0 if batch.precision is None else total(np.log(batch.precision), batch.repeats)
        row.llf = np.divide(jacobian, 2)
        return row

    def ask_one(self, single: Single, question: Question[Any], arguments: Arguments) -> Estimated:
        row, spec = super().ask_one(single, question, arguments), single.model.spec
        assert isinstance(spec.likelihood, LinearLikelihood)
        row.rss = spec.likelihood.rss
        row.rounding = ROUNDING * np.vdot(spec.observed, spec.observed)
        row.llf += (row.nobs * np.log(2 * np.pi) + row.rss) / 2
        return row

    def residuals(self, batch: Batch, arguments: Arguments) -> Floats:
        weights = batch.weights
        residuals = batch.least_squares(batch.rank()[0])[1]
        return residuals if weights is None else residuals * np.sqrt(weights)


def has_variance(status: Ints) -> Bools:
    """Mark the fitted features. One that lacks a group has no effect, but it has a variance."""
    return (status == Status.OK) | (status == Status.NOT_IDENTIFIABLE)


def _sums_of_squares(batch: Batch, factor: Cholesky) -> tuple[Floats, Floats, Floats]:
    """Return the effects, and the residual and total sums of squares."""
    y = batch.y if batch.offset is None else batch.y - batch.offset
    weighted = product(y, batch.weights)
    effects, squares = factor.forward(batch.columns.project(weighted)), dot(weighted, y)
    rss = squares - dot(effects, effects)
    # Subtraction loses the digits that the fit explains, so a close fit needs its residuals.
    lossy = rss * factor.pivots.min(axis=0) < CLOSE_FIT * squares
    if len(close := np.flatnonzero(lossy & has_variance(batch.status))):
        part, lower = batch.take(close), pick(factor.lower, close)
        effects[:, close], residuals = part.least_squares(Cholesky.of(lower))
        rss[close] = dot(product(residuals, part.weights), residuals)
    return effects, rss, squares
