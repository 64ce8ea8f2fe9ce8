"""The solvers for many predictors of one linear, binomial or Poisson response.

All that they need of a feature is a few sums over its rows, and a list of the rows that it lacks.
A feature that these do not settle is left to the general solver.

For least squares, let the covariates Z be orthonormal, and let r be the response's residual on
them. A feature x enters only through Z'x, r'x and x'x. The rows that it lacks are taken off the
cross-products of Z and r, which all features share.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from likelihoodist._evidence.common.features import Status, settle_estimate
from likelihoodist._scan.batched_algebra import Cholesky, dot, product
from likelihoodist._scan.batched_newton import maximise
from likelihoodist._scan.compact_blocks import CompactBlock, RowLists
from likelihoodist._scan.data_shapes import Shape, Wide
from likelihoodist._scan.feature_matrix import GAP_VALUE, is_unchanged, probe
from likelihoodist._scan.glm_fits import Rules
from likelihoodist._scan.glm_scans import GLMSolver
from likelihoodist._scan.least_squares import CLOSE_FIT, ROUNDING, LinearSolver
from likelihoodist._scan.parallel_blocks import Load, even_spans, in_blocks, placed, share
from likelihoodist._scan.scanner import Answer, Arguments, Ends, Estimated, Question, Tested
from likelihoodist._scan.taylor_expansions import (
    DEGREES,
    DEGREES_IF_LARGE,
    DEGREES_WITH_GAPS,
    Carriers,
    Expansion,
    NullFit,
    Series,
    Tables,
)
from likelihoodist._types import Bools, Floats, Ints

_LEAST_ROWS = 200  # With fewer, a series is seldom accurate enough, and little time is at stake.
# The values in a block. Each block holds the GIL for a fixed time, so few are best.
_LEAST_VALUES, _MOST_VALUES = 1_000_000, 5_500_000
_WIDTH_RANGE = 16, 2560  # Narrower blocks are slow to read, and the sums of wider leave the cache.
# A row that is listed costs several times one that is not, so longer lists save nothing.
MOST_LISTED = 0.25


def suits_sums(shape: Shape) -> bool:
    """Tell whether the features are plain predictors, beside covariates, in a large sample."""
    return shape.is_plain_predictor() and len(shape.rows) >= _LEAST_ROWS and shape.rank > 1


def large_blocks(shape: Shape, n_features: int, most: int) -> list[slice]:
    """Cut features into an even number of blocks, each of at most `most` if that is not too few."""
    n_rows = len(shape.model.data)
    width = int(np.clip(min(_MOST_VALUES // n_rows, most), *_WIDTH_RANGE))
    if n_features * n_rows > _LEAST_VALUES:
        width = min(width, -(-n_features // 2))
    return even_spans(n_features, width)


class Sums:
    """A block's sums over the rows that are used, and its checksums, from one reading.

    Attributes
    ----------
    block : CompactBlock
        The rows that are used.
    products, squares : ndarray
        Each feature's products with the columns of `table`, and its squares times `weights`.
    totals : ndarray
        The sums of the columns of `per_row`, over the rows that each feature has.
    usable : ndarray
        False for a feature whose gaps are too many to list.
    """

    def __init__(self, reader: "Reader", block: Any, checksum: Floats | None) -> None:
        shape = reader.shape
        if hasattr(block, "toarray"):
            block = block.toarray()
        whole = CompactBlock.of(block if shape.order is None else block[shape.order])
        products, self.squares = whole.sums(reader.table, reader.weights)
        lost = whole.over_gaps(reader.per_row)
        self.products, self.checksum = products[1:], products[0] + GAP_VALUE * lost[0]
        if checksum is not None:
            doubtful = ~is_unchanged(self.checksum, checksum, np.abs(checksum))
            for j in np.flatnonzero(doubtful):
                shape.read(block[:, j : j + 1], checksum[j : j + 1])
        self.block, self.totals = whole.rows(shape.rows), reader.totals - lost[2:]
        self.usable = lost[1] <= MOST_LISTED * len(shape.rows)


class Reader:
    """The columns that `Sums` multiplies each feature by, given for the rows that are used."""

    def __init__(self, shape: Wide, table: Floats, weights: Floats, per_row: Floats) -> None:
        n_rows = len(shape.model.data)

        def padded(*columns: Floats) -> Floats:
            used = np.column_stack(columns)
            out = np.zeros((n_rows, used.shape[1]))
            out[shape.rows] = used
            return out

        self.shape, self.totals = shape, per_row.sum(axis=0)[:, None]
        self.table = np.column_stack([probe(n_rows), padded(table)])
        self.weights = padded(weights)[:, 0]
        self.per_row = np.column_stack([probe(n_rows), padded(np.ones(len(table)), per_row)])


def completed(
    answers: Any,
    unsettled: Bools,
    job: Callable[[Any, Arguments], Any],
    block: Any,
    arguments: Arguments,
    size: int,
) -> Any:
    """Let a general job, which takes blocks of `size` values, answer for the unsettled features."""
    rest: Ints = np.flatnonzero(unsettled)
    if not len(rest):
        return answers
    found = in_blocks(job, block, rest, share(arguments, rest), max(size // block.shape[0], 1))
    return placed(answers, found, rest, len(unsettled))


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
        factor = Cholesky.of(gram[:-1, :-1])
        x, y = factor.forward(sums.products[:-1]), factor.forward(gram[-1, :-1])
        squares, cross = sums.squares - dot(x, x), sums.products[-1] - dot(x, y)
        estimate, extra = cross / squares, cross * cross / squares
        rss = gram[-1, -1] - dot(y, y) - extra

        nobs, response, response_squares, jacobian = sums.totals
        found = Estimated(np.full(len(rss), Status.OK, dtype=np.int8), checksum=sums.checksum)
        found.estimate, found.se, found.log_ratio = estimate, 1 / np.sqrt(squares), extra / 2
        found.z, found.df = np.sqrt(extra), np.ones(len(rss))
        found.nobs, found.df_resid, found.mean = nobs, nobs - len(gram), response / nobs
        found.rss, found.rounding, found.llf = rss, ROUNDING * response_squares, jacobian / 2
        found.df_model, found.n_penalised = np.full((2, len(rss)), np.nan)
        # Each subtraction costs the digits that it explains.
        left = factor.pivots.min(axis=0).clip(0) * (squares / sums.squares).clip(0)
        settled = sums.usable & (left * rss > CLOSE_FIT * whole[-1, -1])
        general = partial(super().batch_job, question)
        return completed(found, ~settled, general, block, arguments, self.block_size)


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
    return canonical and suits_sums(shape) and _can_tabulate(shape, DEGREES)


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
            parts = sums.block.take(some), sums.products[:, some], sums.squares[some]
            answer(Series(self._tables[degrees], *parts, self._accuracy), some)
        some = np.flatnonzero(sums.usable & _unsettled(answers) & (listed <= MOST_LISTED))
        gathered = np.cumsum(listed[some] + 1 / _SAMPLED_ROWS[1]) * null.z.size // _MOST_GATHERED
        for part in (some[gathered == each] for each in np.unique(gathered)):
            answer(Carriers(null, sums.block.take(part), baseline[part], self._accuracy), part)
        return completed(answers, _unsettled(answers), newton, block, arguments, self.block_size)

    def _ask(
        self, expansion: Expansion, question: Question[Any], given: Arguments, totals: Floats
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

        drop, rao = expansion.test(top, (0 if given.value is None else given.value) * length)
        test = Tested.of(status, adjustment, drop, 1, rao)
        if question.wants is Tested:
            return test
        found = Estimated(nobs=nobs, df_resid=df_resid).with_test(test)
        estimate = top.point[-1] / length
        found.estimate = np.where(separated, settle_estimate(estimate, 0, drop), estimate)
        found.se = np.where(
            separated, np.abs(found.estimate), 1 / (np.sqrt(top.curvature) * length)
        )
        found.df, found.llf = np.ones(len(nobs)), null_llf + top.value
        return found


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
