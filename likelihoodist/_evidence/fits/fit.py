"""A likelihood at its maximum, and its maxima under constraints, one at a time or by the dozen."""

import functools
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np
from scipy import linalg

from likelihoodist._calls import MaximumMoved
from likelihoodist._errors import FitError, warn
from likelihoodist._likelihoods.likelihood import Likelihood, floored
from likelihoodist._solvers.newton import Optimum, Unconverged, maximise
from likelihoodist._solvers.profile_paths import RUN_OFF, climb, stages
from likelihoodist._solvers.quasi_newton import (
    RandomStarts,
    WhitenedObjective,
    maximise_on_subspaces,
    profile_ends,
)
from likelihoodist._solvers.region import Region
from likelihoodist._solvers.root_finding import bisect
from likelihoodist._types import Bools, Floats

_MOST_ROUNDS = 5  # Of random starts. If the last still finds a new maximum, the user is warned.
SAME_HEIGHT = 1e-6  # Maxima whose log-likelihoods differ by less are equal, to the search.
_ROUGH = 1e-4  # A search stops at this gain if it need only show which maximum it leads to.
_NEW_HEIGHT = 10 * _ROUGH  # So a maximum is new only if its height is this far from the others'.
_ACTIVE = 1e-9  # A constraint this near a point, for their sizes, holds as an equation.
_NEAR_BEST = 1.5  # A start that ends further below the best maximum is not near a higher one.


def highest(optima: Iterable[Optimum]) -> Optimum:
    """Return the first of the highest."""
    return max(optima, key=lambda optimum: optimum.value)


class MultiStart:
    """The maxima `found` so far, and the points at which `failed` searches stopped."""

    def __init__(
        self, likelihood: Likelihood, domain: Region, region: Region, found: Iterable[Optimum] = ()
    ) -> None:
        self.likelihood, self.domain, self.region = likelihood, domain, region
        self.found: list[Optimum] = list(found)
        self.failed: list[Optimum] = []
        self._allowed = region & domain

    @property
    def height(self) -> float:
        """The highest value found."""
        return max((optimum.value for optimum in self.found), default=-np.inf)

    def maximise_from(self, start: Floats, *, rough: bool = False) -> Optimum:
        """Return where a search ends. A `rough` one is finished only if it is the highest yet."""
        if not np.isfinite(self.likelihood.objective(start)):
            return Optimum(start, -np.inf)
        rough = rough and self.height > -np.inf
        try:
            optimum = maximise(self.likelihood, start, self._allowed, _ROUGH * rough)
            if rough and optimum.value > self.height:
                optimum = maximise(self.likelihood, optimum.u, self._allowed)
        except Unconverged as error:
            self.failed.append(error.optimum)
            return error.optimum
        self.found.append(optimum)
        return optimum

    def try_random_starts(self, depth: float = _NEAR_BEST) -> None:
        """Look for maxima within `depth` of the best, on the face of the region that holds it.

        Rounds of starts are drawn until one finds nothing new near the best.
        """
        likelihood, region = self.likelihood, self.region
        if not likelihood.search.n_random_starts or self.height == -np.inf:
            return
        for seed in range(_MOST_ROUNDS):
            best, seen = highest(self.found), np.array([optimum.value for optimum in self.found])
            normals = region.normals(best.u)
            slack = _ACTIVE * np.linalg.norm(normals, axis=1) * (1 + np.linalg.norm(best.u))
            free = linalg.null_space(normals[region.equal | (region.gaps(best.u) < slack)])
            if not free.size:
                return
            # Fixed seeds, so that the answer does not change from run to run.
            starts = likelihood.draw_starts(best.u, free, np.random.default_rng(seed))
            RandomStarts(likelihood, self.domain, best, free).explore(
                starts, depth, self.maximise_from
            )
            near_best = (
                optimum.value for optimum in self.found if optimum.value > self.height - _NEAR_BEST
            )
            if all(np.abs(value - seen).min() < _NEW_HEIGHT for value in near_best):
                return
        warn(
            "The likelihood has so many maxima that the search was still finding new ones when it "
            "stopped, and a higher one may have been missed. Simplify the model."
        )

    def best(self) -> Optimum:
        """Return the highest maximum, unless a search that did not converge got above it."""
        end = highest(self.found + self.failed)
        slack = SAME_HEIGHT + self.likelihood.rounding(end.u)
        if not self.found or end.value > self.height + slack:
            raise Unconverged(end)
        return highest(self.found)


