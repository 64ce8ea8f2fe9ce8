"""``us(visit | id)`` and ``ar1(visit | id)``, against algebra, nlme's gls and mmrm."""

import json
import pickle
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from matplotlib.figure import Figure
from scipy import stats

import likelihoodist as lk
from likelihoodist._models import repeated_visits

FOLDER = Path(__file__).parents[1] / "r_values"
IN_R = json.loads((FOLDER / "visits.json").read_text())
MEAN = "y ~ base + arm * C(week)"
US, AR1 = "us(visit | id)", "ar1(visit | id)"


@cache
def trial():
    """Return 24 subjects at weeks 2, 4, 8 and 12, with NaN at the visits that they missed."""
    return pd.read_csv(FOLDER / "visits.csv")


def fit(term, data=None, mean=MEAN, **options):
    return lk.evidence(f"{mean} + {term}", trial() if data is None else data, **options)


fitted = cache(fit)


def complete(count=10, size=3):
    """Return a trial without gaps, and its responses with a row for each subject."""
    table = np.random.default_rng(0).normal(size=(count, size)).cumsum(axis=1)
    ids, weeks = np.divmod(np.arange(table.size), size)
    arms = np.where(ids < 4, "a", "b")
    return pd.DataFrame({"id": ids, "week": weeks, "arm": arms, "y": table.ravel()}), table


def critical_t(result, row):
    return (result.conf_int().iloc[row, 1] - result.params.iloc[row]) / result.bse.iloc[row]


@pytest.mark.parametrize("term", IN_R["gls"])
def test_the_fit_is_that_of_gls_by_maximum_likelihood(term):
    theirs = IN_R["gls"][term]
    res = fit(AR1, model=sm.WLS, weights="w") if term == "weighted" else fitted(term)
    for name in ("llf", "aic", "bic"):
        assert getattr(res, name) == pytest.approx(theirs[name], abs=2e-6)
    assert res.params["base"] == pytest.approx(theirs["base"], abs=1e-5)
    np.testing.assert_allclose(res.resid_pearson, theirs["pearson"], atol=2e-5)
    np.testing.assert_allclose(res.resid_normalized, theirs["normalized"], atol=2e-5)
    if "day" not in term:
        np.testing.assert_allclose(res.residual_correlation(), theirs["correlation"], atol=1e-5)


@pytest.mark.parametrize("term", IN_R["mmrm"])
def test_errors_and_degrees_of_freedom_are_kenward_and_rogers_in_mmrm(term, monkeypatch):
    theirs, res = IN_R["mmrm"][term], fitted(term)
    contrasts = res.contrasts("arm", by="week")
    assert theirs["se"] < contrasts.bse.iloc[-1] < 1.02 * theirs["se"]
    monkeypatch.setattr(repeated_visits, "compounded", lambda bias: bias)
    first_order = fit(term).contrasts("arm", by="week")
    assert first_order.bse.iloc[-1] == pytest.approx(theirs["se"], rel=1e-7)
    assert critical_t(contrasts, -1) == pytest.approx(stats.t.isf(0.025, theirs["df"]), rel=1e-7)
    np.testing.assert_allclose(res.residual_covariance(reml=True), theirs["covariance"], atol=1e-6)
    # Ours is the estimate of maximum likelihood, and theirs that of REML.
    assert contrasts.params.iloc[-1] == pytest.approx(theirs["est"], abs=0.01 * theirs["se"])


