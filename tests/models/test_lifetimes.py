"""Weibull, log-normal and log-logistic regression, against SciPy's distributions and algebra."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, stats

import likelihoodist as lk
from likelihoodist.models import LogLogistic, LogNormal, Weibull

LAWS = {
    Weibull: lambda eta, sigma: stats.weibull_min(1 / sigma, scale=np.exp(eta)),
    LogNormal: lambda eta, sigma: stats.lognorm(sigma, scale=np.exp(eta)),
    LogLogistic: lambda eta, sigma: stats.fisk(1 / sigma, scale=np.exp(eta)),
}
RNG = np.random.default_rng(5)
DATA = pd.DataFrame({"x": RNG.normal(size=40), "g": list("ab") * 20})
DATA["t"] = RNG.weibull(1.5, 40) * np.exp(1 + 0.5 * DATA["x"])
DATA["died"] = RNG.binomial(1, 0.7, 40)
DATA["start"] = DATA["t"] * RNG.uniform(-0.5, 0.6, 40).clip(0)
every_model = pytest.mark.parametrize("model", LAWS)


def fit(model=Weibull, formula="t ~ x", data=DATA, **options):
    return lk.evidence(formula, data, model=model, **{"status": "died"} | options)


@every_model
def test_late_entry_is_the_conditional_likelihood(model):
    def loglike(b):
        law = LAWS[model](b[0] + b[1] * DATA["x"].to_numpy(), b[2])
        rows = np.where(DATA["died"], law.logpdf(DATA["t"]), law.logsf(DATA["t"]))
        return (rows - law.logsf(DATA["start"])).sum()

    res = fit(model, entry="start")
    best = res.params.to_numpy()
    assert res.llf == pytest.approx(loglike(best), abs=1e-9)
    assert_allclose(sm.tools.numdiff.approx_fprime(best, loglike, centered=True), 0, atol=1e-6)
    hessian = sm.tools.numdiff.approx_hess(best, loglike)
    assert_allclose(res.cov_params(), np.linalg.inv(-hessian), rtol=1e-3, atol=1e-6)


@every_model
def test_splitting_a_life_in_two_changes_nothing(model):
    half = DATA["t"] / 2
    split = pd.concat([DATA.assign(t=half, died=0, start=0), DATA.assign(start=half)])
    whole, parts = fit(model), fit(model, data=split.reset_index(), entry="start")
    assert_allclose(parts.support_int(), whole.support_int(), rtol=1e-7)


def test_uncensored_log_normal_is_least_squares():
    ours, linear = fit(LogNormal, status=None), lk.evidence("np.log(t) ~ x", DATA)
    assert_allclose(ours.conf_int()[:2], linear.conf_int(), rtol=1e-7)
    new = {"x": [0.0, 2.0]}
    medians = np.exp(linear.get_prediction(new).support_int())
    assert_allclose(ours.get_prediction(new).support_int(), medians, rtol=1e-7)
    assert lk.compare(ours, lk.evidence("t ~ x", DATA))["n_params"].tolist() == [3, 3]


@every_model
def test_predictions_and_their_ends(model):
    res, new = fit(model, adjust=False), {"x": [1.0]}
    law = LAWS[model](res.params["Intercept"] + res.params["x"], res.params["sigma"])
    assert res.predict(new)[0] == pytest.approx(law.median())
    assert res.predict(new, quantile=0.1)[0] == pytest.approx(law.ppf(0.1))
    assert_allclose(res.predict(new, time=[0, 3, 30]).loc[0], law.sf([0, 3, 30]))
    # A time is an end for a quantile just if the matching chance is an end at that time.
    ends = res.get_prediction(new, quantile=0.1).support_int().loc[0].to_numpy()
    assert_allclose(np.diag(res.get_prediction(new, time=ends).support_int()), 0.9, rtol=1e-7)

    def loss(b):  # With the first end as the quantile.
        eta = np.log(ends[0] / LAWS[model](0, b[1]).ppf(0.1)) + b[0] * (DATA["x"].to_numpy() - 1)
        own = LAWS[model](eta, b[1])
        return -np.where(DATA["died"], own.logpdf(DATA["t"]), own.logsf(DATA["t"])).sum()

    best = optimize.minimize(loss, res.params[1:], bounds=[(-3, 3), (0.2, 3)], tol=1e-10)
    assert res.llf + best.fun == pytest.approx(np.log(8), abs=1e-6)


@every_model
def test_a_group_without_events_is_separated(model):
    data = DATA.assign(died=DATA["died"] * (DATA["g"] == "a"))
    res = fit(model, "t ~ g", data, adjust=False)
    alone, pooled = fit(model, "t ~ 1", data[data["g"] == "a"]), fit(model, "t ~ 1", data)
    row = res.feature_table().loc["g"]
    assert (row["estimate"], row["status"]) == (np.inf, "separated")
    assert row["log_w"] == pytest.approx(alone.llf - pooled.llf, abs=1e-7)
    lower, upper = res.support_int().loc["g[T.b]"]
    assert (upper, res.support(f"g[T.b] = {lower}")) == (np.inf, pytest.approx(-np.log(8)))
    assert res.predict({"g": ["b"]})[0] == np.inf
    assert res.predict({"g": ["b"]}, time=5)[0] == 1


def test_the_survival_curve_is_drawn_with_its_band():
    new = pd.DataFrame({"x": [-1, 1]}, ["low", "high"])
    prediction = pickle.loads(pickle.dumps(fit().get_prediction(new, time=[0, 2, 4])))
    (ax,) = (figure := prediction.plot()).axes
    assert [line.get_label() for line in ax.lines] == ["low", "high"]
    assert_allclose(ax.lines[1].get_ydata(), prediction.predicted_mean.loc["high"])
    band = np.unique(ax.collections[1].get_paths()[0].vertices[:, 1])
    assert_allclose(band, np.unique(prediction.support_int().loc["high"]))
    plt.close(figure)


def test_scans_robust_errors_and_offsets():
    scan = lk.scan("t ~ feature", DATA, features=DATA[["x"]], model=Weibull, status="died")
    assert scan.feature_table()["log_w"]["x"] == pytest.approx(fit().feature_table()["log_w"]["x"])
    robust = fit(LogNormal, status=None, cov_type="HC0", adjust=False)
    assert_allclose(robust.bse[:2], lk.evidence("np.log(t) ~ x", DATA, cov_type="HC0").bse)
    assert_allclose(fit(offset="x").params, fit().params - [0, 1, 0], atol=1e-8)


@pytest.mark.parametrize(
    ("data", "options", "error", "words"),
    [
        (DATA.assign(died=0), {}, lk.InputError, "no event"),
        (DATA.assign(t=DATA["t"].mask(DATA["died"] == 1, 0)), {}, lk.InputError, "later than 0"),
        (DATA.assign(start=-1), {"entry": "start"}, lk.InputError, "zero or more"),
        (DATA.assign(t=np.exp(DATA["x"])), {}, lk.FitError, "unbounded"),
        (DATA.assign(died=DATA["t"] == DATA["t"].max()), {}, lk.FitError, "unbounded"),
    ],
)
def test_refusals(data, options, error, words):
    with pytest.raises(error, match=words):
        fit(data=data, **options)


def test_quantities_are_of_medians():
    res = fit(formula="t ~ g + x")
    ends = res.support_int().loc[["g[T.b]"]].to_numpy()
    assert_allclose(res.contrasts("g").support_int(), ends, rtol=1e-6)
    assert_allclose(res.effects("g", measure="ratio").support_int(), np.exp(ends), rtol=1e-6)
    medians = res.predict({"g": ["a", "b"], "x": [DATA["x"].mean()] * 2})
    assert_allclose(res.marginal_means("g", scale="response").params, medians)
