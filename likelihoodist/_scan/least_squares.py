"""Least squares for a block of features.

With X' W X = L L' and the target last, the last entries of L^-1 X' W y are the target's effects:
their squares sum to the rise in the residual sum of squares when it is dropped. Everything is
worked out at unit variance, so that the variance can afterwards be each feature's own, or shared.
"""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from likelihoodist._evidence.common.features import Status
from likelihoodist._inputs.declaration import Declaration
from likelihoodist._likelihoods.adjustment import Adjustment, FreeScale
from likelihoodist._likelihoods.free_scales import NormalScale
from likelihoodist._models.adapter import Adapter
from likelihoodist._models.linear_regression import PERFECT_FIT, LinearLikelihood, known_scale
from likelihoodist._scan.batched_algebra import (
    PENDING,
    Batch,
    Cholesky,
    FittedRows,
    dot,
    pick,
    product,
    total,
)
from likelihoodist._scan.data_shapes import Shape
from likelihoodist._scan.parallel_blocks import BLOCK, share
from likelihoodist._scan.scanner import (
    Arguments,
    Ends,
    Estimated,
    Question,
    Single,
    Solver,
    Tested,
    with_unit_scale,
)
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


# Residuals whose squares are within this multiple of their rounding error have few digits.
_NEARLY_PERFECT = 1e12


class LeastSquares:
    """The fits of a `batch`, given their `row` at unit variance and the `factor` of X' W X."""

    def __init__(self, batch: Batch, factor: Cholesky, row: Estimated) -> None:
        self.batch, self._factor, self._row, self.status = batch, factor, row, batch.status
        self._scale = NormalScale(row.nobs)
        self.scale = self._scale.best(row.rss)
        self.adjustment = Adjustment(free_scale=FreeScale(self._scale, row.rss))
        self.is_weak = np.zeros(len(self.status), dtype=bool)

    @classmethod
    def of(cls, solver: LinearSolver, batch: Batch) -> tuple[Ints, Self | None]:
        """Fit the features that can be batched, and mark the others' status in the batch."""
        factor, aliased, doubtful = batch.rank()
        row, status = solver.summary(batch, factor, aliased, doubtful), batch.status
        sound = (row.rss > _NEARLY_PERFECT * row.rounding) & (row.df_resid > 0)
        status[(status == Status.OK) & ~sound] = PENDING
        if not len(some := np.flatnonzero(status == Status.OK)):
            return some, None
        whole = {k: np.broadcast_to(v, len(status)) for k, v in vars(row).items() if v is not None}
        row, factor = share(replace(row, **whole), some), Cholesky.of(pick(factor.lower, some))
        return some, cls(batch if len(some) == len(status) else batch.take(some), factor, row)

    def rows(self) -> FittedRows:
        """Return what a robust covariance needs of the fits."""
        factor, weights, rank = (
            self._factor,
            self.batch.weights,
            self._row.nobs - self._row.df_resid,
        )
        effects, residuals = self.batch.least_squares(factor)
        slopes = product(residuals, weights)
        return FittedRows(
            factor.backward(effects), self.scale, rank, slopes, weights, *[factor] * 3
        )

    def drop(self, value: Floats) -> Floats:
        """Return half the rise in each feature's sum of squares, with the target at a value."""
        row = self._row
        return np.where(value == 0, row.log_ratio, ((row.estimate - value) / row.se) ** 2 / 2)

    def ends(self, drop: Floats, estimate: Floats) -> Ends:
        """Return where each profile has a drop."""
        reach = self._row.se * np.sqrt(2 * drop)
        return Ends(self.status, lower=estimate - reach, upper=estimate + reach)

    def summary(self, at_zero: Tested, fall: Floats) -> Estimated:
        """Return each feature's row, given its test at 0."""
        row = self._row
        llf, se = row.llf + self._scale.loglike(row.rss), row.se * np.sqrt(row.rss / row.df_resid)
        return replace(
            row, log_ratio=at_zero.log_ratio, z=at_zero.z, score_df=at_zero.score_df, se=se, llf=llf
        )
