"""Degrees of freedom for contrasts of a mixed model's fixed effects."""

import numpy as np
from scipy import linalg

from likelihoodist._evidence.adjustments.t_likelihood import (
    NO_VARIANCE,
    EstimatedVariance,
    Reference,
)
from likelihoodist._evidence.common.matrices import orthonormal_rows
from likelihoodist._evidence.common.status import Status
from likelihoodist._evidence.fits.fit import Fit
from likelihoodist._likelihoods.base import FixedCovariance, RestrictedLikelihood
from likelihoodist._types import Floats

_KNOWN = 1e-15  # With 1 / df below this, the variance is known.
_ROUNDING = 1e-6  # A contrast's share of a variance that cannot be estimated is 0 below this.


def satterthwaite(errors: Floats) -> Reference:
    """Return the degrees of freedom of an estimate of the identity matrix.

    Its error is the sum of the matrices `errors`, each times a standard normal. It is matched, in
    the variances of its trace and of its entries, to a chi-square times a Wishart matrix. That is
    Satterthwaite's rule for one contrast. For several it gives the exact F test of the analysis of
    variance, and Hotelling's, in the designs where those hold.
    """
    size = errors.shape[1]
    of_trace, of_entries = (np.einsum("kii->k", errors) ** 2).sum(), (errors**2).sum()
    # These are the reciprocals of the two degrees of freedom.
    wishart = (size * of_entries - of_trace) / (size * (size + 2) * max(size - 1, 1))
    chi_square = max(of_trace / (2 * size**2) - wishart / size, 0.0)
    if not wishart + chi_square > _KNOWN:
        return Reference(np.inf, np.inf)
    df = 1 / (wishart + chi_square)
    return Reference(df, df * (1 - (size - 1) * wishart))


class MixedVariance(EstimatedVariance):
    """The uncertainty of the covariance that a `RestrictedLikelihood` has built in."""

    note = (
        "This is the t likelihood for the fixed effects. Their weights, intervals and p-values "
        "rest on the REML variance of Kenward and Roger (1997), with Satterthwaite's degrees of "
        "freedom for each contrast. The variances have their plain profile likelihood."
    )
    status = Status.TOO_FEW_SAMPLES
    cause = (
        "The fixed effects leave no degrees of freedom for the variance between groups, on which "
        "the estimate rests. Use more groups, or fewer terms that are constant within a group."
    )

    def __init__(self, fit: Fit) -> None:
        assert isinstance(fit.likelihood, RestrictedLikelihood)
        self._covariances = fit.likelihood.covariance, fit.likelihood.by_design
        self._root = fit.root

    def reference(self, normals: Floats) -> Reference:
        # With unequal groups and a small estimated variance, Satterthwaite's rule counts little
        # more than the largest groups. The inflated covariance already allows for that, so the
        # degrees of freedom are never fewer than the design gives, as in an analysis of variance.
        estimated, by_design = (self._at(own, normals) for own in self._covariances)
        return by_design if by_design.df > estimated.df else estimated

    def _at(self, covariance: FixedCovariance, normals: Floats) -> Reference:
        rank, root = len(covariance.plain), np.linalg.cholesky(covariance.plain)
        # A function of the variances too has that part of its variance from their own profile.
        whitened = orthonormal_rows(normals @ linalg.block_diag(root, self._root[rank:]))
        contrasts = whitened[:, :rank] @ np.linalg.inv(root)
        if (np.abs(contrasts @ covariance.unknown @ contrasts.T) > _ROUNDING).any():
            return NO_VARIANCE
        return self._of_errors(contrasts @ covariance.errors @ contrasts.T, covariance)

    def _of_errors(self, errors: Floats, covariance: FixedCovariance) -> Reference:
        """Describe whitened contrasts, given the errors in their covariance."""
        return satterthwaite(errors)
