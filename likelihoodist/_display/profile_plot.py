"""The profile likelihood curve, with its support intervals."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from likelihoodist._display import canvas
from likelihoodist._display.canvas import Axes, Span
from likelihoodist._display.estimate_scale import EstimateScale
from likelihoodist._display.numbers import brief_text
from likelihoodist._types import Floats


def _set_text(pieces: Floats) -> str:
    spans = [
        " to ".join(brief_text(end, high - low) for end in (low, high)) for low, high in pieces
    ]
    return ", and ".join(spans) or "unknown"


def draw_profile(
    ax: Axes,
    scale: EstimateScale,
    curve: pd.DataFrame,
    mle: float,
    support_sets: Mapping[float, Sequence[Span]],
    shaded: tuple[str, Sequence[Span]] | None,
    log_floor: float | None,
) -> None:
    """Draw a curve that has the columns of `Profile.to_frame`; with `log_floor`, in logs."""
    x = curve["value"].to_numpy()
    log = log_floor is not None
    bottom, top = (0.0, 1.0) if log_floor is None else (log_floor, 0.0)
    y = np.maximum(curve["log_support"], 2 * bottom) if log else curve["support"]
    frame = scale.set_axis(ax, "x", (x[0], x[-1]) if x[0] < x[-1] else canvas.limits(x))
    x, mle = scale(x), float(scale(mle))
    if scale.is_ratio:
        ax.axvline(1, color=canvas.PALE_GREY, linewidth=1, zorder=1)
    ax.plot(x, y, color=canvas.INK, linewidth=1.5, zorder=3)
    if np.isfinite(mle):
        ax.plot([mle, mle], [bottom, top], ":", color=canvas.GREY, linewidth=1)
    if not np.isnan(mle):
        marker = "o" if np.isfinite(mle) else "<" if mle < 0 else ">"
        label = f"best supported: {brief_text(mle, frame[1] - frame[0])}"
        ax.plot(np.clip(mle, *frame), top, marker, color=canvas.INK, label=label, clip_on=False)
    heights = {k: -np.log(k) if log else 1 / k for k in support_sets}
    for rank, (k, pieces) in enumerate(support_sets.items()):
        style = canvas.level_style(rank)
        ax.plot([], [], label=f"1/{k:g} support: {_set_text(scale(pieces))}", **style)
        for low, high in scale(pieces):
            canvas.bar(ax, (low, high), heights[k], frame, **style)
    if shaded is not None:
        statement, spans = shaded
        seen = [span for span in scale(spans) if span[0] <= frame[1] and span[1] >= frame[0]]
        label = f"hypothesis: {canvas.literal(statement, 36)}" + " (out of view)" * (not seen)
        ax.fill([], [], color=canvas.PALE_ORANGE, alpha=0.3, linewidth=0, label=label)
        for span in seen:
            low, high = np.clip(span, *frame)
            if low < high:
                ax.axvspan(low, high, color=canvas.PALE_ORANGE, alpha=0.3, linewidth=0)
            else:
                ax.axvline(low, color=canvas.PALE_ORANGE)
    ax.set_ylim(bottom, top + 0.04 * (top - bottom))
    ax.set_ylabel("log relative likelihood" if log else "likelihood, relative to the best")
    canvas.legend(ax, columns=1 if max(map(len, ax.get_legend_handles_labels()[1])) > 38 else 2)
