"""How often a planned study will give strong, weak or misleading evidence.

A study weighs the alternative, that the effect has a stated size, against the null, that it is 0
or a margin, with any other parameter maximised out. Its evidence is *strong* when the true one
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

Survival. An event is in the second arm with odds of the hazard ratio times the ratio of the numbers
at risk, so Cox's log ratio is a sum of Bernoulli log ratios, which is taken as normal. The numbers
at risk drift as more of the patients have events. A plan does not know how many will, and takes
the share that is least favourable.

Repeated looks. In the standard errors of one look's new data, let the effect be d and the sum of j
looks' estimates be S, which is a random walk. The log of the weight of `monitor` is

    (d^2 S^2 / (1 + j d^2) - log(1 + j d^2)) / 2,

so the study goes on while |S| is between two limits. The density of S there is carried from look
to look by quadrature.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
from scipy.special import betainc, expit, log_expit, logit, ndtr, xlog1py, xlogy

from likelihoodist._types import Bools, Floats

# Beyond so many standard deviations, a normal tail is lost in rounding error.
_REACH = 9
# A ratio of exactly k is strong, so one that is short of it by this share has only been rounded.
_ROUNDING = 1e-12


def known_sd_chances(distance: float, k: float) -> tuple[float, float]:
    threshold = math.log(k) / distance
    return float(ndtr(-distance / 2 - threshold)), float(ndtr(distance / 2 - threshold))


def monitored_chances(
    distance: float, k: float, looks: int, null_is_true: bool
) -> tuple[float, float]:
    """Stop at the first of some evenly spaced looks at which the weight reaches k or 1/k."""
    step = distance / math.sqrt(looks)
    drift = 0.0 if null_is_true else step
    means, mass = np.array([drift]), np.ones(1)  # Where the next S is expected, and how often.
    alternative = null = 0.0
    for j in range(1, looks + 1):
        squares = (math.log1p(j * step**2) + np.array([-2, 2]) * math.log(k)) * (j + step**-2)
        inner, outer = np.sqrt(np.maximum(squares, 0))
        alternative += mass @ (ndtr(means - outer) + ndtr(-outer - means))
        null += mass @ (ndtr(inner - means) - ndtr(-inner - means))
        likely = j * drift + _REACH * math.sqrt(j) * np.array([-1, 1])
        sides = np.clip([[-outer, -inner], [inner, outer]], *likely)
        sums, weights = np.hstack([_panels(low, high) for low, high in sides])
        density = np.exp(-0.5 * np.subtract.outer(sums, means) ** 2) @ mass / math.sqrt(2 * math.pi)
        means, mass = sums + drift, weights * density
    chances = float(alternative), float(null)
    misleading, strong = chances if null_is_true else chances[::-1]
    return misleading, min(strong, 1.0)


def _panels(low: float, high: float) -> Floats:
    """Return nodes and weights that integrate a normal density with variance 1 to eight digits."""
    nodes, weights = _unit_quadrature(12)
    count = max(math.ceil((high - low) / 5), 1)
    width = (high - low) / count
    return np.array(
        [low + width * (np.arange(count)[:, None] + nodes).ravel(), width * np.tile(weights, count)]
    )


def estimated_sd_chances(
    distance: float, k: float, nobs: int, df_resid: int
) -> tuple[float, float]:
    excess = math.expm1(2 * math.log(k) / nobs)
    root = math.sqrt(1 + excess)
    radius = root * distance / excess
    # S has a standard deviation below 0.71, so this range holds all of its distribution.
    low, high = max(math.sqrt(df_resid) - _REACH, 0.0), math.sqrt(df_resid) + _REACH
    if radius <= low:
        return 0.0, 0.0
    # Integrating over the angle, S = radius * sin(angle), removes the square root at the rim.
    first, last = math.asin(low / radius), math.asin(min(high / radius, 1.0))
    nodes, weights = _unit_quadrature(100)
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
def _unit_quadrature(size: int) -> tuple[Floats, Floats]:
    nodes, weights = np.polynomial.legendre.leggauss(size)
    return (nodes + 1) / 2, weights / 2


def _chi_shape(s: Floats, df: int) -> Floats:
    """Return the chi density over its value at sqrt(df), which stays accurate for a huge df."""
    centre = math.sqrt(df)
    return np.exp(xlog1py(df - 1, (s - centre) / centre) - (s - centre) * (s + centre) / 2)


def survival_chances(
    events: int, ratio: float, true: float, false: float, k: float
) -> tuple[float, float]:
    """Return the chances at the share of patients with events that makes `strong` least."""
    mean, variance = events * _event_moments(ratio, true, false)
    towards = np.array([-mean, mean]) - math.log(k)
    # With rare events the log ratio moves in steps of one event. Its chance of reaching k is then
    # a saw-tooth, whose phase depends on the number of patients. Half a step gives the troughs.
    towards[1, 0] -= abs(true - false) / 2
    misleading, strong = ndtr(towards / np.sqrt(variance))
    return float(misleading[strong.argmin()]), float(strong.min())


def survival_distance(events: int, ratio: float, true: float, false: float) -> float:
    """Return the least z against the `false` effect, where the events are as expected."""
    return math.sqrt(2 * events * _event_moments(ratio, true, false)[0].min())


def _event_moments(ratio: float, true: float, false: float) -> Floats:
    """Return an event's mean log ratio and its variance, as follow-up grows from none to all."""
    rates = np.exp([0, true])
    # Time is the first arm's cumulative hazard, so the shape of the baseline does not matter.
    times = np.append(0, np.geomspace(1e-6 / rates.max(), 12 / rates.min(), 600))
    so_far = -np.expm1(-np.outer(times, rates)) @ [1, ratio]
    at_risk = math.log(ratio) - (rates[1] - 1) * (times[1:] + times[:-1]) / 2
    ours, theirs = np.multiply.outer([1, -1], at_risk + np.array([[true], [false]])).swapaxes(0, 1)
    means = (expit(ours) * (log_expit(ours) - log_expit(theirs))).sum(axis=0)
    variances = expit(ours).prod(axis=0) * (true - false) ** 2
    moments = np.cumsum([means, variances] * np.diff(so_far), axis=1) / so_far[1:]
    # Rounding can leave nothing, if the two effects are all but equal.
    return np.maximum(moments, np.finfo(float).tiny)


