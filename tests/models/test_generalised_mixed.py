"""Formulas with random terms, against R (see r_values/make_mixed.R), integrals and algebra."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import likelihoodist as lk
from likelihoodist._models import random_effects
from likelihoodist._solvers.quadratic_steps import project_onto_curves
from likelihoodist._solvers.region import NonlinearFunction, Region

FOLDER = Path(__file__).parents[1] / "r_values"
DATA = pd.read_csv(FOLDER / "mixed.csv")
IN_R = json.loads((FOLDER / "mixed.json").read_text())["cases"]
LINKS = sm.families.links


def binomial(link=None):
    return {"model": sm.GLM, "family": sm.families.Binomial(link)}


CASES = {
    "logit": ("case ~ x + (1 | g)", {"model": sm.Logit}),
    "probit": ("sick + healthy ~ x + (1 | g)", binomial(LINKS.Probit())),
    "poisson": ("count ~ x + (1 | g)", {"model": sm.Poisson, "exposure": "t"}),
    "laplace": ("sick + healthy ~ x + (1 | g)", binomial(LINKS.CLogLog()) | {"n_quadrature": 1}),
    "slope": ("sick + healthy ~ x + z + (z | g)", binomial()),
    "independent": ("count ~ x + z + (z || g)", {"model": sm.Poisson}),
    "nested": ("count ~ x + (1 | g/room)", {"model": sm.Poisson}),
    "crossed": ("count ~ x + (1 | g) + (1 | h)", {"model": sm.NegativeBinomial, "exposure": "t"}),
    "linear_crossed": ("y ~ x + z + (z | g) + (1 | h)", {}),
    "linear_weighted": ("y ~ x + (1 | g/room)", {"model": sm.WLS, "weights": "t", "offset": "z"}),
}
GRID = np.linspace(
    -9, 9, 3001
)  # The trapezoid rule on it is exact to rounding for these integrals.


def integrated(log_rows, groups):
    """Add up the log integrals over a standard normal, given each row's log density on the grid."""
    logs = pd.DataFrame(log_rows).groupby(np.asarray(groups)).sum().to_numpy()
    return special.logsumexp(logs + stats.norm.logpdf(GRID), b=GRID[1] - GRID[0], axis=1).sum()


def logistic_loglike(data, intercept, slope, variance):
    eta = (intercept + slope * data["x"].to_numpy())[:, None] + np.sqrt(variance) * GRID
    return integrated(data[["case"]].to_numpy() * eta - np.logaddexp(0, eta), data["g"])


@pytest.fixture(scope="module")
def logit():
    return lk.evidence("case ~ x + (1 | g)", DATA, model=sm.Logit)


@pytest.mark.parametrize("name", CASES)
def test_fits_agree_with_r(name):
    (formula, options), theirs = CASES[name], IN_R[name]
    res = lk.evidence(formula, DATA, adjust=False, **options)
    # R's optimisers stop about 1e-7 short of the maximum, and so 1e-4 from the estimates.
    assert res.llf == pytest.approx(theirs["llf"], abs=1e-5)
    assert -res.support("x = 0") == pytest.approx(theirs["log_lr0"], abs=1e-5)
    assert res.params["x"] == pytest.approx(theirs["x"], abs=1e-4)
    assert_allclose(res.params.filter(regex="Var|Cov|alpha"), theirs["variances"], atol=5e-4)


@pytest.mark.parametrize(
    ("name", "n_quadrature"), [("logit", None), ("logit", 3), ("slope", None), ("crossed", None)]
)
def test_derivatives_are_those_of_the_value(name, n_quadrature):
    formula, options = CASES[name]
    fit = lk.evidence(formula, DATA, n_quadrature=n_quadrature, **options)._fitted.fit
    likelihood, u = fit.likelihood, fit.optimum.u + 0.7
    _, gradient, information = likelihood.derivatives(u)
    steps = 1e-3 * np.eye(len(u))
    ahead, behind = likelihood.slopes(u + steps), likelihood.slopes(u - steps)
    assert_allclose(gradient, (ahead[0] - behind[0]) / 2e-3, atol=1e-5)
    assert_allclose(information, (behind[1] - ahead[1]) / 2e-3, atol=5e-5)


