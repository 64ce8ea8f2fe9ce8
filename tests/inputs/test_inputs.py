"""Data as people hold it gives the same numbers as a clean frame, or an error that says why."""

import pickle
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import patsy
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm
import statsmodels.formula
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from oracles import hushed, outcomes

import likelihoodist as lk


@pytest.fixture(scope="module")
def data():
    return outcomes()


@pytest.mark.parametrize(
    "right",
    [
        "x * f * flag",
        "0 + f:flag + x",
        "C(g, Sum) + I(x**2)",
        "C(f, Treatment('b')):x",
        "bs(x, df=4):f",
        "center(z) + np.log(t)",
        "C(f, Poly, levels=['c', 'a', 'b'])",
        "Q('x') + f / z",
        "cr(x, df=3) - 1",
    ],
)
def test_designs_are_patsys(data, right):
    fit = smf.ols(f"y ~ {right}", data)
    res = lk.evidence(f"y ~ {right}", data)
    assert list(res.params.index) == fit.exog_names
    assert_allclose(res.model.exog, patsy.dmatrix(right, data), atol=1e-14)
    with hushed():
        fitted = fit.fit()
    for own in (res, pickle.loads(pickle.dumps(lk.evidence(fitted)))):
        assert_allclose(own.predict(data[:5]), fitted.fittedvalues[:5])


HOLDERS = {
    "nullable": lambda d: d.convert_dtypes(),
    "arrow": lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
    "object": lambda d: d.astype(object),
    "decimal": lambda d: d.assign(x=d["x"].map(Decimal)),
    "narrow": lambda d: d.astype({"g": np.int8, "case": np.uint8}),
    "category": lambda d: d.astype({"f": "category"}),
    "polars": pl.from_pandas,
    "polars categorical": lambda d: pl.from_pandas(d).with_columns(
        pl.col("f").cast(pl.Categorical)
    ),
    "arrow table": lambda d: pa.Table.from_pandas(d),
    "dict": lambda d: d.to_dict("list"),
    "repeated labels": lambda d: d.set_axis([0] * len(d)),
}


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
def test_any_table_gives_the_same_numbers(data, hold, gaps):
    rows, clean = data.copy(), data
    if gaps:
        for row, name in enumerate(["x", "f", "flag", "count", "t"]):
            rows[name] = (
                rows[name]
                .astype(object if name == "flag" else rows[name].dtype)
                .mask(rows.index == row)
            )
        clean = data[5:]
    formula = "count ~ x + f + flag + I(g**3) + C(case)"
    res, expected = (
        lk.evidence(formula, table, model=sm.Poisson, exposure="t") for table in (hold(rows), clean)
    )
    pd.testing.assert_series_equal(res.params, expected.params)
    assert_allclose(res.predict(hold(data))[5:], expected.predict(data)[5:])


@pytest.mark.parametrize("values", [(False, True), ("no", "yes"), (0.0, 1.0)])
@pytest.mark.parametrize(
    "options", [{"model": sm.Logit}, {"model": sm.GLM, "family": sm.families.Binomial()}]
)
def test_the_second_level_is_the_event(data, values, options):
    rows = data.assign(case=np.array(values)[data["case"]])
    expected = smf.logit("case ~ x", data).fit(disp=0).params
    assert_allclose(lk.evidence("case ~ x", rows, **options).params, expected)
    reverse = rows.assign(case=pd.Categorical(rows["case"], values[::-1]))
    assert_allclose(lk.evidence("case ~ x", reverse, **options).params, -expected)


def test_a_fit_with_flipped_signs_is_turned_round(data):
    fit = smf.glm("flag ~ x", data, family=sm.families.Binomial()).fit()
    with pytest.warns(lk.EvidenceWarning, match="signs differ"):
        res = lk.evidence(fit)
    assert_allclose(res.params, -fit.params)
    assert "The event is flag = True" in str(res.summary())