def test_complete_data_give_each_visit_its_two_sample_t_test():
    data, table = complete()
    res = lk.evidence("y ~ arm * C(week) + us(week | id)", data)
    contrasts, exact = res.contrasts("arm", by="week"), stats.ttest_ind(table[4:], table[:4])
    np.testing.assert_allclose(contrasts.pvalues, exact.pvalue, rtol=1e-7)
    np.testing.assert_allclose(contrasts.conf_int().T, exact.confidence_interval(), rtol=1e-7)
    log_w = 9 / 2 * np.log1p(exact.statistic**2 / 8)
    np.testing.assert_allclose(contrasts.feature_table()["log_w"], log_w, rtol=1e-7)
    squares = 3 * np.cov(table[:4].T) + 5 * np.cov(table[4:].T)
    np.testing.assert_allclose(res.residual_covariance(), squares / 10, rtol=1e-7)
    np.testing.assert_allclose(res.residual_covariance(reml=True), squares / 8, rtol=1e-7)

    changes = np.diff(table)  # The interaction is Hotelling's test of these.
    gap = changes[4:].mean(axis=0) - changes[:4].mean(axis=0)
    pooled = np.diff(np.diff(squares), axis=0) / 8
    hotelling = gap @ np.linalg.solve(pooled * (1 / 4 + 1 / 6), gap)
    pvalue = res.feature_table().loc["arm:C(week)", "pvalue"]
    assert pvalue == pytest.approx(stats.f.sf(hotelling * 7 / 16, 2, 7), rel=1e-7)


def test_an_effect_that_the_visits_share_allows_for_their_estimated_weights():
    # The effect is the intercept of the first visit's regression on the two changes from it. Each
    # subject has a twin with the opposite changes, so their means and their slopes are 0.
    _, half = complete(count=6)
    table = np.vstack([half, 2 * half[:, :1] - half])
    ids, weeks = np.divmod(np.arange(36), 3)
    res = lk.evidence("y ~ 1 + us(week | id)", {"id": ids, "week": weeks, "y": table.ravel()})
    # Each slope's error, times that of a change's mean, adds 1 / 12 to the intercept's variance.
    assert res.params.iloc[0] == pytest.approx(table[:, 0].mean())
    assert res.bse.iloc[0] == pytest.approx(stats.sem(table[:, 0]) / (1 - 2 / 12), rel=1e-7)
    assert critical_t(res, 0) == pytest.approx(stats.t.isf(0.025, 11), rel=1e-7)


def test_without_adjust_a_complete_visit_has_the_profile_of_its_own_regression():
    data, _ = complete()
    res = lk.evidence("y ~ arm * C(week) + us(week | id)", data, adjust=False)
    alone = lk.evidence("y ~ arm", data.query("week == 0"), adjust=False)
    np.testing.assert_allclose(res.support_int().iloc[:2], alone.support_int(), rtol=1e-6)
    ours, theirs = res.profile("0 Var"), alone.profile("scale")
    assert ours.support_int() == pytest.approx(theirs.support_int(), rel=1e-6)


def test_two_visits_under_ar1_give_the_paired_t_test():
    data, table = complete(size=2)
    res = lk.evidence("y ~ C(week) + ar1(week | id)", data)
    assert res.pvalues.iloc[1] == pytest.approx(stats.ttest_rel(*table.T).pvalue, rel=1e-7)
    covariance = np.cov(table.T)
    assert res.params["rho"] == pytest.approx(2 * covariance[0, 1] / np.trace(covariance))


def test_at_the_bound_of_rho_the_information_is_the_expected_one():
    data, _ = complete(count=6)
    data["y"] = np.where(data["week"] == 1, -1, 1) * data["id"] + data["y"] / 5
    data["day"] = data["week"].map({0: 0, 1: 1, 2: 2.5})
    res, plain = (lk.evidence("y ~ arm + ar1(day | id)", data, adjust=a) for a in (True, False))
    assert res.params["rho"] == res.support_int().loc["rho", "lower"] == 0
    pd.testing.assert_series_equal(res.bse, plain.bse)
    # V is the identity times the scale, and only the lag of one step has a slope in rho.
    x = np.column_stack([np.ones(18), data["arm"] == "b"])
    slopes = np.eye(18), np.kron(np.eye(6), [[0, 1, 0], [1, 0, 0], [0, 0, 0]])
    outside, weights = np.eye(18) - x @ np.linalg.pinv(x), np.linalg.pinv(x)[1]
    spread = np.linalg.inv(
        [[np.trace(outside @ a @ outside @ b) / 2 for a in slopes] for b in slopes]
    )
    moved = np.array([slope @ weights for slope in slopes])
    df = 2 * (weights @ weights) ** 2 / (moved @ weights @ spread @ (moved @ weights))
    bias = np.trace(spread @ moved @ outside @ moved.T) / (weights @ weights)
    variance = weights @ weights / (1 - bias) ** 2
    scale = data["y"] @ outside @ data["y"] / 16
    assert res.bse.iloc[1] == pytest.approx(np.sqrt(scale * variance), rel=1e-6)
    assert critical_t(res, 1) == pytest.approx(stats.t.isf(0.025, df), rel=1e-6)


