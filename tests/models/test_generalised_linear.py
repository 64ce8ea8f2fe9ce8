"""Generalised linear models: our kernel against statsmodels' likelihoods and published values."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from oracles import best_with, check_profiles, hushed, study
from scipy import optimize, special, stats

import likelihoodist as lk

F, L = sm.families, sm.families.links


@pytest.fixture(scope="module")
def data():
    data, eta, rng = study(80)
    mean = 3 + eta
    return data.assign(
        wins=(wins := rng.binomial(6, 0.4 + 0.12 * np.tanh(eta))),
        losses=6 - wins,
        case=(rng.uniform(size=80) < special.expit(eta)).astype(int),
        count=rng.poisson(mean),
        amount=rng.gamma(6, mean / 6),
        claim=rng.gamma(2 * rng.poisson(mean / 2), 1.0),
        repeats=rng.integers(1, 4, 80),
        small=data["t"] / 100,
    )


BINOMIAL_LINKS = [L.Logit, L.Probit, L.CLogLog, L.LogLog, L.Cauchy, L.Log, L.LogC, L.Identity]
FAMILIES = [
    *[("wins + losses", F.Binomial, link()) for link in BINOMIAL_LINKS],
    ("case", F.Binomial, L.CDFLink(stats.t(4))),
    *[("count", F.Poisson, link()) for link in (L.Log, L.Sqrt, L.Identity)],
    *[
        ("count", F.NegativeBinomial, link)
        for link in (L.Log(), L.Identity(), L.NegativeBinomial(0.3))
    ],
    *[("amount", F.Gaussian, link()) for link in (L.Identity, L.Log, L.InversePower)],
    *[
        ("amount", F.Gamma, link)
        for link in (L.InversePower(), L.Log(), L.Identity(), L.Power(0.3))
    ],
    *[("amount", F.InverseGaussian, link()) for link in (L.InverseSquared, L.Log)],
    ("claim", F.Tweedie, L.Log()),
]


def make(family, link):
    extra = {F.NegativeBinomial: {"alpha": 0.3}, F.Tweedie: {"var_power": 1.4}}.get(family, {})
    return family(link, check_link=False, **extra)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("response", "family", "link"), FAMILIES, ids=lambda v: getattr(v, "__name__", type(v).__name__)
)
def test_every_family_and_link(data, response, family, link, weighted):
    columns = {"freq_weights": "repeats", "var_weights": "t", "offset": "small"} if weighted else {}
    if weighted and response not in ("amount", "claim"):  # Its weights count observations.
        columns["var_weights"] = "repeats"
    formula = f"{response} ~ x + z"
    res = lk.evidence(
        formula, data, model=sm.GLM, family=make(family, link), adjust=False, **columns
    )
    with hushed():
        model = smf.glm(
            formula, data, family=make(family, link), **{k: data[v] for k, v in columns.items()}
        )
        fit = model.fit(start_params=res.params, tol=1e-13)
    assert_allclose(res.params, fit.params, rtol=1e-6, atol=1e-8)
    assert (res.df_model, res.df_resid) == (fit.df_model, fit.df_resid)
    assert_allclose(res.bse, fit.bse, rtol=1e-5)
    assert_allclose(res.pvalues, fit.pvalues, rtol=1e-3, atol=1e-12)
    assert_allclose(res.predict(), fit.predict(), rtol=1e-6)
    assert_allclose(lk.evidence(fit, adjust=False).support_int(), res.support_int(), rtol=1e-9)

    if response not in ("amount", "claim"):
        check_profiles(res, lambda p: model.loglike(p, scale=1.0), ["x"])
        return

    def loglike(p):
        return model.loglike(p[:-1], scale=np.exp(p[-1]))

    start, scales = [*res.params, np.log(fit.scale)], [*res.bse, 0.1]
    assert best_with(loglike, start, {}, scales) == pytest.approx(res.llf, abs=1e-7)
    for end in res.support_int(8).loc["x"]:
        assert res.llf - best_with(loglike, start, {1: end}, scales) == pytest.approx(
            np.log(8), abs=1e-6
        )


@pytest.mark.parametrize(
    ("model", "response", "options"),
    [
        (sm.Logit, "case", {}),
        (sm.Probit, "case", {"offset": "small"}),
        (sm.Poisson, "count", {"exposure": "t"}),
    ],
)
def test_discrete_classes(data, model, response, options):
    arrays = {k: data[v].to_numpy() for k, v in options.items()}
    fit = model.from_formula(f"{response} ~ x + f", data, **arrays).fit(disp=0)
    declared = lk.evidence(f"{response} ~ x + f", data, model=model, adjust=False, **options)
    for res in (declared, lk.evidence(fit, adjust=False)):
        check_profiles(res, fit.model.loglike, ["x", "f[T.b]"])
        for name in (
            "params",
            "bse",
            "pvalues",
            "llf",
            "aic",
            "bic",
            "nobs",
            "df_model",
            "df_resid",
        ):
            assert_allclose(getattr(res, name), getattr(fit, name), rtol=1e-6)
        assert_allclose(res.predict(data, **arrays), fit.predict(data, **arrays), rtol=1e-7)


def test_blume_2002():
    res = lk.evidence(
        "wins + losses ~ 1", {"wins": [14], "losses": [36]}, model=sm.GLM, family=F.Binomial()
    )
    chance = res.get_prediction()
    assert chance.support_int(8).round(3).iloc[0].tolist() == [0.165, 0.419]
    assert chance.support_int(32).round(3).iloc[0].tolist() == [0.137, 0.462]
    assert round(res.weigh("Intercept < 0", against="Intercept = 0").ratio) == 150
    direct = lk.evidence(
        "y ~ 1", {"y": [1] * 14 + [0] * 36}, model=sm.GLM, family=F.Binomial(L.Identity())
    )
    assert round(direct.weigh("Intercept < 0.5", against="Intercept = 0.5").ratio) == 150
    assert direct.support("Intercept > 1") == direct.support("Intercept = 0") == -np.inf


def test_gaussian_glm_on_eight_rows_is_least_squares(data):
    glm, ols = (lk.evidence("amount ~ x + z", data[:8], model=model) for model in (sm.GLM, sm.OLS))
    pd.testing.assert_frame_equal(glm.feature_table(), ols.feature_table())
    pd.testing.assert_frame_equal(glm.conf_int(), ols.conf_int())


@pytest.mark.parametrize(
    ("response", "family"), [("count", F.Poisson), ("amount", F.Gamma), ("amount", F.Gaussian)]
)
def test_frequency_weights_are_repeated_rows(data, response, family):
    options = {
        "model": sm.GLM,
        "family": family(L.Identity() if family is F.Gaussian else L.Log()),
        "adjust": True,
    }
    weighted = lk.evidence(f"{response} ~ x + f", data, freq_weights="repeats", **options)
    repeated = lk.evidence(
        f"{response} ~ x + f", data.loc[data.index.repeat(data["repeats"])], **options
    )
    pd.testing.assert_frame_equal(weighted.feature_table(), repeated.feature_table(), rtol=1e-7)
    assert_allclose([weighted.llf, weighted.bic], [repeated.llf, repeated.bic])


def test_p_values_take_the_smaller_of_two_statistics():
    table = np.array([[1, 19], [7, 13]])
    rows = pd.DataFrame({"wins": table[:, 0], "losses": table[:, 1], "x": [0, 1]})
    res = lk.evidence("wins + losses ~ x", rows, model=sm.GLM, family=F.Binomial())
    tests = [stats.chi2_contingency(table, False, kind) for kind in ("pearson", "log-likelihood")]
    smaller = min(tests[0].statistic * 39 / 40, tests[1].statistic)  # Pearson's has N - 1 for N.
    assert res.feature_table().loc["x", "pvalue"] == pytest.approx(stats.chi2.sf(smaller, 1))
    assert res.feature_table().loc["x", "log_w"] == pytest.approx(tests[1].statistic / 2)


def test_an_estimated_dispersion_is_calibrated_by_f(data):
    row = (
        lk.evidence("amount ~ x + f", data, model=sm.GLM, family=F.Gamma(L.Log()), adjust=False)
        .feature_table()
        .loc["f"]
    )
    assert row["pvalue"] == pytest.approx(
        stats.f.sf(76 / 2 * np.expm1(2 * row["log_w"] / 80), 2, 76)
    )


@pytest.mark.parametrize(
    ("model", "log_cdf"), [(sm.Logit, special.log_expit), (sm.Probit, special.log_ndtr)]
)
def test_far_tails_are_not_floored(data, model, log_cdf):
    res = lk.evidence("case ~ 0 + x", data, model=model)
    for slope in (-40, 2000):
        exact = log_cdf((2 * data["case"] - 1) * slope * data["x"]).sum()
        assert res.llf + res.support(f"x = {slope}") == pytest.approx(exact, rel=1e-11)


def test_far_hypotheses_are_refitted(data):
    res = lk.evidence("count ~ x", data, model=sm.Poisson)
    y, x = data["count"], data["x"]
    for slope in (30, -1000):
        eta = slope * x + np.log(y.sum()) - special.logsumexp(slope * x)
        exact = y @ eta - y.sum() - special.gammaln(y + 1).sum()
        assert res.llf + res.support(f"x = {slope}") == pytest.approx(exact, rel=1e-10)


def test_a_maximum_on_the_edge_of_a_links_range():
    rows = pd.DataFrame({"x": [0, 1, 2, 3], "wins": [2, 5, 9, 10], "losses": [8, 5, 1, 0]})
    res = lk.evidence("wins + losses ~ x", rows, model=sm.GLM, family=F.Binomial(L.Log()))

    def profile(slope):  # The last row's probability cannot pass 1.
        def loss(top):
            return -stats.binom.logpmf(
                rows["wins"], 10, np.exp(top + slope * (rows["x"] - 3))
            ).sum()

        return -min(
            loss(0), optimize.minimize_scalar(loss, bounds=(-2, 0), options={"xatol": 1e-12}).fun
        )

    assert res.predict().iloc[-1] == pytest.approx(1)
    assert profile(res.params["x"]) == pytest.approx(res.llf, abs=1e-9)
    for end in res.support_int(8).loc["x"]:
        assert res.llf - profile(end) == pytest.approx(np.log(8), abs=1e-7)


def test_identity_link_with_a_group_of_zeros():
    rows = pd.DataFrame({"y": [0, 0, 0, 2, 5, 3], "g": list("aaabbb")})
    with hushed():
        family = F.Poisson(L.Identity())
    res = lk.evidence("y ~ 0 + g", rows, model=sm.GLM, family=family)
    assert_allclose(res.support_int(8).iloc[0], [0, np.log(8) / 3], atol=1e-9)
    assert res.profile("g[a]").end_status() == ("at_bound", "crossed")
    assert res.support("g[b] <= 0") == -np.inf


def test_a_fixed_scale_gives_the_exponential_model(data):
    res = lk.evidence("amount ~ x", data, model=sm.GLM, family=F.Gamma(L.Log()), scale=1)
    check_profiles(
        res,
        lambda p: stats.expon.logpdf(data["amount"], scale=np.exp(p[0] + p[1] * data["x"])).sum(),
    )
    fit = smf.glm("amount ~ x", data, family=F.Gamma(L.Log())).fit(scale=1.0)
    assert lk.evidence(fit).llf == pytest.approx(res.llf)


def test_a_shared_binomial_family_is_not_touched(data):
    family = F.Binomial()
    fit = smf.glm("wins + losses ~ x", data, family=family).fit()
    lk.evidence("case ~ x", data[:10], model=sm.GLM, family=family).model.fit()
    assert lk.evidence(fit).llf == pytest.approx(fit.llf)


def test_huge_counts():
    rows = pd.DataFrame({"y": [10**9, 10**9 + 90_000], "x": [0, 1]})
    statistic = stats.power_divergence(rows["y"], lambda_="log-likelihood").statistic
    assert lk.evidence("y ~ x", rows, model=sm.Poisson).weigh("x != 0").log == pytest.approx(
        statistic / 2, abs=1e-4
    )


def test_a_scale_that_wobbles_in_its_last_digits_still_settles():
    y = [0.15943183975810496, 1.1728602344620211, 6.867530469679346, 1.4286546952458838]
    y += [0.9366049962417092, 1.252272635585294, 0.0, 0.4292866940362848]
    data = {"y": y, "x": np.repeat(["a", "b"], 4)}
    res = lk.evidence("y ~ x", data, model=sm.GLM, family=F.Tweedie(var_power=1.5))
    assert_allclose(res.predict(), np.repeat([np.mean(y[:4]), np.mean(y[4:])], 4))
