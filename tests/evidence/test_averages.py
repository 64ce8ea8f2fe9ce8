"""What quantities average, and on which scale: weights, transforms, and limits."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from statsmodels.miscmodels.ordinal_model import OrderedModel

import likelihoodist as lk
from likelihoodist._evidence.regression import estimands

F = sm.families
SHIFT = 2


def _cells():
    rng, n = np.random.default_rng(3), 36
    data = pd.DataFrame({"t": np.arange(n) % 2, "g": np.repeat([*"abc"], 12), "id": range(n)})
    data["x"], data["k"] = rng.uniform(1, 3, n), rng.integers(1, 4, n) * (1 + 2 * (data.g == "a"))
    eta = 0.6 * data.t + 0.5 * data.x - 1.2
    return data.assign(
        case=rng.binomial(1, special.expit(eta)),
        count=rng.poisson(np.exp(1 + eta)),
        y=rng.gamma(8, np.exp(1 + eta) / 8),
        time=rng.weibull(1.5, n),
        wins=rng.binomial(data.k, special.expit(eta)),
    )


DATA = _cells()
REPEATED = DATA.loc[DATA.index.repeat(DATA.k)].reset_index(drop=True)
REPEATED["wins"] = 1 * (REPEATED.groupby("id").cumcount() < REPEATED.wins)


def every_quantity(res):
    means = [
        res.marginal_means("t", weights=kind, scale="response")
        for kind in ("equal", "proportional", "cells")
    ]
    return [
        *means,
        res.contrasts("t", weights="proportional"),
        res.effects("t", by="g"),
        res.effects("t", measure="ratio"),
        res.effects("x"),
        res.effects("x", values=(1.5, 2.5)),
    ]


def glm(family, **options):
    return {"model": sm.GLM, "family": family, **options}


# Each has the left side and the options for the weighted rows, and those for the repeated rows.
SAME_LIKELIHOOD = [
    ("y", glm(F.Gaussian(), freq_weights="k"), "y", {}),
    ("np.log(y)", glm(F.Gaussian(), freq_weights="k"), "np.log(y)", {}),
    ("y", glm(F.Gamma(F.links.Log()), freq_weights="k"), "y", glm(F.Gamma(F.links.Log()))),
    ("count", glm(F.Poisson(), freq_weights="k"), "count", {"model": sm.Poisson}),
    ("count", glm(F.Poisson(), var_weights="k"), "count", {"model": sm.Poisson}),
    ("case", glm(F.Binomial(), freq_weights="k"), "case", glm(F.Binomial())),
    ("wins + I(k - wins)", glm(F.Binomial()), "wins", glm(F.Binomial())),
    ("I(wins / k)", glm(F.Binomial(), var_weights="k"), "wins", glm(F.Binomial())),
]


@pytest.mark.parametrize(("left", "weighted", "single", "plain"), SAME_LIKELIHOOD)
def test_weights_equal_repeated_rows_in_every_quantity(left, weighted, single, plain):
    one = lk.evidence(f"{left} ~ t * g + x", DATA, **weighted)
    other = lk.evidence(f"{single} ~ t * g + x", REPEATED, **plain)
    for ours, theirs in zip(every_quantity(one), every_quantity(other), strict=True):
        assert_allclose(ours.params, theirs.params, rtol=1e-6)
        assert_allclose(ours.support_int(), theirs.support_int(), rtol=1e-5)
    if plain:
        for options in (
            {},
            {"at": "mean", "atexog": {1: 0}},
            {"at": "median"},
            {"dummy": True, "method": "eydx"},
        ):
            ours, theirs = one.get_margeff(**options), other.get_margeff(**options)
            assert_allclose(ours.summary_frame(), theirs.summary_frame(), rtol=1e-5)


@pytest.mark.parametrize(
    ("left", "options", "name"),
    [
        ("y", {"model": sm.WLS}, "weights"),
        ("np.sqrt(y)", glm(F.Gaussian()), "var_weights"),
        ("y", glm(F.Gamma()), "var_weights"),
        ("count", glm(F.NegativeBinomial(alpha=0.3)), "var_weights"),
        ("case", glm(F.Binomial(F.links.Probit())), "var_weights"),
    ],
)
@pytest.mark.filterwarnings("ignore:The InversePower link")
def test_sampling_weights_count_as_repeats_whatever_their_total(left, options, name):
    formula, robust = f"{left} ~ t * g + x", {"cov_type": "HC0", name: DATA.k * 1234.5}
    one = lk.evidence(formula, DATA, **options, **robust)
    other = lk.evidence(formula, REPEATED, **options)
    for ours, theirs in zip(every_quantity(one), every_quantity(other), strict=True):
        assert_allclose(ours.params, theirs.params, rtol=1e-6)


def test_precisions_do_not_count_in_an_effect():
    res = lk.evidence("y ~ t * x", DATA, model=sm.WLS, weights="k")
    assert_allclose(res.effects("t").params, res.params["t"] + res.params["t:x"] * DATA.x.mean())


@pytest.mark.parametrize(
    ("left", "options"),
    [
        ("case", glm(F.Binomial(), var_weights="y")),
        ("case", glm(F.Binomial(), freq_weights="y")),
        ("I(case * y) + I((1 - case) * y)", glm(F.Binomial())),
        ("count", glm(F.Poisson(), var_weights="y")),
        ("count", glm(F.Poisson(), var_weights="y", scale=1)),
        ("case", glm(F.Binomial(), var_weights="y", scale=2)),
        ("count", glm(F.Poisson(), freq_weights="y", scale="X2")),
        ("count", glm(F.NegativeBinomial(alpha=1), var_weights="y")),
        ("x", glm(F.Gaussian(), freq_weights="y")),
    ],
)
def test_fractional_weights_are_not_counted_as_observations(left, options):
    with pytest.raises(lk.InputError, match=r"whole number.*cov_type"):
        lk.evidence(f"{left} ~ t", DATA, **options)


def test_a_scan_refuses_fractional_weights_too():
    counts, weights = np.tile(DATA[["count"]], 3), np.tile(DATA[["k"]], 3) * [1, 1.37, 1]
    for given, message in ((weights, "feature 1.*whole number"), ("y", "whole number")):
        with pytest.raises(lk.InputError, match=message):
            lk.scan("feature ~ t", DATA, features=counts, **glm(F.Poisson(), var_weights=given))


def test_a_binomial_scan_names_its_weights_as_the_fault():
    with pytest.raises(lk.InputError, match="sampling weights"):
        lk.scan("feature ~ t", DATA, features=DATA[["case"]], **glm(F.Binomial(), var_weights="y"))


def test_a_rate_may_be_weighted_by_its_exposure():
    rates = lk.evidence("I(count / x) ~ t", DATA, **glm(F.Poisson(), var_weights="x"))
    counts = lk.evidence("count ~ t", DATA, model=sm.Poisson, exposure="x")
    assert_allclose(rates.support_int(), counts.support_int())
    rounded = lk.evidence("np.round(count / x, 3) ~ t", DATA, **glm(F.Poisson(), var_weights="x"))
    assert_allclose(rounded.support_int(), counts.support_int(), atol=1e-3)


@pytest.mark.parametrize(
    ("left", "undo"),
    [
        ("np.log(y)", np.exp),
        ("I(100 * np.log10(y + 2) - 3)", lambda m: 10 ** ((m + 3) / 100) - 2),
        ("np.sqrt(y)", np.square),
        ("np.cbrt(y)", lambda m: m**3),
        ("I(y ** (1 / 4))", lambda m: m**4),
        ("I(-1000 / y)", lambda m: -1000 / m),
        ("np.arcsinh(y / 5)", lambda m: 5 * np.sinh(m)),
        ("np.log2(2 * y).values", lambda m: 2**m / 2),
        ("np.log(y + SHIFT)", lambda m: np.exp(m) - SHIFT),
        ("I(np.log(y) - np.log(x))", np.exp),
        ("I(y / np.sqrt(x))", np.asarray),
        ("np.log(y / x)", np.exp),
        ("I(y - x)", np.asarray),
        ("I(y / 1000)", np.asarray),
    ],
)
def test_effects_compare_means_on_the_scale_of_the_response(left, undo):
    res, fit = lk.evidence(f"{left} ~ t * x", DATA), smf.ols(f"{left} ~ t * x", DATA).fit()

    def mean(**values):
        return undo(fit.predict(DATA.assign(**values)).mean())

    assert_allclose(res.effects("t").params, mean(t=1) - mean(t=0))
    assert_allclose(res.effects("t", measure="ratio").params, mean(t=1) / mean(t=0))
    slope = (mean(x=DATA.x + 1e-5) - mean(x=DATA.x - 1e-5)) / 2e-5
    assert_allclose(res.effects("x").params, slope, rtol=1e-6)
    # No change on one scale is no change on the other.
    same = res.contrasts("t").feature_table()["log_w"]
    for measure in ("difference", "ratio"):
        assert_allclose(res.effects("t", measure=measure).feature_table()["log_w"], same, rtol=1e-6)
    plain, undone = res.get_prediction(DATA[:3]), res.get_prediction(DATA[:3], which="response")
    assert_allclose(plain.predicted_mean, fit.predict(DATA[:3]))
    assert_allclose(undone.conf_int(), np.sort(undo(plain.conf_int().to_numpy())))
    wald = undone.summary_frame()
    assert_allclose(wald.iloc[:, 2:4], undone.conf_int())
    assert_allclose(wald.iloc[:, 4:], np.sort(undo(plain.summary_frame().to_numpy()[:, 4:])))


@pytest.mark.parametrize("left", ["standardize(y)", "I((y - y.mean()) / y.std(ddof=0))"])
def test_a_standardised_response_has_differences_in_its_deviations(left):
    plain = lk.evidence("y ~ t", DATA).params["t"]
    assert_allclose(lk.evidence(f"{left} ~ t", DATA).effects("t").params, plain / np.std(DATA.y))


def test_a_fitted_model_with_a_constant_that_is_unknown_is_refused():
    res = lk.evidence(smf.ols("np.log(y + SHIFT) ~ t", DATA).fit())
    with pytest.raises(lk.InputError, match="written as numbers"):
        res.effects("t")


def test_a_difference_of_geometric_means_has_the_profile_of_a_constrained_fit():
    res, logs = lk.evidence("np.log(y) ~ t", DATA, adjust=False), np.log(DATA.y)
    effect = res.effects("t")

    def squares(level):
        return ((logs - np.log(level + DATA.t * effect.support_int(8).iloc[0, 1])) ** 2).sum()

    least = optimize.minimize_scalar(squares, bounds=(1, 5), options={"xatol": 1e-9}).fun
    assert_allclose(len(DATA) / 2 * np.log(least / res.deviance), np.log(8), rtol=1e-6)
    assert "geometric means" in " ".join(effect.summary().notes)


@pytest.mark.parametrize(
    ("right", "options"),
    [
        ("t + x", glm(F.Gamma(F.links.Log()))),
        ("a + b * t + c * x", {"model": lk.models.Nonlinear, "start": {"a": 1, "b": 1, "c": 1}}),
    ],
)
def test_a_transform_is_undone_after_a_link_or_a_curve(right, options):
    res = lk.evidence(f"np.sqrt(y) ~ {right}", DATA, **options)
    zero, one = (res.predict(DATA.assign(t=t)).mean() ** 2 for t in (0, 1))
    assert_allclose(res.effects("t").params, one - zero)
    grid = {"t": [0, 1], "x": [DATA.x.mean()] * 2}
    assert_allclose(res.marginal_means("t", scale="response").params, res.predict(grid) ** 2)
    lower, upper = (res.predict(DATA.assign(x=DATA.x + h)).mean() ** 2 for h in (-1e-5, 1e-5))
    assert_allclose(res.effects("x").params, (upper - lower) / 2e-5, rtol=1e-6)


@pytest.mark.parametrize(
    "left",
    [
        "stats.rankdata(y)",
        "I(y ** 2)",
        "I(1 / (y - 3))",
        "I(y / (1 + y))",
        "I(np.sqrt(y) + np.sqrt(y + 1))",
        "np.where(y > 1, np.log(y), 0)",
        "standardize(y)",
        "stats.boxcox(y)[0]",
        "np.log(y / y.mean())",
    ],
)
def test_other_transforms_are_refused(left):
    res = lk.evidence(f"{left} ~ t", DATA.assign(z=stats.zscore(DATA.y)))
    with pytest.raises(lk.InputError, match="cannot be undone"):
        res.marginal_means("t", scale="response")
    with pytest.raises(lk.InputError, match="cannot be undone"):
        res.effects("t", measure="ratio")
    assert_allclose(res.contrasts("t").params, res.params["t"])


@pytest.fixture(scope="module")
def inflated():
    rng, n = np.random.default_rng(0), 200
    data = pd.DataFrame({"t": np.arange(n) % 2, "x": rng.normal(size=n), "z": rng.normal(size=n)})
    is_kept = rng.random(n) > special.expit(2 * data.t + 0.5 * data.z - 1.5)
    return data.assign(y=rng.poisson(np.exp(1 + 0.4 * data.t)) * is_kept)


def test_a_matrix_of_inflation_follows_the_variables(inflated):
    def fit(inflation):
        options = {"model": sm.ZeroInflatedPoisson, "exog_infl": inflation}
        return lk.evidence("y ~ t + I(z**2)", inflated, **options)

    matrix = sm.add_constant(inflated.assign(control=1 - inflated.t)[["control", "z"]])
    ours, theirs = fit(matrix), fit("t + z")
    for name in ("t", "z"):
        assert_allclose(ours.effects(name).params, theirs.effects(name).params, rtol=1e-5)
    assert_allclose(ours.effects("t", exog_infl=matrix).params, theirs.effects("t").params, 1e-5)
    means = (res.marginal_means("t", scale="response").params for res in (ours, theirs))
    assert_allclose(*means, rtol=1e-5)
    with pytest.raises(lk.InputError, match="as a formula"):
        fit(matrix.assign(t_x=inflated.t * inflated.x)).effects("t")


@pytest.mark.parametrize("right", ["np.sqrt(d)", "I(d ** 0.9)", "np.floor(d)", "np.cbrt(d - 4)"])
def test_a_slope_that_is_infinite_is_refused(right):
    data = DATA.assign(d=np.resize([0, 1, 4, 9.0], len(DATA)))
    with pytest.raises(lk.InputError, match="no finite slope at d"):
        lk.evidence(f"y ~ {right}", data).effects("d")


def test_a_kink_or_a_flat_start_has_a_slope():
    data = DATA.assign(d=np.resize([0, 1, 4, 9.0], len(DATA)))
    res = lk.evidence("y ~ I(d ** 2.5) + np.maximum(d - 4, 0)", data)
    slopes = [0, (2.5 * data.d**1.5).mean(), (0.5 + 1) / 4]
    assert_allclose(res.effects("d").params, res.params @ slopes, rtol=1e-4)


def test_what_needs_an_empty_cell_has_a_status():
    holed = DATA.query("g != 'c' or t == 0")
    res = lk.evidence("y ~ g * t", holed)
    assert res.contrasts("t").support_int(8).isna().all(axis=None)
    assert "not identifiable" in str(res.effects("t").summary())
    new = {"g": ["c", "c"], "t": [0, 1]}
    res = lk.evidence("count ~ g * t", holed, model=sm.TruncatedLFPoisson)
    assert res.predict(new).isna().tolist() == [False, True]
    assert res.get_prediction(new).conf_int()[0].isna().tolist() == [False, True]


def test_marginal_means_take_the_options_of_predictions():
    res = lk.evidence(
        "count ~ t + (1 | id)", DATA.assign(count=DATA["count"] ** 2), model=sm.Poisson
    )
    means = res.marginal_means("t", scale="response", average_over_groups=True)
    logs = res.marginal_means("t").params + res.params["id Var"] / 2
    assert_allclose(means.params, np.exp(logs))
    with pytest.raises(lk.InputError, match="scale='response'"):
        res.marginal_means("t", average_over_groups=True)
    res = lk.evidence("time ~ t", DATA, model=lk.models.Weibull)
    chances = res.marginal_means("t", scale="response", time=1)
    assert_allclose(chances.support_int(), res.get_prediction({"t": [0, 1]}, time=1).support_int())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "options"),
    [
        (lk.models.LogNormal, {}),
        (lk.models.Weibull, {}),
        (lk.models.Weibull, {"time": 1, "measure": "odds ratio"}),
    ],
)
def test_an_arm_without_events_has_the_limit_of_its_effect(model, options):
    data = DATA.assign(died=1 - DATA.t)
    res = lk.evidence("time ~ t + x", data, model=model, status="died")
    effect = res.effects("t", **options)
    lower, upper = effect.support_int(8).iloc[0]
    assert effect.params.iloc[0] == upper == np.inf
    assert 1 < lower < 100
    assert_allclose(effect.weigh(f"t != {lower}").ratio, 8, rtol=1e-5)
    assert_allclose(effect.feature_table()["log_w"], res.feature_table().loc["t", "log_w"], 1e-6)


@pytest.mark.parametrize("measure", ["difference", "ratio"])
def test_an_effect_is_unbounded_if_a_reciprocal_mean_can_be_infinite(measure):
    rng, x = np.random.default_rng(0), np.r_[np.linspace(0, 3, 15), np.linspace(0, 1, 15)]
    data = pd.DataFrame({"x": x, "t": np.arange(30) // 15})
    data["y"] = rng.gamma(20, 1 / 20 / (2 - 0.4 * data.x - 0.6 * data.t))
    res = lk.evidence("y ~ t + x", data, **glm(F.Gamma()))
    # No treated row has a large x, so nothing keeps its predictor away from 0.
    assert res.get_prediction({"t": 1, "x": 3}, which="linear").support_int().lower.item() < 0
    effect = res.effects("t", measure=measure)
    zero, one = (res.predict(data.assign(t=t)).mean() for t in (0, 1))
    assert_allclose(effect.params, one - zero if measure == "difference" else one / zero)
    lower, upper = effect.support_int(8).iloc[0]
    assert upper == np.inf
    assert_allclose(effect.weigh(f"t != {lower}").ratio, 8, rtol=1e-5)
    assert_allclose(effect.feature_table()["log_w"], res.feature_table().loc["t", "log_w"], 1e-6)
    with pytest.raises(lk.InputError, match="impossible"):
        res.effects("t", measure=measure, values=(0, 3))


def test_a_log_link_may_give_a_row_a_risk_above_one():
    data = pd.DataFrame({"x": [0, 1, 2, 3, 0, 1], "t": [0, 0, 0, 0, 1, 1]})
    data["s"] = [7, 12, 22, 41, 18, 34]
    res = lk.evidence("s + I(50 - s) ~ t + x", data, **glm(F.Binomial(F.links.Log())))
    zero, one = (res.predict(data.assign(t=t)) for t in (0, 1))
    assert one.max() > 1
    lower, upper = res.effects("t").support_int().iloc[0]
    assert lower < res.effects("t").params.item() == pytest.approx((one - zero).mean())
    assert (one - zero).mean() < upper < 1
    with pytest.raises(lk.InputError, match="impossible"):
        res.effects("t", measure="odds ratio")


def test_a_ratio_of_linear_means_or_their_powers_is_fiellers():
    data = {"t": [0, 0, 0, 0, 1, 1, 1, 1], "c": [0, 0, 0, 4, 3, 5, 9, 2]}
    res = lk.evidence("np.sqrt(c) ~ t", data)
    with pytest.warns(lk.EvidenceWarning, match="gaps"):
        assert np.isinf(lk.evidence("c ~ t", data).effects("t", measure="ratio").conf_int()).all(
            axis=None
        )
    roots = res.profile("(Intercept + t) / Intercept").support_set(8)[-1]
    assert_allclose(res.effects("t", measure="ratio").support_int(8).iloc[0], np.square(roots))


def test_a_mean_on_the_negative_side_of_a_reciprocal():
    res = lk.evidence("I(-y) ~ t", DATA, **glm(F.Gaussian(F.links.InversePower())))
    assert_allclose(res.marginal_means("t", scale="response").params, -DATA.groupby("t").y.mean())


def test_a_refit_that_fails_spoils_no_other_row(monkeypatch):
    res = lk.evidence("count ~ t + x + g", DATA, model=sm.Poisson)
    good = res.derive(["t", "x"])
    table, ends, broken = good.feature_table(), good.support_int(), good.bse["x"]

    def failing(function, quantity_of):
        def wrapped(regression, some, *more):
            root = regression.wald_root()
            if np.isclose(
                [np.linalg.norm(quantity_of(one).row @ root) for one in some], broken
            ).any():
                raise lk.FitError("It did not converge.")
            return function(regression, some, *more)

        return wrapped

    monkeypatch.setattr(estimands, "held_fits", failing(estimands.held_fits, lambda p: p.quantity))
    monkeypatch.setattr(estimands, "support_sets", failing(estimands.support_sets, lambda q: q))
    for result in (res, res.derive(["t", "x"])):
        found = result.feature_table()
        assert found.loc[["t", "x"], "status"].tolist() == ["ok", "failed"]
        assert_allclose(found.loc[["t", "x"], "log_w"], [table.loc["t", "log_w"], np.nan])
        with pytest.warns(lk.EvidenceWarning, match="'x' is NaN. It did not converge"):
            assert_allclose(result.support_int().loc[["t", "x"]], [ends.loc["t"], [np.nan] * 2])


def test_an_ordinal_chance_that_is_best_at_one_has_an_interval():
    data = DATA.assign(grade=(DATA.id // 2 % 3) * (1 - DATA.t))
    res = lk.evidence("grade ~ t", data, model=OrderedModel, distr="logit")
    means = res.marginal_means("t", at={"t": 1}, scale="response")
    assert means.params.tolist() == [1, 0, 0]
    # Each of that arm's 18 rows has this chance, and the other arm can keep its fit.
    assert_allclose(means.profile(means.params.index[0]).support_int(8), [8 ** (-1 / 18), 1], 1e-3)


@pytest.mark.parametrize("family", [F.Gamma, F.InverseGaussian])
def test_a_deviance_scale_gives_statsmodels_errors(family):
    options = glm(family(F.links.Log()), scale="dev")
    fit = smf.glm("time ~ x", DATA, family=options["family"]).fit(scale="dev", tol=1e-12)
    assert_allclose(lk.evidence(fit).bse, fit.bse, rtol=1e-5)
    scan = lk.scan("feature ~ x", DATA, features=DATA[["time"]], **options)
    assert_allclose(scan.bse, fit.bse["x"], rtol=1e-5)


def test_a_fixed_scale_is_the_scale():
    res = lk.evidence("y ~ x", DATA, scale=4)
    assert res.scale == 4
    assert_allclose(res.resid_pearson, res.resid / 2)


def test_a_state_space_prediction_is_for_the_next_observation():
    fit = sm.tsa.ARIMA(DATA.y.to_numpy(), order=(1, 0, 0)).fit()
    ours, theirs = (r.get_prediction().summary_frame() for r in (lk.evidence(fit), fit))
    assert ours.columns.tolist() == theirs.columns.tolist()
    assert_allclose(ours, theirs, atol=1e-3)


def test_an_infinite_interval_leaks_no_warning():
    res = lk.evidence("y ~ x", {"x": [0, 1, 2, 3], "y": [0, 1.1, 1.9, 3]})
    assert "infty" in res.derive("exp(10000 * x)").table().to_latex()


def test_the_effects_of_many_levels_take_the_room_of_a_few_designs():
    rng, rows, levels = np.random.default_rng(0), 3000, 40
    data = pd.DataFrame({"g": rng.integers(levels, size=rows), "x": rng.normal(size=rows)})
    res = lk.evidence("y ~ C(g) + x", data.assign(y=rng.integers(2, size=rows)), model=sm.Logit)
    tracemalloc.start()
    effects = res.effects("g")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 15 * rows * levels * 8
    risks = [res.predict(data.assign(g=level)).mean() for level in (0, levels - 1)]
    assert_allclose(effects.params.iloc[-1], risks[1] - risks[0])
