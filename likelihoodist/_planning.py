"""How often a planned study will give strong, weak or misleading evidence.

A study weighs the alternative, that the effect has a stated size, against the null, that it is 0,
with any other parameter maximised out of each. Its evidence is *strong* when the true hypothesis
wins by a factor of k or more, *misleading* when the false one does, and *weak* otherwise.

Known standard deviation. With D the effect in standard errors, the log ratio for the true
hypothesis is N(D^2 / 2, D^2), so

    strong = Phi(D / 2 - log(k) / D),        misleading = Phi(-D / 2 - log(k) / D).

Estimated standard deviation. Let Y be the estimate's distance from the true value, towards the
false one, and S the root of the residual sum of squares, each in its natural units: Y is N(0, 1)
and S is chi-distributed. On N observations the false hypothesis wins by k when

    S^2 + Y^2 >= c (S^2 + (Y - D)^2),        c = k^(2 / N).

That is a disc with centre (c D / (c - 1), 0) and radius sqrt(c) D / (c - 1), and its probability
is one integral over S. The true hypothesis wins in the disc's mirror image about Y = D / 2. The
adjusted ratio has the residual degrees of freedom plus 1 in place of N.

Proportions. The ratio rises with the number of events in the group that has the effect, so each
probability is a binomial tail, summed over the outcomes of the control group if there is one.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product
from numbers import Real
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import betainc, expit, logit, ndtr, xlog1py, xlogy

from likelihoodist._errors import InputError, suggestion

Floats = NDArray[np.float64]
Design = Literal[
    "mean", "two_means", "proportion", "two_proportions", "linear", "logistic", "poisson"
]
Truth = Literal["alternative", "null"]

_OPTIONS = {
    "mean": ("sd", "estimate_sd", "adjust"),
    "two_means": ("sd", "estimate_sd", "adjust", "ratio"),
    "proportion": ("baseline",),
    "two_proportions": ("baseline", "ratio"),
    "linear": ("sd", "estimate_sd", "adjust", "predictor_sd", "covariates"),
    "logistic": ("baseline", "predictor_sd"),
    "poisson": ("baseline", "predictor_sd"),
}
_LARGEST_SIZE = 10**9
# The most control-group outcomes that the search through a saw-tooth may sum, in all.
_LARGEST_SEARCH = 3_000_000


def evidence_probabilities(
    effect: float | Sequence[float],
    n: int | Sequence[int],
    *,
    k: float | Sequence[float] = 8,
    design: Design = "mean",
    truth: Truth = "alternative",
    sd: float | None = None,
    estimate_sd: bool = False,
    adjust: bool = False,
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
    adjust : bool, default False
        With `estimate_sd`, whether the analysis will use ``adjust=True``. Without it, a study
        with few residual degrees of freedom overstates both strong and misleading evidence.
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
    plan = _plan(design, truth, sd, estimate_sd, adjust, baseline, ratio, predictor_sd, covariates)
    given = {"effect": effect, "n": n, "k": k}
    axes = {name: np.ravel(np.array(value, dtype=object)).tolist() for name, value in given.items()}
    rows = []
    for one_effect, one_n, one_k in product(*axes.values()):
        misleading, strong = plan.probabilities(
            plan.checked_effect(one_effect), plan.checked_size(one_n), _number("k", one_k, above=1)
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
    design: Design = "mean",
    truth: Truth = "alternative",
    sd: float | None = None,
    estimate_sd: bool = False,
    adjust: bool = False,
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
    75
    """
    plan = _plan(design, truth, sd, estimate_sd, adjust, baseline, ratio, predictor_sd, covariates)
    effect, k = plan.checked_effect(effect), _number("k", k, above=1)
    strong = _number("strong", strong, above=0, below=1)

    def enough(n: int) -> bool:
        return plan.probabilities(effect, n, k)[1] >= strong

    def crossing_after(too_few: int) -> int:
        n = too_few + 1
        while not enough(n):
            if n >= _LARGEST_SIZE:
                raise InputError(
                    f"effect={effect:g} needs more than {_LARGEST_SIZE:,} observations. "
                    "Check its units, or plan for a larger effect."
                )
            too_few, n = n, min(2 * n, _LARGEST_SIZE)
        return too_few + 1 + bisect_left(range(too_few + 1, n), True, key=enough)

    n = crossing_after(plan.fewest - 1)
    while dip := next((size for size in plan.doubtful_sizes(effect, n) if not enough(size)), 0):
        n = crossing_after(dip)
    return n


