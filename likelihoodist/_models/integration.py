"""Random effects integrated out of any model of independent rows, with the exact gradient.

Given standard normal effects b, row i has the location eta_i + a_i'b and the log-likelihood l_i.
Let g(b) = sum of l_i - |b|**2 / 2, with its mode at m and its information H there. Laplace's
approximation is g(m) - log |H| / 2. With one effect for each group, adaptive Gauss-Hermite
quadrature replaces exp g(m) by a weighted sum over the points m + x / sqrt(H).

The gradient has three parts: that of g at fixed points, that of log |H|, and that through m. The
last takes one more solve with H, whatever the number of parameters.

An exact integral would not depend on where the points are centred, or on how far they spread. So
the two derivatives of a group's sum in those, which the gradient needs anyway, also measure its
error. A group for which they are not negligible is integrated again with twice as many points.
That keeps the value right far from the estimates too, where a variance can be much larger.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, special

from likelihoodist._likelihoods.jets import Jet
from likelihoodist._likelihoods.row_model import Rows
from likelihoodist._models.random_effects import EffectInformation, RandomEffects, add_up
from likelihoodist._types import Bools, Floats, Ints

POINT_COUNTS = (13, 25, 51, 101, 201, 401, 801)
# A group's error is several times smaller than its two derivatives. So the value jumps by less
# than a search can notice when a group's number of points changes.
_NEGLIGIBLE = 2e-7
ACCURACY = 1e-4  # Of the whole log-likelihood, however many groups there are.
_MODE_TOLERANCE = 1e-11  # A mode is found when the next step would move the predictors less.
_ROUGH_MODE = 1e-2  # In standard errors. The check on the quadrature covers this error too.
# With a larger standard deviation the points can run out. The sum then depends on its centre, and
# is smooth only if that is exact.
_SURELY_EXACT = 5.0
# Where a mode is about to vanish, H tends to 0 and Laplace's approximation to infinity. So it has
# no value if the data multiply the variance of an effect by more than this.
_FLATTEST = 4.0
_MOST_MODE_STEPS = 100
_FIRST_RADIUS = 2.0  # The quadratic model of a row holds over about this change in its predictor.
_SURE_STEP = 0.01  # A shorter step is sure to gain, even if rounding hides that.
_STEP = 1e-5  # A central difference of the curvature is then right to about ten digits.


@dataclass(frozen=True)
class Responses:
    """The rows' distribution at several points, given their locations.

    Each of the `others` is a further predictor, with a row for each point, and with one column if
    all the rows of data share it. In a jet the location is variable 0, and they follow in order.
    """

    rows: Rows
    location: int  # Its place among the arguments of `rows`.
    others: Sequence[Floats]
    guide: Rows | None = None  # If the effects can have two modes, this one's leads to the second.

    def at(self, points: Ints, rows: Ints) -> "Responses":
        """Return some rows at some points."""
        others = [o[points] if o.shape[1] == 1 else o[np.ix_(points, rows)] for o in self.others]
        return Responses(self.rows.take(rows), self.location, others)

    def jet(self, eta: Floats, order: int, *, in_others: bool = False) -> Jet:
        """Return each row's log-likelihood, with derivatives in the location or in everything."""
        jets = [
            Jet(other, {k: 1.0} if in_others else {}, {} if order > 1 else None)
            for k, other in enumerate(self.others, 1)
        ]
        jets.insert(self.location, Jet.variable(eta, 0, order))
        return self.rows(*jets)


class Modes(NamedTuple):
    """The effects' modes, and there each row's location, value, slope and weight, and H."""

    effects: Floats
    locations: Floats
    value: Floats
    slope: Floats
    weight: Floats
    information: EffectInformation


class Integral(NamedTuple):
    """The log-likelihood at several points, and its gradient."""

    values: Floats
    modes: Modes
    errors: Floats  # A bound on the error of the quadrature.
    in_predictors: list[Floats]  # For each row, with the location first.
    in_loadings: Floats
    information: Floats | None


class _Sums(NamedTuple):
    """What quadrature gives for each cluster, and its averages over the points for each row."""

    values: Floats
    in_centre: Floats  # The derivative in m.
    in_spread: Floats  # The derivative in -log(H) / 2.
    in_loadings: Floats
    in_predictors: Sequence[Floats]


def _information(effects: RandomEffects, loadings: Floats, weight: Floats) -> EffectInformation:
    """Factorise H. Where a cluster is not concave, convex rows are left out, so steps climb."""
    information = EffectInformation(effects, loadings, weight)
    if not np.isfinite(information.log_det).all() and (weight < 0).any():
        is_concave = np.isfinite(information.log_det).take(effects.clusters, axis=1)
        return EffectInformation(effects, loadings, np.where(is_concave, weight, weight.clip(0)))
    return information


