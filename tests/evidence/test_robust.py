"""The adjusted likelihood for robust covariances and quasi-likelihood scales."""

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from oracles import hushed, study
from scipy import special, stats

import likelihoodist as lk


@pytest.fixture(scope="module")
def data():
    data, eta, rng = study(96)
    eta = eta + 0.5 * rng.normal(size=12)[data["g"]]
    return data.assign(
        y=eta + data["t"] * rng.normal(size=96),
        count=rng.poisson(np.exp(eta + rng.normal(size=96) / 2)),
        case=rng.binomial(1, special.expit(eta)),
        panel=np.arange(96) // 8,
        step=np.arange(96) % 8,
    )


def keywords(data, kind):
    return {
        "cluster": {"groups": data["g"]},
        "cluster 2": {"groups": data[["g", "panel"]].to_numpy()},
        "HAC": {"maxlags": 3},
        "hac-panel": {"maxlags": 2, "groups": data["panel"].to_numpy()},
        "hac-groupsum": {"maxlags": 2, "time": data["step"].to_numpy()},
    }.get(kind, {})


MODELS = [
    ("y", sm.OLS, {}),
    ("y", sm.WLS, {"weights": "t"}),
    ("count", sm.Poisson, {}),
    ("case", sm.Probit, {}),
    ("t", sm.GLM, {"family": sm.families.Gamma(sm.families.links.Log())}),
    ("count", sm.NegativeBinomial, {}),
]


@pytest.mark.parametrize(
    "kind", ["HC0", "HC1", "HC2", "HC3", "cluster", "cluster 2", "HAC", "hac-panel", "hac-groupsum"]
)
@pytest.mark.parametrize(
    ("response", "model", "options"), MODELS, ids=lambda v: getattr(v, "__name__", None)
)
def test_log_ratios_are_scaled_by_the_variance_ratio(data, response, model, options, kind):
    formula, request = (
        f"{response} ~ x + z",
        {"cov_type": kind.split()[0], "cov_kwds": keywords(data, kind)},
    )
    plain = lk.evidence(formula, data, adjust=False, model=model, **options)
    arrays = {k: data[v] if isinstance(v, str) else v for k, v in options.items()}
    with hushed():
        start = (
            {} if model in (sm.OLS, sm.WLS) else {"start_params": plain.params.to_numpy().copy()}
        )
        fit = model.from_formula(formula, data, **arrays).fit(**start, **request)
    # The model's variance is the inverse curvature of the profile itself.
    step = 1e-3 * plain.bse["x"]
    variance = -(step**2) / plain.profile("x")(plain.params["x"] + np.array([-step, step])).sum()
    factor = variance / fit.bse["x"] ** 2
    for res in (
        lk.evidence(fit, adjust=False),
        lk.evidence(formula, data, adjust=False, model=model, **options, **request),
    ):
        assert_allclose(res.bse, fit.bse, rtol=1e-5)
        assert res.weigh("x > 0.1").log == pytest.approx(
            factor * plain.weigh("x > 0.1").log, rel=1e-4
        )
        assert_allclose(
            res.support_int(8).loc["x"], plain.support_int(8 ** (1 / factor)).loc["x"], rtol=1e-4
        )


def test_several_parameters_follow_chandler_and_bate(data):
    fits = [
        smf.poisson("count ~ x + f", data).fit(disp=0, **request)
        for request in ({}, {"cov_type": "cluster", "cov_kwds": {"groups": data["g"]}})
    ]
    plain, robust = (fit.wald_test("f[T.b] = 0, f[T.c] = 0", scalar=True).statistic for fit in fits)
    log_ratio = (fits[0].llf - smf.poisson("count ~ x", data).fit(disp=0).llf) * robust / plain
    res = lk.evidence(
        "count ~ x + f",
        data,
        adjust=False,
        model=sm.Poisson,
        cov_type="cluster",
        cov_kwds={"groups": "g"},
    )
    assert res.feature_table().loc["f", ["log_w", "pvalue"]].tolist() == pytest.approx(
        [log_ratio, stats.chi2.sf(2 * log_ratio, 2)]
    )
    assert res.weigh("f != 0").log == pytest.approx(log_ratio)
    assert "Chandler and Bate" in " ".join(str(res.summary()).split())


def test_clusters_follow_dropped_rows(data):
    rows = data.assign(x=data["x"].mask(data.index < 7))
    request = {
        "cov_type": "cluster",
        "cov_kwds": {"groups": data["g"].sample(frac=1, random_state=0)},
    }
    expected = smf.ols("y ~ x", data[7:]).fit(
        cov_type="cluster", cov_kwds={"groups": data["g"][7:]}
    )
    assert_allclose(lk.evidence("y ~ x", rows, **request).bse, expected.bse)
    assert_allclose(
        lk.evidence(smf.ols("y ~ x", rows), cov_type="cluster", cov_kwds={"groups": "g"}).bse,
        expected.bse,
    )
    later = smf.ols("y ~ x", data[7:]).fit().get_robustcov_results("cluster", groups=data["g"][7:])
    assert_allclose(lk.evidence(later).bse, expected.bse)


