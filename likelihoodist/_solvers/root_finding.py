"""Searches in one dimension that keep their answer bracketed, and the pieces of a support set.

A support set is where a profile's drop stays below a level. Its search brackets each end by
stepping outwards, looks for gaps between its steps, and then runs Brent's method. It works on the
root of twice the drop, which is straight for a quadratic profile.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Literal

import numpy as np
from scipy import optimize

from likelihoodist._errors import FitError
from likelihoodist._types import Bools, Floats, Ints

_ALREADY_THERE = 1e-7  # A z that falls this little short of its goal is at it, but for rounding.
_NEARLY_THERE = 1e-5  # From here one more secant step leaves an error of about 1e-8.
_NARROWEST = 1e-9  # A bracket this narrow, for its distance from the estimate, holds a jump.
_FAR = 1e4  # A z that is still low at this multiple of the first distance is taken to stay low.
_SECANT_STEPS, _MOST_STEPS = 8, 100  # After the first few, every other step halves the bracket.


def bisect(holds: Callable[[float], bool], inside: float, outside: float, halvings: int) -> float:
    """Return the last point at which a condition holds. SciPy's could end on either side."""
    for _ in range(halvings):
        middle = (inside + outside) / 2
        inside, outside = (middle, outside) if holds(middle) else (inside, middle)
    return inside


def bracketed_step(
    x: Floats, newton: Floats, too_low: Bools, bracket: Floats, middle: Callable[..., Floats]
) -> tuple[Floats, Floats]:
    """Narrow each column of `bracket` to x. Return the next points, and the new brackets.

    The next point is Newton's if that is within the bracket, and otherwise ``middle(low, high)``.
    """
    low, high = bracket = np.where([too_low, ~too_low], x, bracket)
    return np.where((low < newton) & (newton < high), newton, middle(low, high)), bracket


def halfway(inner: Floats, outer: Floats) -> Floats:
    """Return the middle of each bracket, or twice its inner end if it has no outer one."""
    return np.where(np.isinf(outer), 2 * inner, (inner + outer) / 2)


def move_ends_out(
    z_at: Callable[[Ints, Floats], Floats], ends: Floats, reaches: Floats, goal: float
) -> Floats:
    """Move the finite `ends` of some intervals outwards, until their z is at least `goal`.

    `z_at` gives the z of some problems at a value each. It is about 0 at ``ends - reaches``, and
    rises about in proportion to the distance from there. An end whose z is NaN becomes NaN.
    """
    ends, origins = ends.copy(), ends - reaches
    live = np.flatnonzero(np.isfinite(ends))
    # Positions are multiples of the reaches.
    x, last_x, last_z = np.ones(len(live)), np.zeros(len(live)), np.zeros(len(live))
    bracket = np.tile([[1.0], [np.inf]], len(live))
    for step in range(_MOST_STEPS):
        if not len(live):
            break
        z = z_at(live, origins[live] + x * reaches[live])
        secant = np.minimum(x + (goal - z) * (x - last_x) / (z - last_z), 3 * x)
        stays = (z > goal - _ALREADY_THERE) & (step == 0)
        is_near = (np.abs(z - goal) < _NEARLY_THERE) & (np.abs(secant - x) < 100 * _NEARLY_THERE)
        proposal = secant + (np.nan if step > _SECANT_STEPS and step % 2 else 0)
        last_x, last_z = x, z
        x, bracket = bracketed_step(x, proposal, z < goal, bracket, halfway)
        found = np.select([np.isnan(z), is_near, x > _FAR], [np.nan, secant, np.inf], x)
        ends[live] = np.where(stays, ends[live], origins[live] + found * reaches[live])
        going = ~(stays | is_near) & np.isfinite(found) & (bracket[1] - bracket[0] > _NARROWEST * x)
        live, bracket = live[going], bracket[:, going]
        x, last_x, last_z = x[going], last_x[going], last_z[going]
    return ends


