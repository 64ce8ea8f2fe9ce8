"""Predicted curves, each with its band of support intervals."""

from collections.abc import Iterable

import numpy as np

from likelihoodist._display import canvas
from likelihoodist._display.canvas import Axes
from likelihoodist._types import Floats

_COLOURS = (canvas.BLUE, canvas.ORANGE, canvas.INK)
_DASHES = ("-", "--", ":", "-.")  # With the colours, these tell twelve curves apart.


def draw_bands(
    ax: Axes,
    x: Floats,
    curves: Iterable[tuple[object, Floats]],
    axis_names: tuple[object, object],
    k: float,
) -> None:
    """Draw labelled curves. Each has a row for each x: the best value, and the interval's ends."""
    order, curves = np.argsort(x), list(curves)
    frame = canvas.limits(np.concatenate([values.ravel() for _, values in curves]))
    for i, (label, values) in enumerate(curves):
        best, lower, upper = np.clip(values[order], *frame).T  # An open end reaches the frame.
        colour, dashes = _COLOURS[i % len(_COLOURS)], _DASHES[i % len(_DASHES)]
        ax.fill_between(x[order], lower, upper, color=colour, alpha=0.18, linewidth=0)
        ax.plot(x[order], best, dashes, color=colour, label=canvas.literal(label, 30))
    ax.set(xlabel=canvas.literal(axis_names[0]), ylabel=canvas.literal(axis_names[1]), ylim=frame)
    if len(curves) > 1:
        canvas.legend(ax)
    canvas.remark(ax, f"A band joins the 1/{k:g} support intervals at each point.")
