"""The likelihoods of single studies, normal or tabulated, averaged over a normal true effect.

For a tabulated study a Gauss-Hermite rule fails: one with no events in an arm has a likelihood like
a step, and a t likelihood far from the mean gives an integrand with two peaks. So each cubic piece
of the log-likelihood is integrated by Gauss-Legendre quadrature, in panels that are narrow beside
both the piece's slope and the normal density. Pieces that can add nothing are skipped.

With z the standardised distance from the mean, the derivatives are moments of z under the
integrand. So they need no derivatives of a study's curve.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from likelihoodist._models.profile_table import ProfileTable
from likelihoodist._types import Floats, Ints

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(8)
_NODES, _WEIGHTS = (_NODES[:, None] + 1) / 2, _WEIGHTS[:, None] / 2
# With these a panel's integral is right to about 1e-13.
_PANEL_WIDTH = 1.25  # In standard deviations of the normal density.
_PANEL_FALL = 5.0  # In log-likelihood.
_NEGLIGIBLE = 36.0  # Where the integrand's log is this far below its top, it adds only rounding.
_MOST_PANELS = 100  # A piece needs more only where the log-likelihood is below -100,000.
# The moments are undefined at a variance of 0, so this share of a study's own variance is added.
# It changes a log-likelihood by about the same share.
_LEAST_VARIANCE = 1e-6


class Studies(ABC):
    """Studies that each have a likelihood L_i for their own true effect.

    Attributes
    ----------
    centre, se : ndarray
        A normal likelihood that resembles each study's. It gives starts, units and rough weights.
    constant : ndarray
        What `marginal` leaves out of each log-likelihood.
    df : float or ndarray
        The degrees of freedom of any variance on which each likelihood rests.
    """

    centre: Floats
    se: Floats
    constant: Floats
    df: float | Floats = np.inf
    is_normal = False  # If true, `centre` and `se` are the whole story.
    is_log_concave = True  # Between the lowest and the highest `centre`.
    noise = 0.0  # The rounding error in the sum of the log-likelihoods.

    @abstractmethod
    def marginal(self, means: Floats, variance: Floats, order: int) -> list[Floats]:
        """Return the log of the integral of L_i(x) N(x; m, v), and its derivatives up to an order.

        `means` has a row for each point and a column for each study, and `variance` has one
        column. The derivatives are by m and v, and then by mm, mv and vv.
        """

    def share_unknown(self, means: Floats, variance: Floats) -> Floats:
        """Return the share of each integral that comes from where L_i is not known."""
        return np.zeros(means.shape)

    def calibration(self, effects: Floats) -> Floats:
        """Return each study's z squared against an effect, as a share of twice its log ratio."""
        return np.ones(len(effects))


class NormalStudies(Studies):
    """Estimates with known standard errors, whose variances simply add to that of the effects."""

    is_normal = True

    def __init__(self, estimate: Floats, se: Floats) -> None:
        self.centre, self.se, self._squares = estimate, se, se**2
        self.constant = -np.log(2 * np.pi * self._squares) / 2

    def marginal(self, means: Floats, variance: Floats, order: int) -> list[Floats]:
        weight, residual = 1 / (self._squares + variance), self.centre - means
        pull = weight * residual
        found = [(np.log(weight * self._squares) - pull * residual) / 2]
        if order > 0:
            found += [pull, (pull**2 - weight) / 2]
        if order > 1:
            found += [-weight, -weight * pull, weight * (weight / 2 - pull**2)]
        return found


class _Panels(NamedTuple):
    """The panels of all the integrals, in columns, with their nodes in rows."""

    firsts: Ints  # The first panel of each integral.
    owner: Ints  # The integral to which each belongs.
    piece: Ints
    z: Floats
    mass: Floats  # Each node's share of its integral.
    logs: Floats  # The log of each integral.


