"""Residuals, measures of fit, Wald's tests and prediction frames, against statsmodels' own."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from oracles import hushed, study
from scipy import special, stats
from statsmodels.discrete import conditional_models as conditional
from statsmodels.discrete import truncated_model as truncated
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel

import likelihoodist as lk

F = sm.families


@pytest.fixture(scope="module")
def data():
    data, eta, rng = study(120)
    count, case = rng.negative_binomial(2, 2 / (2 + np.exp(eta + 1))), special.expit(eta)
    wins = rng.binomial(5, case)
    return data.assign(
        y=eta + rng.normal(size=120) + rng.normal(size=12)[data["g"]],
        size=rng.gamma(3, np.exp(eta)),
        case=rng.binomial(1, case),
        count=count,
        inflated=count * rng.binomial(1, 0.6, 120),
        level=np.digitize(eta + rng.logistic(size=120), [-0.5, 1]),
        share=rng.beta(9 * case, 9 - 9 * case),
        wins=wins,
        losses=5 - wins,
        repeats=rng.integers(1, 4, 120),
    ).set_axis(np.arange(120)[::-1] * 2)


LINEAR = "fittedvalues resid resid_pearson rsquared rsquared_adj scale summary_frame"
GLM = (
    "fittedvalues resid_response resid_pearson resid_deviance resid_working resid_anscombe "
    "deviance null_deviance pearson_chi2 scale summary_frame"
)
NULL = "llnull llr llr_pvalue prsquared scale"
BINARY = f"{NULL} fittedvalues resid_response resid_pearson resid_dev resid_generalized"
COUNTS = f"{NULL} resid resid_response resid_pearson"
WALD = "get_margeff summary_frame"
CASES = [
    (sm.OLS, "y", {}, LINEAR),
    (sm.WLS, "y", {"weights": "t"}, LINEAR),
    (sm.GLS, "y", {"sigma": "t"}, LINEAR),
    (sm.GLM, "y", {"var_weights": "t"}, GLM),
    (sm.GLM, "size", {"family": F.Gamma(F.links.Log())}, f"{GLM} get_margeff"),
    (sm.GLM, "wins + losses", {"family": F.Binomial()}, f"{GLM} llnull get_margeff"),
    (sm.GLM, "count", {"family": F.Poisson(), "exposure": "t"}, f"{GLM} llnull"),
    (sm.GLM, "count", {"family": F.Poisson(), "freq_weights": "repeats"}, f"{GLM} llnull"),
    (sm.Logit, "case", {}, f"{BINARY} {WALD}"),
    (sm.Logit, "case", {"offset": "t"}, BINARY),
    (sm.Probit, "case", {}, f"{BINARY} {WALD}"),
    (sm.Poisson, "count", {"exposure": "t"}, f"{COUNTS} fittedvalues {WALD}"),
    (sm.NegativeBinomial, "count", {}, f"{COUNTS} fittedvalues {WALD}"),
    (sm.NegativeBinomialP, "count", {"p": 1}, f"{COUNTS} fittedvalues {WALD}"),
    (sm.GeneralizedPoisson, "count", {}, f"{COUNTS} fittedvalues {WALD}"),
    (sm.ZeroInflatedPoisson, "inflated", {"inflation": "probit"}, f"{COUNTS} summary_frame"),
    (truncated.TruncatedLFPoisson, "count", {}, f"{COUNTS} fittedvalues"),
    (truncated.HurdleCountModel, "inflated", {}, "llnull llr prsquared resid resid_pearson"),
    (sm.MNLogit, "level", {}, f"{NULL} fittedvalues resid_misclassified get_margeff"),
    (OrderedModel, "level", {}, f"{NULL} resid_prob"),
    (BetaModel, "share", {}, f"{NULL} fittedvalues resid resid_pearson"),
    (sm.MixedLM, "y", {"groups": "g"}, "fittedvalues resid scale"),
    (sm.PHReg, "size", {"status": "case"}, "scale"),
]


def fitted(model, formula, data, options):
    columns = {
        k: data[v].to_numpy() for k, v in options.items() if isinstance(v, str) and v in data
    }
    theirs = model.from_formula(formula, data, **options | columns)
    if model in (sm.OLS, sm.WLS, sm.GLS, sm.GLM, sm.PHReg):
        return theirs.fit()
    if model is sm.MixedLM:
        return theirs.fit(reml=False, gtol=1e-9)
    return theirs.fit(method="bfgs", gtol=1e-9, maxiter=500, disp=0)


@pytest.mark.parametrize(
    ("model", "response", "options", "names"), CASES, ids=[case[0].__name__ for case in CASES]
)
def test_each_member_is_statsmodels_own(data, model, response, options, names):
    formula = f"{response} ~ x + z"
    res = lk.evidence(formula, data, model=model, **options)
    with hushed():
        fit = fitted(model, formula, data, options)
    # statsmodels' optimisers, and its numerical Hessians, agree with the exact ones this well.
    close = {"rtol": 2e-4, "atol": 2e-5}
    for name in names.split():
        ours = res.get_prediction().summary_frame(0.1) if name == "summary_frame" else None
        ours = getattr(res, name) if ours is None else ours
        if name == "get_margeff":
            ours = ours(at="mean")
            assert "dy/dx" in str(ours.summary())
            ours = ours.summary_frame()
        with hushed():
            if name == "summary_frame":
                # Unlike its predict(), this forgets the model's exposure unless it is given again.
                given = {"exposure": data["t"].to_numpy()} if "exposure" in options else {}
                theirs = (
                    fit.get_prediction(data, **given).summary_frame(0.1)
                    if given
                    else fit.get_prediction().summary_frame(0.1)
                )
            elif name == "get_margeff":
                theirs = fit.get_margeff(at="mean").summary_frame()
            else:
                theirs = getattr(getattr(fit, "_results", fit), name)
        assert_allclose(ours, theirs, err_msg=name, **close)
        if name in WALD:
            assert list(ours.columns) == list(theirs.columns)
        elif np.ndim(ours):
            assert ours.index.equals(res.predict().index)
    if model in (sm.MixedLM, truncated.HurdleCountModel):
        return  # Their covariances in statsmodels are not the inverse of the whole information.
    rows = np.eye(len(res.params))[:2] + 0.5
    with hushed():
        theirs = fit.t_test(rows), fit.wald_test(rows, scalar=True)
    for ours, their in zip((res.t_test(rows), res.wald_test(rows)), theirs, strict=True):
        assert_allclose(ours.statistic, their.statistic, **close)
        assert ours.distribution == their.distribution


def test_wald_tests_follow_a_robust_fit_and_ignore_units(data):
    model = sm.OLS.from_formula("y ~ x + z", data)
    fit = model.fit(cov_type="cluster", cov_kwds={"groups": data["g"]}, use_t=True)
    res = lk.evidence(fit)
    assert res.t_test("x = 0.5").pvalue == pytest.approx(fit.t_test("x = 0.5").pvalue)
    assert res.wald_test("x, z").pvalue == pytest.approx(fit.f_test("x, z").pvalue)
    scaled = lk.evidence("y ~ x + z", data.assign(x=data["x"] * 1e8, z=data["z"] / 1e8))
    assert scaled.wald_test("x, z").statistic == pytest.approx(model.fit().fvalue)


def test_a_mixed_model_tests_fixed_effects_and_predicts_with_a_variance_of_zero(data):
    res = lk.evidence("y ~ x", data, model=sm.MixedLM, groups="g")
    plain = lk.evidence("y ~ x", data, model=sm.MixedLM, groups="g", adjust=False)
    assert res.t_test([0, 1]).pvalue == pytest.approx(plain.pvalues["x"], rel=1e-4)
    flat = data.assign(y=data["y"] - data.groupby("g")["y"].transform("mean"))
    res = lk.evidence("y ~ 1", flat, model=sm.MixedLM, groups="g")
    assert res.params["g Var"] == 0
    assert_allclose(res.resid, flat["y"], atol=1e-8)


def test_fitted_values_hold_the_predicted_random_effects(data):
    def check(res, covariance, weights=1.0):
        # The residuals are the errors' variance times V^-1 (y - X b).
        errors = res.scale / weights * np.ones(len(data))
        solved = np.linalg.solve(covariance + np.diag(errors), data["y"] - res.predict())
        assert_allclose(res.resid, errors * solved, atol=1e-9)

    g, f = (np.equal.outer(*[data[name].to_numpy()] * 2) for name in "gf")
    res = lk.evidence("y ~ z + (x | g) + (1 | f)", data, model=sm.WLS, weights="t")
    intercepts, both, slopes, other = res.params[2:]
    z = np.column_stack([np.ones(len(data)), data["x"]])
    check(res, g * (z @ [[intercepts, both], [both, slopes]] @ z.T) + f * other, data["t"])
    res = lk.evidence("y ~ 1", data, model=sm.MixedLM, groups="g", vc_formula={"f": "0 + f"})
    check(res, g * f * res.params["f Var"])


def test_a_curve_has_residuals(data):
    res = lk.evidence("y ~ a + b * x", data, model=lk.models.Nonlinear, start={"a": 0, "b": 1})
    assert_allclose(res.resid, sm.OLS.from_formula("y ~ x", data).fit().resid, atol=1e-6)


def test_a_time_series_has_one_step_residuals(data):
    with hushed():
        fit = sm.tsa.SARIMAX(data["y"].to_numpy()[:40], order=(1, 0, 0)).fit(disp=0)
    res = lk.evidence(fit)
    assert_allclose(res.resid, fit.resid, atol=1e-3)
    assert_allclose(res.fittedvalues, fit.fittedvalues, atol=1e-3)


@pytest.mark.parametrize(
    ("model", "formula", "options"),
    [
        (sm.OLS, "y ~ ", {"offset": "t"}),
        (sm.GLM, "size ~ ", {"family": F.Gamma(F.links.Log())}),
        (sm.PHReg, "size ~ ", {"status": "case"}),
        (OrderedModel, "level ~ ", {"offset": "t"}),
        (conditional.ConditionalLogit, "case ~ ", {"groups": "g"}),
        (conditional.ConditionalPoisson, "count ~ ", {"groups": "g"}),
    ],
)
def test_llr_is_twice_the_plain_log_weight_of_all_slopes(data, model, formula, options):
    res = lk.evidence(formula + "x + z", data, model=model, adjust=False, **options)
    assert res.llr == pytest.approx(-2 * res.support("x = 0 and z = 0"))
    assert res.llr_pvalue == pytest.approx(stats.chi2.sf(res.llr, 2), rel=1e-6, abs=0)


def test_offsets_aliases_and_fusion_leave_residuals_right(data):
    res = lk.evidence("y ~ x + I(2 * x)", data, offset="t")
    fit = sm.OLS.from_formula("I(y - t) ~ x", data).fit()
    assert_allclose(res.resid, fit.resid)
    assert_allclose([res.rsquared_adj, res.scale], [fit.rsquared_adj, fit.scale])
    assert res.t_test("x + 2 * I(2 * x) = 0").pvalue == pytest.approx(fit.pvalues["x"])
    with pytest.raises(lk.InputError, match="not identifiable"):
        res.t_test("I(2 * x) = 0")
    assert lk.evidence("I(y - t) ~ x", data).fuse().rsquared == pytest.approx(fit.rsquared)


def test_separation_has_residuals_but_no_wald_statistics():
    res = lk.evidence("y ~ x", {"x": [0, 0, 0, 1, 1], "y": [0, 1, 1, 1, 1]}, model=sm.Logit)
    assert_allclose(res.resid_pearson, [-(2**0.5), 0.5**0.5, 0.5**0.5, 0, 0], atol=1e-4)
    errors = res.get_prediction({"x": [0, 1]}).summary_frame()["se"]
    assert_allclose(errors, [(2 / 27) ** 0.5, np.nan], rtol=1e-9)
    assert_allclose(res.bse, [1.5**0.5, np.inf], rtol=1e-9)
    with pytest.raises(lk.InputError, match="Use weigh"):
        res.t_test("x = 0")
    with pytest.raises(lk.InputError, match="no finite estimate of 'x'"):
        res.get_margeff()


@pytest.mark.parametrize(
    ("model", "options", "name", "advice"),
    [
        (sm.Logit, {}, "rsquared", "Logit model. It has .*`prsquared`"),
        (sm.Logit, {}, "resid", "`resid_response`, `resid_pearson`"),
        (sm.OLS, {}, "get_margeff", "OLS"),
        (sm.PHReg, {}, "fittedvalues", r"predict\(\)"),
        (sm.GLM, {"family": F.Poisson(), "scale": "X2"}, "llnull", "quasi-likelihood"),
    ],
)
def test_a_member_that_does_not_apply_says_what_does(data, model, options, name, advice):
    res = lk.evidence("case ~ x", data, model=model, **options)
    with pytest.raises(lk.InputError, match=advice):
        getattr(res, name)()


def test_a_cox_prediction_says_what_it_is_relative_to(data):
    res = lk.evidence("size ~ x + f", data, model=sm.PHReg, status="case")
    new = pd.DataFrame({"x": [2.0, 1.0], "f": "b"})
    assert res.predict(new).name == "relative to a row whose covariates are all 0"
    ratios = res.get_prediction(new, which="hr", reference={"x": 1, "f": "b"})
    assert "2 hazard ratios relative to f[T.b] = 1, f[T.c] = 0, x = 1" in repr(ratios)
    assert_allclose(ratios.predicted_mean, [np.exp(res.params["x"]), 1])
    assert_allclose(ratios.support_int(), [np.exp(res.support_int().loc["x"]), [1, 1]])
    assert_allclose(
        res.get_prediction(new, reference=new[1:]).summary_frame()["se"], [res.bse["x"], 0]
    )
    with pytest.raises(lk.InputError, match="one row"):
        res.predict(new, reference=new)
