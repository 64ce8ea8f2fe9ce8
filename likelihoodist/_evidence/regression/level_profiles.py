"""Estimates and interval ends of a generalised linear model that has a factor of many levels.

With an intercept for each level, the information is diagonal but for the few other columns, so a
Newton step costs about as much as the likelihood itself. A level whose responses are all at one
extreme has an infinite intercept. Its rows then fit exactly, and so drop out of every profile but
those of the contrasts that involve it.

Each end is solved for with the other parameters (Venzon and Moolgavkar, 1988). The log-likelihood
is concave, so a point that meets the equations is the end. One that is not settled is NaN.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from likelihoodist._evidence.fits.fit import Fit
from likelihoodist._inputs.design import Design
from likelihoodist._likelihoods.strata import distinct_rows
from likelihoodist._models.generalised_linear import GLMLikelihood
from likelihoodist._types import Bools, Floats, Ints

_FEWEST_COLUMNS = 10  # With a smaller factor the general search is quick enough.
_ROUNDING = 1e-9  # A smaller share of a vector or of a singular value is 0.
_SEPARATED = 1e-7  # A level with less information than this has an infinite intercept.
_EXTREME = 2.0  # An infinite intercept starts from a predictor of this size.
_LONGEST_MOVE = 1.5  # A quadratic is no guide to a larger change in a level's predictor.
_SETTLED = 1e-6  # After a step this short, in predictors, Newton's method leaves about its square.
_MOST_STEPS = 60
_BLOCK = 100_000  # The problems that are solved together have about this many rows in all.


def levels_of(design: Design) -> Ints | None:
    """Return each row's level of the widest term, if that has many columns."""
    columns = max(design.terms.values(), key=len, default=[])
    if len(columns) < _FEWEST_COLUMNS:
        return None
    levels = distinct_rows(design.matrix[:, columns])[1]
    return levels if levels.max() <= len(columns) else None


class _Quadratic(NamedTuple):
    """The log-likelihood near some points, with a column for each problem."""

    value: Floats
    gain: Floats  # From the step `uphill`, which leads to its top.
    uphill: Floats
    along: Floats  # The direction in which a contrast rises at the least cost.