def test_a_maximum_at_the_bound_is_found_beside_another():
    ids, days = np.repeat(np.arange(20), 4), np.tile([2, 4, 7, 12], 20)
    y = np.random.default_rng(9).normal(size=80)
    res = lk.evidence("y ~ 1 + ar1(day | id)", {"id": ids, "day": days, "y": y})
    assert res.params["rho"] == 0
    assert res.llf == pytest.approx(stats.norm.logpdf(y, y.mean(), y.std()).sum())


def with_visits(values):
    return trial().assign(visit=values)


def labels(*names):
    return trial()["week"].map(dict(zip((2, 4, 8, 12), names, strict=True)))


IN_ORDER = ["Start", "Middle", "Late", "End"]
SAME_TRIAL = {
    "rows in any order": lambda: trial().sample(frac=1, random_state=0),
    "no rows for missed visits": lambda: trial().dropna(),
    "categories in the order of the alphabet": lambda: trial().astype({"visit": "category"}),
    "ordered categories": lambda: with_visits(pd.Categorical(labels(*IN_ORDER), IN_ORDER, True)),
    "the last visit as the reference": lambda: with_visits(
        pd.Categorical(trial()["visit"], ["Week 12", "Week 8", "Week 2", "Week 4"])
    ),
    "numbers with a reference": lambda: with_visits(pd.Categorical(trial()["week"], [8, 2, 4, 12])),
    "hours past midnight": lambda: with_visits(
        pd.Categorical(labels(22, 23, 0, 1), [22, 23, 0, 1], ordered=True)
    ),
    "a day before the start": lambda: with_visits(labels("Day -7", "Day -1", "Day 2", "Day 10")),
    "evenly spaced numbers": lambda: with_visits(labels(0.1, 0.2, 0.3, 0.4)),
    "dates": lambda: with_visits(labels(*pd.date_range("2020-01-06", periods=4, freq="7D"))),
    "ids as text": lambda: trial().assign(id="P" + trial()["id"].astype(str)),
    "a dict of columns": lambda: trial().to_dict("list"),
}


@pytest.mark.parametrize("term", [US, AR1])
@pytest.mark.parametrize("form", SAME_TRIAL)
def test_the_same_trial_in_another_form_gives_the_same_result(form, term):
    res, usual = fit(term, SAME_TRIAL[form]()), fitted(term)
    np.testing.assert_allclose(res.bse, usual.bse, rtol=1e-6)
    np.testing.assert_allclose(res.residual_covariance(), usual.residual_covariance(), rtol=1e-6)
    np.testing.assert_allclose(res.resid_normalized.sort_index(), usual.resid_normalized, atol=1e-6)


def test_tables_and_plots_list_visits_in_the_order_of_their_numbers():
    text, numbers = (fit(US, mean=f"y ~ arm * {visit}") for visit in ("visit", "C(week)"))
    for ask in (
        lambda res, visit: res.contrasts("arm", by=visit),
        lambda res, visit: res.marginal_means(visit, by="arm"),
        lambda res, visit: res.effects("arm", by=visit),
    ):
        np.testing.assert_allclose(ask(text, "visit").params, ask(numbers, "week").params, 1e-6)
    axes = Figure().subplots()
    text.marginal_means("arm", by="visit").plot(ax=axes)
    assert [tick.get_text() for tick in axes.get_xticklabels()] == [
        f"Week {week}" for week in (2, 4, 8, 12)
    ]


def test_forest_plot_draws_confidence_intervals():
    contrasts, axes = fitted(US).contrasts("arm", by="week"), Figure().subplots()
    contrasts.plot_forest(alpha=0.05, ax=axes)
    drawn = [list(line.get_xdata()) for line in axes.lines]
    for ends in contrasts.conf_int().to_numpy():
        assert pytest.approx(ends) in drawn