def test_quadrature_stays_exact_for_small_groups_with_a_huge_variance():
    rng = np.random.default_rng(0)
    g, x = np.repeat(np.arange(40), 4), rng.normal(size=160)
    case = rng.binomial(1, special.expit(x + 6 * rng.normal(size=40)[g]))
    data = pd.DataFrame({"g": g, "x": x, "case": case})
    res = lk.evidence("case ~ x + (1 | g)", data, model=sm.Logit)
    assert res.llf == pytest.approx(logistic_loglike(data, *res.params), abs=1e-6)
    far = res.support("Intercept = 1 and x = 2 and `g Var` = 200")
    plain = lk.evidence("case ~ x + (1 | g)", data, model=sm.Logit, adjust=False)
    assert plain.llf + plain.support("Intercept = 1 and x = 2 and `g Var` = 200") == pytest.approx(
        logistic_loglike(data, 1, 2, 200), abs=1e-4
    )
    assert plain.support("Intercept = 1 and x = 2 and `g Var` = 200") < far < 0


def test_a_negative_binomial_is_integrated_exactly():
    res = lk.evidence("count ~ x + (1 | g)", DATA, model=sm.NegativeBinomial)
    intercept, slope, variance, alpha = res.params
    mean = np.exp(intercept + slope * DATA[["x"]].to_numpy() + np.sqrt(variance) * GRID)
    rows = stats.nbinom.logpmf(DATA[["count"]].to_numpy(), 1 / alpha, 1 / (1 + alpha * mean))
    assert res.llf == pytest.approx(integrated(rows, DATA["g"]), abs=1e-6)
    family = sm.families.NegativeBinomial(alpha=alpha)
    known = lk.evidence("count ~ x + (1 | g)", DATA, model=sm.GLM, family=family)
    assert known.llf == pytest.approx(res.llf, abs=1e-7)


def test_a_variance_has_its_profile_down_to_zero(logit):
    few = DATA[DATA["g"] < 5]
    res = lk.evidence("case ~ 0 + x + (1 | g)", few, model=sm.Logit)
    end = res.support_int(8).loc["g Var", "upper"]
    best = optimize.minimize_scalar(lambda b: -logistic_loglike(few, 0, b, end), (0, 1), tol=1e-5)
    assert res.llf + best.fun == pytest.approx(np.log(8), abs=1e-6)
    plain = lk.evidence("case ~ x", DATA, model=sm.Logit)
    assert logit.profile("g Var")(0) == pytest.approx(plain.llf - logit.llf, abs=1e-7)
    assert lk.compare(plain, logit)["aic"].diff().abs().max() == pytest.approx(
        2 * (logit.llf - plain.llf) - 2
    )


