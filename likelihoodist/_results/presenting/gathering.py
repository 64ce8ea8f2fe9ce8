"""Gathering a result's tables for display. An interval is solved for only if it will be shown."""

from contextlib import suppress
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._display.estimate_scale import EstimateScale
from likelihoodist._display.findings import Findings
from likelihoodist._display.ranking import largest, strongest
from likelihoodist._errors import FitError, InputError, listed
from likelihoodist._evidence.common.features import Rows
from likelihoodist._evidence.common.weighing import Weighing
from likelihoodist._results.parts.levels import log_level
from likelihoodist._results.presenting.diagnostics import checks
from likelihoodist._results.sources.source import Source
from likelihoodist._types import Floats, Ints

# So many features or groups are listed whole; of more, a summary that fits one page lists the top.
FEW_FEATURES, _TOP_FEATURES = 30, 15
_FEW_GROUPS, _TOP_GROUPS = 24, 8
_ON_THE_ESTIMATES_SCALE = ["estimate", "lower", "upper", "lower_8", "upper_8"]


def shown_positions(weighing: Weighing) -> Ints:
    """Return the position, among all the features, of each row of the feature table."""
    return np.arange(len(weighing.tests().log_w))[weighing.shown()]


def rows_to_list(table: pd.DataFrame, top: int | None) -> Ints:
    """Choose all of a few features in input order, or else the largest weights."""
    if top is not None and (not isinstance(top, Integral) or top < 1):
        raise InputError(f"`top` is how many features to list, at least 1; got {top!r}.")
    if len(table) <= (top or FEW_FEATURES):
        return np.arange(len(table))
    return strongest(table, top or _TOP_FEATURES)


def interval_ends(source: Source, k: float, rows: Ints) -> tuple[Floats, list[str]]:
    """Return both ends for some parameters, and a note if a refit failed and left some NaN."""
    log_k = log_level(k)
    with suppress(FitError):
        return np.array(source.support_ends(log_k, rows)), []
    ends, failed = np.full((2, len(rows)), np.nan), []
    for i, row in enumerate(rows):
        try:
            ends[:, [i]] = source.support_ends(log_k, rows[[i]])
        except FitError:
            failed.append(source.names[row])
    return ends, [f"No interval for {listed(failed)}: a refit did not converge."] * bool(failed)


def converted(table: pd.DataFrame, scale: EstimateScale, chosen: Any = True) -> pd.DataFrame:
    """Put the estimates and interval ends of the chosen rows on a scale."""
    if scale.conversion is None:
        return table
    if scale.is_ratio:  # A ratio's interval is not symmetric, so no standard error describes it.
        table = table.drop(columns="se", errors="ignore") if chosen is True else table
    names = table.columns.intersection(_ON_THE_ESTIMATES_SCALE + ["se"] * (not scale.is_ratio))
    return table.assign(
        **{name: np.where(chosen, scale(table[name]), table[name]) for name in names}
    )


def intervals(source: Source, ends: Any, rows: Rows, exponentiate: bool, log2: bool) -> Floats:
    """Put some parameters' ends side by side, with those of coefficients on the scale asked for."""
    ends = np.column_stack(ends)
    if exponentiate or log2:
        chosen = source.is_coefficient()[rows]
        ends[chosen] = source.estimate_scale(exponentiate, log2)(ends[chosen])
    return ends


def _sets(weighing: Weighing, top: int | None) -> tuple[pd.DataFrame, int, list[str]]:
    """Return the aggregate rows to list, how many there are in all, and a note if it is refused."""
    if not len(weighing.counted()):
        return pd.DataFrame(), 0, []
    try:
        whole = weighing.aggregate_table(None)
    except (InputError, FitError) as refusal:
        return pd.DataFrame(), 0, [f"There is no aggregate table. {refusal}"]
    sets = whole
    if len(whole) - 1 > (top or _FEW_GROUPS):
        groups = 1 + largest(whole["log_w_any"].to_numpy()[1:], top or _TOP_GROUPS)
        sets = whole.iloc[[0, *groups]]
    return sets, len(whole), []


def gather(
    source: Source, weighing: Weighing, k: float, scale: EstimateScale, top: int | None
) -> Findings:
    """Collect what a summary or a report shows."""
    table = weighing.feature_table()
    most = max(len(table), 1) if source.has_terms and top is None else top
    rows = rows_to_list(table, most)
    positions = shown_positions(weighing)[rows]
    features, own = table.iloc[rows], source.first_parameters()[positions]
    listed_parameters = np.arange(len(source.names)) if source.has_terms else own
    ends, notes = interval_ends(source, k, listed_parameters)
    parameters = None
    if source.has_terms:
        columns = {"estimate": source.estimates(), "se": source.errors()}
        columns |= {"lower": ends[0], "upper": ends[1], "in_term": source.is_coefficient()}
        parameters, ends = pd.DataFrame(columns, source.names), ends[:, own]
    # The interval of one coefficient is not that of a term of several.
    single = np.where(weighing.tests().features.is_single[positions], 1, np.nan)
    features = features.assign(lower=ends[0] * single, upper=ends[1] * single)
    if (source.has_terms or k != 8) and (features.filter(like="log_w") < 0).any(axis=None):
        ends = ends if k == 8 else interval_ends(source, 8, own)[0]
        features = features.assign(lower_8=ends[0] * single, upper_8=ends[1] * single)
    features = converted(features, scale)
    if parameters is not None:
        parameters = converted(parameters, scale, parameters["in_term"])
    sets, n_sets, refusals = _sets(weighing, top)
    description = weighing.describe(source.describe())
    main_effects, remarks = source.main_effects(weighing)
    notes += remarks + source.term_notes(scale.is_ratio)
    return Findings(
        description=replace(description, notes=description.notes + notes + refusals),
        null=weighing.null,
        fused=weighing.fused,
        k=float(k),
        scale=scale,
        parameters=parameters,
        features=features,
        ranked=len(rows) < len(table),
        grade_counts=table["grade"].value_counts(sort=False),
        sets=sets,
        n_sets=n_sets,
        checks=checks(weighing, table),
        main_effects=main_effects,
    )
