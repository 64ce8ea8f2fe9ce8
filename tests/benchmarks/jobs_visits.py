"""A longitudinal trial's contrasts at each visit. `speed.py` says what a job is.

emmeans gives a gls fit Satterthwaite's intervals and not Kenward and Roger's, so the two agree
only roughly.
"""

from peers import end_gap, in_r
from visit_rates import AR1, US, trial

import likelihoodist as lk


def visit_contrasts(name, formula, data):
    def ours():
        return lk.evidence(formula, data).contrasts("arm", by="visit").conf_int()

    return ours, [("gls and emmeans", 2, lambda: in_r(name, data.dropna()), end_gap, 5e-2)]


def unstructured_visits(rng, size):
    return visit_contrasts("unstructured_visits", US, trial(rng, int(100 * size)))


def autoregressive_visits(rng, size):
    return visit_contrasts("autoregressive_visits", AR1, trial(rng, int(100 * size)))


JOBS = [unstructured_visits, autoregressive_visits]
