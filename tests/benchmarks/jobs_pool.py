"""Meta-analyses with all their intervals. `speed.py` says what a job is."""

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


def multilevel_meta_analysis(rng, size):
    """Studies of 1 to 10 effects. The intervals of both standard deviations are compared too."""
    count = int(20 * size)
    study = np.repeat(np.arange(count), rng.integers(1, 11, count))
    data = pd.DataFrame({"study": study, "x": rng.normal(size=len(study))})
    data["se"] = rng.uniform(0.1, 0.5, len(study))
    true = 0.2 + 0.3 * data["x"] + rng.normal(0, 0.3, count)[study]
    data["y"] = rng.normal(true, np.hypot(data["se"], 0.2))

    def ours():
        res = lk.from_estimates(data["y"], data["se"]).pool("~ x + (1 | study)", data)
        return res.params, res.conf_int()

    def gap(answer, theirs):
        return np.abs(np.append(answer[0], answer[1][2:]) - theirs).max()

    peer = "metafor rma.mv, confint"
    return ours, [(peer, 3, lambda: in_r("multilevel_meta_analysis", data), gap, 1e-3)]


JOBS = [meta_regression, multilevel_meta_analysis]
