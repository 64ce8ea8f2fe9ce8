"""The language of a nonlinear curve and of a derived quantity, such as ``a * plogis(b * x^2)``.

Python's parser reads the text, but none of it is run as Python: it becomes a tree of `Operation`,
and the caller says what the names in it stand for.
"""

import ast
import inspect
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
from scipy import special

from likelihoodist._errors import InputError, plural, suggestion


def _log(x: Any, base: Any = None) -> Any:
    return np.log(x) if base is None else np.log(x) / np.log(base)


def _plogis(q: Any, location: Any = 0, scale: Any = 1) -> Any:
    return special.expit(np.divide(q - location, scale))


def _qlogis(p: Any, location: Any = 0, scale: Any = 1) -> Any:
    return location + scale * special.logit(p)


def _pnorm(q: Any, mean: Any = 0, sd: Any = 1) -> Any:
    return special.ndtr(np.divide(q - mean, sd))


def _qnorm(p: Any, mean: Any = 0, sd: Any = 1) -> Any:
    return mean + sd * special.ndtri(p)


def _where(test: Any, yes: Any, no: Any) -> Any:
    return np.where(test, yes, no)


def _indicator(test: np.ufunc, *arguments: Any) -> Any:
    """Return 1 or 0. NumPy's own booleans cannot be negated, and True + True is True."""
    return test(*arguments) * 1.0


_NUMPY = (
    "abs absolute arccos arcsin arctan cos cosh exp expm1 log10 log1p log2 maximum minimum power "
    "sin sinh sqrt square tan tanh"
)
# Those that have R's names take R's arguments.
FUNCTIONS: dict[str, Callable[..., Any]] = {name: getattr(np, name) for name in _NUMPY.split()} | {
    "I": np.positive,
    "acos": np.arccos,
    "asin": np.arcsin,
    "atan": np.arctan,
    "erf": special.erf,
    "expit": special.expit,
    "ifelse": _where,
    "log": _log,
    "logit": special.logit,
    "plogis": _plogis,
    "pmax": np.maximum,
    "pmin": np.minimum,
    "pnorm": _pnorm,
    "qlogis": _qlogis,
    "qnorm": _qnorm,
    "where": _where,
}
CONSTANTS = {"pi": np.pi, "np.pi": np.pi, "np.e": np.e}
_TESTS = {
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.BitAnd: np.logical_and,
    ast.BitOr: np.logical_or,
    ast.Invert: np.logical_not,
}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.float_power,  # np.power refuses 10 ** -2.
    ast.Mod: np.mod,
    ast.FloorDiv: np.floor_divide,
    ast.UAdd: np.positive,
    ast.USub: np.negative,
    **{operator: partial(_indicator, test) for operator, test in _TESTS.items()},
}
_CARET_OR_TEXT = re.compile(r"""\^|'[^']*'|"[^"]*\"""")


@dataclass(frozen=True)
class Variable:
    """A leaf that stands for one of the values with which an expression is evaluated."""

    position: int


@dataclass(frozen=True)
class Operation:
    """An operator or a function, with its arguments. The last of those have the `keywords`."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    keywords: tuple[str, ...] = ()


def evaluate(node: Any, values: Sequence[Any] | np.ndarray) -> Any:
    """Return the value of a tree. A leaf that is no `Variable` is a constant."""
    if not isinstance(node, Operation):
        return values[node.position] if isinstance(node, Variable) else node
    arguments = [evaluate(argument, values) for argument in node.arguments]
    named = {keyword: arguments.pop() for keyword in reversed(node.keywords)}
    return node.function(*arguments, **named)


def known_function(name: str) -> Callable[..., Any] | None:
    """Return the language's function of a name, which may also be written as in ``np.exp``."""
    return FUNCTIONS.get(name.removeprefix("np."))


def parse(source: str) -> ast.expr:
    """Return Python's syntax tree of an expression in which, as in R, ``^`` is a power."""
    python = _CARET_OR_TEXT.sub(lambda match: "**" if match[0] == "^" else match[0], source)
    try:
        return ast.parse(f"({python.strip()})", mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise InputError(
            "Cannot read the expression. Check its brackets, and that an operator stands between "
            "every two values."
        ) from None


class Reader:
    """Turns Python's syntax into a tree. A subclass says what the names stand for."""

    def leaf(self, node: ast.expr) -> Any:
        """Return what stands for a whole part of the expression, or None if it is to be read."""
        raise NotImplementedError

    def function(self, node: ast.expr) -> Callable[..., Any]:
        """Return the function that is called."""
        if (found := known_function(name := ast.unparse(node))) is None:
            raise InputError(f"There is no function {name!r}. {suggestion(name, FUNCTIONS)}")
        return found

    def combined(self, operation: Operation) -> Any:
        """Return an operation, or something simpler that has its value."""
        return operation

    def read(self, node: ast.expr) -> Any:
        """Return the tree of an expression."""
        if (leaf := self.leaf(node)) is not None:
            return leaf
        match node:
            case ast.UnaryOp(operator, operand):
                return self._applied(operator, self.read(operand))
            case ast.BinOp(left, operator, right):
                return self._applied(operator, self.read(left), self.read(right))
            case ast.Compare(left, operators, others):
                sides = list(map(self.read, (left, *others)))
                tests = map(self._applied, operators, sides, sides[1:])
                return reduce(partial(self._applied, ast.BitAnd()), tests)
            case ast.Call(name, positional, named):
                function, keywords = self.function(name), tuple(k.arg or "**" for k in named)
                _check_arguments(ast.unparse(name), function, len(positional), keywords)
                arguments = map(self.read, (*positional, *(k.value for k in named)))
                return self.combined(Operation(function, tuple(arguments), keywords))
        raise _not_in_language()

    def _applied(self, operator: ast.AST, *arguments: Any) -> Any:
        if type(operator) not in _OPERATORS:
            raise _not_in_language()
        return self.combined(Operation(_OPERATORS[type(operator)], arguments))


def _not_in_language() -> InputError:
    return InputError(
        "An expression can hold only numbers, names, arithmetic, comparisons and functions. Join "
        "comparisons with & or |, and write a choice as where(test, yes, no)."
    )


def _check_arguments(
    name: str, function: Callable[..., Any], count: int, keywords: Sequence[str]
) -> None:
    if isinstance(function, np.ufunc):
        # NumPy would write its result into one argument more, and say nothing.
        if count != function.nin or keywords:
            raise InputError(
                f"{name}() takes {plural(function.nin, 'argument')}, given by position. Write any "
                "shift or scale as arithmetic, as in expit((x - m) / s)."
            )
    elif function in FUNCTIONS.values():
        signature = inspect.signature(function)
        try:
            signature.bind(*range(count), **dict.fromkeys(keywords))
        except TypeError as error:
            raise InputError(
                f"{name}() takes the arguments {', '.join(signature.parameters)}: {error}."
            ) from None
