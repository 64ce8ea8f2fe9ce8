"""The sort of many values, and the q-values that use it."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from likelihoodist._evidence.common.multiplicity import qvalues, sorted_with_order


def test_values_that_differ_in_their_last_bits_are_sorted_exactly():
    rng = np.random.default_rng(0)
    close = rng.choice([-1.0, 3.0], 40_000) * (1 + 1e-15 * rng.integers(1000, size=40_000))
    extreme = np.repeat([0.0, -0.0, 5e-324, -5e-324, np.inf, -np.inf, np.finfo(float).max], 50)
    values = rng.permutation(np.concatenate([close, extreme, rng.normal(size=30_000)]))
    ascending, order = sorted_with_order(values)
    assert_array_equal(ascending, np.sort(values))
    assert_array_equal(values[order], ascending)
    assert_array_equal(np.sort(order), np.arange(len(values)))


def test_many_qvalues_agree_with_scipy():
    pvalues = np.random.default_rng(1).beta(0.5, 1, 70_000).round(5)
    pvalues[::9] = np.nan
    found, tested = qvalues(pvalues), ~np.isnan(pvalues)
    assert_allclose(found[tested], stats.false_discovery_control(pvalues[tested]), 1e-14)
    assert np.isnan(found[~tested]).all()
