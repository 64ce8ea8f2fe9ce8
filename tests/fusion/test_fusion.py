"""Fusing many features, against brute force and against the definitions."""

import itertools

import brute_force as bf
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import likelihoodist as lk

NULLS = [(0.0, 0.0), (0.0, 0.0), (0.5, 0.5), (-1.0, 0.5), (-np.inf, 0.5)]


def random_study(rng):
    """Return a pure result, and the points on which f sees its features through their scores."""
    names = list("abcdefg"[: rng.integers(1, 8)])
    estimates = pd.Series(rng.normal(size=len(names)) * rng.choice([1, 3], len(names)), names)
    se = pd.Series(rng.uniform(0.4, 1.5, len(names)), names)
    df, null, compared = bf.pick(rng, [None, 4]), bf.pick(rng, NULLS), names[:2]

    def loss(name, values):
        z = np.abs(estimates[name] - values) / se[name]
        return (z if df is None else stats.norm.isf(stats.t.sf(z, df))) ** 2 / 2

    res = lk.from_estimates(estimates, se, df_resid=df).with_null(null)
    return res, names, compared, bf.independent_points(estimates, loss, null, compared)


def check_against_brute_force(rng, fused, points, log_g, cells, compared, conditions):
    names = list(fused.feature_table().index)

    def weight(claim):
        sides = [bf.fused_support(points, log_g, cells, side) for side in (claim, ~claim)]
        return sides[0] - sides[1]

    expected = [weight(bf.at_least(1, [name])) for name in names]
    assert_allclose(fused.feature_table()["log_w"], expected, atol=1e-7)
    sets = {i: list(rng.permutation(names)[: rng.integers(1, len(names) + 1)]) for i in range(3)}
    table = pd.concat([fused.aggregate_table(sets), fused.aggregate_table().loc[["all"]]])
    expected = [
        [weight(bf.at_least(r, own)) for r in (1, len(own))] for own in [*sets.values(), names]
    ]
    assert_allclose(table[["log_w_any", "log_w_all"]], expected, atol=1e-7)
    for given in [None, None, None, *conditions]:
        h = bf.random_claim(rng, names, compared)
        arguments = h.hypothesis, None if given is None else given.hypothesis
        if given is not None and not given.holds(points).any():
            with pytest.raises(lk.InputError, match="likelihood 0"):
                fused.support(*arguments)
        else:
            expected = bf.fused_support(points, log_g, cells, h, given)
            assert fused.support(*arguments) == pytest.approx(expected, abs=1e-7), arguments


def random_condition(rng, names):
    one, other = (bf.at_least(int(rng.integers(1, len(names) + 1)), names) for _ in "ab")
    return bf.pick(rng, [one, ~one, one & ~other, one | ~other])


@pytest.mark.parametrize("seed", range(40))
def test_any_count_likelihood_and_partition_against_brute_force(seed):
    rng = np.random.default_rng(seed)
    res, names, compared, points = random_study(rng)
    profile, partition = rng.normal(0, 3, len(names) + 1), bf.random_partition(rng, len(names))
    fused = res.fuse(count_loglike=profile, partition=partition)
    log_g, cells = bf.over_counts(points, [names], [profile], partition)
    conditions = [random_condition(rng, names) for _ in range(3)]
    check_against_brute_force(rng, fused, points, log_g, cells, compared, conditions)


def charged(log_g, n_groups):
    log_g = log_g - np.log(n_groups) * (log_g.index > 0)
    return log_g - log_g.max()


