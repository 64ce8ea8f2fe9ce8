"""The same data, in any container or spelling, give the same result through every entry point."""

import decimal
from functools import cache

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import likelihoodist as lk

N = 36
RNG = np.random.default_rng(0)
SHUFFLE = RNG.permutation(N)
GAP = np.arange(N) == 7
# Each column is one that some container loses: the order of levels, a time zone, or a gap.
DATA = pd.DataFrame(
    {
        "id": [f"p{i:02}" for i in range(N)],
        "site": [f"s{i % 6}" for i in range(N)],
        "x": np.where(GAP, np.nan, RNG.normal(size=N).round(3)),
        "dose": np.arange(N) // 6 + 1,
        "band": np.array(["<5", "5-10", ">10"])[RNG.permutation(N) % 3],
        "flag": RNG.permutation(N) % 2 == 0,
        "outcome": pd.Categorical.from_codes(RNG.permutation(N) % 2, ["well", "ill"]),
        "seen": pd.date_range("2024-03-01", periods=N, freq="7h", tz="Asia/Tokyo", unit="us"),
        "stay": pd.to_timedelta(RNG.integers(20, 200, N), "h").as_unit("us"),
        "y": RNG.normal(np.arange(N) % 6, 1).round(3),
        "count": RNG.poisson(5, N),
    }
)
GENES = pd.DataFrame(RNG.normal(size=(N, 3)), pd.Index(DATA["id"]), [*"abc"])


def polars(frame):
    enums = {k: pl.Enum(list(v.cat.categories)) for k, v in frame.items() if v.dtype == "category"}
    return pl.from_pandas(frame.astype(dict.fromkeys(enums, object))).cast(enums)


def arrow(frame):
    return pa.Table.from_pandas(frame, preserve_index=False)


def columns(frame, convert):
    """Convert the columns that NumPy and lists can hold without loss."""
    return {
        name: values.array if values.dtype == "category" or name == "seen" else convert(values)
        for name, values in frame.items()
    }


def masked(values):
    return np.ma.masked_array(values.fillna(-999) if values.hasnans else values, values.isna())


def as_objects(frame):
    loose = {k: v.astype(object).where(v.notna(), None) for k, v in frame.items()}
    return frame.assign(**{k: v for k, v in loose.items() if k not in ("outcome", "seen")})


def as_decimals(frame):
    floats = frame.select_dtypes(float)
    return frame.assign(**floats.map(lambda v: decimal.Decimal(str(v)), na_action="ignore"))


TABLES = {
    "nullable": lambda d: d.convert_dtypes(),
    "objects": as_objects,
    "decimals": as_decimals,
    "narrow": lambda d: d.astype(dict.fromkeys(d.select_dtypes("int64"), np.int8)),
    "arrow dtypes": lambda d: arrow(d).to_pandas(types_mapper=pd.ArrowDtype),
    "other index": lambda d: d.set_axis(100 + 3 * np.arange(len(d))),
    "polars": polars,
    "polars categoricals": lambda d: polars(d).cast({pl.String: pl.Categorical}),
    "lazy polars": lambda d: polars(d).lazy(),
    "arrow": arrow,
    "record batch": lambda d: arrow(d).to_batches()[0],
    "dask": lambda d: dd.from_pandas(d, 2),
    "dict of series": lambda d: dict(d.items()),
    "dict of lists": lambda d: columns(
        d, lambda v: v.astype(object).where(v.notna(), None).tolist()
    ),
    "dict of masked arrays": lambda d: columns(d, masked),
    "dict of polars": lambda d: polars(d).to_dict(),
    "dict of arrow": lambda d: dict(zip(d, arrow(d).columns, strict=True)),
}
COLUMNS = {
    "series": lambda v: v,
    "nullable": lambda v: v.convert_dtypes(),
    "list": lambda v: v.tolist(),
    "array": lambda v: v.to_numpy(),
    "masked": masked,
    "index": pd.Index,
    "mapping": lambda v: v.to_dict(),
    "polars": lambda v: polars(v.to_frame())[v.name],
    "arrow": lambda v: arrow(v.to_frame())[v.name],
    "dask": lambda v: dd.from_pandas(v, 2),
}


def numbers(res):
    return np.append(res.params, res.feature_table()["log_w"])


