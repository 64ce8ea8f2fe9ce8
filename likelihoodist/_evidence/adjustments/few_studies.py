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

With a known tau, what is left to allow for is that the studies themselves are small. A study's t
likelihood on d degrees of freedom is right by itself, but the variance of its slope is
(d + 1) / (d - 1) times its curvature, so a product of many overstates by as much (Neyman and Scott,
1948). A study of leverage h has the share h of the information. Of that, h^2 is taken as if the
study stood alone, with its own calibration, and the rest as if it were one of many. So a pool of
one study is that study.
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


def leverages(columns: Floats, weights: Floats) -> Floats:
    """Return the diagonal of the hat matrix of a weighted design of full rank."""
    return (np.linalg.qr(columns * np.sqrt(weights)[:, None])[0] ** 2).sum(axis=1)


def small_studies_factor(leverage: Floats, within: Floats, df: float | Floats) -> float:
    """Return the factor for a known tau. `within` is se^2 / (se^2 + tau^2)."""
    excess = leverage * (1 - leverage) * within**2 @ _excess(df, len(leverage))
    return float(1 / (1 + excess / leverage.sum()))


def _excess(df: float | Floats, n_studies: int) -> Floats:
    """Return 2 / (d - 1). On 1 degree of freedom it grows with the log of the number of studies."""
    return np.broadcast_to(2 / np.maximum(df - 1, 1 / (1 + np.log(n_studies))), n_studies)


def spurious_heterogeneity(se: Floats, df: float | Floats) -> float:
    """Return the z that small studies give tau^2, on average, when it is 0.

    The score of tau^2 is half the sum of the studies' squared slopes less their curvatures. In
    units of its information, each study adds e / (1 + e) for an excess e, with a variance of 2.
    """
    excess, weights = _excess(df, len(se)), (se.min() / se) ** 2
    return float(weights @ (excess / (1 + excess)) / np.sqrt(2 * weights @ weights))


def pooled_calibration(leverage: Floats, within: Floats, calibration: Floats) -> float:
    """Return z squared as a share of twice the log ratio, for a known tau, from the studies'."""
    return float(1 - (leverage * within) ** 2 @ (1 - calibration) / leverage.sum())
