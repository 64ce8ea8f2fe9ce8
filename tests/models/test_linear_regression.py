"""Linear models: algebra by hand, and statsmodels where the definitions are the same."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from oracles import hushed, study
from scipy import linalg, optimize, stats

import likelihoodist as lk


@pytest.fixture(scope="module")
def data():
    data, eta, rng = study(30)
    return data.assign(y=eta + rng.normal(size=30))


def test_normal_mean_by_hand():
    # n = 3, mean 3, SS = 14: the ratio is (1 + 3 d**2 / 14) ** 1.5, which is 8 at d**2 = 14.
    res = lk.evidence("y ~ 1", {"y": [1, 2, 6]})
    assert_allclose(res.support_int(8).iloc[0], [3 - 14**0.5, 3 + 14**0.5], rtol=1e-13)
    assert res.feature_table().empty


@pytest.mark.parametrize("kind", ["OLS", "WLS", "GLS", "diagonal GLS"])
@pytest.mark.parametrize("formula", ["y ~ x * f + z", "y ~ 0 + x", "y ~ 0 + f"])
def test_twins_equal_statsmodels(data, kind, formula):
    options = {
        "OLS": {},
        "WLS": {"weights": data["t"]},
        "GLS": {"sigma": linalg.toeplitz(0.5 ** np.arange(30))},
        "diagonal GLS": {"sigma": data["t"].to_numpy()},
    }[kind]
    model = getattr(sm, kind.split()[-1])
    fit = model.from_formula(formula, data, **options).fit()
    for res in (lk.evidence(formula, data, model=model, **options), lk.evidence(fit)):
        for name in ("params", "bse", "tvalues", "pvalues"):
            pd.testing.assert_series_equal(
                getattr(res, name), getattr(fit, name), rtol=1e-9, check_index_type=False
            )
        for name in ("llf", "aic", "bic", "nobs", "df_model", "df_resid"):
            assert getattr(res, name) == pytest.approx(getattr(fit, name), rel=1e-10)
        assert_allclose(res.conf_int(0.1), fit.conf_int(0.1), rtol=1e-9)
        assert_allclose(res.cov_params(), fit.cov_params(), atol=1e-12)
        assert_allclose(res.predict(), fit.predict())
        assert_allclose(
            res.get_prediction(data[:4]).conf_int(), fit.get_prediction(data[:4]).conf_int()
        )
        assert_allclose(res.model.fit().params, fit.params)


def test_terms_are_tested_as_by_drop1(data):
    res, fit = (
        lk.evidence("y ~ x * f + z", data, adjust=False),
        smf.ols("y ~ x * f + z", data).fit(),
    )
    table = res.feature_table()
    assert sorted(table.index) == ["x:f", "z"]
    for term, rest in (("z", "y ~ x * f"), ("x:f", "y ~ x + f + z")):
        smaller = smf.ols(rest, data).fit()
        assert table.loc[term, "log_w"] == pytest.approx(fit.llf - smaller.llf)
        assert table.loc[term, "pvalue"] == pytest.approx(fit.compare_f_test(smaller)[1])
    additive = lk.evidence("y ~ x + f", data, adjust=False).aggregate_table().loc["all"]
    assert additive["pvalue"] == pytest.approx(smf.ols("y ~ x + f", data).fit().f_pvalue)


def test_adjusted_paired_design_is_the_analysis_of_differences():
    rng = np.random.default_rng(1)
    before, after = rng.normal(size=(2, 7))
    long = pd.DataFrame(
        {"y": [*before, *after], "after": np.repeat([0, 1], 7), "subject": list("abcdefg") * 2}
    )
    paired = lk.evidence("y ~ after + subject", long, adjust=True)
    assert (paired.df_resid, paired.nobs) == (6, 14)
    differences = lk.evidence("d ~ 1", {"d": after - before}, adjust=True)
    assert paired.weigh("after != 0").log == pytest.approx(differences.weigh("Intercept != 0").log)
    assert_allclose(paired.support_int().loc["after"], differences.support_int().iloc[0])
    assert paired.feature_table().loc["after", "pvalue"] == pytest.approx(
        stats.ttest_rel(after, before).pvalue
    )
    assert_allclose(
        paired.conf_int().loc["after"], stats.ttest_rel(after, before).confidence_interval()
    )


@pytest.mark.parametrize("seed", range(8))
def test_boxes_agree_with_bounded_least_squares(data, seed):
    lows = np.random.default_rng(seed).normal(0, 0.6, 3).round(2)
    res = lk.evidence("y ~ x + z + t", data, adjust=False)
    box = " and ".join(
        f"{low} < {name} <= {low + 0.5:.2f}" for low, name in zip(lows, "xzt", strict=True)
    )
    design = sm.add_constant(data[["x", "z", "t"]])
    bounds = np.append(-np.inf, lows), np.append(np.inf, lows + 0.5)
    rss = 2 * optimize.lsq_linear(design, data["y"], bounds, method="bvls").cost
    assert res.support(box) == pytest.approx(
        -15 * np.log(rss / sm.OLS(data["y"], design).fit().ssr), abs=1e-10
    )


def test_the_variance_has_a_profile(data):
    profile = lk.evidence("y ~ x", data, adjust=False).profile("scale")
    residuals = smf.ols("y ~ x", data).fit().resid
    assert profile.mle == pytest.approx(np.mean(residuals**2))
    for end in profile.support_int(32):
        falls = [stats.norm.logpdf(residuals, 0, np.sqrt(v)).sum() for v in (profile.mle, end)]
        assert falls[0] - falls[1] == pytest.approx(np.log(32))


def test_a_known_scale_gives_a_normal_likelihood():
    schools = lk.datasets.load_eight_schools()
    fit = sm.WLS(schools["estimate"], np.ones(8), schools["se"] ** -2).fit(cov_type="fixed scale")
    res = lk.evidence(fit)
    assert res.weigh("const != 0").log == pytest.approx(fit.tvalues.iloc[0] ** 2 / 2)
    assert res.llf == pytest.approx(
        stats.norm.logpdf(schools["estimate"], res.params.iloc[0], schools["se"]).sum()
    )


def test_an_offset_is_honoured(data):
    expected = lk.evidence("I(y - t) ~ x", data)
    assert_allclose(lk.evidence("y ~ x", data, offset="t").params, expected.params)
    with hushed():
        ignoring = sm.OLS(data["y"], sm.add_constant(data["x"]), offset=data["t"].to_numpy()).fit()
    with pytest.warns(lk.EvidenceWarning, match="not at the maximum"):
        assert_allclose(lk.evidence(ignoring).params, expected.params)


def test_rows_of_weight_zero_do_not_count(data):
    weights = data["t"] * (data.index > 3)
    res = lk.evidence("y ~ x", data, model=sm.WLS, weights=weights)
    expected = lk.evidence("y ~ x", data[4:], model=sm.WLS, weights="t")
    assert (res.nobs, res.llf) == (26, pytest.approx(expected.llf))


def test_a_missing_row_leaves_the_covariance_matrix_too(data):
    sigma = linalg.toeplitz(0.5 ** np.arange(30))
    res = lk.evidence(
        "y ~ x", data.assign(x=data["x"].mask(data.index == 9)), model=sm.GLS, sigma=sigma
    )
    kept = data.index != 9
    assert res.llf == pytest.approx(
        smf.gls("y ~ x", data[kept], sigma=sigma[kept][:, kept]).fit().llf
    )


def test_a_nearly_exact_fit_keeps_its_digits(data):
    rows = data.assign(y=1e6 + data["x"] + 1e-6 * data["y"])
    assert lk.evidence("y ~ x + z", rows).feature_table().loc["z", "log_w"] == pytest.approx(
        lk.evidence("y ~ x + z", data).feature_table().loc["z", "log_w"], rel=1e-3
    )
