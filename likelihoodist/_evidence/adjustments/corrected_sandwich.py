"""One regression's robust covariance for small samples, with its degrees of freedom."""

import numpy as np
from scipy import linalg

from likelihoodist._evidence.adjustments.corrected_meat import corrected_meat
from likelihoodist._evidence.adjustments.estimated_variance import NO_VARIANCE, EstimatedVariance
from likelihoodist._evidence.adjustments.units import Units
from likelihoodist._evidence.common.matrices import covariance_root, orthonormal_rows
from likelihoodist._evidence.common.status import Status
from likelihoodist._evidence.fits.fit import Fit
from likelihoodist._likelihoods.adjustment import TAdjustment
from likelihoodist._types import Floats

_LEAST_INFORMATION = 1e-12  # It keeps a direction that no row informs from dividing by 0.


class CorrectedSandwich(EstimatedVariance):
    """It takes the rows of a fit to coordinates where their information sums to the identity."""

    status = Status.NO_ROBUST_VARIANCE
    cause = (
        "The estimate rests on a single row or cluster, whose residual is then 0, or it is "
        "separated, or there are too few clusters to test so many contrasts together. Use more "
        "rows or clusters, or leave out `cov_type` and rely on the model's own variance."
    )

    def __init__(self, units: Units, fit: Fit) -> None:
        super().__init__()
        roots, scores = fit.likelihood.row_information(fit.optimum.u)
        # Separated directions have no variance to correct; `Regression` gives them no weight.
        separated = np.linalg.norm(fit.weak.T @ fit.root, axis=0)
        root = fit.root[:, separated < 0.5 * np.linalg.norm(fit.root, axis=0)]
        root = linalg.block_diag(root, np.eye(scores.shape[1] - len(root)))
        rows = roots.reshape(-1, len(root)) @ root
        values, vectors = np.linalg.eigh(rows.T @ rows)
        lengths = np.sqrt(np.maximum(values, _LEAST_INFORMATION))
        roots = (rows @ (vectors / lengths)).reshape(*roots.shape[:2], len(values))
        self._corrected = corrected_meat(units, roots, scores @ (root @ (vectors / lengths)))
        # These take a contrast of u to the new coordinates, and a score in them to a step in u.
        self._whiten = (root @ (vectors / lengths))[: len(fit.root)]
        self._bread = (root @ (vectors * lengths))[: len(fit.root)]
        meat = units.sandwich.scaling * self._corrected.meat
        self.root = covariance_root(self._bread @ meat @ self._bread.T)
        self.note = (
            "This is the t likelihood for a robust covariance. Weights, intervals and the table's "
            f"p-values rest on {self._corrected.name}, with degrees of freedom for each contrast "
            f"(Bell and McCaffrey, 2002). Standard errors are statsmodels' ({units.sandwich.name})."
        )

    def _adjustment(self, normals: Floats) -> TAdjustment:
        if not len(contrasts := orthonormal_rows(normals @ self._whiten)):
            return NO_VARIANCE
        influences = orthonormal_rows(normals @ self._bread)
        return self._corrected.adjustment(contrasts, influences)
