"""Evidence from one regression: its constrained fits, with the adjustment that each one gets."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, reduce
from operator import and_
from typing import Any

import numpy as np
from scipy import linalg

from likelihoodist._errors import Aside, FitError, InputError
from likelihoodist._evidence.adjustments.estimated_variance import EstimatedVariance
from likelihoodist._evidence.common.features import LABELS, Status, beyond, settle_estimate
from likelihoodist._evidence.common.numerics import (
    covariance_root,
    deficit_root,
    net_root,
    orthonormal_rows,
)
from likelihoodist._evidence.fits.fit import Fit, per_optimum
from likelihoodist._evidence.fits.quantity import Quantity, linear_quantity
from likelihoodist._evidence.regression.level_profiles import LevelProfiles, levels_of
from likelihoodist._hypotheses.polyhedra import Piece, reduced, witness
from likelihoodist._hypotheses.tree import Linear, compare
from likelihoodist._inputs.design import Design
from likelihoodist._likelihoods.adjustment import Adjustment, FreeScale, TAdjustment
from likelihoodist._likelihoods.likelihood import Likelihood
from likelihoodist._solvers.newton import Optimum
from likelihoodist._solvers.quadratic_steps import squared_distance
from likelihoodist._solvers.region import NonlinearFunction, Region
from likelihoodist._types import Bools, Floats

_SEPARATED_SHARE = 1e-6  # A contrast with more than this along a separated direction is separated.
_NO_VARIANCE = 1e10  # A robust variance so many times below the model's is 0, but for rounding.
_ON_LIMIT = 1e-6  # In standard errors: a constrained fit this near an inequality meets it.
_ROUNDING = 1e-9  # In standard errors, or as a share of a gradient: less than this is 0.
_INDEPENDENT = 1e-6  # A unit contrast with less than this outside a span lies inside it.

# Given the positions of some blocks of constraints, it returns their drop and its robust factor.
Falls = Callable[[list[int]], tuple[Any, Any]]


@dataclass(frozen=True)
class Restricted:
    """The best point of a set of parameter values."""

    log_ratio: float  # How far it falls short of the maximum, after all adjustments.
    u: Floats
    pinned: Floats  # Orthonormal normals of the set's equations.
    binding: Floats  # The normals of those, and of the inequalities that the point meets.
    drop: float = 0.0
    factor: float = 1.0  # The robust factor.
    known_share: float = 0.0  # From 0 to 1, how nearly the set fixes a meta-analysis's tau.


class Regression:
    """A fitted likelihood, with the adjustments that its log ratios get.

    `robust` gives a sandwich covariance, and `wald_df` is finite if the user's fit refers its
    statistics to t. A `variance` gives each contrast a t likelihood of its own. The `design` shows
    whether there is a factor of many levels.
    """

    def __init__(
        self,
        fit: Fit,
        *,
        adjust: bool = False,
        robust: Callable[[Fit], Floats] | None = None,
        variance: Callable[[Fit], EstimatedVariance] | None = None,
        wald_df: float = np.inf,
        design: Design | None = None,
    ) -> None:
        self.fit, self.adjust, self.robust, self.wald_df = fit, adjust, robust, wald_df
        self._variance, self._design = variance, design
        self.refused: dict[int, str] = {}  # Parameters that have no profile, each with the cause.
        # Whether contrasts differ in their adjustments.
        self.is_corrected = robust is not None or variance is not None

    @property
    def likelihood(self) -> Likelihood:
        """The likelihood, in the units that suit its maximum."""
        return self.fit.likelihood

    @per_optimum
    def _sandwich(self) -> tuple[Floats, Floats]:
        """Return roots of the sandwich's positive and negative parts."""
        assert self.robust is not None
        covariance = self.robust(self.fit)
        if not np.isfinite(covariance).all():
            return covariance * np.nan, covariance[:, :0]
        return covariance_root(covariance), deficit_root(covariance)

    @per_optimum
    def variance(self) -> EstimatedVariance | None:
        """Return any variance on which log ratios rest. Wald's standard errors do not."""
        return None if self._variance is None else self._variance(self.fit)

    def robust_root(self) -> Floats | None:
        """Return a square root of the robust covariance of u on which log ratios rest, if any."""
        if (variance := self.variance()) is not None:
            return variance.root
        if self.robust is None:
            return None
        if np.isnan(root := self._sandwich()[0]).any():
            raise InputError(
                "The robust covariance is not finite: a row has a coefficient to itself. Leave "
                "out adjust=False, or drop that row."
            )
        return root

    def robust_deficit(self) -> Floats:
        """Return a root of the negative part of that covariance, which `robust_root` lacks."""
        variance = self.variance()
        deficit = self.wald_deficit() if variance is None else variance.deficit
        return self.fit.root[:, :0] if deficit is None else deficit

    def spread(self, normals: Floats) -> Floats:
        """Return a root of the covariance of some contrasts; NaN if it is negative along any."""
        root = self.robust_root()
        root = self.fit.root if root is None else root
        return net_root(normals @ root, normals @ self.robust_deficit())

    def wald_deficit(self) -> Floats:
        """Return a root of the negative part of Wald's covariance, which `wald_root` lacks."""
        return self.fit.root[:, :0] if self.robust is None else self._sandwich()[1]

    def wald_errors(self, gradients: Floats) -> Floats:
        """Return Wald's standard error along each row; NaN where the variance is negative."""
        plus, minus = (
            np.linalg.norm(gradients @ root, axis=-1)
            for root in (self.wald_root(), self.wald_deficit())
        )
        return np.where(minus > 0, np.sqrt(plus**2 - minus**2), plus)

    @per_optimum
    def wald_root(self) -> Floats:
        """Return a root of the covariance of u from which Wald's standard errors come."""
        fit = self.fit
        if self.robust is not None:
            return self._sandwich()[0]
        # A normal response's information stays regular when its covariance is at a bound.
        if len(fit.inequalities) and not self.likelihood.has_linear_mean:
            return fit.root
        return self.likelihood.wald_root(fit.optimum.u, fit.root)

    def without_variance(self) -> tuple[Status, str]:
        """Return the status of a contrast whose adjustment is NaN, and the cause."""
        if (variance := self.variance()) is not None:
            return variance.status, variance.cause
        return Status.NO_ROBUST_VARIANCE, (
            "The estimate is separated, or there are fewer clusters than contrasts: leave out "
            "`cov_type`. Or its robust variance is negative: leave out adjust=False."
        )

    def no_weight(self) -> InputError:
        """Make the refusal of a hypothesis about such a contrast."""
        status, cause = self.without_variance()
        return InputError(f"This hypothesis has no weight ({LABELS[status]}). {cause}")

    def notes(self) -> list[str]:
        """Name the likelihood, where there is a choice."""
        negative = [
            "statsmodels' robust covariance has negative eigenvalues here, so a contrast may have "
            "a negative variance. Its standard error is then NaN."
        ] * bool(self.wald_deficit().size)
        if (variance := self.variance()) is not None:
            return [Aside(variance.note), *map(Aside, negative)]
        if self.robust is not None:
            return [
                "This is the large-sample likelihood for a robust covariance, which overstates "
                "with few rows or clusters: Royall and Tsou (2003) for one parameter, and "
                "Chandler and Bate (2007) for several.",
                *negative,
            ]
        if not (note := self.adjustment().note()):
            return []
        return [Aside(note) if self.adjust else note]

    def uncorrectable(self) -> Floats:
        """Return orthonormal columns along which a robust variance cannot be measured."""
        return self.fit.weak

    def robust_factor(self, region: Region) -> float:
        """Return the robust over the model-based squared Wald distance to a region.

        For one combination this is the model variance over the robust variance (Royall and Tsou,
        2003), and for several it is the vertical scaling of Chandler and Bate (2007). It is NaN
        where there is no robust variance: under separation, with too few clusters, or where it
        is negative.
        """
        if self.robust_root() is None or not len(region.values):
            return 1.0
        fit = self.fit
        normals, gaps = region.normals(fit.optimum.u), region.gaps(fit.optimum.u)
        if (
            np.linalg.norm(normals @ self.uncorrectable(), axis=1)
            > _SEPARATED_SHARE * np.linalg.norm(normals, axis=1)
        ).any():
            return np.nan
        if len(gaps) == 1 and not normals.any():
            return 1.0
        if np.isnan(spread := self.spread(normals)).any():
            return np.nan
        model, robust = (
            squared_distance(Region(rows, gaps, region.equal))
            if len(gaps) > 1
            else 1 / (rows**2).sum()
            for rows in (normals @ fit.root, spread)
        )
        return 1.0 if model == 0 else robust / model if robust < _NO_VARIANCE * model else np.nan

    @per_optimum
    def _shared_adjustment(self) -> Adjustment:
        """Return what the adjustments of all contrasts have in common."""
        likelihood, free_scale = self.likelihood, None
        if likelihood.scale is not None:
            deviance = likelihood.deviance(self.fit.optimum.value)
            free_scale = FreeScale(likelihood.scale, deviance, likelihood.unit)
        if self.robust is not None:
            return TAdjustment(variance_df=self.wald_df, adjust=False, free_scale=free_scale)
        return replace(likelihood.adjustment, adjust=self.adjust, free_scale=free_scale)

    def adjustment(self, region: Region | None = None) -> Adjustment:
        """Return the adjustment of a flat region that is about one contrast or one term.

        The region can be left out if the regression is not corrected.
        """
        if region is None or not self.is_corrected:
            return self._shared_adjustment()
        variance = self.variance()
        plain = self._shared_adjustment() if variance is None else variance.adjustment(region.rows)
        return plain.times(self.robust_factor(region))

    def varies_along(self, curve: NonlinearFunction | None) -> bool:
        """Tell whether a function's values can differ in their adjustments."""
        if curve is None or not self.is_corrected or len(curve.directions) < 2:
            return False
        return (variance := self.variance()) is None or variance.concerns(curve.directions)

    def tangent(self, region: Region, u: Floats) -> Region:
        """Flatten a region at its best point `u`, for its adjustment.

        A set has the same tangent there however it is written, whereas the gradient at the
        estimates of a ratio, say, is not that of the difference. Separated directions are left
        out: the drop counts their return from infinity, and they have no variance to correct.
        """
        rows, values, weak = list(region.rows), region.values.copy(), self.uncorrectable()
        for i, curve in enumerate(region.curves, len(rows)):
            point = u if (varies := self.varies_along(curve)) else self.fit.optimum.u
            normal = curve.gradient(point)
            rows.append(normal - weak @ (normal @ weak) if varies else normal)
            values[i] += rows[i] @ point - curve.function(point)
        return Region(np.array(rows), values, region.equal) if region.curves else region

    def joint_log_ratio(self, blocks: Sequence[Floats], falls: Falls) -> Floats:
        """Return the log ratio under several blocks of constraints, given by their normals.

        Blocks with degrees of freedom of their own are imposed in turn, the largest first. One
        that has few then neither borrows those of the others nor spoils their evidence.
        """
        if (variance := self.variance()) is None:
            drop, factor = falls(list(range(len(blocks))))
            return self.adjustment().times(factor).log_ratio(drop)
        variance.check_joint(blocks)
        each = [variance.adjustment(normals) for normals in blocks]
        order = np.argsort([-adjustment.df for adjustment in each], kind="stable")
        total = reached = earlier = np.zeros(())
        for count, block in enumerate(order.tolist(), 1):
            drop, factor = falls(sorted(order[:count].tolist()))
            drop = np.maximum(np.where(drop == 0, 0.0, drop * factor), reached)
            further = np.where(drop == reached, 0.0, drop - reached)
            added, earlier = each[block].impose(further, earlier)
            total, reached = total + added, drop
        return np.where(np.isinf(reached) & ~np.isnan(each[order[-1]].df), np.inf, total)

    def check_condition(self, weighed: Floats, given: Floats) -> None:
        """Refuse a condition that would not be heeded. Each row is a direction in u."""
        if (variance := self.variance()) is not None:
            variance.check_condition(weighed, given)

    def z_value(self, null: Restricted, df: int, outer: Restricted | None = None) -> float:
        """Return the z of a null fit against an outer one, by default the maximum."""
        adjustment = self.adjustment()
        if (variance := self.variance()) is not None:
            adjustment = variance.adjustment(self._tested_normals(null, outer))
        fall = adjustment.times(null.factor).fall(null.drop)
        free = np.eye(len(null.u))
        if outer is not None:
            fall = np.maximum(fall - adjustment.times(outer.factor).fall(outer.drop), 0)
            free = linalg.null_space(outer.pinned) if len(outer.pinned) else free
        rao = np.inf
        if adjustment.needs_score_statistic and 0 < fall < np.inf:
            rao = self._score_statistic(null.u, free) * null.factor
        if not self.is_corrected:
            # Only the alternative can use a parameter that has no effect under the null.
            df += self.likelihood.n_unidentified(null.u)
        return float(adjustment.holding(len(free) - free.shape[1]).z_of_fall(fall, df, rao))

    def _score_statistic(self, u: Floats, free: Floats) -> float:
        """Return Rao's statistic, or infinity at a boundary, where it has no meaning.

        A fitted risk of 0 or 1 there has infinite information, and the gradient need not vanish.
        """
        domain = self.fit.domain
        if (domain.gaps(u) < _ON_LIMIT * np.linalg.norm(domain.normals(u), axis=1)).any():
            return np.inf
        return self.likelihood.score_statistic(u, free)

    def _tested_normals(self, null: Restricted, outer: Restricted | None) -> Floats:
        """Return the contrasts by which a null fit differs from an outer one."""
        normals = null.binding
        if outer is not None and len(outer.pinned):
            # What is tested is the part of the contrasts that the outer model leaves free.
            root = self.fit.root
            tested, held = (orthonormal_rows(rows @ root) for rows in (normals, outer.pinned))
            _, lengths, axes = np.linalg.svd(tested - tested @ held.T @ held, full_matrices=False)
            if (lengths > _INDEPENDENT).any():
                normals = axes[lengths > _INDEPENDENT] @ (root / (root**2).sum(axis=0)).T
        return normals

    def dense(self, weights: Iterable[tuple[Any, Any]]) -> Floats:
        """Return a linear combination's weight on every parameter."""
        dense = np.zeros(len(self.likelihood.names))
        for index, weight in weights:
            dense[index] = weight
        return dense

    def quantity(self, weights: Iterable[tuple[Any, Any]], constant: float = 0.0) -> Quantity:
        """Express a linear combination of parameters."""
        dense = self.dense(weights)
        for j, cause in self.refused.items():
            if dense[j]:
                raise InputError(cause)
        return linear_quantity(self.likelihood, dense, constant)

    def _parameter(self, j: int | np.integer) -> Quantity:
        return linear_quantity(self.likelihood, self.dense([(j, 1)]))

    def bounds(self, parameters: Iterable[int]) -> tuple[Linear, ...]:
        """State the limits of the parameter space."""
        lower, upper = self.likelihood.lower, self.likelihood.upper
        limits = [(j, ">=", lower[j]) for j in parameters] + [
            (j, "<=", upper[j]) for j in parameters
        ]
        return tuple(compare(*limit) for limit in limits if np.isfinite(limit[2]))  # type: ignore[arg-type]

    def respelt(self, constraints: Iterable[Linear]) -> list[Linear]:
        """Give constraints one spelling, where their adjustments would depend on it."""
        return list(dict.fromkeys(constraints)) if self.variance() is None else reduced(constraints)

    def best(self, piece: Piece, term_of: Mapping[int, str]) -> Restricted | None:
        """Return the best point of a piece, or None if it is empty."""
        for subspace in piece.excluded:
            for equation in subspace:
                self.quantity(equation.weights)  # Refuses what cannot be estimated.
        if (
            witness(Piece(piece.constraints + self.bounds(piece.parameters), piece.excluded))
            is None
        ):
            return None
        constraints = self.respelt(piece.constraints)
        regions = [
            self.quantity(c.weights).region(float(c.constant), c.relation == "=")
            for c in constraints
        ]
        blocks = [[regions[i] for i in block] for block in blocks_of(constraints, term_of)]
        u = self.fit.optimum.u
        if not blocks:
            return Restricted(0.0, u, np.zeros((0, len(u))), np.zeros((0, len(u))))
        best = self.within([reduce(and_, block) for block in blocks])
        if np.isnan(best.log_ratio):
            raise self.no_weight()
        return best

    def within(self, blocks: Sequence[Region], hints: Sequence[Floats] = ()) -> Restricted:
        """Return the best point that is in all of some regions. Its log ratio may be NaN."""
        centre = self.fit.optimum

        @cache
        def fitted(*chosen: int) -> tuple[float, float, Region, Region, Optimum]:
            region = reduce(and_, (blocks[i] for i in chosen))
            optimum = self.fit.within(region, hints)
            flat = self.tangent(region, touching(optimum))
            drop = max(centre.value - optimum.value, 0.0)
            return drop, self.robust_factor(flat), region, flat, optimum

        def touching(optimum: Optimum) -> Floats:
            return optimum.u if np.isfinite(optimum.value) else centre.u

        drop, factor, region, flat, optimum = fitted(*range(len(blocks)))
        log_ratio = self.joint_log_ratio(
            [self.tangent(block, touching(optimum)).rows for block in blocks],
            lambda chosen: fitted(*chosen)[:2],
        )
        normals = region.normals(optimum.u)
        meets = region.equal | (
            region.gaps(optimum.u) < _ON_LIMIT * np.linalg.norm(normals, axis=1)
        )
        return Restricted(
            float(log_ratio),
            optimum.u,
            orthonormal_rows(normals[region.equal]),
            flat.rows[meets],
            drop,
            factor,
        )

    @per_optimum
    def level_profiles(self) -> LevelProfiles | None:
        """Return the solver for a factor of many levels, if it suits the model."""
        return LevelProfiles.of(self.fit, levels_of(self._design)) if self._design else None

    def estimate(self, quantity: Quantity) -> float:
        """Return the best value: infinite under separation, and NaN if any value does as well."""
        fit = self.fit
        stand_in = quantity.value(fit.optimum.u)
        for bound in quantity.bounds:
            if abs(stand_in - bound) < _ROUNDING * quantity.unit:
                return bound
        if not fit.weak.size:
            return stand_in
        gradient = quantity.gradient(fit.optimum.u)
        if np.linalg.norm(gradient @ fit.weak) <= _ROUNDING * np.linalg.norm(gradient):
            return stand_in
        if quantity.curve is None and (levels := self.level_profiles()):
            falls, rises = levels.open_sides(quantity.row[None])[:, 0]
            return (
                np.nan if falls and rises else -np.inf if falls else np.inf if rises else stand_in
            )

        def drop(value: float) -> float:
            if not quantity.bounds[0] <= value <= quantity.bounds[1]:
                return np.inf
            try:
                there = fit.within(quantity.region(value))
                return fit.optimum.value - there.value - self.likelihood.rounding(there.u)
            except FitError:  # Along a separated direction the fit is easy.
                return np.inf

        further = drop(float(beyond(stand_in, quantity.unit)))
        return float(settle_estimate(stand_in, further, drop(0.0) if further < 1 else np.inf))

    @per_optimum
    def estimates(self) -> Floats:
        """Return the best value of every parameter; NaN for an aliased one."""
        likelihood, fit = self.likelihood, self.fit
        values = likelihood.parameters(fit.optimum.u)
        plain = likelihood.aliased | (
            np.isinf(likelihood.lower) & np.isinf(likelihood.upper) & (not fit.weak.size)
        )
        for j in np.flatnonzero(~plain):
            values[j] = self.estimate(self._parameter(j))
        return np.where(likelihood.aliased, np.nan, values)

    def at_bound(self) -> Bools:
        """Mark the parameters that are best at a finite bound."""
        likelihood, estimates = self.likelihood, self.estimates()
        return ((estimates == likelihood.lower) | (estimates == likelihood.upper)) & np.isfinite(
            estimates
        )

    @per_optimum
    def parameter_covariance(self) -> Floats:
        """Return Wald's covariance of the parameters; NaN for one at a bound or at infinity."""
        likelihood, estimates = self.likelihood, self.estimates()
        jacobian = likelihood.matrix.copy()
        for j in np.flatnonzero(likelihood.curved):
            jacobian[j] = self._parameter(j).gradient(self.fit.optimum.u)
        root = jacobian @ self.wald_root()
        covariance = root @ root.T
        if (deficit := jacobian @ self.wald_deficit()).size:
            covariance -= deficit @ deficit.T
        irregular = ~np.isfinite(estimates) | self.at_bound()
        covariance[irregular, :] = covariance[:, irregular] = np.nan
        infinite = np.flatnonzero(np.isinf(estimates))
        covariance[infinite, infinite] = np.inf
        return covariance


def blocks_of(constraints: Sequence[Linear], term_of: Mapping[int, str]) -> list[list[int]]:
    """Group the positions of constraints into the blocks that have an adjustment each.

    Equations that share a term make one block, so that a factor's coding does not matter.
    """
    blocks: list[tuple[set[Any], list[int]]] = []
    for i, c in enumerate(constraints):
        terms = {term_of.get(j, j) for j, _ in c.weights if c.relation == "="}
        linked = [block for block in blocks if block[0] & terms]
        blocks = [block for block in blocks if not block[0] & terms]
        positions = [position for block in linked for position in block[1]]
        blocks.append((terms.union(*(block[0] for block in linked)), [*positions, i]))
    return sorted(positions for _, positions in blocks)
