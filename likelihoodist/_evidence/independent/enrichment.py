"""Whether the scores of a set of features are shifted, compared with the rest (Wu and Smyth, 2012).

This is a two-sample t test of signed scores. The m members of a set move together, so the variance
of their mean is multiplied by 1 + (m - 1) r, where r is their mean correlation. With each feature's
residuals scaled to length 1, that variance inflation factor is the squared length of their sum,
over m. It is estimated on the residual degrees of freedom, and so those are the test's.
"""

from collections.abc import Sequence
from numbers import Real

import numpy as np
import pandas as pd
from scipy import sparse

from likelihoodist._errors import InputError
from likelihoodist._evidence.common.features import (
    IndependentFeatures,
    ResidualSums,
    Status,
    TFeatures,
)
from likelihoodist._evidence.common.multiplicity import (
    design_effect,
    mean_squared_correlation,
    smaller_gram,
)
from likelihoodist._evidence.common.nulls import Null, NullTests
from likelihoodist._evidence.common.sets import Sets, read_sets
from likelihoodist._evidence.common.weighing import Description
from likelihoodist._likelihoods.adjustment import TAdjustment
from likelihoodist._types import Floats, Ints

_FEWEST_FEATURES = 3  # Two groups leave a degree of freedom only from here on.


class SetFeatures(TFeatures):
    """Sets as features. An estimate is the members' mean signed score less the other features'."""

    share_samples = True  # Sets can overlap, and each is compared with the others' members.

    def __init__(
        self,
        names: pd.Index,
        scores: Floats,
        members: sparse.csr_array,
        correlation: float | ResidualSums,
    ) -> None:
        known = np.isfinite(scores)
        count, sizes = known.sum(), np.diff(members.indptr).astype(int)
        others, df = count - sizes, count - 2
        self._residuals = None
        if isinstance(correlation, ResidualSums):
            self._residuals, df = correlation, min(df, correlation.df)
            inflation = np.vecdot(correlation.sums, correlation.sums) / sizes
            correlations = np.where(sizes > 1, (inflation - 1) / (sizes - 1), np.nan)
        else:
            correlations = np.full(len(sizes), correlation)
        # A negative correlation counts as 0: it is mostly noise, and would make the test bolder.
        inflation = np.fmax(1 + (sizes - 1) * correlations, 1)

        centred = np.where(known, scores - scores[known].mean(), 0)
        estimate = np.where(others > 0, members @ centred / sizes * count / others, np.nan)
        within = (centred @ centred - estimate**2 * sizes * others / count) / (count - 2)
        # Scores that are alike within the set, and outside it, leave only rounding error.
        varies = within > 1e-12 * np.mean(scores[known] ** 2)
        se = np.where(varies, np.sqrt(within * (inflation / sizes + 1 / others)), np.nan)
        causes = [Status.EMPTY, Status.NOT_IDENTIFIABLE, Status.NO_STANDARD_ERROR]
        status = np.select([sizes == 0, others == 0, ~varies], causes, Status.OK).astype(np.int8)
        super().__init__(names, estimate, se, status, TAdjustment(variance_df=float(df)))
        self.columns = {"size": sizes, "correlation": correlations}

    def design_effect(self, rows: Ints) -> float:
        if self._residuals is None or self._residuals.df < 2:
            return 1.0
        sums = self._residuals.sums[rows]
        lengths = np.sqrt(np.vecdot(sums, sums))
        gram = smaller_gram(sums[lengths > 0] / lengths[lengths > 0, None])
        return design_effect(len(rows), mean_squared_correlation(gram), self._residuals.df)


def enrichment(
    features: IndependentFeatures, tests: NullTests, sets: Sets, correlation: float | None
) -> tuple[SetFeatures, Description]:
    """Compare each set with the other features, by their scores in `tests`."""
    if correlation is not None and not (isinstance(correlation, Real) and 0 <= correlation <= 1):
        raise InputError(f"`correlation` is a number from 0 to 1, or None; got {correlation!r}.")
    scores = _signed_scores(features, tests)
    found, _ = read_sets(sets, features.names, np.isfinite(scores), "Its `size` counts the rest.")
    members = _membership(list(found.values()), len(scores))
    if not members.nnz:
        raise InputError(
            "No set has a member among the features. Name the members as the features are named, "
            f"such as {features.names[:1].tolist()[0]!r}."
        )
    residuals = features.residual_sums(members) if correlation is None else None
    if residuals is None and correlation is None:
        raise InputError(
            "These features have no residuals from which to estimate how the members of a set are "
            "correlated, and too low a guess makes null sets look shifted. State their mean "
            "correlation, as in correlation=0.1 (0 if they are independent), or give the samples' "
            "values to lk.scan(..., features=...), which estimates it for each set."
        )
    stated = float(correlation or 0)
    facts = [
        ("Compared among", f"{np.isfinite(scores).sum():,} features"),
        ("Correlation in a set", "estimated" if residuals else f"taken as {stated:g}"),
    ]
    if tests.null != Null():
        facts.append(("Scores against", str(tests.null)))
    note = (
        "Each feature here is a set. Its estimate is its members' mean signed score (z) less that "
        "of the other features, with a variance that allows for the correlation within it."
    )
    names = pd.Index(list(found), name="set", tupleize_cols=False)
    description = Description("Evidence that sets are shifted", facts, [note])
    return SetFeatures(names, scores, members, residuals or stated), description


def _signed_scores(features: IndependentFeatures, tests: NullTests) -> Floats:
    if not features.has_values or not features.is_single.all():
        raise InputError(
            "enrichment() asks whether a set is shifted up or down, but bare p-values, "
            "replications and terms of several columns have no direction. Give estimates, or scan "
            "one coefficient or contrast. fuse_sets() needs no direction."
        )
    scores = np.where(features.estimate < tests.null.ends[0], -tests.z, tests.z)
    if np.isfinite(scores).sum() < _FEWEST_FEATURES:
        raise InputError(
            "enrichment() compares a set with the other features, so it needs at least "
            f"{_FEWEST_FEATURES} that have a finite weight. Give it all that were measured."
        )
    return scores


def _membership(sets: Sequence[Ints], n_features: int) -> sparse.csr_array:
    """Return a matrix with a row for each set, which is 1 at its members."""
    ends = np.cumsum([0, *map(len, sets)])
    columns = np.concatenate([np.zeros(0, dtype=int), *sets])
    return sparse.csr_array((np.ones(len(columns)), columns, ends), (len(sets), n_features))
