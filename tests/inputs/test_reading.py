"""Columns that could be misread: each gives the numbers of its plain form, or a clear error."""

import datetime
import pickle
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from oracles import outcomes
from statsmodels.othermod.betareg import BetaModel

import likelihoodist as lk

DATA = outcomes()
DAYS = 18_000.0 + 7 * DATA["count"] + np.arange(60)
DATES = pd.to_datetime(DAYS, unit="D")


def assert_same(res, expected):
    assert_allclose(res.params, expected.params, rtol=1e-7)
    assert res.llf == pytest.approx(expected.llf, rel=1e-9)


@pytest.mark.parametrize(
    "right", ["other.z", "other['z']", "np.where(other.z > 0, 1, 0)", "center(other.z)"]
)
def test_a_frame_in_a_formula_is_aligned_by_label(right):
    rows = DATA.assign(z=DATA["z"].mask(DATA.index == 3), x=DATA["x"].mask(DATA.index == 8))
    other = rows.sample(frac=1, random_state=0).assign(unused=np.nan)  # noqa: F841
    plain = right.replace("other.z", "z").replace("other['z']", "z")
    assert_same(lk.evidence(f"y ~ x + {right}", rows), lk.evidence(f"y ~ x + {plain}", rows))
    res = lk.scan(f"y ~ {right}", rows, by="flag")
    assert_allclose(res.params, lk.scan(f"y ~ {plain}", rows, by="flag").params)


def test_rows_that_cannot_be_matched_are_refused():
    tables = {"other": DATA[::-1]}
    with pytest.raises(lk.InputError, match="another order"):
        lk.evidence("y ~ tables['other'].x", DATA)
    tables["named"] = DATA.rename(index="p{}".format)
    with pytest.raises(lk.InputError, match="other labels than the data"):
        lk.evidence("y ~ tables['named'].x", DATA)
    keyed = DATA.assign(who=tables["named"].index[::-1])
    looked_up = lk.evidence("y ~ tables['named'].x[who]", keyed)
    assert_same(looked_up, lk.evidence("y ~ x", DATA.assign(x=DATA["x"].to_numpy()[::-1])))
    dose = DATA["x"].to_numpy()
    res = lk.evidence("y ~ dose", DATA)
    assert_allclose(res.predict({"dose": dose[::-1]}), res.predict()[::-1])
    with pytest.raises(lk.InputError, match="'dose' from outside the data"):
        res.predict(DATA[::-1])


@pytest.mark.parametrize(
    ("slip", "message"),
    [("A", "only by case"), ("a ", "outer spaces"), ("", "blank"), ("  ", "blank")],
)
def test_slips_of_typing_are_no_levels_or_groups(slip, message):
    rows = DATA.assign(f=DATA["f"].astype(object).mask(DATA.index == 5, slip))
    calls = [
        lambda: lk.evidence("y ~ f", rows),
        lambda: lk.evidence("y ~ f", rows.astype({"f": "category"})),
        lambda: lk.evidence("f ~ x", rows, model=sm.MNLogit),
        lambda: lk.evidence("y ~ x", rows, model=sm.MixedLM, groups="f"),
        lambda: lk.evidence("y ~ x", rows, cov_type="cluster", cov_kwds={"groups": rows["f"]}),
        lambda: lk.evidence(smf.ols("y ~ f", rows)),
        lambda: lk.evidence(smf.mixedlm("y ~ x", rows, groups="f")),
        lambda: lk.scan("y ~ x", rows, by=["flag", "f"]),
    ]
    for call in calls:
        with pytest.raises(lk.InputError, match=message):
            call()
    assert len(lk.evidence("y ~ C(f)", rows).params) == 4
    assert set(lk.scan("y ~ x", rows, by="C(f)").params.index) == {*"abc", slip}
    declared, coded = (
        lk.evidence("t ~ x", pl.from_pandas(rows), model=sm.PHReg, strata=strata)
        for strata in ("C(f)", pd.factorize(rows["f"])[0])
    )
    assert_same(declared, coded)


