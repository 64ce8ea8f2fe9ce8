"""The nonparametric likelihood of a survival curve (Thomas and Grunkemeier, 1975).

At each event time, d of the n rows at risk fail and m = n - d go on, which is a binomial outcome.
A chance of surviving and a restricted mean are both areas, sums of widths w times the heights S of
the curve. Where an area is held at a value, the best hazards are d / (n + B), in which B is a
Lagrange multiplier times the part of the area that lies after that time.

That alone could never bring an area below what the events allow, so that a group with few events,
or few still at risk, would seem to be known far too well. So the curve may also drop where no event
was seen: d is 0 there, and the hazard becomes positive once B has come down to -n. As an area is
lowered, such drops open from the latest to the earliest, and each fixes the hazards after it.
"""

from abc import abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import optimize

from likelihoodist._distributions import t_quantile
from likelihoodist._errors import InputError
from likelihoodist._evidence.common.features import ALL, Status, Test
from likelihoodist._evidence.common.nulls import SeparateNulls
from likelihoodist._evidence.common.weighing import Best, PureWeighing
from likelihoodist._evidence.independent.feature_weighing import FeatureWeighing
from likelihoodist._evidence.independent.one_question import BasicFeatures, OneQuestionWeighing
from likelihoodist._hypotheses.tree import Count, Hypothesis, Linear, leaves
from likelihoodist._likelihoods.adjustment import CountAdjustment
from likelihoodist._models.risk_sets import LifeTable
from likelihoodist._solvers.root_finding import bracketed_step, halfway
from likelihoodist._types import Floats, Ints

DIFFERENCE = "difference"

_SLIVER = 1e-13  # Where all at risk fail, this many go on, so that the curve can be raised from 0.
_SETTLED = 1e-11  # Hazards that change by a smaller share have converged.
_FARTHEST = 600.0  # The hyperbolic sine of this, times a count, is still a float.
_TIE = 1e-8  # A curve this near a half is at it, but for rounding.
# A band's multipliers are at most 1 / `_NEAR` of the counts that go through a series of so many
# terms, which leaves an error of about 1e-10.
_NEAR, _TERMS = 5, 12
_FALL = np.arange(2, _TERMS + 2)[:, None]  # These divisors integrate that series to the fall's.
_NEARLY, _MOST_STEPS = 1e-5, 100  # From so near, one more of Newton's steps leaves about 1e-10.
_UNIT = 5  # A unit of a path is about so many standard errors.


class Held(NamedTuple):
    """The best fit at which an area has a value."""

    value: float
    log_ratio: float
    multiplier: float  # The slope of the log ratio in the value.
    rao: float  # The score statistic, which is Pearson's if nothing is censored.


def _crossing(rising: Callable[[float], float], start: float = 0.0) -> float:
    """Find where a function whose slope is about 1 passes 0, or else the farthest point tried."""
    if not (here := rising(start)):
        return start
    inner, step = start, -float(np.clip(1.1 * here, -0.5, 0.5))
    while rising(outer := float(np.clip(inner + step, -_FARTHEST, _FARTHEST))) * here > 0:
        if abs(outer) == _FARTHEST:
            return outer
        inner, step = outer, 3 * step
    return optimize.brentq(rising, inner, outer, xtol=1e-10, maxiter=200)


def _fullest(table: LifeTable) -> float:
    """Return when the most were at risk, up to the first event.

    Those rows speak for the earlier times. Otherwise, with late entry, the lone first row to enter
    would leave the whole curve unknown.
    """
    times = table.exits[0][table.exits[0] <= table.times.min(initial=np.inf)]
    return float(times[table.n_at_risk(times).argmax()])


def _places(table: LifeTable, time: float) -> tuple[Floats, Floats]:
    """Return where a curve may drop before a time, and how many are at risk there.

    While that number stays the same, a drop does most at once: at 0, or just after a row leaves.
    """
    fullest, exits = _fullest(table), table.exits[0]
    exits = exits[(fullest <= exits) & (exits < time)]
    n = table.n_at_risk(np.nextafter(exits, np.inf))
    at_start = np.maximum(table.n_at_risk(np.array(min(fullest, time))), 1)
    return np.append(0, exits[n > 0]), np.append(at_start, n[n > 0])


