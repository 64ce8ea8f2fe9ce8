"""Weights, offsets and exposures that have a value for each sample and feature.

They are read along with the features. A block is the features' rows with those of each such matrix
below them, so that whatever moves or checks a block serves them all.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._errors import InputError, listed
from likelihoodist._evidence.common.features import Status
from likelihoodist._inputs.containers import as_frame, collected, is_table
from likelihoodist._inputs.declaration import Declaration
from likelihoodist._inputs.matching import match, table_ids
from likelihoodist._models.adapter import ModelSpec, is_fraction
from likelihoodist._scan.batched_algebra import PENDING, Batch
from likelihoodist._scan.data_shapes import Wide
from likelihoodist._scan.feature_matrix import FeatureMatrix, as_floats
from likelihoodist._scan.feature_model import Model
from likelihoodist._scan.parallel_blocks import Blocks, Job
from likelihoodist._scan.targets import Target
from likelihoodist._types import Bools, Floats, Ints

# The options that can be matrices, each with the value that changes nothing.
NEUTRAL = {"weights": 1.0, "var_weights": 1.0, "offset": 0.0, "exposure": 1.0}


def matrix_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Pick out the amounts that have more than one column."""
    given = {name: collected(options[name]) for name in NEUTRAL if name in options}
    return {
        k: value for k, value in given.items() if len(shape := _shape(value)) == 2 and shape[1] > 1
    }


def _shape(value: Any) -> tuple[int, ...]:
    if isinstance(value, list | tuple) and len(value):
        return (len(value), *np.shape(value[0]))
    return (
        as_frame(value).shape
        if isinstance(value, Mapping) and is_table(value)
        else getattr(value, "shape", ())
    )


class _Amounts:
    """One option's matrix, with its row for each sample and its column for each feature."""

    def __init__(self, name: str, value: Any, features: FeatureMatrix, data: pd.DataFrame) -> None:
        try:
            self.matrix = matrix = FeatureMatrix(value)
        except InputError as error:
            raise InputError(f"Cannot read `{name}` as a matrix like `features`. {error}") from None
        if matrix.levels:
            raise InputError(
                f"`{name}` must hold real numbers, but has {listed(matrix.levels[0])}."
            )
        shape, wanted = matrix.values.shape, features.values.shape
        ours = features.samples
        if ours is None and matrix.samples is not None:
            ids = table_ids(data, matrix.samples, f"`{name}`")
            ours = ids if isinstance(ids, pd.Index) else None
        columns = [each.labels if each.has_names else None for each in (matrix, features)]
        self.rows = _positions(name, "samples", matrix.samples, ours)
        self.columns = _positions(name, "features", *columns)
        for axis, positions in enumerate((self.rows, self.columns)):
            if positions is None and shape[axis] != wanted[axis]:
                raise InputError(
                    f"`{name}` has the shape {shape}, but `features` has {wanted}. "
                    + (
                        "It seems to be transposed: pass its .T."
                        if shape == wanted[::-1]
                        else "Give a value for each sample, or one for each sample and feature."
                    )
                )

    def take(self, columns: Ints | slice) -> Floats:
        block = self.matrix.floats(columns if self.columns is None else self.columns[columns])
        return block if self.rows is None else block[self.rows]

    def as_dask(self, widths: tuple[int, ...]) -> Any:
        import dask.array

        values = self.matrix.values
        if not self.matrix.is_dask:
            values = dask.array.from_array(values, (-1, max(widths)), name=False, asarray=False)
        values = _dense(values, as_floats)
        values = values if self.rows is None else values[self.rows]
        return values if self.columns is None else values[:, self.columns]


def _positions(
    name: str, kind: str, given: pd.Index | None, wanted: pd.Index | None
) -> Ints | None:
    """Find some labels among a matrix's. Return None if they are matched by position."""
    return None if given is None or wanted is None else match(name, given, wanted, f"the {kind}")


def _dense(values: Any, read: Callable[[Any], Floats]) -> Any:
    return values.map_blocks(read, meta=np.zeros((0, 0)))


class FeaturesWithAmounts(Blocks):
    """The features, above a matrix for each of `options`.

    The ids of `data` serve if `features` has none.
    """

    masked = staticmethod(as_floats)  # The codes for a missing value are already marked.

    def __init__(
        self, features: FeatureMatrix, options: Mapping[str, Any], data: pd.DataFrame
    ) -> None:
        self.features, self.names, self.is_dask = features, features.names, features.is_dask
        self._amounts = [_Amounts(k, value, features, data) for k, value in options.items()]

    def take(self, columns: Any) -> Floats:
        parts = [amounts.take(columns) for amounts in self._amounts]
        return np.vstack([self.features.floats(columns), *parts])

    @cached_property
    def values(self) -> Any:
        """The whole, as a Dask array that is cut where the features are."""
        import dask.array

        features = _dense(self.features.values, partial(_marked, self.features.masked))
        widths = features.chunks[1]
        parts = [amounts.as_dask(widths).rechunk({1: widths}) for amounts in self._amounts]
        return dask.array.concatenate([features, *parts])

    def through(self, run: Callable[[Job], Any], job: Job, features: Ints) -> Any:
        # The features' own checks see their rows alone, and pass the whole block on to the job.
        def run_checked(checked: Job) -> Any:
            return run(partial(_on_top_rows, checked, 1 + len(self._amounts)))

        return self.features.through(run_checked, partial(_on_whole_block, job), features)


def _marked(masked: Callable[[Any], Any], block: Any) -> Floats:
    return as_floats(masked(block))


def _on_top_rows(job: Job, n_parts: int, block: Floats, arguments: Any) -> Any:
    return job(block[: len(block) // n_parts], (block, arguments))


def _on_whole_block(job: Job, top: Floats, inputs: tuple[Floats, Any]) -> Any:
    return job(*inputs)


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
        is_plain = "cov_type" not in template.options and not isinstance(
            template.options.get("scale"), str
        )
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
            columns = {name: values[:, j] for name, values in amounts.items()}
            yield self.model.with_feature(features[:, j]).with_amounts(columns), status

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
