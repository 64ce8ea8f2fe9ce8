"""Small pieces of linear algebra for contrasts and their covariances."""

import numpy as np
from scipy import linalg

from likelihoodist._types import Floats

# Relative to the largest, an eigenvalue or a singular value below these is rounding error.
_NEGLIGIBLE_EIGENVALUE, _NEGLIGIBLE_SINGULAR_VALUE = 1e-12, 1e-10


def covariance_root(covariance: Floats) -> Floats:
    """Return a square root of a covariance, with negative and negligible eigenvalues left out."""
    values, vectors = np.linalg.eigh(covariance)
    kept = values > _NEGLIGIBLE_EIGENVALUE * values.max(initial=0)
    return vectors[:, kept] * np.sqrt(values[kept])


def orthonormal_rows(rows: Floats) -> Floats:
    """Return an orthonormal basis of the span of some rows, whatever their lengths."""
    lengths = np.linalg.norm(rows, axis=1)
    units = rows[lengths > 0] / lengths[lengths > 0, None]
    return linalg.orth(units.T, rcond=_NEGLIGIBLE_SINGULAR_VALUE).T if len(units) > 1 else units
