"""What the estimates of a scan are called: their kind of number, and what it is about."""

from collections.abc import Hashable, Mapping

import numpy as np

from likelihoodist._evidence.common.weighing import BASELINE_NAMES
from likelihoodist._inputs.design import Coding
from likelihoodist._inputs.readable_names import ReadableNames, relative_to
from likelihoodist._models.adapter import ModelSpec
from likelihoodist._scan.data_shapes import Shape
from likelihoodist._scan.feature_model import FEATURE


class TargetLabel:
    """The words for a scan's target, whose `name` is that of a coefficient, term or contrast.

    Attributes
    ----------
    ratio_name : str or None
        What an exponentiated estimate is: "odds ratio" for a slope, but "odds" for an intercept.
    """

    def __init__(self, shape: Shape, spec: ModelSpec, name: str) -> None:
        design, target, names = shape.template.design, shape.target, spec.likelihood.names
        self.name, self._design, self._names = name, design, names
        is_typed = name not in names and target.levels is None
        self._expression_in = target.parameters if is_typed else set()
        # A coefficient that is confounded with aliased ones is measured from those.
        aliased, aliases = spec.likelihood.aliased, spec.likelihood.aliases
        self._aliases: dict[str, float] = {}
        if aliased.any() and name in names:
            multiples = aliases[names.index(name)] / aliases[aliased].diagonal()
            others = zip(np.array(names)[aliased].tolist(), multiples, strict=True)
            self._aliases = {other: multiple for other, multiple in others if multiple}
        self._response = shape.template.response.name
        baselines = [] if shape.model.adapter.absorbs_intercept else design.baseline_columns()
        # Each outcome has a baseline of its own, and so has the second formula of a model.
        groups = [[prefix + column for column in baselines] for prefix in spec.outcome_prefixes]
        groups += [[name] for name in names if name.endswith(("_Intercept", "_const"))]
        rows = target.contrasts or [{names[j]: 1.0} for j in target.columns(spec.terms)]
        # This is how far each estimate moves when a baseline rises by 1. A ratio does not move.
        moves = np.round([[sum(row.get(k, 0) for k in g) for g in groups] for row in rows], 9)
        coefficients = {names[j] for columns in spec.terms.values() for j in columns}
        is_known = target.parameters <= coefficients
        self._is_baseline = is_known and not target.constant and (moves.sum(axis=1) == 1).all()
        self._is_mean = self._is_baseline and spec.link is not None and spec.link.name == "identity"
        self.ratio_name = spec.ratio_name if is_known and not moves.any() else None
        if self._is_baseline:
            self.ratio_name = BASELINE_NAMES.get(spec.ratio_name or "")

    def _readable(self, wording: Mapping[Hashable, str]) -> ReadableNames:
        return ReadableNames([self._design], wording, self._names)

    def _label(self, readable: ReadableNames) -> str:
        label = readable(self.name)
        if readable.is_given(self.name):
            return label
        if self._aliases:
            others = [readable(other) for other in self._aliases]
            is_difference = len(others) == 1 and bool(np.isclose(sum(self._aliases.values()), 1))
            return relative_to(label, others, is_difference=is_difference)
        if self._expression_in:
            return self.name + readable.shared_place(self._expression_in)
        return label

    @property
    def words(self) -> list[str]:
        """The names that a user can reword."""
        readable = self._readable({})
        return [self.name, self._response, *readable.variables, *readable.levels]

    def __call__(self, wording: Mapping[Hashable, str]) -> str:
        """Name the target, with its reference level and where it holds."""
        if self._is_baseline and (place := self.qualifier(wording)):
            return place if self.name != "Intercept" else f"Intercept, {place}"
        return self._label(self._readable(wording))

    def qualifier(self, wording: Mapping[Hashable, str]) -> str:
        """Say what a heading such as "odds ratio" leaves out: for a plain slope, nothing."""
        readable, coding = self._readable(wording), self._design.coding
        is_column = self.name in self._design.columns and not readable.is_given(self.name)
        if self._is_baseline and is_column and isinstance(coding, Coding):
            return readable.baseline(coding, self.name)
        return (
            "" if self._label(self._readable({})) in readable.variables else self._label(readable)
        )

    def estimate_name(self, wording: Mapping[Hashable, str]) -> str:
        """Say what an estimate is, if it is no logarithm of anything with a name."""
        if not self._is_mean:
            return f"coefficient of {self(wording)}"
        response, place = wording.get(self._response, self._response), self.qualifier(wording)
        return "mean" + f" of {response}" * (response != FEATURE) + f" ({place})" * bool(place)
