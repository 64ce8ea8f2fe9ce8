"""The likelihood of the number of features that are not null.

The model says that exactly k of the N features, any k alike, have scores |N(d, 1)|, with d drawn
from a distribution P on [min_effect, inf), and that the others have scores |N(0, 1)|:

    B_j(P) = E_P[cosh(d z_j) exp(-d^2 / 2)]
    g_k    = sup over P of e_k(B_1, ..., B_N) / C(N, k)

with e_k the elementary symmetric polynomial. `count_bernoulli` evaluates e_k and `count_mixture`
maximises it. Three things keep the work nearly independent of N and of the scores' range.

Bins. The scores in a narrow bin are replaced by two points with the same mean and variance.

Knots. Only some k are solved, and `count_curve` interpolates between them and adds more.

Bands. Groups of scores that lie far apart share nothing but the mass of P, which they split in
proportion to their counts. So log e_k + k log k is additive over such groups, and its step at k
depends only on the scores near the k-th largest. Large scores are therefore solved a band at a
time, each with a margin of its neighbours. For enormous ones the step is z^2 / 2 to a fraction
of a percent, and the small remainder has a closed-form approximation.
"""

import math
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln, xlogy

from likelihoodist._fusion.count_bernoulli import Floats
from likelihoodist._fusion.count_curve import extra_knots, interpolated_steps
from likelihoodist._fusion.count_mixture import WIDEST_SPACING, EffectMixture, effect_grid

# Up to this many features, every k is solved from the scores themselves.
_FEW_FEATURES = 50
_BIN_WIDTH = 0.2

_BAND_WIDTH = 12.0
# A score's pull on P falls as exp(-distance^2 / 2): at 6, ten million scores weigh less than one.
_MARGIN_ABOVE = 6.0
# The odds of displacing a score z fall as exp(-z * distance), and z is at least a band's width.
_MARGIN_BELOW = 2.0


def log_count_likelihood(scores: NDArray[np.float64], min_effect: float) -> NDArray[np.float64]:
    """Return log(g_k / max g), the support for exactly k non-null features, for k = 0 to N.

    Each value is right to 0.05 + 0.5% of its size for N <= 50, and to 0.2 + 1% above that.

    Parameters
    ----------
    scores : ndarray
        One or more finite scores z >= 0, in decreasing order.
    min_effect : float
        The smallest effect that counts as non-null, in standard errors.

    Returns
    -------
    ndarray
        N + 1 values, of which the largest is 0.

    Examples
    --------
    >>> log_count_likelihood(np.array([5.0, 4.0, 0.5]), min_effect=1.5).round(1)
    array([-17.8,  -7.1,   0. ,  -1.7])
    """
    size = scores.size
    # Sharing P moves a step by at most log N + 1, which is 0.4% of z^2 / 2 at this score.
    enormous = min_effect + math.sqrt(500 * (math.log(size) + 1))
    floors = np.arange(_BAND_WIDTH + min_effect / 2, enormous + _BAND_WIDTH, _BAND_WIDTH)[::-1]
    ranks = [*_count_above(scores, floors).tolist(), size]

    steps = np.empty(size)
    if ranks[0]:
        steps[: ranks[0]] = _enormous_steps(scores[: ranks[0]], size)
    for first, end in pairwise(ranks):
        if end > first:
            steps[first:end] = _band_steps(scores, first, end, min_effect)

    # The maximum is in the lowest band. Summing outwards from there keeps the huge early steps
    # from swamping the digits that matter.
    anchor = ranks[-2]
    log_g = np.zeros(size + 1)
    log_g[:anchor] = -np.cumsum(steps[:anchor][::-1])[::-1]
    np.cumsum(steps[anchor:], out=log_g[anchor + 1 :])
    log_g -= log_g.max()
    return log_g


def _count_above(scores: Floats, levels: Floats) -> NDArray[np.intp]:
    return scores.size - scores[::-1].searchsorted(levels, side="right")


def _log_arrangements(k: Floats, size: int) -> Floats:
    """Return log(k^k C(N, k)), which added to log g_k gives what is additive over bands."""
    return xlogy(k, k) + gammaln(size + 1) - gammaln(k + 1) - gammaln(size - k + 1)


def _enormous_steps(scores: Floats, size: int) -> Floats:
    """Approximate the first steps of log g, as if each score were tied with those just above."""
    k = np.arange(scores.size + 1.0)
    tied = k[1:] - _count_above(scores, scores + math.sqrt(math.log(size) + 1))
    sharing = xlogy(tied, tied) - xlogy(tied - 1, tied - 1)
    return 0.5 * scores**2 - math.log(2) + sharing - np.diff(_log_arrangements(k, size))


