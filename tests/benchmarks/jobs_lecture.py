"""The basic analyses, and what statsmodels users ask of a fit. `speed.py` says what a job is."""

import numpy as np
import pandas as pd
import statsmodels.api as sm
from peers import best_time
from scipy import special, stats

import likelihoodist as lk


def largest_gap(ours, theirs):
    return np.abs(np.ravel(ours) - np.ravel(theirs)).max()


def welch(rng, size):
    x, y = rng.normal(size=(2, int(1e6 * size)))

    def peer():
        return stats.ttest_ind(x, y, equal_var=False).confidence_interval()

    peers = [("SciPy ttest_ind", 1, lambda: best_time(peer), largest_gap, 1e-9)]
    return lambda: lk.two_means(x, y).conf_int(), peers


def logit_diagnostics(rng, size):
    data = pd.DataFrame(rng.normal(size=(int(1e5 * size), 3)), columns=list("abc"))
    data["y"] = rng.binomial(1, special.expit(data["a"]))

    def ask(fit):
        frame = fit.get_prediction().summary_frame()
        return [fit.prsquared, fit.resid_pearson.iloc[0], *frame.iloc[0]]

    def peer():
        return ask(sm.Logit.from_formula("y ~ a + b + c", data).fit(disp=0))

    peers = [("statsmodels", 1, lambda: best_time(peer), largest_gap, 1e-6)]
    return lambda: ask(lk.evidence("y ~ a + b + c", data, model=sm.Logit)), peers


JOBS = [welch, logit_diagnostics]
