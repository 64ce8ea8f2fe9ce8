"""A null for each feature gives each what that null would give it alone."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from every_fit import result
from numpy.testing import assert_allclose

import likelihoodist as lk

TEST = ["log_w", "pvalue"]
UNITS = pd.Series(10.0 ** (np.arange(40) % 7 - 3)).rename(lambda i: f"m{i}")
Z = pd.Series(np.random.default_rng(0).normal(0, 1, 40) + 9 * (np.arange(40) < 8), UNITS.index)


@pytest.mark.parametrize(
    "kind",
    ["t estimates", "moderated counts", "separated responses", "a derived ratio", "profiles"],
)
@pytest.mark.parametrize("shape", [(-1, 1), (1, 1), (-np.inf, 1)])
def test_each_feature_gets_what_it_would_alone(kind, shape):
    res = result(kind)
    margins = pd.Series(np.linspace(0.1, 0.6, len(res.params)), res.params.index)
    low, high = (side * margins[::-1] for side in shape)
    moved = res.with_null((low, high))
    table = moved.feature_table()
    for name in margins.index[[0, -1]]:
        alone = res.with_null((low[name], high[name])).feature_table().loc[name]
        assert_allclose(table.loc[name, TEST].tolist(), alone[TEST].tolist(), rtol=1e-6)
        assert table.loc[name, "grade"] == alone["grade"]
        assert_allclose(moved.weigh(lk.any_of([name])).log, alone["log_w"], atol=1e-6)
    assert_allclose(moved.pvalues, table["pvalue"])


def test_units_cancel_in_tables_sets_and_fusion():
    own = lk.from_estimates(Z * UNITS, UNITS).with_null((-4 * UNITS, 4 * UNITS))
    plain, sets = (
        lk.from_estimates(Z, 1.0).with_null((-4, 4)),
        {"a": Z.index[5:12], "b": Z.index[20:]},
    )
    for one, other in [(own, plain), (pickle.loads(pickle.dumps(own.fuse())), plain.fuse())]:
        assert_allclose(one.feature_table()[TEST], other.feature_table()[TEST], atol=1e-6)
        assert one.feature_table()["grade"].equals(other.feature_table()["grade"])
        assert_allclose(one.aggregate_table(sets), other.aggregate_table(sets), atol=1e-6)
        weights = one.weigh("m0 > 0.004 and m10 < 4"), other.weigh("m0 > 4 and m10 < 4")
        assert_allclose(weights[0].log, weights[1].log)
        assert weights[0].grade == weights[1].grade
    assert (own.fuse().feature_table()["grade"] == "strong against").any()
    assert_allclose(own.fuse_sets(sets), plain.fuse_sets(sets), atol=1e-6)
    assert_allclose(*(res.enrichment(sets, correlation=0).params for res in (own, plain)))


def test_a_point_for_each_feature_is_a_shift():
    shifts = pd.Series(np.arange(40.0), Z.index)
    own, plain = lk.from_estimates(Z + shifts, 1.0).with_null(shifts), lk.from_estimates(Z, 1.0)
    tables = own.fuse().feature_table(), plain.fuse().feature_table()
    assert_allclose(*(table[TEST] for table in tables), atol=1e-6)
    assert tables[0]["grade"].equals(tables[1]["grade"])
    assert own.fuse().weigh("m20 = 20").grade == plain.fuse().weigh("m20 = 0").grade
    assert "null" in own.fuse().summary().tables[1].data[0]


def test_every_form_and_what_is_shown(tmp_path):
    res = lk.from_estimates({"a": 4.0, "b": 0.0, "none": np.nan}, 0.25)
    ends = pd.DataFrame({"low": {"b": -0.5, "a": -5, "other": 0}, "high": {"b": 0.5, "a": 5}})
    forms = [
        ends,
        {"a": (-5, 5), "b": (-0.5, 0.5)},
        (ends["low"], ends["high"].to_dict()),
        ([-5, -0.5, np.nan], np.array([5, 0.5, np.nan])),
    ]
    for form in forms:
        assert_allclose(res.with_null(form).feature_table()["log_w"], [-8, -2, np.nan])
    moved = res.with_null(ends)
    assert_allclose(moved.feature_table(exponentiate=True)["null_upper"][:2], np.exp([5, 0.5]))
    header, first, *_ = moved.summary().tables[1].data
    assert first[header.index("null")] == "[-5, 5]"
    assert "its own interval" in moved.fuse().report(tmp_path / "page.html").read_text("utf-8")
    plt.close(moved.plot_volcano())
    figure = moved.plot_forest(cols=["b", "a"])
    assert [(bar.get_x(), bar.get_width()) for bar in figure.axes[0].patches] == [
        (-0.5, 1),
        (-5, 10),
    ]
    plt.close(figure)


def test_a_row_of_intervals_is_still_one_null():
    res = lk.from_estimates([4.0, 0.0], 0.25)
    for row in (res.conf_int().iloc[1], res.support_int().iloc[1]):
        assert res.with_null(row).pvalues.equals(res.with_null(tuple(row)).pvalues)


def test_a_feature_of_a_scan_is_its_plain_regression():
    res = result("linear responses")
    moved = res.with_null((-res.bse, res.bse))
    assert_allclose(moved.feature(3).pvalues["t"], res.pvalues[3])


def test_refusals():
    res = lk.from_estimates({"a": 4.0, "b": 0.0, "c": 1.0}, 0.25)
    for null, message in [
        ({"a": 1, "b": 2}, "no value for the labels 'c'"),
        ({"a": (1, -1), "b": 2, "c": 3}, r"got \(1, -1\) for 'a'"),
        ({"a": np.nan, "b": 2, "c": 3}, "for 'a'"),
        ({"a": (1, 2, 3), "b": 2, "c": 3}, "or a pair"),
        ((0, [1, 2]), "one for each of 3 features"),
        (res.feature_table(), "two columns"),
    ]:
        with pytest.raises(lk.InputError, match=message):
            res.with_null(null)
    with pytest.raises(lk.InputError, match="before with_null"):
        res.with_null((0, res.bse)).pool()
    with pytest.raises(lk.InputError, match="derive"):
        result("OLS").with_null({"t": (-1, 1), "x": (-2, 2)})
