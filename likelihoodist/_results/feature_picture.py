"""Gathering what the plot of one feature shows: its data and its fitted means, by the design."""

from collections.abc import Collection, Hashable
from dataclasses import replace

import numpy as np
import pandas as pd

from likelihoodist._display.feature_plot import FeaturePicture
from likelihoodist._errors import InputError
from likelihoodist._evidence.quantities.reference_grid import ReferenceGrid
from likelihoodist._evidence.quantities.standardised_effects import standardised_means
from likelihoodist._evidence.regression.fitted_model import FittedModel
from likelihoodist._inputs.formula import variables as names_in
from likelihoodist._inputs.readable_names import level_name
from likelihoodist._inputs.variables import Variables
from likelihoodist._results.parameters import Wording
from likelihoodist._results.quantity_results import QuantityResults
from likelihoodist._results.regression_results import RegressionResults
from likelihoodist._scan.data_shapes import proportions, response_columns
from likelihoodist._scan.feature_model import FEATURE
from likelihoodist._types import Floats

_POINTS_ON_A_CURVE = 40
_MOST_COLOURS = 8
_MOST_PROPORTIONS = 10  # Of a binary response along a covariate, which is cut at its quantiles.


def feature_picture(
    result: RegressionResults,
    name: Hashable,
    tested: Collection[str],
    x: str | None,
    by: str | None,
    k: float,
    wording: Wording,
) -> FeaturePicture:
    """Lay out a feature's regression. By default, by the variables of the `tested` terms."""
    fitted = result._fitted
    link, variables = fitted.spec.link, Variables(fitted.declaration)
    if link is None and not (fitted.adapter.has_predictions and fitted.adapter.predicts == "mean"):
        raise InputError(
            f"{fitted.declaration.model_class.__name__} has no mean to draw through its data. Use "
            "feature(name).plot(), or its get_prediction()."
        )
    name = wording.get(name, name if isinstance(name, str) else f"feature {name}")
    response = fitted.declaration.response.name
    y, y_label = _observed(fitted, name if response == FEATURE else wording.get(response, response))
    x, by = _axes(variables, tested, x, by)
    along = variables.factor(x)
    if along is None and (column := variables.frame[x]).dtype.kind not in "fiu":
        raise InputError(
            f"{x!r} is neither a number nor a factor. Convert it, or give another `x`."
        )
    at = {} if along else {x: np.linspace(column.min(), column.max(), _POINTS_ON_A_CURVE)}
    grid, sizes = ReferenceGrid(fitted, x, by, at, "equal"), _sizes(fitted)
    if link is None:
        means = result.marginal_means(x, by=by, at=at, scale="response")
    else:
        means = QuantityResults(standardised_means(grid, sizes))
    fit = means.support_int(k).assign(mean=means.params)[["mean", "lower", "upper"]]
    (across,), cells = grid.factors, np.flatnonzero(grid.exists)
    groups, places = np.divmod(cells, len(across.values))
    fit = fit.assign(x=places if along else at[x][places], group=groups)
    data = pd.DataFrame({"x": across.codes if along else column, "y": y})
    data["group"] = grid.by[0].codes if by else 0
    if not along:  # A curve goes no further than a step beyond its own group's data.
        ends = data.groupby("group")["x"].agg(["min", "max"]).reindex(fit["group"]).to_numpy()
        step = at[x][1] - at[x][0]
        fit = fit[(fit["x"] > ends[:, 0] - step) & (fit["x"] < ends[:, 1] + step)]
    picture = FeaturePicture(
        data,
        fit,
        title="" if x == FEATURE or y_label.startswith(name) else name,
        x_label=name if x == FEATURE else wording.get(x, x),
        y_label=y_label,
        levels=[level_name(level, wording) for level in across.levels] if along else None,
        groups=[
            f"{wording.get(by, by)} = {level_name(level, wording)}" for level in grid.by[0].levels
        ]
        if by
        else [],
        k=k,
    )
    is_binary = link is not None and link.name != "log" and np.isin(y, (0, 1)).all()
    if not is_binary:
        return picture
    is_cut = along is None and data["x"].nunique() > _MOST_PROPORTIONS
    bins = pd.qcut(data["x"], _MOST_PROPORTIONS, False, duplicates="drop") if is_cut else data["x"]
    sums = (data[["x", "y"]].mul(sizes, axis=0).assign(size=sizes)).groupby([data["group"], bins])
    totals = sums.sum().reset_index(level=0).reset_index(drop=True)
    totals[["x", "y"]] = totals[["x", "y"]].div(totals["size"], axis=0)
    return replace(picture, data=totals, y_label=f"proportion of {y_label}", are_proportions=True)


def _sizes(fitted: FittedModel) -> Floats:
    declaration = fitted.declaration
    trials = proportions(response_columns(declaration))[1]
    given = [trials, *map(declaration.numeric, ("freq_weights", "var_weights", "weights"))]
    return np.prod([np.ones(len(declaration.index)), *(w for w in given if w is not None)], axis=0)


def _observed(fitted: FittedModel, label: str) -> tuple[Floats, str]:
    """Return the response as it would be with no offset, and its label."""
    declaration, link = fitted.declaration, fitted.spec.link
    y, offset = proportions(response_columns(declaration))[0], declaration.offset()
    if offset is None or link is None or not offset.any():
        return y, label
    # A response at the end of its range, such as a count of 0, stays there.
    adjusted = link.mean(link.predictor(y) - offset)[0]
    label += " per unit of exposure" if link.name == "log" else ", at an offset of 0"
    return np.where(np.isnan(adjusted), y, adjusted), label


def _axes(
    variables: Variables, tested: Collection[str], x: str | None, by: str | None
) -> tuple[str, str | None]:
    """Choose the variable along the axis, and the factor that colours."""
    x, by = (None if name is None else variables.find(name) for name in (x, by))
    sizes = {
        name: len(factor.values) if (factor := variables.factor(name)) else np.inf
        for name in variables.frame
    }
    involved = set().union(*map(names_in, tested))
    own = [name for name in variables.frame if name in involved]
    partners = {other for name in own for names in variables.products(name) for other in names}
    related = [name for name in variables.frame if name in partners and name not in (x, by)]
    if x is None:
        # A covariate or a factor of many levels, such as time, reads best along the axis.
        choices = related or [name for name in variables.frame if name != by]
        if not choices:
            raise InputError("This model has no variable to draw along. Use profile(name).plot().")
        x = max(choices, key=lambda name: (sizes[name], name in own))
    if by is None:
        colours = [name for name in related if name != x and sizes[name] <= _MOST_COLOURS]
        by = max(colours, key=lambda name: name in own, default=None)
    if by is not None and sizes[by] > _MOST_COLOURS:
        raise InputError(f"`by` is a factor of at most {_MOST_COLOURS} levels, and {by!r} is not.")
    return x, by
