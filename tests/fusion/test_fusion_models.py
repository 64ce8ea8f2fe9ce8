"""Fusing any two models, against algebra."""

import itertools
import re

import brute_force as bf
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import likelihoodist as lk

F = lk.from_estimates({"a": 1.0, "b": -0.5, "c": 2.0}, {"a": 0.6, "b": 0.8, "c": 1.0})
G = lk.from_estimates({"s": 2.0, "t": -1.0, "u": 0.0}, 0.5)


def test_a_sum_by_hand():
    # a + b has estimate 0.5 and variance 1 under f, and s has z = 4.
    fused = lk.fuse_models(F, G, phi={"s": "a + b"}, partition=["s <= 0", "s > 0"])
    cells = fused.cell_table()
    assert_allclose(cells[["log_l_g", "log_l_f"]], [[-8, -0.125], [0, 0]], atol=1e-9)
    assert fused.weigh("a + b > 0").log == pytest.approx(8)
    assert fused.support("a + b > 1.5") == pytest.approx(-0.5)
    assert fused.support("a + b < -1") == pytest.approx(-8 - 1.125 + 0.125)
    # With a = 0, a positive sum needs b to move up to 0.
    log_w = fused.feature_table()["log_w"]
    assert_allclose(log_w, [(1 / 0.6) ** 2 / 2 + (0.5 / 0.8) ** 2 / 2, (0.5 / 0.8) ** 2 / 2, 2])
    assert cells.loc["s > 0", "decides_null"] == "a, b"
    # Given s < 1, g's best is at 1: z = 2 from there, and 4 from 0.
    assert fused.weigh("a + b > 0", given="s < 1").log == pytest.approx(8 - 2)
    assert fused.weigh("a + b > 0").best_against.endswith("in the cell s <= 0")
    text = fused.summary().as_text()
    assert re.search(r"s <= 0 +1/2981", text)


def test_a_cell_of_one_point_lets_g_favour_the_null():
    coarse = lk.from_estimates([0.1] * 30, 1).fuse(count_loglike=-3.0 * np.arange(31))
    fused = lk.fuse_models(F, coarse, phi={0: "c"}, partition=["`0` = 0", lk.any_of([0])])
    assert fused.feature_table().loc["c", "log_w"] == pytest.approx(-3)
    assert fused.weigh("c = 0").log == pytest.approx(3)


@pytest.mark.parametrize("seed", range(12))
def test_a_vector_phi_against_brute_force(seed):
    rng = np.random.default_rng(seed)
    estimates, published = pd.Series(rng.normal(size=3), [*"abc"]), rng.normal(size=2)
    # Both models' estimates are among the points, so each supremum is reached on them.
    marks = [m + side * bf.NUDGE for m in bf.THRESHOLDS for side in (-1, 0, 1)]
    options = [[*marks, estimates["a"], published[0]], [*marks, estimates["b"], published[1]]]
    values = pd.DataFrame(itertools.product(*options, [0, estimates["c"]]), columns=[*"abc"])
    log_f = -(((values - estimates) / 0.7) ** 2).sum(axis=1).to_numpy() / 2
    log_g = -(((values[["a", "b"]] - published) / 0.4) ** 2).sum(axis=1).to_numpy() / 2
    points = bf.Points(values.assign(s=values["a"], t=values["b"]), values != 0, log_f)
    one, other = (bf.random_claim(rng, [], ["s", "t"], depth) for depth in (1, 0))
    cells = [one, ~one & other, ~one & ~other]
    labels = np.argmax([cell.holds(points) for cell in cells], axis=0)
    fused = lk.fuse_models(
        lk.from_estimates(estimates, 0.7),
        lk.from_estimates(dict(zip("st", published, strict=True)), 0.4),
        phi={"s": "a", "t": "b"},
        partition=[cell.hypothesis for cell in cells],
    )
    for _ in range(5):
        h, given = bf.random_claim(rng, [*"abc"], [*"ab"]), bf.random_claim(rng, [], [*"st"], 0)
        expected = [bf.fused_support(points, log_g, labels, h, s) for s in (None, given)]
        found = [fused.support(h.hypothesis, s) for s in (None, given.hypothesis)]
        assert_allclose(found, expected, atol=1e-7)


