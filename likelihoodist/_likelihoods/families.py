"""The exponential-family kernel: each row's log-likelihood in its linear predictor.

Everything is elementwise and broadcasts, so that the same code serves one regression, many
points of one regression, and many features. Values are for unit weight and unit dispersion, and
leave out terms that the predictor does not enter: subtracting `saturated` gives minus half the
deviance, and adding `left_out` instead gives the log density of a discrete family. `kernel_family`
and `kernel_link` convert statsmodels' objects.
"""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from scipy import special

from likelihoodist._errors import InputError
from likelihoodist._likelihoods import links
from likelihoodist._likelihoods.links import Link, Log, Logit, Power, SymmetricLink
from likelihoodist._likelihoods.special_functions import times
from likelihoodist._types import Bools, Floats

# The log-likelihood, its slope, and minus its second derivative; those past `order` may be None.
RowTerms = tuple[Floats, Any, Any]
_LINKS: dict[str, links.Link] = {
    "Logit": links.Logit(),
    "Probit": links.Probit(),
    "Cauchy": links.Cauchit(),
    "CLogLog": links.CLogLog(),
    "LogLog": links.Reflected("loglog", links.CLogLog(), -1),
    "Log": links.Log(),
    "LogC": links.Reflected("logc", links.Log(), 1),
}
_POWERS = {"Gaussian": 0, "Poisson": 1, "Gamma": 2, "InverseGaussian": 3}
# Values that every one of those links, and every family, can take.
_PREDICTORS, _MEANS = np.array([-1.7, -0.3]), np.array([0.2, 0.7])


def is_fraction(y: Floats) -> Bools:
    """Mark the values that are further from a whole number than rounding error explains."""
    return np.abs(y - np.round(y)) > 1e-8


def _log_choose(trials: Floats | float, share: Floats) -> Floats:
    """Return the log of the number of ways in which a share of the trials can succeed."""
    return -special.betaln(trials * share + 1, trials * (1 - share) + 1) - np.log1p(trials)


class Family(ABC):
    """A response distribution with its link."""

    name: str
    requirement: str  # What `invalid` asks of a response, in words.
    mean_range: tuple[float, float] = (0.0, np.inf)

    def __init__(self, link: Link) -> None:
        self.link = link

    @abstractmethod
    def terms(self, y: Floats, eta: Floats, order: int = 2) -> RowTerms:
        """Return each row's log-likelihood, with `order` derivatives."""

    @abstractmethod
    def saturated(self, y: Floats) -> Floats:
        """Return each row's log-likelihood when its mean equals its response."""

    @abstractmethod
    def variance(self, mean: Floats) -> Floats:
        """Return the variance function."""

    @abstractmethod
    def invalid(self, y: Floats) -> Bools:
        """Mark responses that the family cannot have."""

    def constant(self, y: Floats) -> Floats:
        """Return the log probability of a discrete response whose mean equals it."""
        raise NotImplementedError

    def left_out(self, y: Floats, trials: Floats | None) -> Floats:
        """Return what `terms` leaves out of each row's log probability, for a unit of weight."""
        return self.constant(y) - self.saturated(y)

    def fisher(self, eta: Floats) -> Floats:
        """Return each row's expected information about its predictor."""
        mean, slope, _ = self.link.mean(eta)
        return np.nan_to_num(slope**2 / self.variance(mean), posinf=1e300)

    @property
    def is_canonical(self) -> bool:
        """Whether the observed information is sure to equal the expected."""
        return (self.name, self.link.name) in (("Binomial", "logit"), ("Poisson", "log"))

    @property
    def predictor_range(self) -> tuple[float, float]:
        """Return the linear predictors that give a possible mean."""
        low, high = self.mean_range
        if low == -np.inf:
            signed = not isinstance(self.link, Power) or abs(self.link.power) == 1
            return (-np.inf if signed else 0.0), np.inf
        ends = np.sort(self.link.predictor(np.array([low, high])))
        # A link that clips its argument stands for an infinite end by a large one.
        return (ends[0] if ends[0] > -5 else -np.inf), (ends[1] if ends[1] < 5 else np.inf)

    def _chain(self, eta: Floats, in_mean: Any) -> RowTerms:
        """Apply the chain rule to terms that are given as functions of the mean."""
        mean, first, second = self.link.mean(eta)
        value, slope, curvature = in_mean(mean)
        return value, slope * first, curvature * first**2 - slope * second


