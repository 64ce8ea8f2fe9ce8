"""The exact Gaussian likelihood of a regression with stationary ARMA errors and no gaps.

After its first p values, the series filtered by its autoregressive polynomial is a moving average.
Its covariance matrix is therefore banded, and factorises in linear time (Ansley, 1979).
"""

import numpy as np
from scipy.linalg import lapack

from likelihoodist._types import Floats


def arma_loglike(errors: Floats, ar: Floats, ma: Floats, variance: float | None) -> float:
    """Return the log-likelihood, for lag polynomials that start with 1.

    A `variance` of None is maximised out.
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
        errors = np.concatenate([errors[:p], np.convolve(errors, ar, "valid")])
    root, failed = lapack.dpbtrf(bands, lower=1, overwrite_ab=1)
    if failed:
        return np.nan
    whitened = lapack.dtbtrs(root, errors, uplo="L")[0]
    squares = float(whitened @ whitened)
    variance = squares / size if variance is None else variance
    return float(
        -np.log(root[0]).sum() - (size * np.log(2 * np.pi * variance) + squares / variance) / 2
    )