EndStatus = Literal["crossed", "at_bound", "unbounded"]

# These five are on the scale of the root.
_CAP = 1e6  # An infinite drop is cut to this, since Brent's method needs finite values.
_OUTSIDE_DOMAIN = _CAP / 10  # An excess above this is taken for an infinite one.
_ROUNDING = 1e-11  # A smaller excess counts as 0, which stops Brent's method.
_JUMP = 1e-4  # A larger excess at a root shows that the profile jumped past the level.
_JUMP_AT_BOUND = 1.0  # No continuous profile rises so much in the last sliver before a bound.
# These three are in standard errors.
_END_TOLERANCE = 1e-10  # An end has three more digits than the tests against R ask for.
_SAME_POINT = 1e-7  # An end this near a point outside the domain is the domain's edge.
_JUST_PAST = 1e-5  # A fit this far beyond an end confirms it.
_MOST_FAILURES = 15  # More failed fits than this are raised, since each one is slow.


@dataclass(frozen=True)
class End:
    """One end of a piece, and why it is there."""

    value: float
    status: EndStatus


def sublevel_intervals(
    drop: Callable[[float], float],
    level: float,
    seeds: Sequence[float],
    unit: float,
    bounds: tuple[float, float] = (-np.inf, np.inf),
    *,
    open_sides: tuple[bool, bool] = (False, False),
    unimodal: bool = False,
    far: float = 1e7,
) -> list[tuple[End, End]]:
    """Find the pieces of ``drop(x) <= level`` that hold one of the points `seeds`, in order.

    `unit` is about one standard error. The drop is infinite outside its domain. It is known to
    stay low on `open_sides`, and is taken to if it levels off or is still low `far` units away.
    """
    search = _CrossingSearch(drop, level, seeds, unit, far)
    for seed in seeds:
        if not search.is_covered(seed):
            search.excess(seed)
            for side, bound, is_open in zip((-1, 1), bounds, open_sides, strict=True):
                if not is_open:
                    search.step_outwards(seed, side, bound, unimodal)
    if not unimodal:
        search.look_for_gaps()
    ends = search.ends(bounds)
    return list(zip(ends[::2], ends[1::2], strict=True))


