"""What a model class could misread in silence gives the right answer, or an error."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from oracles import hushed
from scipy import optimize, signal, special, stats
from statsmodels.discrete.conditional_models import ConditionalPoisson
from statsmodels.genmod.families import varfuncs
from statsmodels.miscmodels.ordinal_model import OrderedModel

import likelihoodist as lk
from likelihoodist._models.generalised_linear import GLMLikelihood

LEVELS = ["low", "medium", "high"]


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, 60))
    code = np.digitize(rng.logistic(2 * x), [-1, 1])
    count = rng.poisson(np.exp(1 + x / 2)) * (rng.uniform(size=60) > special.expit(z - 1))
    columns = {"x": x, "z": z, "code": code, "text": np.array(LEVELS)[code], "count": count}
    days = np.ceil(rng.exponential(50 * np.exp(-x)))
    return pd.DataFrame(columns | {"days": days, "entered": np.floor(days * rng.uniform(size=60))})


def test_levels_without_an_order_are_refused(data):
    unordered = data["text"].astype("category")
    for values in (data["text"], unordered, pd.Categorical(data["code"], [1, 0, 2])):
        for formula in ("y ~ x", "C(y) ~ x"):
            with pytest.raises(lk.InputError, match=r"order of .* is not known"):
                lk.evidence(formula, data.assign(y=values), model=OrderedModel)
    with hushed():
        model = OrderedModel(unordered, data[["x"]])
    with pytest.raises(lk.InputError, match="alphabetical order"):
        lk.evidence(model)


def test_every_way_of_giving_an_order_agrees(data):
    ordered = data.assign(y=pd.Categorical(data["text"], LEVELS, ordered=True))
    expected = lk.evidence("code ~ x", data, model=OrderedModel).params["x"]
    assert expected > 0
    for left in ("y", "C(code)", f"C(text, levels={LEVELS})"):
        res = lk.evidence(f"{left} ~ x", ordered, model=OrderedModel)
        assert res.params["x"] == pytest.approx(expected)
    res = lk.evidence(OrderedModel(ordered["y"], data[["x"]]))
    assert res.params["x"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("options", "change"),
    [
        ({}, lambda model: model.initialize_known([8.0], [[0.5]])),
        ({}, lambda model: model.initialize_approximate_diffuse(2.0)),
        ({}, lambda model: model.ssm.__setitem__("obs_cov", [[0.3]])),
        ({"initialization": "diffuse"}, lambda model: None),
    ],
)
def test_a_changed_state_space_model_keeps_its_own_likelihood(options, change):
    shocks = np.append(8, np.random.default_rng(0).normal(size=29))
    model = sm.tsa.SARIMAX(signal.lfilter([1], [1, -0.4], shocks), order=(1, 0, 0), **options)
    change(model)
    res = lk.evidence(model)
    best = optimize.minimize(
        lambda p: -model.loglike(p), [0.3, 1], bounds=[(-0.99, 0.99), (0.05, 9)], tol=1e-12
    )
    assert_allclose(res.params, best.x, rtol=1e-3)
    assert res.llf == pytest.approx(-best.fun, abs=1e-6)


@pytest.mark.parametrize(
    ("family", "name", "value"),
    [
        (sm.families.Poisson(), "variance", varfuncs.Power(1.5)),
        (sm.families.Gaussian(), "variance", varfuncs.mu),
        (sm.families.NegativeBinomial(alpha=1.0), "alpha", 0.3),
        (sm.families.Tweedie(var_power=1.5), "var_power", 1.2),
    ],
)
def test_a_family_at_odds_with_its_variance_is_refused(data, family, name, value):
    setattr(family, name, value)
    with pytest.raises(lk.InputError, match="`variance` no longer matches"):
        lk.evidence("count ~ x", data, model=sm.GLM, family=family)


def test_a_probit_link_keeps_another_distribution(data):
    link = sm.families.links.Probit(dbn=stats.logistic)
    res = lk.evidence("I(code > 0) ~ x", data, model=sm.GLM, family=sm.families.Binomial(link))
    assert_allclose(res.params, lk.evidence("I(code > 0) ~ x", data, model=sm.Logit).params, 1e-5)


def test_a_subclass_keeps_a_likelihood_that_it_changes_indirectly(data):
    class Halved(sm.PHReg):
        def breslow_loglike(self, params):
            return super().breslow_loglike(params) / 2

    halved, whole = (lk.evidence(cls(data["days"], data[["x"]])) for cls in (Halved, sm.PHReg))
    assert halved.llf == pytest.approx(whole.llf / 2)


def test_the_inflations_columns_are_never_taken_by_position(data):
    exog, inflation = sm.add_constant(data[["x"]]), sm.add_constant(data[["z"]])
    named = lk.evidence(sm.ZeroInflatedPoisson(data["count"], exog, inflation))
    bare = lk.evidence(sm.ZeroInflatedPoisson(data["count"], exog.values, inflation.values))
    for res, rows in ((named, exog), (bare, exog.set_axis(["const", "x1"], axis=1))):
        for new in (rows, rows.values, rows.values.tolist()):
            with pytest.raises(lk.InputError, match="need their `exog_infl`"):
                res.predict(new)
    with pytest.raises(lk.InputError, match="has 3 rows"):
        named.predict(exog, exog_infl=inflation.values[:3])
    expected = special.expit(-inflation.values @ named.params[:2]) * np.exp(exog @ named.params[2:])
    assert_allclose(named.predict(exog, exog_infl=inflation), expected)
    assert_allclose(named.predict(data.assign(const=1.0)), expected)


def test_each_part_of_a_model_of_arrays_has_its_own_names(data):
    y, exog = data["count"].values, sm.add_constant(data["x"].values)
    inflated = lk.evidence(sm.ZeroInflatedPoisson(y, exog))
    assert list(inflated.params.index) == ["inflate_const", "const", "x1"]
    with hushed():
        hurdle = sm.HurdleCountModel(y, exog).fit(method="newton", disp=0)
    assert list(lk.evidence(hurdle).params.index) == hurdle.model.exog_names


def test_criteria_are_those_of_statsmodels(data):
    walk, shares = data["z"].cumsum().values, (data["count"] / 20).values
    with hushed():
        fits = [
            sm.tsa.SARIMAX(walk, order=(1, 1, 0), use_exact_diffuse=True).fit(disp=0),
            sm.GLM(shares, np.ones(60), sm.families.Binomial(), var_weights=np.full(60, 20)).fit(),
        ]
    for fit in fits:
        res = lk.evidence(fit)
        assert_allclose([res.llf, res.aic, res.df_model], [fit.llf, fit.aic, fit.df_model], 1e-7)


def test_a_series_whose_data_were_removed_is_refused(data):
    fit = sm.tsa.SARIMAX(data["z"].values, order=(1, 0, 0)).filter([0.1, 1.0])
    fit.remove_data()
    with pytest.raises(lk.InputError, match="remove_data"):
        lk.evidence(fit)


def test_a_quasi_scale_follows_the_fit_to_a_higher_maximum(monkeypatch):
    # A Cauchy link can give up on the last row or on the others. One start does the latter.
    data = {
        "x": [-2, -1, -0.5, 0.5, 1, 2] * 4 + [200],
        "y": [0.02, 0.03, 0.1, 0.9, 0.97, 0.98] * 4 + [0],
    }
    family = sm.families.Binomial(sm.families.links.Cauchy())
    options = {"model": sm.GLM, "family": family, "scale": "X2"}
    right = lk.evidence("y ~ x", data, **options)
    with monkeypatch.context() as patch:
        patch.setattr(GLMLikelihood, "draw_starts", lambda self, best, free, rng: best[None])
        res = lk.evidence("y ~ x", data, **options)
    assert abs(res.params["x"] - right.params["x"]) > 1
    with pytest.warns(lk.EvidenceWarning, match=r"higher maximum, by \d"):
        res.support(f"x = {right.params['x']}")
    assert_allclose(res.bse, right.bse, rtol=1e-5)
    assert res.support("x = 1") == pytest.approx(right.support("x = 1"), rel=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {"model": sm.Poisson},
        {"model": sm.NegativeBinomial},
        {"model": ConditionalPoisson, "groups": "code"},
    ],
)
def test_fractional_counts_get_the_next_step(data, options):
    with pytest.raises(lk.InputError, match="round counts"):
        lk.evidence("I(count + 0.4) ~ x", data, **options)


@pytest.mark.parametrize("model", [sm.PHReg, sm.NegativeBinomial])
def test_two_levels_are_neither_times_nor_counts(data, model):
    with pytest.raises(lk.InputError, match="has the levels"):
        lk.evidence("y ~ x", data.assign(y=np.where(data["code"], "dead", "alive")), model=model)


def test_durations_and_dates_are_survival_times(data):
    expected = lk.evidence("days ~ x", data, model=sm.PHReg, entry="entered").llf
    spans = {name: pd.to_timedelta(data[name], unit="D") for name in ("days", "entered")}
    dates = {name: pd.Timestamp("2020-01-01") + span for name, span in spans.items()}
    for columns in (spans, dates):
        res = lk.evidence("days ~ x", data.assign(**columns), model=sm.PHReg, entry="entered")
        assert res.llf == pytest.approx(expected)
    with pytest.raises(lk.InputError, match="Subtract"):
        lk.evidence("days ~ x", data.assign(**dates), model=sm.PHReg)
    for columns in (dates | {"entered": spans["entered"]}, {"entered": spans["entered"]}):
        with pytest.raises(lk.InputError, match="same kind"):
            lk.evidence("days ~ x", data.assign(**columns), model=sm.PHReg, entry="entered")
