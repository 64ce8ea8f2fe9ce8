"""A scan finds its samples' ids, reads text, and takes no code for a missing value as a dose."""

import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import sparse

import likelihoodist as lk

RNG = np.random.default_rng(0)
PEOPLE = pd.DataFrame({"age": RNG.normal(size=240), "case": RNG.integers(0, 2, 240)})
DOSES = RNG.binomial(2, 0.3, (240, 150)).astype(np.int8)
SHUFFLE = RNG.permutation(240)
IDS = {
    "text": np.array([f"s{i}" for i in range(240)]),
    "numbers": np.arange(1001, 1241),
    "from 0": np.arange(240),
}
TABLES = {
    "pandas": lambda d: d,
    "dict": lambda d: d.to_dict("list"),
    "polars": pl.from_pandas,
    "lazy": lambda d: pl.from_pandas(d).lazy(),
}


def weights(features, data=PEOPLE, formula="age ~ feature", **options):
    return lk.scan(formula, data, features=features, **options).feature_table()["log_w"].to_numpy()


@pytest.mark.parametrize("hold", TABLES.values(), ids=TABLES)
@pytest.mark.parametrize("kind", IDS)
def test_ids_in_a_column_of_the_data(kind, hold):
    features = pd.DataFrame(DOSES[:, :4] + 1, pd.Index(IDS[kind], name="id"))
    data = hold(PEOPLE.assign(id=IDS[kind]).iloc[SHUFFLE].reset_index(drop=True))
    counts = {"formula": "feature ~ age", "model": sm.Poisson}
    depth = pd.Series(np.linspace(1, 2, 240), features.index)
    assert_allclose(
        weights(features, data, exposure=depth, **counts),
        weights(features.to_numpy(), exposure=depth.to_numpy(), **counts),
        atol=1e-9,
    )
    with pytest.raises(lk.InputError, match="do not match"):
        weights(features[1:], data)
    if kind == "text":
        assert_allclose(weights(features.rename_axis(None), data), weights(features.to_numpy()))
    elif kind == "numbers":
        with pytest.raises(lk.InputError, match=r"rename_axis\('id'\)"):
            weights(features.rename_axis(None), data)


