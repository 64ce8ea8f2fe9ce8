"""Mixed models with all their intervals. `speed.py` says what a job is."""

import numpy as np
import statsmodels.api as sm
from peers import end_gap, in_r, predictors
from scipy.special import expit

import likelihoodist as lk


def grouped(rng, size):
    """Four predictors, and two factors with ten rows for each level."""
    data, right, eta = predictors(rng, int(2000 * size), 4)
    levels = len(data) // 10
    data["g"], data["h"] = rng.integers(levels, size=(2, len(data)))
    first, second = rng.normal(size=(2, levels))
    return data, right, eta + first[data["g"]], 0.7 * second[data["h"]]


def random_intercept(rng, size):
    data, right, eta, _ = grouped(rng, size)
    data["y"] = rng.binomial(1, expit(eta - 0.5))

    def ours():
        return lk.evidence(f"y ~ {right} + (1 | g)", data, model=sm.Logit).conf_int()

    # glmmTMB has only Laplace's approximation, which moves the variance by a tenth of its interval.
    return ours, [("glmmTMB uniroot", 20, lambda: in_r("random_intercept", data), end_gap, 0.15)]


def crossed(rng, size):
    data, right, eta, other = grouped(rng, size)
    data["y"] = rng.normal(eta + other)

    def ours():
        res = lk.evidence(f"y ~ {right} + (1 | g) + (1 | h)", data)
        return np.vstack([res.conf_int(), res.profile("scale").support_int(np.exp(1.9207294))])

    return ours, [("lme4 confint", 5, lambda: in_r("crossed", data), end_gap, 5e-3)]


JOBS = [random_intercept, crossed]