def _heights(effects: RandomEffects, value: Floats, modes: Floats) -> Floats:
    """Return g for each cluster, given the rows' values."""
    return add_up(value, effects.clusters, effects.n_clusters) - np.vecdot(modes, modes) / 2


def find_modes(
    effects: RandomEffects,
    responses: Responses,
    eta: Floats,
    loadings: Floats,
    start: Floats | None = None,
    *,
    rough: bool = False,
) -> Modes:
    """Find the effects' modes at several points. A `rough` one will only centre a quadrature.

    Of two modes, a cluster takes the one that holds more, unless a `start` says which it is near.
    """
    climb = partial(_climb, effects, eta=eta, loadings=loadings, rough=rough)
    if start is None and responses.guide is not None:
        beside = climb(replace(responses, rows=responses.guide), start=0.0, rough=True).effects
        first, second = climb(responses, start=0.0), climb(responses, start=beside)
        one, other = (
            np.nan_to_num(
                _heights(effects, m.value, m.effects) - m.information.log_det / 2, nan=-np.inf
            )
            for m in (first, second)
        )
        start = np.where((other > one)[..., None], second.effects, first.effects)
    return climb(responses, start=0.0 if start is None else start)


def _climb(
    effects: RandomEffects,
    responses: Responses,
    *,
    eta: Floats,
    loadings: Floats,
    start: Floats | float,
    rough: bool,
) -> Modes:
    """Take Newton's steps within a trust region for each cluster. One that fails gets NaN."""
    clusters, count = effects.clusters, effects.n_clusters
    sizes = np.bincount(clusters)
    modes, step = np.zeros((2, len(eta), count, effects.width))
    modes += start
    heights, length = np.full((len(eta), count), -np.inf), np.zeros((len(eta), count))
    radius, share = np.full(length.shape, _FIRST_RADIUS / 2), np.ones(length.shape)
    for _ in range(_MOST_MODE_STEPS):
        trial = modes + share[..., None] * step
        predictors = eta + (loadings * effects.of_rows(trial)).sum(axis=1)
        rows = responses.jet(predictors, 2)
        slope, weight = rows.first[0], -(rows.second or {})[0, 0]
        information = _information(effects, loadings, weight)
        reached = _heights(effects, rows.value, trial)
        gradient = effects.totals(loadings * slope[:, None]) - trial
        ahead = information.solve(gradient[..., None])[..., 0]
        moves = (loadings * effects.of_rows(ahead)).sum(axis=1)
        distance = np.sqrt(add_up(moves**2, clusters, count) / sizes + np.vecdot(ahead, ahead))
        better = ((reached >= heights) | (share * length < _SURE_STEP)) & np.isfinite(distance)
        radius = np.where(better, 2 * radius, np.maximum(share * length, _SURE_STEP) / 4)
        modes = np.where(better[..., None], trial, modes)
        step = np.where(better[..., None], ahead, step)
        heights, length = np.where(better, reached, heights), np.where(better, distance, length)
        going = length > _MODE_TOLERANCE * (1 + np.abs(predictors).max(axis=1, keepdims=True))
        if rough:
            going &= ~(better & (np.vecdot(gradient, ahead) < _ROUGH_MODE**2))
        if not going.any():
            break
        share = radius / np.maximum(length, radius)
    modes = np.where((going | ~better)[..., None], np.nan, modes)
    return Modes(modes, predictors, rows.value, slope, weight, information)


