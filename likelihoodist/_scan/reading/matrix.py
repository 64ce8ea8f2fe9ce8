"""The user's matrix of features, read a block of columns at a time and never copied whole."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._errors import InputError
from likelihoodist._inputs.tables import feature_names
from likelihoodist._scan.reading.blocks import Blocks, Job
from likelihoodist._scan.reading.compact import zero_filled
from likelihoodist._scan.reading.containers import place_on_disk, unpack
from likelihoodist._scan.reading.missing_codes import (
    SAMPLE,
    extremes,
    looks_like_doses,
    masked,
    read_codes,
    refuse_stray_codes,
)
from likelihoodist._types import Bools, Floats, Ints

GAP_VALUE = np.pi  # What a missing value counts as in a checksum: any number that data lack.


class FeatureMatrix(Blocks):
    """Samples by features: an array, a memory map, a sparse matrix, or a Dask array.

    Attributes
    ----------
    names : Index
        The features' names.
    labels : Index
        The same, before they are checked.
    samples : Index or None
        The samples' labels, if the container has any.
    levels : tuple
        The pairs of labels that features of text have, which are read as 0 and 1.
    notes : tuple
        What a reader of the estimates needs to know of the container.
    masked : callable
        Marks the codes for a missing value in a block of `values`.
    """

    def __init__(self, features: Any, missing_value: Any = None, layer: str | None = None) -> None:
        self._codes = read_codes(missing_value)
        found = unpack(
            features, tuple(code for code in self._codes if isinstance(code, str)), layer
        )
        self.values, self.samples, self.levels = found.values, found.samples, found.levels
        self.notes = found.notes
        # NaN is missing anyway, and is the one code that does not equal itself.
        numeric = tuple(c for c in self._codes if not isinstance(c, str) and c == c)
        if self.levels and {0, 1} & set(numeric):
            raise InputError(
                "Features of text are read as 0 and 1, so `missing_value` cannot be either. "
                "Replace such values by NaN before the scan."
            )
        self.masked = partial(masked, codes=numeric)
        self._watch: bool | None = None  # While codes are sought, whether doubtful ones are.
        if len(self.values.shape) != 2:
            raise InputError(
                "`features` must have samples in rows and features in columns; got shape "
                f"{self.values.shape}."
            )
        if self.values.dtype.kind not in "fiub":
            raise InputError(f"`features` must hold real numbers, not {self.values.dtype}.")
        if np.isnan(self.values.shape).any():
            raise InputError("The Dask array's shape is unknown. Call its compute_chunk_sizes().")
        self.labels = pd.RangeIndex(self.values.shape[1]) if found.names is None else found.names
        self.has_names = found.names is not None
        self.is_dask = hasattr(self.values, "__dask_graph__")
        self._place = place_on_disk(self.values)

    @cached_property
    def names(self) -> pd.Index:
        return feature_names(self.labels)

    @cached_property
    def values(self) -> Any:
        """The container. Only one on disk that has been through a pickle is opened here."""
        assert self._place is not None
        try:
            return self._place.open()
        except (OSError, KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"This result needs to read its features from {self._place.path!r}, and cannot: "
                f"{error}"
            ) from None

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k != "values" or self._place is None}

    def take(self, columns: Ints | slice) -> Any:
        """Return some columns, in the container's own dtype, with their codes marked missing."""
        values = self.values
        if self.is_dask:
            return self.masked(values[:, columns].compute())
        if isinstance(columns, slice) or isinstance(values, np.ndarray):
            return self.masked(values[:, columns])
        distinct, position = np.unique(columns, return_inverse=True)  # As HDF5 demands.
        return self.masked(values[:, distinct][:, position])

    def floats(self, columns: Ints | slice) -> Floats:
        """Return some columns as doubles."""
        return as_floats(self.take(columns))

    def watch_for_codes(self, *, doubtful: bool) -> None:
        """Refuse a stray code: now among the first features, and in the rest when they are read."""
        if any(code != code for code in self._codes) or not len(self.names):
            return
        ends = extremes(self.take(slice(0, SAMPLE)))
        refuse_stray_codes(ends, self.floats, self.names, doubtful=False)
        if looks_like_doses(ends):
            self._watch = doubtful

    def through(self, run: Callable[[Job], Any], job: Job, features: Ints) -> Any:
        """Run a job. The first that reads every feature also looks for stray codes."""
        if self._watch is None or len(features) < len(self.names):
            return run(job)
        found = run(partial(_with_extremes, job))
        ends = np.empty_like(found.extremes)
        ends[:, features] = found.extremes
        refuse_stray_codes(ends, self.floats, self.names, doubtful=self._watch)
        self._watch = None
        return found.record


@dataclass
class _WithExtremes:
    extremes: Floats
    record: Any


def _with_extremes(job: Job, block: Any, arguments: Any) -> _WithExtremes:
    return _WithExtremes(extremes(block), job(block, arguments))


def as_floats(block: Any) -> Floats:
    """Return a block as doubles, with NaN where missing. It may be the user's own."""
    if hasattr(block, "toarray"):
        block = block.toarray()
    if isinstance(block, np.ma.MaskedArray):
        block, gaps = block.data.astype(float, order="C"), np.ma.getmaskarray(block)
        block.ravel()[np.flatnonzero(gaps)] = np.nan
    block = np.asarray(block)
    fit_for_blas = block.dtype == float and block.itemsize in block.strides
    return block if fit_for_blas else block.astype(float, order="C")


@lru_cache(maxsize=4)
def probe(n_rows: int) -> Floats:
    """Return the weights of a checksum."""
    return np.random.default_rng(0).uniform(1, 2, n_rows) / n_rows


def checksums(block: Floats) -> Floats:
    """Return a number for each column that changes if its values, or their order, do."""
    weights = probe(len(block))
    sums = weights @ block
    if np.isnan(sums).any():
        block, gaps = zero_filled(block)
        return (
            sums if gaps is None else weights @ block + GAP_VALUE * (weights @ gaps.astype(float))
        )
    return sums


def is_unchanged(found: Floats, expected: Floats, scale: Floats) -> Bools:
    """Compare checksums. BLAS may add in another order, so they agree only to rounding."""
    same = (found == expected) | (np.isnan(found) & np.isnan(expected))
    return same | (abs(found - expected) < 1e-13 * scale)


def refuse_changed(block: Floats, expected: Floats) -> None:
    """Stop if a block is not what the scan read."""
    found = checksums(block)
    if is_unchanged(found, expected, abs(found)).all():
        return
    if not is_unchanged(found, expected, checksums(abs(block))).all():
        raise InputError(
            "The values in `features` have changed since the scan, and this result needs to read "
            "them again. Scan again, or give the scan a copy."
        )