@pytest.mark.parametrize(
    "style", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d%b%Y", "%B %d, %Y", "%Y-%m-%dT%H:%M:%SZ"]
)
def test_dates_in_text_are_no_levels(style):
    rows = DATA.assign(day=DATES[DATA["g"]].dt.strftime(style).to_numpy())
    with pytest.raises(lk.InputError, match=r"'day' holds dates stored as text.*to_datetime"):
        lk.evidence("y ~ day", rows)
    assert lk.evidence("y ~ C(day)", rows).llf == pytest.approx(lk.evidence("y ~ C(g)", rows).llf)


def test_dates_can_be_declared_levels():
    rows, expected = DATA.assign(day=DATES[DATA["g"]].to_numpy()), lk.evidence("y ~ C(g)", DATA)
    for formula, table in (("y ~ C(day)", rows), ("y ~ day", rows.astype({"day": "category"}))):
        assert_allclose(lk.evidence(formula, table).predict(rows), expected.predict())


def test_a_word_among_dates_is_refused():
    with pytest.raises(lk.InputError, match="dates stored as text"):
        lk.evidence("y ~ day", DATA.assign(day=DATES.astype(object).mask(DATA.index == 3, "n/a")))


def test_ordinary_labels_are_levels():
    for labels in (
        ["May", "June", "July"],
        ["18-24", "25-34", "35-44"],
        ["T1", "T2", "T3"],
        ["<5", "5-10", ">10"],
        ["0", "1", "2+"],
        ["2001-02", "2002-03", "2003-04"],
    ):
        rows = DATA.assign(f=DATA["f"].map(dict(zip("abc", labels, strict=True))))
        assert lk.evidence("y ~ f", rows).llf == pytest.approx(lk.evidence("y ~ f", DATA).llf)


@pytest.mark.parametrize("labels", [["<0.5", "0.7", "1.2"], ["<5", "7", "12"]])
def test_measurements_beside_a_limit_of_detection_are_no_levels(labels):
    with pytest.raises(lk.InputError, match="numbers stored as text"):
        lk.evidence("y ~ f", DATA.assign(f=labels * 20))


@pytest.mark.parametrize(
    "left", ["t - x", "t + (x - t)", "t / x", "-t", "1 - t", "t**2", "2 * t", "t + 1", "t + t"]
)
def test_operators_on_the_left_point_to_arithmetic(left):
    curve = {"model": lk.models.Nonlinear, "start": {"a": 1}}
    for call in (
        lambda: lk.evidence(f"{left} ~ z", DATA, model=sm.GLM, family=sm.families.Binomial()),
        lambda: lk.evidence(f"{left} ~ z + (1 | g)", DATA),
        lambda: lk.evidence(f"{left} ~ a * z", DATA, **curve),
        lambda: lk.scan(f"{left} ~ z", DATA, by="flag"),
        lambda: lk.scan(f"{left} ~ feature", DATA, features=DATA[["z"]]),
        lambda: lk.from_estimates(DATA["y"], 1).pool(f"{left} ~ z", DATA),
    ):
        with pytest.raises(lk.InputError, match=re.escape(f"Write I({left})")):
            call()


def test_a_fit_of_a_difference_that_was_never_taken_is_refused():
    with pytest.raises(lk.InputError, match=r"I\(t - x\)"):
        lk.evidence(smf.ols("t - x ~ z", DATA).fit())


@pytest.mark.parametrize(
    "code",
    ["np.log(t, 2)", "np.log(t, z)", "expit(t, z)", "np.maximum(x, t, z)", "np.exp(t, out=z)"],
)
def test_an_argument_is_never_taken_for_the_output(code):
    from scipy.special import expit  # noqa: F401

    with pytest.raises(lk.InputError, match="would write its answer"):
        lk.evidence(f"y ~ {code}", DATA)
    with pytest.raises(lk.InputError, match="would write its answer"):
        lk.scan(f"y ~ {code}", DATA, by="flag")