def fit_and_predict(formula, hold, **options):
    res = lk.evidence(formula, hold(DATA), **options)
    return np.append(numbers(res), res.predict(hold(DATA[5:14].reset_index(drop=True))))


def shuffled(frame):
    return frame.iloc[SHUFFLE[len(frame) > SHUFFLE]].reset_index(drop=True)


@cache
def studies():
    return lk.scan("y ~ x", DATA, by="site")


SITES = pd.DataFrame({"site": [f"s{i}" for i in range(7)], "size": [3.0, 1, 4, 1, 5, 9, 2]})
PROFILE = pd.DataFrame({"value": np.arange(-8.0, 9), "log_support": -(np.arange(-9, 8) ** 2) / 2})
OF_TABLES = {
    "linear": lambda hold: fit_and_predict("y ~ x + band + flag + seen + seen.dt.hour", hold),
    "logit": lambda hold: numbers(lk.evidence("outcome ~ x", hold(DATA), model=sm.Logit)),
    "exposure": lambda hold: fit_and_predict(
        "count ~ outcome + I(dose**4)", hold, model=sm.Poisson, exposure="stay"
    ),
    "labelled weights": lambda hold: numbers(
        lk.evidence("y ~ x", hold(DATA), model=sm.WLS, weights=GENES["a"].iloc[SHUFFLE] ** 2)
    ),
    "means": lambda hold: (
        lk.evidence("y ~ outcome + stay", hold(DATA)).marginal_means("outcome").params
    ),
    "mixed": lambda hold: lk.evidence("y ~ x + (1 | site)", hold(DATA)).params,
    "by": lambda hold: numbers(lk.scan("y ~ outcome", hold(DATA), by="flag")),
    "scan": lambda hold: numbers(
        lk.scan("feature ~ outcome + x", hold(shuffled(DATA)), features=GENES, term="outcome")
    ),
    "features": lambda hold: numbers(
        lk.scan(
            "y ~ feature", {"y": DATA["y"].array}, features=hold(DATA[["x", "dose", "outcome"]])
        )
    ),
    "matrix of weights": lambda hold: (
        lk.scan(
            "feature ~ x",
            hold(DATA),
            features=GENES.to_numpy()[:, :2],
            model=sm.WLS,
            weights=hold(DATA[["dose", "dose"]].set_axis([*"ab"], axis=1)),
        ).params
    ),
    "pool": lambda hold: (
        studies().pool("~ size", hold(shuffled(SITES)), heterogeneity=False, adjust=False).params
    ),
    "profiles": lambda hold: numbers(lk.from_profiles({"a": hold(PROFILE)})),
}
OF_COLUMNS = {
    "options": lambda hold: numbers(
        lk.evidence(
            "count ~ y",
            DATA,
            model=sm.Poisson,
            exposure=hold(DATA["stay"]),
            offset=hold(DATA["x"]),
            cov_type="cluster",
            cov_kwds={"groups": hold(DATA["site"])},
        )
    ),
    "by": lambda hold: numbers(lk.scan("y ~ x", DATA, by=hold(DATA["band"]))),
    "estimates": lambda hold: numbers(
        lk.from_estimates(hold(DATA["x"]), hold(DATA["dose"]), df_resid=hold(DATA["dose"]))
    ),
    "p-values": lambda hold: numbers(lk.from_pvalues(hold((1 / (1 + DATA["x"] ** 2)).rename("p")))),
    "fusion": lambda hold: numbers(
        lk.from_estimates(DATA["y"][:8], 1).fuse(groups=hold(DATA["flag"][:8]))
    ),
    "paired": lambda hold: numbers(lk.two_means(hold(DATA["x"]), hold(DATA["y"]), paired=True)),
    "durations": lambda hold: numbers(lk.two_means(hold(DATA["stay"][:9]), hold(DATA["stay"][9:]))),
    "correlation": lambda hold: numbers(lk.correlation(hold(DATA["x"]), hold(DATA["stay"]))),
}


@cache
def expected(call):
    return call(lambda plain: plain)


@pytest.mark.parametrize("container", TABLES)
def test_every_table_gives_the_same_result(container):
    for name, call in OF_TABLES.items():
        assert_allclose(call(TABLES[container]), expected(call), rtol=1e-6, err_msg=name)