@dataclass(frozen=True)
class _Plan:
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

    @property
    def binomial(self) -> bool:
        return self.design in ("proportion", "two_proportions")

    @property
    def coefficients(self) -> int:
        return 1 if self.design == "mean" else 2 + self.covariates

    @property
    def fewest(self) -> int:
        """Return the smallest n that can estimate every parameter."""
        if self.design == "two_means":
            return 2 if self.estimate_sd and self.ratio <= 1 else 1
        return 1 if self.binomial else self.coefficients + self.estimate_sd

    def second_group(self, n: int) -> int:
        # 1.1 * 10 is a hair above 11 in floating point.
        return math.ceil(self.ratio * n * (1 - 1e-14)) if "ratio" in _OPTIONS[self.design] else 0

    def checked_effect(self, value: object) -> float:
        effect = _number("effect", value)
        if effect == 0:
            raise InputError("effect is 0, which is the null. Give the effect worth detecting.")
        if self.binomial and not 0 < self.baseline + effect < 1:
            raise InputError(
                f"baseline + effect is {self.baseline + effect:g}, but it must lie strictly "
                "between 0 and 1. Give effect as a difference of proportions."
            )
        return effect

    def checked_size(self, value: object) -> int:
        n = _number("n", value)
        if not n.is_integer() or not self.fewest <= n <= _LARGEST_SIZE:
            raise InputError(
                f"n={n:g} is not a possible size for this design. "
                f"Give a whole number from {self.fewest} to {_LARGEST_SIZE:,}."
            )
        return int(n)

    def probabilities(self, effect: float, n: int, k: float) -> tuple[float, float]:
        """Return the probabilities of misleading and of strong evidence."""
        second = self.second_group(n)
        if self.binomial:
            sizes = (n, second) if second else (0, n)
            return _binomial(*sizes, self.baseline, effect, k, self.truth == "null")
        distance = abs(effect) * math.sqrt(self._information(n, second))
        if self.estimate_sd:
            df_resid = n + second - self.coefficients
            return _estimated_sd(distance, k, df_resid + 1 if self.adjust else n + second, df_resid)
        return _known_sd(distance, k)

    def _information(self, n: int, second: int) -> float:
        spread = n * second / (n + second) if second else n * self.predictor_sd**2
        if self.design == "logistic":
            return spread * self.baseline * (1 - self.baseline)
        if self.design == "poisson":
            return spread * self.baseline
        return spread / self.sd**2

    def doubtful_sizes(self, effect: float, n: int) -> range:
        """Return, largest first, the sizes above n that can fall short even though n is enough."""
        if self.estimate_sd:
            # Few residual degrees of freedom exaggerate every ratio. The probability of strong
            # evidence can fall as that wears off, until there are about 3 rows per coefficient.
            return range(4 * self.coefficients + 10, n, -1)
        if not self.binomial:
            return range(0)
        # A tooth is one event deep, and each observation moves the expected number of events
        # away from the threshold by about effect / 4 or more. This allows twice that depth.
        length = math.ceil(8 / abs(effect) / min(self.ratio, 1))
        controls = _likely_counts(n, self.baseline).size if self.second_group(n) else 1
        # Each size also has a fixed cost, worth about this many outcomes.
        if length * (controls + 50) > _LARGEST_SEARCH:
            raise InputError(
                f"An exact search for effect={effect:g} would check {length:,} sizes, which is "
                f"too many. The answer is near {n:,}: check sizes there with "
                "evidence_probabilities."
            )
        return range(n + length, n, -1)


