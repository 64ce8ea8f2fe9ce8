"""The adjustment of a multilevel meta-analysis for having few groups.

It is that of a generalised mixed model: each contrast's drop is scaled to a t likelihood, on
degrees of freedom of its own. Those are Satterthwaite's, in the same design with equally precise
estimates and equal variances at every level. So they do not depend on the data, and a balanced
design gets the t test of its group means.

Unequal weights make the variances rest on the few precise groups. As in `few_studies.py`, the drop
is therefore multiplied by the ratio of two Bartlett factors: that design's over the actual one's.
In coordinates where X'V^-1 X is the identity, let P_k = X'V^-1 V_k V^-1 X and
Q_kl = X'V^-1 V_k V^-1 V_l V^-1 X, and let J be the inverse information of the variances. With
t_k = c'P_k c, twice the drop of a unit contrast c has the mean

    1 + sum of J_kl (t_k tr(P_l) / 2 + t_k t_l / 4 + c'(Q_kl - P_k P_l) c).
"""

import numpy as np

from likelihoodist._evidence.adjustments.estimated_variance import (
    KNOWN_VARIANCE,
    EstimatedVariance,
    FewGroupsVariance,
)
from likelihoodist._evidence.common.numerics import orthonormal_rows
from likelihoodist._evidence.fits.fit import Fit
from likelihoodist._likelihoods.adjustment import Adjustment, TAdjustment
from likelihoodist._likelihoods.likelihood import FixedCovariance
from likelihoodist._models.multilevel_meta_analysis import (
    Covariance,
    MultilevelLikelihood,
    cross_products,
)
from likelihoodist._types import Floats

_RANK = 1e-10  # A smaller share of the information on the variances is rounding error.


class Sensitivity:
    """How the covariance of the coefficients moves with the variances, under one V."""

    def __init__(self, covariance: Covariance, columns: Floats) -> None:
        solved = covariance.solve(columns)
        self._root = np.linalg.inv(np.linalg.cholesky(cross_products(columns, solved))).T
        moved = covariance.changes(solved := solved @ self._root)
        # The variances are measured in their standard errors, so that none is lost in rounding.
        information = covariance.variance_information()
        sizes = np.sqrt(np.diag(information))
        moved /= sizes[:, None, None, None]
        self._information = information / np.outer(sizes, sizes)
        self._p = cross_products(solved, moved)
        self._q = cross_products(moved[:, None], covariance.solve(moved))

    def fixed_covariance(self) -> FixedCovariance:
        """Return the coefficients' covariance, with its uncertainty under REML."""
        p, root = self._p, self._root
        lost = np.einsum("klii->kl", self._q) - np.einsum("kij,lij->kl", p, p) / 2
        values, vectors = np.linalg.eigh(self._information - lost)
        changes, known = root @ np.tensordot(vectors.T, p, 1) @ root.T, values > _RANK
        errors = changes[known] / np.sqrt(values[known])[:, None, None]
        return FixedCovariance(root @ root.T, root @ root.T, errors, changes[~known])

    def bartlett_factor(self, contrasts: Floats) -> float:
        """Return the mean of twice the drop of some contrasts, over their number."""
        p, axes = self._p, np.linalg.qr((contrasts @ self._root).T)[0]
        own, outside = axes.T @ p @ axes, axes.T @ (self._q - p[:, None] @ p) @ axes
        terms = np.einsum("kii,ljj->kl", own, p) / 2 + np.einsum("kij,lij->kl", own, own) / 4
        terms += np.einsum("klii->kl", outside)
        inverse = np.linalg.pinv(self._information, _RANK, hermitian=True)
        return float(1 + (inverse * terms).sum() / axes.shape[1])


class MultilevelVariance(FewGroupsVariance):
    """The degrees of freedom of each contrast, and its factor."""

    note = (
        "This is the adjusted profile likelihood: each coefficient's log ratios are scaled to a t "
        "likelihood, on the degrees of freedom that the groups give it. The standard deviations "
        "have their plain profile likelihood."
    )

    def __init__(self, fit: Fit) -> None:
        EstimatedVariance.__init__(self)
        likelihood = fit.likelihood
        assert isinstance(likelihood, MultilevelLikelihood)
        typical = np.full(len(likelihood.columns), np.median(likelihood.studies.se) ** 2)
        equal = Covariance(likelihood.clusters, typical, np.full(likelihood.n_taus, typical[0]))
        self._equal, self._actual = (
            Sensitivity(covariance, likelihood.arranged_columns)
            for covariance in (equal, likelihood.covariance(fit.optimum.u))
        )
        self._covariances = (self._equal.fixed_covariance(),) * 2
        self._root, self._plain, self._n_coefficients = fit.root, Adjustment(), likelihood.rank

    def _adjustment(self, normals: Floats) -> TAdjustment:
        if not len(contrasts := orthonormal_rows(normals[:, : self._n_coefficients])):
            return KNOWN_VARIANCE
        equal, actual = (one.bartlett_factor(contrasts) for one in (self._equal, self._actual))
        return self._at(self._covariances[0], normals).times(min(equal / actual, 1.0))