@pytest.mark.parametrize("container", COLUMNS)
def test_every_column_gives_the_same_result(container):
    for name, call in OF_COLUMNS.items():
        assert_allclose(call(COLUMNS[container]), expected(call), rtol=1e-6, err_msg=name)


def test_the_plain_frame_gives_the_right_result():
    """This anchors the two tests above, which would pass if every container were misread alike."""
    rows = DATA.dropna()
    ill = sm.Logit(1 * (rows["outcome"] == "ill"), sm.add_constant(rows["x"])).fit(disp=0)
    assert_allclose(expected(OF_TABLES["logit"])[:2], ill.params, rtol=1e-6)
    hours = 7 * np.arange(N) % 24
    slope = lk.evidence("y ~ seen.dt.hour", polars(DATA)).params.iloc[1]
    assert slope == pytest.approx(np.polyfit(hours, DATA["y"], 1)[0])
    days = DATA["stay"].dt.total_seconds() / 86_400
    assert expected(OF_COLUMNS["durations"])[0] == pytest.approx(days[:9].mean() - days[9:].mean())
    line = np.polyfit(SITES["size"][:6], studies().params, 1, w=1 / studies().bse)
    normal = lk.from_estimates(studies().params, studies().bse)
    assert_allclose(normal.pool("~ size", shuffled(SITES), heterogeneity=False).params, line[::-1])


LONG_IDS = [None] + [10**17 + 5 * (i // 6) for i in range(1, N)]


@pytest.mark.parametrize(
    "ids",
    [
        LONG_IDS,
        pl.Series(LONG_IDS),
        pa.array(LONG_IDS),
        np.ma.masked_equal([0, *LONG_IDS[1:]], 0),
        pd.Series(LONG_IDS, dtype=float),
    ],
    ids=["list", "polars", "arrow", "masked", "floats"],
)
def test_long_ids_beside_a_gap_are_never_merged(ids):
    data = {"y": DATA["y"].to_numpy(), "x": DATA["count"].to_numpy(), "id": ids}
    for call in (
        lambda: lk.scan("y ~ x", data, by="id"),
        lambda: lk.scan("y ~ x", data, by="C(id)"),
        lambda: lk.evidence("y ~ C(id)", data),
        lambda: lk.evidence("y ~ x + (1 | id)", data),
        lambda: lk.evidence("y ~ x", DATA, cov_type="cluster", cov_kwds={"groups": ids}),
    ):
        with pytest.raises(lk.InputError, match="too long to tell apart"):
            call()


def test_a_gap_in_a_list_of_labels_is_no_label():
    sites = [np.nan, *DATA["site"][1:]]
    assert len(lk.scan("y ~ dose", DATA, by=sites).params) == 6


def test_an_enum_outside_the_data_keeps_its_order():
    state = polars(DATA)["outcome"]  # noqa: F841
    res = lk.evidence("state ~ x", DATA, model=sm.Logit)
    assert_allclose(numbers(res), expected(OF_TABLES["logit"]))


def test_durations_are_not_compared_with_numbers():
    assert "in days" in str(lk.two_means(DATA["stay"][:9], DATA["stay"][9:]).summary())
    with pytest.raises(lk.InputError, match="`x` holds durations, but `y` holds numbers"):
        lk.two_means(DATA["stay"], DATA["y"])


def test_names_can_be_an_arrow_array():
    res = lk.from_estimates({"a": 3.0, "b": 1.0, "c": 2.0}, 1)
    assert res.aggregate_table({"set": pa.array(["a", "c"])})["log_w_any"].item() == 4.5 + 2


def test_columns_that_the_formula_leaves_alone_can_hold_anything():
    plain, lists = DATA[["y", "x", "flag"]], [[0] * (i % 3) for i in range(N)]
    tables = [plain.to_dict("list") | {"tags": lists, "swapped": np.ones(N, ">f8")}]
    tables.append(polars(plain).with_columns(tags=pl.Series(lists)))
    if hasattr(pl, "Int128"):
        tables.append(polars(plain).with_columns(long=pl.Series([10**20] * N, dtype=pl.Int128)))
    for table in tables:
        assert_allclose(*(lk.scan("y ~ x", t, by="flag").params for t in (table, plain)))
