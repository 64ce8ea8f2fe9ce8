"""The exact Gaussian likelihood of a regression with stationary ARMA errors and no gaps.

After its first p values, the series filtered by its autoregressive polynomial is a moving average.
Its covariance matrix is therefore banded, and factorises in linear time (Ansley, 1979).
"""

from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack

from likelihoodist._types import Floats


def whitened(errors: Floats, ar: Floats, ma: Floats) -> tuple[Floats, float]:
    """Return a series, or each column, without its correlation, and the log Jacobian of that.

    The lag polynomials start with 1. The Jacobian is NaN if they give no covariance matrix.
    """
    size, p, q = len(errors), len(ar) - 1, len(ma) - 1
    bands = np.zeros((max(p, q + 1), size), order="F")
    bands[: q + 1] = np.correlate(ma, ma, "full")[q:, None]
    if p:
        # Each shock's effect on later values, and so a value's covariance with later averages.
        response = ma.copy()
        for lag in range(1, q + 1):
            reach = min(lag, p)
            response[lag] -= ar[1 : reach + 1] @ response[lag - reach : lag][::-1]
        cross = np.zeros(max(p, q) + 1)
        cross[: q + 1] = np.correlate(ma, response, "full")[q:]
        lags, system = np.arange(p + 1), np.zeros((p + 1, p + 1))
        np.add.at(system, (lags[:, None], np.abs(lags[:, None] - lags)), ar)
        autocovariances = np.zeros(len(cross))
        autocovariances[: p + 1] = lapack.dgesv(system, cross[: p + 1])[2]
        offsets = np.arange(len(bands))[:, None]
        bands[:, :p] = np.where(offsets + lags[:p] < p, autocovariances[offsets], cross[offsets])
        lagged = sum(ar[lag] * errors[p - lag : size - lag] for lag in np.flatnonzero(ar))
        errors = np.concatenate([errors[:p], lagged])
    root, failed = lapack.dpbtrf(bands, lower=1, overwrite_ab=1)
    if failed:
        return errors, np.nan
    return lapack.dtbtrs(root, errors, uplo="L")[0], float(-np.log(root[0]).sum())


class ArmaRegression:
    """Its parameters are an optional intercept, the slopes, any others, and last the variance.

    The intercept is that of the autoregression, so it gives a mean over the polynomial's sum. A
    `concentrated` model has no parameter for the variance.
    """

    def __init__(
        self,
        y: Floats,
        design: Floats,
        polynomials: Callable[[Floats], tuple[Floats, Floats]],
        *,
        has_intercept: bool,
        concentrated: bool,
    ) -> None:
        self._y, self._polynomials = y.copy(), polynomials
        self._design = np.asfortranarray(np.hstack([np.ones((len(y), int(has_intercept))), design]))
        self._has_intercept, self.concentrated = has_intercept, concentrated
        self.n_means = self._design.shape[1]

    def _means(self, parameters: Floats, ar: Floats) -> Floats:
        slopes = parameters[: self.n_means].copy()
        slopes[: self._has_intercept] /= ar.sum()
        return self._design @ slopes

    def _loglike(self, shocks: Floats, jacobian: float, parameters: Floats) -> float:
        size, squares = len(shocks), float(shocks @ shocks)
        variance = squares / size if self.concentrated else parameters[-1]
        return float(jacobian - (size * np.log(2 * np.pi * variance) + squares / variance) / 2)

    def __call__(self, parameters: Floats) -> float:
        ar, ma = self._polynomials(parameters)
        return self._loglike(*whitened(self._y - self._means(parameters, ar), ar, ma), parameters)

    def partials(self, parameters: Floats) -> tuple[float, Floats, Floats]:
        """Return the value, and the gradient and Hessian with zeros for the polynomials' terms."""
        ar, ma = self._polynomials(parameters)
        columns = np.column_stack([self._design, self._y - self._means(parameters, ar)])
        columns[:, : self._has_intercept] /= ar.sum()
        columns, jacobian = whitened(columns, ar, ma)
        products, means, variance = columns.T @ columns, slice(self.n_means), parameters[-1]
        gradient, hessian = np.zeros(len(parameters)), np.zeros((len(parameters),) * 2)
        size, squares = len(columns), products[-1, -1] / variance
        gradient[means], gradient[-1] = products[-1, :-1], (squares - size) / 2
        hessian[means, means], hessian[-1, -1] = (
            -products[:-1, :-1],
            (size / 2 - squares) / variance,
        )
        hessian[-1, means] = hessian[means, -1] = -gradient[means] / variance
        value = self._loglike(columns[:, -1], jacobian, parameters)
        return value, gradient / variance, hessian / variance

    def refitted(self, parameters: Floats, moves: Floats, rescale: bool) -> tuple[float, Floats]:
        """Maximise along some columns that move only the mean, and maybe over the variance."""
        ar, ma = self._polynomials(parameters)
        columns = np.column_stack([self._means(moves, ar), self._y - self._means(parameters, ar)])
        columns, jacobian = whitened(columns, ar, ma)
        if not np.isfinite(columns.sum() + jacobian):
            return -np.inf, parameters
        steps = np.linalg.lstsq(columns[:, :-1], columns[:, -1])[0]
        best, shocks = parameters + moves @ steps, columns @ np.append(-steps, 1)
        if rescale and not self.concentrated:
            best[-1] = shocks @ shocks / len(shocks)
        return self._loglike(shocks, jacobian, best), best
