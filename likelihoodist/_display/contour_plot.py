"""The support regions of two parameters."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from likelihoodist._display import canvas
from likelihoodist._display.canvas import Axes, Span
from likelihoodist._display.estimate_scale import EstimateScale
from likelihoodist._types import Floats


@dataclass(frozen=True)
class Side:
    """One of the two parameters."""

    scale: EstimateScale
    best: float
    frame: Span
    open_ends: tuple[bool, bool]  # Whether the widest region goes on for ever below, and above.
    grid: Floats  # Its value at each point.


def draw_contours(
    ax: Axes, sides: Sequence[Side], log_support: Floats, levels: Sequence[float]
) -> None:
    """Draw the 1/k regions. An arrow marks an edge beyond which they go on for ever."""
    x, y = grid = [side.scale(side.grid) for side in sides]
    best = [side.scale(side.best) for side in sides]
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
    frames = [
        sides[0].scale.set_axis(ax, "x", sides[0].frame),
        sides[1].scale.set_axis(ax, "y", sides[1].frame),
    ]
    for side, (low, high), line in zip(sides, frames, (ax.axvline, ax.axhline), strict=True):
        if low < (zero := float(side.scale(0))) < high:
            line(zero, color=canvas.GREY, linewidth=0.8)
    if np.isnan(log_support).any():
        canvas.remark(ax, "Blank where a refit did not converge")
    canvas.legend(ax)
