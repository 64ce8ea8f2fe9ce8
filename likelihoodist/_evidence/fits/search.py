"""The search for the maxima of a likelihood in one region, from given and random starts."""

from collections.abc import Iterable

import numpy as np
from scipy import linalg

from likelihoodist._errors import warn
from likelihoodist._likelihoods.likelihood import Likelihood
from likelihoodist._solvers.newton import Optimum, Unconverged, maximise
from likelihoodist._solvers.quasi_newton import RandomStarts
from likelihoodist._solvers.region import Region
from likelihoodist._types import Floats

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
