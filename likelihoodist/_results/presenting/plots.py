"""The plots that solve for intervals or regions before they draw."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from likelihoodist._display import canvas
from likelihoodist._display.canvas import Axes, Figure
from likelihoodist._display.contour_plot import Side, draw_contours
from likelihoodist._display.forest_plot import draw_forest, forest_height
from likelihoodist._display.mean_plots import draw_ma
from likelihoodist._errors import InputError, listed, warn
from likelihoodist._evidence.common.weighing import Weighing
from likelihoodist._evidence.independent.shrinkage import shrunken
from likelihoodist._results.parts.profile_grid import Extent, plotted_levels
from likelihoodist._results.presenting import plot_data
from likelihoodist._results.presenting.gathering import interval_ends
from likelihoodist._results.sources.source import FeatureSource, Source

# More rows than this would make a figure too tall to open or read.
MOST_FOREST_ROWS = 500


def forest(
    source: Source,
    weighing: Weighing,
    k: float | Sequence[float],
    cols: Iterable[Hashable] | None,
    top: int | None,
    exponentiate: bool,
    log2: bool,
    ax: Axes | None,
) -> Figure:
    """Draw `EvidenceResults.plot_forest`."""
    if cols is None:
        rows, remark = plot_data.forest_rows(source, weighing, top)
    elif top is None:
        rows, remark = np.asarray(source.rows(cols)), ""
    else:
        raise InputError("`cols` and `top` both choose the rows. Give one of them.")
    if not 0 < len(rows) <= MOST_FOREST_ROWS:
        raise InputError(
            f"A forest plot has from 1 to {MOST_FOREST_ROWS} rows; got {len(rows):,}. Choose "
            "them with `cols` or `top`."
        )
    if not source.has_estimates():
        raise InputError("These features have no estimates to draw. Use plot_along().")
    if (exponentiate or log2) and len(others := rows[~source.is_coefficient()[rows]]):
        raise InputError(
            f"{listed(source.names[others])} is no coefficient, so it has no ratio. Leave it "
            "out with `cols`, or show it on its own scale."
        )
    intervals = {}
    for level in plotted_levels(k):
        intervals[level], failures = interval_ends(source, level, rows)
        for failure in failures:
            warn(failure)
    table = plot_data.weights_by_parameter(source, weighing, rows)
    scale = source.estimate_scale(exponentiate, log2, rows)
    ax = canvas.axes(ax, forest_height(len(rows)))
    draw_forest(ax, table, intervals, weighing.null, scale, remark)
    return canvas.figure_of(ax)


def ma(
    source: Source,
    weighing: Weighing,
    shrink: bool,
    labels: int | None,
    log2: bool,
    ax: Axes | None,
) -> Figure:
    """Draw `EvidenceResults.plot_ma`."""
    if not isinstance(source, FeatureSource) or "mean" not in source.features.columns:
        raise InputError("Only a scan of responses has their means to draw. Use plot_volcano().")
    table, scale = weighing.feature_table(), source.estimate_scale(log2=log2)
    if table["estimate"].isna().all():
        raise InputError("No feature has a single estimate to draw. Use plot_along().")
    if shrink:
        table["estimate"] = shrunken(source.features)["estimate"]
        scale = replace(scale, label=f"shrunken {scale.label}")
    named = plot_data.points_to_name(table, labels)
    draw_ma(ax := canvas.axes(ax), table, weighing.null, scale, named)
    return canvas.figure_of(ax)


def contours(
    source: Source, x: Any, y: Any, k: float | Sequence[float], exponentiate: bool, ax: Axes | None
) -> Figure:
    """Draw `EvidenceResults.plot_contours`."""
    if x == y:
        raise InputError(f"`x` and `y` are both {x!r}. Use profile() for one parameter.")
    levels, profiles = plotted_levels(k), [source.profile(x), source.profile(y)]
    scales = [
        source.profile_scale(profile.name, what, exponentiate)
        for profile, what in zip(profiles, (x, y), strict=True)
    ]
    extents = [Extent(profile.support_set, profile.mle, levels) for profile in profiles]
    frames = [extent.frame for extent in extents]
    *grid, logs = source.surface((x, y), frames, np.log(extents[0].depth))
    sides = [
        Side(scale, extent.mle, extent.frame, extent.open_ends(levels[-1]), values)
        for scale, extent, values in zip(scales, extents, grid, strict=True)
    ]
    draw_contours(ax := canvas.axes(ax), sides, logs, levels)
    return canvas.figure_of(ax)
