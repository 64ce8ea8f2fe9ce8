"""Small pieces of numerical work: bases and roots of matrices, and the weights of a mixture."""

import numpy as np
from scipy import linalg

from likelihoodist._types import Floats

# Relative to the largest, an eigenvalue or a singular value below these is rounding error.
_NEGLIGIBLE_EIGENVALUE, _NEGLIGIBLE_SINGULAR_VALUE = 1e-12, 1e-10
_NEGATIVE = 1e-8  # Relative to the largest, an eigenvalue further below 0 is not rounding error.


def covariance_root(covariance: Floats) -> Floats:
    """Return a square root of a covariance, with negative and negligible eigenvalues left out."""
    values, vectors = np.linalg.eigh(covariance)
    kept = values > _NEGLIGIBLE_EIGENVALUE * values.max(initial=0)
    return vectors[:, kept] * np.sqrt(values[kept])


def deficit_root(covariance: Floats) -> Floats:
    """Return a root of the negative part of a covariance. Most have none, and so no columns.

    A two-way sandwich often has one. Leaving it out would enlarge the variance of every contrast,
    by an amount that depends on what other coefficients there are.
    """
    values = np.linalg.eigvalsh(covariance)
    is_negative = values.min(initial=0) < -_NEGATIVE * values.max(initial=0)
    return covariance_root(-covariance) if is_negative else covariance[:, :0]


def net_root(root: Floats, deficit: Floats) -> Floats:
    """Return a root of one covariance less another; NaN if any combination is left negative."""
    if not deficit.size:
        return root
    sizes = np.linalg.norm(np.hstack([root, deficit]), axis=1, keepdims=True)
    root, deficit = (part / np.where(sizes > 0, sizes, 1) for part in (root, deficit))
    values, vectors = np.linalg.eigh(root @ root.T - deficit @ deficit.T)
    return sizes * vectors * np.sqrt(np.where(values < -_NEGATIVE, np.nan, values.clip(0)))


def orthonormal_rows(rows: Floats) -> Floats:
    """Return an orthonormal basis of the span of some rows, whatever their lengths."""
    lengths = np.linalg.norm(rows, axis=1)
    units = rows[lengths > 0] / lengths[lengths > 0, None]
    return linalg.orth(units.T, rcond=_NEGLIGIBLE_SINGULAR_VALUE).T if len(units) > 1 else units


_TOLERANCE = 1e-9  # Of the gain in log-likelihood that Newton's method still expects.
_MOST_STEPS = 200  # About twenty are usual.
_BARRIER_FALL = 0.2  # A faster fall sends weights to 0 that must then climb back.
_LONGEST_STEP = 0.99  # As a share of the way to a weight of 0.


def mixture_weights(likelihoods: Floats, imaginary: Floats) -> Floats:
    """Maximise sum of log(w' likelihoods) + imaginary' log(w), by primal-dual Newton steps.

    `likelihoods` has a column for each feature. `imaginary` has a positive number of imaginary
    features for each component.
    """
    count = likelihoods.shape[1] + imaginary.sum()
    weights, duals = np.full((2, len(imaginary)), [[1 / len(imaginary)], [count]])
    for _ in range(_MOST_STEPS):
        ratios = likelihoods / (weights @ likelihoods)
        # The barrier falls by stages to the imaginary features, which are a barrier themselves.
        barrier = max(_BARRIER_FALL * (weights @ duals) / imaginary.sum(), 1)
        aim = barrier * imaginary
        slope = ratios.sum(axis=1) + aim / weights - count
        step = np.linalg.solve(ratios @ ratios.T + np.diag(duals / weights), slope)
        dual_step = (aim - duals * (weights + step)) / weights
        fall = -min((step / weights).min(), (dual_step / duals).min())
        length = _LONGEST_STEP / max(fall, _LONGEST_STEP)
        weights, duals = weights + length * step, duals + length * dual_step
        if slope @ step < _TOLERANCE and barrier == 1:
            break
    return weights / weights.sum()
