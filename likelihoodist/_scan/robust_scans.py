"""The batched solver of linear and generalised linear models with a robust covariance.

The estimators are those behind `evidence`. They take the features along the first axis, and rows
in coordinates where the expected information is the identity. Covariances are in coordinates
where the weighted design is orthonormal. In both, the target is still the last.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._errors import InputError
from likelihoodist._evidence.adjustments.clusters import row_products
from likelihoodist._evidence.adjustments.corrected_sandwich import corrected_meat
from likelihoodist._evidence.adjustments.estimated_variance import KNOWN_VARIANCE
from likelihoodist._evidence.adjustments.sandwich import Units, unit_labels
from likelihoodist._evidence.common.features import Status
from likelihoodist._likelihoods.adjustment import Adjustment, TAdjustment
from likelihoodist._models.adapter import ModelSpec
from likelihoodist._models.linear_regression import known_scale
from likelihoodist._scan.batched_algebra import PENDING, Batch, SandwichInputs, pick
from likelihoodist._scan.data_shapes import Shape
from likelihoodist._scan.glm_fits import GLMMaxima
from likelihoodist._scan.glm_scans import GLMSolver, batched_rules
from likelihoodist._scan.least_squares import LeastSquares, LinearSolver
from likelihoodist._scan.parallel_blocks import Load, placed, share
from likelihoodist._scan.scanner import (
    Arguments,
    Ends,
    Estimated,
    Question,
    Solver,
    Tested,
    for_batch,
)
from likelihoodist._scan.targets import Target
from likelihoodist._types import Bools, Floats, Ints

_LEAST_SHARE = 1e-7  # A robust variance below this share of the model's is left to `Single`.


@dataclass
class RobustVariance:
    """How well each feature's target is estimated."""

    se: Floats  # As statsmodels gives it.
    # The robust Wald statistic over the model's at unit scale, or NaN to leave it to `Single`.
    factor: Floats
    df: Floats  # This and the next are as in a `TAdjustment`, and so NaN if there is no variance.
    hotelling_df: Floats


