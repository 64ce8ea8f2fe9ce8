"""The weight that allows repeated looks, and the interval that holds at all of them.

The profile likelihood L is averaged over effects that are normal about the null. For a true
likelihood, that average over L at the true value is a martingale with mean 1, so the chance that it
ever reaches k is at most 1/k (Robbins, 1970). At the null the ratio is the weight, and the values
at which it is below k are the interval. That is a support interval, at k over the average.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from likelihoodist._errors import FitError
from likelihoodist._evidence.common.features import Status
from likelihoodist._evidence.regression.estimands import Estimand, EstimandFeatures
from likelihoodist._evidence.regression.fitted_model import FittedModel
from likelihoodist._evidence.regression.profiles import profile_function
from likelihoodist._types import Floats

# A likelihood whose log is this near a parabola at the nodes of a short Gauss-Hermite rule needs no
# others. That saves two thirds of the refits in large samples, where they are slow.
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(7)
_NEARLY_NORMAL = 0.05
# Otherwise the trapezoid rule is exact to many digits for a smooth bell. Its nodes are even in t,
# and lie sinh(t / 4) * 4 spreads from the centre, so that a few more reach a t's long tails.
_STRETCH, _FIRST_STEP, _FIRST_REACH = 4.0, 0.5, 10
_TAIL = 1e-6  # The share of the average that may lie beyond the nodes. Losing it lowers a weight.
# Halving the step about squares the error for a smooth profile. For one that is cut off at a bound
# it only halves the error, so the last halving has to change the log by less than `_ROUGH`.
_SETTLED, _ROUGH, _MOST_HALVINGS = 1e-3, 1e-2, 7


@dataclass(frozen=True)
class Look:
    """What one look shows. If it has no weight, the `reason` may say more than the status."""

    nobs: float
    status: Status
    estimate: float = np.nan
    lower: float = np.nan
    upper: float = np.nan
    log_w: float = np.nan
    reason: str = ""


def log_average(
    log_ratios: Callable[[Floats], Floats], estimate: float, se: float, null: float, effect: float
) -> float:
    """Return the log of a relative likelihood's mean over N(null, effect ** 2).

    `log_ratios` gives its falls from the maximum. `se` only guides the choice of nodes.
    """
    spread = se * effect / np.hypot(se, effect)
    centre = null + (estimate - null) * (spread / se) ** 2 if np.isfinite(estimate) else null
    x = centre + spread * _NODES
    excess = (_NODES**2 - ((x - null) / effect) ** 2) / 2 - log_ratios(x)
    if np.ptp(excess) < _NEARLY_NORMAL:
        shares = _WEIGHTS / _WEIGHTS.sum() * spread / effect
        return min(float(np.logaddexp.reduce(excess + np.log(shares))), 0.0)

    def nodes(t: Floats) -> Floats:
        return centre + spread * _STRETCH * np.sinh(t / _STRETCH)

    def log_sum(t: Floats, falls: Floats, step: float) -> float:
        terms = np.log(np.cosh(t / _STRETCH)) - falls - ((nodes(t) - null) / effect) ** 2 / 2
        return float(
            np.logaddexp.reduce(terms) + np.log(step * spread / effect / np.sqrt(2 * np.pi))
        )

    def more(new: Floats) -> tuple[Floats, Floats]:
        order = np.argsort(both := np.append(t, new))
        return both[order], np.append(falls, log_ratios(nodes(new)))[order]

    step, sides = _FIRST_STEP, np.array([-1, 1])
    t = step * np.arange(-_FIRST_REACH, _FIRST_REACH + 1)
    falls = log_ratios(nodes(t))
    while True:
        # Beyond an outermost node, the likelihood is no higher than there, unless it peaks there.
        ends = nodes(t[[0, -1]])
        least_fall = np.where(sides * (estimate - ends) > 0, 0, falls[[0, -1]])
        tails = special.log_ndtr(sides * (null - ends) / effect) - least_fall
        if not (is_short := tails > log_sum(t, falls, step) + np.log(_TAIL)).any():
            break
        further = t[[0, -1]] + sides * step * np.arange(1, 5)[:, None]
        t, falls = more(further[:, is_short].ravel())

    coarse, fine = log_sum(t[::2], falls[::2], 2 * step), log_sum(t, falls, step)
    for _ in range(_MOST_HALVINGS):
        if not abs(fine - coarse) > _SETTLED:
            break
        t, falls = more(t[:-1] + (step := step / 2))
        coarse, fine = fine, log_sum(t, falls, step)
    if not abs(fine - coarse) < _ROUGH:
        raise FitError("The likelihood could not be averaged. Check the units of `effect`.")
    return min(fine, 0.0)


def weigh_look(
    fitted: FittedModel, estimand: Estimand, null: float, effect: float, log_k: float
) -> Look:
    """Weigh a linear estimand against its null, and find the interval at the level `log_k`."""
    regression, quantity = fitted.regression, estimand.known
    features, nobs = EstimandFeatures(regression, [estimand]), fitted.fit.likelihood.nobs
    estimate, status = float(features.estimate[0]), Status(features.status[0])
    if not features.testable[0]:
        return Look(nobs, status, estimate)
    if obstacle := features.obstacle(0, null):
        return Look(nobs, obstacle, estimate)
    se = features.se[0] if 0 < features.se[0] < np.inf else quantity.unit
    log_ratios = profile_function(regression, quantity)
    average = log_average(log_ratios, estimate, se, null, effect)
    (lower,), (upper,) = fitted.interval_ends([estimand], log_k - average)
    return Look(nobs, status, estimate, lower, upper, average + log_ratios(np.array([null]))[0])
