"""Elementary symmetric polynomials of many sets of odds at once.

Give feature j an independent chance ``t B_j / (1 + t B_j)`` of being counted. For any tilt t,

    e_k(B) = Pr(K = k) * prod_j (1 + t B_j) / t^k,

and the derivative of log e_k in log B_j is the chance that j is counted, given K = k. Under the
tilt that makes k the mean, Pr(K = k) is never small, and it is the Fourier integral

    Pr(K = k) = 1 / (2 pi) * integral over (-pi, pi) of E exp(i theta (K - k)).

The midpoint rule with step 2 pi / L gives Pr(K = k) - Pr(K = k + L) - Pr(K = k - L) + ..., so L
need only be a few standard deviations of K; and the integrand dies within a few reciprocal
standard deviations. The same handful of points therefore serves every variance, from 0 up.
"""

from typing import NamedTuple

import numpy as np

from likelihoodist._types import Floats

# The positive half of the midpoint rule, in units of 1 / L. The other half is its conjugate.
_ANGLES = 2 * np.pi * (np.arange(5) + 0.5)
_SHORTEST_PERIOD = 2 * _ANGLES.size
_PERIOD_IN_DEVIATIONS = 5.5

# The smallest chance is far below any density that `effect_mixture` divides it by, and yet its
# square is clear of the slow subnormal range.
_LOGIT_LIMIT = 300.0
# An expected number of swaps that counts as none. It makes the tilt finite when k = N.
_NO_SWAPS = 1e-9
_MAX_TILT_STEPS = 50


class Polynomial(NamedTuple):
    """log e_k for each row, and each feature's chance of being among the k."""

    log_value: Floats
    inclusion: Floats


def top_counts(counts: Floats, k: Floats) -> Floats:
    """Return, for each k, how many of each column's features are among the first k."""
    before = np.cumsum(counts) - counts
    return np.minimum(np.maximum(k[:, None] - before, 0.0), counts)


def symmetric_polynomial(log_odds: Floats, counts: Floats, k: Floats) -> Polynomial:
    """Evaluate log e_k for each row of odds.

    Parameters
    ----------
    log_odds : ndarray of shape (rows, columns)
        log B, decreasing along each row.
    counts : ndarray of shape (columns,)
        The whole number of features that share each column.
    k : ndarray of shape (rows,)
        Each row's degree, from 1 to the number of features.
    """
    top = top_counts(counts, k)
    logits = _tilted_logits(log_odds, counts, top, k)
    odds = np.exp(logits)
    chance = odds / (1 + odds)
    log_central, inclusion = _condition_on_count(chance, counts, k)
    # Each term is taken relative to the top k features, so that the tilt cancels exactly.
    log_product = np.log1p(odds) @ counts + np.vecdot(top, log_odds - logits)
    return Polynomial(log_product + log_central, inclusion)


def _tilted_logits(log_odds: Floats, counts: Floats, top: Floats, k: Floats) -> Floats:
    """Shift each row until its expected count is k, to a tenth of a standard deviation."""
    rest = counts - top
    ends = np.cumsum(counts)
    rows = np.arange(k.size)
    last_in = log_odds[rows, ends.searchsorted(k)]
    first_out = log_odds[rows, ends[:-1].searchsorted(k + 1)]
    tilt = -0.5 * (last_in + first_out)
    for _ in range(_MAX_TILT_STEPS):
        logits = np.minimum(np.maximum(log_odds + tilt[:, None], -_LOGIT_LIMIT), _LOGIT_LIMIT)
        odds = np.exp(logits)
        miss = 1 / (1 + odds)
        chance = odds * miss
        variance = chance * miss
        # The mean is k when as many leave the top k as enter it. The log of that balance has
        # a slope between 1/2 and 2, whereas the mean itself can be flat for hundreds of units.
        leaving = np.vecdot(top, miss) + _NO_SWAPS
        entering = np.vecdot(rest, chance) + _NO_SWAPS
        top_variance, rest_variance = np.vecdot(top, variance), np.vecdot(rest, variance)
        if np.all((leaving - entering) ** 2 <= 0.01 * (top_variance + rest_variance) + 0.01):
            break
        slope = (top_variance + _NO_SWAPS) / leaving + (rest_variance + _NO_SWAPS) / entering
        tilt += np.log(leaving / entering) / np.maximum(slope, 0.5)
    return logits


def _condition_on_count(chance: Floats, counts: Floats, k: Floats) -> tuple[Floats, Floats]:
    """Return log Pr(K = k), and each feature's chance given that K = k."""
    variance = chance * (1 - chance)
    period = np.maximum(_PERIOD_IN_DEVIATIONS * np.sqrt(variance @ counts), _SHORTEST_PERIOD)
    angle = _ANGLES / period[:, None]
    sine, versine = np.sin(angle), 2 * np.sin(angle / 2) ** 2

    # One feature's factor is 1 - chance + chance * exp(i angle). Real arithmetic is faster.
    modulus_change = -2 * versine[:, :, None] * variance[:, None, :]
    turn = np.arctan2(
        sine[:, :, None] * chance[:, None, :], 1 - versine[:, :, None] * chance[:, None, :]
    )
    modulus = np.exp(0.5 * (np.log1p(modulus_change) @ counts))
    phase = turn @ counts - angle * k[:, None]
    real, imaginary = modulus * np.cos(phase), modulus * np.sin(phase)
    total = real.sum(axis=1)

    # Forcing a feature in multiplies the integrand by chance * exp(i angle) / its factor.
    inverse_square = 1 / (1 + modulus_change)
    rotated = real * (1 - versine) - imaginary * sine
    sums = np.stack([real, rotated], axis=1) @ inverse_square
    inclusion = (chance * chance * sums[:, 0] + variance * sums[:, 1]) / total[:, None]
    return np.log(2 * total / period), np.minimum(np.maximum(inclusion, 0.0), 1.0)
