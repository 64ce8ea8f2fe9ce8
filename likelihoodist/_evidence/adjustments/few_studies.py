"""The adjustment of a meta-analysis for having few studies.

With equal standard errors, k studies are a linear model with k rows, and its adjustment gives the
t likelihood exactly. With unequal ones, tau rests mostly on the few precise studies. When one
study is ten times as precise as four others, that rule alone rejects 11% of true nulls at 5%.

So the log-likelihood is first multiplied by the ratio of two Bartlett factors: that of equal
weights over that of the actual ones. Let D hold the weights 1 / (se^2 + tau^2), H be the hat
matrix of the weighted design, and c a unit vector in its span. With t = c' D c, twice the log ratio
for that contrast has the mean

    1 + (t tr(H D) + t^2 / 2 + 2 c' D (I - H) D c) / tr(D^2),

to second order. The worst of the principal contrasts serves for all, so that the result is still
one likelihood, whatever the coding of the moderators.
"""

import numpy as np

from likelihoodist._types import Floats


def unequal_weights_factor(columns: Floats, weights: Floats) -> float:
    """Return the factor, at most 1, for a design of full rank and the studies' weights."""
    (n_studies, rank), weights = columns.shape, weights / weights.max()
    basis = np.linalg.qr(columns * np.sqrt(weights)[:, None])[0]
    sizes, axes = np.linalg.eigh((basis.T * weights) @ basis)
    outside = weights**2 @ (basis @ axes) ** 2 - sizes**2
    excess = (sizes * sizes.sum() + sizes**2 / 2 + 2 * outside).max() / (weights @ weights)
    return min(1.0, float((1 + (rank + 0.5) / n_studies) / (1 + excess)))
