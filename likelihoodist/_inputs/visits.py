"""The visits of ``us(visit | id)`` and ``ar1(visit | id)``: their order and their spacing.

Numbers and dates are times. Labels are a step apart, in their order. A label keeps its place when
nobody's response was seen there, so that the visits on either side of it stay two steps apart.
"""

import re
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from likelihoodist._errors import InputError, listed
from likelihoodist._inputs.containers import as_frame
from likelihoodist._inputs.factors import Levels
from likelihoodist._inputs.formula import ModelFrame
from likelihoodist._types import Floats

# A hyphen that joins a number to a word, as in "week-2", is no minus sign.
_NUMBER = re.compile(r"((?:(?<!\w)-)?\d+(?:\.\d+)?)")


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
            f"ar1() needs the order of the visits, and {listed(every.values.categories)} are "
            f"merely in that of the alphabet. Give {code!r} as numbers, or as "
            "pandas.Categorical(values, categories, ordered=True)."
        )
    labels = every.values.categories if labels is None else labels
    places = labels.get_indexer(values.values.categories)
    return Visits(places[values.values.codes].astype(float), labels)


def _in_order(visits: pd.Categorical) -> pd.Index | None:
    """Return the labels in the order of time, or None if nothing says what that is."""
    labels = visits.categories
    if labels.inferred_type != "string" or list(labels) != sorted(labels):
        return labels
    # Text is sorted as "Week 12", "Week 2", even by pandas.Categorical(text, ordered=True).
    pieces = [_NUMBER.split(label, maxsplit=1) for label in labels]
    if len({tuple(piece[::2]) for piece in pieces}) == 1 and len(pieces[0]) > 1:
        return labels[np.argsort([float(piece[1]) for piece in pieces], kind="stable")]
    return labels if len(labels) < 3 or (visits.ordered and not _goes_back(pieces)) else None


def _goes_back(pieces: list[list[str]]) -> bool:
    """Tell whether a number falls from one label to the next, with the same words around it."""
    return any(
        len(one) > 1 and one[::2] == other[::2] and float(one[1]) > float(other[1])
        for one, other in pairwise(pieces)
    )
