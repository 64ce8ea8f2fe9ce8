"""The part of a model that a scan weighs: a term or a contrast, or several of them jointly."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from likelihoodist._errors import InputError, listed, warn
from likelihoodist._evidence.fits.quantity import estimable
from likelihoodist._evidence.quantities.reference_grid import ReferenceGrid, differences
from likelihoodist._evidence.regression.interactions import interactions_of
from likelihoodist._evidence.regression.terms import TermColumns, is_estimable
from likelihoodist._hypotheses.parser import parse_linear
from likelihoodist._hypotheses.tokens import Vocabulary
from likelihoodist._inputs.declaration import Declaration
from likelihoodist._inputs.design import Design
from likelihoodist._models.adapter import ModelSpec
from likelihoodist._types import Floats

_MOST_SCANS = 500  # Of a factor's contrasts. All the pairs of 32 levels are within it.


@dataclass(frozen=True)
class Target:
    """What is weighed: whole terms, or else ``constant + sum of weights * coefficients``.

    Attributes
    ----------
    members : tuple of str
        The terms, if there are several. Otherwise a whole term is the `label`.
    further : tuple of dict
        The weights of other contrasts, which are weighed jointly with the first.
    levels : pair or None
        Those that a contrast compares, if it was asked for by them.
    """

    label: str
    weights: dict[str, float] | None = None
    constant: float = 0.0
    members: tuple[str, ...] = ()
    further: tuple[dict[str, float], ...] = ()
    levels: tuple[Any, Any] | None = None

    @classmethod
    def read(
        cls, term: "Weighed | None", spec: ModelSpec, preferred: list[str], model: Declaration
    ) -> "Target":
        """Read `term`. If it is left out, only one term (of the `preferred`, if any) may exist."""
        if isinstance(term, Target):
            target = term
        elif isinstance(term, list | tuple | pd.Index | np.ndarray):
            target = cls._joint(list(term), spec, model)
        else:
            target = cls.parse(term, spec.likelihood.names, spec, preferred)
        if not target.identifiable(spec):
            raise InputError(
                f"{target.label!r} is not identifiable: its column is empty, or other terms "
                "explain it. Drop the term that it is confounded with, or weigh a contrast that "
                "the data can estimate."
            )
        return target

    @classmethod
    def parse(
        cls, term: Any, names: list[str], spec: ModelSpec | Design, preferred: list[str]
    ) -> "Target":
        """Read `term` among the parameters' `names`, whether or not the data can estimate it."""
        if term is None:
            choices = preferred or [name for name in spec.terms if name != "Intercept"]
            if len(spec.features) == 1 and not preferred and ":" not in spec.features[0]:
                choices = spec.features
            if len(choices := choices or list(spec.terms)) != 1:
                raise InputError(
                    f"Say what to weigh: `term` is one of {listed(choices, 12)}, a coefficient, or "
                    "a linear contrast of coefficients."
                )
            term = choices[0]
        if (whole := _whole_term(term, names, spec.terms)) in spec.features:
            return cls(str(whole))
        vocabulary = Vocabulary(pd.Index(names), spec.terms)
        found = vocabulary.find(term)
        if found is not None and term.replace(" ", "") not in [n.replace(" ", "") for n in names]:
            raise InputError(
                f"The term {term!r} lies inside an interaction, so its meaning depends on the "
                "other variable's zero. Name the interaction, or list both to weigh them jointly, "
                "or name a contrast or a coefficient: "
                f"{listed(names[j] for j in found)}."
            )
        expression = parse_linear(term, vocabulary)
        weights = {names[j]: float(weight) for j, weight in expression.weights.items() if weight}
        return cls(term, weights, float(expression.constant))

    @classmethod
    def _joint(cls, texts: list[Any], spec: ModelSpec, model: Declaration) -> "Target":
        """Read a list. A term inside interactions is whole there if they are all listed too."""
        if not texts:
            raise InputError("`term` is an empty list. Name what to weigh.")
        names, label = spec.likelihood.names, ", ".join(dict.fromkeys(map(str, texts)))
        named = [_whole_term(text, names, spec.terms) for text in texts]
        around = interactions_of(spec.terms, [model.design, *model.designs.values()])
        parts = [
            cls(name)
            if name in around and all(outer.name in named for outer in around[name])
            else cls.parse(text, names, spec, [])
            for text, name in zip(texts, named, strict=True)
        ]
        if all(part == parts[0] for part in parts):
            return parts[0]
        if all(part.weights is None for part in parts):
            return cls(label, members=tuple(name for name in spec.terms if name in named))
        if any(part.constant for part in parts):
            raise InputError(
                f"Contrasts that are weighed jointly cannot have a constant, as in {label!r}. "
                "Leave it out, or put it in an `offset`."
            )
        return cls.spanning(label, parts, spec)

    @classmethod
    def spanning(cls, label: str, parts: Iterable["Target"], spec: ModelSpec) -> "Target":
        """Join some targets, as the fewest contrasts that say as much."""
        names = spec.likelihood.names
        rows: list[Floats] = []
        for part in parts:
            is_whole = part.weights is None
            for row in (
                np.eye(len(names))[part.columns(spec.terms)] if is_whole else part.matrix(names)
            ):
                if np.linalg.matrix_rank([*rows, row]) > len(rows):  # All the pairs repeat some.
                    rows.append(row)
        first, *rest = [{names[j]: row[j] for j in np.flatnonzero(row)} for row in rows] or [{}]
        return cls(label, first, further=tuple(rest))

    @property
    def contrasts(self) -> tuple[dict[str, float], ...]:
        """The weights of each contrast. Whole terms have none."""
        return () if self.weights is None else (self.weights, *self.further)

    @property
    def parameters(self) -> set[str]:
        """Those that its contrasts involve."""
        return set().union(*self.contrasts)

    def columns(self, terms: TermColumns) -> list[int]:
        """Return the columns of the whole terms that are weighed."""
        return [j for name in self.members or [self.label] for j in terms.get(name, ())]

    def merged(self, terms: TermColumns) -> TermColumns:
        """Return a model's terms, with those that are weighed as one, under the `label`."""
        others = {name: columns for name, columns in terms.items() if name not in self.members}
        return others | {self.label: self.columns(terms)}

    def identifiable(self, spec: ModelSpec) -> bool:
        """Tell whether the data can tell the target from the other terms."""
        likelihood = spec.likelihood
        if self.weights is None:
            return is_estimable(likelihood, self.merged(spec.terms), self.label)
        if not self.parameters <= set(likelihood.names):
            return False
        return all(estimable(likelihood, row) for row in self.matrix(likelihood.names))

    def matrix(self, names: list[str]) -> Floats:
        """Return each contrast's weight on each of some coefficients."""
        rows = [[row.get(name, 0.0) for name in names] for row in self.contrasts]
        return np.reshape(rows, (len(rows), len(names)))

    def contrast(self, names: list[str]) -> Floats:
        """Return a contrast's weight on each of some coefficients."""
        (weights,) = self.matrix(names)
        return weights

    def terms(self, design: Design) -> set[str]:
        """Name the terms of a design that the target involves."""
        if self.weights is None:
            return set(self.members or [self.label])
        weights = self.matrix(design.columns).T
        return {name for name, columns in design.terms.items() if weights[columns].any()}

    def recoded(self, declaration: Declaration, template: Declaration, data: Any) -> Declaration:
        """Keep a coefficient's meaning for a feature that lacks some of a factor's levels."""
        design, response = template.design, declaration.response
        levels = template.response.values
        if isinstance(levels, pd.Categorical) and len(set(response.values)) == 1:
            # One label alone does not say whether it is the event.
            used = levels.remove_unused_categories() if len(levels.categories) > 2 else levels
            values = pd.Categorical(np.asarray(response.values), used.categories, used.ordered)
            declaration = replace(declaration, response=replace(response, values=values))
        if self.weights is None or declaration.design.columns == design.columns:
            return declaration
        matrix = design.new_rows(data.loc[declaration.index]).to_numpy()
        return replace(declaration, design=replace(design, matrix=matrix))


