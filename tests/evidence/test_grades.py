"""A one-sided hypothesis is graded as its end is, and only independent features are compared."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import likelihoodist as lk

# Student's sleep data (1908): each patient's extra hours on the second drug, less on the first.
SLEEP = np.array([1.2, 2.4, 1.3, 1.3, 0.0, 1.0, 1.8, 0.8, 4.6, 1.4])
RANKS = {"weak": 0, "fairly strong": 1, "strong": 2}
_RNG = np.random.default_rng(0)
SMALL = pd.DataFrame({"x": np.tile([0.0, 1.0], 6), "g": np.arange(12) // 2})
SMALL["y"] = 2 * SMALL["x"] + _RNG.normal(size=12) + _RNG.normal(size=6)[SMALL["g"]]
SMALL["count"] = [1, 6, 0, 4, 2, 9, 1, 3, 0, 7, 2, 5]


def scanned(**options):
    return lk.scan("feature ~ x", SMALL, features={"a": SMALL["count"]}, **options)


def test_the_sleep_data():
    pairs = {"y": np.append(0 * SLEEP, SLEEP), "x": np.repeat([0, 1], 10), "id": [*range(10)] * 2}
    plain = lk.evidence("y ~ x + C(id)", pairs, adjust=False)
    one_sided, two_sided = plain.weigh("x > 0.9"), plain.weigh("x != 0.9")
    assert one_sided.log == pytest.approx(two_sided.log)
    assert one_sided.ratio > 8
    assert one_sided.grade == two_sided.grade == "weak"
    res = lk.evidence("d ~ 1", {"d": SLEEP})
    # t = 2.26 has p = 0.05 on 9 degrees of freedom, and its W = 9.4 is above the benchmark.
    end = SLEEP.mean() - 2.26 * SLEEP.std(ddof=1) / np.sqrt(10)
    assert res.weigh(f"Intercept > {end}").ratio > 8
    assert res.weigh(f"Intercept > {end}").grade == "weak"


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: lk.evidence("y ~ x + C(g)", SMALL), "x"),
        (lambda: lk.evidence("y ~ x + C(g)", SMALL, adjust=False), "x"),
        (lambda: lk.evidence("y ~ x + g", SMALL).fuse(), "x"),
        (lambda: lk.evidence("y ~ x", SMALL, model=sm.MixedLM, groups="g"), "x"),
        (lambda: lk.evidence(sm.OLS.from_formula("y ~ x", SMALL).fit(cov_type="HC1")), "x"),
        (lambda: lk.evidence("count ~ x", SMALL, model=sm.Poisson), "x"),
        (lambda: lk.from_estimates({"a": 3.0}, 1.0, df_resid=3), "a"),
        (lambda: lk.from_estimates({"a": 3.0, "b": 0.0}, 1.0, df_resid=3).fuse(), "a"),
        (lambda: scanned(), "a"),
        (lambda: scanned(model=sm.Poisson, exposure=1), "a"),
        (
            lambda: lk.fuse_models(
                lk.from_estimates({"a": 3.0}, 1.0, df_resid=3),
                lk.from_estimates({"c": 0.0}, 9.0),
                phi={"c": "a"},
                partition=[20],
            ),
            "a",
        ),
    ],
)
def test_one_side_is_graded_no_higher_than_its_end(make, name):
    res = make()
    # Just past each benchmark, W suggests a grade that the score may not bear out.
    for k in (8.1, 32.1):
        lower, upper = res.support_int(k).loc[name]
        for side, end in ((">", lower), ("<", upper)):
            grade = res.weigh(f"{name} {side} {end}").grade
            assert RANKS[grade] <= RANKS[res.weigh(f"{name} != {end}").grade]
            reverse = res.weigh(f"not {name} {side} {end}").grade
            assert reverse.removesuffix(" against") == grade


def test_a_one_sided_null_is_graded_as_its_end():
    res = lk.from_estimates({"a": 3.0}, 1.0, df_resid=3)
    for end in res.support_int(8.1).loc["a"]:
        for null in ((-np.inf, end), (end, np.inf)):
            row = res.with_null(null).feature_table().loc["a"]
            assert abs(row["log_w"]) > np.log(8)
            assert row["grade"] == res.weigh(f"a != {end}").grade == "weak"


@pytest.mark.parametrize(("correlation", "n_samples"), [(0.45, 60), (0.0, 60), (-0.3, 3)])
def test_features_of_the_same_samples_are_not_compared(correlation, n_samples):
    rng = np.random.default_rng(0)
    values = rng.multivariate_normal([1, 0], [[1, correlation], [correlation, 1]], n_samples)
    data = pd.DataFrame({"x": np.arange(n_samples) % 2})
    res = lk.scan("feature ~ x", data, features=pd.DataFrame(values, columns=["a", "b"]))
    other = lk.from_estimates({"c": 1.0}, 1.0)
    for ask in (
        lambda: res.weigh("a > b"),
        lambda: res.support("a + b = 1"),
        lambda: res.weigh("a > 0", given="a > b"),
        lambda: res.with_null((-1, 1)).weigh("abs(a - b) < 1"),
        lambda: res.fuse(design_effect=1).weigh("a > b"),
        lambda: lk.fuse_models(res, other, phi={"c": "a - b"}, partition=[0]),
        lambda: res.plot_contours("a", "b"),
    ):
        with pytest.raises(lk.InputError, match="same samples"):
            ask()


def test_groups_with_rows_of_their_own_are_compared():
    data = SMALL.assign(site=np.repeat(["a", "b"], 6))
    res = lk.scan("count ~ x", data, by="site", model=sm.Poisson)
    joint = lk.evidence("count ~ site * x", data, model=sm.Poisson)
    assert res.weigh("b > a").log == pytest.approx(joint.weigh("site[T.b]:x > 0").log, abs=1e-6)
