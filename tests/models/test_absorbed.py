"""`absorb=` gives what the same factors give in the formula."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import likelihoodist as lk
from likelihoodist._evidence.adjustments import clusters


def panel(n_units=24, n_years=5):
    """Return an unbalanced panel, with units in states, and a unit that is seen once."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"unit": np.arange(n_units).repeat(n_years)})
    data["year"] = np.tile(np.arange(n_years), n_units)
    data["state"], effect = data["unit"] // 3, rng.normal(size=n_units)[data["unit"]]
    data["x"], data["w"] = effect + rng.normal(size=len(data)), rng.uniform(0.5, 3, len(data))
    data["arm"] = rng.choice(list("abc"), len(data))
    data["t"] = 1.0 * (data["year"] > data["unit"] % 6)
    data["y"] = effect + 0.2 * data["year"] + 0.5 * data["t"] + rng.normal(size=len(data))
    return data.iloc[n_years - 1 :].sample(frac=0.9, random_state=1).sort_index()


def both(factors, data=None, right="t + x + arm", **options):
    data = panel() if data is None else data
    terms = " + ".join(":".join(f"C({v})" for v in name.split(":")) for name in factors)
    return (
        lk.evidence(f"y ~ {right}", data, absorb=factors, **options),
        lk.evidence(f"y ~ {terms} + {right}", data, **options),
    )


def robust(kind, **keywords):
    return {"cov_type": kind, "cov_kwds": keywords or None}


def assert_same(ours, theirs):
    table = ours.feature_table().select_dtypes("number")
    assert_allclose(table, theirs.feature_table().loc[table.index, table.columns], rtol=1e-7)
    names = ours.params.index
    assert_allclose(ours.conf_int(), theirs.conf_int().loc[names], rtol=1e-7)
    assert_allclose(ours.bse, theirs.bse[names], rtol=1e-7)


@pytest.mark.parametrize(
    ("factors", "options"),
    [
        (["unit"], {}),
        (["year", "unit", "state"], {"scale": 2.0}),
        (["unit", "year"], {"model": sm.WLS, "weights": "w", "offset": "x"}),
        (["unit", "year"], robust("cluster", groups="unit")),
        (["unit", "year"], robust("cluster", groups="unit") | {"adjust": False}),
        (["unit", "year"], robust("cluster", groups="state") | {"model": sm.WLS, "weights": "w"}),
        (["unit", "state:year"], robust("cluster", groups="state")),
        (["unit", "year"], robust("HC1")),
        (["state", "year"], robust("HC3") | {"adjust": False}),
        (["unit", "year"], robust("hac-groupsum", time="year", maxlags=1)),
    ],
)
def test_the_answers_are_those_of_the_factors(factors, options):
    ours, theirs = both(factors, **options)
    assert_same(ours, theirs)
    members = ["llf", "aic", "bic", "df_resid", "df_model", "rsquared", "rsquared_adj", "scale"]
    for name in [*members, "llnull", "deviance", "resid", "resid_pearson", "fittedvalues"]:
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-9, err_msg=name)


TWO_WAY = robust("cluster", groups=["unit", "year"])


@pytest.mark.parametrize(
    "options",
    [TWO_WAY, TWO_WAY | {"adjust": False}, robust("HAC", maxlags=4, kernel="uniform")],
)
def test_a_covariance_with_negative_eigenvalues_gives_the_answers_of_the_factors(options):
    ours, theirs = both(["unit", "year"], **options)
    assert np.linalg.eigvalsh(theirs.cov_params()).min() < -1e-4
    assert_same(ours, theirs)


def test_imputations_of_such_a_covariance_do_too():
    frames = [panel().assign(y=lambda d, i=i: d["y"] + (d.index % 9 == i)) for i in range(2)]
    ours, theirs = both(["unit", "year"], frames, "t + x", adjust=False, **TWO_WAY)
    assert_same(ours, theirs)
    estimates, errors = np.array([[one.params, one.bse] for one in ours.imputations]).swapaxes(0, 1)
    total = (errors**2).mean(axis=0) + 1.5 * estimates.var(axis=0, ddof=1)
    assert_allclose(theirs.bse[["t", "x"]], np.sqrt(total))


def test_a_negative_variance_is_statsmodels_and_gives_no_weight():
    data, formula = panel(), "y ~ C(unit) + C(year) + t + x"
    groups = {"groups": data[["unit", "year"]].to_numpy()}
    truth = sm.OLS.from_formula(formula, data).fit(cov_type="cluster", cov_kwds=groups).cov_params()
    res = lk.evidence(formula, data, adjust=False, **TWO_WAY)
    assert_allclose(res.cov_params(), truth, atol=1e-12)
    negative = truth.index[np.diag(truth) < 0]
    assert res.bse.index[res.bse.isna()].equals(negative)
    row = res.derive({"d": f"`{negative[0]}`"}).feature_table().loc["d"]
    assert row["status"] == "no robust variance"
    assert row[["se", "log_w", "pvalue"]].isna().all()
    with pytest.raises(lk.InputError, match="negative"):
        res.wald_test(f"{negative[0]} = 0")


def test_compare_counts_the_absorbed_levels_and_fused_models_are_those_of_the_factors():
    ours, theirs = both(["unit", "year"])
    table = lk.compare(ours, theirs)
    # There are 24 + 5 - 1 levels, four slopes and the scale.
    assert table["n_params"].tolist() == [33, 33]
    assert_allclose(table[["aic_weight", "bic_weight"]], 0.5)
    published = lk.from_estimates({"total": 0.9}, 0.3)
    fused = [
        lk.fuse_models(one, published, phi={"total": "t + x"}, partition=[0])
        for one in (ours, theirs)
    ]
    assert_allclose(*(one.weigh("t > 0").log for one in fused))


