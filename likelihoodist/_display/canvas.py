"""What every plot shares. This is the only place that imports matplotlib, and only when asked."""

import textwrap
from collections.abc import Sequence
from importlib import import_module
from itertools import pairwise
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from likelihoodist._display.formatting import one_line, shortened
from likelihoodist._types import Floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes as Axes
    from matplotlib.figure import Figure as Figure
else:
    Axes = Figure = Any

Span: TypeAlias = tuple[float, float]

# Blue against orange can be told apart with any common colour vision.
BLUE, PALE_BLUE, ORANGE, PALE_ORANGE = "#14508c", "#6aa6d8", "#b8500a", "#f0a860"
DARK_GREY, GREY, PALE_GREY, INK = "#555b62", "#8c9198", "#c3c7cc", "#22262a"
WIDTH, HEIGHT = 6.4, 4.2  # In inches.


def matplotlib(part: str) -> ModuleType:
    """Import a part of matplotlib, or say how to get it."""
    try:
        return import_module(f"matplotlib.{part}")
    except ImportError as error:
        raise ImportError("Plots need matplotlib: pip install matplotlib.") from error


def axes(ax: Axes | None, height: float = HEIGHT, width: float = WIDTH) -> Axes:
    """Return the user's axes, or else those of a new figure."""
    if ax is None:
        return plain_axes(matplotlib("pyplot").figure(), height, width)
    if not isinstance(ax, matplotlib("axes").Axes):
        raise TypeError(f"`ax` must be one matplotlib Axes; got {type(ax).__name__}.")
    return ax


def plain_axes(figure: Figure, height: float, width: float = WIDTH) -> Axes:
    """Size a new figure, and give it axes."""
    figure.set_size_inches(width, height)
    figure.set_layout_engine("constrained")
    ax = figure.add_subplot()
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def figure_of(ax: Axes) -> Figure:
    """Return the whole figure, even for axes in a subfigure."""
    return ax.figure.figure


def literal(label: object, most: int = 60) -> str:
    """Write a user's name so that matplotlib does not read it as mathematics."""
    return shortened(one_line(label), most).replace("$", r"\$")


def legend(
    ax: Axes,
    handles: Sequence[Any] | None = None,
    columns: int = 3,
    right: bool = False,
    title: str | None = None,
) -> None:
    """Put the legend above the axes, where it hides no data."""
    ax.legend(
        handles=ax.get_legend_handles_labels()[0] if handles is None else handles,
        loc="lower right" if right else "lower left",
        bbox_to_anchor=(int(right), 1),
        ncols=columns,
        title=title,
        title_fontsize="small",
        alignment="left",
        frameon=False,
        fontsize="small",
        borderaxespad=0.2,
        handletextpad=0.5,
        columnspacing=1.2,
    )


def remark(ax: Axes, text: str) -> None:
    """Say something small, below the axes' label."""
    ax.annotate(
        textwrap.fill(text, 90),
        (0.5, 0),
        (0, -3),
        xycoords=ax.xaxis.label,
        textcoords="offset points",
        ha="center",
        va="top",
        fontsize="x-small",
        color=GREY,
    )


def thin_ticks(ax: Axes) -> None:
    """Drop tick labels from a horizontal axis that has been laid out, until none collide."""
    low, high = sorted(ax.get_xlim())
    ticks = [
        (tick, label.get_text(), label.get_window_extent().padded(label.get_fontsize() / 3))  # type: ignore[operator]
        for tick, label in zip(ax.get_xticks(), ax.get_xticklabels(), strict=True)
        if low <= tick <= high and label.get_text()
    ]
    # Readers look for no effect, so its tick stays.
    null = 1 if ax.get_xscale() == "log" else 0
    start = next((i for i, (tick, *_) in enumerate(ticks) if tick == null), 0)
    for step in range(1, len(ticks) + 1):
        kept = ticks[start % step :: step]
        if not any(a[2].x1 > b[2].x0 for a, b in pairwise(kept)):
            if step > 1:
                ax.set_xticks([tick for tick, *_ in kept])
            return


def limits(values: Floats) -> Span:
    """Frame the finite values, with more room on a side where some are infinite."""
    finite = values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if len(finite) else (0.0, 0.0)
    reach = (high - low) or max(abs(low), 1.0)
    below, above = (0.2 if (values == end).any() else 0.05 for end in (-np.inf, np.inf))
    return low - below * reach, high + above * reach


def bar(ax: Axes, span: Span, height: float, frame: Span, **style: Any) -> None:
    """Draw an interval. An end beyond the frame is an arrow at its edge."""
    ends = np.clip(span, *frame)
    ax.plot(ends, [height, height], solid_capstyle="butt", **style)
    for end, edge in zip(span, ends, strict=True):
        if end != edge and not np.isnan(end):
            ax.plot(edge, height, "<" if end < edge else ">", markersize=8, clip_on=False, **style)


def level_style(rank: int) -> dict[str, Any]:
    """Return the look of an interval: bold for the smallest k, and thinner for the others."""
    return {
        "color": PALE_BLUE if rank else BLUE,
        "linewidth": 3.5 / (1 + rank),
        "zorder": 2.5 - rank / 100,
    }


def curve_style(position: int) -> tuple[str, str]:
    """Return a curve's colour and dashes, which together tell twelve curves apart."""
    return (BLUE, ORANGE, INK)[position % 3], ("-", "--", ":", "-.")[position % 4]
