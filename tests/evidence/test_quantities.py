"""Derived quantities and standardised effects, against direct constrained optimisation."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from statsmodels.miscmodels.ordinal_model import OrderedModel

import likelihoodist as lk

SCALES = {
    "difference": lambda one, zero: one - zero,
    "ratio": lambda one, zero: one / zero,
    "odds ratio": lambda one, zero: one / (1 - one) * (1 - zero) / zero,
}


@pytest.fixture(scope="module")
def trial():
    rng = np.random.default_rng(5)
    data = pd.DataFrame({"trt": np.arange(120) % 2, "age": rng.uniform(1, 5, 120)})
    data["site"], data["t"] = np.repeat(list("abc"), 40), rng.uniform(1, 3, 120)
    eta = 0.8 * data["trt"] + 0.5 * data["age"] - 2
    return data.assign(
        y=rng.binomial(1, special.expit(eta)),
        count=rng.poisson(data["t"] * np.exp(eta + 1)),
        score=rng.normal(eta + 3),
    )


def fall(fit, function, values, bound="eq"):
    """Return how far statsmodels' likelihood falls where a function has some values."""
    best = optimize.minimize(
        lambda b: -fit.model.loglike(b),
        fit.params.to_numpy(),
        constraints={"type": bound, "fun": lambda b: np.subtract(function(b), values)},
        method="SLSQP",
        options={"ftol": 1e-12, "maxiter": 300},
    )
    assert best.success
    return best.fun + fit.llf


def standardised(fit, data, measure, rows=slice(None)):
    formula, family = fit.model.formula, fit.model.family
    both = pd.concat([data.assign(trt=1), data.assign(trt=0)], ignore_index=True)
    designs = np.split(smf.ols(formula, both).exog, 2)
    offset = getattr(fit.model, "exposure", None)
    offset = 0 if offset is None else offset
    return lambda b: SCALES[measure](*(family.fitted(x @ b + offset)[rows].mean() for x in designs))


@pytest.mark.parametrize(
    ("response", "measure"),
    [
        ("y", "difference"),
        ("y", "ratio"),
        ("y", "odds ratio"),
        ("count", "difference"),
        ("count", "ratio"),
    ],
)
def test_an_effect_has_the_profile_of_a_constrained_fit(trial, response, measure):
    options = {"family": sm.families.Binomial()}
    if response == "count":
        options = {"family": sm.families.Poisson(), "exposure": trial["t"]}
    fit = smf.glm(f"{response} ~ trt * age", trial, **options).fit()
    effect, function = (
        lk.evidence(fit).effects("trt", measure=measure),
        standardised(fit, trial, measure),
    )
    assert effect.params["trt"] == pytest.approx(function(fit.params.to_numpy()))
    low, high = effect.support_int(8).loc["trt"]
    assert_allclose([fall(fit, function, end) for end in (low, high)], np.log(8), atol=1e-5)
    assert effect.weigh(f"trt > {low}").log == pytest.approx(np.log(8))
    null = float(measure != "difference")
    assert effect.feature_table()["log_w"].item() == pytest.approx(
        fall(fit, function, null), abs=1e-5
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("measure", "events"),
    [
        *(("difference", events) for events in [(4, 0), (0, 3), (12, 0)]),
        *(("ratio", events) for events in [(4, 0), (0, 0)]),
        ("odds ratio", (12, 5)),
    ],
    ids=str,
)
def test_a_zero_cell_is_finite_and_exact(measure, events):
    table = {"trt": [1, 0], "yes": events, "no": np.subtract((12, 15), events)}
    res = lk.evidence("yes + no ~ trt", table, model=sm.GLM, family=sm.families.Binomial())
    effect = res.effects("trt", measure=measure)
    treated = {
        "difference": lambda p, x: p + x,
        "ratio": lambda p, x: p * x,
        "odds ratio": lambda p, x: p * x / (1 - p + p * x),
    }[measure]

    def by_grid(x):
        ends = {"difference": (-x, 1 - x), "ratio": (0, 1 / x), "odds ratio": (0, 1)}[measure]
        p = np.linspace(*np.clip(ends, 0, 1), 20_001)
        risks = np.clip([treated(p, x), p], 0, 1)
        best = stats.binom.logpmf(events, (12, 15), np.divide(events, (12, 15))).sum()
        return best - stats.binom.logpmf(events, (12, 15), risks.T).sum(axis=1).max()

    values = [-0.1, 0.6] if measure == "difference" else [0.5, 3.0]
    falls = [*map(by_grid, values)]
    assert_allclose(-effect.profile("trt")(values), falls, atol=1e-5)
    assert_allclose([-effect.support(f"trt = {x}") for x in values], falls, atol=1e-5)
    limits = (-1, 1) if measure == "difference" else (0, np.inf)
    for end, limit in zip(effect.support_int(8).loc["trt"], limits, strict=True):
        if end == limit:
            assert by_grid(
                np.clip(limit, -1 + 1e-9, 1 - 1e-9) if limits[0] else np.clip(limit, 1e-3, 1e3)
            ) < np.log(8)
        else:
            assert by_grid(end) == pytest.approx(np.log(8), abs=1e-4)


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0"])
def test_a_mean_slope_is_statsmodels_marginal_effect(trial, cov_type):
    fit = smf.logit("y ~ trt + age", trial).fit(disp=0, cov_type=cov_type)
    res, theirs = lk.evidence(fit), fit.get_margeff(dummy=True)
    ours = [res.effects(name).feature_table().iloc[0] for name in ("trt", "age")]
    assert_allclose([row["estimate"] for row in ours], theirs.margeff, rtol=1e-6)
    assert_allclose([row["se"] for row in ours], theirs.margeff_se, rtol=1e-5)


