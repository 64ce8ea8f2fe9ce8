"""Pure weights of compound hypotheses, and their grades."""

import itertools

import brute_force as bf
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, stats
from statsmodels.base.model import GenericLikelihoodModel

import likelihoodist as lk


@pytest.mark.parametrize("seed", range(40))
def test_independent_features_against_brute_force(seed):
    rng = np.random.default_rng(seed)
    names = list("abcdefgh"[: rng.integers(2, 9)])
    estimates = pd.Series(rng.normal(0, 2, len(names)), names)
    df = bf.pick(rng, [None, 3])
    null = bf.pick(rng, [(0.0, 0.0), (0.5, 0.5), (-1.0, 0.5), (-1.0, np.inf)])

    def loss(name, values):
        density = stats.norm() if df is None else stats.t(df)
        return density.logpdf(0) - density.logpdf((estimates[name] - values) / 0.8)

    points = bf.independent_points(estimates, loss, null, names[:2])
    res = lk.from_estimates(estimates, 0.8, df_resid=df).with_null(null)
    for _ in range(6):
        h, given = (bf.random_claim(rng, names, names[:2], depth) for depth in (2, 1))
        assert res.support(h.hypothesis) == pytest.approx(bf.pure_support(points, h), abs=1e-7)
        if given.holds(points).any():
            expected = bf.pure_support(points, h, given)
            assert res.support(h.hypothesis, given.hypothesis) == pytest.approx(expected, abs=1e-7)


def small_regression(seed, rows=25):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(rows, 3)) + rng.normal(size=(rows, 1)), columns=[*"abc"])
    return data.assign(y=data @ rng.normal(0, 0.7, 3) + rng.normal(size=rows))


def box_points(data, names, marks):
    """Fit by bounded least squares in each box that the marks cut the coefficients' space into."""
    y, x = (data["y"] - data["y"].mean()).to_numpy(), (data[names] - data[names].mean()).to_numpy()
    edges = [-np.inf, *marks, np.inf]
    spans = [(a + bf.NUDGE, b - bf.NUDGE) for a, b in itertools.pairwise(edges)]
    found = []
    for box in itertools.product(spans + [(mark, mark) for mark in marks], repeat=len(names)):
        low, high = np.array(box).T
        free, values = low < high, np.where(low < high, 0, low)
        if free.any():
            limits = low[free], high[free]
            fit = optimize.lsq_linear(x[:, free], y - x @ values, limits, method="bvls")
            values[free] = fit.x.clip(*limits)
        found.append(values)
    rss = ((y - np.array(found) @ x.T) ** 2).sum(axis=1)
    return pd.DataFrame(found, columns=names), -len(y) / 2 * np.log(rss)


@pytest.mark.parametrize("seed", range(4))
def test_a_linear_model_against_bounded_least_squares(seed):
    rng, data, names = np.random.default_rng([1, seed]), small_regression(seed), [*"abc"]
    values, log_f = box_points(data, names, bf.THRESHOLDS)
    for low, high in [(0, 0), (-1, 0.5)]:
        points = bf.Points(values, (values < low) | (values > high), log_f)
        res = lk.evidence("y ~ a + b + c", data, adjust=False).with_null((low, high))
        for _ in range(10):
            h = bf.random_claim(rng, names, names)
            assert res.support(h.hypothesis) == pytest.approx(bf.pure_support(points, h), abs=1e-7)
        claims = [bf.at_least(1, [name]) for name in names]
        claims += [bf.at_least(1, names), bf.at_least(3, names)]
        tables = [*res.feature_table()["log_w"], *res.aggregate_table().iloc[0, 1:3]]
        expected = [bf.pure_support(points, h) - bf.pure_support(points, ~h) for h in claims]
        assert_allclose(tables, expected, atol=1e-7)


def test_all_of_many_terms_outside_an_interval():
    # Orthogonal columns make each term's move to its nearer end a separate sum of squares.
    rng = np.random.default_rng(0)
    basis = np.linalg.qr(np.column_stack([np.ones(60), rng.normal(size=(60, 17))]))[0]
    slopes = np.array([0.1, -0.3, 0.2, *rng.choice([-2, 2], 13)])
    data = pd.DataFrame(basis[:, 1:17]).add_prefix("x")
    formula = "y ~ " + " + ".join(data)
    res = lk.evidence(formula, data.assign(y=data @ slopes + basis[:, 17]), adjust=False).with_null(
        (-0.5, 0.5)
    )
    expected = -30 * np.log1p(0.4**2 + 0.2**2 + 0.3**2)
    assert res.aggregate_table()["log_w_all"].item() == pytest.approx(expected)


