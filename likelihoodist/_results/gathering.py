"""Gathering a result's tables and checks for display. Only the intervals shown are solved for."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from likelihoodist._display.estimate_scale import EstimateScale
from likelihoodist._display.findings import Checks, Findings, largest, strongest
from likelihoodist._errors import FitError, InputError, listed, plural
from likelihoodist._evidence.common.features import Status
from likelihoodist._evidence.common.grades import levels
from likelihoodist._evidence.common.multiplicity import inflation, minus_log10_p, null_band
from likelihoodist._evidence.common.weighing import Weighing, aggregate_table, feature_table
from likelihoodist._evidence.regression.intervals import Confidence
from likelihoodist._progress import Stages, in_stages
from likelihoodist._results.parameters import Parameters, Wording, log_level
from likelihoodist._types import Bools, Floats, Ints

# The median of fewer scores than this is too noisy to say anything about their calibration.
_FEWEST_SCORES = 31
_BAND_POINTS = 200


def _scores(weighing: Weighing) -> tuple[Floats, Bools, int]:
    """Return the table's scores, those to judge calibration by, and how many are too sparse.

    Sparse counts have only a few possible p-values, which would set the median if they were many.
    """
    tests = weighing.tests()
    rows = np.arange(len(tests.z))[weighing.shown()]
    scores = tests.z[rows]
    tested = ~np.isnan(scores)
    judged = tested & ~tests.features.is_sparse(rows)
    if judged.sum() < _FEWEST_SCORES:
        return scores, tested, 0
    return scores, judged, int(tested.sum() - judged.sum())


def checks(weighing: Weighing, table: pd.DataFrame) -> Checks | None:
    """Check many separate features. `table` is the whole feature table."""
    if "qvalue" not in table or table["qvalue"].count() < _FEWEST_SCORES:
        return None
    scores, judged, n_sparse = _scores(weighing)
    groups, q = weighing.groups_of_features(), table["qvalue"].to_numpy()
    if groups:  # A group with many effects has a lower bar, which the study's q-values do not show.
        q = np.full(len(weighing.tests().z), np.nan)
        for members in groups.values():
            q[members] = weighing.tests().qvalues(members)
        q = q[weighing.shown()]
    hits = q[levels(table["log_w"]) > 0] if weighing.fused else q[:0]
    return Checks(
        # Inside an interval null a score is 0, so the median has no null value.
        inflation=inflation(scores[judged]) if weighing.null.is_point else None,
        n_sparse=n_sparse,
        weakest_q=float(hits.max()) if len(hits) else None,
        is_grouped=bool(groups),
    )


def quantiles(weighing: Weighing) -> tuple[pd.DataFrame, pd.DataFrame, str]:
    """Return a QQ plot's rows of the feature table, its band, and a remark."""
    scores, judged, n_sparse = _scores(weighing)
    scores, size = scores[judged], int(judged.sum())
    if not size:
        raise InputError("No feature has a p-value to draw. See feature_table() for the causes.")

    def expected(ranks: Floats) -> Floats:
        return -np.log10(ranks / (size + 1))

    ranks = np.empty(size)
    ranks[np.argsort(-scores)] = np.arange(1, size + 1)
    table = feature_table(weighing)[judged].assign(
        expected=expected(ranks), observed=minus_log10_p(scores)
    )
    ranks = np.geomspace(1, size, _BAND_POINTS)
    upper, lower = -np.log10(null_band(ranks, size))
    band = pd.DataFrame({"expected": expected(ranks), "lower": lower, "upper": upper})
    remark = "The band holds 95% of independent nulls at each rank. "
    if weighing.null.is_point and size >= _FEWEST_SCORES:
        remark = f"Inflation {inflation(scores):.2f}. {remark}"
    if n_sparse:
        remark += f"Left out for having few counts: {plural(n_sparse, 'feature')}. "
    return table, band, remark


if TYPE_CHECKING:
    from likelihoodist._results.evidence_results import EvidenceResults

# So many features or groups are listed whole; of more, a summary that fits one page lists the top.
FEW_FEATURES, TOP_FEATURES = 30, 15
_FEW_GROUPS, _TOP_GROUPS = 24, 8
_ON_THE_ESTIMATES_SCALE = ["estimate", "lower", "upper", "lower_8", "upper_8"]
_ON_THE_ESTIMATES_SCALE += ["null", "null_lower", "null_upper"]


