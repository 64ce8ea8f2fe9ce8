"""Proportions, two means and a correlation, against algebra, brute force and SciPy."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import likelihoodist as lk

RNG = np.random.default_rng(5)
X = RNG.normal(size=25)
Y = 3 * RNG.normal(size=25) + 2 * X


@pytest.mark.parametrize("n", [1, 10, 10**9])
def test_no_successes_and_no_failures_are_exact(n):
    none, every, end = lk.proportion(0, n), lk.proportion(n, n), -np.expm1(-np.log(8) / n)
    assert_allclose(none.support_int().loc["p"], [0, end], rtol=1e-6)
    assert_allclose(every.support_int().loc["p"], [1 - end, 1], rtol=1e-14)
    assert (none.params["p"], every.params["p"]) == (0, 1)
    assert none.profile("p").end_status() == ("at_bound", "crossed")
    assert none.feature_table()["log_w"].item() == pytest.approx(n * np.log(2))
    assert [none.support(h) for h in ("p = 0", "p < 0", "p = 1")] == [0, -np.inf, -np.inf]
    small = pytest.approx(-n * np.log(0.9))
    assert none.weigh("0 <= p <= 0.1").log == small
    assert -none.with_null((0, 0.1)).feature_table()["log_w"].item() == small


def test_a_proportion_has_the_binomial_likelihood():
    res, p = lk.proportion(9, 17), np.array([0.01, 0.3, 0.9])
    expected = stats.binom.logpmf(9, 17, p) - stats.binom.logpmf(9, 17, 9 / 17)
    assert_allclose(res.profile("p")(p), expected)
    options = {"model": sm.GLM, "family": sm.families.Binomial()}
    logistic = lk.evidence("s + f ~ 1", {"s": [9], "f": [8]}, **options)
    assert_allclose(res.conf_int(), special.expit(logistic.conf_int()))


def brute_force(first, second, name, value):
    """The log support, from a search over the second group's chance."""
    low, high, other = {
        "difference": (max(0, -value), min(1, 1 - value), lambda p: p + value),
        "ratio": (0, 1 / max(value, 1), lambda p: p * value),
        "odds_ratio": (0, 1, lambda p: value * p / (1 - p + value * p)),
    }[name]

    def loss(*chances):
        return -sum(
            special.xlogy(s, p) + special.xlog1py(n - s, -min(p, 1))
            for (s, n), p in zip((first, second), chances, strict=True)
        )

    found = optimize.minimize_scalar(
        lambda p: loss(other(p), p), bounds=(low, high), options={"xatol": 1e-12}
    )
    least = min(found.fun, *(loss(other(p), p) for p in (low, high)))
    return loss(first[0] / first[1], second[0] / second[1]) - least


@pytest.mark.parametrize(("a", "b"), list(itertools.product([0, 3, 10], [0, 3, 7])))
def test_two_proportions_agree_with_brute_force(a, b):
    groups = (a, 10), (b, 7)
    res = lk.two_proportions(*groups)
    for name, ends in res.support_int().iterrows():
        null, values = (0, [-0.9, 0.3]) if name == "difference" else (1, [0.1, 4])
        for end, status in zip(ends, res.profile(name).end_status(), strict=True):
            if status == "crossed":
                assert brute_force(*groups, name, end) == pytest.approx(-np.log(8))
            else:
                assert end == res.params[name] or np.isnan(res.params[name])
        expected = [brute_force(*groups, name, value) for value in (null, *values)]
        found = [res.support(f"{name} = {value}") for value in values]
        assert_allclose([-res.feature_table()["log_w"][name], *found], expected, atol=1e-7)


def test_two_proportions_are_the_logistic_regression():
    res = lk.two_proportions((15, 50), (5, 40))
    data = {"s": [15, 5], "f": [35, 35], "x": [1, 0]}
    logistic = lk.evidence("s + f ~ x", data, model=sm.GLM, family=sm.families.Binomial())
    for name in res.params.index:
        effect = logistic.effects("x", measure=name.replace("_", " "))
        columns = ["estimate", "se", "log_w", "pvalue"]
        assert_allclose(res.feature_table().loc[[name], columns], effect.feature_table()[columns])
        assert_allclose(res.conf_int(cols=[name]), effect.conf_int(), rtol=1e-6)


def test_very_unequal_groups():
    # The large group's chance is all but 0, so the difference is minus the other's proportion.
    ends = lk.two_proportions((0, 10**9), (3, 3)).support_int()
    assert_allclose(ends.loc["difference"], [-1, -0.5])