def test_missing_rows_are_dropped_once(data):
    rows = data.assign(z=data["z"].mask(data.index < 20))
    res = lk.evidence("case ~ x + I(z > 0) + center(z)", rows, model=sm.Logit)
    expected = lk.evidence("case ~ x + I(z > 0) + center(z)", data[20:], model=sm.Logit)
    pd.testing.assert_frame_equal(res.feature_table(), expected.feature_table())
    assert "Dropped 20 rows" in str(res.summary())
    assert lk.evidence("y ~ z.fillna(0) + z.isna()", rows).nobs == 60
    assert lk.evidence("y ~ np.log(x)", data).nobs == (data["x"] > 0).sum()


def test_lags_are_taken_before_rows_are_dropped(data):
    rows = data.assign(y=data["y"].mask(data.index == 9))
    assert_allclose(
        lk.evidence("y ~ x.shift(1)", rows).params, smf.ols("y ~ x.shift(1)", rows).fit().params
    )


def test_series_are_aligned_by_label(data):
    expected = lk.evidence("count ~ x + z", data, model=sm.Poisson, exposure="t").support_int()
    shuffled = data.sample(frac=1, random_state=0)
    outside = shuffled["z"]  # noqa: F841
    assert_allclose(
        lk.evidence(
            "count ~ x + outside", data, model=sm.Poisson, exposure=shuffled["t"]
        ).support_int(),
        expected,
    )
    with pytest.raises(lk.InputError, match="no value for the labels '0'"):
        lk.evidence("count ~ x", data, model=sm.Poisson, exposure=data["t"][1:])
    with pytest.raises(lk.InputError, match="60 rows"):
        lk.evidence("count ~ x", data, model=sm.Poisson, exposure=np.ones(59))


@pytest.mark.parametrize(
    ("change", "value"),
    [
        (lambda x: x.round(1).astype(str).str.replace(".", ","), "0,1"),
        (lambda x: (100 * x).astype(int).astype(str) + "%", "12%"),
        (lambda x: x.astype(object).mask(x.index == 7, "n/a"), "n/a"),
        (lambda x: x.astype(str).mask(x.index > 9, "n/a"), "n/a"),
        (lambda x: x.round(2).astype(str), "0.13"),
    ],
)
@pytest.mark.parametrize("formula", ["y ~ x", "x ~ y", "y ~ np.exp(x)", "y ~ I(x * 2)"])
def test_numbers_stored_as_text_are_refused(data, change, value, formula):
    with pytest.raises(lk.InputError, match=f"'x' holds numbers stored as text.*'{value}'"):
        lk.evidence(formula, data.assign(x=change(data["x"])))


def test_digits_can_be_declared_a_factor(data):
    text = lk.evidence("y ~ C(g)", data.astype({"g": str}))
    assert text.llf == pytest.approx(lk.evidence("y ~ C(g)", data).llf)


def test_names_that_clash(data):
    rows = data.assign(C=data["x"], np=data["z"]).rename(columns={"t": "odd name"})
    res = lk.evidence("y ~ C + C(g) + Q('odd name') + np", rows)
    assert_allclose(res.params, lk.evidence("y ~ x + C(g) + t + z", data).params)
    with pytest.raises(lk.InputError, match="'C' is both a function and a column"):
        lk.evidence("y ~ C(C)", rows)
    for name in ("formula", "model", "options", "adapter"):  # None of ours may leak in.
        with pytest.raises(lk.InputError, match=f"No column or variable '{name}'"):
            lk.evidence(f"y ~ {name}", data)


@pytest.mark.parametrize(
    ("formula", "change", "message"),
    [
        ("y ~ flg", {}, "Did you mean 'flag'"),
        ("y ~ (x", {}, "Cannot read the formula"),
        ("y ~ x:(1 | g)", {}, "parentheses of its own"),
        ("y ~ I(g^2)", {}, "not a power"),
        ("y ~ x", {"x": [f"{n} lb" for n in range(60)]}, "stored as text"),
        ("x + z", {}, "needs a response"),
        ("y ~ np.log(case)", {}, "not finite"),
        ("y ~ x", {"x": np.nan}, "No row"),
        ("y ~ x", {"x": pd.period_range("2020", periods=60)}, "neither real numbers nor labels"),
    ],
)
def test_bad_tables_are_explained(data, formula, change, message):
    with pytest.raises(lk.InputError, match=message):
        lk.evidence(formula, data.assign(**change))


