"""Support sets of the quantities of one regression: of each alone, and of two jointly."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np

from likelihoodist._distributions import t_quantile
from likelihoodist._errors import FitError, InputError
from likelihoodist._evidence.fits.fit import SAME_HEIGHT, Fit, on_subspaces
from likelihoodist._evidence.fits.quantity import Quantity
from likelihoodist._evidence.regression.log_ratios import Regression
from likelihoodist._evidence.regression.profiles import ProfilePath, adjustment_of, z_values
from likelihoodist._likelihoods.adjustment import Adjustment
from likelihoodist._solvers.newton import Optimum
from likelihoodist._solvers.profile_paths import path_ends
from likelihoodist._solvers.quasi_newton import profile_ends
from likelihoodist._solvers.region import Region
from likelihoodist._solvers.root_finding import End, move_ends_out, sublevel_intervals
from likelihoodist._types import Floats, Ints

SupportSet = list[tuple[End, End]]

_NEAR = 1e-6  # In standard errors: the precision with which an end or a boundary is located,
_ROUNDING = 1e-9  # and the same as a share of a large value.
_FAR = 1e7  # A profile that has not fallen so many standard errors out is taken never to fall.
_PAST_LINEAR_ESTIMATE = 3  # The search also reaches this multiple of a huge estimate.
_LEAST_ERROR = 1e-3  # A standard error below this share of the usual one is no guide to a step.
_LEVELLED_OFF = 0.05  # A function with less than this share of its usual slope is near its limit.
_LONGEST_REACH = 10  # In ordinary standard errors. Few ends lie further from their estimates.
_VALUE = attrgetter("value")
_MOST_RETRIES = 4  # Each follows another local maximum, and more than a few cannot be trusted.


@dataclass(frozen=True)
class Confidence:
    """The level of a confidence set, which with `adjust` ends where the p-value is `alpha`."""

    alpha: float


def end_drop(adjustment: Adjustment, level: float | Confidence) -> Floats:
    """Return the drop at the ends of a support set, or of a confidence set."""
    if isinstance(level, Confidence):
        return adjustment.drop_at(level.alpha)
    return adjustment.drop_for(level)


def support_sets(
    regression: Regression, quantities: Sequence[Quantity], level: float | Confidence
) -> list[SupportSet]:
    """Return where each quantity's profile has fallen by at most `level`; empty if unknown."""
    if not quantities:
        return []
    each = Adjustment.stacked([adjustment_of(regression, q) for q in quantities])
    drops = np.broadcast_to(end_drop(each, level), len(quantities))
    ends = np.full((2, len(quantities)), np.nan)
    if regression.fit.stationary is not None:
        # A function that may have poles can have other branches, which only a search finds.
        simple = (drops > 0) & [q.centre is None and q.unit > 0 for q in quantities]
        curved = np.array([q.curve is not None for q in quantities], dtype=bool)
        if regression.fit.whitened is None:  # A variance of 0 has no slope to follow.
            simple &= [regression.estimate(q) not in q.bounds for q in quantities]
        for batch in map(np.flatnonzero, (simple & ~curved, simple & curved)):
            if len(batch):
                ends[:, batch] = _ends_together(
                    regression, [quantities[i] for i in batch.tolist()], level, drops[batch]
                )
    is_linear = np.array([q.curve is None and q.unit > 0 for q in quantities], dtype=bool)
    left = np.flatnonzero(is_linear & (drops > 0) & np.isnan(ends).any(axis=0)).tolist()
    if left and (levels := regression.level_profiles()):
        rows, shifts = zip(*((quantities[i].row, quantities[i].shift) for i in left), strict=True)
        ends[:, left] = levels.ends(np.array(rows), drops[left]) + shifts

    def support_set(quantity: Quantity, drop: float, known: list[float]) -> SupportSet:
        if np.isnan(drop):
            return []
        fit, singular = regression.fit, quantity.curve.singular if quantity.curve else ()
        if any(fit.optimum.value - fit.within(region).value <= drop for region in singular):
            return [(End(quantity.bounds[0], "at_bound"), End(quantity.bounds[1], "at_bound"))]
        if quantity.unit == 0:
            known = [quantity.shift] * 2
        if np.isnan(known).any():
            path = _RescaledPath(regression, quantity, level, drop)
            return _EndSearch(regression, path, drop, known).solve()
        lower, upper = (End(end, "unbounded" if np.isinf(end) else "crossed") for end in known)
        return [(lower, upper)]

    sets = list(map(support_set, quantities, drops.tolist(), ends.T.tolist()))
    if isinstance(level, Confidence) and each.widens:
        return _widened(regression, quantities, sets, level.alpha)
    return sets


