"""Expressions that need not be linear, such as ``-Intercept / dose``. None is run as Python.

    sum     := product (("+" | "-") product)*
    product := signed (("*" | "/") signed)*
    signed  := ("+" | "-") signed | atom ("**" signed)?
    atom    := name | number | function "(" sum ")" | "(" sum ")"

Linear parts are gathered as they are read, so ``exp(a + 2 * b)`` is a function of one of them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np
from scipy import special

from likelihoodist._hypotheses.parser import Expression, TokenReader
from likelihoodist._hypotheses.tokens import Token, Vocabulary

_OPERATIONS: dict[str, Callable[..., Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "**": np.power,
    "abs": np.abs,
    "exp": np.exp,
    "expit": special.expit,
    "log": np.log,
    "logit": special.logit,
    "sqrt": np.sqrt,
}


@dataclass(frozen=True)
class Operation:
    """An operator or a function, applied to its arguments."""

    symbol: str
    arguments: tuple["Arithmetic", ...]


Arithmetic: TypeAlias = Expression | Operation


def linear_parts(node: Arithmetic) -> list[Expression]:
    """List the different linear expressions in parameters that an expression is a function of."""
    if isinstance(node, Expression):
        return [] if node.is_number else [node]
    parts = [part for argument in node.arguments for part in linear_parts(argument)]
    return [part for i, part in enumerate(parts) if part not in parts[:i]]


def divides(node: Arithmetic) -> bool:
    """Tell whether an expression has a division or a power, which can give it a pole."""
    return isinstance(node, Operation) and (
        node.symbol in ("/", "**") or any(map(divides, node.arguments))
    )


def zero_factor(node: Arithmetic) -> Expression | None:
    """Return a linear expression that is 0 just where an expression is, if there plainly is one."""
    if isinstance(node, Expression):
        return None if node.is_number else node
    first, last = node.arguments[0], node.arguments[-1]
    keeps_zeros = node.symbol in ("abs", "sqrt")
    if isinstance(last, Expression):
        is_power = node.symbol == "**" and last.is_number and last.constant > 0
        keeps_zeros |= is_power or node.symbol == "/"
    return zero_factor(first) if keeps_zeros else None


def compiled(node: Arithmetic, parts: list[Expression]) -> Callable[[Any], Any]:
    """Return an expression as a function of the values of its linear parts."""
    if isinstance(node, Operation):
        operation, arguments = (
            _OPERATIONS[node.symbol],
            [compiled(a, parts) for a in node.arguments],
        )
        return lambda values: operation(*(argument(values) for argument in arguments))
    if node.is_number:
        number = float(node.constant)
        return lambda values: number
    position = parts.index(node)
    return lambda values: values[position]


class _ArithmeticParser(TokenReader):
    def whole(self) -> Arithmetic:
        node = self.sum()
        self.expect_end()
        return node

    def combined(self, operator: Token, *arguments: Arithmetic) -> Arithmetic:
        symbol, (left, right) = operator.text, (arguments[0], arguments[-1])
        if isinstance(left, Operation) or isinstance(right, Operation):
            return Operation(symbol, arguments)
        if symbol in ("+", "-"):
            return left + right * (1 if symbol == "+" else -1)
        if left.is_number and right.is_number:
            value = compiled(Operation(symbol, arguments), [])([])
            if not np.isfinite(value):
                raise self.fail("This has no finite value.", operator)
            return Expression(Fraction(float(value)))
        if symbol == "*" and (left.is_number or right.is_number):
            return right * left.constant if left.is_number else left * right.constant
        if symbol == "/" and right.is_number:
            if not right.constant:
                raise self.fail("This divides by zero.", operator)
            return left * (1 / right.constant)
        return Operation(symbol, arguments)

    def chain(self, rule: Callable[[], Arithmetic], *symbols: str) -> Arithmetic:
        node, depth = rule(), self.depth
        while operator := self.take(*symbols):
            node = self.combined(operator, node, self.deeper(rule))
            self.depth += isinstance(node, Operation)  # Each one nests the ones before it.
        self.depth = depth
        return node

    def sum(self) -> Arithmetic:
        return self.chain(self.product, "+", "-")

    def product(self) -> Arithmetic:
        return self.chain(self.signed, "*", "/")

    def signed(self) -> Arithmetic:
        if sign := self.take("+", "-"):
            return self.combined(sign, Expression(), self.deeper(self.signed))
        node = self.atom()
        if operator := self.take("**"):
            return self.combined(operator, node, self.deeper(self.signed))
        return node

    def atom(self) -> Arithmetic:
        token = self.advance()
        if token.kind == "number":
            return Expression(token.number)
        if token.kind == "name":
            if len(token.columns) > 1:
                example = self.vocabulary.names[token.columns[0]]
                raise self.fail(
                    f"The term {token.text!r} has several columns. Name one, such as {example!r}.",
                    token,
                )
            return Expression(weights={token.columns[0]: Fraction(1)})
        if token.text.isalpha() and token.text in _OPERATIONS:
            return self.combined(token, self.atom())
        if token.text != "(":
            raise self.fail("Expected a name or a number here.", token)
        node = self.deeper(self.sum)
        if not self.take(")"):
            raise self.fail("This bracket is never closed.", token)
        return node


def parse_arithmetic(source: str, vocabulary: Vocabulary) -> Arithmetic:
    """Parse an expression. A whole name is a name, even if it reads as a number."""
    columns = vocabulary.find(source)
    if columns is not None and len(columns) == 1:
        return Expression(weights={columns[0]: Fraction(1)})
    return _ArithmeticParser(source, vocabulary).whole()
