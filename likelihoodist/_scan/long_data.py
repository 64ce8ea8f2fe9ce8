"""Long data, in which each group of rows is a feature, and whether those can be pooled."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._errors import InfiniteValue, InputError, listed, warn
from likelihoodist._evidence.common.features import Features, Status
from likelihoodist._inputs.containers import as_frame, feature_names
from likelihoodist._inputs.declaration import Declaration
from likelihoodist._inputs.factors import Factor
from likelihoodist._inputs.matching import declared_column, names_columns, row_option
from likelihoodist._likelihoods.strata import Strata
from likelihoodist._models.adapter import ModelSpec
from likelihoodist._models.generalised_linear import GLMLikelihood
from likelihoodist._models.linear_regression import known_scale
from likelihoodist._scan.batched_algebra import PENDING, Batch, orthonormalised, product
from likelihoodist._scan.data_shapes import Shape, mark_without_contrast, proportions, variation
from likelihoodist._scan.feature_columns import Layout, is_elementwise
from likelihoodist._scan.feature_model import Model
from likelihoodist._scan.parallel_blocks import Blocks
from likelihoodist._scan.targets import Target
from likelihoodist._types import Floats, Ints

_LARGE_DESIGN = 1e6  # Rows times squared columns, from which BLAS on one group beats a batch.


class Groups(Blocks):
    """Each row's group, or -1 if it has none. A block of groups is just their numbers."""

    def __init__(self, by: Any, data: Any) -> None:
        frame = as_frame(data)
        parts = [_labels(one, frame) for one in (by if names_columns(by, frame) else [by])]
        labels = parts[0] if len(parts) == 1 else pd.concat(parts, axis=1)
        if isinstance(labels, pd.DataFrame):
            complete = labels.notna().all(axis=1).to_numpy()
            self.codes = np.full(len(labels), -1)
            self.codes[complete], names = pd.MultiIndex.from_frame(labels[complete]).factorize()
            names = names.set_names(labels.columns)
        else:
            self.codes, found = pd.factorize(labels)
            names = pd.Index(np.asarray(found), name=labels.name, tupleize_cols=False)
        if not len(names):
            raise InputError("`by` is missing in every row, so there are no groups.")
        self.names = feature_names(names)
        self.infinite = np.zeros(len(names), dtype=bool)  # Whether each has an infinite value.

    def take(self, columns: Any) -> Ints:
        return np.arange(columns.start, columns.stop) if isinstance(columns, slice) else columns

    def template(self, model: Model) -> tuple[Declaration, ModelSpec]:
        """Declare the model without the rows that have an infinite value, and mark their groups."""
        usable = np.ones(len(self.codes), dtype=bool)
        while True:
            try:
                return (model if usable.all() else model.on_rows(np.flatnonzero(usable))).template()
            except InfiniteValue as error:
                rows = model.data.index.get_indexer(error.labels)
                self.infinite[self.codes[rows][self.codes[rows] >= 0]] = True
                usable[rows] = False
                if self.infinite.all():
                    raise


def _labels(by: Any, frame: pd.DataFrame) -> pd.Series | pd.DataFrame:
    declared = declared_column(by, frame)
    return row_option("by", by, frame) if declared is None else declared


class _Members:
    """The positions of each group's rows."""

    def __init__(self, codes: Ints, count: int) -> None:
        self.sizes = np.bincount(codes[codes >= 0], minlength=count)
        self.order = np.argsort(codes, kind="stable")[(codes < 0).sum() :]
        self.starts = np.cumsum(self.sizes) - self.sizes

    def __getitem__(self, group: int) -> Ints:
        return self.order[self.starts[group] : self.starts[group] + self.sizes[group]]


