"""Terms that lie inside an interaction, whose effect holds only where the other variables are 0."""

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
    for design in designs:
        factors = {name: parts for name, parts in design.factors.items() if design.terms.get(name)}
        for outer, inner in ((a, b) for a in factors if len(factors[a]) > 1 for b in factors):
            if not factors[inner] or not set(factors[inner]) < set(factors[outer]):
                continue
            column = design.columns[design.terms[outer][0]]
            conditions = tuple(_zero(f, column) for f in factors[outer] if f not in factors[inner])
            for prefix in (name.removesuffix(outer) for name in terms if name.endswith(outer)):
                if all(prefix + name in terms for name in design.terms):
                    interaction = Interaction(prefix + outer, conditions)
                    found.setdefault(prefix + inner, []).append(interaction)
    return found


def _zero(factor: str, column: str) -> str:
    """Say in words that a factor's columns are 0, given a column of an interaction with it."""
    if f":{factor}:" in f":{column}:":
        return f"{factor} = 0"
    if f":{factor}[T." in f":{column}":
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
