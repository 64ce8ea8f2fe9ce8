"""Beta regression: shapes mean * precision and (1 - mean) * precision."""

import numpy as np
from scipy import special

from likelihoodist._errors import UnboundedLikelihood
from likelihoodist._likelihoods.adjustment import DispersionAdjustment
from likelihoodist._likelihoods.jets import Jet
from likelihoodist._likelihoods.links import Link
from likelihoodist._likelihoods.rows import Predictor, RowLikelihood
from likelihoodist._likelihoods.special import ROUNDING
from likelihoodist._likelihoods.traits import UNIMODAL, DegreesOfFreedom
from likelihoodist._types import Floats

Submodel = tuple[Link, Floats, list[str]]  # A link, a design, and its coefficients' names.


def _log_gamma(x: Jet) -> Jet:
    value = np.where(x.value > 0, special.gammaln(x.value), np.nan)
    slope = special.digamma(x.value) if x.first else value
    return x.through((value, slope, value if x.second is None else special.zeta(2, x.value)))


def beta_likelihood(y: Floats, mean: Submodel, precision: Submodel) -> RowLikelihood:
    """Make the likelihood."""
    (link, design, names), (precision_link, precision_design, precision_names) = mean, precision
    log_y, log_rest = np.log(y), np.log1p(-y)

    def row_loglike(eta: Jet, zeta: Jet) -> Jet:
        size = zeta.through(precision_link.mean(zeta.value))
        a = size * eta.through(link.log_mean(eta.value)).exp()
        b = size * eta.through(link.log_complement(eta.value)).exp()
        return (
            _log_gamma(size) - _log_gamma(a) - _log_gamma(b) + (a - 1) * log_y + (b - 1) * log_rest
        )

    location = Predictor.of(names, design, link.predictor(y))
    columns = location.basis.columns
    fitted = link.mean(columns @ (location.guess @ columns))[0]
    size = float(np.mean(fitted * (1 - fitted)) / np.mean((y - fitted) ** 2))
    if size > 1e20:  # The residuals are then rounding error.
        raise UnboundedLikelihood
    guess = precision_link.predictor(max(size - 1, 0.5))
    spread = Predictor.of(precision_names, precision_design, guess)
    likelihood = RowLikelihood(
        [location, spread],
        row_loglike,
        len(y),
        search=UNIMODAL,
        df=DegreesOfFreedom.of(len(y), location.rank + spread.rank, 2),
        adjustment=DispersionAdjustment(len(y), location.rank),
    )
    likelihood.noise = ROUNDING * np.sqrt(len(y)) * size * np.log1p(size)
    return likelihood