def shown_positions(weighing: Weighing) -> Ints:
    """Return the position, among all the features, of each row of the feature table."""
    return np.arange(len(weighing.tests().log_w))[weighing.shown()]


def rows_to_list(table: pd.DataFrame, top: int | None) -> Ints:
    """Choose all of a few features in input order, or else the largest weights."""
    if top is not None and (not isinstance(top, Integral) or top < 1):
        raise InputError(f"`top` is how many features to list, at least 1; got {top!r}.")
    if len(table) <= (top or FEW_FEATURES):
        return np.arange(len(table))
    return strongest(table, top or TOP_FEATURES)


def interval_ends(
    result: "EvidenceResults", k: float | Confidence, chosen: Ints
) -> tuple[Floats, list[str]]:
    """Return both ends for some parameters, and a note if a refit failed and left some NaN."""
    level = k if isinstance(k, Confidence) else log_level(k)
    with suppress(FitError):
        return np.array(result._pure._ends(level, chosen)), []
    ends, failed = np.full((2, len(chosen)), np.nan), []
    for i, position in enumerate(chosen):
        try:
            ends[:, [i]] = result._pure._ends(level, chosen[[i]])
        except FitError:
            failed.append(result._parameters.names[position])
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


def intervals(
    parameters: Parameters, ends: Any, chosen: Ints | slice, exponentiate: bool, log2: bool
) -> Floats:
    """Put some parameters' ends side by side, with those of coefficients on the scale asked for."""
    ends = np.column_stack(ends)
    if exponentiate or log2:
        is_converted = parameters.is_coefficient[chosen]
        ends[is_converted] = parameters.scale(exponentiate, log2)(ends[is_converted])
    return ends


def _sets(result: "EvidenceResults", top: int | None) -> tuple[pd.DataFrame, int, list[str]]:
    """Return the aggregate rows to list, how many there are in all, and a note if it is refused."""
    weighing = result._weighing
    # The row of a lone feature would only repeat its weight.
    if len(weighing.counted()) < (1 if weighing.fused else 2) or are_plain_means(result):
        return pd.DataFrame(), 0, []
    try:
        whole = aggregate_table(weighing, None)
    except (InputError, FitError) as refusal:
        return pd.DataFrame(), 0, [f"There is no aggregate table. {refusal}"]
    sets = whole
    if len(whole) - 1 > (top or _FEW_GROUPS):
        groups = 1 + largest(whole["log_w_any"].to_numpy()[1:], top or _TOP_GROUPS)
        sets = whole.iloc[[0, *groups]]
    return sets, len(whole), []


def are_plain_means(result: "EvidenceResults") -> bool:
    """Tell whether the rows are marginal means, to which the user has given no null."""
    is_asked = result._weighing.fused or result._pure._has_given_null
    return result._parameters.cells is not None and not is_asked


def are_unweighed(result: "EvidenceResults") -> bool:
    """Tell whether no row has a null, so that columns for the weights would say nothing."""
    status = result._weighing.tests().status if result._parameters.are_groups else [Status.OK]
    return are_plain_means(result) or bool(np.equal(status, Status.NO_NULL).all())


def _coefficients(
    result: "EvidenceResults", k: float, folded: Mapping[str, Sequence[int]]
) -> tuple[pd.DataFrame, list[str]]:
    """Return a regression's parameters by position, and any note. Folded ones have no numbers."""
    layout, every = result._parameters, np.arange(len(result._parameters.names))
    shown = np.setdiff1d(every, [j for columns in folded.values() for j in columns])
    ends, notes = interval_ends(result, k, shown)
    columns = {"estimate": result._pure._estimates()[shown], **result._pure._listed_errors(shown)}
    table = pd.DataFrame(columns | {"lower": ends[0], "upper": ends[1]}, shown).reindex(every)
    return table.assign(in_term=layout.is_coefficient), notes


def _named(
    table: pd.DataFrame, names: pd.Index, folded: Mapping[str, Sequence[int]]
) -> pd.DataFrame:
    """Name the rows of `_coefficients`, and leave just one for each folded term."""
    firsts = {columns[0]: term for term, columns in folded.items()}
    table = table.drop([j for columns in folded.values() for j in columns[1:]])
    return table.rename(index=lambda j: firsts.get(j, names[j]))


