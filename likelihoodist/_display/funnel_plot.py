"""Estimates against their standard errors, inside limits that narrow towards the precise ones."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._display import canvas
from likelihoodist._display.canvas import Axes
from likelihoodist._display.estimate_scale import EstimateScale
from likelihoodist._display.formatting import width
from likelihoodist._display.scatter_plots import AxisScale, scatter
from likelihoodist._evidence.common.nulls import Null
from likelihoodist._types import Floats, Ints

_DASHES = ("--", "-", "-.")
_LINE = 0.042  # The height of a name, as a share of the axis.
_LETTER = 0.013  # The width of one of its letters, likewise.


def _name_all(ax: Axes, names: pd.Index, across: Floats, down: Floats) -> None:
    """Name points at some shares of the axes. Outliers crowd together, so names move down."""
    taken: list[tuple[float, float, float]] = []
    for i in np.argsort(down, kind="stable"):
        text = canvas.literal(names[i], 20)
        length, side = _LETTER * width(text), 1 if across[i] > 0.5 else -1
        side = side if 0 < across[i] + side * (length + 0.03) < 1 else -side
        start, height = across[i] + side * 0.03, max(down[i], _LINE / 2)
        left, right = sorted((start, start + side * length))
        for a, b, c in sorted(taken, key=lambda box: box[2]):
            if left < b and a < right and abs(height - c) < 0.99 * _LINE:
                height = c + _LINE
        taken.append((left, right, height))
        line = {"arrowstyle": "-", "color": canvas.GREY, "lw": 0.6, "relpos": ((1 - side) / 2, 0.5)}
        ax.annotate(
            text,
            (across[i], 1 - down[i]),
            (start, 1 - height),
            "axes fraction",
            arrowprops=line | {"shrinkA": 0, "shrinkB": 3},
            ha="left" if side > 0 else "right",
            va="center",
            fontsize="x-small",
        )


def draw_funnel(
    ax: Axes,
    table: pd.DataFrame,
    centre: Null,
    tau: float,
    limits: Mapping[str, float],
    scale: EstimateScale,
    named: Ints,
    remark: str,
) -> None:
    """Draw rows that have the feature table's columns, with the most precise at the top.

    `limits` has each one's name, and its distance from the `centre` in standard deviations of an
    estimate, whose true value has the standard deviation `tau`.
    """
    x, y = table["estimate"].to_numpy(), table["se"].to_numpy()
    errors = np.linspace(0, 1.06 * y[np.isfinite(y)].max(), 101)
    ends, sides = np.array([[centre.low], [centre.high]]), np.array([[-1], [1]])
    curves = {name: ends + sides * z * np.hypot(errors, tau) for name, z in limits.items()}
    corners = np.ravel([curve[:, [0, -1]] for curve in curves.values()])
    frame = scale.set_axis(ax, "x", canvas.limits(np.append(x, corners[np.isfinite(corners)])))
    label = "standard error" + " of the logarithm" * bool(scale.conversion)
    ax.set(ylim=(errors[-1], 0), ylabel=label)
    style: dict[str, Any] = {"color": canvas.DARK_GREY, "linewidth": 0.9, "zorder": 1}
    handles = []
    for rank, (name, curve) in enumerate(curves.items()):
        lines = ax.plot(scale(curve).T, errors, _DASHES[rank % len(_DASHES)], **style)
        lines[-1].set_label(name)
        handles.append(lines[-1])
    inner = scale(ends + sides * min(limits.values()) * errors).clip(*frame)
    shade: dict[str, Any] = {"color": canvas.PALE_GREY, "alpha": 0.3, "linewidth": 0, "zorder": 0}
    band = ax.fill_betweenx(errors, *inner, label="without heterogeneity", **shade)
    ax.plot(scale(ends.T.repeat(2, axis=0)), errors[[0, -1]], ":", **style)
    # A ratio of 0 is still an arrow at the edge.
    points = np.where(np.isinf(x), x, scale(x)), y
    scales = AxisScale(frame, logarithmic=scale.is_ratio), AxisScale((0, errors[-1]))
    scatter(ax, table, points, scales, named[:0], remark)
    named = named[~np.isnan(x + y)[named]]
    across, down = (one.fraction(part[named]) for one, part in zip(scales, points, strict=True))
    _name_all(ax, table.index[named], across, down)
    by_grade = [line for line in ax.lines if not np.size(line.get_xydata())]
    canvas.legend(ax, by_grade + handles + [band] * (tau > 0))