def test_a_paired_difference_by_hand():
    # The differences 1, 2 and 6 have mean 3 and sum of squares 14, so t**2 = 27 / 7 on 2 df.
    data = {"y": [0, 1, 5, 7, 2, 8], "t": [0, 1] * 3, "pair": list("aabbcc")}
    res = lk.evidence("y ~ t", data, absorb="pair")
    assert_allclose([res.params["t"], res.weigh("t != 0").log], [3, 1.5 * np.log1p(27 / 14)])


def test_the_rank_counts_each_part_of_a_panel_that_falls_apart():
    data = panel().assign(year=lambda d: d["year"] + 10 * (d["unit"] > 11))
    ours, theirs = both(["unit", "year"], data)
    assert ours.df_resid == theirs.df_resid == len(data) - (24 + 10 - 2) - 4
    assert_same(ours, theirs)


def test_columns_that_the_factors_explain_are_not_identifiable():
    data = panel().assign(age=lambda d: 1e6 + 0.1 * d["unit"] + d["year"] / 3)
    data["other"] = data["age"] - 1e6 - data["x"]
    res = lk.evidence("y ~ age + x + other + t", data, absorb=["unit", "year"])
    assert res.params.isna().tolist() == [True, False, True, False]
    assert_allclose(res.params.dropna(), both(["unit", "year"], right="x + t")[0].params)
    with pytest.raises(ValueError, match=r"perfect|exactly"):
        lk.evidence("age ~ x", data, absorb=["unit", "year"])


def test_quantities_that_need_no_level_are_the_same_and_others_are_refused():
    ours, theirs = both(["unit", "year"], right="t * x + arm", **robust("cluster", groups="unit"))
    for member, name in [("contrasts", "arm"), ("effects", "t"), ("effects", "x")]:
        assert_same(getattr(ours, member)(name), getattr(theirs, member)(name))
    for ask in (
        lambda: ours.marginal_means("arm"),
        lambda: ours.effects("t", measure="ratio"),
        ours.predict,
    ):
        with pytest.raises(ValueError, match="absorbed factors hold the level"):
            ask()
    with pytest.raises(ValueError, match="no interval or weight for 'scale'"):
        both(["unit"])[0].profile("scale")


def test_a_logged_response_is_pointed_to_contrasts():
    data = panel().assign(size=lambda d: np.exp(d["y"]))
    res = lk.evidence("np.log(size) ~ t + x + arm", data, absorb="unit")
    with pytest.raises(ValueError, match=r"Use contrasts\(\) or .* transformed response"):
        res.effects("arm")
    assert_allclose(res.contrasts("arm").params, both(["unit"])[1].contrasts("arm").params)


def test_scans_looks_and_other_containers():
    data, options = panel(), {"absorb": ["unit", "year"]}
    data.loc[data.index[5], "year"] = np.nan
    expected = both(["unit", "year"], data, "t + x")[1].feature_table().loc["t", "log_w"]
    text = pl.DataFrame(data.assign(unit=lambda d: "u" + d["unit"].astype(str)).to_dict("list"))
    results = [
        lk.evidence("y ~ t + x", text, **options),
        lk.scan("feature ~ t + x", data, features={"t": data["y"]}, term="t", **options),
        lk.scan("y ~ feature + x", data, features=data[["t"]], **options),
        lk.scan("y ~ t + x", data.assign(all="t"), by="all", term="t", **options),
    ]
    assert_allclose([res.feature_table().loc["t", "log_w"] for res in results], expected)
    looks = {"data": data.dropna(), "by": "look", "effect": 1, "term": "t"}
    looks["data"] = looks["data"].assign(look=lambda d: d["unit"] // 12)
    assert_allclose(
        lk.monitor("y ~ t + x", **looks, **options).look_table()["log_w"],
        lk.monitor("y ~ C(unit) + C(year) + t + x", **looks).look_table()["log_w"],
        rtol=1e-6,
    )


def test_clusters_of_slight_leverage_need_no_eigenvectors(monkeypatch):
    data, options = panel(8000, 3), robust("cluster", groups="unit")
    quick = lk.evidence("y ~ t + x", data, absorb=["unit", "year"], **options).feature_table()
    monkeypatch.setattr(clusters, "_SLIGHT_LEVERAGE", 0)
    exact = lk.evidence("y ~ t + x", data, absorb=["unit", "year"], **options).feature_table()
    assert_allclose(quick["log_w"], exact["log_w"], rtol=1e-6)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("t ~ x", {"model": sm.Logit}, "is for sm.OLS and sm.WLS"),
        ("y ~ x + (1 | state)", {}, "without random terms"),
        ("y ~ 1", {}, "needs a predictor"),
        ("y ~ x", {"absorb": ["unti"]}, "unti"),
        ("y ~ x", {"absorb": [1, 2]}, "names columns"),
        ("y ~ x", robust("HC1") | {"data": panel(6000, 2)}, "cluster by 'unit' alone"),
    ],
)
def test_refusals(formula, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        lk.evidence(formula, **{"data": panel(), "absorb": ["unit"]} | options)


def test_the_summary_counts_clusters_and_gives_the_within_r_squared():
    data = panel()
    res = lk.evidence("y ~ x", data, absorb="unit", **robust("cluster", groups="state"))
    within = data[["x", "y"]] - data.groupby("unit")[["x", "y"]].transform("mean")
    words = " ".join(res.summary().as_text().split())
    assert f"Within R-squared: {within.corr().iloc[0, 1] ** 2:.4f}" in words
    assert "Clusters: 8" in words
