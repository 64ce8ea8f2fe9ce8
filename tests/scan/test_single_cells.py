"""Negative binomial scans of many sparse counts."""

import numpy as np
import pandas as pd
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import sparse

import likelihoodist as lk


def test_sparse_counts_agree_with_evidence():
    rng = np.random.default_rng(0)
    cells = pd.DataFrame({"group": np.arange(800) % 2, "size": rng.lognormal(0, 0.4, 800)})
    mean = np.outer(cells["size"], [0.02, 0.1, 0.3, 1, 5, 40, 3000, 1])
    shape = np.array([1, 0.2, 1e6, 2, 1e6, 1e3, 3e4, 1])  # Some are all but Poisson.
    counts = rng.negative_binomial(shape, shape / (shape + mean)).astype(float)
    counts[:, 0] = counts[:, 0] > 0  # It has no count to tally.
    counts[::7, -1] = np.nan
    options = {"model": sm.NegativeBinomial, "exposure": "size"}
    res = lk.scan("feature ~ group", cells, features=sparse.csr_array(counts), **options)
    for j, row in res.feature_table().iterrows():
        one = lk.evidence("feature ~ group", cells.assign(feature=counts[:, j]), **options)
        numbers = ["estimate", "se", "log_w", "pvalue"]
        expected = one.feature_table().loc["group", numbers]
        assert_allclose([*row[numbers], res.llf[j]], [*expected, one.llf], 1e-6, 1e-8)
