"""A block of fitted linear models, with the members that `RobustSolver` uses of `Regressions`."""

from dataclasses import replace
from typing import Self

import numpy as np

from likelihoodist._evidence.common.status import Status
from likelihoodist._likelihoods.adjustment import Adjustment, FreeScale
from likelihoodist._likelihoods.free_scales import NormalScale
from likelihoodist._scan.kernels.answers import Ends, Estimated, Tested
from likelihoodist._scan.kernels.batch import PENDING, Batch, Cholesky, pick, product
from likelihoodist._scan.kernels.sandwiches import FittedRows
from likelihoodist._scan.reading.records import share
from likelihoodist._scan.solving.linear import LinearSolver
from likelihoodist._types import Floats, Ints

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
