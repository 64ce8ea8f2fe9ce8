"""Where a profile is evaluated, for a table or a plot."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from likelihoodist._errors import InputError
from likelihoodist._results.parts.levels import log_level
from likelihoodist._types import Floats

_DEPTH = 100  # A curve is traced down to 1/100 of its maximum, unless an interval lies lower.


def plotted_levels(k: Any) -> list[float]:
    """Check one or several values of k, and sort them."""
    levels = np.ravel(k).tolist()
    if not levels:
        raise InputError("`k` is empty. Give one or more levels, such as (8, 32).")
    return sorted(set(levels), key=log_level)


class Extent:
    """The values of a quantity that a picture of its intervals at some `levels` should cover.

    Attributes
    ----------
    depth : float
        The picture reaches down to 1/depth of the maximum.
    frame : (float, float)
        The ends of the support set there; on an open side, a point well along the flat.
    """

    def __init__(
        self,
        support_set: Callable[[float], list[tuple[float, float]]],
        mle: float,
        levels: Sequence[float] = (),
    ) -> None:
        self.support_set, self.mle = cache(support_set), mle
        self.depth = max([_DEPTH, *(3 * k for k in levels)])
        is_open = self.open_ends(self.depth)
        ends = self.ends([self.depth, 8, 1.2] if any(is_open) else [self.depth])
        marks = [mark for mark in (*ends, mle) if np.isfinite(mark)] or [0.0]
        low, high = min(marks), max(marks)
        width = (high - low) or max(abs(low), 1.0)
        self.frame = (low - is_open[0] * width, high + is_open[1] * width)

    def ends(self, levels: Sequence[float]) -> list[float]:
        """List the ends of every piece of some support sets."""
        return [end for k in levels for piece in self.support_set(k) for end in piece]

    def open_ends(self, k: float) -> tuple[bool, bool]:
        """Tell whether the 1/k support set has no known end below, and above."""
        ends = self.ends([k]) or [-np.inf, np.inf]
        return ends[0] == -np.inf, ends[-1] == np.inf

    def grid(self, also: Sequence[float] = ()) -> Floats:
        """Cover the frame, and those of `also` that are near enough to show beside it."""
        (low, high), pieces = self.frame, self.support_set(self.depth)
        width = high - low
        near = [x for x in (*also, self.mle) if low - 1.5 * width <= x <= high + 1.5 * width]
        first = min([low, *(x - width / 20 for x in near if x < low)])
        last = max([high, *(x + width / 20 for x in near if x > high)])
        even = np.linspace(first, last, round(100 * (last - first) / width) + 1 if width else 1)
        # Narrow pieces far apart would fall between the points of one grid.
        own = [np.linspace(a, b, 41) for a, b in pieces if len(pieces) > 1 and np.isfinite(b - a)]
        return np.unique(np.concatenate([even, near, *own]))