def test_a_function_cannot_change_the_data():
    def doubled(values):
        values *= 2
        return values

    rows = DATA.copy()
    assert_same(lk.evidence("y ~ doubled(x)", rows), lk.evidence("y ~ I(2 * x)", DATA))
    assert rows.equals(DATA)


@pytest.mark.parametrize(
    "code",
    [
        "np.power(v, 3)",
        "np.log(np.square(np.square(v)))",
        "center(v.pow(3))",
        "cubed(v)",
        "I(v**3 > 2e19)",
        "C(v * v * v > 2e19)",
        "np.power(v, -1)",
        "I(small + small)",
    ],
)
def test_whole_numbers_do_not_overflow(code):
    def cubed(values):
        return values**3

    rows, small = DATA.assign(v=100_000 * np.arange(1, 61)), np.arange(60, 120, dtype=np.int8)
    res = lk.evidence(f"y ~ {code}", rows)
    rows, small = rows.astype({"v": float}), small.astype(float)
    assert_same(res, lk.evidence(f"y ~ {code}", rows))


def test_whole_numbers_stay_whole_where_that_matters():
    table = np.sqrt(np.arange(60))
    rows = DATA.assign(code=10 + DATA["g"], big=2**60 + DATA["g"], other=DATA["x"] > 0)
    for code, expected in {
        "table[g]": table[DATA["g"]],
        "I(big % 2)": DATA["g"] % 2,
        "code.astype(str).str[-1].astype(int)": DATA["g"] % 10,
        "I(flag + other)": DATA["flag"].astype(int) + rows["other"],
    }.items():
        assert_same(lk.evidence(f"y ~ {code}", rows), lk.evidence("y ~ x", rows.assign(x=expected)))
    with pytest.raises(lk.InputError, match="compute it beforehand"):
        lk.evidence("y ~ I(big - 2**60)", rows)
    assert "C(g // 2)[T.1]" in lk.evidence("y ~ C(g // 2)", rows).params


def test_a_fit_is_read_as_it_was_stored():
    rows = DATA.copy()
    fit = smf.ols("y ~ standardize(x) + bs(z, df=4) + f", rows).fit()
    rows["x"] *= 10
    del rows["z"]
    res = pickle.loads(pickle.dumps(lk.evidence(fit)))
    assert_allclose(res.predict(DATA[:9]), fit.fittedvalues[:9])

    for position in (0, 3):
        exog = sm.add_constant(DATA[["x", "z"]])
        fit = sm.Logit(DATA["case"], exog).fit(disp=0)
        assert len(fit.params) == 3
        exog.insert(position, "t", DATA["t"])
        res = lk.evidence(fit)
        assert list(res.params.index) == ["const", "x", "z"]
        assert res.llf == pytest.approx(fit.llf)
    del exog["t"], exog["z"]
    with pytest.raises(lk.InputError, match="has since lost"):
        lk.evidence(fit)


@pytest.mark.parametrize("build", [smf.ols, smf.wls, smf.glm, smf.poisson])
def test_removed_data_are_named(build):
    fit = build("count ~ x", DATA).fit()
    fit.remove_data()
    with pytest.raises(lk.InputError, match="remove_data"):
        lk.evidence(fit)


