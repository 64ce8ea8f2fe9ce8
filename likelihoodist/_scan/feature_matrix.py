"""The user's matrix of features: read in blocks, checked, and matched with the data's rows.

It is never copied whole. A checksum of each feature tells whether it has changed since the scan.

Genotype files code a missing call as -9, -127, 9 and the like. Read as a dose, one such value
outweighs all the real ones. Whether a number is a code can be told only from the whole matrix: a
column of 0, 1, 2 and -1 is ordinary among copy-number changes. So while a scan first reads the
matrix it notes each feature's extremes, and judges them together.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._errors import InputError
from likelihoodist._inputs.containers import counts_rows, feature_names
from likelihoodist._inputs.matching import is_named_as_ids, match, table_ids
from likelihoodist._scan.compact_blocks import zero_filled
from likelihoodist._scan.feature_containers import place_on_disk, unpack
from likelihoodist._scan.genotype_files import Genotypes, allele_counts
from likelihoodist._scan.parallel_blocks import Blocks, Job
from likelihoodist._types import Bools, Floats, Ints

# Imputed doses can pass 0 and 2 by their rounding.
_LEAST, _MOST = -0.01, 2.01
# A wild count can be any positive number, so only those that files use as codes are suspected.
_POSITIVE_CODES = (9, 99, 127, 255, 999, 9999, 32767, 65535)
# Data merged from several files can have a code from each. More distinct values are a scale.
_MOST_CODES = 3
# Enough features to tell what kind of matrix this is, and to see all the codes that it has.
SAMPLE = 64


def read_codes(missing_value: Any) -> tuple[Any, ...]:
    """Return the user's `missing_value` as a tuple."""
    several = isinstance(missing_value, list | tuple | set | np.ndarray)
    codes = () if missing_value is None else tuple(missing_value) if several else (missing_value,)
    if not all(isinstance(code, Real | str) for code in codes):
        raise TypeError(
            f"`missing_value` is a number or a label, or a list of them; got {missing_value!r}."
        )
    return tuple(code.item() if isinstance(code, np.generic) else code for code in codes)


def masked(block: Any, codes: tuple[float, ...]) -> Any:
    """Mark a block's codes as missing. A dense block is masked, so its values are not copied."""
    if not codes:
        return block
    if hasattr(block, "toarray"):
        if 0 in codes:
            return masked(block.toarray(), codes)
        block = block.tocsc(copy=True)
        values = masked(block.data, codes)
        if np.ma.is_masked(values):
            block.data = values.astype(float).filled(np.nan)
        return block
    gaps = np.ma.getdata(block) == codes[0]
    for code in codes[1:]:
        gaps |= np.ma.getdata(block) == code
    return np.ma.masked_array(block, gaps) if gaps.any() else block


def extremes(block: Any) -> Floats:
    """Return each column's least and greatest value, or only bounds if all lie from 0 to 2."""
    if hasattr(block, "toarray"):
        block = block.tocsc(copy=True)
        block.data = np.nan_to_num(block.data)
        ends = [end(axis=0).toarray().ravel() for end in (block.min, block.max)]
    else:
        values = zero_filled(block)[0] if np.ma.isMaskedArray(block) else np.asarray(block)
        # Read as unsigned, a negative byte is large, so one pass clears a block of genotypes.
        if (
            values.dtype.kind in "iu"
            and values.itemsize == 1
            and (top := values.view(np.uint8).max()) <= 2
        ):
            return np.repeat([[0.0], [top]], values.shape[1], axis=1)
        ends = [end.reduce(values, axis=0) for end in (np.fmin, np.fmax)]
    return np.nan_to_num(np.array(ends, dtype=float))


def _in_range(values: Floats) -> Bools:
    return (values >= _LEAST) & (values <= _MOST)


def _far_below(values: Floats) -> Bools:
    return (values <= -3) & (values == np.round(values))


def _doubtful(values: Floats) -> Bools:
    """Mark the codes that are ordinary values in other data."""
    return (values == -1) | np.isin(values, _POSITIVE_CODES)


def looks_like_doses(ends: Floats) -> bool:
    """Tell whether most features lie between 0 and 2, but for what may be codes."""
    return bool((_in_range(ends) | _far_below(ends) | _doubtful(ends)).all(axis=0).mean() >= 0.5)


