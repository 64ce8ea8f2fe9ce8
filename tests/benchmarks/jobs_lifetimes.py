"""Lifetimes and nonlinear curves, with their intervals. `speed.py` says what a job is."""

import numpy as np
import pandas as pd
import statsmodels.api as sm
from peers import end_gap, in_r, predictors

import likelihoodist as lk


def lifetimes(rng, rows):
    data, right, eta = predictors(rng, int(rows), 5)
    life, censoring = rng.weibull(1.5, len(data)) * np.exp(eta), rng.exponential(3, len(data))
    data["time"], data["died"] = np.minimum(life, censoring), 1 * (life < censoring)
    return data.assign(arm=np.arange(len(data)) % 2), right


def largest_gap(ours, theirs):
    return np.abs(np.ravel(ours, order="F") - theirs).max()


def weibull(rng, size):
    data, right = lifetimes(rng, 20_000 * size)

    def ours():
        res = lk.evidence(f"time ~ {right}", data, model=lk.models.Weibull, status="died")
        return res.conf_int()[1:-1]

    return ours, [("R survreg refits", 2, lambda: in_r("weibull", data), end_gap, 1e-3)]


def survival_bands(rng, size, rows=100_000):
    # We tie times within one part in 10⁹. After rounding, R finds the same ties.
    data = lifetimes(rng, rows * size)[0].round({"time": 7})

    def ours():
        return lk.kaplan_meier("time ~ arm", data, status="died").survival_table()["survival"]

    return ours, [("R survfit", 2, lambda: in_r("survival_bands", data), largest_gap, 1e-9)]


def small_survival_bands(rng, size):
    return survival_bands(rng, size, 1000)


def restricted_means(rng, size):
    data = lifetimes(rng, 100_000 * size)[0]

    def ours():
        res = lk.kaplan_meier("time ~ arm", data, status="died").rmst(2)
        res.support_int()
        return res.params[:2]

    return ours, [("R survfit", 2, lambda: in_r("restricted_means", data), largest_gap, 1e-9)]


def cox_job(name, peer, read):
    """Fit 100,000 rows, and read something from the fit."""

    def job(rng, size):
        data, right = lifetimes(rng, 100_000 * size)

        def ours():
            return read(lk.evidence(f"time ~ {right}", data, model=sm.PHReg, status="died"), data)

        return ours, [(peer, 2, lambda: in_r(name, data), largest_gap, 1e-5)]

    job.__name__ = name
    return job


def chances(res, data):
    prediction = res.get_prediction(data[:2], time=[0.5, 1, 2])
    prediction.support_int()
    return prediction.predicted_mean.T


COX = [
    cox_job("cox_fit", "R coxph", lambda res, _: res.bse),
    cox_job("cox_chances", "R coxph, survfit", chances),
    cox_job("cox_check", "R coxph, cox.zph", lambda res, _: np.log(res.check_ph()["chi2"])),
]


def nonlinear(rng, size, rows=20_000):
    dose = np.exp(rng.uniform(-3, 3, int(rows * size)))
    data = pd.DataFrame({"dose": dose, "y": rng.normal(1 + 4 / (1 + (0.8 / dose) ** 1.3), 0.3)})
    formula = "y ~ low + rise / (1 + (half / dose)^slope)"
    start = {"low": 0.5, "rise": 3, "half": 1, "slope": 1}

    def ours():
        return lk.evidence(formula, data, model=lk.models.Nonlinear, start=start).conf_int()

    return ours, [("R nls, confint", 2, lambda: in_r("nonlinear", data), end_gap, 2e-3)]


def small_nonlinear(rng, size):
    return nonlinear(rng, size, 60)


JOBS = [weibull, survival_bands, small_survival_bands, restricted_means, *COX]
JOBS += [nonlinear, small_nonlinear]
