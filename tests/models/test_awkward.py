"""Separation, aliasing, bad fits and refusals in one regression."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from oracles import best_with, hushed, outcomes
from scipy import special, stats

import likelihoodist as lk

F, L = sm.families, sm.families.links


@pytest.fixture(scope="module")
def data():
    return outcomes()


@pytest.mark.parametrize("link", [L.Logit, L.Probit, L.CLogLog, L.Cauchy])
def test_one_group_of_all_successes(link):
    rows = pd.DataFrame({"y": [0, 1, 0, 1, 1, 1, 1, 1], "x": [0] * 4 + [1] * 4})
    res = lk.evidence("y ~ x", rows, model=sm.GLM, family=F.Binomial(link()))
    row = res.feature_table().loc["x"]
    assert (row["estimate"], row["status"]) == (np.inf, "separated")
    assert row["log_w"] == pytest.approx(
        4 * np.log(0.5) - 6 * np.log(0.75) - 2 * np.log(0.25), abs=1e-8
    )
    assert res.params["Intercept"] == pytest.approx(link()(0.5), abs=1e-6)
    lower, upper = res.support_int(8).loc["x"]
    assert (upper, res.profile("x").end_status()) == (np.inf, ("crossed", "unbounded"))

    def loglike(p):
        return stats.bernoulli.logpmf(rows["y"], link().inverse(p[0] + p[1] * rows["x"])).sum()

    assert res.llf - best_with(loglike, [0, 0], {1: lower}) == pytest.approx(np.log(8), abs=1e-7)
    assert res.support("x > 1000") == pytest.approx(0, abs=1e-8)
    assert_allclose(res.predict({"x": [0, 1]}), [0.5, 1], atol=1e-6)
    assert res.get_prediction({"x": [1]}).support_int(8).iloc[0].tolist() == pytest.approx(
        [8**-0.25, 1]
    )


def test_complete_separation_leaves_a_noise_term_undetermined(data):
    res = lk.evidence("I(x > 0.1) ~ x + z", data, model=sm.Logit)
    assert res.llf == pytest.approx(0, abs=1e-9)
    assert res.params["x"] == np.inf
    assert np.isnan(res.params["z"])
    assert res.support_int().loc["z"].tolist() == [-np.inf, np.inf]
    table = res.feature_table()
    assert table.loc["z", "log_w"] == pytest.approx(0, abs=1e-8)
    assert table.loc["x", "log_w"] == pytest.approx(
        -lk.evidence("I(x > 0.1) ~ z", data, model=sm.Logit).llf
    )
    assert res.with_null((-1, 1)).feature_table()["log_w"].gt(-1e-8).all()


@pytest.mark.parametrize("size", [1, 1e7])
def test_a_reference_cell_of_zeros(size):
    rows = pd.DataFrame({"y": np.array([0, 0, 0, 2, 5, 3, 4, 9, 7]) * size, "g": list("aaabbbccc")})
    res = lk.evidence("y ~ g", rows, model=sm.Poisson)
    rest = lk.evidence("y ~ g", rows[3:], model=sm.Poisson)
    assert res.params.tolist() == [-np.inf, np.inf, np.inf]
    assert res.llf == pytest.approx(rest.llf, rel=1e-9)
    assert res.support_int(8).loc["Intercept"].tolist() == pytest.approx(
        [-np.inf, np.log(np.log(8) / 3)], abs=1e-5
    )
    assert_allclose(
        res.profile("g[T.c] - g[T.b]").support_int(), rest.support_int().iloc[1], rtol=1e-7
    )


def test_a_response_that_never_varies():
    res = lk.evidence("y ~ 1", {"y": [0] * 10}, model=sm.Logit)
    assert res.support_int(8).iloc[0].tolist() == pytest.approx(
        [-np.inf, special.logit(1 - 8**-0.1)]
    )


@pytest.mark.parametrize("outlier", [1e4, 1e6, 1e8])
def test_an_outlier_is_not_mistaken_for_separation(data, outlier):
    rows = pd.concat([data, pd.DataFrame({"x": [outlier], "case": [1]})])
    res, clean = (lk.evidence("case ~ x", own, model=sm.Logit) for own in (rows, data))
    assert_allclose(res.params, clean.params, rtol=1e-4)
    assert_allclose(
        res.support_int().loc["x", "upper"], clean.support_int().loc["x", "upper"], rtol=1e-5
    )
    assert_allclose(res.bse, clean.bse, rtol=1e-3)


@pytest.mark.parametrize(
    ("response", "model"), [("y", sm.OLS), ("case", sm.Logit), ("count", sm.Poisson)]
)
class TestDesigns:
    def test_aliased_column(self, data, response, model):
        res = lk.evidence(
            f"{response} ~ x + z + both + f",
            data.assign(both=data["x"] + 2 * data["z"]),
            model=model,
        )
        plain = lk.evidence(f"{response} ~ x + z + f", data, model=model)
        assert (res.feature_table()["status"].drop("f") == "not identifiable").all()
        assert_allclose(res.params.drop("both"), plain.params, rtol=1e-7)
        assert res.support_int().loc["both"].isna().all()
        pd.testing.assert_frame_equal(
            res.feature_table().loc[["f"]], plain.feature_table().loc[["f"]], rtol=1e-7
        )
        assert (res.df_resid, res.aic) == (plain.df_resid, pytest.approx(plain.aic))
        assert_allclose(res.profile("x + both").support_int(), plain.support_int().loc["x"])
        with pytest.raises(lk.InputError, match="'both' is not identifiable"):
            res.weigh("both > 0")
        new = res.predict({"x": [1, 1], "z": [1, 1], "both": [3, 0], "f": ["a", "a"]})
        assert new.isna().tolist() == [False, True]

    @pytest.mark.parametrize("levels", ["abcd", "dabc"])
    def test_unused_level(self, data, response, model, levels):
        res = lk.evidence(
            f"{response} ~ f + x",
            data.assign(f=pd.Categorical(data["f"], list(levels))),
            model=model,
        )
        plain = lk.evidence(f"{response} ~ f + x", data, model=model)
        assert res.params.isna().tolist() == [False, False, False, True, False]
        pd.testing.assert_frame_equal(res.feature_table(), plain.feature_table(), rtol=1e-7)
        pd.testing.assert_frame_equal(res.support_int().dropna(), plain.support_int(), rtol=1e-7)

    def test_a_term_that_a_finer_factor_absorbs_has_no_weight(self, data, response, model):
        table = lk.evidence(
            f"{response} ~ C(g % 2) + C(g % 4) + x", data, model=model
        ).feature_table()
        assert table["status"].tolist() == ["not identifiable", "ok", "ok"]
        assert table["df"].tolist() == [0, 2, 1]

    @pytest.mark.parametrize(("shift", "unit"), [(1e6, 1), (0, 1e8), (0, 1e-8)])
    def test_units_do_not_matter(self, data, response, model, shift, unit):
        moved = data.assign(x=data["x"] * unit + shift, z=data["z"] / unit - shift)
        for formula in ("x + z + f", "x * f + z"):
            one, other = (
                lk.evidence(f"{response} ~ {formula}", rows, model=model) for rows in (data, moved)
            )
            assert_allclose(
                other.feature_table()[["log_w", "pvalue"]],
                one.feature_table()[["log_w", "pvalue"]],
                rtol=1e-6,
            )
            assert_allclose(
                other.support_int().loc["z"] / unit, one.support_int().loc["z"], rtol=1e-6
            )
            assert other.support(f"0 < z < {0.01 * unit}") == pytest.approx(
                one.support("0 < z < 0.01"), rel=1e-6, abs=1e-9
            )

    def test_a_wider_interval_after_a_narrow_one(self, data, response, model):
        profile = lk.evidence(f"{response} ~ x + f", data, model=model).profile("f[T.b]")
        for k in (8, 1000, 1e100, 1.0001):
            assert_allclose(profile(profile.support_int(k)), -np.log(k), rtol=1e-7)


def test_a_fit_that_stopped_short_is_finished(data):
    with hushed():
        fit = smf.logit("case ~ x", data).fit(maxiter=1)
    before = fit.params.copy()
    with pytest.warns(lk.EvidenceWarning, match="not at the maximum") as caught:
        res = lk.evidence(fit)
    assert caught[0].filename == __file__
    assert_allclose(res.params, smf.logit("case ~ x", data).fit(disp=0).params)
    assert fit.params.equals(before)
    assert res.model is fit.model


def test_a_minimum_norm_fit_is_at_the_maximum(data):
    with hushed():
        fit = smf.ols("y ~ x + I(2 * x)", data).fit()
    assert lk.evidence(fit).params["x"] == pytest.approx(smf.ols("y ~ x", data).fit().params["x"])


@pytest.mark.parametrize("model", [sm.OLS, sm.GLM])
@pytest.mark.parametrize(
    ("formula", "y"),
    [("y ~ 1", [2.3] * 5), ("y ~ x", [0.1, 0.2, 0.3, 0.4, 0.5]), ("y ~ C(x)", [1, 5, 2, 7, 3])],
)
def test_an_exact_fit_is_unbounded(model, formula, y):
    with pytest.raises(lk.FitError, match="unbounded"):
        lk.evidence(formula, {"y": y, "x": range(5)}, model=model)


@pytest.mark.parametrize(
    "family", [F.Gamma(), F.Gamma(L.Log()), F.InverseGaussian(), F.Gaussian(L.Log())]
)
@pytest.mark.parametrize("value", [1.0, 2.3])
def test_identical_responses_are_unbounded_in_any_family(family, value):
    with pytest.raises(lk.FitError, match="unbounded"):
        lk.evidence("y ~ 1", {"y": [value] * 5}, model=sm.GLM, family=family)


@pytest.mark.parametrize(
    "make",
    [
        lambda d: smf.gee("y ~ x", "g", d).fit(),
        lambda d: smf.rlm("y ~ x", d).fit(),
        lambda d: smf.quantreg("y ~ x", d).fit(),
        lambda d: smf.glsar("y ~ x", d),
        lambda d: smf.ols("y ~ x", d).fit_regularized(alpha=0.1),
        lambda d: smf.ols("y ~ x + z", d).fit_regularized(alpha=0.1, refit=True),
        lambda d: smf.logit("case ~ x", d).fit_regularized(alpha=1),
        lambda d: smf.glm("y ~ x + z", d).fit_constrained("x = z"),
        lambda d: smf.poisson("count ~ x + z", d).fit_constrained("x = z"),
    ],
)
def test_what_has_no_likelihood_is_refused(data, make):
    with hushed():
        fit = make(data)
    with pytest.raises(lk.InputError, match="from_estimates"):
        lk.evidence(fit)


@pytest.mark.parametrize(
    ("formula", "options", "error", "message"),
    [
        ("y ~ x", {"weights": "t"}, TypeError, "OLS has no option 'weights'"),
        ("count ~ x", {"model": sm.Poisson, "exposur": "t"}, TypeError, "Did you mean 'exposure'"),
        ("y ~ x", {"model": "logit"}, TypeError, "statsmodels class"),
        ("y ~ x", {"model": sm.GLM, "family": F.Poisson}, TypeError, "instance"),
        ("I(case + 1) ~ x", {"model": sm.Logit}, ValueError, "between 0 and 1, but is 2"),
        ("t ~ x", {"model": sm.Poisson}, ValueError, "whole number"),
        ("y ~ x", {"model": sm.GLM, "family": F.Gamma()}, ValueError, "must be positive"),
        (
            "count ~ x",
            {"model": sm.Poisson, "exposure": "case"},
            ValueError,
            "`exposure` must be positive",
        ),
        ("y ~ x", {"model": sm.WLS, "weights": "z"}, ValueError, "zero or more"),
        ("f ~ x", {"model": sm.Logit}, ValueError, "MNLogit"),
        ("y + z ~ x", {}, ValueError, "2 columns"),
        ("y ~ x", {"model": sm.MixedLM}, TypeError, "needs `groups`"),
    ],
)
def test_errors_name_their_cause(data, formula, options, error, message):
    with pytest.raises(error, match=message):
        lk.evidence(formula, data, **options)


@pytest.mark.parametrize("size", [10, 20])
def test_a_slow_escape_leaves_other_intervals_exact(size):
    rows = pd.DataFrame({"y": [0, 1] * size + [1, 1] * size, "x": np.repeat([0, 1], 2 * size)})
    options = {"model": sm.GLM, "family": F.Binomial(L.Cauchy())}
    expected = lk.evidence("y ~ 1", rows[: 2 * size], **options).support_int()
    assert_allclose(lk.evidence("y ~ x", rows, **options).support_int()[:1], expected, rtol=1e-6)


def test_every_coefficient_escapes():
    rows = {"g": list("aaabbb"), "x": [0.3, -1, 2, 0.5, 1.1, -0.2], "y": [0, 0, 3, 0, 5, 0]}
    res = lk.evidence("y ~ g + x", rows, model=sm.Poisson)
    for j, end in enumerate(res.support_int().to_numpy()[[0, 1, 2], [1, 0, 0]]):
        assert res.llf - best_with(res.model.loglike, [-5, 3, 3], {j: end}) == pytest.approx(
            np.log(8), abs=1e-6
        )