def _cheapest_places(table: LifeTable, time: float, is_mean: bool) -> tuple[Floats, Floats]:
    """Keep the start, and the places at which -B can reach the number at risk.

    For a chance B is constant, so that is where the fewest are at risk. For a mean -B is convex in
    time and ends at 0, so those are the corners of the lower convex hull of the numbers.
    """
    places, n = _places(table, time)
    if not is_mean:
        kept = np.unique([0, n.argmin()])
        return places[kept], n[kept]
    while True:
        across, up = np.diff(places, append=time), np.diff(n, append=0)
        if (is_corner := np.append(True, up[1:] * across[:-1] > up[:-1] * across[1:])).all():
            return places, n
        places, n = places[is_corner], n[is_corner]


class Area:
    """The height of one curve at a time, or with `is_mean` the area under it until then."""

    def __init__(self, table: LifeTable, time: float, *, is_mean: bool) -> None:
        seen = table.times < time if is_mean else table.times <= time
        # The rows are the events and the places for drops, in order of time. The start is first.
        places, counts = _cheapest_places(table, time, is_mean)
        times = np.concatenate([places[:1], table.times[seen], places[1:]])
        order = np.argsort(times, kind="stable")
        n = np.concatenate([counts[:1], table.at_risk[seen], counts[1:]])[order]
        d = np.concatenate([[0], table.events[seen], 0 * counts[1:]])[order]
        self.most = time if is_mean else 1.0
        self._widths = (
            np.diff(times[order], append=time) if is_mean else np.eye(1, len(n), len(n) - 1)[0]
        )
        parts = self._widths * np.cumprod(1 - d / n)
        self.estimate = float(parts.sum()) if d.any() else self.most
        # Greenwood's formula, in which a curve that has reached 0 adds nothing.
        shares = d / n / np.where(n > d, n - d, np.inf)
        self.variance = float(np.cumsum(parts[::-1])[::-1] ** 2 @ shares)
        self.size = table.at_risk.max(initial=0, where=seen) or float(
            table.n_at_risk(np.array(time))
        )
        self._events, self._survivors = d, np.maximum(n - d, _SLIVER)
        self._at_risk = self._survivors + d
        self._places, self._is_event = np.flatnonzero(d == 0), d > 0
        self._heights = np.cumprod(self._survivors / self._at_risk)
        self.spread = float(np.sqrt(self.variance) or self.most / np.sqrt(self.size or 1))
        self._unit = _UNIT / self.spread
        self._fits: dict[float, Held] = {}
        # The points of the path at which drops open, in falling order, each with its row.
        self._turns: list[tuple[float, int]] = []

    def _fit(self, step: float) -> tuple[Held, Floats]:
        """Fit at a point of the path. Also return -B / n at each place that has no drop yet.

        Down to the first turn, the point sets the multiplier times the curve's last height. After
        that it sets the size of the newest drop. Each hazard then follows from the later ones, so
        the iteration cannot fail to end.
        """
        n, m, d, is_event = self._at_risk, self._survivors, self._events, self._is_event
        drops, point, first = np.zeros(len(n)), step, len(n)
        for turn, row in reversed(self._turns):
            if point <= turn:
                drops[row], point, first = turn - point, turn, min(first, row)
        places = self._places[self._places < first]
        last, odds = self._unit * np.sinh(point) * self._heights[-1], np.expm1(drops) + d / m
        for _ in range(len(n) + 1):
            scaled = last * np.cumprod(np.append(1, 1 + odds[:0:-1]))
            shifts = np.cumsum(self._widths[::-1] * scaled)[::-1]
            if not (rest := m + shifts).min(initial=1, where=is_event) > 0:
                return Held(0.0, np.inf, -np.inf, np.inf), np.full(len(places), np.inf)
            before, odds = odds, np.divide(d, rest, out=odds.copy(), where=is_event)
            if (np.abs(odds - before) / (1 + before)).sum() < _SETTLED * len(n) ** 0.5:
                break
        heights, of_events = 1 / np.cumprod(1 + odds), np.where(is_event, shifts, 0)
        log_ratio = float(n @ (np.log1p(of_events / n) + drops) - m @ np.log1p(of_events / m))
        # The numbers at risk that this fit would lead one to expect.
        expected = n * np.append(1, heights[:-1] / self._heights[:-1])
        rao = np.sum(shifts * odds * shifts / expected, where=odds > 0)
        value, multiplier = float(self._widths @ heights), float(last / heights[-1])
        return Held(value, max(log_ratio, 0.0), multiplier, float(rao)), -shifts[places] / n[places]

    def _open_next_drop(self, beyond: float) -> None:
        """Find the next turn of the path, given a point that is past it."""
        within: dict[float, int] = {}

        def excess(step: float) -> float:
            shares = self._fit(step)[1]
            if (gap := float(1 - 2 / (1 + shares.max()))) <= 0:
                within[step] = int(self._places[shares.argmax()])
            return gap

        last_turn = self._turns[-1][0] if self._turns else 0.0
        optimize.brentq(excess, last_turn, beyond, xtol=1e-14, maxiter=500)
        self._turns.append(min(within.items()))

    def at(self, step: float) -> Held:
        """Return a point of the path, along which the area rises. It is the estimate at 0."""
        while step not in self._fits:
            fit, shares = self._fit(step)
            if shares.max(initial=0) > 1 and (not self._turns or step < self._turns[-1][0]):
                self._open_next_drop(step)
            else:
                self._fits[step] = fit
        return self._fits[step]

    def with_multiplier(self, multiplier: float) -> Held:
        """Return the fit that has a negative multiplier, of which there is only one."""
        goal = np.arcsinh(multiplier / self._unit)

        def excess(step: float) -> float:
            return float(np.arcsinh(self.at(step).multiplier / self._unit) - goal)

        return self.at(_crossing(excess, goal if len(self._events) > 100 else 0.0))


