"""Checks of the levels that users ask intervals at."""

from numbers import Real
from typing import Any

import numpy as np

from likelihoodist._errors import InputError


def log_level(k: Any) -> float:
    """Return log k."""
    if not isinstance(k, Real) or not 1 < float(k) < np.inf:
        raise InputError(
            f"`k` must be a finite number above 1, such as 8 for the 1/8 interval; got {k!r}."
        )
    return float(np.log(float(k)))


def error_rate(alpha: Any) -> float:
    """Return alpha."""
    if not isinstance(alpha, Real) or not 0 < float(alpha) < 1:
        raise InputError(f"`alpha` must lie between 0 and 1, such as 0.05 for 95%; got {alpha!r}.")
    return float(alpha)
