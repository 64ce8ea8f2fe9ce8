"""Gathering what a result's plots show, and choosing those of its report."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from likelihoodist._calls import numerical, restartable
from likelihoodist._display import canvas
from likelihoodist._display.canvas import Axes, Figure
from likelihoodist._display.findings import Findings, largest, strongest
from likelihoodist._display.forest_plot import draw_forest, forest_height, forest_width
from likelihoodist._display.formatting import one_line
from likelihoodist._display.likelihood_plots import Side, draw_contours
from likelihoodist._display.means_plot import draw_means
from likelihoodist._display.report import Picture, figure_html, omission_html
from likelihoodist._display.scatter_plots import draw_ma
from likelihoodist._errors import FitError, InputError, warn
from likelihoodist._evidence.common.features import IndependentFeatures
from likelihoodist._evidence.common.weighing import Weighing, feature_table
from likelihoodist._evidence.independent.shrinkage import shrunken
from likelihoodist._evidence.regression.intervals import Confidence
from likelihoodist._inputs.containers import numbers
from likelihoodist._inputs.factors import natural_order
from likelihoodist._inputs.matching import per_feature
from likelihoodist._progress import in_stages
from likelihoodist._results.gathering import (
    FEW_FEATURES,
    TOP_FEATURES,
    shown_positions,
)
from likelihoodist._results.listing import line_ends, listing, parameters_of
from likelihoodist._results.parameters import Wording, error_rate
from likelihoodist._results.profile import Extent, plotted_levels
from likelihoodist._types import Ints

if TYPE_CHECKING:
    from likelihoodist._results.evidence_results import EvidenceResults

_NAMED_POINTS = 5
# More rows than this would make a figure too tall to open or read.
MOST_FOREST_ROWS = 500


def points_to_name(table: pd.DataFrame, count: int | None) -> Ints:
    """Choose the features whose names a scatter shows."""
    if count is None:
        count = len(table) if len(table) <= FEW_FEATURES else _NAMED_POINTS
    if not isinstance(count, int | np.integer) or count < 0:
        raise InputError(
            "`labels` is how many features to name, 0 or more, or maps names to your own words; "
            f"got {count!r}."
        )
    return strongest(table, count) if count else np.zeros(0, dtype=int)


def named_points(
    result: "EvidenceResults", table: pd.DataFrame, labels: int | Wording | None
) -> tuple[pd.DataFrame, Ints]:
    """Label some rows of the feature table for readers, and choose those that a scatter names."""
    count, wording = (None, labels) if isinstance(labels, Mapping | pd.Series) else (labels, None)
    named = points_to_name(table, count)
    worded = np.flatnonzero(table.index.isin([] if wording is None else [*wording.keys()]))
    if 0 < len(worded) <= FEW_FEATURES < len(table):  # Who words a few of many wants to see those.
        named = worded
    if wording is not None or result._parameters.designs:
        names = result._parameters.labels(table.index.tolist(), wording)
        table = table.set_axis(pd.Index(names, tupleize_cols=False))
    return table, named


def _per_feature(name: str, values: Any, weighing: Weighing) -> pd.Series:
    """Read a value for each listed feature: by label, or else in the order of the data."""
    values = per_feature(name, values, weighing.tests().features.names, weighing.shown())
    return values if isinstance(values.name, str) else values.rename(name.removesuffix("s"))


def ordering(weighing: Weighing, position: Any, groups: Any) -> tuple[pd.Series, pd.Series | None]:
    """Return each listed feature's position, and its group, which by default is the fused one."""
    if groups is None and (fused := weighing.groups_of_features()):
        codes = np.full(len(weighing.tests().log_w), -1)
        for code, members in enumerate(fused.values()):
            codes[members] = code
        labels = pd.Index(list(fused), tupleize_cols=False)
        groups = pd.Series(pd.Categorical.from_codes(codes[weighing.shown()], labels), name="group")
        groups = groups.cat.reorder_categories(sorted(labels, key=natural_order))
    elif groups is not None:
        groups = _per_feature("groups", groups, weighing)
        if not isinstance(groups.dtype, pd.CategoricalDtype):
            groups = groups.astype("category")
            if groups.cat.categories.dtype.kind not in "fiu":
                groups = groups.cat.reorder_categories(
                    sorted(groups.cat.categories, key=natural_order)
                )
        groups = groups.cat.remove_unused_categories()
    if position is not None:
        position = _per_feature("position", position, weighing)
        return pd.Series(numbers("position", position), name=position.name), groups
    order = pd.Series(shown_positions(weighing) + 1.0, name="input order")
    if groups is not None:
        order = order.groupby(groups.cat.codes.to_numpy()).rank()
    return order, groups


