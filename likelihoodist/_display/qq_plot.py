"""The quantile-quantile plot of many p-values."""

import numpy as np
import pandas as pd

from likelihoodist._display import canvas
from likelihoodist._display.canvas import Axes
from likelihoodist._display.scales import log_p_axis, plain_axis
from likelihoodist._display.scatter_plots import scatter
from likelihoodist._types import Ints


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
