"""Meta-analysis, against metafor 3.8-1, the t likelihood, and integration on a dense grid."""

import io
import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import integrate, optimize, special, stats
from statsmodels.discrete.conditional_models import ConditionalLogit

import likelihoodist as lk
from likelihoodist._calls import numerical
from likelihoodist._evidence.adjustments.few_studies import (
    leverages,
    pooled_calibration,
    small_studies_factor,
    spurious_heterogeneity,
    unequal_weights_factor,
)

BCG = lk.datasets.load_bcg()
CASES = BCG[["vaccinated_cases", "control_cases"]].to_numpy()
SIZES = CASES + BCG[["vaccinated_healthy", "control_healthy"]].to_numpy()
LOG_RATIO = pd.Series(np.log(CASES / SIZES) @ [1, -1], BCG.index)
SE = pd.Series(np.sqrt((1 / CASES - 1 / SIZES).sum(axis=1)), BCG.index)
TRIALS = lk.from_estimates(LOG_RATIO, SE)


def rate_scan(cases, sizes):
    """Scan two arms' counts. The profile of a rate ratio is binomial, given the total."""
    data = {
        "trial": np.repeat(np.arange(len(cases)), 2),
        "x": np.tile([1, 0], len(cases)),
        "cases": np.ravel(cases),
        "size": np.broadcast_to(sizes, np.shape(cases)).ravel(),
    }
    return lk.scan("cases ~ x", data, by="trial", model=sm.Poisson, exposure="size")


def averaged(curves, mean, tau):
    """Return the pooled log-likelihood of log-likelihood functions, by the trapezium rule."""
    z = np.linspace(-14, 14, 5601)
    weights = stats.norm.pdf(z)
    return sum(np.log(integrate.trapezoid(np.exp(f(mean + tau * z)) * weights, z)) for f in curves)


def binomial_curve(treated, control):
    share = treated / (treated + control)
    top = special.xlogy(treated, share) + special.xlogy(control, 1 - share)
    return lambda x: treated * special.log_expit(x) + control * special.log_expit(-x) - top


# From rma(yi, vi, mods, method="ML") and confint(type="PL"). The last coefficient's interval is
# where the log-likelihood of rma's refits has fallen by 1.92.
@pytest.mark.parametrize(
    ("moderators", "params", "bse", "llf", "i_squared", "last", "tau", "share"),
    [
        (
            "~ 1",
            [-0.7111991355, 0.5291768488],
            [0.1718968088],
            -12.6650763483,
            0.913782837894,
            [-1.0887890611, -0.3549757945],
            [0.3241564141, 0.913188084],
            [0.799076210508, 0.96928959958],
        ),
        (
            "latitude",
            [0.282107173896, -0.029509335388, 0.185341421387],
            [0.187184556336, 0.005487736308],
            -7.685665528414,
            0.49328850185482,
            [-0.04234311313, -0.01537450876],
            [0, 0.4950210271],
            [0, 0.874127151155],
        ),
    ],
)
def test_the_plain_fit_is_metafors(moderators, params, bse, llf, i_squared, last, tau, share):
    res = TRIALS.pool(moderators, BCG.iloc[::-1], adjust=False)
    assert_allclose(res.params, params, atol=1e-7)
    assert_allclose(res.bse.iloc[:-1], bse, atol=1e-7)
    assert_allclose([res.llf, res.i_squared], [llf, i_squared], atol=1e-7)
    assert_allclose(res.aic, 2 * len(params) - 2 * llf)
    assert_allclose(res.conf_int().iloc[-2:], [last, tau], atol=1e-7)
    assert_allclose(res.profile("i_squared").conf_int(), share, atol=1e-7)
    assert_allclose(TRIALS.pool(moderators, BCG).params, res.params)


def test_without_heterogeneity_the_likelihoods_multiply():
    res = TRIALS.pool(heterogeneity=False)
    assert_allclose([*res.params, *res.bse, res.llf], [-0.43028516365, 0.04049875171, -70.2235699])
    assert_allclose(res.prediction_int(), res.conf_int())


def test_exact_counts_give_metafors_conditional_model():
    # rma.glmm(measure="OR", model="CM.AL", nAGQ=25), whose optimiser stops at about 1e-4.
    assert_allclose(rate_scan(CASES, SIZES).pool().params, [-0.722117, 0.537318], atol=3e-4)


def test_equal_studies_give_the_t_likelihood_and_its_prediction_interval():
    data = pd.DataFrame({"y": [0.3, 2.9, 1.1, 4.4, 2.0, 6.1], "x": [0, 1, 2, 3, 4, 5]})
    for formula in ("~ 1", "~ x"):
        res = lk.from_estimates(data["y"], 1e-3).pool(formula, data)
        linear = lk.evidence(f"y {formula}", data)
        assert_allclose(res.support_int(8).iloc[:-1], linear.support_int(8), rtol=1e-7)
        assert_allclose(res.conf_int().iloc[:-1], linear.conf_int(), rtol=1e-7)
        assert_allclose(res.feature_table()["pvalue"], linear.pvalues.iloc[-1], rtol=1e-7)
        exact = sm.OLS.from_formula(f"y {formula}", data).fit().get_prediction(data[:1])
        assert_allclose(res.prediction_int(data[:1]), exact.conf_int(obs=True), rtol=1e-5)