class Difference:
    """The area of a later group less that of an earlier one."""

    def __init__(self, earlier: Area, later: Area) -> None:
        self._areas, self.most, self.size = (earlier, later), later.most, earlier.size + later.size
        self.estimate = later.estimate - earlier.estimate
        self.variance = earlier.variance + later.variance
        self.spread = float(np.hypot(earlier.spread, later.spread))

    def at(self, step: float) -> Held:
        """Raise one curve along its path, and lower the other until their multipliers balance."""
        sign = 1 if step >= 0 else -1
        falling, rising = self._areas[::sign]
        up = rising.at(abs(step) * rising.spread / self.spread)
        down = falling.with_multiplier(-up.multiplier)
        return Held(
            sign * (up.value - down.value),
            up.log_ratio + down.log_ratio,
            sign * up.multiplier,
            up.rao + down.rao,
        )


class CurveFeatures(BasicFeatures):
    """A quantity of each group's curve. Those of two groups may be followed by their difference."""

    def __init__(self, names: Sequence[str], estimate: Floats, se: Floats, bounds: Floats) -> None:
        self._bounds = bounds
        status = (estimate[:, None] == bounds).any(axis=1) * Status.AT_BOUND
        se = np.where(se > 0, se, np.nan)
        super().__init__(pd.Index(names, name="feature"), estimate, se, 1, status)

    def bounds(self) -> Floats:
        return self._bounds

    def status_against(self, value: float | Floats) -> Ints:
        return np.where(np.isnan(value), Status.NO_NULL, self.status)

    @abstractmethod
    def _test(self, feature: int, value: float) -> tuple[float, float]:
        """Return the log ratio and the z against a value within the bounds."""

    @abstractmethod
    def _ends(self, feature: int, by_z: bool, goal: float) -> Sequence[float]:
        """Find where the z, or else the root of twice the log ratio, reaches a goal."""

    def against(self, value: float | Floats, chosen: Ints | slice = ALL) -> Test:
        def test(feature: int, value: float) -> tuple[float, float]:
            low, high = self._bounds[feature]
            if value == self.estimate[feature]:
                return 0.0, 0.0
            if low <= value <= high:
                return self._test(feature, value)
            return (np.nan, np.nan) if np.isnan(value) else (np.inf, np.inf)

        positions = np.arange(len(self.names))[chosen]
        tests = map(test, positions, np.broadcast_to(value, len(positions)).tolist())
        return Test(*np.reshape(list(tests), (-1, 2)).T)

    def _intervals(self, chosen: Ints | slice, by_z: bool, goal: float) -> tuple[Floats, Floats]:
        ends = [self._ends(i, by_z, goal) for i in np.arange(len(self.names))[chosen]]
        lower, upper = np.reshape(ends, (-1, 2)).T
        return lower, upper

    def support_ends(self, log_k: float, chosen: Ints | slice = ALL) -> tuple[Floats, Floats]:
        return self._intervals(chosen, False, np.sqrt(2 * log_k))

    def confidence_ends(self, alpha: float, chosen: Ints | slice = ALL) -> tuple[Floats, Floats]:
        return self._intervals(chosen, True, float(t_quantile(np.inf, alpha)))


