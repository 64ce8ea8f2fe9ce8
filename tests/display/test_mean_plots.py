"""Each feature's mean, and the plots against the mean."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import likelihoodist as lk

SAMPLES = pd.DataFrame({"g": [0, 0, 0, 1, 1, 1]})
COUNTS = np.array([[3, 5, 4, 15, 17, 16], [0, 0, 0, 2, 1, np.nan], [0] * 6]).T


@pytest.fixture
def ax():
    return pytest.importorskip("matplotlib.figure").Figure().add_subplot()


def poisson():
    return lk.scan("feature ~ g", SAMPLES, features=COUNTS, model=sm.Poisson, exposure=1)


def dots(ax):
    return np.vstack([line.get_xydata() for line in ax.lines if line.get_marker() == "o"])


@pytest.mark.parametrize("model", [sm.OLS, sm.Poisson, sm.NegativeBinomial])
def test_the_mean_is_that_of_the_response(model):
    options = {"model": model} | ({} if model is sm.OLS else {"exposure": 1})
    wide = lk.scan("feature ~ g", SAMPLES, features=COUNTS, **options)
    long = SAMPLES.join(pd.DataFrame(COUNTS)).melt("g")
    for res in (wide, wide.fuse(), lk.scan("value ~ g", long, by="variable", **options)):
        assert_allclose(res.feature_table()["mean"], [10, 0.6, 0])


def test_the_mean_follows_the_formula_and_needs_no_batch():
    res = lk.scan("np.log(feature) ~ g", SAMPLES, features=COUNTS[:, :1], cov_type="HC3")
    assert_allclose(res.feature_table()["mean"], np.log(COUNTS[:, 0]).mean())


def test_base_two_converts_the_estimates_and_the_null_but_not_the_means(ax):
    res = poisson().with_null((-np.log(2), np.log(2)))
    assert_allclose(res.feature_table(log2=True)["mean"], [10, 0.6, 0])
    res.plot_ma(log2=True, ax=ax)
    assert_allclose(dots(ax), [[10, 2]])
    assert ax.get_ylabel() == "log2 rate ratio"
    assert_allclose(ax.patches[0].get_bbox().intervaly, [-1, 1])


def test_the_ma_plot_of_shrunken_effects(ax):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(6, 200)) + np.outer(SAMPLES["g"], rng.normal(size=200))
    res = lk.scan("feature ~ g", SAMPLES, features=values)
    res.fuse().plot_ma(shrink=True, ax=ax)
    order = np.argsort(values.mean(axis=0))
    expected = np.column_stack([values.mean(axis=0), res.shrink()["estimate"]])[order]
    assert_allclose(dots(ax)[np.argsort(dots(ax)[:, 0])], expected)


@pytest.mark.parametrize("model", [sm.OLS, sm.NegativeBinomial])
def test_the_trend_is_drawn_at_the_true_variance_or_dispersion(model, ax):
    rng = np.random.default_rng(1)
    means = np.exp(rng.uniform(4, 7, 400))
    if model is sm.OLS:
        res = lk.scan("feature ~ g", SAMPLES, features=rng.normal(means, 0.1**0.5, (6, 400)))
    else:
        counts = rng.poisson(means * rng.gamma(10, 0.1, (6, 400)))
        res = lk.scan("feature ~ g", SAMPLES, features=counts, model=model, exposure=1)
    res.plot_trend(ax=ax)
    own, _, moderated, _, prior = (10 ** line.get_ydata() for line in ax.lines)
    assert_allclose([own.mean(), moderated.mean(), prior.mean()], 0.1, rtol=0.15)
    assert moderated.std() < own.std() / 2


def test_plots_that_cannot_be_had(ax):
    with pytest.raises(ValueError, match="no prior to draw"):
        poisson().plot_trend(ax=ax)
    with pytest.raises(ValueError, match=r"scan of responses|lk\.scan"):
        lk.from_estimates([1.0], 1.0).plot_ma(ax=ax)
