"""The count and its interval, and which groups can have hits."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from error_rates import SCENARIOS, rates
from numpy.testing import assert_allclose
from scipy import stats

import likelihoodist as lk

HIT = np.log(8)


def total(fused):
    return fused.aggregate_table().loc["all"]


@pytest.mark.parametrize(("size", "least"), [(100, 1.5), (316, 1.9997), (1000, 2.5), (5000, 2.5)])
def test_the_default_min_effect_grows_with_the_number_of_fused_features(size, least):
    res = lk.from_estimates(np.random.default_rng(0).normal(size=size + 50), 1)
    for groups in (None, np.arange(size + 50) % 2):
        options = {"subset": range(size), "groups": groups}
        expected = res.fuse(min_effect=least, **options).feature_table()["log_w"]
        assert_allclose(res.fuse(**options).feature_table()["log_w"], expected, atol=0.01)


@pytest.mark.parametrize("moderate", [False, True])
@pytest.mark.parametrize("levels", ["ababab", "abcabcabc"])
def test_the_count_on_few_degrees_of_freedom(levels, moderate):
    rng, shift = np.random.default_rng(0), np.array([*levels]) == "a"
    shift = 4 * shift / np.linalg.norm(shift - shift.mean())
    values = rng.normal(size=(len(levels), 5000)) + np.outer(shift, np.arange(5000) < 2500)
    values *= np.sqrt(4 / rng.chisquare(4, 5000))
    res = lk.scan("feature ~ g", {"g": [*levels]}, features=values, moderate=moderate)
    assert total(res.fuse())["count"] == pytest.approx(2500, rel=0.05)


def test_the_count_of_negative_binomial_features():
    found = rates("500 of 5,000 counts at 4, 3 against 3", 1)
    assert found["count"] == pytest.approx(500, rel=0.1)


def test_the_count_is_read_before_the_ceiling():
    rng = np.random.default_rng(0)
    res = lk.from_estimates(rng.uniform(-2.4, 2.4, 4000) + 0.6 * rng.normal(size=4000), 1)
    fused = res.fuse()
    plateau = np.flatnonzero(fused.count_profile() > -1e-6)
    count = total(res.fuse(design_effect=1))["count"]
    assert total(fused)["count"] == count > plateau[0] + 100
    assert fused.count_profile().idxmax() == count


def test_correlation_widens_the_interval_below_and_changes_no_weight(monkeypatch):
    res, _ = SCENARIOS["200 of 2,000 at 4, in blocks, 20 samples"].draw(np.random.default_rng(0))
    fused = res.fuse()
    monkeypatch.setattr("likelihoodist._fusion.fuse.floored", lambda log_g, *_: log_g)
    plain, weights = res.fuse(), fused.feature_table()["log_w"]
    assert_allclose(weights, plain.feature_table()["log_w"], atol=1e-9)
    assert (weights >= HIT).sum() <= total(fused)["count_lower"] < total(plain)["count_lower"]
    # A count has the support of steps divided by D, or that of the next feature's null if less.
    effect = float(dict(fused.summary().tables[0].data)["Design effect"])
    best, nulls = int(total(fused)["count"]), -np.sort(weights)[::-1]
    floor = np.minimum(res.fuse(design_effect=1).count_profile()[:best] / effect, nulls[:best])
    assert_allclose(
        fused.count_profile()[:best], np.maximum(plain.count_profile()[:best], floor), 5e-3
    )


@pytest.mark.slow
@pytest.mark.parametrize("option", ["", "; 10 groups"])
def test_the_interval_covers_in_correlated_blocks(option):
    assert rates("200 of 2,000 at 4, in blocks, 20 samples" + option, 12)["covered"] >= 0.85


def test_the_total_count_does_not_depend_on_the_groups():
    res = lk.from_estimates(
        np.random.default_rng(0).normal(size=2000) + 3 * (np.arange(2000) < 100), 1
    )
    grouped, plain = res.fuse(groups=np.arange(2000) % 100), res.fuse()
    assert total(grouped).filter(like="count").equals(total(plain).filter(like="count"))
    assert total(grouped)["count_lower"] < 100 < total(grouped)["count_upper"]
    assert grouped.count_profile().equals(plain.count_profile())


def linked(rng):
    """Return the scores of 100 regions of 30 linked variants, of which the first has an effect."""
    centres = rng.normal(size=(100, 1)) + 8 * (np.arange(100) == 0)[:, None]
    return 0.9 * centres + 0.19**0.5 * rng.normal(size=(100, 30))


@pytest.mark.parametrize("seed", range(3))
def test_only_groups_that_simes_and_bh_select_have_hits(seed):
    z = linked(np.random.default_rng(seed))
    fused = lk.from_estimates(z.ravel(), 1).fuse(groups=np.arange(z.size) // 30)
    simes = stats.false_discovery_control(2 * stats.norm.sf(np.abs(z)), axis=1).min(axis=1)
    selected = stats.false_discovery_control(simes) <= 0.06
    hits = (fused.feature_table()["log_w"].to_numpy() >= HIT).reshape(z.shape)
    assert hits[0].all()
    assert (simes[~selected] < 0.06).any()
    assert not hits[~selected].any()
    assert (fused.aggregate_table()["log_w_any"].to_numpy()[1:][~selected] < HIT).all()


def test_null_regions_do_not_add_up_to_a_strong_weight():
    z = linked(np.random.default_rng(0))[1:]
    fused = lk.from_estimates(z.ravel(), 1).fuse(groups=np.arange(z.size) // 30)
    assert fused.weigh(lk.any_of()).grade == "weak"


def test_a_few_huge_scores_give_their_set_a_small_p_value():
    z = 0.95 * np.random.default_rng(0).normal(size=5000)
    z[:3] = 12
    res = lk.from_estimates(z, 1)
    for view in (res, res.fuse()):
        assert_allclose(total(view)["pvalue"], 2 * 5000 / 3 * 2 * stats.norm.sf(12), 1e-9)
        assert view.aggregate_table({"one": [7]})["pvalue"].item() == pytest.approx(res.pvalues[7])


def test_sparse_null_features_give_their_set_no_small_p_value():
    rng = np.random.default_rng(0)
    counts = rng.poisson(np.exp(rng.normal(-1, 3, 4000)) * rng.gamma(20, 0.05, (8, 4000)))
    res = lk.scan(
        "feature ~ g", {"g": [0, 1] * 4}, features=counts, model=sm.NegativeBinomial, exposure=1
    )
    assert res.fuse(covariate=counts.mean(axis=0)).aggregate_table()["pvalue"].min() > 0.01
    assert res.fuse().margin == res.fuse(subset=np.flatnonzero(counts.sum(axis=0) >= 40)).margin


def test_the_classes_of_a_covariate_become_the_groups():
    rng = np.random.default_rng(1)
    covariate = pd.Series(rng.random(2000)).add_prefix("g")
    res = lk.from_estimates(rng.normal(size=2000) + 3 * (covariate > 0.9), 1)
    fused = res.fuse(covariate=covariate.sample(frac=1, random_state=0))
    weights = fused.feature_table()["log_w"]
    assert weights.equals(res.fuse(groups=pd.qcut(covariate, 5)).feature_table()["log_w"])
    assert fused.aggregate_table()["size"].tolist() == [2000, *[400] * 5]
    assert (weights >= HIT).sum() > 1.2 * (res.fuse().feature_table()["log_w"] >= HIT).sum()
    tied = res.fuse(covariate=covariate > 0.05).aggregate_table()["size"]
    assert tied.tolist() == [2000, (covariate <= 0.05).sum(), (covariate > 0.05).sum()]


def test_classes_of_the_variance_do_not_turn_moderation_into_hits(monkeypatch):
    # With equal true variances, the top class holds nearly all the large moderated scores.
    arm, real = np.arange(6) % 2, np.arange(5000) < 100
    values = np.random.default_rng(4).normal(size=(6, 5000)) + np.outer(arm, 3.5 * real)
    res = lk.scan("feature ~ arm", {"arm": arm}, features=values)

    def false_share():
        hits = res.fuse(covariate=values.var(axis=0)).feature_table()["log_w"] >= HIT
        assert hits.sum() > 50
        return (~real[hits]).mean()

    assert false_share() < 0.06
    monkeypatch.setattr(type(res._weighing.tests().features), "null_inflation", lambda *_: 1.0)
    assert false_share() > 0.06


def test_a_measurement_is_not_groups():
    rng = np.random.default_rng(2)
    res = lk.from_estimates(rng.normal(size=500), 1)
    for values in (rng.random(500), rng.random(500).round(2), rng.integers(10_000, size=500)):
        with pytest.raises(lk.InputError, match="covariate"):
            res.fuse(groups=values)
    assert len(res.fuse(groups=1.0 * (np.arange(500) // 20)).aggregate_table()) == 26


def test_sparse_features_do_not_raise_the_others_q_values():
    rng, arm = np.random.default_rng(3), np.arange(8) % 2
    means = np.outer(1 + arm * 0.2, np.repeat([100, 1], 100))
    counts = rng.poisson(means)
    res = lk.scan("feature ~ arm", {"arm": arm}, features=counts, model=sm.Poisson, exposure=1)
    p, q = res.feature_table()[["pvalue", "qvalue"]].to_numpy().T
    assert_allclose(q[:100], stats.false_discovery_control(p[:100]))
    assert_allclose(q[100:], stats.false_discovery_control(p)[100:])


def test_a_lone_t_statistic_proves_no_more_than_a_normal_score_of_either_sign():
    # Among N nulls, a normal score z has about the log weight z**2 / 2 - log(2 N).
    size, df = 2000, 8
    t = np.append(20, stats.t.isf(np.arange(1, size) / (2 * size), df))
    z = stats.norm.isf(stats.t.sf(20, df))
    log_g = lk.from_estimates(t, 1, df_resid=df).fuse().count_profile()
    assert_allclose(log_g[1] - log_g[0], z**2 / 2 - np.log(2 * size))
