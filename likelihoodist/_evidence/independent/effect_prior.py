"""A unimodal distribution of effects, fitted to all the features (Stephens, 2017).

It is a mixture of a point mass at 0 and of normal distributions about 0, whose standard deviations
form a geometric series. Each normal is flattened within *bins* that form one too. A feature then
enters only through its likelihood at 0 and the likelihood's integral over each bin.
"""

import numpy as np
from scipy import special

from likelihoodist._evidence.common.mixtures import mixture_weights
from likelihoodist._types import Floats

_RATIO = np.sqrt(2)  # Of neighbouring scales, as in Stephens' paper.
_MOST_SCALES = 48  # These span seven powers of ten. A wider range gets a coarser series.
_BINS_PER_SCALE = 2  # With one, the steps between bins move a precise estimate visibly.
_REACH = 4  # Of the bins, in the largest standard deviation.
# So many imaginary features are null. The data cannot tell a null from a tiny effect, and this
# settles the matter on the side that claims less.
_PRIOR_NULLS = 9
_PRIOR_OTHERS = 1e-7  # The solver needs some for every component. So few change no result.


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


def prior_weights(likelihoods: Floats) -> Floats:
    """Return the weights of the components, given a column for each. The first is the null's."""
    imaginary = np.append(_PRIOR_NULLS, np.full(likelihoods.shape[1] - 1, _PRIOR_OTHERS))
    return mixture_weights(np.ascontiguousarray(likelihoods.T), imaginary)
