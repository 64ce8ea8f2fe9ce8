"""Gathering what a funnel plot shows, for a league table and for a meta-analysis."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from likelihoodist._calls import numerical, restartable
from likelihoodist._display import canvas
from likelihoodist._display.canvas import Axes, Figure
from likelihoodist._display.estimate_scale import EstimateScale
from likelihoodist._display.funnel_plot import draw_funnel
from likelihoodist._distributions import t_quantile
from likelihoodist._errors import InputError
from likelihoodist._evidence.common.features import IndependentFeatures
from likelihoodist._evidence.common.grades import grades
from likelihoodist._evidence.common.nulls import Null
from likelihoodist._evidence.common.weighing import feature_table
from likelihoodist._evidence.pooling.pooled_model import PooledModel
from likelihoodist._evidence.quantities.predicted_means import PredictedMeans
from likelihoodist._results.gathering import FEW_FEATURES, shown_positions
from likelihoodist._results.parameters import Parameters, Wording, error_rate, log_level
from likelihoodist._results.plotting import points_to_name
from likelihoodist._results.profile import plotted_levels
from likelihoodist._types import Floats, Ints

if TYPE_CHECKING:
    from likelihoodist._results.evidence_results import EvidenceResults

Levels = float | Sequence[float] | None
_APPROXIMATE = "The limits are for normal estimates, and each colour is from its own likelihood. "


def _limits(k: Levels, alpha: Levels) -> dict[str, float]:
    """Return the name of each limit, and how many standard errors out it lies."""
    if alpha is None:
        levels = plotted_levels((8, 32) if k is None else k)
        return {f"W = {level:g}": np.sqrt(2 * log_level(level)) for level in levels}
    if k is not None:
        raise TypeError("`alpha` and `k` both set the limits. Give one of them.")
    if not (rates := sorted(map(error_rate, np.ravel(alpha).tolist()), reverse=True)):
        raise InputError("`alpha` is empty. Give one or more, such as (0.05, 0.002).")
    return {f"{100 * (1 - rate):g}% limits": float(t_quantile(np.inf, rate)) for rate in rates}


def _errors(features: IndependentFeatures, rows: Ints) -> Floats:
    """Return standard errors. An infinite estimate gets one from the fall of its profile.

    A normal log-likelihood falls from -1/2 to -2 within one standard error.
    """
    se = features.se[rows].copy()
    if (is_open := np.isinf(features.estimate[rows])).any():
        outer, inner = (features.support_ends(fall, rows[is_open]) for fall in (2.0, 0.5))
        se[is_open] = np.fmin.reduce(np.abs(np.subtract(outer, inner)))
    return se


def _draw(
    table: pd.DataFrame,
    layout: Parameters,
    labels: int | Wording | None,
    centre: Null,
    tau: float,
    limits: dict[str, float],
    scale: EstimateScale,
    remark: str,
    ax: Axes | None,
) -> Figure:
    if not np.isfinite(table["se"]).any():
        raise InputError("No feature has an estimate with a standard error. Use plot_along().")
    if labels is None or isinstance(labels, Mapping | pd.Series):
        outlying = np.flatnonzero(table["grade"].isin(["fairly strong", "strong"]))
        named = outlying[points_to_name(table.iloc[outlying], min(len(outlying), FEW_FEATURES))]
        names = [*table.index] if labels is None else layout.labels([*table.index], labels)
        table = table.set_axis(pd.Index(names, tupleize_cols=False))
    else:
        named = points_to_name(table, labels)
    draw_funnel(ax := canvas.axes(ax), table, centre, tau, limits, scale, named, remark)
    return canvas.figure_of(ax)


@restartable
@numerical
def of_features(
    features: IndependentFeatures,
    result: "EvidenceResults",
    k: Levels = None,
    *,
    alpha: Levels = None,
    labels: int | Wording | None = None,
    exponentiate: bool = False,
    log2: bool = False,
    ax: Axes | None = None,
) -> Figure:
    """Draw `FeatureResults.plot_funnel`."""
    weighing, layout = result._weighing, result._parameters
    if not features.has_values:
        raise InputError("Bare p-values have no estimates to draw. Use plot_along().")
    if type(weighing.null) is not Null:
        raise InputError("A funnel has one centre, so give with_null() one null for all features.")
    table = feature_table(weighing).assign(se=_errors(features, shown_positions(weighing)))
    remark = _APPROXIMATE * (not features.is_normal)
    if weighing.fused:
        remark = (
            "The limits are for one unit alone. The colours are fused grades, which allow for how "
            "many there are. "
        )
    scale, limits = layout.scale(exponentiate, log2, labels=labels), _limits(k, alpha)
    return _draw(table, layout, labels, weighing.null, 0.0, limits, scale, remark, ax)


def of_studies(
    model: PooledModel,
    layout: Parameters,
    k: Levels,
    alpha: Levels,
    labels: int | Wording | None,
    scale: EstimateScale,
    ax: Axes | None,
) -> Figure:
    """Draw `PooledResults.plot_funnel`."""
    studies, rows = model.studies, model.study_rows
    means = model.adapter.means(model.declaration, model.spec, None, {})
    fitted = PredictedMeans(model, means).estimates()
    if not np.isfinite(fitted).all():
        raise InputError("The pooled effect is infinite, so it has no funnel. Use plot_forest().")
    tau = float(np.linalg.norm(model.likelihood.taus(model.fit.optimum.u)))
    se, estimate, centre = _errors(studies, rows), studies.estimate[rows], float(fitted[0])
    log_w = (studies.against(fitted, rows).z * se / np.hypot(se, tau)) ** 2 / 2
    if model.has_moderators:
        name = "ratio to the fitted mean" if scale.is_ratio else "estimate less the fitted mean"
        estimate, centre, scale = estimate - fitted, 0.0, replace(scale, label=name)
    columns = {"estimate": estimate, "se": se, "log_w": log_w, "grade": grades(log_w)}
    remark = "Colours grade the evidence that a study lies apart from the rest. "
    remark += _APPROXIMATE * (not studies.is_normal)
    table, limits = pd.DataFrame(columns, studies.names[rows]), _limits(k, alpha)
    return _draw(table, layout, labels, Null(centre, centre), tau, limits, scale, remark, ax)
