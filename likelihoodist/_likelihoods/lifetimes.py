"""Accelerated failure times: log T = eta + sigma * e, for a known distribution of the error e.

With z = (log t - eta) / sigma, an event at t contributes the density f(z) / (sigma t), and a row
censored at t the survivor function S(z). A row that entered late is divided by S at its entry.

Without late entry the log-likelihood is concave in the coefficients over sigma and 1 / sigma
(Pratt, 1981). That change of variables keeps sets convex, so there is one maximum on each. Since
sigma itself is a coordinate, the logarithm of every quantile is linear in the coordinates.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import linalg, optimize

from likelihoodist._errors import FitError, UnboundedLikelihood
from likelihoodist._likelihoods.adjustment import DispersionAdjustment
from likelihoodist._likelihoods.jets import Jet
from likelihoodist._likelihoods.links import CLogLog, Link, Logit, Probit, WithDerivatives
from likelihoodist._likelihoods.rows import Predictor, RowLikelihood
from likelihoodist._likelihoods.special import ROUNDING
from likelihoodist._likelihoods.traits import DegreesOfFreedom, SearchPolicy
from likelihoodist._types import Bools, Floats

_EXACT = 1e-10  # A smaller residual in log time is rounding error.
_ENDLESS_SIGMA = 1e3  # Lifetimes with a larger sigma would span more than the range of a float.


@dataclass(frozen=True)
class Errors:
    """A distribution of errors in log time. `link` has its distribution function as the mean."""

    link: Link
    log_density: Callable[[Floats], WithDerivatives]


def _extreme_value(z: Floats) -> WithDerivatives:
    rate = np.exp(z)
    return z - rate, 1 - rate, -rate


def _normal(z: Floats) -> WithDerivatives:
    return -(z * z + np.log(2 * np.pi)) / 2, -z, np.full_like(z, -1.0)


def _logistic(z: Floats) -> WithDerivatives:
    log_p, complement, curvature = Logit().log_mean(z)
    return 2 * log_p - z, 2 * complement - 1, 2 * curvature


EXTREME_VALUE = Errors(CLogLog(), _extreme_value)
NORMAL = Errors(Probit(), _normal)
LOGISTIC = Errors(Logit(), _logistic)


def _fits_exactly(columns: Floats, y: Floats, event: Bools) -> bool:
    """Tell whether some predictor passes through every event, and below no censored time."""
    through = np.linalg.lstsq(columns[event], y[event], rcond=_EXACT)[0]
    gaps = columns @ through - y
    if np.abs(gaps[event]).max() > _EXACT:
        return False
    free = columns[~event] @ linalg.null_space(columns[event].T @ columns[event], rcond=_EXACT)
    if not free.size:
        return bool(gaps.min() >= -_EXACT)
    return optimize.linprog(
        np.zeros(free.shape[1]), -free, gaps[~event], bounds=(None, None)
    ).success


class LifetimeLikelihood(RowLikelihood):
    """The likelihood of the times themselves. `entry` is 0 for a row seen from its start."""

    def __init__(
        self,
        errors: Errors,
        time: Floats,
        event: Bools,
        entry: Floats,
        design: Floats,
        names: list[str],
        offset: Floats | None,
    ) -> None:
        log_time, late = np.log(time), entry > 0
        location = Predictor.of(names, design, log_time, offset)
        columns, y = location.basis.columns, log_time - location.offset
        if _fits_exactly(columns, y, event):
            raise UnboundedLikelihood
        residuals = y - columns @ (y @ columns)
        # No row starts more than three sigmas out, where a Weibull likelihood falls very steeply.
        spread = max(np.sqrt(np.mean(residuals**2)), residuals.max() / 3)
        n_events = int(event.sum())
        self._errors, self._log_time, self._event = errors, log_time, event
        self._events, self._censored, self._late = map(np.flatnonzero, (event, ~event, late))
        self._log_entry = np.log(entry[late])
        super().__init__(
            [location, Predictor.scalar("sigma", spread)],
            self._rows,
            len(time),
            search=SearchPolicy(unimodal=not late.any()),
            df=DegreesOfFreedom.of(len(time), location.rank + 1, 2),
            # A censored row says little of sigma, and splitting a row at a time adds no event.
            adjustment=DispersionAdjustment.of(n_events, location.rank),
        )
        self.lower[-1] = 0
        self.constant = -float(log_time[event].sum())
        self.noise = ROUNDING * np.sqrt(len(time)) * (1 + np.abs(log_time).max() / spread)

    def _rows(self, eta: Jet, sigma: Jet) -> Jet:
        """Apply the chain rule by hand, since every derivative is a multiple of a few sums."""
        errors, inverse = self._errors, 1 / sigma.value
        z = (self._log_time - eta.value) * inverse
        value, slope, curvature = parts = np.empty((3, *z.shape))
        for rows, function in (
            (self._events, errors.log_density),
            (self._censored, errors.link.log_complement),
        ):
            for part, own in zip(parts, function(z[..., rows]), strict=True):
                part[..., rows] = own
        wants_second = eta.second is not None

        def moments(z: Floats, value: Floats, slope: Floats, curvature: Floats) -> list[Floats]:
            first = [value, slope, slope * z]
            return first + ([curvature, curvature * z, curvature * z * z] if wants_second else [])

        sums = moments(z, value, slope, curvature)
        if len(late := self._late):
            z = (self._log_entry - eta.value[..., late]) * inverse
            for total, own in zip(sums, moments(z, *errors.link.log_complement(z)), strict=True):
                total[..., late] -= own
        value, slope, slope_z, *rest = sums
        first = {0: -slope * inverse, 1: -(slope_z + self._event) * inverse}
        second = None
        if wants_second:
            curvature, curvature_z, curvature_zz = rest
            second = {
                (0, 0): curvature * inverse**2,
                (0, 1): (curvature_z + slope) * inverse**2,
                (1, 1): (curvature_zz + 2 * slope_z + self._event) * inverse**2,
            }
        return Jet(value + self._event * np.log(inverse), first, second)

    def refuse_degenerate(self, u: Floats) -> None:
        if self.predictor(1, u)[0] > _ENDLESS_SIGMA:
            raise FitError(
                "The likelihood keeps rising as sigma grows without end: after their entry these "
                "rows' hazards fall faster than this distribution allows. Try another, or "
                "model=sm.PHReg."
            )