class TabulatedStudies(Studies):
    """Studies that each have a table of their profile log-likelihood."""

    def __init__(self, tables: Sequence[ProfileTable]) -> None:
        self.centre, self.se = np.transpose([table.normal for table in tables])
        self.constant, self.noise = np.zeros(len(tables)), 1e-12 * len(tables)
        self._tables, self.df = tables, np.array([table.df for table in tables])
        span = self.centre.min(), self.centre.max()
        self.is_log_concave = all(table.is_concave_between(*span) for table in tables)
        pieces = [table.pieces for table in tables]
        sizes = [len(piece.is_unknown) for piece in pieces]
        self._study = np.repeat(np.arange(len(tables)), sizes)
        self._firsts = np.cumsum(sizes) - sizes
        self._left = np.concatenate([piece.knots[:-1] for piece in pieces])
        self._width = np.concatenate([np.diff(piece.knots) for piece in pieces])
        self._cubics = np.hstack([piece.coefficients for piece in pieces])
        self._is_unknown = np.concatenate([piece.is_unknown for piece in pieces])
        samples = _cubic(self._cubics, np.linspace(0, 1, 5)[:, None] * self._width)
        self._highest = samples.max(axis=0)
        self._steepness = np.ptp(samples, axis=0) / self._width

    def calibration(self, effects: Floats) -> Floats:
        return np.array([t.calibration(x) for t, x in zip(self._tables, effects, strict=True)])

    def _panels(self, means: Floats, variance: Floats) -> _Panels:
        spread = np.sqrt(variance)[:, self._study]
        start = self._left - means[:, self._study]  # Distances are from the mean.
        nearest = np.clip(0.0, start, start + self._width)
        heights = _cubic(self._cubics, nearest - start) - (nearest / spread) ** 2 / 2
        floor = np.maximum.reduceat(heights, self._firsts, axis=1)[:, self._study] - _NEGLIGIBLE
        reach = spread * np.sqrt(2 * np.maximum(self._highest - floor, 0))
        low, high = np.maximum(start, -reach), np.minimum(start + self._width, reach)
        is_used = low < high
        point, piece = np.nonzero(is_used)
        low, length, spread, start = (part[is_used] for part in (low, high - low, spread, start))
        density = np.maximum(1 / (_PANEL_WIDTH * spread), self._steepness[piece] / _PANEL_FALL)
        counts = np.ceil(length * density).clip(1, _MOST_PANELS).astype(int)
        whose = np.repeat(np.arange(len(counts)), counts)
        place = np.arange(len(whose)) - (np.cumsum(counts) - counts)[whose]
        step, piece, spread = (length / counts)[whose], piece[whose], spread[whose]
        distance = low[whose] + step * (place + _NODES)
        z = distance / spread
        logs = _cubic(self._cubics[:, piece], distance - start[whose]) - z * z / 2
        owner = point[whose] * len(self.se) + self._study[piece]
        firsts = np.searchsorted(owner, np.arange(means.size)).clip(max=len(owner) - 1)
        top = np.maximum.reduceat(logs.max(axis=0), firsts)
        mass = np.exp(logs - top[owner]) * (_WEIGHTS * (step / spread))
        total = np.bincount(owner, mass.sum(axis=0), means.size)
        logs = top + np.log(total / np.sqrt(2 * np.pi))
        return _Panels(firsts, owner, piece, z, mass / total[owner], logs)

    def marginal(self, means: Floats, variance: Floats, order: int) -> list[Floats]:
        variance = variance + _LEAST_VARIANCE * self.se**2
        if not np.isfinite(means + variance).all():
            return [np.full(means.shape, np.nan)] * (1, 3, 6)[order]
        panels = self._panels(means, variance)
        found, weighted, moments = [panels.logs.reshape(means.shape)], panels.mass, []
        for _ in range(2 * order):
            weighted = weighted * panels.z
            moments.append(
                np.add.reduceat(weighted.sum(axis=0), panels.firsts).reshape(means.shape)
            )
        spread = np.sqrt(variance)
        if order > 0:
            first, second = moments[:2]
            found += [first / spread, (second - 1) / (2 * variance)]
        if order > 1:
            third, fourth = moments[2:]
            found += [
                (second - first**2 - 1) / variance,
                (third - first * second - 2 * first) / (2 * variance * spread),
                (fourth - second**2 - 4 * second + 2) / (4 * variance**2),
            ]
        return found

    def share_unknown(self, means: Floats, variance: Floats) -> Floats:
        panels = self._panels(means, variance + _LEAST_VARIANCE * self.se**2)
        shares = panels.mass.sum(axis=0) * self._is_unknown[panels.piece]
        return np.bincount(panels.owner, shares, means.size).reshape(means.shape)


def _cubic(coefficients: Floats, x: Floats) -> Floats:
    return ((coefficients[0] * x + coefficients[1]) * x + coefficients[2]) * x + coefficients[3]
