"""State-space models, against Gaussian densities with the covariance written out."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from oracles import best_with, check_profiles, hushed
from scipy import linalg, signal, stats
from statsmodels.tools.numdiff import approx_hess
from statsmodels.tsa.arima.model import ARIMA

import likelihoodist as lk


def series(ar, ma, n=60, seed=0):
    return signal.lfilter(
        [1, *ma], [1, *(-a for a in ar)], np.random.default_rng(seed).normal(size=n + 50)
    )[50:]


def arma_density(y, ar, ma, variance):
    if not abs(ar) < 1 or variance <= 0:
        return -np.inf
    lags = (1 + ar * ma) * (ar + ma) * ar ** np.arange(len(y) - 1)
    covariance = variance / (1 - ar**2) * linalg.toeplitz([1 + 2 * ar * ma + ma**2, *lags])
    seen = ~np.isnan(y)
    root = linalg.cholesky(covariance[np.ix_(seen, seen)], lower=True)
    return (
        stats.norm.logpdf(linalg.solve_triangular(root, y[seen], lower=True)).sum()
        - np.log(np.diag(root)).sum()
    )


@pytest.mark.slow
def test_regression_with_arma_errors_and_gaps():
    x = np.random.default_rng(5).normal(size=60)
    y = 2 + x + series([0.6], [0.3])
    y[[7, 30]] = np.nan
    res = lk.evidence("y ~ x", {"y": y, "x": x}, model=ARIMA, order=(1, 0, 1), adjust=False)
    assert list(res.params.index) == ["const", "x", "ar.L1", "ma.L1", "sigma2"]
    assert list(res.feature_table().index) == ["x", "ar.L1", "ma.L1"]
    check_profiles(
        res, lambda p: arma_density(y - p[0] - p[1] * x, *p[2:]), ["x", "ar.L1", "sigma2"]
    )
    assert res.support("ar.L1 >= 1") == -np.inf
    assert res.support("sigma2 <= 0") == -np.inf


def test_fitted_model_is_mirrored_and_left_alone():
    model = sm.tsa.SARIMAX(pd.Series(series([0.5], [])), order=(1, 0, 0), trend="c")
    fit = model.fit(disp=0, cov_type="approx")
    before = model.ssm["transition"].copy()
    res = lk.evidence(fit)
    assert_allclose(pickle.loads(pickle.dumps(res)).support_int(), res.support_int())
    assert_allclose(model.ssm["transition"], before)
    assert_allclose(res.params, fit.params, atol=1e-4)
    assert_allclose(res.bse, fit.bse, rtol=1e-3)
    assert_allclose(
        [res.llf, res.aic, res.bic, res.nobs, res.df_model],
        [fit.llf, fit.aic, fit.bic, fit.nobs, fit.df_model],
    )
    assert_allclose(res.predict(), fit.predict(), atol=1e-3)


def test_an_overdifferenced_series_is_best_on_the_edge():
    y = np.random.default_rng(1).normal(size=50)
    res = lk.evidence("y ~ 1", {"y": y}, model=ARIMA, order=(0, 1, 1))
    assert res.params["ma.L1"] == -1
    assert res.profile("ma.L1").end_status() == ("at_bound", "crossed")
    check_profiles(res, lambda p: arma_density(np.diff(y), 0, *p), bounds={0: (-1, 1)})


def test_a_long_moving_average_stays_invertible():
    y = series([], [0.2, 1.0, 0.2], n=40, seed=2)
    model = sm.tsa.SARIMAX(y, order=(0, 0, 3))
    res = lk.evidence(model)
    assert np.abs(np.roots([1, *res.params[:3]])).max() <= 1 + 1e-8
    # Mirrored roots give the same likelihood, so the free maximum is the invertible one.
    assert best_with(model.loglike, res.params, {}, bounds={3: (1e-3, 10)}) == pytest.approx(
        res.llf, abs=1e-6
    )


def test_integrated_models_do_not_depend_on_units():
    y = np.cumsum(series([0.5], []))
    fits = [
        lk.evidence("y ~ 1", {"y": y * unit + 10 * unit}, model=sm.tsa.SARIMAX, order=(1, 1, 0))
        for unit in (1, 1e4, 1e-3)
    ]
    check_profiles(fits[0], lambda p: arma_density(np.diff(y), p[0], 0, p[1]))
    for res in fits[1:]:
        assert_allclose(
            res.support_int().loc["ar.L1"], fits[0].support_int().loc["ar.L1"], rtol=1e-6
        )


@pytest.mark.parametrize("drift", [0.0, 0.6])
def test_local_level_variances(drift):
    rng = np.random.default_rng(0)
    y = drift * np.cumsum(rng.normal(size=50)) + rng.normal(size=50) * (-1.0) ** np.arange(50)
    with hushed():
        res = lk.evidence(sm.tsa.UnobservedComponents(y, "local level"))

    def loglike(p):
        covariance = linalg.toeplitz([2 * p[0] + p[1], -p[0], *np.zeros(47)])
        return stats.multivariate_normal.logpdf(np.diff(y), cov=covariance)

    assert (res.support_int().loc["sigma2.level", "lower"] == 0) == (drift == 0)
    check_profiles(res, loglike, bounds={0: (1e-3, np.inf), 1: (0, np.inf)})


def test_refusals():
    model = ARIMA(series([0.5], []), order=(2, 0, 0), enforce_stationarity=False)
    with hushed():
        constrained = model.fit_constrained({"ar.L2": 0})
    with pytest.raises(lk.InputError, match="constrained"):
        lk.evidence(constrained)
    with pytest.raises(TypeError, match="Did you mean 'order'"):
        lk.evidence("y ~ 1", {"y": series([], [])}, model=ARIMA, ordre=(1, 0, 0))
    with pytest.raises(lk.FitError, match="unbounded"):
        lk.evidence("y ~ 1", {"y": np.ones(20)}, model=ARIMA, order=(1, 0, 0))


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (ARIMA, {"order": (3, 0, 0), "trend": "ct"}),
        (ARIMA, {"order": (1, 1, 2), "concentrate_scale": True}),
        (sm.tsa.SARIMAX, {"order": ([1, 0, 1], 1, 0), "trend": "c"}),
        (sm.tsa.SARIMAX, {"order": (1, 0, 0), "trend": "ct"}),
        (sm.tsa.SARIMAX, {"order": (1, 1, 1), "seasonal_order": (1, 1, 1, 4)}),
        (
            sm.tsa.SARIMAX,
            {"order": (0, 1, 1), "seasonal_order": (2, 0, 0, 4), "simple_differencing": True},
        ),
    ],
)
def test_every_form_has_the_kalman_filters_likelihood(model, options):
    x = np.random.default_rng(9).normal(size=90)
    y = series([0.5], [0.4], n=90)
    y = x + (np.cumsum(y) if options["order"][1] else y)
    res = lk.evidence(model(y, exog=x, **options))
    theirs = model(y, exog=x, **options)
    if theirs.loglikelihood_burn:
        theirs.initial_variance = 1e8
        theirs.initialize_default()
    assert res.llf == pytest.approx(theirs.loglike(res.params.to_numpy()), abs=1e-5)


def test_a_known_start_survives_fitting_and_pickling():
    flow = sm.datasets.nile.load_pandas().data["volume"]
    smoothing = sm.tsa.statespace.ExponentialSmoothing
    with hushed():
        res = pickle.loads(pickle.dumps(lk.evidence(smoothing(flow).fit(disp=0), adjust=False)))
    check_profiles(res, smoothing(flow).loglike, ["initial_level"], bounds={0: (1e-4, 1 - 1e-4)})


def test_aliased_regressors_are_left_out():
    rows = {"y": series([0.5], []), "construction": series([], [], seed=1)}
    plain = lk.evidence("y ~ construction", rows, model=ARIMA, order=(1, 0, 0))
    res = lk.evidence("y ~ construction + I(2 * construction)", rows, model=ARIMA, order=(1, 0, 0))
    assert_allclose(
        res.feature_table()["log_w"].dropna(), plain.feature_table()["log_w"]["ar.L1"], atol=1e-7
    )
    assert list(lk.evidence(plain.model).feature_table().index) == ["construction", "ar.L1"]


@pytest.mark.slow
def test_a_trend_whose_variances_are_near_zero():
    output = np.log(sm.datasets.macrodata.load_pandas().data["realgdp"])
    profile = lk.evidence(sm.tsa.UnobservedComponents(output, "lltrend")).profile("sigma2.level")
    assert_allclose(profile(profile.support_int()), -np.log(8), atol=1e-6)


def test_differenced_and_plain_series_cannot_be_compared():
    y = series([0.5], [])
    for exact in (False, True):
        with pytest.raises(lk.InputError, match="different units"):
            lk.compare(
                *(sm.tsa.SARIMAX(y, order=(1, d, 0), use_exact_diffuse=exact) for d in (0, 1))
            )


@pytest.mark.parametrize(
    ("order", "level", "slope", "trend"),
    [((1, 0, 1), 0, 3, "c"), ((1, 0, 1), 300, 0, "n"), ((2, 0, 0), 1000, 0, "n")],
)
def test_a_series_that_is_far_from_stationary(order, level, slope, trend):
    shocks = np.random.default_rng(2).normal(size=151)
    y = level + slope * np.arange(150) + np.cumsum(shocks[1:] + 0.6 * shocks[:-1])
    model = ARIMA(y, order=order, trend=trend)
    res, first = lk.evidence(model), int(trend == "c")

    def parameters(x):  # In these coordinates, the log of the gap to a unit root is one.
        point = x.copy()
        point[first] = 1 - np.exp(x[first]) - x[first + 1 : first + order[0]].sum()
        return point

    def loglike(x):
        return model.loglike(parameters(x))

    best = res.params.to_numpy(copy=True)
    best[first] = np.log(1 - best[first : first + order[0]].sum())
    scales = np.where(np.arange(len(best)) == first, 1, res.bse)
    assert best_with(loglike, best, {}, scales) == pytest.approx(res.llf, abs=1e-6)
    curvature = approx_hess(np.zeros(len(best)), lambda v: loglike(best + v * scales), 5e-3)
    assert_allclose(np.diag(np.linalg.inv(-curvature))[first + 1 :], 1, rtol=5e-3)
    assert np.isfinite(res.support_int(8)).all(axis=None)