Weighed: TypeAlias = str | Sequence[str] | Target


def _whole_term(text: Any, names: list[str], terms: TermColumns) -> str | None:
    """Return the term that a user names, if the text names one."""
    if not isinstance(text, str):
        raise TypeError(f"`term` is a term, a coefficient or a contrast, as text; got {text!r}.")
    found = Vocabulary(pd.Index(names), terms).find(text)
    return next((name for name in terms if tuple(terms[name]) == found), None)


def contrast_targets(grid: ReferenceGrid, reference: Any) -> dict[str, Target]:
    """Return those differences between a grid's means that its design can estimate."""
    found, names = differences(grid, reference), grid.fitted.names
    if len(found) > _MOST_SCANS:
        raise InputError(
            f"There would be {len(found):,} scans, and the limit is {_MOST_SCANS}. Compare each "
            "level with one, given as `ref`, or choose levels with `at`."
        )
    targets = {
        label: Target(label, {names[j]: weights[j] for j in np.flatnonzero(weights)}, levels=cells)
        for label, (weights, cells) in found.items()
    }
    spec = grid.fitted.spec
    lost = [label for label, one in targets.items() if not (one.weights and one.identifiable(spec))]
    cause = f"The design cannot estimate {listed(lost)}, as when a cell is empty"
    if len(lost) == len(targets):
        raise InputError(f"{cause}. Compare within the levels of another factor, with `by`.")
    if lost:
        warn(f"{cause}, so there is no scan of that.")
    return {label: one for label, one in targets.items() if label not in lost}
