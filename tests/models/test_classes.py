"""Count, categorical, beta and conditional models, against statsmodels' own likelihoods."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from oracles import best_with, check_errors, check_profiles, hushed, study
from scipy import special, stats
from statsmodels.discrete import conditional_models as conditional
from statsmodels.discrete import truncated_model as truncated
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel

import likelihoodist as lk


@pytest.fixture(scope="module")
def data():
    data, eta, rng = study(240)
    mean = np.exp(eta + 1) * data["t"]
    data["count"] = rng.negative_binomial(3, 3 / (3 + mean))
    data["inflated"] = data["count"] * (
        rng.uniform(size=len(data)) > special.expit(data["z"] - 0.7)
    )
    data["level"] = np.digitize(eta + rng.logistic(size=len(data)), [-1, 0.3, 1.5])
    data["share"] = rng.beta(9 * special.expit(eta), 9 * special.expit(-eta))
    data["case"] = (rng.uniform(size=len(data)) < special.expit(eta)).astype(int)
    data["log_t"] = np.log(data["t"])
    return data


CLASSES = [
    (sm.NegativeBinomial, "count", {"exposure": "t"}),
    (sm.NegativeBinomial, "count", {"loglike_method": "nb1"}),
    (sm.NegativeBinomial, "count", {"loglike_method": "geometric"}),
    (sm.NegativeBinomialP, "count", {"p": 1.5, "offset": "log_t"}),
    (sm.GeneralizedPoisson, "count", {}),
    (sm.GeneralizedPoisson, "count", {"p": 2}),
    (sm.ZeroInflatedPoisson, "inflated", {"inflation": "probit", "exposure": "t"}),
    (sm.ZeroInflatedNegativeBinomialP, "inflated", {}),
    (sm.ZeroInflatedGeneralizedPoisson, "inflated", {}),
    (truncated.TruncatedLFPoisson, "count", {"truncation": 1, "offset": "log_t"}),
    (truncated.TruncatedLFNegativeBinomialP, "count", {}),
    (truncated.HurdleCountModel, "inflated", {}),
    (truncated.HurdleCountModel, "inflated", {"dist": "negbin"}),
    (sm.MNLogit, "level", {}),
    (OrderedModel, "level", {}),
    (OrderedModel, "level", {"distr": "logit", "offset": "log_t"}),
    (OrderedModel, "level", {"distr": stats.gumbel_l}),
    (BetaModel, "share", {}),
    (BetaModel, "share", {"link": sm.families.links.CLogLog(), "exog_precision_formula": "z"}),
    (conditional.ConditionalLogit, "case", {"groups": "g", "offset": "log_t"}),
    (conditional.ConditionalPoisson, "count", {"groups": "g"}),
]


@pytest.mark.parametrize(
    ("model", "response", "options"), CLASSES, ids=lambda v: getattr(v, "__name__", None)
)
def test_class_agrees_with_its_own_likelihood(data, model, response, options):
    formula = f"{response} ~ {'0 + ' * ('groups' in options)}x + z"
    rows = data.iloc[:96] if "groups" in options else data
    res = lk.evidence(formula, rows, model=model, adjust=False, **options)
    arrays = {
        k: rows[v].to_numpy() if k in ("offset", "exposure") else v for k, v in options.items()
    }
    with hushed():
        theirs = model.from_formula(formula, rows, **arrays)
        fit = theirs.fit(method="bfgs", maxiter=500, disp=0)

    check_profiles(res, theirs.loglike, res.params.index[[1, -1]])
    check_errors(res, theirs.loglike)
    assert res.llf == pytest.approx(fit.llf, abs=1e-5)
    assert res.nobs == len(theirs.endog)
    if "groups" not in options:
        assert_allclose([res.aic, res.bic], [fit.aic, fit.bic], rtol=1e-7)
    if "groups" not in options and not (model is truncated.HurdleCountModel and options):
        assert (res.df_model, res.df_resid) == (fit.df_model, fit.df_resid)
        with hushed():
            expected = theirs.predict(np.reshape(res.params, np.shape(fit.params), order="F"))
        assert_allclose(res.predict(), expected, rtol=1e-8)
    if (
        model not in (truncated.HurdleCountModel, sm.MNLogit)
        and "exog_precision_formula" not in options
    ):
        assert list(res.params.index) == list(fit.params.index)

    term = res.feature_table().index[-1]
    columns = [j for j, name in enumerate(res.params.index) if name.split(":")[-1] == term]
    null = best_with(theirs.loglike, res.params, dict.fromkeys(columns, 0), res.bse)
    assert res.feature_table().loc[term, "log_w"] == pytest.approx(res.llf - null, abs=1e-6)

    # The user's own fit, and the model that we hand back, are the same model.
    for other in (fit, res.model):
        again = pickle.loads(pickle.dumps(lk.evidence(other)))
        assert_allclose(again.params, res.params, rtol=1e-7, atol=1e-9)
        assert again.llf == pytest.approx(res.llf, abs=1e-8)


@pytest.mark.parametrize(
    ("model", "response", "options"), CLASSES, ids=lambda v: getattr(v, "__name__", None)
)
def test_weights_ignore_units_and_aliased_columns(data, model, response, options):
    moved = data.assign(x=data["x"] + 1e6, z=data["z"] * 1e-8, copy=data["z"] * 3)
    plain = lk.evidence(f"{response} ~ x + z + f", data, model=model, **options).feature_table()
    table = lk.evidence(
        f"{response} ~ x + z + copy + f", moved, model=model, **options
    ).feature_table()
    twins = table.index.isin(["z", "copy", "zm_z", "zm_copy"])  # Each can replace the other.
    assert (table["status"][twins] == "not identifiable").all()
    others = table.loc[~twins, ["log_w", "pvalue"]]
    assert_allclose(others, plain.loc[others.index, ["log_w", "pvalue"]], rtol=1e-6)
    in_other_units = lk.evidence(f"{response} ~ x + z + f", moved, model=model, **options)
    assert_allclose(in_other_units.feature_table()["log_w"], plain["log_w"], rtol=1e-6)


@pytest.mark.parametrize("model", [sm.NegativeBinomial, sm.NegativeBinomialP])
def test_underdispersed_counts_get_the_poisson_likelihood(model):
    counts = {"y": [4, 5, 5, 5, 6, 5, 4, 6]}
    res = lk.evidence("y ~ 1", counts, model=model)
    assert res.llf == pytest.approx(stats.poisson.logpmf(counts["y"], 5).sum(), abs=1e-10)
    assert res.params["alpha"] == 0
    profile = res.profile("alpha")
    low, high = profile.support_int(8)
    assert (low, profile.end_status(8)) == (0, ("at_bound", "crossed"))
    at_end = stats.nbinom.logpmf(counts["y"], 1 / high, 1 / (1 + 5 * high)).sum()
    assert res.llf - at_end == pytest.approx(np.log(8), abs=1e-8)
    assert res.support("alpha < 0") == -np.inf
    assert res.weigh("alpha > 0").log == pytest.approx(0, abs=1e-10)


def test_tiny_dispersion_keeps_its_digits():
    y = np.array([4, 5, 5, 5, 6, 5, 4, 6])
    profile = lk.evidence("y ~ 1", {"y": y}, model=sm.NegativeBinomial).profile("alpha")
    assert profile(1e-7) == pytest.approx(1e-7 * ((y - 5) ** 2 - y).sum() / 2, rel=1e-4)


def test_no_extra_zeros_gives_the_poisson_model(data):
    rows = data[data["count"] > 0]
    res = lk.evidence("count ~ x", rows, model=sm.ZeroInflatedPoisson)
    poisson = lk.evidence("count ~ x", rows, model=sm.Poisson)
    assert res.params["inflate_const"] == -np.inf
    assert res.llf == pytest.approx(poisson.llf, abs=1e-8)
    assert_allclose(res.support_int().loc["x"], poisson.support_int().loc["x"], rtol=1e-7)
    assert np.isfinite(res.support_int().loc["inflate_const", "upper"])


def test_inflation_as_formula_names_or_matrix(data):
    gappy = data.assign(z=data["z"].mask(data.index < 5), one=1.0)
    given = ["z", ["one", "z"], sm.add_constant(gappy["z"]).sample(frac=1, random_state=0)]
    fits = [
        lk.evidence("inflated ~ x", gappy, model=sm.ZeroInflatedPoisson, exog_infl=one)
        for one in given
    ]
    rows = data.iloc[5:]
    theirs = sm.ZeroInflatedPoisson(
        rows["inflated"], sm.add_constant(rows["x"]), sm.add_constant(rows["z"])
    )
    for res in fits:
        assert list(res.feature_table().index) == ["inflate_z", "x"]
        check_profiles(res, theirs.loglike, ["inflate_z"])
    assert_allclose(fits[0].predict(rows[:3]), theirs.predict(fits[0].params.to_numpy())[:3])


def test_truncated_exposure_is_an_offset(data):
    fits = [
        lk.evidence("count ~ x", data, model=truncated.TruncatedLFPoisson, **o)
        for o in ({"exposure": "t"}, {"offset": "log_t"})
    ]
    assert_allclose(fits[0].params, fits[1].params)


def test_truncated_negative_binomial_reaches_the_logarithmic_limit():
    y = np.array([1] * 30 + [2] * 5 + [3, 3, 4, 9, 30, 80])
    res = lk.evidence("y ~ 1", {"y": y}, model=truncated.TruncatedLFNegativeBinomialP)
    limit = best_with(lambda p: stats.logser.logpmf(y, special.expit(p[0])).sum(), [2.0], {})
    assert res.llf == pytest.approx(limit, abs=1e-7)
    assert res.params.tolist() == [-np.inf, np.inf]


def test_a_group_at_the_truncation_point_is_separated():
    rows = pd.DataFrame({"y": [3, 3, 3, 3, 4, 6, 3, 5], "a": [1, 1, 1, 1, 0, 0, 0, 0]})
    res = lk.evidence("y ~ a", rows, model=truncated.TruncatedLFPoisson, truncation=2)
    rest = lk.evidence("y ~ 1", rows[4:], model=truncated.TruncatedLFPoisson, truncation=2)
    assert res.params["a"] == -np.inf
    assert res.llf == pytest.approx(rest.llf, abs=1e-8)


def test_hurdle_is_its_two_parts(data):
    res = lk.evidence("inflated ~ x", data, model=truncated.HurdleCountModel)
    family = sm.families.Binomial(sm.families.links.CLogLog())
    zeros = lk.evidence("I(inflated > 0) ~ x", data, model=sm.GLM, family=family)
    sizes = lk.evidence("inflated ~ x", data, model=truncated.TruncatedLFPoisson)
    assert list(res.params.index) == ["zm_Intercept", "zm_x", "Intercept", "x"]
    assert_allclose(
        res.support_int(), np.vstack([zeros.support_int(), sizes.support_int()]), rtol=1e-7
    )
    assert_allclose(res.predict(data), zeros.predict(data) * sizes.predict(data), rtol=1e-8)


def test_hurdle_with_two_dispersions(data):
    options = {"dist": "negbin", "zerodist": "negbin"}
    res = lk.evidence("count ~ x", data, model=truncated.HurdleCountModel, **options)
    theirs = truncated.HurdleCountModel.from_formula("count ~ x", data, **options)

    def loglike(params):
        return theirs.model1.loglike(params[:3]) + theirs.model2.loglike(params[3:])

    assert best_with(
        loglike, res.params.clip(lower=1e-6), {}, bounds={2: (1e-6, np.inf)}
    ) == pytest.approx(res.llf, abs=1e-5)


def test_multinomial_labels_and_separation():
    rows = pd.DataFrame({"y": list("aabbccabca" + "aabbab"), "x": [0] * 10 + [1] * 6})
    res = lk.evidence("y ~ x", rows, model=sm.MNLogit)
    assert list(res.params.index) == ["b:Intercept", "b:x", "c:Intercept", "c:x"]
    assert res.params["c:x"] == -np.inf
    table = pd.crosstab(rows["x"], rows["y"])
    statistic = stats.chi2_contingency(table, lambda_="log-likelihood").statistic
    assert res.feature_table().loc["x", ["df", "log_w"]].tolist() == [
        2,
        pytest.approx(statistic / 2),
    ]
    ends = res.get_prediction({"x": [0]}).support_int(8).loc[(0, "a")]
    binary = lk.evidence("I(y == 'a') ~ 1", rows[:10], model=sm.Logit)
    assert_allclose(ends, special.expit(binary.support_int(8).iloc[0]), rtol=1e-6)


def test_two_ordered_levels_are_a_logit(data):
    ordered = lk.evidence("case ~ x + f", data, model=OrderedModel, distr="logit")
    logit = lk.evidence("case ~ x + f", data, model=sm.Logit)
    assert_allclose(ordered.support_int().iloc[:-1], logit.support_int().iloc[1:], rtol=1e-7)
    assert_allclose(ordered.support_int().iloc[-1], -logit.support_int().iloc[0, ::-1], rtol=1e-7)


def test_ordered_levels_need_an_order(data):
    labels = np.array(["none", "low", "medium", "high"])
    words = data.assign(level=labels[data["level"]])
    with pytest.raises(lk.InputError, match="order of"):
        lk.evidence("level ~ x", words, model=OrderedModel)
    words["level"] = pd.Categorical(words["level"], [*labels, "unused"], ordered=True)
    res = lk.evidence("level ~ x", words, model=OrderedModel)
    assert list(res.params.index) == ["x", "none/low", "low/medium", "medium/high"]
    assert_allclose(res.params, lk.evidence("level ~ x", data, model=OrderedModel).params)


def test_conditional_poisson_keeps_groups_of_equal_counts():
    rows = pd.DataFrame(
        {"y": [3, 3, 1, 7, 2, 2, 0, 0, 1, 5], "x": [0, 1] * 5, "g": np.repeat(range(5), 2)}
    )
    res = lk.evidence("y ~ x", rows, model=conditional.ConditionalPoisson, groups="g")
    fixed = lk.evidence("y ~ x + C(g)", rows, model=sm.Poisson)
    assert res.params["x"] == pytest.approx(np.log(17 / 7))
    assert_allclose(res.support_int().loc["x"], fixed.support_int().loc["x"], rtol=1e-7)


def test_one_large_matched_set_is_noncentral_hypergeometric():
    rows = pd.DataFrame(
        {"y": np.repeat([1, 0, 1, 0], [90, 410, 60, 640]), "x": np.repeat([1, 0], [500, 700])}
    )
    res = lk.evidence("y ~ x", rows, model=conditional.ConditionalLogit, groups=np.zeros(1200))
    exact = stats.contingency.odds_ratio([[90, 410], [60, 640]]).statistic
    assert res.params["x"] == pytest.approx(np.log(exact), abs=1e-8)


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (sm.NegativeBinomial, [1, 2.5, 3, 4], "whole number"),
        (sm.ZeroInflatedPoisson, [1, -2, 3, 4], "zero or more"),
        (sm.NegativeBinomial, [0, 0, 0, 0], "zero on every row"),
        (BetaModel, [0.1, 0.2, 1.0, 0.4], "strictly between"),
        (BetaModel, [0.2, 0.2, 0.2, 0.2], "unbounded"),
        (sm.MNLogit, [1, 1, 1, 1], "1 levels"),
    ],
)
def test_impossible_responses_are_named(model, y, message):
    with pytest.raises(ValueError, match=message):
        lk.evidence("y ~ 1", {"y": y}, model=model)
