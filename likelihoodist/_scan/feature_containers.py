"""The containers that features come in: values, labels and places."""

import mmap
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from likelihoodist._errors import InputError, listed
from likelihoodist._inputs.containers import (
    as_frame,
    as_pandas,
    collected,
    has_labels,
    is_table,
    numbers_or_days,
    plain,
    refuse_dates_as_text,
    refuse_numbers_as_text,
    refuse_slips,
    unmasked,
)
from likelihoodist._scan.genotype_files import Genotypes
from likelihoodist._types import Floats

_AS_NUMBERS = "code the feature as numbers"


@dataclass(frozen=True)
class Unpacked:
    """A container's values, with the labels that it has."""

    values: Any
    samples: pd.Index | None = None
    names: pd.Index | None = None
    levels: tuple[tuple[Any, Any], ...] = ()  # The pairs of labels that became 0 and 1.

    @property
    def notes(self) -> tuple[str, ...]:
        """Say what the features' values stand for, where the container decides that."""
        if not self.levels:
            return ()
        shown = ", ".join(f"{second} against {first}" for first, second in self.levels[:3])
        more = ", and so on" * (len(self.levels) > 3)
        return (f"A feature of text is 1 at its second level: {shown}{more}.",)


def unpack(
    features: Any, missing: tuple[str, ...] = (), layer: str | None = None, variants: Any = None
) -> Unpacked:
    """Open a container. In text, the labels among `missing` are missing values."""
    if isinstance(features, str | os.PathLike):
        raise _path_error(Path(features))
    features = collected(features)
    is_bed = hasattr(features, "iid") and hasattr(features, "sid")  # bed_reader's open_bed
    if variants is not None and not is_bed:
        raise TypeError(
            "`variants` chooses among those of PLINK's files. Of any other `features`, pass just "
            "the columns that you want."
        )
    if hasattr(features, "obs_names") and hasattr(features, "var_names"):
        values = _layer(features, layer)
        values = values.to_memory() if hasattr(values, "to_memory") else values
        return Unpacked(unpack(values).values, features.obs_names, features.var_names)
    if layer is not None:
        raise TypeError(
            f"`layer` names a layer of an AnnData object, but this is a {type(features).__name__}."
        )
    if is_bed:
        genotypes = Genotypes(features, variants)
        return Unpacked(genotypes, genotypes.people(), genotypes.variants())
    # The matrix of a subset of an AnnData object has a class of its own, which holds the whole.
    if isinstance(features, np.ndarray) and not isinstance(features, np.ma.MaskedArray | np.memmap):
        features = np.asarray(features)
    if hasattr(features, "tocsc"):
        from scipy import sparse

        return Unpacked(sparse.csc_array(features.tocsc()))
    if isinstance(features, pd.Series):
        features = features.to_frame()
    if isinstance(features, dict) or is_table(features):
        frame = as_frame(features)
        values, levels = _frame_values(frame, missing)
        return Unpacked(values, frame.index if has_labels(frame) else None, frame.columns, levels)
    if hasattr(features, "to_pandas") and hasattr(features, "dims"):  # xarray
        return unpack(as_pandas(features), missing)
    if isinstance(features, list | tuple):
        features = [unmasked(row) for row in features]
    values = features if hasattr(features, "dtype") else np.asarray(features)
    if isinstance(values, np.ndarray) and values.ndim == 2 and values.dtype.kind in "OUm":
        values, levels = _frame_values(pd.DataFrame(unmasked(values)).infer_objects(), missing)
        return Unpacked(values, levels=levels)
    return Unpacked(values)


def _path_error(path: Path) -> TypeError:
    if path.suffix in (".bed", ".bim", ".fam"):
        step = (
            "Open PLINK's files first: `from bed_reader import open_bed`, and pass "
            f"open_bed({str(path.with_suffix('.bed'))!r}). The extra `plink` installs it."
        )
    else:
        step = "Read the file first, as with pd.read_csv, or with bed_reader's open_bed for PLINK."
    return TypeError(f"A matrix is needed, but {str(path)!r} is only a name. {step}")


