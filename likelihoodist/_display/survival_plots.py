"""Survival curves with the numbers at risk, and a Cox model's slopes over time."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from likelihoodist._display import canvas
from likelihoodist._display.canvas import Axes, Figure
from likelihoodist._evidence.regression.proportional_hazards import SlopeOverTime
from likelihoodist._types import Floats

_LINE = 13  # The height of a row of numbers at risk, in points.
_MOST_MARKS = 300  # More marks of censoring than this would only thicken the curve.
_PANEL = 2.3  # In inches.
_MOST_IN_A_COLUMN = 3


class Steps(NamedTuple):
    """One group's curve. `values` has the estimate and the band's ends after each of `times`."""

    label: str
    times: Floats
    values: Floats
    censored: Floats
    last_time: float
    n_at_risk: Callable[[Floats], Floats]


def draw_survival(ax: Axes, curves: Sequence[Steps], time_name: str, k: float) -> None:
    """Draw step curves with their bands, and below them the numbers at risk at each tick."""
    start, end = 0.0, max(curve.last_time for curve in curves) or 1.0
    ax.set(xlabel=canvas.literal(time_name), ylabel="chance of surviving", ylim=(-0.02, 1.02))
    ticks = (
        canvas.matplotlib("ticker").MaxNLocator(7, steps=[1, 2, 2.5, 5, 10]).tick_values(start, end)
    )
    ax.set_xticks(ticks := ticks[(start <= ticks) & (ticks <= end)])
    ax.set_xlim(start - 0.04 * end, 1.02 * end)

    def write(text: str, x: float, row: float, along: str, **style: object) -> None:
        place = (-8 * (along != "data"), -44 - _LINE * row)
        style |= {"xycoords": (along, "axes fraction"), "textcoords": "offset points"}
        ax.annotate(text, (x, 0), place, fontsize="small", **style)  # type: ignore[arg-type]

    # The variable is named once, so that the groups' names have the room.
    variable = curves[0].label.partition(": ")[0]
    is_shared = len(curves) > 1 and all(c.label.startswith(f"{variable}: ") for c in curves)
    shared = f"{variable}: " * (is_shared and all(c.label.count(": ") == 1 for c in curves))
    write("At risk", 0, 0, "axes fraction", ha="right", color=canvas.INK, fontweight="bold")
    for i, curve in enumerate(curves):
        colour, dashes = canvas.curve_style(i)
        x = np.concatenate([[start], curve.times, [curve.last_time]])
        values = np.vstack([np.ones(3), curve.values])
        best, lower, upper = np.vstack([values, values[-1]]).T
        label = canvas.literal(curve.label.removeprefix(shared), 32)
        ax.fill_between(x, lower, upper, step="post", color=colour, alpha=0.18, linewidth=0)
        ax.step(x, best, dashes, where="post", color=colour, label=label)
        if len(curve.censored) <= _MOST_MARKS:
            heights = best[np.searchsorted(curve.times, curve.censored, side="right")]
            ax.plot(curve.censored, heights, "|", color=colour, markersize=6)
        write(label, 0, i + 1, "axes fraction", ha="right", color=colour)
        # Rows that enter at the start are at risk from just after it.
        counts = np.maximum(
            curve.n_at_risk(ticks), curve.n_at_risk(np.nextafter(ticks, np.inf)) * (ticks == start)
        )
        for tick, count in zip(ticks, counts, strict=True):
            write(f"{count:,.0f}", tick, i + 1, "data", ha="center", color=colour)
    if len(curves) > 1:
        longest = max(len(curve.label) - len(shared) for curve in curves)
        columns = 3 if longest < 15 else 2 if longest < 22 else 1
        canvas.legend(ax, columns=columns, title=canvas.literal(variable) if shared else None)
    remark = f"A band joins the 1/{k:g} support intervals. A tick marks censoring."
    ax.annotate(
        remark,
        (0.5, 0),
        (0, -48 - _LINE * (len(curves) + 1)),
        xycoords="axes fraction",
        textcoords="offset points",
        ha="center",
        fontsize="x-small",
        color=canvas.GREY,
    )


def survival_height(n_curves: int) -> float:
    """Return the height of a figure that leaves room for the numbers at risk."""
    return canvas.HEIGHT + (n_curves + 1) * _LINE / 72


def draw_slopes(
    ax: Axes | None,
    slopes: Sequence[SlopeOverTime],
    events: tuple[Floats, Floats],
    time_name: str,
    reach: float,
) -> Figure:
    """Draw a panel for each slope. `events` has their times, and their places along the axis."""
    across = 1 if len(slopes) <= _MOST_IN_A_COLUMN else 2
    down = -(-len(slopes) // across)
    panels = [canvas.axes(ax, max(canvas.HEIGHT, _PANEL * down), canvas.WIDTH * (1 + across) / 2)]
    figure = canvas.figure_of(panels[0])
    if len(slopes) > 1:
        figure.clear()
        panels = [figure.add_subplot(down, across, i + 1) for i in range(len(slopes))]
    order = np.argsort(events[0])
    times, x = (values[order] for values in events)
    ticks = times[np.searchsorted(x, np.linspace(x[0], x[-1], 6))]
    # Round times read better, unless they would merge, as dates far from their origin do.
    rounded = np.array([float(f"{time:.2g}") for time in ticks])
    ticks = np.unique(rounded if np.abs(rounded - ticks).max() < np.ptp(ticks) / 20 else ticks)
    for panel, slope in zip(panels, slopes, strict=True):
        trend, errors = slope.trend[order].T
        panel.plot(x, slope.residuals[order], ".", color=canvas.GREY, markersize=3, rasterized=True)
        panel.axhline(slope.estimate, color=canvas.ORANGE, linestyle="--")
        panel.fill_between(
            x,
            trend - reach * errors,
            trend + reach * errors,
            color=canvas.BLUE,
            alpha=0.18,
            linewidth=0,
        )
        panel.plot(x, trend, color=canvas.BLUE)
        panel.set_title(canvas.literal(slope.name), fontsize="medium", loc="left")
        panel.set_ylabel("log hazard ratio")
        panel.set_xticks(np.interp(ticks, times, x), [f"{time:.5g}" for time in ticks])
        panel.spines[["top", "right"]].set_visible(False)
    for panel in panels[-across:]:
        panel.set_xlabel(f"{canvas.literal(time_name)}, spaced by the Kaplan-Meier curve")
    canvas.remark(
        panels[-1],
        "Dots are scaled Schoenfeld residuals. Under proportional hazards their cubic trend stays "
        f"near the dashed estimate. The band is a normal one, of {reach:.3g} standard errors.",
    )
    return figure
