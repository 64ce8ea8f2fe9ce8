"""Sorting a million numbers along with their positions, in half the time of `argsort`."""

import numpy as np

from likelihoodist._types import Floats, Ints

_LEAST_SIZE = 50_000  # Fewer values lie in the cache, where `argsort` is as fast.


def sorted_with_order(values: Floats) -> tuple[Floats, Ints]:
    """Return the values in ascending order, and their positions. There must be no NaN.

    NumPy sorts values several times faster than positions. So each value's last bits are replaced
    by its position. That can swap close neighbours, which a merge sort puts right in one pass.
    """
    if len(values) < _LEAST_SIZE:
        order = np.argsort(values)
        return values.take(order), order
    largest, low_bits = np.finfo(float).max, (1 << len(values).bit_length()) - 1
    keys = np.clip(values, -largest, largest, dtype=float)
    order = keys.view(np.int64)
    order &= ~low_bits
    order |= np.arange(len(values))
    keys.sort()
    order &= low_bits
    nearly = values.take(order)
    exact = np.argsort(nearly, kind="stable")
    return nearly.take(exact), order.take(exact)
