"""Options that have a value for each row, such as weights, groups and `by`."""

import re
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._errors import InputError
from likelihoodist._inputs.labels import refuse_dates_as_text, refuse_rounded_ids, refuse_slips
from likelihoodist._inputs.matching import on_rows_of
from likelihoodist._inputs.tables import as_pandas, column, plain, without_labels

# The options that are one amount for each row. Their dates and durations are not labels.
AMOUNTS = ("entry", "exposure", "offset", "weights", "var_weights", "freq_weights")
_GROUPINGS = ("by", "groups", "strata", "cov_groups")

_DECLARED = re.compile(r"C\((.+)\)")


def named_columns(value: Any) -> set[str]:
    """Return the names of the columns that an option may stand for."""
    texts = {v for v in (value if isinstance(value, list) else [value]) if isinstance(v, str)}
    return texts | {match[1] for match in map(_DECLARED.fullmatch, texts) if match}


def names_columns(value: Any, frame: pd.DataFrame) -> bool:
    """Tell a list of columns' names from a list with a label for each row."""
    return isinstance(value, list) and len(value) < len(frame) and set(map(type, value)) == {str}


def per_row(name: str, value: Any, frame: pd.DataFrame) -> pd.Series | pd.DataFrame:
    """Resolve an option that has a value for each row: a column's name, or any container."""
    if isinstance(value, str):
        return column(frame, value)
    if names_columns(value, frame):
        return pd.DataFrame({label: column(frame, label) for label in value})
    if isinstance(value := as_pandas(value), np.ndarray):
        if value.ndim > 2:
            raise InputError(
                f"`{name}` has shape {value.shape}. Give one value for each row, or a column name."
            )
        value = pd.DataFrame(value) if value.ndim else pd.Series(np.full(len(frame), value))
        value = without_labels(value)
    value = on_rows_of(name, value, frame)
    if isinstance(value, pd.Series):
        return plain(value)
    # Going column by column takes a minute for a matrix that is as wide as a scan's.
    if all(isinstance(dtype, np.dtype) and dtype.kind in "fiub" for dtype in set(value.dtypes)):
        kinds = {dtype.kind for dtype in set(value.dtypes)}
        if len(kinds) == 1:
            return value.astype({"b": bool, "i": np.int64}.get(kinds.pop(), float))
    return value.apply(plain)


def declared_column(value: Any, frame: pd.DataFrame) -> pd.Series | None:
    """Return the column of an option written as ``"C(name)"``, whose labels are all meant."""
    match = isinstance(value, str) and value not in frame.columns and _DECLARED.fullmatch(value)
    if not match:
        return None
    refuse_rounded_ids(match[1], labels := column(frame, match[1]))
    return labels


def row_option(name: str, value: Any, frame: pd.DataFrame) -> pd.Series | pd.DataFrame:
    """Resolve an option, and check its labels if it has any."""
    if names_columns(value, frame):
        return pd.DataFrame({label: row_option(name, label, frame) for label in value})
    if (declared := declared_column(value, frame)) is not None:
        codes = pd.factorize(declared)[0]  # Numbers, so that no later reading doubts them.
        return pd.Series(codes, frame.index).where(codes >= 0)
    values = per_row(name, value, frame)
    if values.ndim == 2 or values.dtype.kind == "O":
        check_labels(name, values)
    elif name in _GROUPINGS:
        refuse_rounded_ids(value if isinstance(value, str) else name, values)
    return values


def check_labels(name: str, values: Any) -> None:
    """Refuse slips of typing among an option's labels, each of which would be a group."""
    table = pd.DataFrame(values)
    for j in np.flatnonzero([dtype.kind == "O" for dtype in table.dtypes]):
        shown = table.columns[j] if isinstance(table.columns[j], str) else name
        codes, found = pd.factorize(table.iloc[:, j])
        refuse_slips(shown, found, f"name the column as 'C({shown})' to keep every label")
        # Dates label groups as well in text as otherwise, but a time must sort.
        if name.removeprefix("cov_") == "time":
            refuse_dates_as_text(shown, found, np.bincount(codes[codes >= 0]), "number the periods")
