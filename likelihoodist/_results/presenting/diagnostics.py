"""Gathering what shows whether a list of hits can be trusted."""

import numpy as np
import pandas as pd

from likelihoodist._display.findings import Checks
from likelihoodist._errors import InputError, plural
from likelihoodist._evidence.common.grades import levels
from likelihoodist._evidence.common.multiplicity import inflation, minus_log10_p, null_band
from likelihoodist._evidence.common.weighing import Weighing
from likelihoodist._types import Bools, Floats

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
    table = weighing.feature_table()[judged].assign(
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
