"""The text of a formula: its terms, the names that each factor uses, and habits from R."""

import ast
import inspect
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from math import comb
from typing import Any

import numpy as np
import patsy
from patsy.desc import Evaluator
from patsy.parse_formula import parse_formula

from likelihoodist._errors import InputError, plural

# patsy's time grows with the square of the number of terms.
MOST_TERMS = 2_000

# A factor that calls one of these deals with missing values itself.
_HANDLES_MISSING = {"isna", "isnan", "isnull", "notna", "notnull", "fillna", "nan_to_num"}
_DOTTED_NAME = re.compile(r"""(?<![\w.'"])[^\W\d]\w*(?:\.\w+)+(?![\w.('"])""")

STRUCTURES = ("us", "ar1")  # The covariances of repeated visits that a formula can name.

# What to write in place of the functions that formulas in R use most.
FROM_R = {
    "Surv": "Write the time alone as the response, and pass model=sm.PHReg with status='event', "
    "naming the column of events. A start time goes in `entry`.",
    "strata": "Pass the column's name as `strata`.",
    "cluster": "Pass cov_type='cluster' and cov_kwds={'groups': 'name'}.",
    "offset": "Pass the values as `offset`, or as `exposure` to have their logarithm taken.",
    "cbind": "Write 'successes + failures ~ ...', with model=sm.GLM and a Binomial family.",
    "factor": "Write C(x).",
    "poly": "Write x + I(x**2).",
    "ns": "Write cr(x, df=3, constraints='center').",
    **{name: f"Write np.{name}(x)." for name in ("log", "log2", "log10", "log1p", "exp", "sqrt")},
}


