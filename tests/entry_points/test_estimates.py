"""Evidence from published estimates and p-values, against SciPy's distributions."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import likelihoodist as lk

ESTIMATE = pd.Series({"a": 2.5, "b": -0.4, "c": 0.0, "d": -9.0})
SE = pd.Series({"a": 1.0, "b": 0.5, "c": 2.0, "d": 0.7})


@pytest.mark.parametrize("df", [None, 1, 7.5, [3, np.inf, 10, 2]])
def test_weights_intervals_and_pvalues(df):
    res = lk.from_estimates(ESTIMATE, SE, df_resid=df)
    t = stats.t(np.inf if df is None else df)

    def fall(value):
        return t.logpdf(0) - t.logpdf((ESTIMATE - value) / SE)

    table = res.feature_table()
    assert_allclose(table["log_w"], fall(0), atol=1e-12)
    assert_allclose(table["pvalue"], 2 * t.sf(ESTIMATE.abs() / SE), rtol=1e-9)
    assert_allclose(res.pvalues, table["pvalue"], rtol=1e-9)
    for end in ("lower", "upper"):
        assert_allclose(fall(res.support_int(32)[end]), np.log(32))
    assert_allclose(res.conf_int(0.1)[1], ESTIMATE + t.isf(0.05) * SE)
    assert res.profile("a")(1.0) == pytest.approx(-fall(1.0)[0])
    assert_allclose(res.with_null(2).feature_table()["log_w"], fall(2))
    inside = ESTIMATE.between(-1, 0.5)
    expected = np.minimum(fall(-1), fall(0.5)) * np.where(inside, -1, 1)
    assert_allclose(res.with_null((-1, 0.5)).feature_table()["log_w"], expected)


def test_the_pvalue_of_a_set_is_twice_the_smaller_of_simes_and_chi_square():
    row = lk.from_estimates(ESTIMATE, SE).aggregate_table({"s": ["a", "b", "c"]}).iloc[0]
    simes, squares = 3 * 2 * stats.norm.sf(2.5), stats.chi2.sf(2.5**2 + 0.8**2, 3)
    assert row["pvalue"] == pytest.approx(2 * min(simes, squares))


def test_series_are_aligned_and_nothing_is_shared_with_the_caller():
    estimate = ESTIMATE.copy()
    res = lk.from_estimates(estimate, SE[::-1].astype("Float64"))
    expected = lk.from_estimates(ESTIMATE.to_dict(), SE.tolist()).feature_table()
    estimate["a"] = 99
    for result in (res, res.fuse()):
        table = result.feature_table()
        table.iloc[0, [0, 1, 3]] = 99
    pd.testing.assert_frame_equal(res.feature_table(), expected)


def test_a_missing_value_empties_only_its_feature():
    res = lk.from_estimates([3, None, 1, 2], [1, 1, np.nan, 1], df_resid=[5, 5, 5, np.nan])
    for result in (res, res.with_null((-1, 1)), res.fuse()):
        table = result.feature_table()
        assert table["status"].tolist() == ["ok", "empty", "empty", "empty"]
        assert table["log_w"].isna().tolist() == [False, True, True, True]
        assert table["grade"].tolist()[1:] == ["ungraded"] * 3
        assert result.aggregate_table()["size"].item() == 1
    for h in ("`1` > 0", lk.any_of([0, 1])):
        with pytest.raises(lk.InputError, match="empty"):
            res.weigh(h)
    with pytest.raises(lk.InputError, match="named by integer values"):
        res.weigh(lk.any_of(["0"]))


def test_pvalues_weigh_as_the_estimates_that_gave_them():
    z = ESTIMATE / SE
    bare = lk.from_pvalues(pd.Series(2 * stats.norm.sf(z.abs()), z.index))
    full = lk.from_estimates(z, 1)
    for one, other in ((bare, full), (bare.fuse(), full.fuse())):
        assert_allclose(one.feature_table()["log_w"], other.feature_table()["log_w"], atol=1e-8)
        for h in ("a != 0", "a = 0 and d != 0", lk.at_least(2) & "b != 0"):
            assert one.weigh(h).log == pytest.approx(other.weigh(h).log, abs=1e-8)
    assert "nan" not in repr(bare.weigh("a != 0"))
    with pytest.raises(lk.InputError, match="bare p-value"):
        bare.weigh("a > 0")
    with pytest.raises(lk.InputError, match="bare p-value"):
        bare.with_null((-1, 1))


def test_pvalues_at_the_ends_of_their_range():
    log_w = lk.from_pvalues([0, 5e-324, 1]).feature_table()["log_w"]
    assert log_w[0] == log_w[1]
    assert np.log(2) + stats.norm.logsf(np.sqrt(2 * log_w[0])) == pytest.approx(np.log(5e-324))
    assert log_w[2] == pytest.approx(0, abs=1e-15)


@pytest.mark.parametrize(
    ("write", "step"),
    [
        (lambda p: np.floor(p * 1000) / 1000, 1e-3),
        (lambda p: np.floor(p * 999) / 999, 1 / 999),
        (lambda p: 1 - np.ceil((1 - p) * 999) / 999, 1 / 999),
        (lambda p: (np.floor(p * 999) / 999).round(6), 1 / 999),
        (lambda p: (np.floor(p * 999) / 999).astype(np.float32), 1 / 999),
        (lambda p: np.floor(p * (b := 990 + np.arange(5000) % 11)) / b, 1e-3),
        (lambda p: p.round(3), 1e-3),
        (lambda p: p.round(2), 1e-2),
    ],
)
def test_zeros_on_a_grid_are_no_hits(write, step):
    p = np.random.default_rng(0).uniform(size=5000)
    p[:6] = 1e-5
    res = lk.from_pvalues(write(p))
    assert_allclose(res.pvalues[:6], step / (1 + step), rtol=0.01)
    assert res.fuse().feature_table()["log_w"].max() < np.log(8)


@pytest.mark.parametrize(
    ("others", "expected"),
    [
        ([1e-200, 0.5, 0.02], 1e-200),
        ([0.041, 0.5, 0.734, 0.735, np.nan], 1 / 1001),
        (np.random.default_rng(0).uniform(size=500), 2.0**-53),
        ([1], 1 / 2),
    ],
)
def test_a_zero_is_as_strong_as_the_other_values_allow(others, expected):
    res = lk.from_pvalues([0, *others])
    assert_allclose(res.pvalues[0], expected, rtol=1e-9)
    assert f"0 (1 feature) counts as {expected:.3g}" in " ".join(res.summary().notes)


@pytest.mark.parametrize("p", [[0.0], [0.0, 0.0, np.nan]])
def test_zeros_alone_are_refused(p):
    with pytest.raises(lk.InputError, match="Every p-value is 0"):
        lk.from_pvalues(p)


def test_unusable_standard_errors_and_estimates_stop_nothing():
    res = lk.from_estimates([4, 1, 0, 1, np.inf, -np.inf, 0.5], [1, 0, 0, np.inf, 1, np.inf, 1])
    rest = lk.from_estimates({0: 4, 6: 0.5}, 1)
    for view in (lambda r: r, lambda r: r.with_null((-1, 1)), lambda r: r.fuse()):
        table = view(res).feature_table()
        assert table["status"][1:6].tolist() == ["no standard error"] * 3 + ["infinite value"] * 2
        assert table[["log_w", "pvalue"]][1:6].isna().all(axis=None)
        pd.testing.assert_frame_equal(table.loc[[0, 6]], view(rest).feature_table())
        assert "(no standard error)" in view(res).summary().as_text()
    assert res.support_int()[1:6].isna().all(axis=None)


def test_masked_entries_are_missing():
    values = np.ma.masked_equal([0.5, -999, 0.2], -999)
    for res in (
        lk.from_estimates(values, 1),
        lk.from_estimates([1, 2, 3], values),
        lk.from_estimates([1, 2, 3], 1, df_resid=values),
        lk.from_pvalues(values),
    ):
        assert res.feature_table()["status"].tolist() == ["ok", "empty", "ok"]
        assert res.feature_table()["log_w"].isna().tolist() == [False, True, False]


def test_a_multiindex_names_features():
    index = pd.MultiIndex.from_product([["u", "v"], [1, 2]])
    res = lk.from_estimates(pd.Series([3.0, 1, 2, 0], index), 1)
    assert res.weigh(lk.any_of([("u", 1), ("v", 1)])).log == 6.5
    fused = res.fuse(groups={key: key[0] for key in index})
    assert fused.feature_table().index.equals(index)
    assert list(fused.aggregate_table().index) == ["all", "u", "v"]
    with pytest.raises(lk.InputError, match="No feature 'u'"):
        res.weigh(lk.any_of(["u"]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lk.from_estimates([1, 2], [1, -1]), "it is -1 for '1'"),
        (lambda: lk.from_estimates([1], 1, df_resid=0), "must be positive"),
        (lambda: lk.from_estimates([1, 2], [1, 2, 3]), "each of 2 features"),
        (lambda: lk.from_estimates([[1, 2], [3, 4]], 1), "got shape"),
        (lambda: lk.from_estimates([], []), "no features"),
        (lambda: lk.from_estimates(["1,5"], 1), "'1,5'"),
        (lambda: lk.from_estimates(ESTIMATE, SE[:3]), "only the features have 'd'"),
        (lambda: lk.from_estimates(ESTIMATE[:3], SE), "only `se` has 'd'"),
        (lambda: lk.from_estimates(pd.Series([1, 2], ["a", "a"]), 1), "unique"),
        (lambda: lk.from_pvalues([1.2]), "between 0 and 1"),
        (lambda: lk.from_estimates([1], 1).with_null((1, -1)), "low <= high"),
        (lambda: lk.from_estimates([1], 1).with_null(np.nan), "finite number"),
        (lambda: lk.from_estimates([1], 1).with_null((-np.inf, np.inf)), "finite number"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(lk.InputError, match=message):
        call()
