"""What a scan takes, what it refuses, and what it says of awkward features."""

import pickle
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import sparse

import likelihoodist as lk
from likelihoodist._models.registry import adapter_for

RNG = np.random.default_rng(0)
SAMPLES = pd.DataFrame(
    {"g": np.resize(["a", "b"], 12), "x": RNG.normal(size=12)}, index=[f"s{i}" for i in range(12)]
)
COUNTS = pd.DataFrame(RNG.poisson(4, (12, 5)), SAMPLES.index, list("vwxyz"))


def scan(features=COUNTS, data=SAMPLES, formula="feature ~ g + x", **options):
    return lk.scan(formula, data, features=features, **({"term": "g"} | options))


def assert_same(res, expected):
    assert_allclose(res.feature_table()["log_w"], expected.feature_table()["log_w"], atol=1e-10)
    assert_allclose(res.support_int(), expected.support_int(), atol=1e-8)
    assert_allclose(res.aggregate_table()["pvalue"], expected.aggregate_table()["pvalue"])


CONTAINERS = {
    "int8": lambda: COUNTS.to_numpy(np.int8),
    "float16 by columns": lambda: np.asfortranarray(COUNTS.to_numpy(np.float16)),
    "big-endian": lambda: COUNTS.to_numpy().astype(">u2"),
    "lists": lambda: COUNTS.to_numpy().tolist(),
    "dict": lambda: dict(COUNTS[::-1].items()),
    "shuffled": lambda: COUNTS.sample(frac=1, random_state=0),
    "nullable": lambda: COUNTS.astype("Int64"),
    "mixed": lambda: COUNTS.astype({"v": float, "w": object}),
    "sparse frame": lambda: COUNTS.astype(pd.SparseDtype(int, 0)),
    "csr matrix": lambda: sparse.csr_matrix(COUNTS),
    "coo array": lambda: sparse.coo_array(COUNTS),
    "polars": lambda: pytest.importorskip("polars").DataFrame(COUNTS.to_dict("list")),
    "dask": lambda: pytest.importorskip("dask.array").from_array(COUNTS.to_numpy(), (5, 2)),
    "like AnnData": lambda: SimpleNamespace(
        X=sparse.csr_array(COUNTS[::-1]), obs_names=COUNTS.index[::-1], var_names=COUNTS.columns
    ),
}


@pytest.mark.parametrize("model", [sm.OLS, sm.Poisson])
@pytest.mark.parametrize("container", CONTAINERS)
def test_containers(container, model):
    assert_same(scan(CONTAINERS[container](), model=model), scan(model=model))


def test_anndata():
    anndata = pytest.importorskip("anndata")
    annotated = anndata.AnnData(sparse.csr_matrix(COUNTS), SAMPLES, COUNTS.T[[]])
    res = scan(annotated, None)
    assert_same(res, scan())
    assert list(res.params.index) == list(COUNTS)
    assert_same(scan(annotated[::-1]), res)


def test_data_without_labels_go_by_position():
    assert_same(scan(data=SAMPLES.to_dict("list")), scan())
    repeated = SAMPLES.set_axis([0] * 12)
    assert_same(scan(COUNTS.set_axis([0] * 12), repeated), scan())


def test_masked_and_nullable_values_are_missing():
    expected = scan(COUNTS.where(COUNTS != 3))
    assert_same(scan(np.ma.masked_equal(COUNTS.to_numpy(), 3)), expected)
    assert_same(scan(COUNTS.astype("Int64").where(COUNTS != 3)), expected)
    assert expected.nobs.to_dict() == (COUNTS != 3).sum().to_dict()


def test_options_are_aligned_and_variables_are_found():
    depth = pd.Series(np.linspace(1, 2, 12), SAMPLES.index)
    dose = SAMPLES["x"].to_numpy()  # noqa: F841
    found = lk.scan(
        "feature ~ g + dose",
        SAMPLES,
        features=COUNTS,
        term="g",
        model=sm.Poisson,
        exposure=depth[::-1],
    )
    assert_same(found, scan(data=SAMPLES.assign(d=depth), model=sm.Poisson, exposure="d"))


