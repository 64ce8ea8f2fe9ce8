"""The lines that a table for a paper and a forest plot both list."""

from collections.abc import Hashable, Iterable
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from likelihoodist._errors import InputError, warn
from likelihoodist._evidence.common.features import LABELS, Status
from likelihoodist._evidence.common.weighing import feature_table
from likelihoodist._evidence.regression.intervals import Confidence
from likelihoodist._results.gathering import (
    are_plain_means,
    interval_ends,
    rows_to_list,
    shown_positions,
)
from likelihoodist._results.parameters import Wording
from likelihoodist._types import Floats, Ints

if TYPE_CHECKING:
    from likelihoodist._results.evidence_results import EvidenceResults

NONE = -1  # In place of the position of a line's parameter, or of its feature.


class _Line(NamedTuple):
    name: Hashable
    parameter: int
    row: int  # Of the feature table.
    is_level: bool


def _chosen(result: "EvidenceResults", features: pd.DataFrame, top: int | None) -> Ints:
    """Choose all the slopes or features, or else those with the largest weights."""
    parameters, positions = result._parameters, shown_positions(result._weighing)
    if parameters.has_terms and (top is None or features.empty):
        return parameters.slopes if len(parameters.slopes) else np.arange(len(parameters.names))
    return parameters.of_features(
        positions if top is None else positions[rows_to_list(features, top)]
    )


def _of_terms(result: "EvidenceResults", chosen: Ints, is_brief: bool) -> list[_Line]:
    """List some of a regression's parameters, below a line for each term of several columns.

    In a brief list, that line is all that a factor of many levels has, and an aliased column is
    left out unless its line carries a term's status.
    """
    parameters, weighing = result._parameters, result._weighing
    rows = {name: row for row, name in enumerate(weighing.tests().features.names[weighing.shown()])}
    term_of = {j: name for name, columns in parameters.all_terms.items() for j in columns}
    folded = parameters.long_terms() if is_brief else {}
    if all(term_of.get(j) in folded for j in chosen.tolist()):  # No estimate would be left.
        folded = {}
    is_aliased = np.broadcast_to(parameters.is_aliased, len(parameters.names))[chosen]
    if is_brief and not is_aliased.all():
        chosen = chosen[~is_aliased | np.isin(chosen, parameters.firsts)]
    lines: list[_Line] = []
    for term, members in groupby(chosen.tolist(), term_of.get):
        row, size = rows.get(term, NONE), len(parameters.all_terms.get(term or "", ()))
        if has_line := term in folded or (row != NONE and size > 1):
            lines.append(_Line(term, NONE, row, False))
        if term not in folded:
            lines += [
                _Line(parameters.names[j], j, NONE if has_line else row, has_line) for j in members
            ]
    return lines


def listing(
    result: "EvidenceResults",
    cols: Iterable[Hashable] | None,
    top: int | None,
    labels: Wording | None,
) -> pd.DataFrame:
    """Return the lines, labelled for readers, with the feature table's columns where they apply.

    ``parameter`` is the position of a line's parameter. ``is_term`` marks the line of a term of
    several columns, which has none, and ``is_level`` the lines below it. ``is_feature`` marks those
    that are rows of the feature table.
    """
    if cols is not None and top is not None:
        raise InputError("`cols` and `top` both choose the rows. Give one of them.")
    features, names = feature_table(result._weighing), result._parameters.names
    chosen = _chosen(result, features, top) if cols is None else result._parameters.find(cols)
    if result._parameters.has_terms:
        lines = pd.DataFrame(
            _of_terms(result, np.asarray(chosen), cols is None), columns=_Line._fields
        )
    else:
        rows = pd.Index(shown_positions(result._weighing)).get_indexer(chosen)
        lines = pd.DataFrame(
            {"name": names[chosen].tolist(), "parameter": chosen, "row": rows, "is_level": False}
        )
    parameters, rows = lines[["parameter", "row"]].to_numpy(int).T
    if are_plain_means(result):  # Whether a mean is 0 is seldom in question.
        features = features.assign(log_w=np.nan)
    table = features.reset_index(drop=True).reindex(rows)
    # The estimate of a term that others can replace depends only on the order of the formula.
    is_blank = (parameters == NONE) | (table["status"] == LABELS[Status.NOT_IDENTIFIABLE])
    return table.assign(
        estimate=np.where(is_blank, np.nan, result._pure._estimates()[parameters]),
        parameter=parameters,
        is_term=parameters == NONE,
        is_level=lines["is_level"].to_numpy(bool),
        is_feature=rows != NONE,
    ).set_axis(
        pd.Index(result._parameters.labels(lines["name"].tolist(), labels), tupleize_cols=False)
    )


def line_ends(result: "EvidenceResults", lines: pd.DataFrame, level: float | Confidence) -> Floats:
    """Return both ends of each line's interval, at a k or a confidence level."""
    has_estimate, ends = ~lines["is_term"].to_numpy(), np.full((2, len(lines)), np.nan)
    ends[:, has_estimate], failures = interval_ends(result, level, parameters_of(lines))
    for failure in failures:
        warn(failure)
    return ends


def parameters_of(lines: pd.DataFrame) -> Ints:
    """Return the positions of the parameters that some lines show."""
    return lines["parameter"][~lines["is_term"]].to_numpy()
