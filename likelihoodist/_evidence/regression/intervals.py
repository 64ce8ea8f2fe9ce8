"""Profiles and support sets of quantities in one regression."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from likelihoodist._errors import FitError
from likelihoodist._evidence.fits.constrained_fits import on_subspaces, over_regions
from likelihoodist._evidence.fits.fit import Fit
from likelihoodist._evidence.fits.quantity import Quantity
from likelihoodist._evidence.regression.log_ratios import Correction, Regression
from likelihoodist._solvers.batch import profile_ends
from likelihoodist._solvers.crossings import End, sublevel_intervals
from likelihoodist._solvers.newton import Optimum, Unconverged
from likelihoodist._types import Floats, Ints

SupportSet = list[tuple[End, End]]


@dataclass(frozen=True)
class Confidence:
    """The level of support at which a profile interval has the error rate `alpha`."""

    alpha: float


def correction(regression: Regression, quantity: Quantity) -> Correction:
    """Return the correction of one quantity, which is the same at all its values."""
    if not regression.is_corrected:
        return Correction()
    return regression.correction(
        quantity.region(quantity.value(regression.fit.optimum.u) + quantity.unit)
    )


def _cloud(regression: Regression, quantity: Quantity) -> Floats:
    """Return points around the maximum, from which a function's other branches can be reached."""
    fit = regression.fit
    assert quantity.curve is not None
    root = np.hstack([fit.root[:, np.linalg.norm(fit.root, axis=0) < 1e3], fit.weak])
    axes = np.linalg.qr((quantity.curve.directions @ root).T)[0].T
    # Fixed directions, so that the answer does not change from run to run.
    mixes = np.random.default_rng(0).standard_normal((24, len(axes)))
    rays = np.vstack([axes, mixes / np.linalg.norm(mixes, axis=1)[:, None] @ axes]) @ root.T
    return fit.interior_point() + np.vstack(
        [rays[:1] * 0, *(radius * rays for radius in (-2.5, -1.8, -1, 1, 1.8, 2.5))]
    )


class ProfilePath:
    """The drop of a quantity's profile, each point started from the nearest one found before."""

    def __init__(self, regression: Regression, quantity: Quantity, *, local: bool = False) -> None:
        self.fit, self.quantity, self.local = regression.fit, quantity, local
        self.found: dict[float, Optimum] = {}
        self.cloud: list[tuple[float, float, Floats]] = []  # The quantity, the drop, the point.
        if quantity.centre is not None:
            for u in _cloud(regression, quantity):
                value, drop = (
                    quantity.value(u),
                    self.fit.optimum.value - regression.likelihood.value(u),
                )
                if np.isfinite(value + drop) and not self.fit.domain.violations(u).any():
                    self.cloud.append((value, drop, u))

    def _hints(self, x: float, level: float) -> list[Floats]:
        """Return starts on the ridge that is still supported, and then the nearest one found."""
        floor = self.fit.optimum.value - level
        known = sorted(self.found, key=lambda other: abs(other - x))
        high = [other for other in known if self.found[other].value >= floor][:2]
        hints = [self.found[other].u for other in dict.fromkeys(high[:1] + known[:1])]
        if len(high) == 2 and self.quantity.curve is None:
            # A long step can leave a narrow ridge, unless it goes straight on.
            near, next_ = (self.found[other].u for other in high)
            ahead = near + (near - next_) * (x - high[0]) / (high[0] - high[1])
            if self.fit.likelihood.value(ahead) > floor - 2:
                hints.insert(0, ahead)
        return hints

    def __call__(self, x: float, level: float = -np.inf) -> float:
        """Return the drop at x. If the search fails, any drop below `level` will do."""
        low, high = self.quantity.bounds
        if not low <= x <= high:
            return np.inf
        hints = self._hints(x, level)
        # A level set can have several branches, so start from the nearest point of the cloud too.
        if self.cloud:
            hints.append(min(self.cloud, key=lambda point: abs(point[0] - x))[2])
        try:
            optimum = self.fit.within(
                self.quantity.region(x), hints, local=self.local, acceptable_drop=level
            )
        except Unconverged as error:
            if not self.fit.optimum.value - (optimum := error.optimum).value < level:
                raise
        if np.isfinite(optimum.value) and x not in (low, high):
            self.found[x] = optimum
        return max(self.fit.optimum.value - optimum.value, 0.0)


