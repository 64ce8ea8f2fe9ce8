"""The axes of a scatter of features. Weights are drawn at their logs, and labelled as ratios."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from likelihoodist._display import canvas
from likelihoodist._display.canvas import Axes, Span
from likelihoodist._evidence.common.grades import FAIRLY_STRONG, STRONG
from likelihoodist._types import Floats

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
