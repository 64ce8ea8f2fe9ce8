"""Many features' likelihoods as curves through a few knots, and their integrals over bins.

A likelihood is written as (1 + u^2 / df)^(-(df + 1) / 2), or exp(-u^2 / 2) for infinite df. Its
*signed root* u is straight in the effect for a t or normal likelihood, and bends gently for any
other, so straight lines between a few knots describe it. Two refits place the knots of a gentle
bend. Those of a sharp one are the ends of the likelihood's own support intervals.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from likelihoodist._evidence.common.features import IndependentFeatures
from likelihoodist._types import Floats, Ints

# The knots are where the log ratio is half the squares of these. The first two follow a likelihood
# that rises to a plateau, as under separation. Beyond the last lies about 1e-5 of the area, and
# fits are slow so far out, so that knot is extrapolated.
_LEVELS = np.array([0.2, 0.6, 1.2, 2.0, 3.0, 4.5])
# A bend is gentle if the root is within this of 2, two standard errors either side. That takes
# about eight events in each of two groups.
_GENTLE = 0.35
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
        df = np.broadcast_to(features.score_df, len(features.names))[chosen, None]
        signed = np.concatenate([-_LEVELS[::-1], _LEVELS])
        roots = np.sign(signed) * _root(signed**2 / 2, df)

        gentle, probes = np.isfinite(estimate + se)[:, 0], np.full((2, len(chosen), 1), np.nan)
        for probe, reach in zip(probes, (-2, 2), strict=True):
            some = np.flatnonzero(gentle)
            log_ratio = features.against((estimate + reach * se)[some, 0], chosen[some]).log_ratio
            probe[some] = _root(log_ratio[:, None], df[some])
            gentle &= np.abs(probe[:, 0] - 2) < _GENTLE
        # The distance per unit of root is nearly a parabola in the root. It is known at the two
        # probes, and is 1 at the estimate if the standard error is the curvature's.
        below, above = probes
        left, right = (1 - 2 / below) / below, (2 / above - 1) / above
        slope = left + (right - left) * (roots + below) / (above + below)
        knots = estimate + se * roots * (1 + slope * roots)
        gentle &= (np.diff(knots[:, 1:-1]) > 0).all(axis=1)
        if not gentle.all():
            bent = chosen[~gentle]
            ends = np.array([features.support_ends(r * r / 2, bent) for r in _LEVELS[:-1]])
            knots[~gentle, 1:-1] = np.vstack([ends[::-1, 0], ends[:, 1]]).T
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

    def places(self) -> Floats:
        """Return about each estimate. An infinite one stands where its likelihood levels off."""
        inner = self.knots[:, len(_LEVELS) - 1 : len(_LEVELS) + 1]
        is_finite = np.abs(inner) < _FAR
        return np.where(is_finite, inner, 0).sum(axis=1) / is_finite.sum(axis=1)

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
