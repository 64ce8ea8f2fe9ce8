"""Royall's benchmarks, in words."""

from typing import Any

import numpy as np
import pandas as pd

FAIRLY_STRONG, STRONG = np.log(8), np.log(32)
GRADES = ["strong against", "fairly strong against", "weak", "fairly strong", "strong", "ungraded"]


def grades(log_weights: Any) -> pd.Categorical:
    """Grade log weights. NaN is ungraded."""
    logs = np.asarray(log_weights)
    codes = np.full(logs.shape, 2, dtype=np.int8)
    for benchmark in (FAIRLY_STRONG, STRONG):
        # A weight of exactly 8 may reach us a rounding error short.
        codes += logs >= benchmark - 1e-12
        codes -= logs <= 1e-12 - benchmark
    codes[np.isnan(logs)] = 5
    return pd.Categorical.from_codes(codes, GRADES, validate=False)