@pytest.mark.parametrize("seed", range(40))
def test_groups_against_brute_force(seed, monkeypatch):
    if seed % 2:  # Take the route of large totals.
        monkeypatch.setattr("likelihoodist._fusion.block_layout._FEW", 0)
    rng = np.random.default_rng([1, seed])
    res, names, compared, points = random_study(rng)
    labels = pd.Series(rng.integers(3, size=len(names)), names)
    groups = [list(own.index) for _, own in labels.groupby(labels)]
    partition = bf.random_partition(rng, 3)
    fused = res.fuse(groups=labels, partition=partition)
    profiles = [charged(res.fuse(subset=own).count_profile(), len(groups)) for own in groups]
    log_g, cells = bf.over_counts(points, groups, profiles, partition)
    conditions = [random_condition(rng, groups[0]) & random_condition(rng, groups[-1])]
    if partition is None:
        conditions += [random_condition(rng, names) | random_condition(rng, groups[0])]
    check_against_brute_force(rng, fused, points, log_g, cells, compared, conditions)

    totals = np.array([log_g[points.count(names) == k].max() for k in range(len(names) + 1)])
    assert_allclose(fused.count_profile(), totals, atol=1e-9)
    supported = np.flatnonzero(totals >= -np.log(8))
    row = fused.aggregate_table().loc["all", ["count", "count_lower", "count_upper"]]
    assert row.tolist() == [totals.argmax(), supported[0], supported[-1]]


SCHOOLS = lk.datasets.load_eight_schools()


@pytest.mark.parametrize(
    ("z", "log_g", "log_w"),
    [
        (
            SCHOOLS["estimate"] / SCHOOLS["se"],
            [0, -0.042, -0.227, -0.558, -0.996, -1.514, -2.093, -2.721, -3.389],
            [-0.042, -0.558, -0.860, -0.675, -0.871, -0.873, -0.164, -0.655],
        ),
        (
            [10, 10, 0.3, 1, -0.5, 0.1, 1.2, -0.8],
            [-95.28, -47.36, 0, -1.359, -2.114, -2.815, -3.516, -4.232, -4.966],
            [47.36, 47.36, -2.034, -1.579, -1.954, -2.074, -1.359, -1.759],
        ),
        ([3], [-3.807, 0], [3.807]),
    ],
)
def test_worked_values(z, log_g, log_w):
    fused = lk.from_estimates(z, 1).fuse()
    # The values are given to four digits. The promise is only 0.05 + 0.5%.
    assert_allclose(fused.count_profile(), log_g, atol=0.01)
    assert_allclose(fused.feature_table()["log_w"], log_w, atol=0.01)


def mixed_scores(size, seed=0):
    rng = np.random.default_rng(seed)
    z = rng.normal(size=size) + 4 * (rng.random(size) < 0.15)
    return pd.Series(z, [f"g{j}" for j in range(size)])


@pytest.mark.parametrize("effect", [None, 1.5, 10, 68])
def test_tempering_follows_its_formula(effect):
    z = mixed_scores(300)
    res, ranked = lk.from_estimates(z, 1), np.sort(z.abs())[::-1]
    plain, log_g = res.fuse(design_effect=1).count_profile(), [0.0]
    for k in range(1, 301):
        step = plain[k] - plain[k - 1]
        proven = ranked[k - 1] ** 2 / 2 - np.log(300 / max(1, k / 1.5))
        rise = max(step / (effect or 30), min(step, proven))
        log_g.append(log_g[-1] + (rise if step > 0 else step / (effect or 1)))
    fused = res.fuse(design_effect=effect)
    assert_allclose(fused.count_profile(), np.array(log_g) - max(log_g), atol=1e-9)
    by_hand = res.fuse(count_loglike=log_g).feature_table()
    assert_allclose(fused.feature_table()["log_w"], by_hand["log_w"], atol=1e-9)
    squares = stats.chi2.sf((z**2).sum() / (effect or 1), 300 / (effect or 1))
    expected = 2 * min(squares, stats.false_discovery_control(2 * stats.norm.sf(ranked)).min())
    assert fused.aggregate_table()["pvalue"].item() == pytest.approx(expected, rel=1e-9, abs=0)