def _widened(
    regression: Regression, quantities: Sequence[Quantity], sets: list[SupportSet], alpha: float
) -> list[SupportSet]:
    """Move ends outwards where Rao's statistic is the smaller, until the p-value is `alpha`."""
    paths, starts, reaches = [], [], []
    for quantity, pieces in zip(quantities, sets, strict=True):
        estimate = quantity.value(regression.fit.optimum.u)
        for piece in pieces:
            for side, end in zip((-1, 1), piece, strict=True):
                paths.append(ProfilePath(regression, quantity))
                starts.append(end.value if end.status == "crossed" and quantity.unit else np.nan)
                # A point that stands in for an infinite estimate is no guide to a step.
                reaches.append(
                    side * min(abs(end.value - estimate), _LONGEST_REACH * quantity.unit)
                )

    def z_at(live: Ints, values: Floats) -> Floats:
        return z_values(regression, [paths[i] for i in live.tolist()], values)

    goal = float(t_quantile(np.inf, alpha))
    moved = iter(move_ends_out(z_at, np.array(starts), np.array(reaches), goal).tolist())

    def new_end(end: End, bounds: tuple[float, float]) -> End:
        if np.isnan(x := next(moved)):
            return end
        for bound in bounds:  # The z jumps to infinity past a bound.
            if np.isfinite(bound) and abs(x - bound) <= _NEAR * abs(end.value - bound):
                return End(bound, "at_bound")
        return End(x, "crossed" if np.isfinite(x) else "unbounded")

    def new_set(quantity: Quantity, pieces: SupportSet) -> SupportSet:
        joined: SupportSet = []
        for piece in pieces:
            lower, upper = (new_end(end, quantity.bounds) for end in piece)
            while joined and lower.value <= joined[-1][1].value:
                before = joined.pop()
                lower, upper = min(lower, before[0], key=_VALUE), max(upper, before[1], key=_VALUE)
            joined.append((lower, upper))
        return joined

    return list(map(new_set, quantities, sets))


