"""Newton's method for a block of concave generalised linear models, and for their dispersions.

Each feature has its own step length, and leaves the block once it has converged. Under separation
the maximum is at infinity, and the point at which the gain is negligible stands in for it.

A negative binomial dispersion alpha is sought along its profile. The coefficients take a step with
each of alpha's, and the profile's derivatives are alpha's less what the coefficients explain. Steps
are taken in log(alpha + 1 / mean), in which the profile is nearly quadratic right down to
alpha = 0. The Poisson limit can be a second maximum, so it is always compared.

The log-gamma functions of a negative binomial likelihood hold no mean, and vanish at counts of 0
and 1. So they are needed only at a feature's other distinct counts, which in sparse data are few.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from likelihoodist._likelihoods.families import Family, NegativeBinomial, PowerVariance, RowTerms
from likelihoodist._likelihoods.special_functions import log1p_over, log_rising
from likelihoodist._scan.batched_algebra import Cholesky, Columns, dot, pick, product, total
from likelihoodist._solvers.root_finding import bracketed_step
from likelihoodist._types import Bools, Floats, Ints

TOLERANCE = 1e-12  # The gain in log-likelihood at which a feature has converged.
ROUNDING = 1e-14  # The relative error of a log-likelihood, within which a step is no worse.
_MOST_STEPS = 100  # A feature that is unsettled by then is left to `Single`.
# On a tail like -exp(-x), Newton's step is 1, and so gains 1 / e of what the last did. A small
# gain that has shrunk by about that ratio is taken to be on such a tail.
_TAIL_RATIO, _TAIL_SLACK, _TAIL_GAIN = 0.37, 0.08, 1e-3
_BACKTRACK = 0.4  # The most that is kept of a step that failed.


@dataclass(frozen=True)
class GLMBlock:
    """Likelihoods to maximise. `alpha` gives each feature a negative binomial dispersion."""

    family: Family
    y: Floats
    columns: Columns
    aliased: Bools  # Coordinates that stay at 0.
    weights: Floats | None = None
    offset: Floats | None = None
    alpha: Floats | None = None

    @property
    def width(self) -> int:
        """The number of distinct likelihoods."""
        arrays = (
            self.y,
            self.aliased,
            self.weights,
            self.offset,
            self.alpha,
            *self.columns.varying,
        )
        return max(array.shape[-1] for array in arrays if array is not None)

    @property
    def kernel(self) -> Family:
        """The family, with each feature's dispersion."""
        if self.alpha is None:
            return self.family
        if not self.alpha.any():
            return PowerVariance(self.family.link, 1)
        # The kernel divides by alpha. This floor gives the Poisson limit to the last digit.
        return NegativeBinomial(self.family.link, np.maximum(self.alpha, 1e-100))

    def take(self, features: Any) -> "GLMBlock":
        """Keep some features."""
        names = ("y", "aliased", "weights", "offset", "alpha")
        arrays = {name: pick(getattr(self, name), features) for name in names}
        return replace(self, columns=self.columns.take(features), **arrays)

    def predictor(self, u: Floats) -> Floats:
        """Return each row's linear predictor."""
        eta = self.columns.predict(u)
        if self.offset is not None:
            eta += self.offset
        return eta

    def terms(self, u: Floats, order: int = 2) -> RowTerms:
        """Return each row's weighted log-likelihood and derivatives."""
        parts = self.kernel.terms(self.y, self.predictor(u), order)
        value, slope, curvature = (product(part, self.weights) for part in parts)
        return value, slope, curvature

    def factor(self, curvature: Floats) -> Cholesky:
        """Factor the information that these row weights give."""
        gram = self.columns.gram(curvature)
        diagonal = np.einsum("jjb->jb", gram)
        top = diagonal.max(axis=0, initial=1e-200)
        diagonal += self.aliased * top
        return Cholesky.of(gram, 1e-15 * top)  # A smaller pivot is only rounding error.

    def start(self) -> Floats:
        """Return the usual first step of reweighted least squares."""
        family, y = self.kernel, self.y
        if np.isfinite(family.predictor_range).any():  # Only a flat start is sure to be possible.
            mass = np.ones((len(y), 1)) if self.weights is None else self.weights
            mean = np.broadcast_to(total(y, mass) / total(mass), (len(y), self.width))
        elif family.mean_range[1] == 1:
            mean = 0.1 + 0.8 * y  # Here and below, the means are moved off the boundary.
        else:
            # Counts that are mostly 0 say less of their own means than their average does.
            average = total(y) / len(y)
            is_sparse = (average > 0) & (average < 1)
            mean = np.where(is_sparse, 0.9 * average + 0.1 * y, np.where(y > 0, y, 0.3))
        eta = family.link.predictor(mean)
        weights = product(family.fisher(eta), self.weights)
        working = weights * (eta if self.offset is None else eta - self.offset)
        u = self.factor(weights).solve(self.columns.project(working))
        return np.broadcast_to(u, (len(u), self.width))


