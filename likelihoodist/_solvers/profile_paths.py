"""Following one branch of constrained maxima from the maximum into a region, as R's nls does.

A search from anywhere else could end at a mirror image, in which the parameters have swapped their
meanings. Here the constraints move in by stages, each predicted from the last and then corrected
(Bates and Watts, 1988). The objective may have kinks, and its suprema need not be attained.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Protocol

import numpy as np
from scipy import linalg

from likelihoodist._solvers.newton import Newton, Optimum, Unconverged, maximise
from likelihoodist._solvers.quadratic_steps import (
    lagrangian_information,
    project_onto_curves,
    quadratic_step,
    shortest_move,
)
from likelihoodist._solvers.quasi_newton import BatchMaximand, WhitenedObjective
from likelihoodist._solvers.region import Region
from likelihoodist._types import Bools, Floats

_MOST_STAGES, _MOST_HALVINGS, _MOST_ROUNDS = 60, 60, 4
_MOST_STEPS, _FEW_STEPS = 200, 30  # The few are for curved constraints, which make each dearer.
_OFFSETS = np.arange(-32, 33) / 8  # Peaks beyond a kink are sought so many standard errors away.
_AROUND = (-5, -2, 2, 5)  # A flat function is tried from so many away, along each axis.
_LEAST_CURVATURE = (
    1e-2  # It limits a peak's standard error to ten of the standard errors at the maximum.
)
_HELD = 1e-8  # A kink with a smaller standard error is fixed by the constraints.
# A search that is still going so many standard errors out has lost its digits. The path ends with
# the last value that can be trusted, which can only understate the evidence.
RUN_OFF = 1e5
# These are in units of log-likelihood.
_LEVEL = 1e-3  # A path whose last stage fell by less has reached its limit.
_DIFFERENCED = (
    1e-4  # On a curved constraint, a smaller gain would lead too far out to difference it.
)
_SETTLED = 1e-8  # A round that gains less ends the search at a kink.
_NEAR_PEAK = 2  # A peak that seems further below the best is not climbed.
_FIRST_LOSS = 8  # A stage may end this far down, and twice as many standard errors as the last.
_SURPRISE = 0.5  # It may fall short of its prediction by this, and by
_SURPRISE_SHARE = 0.25  # this share of its drop. Any further, and it has left the branch.
# These are shares of the way that the constraints have come.
_BLOCKED = 1e-5  # After a shorter stage, the path has met a pole.
_ARRIVED = (
    1e-3  # With less left to go, that pole is at the region's edge, and the value may settle.
)
# These are for `path_ends`. The first three are in the root of twice the drop, which is like a t.
_STRAYED = 0.25  # A stage may miss the root that it aims for by this much,
_OFF_PATH = 0.7  # and be this far from the maximum over the other parameters.
_AT_END = 1e-5  # Newton's method leaves about the square of a last step this short.
_MOST_STRIDES = 25


class PathMaximand(BatchMaximand, Protocol):
    """What following a path needs of a likelihood. `Likelihood` describes each member."""

    matrix: Floats

    def kinks(self, u: Floats) -> Floats: ...
    def many_derivatives(self, points: Floats) -> tuple[Floats, Floats, Floats]: ...


def climb(problem: PathMaximand, u: Floats, region: Region) -> tuple[Optimum, bool]:
    """Return the highest point reached from one in the region, and whether it is a maximum."""
    best, converged = _ascend(problem, u, region)
    for _ in range(_MOST_ROUNDS):
        others = [_ascend(problem, start, region) for start in _other_peaks(problem, best, region)]
        higher = [other for other in others if other[0].value > best.value + _SETTLED]
        if not higher:
            break
        best, converged = max(higher, key=lambda other: other[0].value)
    return best, converged


def _ascend(problem: PathMaximand, u: Floats, region: Region) -> tuple[Optimum, bool]:
    """Run Newton's method. It stalls at a kink, which is then held while the rest settles."""
    most_steps, tolerance = (_FEW_STEPS, _DIFFERENCED) if region.curves else (_MOST_STEPS, 0)
    best, converged = Newton(problem, region, tolerance).run(u, most_steps)
    for _ in range(_MOST_ROUNDS):
        if converged or not len(kinks := problem.kinks(best.u)):
            break
        before = best.value
        for normal in kinks[:, None]:
            # A curved constraint may share the kink, so its differences must not cross it.
            along = linalg.null_space(normal).T
            curves = tuple(replace(curve, directions=along) for curve in region.curves)
            held = replace(region, curves=curves) & Region.subspace(normal, normal @ best.u)
            best = Newton(problem, held, tolerance).run(best.u, most_steps)[0]
        best, converged = Newton(problem, region, tolerance).run(best.u, most_steps)
        converged |= best.value - before < _SETTLED + problem.noise
    return best, converged


