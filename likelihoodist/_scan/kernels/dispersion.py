"""Maximising out a negative binomial dispersion for each feature of a block.

The search is in one dimension, along the profile of alpha: the coefficients are refitted at each
step, and the profile's curvature is that of alpha less what the coefficients explain. Steps are
taken in log(alpha + 1 / mean), in which the profile is nearly quadratic right down to alpha = 0.
The Poisson limit can be a second maximum, so it is always compared.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from likelihoodist._likelihoods.dispersion import log1p_over
from likelihoodist._scan.kernels.batch import dot, pick, product, total
from likelihoodist._scan.kernels.newton import TOLERANCE, GLMBlock, Optima, maximise
from likelihoodist._scan.kernels.tally import Tally
from likelihoodist._solvers.brackets import bracketed_step
from likelihoodist._types import Bools, Floats, Ints

MOST_ROOT_STEPS = 60  # Even bisection alone would have used up a double's digits by then.
_MOST_FIRST_ALPHA = 10  # Real dispersions are seldom larger, and the search can still climb.
# Steps in log(alpha + 1 / mean): the longest, and that over which coefficients are extrapolated.
_LONGEST_STEP, _SHORT_STEP = 2, 0.5
_SAME_START = 0.1  # Two first values of alpha are alike if they differ by a smaller share.
_ROUGH = 1e-2  # The gain at which a rough fit takes its last step.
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
    for count in range(MOST_ROOT_STEPS):
        # The first alpha is a guess, so its fit is rough, and neither brackets nor ends a search.
        inner = maximise(replace(problem, alpha=alpha), u, TOLERANCE if count else _ROUGH)
        value, slope, curvature, cross = _profile_terms(problem, tally, inner, alpha)
        here = alpha + shift
        log_curvature = curvature * here - slope
        step = np.where(log_curvature > 0, slope / log_curvature, _LONGEST_STEP * np.sign(slope))
        proposal = here * np.exp(step.clip(-_LONGEST_STEP, _LONGEST_STEP)) - shift
        middle = partial(_log_middle, shift)
        following, narrower = bracketed_step(alpha, proposal, slope > 0, bracket, middle)
        bracket = narrower if count else bracket

        done = (count > 0) & (curvature > 0) & (slope * slope < 2 * TOLERANCE * curvature)
        if (higher := done & (rises | (value > optima.value[live]))).any():
            optima.put(live[higher], higher, inner.u, value, inner.factor)
            optima.alpha[live[higher]] = alpha[higher]
            optima.inflation[live[higher]] = (1 + cross[-1:].sum(axis=0) ** 2 / curvature)[higher]
        done |= ~rises & (bracket[0] == 0) & (proposal <= 0)
        optima.value[live[failed := ~np.isfinite(value + slope + curvature)]] = np.nan

        short = np.abs(step) < _SHORT_STEP
        u = inner.u + inner.factor.backward(cross) * (following - alpha) * short
        going = np.flatnonzero(~done & ~failed)
        if not len(going):
            return optima
        if len(going) < len(live):
            problem, tally, u = problem.take(going), tally.take(going), u[:, going]
        live, alpha, rises = live[going], following[going], rises[going]
        bracket, shift = bracket[:, going], shift[going]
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
    problem: GLMBlock, tally: Tally, inner: Optima, alpha: Floats
) -> tuple[Floats, ...]:
    """Return the profile's value, slope and minus its curvature, and L^-1 of the cross terms."""
    y, weights = problem.y, problem.weights
    mean = np.exp(problem.predictor(inner.u))
    excess = alpha * mean
    shrink = 1 / (1 + excess)
    pull = mean * shrink
    weighted = product(pull, weights)
    # The derivatives of log1p(alpha * mean) / alpha, from sums over the rows.
    pulls, squares = total(weighted), dot(weighted, pull)
    first = (pulls - total(np.log1p(excess), weights) / alpha) / alpha
    second = -(squares + 2 * first) / alpha
    if len(near := np.flatnonzero(alpha * alpha * squares < _NEAR_POISSON * pulls)):
        rows = log1p_over(alpha[near], mean[:, near])
        first[near], second[near] = (total(each, pick(weights, near)) for each in rows[1:])

    rising = tally.log_rising(alpha)
    slope = rising[1] - first - dot(weighted, y)
    curvature = second - rising[2] - dot(weighted * pull, y)
    cross = inner.factor.forward(problem.columns.project((mean - y) * weighted * shrink))
    return inner.value + rising[0], slope, curvature - dot(cross, cross), cross
