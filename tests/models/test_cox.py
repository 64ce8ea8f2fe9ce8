"""Cox's model, against its definition and against statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from oracles import check_errors, check_profiles, study
from scipy.special import logsumexp

import likelihoodist as lk


@pytest.fixture(scope="module")
def data():
    data, eta, rng = study(60)
    data["time"] = np.ceil(4 * rng.exponential(np.exp(-eta)))
    data["died"] = (rng.uniform(size=60) < 0.75).astype(int)
    data["entry"] = data["time"] * rng.uniform(0, 0.6, 60)
    return data


@pytest.mark.parametrize("ties", ["breslow", "efron"])
@pytest.mark.parametrize(
    "columns", [{}, {"strata": "f"}, {"entry": "entry", "strata": "f", "offset": "t"}]
)
def test_agrees_with_statsmodels(data, ties, columns):
    res = lk.evidence("time ~ x + z", data, model=sm.PHReg, status="died", ties=ties, **columns)
    theirs = sm.PHReg.from_formula("time ~ x + z", data, status="died", ties=ties, **columns)
    check_profiles(res, theirs.loglike)
    check_errors(res, theirs.loglike)
    again = lk.evidence(theirs.fit())
    assert_allclose(again.support_int(), res.support_int())
    assert_allclose(again.predict(data[:3]), data[["x", "z"]][:3] @ res.params)


def test_extreme_slopes_with_late_entry_follow_the_definition(data):
    options = {"model": sm.PHReg, "status": "died", "entry": "entry", "ties": "breslow"}
    res = lk.evidence("time ~ x", data, **options)
    for slope in (20, -300):
        eta = slope * data["x"]
        events = data[data["died"] == 1]
        risks = [logsumexp(eta[(data["entry"] < t) & (t <= data["time"])]) for t in events["time"]]
        assert res.llf + res.profile("x")(slope) == pytest.approx(
            eta[events.index].sum() - sum(risks), rel=1e-10
        )


def test_split_episodes_do_not_overlap(data):
    late = data[data["time"] > 2]
    split = pd.concat(
        [
            data.assign(
                time=data["time"].clip(upper=2), died=data["died"] * (data["time"] <= 2), entry=0
            ),
            late.assign(entry=2),
        ]
    )
    options = {"model": sm.PHReg, "status": "died", "ties": "efron"}
    whole = lk.evidence("time ~ x + f", data, **options)
    assert_allclose(
        lk.evidence("time ~ x + f", split, entry="entry", **options).support_int(),
        whole.support_int(),
    )


def test_perfectly_ordered_times_have_an_infinite_slope():
    x = np.random.default_rng(1).normal(size=30)
    res = lk.evidence("time ~ x", {"time": np.argsort(np.argsort(-x)) + 1, "x": x}, model=sm.PHReg)
    assert res.params["x"] == np.inf
    assert res.feature_table().loc["x", "log_w"] == pytest.approx(np.log(np.arange(1, 31)).sum())


def test_factors_are_coded_against_a_reference_and_strata_absorb_their_own(data):
    options = {"model": sm.PHReg, "status": "died"}
    assert list(lk.evidence("time ~ 0 + f", data, **options).params.index) == ["f[T.b]", "f[T.c]"]
    assert lk.evidence("time ~ f + x", data, strata="f", **options).params.isna().tolist() == [
        True,
        True,
        False,
    ]


def test_clustered_fit_has_the_sandwich_of_lin_and_wei(data):
    res = lk.evidence(sm.PHReg.from_formula("time ~ x", data, status="died").fit(groups=data["g"]))
    x, time, died, slope = data["x"], data["time"], data["died"], res.params["x"]

    def score(weights):  # Each cluster's influence is the derivative in its weight.
        risk = (time.to_numpy() >= time.to_numpy()[:, None]) * (
            weights * np.exp(slope * x)
        ).to_numpy()
        return (weights * died * (x - risk @ x / risk.sum(axis=1))).sum()

    shares = [
        (score(1 + 1e-5 * (data["g"] == g)) - score(1 - 1e-5 * (data["g"] == g))) / 2e-5
        for g in range(12)
    ]
    variance = lk.evidence(sm.PHReg.from_formula("time ~ x", data, status="died")).bse["x"] ** 2
    assert res.bse["x"] == pytest.approx(variance * np.linalg.norm(shares), rel=1e-6)


def test_status_coded_one_and_two_is_refused(data):
    with pytest.raises(lk.InputError, match="coded 1/2"):
        lk.evidence("time ~ x", data, model=sm.PHReg, status=data["died"] + 1)
    flagged = lk.evidence("time ~ x", data, model=sm.PHReg, status=data["died"] == 1)
    assert flagged.llf == lk.evidence("time ~ x", data, model=sm.PHReg, status="died").llf


def test_different_strata_cannot_be_compared(data):
    fits = [
        lk.evidence("time ~ x", data, model=sm.PHReg, strata=own)
        for own in (np.arange(60) % 2, np.arange(60) // 30)
    ]
    with pytest.raises(lk.InputError, match="strata"):
        lk.compare(*fits)


def test_a_later_fit_does_not_change_an_earlier_ones_clusters(data):
    model = sm.PHReg.from_formula("time ~ x", data)
    plain, clustered = model.fit(), model.fit(groups=data["g"])
    assert_allclose(lk.evidence(plain).bse, plain.bse)
    model.fit()
    with pytest.raises(lk.InputError, match="Fit it again"):
        lk.evidence(clustered)


def test_efrons_rule_is_the_default_unless_the_model_is_statsmodels_own(data):
    options = {"model": sm.PHReg, "status": "died"}
    theirs = {
        ties: sm.PHReg.from_formula("time ~ x", data, status="died", ties=ties).fit()
        for ties in ("efron", "breslow")
    }
    res = lk.evidence("time ~ x", data, **options)
    assert_allclose(res.params, theirs["efron"].params, 1e-6)
    assert res.model.ties == "efron"
    assert abs(theirs["efron"].params - theirs["breslow"].params) > 1e-3
    assert_allclose(lk.evidence(theirs["breslow"]).params, theirs["breslow"].params, 1e-6)


@pytest.mark.parametrize(("strata", "fact"), [("f", "3, by f"), (["f", "g"], "by f and g")])
def test_the_summary_names_the_strata(data, strata, fact):
    res = lk.evidence("time ~ x", data, model=sm.PHReg, status="died", strata=strata)
    assert fact in str(res.summary())
    assert "No `status`" not in str(res.summary())


@pytest.mark.parametrize("model", [sm.PHReg, lk.models.Weibull])
def test_the_summary_says_when_no_row_is_censored_for_lack_of_a_status(data, model):
    assert "No `status` was given" in str(lk.evidence("time ~ x", data, model=model).summary())


@pytest.mark.parametrize("model", [sm.PHReg, lk.models.Weibull, lk.models.LogNormal])
def test_whole_weights_are_repeated_rows(data, model):
    rows = data.assign(w=np.arange(60) % 4)
    repeated = rows.loc[rows.index.repeat(rows["w"])].reset_index(drop=True)
    options = {"model": model, "status": "died", "entry": "entry"}

    def answers(res):
        found = [res.llf, res.nobs, res.bic, res.bse, res.conf_int(), res.support_int()]
        found.append(res.effects("x", values=(0, 1), time=3).support_int())
        found += [res.check_ph()] if model is sm.PHReg else []
        return np.concatenate([np.ravel(part) for part in found])

    weighted = lk.evidence("time ~ x + z", rows, weights="w", **options)
    assert_allclose(
        answers(weighted), answers(lk.evidence("time ~ x + z", repeated, **options)), 1e-5
    )
    with pytest.raises(lk.InputError, match=r"whole number.*cov_type"):
        lk.evidence("time ~ x", rows, weights=rows["w"] / 3, **options)


@pytest.mark.parametrize("model", [sm.PHReg, lk.models.Weibull])
def test_the_unit_of_sampling_weights_does_not_matter(data, model):
    options = {"model": model, "status": "died", "cov_type": "HC0"}
    one, other = (
        lk.evidence("time ~ x", data, weights=unit * (1 + data["z"] ** 2), **options)
        for unit in (1e-6, 1e6)
    )
    assert_allclose(
        *(res.effects("x", values=(0, 1), time=3).conf_int() for res in (one, other)), 1e-6
    )


def test_a_robust_chance_has_the_variance_of_its_rows_influences(data):
    rows, new = data[:25], {"x": [1.0]}

    def prediction(weights):
        options = {"status": "died", "ties": "breslow", "cov_type": "HC0", "weights": weights}
        return lk.evidence("time ~ x", rows, model=sm.PHReg, **options).get_prediction(new, time=3)

    weights = 1 + rows["z"].to_numpy() ** 2
    here = prediction(weights).summary_frame().iloc[0]
    moved = [prediction(weights * (1 + step)).predicted_mean[0] for step in 1e-4 * np.eye(25)]
    assert here["se"] == pytest.approx(np.linalg.norm(moved - here["predicted"]) / 1e-4, rel=1e-3)


@pytest.mark.parametrize("strata", [None, "f"])
def test_an_effect_averages_the_predicted_chances(data, strata):
    rows = data.assign(arm=np.arange(60) % 2)
    res = lk.evidence("time ~ arm + x", rows, model=sm.PHReg, status="died", strata=strata)
    effect = res.effects("arm", time=3)
    before, after = (res.predict(rows.assign(arm=arm), time=3).mean() for arm in (0, 1))
    assert effect.params["arm"] == pytest.approx(after - before)
    assert res.effects("arm", time=3, measure="ratio").params["arm"] == pytest.approx(
        after / before
    )
    assert_allclose(
        *(r.feature_table().loc["arm", ["log_w", "pvalue"]].astype(float) for r in (effect, res)),
        1e-6,
    )
    assert "normal approximation" in " ".join(effect.summary().notes)


def test_a_marginal_mean_is_a_predicted_chance(data):
    res = lk.evidence("np.sqrt(time) ~ f + x", data, model=sm.PHReg, status="died")
    means = res.marginal_means("f", at={"x": 1}, scale="response", time=2)
    prediction = res.get_prediction({"f": list("abc"), "x": [1] * 3}, time=2)
    assert_allclose(means.params, prediction.predicted_mean)
    assert_allclose(means.support_int(), prediction.support_int(), 1e-6)


def test_chances_outside_the_events(data):
    res = lk.evidence("time ~ x", data, model=sm.PHReg, status="died")
    prediction = res.get_prediction({"x": [0.0, np.nan]}, time=[0, 0.5, 1e3])
    assert_allclose(prediction.predicted_mean, [[1, 1, np.nan], [np.nan] * 3])
    # Before any event, the lower end is where log 8 of them are expected.
    lower = np.exp(-np.log(8) / np.exp(data["x"] * res.params["x"]).sum())
    assert_allclose(prediction.support_int().loc[0], [[1, 1], [lower, 1], [np.nan] * 2])
    for time, message in [(0.5, "No event"), (1e3, "lasts only"), ([1, 2], "one time")]:
        with pytest.raises(lk.InputError, match=message):
            res.effects("x", time=time)


def test_new_rows_say_which_stratum_they_are_in(data):
    res = lk.evidence("time ~ x", data, model=sm.PHReg, status="died", strata="f")
    hazard = res.baseline_cumulative_hazard_function["b"](3)
    for new, options in [({"x": [0], "f": ["b"]}, {}), ({"x": [0]}, {"strata": "b"})]:
        assert_allclose(res.predict(new, time=3, **options), np.exp(-hazard))
    for new, message in [({"x": [0]}, "give them 'f'"), ({"x": [0], "f": ["q"]}, "stratum 'q'")]:
        with pytest.raises(lk.InputError, match=message):
            res.predict(new, time=3)


def episodes(rows, cuts):
    """Split each row's follow-up at some times."""
    rows, parts = rows.assign(id=range(len(rows))), []
    for start, stop in zip([0, *cuts], [*cuts, np.inf], strict=True):
        part = rows[(rows["time"] > start) & (rows["entry"] < stop)]
        parts.append(
            part.assign(
                entry=part["entry"].clip(lower=start),
                time=part["time"].clip(upper=stop),
                died=part["died"] * (part["time"] <= stop),
            )
        )
    return pd.concat(parts, ignore_index=True)


