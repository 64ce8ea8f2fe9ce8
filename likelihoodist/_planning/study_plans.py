"""The entry points for planning a study, and the checks of its design and options."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from numbers import Real
from typing import Literal

import numpy as np
import pandas as pd

from likelihoodist._errors import InputError, suggestion, warn
from likelihoodist._planning.chances import (
    binomial_chances,
    binomial_distance,
    estimated_sd_chances,
    known_sd_chances,
    likely_counts,
    monitored_chances,
    survival_chances,
    survival_distance,
)

StudyDesign = Literal[
    "mean",
    "two_means",
    "proportion",
    "two_proportions",
    "linear",
    "logistic",
    "poisson",
    "survival",
]
Truth = Literal["alternative", "null"]

_OPTIONS = {
    "mean": ("sd", "estimate_sd"),
    "two_means": ("sd", "estimate_sd", "ratio"),
    "proportion": ("baseline",),
    "two_proportions": ("baseline", "ratio"),
    "linear": ("sd", "estimate_sd", "predictor_sd", "covariates"),
    "logistic": ("baseline", "predictor_sd"),
    "poisson": ("baseline", "predictor_sd"),
    "survival": ("ratio",),
}
_MOST_LOOKS = 200  # The time grows as their square, and more would hardly change a plan.
LARGEST_SIZE = 10**9
_LARGEST_LOG_HAZARD_RATIO = 10  # That is a ratio of 22,000, so a larger number is in other units.
_ROUND_DOWN = 1 - 1e-14  # In floating point 1.1 * 10 is just above 11, and must not become 12.
# The most control-group outcomes that the search for a sample size may sum, in all.
_LARGEST_SEARCH = 3_000_000


@dataclass(frozen=True)
class Plan:
    """Everything about a study but its effect, its size and the threshold."""

    design: str
    truth: str
    sd: float
    estimate_sd: bool
    adjust: bool
    baseline: float
    ratio: float
    predictor_sd: float
    covariates: int
    margin: float
    looks: int | None

    @property
    def binomial(self) -> bool:
        return self.design in ("proportion", "two_proportions")

    @property
    def coefficients(self) -> int:
        return 1 if self.design == "mean" else 2 + self.covariates

    @property
    def fewest(self) -> int:
        """Return the smallest n that can estimate every parameter, and has a row for each look."""
        return max(self._fewest_to_fit, self.looks or 1)

    @property
    def _fewest_to_fit(self) -> int:
        if self.design == "two_means":
            return 2 if self.estimate_sd and self.ratio <= 1 else 1
        return (
            1
            if self.binomial or self.design == "survival"
            else self.coefficients + self.estimate_sd
        )

    def second_group(self, n: int) -> int:
        return math.ceil(self.ratio * n * _ROUND_DOWN) if self.design.startswith("two_") else 0

    def checked_effect(self, value: object) -> float:
        effect = checked_number("effect", value)
        if effect == self.margin:
            raise InputError(
                f"effect is {effect:g}, which is the null. Give the effect worth detecting, or "
                "another margin."
            )
        for name, shift in (("effect", effect), ("margin", self.margin)):
            if self.binomial and not 0 < self.baseline + shift < 1:
                raise InputError(
                    f"baseline + {name} is {self.baseline + shift:g}, but it must lie strictly "
                    f"between 0 and 1. Give {name} as a difference of proportions."
                )
            if self.design == "survival" and abs(shift) > _LARGEST_LOG_HAZARD_RATIO:
                raise InputError(
                    f"{name}={shift:g} cannot be a log hazard ratio. For a hazard ratio of 0.7, "
                    "which is 30% lower, give np.log(0.7)."
                )
        if self.design == "survival" and effect == 1 and self.margin > 0:
            warn(
                "effect and margin are log hazard ratios, so this plans for a hazard ratio of 2.72 "
                f"against {math.exp(self.margin):.3g}. If they are hazard ratios, give effect=0 "
                f"and margin=np.log({self.margin:g})."
            )
        return effect

    def checked_size(self, value: object) -> int:
        n = checked_number("n", value)
        if not n.is_integer() or not self.fewest <= n <= LARGEST_SIZE:
            raise InputError(
                f"n={n:g} is not a possible size for this design. "
                f"Give a whole number from {self.fewest} to {LARGEST_SIZE:,}."
            )
        return int(n)

    def probabilities(self, effect: float, n: int, k: float) -> tuple[float, float]:
        """Return the probabilities of misleading and of strong evidence."""
        second, null_is_true = self.second_group(n), self.truth == "null"
        true, false = (self.margin, effect) if null_is_true else (effect, self.margin)
        if self.binomial:
            sizes = (n, second) if second else (0, n)
            if not self.looks:
                return binomial_chances(*sizes, self.baseline, effect, self.margin, k, null_is_true)
            distance = binomial_distance(*sizes, self.baseline, true, false)
        elif self.design == "survival":
            if not self.looks:
                return survival_chances(n, self.ratio, true, false, k)
            distance = survival_distance(n, self.ratio, true, false)
        else:
            distance = abs(effect - self.margin) * math.sqrt(self._information(n, second))
        if self.looks:
            return monitored_chances(distance, k, self.looks, null_is_true)
        if self.estimate_sd:
            df_resid = n + second - self.coefficients
            return estimated_sd_chances(
                distance, k, df_resid + 1 if self.adjust else n + second, df_resid
            )
        return known_sd_chances(distance, k)

    def _information(self, n: int, second: int) -> float:
        spread = n * second / (n + second) if second else n * self.predictor_sd**2
        if self.design == "logistic":
            return spread * self.baseline * (1 - self.baseline)
        if self.design == "poisson":
            return spread * self.baseline
        return spread / self.sd**2

    def doubtful_sizes(self, effect: float, n: int) -> range:
        """Return, largest first, the sizes above n that can fall short even though n is enough."""
        if self.looks:
            return range(0)
        if self.estimate_sd:
            # Few residual degrees of freedom exaggerate every ratio. The probability of strong
            # evidence can fall as that wears off, until there are about 3 rows per coefficient.
            return range(4 * self.coefficients + 10, n, -1)
        if not self.binomial:
            return range(0)
        # The probability dips whenever the threshold moves by one event. Each observation moves
        # the expected events from it by about effect / 4 or more, so this allows for two events.
        length = math.ceil(8 / abs(effect - self.margin) / min(self.ratio, 1))
        controls = likely_counts(n, self.baseline).size if self.second_group(n) else 1
        # Each size also has a fixed cost, worth about this many outcomes.
        if length * (controls + 50) > _LARGEST_SEARCH:
            raise InputError(
                f"An exact search for effect={effect:g} would check {length:,} sizes, which is "
                f"too many. The answer is near {n:,}: check sizes there with "
                "evidence_probabilities."
            )
        return range(n + length, n, -1)


def checked_plan(
    design: str,
    truth: str,
    sd: float | None,
    estimate_sd: bool,
    adjust: bool,
    baseline: float | None,
    ratio: float | None,
    predictor_sd: float | None,
    covariates: int | None,
    margin: float,
    looks: int | None,
) -> Plan:
    """Check the options against the design, and fill in their defaults."""
    for name, choice, choices in [
        ("design", design, list(_OPTIONS)),
        ("truth", truth, ["alternative", "null"]),
    ]:
        if choice not in choices:
            raise InputError(f"{name}={choice!r} is not known. {suggestion(choice, choices)}")
    options = {
        "sd": sd,
        "estimate_sd": estimate_sd or None,
        "baseline": baseline,
        "ratio": ratio,
        "predictor_sd": predictor_sd,
        "covariates": covariates,
    }
    for name, value in options.items():
        if value is not None and name not in _OPTIONS[design]:
            users = ", ".join(repr(other) for other in _OPTIONS if name in _OPTIONS[other])
            raise InputError(
                f"{name} does not apply to design={design!r}. Leave it out, or use one of {users}."
            )
    if baseline is None and "baseline" in _OPTIONS[design]:
        meaning = "mean count" if design == "poisson" else "probability of the event"
        raise InputError(f"design={design!r} needs baseline. Give the {meaning} with no effect.")

    def positive(name: str, below: float = math.inf) -> float:
        return (
            1.0
            if options[name] is None
            else checked_number(name, options[name], above=0, below=below)
        )

    columns = 0.0 if covariates is None else checked_number("covariates", covariates)
    if columns < 0 or not columns.is_integer():
        raise InputError(f"covariates={columns:g} is not a count. Give a whole number, 0 or more.")
    count = None if looks is None else checked_number("looks", looks)
    if count is not None and not (count.is_integer() and 1 <= count <= _MOST_LOOKS):
        raise InputError(
            f"looks={count:g} cannot be planned. Give a whole number from 1 to {_MOST_LOOKS}; a "
            "study with more has about the chances of one with that many."
        )
    return Plan(
        design=design,
        truth=truth,
        sd=positive("sd"),
        estimate_sd=bool(estimate_sd),
        adjust=bool(adjust),
        baseline=positive("baseline", below=math.inf if design == "poisson" else 1),
        ratio=positive("ratio"),
        predictor_sd=positive("predictor_sd"),
        covariates=int(columns),
        margin=checked_number("margin", margin),
        looks=None if count is None else int(count),
    )


def checked_number(
    name: str, value: object, above: float = -math.inf, below: float = math.inf
) -> float:
    if isinstance(value, Real) and not isinstance(value, bool) and above < float(value) < below:
        return float(value)
    limits = [
        f" {word} {x:g}" for word, x in [("above", above), ("below", below)] if math.isfinite(x)
    ]
    raise InputError(f"{name}={value!r} cannot be used. Give a finite number{' and'.join(limits)}.")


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
    margin: float = 0.0,
    looks: int | None = None,
) -> pd.Series | pd.DataFrame:
    """Return the probabilities that a study gives misleading, weak and strong evidence.

    The study weighs "the effect is `effect`" against "the effect is `margin`", by default 0.
    Evidence is strong when the true one of these wins by a factor of `k` or more, misleading when
    the false one does, and weak otherwise.

    Parameters
    ----------
    effect : float or sequence of float
        The effect under the alternative: a mean, a difference of means, a proportion's distance
        from `baseline`, a regression coefficient, or a log hazard ratio. For a hazard ratio of
        0.7 give ``np.log(0.7)``, not 0.7.
    n : int or sequence of int
        The number of observations. With two groups, the number in the control group. For
        "survival", the number of events in both arms together.
    k : float or sequence of float, default 8
        The likelihood ratio that counts as strong.
    design : str, default "mean"
        One of "mean", "two_means", "proportion", "two_proportions", "linear", "logistic",
        "poisson" and "survival". The last three use the normal approximation, and the others are
        exact. "logistic" and "poisson" have the information of a study with no effect.
        "survival" takes the least favourable share of patients who have an event.
    truth : {"alternative", "null"}, default "alternative"
        Which hypothesis is true. It makes a difference only for proportions, survival and `looks`.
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
        For "survival", the patients in the second arm for each one in the first.
    predictor_sd : float, optional
        In a regression, the root mean square of the predictor's residuals on the intercept and
        the other covariates. It is 1 if not given, and 0.5 for a balanced 0/1 predictor.
    covariates : int, optional
        For "linear", the number of columns besides the intercept and the predictor. It matters
        only with `estimate_sd`.
    margin : float, default 0
        The effect under the null, in the units of `effect` and with its sign. To plan for
        non-inferiority, give the margin here and the expected effect, often 0, as `effect`. For
        "survival" both are logarithms: equal hazards against a ratio of 1.3 are ``effect=0,
        margin=np.log(1.3)``.
    looks : int, optional
        Plan for `monitor`, with so many evenly spaced looks, of which the last has `n`. Its
        `effect` is taken to be the distance from the margin to this `effect`. The study stops when
        the weight first reaches k or 1/k. Every design then uses the normal approximation.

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
    that `baseline` and `effect` imply, the null is that of `margin`, and the intercept is
    maximised out.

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
        design,
        truth,
        sd,
        estimate_sd,
        adjust,
        baseline,
        ratio,
        predictor_sd,
        covariates,
        margin,
        looks,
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
    margin: float = 0.0,
    looks: int | None = None,
) -> int:
    """Return the sample size from which strong evidence has at least a given probability.

    Parameters
    ----------
    effect : float
        The effect under the alternative, as in `evidence_probabilities`. For "survival", it and
        `margin` are log hazard ratios: give ``np.log(0.7)`` for 0.7, and 0 for equal hazards.
    k : float, default 8
        The likelihood ratio that counts as strong.
    strong : float, default 0.8
        The probability to reach, of strong evidence for the true hypothesis.
    design, truth, sd, estimate_sd, adjust, baseline, ratio, predictor_sd, covariates, margin, looks
        As in `evidence_probabilities`.

    Returns
    -------
    int
        The number of observations. With two groups, the number in the control group. For
        "survival", the number of events in both arms together.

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
    >>> sample_size(-0.4, design="survival"), sample_size(-0.4, design="survival", looks=5)
    (250, 303)
    """
    plan = checked_plan(
        design,
        truth,
        sd,
        estimate_sd,
        adjust,
        baseline,
        ratio,
        predictor_sd,
        covariates,
        margin,
        looks,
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
