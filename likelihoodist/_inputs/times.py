"""Dates and durations, which enter a model as numbers of days, as they do in R."""

from typing import Any, Literal

import numpy as np
import pandas as pd
from pandas.api import types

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
