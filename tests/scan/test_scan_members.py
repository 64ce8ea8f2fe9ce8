"""Joint terms, all contrasts, every coefficient, and one feature's regression."""

import pickle
from functools import cache
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import likelihoodist as lk

RNG = np.random.default_rng(0)
ROWS = np.arange(24)
SAMPLES = pd.DataFrame(
    {
        "strain": np.where(ROWS < 12, "mut", "wt"),
        "time": np.tile([0, 15, 30], 8),
        "donor": ROWS // 3,
        "x": RNG.normal(size=24),
        "depth": RNG.uniform(0.5, 2, 24),
    }
)
VALUES = RNG.normal(size=(24, 30)) * RNG.uniform(0.5, 2, 30) + RNG.normal(size=(8, 30))[ROWS // 3]
VALUES[[0, 4, 13], 1] = np.nan
VALUES[SAMPLES["time"] == 0, 2] = np.nan  # It lacks the reference level.
VALUES[:, 29] = 1
COUNTS = RNG.negative_binomial(5, 5 / (5 + 30 * SAMPLES[["depth"]].to_numpy()), (24, 30)) * 1.0
COUNTS[np.isnan(VALUES)] = np.nan
COUNTS[(ROWS >= 12) & (SAMPLES["time"] == 30), 3] = 0
COUNTS[:, 29] = 0
WEIGHTS = RNG.uniform(0.5, 2, (24, 30))
COURSE, JOINT = "strain * C(time) + x", ["strain", "strain:C(time)"]
NO_STRAIN = "strain == 0 and `strain:C(time)` == 0"
COUNTED = {"features": COUNTS, "exposure": "depth"}
KINDS = {
    "linear": {"moderate": False},
    "moderated": {},
    "weighted": {"model": sm.WLS, "weights": WEIGHTS, "offset": WEIGHTS[::-1]},
    "Gaussian": {"model": sm.GLM, "var_weights": "depth", "adjust": False},
    "robust": {"cov_type": "HC3", "moderate": False},
    "Poisson": COUNTED | {"model": sm.Poisson, "moderate": False},
    "counts": COUNTED | {"model": sm.NegativeBinomial},
    "repeated": {"right": COURSE + " + (1 | donor)"},
    "weighted repeated": {
        "right": COURSE + " + (1 | donor)",
        "model": sm.GLM,
        "var_weights": WEIGHTS,
    },
}


@cache
def scanned(kind):
    options = {"features": VALUES, "term": JOINT, "moderate": True} | KINDS[kind]
    return lk.scan(f"feature ~ {options.pop('right', COURSE)}", SAMPLES, **options)


def test_joint_terms_get_the_f_test_of_nested_models():
    table = scanned("linear").feature_table()
    for j, df in ((0, 3), (1, 3), (2, 2)):
        rows = SAMPLES.assign(y=VALUES[:, j]).dropna()
        full, null = (smf.ols(f"y ~ {right}", rows).fit() for right in (COURSE, "C(time) + x"))
        assert_allclose(table.loc[j, "pvalue"], full.compare_f_test(null)[1], rtol=1e-9)
        assert table.loc[j, "df"] == df


def test_joint_terms_contrasts_and_coefs_are_those_of_limma():
    limma = pd.read_csv(Path(__file__).parents[1] / "r_values" / "time_course.csv")
    options = {"features": limma.iloc[:, :12].T.to_numpy(), "moderate": True, "prior": "constant"}
    res = lk.scan("feature ~ strain * C(time)", SAMPLES[6:18], term=JOINT, **options)
    assert_allclose(res.feature_table()["pvalue"], limma["joint"], rtol=1e-7)
    assert_allclose(res.contrasts("time")["C(time)[30 - 15]"].pvalues, limma["pair"], rtol=1e-7)
    assert_allclose(res.coefs.iloc[:, -1], limma["last"], atol=1e-8)


def test_joint_counts_get_the_likelihood_ratio_of_nested_models():
    rows = SAMPLES.assign(y=COUNTS[:, 1]).dropna()
    full, null = (
        smf.poisson(f"y ~ {right}", rows, exposure=rows["depth"]).fit(disp=0).llf
        for right in (COURSE, "C(time) + x")
    )
    assert_allclose(scanned("Poisson").feature_table().loc[1, "log_w"], full - null, rtol=1e-7)


@pytest.mark.parametrize("kind", ["moderated", "robust", "counts", "repeated"])
def test_a_list_of_contrasts_is_the_term_that_they_span(kind):
    res, cells = scanned(kind), ["strain[T.wt]:C(time)[T.15]", "strain[T.wt]:C(time)[T.30]"]
    spanning = ["strain[T.wt]", *(f"strain[T.wt] + {cell}" for cell in cells), " - ".join(cells)]
    found, expected = res.with_term(spanning).feature_table(), res.feature_table()
    assert found.loc[2, "status"] == "not identifiable"
    # Under separation, only the weights are sure to agree.
    columns = ["df", "log_w", "pvalue"]
    assert_allclose(found.drop([2])[columns], expected.drop([2])[columns], rtol=1e-6)


def test_joint_contrasts_of_a_model_that_is_not_batched():
    rows = SAMPLES.assign(y=np.exp(VALUES[:, 0]), unit="u")
    options = {"model": sm.GLM, "family": sm.families.InverseGaussian(sm.families.links.Log())}
    term = ["C(time)[T.15] - C(time)[T.30]", "x"]
    found = lk.scan("y ~ C(time) + x", rows, by="unit", term=term, **options).feature_table()
    weight = lk.evidence("y ~ C(time) + x", rows, **options).weigh(f"{term[0]} != 0 or x != 0")
    assert_allclose(found[["log_w", "df"]], [[weight.log, 2]], rtol=1e-7)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        (["strain", "x"], "inside an interaction.*list both"),
        ([], "empty list"),
        (["x - 1", "strain[T.wt]"], "cannot have a constant"),
        (["x", "strian"], "Did you mean 'strain'"),
    ],
)
def test_bad_lists_are_refused(term, message):
    with pytest.raises(ValueError, match=message):
        scanned("linear").with_term(term)


