"""Many constrained maxima of one likelihood at once, from gradients alone.

Both solvers work in whitened coordinates v, with ``u = centre + root @ v``, where the information
at the maximum is the identity. An iteration is one call of `slopes` for all the problems. They are
fast paths: a problem that they do not settle gets NaN, and goes to `newton.maximise`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from likelihoodist._solvers.bfgs import MOST_STEPS, BatchedBFGS
from likelihoodist._solvers.newton import Maximand
from likelihoodist._solvers.region import Region
from likelihoodist._types import Floats, Ints

_END_TOLERANCE = 2e-10  # In standard errors, this is about what `crossings.py` asks of an end.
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
        (drop, gradient), own = whitened.drops(v), normals[live]
        return drop, gradient - ((own @ gradient[:, :, None]) * own).sum(axis=1)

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
