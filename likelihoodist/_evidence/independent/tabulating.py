"""Tabulating profiles so finely, and so far out, that a table can stand in for its study."""

from collections.abc import Callable, Sequence

import numpy as np

from likelihoodist._errors import FitError
from likelihoodist._models.profile_table import FLAT, ProfileTable, spline
from likelihoodist._types import Floats, Ints

# Given values, and the profile that each is for, it returns log relative likelihoods. They are
# not finite where a value is impossible or its refit failed.
Evaluate = Callable[[Floats, Ints], Floats]

# Each stage of a tail reaches four times as far as the last, in so many steps.
_STAGE = 4.0 ** (np.arange(1, 7) / 6)
# The most by which the spline may miss a profile, or its share of a log-likelihood below -1.
_TOLERANCE = 2e-6
_MOST_HALVINGS, _MOST_STAGES = 7, 12
# Refits are slow so far down. Below the second, a spline is within about 1e-4 of the value anyway.
_LOWEST, _LOWEST_REFINED = -1000.0, -100.0
_SAME_VALUE = 1e-4  # Closer than this share of a grid's width, two values would upset the spline.


def tabulate(evaluate: Evaluate, grids: Sequence[Floats], n_stages: int) -> list[ProfileTable]:
    """Refine a grid over the middle of each profile, and extend it 4 ** `n_stages` times as far.

    A tail ends early where it levels off, is impossible or is very low. But if it can, it goes on
    past 0 and past the other profiles' middles, where the likelihood is sure to be asked for.
    """
    grids = [grid[np.diff(grid, prepend=-np.inf) > _SAME_VALUE * np.ptp(grid)] for grid in grids]
    tables = [(np.zeros(0), np.zeros(0))] * len(grids)

    def evaluated(wanted: dict[int, Floats]) -> dict[int, Floats]:
        if not wanted:
            return {}
        sizes = [len(values) for values in wanted.values()]
        logs = evaluate(np.concatenate(list(wanted.values())), np.repeat(list(wanted), sizes))
        logs[np.abs(logs) < FLAT / 100] = 0  # Else rounding puts maxima on an open side.
        return dict(zip(wanted, np.split(logs, np.cumsum(sizes)[:-1]), strict=True))

    def add(i: int, values: Floats, logs: Floats) -> None:
        finite = np.isfinite(logs)
        values, order = np.unique(np.append(tables[i][0], values[finite]), return_index=True)
        tables[i] = values, np.append(tables[i][1], logs[finite])[order]

    for i, logs in evaluated(dict(enumerate(grids))).items():
        add(i, grids[i], logs)
    middles = [(grid[0] + grid[-1]) / 2 for grid in grids]
    for end, side in ((0, -1), (-1, 1)):
        goal = (side * np.array(middles)).max(initial=0)
        reaches = {i: g[end] - middles[i] for i, g in enumerate(grids) if g[end] in tables[i][0]}
        for stage in range(1, _MOST_STAGES + 1):
            wanted = {i: middles[i] + reach * _STAGE for i, reach in reaches.items()}
            try:
                found = evaluated(wanted)
            except FitError:  # So far out no fit may be possible. The table then ends here.
                break
            for i, logs in found.items():
                add(i, wanted[i], np.where(np.isfinite(logs.cumsum()), logs, np.nan))
                reaches[i] *= _STAGE[-1]
                is_short = side * wanted[i][-1] < goal or (stage < n_stages and logs[-1] > _LOWEST)
                if not (is_short and np.isfinite(logs).all() and np.ptp(logs) > FLAT):
                    del reaches[i]
    wanted = {
        i: ((values[1:] + values[:-1]) / 2)[np.maximum(logs[1:], logs[:-1]) > _LOWEST_REFINED]
        for i, (values, logs) in enumerate(tables)
        if len(values) > 1
    }
    for _ in range(_MOST_HALVINGS):
        halves = {}
        for i, logs in evaluated(wanted).items():
            error = np.abs(spline(*tables[i])(wanted[i]) - logs)
            missed = np.isfinite(logs) & (error > _TOLERANCE * np.maximum(np.abs(logs), 1))
            if missed.any():
                add(i, new := wanted[i][missed], logs[missed])
                places = np.searchsorted(tables[i][0], new)
                halves[i] = (np.tile(new, 2) + tables[i][0][np.append(places - 1, places + 1)]) / 2
        wanted = halves
    return [ProfileTable(*table) for table in tables]