class Binomial(Family):
    """Proportions; the number of trials is a weight."""

    name = "Binomial"
    requirement = "between 0 and 1"
    mean_range = (0.0, 1.0)

    def terms(self, y: Floats, eta: Floats, order: int = 2) -> RowTerms:
        if isinstance(self.link, Logit):
            return _logistic(y, eta, order)
        if isinstance(self.link, SymmetricLink) and not (y * (1 - y)).any():
            sign = 2 * y - 1
            value, slope, curvature = self.link.log_mean(sign * eta)
            return value, sign * slope, -curvature
        pairs = zip(self.link.log_mean(eta), self.link.log_complement(eta), strict=True)
        value, slope, curvature = (times(y, event) + times(1 - y, other) for event, other in pairs)
        return value, slope, -curvature

    def saturated(self, y: Floats) -> Floats:
        if not (y * (1 - y)).any():
            return np.zeros_like(y)
        return special.xlogy(y, y) + special.xlogy(1 - y, 1 - y)

    def left_out(self, y: Floats, trials: Floats | None) -> Floats:
        if trials is not None:
            return _log_choose(trials, y)
        if not (y * (1 - y)).any():
            return np.zeros_like(y)
        return _log_choose(1.0, y)  # As in statsmodels, a fraction counts as one trial.

    def variance(self, mean: Floats) -> Floats:
        return mean * (1 - mean)

    def fisher(self, eta: Floats) -> Floats:
        product = -self.link.log_mean(eta)[1] * self.link.log_complement(eta)[1]
        return np.nan_to_num(product, posinf=1e300)

    def invalid(self, y: Floats) -> Bools:
        return (y < 0) | (y > 1)


def _logistic(y: Floats, eta: Floats, order: int) -> RowTerms:
    """The hottest loop of the package, so it works in place."""
    odds = np.minimum(eta, 700.0)  # Any larger, its exponential could overflow.
    np.exp(odds, out=odds)
    total = odds + 1
    value = np.log(total)
    np.maximum(value, eta, out=value)
    value = y * eta - value
    if order == 0:
        return value, None, None
    odds /= total
    return value, y - odds, odds / total if order == 2 else None


class PowerVariance(Family):
    """Variance mean ** power: Gaussian 0, Poisson 1, Tweedie, Gamma 2, inverse Gaussian 3."""

    def __init__(self, link: Link, power: float) -> None:
        super().__init__(link)
        self.power = power
        names = {0: "Gaussian", 1: "Poisson", 2: "Gamma", 3: "InverseGaussian"}
        self.name = names.get(power, f"Tweedie({power:g})")  # type: ignore[call-overload]
        self.requirement = "positive" if power >= 2 else "zero or more"
        if power == 0:
            self.mean_range = (-np.inf, np.inf)

    def terms(self, y: Floats, eta: Floats, order: int = 2) -> RowTerms:
        if isinstance(self.link, Log) and self.power == 1:
            mean = np.exp(eta)
            return y * eta - mean, y - mean if order else None, mean
        if isinstance(self.link, Log) and self.power == 2:
            ratio = y * np.exp(-eta)
            return -ratio - eta, ratio - 1 if order else None, ratio
        return self._chain(eta, lambda mean: self._in_mean(y, mean))

    def _in_mean(self, y: Floats, mean: Floats) -> RowTerms:
        p = self.power
        if p == 0:
            return -0.5 * (y - mean) ** 2, y - mean, 1.0
        if p == 1:
            value = special.xlogy(y, mean) - mean
        elif p == 2:
            value = -y / mean - np.log(mean)
        else:
            value = times(y, mean ** (1 - p)) / (1 - p) - mean ** (2 - p) / (2 - p)
        slope = times(y, mean**-p) - mean ** (1 - p)
        return value, slope, p * times(y, mean ** (-p - 1)) + times(1 - p, mean**-p)

    def saturated(self, y: Floats) -> Floats:
        return self._in_mean(y, y)[0]

    def constant(self, y: Floats) -> Floats:
        return self.saturated(y) - special.gammaln(y + 1)

    def variance(self, mean: Floats) -> Floats:
        return mean**self.power

    def invalid(self, y: Floats) -> Bools:
        return (y <= 0) if self.power >= 2 else (y < 0) & (self.power != 0)