@dataclass
class Optima:
    """Each feature's maximum. The value is NaN where the search did not settle."""

    u: Floats
    value: Floats
    factor: Cholesky  # Of the observed information.
    alpha: Floats | None = None
    first_alpha: Floats | None = None  # Where the search for a free dispersion began.
    inflation: Any = 1.0  # What a free dispersion multiplies the last coordinate's variance by.

    @classmethod
    def unsettled(cls, size: int, width: int) -> "Optima":
        """Make room for the maxima of some features."""
        nothing = Cholesky(np.full((size, size, width), np.nan))
        return cls(np.zeros((size, width)), np.full(width, np.nan), nothing)

    def put(self, places: Any, chosen: Any, u: Floats, value: Floats, factor: Cholesky) -> None:
        """Record the chosen ones among some maxima."""
        self.u[:, places], self.value[places] = u[:, chosen], value[chosen]
        self.factor.lower[..., places] = factor.lower[..., chosen]


def _if_safe(step: Floats, problem: GLMBlock) -> Floats:
    """Return a step that will not be checked, or 0 if it moves a typical row by more than 1.

    Along a direction without information a step can be vast, and land on an impossible mean.
    """
    return np.where(dot(step, step) <= len(problem.y), step, 0)


def maximise(
    problem: GLMBlock, start: Floats | None = None, tolerance: float = TOLERANCE
) -> Optima:
    """Maximise each likelihood."""
    u = problem.start() if start is None else start
    optima, live = Optima.unsettled(*u.shape), np.arange(u.shape[1])
    optima.alpha = problem.alpha
    step, best, last_gain = np.zeros(u.shape), np.full(len(live), -np.inf), np.zeros(len(live))
    for _ in range(_MOST_STEPS):
        values, slope, curvature = problem.terms(trial := u + step)
        value, factor = total(values), problem.factor(curvature)
        scaled = factor.forward(problem.columns.project(slope))
        gain, newton = dot(scaled, scaled) / 2, factor.backward(scaled)
        better = (value >= best - ROUNDING * (1 + np.abs(value))) & np.isfinite(value + gain)
        if (done := better & (gain < tolerance)).any():
            optima.put(live[done], done, trial + _if_safe(newton, problem), value + gain, factor)
        # Towards infinity each step gains 1 / e of the last, so many can be taken at once.
        diverging = (gain < _TAIL_GAIN) & (np.abs(gain / last_gain - _TAIL_RATIO) < _TAIL_SLACK)
        newton *= np.where(diverging, np.log(gain / tolerance) + 1, 1)
        if better.all():
            u, step, best, last_gain = trial, newton, value, gain
        else:
            # A step from a flat region can be vast, and is cut straight to an ordinary size.
            reach = np.sqrt((dot(u, u) + len(values)) / dot(step, step))
            u = np.where(better, trial, u)
            step = np.where(better, newton, step * np.fmin(reach, _BACKTRACK))
            best, last_gain = np.where(better, value, best), np.where(better, gain, 0)
        going = np.flatnonzero(~done & np.isfinite(best))
        if not len(going):
            break
        if len(going) < len(live):
            problem, u, step = problem.take(going), u[:, going], step[:, going]
            live, best, last_gain = live[going], best[going], last_gain[going]
    return optima


