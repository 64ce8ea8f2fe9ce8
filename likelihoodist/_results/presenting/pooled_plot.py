"""The forest plot of a meta-analysis."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from likelihoodist._display import canvas
from likelihoodist._display.canvas import Axes, Figure
from likelihoodist._display.estimate_scale import EstimateScale
from likelihoodist._display.forest_plot import draw_forest, forest_height, mark_fitted, mark_pooled
from likelihoodist._errors import InputError
from likelihoodist._evidence.common.nulls import Null
from likelihoodist._evidence.common.weighing import Weighing
from likelihoodist._evidence.quantities.predicted_means import PredictedMeans
from likelihoodist._results.parts.levels import log_level
from likelihoodist._results.parts.profile_grid import plotted_levels
from likelihoodist._results.presenting.plot_data import weights_by_parameter
from likelihoodist._results.presenting.plots import MOST_FOREST_ROWS
from likelihoodist._results.sources.pooled import PooledSource


def pooled_forest(
    source: PooledSource,
    weighing: Weighing,
    k: float | Sequence[float],
    scale: EstimateScale,
    ax: Axes | None,
) -> Figure:
    """Draw `PooledResults.plot_forest`."""
    studies, rows, first = source.studies, source.study_rows, np.array([0])
    if len(rows) > MOST_FOREST_ROWS:
        raise InputError(
            f"A forest plot has at most {MOST_FOREST_ROWS} rows; got {len(rows):,} studies. Draw "
            "the coefficients, by naming them in `cols`."
        )
    null = Null() if source.has_moderators else weighing.null  # A moderator's null is no effect's.
    tables = [weights_by_parameter(studies, studies.weighing(null), rows)]
    levels = {level: log_level(level) for level in plotted_levels(k)}
    ends = {level: [np.array(studies.support_ends(own, rows))] for level, own in levels.items()}
    if not source.has_moderators:
        tables.append(pooled := weights_by_parameter(source, weighing, first).set_axis(["Pooled"]))
        if source.heterogeneity:
            tables.append(pooled.assign(log_w=np.nan).set_axis(["New study"]))
        for level, own in levels.items():
            ends[level].append(np.array(source.support_ends(own, first)))
            if source.heterogeneity:
                ends[level].append(source.new_study_ends(None, own).to_numpy().T)
    table, n_out = pd.concat(tables), len(studies.names) - len(rows)
    draw_forest(
        ax := canvas.axes(ax, forest_height(len(table))),
        table,
        {level: np.hstack(own) for level, own in ends.items()},
        null,
        scale,
        f"Left out: {n_out:,} of {len(studies.names):,} studies" * (n_out > 0),
    )
    if source.has_moderators:
        means = source.adapter.means(source.declaration, source.spec, None, {})
        mark_fitted(ax, scale(PredictedMeans(source, means).estimates()))
    else:
        mark_pooled(ax, len(rows), float(scale(source.estimates()[0])))
    return canvas.figure_of(ax)