@pytest.mark.parametrize("kind", KINDS)
def test_a_feature_agrees_with_its_row_and_with_every_contrast(kind):
    res = scanned(kind)
    pair = res.contrasts("strain", by="time")["strain[wt - mut]:C(time)[15]"]
    slope = res.with_term("x")
    for j in (0, 1, 2):
        one = res.feature(j)
        if kind != "robust" and j < 2:  # A robust fit imposes each term's block in turn.
            weight = one.weigh(f"not ({NO_STRAIN})").log
            assert_allclose(weight, res.feature_table().loc[j, "log_w"], rtol=1e-6)
        if j == 2 and "repeated" in kind:  # The joint scan fits it alone, unmoderated.
            continue
        columns = ["estimate", "se", "log_w", "pvalue"]
        own = slope.feature(j).feature_table().loc[["x"], columns]
        assert_allclose(own, slope.feature_table().loc[[j], columns], rtol=1e-6)
        pairs, name = one.contrasts("strain", by="time"), "strain[wt - mut]:C(time)[15]"
        assert_allclose(pairs.support_int(8).loc[name], pair.support_int(8).loc[j], rtol=1e-5)
        assert_allclose(pairs.pvalues[name], pair.pvalues[j], rtol=1e-6)
        assert_allclose([one.llf, one.aic], [res.llf[j], res.aic[j]], rtol=1e-7)
    with pytest.raises(ValueError, match="no regression: its status is 'constant'"):
        res.feature(29)


