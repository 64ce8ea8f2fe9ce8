"""Without moderation, each row of a scan equals `evidence` on that feature alone."""

from functools import lru_cache

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import special
from statsmodels.miscmodels.ordinal_model import OrderedModel

import likelihoodist as lk
from likelihoodist._scan.scanner import Solver

families, links = sm.families, sm.families.links
N, WIDTH = 36, 6


def people(rng, n=N):
    return pd.DataFrame(
        {
            "g": np.resize(["a", "b"], n),
            "h": np.resize(["p", "p", "q", "q", "r", "r"], n),
            "x": rng.normal(size=n),
            "w": rng.uniform(0.5, 2, n),
            "f": rng.integers(1, 4, n),
            "o": rng.normal(0, 0.3, n),
            "cluster": np.arange(n) // 4,
            "total": rng.integers(8, 20, n),
        },
        index=[f"s{i}" for i in range(n)],
    )


def draw(kind, eta, rng):
    return {
        "normal": lambda: eta + rng.normal(size=eta.shape),
        "binary": lambda: rng.binomial(1, special.expit(eta)),
        "successes": lambda: rng.binomial(8, special.expit(eta)),
        "count": lambda: rng.poisson(np.exp(1 + eta)),
        "spread": lambda: rng.negative_binomial(3, 3 / (3 + np.exp(2 + eta))),
        "positive": lambda: rng.gamma(4, np.exp(eta / 2) / 4),
    }[kind]().astype(float)


def with_gaps(values, rng):
    values = values.copy()
    values[:, ::2][rng.random(values[:, ::2].shape) < 0.12] = np.nan
    return values


@lru_cache(maxsize=WIDTH)
def answers_of(one, value):
    """A regression answers for all its terms at once, so tests of several terms share these."""
    return one.conf_int(0.1), one.pvalues, one.with_null(value).feature_table()


def assert_rows_equal(res, alone, term, *, value=0.3):
    """Compare with a mapping from each feature to its own result.

    Both sides stop at a gain near 1e-11, which leaves estimates about 1e-6 standard errors apart.
    """
    table, support, confidence = res.feature_table(), res.support_int(8), res.conf_int(0.1)
    shifted = res.with_null(value).feature_table()
    for name, one in alone.items():
        row, expected = table.loc[name], one.feature_table().loc[term]
        # A scan counts no degrees of freedom for a feature that it cannot weigh.
        df = 0 if expected["status"] == "no robust variance" else expected["df"]
        assert (row["status"], row["df"]) == (expected["status"], df), name
        for column in ("estimate", "se", "log_w", "pvalue"):
            assert_allclose(row[column], expected[column], 2e-5, 2e-6, err_msg=f"{name} {column}")
        if row["df"] == 0:
            continue
        for statistic in ("nobs", "df_resid", "df_model", "llf", "aic"):
            assert_allclose(
                getattr(res, statistic)[name],
                getattr(one, statistic),
                1e-7,
                1e-7,
                err_msg=f"{name} {statistic}",
            )
        if row["df"] == 1:
            params = one.params[[_term_of(column) == term for column in one.params.index]]
            column = params.first_valid_index() or params.index[0]
            ends, pvalues, at_value = answers_of(one, value)
            assert_allclose(support.loc[name], one.profile(column).support_int(8), 1e-5, 1e-6)
            assert_allclose(confidence.loc[name], ends.loc[column], 1e-5, 1e-6)
            assert_allclose(res.pvalues[name], pvalues[column], 1e-4, 1e-8)
            other = at_value.loc[term]
            for column in ("log_w", "pvalue"):
                assert_allclose(shifted.loc[name, column], other[column], 2e-5, 2e-6)


def _term_of(column):
    return ":".join(part.split("[")[0] for part in column.split(":"))


@pytest.fixture
def singly(monkeypatch):
    """Lists the features that left the batched path."""
    seen, original = [], Solver.single_job

    def spy(self, question, block, arguments):
        seen.extend(arguments.name)
        return original(self, question, block, arguments)

    monkeypatch.setattr(Solver, "single_job", spy)
    return seen


def check_wide(formula, data, values, term, **options):
    res = lk.scan(formula, data, features=values, term=term, moderate=False, **options)
    alone = {
        j: lk.evidence(formula, data.assign(feature=column), **options)
        for j, column in enumerate(values.T)
    }
    assert_rows_equal(res, alone, term)
    return res


