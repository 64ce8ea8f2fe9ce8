"""Each group's random effect with its interval, in order of size."""

import numpy as np
import pandas as pd

from likelihoodist._display import canvas
from likelihoodist._display.canvas import Axes, Figure

_MOST_NAMED = 50  # More groups than this leave no room for their names.
_ROW, _MARGINS, _PANEL = 0.17, 1.0, 3.0  # In inches: a group's height, the axis's, a panel's width.


def _draw_effect(ax: Axes, rows: pd.DataFrame, grouping: str, effect: str) -> None:
    rows, y = rows.sort_values("estimate", kind="stable"), np.arange(len(rows))
    is_named = len(rows) <= _MOST_NAMED
    ax.axvline(0, color=canvas.GREY, linewidth=0.8)
    width, size = (2.0, 4.0) if is_named else (0.6, 1.5)
    ax.hlines(
        y,
        rows["lower"],
        rows["upper"],
        color=canvas.PALE_BLUE,
        linewidth=width,
        rasterized=not is_named,
    )
    ax.plot(rows["estimate"], y, "o", color=canvas.BLUE, markersize=size, rasterized=not is_named)
    if is_named:
        ax.set_yticks(y, [canvas.literal(level, 24) for level in rows["level"]], fontsize="small")
    else:
        ax.set_yticks([])
    ax.set_ylabel(canvas.literal(grouping) + ("" if is_named else f" ({len(rows):,} groups)"))
    ax.set_xlabel(f"effect on {canvas.literal(effect, 28)}")
    ax.tick_params(axis="y", length=0)
    ax.spines[["top", "right"]].set_visible(False)
    if not rows["se"].any():
        ax.set_title("Its variance is best at 0.", fontsize="small", color=canvas.DARK_GREY)


def draw_caterpillars(ax: Axes | None, table: pd.DataFrame, k: float) -> Figure:
    """Draw `group_effects`, with a row of panels for each grouping and one for each effect."""
    groupings = [
        (str(grouping), list(rows.groupby("effect", sort=False)))
        for grouping, rows in table.groupby("grouping", sort=False)
    ]
    counts = [len(effects[0][1]) for _, effects in groupings]
    heights = [_MARGINS + _ROW * (n if n <= _MOST_NAMED else 20) for n in counts]
    across = max(len(effects) for _, effects in groupings)
    first = canvas.axes(ax, sum(heights) + 0.5, max(canvas.WIDTH, _PANEL * across))
    figure, panels = canvas.figure_of(first), [first]
    if across * len(groupings) > 1:
        figure.clear()
        grid = figure.add_gridspec(len(groupings), across, height_ratios=heights)
        places = [(i, j) for i, (_, effects) in enumerate(groupings) for j in range(len(effects))]
        panels = [figure.add_subplot(grid[place]) for place in places]
    each = [(rows, name, str(effect)) for name, effects in groupings for effect, rows in effects]
    for panel, shown in zip(panels, each, strict=True):
        _draw_effect(panel, *shown)
    text = f"Bars are 1/{k:g} intervals, given the fixed effects and the variances."
    if len(panels) == 1:
        canvas.remark(first, text)
    else:
        figure.supxlabel(text, fontsize="x-small", color=canvas.GREY)
    return figure
