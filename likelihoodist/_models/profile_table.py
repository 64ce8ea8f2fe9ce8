"""A profile log-likelihood that is known at some values, and the curve through them.

Between the values the curve is a cubic spline, kept monotone where the table is. Beyond them
nothing is known, so the curve falls there as a power of the distance. That is as slowly as a t
likelihood falls, and more slowly than any log-concave one: an answer that owes nothing to these
tails would owe nothing to the true ones.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import interpolate

from likelihoodist._types import Bools, Floats

FLAT = 1e-7  # A smaller change in a profile may be the rounding error of its refits.
_LEVELLED_OFF = 1e-4  # A tail that changes less over the outer half of its reach has its limit.
_LEAST_FALL = 0.01  # Nearer the maximum, z squared over the log ratio is mostly rounding error.
# The tails reach so many times as far as the table: further than any search for a maximum goes.
_TAIL_REACH = 4.0 ** np.arange(1, 23)


def spline(values: Floats, logs: Floats) -> interpolate.CubicHermiteSpline:
    """Return the cubic spline, with the slopes limited where it would overshoot (Hyman, 1983)."""
    slopes = interpolate.CubicSpline(values, logs)(values, 1)
    secants = np.pad(np.diff(logs) / np.diff(values), 2, mode="edge")
    around = np.lib.stride_tricks.sliding_window_view(secants, 4)
    steepest = 3 * np.abs(around[:, 1:3]).min(axis=1)
    slopes = np.where((around >= 0).all(axis=1), slopes.clip(0, steepest), slopes)
    slopes = np.where((around <= 0).all(axis=1), slopes.clip(-steepest, 0), slopes)
    return interpolate.CubicHermiteSpline(values, logs, slopes)


class Pieces(NamedTuple):
    """A curve over the whole line, as cubics in the distance from each one's first knot."""

    knots: Floats
    coefficients: Floats  # A column for each piece, with the highest power first.
    is_unknown: Bools


class ProfileTable:
    """Finite log relative likelihoods, at increasing values.

    `z` has the calibrated score against each value, if that is known, and `df` the degrees of
    freedom of any variance on which the likelihood rests.
    """

    def __init__(
        self, values: Floats, logs: Floats, z: Floats | None = None, df: float = np.inf
    ) -> None:
        self.values, self.logs, self.z, self.df = values, logs, z, df

    @cached_property
    def _calibration(self) -> interpolate.PchipInterpolator | None:
        if self.z is None:
            return None
        known = (self.logs < -_LEAST_FALL) & np.isfinite(self.z)
        shares = np.minimum(self.z[known] ** 2 / (-2 * self.logs[known]), 1)
        return (
            interpolate.PchipInterpolator(self.values[known], shares) if known.sum() > 1 else None
        )

    def calibration(self, values: Floats) -> Floats:
        """Return z squared, as a share of twice the log ratio, against some values."""
        if (curve := self._calibration) is None:
            return np.ones(np.shape(values))
        return curve(np.clip(values, curve.x[0], curve.x[-1]))

    @cached_property
    def curve(self) -> interpolate.CubicHermiteSpline:
        """The log relative likelihood between the first value and the last."""
        return spline(self.values, self.logs)

    @property
    def is_flat(self) -> bool:
        """Whether every value does as well as any other."""
        return bool(np.ptp(self.logs) < FLAT)

    @cached_property
    def peak(self) -> tuple[float, float]:
        """Where the curve is highest, and its height."""
        turns = self.curve.derivative().roots(extrapolate=False)
        candidates = np.append(turns[np.isfinite(turns)], self.values[self.logs.argmax()])
        best = candidates[self.curve(candidates).argmax()]
        return float(best), float(self.curve(best))

    def at(self, values: Floats) -> Floats:
        """Return the log relative likelihood at some values, and NaN where it is not known."""
        low, high = self.values[0], self.values[-1]
        known = ((values >= low) | self.is_known_beyond(0)) & (
            (values <= high) | self.is_known_beyond(-1)
        )
        return np.where(known, self.curve(values.clip(low, high)), np.nan)

    def crossings(self, depth: float) -> Floats:
        """Return the values at which the curve is this far below 0, in order."""
        roots = self.curve.solve(-depth, extrapolate=False)
        return np.unique(roots[np.isfinite(roots)])

    @cached_property
    def normal(self) -> tuple[float, float]:
        """The centre and the standard error of a normal likelihood that is like this one.

        A normal log-likelihood falls from -1/2 to -2 within one standard error. A curve that is
        open on one side has its centre where it starts to fall.
        """
        depth = min(2.0, 0.8 * float(np.ptp(self.logs)))
        inner, outer = (self.crossings(fall - self.logs.max()) for fall in (depth / 4, depth))
        gaps = np.abs(outer[:, None] - inner).min(axis=1)
        return float((inner[0] + inner[-1]) / 2), float(gaps.mean() * np.sqrt(2 / depth))

    def is_known_beyond(self, end: int) -> bool:
        """Tell whether the curve has levelled off at its first value (0) or its last (-1)."""
        if self.is_flat:
            return True
        centre, se = self.normal
        halfway = (self.values[end] + centre) / 2
        is_far = abs(self.values[end] - centre) > 10 * se
        return bool(is_far and abs(self.curve(halfway) - self.logs[end]) < _LEVELLED_OFF)

    def _tail(self, end: int) -> tuple[Floats, Floats, Floats]:
        """Return values beyond one end, outwards, with their log-likelihoods and slopes."""
        (centre, se), edge, side = self.normal, self.values[end], 1 if end else -1
        reach = max(abs(edge - centre), se)
        fall = 0.0 if self.is_known_beyond(end) else max(-side * float(self.curve(edge, 1)), 0.0)
        logs = self.logs[end] - fall * reach * np.log(_TAIL_REACH)
        return edge + side * reach * (_TAIL_REACH - 1), logs, -side * fall / _TAIL_REACH

    @cached_property
    def pieces(self) -> Pieces:
        """The curve, with its tails."""
        inside = self.values, self.logs, self.curve(self.values, 1)
        parts = zip(self._tail(0), inside, self._tail(-1), strict=True)
        whole = interpolate.CubicHermiteSpline(
            *(np.concatenate([below[::-1], middle, above]) for below, middle, above in parts)
        )
        is_unknown = np.repeat(
            [not self.is_known_beyond(0), False, not self.is_known_beyond(-1)],
            [len(_TAIL_REACH), len(self.values) - 1, len(_TAIL_REACH)],
        )
        return Pieces(whole.x, whole.c, is_unknown)

    def is_concave_between(self, low: float, high: float) -> bool:
        """Tell whether the slope never rises between two values, beyond a table's rounding."""
        centre, se = self.normal
        low, high = max(low, self.values[0]), min(high, self.values[-1])
        logs = self.curve(np.linspace(min(low, centre - se), max(high, centre + se), 25))
        return bool((np.diff(logs, 2) < 1e-3).all())