def _forest_lines(
    result: "EvidenceResults",
    cols: Iterable[Hashable] | None,
    top: int | None,
    labels: Wording | None,
) -> tuple[pd.DataFrame, str]:
    """Choose the lines of a forest plot, and say so if features are left out."""
    size = len(shown_positions(result._weighing))
    if cols is None and top is None and not result._parameters.has_terms and size > FEW_FEATURES:
        top = TOP_FEATURES
    lines = listing(result, cols, top, labels)
    return lines, f"The {top:,} largest weights of {size:,}" if top and top < size else ""


def forest_levels(k: float | Sequence[float], alpha: float | None) -> dict[Any, float | Confidence]:
    """Return each k, or else one confidence level, by what a forest plot's legend calls it."""
    if alpha is None:
        return {level: level for level in plotted_levels(k)}
    return {f"{100 * (1 - error_rate(alpha)):g}% interval": Confidence(alpha)}


def forest(
    result: "EvidenceResults",
    levels: Mapping[Any, float | Confidence],
    cols: Iterable[Hashable] | None,
    top: int | None,
    exponentiate: bool,
    log2: bool,
    ax: Axes | None,
    labels: Wording | None = None,
) -> Figure:
    """Draw `EvidenceResults.plot_forest`."""
    lines, remark = _forest_lines(result, cols, top, labels)
    if not 0 < len(lines) <= MOST_FOREST_ROWS:
        raise InputError(
            f"A forest plot has from 1 to {MOST_FOREST_ROWS} rows; got {len(lines):,}. Choose "
            "them with `cols` or `top`."
        )
    if not result._pure._has_estimates():
        raise InputError("These features have no estimates to draw. Use plot_along().")
    scale = result._parameters.common_scale(exponentiate, log2, parameters_of(lines), labels)
    intervals = {name: line_ends(result, lines, level) for name, level in levels.items()}
    ax = canvas.axes(ax, forest_height(len(lines)), forest_width(lines.index))
    draw_forest(ax, lines, intervals, result._weighing.null, scale, remark)
    return canvas.figure_of(ax)


def means(
    result: "EvidenceResults",
    k: float,
    exponentiate: bool,
    log2: bool,
    labels: Wording | None,
    ax: Axes | None,
) -> Figure:
    """Draw marginal means over the levels of one variable, with a line for each of the others'."""
    lines, cells = listing(result, None, None, labels), result._parameters.cells
    assert cells is not None
    # Visits and doses belong on the axis, whichever of the two variables was named first.
    several = cells.loc[:, cells.nunique() > 2]
    numbered = [k for k, v in several.items() if v.astype(str).str.contains(r"\d").mean() > 0.5]
    across = [*several.select_dtypes("number"), *numbered, *cells][0]
    wording = {} if labels is None else dict(labels)
    cells = cells[[across, *cells.columns.drop(across)]].rename(columns=wording)
    cells = cells.map(lambda level: wording.get(level, level) if isinstance(level, str) else level)
    scale = result._parameters.scale(exponentiate, log2, labels=wording)
    values = np.vstack([lines["estimate"], line_ends(result, lines, k)]).T
    draw_means(ax := canvas.axes(ax), cells, values, scale, k)
    return canvas.figure_of(ax)


@restartable
@numerical
def ma(
    features: IndependentFeatures,
    result: "EvidenceResults",
    *,
    shrink: bool = False,
    labels: int | Wording | None = None,
    log2: bool = False,
    ax: Axes | None = None,
) -> Figure:
    """Draw `ScanResults.plot_ma`."""
    if "mean" not in features.columns:
        raise InputError("Only a scan of responses has their means to draw. Use plot_volcano().")
    table = feature_table(result._weighing)
    scale = result._parameters.scale(log2=log2, labels=labels)
    if table["estimate"].isna().all():
        raise InputError("No feature has a single estimate to draw. Use plot_along().")
    if shrink:
        table["estimate"] = shrunken(features)["estimate"]
        scale = replace(scale, label=f"shrunken {scale.label}")
    table, named = named_points(result, table, labels)
    draw_ma(ax := canvas.axes(ax), table, result._weighing.null, scale, named)
    return canvas.figure_of(ax)


