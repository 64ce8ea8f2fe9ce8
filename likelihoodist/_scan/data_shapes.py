"""The base of a scan's shapes, and that of wide data.

A shape says how a block of features becomes a `Batch`, and how one feature becomes a model.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property, reduce
from typing import Any, Self

import numpy as np

from likelihoodist._evidence.adjustments.sandwich import Sandwich
from likelihoodist._evidence.common.features import Status
from likelihoodist._inputs.declaration import Declaration
from likelihoodist._inputs.design import Coding
from likelihoodist._inputs.formula import factor_codes, parse
from likelihoodist._likelihoods.basis import orthonormal_basis
from likelihoodist._models.adapter import ModelSpec
from likelihoodist._scan.batched_algebra import (
    PENDING,
    Batch,
    Columns,
    orthonormalised,
    product,
    total,
)
from likelihoodist._scan.feature_columns import FeatureFactors, Layout
from likelihoodist._scan.feature_matrix import as_floats, checksums, refuse_changed
from likelihoodist._scan.feature_model import FEATURE, Model
from likelihoodist._scan.parallel_blocks import even_spans
from likelihoodist._scan.targets import Target
from likelihoodist._types import Bools, Floats, Ints


class Shape(ABC):
    """A scan without its features. The `template` is its model, declared for one feature."""

    shares_samples = False  # Whether all the features are measured on the same rows.
    has_responses = True  # Whether they enter only the left of the formula.
    can_batch = True  # Whether one evaluation of the formula serves them all.
    fits_constants = False  # Whether a feature whose response has one value is still fitted.
    has_amounts = False  # Whether each feature has weights, an offset or an exposure of its own.

    def __init__(
        self, model: Model, template: Declaration, spec: ModelSpec, target: Target
    ) -> None:
        self.model, self.template, self.target = model, template, target
        self.rows = model.data.index.get_indexer(template.index)  # Those that can be used.
        self.sandwich: Sandwich | None = template.options.get("cov_type")
        self.rank = spec.likelihood.adjustment.n_coefficients

    def built(self) -> ModelSpec:
        """Build the template's likelihood again. It is not kept, since every job would carry it."""
        adapter = self.model.adapter
        return adapter.build(adapter.rows(self.template))

    def with_target(self, target: Target) -> Self:
        """Return the same scan of another target."""
        other = copy.copy(self)
        other.target = target
        for name in vars(self):  # What was worked out may depend on the target.
            if isinstance(getattr(type(self), name, None), cached_property):
                delattr(other, name)
        return other

    @cached_property
    @abstractmethod
    def layout(self) -> Layout:
        """The order of a batch's columns."""

    @abstractmethod
    def plan(self, features: Ints, size: int) -> list[Any]:
        """Cut features into blocks of about `size` numbers."""

    def read(self, block: Any, checksum: Floats | None) -> Any:
        """Return a block as the methods below take it. Refuse one that has changed."""
        return block

    def checksum(self, block: Any) -> Floats | None:
        """Return what `read` can know a block by, if the user could change it."""
        return None

    @abstractmethod
    def batch(self, block: Any) -> Batch: ...

    @abstractmethod
    def models(self, block: Any) -> Iterator[tuple[Model, Status]]:
        """Yield each feature's model, with what can be said of it without a fit."""

    def positions(self, block: Any) -> Ints:
        """Return where the rows of a block's batch are among the template's."""
        return np.arange(len(self.rows))[:, None]

    def is_faster_singly(self, block: Any) -> bool:
        """Tell whether each feature's design is so large that BLAS on it beats a batch."""
        return False

    def is_plain_predictor(self) -> bool:
        """Tell whether the target is the slope of the feature as it is."""
        return False

    def lacks_reference(self, declaration: Declaration, target: Target) -> bool:
        """Tell whether a target compares a level of a feature's response with one it lacks."""
        return False

    def known_totals(self) -> Floats | None:
        """Return the sum of each feature's response, if no block need be read for it."""
        return None

    def shared_df(self, *, of_fit: bool) -> int:
        """Return the degrees of freedom of residuals that the features can be correlated by."""
        return 0

    @cached_property
    def per_row(self) -> dict[str, Any]:
        """The offset and weights of the template's rows, each as a column or None."""
        numeric = self.template.numeric
        precision = product(numeric("weights"), numeric("var_weights"))
        arrays = {
            "offset": self.template.offset(),
            "repeats": numeric("freq_weights"),
            "precision": precision,
        }
        return {name: None if v is None else v[:, None] for name, v in arrays.items()}

    @cached_property
    def response(self) -> list[Floats]:
        """The columns of the template's response."""
        return response_columns(self.template)


