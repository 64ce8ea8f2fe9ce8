"""What the solvers share when each feature is one more predictor of the same response.

All that they need of a feature is a few sums over its rows, and a list of the rows that it lacks.
A feature that these do not settle is left to the general solver.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from likelihoodist._scan.design.model import FEATURE
from likelihoodist._scan.design.shapes import Shape, Wide
from likelihoodist._scan.kernels.answers import Arguments
from likelihoodist._scan.reading.blocks import even_spans, in_blocks
from likelihoodist._scan.reading.compact import CompactBlock
from likelihoodist._scan.reading.matrix import GAP_VALUE, is_unchanged, probe
from likelihoodist._scan.reading.records import placed, share
from likelihoodist._types import Bools, Floats, Ints

_LEAST_ROWS = 200  # With fewer, a series is seldom accurate enough, and little time is at stake.
# The values in a block. Each block holds the GIL for a fixed time, so few are best.
_LEAST_VALUES, _MOST_VALUES = 1_000_000, 5_500_000
_WIDTH_RANGE = 16, 2560  # Narrower blocks are slow to read, and the sums of wider leave the cache.
# A row that is listed costs several times one that is not, so longer lists save nothing.
MOST_LISTED = 0.25


def is_plain_predictor(shape: Shape) -> bool:
    """Tell whether the target is the slope of the feature as it is, in a large sample."""
    if not isinstance(shape, Wide) or shape.is_response or shape.has_amounts:
        return False
    alone = shape.model.terms_with_feature() == [FEATURE] and shape.target.label == FEATURE
    return alone and len(shape.rows) >= _LEAST_ROWS and shape.rank > 1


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
        False for a feature whose gaps change the model, or are too many to list.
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
        self.usable = lost[1] <= (0 if shape.depends_on_rows else MOST_LISTED * len(shape.rows))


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