class NegativeBinomial(Family):
    """Variance mean + alpha * mean ** 2 for a known alpha > 0, which may be an array."""

    name = "NegativeBinomial"
    requirement = "zero or more"

    def __init__(self, link: Link, alpha: Any) -> None:
        super().__init__(link)
        self.alpha = alpha

    def terms(self, y: Floats, eta: Floats, order: int = 2) -> RowTerms:
        if not isinstance(self.link, Log):
            return self._chain(eta, lambda mean: self._in_mean(y, mean))
        return self.of_log_link(y, eta, order)[0]

    def of_log_link(self, y: Floats, eta: Floats, order: int = 2) -> tuple[RowTerms, RowTerms]:
        """Return the `terms`, and then the mean, log(1 + alpha mean) and 1 / (1 + alpha mean)."""
        mean = np.exp(eta)
        excess = self.alpha * mean
        value = y * eta - (y + 1 / self.alpha) * (logs := np.log1p(excess))
        if order == 0:
            return (value, None, None), (mean, logs, None)
        shrink = 1 / (1 + excess)
        curvature = mean * shrink * shrink * (1 + self.alpha * y) if order == 2 else None
        return (value, (y - mean) * shrink, curvature), (mean, logs, shrink)

    def _in_mean(self, y: Floats, mean: Floats) -> RowTerms:
        size = y + 1 / self.alpha
        share = self.alpha / (1 + self.alpha * mean)
        value = special.xlogy(y, mean) - size * np.log1p(self.alpha * mean)
        return value, times(y, 1 / mean) - size * share, times(y, mean**-2.0) - size * share**2

    def saturated(self, y: Floats) -> Floats:
        return self._in_mean(y, y)[0]

    def constant(self, y: Floats) -> Floats:
        size = 1 / self.alpha
        ways = -special.betaln(size, y + 1) - np.log(y + size)
        return self.saturated(y) + ways + y * np.log(self.alpha)

    def variance(self, mean: Floats) -> Floats:
        return mean * (1 + self.alpha * mean)

    def invalid(self, y: Floats) -> Bools:
        return y < 0


def _statsmodels_name(instance: Any, module: str) -> str | None:
    """Name the statsmodels class of a link or family; None for a user's own."""
    for cls in type(instance).__mro__:
        if cls.__module__ != f"statsmodels.genmod.families.{module}":
            return None
        if not cls.__name__.islower():  # Skip deprecated aliases such as `logit`.
            return cls.__name__
    return None


def kernel_link(link: Any) -> links.Link:
    """Convert a link."""
    name = _statsmodels_name(link, "links")
    # A probit link can be given another distribution, and keeps its class.
    if name in _LINKS and np.allclose(link.inverse(_PREDICTORS), _LINKS[name].mean(_PREDICTORS)[0]):
        return _LINKS[name]
    return links.Power(link.power) if name and hasattr(link, "power") else links.Foreign(link)


def kernel_family(family: Any) -> Family:
    """Convert a family. None is the Gaussian."""
    if family is None:
        return PowerVariance(links.Power(1), 0)
    name = _statsmodels_name(family, "family")
    if name is None or name == "Family":
        named = family if isinstance(family, type) else type(family)
        shown = family if isinstance(family, str) else named.__name__
        raise TypeError(
            "`family` must be an instance of one of statsmodels' own, such as "
            f"sm.families.Binomial(); got {shown!r}."
        )
    ours = _named_family(name, family)
    if not np.allclose(family.variance(_MEANS), ours.variance(_MEANS), rtol=1e-9):
        raise InputError(
            f"This {name} family's `variance` no longer matches its likelihood, since one of its "
            "attributes was changed. Make a new family. For a variance of mean ** p, that is "
            "sm.families.Tweedie(var_power=p)."
        )
    return ours


def _named_family(name: str, family: Any) -> Family:
    link = kernel_link(family.link)
    if name == "Binomial":
        return Binomial(link)
    if name == "NegativeBinomial":
        if not family.alpha > 0:
            raise InputError(f"The family's alpha must be positive; got {family.alpha!r}.")
        return NegativeBinomial(link, float(family.alpha))
    return PowerVariance(link, _POWERS[name] if name in _POWERS else float(family.var_power))
