"""Shrunken effects: each feature's posterior, under a distribution fitted to all the effects."""

import numpy as np
import pandas as pd

from likelihoodist._errors import InputError
from likelihoodist._evidence.common.features import IndependentFeatures
from likelihoodist._evidence.common.status import Status
from likelihoodist._evidence.independent.effect_prior import bins_and_components, prior_weights
from likelihoodist._evidence.independent.likelihood_curves import Curves, Pieces
from likelihoodist._types import Floats

# The intervals take the fitted distribution as known, which is too bold with fewer features.
_FEWEST_FEATURES = 100
_BLOCK = 500  # Features whose pieces stay in the cache together.
# The narrowest component is a fifth of the standard error of all but the 1% most precise features.
# No feature can tell anything narrower from the point mass.
_PRECISE_SHARE, _NARROWEST = 0.01, 0.2


def shrunken(features: IndependentFeatures, alpha: float = 0.05) -> pd.DataFrame:
    """Return each effect's posterior mean, credible interval and local false sign rate."""
    if not features.has_values or not features.is_single.all():
        raise InputError(
            "Bare p-values and terms of several columns have no single effect to shrink. Give "
            "estimates, or scan one coefficient or contrast."
        )
    rows = np.flatnonzero((features.status <= Status.AT_BOUND) & ~np.isnan(features.estimate))
    if len(rows) < _FEWEST_FEATURES:
        raise InputError(
            f"shrink() learns the distribution of effects from the features, so it needs at least "
            f"{_FEWEST_FEATURES} with an estimate; there are {len(rows)}. For so few, use the "
            "estimates with their support intervals."
        )
    curves = Curves.of(features, rows)
    traced = np.flatnonzero(~np.isnan(curves.knots).any(axis=1))  # A failed refit has warned.
    table = np.full((4, len(features.names)), np.nan)
    table[:, rows[traced]] = _posteriors(curves.take(traced), alpha)
    return pd.DataFrame(table.T, features.names, ["estimate", "lower", "upper", "lfsr"])


def _posteriors(curves: Curves, alpha: float) -> Floats:
    """Fit the distribution of effects, and summarise each feature's posterior."""
    widths, reaches = curves.scales()
    smallest = _NARROWEST * np.quantile(widths, _PRECISE_SHARE, method="lower")
    largest = max(reaches.max(), np.median(widths[np.isfinite(widths)]))
    edges, components = bins_and_components(float(smallest), float(largest))
    blocks = [curves.take(slice(at, at + _BLOCK)) for at in range(0, len(widths), _BLOCK)]
    # The pieces are worked out twice, since those of a million features would fill the memory.
    areas = (_bin_areas(block.pieces(edges), len(components)) @ components for block in blocks)
    weights = prior_weights(np.column_stack([curves.at_zero, np.vstack(list(areas))]))
    density = components @ weights[1:]
    summaries = [
        _summary(block.pieces(edges), density, weights[0] * block.at_zero, alpha)
        for block in blocks
    ]
    return np.hstack(summaries)


def _bin_areas(pieces: Pieces, n_bins: int) -> Floats:
    places = pieces.bins + n_bins * np.arange(len(pieces.bins))[:, None]
    sums = np.bincount(places.ravel(), pieces.areas.ravel(), n_bins * len(places))
    return sums.reshape(-1, n_bins)


def _summary(pieces: Pieces, density: Floats, at_zero: Floats, alpha: float) -> Floats:
    """Return the mean, both ends and the lfsr, given the prior's density in each bin."""
    prior = density[pieces.bins]
    masses = prior * pieces.areas
    total = masses.sum(axis=1) + at_zero
    masses, null = masses / total[:, None], at_zero / total
    is_negative = pieces.bins < len(density) // 2
    below, above = (masses * is_negative).sum(axis=1), (masses * ~is_negative).sum(axis=1)
    lower = _lower_end(pieces.cuts, masses, pieces.rises, below, null, alpha / 2)
    mirrored = (-pieces.cuts[:, ::-1], masses[:, ::-1], -pieces.rises[:, ::-1])
    upper = 0 - _lower_end(*mirrored, above, null, alpha / 2)
    mean = (prior * pieces.moments).sum(axis=1) / total
    return np.array([mean, lower, upper, np.minimum(null + np.minimum(below, above), 1)])


def _lower_end(
    cuts: Floats, masses: Floats, rises: Floats, below: Floats, null: Floats, tail: float
) -> Floats:
    """Return the quantile `tail` of posteriors that have the mass `null` at 0, and `below` it."""
    wanted = np.where(tail <= below, tail, tail - null)
    reached = np.cumsum(masses, axis=1)
    at = np.arange(len(cuts)), (reached >= wanted[:, None]).argmax(axis=1)
    share = 1 - (reached[at] - wanted) / masses[at]
    # Within a piece the density is nearly exponential. The limits only keep exp from overflowing.
    rise = np.clip(rises[at], -50, 50)
    position = np.where(rise == 0, share, np.log1p(share * np.expm1(rise)) / rise)
    end = cuts[at] + position * np.diff(cuts, axis=1)[at]
    return np.where((below < tail) & (tail <= below + null), 0, end)
