"""Survival curves, against the definition of their likelihood and against proportions."""

import pickle
import re
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, special

import likelihoodist as lk

VETERAN = lk.datasets.load_veteran()
LOG_8 = np.log(8)


def trial(seed, size=12, late=False):
    rng = np.random.default_rng(seed)
    life, censoring = rng.exponential([[1], [2]], (2, 2 * size))
    time = np.minimum(life, censoring) + 0.01
    data = pd.DataFrame({"t": time, "died": life < censoring, "arm": np.repeat([0, 1], size)})
    return data.assign(entry=late * time * rng.random(2 * size) * (rng.random(2 * size) < 0.4))


def curves(data, formula="t ~ arm", **options):
    return lk.kaplan_meier(formula, data, status="died", **options)


def by_definition(data, time, is_mean, signs, value):
    """Maximise over the hazards at the start, at each event and after each exit, with SciPy."""
    groups = []
    for _, rows in data.groupby("arm"):
        exits = np.unique(rows["t"][rows["t"] <= time])
        times = np.sort([*exits, *(exits[exits < time] + 1e-10)])
        n = np.array([((rows["entry"] < t) & (t <= rows["t"])).sum() for t in times])
        d = np.array([(rows["died"] & (rows["t"] == t)).sum() for t in times])
        fullest = n[: d.argmax() + 1 if d.any() else None].argmax()
        kept = (np.arange(len(n)) >= fullest) & (n > 0) & ((d > 0) | ~np.isin(times, exits))
        widths = np.diff([0, *times[kept], time]) if is_mean else np.eye(kept.sum() + 1)[-1]
        groups.append((np.append(n[fullest], n[kept]), np.append(0, d[kept]), widths))
    n, d, _ = map(np.concatenate, zip(*groups, strict=True))

    def quantity(hazards):
        parts = zip(signs, groups, np.split(hazards, [len(groups[0][0])]), strict=True)
        return sum(sign * group[2] @ np.cumprod(1 - part) for sign, group, part in parts)

    fit = optimize.minimize(
        lambda h: (special.rel_entr(d, n * h) + special.rel_entr(n - d, n * (1 - h))).sum(),
        (d / n).clip(1e-3, 0.999),
        method="SLSQP",
        bounds=[(1e-10, 1 - 1e-10)] * len(n),
        constraints={"type": "eq", "fun": lambda h: quantity(h) - value},
        options={"ftol": 1e-12, "maxiter": 500},
    )
    return fit.fun


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Values in x were outside bounds")  # From older SciPy's SLSQP.
@pytest.mark.parametrize("is_mean", [False, True])
@pytest.mark.parametrize(
    ("seed", "late", "time"), [(0, False, 0.8), (1, True, 0.8), (2, False, 0.3)]
)
def test_intervals_end_where_the_definition_has_fallen_by_log_k(seed, late, time, is_mean):
    data = trial(seed, late=late)
    fit = curves(data, entry="entry")
    ends = (fit.rmst if is_mean else fit.at)(time).support_int(8).to_numpy()
    for signs, pair in zip([(1, 0), (0, 1), (-1, 1)], ends, strict=True):
        assert_allclose([by_definition(data, time, is_mean, signs, x) for x in pair], LOG_8, 1e-5)


def thinned(event):
    """Of 100 in arm 1, only two are followed past day 2."""
    times = [*np.linspace(1, 99, 20), *[100] * 180, 1, *[2] * 97, 100, 100]
    died = [*[1] * 20, *[0] * 180, event, *[0] * 99]
    return pd.DataFrame({"t": times, "died": died, "arm": [0] * 200 + [1] * 100})


def test_an_early_event_does_not_make_a_thin_tail_known():
    none, one = (curves(thinned(event)) for event in (0, 1))
    weights = [fit.at(100).weigh("difference > -0.05").ratio for fit in (none, one)]
    assert 1 < weights[1] < weights[0] < 1.4
    # With B = -2, the event's hazard is 1 / 98, and the two survivors pay for the rest.
    fall = np.log(0.98) + 99 * np.log(0.99 * 98 / 97)
    lower = 97 / 98 * np.exp((fall - LOG_8) / 2)
    assert one.at(100).support_int().loc["arm[1]", "lower"] == pytest.approx(lower)
    assert one.median().support_int().loc["arm[1]"].tolist() == [2, np.inf]
    assert one.rmst(100).weigh("difference > -5").ratio < 2
    figure = one.plot()
    drawn = figure.axes[0].collections[1].get_paths()[0].vertices
    plt.close(figure)
    assert drawn[:, 1].min() == pytest.approx(lower)