def averages(res):
    means = res.marginal_means("f", scale="response", time=3, weights="proportional")
    effect = res.effects("x", values=(0, 1), time=3)
    return np.concatenate([means.params, effect.params, effect.bse])


@pytest.mark.parametrize("model", [sm.PHReg, lk.models.Weibull])
def test_averages_count_each_subject_once(data, model):
    def fit(rows, formula="time ~ f + x + z", **options):
        return lk.evidence(formula, rows, model=model, status="died", **options)

    split = episodes(data.assign(entry=0), [1, 2, 4.5])
    assert_allclose(averages(fit(split, entry="entry")), averages(fit(data)), 1e-5)

    late, split = fit(data, entry="entry"), episodes(data, [1, 2, 4.5])
    before, after = (late.predict(data.assign(x=x), time=3).mean() for x in (0, 1))
    assert averages(late)[3] == pytest.approx(after - before)
    assert_allclose(averages(fit(split, entry="entry", subject="id")), averages(late), 1e-5)

    unclear = fit(split, entry="entry")
    assert_allclose(unclear.contrasts("f").params, late.contrasts("f").params, 1e-5)
    with pytest.raises(lk.InputError, match="with `subject`"):
        unclear.effects("x", time=3)
    with pytest.raises(lk.InputError, match="with `subject`"):
        fit(split, "time ~ f * x", entry="entry").contrasts("f")