def _other_peaks(problem: PathMaximand, best: Optimum, region: Region) -> Iterator[Floats]:
    """Yield points on the peaks beyond each kink: a broken stick may have one between any rows."""
    u, kinks = best.u, problem.kinks(best.u)
    if not len(kinks):
        return
    normals = region.normals(u)
    free = linalg.null_space(normals[region.equal])
    information = free.T @ problem.derivatives(u)[2] @ free
    if not np.isfinite(information).all():
        return
    values, vectors = np.linalg.eigh(information)
    root = free @ vectors / np.sqrt(np.maximum(np.abs(values), _LEAST_CURVATURE))
    for across in kinks @ root:
        if (length := np.linalg.norm(across)) < _HELD:
            continue
        line = u + np.outer(_OFFSETS, root @ across / length)
        on_curves = (project_onto_curves(point, region, normals) for point in line)
        points = np.array([u if point is None else point for point in on_curves])
        heights = np.nan_to_num(problem.slopes(points)[0], nan=-np.inf)
        is_peak = (heights[1:-1] > heights[:-2]) & (heights[1:-1] >= heights[2:])
        is_peak &= (heights[1:-1] > best.value - _NEAR_PEAK) & (_OFFSETS[1:-1] != 0)
        yield from (point for point in points[1:-1][is_peak] if not _violated(region, point).any())


def stages(problem: PathMaximand, top: Optimum, here: Optimum, region: Region) -> Iterator[Optimum]:
    """Yield the maxima on the way from one of them into a region. `top` is the highest of all.

    The last is in the region, or else is the limit at its edge, or has the value minus infinity.
    """
    if (violated := _violated(region, here.u)).sum() == 1:  # Then it is sure to bind.
        region = replace(region, equal=region.equal | violated)
    left, fall = 1.0, np.inf
    for _ in range(_MOST_STAGES):
        if (stage := _next_stage(problem, top.value, here, region)) is None:
            break
        fall, (fraction, here) = here.value - stage[1].value, stage
        yield here
        if fraction == 1:
            return
        step, left = left * fraction, left * (1 - fraction)
        if step < _BLOCKED * (1 - left):
            break
    # Far from the maximum the variance is larger, so a fall in the sum of squares counts for less.
    has_settled = fall * top.value / here.value <= _LEVEL
    # A curved constraint may be met only in a limit, and any step onto it then leaves the branch.
    if left > _ARRIVED or not (has_settled or region.curves):
        starts = [here.u, top.u]
        if not region.normals(here.u).any(axis=1).all():
            # A function that is flat here, as a stick is before its break, shows no way to go.
            starts += [top.u + reach * axis for axis in np.eye(len(top.u)) for reach in _AROUND]
        end, is_maximum = max((_across(problem, u, region) for u in starts), key=_height)
        if region.curves and not is_maximum and end.value > -np.inf:
            raise Unconverged(end)
        if left > _ARRIVED or end.value > -np.inf:
            yield end


def _violated(region: Region, u: Floats) -> Bools:
    """Mark the constraints that a point breaks by more than the rounding on a boundary."""
    lengths = np.linalg.norm(region.normals(u), axis=1)
    return np.abs(region.violations(u)) > 1e-12 * lengths * (1 + np.linalg.norm(u))


def _next_stage(
    problem: PathMaximand, top: float, here: Optimum, region: Region
) -> tuple[float, Optimum] | None:
    """Return the largest fraction of the way that stays on the branch, and the maximum there."""
    u, normals, gaps = here.u, region.normals(here.u), region.gaps(here.u)
    _, gradient, information = problem.derivatives(u)
    held = region.equal | _violated(region, u)
    information = lagrangian_information(
        u, gradient, information, normals, region, np.flatnonzero(held)
    )
    if not np.isfinite(information.sum() + normals.sum()):
        return None
    step = quadratic_step(0 * u, information, normals, gaps, held)
    move = shortest_move(normals, gaps, region.equal) if step is None else step.move
    if move is None:
        return None
    slope, curvature = gradient @ move, move @ information @ move
    floor = top - 4 * (top - here.value) - _FIRST_LOSS
    for fraction in 0.5 ** np.arange(_MOST_HALVINGS):
        predicted = here.value + fraction * slope - fraction**2 * curvature / 2
        if predicted < floor:
            continue
        relaxed = region if fraction == 1 else region.part_way(u, fraction)
        trial = project_onto_curves(u + fraction * move, relaxed, normals)
        if trial is None or not problem.objective(trial) >= floor:
            continue
        found, converged = (climb if fraction == 1 else _ascend)(problem, trial, relaxed)
        if not converged and np.abs(found.u).max() > RUN_OFF:
            return 1.0, Optimum(found.u, max(found.value, here.value))
        if not converged and fraction == 1 and region.curves:
            continue  # The value could be far too low, as where the curve has turned flat.
        surprise = _SURPRISE + _SURPRISE_SHARE * max(top - found.value, 0)
        if found.value >= min(predicted, here.value) - surprise:
            return float(fraction), found
    return None


