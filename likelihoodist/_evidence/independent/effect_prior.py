"""A unimodal distribution of effects, fitted to all the features (Stephens, 2017).

It is a mixture of a point mass at 0 and of normal distributions about 0, whose standard deviations
form a geometric series. Each normal is flattened within *bins* that form one too. A feature then
enters only through its likelihood at 0 and the likelihood's integral over each bin.
"""

import numpy as np
from scipy import special
from scipy.optimize import nnls

from likelihoodist._types import Floats

_RATIO = np.sqrt(2)  # Of neighbouring scales, as in Stephens' paper.
_MOST_SCALES = 48  # These span seven powers of ten. A wider range gets a coarser series.
_BINS_PER_SCALE = 2  # With one, the steps between bins move a precise estimate visibly.
_REACH = 4  # Of the bins, in the largest standard deviation.
# So many imaginary features are null. The data cannot tell a null from a tiny effect, and this
# settles the matter on the side that claims less.
_PRIOR_NULLS = 9
_TOLERANCE = 1e-6  # Of the mean log-likelihood of a feature.
_MOST_STEPS = 200  # About fifteen are usual.
_LONGEST_STEP = 0.9  # Newton's method can only double a density, so it must not starve one.


def bins_and_components(smallest: float, largest: float) -> tuple[Floats, Floats]:
    """Return the edges of the bins, and each normal component's density in each, a row a bin."""
    count = int(np.clip(np.ceil(np.log(largest / smallest) / np.log(_RATIO)) + 1, 2, _MOST_SCALES))
    scales = np.geomspace(smallest, largest, count)
    n_bins = _BINS_PER_SCALE * (count + round(np.log(_REACH) / np.log(_RATIO)))
    upper = np.geomspace(smallest, _REACH * largest, n_bins)
    edges = np.concatenate([-upper[::-1], [0], upper])
    masses = -np.diff(special.ndtr(-np.append(0, upper)[:, None] / scales), axis=0)
    masses = np.vstack([masses[::-1], masses]) / (2 * masses.sum(axis=0))
    return edges, masses / np.diff(edges)[:, None]


def mixture_weights(likelihoods: Floats) -> Floats:
    """Return the weights that maximise a mixture's likelihood. The first column is the null's.

    With r the ratios of a feature's likelihoods to its present density, Newton's step minimises
    the sum of (r'q - 2)^2 over probability vectors q (Wang, 2007).
    """
    size = likelihoods.shape[1]
    likelihoods = np.vstack([likelihoods, np.tile(np.eye(1, size), (_PRIOR_NULLS, 1))])
    weights = np.full(size, 1 / size)
    density = likelihoods @ weights
    for _ in range(_MOST_STEPS):
        ratios = likelihoods / density[:, None]
        if ratios.mean(axis=0).max() < 1 + _TOLERANCE:  # By concavity, no more can be gained.
            break
        ratios -= 2
        target = _least_norm_weights(ratios.T @ ratios / len(ratios))
        step, towards, value = _LONGEST_STEP, likelihoods @ target - density, np.log(density).sum()
        while np.log(density + step * towards).sum() < value:
            step /= 2
        weights, density = weights + step * (target - weights), density + step * towards
    return weights


def _least_norm_weights(gram: Floats) -> Floats:
    """Minimise q' G q over probability vectors.

    The minimiser of q' G q + (sum(q) - 1)^2 over q >= 0 is a multiple of the one that is wanted.
    """
    roots, vectors = np.linalg.eigh(gram)
    columns = np.vstack([np.sqrt(np.maximum(roots, 0))[:, None] * vectors.T, np.ones(len(gram))])
    weights = nnls(columns, np.eye(len(columns))[-1], maxiter=50 * len(gram))[0]
    return weights / weights.sum()
