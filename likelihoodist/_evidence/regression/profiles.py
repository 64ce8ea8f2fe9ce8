"""The profile likelihood of a quantity in one regression."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from likelihoodist._evidence.common.numerics import orthonormal_rows
from likelihoodist._evidence.fits.fit import on_subspaces, over_regions
from likelihoodist._evidence.fits.quantity import Quantity
from likelihoodist._evidence.regression.log_ratios import Regression, Restricted
from likelihoodist._likelihoods.adjustment import Adjustment
from likelihoodist._solvers.newton import Optimum, Unconverged
from likelihoodist._solvers.region import Region
from likelihoodist._types import Floats

_NEARLY_SUPPORTED = 2  # An extrapolated start is used if it falls at most so far below the level.
_BATCH = 256  # So many values are profiled together, which keeps the arrays small.
# Trial points lie in so many directions, at these numbers of standard errors, which span the usual
# support sets. Axes longer than the last number are separated, and get steps of unit length.
_N_DIRECTIONS, _RADII, _LONGEST_AXIS = 24, (-2.5, -1.8, -1, 1, 1.8, 2.5), 1e3


def _tangent(regression: Regression, quantity: Quantity, u: Floats | None) -> Region:
    """Return the plane that touches a quantity's level set at a point, by default the maximum."""
    if u is not None and regression.varies_along(quantity.curve):
        return regression.tangent(quantity.profile_region(quantity.value(u)), u)
    return Region.subspace(quantity.gradient(regression.fit.optimum.u)[None], np.zeros(1))


def adjustment_of(
    regression: Regression, quantity: Quantity, u: Floats | None = None
) -> Adjustment:
    """Return the adjustment of a quantity at its estimate, or at the value that a fit `u` holds."""
    return regression.adjustment(
        _tangent(regression, quantity, u) if regression.is_corrected else None
    )


def held_at(
    regression: Regression, quantity: Quantity, drop: float, u: Floats, *, is_equation: bool = True
) -> Restricted:
    """Describe a fit that holds a quantity at a value, or at the end of an inequality."""
    plane = _tangent(regression, quantity, u if 0 < drop < np.inf else None)
    log_ratio = float(regression.adjustment(plane).log_ratio(drop))
    pinned = orthonormal_rows(plane.rows[: int(is_equation)])
    return Restricted(log_ratio, u, pinned, plane.rows, drop, regression.robust_factor(plane))


def _trial_points(regression: Regression, quantity: Quantity) -> Floats:
    """Return points around the maximum, from which a function's other branches can be reached."""
    fit = regression.fit
    assert quantity.curve is not None
    root = np.hstack([fit.root[:, np.linalg.norm(fit.root, axis=0) < _LONGEST_AXIS], fit.weak])
    axes = np.linalg.qr((quantity.curve.directions @ root).T)[0].T
    # Fixed directions, so that the answer does not change from run to run.
    mixes = np.random.default_rng(0).standard_normal((_N_DIRECTIONS, len(axes)))
    rays = np.vstack([axes, mixes / np.linalg.norm(mixes, axis=1)[:, None] @ axes]) @ root.T
    return fit.interior_point() + np.vstack([rays[:1] * 0, *(radius * rays for radius in _RADII)])


class ProfilePath:
    """The drop of a quantity's profile, each point started from the nearest one found before."""

    def __init__(self, regression: Regression, quantity: Quantity, *, local: bool = False) -> None:
        self.fit, self.quantity, self.local = regression.fit, quantity, local
        self.found: dict[float, Optimum] = {}
        self.trial_points: list[tuple[float, float, Floats]] = []  # Value, drop and u.
        if quantity.centre is not None:
            for u in _trial_points(regression, quantity):
                value, drop = (
                    quantity.value(u),
                    self.fit.optimum.value - regression.likelihood.objective(u),
                )
                if np.isfinite(value + drop) and not self.fit.domain.violations(u).any():
                    self.trial_points.append((value, drop, u))

    def _hints(self, x: float, level: float) -> list[Floats]:
        """Return starts from the nearest supported fits, and then from the nearest of all."""
        floor = self.fit.optimum.value - level
        known = sorted(self.found, key=lambda other: abs(other - x))
        high = [other for other in known if self.found[other].value >= floor][:2]
        hints = [self.found[other].u for other in dict.fromkeys(high[:1] + known[:1])]
        if len(high) == 2 and self.quantity.curve is None:
            # A long step can lose the path of the maxima, unless it is extrapolated.
            near, next_ = (self.found[other].u for other in high)
            ahead = near + (near - next_) * (x - high[0]) / (high[0] - high[1])
            if self.fit.likelihood.objective(ahead) > floor - _NEARLY_SUPPORTED:
                hints.insert(0, ahead)
        return hints

    @cached_property
    def _at_no_effect(self) -> list[Floats]:
        """The best point at which the quantity is 0, if one can be found."""
        try:
            return [self.fit.within(self.quantity.region(0.0)).u]
        except Unconverged:
            return []

    def __call__(self, x: float, level: float = -np.inf) -> float:
        """Return the drop at x. If the search fails, any drop below `level` will do."""
        low, high = self.quantity.bounds
        if not low <= x <= high or self.quantity.misses(x):
            return np.inf
        hints = self._hints(x, level)
        if x and low < 0 < high and self.quantity.level_set and self.fit.weak.size:
            # Under separation, the best fit near no effect can lie on a branch of its own.
            hints += self._at_no_effect
        # A level set can have several branches, so start from the nearest trial point too.
        if self.trial_points:
            hints.append(min(self.trial_points, key=lambda point: abs(point[0] - x))[2])
        try:
            optimum = self.fit.within(
                self.quantity.profile_region(x), hints, local=self.local, acceptable_drop=level
            )
        except Unconverged as error:
            if not self.fit.optimum.value - (optimum := error.optimum).value < level:
                raise
        if np.isfinite(optimum.value) and x not in (low, high):
            self.found[x] = optimum
        return max(self.fit.optimum.value - optimum.value, 0.0)