@pytest.mark.parametrize("seed", range(6))
def test_unequal_studies_agree_with_a_grid_of_tau(seed):
    rng = np.random.default_rng(seed)
    se = np.exp(1.3 * rng.normal(size=4))
    y = rng.normal(0, np.hypot(se, 0.7))
    taus = np.append(0, np.geomspace(1e-3, 100, 6000))
    weights = 1 / (se**2 + taus[:, None] ** 2)
    means, variances = weights @ y / weights.sum(axis=1), 1 / weights.sum(axis=1)
    heights = stats.norm.logpdf(y, means[:, None], weights**-0.5).sum(axis=1)
    inside = (spare := heights - heights.max() + np.log(8)) >= 0

    def ends(variances):
        half = np.sqrt(2 * (spare * variances)[inside])
        return [(means[inside] - half).min(), (means[inside] + half).max()]

    res = lk.from_estimates(y, se).pool(adjust=False)
    assert_allclose(res.llf, heights.max(), atol=1e-5)
    quick = res.support_int(8)
    assert_allclose(quick.loc["Intercept"], ends(variances), atol=1e-4)
    assert_allclose(quick, [res.profile(name).support_int(8) for name in quick.index], atol=1e-6)
    assert_allclose(res.prediction_int(k=8).iloc[0], ends(variances + taus**2), atol=1e-3)


def test_one_precise_study_does_not_decide_by_itself():
    # With tau estimated as 0 the plain likelihood believes the first study's standard error.
    studies = lk.from_estimates([0.6, 0.1, 0.9, -0.2, 0.5], [0.03, 1, 1, 1, 1])
    assert studies.pool(adjust=False).feature_table()["pvalue"].item() < 0.02
    assert studies.pool().feature_table()["pvalue"].item() > 0.05


def check_against_integration(res, curves, points):
    top = averaged(curves, *res.params)
    assert_allclose(res.llf, top, atol=2e-5)
    found = optimize.minimize(lambda p: -averaged(curves, *p), res.params + 0.1)
    assert -found.fun < top + 1e-7
    for mean, tau in points:
        ours = res.support(f"Intercept = {mean} and tau = {tau}")
        assert_allclose(ours, averaged(curves, mean, tau) - top, atol=2e-5, rtol=2e-5)


def test_zero_cells_enter_exactly_and_double_zeros_not_at_all():
    cases = [[0, 4], [1, 5], [3, 2], [2, 0], [0, 7], [4, 4], [0, 0]]
    res = rate_scan(cases, 100).pool(adjust=False)
    curves = [binomial_curve(*counts) for counts in cases[:-1]]
    check_against_integration(res, curves, [(0, 0), (-2, 0.01), (3, 1), (-1, 12)])
    assert res.nobs == 6
    assert "no events in either arm has: '6'" in " ".join(str(res.summary()).split())


def test_a_trial_with_equal_risks_is_pooled_like_any_other():
    data = pd.DataFrame(
        {"trial": list("aabbccdd"), "x": [0, 1] * 4, "cases": [3, 3, 9, 2, 0, 0, 50, 50]}
    ).assign(healthy=lambda own: 50 - own["cases"])
    logistic = {"model": sm.GLM, "family": sm.families.Binomial()}
    studies = lk.scan("cases + healthy ~ x", data, by="trial", **logistic)
    assert studies.feature_table()["status"].tolist() == ["ok", "ok", "separated", "separated"]
    together = lk.evidence("cases + healthy ~ trial + x", data[:4], **logistic)
    res = studies.pool(heterogeneity=False)
    assert_allclose(res.support_int(), together.support_int(cols=["x"]), atol=1e-4)
    with pytest.raises(lk.InputError, match="No study says anything"):
        lk.scan("cases + healthy ~ x", data[4:], by="trial", **logistic).pool()


def test_heavy_tails_enter_exactly():
    y, se, df = [0, 5, 5.5, -1, 12], [1, 0.5, 1, 1, 2], [2, 3, 5, 40, 1]
    curves = [lambda x, t=t: t.logpdf(x) - t.logpdf(t.median()) for t in map(stats.t, df, y, se)]
    res = lk.from_estimates(y, se, df_resid=df).pool(adjust=False)
    check_against_integration(res, curves, [(0, 0), (5, 0.3), (-20, 2), (3, 9)])


def test_the_highest_of_several_maxima_is_found():
    y, se = np.array([-9, 10, 10.2, 30]), np.array([0.2, 1, 1, 0.3])
    grid = np.linspace(-15, 35, 500_001)
    best = grid[stats.t.logpdf(grid[:, None], 2, y, se).sum(axis=1).argmax()]
    res = lk.from_estimates(y, se, df_resid=2).pool(heterogeneity=False)
    assert_allclose(res.params, best, atol=2e-4)


def test_studies_that_are_all_open_on_one_side():
    studies = rate_scan([[0, 4], [0, 2], [0, 1]], 100)
    res = studies.pool(heterogeneity=False)
    assert res.params["Intercept"] == -np.inf
    assert_allclose(res.feature_table()["log_w"], 7 * np.log(2), atol=1e-5)
    assert_allclose(res.support_int(8), [[-np.inf, np.log(8 ** (1 / 7) - 1)]], atol=1e-5)
    # If the mean is 0, a huge tau still puts each effect far below 0 half of the time.
    assert_allclose(studies.pool(adjust=False).feature_table()["log_w"], 3 * np.log(2), atol=1e-4)
    with pytest.raises(lk.FitError, match="no finite estimate of tau"):
        rate_scan([[0, 4], [3, 0], [0, 1]], 100).pool()