@pytest.mark.parametrize(("null", "sign"), [((-15, 0), 1), ((0, 15), -1)])
def test_an_interval_null_with_a_second_maximum(null, sign):
    class Cauchy(GenericLikelihoodModel):
        def loglikeobs(self, params):
            return stats.cauchy.logpdf(self.endog - self.exog @ params)

    y = np.array([-10.2, -10, -9.8, 9.8, 9.9, 10.1, 10.2])
    res = lk.evidence("y ~ 0 + x", {"y": y, "x": np.ones(7)}, model=Cauchy).with_null(null)
    low, high = (
        optimize.minimize_scalar(lambda m: -stats.cauchy.logpdf(y - m).sum(), bounds=span).fun
        for span in ((-11, -9), (9, 11))
    )
    assert res.feature_table()["log_w"].item() == pytest.approx(sign * (low - high))
    assert res.weigh(lk.any_of()).log == pytest.approx(sign * (low - high))


def test_sums_and_differences_of_normal_estimates():
    schools = lk.datasets.load_eight_schools()
    res = lk.from_estimates(schools["estimate"], schools["se"])
    assert res.weigh("A > B").log == pytest.approx(20**2 / (15**2 + 10**2) / 2)
    assert res.support("A - B = 1e7") == pytest.approx(-((1e7 - 20) ** 2) / 325 / 2, rel=1e-9)
    total = schools["estimate"].sum() ** 2 / (schools["se"] ** 2).sum() / 2
    assert res.weigh("(A + B + C + D + E + F + G + H) / 8 > 0").log == pytest.approx(total)
    precision = schools["se"] ** -2.0
    mean = np.average(schools["estimate"], weights=precision)
    cochran = precision @ (schools["estimate"] - mean) ** 2
    weight = res.weigh("A = B = C = D = E = F = G = H")
    assert (weight.log, weight.df) == (pytest.approx(-cochran / 2), 7)


@pytest.mark.parametrize("seed", range(10))
def test_tied_heavy_tailed_features_find_the_highest_of_several_maxima(seed):
    rng = np.random.default_rng([2, seed])
    estimate, se, df = rng.normal(0, 8, 3), rng.uniform(0.3, 3, 3), rng.integers(1, 6, 3)
    res = lk.from_estimates(dict(zip("abc", estimate, strict=True)), se, df_resid=df)

    def log_f(*values):
        each = zip(values, estimate, se, df, strict=True)
        return -sum((d + 1) / 2 * np.log1p(((v - e) / s) ** 2 / d) for v, e, s, d in each)

    # A grid can only fall short of the maximum, and by little at this spacing.
    line = np.linspace(-40, 40, 80_001)
    assert 0 <= res.support("a = b = c") - log_f(line, line, line).max() + 1e-9 < 1e-5
    assert 0 <= res.support("a = b") - log_f(line, line, estimate[2]).max() + 1e-9 < 1e-5
    a, b = np.ix_(*[np.linspace(-60, 60, 601)] * 2)
    on_grid = log_f(a, b, -a - b)
    i, j = np.unravel_index(on_grid.argmax(), on_grid.shape)
    polished = optimize.minimize(lambda v: -log_f(*v, -v.sum()), [a[i, 0], b[0, j]])
    assert res.support("a + b + c = 0") == pytest.approx(-polished.fun, abs=1e-6)


THREE = lk.from_estimates({"a": 3.0, "b": -1.0, "c": 0.5}, 1)
LINEAR = lk.evidence("y ~ a + b + c", small_regression(5, rows=8))


@pytest.mark.parametrize("res", [THREE, THREE.fuse(), LINEAR, LINEAR.fuse()])
def test_only_an_empty_set_differs_from_its_closure(res):
    for empty in ("a > 0 and a < 0", "a > b, b > c, c >= a", "a = 1 and a != 1", "exp(a) < 0"):
        assert res.support(empty) == -np.inf
        assert res.weigh(empty).grade == "strong against"
    assert res.support("1 < a < 1 + 1e-12") == pytest.approx(res.support("a = 1"), abs=1e-8)
    assert res.support("1 <= a <= 1") == pytest.approx(res.support("a = 1"), abs=1e-8)
    assert res.weigh("a = a").log == np.inf
    with pytest.raises(lk.InputError, match="Both hypotheses have likelihood 0"):
        res.weigh("a < a", against="b < b")


@pytest.mark.parametrize(
    ("ratio", "grade"),
    [(7.99, "weak"), (8, "fairly strong"), (31.9, "fairly strong"), (32, "strong")],
)
def test_benchmarks(ratio, grade):
    res = lk.from_estimates({"a": np.sqrt(2 * np.log(ratio))}, 1)
    assert res.feature_table()["grade"].item() == res.weigh("a > 0").grade == grade
    assert res.weigh("a < 0").grade == (grade if grade == "weak" else f"{grade} against")


def test_a_factor_of_noise_is_not_graded_by_its_raw_weight():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"y": rng.normal(size=100), "g": np.arange(100) % 20})
    res = lk.evidence("y ~ C(g)", data)
    p = sm.OLS.from_formula("y ~ C(g)", data).fit().f_pvalue
    for h in ("C(g) != 0", lk.any_of(["C(g)"])):
        weight = res.weigh(h)
        assert weight.log > np.log(32)
        assert (weight.grade, weight.df, weight.pvalue) == ("weak", 19, pytest.approx(p))
    assert res.feature_table()["grade"].item() == "weak"


