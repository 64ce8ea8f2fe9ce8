"""The parts of the negative binomial likelihood that hold its dispersion, exact down to zero.

Each function returns its value with two derivatives in alpha. At alpha = 0 they give the Poisson
limit, where the textbook form in log-gamma functions has lost all its digits.
"""

from typing import Any

import numpy as np
from numpy.polynomial import polynomial

from likelihoodist._likelihoods.links import Curve
from likelihoodist._likelihoods.special import stirling_error

# Taylor series of log1p(t) / t, and of Stirling's error at 1 / t.
_LOG1P_OVER = (-1.0) ** np.arange(12) / np.arange(1, 13)
_STIRLING = np.array([0, 1 / 12, 0, -1 / 360, 0, 1 / 1260, 0, -1 / 1680, 0, 1 / 1188])


def _with_series(t: Any, near: Any, series: Any, direct: Any) -> Curve:
    """Evaluate a function by its series where `near`, and by `direct` elsewhere."""
    out = np.empty((3, *t.shape))
    for mask, parts in ((near, None), (~near, direct)):
        if mask.any():
            own = t[mask]
            values = parts(own) if parts else _series(own, series)
            for row, value in zip(out[:, ...].reshape(3, -1), values, strict=True):
                row[mask.ravel()] = value
    return out[0], out[1], out[2]


def _series(t: Any, coefficients: Any) -> list[Any]:
    powers = np.arange(len(coefficients))
    first = (coefficients * powers)[1:]
    return [polynomial.polyval(t, c) for c in (coefficients, first, (first * powers[:-1])[1:])]


def log1p_over(alpha: Any, x: Any) -> Curve:
    """Return ``log1p(alpha * x) / alpha``."""

    def direct(t: Any) -> Curve:
        value, shrink = np.log1p(t) / t, 1 / (1 + t)
        first = (shrink - value) / t
        return value, first, -(shrink * shrink + 2 * first) / t

    t = np.asarray(alpha * x, dtype=float)
    value, first, second = _with_series(t, np.abs(t) < 0.02, _LOG1P_OVER, direct)
    return x * value, x * x * first, x * x * x * second


def _stirling_at_inverse(t: Any) -> Curve:
    def direct(t: Any) -> Curve:
        x = 1 / t
        value, first, second = (stirling_error(x, order) for order in range(3))
        return value, -first * x**2, (second * x + 2 * first) * x**3

    return _with_series(t, t < 0.04, _STIRLING, direct)


def log_rising(y: Any, alpha: Any) -> Curve:
    """Return the sum over j < y of ``log(1 + j * alpha)``."""
    # Stirling's formula for lgamma(y + 1 / alpha) - lgamma(1 / alpha) + y log(alpha).
    alpha = np.asarray(alpha, dtype=float)
    shrink = np.asarray(1 / (1 + y * alpha))
    main, top = log1p_over(alpha, y), _stirling_at_inverse(np.asarray(alpha * shrink))
    bottom = _stirling_at_inverse(alpha)
    pull, square = y * shrink, shrink * shrink
    return (
        (y - 0.5) * np.log1p(y * alpha) + (main[0] - y) + top[0] - bottom[0],
        (y - 0.5) * pull + main[1] + top[1] * square - bottom[1],
        (0.5 - y) * pull**2 + main[2] + (top[2] * square - 2 * top[1] * pull) * square - bottom[2],
    )
