"""Tables and columns as people hold them, turned into plain pandas."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from likelihoodist._errors import InputError, listed, suggestion
from likelihoodist._types import Floats

_NUMERIC_KINDS = {"integer", "floating", "mixed-integer-float", "decimal", "empty"}
_NUMBER_AS_TEXT = re.compile(
    r"\s*[-+\u2212(<>]?\s*[$€£]?\s*[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?\s*[%$€£)]?\s*"
)


def as_frame(data: Any, wanted: set[str] | None = None) -> pd.DataFrame:
    """Return a pandas frame. Of a Polars or Arrow table only `wanted` columns are copied."""
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, Mapping) or getattr(getattr(data, "dtype", None), "names", None):
        try:
            return pd.DataFrame(data)
        except ValueError as error:
            raise InputError(f"The columns of `data` do not make a table: {error}.") from None
    names = getattr(data, "column_names", None) or getattr(data, "columns", None)
    if names is None:
        raise TypeError(
            f"`data` must be a DataFrame or a dict of columns, not {type(data).__name__}."
        )
    unread = np.empty(len(data), dtype=bool)  # Keeps a name for suggestions, at no cost.
    return pd.DataFrame(
        {
            name: _foreign(data[name]) if wanted is None or name in wanted else unread
            for name in names
        }
    )


def _foreign(column: Any) -> pd.Series:
    # An Arrow dictionary and a Polars Enum carry the order of their levels, and so the reference.
    if hasattr(getattr(column, "type", None), "index_type"):
        return column.to_pandas()
    values = pd.Series(np.asarray(column))
    if type(getattr(column, "dtype", None)).__name__ == "Enum":
        return values.astype(pd.CategoricalDtype(list(column.dtype.categories)))
    return values


def column(frame: pd.DataFrame, name: str) -> pd.Series:
    """Return one column with a plain dtype."""
    if name not in frame.columns:
        raise InputError(f"No column {name!r} in the data. {suggestion(name, frame.columns)}")
    values = frame[name]
    if isinstance(values, pd.DataFrame):
        raise InputError(f"The data have several columns named {name!r}. Rename or drop one.")
    return plain(values)


def plain(values: pd.Series) -> pd.Series:
    """Convert nullable, Arrow, narrow and object dtypes to the usual NumPy ones."""
    dtype = values.dtype
    if dtype in (np.float64, np.int64, np.bool_) or isinstance(dtype, pd.CategoricalDtype):
        return values
    if hasattr(getattr(dtype, "pyarrow_dtype", None), "index_type"):  # An Arrow dictionary.
        return _foreign(values.array.__arrow_array__()).set_axis(values.index)
    kind = types.infer_dtype(values, skipna=True)
    complete = not values.hasnans
    if kind == "boolean":
        return values.astype(bool) if complete else values.astype(object).where(values.notna())
    if kind == "integer" and complete and values.abs().max() < 2**63:
        return values.astype(np.int64)
    if kind in _NUMERIC_KINDS or (kind == "mixed" and _all_numbers(values)):
        return (
            values.astype(object).where(values.notna()).astype(float)
            if dtype == "O"
            else (
                pd.Series(
                    values.to_numpy(dtype=float, na_value=np.nan), values.index, name=values.name
                )
            )
        )
    return values.astype(object).where(values.notna()) if kind == "string" else values


def _all_numbers(values: pd.Series) -> bool:
    return all(types.is_number(value) for value in values.dropna())


def refuse_numbers_as_text(name: str, levels: pd.Index, counts: Any) -> None:
    """Stop a column of numbers that are stored as text from becoming a factor."""
    # "10 mg" is a fair label for one of a few doses, but not for one of dozens of weights.
    unit = r"[^\W\d]{1,5}(/[^\W\d]{1,3})?" if len(levels) > 20 else "$^"
    texts = (re.sub(rf"(?<=[\d ]){unit}$", "", str(level)) for level in levels)
    numeric = np.array([bool(_NUMBER_AS_TEXT.fullmatch(text)) for text in texts])
    # Counted by level as well as by row, since "n/a" can fill most of a column.
    if not numeric.any() or (
        2 * numeric.sum() <= len(levels) and 2 * counts @ numeric < sum(counts)
    ):
        return
    unreadable = levels[pd.to_numeric(pd.Series(levels, dtype=object), errors="coerce").isna()]
    example = (unreadable if len(unreadable) else levels)[0]
    raise InputError(
        f"Column {name!r} holds numbers stored as text, with values such as {example!r}. "
        f"Convert it with pandas.to_numeric, or write C({name}) if it is a factor."
    )


def per_row(name: str, value: Any, frame: pd.DataFrame) -> pd.Series | pd.DataFrame:
    """Resolve an option that has a value for each row: a column name, a Series or an array."""
    if isinstance(value, str):
        return column(frame, value)
    if isinstance(value, list) and len(value) < len(frame) and set(map(type, value)) == {str}:
        return pd.DataFrame({label: column(frame, label) for label in value})
    if isinstance(value, pd.Series | pd.DataFrame):
        value = align(name, value, frame.index)
    else:
        array = value if isinstance(value, pd.Categorical) else np.asarray(value)
        if array.ndim == 0:
            array = np.full(len(frame), array)
        if len(array) != len(frame) or array.ndim > 2:
            raise InputError(
                f"`{name}` has shape {array.shape}, but the data have {len(frame):,} rows. "
                "Give one value for each row, or a column name."
            )
        value = (pd.Series if array.ndim == 1 else pd.DataFrame)(array, index=frame.index)
    return plain(value) if isinstance(value, pd.Series) else value.apply(plain)


def align(name: str, values: Any, index: pd.Index) -> Any:
    """Put a Series or DataFrame in the order of `index`, by label."""
    if values.index.equals(index):
        return values
    if not (values.index.is_unique and index.is_unique):
        raise InputError(
            f"`{name}` cannot be aligned with the data: their labels differ, and some repeat. "
            "Make the labels unique, or pass an array in the order of the data."
        )
    positions = values.index.get_indexer(index)
    if (positions < 0).any():
        raise InputError(
            f"`{name}` has no value for the labels {listed(index[positions < 0])}. "
            "It is aligned by index; pass an array to match by position."
        )
    return values.iloc[positions]


def numbers(name: str, values: Any) -> Floats:
    """Return floats, with NaN where missing, or name a value that is no number."""
    if isinstance(values, pd.Series):
        values = plain(values)
    array = np.asarray(values)
    if array.dtype.kind in "fiub":
        return array.astype(float, copy=False)
    flat = pd.Series(array.ravel(), dtype=object)
    strays = [
        value for value in flat.dropna() if not types.is_number(value) and not types.is_bool(value)
    ]
    if strays or array.dtype.kind != "O":
        worst = [
            value
            for value in strays[:10_000]
            if pd.isna(pd.to_numeric(str(value), errors="coerce"))
        ]
        raise InputError(
            f"`{name}` must hold real numbers, but has the value "
            f"{(worst or strays or list(flat))[0]!r}. Convert it with pandas.to_numeric, code two "
            "levels as booleans, or make labels the index."
        )
    return flat.where(flat.notna()).to_numpy(dtype=float).reshape(array.shape)


def feature_names(labels: Any) -> pd.Index:
    """Check the names of features, which are kept as they are."""
    names = labels if isinstance(labels, pd.Index) else pd.Index(labels, tupleize_cols=False)
    if not len(names):
        raise InputError("There are no features. Give at least one.")
    if not names.is_unique:
        raise InputError(
            f"Feature names must be unique, but {listed(names[names.duplicated()].unique())} "
            "repeat. Rename them."
        )
    return (
        names
        if isinstance(names, pd.MultiIndex) or names.name is not None
        else names.rename("feature")
    )
