"""Shrunken effects, under a distribution that is learnt from all the features.

A distribution has a point mass at 0, and is otherwise flattened within *bins*. A feature then
enters only through its likelihood at 0 and the likelihood's integral over each bin.

Many effects about 0 get Stephens' (2017) distribution: a mixture of the point mass and of normal
distributions about 0, whose standard deviations form a geometric series. It is fitted, and then
taken as known.

A few effects cannot fix so much, and those of a league table need not lie about 0. They get the
point mass and one t distribution, with a centre and a scale. Those two and the mass are not fitted
but averaged over, on a grid, so that the intervals allow for how little is known of them.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy import special

from likelihoodist._errors import InputError
from likelihoodist._evidence.common.features import IndependentFeatures, Status
from likelihoodist._evidence.common.numerics import mixture_weights
from likelihoodist._evidence.independent.likelihood_curves import Curves, Pieces
from likelihoodist._types import Floats

# Given some features' likelihoods at 0 and their pieces, it returns the prior's mass at 0 and its
# density in each bin: for them all, or in a row for each.
Prior = Callable[[Floats, Pieces], tuple[float | Floats, Floats]]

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


# The narrowest component is a fifth of the standard error of all but the 1% most precise features.
# No feature can tell anything narrower from the point mass.
_PRECISE_SHARE, _NARROWEST = 0.01, 0.2
_BLOCK = 500  # Features whose pieces stay in the cache together.


def _blocks(curves: Curves) -> list[Curves]:
    return [curves.take(slice(at, at + _BLOCK)) for at in range(0, len(curves.knots), _BLOCK)]


def _bin_areas(pieces: Pieces, n_bins: int) -> Floats:
    places = pieces.bins + n_bins * np.arange(len(pieces.bins))[:, None]
    sums = np.bincount(places.ravel(), pieces.areas.ravel(), n_bins * len(places))
    return sums.reshape(-1, n_bins)


def _fitted_mixture(curves: Curves) -> tuple[Floats, Prior]:
    """Return the edges of the bins, and the best mixture about 0."""
    widths, reaches = curves.scales()
    smallest = _NARROWEST * np.quantile(widths, _PRECISE_SHARE, method="lower")
    largest = max(reaches.max(), np.median(widths[np.isfinite(widths)]))
    edges, components = bins_and_components(float(smallest), float(largest))
    # The pieces are worked out twice, since those of a million features would fill the memory.
    areas = [_bin_areas(b.pieces(edges), len(components)) @ components for b in _blocks(curves)]
    weights = prior_weights(np.column_stack([curves.at_zero, np.vstack(areas)]))
    return edges, lambda *_: (weights[0], components @ weights[1:])


# With tails this heavy, a lone outlier keeps most of its distance.
_T_DF = 3
# The shares of features that may be null, and the prior chance of each. A few features cannot tell
# nulls from small effects, so with larger chances the intervals of small effects would miss.
_NULL_SHARES = np.array([0, 0.25, 0.5, 0.75, 0.9])
_NULL_CHANCES = np.array([0.96, 0.01, 0.01, 0.01, 0.01])
# Each bin is a tenth wider than the last, and each scale a quarter larger. A very wide range of
# effects gets coarser series.
_BIN_GROWTH, _MOST_BINS, _SCALE_GROWTH = 0.1, 300, 1.25
_MOST_LEARNT_FROM = 1000  # So many features fix the centre and the scale as finely as the grid.
_NEGLIGIBLE = 1e-9  # A distribution with a smaller posterior chance is dropped.


def _averaged_t(curves: Curves) -> tuple[Floats, Prior]:
    """Return the edges of the bins, and the average over the shares, centres and scales."""
    (widths, _), places = curves.scales(), curves.places()
    middle = float(np.quantile(places, 0.5, weights=widths**-2, method="inverted_cdf"))
    unit = (widths**-2).sum() ** -0.5  # The standard error of the centre, at its least.
    reach = _REACH * max(np.max(np.abs(places - middle) + _REACH * widths), abs(middle))
    end = np.arcsinh(reach / unit)
    steps = np.linspace(-end, end, min(2 * int(end / _BIN_GROWTH), _MOST_BINS))
    edges = np.union1d(middle + unit * np.sinh(steps), 0)
    centres, sizes = (edges[1:] + edges[:-1]) / 2, np.diff(edges)
    count = min(int(np.log(4 * reach / unit) / np.log(_SCALE_GROWTH)), _MOST_SCALES)
    scales = np.geomspace(unit / 4, reach, count)[:, None]

    # The centre is Cauchy about 0. The scale is half Cauchy, and nearly flat where it is likely.
    spread = np.hypot(np.median(np.abs(places - np.median(places))) / 0.6745, np.median(widths))
    chances = scales / (1 + (scales / (3 * spread)) ** 2) * sizes / (1 + (centres / spread) ** 2)
    distances = (centres - centres[:, None]) / scales[:, None]
    densities = (1 + distances.reshape(-1, len(centres)) ** 2 / _T_DF) ** (-(_T_DF + 1) / 2)
    densities /= (densities @ sizes)[:, None]

    order = np.argsort(places, kind="stable")
    spaced = np.linspace(0, len(order) - 1, min(len(order), _MOST_LEARNT_FROM))
    learnt = curves.take(order[spaced.round().astype(int)])
    others = densities @ _bin_areas(learnt.pieces(edges), len(sizes)).T
    logs = [
        np.log(share * learnt.at_zero + (1 - share) * others).sum(axis=1) for share in _NULL_SHARES
    ]
    weights = special.softmax(np.log(np.outer(_NULL_CHANCES, chances)) + logs)
    which_share, which = np.nonzero(weights > _NEGLIGIBLE)
    weights, shares = weights[which_share, which], _NULL_SHARES[which_share]
    densities = densities[which] * (1 - shares[:, None])

    def prior(at_zero: Floats, pieces: Pieces) -> tuple[Floats, Floats]:
        # Dividing by a feature's own likelihood keeps it from being counted twice.
        own = np.outer(at_zero, shares) + _bin_areas(pieces, len(sizes)) @ densities.T
        return (weights / own) @ shares, (weights / own) @ densities

    return edges, prior


# From fewer features than this, nothing is learnt of their distribution that is worth its doubt.
_FEWEST_FEATURES = 8
_ENOUGH_TO_FIT = 100  # With fewer, intervals that take the mixture as known are too bold.
_ONE_SIDED = 0.9  # If so large a share of the estimates has one sign, they do not lie about 0.


def shrunken(features: IndependentFeatures, alpha: float = 0.05) -> pd.DataFrame:
    """Return each effect's posterior mean, credible interval and local false sign rate."""
    if not features.has_values or not features.is_single.all():
        raise InputError(
            "Bare p-values, replications and terms of several columns have no single effect to "
            "shrink. Give estimates, or scan one coefficient or contrast."
        )
    chosen = np.flatnonzero((features.status <= Status.AT_BOUND) & ~np.isnan(features.estimate))
    if len(chosen) < _FEWEST_FEATURES:
        raise InputError(
            f"shrink() learns the distribution of effects from the features, so it needs at least "
            f"{_FEWEST_FEATURES} with an estimate; there are {len(chosen)}. For so few, use the "
            "estimates with their support intervals."
        )
    curves = Curves.of(features, chosen)
    traced = np.flatnonzero(~np.isnan(curves.knots).any(axis=1))  # A failed refit has warned.
    table = np.full((4, len(features.names)), np.nan)
    table[:, chosen[traced]] = _posteriors(curves.take(traced), alpha)
    return pd.DataFrame(table.T, features.names, ["estimate", "lower", "upper", "lfsr"])


def _posteriors(curves: Curves, alpha: float) -> Floats:
    """Learn the distribution of effects, and summarise each feature's posterior."""
    signs = np.sign(curves.places())
    is_about_zero = max((signs > 0).mean(), (signs < 0).mean()) < _ONE_SIDED
    learn = _fitted_mixture if len(signs) >= _ENOUGH_TO_FIT and is_about_zero else _averaged_t
    edges, prior = learn(curves)
    return np.hstack([_summary(b.pieces(edges), b.at_zero, prior, alpha) for b in _blocks(curves)])


def _summary(pieces: Pieces, at_zero: Floats, distribution: Prior, alpha: float) -> Floats:
    """Return the mean, both ends and the lfsr."""
    mass, density = distribution(at_zero, pieces)
    prior, at_zero = np.take_along_axis(np.atleast_2d(density), pieces.bins, axis=1), mass * at_zero
    masses = prior * pieces.areas
    total = masses.sum(axis=1) + at_zero
    masses, null = masses / total[:, None], at_zero / total
    is_negative = pieces.cuts[:, :-1] < 0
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
