"""Maximising out a negative binomial dispersion for each feature of a block.

The search is in one dimension, along the profile of alpha. The coefficients take a Newton step with
each of alpha's, and the profile's derivatives are alpha's less what the coefficients explain. Steps
are taken in log(alpha + 1 / mean), in which the profile is nearly quadratic right down to
alpha = 0. The Poisson limit can be a second maximum, so it is always compared.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from likelihoodist._likelihoods.families import NegativeBinomial
from likelihoodist._likelihoods.special_functions import log1p_over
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
        u = inner.u + inner.factor.backward(cross) * (following - alpha) * short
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
    inner = Optima(u + factor.backward(scaled), total(values) + gain + rising[0], factor)
    return inner, gain, slope + dot(cross, scaled), curvature - dot(cross, cross), cross
