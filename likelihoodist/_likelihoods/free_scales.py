"""Maximising out the scale of a dispersion family.

The log-likelihood is -D / (2 s) + A(s), for deviance D and scale s. Its maximum over s falls
steadily with D, so every constrained fit can be made at a fixed scale, and its deviance converted
afterwards. Deviances may be arrays, with one entry for each feature.
"""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev
from scipy import optimize, special

from likelihoodist._likelihoods.special_functions import stirling_error
from likelihoodist._types import Floats

_LAST_STEP = 1e-9  # After so small a relative step, Newton's method is exact to rounding.


class Scale(ABC):
    """A scale parameter that is free."""

    @abstractmethod
    def normaliser(self, scale: Any) -> Floats:
        """Return A(s)."""

    @abstractmethod
    def best(self, deviance: Any) -> Floats:
        """Return the maximum-likelihood scale."""

    def loglike(self, deviance: Any, scale: Any = None) -> Floats:
        """Return the log-likelihood at a scale, by default the best."""
        scale = self.best(deviance) if scale is None else scale
        return self.normaliser(scale) - deviance / (2 * scale)

    def log_ratio(self, deviance: Any, extra: Any) -> Floats:
        """Return the log-likelihood that is lost when the deviance grows by `extra`."""
        finite = np.where(np.isfinite(extra), extra, 0)
        loss = np.maximum(self.loglike(deviance) - self.loglike(deviance + finite), 0)
        return np.where(np.isfinite(extra), loss, extra)

    def extra_deviance(self, deviance: Any, log_ratio: Any) -> Floats:
        """Invert `log_ratio`."""
        # The loss is nearly straight in log D, with slope D / (2 s) by the envelope theorem.
        goal, grown = self.loglike(deviance) - log_ratio, deviance
        for _ in range(50):
            scale = self.best(grown)
            step = (self.loglike(grown, scale) - goal) * 2 * scale / grown
            grown = grown * np.exp(step)
            if not (np.abs(step) > _LAST_STEP).any():
                break
        return grown - deviance


class NormalScale(Scale):
    """The Gaussian and inverse Gaussian scale, for which everything is in closed form."""

    def __init__(self, nobs: Any, constant: Any = 0.0) -> None:
        self.nobs, self.constant = nobs, constant

    def normaliser(self, scale: Any) -> Floats:
        return self.constant - 0.5 * self.nobs * np.log(2 * np.pi * scale)

    def best(self, deviance: Any) -> Floats:
        return deviance / self.nobs

    def log_ratio(self, deviance: Any, extra: Any) -> Floats:
        return 0.5 * self.nobs * np.log1p(extra / deviance)

    def extra_deviance(self, deviance: Any, log_ratio: Any) -> Floats:
        return deviance * np.expm1(2 * log_ratio / self.nobs)


class GammaScale(Scale):
    """The Gamma scale: `counts[..., k]` rows have the precision weight `weights[k]`."""

    def __init__(self, counts: Floats, weights: Floats, constant: Any = 0.0) -> None:
        self.counts, self.weights, self.constant = counts, weights, constant

    def normaliser(self, scale: Any) -> Floats:
        shape = self.weights / np.asarray(scale)[..., None]
        rows = 0.5 * np.log(shape / (2 * np.pi)) - stirling_error(shape)
        return self.constant + (self.counts * rows).sum(axis=-1)

    def best(self, deviance: Any) -> Floats:
        # Solve D = n s - 2 sum(w * stirling_error'(w / s)), whose right side is nearly straight.
        nobs, mass = self.counts.sum(axis=-1), self.counts * self.weights
        scale = np.asarray(deviance / nobs)
        for _ in range(50):
            shape = self.weights / scale[..., None]
            gap = nobs * scale - 2 * (mass * stirling_error(shape, 1)).sum(axis=-1) - deviance
            slope = nobs + 2 * (mass * shape * stirling_error(shape, 2)).sum(axis=-1) / scale
            scale = np.asarray(scale - gap / slope)
            if not (np.abs(gap / slope) > _LAST_STEP * scale).any():
                break
        return scale


class TweedieScale(Scale):
    """The scale of a compound Poisson-Gamma response, for a power between 1 and 2."""

    def __init__(self, y: Floats, power: float, weights: Floats, repeats: Floats) -> None:
        self.nobs, self.power = repeats.sum(), power
        self.y, self.weights, self.repeats = y[y > 0], weights[y > 0], repeats[y > 0]
        self._pieces: dict[int, Chebyshev] = {}

    def normaliser(self, scale: Any) -> Floats:
        return np.vectorize(self._at, otypes=[float])(np.log(scale))

    def _at(self, log_scale: float) -> float:
        # The series for the density is slow, but so smooth in log s that on a unit interval a
        # polynomial usually equals it to rounding error.
        if not np.isfinite(log_scale):
            return np.nan
        if (centre := round(log_scale)) not in self._pieces:
            self._pieces[centre] = Chebyshev.interpolate(
                self._summed, 13, (centre - 0.5, centre + 0.5)
            )
        piece = self._pieces[centre]
        sizes = np.abs(piece.coef)
        if sizes[-2:].max() > 1e-9 + 1e-12 * sizes.max():  # It ripples near power 1.
            return float(self._summed(np.array([log_scale]))[0])
        return float(piece(log_scale))

    def _summed(self, log_scales: Floats) -> Floats:
        p, y = self.power, self.y
        shape = (2 - p) / (p - 1)
        scales = np.exp(log_scales)[:, None] / self.weights
        argument = (y / ((p - 1) * scales)) ** shape / ((2 - p) * scales)
        saturated = y ** (2 - p) / ((1 - p) * (2 - p) * scales)
        return (
            special.log_wright_bessel(shape, 0, argument) - np.log(y) + saturated
        ) @ self.repeats

    def best(self, deviance: Any) -> Floats:
        def solve(one: float) -> float:
            guess = np.log(one / self.nobs)
            found = optimize.minimize_scalar(
                lambda log_scale: -self.loglike(one, np.exp(log_scale)),
                bracket=(guess, guess - 0.1),
                options={"xtol": 1e-7},
            )
            return float(np.exp(found.x))

        return np.vectorize(solve, otypes=[float])(deviance)