def _plan(
    design: str,
    truth: str,
    sd: float | None,
    estimate_sd: bool,
    adjust: bool,
    baseline: float | None,
    ratio: float | None,
    predictor_sd: float | None,
    covariates: int | None,
) -> _Plan:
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
        "adjust": adjust or None,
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
    if adjust and not estimate_sd:
        raise InputError("adjust corrects for an estimated sd only. Pass estimate_sd=True too.")
    if baseline is None and "baseline" in _OPTIONS[design]:
        meaning = "mean count" if design == "poisson" else "probability of the event"
        raise InputError(f"design={design!r} needs baseline. Give the {meaning} with no effect.")

    def positive(name: str, below: float = math.inf) -> float:
        return 1.0 if options[name] is None else _number(name, options[name], above=0, below=below)

    columns = 0.0 if covariates is None else _number("covariates", covariates)
    if columns < 0 or not columns.is_integer():
        raise InputError(f"covariates={columns:g} is not a count. Give a whole number, 0 or more.")
    return _Plan(
        design=design,
        truth=truth,
        sd=positive("sd"),
        estimate_sd=bool(estimate_sd),
        adjust=bool(adjust),
        baseline=positive("baseline", below=math.inf if design == "poisson" else 1),
        ratio=positive("ratio"),
        predictor_sd=positive("predictor_sd"),
        covariates=int(columns),
    )


def _number(name: str, value: object, above: float = -math.inf, below: float = math.inf) -> float:
    if isinstance(value, Real) and not isinstance(value, bool) and above < float(value) < below:
        return float(value)
    limits = [
        f" {word} {x:g}" for word, x in [("above", above), ("below", below)] if math.isfinite(x)
    ]
    raise InputError(f"{name}={value!r} cannot be used. Give a finite number{' and'.join(limits)}.")


def _known_sd(distance: float, k: float) -> tuple[float, float]:
    hurdle = math.log(k) / distance
    return float(ndtr(-distance / 2 - hurdle)), float(ndtr(distance / 2 - hurdle))


def _estimated_sd(distance: float, k: float, nobs: int, df_resid: int) -> tuple[float, float]:
    excess = math.expm1(2 * math.log(k) / nobs)
    root = math.sqrt(1 + excess)
    radius = root * distance / excess
    # S has a standard deviation below 0.71, so this range holds all of its distribution.
    low, high = max(math.sqrt(df_resid) - 9, 0.0), math.sqrt(df_resid) + 9
    if radius <= low:
        return 0.0, 0.0
    # Integrating over the angle, S = radius * sin(angle), removes the square root at the rim.
    first, last = math.asin(low / radius), math.asin(min(high / radius, 1.0))
    nodes, weights = _unit_quadrature()
    angle = first + (last - first) * nodes
    s = radius * np.sin(angle)
    mass = weights * (last - first) * radius * np.cos(angle) * _chi_shape(s, df_resid)
    mass /= (high - low) * weights @ _chi_shape(low + (high - low) * nodes, df_resid)

    # The chord's near end, in a form that does not cancel when the disc is huge.
    near = distance * root / (root + 1) + 2 * radius * np.sin(angle / 2) ** 2
    far = near + 2 * radius * np.cos(angle)
    misleading = mass @ (ndtr(-near) - ndtr(-far))
    strong = mass @ (ndtr(distance - near) - ndtr(distance - far))
    return float(misleading), min(float(strong), 1.0)


@cache
def _unit_quadrature() -> tuple[Floats, Floats]:
    nodes, weights = np.polynomial.legendre.leggauss(100)
    return (nodes + 1) / 2, weights / 2


