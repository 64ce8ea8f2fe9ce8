"""Marginal means, as lines over the levels of a variable."""

import numpy as np
import pandas as pd

from likelihoodist._display import canvas
from likelihoodist._display.canvas import Axes
from likelihoodist._display.estimate_scale import EstimateScale
from likelihoodist._inputs.readable_names import level_name
from likelihoodist._types import Floats

_MARKERS = "os^Dv"
_CHARACTERS_ACROSS = 60  # So many fit along the axis before its labels have to slant.


def draw_means(
    ax: Axes, cells: pd.DataFrame, values: Floats, scale: EstimateScale, k: float
) -> None:
    """Draw each row of `values`: a mean, and the ends of its interval.

    The first column of `cells` has its place along the axis, and the others choose its line.
    """
    across, others = cells.iloc[:, 0], cells.iloc[:, 1:]
    codes, levels = pd.factorize(across)
    is_number = across.dtype.kind in "fiu"
    places = np.asarray(levels, dtype=float) if is_number else np.arange(len(levels), dtype=float)
    names = [
        ", ".join(f"{name}: {level_name(level)}" for name, level in zip(others, row, strict=True))
        for row in others.to_numpy(object)
    ]
    curves, values = pd.unique(np.array(names)), scale(values)
    low, high = frame = canvas.limits(values.ravel())
    # The lines stand a little apart, so that their intervals do not hide each other.
    gap = np.diff(np.sort(places)).min() if len(places) > 1 else 1.0
    shifts = (np.arange(len(curves)) - (len(curves) - 1) / 2) * gap * min(0.08, 0.5 / len(curves))
    for i, (name, shift) in enumerate(zip(curves, shifts, strict=True)):
        rows = np.flatnonzero(np.array(names) == name)
        rows = rows[np.argsort(places[codes[rows]])]
        x, (best, lower, upper) = places[codes[rows]] + shift, values[rows].T
        colour, dashes = canvas.curve_style(i)
        ax.vlines(x, lower.clip(*frame), upper.clip(*frame), color=colour, linewidth=1.5)
        style = _MARKERS[i % len(_MARKERS)] + dashes * (is_number or len(curves) > 1)
        ax.plot(x, best, style, color=colour, label=canvas.literal(name, 40))
        for is_open, edge, arrow in ((lower < low, low, "v"), (upper > high, high, "^")):
            ax.plot(x[is_open], np.full(is_open.sum(), edge), arrow, color=colour, clip_on=False)
    ticks = [f"{level:g}" if is_number else canvas.literal(level, 24) for level in levels]
    is_crowded = len(ticks) * max(map(len, ticks)) > _CHARACTERS_ACROSS
    if not (is_number and is_crowded):
        ax.set_xticks(
            places, ticks, rotation=45 * is_crowded, ha="right" if is_crowded else "center"
        )
    ax.set(xlim=(places.min() - gap / 2, places.max() + gap / 2), ylim=frame)
    ax.set(xlabel=canvas.literal(across.name), ylabel=canvas.literal(scale.label, 45))
    if len(curves) > 1:
        canvas.legend(ax, columns=3 if max(map(len, curves)) < 20 else 2)
    canvas.remark(
        ax, f"Bars are 1/{k:g} support intervals. Their overlap does not weigh a difference."
    )