def contours(
    result: "EvidenceResults",
    x: Any,
    y: Any,
    k: float | Sequence[float],
    exponentiate: bool,
    labels: Wording | None,
    ax: Axes | None,
) -> Figure:
    """Draw `EvidenceResults.plot_contours`."""
    if x == y:
        raise InputError(f"`x` and `y` are both {x!r}. Use profile() for one parameter.")
    levels, profiles = plotted_levels(k), [result._pure._profile(x), result._pure._profile(y)]
    scales = [
        result._parameters.profile_scale(profile.name, what, exponentiate, False, labels)
        for profile, what in zip(profiles, (x, y), strict=True)
    ]
    extents = [Extent(profile.support_set, profile.mle, levels) for profile in profiles]
    frames = [extent.frame for extent in extents]
    *grid, logs = result._pure._surface((x, y), frames, np.log(extents[0].depth))
    sides = [
        Side(scale, extent.mle, extent.frame, extent.open_ends(levels[-1]), values)
        for scale, extent, values in zip(scales, extents, grid, strict=True)
    ]
    draw_contours(ax := canvas.axes(ax), sides, logs, levels)
    return canvas.figure_of(ax)


_MOST_PROFILES = 3
BENCHMARKS = "Dashed lines mark the benchmarks 8 and 32."


def _intervals(result: "EvidenceResults", found: Findings, top: int | None) -> Iterator[Picture]:
    """Yield the forest plot, and the profiles of its largest weights."""
    levels = (found.k, 8, 32)
    if top is not None or found.n_features > FEW_FEATURES:
        top = min(top or FEW_FEATURES // 2, FEW_FEATURES)
    lines, _ = _forest_lines(result, None, top, found.wording)
    rows = parameters_of(lines)
    options = found.scale.options if result._parameters.is_coefficient[rows].all() else {}
    options |= {"labels": found.wording}
    yield Picture(
        "Support intervals"
        + (" of the largest weights" if top and top < found.n_features else "")
        + ". Each bar holds the values whose likelihood is at least that fraction of the best. An "
        "arrow marks an end that is infinite.",
        partial(result.plot_forest, levels, top=top, **options),
        forest_height(len(lines)),
        forest_width(lines.index),
    )
    lines = lines[lines["estimate"].notna() & (lines["log_w"] != np.inf)]
    chosen = strongest(lines, 1)
    if found.parameters is not None:  # The levels of a factor have no weights to be ranked by.
        sizes = lines["estimate"].abs().to_numpy() / result._pure._errors()[lines["parameter"]]
        chosen = largest(sizes, _MOST_PROFILES)
    for label, j in lines["parameter"].iloc[chosen].items():
        name = result._parameters.names[j]
        yield Picture(
            f"The profile likelihood of {one_line(label)}: how well each value explains the data, "
            "beside the best one.",
            lambda ax, name=name: result.profile(name).plot(levels, **options, ax=ax),
        )


def pictures(result: "EvidenceResults", found: Findings, top: int | None) -> Iterator[Picture]:
    """Yield the plots that suit any result."""
    if not result._pure._has_estimates():
        yield Picture(f"The weights, in input order. {BENCHMARKS}", result.plot_along)
    elif found.are_plain_means:
        caption = f"The marginal means, with their 1/{found.k:g} support intervals."
        yield Picture(
            caption, partial(means, result, found.k, **found.scale.options, labels=found.wording)
        )
    else:
        if found.parameters is None and found.n_features > FEW_FEATURES:
            volcano = partial(result.plot_volcano, labels=found.wording, **found.scale.options)
            yield Picture(f"Each weight against its estimate. {BENCHMARKS}", volcano)
        yield from _intervals(result, found, top)
    if found.checks is not None and found.checks.inflation is not None:
        yield Picture(
            "The p-values against those expected if every feature is null. A few real effects "
            "lift only the right end. A rise from the start means either very many effects, or "
            "p-values that are too small.",
            result.plot_qq,
        )


def figures(wanted: Iterator[Picture]) -> list[str]:
    """Draw a report's plots. The page says so where one cannot be had."""
    drawn, every = [], list(wanted)
    with in_stages(len(every)) as stages:
        for picture in every:
            stages.begin("Plots")
            try:
                drawn.append(figure_html(picture))
            except ImportError as missing:
                warn(f"The report has no plots. {missing}")
                return [omission_html(str(missing))]
            except (InputError, FitError) as refusal:
                drawn.append(omission_html(f"A plot is left out. {refusal}"))
    return drawn
