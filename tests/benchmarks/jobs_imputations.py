"""Regressions on 20 imputations, with all their intervals. `speed.py` says what a job is."""

import numpy as np
import pandas as pd
import statsmodels.api as sm
from imputation_rates import normal_imputations
from peers import in_r

import likelihoodist as lk


def _job(name, rng, size, respond, **options):
    count = int(500 * size)
    data = pd.DataFrame(rng.normal(size=(count, 4)), columns=list("xuvw"))
    data["y"] = respond(0.5 * data["x"] + 0.3 * data["u"])
    frames = normal_imputations(rng, data, "x", data.drop(columns="x"), m=20)
    long = pd.concat([frame.assign(imputation=i) for i, frame in enumerate(frames)])

    def ours():
        res = lk.evidence("y ~ x + u + v + w", frames, **options)
        return res.params, res.bse, res.pvalues, res.conf_int()

    def gap(answer, theirs):
        return np.abs(answer[3].to_numpy().ravel("F") - theirs).max()

    # A logistic model's intervals are profiles here, and Wald's there.
    most = 0.02 if options else 1e-3
    return ours, [("mice with, pool, summary", 2, lambda: in_r(name, long), gap, most)]


def imputed_linear(rng, size):
    return _job("imputed_linear", rng, size, rng.normal)


def imputed_logistic(rng, size):
    def respond(eta):
        return 1 * (rng.logistic(size=len(eta)) < eta)

    return _job("imputed_logistic", rng, size, respond, model=sm.Logit)


JOBS = [imputed_linear, imputed_logistic]
