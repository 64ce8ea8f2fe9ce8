"""Where a curve of one variable stays below a level: the pieces of a support set."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Literal

import numpy as np
from scipy import optimize

from likelihoodist._errors import FitError

Status = Literal["crossed", "at_bound", "unbounded"]


@dataclass(frozen=True)
class End:
    """One end of a piece, and why it is there."""

    value: float
    status: Status


def pieces_below(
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
    """Find the pieces of ``drop(x) <= level`` that hold a seed, in order.

    `unit` is about one standard error. The curve is infinite outside its domain. It is known to
    stay low on `open_sides`, and is taken to if it levels off or is still low `far` units away.
    """
    table: dict[float, float] = {}
    failures: dict[float, FitError] = {}

    @cache
    def excess(x: float) -> float:
        try:
            fall = drop(x)
        except FitError as error:
            # Far past the end no fit may be possible. That is harmless if a true crossing is found.
            if x in seeds or len(failures) > 15:
                raise
            fall, failures[x] = np.inf, error
        # On the root scale a quadratic curve is straight, so the root finder needs few steps.
        table[x] = min(np.sqrt(2 * max(fall, 0.0)), 1e6) - np.sqrt(2 * level)
        table[x] *= abs(table[x]) > 1e-11  # As near as rounding allows, which stops the search.
        return table[x]

    def walk(x: float, side: int) -> None:
        bound, origin, stages = bounds[side > 0], x, iter([0.3, 0.1, 0.01])
        stride, change = unit * np.sqrt(2 * level) * (1.05 if unimodal else 0.55), 0.0
        while (before := excess(x)) <= 0 and x != bound and abs(x - origin) < far * unit:
            # Many likelihoods vanish at a bound, where fits are hard, so near it by stages.
            room = abs(bound - x)
            x = x + side * stride if stride < 0.7 * room else bound - side * room * next(stages, 0)
            if (
                x == bound
                and excess(x) > 1e5
                and excess(x - side * max(1e-6 * unit, 1e-7 * abs(x))) <= 0
            ):
                table[x] = before  # The space is open there, and the set reaches its edge.
            last, change = change, abs(excess(x) - before)
            fallen = before + np.sqrt(2 * level) > 0.01
            slowing = change < max(last / 2, 1e-7) and stride > 10 * unit and room == np.inf
            if fallen and slowing and change * far * unit / stride < -excess(x) / 4:
                break  # The curve has levelled off: even at this rate it would stay low.
            stride *= 8 if stride > 50 * unit else 2 if unimodal else 1.5

    for seed in seeds:
        below = [x for x in table if x <= seed]
        above = [x for x in table if x >= seed]
        if below and above and table[max(below)] <= 0 and table[min(above)] <= 0:
            continue
        excess(seed)
        for side in (-1, 1):
            if not open_sides[side > 0]:
                walk(seed, side)

    grid = sorted(table)
    for left, middle, right in zip(grid, grid[1:], grid[2:], strict=False):
        # A hump between two grid points can split a piece in two, if it is steep enough.
        low, high = sorted((table[left], table[right]))
        if not unimodal and high < table[middle] <= 0 < table[middle] + 2 * (table[middle] - low):
            options = {"xatol": 1e-3 * (right - left)}
            optimize.minimize_scalar(lambda x: -excess(x), bounds=(left, right), options=options)

    def outer(x: float, side: int) -> End:
        if x == bounds[side > 0]:
            return End(x, "at_bound")
        return End(side * np.inf, "unbounded")

    grid = sorted(table)
    ends = [outer(grid[0], -1)] if table[grid[0]] <= 0 else []
    for left, right in pairwise(grid):
        if (table[left] <= 0) != (table[right] <= 0):
            tolerance = 1e-10 * min(unit, right - left)
            x = optimize.brentq(excess, left, right, xtol=tolerance, rtol=1e-15, maxiter=200)
            # The curve can jump to infinity where its domain ends, without crossing the level.
            ends.append(End(x, "crossed" if abs(excess(x)) < 1e-4 else "at_bound"))
            # An end must rest on a fit beyond it that worked, unless the domain ends there.
            if failures and ends[-1].status == "crossed":
                excess(x + 1e-5 * min(unit, right - left) * (1 if table[right] > 0 else -1))
            outside = [y for y in table if table[y] > 0 and left <= y <= right]
            nearest = min(outside, key=lambda y: abs(y - x))
            void = (y for y in outside if table[y] > 1e5 and y not in failures)
            if nearest in failures and all(abs(y - x) > 1e-7 * unit for y in void):
                raise failures[nearest]
    if table[grid[-1]] <= 0:
        ends.append(outer(grid[-1], 1))
    return list(zip(ends[::2], ends[1::2], strict=True))
