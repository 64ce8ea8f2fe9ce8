"""Many maxima of one likelihood at once, by BFGS: interval ends, subspaces and random starts.

The solvers work in whitened coordinates v, with ``u = centre + root @ v``, where the information
at the maximum is the identity. An iteration is one call of `slopes` for all the problems. They are
fast paths: a problem that they do not settle gets NaN, and goes to `newton.maximise`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from likelihoodist._progress import count_step
from likelihoodist._solvers.newton import Maximand, Optimum
from likelihoodist._solvers.region import Region
from likelihoodist._types import Bools, Floats, Ints

MOST_STEPS = 60
_SUFFICIENT = 1e-4  # A step must gain this share of what its slope predicts (Armijo's condition).
_LEAST_CURVATURE = 1e-8  # An update divides by the curvature, so a smaller share of it is skipped.
_GROW, _SHRINK = 3, 4  # A step's length is multiplied after a success, and divided after a failure.


class BatchedBFGS:
    """The searches that are still `live`, each with its point `v`, `drop` and `gradient`.

    `evaluate` takes the numbers of some searches and their points in rows, and returns drops and
    gradients. Here a search is a column, which is much quicker where there are few parameters.
    Each inverse information is ``scale * I + left.T @ right``, which stays small where there are
    many. No update is ever forgotten, since a limited memory stalls on ill-conditioned problems.
    """

    def __init__(
        self, evaluate: Callable[[Ints, Floats], tuple[Floats, Floats]], v: Floats, noise: float
    ) -> None:
        self._evaluate, self._noise = evaluate, noise
        self.live: Ints = np.arange(len(v))
        self.drop, gradient = evaluate(self.live, v)
        self.v, self.gradient = v.T.copy(), gradient.T.copy()
        self.scale, self.length = np.ones((2, len(v)))
        self._left = self._right = np.zeros((0, *self.v.shape))

    def solve(self, columns: Floats) -> Floats:
        """Multiply each search's column by its inverse information."""
        shares = np.einsum("kin,in->kn", self._right, columns)
        return self.scale * columns + np.einsum("kin,kn->in", self._left, shares)

    def step(self, full: Floats) -> Floats:
        """Try a share of each `full` step. Return the gain that the slope predicted for it."""
        move = self.length * full
        predicted, trial = (move * self.gradient).sum(axis=0), self.v + move
        drop, gradient = self._evaluate(self.live, trial.T)
        better = drop < self.drop - _SUFFICIENT * predicted + self._noise
        change = np.where(better, self.gradient - gradient.T.copy(), 0)
        curvature, solved = (move * change).sum(axis=0), self.solve(change)
        weight = np.where(curvature > _LEAST_CURVATURE * predicted, 1 / curvature, 0)
        half = weight * (move * ((1 + weight * (change * solved).sum(axis=0)) / 2) - solved)
        self._left = np.concatenate([self._left, half[None], move[None]])
        self._right = np.concatenate([self._right, move[None], half[None]])
        if (convex := better & (weight == 0)).any():  # With no curvature, the steps lengthen.
            growth = np.where(convex, _GROW, 1.0)
            self.scale, self._left = self.scale * growth, self._left * growth
        self.v, self.gradient = np.where(better, trial, self.v), self.gradient - change
        self.drop = np.where(better, drop, self.drop)
        self.length = np.where(better, np.minimum(_GROW * self.length, 1), self.length / _SHRINK)
        return predicted

    def keep(self, going: Bools) -> None:
        """End the other searches."""
        for name in ("live", "v", "drop", "gradient", "scale", "length", "_left", "_right"):
            setattr(self, name, getattr(self, name).compress(going, axis=-1))


_END_TOLERANCE = 2e-10  # In standard errors, this is about what `root_finding.py` asks of an end.
_GOAL_TOLERANCE = 1e-7  # A goal that moves with the point settles only linearly.
_LONGEST_STEP = 10  # A longer step, in standard errors, shows that the quadratic model has failed.
_LEAST_LENGTH = 1e-3  # A BFGS search whose steps are cut to a smaller share has failed.
_DROP_ROUNDING = 4e-15  # A drop is the difference of two values, each good to ten machine epsilons.