def variation(values: Floats, present: Bools | None) -> Ints:
    """Return the status of each column: empty, constant or OK."""
    if present is None:
        status = np.zeros(values.shape[1], dtype=np.int8)
        # Most features vary within a few rows, which saves reading the rest.
        alike = np.flatnonzero((values[:16] == values[0]).all(axis=0))
        status[alike[(values[:, alike] == values[0, alike]).all(axis=0)]] = Status.CONSTANT
        return status
    reference = values[present.argmax(axis=0), np.arange(values.shape[1])]
    varies = ((values != reference) & present).any(axis=0)
    return np.select(
        [varies, present.any(axis=0)], [Status.OK, Status.CONSTANT], Status.EMPTY
    ).astype(np.int8)


def filled(values: Floats, present: Bools, mask: Floats) -> Floats:
    """Put a feature's mean in its missing rows. They have no weight, but must do no harm."""
    if values.shape[1] == 1 and np.isfinite(values).all():
        return values
    mean = total(np.where(present, values, 0)) / np.maximum(total(mask), 1)
    return np.where(present, values, mean)


def response_columns(declaration: Declaration) -> list[Floats]:
    """Return the one column of a response, or its successes and failures."""
    values = declaration.response.values
    return list(values.T) if np.ndim(values) == 2 else [declaration.vector()[0]]


def proportions(parts: list[Floats]) -> tuple[Floats, Floats | None]:
    """Return a response and its numbers of trials, from one column or two."""
    if len(parts) == 1:
        return parts[0], None
    trials = parts[0] + parts[1]
    # No family can have -1 here, so that negative counts are found like any impossible value.
    return np.where((parts[0] < 0) | (parts[1] < 0), -1, parts[0] / trials), np.abs(trials)