def _fits_at(regression: Regression, quantity: Quantity, values: Floats) -> tuple[Floats, Floats]:
    """Return the drop and the best point at each of some values of a quantity."""
    fit = regression.fit
    drops = np.where(np.isnan(values), np.nan, np.inf)
    drops[np.isinf(values) & (values == regression.estimate(quantity))] = 0
    inside = np.flatnonzero(
        np.isfinite(values) & (values >= quantity.bounds[0]) & (values <= quantity.bounds[1])
    )
    # Outwards from the maximum, so that each fit starts beside the last.
    inside = inside[np.argsort(np.abs(values[inside] - quantity.value(fit.optimum.u)))]
    points = np.tile(fit.optimum.u, (len(values), 1))
    if quantity.centre is not None:
        path = ProfilePath(regression, quantity)
        for i, x in zip(inside, values[inside].tolist(), strict=True):
            drops[i], points[i] = path(x), path.found.get(x, fit.optimum).u
        return drops, points
    regions = [quantity.region(x) for x in values[inside]]
    # A lone variance is a curve too, but its level sets are planes.
    if any(region.curves or len(region.rows) > 1 for region in regions):
        drops[inside], points[inside] = over_regions(fit, regions, continuous=True)
        return drops, points
    for first in range(0, len(inside), _BATCH):
        batch, planes = inside[first : first + _BATCH], regions[first : first + _BATCH]
        rows, gaps = np.vstack([p.rows for p in planes]), np.hstack([p.values for p in planes])
        each = np.eye(len(batch), dtype=bool)
        drops[batch], points[batch] = on_subspaces(fit, rows, gaps, each, continuous=True)
    return drops, points


def held_fits(
    regression: Regression, paths: Sequence[ProfilePath], values: Floats
) -> list[tuple[float, Floats]]:
    """Return the drop and the best point where each path's quantity has a value.

    Linear quantities are fitted together.
    """
    fit, found, linear = regression.fit, {}, []
    for i, (path, x) in enumerate(zip(paths, values.tolist(), strict=True)):
        if _is_flat_at(path.quantity, x):
            linear.append(i)
        elif np.isfinite(x) and (drop := path(x)) < np.inf:
            found[i] = drop, (path.found.get(x) or fit.within(path.quantity.region(x))).u
    for batch in (linear[first : first + _BATCH] for first in range(0, len(linear), _BATCH)):
        normals, shifted = _equations([paths[i].quantity for i in batch], values[batch])
        each = np.eye(len(batch), dtype=bool)
        drops, points = on_subspaces(fit, normals, shifted, each)
        found.update(zip(batch, zip(drops.tolist(), points, strict=True), strict=True))
    return [found.get(i, (np.inf, fit.optimum.u)) for i in range(len(paths))]


def _is_flat_at(quantity: Quantity, x: float) -> bool:
    return quantity.curve is None and quantity.bounds[0] < x < quantity.bounds[1]


def _equations(quantities: Sequence[Quantity], values: Floats) -> tuple[Floats, Floats]:
    return np.array([q.row for q in quantities]), values - [q.shift for q in quantities]


def z_values(regression: Regression, paths: Sequence[ProfilePath], values: Floats) -> Floats:
    """Return the z against a value of each path's quantity."""
    quantities, z = [path.quantity for path in paths], np.full(len(paths), np.nan)
    linear = np.flatnonzero([*map(_is_flat_at, quantities, values)]).tolist()
    if linear and not regression.is_corrected and (levels := regression.level_profiles()):
        drops, rao = levels.tests(*_equations([quantities[i] for i in linear], values[linear]))
        z[linear] = regression.adjustment().z(drops, 1, rao)
    left = np.flatnonzero(np.isnan(z)).tolist()
    fits = held_fits(regression, [paths[i] for i in left], values[left])
    for i, (drop, u) in zip(left, fits, strict=True):
        z[i] = np.inf
        if drop < np.inf:
            z[i] = regression.z_value(held_at(regression, quantities[i], drop, u), 1)
    return z


def profile_function(regression: Regression, quantity: Quantity) -> Callable[[Floats], Floats]:
    """Return the function from values of a quantity to log ratios."""

    def log_ratios(values: Floats) -> Floats:
        drops, points = _fits_at(regression, quantity, values)
        if not regression.varies_along(quantity.curve):
            return adjustment_of(regression, quantity).log_ratio(drops)
        fits = zip(drops.tolist(), points, strict=True)
        return np.array([held_at(regression, quantity, *one).log_ratio for one in fits])

    return log_ratios


def profile_scores(regression: Regression, quantity: Quantity, values: Floats) -> Floats:
    """Return the calibrated z against each of some values of a quantity."""
    drops, points = _fits_at(regression, quantity, values)
    z = drops.copy()  # A drop of 0, an infinite one and an unknown one are their own scores.
    for i in np.flatnonzero((drops > 0) & (drops < np.inf)):
        z[i] = regression.z_value(held_at(regression, quantity, drops[i], points[i]), 1)
    return z