def through_csv(profile):
    return pd.read_csv(io.StringIO(profile.to_frame().to_csv()))


def test_cox_studies_are_pooled_from_their_tables_alone():
    rng = np.random.default_rng(3)
    x = np.tile([0, 1], 36)
    data = pd.DataFrame({"x": x, "site": np.repeat([0, 1, 2], 24)})
    data["time"] = rng.exponential(np.exp(x * np.repeat([0, 0.5, 1.5], 24)))
    data["died"] = np.where((data["site"] == 2) & (x == 1), 0, 1)  # One profile is open.
    profiles = {
        site: lk.evidence("time ~ x", own, model=sm.PHReg, status="died").profile("x")
        for site, own in data.groupby("site")
    }
    studies = lk.from_profiles({site: through_csv(own) for site, own in profiles.items()})
    assert_allclose(studies.params, [own.mle for own in profiles.values()], atol=1e-4)
    assert_allclose(studies.support_int(), [p.support_int() for p in profiles.values()], atol=1e-4)
    together = lk.evidence("time ~ x", data, model=sm.PHReg, status="died", strata="site")
    res = studies.pool(heterogeneity=False)
    assert_allclose(res.params, together.params, atol=1e-4)
    assert_allclose(res.support_int(), together.support_int(), atol=1e-4)


def test_profiles_and_their_tables_give_what_the_estimates_do():
    names = BCG.index[2:8]
    direct = lk.from_estimates(LOG_RATIO[names], SE[names])
    profiles = {name: direct.profile(name) for name in names}
    studies = lk.from_profiles(profiles | {name: through_csv(profiles[name]) for name in names[:3]})
    columns = ["estimate", "se", "log_w", "pvalue"]
    assert_allclose(studies.feature_table()[columns], direct.feature_table()[columns], rtol=1e-6)
    res, exact = studies.pool(), direct.pool()
    assert_allclose(res.support_int(), exact.support_int(), atol=1e-5)
    assert_allclose(res.prediction_int(), exact.prediction_int(), atol=1e-5)
    assert_allclose(res.weigh("tau > 0").log, exact.weigh("tau > 0").log, rtol=1e-5)


def within(reach, n_rows=41):
    steps = np.linspace(-reach, reach, n_rows)
    return lk.from_profiles(
        {
            name: TRIALS.profile(name).to_frame(LOG_RATIO[name] + SE[name] * steps)
            for name in SE.index
        }
    )


def test_a_short_table_answers_only_what_it_can():
    with pytest.raises(lk.FitError, match="does not reach far enough"):
        within(2.5).pool()
    studies = within(5)
    assert_allclose(studies.pool().conf_int(), TRIALS.pool().conf_int(), atol=1e-3)
    with pytest.raises(lk.FitError, match=r"Hart & Sutherland.*does not reach far enough"):
        studies.pool().weigh("tau = 0")
    with pytest.raises(lk.InputError, match="does not reach 0"):
        studies.feature_table()
    with pytest.warns(lk.EvidenceWarning, match="does not reach an end"):
        assert studies.support_int(1e9).isna().all(axis=None)


X = np.linspace(-6, 6, 25)


@pytest.mark.parametrize(
    ("values", "logs", "message"),
    [
        (X[:5], -(X[:5] ** 2), "needs at least 7"),
        (X, np.where(X == 1, np.nan, -(X**2)), "missing or infinite"),
        (X, np.where(X == 1, -np.inf, -(X**2)), "more than one peak"),
        (X, -((X**2 - 4) ** 2), "more than one peak"),
        (X, -((X - 7) ** 2), "highest at an end"),
        (X, -np.log1p((10 * X - 5) ** 2), "too coarsely"),
        (np.tile(X, 2), np.append(-(X**2), -((X - 1) ** 2)), "two likelihoods for one value"),
    ],
)
def test_a_bad_table_is_refused(values, logs, message):
    with pytest.raises(lk.InputError, match=message):
        lk.from_profiles({"a": pd.DataFrame({"value": values, "log_support": logs})})


def test_a_stored_table_that_turns_back_far_out_is_cut_there():
    values = np.linspace(-20, 12, 129)
    logs = np.maximum(-(values**2) / 2, -15 - (values + 20) ** 2 / 2)  # The valley is at -58.
    res = lk.from_profiles({"a": pd.DataFrame({"value": values, "log_support": logs})})
    assert_allclose(res.support_int(np.exp(8)), [[-4, 4]], 1e-5)
    with pytest.raises(lk.InputError, match="does not reach"):
        res.weigh("a != -19")


def test_costly_profiles_are_tabulated_briefly_and_as_exactly():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": np.arange(48) % 2, "study": "a"})
    data["y"] = rng.negative_binomial(3, 3 / (6 + 2 * data["x"])) * (rng.random(48) > 0.25)
    model = sm.ZeroInflatedNegativeBinomialP
    study, scanned = (
        lk.evidence("y ~ x", data, model=model),
        lk.scan("y ~ x", data, by="study", model=model),
    )
    table = study.profile("x").to_frame()
    assert table["log_support"].iloc[[0, -1]].between(-45, -8).all()
    for one in (lk.from_profiles({"a": table}), scanned):
        res = one.pool(heterogeneity=False)
        assert_allclose(res.support_int(32), study.support_int(32, cols=["x"]), atol=1e-4)
        assert_allclose(res.pvalues, study.pvalues["x"], 2e-3)