@pytest.mark.parametrize("kind", ["moderated", "weighted", "robust", "counts", "repeated"])
def test_each_column_of_coefs_is_a_scan_for_that_coefficient(kind):
    res = scanned(kind)
    for name in ["Intercept", "C(time)[T.30]", "strain[T.wt]:C(time)[T.30]", "x"]:
        assert_allclose(res.coefs[name], res.with_term(name).params, rtol=1e-6)
    assert_allclose(res.coefs.loc[1], res.feature(1).params, rtol=1e-6)
    assert res.coefs.loc[2].notna().tolist() == [False] * 6 + [True]
    if kind == "counts":
        assert res.coefs.loc[3, "strain[T.wt]:C(time)[T.30]"] == -np.inf


def test_predictors_and_units():
    rng = np.random.default_rng(1)
    people = pd.DataFrame({"age": rng.normal(1e3, 1, 220), "case": rng.integers(0, 2, 220)})
    people["sex"], people["site"] = np.tile(["f", "m"], 110), np.arange(220) // 110
    doses = np.where(rng.random((220, 3)) < 0.02, np.nan, rng.integers(0, 3, (220, 3)))
    for right, term in (("feature + age", None), ("feature * sex", ["feature", "feature:sex"])):
        res = lk.scan(f"case ~ {right}", people, features=doses, model=sm.Logit, term=term)
        alone = lk.evidence(f"case ~ {right}", people.assign(feature=doses[:, 1]), model=sm.Logit)
        assert_allclose(res.coefs.loc[1], alone.params, rtol=1e-6, atol=1e-12)  # One is 0.
        pd.testing.assert_frame_equal(res.feature(1).feature_table(), alone.feature_table())
    joint = alone.weigh("feature != 0 or `feature:sex` != 0").log
    assert_allclose(res.feature_table().loc[1, "log_w"], joint, rtol=1e-7)
    with pytest.raises(ValueError, match="depend on the values of each feature"):
        res.contrasts("sex")
    for model in (sm.Logit, sm.MNLogit):
        res = lk.scan("case ~ sex + age", people, by="site", model=model, term=["sex", "age"])
        alone = lk.evidence("case ~ sex + age", people.query("site == 1"), model=model)
        assert_allclose(res.coefs.loc[1], alone.params, rtol=1e-6)
        assert_allclose(res.feature_table().loc[1, "log_w"], alone.weigh(lk.any_of()).log)
        (pair,) = res.contrasts("sex").values()
        assert_allclose(pair.params[1], res.feature(1).contrasts("sex").params.item())


def test_latent_factors_and_wild_counts_follow_a_feature():
    rng = np.random.default_rng(2)
    counts = rng.poisson(50 * np.exp(0.2 * rng.normal(size=(24, 120))))
    counts[5, 0] = 50_000
    options = {"model": sm.NegativeBinomial, "exposure": 1, "latent": 1}
    res = lk.scan("feature ~ strain", SAMPLES, features=counts, **options)
    one, columns = res.feature(0), ["estimate", "se", "log_w", "pvalue"]
    assert (one.nobs, one.params.index[-1]) == (23, "latent1")
    assert_allclose(one.feature_table()[columns][:1], res.feature_table()[columns][:1], rtol=1e-6)
    assert_allclose(res.coefs.loc[0], one.params, rtol=1e-6)


@pytest.mark.parametrize("kind", ["moderated", "counts", "repeated"])
def test_a_moderated_feature_is_a_whole_regression(kind):
    one = pickle.loads(pickle.dumps(scanned(kind).feature(1)))
    assert "moderated" in (text := one.summary().as_text())
    assert "is fixed" not in text
    cell = {"strain": ["wt"], "time": [30], "x": [SAMPLES["x"][one.fittedvalues.index].mean()]}
    means = one.marginal_means(["strain", "time"], scale="response")
    assert_allclose(means.params.iloc[-1], one.predict(cell)[0])
    lower = one.support_int(8).loc["x", "lower"]
    assert_allclose(one.weigh(f"x != {lower:.12f}").ratio, 8, rtol=1e-5)
    with pytest.raises(ValueError, match="moderated variance"):
        lk.compare(one, one)


