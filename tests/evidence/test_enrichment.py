"""Sets compared with the other features."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import likelihoodist as lk
from likelihoodist._scan import feature_correlation

CAMERA = pd.read_csv(Path(__file__).parents[1] / "r_values" / "camera.csv", comment="#")
SCORES = np.random.default_rng(0).normal(size=200)


def golub(features=None):
    samples, values = lk.datasets.load_golub()
    ranked = np.argsort(values.to_numpy().mean(axis=0), kind="stable")
    sets = {
        i: ranked[row["first"] + row["step"] * np.arange(row["size"])]
        for i, row in CAMERA.iterrows()
    }
    values = values.to_numpy() if features is None else features(values.to_numpy())
    options = {"moderate": True, "prior": "constant"}
    return lk.scan("feature ~ leukemia", samples, features=values, **options), sets


def test_agrees_with_camera():
    res, sets = golub()
    table = res.enrichment(sets).feature_table()
    # camera turns t into z by Hill's approximation.
    assert_allclose(table["pvalue"], CAMERA["PValue"], 1e-4)
    assert_allclose(table["correlation"], CAMERA["Correlation"], atol=1e-6)
    assert table["size"].tolist() == CAMERA["size"].tolist()
    assert (table["estimate"] > 0).tolist() == (CAMERA["Direction"] == "Up").tolist()
    stated = res.enrichment(sets, correlation=0.02).feature_table()
    assert_allclose(stated["pvalue"], CAMERA["stated"], 1e-4)


def test_residuals_that_are_read_in_parts_from_dask(monkeypatch):
    array = pytest.importorskip("dask.array")
    monkeypatch.setattr(feature_correlation, "_MOST_KEPT", 38 * 400)
    res, sets = golub(lambda values: array.from_array(values, chunks=(38, 1000)))
    assert_allclose(res.enrichment(sets).feature_table()["pvalue"], CAMERA["PValue"], 1e-4)


def test_bare_estimates_give_a_t_test_with_an_inflated_variance():
    res, sets = lk.from_estimates(2 * SCORES + 1, 2.0).with_null(1), {"a": range(30)}
    plain, cautious = res.enrichment(sets, correlation=0), res.enrichment(sets, correlation=0.05)
    with pytest.raises(lk.InputError, match="State their mean correlation"):
        res.enrichment(sets)
    assert_allclose(plain.params, SCORES[:30].mean() - SCORES[30:].mean())
    assert_allclose(plain.pvalues, stats.ttest_ind(SCORES[:30], SCORES[30:]).pvalue)
    inflation = ((1 + 29 * 0.05) / 30 + 1 / 170) / (1 / 30 + 1 / 170)
    assert_allclose(cautious.bse, plain.bse * np.sqrt(inflation))
    assert "taken as 0.05" in cautious.summary().as_text()


def test_an_interval_null_scores_against_its_nearer_end():
    beyond = SCORES - np.clip(SCORES, -0.5, 1)
    res = lk.from_estimates(SCORES, 1.0).with_null((-0.5, 1))
    found = res.enrichment({"a": range(30)}, correlation=0)
    assert_allclose(found.params, beyond[:30].mean() - beyond[30:].mean())


def test_a_shifted_set_is_found_and_random_ones_are_not():
    # Fifty ordinary genes are lowered a little in the 11 samples of AML.
    res, _ = golub(
        lambda values: values - 0.3 * np.outer(np.arange(38) >= 27, np.arange(3051) % 61 == 60)
    )
    rng = np.random.default_rng(1)
    sets = {f"random {i}": rng.choice(3051, 50, replace=False) for i in range(200)}
    assert (res.fuse_sets(dict(list(sets.items())[:5]))["log_w_any"] > 8).all()
    sets["down"] = range(60, 3051, 61)
    found = pickle.loads(pickle.dumps(res.fuse().enrichment(sets)))
    table = found.fuse().feature_table()
    assert table.index[table["log_w"] >= np.log(8)].tolist() == ["down"]
    assert found.weigh("down < 0").log > np.log(32)


def test_copies_of_one_set_count_as_one_in_fusion():
    res, sets = golub()
    copies = res.enrichment(dict.fromkeys("abcde", sets[2]))._fitted.features
    assert_allclose(copies.design_effect(np.arange(5)), 5)


def test_sets_that_cannot_be_compared():
    res = lk.from_estimates(np.append(SCORES, np.nan), 1.0)
    sets = {"none": ["x"], "all": range(200), "some": [1, 1, 2, 200]}
    with pytest.warns(UserWarning, match="Left out of 2 sets"):
        found = res.enrichment(sets, correlation=0)
    table = found.fuse().feature_table()
    assert table["status"].tolist() == ["empty", "not identifiable", "ok"]
    assert table["size"].tolist() == [0, 200, 2]
    assert table["log_w"].isna().tolist() == [True, True, False]


def test_refusals():
    res, sets = lk.from_estimates(SCORES, 1.0), {"a": [0]}
    with pytest.raises(ValueError, match="no direction"):
        lk.from_pvalues([0.1, 0.2, 0.3]).enrichment(sets)
    with pytest.raises(ValueError, match="from 0 to 1"):
        res.enrichment(sets, correlation=-0.1)
    with pytest.raises(ValueError, match="at least 3"):
        lk.from_estimates([1, 2], 1.0).enrichment(sets)
    with pytest.warns(UserWarning, match="Left out"), pytest.raises(ValueError, match="No set has"):
        res.enrichment({"a": ["TP53"]})
