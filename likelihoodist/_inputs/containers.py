"""Tables and columns as people hold them, turned into plain pandas and checked.

Everything comes in through `as_frame` or `as_pandas`, so that the checks see only pandas' types.
Dates and durations enter a model as numbers of days, as they do in R. Text that would become levels
or groups is refused where it was most likely meant as something else.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, ValuesView
from datetime import tzinfo
from typing import Any, Literal

import numpy as np
import pandas as pd
from pandas.api import types

from likelihoodist._errors import InputError, listed, suggestion
from likelihoodist._types import Floats

TimeKind = Literal["dates", "durations"]

UNITS: dict[TimeKind, str] = {"dates": "days since 1970-01-01", "durations": "days"}
_KINDS: dict[str, TimeKind] = {
    **dict.fromkeys(("M", "date", "datetime", "datetime64"), "dates"),
    **dict.fromkeys(("m", "timedelta", "timedelta64"), "durations"),
}


def time_kind(values: Any) -> TimeKind | None:
    """Tell whether a Series or array holds dates, durations or neither."""
    kind = values.dtype.kind
    return _KINDS.get(types.infer_dtype(values, skipna=True) if values.dtype == object else kind)


def time_zone(dates: pd.Series) -> tzinfo | None:
    """Return the time zone of the first of some dates, if it has one."""
    return getattr(next(iter(dates.dropna().head(1)), None), "tzinfo", None)


def in_zone(name: str, dates: pd.Series, fitted: tzinfo | None) -> pd.Series:
    """Express new dates in the time zone of a model's, so that their hours mean the same."""
    new = time_zone(dates)
    if str(new) == str(fitted) or dates.isna().all():
        return dates
    if new is None:
        raise InputError(
            f"Column {name!r} has the time zone {fitted} in the model's rows, but none in the new "
            f"rows. Say which they are in, as with .dt.tz_localize({str(fitted)!r})."
        )
    if fitted is None:
        raise InputError(
            f"Column {name!r} has the time zone {new} in the new rows, but none in the model's. "
            "Convert them to the zone that the model's were in, and then drop it with "
            ".dt.tz_localize(None)."
        )
    # Python's datetimes can each have a zone, as on either side of a change of the clocks.
    return dates if dates.dtype == object else dates.dt.tz_convert(fitted)


def in_days(values: pd.Series) -> pd.Series:
    """Express durations in days, and dates in days since 1970 began in UTC."""
    if isinstance(values.dtype, pd.ArrowDtype):
        values = values.astype(object).where(values.notna(), None)
    if time_kind(values) == "dates":
        instants = pd.to_datetime(values, utc=True).dt.tz_localize(None)
        spans = instants.to_numpy() - np.datetime64("1970-01-01")
    else:
        spans = pd.to_timedelta(values).to_numpy()
    return pd.Series(spans / np.timedelta64(1, "D"), values.index, name=values.name)


FEATURE = "feature"  # The name of an index of features that came without one.
LONG_ID = 2**53  # From here on, floats cannot hold every whole number.

# The key in `attrs` of a column or table that had no labels until pandas numbered its rows.
_UNLABELLED = "likelihoodist_unlabelled"
_BEYOND_ARROW = {"Int128", "UInt128"}  # Polars reads ids of 20 digits as these.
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


def without_labels(values: Any) -> Any:
    """Mark a new Series or frame as one whose rows had no labels."""
    values.attrs[_UNLABELLED] = True
    return values


def has_labels(values: pd.Series | pd.DataFrame) -> bool:
    """Tell whether the index of a converted column or table came from the user."""
    return not (_UNLABELLED in values.attrs and counts_rows(values.index))


def counts_rows(index: pd.Index) -> bool:
    """Tell whether an index is the one that pandas gives to rows that have no labels."""
    is_range = isinstance(index, pd.RangeIndex) and (index.start, index.step) == (0, 1)
    return is_range and index.name is None


def is_table(data: Any) -> bool:
    """Tell a table with named columns from a column, a matrix or a single value."""
    if isinstance(data, Mapping):
        return any(map(types.is_list_like, data.values()))
    if isinstance(data, np.ndarray):
        return bool(data.dtype.names)
    return not isinstance(data, pd.Series) and hasattr(data, "columns")


