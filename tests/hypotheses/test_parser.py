"""The hypothesis language, against Python's own arithmetic on exact fractions."""

import math
import re
from fractions import Fraction
from itertools import product

import brute_force as bf
import numpy as np
import pandas as pd
import pytest

import likelihoodist as lk
from likelihoodist._hypotheses.parser import parse_hypothesis
from likelihoodist._hypotheses.polyhedra import pieces, witness
from likelihoodist._hypotheses.tokens import Vocabulary

NAMES = ["x", "x1", "C(g)[T.a b]"]
VOCABULARY = Vocabulary(pd.Index(NAMES))


def number(rng):
    return bf.pick(rng, ["1", "2", "0.5", "3", ".5", "1e0", "2."])


def expression(rng, depth):
    """Write a random expression with few brackets, so that precedence decides what it means."""
    if not depth:
        return bf.pick(rng, ["{0}", "{1}", "{2}", "{0}", number(rng)])
    a, b = expression(rng, depth - 1), expression(rng, rng.integers(depth))
    k = number(rng)
    forms = [f"{a} + {b}", f"{a}-{b}", f"{a} - ({b})", f"-{a}", f"{k}*{a}", f"({a}) / {k}"]
    return bf.pick(rng, [*forms, f"{a} * -{k}", f"abs({a})"])


def statement(rng, depth):
    if not depth:
        sides = [expression(rng, rng.integers(3)) for _ in range(bf.pick(rng, [1, 1, 2]))]
        relations = ["<", "<=", ">", ">=", "==", "!="]
        return f"{{{rng.integers(3)}}} + {expression(rng, 1)}" + "".join(
            f" {bf.pick(rng, relations)} {side}" for side in sides
        )
    a, b = statement(rng, depth - 1), statement(rng, rng.integers(depth))
    return bf.pick(rng, [f"{a} and {b}", f"{a} or {b}", f"not {a}", f"({a}) and {b}", f"not ({a})"])


def in_python(template):
    exact = re.sub(r"(?<![{\d])(\d+\.?\d*(e0)?|\.\d+)", r'Fraction("\1")', template)
    return eval(f"lambda v: {exact.format('v[0]', 'v[1]', 'v[2]')}", {"Fraction": Fraction})


def in_piece(piece, point):
    def holds(s):
        return bf.RELATIONS[s.relation](sum(w * point[j] for j, w in s.weights), s.constant)

    return all(map(holds, piece.constraints)) and not any(
        all(map(holds, flat)) for flat in piece.excluded
    )


@pytest.mark.parametrize("seed", range(60))
def test_pieces_hold_just_the_points_at_which_python_finds_the_statement_true(seed):
    rng = np.random.default_rng(seed)
    template = statement(rng, 2)
    truth = in_python(template)
    spelled = [bf.pick(rng, [name, f"`{name}`"]) for name in NAMES]
    parsed = parse_hypothesis(template.format(*spelled), VOCABULARY)
    # Halves, so that equations often hold.
    grid = [[Fraction(int(k), 2) for k in row] for row in rng.integers(-3, 4, (25, 3))]
    for holds in (True, False):
        found = pieces(parsed, holds=holds)
        for point in grid:
            assert any(in_piece(piece, point) for piece in found) == (truth(point) == holds)
        for piece in found[:20]:
            if (point := witness(piece)) is None:
                assert not any(in_piece(piece, point) for point in grid)
            else:
                assert truth([point.get(j, Fraction(0)) for j in range(3)]) == holds


RES = lk.from_estimates({"a": 2.0, "b": -1.0, "c": 0.3}, 1)


def test_any_jumble_is_weighed_or_refused_in_the_package_s_own_words():
    rng, weighed = np.random.default_rng(0), 0
    words = [*"abab01()()+-*/<>=,&|~`.[", "<=", "!=", " and ", " or ", "not ", "abs(", "exp("]
    words += ["log(", "1e69", "1e-400", " ", "\n", "é", "\0", "'", "__import__", "**"]
    valid = ["a", ">", "1", " and ", "abs(", "b", "-", "c", ")", "<=", "2"]
    for _ in range(1500):
        source = list(valid)
        for _ in range(rng.integers(1, 4)):
            at = rng.integers(len(source))
            source[at : at + rng.integers(2)] = [bf.pick(rng, words)]
        try:
            support = RES.support("".join(source))
        except lk.InputError:
            continue
        weighed += 1
        assert support <= 0
    assert 30 < weighed < 1000


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("exp(a) < 1.5", f"a < {math.log(1.5)}"),
        ("exp(a) < 1.5", "a < log(1.5)"),
        ("2 >= exp(a - b)", "a - b <= log(2)"),
        ("exp(a) <= exp(b)", "a <= b"),
        ("exp(a) > -1", "a = a"),
        ("a < 1, b > 0", "a < 1 and b > 0"),
        ("a < 1 & ~ b < 0 | c = 9", "(a < 1 and not b < 0) or c == 9"),
        ("a = 0.1 + 0.2 and a = 0.3", "a = 3 / 10"),
    ],
)
def test_spellings_of_one_hypothesis(one, other):
    assert RES.support(one) == pytest.approx(RES.support(other), abs=1e-12)
    assert np.isfinite(RES.support(one))


ODD = ["HLA-A", "7SK", "C", "<b>", "=1+1", "1/2", "and", "not", "abs", "two words", "a.b", "5", "ß"]