def _ends_together(
    regression: Regression, quantities: list[Quantity], level: float | Confidence, drops: Floats
) -> Floats:
    """Return the lower and the upper ends of quantities that are all linear, or all curved."""
    signs, both = np.repeat([-1, 1], len(quantities)), quantities * 2
    fit, goals = regression.fit, np.tile(drops, 2)
    whitened = fit.stationary
    assert whitened is not None

    def directions(problems: Ints, gradients: Floats) -> Floats:
        rows = gradients @ whitened.root
        return rows * (signs[problems] / np.linalg.norm(rows, axis=1))[:, None]

    def turn(problems: Ints, v: Floats) -> tuple[Floats, Floats]:
        points = zip(problems, whitened.points(v), strict=True)
        gradients = np.array([both[i].gradient(u) for i, u in points])
        for i, gradient in zip(problems, gradients, strict=True):
            if regression.varies_along(both[i].curve) and np.isfinite(gradient).all():
                plane = Region.subspace(gradient[None], np.zeros(1))
                goals[i] = end_drop(regression.adjustment(plane), level)
        return directions(problems, gradients), goals[problems]

    first = directions(np.arange(len(both)), np.array([q.gradient(whitened.centre) for q in both]))
    if fit.likelihood.search.follows_profile and fit.whitened and not both[0].curve:
        found = path_ends(fit.likelihood, whitened, first, goals)
    else:
        found = profile_ends(whitened, first, goals, turn if both[0].curve else None)

    def end(quantity: Quantity, u: Floats, drop: float) -> float:
        if not np.isfinite(u).all():
            return np.nan
        x, height = quantity.value(u), fit.optimum.value - drop
        # Another local maximum may be higher there.
        may_be_saddle = fit.whitened is None
        if fit.likelihood.search.n_random_starts or fit.other_maxima(drop) or may_be_saddle:
            highest = fit.best_of_all_starts(Optimum(u, height), quantity.region(x))
            return x if highest.value < height + SAME_HEIGHT else np.nan
        return x

    ends = np.reshape(list(map(end, both, whitened.points(found), goals)), (2, -1))
    for i, (quantity, drop) in enumerate(zip(quantities, drops.tolist(), strict=True)):
        if not all(ends[0, i] < quantity.value(m.u) < ends[1, i] for m in fit.other_maxima(drop)):
            ends[:, i] = np.nan  # The set may have another piece.
    return ends


def _step_size(fit: Fit, quantity: Quantity, estimate: float) -> tuple[float, bool]:
    """Return the search's first step, and whether the estimate has an ordinary standard error."""
    gradient = quantity.gradient(fit.optimum.u)
    error = float(np.linalg.norm(gradient @ fit.root))
    if not (np.isfinite(estimate) and error > _LEAST_ERROR * quantity.unit):
        return quantity.unit, False
    return (error if quantity.centre is None else min(error, quantity.unit)), True


class _RescaledPath(ProfilePath):
    """Drops in the units of the adjustment at the estimate, where the level is the drop `goal`."""

    def __init__(
        self, regression: Regression, quantity: Quantity, level: float | Confidence, goal: float
    ) -> None:
        super().__init__(regression, quantity, local=quantity.centre is None)
        self._regression, self._level, self._goal = regression, level, goal

    def __call__(self, x: float, level: float = -np.inf) -> float:
        drop = super().__call__(x, level)
        if x not in self.found or not self._regression.varies_along(self.quantity.curve):
            return drop
        there = adjustment_of(self._regression, self.quantity, self.found[x].u)
        return drop * float(np.nan_to_num(self._goal / end_drop(there, self._level), nan=1.0))


