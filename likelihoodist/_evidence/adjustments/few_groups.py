"""The adjustment of a generalised mixed model for its number of groups.

An effect between G large groups is in truth estimated from G numbers, whose variance is unknown.
Its plain log ratio is then that of a linear model with G rows, G / 2 * log(1 + t**2 / d), and the
t likelihood is (d + 1) / G times that. An effect within the groups needs no such factor.

Both are cases of one rule. In the linear mixed model that approximates the fit, each contrast has
Satterthwaite's degrees of freedom d, and maximum likelihood estimates a share f of its variance.
For the effect between groups, f is d / G. The log ratio is multiplied by f (d + 1) / d, and its
p-value is that of the t or F statistic which has this t likelihood.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from likelihoodist._evidence.adjustments.satterthwaite import MixedVariance, satterthwaite
from likelihoodist._evidence.adjustments.t_likelihood import Reference, TRegression, z_of_statistic
from likelihoodist._evidence.common.calibration import likelihood_z
from likelihoodist._evidence.fits.fit import Fit
from likelihoodist._evidence.regression.log_ratios import Correction, Falls, Restricted
from likelihoodist._likelihoods.base import FixedCovariance
from likelihoodist._likelihoods.generalised_mixed import GeneralisedMixedLikelihood
from likelihoodist._types import Floats

_LARGEST_EXPONENT = 700.0  # The exponential of a larger number overflows.


class FewGroupsVariance(MixedVariance):
    """The degrees of freedom of each contrast, and the share f of its variance."""

    note = (
        "This is the adjusted profile likelihood: each fixed effect's log ratios are scaled to a t "
        "likelihood, on the degrees of freedom that the groups give it (Satterthwaite's). The "
        "variances have their plain profile likelihood."
    )

    def __init__(self, fit: Fit) -> None:
        assert isinstance(fit.likelihood, GeneralisedMixedLikelihood)
        self._covariances, self._root = fit.likelihood.fixed_covariances(fit.optimum.u), fit.root

    def _of_errors(self, errors: Floats, covariance: FixedCovariance) -> Reference:
        # To first order, REML moves each variance parameter by half the trace of Phi^-1 dPhi.
        traces = np.einsum("ij,kji->k", np.linalg.inv(covariance.plain), covariance.errors)
        bias = np.einsum("kii->k", errors) @ traces / (2 * errors.shape[1])
        return satterthwaite(errors)._replace(factor=1 / (1 + max(bias, 0.0)))


class FewGroupsRegression(TRegression):
    """A regression whose drops are scaled to a t likelihood, contrast by contrast."""

    def __init__(self, fit: Fit) -> None:
        super().__init__(fit, FewGroupsVariance)

    def log_ratio(self, drop: Any, correction: Correction) -> Floats:
        return np.where(drop == 0, 0.0, drop * correction.factor * (1 + 1 / correction.df))

    def drop_for(self, log_ratio: Any, correction: Correction) -> Floats:
        return log_ratio / (correction.factor * (1 + 1 / correction.df))

    def joint_log_ratio(self, blocks: Sequence[Floats], falls: Falls) -> Floats:
        references = [self.reference(normals) for normals in blocks]
        order = np.argsort([-reference.df for reference in references], kind="stable")
        total = reached = np.zeros(())
        for count, block in enumerate(order.tolist(), 1):
            drop = np.maximum(falls(sorted(order[:count].tolist()))[0], reached)
            correction = Correction(references[block].factor, references[block].df)
            total = total + self.log_ratio(
                np.where(drop == reached, 0.0, drop - reached), correction
            )
            reached = drop
        return total

    def z_value(self, null: Restricted, df: int, outer: Restricted | None = None) -> float:
        drop = max(null.drop - (outer.drop if outer else 0.0), 0.0)
        reference = self.reference(self.tested_normals(null, outer))
        statistic, d = 2 * drop * reference.factor, reference.df
        z: Any
        if statistic / d > _LARGEST_EXPONENT:
            z = np.sqrt(statistic)  # So far out, the t distribution's score tends to this.
        else:
            z = z_of_statistic(
                d * np.expm1(statistic / d) if d < np.inf else statistic, df, reference
            )
        # Sparse counts need their own rule too, as they do without random effects.
        plain = likelihood_z(self.likelihood, drop, df, null.u, self.free_directions(outer))
        return float(np.minimum(z, plain))
