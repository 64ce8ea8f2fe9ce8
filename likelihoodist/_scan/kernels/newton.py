"""Newton's method for a block of concave generalised linear models, on the shared kernel.

Each feature has its own step length, and leaves the block once it has converged. Under separation
the maximum is at infinity, and the point at which the gain is negligible stands in for it.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from likelihoodist._likelihoods.families import Family, NegativeBinomial, PowerVariance, RowTerms
from likelihoodist._scan.kernels.batch import Cholesky, Columns, dot, pick, product, total
from likelihoodist._types import Bools, Floats

TOLERANCE = 1e-12  # The gain in log-likelihood at which a feature has converged.
ROUNDING = 1e-14  # The relative error of a log-likelihood, within which a step is no worse.
_MOST_STEPS = 100  # A feature that is unsettled by then is left to `Single`.
# On a tail like -exp(-x), Newton's step is 1, and so gains 1 / e of what the last did. A small
# gain that has shrunk by about that ratio is taken to be on such a tail.
_TAIL_RATIO, _TAIL_SLACK, _TAIL_GAIN = 0.37, 0.08, 1e-3
_BACKTRACK = 0.4  # The most that is kept of a step that failed.


@dataclass(frozen=True)
class GLMBlock:
    """Likelihoods to maximise. `alpha` gives each feature a negative binomial dispersion."""

    family: Family
    y: Floats
    columns: Columns
    aliased: Bools  # Coordinates that stay at 0.
    weights: Floats | None = None
    offset: Floats | None = None
    alpha: Floats | None = None

    @property
    def width(self) -> int:
        """The number of distinct likelihoods."""
        arrays = (self.y, self.aliased, self.weights, self.offset, self.alpha, *self.columns.own)
        return max(array.shape[-1] for array in arrays if array is not None)

    @property
    def kernel(self) -> Family:
        """The family, with each feature's dispersion."""
        if self.alpha is None:
            return self.family
        if not self.alpha.any():
            return PowerVariance(self.family.link, 1)
        # The kernel divides by alpha. This floor gives the Poisson limit to the last digit.
        return NegativeBinomial(self.family.link, np.maximum(self.alpha, 1e-100))

    def take(self, features: Any) -> "GLMBlock":
        """Keep some features."""
        names = ("y", "aliased", "weights", "offset", "alpha")
        arrays = {name: pick(getattr(self, name), features) for name in names}
        return replace(self, columns=self.columns.take(features), **arrays)

    def predictor(self, u: Floats) -> Floats:
        """Return each row's linear predictor."""
        eta = self.columns.predict(u)
        if self.offset is not None:
            eta += self.offset
        return eta

    def terms(self, u: Floats, order: int = 2) -> RowTerms:
        """Return each row's weighted log-likelihood and derivatives."""
        parts = self.kernel.terms(self.y, self.predictor(u), order)
        value, slope, curvature = (product(part, self.weights) for part in parts)
        return value, slope, curvature

    def factor(self, curvature: Floats) -> Cholesky:
        """Factor the information that these row weights give."""
        gram = self.columns.gram(curvature)
        diagonal = np.einsum("jjb->jb", gram)
        top = diagonal.max(axis=0, initial=1e-200)
        diagonal += self.aliased * top
        return Cholesky(gram, 1e-15 * top)  # A smaller pivot is only rounding error.

    def start(self) -> Floats:
        """Return the usual first step of reweighted least squares."""
        family, y = self.kernel, self.y
        if np.isfinite(family.predictor_range).any():  # Only a flat start is sure to be possible.
            mass = np.ones((len(y), 1)) if self.weights is None else self.weights
            mean = np.broadcast_to(total(y, mass) / total(mass), (len(y), self.width))
        elif family.mean_range[1] == 1:
            mean = 0.1 + 0.8 * y  # Here and below, the means are moved off the boundary.
        else:
            # Counts that are mostly 0 say less of their own means than their average does.
            average = total(y) / len(y)
            is_sparse = (average > 0) & (average < 1)
            mean = np.where(is_sparse, 0.9 * average + 0.1 * y, np.where(y > 0, y, 0.3))
        eta = family.link.predictor(mean)
        weights = product(family.fisher(eta), self.weights)
        working = weights * (eta if self.offset is None else eta - self.offset)
        u = self.factor(weights).solve(self.columns.project(working))
        return np.broadcast_to(u, (len(u), self.width))


@dataclass
class Optima:
    """Each feature's maximum. The value is NaN where the search did not settle."""

    u: Floats
    value: Floats
    factor: Cholesky  # Of the observed information.
    alpha: Floats | None = None
    first_alpha: Floats | None = None  # Where the search for a free dispersion began.
    inflation: Any = 1.0  # What a free dispersion multiplies the last coordinate's variance by.

    @classmethod
    def unsettled(cls, size: int, width: int) -> "Optima":
        """Make room for the maxima of some features."""
        nothing = Cholesky.of(np.full((size, size, width), np.nan))
        return cls(np.zeros((size, width)), np.full(width, np.nan), nothing)

    def put(self, places: Any, chosen: Any, u: Floats, value: Floats, factor: Cholesky) -> None:
        """Record the chosen ones among some maxima."""
        self.u[:, places], self.value[places] = u[:, chosen], value[chosen]
        self.factor.lower[..., places] = factor.lower[..., chosen]


def maximise(
    problem: GLMBlock, start: Floats | None = None, tolerance: float = TOLERANCE
) -> Optima:
    """Maximise each likelihood."""
    u = problem.start() if start is None else start
    optima, live = Optima.unsettled(*u.shape), np.arange(u.shape[1])
    optima.alpha = problem.alpha
    step, best, last_gain = np.zeros(u.shape), np.full(len(live), -np.inf), np.zeros(len(live))
    for _ in range(_MOST_STEPS):
        values, slope, curvature = problem.terms(trial := u + step)
        value, factor = total(values), problem.factor(curvature)
        scaled = factor.forward(problem.columns.project(slope))
        gain, newton = dot(scaled, scaled) / 2, factor.backward(scaled)
        better = (value >= best - ROUNDING * (1 + np.abs(value))) & np.isfinite(value + gain)
        if (done := better & (gain < tolerance)).any():
            optima.put(live[done], done, trial + newton, value + gain, factor)
        # Towards infinity each step gains 1 / e of the last, so many can be taken at once.
        diverging = (gain < _TAIL_GAIN) & (np.abs(gain / last_gain - _TAIL_RATIO) < _TAIL_SLACK)
        newton *= np.where(diverging, np.log(gain / tolerance) + 1, 1)
        if better.all():
            u, step, best, last_gain = trial, newton, value, gain
        else:
            # A step from a flat region can be vast, and is cut straight to an ordinary size.
            reach = np.sqrt((dot(u, u) + len(values)) / dot(step, step))
            u = np.where(better, trial, u)
            step = np.where(better, newton, step * np.fmin(reach, _BACKTRACK))
            best, last_gain = np.where(better, value, best), np.where(better, gain, 0)
        going = np.flatnonzero(~done & np.isfinite(best))
        if not len(going):
            break
        if len(going) < len(live):
            problem, u, step = problem.take(going), u[:, going], step[:, going]
            live, best, last_gain = live[going], best[going], last_gain[going]
    return optima
