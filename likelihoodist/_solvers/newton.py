"""The supremum of a smooth function over a region, by Newton's method with a line search.

Each step maximises the quadratic model over the linearised region (sequential quadratic
programming). A start outside the region gets there by continuation: the constraints move in by
stages, and each stage is maximised, so that the path never leaves the function's domain.

A supremum need not be attained, as under separation. Where estimates diverge the shortfall shrinks
by a constant factor at each step, so the value converges, and the point stands in for infinity.

At a corner of the domain the limit can depend on the way in.
An ARMA likelihood can rise all the way to where two roots cancel on the unit circle, along a path
on which one gap is the square of another. That path is straight in the logarithms of the gaps.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import linalg

from likelihoodist._errors import FitError
from likelihoodist._progress import count_step
from likelihoodist._solvers import differences
from likelihoodist._solvers.quadratic_steps import (
    Step,
    lagrangian_information,
    project_onto_curves,
    quadratic_step,
    shortest_move,
)
from likelihoodist._solvers.region import INSIDE, NEARLY_INSIDE, Region
from likelihoodist._types import Floats

# A step's gain is judged as a multiple of what the quadratic model predicts.
_SUFFICIENT = 0.2  # The line search accepts this much (Armijo's condition).
_DIVERGING = 1.22  # It is 2 - 2 / e = 1.26 on a tail like -exp(-x), but 1.20 for -x**4.
_STRAIGHT = 1.9  # It is 2 on a straight line.
_STALLED = 1e-3  # A step that gains less has stalled, and `_MOST_STALLS` in a row end the search.
_MOST_STALLS = 6
# These are in units of log-likelihood.
_LEFT_IF_STUCK = 1e-7  # A search that cannot go on has converged if it predicts a smaller gain.
_LEFT_IF_SLOW = 1e-8  # So has one that runs out of steps.
_REAL_GAIN = 1e-10  # Only a larger gain restarts a search that has stopped.
_STAGE_TOLERANCE = 1e-2  # A stage of the continuation is only a start for the next.
_STAGE_LOSS = 10  # A stage may lose this much more than four times its predicted loss.

_VALUE_ROUNDING = 2e-15  # The relative error of a log-likelihood is about ten machine epsilons.
_LARGEST_COORDINATE = 2e9  # Any further out, the other directions lose their digits.
_LEAST_CURVATURE = 1e-7  # This share of the largest keeps the way in from running along flat axes.
_MOST_BLOCKED = 3  # After more stages that point out of the domain, its edge is tried.


class Maximand(Protocol):
    """What the solvers need of a likelihood. `Likelihood` describes each member."""

    nobs: float
    tolerance: float
    noise: float
    quadratic: bool

    def objective(self, u: Floats) -> float: ...
    def derivatives(self, u: Floats) -> tuple[float, Floats, Floats]: ...
    def is_near_singular_corner(self, u: Floats) -> bool: ...


@dataclass(frozen=True)
class Optimum:
    """A supremum and where it was reached. It is minus infinity outside the domain."""

    u: Floats
    value: float


class Unconverged(FitError):
    """A search stopped short. Its `optimum` is in the region, and so a lower bound."""

    def __init__(self, optimum: Optimum) -> None:
        super().__init__(optimum)
        self.optimum = optimum

    def __str__(self) -> str:
        return (
            "The search for a maximum of the likelihood did not converge. The likelihood may be "
            "unbounded or not smooth; check the model, or simplify it."
        )


def maximise(problem: Maximand, start: Floats, region: Region, tolerance: float = 0) -> Optimum:
    """Return the supremum over a region, from a start at which the objective is finite.

    A `tolerance` above the objective's own makes the search rougher.
    """
    if problem.is_near_singular_corner(start) and not region.equal[len(region.rows) :].any():
        logs = LogGapObjective(problem.objective, start, region)
        if logs.objective(logs.start) > -np.inf and problem.is_near_singular_corner(
            logs.point(logs.start)
        ):
            return _from_corner(problem, start, region, tolerance)
    allowed = INSIDE / (1 if region.curves else 1 + np.linalg.norm(start))
    if region.distance(start, region.normals(start)) <= allowed:
        return _from_inside(problem, start, region, tolerance)
    return _from_outside(problem, start, region, tolerance)


def _value(problem: Maximand, u: Floats | None, region: Region) -> float:
    value = -np.inf if u is None or region.is_too_far(u) else problem.objective(u)
    return value if np.isfinite(value) else -np.inf


def _from_inside(problem: Maximand, u: Floats, region: Region, tolerance: float) -> Optimum:
    most_steps = 80 if region.curves else 200  # Here and below, curves make each try dearer.
    optimum, converged = Newton(problem, region, tolerance).run(u, most_steps)
    if converged:
        return optimum
    if problem.is_near_singular_corner(optimum.u):
        return _from_corner(problem, optimum.u, region, tolerance)
    raise Unconverged(optimum)


def _from_corner(problem: Maximand, u: Floats, region: Region, tolerance: float) -> Optimum:
    for _ in range(6):  # A search can come near other bounds, so the coordinates are made anew.
        logs = LogGapObjective(problem.objective, u, region)
        newton = Newton(logs, Region.whole(len(logs.start)), tolerance)
        optimum, converged = newton.run(logs.widened(logs.start), most_steps=40)
        u = logs.point(wider := logs.widened(optimum.u))
        if converged and wider is optimum.u:
            return Optimum(u, optimum.value)
    raise Unconverged(Optimum(u, logs.objective(wider)))


def _from_outside(problem: Maximand, start: Floats, region: Region, tolerance: float) -> Optimum:
    """Follow the path of constrained maxima into the region."""
    # `lost` is the value given up so far, and `blocked` counts the stages in a row at which the
    # whole way into the region led out of the domain.
    u, lost, blocked, fraction, linear = start, 0.0, 0, 1.0, not region.curves
    for _ in range(100 if linear else 25):
        way = _WayIn.find(problem, u, region)
        if way is None or (blocked and region.distance(u, way.normals) < 100 * INSIDE):
            break
        if problem.quadratic and linear and not u.any():
            return Optimum(way.move, problem.objective(way.move))
        blocked = blocked + 1 if linear and way.value_short_by(0) == -np.inf else 0
        if blocked > _MOST_BLOCKED and (near_edge := way.value_short_by(1e-6)) > -np.inf:
            # The domain ends just where the region begins, so the supremum is the limit there,
            # unless the value is still falling a thousand times nearer.
            if way.value_short_by(1e-9) < near_edge - 1e-3:
                break
            edge = way.short_by(1e-9)
            return _from_inside(problem, edge, region.part_way(edge, 0), tolerance)
        if (stage := way.longest_stage(lost)) is None:
            break
        fraction, relaxed, trial = stage
        if fraction == 1:
            return _from_inside(problem, way.better_entry(trial), region, tolerance)
        optimum, _ = Newton(problem, relaxed, _STAGE_TOLERANCE).run(trial, 30 if linear else 4)
        u, lost = optimum.u, max(lost + way.value - optimum.value, 0)
    else:
        if not blocked and (linear or fraction >= 0.25):  # Nothing was holding the path back.
            raise Unconverged(Optimum(u, -np.inf))
    # The path ends before the region begins. Unless another way leads in, so does the domain.
    inner = _inner_point(problem, start, region) if linear else None
    return Optimum(u, -np.inf) if inner is None else _from_inside(problem, inner, region, tolerance)


def _inner_point(problem: Maximand, u: Floats, region: Region) -> Floats | None:
    """Return a nearby point of a polyhedron with a finite value, clear of its faces if possible."""
    lengths = np.linalg.norm(region.rows, axis=1) * ~region.equal
    for margin in (1, 1e-3, 1e-6, 0):
        move = shortest_move(region.rows, region.gaps(u) - margin * lengths, region.equal)
        if move is not None and _value(problem, u + move, region) > -np.inf:
            return u + move
    return None


@dataclass(frozen=True)
class _WayIn:
    """The `move` from u into the linearised region at which the quadratic model loses least."""

    problem: Maximand
    region: Region
    u: Floats
    value: float
    normals: Floats
    move: Floats
    loss: float
    root: Floats  # A square root of the inverse information.

    @classmethod
    def find(cls, problem: Maximand, u: Floats, region: Region) -> "_WayIn | None":
        normals, (value, _, information) = region.normals(u), problem.derivatives(u)
        if not np.isfinite(information.sum() + normals.sum()):
            return None
        values, vectors = np.linalg.eigh(information)
        values = np.maximum(np.abs(values), _LEAST_CURVATURE * np.abs(values).max(initial=1.0))
        metric, root = (vectors * values) @ vectors.T, vectors / np.sqrt(values)
        step = quadratic_step(np.zeros(len(u)), metric, normals, region.gaps(u), region.equal)
        if step is None:
            return None
        loss = float(step.move @ metric @ step.move) / 2
        return cls(problem, region, u, value, normals, step.move, loss, root)

    def short_by(self, share: float) -> Floats:
        return self.u + (1 - share) * self.move

    def value_short_by(self, share: float) -> float:
        return _value(self.problem, self.short_by(share), self.region)

    def longest_stage(self, lost: float) -> tuple[float, Region, Floats] | None:
        """Return the largest fraction that loses about as predicted, its region and its point."""
        u, region = self.u, self.region
        for fraction in 0.25 ** np.arange(8) if region.curves else 0.5 ** np.arange(40):
            relaxed = region if fraction == 1 else region.part_way(u, fraction)
            trial = project_onto_curves(u + fraction * self.move, relaxed, self.normals, self.root)
            allowed = 4 * fraction**2 * self.loss + _STAGE_LOSS + lost
            if trial is not None and self.value - _value(self.problem, trial, region) <= allowed:
                return fraction, relaxed, trial
        return None

    def better_entry(self, trial: Floats) -> Floats:
        """Try the nearest point too, since a move of several standard errors can leave the path."""
        u, region = self.u, self.region
        if region.curves or np.linalg.norm(trial - u) < 3:
            return trial
        move = shortest_move(region.rows, region.gaps(u), region.equal)
        entries = [trial] if move is None else [trial, u + move]
        return max(entries, key=lambda entry: _value(self.problem, entry, region))


class Newton:
    """Newton's method from a point of the region."""

    def __init__(self, problem: Maximand, region: Region, tolerance: float) -> None:
        self.problem, self.region = problem, region
        self.tolerance = max(tolerance, problem.tolerance)
        self.unconstrained = not len(region.values)
        self.active = np.flatnonzero(region.equal)  # The constraints that the last step ended on.
        self.known: tuple[float, Floats, Floats] | None = None  # Derivatives at the next point.

    def run(self, u: Floats, most_steps: int) -> tuple[Optimum, bool]:
        """Return the highest point reached, and whether it is a maximum."""
        problem, stalls, record = self.problem, 0, -np.inf
        for _ in range(most_steps):
            count_step()
            if problem.is_near_singular_corner(u):
                return Optimum(u, _value(problem, u, self.region)), False
            value, gradient, information = self.known or problem.derivatives(u)
            self.known, self.normals, here = None, self.region.normals(u), Optimum(u, value)
            self.noise = problem.noise + _VALUE_ROUNDING * abs(value)
            if (step := self.propose(here, gradient, information)) is None:
                return here, False
            self.active, gain = step.active, float(gradient @ step.move) / 2
            worth_trying = gain >= self.tolerance and stalls < _MOST_STALLS
            higher = self.line_search(here, step.move, gain) if worth_trying else None
            if (higher := higher or self.look_further(here, step)) is None:
                converged = gain < self.tolerance + _LEFT_IF_STUCK + 100 * self.noise
                return self.finish(here, step.move, gain), converged
            record = max(record, value)
            stalls = stalls + 1 if higher.value - record <= self.noise + _STALLED * gain else 0
            u = higher.u
        return Optimum(u, _value(problem, u, self.region)), gain < _LEFT_IF_SLOW

    def propose(self, here: Optimum, gradient: Floats, information: Floats) -> Step | None:
        """Return the step that the quadratic model asks for, if there is one."""
        u, region, normals = here.u, self.region, self.normals
        if not np.isfinite(here.value + gradient.sum() + normals.sum()):
            return None
        information = lagrangian_information(u, gradient, information, normals, region, self.active)
        if not np.isfinite(information).all():
            information = np.eye(len(u))
        gaps = np.where(region.equal, 0, region.gaps(u).clip(0))
        # A move of sqrt(nobs) changes a typical row's predictor by about 1. The limit grows with u,
        # so that a far maximum is reached in few steps.
        longest = 10 * np.sqrt(self.problem.nobs) + 2 * np.linalg.norm(u)
        return quadratic_step(gradient, information, normals, gaps, region.equal, longest)

    def at(self, u: Floats) -> Optimum:
        point = project_onto_curves(u, self.region, self.normals)
        return Optimum(u if point is None else point, _value(self.problem, point, self.region))

    def is_inside(self, u: Floats) -> bool:
        return self.region.distance(u, self.normals) <= NEARLY_INSIDE

    def line_search(self, here: Optimum, move: Floats, gain: float) -> Optimum | None:
        """Halve a step until it gains enough, or extend it if the estimates are diverging."""
        for fraction in 0.5 ** np.arange(20 if self.region.curves else 45):
            if fraction == 1 and self.unconstrained and not self.region.is_too_far(here.u + move):
                # The full step nearly always holds, and then its derivatives are wanted next.
                self.known = self.problem.derivatives(here.u + move)
                trial = Optimum(here.u + move, self.known[0] if self.known[0] < np.inf else -np.inf)
            else:
                self.known, trial = None, self.at(here.u + fraction * move)
            if trial.value >= here.value + _SUFFICIENT * fraction * gain - self.noise:
                rise = trial.value - here.value
                if fraction == 1 and rise > _DIVERGING * gain + self.noise:
                    return self.extend(here, trial, move, 30 if rise > _STRAIGHT * gain else 4)
                return trial
        return None

    def extend(self, here: Optimum, best: Optimum, move: Floats, doublings: int) -> Optimum:
        """Keep doubling a step while that pays."""
        for length in 2.0 ** np.arange(1, doublings + 1):
            further = self.at(here.u + length * move)
            pays = further.value > best.value + self.tolerance + self.noise
            if np.abs(further.u).max() > _LARGEST_COORDINATE or not pays:
                break
            if not self.is_inside(further.u):
                break
            best, self.known = further, None
        return best

    def look_further(self, here: Optimum, step: Step) -> Optimum | None:
        """Look past a point that Newton's method would stop at: a saddle, or a slow divergence."""
        enough = here.value + max(_REAL_GAIN, 10 * self.tolerance) + self.noise
        if step.convex is not None:
            for length in (1.0, -1.0, 0.1, -0.1, 0.01, -0.01):
                trial = self.at(here.u + length * step.convex)
                if trial.value > enough and self.is_inside(trial.u):
                    return trial
        outwards = step.flat @ (here.u @ step.flat) / 2
        if outwards.any() and (trial := self.extend(here, here, outwards, 6)).value > enough:
            return trial
        return None

    def finish(self, here: Optimum, move: Floats, gain: float) -> Optimum:
        """Take the last step, which doubles the digits of the point. A tiny one needs no check."""
        if self.unconstrained and gain < self.tolerance and np.linalg.norm(move) < 1e-3:
            return Optimum(here.u + move, here.value + gain)
        last = self.at(here.u + move)
        return last if last.value >= here.value - self.noise else here