R = TypeVar("R")
# A scale does not move the maximum, so it settles at once, but for the rounding in its own search.
_MOST_RESCALINGS = 4
# These are differences in log-likelihood.
RELEVANT_DROP = 20  # A maximum further below the highest is beyond any support set in use.
_NEAR_TIE = 3  # Maxima this close in height suggest that there are more.
_NO_DROP = 1e-7  # The solvers' values are good to this.
_MIRROR_IMAGE = 1e-9  # Maxima that are equal by symmetry differ by less.
_WELL_SUPPORTED = 0.2  # A point within this drop is inside any support set in use.
_FAR_OUT = 10.0  # Random starts have been seen to miss maxima only beyond this drop.
# These are in the coordinates u, where a unit is about one standard error.
_NEAR_BOUNDARY = 1e-4  # Newton's method stops this short of a boundary where the slope is zero.
_ON_BOUNDARY = 1e-10  # A smaller gap, for the size of the point, is rounding error.
_WEAK, _WEAK_SHARE = 1e-6, 1e-12  # A curvature below this, or this share of the largest, is none.
_ALONG_WEAK = 1e-8  # A curve with a smaller share along such directions does not depend on them.


def per_optimum(method: Callable[[Any], R]) -> Callable[[Any], R]:
    """Cache a method of an object with a `fit`, until the maximum moves."""

    @functools.wraps(method)
    def cached(self: Any) -> R:
        cache = vars(self).setdefault("_per_optimum", {})
        moves, value = cache.get(method.__name__, (None, None))
        if moves != self.fit.moves:
            moves, value = cache[method.__name__] = self.fit.moves, method(self)
        return value

    return cached


