"""The entry points for published numbers: estimates with standard errors, and p-values.

No test gives 0. From B permutations it means about 1 / (B + 1), in a rounded table it means less
than the last digit, and from a formula it means less than the arithmetic could hold. Where these
cannot be told apart, a 0 counts as hardly stronger than the smallest positive value.
"""

import math
from fractions import Fraction
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._calls import numerical
from likelihoodist._distributions import z_of_log_p
from likelihoodist._errors import InputError, listed, plural
from likelihoodist._evidence.common.features import (
    ALL,
    IndependentFeatures,
    Status,
    Test,
    TFeatures,
)
from likelihoodist._evidence.common.weighing import Description
from likelihoodist._inputs.containers import as_pandas, feature_names, has_labels, numbers
from likelihoodist._inputs.matching import align
from likelihoodist._likelihoods.adjustment import TAdjustment
from likelihoodist._results.feature_results import FeatureResults, FittedFeatures
from likelihoodist._types import Floats, Ints

# The smallest values are enough to show how all were written.
_MOST_EXAMINED = 200
# Almost any number is close to a fraction with a larger denominator than this.
_MOST_PERMUTATIONS = 10**6
# This allows for the rounding error of ``1 - k / B``, and of writing 15 digits to a file.
_ROUNDING = 1e-14
# A value with no more significant digits than this has been rounded.
_MOST_ROUNDED_DIGITS = 12
# Values this close to the smallest are its ties, from slightly different numbers of permutations.
_TIED = 1.05


def stand_in_for_zero(pvalues: Floats) -> float:
    """Return the p-value that a 0 among these counts as."""
    positive = np.sort(pvalues[pvalues > 0])
    if not len(positive):
        raise InputError(
            "Every p-value is 0, so nothing shows how small they are. Give 1 / (B + 1) for B "
            "permutations, or use from_estimates."
        )
    step, values = float(positive[0]), np.unique(positive)[:_MOST_EXAMINED].tolist()
    denominators = [_denominator(value) for value in values]
    is_coarse = [bool(d) or _is_rounded(v) for d, v in zip(denominators, values, strict=True)]
    if np.mean(is_coarse) < 0.5:
        # These come from a formula. Even as 1 - cdf, it gives 0 only below the float's precision.
        return min(step, float(np.finfo(float).epsneg))
    # Ties at the smallest value show that it is the grid's first step. Otherwise that may be finer.
    is_first_step = (positive[1:2] <= _TIED * step).any()
    if not is_first_step and 0 < math.lcm(*denominators) <= _MOST_PERMUTATIONS:
        gaps = np.diff(values)
        step = float(gaps[gaps > 2 * _ROUNDING].min(initial=step))
    return step / (1 + step)


def _denominator(value: float) -> int:
    """Return the fewest permutations that give this value, or 0 if no plausible number does."""
    fraction = Fraction(value).limit_denominator(_MOST_PERMUTATIONS)
    return fraction.denominator if fraction and abs(fraction - value) < _ROUNDING else 0


def _is_rounded(value: float) -> bool:
    return value in (float(f"{value:.{_MOST_ROUNDED_DIGITS}g}"), float(np.float32(value)))


def _named_columns(**columns: Any) -> tuple[pd.Index, list[Floats]]:
    """Read vectors with a value for each feature. The first that has labels names them."""
    columns = {name: as_pandas(values) for name, values in columns.items()}
    for name, values in columns.items():
        if values.ndim > 1:
            raise InputError(
                f"`{name}` must have one value for each feature; got shape {values.shape}."
            )
    leader, first = next(iter(columns.items()))
    labelled = {k: v.index for k, v in columns.items() if v.ndim and has_labels(v)}
    ids = next(iter(labelled.values()), None)
    if leader not in labelled and not all(index.equals(ids) for index in labelled.values()):
        raise InputError(
            f"{listed(labelled)} have different indexes, and `{leader}` has none, so it could "
            "follow either. Make it a Series too."
        )
    # A RangeIndex is kept for features that have no labels at all, and so can have no order.
    labels = pd.Index(ids.to_numpy(), name=ids.name) if isinstance(ids, pd.RangeIndex) else ids
    names = feature_names(pd.RangeIndex(first.size) if ids is None else labels)
    arrays = []
    for name, values in columns.items():
        if values.ndim:
            wanted = len(names) if ids is None else ids
            values = align(name, values, wanted, "the features", one_to_one=True)
        arrays.append(np.array(np.broadcast_to(numbers(name, values), len(names))))
    return names, arrays


def _refuse(bad: Any, names: pd.Index, values: Floats, problem: str) -> None:
    if bad.any():
        raise InputError(f"{problem}: it is {values[bad][0]:g} for {listed(names[bad][:1])}.")


