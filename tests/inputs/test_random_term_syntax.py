"""Reading lme4's random terms out of a formula."""

import pytest

import likelihoodist as lk
from likelihoodist._inputs.random_terms import RandomTerm, split_formula
from likelihoodist._inputs.syntax import parse


@pytest.mark.parametrize(
    ("formula", "fixed", "random"),
    [
        ("y ~ x + (1 | g)", "y ~ x", [("1", ("g",))]),
        ("y ~ (1|g)", "y ~ 1", [("1", ("g",))]),
        ("y ~ (1 + x | g) + x - 1", "y ~ 0 + x", [("1 + x", ("g",))]),
        ("y ~ x + (x - 1 | g) - 1", "y ~ 0 + x", [("x - 1", ("g",))]),
        ("a + b ~ (x + z)**2 + (x || g)", "a + b ~ x * z", [("x", ("g",), False)]),
        ("y ~ (1 | a/b:c)", "y ~ 1", [("1", ("a",)), ("1", ("a", "b", "c"))]),
        ("y ~ I(p | q) + (I(p | q) | C(g))", "y ~ I(p | q)", [("I(p | q)", ("C(g)",))]),
        ("y ~ Q('a|(') + (1 | Q('site/id'))", "y ~ Q('a|(')", [("1", ("site/id",))]),
        ("y ~ I((p | q) + 1)", "y ~ I((p | q) + 1)", []),
    ],
)
def test_random_terms_are_taken_out(formula, fixed, random):
    parts = split_formula(formula)
    assert parse(parts.fixed).describe() == parse(fixed).describe()
    assert parts.random == tuple(RandomTerm(*term) for term in random)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ (| g)", "needs effects"),
        ("y ~ (0 | g)", "needs effects"),
        ("y ~ (1 | g | h)", "one bar"),
        ("y ~ (1 | )", "must be a column"),
        ("y ~ (1 | g + h)", "crossed groups as"),
    ],
)
def test_a_malformed_random_term_is_explained(formula, message):
    with pytest.raises(lk.InputError, match=message):
        split_formula(formula)
