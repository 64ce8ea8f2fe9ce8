"""Several studies of the same features: their common effects, and replication."""

import pickle
from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, stats

import likelihoodist as lk

HIT = np.log(8)


def studies_of(estimates, se=1.0, df=None):
    errors = np.broadcast_to(se, np.shape(estimates))
    return {i: lk.from_estimates(b, errors[i], df_resid=df) for i, b in enumerate(estimates)}


def t_loss(x, estimates, se, df):
    """Sum some t likelihoods' log ratios, at each of the values x."""
    t = (np.asarray(x)[..., None] - estimates) / se
    return (stats.t.logpdf(0, df) - stats.t.logpdf(t, df)).sum(axis=-1)


@cache
def golub_halves():
    samples, values = lk.datasets.load_golub()
    return {
        name: lk.scan("feature ~ leukemia", samples[i::2], features=values.iloc[i::2, :400])
        for i, name in enumerate(["odd", "even"])
    }


class TestCommonEffect:
    def test_normal_estimates_give_the_inverse_variance_mean(self):
        row = lk.combine(studies_of([[1.0], [4.0]], [[1.0], [2.0]])).feature_table().iloc[0]
        expected = [1.6, 0.8**0.5, 1.6, 2 * stats.norm.sf(3.2**0.5), 2]
        assert_allclose(row[["estimate", "se", "log_w", "pvalue", "studies"]].tolist(), expected)

    @pytest.mark.parametrize(("n_studies", "df"), [(2, 3), (3, 1), (6, 4)])
    def test_t_likelihoods_against_a_grid(self, n_studies, df):
        rng = np.random.default_rng(n_studies)
        b, se = rng.normal(0, 3, (n_studies, 40)), rng.uniform(0.3, 1.5, (n_studies, 40))
        res, grid = lk.combine(studies_of(b, se, df)), np.arange(-20_000, 20_001, 4) / 1000
        losses = np.array([t_loss(grid, b[:, j], se[:, j], df) for j in range(40)])
        losses -= losses.min(axis=1, keepdims=True)
        assert (np.diff(np.sign(np.diff(losses))) < 0).any(axis=1).sum() > 3  # Several peaks.
        assert_allclose(res.params, grid[losses.argmin(axis=1)], atol=0.003)
        assert_allclose(res.feature_table()["log_w"], losses[:, grid == 0][:, 0], atol=1e-3)
        assert_allclose(res.support_int(8), [grid[x < HIT][[0, -1]] for x in losses], atol=0.005)
        inside, outside = (losses[:, at].min(axis=1) for at in (abs(grid) <= 2, abs(grid) >= 2))
        found = res.with_null((-2, 2)).feature_table()["log_w"]
        assert_allclose(found, inside - outside, atol=1e-3)
        supports = [res.support(f"`{j}` <= 0") for j in range(12)]
        assert_allclose(supports, -losses[:12, grid <= 0].min(axis=1), atol=1e-3)

    def test_the_score_by_hand(self):
        """The t statistics are 2 and 1, so the squared weights are 5 / 8 and 5 / (4 * 5)."""
        res = lk.combine(studies_of([[2.0], [2.0]], [[1.0], [2.0]], 4))
        z = stats.norm.ppf(stats.t.cdf([2, 1], 4)) @ np.sqrt([5 / 8, 1 / 4]) / np.sqrt(7 / 8)
        assert_allclose(res.pvalues, 2 * stats.norm.sf(z))

    def test_small_studies_are_calibrated(self):
        rng = np.random.default_rng(0)
        b, se = rng.normal(size=(3, 100_000)), np.sqrt(rng.chisquare(2, (3, 100_000)) / 2)
        p = lk.combine(studies_of(b, se, 2)).pvalues
        assert 0.047 < (p < 0.05).mean() < 0.053
        assert 0.0006 < (p < 0.001).mean() < 0.0013

    def test_poisson_scans_equal_one_model_with_an_intercept_for_each_study(self):
        rng, x = np.random.default_rng(1), np.tile([0, 1], 4)
        y = rng.poisson(3, (2, 8, 5))
        y[0, x == 0, 1:4] = 0  # These estimates are infinite: in one study, both, and opposed.
        y[1, x == 0, 2] = y[1, x == 1, 3] = 0
        options = {"model": sm.Poisson, "offset": np.zeros(8)}
        res = lk.combine(
            {i: lk.scan("feature ~ x", {"x": x}, features=y[i], **options) for i in (0, 1)}
        )
        table, ends = res.feature_table(), res.support_int()
        for j in range(5):
            rows = {"y": y[:, :, j].ravel(), "x": np.tile(x, 2), "s": np.repeat([0, 1], 8)}
            joint = lk.evidence("y ~ s + x", rows, model=sm.Poisson)
            expected = joint.feature_table().loc["x", ["estimate", "log_w"]].tolist()
            assert_allclose(table.loc[j, ["estimate", "log_w"]].tolist(), expected, atol=1e-5)
            assert_allclose(ends.loc[j], joint.support_int().loc["x"], atol=1e-5)
        assert table["status"].tolist() == ["ok", "ok", "separated", "ok", "ok"]

    def test_the_plain_profile_is_heeded_and_leaves_the_pvalue_alone(self):
        y, x = np.random.default_rng(2).normal(size=(2, 6, 1)), [0, 1] * 3
        y[:, 1::2] += 2

        def scans(**options):
            return {i: lk.scan("feature ~ x", {"x": x}, features=y[i], **options) for i in (0, 1)}

        b, se = np.transpose([[res.params[0], res.bse[0]] for res in scans().values()])
        least = optimize.minimize_scalar(t_loss, (b.min(), b.max()), args=(b, se, 4)).fun
        plain, adjusted = (lk.combine(s).feature_table() for s in (scans(adjust=False), scans()))
        assert_allclose(plain["log_w"], (t_loss(0, b, se, 4) - least) * 6 / 5)
        assert_allclose(plain["pvalue"], adjusted["pvalue"])

    def test_effects_that_cancel_are_no_evidence_for_a_null(self):
        z = np.random.default_rng(0).normal(size=(2, 500))
        z[:, :2] = [[6, 0.1], [-6, -0.1]]
        res = lk.combine(studies_of(z))
        for result in (res.fuse(), res.with_null((-3, 3)), res.with_null((-3, 3)).fuse()):
            assert result.feature_table()["grade"][:2].tolist() == ["weak", "strong against"]

    @pytest.mark.parametrize("scale", [1e-8, 1e8])
    def test_units_do_not_matter(self, scale):
        b = np.random.default_rng(3).normal(0, 3, (3, 20))
        plain, scaled = (lk.combine(studies_of(b * c, c, 3)) for c in (1.0, scale))
        assert_allclose(scaled.pvalues, plain.pvalues, rtol=1e-7)
        assert_allclose(scaled.conf_int() / scale, plain.conf_int(), atol=1e-6)


