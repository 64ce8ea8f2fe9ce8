"""The right side of a nonlinear formula: an expression in parameters, variables and constants.

Its variables become the factors of an ordinary formula, so they are read as any other model's are.
"""

import ast
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from numbers import Real
from types import CodeType
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special

from likelihoodist._errors import InputError, listed, suggestion
from likelihoodist._inputs.syntax import mentions
from likelihoodist._types import Floats

_FROM_R = {"pi": np.pi, "atan": np.arctan, "plogis": special.expit, "pnorm": special.ndtr}
_ALWAYS_KNOWN = _FROM_R | {"np": np, "abs": np.abs, "I": np.positive}
_EXAMPLE = "as in start={'Vm': 200, 'K': 0.1} for 'rate ~ Vm * conc / (K + conc)'"


@lru_cache(maxsize=64)
def _compiled(source: str) -> CodeType:
    return compile(source, "<formula>", "eval")


@dataclass(frozen=True)
class Curve:
    """A mean function. Its `source` calls the j-th of its `variables` ``_j``."""

    formula: str
    source: str
    start: dict[str, float]
    variables: list[str]
    constants: dict[str, Any]  # The numbers, functions and modules that it takes from outside.

    def __deepcopy__(self, memo: Any) -> Self:
        return self  # It never changes, and a module cannot be copied.

    def __call__(self, parameters: Sequence[Any], matrix: Floats) -> Any:
        """Return the means of the rows of a matrix of the variables."""
        names = {f"_{j}": column for j, column in enumerate(matrix.T)}
        names |= zip(self.start, parameters, strict=True)
        return eval(_compiled(self.source), self.constants | names)

    @property
    def data_formula(self) -> str:
        """An ordinary formula with the same response and variables."""
        return " + ".join([f"{self.formula.partition('~')[0]}~ 0", *self.variables])


class _Variables(ast.NodeTransformer):
    """Finds the parts of an expression that come from the data, and gives them short names."""

    def __init__(self, parameters: Collection[str], constants: Collection[str]) -> None:
        self.parameters, self.constants = set(parameters), set(constants)
        self.codes: list[str] = []

    def visit(self, node: ast.AST) -> Any:
        if not isinstance(node, ast.expr) or isinstance(node, ast.Starred | ast.Slice):
            return self.generic_visit(node)
        used = mentions(f"[{(code := ast.unparse(node))}]").values
        if not used - self.constants - self.parameters:
            return node
        # Arithmetic stays in the curve, where a variable's logarithm may be infinite.
        is_arithmetic = isinstance(node, ast.BinOp | ast.UnaryOp) or (
            isinstance(node, ast.Call) and self._is_known(node.func)
        )
        is_logical = isinstance(getattr(node, "op", None), ast.BitAnd | ast.BitOr | ast.Invert)
        if used & self.parameters or (is_arithmetic and not is_logical):
            return self.generic_visit(node) if not isinstance(node, ast.Call) else self._call(node)
        code = code if isinstance(node, ast.Name | ast.Call) else f"I({code})"
        self.codes += [code] * (code not in self.codes)
        return ast.Name(f"_{self.codes.index(code)}")

    def _is_known(self, function: ast.expr) -> bool:
        name = ast.unparse(function)
        return name in _FROM_R or isinstance(getattr(np, name.removeprefix("np."), None), np.ufunc)

    def _call(self, node: ast.Call) -> ast.Call:
        keywords = [ast.keyword(own.arg, self.visit(own.value)) for own in node.keywords]
        return ast.Call(node.func, list(map(self.visit, node.args)), keywords)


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
    """Read a formula such as ``rate ~ Vm * conc / (K + conc)``. As in R, ``^`` is a power."""
    left, _, right = formula.partition("~")
    if not (left.strip() and right.strip()):
        raise InputError(f"The formula {formula!r} needs a response, as in 'y ~ a * exp(b * x)'.")
    right = f"({right.strip().replace('^', '**')})"
    used = mentions(f"[{right}]")
    start = _checked_start(start, sorted(used.values), columns)
    constants = {}
    for name in sorted((used.values - set(columns) - set(start)) | (used.called - {"Q"})):
        found = namespace.get(name)
        if name in used.called and (not callable(found) or hasattr(np, name) or name == "I"):
            # A name such as `exp` means NumPy's, since that of the math module takes no arrays.
            is_own = callable(found) and getattr(found, "__module__", "") != "math" and name != "I"
            found = found if is_own else _ALWAYS_KNOWN.get(name, getattr(np, name, None))
        found = _ALWAYS_KNOWN.get(name) if found is None else found
        if found is None:
            kind = "function" if name in used.called else "column or parameter"
            raise InputError(
                f"There is no {kind} {name!r} for the formula. A parameter needs a value in "
                f"`start`, which has {listed(start)}. {suggestion(name, columns)}"
            )
        if not isinstance(found, np.ndarray | pd.Series | pd.DataFrame | list):
            constants[name] = found
    variables = _Variables(start, constants)
    source = ast.unparse(variables.visit(ast.parse(right, mode="eval").body))
    return Curve(formula, source, start, variables.codes, constants)
