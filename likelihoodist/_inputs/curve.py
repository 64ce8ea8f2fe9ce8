"""The right side of a nonlinear formula: an expression in parameters, variables and constants.

Its variables become the factors of an ordinary formula, so they are read as any other model's are.
"""

import ast
import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd

from likelihoodist._errors import InputError, listed, suggestion
from likelihoodist._expressions import (
    CONSTANTS,
    Operation,
    Reader,
    Variable,
    evaluate,
    known_function,
    parse,
)
from likelihoodist._inputs.syntax import Mentions, mentions
from likelihoodist._types import Floats

_EXAMPLE = "as in start={'Vm': 200, 'K': 0.1} for 'rate ~ Vm * conc / (K + conc)'"


@dataclass(frozen=True)
class Curve:
    """A mean function. Its `tree` is evaluated with the parameters, and then the `variables`."""

    formula: str
    tree: Any
    start: dict[str, float]
    variables: list[str]
    fixed: dict[str, Real]  # The numbers that it takes from the user's program.

    def __deepcopy__(self, memo: Any) -> Self:
        return self  # It never changes, and a module cannot be copied.

    def __call__(self, parameters: Sequence[Any], matrix: Floats) -> Any:
        """Return the means of the rows of a matrix of the variables."""
        columns = matrix.T
        columns.flags.writeable = False  # A user's function must not change the data.
        return evaluate(self.tree, [*parameters, *columns])

    @property
    def data_formula(self) -> str:
        """An ordinary formula with the same response and variables."""
        return " + ".join([f"{self.formula.partition('~')[0]}~ 0", *self.variables])


def _names(node: ast.expr) -> Mentions:
    return mentions(f"[{ast.unparse(node)}]")  # The list keeps | from being a random term.


def _tuple(*items: Any) -> tuple[Any, ...]:
    return items


class _CurveReader(Reader):
    """Gathers in `codes` the parts of an expression that patsy is to take from the data."""

    def __init__(
        self, parameters: Sequence[str], constants: Mapping[str, Any], namespace: Mapping[str, Any]
    ) -> None:
        self.parameters, self.constants, self.namespace = parameters, constants, namespace
        self.codes: list[str] = []

    def leaf(self, node: ast.expr) -> Any:
        used = _names(node).values
        if used - {*self.constants, *self.parameters} and used.isdisjoint(self.parameters):
            return None if self._is_arithmetic(node) else self._variable(node)
        match node:
            case ast.Name(name) if name in self.parameters:
                return Variable(self.parameters.index(name))
            case ast.Name() | ast.Attribute() if used.isdisjoint(self.parameters):
                return self._constant(node)
            case ast.Constant(value):
                return value
            case ast.Subscript(table, key):
                return Operation(operator.getitem, (self.read(table), self.read(key)))
            case ast.Tuple(items) | ast.List(items):
                return Operation(_tuple, tuple(map(self.read, items)))
        return None

    def _is_arithmetic(self, node: ast.expr) -> bool:
        """Tell what stays in the curve, where a variable's logarithm may be infinite.

        Comparisons and ``I()`` go to patsy, which knows labels and dates, unless they call one of
        the curve's functions.
        """
        is_protected = isinstance(node, ast.Call) and ast.unparse(node.func) == "I"
        if is_protected or isinstance(node, ast.Compare):
            inner = (part for part in ast.walk(node) if part is not node)
            return any(self._is_arithmetic(part) for part in inner if isinstance(part, ast.Call))
        if isinstance(node, ast.Call):
            function = self._found(node.func)
            return isinstance(function, np.ufunc) or (
                function is not None and function is known_function(ast.unparse(node.func))
            )
        return isinstance(node, ast.BinOp | ast.UnaryOp)

    def _variable(self, node: ast.expr) -> Variable:
        code = ast.unparse(node)
        code = code if isinstance(node, ast.Name | ast.Call) else f"I({code})"
        self.codes += [code] * (code not in self.codes)
        return Variable(len(self.parameters) + self.codes.index(code))

    def _constant(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Name):
            return self.constants[node.id]
        if not isinstance(node, ast.Attribute):
            return evaluate(self.read(node), ())
        if (found := getattr(self._constant(node.value), node.attr, None)) is None:
            raise InputError(f"There is no {ast.unparse(node)!r} for the formula.")
        return found

    def _found(self, node: ast.expr) -> Any:
        name = ast.unparse(node)
        if not isinstance(node, ast.Name):
            is_constant = _names(node).values <= set(self.constants)
            return known_function(name) or (self._constant(node) if is_constant else None)
        # The user's own function comes first, but those of the math module take no arrays.
        found = self.namespace.get(name)
        if callable(found) and getattr(found, "__module__", "") != "math" and name != "I":
            return found
        return known_function(name) or getattr(np, name, None)

    def function(self, node: ast.expr) -> Callable[..., Any]:
        return found if callable(found := self._found(node)) else super().function(node)


def _checked_start(start: Any, used: Collection[str], columns: Collection[str]) -> dict[str, float]:
    if not hasattr(start, "items") or not len(start):
        raise TypeError(f"Nonlinear needs `start`, a first guess at each parameter, {_EXAMPLE}.")
    for name, value in start.items():
        if name not in used:
            raise InputError(
                f"`start` has {name!r}, but the formula has not. {suggestion(name, used)}"
            )
        if name in columns:
            raise InputError(f"{name!r} is both a parameter and a column. Rename the parameter.")
        if not isinstance(value, Real) or not np.isfinite(float(value)):
            raise InputError(f"The start of {name!r} must be one finite number; got {value!r}.")
    return {name: float(value) for name, value in start.items()}


def read_curve(
    formula: str, start: Any, columns: Collection[str], namespace: Mapping[str, Any]
) -> Curve:
    """Read a formula such as ``rate ~ Vm * conc / (K + conc)``."""
    left, _, right = formula.partition("~")
    if not (left.strip() and right.strip()):
        raise InputError(f"The formula {formula!r} needs a response, as in 'y ~ a * exp(b * x)'.")
    syntax = parse(right)
    used = _names(syntax).values
    start = _checked_start(start, sorted(used), columns)
    constants = {}
    for name in sorted(used - set(columns) - set(start)):
        if (found := namespace.get(name, (CONSTANTS | {"np": np}).get(name))) is None:
            raise InputError(
                f"There is no column or parameter {name!r} for the formula. A parameter needs a "
                f"value in `start`, which has {listed(start)}. {suggestion(name, columns)}"
            )
        if not isinstance(found, np.ndarray | pd.Series | pd.DataFrame | list):
            constants[name] = found
    reader = _CurveReader(list(start), constants, namespace)
    fixed = {k: v for k, v in constants.items() if isinstance(v, Real) and k not in CONSTANTS}
    return Curve(formula, reader.read(syntax), start, reader.codes, fixed)
