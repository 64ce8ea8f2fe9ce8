"""Random effects integrated out of a generalised linear model, with the exact gradient.

Given standard normal effects b, row i has the predictor eta_i + a_i'b and the log-likelihood l_i.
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

from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, special

from likelihoodist._likelihoods.families import Family, NegativeBinomial, RowTerms
from likelihoodist._likelihoods.special_functions import log1p_over
from likelihoodist._models.random_effects import EffectInformation, RandomEffects, add_up
from likelihoodist._types import Floats, Ints

POINT_COUNTS = (13, 25, 51, 101, 201, 401, 801)
# A group's error is several times smaller than its two derivatives. So the value jumps by less
# than a search can notice when a group's number of points changes.
_NEGLIGIBLE = 2e-7
ACCURACY = 1e-4  # Of the whole log-likelihood, however many groups there are.
_MODE_TOLERANCE = 1e-11  # A mode is found when the next step would move the predictors less.
_ROUGH_MODE = 1e-2  # In standard errors. The check on the quadrature covers this error too.
_MOST_MODE_STEPS = 100
_FIRST_RADIUS = 2.0  # The quadratic model of a row holds over about this change in its predictor.
_SURE_STEP = 0.01  # A shorter step is sure to gain, even if rounding hides that.
_STEP = 1e-5  # A central difference of the curvature is then right to about ten digits.
_LEAST_ALPHA = 1e-100  # The negative binomial's formula needs 1 / alpha. This is Poisson's limit.


@dataclass(frozen=True)
class Responses:
    """The rows' distribution given their predictors. `alpha`, if it is free, varies by point."""

    family: Family
    y: Floats
    weights: Floats | None = None
    alpha: Floats | None = None

    def at(self, rows: Ints, points: Ints) -> "Responses":
        """Return some rows at some points, as one long row."""
        weights = None if self.weights is None else self.weights[rows]
        alpha = None if self.alpha is None else self.alpha[points, 0]
        return replace(self, y=self.y[rows], weights=weights, alpha=alpha)

    def _weighted(self, *parts: Any) -> Any:
        return (
            parts if self.weights is None else [p if p is None else p * self.weights for p in parts]
        )

    def terms(self, eta: Floats, order: int = 2) -> RowTerms:
        """Return each row's log-likelihood, its slope and minus its second derivative."""
        family = self.family
        if self.alpha is not None:
            family = NegativeBinomial(family.link, np.maximum(self.alpha, _LEAST_ALPHA))
        return self._weighted(*family.terms(self.y, eta, order))

    def alpha_terms(self, eta: Floats, order: int = 2) -> RowTerms:
        """Return the derivatives of `terms` in alpha."""
        mean, y, alpha = np.exp(eta), self.y, self.alpha
        assert alpha is not None
        share = mean / (1 + alpha * mean)
        value = -y * share - log1p_over(alpha, mean)[1]
        if order == 0:
            return self._weighted(value, None, None)
        ratio = share / (1 + alpha * mean)
        return self._weighted(value, (mean - y) * ratio, ratio * (y - 2 * share * (1 + alpha * y)))


class Integral(NamedTuple):
    """The log-likelihood at several points, and its gradient."""

    values: Floats
    in_predictors: Floats
    in_loadings: Floats
    in_alpha: Floats
    modes: Floats
    errors: Floats  # A bound on the error of the quadrature.
    information: Floats | None
    log_precision: float  # The largest log |H| of a cluster.


class _Sums(NamedTuple):
    """What quadrature gives for each cluster, and its averages over the points for each row."""

    values: Floats
    in_centre: Floats  # The derivative in m.
    in_spread: Floats  # The derivative in -log(H) / 2.
    slopes: Floats
    in_loadings: Floats
    in_alpha: Floats


def find_modes(
    effects: RandomEffects,
    responses: Responses,
    eta: Floats,
    loadings: Floats,
    start: Floats,
    *,
    rough: bool,
) -> tuple[Floats, Floats, RowTerms, EffectInformation]:
    """Return the modes, and there the predictors, the rows' terms and the information.

    Each cluster takes Newton's steps within a trust region of its own. One that does not
    converge gets NaN. A `rough` mode is only good enough to centre a quadrature.
    """
    clusters, count = effects.clusters, effects.n_clusters
    sizes = np.bincount(clusters)
    modes, step = np.zeros((2, len(eta), count, effects.width))
    modes += start
    heights, length = np.full((len(eta), count), -np.inf), np.zeros((len(eta), count))
    radius, share = np.full(length.shape, _FIRST_RADIUS / 2), np.ones(length.shape)
    for _ in range(_MOST_MODE_STEPS):
        trial = modes + share[..., None] * step
        predictors = eta + (loadings * effects.of_rows(trial)).sum(axis=1)
        terms = responses.terms(predictors)
        information = EffectInformation(effects, loadings, terms[2])
        reached = add_up(terms[0], clusters, count) - np.vecdot(trial, trial) / 2
        gradient = effects.totals(loadings * terms[1][:, None]) - trial
        ahead = information.solve(gradient[..., None])[..., 0]
        moves = (loadings * effects.of_rows(ahead)).sum(axis=1)
        distance = np.sqrt(add_up(moves**2, clusters, count) / sizes + np.vecdot(ahead, ahead))
        better = ((reached >= heights) | (share * length < _SURE_STEP)) & np.isfinite(distance)
        radius = np.where(better, 2 * radius, np.maximum(share * length, _SURE_STEP) / 4)
        modes, step = (
            np.where(better[..., None], *pair) for pair in ((trial, modes), (ahead, step))
        )
        heights, length = np.where(better, reached, heights), np.where(better, distance, length)
        going = length > _MODE_TOLERANCE * (1 + np.abs(predictors).max(axis=1, keepdims=True))
        if rough:
            going &= ~(better & (np.vecdot(gradient, ahead) < _ROUGH_MODE**2))
        if not going.any():
            break
        share = radius / np.maximum(length, radius)
    return np.where((going | ~better)[..., None], np.nan, modes), predictors, terms, information


