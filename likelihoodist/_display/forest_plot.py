"""Support intervals, one above another."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._display import canvas
from likelihoodist._display.canvas import Axes
from likelihoodist._display.estimate_scale import EstimateScale
from likelihoodist._display.formatting import brief_text, weight_text, width
from likelihoodist._evidence.common.grades import is_lowered
from likelihoodist._evidence.common.nulls import Null
from likelihoodist._types import Floats

_LONGEST_NAME = 60  # Enough for a comparison, and for where it holds.
_POINTS_PER_LETTER = 0.6  # A share of the size of the font.
FIGURES_WIDTH = 1.9  # In inches: what a column of estimates and intervals adds to a figure.


def forest_height(n_rows: int) -> float:
    """Return the height in inches that suits some rows."""
    return 1.25 + 0.27 * max(n_rows, 2)


def forest_width(names: Iterable[object]) -> float:
    """Return the width in inches that leaves the intervals their room beside some names."""
    longest = max((width(canvas.literal(name, _LONGEST_NAME)) for name in names), default=0)
    return canvas.WIDTH + 0.08 * max(longest - 20, 0)


def _weight_labels(rows: pd.DataFrame) -> list[str]:
    logs = rows[[name for name in ("log_w_pure", "log_w") if name in rows]].to_numpy()
    remarks = [[f"{df:.0f} df"] * (df > 1) for df in rows["df"].tolist()]
    # A large weight on many degrees of freedom can be weak evidence.
    for i in np.flatnonzero(is_lowered(rows["grade"], rows["log_w"])) if "grade" in rows else ():
        remarks[i].append(rows["grade"].iloc[i])
    return [
        ""
        if np.isnan(pair).any()
        else " \N{RIGHTWARDS ARROW} ".join(map(weight_text, pair))
        + f" ({', '.join(said)})" * bool(said)
        for pair, said in zip(logs, remarks, strict=True)
    ]


def _interval_labels(estimates: Floats, ends: Floats) -> list[str]:
    """Write each estimate with its interval, to as many digits as its width calls for."""
    labels = []
    for estimate, low, high in np.vstack([estimates, ends]).T.tolist():
        best, lower, upper = (
            brief_text(x, high - low, keep_zeros=x != 0) for x in (estimate, low, high)
        )
        labels.append(best if np.isnan([low, high]).any() else f"{best} ({lower} to {upper})")
    return labels


def _write_columns(ax: Axes, columns: Mapping[str, list[str]]) -> None:
    """Write columns of text to the right of the rows, each under its heading."""
    pad = 8.0
    for heading, labels in columns.items():
        beside = ax.secondary_yaxis("right")
        beside.set_ticks(np.arange(len(labels)), labels, fontsize="small")
        beside.tick_params(length=0, pad=pad)
        beside.spines["right"].set_visible(False)
        place = (1, 1), (pad, 5), "axes fraction", "offset points"
        title = ax.annotate(heading, *place, fontsize="small", weight="bold")
        longest = max(map(width, [*labels, *heading.splitlines()]))
        pad += _POINTS_PER_LETTER * float(title.get_fontsize()) * longest + 8


def draw_forest(
    ax: Axes,
    rows: pd.DataFrame,
    intervals: Mapping[Any, Floats],
    null: Null,
    scale: EstimateScale,
    remark: str,
    *,
    of_studies: bool = False,
) -> None:
    """Draw rows that have the feature table's columns. `intervals` holds both ends at each k.

    A column ``is_term`` marks any rows that have only the weight of a term of several columns.
    In place of a k, an interval may have its name. The plot `of_studies` writes out the first
    interval, and explains W, since readers expect a share of the weight in its place.
    """
    is_term = np.asarray(rows.get("is_term", np.zeros(len(rows), dtype=bool)))
    own_nulls = rows[list(null.columns)].to_numpy().T if null.columns else [null.low, null.high]
    estimates, null_ends = scale.to_draw(rows["estimate"]), scale.to_draw(own_nulls)
    intervals, scale = {k: scale.to_draw(ends) for k, ends in intervals.items()}, scale.drawn
    # An intercept or a variance has no null to compare it with.
    has_null = rows["log_w"].notna().any() or len(rows) > 1
    nulls = [end for end in np.ravel(null_ends) if np.isfinite(end) and has_null]
    frame = canvas.limits(np.concatenate([estimates, nulls, *map(np.ravel, intervals.values())]))
    frame = scale.set_axis(ax, "x", frame)
    if not scale.is_ratio:  # Names and weights leave the axis narrow.
        ax.locator_params("x", nbins=5, min_n_ticks=3, steps=[1, 2, 5, 10])
    if null.columns:  # Each row has a null of its own.
        lows, highs = np.clip(scale(null_ends), *frame)[[0, -1]]
        band = {"color": canvas.PALE_GREY, "edgecolor": canvas.GREY, "alpha": 0.5, "label": "null"}
        ax.barh(np.arange(len(rows)), highs - lows, 0.8, lows, **band)  # type: ignore[arg-type]
    elif has_null:
        low, high = np.clip(scale(null_ends), *frame)
        if null.is_point:
            ax.axvline(low, color=canvas.GREY, linewidth=1)
        else:
            ax.axvspan(low, high, color=canvas.PALE_GREY, alpha=0.5, linewidth=0, label="null")
    y, points = np.arange(len(rows)), scale(estimates)
    inside = (frame[0] <= points) & (points <= frame[1])
    dot = {"color": canvas.INK, "markerfacecolor": "white", "markersize": 5, "zorder": 4}
    ax.plot(points[inside], y[inside], "o", label="best supported", **dot)  # type: ignore[arg-type]
    names = [k if isinstance(k, str) else f"1/{k:g} support" for k in intervals]
    for rank, ends in enumerate(intervals.values()):
        style = canvas.level_style(rank)
        ax.plot([], [], label=names[rank], **style)
        for height, (low, high) in enumerate(scale(ends).T):
            canvas.bar(ax, (low, high), height, frame, **style)
    is_missing = np.isnan(next(iter(intervals.values()))).any(axis=0) & ~is_term
    is_folded = is_term & ~np.append(rows.get("is_level", is_term), False)[1:]
    for marked, text in ((is_missing, "no interval"), (is_folded, "levels not shown")):
        for height in np.flatnonzero(marked).tolist():
            place, box = ax.get_yaxis_transform(), {"color": "white", "pad": 1}
            ax.text(0.02, height, text, transform=place, va="center", color=canvas.GREY, bbox=box)
    ax.set_yticks(y, [canvas.literal(name, _LONGEST_NAME) for name in rows.index])
    # Levels are small and grey, so that the next term is not taken for one of them.
    for label, is_level in zip(ax.get_yticklabels(), rows.get("is_level", ()), strict=False):
        label.set_color(canvas.DARK_GREY if is_level else "black")
        label.set_fontsize("small" if is_level else "medium")
    ax.set_ylim(len(rows) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    columns, heading = {}, "W: pure \N{RIGHTWARDS ARROW} fused" if "log_w_pure" in rows else "W"
    if of_studies:
        first = scale(next(iter(intervals.values())))
        columns[f"Estimate\n({names[0]})"] = _interval_labels(points, first)
        heading = "Likelihood\nratio, W"
        remark = f"W is the evidence against the null, and no share of the weight. {remark}"
    if any(labels := _weight_labels(rows)):
        columns[heading] = labels
    _write_columns(ax, columns)
    if remark:
        canvas.remark(ax, remark)
    # On the right, so that it spreads over the names and not over the heading of the weights.
    canvas.legend(ax, columns=2 if len(intervals) > 2 or not null.is_point else 3, right=True)


def mark_pooled(ax: Axes, row: int, estimate: float) -> None:
    """Set a forest plot's pooled row apart from the studies above it."""
    ax.axhline(row - 0.5, color=canvas.PALE_GREY, linewidth=0.8)
    ax.get_yticklabels()[row].set_fontweight("bold")
    ax.plot(estimate, row, "D", color=canvas.ORANGE, markersize=7, zorder=5)
    ax.axvline(estimate, color=canvas.ORANGE, linewidth=1, linestyle=":", zorder=1)


def mark_fitted(ax: Axes, means: Floats) -> None:
    """Mark the fitted mean of each row of a forest plot."""
    style = {"color": canvas.ORANGE, "markersize": 5, "zorder": 5}
    ax.plot(means, np.arange(len(means)), "D", label="fitted mean", **style)  # type: ignore[arg-type]
    canvas.legend(ax, columns=2, right=True)
