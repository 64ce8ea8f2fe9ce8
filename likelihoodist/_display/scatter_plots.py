"""Plots with a point for each feature. Weights are drawn at their logs, and labelled as ratios."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from likelihoodist._display import canvas
from likelihoodist._display.canvas import Axes, Span
from likelihoodist._display.estimate_scale import EstimateScale
from likelihoodist._display.formatting import width
from likelihoodist._errors import plural
from likelihoodist._evidence.common.grades import FAIRLY_STRONG, STRONG, is_lowered, levels
from likelihoodist._evidence.common.nulls import Null
from likelihoodist._types import Bools, Floats, Ints

# Past this log weight an axis is compressed, so that one huge weight does not flatten the rest.
_LONGEST_LINEAR = 30
_LINEAR_WIDTH = 4.0
_TICKS = (
    [(np.log(ratio), str(ratio)) for ratio in (8, 32)]
    + [(np.log(10) * power, f"10^{{{power}}}") for power in (3, 6, 9, 12, 20, 50)]
    + [(size, f"e^{{{size}}}") for size in (300, 1000, 5000, 20_000, 100_000)]
    + [(10.0**power, f"e^{{10^{{{power}}}}}") for power in range(6, 300)]
    + [(np.log(ratio), str(ratio)) for ratio in (2, 100)]
)


@dataclass(frozen=True)
class AxisScale:
    """The limits of one axis, and whether it is compressed far from zero."""

    frame: Span
    compressed: bool = False
    logarithmic: bool = False

    def fraction(self, values: Floats) -> Floats:
        """Return how far along the axis each value is drawn, from 0 to 1."""
        values, ends = np.clip(values, *self.frame), np.array(self.frame)
        if self.compressed:
            values, ends = np.arcsinh(values / _LINEAR_WIDTH), np.arcsinh(ends / _LINEAR_WIDTH)
        elif self.logarithmic:
            values, ends = np.log(values), np.log(ends)
        return (values - ends[0]) / (ends[1] - ends[0])


def plain_axis(ax: Axes, values: Floats) -> AxisScale:
    """Frame some values on the horizontal axis."""
    ax.set_xlim(frame := canvas.limits(values))
    return AxisScale(frame)


def _framed(ax: Axes, name: Literal["x", "y"], logs: Floats) -> AxisScale:
    """Find the frame of some logarithms, and compress the axis if they reach far."""
    scale = AxisScale(canvas.limits(logs))
    if np.abs(scale.frame).max() <= _LONGEST_LINEAR:
        return scale
    low, high = _LINEAR_WIDTH * np.sinh(canvas.limits(np.arcsinh(logs / _LINEAR_WIDTH)))
    (ax.set_xscale if name == "x" else ax.set_yscale)("asinh", linear_width=_LINEAR_WIDTH)
    return AxisScale((low, high), compressed=True)


def log_p_axis(ax: Axes, values: Floats) -> AxisScale:
    """Frame some values of -log10 p on the vertical axis."""
    scale = _framed(ax, "y", np.append(values, 0))
    if scale.compressed:
        powers = 10.0 ** np.arange(int(np.log10(scale.frame[1])) + 1)
        steps = [2, 5, 10] if len(powers) <= 4 else [10]
        ticks = [0, *np.outer(powers, steps).ravel()]
        ax.set_yticks(ticks, [f"{tick:g}" for tick in ticks])
        ax.set_yticks([], minor=True)
    ax.set(ylim=scale.frame, ylabel=r"$-\log_{10} p$ observed" + " (compressed)" * scale.compressed)
    return scale


def weight_axis(ax: Axes, name: Literal["x", "y"], logs: Floats, label: str) -> AxisScale:
    """Frame some log weights, and mark Royall's benchmarks."""
    scale = _framed(ax, name, np.append(logs, [0, STRONG]))
    ticks, room = {0.0: "1"}, 0.085 if name == "x" else 0.042
    for size, text in _TICKS:
        for log, shown in ((size, text), (-size, f"1/{text}")):
            if scale.frame[0] <= log <= scale.frame[1]:
                here, *others = scale.fraction(np.array([log, *ticks]))
                if np.abs(others - here).min() > room:
                    ticks[log] = f"$\\mathdefault{{{shown}}}$" if "^" in shown else shown
    axis, rule = (ax.xaxis, ax.axvline) if name == "x" else (ax.yaxis, ax.axhline)
    axis.set_ticks(sorted(ticks), [ticks[log] for log in sorted(ticks)])
    axis.set_ticks([], minor=True)
    rule(0, color=canvas.GREY, linewidth=0.8, zorder=1)
    for benchmark in (FAIRLY_STRONG, STRONG, -FAIRLY_STRONG, -STRONG):
        rule(benchmark, color=canvas.PALE_GREY, linewidth=0.8, linestyle="--", zorder=1)
    ax.set(
        **{f"{name}lim": scale.frame, f"{name}label": label + " (compressed)" * scale.compressed}
    )
    return scale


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
    kinds: dict[str, tuple[str, Bools]] | None = None,
) -> None:
    """Draw each row's point. An infinite value is an arrow at the edge.

    The points are coloured by grade, unless `kinds` gives each label its colour and its rows.
    """
    x, y = points
    known = ~(np.isnan(x) | np.isnan(y))
    places = np.column_stack([np.clip(x, *scales[0].frame), np.clip(y, *scales[1].frame)])
    across, up = scales[0].fraction(x), scales[1].fraction(y)
    arrows = {"^": y == np.inf, "v": y == -np.inf}
    arrows |= {">": (x == np.inf) & np.isfinite(y), "<": (x == -np.inf) & np.isfinite(y)}
    markers = {"o": np.isfinite(x) & np.isfinite(y), **arrows}
    size = 6 if len(x) <= 100 else 3.2 if len(x) <= _MOST_POINTS else 2.4
    handles = []
    graded = {k: (colour, (table["grade"] == k).to_numpy()) for k, colour in _COLOURS.items()}
    for kind, (colour, is_of_kind) in (kinds or graded).items():
        if not (is_drawn := known & is_of_kind).any():
            continue
        label = f"{kind} ({is_drawn.sum():,})"
        handles += ax.plot([], [], "o", color=colour, markersize=5, label=label)
        for marker, has in markers.items():
            if len(rows := np.flatnonzero(is_drawn & has)):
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
    if kinds is None and is_lowered(table["grade"], table["log_w"]).any():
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
    if "log_w_pure" not in table:
        scatter(ax, table, (x, table["log_w"].to_numpy()), (across, _weights_up(ax, table)), named)
        return
    # Fused weights flatten near 1, which would hide every peak that is only suggestive.
    y, is_hit = table["log_w_pure"].to_numpy(), levels(table["log_w"]) > 0
    kinds = {
        "not a hit": (canvas.GREY, ~is_hit),
        "hit, with a fused weight of 8 or more": (canvas.BLUE, is_hit),
    }
    up = weight_axis(ax, "y", y, "pure weight of evidence")
    scatter(ax, table, (x, y), (across, up), named, kinds=kinds)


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
    raw, moderated, prior = np.log10(table[["own", "moderated", "prior"]].to_numpy().T)
    # An own estimate can be 0, or so near it that it would squash all the others.
    floor = min(moderated.min(), prior.min()) - 1
    up = AxisScale(canvas.limits(np.concatenate([np.maximum(raw, floor), moderated, prior])))
    ax.set_ylabel(label)
    _powers_of_ten(ax, "y", up.frame)
    for y, colour, name in (
        (np.maximum(raw, floor), canvas.GREY, "each feature's own"),
        (moderated, canvas.PALE_BLUE, "moderated"),
    ):
        rows = unhidden(across.fraction(x), up.fraction(y))
        ax.plot(x[rows], y[rows], "o", color=colour, markersize=2, mew=0, rasterized=True)
        ax.plot([], [], "o", color=colour, markersize=5, label=name)
    along = np.linspace(x[0], x[-1], _DOTS_ON_A_CURVE)
    ax.plot(along, np.interp(along, x, prior), color=canvas.ORANGE, linewidth=1.8, label="prior")
    if (raw < floor).any():
        canvas.remark(ax, f"The lowest row holds {(raw < floor).sum():,} that are lower still.")
    canvas.legend(ax)


def draw_qq(ax: Axes, table: pd.DataFrame, band: pd.DataFrame, named: Ints, remark: str) -> None:
    """Draw each ``observed`` -log10 p against the ``expected`` one, over the band of the nulls."""
    x, y = table["expected"].to_numpy(), table["observed"].to_numpy()
    scales = plain_axis(ax, np.append(x, 0)), log_p_axis(ax, np.append(y, band["upper"]))
    ax.set_xlabel(r"$-\log_{10} p$ expected if every feature is null")
    ax.fill_between(
        band["expected"], band["lower"], band["upper"], color=canvas.PALE_GREY, alpha=0.4, lw=0
    )
    # The vertical axis may be compressed, which bends the line of equality.
    same = np.linspace(0, x.max(), 100)
    ax.plot(same, same, color=canvas.INK, linewidth=0.8, linestyle=":", zorder=3)
    scatter(ax, table, (x, y), scales, named, remark)
