"""Least squares for a block of features.

With X' W X = L L' and the target last, the last entries of L^-1 X' W y are the target's effects:
their squares sum to the rise in the residual sum of squares when it is dropped. Everything is
worked out at unit variance, so that the variance can afterwards be each feature's own, or shared.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from likelihoodist._evidence.common.features import Status
from likelihoodist._inputs.declaration import Declaration
from likelihoodist._likelihoods.adjustment import Adjustment, FreeScale
from likelihoodist._likelihoods.free_scales import NormalScale
from likelihoodist._models.adapter import Adapter
from likelihoodist._models.linear_regression import PERFECT_FIT, LinearLikelihood, known_scale
from likelihoodist._scan.batched_algebra import (
    PENDING,
    Batch,
    Cholesky,
    SandwichInputs,
    dot,
    pick,
    product,
)
from likelihoodist._scan.data_shapes import Shape
from likelihoodist._scan.parallel_blocks import BLOCK, placed, share
from likelihoodist._scan.scanner import (
    Arguments,
    Ends,
    Estimated,
    Question,
    Single,
    Solver,
    Tested,
    with_scale,
)
from likelihoodist._scan.targets import Target
from likelihoodist._types import Bools, Floats, Ints

ROUNDING = (2 * PERFECT_FIT) ** 2  # The share of a sum of squares that rounding can leave.
CLOSE_FIT = 1e-4  # With less than this share left, subtraction would cost over four digits.
# Residuals whose squares are within this multiple of their rounding error have few digits.
_NEARLY_PERFECT = 1e12


class LinearSolver(Solver):
    """Gives the summary at unit variance. Its `llf` is only the weights' share of that."""

    batched = has_unit_variance = True

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.can_share = "variances" if known_scale(shape.template.options) is None else None
        # Few arrays are made, so blocks can be large, unless each feature needs a large matrix.
        self.block_size = int(np.clip(4e6 / shape.rank, BLOCK, 4 * BLOCK))

    def with_target(self, target: Target) -> Solver:
        return LinearSolver(self.shape.with_target(target))

    def declared(self, model: Declaration, arguments: Arguments) -> tuple[Adapter, Declaration]:
        return self.shape.model.adapter, with_scale(model, 1.0)

    def solve(self, block: Any, question: Question[Any], arguments: Arguments) -> Estimated:
        batch = self.shape.batch(block)
        return self.summary(batch, *batch.rank())

    def summary(self, batch: Batch, factor: Cholesky, aliased: Bools, doubtful: Bools) -> Estimated:
        """Return each feature's summary, given what `Batch.rank` finds."""
        effects, rss, squares = _sums_of_squares(batch, factor)
        tested, nobs = effects[-batch.n_tested :], batch.nobs
        unit_se = 1 / (factor.lower[-1, -1] * batch.columns.length)
        if batch.n_tested > 1:
            unit_se = unit_se * np.nan
        estimate = tested[-1] * unit_se + self.shape.target.constant
        extra = dot(tested, tested) if batch.n_tested > 1 else (estimate / unit_se) ** 2

        status = batch.status
        status[(status == Status.OK) & aliased[-batch.n_tested :].any(axis=0)] = PENDING
        status[has_variance(status) & doubtful] = PENDING
        found = Estimated(status, estimate=estimate, se=unit_se, log_ratio=extra / 2)
        found.z, found.df, found.nobs = np.sqrt(extra), np.array(float(batch.n_tested)), nobs
        found.df_resid, found.mean, found.llf = (
            batch.df_resid(aliased),
            batch.mean,
            batch.log_jacobian,
        )
        found.rss, found.rounding = rss, ROUNDING * squares
        return found

    def fit(self, batch: Batch, arguments: Arguments) -> tuple[Ints, "LeastSquares | None"]:
        """Fit the features that can be batched, and mark the others' status in the batch."""
        factor, aliased, doubtful = batch.rank()
        found, status = self.summary(batch, factor, aliased, doubtful), batch.status
        sound = (found.rss > _NEARLY_PERFECT * found.rounding) & (found.df_resid > 0)
        status[(status == Status.OK) & ~sound] = PENDING
        if not len(some := np.flatnonzero(status == Status.OK)):
            return some, None
        found = share(placed(None, found, slice(None), len(status)), some)
        batch = batch if len(some) == len(status) else batch.take(some)
        return some, LeastSquares(batch, Cholesky(pick(factor.lower, some)), found)

    def ask_one(self, single: Single, question: Question[Any], arguments: Arguments) -> Estimated:
        found, spec = super().ask_one(single, question, arguments), single.model.spec
        assert isinstance(spec.likelihood, LinearLikelihood)
        found.rss = spec.likelihood.rss
        found.rounding = ROUNDING * np.vdot(spec.observed, spec.observed)
        found.llf += (found.nobs * np.log(2 * np.pi) + found.rss) / 2
        return found

    def coordinates(self, batch: Batch, aliased: Bools, arguments: Arguments) -> tuple[Floats, Any]:
        factor = batch.rank()[0]
        return factor.backward(batch.least_squares(factor)[0]), Status.OK

    def residuals(self, batch: Batch, arguments: Arguments) -> Floats:
        weights = batch.weights
        residuals = batch.least_squares(batch.rank()[0])[1]
        return residuals if weights is None else residuals * np.sqrt(weights)


