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
from likelihoodist._solvers.corners import Corner
from likelihoodist._solvers.region import INSIDE, Region
from likelihoodist._solvers.steps import Step, curvature_along, land, model_step
from likelihoodist._types import Floats


class Objective(Protocol):
    """What the solvers need of a likelihood."""

    nobs: float
    tolerance: float
    noise: float
    quadratic: bool

    def value(self, u: Floats) -> float: ...
    def derivatives(self, u: Floats) -> tuple[float, Floats, Floats]: ...
    def is_cornered(self, u: Floats) -> bool: ...


@dataclass(frozen=True)
class Peak:
    """A supremum and where it was reached. It is minus infinity outside the domain."""

    u: Floats
    value: float


class Unconverged(FitError):
    """A search stopped short. Its `peak` is in the region, and so a lower bound."""

    def __init__(self, peak: Peak) -> None:
        super().__init__(peak)
        self.peak = peak

    def __str__(self) -> str:
        return (
            "The search for a maximum of the likelihood did not converge. The likelihood may be "
            "unbounded or not smooth; check the model, or simplify it."
        )


def _value(objective: Objective, u: Floats | None, region: Region) -> float:
    value = -np.inf if u is None or region.is_too_far(u) else objective.value(u)
    return value if np.isfinite(value) else -np.inf


class _Climb:
    """Newton's method from a point of the region."""

    def __init__(self, objective: Objective, region: Region, tolerance: float) -> None:
        self.objective, self.region, self.tolerance = objective, region, tolerance
        self.free = not len(region.values)
        self.known: tuple[float, Floats, Floats] | None = None  # Derivatives at the next point.

    def run(self, u: Floats, most_steps: int) -> tuple[Peak, bool]:
        """Return the highest point reached, and whether it is a maximum."""
        objective, region = self.objective, self.region
        active, stalls, record = np.flatnonzero(region.equal), 0, -np.inf
        for _ in range(most_steps):
            if objective.is_cornered(u):
                return Peak(u, _value(objective, u, region)), False
            value, gradient, information = self.known or objective.derivatives(u)
            self.known, self.normals, here = None, region.normals(u), Peak(u, value)
            self.noise = objective.noise + 2e-15 * abs(value)
            if not np.isfinite(value + gradient.sum() + self.normals.sum()):
                return here, False
            information = curvature_along(u, gradient, information, self.normals, region, active)
            if not np.isfinite(information).all():
                information = np.eye(len(u))
            gaps = np.where(region.equal, 0, region.gaps(u).clip(0))
            reach = 10 * np.sqrt(objective.nobs) + 2 * np.linalg.norm(u)
            step = model_step(gradient, information, self.normals, gaps, region.equal, reach)
            if step is None:
                return here, False
            active, gain = step.active, float(gradient @ step.move) / 2
            higher = (
                self.advance(here, step.move, gain)
                if gain >= self.tolerance and stalls < 6
                else None
            )
            if higher is None:
                higher = self.way_on(here, step)
                if higher is None:
                    converged = gain < self.tolerance + 1e-7 + 100 * self.noise
                    return self.finish(here, step.move, gain), converged
            record = max(record, value)
            stalls = stalls + 1 if higher.value - record <= self.noise + 1e-3 * gain else 0
            u = higher.u
        return Peak(u, _value(objective, u, region)), gain < 1e-8

    def at(self, u: Floats) -> Peak:
        landed = land(u, self.region, self.normals)
        return Peak(u if landed is None else landed, _value(self.objective, landed, self.region))

    def advance(self, here: Peak, move: Floats, gain: float) -> Peak | None:
        """Take as much of a step as improves the value."""
        for fraction in 0.5 ** np.arange(20 if self.region.curves else 45):
            if fraction == 1 and self.free and not self.region.is_too_far(here.u + move):
                # The full step nearly always holds, and then its derivatives are wanted next.
                self.known = self.objective.derivatives(here.u + move)
                trial = Peak(here.u + move, self.known[0] if self.known[0] < np.inf else -np.inf)
            else:
                self.known, trial = None, self.at(here.u + fraction * move)
            if trial.value >= here.value + 0.2 * fraction * gain - self.noise:
                # More gain than promised marks a direction of escape, where longer strides pay.
                escaping = fraction == 1 and trial.value - here.value > 1.22 * gain + self.noise
                straight = trial.value - here.value > 1.9 * gain
                return self.stride(here, trial, move, 30 if straight else 4) if escaping else trial
        return None

    def stride(self, here: Peak, best: Peak, move: Floats, doublings: int) -> Peak:
        """Keep doubling a step while that pays."""
        for length in 2.0 ** np.arange(1, doublings + 1):
            further = self.at(here.u + length * move)
            # Any further, and other directions lose their digits.
            if np.abs(further.u).max() > 2e9:
                break
            if further.value <= best.value + self.tolerance + self.noise:
                break
            if self.region.distance(further.u, self.normals) > 1e-10:
                break
            best, self.known = further, None
        return best

    def way_on(self, here: Peak, step: Step) -> Peak | None:
        """Look past a point that Newton's method would stop at: a saddle, or a very slow escape."""
        enough = here.value + max(1e-10, 10 * self.tolerance) + self.noise
        if step.uphill is not None:
            for length in (1.0, -1.0, 0.1, -0.1, 0.01, -0.01):
                trial = self.at(here.u + length * step.uphill)
                if trial.value > enough and self.region.distance(trial.u, self.normals) < 1e-10:
                    return trial
        outwards = step.flat @ (here.u @ step.flat) / 2
        if outwards.any() and (trial := self.stride(here, here, outwards, 6)).value > enough:
            return trial
        return None

    def finish(self, here: Peak, move: Floats, gain: float) -> Peak:
        """Take the last, tiny step, which doubles the digits of the point."""
        if self.free and gain < self.tolerance and np.linalg.norm(move) < 1e-3:
            return Peak(here.u + move, here.value + gain)
        last = self.at(here.u + move)
        return last if last.value >= here.value - self.noise else here