def _z(fit: Held, quantity: Area | Difference) -> float:
    """Take the smaller of two statistics, as for proportions, which these are without censoring."""
    n_groups = 1 + isinstance(quantity, Difference)
    return float(
        CountAdjustment(n_groups, n_groups, quantity.size or 1).z(fit.log_ratio, 1, fit.rao)
    )


def _held_at(quantity: Area | Difference, value: float) -> Held:
    step = _crossing(lambda x: (quantity.at(x).value - value) / (_UNIT * quantity.spread))
    return quantity.at(step)


class Areas(CurveFeatures):
    """Chances of surviving, or restricted means."""

    def __init__(self, names: Sequence[str], areas: Sequence[Area]) -> None:
        self._rows: list[Area | Difference] = list(areas)
        bounds = [(0.0, area.most) for area in areas]
        if len(areas) == 2:
            self._rows.append(Difference(*areas))
            names, bounds = [*names, DIFFERENCE], [*bounds, (-areas[0].most, areas[0].most)]
        estimate, variance = np.array([(row.estimate, row.variance) for row in self._rows]).T
        super().__init__(names, estimate, np.sqrt(variance), np.array(bounds))

    def _test(self, feature: int, value: float) -> tuple[float, float]:
        if value in self._bounds[feature]:
            return np.inf, np.inf
        fit = _held_at(row := self._rows[feature], value)
        return fit.log_ratio, _z(fit, row)

    def _ends(self, feature: int, by_z: bool, goal: float) -> Sequence[float]:
        row = self._rows[feature]

        def end(side: int, bound: float) -> float:
            def excess(step: float) -> float:
                fit = row.at(side * step)
                z = _z(fit, row) if by_z else np.sqrt(2 * fit.log_ratio)
                return float(np.copysign(min(z, 10 * goal), step) - goal) / _UNIT

            if row.estimate == bound:
                return bound
            return float(
                np.clip(
                    row.at(side * _crossing(excess, goal / _UNIT)).value, *self._bounds[feature]
                )
            )

        return [*map(end, (-1, 1), self._bounds[feature])]


def _median(table: LifeTable) -> float:
    """Return the first time at or below a half. As in R, a step at a half gives its middle."""
    reached, passed = (table.times[table.survival < 0.5 + tie] for tie in (_TIE, -_TIE))
    if not len(reached):
        return np.inf
    return float(reached[0] + (passed if len(passed) else reached)[0]) / 2


class Medians(CurveFeatures):
    """Each group's median: a time has the likelihood of the curve's passing a half there."""

    def __init__(self, names: Sequence[str], tables: Sequence[LifeTable]) -> None:
        self._tables, estimate = tables, np.array([*map(_median, tables)])
        bounds = np.tile([0.0, np.inf], (len(tables), 1))
        super().__init__(names, estimate, np.full(len(tables), np.nan), bounds)

    def _half_at(self, feature: int, time: float, side: int) -> tuple[float, float]:
        """Test that the curve is at most a half at a time, or for `side` 1 at least a half."""
        table = self._tables[feature]
        time = max(time, np.nextafter(_fullest(table), -np.inf))
        area = Area(table, time, is_mean=False)
        if side * (area.estimate - 0.5) > -_TIE or (side < 0 and time > table.last_time):
            return 0.0, 0.0
        fit = _held_at(area, 0.5)
        return fit.log_ratio, _z(fit, area)

    def _test(self, feature: int, value: float) -> tuple[float, float]:
        if value < self.estimate[feature]:
            return self._half_at(feature, value, -1)
        return self._half_at(feature, np.nextafter(value, -np.inf), 1)

    def _ends(self, feature: int, by_z: bool, goal: float) -> Sequence[float]:
        table, best = self._tables[feature], self.estimate[feature]
        times = np.unique(np.append(0, table.exits[0]))

        def is_out(position: int, side: int) -> bool:
            # Rows stop counting just after they are censored.
            log_ratio, z = self._half_at(feature, np.nextafter(times[position], np.inf), side)
            return bool((z if by_z else np.sqrt(2 * log_ratio)) > goal)

        positions = range(len(times))
        first = bisect_left(positions, True, key=lambda i: not is_out(i, -1))
        stop = bisect_left(positions, True, lo=first, key=lambda i: is_out(i, 1))
        return min(times[first], best), times[stop] if stop < len(times) else np.inf