def glm(family, **options):
    return {"model": sm.GLM, "family": family} | options


BATCHED = {
    "ols": ("normal", {}),
    "ols-adjusted": ("normal", {"adjust": True, "offset": "o"}),
    "ols-known-scale": ("normal", {"scale": 2.0}),
    "wls": ("normal", {"model": sm.WLS, "weights": "w"}),
    "gaussian": ("normal", glm(None, var_weights="w", freq_weights="f")),
    "logit": ("binary", {"model": sm.Logit, "offset": "o"}),
    "probit": ("binary", {"model": sm.Probit}),
    "cloglog": ("binary", glm(families.Binomial(links.CLogLog()), freq_weights="f")),
    "poisson": ("count", {"model": sm.Poisson, "exposure": "w"}),
    "quasi-poisson": ("spread", glm(families.Poisson(), scale="X2", offset="o")),
    "gamma-log": ("positive", glm(families.Gamma(links.Log()), var_weights="w", adjust=True)),
    "gamma": ("positive", glm(families.Gamma())),
    "fixed-alpha": ("spread", glm(families.NegativeBinomial(alpha=0.4), exposure="w")),
    "negbin": ("spread", {"model": sm.NegativeBinomial, "exposure": "w"}),
    "negbin-near-0": ("count", {"model": sm.NegativeBinomial, "adjust": True}),
}


@pytest.mark.parametrize("term", ["g", "h"])
@pytest.mark.parametrize("case", BATCHED)
def test_responses(case, term, singly):
    rng, (kind, options) = np.random.default_rng(1), BATCHED[case]
    data = people(rng)
    eta = np.outer(data["g"] == "b", rng.normal(size=WIDTH)) + 0.3 * data[["x"]].to_numpy()
    check_wide("feature ~ g + h + x", data, with_gaps(draw(kind, eta, rng), rng), term, **options)
    assert not singly


@pytest.mark.parametrize("case", BATCHED)
def test_predictors(case, singly):
    rng, (kind, options) = np.random.default_rng(2), BATCHED[case]
    data = people(rng)
    values = rng.normal(size=(N, 4))
    data["y"] = draw(kind, 0.5 * values[:, 0], rng)
    data.loc["s3", "x"] = np.nan
    check_wide("y ~ feature + x + g", data, with_gaps(values, rng), "feature", **options)
    check_wide("y ~ feature + x + g", data, values[:, :2], "feature", **options)
    assert not singly


@pytest.mark.parametrize("case", BATCHED)
def test_unequal_groups(case, singly):
    rng, (kind, options) = np.random.default_rng(3), BATCHED[case]
    data = people(rng, 200).assign(site=rng.choice(list("uvwz"), 200, p=[0.1, 0.2, 0.25, 0.45]))
    data["y"] = draw(kind, 0.7 * (data["g"] == "b").to_numpy(), rng)
    data.loc[data.index[::17], "y"] = np.nan
    res = lk.scan("y ~ g + x", data, by="site", term="g", **options)
    alone = {site: lk.evidence("y ~ g + x", own, **options) for site, own in data.groupby("site")}
    assert_rows_equal(res, alone, "g")
    assert list(res.params.index) == list(data["site"].unique())
    assert not singly


SANDWICHES = {
    "HC1": {"cov_type": "HC1"},
    "HC3": {"cov_type": "HC3"},
    "cluster": {"cov_type": "cluster", "cov_kwds": {"groups": "cluster"}},
    "two-way": {"cov_type": "cluster", "cov_kwds": {"groups": np.c_[range(N), range(N)] % [9, 7]}},
    "HAC": {"cov_type": "HAC", "cov_kwds": {"maxlags": 2}},
    "panel": {"cov_type": "hac-panel", "cov_kwds": {"maxlags": 1, "groups": "cluster"}},
    "periods": {"cov_type": "hac-groupsum", "cov_kwds": {"maxlags": 1, "time": "cluster"}},
}