def test_ids_elsewhere():
    labelled, features = PEOPLE.set_axis(IDS["numbers"]), pd.DataFrame(DOSES[:, :3], IDS["numbers"])
    lazy = dd.from_pandas(features.iloc[SHUFFLE].add_prefix("v"), 3, sort=False)
    assert_allclose(weights(lazy, labelled), weights(DOSES[:, :3]))
    unlabelled = pl.DataFrame({"id": IDS["numbers"][SHUFFLE], "v": DOSES[SHUFFLE, 0]})
    with pytest.raises(lk.InputError, match=r"set_index\('id'\)"):
        weights(unlabelled, labelled.rename_axis("id"))
    counted = PEOPLE.assign(row=np.arange(240))
    assert_allclose(weights(pd.DataFrame(DOSES).iloc[SHUFFLE], counted), weights(DOSES))
    twice = pd.DataFrame(DOSES, pd.Index(SHUFFLE // 2, name="row"))
    with pytest.raises(lk.InputError, match="some repeat"):
        weights(twice, pl.from_pandas(counted.assign(row=counted["row"] // 2)))
    # An order of running is no id, if the features have none.
    assert_allclose(weights(pd.DataFrame(DOSES), PEOPLE.assign(run=SHUFFLE)), weights(DOSES))


def test_size_factors_go_with_data_that_have_no_labels():
    counts = pd.DataFrame(DOSES[:, :9] + 1, IDS["text"])
    depth, options = lk.size_factors(counts), {"formula": "feature ~ age", "model": sm.Poisson}
    assert_allclose(
        weights(counts, PEOPLE.to_dict("list"), exposure=depth[::-1], **options),
        weights(counts.to_numpy(), exposure=depth.to_numpy(), **options),
    )


@pytest.mark.parametrize("formula", ["feature ~ age", "case ~ feature"])
def test_features_of_text(formula):
    text = pd.DataFrame(np.where(DOSES[:, :3] > 0, "yes", "no"), columns=list("abc"), dtype=object)
    text.loc[5, "a"] = None
    text["b"], text["same"] = pd.Categorical(text["b"], ["yes", "no"]), "no"
    res = lk.scan(formula, PEOPLE, features=text, model=sm.Logit)
    for name in "abc":
        one = lk.evidence(formula, PEOPLE.assign(feature=text[name]), model=sm.Logit)
        assert res.params[name] == pytest.approx(one.params.iloc[1])
    assert res.feature_table()["status"]["same"] == "constant"
    assert "yes against no" in " ".join(str(res.summary()).split())
    coded = text[["a", "c"]].fillna("?").to_numpy(str)
    assert_allclose(weights(coded, missing_value="?"), weights(text[["a", "c"]]))
    for bad, message in ((coded, "only two"), (text[["c"]].replace("no", "Yes"), "only by case")):
        with pytest.raises(lk.InputError, match=message):
            weights(bad)


def mapped(values, folder):
    np.save(folder / "doses.npy", values)
    return np.load(folder / "doses.npy", mmap_mode="r")


CONTAINERS = {
    "int8": lambda values, folder: values,
    "float32": lambda values, folder: values.astype(np.float32),
    "nullable": lambda values, folder: pd.DataFrame(values, dtype="Int8"),
    "masked": lambda values, folder: np.ma.masked_array(values),
    "sparse": lambda values, folder: sparse.csr_array(values),
    "dask": lambda values, folder: da.from_array(values, (120, 40)),
    "memory map": mapped,
}


@pytest.mark.parametrize("hold", CONTAINERS.values(), ids=CONTAINERS)
def test_a_code_is_missing_or_refused(hold, tmp_path):
    coded = DOSES.copy()
    coded[[7, 200], [100, 149]] = -127
    features, options = hold(coded, tmp_path), {"model": sm.Logit}
    with pytest.raises(lk.InputError, match=r"feature '100'.*missing_value=-127"):
        lk.scan("case ~ feature + age", PEOPLE, features=features, **options)
    res, expected = (
        lk.scan("case ~ feature + age", PEOPLE, features=values, missing_value=code, **options)
        for values, code in ((features, -127), (np.where(coded < 0, np.nan, coded), None))
    )
    res = pickle.loads(pickle.dumps(res))
    assert_allclose(res.feature_table()["log_w"], expected.feature_table()["log_w"], atol=1e-9)
    assert_allclose(res.support_int(), expected.support_int(), atol=1e-7)
    assert res.nobs[100] == 239
    assert coded[7, 100] == -127


@pytest.mark.parametrize("code", [-999, -9, -1, 9, 255])
@pytest.mark.parametrize("column", [0, 149])
def test_stray_codes(code, column):
    coded = DOSES * RNG.uniform(0.9, 1, DOSES.shape)
    coded[3, column] = code
    for formula in ("age ~ feature", "feature ~ age"):
        with pytest.raises(lk.InputError, match=f"missing_value={code}\\."):
            weights(coded, formula=formula)
    one = lk.evidence("age ~ feature", PEOPLE.assign(feature=coded[:, column]))
    as_it_is = weights(coded, missing_value=np.nan)[column]
    assert as_it_is == pytest.approx(one.feature_table()["log_w"].item())


def test_an_undeclared_code_beside_a_declared_one():
    coded = DOSES.copy()
    coded[0, 0], coded[1, 99] = -9, -127
    with pytest.raises(lk.InputError, match="missing_value=-127"):
        weights(coded, missing_value=-9)
    assert_allclose(weights(coded, missing_value=[-9, -127]), weights(np.ma.masked_less(coded, 0)))
    with pytest.raises(TypeError, match="applies to `features`"):
        lk.scan("age ~ 1", PEOPLE, by="case", missing_value=-9)


def test_ordinary_values_are_no_codes():
    rng = np.random.default_rng(1)
    changes, counts = DOSES.copy(), DOSES.copy()
    changes[0, 0], changes[0, 140] = -1, -2
    counts[0, 0], counts[0, 140] = 9, 4
    for values in (
        changes,
        counts,
        DOSES - 1,
        DOSES * -4,
        np.rint(rng.normal(0, 1.2, DOSES.shape)),
        rng.normal(1, 0.3, DOSES.shape),
        rng.poisson(0.1, DOSES.shape),
        rng.integers(0, 4, DOSES.shape),
    ):
        assert_allclose(weights(values), weights(values, missing_value=np.nan))


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ center(x)", "y ~ I(x - x.mean())"])
@pytest.mark.parametrize("column", ["x", "y"])
def test_an_infinite_value_spoils_only_its_group(formula, column):
    rows = pd.DataFrame(RNG.normal(size=(30, 2)), columns=["x", "y"]).assign(site=[*"abc"] * 10)
    expected = lk.scan(formula, rows, by="site").feature_table()["log_w"]
    rows.loc[4, column] = np.inf
    res = lk.scan(formula, rows, by="site")
    assert res.feature_table()["status"].tolist() == ["ok", "infinite value", "ok"]
    assert_allclose(res.feature_table()["log_w"], expected.mask(expected.index == "b"))
    assert "Dropped" not in str(res.summary())


def test_backed_anndata_pickles(tmp_path):
    anndata = pytest.importorskip("anndata")
    anndata.AnnData(DOSES, PEOPLE.set_axis(IDS["text"])).write_h5ad(tmp_path / "doses.h5ad")
    backed = anndata.read_h5ad(tmp_path / "doses.h5ad", backed="r")
    pickled = pickle.dumps(lk.scan("case ~ feature", features=backed, model=sm.Logit))
    backed.file.close()
    expected = lk.scan("case ~ feature", PEOPLE, features=DOSES, model=sm.Logit)
    assert_allclose(pickle.loads(pickled).support_int(), expected.support_int())
