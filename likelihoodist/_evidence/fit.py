"""A likelihood at its maximum, and its maxima under constraints."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np
from scipy import linalg

from likelihoodist._calls import MaximumMoved
from likelihoodist._errors import FitError, warn
from likelihoodist._likelihoods.base import Likelihood
from likelihoodist._solvers.batch import Summit, climb_flats
from likelihoodist._solvers.newton import Peak, maximise
from likelihoodist._solvers.region import Region
from likelihoodist._types import Bools, Floats

R = TypeVar("R")


def per_peak(method: Callable[[Any], R]) -> Callable[[Any], R]:
    """Cache a method of an object with a `fit`, until the maximum moves."""

    @functools.wraps(method)
    def cached(self: Any) -> R:
        cache = vars(self).setdefault("_per_peak", {})
        moves, value = cache.get(method.__name__, (None, None))
        if moves != self.fit.moves:
            moves, value = cache[method.__name__] = self.fit.moves, method(self)
        return value

    return cached


class Fit:
    """The maximum of a likelihood.

    Attributes
    ----------
    peak : Peak
        The highest maximum known. Under separation it stands in for a point at infinity.
    modes : list of Peak
        All the local maxima known, the highest first.
    covariance : ndarray
        The inverse information in u, along the face of the domain on which the peak lies.
    weak : ndarray
        Orthonormal columns along which the likelihood has almost no curvature.
    summit : Summit or None
        For the batched solvers, if the maximum is an ordinary one.
    """

    def __init__(self, likelihood: Likelihood) -> None:
        self.domain = likelihood.domain()
        self.moves = 0
        peak = maximise(likelihood, likelihood.start, self.domain)
        while (better := likelihood.standardised(peak.u)) is not likelihood:
            likelihood, peak = better, maximise(better, peak.u, self.domain)
        if not np.isfinite(peak.value):
            raise FitError("The likelihood is zero at the starting values, so it cannot be fitted.")
        self.likelihood = likelihood
        self.modes: list[Peak] = []
        self._settle([peak, *self._climbs(likelihood.other_starts(peak.u), self.domain)])

    def _climbs(self, starts: Iterable[Floats], region: Region) -> Iterable[Peak]:
        for start in starts:
            if np.isfinite(self.likelihood.value(start)):
                try:
                    yield maximise(self.likelihood, start, region)
                except FitError:
                    continue

    def _settle(self, found: list[Peak]) -> None:
        # The first of equal maxima stays, so that rounding does not choose between mirror images.
        known, self.modes = self.modes + found, []
        best = max(peak.value for peak in known)
        known.sort(key=lambda peak: 0.0 if peak.value > best - 1e-9 else best - peak.value)
        for peak in known:
            if np.isfinite(peak.value) and not any(self._same(peak, m) for m in self.modes):
                self.modes.append(peak)
        self.peak = self.modes[0]
        u, likelihood = self.peak.u, self.likelihood
        information = likelihood.derivatives(u)[2]
        normals = self.domain.normals(u)
        slack = 1e-10 * np.linalg.norm(normals, axis=1) * (1 + np.linalg.norm(u))
        self.walls = normals[self.domain.gaps(u) <= slack]
        face = np.eye(len(u))
        if len(self.walls):
            face = linalg.null_space(self.walls.T @ self.walls, rcond=1e-14)
        values, vectors = np.linalg.eigh(face.T @ np.nan_to_num(information) @ face)
        vectors, top = face @ vectors, values.max(initial=1e-200)
        self.weak = vectors[:, values < max(1e-6, 1e-12 * top)]
        root = vectors / np.sqrt(np.maximum(values, 1e-15 * top))
        self.root, self.covariance = root, root @ root.T
        self.summit: Summit | None = None
        if (
            not len(self.walls)
            and not self.weak.size
            and not self.rivals(20)
            and likelihood.is_ordinary(u)
        ):
            self.summit = Summit(likelihood, u, self.peak.value, root, self.domain)

    def rivals(self, drop: float) -> list[Peak]:
        """Return the other local maxima that are within a drop of the highest."""
        return [mode for mode in self.modes[1:] if self.peak.value - mode.value <= drop]

    def _same(self, one: Peak, other: Peak) -> bool:
        """Tell whether two maxima are equally high, and joined or with equal parameters."""
        likelihood = self.likelihood
        if abs(one.value - other.value) > 1e-6 + likelihood.noise:
            return False
        if likelihood.value((one.u + other.u) / 2) > one.value - 1e-6:
            return True
        first, second = likelihood.parameters(one.u), likelihood.parameters(other.u)
        return bool(np.allclose(first, second, rtol=1e-4, atol=1e-8 * np.abs(first).max()))

    def _check(self, peak: Peak) -> None:
        """Move to a point that beats the maximum, since no relative likelihood may exceed 1."""
        if peak.value > self.peak.value + 1e-7 + 100 * self.likelihood.noise:
            before = self.peak.value
            self._settle([maximise(self.likelihood, peak.u, self.domain)])
            self.moves += 1
            gain = self.likelihood.loglike(self.peak.value) - self.likelihood.loglike(before)
            warn(
                f"Profiling found a higher maximum, by {gain:.3g} in log-likelihood. The fit has "
                "moved there and started again; estimates read before this are out of date."
            )
            raise MaximumMoved

    def within(self, region: Region, hints: Iterable[Floats] = (), *, nearby: bool = False) -> Peak:
        """Return the supremum over a region.

        `hints` are good places to start from. With `nearby`, the first maximum found will do.
        """
        likelihood = self.likelihood
        if not region.curves and not region.violations(self.peak.u).any():
            return self.peak
        enough = nearby or (likelihood.unimodal and not region.curves and len(self.modes) == 1)
        region = region & self.domain
        starts = [*hints, *(mode.u for mode in self.modes), likelihood.start]
        best = None
        for peak in self._climbs(starts, region):
            if best is None or peak.value > best.value:
                best = peak
            if enough and np.isfinite(peak.value):
                break
        if best is None:
            raise FitError(
                "The fit under a hypothesis did not converge, so its likelihood is not known. "
                "Try a hypothesis nearer the estimates, or a simpler model."
            )
        self._check(best)
        return best

    def on_flats(self, rows: Floats, values: Floats, chosen: Bools) -> tuple[Floats, Floats]:
        """Maximise on many flats: each row of `chosen` picks equations of ``rows @ u == values``.

        Returns each fall from the maximum, and each point.
        """
        drops, points = np.full(len(chosen), np.nan), np.tile(self.peak.u, (len(chosen), 1))
        sizes = chosen.sum(axis=1)
        drops[sizes == 0] = 0
        if (summit := self.summit) is not None and self.likelihood.unimodal:
            normals, gaps = rows @ summit.root, values - rows @ summit.centre
            lengths = np.linalg.norm(normals, axis=1)
            normals, gaps = normals / lengths[:, None], gaps / lengths
            for size in np.unique(sizes[sizes > 0]):
                batch = np.flatnonzero(sizes == size)
                picks = np.nonzero(chosen[batch])[1].reshape(-1, size)
                axes, triangles = np.linalg.qr(normals[picks].mT)
                starts = (axes @ np.linalg.solve(triangles.mT, gaps[picks][:, :, None]))[:, :, 0]
                if self.likelihood.quadratic:
                    drops[batch], found = (starts**2).sum(axis=1) / 2, starts
                else:
                    drops[batch], found = climb_flats(summit, starts, axes.mT)
                points[batch] = summit.points(found)
        for i in np.flatnonzero(np.isnan(drops)):
            peak = self.within(Region.flat(rows[chosen[i]], values[chosen[i]]))
            drops[i], points[i] = self.peak.value - peak.value, peak.u
        if len(drops):
            self._check(Peak(points[drops.argmin()], self.peak.value - drops.min()))
        return np.maximum(drops, 0), points
