"""Following one branch of constrained maxima from the maximum into a region, as R's nls does.

A search from anywhere else could end at a mirror image, in which the parameters have swapped their
meanings. Here the constraints move in by stages, each predicted from the last and then corrected
(Bates and Watts, 1988). The objective may have kinks, and its suprema need not be attained.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from likelihoodist._solvers.newton import Maximand, Newton, Optimum, Unconverged, maximise
from likelihoodist._solvers.region import Region
from likelihoodist._solvers.steps import (
    lagrangian_information,
    project_onto_curves,
    quadratic_step,
    shortest_move,
)
from likelihoodist._types import Floats

_MOST_STAGES, _MOST_HALVINGS, _MOST_ROUNDS, _MOST_STEPS = 60, 60, 4, 30
# These are in units of log-likelihood.
_ROUGH = 1e-3  # A stage that is only a start for the next stops at this gain.
_SETTLED = 1e-8  # A round that gains less ends the search at a kink.
_FIRST_LOSS = 8  # A stage may end this far down, and twice as many standard errors as the last.
_SURPRISE = 0.5  # It may fall short of its prediction by this, and by
_SURPRISE_SHARE = 0.25  # this share of its drop. Any further, and it has left the branch.
# These are shares of the way that the constraints have come.
_BLOCKED = 1e-5  # After a shorter stage, the path has met a pole.
_ARRIVED = (
    1e-3  # With less left to go, that pole is at the region's edge, and the value may settle.
)


def climb(
    problem: Maximand, u: Floats, region: Region, axes: Floats, tolerance: float = 0
) -> tuple[Optimum, bool]:
    """Return the highest point reached from one in the region, and whether it is a maximum.

    Newton's method stalls at a kink, such as a broken stick's where the break meets a row's value.
    Then each of the rows of `axes` is held in turn, so that the other parameters can settle.
    """
    best, converged = Newton(problem, region, tolerance).run(u, _MOST_STEPS)
    for _ in range(_MOST_ROUNDS):
        if converged:
            break
        before = best.value
        for axis in axes[:, None]:
            held = region & Region.subspace(axis, axis @ best.u)
            best = Newton(problem, held, tolerance).run(best.u, _MOST_STEPS)[0]
        best, converged = Newton(problem, region, tolerance).run(best.u, _MOST_STEPS)
        converged |= best.value - before < max(tolerance, _SETTLED) + problem.noise
    return best, converged


def stages(
    problem: Maximand, top: float, here: Optimum, region: Region, axes: Floats
) -> Iterator[Optimum]:
    """Yield the maxima on the way from one of them into a region. `top` is the highest of all.

    The last is in the region, or else is the limit at its edge, or has the value minus infinity.
    """
    if (violated := _violated(region, here.u)).sum() == 1:  # Then it is sure to bind.
        region = replace(region, equal=region.equal | violated)
    left, fall = 1.0, np.inf
    for _ in range(_MOST_STAGES):
        if (stage := _next_stage(problem, top, here, region, axes)) is None:
            break
        fall, (fraction, here) = here.value - stage[1].value, stage
        yield here
        if fraction == 1:
            return
        step, left = left * fraction, left * (1 - fraction)
        if step < _BLOCKED * (1 - left):
            break
    if left > _ARRIVED or fall > _ROUGH:
        yield _across(problem, here.u, region, axes)


def _violated(region: Region, u: Floats) -> np.ndarray:
    """Mark the constraints that a point breaks by more than the rounding on a boundary."""
    lengths = np.linalg.norm(region.normals(u), axis=1)
    return np.abs(region.violations(u)) > 1e-12 * lengths * (1 + np.linalg.norm(u))


def _next_stage(
    problem: Maximand, top: float, here: Optimum, region: Region, axes: Floats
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
        found = climb(problem, trial, relaxed, axes, _ROUGH * (fraction < 1))[0]
        surprise = _SURPRISE + _SURPRISE_SHARE * max(top - found.value, 0)
        if found.value >= min(predicted, here.value) - surprise:
            return float(fraction), found
    return None


def _across(problem: Maximand, u: Floats, region: Region, axes: Floats) -> Optimum:
    """Step over a pole into the region, moving only the parameters that the constraints name."""
    if region.curves:
        try:
            return maximise(problem, u, region)
        except Unconverged as error:
            return error.optimum
    inverse = np.linalg.inv(axes)
    move = shortest_move(region.rows @ inverse, region.gaps(u), region.equal)
    if move is None or not np.isfinite(problem.objective(u := u + inverse @ move)):
        return Optimum(u, -np.inf)
    return climb(problem, u, region, axes)[0]
