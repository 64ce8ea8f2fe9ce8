"""Shrunken effects, under a unimodal distribution fitted to all the features (Stephens, 2017).

A likelihood is written as (1 + u^2 / df)^(-(df + 1) / 2), or exp(-u^2 / 2) for infinite df. Its
*signed root* u is straight in the effect for a t or normal likelihood, and bends gently for any
other, so straight lines between a few knots describe it. The knots of a likelihood that is far
from straight are the ends of its own support intervals.

It is a mixture of a point mass at 0 and of normal distributions about 0, whose standard deviations
form a geometric series. Each normal is flattened within *bins* that form one too. A feature then
enters only through its likelihood at 0 and the likelihood's integral over each bin.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from likelihoodist._errors import InputError
from likelihoodist._evidence.common.features import IndependentFeatures, Status
from likelihoodist._evidence.common.numerics import mixture_weights
from likelihoodist._types import Floats, Ints

# The knots are where the log ratio is half the squares of these. The first two follow a likelihood
# that rises to a plateau, as under separation. Beyond the last lies about 1e-5 of the area, and
# fits are slow so far out, so that knot is extrapolated.
_LEVELS = np.array([0.2, 0.6, 1.2, 2.0, 3.0, 4.5])
# A likelihood counts as straight if its root is within this of 2, two standard errors either side.
_STRAIGHT = 0.1
_CLEARLY_BEYOND = 1.2  # A ratio of roots. A line through two closer points is too uncertain.
_FAR = 1e100  # Stands in for an infinite end, and leaves room for arithmetic.
_NODES, _WEIGHTS = special.roots_sh_legendre(3)


@dataclass(frozen=True)
class Pieces:
    """Each feature's likelihood, cut at its knots and at some shared edges. A row is a feature."""

    cuts: Floats
    bins: Ints  # Which of the spaces between the edges holds each piece.
    areas: Floats
    moments: Floats  # The integrals of the effect times the likelihood.
    rises: Floats  # Of the log-likelihood, from one end of a piece to the other.


@dataclass(frozen=True)
class Curves:
    """Likelihoods with a maximum of 1. A row is a feature."""

    knots: Floats  # In increasing order.
    roots: Floats
    df: Floats  # A column.
    at_zero: Floats  # The exact likelihood there.

    @classmethod
    def of(cls, features: IndependentFeatures, chosen: Ints) -> "Curves":
        """Trace features that have an estimate, be it finite or not."""
        estimate, se = features.estimate[chosen, None], features.se[chosen, None]
        df = np.broadcast_to(features.wald_df(), len(features.names))[chosen, None]
        signed = np.concatenate([-_LEVELS[::-1], _LEVELS])
        roots = np.sign(signed) * _root(signed**2 / 2, df)
        knots = estimate + se * roots

        straight = np.isfinite(knots).all(axis=1)
        for reach in (-2, 2):
            some = np.flatnonzero(straight)
            log_ratio = features.against((estimate + reach * se)[some, 0], chosen[some]).log_ratio
            straight[some] = np.abs(_root(log_ratio, df[some, 0]) - 2) < _STRAIGHT
        if not straight.all():
            bent = chosen[~straight]
            ends = np.array([features.support_ends(r * r / 2, bent) for r in _LEVELS[:-1]])
            knots[~straight, 1:-1] = np.vstack([ends[::-1, 0], ends[:, 1]]).T
        knots = np.clip(knots, -_FAR, _FAR)

        log_ratio = features.against(0.0, chosen).log_ratio
        for side, (inner, last, outer) in ((-1, (2, 1, 0)), (1, (-3, -2, -1))):
            # The prior is highest at 0, so a tail that holds 0 is aimed at the exact value there.
            root = side * _root(log_ratio, df[:, 0])
            aims = (side * knots[:, last] < 0) & (root / roots[:, last] > _CLEARLY_BEYOND)
            knot, root = np.where(aims, 0, knots[:, inner]), np.where(aims, root, roots[:, inner])
            run = (knot - knots[:, last]) / (root - roots[:, last])
            reach = np.abs(run * (roots[:, outer] - roots[:, last]))
            # If rounding joined the two knots, the steepest of tails would be read as flat.
            knots[:, outer] = knots[:, last] + side * reach.clip(np.spacing(abs(knots[:, last])))
        return cls(knots, roots, df, np.exp(-log_ratio))

    def take(self, chosen: Ints | slice) -> "Curves":
        """Keep some features."""
        return Curves(self.knots[chosen], self.roots[chosen], self.df[chosen], self.at_zero[chosen])

    def scales(self) -> tuple[Floats, Floats]:
        """Return about each standard error, and how far from 0 the data plainly put the effect.

        Both are finite for an infinite estimate too.
        """
        steps = np.diff(self.knots, axis=1)[:, [1, -2]]  # From two standard errors to three.
        return np.where(steps > 0, steps, np.inf).min(axis=1), np.maximum(
            self.knots[:, 3], -self.knots[:, -4]
        )

    def pieces(self, edges: Floats) -> Pieces:
        """Integrate the likelihoods from the first of the edges to the last."""
        n_rows, n_knots = self.knots.shape
        points = np.hstack([self.knots, np.broadcast_to(edges, (n_rows, len(edges)))])
        order = np.argsort(points, axis=1, kind="stable")
        cuts = np.clip(np.take_along_axis(points, order, axis=1), edges[0], edges[-1])
        knots_passed = np.cumsum(order[:, :-1] < n_knots, axis=1)
        bins = np.clip(np.arange(knots_passed.shape[1]) - knots_passed, 0, len(edges) - 2)

        # Each line is anchored at its knot nearer to 0, since the other can be infinite.
        gaps = np.diff(self.knots, axis=1)
        slopes = np.where(gaps > 0, np.diff(self.roots, axis=1) / gaps, 0)
        at_left = np.abs(self.knots[:, :-1]) < np.abs(self.knots[:, 1:])
        anchors = (
            np.where(at_left, table[:, :-1], table[:, 1:]) for table in (self.knots, self.roots)
        )
        line = np.clip(knots_passed - 1, 0, n_knots - 2)
        slope, knot, root = (
            np.take_along_axis(table, line, axis=1) for table in (slopes, *anchors)
        )

        widths = np.diff(cuts, axis=1)
        nodes = cuts[:, :-1] + _NODES[:, None, None] * widths
        logs = -_log_ratio(root + slope * (nodes - knot), self.df)
        masses = np.exp(logs) * _WEIGHTS[:, None, None] * widths
        rises = (logs[-1] - logs[0]) / (_NODES[-1] - _NODES[0])
        return Pieces(cuts, bins, masses.sum(axis=0), (masses * nodes).sum(axis=0), rises)


def _finite(df: Floats) -> Floats:
    return np.minimum(df, 1e100)  # A t likelihood on so many is normal, however far out.


def _root(log_ratio: Floats, df: Floats) -> Floats:
    return np.sqrt(_finite(df) * np.expm1(2 * log_ratio / (_finite(df) + 1)))


def _log_ratio(root: Floats, df: Floats) -> Floats:
    return (_finite(df) + 1) / 2 * np.log1p(root * root / _finite(df))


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