def profile_function(regression: Regression, quantity: Quantity) -> Callable[[Floats], Floats]:
    """Return the function from values of a quantity to log ratios."""

    def log_ratios(values: Floats) -> Floats:
        fit = regression.fit
        drops = np.where(np.isnan(values), np.nan, np.inf)
        drops[np.isinf(values) & (values == regression.estimate(quantity))] = 0
        inside = np.flatnonzero(
            np.isfinite(values) & (values >= quantity.bounds[0]) & (values <= quantity.bounds[1])
        )
        # Outwards from the maximum, so that each fit starts beside the last.
        inside = inside[np.argsort(np.abs(values[inside] - quantity.value(fit.optimum.u)))]
        if quantity.centre is not None:
            drops[inside] = list(map(ProfilePath(regression, quantity), values[inside].tolist()))
        elif quantity.curve is not None:
            drops[inside] = over_regions(
                fit, [quantity.region(x) for x in values[inside]], continuous=True
            )[0]
        else:
            for batch in np.array_split(inside, len(inside) // 256 + 1):
                rows, each = np.tile(quantity.row, (len(batch), 1)), np.eye(len(batch), dtype=bool)
                drops[batch] = on_subspaces(
                    fit, rows, values[batch] - quantity.shift, each, continuous=True
                )[0]
        return regression.log_ratio(drops, correction(regression, quantity))

    return log_ratios


def support_sets(
    regression: Regression, quantities: Sequence[Quantity], level: float | Confidence
) -> list[SupportSet]:
    """Return where each quantity's profile has fallen by at most `level`; empty if unknown."""
    each = Correction()
    if regression.is_corrected and quantities:
        each = Correction(*np.transpose([correction(regression, q) for q in quantities]))
    log_k = (
        regression.confidence_level(level.alpha, each) if isinstance(level, Confidence) else level
    )
    drops = np.broadcast_to(regression.drop_for(log_k, each), len(quantities))
    ends = np.full((2, len(quantities)), np.nan)
    if regression.fit.whitened is not None:
        # A function that may have poles can have other branches, which only a search finds.
        simple = (drops > 0) & [q.centre is None and q.unit > 0 for q in quantities]
        curved = np.array([q.curve is not None for q in quantities], dtype=bool)
        for batch in map(np.flatnonzero, (simple & ~curved, simple & curved)):
            if len(batch):
                ends[:, batch] = _ends_together(
                    regression.fit, [quantities[i] for i in batch.tolist()], drops[batch]
                )
    return [
        _search(regression, quantity, drop, known)
        if np.isnan(known).any()
        else [(End(known[0], "crossed"), End(known[1], "crossed"))]
        for quantity, drop, known in zip(quantities, drops.tolist(), ends.T.tolist(), strict=True)
    ]


def _ends_together(fit: Fit, quantities: list[Quantity], drops: Floats) -> Floats:
    """Return the lower and the upper ends of quantities that are all linear, or all curved."""
    signs, both = np.repeat([-1, 1], len(quantities)), quantities * 2
    whitened = fit.whitened
    assert whitened is not None

    def directions(problems: Ints, v: Floats) -> Floats:
        rows = (
            np.array(
                [both[i].gradient(u) for i, u in zip(problems, whitened.points(v), strict=True)]
            )
            @ whitened.root
        )
        return rows * (signs[problems] / np.linalg.norm(rows, axis=1))[:, None]

    first = directions(np.arange(len(both)), np.zeros((len(both), len(whitened.centre))))
    goals = np.tile(drops, 2)
    found = profile_ends(whitened, first, goals, directions if both[0].curve else None)

    def end(quantity: Quantity, u: Floats, drop: float) -> float:
        if not np.isfinite(u).all():
            return np.nan
        x, height = quantity.value(u), fit.optimum.value - drop
        if fit.likelihood.n_random_starts or fit.other_maxima(
            drop
        ):  # Another ridge may be higher there.
            highest = fit.best_of_all_starts(Optimum(u, height), quantity.region(x))
            return x if highest.value < height + 1e-6 else np.nan
        return x

    ends = np.reshape(list(map(end, both, whitened.points(found), goals)), (2, -1))
    for i, (quantity, drop) in enumerate(zip(quantities, drops.tolist(), strict=True)):
        if not all(ends[0, i] < quantity.value(m.u) < ends[1, i] for m in fit.other_maxima(drop)):
            ends[:, i] = np.nan  # The set may have another piece.
    return ends


def _search(
    regression: Regression, quantity: Quantity, level: float, known: list[float]
) -> SupportSet:
    """Solve for the ends one at a time, whatever the shape of the profile."""
    fit = regression.fit
    if np.isnan(level):
        return []
    if quantity.unit == 0:
        return [(End(quantity.shift, "crossed"), End(quantity.shift, "crossed"))]
    estimate, gradient = regression.estimate(quantity), quantity.gradient(fit.optimum.u)
    error = float(np.sqrt(gradient @ fit.covariance @ gradient))
    ordinary = np.isfinite(estimate) and error > 1e-3 * quantity.unit
    unit = (
        error
        if ordinary and quantity.centre is None
        else min(error, quantity.unit)
        if ordinary
        else quantity.unit
    )
    centre = estimate if np.isfinite(estimate) else quantity.value(fit.optimum.u)
    seeds = [centre, *(quantity.value(mode.u) for mode in fit.other_maxima(level))]
    unimodal = len(seeds) == 1 and quantity.centre is None
    trace = ProfilePath(regression, quantity, local=quantity.centre is None)
    trace.found.update(zip(seeds[::-1], [fit.optimum, *fit.other_maxima(level)][::-1], strict=True))
    inside = [value for value, drop, _ in trace.cloud if drop <= level]
    if inside:  # An escaped estimate is too far out to walk from, so these go first.
        seeds = (
            [*seeds, min(inside), max(inside)] if ordinary else [min(inside), max(inside), *seeds]
        )
    far = max(1e7, 1e7 * quantity.unit / unit, (1e7 if quantity.curve else 3) * abs(centre) / unit)
    open_sides = (not estimate > -np.inf, not estimate < np.inf)

    def drop(x: float) -> float:
        return 0.0 if x == centre else level if x in known else trace(x, level)

    def search() -> SupportSet:
        return sublevel_intervals(
            drop,
            level,
            seeds,
            unit,
            quantity.bounds,
            open_sides=open_sides,
            unimodal=unimodal,
            far=far,
        )

    found = search()
    for retry in range(5 * (trace.local and not fit.needs_one_start)):
        # The search followed ridges, so see whether another is higher at its ends.
        trace.local = False
        if not (missed := _false_ends(trace, found, level, unit)):
            break
        seeds += missed
        known.clear()
        trace.found = {x: optimum for x, optimum in trace.found.items() if x in seeds}
        if retry == 4:
            raise FitError("The profile has too many ridges to find its ends. Simplify the model.")
        trace.local = retry < 3  # The last search tries every start at every point.
        found = search()
    lowest, highest = found[0][0].value, found[-1][1].value
    if (
        quantity.centre is not None
        and np.isfinite(estimate)
        and np.isinf(lowest) != np.isinf(highest)
    ):
        # A ratio that is supported out to infinity comes back from minus infinity.
        seeds.append(centre + (far if np.isinf(lowest) else -far) * unit)
        found = search()
    if quantity.curve is not None:
        _check_edges(trace, found)
    return found


def _false_ends(trace: ProfilePath, found: SupportSet, level: float, unit: float) -> list[float]:
    """Return the supported values at or just past ends, which a search of every ridge finds."""
    missed = []
    for piece in found:
        for side, end in zip((-1, 1), piece, strict=True):
            if np.isfinite(end.value) and end.value not in trace.quantity.bounds:
                # A jump is the edge of the domain, or else the place where a ridge was lost.
                past = 1e-6 * unit + 1e-9 * abs(end.value) if end.status == "at_bound" else 0
                if trace(x := end.value + side * past, level - 1e-6) < level - 1e-6:
                    missed.append(x)
    return missed


def _check_edges(trace: ProfilePath, found: SupportSet) -> None:
    """Refuse an end at which the search lost a function that was still changing."""
    fit, quantity = trace.fit, trace.quantity
    for end in (end for piece in found for end in piece):
        if end.status == "at_bound" and end.value not in quantity.bounds:
            u = trace.found[min(trace.found, key=lambda x: abs(x - end.value))].u
            on_wall = (
                fit.domain.gaps(u) < 1e-6 * np.linalg.norm(fit.domain.normals(u), axis=1)
            ).any()
            if not on_wall and not np.linalg.norm(quantity.gradient(u)) < 0.05 * quantity.unit:
                raise FitError(
                    f"The profile could not be followed past {end.value:.4g}. The function must "
                    "be smooth and defined wherever the parameters are supported."
                )