def as_pandas(values: Any) -> Any:
    """Convert a table to a frame, and a column or mapping to a Series. The rest become arrays."""
    if isinstance(values := collected(values), pd.Series | pd.DataFrame):
        return values
    if hasattr(values, "dims") and hasattr(values, "to_pandas"):  # xarray
        converted = values.to_pandas()
        if values.ndim == 0 or values.dims[0] in values.coords:
            return converted
        return without_labels(converted.reset_index(drop=True))
    if is_table(values):
        return as_frame(values)
    if isinstance(values, Mapping):
        keys = list(values)
        nested = len({len(key) if isinstance(key, tuple) else 0 for key in keys}) == 1
        column = _series(list(values.values()))
        return column.set_axis(pd.Index(keys, tupleize_cols=nested))
    if _is_arrow(values):
        return without_labels(_from_arrow(values))
    if isinstance(values, Iterator | ValuesView):
        values = list(values)
    is_flat_list = isinstance(values, list | tuple) and not any(map(types.is_list_like, values[:1]))
    if not (is_flat_list or isinstance(values, pd.Index | pd.api.extensions.ExtensionArray)):
        values = np.asanyarray(values)
        if values.ndim != 1:
            return np.asarray(unmasked(values))
    return without_labels(_series(values))


def _is_arrow(values: Any) -> bool:
    return type(values).__module__.partition(".")[0] in ("polars", "pyarrow")


def _has_long_numbers(values: pd.Series) -> bool:
    """Tell whether a missing value may have turned long ids into floats."""
    return values.dtype.kind == "f" and values.hasnans and values.abs().max() >= LONG_ID


def _series(values: Any) -> pd.Series:
    if isinstance(values, np.ndarray) and not values.dtype.isnative:  # As FITS files give.
        values = values.astype(values.dtype.newbyteorder("="))
    if isinstance(values, np.ma.MaskedArray) and values.dtype.kind in "iu":
        return pd.Series(pd.arrays.IntegerArray(values.data, np.ma.getmaskarray(values)))
    column = pd.Series(unmasked(values), copy=False)
    is_list = isinstance(values, list | tuple)
    return pd.Series(values, dtype=object) if is_list and _has_long_numbers(column) else column


def _from_arrow(values: Any) -> pd.Series:
    """Convert a column of Polars or Arrow, with its levels, its time zone and all its digits."""
    kind = type(getattr(values, "dtype", None)).__name__
    if kind in _BEYOND_ARROW:
        return pd.Series(values.to_list(), dtype=object, name=values.name)
    if kind == "Categorical":  # Its codes follow the order of the rows, which means nothing.
        values = values.cast(str)
    column = values.to_pandas(date_as_object=False)
    if _has_long_numbers(column):
        column = values.to_pandas(integer_object_nulls=True)
    # Older versions of Polars do not say that an Enum has an order.
    return column.cat.as_ordered() if kind == "Enum" else column


def as_frame(data: Any, wanted: set[str] | None = None) -> pd.DataFrame:
    """Convert a table to a frame. Of a Polars or Arrow table only `wanted` columns are copied."""
    if isinstance(data := collected(data), pd.DataFrame):
        return data
    if isinstance(data, Mapping):
        return _of_columns(data)
    if not is_table(data):
        raise TypeError(
            f"`data` must be a DataFrame or a dict of columns, not {type(data).__name__}."
        )
    if isinstance(data, np.ndarray):
        return _of_columns({name: data[name] for name in data.dtype.names or ()})
    names = pd.Index(getattr(data, "column_names", None) or list(data.columns))
    if not names.is_unique:
        raise InputError(
            f"The data have several columns named {names[names.duplicated()][0]!r}. Rename or "
            "drop one."
        )
    kinds = {type(dtype).__name__ for dtype in getattr(data, "dtypes", ())}
    # One call converts a wide table several times faster than a call for each column.
    if wanted is None and _is_arrow(data) and not kinds & _BEYOND_ARROW:
        frame = data.to_pandas(date_as_object=False, ignore_metadata=True)
        floats = frame.select_dtypes(float)
        doubtful = floats.columns[(floats.max() >= LONG_ID) | (floats.min() <= -LONG_ID)]
        for name in (*doubtful, *frame.select_dtypes("category")):
            frame[name] = _from_arrow(data[name])
        return without_labels(frame)
    unread = np.empty(len(data), dtype=bool)  # Keeps a name for suggestions, at no cost.
    columns = {
        name: as_pandas(data[name]) if wanted is None or name in wanted else unread
        for name in names
    }
    return without_labels(pd.DataFrame(columns))


