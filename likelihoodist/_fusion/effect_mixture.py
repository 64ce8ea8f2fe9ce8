"""The distribution of effects that best explains each count, for many counts at once.

Write B_j(P) = exp(gain_j) f_j, where f_j = sum_d P(d) kernel(d, z_j), the kernel is at most 1, and
P lives on a fine grid. Scores and effects are the positions of `score_density`.

log e_k(B) is concave in P. With pi_j the chance that feature j is among the k, and
r_j = f_j(Q) / f_j(P), moving from P to Q changes it by about

    k / 2 - sum_j pi_j^2 (r_j - 2)^2 / 2 - (sum_j v_j (r_j - 2))^2 / (2 sum_j v_j),

where v_j = pi_j (1 - pi_j). The slope of this model is exact and its curvature is that of the
saddlepoint approximation. A Newton step is thus a least-squares problem over probability
vectors. As in Wang's constrained Newton method for mixtures, only the present atoms and the
peaks of the gradient take part in it. Concavity bounds what is left to gain by the gradient's
highest maximum less k.

A grid of step h costs up to k h^2 / 8, which for a million features no affordable grid makes
small. One last Newton step, in the atoms' positions, recovers it.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import nnls

from likelihoodist._fusion.score_density import NormalScores
from likelihoodist._fusion.symmetric_polynomials import Polynomial, symmetric_polynomial, top_counts
from likelihoodist._types import Floats

WIDEST_SPACING = 0.05
_NEAR_RANGE = 3.0
_STARTING_SPACING = 0.5
_MAX_NEWTON_STEPS = 200
# Newton's method can only double a density that is too low, so it must not starve one.
_LARGEST_FALL = 0.8
# Keeps densities positive, and products of small numbers clear of the slow subnormal range.
_LOWEST_LOG_KERNEL = -250.0
_DIFFERENCE = 1e-3  # The step of the finite differences of log B, whose width is about 1.


class EffectMixture:
    """Scores with their multiplicities, and a grid of the effects that could explain them.

    Parameters
    ----------
    form : NormalScores
        It gives B.
    scores, counts : ndarray
        Decreasing scores, and the whole number of features at each.
    effects : ndarray
        The increasing grid on which P lives.
    tolerance : float
        How far below its maximum a value of log e_k may be.
    """

    def __init__(
        self, form: NormalScores, scores: Floats, counts: Floats, effects: Floats, tolerance: float
    ) -> None:
        self.form = form
        self.scores = scores
        self.counts = counts
        self.effects = effects
        self.tolerance = tolerance
        log_ratios = form.log_ratio(effects[:, None], scores)
        self.gains = log_ratios.max(axis=0)
        self.kernel = np.exp(np.maximum(log_ratios - self.gains, _LOWEST_LOG_KERNEL))

    def maximise(self, k: Floats, start: Floats | None = None) -> tuple[Floats, Floats]:
        """Return the largest log e_k for each k, and the weights on the grid that give it."""
        weights = self._starting_weights(k) if start is None else start
        best_values, best_weights = np.empty(k.size), np.empty_like(weights)
        best_inclusion = np.empty((k.size, self.scores.size))
        rows = np.arange(k.size)
        density = weights @ self.kernel
        values, inclusion = self._evaluate(density, k)
        for _ in range(_MAX_NEWTON_STEPS):
            best_values[rows], best_weights[rows], best_inclusion[rows] = values, weights, inclusion
            gradient = (self.counts * inclusion / density) @ self.kernel.T - k[:, None]
            open_rows = gradient.max(axis=1) > self.tolerance
            if not open_rows.any():
                break
            rows, k, weights, density, values, inclusion, gradient = (
                part[open_rows] for part in (rows, k, weights, density, values, inclusion, gradient)
            )
            target = self._newton_target((weights > 0) | _peaks(gradient), density, inclusion)
            # The bound is loose for large k, so a row also stops once its step promises nothing.
            promising = np.vecdot(gradient, target - weights) > self.tolerance / 200
            if not promising.any():
                break
            rows, k, weights, density, values, inclusion, target = (
                part[promising] for part in (rows, k, weights, density, values, inclusion, target)
            )
            weights, density, (values, inclusion) = self._step_towards(
                target, weights, density, Polynomial(values, inclusion), k
            )
        if self.counts.sum() * WIDEST_SPACING**2 / 8 > 2 * self.tolerance:
            best_values += self._gain_off_grid(best_weights, best_inclusion)
        return best_values, best_weights

    def _starting_weights(self, k: Floats) -> Floats:
        """Return, for each k, a coarse histogram of the k largest scores."""
        rounded = np.round(self.scores / _STARTING_SPACING) * _STARTING_SPACING
        nearest = self.effects[:-1].searchsorted(rounded)
        atoms, atom_of_score = np.unique(nearest, return_inverse=True)
        weights = np.zeros((k.size, self.effects.size))
        weights[:, atoms] = top_counts(self.counts, k) @ np.eye(atoms.size)[atom_of_score]
        return weights / k[:, None]

    def _evaluate(self, density: Floats, k: Floats) -> Polynomial:
        return symmetric_polynomial(self.gains + np.log(density), self.counts, k)

    def _curvature(self, inclusion: Floats) -> tuple[Floats, Floats]:
        """Return the factors of the quadratic model's two terms, feature by feature."""
        variance = self.counts * inclusion * (1 - inclusion)
        deviation = np.sqrt(variance.sum(axis=1, keepdims=True) + 1e-12)
        return np.sqrt(self.counts) * inclusion, variance / deviation

    def _newton_target(
        self, candidates: NDArray[np.bool_], density: Floats, inclusion: Floats
    ) -> Floats:
        """Maximise each row's quadratic model over the distributions on its candidate atoms."""
        rows, atoms = np.nonzero(candidates)
        separate, shared = self._curvature(inclusion)
        residuals = self.kernel[atoms] / density[rows] - 2
        columns = np.empty((rows.size, self.scores.size + 2))
        columns[:, :-2] = residuals * separate[rows]
        columns[:, -2] = np.vecdot(residuals, shared[rows])
        # Minimising |A q|^2 + c^2 (sum(q) - 1)^2 over q >= 0 gives a multiple of the minimiser
        # of |A q|^2 over probability vectors, whatever c is. This c matches the scale of A q.
        columns[:, -1] = np.sqrt(inclusion @ self.counts)[rows]
        lengths = np.sqrt(np.vecdot(columns, columns))
        columns /= lengths[:, None]
        unit = np.zeros(columns.shape[1])
        unit[-1] = 1.0

        ends = np.cumsum(candidates.sum(axis=1)).tolist()
        solutions = [
            nnls(columns[first:end].T, unit, maxiter=50 * (end - first))[0]
            for first, end in zip([0, *ends], ends, strict=False)
        ]
        target = np.zeros(candidates.shape)
        target[rows, atoms] = np.concatenate(solutions) / lengths
        return target / target.sum(axis=1, keepdims=True)

    def _step_towards(
        self,
        target: Floats,
        weights: Floats,
        density: Floats,
        current: Polynomial,
        k: Floats,
    ) -> tuple[Floats, Floats, Polynomial]:
        """Move each row as far towards its target as does not lower its value."""
        target_density = target @ self.kernel
        fall = ((1 - target_density / density) * current.inclusion).max(axis=1)
        step = (_LARGEST_FALL / np.maximum(fall, _LARGEST_FALL))[:, None]
        moved = (1 - step) * density + step * target_density
        values, inclusion = self._evaluate(moved, k)
        while (worse := values < current.log_value - self.tolerance).any():
            step[worse] /= 2
            moved = (1 - step) * density + step * target_density
            values[worse], inclusion[worse] = self._evaluate(moved[worse], k[worse])
        return (1 - step) * weights + step * target, moved, Polynomial(values, inclusion)

    def _gain_off_grid(self, weights: Floats, inclusion: Floats) -> Floats:
        """Return what each row gains, to second order, when its atoms may leave the grid."""
        # Rows with fewer atoms are padded with atoms of no weight.
        most = np.count_nonzero(weights, axis=1).max()
        atoms = np.argsort(weights == 0, axis=1, kind="stable")[:, :most]
        share = np.take_along_axis(weights, atoms, axis=1)[:, :, None] * self.kernel[atoms]
        share /= share.sum(axis=1, keepdims=True)

        # The derivatives of B in the effect, relative to B.
        used, place = np.unique(atoms, return_inverse=True)
        shifted = self.effects[used, None] + _DIFFERENCE * np.array([-1, 0, 1])[:, None, None]
        below, at, above = self.form.log_ratio(shifted, self.scores)
        pull, bend = (above - below) / (2 * _DIFFERENCE), (above - 2 * at + below) / _DIFFERENCE**2
        place = place.reshape(atoms.shape)
        first, second = share * pull[place], share * (bend + pull**2)[place]
        expected = (self.counts * inclusion)[:, None, :]
        slope = np.vecdot(first, expected)
        movable = (atoms > 0) | (slope > 0)
        slope *= movable
        # The lower limit keeps each move within the grid's step, where the expansion holds.
        curvature = np.maximum(-np.vecdot(second, expected), 2 * np.abs(slope) / WIDEST_SPACING)

        # Neighbours on the grid stand for one atom between them, so they change weight as one.
        cluster = np.cumsum(np.diff(atoms, axis=1, prepend=atoms[:, :1]) > 1, axis=1)
        membership = cluster[:, None, :] == np.arange(cluster.max() + 1)[:, None]
        moves = np.concatenate([first * movable[:, :, None], membership @ share], axis=1)
        separate, shared = self._curvature(inclusion)
        alone, together = moves * separate[:, None, :], moves @ shared[:, :, None]
        hessian = alone @ alone.mT + together @ together.mT
        diagonal = np.einsum("rii->ri", hessian)
        diagonal[:, :most] += curvature
        diagonal += 1e-9 * (1 + diagonal)
        gradient = np.zeros(diagonal.shape)
        gradient[:, :most] = slope
        return 0.5 * np.vecdot(gradient, np.linalg.solve(hessian, gradient[:, :, None])[:, :, 0])


def effect_grid(scores: Floats, min_effect: float, df: float, *, near: float, far: float) -> Floats:
    """Return the effects at which the best distribution can have an atom.

    The grid's step is `near` just above min_effect, where atoms trade off against the count,
    and `far` beyond. An atom is a mode of a positive sum of unit normal curves centred on the
    scores. Each curve is convex beyond 1 from its centre, so a mode lies within 1 of a score or
    at min_effect. On few degrees of freedom a curve peaks a little above its score.
    """
    top = max(scores[0] + 1 / df - min_effect, 0.0) + far
    offsets = [np.arange(0, min(top, _NEAR_RANGE), near), np.arange(_NEAR_RANGE, top, far)]
    grid = min_effect + np.concatenate(offsets)
    rising = scores[::-1]
    useful = rising.searchsorted(grid + 1 + far) > rising.searchsorted(grid - 1 - far)
    useful[0] |= scores[-1] < min_effect
    return grid[useful]


def _peaks(gradient: Floats) -> NDArray[np.bool_]:
    """Mark the positive local maxima of each row."""
    optima = gradient > 0
    rises = gradient[:, 1:] > gradient[:, :-1]
    optima[:, 1:] &= rises
    optima[:, :-1] &= ~rises
    return optima
