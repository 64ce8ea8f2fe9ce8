"""Tables of profiles so fine and far-reaching that they stand in for their studies, as features."""

from collections.abc import Callable, Hashable, Sequence

import numpy as np
import pandas as pd

from likelihoodist._distributions import t_quantile
from likelihoodist._errors import FitError, InputError, listed, warn
from likelihoodist._evidence.common.features import ALL, IndependentFeatures, Status, Test
from likelihoodist._models.profile_table import FLAT, ProfileTable, spline
from likelihoodist._types import Floats, Ints

# Given values, and the profile that each is for, it returns log relative likelihoods. They are
# not finite where a value is impossible or its refit failed.
Evaluate = Callable[[Floats, Ints], Floats]

# Each stage of a tail reaches four times as far as the last, in so many steps.
_STAGE = 4.0 ** (np.arange(1, 7) / 6)
# The most by which the spline may miss a profile, or its share of a log-likelihood below -1.
_TOLERANCE = 2e-6
_TAIL, _TAIL_TOLERANCE = -5.0, 1e-4  # Below the 1/100 support set, a costly profile may miss more.
_MOST_HALVINGS, _MOST_STAGES = 7, 12
# Refits are slow so far down. Below the second, a spline is within about 1e-4 of the value anyway.
_LOWEST, _LOWEST_REFINED = -1000.0, -100.0
# A costly tail that has stopped steepening ends below the first height, or after so many stages
# below the second. Further out, a variance or an excess of zeros must explain all of the data, and
# each fit can take seconds. Nothing that is so unlikely matters to an interval or a pool.
_NEGLIGIBLE, _UNLIKELY, _STAGES_IF_UNLIKELY = -20.0, -8.0, 2
_SAME_VALUE = 1e-4  # Closer than this share of a grid's width, two values would upset the spline.


def _is_spent(logs: Floats, stage: int) -> bool:
    """Tell whether a costly tail can end, given its last stage."""
    is_slowing = logs[-1] / logs[-2] < _STAGE[0]
    return is_slowing and logs[-1] < (_NEGLIGIBLE if stage < _STAGES_IF_UNLIKELY else _UNLIKELY)


def tabulate(
    evaluate: Evaluate, grids: Sequence[Floats], n_stages: int, *, is_costly: bool
) -> list[ProfileTable]:
    """Refine a grid over the middle of each profile, and extend it 4 ** `n_stages` times as far.

    A tail ends early where it levels off, is impossible or is very low. But if it can, it goes on
    past 0 and past the other profiles' middles, where the likelihood is sure to be asked for. If
    each value `is_costly`, as a search from several starts is, there are fewer.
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
                is_short = stage < n_stages and logs[-1] > _LOWEST
                is_short &= not (is_costly and _is_spent(logs, stage))
                is_short |= side * wanted[i][-1] < goal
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
            tolerance = np.where(is_costly & (logs < _TAIL), _TAIL_TOLERANCE, _TOLERANCE)
            missed = np.isfinite(logs) & (error > tolerance * np.maximum(np.abs(logs), 1))
            if missed.any():
                add(i, new := wanted[i][missed], logs[missed])
                places = np.searchsorted(tables[i][0], new)
                halves[i] = (np.tile(new, 2) + tables[i][0][np.append(places - 1, places + 1)]) / 2
        wanted = halves
    return [ProfileTable(*table) for table in tables]


_FEWEST_ROWS = 7  # Every other one of these still fixes a cubic.
# The most by which a spline through every other row may miss the rest, or its share of a
# log-likelihood below -1. The whole table's spline is then about 16 times as close.
_COARSEST = 0.03
_SECOND_PEAK = 0.01  # A smaller rise away from the maximum may be the rounding of a table.
# A profile can turn back far out, as a robust variance changes or as an excess of zeros takes
# over. If it stays below this, which is beyond any support set in use, it is just cut there.
_LOW_PEAK = -10.0
_CURVATURE_STEP = 0.25  # In standard errors. A shorter step would magnify a table's rounding.


def _count_falling(name: Hashable, side: Floats) -> int:
    """Count the rows from a table's top for which it falls, or refuse a second peak."""
    rises = np.flatnonzero(side - np.minimum.accumulate(side) > _SECOND_PEAK)
    if not len(rises):
        return len(side)
    if side[rises].max() > _LOW_PEAK:
        raise InputError(
            f"The profile of {name!r} has more than one peak. Profile a quantity that has one, "
            "such as a coefficient in place of a ratio of two."
        )
    return int(side[: rises[0]].argmin()) + 1