def _of_columns(data: Mapping[Any, Any]) -> pd.DataFrame:
    """Join the columns of a dict: those with labels by them, and the others by position."""
    columns, labelled, bare = {}, {}, []
    for name, values in data.items():
        if isinstance(values, list | tuple):  # Its items may be lists, and it is still one column.
            values = without_labels(_series(values))
        columns[name] = values = as_pandas(values) if types.is_list_like(values) else values
        if isinstance(values, pd.Series) and has_labels(values):
            labelled[name] = values.index
        elif isinstance(values, pd.Series):
            columns[name] = values.array
            bare.append(name)
    first = next(iter(labelled), None)
    if bare and (others := [k for k, v in labelled.items() if not v.equals(labelled[first])]):
        raise InputError(
            f"In `data`, {first!r} and {others[0]!r} have different indexes, and {bare[0]!r} has "
            "none, so it could follow either. Make it a Series too."
        )
    try:
        frame = pd.DataFrame(columns)
    except ValueError as error:
        raise InputError(f"The columns of `data` do not make a table: {error}.") from None
    return frame if labelled else without_labels(frame)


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
    if isinstance(dtype, pd.ArrowDtype):
        converted = _from_arrow(values.array.__arrow_array__())
        return plain(converted.set_axis(values.index).rename(values.name))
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
    if kind == "string":
        return values.astype(object) if complete else values.astype(object).where(values.notna())
    return values


def _refuse_merged(values: pd.Series) -> None:
    """Refuse whole numbers, such as long ids, that would become equal as floats."""
    floats = values.to_numpy(dtype=float)
    if np.abs(floats).max(initial=0) >= LONG_ID and len(np.unique(floats)) < values.nunique():
        raise InputError(
            f"Column {values.name!r} has whole numbers that are too long to tell apart as floats. "
            'Convert it with .astype("string") if they are labels, or else with .astype(float).'
        )


def _all_numbers(values: pd.Series) -> bool:
    return all(types.is_number(value) for value in values.dropna())


def numbers(name: str, values: Any) -> Floats:
    """Return floats, with NaN where missing, or name a value that is no number."""
    if not isinstance(values, np.ndarray) and isinstance(values := as_pandas(values), pd.Series):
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
        else names.rename(FEATURE)
    )


_NUMBER = re.compile(r"\s*[-+\u2212(]?\s*[$€£]?\s*[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?\s*[%$€£)]?\s*")
_BAND = re.compile(r"\s*([<>≤≥]=?\s*\d+|\d+\s*(\+|or more)|\d+\s*(-|\u2013|to)\s*\d+)\s*")
_MOST_CLASSES = 12  # More whole numbers than this, beside a ">20", are censored measurements.
_STAGE = re.compile(r"\d([a-d]\d?)?", re.IGNORECASE)
_CHROMOSOME = re.compile(r"[1-9]\d?|[XYZWM]|MT|XY")
_UNIT = re.compile(r"(?<=[\d ])°?[^\W\d]{1,5}(/[^\W\d]{1,3})?$")
# A decimal that nobody would choose as a dose: 3.4 or 0.27, but not 0.3, 2.5 or 1.0.
_UNROUND = re.compile(r"([1-9]\d*[.,]\d*|[.,]0*[1-9]\d*)[1-46-9]0*(?!\d)")
_MOST_DOSES = 20
_MONTH = (
    r"(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?"
    r"|oct(ober)?|nov(ember)?|dec(ember)?)\.?"
)
_DAY, _YEAR = r"([0-2]?\d|3[01])(st|nd|rd|th)?", r"(1[6-9]|2[01])\d\d"
_DATE = re.compile(
    rf"""\s*(
        {_YEAR} [-/.] ({_DAY}|{_MONTH}) [-/.] {_DAY}                 # 2021-03-04
      | {_DAY} [-/.] {_DAY} [-/.] ({_YEAR}|\d\d)                     # 4/3/21
      | {_DAY} [-/\ ]? {_MONTH} [-/,\ ]* ({_YEAR}|\d\d)              # 04MAR2021
      | {_MONTH} [-/\ ] ({_DAY} ,? [-/\ ])? {_YEAR}                  # March 4, 2021
    ) ([T,\ ]+ \d\d?:\d\d .*)? \s*""",
    re.IGNORECASE | re.VERBOSE,
)


def _most(marked: Any, counts: Any) -> bool:
    # Counted by level as well as by row, since "n/a" can fill most of a column.
    return bool(marked.any()) and (
        2 * marked.sum() > len(marked) or 2 * counts @ marked >= sum(counts)
    )


def _are_classes(levels: pd.Index) -> bool:
    """Tell whether labels are a run of whole numbers with bands beside it, as 0, 1, 2, 3+ are."""
    rest = [str(level) for level in levels if not _BAND.fullmatch(str(level))]
    if not len(rest) < len(levels) <= _MOST_CLASSES or not all(map(str.isdecimal, rest)):
        return False
    return bool((np.diff(sorted(map(int, rest))) == 1).all())