def _height(end: tuple[Optimum, bool]) -> float:
    """Rank the ends of searches. Of two that are about as high, one that converged comes first."""
    return end[0].value + _LEVEL * end[1]


def _across(problem: PathMaximand, u: Floats, region: Region) -> tuple[Optimum, bool]:
    """Step over a pole into the region, moving only the parameters that the constraints name.

    Returns what `climb` does.
    """
    if region.curves:
        try:
            return maximise(problem, u, region), True
        except Unconverged as error:
            return error.optimum, False
    inverse = np.linalg.inv(problem.matrix / np.linalg.norm(problem.matrix, axis=1)[:, None])
    move = shortest_move(region.rows @ inverse, region.gaps(u), region.equal)
    if move is None or not np.isfinite(problem.objective(u := u + inverse @ move)):
        return Optimum(u, -np.inf), False
    return climb(problem, u, region)


def path_ends(
    problem: PathMaximand, whitened: WhitenedObjective, directions: Floats, drops: Floats
) -> Floats:
    """Follow many smooth profiles at once, and return what `quasi_newton.profile_ends` does.

    A curve's parameters bend so much that the information at the maximum is no guide at an end, so
    each step uses that at its own point. It corrects the other parameters and strides along the
    profile together. A stride that lands off the path, or off a maximum, is tried again at half the
    length. A path that is not settled gets NaN, and is left to `stages`.
    """
    goal, out = np.sqrt(2 * drops), np.full(directions.shape, np.nan)
    live = np.arange(len(goal))
    # The last point on each path, its root, and the move that would raise that root by 1.
    base, reached, ahead, stride = 0 * directions, 0 * goal, directions, goal
    for _ in range(_MOST_STRIDES):
        aim = np.minimum(reached + stride, goal)
        v = base + (aim - reached)[:, None] * ahead
        root, correction, gain, tangent = _near_path(problem, whitened, v, directions)
        is_on = (np.abs(root - aim) < _STRAYED) & (2 * gain < _OFF_PATH**2)
        base = np.where(is_on[:, None], v + correction, base)
        ahead = np.where(is_on[:, None], tangent, ahead)
        stride = np.where(
            is_on, stride * np.where(2 * gain < _STRAYED**2, 2, 1), (aim - reached) / 2
        )
        reached = np.where(is_on, root, reached)
        done = is_on & (2 * gain + (goal - root) ** 2 < (_AT_END * np.minimum(goal, 1)) ** 2)
        out[live[done]] = (base + (goal - reached)[:, None] * ahead)[done]
        if not (going := ~done & (stride > _STRAYED / 4 * np.minimum(goal, 1))).any():
            break
        live, goal, directions = live[going], goal[going], directions[going]
        base, reached, ahead, stride = base[going], reached[going], ahead[going], stride[going]
    return out


def _near_path(
    problem: PathMaximand, whitened: WhitenedObjective, v: Floats, directions: Floats
) -> tuple[Floats, Floats, Floats, Floats]:
    """Describe each profile by the quadratic at a point near it.

    Returns the root of twice its drop, the step onto it, that step's gain, and the move along it
    that raises the root by 1. The root is NaN unless the point is near a maximum that is falling.
    """
    points, size = whitened.points(v), v.shape[1]
    values, gradients, informations = problem.many_derivatives(points)
    is_good = whitened.domain.holds(points) & np.isfinite(values + informations.sum(axis=(1, 2)))
    informations = np.where(is_good[:, None, None], informations, np.eye(size))
    gradients, informations = (
        gradients @ whitened.root,
        whitened.root.T @ informations @ whitened.root,
    )
    along = directions[:, :, None] * directions[:, None]
    across = np.eye(size) - along
    curvatures, axes = np.linalg.eigh(across @ informations @ across + along)
    inverse = across @ (axes / curvatures[:, None]) @ axes.mT @ across
    correction = (inverse @ gradients[:, :, None])[:, :, 0]
    tangent = directions - (inverse @ informations @ directions[:, :, None])[:, :, 0]
    gain, slope = np.vecdot(gradients, correction) / 2, np.vecdot(gradients, tangent)
    root = np.sqrt(2 * (whitened.value - values - gain))
    root = np.where(is_good & (curvatures[:, 0] > 0) & (slope < 0), root, np.nan)
    return root, correction, gain, tangent * (root / -slope)[:, None]