def test_a_group_gives_what_it_gives_alone_less_a_charge():
    res = lk.from_estimates(z := mixed_scores(200), 1)
    labels = pd.Series(np.arange(200) % 3, z.index).sample(frac=1, random_state=0)
    fused = res.fuse(groups=labels, partition="doubling")
    for label, own in labels.groupby(labels):
        part = lk.from_estimates(z[own.index], 1)
        log_g = charged(part.fuse(min_effect=np.log10(200) - 0.5).count_profile(), 3)
        alone = part.fuse(partition=[1, 2, 4, 8, 16, 32, 64], count_loglike=log_g)
        pd.testing.assert_frame_equal(
            fused.feature_table().loc[list(own.index)].drop(columns="qvalue"),
            alone.feature_table().drop(columns="qvalue"),
        )
        assert_allclose(fused.aggregate_table().loc[label], alone.aggregate_table().loc["all"])
        assert_allclose(fused.count_profile(label), alone.count_profile())


@pytest.mark.parametrize("null", [0, (-0.7, 0.7)])
@pytest.mark.parametrize("options", [{}, {"partition": "doubling"}, {"groups": np.arange(300) % 4}])
def test_tables_of_many_sets_equal_weigh(null, options):
    rng, z = np.random.default_rng(3), mixed_scores(300)
    fused = lk.from_estimates(z, 1).with_null(null).fuse(**options)
    sizes = [1, 2, 7, 7, 40, 100, 299, 300, *[5] * 30]
    sets = {i: z.index[rng.choice(300, size, replace=False)] for i, size in enumerate(sizes)}
    table = fused.aggregate_table(sets)
    for i in range(8):
        expected = [fused.weigh(h(sets[i])).log for h in (lk.any_of, lk.all_of)]
        assert_allclose(table.loc[i, ["log_w_any", "log_w_all"]], expected, atol=1e-9)
        assert_allclose(fused.aggregate_table({i: sets[i]}).loc[i], table.loc[i], atol=1e-9)


@pytest.mark.parametrize(
    "options", [{}, {"partition": [1, 4], "min_effect": 2, "design_effect": 3}]
)
def test_fuse_sets_is_the_all_row_of_each_subset(options):
    rng, z = np.random.default_rng(4), mixed_scores(300)
    res = lk.from_estimates(z, 1)
    sets = {size: list(z.index[rng.choice(300, size, replace=False)]) for size in (1, 9, 60, 200)}
    table = res.fuse_sets(sets, **options)
    for size, own in sets.items():
        assert_allclose(table.loc[size], res.fuse(subset=own, **options).aggregate_table().iloc[0])


def test_members_that_are_not_in_the_data_are_reported():
    res = lk.from_estimates({"a": 4.0, "b": 1.0, "c": np.nan}, 1)
    sets = {"some": ["a", "b", "c", "z", "a"], "none": ["y"], "whole": ["b"]}
    for table_of in (res.aggregate_table, res.fuse().aggregate_table, res.fuse_sets):
        with pytest.warns(lk.EvidenceWarning, match="2 sets.*'c', 'z', 'y'"):
            table = table_of(sets)
        assert table.attrs["missing"] == {"some": ["c", "z"], "none": ["y"]}
        assert table["size"].tolist() == [2, 0, 1]
        assert table["log_w_any"].isna().tolist() == [False, True, False]
        assert table_of({}).columns.equals(table.columns)


def test_a_huge_score_costs_the_others_no_digits():
    tables = []
    for top in (1e3, 1e9):
        fused = lk.from_estimates([top, 3, 1, 0.5, 2], 1).fuse()
        sets = fused.aggregate_table({1: [0, 2], 2: [1, 4], 3: [0, 1, 3]})
        tables.append([*fused.feature_table()["log_w"][1:], *sets["log_w_all"]])
        assert fused.feature_table()["log_w"][0] == pytest.approx(top**2 / 2, rel=1e-4)
    assert_allclose(*tables, atol=1e-8)


