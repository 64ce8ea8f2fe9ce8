"""A few rows of each feature, such as those that it lacks, in one rectangular array.

The lists differ in length, so each is cut into runs of one length, and its last run is padded.
"""

import numpy as np
from scipy import sparse

from likelihoodist._scan.reading.blocks import BLOCK
from likelihoodist._types import Floats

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
