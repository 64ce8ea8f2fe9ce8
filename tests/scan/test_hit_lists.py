"""Default hit lists hold on imperfect scores, sparse counts, wild counts and uneven variances."""

import error_rates
import numpy as np
import pandas as pd
import pytest
import real_nulls
import statsmodels.api as sm
from error_rates import NEGBIN, rates, two_arms
from numpy.testing import assert_allclose
from scipy import optimize, stats

import likelihoodist as lk
from likelihoodist._scan.variance_moderation import trend_prior

HIT = np.log(8)


def hits(fused):
    return fused.feature_table()["log_w"] >= HIT


def test_a_little_extra_spread_gives_no_hits():
    res = lk.from_estimates(np.sqrt(1.05) * np.random.default_rng(0).normal(size=100_000), 1)
    assert not hits(res.fuse()).any()
    assert hits(res.fuse(design_effect=1, min_effect=1.5)).sum() > 100


def test_groups_take_one_chance_between_them():
    assert rates("none of 5,000; 10 groups", 25)["fused any"] <= 0.08


def test_groups_lose_little_power_in_a_study_that_plainly_has_effects():
    rows = pd.DataFrame(real_nulls.tally("Golub", 0, 12, 0, True)).set_index("route")
    assert rows.loc["long; 22 groups", "true"] > 0.7 * rows.loc["BH", "true"]


@pytest.mark.parametrize("seed", range(8))
def test_middling_scores_make_no_hit_that_has_a_large_q_value(seed):
    # One strong hidden factor gives scores like these, whose tails are no longer than a normal's.
    rng = np.random.default_rng(seed)
    z = rng.uniform(-2.4, 2.4, 4000) + 0.6 * rng.normal(size=4000)
    z[: 20 * (seed % 2)] = 6
    res = lk.from_estimates(z, 1)
    q = stats.false_discovery_control(2 * stats.norm.sf(np.abs(z)))
    found = hits(res.fuse())
    assert (q[found] <= 0.06).all()
    assert found[: 20 * (seed % 2)].all()
    assert (q[hits(res.fuse(design_effect=400))] > 0.06).sum() > 20


@pytest.fixture(scope="module")
def unfiltered():
    rng = np.random.default_rng(1)
    samples = two_arms(rng, 3)
    counts, _ = error_rates.unfiltered(rng, samples, 4.0 * (np.arange(1500) % 10 == 0))
    return samples, counts, lk.scan("feature ~ arm", samples, features=counts, **NEGBIN)


def test_sparse_features_leave_the_others_as_if_they_were_filtered_out(unfiltered):
    _, counts, res = unfiltered
    ample = np.flatnonzero(counts.sum(axis=0) >= 40)
    fused = res.fuse()
    table = fused.feature_table()
    alone = res.fuse(subset=ample, min_effect=2.5).feature_table()
    assert_allclose(table.loc[ample, ["log_w", "qvalue"]], alone[["log_w", "qvalue"]])
    assert table["log_w"].notna().equals(table["log_w_pure"].notna())
    assert "Fused apart" not in " ".join(res.fuse(stratify=False).summary().notes)
    assert "fewer than 40 counts" in " ".join(fused.summary().notes)
    assert list(fused.aggregate_table().index) == ["all"]


@pytest.mark.parametrize("groups", [None, np.arange(1500) % 2])
def test_strata_answer_questions_about_the_total(unfiltered, groups):
    res = unfiltered[2]
    fused = res.fuse(groups=groups)
    profile, row = fused.count_profile(), fused.aggregate_table().loc["all"]
    assert len(profile) - 1 == row["size"] == res.feature_table()["log_w"].count()
    assert profile.argmax() == row["count"]
    for count in (1, 3, 60, 400) if groups is None else ():
        expected = profile[count:].max() - profile[:count].max()
        assert fused.weigh(lk.at_least(count)).log == pytest.approx(expected)
    assert fused.weigh(lk.any_of()).log == pytest.approx(row["log_w_any"])
    assert fused.weigh(lk.any_of()).grade == "strong"
    if groups is None:
        everyone = res.feature_table().dropna(subset="log_w").index
        assert_allclose(res.fuse_sets({"all": everyone}).loc["all"], row)


def test_a_few_sparse_features_get_no_easier_test():
    rng = np.random.default_rng(2)
    counts = rng.poisson(100, (6, 1000))
    counts[:, 0] = [0, 0, 0, 4, 4, 4]
    res = lk.scan("feature ~ arm", two_arms(rng, 3), features=counts, model=sm.Poisson)
    assert res.feature_table()["pvalue"][0] < 0.001
    assert not hits(res.fuse())[0]


def test_long_counts_have_the_strata_of_wide_ones(unfiltered):
    samples, counts, res = unfiltered
    long = samples.join(pd.DataFrame(counts)).melt(list(samples), var_name="gene")
    fused = lk.scan("value ~ arm", long, by="gene", **NEGBIN).fuse(design_effect=5)
    expected = res.fuse(design_effect=5).feature_table()["log_w"]
    assert_allclose(fused.feature_table()["log_w"], expected, 1e-3, 1e-3)