@pytest.mark.parametrize("name", [*ODD, 7, -2, 2.5, ("chr1", 5)])
def test_any_name_can_be_quoted_or_listed(name):
    names = pd.Index([name, 11 if isinstance(name, int) else "other"], tupleize_cols=False)
    res = lk.from_estimates(pd.Series([3.0, 1.0], names), 1)
    assert res.weigh(f"`{name}` > 1").log == 2
    assert res.weigh(lk.any_of([name])).log == 4.5
    assert res.aggregate_table({"set": [name]})["log_w_any"].item() == 4.5
    assert res.profile(name).mle == 3
    fused = res.fuse(groups=dict(zip(names, "xy", strict=True)))
    assert list(fused.feature_table().index) == list(names)
    assert fused.weigh(f"`{name}` != 0").log == pytest.approx(
        fused.feature_table()["log_w"].iloc[0]
    )


def test_odd_names_need_no_quotes_where_they_have_one_reading():
    res = lk.from_estimates(dict.fromkeys(ODD, 3.0), 1)
    for name in ("HLA-A", "7SK", "C", "abs", "two words", "a.b", "ß"):
        assert res.weigh(f"{name}>1 and abs(C) < 9").log == 2
    assert res.weigh("C > 1/2 + 1/2").log == res.weigh("C < 5").log == 2


@pytest.mark.parametrize("name", ["a-b", "a-1", "a/2", "2*a", "abs(a)", "a + b", "a or b"])
def test_a_name_with_two_readings_is_refused(name):
    res = lk.from_estimates({"a": 1.0, "b": 2.0, name: 3.0}, 1)
    with pytest.raises(lk.InputError, match="both a name and an expression"):
        res.weigh(f"{name} > 0")
    assert res.weigh(f"`{name}` > 0").log == 4.5


def test_a_missing_name_does_not_get_in_the_way():
    assert lk.from_estimates(pd.Series([2.0, 1.0], ["a", None]), 1).weigh("a > 0").log == 2


def test_names_that_patsy_makes():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(product("abc", "uv", range(8)), columns=["g", "h", "x"])
    data["y"] = rng.normal(size=len(data))
    g, h = "C(g, Treatment(reference='b'))", "C(h, Treatment(reference='v'))"
    res = lk.evidence(f"y ~ {g} * {h} * I(x**2)", data, adjust=False)
    for name, t in res.tvalues.items():
        assert res.weigh(f"{name} != 0").log == pytest.approx(24 * np.log1p(t**2 / 36))
    assert res.support("I(x**2) = 0") == res.support("I(x ** 2) = 0")
    res = lk.evidence(f"y ~ {g} + {h}", data)  # A factor's bare name needs no interaction.
    assert res.support(f"{g} = 0") == pytest.approx(res.support(f"{g}[T.a] = {g}[T.c] = 0"))
    with pytest.raises(lk.InputError, match="has 2 columns"):
        res.weigh(f"{g} > 0")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("", "Expected a name or a number"),
        ("a", "needs a comparison"),
        ("a > 0 and b", "needs a comparison"),
        ("aa > 0", "No parameter or feature 'aa'. Did you mean 'a'"),
        ("a[1] > 0", r"No parameter or feature 'a\[1\]'"),
        ("`a > 0", "never closed"),
        ("(a > 0", "never closed"),
        ("a b > 0", "Expected an operator"),
        ("1 > 0", "numbers only"),
        ("a * b > 0", "linear"),
        ("1 / a > 0", "linear"),
        ("a / 0 > 0", "divides by zero"),
        ("2 * exp(a) > 1", "whole side"),
        ("exp(a) > b", "only with a number"),
        ("log(a) > 0", "takes a number"),
        ("a > log(0)", "no finite value"),
        ("(a > 0) + 1 > 0", "cannot be used as a number"),
        ("__import__('os').getcwd() > 0", "No parameter"),
        ("a > 1e999999999", "limits are 1e-70 and 1e"),
        ("exp(a) > 1e-999", "limits are"),
        ("a > 1e60 * 1e60", "limits are"),
        ("a > exp(-9999)", "limits are"),
        pytest.param("a > 0 or " * 2000 + "a > 0", "limit is 10,000", id="long"),
        pytest.param("(" * 51 + "a > 0" + ")" * 51, "limit is 50", id="brackets"),
        pytest.param("not " * 2000 + "a > 0", "limit is 50", id="negations"),
        pytest.param("-" * 5000 + "a > 0", "limit is 50", id="signs"),
        pytest.param("abs(" * 1000 + "a", "limit is 50", id="calls"),
        pytest.param("abs(a) + " * 9 + "a > 0", "8 times at most", id="absolutes"),
    ],
)
def test_refusals_name_the_cause(source, message):
    with pytest.raises(lk.InputError, match=message):
        RES.weigh(source)


def test_the_limits_themselves_are_allowed():
    assert RES.weigh("(" * 50 + "a > 0" + ")" * 50).log == 2
    assert RES.weigh("a > 0" + " " * 9995).log == 2
    assert RES.support("1e-70 * a > 1e70") == pytest.approx(-0.5e280)


def test_objects_have_a_limit_on_nesting_too():
    h = lk.hypothesis("a > 0")
    for _ in range(2000):
        h = ~(h & "b > 0")
    with pytest.raises(lk.InputError, match="more than 200 deep"):
        RES.weigh(h)


def test_an_error_points_at_its_place():
    with pytest.raises(lk.InputError) as caught:
        RES.weigh("a > 0 and d < 1")
    assert str(caught.value).endswith("\n    a > 0 and d < 1\n              ^")
