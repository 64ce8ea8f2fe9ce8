"""Ids are used wherever both sides have them, and those that fail to match are an error."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import likelihoodist as lk

N = 12
RNG = np.random.default_rng(0)
SHUFFLE = RNG.permutation(N)
X, Y, V = RNG.normal(size=N), RNG.normal(size=N), RNG.uniform(1, 2, N)
IDS = {
    "text": [f"p{i}" for i in range(N)],
    "numbers": [101 + 3 * i for i in range(N)],
    "from 0": list(range(N)),
    "from 1": list(range(1, N + 1)),
}


def covariance(variances):
    if not isinstance(variances, pd.Series):
        return np.diag(variances)
    return pd.DataFrame(np.diag(variances), variances.index, variances.index).iloc[:, ::-1]


def twice(values):
    return (
        pd.DataFrame({"a": values, "b": values**2})
        if hasattr(values, "index")
        else np.c_[values, values**2]
    )


# Each takes a table of x and y, and the values V with or without labels.
BESIDE_A_TABLE = {
    "option": lambda data, v: lk.evidence("y ~ x", data, model=sm.WLS, weights=v),
    "variable": lambda data, v: lk.evidence("y ~ x + v", data),
    "covariance": lambda data, v: lk.evidence("y ~ x", data, model=sm.GLS, sigma=covariance(v)),
    "by": lambda data, v: lk.scan("y ~ x", data, by=v > np.median(V)),
    "features": lambda data, v: lk.scan("y ~ feature + x", data, features=twice(v)),
    "moderators": lambda data, v: lk.from_estimates(v, 1).pool("~ x", data, heterogeneity=False),
}
# Each takes the values X and V, with or without labels.
BESIDE_A_COLUMN = {
    "se": lambda x, v: lk.from_estimates(x, v).bse,
    "df_resid": lambda x, v: lk.from_estimates(x, 1, df_resid=v).pvalues,
    "paired": lambda x, v: lk.two_means(x, v, paired=True).bse,
    "correlation": lambda x, v: lk.correlation(x, v).params,
}


def tables(ids):
    frame = pd.DataFrame({"who": ids, "x": X, "y": Y})
    return [frame, frame.set_index("who"), pl.from_pandas(frame), frame.to_dict("list")]


def labelled(values, ids):
    return pd.Series(values, pd.Index(ids, name="who"))


@pytest.mark.parametrize("call", BESIDE_A_TABLE.values(), ids=BESIDE_A_TABLE)
@pytest.mark.parametrize("ids", IDS.values(), ids=IDS)
def test_a_table_is_matched_by_its_ids(call, ids):
    expected = np.sort(call({"x": X, "y": Y}, V).params)
    for data in tables(ids):
        assert_allclose(np.sort(call(data, labelled(V, ids).iloc[SHUFFLE]).params), expected)
        for other in ([f"P-{i}" for i in ids], [*ids[1:], ids[-1] * 2]):
            with pytest.raises(lk.InputError, match="do not match"):
                call(data, labelled(V, other))


@pytest.mark.parametrize("call", BESIDE_A_TABLE.values(), ids=BESIDE_A_TABLE)
def test_ids_under_another_name_never_give_way_to_positions(call):
    expected = np.sort(call({"x": X, "y": Y}, V).params)
    unnamed = pd.Series(V, IDS["text"]).iloc[SHUFFLE]
    for data in tables(IDS["text"]):
        assert_allclose(np.sort(call(data, unnamed).params), expected)
    others = [i.upper() for i in IDS["text"]], IDS["from 0"], [*IDS["text"][:3], *"abcdefghi"]
    for data in (table for ids in others for table in tables(ids)):
        with pytest.raises(lk.InputError, match="do not match"):
            call(data, unnamed)
    # These may be ids, or ranks.
    ranks = pd.DataFrame({"who": IDS["from 0"], "x": X, "y": Y})[::-1].reset_index(drop=True)
    with pytest.raises(lk.InputError, match=r"rename_axis\('who'\)"):
        call(ranks, labelled(V, IDS["from 0"]).rename_axis("number"))


@pytest.mark.parametrize("call", BESIDE_A_COLUMN.values(), ids=BESIDE_A_COLUMN)
@pytest.mark.parametrize("ids", IDS.values(), ids=IDS)
def test_columns_are_matched_by_their_ids(call, ids):
    x, v = labelled(X, ids), labelled(V, ids).iloc[SHUFFLE]
    for other in (v, v.to_dict(), v.rename(index=str), V, pl.Series(V)):
        assert_allclose(call(x, other), call(X, V))
    for other in (v.iloc[1:], v.rename(index="P-{}".format), pd.concat([v, v.iloc[:1]])):
        with pytest.raises(lk.InputError, match=r"do not match|some repeat"):
            call(x, other)


def test_row_numbers_in_another_order_are_not_matched_with_rows_that_have_none():
    frame = pd.DataFrame({"x": X, "y": Y, "v": V}).iloc[SHUFFLE]
    studies = lk.from_estimates(frame["y"].to_numpy(), 1)
    for call in (
        lambda: lk.evidence("y ~ x", pl.from_pandas(frame), model=sm.WLS, weights=frame["v"]),
        lambda: lk.scan("y ~ feature", pl.from_pandas(frame), features=frame[["v"]]),
        lambda: studies.pool("~ x", frame),
    ):
        with pytest.raises(lk.InputError, match="either order could be meant"):
            call()
    with pytest.raises(lk.InputError, match="has 12 rows, and needs one for each of 11"):
        lk.from_estimates(Y[1:], 1).pool("~ x", frame.sort_index())
    by_label = lk.from_estimates(pd.Series(Y), 1).pool("~ x", frame, heterogeneity=False)
    assert_allclose(by_label.params, np.polyfit(X, Y, 1)[::-1])


def test_the_arguments_of_fusion_are_matched_by_label():
    res, groups = lk.from_estimates(labelled(2 * Y, IDS["numbers"]), 1), [*"aab"] * 4
    log_g = pd.Series(-np.arange(N + 1.0))
    for name, plain, reordered in (
        ("groups", groups, labelled(groups, IDS["numbers"]).iloc[SHUFFLE]),
        ("count_loglike", log_g.to_numpy(), log_g[::-1]),
    ):
        one, other = (res.fuse(**{name: given}).feature_table() for given in (plain, reordered))
        assert_allclose(one["log_w"], other["log_w"])
    with pytest.raises(lk.InputError, match="do not match"):
        res.fuse(groups=labelled(groups, IDS["text"]))


def test_the_count_of_rows_is_no_id():
    sites = lk.from_estimates(labelled(Y[:6], range(1, 7)), 1)
    with pytest.raises(lk.InputError, match="only counts the rows"):
        sites.pool("~ x", pd.DataFrame({"x": X}))
    with pytest.raises(lk.InputError, match="have no labels"):
        sites.pool("~ x", {"x": X[:6]})


def test_numbered_studies_do_not_pass_over_a_column_of_other_ids():
    studies = lk.from_estimates(labelled(Y, IDS["from 0"]), 1)
    with pytest.raises(lk.InputError, match="'trial' in the data seems to hold ids"):
        studies.pool("~ x", pd.DataFrame({"trial": 501 + SHUFFLE, "x": X}))


def test_the_column_with_most_of_the_ids_is_used():
    ids = IDS["text"]
    data = pl.DataFrame({"sire": [None, *ids[:-1]], "calf": ids, "tag": ids, "y": Y})
    res = lk.scan("y ~ feature", data, features=pd.Series(X, ids).iloc[SHUFFLE])
    assert_allclose(res.params, np.polyfit(X, Y, 1)[0])


def test_a_matrix_of_weights_is_matched_with_the_data_if_the_features_have_no_ids():
    def params(data, weights):
        return lk.scan("feature ~ x", data, features=twice(Y), model=sm.WLS, weights=weights).params

    for data in tables(IDS["text"]):
        weights = twice(labelled(V, IDS["text"])).iloc[SHUFFLE]
        assert_allclose(params(data, weights), params({"x": X}, twice(V)))


def test_an_array_is_not_matched_with_two_orders():
    x, v = pd.Series(X), pd.Series(V).iloc[SHUFFLE]
    with pytest.raises(lk.InputError, match="could follow either"):
        lk.evidence("y ~ x + v", {"v": v, "x": x, "y": Y})
    with pytest.raises(lk.InputError, match="could follow either"):
        lk.from_estimates(Y, v, df_resid=x**2)


def test_a_value_for_each_site_is_looked_up():
    data = pd.DataFrame({"site": SHUFFLE % 3, "x": X, "y": Y})
    weights = pd.Series([3.0, 1, 2], pd.Index([2, 0, 1], name="site"))
    by_site, by_row = (
        lk.evidence("y ~ x", data, model=sm.WLS, weights=w) for w in (weights, data["site"] + 1)
    )
    assert_allclose(by_site.params, by_row.params)


def test_new_rows_of_a_matrix_are_matched_by_name():
    exog = pd.DataFrame({"const": 1.0, "age": X, "dose": V})
    fit, new = sm.OLS(Y, exog).fit(), exog[["dose", "const", "age"]]
    res = lk.evidence(fit)
    for rows in (new, pl.from_pandas(new), new.to_dict("list"), new.to_records(), exog.to_numpy()):
        assert_allclose(res.predict(rows), fit.fittedvalues)
    for row in (new.iloc[0], new.iloc[0].to_dict(), pd.Series(exog.iloc[0].to_numpy())):
        assert_allclose(res.predict(row), fit.fittedvalues[:1])
    with pytest.raises(lk.InputError, match="no value for the labels 'age'"):
        res.predict(new.rename(columns={"age": "Age"}))
    unnamed = lk.evidence(sm.OLS(Y, exog.to_numpy()))
    assert_allclose(unnamed.predict(exog), fit.fittedvalues)


def test_the_inflation_of_new_rows_is_matched_by_label():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(80, 2)), columns=["x", "z"]).assign(const=1.0)
    data["y"] = rng.poisson(4, 80) * (data["z"] + rng.normal(size=80) > 0)
    inflation = data[["const", "z"]]
    res = lk.evidence("y ~ x", data, model=sm.ZeroInflatedPoisson, exog_infl=inflation)
    assert_allclose(res.predict(data[:5], exog_infl=inflation[::-1]), res.predict()[:5])
    assert_allclose(res.predict(pl.from_pandas(data[:5])), res.predict()[:5])


@pytest.mark.parametrize(
    ("column", "is_refused"),
    [
        ({"IID": [*range(500, 1600, 100), 500]}, True),
        ({"who": range(N, 0, -1)}, True),
        ({"who": range(5001, 5001 + N)}, True),
        ({"who": [f"S_{i}" for i in range(N)]}, True),
        ({"row": range(N)}, False),
        ({"reads": 1000 * SHUFFLE + 70_001}, False),
        ({"batch": [*"abc"] * 4}, False),
    ],
)
def test_only_a_table_without_ids_goes_by_position(column, is_refused):
    data, features = pl.DataFrame({"y": Y} | column), pd.DataFrame({"a": X}, IDS["text"])
    if is_refused:
        with pytest.raises(lk.InputError, match="seems to hold ids"):
            lk.scan("y ~ feature", data, features=features)
    else:
        res = lk.scan("y ~ feature", data, features=features)
        assert_allclose(res.params, np.polyfit(X, Y, 1)[0])


def test_ids_among_the_features_are_not_ignored():
    data = pl.DataFrame({"id": IDS["from 1"], "y": Y})
    with pytest.raises(lk.InputError, match=r"set_index\('id'\)"):
        lk.scan("y ~ feature", data, features=pl.DataFrame({"id": IDS["numbers"], "a": X}))


FAMILIES = pd.MultiIndex.from_product([map(str, range(1, 11)), [*"12"]], names=["fid", "iid"])


@pytest.mark.parametrize("names", [("family_id", "person_id"), ("famid", "pid"), ("fam", "ind")])
def test_parts_of_an_id_under_other_names_never_give_way_to_positions(names):
    x, y = np.random.default_rng(1).normal(size=(2, 20))
    features, (family, member) = pd.DataFrame({"a": x}, FAMILIES), names
    data = pl.DataFrame({family: np.arange(20) // 2 + 1, member: [1, 2] * 10, "y": y})
    sexes = pl.DataFrame({"sex": [2, 2, 1, 1] * 5, "y": y})
    for table in (data, data.to_pandas(), data.reverse().rename({family: "fid", member: "iid"})):
        res = lk.scan("y ~ feature", table, features=features)
        assert_allclose(res.params, np.polyfit(x, y, 1)[0])
    res = lk.scan("y ~ feature + sex", sexes, features=features, term="feature")
    assert_allclose(res.params, np.linalg.lstsq(np.c_[x, sexes["sex"], x**0], y)[0][0])
    for formula, table in (
        ("y ~ feature", data.reverse()),
        ("y ~ feature", data[np.arange(20) ^ 1]),
        ("y ~ feature", data.reverse().drop(member)),
        ("y ~ feature", data.reverse().select("y", pl.format("F{}", family).alias(family))),
        (f"y ~ feature + C({family}) + {member}", data.reverse()),
    ):
        with pytest.raises(lk.InputError, match=f"the parts 'fid', 'iid'.* in '{family}'"):
            lk.scan(formula, table, features=features, term="feature")


@pytest.mark.parametrize(
    ("labels", "column", "is_refused"),
    [
        (range(5, 17), {"id": [f"p{i}" for i in range(5, 17)]}, False),
        (range(5, 17), {"id": [*"qwertyuiopas"]}, False),
        (range(5, 17), {"id": [f"A{7919 * (i + 1)}" for i in SHUFFLE]}, False),
        (range(5, 17), {"id": range(1005, 1017)}, False),
        (range(5, 17), {"id": [f"p{i + 5}" for i in SHUFFLE]}, True),
        (range(5, 17), {"id": [f"p{i}" for i in range(6, 18)]}, True),
        (range(5, 17), {"id": 1005 + SHUFFLE}, True),
        (IDS["numbers"], {"id": [f"p{i}" for i in IDS["numbers"]]}, False),
        (IDS["numbers"], {"id": [*"qwertyuiopas"]}, True),
        (IDS["text"], {"age": range(20, 32)}, False),
        (IDS["text"], {"weight_kg": 60 + SHUFFLE}, False),
        (IDS["text"], {"age": SHUFFLE}, True),
        (IDS["text"], {"score_id": 60 + SHUFFLE}, True),
    ],
)
def test_positions_serve_where_no_ids_could_contradict_them(labels, column, is_refused):
    data, x = pl.DataFrame({"y": Y} | column), pd.Series(X, labels)
    for call in (
        lambda: lk.scan("y ~ feature", data, features=x.to_frame("a")),
        lambda x=x: lk.evidence("y ~ x", data),
    ):
        if is_refused:
            with pytest.raises(lk.InputError, match=r"seems to hold ids.*drop '\w+' or pass an"):
                call()
        else:
            assert_allclose(call().params.iloc[-1], np.polyfit(X, Y, 1)[0])
