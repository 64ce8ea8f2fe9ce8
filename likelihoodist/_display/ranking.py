"""The order in which features are listed and named."""

import numpy as np
import pandas as pd

from likelihoodist._types import Floats, Ints

# Fused weights that are equal in theory come from different sums, and differ by rounding.
_DECIMALS = 9


def largest(values: Floats, count: int, tie_breaker: Floats | None = None) -> Ints:
    """Find the largest values in order, with NaN last and remaining ties in input order."""
    keys = np.where(np.isnan(values), np.inf, -np.round(values, _DECIMALS))
    cut = np.partition(keys, count - 1)[count - 1] if count < len(keys) else np.inf
    candidates = np.flatnonzero(keys <= cut)
    second = keys if tie_breaker is None else -tie_breaker
    return candidates[np.lexsort((second[candidates], keys[candidates]))[:count]]


def strongest(table: pd.DataFrame, count: int) -> Ints:
    """Find the rows with the largest weights, breaking ties in fused weight by the pure one."""
    pure = table.get("log_w_pure", table["log_w"])
    return largest(table["log_w"].to_numpy(), count, pure.to_numpy())