class Fit:
    """The maximum of a likelihood.

    Attributes
    ----------
    optimum : Optimum
        The highest maximum known. Under separation it stands in for a point at infinity.
    modes : list of Optimum
        All the local maxima known, the highest first.
    root : ndarray
        A root of the inverse information in u, along the face of the domain that the optimum is on.
    weak : ndarray
        Orthonormal columns along which the likelihood has almost no curvature.
    stationary : WhitenedObjective or None
        For the batched solvers, if the maximum is inside the domain and curved in all directions.
    whitened : WhitenedObjective or None
        The same, if the maximum is also ordinary, so that what they find is sure to be a maximum.
    """

    def __init__(self, likelihood: Likelihood) -> None:
        self.likelihood, self.domain = likelihood, likelihood.domain()
        self.moves = 0
        self.modes: list[Optimum] = []
        try:
            self._search(likelihood.start)
        except Unconverged as error:
            likelihood.refuse_degenerate(error.optimum.u)  # Which may know the cause.
            raise
        if likelihood.search.unreliable == "near ties" and self.other_maxima(_NEAR_TIE):
            warn(
                "The likelihood has several maxima of nearly equal height. In a model of this kind "
                "there can then be many more, and a higher one may have been missed. Lower an ARMA "
                "model's orders, or replace an inverse link by a log link."
            )

    def _maximise(self, start: Floats) -> Optimum:
        """Find a maximum, and estimate any scale there."""
        likelihood = self.likelihood
        if likelihood.search.follows_profile:
            optimum, converged = climb(likelihood, start, self.domain)
            if not converged:
                raise Unconverged(optimum)
            return optimum
        optimum = maximise(likelihood, start, self.domain)
        for _ in range(_MOST_RESCALINGS):
            if not likelihood.rescale(optimum.u):
                break
            optimum = maximise(likelihood, optimum.u, self.domain)
            self.modes = [Optimum(mode.u, likelihood.objective(mode.u)) for mode in self.modes]
        return optimum

    def _search(self, start: Floats) -> None:
        likelihood, optimum = self.likelihood, self._maximise(start)
        if not np.isfinite(optimum.value):
            raise FitError("The likelihood is zero at the starting values, so it cannot be fitted.")
        search = MultiStart(likelihood, self.domain, Region.whole(len(start)), [optimum])
        for other in likelihood.other_starts(optimum.u):
            search.maximise_from(other)
        search.try_random_starts(RELEVANT_DROP)
        best = search.best()
        if best.value > optimum.value + SAME_HEIGHT and likelihood.rescale(best.u):
            self._search(best.u)  # The scale was that of a lower maximum.
        else:
            self._settle([self._onto_boundary(likelihood, found) for found in search.found])

    def _onto_boundary(self, likelihood: Likelihood, optimum: Optimum) -> Optimum:
        """Close the last gap to a boundary on which the slope is zero, as symmetry can make it."""
        rows = self.domain.rows
        values, lengths = self.domain.values[: len(rows)], np.linalg.norm(rows, axis=1)
        gaps = values - rows @ optimum.u
        if (
            likelihood.search.unimodal
            or not (near := (gaps > 0) & (gaps < _NEAR_BOUNDARY * lengths)).any()
        ):
            return optimum
        with suppress(FitError):
            held = maximise(
                likelihood, optimum.u, Region.subspace(rows[near], values[near]) & self.domain
            )
            return held if held.value >= optimum.value - 1e-10 - likelihood.noise else optimum
        return optimum

    def _is_nearly_quadratic_to(self, drop: float) -> bool:
        """Tell whether a fit that falls this little needs no random starts.

        In simulations, other maxima were higher only where some parameter's profile strayed from
        the quadratic model's by twice as much as is allowed here.
        """
        if drop < _NO_DROP or not self.likelihood.search.n_random_starts:
            return True
        if self.whitened is None or self.other_maxima(RELEVANT_DROP) or not drop < 5:
            return False
        depth = 2.5 if drop < 2.5 else 5.0
        if depth not in self._is_plain:
            rows = self.likelihood.matrix[~self.likelihood.aliased] @ self.root
            axes = np.vstack([rows, -rows]) / np.tile(np.linalg.norm(rows, axis=1), 2)[:, None]
            ends = profile_ends(self.whitened, axes, np.full(len(axes), depth)) / np.sqrt(2 * depth)
            self._is_plain[depth] = bool((np.linalg.norm(ends - axes, axis=1) < 0.5).all())
        return self._is_plain[depth]

    def _supremum(self, search: MultiStart, *, widely: bool = True) -> Optimum:
        if widely and not self._is_nearly_quadratic_to(self.optimum.value - search.height):
            search.try_random_starts()
            is_far = _FAR_OUT < self.optimum.value - search.height < np.inf
            if is_far and self.likelihood.search.unreliable == "far out":
                warn(
                    "So far from its estimates this likelihood has many maxima, and the highest "
                    "may have been missed, which would overstate the evidence. Try a log link."
                )
        self.check(best := search.best())
        return best

    def best_of_all_starts(self, best: Optimum, region: Region) -> Optimum:
        """Return the supremum over a region, given a point that the batched solvers found in it."""
        if self.likelihood.search.follows_profile:
            return self._followed(region, ())
        search = MultiStart(self.likelihood, self.domain, region, [best])
        # The point may be a saddle, as where a variance stays at 0.
        if self.whitened is None and not self.likelihood.is_concave_for(region):
            search.maximise_from(best.u)
            if self.likelihood.other_starts(self.optimum.u):  # It suspects other maxima.
                for start in self.likelihood.fresh_starts():
                    search.maximise_from(start, rough=True)
        for mode in self.other_maxima(self.optimum.value - best.value):
            search.maximise_from(mode.u)
        return self._supremum(search)

    def _settle(self, found: list[Optimum]) -> None:
        # The first of equal maxima stays, so that rounding does not choose between mirror images.
        self.likelihood.refuse_degenerate(highest(self.modes + found).u)
        known, self.modes = self.modes + found, []
        best = max(optimum.value for optimum in known)
        known.sort(key=lambda one: 0.0 if one.value > best - _MIRROR_IMAGE else best - one.value)
        for optimum in known:
            if np.isfinite(optimum.value) and not any(self._same(optimum, m) for m in self.modes):
                self.modes.append(optimum)
        self.optimum = self.modes[0]
        self._measure_curvature()

    def _measure_curvature(self) -> None:
        u, likelihood = self.optimum.u, self.likelihood
        information = likelihood.derivatives(u)[2]
        normals = self.domain.normals(u)
        slack = _ON_BOUNDARY * np.linalg.norm(normals, axis=1) * (1 + np.linalg.norm(u))
        self.inequalities = normals[self.domain.gaps(u) <= slack]
        face = np.eye(len(u))
        if len(self.inequalities):
            face = linalg.null_space(self.inequalities.T @ self.inequalities, rcond=1e-14)
        values, vectors = np.linalg.eigh(face.T @ np.nan_to_num(information) @ face)
        vectors, largest = face @ vectors, values.max(initial=1e-200)
        self.weak = vectors[:, values < max(_WEAK, _WEAK_SHARE * largest)]
        self.root = root = vectors / np.sqrt(floored(values))
        self.stationary: WhitenedObjective | None = None
        self._is_plain: dict[float, bool] = {}
        if not len(self.inequalities) and not self.weak.size:
            self.stationary = WhitenedObjective(
                likelihood, u, self.optimum.value, root, self.domain
            )
        self.whitened = self.stationary if likelihood.is_ordinary(u) else None

    def interior_point(self) -> Floats:
        """Return a well supported point with ordinary values, which an extreme optimum lacks."""
        u = self.optimum.u
        if not self.weak.size and not len(self.inequalities):
            return u
        # Leave along the diverging directions first, since any other way the likelihood falls.
        start = self.likelihood.start
        goal = start if len(self.inequalities) else u - self.weak @ (self.weak.T @ (u - start))

        def is_supported(share: float) -> bool:
            return (
                self.optimum.value - self.likelihood.objective(u + share * (goal - u))
                < _WELL_SUPPORTED
            )

        return u + bisect(is_supported, 0.0, 1.0, halvings=50) * (goal - u)

    @property
    def needs_one_start(self) -> bool:
        """Whether the first maximum on a subspace will do. A boundary can stop a search short."""
        return self.likelihood.search.follows_profile or (
            self.likelihood.search.unimodal and len(self.modes) == 1 and not len(self.inequalities)
        )

    def other_maxima(self, drop: float) -> list[Optimum]:
        """Return the other local maxima that are within a drop of the highest."""
        return [mode for mode in self.modes[1:] if self.optimum.value - mode.value <= drop]

    def _same(self, one: Optimum, other: Optimum) -> bool:
        """Tell whether two maxima are equally high, and joined or with equal parameters."""
        likelihood = self.likelihood
        slack = SAME_HEIGHT + likelihood.rounding(one.u)
        if abs(one.value - other.value) > slack:
            return False
        if likelihood.objective((one.u + other.u) / 2) > one.value - slack:
            return True
        first, second = likelihood.parameters(one.u), likelihood.parameters(other.u)
        return bool(np.allclose(first, second, rtol=1e-3, atol=1e-8 * np.abs(first).max()))

    def check(self, optimum: Optimum) -> None:
        """Move to a point that beats the maximum, since no relative likelihood may exceed 1."""
        slack = _NO_DROP + 100 * self.likelihood.noise + self.likelihood.rounding(optimum.u)
        if optimum.value > self.optimum.value + slack:
            likelihood, old = self.likelihood, self.optimum.u
            self._settle([self._maximise(optimum.u)])
            self.moves += 1
            now, before = self.optimum.value, likelihood.objective(old)
            gain = now - before
            if likelihood.scale is not None:
                gain = likelihood.loglike(now) - likelihood.loglike(before)
            warn(
                f"Profiling found a higher maximum, by {gain:.3g} in log-likelihood. The fit has "
                "moved there and started again; estimates read before this are out of date."
            )
            raise MaximumMoved

    def _followed(self, region: Region, hints: Iterable[Floats]) -> Optimum:
        """Follow the profile into a region, from the last of the hints that lie on the way.

        The value is the lowest on the way. A profile that rises again is heading for a mirror
        image, which a support interval leaves out, and so a weight must too.
        """
        likelihood, top = self.likelihood, self.optimum
        edges = Region(region.rows, region.values, region.violations(top.u) != 0, region.curves)
        if likelihood.is_undefined_on(edges):
            return Optimum(top.u, -np.inf)
        here, whole, left = top, region.gaps(top.u), 1.0
        for u in (u for u in hints if np.abs(u).max() < RUN_OFF):
            if _ON_BOUNDARY < (share := region.gaps(u) @ whole / (whole @ whole)) < left:
                here, left = Optimum(u, likelihood.objective(u)), share
        path = list(stages(likelihood, top, here, region & self.domain))
        self.check(highest(path))
        return Optimum(path[-1].u, min(stage.value for stage in path))

    def within(
        self,
        region: Region,
        hints: Iterable[Floats] = (),
        *,
        local: bool = False,
        acceptable_drop: float = -np.inf,
    ) -> Optimum:
        """Return the supremum over a region.

        `hints` are good places to start from. With `local`, the first maximum found will do.
        A search that fails within `acceptable_drop` of the maximum is not tried again.
        """
        likelihood = self.likelihood
        if not region.curves and not region.violations(self.optimum.u).any():
            return self.optimum
        if likelihood.search.follows_profile:
            return self._followed(region, hints if local else ())
        enough = local or (self.needs_one_start and not region.curves)
        if likelihood.is_concave_for(region):  # The rest then stays at the highest maximum.
            hints, enough = (), True
        # Under separation a curve is flat where the estimates diverge, so a search that starts out
        # there stays there, even if the constraint is best met by finite values.
        can_stall = any(
            np.linalg.norm(curve.directions @ self.weak) > _ALONG_WEAK for curve in region.curves
        )
        if can_stall:
            hints, enough = (*hints, self.interior_point()), False
        # Every level set of a curve comes as near as one likes to where it is singular.
        limits = [
            self.within(region.without_curve(i) & singular)
            for i, curve in enumerate(region.curves)
            for singular in curve.singular
        ]
        search = MultiStart(likelihood, self.domain, region)
        for start in [*hints, *(mode.u for mode in self.modes), *likelihood.fresh_starts()]:
            search.maximise_from(start, rough=True)  # Most starts lead to the same place.
            if enough and search.height > -np.inf:
                break
            if any(self.optimum.value - stop.value < acceptable_drop for stop in search.failed):
                break
        if can_stall and search.height > -np.inf:  # So the best is tried with those brought back.
            u = highest(search.found).u
            search.maximise_from(u - self.weak @ (self.weak.T @ (u - likelihood.start)))
        search.found += limits
        return self._supremum(search, widely=not enough)