def with_every_level(result: "EvidenceResults", found: Findings) -> Findings:
    """List the coefficients of the factors that have many levels, too."""
    if not found.folded:
        return found
    with in_stages(1) as stages:
        stages.begin("Intervals")
        table, notes = _coefficients(result, found.k, {})
    table = converted(table.set_axis(result._parameters.names), found.scale, table["in_term"])
    notes = list(dict.fromkeys(found.description.notes + notes))
    return replace(
        found, parameters=table, folded={}, description=replace(found.description, notes=notes)
    )


def with_labels(result: "EvidenceResults", found: Findings, wording: Wording | None) -> Findings:
    """Label the listed rows for readers. A term of one column takes its coefficient's label."""
    layout = result._parameters
    own = {term: layout.names[j[0]] for term, j in layout.all_terms.items() if len(j) == 1}

    def labelled(table: pd.DataFrame, by: Parameters = layout) -> pd.DataFrame:
        labels = by.labels([own.get(name, name) for name in table.index], wording)
        return table.set_axis(pd.Index(labels, tupleize_cols=False))

    # A main effect is weighed at all the levels of the other variables, unlike its coefficient.
    overall, mains = replace(layout, terms=None, aliases=None), found.main_effects
    folded = layout.labels(list(found.folded), wording)
    return replace(
        found,
        features=labelled(found.features),
        parameters=None if found.parameters is None else labelled(found.parameters),
        main_effects=None if mains is None else labelled(mains, overall),
        folded=dict(zip(folded, found.folded.values(), strict=True)),
        wording=wording,
    )


def gather(result: "EvidenceResults", k: float, scale: EstimateScale, top: int | None) -> Findings:
    """Collect what a summary or a report shows."""
    with in_stages(3) as stages:
        return _gathered(result, k, scale, top, stages)


def _gathered(
    result: "EvidenceResults", k: float, scale: EstimateScale, top: int | None, stages: Stages
) -> Findings:
    stages.begin("Weights")
    table = feature_table(result._weighing)
    most = max(len(table), 1) if result._parameters.has_terms and top is None else top
    rows = rows_to_list(table, most)
    positions = shown_positions(result._weighing)[rows]
    features, firsts = table.iloc[rows], result._parameters.firsts[positions]
    stages.begin("Intervals")
    parameters, folded = None, result._parameters.long_terms()
    if result._parameters.has_terms:
        parameters, notes = _coefficients(result, k, folded)
        ends = parameters[["lower", "upper"]].to_numpy().T[:, firsts]
        parameters = _named(parameters, result._parameters.names, folded)
    else:
        ends, notes = interval_ends(result, k, firsts)
    # The interval of one coefficient is not that of a term of several.
    single = np.where(result._weighing.tests().features.is_single[positions], 1, np.nan)
    features = features.assign(lower=ends[0] * single, upper=ends[1] * single)
    if (result._parameters.has_terms or k != 8) and (features.filter(like="log_w") < 0).any(
        axis=None
    ):
        ends = ends if k == 8 else interval_ends(result, 8, firsts)[0]
        features = features.assign(lower_8=ends[0] * single, upper_8=ends[1] * single)
    features = converted(features, scale)
    if parameters is not None:
        parameters = converted(parameters, scale, parameters["in_term"])
    stages.begin("Joint weights")
    sets, n_sets, refusals = _sets(result, top)
    description = result._describe()
    main_effects, remarks = result._pure._main_effects(result._weighing.fused, scale.is_ratio)
    notes += remarks
    return Findings(
        description=replace(description, notes=description.notes + notes + refusals),
        null=result._weighing.null,
        fused=result._weighing.fused,
        k=float(k),
        scale=scale,
        parameters=parameters,
        features=features,
        ranked=len(rows) < len(table),
        grade_counts=table["grade"].value_counts(sort=False),
        sets=sets,
        n_sets=n_sets,
        checks=checks(result._weighing, table),
        main_effects=main_effects,
        folded={term: len(columns) for term, columns in folded.items()},
        causes=table["status"][table["log_w"].isna()].unique().tolist(),
        are_plain_means=are_plain_means(result),
        are_unweighed=are_unweighed(result),
    )
