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
from scipy.special import gammaln

from likelihoodist._fusion.count_bernoulli import Floats
from likelihoodist._fusion.count_curve import extra_knots, interpolated_steps
from likelihoodist._fusion.count_mixture import EffectMixture

# Up to this many features, every k is solved from the scores themselves.
_FEW_FEATURES = 50
_BIN_WIDTH = 0.2

_BAND_WIDTH = 12.0
# A score's pull on P falls as exp(-distance^2 / 2): at 6, ten million scores weigh less than one.
_MARGIN_ABOVE = 6.0
# The odds of displacing a score z fall as exp(-z * distance), and z is at least a band's width.
_MARGIN_BELOW = 2.0

# Above this score, features join the count nearly in rank order, so that the steps of log g are
# as ragged as the scores. That part is taken out before interpolating.
_RANK_ORDER_SCORE = 7.0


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


def _step_offset(k: Floats, size: int) -> Floats:
    """Return the step at k of log e_k + k log k, less that of log g_k."""
    return np.log(size + 1 - k) + _crowding(k)


def _crowding(k: Floats) -> Floats:
    """Return k log k - (k - 1) log(k - 1) - log k, which rises from 0 at k = 1 towards 1."""
    return (k - 1) * np.log1p(1 / np.maximum(k - 1, 1))


def _enormous_steps(scores: Floats, size: int) -> Floats:
    """Approximate the first steps of log g, as if each score were tied with those just above."""
    k = np.arange(1.0, scores.size + 1)
    tied = k - _count_above(scores, scores + math.sqrt(math.log(size) + 1))
    additive = 0.5 * scores**2 - math.log(2) + np.log(tied) + _crowding(tied)
    return additive - _step_offset(k, size)


def _band_steps(scores: Floats, first: int, end: int, min_effect: float) -> Floats:
    """Return the steps of log g at k = first + 1 to end, from the scores near those ranks."""
    reach = [max(scores[first], min_effect) + _MARGIN_ABOVE, scores[end - 1] - _MARGIN_BELOW]
    above, stop = _count_above(scores, np.array(reach)).tolist()
    nearby = scores[above:stop]
    steps = _solve_steps(nearby, first - above, end - above, min_effect, scores.size)
    if nearby.size < scores.size:
        k = np.arange(first + 1.0, end + 1)
        steps += _step_offset(k - above, nearby.size) - _step_offset(k, scores.size)
    return steps


def _solve_steps(scores: Floats, first: int, end: int, min_effect: float, total: int) -> Floats:
    """Return the steps of these scores' own log g at k = first + 1 to end.

    `total`, the number of features in all bands, sets the accuracy.
    """
    size = scores.size
    if total <= _FEW_FEATURES:
        mixture = EffectMixture(scores, np.ones(size), min_effect, spacing=0.02)
        knots, tolerance = np.arange(first, end + 1.0), 1e-4 * total
    else:
        # An atom between two grid points costs about N * spacing^4 / 64.
        spacing = min(0.1, 0.5 * size**-0.25)
        mixture = EffectMixture(*_bin_scores(scores), min_effect, spacing)
        knots, tolerance = _starting_knots(scores, first, end), 0.01

    leading = scores[: _count_above(scores, np.array([_RANK_ORDER_SCORE]))[0]]
    ragged_steps = 0.5 * (leading**2 - _RANK_ORDER_SCORE**2)
    ragged = np.concatenate([[0.0], np.cumsum(ragged_steps)])

    def solve(k: Floats, start: Floats) -> tuple[Floats, Floats]:
        log_e, weights = mixture.maximise(k, start, tolerance)
        return log_e + gammaln(k + 1) + gammaln(size - k + 1) - gammaln(size + 1), weights

    solvable = np.maximum(knots, 1)
    log_g, weights = solve(solvable, mixture.starting_weights(solvable))
    log_g[knots == 0] = 0.0
    while True:
        smooth = log_g - ragged[np.minimum(knots, leading.size).astype(np.intp)]
        added = extra_knots(knots, smooth, _allowed_error(knots, log_g))
        if not added.size:
            break
        right = knots.searchsorted(added)
        share = ((added - knots[right - 1]) / (knots[right] - knots[right - 1]))[:, None]
        added_log_g, added_weights = solve(
            added, (1 - share) * weights[right - 1] + share * weights[right]
        )
        knots, log_g = np.insert(knots, right, added), np.insert(log_g, right, added_log_g)
        weights = np.insert(weights, right, added_weights, axis=0)

    steps = interpolated_steps(knots, smooth)
    in_band = ragged_steps[first:end]
    steps[: in_band.size] += in_band
    return steps


def _allowed_error(knots: Floats, log_g: Floats) -> Floats:
    """Return the interpolation error allowed in each interval, for values and steps alike."""
    depth = log_g.max() - np.maximum(log_g[:-1], log_g[1:])
    for_steps = 0.02 * np.diff(knots) + 0.002 * np.abs(np.diff(log_g))
    return np.minimum(0.03 + 0.001 * depth, for_steps)


def _starting_knots(scores: Floats, first: int, end: int) -> Floats:
    """Return knots that crowd towards both ends, and that mark every wide gap in the scores."""
    span = end - first
    if span <= 8:
        return np.arange(first, end + 1.0)
    doublings = 2.0 ** np.arange(math.ceil(math.log2(span / 4)))
    levels = np.arange(math.ceil(scores[end - 1]), scores[first])
    even = np.round(np.linspace(first, end, 7))
    marks = np.minimum(np.maximum(_count_above(scores, levels[levels > 2]), first), end)
    return np.unique(np.concatenate([first + doublings, even, end - doublings[1::2], marks]))


def _bin_scores(scores: Floats) -> tuple[Floats, Floats]:
    """Replace each bin's scores by two points, with whole counts, of that mean and variance."""
    levels = np.arange(scores[0], scores[-1], -_BIN_WIDTH)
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