@pytest.mark.filterwarnings("ignore:Values in x were outside bounds")
@pytest.mark.parametrize("is_mean", [False, True])
def test_a_curve_drops_at_several_places_as_the_definition_does(is_mean):
    times = [0.05, *[0.1] * 20, *[0.2] * 8, 0.25, *[0.3] * 3, 0.5, 0.5, 1]
    data = pd.DataFrame({"t": times * 2, "arm": np.repeat([0, 1], len(times)), "entry": 0})
    data["died"] = data["t"].isin([0.05, 0.25]) & (data["arm"] == 0)
    res = (curves(data).rmst if is_mean else curves(data).at)(1)
    for name, signs, value in [
        *((f"arm[{i}]", (1 - i, i), x) for i in (0, 1) for x in (0.1, 0.3, 0.6)),
        *(("difference", (-1, 1), x) for x in (-0.4, 0.6)),
    ]:
        expected = by_definition(data, 1, is_mean, signs, value)
        assert -res.profile(name)(value) == pytest.approx(expected, 1e-5)


@pytest.mark.parametrize("deaths", [(3, 9), (0, 4), (5, 20), (0, 0), (20, 20), (0, 20)])
def test_without_censoring_chances_are_proportions(deaths):
    times = [np.where(np.arange(20) < count, 1 + np.arange(20) // 2, 99) for count in deaths]
    data = {"t": np.concatenate(times), "arm": np.repeat([0, 1], 20), "died": np.ones(40)}
    res, pairs = curves(data).at(50), [(20 - count, 20) for count in deaths]
    others = [*(lk.proportion(*pair) for pair in pairs), lk.two_proportions(*pairs[::-1])]
    for member in ("support_int", "conf_int"):
        expected = [getattr(other, member)().iloc[0] for other in others]
        assert_allclose(getattr(res, member)(), expected, atol=1e-7)
    columns = ["estimate", "log_w", "pvalue"]
    assert_allclose(
        *(r.feature_table().loc["difference", columns].astype(float) for r in (res, others[2])),
        atol=1e-7,
    )


@pytest.mark.parametrize(("size", "late"), [(8, False), (400, False), (400, True)])
def test_a_band_joins_the_intervals_at_each_time(size, late):
    fit = curves(trial(3, size, late), "t ~ 1", entry="entry")
    for k in (8, 1000):
        table = fit.survival_table(k).loc["overall"]
        table = table.iloc[np.unique(np.r_[0:3, -3:0, 0 : len(table) : 60] % len(table))]
        each = [fit.at(time).support_int(k).iloc[0] for time in table.index]
        assert_allclose(table[["lower", "upper"]], each, atol=1e-9)


def test_a_medians_interval_is_where_the_band_holds_a_half():
    fit = curves(VETERAN, "days ~ cell")
    res, table = fit.median(), fit.survival_table()
    for name, (low, high) in res.support_int().iterrows():
        steps = table.loc[name]
        assert (low, high) == tuple(steps.index[steps[end] <= 0.5][0] for end in ("lower", "upper"))
        profile = res.profile(name)
        assert max(profile([low - 0.01, high + 0.01])) < -LOG_8 < min(profile([low, high]))
    weight = res.weigh("cell[large] > 100").log
    assert weight == pytest.approx(fit.at(100).weigh("cell[large] > 0.5").log)


def test_a_median_that_is_not_reached_is_infinite_and_has_a_lower_end():
    res = curves({"t": [1, 2, *[9] * 18], "died": [1, 1, *[0] * 18]}, "t ~ 1").median()
    assert res.params.tolist() == [np.inf]
    assert res.support_int().iloc[0].tolist() == [9, np.inf]
    assert res.weigh("overall > 5").log == pytest.approx(2 * np.log(0.2) + 18 * np.log(1.8))
    assert res.weigh("overall > 20").log == 0
    assert "has not come down" in str(res.summary())
    assert res.weigh("overall > 5").best_for == "best supported at overall = inf"
    assert res.feature_table()["status"].tolist() == ["no null"]
    assert res.with_null(5).feature_table()["status"].tolist() == ["at bound"]


@pytest.mark.parametrize(
    ("make", "null", "weighed"),
    [
        (lambda: curves(VETERAN, "days ~ arm").at(90), -0.1, ["difference"]),
        (lambda: curves(VETERAN, "days ~ arm").at(90), (-0.2, -0.1), ["difference"]),
        (lambda: curves(VETERAN, "days ~ arm").rmst(365), -30, ["difference"]),
        (lambda: curves(VETERAN, "days ~ arm").rmst(365), 400, []),
        (lambda: curves(VETERAN, "days ~ arm").median(), -1, []),
        (lambda: lk.two_proportions((3, 20), (5, 20)), -0.1, ["difference"]),
        (lambda: lk.two_proportions((3, 20), (5, 20)), 2, ["ratio", "odds_ratio"]),
        (lambda: lk.proportion(3, 20), 50, []),
        (lambda: lk.proportion(3, 20), (40, 60), []),
        (lambda: lk.correlation([1, 2, 3, 4, 5], [1, 3, 2, 5, 4]), 2, []),
    ],
)
def test_a_null_outside_a_rows_range_gives_it_no_weight(make, null, weighed):
    res = make().with_null(null)
    table = res.feature_table()
    assert table["log_w"].dropna().index.tolist() == weighed
    assert table["pvalue"].dropna().index.tolist() == weighed
    assert set(table["status"].drop(weighed)) == {"null not reached"}
    assert "strong" not in table["grade"].drop(weighed).tolist()
    assert "null not reached" in str(res.summary())


def test_a_plot_without_a_difference_shows_every_group():
    fit = curves(VETERAN, "days ~ cell")
    for res in (fit.median(), fit.at(90), curves(thinned(1)).median()):
        figure = res.plot()
        labels = [label.get_text() for label in figure.axes[0].get_yticklabels()]
        plt.close(figure)
        assert labels == [name.replace("[", ": ").rstrip("]") for name in res.params.index]


def test_two_groups_rows_give_the_weight_of_their_difference():
    res = curves(VETERAN, "days ~ arm").rmst(365)
    weight = res.weigh("difference > -30").log
    assert res.weigh("arm[test] - arm[standard] > -30").log == pytest.approx(weight, 1e-6)
    assert res.feature_table()["log_w"].isna().tolist() == [True, True, False]
    with pytest.raises(lk.InputError, match="depends on both"):
        res.weigh("difference > 0 and arm[test] > 100")
    assert pickle.loads(pickle.dumps(res)).weigh("difference > -30").log == weight


def test_the_same_lifetimes_in_other_forms():
    data = trial(4).assign(w=np.arange(24) % 3)
    repeated = data.loc[data.index.repeat(data["w"])].reset_index(drop=True)
    first = repeated.assign(
        t=repeated["t"].clip(upper=0.2), died=repeated["died"] & (repeated["t"] <= 0.2)
    )
    split = pd.concat([first, repeated[repeated["t"] > 0.2].assign(entry=0.2)], ignore_index=True)
    gap = pd.concat([repeated, repeated[:1].assign(t=np.nan)], ignore_index=True)
    days = repeated.assign(t=pd.to_timedelta(repeated["t"], "D"))
    expected = curves(repeated).rmst(0.6).conf_int()
    for fit in (curves(data, weights="w"), curves(split, entry="entry"), curves(gap), curves(days)):
        assert_allclose(fit.rmst(0.6).conf_int(), expected, 1e-7)
    assert_allclose(
        curves(repeated.assign(t=repeated["t"] * 1e8)).rmst(6e7).conf_int(), expected * 1e8
    )
    assert "Dropped 1 row" in str(curves(gap).median().summary())


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_the_advice_about_a_status_can_be_typed(dtype):
    words = VETERAN["died"].map({0: "alive", 1: "dead"}).astype(dtype)
    data = VETERAN.assign(outcome=words, status=VETERAN["died"] + 1)
    expected = curves(VETERAN, "days ~ arm").survival_table()
    for column, advice, status in [
        ("outcome", 'status=data["outcome"] == "dead"', data["outcome"] == "dead"),
        ("status", 'status=data["status"] == 2', data["status"] == 2),
    ]:
        for fit in (lk.kaplan_meier, partial(lk.evidence, model=sm.PHReg)):
            with pytest.raises(lk.InputError, match=re.escape(advice)):
                fit("days ~ arm", data, status=column)
        assert lk.kaplan_meier("days ~ arm", data, status=status).survival_table().equals(expected)


def test_the_plot_counts_those_at_risk():
    figure = curves(VETERAN, "days ~ arm").plot()
    texts = [text.get_text() for text in figure.axes[0].texts]
    ticks = figure.axes[0].get_xticks()
    plt.close(figure)
    days = VETERAN.query("arm == 'test'")["days"]
    assert texts[texts.index("test") + 1 : -1] == [str((days >= t).sum()) for t in ticks]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: curves(VETERAN, "days ~ age"), "40 values"),
        (lambda: curves(VETERAN, "days ~ arm", weights=VETERAN["age"] / 7), "whole number"),
        (lambda: curves(VETERAN.assign(died=VETERAN["died"] + 1), "days ~ arm"), "coded 1/2"),
        (lambda: curves({"t": [1, 2], "died": [1, 0]}, "t ~ 1").rmst(3), "only until 2"),
        (lambda: curves(VETERAN, "days ~ arm").at([1, 2]), "one time"),
        (lambda: curves(VETERAN, "days ~ arm").at(-1), "zero or more"),
        (lambda: curves(VETERAN, "days ~ arm").median().weigh("arm[test] > arm[standard]"), "rmst"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(lk.InputError, match=message):
        call()