def test_units_do_not_matter():
    data = trial().assign(y=1e6 + trial()["y"] * 10.0 ** trial()["week"].clip(upper=4))
    mean = "y ~ C(week) * (base + arm)"
    ours, usual = (fit(US, rows, mean).contrasts("arm", by="week") for rows in (data, trial()))
    np.testing.assert_allclose(ours.pvalues, usual.pvalues, rtol=1e-5)
    seconds = fit("ar1(I(day * 86400) | id)")
    np.testing.assert_allclose(seconds.conf_int(), fitted("ar1(day | id)").conf_int(), rtol=1e-6)


def test_reversing_every_other_visit_reverses_rho():
    mean, signs = "y ~ C(week) * arm", labels(1, -1, 1, -1)
    res, usual = (fit(AR1, trial().assign(y=s * trial()["y"]), mean) for s in (signs, 1))
    assert res.llf == pytest.approx(usual.llf, abs=1e-8)
    np.testing.assert_allclose(res.conf_int().iloc[-1], -usual.conf_int().iloc[-1, ::-1], rtol=1e-6)
    np.testing.assert_allclose(res.bse.iloc[:1], usual.bse.iloc[:1], rtol=1e-6)


def test_a_visit_that_everyone_missed_is_still_a_step():
    data = trial().assign(y=trial()["y"].mask(trial()["week"] == 4), step=labels(1, 2, 3, 4))
    by_number = fit("ar1(step | id)", data.dropna())
    declared = data.assign(visit=pd.Categorical(labels(*IN_ORDER), IN_ORDER)).dropna()
    for rows in (data, declared):
        assert fit(AR1, rows).llf == pytest.approx(by_number.llf, abs=1e-8)
    rho = by_number.params["rho"]
    assert by_number.residual_correlation().loc[1].tolist() == pytest.approx([1, rho**2, rho**3])


def test_visits_that_nobody_attended_together_have_no_covariance():
    data, table = complete(count=16)
    data = data[data["week"] != np.where(data["id"] < 8, 1, 2)]
    res = lk.evidence("y ~ C(week) + us(week | id)", data)
    assert res.residual_covariance().isna().stack().loc[lambda s: s].index.tolist() == [
        (1, 2),
        (2, 1),
    ]
    # The likelihood factors into that of the first visit, and a regression on it for each other.
    parts = [sm.OLS(table[:, 0], np.ones(16))]
    parts += [
        sm.OLS(t[:, j], sm.add_constant(t[:, 0])) for t, j in ((table[:8], 2), (table[8:], 1))
    ]
    assert res.llf == pytest.approx(sum(part.fit().llf for part in parts), abs=1e-8)
    assert res.aic == pytest.approx(2 * 8 - 2 * res.llf)


def test_structures_can_be_compared():
    table = lk.compare(lk.evidence(MEAN, trial()), fitted("(1 | id)"), fitted(AR1), fitted(US))
    assert table["n_params"].tolist() == [10, 11, 11, 19]
    assert table["aic"].iloc[2:].tolist() == pytest.approx(
        [IN_R["gls"][t]["aic"] for t in (AR1, US)]
    )
    assert fit(AR1, adjust=False).weigh("rho != 0").log == pytest.approx(table["log_lr"].iloc[2])


def test_the_covariances_profiles_allow_for_the_bias_of_maximum_likelihood():
    # From 10 subjects in 2 arms, REML gives 10 / 8 of the variance, whose error is sqrt(2 / 10).
    data, _ = complete()
    formula = "y ~ arm * C(week) + us(week | id)"
    ours, plain = (lk.evidence(formula, data, adjust=a).profile("1 Var") for a in (True, False))
    assert ours(2.0) == pytest.approx(plain(2.0) / (1 + 0.25**2 / 0.2), rel=1e-5)
    # A level for each subject puts rho far too low.
    res, plain = (fit(AR1, mean="y ~ C(id) + C(week)", adjust=a) for a in (True, False))
    reml = res.residual_correlation(reml=True).iloc[0, 1]
    assert plain.conf_int(cols=["rho"]).iloc[0, 1] < reml < res.conf_int().loc["rho", 1]