class _EndSearch:
    """Solves for the ends of a support set one at a time, whatever the shape of the profile.

    `seeds` are values that are known to be supported. `known` has the lower and the upper end, with
    NaN for one that is still to be found.
    """

    def __init__(
        self, regression: Regression, path: ProfilePath, level: float, known: list[float]
    ) -> None:
        quantity = path.quantity
        self.path, self.quantity, self.level = path, quantity, level
        fit, self.estimate = regression.fit, regression.estimate(quantity)
        self.unit, is_ordinary = _step_size(fit, quantity, self.estimate)
        self.centre = self.estimate if np.isfinite(self.estimate) else quantity.value(fit.optimum.u)
        others = fit.other_maxima(level)
        self.seeds = [self.centre, *(quantity.value(mode.u) for mode in others)]
        self.unimodal = not others and quantity.centre is None
        self.known = [x if self.unimodal and np.isfinite(x) else None for x in known]
        self.path.found.update(zip(self.seeds[::-1], [fit.optimum, *others][::-1], strict=True))
        if inside := [value for value, drop, _ in self.path.trial_points if drop <= level]:
            # An infinite estimate is too far out to walk from, so these then go first.
            extremes = [min(inside), max(inside)]
            self.seeds = self.seeds + extremes if is_ordinary else extremes + self.seeds
        reach = (_FAR if quantity.curve else _PAST_LINEAR_ESTIMATE) * abs(self.centre)
        self.far = max(_FAR, _FAR * quantity.unit / self.unit, reach / self.unit)

    def _drop(self, x: float) -> float:
        return 0.0 if x == self.centre else self.path(x, self.level)

    def _bounds(self) -> tuple[float, float]:
        """Return the quantity's bounds. A parameter such as a curve's ec50 cannot change sign."""
        (low, high), likelihood = self.quantity.bounds, self.path.fit.likelihood
        if self.quantity.curve is None and all(
            likelihood.is_undefined_on(self.quantity.region(x)) for x in (0.0, -self.centre)
        ):
            return (0.0, high) if self.centre > 0 else (low, 0.0)
        return low, high

    def _intervals(self) -> SupportSet:
        lower, upper = self.known
        found = sublevel_intervals(
            self._drop,
            self.level,
            self.seeds,
            self.unit,
            self._bounds(),
            open_sides=(
                lower is not None or not self.estimate > -np.inf,
                upper is not None or not self.estimate < np.inf,
            ),
            unimodal=self.unimodal,
            far=self.far,
        )
        if lower is not None:
            found[0] = End(lower, "crossed"), found[0][1]
        if upper is not None:
            found[-1] = found[-1][0], End(upper, "crossed")
        return found

    def _checked_from_all_starts(self, found: SupportSet) -> SupportSet:
        """Search again for as long as another local maximum is higher at one of the ends."""
        path = self.path
        for retries_left in range(_MOST_RETRIES, -1, -1):
            path.local = False
            if not (missed := _false_ends(path, found, self.known, self.level, self.unit)):
                return found
            if retries_left:
                self.seeds, self.known = self.seeds + missed, [None, None]
                path.found = {x: optimum for x, optimum in path.found.items() if x in self.seeds}
                path.local = retries_left > 1  # The last search tries every start at every point.
                found = self._intervals()
        raise FitError(
            "The likelihood has too many local maxima to find the ends of this profile. Simplify "
            "the model."
        )

    def solve(self) -> SupportSet:
        """Return the support set."""
        found = self._intervals()
        if self.path.local and not self.path.fit.needs_one_start:
            found = self._checked_from_all_starts(found)
        open_below, open_above = np.isinf([found[0][0].value, found[-1][1].value])
        may_have_poles = self.quantity.centre is not None
        if may_have_poles and np.isfinite(self.estimate) and open_below != open_above:
            # A ratio that is supported out to infinity comes back from minus infinity.
            self.seeds.append(self.centre + (self.far if open_below else -self.far) * self.unit)
            found = self._intervals()
        if self.quantity.curve is not None:
            _check_edges(self.path, found)
        return found


def _false_ends(
    path: ProfilePath, found: SupportSet, known: list[float | None], level: float, unit: float
) -> list[float]:
    """Return the supported values at or just past ends, which a search from all starts finds."""
    missed, lower = [], level - SAME_HEIGHT - path.fit.likelihood.noise
    for piece in found:
        for side, end in zip((-1, 1), piece, strict=True):
            if np.isfinite(end.value) and end.value not in (*path.quantity.bounds, *known):
                # A jump is the edge of the domain, or else where a local maximum was lost.
                step = _NEAR * unit + _ROUNDING * abs(end.value)
                past = step if end.status == "at_bound" else 0
                if path(x := end.value + side * past, lower) < lower:
                    missed.append(x)
    return missed


def _check_edges(path: ProfilePath, found: SupportSet) -> None:
    """Refuse an end at which the search lost a function that was still changing."""
    fit, quantity = path.fit, path.quantity
    for end in (end for piece in found for end in piece):
        if end.status == "at_bound" and end.value not in quantity.bounds:
            u = path.found[min(path.found, key=lambda x: abs(x - end.value))].u
            on_boundary = (
                fit.domain.gaps(u) < _NEAR * np.linalg.norm(fit.domain.normals(u), axis=1)
            ).any()
            if (
                not on_boundary
                and not np.linalg.norm(quantity.gradient(u)) < _LEVELLED_OFF * quantity.unit
            ):
                raise FitError(
                    f"The profile could not be followed past {end.value:.4g}. The function must "
                    "be smooth and defined wherever the parameters are supported."
                )


