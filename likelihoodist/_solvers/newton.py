"""The supremum of a smooth function over a region, by Newton's method.

Each step maximises the quadratic model over the linearised region. A start outside the region
follows the ridge of constrained maxima into it, so that it never leaves the function's domain.

A supremum need not be attained. Along a direction of escape the shortfall shrinks by a constant
factor at each step, so the value still converges, and the point stands in for one at infinity.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from likelihoodist._errors import FitError
from likelihoodist._solvers.quadratic import nearest_point, solve_equalities
from likelihoodist._solvers.region import Region
from likelihoodist._types import Floats, Ints

_INSIDE = 1e-13  # A point this near a region is in it.


class Objective(Protocol):
    """What the solvers need of a likelihood."""

    nobs: float
    tolerance: float
    noise: float
    quadratic: bool

    def value(self, u: Floats) -> float: ...
    def derivatives(self, u: Floats) -> tuple[float, Floats, Floats]: ...


@dataclass(frozen=True)
class Peak:
    """A supremum and where it was reached. It is minus infinity outside the domain."""

    u: Floats
    value: float


@dataclass(frozen=True)
class _Step:
    move: Floats
    active: Ints  # The constraints that the step ends on.
    uphill: Floats | None  # A direction of upward curvature, if there is one.


def _step(
    gradient: Floats,
    information: Floats,
    normals: Floats,
    gaps: Floats,
    region: Region,
    reach: float,
) -> _Step | None:
    """Maximise the quadratic model, made concave, over the linearised region."""
    equal = region.equal
    solved = solve_equalities(normals[equal], gaps[equal])
    if solved is None:
        return None
    forced, free = solved
    values, vectors = np.linalg.eigh(free.T @ information @ free)
    axes = free @ vectors
    pull = (gradient - information @ forced) @ axes
    uphill = axes[:, 0] if len(values) and values[0] < -1e-7 * (1 + values[-1]) else None
    floor = 1e-15 * np.abs(values).max(initial=1e-200)
    values = np.maximum(np.maximum(np.abs(values), floor), np.abs(pull) / reach)
    axes, target = axes / np.sqrt(values), pull / np.sqrt(values)

    limits = np.flatnonzero(~equal)
    active = np.flatnonzero(equal)
    if len(limits):
        lengths = np.linalg.norm(normals[limits], axis=1)
        room = gaps[limits] - normals[limits] @ forced
        movable = np.linalg.norm(normals[limits] @ free, axis=1) > 1e-12 * lengths
        if (room < -1e-9 * lengths * (1 + np.linalg.norm(forced)))[~movable].any():
            return None
        found = nearest_point(target, normals[limits[movable]] @ axes, room[movable])
        if found is None:
            return None
        target, active = found[0], np.concatenate([active, limits[movable][found[1]]])
    return _Step(forced + axes @ target, active, uphill)


def _land(u: Floats, region: Region, metric: Floats) -> Floats | None:
    """Bring a point back onto the curved constraints, from which a straight step strays."""
    previous = np.inf
    for _ in range(30 if region.curves else 0):
        normals = region.normals(u)
        distance = region.distance(u, normals)
        if distance < _INSIDE or (distance < 1e-9 and distance > previous / 2):
            return u
        if not distance < 2 * previous or not np.isfinite(normals).all():
            return None
        step = _step(np.zeros(len(u)), metric, normals, region.gaps(u), region, np.inf)
        if step is None:
            return None
        u, previous = u + step.move, distance
    return None if region.curves else u


def _value(objective: Objective, u: Floats | None) -> float:
    value = -np.inf if u is None else objective.value(u)
    return value if np.isfinite(value) else -np.inf


def _curvature(
    u: Floats, gradient: Floats, information: Floats, normals: Floats, region: Region, active: Ints
) -> Floats:
    """Return the curvature that matters along the active constraints."""
    if len(active) and (region.curves or not region.equal[active].all()):
        rows = normals[active]
        lengths = np.maximum(np.linalg.norm(rows, axis=1), 1e-300)
        rows = rows / lengths[:, None]
        multipliers = np.linalg.lstsq(rows.T, gradient, rcond=1e-12)[0]
        for index, multiplier in zip(active - len(region.rows), multipliers / lengths, strict=True):
            if index >= 0:
                information = information + multiplier * region.curves[index].hessian(u)
        # Upward curvature across a wall is harmless, but must not distort the step along it.
        walls = rows[~region.equal[active] & (multipliers > 0)]
        if (
            len(walls)
            and np.isfinite(information).all()
            and np.linalg.eigvalsh(information)[0] <= 0
        ):
            information = information + 10 * np.abs(information).max() * walls.T @ walls
    return information


def _climb(objective: Objective, u: Floats, region: Region, tolerance: float) -> Peak:
    """Maximise from a point of the region."""
    active = np.flatnonzero(region.equal)
    identity = np.eye(len(u))
    known = None
    stalls = 0
    for _ in range(400):
        value, gradient, information = known or objective.derivatives(u)
        normals = region.normals(u)
        if not (np.isfinite(value) and np.isfinite(gradient).all() and np.isfinite(normals).all()):
            break
        information = _curvature(u, gradient, information, normals, region, active)
        if not np.isfinite(information).all():
            information = identity
        reach = 10 * np.sqrt(objective.nobs) + 2 * np.linalg.norm(u)
        gaps = region.gaps(u)
        step = _step(
            gradient, information, normals, np.where(region.equal, 0, gaps.clip(0)), region, reach
        )
        if step is None:
            break
        move, active = step.move, step.active
        gain = float(gradient @ move) / 2
        noise = objective.noise + 2e-15 * abs(value)
        known = None

        if gain < tolerance or stalls > 5:
            if step.uphill is not None and (
                higher := _leave_saddle(objective, Peak(u, value), step, region)
            ):
                u, stalls = higher.u, 0
                continue
            if gain > 1e-7 + 100 * noise:
                break
            if np.linalg.norm(move) < 1e-3 and not len(region.values):
                return Peak(u + move, value + gain)
            last = _land(u + move, region, identity)
            final = _value(objective, last)
            return (
                Peak(last, final) if last is not None and final >= value - noise else Peak(u, value)
            )

        fraction = 1.0
        for _ in range(50):
            trial = _land(u + fraction * move, region, identity)
            if fraction == 1 and trial is not None and not len(region.values):
                # The full step nearly always holds, and then its derivatives are wanted next.
                known = objective.derivatives(trial)
                reached = known[0] if np.isfinite(known[0]) else -np.inf
            else:
                known, reached = None, _value(objective, trial)
            if trial is not None and reached >= value + 1e-4 * fraction * gain - noise:
                break
            fraction /= 2
        else:
            stalls, known = 6, None
            continue
        if fraction == 1 and reached - value > 1.22 * gain and not region.curves:
            # More gain than promised marks a direction of escape, where longer strides pay.
            for stride in (2, 4, 8, 16):
                further = u + stride * move
                if region.distance(further, normals) > _INSIDE:
                    break
                if (height := _value(objective, further)) <= reached + tolerance + noise:
                    break
                trial, reached, known = further, height, None
        stalls = stalls + 1 if reached - value <= noise else 0
        u = trial
    raise FitError(
        "The search for a maximum of the likelihood did not converge. The likelihood may be "
        "unbounded or not smooth; check the model, or simplify it."
    )


def _leave_saddle(objective: Objective, here: Peak, step: _Step, region: Region) -> Peak | None:
    assert step.uphill is not None
    for length in (1.0, -1.0, 0.1, -0.1, 0.01, -0.01):
        trial = _land(here.u + length * step.uphill, region, np.eye(len(here.u)))
        if trial is not None and region.distance(trial, region.normals(trial)) < 1e-9:
            value = _value(objective, trial)
            if value > here.value + 1e-9 + objective.noise:
                return Peak(trial, value)
    return None


def maximise(objective: Objective, start: Floats, region: Region) -> Peak:
    """Return the supremum over a region, from a start at which the objective is finite."""
    u, lost = start, 0.0
    for _ in range(200):
        normals = region.normals(u)
        distance = region.distance(u, normals)
        if distance < _INSIDE and lost == 0:
            return _climb(objective, u, region, objective.tolerance)
        value, _, information = objective.derivatives(u)
        if (distance < 1e-11 and lost > 0) or not np.isfinite(information).all():
            return Peak(u, -np.inf)  # The region touches the domain only where the value is -inf.
        # The ridge gives flat directions a price, so that the step stays among ordinary numbers.
        values, vectors = np.linalg.eigh(information)
        values = np.abs(values)
        metric = (vectors * np.maximum(values, 1e-7 * values.max(initial=1.0))) @ vectors.T
        step = _step(np.zeros(len(u)), metric, normals, region.gaps(u), region, np.inf)
        if step is None:
            return Peak(u, -np.inf)
        if objective.quadratic and not region.curves and not u.any():
            return Peak(step.move, objective.value(step.move))
        expected = float(step.move @ metric @ step.move) / 2
        fraction = 1.0
        while fraction > 1e-12:
            nearer = region if fraction == 1 else region.part_way(u, fraction)
            trial = _land(u + fraction * step.move, nearer, metric)
            loss = value - _value(objective, trial)
            if trial is not None and loss <= 4 * fraction**2 * expected + 10 + lost:
                break
            fraction /= 2
        else:
            return Peak(u, -np.inf)  # The domain ends before the region begins.
        if fraction == 1:
            return _climb(objective, trial, region, objective.tolerance)
        try:
            peak = _climb(objective, trial, nearer, 1e-2)
        except FitError:
            peak = Peak(trial, value - loss)
        u, lost = peak.u, max(lost + value - peak.value, 1e-300)
    raise FitError(
        "The fit under a hypothesis did not converge: it lies too far from the data's best values."
    )


def squared_distance(region: Region) -> float:
    """Return the squared distance from the origin to a polyhedron; infinity if it is empty."""
    size = region.rows.shape[1]
    step = _step(np.zeros(size), np.eye(size), region.rows, region.values, region, np.inf)
    return np.inf if step is None else float(step.move @ step.move)