@dataclass(frozen=True)
class Tally:
    """The distinct `counts` of a block, and the `weights` of each in each feature."""

    counts: Floats
    weights: sparse.csr_array  # Features by counts.

    @classmethod
    def of(cls, y: Floats, weights: Floats | None, width: int) -> "Tally":
        """Tally a block of `width` features."""
        y = np.broadcast_to(y, (len(y), width))
        places = np.divmod(np.flatnonzero((y != 0) & (y != 1)), width)
        counts, which = np.unique(y[places], return_inverse=True)
        each = np.ones(len(which)) if weights is None else np.broadcast_to(weights, y.shape)[places]
        return cls(counts, sparse.csr_array((each, (places[1], which)), (width, len(counts))))

    def take(self, features: Ints) -> "Tally":
        """Keep some features."""
        return Tally(self.counts, self.weights[features])

    def log_rising(self, alpha: Floats) -> list[Floats]:
        """Sum `log_rising` and its two derivatives over each feature's rows, at its own alpha."""
        table = self.weights
        feature = np.repeat(np.arange(len(alpha)), np.diff(table.indptr))
        terms = log_rising(self.counts[table.indices], alpha, feature)
        return [np.bincount(feature, table.data * each, len(alpha)) for each in terms]


MOST_ROOT_STEPS = 60  # Even bisection alone would have used up a double's digits by then.
_MOST_FIRST_ALPHA = 10  # Real dispersions are seldom larger, and the search can still climb.
# Steps in log(alpha + 1 / mean): the longest, and that over which coefficients are extrapolated.
_LONGEST_STEP, _SHORT_STEP = 2, 0.5
_SAME_START = 0.1  # Two first values of alpha are alike if they differ by a smaller share.
_ROUGH = 1e-2  # The gain at which a rough fit takes its last step.
_SURE = 0.01  # A slope's sign is trusted if its error is at most this share of it.
_NEAR_POISSON = 1e-6  # Below this alpha^2 * mean, sums of logs leave a curvature under ten digits.


def maximise_with_dispersion(
    problem: GLMBlock, start: Floats | None = None, earlier: Floats | None = None
) -> Optima:
    """Maximise over the coefficients and alpha >= 0. Values leave out only log(y!).

    `earlier` has the first and the last alpha of a search on the same counts, in two rows.
    """
    width = problem.width
    optima = maximise(replace(problem, alpha=np.zeros(width)), start)
    optima.inflation = np.ones(width)
    assert optima.alpha is not None
    alpha, shift, rises = _start(problem, np.exp(problem.predictor(optima.u)))
    optima.first_alpha = alpha
    if earlier is not None:  # A search that starts where that one did will end near its end.
        first, last = earlier
        is_same = rises & (last > 0) & (np.abs(alpha - first) < _SAME_START * first)
        alpha = np.where(is_same, last * alpha / first, alpha)
    bracket, u = np.tile([[0.0], [np.inf]], width), optima.u.copy()
    live: Ints = np.arange(width)
    tally = Tally.of(problem.y, problem.weights, width)
    is_far = np.ones(width, dtype=bool)  # The coefficients that one step would not settle.
    for _ in range(MOST_ROOT_STEPS):
        problem = replace(problem, alpha=alpha)
        if len(far := np.flatnonzero(is_far)):
            rough = maximise(problem if is_far.all() else problem.take(far), u[:, far], _ROUGH)
            u[:, far] = np.where(np.isnan(rough.value), np.nan, rough.u)
        inner, gain, slope, curvature, cross = _profile_terms(problem, tally, u)
        here = alpha + shift
        log_curvature = curvature * here - slope
        step = np.where(log_curvature > 0, slope / log_curvature, _LONGEST_STEP * np.sign(slope))
        proposal = here * np.exp(step.clip(-_LONGEST_STEP, _LONGEST_STEP)) - shift
        middle = partial(_log_middle, shift)
        following, narrower = bracketed_step(alpha, proposal, slope > 0, bracket, middle)
        # In standard errors, the slope is wrong by about what the coefficients had left to gain.
        is_sure = (gain < TOLERANCE) | (gain < _SURE * np.abs(slope) / np.sqrt(np.abs(curvature)))
        bracket = np.where(is_sure, narrower, bracket)

        done = (gain < TOLERANCE) & (curvature > 0) & (slope * slope < 2 * TOLERANCE * curvature)
        if (higher := done & (rises | (inner.value > optima.value[live]))).any():
            optima.put(live[higher], higher, inner.u, inner.value, inner.factor)
            optima.alpha[live[higher]] = alpha[higher]
            optima.inflation[live[higher]] = (1 + cross[-1:].sum(axis=0) ** 2 / curvature)[higher]
        done |= ~rises & is_sure & (bracket[0] == 0) & (proposal <= 0)
        optima.value[live[failed := ~np.isfinite(inner.value + slope + curvature)]] = np.nan

        short = np.abs(step) < _SHORT_STEP
        u = inner.u + _if_safe(inner.factor.backward(cross) * (following - alpha) * short, problem)
        going = np.flatnonzero(~done & ~failed)
        if not len(going):
            return optima
        if len(going) < len(live):
            problem, tally, u = problem.take(going), tally.take(going), u[:, going]
        live, alpha, rises = live[going], following[going], rises[going]
        bracket, shift, is_far = bracket[:, going], shift[going], (~short | (gain > _ROUGH))[going]
    optima.value[live] = np.nan
    return optima