@pytest.mark.parametrize("adjust", [True, False])
@pytest.mark.parametrize(
    ("case", "sandwich"),
    [
        *(("wls", name) for name in SANDWICHES),
        *((case, "cluster") for case in ("probit", "quasi-poisson", "gamma-log", "gaussian")),
        *(("poisson", name) for name in ("HC1", "two-way", "HAC")),
    ],
)
def test_robust_covariances_stay_batched(case, sandwich, adjust, singly):
    rng, (kind, options) = np.random.default_rng(17), BATCHED[case]
    options = options | SANDWICHES[sandwich] | {"adjust": adjust}
    data = people(rng)
    values = with_gaps(draw(kind, np.zeros((N, 3)), rng), rng)
    check_wide("feature ~ h + x", data, values, "h", **options)
    check_wide("feature ~ h + x", data, values, "x", **options)
    data["y"] = values[:, 1]
    check_wide(
        "y ~ feature + x", data, with_gaps(rng.normal(size=(N, 2)), rng), "feature", **options
    )
    assert not singly


@pytest.mark.parametrize("sandwich", ["HC1", "cluster", "HAC"])
@pytest.mark.parametrize("case", ["ols", "logit"])
def test_robust_groups_stay_batched(case, sandwich, singly):
    rng, (kind, options) = np.random.default_rng(18), BATCHED[case]
    options = options | SANDWICHES[sandwich]
    data = people(rng, 150).assign(site=rng.choice(list("uvw"), 150))
    data["y"] = draw(kind, data["x"].to_numpy() / 2, rng)
    res = lk.scan("y ~ g + x", data, by="site", term="x", **options)
    alone = {site: lk.evidence("y ~ g + x", own, **options) for site, own in data.groupby("site")}
    assert_rows_equal(res, alone, "x")
    assert not singly


@pytest.mark.parametrize("term", ["x", "2 * x"])
def test_an_undetermined_target_has_no_robust_weight(term):
    data = people(np.random.default_rng(19))
    values = (data[["g"]] == "b").to_numpy(float)
    options = {"model": sm.Logit, "cov_type": "HC0"}
    table = lk.scan("feature ~ g + x", data, features=values, term=term, **options).feature_table()
    assert table[["estimate", "log_w", "pvalue"]].isna().all(axis=None)


@pytest.mark.parametrize(
    ("formula", "term"),
    [
        ("y ~ np.log(feature + 1) + x", "np.log(feature + 1)"),
        ("y ~ I(feature > 0) + x", "I(feature > 0)"),
        ("y ~ I(feature * w) + x", "I(feature * w)"),
        ("y ~ C(feature) + x", "C(feature)"),
        ("y ~ feature * g + x", "feature:g"),
        ("y ~ feature * h", "feature:h"),
        ("y ~ feature + I(feature ** 2)", "I(feature ** 2)"),
        ("y ~ standardize(feature) + x", "standardize(feature)"),
        ("y ~ I(feature / feature.max())", "I(feature / feature.max())"),
        ("y ~ g + feature", "g"),
        ("y ~ I(feature * (g == 'a'))", "I(feature * (g == 'a'))"),
        ("y ~ 0 + feature", "feature"),
        ("y ~ feature + bs(x, df=3)", "feature"),  # A cubic, whichever rows it learns from.
        ("y ~ feature + center(x)", "feature"),
    ],
)
@pytest.mark.parametrize("model", [sm.OLS, sm.Logit])
def test_transforms_and_interactions(formula, term, model):
    rng = np.random.default_rng(4)
    data = people(rng, 60).assign(y=rng.binomial(1, 0.5, 60))
    values = rng.binomial(2, [0.4, 0.5, 0.3, 0.5], (60, 4)).astype(float)
    values[:, 3] = np.minimum(values[:, 3], 1) * (1 if "C(" in formula else values[:, 3])
    check_wide(formula, data, with_gaps(values, rng), term, model=model)


@pytest.mark.parametrize("code", ["bs(x, df=4)", "cr(x, df=3, constraints='center')", "center(x)"])
@pytest.mark.parametrize("form", ["feature ~ g * {}", "standardize(w) ~ feature + g * {}"])
def test_features_with_gaps_share_what_a_transform_learns(form, code, singly):
    rng = np.random.default_rng(6)
    data, values = people(rng), rng.normal(size=(N, 2))
    values[data["x"] > 0.7, 1] = np.nan
    res = lk.scan(form.format(code), data, features=values, term="g[T.b]")
    (pair,) = res.contrasts("g", at={"x": 0.2}).values()
    assert not singly

    # statsmodels lets a transform learn before it drops rows.
    fit = sm.OLS.from_formula(form.format(code), data.assign(feature=values[:, 1])).fit()
    means = fit.predict(pd.DataFrame({"g": ["a", "b"], "x": 0.2, "feature": 0.0}))
    assert_allclose(res.coefs.loc[1], fit.params[res.coefs.columns], atol=1e-7)
    assert_allclose(res.pvalues[1], fit.pvalues["g[T.b]"])
    assert_allclose(pair.params[1], means[1] - means[0])
    assert_allclose(res.feature(1).contrasts("g", at={"x": 0.2}).params, means[1] - means[0])


