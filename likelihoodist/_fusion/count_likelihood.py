"""The likelihood of the number of features that are not null.

The model says that exactly k of the N features, any k alike, have effects of d standard errors,
with d drawn from a distribution P on [min_effect, inf), and that the others have none:

    B_j(P) = E_P[the density of score j under d, over its density under 0]
    g_k    = sup over P of e_k(B_1, ..., B_N) / C(N, k)

with e_k the elementary symmetric polynomial. `score_density` gives B, `symmetric_polynomials`
evaluates e_k and `effect_mixture` maximises it. Three things keep the work nearly independent of N
and of the scores' range.

Bins. The scores in a narrow bin are replaced by two points with the same mean and variance.

Knots. Only some k are solved. Each interval between them takes the cubic through its two ends and
their neighbours, which unlike a spline keeps the damage from a kink local. The next term of
Newton's series estimates the error, and so says where more knots are needed.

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

from likelihoodist._fusion.effect_mixture import WIDEST_SPACING, EffectMixture, effect_grid
from likelihoodist._fusion.score_density import NormalScores, score_density
from likelihoodist._types import Floats

# Up to this many features, every k is solved from the scores themselves.
_FEW_FEATURES = 50
_BIN_WIDTH = 0.2

_BAND_WIDTH = 12.0
# A score's pull on P falls as exp(-distance^2 / 2): at 6, ten million scores weigh less than one.
_MARGIN_ABOVE = 6.0
# The odds of displacing a score z fall as exp(-z * distance), and z is at least a band's width.
_MARGIN_BELOW = 2.0
# For a t statistic both fall only as exp(-distance * sqrt(df / 2)) in the end, so a band and its
# margins are wider by the distance over which that exponent reaches this.
_TAIL_EXPONENT = 24.0

_MOST_PIECES = 4  # Into which one round of refinement cuts an interval between knots.


def log_count_likelihood(scores: Floats, min_effect: float, df: float = math.inf) -> Floats:
    """Return log(g_k / max g), the support for exactly k non-null features, for k = 0 to N.

    Each value is right to 0.05 + 0.5% of its size for N <= 50, and to 0.2 + 1% above that.

    Parameters
    ----------
    scores : ndarray
        One or more finite scores z >= 0, in decreasing order.
    min_effect : float
        The smallest effect that counts as non-null, in standard errors.
    df : float, optional
        The degrees of freedom of the t statistics behind the scores; by default they are normal.

    Returns
    -------
    ndarray
        N + 1 values, of which the largest is 0.

    Examples
    --------
    >>> log_count_likelihood(np.array([5.0, 4.0, 0.5]), min_effect=1.5).round(1)
    array([-17.8,  -7.1,   0. ,  -1.7])
    """
    size, form = scores.size, score_density(df)
    floor, width = form.position(min_effect), _BAND_WIDTH + _tail_reach(form)
    # Sharing P moves a step by at most log N + 1, which is 0.4% of z^2 / 2 at this score.
    enormous = min_effect + math.sqrt(500 * (math.log(size) + 1))
    # Positions are needed only a band or two past that, and would overflow far beyond it.
    positions = form.positions(np.minimum(scores, enormous + 2 * width))
    n_enormous = int(_count_above(scores, np.array([enormous]))[0])
    floors = np.arange(width + floor / 2, positions[n_enormous:].max(initial=0), width)
    ranks = [n_enormous, *_count_above(positions, floors[::-1]).tolist(), size]

    steps = np.empty(size)
    if n_enormous:
        steps[:n_enormous] = _enormous_steps(scores[:n_enormous], size)
    for first, end in pairwise(ranks):
        if end > first:
            steps[first:end] = _band_steps(form, positions, first, end, floor)

    # The maximum is in the lowest band. Summing outwards from there keeps the huge early steps
    # from swamping the digits that matter.
    anchor = ranks[-2]
    log_g = np.zeros(size + 1)
    log_g[:anchor] = -np.cumsum(steps[:anchor][::-1])[::-1]
    np.cumsum(steps[anchor:], out=log_g[anchor + 1 :])
    log_g -= log_g.max()
    return log_g


def _tail_reach(form: NormalScores) -> float:
    return _TAIL_EXPONENT / math.sqrt(form.df / 2)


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


def _band_steps(
    form: NormalScores, scores: Floats, first: int, end: int, min_effect: float
) -> Floats:
    """Return the steps of log g at k = first + 1 to end, from the scores near those ranks.

    Here and below, `scores` and `min_effect` are positions.
    """
    size = scores.size
    reach = [max(scores[first], min_effect) + _MARGIN_ABOVE, scores[end - 1] - _MARGIN_BELOW]
    above, stop = _count_above(scores, reach + _tail_reach(form) * np.array([1, -1])).tolist()
    nearby = scores[above:stop]
    if size <= _FEW_FEATURES:
        effects = effect_grid(nearby, min_effect, form.df, near=0.02, far=0.02)
        mixture = EffectMixture(form, nearby, np.ones(nearby.size), effects, min(5e-4 * size, 0.01))
        knots = np.arange(first, end + 1.0)
    else:
        # The correction for leaving the grid errs by a multiple of N * spacing^3.
        near = min(size ** (-1 / 3), WIDEST_SPACING)
        effects = effect_grid(nearby, min_effect, form.df, near=near, far=WIDEST_SPACING)
        # Odds change as exp(effect * z), so near the best count a high floor needs narrow bins.
        width = min(_BIN_WIDTH, 0.6 / min_effect) if end == size else _BIN_WIDTH
        points, counts = _bin_scores(nearby, width)
        mixture = EffectMixture(form, points, counts, effects, tolerance=0.02)
        knots = _starting_knots(scores, first, end, min_effect)

    def solve(k: Floats, start: Floats | None = None) -> tuple[Floats, Floats]:
        inside = k - above
        log_e, weights = mixture.maximise(np.maximum(inside, 1), start)
        additive = np.where(inside > 0, log_e, 0.0) + xlogy(inside, inside)
        return additive - _log_arrangements(k, size), weights

    ragged_steps = _ragged_steps(form, scores[first:end])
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


def _ragged_steps(form: NormalScores, scores: Floats) -> Floats:
    """Return the part of the leading steps that is too ragged to interpolate.

    Where the best log B lie more than about 1 apart, features join the count in rank order and the
    steps drop with the gains. Closer features share places, which smooths the steps.
    """
    # Below 4, a gap that wide is rare and the starting knots mark it.
    leading = scores[: _count_above(scores, np.array([4.0]))[0] + 1]
    gains = form.log_ratio(leading, leading)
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


def extra_knots(knots: Floats, values: Floats, allowed: Floats) -> Floats:
    """Return new integer knots for the intervals whose error may exceed what each is allowed."""
    widths = np.diff(knots)
    if widths.max() == 1:
        return np.empty(0)
    fourth = np.abs(_divided_differences(knots, values, 4)[-1])
    first = _stencil_starts(knots)
    steepest = np.maximum(
        fourth[np.maximum(first - 1, 0)], fourth[np.minimum(first, first[-1] - 1)]
    )
    distances = (knots[:-1] + widths / 2)[:, None] - knots[first[:, None] + np.arange(4)]
    error = steepest * np.abs(distances.prod(axis=1))
    pieces = np.minimum(np.ceil((error / allowed) ** 0.25), np.minimum(widths, _MOST_PIECES))
    interval, cut = np.nonzero(np.arange(1, _MOST_PIECES) < pieces[:, None])
    return knots[interval] + np.floor(widths[interval] * (cut + 1) / pieces[interval])


def interpolated_steps(knots: Floats, values: Floats) -> Floats:
    """Return the curve's rise at each integer after the first knot, up to the last."""
    widths = np.diff(knots).astype(np.intp)
    if widths.max() == 1:
        return np.diff(values)
    first = _stencil_starts(knots)
    slope, curvature, twist = (order[first] for order in _divided_differences(knots, values, 3))
    # In powers of x, the distance from the interval's left end.
    a, b, c = (knots[first + i] - knots[:-1] for i in range(3))
    linear = slope - curvature * (a + b) + twist * (a * b + a * c + b * c)
    square = curvature - twist * (a + b + c)
    # The rise from x to x + 1 is a quadratic in x.
    coefficients = np.column_stack([3 * twist, 3 * twist + 2 * square, twist + square + linear])
    x = np.arange(float(widths.max()))
    return np.concatenate(
        [
            (second * x[:width] + once) * x[:width] + constant
            for (second, once, constant), width in zip(
                coefficients.tolist(), widths.tolist(), strict=True
            )
        ]
    )


def _stencil_starts(knots: Floats) -> np.ndarray:
    """Return the first of the four knots that each interval's cubic passes through."""
    return np.minimum(np.maximum(np.arange(-1, knots.size - 2), 0), knots.size - 4)


def _divided_differences(knots: Floats, values: Floats, highest: int) -> list[Floats]:
    orders = [values]
    for order in range(1, highest + 1):
        orders.append((orders[-1][1:] - orders[-1][:-1]) / (knots[order:] - knots[:-order]))
    return orders[1:]
