"""What can be said of an estimate besides its value."""

from enum import IntEnum
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._types import Floats


class Status(IntEnum):
    """The state of a feature. Tables show the name in lower case, with spaces."""

    OK = 0
    SEPARATED = 1  # The estimate is infinite or undetermined; the weight is finite and exact.
    OUTLIER = 2  # One wild count was left out.
    AT_BOUND = 3
    PERFECT_FIT = 4
    NOT_IDENTIFIABLE = 5
    CONSTANT = 6
    EMPTY = 7
    TOO_FEW_SAMPLES = 8
    FAILED = 9
    SEVERAL_COLUMNS = 10  # A null other than 0 has no meaning for such a term.
    NO_ROBUST_VARIANCE = 11
    NO_STANDARD_ERROR = 12  # It was given as 0 or as infinite.
    INFINITE_VALUE = 13
    NULL_NOT_REACHED = 14  # A function such as 1 / b never has the value 0.
    UNDEFINED_AT_NULL = 15  # As a curve with dose / ec50 is at ec50 = 0.


LABELS = [status.name.lower().replace("_", " ") for status in Status]
_LABEL_TYPE = pd.CategoricalDtype(LABELS)

UNDEFINED_CURVE = (
    "The curve is undefined, or jumps, at a value that this hypothesis names, so there is no "
    "weight. Name a value at which it is defined, such as the smallest that would matter."
)

# A fall in log-likelihood below this is no fall.
NO_FALL = 1e-8
# A value this small, relative to the numbers that were added to give it, is shown as 0.
ROUNDS_TO_ZERO = 1e-11


def labelled(codes: Any) -> pd.Categorical:
    """Turn status codes into a table's column."""
    return pd.Categorical.from_codes(codes, dtype=_LABEL_TYPE, validate=False)


def settle_estimate(stand_in: Any, drop_beyond: Any, drop_at_zero: Any) -> Floats:
    """Decide an estimate that has almost no curvature, from two points of its profile.

    If the profile has fallen at `beyond(stand_in)`, the estimate is finite after all. Otherwise it
    is infinite, or undetermined (NaN) if the profile is as high at zero.
    """
    escaped = np.where(drop_at_zero > NO_FALL, np.copysign(np.inf, stand_in), np.nan)
    return np.where(drop_beyond > NO_FALL, stand_in, escaped)


def beyond(stand_in: Any, unit: Any) -> Floats:
    """Return a value well past an estimate; `unit` is an ordinary standard error for it."""
    return 2 * stand_in + np.copysign(10 * unit, stand_in)
