"""Many features' likelihoods, in a form that is cheap to integrate.

A likelihood is written as (1 + u^2 / df)^(-(df + 1) / 2), or exp(-u^2 / 2) for infinite df. Its
*signed root* u is straight in the effect for a t or normal likelihood, and bends gently for any
other, so straight lines between a few knots describe it. The knots of a likelihood that is far
from straight are the ends of its own support intervals.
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
    def of(cls, features: IndependentFeatures, rows: Ints) -> "Curves":
        """Trace features that have an estimate, be it finite or not."""
        estimate, se = features.estimate[rows, None], features.se[rows, None]
        df = np.broadcast_to(features.wald_df(), len(features.names))[rows, None]
        signed = np.concatenate([-_LEVELS[::-1], _LEVELS])
        roots = np.sign(signed) * _root(signed**2 / 2, df)
        knots = estimate + se * roots

        straight = np.isfinite(knots).all(axis=1)
        for reach in (-2, 2):
            some = np.flatnonzero(straight)
            log_ratio = features.against((estimate + reach * se)[some, 0], rows[some]).log_ratio
            straight[some] = np.abs(_root(log_ratio, df[some, 0]) - 2) < _STRAIGHT
        if not straight.all():
            bent = rows[~straight]
            ends = np.array([features.support_ends(r * r / 2, bent) for r in _LEVELS[:-1]])
            knots[~straight, 1:-1] = np.vstack([ends[::-1, 0], ends[:, 1]]).T
        knots = np.clip(knots, -_FAR, _FAR)

        log_ratio = features.against(0.0, rows).log_ratio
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

    def take(self, rows: Ints | slice) -> "Curves":
        """Keep some features."""
        return Curves(self.knots[rows], self.roots[rows], self.df[rows], self.at_zero[rows])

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
        anchors = (np.where(at_left, own[:, :-1], own[:, 1:]) for own in (self.knots, self.roots))
        line = np.clip(knots_passed - 1, 0, n_knots - 2)
        slope, knot, root = (np.take_along_axis(own, line, axis=1) for own in (slopes, *anchors))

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