def test_the_slope_of_a_transformed_predictor_has_an_exact_profile(trial):
    fit = smf.logit("y ~ trt * np.log(age)", trial).fit(disp=0)

    def slope(b):
        p = fit.model.predict(b)
        return np.mean(p * (1 - p) * (b[2] + b[3] * trial["trt"]) / trial["age"])

    ends = lk.evidence(fit).effects("age").support_int(8).loc["age"]
    assert_allclose([fall(fit, slope, end) for end in ends], np.log(8), atol=1e-4)


def test_a_robust_effect_is_scaled_by_the_variances_of_its_tangent(trial):
    options = {"model": sm.Poisson, "adjust": False, "cov_type": "HC0"}
    ours = lk.evidence("y ~ trt * age", trial, **options).effects("trt").weigh("trt > -0.1").log
    model = smf.glm("y ~ trt * age", trial, family=sm.families.Poisson())
    plain, robust = model.fit(), model.fit(cov_type="HC0")
    effect = standardised(plain, trial, "difference")
    held = optimize.minimize(
        lambda b: -model.loglike(b),
        plain.params.to_numpy(),
        constraints={"type": "eq", "fun": lambda b: effect(b) + 0.1},
        options={"ftol": 1e-12},
    )
    normal = optimize.approx_fprime(held.x, effect)
    factor = (normal @ plain.cov_params() @ normal) / (normal @ robust.cov_params() @ normal)
    assert factor > 1.3
    assert ours == pytest.approx(factor * (held.fun + plain.llf), rel=1e-5)


