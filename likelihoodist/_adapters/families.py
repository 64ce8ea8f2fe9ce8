"""statsmodels' families and links, as those of our own kernel."""

from typing import Any

import numpy as np

from likelihoodist._errors import InputError
from likelihoodist._likelihoods import families, links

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


def kernel_family(family: Any) -> families.Family:
    """Convert a family. None is the Gaussian."""
    if family is None:
        return families.PowerVariance(links.Power(1), 0)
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


def _named_family(name: str, family: Any) -> families.Family:
    link = kernel_link(family.link)
    if name == "Binomial":
        return families.Binomial(link)
    if name == "NegativeBinomial":
        if not family.alpha > 0:
            raise InputError(f"The family's alpha must be positive; got {family.alpha!r}.")
        return families.NegativeBinomial(link, float(family.alpha))
    return families.PowerVariance(
        link, _POWERS[name] if name in _POWERS else float(family.var_power)
    )
