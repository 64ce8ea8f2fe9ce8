"""The support regions of two parameters."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from likelihoodist._display import canvas
from likelihoodist._display.canvas import Axes, Span
from likelihoodist._types import Floats


@dataclass(frozen=True)
class Side:
    """One of the two parameters."""

    name: str
    best: float
    frame: Span
    open_ends: tuple[bool, bool]  # Whether the widest region goes on for ever below, and above.
    grid: Floats  # Its value at each point.


def draw_contours(
    ax: Axes, sides: Sequence[Side], log_support: Floats, levels: Sequence[float]
) -> None:
    """Draw the 1/k regions. An arrow marks an edge beyond which they go on for ever."""
    x, y = grid = [side.grid for side in sides]
    frames, best = [side.frame for side in sides], [side.best for side in sides]
    # The root of the fall is close to a cone, so interpolating it along the grid bends little.
    roots = np.sqrt(2 * np.log(levels))
    height = np.minimum(np.sqrt(-2 * log_support), 10 * roots[-1])
    shades = np.linspace(0.55, 0.2, len(levels))
    colours = [(canvas.PALE_BLUE, shade) for shade in shades]
    ax.contourf(x, y, height, [-1, *roots], colors=colours)
    ax.contour(
        x, y, height, roots, colors=canvas.BLUE, linewidths=np.linspace(1.5, 0.7, len(levels))
    )
    if np.isfinite(best).all():
        ax.plot(*best, "o", color=canvas.INK, markersize=5, label="best supported", clip_on=False)
    for k, colour in zip(levels, colours, strict=True):
        ax.fill([], [], facecolor=colour, edgecolor=canvas.BLUE, label=f"1/{k:g} support")
    for axis, markers in enumerate(("<>", "v^")):
        for edge, is_open, marker in zip((0, -1), sides[axis].open_ends, markers, strict=True):
            if is_open:
                at = np.nan_to_num(log_support.take(edge, axis), nan=-np.inf).argmax()
                place = (values.take(edge, axis)[at] for values in grid)
                ax.plot(*place, marker, color=canvas.BLUE, markersize=8, clip_on=False)
    for (low, high), zero_line in zip(frames, (ax.axvline, ax.axhline), strict=True):
        if low < 0 < high:
            zero_line(0, color=canvas.GREY, linewidth=0.8)
    ax.set(xlim=frames[0], ylim=frames[1])
    ax.set(xlabel=canvas.literal(sides[0].name), ylabel=canvas.literal(sides[1].name, 40))
    if np.isnan(log_support).any():
        canvas.remark(ax, "Blank where a refit did not converge")
    canvas.legend(ax)