def test_odd_names_are_kept():
    names = ["HLA-A", "7SK", "C", "<b>", "=1+1"]
    res = scan(COUNTS.set_axis(names, axis=1), model=sm.Poisson)
    assert list(res.feature_table().index) == names
    assert_allclose(
        res.weigh("`HLA-A` != 0").log, scan(model=sm.Poisson).feature_table()["log_w"]["v"]
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: scan(COUNTS.T), "transposed"),
        (lambda: scan(COUNTS.to_numpy().T), "transposed"),
        (lambda: scan(COUNTS.to_numpy()[1:]), "11 rows"),
        (lambda: scan(COUNTS[1:]), "only the data have 's0'"),
        (lambda: scan(data=SAMPLES[1:]), "only `features` has 's0'"),
        (lambda: scan(COUNTS.reset_index(drop=True)), "do not match"),
        (lambda: scan(COUNTS.set_axis(list("vvxyz"), axis=1)), "unique"),
        (lambda: scan(COUNTS[[]]), "no features"),
        (lambda: scan(np.ones(12)), "shape"),
        (lambda: scan(COUNTS.assign(z="n/a")), "`z`.*'n/a'"),
        (lambda: scan(COUNTS.assign(z=np.r_[1:12, -2]), model=sm.Poisson), "'z'.*-2.*s11"),
        (lambda: scan(COUNTS + 0.5, model=sm.Poisson), "'v'.*whole number"),
        (lambda: scan(COUNTS + 0.5, model=sm.NegativeBinomial, moderate=True), "'v'.*whole"),
        (
            lambda: scan(
                COUNTS.assign(z=np.r_[1:12, -2]), model=sm.NegativeBinomial, moderate=True
            ),
            "'z'",
        ),
        (lambda: scan(model=sm.Logit), "between 0 and 1"),
        (
            lambda: scan(COUNTS.assign(z=np.r_[:12]), model=sm.GLM, family=sm.families.Gamma()),
            "positive",
        ),
        (lambda: scan(formula="x ~ g"), "the word `feature`"),
        (lambda: scan(data=SAMPLES.assign(feature=1)), "column named 'feature'"),
        (lambda: scan(term=None), "Say what to weigh"),
        (lambda: scan(term="xx"), "Did you mean 'x'"),
        (lambda: scan(formula="feature ~ g * x"), r"inside an interaction.*g\[T.b\]"),
        (lambda: scan(formula="feature ~ x + I(2 * x)", term="I(2 * x)"), "not identifiable"),
        (lambda: scan(formula="feature ~ g + C(g)", term="2 * g[T.b]"), "not identifiable"),
        (lambda: scan(model=sm.Poisson, moderate=True), "can be moderated"),
        (lambda: scan(cov_type="HC1", moderate=True), "can be moderated"),
        (lambda: scan(COUNTS[["v"]], moderate=True), "at least two"),
        (lambda: scan(moderate="yes"), "`moderate`"),
        (lambda: scan(n_jobs=0), "`n_jobs`"),
        (lambda: scan(weights="x"), "no option 'weights'"),
        (lambda: scan(by="g"), "either"),
        (lambda: lk.scan("x ~ 1", SAMPLES, by="site"), "No column 'site'"),
    ],
)
def test_refusals(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_an_infinite_value_spoils_only_its_feature():
    table = scan(COUNTS.assign(z=np.r_[np.inf, 1:12])).feature_table()
    assert table["status"].tolist() == ["ok"] * 4 + ["infinite value"]
    assert_allclose(table["log_w"][:4], scan().feature_table()["log_w"][:4])


def test_a_threshold_that_the_first_features_never_cross():
    values = np.column_stack([np.ones((12, 40)), COUNTS - 4])
    res = scan(values, formula="x ~ I(feature > 0)", term=None)
    assert (res.feature_table()["status"] == "ok").tolist() == [False] * 40 + [True] * 5


def awkward():
    b = (SAMPLES["g"] == "b").to_numpy()
    return COUNTS.assign(
        constant=7.0,
        empty=np.nan,
        perfect=1.0 + b,
        moot=np.exp(SAMPLES["x"]),
        few=np.r_[1.0, 5, 2, [np.nan] * 9],
        one_group=np.where(b, COUNTS["v"], np.nan),
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"cov_type": "HC1"},
        {"model": sm.GLM, "family": sm.families.Gamma(sm.families.links.Log())},
    ],
)
def test_awkward_features_spoil_nothing(options):
    features = awkward().assign(**(COUNTS + 1))
    if "family" not in options:
        features["moot"] = SAMPLES["x"]
    res, clean = scan(features, **options), scan(COUNTS + 1, **options)
    table = res.feature_table()
    assert table["status"][5:].tolist() == [
        "constant",
        "empty",
        "perfect fit",
        "perfect fit",
        "too few samples",
        "not identifiable",
    ]
    assert_allclose(table["log_w"][5:], [np.nan, np.nan, np.inf, np.nan, np.nan, np.nan])
    assert_allclose(res.support_int().loc["perfect"], np.log(2) if "family" in options else 1, 1e-7)
    assert res.with_null(5).feature_table()["log_w"]["perfect"] == np.inf
    fused = res.fuse().feature_table()["log_w"]
    assert_allclose(fused[:5], clean.fuse().feature_table()["log_w"], atol=1e-9)
    assert fused["perfect"] == np.inf
    assert "too few samples" in res.summary().as_text()