def integrate(
    effects: RandomEffects,
    responses: Responses,
    eta: Floats,
    loadings: Floats,
    n_points: int | None,
    *,
    start: Any = 0.0,
    design: Floats | None = None,
) -> Integral:
    """Integrate with `n_points` for each group, or with as many as each needs if that is None.

    One point is Laplace's approximation. `start` is a guess at the modes. Given the `design`,
    quadrature at one point also returns the information in its coefficients and the one entry of L.
    """
    modes, predictors, terms, information = find_modes(
        effects, responses, eta, loadings, start, rough=n_points is None
    )
    value, slope, weight = terms
    row_modes, errors, observed = effects.of_rows(modes), np.zeros(len(eta)), None
    in_alpha = None if responses.alpha is None else responses.alpha_terms(predictors)
    if n_points == 1:
        values = add_up(value, effects.clusters, effects.n_clusters) - np.vecdot(modes, modes) / 2
        sums = _Sums(
            values,
            np.zeros(modes.shape),
            np.ones(values.shape),
            slope,
            slope[:, None] * row_modes,
            np.zeros(values.shape) if in_alpha is None else in_alpha[0],
        )
    else:
        spreads = np.exp(-information.log_det / 2)
        quadrature = _Quadrature(effects, responses, eta, loadings[:, 0], modes[..., 0], spreads)
        sums, errors, observed = quadrature.run(n_points, design)

    # The slopes of -log |H| / 2 in each row's weight and predictor, and then the way through m.
    solved = information.solved_loadings() * sums.in_spread.take(effects.clusters, axis=1)[:, None]
    in_weight = -(solved * loadings).sum(axis=1) / 2
    above, below = (responses.terms(predictors + side * _STEP)[2] for side in (1, -1))
    pull = in_weight * (above - below) / (2 * _STEP)
    in_modes = sums.in_centre + effects.totals(loadings * pull[:, None])
    adjoint = effects.of_rows(information.solve(in_modes[..., None])[..., 0])
    shift = (loadings * adjoint).sum(axis=1)
    pull -= weight * shift
    alpha_slopes = sums.in_alpha.sum(axis=1)
    if in_alpha is not None:
        alpha_slopes += (shift * in_alpha[1] + in_weight * in_alpha[2]).sum(axis=1)
    through_modes = pull[:, None] * row_modes + slope[:, None] * adjoint
    return Integral(
        (sums.values - information.log_det / 2).sum(axis=1),
        sums.slopes + pull,
        sums.in_loadings + through_modes - weight[:, None] * solved,
        alpha_slopes,
        modes,
        errors,
        observed,
        float(information.log_det.max()),
    )


@cache
def hermite_rule(n_points: int) -> tuple[Floats, Floats]:
    """Return the points and weights of a mean over the standard normal distribution."""
    points, weights = special.roots_hermitenorm(n_points)
    return points[weights > 0], weights[weights > 0] / np.sqrt(2 * np.pi)


