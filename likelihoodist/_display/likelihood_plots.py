"""Plots of a likelihood: a profile, joint contours, a count, and bands around predictions."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from likelihoodist._display import canvas
from likelihoodist._display.canvas import Axes, Span
from likelihoodist._display.estimate_scale import EstimateScale
from likelihoodist._display.formatting import brief_text, weight_text
from likelihoodist._evidence.common.grades import FAIRLY_STRONG, STRONG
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


_MOST_STEMS, _MOST_POINTS = 40, 2_000


def draw_count(ax: Axes, profile: pd.Series, estimate: Mapping[str, int], label: str) -> None:
    """Draw a count profile. `estimate` has the aggregate table's columns on the count."""
    logs, size = profile.to_numpy(), len(profile) - 1
    first, last = 0, size
    if size > _MOST_STEMS:
        visible = np.flatnonzero(logs > -np.log(1_000))
        first, last = max(visible[0] - 3, 0), min(visible[-1] + 3, size)
    counts = np.union1d(
        np.linspace(first, last, _MOST_POINTS).round().astype(int), [estimate["count"]]
    )
    support = np.exp(logs[counts])
    if last - first <= _MOST_STEMS:
        ax.vlines(counts, 0, support, color=canvas.PALE_GREY)
        ax.plot(counts, support, "o", color=canvas.GREY, markersize=5, clip_on=False)
    else:
        ax.plot(counts, support, color=canvas.INK, linewidth=1.5)
    best, low, high = estimate["count"], estimate["count_lower"], estimate["count_upper"]
    ax.plot(best, 1, "o", color=canvas.INK, label=f"best supported: {best:,}")
    # A little past each end, so that an interval of one count can be seen.
    ends, text = [low - 0.15, high + 0.15], f"1/8 support: {low:,} to {high:,}"
    ax.plot(ends, [1 / 8] * 2, solid_capstyle="butt", label=text, **canvas.level_style(0))
    ax.xaxis.set_major_locator(
        canvas.matplotlib("ticker").MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10])
    )
    ax.xaxis.set_major_formatter("{x:z,.0f}")
    ax.set(
        xlim=(first - 0.5, last + 0.5), ylim=(0, 1.04), ylabel="likelihood, relative to the best"
    )
    ax.set_xlabel(f"number of {canvas.literal(label)} that are not null, of {size:,}")
    canvas.legend(ax)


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
        colour, dashes = canvas.curve_style(i)
        ax.fill_between(x[order], lower, upper, color=colour, alpha=0.18, linewidth=0)
        ax.plot(x[order], best, dashes, color=colour, label=canvas.literal(label, 30))
    ax.set(xlabel=canvas.literal(axis_names[0]), ylabel=canvas.literal(axis_names[1]), ylim=frame)
    if len(curves) > 1:
        canvas.legend(ax)
    canvas.remark(ax, f"A band joins the 1/{k:g} support intervals at each point.")


def draw_looks(ax: Axes, log_w: pd.Series, hypothesis: str) -> None:
    """Draw a weight against the looks, between the benchmarks on either side."""
    looks, x, title = log_w.index, np.arange(len(log_w)), canvas.literal(log_w.index.name)
    if isinstance(looks, pd.CategoricalIndex) and looks.categories.dtype.kind in "mM":
        looks = looks.astype(looks.categories.dtype)
    if isinstance(looks, pd.PeriodIndex):
        looks = looks.to_timestamp()
    if looks.inferred_type in ("date", "datetime", "datetime64"):
        dates = canvas.matplotlib("dates")
        x = dates.date2num([pd.Timestamp(look).tz_localize(None) for look in looks])
        ax.xaxis.set_major_locator(locator := dates.AutoDateLocator(minticks=3, maxticks=8))
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))
    elif looks.dtype.kind == "m":
        x, title = (looks / pd.Timedelta(days=1)).to_numpy(), f"{title}, in days"
    elif looks.dtype.kind in "fiu":
        x = looks.to_numpy()
        is_whole = looks.dtype.kind != "f"
        ax.xaxis.set_major_locator(canvas.matplotlib("ticker").MaxNLocator(integer=is_whole))
    else:
        ticks = x[:: -(-len(x) // 4)]  # Words need room.
        ax.set_xticks(ticks, [canvas.literal(label, 16) for label in looks.astype(str)[ticks]])
    ax.plot(x, log_w, "o-", color=canvas.BLUE, markersize=5 if len(x) < 40 else 2, zorder=3)
    ax.update_datalim([(x[0], 0), (x[-1], 0)])  # Looks that have no weight keep their place.
    marks = [-STRONG, -FAIRLY_STRONG, 0.0, FAIRLY_STRONG, STRONG]
    for mark, dashes in zip(marks, ("--", ":", "-", ":", "--"), strict=True):
        colour = canvas.ORANGE if mark else canvas.PALE_GREY
        ax.axhline(mark, color=colour, linestyle=dashes, linewidth=1)
    # Far beyond the benchmarks the axis is compressed, so that they can still be told apart.
    ax.set_yscale("symlog", linthresh=2 * STRONG, linscale=2)
    logs = np.append(log_w[np.isfinite(log_w)], marks)
    ax.set_ylim(1.15 * logs.min(), high := 1.2 * logs.max())
    marks += [log for log in np.log(10) * 3.0 * 4 ** np.arange(10) if log < high]
    ax.set_yticks(
        marks, [weight_text(mark).removesuffix(".00").removesuffix(".0") for mark in marks]
    )
    ax.set_yticks([], minor=True)
    ax.set_xlabel(title)
    ax.set_ylabel(f"averaged weight for {canvas.literal(hypothesis, 36)}")