def by_definition(z, needed, low=0.0, high=0.0):
    """Try each study below, inside and above the null. A missing one fits anywhere."""
    costs = [np.maximum(z - low, 0), z - np.clip(z, low, high), np.maximum(high - z, 0)]
    costs, best = np.nan_to_num(costs, posinf=np.inf) ** 2 / 2, [np.inf, np.inf]
    for places in product(range(3), repeat=len(z)):
        holds = max(places.count(0), places.count(2)) >= needed
        best[holds] = min(best[holds], costs[places, range(len(z))].sum())
    return best[0] - best[1]


class TestReplication:
    @pytest.mark.parametrize("needed", [1, 2, 3, 4])
    @pytest.mark.parametrize("null", [(0, 0), (-1, 0.5), (-np.inf, 1)])
    def test_against_the_definition(self, needed, null):
        z = np.random.default_rng(needed).normal(0.5, 2.5, (4, 16))
        z[0, :5] = np.nan
        table = lk.combine(studies_of(z), at_least=needed).with_null(null).feature_table()
        expected = np.array([by_definition(column, needed, *null) for column in z.T])
        expected[: 5 * (needed == 4)] = np.nan
        assert_allclose(table["log_w"], expected, atol=1e-12)

    def test_two_studies_by_hand(self):
        table = lk.combine(studies_of([[3, -5, 4], [4, -2, -3]]), at_least=2).feature_table()
        assert_allclose(table["log_w"], [4.5, 2, -4.5])
        assert_allclose(table["pvalue"], [*2 * stats.norm.sf([3, 2]), 1])
        assert table["sign"].tolist() == [1, -1, 0]

    def test_the_pvalue_is_fishers_of_the_weaker_studies(self):
        z = np.array([[9.0, -2.5, 60], [2.5, -3.0, 50], [1.0, np.nan, 45], [-0.5, -1.0, 55]])
        table = lk.combine(studies_of(z), at_least=2).feature_table()
        weaker = [2.5, 1, -0.5], [2.5, 1]
        expected = [2 * stats.combine_pvalues(stats.norm.sf(each)).pvalue for each in weaker]
        assert_allclose(table["pvalue"][:2], expected)
        assert table["grade"][2] == "strong"

    def test_many_tiny_effects_are_not_graded_as_failing_to_replicate(self):
        z = np.random.default_rng(0).normal(size=(10, 1000))
        res = lk.combine(studies_of(z), at_least=10)
        assert (res.feature_table()["log_w"] < -HIT).mean() > 0.05
        for table in (res.feature_table(), res.fuse().feature_table()):
            assert table["grade"].astype(str).str.endswith("against").mean() < 0.02

    def test_effects_in_one_study_are_neither_hits_nor_counted(self):
        rng = np.random.default_rng(0)
        z = rng.normal(size=(2, 4000))
        z[:, :400] += 4
        z[0, 400:1500] += 6
        z[1, 1500:2600] -= 6
        fused = lk.combine(studies_of(z), at_least=2).fuse()
        table, row = fused.feature_table(), fused.aggregate_table().loc["all"]
        hits, by_bh = table["log_w"] >= HIT, table["qvalue"] <= 0.05
        assert hits[400:].sum() <= 0.06 * hits.sum()
        assert hits[:400].mean() >= by_bh[:400].mean() - 0.03
        assert row["count_lower"] <= 400 <= row["count_upper"]
        assert abs(row["count"] - 400) < 50

    def test_a_margin_gives_evidence_that_features_do_not_replicate(self):
        res = lk.combine(studies_of([[0.1, 9, 9], [0.2, 0.1, 9]]), at_least=2)
        assert res.feature_table()["grade"].tolist() == ["weak", "weak", "strong"]
        wide = res.with_null((-4, 4))
        assert wide.feature_table()["grade"].tolist() == ["strong against"] * 2 + ["strong"]
        assert wide.fuse().feature_table()["grade"][0].endswith("against")

    def test_hypotheses_are_about_which_features_replicate(self):
        res = lk.combine(studies_of([[3, 5, 4], [4, 2, -3]]), at_least=2)
        assert [res.weigh(h).log for h in (lk.any_of([0, 1]), lk.all_of())] == [6.5, -4.5]
        for result in (res, res.fuse()):
            assert [result.weigh(lk.any_of([j])).grade for j in range(3)] == list(
                result.feature_table()["grade"]
            )
            with pytest.raises(lk.InputError, match="no single value"):
                result.weigh("`0` != 0")


