"""The linear model, whose likelihood is a function of one quadratic form."""

import numpy as np
from scipy import linalg

from likelihoodist._errors import UnboundedLikelihood
from likelihoodist._likelihoods.adjustment import Adjustment, LinearAdjustment
from likelihoodist._likelihoods.base import Likelihood
from likelihoodist._likelihoods.basis import orthonormal_basis
from likelihoodist._likelihoods.information import RowInformation
from likelihoodist._likelihoods.scales import NormalScale
from likelihoodist._likelihoods.traits import UNIMODAL, DegreesOfFreedom
from likelihoodist._types import Floats

# Residuals this small, relative to the numbers that were subtracted, are rounding error.
PERFECT_FIT = 1e-14


class LinearLikelihood(Likelihood):
    """Least squares on whitened rows, in coordinates that are centred on the fit.

    `log_jacobian` is that of the whitening. `repeats` are frequency weights, by whose roots the
    rows have also been multiplied. `known_scale` fixes the variance.
    """

    quadratic = has_linear_mean = True

    def __init__(
        self,
        y: Floats,
        design: Floats,
        names: list[str],
        *,
        log_jacobian: float = 0.0,
        repeats: Floats | None = None,
        known_scale: float | None = None,
        has_constant: bool = False,
    ) -> None:
        basis = orthonormal_basis(design)
        columns = basis.columns
        # A second pass makes the columns orthonormal, and the residuals exact, to rounding.
        polish = (
            linalg.inv(np.linalg.cholesky(columns.T @ columns).T) if columns.size else np.eye(0)
        )
        fit, residuals = np.zeros(columns.shape[1]), y
        for _ in range(2):
            step = polish @ (polish.T @ (columns.T @ residuals))
            fit, residuals = fit + step, residuals - columns @ step
        coefficients = basis.to_coefficients @ fit
        self.rss = float(residuals @ residuals)
        nobs = float(len(y) if repeats is None else repeats.sum())

        size = np.linalg.norm(y) + np.sqrt(np.einsum("ij,ij->j", design, design)) @ abs(
            coefficients
        )
        if known_scale is None and np.sqrt(self.rss) <= PERFECT_FIT * size:
            raise UnboundedLikelihood
        self.unit = self.rss / nobs if known_scale is None else known_scale
        self._rotation = polish * np.sqrt(self.unit)
        super().__init__(
            names,
            basis.to_coefficients @ self._rotation,
            nobs,
            search=UNIMODAL,
            df=DegreesOfFreedom.of(nobs, len(fit), has_constant),
            adjustment=(LinearAdjustment if known_scale is None else Adjustment)(nobs, len(fit)),
        )
        self.origin = coefficients
        self.note_aliases(basis)
        self._columns, self._residuals = columns, residuals
        self.constant = -self.rss / (2 * self.unit)
        scale = NormalScale(nobs, log_jacobian)
        if known_scale is None:
            self.scale = scale
        else:
            self.constant += float(scale.normaliser(known_scale))

    def objective(self, u: Floats) -> float:
        return -0.5 * float(u @ u)

    def derivatives(self, u: Floats) -> tuple[float, Floats, Floats]:
        return self.objective(u), -u, np.eye(len(u))

    def slopes(self, points: Floats) -> tuple[Floats, Floats]:
        return -0.5 * (points * points).sum(axis=1), -points

    def wald_root(self, u: Floats, observed: Floats) -> Floats:
        return observed if self.scale is None else observed * np.sqrt(self.nobs / self.df.resid)

    def row_information(self, u: Floats) -> RowInformation:
        return RowInformation(self.whitened_design[:, None], self.row_scores(u))

    def row_scores(self, u: Floats) -> Floats:
        return self._columns @ self._rotation * (self._residuals / self.unit)[:, None]

    @property
    def whitened_design(self) -> Floats:
        """The design in u, over the errors' standard deviation. Its columns are orthonormal."""
        return self._columns @ self._rotation / np.sqrt(self.unit)

    @property
    def leverage(self) -> Floats:
        """The diagonal of the hat matrix."""
        return (self.whitened_design**2).sum(axis=1)