def _band_steps(scores: Floats, first: int, end: int, min_effect: float) -> Floats:
    """Return the steps of log g at k = first + 1 to end, from the scores near those ranks."""
    size = scores.size
    reach = [max(scores[first], min_effect) + _MARGIN_ABOVE, scores[end - 1] - _MARGIN_BELOW]
    above, stop = _count_above(scores, np.array(reach)).tolist()
    nearby = scores[above:stop]
    if size <= _FEW_FEATURES:
        effects = effect_grid(nearby, min_effect, near=0.02, far=0.02)
        mixture = EffectMixture(nearby, np.ones(nearby.size), effects, min(5e-4 * size, 0.01))
        knots = np.arange(first, end + 1.0)
    else:
        # The correction for leaving the grid errs by a multiple of N * spacing^3.
        near = min(size ** (-1 / 3), WIDEST_SPACING)
        effects = effect_grid(nearby, min_effect, near=near, far=WIDEST_SPACING)
        # Odds change as exp(effect * z), so near the best count a high floor needs narrow bins.
        width = min(_BIN_WIDTH, 0.6 / min_effect) if end == size else _BIN_WIDTH
        points, counts = _bin_scores(nearby, width)
        mixture = EffectMixture(points, counts, effects, tolerance=0.02)
        knots = _starting_knots(scores, first, end, min_effect)

    def solve(k: Floats, start: Floats | None = None) -> tuple[Floats, Floats]:
        inside = k - above
        log_e, weights = mixture.maximise(np.maximum(inside, 1), start)
        additive = np.where(inside > 0, log_e, 0.0) + xlogy(inside, inside)
        return additive - _log_arrangements(k, size), weights

    ragged_steps = _ragged_steps(scores[first:end])
    ragged = np.concatenate([[0.0], np.cumsum(ragged_steps)])
    log_g, weights = solve(knots)
    while True:
        smooth = log_g - ragged[np.minimum(knots - first, ragged_steps.size).astype(np.intp)]
        added = extra_knots(knots, smooth, _allowed_error(knots, log_g))
        if not added.size:
            break
        right = knots.searchsorted(added)
        share = ((added - knots[right - 1]) / (knots[right] - knots[right - 1]))[:, None]
        start = (1 - share) * weights[right - 1] + share * weights[right]
        added_log_g, added_weights = solve(added, start)
        knots, log_g = np.insert(knots, right, added), np.insert(log_g, right, added_log_g)
        weights = np.insert(weights, right, added_weights, axis=0)

    steps = interpolated_steps(knots, smooth)
    steps[: ragged_steps.size] += ragged_steps
    return steps


def _ragged_steps(scores: Floats) -> Floats:
    """Return the part of the leading steps that is too ragged to interpolate.

    Where gains z^2 / 2 lie more than about 1 apart, features join the count in rank order and the
    steps drop with the gains. Closer features share places, which smooths the steps.
    """
    # Below 4, a gap that wide is rare and the starting knots mark it.
    gains = 0.5 * scores[: _count_above(scores, np.array([4.0]))[0] + 1] ** 2
    drops = np.maximum(gains[:-1] - gains[1:] - 1, 0.0)
    return np.cumsum(drops[::-1])[::-1]


def _allowed_error(knots: Floats, log_g: Floats) -> Floats:
    """Return the interpolation error allowed in each interval, for values and steps alike."""
    depth = log_g.max() - np.maximum(log_g[:-1], log_g[1:])
    for_steps = 0.01 * np.diff(knots) + 0.0005 * np.abs(np.diff(log_g))
    return np.minimum(0.015 + 0.0005 * depth, for_steps)


def _starting_knots(scores: Floats, first: int, end: int, min_effect: float) -> Floats:
    """Return knots that crowd towards both ends, and that mark every wide gap in the scores."""
    span = end - first
    if span <= 8:
        return np.arange(first, end + 1.0)
    doublings = 2.0 ** np.arange(math.ceil(math.log2(span / 4)))
    even = first + np.round(span / 6 * np.arange(7))
    levels = np.arange(scores[first], scores[end - 1], -min(1.0, 3 / min_effect))
    marks = np.maximum(_count_above(scores, levels), first)
    return np.unique(np.concatenate([first + doublings, even, end - doublings, marks]))


def _bin_scores(scores: Floats, width: float) -> tuple[Floats, Floats]:
    """Replace each bin's scores by two points, with whole counts, of that mean and variance."""
    levels = np.arange(scores[0], scores[-1], -width)
    edges = np.unique(np.concatenate([[0, scores.size], _count_above(scores, levels)]))
    starts, counts = edges[:-1], np.diff(edges).astype(float)
    mean = np.add.reduceat(scores, starts) / counts
    spread = np.sqrt(np.maximum(np.add.reduceat(scores**2, starts) / counts - mean**2, 0.0))
    lower = np.floor(counts / 2)
    upper = counts - lower
    balance = np.sqrt(np.maximum(lower, 1) / upper)
    points = np.concatenate([mean + spread * balance, np.abs(mean - spread / balance)])
    weights = np.concatenate([upper, lower])
    order = np.argsort(-points, kind="stable")
    order = order[weights[order] > 0]
    return points[order], weights[order]
