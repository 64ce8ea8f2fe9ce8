"""Plots with a point for each row of the feature table."""

import numpy as np
import pandas as pd

from likelihoodist._display import canvas
from likelihoodist._display.canvas import Axes
from likelihoodist._display.estimate_scale import EstimateScale
from likelihoodist._display.labels import width
from likelihoodist._display.scales import AxisScale, plain_axis, weight_axis
from likelihoodist._errors import plural
from likelihoodist._evidence.common.grades import is_lowered
from likelihoodist._evidence.common.nulls import Null
from likelihoodist._types import Floats, Ints

_COLOURS = {
    "strong": canvas.BLUE,
    "fairly strong": canvas.PALE_BLUE,
    "weak": canvas.GREY,
    "fairly strong against": canvas.PALE_ORANGE,
    "strong against": canvas.ORANGE,
}
_MOST_POINTS = 10_000  # Of one grade, before those that others hide are left out.
_CELLS = (640, 420)  # Each is a good deal smaller than a marker.
_FEW = 30


def unhidden(across: Floats, up: Floats) -> Ints:
    """Pick one point in each cell of a fine grid: the picture is the same, and far quicker."""
    if len(across) <= _MOST_POINTS:
        return np.arange(len(across))
    owner = np.full(np.add(_CELLS, 1), -1)
    owner[(across * _CELLS[0]).astype(int), (up * _CELLS[1]).astype(int)] = np.arange(len(across))
    return owner[owner >= 0]


def _name_points(ax: Axes, names: pd.Index, places: Floats, fractions: Floats) -> None:
    """Write names beside points, and skip one that would run into an earlier one."""
    taken: list[tuple[float, float, float]] = []
    for name, (x, y), (across, up) in zip(names, places, fractions, strict=True):
        text = canvas.literal(name, 20)
        length, side = 0.015 * width(text) + 0.01, -1 if across > 0.7 else 1
        left, right = sorted((across, across + side * length))
        if not any(left < b and a < right and abs(up - c) < 0.04 for a, b, c in taken):
            taken.append((left, right, up))
            ax.annotate(
                text,
                (x, y),
                (5 * side, 0),
                textcoords="offset points",
                ha="left" if side > 0 else "right",
                va="center",
                fontsize="x-small",
                annotation_clip=False,
            )


def scatter(
    ax: Axes,
    table: pd.DataFrame,
    points: tuple[Floats, Floats],
    scales: tuple[AxisScale, AxisScale],
    named: Ints,
    remark: str = "",
) -> None:
    """Draw each row's point, coloured by grade. An infinite value is an arrow at the edge."""
    x, y = points
    known = ~(np.isnan(x) | np.isnan(y))
    places = np.column_stack([np.clip(x, *scales[0].frame), np.clip(y, *scales[1].frame)])
    across, up = scales[0].fraction(x), scales[1].fraction(y)
    arrows = {"^": y == np.inf, "v": y == -np.inf}
    arrows |= {">": (x == np.inf) & np.isfinite(y), "<": (x == -np.inf) & np.isfinite(y)}
    markers = {"o": np.isfinite(x) & np.isfinite(y), **arrows}
    size = 6 if len(x) <= 100 else 3.2 if len(x) <= _MOST_POINTS else 2.4
    handles = []
    for grade, colour in _COLOURS.items():
        own = known & (table["grade"] == grade).to_numpy()
        if not own.any():
            continue
        label = f"{grade} ({own.sum():,})"
        handles += ax.plot([], [], "o", color=colour, markersize=5, label=label)
        for marker, has in markers.items():
            if len(rows := np.flatnonzero(own & has)):
                rows = rows[unhidden(across[rows], up[rows])]
                ax.plot(
                    *places[rows].T,
                    marker,
                    color=colour,
                    markersize=size if marker == "o" else 7,
                    markeredgewidth=0,
                    clip_on=marker == "o",
                    rasterized=len(x) > 1_000,
                )
    named = named[known[named]]
    _name_points(ax, table.index[named], places[named], np.column_stack([across[named], up[named]]))
    if is_lowered(table["grade"], table["log_w"]).any():
        remark += "Some grades are lower than their weights suggest: see summary(). "
    if not known.all():
        remark += f"Not shown, for want of a value: {plural(int((~known).sum()), 'feature')}."
    if remark:
        canvas.remark(ax, remark.strip())
    if handles:
        canvas.legend(ax, handles)