def binomial_chances(
    controls: int,
    treated: int,
    baseline: float,
    effect: float,
    margin: float,
    k: float,
    null_is_true: bool,
) -> tuple[float, float]:
    """Sum over the outcomes. With no controls, the baseline is taken as known."""
    if effect < margin:
        baseline, effect, margin = 1 - baseline, -effect, -margin
    raised, rival = baseline + effect, baseline + margin
    log_odds_ratios = logit([raised, rival]) - logit(baseline)
    control_events = likely_counts(controls, baseline)
    at_least = _upper_tail(np.append(control_events, control_events[-1] + 1), controls, baseline)
    mass = -np.diff(at_least)

    def log_ratio(events: Floats) -> Floats:
        if not controls:
            slope = logit(raised) - logit(rival)
            return events * slope + treated * math.log((1 - raised) / (1 - rival))
        ours, theirs = (
            _two_sample_profile(control_events, controls, events, treated, value)
            for value in log_odds_ratios
        )
        return ours - theirs

    threshold = math.log(k) * (1 - _ROUNDING)
    shape, chance = control_events.shape, rival if null_is_true else raised
    wins_from = _first_count(lambda events: log_ratio(events) >= threshold, treated, shape)
    loses_below = _first_count(lambda events: log_ratio(events) > -threshold, treated, shape)
    alternative = float(mass @ _upper_tail(wins_from, treated, chance))
    null = float(mass @ _upper_tail(treated + 1 - loses_below, treated, 1 - chance))
    return (alternative, null) if null_is_true else (null, alternative)


def binomial_distance(
    controls: int, treated: int, baseline: float, true: float, false: float
) -> float:
    """Return the z against the `false` effect, where the counts are those that are expected."""
    chances = baseline + np.array([true, false])
    events = treated * chances[0]
    if controls:
        logs = [
            _two_sample_profile(np.array(controls * baseline), controls, events, treated, value)
            for value in logit(chances) - logit(baseline)
        ]
    else:
        logs = events * np.log(chances) + (treated - events) * np.log1p(-chances)
    # Rounding can leave no difference, if the two effects are all but equal.
    return math.sqrt(2 * max(float(logs[0] - logs[1]), _ROUNDING))


def _two_sample_profile(
    x: Floats, controls: int, y: Floats, treated: int, log_odds_ratio: float
) -> Floats:
    """Return an odds ratio's log-likelihood, for x events in the controls and y in the treated."""
    events, total = x + y, controls + treated
    # The best odds for the controls make the expected events equal the observed: a quadratic.
    odds_ratio = math.exp(log_odds_ratio)
    a = odds_ratio * (total - events)
    b = controls - events + odds_ratio * (treated - events)
    root = np.sqrt(b**2 + 4 * a * events)
    with np.errstate(divide="ignore", invalid="ignore"):
        intercept = np.log(np.where(b > 0, 2 * events / (b + root), (root - b) / (2 * a)))
    slope = intercept + log_odds_ratio
    fitted = xlogy(x, expit(intercept)) + xlogy(controls - x, expit(-intercept))
    return fitted + xlogy(y, expit(slope)) + xlogy(treated - y, expit(-slope))


def likely_counts(n: int, chance: float) -> Floats:
    """Return the counts that hold all of a binomial distribution but for rounding error."""
    reach = _REACH * math.sqrt(n * chance * (1 - chance)) + 20  # The 20 covers a skewed tail.
    return np.arange(max(math.floor(n * chance - reach), 0), min(n * chance + reach, n) + 1.0)


def _upper_tail(count: Floats, n: int, chance: float) -> Floats:
    """Return the binomial probability of `count` or more."""
    inner = betainc(np.maximum(count, 1), np.maximum(n + 1 - count, 1), chance)
    return np.where(count <= 0, 1.0, np.where(count > n, 0.0, inner))


def _first_count(reached: Callable[[Floats], Bools], n: int, shape: tuple[int, ...]) -> Floats:
    """Return the first count from 0 to n at which a rising condition holds, or else n + 1."""
    first = np.zeros(shape)
    for power in range((n + 1).bit_length() - 1, -1, -1):
        probe = first + 2**power - 1
        first += 2**power * ((probe <= n) & ~reached(np.minimum(probe, n)))
    return first
