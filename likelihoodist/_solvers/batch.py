"""Many constrained maxima of one likelihood at once, from gradients alone.

Both solvers work in coordinates v, with ``u = centre + root @ v``, in which the information at
the maximum is the identity. An iteration is then one call of `slopes` for all the problems. They
are fast paths: a problem that they do not settle is marked, and goes to `newton.maximise`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from likelihoodist._solvers.newton import Objective
from likelihoodist._solvers.region import Region
from likelihoodist._types import Floats, Ints


class BatchObjective(Objective, Protocol):
    """An objective that can be evaluated at many points at once."""

    def slopes(self, points: Floats) -> tuple[Floats, Floats]: ...


@dataclass(frozen=True)
class Summit:
    """An interior maximum, with a square root of its inverse information."""

    objective: BatchObjective
    centre: Floats
    value: float
    root: Floats
    domain: Region

    def points(self, v: Floats) -> Floats:
        """Convert rows of v to rows of u."""
        return self.centre + v @ self.root.T

    def drops(self, v: Floats) -> tuple[Floats, Floats]:
        """Return the fall from the maximum, and the gradient, at each row. NaN if out of bounds."""
        points = self.points(v)
        inside = self.domain.holds(points)
        drops, gradients = np.full(len(v), np.nan), np.zeros(v.shape)
        if inside.any():
            values, slopes = self.objective.slopes(points[inside])
            drops[inside], gradients[inside] = self.value - values, slopes @ self.root
        drops[~np.isfinite(drops + gradients.sum(axis=1))] = np.nan
        return drops, gradients


def _dot(a: Floats, b: Floats) -> Floats:
    return np.einsum("ij,ij->i", a, b)


def reach_drops(
    summit: Summit,
    directions: Floats,
    drops: Floats,
    turn: Callable[[Ints, Floats], Floats] | None = None,
) -> Floats:
    """Return the point in v, for each unit direction, at which its profile has fallen by its drop.

    The end and the nuisance parameters are solved for together (Venzon and Moolgavkar, 1988).
    The end is found on the root of twice the drop, which is straight for a quadratic likelihood.
    For quantities that are not linear, `turn` gives the directions of some problems at their
    current points. A problem that is not settled gets NaN.
    """
    goal = np.sqrt(2 * drops)
    if summit.objective.quadratic and turn is None:
        return goal[:, None] * directions
    out = np.full(directions.shape, np.nan)
    live: Ints = np.arange(len(goal))
    v = goal[:, None] * directions
    previous = np.full(len(goal), np.nan)
    for _ in range(40):
        fall, gradient = summit.drops(v)
        directions = directions if turn is None else turn(live, v)
        slope = _dot(gradient, directions)
        sideways = gradient - slope[:, None] * directions
        gain = _dot(sideways, sideways) / 2
        root = np.sqrt(2 * (fall - gain))
        change = (root - goal[live]) * root / slope
        size = np.sqrt(2 * gain + change**2)
        # The end's error is the square of this step, times the rate at which steps shrink.
        done = size**2 * np.fmin(4 * size / previous, 1) < 2e-10 * np.minimum(goal[live], 1)
        along = _dot(v, directions)
        v = v + sideways + change[:, None] * directions
        out[live[done]] = v[done]
        going = ~done & (slope < 0) & (size < np.fmin(2 * previous, 10)) & (along + change > 0)
        if not going.any():
            break
        if turn is None:  # The ridge leaves its tangent as the square of the distance.
            across = v - (along + change)[:, None] * directions
            v += across * (((1 + change / along) ** 2).clip(0.5, 2) - 1)[:, None]
        live, directions, v, previous = live[going], directions[going], v[going], size[going]
    return out


def climb_flats(summit: Summit, starts: Floats, normals: Floats) -> tuple[Floats, Floats]:
    """Maximise from each start, at right angles to its orthonormal `normals`, by L-BFGS.

    Returns the drops, which are NaN where unsettled, and the points in v.
    """
    out, points = np.full(len(starts), np.nan), starts.copy()

    def evaluate(v: Floats, normals: Floats) -> tuple[Floats, Floats]:
        fall, gradient = summit.drops(v)
        return fall, gradient - ((normals @ gradient[:, :, None]) * normals).sum(axis=1)

    live: Ints = np.arange(len(starts))
    v = starts
    fall, gradient = evaluate(v, normals)
    stride: Floats = np.ones(len(v))
    memory: list[tuple[Floats, Floats, Floats]] = []
    for _ in range(60):
        move = _apply_memory(gradient, memory)
        gain = _dot(move, gradient) / 2
        done = (gain < summit.objective.tolerance) & np.isfinite(fall)
        out[live[done]], points[live[done]] = (fall - gain)[done], (v + move)[done]
        going = ~done & np.isfinite(fall) & (stride > 1e-3)
        if not going.any():
            break
        live, v, fall, gradient, normals, stride, move = (
            array[going] for array in (live, v, fall, gradient, normals, stride, move)
        )
        memory = [(s[going], y[going], scale[going]) for s, y, scale in memory[-9:]]
        move = move * stride[:, None]
        trial_fall, trial_gradient = evaluate(v + move, normals)
        better = trial_fall <= fall + summit.objective.noise + 4e-15 * abs(summit.value)
        change = np.where(better[:, None], gradient - trial_gradient, 0)
        bend = _dot(move, change)
        memory.append((move, change, np.where(bend > 0, 1 / bend, 0)))
        v = np.where(better[:, None], v + move, v)
        fall, gradient = np.where(better, trial_fall, fall), gradient - change
        stride = np.where(better, np.minimum(2 * stride, 1), stride / 4)
    return out, points


def _apply_memory(gradient: Floats, memory: list[tuple[Floats, Floats, Floats]]) -> Floats:
    """Multiply by the inverse information that past steps imply: the two-loop recursion."""
    move, shares = gradient, []
    for step, change, scale in reversed(memory):
        shares.append(scale * _dot(step, move))
        move = move - shares[-1][:, None] * change
    for (step, change, scale), share in zip(memory, reversed(shares), strict=True):
        move = move + (share - scale * _dot(change, move))[:, None] * step
    return move