@pytest.mark.parametrize("adjust", [True, False])
@pytest.mark.parametrize(
    "options", [{}, {"cov_type": "HC3"}, {"model": sm.MixedLM, "groups": "unit"}], ids=str
)
def test_rows_that_are_coefficients_have_their_evidence(trial, options, adjust):
    data = trial.assign(unit=np.arange(120) // 5, score=trial["score"] + np.arange(120) // 5 % 3)
    res = lk.evidence("score ~ trt + site", data, adjust=adjust, **options)
    numbers, sites = ["estimate", "se", "log_w", "pvalue"], res.contrasts("site")
    for rows in (res.effects("trt"), res.contrasts("trt"), res.derive("trt")):
        assert_allclose(
            rows.feature_table()[numbers], res.feature_table().loc[["trt"], numbers], 1e-5
        )
        assert_allclose(rows.conf_int(), res.conf_int(cols=["trt"]), rtol=1e-5)
    joint = sites.aggregate_table().loc["all", ["log_w_any", "pvalue"]]
    assert_allclose(joint, res.feature_table().loc["site", ["log_w", "pvalue"]].astype(float), 1e-5)
    assert sites.weigh("site[b - a] > 1 and site[c - b] > 1").log == pytest.approx(
        res.weigh("site[T.b] > 1 and site[T.c] - site[T.b] > 1").log, rel=1e-5
    )


def test_contrasts_that_fix_each_other_are_weighed_together(trial):
    sites = lk.evidence("score ~ site", trial).contrasts("site")
    assert sites.support("site[b - a] > 0 and site[c - b] > 0 and site[c - a] <= 0") == -np.inf
    assert sites.support("site[b - a] = 0 and site[c - b] = 0 and site[c - a] != 0") == -np.inf
    assert sites.weigh(lk.any_of()).df == 2
    assert sites.profile("site[b - a] + site[c - b]").support_int() == pytest.approx(
        sites.profile("site[c - a]").support_int()
    )
    for several in ("site[b - a] > 0 and site[c - b] > 0", lk.any_of(sites.params.index[:2])):
        with pytest.raises(lk.InputError, match="depend on each other"):
            sites.fuse().weigh(several)
    with pytest.raises(lk.InputError, match="are correlated"):
        sites.fuse(groups=["x", "x", "y"])


def test_subgroups_are_weighed_by_a_joint_refit(trial):
    fit = smf.glm("y ~ trt * site + age", trial, family=sm.families.Binomial()).fit()
    effects = lk.evidence(fit).effects("trt", by="site")
    a, b = (standardised(fit, trial, "difference", trial["site"] == site) for site in "ab")
    assert -effects.support("trt:site[a] > 0.5 and trt:site[b] > 0.6") == pytest.approx(
        fall(fit, lambda p: [a(p), b(p)], [0.5, 0.6], "ineq"), abs=1e-5
    )
    for gap in (0, 0.3):
        assert -effects.support(f"trt:site[a] - trt:site[b] = {gap}") == pytest.approx(
            fall(fit, lambda p: a(p) - b(p), gap), abs=1e-5
        )


def test_rows_that_repeat_one_coefficient_do_not_add_up(trial):
    res = lk.evidence("y ~ trt + site", trial, model=sm.Logit)
    effects, one = res.effects("trt", by="site"), res.weigh("trt != 0")
    together = effects.weigh(lk.any_of())
    assert (together.log, together.df) == pytest.approx((one.log, 1))
    assert effects.fuse().weigh(lk.any_of()).log <= one.log
    with pytest.raises(lk.InputError, match="not linear"):
        res.derive({"a": "trt * Intercept", "b": "exp(trt * Intercept)"}).weigh("a > 0 and b < 1")


def test_one_outlying_group_is_not_counted_five_times():
    y = np.tile([-1, 0, 1], 6) + 4 * (np.arange(18) < 3)
    contrasts = lk.evidence("y ~ g", {"y": y, "g": np.repeat(list("abcdef"), 3)}).contrasts("g")
    hits = contrasts.fuse().feature_table()["log_w"] > np.log(8)
    assert hits.index[hits].tolist() == [f"g[{level} - a]" for level in "bcdef"]
    assert contrasts.fuse().weigh(lk.any_of()).log < contrasts.weigh(lk.any_of()).log


def test_a_derived_ratio_has_a_null_of_one(trial):
    res = lk.evidence("y ~ trt + age", trial, model=sm.Logit)
    rows = res.derive({"or": "exp(trt)", "own": lambda b: np.exp(b["trt"]), "b": "trt"})
    assert_allclose(rows.feature_table()["log_w"], res.feature_table().loc["trt", "log_w"])
    ends = np.exp(res.support_int().loc["trt"])
    assert_allclose(rows.support_int().iloc[:2], [ends, ends])
    assert_allclose(res.profile("exp(trt)").support_int(), ends)
    assert rows.support("or > 1 and b <= 0".replace("or", "`or`")) == -np.inf
    assert rows.with_null((0.8, 1.25)).feature_table()["log_w"].iloc[0] == pytest.approx(
        res.weigh("exp(trt) > 1.25").log
    )
    with pytest.raises(lk.InputError, match="not logarithms"):
        rows.summary(exponentiate=True)
    copied = pickle.loads(pickle.dumps(rows))
    assert copied.params.equals(rows.params)
    plt.close(rows.plot())


def test_a_ratio_of_coefficients_has_fiellers_profile_through_its_pole():
    res = lk.evidence("y ~ x", {"x": [-2, -1, 0, 1, 2, 3], "y": [4, 6, 3, 7, 5, 7]})
    root = res.derive({"root": "-Intercept / x"})
    assert root.support("root = 40") == pytest.approx(res.support("Intercept + 40 * x = 0"))
    # The best positive root is an infinite one, where the slope is 0.
    assert root.support("root > 40") == pytest.approx(res.support("x = 0"), abs=1e-6)


@pytest.mark.parametrize("options", [{}, {"cov_type": "HC3"}, {"model": sm.Poisson}])
def test_a_ratio_is_the_same_as_an_expression_and_as_a_function(options):
    data = {"x": [-2, -1, 0, 1, 2, 3, 4, 5], "y": [4, 6, 3, 7, 5, 7, 12, 11]}
    rows = lk.evidence("y ~ x", data, **options).derive(
        {"text": "(1 - Intercept) / x", "function": lambda b: (1 - b["Intercept"]) / b["x"]}
    )
    table = rows.with_null(-2).feature_table()[["log_w", "pvalue"]].join(rows.support_int(4))
    assert_allclose(table.loc["text"], table.loc["function"], rtol=1e-6)


@pytest.mark.parametrize("what", ["-log(2) / t", lambda b: -np.log(2) / b["t"]])
def test_a_half_life_has_intervals_but_no_weight_against_zero(what):
    res = lk.evidence("np.log(y) ~ t", {"t": range(6), "y": [100, 62, 35, 23, 13, 8.5]})
    half = res.derive({"half": what})
    assert np.isnan(half.feature_table().loc["half", "log_w"])
    assert "(null not reached)" in half.summary().as_text()
    assert_allclose(half.support_int().loc["half"], -np.log(2) / res.support_int().loc["t"])
    assert half.with_null(1.5).feature_table().loc["half", "log_w"] == pytest.approx(
        -res.profile("t")(-np.log(2) / 1.5)
    )
    assert half.with_null(1.5).feature_table().loc["half", "status"] == "ok"
    with pytest.raises(lk.InputError, match="never reaches 0"):
        half.weigh("half != 0")


@pytest.mark.parametrize("bounds", [None, {"k": (0, None)}])
def test_a_null_that_is_only_approached_is_not_called_refuted(bounds):
    # A flat line, which has a half-life of 0, fits these data nearly well enough.
    data = {"day": [1, 2, 3, 4, 5, 7], "y": [8.3, 10.3, 19, 16, 15.6, 19.8]}
    options = {"model": lk.models.Nonlinear, "start": {"A": 20, "k": 0.5}, "bounds": bounds}
    res = lk.evidence("y ~ A * (1 - exp(-k * day))", data, **options)
    assert res.derive("log(2) / k").feature_table()[["log_w", "pvalue"]].isna().all(axis=None)


def test_functions_of_a_ratio_at_zero():
    x, z, noise = np.random.default_rng(2).normal(size=(3, 30))
    res = lk.evidence("y ~ x + z", {"x": x, "z": z, "y": 3 * x + 0.3 * z + noise})
    weights = res.derive(["abs(x / z)", "(x / z) ** 2"]).feature_table()["log_w"]
    assert_allclose(weights, res.weigh("x != 0").log)
    never = res.derive("exp(x / z)").feature_table()
    assert never["log_w"].isna().all()


def test_a_ratio_of_bounded_parameters_has_no_impossible_values():
    x, z, noise = np.random.default_rng(3).normal(size=(3, 30))
    options = {"start": {"a": 1, "b": 1}, "bounds": {"a": (0, None), "b": (0, None)}}
    data = {"x": x, "z": z, "y": 0.2 * x + 0.2 * z + noise}
    res = lk.evidence("y ~ a * x + b * z", data, model=lk.models.Nonlinear, **options)
    assert res.profile("(a - b) / (a + b)")(-2) == -np.inf


@pytest.mark.parametrize(
    "source", ["__import__('os').getcwd()", "x.real", "exp(x", "x > 0", "2", "(" * 99 + "x"]
)
def test_only_arithmetic_is_derived(source):
    res = lk.evidence("y ~ x", {"x": [0, 1, 2, 3], "y": [1, 3, 2, 6]})
    with pytest.raises(lk.InputError):
        res.derive(source)


def test_expressions_follow_pythons_precedence():
    res = lk.evidence("y ~ x", {"x": [0, 1, 2, 3], "y": [1, 3, 2, 6]})
    rows = res.derive(["-x ** 2 / 2 * Intercept", "sqrt(x) - logit(Intercept) ** -1"])
    assert_allclose(rows.params, [-(1.4**2) / 2 * 0.9, 1.4**0.5 - 1 / np.log(9)])


def test_hypotheses_take_expit_and_logit():
    res = lk.from_estimates({"a": 1.0}, 0.5)
    expected = res.weigh(f"a > {np.log(3 / 2)}").log
    assert [res.weigh(h).log for h in ("expit(a) > 0.6", "a > logit(0.6)")] == pytest.approx(
        [expected] * 2
    )
    assert [res.support(h) for h in ("expit(a) < 1", "expit(a) >= 1")] == [0, -np.inf]


def test_grouped_rows_have_the_effect_of_single_ones(trial):
    counts = trial.groupby(["trt", "site"])["y"].agg(yes="sum", n="size").reset_index()
    counts = counts.assign(no=counts["n"] - counts["yes"] + 9 * (counts["site"] == "a"))
    single = pd.concat([trial, trial.query("site == 'a'").head(18).assign(y=0)])
    binomial = {"model": sm.GLM, "family": sm.families.Binomial()}
    assert_allclose(
        lk.evidence("yes + no ~ trt + site", counts, **binomial).effects("trt").support_int(),
        lk.evidence("y ~ trt + site", single, **binomial).effects("trt").support_int(),
    )


def test_a_model_with_several_outcomes_has_a_row_for_each(trial):
    data = trial.assign(level=pd.qcut(trial["score"], 3, labels=False))
    res = lk.evidence("level ~ trt + age", data, model=OrderedModel)
    changes = res.predict(data.assign(trt=1)) - res.predict(data.assign(trt=0))
    assert_allclose(res.effects("trt").params, changes.mean())
    assert res.contrasts("trt").params.item() == pytest.approx(res.params["trt"])


def test_rows_that_are_coded_as_the_models_own_can_be_predicted(trial):
    centred = lk.evidence("score ~ I(age - age.mean())", trial)
    np.testing.assert_allclose(centred.predict(trial), centred.predict())
    lagged = lk.evidence("score ~ age.shift()", trial)
    expected = [np.nan, lagged.params @ [1, 2]]
    np.testing.assert_allclose(lagged.predict({"age": [2, 9]}), expected)


def test_an_effect_follows_the_reference_level_and_the_values(trial):
    res = lk.evidence("score ~ C(site, Treatment('b')) + bs(age, df=4)", trial)
    assert res.effects("site").params.to_dict() == pytest.approx(res.params.iloc[1:3].to_dict())
    change = res.predict(trial.assign(age=4)) - res.predict(trial.assign(age=2))
    assert res.effects("age", values=(2, 4)).params["age"] == pytest.approx(change.mean())


@pytest.mark.parametrize(
    ("formula", "call", "message"),
    [
        ("I(age - age.mean())", lambda r: r.effects("age", values=(2, 4)), "looking at the others"),
        ("I(age - age.mean())", lambda r: r.predict({"age": [2, 9]}), "looking at the others"),
        ("I(age / age.max())", lambda r: r.get_prediction({"age": 2}), "looking at the others"),
        ("age + I(age > 3)", lambda r: r.effects("age"), "jump"),
        ("age", lambda r: r.marginal_means("age"), "is a covariate"),
        ("site", lambda r: r.contrasts("sit"), "Did you mean 'site'"),
        ("site", lambda r: r.contrasts("site", ref="z"), "no level 'z'"),
        ("site", lambda r: r.effects("site", measure="odds ratio"), "probabilities"),
    ],
)
def test_what_has_no_answer_is_refused(trial, formula, call, message):
    with pytest.raises(lk.InputError, match=message):
        call(lk.evidence(f"score ~ {formula}", trial))


def test_a_fitted_mixed_model_with_a_random_slope_has_contrasts(trial):
    model = smf.mixedlm("score ~ trt + age", trial, groups=np.arange(120) // 10, re_formula="~trt")
    res = lk.evidence(model)
    assert_allclose(res.contrasts("trt").conf_int(), res.conf_int(cols=["trt"]))


@pytest.mark.parametrize("average", [False, True])
def test_an_effect_says_which_groups_it_is_for(trial, average):
    data = trial.assign(unit=np.argsort(np.argsort(trial["age"])) // 20)
    res, options = (
        lk.evidence("y ~ trt + (1 | unit)", data, model=sm.Logit),
        {"average_over_groups": average},
    )
    effect = res.effects("trt", **options)
    change = res.predict(data.assign(trt=1), **options) - res.predict(data.assign(trt=0), **options)
    assert effect.params["trt"] == pytest.approx(change.mean())
    summary = effect.summary()
    assert ("averaged over groups" if average else "a typical group") in " ".join(summary.notes)
    assert effect.weigh("trt != 0").log == pytest.approx(res.weigh("trt != 0").log, rel=0.05)


# The reference optimiser of older SciPy remarks on its own steps.
@pytest.mark.filterwarnings("ignore:Values in x were outside bounds:RuntimeWarning")
def test_one_of_several_zero_cells_can_become_finite():
    yes, n = np.array([8, 0, 0, 4, 0, 5]), np.array([8, 13, 10, 4, 12, 12])
    table = {"trt": [1, 0] * 3, "site": list("aabbcc"), "yes": yes, "no": n - yes}
    res = lk.evidence("yes + no ~ trt * site", table, model=sm.GLM, family=sm.families.Binomial())
    shares = np.repeat([21, 14, 24], 2) * np.tile([1, -1], 3) / 59
    best = optimize.minimize(  # In the risks themselves the problem is convex.
        lambda p: -stats.binom.logpmf(yes, n, p).sum(),
        np.full(6, 0.5),
        bounds=[(1e-12, 1 - 1e-12)] * 6,
        constraints={"type": "eq", "fun": lambda p: shares @ p},
        options={"ftol": 1e-12},
    )
    expected = -best.fun - stats.binom.logpmf(yes, n, yes / n).sum()
    assert res.effects("trt").support("trt = 0") == pytest.approx(expected, abs=1e-6)


@pytest.mark.slow
def test_a_tiny_arm_beside_a_huge_one_decides_the_difference():
    table = {"trt": [1, 0], "yes": [0, 3], "no": [100_000, 0]}
    res = lk.evidence("yes + no ~ trt", table, model=sm.GLM, family=sm.families.Binomial())
    # Three events in three have the likelihood p ** 3, which is 1/8 at p = 0.5.
    assert_allclose(res.effects("trt").support_int(8), [[-1, -0.5]], atol=1e-6)
