"""The robust variance of the target, for each feature of a batch.

The estimators are those behind `evidence`. They take the features along the first axis, and rows
in coordinates where the expected information is the identity. Covariances are in coordinates
where the weighted design is orthonormal. In both, the target is still the last.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from likelihoodist._evidence.adjustments.clusters import row_products
from likelihoodist._evidence.adjustments.corrected_sandwich import corrected_meat
from likelihoodist._evidence.adjustments.estimated_variance import KNOWN_VARIANCE
from likelihoodist._evidence.adjustments.units import Units
from likelihoodist._scan.kernels.batch import Batch, Cholesky, pick
from likelihoodist._types import Floats, Ints

_LEAST_SHARE = 1e-7  # A robust variance below this share of the model's is left to `Single`.


class FittedRows(NamedTuple):
    """A batch at its maxima. All but the `scale` is at unit scale."""

    u: Floats
    scale: Floats
    rank: Floats
    slopes: Floats  # Of each row's log-likelihood, in its predictor.
    information: Floats | None  # Each row's expected curvature, if it is not 1.
    design: Cholesky  # The factors of X' W X, and of the expected and the observed information.
    expected: Cholesky
    observed: Cholesky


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

    def __init__(self, batch: Batch, fitted: FittedRows, features: Ints, rows: Any) -> None:
        def by_feature(values: Floats) -> Floats:
            return np.ascontiguousarray(np.moveaxis(pick(values, features), -1, 0))

        factors = fitted.design, fitted.expected, fitted.observed
        design, expected, observed = (by_feature(factor.lower) for factor in factors)
        own, shared = by_feature(batch.columns.own[:, rows]), batch.columns.shared[rows].T
        columns = np.concatenate([np.broadcast_to(shared, (len(own), *shared.shape)), own], axis=1)
        self._roots = (np.linalg.inv(expected) @ columns).mT
        self._scores = self._roots * by_feature(fitted.slopes[rows])[..., None]
        if fitted.information is not None:
            self._roots = self._roots * np.sqrt(by_feature(fitted.information[rows]))[..., None]
        weights = np.ones((len(batch.y), 1)) if batch.weights is None else batch.weights
        self._used = by_feature(weights[rows]) > 0
        self._scale, self._rank = fitted.scale[features], fitted.rank[features]

        self._tested = tested = slice(-batch.n_tested, None)
        inverse = np.linalg.inv(observed)
        root = inverse @ design
        self._bread = root.mT @ inverse @ expected
        self._model = root[..., tested].mT @ root[..., tested]
        self._estimate = design[:, tested, tested].mT @ by_feature(fitted.u[tested])[..., None]
        self._unit = 1 / (design[:, -1, -1] * pick(batch.columns.length, features))

    def variance(self, units: Units, *, adjust: bool) -> RobustVariance:
        """Return the robust variances, with the small-sample corrections if `adjust`."""
        leverage = row_products(self._roots, self._roots) if units.uses_leverage else None
        covariance = self._covariance(
            units, units.meat(self._scores, self._used, self._rank, leverage)
        )
        se = np.sqrt(covariance[:, -1, -1]) * self._unit
        t = KNOWN_VARIANCE
        if adjust:
            corrected = corrected_meat(units, self._roots[:, :, None], self._scores)
            contrasts = np.eye(self._bread.shape[-1])[None, self._tested]
            t = corrected.adjustment(contrasts, self._bread[:, self._tested])
            covariance = self._covariance(units, units.sandwich.scaling * corrected.meat)
        # Without a variance the factor has no use, but the feature is settled.
        factor = np.where(np.isnan(t.df), 1.0, self._wald_ratio(covariance) * t.factor)
        if units.sandwich.kind == "cluster":
            for grouping in units.groupings:
                factor = np.where(grouping.count_used(self._used) > 1, factor, np.nan)
        return RobustVariance(*np.broadcast_arrays(se, factor, t.df, t.hotelling_df))

    def _covariance(self, units: Units, meat: Floats) -> Floats:
        """Return the target's covariance, once negative eigenvalues have been set to 0."""
        if not units.may_be_indefinite:
            return self._bread[:, self._tested] @ meat @ self._bread[:, self._tested].mT
        whole = np.nan_to_num(self._bread @ meat @ self._bread.mT, posinf=0, neginf=0)
        values, vectors = np.linalg.eigh(whole)
        return vectors[:, self._tested] * values.clip(0)[:, None] @ vectors[:, self._tested].mT

    def _wald_ratio(self, covariance: Floats) -> Floats:
        """Return the robust Wald statistic over the model's, at unit scale."""
        size, covariance = covariance.shape[-1], np.nan_to_num(covariance, posinf=0, neginf=0)
        least = _LEAST_SHARE * self._scale * np.einsum("fjj->f", self._model)
        sound = np.linalg.eigvalsh(covariance)[:, 0] > least
        covariance[~sound] = np.eye(size)
        # For one contrast the ratio is the same at any distance.
        gap = self._estimate if size > 1 else np.ones(self._estimate.shape)
        robust, model = (gap.mT @ np.linalg.solve(own, gap) for own in (covariance, self._model))
        return np.where(sound, (robust / model)[:, 0, 0], np.nan)