def integrate(
    effects: RandomEffects,
    responses: Responses,
    eta: Floats,
    loadings: Floats,
    n_points: int | None,
    *,
    start: Floats | None = None,
    slopes: bool = True,
    designs: Sequence[Floats] | None = None,
) -> Integral:
    """Integrate with `n_points` for each group, or with as many as each needs if that is None.

    One point is Laplace's approximation. `start` is a guess at the modes. Without `slopes` there is
    no gradient. Given each predictor's columns as `designs`, quadrature at one point also returns
    the information in their coefficients and then in the one entry of L.
    """
    is_rough = n_points is None and np.abs(loadings).max() < _SURELY_EXACT
    modes = find_modes(effects, responses, eta, loadings, start, rough=is_rough)
    centres, locations, value, slope, weight, information = modes
    row_modes, errors, observed = effects.of_rows(centres), np.zeros(len(eta)), None
    if n_points == 1:
        sums = _Sums(
            _heights(effects, value, centres),
            np.zeros(centres.shape),
            np.ones(information.log_det.shape),
            slope[:, None] * row_modes,
            [slope],
        )
    else:
        spreads = np.exp(-information.log_det / 2)
        whole = _Quadrature(effects, responses, eta, loadings[:, 0], centres[..., 0], spreads)
        sums, errors, observed = whole.run(n_points, designs, slopes=slopes)
    values = (sums.values - information.log_det / 2).sum(axis=1)
    if n_points == 1 and responses.guide is not None:
        variances = np.einsum("pkki->pki", information.row_covariances())
        values[variances.max(axis=(1, 2)) > _FLATTEST] = np.nan
    if not slopes:
        return Integral(values, modes, errors, [], sums.in_loadings, None)

    # The slopes of -log |H| / 2 in each row's weight and location, and then the way through m.
    solved = information.solved_loadings() * sums.in_spread.take(effects.clusters, axis=1)[:, None]
    in_weight = -(solved * loadings).sum(axis=1) / 2
    sides = locations + np.array([_STEP, -_STEP])[:, None, None]
    around = responses.jet(sides, 2, in_others=True)
    bends = [(around.second or {}).get((0, k), 0.0) for k in range(len(responses.others) + 1)]
    pull = in_weight * (bends[0][1] - bends[0][0]) / (2 * _STEP)
    in_modes = sums.in_centre + effects.totals(loadings * pull[:, None])
    adjoint = effects.of_rows(information.solve(in_modes[..., None])[..., 0])
    shift = (loadings * adjoint).sum(axis=1)
    pull -= weight * shift
    in_predictors = [sums.in_predictors[0] + pull]
    for k in range(1, len(bends)):
        above, below = np.broadcast_to(bends[k], sides.shape)
        if n_points == 1:
            direct = np.broadcast_to(around.first[k], sides.shape).sum(axis=0) / 2
        else:
            direct = sums.in_predictors[k]
        in_predictors.append(
            direct + shift * (above + below) / 2 + in_weight * (below - above) / (2 * _STEP)
        )
    through_modes = pull[:, None] * row_modes + slope[:, None] * adjoint
    in_loadings = sums.in_loadings + through_modes - weight[:, None] * solved
    return Integral(values, modes, errors, in_predictors, in_loadings, observed)


@cache
def hermite_rule(n_points: int) -> tuple[Floats, Floats]:
    """Return the points and weights of a mean over the standard normal distribution."""
    points, weights = special.roots_hermitenorm(n_points)
    return points[weights > 0], weights[weights > 0] / np.sqrt(2 * np.pi)


@dataclass(frozen=True)
class _Quadrature:
    """Sums over Gauss-Hermite points. Each array has a row for each point of the parameters."""

    effects: RandomEffects
    responses: Responses
    eta: Floats
    loadings: Floats
    modes: Floats
    spreads: Floats

    def run(
        self, n_points: int | None, designs: Sequence[Floats] | None, *, slopes: bool
    ) -> tuple[_Sums, Floats, Any]:
        """Return the sums, a bound on each point's error, and the information if it is wanted."""
        clusters, allowed = self.effects.clusters, min(_NEGLIGIBLE, ACCURACY / self.modes.shape[1])
        information: Any = 0.0
        # The first round takes everything, and the later ones the block that holds what is left.
        left, some, owners = np.ones(self.modes.shape, dtype=bool), self, clusters
        rows: Any = slice(None)
        groups: Any = slice(None)
        for number, size in enumerate(POINT_COUNTS if n_points is None else (n_points,)):
            if number:
                points, is_left = np.flatnonzero(left.any(axis=1)), left.sum(axis=0) > 0
                groups, rows = np.flatnonzero(is_left), np.flatnonzero(is_left[clusters])
                by_group, by_row = (..., points[:, None], groups), (..., points[:, None], rows)
                owners = (np.cumsum(is_left) - 1)[clusters[rows]]
                some = _Quadrature(
                    self.effects,
                    self.responses.at(points, rows),
                    *(part[by_row] for part in (self.eta, self.loadings)),
                    *(part[by_group] for part in (self.modes, self.spreads)),
                )
            found = _Points(some, size, owners, 1 if designs is None else 2, in_others=slopes)
            if not number:
                of_groups, of_rows = found.of_groups(), found.of_rows()
            else:  # What was settled stays, so that no value depends on the points beside it.
                wanted = left[by_group]
                of_groups[by_group] = np.where(wanted, found.of_groups(), of_groups[by_group])
                of_rows[by_row] = np.where(wanted[:, owners], found.of_rows(), of_rows[by_row])
            errors = np.abs(of_groups[1] * self.spreads) + np.abs(of_groups[2])
            left = (errors > allowed) & (size < POINT_COUNTS[-1])
            if designs is not None:
                columns = [one if len(one) == 1 else one[rows] for one in designs]
                z = self.effects.columns[0, rows]
                information += found.information(columns, z, ~left[0, groups])
            if not left.any():
                break
        values, in_centre, in_spread = of_groups
        sums = _Sums(values, in_centre[..., None], in_spread, of_rows[0][:, None], [*of_rows[1:]])
        return sums, errors.sum(axis=1), None if designs is None else information


