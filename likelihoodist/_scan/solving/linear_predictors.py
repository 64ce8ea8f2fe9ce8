"""Least squares for many predictors of one response, from cross-products alone.

Let the covariates Z be orthonormal, and let r be the response's residual on them. A feature x
enters only through Z'x, r'x and x'x. The rows that it lacks are taken off the cross-products of Z
and r, which all features share.
"""

from functools import cached_property, partial
from typing import Any

import numpy as np

from likelihoodist._evidence.common.status import Status
from likelihoodist._scan.design.shapes import Wide
from likelihoodist._scan.kernels.answers import Arguments, Estimated, Question
from likelihoodist._scan.kernels.batch import Cholesky, dot, product
from likelihoodist._scan.kernels.row_lists import RowLists
from likelihoodist._scan.reading.blocks import Load
from likelihoodist._scan.solving.linear import CLOSE_FIT, ROUNDING, LinearSolver
from likelihoodist._scan.solving.plain_predictors import Reader, Sums, completed, large_blocks
from likelihoodist._types import Floats, Ints

_MOST_NUMBERS = 20_000_000  # In the cross-products of a block's missing rows.


class LinearPredictorSolver(LinearSolver):
    """Leaves to `LinearSolver` the features for which subtraction would lose digits."""

    shape: Wide
    load: Load = "heavy"

    def plan(self, features: Ints) -> list[Any]:
        # Each feature has a few runs of missing rows, and a matrix for each.
        runs = 8 + len(self.shape.rows) // 1000
        return large_blocks(self.shape, len(features), _MOST_NUMBERS // (runs * self.shape.rank**2))

    @cached_property
    def _shared(self) -> tuple[Reader, Floats]:
        """The reader, and the columns Z and r, each times the root of the weights."""
        shape, given = self.shape, self.shape.per_row
        ones, z = np.ones((len(shape.rows), 1)), shape.common
        repeats, precision = product(ones, given["repeats"]), product(ones, given["precision"])
        weights, response = repeats * precision, shape.response[0][:, None]
        y = residual = response if given["offset"] is None else response - given["offset"]
        for _ in range(2):  # The second pass removes the first's rounding error.
            residual = residual - z @ (z.T @ (weights * residual))
        columns = np.hstack([z, residual])
        per_row = repeats * np.hstack([ones, response, precision * y * y, np.log(precision)])
        return Reader(shape, columns * weights, weights, per_row), columns * np.sqrt(weights)

    def batch_job(self, question: Question[Any], block: Any, arguments: Arguments) -> Any:
        reader, columns = self._shared
        sums = Sums(reader, block, arguments.checksum)
        gram = whole = (columns.T @ columns)[:, :, None]
        if sums.block.missing is not None:
            gaps = sums.block.gaps * sums.usable[:, None]
            gaps.eliminate_zeros()
            gram = whole - RowLists(gaps).gram(columns)
        factor = Cholesky(gram[:-1, :-1])
        x, y = factor.forward(sums.products[:-1]), factor.forward(gram[-1, :-1])
        squares, cross = sums.squares - dot(x, x), sums.products[-1] - dot(x, y)
        estimate, extra = cross / squares, cross * cross / squares
        rss = gram[-1, -1] - dot(y, y) - extra

        nobs, response, response_squares, jacobian = sums.totals
        row = Estimated(np.full(len(rss), Status.OK, dtype=np.int8), checksum=sums.checksum)
        row.estimate, row.se, row.log_ratio = estimate, 1 / np.sqrt(squares), extra / 2
        row.z, row.df = np.sqrt(extra), np.ones(len(rss))
        row.nobs, row.df_resid, row.mean = nobs, nobs - len(gram), response / nobs
        row.rss, row.rounding, row.llf = rss, ROUNDING * response_squares, jacobian / 2
        row.df_model, row.n_penalised = np.full((2, len(rss)), np.nan)
        # Each subtraction costs the digits that it explains.
        left = factor.pivots.min(axis=0).clip(0) * (squares / sums.squares).clip(0)
        settled = sums.usable & (left * rss > CLOSE_FIT * whole[-1, -1])
        general = partial(super().batch_job, question)
        return completed(row, ~settled, general, block, arguments, self.block_size)
