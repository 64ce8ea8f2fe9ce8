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
