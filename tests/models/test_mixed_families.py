"""Random terms beyond the plain GLMs, against R (r_values/make_mixed_families.R) and integrals."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import special, stats
from statsmodels.discrete import truncated_model as truncated
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel

import likelihoodist as lk

FOLDER = Path(__file__).parents[1] / "r_values"
DATA = pd.read_csv(FOLDER / "mixed_families.csv").assign(seen=lambda d: 1 * (d["z"] < 0.6))
REAL = Path(__file__).parents[3] / "shared" / "reference" / "data"
IN_R = json.loads((FOLDER / "mixed_families.json").read_text())["cases"]
LOG = sm.families.links.Log()
GAMMA = {"model": sm.GLM, "family": sm.families.Gamma(LOG)}
NB1 = {"model": sm.NegativeBinomial, "loglike_method": "nb1"}
LAPLACE = {"n_quadrature": 1}

CASES = {
    "nb1": ("count ~ x + (1 | g)", NB1 | LAPLACE),
    "zip": ("zeros ~ x + (1 | g) + (1 | h)", {"model": sm.ZeroInflatedPoisson} | LAPLACE),
    "zinb": (
        "zeros ~ x + (1 | g)",
        {"model": sm.ZeroInflatedNegativeBinomialP, "exog_infl": "z"} | LAPLACE,
    ),
    "truncated": ("count ~ x + (1 | g)", {"model": truncated.TruncatedLFPoisson} | LAPLACE),
    "gamma": ("size ~ x + z + (z | g)", GAMMA),
    "beta": ("share ~ x + (1 | g)", {"model": BetaModel, "exog_precision_formula": "z"} | LAPLACE),
    "ordinal": ("level ~ x + (1 | g)", {"model": OrderedModel, "distr": "logit"}),
    "ordinal_crossed": ("level ~ x + (1 | g) + (1 | h)", {"model": OrderedModel} | LAPLACE),
}
GRID = np.linspace(-8, 8, 801)  # The trapezoid rule on it is exact to rounding for these integrals.
X = DATA[["x"]].to_numpy()


def column(name):
    return DATA[[name]].to_numpy()


def inflated(p, eta):
    y, zero = column("zeros"), special.expit(p["inflate_const"])
    counted = stats.nbinom.pmf(y, np.exp(eta) / p["alpha"], 1 / (1 + p["alpha"]))
    return np.log(zero * (y == 0) + (1 - zero) * counted)


def ordinal(p, eta):
    cuts = np.cumsum([p["0.0/1.0"], *np.exp(p[["1.0/2.0", "2.0/3.0"]])])
    cuts, y = np.array([-np.inf, *cuts, np.inf]), column("level")
    return np.log(special.expit(cuts[y + 1] - eta) - special.expit(cuts[y] - eta))


def beta(p, eta):
    a, b = (np.exp(p["precision"]) * special.expit(side) for side in (eta, -eta))
    return stats.beta.logpdf(column("share"), a, b)


def gamma(p, eta):
    shape = (1 + column("h")) / p["scale"]
    return stats.gamma.logpdf(column("size"), shape, scale=np.exp(eta) / shape)


def inverse_gaussian(p, eta):
    return stats.invgauss.logpdf(column("size"), np.exp(eta) * p["scale"], scale=1 / p["scale"])


def weibull(p, eta):
    times = stats.weibull_min(1 / p["sigma"], scale=np.exp(eta))
    return np.where(column("seen"), times.logpdf(column("size")), times.logsf(column("size")))


# Each has its response, its options, and a row's log density given the parameters and its location.
DENSITIES = {
    "inflated NB1": ("zeros", {"model": sm.ZeroInflatedNegativeBinomialP, "p": 1}, inflated),
    "ordinal": ("level", {"model": OrderedModel, "distr": "logit"}, ordinal),
    "beta": ("share", {"model": BetaModel}, beta),
    "weighted Gamma": ("size", GAMMA | {"var_weights": 1.0 + DATA["h"]}, gamma),
    "inverse Gaussian": (
        "size",
        {"model": sm.GLM, "family": sm.families.InverseGaussian(LOG)},
        inverse_gaussian,
    ),
    "Weibull": ("size", {"model": lk.models.Weibull, "status": "seen"}, weibull),
}


@cache
def like_r(name):
    formula, options = CASES[name]
    return lk.evidence(formula, DATA, **options)


@cache
def exact(name):
    response, options, _ = DENSITIES[name]
    return lk.evidence(f"{response} ~ x + (1 | g)", DATA, **options)


@pytest.mark.parametrize("name", CASES)
def test_fits_agree_with_r(name):
    res, theirs = like_r(name), IN_R[name]
    assert res.llf == pytest.approx(theirs["llf"], abs=1e-4)
    assert res.params["x"] == pytest.approx(theirs["x"], abs=2e-4)
    assert_allclose(res.params.filter(regex="Var|Cov"), theirs["variances"], atol=5e-4)


@pytest.mark.parametrize("name", DENSITIES)
@np.errstate(divide="ignore")
def test_the_likelihood_is_the_integral_of_the_densities(name):
    p = (res := exact(name)).params
    eta = p.get("Intercept", 0) + p["x"] * X + np.sqrt(p["g Var"]) * GRID
    logs = pd.DataFrame(DENSITIES[name][2](p, eta)).groupby(DATA["g"]).sum().to_numpy()
    each = special.logsumexp(logs + stats.norm.logpdf(GRID), b=GRID[1] - GRID[0], axis=1)
    assert res.llf == pytest.approx(each.sum(), abs=1e-5)


@pytest.mark.parametrize(
    ("fit", "name"),
    [*((exact, name) for name in DENSITIES), (like_r, "zinb"), (like_r, "ordinal_crossed")],
)
@np.errstate(all="ignore")
def test_derivatives_are_those_of_the_value(fit, name):
    fitted = fit(name)._fitted.fit
    likelihood, u = fitted.likelihood, fitted.optimum.u + 0.7
    value, gradient, information = likelihood.derivatives(u)
    steps = 1e-3 * np.eye(len(u))
    ahead, behind = likelihood.slopes(u + steps), likelihood.slopes(u - steps)
    assert value == pytest.approx(likelihood.objective(u), abs=1e-9)
    assert_allclose(gradient, (ahead[0] - behind[0]) / 2e-3, atol=1e-5)
    assert_allclose(information, (behind[1] - ahead[1]) / 2e-3, atol=5e-5)


def test_each_kind_of_mean_is_averaged_over_the_groups():
    new, shares = {"x": [0.5]}, stats.norm.pdf(GRID) * (GRID[1] - GRID[0])

    def locations(p):
        return p.get("Intercept", 0) + p["x"] / 2 + np.sqrt(p["g Var"]) * GRID

    p = (res := exact("inflated NB1")).params
    typical = special.expit(-p["inflate_const"]) * np.exp(p["Intercept"] + p["x"] / 2)
    assert res.predict(new)[0] == pytest.approx(typical)
    average = res.predict(new, average_over_groups=True)[0]
    assert average == pytest.approx(typical * np.exp(p["g Var"] / 2))

    p = (res := exact("ordinal")).params
    chances = res.predict(new, average_over_groups=True).iloc[0]
    assert chances[0] == pytest.approx(special.expit(p["0.0/1.0"] - locations(p)) @ shares)
    assert chances.sum() == pytest.approx(1)

    p = (res := exact("Weibull")).params
    surviving = stats.weibull_min.sf(3, 1 / p["sigma"], scale=np.exp(locations(p))) @ shares
    assert res.predict(new, time=3, average_over_groups=True)[0] == pytest.approx(surviving)
    with pytest.raises(lk.InputError, match="no quantile of them all"):
        res.predict(new, average_over_groups=True)


def test_an_ordinal_model_of_two_levels_is_the_logistic_one():
    ours = lk.evidence("case ~ x + (1 | g)", DATA, model=OrderedModel, distr="logit")
    logit = lk.evidence("case ~ x + (1 | g)", DATA, model=sm.Logit)
    assert ours.llf == pytest.approx(logit.llf, abs=1e-6)
    assert_allclose(ours.params[["x", "g Var"]], logit.params[["x", "g Var"]], atol=1e-5)


def test_uncensored_log_normal_times_are_a_linear_mixed_model_of_their_logs():
    ours = lk.evidence("size ~ x + (z | g)", DATA, model=lk.models.LogNormal)
    linear = lk.evidence("np.log(size) ~ x + (z | g)", DATA)
    assert ours.llf == pytest.approx(linear.llf - np.log(DATA["size"]).sum(), abs=1e-7)
    assert_allclose(ours.params, [*linear.params, np.sqrt(linear.scale)], atol=1e-5)


def test_a_gamma_models_units_move_only_its_intercept():
    res, moved = (
        lk.evidence("size ~ x + (1 | g)", DATA.assign(size=DATA["size"] * unit), **GAMMA)
        for unit in (1, 1e8)
    )
    assert_allclose(moved.params - res.params, [np.log(1e8), 0, 0, 0], atol=1e-5)
    assert moved.scale == moved.params["scale"]
    plain = lk.evidence("size ~ x", DATA, **GAMMA)
    assert res.profile("g Var")(0) == pytest.approx(plain.llf - res.llf, abs=1e-6)
    assert lk.compare(plain, res)["n_params"].tolist() == [3, 4]


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("size ~ x + (1 | g)", {"model": sm.GLM, "family": sm.families.Gamma()}, r"links\.Log"),
        ("size ~ x + (1 | row)", GAMMA, "two different responses"),
        ("I(size - size + 1 + g + h) ~ (1 | g:h)", GAMMA, "two different responses"),
        ("np.exp(x + g) ~ x + (1 | g)", GAMMA, "fit every row exactly"),
        ("size ~ scale + (1 | g)", GAMMA, "Rename it"),
        ("g ~ x + (1 | g)", {"model": OrderedModel}, "two different outcomes"),
        ("share ~ x + (1 | g)", {"model": BetaModel, "link": LOG}, "log link takes no"),
        ("count ~ x + (1 | g)", {"model": sm.GeneralizedPoisson}, "generalised Poisson"),
        ("zeros ~ x + (1 | g)", {"model": truncated.HurdleCountModel}, "Fit them apart"),
        ("size ~ (1 | g)", {"model": lk.models.Weibull, "entry": DATA["size"] / 2}, "late"),
        ("size ~ x + (1 | g)", {"model": sm.PHReg}, "cov_type='cluster'"),
        ("zeros ~ x", {"model": sm.ZeroInflatedPoisson, "exog_infl": "(1 | g)"}, "main formula"),
    ],
)
def test_what_cannot_be_fitted_is_explained(formula, options, message):
    with pytest.raises((lk.InputError, lk.FitError), match=message):
        lk.evidence(formula, DATA.assign(row=range(len(DATA)), scale=DATA["x"]), **options)


@pytest.mark.skipif(not (REAL / "owls.csv").exists(), reason="GPL data stay outside the repository")
def test_owls_and_wine():
    # The files are glmmTMB's Owls and ordinal's wine. The values are those of glmmTMB with
    # family=nbinom1 and ziformula=~1, and of clmm with nAGQ=25.
    owls = lk.evidence(
        "SiblingNegotiation ~ FoodTreatment * SexParent + (1 | Nest)",
        pd.read_csv(REAL / "owls.csv"),
        model=sm.ZeroInflatedNegativeBinomialP,
        p=1,
        offset="logBroodSize",
        **LAPLACE,
    )
    assert owls.llf == pytest.approx(-1684.81883, abs=1e-4)
    assert owls.params["FoodTreatment[T.Satiated]"] == pytest.approx(-0.85863, abs=1e-4)
    data, formula = pd.read_csv(REAL / "wine_judges.csv"), "rating ~ temp + contact + (1 | judge)"
    wine = lk.evidence(formula, data, model=OrderedModel, distr="logit")
    assert wine.llf == pytest.approx(-81.53246, abs=1e-4)
    assert_allclose(wine.params[:2], [3.061891, 1.833433], atol=1e-4)


def test_a_group_of_zeros_is_integrated_about_its_higher_mode():
    # Either all its zeros are extra, with an effect near 0, or its mean is low. That is likelier.
    g = np.repeat(range(6), 8)
    y = np.tile([0, 1, 1, 1, 1, 1, 1, 1], 6) * np.array([0, 60, 90, 150, 200, 400])[g]
    data, options = pd.DataFrame({"g": g, "y": y}), {"model": sm.ZeroInflatedPoisson}
    fits = [
        lk.evidence("y ~ (1 | g)", data, adjust=False, n_quadrature=n, **options) for n in (None, 1)
    ]
    where = "inflate_const = -2 and Intercept = 5 and `g Var` = 4"
    counted = special.expit(2) * stats.poisson.pmf(
        y[:, None], np.exp(5 + 2 * (b := np.linspace(-8, 3, 11001)))
    )
    each = (counted + special.expit(-2) * (y == 0)[:, None]).reshape(6, 8, -1).prod(axis=1)
    truth = np.log(each @ stats.norm.pdf(b) * 1e-3).sum()
    assert fits[0].llf + fits[0].support(where) == pytest.approx(truth, abs=1e-4)
    # About the other mode, Laplace's approximation would be far too low.
    assert fits[1].llf + fits[1].support(where) == pytest.approx(truth, abs=0.1)
    assert fits[0].fittedvalues[0] < 0.5


def test_a_scale_of_zero_is_impossible():
    assert exact("weighted Gamma").pvalues["scale"] == 0


def test_frequency_weights_are_repeated_rows():
    few = DATA[:30].assign(copies=lambda d: d["h"])
    weighted = lk.evidence("size ~ x + (1 | g)", few, freq_weights="copies", **GAMMA)
    repeated = few.loc[few.index.repeat(few["copies"])].reset_index()
    table = lk.evidence("size ~ x + (1 | g)", repeated, **GAMMA).feature_table()
    pd.testing.assert_frame_equal(weighted.feature_table(), table, rtol=1e-5)


def test_separated_inflation_leaves_the_other_standard_errors():
    # Rows with h = 1 have no zeros, so they have no inflation, and two coefficients are infinite.
    data = DATA.assign(zeros=DATA["zeros"] + (DATA["h"] == 1), others=DATA["h"] != 1)
    options = {"model": sm.ZeroInflatedPoisson, "exog_infl": "others"}
    rough, exactly = (
        lk.evidence("zeros ~ x + (1 | g)", data, n_quadrature=n, **options) for n in (1, None)
    )
    assert np.isinf(rough.params[:2]).all()
    assert_allclose(rough.bse, exactly.bse, rtol=0.02)
