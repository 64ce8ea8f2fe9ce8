"""The nodes of a hypothesis, and the public functions that make them.

`Text` and `AtLeast` speak of names. A result binds them to `Linear` and `Count`, which speak of
its parameters and features by position.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from numbers import Integral
from typing import Literal

from likelihoodist._errors import InputError, listed
from likelihoodist._types import Ints

Weights = tuple[tuple[int, Fraction], ...]  # Of a linear combination, by parameter.


class Hypothesis:
    """A statement about parameters or features. Combine them with ``&``, ``|`` and ``~``.

    Examples
    --------
    >>> import likelihoodist as lk
    >>> lk.any_of(["A", "B"]) & ~lk.hypothesis("C > 0")
    (any of 'A', 'B') and (not (C > 0))
    """

    def __and__(self, other: "Hypothesis | str") -> "Hypothesis":
        return And(_operands(And, self) + _operands(And, hypothesis(other)))

    def __or__(self, other: "Hypothesis | str") -> "Hypothesis":
        return Or(_operands(Or, self) + _operands(Or, hypothesis(other)))

    def __rand__(self, other: str) -> "Hypothesis":
        return hypothesis(other) & self

    def __ror__(self, other: str) -> "Hypothesis":
        return hypothesis(other) | self

    def __invert__(self) -> "Hypothesis":
        return self.part if isinstance(self, Not) else Not(self)

    def __bool__(self) -> bool:
        raise TypeError("Combine hypothesis objects with &, | and ~, not with and, or and not.")


def _operands(kind: "type[And | Or]", node: Hypothesis) -> tuple[Hypothesis, ...]:
    return node.parts if isinstance(node, kind) else (node,)


@dataclass(frozen=True, repr=False)
class And(Hypothesis):
    """All the parts hold. With none, it is true."""

    parts: tuple[Hypothesis, ...]

    def __repr__(self) -> str:
        return " and ".join(f"({part!r})" for part in self.parts)


@dataclass(frozen=True, repr=False)
class Or(Hypothesis):
    """Some part holds. With none, it is false."""

    parts: tuple[Hypothesis, ...]

    def __repr__(self) -> str:
        return " or ".join(f"({part!r})" for part in self.parts)


@dataclass(frozen=True, repr=False)
class Not(Hypothesis):
    """The part does not hold."""

    part: Hypothesis

    def __repr__(self) -> str:
        return f"not ({self.part!r})"


@dataclass(frozen=True, repr=False)
class Text(Hypothesis):
    """A statement in the hypothesis language, not yet parsed."""

    source: str

    def __repr__(self) -> str:
        return self.source


@dataclass(frozen=True, repr=False)
class AtLeast(Hypothesis):
    """At least `count` of these features are not null. None stands for all, in both fields."""

    count: int | None
    names: tuple[Hashable, ...] | None

    def __repr__(self) -> str:
        amount = {None: "all", 1: "any"}.get(self.count, f"at least {self.count}")
        return f"{amount} of {'the features' if self.names is None else listed(self.names)}"


@dataclass(frozen=True)
class Linear(Hypothesis):
    """The sum of each parameter times its weight, in a relation to a constant."""

    weights: Weights
    relation: Literal["=", "<=", "<"]
    constant: Fraction

    def reversed(self, relation: Literal["<=", "<"]) -> "Linear":
        """Return the statement that the sum is at least, or above, the constant."""
        return Linear(tuple((j, -weight) for j, weight in self.weights), relation, -self.constant)


@dataclass(frozen=True, eq=False)
class Count(Hypothesis):
    """Between `low` and `high` of these features, which are in order, are not null."""

    members: Ints
    low: int
    high: int


TRUE, FALSE = And(()), Or(())


def all_zero(contrasts: Iterable[Weights]) -> tuple[Linear, ...]:
    """State that each of some linear combinations is 0."""
    return tuple(Linear(weights, "=", Fraction(0)) for weights in contrasts)


def each_alone(parameters: Iterable[int]) -> list[Weights]:
    """Write each parameter as a linear combination."""
    return [((j, Fraction(1)),) for j in parameters]


def compare(index: int, relation: Literal["=", "<=", "<", ">=", ">"], value: float) -> Linear:
    """State how one parameter stands to a number."""
    # The shortest decimal, so that the float 0.1 is the 0.1 that a string holds.
    weights, constant = ((index, Fraction(1)),), Fraction(repr(float(value)))
    if relation == ">=" or relation == ">":
        return Linear(weights, "=", constant).reversed("<=" if relation == ">=" else "<")
    return Linear(weights, relation, constant)


def leaves(node: Hypothesis) -> Iterator[Hypothesis]:
    """Yield the nodes that have no parts."""
    if isinstance(node, And | Or):
        for part in node.parts:
            yield from leaves(part)
    elif isinstance(node, Not):
        yield from leaves(node.part)
    else:
        yield node


def parameters_of(node: Hypothesis) -> set[int]:
    """Return the parameters that the linear statements of a bound hypothesis name."""
    return {j for leaf in leaves(node) if isinstance(leaf, Linear) for j, _ in leaf.weights}


MOST_NESTING = 50


def rewrite(
    node: Hypothesis, change: Callable[[Hypothesis], Hypothesis], depth: int = 0
) -> Hypothesis:
    """Replace each leaf."""
    if depth > 4 * MOST_NESTING:
        raise InputError(
            f"The hypothesis is nested more than {4 * MOST_NESTING} deep. Simplify it."
        )
    if isinstance(node, And | Or):
        return type(node)(tuple([rewrite(part, change, depth + 1) for part in node.parts]))
    return Not(rewrite(node.part, change, depth + 1)) if isinstance(node, Not) else change(node)


def hypothesis(statement: str | Hypothesis) -> Hypothesis:
    """Turn a string into a hypothesis that combines with others.

    Parameters
    ----------
    statement : str
        Comparisons of linear expressions in parameter names, joined by ``and``, ``or`` and
        ``not``. It is parsed when a result weighs it, since only the result knows the names.

    Examples
    --------
    >>> import likelihoodist as lk
    >>> lk.hypothesis("A > 0") | "B > 0"
    (A > 0) or (B > 0)
    """
    if isinstance(statement, str):
        return Text(statement)
    if not isinstance(statement, Hypothesis):
        raise TypeError(
            "A hypothesis is a string such as 'x > 0', or comes from any_of, all_of or at_least; "
            f"got {type(statement).__name__}."
        )
    return statement


def as_names(names: Iterable[Hashable] | Hashable) -> tuple[Hashable, ...]:
    """Read one name, or several, without repeats."""
    if isinstance(names, str) or not isinstance(names, Iterable):
        return (names,)
    if getattr(getattr(names, "dtype", None), "kind", None) == "b":
        raise TypeError("Give the names of features, not a mask: try table.index[mask].")
    # The items of an Arrow array are objects of its own, which equal no name.
    return tuple(dict.fromkeys(names.to_pylist() if hasattr(names, "to_pylist") else names))


def at_least(r: int, names: Iterable[Hashable] | None = None) -> Hypothesis:
    """State that `r` or more features are not null.

    Parameters
    ----------
    r : int
        The least number. ``~at_least(r + 1)`` says "at most r".
    names : iterable, optional
        The features to count; by default, all of them.

    Examples
    --------
    >>> import likelihoodist as lk
    >>> res = lk.from_estimates({"a": 4.0, "b": 3.0, "c": 1.0}, 1.0)
    >>> res.weigh(lk.at_least(2)).log
    5.0
    """
    if not isinstance(r, Integral) or isinstance(r, bool) or r < 0:
        raise InputError(
            f"at_least takes a whole number, 0 or more, and then the names; got {r!r}."
        )
    return AtLeast(int(r), None if names is None else as_names(names))


def any_of(names: Iterable[Hashable] | None = None) -> Hypothesis:
    """State that at least one of these features is not null.

    Parameters
    ----------
    names : iterable, optional
        By default, all the features.

    Examples
    --------
    >>> import likelihoodist as lk
    >>> res = lk.from_estimates({"a": 4.0, "b": 3.0, "c": 1.0}, 1.0)
    >>> res.weigh(lk.any_of(["b", "c"])).log
    5.0
    """
    return at_least(1, names)


def all_of(names: Iterable[Hashable] | None = None) -> Hypothesis:
    """State that none of these features is null.

    Parameters
    ----------
    names : iterable, optional
        By default, all the features.

    Examples
    --------
    >>> import likelihoodist as lk
    >>> res = lk.from_estimates({"a": 4.0, "b": 3.0, "c": 1.0}, 1.0)
    >>> res.weigh(lk.all_of(["a", "b"])).log
    4.5
    """
    return AtLeast(None, None if names is None else as_names(names))