def band(table: LifeTable, times: Floats, log_k: float) -> Floats:
    """Return the curve and the ends of its 1/k support interval, at each of some times."""
    n, m = table.at_risk, table.at_risk - table.events
    past = np.searchsorted(table.times, times, side="right")
    steps = np.column_stack([table.survival, _band_of_events(table, log_k)])
    values = np.vstack([np.ones(3), steps])[past]
    places, counts = _places(table, np.inf)
    fewest = np.minimum.accumulate(counts)[np.searchsorted(places[1:], times)]
    # The curve drops where the fewest are at risk if the fall is still short of log k when B has
    # come down to minus their number. The normal approximation understates that fall.
    normal_falls = fewest**2 / 2 * np.append(0, np.cumsum((n - m) / (n * np.maximum(m, 1))))[past]
    may_drop = (normal_falls < log_k) & (fewest < np.minimum.accumulate(np.append(np.inf, m))[past])
    for count in np.unique(fewest[may_drop]):
        here = np.flatnonzero(may_drop & (fewest == count))
        seen = slice(past[here].max())
        left = log_k - np.append(0, np.cumsum(_falls(n[seen], m[seen], -count)))[past[here]]
        heights = np.append(1, np.cumprod((m[seen] - count) / (n[seen] - count)))[past[here]]
        values[here[left > 0], 1] = (heights * np.exp(-np.maximum(left, 0) / count))[left > 0]
    return values


def _band_of_events(table: LifeTable, log_k: float) -> Floats:
    """Return the 1/k support interval just after each event, if the curve drops only at events.

    Each end has one multiplier for all the earlier hazards. Risk sets that are much larger than it
    enter through the cumulative sums of a power series, so the work is linear in the number of
    times. At most times that is all of them. The other times are taken in order of their
    multipliers, in runs that share the small risk sets, which are added up exactly.
    """
    n, m, survival = table.at_risk, table.at_risk - table.events, table.survival
    # Row k has the coefficients of the kth power of the multiplier in the slope of log S.
    series, powers = np.empty((_TERMS, len(n))), np.ones((2, len(n)))
    inverses = -1 / np.maximum([n, m], 1)
    for row in series:
        powers *= inverses
        row[:] = powers[0] - powers[1]
    totals, ends = np.cumsum(series, axis=1), np.zeros((len(n), 2))
    normal = np.sqrt(2 * log_k / totals[0])  # The multiplier, if the likelihood were normal.
    is_large = (1 + _NEAR) * normal <= np.minimum.accumulate(m)
    large, sums = np.flatnonzero(is_large), totals[:, is_large]
    for column, side in enumerate((-1, 1)):
        bracket, nothing = np.outer([0.5, 1.5], normal[large]), np.zeros((len(large), 0))
        ends[large, column] = survival[large] * _ratios(
            sums, nothing, nothing, side, bracket, log_k
        )
        left, outer = np.flatnonzero(~is_large & ((survival > 0) | (side > 0))), 0.0
        while len(left) and outer < np.exp(_FARTHEST):
            inner, outer = outer, 2 * outer or min(normal[left[-1]], m.max() + 1)
            is_far = m[: left[-1] + 1] >= _NEAR * outer
            near = np.flatnonzero(~is_far)
            start = near[0] if len(near) else len(is_far)
            later = np.cumsum(series[:, start : len(is_far)] * is_far[start:], axis=1)
            far = totals[:, np.minimum(left, start - 1)] * (start > 0)
            far[:, left >= start] += later[:, left[left >= start] - start]
            n_past = np.searchsorted(near, left, side="right")
            falls = np.append(0, np.cumsum(_falls(n[near], m[near], side * outer)))[n_past]
            is_here = ~(falls + outer**2 * _polynomial(far / _FALL, side * outer) < log_k)
            here, is_past = left[is_here], np.arange(len(near)) < n_past[is_here, None]
            bracket = np.outer([inner, outer], np.ones(len(here)))
            counts = n[near] * is_past, m[near] * is_past
            # The heights that the large risk sets alone would give.
            heights = np.cumprod(np.where(m > 0, m, 1) / n)[here]
            heights /= np.append(1, np.cumprod(np.maximum(m[near], 1) / n[near]))[n_past[is_here]]
            ends[here, column] = heights * _ratios(far[:, is_here], *counts, side, bracket, log_k)
            left = left[~is_here]
        ends[left, column] = side > 0
    return ends