def _layer(annotated: Any, layer: str | None) -> Any:
    """Return a layer of an AnnData object, or else its X."""
    if layer is None and annotated.X is not None:
        return annotated.X
    names = [name for name in annotated.layers if name is not None]
    if layer not in names:
        lacking = "X" if layer is None else f"layer {layer!r}"
        advice = f"`layer` is one of {listed(names)}." if names else "It has no layers."
        raise InputError(f"The AnnData object has no {lacking}. {advice}")
    return annotated.layers[layer]


def _frame_values(frame: pd.DataFrame, missing: tuple[str, ...]) -> tuple[Any, tuple[Any, ...]]:
    sparse = frame.shape[1] and isinstance(frame.iloc[:, 0].dtype, pd.SparseDtype)
    if sparse and all(getattr(dtype, "fill_value", None) == 0 for dtype in set(frame.dtypes)):
        return frame.sparse.to_coo().tocsc(), ()
    if (values := frame.to_numpy()).dtype.kind in "fiub":
        return values, ()
    values = np.empty(frame.shape, order="F")
    first: dict[tuple[Any, ...], str] = {}  # The first feature that has each set of labels.
    for j, (name, column) in enumerate(frame.items()):
        if missing and column.dtype.kind == "O":
            column = column.mask(column.isin(missing))
        codes, levels = _labels(column := plain(column))
        if not levels:
            values[:, j] = numbers_or_days(str(name), column)
            continue
        if levels not in first:
            _check(first.setdefault(levels, str(name)), levels, codes)
        values[:, j] = codes
    pairs = tuple(levels for levels in first if len(levels) == 2)
    # One label alone is a constant among features of text, and a stray word among numbers.
    if first and not pairs:
        levels, name = next(iter(first.items()))
        raise InputError(
            f"`{name}` must hold real numbers or two levels, but has only the value {levels[0]!r}. "
            "Drop it, or name a label of missing values as `missing_value`."
        )
    return values, pairs


def _labels(column: pd.Series) -> tuple[Floats, tuple[Any, ...]]:
    """Return the codes and the levels of a column of text, or no levels for any other."""
    if column.dtype.kind == "O":
        codes, found = pd.factorize(column)
        if types.infer_dtype(np.asarray(found)) == "string":
            order = found.argsort()  # A Categorical sorts in the order of its levels.
            return np.append(order.argsort(), np.nan)[codes], tuple(found[order])
    return np.empty(0), ()


def _check(name: str, levels: tuple[Any, ...], codes: Floats) -> None:
    known, counts = pd.Index(levels), np.bincount(codes[~np.isnan(codes)].astype(int))
    refuse_slips(name, known, _AS_NUMBERS)
    refuse_dates_as_text(name, known, counts, _AS_NUMBERS)
    refuse_numbers_as_text(name, known, counts, "make the samples' ids the index")
    if len(levels) > 2:
        raise InputError(
            f"`{name}` has the labels {listed(levels)}, and a feature of text can have only two. "
            "Code it as numbers, with C(feature) in the formula if it is a factor; name a label of "
            "missing values as `missing_value`; or, if these are the samples' ids, make them the "
            "index."
        )


@dataclass(frozen=True)
class _Mapping:
    """Where a view of a memory map lies in its file."""

    path: str
    offset: int
    dtype: np.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def open(self) -> Any:
        whole = np.memmap(self.path, mode="r")
        return np.ndarray(self.shape, self.dtype, whole, self.offset, self.strides)


@dataclass(frozen=True)
class _Dataset:
    """Where an HDF5 dataset, such as the matrix of a backed AnnData object, lies in its file."""

    path: str
    name: str

    def open(self) -> Any:
        import h5py

        return h5py.File(self.path, "r")[self.name]


def place_on_disk(values: Any) -> _Mapping | _Dataset | None:
    """Say where values can be read again, so that a pickle need not hold them."""
    if hasattr(values, "file") and hasattr(values, "read_direct"):
        return _Dataset(str(Path(values.file.filename).resolve()), values.name)
    root = values
    while isinstance(getattr(root, "base", None), np.ndarray):
        root = root.base
    if not (isinstance(root, np.memmap) and isinstance(root.base, mmap.mmap)):
        return None
    if root.filename is None or root.mode == "c" or isinstance(values, np.ma.MaskedArray):
        return None
    offset = root.offset + values.ctypes.data - root.ctypes.data
    return _Mapping(str(root.filename), offset, values.dtype, values.shape, values.strides)