def _start(problem: GLMBlock, mean: Floats) -> tuple[Floats, Floats, Bools]:
    """From Poisson fits, return a first alpha, 1 / mean, and whether the profile rises at 0."""
    y, weights = problem.y, problem.weights
    excess = total((y - mean) ** 2 - y, weights)  # Twice the profile's slope at 0.
    squares = total(mean * mean, weights)
    shift, rises = total(mean, weights) / squares, excess > 0
    # Moments can put alpha near a minor maximum, so the search comes down from above.
    spread = total(((y - mean) ** 2 - y) / (mean + 1) ** 2, weights) / len(y)
    moments = np.where(rises, excess / squares, shift)
    return np.maximum(moments, np.clip(spread, 0, _MOST_FIRST_ALPHA)), shift, rises


def _log_middle(shift: Floats, low: Floats, high: Floats) -> Floats:
    return np.sqrt((low + shift) * (high + shift)) - shift


def _profile_terms(
    problem: GLMBlock, tally: Tally, u: Floats
) -> tuple[Optima, Floats, Floats, Floats, Floats]:
    """Take one Newton step from coefficients that are near their best.

    Return where it ends and its gain, the profile's slope and minus its curvature, and L^-1 of the
    cross terms.
    """
    y, weights, alpha = problem.y, problem.weights, problem.alpha
    assert alpha is not None
    family = NegativeBinomial(problem.family.link, alpha)
    terms, (mean, logs, shrink) = family.of_log_link(y, problem.predictor(u))
    values, slopes, curvatures = (product(part, weights) for part in terms)
    factor = problem.factor(curvatures)
    scaled = factor.forward(problem.columns.project(slopes))
    gain = dot(scaled, scaled) / 2

    pull = mean * shrink
    weighted = product(pull, weights)
    # The derivatives of log1p(alpha * mean) / alpha, from sums over the rows.
    pulls, squares = total(weighted), dot(weighted, pull)
    first = (pulls - total(logs, weights) / alpha) / alpha
    second = -(squares + 2 * first) / alpha
    if len(near := np.flatnonzero(alpha * alpha * squares < _NEAR_POISSON * pulls)):
        rows = log1p_over(alpha[near], mean[:, near])
        first[near], second[near] = (total(each, pick(weights, near)) for each in rows[1:])

    rising = tally.log_rising(alpha)
    slope = rising[1] - first - dot(weighted, y)
    curvature = second - rising[2] - dot(weighted * pull, y)
    cross = -factor.forward(problem.columns.project(slopes * pull))
    step = factor.backward(scaled)
    step = np.where(gain < TOLERANCE, _if_safe(step, problem), step)
    inner = Optima(u + step, total(values) + gain + rising[0], factor)
    return inner, gain, slope + dot(cross, scaled), curvature - dot(cross, cross), cross
