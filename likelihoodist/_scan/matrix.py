"""The user's matrix of features, read a block of columns at a time and never copied whole."""

import mmap
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._errors import InputError, listed
from likelihoodist._inputs.tables import as_frame, feature_names, numbers
from likelihoodist._types import Bools, Floats, Ints

Columns = Ints | slice


class FeatureMatrix:
    """Samples by features: an array, a memory map, a sparse matrix, or a Dask array.

    Attributes
    ----------
    names : Index
        The features' names.
    samples : Index or None
        The samples' labels, if the container has any.
    """

    def __init__(self, features: Any) -> None:
        self.values, self.samples, names = _unpack(features)
        if len(self.values.shape) != 2:
            raise InputError(
                "`features` must have samples in rows and features in columns; got shape "
                f"{self.values.shape}."
            )
        if self.values.dtype.kind not in "fiub":
            raise InputError(f"`features` must hold real numbers, not {self.values.dtype}.")
        if np.isnan(self.values.shape).any():
            raise InputError("The Dask array's shape is unknown. Call its compute_chunk_sizes().")
        self._names = pd.RangeIndex(self.values.shape[1]) if names is None else names

    @cached_property
    def names(self) -> pd.Index:
        return feature_names(self._names)

    @cached_property
    def values(self) -> Any:
        """The container. Only a memory map that has been through a pickle is opened here."""
        return self._mapping.open()  # type: ignore[attr-defined]

    def __getstate__(self) -> dict[str, Any]:
        state = dict(vars(self))
        if (mapping := _Mapping.of(state.get("values"))) is not None:
            state["_mapping"] = mapping
            del state["values"]
        return state

    @property
    def is_dask(self) -> bool:
        """Whether the blocks live in a Dask graph."""
        return hasattr(self.values, "__dask_graph__")

    def order_for(self, labels: pd.Index, *, labelled: bool) -> Ints | None:
        """Return the matrix's row for each row of the data, or None if they are in order."""
        n_rows, n_columns = self.values.shape
        turn = "`features` seems to be transposed: it needs samples in rows. Pass its .T."
        if self.samples is None or not labelled:
            if n_rows == len(labels):
                return None
            raise InputError(
                f"`features` has {n_rows:,} rows, but the data have {len(labels):,}. "
                + (turn if n_columns == len(labels) else "Give one row for each sample.")
            )
        if self.samples.equals(labels):
            return None
        lacking, extra = (
            labels[~labels.isin(self.samples)],
            self.samples[~self.samples.isin(labels)],
        )
        if len(lacking) == len(labels) and labels.isin(self._names).any():
            raise InputError(turn)
        if len(lacking) or len(extra):
            if (
                self.samples.inferred_type != labels.inferred_type
                and self.samples.astype(str).isin(labels.astype(str)).all()
            ):
                raise InputError(
                    f"The samples' labels are {labels.inferred_type} in the data, but "
                    f"{self.samples.inferred_type} in `features`. Give both indexes one type."
                )
            sides = (("only the data have", lacking), ("only `features` has", extra))
            raise InputError(
                "The samples of `features` and of the data do not match: "
                + "; ".join(f"{side} {listed(own)}" for side, own in sides if len(own))
                + ". They are aligned by index, so select the same samples in both, or pass an "
                "array to match by position."
            )
        if not (self.samples.is_unique and labels.is_unique):
            raise InputError(
                "`features` cannot be aligned with the data: their labels are in different "
                "orders, and some repeat. Make the labels unique."
            )
        return self.samples.get_indexer(labels)

    def take(self, columns: Columns) -> Any:
        """Return some columns, in the container's own dtype."""
        values = self.values
        if self.is_dask:
            return values[:, columns].compute()
        if isinstance(columns, slice) or isinstance(values, np.ndarray):
            return values[:, columns]
        distinct, position = np.unique(columns, return_inverse=True)  # As HDF5 demands.
        return values[:, distinct][:, position]


def as_floats(block: Any) -> Floats:
    """Return a block as doubles, with NaN where missing. It may be the user's own."""
    if hasattr(block, "toarray"):
        block = block.toarray()
    if isinstance(block, np.ma.MaskedArray):
        block = np.ma.filled(block.astype(float), np.nan)
    block = np.asarray(block)
    fit_for_blas = block.dtype == float and block.itemsize in block.strides
    return block if fit_for_blas else block.astype(float, order="C")


@lru_cache(maxsize=4)
def _probe(n_rows: int) -> Floats:
    return np.random.default_rng(0).uniform(1, 2, n_rows) / n_rows


def has_gaps(block: Any) -> bool:
    """Tell whether a block, as it was read, has a missing value."""
    values = block.data if hasattr(block, "toarray") else block
    return np.ma.is_masked(values) or (values.dtype.kind == "f" and bool(np.isnan(values).any()))