class _Points:
    """Some groups at `size` points each, which lie along a new first axis."""

    def __init__(
        self, some: _Quadrature, size: int, owners: Ints, order: int, *, in_others: bool
    ) -> None:
        self._owners, self._loadings = owners, some.loadings
        # The rows are sorted by group.
        self._starts = np.searchsorted(owners, np.arange(some.modes.shape[1]))
        x, weights = (part[:, None, None] for part in hermite_rule(size))
        self._offsets = x * some.spreads
        self._b = some.modes + self._offsets
        self._row_b = self._b.take(owners, axis=2)
        eta = some.eta + some.loadings * self._row_b
        rows = some.responses.jet(eta, order, in_others=in_others)
        logs = self._total(rows.value) + (np.log(weights) + x**2 / 2) - self._b**2 / 2
        top = np.fmax.reduce(logs, axis=0)
        shares = np.fmax(np.exp(logs - top), 0)  # Far out a mean can overflow, and give NaN.
        total = shares.sum(axis=0)
        self._values, self._shares = top + np.log(total), shares / total
        self._row_shares = self._shares.take(owners, axis=2)
        counts = None if shares.all() else self._row_shares > 0

        def usable(part: Any) -> Floats:
            if counts is not None:  # A derivative may have overflowed where there is no weight.
                return np.where(counts, part, 0.0)
            return part if np.shape(part) == eta.shape else np.broadcast_to(part, eta.shape)

        wanted = range(1 + in_others * len(some.responses.others))
        self._first = [usable(rows.first[k]) for k in wanted]
        self._second = {pair: usable(part) for pair, part in (rows.second or {}).items()}

    def _total(self, values: Floats) -> Floats:
        return np.add.reduceat(values, self._starts, axis=-1)

    def of_groups(self) -> Floats:
        """Return each group's log sum, and its derivatives in the centre and the spread."""
        rise = self._shares * (self._total(self._first[0] * self._loadings) - self._b)
        return np.array([self._values, rise.sum(axis=0), 1 + (rise * self._offsets).sum(axis=0)])

    def of_rows(self) -> Floats:
        """Return the derivatives in each row's loading and predictors, at fixed points."""
        slopes = self._row_shares * self._first[0]
        pairs = [(slopes, self._row_b), *((self._row_shares, one) for one in self._first[1:])]
        in_loadings, *others = (np.einsum("qpi,qpi->pi", *pair) for pair in pairs)
        return np.array([in_loadings, slopes.sum(axis=0), *others])

    def _group_scores(self, slopes: Floats, columns: Floats) -> Floats:
        """Add up slopes times columns in each group, for each point of the quadrature."""
        if len(columns) == 1:
            return self._total(slopes)[..., None] * columns
        size, n_rows = slopes.shape
        starts = np.append(self._starts + n_rows * np.arange(size)[:, None], size * n_rows)
        by_group = sparse.csr_array((slopes.ravel(), np.tile(np.arange(n_rows), size), starts))
        return (by_group @ columns).reshape(size, len(self._starts), -1)

    def information(self, designs: Sequence[Floats], z: Floats, used: Bools) -> Floats:
        """Return the mean information given b, less the variance of the score (Louis, 1982).

        The entry of L has the column z b in the location. Only the `used` groups count.
        """
        shares, b = self._row_shares[:, 0] * used[self._owners], self._row_b[:, 0]
        width = designs[0].shape[1]
        every = [np.broadcast_to(one, (len(z), width)) for one in designs]
        half = np.zeros((width + 1, width + 1))  # With its transpose, it is minus the information.
        for (j, k), bend in self._second.items():
            weights, share = shares * bend[:, 0], 0.5 if j == k else 1.0
            half[:-1, :-1] += (every[j].T * (share * weights.sum(axis=0))) @ every[k]
            if j == 0:
                weights *= b
                half[-1, :-1] += (weights.sum(axis=0) * z) @ every[k]
            if k == 0:
                half[-1, -1] += np.einsum("qi,qi->i", weights, b) @ z**2 / 2
        scores = self._group_scores(self._first[0][:, 0], np.column_stack([every[0], z]))
        scores[..., -1] *= self._b[:, 0]
        for slopes, columns in zip(self._first[1:], designs[1:], strict=True):
            scores[..., :-1] += self._group_scores(slopes[:, 0], columns)
        scores -= np.einsum("qg,qgj->gj", self._shares[:, 0], scores)
        scores = (scores * np.sqrt(self._shares[:, 0] * used)[..., None]).reshape(-1, width + 1)
        return -(half + half.T) - scores.T @ scores
