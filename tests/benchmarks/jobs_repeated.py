"""Scans of repeated measures, and with a weight for each value. `speed.py` says what a job is."""

import numpy as np
import pandas as pd
import statsmodels.api as sm
from jobs_scans import estimate_gap
from peers import in_r
from repeated_rates import FORMULA, study

import likelihoodist as lk


def repeated_scan(rng, size):
    count = int(12_000 * size)
    samples, values = study(rng, [3] * 8, rng.uniform(0, 0.9, count))

    def ours():
        return lk.scan(FORMULA, samples, features=values, term="group").feature_table()

    def gap(table, theirs):  # In a balanced design no correlation changes the estimates.
        return estimate_gap(table, theirs[:count])

    peer = "duplicateCorrelation", 10, lambda: in_r("duplicate_correlation", samples, values)
    return ours, [(*peer, gap, 1e-8)]


def weighted_scan(rng, size, prior="constant"):
    samples = pd.DataFrame({"group": np.arange(24) % 2, "age": rng.normal(size=24)})
    count = int(12_000 * size)
    weights = rng.lognormal(0, 0.5, (24, count)) * rng.lognormal(1, 1, count)
    values = rng.normal(size=weights.shape) * np.sqrt(6 / rng.chisquare(6, count) / weights)

    def ours():
        options = {"model": sm.WLS, "weights": weights, "moderate": True, "prior": prior}
        res = lk.scan("feature ~ group + age", samples, features=values, term="group", **options)
        return res.feature_table()

    def gap(table, theirs):
        return np.abs(np.log(table["pvalue"] / theirs)).max()

    peer = (
        "weighted limma",
        4,
        lambda: in_r("weighted_limma", samples, np.hstack([values, weights])),
    )
    return ours, [(*peer, gap if prior == "constant" else None, 1e-6)]


def weighted_trend_scan(rng, size):
    return weighted_scan(rng, size, "trend")


JOBS = [repeated_scan, weighted_scan, weighted_trend_scan]