class Long(Shape):
    """One model for each group. Groups of like size are padded to make a batch."""

    def __init__(
        self, model: Model, template: Declaration, spec: ModelSpec, target: Target, groups: Groups
    ) -> None:
        super().__init__(model, template, spec, target)
        self.infinite = groups.infinite
        self._compare_levels = {  # The coefficients of one level of the response against the first.
            prefix + column
            for prefix in filter(None, spec.outcome_prefixes)
            for column in template.design.columns
        }
        self.all_rows = _Members(groups.codes, len(groups.names))
        self.members = _Members(groups.codes[self.rows], len(groups.names))
        # Otherwise, as with center(x), each group must evaluate the formula for itself.
        self.can_batch = all(
            code.isidentifier() or is_elementwise(Factor(code, model.data, model.namespace))
            for code in model.codes
        )
        # A ward with no deaths, or a trial with 3 events in each arm, has a likelihood like any
        # other, and to leave it out would bias the rest. But it gives no estimate of a scale.
        likelihood = spec.likelihood
        if isinstance(likelihood, GLMLikelihood):
            self.fits_constants = likelihood.scale is None and likelihood.quasi_scale is None
        else:
            is_known = spec.is_least_squares and known_scale(template.options) is not None
            self.fits_constants = is_known or not spec.is_least_squares

    def plan(self, features: Ints, size: int) -> list[Any]:
        size //= max(self.rank // 2, 1)  # Each group has a design of its own.
        order = np.argsort(-self.members.sizes[features], kind="stable")
        sizes, plan, first = self.members.sizes[features[order]], [], 0
        while first < len(order):
            alike = np.searchsorted(-sizes, -(sizes[first] // 2), side="right")
            last = min(first + max(size // max(sizes[first], 1), 1), alike)
            plan.append(order[first:last])
            first = last
        return plan

    def is_faster_singly(self, block: Any) -> bool:
        return bool(self.members.sizes[block].min() * self.rank**2 > _LARGE_DESIGN)

    def lacks_reference(self, declaration: Declaration, target: Target) -> bool:
        compare = self._compare_levels
        if not any(sum(row[name] for name in row if name in compare) for row in target.contrasts):
            return False
        levels = pd.Categorical(self.template.response.values).remove_unused_categories()
        return levels.categories[0] not in set(declaration.response.values)

    def known_totals(self) -> Floats:
        members, counts = (
            self.members,
            product(self.response[0], self.template.numeric("freq_weights")),
        )
        sums = np.append(0, np.cumsum(np.nan_to_num(counts[members.order], posinf=0)))
        return sums[members.starts + members.sizes] - sums[members.starts]

    def models(self, block: Ints) -> Iterator[tuple[Model, Status]]:
        values = self.template.response.values
        values = values.codes if isinstance(values, pd.Categorical) else values
        for group in block:
            y = values[self.members[group]]
            y = proportions(list(y.T))[0] if y.ndim == 2 else y
            status = Status.EMPTY
            if len(y):
                status = Status.OK if np.ptp(y) else Status.CONSTANT
            status = Status.INFINITE_VALUE if self.infinite[group] else status
            yield self.model.on_rows(self.all_rows[group]), status

    @cached_property
    def layout(self) -> Layout:
        design = self.template.design
        return Layout(design, self.target, np.zeros(len(design.columns), dtype=bool), long=True)

    @cached_property
    def _response(self) -> tuple[Floats, Floats | None]:
        return proportions(self.response)

    def positions(self, block: Ints) -> Ints:
        sizes, starts = self.members.sizes[block], self.members.starts[block]
        places = np.arange(max(sizes.max(), 1))[:, None]
        # The padding repeats a group's last row, with no weight.
        return self.members.order.take(starts + np.minimum(places, sizes - 1), mode="clip")

    def batch(self, block: Ints) -> Batch:
        rows = self.positions(block)
        present = np.arange(len(rows))[:, None] < self.members.sizes[block]
        y, trials = (None if values is None else values[rows] for values in self._response)
        arrays = {k: None if v is None else v[rows, 0] for k, v in self.per_row.items()}
        arrays["repeats"] = product(arrays["repeats"], present.astype(float))
        design = {j: column[rows] for j, column in enumerate(self.template.design.matrix.T)}
        weights = product(arrays["repeats"], arrays["precision"])
        made = self.layout.made_columns(design)
        columns, doubtful = orthonormalised(np.zeros((len(rows), 0)), None, made, weights)
        assert y is not None
        status = variation(y, present)
        if self.fits_constants:
            status[status == Status.CONSTANT] = Status.OK
        mark_without_contrast(status, self.layout, design, present)
        status[doubtful & (status == Status.OK)] = PENDING
        status[self.infinite[block]] = Status.INFINITE_VALUE
        arrays["trials"] = trials
        return Batch(y, columns, len(self.layout.tested), status, design=design, **arrays)


def check_studies(shape: Long, features: Features) -> Strata | None:
    """Refuse groups whose pooled effect would mislead. Return them as strata, if those bias it."""
    fitted = np.flatnonzero(features.status <= Status.AT_BOUND).tolist()
    design, adapter = shape.template.design, shape.model.adapter
    units = np.full(len(design.matrix), -1)
    for group in fitted:
        units[shape.members[group]] = group
    spec = adapter.build(adapter.rows(replace(shape.template, design=replace(design, units=units))))
    _refuse_different_comparisons(shape, spec, features.names, fitted)
    _check_constants(shape, spec, features.names[features.status == Status.CONSTANT])
    if (strata := spec.strata) is None:
        return None
    # Each group fits every other coefficient for itself. Thresholds stand for one intercept.
    ranks = [np.linalg.matrix_rank(design.matrix[shape.members[group]]) for group in fitted]
    has_thresholds = adapter.absorbs_intercept and len(spec.likelihood.names) > len(design.columns)
    others = np.mean(ranks) - 1 + has_thresholds
    spare = max(strata.rows - others * strata.count, strata.count)
    inflation = strata.bias.inflation * others * (strata.rows - strata.count) / spare
    return replace(strata, bias=replace(strata.bias, inflation=inflation))


def _refuse_different_comparisons(
    shape: Long, spec: ModelSpec, names: pd.Index, groups: list[int]
) -> None:
    """A group that lacks some levels of a term compares those that it has."""
    target, template = shape.target, shape.template
    if target.weights is not None or len(target.columns(spec.terms)) == 1 or not groups:
        return
    columns = target.columns(template.design.terms)
    coded = [template.design.matrix[:, columns]] * (len(columns) > 1)
    if len(target.columns(spec.terms)) > len(columns):  # Each outcome has its own.
        coded.append(pd.factorize(template.response.values)[0][:, None])
    for values in coded:
        first, *rest = (np.unique(values[shape.members[group]], axis=0) for group in groups)
        for group, levels in zip(groups[1:], rest, strict=True):
            if not np.array_equal(first, levels):
                coefficient = spec.likelihood.names[target.columns(spec.terms)[0]]
                raise InputError(
                    f"The studies {listed(names[[groups[0], group]])} compare different levels, "
                    f"so their effects of {target.label!r} are not one effect. Scan again with "
                    f"one coefficient or contrast, such as term={coefficient!r}: only the studies "
                    "that can estimate it are then pooled."
                )


def _check_constants(shape: Long, spec: ModelSpec, names: pd.Index) -> None:
    """A group with one response has no likelihood if it must estimate a scale."""
    if not len(names):
        return
    weights = shape.target.weights or {}
    total = sum(weights.values())  # Without an intercept, the weights of a contrast sum to 0.
    is_level = "Intercept" in weights or ("Intercept" not in spec.terms and total != 0)
    if spec.is_least_squares:
        warn(f"Left out {listed(names)}, whose one value of the response gives no variance.")
    elif is_level and not shape.model.adapter.absorbs_intercept:
        raise InputError(
            f"The response of {listed(names)} has one value, as when there are no events, and "
            "this model then has no likelihood. To leave such studies out would bias the pooled "
            "level. Scan with a plain Poisson or Binomial model, which keeps them."
        )
