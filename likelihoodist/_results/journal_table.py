"""Gathering the table for a paper."""

from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from likelihoodist._display.estimate_scale import EstimateScale
from likelihoodist._display.paper_table import PaperTable
from likelihoodist._evidence.regression.intervals import Confidence
from likelihoodist._results.gathering import are_unweighed
from likelihoodist._results.listing import line_ends, listing, parameters_of
from likelihoodist._results.parameters import Wording, error_rate, log_level

if TYPE_CHECKING:
    from likelihoodist._results.evidence_results import EvidenceResults

_FUSED = {"W": "fused W", "log W": "log fused W"}


def _levels(k: float | None, alpha: float | None) -> dict[str, float | Confidence]:
    """Name the intervals that were asked for."""
    levels: dict[str, float | Confidence] = {}
    if alpha is not None:
        levels[f"{100 * (1 - error_rate(alpha)):.10g}%"] = Confidence(float(alpha))
    if k is not None or alpha is None:
        log_level(k := 8 if k is None else k)
        levels[f"1/{k:g}"] = k
    return levels


def _sizes(result: "EvidenceResults", lines: pd.DataFrame) -> dict[str, Any]:
    """Count the rows and events. Beside a level, the whole count would be taken for its own."""
    columns = {}
    for name, counts in result._pure._sizes().items():
        counts = np.broadcast_to(counts, len(result._parameters.names))[lines["parameter"]]
        counts = np.where(lines["is_level"], np.nan, counts)
        is_fractional = (counts % 1 > 0).any()
        columns[name] = counts if is_fractional else pd.array(counts, dtype="Int64")
    return columns


def _nulls(result: "EvidenceResults", lines: pd.DataFrame, scale: EstimateScale) -> dict[str, Any]:
    """Show a null that the user has set, since the weights and p-values are against it."""
    null, parameters = result._weighing.null, result._parameters
    if null == result._pure._no_effect:
        return {}
    positions = lines["parameter"].to_numpy()
    has_null = (lines["is_feature"] & ~lines["is_term"]) | np.isin(positions, parameters.slopes)
    low, high = (
        scale(np.where(has_null, np.broadcast_to(end, len(parameters.names))[positions], np.nan))
        for end in null.ends
    )
    return {"null": low} if null.is_point else {"null lower": low, "null upper": high}


def _tests(result: "EvidenceResults", lines: pd.DataFrame) -> dict[str, Any]:
    """Give each line the p-value that goes with its confidence interval, or its term's."""
    pvalues = lines["pvalue"].to_numpy(copy=True)
    # A variance has no null, and the p-value of one at its bound would be wrong.
    is_left = ~lines["is_feature"] & ~lines["is_term"]
    is_left = is_left.to_numpy() & result._parameters.is_coefficient[lines["parameter"]]
    pvalues[is_left] = result._pure._profile_pvalues(lines["parameter"].to_numpy()[is_left])
    has_qvalues = "qvalue" in lines and len(result._parameters.names) > 1
    # A weight on many degrees of freedom is large by chance, which a reader cannot otherwise see.
    columns = {"df": pd.array(lines["df"], dtype="Int64")} if (lines["df"] > 1).any() else {}
    columns |= {"p-value": pvalues}
    return columns | ({"q-value": lines["qvalue"].to_numpy()} if has_qvalues else {})


def paper_table(
    result: "EvidenceResults",
    k: float | None,
    alpha: float | None,
    cols: Iterable[Hashable] | None,
    exponentiate: bool,
    log2: bool,
    labels: Wording | None,
    top: int | None,
) -> PaperTable:
    """Make `EvidenceResults.table`."""
    levels, lines = _levels(k, alpha), listing(result, cols, top, labels)
    if (exponentiate or log2) and cols is None:  # A variance would not be what the heading says.
        lines = lines[lines["is_term"] | result._parameters.is_coefficient[lines["parameter"]]]
    scale = result._parameters.common_scale(exponentiate, log2, parameters_of(lines), labels)
    columns = {} if alpha is None else _sizes(result, lines)
    if result._pure._has_estimates():
        columns[scale.label] = scale(lines["estimate"])
        for name, level in levels.items():
            columns[f"{name} lower"], columns[f"{name} upper"] = scale(
                line_ends(result, lines, level)
            )
    index = lines.index.rename("term" if result._parameters.has_terms else "feature")
    if are_unweighed(result):
        return PaperTable(columns, index)
    columns |= _nulls(result, lines, scale)
    if alpha is not None:
        columns |= _tests(result, lines)
    log_w = lines["log_w"].to_numpy()
    # A status says why a feature has no weight.
    grades = np.where(
        np.isnan(log_w), lines["status"].astype(object), lines["grade"].astype(object)
    )
    columns |= {
        "W": np.exp(log_w),
        "log W": log_w,
        "grade": np.where(lines["is_feature"], grades, ""),
    }
    table = PaperTable(columns, index)
    # The keys stay short and the same for every result, and only readers get the longer headings.
    table.columns.name = scale.qualifier or None
    table.attrs["headings"] = {scale.label: scale.heading} | (
        _FUSED if result._weighing.fused else {}
    )
    return table