def zero_filled(block: Floats) -> tuple[Floats, Bools | None]:
    """Return a block with 0 for its missing values, and where those are, if it has any."""
    gaps = np.isnan(block)
    if not gaps.any():
        return block, None
    block = block.copy()
    block.ravel()[np.flatnonzero(gaps)] = 0
    return block, gaps


def checksums(block: Floats) -> Floats:
    """Return a number for each column that changes if its values, or their order, do."""
    probe = _probe(len(block))
    sums = probe @ block
    if np.isnan(sums).any():
        block, gaps = zero_filled(block)
        return sums if gaps is None else probe @ block + np.pi * (probe @ gaps.astype(float))
    return sums


def refuse_changed(block: Floats, expected: Floats) -> None:
    """Stop if a block is not what the scan read."""
    found = checksums(block)
    # BLAS may add in another order, so the sums agree only to rounding.
    same = (found == expected) | (np.isnan(found) & np.isnan(expected))
    if not (same.all() or (same | (abs(found - expected) < 1e-13 * checksums(abs(block)))).all()):
        raise InputError(
            "The values in `features` have changed since the scan, and this result needs to read "
            "them again. Scan again, or give the scan a copy."
        )


def _unpack(features: Any) -> tuple[Any, pd.Index | None, pd.Index | None]:
    """Return a container's values, sample labels and feature names."""
    if hasattr(features, "obs_names") and hasattr(features, "var_names"):
        if features.X is None:
            raise InputError("The AnnData object has no X. Set X to the layer to scan.")
        values = features.X.to_memory() if hasattr(features.X, "to_memory") else features.X
        return _unpack(values)[0], features.obs_names, features.var_names
    if hasattr(features, "tocsc"):
        return features.tocsc(), None, None
    if isinstance(features, pd.Series):
        features = features.to_frame()
    if isinstance(features, pd.DataFrame):
        return _frame_values(features), features.index, features.columns
    if isinstance(features, dict) or hasattr(features, "columns"):
        frame = as_frame(features)
        return _frame_values(frame), frame.index if has_labels(features) else None, frame.columns
    if hasattr(features, "to_pandas") and hasattr(features, "dims"):  # xarray
        return _unpack(features.to_pandas())
    values = features if hasattr(features, "dtype") else np.asarray(features)
    if isinstance(values, np.ndarray) and values.dtype.kind == "O":
        values = numbers("features", values)
    return values, None, None


def has_labels(table: Any) -> bool:
    """Tell whether a table's rows have labels of their own."""
    if isinstance(table, dict):
        return any(isinstance(values, pd.Series) for values in table.values())
    return isinstance(table, pd.DataFrame)


def _frame_values(frame: pd.DataFrame) -> Any:
    sparse = frame.shape[1] and isinstance(frame.iloc[:, 0].dtype, pd.SparseDtype)
    if sparse and all(getattr(dtype, "fill_value", None) == 0 for dtype in set(frame.dtypes)):
        return frame.sparse.to_coo().tocsc()
    if (values := frame.to_numpy()).dtype.kind in "fiub":
        return values
    values = np.empty(frame.shape, order="F")
    for j, (name, column) in enumerate(frame.items()):
        values[:, j] = numbers(str(name), column)
    return values


@dataclass(frozen=True)
class _Mapping:
    """Where a view of a memory map lies in its file, so that a pickle need not hold the data."""

    path: str
    offset: int
    dtype: np.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def of(cls, values: Any) -> "_Mapping | None":
        root = values
        while isinstance(getattr(root, "base", None), np.ndarray):
            root = root.base
        if not (isinstance(root, np.memmap) and isinstance(root.base, mmap.mmap)):
            return None
        if root.filename is None or root.mode == "c" or isinstance(values, np.ma.MaskedArray):
            return None
        offset = root.offset + values.ctypes.data - root.ctypes.data
        return cls(str(root.filename), offset, values.dtype, values.shape, values.strides)

    def open(self) -> Any:
        try:
            whole = np.memmap(self.path, mode="r")
            return np.ndarray(self.shape, self.dtype, whole, self.offset, self.strides)
        except (OSError, TypeError, ValueError) as error:
            raise InputError(
                f"This result needs to read its features from {self.path!r}, and cannot: {error}"
            ) from None


def refuse_shuffled_ids(data: Any, features: Any) -> None:
    """Refuse two tables whose rows are matched in order, when a column of ids says otherwise."""
    ours, theirs = (getattr(table, "columns", ()) for table in (data, features))
    for name in (name for name in ours if name in theirs):
        one, other = (np.asarray(table[name]) for table in (data, features))
        ids = pd.Index(one) if one.ndim == other.ndim == 1 else pd.Index([0, 0])
        if ids.is_unique and ids.isin(other).all() and not ids.equals(pd.Index(other)):
            raise InputError(
                f"Both the data and `features` have a column {name!r}, with the same values in "
                f"another order. Samples are aligned by index, so call set_index({name!r}) on "
                "both."
            )