def _weights_up(ax: Axes, table: pd.DataFrame) -> AxisScale:
    label = "fused weight of evidence" if "log_w_pure" in table else "weight of evidence"
    return weight_axis(ax, "y", table["log_w"].to_numpy(), label)


def draw_volcano(
    ax: Axes, table: pd.DataFrame, null: Null, scale: EstimateScale, named: Ints
) -> None:
    """Draw each weight against its estimate."""
    x, ends = scale.to_draw(table["estimate"]), scale.to_draw([null.low, null.high])
    scale = scale.drawn
    frame = scale.set_axis(ax, "x", canvas.limits(np.append(x, ends[np.isfinite(ends)])))
    across = AxisScale(frame, logarithmic=scale.is_ratio)
    x = np.where(np.isinf(x), x, scale(x))  # A ratio of 0 is still an arrow at the edge.
    low, high = np.clip(scale(ends), *frame)
    ax.axvspan(low, high, color=canvas.PALE_GREY, alpha=0.4, zorder=0)
    scatter(ax, table, (x, table["log_w"].to_numpy()), (across, _weights_up(ax, table)), named)


def draw_fusion(ax: Axes, table: pd.DataFrame, named: Ints) -> None:
    """Draw each fused weight against the pure one."""
    x, y = table["log_w_pure"].to_numpy(), table["log_w"].to_numpy()
    scales = weight_axis(ax, "x", x, "pure weight of evidence"), _weights_up(ax, table)
    lows, highs = zip(*(scale.frame for scale in scales), strict=True)
    # One axis may be compressed and the other not, which bends the line of equality.
    same = np.sinh(np.linspace(np.arcsinh(max(lows)), np.arcsinh(min(highs)), 100))
    ax.plot(same, same, color=canvas.INK, linewidth=0.8, linestyle=":")
    scatter(ax, table, (x, y), scales, named, "On the dotted line, fusion changes nothing. ")


def _side_by_side(position: Floats, groups: pd.Categorical) -> tuple[Floats, pd.DataFrame]:
    """Shift each group to start after the last ends. Return the places, and each group's band."""
    known = np.where(np.isfinite(position), position, np.nan)
    spans = pd.Series(known).groupby(groups, observed=False).agg(["min", "max"])
    lengths = (spans["max"] - spans["min"]).fillna(0)
    gap = max(lengths.sum() / len(spans) / 8, lengths.sum() / len(position)) or 1.0
    starts = (lengths + gap).cumsum() - (lengths + gap)
    shifts = np.append(starts - spans["min"], np.nan)  # The code of no group is -1.
    bands = pd.DataFrame({"start": starts - gap / 2, "end": starts + lengths + gap / 2})
    return known + shifts[groups.codes], bands[spans["min"].notna()]


def _label_places(ax: Axes, places: pd.Series, scale: AxisScale) -> None:
    """Name places on the horizontal axis, as many as have room."""
    ticks, labels, reached = [], [], -np.inf
    for name, place, fraction in zip(
        places.index, places, scale.fraction(places.to_numpy()), strict=True
    ):
        label = canvas.literal(name, 12)
        if fraction - (half := 0.0075 * width(label) + 0.003) > reached:
            ticks.append(place)
            labels.append(label)
            reached = fraction + half
    ax.set_xticks(ticks, labels, fontsize="small")


def draw_along(
    ax: Axes, table: pd.DataFrame, position: pd.Series, groups: pd.Series | None, named: Ints
) -> None:
    """Draw each weight at its position. `groups` is categorical, and each Series names the axis."""
    x, bands = (
        (position.to_numpy(), None)
        if groups is None
        else _side_by_side(position.to_numpy(), groups.array)
    )
    across = plain_axis(ax, x)
    if bands is not None:
        _label_places(ax, bands.mean(axis=1), across)
        stripes = [(start, end - start) for start, end in bands.to_numpy()[1::2]]
        ax.broken_barh(
            stripes, (0, 1), transform=ax.get_xaxis_transform(), color="#eef0f2", zorder=0
        )
    elif len(x) <= _FEW:
        ax.xaxis.set_major_locator(canvas.matplotlib("ticker").MaxNLocator(integer=True))
    ax.set_xlabel(
        canvas.literal(position.name if groups is None else f"{position.name}, by {groups.name}")
    )
    scatter(ax, table, (x, table["log_w"].to_numpy()), (across, _weights_up(ax, table)), named)
