"""Expressions in a result's parameters that need not be linear, such as ``-Intercept / dose``.

Linear parts are gathered as they are read, so ``exp(a + 2 * b)`` is a function of one of them.
"""

import ast
import re
from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from likelihoodist._errors import InputError
from likelihoodist._expressions import CONSTANTS, Operation, Reader, Variable, evaluate, parse
from likelihoodist._hypotheses.parser import Expression
from likelihoodist._hypotheses.tokens import (
    NUMBER,
    OUT_OF_RANGE,
    Vocabulary,
    error_at,
    in_range,
    name_at,
    unknown_at,
)

Arithmetic: TypeAlias = Expression | Operation

_POWERS = (np.float_power, np.power)
_CALL_OR_KEYWORD = re.compile(r"[A-Za-z][\w.]*(?=\s*(\(|=[^=]))")
_NUMBER_OR_SYMBOL = re.compile(
    rf"({NUMBER.pattern}|{'|'.join(map(re.escape, CONSTANTS))})(?![\w.:])|[-+*/^%()<>=!,&|~]|\s"
)


def linear_parts(node: Arithmetic) -> list[Expression]:
    """List the different linear expressions in parameters that an expression is a function of."""
    if isinstance(node, Expression):
        return [] if node.is_number else [node]
    parts = [part for argument in node.arguments for part in linear_parts(argument)]
    return [part for i, part in enumerate(parts) if part not in parts[:i]]


def divides(node: Arithmetic) -> bool:
    """Tell whether an expression has a division, a power or a tangent, which can give it a pole."""
    return isinstance(node, Operation) and (
        node.function in (np.divide, np.tan, *_POWERS) or any(map(divides, node.arguments))
    )


def zero_factor(node: Arithmetic) -> Expression | None:
    """Return a linear expression that is 0 just where an expression is, if there plainly is one."""
    if isinstance(node, Expression):
        return None if node.is_number else node
    first, last = node.arguments[0], node.arguments[-1]
    keeps_zeros = node.function in (np.abs, np.sqrt, np.square)
    if isinstance(last, Expression):
        is_power = node.function in _POWERS and last.is_number and last.constant > 0
        keeps_zeros |= is_power or node.function is np.divide
    return zero_factor(first) if keeps_zeros else None


def compiled(node: Arithmetic, parts: list[Expression]) -> Callable[[Any], Any]:
    """Return an expression as a function of the values of its linear parts."""

    def numbered(node: Arithmetic) -> Any:
        if isinstance(node, Operation):
            return replace(node, arguments=tuple(map(numbered, node.arguments)))
        return float(node.constant) if node.is_number else Variable(parts.index(node))

    return partial(evaluate, numbered(node))


def _number(value: float) -> Expression:
    if not np.isfinite(value):
        raise InputError("A part of the expression has no finite value.")
    if not in_range(number := Fraction(str(value))):  # From its digits, 0.1 is exactly a tenth.
        raise InputError(OUT_OF_RANGE)
    return Expression(number)


class _LinearReader(Reader):
    """Reads an expression that calls the j-th parameter ``_j``."""

    def leaf(self, node: ast.expr) -> Expression | None:
        if isinstance(node, ast.Constant):
            return _number(float(str(node.value)))
        if isinstance(node, ast.Name | ast.Attribute):
            if (name := ast.unparse(node)) in CONSTANTS:
                return _number(CONSTANTS[name])
            if re.fullmatch(r"_\d+", name):
                return Expression(weights={int(name[1:]): Fraction(1)})
        return None

    def combined(self, operation: Operation) -> Arithmetic:
        function, arguments = operation.function, operation.arguments
        if any(isinstance(argument, Operation) for argument in arguments):
            return operation
        left, right = arguments[0], arguments[-1]
        if function in (np.positive, np.negative):
            return left * (1 if function is np.positive else -1)
        if function in (np.add, np.subtract):
            return left + right * (1 if function is np.add else -1)
        if function is np.multiply and (left.is_number or right.is_number):
            return right * left.constant if left.is_number else left * right.constant
        if function is np.divide and right.is_number:
            if not right.constant:
                raise InputError("The expression divides by zero.")
            return left * (1 / right.constant)
        if all(argument.is_number for argument in arguments):
            return _number(float(compiled(operation, [])([])))
        return operation


def _with_short_names(source: str, vocabulary: Vocabulary) -> str:
    """Write ``_j`` for the j-th parameter, whose name, such as ``C(g)[T.b]``, is no Python."""
    pieces, position = [], 0
    while position < len(source):
        call = _CALL_OR_KEYWORD.match(source, position)
        name = None if source[position].isspace() else name_at(source, position, vocabulary)
        if name and not (call and call[0] == name.text):
            if len(name.columns) > 1:
                example = vocabulary.names[name.columns[0]]
                message = (
                    f"The term {name.text!r} has several columns. Name one, such as {example!r}."
                )
                raise error_at(source, position, message)
            pieces.append(f" _{name.columns[0]} ")
            position += len(name.text)
        elif other := call or _NUMBER_OR_SYMBOL.match(source, position):
            pieces.append(other[0])
            position = other.end()
        else:
            raise unknown_at(source, position, vocabulary)
    return "".join(pieces)


def parse_arithmetic(source: str, vocabulary: Vocabulary) -> Arithmetic:
    """Parse an expression. A whole name is a name, even if it reads as a number."""
    columns = vocabulary.find(source)
    if columns is not None and len(columns) == 1:
        return Expression(weights={columns[0]: Fraction(1)})
    python = _with_short_names(source, vocabulary)
    try:
        if isinstance(syntax := parse(python), ast.Compare):
            raise InputError("A comparison is a hypothesis, and no quantity. Pass it to weigh().")
        return _LinearReader().read(syntax)
    except RecursionError:
        raise InputError("The expression is nested too deeply. Give a function instead.") from None
    except InputError as error:
        raise InputError(f"{error}\n    {source[:80]}") from None
