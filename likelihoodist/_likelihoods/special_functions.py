"""Special functions in forms that keep their accuracy in the limits that fits reach.

Those that hold a negative binomial's dispersion return their value with two derivatives in alpha.
At alpha = 0 they give the Poisson limit, where the textbook form in log-gamma functions has lost
all its digits.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.polynomial import polynomial
from scipy import special

from likelihoodist._likelihoods.links import WithDerivatives
from likelihoodist._types import Bools, Floats

ROUNDING = 1e-15  # The relative error of a sum of logarithms is a few machine epsilons.
# B(2k) / (2k (2k - 1)), the coefficients of Stirling's series in 1/x, 1/x**3, ...
_STIRLING = np.array([1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360])
_POWERS = np.arange(1, 12, 2)
_SERIES = (_STIRLING, -_STIRLING * _POWERS, _STIRLING * _POWERS * (_POWERS + 1))


def stirling_error(x: Any, order: int = 0) -> Floats:
    """Return ``lgamma(x) - (x - 1/2) log x + x - log(2 pi) / 2``, or a derivative of it."""
    x = np.asarray(x, dtype=float)
    inverse = 1 / x
    out = np.asarray(np.polyval(_SERIES[order][::-1], inverse**2) * inverse ** (order + 1))
    near = x < 12
    small = x[near]
    if order == 0:
        leading = (small - 0.5) * np.log(small) - small + 0.5 * np.log(2 * np.pi)
        out[near] = special.gammaln(small) - leading
    elif order == 1:
        out[near] = special.digamma(small) - np.log(small) + 0.5 / small
    else:
        out[near] = special.zeta(2, small) - 1 / small - 0.5 / small**2
    return out


def times(weight: Any, values: Any) -> Floats:
    """Multiply, with 0 times an infinity equal to 0."""
    return np.where(weight == 0, 0.0, weight * values)


def _with_derivatives(coefficients: Any) -> Floats:
    """Stack a power series' coefficients with those of its first two derivatives."""
    return np.array([np.pad(polynomial.polyder(coefficients, m), (0, m)) for m in range(3)])


# Taylor series of log1p(t) / t, and of Stirling's error at 1 / t.
_LOG1P_OVER = _with_derivatives((-1.0) ** np.arange(12) / np.arange(1, 13))
_STIRLING_INVERSE = _with_derivatives(np.kron(_STIRLING[:5], [0, 1]))  # It has only odd powers.


def _with_series(
    t: Floats, near: Bools, series: Floats, direct: Callable[[Any], WithDerivatives]
) -> WithDerivatives:
    """Evaluate a function by its series where `near`, and by `direct` elsewhere."""
    if not near.any():
        return direct(t)
    out = np.empty((3, *t.shape)) if near.all() else np.array(direct(np.where(near, 1, t)))
    out[:, near] = series @ np.vander(t[near], series.shape[1], increasing=True).T
    return out[0], out[1], out[2]


def log1p_over(alpha: Any, x: Any) -> WithDerivatives:
    """Return ``log1p(alpha * x) / alpha``."""

    def direct(t: Any) -> WithDerivatives:
        value, shrink = np.log1p(t) / t, 1 / (1 + t)
        first = (shrink - value) / t
        return value, first, -(shrink * shrink + 2 * first) / t

    t = np.asarray(alpha * x, dtype=float)
    value, first, second = _with_series(t, np.abs(t) < 0.02, _LOG1P_OVER, direct)
    return x * value, x * x * first, x * x * x * second


def _stirling_at_inverse(t: Any) -> WithDerivatives:
    def direct(t: Any) -> WithDerivatives:
        x = 1 / t
        value, first, second = (stirling_error(x, order) for order in range(3))
        return value, -first * x**2, (second * x + 2 * first) * x**3

    return _with_series(t, t < 0.04, _STIRLING_INVERSE, direct)


def log_rising(y: Any, alpha: Any, owners: Any = ...) -> WithDerivatives:
    """Return the sum over j < y of ``log(1 + j * alpha)``. `owners` can pick each y's alpha."""
    # Stirling's formula for lgamma(y + 1 / alpha) - lgamma(1 / alpha) + y log(alpha).
    alpha = np.asarray(alpha, dtype=float)
    bottom, alpha = np.array(_stirling_at_inverse(alpha))[:, owners], alpha[owners]
    shrink = np.asarray(1 / (1 + y * alpha))
    main, top = log1p_over(alpha, y), _stirling_at_inverse(np.asarray(alpha * shrink))
    pull, square = y * shrink, shrink * shrink
    return (
        (y - 0.5) * np.log1p(y * alpha) + (main[0] - y) + top[0] - bottom[0],
        (y - 0.5) * pull + main[1] + top[1] * square - bottom[1],
        (0.5 - y) * pull**2 + main[2] + (top[2] * square - 2 * top[1] * pull) * square - bottom[2],
    )
