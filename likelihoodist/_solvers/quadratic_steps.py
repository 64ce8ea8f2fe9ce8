"""One step of a constrained Newton search, and the quadratic programmes that it solves."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize

from likelihoodist._solvers.region import INSIDE, NEARLY_INSIDE, Region
from likelihoodist._types import Bools, Floats, Ints

_RANK = 1e-13  # Among rows of length 1, a smaller singular value is rounding error.
_INCONSISTENT = 1e-7  # Equations that disagree by a larger share of their size have no solution.
_INFEASIBLE = 1e-10  # A smaller dual residual puts the point 1e10 times as far as any row needs.


def solve_equalities(rows: Floats, values: Floats) -> tuple[Floats, Floats] | None:
    """Return the shortest solution and an orthonormal basis of the rest, or None."""
    size = rows.shape[1]
    if not len(rows):
        return np.zeros(size), np.eye(size)
    lengths = np.linalg.norm(rows, axis=1)
    lengths[lengths == 0] = 1
    left, singular, right = np.linalg.svd(rows / lengths[:, None])
    rank = int((singular > _RANK).sum())
    rotated = left.T @ (values / lengths)
    if (np.abs(rotated[rank:]) > _INCONSISTENT * (1 + np.abs(rotated).max())).any():
        return None
    return right[:rank].T @ (rotated[:rank] / singular[:rank]), right[rank:].T


def nearest_point(target: Floats, rows: Floats, values: Floats) -> tuple[Floats, Ints] | None:
    """Project onto ``rows @ x <= values``. Return the point and its active rows, or None.

    The dual of this problem is non-negative least squares (Lawson and Hanson, 1974, chapter 23).
    """
    lengths = np.linalg.norm(rows, axis=1)
    excess = (rows @ target - values) / lengths
    worst = excess.max(initial=0.0)
    if not worst > 0:
        return target, np.zeros(0, dtype=int)
    normals = rows / lengths[:, None]
    system = np.vstack([normals.T, np.maximum(excess / worst, -1e12)])  # It must be finite.
    goal = np.eye(1, len(system), len(system) - 1)[0]
    multipliers, residual = optimize.nnls(system, goal, maxiter=30 * sum(system.shape))
    active = np.flatnonzero(multipliers > 0)
    # The dual names the active rows; solving them directly keeps all the digits.
    move = np.linalg.lstsq(normals[active], -excess[active], rcond=_RANK)[0]
    # Rounding error grows with the move and with the target.
    allowed = 1e-9 * (worst + 1e-6 * np.linalg.norm(target)) + 1e-12
    if residual < _INFEASIBLE or (normals @ move + excess).max() > allowed:
        return None
    return target + move, active


_FLAT = 1e-7  # A smaller curvature is taken for none. An ordinary one is about 1.
_EIGEN_ROUNDING = 1e-15  # A smaller share of the largest eigenvalue is rounding error.
_MOST_STEEPENING = 100  # A secant that outgrows its tangent by more is checked against a new one.
_DEPENDENT = 1e-12  # A normal with a smaller share outside the span of others is in that span.
_VIOLATED = 1e-9  # An inequality that the equations fix may be broken by this much in rounding.


@dataclass(frozen=True)
class Step:
    """A move, and what was learnt in finding it."""

    move: Floats
    active: Ints  # The constraints that the step ends on.
    convex: Floats | None  # A direction of upward curvature, if there is one.
    flat: Floats  # Orthonormal columns along which there is almost no curvature.


def quadratic_step(
    gradient: Floats,
    information: Floats,
    normals: Floats,
    gaps: Floats,
    equal: Bools,
    longest: float = np.inf,
) -> Step | None:
    """Maximise a quadratic, made concave, where ``normals @ move`` is at most or equal to `gaps`.

    No principal axis is followed further than `longest`. Returns None if no move is allowed.
    """
    solved = solve_equalities(normals[equal], gaps[equal])
    if solved is None:
        return None
    forced, free = solved
    values, vectors = np.linalg.eigh(free.T @ information @ free)
    axes = free @ vectors
    slopes = (gradient - information @ forced) @ axes
    convex = axes[:, 0] if len(values) and values[0] < -_FLAT * (1 + values[-1]) else None
    flat = axes[:, np.abs(values) < _FLAT]
    floor = _EIGEN_ROUNDING * np.abs(values).max(initial=1e-200)
    values = np.maximum(np.maximum(np.abs(values), floor), np.abs(slopes) / longest)
    axes, target = axes / np.sqrt(values), slopes / np.sqrt(values)

    limits, active = np.flatnonzero(~equal), np.flatnonzero(equal)
    if len(limits):
        lengths = np.linalg.norm(normals[limits], axis=1)
        room = gaps[limits] - normals[limits] @ forced
        movable = np.linalg.norm(normals[limits] @ free, axis=1) > _DEPENDENT * lengths
        if (room < -_VIOLATED * lengths * (1 + np.linalg.norm(forced)))[~movable].any():
            return None
        found = nearest_point(target, normals[limits[movable]] @ axes, room[movable])
        if found is None:
            return None
        target, active = found[0], np.concatenate([active, limits[movable][found[1]]])
    return Step(forced + axes @ target, active, convex, flat)


def shortest_move(normals: Floats, gaps: Floats, equal: Bools) -> Floats | None:
    """Return the shortest move for which ``normals @ move`` is at most or equal to `gaps`."""
    size = normals.shape[1]
    step = quadratic_step(np.zeros(size), np.eye(size), normals, gaps, equal)
    return None if step is None else step.move


def squared_distance(region: Region) -> float:
    """Return the squared distance from the origin to a polyhedron; infinity if it is empty."""
    move = shortest_move(region.rows, region.values, region.equal)
    return np.inf if move is None else float(move @ move)


def project_onto_curves(
    u: Floats, region: Region, normals: Floats, root: Floats | None = None
) -> Floats | None:
    """Bring a point back onto the curved constraints, from which a straight step strays.

    `normals` are from a point nearby, and are corrected by secants on the way (Broyden's method).
    Each move is the shortest in the coordinates that `root` maps to u.
    """
    if not region.curves:
        return u
    root = np.eye(len(u)) if root is None else root
    normals, curved = normals.copy(), slice(len(region.rows), None)
    steepest = _MOST_STEEPENING * np.linalg.norm(normals, axis=1)
    gaps, best, failures = region.gaps(u), np.inf, 0
    for _ in range(40):
        distance = region.distance(u, normals, gaps)
        if distance < INSIDE or best / 2 < distance < NEARLY_INSIDE:
            # A step from where a curve is flat goes far astray. The secant through that point is
            # so steep that every point seems to be on the curve.
            is_doubtful = (np.linalg.norm(normals, axis=1) > steepest).any()
            missed = is_doubtful and region.distance(u, region.normals(u), gaps) > NEARLY_INSIDE
            return None if missed else u
        failures += not distance < best
        best = min(best, distance)
        if failures > 2 or not np.isfinite(distance):
            break
        move = _correction(normals @ root, gaps, region.equal)
        if move is None:
            break
        move = root @ move
        u, before, gaps = u + move, gaps, region.gaps(u + move)
        normals[curved] += np.outer((before - gaps - normals @ move)[curved], move / (move @ move))
    return None


def _correction(normals: Floats, gaps: Floats, equal: Bools) -> Floats | None:
    if equal.sum() == 1:  # The usual case needs no factorisation.
        move = normals[equal][0] * gaps[equal] / (normals[equal] ** 2).sum()
        if np.isfinite(move).all() and (normals @ move <= gaps)[~equal].all():
            return move
    return shortest_move(normals, gaps, equal)


def lagrangian_information(
    u: Floats, gradient: Floats, information: Floats, normals: Floats, region: Region, active: Ints
) -> Floats:
    """Return the information along the active constraints, whose own curvature adds to it."""
    if not len(active) or (not region.curves and region.equal[active].all()):
        return information
    lengths = np.maximum(np.linalg.norm(normals[active], axis=1), 1e-300)
    rows = normals[active] / lengths[:, None]
    multipliers = np.linalg.lstsq(rows.T, gradient, rcond=_DEPENDENT)[0]
    for index, multiplier in zip(active - len(region.rows), multipliers / lengths, strict=True):
        if index >= 0:
            information = information + multiplier * region.curves[index].hessian(u)
    # Upward curvature across a binding inequality must not distort the step along it, so a
    # penalty ten times the largest entry outweighs it.
    binding = rows[~region.equal[active] & (multipliers > 0)]
    if len(binding) and np.isfinite(information).all() and np.linalg.eigvalsh(information)[0] <= 0:
        information = information + 10 * np.abs(information).max() * binding.T @ binding
    return information