class BatchMaximand(Maximand, Protocol):
    """A problem whose objective can be evaluated at many points at once."""

    def slopes(self, points: Floats) -> tuple[Floats, Floats]: ...


@dataclass(frozen=True)
class WhitenedObjective:
    """An objective in the coordinates v, as a drop from its `value` at the maximum `centre`."""

    problem: BatchMaximand
    centre: Floats
    value: float
    root: Floats
    domain: Region

    def points(self, v: Floats) -> Floats:
        """Convert rows of v to rows of u."""
        return self.centre + v @ self.root.T

    def drops(self, v: Floats) -> tuple[Floats, Floats]:
        """Return the drop, which is NaN outside the domain, and the gradient, at each row."""
        count_step()
        points = self.points(v)
        inside = self.domain.holds(points)
        drops, gradients = np.full(len(v), np.nan), np.zeros(v.shape)
        if inside.any():
            rows = slice(None) if inside.all() else inside  # A slice is much quicker.
            values, slopes = self.problem.slopes(points[rows])
            drops[rows], gradients[rows] = self.value - values, slopes @ self.root
        drops[~np.isfinite(drops + gradients.sum(axis=1))] = np.nan
        return drops, gradients


def profile_ends(
    whitened: WhitenedObjective,
    directions: Floats,
    drops: Floats,
    turn: Callable[[Ints, Floats], tuple[Floats, Floats]] | None = None,
) -> Floats:
    """Return the point in v, for each unit direction, at which its profile has fallen by its drop.

    The end and the nuisance parameters are solved for together (Venzon and Moolgavkar, 1988).
    The end is found on the root of twice the drop, which is straight for a quadratic likelihood.
    For quantities that are not linear, `turn` gives the directions and the drops of some problems
    at their current points. A problem that is not settled gets NaN.
    """
    goal = np.sqrt(2 * drops)
    if whitened.problem.quadratic and turn is None:
        return goal[:, None] * directions
    out = np.full(directions.shape, np.nan)
    live: Ints = np.arange(len(goal))
    v = goal[:, None] * directions
    previous = np.full(len(goal), np.nan)
    for _ in range(40):
        drop, gradient = whitened.drops(v)
        moved = np.zeros(len(live))
        if turn is not None:
            directions, drops = turn(live, v)
            moved, goal[live] = np.abs(np.sqrt(2 * drops) - goal[live]), np.sqrt(2 * drops)
        slope = np.vecdot(gradient, directions)
        nuisance = gradient - slope[:, None] * directions
        gain = np.vecdot(nuisance, nuisance) / 2
        root = np.sqrt(2 * (drop - gain))
        change = (root - goal[live]) * root / slope
        size = np.sqrt(2 * gain + change**2)
        # The end's error is the square of this step, times the rate at which steps shrink.
        done = size**2 * np.fmin(4 * size / previous, 1) < _END_TOLERANCE * np.minimum(
            goal[live], 1
        )
        done &= moved < _GOAL_TOLERANCE
        along = np.vecdot(v, directions)
        v = v + nuisance + change[:, None] * directions
        out[live[done]] = v[done]
        converging = size < np.fmin(2 * previous, _LONGEST_STEP)
        going = ~done & converging & (slope < 0) & (along + change > 0)
        if not going.any():
            break
        if turn is None:  # The profile's path leaves its tangent as the square of the distance.
            across = v - (along + change)[:, None] * directions
            v += across * (((1 + change / along) ** 2).clip(0.5, 2) - 1)[:, None]
        live, directions, v, previous = live[going], directions[going], v[going], size[going]
    return out