class Wide(Shape):
    """A matrix of features, each of which takes its turn as `feature` in the formula."""

    shares_samples = True

    def __init__(
        self,
        model: Model,
        template: Declaration,
        spec: ModelSpec,
        target: Target,
        order: Ints | None,
    ) -> None:
        super().__init__(model, template, spec, target)
        self.order = order
        self.left = factor_codes(parse(model.formula).lhs_termlist)
        self.is_response = model.is_response
        self.varies = np.zeros(len(template.design.columns), dtype=bool)
        for name in model.terms_with_feature():
            self.varies[template.design.terms[name]] = True
        self.has_responses = not self.varies.any()

    def is_plain_predictor(self) -> bool:
        alone = self.model.terms_with_feature() == [FEATURE] and self.target.label == FEATURE
        return alone and not (self.is_response or self.has_amounts)

    def shared_df(self, *, of_fit: bool) -> int:
        return len(self.rows) - (self.rank if of_fit else self.covariates.shape[1])

    def plan(self, features: Ints, size: int) -> list[Any]:
        return even_spans(len(features), max(size // len(self.model.data), 1))

    def read(self, block: Any, checksum: Floats | None) -> Floats:
        values = as_floats(block if self.order is None else block[self.order])
        if checksum is not None:
            refuse_changed(values, checksum)
        return values

    def checksum(self, block: Floats) -> Floats:
        return checksums(block)

    def used_rows(self, block: Floats) -> Floats:
        """Return the template's rows of a block, with no copy if those are all."""
        return block if len(self.rows) == len(block) else block[self.rows]

    def models(self, block: Floats) -> Iterator[tuple[Model, Status]]:
        used = block[self.rows]
        for values, status in zip(block.T, variation(used, ~np.isnan(used)), strict=True):
            yield self.model.with_feature(values), status

    @cached_property
    def factors(self) -> FeatureFactors:
        coding = self.template.design.coding
        assert isinstance(coding, Coding)
        return FeatureFactors(self.model, coding, self.rows)

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.template.design, self.target, self.varies, long=False)

    @cached_property
    def _weights(self) -> Floats | None:
        return product(self.per_row["repeats"], self.per_row["precision"])

    @cached_property
    def _fixed(self) -> dict[int, Floats]:
        return {j: column[:, None] for j, column in enumerate(self.template.design.matrix.T)}

    @cached_property
    def common(self) -> Floats:
        """The nuisance columns that all features share, made orthonormal."""
        weights = None if self._weights is None else self._weights[:, 0]
        columns = self.template.design.matrix[:, self.layout.common]
        for _ in range(2):  # The second pass makes them so to rounding.
            columns = orthonormal_basis(columns, weights).columns
        return columns

    @cached_property
    def _shared_design(self) -> tuple[Columns, Bools]:
        columns, doubtful = orthonormalised(
            self.common, self._weights, self.layout.made_columns(self._fixed), self._weights
        )
        shared = np.asfortranarray(np.hstack([self.common, *columns.varying]))
        return Columns(shared, columns.varying[:0], columns.length), doubtful

    @property
    def shared_columns(self) -> Columns:
        """The orthonormal design of features that are only responses, with the target last."""
        return self._shared_design[0]

    def _variables(self, found: dict[str, Floats]) -> tuple[Floats, Floats | None, Any]:
        """Return the response, its trials, and the design's columns that vary."""
        parts = [fixed[:, None] for fixed in self.response]
        for j, code in enumerate(self.left):
            if code in found:
                parts[j] = found[code][:, :, 0]
        count = int(self.varies.sum())
        return *proportions(parts), self.factors.design_columns(found, count) if count else []

    def _columns(self, design: dict[int, Floats], repeats: Floats | None) -> tuple[Columns, Bools]:
        """Return each feature's orthonormal design, and whether its rank is in doubt."""
        if self.has_responses:
            return self._shared_design
        weights = product(repeats, self.per_row["precision"])
        return orthonormalised(
            self.common, self._weights, self.layout.made_columns(design), weights
        )

    def batch(self, block: Floats) -> Batch:
        complete = np.isfinite(total(block)).all()
        found, pending = self.factors.evaluate(block, None if complete else np.isnan(block))
        y, trials, varying = self._variables(found)
        used = self.used_rows(block)

        present, repeats = None, self.per_row["repeats"]
        if not complete or list(found) != [FEATURE] or trials is not None:
            pending |= np.isinf(used).any(axis=0)
            present = reduce(np.logical_and, map(np.isfinite, (y, *varying)))
        if present is None or present.all():
            present = None
        else:
            mask = present.astype(float)
            if self.factors.stateful:  # It has learnt from rows that another factor drops.
                pending |= (~present & ~np.isnan(used)).any(axis=0)
            y, varying = filled(y, present, mask), [filled(v, present, mask) for v in varying]
            repeats = product(repeats, mask)
            trials = None if trials is None else np.where(present, trials, 1.0)

        design = self._fixed | dict(zip(np.flatnonzero(self.varies).tolist(), varying, strict=True))
        columns, doubtful = self._columns(design, repeats)
        status = variation(used, present)
        if present is not None:
            mark_without_contrast(status, self.layout, design, present)
        status[pending | (doubtful & (status == Status.OK))] = PENDING
        rows = self.per_row | {"repeats": repeats, "trials": trials}
        return Batch(y, columns, len(self.layout.tested), status, design=design, **rows)

    def residuals(self, block: Floats) -> Floats:
        """Return each feature's least-squares residuals on the columns that it does not enter."""
        values = block[self.rows]
        present = np.isfinite(values)
        mask = None if present.all() else present.astype(float)
        values = values if mask is None else filled(values, present, mask)
        batch = Batch.on_basis(values, self.covariates, mask)
        return product(batch.least_squares(batch.rank()[0])[1], mask)

    @cached_property
    def covariates(self) -> Floats:
        """An orthonormal basis of the constant and the columns that the feature does not enter."""
        fixed = self.template.design.matrix[:, ~self.varies]
        return orthonormal_basis(np.column_stack([np.ones(len(fixed)), fixed])).columns


def mark_without_contrast(
    status: Ints, layout: Layout, design: dict[int, Floats], present: Bools
) -> None:
    """Mark features in whose rows the target's columns are constant, as when a group is missing."""
    if layout.has_free_intercept:
        flat = status == Status.OK
        for j in layout.tested:
            flat &= variation(np.broadcast_to(design[j], present.shape), present) != Status.OK
        status[flat] = Status.NOT_IDENTIFIABLE