class _CrossingSearch:
    """The points `seen` so far, each with its excess over the level, which is at most 0 inside."""

    def __init__(
        self,
        drop: Callable[[float], float],
        level: float,
        seeds: Sequence[float],
        unit: float,
        far: float,
    ) -> None:
        self.drop, self.seeds, self.unit, self.far = drop, seeds, unit, far
        self.goal = np.sqrt(2 * level)
        self.seen: dict[float, float] = {}
        self.failures: dict[float, FitError] = {}
        self.excess = cache(self._excess)

    def _excess(self, x: float) -> float:
        try:
            drop = self.drop(x)
        except FitError as error:
            # Far past the end no fit may be possible. That is harmless if a true crossing is found.
            if x in self.seeds or len(self.failures) > _MOST_FAILURES:
                raise
            drop, self.failures[x] = np.inf, error
        excess = min(np.sqrt(2 * max(drop, 0.0)), _CAP) - self.goal
        self.seen[x] = excess * (abs(excess) > _ROUNDING)
        return self.seen[x]

    def is_covered(self, seed: float) -> bool:
        """Tell whether a point lies between two neighbours that are already in the set."""
        below, above = [x for x in self.seen if x <= seed], [x for x in self.seen if x >= seed]
        return bool(below and above and self.seen[max(below)] <= 0 and self.seen[min(above)] <= 0)

    def step_outwards(self, x: float, side: int, bound: float, unimodal: bool) -> None:
        """Take growing steps until one leaves the set, or shows that the set has no end."""
        # A quadratic profile's end is `goal` units away. The first step goes just past that, or
        # just past half of it where a long step could miss a gap in the set.
        first, growth = (1.05, 2) if unimodal else (0.55, 1.5)
        origin, step, change = x, self.unit * self.goal * first, 0.0
        # Many likelihoods vanish at a bound, where fits are hard, so the last steps each leave a
        # share of the way to it.
        shares = iter([0.3, 0.1, 0.01])
        while (before := self.excess(x)) <= 0 and x != bound:
            if not abs(x - origin) < self.far * self.unit:
                return
            room = abs(bound - x)
            x = x + side * step if step < 0.7 * room else bound - side * room * next(shares, 0)
            if x == bound and self._reaches_open_bound(bound, side):
                self.seen[x] = before
            last, change = change, abs(self.excess(x) - before)
            if room == np.inf and self._has_levelled_off(x, before, step, change, last):
                return
            step *= 8 if step > 50 * self.unit else growth  # So far out, an end is unlikely.

    def _reaches_open_bound(self, bound: float, side: int) -> bool:
        """Tell whether the profile jumps at a bound, from a point just within in the set."""
        within = bound - side * max(1e-6 * self.unit, 1e-7 * abs(bound))
        return self.excess(bound) > _JUMP_AT_BOUND and self.excess(within) <= 0

    def _has_levelled_off(
        self, x: float, before: float, step: float, change: float, last_change: float
    ) -> bool:
        """Tell whether a slowing profile, at its present slope, would stay well below the level."""
        has_fallen = before + self.goal > 0.01  # A flat top can still be followed by a fall.
        is_slowing = change < max(last_change / 2, 1e-7) and step > 10 * self.unit
        rise_to_far = change * self.far * self.unit / step
        return has_fallen and is_slowing and rise_to_far < -self.excess(x) / 4

    def look_for_gaps(self) -> None:
        """Find the top of each local rise in the drop that is steep enough to reach the level."""
        seen, grid = self.seen, sorted(self.seen)
        for left, middle, right in zip(grid, grid[1:], grid[2:], strict=False):
            low, high = sorted((seen[left], seen[right]))
            if high < seen[middle] <= 0 < seen[middle] + 2 * (seen[middle] - low):
                rough = {"xatol": 1e-3 * (right - left)}  # Only the sign at the top matters.
                optimize.minimize_scalar(
                    lambda x: -self.excess(x), bounds=(left, right), options=rough
                )

    def ends(self, bounds: tuple[float, float]) -> list[End]:
        """Return every end, from left to right."""
        grid = sorted(self.seen)
        ends = [
            self._end_between(left, right)
            for left, right in pairwise(grid)
            if (self.seen[left] <= 0) != (self.seen[right] <= 0)
        ]

        def outermost(x: float, bound: float, infinity: float) -> list[End]:
            end = End(x, "at_bound") if x == bound else End(infinity, "unbounded")
            return [end] if self.seen[x] <= 0 else []

        first, last = outermost(grid[0], bounds[0], -np.inf), outermost(grid[-1], bounds[1], np.inf)
        return first + ends + last

    def _end_between(self, left: float, right: float) -> End:
        """Solve for an end. It must rest on a fit beyond it that worked, or on the domain's end."""
        seen, scale = self.seen, min(self.unit, right - left)
        xtol = _END_TOLERANCE * scale  # The `rtol` is about the least that SciPy accepts.
        x = optimize.brentq(self.excess, left, right, xtol=xtol, rtol=1e-15, maxiter=200)
        crossed = abs(self.excess(x)) < _JUMP
        if self.failures and crossed:
            self.excess(x + _JUST_PAST * scale * (1 if seen[right] > 0 else -1))
        outside = [y for y in seen if seen[y] > 0 and left <= y <= right]
        nearest = min(outside, key=lambda y: abs(y - x))
        impossible = (y for y in outside if seen[y] > _OUTSIDE_DOMAIN and y not in self.failures)
        if nearest in self.failures and all(
            abs(y - x) > _SAME_POINT * self.unit for y in impossible
        ):
            raise self.failures[nearest]
        return End(x, "crossed" if crossed else "at_bound")
