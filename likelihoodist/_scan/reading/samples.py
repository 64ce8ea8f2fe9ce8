"""Matching the rows of `data` with those of `features`, wherever each keeps the samples' ids."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._errors import InputError, listed
from likelihoodist._inputs.tables import counts_rows
from likelihoodist._scan.reading.containers import has_labels
from likelihoodist._scan.reading.matrix import FeatureMatrix
from likelihoodist._types import Ints

_TRANSPOSED = "`features` seems to be transposed: it needs samples in rows. Pass its .T."


def sample_order(
    data: Any, frame: pd.DataFrame, matrix: FeatureMatrix, variables: Collection[str]
) -> Ints | None:
    """Return the matrix's row for each row of the data, or None if they are in order.

    `frame` is `data` as pandas holds it, and `variables` are those of the formula.
    """
    samples, (n_rows, n_columns) = matrix.samples, matrix.values.shape
    if samples is not None and not counts_rows(samples):
        ids = _id_column(frame, samples, variables, labelled=has_labels(data))
        if ids is not None:
            return _order(matrix, ids)
    if samples is not None and has_labels(data):
        if (order := _order(matrix, frame.index)) is not None:
            return order
    elif n_rows != len(frame):
        raise InputError(
            f"`features` has {n_rows:,} rows, but the data have {len(frame):,}. "
            + (_TRANSPOSED if n_columns == len(frame) else "Give one row for each sample.")
        )
    _refuse_ids_among_features(frame, matrix)
    return None


def _id_column(
    frame: pd.DataFrame, samples: pd.Index, variables: Collection[str], *, labelled: bool
) -> Any:
    """Return the column of the data that holds the labels of `features`, if one does."""
    if samples.nlevels > 1:
        named = set(samples.names) <= set(frame.columns) and frame.index.names != samples.names
        return pd.MultiIndex.from_frame(frame[list(samples.names)]) if named else None
    if not counts_rows(frame.index) and frame.index.equals(samples):
        return None
    # Ids are compared as text, since the header of a file gives text where a column gives numbers.
    texts = samples.astype(str)
    if not texts.is_unique:
        named = samples.name in frame.columns and samples.name != frame.index.name
        return pd.Index(frame[samples.name]) if named else None

    def as_samples(values: pd.Series) -> pd.Index:
        positions = texts.get_indexer(values.astype(str))
        return samples[positions] if (positions >= 0).all() else pd.Index(values)

    columns = {name: values for name, values in frame.items() if values.dtype.kind != "b"}
    if samples.name in columns and samples.name != frame.index.name:
        return as_samples(columns[samples.name])
    if not counts_rows(frame.index) and frame.index.isin(samples).all():
        return None
    numbered = texts[:100].str.fullmatch(r"[\d.]+").all()
    found = {}
    for name, values in columns.items():
        if (numbered and name in variables) or not _holds(values, samples, texts):
            continue
        ids = as_samples(values)
        if ids.equals(samples):
            return samples
        if not (labelled and ids.equals(frame.index)):  # A count of the rows adds nothing.
            found[name] = ids
    if len(found) > 1 or (found and numbered):
        # Numbers may be no ids at all, but a rank or an order of running.
        name = next(iter(found))
        raise InputError(
            f"The index of `features` has the values of {listed(found)} in the data, in another "
            f"order. If {name!r} holds the samples' ids, pass features.rename_axis({name!r}) to "
            "align by it. To match by position, pass features.reset_index(drop=True)."
        )
    return next(iter(found.values()), None)


def _holds(values: pd.Series, samples: pd.Index, texts: pd.Index) -> bool:
    """Tell whether a column's values are distinct, and most of them among the samples' labels."""
    if not values.is_unique:
        return False
    known = values.isin(samples) if values.dtype.kind == "f" else values.astype(str).isin(texts)
    return bool(known.mean() > 0.5)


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
        if ids.isin(theirs).all() and not np.array_equal(ids, theirs):
            raise InputError(
                f"Both the data and `features` have {name!r}, with the same values in another "
                f"order. Samples are aligned by index, so call set_index({name!r}) on both."
            )


def _order(matrix: FeatureMatrix, labels: pd.Index) -> Ints | None:
    samples = matrix.samples
    assert samples is not None
    if samples.equals(labels):
        return None
    lacking, extra = labels[~labels.isin(samples)], samples[~samples.isin(labels)]
    if len(lacking) == len(labels) and labels.isin(matrix.labels).any():
        raise InputError(_TRANSPOSED)
    if len(lacking) or len(extra):
        if (
            samples.inferred_type != labels.inferred_type
            and samples.astype(str).isin(labels.astype(str)).all()
        ):
            raise InputError(
                f"The samples' labels are {labels.inferred_type} in the data, but "
                f"{samples.inferred_type} in `features`. Give both indexes one type."
            )
        sides = (("only the data have", lacking), ("only `features` has", extra))
        raise InputError(
            "The samples of `features` and of the data do not match: "
            + "; ".join(f"{side} {listed(own)}" for side, own in sides if len(own))
            + ". They are aligned by label, so select the same samples in both, or pass an "
            "array to match by position."
        )
    if not (samples.is_unique and labels.is_unique):
        raise InputError(
            "`features` cannot be aligned with the data: their labels are in different "
            "orders, and some repeat. Make the labels unique."
        )
    return samples.get_indexer(labels)
