"""One feature's data, with its fitted means."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._display import canvas
from likelihoodist._display.canvas import Axes

_COLOURS = (
    canvas.BLUE,
    canvas.ORANGE,
    canvas.INK,
    canvas.PALE_BLUE,
    canvas.PALE_ORANGE,
    canvas.GREY,
)
_MARKERS = "os^Dv"  # With the colours, they tell the groups apart in grey too.
_SLOT = 0.6  # The share of the room between two levels that one level's groups fill.
_FEW_VALUES = 4  # As a genotype has.
_MOST_UPRIGHT = 60  # Characters in all the levels' names, beyond which they are slanted.


@dataclass(frozen=True)
class FeaturePicture:
    """What is drawn. In both tables `group` is a position, and so is `x` if there are `levels`."""

    data: pd.DataFrame  # x, y and group.
    fit: pd.DataFrame  # x, mean, lower, upper and group.
    title: str
    x_label: str
    y_label: str
    levels: list[Any] | None
    groups: list[str]
    k: float
    are_proportions: bool = False


def draw_feature(ax: Axes, picture: FeaturePicture) -> None:
    """Draw the data as points, and the means as bars at a factor's levels or else as a curve."""
    data, fit, levels = picture.data, picture.fit, picture.levels
    count = max(len(picture.groups), 1)
    frame = canvas.limits(np.append(data["y"], fit[["mean", "lower", "upper"]]))
    # A factor's points are spread sideways. So are those of a covariate with few values.
    places, room = np.unique(data["x"]), _SLOT / count if levels else 0.0
    if not levels and 1 < len(places) <= _FEW_VALUES:
        room = _SLOT * np.diff(places).min() / 2
        ax.set_xticks(places)
    spread = np.random.default_rng(0).uniform(-0.3, 0.3, len(data)) * room
    for group in range(count):
        colour, marker = _COLOURS[group % len(_COLOURS)], _MARKERS[group % len(_MARKERS)]
        shift = (group - (count - 1) / 2) * room if levels else 0.0
        own, means = (data["group"] == group).to_numpy(), fit[fit["group"] == group]
        ax.plot(
            data["x"][own] + shift + spread[own] * (not picture.are_proportions),
            data["y"][own],
            marker,
            color=colour,
            alpha=0.6 if len(data) < 300 else 0.25,
            markersize=5 if len(data) < 300 else 2.5,
            markeredgewidth=0,
            rasterized=len(data) > 1_000,
            label=canvas.literal(picture.groups[group], 30) if picture.groups else None,
        )
        x = means["x"].to_numpy() + shift
        best, lower, upper = np.clip(means[["mean", "lower", "upper"]].to_numpy(), *frame).T
        if levels:
            ax.hlines(best, x - 0.4 * room, x + 0.4 * room, color=colour, linewidth=2)
            ax.vlines(x, lower, upper, color=colour, linewidth=1.2)
        else:
            ax.fill_between(x, lower, upper, color=colour, alpha=0.15, linewidth=0)
            ax.plot(x, best, color=colour)
    if levels:
        names = [canvas.literal(level, 20) for level in levels]
        slanted: Any = (
            {"rotation": 45, "ha": "right"} if len("".join(names)) > _MOST_UPRIGHT else {}
        )
        ax.set_xticks(range(len(names)), names, **slanted)
        ax.set_xlim(-0.5, len(names) - 0.5)
    ax.set(
        xlabel=canvas.literal(picture.x_label), ylabel=canvas.literal(picture.y_label), ylim=frame
    )
    ax.set_title(canvas.literal(picture.title), loc="right")
    if picture.groups:
        canvas.legend(ax)
    canvas.remark(
        ax, f"The data, and the fitted means with their 1/{picture.k:g} support intervals."
    )