@numerical
def from_estimates(estimate: Any, se: Any, *, df_resid: Any = None) -> FeatureResults:
    """Weigh independent estimates that come with standard errors.

    Parameters
    ----------
    estimate : Series, mapping or array_like
        One for each feature. A Series' index names them.
    se : Series, mapping, array_like or float
        The standard errors. A Series is aligned by its index. A feature gets no weight, and the
        status ``empty``, if a value is missing or masked; ``no standard error`` if that is 0 or
        infinite; and ``infinite value`` if its estimate is infinite.
    df_resid : float or array_like, optional
        The degrees of freedom of each standard error. The log likelihood ratio against a value is
        z**2 / 2 without them, and (d + 1) / 2 * log(1 + t**2 / d) with them.

    Examples
    --------
    >>> import likelihoodist as lk
    >>> schools = lk.datasets.load_eight_schools()
    >>> lk.from_estimates(schools["estimate"], schools["se"]).weigh("A > 0").ratio
    5.71
    """
    known = df_resid is None
    names, (estimates, errors, *rest) = _named_columns(
        estimate=estimate, se=se, **({} if known else {"df_resid": df_resid})
    )
    df: Any = np.inf if known else rest[0]
    _refuse(errors < 0, names, errors, "A standard error cannot be negative")
    if not known:
        _refuse(df <= 0, names, df, "`df_resid` must be positive")
    status = np.zeros(len(names), dtype=np.int8)
    status[(errors == 0) | (errors == np.inf)] = Status.NO_STANDARD_ERROR
    status[np.isinf(estimates)] = Status.INFINITE_VALUE
    status[np.isnan(estimates) | np.isnan(errors) | np.isnan(df)] = Status.EMPTY
    # Without a standard error, a feature has no weight, p-value or interval.
    errors[np.isin(status, (Status.NO_STANDARD_ERROR, Status.INFINITE_VALUE))] = np.nan
    features = TFeatures(names, estimates, errors, status, TAdjustment(variance_df=df))
    description = Description(
        "Evidence from estimates",
        [("Likelihood", "normal" if known else "t")],
        ["The estimates are taken to be independent."],
    )
    return FeatureResults(
        FittedFeatures(features, description, {"df_resid": np.inf if known else df})
    )


class _Scores(IndependentFeatures):
    """Features that are known by their p-values alone."""

    has_values = False

    def __init__(self, names: pd.Index, scores: Floats) -> None:
        unknown = np.full(len(names), np.nan)
        super().__init__(names, unknown, unknown, 1, np.isnan(scores) * np.int8(Status.EMPTY))
        self.scores = scores

    def against(self, value: float | Floats, chosen: Ints | slice = ALL) -> Test:
        return Test(self.scores[chosen] ** 2 / 2, self.scores[chosen])

    def support_ends(self, log_k: float, chosen: Ints | slice = ALL) -> tuple[Floats, Floats]:
        return self.estimate[chosen], self.estimate[chosen]

    def confidence_ends(self, alpha: float, chosen: Ints | slice = ALL) -> tuple[Floats, Floats]:
        return self.estimate[chosen], self.estimate[chosen]


@numerical
def from_pvalues(p: Any) -> FeatureResults:
    """Weigh independent two-sided p-values.

    Each has the log weight z**2 / 2, where z is the normal deviate with that p-value. There are
    no estimates, so there are no intervals, and no null but the one that was tested.

    Parameters
    ----------
    p : Series, mapping or array_like
        A Series' index names the features. A 0 counts as no stronger than the other values allow:
        as 1/1001 among multiples of 0.001, as 1e-200 if that is the next smallest, and as 1e-16
        among unrounded values. The summary says which. If you know better, replace the zeros.

    Examples
    --------
    >>> import likelihoodist as lk
    >>> lk.from_pvalues({"a": 0.05, "b": 1e-6}).feature_table()["log_w"].to_dict()
    {'a': 1.92, 'b': 11.96}
    """
    names, (values,) = _named_columns(p=p)
    _refuse((values < 0) | (values > 1), names, values, "A p-value must lie between 0 and 1")
    notes = ["The p-values are taken to be independent and two-sided."]
    if (zeros := values == 0).any():
        values[zeros] = stand_in = stand_in_for_zero(values)
        notes.append(
            f"A p-value of 0 ({plural(zeros.sum(), 'feature')}) counts as {stand_in:.3g}, since "
            "the others show no finer precision. If you know better, replace the zeros."
        )
    scores = z_of_log_p(np.log(values))
    description = Description("Evidence from p-values", [], notes)
    return FeatureResults(FittedFeatures(_Scores(names, scores), description))