def test_what_cannot_be_pooled_is_refused():
    wide = lk.scan("feature ~ x", {"x": [0, 1, 2, 3]}, features=[[1, 2], [3, 1], [2, 5], [6, 3]])
    for call, message in [
        (lk.from_pvalues([0.1, 0.2]).pool, "Bare p-values"),
        (wide.pool, "same samples"),
        (lk.from_estimates([1.0], 1.0).pool, "at least 2 informative studies"),
        (lambda: TRIALS.pool("y ~ latitude", BCG), "needs no left side"),
        (lambda: TRIALS.pool("latitude"), "need `data`"),
        (lambda: TRIALS.pool("latitude", BCG.reset_index(drop=True)), "do not match"),
        (lambda: TRIALS.pool("latitude", BCG[1:]), "no value for the labels"),
        (lambda: TRIALS.pool("tau", BCG.assign(tau=BCG["year"])), "Rename it"),
        (lambda: lk.from_profiles({"a": TRIALS}), "must be a Profile"),
        (lambda: lk.from_profiles({"a": BCG}), "lacks 'value'"),
    ]:
        with pytest.raises((lk.InputError, TypeError), match=message):
            call()


def test_studies_without_a_likelihood_or_a_moderator_are_named():
    with pytest.warns(lk.EvidenceWarning, match="'empty': 'Aronson 1948'"):
        res = lk.from_estimates(LOG_RATIO.mask(BCG["year"] == 1948), SE).pool()
    rest = lk.from_estimates(LOG_RATIO[1:], SE[1:])
    assert_allclose(res.params, rest.pool().params)
    res = TRIALS.pool("latitude", BCG.assign(latitude=BCG["latitude"].mask(BCG["year"] == 1948)))
    assert_allclose(res.params, rest.pool("latitude", BCG).params)
    assert "Dropped 1 row" in str(res.summary())


def test_the_units_of_effects_and_moderators_do_not_matter():
    res = TRIALS.pool("latitude + allocation", BCG).feature_table()
    moved = lk.from_estimates(1e-8 * LOG_RATIO + 1e-4, 1e-8 * SE).pool(
        "I(1e5 * latitude + 1e6) + C(allocation, Sum)", BCG
    )
    assert_allclose(moved.feature_table()["log_w"], res["log_w"], rtol=1e-6)


def test_the_result_is_a_regressions(tmp_path):
    plain, res = TRIALS.pool(adjust=False), TRIALS.pool("latitude + year", BCG, adjust=False)
    gain = lk.compare(plain, res)["log_lr"].iloc[1]
    assert_allclose(res.weigh(lk.any_of()).log, gain)
    assert_allclose(res.weigh("latitude != 0 or year != 0").log, gain)
    fused = res.fuse().feature_table()["log_w"]
    assert fused["year"] < 0 < fused["latitude"]
    assert_allclose(pickle.loads(pickle.dumps(res)).support_int(), res.support_int())
    with pytest.raises(lk.InputError, match="different responses"):
        lk.compare(plain, lk.from_estimates(LOG_RATIO, 2 * SE).pool())
    plain.report(tmp_path / "pooled.html")
    page = (tmp_path / "pooled.html").read_text(encoding="utf-8")
    assert "I-squared" in page
    assert "left out" not in page


def test_the_forest_plot_ends_with_the_pooled_effect_and_a_new_study():
    res = TRIALS.pool()
    (ax, *_) = res.plot_forest(8).axes
    assert [label.get_text() for label in ax.get_yticklabels()][-2:] == ["Pooled", "New study"]
    segments = (line.get_data() for line in ax.lines if len(line.get_xdata()) == 2)
    bars = {y[0]: x for x, y in segments}
    assert_allclose(bars[13], res.support_int(8).loc["Intercept"])
    assert_allclose(bars[14], res.prediction_int(k=8).iloc[0])
    plt.close(ax.figure)


def test_the_forest_plot_writes_out_each_estimate_and_explains_w():
    res = TRIALS.pool()
    (ax, *_) = res.plot_forest(alpha=0.05, exponentiate=True, labels={BCG.index[0]: "first"}).axes
    figures, weights = (
        [text.get_text() for text in one.get_yticklabels()] for one in ax.child_axes
    )
    # The first trial has the risk ratio (4 / 123) / (11 / 139), and a log's error of 0.5706.
    assert (ax.get_yticklabels()[0].get_text(), figures[0]) == ("first", "0.411 (0.134 to 1.26)")
    assert figures[-2] == "0.491 ({:.3f} to {:.3f})".format(*np.exp(res.conf_int().iloc[0]))
    assert (weights[0], weights[-1]) == ("3.37", "")
    said = " ".join(" ".join(text.get_text() for text in ax.texts).split())
    assert "(95% interval) Likelihood ratio, W" in said
    assert "no share of the weight" in said
    plt.close(ax.figure)


BINOMIAL = {"model": sm.GLM, "family": sm.families.Binomial()}