class TestMatching:
    def test_features_that_some_studies_lack(self):
        one = lk.from_estimates({"a": 3.0, "b": 1.0, "c": np.nan}, 1.0, df_resid=5)
        two = lk.from_estimates({"d": 2.0, "c": 4.0, "a": 3.0}, 1.0, df_resid=5)
        table = lk.combine({"one": one, "two": two}).feature_table()
        assert table["studies"].to_dict() == {"a": 2, "b": 1, "c": 1, "d": 1}
        columns = ["estimate", "se", "log_w", "pvalue"]
        assert_allclose(table.loc[["d", "c"], columns], two.feature_table()[columns][:2])
        table = lk.combine({"one": one, "two": two}, at_least=2).feature_table()
        assert table["status"].tolist() == ["ok", *["too few studies"] * 3]
        assert table["log_w"].isna().tolist() == [False, True, True, True]

    def test_numbers_match_their_text(self):
        one, two = (lk.from_estimates(b, 1.0) for b in ({7: 1.0, 8: 2.0}, {"8": 4.0, "7": 1.0}))
        assert lk.combine({"one": one, "two": two}).params.to_dict() == {7: 1.0, 8: 3.0}

    def test_names_in_parts(self):
        names = pd.MultiIndex.from_tuples([(1, "A"), (1, "C"), (2, "A")], names=["site", "allele"])
        one, two = pd.Series([1.0, 2.0], names[:2]), pd.Series([5.0, 4.0], names[:0:-1].swaplevel())
        res = lk.combine({"one": lk.from_estimates(one, 1.0), "two": lk.from_estimates(two, 1.0)})
        assert res.params.equals(pd.Series([1.0, 3.0, 5.0], names))

    def test_refusals(self):
        one, two = (lk.from_estimates({"a": b, "b": 1.0}, 1.0) for b in (1.0, 2.0))
        for other, message in [
            (one, "not independent"),
            (lk.combine({"one": one, "two": two}), "not independent"),
            (two.fuse(), "before fusing"),
            (two.with_null(1), "null of its own"),
            (lk.from_pvalues({"a": 0.1}), "no signed effects"),
            (lk.from_estimates({"A": 1.0}, 1.0), "shares no feature"),
            (lk.from_estimates([1.0, 2.0, 3.0], 1.0), "by position"),
        ]:
            with pytest.raises(lk.InputError, match=message):
                lk.combine({"one": one, "other": other})
        for count in (0, 3, 1.5, True):
            with pytest.raises(lk.InputError, match="from 1 to 2"):
                lk.combine({"one": one, "two": two}, at_least=count)
        with pytest.raises(TypeError, match="mapping"):
            lk.combine([one, two])

    def test_opposite_reference_levels_are_refused(self):
        y = np.random.default_rng(0).normal(size=(6, 3))
        scans = {
            order: lk.scan(
                "feature ~ g", {"g": pd.Categorical(list("ab") * 3, list(order))}, features=y
            )
            for order in ("ab", "ba")
        }
        with pytest.raises(lk.InputError, match="'b' against 'a' and 'a' against 'b'"):
            lk.combine(scans, at_least=2)
        upper = {"g": pd.Categorical(list("AB") * 3, list("BA"))}
        with pytest.raises(lk.InputError, match="-1 if it is the other way round"):
            lk.combine({"ab": scans["ab"], "BA": lk.scan("feature ~ g", upper, features=y)})

    def test_a_reversal_that_no_label_shows_is_named(self):
        effects = np.arange(10) + 5.0
        with pytest.warns(lk.EvidenceWarning, match="Of 10 features .* 10 have opposite signs"):
            res = lk.combine(studies_of([effects, -effects]), at_least=2)
        assert any("opposite signs" in note for note in res.summary().notes)

    def test_log_rate_ratios_are_not_pooled_with_other_units(self):
        y, arms = np.random.default_rng(0).poisson(50, (12, 3)), {"g": [0, 1] * 3}
        scans = {
            "counts": lk.scan("feature ~ g", arms, features=y[:6], model=sm.Poisson, exposure=1),
            "array": lk.scan("feature ~ g", arms, features=np.log2(y[6:])),
        }
        with pytest.raises(lk.InputError, match="log rate ratio and the units of the data"):
            lk.combine(scans)
        assert lk.combine(scans, at_least=2).feature_table()["studies"].tolist() == [2] * 3