class Sandwiches:
    """Some `features` of a fitted batch, on some of its `rows`."""

    def __init__(self, batch: Batch, inputs: SandwichInputs, features: Ints, rows: Any) -> None:
        def by_feature(values: Floats) -> Floats:
            return np.ascontiguousarray(np.moveaxis(pick(values, features), -1, 0))

        factors = inputs.design, inputs.expected, inputs.observed
        design, expected, observed = (by_feature(factor.lower) for factor in factors)
        varying, shared = by_feature(batch.columns.varying[:, rows]), batch.columns.shared[rows].T
        columns = np.concatenate(
            [np.broadcast_to(shared, (len(varying), *shared.shape)), varying], axis=1
        )
        self._roots = (np.linalg.inv(expected) @ columns).mT
        self._scores = self._roots * by_feature(inputs.slopes[rows])[..., None]
        if inputs.information is not None:
            self._roots = self._roots * np.sqrt(by_feature(inputs.information[rows]))[..., None]
        weights = np.ones((len(batch.y), 1)) if batch.weights is None else batch.weights
        self._used = by_feature(weights[rows]) > 0
        self._scale, self._rank = inputs.scale[features], inputs.rank[features]

        self._tested = tested = slice(-batch.n_tested, None)
        inverse = np.linalg.inv(observed)
        root = inverse @ design
        self._bread = root.mT @ inverse @ expected
        self._model = root[..., tested].mT @ root[..., tested]
        self._least = _LEAST_SHARE * self._scale * np.einsum("fjj->f", self._model)
        self._estimate = design[:, tested, tested].mT @ by_feature(inputs.u[tested])[..., None]
        self._unit = 1 / (design[:, -1, -1] * pick(batch.columns.length, features))

    def variance(self, units: Units, *, adjust: bool) -> RobustVariance:
        """Return the robust variances, with the small-sample corrections if `adjust`."""
        leverage = row_products(self._roots, self._roots) if units.uses_leverage else None
        covariance = self._covariance(units.meat(self._scores, self._used, self._rank, leverage))
        se = np.sqrt(covariance[:, -1, -1]) * self._unit
        t = KNOWN_VARIANCE
        if adjust:
            corrected = corrected_meat(units, self._roots[:, :, None], self._scores)
            contrasts = np.eye(self._bread.shape[-1])[None, self._tested]
            t = corrected.adjustment(contrasts, self._bread[:, self._tested])
            covariance = self._covariance(units.sandwich.scaling * corrected.meat)
        lowest = np.linalg.eigvalsh(np.nan_to_num(covariance, posinf=0, neginf=0))[:, 0]
        df = np.where(lowest < -self._least, np.nan, t.df)  # A negative variance is none.
        # Without a variance the factor has no use, but the feature is settled.
        factor = np.where(np.isnan(df), 1.0, self._wald_ratio(covariance) * t.factor)
        if units.sandwich.kind == "cluster":
            for grouping in units.groupings:
                factor = np.where(grouping.count_used(self._used) > 1, factor, np.nan)
        hotelling_df = np.where(np.isnan(df), np.nan, t.hotelling_df)
        return RobustVariance(*np.broadcast_arrays(se, factor, df, hotelling_df))

    def _covariance(self, meat: Floats) -> Floats:
        """Return the target's covariance, which two clusterings or a kernel can make negative."""
        return self._bread[:, self._tested] @ meat @ self._bread[:, self._tested].mT

    def _wald_ratio(self, covariance: Floats) -> Floats:
        """Return the robust Wald statistic over the model's, at unit scale."""
        size, covariance = covariance.shape[-1], np.nan_to_num(covariance, posinf=0, neginf=0)
        sound = np.linalg.eigvalsh(covariance)[:, 0] > self._least
        covariance[~sound] = np.eye(size)
        # For one contrast the ratio is the same at any distance.
        gap = self._estimate if size > 1 else np.ones(self._estimate.shape)
        robust, model = (
            gap.mT @ np.linalg.solve(matrix, gap) for matrix in (covariance, self._model)
        )
        return np.where(sound, (robust / model)[:, 0, 0], np.nan)


_NUMBERS = 300_000  # In a block's scores, which have a number for each row and column.


def robust_solver(shape: Shape, spec: ModelSpec) -> Solver:
    """Return the solver of a scan that has a robust covariance."""
    assert shape.sandwich is not None
    if shape.per_row["repeats"] is not None and shape.sandwich.kind != "cluster":
        return Solver(shape)  # The weights may be refused, for some features and not for others.
    if spec.is_least_squares and known_scale(shape.template.options) is None:
        return RobustSolver(LinearSolver(shape))
    rules = batched_rules(shape, spec)
    if rules is None or rules.free_alpha:
        return Solver(shape)
    return RobustSolver(GLMSolver(shape, rules))


