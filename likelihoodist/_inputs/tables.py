"""Tables and columns as people hold them, turned into plain pandas."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from likelihoodist._errors import InputError, listed, suggestion
from likelihoodist._inputs.times import in_days, time_kind
from likelihoodist._types import Floats

_NUMERIC_KINDS = {"integer", "floating", "mixed-integer-float", "decimal", "empty"}


def collected(table: Any) -> Any:
    """Compute a lazy table or column, of Polars or Dask. Anything else is returned as it is."""
    if isinstance(table, pd.DataFrame | pd.Series):
        return table
    if hasattr(table, "__dask_graph__") and hasattr(table, "index"):
        return table.compute()
    # Both kinds of Polars frame have a schema, but only the lazy one has anything to collect.
    return (
        table.collect() if hasattr(table, "collect_schema") and hasattr(table, "collect") else table
    )


def unmasked(values: Any) -> Any:
    """Put a missing value in each masked entry of an array."""
    if not isinstance(values, np.ma.MaskedArray):
        return values
    if not np.ma.is_masked(values):
        return np.asarray(values)
    if values.dtype.kind in "mM":
        return values.filled(values.dtype.type("NaT"))
    return np.ma.filled(values.astype(float if values.dtype.kind in "fiu" else object), np.nan)


def as_frame(data: Any, wanted: set[str] | None = None) -> pd.DataFrame:
    """Return a pandas frame. Of a Polars or Arrow table only `wanted` columns are copied."""
    if isinstance(data := collected(data), pd.DataFrame):
        return data
    if isinstance(data, np.ma.MaskedArray) and data.dtype.names:
        data = {name: data[name] for name in data.dtype.names}
    if isinstance(data, Mapping):
        data = {name: unmasked(collected(values)) for name, values in data.items()}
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
    return plain(raw_column(frame, name))


def raw_column(frame: pd.DataFrame, name: str) -> pd.Series:
    """Return one column as it is."""
    if name not in frame.columns:
        raise InputError(f"No column {name!r} in the data. {suggestion(name, frame.columns)}")
    values = frame[name]
    if isinstance(values, pd.DataFrame):
        raise InputError(f"The data have several columns named {name!r}. Rename or drop one.")
    return values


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
    if kind in ("integer", "integer-na"):
        _refuse_merged(values.dropna())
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


def _refuse_merged(values: pd.Series) -> None:
    """Refuse whole numbers, such as long ids, that would become equal as floats."""
    floats = values.to_numpy(dtype=float)
    if np.abs(floats).max(initial=0) >= 2**53 and len(np.unique(floats)) < values.nunique():
        raise InputError(
            f"Column {values.name!r} has whole numbers that are too long to tell apart as floats. "
            'Convert it with .astype("string") if they are labels, or else with .astype(float).'
        )


def _all_numbers(values: pd.Series) -> bool:
    return all(types.is_number(value) for value in values.dropna())


def names_columns(value: Any, frame: pd.DataFrame) -> bool:
    """Tell a list of columns' names from a list with a label for each row."""
    return isinstance(value, list) and len(value) < len(frame) and set(map(type, value)) == {str}


def per_row(name: str, value: Any, frame: pd.DataFrame) -> pd.Series | pd.DataFrame:
    """Resolve an option that has a value for each row: a column name, a Series or an array."""
    if isinstance(value, str):
        return column(frame, value)
    if names_columns(value, frame):
        return pd.DataFrame({label: column(frame, label) for label in value})
    if isinstance(value := collected(value), pd.Series | pd.DataFrame):
        value = align(name, value, frame.index)
    else:
        array = value if isinstance(value, pd.Categorical) else np.asarray(unmasked(value))
        if array.ndim == 0:
            array = np.full(len(frame), array)
        if len(array) != len(frame) or array.ndim > 2:
            raise InputError(
                f"`{name}` has shape {array.shape}, but the data have {len(frame):,} rows. "
                "Give one value for each row, or a column name."
            )
        value = (pd.Series if array.ndim == 1 else pd.DataFrame)(array, index=frame.index)
    if isinstance(value, pd.Series):
        return plain(value)
    # Going column by column takes a minute for a matrix that is as wide as a scan's.
    if all(isinstance(dtype, np.dtype) and dtype.kind in "fiub" for dtype in set(value.dtypes)):
        kinds = {dtype.kind for dtype in set(value.dtypes)}
        if len(kinds) == 1:
            return value.astype({"b": bool, "i": np.int64}.get(kinds.pop(), float))
    return value.apply(plain)


def counts_rows(index: pd.Index) -> bool:
    """Tell whether an index is the one that pandas gives to rows that have no labels."""
    return isinstance(index, pd.RangeIndex) and (index.start, index.step, index.name) == (
        0,
        1,
        None,
    )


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
    array = np.asarray(unmasked(values))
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


def numbers_or_days(name: str, values: Any, *, dates: bool = False) -> Floats:
    """Return floats as `numbers` does, with durations, and perhaps `dates`, in days."""
    if np.ndim(values) == 1 and (kind := time_kind(values)):
        if kind == "dates" and not dates:
            raise InputError(f"`{name}` cannot be dates. Subtract a start, to make durations.")
        values = in_days(pd.Series(values))
    return numbers(name, values)


def table_of_numbers(name: str, table: Any) -> Floats:
    """Return the columns of a design as floats, with a frame's dates and durations in days."""
    if isinstance(table, pd.DataFrame) and any(dtype.kind in "mMO" for dtype in table.dtypes):
        return np.column_stack([numbers_or_days(name, v, dates=True) for _, v in table.items()])
    return numbers(name, table)


def feature_names(labels: Any) -> pd.Index:
    """Check the names of features, which are kept as they are."""
    names = labels if isinstance(labels, pd.Index) else pd.Index(labels, tupleize_cols=False)
    if not len(names):
        raise InputError("There are no features. Give at least one.")
    if not names.is_unique:
        raise InputError(
            f"Feature names must be unique, but {listed(names[names.duplicated()].unique())} "
            "repeat. Keep one of each (the labels' duplicated() finds the others), or number "
            "them, as AnnData's var_names_make_unique() does."
        )
    return (
        names
        if isinstance(names, pd.MultiIndex) or names.name is not None
        else names.rename("feature")
    )