@pytest.mark.parametrize("seed", range(4))
def test_a_comparison_of_two_fused_features(seed):
    rng = np.random.default_rng([2, seed])
    z, profile = rng.normal(0, 2, 3), rng.normal(0, 2, 4)
    fused = lk.from_estimates(dict(zip("abc", z, strict=True)), 1).fuse(count_loglike=profile)
    gains, best = z**2 / 2, -np.inf
    # The least loss with a >= b + 1, by whether a and b are free or zero.
    losses = {
        (1, 1): max(z[1] + 1 - z[0], 0) ** 2 / 4,
        (1, 0): max(1 - z[0], 0) ** 2 / 2 + gains[1],
        (0, 1): max(z[1] + 1, 0) ** 2 / 2 + gains[0],
    }
    for (pair, loss), c in itertools.product(losses.items(), (0, 1)):
        k = sum(pair) + c
        least = np.sort(gains)[: 3 - k].sum()
        best = max(best, least - loss - gains[2] * (1 - c) + profile[k] - profile.max())
    assert fused.support("a - b > 1") == pytest.approx(best, abs=1e-8)


def test_a_subset_shows_only_its_features_and_empty_ones_are_left_out_of_n():
    res = lk.from_estimates({"a": 4.0, "b": np.nan, "c": 1.0, "d": 9.0}, 1)
    table = res.fuse(subset=["c", "b", "a"]).feature_table()
    alone = lk.from_estimates([4.0, 1.0], 1).fuse().feature_table()["log_w"]
    assert list(table.index) == ["a", "b", "c"]
    assert_allclose(table["log_w"], [alone[0], np.nan, alone[1]])
    assert_allclose(table["log_w_pure"], [8, np.nan, 0.5])


