"""Lifetimes and nonlinear curves, with their intervals. `speed.py` says what a job is."""

import numpy as np
import pandas as pd
from peers import end_gap, in_r, predictors

import likelihoodist as lk


def weibull(rng, size):
    data, right, eta = predictors(rng, int(20_000 * size), 5)
    life, censoring = rng.weibull(1.5, len(data)) * np.exp(eta), rng.exponential(3, len(data))
    data["time"], data["died"] = np.minimum(life, censoring), 1 * (life < censoring)

    def ours():
        res = lk.evidence(f"time ~ {right}", data, model=lk.models.Weibull, status="died")
        return res.conf_int()[1:-1]

    return ours, [("R survreg refits", 2, lambda: in_r("weibull", data), end_gap, 1e-3)]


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


JOBS = [weibull, nonlinear, small_nonlinear]