def _falls(n: Floats, m: Floats, shift: Floats | float) -> Floats:
    """Return the fall in each binomial log-likelihood, when the hazard is d / (n + shift)."""
    return n * np.log1p(shift / np.maximum(n, 1)) - m * np.log1p(shift * (m > 0) / np.maximum(m, 1))


def _polynomial(coefficients: Floats, x: Floats | float) -> Floats:
    total = coefficients[-1].copy()
    for row in coefficients[-2::-1]:
        total *= x
        total += row
    return total


def _ratios(sums: Floats, n: Floats, m: Floats, side: int, bracket: Floats, log_k: float) -> Floats:
    """Solve for some times' multipliers, and return what they multiply the heights by.

    `sums` has the series of the large risk sets. `n` and `m` have a row for each time, and a column
    for each small risk set, which is 0 until its time. Those give their whole factor of a height.
    """
    size, of_falls, is_in = bracket.mean(axis=0), sums / _FALL, n > 0
    for _ in range(_MOST_STEPS):
        shift = (x := side * size)[:, None] * is_in
        fall = _falls(n, m, shift).sum(axis=1) + x * x * _polynomial(of_falls, x)
        slope = np.where(is_in, (n - m) / ((n + shift) * (m + shift)), 0).sum(axis=1)
        slope = size * (slope + _polynomial(sums, x))
        # This is Newton's step for the root of the fall, which is nearly straight.
        newton = size + 2 * (np.sqrt(fall * log_k) - fall) / slope
        if (is_done := np.abs(fall / log_k - 1) < _NEARLY).all():
            size = newton
            break
        ahead, bracket = bracketed_step(size, newton, fall < log_k, bracket, halfway)
        size = np.where(is_done, newton, ahead)
    shift = (x := side * size)[:, None]
    small = np.where(is_in, (m + shift) / (n + shift), 1).prod(axis=1)
    return small * np.exp(x * _polynomial(sums / (_FALL - 1), x))


class CurveNulls(SeparateNulls):
    """A difference is null at 0. A single group's quantity has no null until it is given one."""

    @classmethod
    def of_rows(cls, names: pd.Index) -> "CurveNulls":
        return cls(np.nan, np.nan, {name: 0.0 if name == DIFFERENCE else np.nan for name in names})

    def __str__(self) -> str:
        return f"0 for {DIFFERENCE}" if DIFFERENCE in self.values else "none"


class _GroupWeighing(OneQuestionWeighing):
    """The groups are independent, so one hypothesis may name several."""

    check_named = FeatureWeighing.check_named


class CurveWeighing(OneQuestionWeighing):
    """Hypotheses about some groups, or else about their difference."""

    def check_named(self, h: Hypothesis) -> None:
        features, named = self.features, set[int]()
        for leaf in leaves(h):
            if isinstance(leaf, Count):
                named.update(leaf.members)
            elif isinstance(leaf, Linear):
                named.update(rows := [j for j, _ in leaf.weights])
                if len(rows) > 1 and np.isnan(features.se[rows]).any():
                    raise InputError(
                        "Medians, and curves that are at 0 or 1, cannot be compared in a "
                        "hypothesis. Weigh the row 'difference' of rmst() or at(), for two groups."
                    )
        if len(named) > 1 and DIFFERENCE in features.names[list(named)]:
            raise InputError(
                "The difference depends on both groups, so a hypothesis cannot name it along with "
                "one of them. Write it as one group's row less the other's."
            )

    @cached_property
    def _with_any_null(self) -> _GroupWeighing:
        """A statement about a row's value needs no null, so a row without one gets a stand-in."""
        features, null = self.features, self.null
        if null.is_point:
            best = np.nan_to_num(features.estimate, posinf=0)  # A null has to be finite.
            points = np.where(np.isfinite(self.tests().log_w), null.point, best)
            null = SeparateNulls(np.nan, np.nan, dict(zip(features.names, points, strict=True)))
        return _GroupWeighing(features, null, by_z=self.by_z)

    def supremum(self, h: Hypothesis) -> Best:
        self.check_named(h)
        return self._with_any_null.supremum(h)

    def fusable(self) -> PureWeighing:
        raise InputError("These rows describe one set of curves, so there is nothing to fuse.")
