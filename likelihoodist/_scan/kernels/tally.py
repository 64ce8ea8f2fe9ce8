"""How often each feature has each count.

The log-gamma functions of a negative binomial likelihood hold no mean, and vanish at counts of 0
and 1. So they are needed only at a feature's other distinct counts, which in sparse data are few.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from likelihoodist._likelihoods.special_functions import log_rising
from likelihoodist._types import Floats, Ints


@dataclass(frozen=True)
class Tally:
    """The distinct `counts` of a block, and the `weights` of each in each feature."""

    counts: Floats
    weights: sparse.csr_array  # Features by counts.

    @classmethod
    def of(cls, y: Floats, weights: Floats | None, width: int) -> "Tally":
        """Tally a block of `width` features."""
        y = np.broadcast_to(y, (len(y), width))
        places = np.divmod(np.flatnonzero((y != 0) & (y != 1)), width)
        counts, which = np.unique(y[places], return_inverse=True)
        each = np.ones(len(which)) if weights is None else np.broadcast_to(weights, y.shape)[places]
        return cls(counts, sparse.csr_array((each, (places[1], which)), (width, len(counts))))

    def take(self, features: Ints) -> "Tally":
        """Keep some features."""
        return Tally(self.counts, self.weights[features])

    def log_rising(self, alpha: Floats) -> list[Floats]:
        """Sum `log_rising` and its two derivatives over each feature's rows, at its own alpha."""
        table = self.weights
        feature = np.repeat(np.arange(len(alpha)), np.diff(table.indptr))
        terms = log_rising(self.counts[table.indices], alpha, feature)
        return [np.bincount(feature, table.data * each, len(alpha)) for each in terms]
