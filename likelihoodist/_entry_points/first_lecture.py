"""The first-lecture cases: one proportion or two, two means, and a correlation."""

from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._calls import numerical
from likelihoodist._errors import FitError, InputError, plural
from likelihoodist._evidence.common.nulls import Null, SeparateNulls
from likelihoodist._evidence.common.weighing import Description
from likelihoodist._evidence.independent.binomials import Counts, OneProportion, TwoProportions
from likelihoodist._evidence.independent.one_question import Correlation, MeanDifference
from likelihoodist._inputs.containers import (
    as_pandas,
    has_labels,
    numbers,
    numbers_or_days,
    time_kind,
)
from likelihoodist._inputs.matching import align
from likelihoodist._models.linear_regression import PERFECT_FIT
from likelihoodist._results.feature_results import BasicResults, FittedFeatures
from likelihoodist._types import Bools, Floats

_NO_EFFECT = SeparateNulls(np.nan, np.nan, {"difference": 0.0, "ratio": 1.0, "odds_ratio": 1.0})


def _count(name: str, value: Any) -> int:
    if np.ndim(value):
        raise InputError(
            f"`{name}` is one count. For outcomes y that are 0 or 1, pass y.sum() and y.count()."
        )
    number = float(numbers(name, [value])[0])
    if not (number >= 0 and number.is_integer()):
        raise InputError(f"`{name}` must be a whole number, 0 or more; got {value!r}.")
    return int(number)


def _counts(successes: Any, trials: Any) -> Counts:
    successes, trials = _count("successes", successes), _count("trials", trials)
    if not trials:
        raise InputError("`trials` is 0, so there is no evidence to weigh.")
    if successes > trials:
        raise InputError(
            f"There cannot be {successes:,} successes in {trials:,} trials. Give the successes "
            "first, and then all the trials, not just the failures."
        )
    return Counts(successes, trials - successes)


def _group(name: str, pair: Any) -> Counts:
    if np.shape(pair) != (2,):
        raise InputError(f"`{name}` is a pair (successes, trials), such as (9, 10); got {pair!r}.")
    return _counts(*pair)


def _text(counts: Counts) -> str:
    return f"{counts.successes:,} of {sum(counts):,}"


@numerical
def proportion(successes: int, trials: int) -> BasicResults:
    """Weigh the evidence about a proportion ``p``, by the binomial likelihood.

    The null is ``p = 0.5``; `with_null` sets another. Weights and support intervals are exact,
    even with no successes or no failures.

    Parameters
    ----------
    successes, trials : int
        How many of how many independent trials succeeded.

    Examples
    --------
    >>> import likelihoodist as lk
    >>> res = lk.proportion(9, 17)
    >>> res.profile("p").support_int(8), res.weigh("p = 0.5", against="p = 0.2").ratio
    ((0.292, 0.757), 88.8)
    """
    counts = _counts(successes, trials)
    facts = [("Likelihood", "binomial"), ("Successes", _text(counts))]
    description = Description("Evidence about a proportion", facts)
    return BasicResults(FittedFeatures(OneProportion(counts), description, null=Null(0.5, 0.5)))


@numerical
def two_proportions(first: tuple[int, int], second: tuple[int, int]) -> BasicResults:
    """Compare two independent proportions, as a ``difference``, ``ratio`` and ``odds_ratio``.

    The nulls are 0, 1 and 1. Each row has the profile of the two binomial likelihoods, which is
    exact even where a group has no successes or no failures.

    Parameters
    ----------
    first, second : (int, int)
        Each group's successes and trials. The first is compared with the second, so give the
        treated group and then the control.

    Examples
    --------
    >>> import likelihoodist as lk
    >>> res = lk.two_proportions((15, 50), (5, 50))
    >>> res.params.round(2).to_dict()
    {'difference': 0.2, 'ratio': 3.0, 'odds_ratio': 3.86}
    >>> res.weigh("difference > 0").grade
    'fairly strong'
    """
    one, other = _group("first", first), _group("second", second)
    features = TwoProportions(one, other)
    facts = [("First group", _text(one)), ("Second group", _text(other))]
    notes = ["The rows are one comparison, of the first group with the second, on three scales."]
    if np.isnan(features.estimate).any():
        notes.append("Every trial had the same outcome, so a ratio of 0 to 0 has no best value.")
    description = Description("Evidence about two proportions", facts, notes)
    return BasicResults(FittedFeatures(features, description, null=_NO_EFFECT))


def _column(name: str, values: Any) -> pd.Series:
    if not isinstance(values := as_pandas(values), pd.Series):
        raise InputError(f"`{name}` must be one column of measurements; got shape {values.shape}.")
    return values


def _measurements(name: str, values: pd.Series) -> Floats:
    array = numbers_or_days(name, values, dates=True)
    if np.isinf(array).any():
        raise InputError(f"`{name}` has an infinite value. Make it NaN to leave it out.")
    return array


def _unit(x: pd.Series, y: pd.Series) -> list[str]:
    """Say in what dates or durations are measured, and refuse to compare them with other things."""
    kind, other = time_kind(x), time_kind(y)
    if kind != other:
        raise InputError(
            f"`x` holds {kind or 'numbers'}, but `y` holds {other or 'numbers'}, so their "
            "difference has no unit. Give both one type, as with pandas.to_timedelta."
        )
    return ["The difference is measured in days."] if kind else []


