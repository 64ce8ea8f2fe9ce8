"""Features with next to no counts say nothing in favour of their nulls."""

import numpy as np
import pandas as pd
import statsmodels.api as sm

import likelihoodist as lk


def test_sparse_features_that_all_changed_are_not_graded_as_unchanged():
    samples = pd.DataFrame({"t": [0, 1] * 4})
    means = np.outer(1 + samples["t"], np.repeat([200.0, 0.3], 500))
    counts = pd.DataFrame(np.random.default_rng(0).poisson(means)).add_prefix("g")
    res = lk.scan("feature ~ t", samples, features=counts, model=sm.Poisson, exposure=1)
    table = res.fuse().feature_table()
    assert (table["grade"][:500] == "strong").all()
    assert not table["grade"].str.contains("against").any()

    # Even where their weight favours the null, as it does if each effect is taken to be unlikely.
    fused = res.fuse(count_loglike=-5.0 * np.arange(table["log_w"].count() + 1))
    table = fused.feature_table()
    lowest = table["log_w"].idxmin()
    assert table.loc[lowest, "log_w"] < -np.log(8)
    assert table.loc[lowest, "grade"] == fused.weigh(f"{lowest} != 0").grade == "weak"