def test_transformed_and_two_column_responses(singly):
    rng = np.random.default_rng(5)
    data = people(rng)
    values = with_gaps(draw("successes", rng.normal(size=(N, 4)), rng), rng)
    check_wide("np.log2(feature + 1) ~ g + x", data, values, "g")
    check_wide(
        "feature + I(total - feature) ~ g + x", data, values, "g", **glm(families.Binomial())
    )
    check_wide("I(feature > 3) ~ g + x", data, values, "g", model=sm.Logit)
    assert not singly


@pytest.mark.parametrize("options", [{}, {"cov_type": "HC0"}])
def test_predictors_with_gaps_of_a_two_column_response(options, singly):
    rng = np.random.default_rng(20)
    data, values = people(rng), with_gaps(rng.normal(size=(N, 3)), rng)
    check_wide(
        "f + total ~ feature", data, values, "feature", **glm(families.Binomial(), **options)
    )
    assert not singly


def test_a_row_without_trials_is_lost_by_that_feature_alone():
    rng = np.random.default_rng(16)
    data = people(rng).assign(failures=np.arange(N) % 3)
    values = rng.poisson([3, 1, 0.5], (N, 3)).astype(float)
    values[:, 0] *= data["failures"] > 0
    check_wide("feature + failures ~ g + x", data, values, "g", **glm(families.Binomial()))


@pytest.mark.slow
@pytest.mark.parametrize("model", [sm.Logit, sm.Probit, sm.Poisson, sm.NegativeBinomial])
def test_separated_responses_stay_batched(model, singly):
    rng = np.random.default_rng(6)
    data = people(rng)
    kind = "binary" if model in (sm.Logit, sm.Probit) else "spread"
    values = draw(kind, np.zeros((N, 4)), rng)
    for j, cell in enumerate(["g == 'a'", "g == 'b'", "h == 'p'", "h != 'q'"]):
        values[data.eval(cell), j] = 0
    formula = "feature ~ g + h + x"
    alone = {
        j: lk.evidence(formula, data.assign(feature=y), model=model) for j, y in enumerate(values.T)
    }
    for term, count in {"g": 2, "h": 2, "x": 0}.items():
        res = lk.scan(formula, data, features=values, term=term, moderate=False, model=model)
        assert_rows_equal(res, alone, term)
        assert (res.feature_table()["status"] == "separated").sum() == count
    assert not singly


def test_rare_and_perfect_predictors(singly):
    rng = np.random.default_rng(7)
    data = people(rng, 80).assign(y=np.arange(80) < 30)
    values = np.zeros((80, 5))
    values[[1, 2], 0] = values[[50, 60, 70], 1] = values[[3, 55], 2] = 1
    values[:, 3], values[:, 4] = data["y"] + rng.uniform(0, 0.5, 80), rng.normal(size=80)
    res = check_wide("y ~ feature + x", data, values, "feature", model=sm.Logit)
    assert res.params[[0, 1, 3]].tolist() == [np.inf, -np.inf, np.inf]
    assert not singly


@pytest.mark.parametrize(("kind", "model"), [("normal", sm.OLS), ("count", sm.Poisson)])
@pytest.mark.parametrize("term", ["g", "h", "x"])
def test_aliasing_after_missing_values(kind, model, term):
    rng = np.random.default_rng(8)
    data = people(rng).astype({"g": "category", "h": "category"})
    values = draw(kind, np.zeros((N, 5)), rng)
    gaps = ["g == 'a'", "g == 'b'", "h == 'p'", "h == 'r'", "(g == 'a') == (h == 'q')"]
    for j, cell in enumerate(gaps):
        values[data.eval(cell), j] = np.nan
    check_wide("feature ~ g + h + x", data, values, term, model=model)