def _climb(objective: Objective, u: Floats, region: Region, tolerance: float) -> Peak:
    peak, converged = _Climb(objective, region, max(tolerance, objective.tolerance)).run(
        u, 80 if region.curves else 200
    )
    if not converged and objective.is_cornered(peak.u):
        return _in_corner(objective, peak.u, region, tolerance)
    if not converged:
        raise Unconverged(peak)
    return peak


def _in_corner(objective: Objective, u: Floats, region: Region, tolerance: float) -> Peak:
    for _ in range(6):  # A climb can come near other walls, so the coordinates are made anew.
        corner = Corner(objective.value, u, region)
        climb = _Climb(corner, Region.whole(len(corner.start)), max(tolerance, corner.tolerance))
        peak, converged = climb.run(corner.widened(corner.start), 40)
        u = corner.point(wider := corner.widened(peak.u))
        if converged and wider is peak.u:
            return Peak(u, peak.value)
    raise Unconverged(Peak(u, corner.value(wider)))


def _better_landing(objective: Objective, u: Floats, trial: Floats, region: Region) -> Floats:
    """Far along its tangent the ridge can be left behind, and the shortest way may be better."""
    if region.curves or np.linalg.norm(trial - u) < 3:
        return trial
    step = model_step(np.zeros(len(u)), np.eye(len(u)), region.rows, region.gaps(u), region.equal)
    return max(
        [trial] if step is None else [trial, u + step.move],
        key=lambda v: _value(objective, v, region),
    )


def _inner_point(objective: Objective, u: Floats, region: Region) -> Floats | None:
    """Return a nearby point of a polyhedron, clear of its walls, with a finite value."""
    walls = np.linalg.norm(region.rows, axis=1) * ~region.equal
    for margin in (1, 1e-3, 1e-6, 0):
        gaps = region.gaps(u) - margin * walls
        step = model_step(np.zeros(len(u)), np.eye(len(u)), region.rows, gaps, region.equal)
        if step is not None and _value(objective, u + step.move, region) > -np.inf:
            return u + step.move
    return None


def maximise(objective: Objective, start: Floats, region: Region, tolerance: float = 0) -> Peak:
    """Return the supremum over a region, from a start at which the objective is finite.

    A `tolerance` above the objective's own makes the search rougher.
    """
    if objective.is_cornered(start) and not region.equal[len(region.rows) :].any():
        corner = Corner(objective.value, start, region)
        if corner.value(corner.start) > -np.inf and objective.is_cornered(
            corner.point(corner.start)
        ):
            return _in_corner(objective, start, region, tolerance)
    # `lost` is the value given up so far, and `blocked` counts the stages in a row at which the
    # whole way into the region led out of the domain.
    u, lost, blocked, fraction = start, 0.0, 0, 1.0
    for stage in range(25 if region.curves else 100):
        normals = region.normals(u)
        distance = region.distance(u, normals)
        if not stage and distance <= INSIDE / (1 if region.curves else 1 + np.linalg.norm(u)):
            return _climb(objective, u, region, tolerance)
        value, _, information = objective.derivatives(u)
        if (blocked and distance < 1e-11) or not np.isfinite(information.sum() + normals.sum()):
            break
        # The floor gives flat directions a price, so that the step stays among ordinary numbers.
        values, vectors = np.linalg.eigh(information)
        values = np.maximum(np.abs(values), 1e-7 * np.abs(values).max(initial=1.0))
        metric, root = (vectors * values) @ vectors.T, vectors / np.sqrt(values)
        step = model_step(np.zeros(len(u)), metric, normals, region.gaps(u), region.equal)
        if step is None:
            break
        move = step.move
        if objective.quadratic and not region.curves and not u.any():
            return Peak(move, objective.value(move))
        blocked = (
            blocked + 1
            if not region.curves and _value(objective, u + move, region) == -np.inf
            else 0
        )
        if blocked > 3 and (height := _value(objective, u + (1 - 1e-6) * move, region)) > -np.inf:
            # The domain ends just where the region begins, so the supremum is the limit there.
            nearest = u + (1 - 1e-9) * move
            if _value(objective, nearest, region) < height - 1e-3:
                break
            return _climb(objective, nearest, region.part_way(nearest, 0), tolerance)

        # Go as far as loses little more than the quadratic model expects, and climb again there.
        expected = float(move @ metric @ move) / 2
        ratio, tries = (0.25, 8) if region.curves else (0.5, 40)
        for fraction in ratio ** np.arange(tries):
            nearer = region if fraction == 1 else region.part_way(u, fraction)
            trial = land(u + fraction * move, nearer, normals, root)
            if (
                trial is not None
                and value - _value(objective, trial, region)
                <= 4 * fraction**2 * expected + 10 + lost
            ):
                break
        else:
            break
        if fraction == 1:
            return _climb(
                objective, _better_landing(objective, u, trial, region), region, tolerance
            )
        peak = _Climb(objective, nearer, 1e-2).run(trial, 4 if region.curves else 30)[0]
        u, lost = peak.u, max(lost + value - peak.value, 0)
    else:
        if not blocked and not (region.curves and fraction < 0.25):
            raise Unconverged(Peak(u, -np.inf))
    # The ridge ends before the region begins. Unless another way leads in, so does the domain.
    inner = None if region.curves else _inner_point(objective, start, region)
    return Peak(u, -np.inf) if inner is None else _climb(objective, inner, region, tolerance)
