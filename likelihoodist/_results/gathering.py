"""Gathering a result's tables for display. An interval is solved for only if it will be shown."""

from contextlib import suppress
from dataclasses import replace
from numbers import Integral

import numpy as np
import pandas as pd

from likelihoodist._display.findings import Findings
from likelihoodist._errors import FitError, InputError, listed
from likelihoodist._evidence.grades import FAIRLY_STRONG, grades
from likelihoodist._evidence.weighing import Weighing
from likelihoodist._fusion.counts import CountFusion
from likelihoodist._fusion.models import ModelFusion
from likelihoodist._hypotheses.tree import any_of
from likelihoodist._results.levels import log_level
from likelihoodist._results.regression import RegressionSource
from likelihoodist._results.source import Source
from likelihoodist._results.weight import weigh
from likelihoodist._types import Floats, Ints

FEW_FEATURES, _TOP_FEATURES = 30, 15
_FEW_GROUPS, _TOP_GROUPS = 24, 8
_ON_THE_ESTIMATES_SCALE = ["estimate", "lower", "upper", "lower_8", "upper_8"]


def largest(values: Floats, count: int) -> Ints:
    """Find the largest values in order, with NaN last and ties in input order."""
    keys = np.where(np.isnan(values), np.inf, -values)
    cut = np.partition(keys, count - 1)[count - 1] if count < len(keys) else np.inf
    candidates = np.flatnonzero(keys <= cut)
    return candidates[np.argsort(keys[candidates], kind="stable")[:count]]


def shown_positions(weighing: Weighing) -> Ints:
    """Return the position, among all the features, of each row of the feature table."""
    return np.arange(len(weighing.tests().log_w))[weighing.shown()]


def rows_to_list(log_w: Floats, top: int | None) -> Ints:
    """Choose all of a few features in input order, or else the largest weights."""
    if top is not None and (not isinstance(top, Integral) or top < 1):
        raise InputError(f"`top` is how many features to list, at least 1; got {top!r}.")
    if len(log_w) <= (top or FEW_FEATURES):
        return np.arange(len(log_w))
    return largest(log_w, top or _TOP_FEATURES)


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


def in_term(source: Source) -> np.ndarray:
    """Mark the coefficients, as against parameters such as variances and thresholds."""
    if not isinstance(source, RegressionSource):
        return np.ones(len(source.names), dtype=bool)
    coefficients = [j for own in source.built.terms.values() for j in own]
    return np.isin(np.arange(len(source.names)), coefficients)


def ratio_name(source: Source) -> str:
    """Say what an exponentiated estimate is."""
    return source.describe().ratio_name or "exp(estimate)"


def exponentiated(table: pd.DataFrame) -> pd.DataFrame:
    """Put estimates and interval ends on the scale of ratios."""
    names = table.columns.intersection(_ON_THE_ESTIMATES_SCALE)
    kept = ~table.get("in_term", pd.Series(True, table.index)).to_numpy()
    return table.assign(
        **{name: np.where(kept, table[name], np.exp(table[name])) for name in names}
    )


def _eighth_intervals(source: Source, weighing: Weighing, features: Ints) -> Floats:
    """Return the 1/8 interval of each feature; NaN for a term of several columns."""
    if not isinstance(source, RegressionSource):
        return interval_ends(source, 8, features)[0]
    single = weighing.tests().features.df[features] == 1
    columns = np.array([source.terms.columns[term][0] for term in features[single]], dtype=int)
    ends = np.full((2, len(features)), np.nan)
    ends[:, single] = interval_ends(source, 8, columns)[0]
    return ends


def _grade_of_any(weighing: CountFusion, sets: pd.DataFrame) -> list[str]:
    verdicts = [str(grade) for grade in grades(sets["log_w_any"])]
    if not weighing.null.is_point:  # Evidence for an interval has to meet a further condition.
        names = weighing.tests().features.names
        for row in np.flatnonzero(sets["log_w_any"] <= -FAIRLY_STRONG):
            members = names[weighing.groups[sets.index[row]].block.members] if row else None
            verdicts[row] = weigh(weighing, any_of(members), None, None).grade
    return verdicts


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
        sets = whole.iloc[
            [0, *(1 + largest(whole["log_w_any"].to_numpy()[1:], top or _TOP_GROUPS))]
        ]
    if isinstance(weighing, CountFusion):
        sets = sets.assign(grade=_grade_of_any(weighing, sets))
    return sets, len(whole), []


def gather(
    source: Source, weighing: Weighing, k: float, exponentiate: bool, top: int | None
) -> Findings:
    """Collect what a summary or a report shows."""
    is_regression = isinstance(source, RegressionSource)
    table = weighing.feature_table()
    most = max(len(table), 1) if is_regression and top is None else top
    rows = rows_to_list(table["log_w"].to_numpy(), most)
    positions = shown_positions(weighing)[rows]
    features, parameters = table.iloc[rows], None
    (lower, upper), notes = interval_ends(
        source, k, np.arange(len(source.names)) if is_regression else positions
    )
    if is_regression:
        columns = {"estimate": source.estimates(), "se": source.errors()}
        columns |= {"lower": lower, "upper": upper, "in_term": in_term(source)}
        parameters = pd.DataFrame(columns, source.names)
    else:
        features = features.assign(lower=lower, upper=upper)
    if (is_regression or k != 8) and (features.filter(like="log_w") < 0).any(axis=None):
        lower, upper = _eighth_intervals(source, weighing, positions)
        features = features.assign(lower_8=lower, upper_8=upper)
    if exponentiate:
        features = exponentiated(features)
        parameters = None if parameters is None else exponentiated(parameters)
    sets, n_sets, refusals = _sets(weighing, top)
    description = weighing.describe(source.describe())
    return Findings(
        description=replace(description, notes=description.notes + notes + refusals),
        null=weighing.null,
        fused=weighing.fused,
        k=float(k),
        ratio=ratio_name(source) if exponentiate else None,
        parameters=parameters,
        features=features,
        ranked=len(rows) < len(table),
        grade_counts=table["grade"].value_counts(sort=False),
        sets=sets,
        n_sets=n_sets,
        cells=weighing.cell_table() if isinstance(weighing, ModelFusion) else None,
    )
