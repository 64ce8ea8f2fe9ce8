"""A meta-regression with all its intervals. `speed.py` says what a job is."""

import numpy as np
import pandas as pd
from peers import in_r

import likelihoodist as lk


def meta_regression(rng, size):
    """Estimates are compared, since metafor's `confint` gives another kind of interval."""
    count = int(50 * size)
    data = pd.DataFrame({"x": rng.normal(size=count), "se": rng.uniform(0.1, 0.5, count)})
    data["y"] = rng.normal(0.2 + 0.3 * data["x"], np.hypot(data["se"], 0.3))

    def ours():
        res = lk.from_estimates(data["y"], data["se"]).pool("~ x", data)
        return res.params, res.conf_int()

    def gap(answer, theirs):
        return np.abs(answer[0] - theirs).max()

    return ours, [("metafor rma, confint", 5, lambda: in_r("meta_regression", data), gap, 1e-4)]


JOBS = [meta_regression]