DATE_HOLDERS = {
    "pandas": lambda d: d,
    "seconds": lambda d: d.astype({"day": "datetime64[s]"}),
    "zoned": lambda d: d.assign(day=d["day"].dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")),
    "objects": lambda d: d.assign(day=d["day"].dt.date),
    "arrow": lambda d: d.astype({"day": pd.ArrowDtype(pa.timestamp("s"))}),
    "lazy": lambda d: pl.from_pandas(d).lazy().with_columns(pl.col("day").cast(pl.Date)),
}


@pytest.mark.parametrize("hold", DATE_HOLDERS.values(), ids=DATE_HOLDERS)
def test_a_date_has_a_slope_per_day(hold):
    dated, plain = (DATA.assign(day=days.mask(DATA.index == 2)) for days in (DATES, DAYS))
    for right in ("day", "center(day)", "bs(day, df=3)"):
        res, expected = lk.evidence(f"y ~ {right}", hold(dated)), lk.evidence(f"y ~ {right}", plain)
        assert_same(res, expected)
        assert_allclose(res.predict(hold(dated[3:9])), expected.predict(plain[3:9]))
    assert "days since 1970-01-01" in str(res.summary())


def test_dates_in_expressions_and_new_rows():
    rows = DATA.assign(day=DATES, end=DATES + pd.to_timedelta(DATA["t"], "D"))
    for code, expected in {
        "I(end - day)": DATA["t"],
        "I(day.dt.year**3)": DATES.dt.year.astype(float) ** 3,
        "np.log((end - day) / pd.Timedelta(days=7))": np.log(DATA["t"] / 7),
        "center(day.dt.month)": DATES.dt.month - DATES.dt.month.mean(),
    }.items():
        assert_same(lk.evidence(f"y ~ {code}", rows), lk.evidence("y ~ x", rows.assign(x=expected)))
    res = lk.evidence("y ~ day", rows)
    assert res.predict({"day": datetime.date(1970, 1, 2)}).item() == pytest.approx(res.params.sum())
    for wrong in (2020, "2020-01-01"):
        with pytest.raises(lk.InputError, match="no dates in the new rows"):
            res.predict({"day": [wrong]})
    with pytest.raises(lk.InputError, match="holds dates in the new rows"):
        lk.evidence("y ~ x", DATA).predict({"x": DATES})


def test_durations_are_days():
    plain = DATA.assign(t=DATA["t"].round(2) + 1, start=DATA["g"] / 16)
    spans = plain.assign(**{k: pd.to_timedelta(plain[k], "D") for k in ("t", "start")})
    dates = spans.assign(**{k: DATES[0] + spans[k] for k in ("t", "start")})
    cox = {"model": sm.PHReg, "status": "case", "entry": "start"}
    for rows in (spans, dates):
        assert_same(lk.evidence("t ~ x", rows, **cox), lk.evidence("t ~ x", plain, **cox))
    res, expected = (
        lk.evidence("count ~ np.log(t) + x", rows, model=sm.Poisson, exposure="t")
        for rows in (spans, plain)
    )
    assert_same(res, expected)
    assert_allclose(res.predict(spans[:4]), expected.predict(plain[:4]))
    assert_allclose(res.model.exposure, np.log(plain["t"]))
    res, expected = (
        lk.evidence("I(t.rank() / 61) ~ x", rows, model=BetaModel, exog_precision=["start"])
        for rows in (spans, plain)
    )
    assert_same(res, expected)
    with pytest.raises(lk.InputError, match="`exposure` cannot be dates"):
        lk.evidence("count ~ x", dates, model=sm.Poisson, exposure="t")


def test_masked_entries_are_missing():
    gap = DATA.index == 4

    def hide(name):
        return np.ma.masked_array(DATA[name].mask(gap, -999), gap)

    x, g = hide("x"), hide("g")  # noqa: F841
    rest, bare = DATA[~gap], DATA.drop(columns=["x", "g"])
    for formula in ("y ~ x", "y ~ I(x > 0)", "y ~ center(x)", "y ~ C(g)"):
        assert lk.evidence(formula, bare).llf == pytest.approx(lk.evidence(formula, rest).llf)
    assert_same(lk.evidence("y ~ x", {"y": DATA["y"], "x": x}), lk.evidence("y ~ x", rest))
    for option, name, model in (("weights", "t", sm.WLS), ("strata", "g", sm.PHReg)):
        assert_same(
            lk.evidence("t ~ z", DATA, model=model, **{option: hide(name)}),
            lk.evidence("t ~ z", rest, model=model, **{option: name}),
        )
    with pytest.raises(lk.InputError, match="present and finite"):
        lk.evidence(sm.OLS(hide("y"), np.ones(60)))
    for res in (
        lk.from_estimates(x, 1.0),
        lk.from_estimates(DATA["x"], hide("t")),
        lk.from_pvalues(np.ma.masked_array(np.full(60, 1e-9), gap)),
    ):
        assert (res.feature_table()["log_w"].isna() == gap).all()


def test_unusual_names():
    micro = "\N{MICRO SIGN}g"
    rows = DATA.assign(**{micro: DATA["t"], "Intercept": DATA["z"]})
    res = lk.evidence(f"y ~ {micro} + np.log({micro}) + Q('Intercept')", pl.from_pandas(rows))
    assert_same(res, lk.evidence("y ~ t + np.log(t) + z", DATA))
    assert res.weigh(f"{micro} != 0").log == pytest.approx(res.feature_table()["log_w"][micro])


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ ph.ecog", r"Q\('ph.ecog'\)"),
        ("y ~ np.log(x.max)", r"Q\('x.max'\)"),
        ("Surv(t, case) ~ x", "model=sm.PHReg with status="),
        ("y ~ x + x**2", r"I\(x\*\*2\)"),
        ("y ~ log(t)", r"np.log\(x\)"),
        ("y ~ Intercept + x", r"Q\('Intercept'\)"),
    ],
)
def test_the_next_step_is_given(formula, message):
    rows = DATA.assign(**dict.fromkeys(["ph.ecog", "x.max", "Intercept"], DATA["t"]))
    for call in (lk.evidence, lambda *given: lk.scan(*given, by="flag")):
        with pytest.raises(lk.InputError, match=message):
            call(formula, rows)