class _LongSums(Evaluator):
    """patsy's reader, without its recursion along a sum, which fails at about 490 terms."""

    def __init__(self) -> None:
        super().__init__()
        self._done: dict[int, Any] = {}

    def eval(self, tree: Any, require_evalexpr: bool = True) -> Any:
        if id(tree) in self._done:
            return self._done[id(tree)]
        chain = [tree]
        while len(chain[-1].args) == 2 and chain[-1].type != "~":
            chain.append(chain[-1].args[0])
        for node in reversed(chain):
            if node.type in ("*", ":", "**"):
                self._refuse_many(node, self._most_products(node))
            result = self._done[id(node)] = super().eval(node, require_evalexpr)
            self._refuse_many(node, len(getattr(result, "terms", ())))
        return result

    def _most_products(self, node: Any) -> int:
        """Count the terms of a product before they are made, as there can be billions."""
        left, right = len(self.eval(node.args[0]).terms), node.args[1]
        if node.type != "**":
            return left * len(self.eval(right).terms)
        power = right.token.extra if right.type == "NUMBER" else ""
        if power and node.args[0].type == "PYTHON_EXPR":
            text = f"{node.args[0].token.extra}**{power}"
            raise InputError(
                f"In a formula, {text} crosses a term with itself, which leaves it as it is. "
                f"Write I({text}) for the power."
            )
        return comb(left, min(int(power), left // 2)) if power.isdigit() else left

    @staticmethod
    def _refuse_many(node: Any, count: int) -> None:
        if count > MOST_TERMS:
            text = node.origin.relevant_code()
            raise InputError(
                f"The formula passes the limit of {MOST_TERMS:,} terms at "
                f"{text if len(text) < 60 else '...' + text[-60:]!r}. Use fewer terms, or weigh "
                "the predictors one at a time with lk.scan."
            )


@lru_cache(maxsize=256)
def parse(formula: str) -> patsy.ModelDesc:
    """Parse a formula. The result is shared, so callers leave it unchanged."""
    try:
        tree = parse_formula(formula)
        _refuse_operators_on_the_left(tree)
        return _LongSums().eval(tree, require_evalexpr=False)
    except patsy.PatsyError as error:
        raise InputError(f"Cannot read the formula: {error}") from None


def check_left_side(formula: Any) -> None:
    """Check the response of a statsmodels model's formula, if it has one in patsy's language."""
    if isinstance(formula, str):
        with suppress(patsy.PatsyError):
            _refuse_operators_on_the_left(parse_formula(formula))


def _refuse_operators_on_the_left(tree: Any) -> None:
    """Allow only columns joined by +. To patsy, ``post - pre`` is `post` without the term `pre`."""
    if len(tree.args) < 2:
        return
    parts = [tree.args[0]]
    while parts[0].type == "+" and len(parts[0].args) == 2:
        parts[:1] = parts[0].args
    codes = {part.token.extra for part in parts if part.type == "PYTHON_EXPR"}
    if len(codes) == len(parts):
        return
    left = tree.origin.code[: tree.token.origin.start].strip()
    advice = f"I({left})"
    if "+" in left:
        advice += " for one column, or as in s + I(n - s) for successes and failures"
    raise InputError(
        f"In the response {left!r}, the signs are operators on terms, and do no arithmetic. "
        f"Write {advice}."
    )


@dataclass(frozen=True)
class Mentions:
    """The names that a factor's code uses, by role."""

    values: frozenset[str]
    called: frozenset[str] = frozenset()
    attributes: frozenset[str] = frozenset()
    operators: frozenset[type] = frozenset()

    @property
    def handles_missing(self) -> bool:
        """Whether the factor deals with missing values itself."""
        return bool((self.attributes | self.called) & _HANDLES_MISSING)


@lru_cache(maxsize=4096)
def mentions(code: str) -> Mentions:
    """Find the names in a factor's code, those quoted by ``Q()`` included."""
    if code.isidentifier():
        return Mentions(frozenset([code]))
    source = code.strip()
    try:
        nodes = list(ast.walk(ast.parse(source, mode="eval")))
    except SyntaxError:
        raise InputError(
            f"Cannot read {code!r} in the formula. Quote an unusual column name as Q('name')."
        ) from None
    for node in nodes:
        # Python would take R's syntax for bitwise arithmetic, and fit nonsense without complaint.
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitOr) and node is nodes[1]:
            raise InputError(
                f"{code!r} looks like a random term. Add it to the main formula in parentheses of "
                f"its own, as in 'y ~ x + (1 | g)', or write I({code}) for a logical or. For "
                "fixed effects, pass absorb=['unit', 'year']."
            )
        if (
            isinstance(node, ast.BinOp)
            and isinstance(node.op, ast.BitXor)
            and isinstance(node.right, ast.Constant)
        ):
            raise InputError(f"In {code!r}, ^ is not a power. Write it as I(x**2).")
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    functions = {id(call.func): call.func.id for call in calls if isinstance(call.func, ast.Name)}
    # Python respells some letters in names, such as the micro sign, but a column keeps its own.
    values = {
        ast.get_source_segment(source, node) or node.id
        for node in nodes
        if isinstance(node, ast.Name) and id(node) not in functions
    }
    for call in calls:
        if functions.get(id(call.func)) == "Q" and call.args:
            values.add(str(getattr(call.args[0], "value", "")))
    return Mentions(
        frozenset(values),
        frozenset(functions.values()),
        frozenset(node.attr for node in nodes if isinstance(node, ast.Attribute)),
        frozenset(type(node.op) for node in nodes if isinstance(node, ast.BinOp)),
    )


def refuse_habits_of_r(codes: Iterable[str], columns: Any, namespace: Any) -> None:
    """Say what to write for a function of R's, or for a column with a dot in its name."""
    for code in codes:
        for name in _DOTTED_NAME.findall(code):
            if name in columns:
                raise InputError(
                    f"In a formula a dot looks up an attribute, so write the column {name!r} as "
                    f"Q({name!r})."
                )
        for name in sorted(mentions(code).called & FROM_R.keys()):
            if not callable(namespace.get(name)):
                raise InputError(f"A formula here has no {name}(), as R's has. {FROM_R[name]}")
        for name in sorted(mentions(code).called & set(STRUCTURES)):
            if not callable(namespace.get(name)):
                raise InputError(
                    f"Cannot use {code!r} here. Add it to a linear model's main formula as a term "
                    f"of its own, with a bar, as in 'y ~ arm * visit + {name}(visit | id)'."
                )


def refuse_output_arguments(code: str, namespace: Mapping[str, Any]) -> None:
    """Refuse an argument that NumPy would write its answer into, as `z` in ``np.log(x, z)``."""
    for call in ast.walk(ast.parse(code.strip(), mode="eval")):
        if not isinstance(call, ast.Call):
            continue
        first, *attributes = (name := ast.unparse(call.func)).split(".")
        function = namespace.get(first)
        if attributes and not inspect.ismodule(function):
            continue
        for attribute in attributes:
            function = getattr(function, attribute, None)
        if (most := _n_inputs(function)) is None:
            continue
        if len(call.args) > most or any(keyword.arg == "out" for keyword in call.keywords):
            advice = "Nest the calls, or do the arithmetic inside one argument."
            if name.endswith("log"):
                advice = "For another base, write np.log2(x) or I(np.log(x) / np.log(base))."
            raise InputError(
                f"In {code!r}, {name} takes {plural(most, 'argument')}, and would write its "
                f"answer into a further one. {advice}"
            )


def _n_inputs(function: Any) -> int | None:
    """Count the arguments of one of NumPy's functions that come before its `out`, if it has one."""
    if isinstance(function, np.ufunc):
        return function.nin
    if str(getattr(function, "__module__", "")).partition(".")[0] == "numpy":
        with suppress(TypeError, ValueError):  # It has no signature, or no `out`.
            return list(inspect.signature(function).parameters).index("out")
    return None
