"""The scale on which estimates are shown: their own, as ratios, or as logarithms to base 2."""

import textwrap
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from likelihoodist._display import canvas
from likelihoodist._display.canvas import Axes, Span
from likelihoodist._display.formatting import one_line, shortened
from likelihoodist._errors import InputError
from likelihoodist._types import Floats

_LARGEST_EXPONENT = 230  # Past about 1e100, a logarithmic axis overflows as it looks for ticks.
_ROOM_FOR_A_TICK = 0.07  # A share of the axis.


@dataclass(frozen=True)
class EstimateScale:
    """What converts estimates and interval ends for display, and what they are then called."""

    label: str = "estimate"
    conversion: Literal["exponentiated", "in base 2"] | None = None
    of_ratios: bool = False  # Whether the estimates are ratios before any conversion.
    qualifier: str = ""  # Which levels a scan's ratios compare, and where they hold.

    @property
    def heading(self) -> str:
        """The label in full, for a table or an axis that has no summary's header above it."""
        return f"{self.label} ({self.qualifier})" if self.qualifier else self.label

    def to_draw(self, values: Any) -> Floats:
        """Return values as a plot takes them. It frames ratios by their logarithms."""
        return np.log(np.maximum(values, 0)) if self.of_ratios else np.asarray(values)

    @property
    def drawn(self) -> "EstimateScale":
        """The scale on which a plot shows the results of `to_draw`."""
        return EstimateScale(self.label, "exponentiated") if self.of_ratios else self

    @property
    def is_ratio(self) -> bool:
        """Whether the values shown are ratios, which need a logarithmic axis."""
        return self.conversion == "exponentiated"

    @property
    def options(self) -> dict[str, Any]:
        """The keywords by which a user asks for this scale."""
        return {"exponentiate": self.is_ratio, "log2": self.conversion == "in base 2"}

    def __call__(self, values: Any) -> Floats:
        """Convert some values."""
        values = np.asarray(values, dtype=float)
        if self.conversion is None:
            return values
        return np.exp(values) if self.is_ratio else values / np.log(2)

    def set_axis(self, ax: Axes, name: Literal["x", "y"], frame: Span) -> Span:
        """Label an axis and make it cover a frame of unconverted values. Return its limits."""
        if self.is_ratio:
            # Every reader of a ratio looks for 1.
            margin = 0.04 * (max(frame[1], 0) - min(frame[0], 0))
            ends = np.array([min(frame[0], -margin), max(frame[1], margin)])
            frame = tuple(ends.clip(-_LARGEST_EXPONENT, _LARGEST_EXPONENT))
        low, high = self(frame).tolist()
        if self.is_ratio:
            _ratio_ticks(ax, name, low, high)
        # A long heading is wrapped, since cutting it could lose the reference level.
        room = 70 if name == "x" else 45
        lines = textwrap.wrap(shortened(one_line(self.heading), 2 * room), room)
        label = "\n".join(canvas.literal(line, room) for line in lines)
        ax.set(**{f"{name}lim": (low, high), f"{name}label": label})
        return low, high


def _ratio_ticks(ax: Axes, name: Literal["x", "y"], low: float, high: float) -> None:
    ticker, axis = canvas.matplotlib("ticker"), ax.xaxis if name == "x" else ax.yaxis
    ax.set(**{f"{name}scale": "log"})
    decades = np.log10(high / low)
    if decades < 1:
        locator = ticker.MaxNLocator(7, steps=[1, 2, 5, 10])
    else:
        locator = ticker.LogLocator(subs=(1, 2, 5) if decades < 2.5 else (1,), numticks=7)
    ticks = [1.0]
    for tick in locator.tick_values(low, high):
        if low <= tick <= high and abs(np.log10(tick / ticks)).min() > _ROOM_FOR_A_TICK * decades:
            ticks.append(tick)
    axis.set_ticks(sorted(ticks))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_locator(ticker.NullLocator())


def plain_scale(name: str, exponentiate: bool, log2: bool) -> EstimateScale:
    """Return the scale of a quantity of which only the name is known."""
    if log2:
        raise InputError(
            f"`log2` is for a logarithm of a ratio, which {name!r} is not known to be."
        )
    return EstimateScale(f"exp({name})", "exponentiated") if exponentiate else EstimateScale(name)
