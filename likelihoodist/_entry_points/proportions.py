"""One proportion, and the comparison of two."""

from typing import Any

import numpy as np

from likelihoodist._calls import numerical
from likelihoodist._errors import InputError
from likelihoodist._evidence.common.nulls import Null, SeparateNulls
from likelihoodist._evidence.common.weighing import Description
from likelihoodist._evidence.independent.binomials import Counts, OneProportion, TwoProportions
from likelihoodist._inputs.containers import numbers
from likelihoodist._results.feature_results import BasicResults, FittedFeatures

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
