"""Special functions in forms that keep their accuracy in the limits that fits reach."""

from typing import Any

import numpy as np
from scipy import special

from likelihoodist._types import Floats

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