@pytest.mark.slow
@pytest.mark.skipif(not real_nulls.DATA.is_dir(), reason="airway is kept outside the repository")
def test_unfiltered_airway():
    counts = pd.read_csv(real_nulls.DATA / "airway_counts.csv.gz", index_col=0)
    samples = pd.read_csv(real_nulls.DATA / "airway_samples.csv", index_col=0)
    options = {"term": "dex", "model": sm.NegativeBinomial, "exposure": lk.size_factors(counts)}
    fused = lk.scan("feature ~ dex + celltype", samples, features=counts, **options).fuse()
    table = fused.feature_table()
    assert hits(fused).sum() >= 4200
    assert counts.mean()[hits(fused)].min() >= 2
    # A t likelihood on four or more degrees of freedom is never far above its p-value's.
    assert (table["log_w_pure"] < 2 - 1.3 * np.log(table["pvalue"]))[hits(fused)].all()
    assert float(dict(fused.summary().tables[0].data)["Design effect"]) > 50


@pytest.mark.parametrize(
    ("each", "model"),
    [
        (3, sm.NegativeBinomial),
        (6, sm.NegativeBinomial),
        (15, sm.NegativeBinomial),
        (6, sm.Poisson),
    ],
)
def test_one_wild_count_is_marked_and_makes_no_hit(each, model):
    rng = np.random.default_rng(3)
    samples = two_arms(rng, each)
    mean = samples[["depth"]].to_numpy() * np.exp(rng.uniform(3, 7, 1000))
    mean[each:, :5] *= 6
    counts = rng.poisson(mean * (1 if model is sm.Poisson else rng.gamma(15, 1 / 15, mean.shape)))
    rows = rng.integers(2 * each, size=25)
    counts[rows, range(25)] *= 80
    res = lk.scan("feature ~ arm", samples, features=counts, model=model, exposure="depth")
    table = res.fuse().feature_table()
    assert (table["status"][:25] == "outlier").all()
    assert (table["status"][25:] == "ok").all()
    assert (table["log_w"][5:25] < HIT).all()
    assert (table["pvalue"][:5] < 1e-3).all()  # A real effect survives its wild count.
    assert (res.nobs[:25] == 2 * each - 1).all()
    if "Moderation" not in dict(res.summary().tables[0].data):
        data = samples.assign(y=counts[:, 7]).drop(rows[7])
        alone = lk.evidence("y ~ arm", data, model=model, exposure="depth")
        assert_allclose(res.support_int(8).loc[7], alone.support_int(8).loc["arm"], 1e-5)
    plain = lk.scan(
        "feature ~ arm", samples, features=counts, model=model, exposure="depth", moderate=False
    )
    assert (plain.feature_table()["status"] == "ok").all()


def test_a_wild_count_is_left_out_of_a_feature_that_is_fitted_alone():
    rng = np.random.default_rng(4)
    data = pd.DataFrame({"h": np.repeat([*"abc"], 4)})
    counts = rng.poisson(50, (12, 150)).astype(float)
    counts[:4, 0], counts[5, 0] = np.nan, 5000  # Without a level, it leaves the batch.
    row = lk.scan("feature ~ h", data, features=counts, model=sm.Poisson).feature_table().loc[0]
    alone = lk.evidence("y ~ h", data.assign(y=counts[:, 0]).drop(5), model=sm.Poisson)
    assert row["status"] == "outlier"
    assert row["log_w"] == pytest.approx(alone.feature_table()["log_w"].item())


def test_a_stray_zero_does_not_make_its_neighbour_wild():
    counts = np.random.default_rng(5).poisson(200, (4, 300))
    counts[0, :10] = 0
    res = lk.scan(
        "feature ~ arm", {"arm": [0, 0, 1, 1]}, features=counts, model=sm.NegativeBinomial
    )
    assert (res.feature_table()["status"] == "ok").all()


def test_uneven_libraries_without_an_exposure_are_refused():
    counts = np.random.default_rng(6).poisson(np.outer([1, 1, 1, 2, 2, 2], np.full(200, 30)))
    options = {"data": {"arm": [0, 0, 0, 1, 1, 1]}, "features": counts, "model": sm.Poisson}
    with pytest.raises(lk.InputError, match=r"size_factors.*exposure=1"):
        lk.scan("feature ~ arm", **options)
    assert hits(lk.scan("feature ~ arm", exposure=1, **options).fuse()).mean() > 0.9
    assert not hits(
        lk.scan("feature ~ arm", exposure=lk.size_factors(counts), **options).fuse()
    ).any()


