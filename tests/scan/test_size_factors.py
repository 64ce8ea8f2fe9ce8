"""Size factors against the depths that counts were simulated with."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import sparse

import likelihoodist as lk


def simulate(n_samples, mean, effects, *, deeper=1.0):
    """Return counts of dispersion 0.3, their depths, and the group in which effects are 4-fold."""
    rng = np.random.default_rng(0)
    treated = np.arange(n_samples) % 2 == 1
    depths = rng.lognormal(0, 0.5, n_samples) * np.where(treated, deeper, 1)
    means = np.outer(depths, mean * rng.lognormal(-0.5, 1, len(mean)))
    means[treated, :effects] *= 4
    return rng.poisson(means * rng.gamma(1 / 0.3, 0.3, means.shape)), depths, treated


def log_bias(factors, depths, treated):
    ratios = factors / depths
    return np.log(ratios[treated].mean() / ratios[~treated].mean())


def test_bulk_counts_get_the_median_of_ratios():
    _, counts = lk.datasets.load_marioni()
    logs = np.log(counts.loc[:, (counts > 0).all()])
    assert_allclose(lk.size_factors(counts), np.exp((logs - logs.mean()).median(axis=1)))


def test_one_feature_without_zeros_does_not_set_the_depths():
    counts, _, treated = simulate(100, np.array([300, *[0.4] * 499]), effects=1)
    assert np.flatnonzero((counts > 0).all(axis=0)).tolist() == [0]
    res = lk.scan(
        "feature ~ treated",
        {"treated": treated},
        features=counts,
        model=sm.NegativeBinomial,
        exposure=lk.size_factors(counts),
    )
    assert np.flatnonzero(res.fuse().feature_table()["log_w"] >= np.log(8)).tolist() == [0]


@pytest.mark.parametrize(
    ("n_samples", "n_features", "mean", "effects", "deeper"),
    [(200, 500, 0.5, 0, 4), (200, 500, 1, 50, 1), (200, 500, 1, 150, 3), (6, 4000, 1, 0, 4)],
)
def test_sparse_factors_follow_depth_and_not_effects(n_samples, n_features, mean, effects, deeper):
    counts, depths, treated = simulate(n_samples, np.full(n_features, mean), effects, deeper=deeper)
    factors = lk.size_factors(sparse.csr_array(counts))
    # The standard error of the bias is about 0.012. Plain totals are out by 0.26 with 50 effects.
    assert abs(log_bias(factors, depths, treated)) < 0.04
    assert np.polyfit(np.log(depths), np.log(factors), 1)[0] == pytest.approx(1, abs=0.03)
    assert np.log(factors).mean() == pytest.approx(0, abs=1e-12)


def test_wild_and_missing_counts_leave_a_sample_its_depth():
    counts = simulate(100, np.full(600, 1.0), 0)[0].astype(float)
    clean = lk.size_factors(counts)
    counts[0, 5] = 1e6
    counts[1, ::3] = np.nan
    assert_allclose(lk.size_factors(counts), clean, rtol=0.1)


def test_an_empty_sample_is_named():
    counts = pd.DataFrame([[1, 0, 2], [0, 0, 0], [0, 3, 1]], ["a", "b", "c"])
    with pytest.raises(lk.InputError, match="no counts in the sample 'b'"):
        lk.size_factors(counts)


@pytest.mark.parametrize("deeper", [1.2, 1.05, 1 / 1.05])
def test_a_slightly_deeper_group_needs_an_exposure(deeper):
    rng, data = np.random.default_rng(0), {"t": np.arange(12) % 2, "x": np.arange(12) // 2 % 2}
    mean = np.exp(rng.normal(6, 1, 500)) * deeper ** data["t"][:, None]
    options = {"features": rng.poisson(mean * rng.gamma(100, 0.01, mean.shape))}
    options |= {"model": sm.Poisson, "moderate": False}
    for formula in ("feature ~ t", "feature ~ x"):
        with pytest.raises(lk.InputError, match="total counts differ"):
            lk.scan(formula, data, **options)
    allowed = lk.scan("feature ~ t + x", data, term="x", **options)
    with pytest.raises(lk.InputError, match="total counts differ"):
        allowed.with_term("t")


@pytest.mark.parametrize(("n_samples", "mean"), [(6, 100), (40, 100), (40, 0.5)])
def test_real_effects_at_equal_depths_need_no_exposure(n_samples, mean):
    rng, t = np.random.default_rng(1), np.arange(n_samples) % 2
    means = mean * rng.lognormal(0, 1, 500) * 4.0 ** np.outer(t, np.arange(500) < 50)
    counts = rng.poisson(means * rng.gamma(10, 0.1, means.shape))
    res = lk.scan("feature ~ t", {"t": t}, features=counts, model=sm.Poisson, moderate=False)
    assert res.params[:50].median() == pytest.approx(np.log(4), abs=0.2)