class _Quadrature:
    """Sums over Gauss-Hermite points. The groups of all the parameter points make one list."""

    def __init__(
        self,
        effects: RandomEffects,
        responses: Responses,
        eta: Floats,
        loadings: Floats,
        modes: Floats,
        spreads: Floats,
    ) -> None:
        self._effects, self._responses, self._shape = effects, responses, modes.shape
        self._eta, self._loadings = eta.ravel(), loadings.ravel()
        self._modes, self._spreads = modes.ravel(), spreads.ravel()
        self._groups = (effects.clusters + modes.shape[1] * np.arange(len(eta))[:, None]).ravel()

    def run(self, n_points: int | None, design: Floats | None) -> tuple[_Sums, Floats, Any]:
        """Return the sums, a bound on each point's error, and the information if it is wanted."""
        count, n_groups = self._shape
        of_groups, of_rows = np.empty((4, len(self._modes))), np.empty((2, len(self._eta)))
        allowed = min(_NEGLIGIBLE, ACCURACY / n_groups)
        left, errors = np.ones(len(self._modes), dtype=bool), np.zeros(len(self._modes))
        information: Any = 0.0
        for size in POINT_COUNTS if n_points is None else (n_points,):
            groups, rows = np.flatnonzero(left), np.flatnonzero(left[self._groups])
            owners = (np.cumsum(left) - 1)[self._groups[rows]]
            points = _Points(self, size, groups, rows, owners, 1 if design is None else 2)
            of_groups[:, groups], of_rows[:, rows] = points.of_groups(), points.of_rows()
            errors = np.abs(of_groups[1] * self._spreads) + np.abs(of_groups[2])
            left = (errors > allowed) & (size < POINT_COUNTS[-1])
            if design is not None:
                columns = np.column_stack([design[rows], self._effects.columns[0, rows]])
                information += points.information(columns, ~left[groups])
            if not left.any():
                break
        values, in_centre, in_spread, in_alpha = of_groups.reshape(4, count, n_groups)
        slopes, in_loadings = of_rows.reshape(2, count, -1)
        sums = _Sums(
            values, in_centre[..., None], in_spread, slopes, in_loadings[:, None], in_alpha
        )
        return sums, errors.reshape(count, -1).sum(axis=1), None if design is None else information


class _Points:
    """The rows of some groups at `size` points each, which lie along the first axis."""

    def __init__(
        self, whole: _Quadrature, size: int, groups: Ints, rows: Ints, owners: Ints, order: int
    ) -> None:
        self._owners, self._loadings = owners, whole._loadings[rows]
        # The rows are sorted by group.
        self._starts = np.searchsorted(owners, np.arange(len(groups)))
        points, data_rows = np.divmod(rows, len(whole._effects.clusters))
        self._responses = whole._responses.at(data_rows, points)
        x, weights = (part[:, None] for part in hermite_rule(size))
        self._offsets = x * whole._spreads[groups]
        self._b = whole._modes[groups] + self._offsets
        self._row_b = self._b.take(owners, axis=1)
        self._eta = whole._eta[rows] + self._loadings * self._row_b
        value, self._slope, self._curvature = self._responses.terms(self._eta, order)
        logs = self._total(value) + (np.log(weights) + x**2 / 2) - self._b**2 / 2
        top = np.fmax.reduce(logs, axis=0)
        # Far out a mean can overflow. Such points have no weight.
        if lost := not np.isfinite(logs).all():
            logs = np.nan_to_num(logs, nan=-np.inf)
        shares = np.exp(logs - top)
        total = shares.sum(axis=0)
        self._values, self._shares = top + np.log(total), shares / total
        self._row_shares = self._shares.take(owners, axis=1)
        if lost or self._responses.alpha is not None:
            self._eta = np.where(self._row_shares > 0, self._eta, 0.0)
        if lost:
            _, self._slope, self._curvature = self._responses.terms(self._eta, order)

    def _total(self, values: Floats) -> Floats:
        return np.add.reduceat(values, self._starts, axis=1)

    def of_groups(self) -> Floats:
        """Return each group's log sum, and its derivatives in the centre, the spread and alpha."""
        rise = self._shares * (self._total(self._slope * self._loadings) - self._b)
        in_alpha = np.zeros(len(self._values))
        if self._responses.alpha is not None:
            each = self._total(self._responses.alpha_terms(self._eta, 0)[0])
            in_alpha = (self._shares * each).sum(axis=0)
        in_spread = 1 + (rise * self._offsets).sum(axis=0)
        return np.array([self._values, rise.sum(axis=0), in_spread, in_alpha])

    def of_rows(self) -> Floats:
        """Return the derivatives in each row's predictor and loading, at fixed points."""
        slopes = self._row_shares * self._slope
        return np.array([slopes.sum(axis=0), np.einsum("qi,qi->i", slopes, self._row_b)])

    def information(self, columns: Floats, used: Any) -> Floats:
        """Return the mean information given b, less the variance of the score (Louis, 1982).

        The last of the `columns` is multiplied by b. Only the `used` groups count.
        """
        weights = self._row_shares * self._curvature * used[self._owners]
        given = (columns.T * weights.sum(axis=0)) @ columns
        weights *= self._row_b
        given[-1] = given[:, -1] = (weights.sum(axis=0) * columns[:, -1]) @ columns
        given[-1, -1] = (weights * self._row_b).sum(axis=0) @ columns[:, -1] ** 2
        size, n_rows = self._slope.shape
        starts = (self._starts + n_rows * np.arange(size)[:, None]).ravel()
        slopes = sparse.csr_array(
            (
                self._slope.ravel(),
                np.tile(np.arange(n_rows), size),
                np.append(starts, size * n_rows),
            )
        )
        scores = (slopes @ columns).reshape(size, len(used), -1)
        scores[..., -1] *= self._b
        scores -= np.einsum("qg,qgj->gj", self._shares, scores)
        scores = (scores * np.sqrt(self._shares * used)[..., None]).reshape(-1, columns.shape[1])
        return given - scores.T @ scores
