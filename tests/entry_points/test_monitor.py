"""Repeated looks: the closed form, brute force, the laws, and data as people hold them."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from every_fit import FORMULAS, result, study
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import integrate, special, stats

import likelihoodist as lk

NUMBERS = ["nobs", "estimate", "lower", "upper", "log_w"]


def trial():
    return study().assign(look=study()["g"] // 2 + 1)


def table(data, formula="y ~ t", **options):
    return lk.monitor(formula, data, **{"by": "look", "effect": 1} | options).look_table()


COX = {"formula": "time ~ t", "model": sm.PHReg, "status": "seen"}


def cut(share):
    time = trial()["time"]
    end = time.quantile(share)
    return trial().assign(time=time.clip(upper=end), seen=trial()["seen"] * (time <= end))


def as_they_stood(data, by="look"):
    return {look: data[data[by] <= look] for look in data[by].unique()}


def test_a_value_derived_by_hand():
    # The mean is 1, with variance 1/4. Averaged over N(0, 3/4) it is N(0, 1), whose density at 1
    # over that of N(0, 1/4) is exp(-1/2 + 2) / 2. That is 8 where 2 (x - 1)^2 = log(16) + 1/2.
    rows = {"y": [0, 1, 1, 2], "look": [1] * 4}
    (row,) = table(rows, "y ~ 1", effect=0.75**0.5, scale=1.0)[NUMBERS].to_numpy()
    reach = np.sqrt(np.log(4) + 0.25)
    assert_allclose(row, [4, 1, 1 - reach, 1 + reach, 1.5 - np.log(2)], atol=1e-6)


@pytest.mark.parametrize("effect", [1e-6, 0.03, 1, 1e5])
@pytest.mark.parametrize(("shift", "null"), [(-3, 0), (0, 2.5), (300, 0)])
def test_the_normal_closed_form(effect, shift, null):
    data = trial().assign(y=study()["y"] + shift)
    res = lk.monitor("y ~ 1", data, by="look", effect=effect, scale=4.0).with_null(null)
    n = np.array([20, 40, 60])
    mean, variance = data["y"].cumsum().to_numpy()[n - 1] / n, 4 / n
    fall = (np.log1p(effect**2 / variance) + (mean - null) ** 2 / (variance + effect**2)) / 2
    reach = np.sqrt(2 * variance * (np.log(20) + fall))
    expected = [n, mean, mean - reach, mean + reach, (mean - null) ** 2 / variance / 2 - fall]
    assert_allclose(res.look_table(20)[NUMBERS].T, expected, rtol=1e-8, atol=2e-6)


@pytest.mark.parametrize("n", [3, 10, 60])
@pytest.mark.parametrize(("shift", "effect"), [(0, 1), (0, 1e3), (8, 1), (50, 1), (30, 0.01)])
def test_a_t_likelihood_even_far_from_the_effects(n, shift, effect):
    y = study()["x"].to_numpy()[:n] + shift

    def ratio(x):
        return (np.sum(y**2) / np.sum((y - x) ** 2)) ** (n / 2) * stats.norm.pdf(x, 0, effect)

    cuts = np.unique([*effect * np.array([-12, -3, 0, 3, 12]), *y.mean() + np.array([-9, 0, 9])])
    total = sum(map(lambda a, b: integrate.quad(ratio, a, b, epsrel=1e-7)[0], cuts, cuts[1:]))
    found = table({"y": y, "look": 1}, "y ~ 1", effect=effect)["log_w"]
    assert_allclose(found, np.log(total), atol=1e-5)


@pytest.mark.parametrize(("events", "effect"), [(0, 0.5), (0, 20), (3, 2)])
def test_a_binomial_likelihood_even_if_separated(events, effect):
    def ratio(x):
        chances = special.expit(x) ** events * special.expit(-x) ** (10 - events)
        return 2**10 * chances * stats.norm.pdf(x, 0, effect)

    rows = {"y": np.arange(10) < events, "look": 1}
    row = table(rows, "y ~ 1", effect=effect, model=sm.Logit).iloc[0]
    total = integrate.quad(ratio, -10 * effect, 10 * effect, points=[0])[0]
    assert row["log_w"] == pytest.approx(np.log(total), abs=1e-5)
    assert (row["status"], row["lower"] == -np.inf) == (("ok", False), ("separated", True))[
        not events
    ]


@pytest.mark.parametrize("kind", list(FORMULAS))
def test_every_model_agrees_with_its_profile(kind):
    make, res = FORMULAS[kind], result(kind)
    name = next(name for name in res.params.index if name.split(":")[-1] == "t")
    data = study().assign(look=1 + (study()["period"] > 7))
    formula, options = f"{make.response} ~ {make.right}", {"term": name, "effect": 0.3}
    found = table(data, formula, **options, **make.options)
    assert_allclose(
        found["estimate"], [make(data.query("look == 1")).params[name], res.params[name]], 1e-4
    )
    profile, row = res.profile(name), found.iloc[-1]
    nodes = np.linspace(-1.5, 1.5, 31)
    average = special.logsumexp(profile(nodes), b=0.1 * stats.norm.pdf(nodes, 0, 0.3))
    assert row["log_w"] == pytest.approx(average - profile(0), abs=2e-3)
    # The weight against an end of the 1/k interval is k.
    ends = [end for end in row[["lower", "upper"]] if np.isfinite(end)]
    assert_allclose(row["log_w"] + profile(0) - profile(ends), np.log(8), atol=1e-4)


def test_the_same_null_in_other_words():
    res = lk.monitor("y ~ t + x", trial(), by="look", effect=0.7, term="t").with_null(0.4)
    other = table(trial(), "y ~ t + x", term="0.8 - 2 * t", effect=-1.4)
    assert_allclose(res.look_table()["log_w"], other["log_w"], atol=1e-6)
    assert_allclose(0.8 - 2 * res.look_table()["lower"], other["upper"], atol=1e-6)
    with pytest.raises(lk.InputError, match="one number"):
        res.with_null((-1, 1))


def test_the_same_data_in_another_form():
    data, options = trial(), {"formula": "case ~ t", "model": sm.GLM}
    options["family"] = sm.families.Binomial()
    expected = table(data, **options)
    counts = data.groupby(["look", "t", "case"]).size().reset_index(name="count")
    gaps = pd.concat([data, data.assign(look=None), data.assign(case=None)]).convert_dtypes()
    for found in (
        table(data.sample(frac=1, random_state=0), **options),
        table(pl.from_pandas(data).lazy(), **options),
        table(data.drop(columns="look"), by=data["look"][::-1], **options),
        table(counts, freq_weights="count", **options),
        table(gaps, **options),
        table(as_they_stood(data[::-1]), by=None, **options),
    ):
        assert_allclose(found[NUMBERS], expected[NUMBERS], rtol=1e-5)
        assert found.index.tolist() == [1, 2, 3]


def test_every_table_is_coded_as_the_last_is():
    data = trial().assign(arm=np.where(study()["t"], "b", "a"))
    data["outcome"] = np.where(data["case"], "yes", "no")
    orders = {"arm": ["b", "a"], "outcome": ["yes", "no"]}
    stood = {i: data.astype({k: pd.CategoricalDtype(v)}) for i, (k, v) in enumerate(orders.items())}
    found = table(
        stood | {2: pl.from_pandas(data).lazy()}, "outcome ~ arm", by=None, model=sm.Logit
    )
    assert_allclose(found[NUMBERS], found[NUMBERS].iloc[[2, 2, 2]], atol=1e-6)


def test_a_covariance_matrix_follows_its_rows():
    sigma, data = 0.3 ** np.abs(np.subtract.outer(range(60), range(60))), trial()
    first = table(data[:20], model=sm.GLS, sigma=sigma[:20, :20])
    assert_frame_equal(table(data, model=sm.GLS, sigma=sigma)[:1], first)


@pytest.mark.parametrize(
    "labels",
    [
        pd.Index([2, 10, 100.5]),
        pd.to_datetime(["2020-12-01", "2021-02-01", "2021-11-01"]),
        pd.Index(pd.to_datetime(["2020-12-01", "2021-02-01", "2021-11-01"]).date),
        pd.to_timedelta([2, 10, 100], unit="D"),
        pd.period_range("2020-11", periods=3, freq="M"),
        pd.CategoricalIndex(["low", "mid", "high"], ["no", "low", "mid", "high"], ordered=True),
        pd.CategoricalIndex([2, 10, 30], [10, 2, 30]),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_looks_are_put_in_their_true_order(labels):
    data = trial().assign(look=labels[trial()["look"] - 1])[::-1]
    res = lk.monitor("y ~ t", data, by="look", effect=1)
    assert res.look_table().index.tolist() == labels.tolist()
    assert_allclose(res.look_table()[NUMBERS], table(trial())[NUMBERS])
    assert len(res.summary().tables[1].data) == 4
    plt.close(res.plot())


@pytest.mark.parametrize(
    "labels",
    [
        ["interim 2", "interim 10", "final"],
        ["Q4 2023", "Q1 2024", "Q2 2024"],
        ["Q3 23", "Q4 23", "Q1 24"],
        ["0.25 years", "0.5 years", "1.0 years"],
    ],
)
def test_looks_in_words_keep_the_order_of_a_dict(labels):
    stood = dict(zip(labels, as_they_stood(trial()).values(), strict=True))
    assert table(stood, by=None).index.tolist() == list(stood)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (trial().assign(look="week " + trial()["look"].astype(str)), {}, "order in time"),
        (trial().astype({"look": str}).astype({"look": "category"}), {}, "order in time"),
        ({"look10": trial(), "look2": trial()}, {"by": None}, "order is in doubt"),
        ({"Q1 2024": trial(), "Q4 2023": trial()}, {"by": None}, "order is in doubt"),
        (trial(), {"formula": "y ~ t + I(2 * t)", "term": "I(2 * t)"}, "not identifiable"),
        (trial().assign(seen=0), COX | {"term": "tt"}, "tt"),
        (trial().assign(seen=0), COX | {"formula": "time ~ tt"}, "tt"),
        (trial().assign(seen=2), COX, "is coded 2"),
        ({"final": cut(1), "interim": cut(0.2)}, COX | {"by": None}, "events, and 'final'"),
        ({"b": cut(1), "a": cut(0.99)}, COX | {"by": None}, "follow-up, and 'b'"),
        ({"01/03/2021": trial(), "02/01/2021": trial()}, {"by": None}, "dates stored as text"),
        ({"final": trial(), "interim": trial()[:30]}, {"by": None}, "all the data so far"),
        (trial(), {"by": None}, "Give `by`"),
        ({1: trial()}, {}, "leave out `by`"),
        (trial(), {"by": "lok"}, "Did you mean 'look'"),
        (trial(), {"effect": 0}, "plausible effect"),
        (trial(), {"formula": "y ~ t + x"}, "Say what to weigh"),
        (trial(), {"formula": "y ~ C(w)"}, "several coefficients"),
        (trial(), {"formula": "level ~ t", "model": sm.Logit}, "level"),
    ],
)
def test_refusals(data, options, message):
    with pytest.raises((lk.InputError, TypeError), match=message):
        table(data, **options)


@pytest.mark.parametrize("form", ["rows", "tables"])
def test_a_look_that_cannot_be_fitted_spoils_no_other(form):
    def looks(data, formula, **options):
        given = {"data": data} if form == "rows" else {"data": as_they_stood(data), "by": None}
        return table(formula=formula, **given, **options)

    # Until the reference arrives, 'c' can be compared only with 'b', which is another question.
    data = trial().assign(
        arm=list("bb" + "bc" * 9 + "abcc" * 10), look=[1, 2] + [3] * 18 + [4] * 40
    )
    found = looks(data, "y ~ arm", term="arm[T.c]")
    assert found["status"].tolist() == ["perfect fit", *["not identifiable"] * 2, "ok"]
    assert found["grade"].tolist()[:3] == ["ungraded"] * 3
    assert_frame_equal(found[3:], table(data.assign(look=4), "y ~ arm", term="arm[T.c]"))
    assert looks(data, "y ~ arm", term="arm[T.c] - arm[T.b]")["log_w"].notna().sum() == 2

    data = trial().assign(seen=study()["seen"] * (study()["g"] > 1))
    found = looks(data, "time ~ t", model=sm.PHReg, status="seen")
    assert found["status"].tolist() == ["too few samples", "ok", "ok"]
    # With no event yet, every odds ratio fits as well as every other.
    data["outcome"] = np.where(data["seen"], "yes", "no")
    assert looks(data, "outcome ~ t", model=sm.Logit)["log_w"][1] == pytest.approx(0, abs=1e-5)


def test_a_level_of_the_response_waits_for_its_reference():
    data = trial().assign(look=1 + ((study()["level"] == 0) | (study()["g"] > 3)))
    found = table(data, "level ~ t", model=sm.MNLogit, term="2:t")
    assert found["status"].tolist() == ["not identifiable", "ok"]


def test_an_unusable_table_has_a_status():
    stood = {1: trial()[:0], 2: trial().drop(columns="t"), 3: trial()}
    with pytest.warns(lk.EvidenceWarning, match="look '2' cannot be used"):
        assert table(stood, by=None)["status"].tolist() == ["empty", "failed", "ok"]


def test_the_summary_the_plot_and_a_pickle():
    data = trial().assign(look=np.arange(60), y=study()["y"] + 2 * study()["t"])
    res = pickle.loads(pickle.dumps(lk.monitor("y ~ t", data, by="look", effect=2)))
    logs, summary = res.look_table()["log_w"], res.summary()
    first = (logs >= np.log(8)).idxmax()
    side = "with the estimate above the null of 0"
    assert summary.notes[0] == f"The weight first reached 8 at the look {first}, {side}."
    assert {"0", str(first), "59"} <= {row[0] for row in summary.tables[1].data}
    assert summary.as_text().count("\n") < 80
    (ax,) = res.plot().axes
    assert_allclose(ax.lines[0].get_ydata(), logs)
    assert [t.get_text() for t in ax.get_yticklabels()][:5] == ["1/32", "1/8", "1", "8", "32"]
    plt.close(ax.figure)


def test_cleaning_is_not_taken_for_a_wrong_order():
    stood = {1: cut(0.5), 2: cut(1), 3: cut(1)[::-1], 4: cut(1)[2:]}
    assert table(stood, by=None, **COX)["nobs"].tolist() == [60, 60, 60, 58]


@pytest.mark.parametrize("form", ["rows", "tables"])
@pytest.mark.parametrize(
    ("changes", "options", "status"),
    [
        ({"seen": 0}, COX, "too few samples"),
        ({"y": 0}, {"model": sm.NegativeBinomial}, "too few samples"),
        ({"y": "no"}, {"model": sm.Logit}, "too few samples"),
        ({"y": 1.0}, {}, "perfect fit"),
        ({"t": 0}, {}, "not identifiable"),
        ({"t": 1}, COX, "not identifiable"),
        ({"t": "placebo"}, {}, "not identifiable"),
    ],
)
def test_a_last_look_that_cannot_be_fitted_yet(form, changes, options, status):
    data = trial().assign(**changes)
    given = {"data": data, "by": "look"} if form == "rows" else {"data": as_they_stood(data)}
    res = lk.monitor(**{"formula": "y ~ t"} | options, **given, effect=1)
    assert res.look_table()["status"].tolist() == [status] * 3
    assert res.summary(exponentiate=True).notes[0] == "The weight has not reached 8."
    plt.close(res.plot())


@pytest.mark.parametrize(("null", "side"), [(0.02, "above"), (50, "below")])
def test_the_summary_names_the_scale_and_the_side(null, side):
    res = lk.monitor(data=trial(), by="look", effect=np.log(2), **COX).with_null(np.log(null))
    summary = res.summary(exponentiate=True)
    assert f"hazard ratio {side} the null of {null}." in summary.notes[0]
    for text in (summary.as_text(), res.summary().as_text()):
        assert f"ratio {null}, log {np.log(null):.4g}" in text
        assert "ratio 2, log 0.6931" in text


def test_missing_looks_are_reported_by_their_column():
    data = trial().assign(entry=trial()["look"].mask(np.arange(60) < 2))
    res = lk.monitor(data=data, by="entry", effect=1, **COX)
    assert res.look_table().index.astype(str).tolist() == ["1", "2", "3"]
    assert any("2 rows with missing values in 'entry'." in note for note in res.summary().notes)


DATES = pd.to_datetime(["2020-01-01", "2020-01-21", "2022-10-17"])


@pytest.mark.parametrize(
    "labels",
    [
        DATES,
        DATES.tz_localize("UTC"),
        pd.Index(DATES.date),
        DATES.to_period("D"),
        DATES - DATES[0],
        pd.CategoricalIndex(DATES, ordered=True),
    ],
)
def test_the_plot_spaces_dates_by_time(labels):
    data = trial().assign(look=labels[trial()["look"] - 1])
    (ax,) = lk.monitor("y ~ t", data, by="look", effect=1).plot().axes
    assert_allclose(np.diff(ax.lines[0].get_xdata()), [20, 1000])
    plt.close(ax.figure)
