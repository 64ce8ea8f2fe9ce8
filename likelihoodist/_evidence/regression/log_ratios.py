"""Evidence from one regression: falls in its likelihood, turned into log ratios and z-values.

A *drop* is a fall in the likelihood's working `value`. It becomes a log ratio once the scale is
maximised out, and is then multiplied by the adjustment for small samples and the robust factor.
With `adjust`, a quasi-likelihood's log ratio l then becomes that of the t likelihood,
(d + 1) / 2 * log(1 + 2 l / d), since its scale is estimated on d degrees of freedom.
`TRegression` converts it in another way, for robust fits and mixed models.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from operator import and_
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from likelihoodist._distributions import t_log_ratio, t_quantile, t_statistic, z_of_f
from likelihoodist._errors import FitError, InputError
from likelihoodist._evidence.common.calibration import (
    adjustment_of,
    critical_log_ratio,
    likelihood_z,
)
from likelihoodist._evidence.common.matrices import covariance_root, orthonormal_rows
from likelihoodist._evidence.common.status import LABELS, Status, beyond, settle_estimate
from likelihoodist._evidence.fits.fit import Fit, per_optimum
from likelihoodist._evidence.fits.quantity import Quantity, linear_quantity
from likelihoodist._evidence.regression.level_profiles import LevelProfiles, levels_of
from likelihoodist._hypotheses.geometry import witness
from likelihoodist._hypotheses.pieces import Piece
from likelihoodist._hypotheses.tree import Linear, compare
from likelihoodist._inputs.design import Design
from likelihoodist._likelihoods.base import Likelihood
from likelihoodist._likelihoods.glm import GLMLikelihood
from likelihoodist._solvers.newton import Optimum
from likelihoodist._solvers.region import Region
from likelihoodist._solvers.steps import squared_distance
from likelihoodist._types import Bools, Floats

_NEGATIVE = 1e-8  # Relative to the largest, an eigenvalue further below 0 is not rounding error.
_SEPARATED_SHARE = 1e-6  # A contrast with more than this along a separated direction is separated.
_NO_VARIANCE = 1e10  # A robust variance so many times below the model's is 0, but for rounding.
_ON_LIMIT = 1e-6  # In standard errors: a constrained fit this near an inequality meets it.
_ROUNDING = 1e-9  # In standard errors, or as a share of a gradient: less than this is 0.


class Correction(NamedTuple):
    """What turns the drops of one contrast, or of one term, into log ratios."""

    factor: Any = 1.0  # It is NaN if they have no variance.
    df: Any = np.inf  # Only a t likelihood has any.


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


class Regression:
    """A fitted likelihood, with the adjustments that its log ratios get.

    `robust` gives a sandwich covariance, and `wald_df` is finite if the user's fit refers its
    statistics to t. The `design` shows whether there is a factor of many levels.
    """

    def __init__(
        self,
        fit: Fit,
        *,
        adjust: bool = False,
        robust: Callable[[Fit], Floats] | None = None,
        wald_df: float = np.inf,
        design: Design | None = None,
    ) -> None:
        self._design = design
        self.fit, self.robust, self.wald_df = fit, robust, wald_df
        self.is_corrected = robust is not None  # Whether each contrast has its own `Correction`.
        likelihood, sample = self.likelihood, self.likelihood.small_sample
        # A quasi-likelihood whose scale the user has fixed needs no adjustment.
        has_quasi_scale = isinstance(likelihood, GLMLikelihood) and bool(likelihood.quasi_scale)
        self._has_scale = has_quasi_scale or sample.calibration in ("linear", "dispersion")
        self._uses_t = adjust and has_quasi_scale
        self.adjusted = adjust and self._has_scale
        self.df_adjustment = adjustment_of(likelihood) if adjust else 1.0

    @property
    def likelihood(self) -> Likelihood:
        """The likelihood, in the units that suit its maximum."""
        return self.fit.likelihood

    @per_optimum
    def _sandwich(self) -> tuple[Floats, bool]:
        """Return a root of the sandwich, and whether it had negative eigenvalues."""
        assert self.robust is not None
        covariance = self.robust(self.fit)
        if not np.isfinite(covariance).all():
            return covariance * np.nan, False
        values = np.linalg.eigvalsh(covariance)
        return covariance_root(covariance), values.min(initial=0) < -_NEGATIVE * values.max(
            initial=0
        )

    def robust_root(self) -> Floats | None:
        """Return a square root of the robust covariance of u on which log ratios rest, if any."""
        if self.robust is None:
            return None
        if np.isnan(root := self._sandwich()[0]).any():
            raise InputError(
                "The robust covariance is not finite: a row has a coefficient to itself. Leave "
                "out adjust=False, or drop that row."
            )
        return root

    @per_optimum
    def wald_root(self) -> Floats:
        """Return a root of the covariance of u from which Wald's standard errors come."""
        fit = self.fit
        if self.robust is not None:
            return self._sandwich()[0]
        if len(fit.inequalities):
            return fit.root
        return self.likelihood.wald_root(fit.optimum.u, fit.root)

    def without_variance(self) -> tuple[Status, str]:
        """Return the status of a contrast whose correction is NaN, and the cause."""
        return Status.NO_ROBUST_VARIANCE, (
            "The estimate is separated, or there are fewer clusters than contrasts. Leave out "
            "`cov_type`."
        )

    def no_weight(self) -> InputError:
        """Make the refusal of a hypothesis about such a contrast."""
        status, cause = self.without_variance()
        return InputError(f"This hypothesis has no weight ({LABELS[status]}). {cause}")

    def notes(self) -> list[str]:
        """Name the likelihood, where there is a choice."""
        if self.robust is not None:
            clipped = "The robust covariance had negative eigenvalues, which were set to 0."
            return [
                "This is the large-sample likelihood for a robust covariance, which overstates "
                "with few rows or clusters: Royall and Tsou (2003) for one parameter, and "
                "Chandler and Bate (2007) for several.",
                *([clipped] if self._sandwich()[1] else []),
            ]
        if self._uses_t:
            return [
                "This is the t likelihood, which allows for the scale's being estimated on "
                f"{self.likelihood.df.resid:,.10g} degrees of freedom."
            ]
        if self.adjusted:
            return [
                "This is the adjusted profile likelihood: log ratios are multiplied by "
                f"(n - p + 1) / n = {self.df_adjustment:.4g}."
            ]
        if self._has_scale:
            return ["This is the plain profile likelihood, which overstates in small samples."]
        return []

    def robust_factor(self, region: Region) -> float:
        """Return the robust over the model-based squared Wald distance to a region.

        For one combination this is the model variance over the robust variance (Royall and Tsou,
        2003), and for several it is the vertical scaling of Chandler and Bate (2007). It is NaN
        where there is no robust variance: under separation, or with too few clusters.
        """
        if (robust_root := self.robust_root()) is None or not len(region.values):
            return 1.0
        fit = self.fit
        normals, gaps = region.normals(fit.optimum.u), region.gaps(fit.optimum.u)
        if len(gaps) == 1:
            region, gaps = Region.subspace(normals, gaps), np.linalg.norm(normals, axis=1)
        if (
            np.linalg.norm(normals @ fit.weak, axis=1)
            > _SEPARATED_SHARE * np.linalg.norm(normals, axis=1)
        ).any():
            return np.nan
        model, robust = (
            squared_distance(Region(normals @ root, gaps, region.equal))
            for root in (fit.root, robust_root)
        )
        return 1.0 if model == 0 else robust / model if robust < _NO_VARIANCE * model else np.nan

    def correction(self, region: Region) -> Correction:
        """Return the correction of a region that is about one contrast or one term."""
        return Correction(self.robust_factor(region))

    def log_ratio(self, drop: Any, correction: Correction) -> Floats:
        """Convert drops to log ratios."""
        likelihood = self.likelihood
        if likelihood.scale is not None:
            deviance = likelihood.deviance(self.fit.optimum.value)
            drop = likelihood.scale.log_ratio(deviance, 2 * likelihood.unit * drop)
        return self._adjusted(np.where(drop == 0, 0.0, drop * correction.factor))

    def _adjusted(self, plain: Any) -> Floats:
        """Allow for a small sample in a plain log ratio."""
        scaled = plain * self.df_adjustment
        return t_log_ratio(2 * scaled, self.likelihood.df.resid) if self._uses_t else scaled

    def _unadjusted(self, log_ratio: Any) -> Any:
        """Undo `_adjusted`."""
        scaled = t_statistic(log_ratio, self.likelihood.df.resid) / 2 if self._uses_t else log_ratio
        return scaled / self.df_adjustment

    def joint_log_ratio(self, blocks: Sequence[Floats], falls: Falls) -> Floats:
        """Return the log ratio under several blocks of constraints, given by their normals."""
        drop, factor = falls(list(range(len(blocks))))
        return self.log_ratio(drop, Correction(factor))

    def drop_for(self, log_ratio: Any, correction: Correction) -> Floats:
        """Convert log ratios to drops."""
        likelihood, plain = self.likelihood, self._unadjusted(log_ratio) / correction.factor
        if likelihood.scale is None:
            return plain
        deviance = likelihood.deviance(self.fit.optimum.value)
        return likelihood.scale.extra_deviance(deviance, plain) / (2 * likelihood.unit)

    def confidence_level(self, alpha: float, correction: Correction) -> Floats:
        """Return the log ratio at which an interval has this error rate; exact where linear."""
        sample = self.likelihood.small_sample
        rule, nobs = sample.calibration, sample.n_informative
        if self.robust is None and (rule == "linear" or (self.adjusted and self._has_scale)):
            df_resid = nobs - sample.n_coefficients
            return self._adjusted(critical_log_ratio(rule, alpha, nobs, df_resid))
        return t_quantile(self.wald_df, alpha) ** 2 / 2

    def z_value(self, null: Restricted, df: int, outer: Restricted | None = None) -> float:
        """Calibrate the test of a null fit against an outer one, by default the maximum."""
        likelihood, at = self.likelihood, null.u
        base = self._unadjusted(outer.log_ratio) if outer else 0.0
        log_ratio = max(self._unadjusted(null.log_ratio) - base, 0.0)
        if self.robust is not None:
            return float(z_of_f(2 * log_ratio / df, df, self.wald_df))
        return likelihood_z(likelihood, log_ratio, df, at, self.free_directions(outer))

    def free_directions(self, outer: Restricted | None) -> Floats:
        """Return orthonormal columns along which an outer model, by default the whole, is free."""
        if outer is None or not len(outer.pinned):
            return np.eye(len(self.fit.optimum.u))
        return linalg.null_space(outer.pinned)

    def dense(self, weights: Iterable[tuple[Any, Any]]) -> Floats:
        """Return a linear combination's weight on every parameter."""
        dense = np.zeros(len(self.likelihood.names))
        for index, weight in weights:
            dense[index] = weight
        return dense

    def quantity(self, weights: Iterable[tuple[Any, Any]], constant: float = 0.0) -> Quantity:
        """Express a linear combination of parameters."""
        return linear_quantity(self.likelihood, self.dense(weights), constant)

    def bounds(self, parameters: Iterable[int]) -> tuple[Linear, ...]:
        """State the limits of the parameter space."""
        lower, upper = self.likelihood.lower, self.likelihood.upper
        limits = [(j, ">=", lower[j]) for j in parameters] + [
            (j, "<=", upper[j]) for j in parameters
        ]
        return tuple(compare(*limit) for limit in limits if np.isfinite(limit[2]))  # type: ignore[arg-type]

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
        constraints = list(dict.fromkeys(piece.constraints))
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
        def fitted(*chosen: int) -> tuple[float, float, Region, Optimum]:
            region = reduce(and_, (blocks[i] for i in chosen))
            optimum = self.fit.within(region, hints)
            return (
                max(centre.value - optimum.value, 0.0),
                self.robust_factor(region),
                region,
                optimum,
            )

        drop, factor, region, optimum = fitted(*range(len(blocks)))
        log_ratio = self.joint_log_ratio(
            [block.normals(centre.u) for block in blocks], lambda chosen: fitted(*chosen)[:2]
        )
        normals = region.normals(optimum.u)
        meets = region.equal | (
            region.gaps(optimum.u) < _ON_LIMIT * np.linalg.norm(normals, axis=1)
        )
        return Restricted(
            float(log_ratio),
            optimum.u,
            orthonormal_rows(normals[region.equal]),
            region.normals(centre.u)[meets],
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
            values[j] = self.estimate(self.quantity([(j, 1)]))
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
            jacobian[j] = self.quantity([(j, 1)]).gradient(self.fit.optimum.u)
        root = jacobian @ self.wald_root()
        covariance = root @ root.T
        irregular = ~np.isfinite(estimates) | self.at_bound()
        covariance[irregular, :] = covariance[:, irregular] = np.nan
        infinite = np.flatnonzero(np.isinf(estimates))
        covariance[infinite, infinite] = np.inf
        return covariance


def blocks_of(constraints: Sequence[Linear], term_of: Mapping[int, str]) -> list[list[int]]:
    """Group the positions of constraints into the blocks that have a `Correction` each.

    Equations about the same terms make one block, so that a factor's coding does not matter.
    """
    blocks: dict[Any, list[int]] = {}
    for i, c in enumerate(constraints):
        terms = frozenset(term_of.get(j, j) for j, _ in c.weights)
        blocks.setdefault(terms if c.relation == "=" else i, []).append(i)
    return list(blocks.values())
