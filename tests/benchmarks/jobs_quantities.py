"""Quantities of a regression. `speed.py` says what a job is."""

import numpy as np
import pandas as pd
from peers import end_gap, in_r
from scipy.special import expit
from statsmodels.discrete.discrete_model import Logit

import likelihoodist as lk


def pairwise_contrasts(rng, size):
    rows = int(2_000 * size)
    data = pd.DataFrame({"a": rng.integers(10, size=rows), "b": rng.integers(3, size=rows)})
    data["y"] = rng.normal(0.1 * data["a"])

    def ours():
        return lk.evidence("y ~ C(a) * C(b)", data).contrasts("a").conf_int()

    return ours, [("emmeans", 5, lambda: in_r("pairwise_contrasts", data), end_gap, 1e-6)]


def risk_difference(rng, size):
    """The peer's interval is Wald's, so the two agree only roughly."""
    rows = int(1_000 * size)
    data = pd.DataFrame({"trt": np.arange(rows) % 2, "age": rng.normal(size=rows)})
    data["y"] = rng.binomial(1, expit(0.4 * data["trt"] + data["age"]))

    def ours():
        return lk.evidence("y ~ trt + age", data, model=Logit).effects("trt").conf_int()

    return ours, [("emmeans, Wald", 5, lambda: in_r("risk_difference", data), end_gap, 5e-2)]


JOBS = [pairwise_contrasts, risk_difference]
