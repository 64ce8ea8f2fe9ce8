"""Mixed models with all their intervals. `speed.py` says what a job is."""

import numpy as np
import statsmodels.api as sm
from peers import end_gap, in_r, predictors
from scipy.special import expit
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel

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


def slopes_job(name, peer, data, right, **options):
    """The intervals of the slopes, on which the two agree but for the groups and the quadrature."""

    def ours():
        res = lk.evidence(f"y ~ {right} + (1 | g)", data, **options)
        return res.conf_int().loc[right.split(" + ")]

    return ours, [(peer, 2, lambda: in_r(name, data), end_gap, 0.02)]


def mixed_ordinal(rng, size):
    data, right, eta, _ = grouped(rng, size / 4)
    data["y"] = np.digitize(eta + rng.logistic(size=len(data)), [-1.5, 0, 1.5])
    return slopes_job(
        "mixed_ordinal", "clmm refits", data, right, model=OrderedModel, distr="logit"
    )


def mixed_inflated(rng, size):
    data, right, eta, _ = grouped(rng, size / 4)
    data["y"] = rng.negative_binomial(np.exp(1.5 + eta / 2) / 2, 1 / 3) * (
        rng.random(len(data)) > 0.25
    )
    options = {"model": sm.ZeroInflatedNegativeBinomialP, "p": 1}
    return slopes_job("mixed_inflated", "glmmTMB uniroot", data, right, **options)


def mixed_gamma(rng, size):
    data, right, eta, _ = grouped(rng, size / 4)
    data["y"] = rng.gamma(3, np.exp(eta / 2))
    options = {"model": sm.GLM, "family": sm.families.Gamma(sm.families.links.Log())}
    return slopes_job("mixed_gamma", "glmmTMB uniroot", data, right, **options)


def mixed_beta(rng, size):
    data, right, eta, _ = grouped(rng, size / 4)
    data["y"] = rng.beta(15 * expit(eta / 2), 15 * expit(-eta / 2))
    return slopes_job("mixed_beta", "glmmTMB uniroot", data, right, model=BetaModel)


JOBS = [random_intercept, crossed, mixed_ordinal, mixed_inflated, mixed_gamma, mixed_beta]
