"""The support for each number of features that are not null."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from likelihoodist._display import canvas
from likelihoodist._display.canvas import Axes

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