def checked_table(
    name: Hashable, values: Floats, logs: Floats, z: Floats, df: float
) -> ProfileTable:
    """Sort a user's table and put its maximum at 0, or refuse one that cannot be interpolated."""
    start = f"The profile of {name!r}"
    if not np.isfinite(values).all() or np.isnan(logs).any() or (logs == np.inf).any():
        raise InputError(f"{start} has a missing or infinite entry. Tabulate it again.")
    values, first, which = np.unique(values, return_index=True, return_inverse=True)
    if not np.allclose(logs, logs[first][which], rtol=_COARSEST, atol=_COARSEST):
        raise InputError(
            f"{start} has two likelihoods for one value. Give each study a table of its own, and "
            "do not round the values."
        )
    possible = np.flatnonzero(np.isfinite(logs := logs[first]))
    if len(possible) < _FEWEST_ROWS:
        raise InputError(
            f"{start} has {len(possible)} usable rows, and needs at least {_FEWEST_ROWS}. Call "
            "to_frame() without `values`."
        )
    top = int(logs.argmax())
    logs = logs - logs[top]
    below = _count_falling(name, logs[possible[0] : top + 1][::-1])
    used = slice(top + 1 - below, top + _count_falling(name, logs[top : possible[-1] + 1]))
    values, logs = values[used], logs[used]
    if (table := ProfileTable(values, logs)).is_flat:
        return table
    if any(logs[end] > -FLAT and not table.is_known_beyond(end) for end in (0, -1)):
        raise InputError(
            f"{start} is highest at an end of its table, and has not levelled off there. Call "
            "to_frame() without `values`, on a scale without bounds, such as a log ratio."
        )
    kept = np.unique(np.append(np.arange(0, len(values), 2), len(values) - 1))
    errors = np.abs(spline(values[kept], logs[kept])(values) - logs) / np.maximum(-logs, 1)
    if errors.max() > _COARSEST:
        raise InputError(
            f"{start} is tabulated too coarsely near {values[errors.argmax()]:.4g} to be "
            "interpolated. Call to_frame() without `values`, and do not round the table."
        )
    return ProfileTable(values, logs - table.peak[1], z[first][used], df)


class TabulatedFeatures(IndependentFeatures):
    """Features whose tables have passed `checked_table`. Nothing is extrapolated."""

    def __init__(self, names: pd.Index, tables: Sequence[ProfileTable]) -> None:
        self._tables = list(tables)
        estimate, se = np.transpose([_estimate(table) for table in tables])
        status = np.where(np.isfinite(estimate), Status.OK, Status.SEPARATED).astype(np.int8)
        super().__init__(names, estimate, se, 1, status)
        self.score_df = np.array([table.df for table in tables])

    def tables(self, chosen: Ints) -> list[ProfileTable]:
        return [self._tables[feature] for feature in chosen]

    def against(self, value: float | Floats, chosen: Ints | slice = ALL) -> Test:
        features = np.arange(len(self.names))[chosen]
        values = np.broadcast_to(value, len(features))
        ratios, shares = np.empty((2, len(features)))
        for feature in np.unique(features):
            table, asked = self._tables[feature], features == feature
            ratios[asked], shares[asked] = (
                -table.at(values[asked]),
                table.calibration(values[asked]),
            )
        if (beyond := np.isnan(ratios) & np.isfinite(values)).any():
            raise InputError(
                f"The table of {listed(self.names[np.unique(features[beyond])])} does not reach "
                f"{values[beyond][0]:.4g}. Call to_frame() without `values`, or with wider ones."
            )
        ratios[np.isnan(ratios) & np.isinf(values)] = np.inf
        return Test(ratios := np.maximum(ratios, 0), np.sqrt(2 * ratios * shares))

    def support_ends(self, log_k: float, chosen: Ints | slice = ALL) -> tuple[Floats, Floats]:
        return self._crossings(self._tables, log_k, chosen)

    def _crossings(
        self, tables: list[ProfileTable], depth: float, chosen: Ints | slice
    ) -> tuple[Floats, Floats]:
        features = np.arange(len(self.names))[chosen]
        ends = np.reshape([_ends(tables[feature], depth) for feature in features], (-1, 2))
        if len(short := features[np.isnan(ends).any(axis=1)]):
            warn(
                f"The table of {listed(self.names[short])} does not reach an end of its interval, "
                "which gets NaN. Call to_frame() with wider `values`."
            )
        return ends[:, 0], ends[:, 1]

    def confidence_ends(self, alpha: float, chosen: Ints | slice = ALL) -> tuple[Floats, Floats]:
        halves = [ProfileTable(t.values, t.logs * t.calibration(t.values)) for t in self._tables]
        return self._crossings(halves, float(t_quantile(np.inf, alpha)) ** 2 / 2, chosen)


def _estimate(table: ProfileTable) -> tuple[float, float]:
    """Return the best value, and the standard error that the curvature there implies."""
    if table.is_flat:
        return np.nan, np.nan
    for end, infinity in ((0, -np.inf), (-1, np.inf)):
        if table.logs[end] > table.logs.max() - FLAT:
            return infinity, np.inf
    best, step = table.peak[0], _CURVATURE_STEP * table.normal[1]
    return best, step / np.sqrt(-np.diff(table.curve(best + step * np.arange(-1, 2)), 2)[0])


def _ends(table: ProfileTable, log_k: float) -> list[float]:
    crossings = table.crossings(log_k)
    return [
        crossings[end] if table.logs[end] < -log_k else infinity if known else np.nan
        for end, infinity in ((0, -np.inf), (-1, np.inf))
        for known in [table.is_known_beyond(end)]
    ]