def test_a_pooled_proportion_keeps_its_studies_without_events():
    data = pd.DataFrame({"e": [0, 0, 3, 7, 1, 0, 12, 4], "n": [25, 40, 60, 55, 30, 18, 90, 120]})
    data["study"] = data.index
    for formula, sign in [("e + I(n - e) ~ 1", 1), ("I(n - e) + e ~ 1", -1)]:
        pooled = lk.scan(formula, data, by="study", **BINOMIAL).pool()
        # These are from metafor's rma.glmm, with 25 points.
        assert_allclose(pooled.params, [-3.13507 * sign, 0.82239], atol=2e-3)
    rate = lk.scan("e ~ 1", data, by="study", model=sm.Poisson, exposure="n")
    assert_allclose(np.exp(rate.pool(heterogeneity=False).params), 27 / 438, 1e-4)
    twice = pd.concat([data, data.assign(e=3 * data["e"])], ignore_index=True)
    with pytest.raises(lk.InputError, match="would bias the pooled level"):
        lk.scan("e ~ 1", twice, by="study", model=sm.NegativeBinomial, exposure="n").pool()


def trials_of(*pairs):
    arms = np.concatenate([np.tile(list(pair), 20) for pair in pairs])
    y = np.random.default_rng(0).normal(size=len(arms))
    return pd.DataFrame({"study": np.arange(len(arms)) // 40, "arm": arms, "y": y})


@pytest.mark.parametrize("pairs", [("AB", "AB", "AC"), ("AC", "AC", "BC"), ("AB", "AB", "CD")])
@pytest.mark.parametrize(
    ("formula", "model"),
    [("y ~ arm", sm.OLS), ("y ~ C(arm, Sum)", sm.OLS), ("arm ~ y", sm.MNLogit)],
)
def test_studies_of_different_comparisons_are_refused(pairs, formula, model):
    with pytest.raises(lk.InputError, match="compare different levels"):
        lk.scan(formula, trials_of(*pairs), by="study", model=model).pool()


@pytest.mark.parametrize(
    ("formula", "model", "term"), [("y ~ arm", sm.OLS, "arm[T.C]"), ("arm ~ y", sm.MNLogit, "C:y")]
)
def test_a_coefficient_pools_the_studies_that_have_its_levels(formula, model, term):
    data = trials_of("AC", "AC", "BC", "AB")
    some = lk.scan(formula, data, by="study", model=model, term=term, n_jobs=1)
    alone = lk.scan(formula, data[:80], by="study", model=model, n_jobs=1)
    assert_allclose(some.params, [*alone.params, np.nan, np.nan], atol=1e-5)
    assert some.pool(heterogeneity=False).nobs == 2


@pytest.mark.parametrize("null", [-0.5, (-0.3, 0.3)])
def test_an_earlier_null_is_heeded(null):
    expected = TRIALS.pool().with_null(null).feature_table()
    pd.testing.assert_frame_equal(TRIALS.with_null(null).pool().feature_table(), expected)
    with pytest.raises(lk.InputError, match="not their moderators"):
        TRIALS.with_null(null).pool("latitude", BCG)


@pytest.mark.slow
def test_matched_pairs_need_the_conditional_likelihood():
    data = pd.DataFrame({"t": [0, 1] * 6, "y": [0, 1] * 4 + [1, 0] * 2})
    data["pair"] = data.index // 2
    studies = lk.scan("y ~ t", data, by="pair", model=sm.Logit)
    with pytest.raises(lk.InputError, match="ConditionalLogit"):
        studies.pool(heterogeneity=False)
    assert_allclose(studies.pool(heterogeneity=False, adjust=False).params, 2 * np.log(2), 1e-4)
    studies = lk.scan("y ~ t", data, by="pair", model=ConditionalLogit, groups="pair", n_jobs=1)
    assert_allclose(studies.pool(heterogeneity=False).params, np.log(2), 1e-4)


def test_strata_are_counted_in_trials_and_coefficients():
    def counts(n_studies, size):
        events = np.random.default_rng(0).binomial(size, np.tile([0.3, 0.6], n_studies))
        data = pd.DataFrame({"e": events, "f": size - events, "t": [0, 1] * n_studies})
        return lk.scan("e + f ~ t", data.assign(study=data.index // 2), by="study", **BINOMIAL)

    assert counts(10, 10).pool(heterogeneity=False).nobs == 10
    with pytest.raises(lk.InputError, match="100 levels of about 10 rows"):
        counts(100, 5).pool()
    with pytest.warns(lk.EvidenceWarning, match="good part of a standard error"):
        counts(60, 15).pool(heterogeneity=False)
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(100, 4)), columns=list("tabc"))
    data = data.assign(y=rng.integers(0, 2, 100), study=data.index // 20)
    with pytest.raises(lk.InputError, match="roughly 32%"):  # 1.3 * 4 / (20 - 4)
        lk.scan("y ~ t + a + b + c", data, by="study", term="t", model=sm.Logit).pool()


ARMS = pd.DataFrame(
    {"t": np.arange(24) % 2, "y": np.random.default_rng(5).gamma(2, [1, 2] * 12), "study": "a"}
).assign(event=lambda rows: rows["t"] * (rows["y"] > 4))
ONE_STUDY = [
    ("y ~ t", {}),
    ("y ~ t", {"cov_type": "HC3"}),
    ("y ~ t", {"model": sm.GLM, "family": sm.families.Gamma(sm.families.links.Log())}),
    ("event ~ t", {"model": sm.Logit}),  # One arm has no events.
    ("event ~ t", {"model": sm.Poisson}),
]


@pytest.mark.parametrize(("formula", "options"), ONE_STUDY)
def test_a_study_its_table_and_their_pools_agree(formula, options):
    study, scanned = (
        lk.evidence(formula, ARMS, **options),
        lk.scan(formula, ARMS, by="study", **options),
    )
    tabled = lk.from_profiles({"a": through_csv(study.profile("t"))})
    same = [tabled, lk.from_profiles({"a": scanned.profile("a")})]
    for res in [*same, *(one.pool(heterogeneity=False) for one in (scanned, tabled))]:
        for null in (0, 0.3):
            found, expected = (
                one.with_null(null).feature_table()[["log_w", "pvalue"]] for one in (res, study)
            )
            assert_allclose(found, expected, 2e-3)
        assert_allclose(res.conf_int(), study.conf_int(cols=["t"]), atol=2e-3)
        assert_allclose(res.support_int(), study.support_int(cols=["t"]), atol=1e-4)


def test_a_table_without_scores_is_read_as_a_large_sample():
    study = lk.from_estimates({"a": 2.3}, 1.0, df_resid=4)
    res = lk.from_profiles({"a": study.profile("a").to_frame()[["value", "log_support"]]})
    pvalue = stats.chi2.sf(5 * np.log1p(2.3**2 / 4), 1)
    assert_allclose(res.feature_table()["pvalue"], pvalue, 1e-4)
    assert "large sample" in " ".join(str(res.summary()).split())


@pytest.mark.parametrize("df", [np.inf, 4])
@pytest.mark.parametrize("given", ["tau = 0", "tau <= 0"])
def test_given_no_heterogeneity_is_the_fixed_effect(df, given):
    studies = lk.from_estimates([0.5, 0.7, -0.4, 0.9], [0.2, 0.3, 0.3, 0.4], df_resid=df)
    for formula, hypothesis in [
        ("~ 1", "Intercept != 0"),
        ("~ 1", "Intercept > 0.2"),
        ("~ x", "x != 0"),
    ]:
        random, fixed = (
            studies.pool(formula, pd.DataFrame({"x": [2, 3, 0, 1]}), heterogeneity=heterogeneity)
            for heterogeneity in (True, False)
        )
        found, expected = random.weigh(hypothesis, given=given), fixed.weigh(hypothesis)
        assert found.log == pytest.approx(expected.log, rel=1e-4)
        assert found.grade == expected.grade


def test_given_a_known_tau_the_variances_add():
    weights = 1 / (SE**2 + 0.25)
    found = TRIALS.pool().weigh("Intercept != 0", given="tau = 0.5").log
    assert_allclose(found, (weights @ LOG_RATIO) ** 2 / weights.sum() / 2)


def test_the_factor_for_unequal_studies_by_hand():
    # With weights 4, 1, 1: t = 18 / 6 = 3, c'D(I - H)Dc = 66 / 6 - 9 = 2 and tr(D^2) = 18. So the
    # mean is 1 + (9 + 4.5 + 4) / 18, against 1 + 1.5 / 3 for equal weights.
    factor = 1.5 / (1 + 17.5 / 18)
    assert_allclose(unequal_weights_factor(np.ones((3, 1)), np.array([4.0, 1, 1])), factor)
    # A second group, with weights 2 and 2, has t = 2. Then tr(H D) = 5 and tr(D^2) = 26, and the
    # first group's contrast is the worse: 1 + (15 + 4.5 + 4) / 26, against 1 + 2.5 / 5.
    groups = np.column_stack([np.ones(5), [0, 0, 0, 1, 1]])
    assert_allclose(unequal_weights_factor(groups, np.array([4.0, 1, 1, 2, 2])), 1.5 * 26 / 49.5)
    # One study that is almost ignored leaves two equal ones: 1 + 1.5 / 2, against 1 + 1.5 / 3.
    assert_allclose(unequal_weights_factor(np.ones((3, 1)), np.array([1, 1, 1e-12])), 1.5 / 1.75)
    # A coefficient that rests on an imprecise study would get 1.5 / (1 + 1.5 / 33), but none gains.
    assert unequal_weights_factor(np.array([[0.0], [0], [1]]), np.array([4.0, 4, 1])) == 1
    # These estimates make tau^2 = 1/4, so that the weights are 2, 1/2 and 1/2, as at first.
    y = 1 + np.array([-1, 2, 2]) * 0.5**0.5
    studies = lk.from_estimates(y, np.sqrt([0.25, 1.75, 1.75]))
    assert_allclose(studies.pool().params, [1, 0.5], atol=1e-6)
    adjusted, plain = (studies.pool(adjust=adjust).feature_table() for adjust in (True, False))
    # The weights have the geometric mean 2^(-1/3) and the mean 1. A typical variance is
    # 2 / (3 - 4.5 / 3) = 4/3, which is above the variances' geometric mean.
    trust = factor * (2 ** (1 / 3) * 3 / 4) * 2 ** (-1 / 18)
    statistic = 2 * trust * np.expm1(2 * plain["log_w"] / 3)
    assert_allclose(adjusted["log_w"], 1.5 * np.log1p(statistic / 2), 1e-6)
    assert_allclose(adjusted["pvalue"], stats.f.sf(statistic, 1, 2), 1e-6)


@pytest.mark.parametrize("spread", [0.6, 0.9, 1.2, 1.3, 3])  # tau leaves 0 at the root of 1.5.
@pytest.mark.parametrize("mean", [0.8, 4])
def test_three_equal_studies_give_knapp_and_hartungs_test(spread, mean):
    y = mean + spread * np.array([-1, 0, 1])
    res, exact = lk.from_estimates(y, 1.0).pool(), stats.ttest_1samp(y, 0)
    with_known_tau = 2 * stats.norm.sf(mean * 3**0.5)
    assert_allclose(res.pvalues["Intercept"], max(exact.pvalue, with_known_tau), 1e-6)
    assert_allclose(res.conf_int().loc["Intercept"], exact.confidence_interval(), 1e-6)


@pytest.mark.parametrize("spread", [0, 1e-3, 0.3])
def test_studies_that_agree_by_chance_prove_no_more_than_with_a_known_tau(spread):
    studies = lk.from_estimates(0.9 + spread * np.array([-1, 0, 1]), 1.0)
    columns = ["log_w", "pvalue"]
    random, fixed = (studies.pool(heterogeneity=on) for on in (True, False))
    assert_allclose(random.feature_table()[columns], fixed.feature_table()[columns], 1e-6)
    assert_allclose(random.conf_int()[:1], studies.pool(adjust=False).conf_int()[:1], 1e-6)


@numerical
def test_a_condition_has_the_scatter_of_its_own_model():
    data = pd.DataFrame({"y": [1.0, 1.5, 2.3, 2.8], "x": [-1.5, -0.5, 0.5, 1.5]})
    studies = lk.from_estimates(data["y"], 1.0)
    regression = studies.pool("~ x", data)._fitted.regression
    outer = regression.within([flat := regression.quantity([(1, 1)]).region(0.0)])
    null = regression.within([flat, regression.quantity([(0, 1)]).region(0.0)])
    found = 2 * stats.norm.sf(regression.z_value(null, 1, outer))
    assert_allclose(found, stats.ttest_1samp(data["y"], 0).pvalue, 1e-6)


def test_cochrans_q_is_metafors():
    assert_allclose(TRIALS.pool().cochran_q(), [152.233008, 12, 1.99676e-26], 1e-5)
    assert_allclose(TRIALS.pool("latitude", BCG).cochran_q(), [30.73309, 11, 0.00121429], 1e-5)
    assert "152.23 on 12 df" in str(TRIALS.pool().summary())
    assert np.isnan(lk.from_estimates([1.0], 1.0).pool(heterogeneity=False).cochran_q()["pvalue"])


def test_cochrans_q_of_small_studies_adds_their_calibrated_scores():
    # By symmetry the common effect is 0.
    q = lk.from_estimates([-1.5, 0, 1.5], 1.0, df_resid=5).pool().cochran_q()
    assert_allclose(q["statistic"], 2 * stats.chi2.isf(2 * stats.t.sf(1.5, 5), 1), 1e-3)


@pytest.mark.parametrize(("formula", "name"), [("~ 1", "Intercept"), ("~ latitude", "latitude")])
def test_leaving_one_out_is_pooling_the_rest(formula, name):
    table = TRIALS.pool(formula, BCG).with_null(-0.01).leave_one_out(exponentiate=True)
    assert table.index.tolist() == BCG.index.tolist()
    for study in BCG.index[[0, 7]]:
        rest = lk.from_estimates(LOG_RATIO.drop(study), SE.drop(study)).pool(formula, BCG)
        row, expected = table.loc[study], rest.with_null(-0.01).feature_table().loc[name]
        ratios = np.exp([rest.params[name], *rest.conf_int().loc[name]])
        numbers = [*ratios, expected["log_w"], expected["pvalue"], rest.params["tau"]]
        found = row.drop(["grade", "status"]).astype(float)
        assert_allclose(found, [*numbers, rest.i_squared], 1e-6)
        assert (row["grade"], row["status"]) == (expected["grade"], "ok")


def test_a_study_that_cannot_be_left_out_spoils_no_other_row():
    data = pd.DataFrame({"y": [1.0, 2, 4, 3, 7, 5], "kind": list("abbccc")})
    res = lk.from_estimates(data["y"], 0.5).pool("~ kind", data)
    # Without the only study of the reference level, the coefficient would mean something else.
    table = res.leave_one_out("kind[T.b]")
    assert table["status"].tolist() == ["not identifiable"] + ["ok"] * 5
    assert_allclose(table["estimate"], [np.nan, 3, 1, 2, 2, 2])
    with pytest.raises(lk.InputError, match="coefficient to follow"):
        res.leave_one_out()
    pair = lk.from_estimates([1.0, 2.0], 1.0).pool().leave_one_out()
    assert pair["status"].tolist() == ["too few samples"] * 2


def test_the_factor_for_small_studies_by_hand():
    # Four equal studies have leverages of 1/4, and on 5 degrees of freedom an excess of 2 / 4.
    factor, log_w = 1 / (1 + 0.75 * 0.5), 3 * np.log1p(1.5**2 / 5)
    table = lk.from_estimates([1.5] * 4, 1.0, df_resid=5).pool(heterogeneity=False).feature_table()
    assert_allclose(table["log_w"], 4 * factor * log_w, 1e-5)
    share = stats.chi2.isf(2 * stats.t.sf(1.5, 5), 1) / (2 * log_w)
    assert_allclose(table["pvalue"], stats.chi2.sf(8 * factor * log_w * (3 + share) / 4, 1), 1e-3)
    # If half of each variance is tau's, both allowances are a quarter as large.
    leverage, half = np.full(4, 0.25), np.full(4, 0.5)
    assert_allclose(small_studies_factor(leverage, half, 5), 1 / (1 + 0.75 * 0.5 / 4))
    assert_allclose(pooled_calibration(leverage, half, np.full(4, 0.6)), 1 - 0.4 / 16)
    assert_allclose(leverages(np.ones((2, 1)), np.array([3.0, 1])), [0.75, 0.25])
    assert_allclose(pooled_calibration(half, np.ones(4), np.full(4, 0.6)), 1 - 0.4 / 2)
    # Two pairs, on 1 degree of freedom: each has a leverage of 1/2, and an excess of 2 + 2 log 4.
    assert_allclose(small_studies_factor(half, np.ones(4), 1), 1 / (2 + np.log(4)))


def test_many_tiny_studies_overstate_heterogeneity():
    # On 3 degrees of freedom the excess is 1, so that 18 equal studies give 9 / sqrt(36).
    assert_allclose(spurious_heterogeneity(np.ones(18), 3), 1.5)
    assert_allclose(spurious_heterogeneity(np.array([1.0, 2.0]), 3), 2.5 / np.sqrt(2 * 17))
    with pytest.warns(lk.EvidenceWarning, match="overstated"):
        lk.from_estimates(np.linspace(-1, 1, 10), 1.0, df_resid=2).pool()


def test_profiles_of_unlike_effects_are_not_pooled():
    def table(pair, formula, model=sm.Logit, name="arm[T.C]"):
        data = trials_of(pair).assign(y=lambda rows: 1 * (rows["y"] > 0))
        return through_csv(lk.evidence(formula, data, model=model).profile(name))

    first = table("AC", "y ~ arm")
    for second, column in [
        (table("BC", "y ~ arm"), "comparison"),
        (
            table("AC", "y ~ C(arm, Treatment('C'))", name="C(arm, Treatment('C'))[T.A]"),
            "comparison",
        ),
        (table("AC", "y ~ arm", sm.Poisson), "scale"),
    ]:
        with pytest.raises(lk.InputError, match=f"their {column}s are"):
            lk.from_profiles({"a": first, "b": second}).pool()
        assert lk.from_profiles({"a": first, "b": second.drop(columns=column)}).pool().nobs == 2
    assert (
        lk.from_profiles({"a": first, "b": table("XY", "y ~ arm", name="arm[T.Y]")}).pool().nobs
        == 2
    )


def first_profile(res):
    return res.profile(res.params.index[0])


def unit_profile(rows, right="arm"):
    others = trials_of("AB", "AC").assign(study=lambda z: z["study"].astype(str))
    data = pd.concat([others, rows.assign(study="this")], ignore_index=True)
    return lk.scan(f"y ~ {right}", data, by="study").profile("this")


PROFILES_OF_ARMS = {
    "contrast": lambda rows: first_profile(lk.evidence("y ~ arm", rows).contrasts("arm")),
    "effect": lambda rows: first_profile(lk.evidence("y ~ arm", rows).effects("arm")),
    "unit": unit_profile,
    "unit with declared levels": lambda rows: unit_profile(rows, "C(arm, levels=[*'ABC'])"),
    "column": lambda rows: first_profile(lk.scan("feature ~ arm", rows, features=rows[["y"]])),
    "study": lambda rows: first_profile(lk.from_profiles({"a": unit_profile(rows)})),
}


@pytest.mark.parametrize("make", PROFILES_OF_ARMS.values(), ids=PROFILES_OF_ARMS)
def test_every_profile_of_an_effect_says_which_arms_it_compares(make):
    tables = {}
    for pair in ("AC", "BC"):
        profile = make(rows := trials_of(pair))
        tables[pair] = pickle.loads(pickle.dumps(profile)).to_frame()
        level, reference = tables[pair]["comparison"][0].replace("'", "").split(" against ")
        means = rows.groupby("arm")["y"].mean()
        assert profile.mle == pytest.approx(means[level] - means[reference], rel=1e-4)
    with pytest.raises(lk.InputError, match="their comparisons are 'C' against 'A' and"):
        lk.from_profiles(tables).pool()


def test_an_effect_between_chosen_levels_names_them():
    res = lk.evidence("y ~ arm", trials_of("AB", "BC")).effects("arm", values=("B", "C"))
    assert first_profile(res).to_frame()["comparison"][0] == "'C' against 'B'"


def test_a_quasi_likelihood_without_events_has_no_scale():
    with pytest.raises(lk.FitError, match="unbounded"):
        lk.evidence(
            "y ~ 1", {"y": [0] * 12}, model=sm.GLM, family=sm.families.Poisson(), scale="X2"
        )


def test_profiles_of_opposite_events_are_not_pooled():
    data, profiles = trials_of("AB"), {}
    for levels in (["no", "yes"], ["yes", "no"]):
        data["event"] = pd.Categorical(np.where(data["y"] > 0, "yes", "no"), levels)
        profiles[levels[1]] = lk.evidence("event ~ arm", data, model=sm.Logit).profile("arm[T.B]")
    with pytest.raises(lk.InputError, match="'yes' against 'no' and 'no' against 'yes'"):
        lk.from_profiles(profiles).pool()
