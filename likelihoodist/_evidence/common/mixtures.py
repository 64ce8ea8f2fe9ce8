"""The weights of a mixture whose components are known."""

import numpy as np

from likelihoodist._types import Floats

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