def has_variance(status: Ints) -> Bools:
    """Mark the fitted features. One that lacks a group has no effect, but it has a variance."""
    return (status == Status.OK) | (status == Status.NOT_IDENTIFIABLE)


def _sums_of_squares(batch: Batch, factor: Cholesky) -> tuple[Floats, Floats, Floats]:
    """Return the effects, and the residual and total sums of squares."""
    y = batch.less_offset
    weighted = product(y, batch.weights)
    effects, squares = factor.forward(batch.columns.project(weighted)), dot(weighted, y)
    rss = squares - dot(effects, effects)
    # Subtraction loses the digits that the fit explains, so a close fit needs its residuals.
    lossy = rss * factor.pivots.min(axis=0) < CLOSE_FIT * squares
    if len(close := np.flatnonzero(lossy & has_variance(batch.status))):
        part, lower = batch.take(close), pick(factor.lower, close)
        effects[:, close], residuals = part.least_squares(Cholesky(lower))
        rss[close] = dot(product(residuals, part.weights), residuals)
    return effects, rss, squares


def residual_squares(unit: Estimated) -> Floats:
    """Return the residual sums of squares, with 0 for those that are only rounding error."""
    return np.where((unit.rss <= unit.rounding) | (unit.df_resid <= 0), 0, unit.rss)


def at_variance(unit: Estimated, variance: Floats, scale: float | None = None) -> Estimated:
    """Convert `se` from unit variance to another, and `llf` to a known `scale` or its maximum."""
    rss = residual_squares(unit)
    llf = unit.llf + NormalScale(unit.nobs).loglike(rss, scale)
    llf = np.where(rss == 0, np.inf, llf) if scale is None else llf
    return replace(unit, se=unit.se * np.sqrt(variance), llf=llf)


class LeastSquares:
    """The fits of a `batch`, given the `factor` of X' W X and their summary at `unit` variance.

    It has the members that `RobustSolver` uses of `GLMMaxima`.
    """

    def __init__(self, batch: Batch, factor: Cholesky, unit: Estimated) -> None:
        self.batch, self._factor, self._unit, self.status = batch, factor, unit, batch.status
        scale = NormalScale(unit.nobs)
        self.scale = scale.best(unit.rss)
        self.adjustment = Adjustment(free_scale=FreeScale(scale, unit.rss))
        self.is_weak = np.zeros(len(self.status), dtype=bool)

    def sandwich_inputs(self) -> SandwichInputs:
        """Return what a robust covariance needs of the fits."""
        factor, weights, unit = self._factor, self.batch.weights, self._unit
        effects, residuals = self.batch.least_squares(factor)
        u, rank = factor.backward(effects), unit.nobs - unit.df_resid
        return SandwichInputs(
            u, self.scale, rank, product(residuals, weights), weights, *[factor] * 3
        )

    def drop(self, value: Floats) -> Floats:
        """Return half the rise in each feature's sum of squares, with the target at a value."""
        unit = self._unit
        return np.where(value == 0, unit.log_ratio, ((unit.estimate - value) / unit.se) ** 2 / 2)

    def ends(self, drop: Floats, estimate: Floats) -> Ends:
        """Return where each profile has a drop."""
        reach = self._unit.se * np.sqrt(2 * drop)
        return Ends(self.status, lower=estimate - reach, upper=estimate + reach)

    def summary(self, at_zero: Tested, fall: Floats) -> Estimated:
        """Return each feature's summary, given its test at 0."""
        return at_variance(self._unit, self._unit.rss / self._unit.df_resid).with_test(at_zero)