def test_an_unused_level_and_a_repeated_column_stay_batched(singly):
    rng = np.random.default_rng(9)
    data = people(rng).assign(twice=lambda d: 2 * d["x"])
    data["h"] = pd.Categorical(data["h"], ["p", "unused", "q", "r"])
    check_wide("feature ~ h + x + twice", data, with_gaps(rng.normal(size=(N, 4)), rng), "h")
    assert not singly


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("spread", {"model": sm.NegativeBinomial, "cov_type": "HC0"}),
        ("normal", {"model": sm.GLS, "sigma": 0.5 * np.eye(N) + 0.5}),
        ("normal", {"model": sm.MixedLM, "groups": "cluster"}),
        ("positive", {"model": sm.PHReg}),
        ("positive", glm(families.InverseGaussian(links.Log()))),
        ("count", {"model": OrderedModel}),
        ("spread", {"model": sm.NegativeBinomial, "loglike_method": "nb1"}),
    ],
)
def test_other_models_run_feature_by_feature(kind, options):
    rng = np.random.default_rng(10)
    data = people(rng)
    values = with_gaps(draw(kind, np.zeros((N, 2)), rng), rng)
    check_wide("feature ~ g + x", data, values, "g", **options)
    data["y"] = values[:, 1]
    check_wide("y ~ feature + g", data, rng.normal(size=(N, 1)), "feature", **options)


