"""Shrunken effects, against posteriors that are summed on a fine grid."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import special, stats

import likelihoodist as lk
from likelihoodist._evidence.independent import likelihood_curves, shrinkage
from likelihoodist._evidence.independent.shrinkage import bins_and_components, prior_weights

GRID = np.sinh(np.linspace(-5, 5, 801))


@pytest.mark.parametrize("df", [None, 6])
def test_sparse_heavy_tailed_effects_do_nearly_as_well_as_under_the_true_prior(df):
    rng, noise = np.random.default_rng(0), stats.t(df) if df else stats.norm()
    effects = (rng.random(4000) < 0.1) * 3 * rng.standard_t(3, 4000)
    se = rng.uniform(0.5, 1.5, 4000)
    estimates = effects + se * noise.rvs(4000, random_state=rng)
    prior = 0.1 * stats.t.pdf(GRID, 3, scale=3) * np.gradient(GRID) + 0.9 * (GRID == 0)
    posterior = noise.pdf((estimates[:, None] - GRID) / se[:, None]) * prior
    best = posterior @ GRID / posterior.sum(axis=1)

    table = lk.from_estimates(estimates, se, df_resid=df).shrink()
    assert np.mean((table["estimate"] - effects) ** 2) < 1.15 * np.mean((best - effects) ** 2)
    called = table["lfsr"] < 0.05
    assert called.sum() > 30
    assert (np.sign(table["estimate"]) != np.sign(effects))[called].mean() <= 0.05
    assert ((table["lower"] <= effects) & (effects <= table["upper"])).mean() > 0.94


def test_counts_enter_with_their_own_likelihoods(monkeypatch):
    # Given their sum, two Poisson counts are binomial, and that is their profile likelihood.
    rng = np.random.default_rng(1)
    effects = (rng.random(150) < 0.5) * rng.normal(0, 2, 150)
    counts = rng.poisson(np.exp(rng.uniform(0, 4, 150) + np.outer([-0.5, 0.5], effects)))
    counts = counts[:, counts[0] != counts[1]]
    samples = pd.DataFrame({"g": [0, 1]})
    res = lk.scan("feature ~ g", samples, features=counts, model=sm.Poisson, exposure=1)
    assert np.isinf(res.params).sum() > 10

    seen = {}
    monkeypatch.setattr(
        shrinkage,
        "bins_and_components",
        lambda *a: seen.setdefault("bins", bins_and_components(*a)),
    )
    monkeypatch.setattr(
        shrinkage, "prior_weights", lambda a: seen.setdefault("weights", prior_weights(a))
    )
    table = res.shrink()
    (edges, components), weights = seen["bins"], seen["weights"]
    cuts = np.interp(np.arange(0, len(edges) - 0.999, 0.02), np.arange(len(edges)), edges)
    grid = np.append((cuts[1:] + cuts[:-1]) / 2, 0)
    prior = np.append(np.repeat(components @ weights[1:], 50) * np.diff(cuts), weights[0])
    grid, prior = np.sort(grid), prior[np.argsort(grid)]
    logs = counts.T @ special.log_expit(np.outer([-1, 1], grid))
    posterior = special.softmax(logs + np.log(prior + 1e-300), axis=1)
    lower, upper = (grid[(posterior.cumsum(axis=1) < p).sum(axis=1)] for p in (0.025, 0.975))
    lfsr = np.minimum(posterior @ (grid <= 0), posterior @ (grid >= 0))

    # The likelihoods are interpolated, which must cost only a small part of an interval's width.
    for name, exact in {"estimate": posterior @ grid, "lower": lower, "upper": upper}.items():
        assert (np.abs(table[name] - exact) <= 0.04 * (upper - lower) + 0.005).all()
    assert_allclose(table["lfsr"], lfsr, atol=0.015)
    assert_allclose(res.shrink(log2=True) * [np.log(2), np.log(2), np.log(2), 1], table)


@pytest.mark.parametrize("size", [1e3, 1e7, 1e12])
def test_an_effect_of_very_many_standard_errors_is_left_alone(size):
    estimates = np.append([size, -3 * size], np.random.default_rng(0).normal(size=200))
    table = lk.from_estimates(estimates, 1.0).shrink()[:2]
    expected = estimates[:2, None] + [0, -1.96, 1.96]
    assert_allclose(table[["estimate", "lower", "upper"]], expected, rtol=0, atol=0.05)
    assert (table["lfsr"] < 1e-9).all()


def test_the_mixture_weights_are_the_maximum():
    # With three kinds of feature that each fit one component alone, they are the shares.
    likelihoods = np.repeat(np.eye(3), [11, 79, 1], axis=0)
    assert_allclose(prior_weights(likelihoods), [0.2, 0.79, 0.01], rtol=1e-4)


def test_units_signs_order_and_one_huge_effect():
    rng = np.random.default_rng(2)
    estimates = np.append([1e6, np.nan], rng.standard_t(2, 200))
    table = lk.from_estimates(estimates, 1.0).shrink()
    other = lk.from_estimates(-1e-8 * estimates[::-1], 1e-8).fuse().shrink().iloc[::-1]
    assert_allclose(
        other * [-1e8, -1e8, -1e8, 1], table[["estimate", "upper", "lower", "lfsr"]], atol=1e-4
    )
    assert_allclose(table.iloc[0] - [1e6, 1e6, 1e6, 0], [0, -1.96, 1.96, 0], atol=0.02)
    assert table.iloc[1].isna().all()


def test_nulls_have_no_sure_sign():
    table = lk.from_estimates(np.random.default_rng(3).normal(size=1000), 1.0).shrink()
    assert table["lfsr"].min() > 0.3


def test_a_few_features_against_the_posterior_on_a_plain_grid():
    estimates = np.array([0.1, -0.4, 4.5, 2.8, 0.9, 6.0, -1.2, 3.3, 0.3, 1.9])
    se, grid = np.linspace(0.6, 1.5, 10), np.arange(-300, 401) / 20
    spread = np.hypot(stats.median_abs_deviation(estimates, scale="normal"), np.median(se))
    centres, scales = np.meshgrid(np.arange(-8, 12, 0.25), np.geomspace(0.06, 30, 30))
    chances = (
        stats.cauchy.pdf(centres, 0, spread) * stats.cauchy.pdf(scales, 0, 3 * spread) * scales
    )
    others = stats.t.pdf(grid, 3, centres.reshape(-1, 1), scales.reshape(-1, 1)) / 20
    likelihoods, posterior = stats.norm.pdf(estimates[:, None], grid, se[:, None]), 0
    for share, chance in [(0, 96), (0.25, 1), (0.5, 1), (0.75, 1), (0.9, 1)]:
        priors = share * (grid == 0) + (1 - share) * others
        own = likelihoods @ priors.T
        posterior += (chance * chances.ravel() * own.prod(axis=0) / own) @ priors * likelihoods
    posterior /= posterior.sum(axis=1, keepdims=True)
    table = lk.from_estimates(estimates, se).shrink()
    assert_allclose(table["estimate"], posterior @ grid, atol=0.02)
    ends = [grid[(posterior.cumsum(axis=1) < p).sum(axis=1)] for p in (0.025, 0.975)]
    assert_allclose(table[["lower", "upper"]].T, ends, atol=0.05)  # The grid's step.


@pytest.mark.parametrize("size", [10, 300])
def test_a_league_table_shrinks_towards_its_own_centre(size, monkeypatch):
    monkeypatch.setattr(shrinkage, "_MOST_LEARNT_FROM", 100)
    rng = np.random.default_rng(size)
    truth = rng.normal(500, 5, size)
    table = lk.from_estimates(estimates := rng.normal(truth, 5), 5.0).shrink()
    assert np.mean((table["estimate"] - truth) ** 2) < np.mean((estimates - truth) ** 2)
    assert table["estimate"].std() < 0.7 * estimates.std()  # The true prior gives a half.
    assert_allclose(table["estimate"].mean(), estimates.mean(), atol=0.5)
    assert ((table["lower"] < truth) & (truth < table["upper"])).mean() >= 0.9


def test_a_few_awkward_features():
    estimates = np.append([1e7, np.nan], np.linspace(-2, 2, 10))
    table, scaled = (lk.from_estimates(c * estimates, c).shrink() for c in (1, 1e-8))
    assert_allclose(table.iloc[0, :3] - 1e7, [0, -1.96, 1.96], atol=0.03)
    assert_allclose(scaled * [1e8, 1e8, 1e8, 1], table, atol=1e-4)
    alike = lk.from_estimates(np.full(10, 7.0), 1.0).shrink()
    assert (alike["upper"] - alike["lower"] > 2 * 1.96 / 10**0.5).all()  # That of their mean.
    for first in (np.zeros(10), np.arange(10) % 3):  # All the estimates are infinite, or some.
        counts = np.array([first, np.arange(3, 13)])
        res = lk.scan("feature ~ g", {"g": [0, 1]}, features=counts, model=sm.Poisson, exposure=1)
        assert np.isfinite(res.shrink()).all(axis=None)


def test_two_refits_trace_a_gentle_bend_as_well_as_its_intervals_do(monkeypatch):
    rng, samples = np.random.default_rng(4), {"g": np.arange(8) % 2}
    means = np.exp(rng.uniform(1, 5, 600) + np.outer(samples["g"], np.arange(600) < 60))
    counts = rng.poisson(means * rng.gamma(10, 0.1, means.shape))
    res = lk.scan("feature ~ g", samples, features=counts, model=sm.NegativeBinomial, exposure=1)
    quick = res.shrink()
    monkeypatch.setattr(likelihood_curves, "_GENTLE", 0)
    assert_allclose(quick, res.shrink(), atol=0.02)


def test_refusals():
    with pytest.raises(ValueError, match="at least 8"):
        lk.from_estimates([1, 2], 1.0).shrink()
    with pytest.raises(ValueError, match="no single effect"):
        lk.from_pvalues([0.1] * 200).shrink()
