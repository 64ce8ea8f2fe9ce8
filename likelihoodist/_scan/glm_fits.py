"""A block of fitted generalised linear models: estimates, tests and interval ends."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from likelihoodist._evidence.common.features import Status, settle_estimate
from likelihoodist._likelihoods.adjustment import Adjustment, FreeScale
from likelihoodist._likelihoods.families import Family
from likelihoodist._likelihoods.free_scales import GammaScale
from likelihoodist._scan.batched_algebra import (
    PENDING,
    WEAK_PIVOT,
    Batch,
    Cholesky,
    SandwichInputs,
    dot,
    pick,
    product,
    total,
)
from likelihoodist._scan.batched_newton import (
    MOST_ROOT_STEPS,
    ROUNDING,
    GLMBlock,
    Optima,
    maximise,
    maximise_with_dispersion,
)
from likelihoodist._scan.scanner import Ends, Estimated, Tested
from likelihoodist._solvers.root_finding import bracketed_step, halfway, move_ends_out
from likelihoodist._types import Bools, Floats, Ints

_SOUND_DEVIANCE = 1e-7  # As a share of the terms that it is the difference of: half its digits.
_SATURATED_SLOPE = 1e-9  # The slope of a row whose mean has all but reached the boundary.
_MISSED_MAXIMUM = 1e-8  # A gain far above the tolerance of either fit.
_TRUSTED_DISTANCE = 5  # In standard errors. Further out, the quadratic gives a poor start.
END_TOLERANCE = 1e-5  # In the root of twice the drop. One more Newton step then squares the error.


@dataclass(frozen=True)
class Rules:
    """How `evidence` treats the model."""

    family: Family
    adjustment: Adjustment  # That of the template, whose counts each feature replaces.
    expected_information: bool  # Whether standard errors use it, or the observed.
    constant: float = 0.0  # The target's.
    free_alpha: bool = False
    quasi_scale: str | None = None
    free_scale: bool = False  # Whether a Gamma scale is maximised out.

    def adjustment_for(self, nobs: Floats, df_resid: Floats, total_weight: Floats) -> Adjustment:
        """Return the adjustment of some features. The weights of a proportion count its trials."""
        n_trials = None if self.adjustment.n_trials is None else total_weight
        return replace(
            self.adjustment, nobs=nobs, n_coefficients=nobs - df_resid, n_trials=n_trials
        )


def _score_statistic(problem: GLMBlock, point: Floats) -> Floats:
    eta, family = problem.predictor(point), problem.family
    _, slope, curvature = family.terms(problem.y, eta)
    fisher = curvature if family.is_canonical else family.fisher(eta)
    gradient = problem.columns.project(product(slope, problem.weights))
    scaled = problem.factor(product(fisher, problem.weights)).forward(gradient)
    return dot(scaled, scaled)


class GLMMaxima:
    """The full fits of a batch. Where a number is NaN, the feature is left to `Single`."""

    def __init__(self, batch: Batch, problem: GLMBlock, rules: Rules) -> None:
        self.batch, self.problem, self.rules = batch, problem, rules
        self.everyone = np.arange(len(batch.status))
        self.nobs, self.df_resid = batch.nobs, batch.df_resid(problem.aliased)
        self._maximise: Any = maximise_with_dispersion if rules.free_alpha else maximise
        self._shared_null = None
        null = self._restricted_problem(-rules.constant, problem)
        start = None
        if null.width < len(self.everyone):
            self._shared_null = self._maximise(null)
            start = np.zeros((batch.columns.size, len(self.everyone)))
            start[: -batch.n_tested] = self._shared_null.u
        self.optima: Optima = self._maximise(problem, start)
        # Under separation, this is where the search stopped.
        self.finite_estimate = self.optima.u[-1] / batch.columns.length + rules.constant

    @cached_property
    def fitted(self) -> GLMBlock:
        """The problem, with any dispersions at their estimates."""
        return replace(self.problem, alpha=self.optima.alpha)

    @cached_property
    def deviance(self) -> Floats:
        """The deviance, or NaN if it is too near its rounding error to give a scale."""
        saturated = self.fitted.kernel.saturated(self.problem.y)
        deviance = 2 * (total(saturated, self.problem.weights) - self.optima.value)
        sound = deviance > _SOUND_DEVIANCE * total(np.abs(saturated) + 1, self.problem.weights)
        return np.where(sound & (self.df_resid > 0), deviance, np.nan)

    def residuals(self) -> Floats:
        """Return Pearson's residuals."""
        family, problem = self.fitted.kernel, self.problem
        mean = family.link.mean(problem.predictor(self.optima.u))[0]
        precision = product(1 / family.variance(mean), problem.weights)
        return np.nan_to_num((problem.y - mean) * np.sqrt(precision))

    @cached_property
    def dispersion(self) -> Floats:
        """What the inverse information is multiplied by, for standard errors."""
        if not (self.rules.free_scale or self.rules.quasi_scale):
            return np.ones(len(self.everyone))
        squares = self.deviance if self.rules.quasi_scale == "dev" else total(self.residuals() ** 2)
        return squares / self.df_resid + 0 * self.deviance

    @cached_property
    def _scale(self) -> GammaScale:
        batch = self.batch
        counts = np.ones((len(batch.y), 1)) if batch.repeats is None else batch.repeats
        constant = -total(np.log(batch.y), counts)
        if batch.precision is None:
            return GammaScale(self.nobs[:, None], np.ones(1), constant)
        return GammaScale(counts.T, batch.precision.T, constant)

    @cached_property
    def is_weak(self) -> Bools:
        """Marks the features that have almost no information along some direction."""
        pivots = np.einsum("jjb->jb", self.optima.factor.lower) ** 2
        return pivots.min(axis=0) < WEAK_PIVOT * np.maximum(pivots.max(axis=0), 1)

    @cached_property
    def status(self) -> Ints:
        """OK, SEPARATED or PENDING."""
        optima, batch = self.optima, self.batch
        status = np.where(np.isfinite(optima.value + self.dispersion), Status.OK, PENDING)
        weak = np.flatnonzero(self.is_weak)
        if len(weak) and not self.rules.free_scale:
            # The target is finite just if the rows that are not fitted perfectly determine it.
            problem, part = self.fitted.take(weak), batch.take(weak)
            slope = problem.terms(optima.u[:, weak], 1)[1]
            at_edge = np.isin(problem.y, self.rules.family.mean_range)
            kept = 1.0 - (at_edge & (np.abs(slope) < _SATURATED_SLOPE))
            separated, doubtful = replace(part, repeats=product(part.repeats, kept)).lacks_target()
            verdict = np.select([doubtful, separated], [PENDING, Status.SEPARATED], Status.OK)
            status[weak] = np.where(status[weak] == PENDING, PENDING, verdict)
        return status

    def _restricted_problem(self, shift: Any, problem: GLMBlock) -> GLMBlock:
        """Fix the target's coefficient, or set all its columns' to zero."""
        columns, kept = problem.columns, problem.columns.size - self.batch.n_tested
        offset = problem.offset
        if np.any(shift):
            offset = columns.last * (shift * columns.length) + (0 if offset is None else offset)
        return replace(
            problem, columns=columns.first(kept), aliased=problem.aliased[:kept], offset=offset
        )

    def restricted(self, value: Floats, some: Ints) -> tuple[Floats, GLMBlock, Floats]:
        """Fit some features with the target at a value: the drop, the full problem and point."""
        full = self.problem if len(some) == len(self.everyone) else self.problem.take(some)
        shift, count = value - self.rules.constant, self.batch.n_tested
        fixed = np.broadcast_to(shift * full.columns.length, (count, len(some)))
        optima = self._shared_null
        if optima is None or value.any():
            problem = self._restricted_problem(shift, full)
            start = self._warm_start(fixed, some, problem)
            if self.rules.free_alpha:
                earlier = np.array([self.optima.first_alpha, self.optima.alpha])[:, some]
                optima = maximise_with_dispersion(problem, start, earlier)
            else:
                optima = maximise(problem, start)
        point = np.vstack([np.broadcast_to(optima.u, (len(optima.u), len(some))), fixed])
        drop = self.optima.value[some] - optima.value
        # A restricted fit that beats the full one shows that the full one missed its maximum.
        missed = drop < -_MISSED_MAXIMUM - ROUNDING * np.abs(optima.value)
        drop = np.where(missed, np.nan, np.maximum(drop, 0))
        return drop, replace(full, alpha=optima.alpha), point

    def _warm_start(self, fixed: Floats, some: Ints, problem: GLMBlock) -> Floats:
        """Follow the quadratic approximation's ridge, where that is near enough to trust."""
        u, lower, count = self.optima.u[:, some], self.optima.factor.lower[..., some], len(fixed)
        scaled = np.zeros(u.shape)
        scaled[-count:] = np.einsum("ijb,ib->jb", lower[-count:, -count:], fixed - u[-count:])
        move = Cholesky(lower).backward(scaled)
        near = dot(scaled, scaled) < _TRUSTED_DISTANCE**2 * self.dispersion[some]
        bounded = np.isfinite(problem.family.predictor_range).any()
        near &= (self.status[some] == Status.OK) & (bounded | (dot(move, move) < len(problem.y)))
        start = (u + move)[:-count]
        return start if near.all() else np.where(near, start, problem.start())

    def drop(self, value: Floats) -> Floats:
        """Return half the rise in each feature's deviance, with the target at a value."""
        return self.restricted(value, self.everyone)[0]

    @cached_property
    def adjustment(self) -> Adjustment:
        """What converts the drops, under the model's own variance."""
        weight = self.nobs if self.batch.weights is None else total(self.batch.weights)
        adjustment = self.rules.adjustment_for(self.nobs, self.df_resid, weight)
        if self.rules.free_scale:
            return replace(adjustment, free_scale=FreeScale(self._scale, self.deviance))
        return adjustment.times(1 / self.dispersion)

    @property
    def scale(self) -> Floats:
        """The scale at the maximum."""
        return self._scale.best(self.deviance) if self.rules.free_scale else self.dispersion

    def sandwich_inputs(self) -> SandwichInputs:
        """Return what a robust covariance needs of the fits."""
        problem, u = self.fitted, self.optima.u
        _, slope, fisher = problem.terms(u)
        expected = observed = problem.factor(fisher)
        if not self.rules.family.is_canonical:
            fisher = product(problem.kernel.fisher(problem.predictor(u)), problem.weights)
            expected = problem.factor(fisher)
        factors = self.batch.rank()[0], expected, observed
        return SandwichInputs(u, self.scale, self.nobs - self.df_resid, slope, fisher, *factors)

    def against(self, value: Floats, adjustment: Adjustment) -> Tested:
        """Test each feature at a value."""
        drop, problem, point = self.restricted(value, self.everyone)
        rao = _score_statistic(problem, point) if adjustment.needs_score_statistic else np.inf
        return Tested.of(self.status, adjustment, drop, self.batch.n_tested, rao)

    @cached_property
    def se(self) -> Floats:
        """Wald's standard error of the last coefficient."""
        factor, problem = self.optima.factor, self.fitted
        if self.rules.expected_information and not self.rules.family.is_canonical:
            fisher = problem.kernel.fisher(problem.predictor(self.optima.u))
            factor = problem.factor(product(fisher, problem.weights))
        variance = self.dispersion * self.optima.inflation
        return np.sqrt(variance) / (factor.lower[-1, -1] * problem.columns.length)

    def summary(self, at_zero: Tested, fall: Floats) -> Estimated:
        """Summarise each feature, given its test at 0 and the `fall` of its likelihood there."""
        found = Estimated(llf=self._llf()).with_test(at_zero)
        found.df, found.nobs, found.df_resid = (
            np.array(self.batch.n_tested),
            self.nobs,
            self.df_resid,
        )
        if self.batch.n_tested == 1:
            separated = self.status == Status.SEPARATED
            infinite = settle_estimate(self.finite_estimate, 0, fall)
            found.estimate = np.where(separated, infinite, self.finite_estimate)
            found.se = np.where(separated, np.abs(infinite), self.se)
        return found

    def _llf(self) -> Floats:
        batch = self.batch
        if self.rules.free_scale:
            return self._scale.loglike(self.deviance)
        if self.rules.adjustment.is_quasi:
            return self.optima.value * np.nan
        if self.rules.free_alpha:
            return self.optima.value - total(special.gammaln(batch.y + 1), batch.weights)
        rows = self.fitted.kernel.left_out(batch.y, batch.trials)
        return self.optima.value + total(rows, product(batch.repeats, batch.precision))

    def ends(self, drop: Floats, estimate: Floats) -> Ends:
        """Return where each profile has a drop."""
        lower, upper = (self._end(side, np.sqrt(2 * drop), estimate) for side in (-1, 1))
        return Ends(self.status, lower=lower, upper=upper)

    def widened(self, ends: Ends, adjustment: Adjustment, z: float) -> Ends:
        """Move ends outwards where Rao's statistic is the smaller, until they have this z."""

        def z_at(some: Ints, value: Floats) -> Floats:
            drop, problem, point = self.restricted(value, some)
            return adjustment.take(some).z(drop, 1, _score_statistic(problem, point))

        for side, end in ((-1, ends.lower), (1, ends.upper)):
            reach = np.minimum(np.abs(end - self.finite_estimate), self._longest_step)
            end[:] = move_ends_out(z_at, end, side * reach, z)
        return ends

    @property
    def _longest_step(self) -> Floats:
        """How far an end is first looked for. Near separation, Wald's interval is absurdly wide."""
        return 10 * np.sqrt(self.nobs) / self.problem.columns.length

    def _end(self, side: int, goal: Floats, estimate: Floats) -> Floats:
        """Run Newton's method on the root of twice the drop, kept within a bracket."""
        ends = np.where((side * estimate < np.inf) | np.isnan(goal), np.nan, side * np.inf)
        live = np.flatnonzero(np.isnan(ends) & (self.status != PENDING) & ~np.isnan(goal))
        length = pick(self.problem.columns.length, live)
        # Positions are distances from the estimate, or from the point that stands in for it.
        centre, finite = self.finite_estimate[live], np.isfinite(estimate[live])
        guess = goal[live] / (self.optima.factor.lower[-1, -1, live] * length)
        if not self.rules.free_scale:
            guess = np.fmin(guess, self._longest_step[live])
        x = np.where(finite, guess, np.abs(centre))
        bracket = np.tile([[0.0], [np.inf]], len(live))
        for _ in range(MOST_ROOT_STEPS):
            if not len(live):
                break
            drop, problem, point = self.restricted(centre + side * x, live)
            columns, root = problem.columns, np.sqrt(2 * drop)
            slope = -side * dot(problem.terms(point, 1)[1], columns.last) * columns.length
            proposal = np.minimum(x + (goal[live] - root) * root / slope, 3 * x)
            done = np.abs(root - goal[live]) < END_TOLERANCE * goal[live]
            ends[live[done]] = (centre + side * proposal)[done]
            x, bracket = bracketed_step(x, proposal, root < goal[live], bracket, halfway)
            live, centre, x, bracket = (a[..., ~done] for a in (live, centre, x, bracket))
        return ends