def pairs_in_centres(count, spread):
    rng, g = np.random.default_rng(0), np.repeat(range(count), 2)
    x = rng.normal(size=2 * count)
    y = 1 * (rng.random(2 * count) < special.expit(spread * rng.normal(size=count)[g] + x))
    return pd.DataFrame({"g": g, "c": g // (count // 10), "x": x, "y": y})


@pytest.mark.parametrize("terms", ["(1 | c) + (1 | g)", "(x || g)"])
def test_laplaces_approximation_is_refused_if_a_nested_model_fits_far_better(terms):
    with pytest.raises(lk.InputError, match=r"Laplace.*only the effect 'g'.*n_quadrature=1"):
        lk.evidence(f"y ~ x + {terms}", pairs_in_centres(200, 2.0), model=sm.Logit)


def test_a_larger_model_fits_no_worse_than_one_that_is_integrated_exactly():
    data, terms = pairs_in_centres(60, 1.5), ("(1 | g)", "(1 | c) + (1 | g)")
    small, large = (lk.evidence(f"y ~ x + {one}", data, model=sm.Logit) for one in terms)
    rough = [lk.evidence(f"y ~ x + {one}", data, model=sm.Logit, n_quadrature=1) for one in terms]
    assert rough[1].llf < small.llf - 0.1
    assert large.llf == pytest.approx(small.llf, abs=1e-7)
    with pytest.raises(lk.InputError, match=r"Model 2 is fitted by Laplace.*n_quadrature=1"):
        lk.compare(small, large)
    assert lk.compare(*rough)["log_lr"].iloc[1] > -1e-7


def test_models_are_compared_where_laplaces_approximation_is_good():
    data = DATA.assign(count=20 * DATA["count"] + 20)
    fits = [lk.evidence(f"count ~ x + (1 | {g})", data, model=sm.Poisson) for g in ("g", "g/room")]
    assert lk.compare(*fits)["log_lr"].iloc[1] > 0


def test_variances_that_are_best_at_zero_give_the_plain_model():
    data = pd.DataFrame({"g": np.repeat(range(6), 4), "y": np.tile([2, 3, 4, 3], 6)})
    res = lk.evidence("y ~ (1 | g)", data, model=sm.NegativeBinomial)
    assert res.llf == pytest.approx(stats.poisson.logpmf(data["y"], 3).sum(), abs=1e-8)
    assert res.params.tolist()[1:] == [0, 0]
    assert res.profile("g Var").support_int(8)[0] == 0


def test_ends_of_a_singular_crossed_fit_are_those_of_brute_force():
    g, h = (
        np.array([3, 0, 3, 3, 3, 3, 3, 1, 2, 1, 2, 3, 0, 3, 4]),
        np.array([0, 3, 5, 3, 5, 4, 5, 3, 2, 4, 3, 2, 0, 2, 0]),
    )
    x = [
        -0.23,
        0.55,
        0.95,
        0.53,
        0.38,
        -0.01,
        -0.49,
        0.83,
        -1.36,
        1.69,
        -0.48,
        -1.95,
        0.43,
        0.28,
        1.04,
    ]
    y = np.array(
        [
            -0.43,
            1.41,
            2.08,
            -1.22,
            0.27,
            -0.49,
            -1.71,
            -0.87,
            0.18,
            2.12,
            0.15,
            0.68,
            0.72,
            1.33,
            -0.58,
        ]
    )
    b = np.array([0.86, -0.27, 0.94, -0.62, 0.26])[g]
    data = pd.DataFrame({"g": g, "h": h, "x": x, "b": b, "y": y})
    res = lk.evidence("y ~ x + b + (1 | g) + (1 | h)", data, adjust=False)
    assert res.params[["g Var", "h Var"]].min() == 0
    design, shared = np.c_[np.ones(15), x, b], [np.equal.outer(own, own) for own in (g, h)]

    def profile(index, value):
        def cost(free):
            p = np.insert(free, index, value if index < 3 else np.sqrt(value))
            covariance = p[3] ** 2 * shared[0] + p[4] ** 2 * shared[1] + p[5] ** 2 * np.eye(15)
            residuals = y - design @ p[:3]
            squares = residuals @ np.linalg.solve(covariance, residuals)
            return (squares + np.linalg.slogdet(2 * np.pi * covariance)[1]) / 2

        return -min(optimize.minimize(cost, np.full(5, size)).fun for size in (0.3, 1))

    for index, ends in enumerate(res.support_int(32).to_numpy()):
        for end in ends[ends != 0]:
            assert res.llf - profile(index, end) == pytest.approx(np.log(32), abs=1e-6)
    assert np.isfinite(res.conf_int()).all(axis=None)


def test_a_point_where_a_curve_is_flat_is_not_taken_to_be_on_it():
    square = NonlinearFunction(lambda u: 0.005 * u[0] ** 2, np.eye(1), 0.08)
    region = Region(np.zeros((0, 1)), np.array([0.493]), np.array([True]), (square,))
    for start in np.logspace(-20, -12, 17)[:, None]:
        point = project_onto_curves(start, region, region.normals(start))
        assert point is None or square.function(point) == pytest.approx(0.493)


@pytest.mark.parametrize(
    ("term", "options"),
    [
        ("(1 | g)", {}),
        ("(z | g)", {"re_formula": "~z"}),
        ("(z || g)", {"re_formula": "1", "vc_formula": {"z": "0 + z"}}),
        ("(1 | g/room)", {"re_formula": "1", "vc_formula": {"g:room": "0 + C(room)"}}),
    ],
)
def test_a_linear_formula_is_mixedlm(term, options):
    ours = lk.evidence(f"y ~ x + {term}", DATA)
    theirs = lk.evidence("y ~ x", DATA, model=sm.MixedLM, groups="g", **options)
    pd.testing.assert_series_equal(ours.params, theirs.params, rtol=1e-10)
    pd.testing.assert_frame_equal(ours.feature_table(), theirs.feature_table(), rtol=1e-10)


def test_sparse_crossed_effects_give_what_dense_ones_do():
    ours = lk.evidence("y ~ x + (1 | g) + (1 | h)", DATA)
    # Rotating a component's columns changes no covariance, but leaves them dense.
    turned = pd.get_dummies(DATA["h"]).to_numpy(float) @ stats.ortho_group.rvs(9, random_state=0)
    data = DATA.assign(one=1).join(pd.DataFrame(turned).add_prefix("h"))
    components = {"g": "0 + C(g)", "h": "0 + " + " + ".join(f"h{j}" for j in range(9))}
    dense = lk.evidence("y ~ x", data, model=sm.MixedLM, groups="one", vc_formula=components)
    pd.testing.assert_frame_equal(ours.support_int(), dense.support_int(), rtol=1e-6)


@pytest.mark.parametrize(("model", "response"), [(sm.OLS, "y"), (sm.Poisson, "count")])
def test_sparse_links_give_what_dense_ones_do(model, response, monkeypatch):
    # The two halves share no level, so there are two clusters, each with crossed factors.
    data = DATA.assign(k=DATA["h"].astype(str) + (pd.factorize(DATA["g"])[0] % 2).astype(str))
    formula = f"{response} ~ x + (z | g) + (1 | k)"
    dense = lk.evidence(formula, data, model=model)
    monkeypatch.setattr(random_effects, "_LARGE_PRODUCT", 0)
    monkeypatch.setattr(random_effects, "_FEW_LINKS", 1)
    ours = lk.evidence(formula, data, model=model)
    assert_allclose(ours.params, dense.params, rtol=1e-6, atol=1e-9)
    assert_allclose(ours.profile("x").support_int(), dense.profile("x").support_int(), rtol=1e-6)


def test_huge_counts_in_six_groups_give_the_t_test_of_their_logarithms():
    counts = np.array([1.0, 1.9, 1.3, 2.6, 3.9, 2.2]) * 1e5
    data = pd.DataFrame({"g": range(6), "x": [0, 0, 0, 1, 1, 1], "y": counts})
    ours = lk.evidence("y ~ x + (1 | g)", data, model=sm.Poisson)
    exact = lk.evidence("np.log(y) ~ x", data)
    columns = ["estimate", "log_w", "pvalue"]
    # The Poisson noise is about a ten-thousandth of the variance between groups.
    assert_allclose(ours.feature_table()[columns], exact.feature_table()[columns], rtol=1e-3)
    assert_allclose(ours.conf_int().loc["x"], exact.conf_int().loc["x"], atol=1e-3)


@pytest.fixture(scope="module")
def six_groups():
    """A balanced design, in which `arm` and `side` are between groups and `x` is within them."""
    g = np.repeat(range(6), 2)
    y = [10, 14, 25, 27, 52, 70, 19, 22, 12, 21, 90, 99]
    return pd.DataFrame({"g": g, "arm": g % 3, "side": 1 * (g % 3 == 2), "x": [0, 1] * 6, "y": y})


def adjusted_and_plain(formula, data, model=sm.Poisson):
    return (lk.evidence(formula, data, model=model, adjust=adjust) for adjust in (True, False))


@pytest.mark.parametrize(("term", "q"), [("side", 1), ("C(arm)", 2)])
def test_few_groups_by_hand(six_groups, term, q):
    # The G = 6 group means leave d = G - q - 1 degrees of freedom, and maximum likelihood divides
    # by G. So a plain log ratio l is G / 2 * log(1 + q F / d), and the t likelihood's has d + 1.
    ours, plain = adjusted_and_plain(f"y ~ {term} + x + (1 | g)", six_groups)
    found, drops, d = ours.feature_table(), plain.feature_table()["log_w"], 5 - q
    assert found.loc[term, "log_w"] == pytest.approx(drops[term] * (d + 1) / 6)
    statistic = d / q * np.expm1(2 * drops[term] / 6)
    assert found.loc[term, "pvalue"] == pytest.approx(stats.f.sf(statistic, q, d))
    assert found.loc["x", "log_w"] == pytest.approx(drops["x"])
    # The effect within the groups is set first, and only what the other then adds is scaled.
    added = -plain.support(f"{term} = 0 and x = 0") - drops["x"]
    assert -ours.support(f"{term} = 0 and x = 0") == pytest.approx(drops["x"] + added * (d + 1) / 6)


def test_the_intervals_of_few_groups_by_hand(six_groups):
    ours, plain = adjusted_and_plain("y ~ side + x + (1 | g)", six_groups)
    profile = plain.profile("side")
    assert_allclose(profile(ours.support_int(8).loc["side"]), -np.log(8) * 6 / 5, rtol=1e-5)
    drop = 6 / 2 * np.log1p(stats.t.isf(0.025, 4) ** 2 / 4)
    assert_allclose(profile(ours.conf_int().loc["side"]), -drop, rtol=1e-5)


def test_sparse_counts_within_few_groups_keep_their_score_test():
    # With all 5 events on one side, the likelihood ratio is 10 log 2, and Rao's statistic is 5.
    data = pd.DataFrame({"g": np.repeat(range(5), 2), "x": [0, 1] * 5, "y": [0, 1] * 5})
    found = lk.evidence("y ~ x + (1 | g)", data, model=sm.Poisson).feature_table().loc["x"]
    assert found["log_w"] == pytest.approx(5 * np.log(2))
    assert found["pvalue"] == pytest.approx(stats.chi2.sf(5, 1), rel=1e-5)


@pytest.mark.parametrize("model", [sm.OLS, sm.Poisson, sm.NegativeBinomial])
def test_a_condition_on_a_variance_is_heeded_or_refused(six_groups, model):
    ours, plain = adjusted_and_plain("y ~ side + (1 | g)", six_groups, model)
    without = lk.evidence("y ~ side", six_groups, model=model, adjust=False)
    heeded = plain.weigh("side != 0", given="`g Var` = 0").log
    assert heeded == pytest.approx(without.weigh("side != 0").log)
    for given in ("`g Var` = 0", "`g Var` < 0.1", f"`{ours.params.index[-1]}` > 0.01"):
        with pytest.raises(lk.InputError, match=r"takes its variances.*adjust=False"):
            ours.weigh("side != 0", given=given)
    assert ours.weigh("side != 0", given="Intercept > 0").log > 0


def test_a_linear_models_variances_are_not_weighed_with_its_fixed_effects(six_groups):
    res = lk.evidence("y ~ side + (1 | g)", six_groups)
    rows = res.derive({"effect": "side", "variance": "`g Var`"})
    for question in (
        lambda: res.weigh("`g Var` > 1", given="side = 0"),
        lambda: res.support("`g Var` = 0 and side = 0"),
    ):
        with pytest.raises(lk.InputError, match="takes its variances"):
            question()
    with pytest.raises(lk.InputError, match="adjust=False"):
        rows.weigh("effect != 0", given="variance = 0")


def test_predictions_are_for_a_typical_group_or_averaged_over_groups():
    res = lk.evidence("count ~ x + z + (z | g)", DATA, model=sm.Poisson)
    a, b, c, level, both, slope = res.params
    new = {"x": [0.5], "z": [2.0]}
    typical, average = res.predict(new), res.predict(new, average_over_groups=True)
    assert (typical.name, average.name) == ("for a typical group", "averaged over groups")
    assert typical[0] == pytest.approx(np.exp(a + b / 2 + 2 * c))
    assert average[0] == pytest.approx(typical[0] * np.exp((level + 4 * both + 4 * slope) / 2))


def test_an_averaged_probit_has_its_closed_form_and_interval():
    res = lk.evidence("case ~ x + (1 | g)", DATA, model=sm.Probit)
    prediction = res.get_prediction({"x": [1.0]}, average_over_groups=True)
    profile = res.profile(lambda p: special.ndtr(p.iloc[:2].sum() / np.sqrt(1 + p["g Var"])))
    assert repr(prediction) == "<Prediction of 1 mean averaged over groups>"
    assert prediction.predicted_mean[0] == pytest.approx(profile.mle)
    assert_allclose(profile(prediction.support_int(8).iloc[0]), -np.log(8), atol=1e-5)


def test_the_summary_names_the_approximation_and_survives_pickling(logit):
    text = str(logit.summary(full=True))
    assert "Gauss-Hermite" in text
    assert "case ~ x + (1 | g)" in text
    assert str(pickle.loads(pickle.dumps(logit)).summary(full=True)) == text


def test_labels_order_units_and_missing_rows_change_nothing(logit):
    other = DATA.assign(g="ward " + DATA["g"].astype(str), x=1e6 * DATA["x"] + 1e9)
    gaps = other[:2].assign(g=[None, "ward 0"], x=[0, np.nan])
    data = pd.concat([other, gaps], ignore_index=True).sample(frac=1, random_state=0)
    res = lk.evidence("case ~ x + (1 | g)", data, model=sm.Logit)
    assert (res.nobs, res.llf) == (len(DATA), pytest.approx(logit.llf, abs=1e-7))
    assert res.weigh("x != 0").log == pytest.approx(logit.weigh("x != 0").log, abs=1e-6)


def test_a_level_without_events_is_separated():
    data = DATA.assign(arm=DATA["room"] == 1, case=DATA["case"] * (DATA["room"] != 1))
    res = lk.evidence("case ~ arm + (1 | g)", data, model=sm.Logit)
    rest = lk.evidence("case ~ (1 | g)", data[~data["arm"]], model=sm.Logit)
    assert res.params["arm[T.True]"] == -np.inf
    assert res.llf == pytest.approx(rest.llf, abs=1e-6)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x + (1 | gg)", {}, "No column or variable 'gg'"),
        ("y ~ x + (1 | one)", {}, "only one level"),
        ("y ~ x + (1 | g) + (x | g)", {}, "cannot be told apart"),
        ("y ~ x + (1 | row)", {}, "No group has more rows"),
        ("y ~ x + (1 | g)", {"cov_type": "HC1"}, "no robust covariance"),
        ("y ~ x + (1 | g)", {"model": sm.MixedLM, "groups": "g"}, "does not go with 'groups'"),
        ("y ~ x + (1 | g)", {"n_quadrature": 5}, "does not take 'n_quadrature'"),
        ("case ~ x + (1 | row)", {"model": sm.Logit}, "two different outcomes"),
        ("case ~ x + (x | g)", {"model": sm.Logit, "n_quadrature": 9}, "single random effect"),
        ("case ~ x + (1 | g)", {"model": sm.Logit, "n_quadrature": 0}, "whole number of points"),
        ("case ~ x + (1 | g)", binomial(LINKS.Log()), "takes no random terms"),
        ("room ~ x + (1 | g)", {"model": sm.MNLogit}, "takes no random terms"),
    ],
)
def test_what_cannot_be_fitted_is_explained(formula, options, message):
    with pytest.raises((lk.InputError, TypeError), match=message):
        lk.evidence(formula, DATA.assign(one=1, row=range(len(DATA))), **options)


def test_a_scan_of_counts_gives_each_features_own_fit():
    options = {"model": sm.Poisson, "exposure": "t"}
    scan = lk.scan("feature ~ x + (1 | g)", DATA, features=DATA[["count", "sick"]], **options)
    table, alone = scan.feature_table(), lk.evidence("sick ~ x + (1 | g)", DATA, **options)
    columns = ["estimate", "se", "log_w", "pvalue"]
    assert_allclose(table.loc[["sick"], columns], alone.feature_table()[columns], rtol=1e-6)
