"""Searches in one dimension that keep their answer between two points."""

from collections.abc import Callable

import numpy as np

from likelihoodist._types import Bools, Floats, Ints

_ALREADY_THERE = 1e-7  # A z that falls this little short of its goal is at it, but for rounding.
_NEARLY_THERE = 1e-5  # From here one more secant step leaves an error of about 1e-8.
_JUMP = 1e-9  # A bracket this narrow, for its distance from the estimate, holds a jump.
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
        going = ~(stays | is_near) & np.isfinite(found) & (bracket[1] - bracket[0] > _JUMP * x)
        live, x, last_x, last_z, bracket = (
            a[..., going] for a in (live, x, last_x, last_z, bracket)
        )
    return ends