# Two directions whose cosine is above this differ only by rounding.
_PARALLEL = 1 - 1e-15


def is_batched(regression: Regression, first: Quantity, second: Quantity) -> bool:
    """Tell whether many points can be fitted at once."""
    is_linear = first.curve is None and second.curve is None
    return (
        is_linear and regression.fit.whitened is not None and regression.likelihood.search.unimodal
    )


def principal_band(
    regression: Regression, first: Quantity, second: Quantity, log_k: float
) -> tuple[float, float, float] | None:
    """Return a slope, and the ends of the support interval of ``second - slope * first``.

    The region of two correlated estimates is long and thin, and an upright grid would miss it. It
    lies between these two parallel lines. There are none for a curved, bounded or open region.
    """
    whitened = regression.fit.whitened
    if whitened is None or first.curve or second.curve or np.isfinite(second.bounds).any():
        return None
    one, other = first.row @ whitened.root, second.row @ whitened.root
    slope = float(one @ other / (one @ one))
    across = Quantity(second.row - slope * first.row, second.shift - slope * first.shift)
    (pieces,) = support_sets(regression, [across], log_k)
    if not pieces or not np.isfinite(pieces[0][0].value + pieces[-1][1].value):
        return None
    return slope, pieces[0][0].value, pieces[-1][1].value


def _together(
    regression: Regression, first: Quantity, second: Quantity, x: Floats, y: Floats
) -> Floats:
    rows, values = np.array([first.row, second.row]), np.array([x - first.shift, y - second.shift])

    def falls(held: list[int]) -> tuple[Floats, Floats]:
        chosen = np.tile(np.eye(len(x), dtype=bool), len(held))
        each_row = rows[held].repeat(len(x), axis=0)
        drops, _ = on_subspaces(
            regression.fit, each_row, values[held].ravel(), chosen, continuous=True
        )
        subspaces = (Region.subspace(rows[held], point) for point in values[held].T)
        return drops, np.array([regression.robust_factor(subspace) for subspace in subspaces])

    return regression.joint_log_ratio([rows[:1], rows[1:]], falls)


def _in_turn(
    regression: Regression, first: Quantity, second: Quantity, x: Floats, y: Floats
) -> Floats:
    log_ratios = np.full(len(x), np.nan)
    hints: list[Floats] = []
    for i, (one, other) in enumerate(zip(x.tolist(), y.tolist(), strict=True)):
        try:
            best = regression.within([first.region(one), second.region(other)], hints)
        except FitError:
            continue
        log_ratios[i] = best.log_ratio
        hints = [best.u] if np.isfinite(best.log_ratio) else []
    return log_ratios


def joint_log_ratios(
    regression: Regression, first: Quantity, second: Quantity, x: Floats, y: Floats
) -> Floats:
    """Return the log ratio at each point of a grid, with every other parameter maximised out.

    It is NaN where the refit does not converge.
    """

    def line(x: Floats, y: Floats) -> Floats:
        if is_batched(regression, first, second):
            try:
                return _together(regression, first, second, x, y)
            except FitError:
                pass
        return _in_turn(regression, first, second, x, y)

    return np.array([line(*pair) for pair in zip(x, y, strict=True)])


def refuse_parallel(names: tuple[Any, Any], first: Quantity, second: Quantity, u: Floats) -> None:
    """Refuse the joint profile of two quantities that fix each other near a point."""
    directions = np.array([first.gradient(u), second.gradient(u)])
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    if abs(directions[0] @ directions[1]) > _PARALLEL:
        raise InputError(f"{names[0]!r} and {names[1]!r} fix each other. Use profile() on one.")
