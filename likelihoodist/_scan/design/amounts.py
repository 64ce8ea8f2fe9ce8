"""A matrix of features that has a weight, offset or exposure for each of its values."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from likelihoodist._evidence.common.status import Status
from likelihoodist._inputs.declaration import Declaration
from likelihoodist._models.adapter import ModelSpec, is_fraction
from likelihoodist._scan.design.model import Model, Target
from likelihoodist._scan.design.shapes import Wide
from likelihoodist._scan.kernels.batch import PENDING, Batch
from likelihoodist._scan.reading.amounts import NEUTRAL
from likelihoodist._types import Bools, Floats, Ints

_WEIGHTS = ("weights", "var_weights")


class WideWithAmounts(Wide):
    """Its blocks come from `FeaturesWithAmounts`. In the model, the `options` are `NEUTRAL`."""

    has_amounts = True

    def __init__(
        self,
        model: Model,
        template: Declaration,
        spec: ModelSpec,
        target: Target,
        order: Ints | None,
        options: Sequence[str],
    ) -> None:
        if order is not None:
            order = np.concatenate([order + j * len(order) for j in range(1 + len(options))])
        super().__init__(model, template, spec, target, order)
        self.options = options
        # Where weights count as observations, `Single` decides on those that are not whole.
        is_plain = template.options.keys().isdisjoint({"cov_type", "scale"})
        self._counts_weights = spec.kind == "probability" and is_plain

    def _split(self, block: Floats) -> tuple[Floats, dict[str, Floats], Bools]:
        """Return the features, the amounts, and where those leave a value out."""
        features, *parts = np.split(block, 1 + len(self.options))
        amounts, dropped = dict(zip(self.options, parts, strict=True)), np.isnan(features)
        for name, values in amounts.items():
            dropped |= np.isnan(values) | (values == 0 if name in _WEIGHTS else False)
        return features, amounts, dropped

    def _kept(self, block: Floats) -> Floats:
        features, _, dropped = self._split(block)
        return np.where(dropped, np.nan, features)

    def used_rows(self, block: Floats) -> Floats:
        return super().used_rows(block if len(block) == len(self.model.data) else self._kept(block))

    def models(self, block: Floats) -> Iterator[tuple[Model, Status]]:
        features, amounts, _ = self._split(block)
        for j, (_, status) in enumerate(super().models(self._kept(block))):
            own = {name: values[:, j] for name, values in amounts.items()}
            yield self.model.with_feature(features[:, j]).with_amounts(own), status

    def batch(self, block: Floats) -> Batch:
        features, amounts, dropped = self._split(block)
        batch = super().batch(np.where(dropped, np.nan, features) if dropped.any() else features)
        offset, precision, dropped = batch.offset, batch.precision, dropped[self.rows]
        for name, values in amounts.items():
            values = values[self.rows]
            valid = np.isfinite(values) & (name == "offset" or values > 0)
            if name in _WEIGHTS and self._counts_weights:
                valid &= ~is_fraction(values)
            if not valid.all():
                batch.status[(~valid & ~dropped).any(axis=0)] = PENDING  # `Single` names the value.
                values = np.where(valid, values, NEUTRAL[name])
            if name in _WEIGHTS:
                precision = precision * values
            else:
                offset = offset + (values if name == "offset" else np.log(values))
        return replace(batch, offset=offset, precision=precision)

    def residuals(self, block: Floats) -> Floats:
        return super().residuals(self._kept(block))
