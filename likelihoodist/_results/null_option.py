"""Reading a null that differs from feature to feature."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._errors import InputError, listed
from likelihoodist._evidence.common.features import Features, Status
from likelihoodist._evidence.common.nulls import FeatureNulls
from likelihoodist._inputs.containers import as_frame, is_table, numbers
from likelihoodist._inputs.matching import n_shared, per_feature
from likelihoodist._types import Floats


def separate_ends(null: Any, names: pd.Index) -> tuple[Any, Any] | None:
    """Return the user's lower and upper ends, if either has a value for each feature."""
    if isinstance(null, pd.Series) and null.dtype.kind != "O":
        # A row of `conf_int` or `support_int` is one interval.
        labels = null.index
        is_row = len(null) == 2 and (labels.tolist() == [0, 1] or not n_shared(labels, names))
        return None if is_row else (null, null)
    if is_table(null) and not isinstance(null, Mapping):
        if (table := as_frame(null)).shape[1] != 2:
            raise InputError(
                "A table of nulls has two columns, with each feature's lower and upper end; got "
                f"{listed(table.columns)}."
            )
        return table.iloc[:, 0], table.iloc[:, 1]
    if hasattr(null, "keys"):  # Each value is a point, or a pair.
        if any(np.shape(value) not in ((), (2,)) for _, value in null.items()):
            raise InputError("Each feature's null is a number, or a pair (low, high).")
        lows, highs = ({k: np.ravel(v)[end] for k, v in null.items()} for end in (0, -1))
        return lows, highs
    is_pair = isinstance(null, tuple | list) and len(null) == 2
    if is_pair and any(hasattr(end, "keys") or np.ndim(end) for end in null):
        return null[0], null[1]
    return None


def feature_nulls(ends: tuple[Any, Any], features: Features) -> FeatureNulls:
    """Match both ends to the features. One that can have no weight needs no null."""
    names = features.names
    needed = np.flatnonzero((features.status <= Status.PERFECT_FIT) & features.is_single)

    def read(end: Any) -> Floats:
        values = np.full(len(names), np.nan)
        if hasattr(end, "keys") or np.ndim(end):
            end = per_feature("null", end, names, needed)
        values[needed] = numbers("null", end)
        return values

    lows, highs = map(read, ends)
    is_sound = (lows <= highs) & (np.isfinite(lows) | np.isfinite(highs))
    if len(wrong := needed[~is_sound[needed]]):
        raise InputError(
            "Each feature's null is a finite number, or a pair (low, high) with low <= high; got "
            f"({lows[wrong[0]]:g}, {highs[wrong[0]]:g}) for {listed(names[wrong[:1]])}."
        )
    return FeatureNulls(np.nan, np.nan, lows, highs)