def test_a_separated_cell_spoils_only_its_own_weight(data):
    rows = data.assign(count=data["count"] * (data["f"] != "c"))
    res = lk.evidence("count ~ x + f", rows, model=sm.Poisson, cov_type="HC0")
    rest = lk.evidence("count ~ x + f", rows[rows["f"] != "c"], model=sm.Poisson, cov_type="HC0")
    assert_allclose(res.support_int().loc["x"], rest.support_int().loc["x"], rtol=1e-7)
    assert np.isnan(res.feature_table().loc["f", "log_w"])
    with pytest.raises(lk.InputError, match="no robust variance"):
        res.weigh("f[T.c] > 0")


@pytest.mark.parametrize("scale", ["X2", "dev", 2.5])
def test_quasi_poisson(data, scale):
    fit = smf.glm("count ~ x + f", data, family=sm.families.Poisson()).fit(scale=scale, tol=1e-13)
    plain = lk.evidence("count ~ x + f", data, model=sm.Poisson).feature_table()
    expected, df = plain["log_w"] / fit.scale, fit.df_resid
    if isinstance(scale, str):  # An estimated scale gets the t likelihood.
        expected = (df + 1) / 2 * np.log1p(2 * expected / df)
    for res in (
        lk.evidence(fit),
        lk.evidence("count ~ x + f", data, model=sm.GLM, family=sm.families.Poisson(), scale=scale),
    ):
        assert_allclose(res.feature_table()["log_w"], expected, rtol=1e-7)
        assert_allclose(res.bse, fit.bse, rtol=1e-6)
        assert np.isnan(res.llf)


def test_quasi_binomial_counts_the_trials(data):
    rows = data.assign(wins=data["count"].clip(upper=8), losses=8 - data["count"].clip(upper=8))
    model = smf.glm("wins + losses ~ x", rows, family=sm.families.Binomial())
    plain = model.fit()
    res = lk.evidence(model.fit(scale="X2"))
    assert_allclose(res.bse, plain.bse * np.sqrt(plain.pearson_chi2 / plain.df_resid), rtol=1e-6)


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({"cov_type": "HC9"}, "not supported"),
        ({"cov_type": "cluster"}, "needs 'groups'"),
        ({"cov_type": "HC0", "cov_kwds": {"groups": "g"}}, "does not take 'groups'"),
        ({"cov_kwds": {"groups": "g"}}, "needs a robust"),
        ({"cov_type": "HC0", "model": sm.MixedLM, "groups": "g"}, "no robust covariance"),
    ],
)
def test_bad_requests(data, request_, message):
    with pytest.raises(lk.InputError, match=message):
        lk.evidence("y ~ x", data, **request_)


def test_a_fits_clusters_are_matched_by_position_and_its_t_is_kept(data):
    rows = data.sample(frac=1, random_state=0)
    model = sm.OLS(rows["y"].to_numpy(), sm.add_constant(rows["x"].to_numpy()))
    fit = model.fit(cov_type="cluster", cov_kwds={"groups": rows["g"]}, use_t=True)
    res = lk.evidence(fit, adjust=False)
    assert_allclose([res.bse, res.pvalues], [fit.bse, fit.pvalues])
    assert_allclose(res.profile("x1")(res.conf_int().loc["x1"]), -(stats.t.ppf(0.975, 11) ** 2) / 2)


@pytest.mark.parametrize(
    ("response", "family"), [("t", sm.families.Gamma), ("count", sm.families.Poisson)]
)
def test_a_later_fit_does_not_change_an_earlier_ones_scale(data, response, family):
    model = smf.glm(f"{response} ~ x", data, family=family(sm.families.links.Log()))
    fit = model.fit(scale=2.5, tol=1e-13)
    model.fit()
    assert_allclose(lk.evidence(fit).bse, fit.bse, rtol=1e-6)


def test_too_few_clusters_for_a_term(data):
    res = lk.evidence("y ~ x + C(step)", data, cov_type="cluster", cov_kwds={"groups": "f"})
    assert res.feature_table()["status"].to_dict() == {"C(step)": "no robust variance", "x": "ok"}


def test_periods_follow_their_times_whatever_the_order_of_the_rows(data):
    def options(rows):
        years = 2000 + rows["step"].to_numpy()
        return {"cov_type": "hac-groupsum", "cov_kwds": {"time": years, "maxlags": 2}}

    # statsmodels is right only if such large times first appear in their own order.
    expected = smf.ols("y ~ t", data).fit(**options(data)).bse
    shuffled = data.sample(frac=1, random_state=0)
    assert_allclose(lk.evidence("y ~ t", shuffled, **options(shuffled)).bse, expected)