def test_a_failing_feature_is_named_with_its_cause():
    features = COUNTS.assign(lonely=np.r_[1.0, 2, 3, 5, [np.nan] * 8])
    options = {"cov_type": "cluster", "cov_kwds": {"groups": np.arange(12) // 4}}
    res = scan(features, **options)
    assert res.feature_table()["status"].tolist() == ["ok"] * 5 + ["failed"]
    assert "2 clusters" in " ".join(res.summary().as_text().split())
    with pytest.raises(lk.FitError, match="No feature"):
        scan(features[["lonely"]], **options)


@pytest.mark.parametrize("options", [{}, {"cov_type": "HC0"}, {"model": sm.GLS}])
def test_awkward_groups(options):
    data = pd.DataFrame(
        {
            "site": [*"aaaabbbccdd", None],
            "arm": 1,
            "y": [1, 2, 4, 3, 5, 5, 5, np.nan, np.nan, 1, 2, 0],
            "x": [0, 0, 1, 1, 0, 1, 1, 0, 1, 0, 1, 0],
        }
    )
    table = lk.scan("y ~ x", data, by=["site", "arm"], **options).feature_table()
    assert table["status"].to_dict() == {
        ("a", 1): "ok",
        ("b", 1): "constant",
        ("c", 1): "empty",
        ("d", 1): "too few samples",
    }
    assert_allclose(table["estimate"], [2, np.nan, np.nan, np.nan])


def test_changed_values_are_refused_rather_than_used():
    values = COUNTS.to_numpy(float, copy=True)
    values[0, 0] = np.nan
    data = SAMPLES.copy()
    res, linear = scan(values, data, model=sm.Poisson), scan(values, data)
    expected = scan(values.copy(), model=sm.Poisson)
    data["x"] = 0.0
    assert_allclose(res.support_int(), expected.support_int())
    values[0, 0] = 0
    assert_frame_equal(res.feature_table(), expected.feature_table())
    for later in (res.conf_int, linear.fuse, lambda: res.with_null(1).feature_table()):
        with pytest.raises(lk.InputError, match="have changed"):
            later()


@pytest.mark.parametrize(
    "options", [{}, {"model": sm.NegativeBinomial, "moderate": True}, {"model": sm.PHReg}]
)
def test_results_pickle(options):
    def cubed(x):
        return x**3

    res = lk.scan("feature ~ g + cubed(x)", SAMPLES, features=COUNTS + 1, term="g", **options)
    assert_same(pickle.loads(pickle.dumps(res)), res)


def test_size_factors():
    depth = np.array([0.5, 1, 2])
    counts = pd.DataFrame(np.outer(depth, [10, 20, 40, 80, 100]), list("abc"))
    counts.iloc[0, 0], counts.iloc[2, 4] = 0, 1e6
    assert lk.size_factors(counts).to_dict() == pytest.approx({"a": 0.5, "b": 1, "c": 2})
    assert_allclose(lk.size_factors(sparse.csr_array(counts)), depth)
    with pytest.raises(lk.InputError, match="negative"):
        lk.size_factors(-counts)


@pytest.mark.parametrize("model", [sm.Poisson, sm.NegativeBinomial])
def test_uneven_libraries_are_refused(model):
    rng = np.random.default_rng(1)
    counts = rng.poisson(np.linspace(20, 40, 12)[:, None], (12, 200))
    with pytest.raises(lk.InputError, match=r"size_factors.*exposure=1"):
        scan(counts, model=model)
    even = rng.poisson(30, (12, 200))
    even[0, 0] = 10_000
    for quiet in (
        scan(counts, model=model, exposure=lk.size_factors(counts)),
        scan(even, model=model),
    ):
        assert "size_factors" not in quiet.summary().as_text()


@pytest.mark.parametrize("model", [sm.OLS, sm.Poisson])
def test_the_first_level_that_occurs_is_the_reference(model):
    samples = pd.DataFrame({"g": pd.Categorical(list("aaabbbccc"))})
    counts = pd.DataFrame({"y": [0, 1, 0, 1, 2, 1, 9, 8, 11.0], "z": [3, 1, 2, 1, 2, 4, 2, 1, 1]})
    kept = samples["g"] != "a"
    rest = samples[kept].astype(str).join(counts)
    expected = lk.evidence("y ~ g", rest, model=model).params["g[T.c]"]
    options = {"model": model, "term": "g"}
    scans = [
        lk.scan("feature ~ g", samples[kept], features=counts[kept][["y"]], **options),
        lk.scan("feature ~ g", samples, features=counts[["y"]].where(kept, axis=0), **options),
        lk.scan(
            "y ~ g",
            pd.concat([samples.join(counts)[kept].assign(s=0), samples.join(counts).assign(s=1)]),
            by="s",
            **options,
        ),
    ]
    assert [res.params.iloc[0] for res in scans] == pytest.approx([expected] * 3)
    assert "g: c vs b" in str(scans[0].summary())


def test_a_term_confounded_with_another_is_refused_in_either_order():
    samples = pd.DataFrame({"g": ["a", "b", "c"] * 4, "batch": ["u", "v", "v"] * 4})
    values, both = np.arange(24).reshape(12, 2) ** 2, (samples["g"] != "c").to_numpy()
    for formula in ("feature ~ g + batch", "feature ~ batch + g"):
        with pytest.raises(lk.InputError, match="not identifiable"):
            lk.scan(formula, samples[both], features=values[both], term="g")
        with pytest.raises(lk.InputError, match="not identifiable"):
            lk.scan(formula, samples, features=values, term="g[T.b]")
        res = lk.scan(formula, samples, features=values, term="g[T.c] - g[T.b]")
        assert_allclose(res.params, values[2::3].mean(axis=0) - values[1::3].mean(axis=0))
    with pytest.raises(lk.InputError, match="not identifiable"):
        lk.scan("feature ~ g + batch", samples, features=values, term="g")


def test_ids_in_a_column_are_not_matched_by_position():
    samples = pd.DataFrame({"id": range(101, 107), "g": list("aaabbb")})
    values = pd.DataFrame({"id": range(106, 100, -1), "y": [5, 6, 7, 1, 2, 3]})
    with pytest.raises(lk.InputError, match=r"set_index\('id'\)"):
        lk.scan("feature ~ g", samples, features=values)
    with pytest.raises(lk.InputError, match="integer in the data, but string"):
        lk.scan("feature ~ g", samples, features=values[["y"]].rename(index=str))


def test_correlated_features_are_not_compared_as_independent():
    samples, expression = lk.datasets.load_golub()
    res = lk.scan("feature ~ leukemia", samples, features=expression)
    with pytest.raises(lk.InputError, match="correlated"):
        res.weigh("`AFFX-HUMRGE/M10098_5_at` = `AFFX-HUMRGE/M10098_M_at`")


def uneven_libraries():
    counts = np.random.default_rng(0).poisson(np.outer(np.arange(1, 9), np.full(200, 50)))
    counts = pd.DataFrame(counts, index=list("abcdefgh"))
    return pd.DataFrame({"t": [0] * 4 + [1] * 4, "total": counts.sum(axis=1)}), counts


def test_an_unlabelled_exposure_is_refused_when_the_samples_are_reordered():
    samples, counts = uneven_libraries()
    options = {"features": counts[::-1], "model": sm.Poisson}
    depths = counts[::-1].sum(axis=1)
    with pytest.raises(lk.InputError, match="different orders, and `exposure`"):
        lk.scan("feature ~ t", samples, exposure=depths.to_numpy(), **options)
    for exposure in (depths, "total"):
        res = lk.scan("feature ~ t", samples, exposure=exposure, **options)
        assert abs(res.params.mean()) < 0.01


def test_depth_can_be_a_covariate():
    samples, counts = uneven_libraries()
    options = {"features": counts, "term": "t", "model": sm.Poisson}
    assert abs(lk.scan("feature ~ t + np.log(total)", samples, **options).params.mean()) < 0.01
    with pytest.raises(lk.InputError, match="total counts differ"):
        lk.scan("feature ~ t + x", samples.assign(x=[0, 1] * 4), **options)


def test_a_misspelt_column_is_matched_with_all_the_columns():
    samples, counts = uneven_libraries()
    with pytest.raises(lk.InputError, match="Did you mean 'total'"):
        lk.scan("feature ~ t + totl", samples, features=counts, term="t")


@pytest.mark.parametrize("model", [sm.OLS, sm.NegativeBinomial])
def test_renaming_an_adapter_changes_nothing(model, request):
    samples, counts = uneven_libraries()
    options = {"features": counts, "model": model} | ({} if model is sm.OLS else {"exposure": 1})
    before = str(lk.scan("feature ~ t", samples, **options).summary())
    adapter = type(adapter_for(model))
    name, adapter.__name__ = adapter.__name__, "Renamed"
    request.addfinalizer(lambda: setattr(adapter, "__name__", name))
    assert "Moderation" in before
    assert str(lk.scan("feature ~ t", samples, **options).summary()) == before