def _chi_shape(s: Floats, df: int) -> Floats:
    """Return the chi density over its value at sqrt(df), which stays accurate for a huge df."""
    centre = math.sqrt(df)
    return np.exp(xlog1py(df - 1, (s - centre) / centre) - (s - centre) * (s + centre) / 2)


def _binomial(
    controls: int, treated: int, baseline: float, effect: float, k: float, null_is_true: bool
) -> tuple[float, float]:
    """Sum over the outcomes. With no controls, the null value is taken as known."""
    if effect < 0:
        baseline, effect = 1 - baseline, -effect
    raised = baseline + effect
    log_odds_ratio = logit(raised) - logit(baseline)
    control_events = _likely_counts(controls, baseline)
    at_least = _upper_tail(np.append(control_events, control_events[-1] + 1), controls, baseline)
    mass = -np.diff(at_least)

    def log_ratio(events: Floats) -> Floats:
        if not controls:
            return events * log_odds_ratio + treated * math.log((1 - raised) / (1 - baseline))
        return _two_sample_log_ratio(control_events, controls, events, treated, log_odds_ratio)

    # A ratio of exactly k is strong, whichever way it rounds.
    hurdle = math.log(k) * (1 - 1e-12)
    shape, chance = control_events.shape, baseline if null_is_true else raised
    wins_from = _first_count(lambda events: log_ratio(events) >= hurdle, treated, shape)
    loses_below = _first_count(lambda events: log_ratio(events) > -hurdle, treated, shape)
    alternative = float(mass @ _upper_tail(wins_from, treated, chance))
    null = float(mass @ _upper_tail(treated + 1 - loses_below, treated, 1 - chance))
    return (alternative, null) if null_is_true else (null, alternative)


def _two_sample_log_ratio(
    x: Floats, controls: int, y: Floats, treated: int, log_odds_ratio: float
) -> Floats:
    """Weigh an odds ratio against 1, for x events among the controls and y among the treated."""
    events, total = x + y, controls + treated
    pooled = xlogy(events, events / total) + xlog1py(total - events, -events / total)
    # The best odds for the controls make the expected events equal the observed: a quadratic.
    odds_ratio = math.exp(log_odds_ratio)
    a = odds_ratio * (total - events)
    b = controls - events + odds_ratio * (treated - events)
    root = np.sqrt(b**2 + 4 * a * events)
    with np.errstate(divide="ignore", invalid="ignore"):
        intercept = np.log(np.where(b > 0, 2 * events / (b + root), (root - b) / (2 * a)))
    slope = intercept + log_odds_ratio
    fitted = xlogy(x, expit(intercept)) + xlogy(controls - x, expit(-intercept))
    return fitted + xlogy(y, expit(slope)) + xlogy(treated - y, expit(-slope)) - pooled


def _likely_counts(n: int, chance: float) -> Floats:
    """Return the counts that hold all of a binomial distribution but for rounding error."""
    reach = 9 * math.sqrt(n * chance * (1 - chance)) + 20
    return np.arange(max(math.floor(n * chance - reach), 0), min(n * chance + reach, n) + 1.0)


def _upper_tail(count: Floats, n: int, chance: float) -> Floats:
    """Return the binomial probability of `count` or more."""
    inner = betainc(np.maximum(count, 1), np.maximum(n + 1 - count, 1), chance)
    return np.where(count <= 0, 1.0, np.where(count > n, 0.0, inner))


def _first_count(
    reached: Callable[[Floats], NDArray[np.bool_]], n: int, shape: tuple[int, ...]
) -> Floats:
    """Return the first count from 0 to n at which a rising condition holds, or else n + 1."""
    first = np.zeros(shape)
    for power in range((n + 1).bit_length() - 1, -1, -1):
        probe = first + 2**power - 1
        first += 2**power * ((probe <= n) & ~reached(np.minimum(probe, n)))
    return first