def refuse_stray_codes(
    ends: Floats, read: Callable[[Ints], Floats], names: Any, *, doubtful: bool
) -> None:
    """Refuse a code among values of 0 to 2, given the features' `extremes`.

    With `doubtful`, -1 and the positive codes are refused too, if nothing else is out of range.
    """
    inside = _in_range(ends)
    if inside.all() or not looks_like_doses(ends):
        return
    codes = _far_below(ends)
    if doubtful and (inside | codes | _doubtful(ends)).all():
        codes |= _doubtful(ends)
    suspects = np.flatnonzero(codes.any(axis=0) & (inside | codes).all(axis=0))[:SAMPLE]
    if not len(suspects):
        return
    values = read(suspects)
    doses = _in_range(values)
    strays = np.unique(values[~doses & ~np.isnan(values)])
    top = max(ends[inside].max(initial=0), values[doses].max(initial=0))
    # Values of -1, 0 and 1 are a coding of their own.
    plausible = _far_below(strays) | (doubtful & _doubtful(strays) & ((strays != -1) | (top != 1)))
    if top > 0 and len(strays) <= _MOST_CODES and plausible.all():
        shown = ", ".join(f"{code:g}" for code in strays)
        first = np.isin(values, strays).any(axis=0).argmax()
        raise InputError(
            f"`features` lie between 0 and 2 but for {shown}, as in the feature "
            f"{str(names[suspects[first]])!r}. That looks like a code for a missing value: say so "
            f"with missing_value={shown if len(strays) == 1 else f'[{shown}]'}. If every number "
            "is a real value, pass missing_value=np.nan."
        )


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
    columns : dict
        What the feature table says of the variants in PLINK's files, once they have been read.
    masked : callable
        Marks the codes for a missing value in a block of `values`.
    """

    def __init__(
        self,
        features: Any,
        missing_value: Any = None,
        layer: str | None = None,
        variants: Any = None,
    ) -> None:
        self._codes = read_codes(missing_value)
        found = unpack(
            features, tuple(code for code in self._codes if isinstance(code, str)), layer, variants
        )
        self.values, self.samples, self.levels = found.values, found.samples, found.levels
        self._notes, self.are_genotypes = found.notes, isinstance(found.values, Genotypes)
        self.columns: dict[str, np.ndarray] = {}
        # NaN is missing anyway, and is the one code that does not equal itself.
        numeric = tuple(c for c in self._codes if not isinstance(c, str) and c == c)
        if self.levels and {0, 1} & set(numeric):
            raise InputError(
                "Features of text are read as 0 and 1, so `missing_value` cannot be either. "
                "Replace such values by NaN before the scan."
            )
        self.masked = partial(masked, codes=numeric)
        # What to measure in each block of the first whole reading, and what then uses the results.
        self._watch: tuple[Callable[[Any], Floats], Callable[[Floats], None]] | None = None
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

    @property
    def notes(self) -> tuple[str, ...]:
        """What a reader of the estimates needs to know of the container."""
        return self.values.notes() if self.are_genotypes else self._notes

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
        if any(code != code for code in self._codes) or self.are_genotypes or not len(self.names):
            return
        ends = extremes(self.take(slice(0, SAMPLE)))
        refuse_stray_codes(ends, self.floats, self.names, doubtful=False)
        if looks_like_doses(ends):
            refuse = partial(refuse_stray_codes, read=self.floats, names=self.names)
            self._watch = extremes, partial(refuse, doubtful=doubtful)

    def count_alleles(self, rows: Ints) -> None:
        """Have the first reading of PLINK's files give `columns`, for the people in some rows."""
        used = np.zeros(self.values.shape[0], np.float32)  # Its sums are exact up to 16 million.
        used[rows] = 1
        self._watch = partial(allele_counts, used), self._describe_variants

    def _describe_variants(self, counts: Floats) -> None:
        self.columns = self.values.columns(*counts)

    def through(self, run: Callable[[Job], Any], job: Job, features: Ints) -> Any:
        """Run a job. The first that reads every feature also measures what is being watched."""
        if self._watch is None or len(features) < len(self.names):
            return run(job)
        measure, use = self._watch
        found = run(partial(_measured, measure, job))
        measures = np.empty_like(found.measures)
        measures[:, features] = found.measures
        use(measures)
        self._watch = None
        return found.record


@dataclass
class _Measured:
    measures: Floats
    record: Any


def _measured(measure: Callable[[Any], Floats], job: Job, block: Any, arguments: Any) -> _Measured:
    return _Measured(measure(block), job(block, arguments))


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


_TRANSPOSED = "`features` seems to be transposed: it needs samples in rows. Pass its .T."


def sample_order(
    frame: pd.DataFrame, matrix: FeatureMatrix, variables: Collection[str]
) -> Ints | None:
    """Return the matrix's row for each row of the data, or None if they are in order.

    `variables` are those of the formula. PLINK's files may have further people, and the matrix is
    then narrowed to those of the data.
    """
    n_rows, n_columns = matrix.values.shape
    samples = n_rows if matrix.samples is None else matrix.samples
    try:
        ids = table_ids(frame, samples, "`features`", variables)
        # Whole numbers without a name may be what a filter has left of pandas' count of the rows.
        are_ids = (
            isinstance(ids, pd.Index)
            and ids.is_unique
            and (ids.name is not None or ids.dtype.kind not in "iu")
        )
        is_subset = matrix.are_genotypes and are_ids and len(frame) < n_rows
        order = match("features", samples, ids, one_to_one=not is_subset)
    except InputError:
        named_alike = matrix.has_names and frame.index.isin(matrix.labels).all()
        fits_transposed = (n_rows != n_columns or named_alike) and n_columns == len(frame)
        if fits_transposed and not matrix.are_genotypes:
            raise InputError(_TRANSPOSED) from None
        raise
    if is_subset:
        matrix.values, matrix.samples = matrix.values.of_people(order), samples[order]
        return None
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
