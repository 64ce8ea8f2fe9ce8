"""The t, F and chi-square distributions, and the z >= 0 that has a test's two-sided p-value.

Everything goes through log p, so that z keeps growing long after p has underflowed.
"""

from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev
from scipy import special

from likelihoodist._types import Floats

_TINY = 1e-280  # Below this a library tail probability is about to lose its digits.
_MANY = 2000  # From so many t statistics on, interpolating z repays its setting up.
# The interpolant's degree, the largest z that it covers, and the size of its last coefficients at
# which it is as accurate as the tail probability.
_DEGREE, _REACH, _CONVERGED = 20, 5, 1e-13


def pvalue(z: Any) -> Floats:
    """Return the two-sided p-value of a z."""
    return special.erfc(np.multiply(z, np.sqrt(0.5)))


def t_pvalue(t: Any, df: Any) -> Floats:
    """Return the two-sided p-value of a t statistic; of a normal one for infinite `df`."""
    return np.where(np.isinf(df), pvalue(np.abs(t)), 2 * special.stdtr(df, -np.abs(t)))


def t_quantile(df: Any, alpha: float) -> Floats:
    """Return the t value with two-sided tail `alpha`; the normal one for infinite `df`."""
    return -np.where(np.isinf(df), special.ndtri(alpha / 2), special.stdtrit(df, alpha / 2))


def t_log_ratio(statistic: Any, df: Any) -> Floats:
    """Return the t likelihood's log ratio at a squared t; the normal one for infinite `df`."""
    return np.where(np.isinf(df), statistic, (df + 1) * np.log1p(statistic / df)) / 2


def t_statistic(log_ratio: Any, df: Any) -> Floats:
    """Return the squared t at which the t likelihood has a log ratio."""
    return np.where(np.isinf(df), 2 * log_ratio, df * np.expm1(2 * log_ratio / (df + 1)))


def z_of_log_p(log_p: Any) -> Floats:
    """Return the z with this log p-value."""
    return np.abs(special.ndtri_exp(np.minimum(log_p, 0) - np.log(2)))


def z_of_chi2(statistic: Any, df: Any) -> Floats:
    """Return the z of a chi-square statistic."""
    if np.all(df == 1):
        return np.sqrt(np.maximum(statistic, 0))
    x, a = np.broadcast_arrays(np.maximum(statistic, 0) / 2, np.divide(df, 2))
    p = special.gammaincc(a, x)
    log_p = np.array(np.log(p))
    if (far := (p < _TINY) & np.isfinite(x)).any():
        x, a = x[far], a[far]
        # Legendre's continued fraction, which converges at once this far out.
        tail = np.zeros_like(x)
        for k in range(40, 0, -1):
            tail = k * (a - k) / (x - a + 2 * k + 1 + tail)
        log_p[far] = a * np.log(x) - x - special.gammaln(a) - np.log(x - a + 1 + tail)
    return z_of_log_p(log_p)


def z_of_f(statistic: Any, df: Any, df_resid: Any) -> Floats:
    """Return the z of an F statistic; of a t statistic, when given its square."""
    if np.ndim(statistic) == 1 and len(statistic) > _MANY and np.all(df == 1):
        shared = float(np.ravel(df_resid)[0])
        if np.isfinite(shared) and np.all(df_resid == shared):
            return _z_of_many_t(np.maximum(statistic, 0), shared)
    return _z_of_f(statistic, df, df_resid)


def _z_of_many_t(squares: Floats, df: float) -> Floats:
    """Interpolate, which is several times faster than the tail probability and as accurate.

    The z is nearly u = sqrt(df * log(1 + t**2 / df)), and their ratio is smooth in u.
    """
    u = np.sqrt(df * np.log1p(squares / df))
    ratio = Chebyshev.interpolate(
        lambda u: _z_of_f(df * np.expm1(u * u / df), 1, df) / u, _DEGREE, domain=[0, _REACH]
    )
    rest = ~(u <= _REACH) | ~(np.abs(ratio.coef[-3:]).max() < _CONVERGED)
    z = u * ratio(np.where(rest, 0, u))
    z[rest] = _z_of_f(squares[rest], 1, df)
    return z


def _z_of_f(statistic: Any, df: Any, df_resid: Any) -> Floats:
    statistic, df, df_resid = np.broadcast_arrays(np.maximum(statistic, 0), df, df_resid)
    known = np.isinf(df_resid)
    ratio, a, b = statistic * df / df_resid, df_resid / 2, df / 2
    p = special.fdtrc(df, df_resid, statistic)
    log_p = np.array(np.log(p))
    if (far := (p < _TINY) & np.isfinite(ratio) & ~known).any():
        ratio, a, b = ratio[far], a[far], b[far]
        x, tail = 1 / (1 + ratio), np.zeros_like(ratio)
        # The continued fraction of the incomplete beta function (DLMF 8.17.22).
        for m in range(60, 0, -1):
            even = m * (b - m) * x / ((a + 2 * m - 1) * (a + 2 * m)) / (1 + tail)
            tail = (
                -(a + m - 1)
                * (a + b + m - 1)
                * x
                / ((a + 2 * m - 2) * (a + 2 * m - 1))
                / (1 + even)
            )
        leading = -a * np.log1p(ratio) - b * np.log1p(1 / ratio) - special.betaln(a, b)
        log_p[far] = leading - np.log(a) - np.log1p(tail)
    z = z_of_log_p(log_p)
    return np.where(known, z_of_chi2(statistic * df, df), z) if known.any() else z
