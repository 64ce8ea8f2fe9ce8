"""Searches in one dimension that keep their answer between two points."""

from collections.abc import Callable

import numpy as np

from likelihoodist._types import Bools, Floats


def bisect(holds: Callable[[float], bool], inside: float, outside: float, halvings: int) -> float:
    """Return the last point at which a condition holds. SciPy's could end on either side."""
    for _ in range(halvings):
        middle = (inside + outside) / 2
        inside, outside = (middle, outside) if holds(middle) else (inside, middle)
    return inside


def bracketed_step(
    x: Floats, newton: Floats, too_low: Bools, bracket: Floats, middle: Callable[..., Floats]
) -> tuple[Floats, Floats]:
    """Narrow each column of `bracket` to x. Return the next points, and the new brackets.

    The next point is Newton's if that is within the bracket, and otherwise ``middle(low, high)``.
    """
    low, high = bracket = np.where([too_low, ~too_low], x, bracket)
    return np.where((low < newton) & (newton < high), newton, middle(low, high)), bracket
