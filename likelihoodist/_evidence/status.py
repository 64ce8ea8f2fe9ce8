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
    AT_BOUND = 2
    PERFECT_FIT = 3
    NOT_IDENTIFIABLE = 4
    CONSTANT = 5
    EMPTY = 6
    TOO_FEW_SAMPLES = 7
    FAILED = 8
    SEVERAL_COLUMNS = 9  # A null other than 0 has no meaning for such a term.
    NO_ROBUST_VARIANCE = 10
    NO_STANDARD_ERROR = 11  # It was given as 0 or as infinite.
    INFINITE_VALUE = 12


LABELS = [status.name.lower().replace("_", " ") for status in Status]
_LABEL_TYPE = pd.CategoricalDtype(LABELS)

# A fall in log-likelihood below this is no fall.
FLAT = 1e-8


def labelled(codes: Any) -> pd.Categorical:
    """Turn status codes into a table's column."""
    return pd.Categorical.from_codes(codes, dtype=_LABEL_TYPE, validate=False)


def settle_estimate(stand_in: Any, drop_beyond: Any, drop_at_zero: Any) -> Floats:
    """Decide an estimate that has almost no curvature, from two points of its profile.

    If the profile has fallen at `beyond(stand_in)`, the estimate is finite after all. Otherwise it
    is infinite, or undetermined (NaN) if the profile is as high at zero.
    """
    escaped = np.where(drop_at_zero > FLAT, np.copysign(np.inf, stand_in), np.nan)
    return np.where(drop_beyond > FLAT, stand_in, escaped)


def beyond(stand_in: Any, unit: Any) -> Floats:
    """Return a value well past an estimate; `unit` is an ordinary standard error for it."""
    return 2 * stand_in + np.copysign(10 * unit, stand_in)
