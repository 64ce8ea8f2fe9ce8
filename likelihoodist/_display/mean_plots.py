"""Plots against each feature's mean: its estimate, and its variance or dispersion."""

import numpy as np
import pandas as pd

from likelihoodist._display import canvas
from likelihoodist._display.canvas import Axes
from likelihoodist._display.estimate_scale import EstimateScale
from likelihoodist._display.scales import AxisScale, plain_axis
from likelihoodist._display.scatter_plots import scatter, unhidden
from likelihoodist._evidence.common.nulls import Null
from likelihoodist._types import Floats, Ints

_WIDE_RANGE = 100  # Positive means that span this ratio, as counts do, get a logarithmic axis.
_DOTS_ON_A_CURVE = 300


def _powers_of_ten(ax: Axes, name: str, frame: canvas.Span) -> None:
    """Label an axis that holds base-10 logarithms with the numbers themselves."""
    ticker = canvas.matplotlib("ticker")
    steps = (1,) if frame[1] - frame[0] > 2.5 else (1, 2, 5)
    ticks = ticker.LogLocator(subs=steps, numticks=9).tick_values(*np.power(10.0, frame))
    labels = [f"{tick:,.0f}" if 1 <= tick < 1e7 else f"{tick:g}" for tick in ticks]
    (ax.set_xticks if name == "x" else ax.set_yticks)(np.log10(ticks), labels)
    ax.set(**{f"{name}lim": frame})


def _means_across(ax: Axes, means: Floats) -> tuple[Floats, AxisScale]:
    """Frame the means on the horizontal axis, and return where each is drawn."""
    known = means[~np.isnan(means)]
    ax.set_xlabel("mean")
    if known.min() < 0 or known.max() <= _WIDE_RANGE * known[known > 0].min(initial=np.inf):
        return means, plain_axis(ax, means)
    places = np.log10(means)
    _powers_of_ten(ax, "x", (scale := plain_axis(ax, places)).frame)
    return places, scale


def draw_ma(ax: Axes, table: pd.DataFrame, null: Null, scale: EstimateScale, named: Ints) -> None:
    """Draw each estimate against the feature's mean."""
    y, ends = table["estimate"].to_numpy(), np.array([null.low, null.high])
    x, across = _means_across(ax, np.where(np.isnan(y), np.nan, table["mean"]))
    up = AxisScale(scale.set_axis(ax, "y", canvas.limits(np.append(y, ends[np.isfinite(ends)]))))
    ax.axhspan(*np.clip(scale(ends), *up.frame), color=canvas.PALE_GREY, alpha=0.4, zorder=0)
    scatter(ax, table, (x, scale(y)), (across, up), named)


def draw_trend(ax: Axes, table: pd.DataFrame, label: str) -> None:
    """Draw the columns ``own``, ``moderated`` and ``prior`` against ``mean``."""
    table = table.dropna().sort_values("mean")
    x, across = _means_across(ax, table["mean"].to_numpy())
    own, moderated, prior = np.log10(table[["own", "moderated", "prior"]].to_numpy().T)
    # An own estimate can be 0, or so near it that it would squash all the others.
    floor = min(moderated.min(), prior.min()) - 1
    up = AxisScale(canvas.limits(np.concatenate([np.maximum(own, floor), moderated, prior])))
    ax.set_ylabel(label)
    _powers_of_ten(ax, "y", up.frame)
    for y, colour, name in (
        (np.maximum(own, floor), canvas.GREY, "each feature's own"),
        (moderated, canvas.PALE_BLUE, "moderated"),
    ):
        rows = unhidden(across.fraction(x), up.fraction(y))
        ax.plot(x[rows], y[rows], "o", color=colour, markersize=2, mew=0, rasterized=True)
        ax.plot([], [], "o", color=colour, markersize=5, label=name)
    along = np.linspace(x[0], x[-1], _DOTS_ON_A_CURVE)
    ax.plot(along, np.interp(along, x, prior), color=canvas.ORANGE, linewidth=1.8, label="prior")
    if (own < floor).any():
        canvas.remark(ax, f"The lowest row holds {(own < floor).sum():,} that are lower still.")
    canvas.legend(ax)
