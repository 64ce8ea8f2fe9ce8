"""Matching the rows of `data` with those of `features`, wherever each keeps the samples' ids."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from likelihoodist._errors import InputError
from likelihoodist._inputs.matching import is_named_as_ids, match, table_ids
from likelihoodist._inputs.tables import counts_rows
from likelihoodist._scan.reading.matrix import FeatureMatrix
from likelihoodist._types import Ints

_TRANSPOSED = "`features` seems to be transposed: it needs samples in rows. Pass its .T."


def sample_order(
    frame: pd.DataFrame, matrix: FeatureMatrix, variables: Collection[str]
) -> Ints | None:
    """Return the matrix's row for each row of the data, or None if they are in order.

    `variables` are those of the formula.
    """
    n_rows, n_columns = matrix.values.shape
    samples = n_rows if matrix.samples is None else matrix.samples
    try:
        ids = table_ids(frame, samples, "`features`", variables)
        order = match("features", samples, ids, one_to_one=True)
    except InputError:
        named_alike = matrix.has_names and frame.index.isin(matrix.labels).all()
        if (n_rows != n_columns or named_alike) and n_columns == len(frame):
            raise InputError(_TRANSPOSED) from None
        raise
    if order is None:
        _refuse_ids_among_features(frame, matrix)
    return order


def _refuse_ids_among_features(frame: pd.DataFrame, matrix: FeatureMatrix) -> None:
    """Refuse to match rows in order, when a column of ids among the features says otherwise."""
    ours = dict(frame.items())
    if not counts_rows(frame.index):
        ours[frame.index.name] = frame.index
    for name in (name for name in ours if isinstance(name, str) and name in matrix.labels):
        position = matrix.labels.get_loc(name)
        ids = pd.Index(ours[name])
        if not (isinstance(position, int) and ids.is_unique and ids.dtype.kind in "fiu"):
            continue
        theirs = np.ravel(matrix.floats(slice(position, position + 1)))
        are_ids = is_named_as_ids(name) or 2 * ids.isin(theirs).sum() > len(ids)
        if are_ids and not np.array_equal(ids, theirs):
            raise InputError(
                f"Both the data and `features` have {name!r}, with other values or in another "
                f"order. Samples are aligned by index, so call set_index({name!r}) on both, as "
                "pandas frames."
            )
