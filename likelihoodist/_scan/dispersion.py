"""Maximising out a negative binomial dispersion for each feature of a block.

The search is in one dimension, along the profile of alpha: the coefficients are refitted at each
step, and the profile's curvature is that of alpha less what the coefficients explain. Steps are
taken in log(alpha + 1 / mean), in which the profile is nearly quadratic right down to alpha = 0.
The Poisson limit can be a second maximum, so it is always compared.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from likelihoodist._likelihoods.dispersion import log1p_over, log_rising
from likelihoodist._scan.batch import dot, product, total
from likelihoodist._scan.newton import TOLERANCE, Peaks, Problem, maximise
from likelihoodist._solvers.brackets import bracketed_step
from likelihoodist._types import Floats, Ints


def maximise_with_dispersion(problem: Problem, start: Floats | None = None) -> Peaks:
    """Maximise over the coefficients and alpha >= 0. Values leave out only log(y!)."""
    width = problem.width
    peaks = maximise(replace(problem, alpha=np.zeros(width)), start)
    peaks.inflation = np.ones(width)
    assert peaks.alpha is not None
    y, mean, weights = problem.y, np.exp(problem.predictor(peaks.u)), problem.weights
    excess = total((y - mean) ** 2 - y, weights)  # Twice the profile's slope at 0.
    squares = total(mean * mean, weights)
    shift, rises = total(mean, weights) / squares, excess > 0
    # Moments can put alpha near a minor maximum, so the search comes down from above.
    spread = total(((y - mean) ** 2 - y) / (mean + 1) ** 2, weights) / len(y)
    alpha = np.maximum(np.where(rises, excess / squares, shift), np.clip(spread, 0, 10))
    bracket, u = np.tile([[0.0], [np.inf]], width), peaks.u.copy()
    live: Ints = np.arange(width)
    for _ in range(60):
        inner = maximise(replace(problem, alpha=alpha), u)
        value, slope, bend, cross = _profile_terms(problem, inner, alpha)
        here = alpha + shift
        curvature = bend * here - slope
        step = np.where(curvature > 0, slope / curvature, 2 * np.sign(slope)).clip(-2, 2)
        proposal = here * np.exp(step) - shift
        middle = partial(_log_middle, shift)
        following, bracket = bracketed_step(alpha, proposal, slope > 0, bracket, middle)

        done = (bend > 0) & (slope * slope < 2 * TOLERANCE * bend)
        if (higher := done & (rises | (value > peaks.value[live]))).any():
            peaks.put(live[higher], higher, inner.u, value, inner.factor)
            peaks.alpha[live[higher]] = alpha[higher]
            peaks.inflation[live[higher]] = (1 + cross[-1:].sum(axis=0) ** 2 / bend)[higher]
        done |= ~rises & (bracket[0] == 0) & (proposal <= 0)
        peaks.value[live[failed := ~np.isfinite(value + slope + bend)]] = np.nan

        u = inner.u + inner.factor.backward(cross) * (following - alpha) * (np.abs(step) < 0.5)
        going = np.flatnonzero(~done & ~failed)
        if not len(going):
            return peaks
        problem, u = problem.take(going), u[:, going]
        live, alpha, rises = live[going], following[going], rises[going]
        bracket, shift = bracket[:, going], shift[going]
    peaks.value[live] = np.nan
    return peaks


def _log_middle(shift: Floats, low: Floats, high: Floats) -> Floats:
    return np.sqrt((low + shift) * (high + shift)) - shift


def _profile_terms(problem: Problem, inner: Peaks, alpha: Floats) -> tuple[Floats, ...]:
    """Return the profile's value, slope and minus its curvature, and L^-1 of the cross terms."""
    y, weights = problem.y, problem.weights
    mean = np.exp(problem.predictor(inner.u))
    rising, spread = log_rising(y, alpha), log1p_over(alpha, mean)
    pull = mean / (1 + alpha * mean)
    slope = total(rising[1] - spread[1] - y * pull, weights)
    bend = total(spread[2] - rising[2] - y * pull * pull, weights)
    rows = product((mean - y) * pull / (1 + alpha * mean), weights)
    cross = inner.factor.forward(problem.columns.project(rows))
    return inner.value + total(rising[0], weights), slope, bend - dot(cross, cross), cross
