"""Sharing the variance between groups, such as donors, among the features of a linear scan.

A feature has a residual variance sigma^2, and an inflation of it between the groups (see
`GroupedRows`). The prior of sigma^2 is that of any linear scan, fitted to the
residuals within the groups, which do not depend on the inflation. With sigma^2 integrated out, each
feature has a restricted likelihood on a grid of inflations. Their prior is the distribution on that
grid under which all the features are likeliest (Kiefer and Wolfowitz, 1956).

If the features have one correlation, that prior is narrow, and the test is nearly that of limma's
``duplicateCorrelation``. If they differ it is wide, and each relies more on its own groups.
"""

from dataclasses import dataclass

import numpy as np

from likelihoodist._evidence.common.mixtures import mixture_weights
from likelihoodist._types import Floats

_FINEST_STEP = 0.1  # In the log inflation. Rounding to it acts as 2,400 degrees of freedom would.
_STEP_GROWTH = 0.12  # Far from the typical inflation there are few features, and steps can widen,
_WIDEST_STEP = 0.5  # up to this or to the standard error of one feature's log inflation.
_REACH = 3.0  # In logs, past the largest estimate. A likelihood on 4 df is all but gone there.
# So many imaginary features are spread evenly over the grid, so that no inflation is ruled out.
_IMAGINARY_FEATURES = 1.0
# Noisy features tend to have lower correlations, so features of like variance get a prior of their
# own. Each such bin also has some imaginary features that follow the prior of all.
_FEATURES_PER_BIN, _MOST_BINS, _BORROWED_FEATURES = 500, 8, 20.0


def inflation_grid(estimates: Floats, standard_error: float) -> Floats:
    """Return inflations from 1 to beyond the largest estimate, densest near the typical one."""
    logs = np.log(np.maximum(estimates, 1))
    centre, widest, points = float(np.median(logs)), min(_WIDEST_STEP, standard_error), [0.0]
    while points[-1] < logs.max() + _REACH:
        step = _FINEST_STEP + _STEP_GROWTH * abs(points[-1] - centre)
        points.append(points[-1] + min(step, widest))
    return np.exp(points)


@dataclass(frozen=True)
class InflationPrior:
    """The probability of each inflation, with a column for each bin of features."""

    inflations: Floats
    probabilities: Floats
    edges: Floats  # Between the bins, in the moderated residual variance.

    @classmethod
    def fit(cls, inflations: Floats, likelihoods: Floats, variances: Floats) -> "InflationPrior":
        """Estimate the prior from likelihoods that have a column for each feature."""
        widths = np.gradient(np.log(inflations))
        even = _IMAGINARY_FEATURES * widths / widths.sum()
        pooled = mixture_weights(likelihoods, even)
        count = min(len(variances) // _FEATURES_PER_BIN, _MOST_BINS)
        if count < 2:
            return cls(inflations, pooled[:, None], np.zeros(0))
        edges = np.quantile(variances, np.arange(1, count) / count)
        bins, imaginary = (
            np.searchsorted(edges, variances),
            _BORROWED_FEATURES * pooled + even / count,
        )
        weights = [mixture_weights(likelihoods[:, bins == j], imaginary) for j in range(count)]
        return cls(inflations, np.column_stack(weights), edges)

    def posterior(self, likelihoods: Floats, variances: Floats) -> Floats:
        """Return the probability of each inflation, with a column for each feature."""
        joint = likelihoods * self.probabilities[:, np.searchsorted(self.edges, variances)]
        return joint / joint.sum(axis=0)

    def quantiles(self, shares: list[float]) -> Floats:
        """Return quantiles of the inflation over all the features."""
        return self.inflations[np.searchsorted(self.probabilities.mean(axis=1).cumsum(), shares)]