class RobustSolver(Solver):
    """Fits as another solver does, and multiplies each drop by the feature's robust factor."""

    batched = True
    load: Load = "heavy"

    def __init__(self, plain: LinearSolver | GLMSolver) -> None:
        super().__init__(plain.shape)
        assert plain.shape.sandwich is not None
        self._plain, self._sandwich = plain, plain.shape.sandwich
        self._adjust, self.block_size = plain.shape.model.adjust, _NUMBERS // plain.shape.rank
        self._labels = {k: np.asarray(v) for k, v in unit_labels(plain.shape.template).items()}

    def with_target(self, target: Target) -> Solver:
        return self._plain.with_target(target)  # It has the same estimates.

    def coordinates(self, batch: Batch, aliased: Bools, arguments: Arguments) -> tuple[Floats, Any]:
        return self._plain.coordinates(batch, aliased, arguments)

    def residuals(self, batch: Batch, arguments: Arguments) -> Floats:
        return self._plain.residuals(batch, arguments)

    def solve(self, block: Any, question: Question[Any], arguments: Arguments) -> Any:
        batch = self.shape.batch(block)
        some, fits = self._plain.fit(batch, arguments)
        found = None
        if fits is not None:
            variances = self._variances(fits, pick(self.shape.positions(block), some))
            found = self._answer(fits, variances, question, share(arguments, some))
        return for_batch(question, batch, found, some)

    def _answer(
        self,
        fits: GLMMaxima | LeastSquares,
        variance: RobustVariance,
        question: Question[Any],
        given: Arguments,
    ) -> Ends | Tested:
        found: Ends | Tested
        adjustment = self._adjustment(fits, variance)
        if question.wants is Ends:
            assert given.estimate is not None
            found = fits.ends(question.drop(adjustment), given.estimate)
        else:
            drop = fits.drop(np.zeros(len(given.position)) if given.value is None else given.value)
            found = Tested.of(fits.status, adjustment, drop, fits.batch.n_tested)
            if question.wants is Estimated:
                found = fits.summary(found, drop)
                if fits.batch.n_tested == 1:
                    found.se = np.where(fits.status == Status.SEPARATED, found.se, variance.se)
        # A separated estimate has no robust variance either, and keeps its own status.
        fine = fits.status == Status.OK
        none = np.isnan(variance.df) & ~np.isnan(variance.factor)
        unsettled = np.isnan(found.pair()).any(axis=0)
        found.status = np.select(
            [~fine, none, unsettled], [fits.status, Status.NO_ROBUST_VARIANCE, PENDING], Status.OK
        )
        return found

    def _adjustment(self, fits: GLMMaxima | LeastSquares, variance: RobustVariance) -> Adjustment:
        if self._adjust:
            return TAdjustment(
                variance_df=variance.df, hotelling_df=variance.hotelling_df, factor=variance.factor
            )
        plain = fits.adjustment
        factor = np.where(
            np.isnan(variance.df), np.nan, plain.factor * fits.scale * variance.factor
        )
        return Adjustment(adjust=False, factor=factor, free_scale=plain.free_scale)

    def _variances(self, fits: GLMMaxima | LeastSquares, positions: Ints) -> RobustVariance:
        batch, inputs, size = fits.batch, fits.sandwich_inputs(), len(fits.status)
        variance = RobustVariance(*np.full((4, size), np.nan))
        regular = np.flatnonzero((fits.status == Status.OK) & ~fits.is_weak)
        for features, rows, units in self._alike(batch, positions, regular):
            found = Sandwiches(batch, inputs, features, rows).variance(units, adjust=self._adjust)
            placed(variance, found, features, size)
        return variance

    def _alike(
        self, batch: Batch, positions: Ints, features: Ints
    ) -> Iterator[tuple[Ints, Any, Units]]:
        """Yield features that have the same clusters or periods, with their rows and those units.

        A missing row usually just has no weight. But it makes neighbours of the rows around it.
        """
        if not len(features):
            return
        weights = np.ones((len(positions), 1)) if batch.weights is None else batch.weights
        used = pick(weights, features) > 0
        by_feature = bool(self._labels) and not self.shape.shares_samples
        if not (self._sandwich.has_lags or by_feature):
            used = np.ones((len(positions), 1), dtype=bool)
        codes = self._codes[pick(positions, features)] if self._labels else 0
        patterns = np.ascontiguousarray(np.where(used, codes, -1).T)
        kinds = pd.factorize(np.array([each.tobytes() for each in patterns], dtype=object))[0]
        for kind, first in enumerate(np.unique(kinds, return_index=True)[1]):
            alike = features[kinds == kind] if len(patterns) > 1 else features
            kept = patterns[first] >= 0
            rows = slice(None) if kept.all() else np.flatnonzero(kept)
            places = pick(positions, alike[:1])[rows, 0]
            try:
                units = Units(
                    self._sandwich, {k: v[places] for k, v in self._labels.items()}, len(places)
                )
            except InputError:  # `Single` gives the cause.
                continue
            yield alike, rows, units

    @cached_property
    def _codes(self) -> Ints:
        """A number for each of the template's rows, the same for rows with the same labels."""
        table = pd.concat(map(pd.DataFrame, self._labels.values()), axis=1, ignore_index=True)
        return table.groupby(list(table), sort=False).ngroup().to_numpy()