def test_three_scales_are_not_three_findings():
    res = lk.two_proportions((15, 50), (5, 40))
    assert res.aggregate_table()["log_w_any"].item() == pytest.approx(res.weigh("ratio != 1").log)
    assert "fuse" not in res.summary().as_text()
    for call in (
        res.fuse,
        lambda: res.weigh("ratio > 1 and difference > 0"),
        lambda: res.weigh(lk.any_of()),
    ):
        with pytest.raises(lk.InputError, match="one comparison"):
            call()
    ax = res.profile("ratio").plot(shade="ratio < 2", ax=Figure().add_subplot()).axes[0]
    assert ax.get_xscale() == "log"
    assert 1 in ax.get_xticks()


def test_two_means_are_welchs():
    res, test = lk.two_means([*X[:6], None], Y), stats.ttest_ind(X[:6], Y, equal_var=False)
    assert_allclose(res.conf_int().iloc[0], test.confidence_interval())
    assert res.feature_table()["pvalue"].item() == pytest.approx(test.pvalue)
    assert "Dropped 1 missing value of x." in res.summary().notes


def test_pairs_are_matched_by_label_and_give_what_their_differences_give():
    res = lk.two_means(pd.Series(X), pd.Series(Y)[::-1], paired=True)
    assert_allclose(res.support_int(), lk.evidence("d ~ 1", {"d": X - Y}).support_int())
    assert_allclose(res.conf_int().iloc[0], stats.ttest_rel(X, Y).confidence_interval())


@pytest.mark.parametrize("slope", [-30, -2, 0, 3])
def test_a_correlation_is_near_fishers_and_is_the_slopes_at_zero(slope):
    y = Y + slope * X
    res, test = lk.correlation(X * 1e8, y + 1e6), stats.pearsonr(X, y)
    assert_allclose(res.conf_int().iloc[0], test.confidence_interval(), atol=0.002)
    row = res.feature_table().iloc[0]
    assert row["pvalue"] == pytest.approx(test.pvalue, rel=1e-6, abs=0)
    assert row["log_w"] == pytest.approx(lk.evidence("y ~ x", {"x": X, "y": y}).weigh("x != 0").log)
    assert res.support("abs(rho) >= 1") == -np.inf


def test_a_correlation_has_the_profile_of_the_bivariate_normal():
    def best(rho):
        def loss(v):
            covariance = np.outer(np.exp(v), np.exp(v)) * [[1, rho], [rho, 1]]
            return -stats.multivariate_normal.logpdf(
                np.c_[X, Y], [X.mean(), Y.mean()], covariance
            ).sum()

        return -optimize.minimize(loss, [0, 1]).fun

    profile = lk.correlation(X, Y).profile("rho")
    assert profile(-0.4) == pytest.approx((best(-0.4) - best(profile.mle)) * 24 / 25)


def test_each_is_an_ordinary_result():
    for res in (
        lk.proportion(0, 5),
        lk.two_proportions((0, 5), (0, 4)),
        lk.two_means(X, Y),
        lk.correlation(X, Y),
    ):
        res = pickle.loads(pickle.dumps(res))
        assert list(res.table().index) == list(res.params.index)
        assert res.plot(ax=Figure().add_subplot()).axes[0].get_xlabel() == res.params.index[0]
        assert res.params.index[0] in res.summary().as_text()


@pytest.mark.parametrize(
    ("call", "arguments", "message"),
    [
        (lk.proportion, (11, 10), "successes first"),
        (lk.proportion, (0.3, 10), "whole number"),
        (lk.proportion, (-1, 10), "whole number"),
        (lk.proportion, (None, 10), "whole number"),
        (lk.proportion, (0, 0), "no evidence"),
        (lk.proportion, ([0, 1], 2), "one count"),
        (lk.two_proportions, (3, (1, 5)), "`first` is a pair"),
        (lk.two_means, ([1], [1, 2]), "at least 2"),
        (lk.two_means, ([1, "n/a"], [1, 2]), "n/a"),
        (lk.two_means, ([1, 1], [2, 2]), "unbounded"),
        (lk.two_means, ([0.1, 0.2, 0.3], [0.2, 0.3, 0.4], True), "same difference"),
        (lk.two_means, (pd.Series([1, 2]), pd.Series([1, 3], [2, 3]), True), "paired by index"),
        (lk.correlation, ([1, 2, 3], [1, 2]), "pairs"),
        (lk.correlation, ([1, 2, 3], [5, 5, 5]), "does not vary"),
        (lk.correlation, ([1, 2, 3], [1, 2, np.inf]), "infinite"),
        (lk.correlation, ([1, 2, 3], [0.3, 0.2, 0.1]), "on a line"),
    ],
)
def test_bad_input_is_named(call, arguments, message):
    with pytest.raises((lk.InputError, lk.FitError), match=message):
        call(*arguments)
