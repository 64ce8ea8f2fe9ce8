"""Distributions of counts, and their truncated forms, as functions of jets."""

from dataclasses import dataclass
from functools import reduce
from typing import Any, Literal

import numpy as np
from scipy import special

from likelihoodist._likelihoods.dispersion import log1p_over, log_rising
from likelihoodist._likelihoods.jets import Jet
from likelihoodist._likelihoods.links import WithDerivatives
from likelihoodist._types import Floats

_TAIL_TERMS = 25
# Separation can send a log mean anywhere. Beyond this, derivatives would overflow, and each log
# probability is already constant or straight.
_FAR = 250.0


def _capped(eta: Jet, side: int) -> Jet:
    far = side * eta.value > _FAR
    return (eta * 0.0 + side * _FAR).where(far, eta) if far.any() else eta


class Counts:
    """Observed counts, with what every evaluation needs of them."""

    def __init__(self, y: Any) -> None:
        self.y = np.atleast_1d(np.asarray(y, dtype=float))
        self.distinct, self.which = np.unique(self.y, return_inverse=True)
        self.log_factorial = special.gammaln(self.y + 1)
        self._are_small = self.distinct[-1] < 200 and not (self.distinct % 1).any()

    def log_rising(self, alpha: Floats) -> WithDerivatives:
        """Return `log_rising` for a dispersion that all rows share."""
        if self._are_small:  # Its terms are then quicker to add than its formula is to work out.
            steps = np.arange(-1.0, self.distinct[-1]).clip(0)
            slopes = steps / (1 + steps * alpha)
            terms = np.log1p(steps * alpha), slopes, -slopes * slopes
            value, first, second = np.cumsum(terms, axis=-1)[..., self.y.astype(int)]
        else:
            value, first, second = np.array(log_rising(self.distinct, alpha))[..., self.which]
        return value, first, second


@dataclass(frozen=True)
class Distribution:
    """A count with mean exp(eta).

    The negative binomial has variance mean + alpha * mean**power, and the generalised Poisson
    has mean * (1 + alpha * mean**(power - 1))**2.
    """

    kind: Literal["poisson", "negbin", "geometric", "generalised"]
    power: float = 2

    @property
    def has_alpha(self) -> bool:
        """Whether it has a free dispersion."""
        return self.kind in ("negbin", "generalised")

    def log_probability(self, counts: Counts, eta: Jet, alpha: Jet | None = None) -> Jet:
        """Return the log probability of each count."""
        whole, eta = eta, _capped(eta, 1)
        y, mean = counts.y, eta.exp()
        common = eta * y - counts.log_factorial
        if self.kind == "poisson":
            return common - mean
        if alpha is None:
            return eta * (y + 1) - mean.log1p() * (y + 1) - whole
        # The dispersion that would give the same variance with power 2.
        own = alpha if self.power == 2 else alpha * (eta * (self.power - 2)).exp()
        excess = own * mean
        if self.kind == "generalised":
            log_spread = excess.log1p()
            return (
                common
                + (own * (y * (y > 1))).log1p() * (y - 1)
                - log_spread * y
                - (mean + excess * y) * (-log_spread).exp()
            )
        log_zero = mean * excess.through(log1p_over(excess.value, 1.0))
        if (large := excess.value > 1e3).any():  # That product's derivatives would cancel.
            inverse = 1 / own.value
            log_spread = excess.log1p() if whole is eta else excess.log1p() + (whole - eta)
            size = own.through((inverse, -(inverse**2), 2 * inverse**3))
            log_zero = (log_spread * size).where(large, log_zero)
        common = common - log_zero
        if not y.any():
            return common
        rising = counts.log_rising(own.value) if self.power == 2 else log_rising(y, own.value)
        return common + own.through(rising) - excess.log1p() * y

    def log_above(self, limit: int, eta: Jet, alpha: Jet | None = None) -> Jet:
        """Return the log probability of a count above `limit`."""

        def terms(values: range) -> list[Jet]:
            return [self.log_probability(Counts(value), eta, alpha) for value in values]

        above = reduce(Jet.log_add_exp, terms(range(limit + 1))).log1m_exp()
        faint = ~(above.value > -7)
        if limit == 0 or not faint.any():
            return above
        # One minus a sum near one has few digits, but then the tail is usually short.
        tail = terms(range(limit + 1, limit + 1 + _TAIL_TERMS))
        tail = [term.where(np.isfinite(term.value), eta * 0.0 - 1e4) for term in tail]
        return reduce(Jet.log_add_exp, tail).where(
            faint & (tail[-1].value < tail[0].value - 32), above
        )

    def log_given_above(
        self, limit: int, counts: Counts, eta: Jet, alpha: Jet | None = None
    ) -> Jet:
        """Return the log probability of each count, given that it is above `limit`."""
        near = _capped(eta, -1)
        given = self.log_probability(counts, near, alpha) - self.log_above(limit, near, alpha)
        rate = min(self.power - 1, 1) if self.has_alpha else 1
        return given if near is eta else given + (eta - near) * (rate * (counts.y - limit - 1))

    def mean_above(self, limit: int, eta: Floats, alpha: Floats | None) -> Floats:
        """Return the mean of the counts above `limit`."""
        jets = [
            Jet.variable(np.atleast_1d(value), 0, 0) for value in (eta, alpha) if value is not None
        ]
        below = sum(
            k * np.exp(self.log_probability(Counts(k), *jets).value) for k in range(1, limit + 1)
        )
        mean = (np.exp(eta) - below) * np.exp(-self.log_above(limit, *jets).value)
        return np.maximum(mean, limit + 1)

    def guess_alpha(self, y: Floats, mean: Floats) -> float:
        """Return a moment estimate of the dispersion, kept a little above zero."""
        ratio = max(float(((y - mean) ** 2 / (mean + 0.5)).mean()) - 1, 0.1)
        excess = np.sqrt(1 + ratio) - 1 if self.kind == "generalised" else ratio
        # A typical mean, since a few huge counts that Poisson fits by force would hide the rest.
        return float(excess / np.exp(np.log(mean + 0.5).mean()) ** (self.power - 1))
