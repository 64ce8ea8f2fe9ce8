"""One proportion, and the comparison of two. Both are quantities of a binomial regression."""

from dataclasses import replace
from typing import Any

import numpy as np

from likelihoodist._calls import numerical, restartable
from likelihoodist._entry_points.from_model import evidence
from likelihoodist._errors import InputError
from likelihoodist._evidence.common.weighing import Description
from likelihoodist._evidence.quantities.effects import MEASURES, Effects
from likelihoodist._evidence.quantities.rows import Row
from likelihoodist._inputs.tables import numbers
from likelihoodist._results.basic import BasicResults
from likelihoodist._results.sources.quantities import QuantitySource
from likelihoodist._results.sources.regression import RegressionSource


class _Proportions(QuantitySource):
    """Its description leaves out the regression, which the user never asked for."""

    def describe(self) -> Description:
        return self._description


def _count(name: str, value: Any) -> int:
    if np.ndim(value):
        raise InputError(
            f"`{name}` is one count. For outcomes y that are 0 or 1, pass y.sum() and y.count()."
        )
    number = float(numbers(name, [value])[0])
    if not (number >= 0 and number.is_integer()):
        raise InputError(f"`{name}` must be a whole number, 0 or more; got {value!r}.")
    return int(number)


def _counts(successes: Any, trials: Any) -> tuple[int, int]:
    successes, trials = _count("successes", successes), _count("trials", trials)
    if not trials:
        raise InputError("`trials` is 0, so there is no evidence to weigh.")
    if successes > trials:
        raise InputError(
            f"There cannot be {successes:,} successes in {trials:,} trials. Give the successes "
            "first, and then all the trials, not just the failures."
        )
    return successes, trials


def _group(name: str, pair: Any) -> tuple[int, int]:
    if np.shape(pair) != (2,):
        raise InputError(f"`{name}` is a pair (successes, trials), such as (9, 10); got {pair!r}.")
    return _counts(*pair)


def _fitted(terms: str, *groups: tuple[int, int]) -> RegressionSource:
    from statsmodels.genmod.families import Binomial
    from statsmodels.genmod.generalized_linear_model import GLM

    successes, trials = np.array(groups, dtype=float).T
    data = {"s": successes, "f": trials - successes, "first": 1.0 - np.arange(len(groups))}
    return evidence(f"s + f ~ {terms}", data, model=GLM, family=Binomial())._source


def _result(fitted: RegressionSource, rows: list[Row], description: Description) -> BasicResults:
    source = _Proportions(fitted, rows, description)
    return BasicResults(source, source.weighing(source.null))


@restartable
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
    ((0.295, 0.755), 88.8)
    """
    successes, trials = _counts(successes, trials)
    fitted = _fitted("1", (successes, trials))
    facts = [("Likelihood", "binomial"), ("Successes", f"{successes:,} of {trials:,}")]
    description = Description("Evidence about a proportion", facts)
    return _result(fitted, [fitted.row("p", "expit(Intercept)")], description)


@restartable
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
    groups = _group("first", first), _group("second", second)
    fitted = _fitted("first", *groups)
    rows = [
        replace(Effects(fitted, "first", measure, None, {}).rows(None)[0], name=measure.replace(" ", "_"))
        for measure in MEASURES
    ]
    facts = [
        (f"{name} group", f"{successes:,} of {trials:,}")
        for name, (successes, trials) in zip(("First", "Second"), groups, strict=True)
    ]
    notes = ["The rows are one comparison, of the first group with the second, on three scales."]
    return _result(fitted, rows, Description("Evidence about two proportions", facts, notes))