def test_the_way_a_point_null_is_written_does_not_change_its_grade():
    for res in (THREE, LINEAR):
        plain = res.weigh("a = 0 and b = 0")
        assert plain.df == 2
        for h in ("a = b = 0", "abs(a) + abs(b) <= 0", "a = 0, b = 0, a + b = 0, 2 * a = 0"):
            weight = res.weigh(h)
            assert (weight.log, weight.grade, weight.df) == (
                pytest.approx(plain.log),
                plain.grade,
                2,
            )


def test_a_union_of_directions_is_discounted_as_well():
    res = lk.from_estimates(pd.Series(1.0, [f"x{j}" for j in range(12)]), 1)
    weight = res.weigh(" or ".join(f"x{j} > 0" for j in range(12)))
    assert (weight.log, weight.grade) == (pytest.approx(6), "weak")
    assert res.weigh(lk.any_of()).grade == "ungraded"


@pytest.mark.parametrize("null", [0, (-0.01, 0.01)])
def test_small_samples_are_graded_by_their_scores(null):
    # Student's t is 4 on 2 degrees of freedom, so p = 0.057, but W = 9 ** 1.5 = 27.
    data = {"y": 4 / np.sqrt(3) + np.array([-1, 0, 1]), "x": [1, 1, 1]}
    for res in (lk.evidence("y ~ 0 + x", data), lk.from_estimates({"x": 4}, 1, df_resid=2)):
        weight, table = res.with_null(null).weigh(lk.any_of()), res.with_null(null).feature_table()
        assert weight.ratio == pytest.approx(27, rel=0.02)
        assert weight.grade == table["grade"].item() == "weak"


def test_a_weight_reads_as_a_sentence():
    assert repr(THREE.weigh("a > 2", against="a = 0", given="b >= 0")) == (
        'The evidence for "a > 2" against "a = 0", given "b >= 0", is strong: W = 90.0 '
        "(log W = 4.50, 1 df).\nIt is best supported at a = 3, b = 0, and the other at a = 0, b "
        "= 0."
    )
    huge = lk.from_estimates({"a": 100}, 1).weigh("a != 0")
    assert (huge.log, huge.ratio) == (5000, np.inf)
    assert "W = e^5000 (log W = 5000.00, 1 df, p < 1e-300)" in repr(huge)


def test_hypothesis_objects_check_their_arguments():
    with pytest.raises(TypeError, match="not with and, or and not"):
        bool(lk.any_of())
    with pytest.raises(TypeError, match="not a mask"):
        lk.any_of(np.array([True, False]))
    with pytest.raises(TypeError, match="got list"):
        THREE.weigh(["a > 0"])
    for count in (-1, 1.5, True, ["a"]):
        with pytest.raises(lk.InputError, match="whole number"):
            lk.at_least(count)
    with pytest.raises(
        lk.InputError, match=r"No feature 'Intercept'. The features are whole terms"
    ):
        LINEAR.weigh(lk.any_of(["Intercept"]))
    assert THREE.support(lk.at_least(0)) == THREE.support(lk.all_of([])) == 0
    assert THREE.support(lk.at_least(4)) == THREE.support(lk.any_of([])) == -np.inf


def test_searches_past_their_limits_are_refused():
    rng = np.random.default_rng(0)
    names = [f"x{j}" for j in range(60)]
    res = lk.from_estimates(pd.Series(rng.normal(size=60), names), 1)
    data = pd.DataFrame(rng.normal(size=(80, 21)), columns=["y", *names[:20]])
    regression = lk.evidence("y ~ " + " + ".join(names[:20]), data)
    with pytest.raises(lk.InputError, match="more than 10,000 cases"):
        res.weigh(" and ".join(f"abs({name}) > 1" for name in names[:14]))
    with pytest.raises(lk.InputError, match="more than 10,000 cases"):
        regression.weigh(lk.at_least(10))
    with pytest.raises(lk.InputError, match="limit here is 50 features"):
        res.weigh(" + ".join(names) + " > 0")
    overlapping = lk.at_least(0)
    for _ in range(6):
        overlapping &= lk.at_least(25, rng.choice(names, 30, replace=False))
    with pytest.raises(lk.InputError, match="past the limit of 100,000"):
        res.support(overlapping)
    tangle = [
        " + ".join(f"{w} * x{j}" for j, w in enumerate(row))
        for row in rng.integers(-9, 10, (40, 6))
    ]
    with pytest.raises(lk.InputError, match="limit of 5,000 derived"):
        regression.support(" and ".join(f"{row} < 1" for row in tangle))


def test_a_table_keeps_its_other_entries_when_one_is_past_the_limit(monkeypatch):
    monkeypatch.setattr("likelihoodist._evidence.regression.term_weighing.MOST_BRANCHES", 0)
    res = LINEAR.with_null((-30, 30))
    with pytest.warns(lk.EvidenceWarning, match="`log_w_all` is NaN.*limit of 0"):
        row = res.aggregate_table().iloc[0]
    assert np.isnan(row["log_w_all"])
    assert row["log_w_any"] == pytest.approx(res.feature_table()["log_w"].max())