def _are_stages(labels: list[str]) -> bool:
    """Tell stages such as 1, 2a, 2b and 3 from scores of which one has a stray letter."""
    divided = [label for label in labels if label[1:2].lower() in ("a", "b", "c")]
    is_meant = len(divided) > 1 or any(label[0] not in labels for label in divided)
    return is_meant and all(map(_STAGE.fullmatch, labels))


def _are_chromosomes(name: str, labels: list[str]) -> bool:
    """Tell chromosomes from numbers among which an X marks a missing value."""
    has_pair = {"X", "Y"} <= set(labels) or {"Z", "W"} <= set(labels)
    is_named = name.lstrip("#").lower().startswith("chr") and not all(map(str.isdecimal, labels))
    return (has_pair or is_named) and all(map(_CHROMOSOME.fullmatch, labels))


def _may_be_doses(labels: list[str], n_rows: int) -> bool:
    """Tell whether labels such as "10 mg" are few and round enough to have been chosen."""
    if len(labels) > (_MOST_DOSES if n_rows >= 2 * len(labels) else _MOST_CLASSES):
        return False
    # Up to three arms often have odd doses, such as 0.6, 1.2 and 1.8 mg.
    return len(labels) <= 3 or 2 * sum(bool(_UNROUND.search(x)) for x in labels) <= len(labels)


def refuse_numbers_as_text(name: str, levels: pd.Index, counts: Any, otherwise: str) -> None:
    """Stop a column of numbers that are stored as text from becoming a factor."""
    labels = [str(level) for level in levels]
    texts = labels if _may_be_doses(labels, sum(counts)) else [_UNIT.sub("", x) for x in labels]
    if not _most(np.array([bool(_NUMBER.fullmatch(text)) for text in texts]), counts):
        return
    if _are_classes(levels) or _are_stages(labels) or _are_chromosomes(name, labels):
        return
    unreadable = levels[pd.to_numeric(pd.Series(levels, dtype=object), errors="coerce").isna()]
    example = (unreadable if len(unreadable) else levels)[0]
    raise InputError(
        f"Column {name!r} holds numbers stored as text, with values such as {example!r}. "
        f"Convert it with pandas.to_numeric, after removing any unit or word, or {otherwise}."
    )


def refuse_dates_as_text(name: str, levels: pd.Index, counts: Any, otherwise: str) -> None:
    """Stop dates that are stored as text from being taken in alphabetical order."""
    if not any(isinstance(level, str) for level in levels):
        return
    # Real dates count too, when a word such as "n/a" among them has made the column text.
    dates = np.array([bool(_DATE.fullmatch(str(level))) for level in levels], dtype=bool)
    if _most(dates, counts):
        raise InputError(
            f"Column {name!r} holds dates stored as text, with values such as "
            f"{str(levels[dates][0])!r}. Convert it with pandas.to_datetime, or {otherwise}."
        )


def refuse_slips(name: str, levels: Iterable[Any], otherwise: str) -> None:
    """Refuse a blank label, and labels that differ only by case or by outer spaces."""
    seen: dict[str, str] = {}
    for level in levels:
        if not isinstance(level, str):
            continue
        if not (key := level.strip().casefold()):
            raise InputError(
                f"{name!r} has the blank label {level!r}. Replace it by None if it means a "
                f"missing value, or {otherwise}."
            )
        if seen.setdefault(key, level) != level:
            raise InputError(
                f"{name!r} has the labels {seen[key]!r} and {level!r}, which differ only by case "
                f"or outer spaces. Make them one, as .str.strip().str.lower() does, or {otherwise}."
            )


def refuse_rounded_ids(name: str, labels: pd.Series) -> None:
    """Refuse labels that were long ids until they became floats, as beside a gap in a CSV file."""
    if labels.dtype.kind != "f":
        return
    for value in np.unique(labels[labels.abs() >= LONG_ID]):
        if float(f"{value:.12g}") != value:  # A round number, such as a dose of 1e17, is no id.
            raise InputError(
                f"{name!r} has labels such as {value:.0f}, which are too long to tell apart as "
                "floats. Read the column as text, as pandas.read_csv(..., dtype=str) does."
            )


def refuse_doubtful_levels(name: str, levels: pd.Index, counts: Any) -> None:
    """Check the levels of a variable of a formula that `C()` does not declare a factor."""
    otherwise = f"write C({name}) to keep every label as a level"
    refuse_dates_as_text(name, levels, counts, otherwise)
    refuse_slips(name, levels, otherwise)