def maximise_on_subspaces(
    whitened: WhitenedObjective, starts: Floats, normals: Floats
) -> tuple[Floats, Floats]:
    """Maximise from each start, at right angles to its orthonormal `normals`, by BFGS.

    Returns the drops, which are NaN where unsettled, and the points in v.
    """

    def evaluate(live: Ints, v: Floats) -> tuple[Floats, Floats]:
        (drop, gradient), live_normals = whitened.drops(v), normals[live]
        return drop, gradient - ((live_normals @ gradient[:, :, None]) * live_normals).sum(axis=1)

    drops, points = np.full(len(starts), np.nan), starts.copy()
    noise = whitened.problem.noise + _DROP_ROUNDING * abs(whitened.value)
    bfgs = BatchedBFGS(evaluate, starts, noise)
    for _ in range(MOST_STEPS):
        move, finite = bfgs.solve(bfgs.gradient), np.isfinite(bfgs.drop)
        gain = (move * bfgs.gradient).sum(axis=0) / 2
        done = finite & (gain < whitened.problem.tolerance)
        settled = bfgs.live[done]
        drops[settled], points[settled] = (bfgs.drop - gain)[done], (bfgs.v + move).T[done]
        going = finite & ~done & (bfgs.length > _LEAST_LENGTH)
        if not going.any():
            break
        bfgs.keep(going)
        bfgs.step(move[:, going])
    return drops, points


_MOST_FINISHED = 8  # Finishing a search is slow, so only the highest few are finished.
_SAME_MAXIMUM = 0.2  # A search this near the known maximum, in standard errors, will end there.
_ROUGH = 1e-4  # A search stops when it predicts a smaller gain in log-likelihood.
_HOPELESS = 1e4  # A start must have a smaller drop than this for each row of data.
_VALLEY = 1e-6  # A smaller fall on the way between two points may be rounding error.


class RandomStarts:
    """Searches in the plane through a `known` maximum that orthonormal `free` columns span."""

    def __init__(
        self, problem: BatchMaximand, domain: Region, known: Optimum, free: Floats
    ) -> None:
        self.plane = WhitenedObjective(problem, known.u, known.value, free, domain)

    def explore(self, starts: Floats, depth: float, finish: Callable[[Floats], Optimum]) -> None:
        """Call `finish` with a point near each other maximum within `depth` of the highest."""
        plane, least = self.plane, 0.0
        drops, v = self._search(self._usable((starts - plane.centre) @ plane.root))
        away = np.flatnonzero((np.vecdot(v, v) > _SAME_MAXIMUM**2) | (drops < 0))
        order, best = away[np.argsort(drops[away])], plane.centre
        for _ in range(_MOST_FINISHED):
            order = order[drops[order] < least + depth]
            order = order[
                self._distinct(drops[order], v[order], (best - plane.centre) @ plane.root)
            ]
            if not len(order):
                break
            optimum, order = finish(plane.points(v[order[0]])), order[1:]
            best, least = optimum.u, min(least, plane.value - optimum.value)

    def _usable(self, v: Floats) -> Floats:
        """Move starts that are outside the domain, or hopeless, towards the known maximum."""
        bad = np.ones(len(v), dtype=bool)
        for _ in range(8):
            bad[bad] = ~(self.plane.drops(v[bad])[0] < _HOPELESS * self.plane.problem.nobs)
            v[bad] /= 3
        return v[~bad]

    def _search(self, v: Floats) -> tuple[Floats, Floats]:
        """Return the drops and points that BFGS reaches."""
        bfgs = BatchedBFGS(lambda _, points: self.plane.drops(points), v, noise=0)
        drops, points = bfgs.drop.copy(), v.copy()
        # A far start's curvature is unknown, so its first step is short, whatever its gradient.
        first_step = 0.3 + np.linalg.norm(v, axis=1) / 10
        bfgs.scale = first_step / (np.linalg.norm(bfgs.gradient, axis=0) + 1e-9)
        for step in range(1, MOST_STEPS + 1):
            predicted = bfgs.step(bfgs.solve(bfgs.gradient))
            if step % 4 == 0:
                drops[bfgs.live], points[bfgs.live] = bfgs.drop, bfgs.v.T
                bfgs.keep((predicted > _ROUGH) & ((bfgs.v**2).sum(axis=0) > _SAME_MAXIMUM**2))
                if not len(bfgs.live):
                    break
        return drops, points

    def _distinct(self, drops: Floats, v: Floats, best: Floats) -> Bools:
        """Tell which points are above a maximum, or have a valley on the straight way to it."""
        shares = np.array([0.02, 0.2, 0.6, 1])[:, None, None]
        between = self.plane.drops((v + shares * (best - v)).reshape(-1, len(best)))[0]
        falls = np.diff(np.vstack([drops, between.reshape(len(shares), len(v))]), axis=0)
        return np.logical_not((falls < _VALLEY).all(axis=0))
