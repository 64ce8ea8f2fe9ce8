"""The interval of the true effect in a new study.

That effect is mean + tau z, where tau^2 is the sum of the variances at all levels. It is profiled
as any quantity is, with the likelihood exp(-z^2 / 2) for z. Among equal studies that gives the
exact t interval of prediction.
"""

from collections.abc import Sequence

import numpy as np
from scipy import optimize

from likelihoodist._errors import FitError
from likelihoodist._evidence.fits.fit import Fit
from likelihoodist._evidence.fits.quantity import Quantity
from likelihoodist._evidence.regression.intervals import Confidence, end_drop, support_sets
from likelihoodist._evidence.regression.log_ratios import Regression
from likelihoodist._evidence.regression.profiles import adjustment_of
from likelihoodist._models.meta_analysis import PooledLikelihood
from likelihoodist._solvers.newton import Optimum
from likelihoodist._types import Floats

_ON_THE_EDGE = 1e-6  # A point that is no further outside a support region counts as inside.


def new_study_ends(
    regression: Regression, means: Sequence[Quantity], level: float | Confidence
) -> Floats:
    """Return a row with the lower and the upper end, for each of some means."""
    likelihood = regression.likelihood
    assert isinstance(likelihood, PooledLikelihood)
    spreads = [regression.quantity([(-1 - j, 1)]) for j in range(likelihood.n_taus)]
    sets = support_sets(regression, [*means, *spreads], level)
    ends = np.array([(s[0][0].value, s[-1][1].value) if s else (np.nan, np.nan) for s in sets])
    if not spreads:
        return ends
    ends, taus = ends[: len(means)], np.linalg.norm(ends[len(means) :], axis=0)
    if taus[1] == np.inf:
        return np.tile([-np.inf, np.inf], (len(means), 1))
    for mean, pair in zip(means, ends, strict=True):
        drop = float(end_drop(adjustment_of(regression, mean), level))
        for end, side in enumerate((-1, 1)):
            if np.isfinite(pair[end]):
                furthest = _furthest(regression.fit, mean, side, drop, taus)
                pair[end] = side * max(side * pair[end], furthest)  # That is the end at z = 0.
    return ends


def _furthest(fit: Fit, mean: Quantity, side: int, drop: float, taus: Floats) -> float:
    """Maximise side * mean + tau z, where z^2 / 2 and the likelihood's fall add to `drop`."""
    likelihood, unit = fit.likelihood, mean.unit + taus[1]
    assert isinstance(likelihood, PooledLikelihood)

    def loss(point: Floats) -> tuple[float, Floats]:
        u, z = point[:-1], point[-1]
        tau = float(np.linalg.norm(each := likelihood.taus(u)))
        gradient = np.append(side * mean.row, tau)
        gradient[likelihood.rank : -1] += z * likelihood.tau_unit * each / (tau or 1.0)
        return -(side * mean.row @ u + z * tau) / unit, -gradient / unit

    def slack(point: Floats) -> float:
        fall = fit.optimum.value - likelihood.objective(point[:-1])
        return drop - fall - point[-1] ** 2 / 2

    def slack_gradient(point: Floats) -> Floats:
        return np.append(likelihood.slope(point[:-1])[1], -point[-1])

    # The region can have a lobe at a small tau and another at a large one.
    found = [
        optimize.minimize(
            loss,
            np.append(likelihood.at_tau(taus[0] + share * np.ptp(taus)), np.sqrt(drop)),
            method="SLSQP",
            jac=True,
            constraints={"type": "ineq", "fun": slack, "jac": slack_gradient},
            options={"ftol": 1e-10, "maxiter": 200},
        )
        for share in (0.25, 0.75)
    ]
    inside = [search for search in found if search.success and slack(search.x) > -_ON_THE_EDGE]
    if not inside:
        raise FitError(
            "The prediction interval could not be found. The studies may say too little of tau: "
            "look at profile('tau')."
        )
    best = min(inside, key=lambda search: search.fun)
    fit.check(Optimum(best.x[:-1], likelihood.objective(best.x[:-1])))
    return float(side * mean.shift - best.fun * unit)
