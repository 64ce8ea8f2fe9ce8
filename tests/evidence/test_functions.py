"""Profiles of functions of the parameters, predictions, and comparisons of models."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from oracles import best_with, study
from scipy import special, stats

import likelihoodist as lk


@pytest.fixture(scope="module")
def data():
    data, eta, rng = study(60)
    return data.assign(
        y=eta + rng.normal(size=60),
        case=rng.binomial(1, special.expit(2 * eta)),
        count=rng.negative_binomial(2, 2 / (2 + np.exp(eta + 1))),
    )


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_a_ratio_has_fiellers_support_set(seed):
    data, _, rng = study(25, seed)
    data["y"] = (
        rng.choice([0.1, 1]) * data["x"] + rng.choice([0, 0.4, 1]) * data["z"] + rng.normal(size=25)
    )
    res = lk.evidence("y ~ x + z", data, adjust=False)
    # The ratio r is supported where x - r z = 0 is: a quadratic inequality in r.
    (a, b), covariance = (
        res.params[1:],
        res.cov_params().to_numpy()[1:, 1:] * 22 * (8 ** (2 / 25) - 1),
    )
    quadratic = [b * b - covariance[1, 1], 2 * (covariance[0, 1] - a * b), a * a - covariance[0, 0]]
    roots = np.roots(quadratic)
    expected = (
        [-np.inf, np.inf]
        if np.iscomplexobj(roots)
        else np.sort(roots)
        if quadratic[0] > 0
        else [-np.inf, *np.sort(roots), np.inf]
    )
    profile = res.profile(lambda p: p["x"] / p["z"])
    assert_allclose(np.ravel(profile.support_set(8)), expected, rtol=1e-6)
    for ratio in (-300, -7, -0.5, 0, 2, 40):
        assert profile(ratio) == pytest.approx(res.support(f"x = {ratio} * z"), abs=1e-6)


def test_median_effective_dose(data):
    res = lk.evidence("case ~ x", data, model=sm.Logit)
    for end in res.profile(lambda b: -b["Intercept"] / b["x"]).support_int(8):
        through = sm.Logit(data["case"], data["x"] - end).fit(disp=0)
        assert res.llf - through.llf == pytest.approx(np.log(8), abs=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("wins", [(3, 9), (0, 4), (2, 12)])
def test_risk_difference(wins):
    rows = pd.DataFrame({"wins": wins, "losses": 12 - np.array(wins), "x": [0, 1]})
    res = lk.evidence("wins + losses ~ x", rows, model=sm.GLM, family=sm.families.Binomial())
    profile = res.profile(lambda b: special.expit(b.sum()) - special.expit(b["Intercept"]))
    assert profile.mle == pytest.approx((wins[1] - wins[0]) / 12, abs=1e-8)
    for end in profile.support_int(8):
        risks = np.linspace(max(0, -end), min(1, 1 - end), 200_001)
        best = np.nanmax(
            stats.binom.logpmf(wins[0], 12, risks)
            + stats.binom.logpmf(wins[1], 12, (risks + end).clip(0, 1))
        )
        assert res.llf - best == pytest.approx(np.log(8), abs=1e-6)


def test_a_monotone_function_maps_the_interval(data):
    res = lk.evidence("count ~ x + f", data, model=sm.NegativeBinomial)
    ends = res.support_int(32)
    assert_allclose(
        res.profile(lambda b: np.exp(b["x"])).support_int(32), np.exp(ends.loc["x"]), rtol=1e-7
    )
    assert_allclose(
        res.profile(lambda b: 1 / b["alpha"]).support_int(32),
        1 / ends.loc["alpha"][::-1],
        rtol=1e-7,
    )
    assert res.profile(lambda b: np.exp(b["x"]))(-1) == -np.inf


@pytest.mark.slow
def test_a_square_ends_at_its_bound(data):
    res = lk.evidence("y ~ x + z", data)
    low, high = res.support_int(8).loc["z"]
    assert low < 0 < high
    assert res.profile(lambda b: b["z"] ** 2).support_int(8) == pytest.approx(
        (0, max(low**2, high**2)), abs=1e-7
    )


def test_predicted_means(data):
    res = lk.evidence("count ~ x", data, model=sm.Poisson, exposure="t")
    new = pd.DataFrame({"x": [1.5, np.nan], "t": [2.0, 1.0]}, index=["u", "v"])
    ends = res.get_prediction(new).support_int(8)
    shifted = lk.evidence("count ~ I(x - 1.5)", data, model=sm.Poisson, exposure="t")
    assert_allclose(ends.loc["u"], 2 * np.exp(shifted.support_int(8).iloc[0]))
    assert ends.loc["v"].isna().all()
    assert_allclose(res.predict(new, which="linear"), np.log(res.predict(new)))
    with pytest.raises(lk.InputError, match="'d', which is not one of its levels"):
        lk.evidence("y ~ f", data).predict({"f": ["d"]})


def test_an_inverse_link_can_leave_a_mean_unbounded(data):
    res = lk.evidence("t ~ x", data, model=sm.GLM, family=sm.families.Gamma())
    far = -np.sign(res.params["x"]) * 0.5 * res.params["Intercept"] / abs(res.params["x"])
    low, high = res.profile(f"Intercept + {far} * x").support_int(1000)
    assert low < 0 < high
    assert_allclose(res.get_prediction({"x": [far]}).support_int(1000).iloc[0], [1 / high, np.inf])


def test_mean_of_a_two_part_model(data):
    res = lk.evidence("count ~ x", data, model=sm.ZeroInflatedPoisson)
    model = res.model
    for end in res.get_prediction({"x": [0.0]}).support_int(8).iloc[0]:

        def loglike(p, end=end):
            return model.loglike(np.array([p[0], np.log(end) - special.log_expit(-p[0]), p[1]]))

        assert res.llf - best_with(loglike, res.params.iloc[[0, 2]], {}) == pytest.approx(
            np.log(8), abs=1e-6
        )


def test_compare(data):
    fits = [
        smf.poisson("count ~ x", data).fit(disp=0),
        smf.negativebinomial("count ~ x", data).fit(disp=0),
        smf.poisson("count ~ z", data[::-1]).fit(disp=0),
    ]
    table = lk.compare(*map(lk.evidence, fits[:2]), fits[2])
    for name in ("llf", "aic", "bic"):
        assert_allclose(table[name], [getattr(fit, name) for fit in fits])
    assert_allclose(table["log_lr"], table["llf"] - fits[0].llf, atol=1e-9)
    assert_allclose(
        table["aic_weight"], np.exp(-table["aic"] / 2) / np.exp(-table["aic"] / 2).sum()
    )
    mixed = lk.compare(
        lk.evidence("y ~ x", data), lk.evidence("y ~ x", data, model=sm.MixedLM, groups="g")
    )
    assert mixed["n_params"].tolist() == [3, 4]


def test_two_spellings_of_one_binomial_model_have_one_likelihood():
    data = pd.DataFrame({"x": range(6), "s": [0, 2, 4, 5, 30, 40], "n": [10] * 4 + [50] * 2})
    data = data.assign(f=data["n"] - data["s"], share=data["s"] / data["n"])
    binomial = {"model": sm.GLM, "family": sm.families.Binomial()}
    counts = lk.evidence("s + f ~ x", data, **binomial)
    shares = lk.evidence("share ~ x", data, var_weights="n", **binomial)
    exact = stats.binom.logpmf(data["s"], data["n"], counts.predict()).sum()
    assert_allclose(lk.compare(counts, shares)["llf"], exact)
    with pytest.raises(lk.InputError, match="different responses, weights"):
        lk.compare(counts, lk.evidence("share ~ x", data, freq_weights="n", **binomial))
    halves = data.assign(s=data["s"] / 2, f=data["f"] / 2, n=data["n"] / 2)
    with pytest.raises(lk.InputError, match="different responses, weights"):
        lk.compare(
            lk.evidence("s + f ~ x", halves, **binomial),
            lk.evidence("share ~ x", halves, var_weights="n", **binomial),
        )


def test_derive_says_when_it_knows_the_scale(data):
    with pytest.raises(lk.InputError, match="`scale` only if it has a random term"):
        lk.evidence("y ~ x", data).derive({"d": "x / sqrt(scale)"})


def test_compare_refuses_different_data(data):
    first = lk.evidence("t ~ x", data)
    others = {
        "different rows": lk.evidence("t ~ x", data.assign(x=data["x"].mask(data.index == 0))),
        "different responses": lk.evidence("np.log(t) ~ x", data),
        "different units": lk.evidence("count ~ x", data, model=sm.Poisson),
        "robust": lk.evidence("t ~ x", data, cov_type="HC0"),
        "not a pure regression": lk.from_estimates([1.0], 1.0),
    }
    for message, other in others.items():
        with pytest.raises(lk.InputError, match=message):
            lk.compare(first, other)
    with pytest.raises(lk.InputError, match="different rows"):
        lk.compare(lk.evidence("t ~ x", data[1:]), lk.evidence("t ~ x", data[:-1]))


@pytest.mark.slow
@pytest.mark.parametrize("size", [2, 10])
def test_ratios_under_separation(size):
    rows = {"y": [0, 1] * size + [1, 1] * size, "x": np.repeat([0, 1], 2 * size)}
    res = lk.evidence("y ~ x", rows, model=sm.Logit)
    odds = res.profile(lambda b: np.exp(b["x"]))
    assert odds.mle == np.inf
    assert_allclose(odds.support_int(), np.exp(res.support_int().loc["x"]), rtol=1e-8)
    assert odds(500) == pytest.approx(res.profile("x")(np.log(500)))
    for sign in (1, -1):
        both = res.profile(lambda b, sign=sign: np.exp(sign * b.sum())).support_int()
        assert_allclose(
            both,
            np.exp(sign * np.array(res.profile("Intercept + x").support_int()))[::sign],
            rtol=1e-6,
            atol=1e-8,
        )
    risk = res.profile(lambda b: special.expit(b["Intercept"]) / special.expit(b.sum()))
    for end in risk.support_int():
        second = np.linspace(0.01, min(1, 1 / end), 100_001)
        best = (size * np.log(end * second * (1 - end * second) * second**2 + 1e-300)).max()
        assert res.llf - best == pytest.approx(np.log(8), abs=1e-6)


@pytest.mark.slow
def test_functions_with_an_edge(data):
    counts = lk.evidence("y ~ 1", {"y": [4, 5, 5, 5, 6, 5, 4, 6]}, model=sm.NegativeBinomial)
    theta = counts.profile(lambda b: 1 / b["alpha"])
    assert theta.mle == np.inf
    assert theta.support_int() == pytest.approx(
        (1 / counts.support_int().loc["alpha", "upper"], np.inf)
    )
    res = lk.evidence("y ~ x", data)
    high = res.support_int(1e6).loc["x", "upper"]
    assert res.profile(lambda b: np.log(b["x"])).support_int(1e6) == pytest.approx(
        (-np.inf, np.log(high))
    )
    assert res.profile(lambda b: np.sqrt(b["x"])).support_int(1e6) == pytest.approx((0, high**0.5))
    with pytest.raises(lk.FitError):
        res.profile(lambda b: np.log(b["x"] + b["Intercept"] / 10)).support_int(1e6)
