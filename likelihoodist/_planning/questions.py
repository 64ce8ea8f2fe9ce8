"""The entry points for planning."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import product

import numpy as np
import pandas as pd

from likelihoodist._errors import InputError
from likelihoodist._planning.plans import (
    LARGEST_SIZE,
    StudyDesign,
    Truth,
    checked_number,
    checked_plan,
)


def evidence_probabilities(
    effect: float | Sequence[float],
    n: int | Sequence[int],
    *,
    k: float | Sequence[float] = 8,
    design: StudyDesign = "mean",
    truth: Truth = "alternative",
    sd: float | None = None,
    estimate_sd: bool = False,
    adjust: bool = True,
    baseline: float | None = None,
    ratio: float | None = None,
    predictor_sd: float | None = None,
    covariates: int | None = None,
) -> pd.Series | pd.DataFrame:
    """Return the probabilities that a study gives misleading, weak and strong evidence.

    The study weighs "the effect is `effect`" against "the effect is 0". Evidence is strong when
    the true one of these wins by a factor of `k` or more, misleading when the false one does, and
    weak otherwise.

    Parameters
    ----------
    effect : float or sequence of float
        The effect under the alternative: a mean, a difference of means, a proportion's distance
        from `baseline`, or a regression coefficient.
    n : int or sequence of int
        The number of observations. With two groups, the number in the control group.
    k : float or sequence of float, default 8
        The likelihood ratio that counts as strong.
    design : str, default "mean"
        One of "mean", "two_means", "proportion", "two_proportions", "linear", "logistic" and
        "poisson". The last two use the large-sample normal approximation, with the information
        that the study has when the effect is 0. The others are exact.
    truth : {"alternative", "null"}, default "alternative"
        Which hypothesis is true. It makes a difference only for proportions.
    sd : float, optional
        The standard deviation of the errors, for means and "linear". It is 1 if not given.
    estimate_sd : bool, default False
        Whether the analysis will maximise over the standard deviation, as `evidence` does,
        rather than know it.
    adjust : bool, default True
        The `adjust` of the analysis, which matters only with `estimate_sd`. If it is False, a
        study with few residual degrees of freedom overstates both strong and misleading evidence.
    baseline : float, optional
        For "proportion", the null value. For "two_proportions", the control group's proportion.
        For "logistic", the overall probability of the event. For "poisson", the mean count.
        These four designs require it.
    ratio : float, optional
        With two groups, the second has ``ceil(ratio * n)`` observations. It is 1 if not given.
    predictor_sd : float, optional
        In a regression, the root mean square of the predictor's residuals on the intercept and
        the other covariates. It is 1 if not given, and 0.5 for a balanced 0/1 predictor.
    covariates : int, optional
        For "linear", the number of columns besides the intercept and the predictor. It matters
        only with `estimate_sd`.

    Returns
    -------
    Series or DataFrame
        The probabilities `misleading`, `weak` and `strong`, which sum to 1. If any of `effect`,
        `n` and `k` is a sequence, a DataFrame with a row for each combination.

    See Also
    --------
    sample_size : The size that makes strong evidence likely.

    Notes
    -----
    Two proportions are compared as in a logistic regression: the alternative is the odds ratio
    that `baseline` and `effect` imply, and the intercept is maximised out.

    Examples
    --------
    >>> evidence_probabilities(effect=0.5, n=25, k=8).round(4).to_dict()
    {'misleading': 0.0187, 'weak': 0.3192, 'strong': 0.6621}
    >>> evidence_probabilities(0.2, [20, 80], design="proportion", baseline=0.5).round(3)
        misleading   weak  strong
    n
    20       0.017  0.566   0.416
    80       0.006  0.085   0.908
    """
    plan = checked_plan(
        design, truth, sd, estimate_sd, adjust, baseline, ratio, predictor_sd, covariates
    )
    given = {"effect": effect, "n": n, "k": k}
    axes = {name: np.ravel(np.array(value, dtype=object)).tolist() for name, value in given.items()}
    rows = []
    for one_effect, one_n, one_k in product(*axes.values()):
        misleading, strong = plan.probabilities(
            plan.checked_effect(one_effect),
            plan.checked_size(one_n),
            checked_number("k", one_k, above=1),
        )
        rows.append([misleading, max(1 - misleading - strong, 0.0), strong])

    table = pd.DataFrame(rows, columns=["misleading", "weak", "strong"], dtype=float)
    varied = {name: axes[name] for name, value in given.items() if np.ndim(value)}
    if not varied:
        return table.iloc[0].rename("probability")
    index = pd.MultiIndex.from_product(varied.values(), names=list(varied))
    return table.set_axis(index if len(varied) > 1 else index.get_level_values(0))


def sample_size(
    effect: float,
    *,
    k: float = 8,
    strong: float = 0.8,
    design: StudyDesign = "mean",
    truth: Truth = "alternative",
    sd: float | None = None,
    estimate_sd: bool = False,
    adjust: bool = True,
    baseline: float | None = None,
    ratio: float | None = None,
    predictor_sd: float | None = None,
    covariates: int | None = None,
) -> int:
    """Return the sample size from which strong evidence has at least a given probability.

    Parameters
    ----------
    effect : float
        The effect under the alternative, as in `evidence_probabilities`.
    k : float, default 8
        The likelihood ratio that counts as strong.
    strong : float, default 0.8
        The probability to reach, of strong evidence for the true hypothesis.
    design, truth, sd, estimate_sd, adjust, baseline, ratio, predictor_sd, covariates
        As in `evidence_probabilities`.

    Returns
    -------
    int
        The number of observations. With two groups, the number in the control group.

    Notes
    -----
    For proportions the probability rises in a saw-tooth, so one more observation can lower it.
    With `estimate_sd` it can fall at first. The size returned is the first after the last dip
    below the target.

    Examples
    --------
    >>> sample_size(effect=0.5, k=8, strong=0.8)
    38
    >>> sample_size(0.5, design="two_means", estimate_sd=True)
    76
    """
    plan = checked_plan(
        design, truth, sd, estimate_sd, adjust, baseline, ratio, predictor_sd, covariates
    )
    effect, k = plan.checked_effect(effect), checked_number("k", k, above=1)
    strong = checked_number("strong", strong, above=0, below=1)

    def enough(n: int) -> bool:
        return plan.probabilities(effect, n, k)[1] >= strong

    def crossing_after(too_few: int) -> int:
        n = too_few + 1
        while not enough(n):
            if n >= LARGEST_SIZE:
                raise InputError(
                    f"effect={effect:g} needs more than {LARGEST_SIZE:,} observations. "
                    "Check its units, or plan for a larger effect."
                )
            too_few, n = n, min(2 * n, LARGEST_SIZE)
        return too_few + 1 + bisect_left(range(too_few + 1, n), True, key=enough)

    n = crossing_after(plan.fewest - 1)
    while dip := next((size for size in plan.doubtful_sizes(effect, n) if not enough(size)), 0):
        n = crossing_after(dip)
    return n
