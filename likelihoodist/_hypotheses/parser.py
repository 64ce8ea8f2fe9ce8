"""The hypothesis language. Nothing is evaluated as Python, and numbers are exact fractions.

    either  := both (("or" | "|") both)*
    both    := negated (("and" | "&" | ",") negated)*
    negated := ("not" | "~") negated | sum (comparison sum)*
    sum     := product (("+" | "-") product)*
    product := signed (("*" | "/") signed)*
    signed  := ("+" | "-") signed | name | number | function "(" sum ")" | "(" either ")"

Brackets hold either a statement or an expression, so each rule may return both kinds.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Literal, TypeAlias, TypeVar

from likelihoodist._errors import InputError
from likelihoodist._hypotheses.tokens import (
    FUNCTIONS,
    OUT_OF_RANGE,
    Token,
    Vocabulary,
    error_at,
    in_range,
    tokenize,
)
from likelihoodist._hypotheses.tree import (
    FALSE,
    MOST_NESTING,
    TRUE,
    And,
    Hypothesis,
    Linear,
    Not,
    Or,
    all_zero,
    each_alone,
)

_COMPARISONS = ("=", "==", "!=", "<", "<=", ">", ">=")
_MOST_ABSOLUTES = 8
_OF_NUMBERS: dict[str, Callable[[Fraction], float]] = {
    "exp": math.exp,
    "expit": lambda x: 1 / (1 + math.exp(-x)),
    "log": math.log,
    "logit": lambda p: math.log(p / (1 - p)),
    "sqrt": math.sqrt,
}
# The increasing functions that can hold parameters, each with its inverse and its upper limit.
_INCREASING = {"exp": ("log", math.inf), "expit": ("logit", 1)}
_ON_THE_OTHER_SIDE = {"log": "use exp() on", "logit": "use expit() on", "sqrt": "square"}


@dataclass(frozen=True)
class Expression:
    """A constant, plus weighted parameters, plus weighted absolute values of expressions."""

    constant: Fraction = Fraction(0)
    weights: dict[int, Fraction] = field(default_factory=dict)
    absolutes: tuple[tuple[Fraction, "Expression"], ...] = ()

    @property
    def is_number(self) -> bool:
        """Whether it holds no parameter."""
        return not self.weights and not self.absolutes

    @property
    def n_absolutes(self) -> int:
        """How many absolute values it holds, nested ones included."""
        return sum(1 + inner.n_absolutes for _, inner in self.absolutes)

    def __add__(self, other: "Expression") -> "Expression":
        weights = dict(self.weights)
        for index, weight in other.weights.items():
            weights[index] = weights.get(index, 0) + weight
        weights = {index: weight for index, weight in weights.items() if weight}
        return Expression(self.constant + other.constant, weights, self.absolutes + other.absolutes)

    def __mul__(self, factor: Fraction | int) -> "Expression":
        if not factor:
            return Expression()
        return Expression(
            self.constant * factor,
            {index: weight * factor for index, weight in self.weights.items()},
            tuple((weight * factor, inner) for weight, inner in self.absolutes),
        )

    def versus_zero(self, relation: Literal["=", "<=", "<"]) -> Hypothesis:
        """State how the expression stands to zero."""
        if self.is_number:
            holds = {"=": self.constant == 0, "<=": self.constant <= 0, "<": self.constant < 0}
            return TRUE if holds[relation] else FALSE
        if not self.absolutes:
            return Linear(tuple(sorted(self.weights.items())), relation, -self.constant)
        (weight, inner), *others = self.absolutes
        rest = Expression(self.constant, self.weights, tuple(others))
        sides = tuple((rest + inner * (sign * weight)).versus_zero(relation) for sign in (1, -1))
        if relation == "=":
            signs = [(inner * sign).versus_zero("<=") for sign in (-1, 1)]
            return Or(tuple(And(pair) for pair in zip(signs, sides, strict=True)))
        return And(sides) if weight > 0 else Or(sides)


@dataclass(frozen=True)
class _Increasing:
    function: str
    argument: Expression


@dataclass(frozen=True)
class _Term:
    name: str
    columns: tuple[int, ...]


_Node: TypeAlias = Hypothesis | Expression | _Increasing | _Term


N = TypeVar("N")


class TokenReader:
    """The tokens of a source, for a parser to take one at a time."""

    def __init__(self, source: str, vocabulary: Vocabulary) -> None:
        self.source, self.vocabulary = source, vocabulary
        self.tokens = tokenize(source, vocabulary)
        self.ahead = next(self.tokens)
        self.depth = 0

    def fail(self, message: str, token: Token | None = None) -> InputError:
        return error_at(self.source, (token or self.ahead).start, message)

    def take(self, *symbols: str) -> Token | None:
        return (
            self.advance() if self.ahead.kind == "symbol" and self.ahead.text in symbols else None
        )

    def advance(self) -> Token:
        token, self.ahead = self.ahead, next(self.tokens, self.ahead)
        return token

    def deeper(self, rule: Callable[[], N]) -> N:
        self.depth += 1
        if self.depth > MOST_NESTING:
            raise self.fail(f"The hypothesis is nested too deeply: the limit is {MOST_NESTING}.")
        node = rule()
        self.depth -= 1
        return node

    def expect_end(self) -> None:
        if self.ahead.kind != "end":
            raise self.fail(f"Expected an operator or the end here, not {self.ahead.text!r}.")


class _Parser(TokenReader):
    names_seen = 0

    def whole(self) -> _Node:
        node = self.either()
        self.expect_end()
        return node

    def statement(self, node: _Node) -> Hypothesis:
        if not isinstance(node, Hypothesis):
            raise self.fail("A hypothesis needs a comparison, such as 'x > 0' or 'x = 0'.")
        return node

    def expression(self, node: _Node, token: Token) -> Expression:
        if isinstance(node, _Term):
            raise self.fail(
                f"The term {node.name!r} has {len(node.columns)} columns, so it can only be "
                "compared with 0, by = or !=. Name one of its coefficients instead.",
                token,
            )
        if isinstance(node, _Increasing):
            raise self.fail(f"{node.function}() must make up a whole side of a comparison.", token)
        if isinstance(node, Hypothesis):
            raise self.fail("A comparison cannot be used as a number.", token)
        return node

    def checked(self, node: Expression, token: Token) -> Expression:
        weights = (*node.weights.values(), *(weight for weight, _ in node.absolutes))
        if not all(map(in_range, (node.constant, *weights))):
            raise self.fail(OUT_OF_RANGE, token)
        return node

    def joined(self, kind: type[And | Or], rule: Callable[[], _Node], *symbols: str) -> _Node:
        parts = [rule()]
        while self.take(*symbols):
            parts.append(rule())
        return parts[0] if len(parts) == 1 else kind(tuple(map(self.statement, parts)))

    def either(self) -> _Node:
        return self.joined(Or, self.both, "or", "|")

    def both(self) -> _Node:
        return self.joined(And, self.negated, "and", "&", ",")

    def negated(self) -> _Node:
        if self.take("not", "~"):
            return Not(self.statement(self.deeper(self.negated)))
        names_before = self.names_seen
        sides, operators = [self.sum()], []
        while operator := self.take(*_COMPARISONS):
            operators.append(operator)
            sides.append(self.sum())
        if not operators:
            return sides[0]
        if self.names_seen == names_before:
            message = (
                "This compares numbers only. Put a name that looks like a number in backticks."
            )
            raise self.fail(message, operators[0])
        if all(operator.text in ("=", "==") for operator in operators):
            # In `a = b = 0` each side equals the last, which lets a and b be terms.
            pairs = [(side, sides[-1]) for side in sides[:-1]]
        else:
            pairs = list(itertools.pairwise(sides))
        parts = tuple(self.comparison(*p, op) for p, op in zip(pairs, operators, strict=True))
        return parts[0] if len(parts) == 1 else And(parts)

    def comparison(self, left: _Node, right: _Node, operator: Token) -> Hypothesis:
        symbol = "=" if operator.text == "==" else operator.text
        if symbol in (">", ">="):
            left, right, symbol = right, left, symbol.replace(">", "<")
        relation: Literal["=", "<=", "<"] = (
            "<" if symbol == "<" else "<=" if symbol == "<=" else "="
        )
        node = self.related(left, relation, right, operator)
        return Not(node) if symbol == "!=" else node

    def related(
        self, left: _Node, relation: Literal["=", "<=", "<"], right: _Node, operator: Token
    ) -> Hypothesis:
        for one, other in ((left, right), (right, left)):
            if isinstance(one, _Term) and relation == "=" and other == Expression():
                return And(
                    all_zero(self.vocabulary.contrasts.get(one.columns) or each_alone(one.columns))
                )
        if functions := [side.function for side in (left, right) if isinstance(side, _Increasing)]:
            first, second = (self.undone(functions[0], side, operator) for side in (left, right))
            if isinstance(first, float) or isinstance(second, float):
                is_below = first == -math.inf or second == math.inf
                return TRUE if is_below and relation != "=" else FALSE
            left, right = first, second
        difference = self.expression(left, operator) + self.expression(right, operator) * -1
        if difference.n_absolutes > _MOST_ABSOLUTES:
            raise self.fail(
                f"One comparison can hold abs() {_MOST_ABSOLUTES} times at most.", operator
            )
        return difference.versus_zero(relation)

    def undone(self, function: str, node: _Node, token: Token) -> Expression | float:
        """Apply a function's inverse. A number outside its range gives an infinity."""
        if isinstance(node, _Increasing) and node.function == function:
            return node.argument
        if isinstance(node, _Increasing) or not (number := self.expression(node, token)).is_number:
            raise self.fail(
                f"{function}() can be compared only with a number or another {function}().", token
            )
        inverse, limit = _INCREASING[function]
        if not 0 < number.constant < limit:
            return math.inf if number.constant > 0 else -math.inf
        return Expression(Fraction(_OF_NUMBERS[inverse](number.constant)))

    def sum(self) -> _Node:
        node = self.product()
        while operator := self.take("+", "-"):
            other = self.expression(self.product(), operator) * (1 if operator.text == "+" else -1)
            node = self.expression(node, operator) + other
        return node

    def product(self) -> _Node:
        node = self.signed()
        while operator := self.take("*", "/", "**"):
            left, right = self.expression(node, operator), self.expression(self.signed(), operator)
            if left.is_number and operator.text == "*":
                left, right = right, left
            if not right.is_number or operator.text == "**":
                raise self.fail(
                    "Hypotheses are linear in the parameters. To study a product or a ratio, "
                    "pass it to a regression's derive() or profile().",
                    operator,
                )
            if operator.text == "/" and not right.constant:
                raise self.fail("This divides by zero.", operator)
            factor = right.constant if operator.text == "*" else 1 / right.constant
            node = self.checked(left * factor, operator)
        return node

    def signed(self) -> _Node:
        token = self.advance()
        if token.kind == "number":
            return Expression(token.number)
        if token.kind == "name":
            self.names_seen += 1
            if len(token.columns) > 1:
                return _Term(token.text.strip("`"), token.columns)
            return Expression(weights={token.columns[0]: Fraction(1)})
        if token.text in ("+", "-"):
            return self.expression(self.deeper(self.signed), token) * (
                1 if token.text == "+" else -1
            )
        if token.text in FUNCTIONS:
            return self.call(token, self.expression(self.signed(), token))
        if token.text != "(":
            raise self.fail("Expected a name or a number here.", token)
        node = self.deeper(self.either)
        if not self.take(")"):
            raise self.fail("This bracket is never closed.", token)
        return node

    def call(self, function: Token, argument: Expression) -> _Node:
        if argument.is_number:
            if function.text == "abs":
                return Expression(abs(argument.constant))
            try:
                value = _OF_NUMBERS[function.text](argument.constant)
            except (ValueError, ArithmeticError):
                raise self.fail(f"This {function.text}() has no finite value.", function) from None
            if function.text == "exp" and not value:
                raise self.fail(OUT_OF_RANGE, function)
            return self.checked(Expression(Fraction(value)), function)
        if advice := _ON_THE_OTHER_SIDE.get(function.text):
            raise self.fail(
                f"{function.text}() takes a number. For a parameter, {advice} the other side.",
                function,
            )
        if function.text in _INCREASING:
            return _Increasing(function.text, argument)
        return Expression(absolutes=((Fraction(1), argument),))


def parse_hypothesis(source: str, vocabulary: Vocabulary) -> Hypothesis:
    """Parse a statement."""
    parser = _Parser(source, vocabulary)
    return parser.statement(parser.whole())


def parse_linear(source: str, vocabulary: Vocabulary) -> Expression:
    """Parse a linear expression. A whole name is a name, even if it reads as a number."""
    columns = vocabulary.find(source)
    if columns is not None and len(columns) == 1:
        return Expression(weights={columns[0]: Fraction(1)})
    node = _Parser(source, vocabulary).whole()
    if isinstance(node, _Term):
        names = ", ".join(repr(vocabulary.names[j]) for j in node.columns[:4])
        raise InputError(f"The term {source!r} has several columns. Name one, such as {names}.")
    if not isinstance(node, Expression) or node.absolutes or node.is_number:
        raise InputError(
            f"{source!r} is not a parameter or a linear expression such as 'a - 2 * b'. "
            "For anything else, use a regression's derive() or profile()."
        )
    return node