class LevelProfiles:
    """A fit in other coordinates: the levels' intercepts, and then the slopes within levels."""

    def __init__(self, fit: Fit, likelihood: GLMLikelihood, levels: Ints) -> None:
        self.likelihood, self.levels, self.height = likelihood, levels, fit.optimum.value
        self.sums = sparse.csr_array((np.ones(len(levels)), (levels, np.arange(len(levels)))))
        sizes, columns = np.bincount(levels), likelihood.columns
        means = self.sums @ columns / sizes[:, None]
        axes, values, turn = np.linalg.svd(columns - means[levels], full_matrices=False)
        kept = values > _ROUNDING * np.linalg.norm(columns[:, 0])
        self.within = axes[:, kept]
        self.from_u = np.vstack([means, values[kept, None] * turn[kept]])
        self.best = self.from_u @ fit.optimum.u
        information = self.sums @ likelihood.row_terms(columns @ fit.optimum.u)[2]
        sides = np.sign(self.sums @ likelihood.predictor(fit.optimum.u))
        self.infinite = np.where(information < _SEPARATED, sides, 0)  # Its sign, for each level.
        self.offsets = self.sums @ likelihood.predictor(0 * fit.optimum.u) / sizes

    @classmethod
    def of(cls, fit: Fit, levels: Ints | None) -> "LevelProfiles | None":
        """Return them if each level has its own intercept, and nothing else is separated."""
        likelihood = fit.likelihood
        if levels is None or not isinstance(likelihood, GLMLikelihood):
            return None
        if not likelihood.search.unimodal or len(fit.domain.values):
            return None
        found = cls(fit, likelihood, levels)
        extreme, y = found.infinite != 0, likelihood.y
        is_mixed = found.sums @ (y != y[np.unique(levels, return_index=True)[1]][levels]) > 0
        is_whole = len(found.best) == len(fit.optimum.u) and extreme.sum() == fit.weak.shape[1]
        if not is_whole or (extreme & is_mixed).any():
            return None
        return found

    @cached_property
    def to_u(self) -> Floats:
        """The matrix that takes these coordinates to the likelihood's."""
        return np.linalg.inv(self.from_u)

    def _contrasts(self, rows: Floats) -> Floats:
        contrasts = rows @ self.to_u
        of_levels = contrasts[:, : len(self.infinite)]
        of_levels[np.abs(of_levels) < _ROUNDING * np.abs(contrasts).max(axis=1, keepdims=True)] = 0
        return contrasts

    def open_sides(self, rows: Floats) -> Bools:
        """Tell whether each ``row @ u`` can fall, and can rise, without end and at no cost."""
        pulls = self._contrasts(rows)[:, : len(self.infinite)] * self.infinite
        return np.array([(pulls < 0).any(axis=1), (pulls > 0).any(axis=1)])

    def ends(self, rows: Floats, drops: Floats) -> Floats:
        """Return the lower and the upper end of each ``row @ u``."""
        contrasts, is_open = self._contrasts(rows), self.open_sides(rows)
        ends = np.where(is_open, [[-np.inf], [np.inf]], np.nan)
        problems = np.argwhere(~is_open)
        for block in self._blocks(problems):
            sides, which = block.T
            signs = 2 * sides - 1
            found = self._highest((contrasts[which] * signs[:, None]).T, drops[which])
            ends[sides, which] = signs * found
        return ends

    def tests(self, rows: Floats, values: Floats) -> Floats:
        """Return the drop and Rao's statistic where each ``row @ u`` has its value."""
        contrasts, found = self._contrasts(rows), np.zeros((2, len(rows)))
        for block in self._blocks(np.flatnonzero(~self.open_sides(rows).all(axis=0))):
            points = self._best_at(contrasts[block].T, values[block])
            model = self._quadratic(points, contrasts[block].T, expected=True)
            found[:, block] = np.maximum(self.height - model.value, 0), 2 * model.gain
        return found

    def _blocks(self, problems: Ints) -> list[Ints]:
        size = max(_BLOCK // len(self.levels), 1)
        return [problems[first : first + size] for first in range(0, len(problems), size)]

    def _highest(self, contrasts: Floats, drops: Floats) -> Floats:
        """Maximise each column's contrast where the likelihood falls by at most its drop."""

        def length(live: Ints, points: Floats, model: _Quadratic) -> Floats:
            room = model.value + model.gain - (self.height - drops[live])
            return np.sqrt(2 * room.clip(0) / (contrasts[:, live] * model.along).sum(axis=0))

        return (self._solve(contrasts, length) * contrasts).sum(axis=0)

    def _best_at(self, contrasts: Floats, values: Floats) -> Floats:
        """Maximise the likelihood where each column's contrast has its value."""

        def length(live: Ints, points: Floats, model: _Quadratic) -> Floats:
            gaps = values[live] - (contrasts[:, live] * (points + model.uphill)).sum(axis=0)
            return gaps / (contrasts[:, live] * model.along).sum(axis=0)

        return self._solve(contrasts, length)

    def _solve(
        self, contrasts: Floats, length: Callable[[Ints, Floats, _Quadratic], Floats]
    ) -> Floats:
        """Step to the top of each quadratic, and some `length` along its contrast, until still."""
        count = len(self.infinite)
        start = self.best.copy()
        start[:count] = np.where(
            self.infinite, _EXTREME * self.infinite - self.offsets, start[:count]
        )
        points = np.tile(start[:, None], contrasts.shape[1])
        out, live = np.full(points.shape, np.nan), np.arange(points.shape[1])
        for _ in range(_MOST_STEPS):
            if not len(live):
                break
            model = self._quadratic(points[:, live], contrasts[:, live])
            step = model.uphill + model.along * length(live, points[:, live], model)
            size = np.abs(self._predictors(step)).max(axis=0)
            points[:, live] += step * np.minimum(1, _LONGEST_MOVE / size)
            done = live[size < _SETTLED]
            out[:, done] = points[:, done]
            live = live[size >= _SETTLED]
        return out

    def _predictors(self, points: Floats) -> Floats:
        count = len(self.infinite)
        return points[:count][self.levels] + self.within @ points[count:]

    def _quadratic(
        self, points: Floats, contrasts: Floats, *, expected: bool = False
    ) -> _Quadratic:
        """Expand the log-likelihood, with its observed information or the `expected`."""
        count, within = len(self.infinite), self.within
        used = (self.infinite == 0)[:, None] | (contrasts[:count] != 0)
        terms = self.likelihood.row_terms(eta := self._predictors(points).T)
        if expected:
            terms[2] = self.likelihood.row_fisher(eta)
        value, slope, curvature = (part.T * used[self.levels] for part in terms)
        gradient = np.vstack([self.sums @ slope, within.T @ slope])
        diagonal = np.where(used, self.sums @ curvature, 1.0)
        # The intercepts are eliminated. The axes are then problems, levels or rows, and slopes.
        weighted = curvature[:, :, None] * within[:, None]
        cross = (self.sums @ weighted.reshape(len(within), -1)).reshape(count, *weighted.shape[1:])
        means = cross.swapaxes(0, 1) / diagonal.T[:, :, None]
        reduced = within.T @ weighted.swapaxes(0, 1) - means.mT @ cross.swapaxes(0, 1)
        right = np.stack([gradient.T, contrasts.T], axis=2)
        inverse = np.linalg.pinv(np.nan_to_num(reduced), hermitian=True)
        slopes = inverse @ (right[:, count:] - means.mT @ right[:, :count])
        intercepts = right[:, :count] / diagonal.T[:, :, None] - means @ slopes
        uphill, along = np.concatenate([intercepts, slopes], axis=1).T
        return _Quadratic(value.sum(axis=0), (gradient * uphill).sum(axis=0) / 2, uphill, along)