@pytest.mark.parametrize("needed", [None, 2])
def test_two_halves_of_a_real_study(needed):
    import matplotlib.pyplot as plt

    res = lk.combine(halves := golub_halves(), at_least=needed)
    fused = pickle.loads(pickle.dumps(res.fuse()))
    facts = dict(fused.summary().tables[0].data)
    least = max(
        float(dict(h.fuse().summary().tables[0].data)["Design effect"]) for h in halves.values()
    )
    assert float(facts["Design effect"]) >= least > 1
    assert_allclose(fused.study_table()["estimate", "odd"], halves["odd"].params)
    figure = fused.plot_studies("even")
    ax, strong = figure.axes[0], (fused.feature_table()["grade"] == "strong").sum()
    assert ax.get_ylabel() == "signed score (z) in odd"
    assert f"weak ({(fused.feature_table()['grade'] == 'weak').sum()})" in [
        text.get_text() for text in ax.get_legend().get_texts()
    ]
    assert strong < (res.feature_table()["grade"] == "strong").sum()
    plt.close(figure)


def test_clear_replications_are_found_about_as_often_as_by_bh():
    rng, size, real = np.random.default_rng(0), 5000, 250
    effects = np.zeros((4, size))
    effects[:, :real] = effects[0, real:2250] = 3
    studies = {
        i: lk.from_estimates(row + rng.normal(size=size), 1) for i, row in enumerate(effects)
    }
    fused = lk.combine(studies, at_least=2).fuse()
    table = fused.feature_table()[:real]
    assert (table["log_w"] >= np.log(8)).mean() > (table["qvalue"] <= 0.05).mean() - 0.03
    assert abs(fused.aggregate_table().loc["all", "count"] - real) < 0.1 * real