def test_hundreds_of_terms():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(700, 601))).add_prefix("x")
    res = lk.evidence("x600 ~ " + " + ".join(rows.columns[:600]) + " - 1", rows)
    assert_allclose(res.params, np.linalg.lstsq(rows.iloc[:, :600], rows["x600"])[0], atol=1e-9)


_TOO_LARGE = """
import resource
import numpy as np, pandas as pd, statsmodels.api as sm, likelihoodist as lk

rows = pd.DataFrame({"y": np.arange(200_000.0)})
rows = rows.assign(name="p" + rows.index.astype(str), a=rows.index % 90, b=rows.index % 91)
rows = rows.assign(site=rows.index % 4000, town=rows.index % 2400)
many = " + ".join(f"x{j}" for j in range(40))
wide = np.ones((57, 22_283))
lk.evidence("y ~ a", rows[:200])
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**29, used + 2**29))
for call in (
    lambda: lk.evidence("y ~ name", rows),
    lambda: lk.evidence("y ~ name", rows[:1000]),
    lambda: lk.evidence("y ~ C(a) * C(b)", rows),
    lambda: lk.evidence("y ~ C(site)", rows),
    lambda: lk.evidence("y ~ C(town)", rows),
    lambda: lk.evidence(f"y ~ ({many})**12", rows),
    lambda: lk.evidence("y ~ " + many.replace("+", "*"), rows),
    lambda: lk.evidence("y ~ a", rows[:57], model=sm.WLS, weights=wide),
):
    try:
        call()
    except lk.InputError as error:
        print(error)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="The cap on memory is Linux's")
def test_designs_that_are_too_large_are_refused_within_little_memory():
    run = subprocess.run([sys.executable, "-c", _TOO_LARGE], capture_output=True, text=True)
    expected = [
        "'name' needs 200,000 columns",
        "'name' has 1,000 levels for 1,000 rows",
        "'C(a):C(b)' needs 8,190 columns",
        "'C(site)' needs 4,000 columns of 200,000 rows",
        "too little memory for a design of 200,000 rows and 2,400 columns",
        "limit of 2,000 terms",
        "limit of 2,000 terms",
        "`weights` must have one value for each row",
    ]
    assert not run.stderr
    for part, line in zip(expected, run.stdout.splitlines(), strict=True):
        assert part in line


@pytest.mark.parametrize("formula", ["y ~ C(id)", "y ~ 1 + (1 | id)"])
def test_long_ids_are_never_merged(formula):
    ids = pd.array([10**17 + 1, 10**17 + 2, 10**17 + 100] * 4, dtype="Int64")
    data = pd.DataFrame({"id": ids, "y": np.random.default_rng(0).normal([0, 3, 6] * 4)})
    data.loc[0, "id"] = pd.NA
    with pytest.raises(lk.InputError, match="'id' has whole numbers that are too long"):
        lk.evidence(formula, data)
    as_text = lk.evidence(formula, data.astype({"id": "string"}))
    assert as_text.llf == pytest.approx(lk.evidence(formula, data.dropna()).llf)


def test_overlapping_intervals_are_labels():
    bands = pd.Series([pd.Interval(1, 3), pd.Interval(0, 2), pd.Interval(0, 5)] * 2, dtype=object)
    res = lk.evidence("y ~ band", {"band": bands, "y": [1, 4, 8, 3, 6, 10]})
    assert res.params.tolist() == pytest.approx([5, 4, -3])


@pytest.mark.parametrize(
    ("name", "labels", "are_levels"),
    [
        ("f", ["1", "2a", "2b", "3"], True),
        ("f", ["0", "1", "2", "3A", "4"], True),
        ("f", ["1", "2", "X", "Y"], True),
        ("f", [*map(str, range(1, 23)), "X", "Y", "MT"], True),
        ("chrom", ["1", "2", "X"], True),
        ("f", ["0.25 mg", "0.3 mg", "1.0 mg", "2.5 mg", "12 mg"], True),
        ("f", ["placebo", "0.6 mg", "1.2 mg", "1.8 mg"], True),
        ("f", ["1", "2", "3", "3a"], False),
        ("f", ["1", "2", "3", "X"], False),
        ("f", ["1.2 kg", "3.4 kg", "2.2 kg", "5.1 kg"], False),
        ("f", ["36,6°C", "37,1°C", "38,0°C", "36,9°C"], False),
    ],
)
def test_labels_with_numbers_are_told_from_measurements(name, labels, are_levels):
    rows = DATA.assign(**{name: np.resize(labels, 60)})
    if are_levels:
        assert_same(lk.evidence(f"y ~ {name}", rows), lk.evidence(f"y ~ C({name})", rows))
    else:
        with pytest.raises(lk.InputError, match="numbers stored as text"):
            lk.evidence(f"y ~ {name}", rows)


@pytest.mark.parametrize("right", ["day", "day.dt.hour", "C(day.dt.day_of_week)", "center(day)"])
@pytest.mark.parametrize("zone", ["Asia/Tokyo", "America/New_York"])
def test_new_dates_are_read_in_the_zone_of_the_data(right, zone):
    day = pd.Series(pd.date_range("2024-03-01", periods=60, freq="7h", tz=zone))
    rows, naive = DATA.assign(day=day), DATA.assign(day=day.dt.tz_localize(None))
    utc = rows.assign(day=day.dt.tz_convert("UTC"))
    fits = [lk.evidence(f"y ~ {right}", rows), lk.evidence(f"y ~ {right}", DATA)]
    if ".dt." in right:
        fits.append(lk.evidence(smf.ols(f"y ~ {right}", rows)))
    for res in fits:
        for new in (utc, pl.from_pandas(utc), utc.convert_dtypes(dtype_backend="pyarrow")):
            assert_allclose(res.predict(new), res.predict())
        with pytest.raises(lk.InputError, match=f"none in the new rows.*tz_localize.'{zone}'"):
            res.predict(naive)
    with pytest.raises(lk.InputError, match="none in the model's"):
        lk.evidence(f"y ~ {right}", naive).predict(rows)
