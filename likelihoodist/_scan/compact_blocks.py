"""A large block in the container's own dtype, with its missing or unusual rows listed apart.

Genotypes take a byte each. As doubles a block of them would not stay in the cache, so it is
converted a few rows at a time. What the missing rows would add to a sum is a sparse product.

Features' lists of rows differ in length. To fit in one array, each is cut into runs of one length,
and its last run is padded.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from scipy import sparse

from likelihoodist._scan.parallel_blocks import BLOCK, spans
from likelihoodist._types import Bools, Floats, Ints


def _order(block: np.ndarray) -> Literal["C", "F"]:
    return "F" if abs(block.strides[0]) < abs(block.strides[1]) else "C"


def columns_of(block: np.ndarray, columns: Ints) -> np.ndarray:
    """Take columns in the way that suits their order in memory."""
    return block[:, columns] if _order(block) == "F" else block.take(columns, axis=1)


def marked(mask: Bools) -> sparse.coo_array:
    """List the marks of a block, as a matrix of features by samples."""
    order = _order(mask)
    rows, features = np.unravel_index(np.flatnonzero(mask.ravel(order)), mask.shape, order)
    return sparse.coo_array((np.ones(len(rows), np.int8), (features, rows)), mask.shape[::-1])


def zero_filled(block: np.ndarray) -> tuple[np.ndarray, Bools | None]:
    """Return a block with 0 for its masked values and NaN, and where those are, if it has any."""
    values, gaps = np.asarray(block), np.ma.getmask(block)
    is_float = values.dtype.kind == "f"
    if is_float:
        gaps = np.isnan(values) if gaps is np.ma.nomask else np.isnan(values) | gaps
    if not gaps.any():
        return values, None
    return np.where(gaps, 0, values) if is_float else values * ~gaps, np.asarray(gaps)


@dataclass(frozen=True)
class CompactBlock:
    """Samples by features. The `values` are 0 where they are `missing`."""

    values: np.ndarray
    missing: Bools | None

    @classmethod
    def of(cls, block: Any) -> "CompactBlock":
        """Read a block as it was taken from the matrix."""
        return cls(*zero_filled(block.toarray() if hasattr(block, "toarray") else block))

    def rows(self, rows: Ints) -> "CompactBlock":
        """Keep some rows, given in their order."""
        if len(rows) == len(self.values):
            return self
        return CompactBlock(self.values[rows], None if self.missing is None else self.missing[rows])

    def take(self, features: Ints) -> "CompactBlock":
        """Keep some features, given in their order."""
        if len(features) == self.values.shape[1]:
            return self
        missing = None if self.missing is None else columns_of(self.missing, features)
        return CompactBlock(columns_of(self.values, features), missing)

    @cached_property
    def gaps(self) -> sparse.coo_array:
        """Features by samples, with 1 where a value is missing."""
        if self.missing is None:
            return sparse.coo_array(self.values.shape[::-1], dtype=np.int8)
        return marked(self.missing)

    def over_gaps(self, table: Floats) -> Floats:
        """Sum each column of a table over each feature's missing rows."""
        if self.missing is None:
            return np.zeros((table.shape[1], self.values.shape[1]))
        return (self.gaps.tocsc() @ table).T

    def tiles(self, dtype: Any) -> Iterator[tuple[slice, Floats]]:
        """Yield runs of rows, each with a copy of its values that the next overwrites."""
        n_rows, width = self.values.shape
        runs = spans(n_rows, max(8 * BLOCK // np.dtype(dtype).itemsize // width, 1))
        room, order = np.empty(runs[0].stop * width, dtype), _order(self.values)
        for rows in runs:
            values = self.values[rows]
            tile = room[: values.size].reshape(values.shape, order=order)
            np.copyto(tile, values)
            yield rows, tile

    def sums(self, table: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """Return each feature's products with the columns of a table, and its weighted squares."""
        width = self.values.shape[1]
        products, squares = np.zeros((table.shape[1], width)), np.zeros(width)
        for rows, tile in self.tiles(float):
            # np.dot lets other threads run, where @ does so only if its result is large.
            products += np.dot(table[rows].T, tile)
            squares += np.dot(weights[rows], np.square(tile, out=tile))
        return products, squares


_RUN_RANGE = 8, 256  # Shorter runs waste calls to BLAS, and longer ones gain nothing.


class RowLists:
    """The marked rows of a matrix of features by samples.

    Attributes
    ----------
    rows : ndarray
        Runs by positions. The padding is row 0.
    real : ndarray
        False in the padding.
    feature : ndarray
        The feature of each run.
    """

    def __init__(self, marks: sparse.coo_array) -> None:
        lists = marks.tocsr()
        counts = np.diff(lists.indptr)
        length = int(np.clip(counts.mean() / 3, *_RUN_RANGE))
        edges = np.append(0, np.cumsum(-(-counts // length)))
        runs = np.arange(edges[-1])
        self.feature = np.repeat(np.arange(len(counts)), np.diff(edges))
        left = counts[self.feature] - length * (runs - edges[self.feature])
        self.real = np.arange(length) < left[:, None]
        self.rows = np.zeros(self.real.shape, dtype=np.intp)
        self.rows[self.real] = lists.indices
        self._adder = sparse.csr_array((np.ones(len(runs)), runs, edges), (len(counts), len(runs)))

    def total(self, of_runs: Floats) -> Floats:
        """Add up each feature's runs, which are the first axis. The features become the last."""
        shape = of_runs.shape[1:]
        sums = self._adder @ of_runs.reshape(len(of_runs), int(np.prod(shape)))
        return np.ascontiguousarray(sums.T).reshape(*shape, len(sums))

    def gram(self, columns: Floats) -> Floats:
        """Return the cross-products of some columns, over each feature's rows."""
        size = columns.shape[1]
        grams, step = (
            np.empty((len(self.rows), size, size)),
            BLOCK // (self.rows.shape[1] * size) + 1,
        )
        for first in range(0, len(grams), step):
            runs = slice(first, first + step)
            rows = columns.take(self.rows[runs], axis=0)
            rows[~self.real[runs]] = 0
            # Given one array twice, NumPy calls a routine that is slow for small matrices.
            np.matmul(rows.swapaxes(1, 2), rows.copy(), out=grams[runs])
        return self.total(grams)