def test_later_changes_to_the_data_change_nothing(data):
    rows, exposure = data.astype({"count": float}), data["t"].to_numpy().copy()
    res = lk.evidence("count ~ x", rows, model=sm.Poisson, exposure=exposure)
    expected = lk.evidence("count ~ x", data, model=sm.Poisson, exposure="t")
    rows.loc[:, ["count", "x"]], exposure[:] = 1.0, 1.0
    assert_allclose(res.support_int(), expected.support_int())
    assert_allclose(res.predict(), expected.predict())


def test_models_from_arrays_have_a_feature_for_each_column(data):
    design = sm.add_constant(data[["x", "z"]].to_numpy())
    res = lk.evidence(sm.Logit(data["case"].to_numpy(), design))
    assert list(res.feature_table().index) == ["x1", "x2"]
    assert_allclose(res.predict(design[:2]), res.predict()[:2])
    with pytest.raises(lk.InputError, match="missing='drop'"):
        lk.evidence(sm.OLS(data["y"].mask(data.index == 3), design))


@pytest.mark.slow
def test_results_travel_to_another_process(data):
    def curvature(values):
        return np.tanh(values / width)

    width = 2
    res = lk.evidence("case ~ curvature(x) + bs(z, df=3) + f", data, model=sm.Logit)
    profile = res.profile(lambda b: b["curvature(x)"] * width)
    script = (
        "import pickle, sys; res, fused, profile, rows = pickle.load(sys.stdin.buffer);answers = "
        "res.predict(rows), fused.weigh('curvature(x) > 1').log, profile.support_int(), "
        "res.model.exog;pickle.dump(answers, sys.stdout.buffer)"
    )
    sent = pickle.dumps((res, res.fuse(), profile, data[:3]))
    answers = pickle.loads(
        subprocess.run(
            [sys.executable, "-c", script], input=sent, capture_output=True, check=True
        ).stdout
    )
    expected = (
        res.predict(data[:3]),
        res.fuse().weigh("curvature(x) > 1").log,
        profile.support_int(),
        res.model.exog,
    )
    for there, here in zip(answers, expected, strict=True):
        assert_allclose(there, here)


def test_declared_levels_set_the_reference(data):
    expected = lk.evidence("y ~ f", data.astype({"f": pd.CategoricalDtype(list("cab"))})).params
    arrow = pa.DictionaryArray.from_arrays(data["f"].map("cab".index).to_numpy(), list("cab"))
    tables = [
        pl.from_pandas(data).with_columns(pl.col("f").cast(pl.Enum(list("cab")))),
        data.assign(f=pd.arrays.ArrowExtensionArray(arrow)),
        pa.table({"y": data["y"], "f": arrow}),
    ]
    for table in tables:
        pd.testing.assert_series_equal(lk.evidence("y ~ f", table).params, expected)


def test_a_fit_made_by_formulaic(data, monkeypatch):
    if not hasattr(statsmodels.formula, "options"):
        pytest.skip("This statsmodels has patsy alone")
    monkeypatch.setattr(statsmodels.formula.options, "formula_engine", "formulaic")
    fit = smf.ols("y ~ x * f + np.log(t)", data).fit()
    res = pickle.loads(pickle.dumps(lk.evidence(fit)))
    expected = lk.evidence("y ~ x * f + np.log(t)", data).feature_table()
    assert_allclose(res.feature_table().loc[expected.index, "log_w"], expected["log_w"])
    assert_allclose(res.predict(data[:3]), fit.predict(data[:3]))
    day = pd.date_range("2024-03-01", periods=60, freq="7h", tz="Asia/Tokyo")
    fit = smf.ols("y ~ I(day.dt.hour)", data.assign(day=day)).fit()
    assert_allclose(lk.evidence(fit).predict({"day": day.tz_convert("UTC")}), fit.fittedvalues)
