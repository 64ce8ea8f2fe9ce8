"""The visits of ``us(visit | id)`` and ``ar1(visit | id)``: their order and their spacing.

Numbers and dates are times. Labels are a step apart, in their order. A label keeps its place when
nobody's response was seen there, so that the visits on either side of it stay two steps apart.
"""

from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from likelihoodist._errors import InputError, listed
from likelihoodist._inputs.containers import as_frame
from likelihoodist._inputs.factors import Levels, natural_order
from likelihoodist._inputs.formula import ModelFrame
from likelihoodist._types import Floats


class Visits(NamedTuple):
    """Each row's time, which is the position of its visit among the `labels` if there are any."""

    times: Floats
    labels: pd.Index | None


def read_visits(frame: ModelFrame, code: str, *, needs_order: bool) -> Visits:
    """Read the visits from a frame that has their `code` as a factor."""
    values, factor = frame.values[code], frame.factors[code]
    if not isinstance(values, Levels):
        if values.shape[1] > 1:
            raise InputError(f"The visits {code!r} must be one column, not {values.shape[1]}.")
        return Visits(values[:, 0], None)
    every = values
    if frame.incomplete:
        whole = factor.evaluate(as_frame(frame.data, set(factor.columns)))
        assert isinstance(whole, Levels)
        every = whole
    labels = _in_order(every.values)
    if labels is None and needs_order:
        raise InputError(
            f"ar1() needs the order of the visits, and that of {listed(every.values.categories)} "
            f"may not be the order of time. Give {code!r} as numbers, or as "
            "pandas.Categorical(values, categories, ordered=True)."
        )
    labels = every.values.categories if labels is None else labels
    places = labels.get_indexer(values.values.categories)
    return Visits(places[values.values.codes].astype(float), labels)


def _in_order(visits: pd.Categorical) -> pd.Index | None:
    """Return the labels in the order of time, or None if nothing says what that is.

    Unordered categories may only put a reference level first, so their numbers outrank that. And
    text is sorted as "Week 12", "Week 2", even by ``pandas.Categorical(text, ordered=True)``.
    """
    labels = visits.categories
    if labels.inferred_type != "string":
        is_time = labels.dtype.kind in "fiumM" and not visits.ordered
        return labels.sort_values() if is_time else labels
    is_alphabetical = list(labels) == sorted(labels)
    if visits.ordered and not is_alphabetical:
        return labels
    pieces = [natural_order(label) for label in labels]
    if len({tuple(piece[::2]) for piece in pieces}) == 1:
        numbers = np.array([piece[1::2] for piece in pieces])
        if np.count_nonzero(np.ptp(numbers, axis=0)) == 1:
            return pd.Index(sorted(labels, key=natural_order))
    is_doubtful = _goes_back(pieces) or (is_alphabetical and not visits.ordered)
    return None if is_doubtful and len(labels) > 2 else labels


def _goes_back(pieces: list[list[Any]]) -> bool:
    """Tell whether a number falls from one label to a later one with the same words."""
    return any(one[::2] == other[::2] and one > other for one, other in combinations(pieces, 2))
