"""Inverse links, with two derivatives, computed without clipping.

statsmodels floors probabilities, which caps a log-likelihood and so a weight of evidence.
Links for probabilities therefore work with log p and log(1 - p) directly.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from likelihoodist._types import Floats

WithDerivatives = tuple[Floats, Floats, Floats]  # A value with its first and second derivatives.


class Link(ABC):
    """The map from a linear predictor to a mean."""

    name: str

    @abstractmethod
    def predictor(self, mean: Any) -> Floats:
        """Return the linear predictor that gives this mean."""

    def mean(self, eta: Floats) -> WithDerivatives:
        """Return the mean. A link defines either this, or `log_mean` and `log_complement`."""
        log_p, first, second = self.log_mean(eta)
        p = np.exp(log_p)
        return p, p * first, p * (second + first**2)

    def log_mean(self, eta: Floats) -> WithDerivatives:
        """Return log p."""
        return _log(*self.mean(eta))

    def log_complement(self, eta: Floats) -> WithDerivatives:
        """Return log(1 - p)."""
        p, first, second = self.mean(eta)
        return _log(1 - p, -first, -second)


def _log(value: Floats, first: Floats, second: Floats) -> WithDerivatives:
    return np.log(value), first / value, second / value - (first / value) ** 2


def signed(function: Callable[[Floats], WithDerivatives], sign: Any, x: Floats) -> WithDerivatives:
    """Return ``function(sign * x)`` with its derivatives in x, for signs of 1 or -1."""
    value, first, second = function(sign * x)
    return value, sign * first, second


class SymmetricLink(Link):
    """A distribution function with F(-x) = 1 - F(x)."""

    def log_complement(self, eta: Floats) -> WithDerivatives:
        return signed(self.log_mean, -1, eta)


class Logit(SymmetricLink):
    """The logistic distribution."""

    name = "logit"

    def predictor(self, mean: Any) -> Floats:
        return special.logit(mean)

    def log_mean(self, eta: Floats) -> WithDerivatives:
        log_p = np.minimum(eta, 0) - np.log1p(np.exp(-np.abs(eta)))
        complement = 1 / (1 + np.exp(eta))
        return log_p, complement, -complement * np.exp(log_p)


class Probit(SymmetricLink):
    """The normal distribution."""

    name = "probit"

    def predictor(self, mean: Any) -> Floats:
        return special.ndtri(mean)

    def log_mean(self, eta: Floats) -> WithDerivatives:
        # One scaled error function gives both the tail and the hazard, however far out.
        scaled = 0.5 * special.erfcx(np.abs(eta) * np.sqrt(0.5))
        exponent = -0.5 * eta * eta
        density = np.exp(exponent)
        upper = 1 - scaled * density
        left = eta < 0
        log_p = np.log(np.where(left, scaled, upper)) + np.where(left, exponent, 0)
        ratio = np.where(left, 1 / scaled, density / upper) / np.sqrt(2 * np.pi)
        return log_p, ratio, -ratio * (ratio + eta)


class Cauchit(SymmetricLink):
    """The Cauchy distribution."""

    name = "Cauchy"

    def predictor(self, mean: Any) -> Floats:
        return np.tan(np.pi * (mean - 0.5))

    def mean(self, eta: Floats) -> WithDerivatives:
        density = 1 / (np.pi * (1 + eta**2))
        return np.arctan2(1, -eta) / np.pi, density, -2 * np.pi * eta * density**2


class CLogLog(Link):
    """p = 1 - exp(-exp(eta))."""

    name = "cloglog"

    def predictor(self, mean: Any) -> Floats:
        return np.log(-np.log1p(-mean))

    def log_mean(self, eta: Floats) -> WithDerivatives:
        # Beyond these limits log p equals eta, or 0, to the last digit.
        rate = np.exp(np.clip(eta, -40, 6.5))
        ratio = rate / np.expm1(rate)
        log_p = np.where(eta < -40, eta, np.log(-np.expm1(-rate)))
        return log_p, ratio, ratio * (1 - rate - ratio)

    def log_complement(self, eta: Floats) -> WithDerivatives:
        value = -np.exp(eta)
        return value, value, value


@dataclass(frozen=True)
class Reflected(Link):
    """The link of the other outcome: log-log from cloglog, and log-complement from log."""

    name: str
    other: Link
    sign: float

    def predictor(self, mean: Any) -> Floats:
        return self.sign * self.other.predictor(1 - mean)

    def log_mean(self, eta: Floats) -> WithDerivatives:
        return signed(self.other.log_complement, self.sign, eta)

    def log_complement(self, eta: Floats) -> WithDerivatives:
        return signed(self.other.log_mean, self.sign, eta)


class Log(Link):
    """mean = exp(eta)."""

    name = "log"

    def predictor(self, mean: Any) -> Floats:
        return np.log(mean)

    def mean(self, eta: Floats) -> WithDerivatives:
        mean = np.exp(eta)
        return mean, mean, mean

    def log_mean(self, eta: Floats) -> WithDerivatives:
        return eta, np.ones_like(eta), np.zeros_like(eta)


class Power(Link):
    """eta = mean ** power."""

    def __init__(self, power: float) -> None:
        self.power = power
        self.name = {1: "identity", -1: "inverse", 0.5: "sqrt"}.get(power, f"power {power:g}")

    def predictor(self, mean: Any) -> Floats:
        return np.asarray(mean, dtype=float) ** self.power

    def mean(self, eta: Floats) -> WithDerivatives:
        if self.power == 1:
            return eta, np.ones_like(eta), np.zeros_like(eta)
        root = 1 / self.power
        return eta**root, root * eta ** (root - 1), root * (root - 1) * eta ** (root - 2)


class Foreign(Link):
    """Any other statsmodels link, a user's own included."""

    def __init__(self, link: Any) -> None:
        self.link = link
        self.name = type(link).__name__

    def predictor(self, mean: Any) -> Floats:
        return self.link(np.asarray(mean, dtype=float))

    def mean(self, eta: Floats) -> WithDerivatives:
        link, flat = self.link, np.ravel(eta)
        mean, first, second = (
            np.reshape(function(flat), np.shape(eta))
            for function in (link.inverse, link.inverse_deriv, link.inverse_deriv2)
        )
        return mean, first, second