def on_subspaces(
    fit: Fit, rows: Floats, values: Floats, chosen: Bools, *, continuous: bool = False
) -> tuple[Floats, Floats]:
    """Maximise on subspaces: each row of `chosen` picks equations of ``rows @ u == values``.

    Returns each fall from the maximum, and each point. `continuous` is as in `over_regions`.
    """
    drops, points = np.full(len(chosen), np.nan), np.tile(fit.optimum.u, (len(chosen), 1))
    sizes = chosen.sum(axis=1)
    drops[sizes == 0] = 0
    # The batched solver jumps straight to each subspace, and so could land on another branch.
    has_branches = fit.likelihood.search.follows_profile or fit.other_maxima(RELEVANT_DROP)
    whitened = None if has_branches else fit.whitened
    if whitened is not None and (fit.likelihood.search.unimodal or continuous):
        normals, gaps = rows @ whitened.root, values - rows @ whitened.centre
        lengths = np.linalg.norm(normals, axis=1)
        normals, gaps = normals / lengths[:, None], gaps / lengths
        for size in np.unique(sizes[sizes > 0]):
            batch = np.flatnonzero(sizes == size)
            picks = np.nonzero(chosen[batch])[1].reshape(-1, size)
            axes, triangles = np.linalg.qr(normals[picks].mT)
            starts = (axes @ np.linalg.solve(triangles.mT, gaps[picks][:, :, None]))[:, :, 0]
            if fit.likelihood.quadratic:
                drops[batch], found = (starts**2).sum(axis=1) / 2, starts
            else:
                drops[batch], found = maximise_on_subspaces(whitened, starts, axes.mT)
            points[batch] = whitened.points(found)
    if np.isnan(drops).any() or not fit.likelihood.search.unimodal:
        regions = [Region.subspace(rows[is_held], values[is_held]) for is_held in chosen]
        return over_regions(fit, regions, (drops, points), continuous=continuous)
    return _checked(fit, drops, points)


