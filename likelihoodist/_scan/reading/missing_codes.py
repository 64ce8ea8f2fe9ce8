"""Numbers that stand for a missing value: those that the user declares, and those left stray.

Genotype files code a missing call as -9, -127, 9 and the like. Read as a dose, one such value
outweighs all the real ones. Whether a number is a code can be told only from the whole matrix: a
column of 0, 1, 2 and -1 is ordinary among copy-number changes. So while a scan first reads the
matrix it notes each feature's extremes, and judges them together.
"""

from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np

from likelihoodist._errors import InputError
from likelihoodist._scan.reading.compact import zero_filled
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
