"""How much likelier a score is under an effect of d standard errors than under none.

A normal score z has the ratio B = cosh(d z) exp(-d^2 / 2). A score that comes from a t statistic on
n degrees of freedom has that of a noncentral to a central t, with either sign alike:

    B = exp(-d^2 (1 - x) / 2) E|Z + d sqrt(x)|^n / E|Z|^n,        x = t^2 / (n + t^2),

for a standard normal Z. Such a score spreads less than a normal one where d is large, so the
normal form would invent small effects to go with the large ones.

Effects and statistics are both given as *positions* on the scale that stabilises the variance,
sqrt(2 n) asinh(t / sqrt(2 n)). There B has about unit width wherever it lies, as it has for a
normal score, so the same bins and grids serve both.
"""

import math
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev
from scipy.interpolate import CubicSpline

from likelihoodist._distributions import z_of_f
from likelihoodist._types import Floats

_NORMAL_DF = 1e6  # From here on, the two forms give the same count.
_LARGEST_LOG = 400.0  # Of 1 + t^2 / n. It leaves room to square a t without overflow.
# With these, log B is right to about 1e-6 on one degree of freedom, and better on more.
_TABLE_POINTS, _DEGREE = 100, 18
_NODES = np.arange(-25, 8, 0.25)


class NormalScores:
    """Scores that are |N(d, 1)|. A position is the score or the effect itself."""

    df = math.inf

    def position(self, effect: Any) -> Any:
        """Return the position of an effect, or of a statistic."""
        return effect

    def positions(self, scores: Floats) -> Floats:
        """Return the positions of the statistics behind some scores, which decrease."""
        return scores

    def log_ratio(self, effects: Floats, statistics: Floats) -> Floats:
        """Return log B, for positions that broadcast together."""
        product = effects * statistics
        mirror = np.log1p(np.exp(np.maximum(-2 * product, -40.0)))
        return product + mirror - (effects**2 / 2 + math.log(2))


class TScores(NormalScores):
    """Scores with the two-sided p-value of a noncentral t on `df` degrees of freedom."""

    def __init__(self, df: float) -> None:
        self.df, self._scale = df, math.sqrt(2 * df)
        self._remainder = Chebyshev.interpolate(self._laplace_remainder, _DEGREE, domain=[0, 1])

    def position(self, effect: Any) -> Any:
        return self._scale * np.arcsinh(effect / self._scale)

    def positions(self, scores: Floats) -> Floats:
        # A score is nearly sqrt(n log(1 + t^2 / n)), so a spline inverts that relation well.
        highest = min(1.5 * scores[0] + 2, math.sqrt(self.df * _LARGEST_LOG))
        roots = np.expm1(np.linspace(0, math.log1p(highest), _TABLE_POINTS))
        table = z_of_f(self.df * np.expm1(roots**2 / self.df), 1, self.df)
        roots = CubicSpline(table, roots)(np.minimum(scores, table[-1]))
        return self.position(np.sqrt(self.df * np.expm1(roots**2 / self.df)))

    def log_ratio(self, effects: Floats, statistics: Floats) -> Floats:
        d, t = (self._scale * np.sinh(value / self._scale) for value in (effects, statistics))
        length = np.sqrt(self.df + t * t)
        angle = np.arcsinh(d * (t / (length * 2 * math.sqrt(self.df + 1))))
        moment = np.logaddexp(self._log_half_moment(angle), self._log_half_moment(-angle))
        return moment - (self._log_half_moment(0.0) + math.log(2)) - self.df / 2 * (d / length) ** 2

    def _log_half_moment(self, angle: Any) -> Floats:
        """Return, up to a constant, the log of the integral of y^n exp(-(y - m)^2 / 2) over y > 0.

        With m = 2 sqrt(n + 1) sinh(angle), the integrand in log y peaks at sqrt(n + 1) e^angle.
        This is Laplace's approximation there, and the smooth remainder that makes it exact.
        """
        inverse = np.expm1(-2 * angle)
        peak = (self.df + 1) * (angle - inverse / 2)
        return peak - angle - np.log(inverse + 2) / 2 + self._remainder(1 / (inverse + 2))

    def _laplace_remainder(self, share: Floats) -> Floats:
        """Integrate by the trapezoid rule. `share` is the normal factor's part of the curvature."""
        log_y = np.sqrt((1 - share[:, None]) / (self.df + 1)) * _NODES
        rise = np.expm1(log_y)
        exponent = log_y - rise - (share / (1 - share))[:, None] * rise**2 / 2
        return np.log(np.exp((self.df + 1) * exponent).sum(axis=1))


def score_density(df: float) -> NormalScores:
    """Return the form of B for scores from t statistics on `df` degrees of freedom."""
    return NormalScores() if df >= _NORMAL_DF else TScores(df)