@pytest.mark.parametrize("formula", ["feature ~ x", "x ~ feature", "np.log(feature) ~ x"])
@pytest.mark.parametrize("model", [sm.OLS, sm.Poisson])
def test_one_infinite_value_costs_only_its_own_feature(formula, model):
    data = pd.DataFrame({"x": [1, 2, 2, 4, 7, 5, 3, 6]})
    values = np.random.default_rng(7).integers(2, 20, (8, 3)).astype(float)
    options = {"model": model} | ({"cov_type": "HC0"} if "log" in formula else {})
    expected = lk.scan(formula, data, features=values[:, 1:], **options).feature_table()
    values[2, 0] = 0 if "log" in formula else -np.inf
    table = lk.scan(formula, data, features=values, **options).fuse().feature_table()
    assert table["status"].tolist() == ["infinite value", "ok", "ok"]
    assert_allclose(table["log_w_pure"], [np.nan, *expected["log_w"]])


def variances(rng, size, prior_df=8.0, df=4):
    means = rng.uniform(0, 10, size)
    trend = np.exp(-0.4 * means)
    return means, trend, trend * prior_df / rng.chisquare(prior_df, size) * rng.chisquare(df, size)


def test_the_variance_prior_finds_its_trend_in_spite_of_outliers():
    means, trend, rss = variances(np.random.default_rng(8), 20_000)
    rss[:400] *= 100
    prior = trend_prior(rss, np.full(20_000, 4.0), means, np.full(20_000, True))
    assert np.quantile(np.abs(np.log(prior.variance / trend)), 0.99) < 0.15
    assert np.median(prior.df) == pytest.approx(8, rel=0.15)
    assert np.median(prior.df[:400]) < 2


def test_the_variance_prior_maximises_its_likelihood():
    # With equal means there is no trend, which leaves three parameters.
    rng = np.random.default_rng(9)
    squares = 3 * stats.f.rvs(4, np.where(np.arange(3000) < 150, 1, 10), random_state=rng)

    def parts(variance, df, share):
        return [
            w * stats.f.pdf(squares, 4, d, scale=variance) for w, d in ((1 - share, df), (share, 1))
        ]

    best = optimize.minimize(
        lambda x: -np.log(sum(parts(*x))).sum(), [3, 10, 0.05], method="Nelder-Mead"
    ).x
    inside, outside = parts(*best)
    moderated = [(4 * squares + d * best[0]) / (4 + d) for d in (best[1], 1)]
    expected = (inside * moderated[0] + outside * moderated[1]) / (inside + outside)
    df = np.full(3000, 4.0)
    found = trend_prior(4 * squares, df, 0 * df, df > 0).moderated(4 * squares, df)[0]
    assert_allclose(found, expected, 0.01)  # The fit takes close variances together.


def test_the_trend_ignores_units_order_and_copies():
    rng = np.random.default_rng(10)
    samples = two_arms(rng, 3)
    values, _ = error_rates.logged(rng, samples, np.zeros(800))

    def weights(samples, values):
        return lk.scan("feature ~ arm", samples, features=values).feature_table()["log_w"]

    expected = weights(samples, values)
    assert_allclose(weights(samples, 1e4 + 50 * values), expected, 1e-3, 1e-6)
    assert_allclose(weights(samples[::-1], values[::-1, ::-1])[::-1], expected, 1e-3, 1e-6)
    copies = np.hstack([values, *[values[:, expected.notna()][:, :1]] * 500])
    assert_allclose(weights(samples, copies)[:800], expected, 1e-3, 1e-6)


def test_centred_data_lose_no_power_to_a_trend():
    rng = np.random.default_rng(12)
    samples = two_arms(rng, 3)
    values, _ = error_rates.expression(rng, samples, 4.0 * (np.arange(2000) < 200))
    default, constant = (
        hits(lk.scan("feature ~ arm", samples, features=values, prior=prior).fuse()).sum()
        for prior in ("trend", "constant")
    )
    assert default > 0.9 * constant > 60


def test_logs_of_unfiltered_counts_give_no_hits():
    assert rates("none of 5,000 logs of unfiltered counts, 3 against 3", 16)["fused any"] == 0


def test_a_few_wild_dispersions_do_not_loosen_the_prior_or_become_hits():
    rng = np.random.default_rng(11)
    samples, alpha = two_arms(rng, 3), np.where(np.arange(1500) < 15, 1.0, 0.02)
    counts = rng.poisson(
        300 * samples[["depth"]].to_numpy() * rng.gamma(1 / alpha, alpha, (6, 1500))
    )
    fused = lk.scan("feature ~ arm", samples, features=counts, **NEGBIN).fuse()
    assert float(dict(fused.summary().tables[0].data)["Moderation"].split()[-1]) > 30
    assert hits(fused).sum() <= 1


def test_an_unknown_prior_is_refused():
    with pytest.raises(lk.InputError, match="'trend' or 'constant'"):
        lk.scan("feature ~ x", {"x": [0, 1, 2]}, features=np.eye(3), prior="robust")


def test_a_real_split_gives_the_same_hits_by_each_route():
    rows = pd.DataFrame(real_nulls.tally("Golub", 0, 6, 0, True)).set_index("route")
    assert rows.loc["long", "true"] == pytest.approx(rows.loc["p-values", "true"], rel=0.1)
    assert rows.loc["wide", "true"] > 0.8 * rows.loc["BH", "true"] > 40