@pytest.mark.parametrize("model", [sm.OLS, sm.Logit])
def test_large_groups_go_singly_and_small_ones_batched(model, singly):
    rng = np.random.default_rng(15)
    data = people(rng, 2400).assign(y=rng.binomial(1, 0.5, 2400), k=np.arange(2400) // 2 % 24)
    data["site"] = np.where(np.arange(2400) < 600, "small", "large")
    res = lk.scan("y ~ g + C(k)", data, by="site", term="g", model=model)
    alone = {s: lk.evidence("y ~ g + C(k)", own, model=model) for s, own in data.groupby("site")}
    assert_rows_equal(res, alone, "g")
    assert set(singly) == {"large"}


def test_groups_evaluate_their_own_transforms():
    rng = np.random.default_rng(11)
    data = people(rng, 90).assign(y=rng.normal(size=90))
    res = lk.scan("y ~ standardize(x)", data, by="h")
    alone = {h: lk.evidence("y ~ standardize(x)", own) for h, own in data.groupby("h")}
    assert_rows_equal(res, alone, "standardize(x)")


@pytest.mark.parametrize("case", ["wls", "poisson", "negbin", "robust"])
@pytest.mark.parametrize("contrast", ["h[T.r] - h[T.q]", "2 * x + h[T.q] / 2 - 0.4", "Intercept"])
def test_contrasts(case, contrast):
    rng = np.random.default_rng(12)
    kind, options = BATCHED.get(case, ("normal", {"cov_type": "HC1"}))
    data = people(rng)
    values = with_gaps(draw(kind, np.zeros((N, 3)), rng), rng)
    res = lk.scan("feature ~ h + x", data, features=values, term=contrast, **options)
    for j, row in res.feature_table().iterrows():
        one = lk.evidence("feature ~ h + x", data.assign(feature=values[:, j]), **options)
        profile = one.profile(contrast)
        assert_allclose(row["estimate"], profile.mle, atol=1e-6)
        assert_allclose(row["log_w"], -profile(0.0), 1e-6, 1e-7)
        assert_allclose(res.support_int().loc[j], profile.support_int(8), atol=1e-6)
        assert_allclose(res.profile(j)([-0.5, 0.2]), profile([-0.5, 0.2]), 1e-6, 1e-7)
        weights = {"h[T.r] - h[T.q]": [0, -1, 1, 0], "Intercept": [1, 0, 0, 0]}.get(
            contrast, [0, 0.5, 0, 2]
        )
        assert_allclose(
            row["se"] ** 2, weights @ one.cov_params().to_numpy()[:4, :4] @ weights, 1e-5
        )


@pytest.mark.parametrize("dtype", [object, "category"])
def test_a_coefficient_never_changes_its_reference_level(dtype):
    rng = np.random.default_rng(13)
    data = people(rng).astype({"h": dtype})
    values = rng.normal(size=(N, 2))
    values[data["h"] == "p", 0] = values[data["h"] == "q", 1] = np.nan
    for term, lost in (("h[T.r]", 0), ("h[T.r] - h[T.q]", 1)):
        table = lk.scan("feature ~ h", data, features=values, term=term).feature_table()
        means = pd.Series(values[:, 1 - lost]).groupby(data["h"].to_numpy()).mean()
        assert table["status"][lost] == "not identifiable"
        assert_allclose(table["estimate"][1 - lost], means["r"] - means["pq"[lost]])


@pytest.mark.parametrize("model", [sm.OLS, sm.Logit])
def test_units_do_not_matter(model):
    rng = np.random.default_rng(14)
    data = people(rng).assign(y=rng.binomial(1, 0.5, N))
    values = with_gaps(rng.normal(size=(N, 4)), rng)
    expected = lk.scan("y ~ feature + x", data, features=values, model=model).feature_table()
    for change in (lambda v: v + 1e6, lambda v: v * 1e8, lambda v: v * 1e-8):
        moved = data.assign(x=change(data["x"]))
        table = lk.scan(
            "y ~ feature + x", moved, features=change(values), model=model
        ).feature_table()
        assert_allclose(table["log_w"], expected["log_w"], atol=1e-7)


def test_a_quasi_likelihood_scan_has_the_t_likelihood():
    rng = np.random.default_rng(5)
    data, (kind, options) = people(rng, 8), BATCHED["quasi-poisson"]
    values = draw(kind, np.zeros((8, 3)), rng)
    adjusted, plain = (
        lk.scan("feature ~ g", data, features=values, adjust=adjust, **options).feature_table()
        for adjust in (True, False)
    )
    assert_allclose(adjusted["log_w"], 7 / 2 * np.log1p(2 * plain["log_w"] / 6))
    assert_allclose(adjusted["pvalue"], plain["pvalue"])


def test_a_term_of_several_columns_has_no_null_but_zero():
    rng = np.random.default_rng(0)
    res = lk.scan("feature ~ h", people(rng), features=rng.normal(size=(N, 3)))
    assert (res.with_null(0.2).feature_table()["status"] == "several columns").all()


@pytest.mark.parametrize("formula", ["y ~ 1", "y ~ center(x)"])  # Batched, and unit by unit.
@pytest.mark.parametrize(
    ("values", "options", "expected"),
    [
        ([0, 1], {"model": sm.Poisson}, [8, 0]),
        ([0, 1], {"model": sm.Probit}, [8 * np.log(2)] * 2),
        (["no", "yes"], {"model": sm.Logit}, [8 * np.log(2)] * 2),
        (
            [0, 1],
            {"model": sm.GLM, "family": families.NegativeBinomial(alpha=1)},
            [np.log(2**8), 0],
        ),
        ([0, 1], {"model": sm.GLM, "scale": 1.0}, [0, 4]),
        ([0, 1], {"model": sm.NegativeBinomial}, [np.nan, 0]),
        ([0, 1], {"model": sm.GLM, "family": families.Poisson(), "scale": "X2"}, [np.nan] * 2),
    ],
)
def test_a_unit_with_one_response_is_weighed(formula, values, options, expected):
    y = np.append(np.repeat(values, 8), values * 4)
    data = {"unit": np.repeat(list("abc"), 8), "y": y, "x": np.arange(24) % 3}
    table = lk.scan(formula, data, by="unit", term="Intercept", **options).fuse().feature_table()
    assert_allclose(table["log_w_pure"][:2], expected, atol=1e-6)
    assert (table["status"][:2] == "constant").tolist() == np.isnan(expected).tolist()
    assert table["log_w"][:2].isna().tolist() == np.isnan(expected).tolist()


def test_a_unit_without_events_takes_the_dispersion_of_the_others():
    y = np.random.default_rng(0).negative_binomial(2, 2 / 3, 150 * 20) * (np.arange(3000) >= 20)
    data = {"unit": np.arange(3000) // 20, "y": y}
    row = lk.scan("y ~ 1", data, by="unit", model=sm.NegativeBinomial).feature_table().loc[0]
    assert row["estimate"] == -np.inf
    assert 8 < row["log_w"] < 20 * 2 * np.log(1.5)  # The ratio if alpha were known to be 0.5.


@pytest.mark.parametrize("spelling", ["standardize(x, ddof=1)", "standardize(x,ddof=1)"])
def test_a_standardised_target_has_one_unit_for_all_the_features(spelling):
    rng = np.random.default_rng(0)
    data, values = people(rng), rng.normal(size=(N, 2))
    values[:12, 0] = np.nan
    res = lk.scan("feature ~ standardize(x, ddof=1)", data, features=values, term=f"2 * {spelling}")
    x, y = data["x"].iloc[12:], values[12:, 0]
    assert_allclose(res.params[0], 2 * np.polyfit(x, y, 1)[0] * data["x"].std())