_STEP = 5e-3  # For central differences. It changes a gap by half a per cent.
_LEAST_GAP = 1e-8  # A point on a bound starts this far from it, since 0 has no logarithm.
_INDEPENDENT = 1e-6  # A bound whose normal is nearer the span of the others adds no coordinate.
_REAL_CORNER_GAIN = 1e-7  # Ten times the tolerance of the search that `widened` would restart.


class LogGapObjective:
    """A function of the log gaps to the bounds within a unit of u, and of moves along them all."""

    nobs, tolerance, noise, quadratic = 1.0, 1e-8, 1e-9, False

    def __init__(self, value: Callable[[Floats], float], u: Floats, region: Region) -> None:
        self._value, self._region = value, region
        self._lengths = np.linalg.norm(region.normals(u), axis=1)
        normals, gaps = region.normals(u) / self._lengths[:, None], region.gaps(u) / self._lengths
        rows, near = normals[region.equal], []
        self._along = linalg.null_space(rows)
        for i in np.argsort(gaps[: len(region.rows)]):
            if gaps[i] < 1 and np.linalg.norm(normals[i] @ self._along) > _INDEPENDENT:
                near.append(i)
                self._along = linalg.null_space(rows := np.vstack([rows, normals[i]]))
        meeting, self._across = np.split(np.linalg.pinv(rows), [region.equal.sum()], axis=1)
        self._u, self._gaps = u + meeting @ gaps[region.equal], gaps[near]
        self.start = np.append(np.log(self._gaps.clip(_LEAST_GAP)), np.zeros(self._along.shape[1]))

    def point(self, x: Floats) -> Floats:
        """Convert to u."""
        logs, rest = np.split(x, [len(self._gaps)])
        return self._u + self._across @ (self._gaps - np.exp(logs)) + self._along @ rest

    def widened(self, x: Floats) -> Floats:
        """Return x, or a higher point with one gap wider. A tiny gap has no slope to follow."""
        # The widenings run up to exp(17), which takes the least gap to about a quarter.
        moves = np.kron(np.eye(len(self._gaps), len(x)), np.arange(1, 18, 2)[:, None])
        best = max(x + moves, key=self.objective, default=x)
        return best if self.objective(best) > self.objective(x) + _REAL_CORNER_GAIN else x

    def is_near_singular_corner(self, x: Floats) -> bool:
        return False

    def objective(self, x: Floats) -> float:
        u, region = self.point(x), self._region
        inside = (np.abs(region.violations(u)) < NEARLY_INSIDE * self._lengths).all()
        return self._value(u) if inside else -np.inf

    def derivatives(self, x: Floats) -> tuple[float, Floats, Floats]:
        value, first, second = differences.quadratic(self.objective, x, _STEP * np.eye(len(x)))
        return value, first / _STEP, -second / _STEP**2
