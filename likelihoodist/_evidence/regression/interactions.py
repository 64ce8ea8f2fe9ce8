"""Terms that lie inside an interaction, whose effect holds only where the other variables are 0."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from likelihoodist._errors import InputError
from likelihoodist._hypotheses.polyhedra import Piece
from likelihoodist._hypotheses.tokens import Vocabulary, tokenize
from likelihoodist._hypotheses.tree import And, Hypothesis, Not, Text, leaves, parameters_of
from likelihoodist._inputs.design import Design


@dataclass(frozen=True)
class Interaction:
    """An interaction, as one of the terms inside it sees it."""

    name: str
    conditions: tuple[str, ...]  # Where it adds nothing to that term, as in "age = 0".


@dataclass(frozen=True, repr=False)
class NamingFactors(And):
    """A statement that was written with the bare names of factors inside interactions."""

    factors: tuple[str, ...] = ()


def interactions_of(
    terms: Mapping[str, Sequence[int]], designs: Iterable[Design]
) -> dict[str, list[Interaction]]:
    """Return the interactions that hold each of a model's terms, whose names may have a prefix."""
    found: dict[str, list[Interaction]] = {}
    for design in (design for design in designs if design.coding is not None):
        design_terms, columns = design.terms, design.columns
        factors = {name: _factors(name) for name in design_terms}
        for outer in (
            name for name in design_terms if len(factors[name]) > 1 and design_terms[name]
        ):
            pieces = _factors(columns[design_terms[outer][0]])
            prefixes = [name.removesuffix(outer) for name in terms if name.endswith(outer)]
            for inner in (
                name for name in design_terms if set(factors[name]) < set(factors[outer])
            ):
                each = zip(factors[outer], pieces, strict=False)
                conditions = tuple(_zero(*pair) for pair in each if pair[0] not in factors[inner])
                for prefix in (
                    p for p in prefixes if all(p + name in terms for name in design_terms)
                ):
                    found.setdefault(prefix + inner, []).append(
                        Interaction(prefix + outer, conditions)
                    )
    return found


def _factors(name: str) -> list[str]:
    """Split the name of a term or a column at the colons that are outside all brackets."""
    parts, depth = [""], 0
    for piece in re.split(r"([][():])", name):
        depth += (piece in ("(", "[")) - (piece in (")", "]"))
        if piece == ":" and not depth:
            parts.append("")
        else:
            parts[-1] += piece
    return parts


def _zero(factor: str, column: str) -> str:
    """Say in words that a factor's columns are 0, given the name of one of them."""
    if column == factor:
        return f"{factor} = 0"
    if column.startswith(f"{factor}[T."):
        return f"{factor} is at its reference level"
    return f"the columns of {factor} are 0"


class Scope:
    """Says where a hypothesis about terms inside interactions applies."""

    def __init__(
        self, vocabulary: Vocabulary, interactions: Mapping[str, Sequence[Interaction]]
    ) -> None:
        self._vocabulary, self._interactions = vocabulary, interactions

    def marked(self, statement: Hypothesis, bound: Hypothesis) -> Hypothesis:
        """Record which factors a statement calls by name, which binding has forgotten."""
        vocabulary = self._vocabulary
        names = {
            token.text.strip("`").replace(" ", "")
            for leaf in leaves(statement)
            if isinstance(leaf, Text)
            for token in tokenize(leaf.source, vocabulary)
        }
        factors = tuple(
            term
            for term in self._interactions
            if term.replace(" ", "") in names and term not in vocabulary.names
        )
        return NamingFactors((bound,), factors) if factors else bound

    def remark(self, h: Hypothesis, given: Hypothesis, unions: Sequence[Sequence[Piece]]) -> str:
        """Say where `h` applies, or refuse it. `unions` are the pieces of what is `given`."""
        terms, named = self._vocabulary.terms, parameters_of(h)
        removed = {
            j for union in unions if union for j in set.intersection(*map(_set_to_zero, union))
        }

        def remaining(term: str, mentioned: set[int]) -> list[Interaction]:
            # A statement that names an interaction as well says for itself where it applies.
            return [
                outer
                for outer in self._interactions[term]
                if not removed.issuperset(terms[outer.name])
                and mentioned.isdisjoint(terms[outer.name])
            ]

        for statement in (h, given):
            inner = statement.part if isinstance(statement, Not) else statement
            for factor in inner.factors if isinstance(inner, NamingFactors) else ():
                if left := remaining(factor, parameters_of(statement)):
                    raise self._refusal(factor, left)
        left = [
            outer
            for term in self._interactions
            if not named.isdisjoint(terms[term])
            for outer in remaining(term, named)
        ]
        return f"where {_conditions(left)}" if left else ""

    def _refusal(self, factor: str, left: Sequence[Interaction]) -> InputError:
        removal = " and ".join(f"{outer.name} = 0" for outer in left)
        column = self._vocabulary.names[self._vocabulary.terms[factor][0]]
        return InputError(
            f"{factor!r} lies inside an interaction, so its name alone would mean its effect only "
            f'where {_conditions(left)}. Weigh "not ({factor} = 0 and {removal})" for any effect '
            f"of it, or name a coefficient such as {column!r}. On a result that is not fused, "
            f'given="{removal}" gives its effect without the interaction.'
        )


def _conditions(interactions: Sequence[Interaction]) -> str:
    return " and ".join(dict.fromkeys(one for outer in interactions for one in outer.conditions))


def _set_to_zero(piece: Piece) -> set[int]:
    equations = (c for c in piece.constraints if c.relation == "=" and not c.constant)
    return {c.weights[0][0] for c in equations if len(c.weights) == 1}
