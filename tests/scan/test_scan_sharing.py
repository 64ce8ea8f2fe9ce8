"""What the features of a scan share: variances, dispersions and their correlation."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import likelihoodist as lk
from likelihoodist._scan import feature_correlation
from likelihoodist._scan.dispersion_moderation import GRID, DispersionPrior

LIMMA = Path(__file__).parents[3] / "shared" / "reference" / "data" / "golub_limma.csv.gz"
SIX = pd.DataFrame({"g": [0, 0, 0, 1, 1, 1], "depth": [1, 1.3, 0.8, 1.1, 0.7, 1]})


def hits(res):
    return (res.fuse().feature_table()["log_w"] >= np.log(8)).to_numpy()


def design_effect(res, rows=None):
    rows = np.arange(len(res.params)) if rows is None else np.array(rows)
    return res._fitted.features.design_effect(rows)


@pytest.mark.skipif(not LIMMA.exists(), reason="limma's values are kept outside the repository")
def test_golub_agrees_with_limma():
    (samples, values), limma = lk.datasets.load_golub(), pd.read_csv(LIMMA)
    plain, moderated = (
        lk.scan("feature ~ leukemia", samples, features=values, moderate=m, prior="constant")
        for m in (False, "auto")
    )
    assert_allclose(plain.params, limma["coefficient"], 1e-6)
    assert_allclose(plain.tvalues, limma["t"], 1e-6)
    t, df = limma["moderated_t"], limma["df_total"]
    assert_allclose(moderated.tvalues, t, 1e-6)
    assert_allclose(moderated.feature_table()["pvalue"], 2 * stats.t.sf(abs(t), df), 1e-6)
    assert_allclose(moderated.feature_table()["log_w"], (df + 1) / 2 * np.log1p(t * t / df), 1e-6)


def test_golub_fused():
    samples, values = lk.datasets.load_golub()
    res = lk.scan("feature ~ leukemia", samples, features=values, moderate=False)
    assert design_effect(res) == pytest.approx(68, abs=1)
    assert hits(res).sum() == pytest.approx(665, abs=3)  # As a prototype of the design found.


def test_moderation_with_missing_values_and_a_factor():
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"h": np.repeat(list("abc"), 3)})
    values = rng.normal(size=(9, 120)) * np.exp(rng.normal(0, 0.6, 120))
    values[::3][rng.random((3, 120)) < 0.3] = np.nan
    values[:3, 0] = np.nan  # One level fewer.
    values[:, 1] = np.repeat([1, 2, 4], 3)  # No residual variance.
    values[[1, 2, 4, 5, 7, 8], 2], values[::3, 2] = np.nan, [1, 3, 2]  # No residuals at all.
    rss, extra, df, q = np.transpose([_anova(column, data["h"]) for column in values.T])

    variances = (rss / np.maximum(df, 1))[df > 0]
    half = df[df > 0] / 2
    logs = np.log(np.maximum(variances, 1e-5 * np.median(variances)) * half) - special.digamma(half)
    excess = logs.var(ddof=1) - special.polygamma(1, half).mean()
    prior_half = optimize.brentq(lambda h: special.polygamma(1, h) - excess, 0.01, 100)
    prior_squares = 2 * np.exp(logs.mean() + special.digamma(prior_half))
    total = df + 2 * prior_half
    f = extra / q / ((rss + prior_squares) / total)

    with_constant = np.column_stack([values, np.ones(9)])
    table = lk.scan("feature ~ h", data, features=with_constant, prior="constant").feature_table()
    assert table["status"].tolist() == ["ok"] * 120 + ["constant"]
    assert_allclose(table["pvalue"][:120], stats.f.sf(f, q, total), 1e-8)
    assert_allclose(table["log_w"][:120], (total + 1) / 2 * np.log1p(q * f / total), 1e-8)


def _anova(column, groups):
    y = pd.Series(column).dropna()
    fitted, levels = y.groupby(groups).transform("mean"), groups[y.index].nunique()
    return ((y - fitted) ** 2).sum(), ((fitted - y.mean()) ** 2).sum(), len(y) - levels, levels - 1


def test_equal_variances_are_pooled():
    values = np.random.default_rng(2).normal(size=(6, 100))
    values /= np.sqrt((values[:3].var(axis=0, ddof=1) + values[3:].var(axis=0, ddof=1)) / 2)
    res = lk.scan("feature ~ g", SIX, features=values, prior="constant")
    assert_allclose(res.conf_int()[1] - res.params, stats.t.ppf(0.975, 400) * np.sqrt(2 / 3))


@pytest.mark.parametrize("model", [sm.OLS, sm.NegativeBinomial])
@pytest.mark.parametrize(
    ("n", "count", "expected"), [(12, 100, True), (60, 100, True), (12, 99, False)]
)
def test_when_auto_moderates(model, n, count, expected):
    values = np.random.default_rng(3).poisson(30, (n, count))
    res = lk.scan("feature ~ g", {"g": np.arange(n) % 2}, features=values, model=model)
    assert ("moderated" in res.summary(full=True).as_text()) == expected


def test_groups_are_moderated_as_columns_are():
    values = pd.DataFrame(np.random.default_rng(4).negative_binomial(5, 0.1, (6, 100)))
    long = SIX.join(values).melt(["g", "depth"], var_name="gene")
    for options in ({}, {"model": sm.NegativeBinomial, "exposure": "depth"}):
        wide = lk.scan("feature ~ g", SIX, features=values, **options).feature_table()
        table = lk.scan("value ~ g", long, by="gene", **options).feature_table()
        assert_allclose(table["log_w"], wide["log_w"], 1e-4, 1e-6)


def test_the_dispersion_prior_is_smyths_for_large_counts():
    rng, df = np.random.default_rng(5), 6
    levels = rng.uniform(5, 10, 8000)
    trend = np.exp(-1 - 0.3 * levels)
    squares = trend * 12 / rng.chisquare(12, 8000) * rng.chisquare(df, 8000)
    profiles = -(df * GRID[:, None] + squares * np.exp(-GRID[:, None])) / 2
    prior = replace(DispersionPrior.fit(profiles, levels), outlier_share=0)
    assert prior.df == pytest.approx(12, rel=0.15)
    assert_allclose(np.exp(prior.trend(levels)), trend, 0.12)
    expected = (prior.df * np.exp(prior.trend(levels)) + squares) / (prior.df + df)
    alpha, df_total = prior.moderated(profiles, levels, np.full(8000, df))
    assert_allclose(alpha, expected, 0.005)  # The spline's error.
    assert_allclose(df_total, df + prior.df)


def test_a_moderated_row_is_the_glm_at_its_dispersion():
    rng = np.random.default_rng(6)
    data = pd.DataFrame({"h": np.repeat(list("abc"), 3), "depth": rng.uniform(0.7, 1.4, 9)})
    counts = rng.negative_binomial(5, 0.2, (9, 150)).astype(float)
    counts[:3, 0], counts[3:6, 1], counts[4, 2] = 0, np.nan, np.nan
    for term in ("h", "h[T.c]"):
        options = {"term": term, "model": sm.NegativeBinomial, "exposure": "depth"}
        res, plain = (
            lk.scan("feature ~ h", data, features=counts, adjust=adjust, **options)
            for adjust in (True, False)
        )
        shared = res._fitted.features._scanner.arguments
        for j, row in res.feature_table()[:4].iterrows():
            family = sm.families.NegativeBinomial(alpha=shared.alpha[j])
            one = lk.evidence(
                "y ~ h", data.assign(y=counts[:, j]), model=sm.GLM, family=family, exposure="depth"
            )
            log_w = one.feature_table()["log_w"]["h"] if term == "h" else -one.profile(term)(0.0)
            assert_allclose(plain.feature_table()["log_w"][j], log_w, 1e-7)
            df = shared.df_total[j]
            assert_allclose(row["log_w"], (df + 1) / 2 * np.log1p(2 * log_w / df), 1e-7)
            assert_allclose(
                row["pvalue"],
                stats.f.sf(2 * log_w / row["df"], row["df"], shared.df_total[j]),
                1e-6,
            )
    for j, end in res.support_int(8)["upper"][2:4].items():
        assert res.profile(j)(end) == pytest.approx(-np.log(8))
    # An end of the confidence interval is where the test has just that p-value.
    assert res.with_null(res.conf_int()[0][3]).feature_table()["pvalue"][3] == pytest.approx(0.05)


def small_study(kind, rng, share=0.0, size=4000):
    shift = 4 * np.sqrt(2 / 3) * np.outer(SIX["g"] - 0.5, np.arange(size) < share * size)
    if kind == "linear":
        return (shift + rng.normal(size=shift.shape)) * np.sqrt(4 / rng.chisquare(4, size)), {}
    if kind == "poisson":
        return rng.poisson(0.4, shift.shape), {"model": sm.Poisson}
    mean = np.exp(rng.normal(4, 1.5, size))
    alpha = (0.05 + 1 / mean) * np.exp(rng.normal(0, 0.7, size))
    mean = mean * np.exp(shift * np.sqrt(alpha + 1 / mean)) * SIX[["depth"]].to_numpy()
    counts = rng.poisson(mean * rng.gamma(1 / alpha, alpha, mean.shape))
    return counts, {"model": sm.NegativeBinomial, "exposure": "depth"}


@pytest.mark.parametrize(
    ("kind", "moderate"),
    [("linear", True), ("linear", False), ("negbin", True), ("negbin", False), ("poisson", False)],
)
def test_three_against_three_without_effects(kind, moderate):
    rng, found = np.random.default_rng(7), []
    for _ in range(3):
        values, options = small_study(kind, rng)
        res = lk.scan("feature ~ g", SIX, features=values, moderate=moderate, **options)
        assert (res.feature_table()["pvalue"] < 0.05).mean() < 0.062
        found.append(hits(res).sum())
    assert np.median(found) == 0


@pytest.mark.parametrize("kind", ["linear", "negbin"])
def test_three_against_three_with_effects(kind):
    values, options = small_study(kind, np.random.default_rng(8), 0.1)
    found = hits(lk.scan("feature ~ g", SIX, features=values, **options))
    assert found.sum() > 150
    assert found[400:].sum() <= found.sum() / 8


def by_definition(residuals, df):
    unit = np.nan_to_num(residuals) / np.sqrt(np.nansum(residuals**2, axis=0))
    squares = (unit.T @ unit)[np.triu_indices(unit.shape[1], 1)] ** 2
    return 1 + (unit.shape[1] - 1) * (squares.mean() - 1 / df) / (1 - 1 / df)


@pytest.mark.parametrize("kept", [True, False])
@pytest.mark.parametrize("case", ["linear", "poisson", "predictors"])
def test_design_effect_by_its_definition(case, kept, monkeypatch):
    if not kept:
        monkeypatch.setattr(feature_correlation, "_MOST_KEPT", 0)
    rng = np.random.default_rng(9)
    data = pd.DataFrame({"x": rng.normal(size=20), "y": np.arange(20) % 2})
    values = rng.poisson(np.exp(2 + 0.4 * rng.normal(size=(20, 1))), (20, 30)).astype(float)
    values[rng.random(values.shape) < 0.05] = np.nan
    family = sm.families.Poisson() if case == "poisson" else sm.families.Gaussian()
    fits = (
        sm.GLM(pd.Series(v), sm.add_constant(data["x"]), family, missing="drop").fit()
        for v in values.T
    )
    residuals = np.transpose([fit.resid_pearson.reindex(data.index) for fit in fits])
    if case == "predictors":
        res = lk.scan("y ~ feature + x", data, features=values, model=sm.Logit)
    else:
        res = lk.scan("feature ~ x", data, features=values, model=sm.GLM, family=family, offset=0)
    for rows in (range(30), [3, 29, 7, 8]):
        assert_allclose(design_effect(res, rows), by_definition(residuals[:, rows], 18), 1e-6)


def test_design_effect_from_a_subsample(monkeypatch):
    monkeypatch.setattr(feature_correlation, "_MOST_KEPT", 0)
    rng = np.random.default_rng(10)
    values = (rng.normal(size=(1500, 1)) + rng.normal(size=(1500, 2500))).astype(np.float32)
    res = lk.scan("feature ~ 1", pd.DataFrame(index=range(1500)), features=values)
    assert_allclose(design_effect(res), by_definition(values - values.mean(axis=0), 1499), 0.01)


def test_design_effect_is_one_where_it_cannot_be_estimated():
    values = np.outer([1.0, 2, 4], np.arange(1, 9))
    assert design_effect(lk.scan("feature ~ x", {"x": [0, 0, 1]}, features=values)) == 1
    long = pd.DataFrame(values).melt()
    assert design_effect(lk.scan("value ~ 1", long, by="variable")) == 1


def test_sparse_counts_under_a_spline_stay_in_their_batch(monkeypatch):
    """Most of these are separated, along directions that the rows barely determine."""
    samples = pd.DataFrame({"time": np.tile(np.repeat([0, 15, 30, 60, 120, 180], 3), 2)})
    samples["strain"] = np.repeat(["a", "b"], 18)
    counts = np.random.default_rng(0).poisson(np.linspace(0.1, 1, 150), (36, 150))
    options = {"model": sm.NegativeBinomial, "exposure": 1, "term": "strain:bs(time, df=4)"}
    with monkeypatch.context() as patch:
        patch.delattr("likelihoodist._scan.scanner.Solver.fit_one")
        res = lk.scan("feature ~ strain * bs(time, df=4)", samples, features=counts, **options)
    table = res.feature_table()
    assert set(table["status"]) == {"ok", "separated"}
    alone = res.feature(3).feature_table().iloc[0]
    assert alone["status"] == table.loc[3, "status"] == "separated"
    assert alone["log_w"] == pytest.approx(table.loc[3, "log_w"])