def test_a_scans_null_is_not_given_to_the_terms_of_a_feature():
    plain = scanned("moderated").with_term("x")
    res = plain.with_null((-0.1, 0.1))
    pd.testing.assert_frame_equal(res.feature(0).feature_table(), plain.feature(0).feature_table())
    assert_allclose(res.feature(0).weigh("abs(x) > 0.1").log, res.feature_table().loc[0, "log_w"])
    league = lk.scan("x ~ 1", SAMPLES, by="strain").with_null(12)
    assert_allclose(league.feature("wt").params, league.params["wt"])


def test_a_null_is_kept():
    res = scanned("moderated").with_term("x").with_null((-0.1, 0.1))
    pair = res.contrasts("time", ref=15)["C(time)[0 - 15]"]
    expected = scanned("moderated").contrasts("time")["C(time)[15 - 0]"].with_null((-0.1, 0.1))
    assert_allclose(pair.feature_table()["log_w"], expected.feature_table()["log_w"])


def test_an_empty_cell_costs_only_its_own_contrasts():
    kept = ~((SAMPLES["strain"] == "wt") & (SAMPLES["time"] == 30)).to_numpy()
    res = lk.scan("feature ~ strain * C(time)", SAMPLES[kept], features=VALUES[kept], term=JOINT)
    assert res.feature_table().loc[0, "df"] == 2
    with pytest.warns(lk.EvidenceWarning, match="cannot estimate"):
        assert len(res.contrasts("strain", by="time")) == 2
    assert_allclose(res.coefs.loc[1], res.feature(1).params)


def test_a_fused_scan_answers_or_says_before_fusing():
    res = scanned("moderated")
    fused = res.fuse()
    pd.testing.assert_frame_equal(fused.coefs, res.coefs)
    pd.testing.assert_series_equal(fused.feature(0).params, res.feature(0).params)
    for name in ("with_term", "contrasts"):
        with pytest.raises(AttributeError, match=f"before fusing.*unfused.{name}"):
            getattr(fused, name)


def test_the_plot_of_a_feature_has_its_data_and_its_means():
    res = scanned("counts")
    ax = res.fuse().plot_feature(0).axes[0]
    assert [label.get_text() for label in ax.get_xticklabels()] == ["0", "15", "30"]
    assert_allclose(ax.lines[1].get_ydata(), (COUNTS[:, 0] / SAMPLES["depth"])[12:])
    rows = SAMPLES.assign(strain="wt", depth=1.0)
    means = [res.feature(0).predict(rows.assign(time=time)).mean() for time in (0, 15, 30)]
    assert_allclose([line[0, 1] for line in ax.collections[-2].get_segments()], means, rtol=1e-6)
    curve = scanned("moderated").plot_feature(0, "x").axes[0].lines[1].get_xydata()
    assert_allclose(np.polyfit(*curve.T, 1)[0], scanned("moderated").coefs.loc[0, "x"])
    plt.close("all")


def paired_plot(counts):
    pairs = {"donor": list("ppqq"), "treated": [0, 1, 0, 1]}
    options = {"features": np.c_[counts], "model": sm.Poisson, "exposure": 1}
    res = lk.scan("feature ~ donor + treated", pairs, term="treated", **options)
    drawn = [part.get_segments() for part in res.plot_feature(0).axes[0].collections]
    plt.close("all")
    return drawn


def test_a_donor_without_counts_does_not_pull_the_drawn_means_to_zero(monkeypatch):
    # Intervals are slow under separation, and the next test checks them.
    monkeypatch.setattr(lk.QuantityResults, "_ends", lambda *_: np.zeros((2, 2)))
    means, _ = paired_plot([0, 0, 20, 90])
    assert_allclose([line[0, 1] for line in means], [10, 45], rtol=1e-6)


def test_the_drawn_intervals_are_those_of_the_averaged_means():
    # The total of a level is Poisson, so its likelihood has fallen to 1/8 at each end.
    for total, bar in zip((20, 90), paired_plot([3, 10, 17, 80])[1], strict=True):
        ends = 2 * bar[:, 1]
        assert_allclose(total * np.log(total / ends) + ends - total, np.log(8), rtol=1e-4)