def test_a_regression_with_a_published_estimate():
    data = sm.datasets.spector.load_pandas().data
    f = lk.evidence("GRADE ~ GPA + PSI", data, model=sm.Logit)
    fused = lk.fuse_models(f, G, phi={"s": "2 * PSI - 1"}, partition=[1, 3])

    def held(psi, formula="GRADE ~ GPA"):
        offset = psi * data["PSI"]
        return sm.Logit.from_formula(formula, data, offset=offset).fit(disp=0).llf - f.llf

    # The cells are PSI <= 1, 1 < PSI <= 2 and PSI > 2, with log L_g = -2, 0 and -2.
    assert f.params["PSI"] > 2
    assert fused.support("PSI <= 0") == pytest.approx(held(0) - held(1) - 2, abs=1e-7)
    assert fused.support("PSI = 1.5") == pytest.approx(held(1.5) - held(2), abs=1e-7)
    assert fused.support("PSI > 2") == pytest.approx(-2)
    assert list(fused.cell_table().index) == ["s <= 1", "1 < s <= 3", "s > 3"]


def test_g_is_confined_to_the_values_that_phi_can_take():
    # s = t is forced, so g's best is at 0.5, and its best with s <= 0 is at 0.
    fused = lk.fuse_models(F, G, phi={"s": "a", "t": "a"}, partition=["s <= 0", "t > 0"])
    assert fused.weigh("a > 0").log == pytest.approx((2**2 + 1 - 2 * 1.5**2) / 0.25 / 2)


def test_a_fused_result_can_be_the_detailed_model():
    f = F.fuse(subset=["a", "c"])
    fused = lk.fuse_models(f, G, phi={"s": "a"}, partition=[0])
    expected = max(f.support("c = 0 and a > 0") - f.support("a > 0"), -8)
    assert fused.support("c = 0") == pytest.approx(expected)
    table = fused.feature_table()
    assert table["log_w"].to_dict() == pytest.approx(
        {x: fused.weigh(f"{x} != 0").log for x in "ac"}
    )


@pytest.mark.parametrize(
    ("partition", "message", "shows_it"),
    [
        (["s <= 0", "s >= 0"], "overlap", lambda s, t: s == 0),
        (["s + t < 1", "s > 0"], "overlap", lambda s, t: s > 0 and s + t < 1),
        (["s < 0", "s > 0"], "gap", lambda s, t: s == 0),
        (["s < 0", "s >= 1e-12"], "gap", lambda s, t: 0 <= s < 1e-12),
        (["s <= 0", "s > 0 and t > s"], "gap", lambda s, t: s > 0 and t <= s),
        (["s = t = 0", "s != 0"], "gap", lambda s, t: s == 0 and t != 0),
    ],
)
def test_overlaps_and_gaps_are_refused_with_a_point_that_shows_them(partition, message, shows_it):
    with pytest.raises(lk.InputError, match=message) as caught:
        lk.fuse_models(F, G, phi={"s": "a", "t": "b"}, partition=partition)
    point = re.search(r"holds? s = (\S+), t = (\S+)\. ", str(caught.value))
    assert shows_it(*map(float, point.groups()))


def test_a_grid_of_cells_is_accepted_in_any_order():
    def bands(name):
        return [f"{name} <= 0", *(f"{k} < {name} <= {k + 1}" for k in range(4)), f"{name} > 4"]

    grid = np.random.default_rng(0).permutation(
        [f"{s}, {t}" for s in bands("s") for t in bands("t")]
    )
    fused = lk.fuse_models(F, G, phi={"s": "a", "t": "b"}, partition=grid.tolist())
    assert fused.support("a > 3") == pytest.approx(-2)


@pytest.mark.parametrize(
    ("phi", "partition", "error", "message"),
    [
        ({}, [0], TypeError, "maps parameters of g"),
        ({"a": "s"}, [0], lk.InputError, "keys of `phi`"),
        ({"s": "abs(a)"}, [0], lk.InputError, "linear expression"),
        ({"s": "a"}, "s > 0", TypeError, "list of hypotheses"),
        ({"s": "a"}, [1, 0], lk.InputError, "increasing"),
        ({"s": "a", "t": "b"}, [0], lk.InputError, "one key"),
        ({"s": "a"}, ["u > 0", "u <= 0"], lk.InputError, "'u', which `phi` does not define"),
        ({"s": "a"}, range(201), lk.InputError, "limit is 200"),
    ],
)
def test_bad_arguments_are_refused(phi, partition, error, message):
    with pytest.raises(error, match=message):
        lk.fuse_models(F, G, phi=phi, partition=partition)


def test_questions_without_an_answer_are_refused():
    fused = lk.fuse_models(F, G, phi={"s": "a"}, partition=[0])
    with pytest.raises(lk.InputError, match="likelihood 0"):
        fused.weigh("a > 0", given="1 < s < 0")
    with pytest.raises(lk.InputError, match="No parameter or feature 'b'"):
        fused.weigh("a > 0", given="b > 0")
    many = lk.from_estimates(np.zeros(501), 1).fuse()
    with pytest.raises(lk.InputError, match="limit for a table is 500"):
        lk.fuse_models(many, G, phi={"s": "0"}, partition=[0]).feature_table()
