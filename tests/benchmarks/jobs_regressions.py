"""One regression with its intervals. `speed.py` says what a job is.

The peers give plain profile intervals, as ``adjust=False`` does. The default ones cost more, since
they also need the score statistic at each end.
"""

import numpy as np
import pandas as pd
import statsmodels.api as sm
from peers import best_time, end_gap, in_r, minos, predictors
from scipy.special import expit
from statsmodels.miscmodels.ordinal_model import OrderedModel

import likelihoodist as lk


def logistic(rng, size, rows=50_000, columns=20):
    data, right, eta = predictors(rng, int(rows * size), columns - 1)
    data["y"] = rng.binomial(1, expit(eta - 0.5))
    peers = [
        ("R glm, confint", 100 if rows > 1000 else 4, lambda: in_r("logistic", data), end_gap, 2e-3)
    ]
    if rows > 1000:
        peers.insert(0, ("iminuit MINOS", 6, lambda: minos(data), end_gap, 1e-2))
    return lambda: lk.evidence(f"y ~ {right}", data, model=sm.Logit, adjust=False).conf_int(), peers


def default_logistic(rng, size):
    data, right, eta = predictors(rng, int(50_000 * size), 19)
    data["y"] = rng.binomial(1, expit(eta - 0.5))
    peer = ("R glm, confint", 2, lambda: in_r("logistic", data), end_gap, 2e-3)
    return lambda: lk.evidence(f"y ~ {right}", data, model=sm.Logit).conf_int(), [peer]


def small_logistic(rng, size):
    return logistic(rng, size, 300, 8)


def mixed(rng, size):
    groups = np.repeat(np.arange(int(50 * size)), 8)
    x, (level, slope) = (
        rng.normal(size=len(groups)),
        rng.normal(size=(2, groups.max() + 1))[:, groups],
    )
    data = pd.DataFrame(
        {"g": groups, "x": x, "y": 1 + level + (0.5 + 0.6 * slope) * x + rng.normal(size=len(x))}
    )

    def ours():
        res = lk.evidence(
            "y ~ x", data, model=sm.MixedLM, groups="g", re_formula="~x", adjust=False
        )
        return res.conf_int(cols=["Intercept", "x"])

    return ours, [("lme4 confint", 2, lambda: in_r("mixed", data), end_gap, 2e-3)]


def cox(rng, size):
    data, right, eta = predictors(rng, int(20_000 * size), 5)
    data["time"], data["died"] = (
        np.ceil(500 * rng.exponential(np.exp(-eta))),
        rng.binomial(1, 0.7, len(data)),
    )

    def ours():
        return lk.evidence(
            f"time ~ {right}", data, model=sm.PHReg, status="died", ties="efron"
        ).conf_int()

    return ours, [("R coxph refits", 2, lambda: in_r("cox", data), end_gap, 1e-3)]


def ordinal(rng, size):
    data, right, eta = predictors(rng, int(20_000 * size), 5)
    data["level"] = np.digitize(eta + rng.logistic(size=len(data)), [-2, -0.5, 0.5, 2])

    def ours():
        return lk.evidence(f"level ~ {right}", data, model=OrderedModel, distr="logit").conf_int()[
            :5
        ]

    return ours, [("R polr, confint", 2, lambda: in_r("ordinal", data), end_gap, 1e-2)]


def panel(rng, size, units=26_300, years=8):
    """Two-way fixed effects with clustered errors. pyfixest's are not corrected for leverage."""
    import pyfixest

    units = int(units * size)
    data, right, eta = predictors(rng, units * years, 2)
    data["unit"], data["year"] = np.divmod(np.arange(len(data)), years)
    data["policy"] = 1.0 * (data["year"] >= rng.integers(2, years + 4, units)[data["unit"]])
    data["y"] = eta + rng.normal(size=units)[data["unit"]] + rng.normal(size=len(data))
    data, formula = data[rng.random(len(data)) < 0.95], f"y ~ policy + {right}"

    def ours():
        clustered = {"cov_type": "cluster", "cov_kwds": {"groups": "unit"}}
        return lk.evidence(formula, data, absorb=["unit", "year"], **clustered).conf_int()

    def theirs():
        fit = pyfixest.feols(f"{formula} | unit + year", data, vcov={"CRV1": "unit"})
        return fit.confint().to_numpy()

    return ours, [("pyfixest", 1, lambda: best_time(theirs), end_gap, 1e-2)]


def small_panel(rng, size):
    return panel(rng, size, 1_580)


JOBS = [logistic, default_logistic, small_logistic, mixed, cox, ordinal, panel, small_panel]