def test_a_scan_tempers_each_group_and_set_by_its_own_members():
    rng, arm = np.random.default_rng(0), np.arange(20) % 2
    values = rng.normal(size=(20, 60)) + np.outer(arm, np.arange(60) % 6 == 0) * 2
    values[:, :30] += 2 * rng.normal(size=(20, 1))
    res = lk.scan("feature ~ arm", {"arm": arm}, features=values)
    halves = {0: range(30), 1: range(30, 60)}
    grouped, sets = res.fuse(groups=np.arange(60) // 30), res.fuse_sets(halves)
    residuals = values - np.array([values[arm == a].mean(axis=0) for a in (0, 1)])[arm]
    for label, members in halves.items():
        squares = np.corrcoef(residuals[:, members].T)[np.triu_indices(30, 1)] ** 2
        effect = max(1, 1 + 29 * np.mean((squares - 1 / 18) / (1 - 1 / 18)))
        bare = lk.from_estimates(res.params[members], res.bse[members], df_resid=18)
        # By default the rises are divided by at least a tenth of the 30 features.
        falls, rises = (
            np.diff(bare.fuse(design_effect=d).count_profile()) for d in (effect, max(effect, 3))
        )
        log_g = pd.Series(np.cumsum([0, *np.where(falls > 0, rises, falls)]))
        for fused, n_groups in ((grouped, 2), (res.fuse(subset=members), 1)):
            expected = bare.fuse(count_loglike=charged(log_g, n_groups)).feature_table()["log_w"]
            assert_allclose(fused.feature_table()["log_w"][members], expected, atol=1e-6)
        for table in (sets, grouped.aggregate_table()):
            expected = bare.fuse(design_effect=effect).aggregate_table()["pvalue"].item()
            assert table.loc[label, "pvalue"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("null", [0, (-0.5, 0.5)])
def test_perfect_fits_are_certain_and_are_left_out_of_n(null):
    rng, arm = np.random.default_rng(0), np.arange(12) % 2
    noisy = pd.DataFrame(rng.normal(size=(12, 3)), columns=[*"abc"])
    res, plain = (
        lk.scan("feature ~ arm", {"arm": arm}, features=features).with_null(null)
        for features in (noisy.assign(large=2.0 * arm, small=0.1 * arm), noisy)
    )
    sets = dict(enumerate([["a", "large"], ["large"], ["b", "small"], ["small", "large"]]))
    for one, other in ((res, plain), (res.fuse(), plain.fuse())):
        expected = [*other.feature_table()["log_w"], np.inf, -np.inf if null else np.inf]
        assert_allclose(one.feature_table()["log_w"], expected)
        weights = [[one.weigh(h(own)).log for h in (lk.any_of, lk.all_of)] for own in sets.values()]
        assert_allclose(one.aggregate_table(sets)[["log_w_any", "log_w_all"]], weights)
    with pytest.warns(lk.EvidenceWarning, match="'large'"):
        assert res.fuse_sets({"s": ["a", "large"]})["size"].item() == 1


def test_features_of_several_columns_are_fused_by_their_scores():
    rng, level = np.random.default_rng(0), np.repeat([*"uvw"], 4)
    values = pd.DataFrame(rng.normal(size=(12, 3)), columns=[*"abc"])
    res = lk.scan(
        "feature ~ level",
        {"level": level},
        features=values.assign(a=values["a"] + 4 * (level == "u")),
    )
    table = res.feature_table()
    weight, fused = res.weigh("a != 0"), res.fuse()
    assert [weight.log, weight.df, weight.pvalue] == pytest.approx(
        table.loc["a", ["log_w", "df", "pvalue"]].tolist()
    )
    t = pd.Series(stats.t.isf(table["pvalue"] / 2, 9), table.index)
    expected = lk.from_estimates(t, 1, df_resid=9).fuse().feature_table()["log_w"]
    assert_allclose(res.fuse(design_effect=1).feature_table()["log_w"], expected, atol=1e-8)
    assert fused.weigh("a != 0").log == pytest.approx(fused.feature_table().loc["a", "log_w"])
    with pytest.raises(lk.InputError, match="several columns"):
        fused.weigh("a > 0")


def test_any_of_is_graded_only_where_the_set_was_fused():
    res = lk.from_estimates({"a": 6.0, "b": 0.0, "c": 1.0, "d": 0.5}, 1)
    fused, grouped = res.fuse(), res.fuse(groups={"a": 1, "b": 1, "c": 2, "d": 2})
    assert fused.weigh(lk.any_of()).grade == "strong"
    assert grouped.weigh(lk.any_of()).grade == "strong"
    assert grouped.weigh(lk.at_least(2)).grade == "ungraded"
    assert res.fuse(partition=[1]).weigh(lk.any_of()).grade == "strong"
    assert res.fuse(partition=[2]).weigh(lk.any_of()).grade == "ungraded"
    assert fused.weigh(lk.any_of(["a"])).grade == "strong"
    assert fused.weigh(lk.all_of(["a", "b"])).grade != "ungraded"
    for h in (lk.any_of(["a", "b"]), "a != 0 or b != 0", "a > 0 or b > 0", "a = b = 0"):
        assert fused.weigh(h).grade == "ungraded"
        assert grouped.weigh(h).grade.startswith("strong")
    assert grouped.weigh(lk.any_of(["a", "c"])).grade == "ungraded"


def test_inside_an_interval_is_graded_only_when_the_support_interval_is_inside():
    estimates = pd.Series(0.0, range(40))
    res = lk.from_estimates(estimates, [0.1] * 20 + [2.0] * 20).with_null((-0.5, 0.5))
    fused = res.fuse(count_loglike=-5.0 * np.arange(41))
    table = fused.feature_table()
    assert (table["log_w"] < -np.log(32)).all()
    assert table["grade"].tolist() == ["strong against"] * 20 + ["weak"] * 20
    assert [fused.weigh(lk.any_of([j])).grade for j in (0, 39)] == ["strong against", "weak"]


FOUR = lk.from_estimates({"a": 4.0, "b": 1.0, "c": 0.0, "d": 2.0}, 1)
PAIRS = {"a": "x", "b": "x", "c": "y", "d": "y"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"min_effect": 0}, "min_effect"),
        ({"design_effect": 0.5}, "1 or more"),
        ({"partition": [2, 1]}, "increasing"),
        ({"partition": [1.5]}, "whole counts"),
        ({"partition": "halving"}, "doubling"),
        ({"count_loglike": [0, 0]}, "needs 5 values"),
        ({"count_loglike": [0, 0, np.nan, 0, 0]}, "no NaN"),
        ({"count_loglike": np.zeros(5), "groups": PAIRS}, "does not go with"),
        ({"count_loglike": np.zeros(5), "design_effect": 2}, "untempered"),
        ({"subset": ["a", "e"]}, "No feature 'e'"),
        ({"margin": 0}, "positive number"),
        ({"margin": (-1, 1)}, "one positive number"),
        ({"groups": PAIRS, "covariate": [1, 2, 3, 4]}, "leave out `groups`"),
        ({"covariate": PAIRS}, "real numbers"),
        ({"covariate": [1, 2, np.nan, 4]}, "no value for 'c'"),
        ({"subset": []}, "no feature"),
        ({"groups": {"a": 1}}, "no value for the labels 'b'"),
        ({"groups": dict.fromkeys("abcd", "all")}, "cannot be called 'all'"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(lk.InputError, match=message):
        FOUR.fuse(**options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: FOUR.fuse().fuse(), "already fused"),
        (lambda: FOUR.fuse().with_null(1), "before fusing"),
        (lambda: FOUR.count_profile(), "fuse"),
        (lambda: FOUR.fuse(groups=PAIRS).count_profile("z"), "No group 'z'"),
        (lambda: FOUR.fuse().weigh("a > 0", given="b > 0"), "statement about the count"),
        (lambda: FOUR.fuse().weigh("a > 0", given=lk.any_of(["b"])), "statement about the count"),
        (lambda: FOUR.fuse().weigh("a > 0", given=lk.at_least(5)), "likelihood 0"),
        (lambda: FOUR.fuse(subset=["a"]).weigh(lk.any_of(["b"])), "not in the fused subset"),
        (lambda: FOUR.fuse(subset=["a"]).weigh("b > 0"), "one fused group"),
        (lambda: FOUR.fuse(groups=PAIRS).weigh("a > c"), "one fused group"),
        (
            lambda: FOUR.fuse(groups=PAIRS, partition=[1]).weigh("a > 0", given=lk.at_least(2)),
            "one group's count",
        ),
    ],
)
def test_questions_without_an_answer_are_refused(call, message):
    with pytest.raises(lk.InputError, match=message):
        call()


def test_searches_past_their_limits_are_refused():
    z = mixed_scores(100_002)
    res = lk.from_estimates(z, 1)
    grouped = res.fuse(groups=np.arange(len(z)) % 2, design_effect=1)
    with pytest.raises(lk.InputError, match=r"limit of [0-9,]+ for an exact"):
        grouped.weigh(lk.at_least(30_000))
    with pytest.raises(lk.InputError, match="limited to 100,000"):
        grouped.count_profile()
    with pytest.raises(lk.InputError, match="limit here is 8 features"):
        res.fuse(subset=z.index[:20]).weigh(" + ".join(z.index[:9]) + " > 0")


def test_a_certain_feature_cannot_swamp_the_count():
    res = lk.from_estimates([1e-9, 0.5], [1e-10, 1]).with_null((-100, 1))
    with pytest.raises(lk.InputError, match="side is certain"):
        res.fuse().feature_table()
    nearly = lk.from_estimates([0.0], 1e-5).with_null((-100, 1)).fuse()
    assert nearly.feature_table()["log_w"].item() == pytest.approx(-(1.5**2) / 2, abs=1e-3)