def over_regions(
    fit: Fit,
    regions: Sequence[Region],
    known: tuple[Floats, Floats] | None = None,
    *,
    continuous: bool = False,
) -> tuple[Floats, Floats]:
    """Return the fall and the best point for each region, where `known` has NaN.

    The regions of a curve or a surface are `continuous`. Each fit then follows on from its
    neighbour's, and only a few, the outermost among them, are tried from every start to check that.
    """
    drops, points = known or (
        np.full(len(regions), np.nan),
        np.tile(fit.optimum.u, (len(regions), 1)),
    )
    continuous &= not fit.likelihood.search.follows_profile  # Each is followed from the maximum.
    follow = continuous and not fit.other_maxima(RELEVANT_DROP)
    for i in np.flatnonzero(np.isnan(drops)).tolist():
        solved = points[np.isfinite(drops)][-50:] if continuous else points[:0]
        nearest = np.argsort([np.abs(regions[i].gaps(u)).sum() for u in solved])[:1]
        optimum = fit.within(regions[i], solved[nearest], local=follow)
        drops[i], points[i] = fit.optimum.value - optimum.value, optimum.u
    if follow and len(drops) and not fit.likelihood.search.unimodal:
        widest = points[:, np.argsort(points.std(axis=0))[-2:]]
        shares = np.linspace(0, 1, 7 if fit.likelihood.search.n_random_starts else 2)
        ranks = (shares * (len(drops) - 1)).round().astype(int)
        tried = set(widest.argsort(axis=0)[ranks].ravel().tolist())
        heights = fit.optimum.value - drops
        if any(fit.within(regions[i]).value > heights[i] + SAME_HEIGHT for i in tried):
            for i, region in enumerate(regions):
                optimum = fit.within(region, [points[i]])
                drops[i], points[i] = fit.optimum.value - optimum.value, optimum.u
    return _checked(fit, drops, points)


def _checked(fit: Fit, drops: Floats, points: Floats) -> tuple[Floats, Floats]:
    if len(drops):
        fit.check(Optimum(points[drops.argmin()], fit.optimum.value - drops.min()))
    return np.maximum(drops, 0), points
