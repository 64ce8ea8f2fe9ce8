"""Quantities, predictions and pooling on the models that were not built with them in mind."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import special

import likelihoodist as lk


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(1), 80
    table = pd.DataFrame({"x": rng.normal(size=n), "t": np.arange(n) % 2, "g": np.arange(n) // 8})
    eta = table["x"] * (0.3 + 2.5 * table["t"]) + rng.normal(size=10)[table["g"]]
    return table.assign(
        b=rng.binomial(1, special.expit(eta)),
        time=np.exp(1 + 0.5 * table["t"]) * rng.weibull(1.5, n),
        died=rng.binomial(1, 0.75, n),
    )


def test_a_glmms_main_effect_is_that_of_the_additive_refit(data):
    row = lk.evidence("b ~ t * x + (1 | g)", data, model=sm.Logit).term_table().loc["x"]
    additive = lk.evidence("b ~ t + x + (1 | g)", data, model=sm.Logit).feature_table().loc["x"]
    assert_allclose(row[["estimate", "se"]].tolist(), additive[["estimate", "se"]].tolist(), 1e-3)
    # The two fits give x slightly different degrees of freedom.
    assert row["log_w"] == pytest.approx(additive["log_w"], rel=0.02)


def test_a_robust_main_effect_has_the_estimate_of_the_additive_refit(data):
    options = {"model": sm.Logit, "cov_type": "HC0"}
    row = lk.evidence("b ~ t * x", data, **options).term_table().loc["x"]
    assert row["estimate"] == pytest.approx(lk.evidence("b ~ t + x", data, **options).params["x"])


@pytest.fixture(scope="module")
def weibull(data):
    return lk.evidence("time ~ t", data, model=lk.models.Weibull, status="died")


def test_a_weibull_hazard_ratio_has_the_null_one(weibull):
    row = weibull.derive({"ratio": "exp(-t / sigma)"}).feature_table().loc["ratio"]
    assert row["log_w"] == pytest.approx(weibull.feature_table().loc["t", "log_w"], rel=1e-6)


def test_walds_interval_of_a_chance_stays_within_its_bounds(weibull):
    frame = weibull.get_prediction({"t": [0, 1]}, time=15).summary_frame()
    assert (frame["predicted"] - 2 * frame["se"] < 0).any()
    assert (frame["ci_lower"] >= 0).all()


@pytest.mark.parametrize("successes", [0, 48])
@pytest.mark.parametrize("as_table", [False, True])
def test_ratios_are_not_pooled_against_zero(successes, as_table):
    profile = lk.two_proportions((successes, 100), (50, 100)).profile("ratio")
    with pytest.raises(lk.InputError, match="cannot be negative"):
        lk.from_profiles({"trial": profile.to_frame() if as_table else profile})


def test_the_log_of_a_ratio_and_a_precise_mean_can_be_pooled():
    tables = {
        count: lk.two_proportions((count, 100), (50, 100)).profile("ratio").to_frame()
        for count in (48, 50, 52)
    }
    logs = {
        k: t[t["value"] > 0].assign(value=lambda t: np.log(t["value"])) for k, t in tables.items()
    }
    assert lk.from_profiles(logs).pool().support_int().loc["Intercept"].prod() < 0
    far = lk.from_estimates({"mean": 1e6}, 1.0).profile("mean")
    assert lk.from_profiles({"far": far}).params.item() == pytest.approx(1e6)