def test_an_effect_does_not_outlast_a_change_in_the_other_variables(data):
    split = episodes(data.assign(entry=0), [2]).eval("late = entry > 0")
    res = lk.evidence("time ~ z + x:late", split, model=sm.PHReg, status="died", entry="entry")
    assert np.isfinite(res.effects("z", time=2).params["z"])
    with pytest.raises(lk.InputError, match="change during follow-up, from 2 on"):
        res.effects("z", time=3)


def test_a_stratum_without_events_has_no_certain_chance(data):
    rows = data.assign(died=data["died"] * (data["f"] != "c"))
    res = lk.evidence("time ~ x:f", rows, model=sm.PHReg, status="died", strata="f")
    new = {"x": [0, 0], "f": ["a", "c"]}
    table = res.get_prediction(new, time=[0, 0.5]).summary_frame()
    assert_allclose(table, [[1, 0, 1, 1], [1, np.nan, np.nan, np.nan]] * 2)
    within = res.effects("x", values=(0, 1), by="f", time=3)
    assert within.support_int().isna().all(axis=1).tolist() == [False, False, True]
    with pytest.raises(lk.InputError, match="'c' had no event by 3"):
        res.effects("f", time=3)


@pytest.mark.parametrize("unit", [0.25, 1 / 3, 1e-9])
def test_times_that_differ_by_rounding_error_are_tied(data, unit):
    exact = episodes(data.assign(entry=0), [2])
    exact[["time", "entry"]] *= unit
    age = unit * np.random.default_rng(0).uniform(20, 300, (len(exact), 2))
    noisy = exact.copy()
    noisy[["time", "entry"]] = (exact[["time", "entry"]] + age) - age
    assert noisy["time"].nunique() > exact["time"].nunique()
    options = {"status": "died", "entry": "entry"}
    fits = [lk.evidence("time ~ x", rows, model=sm.PHReg, **options) for rows in (exact, noisy)]
    assert_allclose(*(res.params for res in fits))
    assert_allclose(*(res.check_ph() for res in fits))
    assert_allclose(*(res.effects("x", time=4 * unit).params for res in fits))
    curves = [lk.kaplan_meier("time ~ 1", rows, **options) for rows in (exact, noisy)]
    assert_allclose(*(one.survival_table() for one in curves))
    assert_allclose(*([one.at(k * unit).params for k in range(1, 6)] for one in curves))


def test_only_a_model_from_statsmodels_keeps_near_ties_apart(data):
    noisy = data.assign(time=data["time"] + 1e-14 * np.arange(60))
    theirs = sm.PHReg.from_formula("time ~ x", noisy, status="died", ties="efron").fit()
    assert_allclose(lk.evidence(theirs).params, theirs.params, 1e-6)
    ours = lk.evidence("time ~ x", noisy, model=sm.PHReg, status="died", subject="g")
    assert abs(ours.params["x"] - theirs.params[0]) > 1e-3
    assert_allclose(ours.model.fit().params, ours.params, 1e-6)


def test_seconds_on_a_calendar_are_not_tied(data):
    options = {"model": sm.PHReg, "status": "died"}
    fits = [
        lk.evidence("time ~ x", data.assign(time=data["time"] + t), **options) for t in (0, 2e9)
    ]
    assert_allclose(*(res.params for res in fits))
