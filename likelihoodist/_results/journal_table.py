"""Gathering the table for a paper."""

from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from likelihoodist._display.paper_table import PaperTable
from likelihoodist._errors import InputError, suggestion, warn
from likelihoodist._evidence.common.weighing import feature_table
from likelihoodist._inputs.design import ReadableNames
from likelihoodist._results.gathering import interval_ends, rows_to_list, shown_positions
from likelihoodist._results.plotting import forest_rows
from likelihoodist._types import Ints

if TYPE_CHECKING:
    from likelihoodist._results.evidence_results import EvidenceResults

_NONE = -1  # In place of the position of a row's parameter, or of its feature.


def _layout(result: "EvidenceResults", table: pd.DataFrame, top: int | None) -> Ints:
    """Pair each line's parameter with its row of the feature table.

    A term of several columns has a line for its weight, and then one for each estimate.
    """
    positions = shown_positions(result._weighing)
    if not result._parameters.has_terms:
        rows = np.arange(len(table)) if top is None else rows_to_list(table, top)
        return np.column_stack([positions[rows], rows])
    parameters = forest_rows(result, top)[0].tolist()
    owners: dict[int, tuple[int, list[int]]] = {}
    for row in range(len(table)):
        columns = result._parameters.of_features(positions[[row]]).tolist()
        owners |= dict.fromkeys(columns, (row, columns))
    lines: list[tuple[int, int]] = []
    for parameter in parameters:
        row, columns = owners.get(parameter, (_NONE, [parameter]))
        if len(columns) == 1:
            lines.append((parameter, row))
        elif parameter == columns[0]:
            lines += [(_NONE, row), *((j, _NONE) for j in columns)]
    return np.array(lines, dtype=int).reshape(-1, 2)


def _labels(
    result: "EvidenceResults", names: list[Hashable], wording: Mapping[Hashable, str]
) -> list:
    if not isinstance(wording, Mapping | pd.Series):
        raise TypeError("`labels` maps names to your own words, as in {'lwt': 'weight (lb)'}.")
    readable = ReadableNames(result._parameters.designs, wording := dict(wording))
    known = {*readable.variables, *names, *result._parameters.names} if wording else set()
    if unknown := [name for name in wording if name not in known]:
        raise InputError(
            f"`labels` has {unknown[0]!r}, which is no variable or row. "
            + suggestion(unknown[0], [*sorted(readable.variables), *names])
        )
    readable_names = map(readable, names) if result._parameters.designs else names  # type: ignore[arg-type]
    return [wording.get(name, label) for name, label in zip(names, readable_names, strict=True)]


def paper_table(
    result: "EvidenceResults",
    k: float,
    exponentiate: bool,
    log2: bool,
    labels: Mapping[Hashable, str] | None,
    top: int | None,
) -> PaperTable:
    """Make `EvidenceResults.table`."""
    features = feature_table(result._weighing)
    lines = _layout(result, features, top)
    if exponentiate or log2:  # A variance would not be what the heading says.
        lines = lines[(lines[:, 0] == _NONE) | result._parameters.is_coefficient[lines[:, 0]]]
    parameters, rows = lines.T
    shown = parameters[has_estimate := parameters != _NONE]
    scale = result._parameters.scale(exponentiate, log2, shown)
    columns = {}
    if result._pure._has_estimates():
        ends, failures = interval_ends(result, k, shown)
        for failure in failures:
            warn(failure)
        values = np.full((3, len(lines)), np.nan)
        values[:, has_estimate] = scale([result._pure._estimates()[shown], *ends])
        columns = dict(zip([scale.label, f"1/{k:g} lower", f"1/{k:g} upper"], values, strict=True))
    weighed = features.reset_index(drop=True).reindex(rows)
    log_w = weighed["log_w"].to_numpy()
    # A status says why a feature has no weight.
    grades = np.where(
        np.isnan(log_w), weighed["status"].astype(object), weighed["grade"].astype(object)
    )
    columns |= {"W": np.exp(log_w), "log W": log_w, "grade": np.where(rows == _NONE, "", grades)}
    names = result._parameters.names[parameters].tolist()
    for i in np.flatnonzero(~has_estimate):
        names[i] = features.index[rows[i]]
    noun = "term" if result._parameters.has_terms else "feature"
    index = pd.Index(
        _labels(result, names, {} if labels is None else labels), name=noun, tupleize_cols=False
    )
    return PaperTable(columns, index)