def test_an_offset_and_a_pickle_change_nothing_else():
    res = pickle.loads(pickle.dumps(fit(US, offset="base")))
    assert res.params["base"] == pytest.approx(fitted(US).params["base"] - 1)
    np.testing.assert_allclose(res.fittedvalues + res.resid, trial()["y"].dropna())
    np.testing.assert_allclose(res.resid_normalized, fitted(US).resid_normalized, atol=1e-7)


def test_each_feature_of_a_scan_is_its_own_fit():
    y, week = trial()["y"], trial()["week"]
    features = pd.DataFrame({"y": y, "gap": y.mask(week == 4), "exact": y * (week > 2)})
    for term in (US, AR1):
        formula = f"feature ~ base + arm * C(week) + {term}"
        pvalues = lk.scan(formula, trial(), features=features, term="base").pvalues
        alone = [
            fit(term, trial().assign(y=features[name])).pvalues["base"] for name in ("y", "gap")
        ]
        assert pvalues.iloc[:2].tolist() == pytest.approx(alone, rel=1e-6)
        assert np.isnan(pvalues["exact"]) == (term == US)


def contradictory():
    """Return three visits that are seen in pairs, whose correlations are near 1, 1 and -1."""
    rng, rows = np.random.default_rng(0), []
    for subject, (one, other, sign) in enumerate([(0, 1, 1), (1, 2, 1), (0, 2, -1)] * 20):
        y = rng.normal()
        rows += [(subject, one, y), (subject, other, sign * y + rng.normal(0, 0.3))]
    return pd.DataFrame(rows, columns=["id", "visit", "y"]).assign(arm=0, base=0, week=0)


@pytest.mark.parametrize(
    ("term", "data", "cause"),
    [
        (US, lambda: pd.concat([trial(), trial()[:1]]), "both one subject's visit 'Week 2'"),
        (US, lambda: trial().query("id < 7"), "attended all. If those are too few"),
        (US, lambda: trial().assign(y=trial()["y"] * (trial()["week"] > 2)), "'Week 2' is fitted"),
        (US, contradictory, "contradict each other"),
        (AR1, lambda: trial().assign(y=trial()["id"] ** 2), "fixed by its first one"),
        (AR1, lambda: trial().assign(id=range(96)), "No subject has two visits"),
        (AR1, lambda: with_visits(labels(*IN_ORDER)), "needs the order of the visits"),
        (
            AR1,
            lambda: with_visits(pd.Categorical(labels("Base", "W 2", "W 8", "W 12"), ordered=True)),
            "needs the order of the visits",
        ),
        (
            AR1,
            lambda: with_visits(
                pd.Categorical(labels("Base", "W 2", "W 8", "W 12"), ["W 12", "Base", "W 2", "W 8"])
            ),
            "needs the order of the visits",
        ),
        (f"rho + {AR1}", lambda: trial().assign(rho=trial()["w"]), "Rename the column"),
        ("us(day | id)", trial, "the limit for us"),
        (f"{US} + (1 | arm)", trial, "does not go with"),
        (f"{US} + {AR1}", trial, "does not go with"),
        ("cs(visit | id)", trial, r"\(1 \| id\) for equal correlations"),
        ("us(visit | arm / id)", trial, "share one covariance"),
        ("ar1(0 + visit | id)", trial, "needs one column of visits"),
        ("us(visit, id)", trial, "with a bar"),
        (f"arm:{US}", trial, "a term of its own"),
    ],
)
def test_what_cannot_be_fitted_is_refused_with_its_cause(term, data, cause):
    with pytest.raises(lk.InputError, match=cause):
        fit(term, data())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"cov_type": "HC3"}, "no robust covariance"),
        ({"model": sm.Poisson}, "for a linear model"),
        ({"model": sm.MixedLM}, "for a linear model"),
        ({"model": sm.GLM, "freq_weights": "w"}, "does not go with 'freq_weights'"),
        ({"scale": 2.0}, "does not go with 'scale'"),
    ],
)
def test_options_that_would_be_ignored_are_refused(options, cause):
    with pytest.raises((lk.InputError, TypeError), match=cause):
        fit(US, mean="w ~ arm", **options)