def _dropped(kept: Bools, noun: str, place: str = "") -> list[str]:
    return [] if kept.all() else [f"Dropped {plural((~kept).sum(), noun)}{place}."]


def _pairs(first: pd.Series, second: pd.Series, least: int) -> tuple[Floats, Floats, list[str]]:
    """Return the complete pairs, which are matched by label if both have labels."""
    if has_labels(first) and has_labels(second):
        second = align("y", second, first.index, "`x`", one_to_one=True)
    x, y = _measurements("x", first), _measurements("y", second)
    if len(x) != len(y):
        raise InputError(f"`x` and `y` must be pairs, but have {len(x):,} and {len(y):,} values.")
    kept = ~(np.isnan(x) | np.isnan(y))
    if kept.sum() < least:
        raise InputError(f"At least {least} complete pairs are needed; got {kept.sum()}.")
    return x[kept], y[kept], _dropped(kept, "incomplete pair")


def _varies(values: Floats, size: float) -> bool:
    """Tell whether values differ by more than the rounding of numbers of some size."""
    return bool(np.ptp(values) > PERFECT_FIT * size)


def _paired(x: Any, y: Any) -> tuple[float, float, float, Description]:
    x, y, notes = _pairs(x, y, 2)
    differences = x - y
    if not _varies(differences, np.abs([x, y]).max()):
        raise FitError("Every pair has the same difference, so the likelihood is unbounded.")
    se = differences.std(ddof=1) / np.sqrt(len(x))
    description = Description("Evidence about paired means", [("Pairs", f"{len(x):,}")], notes)
    return differences.mean(), se, len(x) - 1, description


def _unpaired(x: Any, y: Any) -> tuple[float, float, float, Description]:
    groups, notes = [], ["The two variances may differ, and the degrees of freedom are Welch's."]
    for name, values in (("x", _measurements("x", x)), ("y", _measurements("y", y))):
        is_there = ~np.isnan(values)
        groups.append(kept := values if is_there.all() else values[is_there])
        if len(kept) < 2:
            raise InputError(
                f"`{name}` needs at least 2 values, for its variance; got {len(kept)}."
            )
        notes += _dropped(is_there, "missing value", f" of {name}")
    if not any(_varies(group, max(group.max(), -group.min())) for group in groups):
        raise FitError("Neither group's values vary, so the likelihood is unbounded.")
    sizes = np.array([len(group) for group in groups])
    variances = np.array([group.var(ddof=1) for group in groups]) / sizes
    df = 1 / ((variances / variances.sum()) ** 2 / (sizes - 1)).sum()
    facts = [("Observations", f"{sizes[0]:,} and {sizes[1]:,}")]
    description = Description("Evidence about two means", facts, notes)
    return groups[0].mean() - groups[1].mean(), np.sqrt(variances.sum()), df, description


@numerical
def two_means(x: Any, y: Any, paired: bool = False) -> BasicResults:
    """Weigh the evidence about ``difference``, the mean of `x` less that of `y`.

    It has a t likelihood. The groups' variances may differ: `conf_int` and the p-value are Welch's.

    Parameters
    ----------
    x, y : array_like
        The measurements. Missing ones are dropped, and durations or dates count in days.
    paired : bool, default False
        Whether each `x` goes with one `y`, as before and after do. Two Series are paired by index.

    Examples
    --------
    >>> import likelihoodist as lk
    >>> lk.two_means([5.1, 6.3, 7.0, 5.8], [4.2, 4.9, 4.4]).support_int(8).round(2)
                lower  upper
    feature
    difference   0.53   2.57
    """
    x, y = _column("x", x), _column("y", y)
    unit = _unit(x, y)
    estimate, se, df, description = (_paired if paired else _unpaired)(x, y)
    description.facts.append(("Degrees of freedom", f"{df:,.{0 if paired else 1}f}"))
    description.notes[:0] = ["The difference is the mean of x less that of y.", *unit]
    return BasicResults(FittedFeatures(MeanDifference(estimate, se, df), description))


@numerical
def correlation(x: Any, y: Any) -> BasicResults:
    """Weigh the evidence about ``rho``, Pearson's correlation of two normal measurements.

    Against 0, the weight and the p-value are those of the slope of either on the other.

    Parameters
    ----------
    x, y : array_like
        The pairs. Two Series are paired by index, and incomplete pairs are dropped.

    Examples
    --------
    >>> import likelihoodist as lk
    >>> res = lk.correlation([1, 2, 3, 4, 5, 6], [2, 1, 4, 3, 7, 5])
    >>> res.profile("rho").mle, res.weigh("rho > 0").ratio
    (0.792, 11.8)
    """
    x, y, notes = _pairs(_column("x", x), _column("y", y), 3)
    for name, values in (("x", x), ("y", y)):
        if not _varies(values, np.abs(values).max()):
            raise InputError(f"`{name}` does not vary, so it has no correlation with anything.")
    r = float(np.corrcoef(x / np.abs(x).max(), y / np.abs(y).max())[0, 1])
    if 1 - abs(r) < PERFECT_FIT:
        raise FitError("The pairs lie exactly on a line, so the likelihood is unbounded.")
    facts = [("Likelihood", "bivariate normal"), ("Pairs", f"{len(x):,}")]
    description = Description("Evidence about a correlation", facts, notes)
    return BasicResults(FittedFeatures(Correlation(r, len(x)), description))
