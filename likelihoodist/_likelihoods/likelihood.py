"""What every likelihood offers, and what is known of it besides its objective.

A likelihood is a function of internal coordinates `u`, which it chooses so that the information
is roughly the identity matrix: one unit is about one standard error, whatever the units of the
data. The parameters that users see are ``origin + matrix @ u``, except for `curved` ones.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Final, Literal, NamedTuple

import numpy as np

from likelihoodist._errors import InputError
from likelihoodist._likelihoods.adjustment import Adjustment
from likelihoodist._likelihoods.basis import Basis
from likelihoodist._likelihoods.free_scales import Scale
from likelihoodist._likelihoods.special_functions import ROUNDING
from likelihoodist._solvers.region import NonlinearFunction, Region
from likelihoodist._types import Bools, Floats, Ints

_CURVE_UNIT = 1e-2  # An ordinary standard error for one of the `limits`.
_SCORE_STEP = 1e-2  # Scores may be differences themselves, so a smaller step would be noisy.
_NEGATIVE_CURVATURE = 1e-8  # A smaller share of the largest eigenvalue may be rounding error.
CACHE_SIZE = 16_000  # Arrays with this many elements stay in the cache, with their temporaries.
CANCELLED = 1e-7  # A sum that is a smaller share of its terms is zero, but for rounding.


@dataclass(frozen=True)
class SearchPolicy:
    """How widely the search for a maximum must look."""

    unimodal: bool = False  # If true, a local maximum over a convex set is the only one.
    n_random_starts: int = 0
    # Where random starts are known to miss maxima, so that the user is warned: once several are
    # about as high, or in constrained fits far from the estimates.
    unreliable: Literal["never", "near ties", "far out"] = "never"
    # If true, every constrained maximum is found by following the profile from the fit, since
    # other maxima may be mirror images in which the parameters have swapped their meanings.
    follows_profile: bool = False


UNIMODAL = SearchPolicy(unimodal=True)


def count_random_starts(nobs: float, most: int) -> int:
    """Return `most` for up to 30 rows. More rows cost more, and leave fewer rival maxima."""
    return int(np.clip(most * np.sqrt(30 / nobs), 4, most))


@dataclass(frozen=True)
class DegreesOfFreedom:
    """The counts that results report, as statsmodels makes them for the class."""

    model: float
    resid: float
    n_penalised: int  # The parameters that count in AIC and BIC.
    bic_nobs: float

    @classmethod
    def of(cls, nobs: float, dimension: int, n_constants: int = 0) -> "DegreesOfFreedom":
        """Count the usual way. `n_constants` are intercepts and the like, which `model` omits."""
        return cls(float(dimension - n_constants), nobs - dimension, dimension, nobs)


class RowInformation(NamedTuple):
    """Row i has the information ``roots[i].T @ roots[i]``, and the score ``scores[i]``.

    The last axis runs over u, and then over any parameters that the likelihood has eliminated.
    """

    roots: Floats
    scores: Floats


def matrix_roots(curvatures: Floats) -> Floats:
    """Factor symmetric matrices. One row's likelihood need not be concave, so signs are dropped."""
    values, vectors = np.linalg.eigh(np.nan_to_num(curvatures, posinf=0, neginf=0))
    return np.sqrt(np.abs(values))[:, :, None] * vectors.mT


def floored(eigenvalues: Floats) -> Floats:
    """Raise eigenvalues to the rounding error of the largest, so that they can be inverted."""
    return np.maximum(eigenvalues, ROUNDING * eigenvalues.max(initial=1e-200))


def inverse_root(information: Floats) -> Floats:
    """Return R for which R R' inverts an information matrix, even if separation made it singular.

    The inverse itself would then be so large that the other directions would lose their digits.
    """
    values, vectors = np.linalg.eigh(information)
    return vectors / np.sqrt(floored(values))


_ONE_START = SearchPolicy()


def random_rays(rng: np.random.Generator, shape: tuple[int, int]) -> Floats:
    """Return directions in rows, some of which lean on few axes."""
    return rng.standard_normal(shape) * np.exp(rng.standard_normal(shape))


def few_at_a_time(
    slopes: Callable[[Floats], tuple[Floats, Floats]], points: Floats, most: float
) -> tuple[Floats, Floats]:
    """Take slopes at so few points at once that the arrays stay in the cache."""
    size = max(1, int(most))
    found = (slopes(points[i : i + size]) for i in range(0, len(points), size))
    values, gradients = zip(*found, strict=True)
    return np.concatenate(values), np.concatenate(gradients)


class Likelihood(ABC):
    """A log-likelihood with its parameters, their bounds, and its derivatives."""

    quadratic = False  # If true, the objective is exactly -|u|**2 / 2.
    has_linear_mean = False  # If true, the response is normal, around its linear predictor.
    tolerance = 1e-11  # The gain in log-likelihood at which Newton's method stops.
    noise = 0.0  # Rounding error in the objective, beyond that of a number of its size.
    constant = 0.0  # These three relate the objective to the log-likelihood: see `objective`.
    scale: Scale | None = None
    unit = 1.0
    n_absorbed = 0  # Coefficients that were eliminated, and still use up degrees of freedom.

    def __init__(
        self,
        names: Sequence[str],
        matrix: Floats,
        nobs: float,
        *,
        search: SearchPolicy = _ONE_START,
        df: DegreesOfFreedom | None = None,
        adjustment: Adjustment | None = None,
    ) -> None:
        self.names = list(names)
        self.matrix = matrix
        self.nobs = nobs
        size, dimension = matrix.shape
        self.start: Floats = np.zeros(dimension)
        self.origin: Floats = np.zeros(size)
        self.curved = np.zeros(size, dtype=bool)  # Parameters that are not linear in u.
        self.lower, self.upper = np.full(size, -np.inf), np.full(size, np.inf)
        self.aliased = np.zeros(size, dtype=bool)
        self.aliases: Floats = np.zeros((size, 0))
        # Further limits on u, as ``rows @ u <= values``. Bounds on linear parameters are implied.
        self.inequalities: tuple[Floats, Floats] = (np.zeros((0, dimension)), np.zeros(0))
        self.limits: list[Callable[[Floats], float]] = []  # And functions that are at most 0.
        # Quantities that can be profiled although they are not in `params`.
        self.extras: dict[str, Callable[[Floats], float]] = {}
        # A coordinate of random terms' covariances is worth so much in the units of the data.
        self.random_units: Floats = np.ones(dimension)
        self.search: Final = search
        self.df: Final = df or DegreesOfFreedom.of(nobs, dimension)
        self.adjustment: Final = adjustment or Adjustment(nobs, dimension)

    def note_aliases(self, basis: Basis, first: int = 0) -> None:
        """Record the aliased columns of a design whose coefficients start at `first`."""
        span = slice(first, first + len(basis.aliased))
        self.aliased[span] = basis.aliased
        aliases = np.zeros((len(self.names), basis.aliases.shape[1]))
        aliases[span] = basis.aliases
        self.aliases = np.hstack([self.aliases, aliases])

    @abstractmethod
    def objective(self, u: Floats) -> float:
        """Return what the solvers maximise; minus infinity or NaN outside its domain.

        With `constant` added it is the log-likelihood. With a free `scale` that sum is instead
        minus half the deviance over `unit`, and `loglike` maximises the scale out.
        """

    @abstractmethod
    def derivatives(self, u: Floats) -> tuple[float, Floats, Floats]:
        """Return the value, the gradient, and the observed information."""

    def slope(self, u: Floats) -> tuple[float, Floats]:
        """Return the value and the gradient. Override this, or `slopes`, for speed."""
        return self.derivatives(u)[:2]

    def slopes(self, points: Floats) -> tuple[Floats, Floats]:
        """Return the value and the gradient at each row of `points`."""
        values, gradients = zip(*map(self.slope, points), strict=True)
        return np.array(values), np.array(gradients)

    def many_derivatives(self, points: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the `derivatives` at each row of `points`."""
        values, gradients, informations = zip(*map(self.derivatives, points), strict=True)
        return np.array(values), np.array(gradients), np.array(informations)

    def domain(self) -> Region:
        """Return the parameter space, in u."""
        rows, values = [self.inequalities[0]], [self.inequalities[1]]
        for sign, bounds in ((-1, self.lower), (1, self.upper)):
            bounded = np.isfinite(bounds) & ~self.curved & ~self.aliased
            rows.append(sign * self.matrix[bounded])
            values.append(sign * (bounds - self.origin)[bounded])
        curves = tuple(
            NonlinearFunction(limit, np.eye(len(self.start)), _CURVE_UNIT) for limit in self.limits
        )
        limits = np.concatenate([*values, np.zeros(len(curves))])
        return Region(np.vstack(rows), limits, np.zeros(len(limits), dtype=bool), curves)

    def rounding(self, u: Floats) -> float:
        """Return the error in the value at a point, which grows where huge coefficients cancel."""
        return self.noise + ROUNDING * float(np.abs(u).max(initial=0))

    def is_ordinary(self, u: Floats) -> bool:
        """Tell whether profiles can be followed from an interior maximum by gradients alone."""
        return True

    def is_concave_for(self, region: Region) -> bool:
        """Tell whether a region limits only a concave part, which the rest is independent of."""
        return False

    def is_near_singular_corner(self, u: Floats) -> bool:
        """Tell whether a point is near a corner of the domain at which derivatives blow up."""
        return False

    def refuse_degenerate(self, u: Floats) -> None:  # noqa: B027
        """Raise `FitError` if a maximum is at a limit that is no longer the model."""

    def kinks(self, u: Floats) -> Floats:
        """Return, in rows, the unit normal of the nearest kink of each kind that it has."""
        return np.zeros((0, len(u)))

    def is_undefined_on(self, region: Region) -> bool:
        """Tell whether an equation of a region gives a parameter a value that has no meaning."""
        return False

    def n_unidentified(self, u: Floats) -> int:
        """Count the parameters that have no effect at a point, as a curve's rate at height 0."""
        return 0

    def parameters(self, u: Floats) -> Floats:
        """Return the parameters. Override this if some are `curved`."""
        return self.origin + self.matrix @ u

    def level_set(self, index: int, value: float) -> Region | None:
        """Return the points where a curved parameter has a value, if they make a subspace."""
        return None

    def rescale(self, u: Floats) -> bool:
        """Change `unit` to suit a maximum `u`. Tell whether it changed, as every value then has."""
        return False

    def other_starts(self, u: Floats) -> list[Floats]:
        """Suggest where to look for other maxima, given one."""
        return []

    def fresh_starts(self) -> list[Floats]:
        """Suggest where a constrained fit can start, besides the maxima."""
        return [self.start, *self.other_starts(self.start)]

    def _nearest_to_start(self, u: Floats, free: Floats) -> Floats:
        return u + free @ ((self.start - u) @ free)

    def draw_starts(self, best: Floats, free: Floats, rng: np.random.Generator) -> Floats:
        """Return random starts, in the subspace through `best` along orthonormal columns."""
        neutral = self._nearest_to_start(best, free)
        # Most long rays leave a domain with many inequalities, so spares take their place.
        count = self.search.n_random_starts
        n_rays = count * (8 if len(self.inequalities[1]) > len(best) else 1)
        centres = np.array([neutral, best])[np.arange(n_rays) % 2]
        rays = random_rays(rng, (n_rays, free.shape[1]))
        # At a length of sqrt(nobs), each row has moved by about its own standard deviation.
        least, most = np.sqrt(self.nobs) * np.array([0.1, 30])
        most += 3 * np.linalg.norm(neutral - self.start)
        lengths = np.exp(rng.uniform(np.log(least), np.log(most), n_rays))
        starts = centres + (rays * (lengths / np.linalg.norm(rays, axis=1))[:, None]) @ free.T
        outside = (starts @ self.inequalities[0].T > self.inequalities[1]).any(axis=1)
        outside[: count // 2] = False  # These are pulled in, to search near the boundary.
        return starts[np.argsort(outside, kind="stable")[:count]]

    def loglike(self, value: float) -> float:
        """Convert an objective to the log-likelihood, with its constants and its best scale."""
        if self.scale is None:
            return value + self.constant
        return float(self.scale.loglike(self.deviance(value)))

    def deviance(self, value: float) -> float:
        """Convert an objective to the deviance, where there is a free scale."""
        return -2 * self.unit * (value + self.constant)

    def wald_root(self, u: Floats, observed: Floats) -> Floats:
        """Return a root of statsmodels' covariance of u, given one of the inverse information."""
        return observed

    def score_and_information(self, u: Floats) -> tuple[Floats, Floats]:
        """Return what Rao's statistic is made from: here, the observed information."""
        return self.derivatives(u)[1:]

    def score_statistic(self, u: Floats, free: Floats) -> float:
        """Return Rao's statistic at a null fit, in the model that frees these directions.

        It is infinite where the information is not positive.
        """
        gradient, information = self.score_and_information(u)
        values, vectors = np.linalg.eigh(free.T @ information @ free)
        if values.min(initial=0) < -_NEGATIVE_CURVATURE * values.max(initial=1e-200):
            return np.inf
        return float((gradient @ free @ vectors) ** 2 @ (1 / floored(values)))

    def row_scores(self, u: Floats) -> Floats:
        """Return each independent row's share of the gradient, for a sandwich covariance."""
        raise InputError(
            "This model class has no robust covariance, since its rows are not independent. "
            "Leave out `cov_type`."
        )

    def row_information(self, u: Floats) -> RowInformation:
        """Return each row's information and score at a maximum."""
        scores, steps = self.row_scores, _SCORE_STEP * np.eye(len(u))
        here = scores(u)
        changes = np.stack([scores(u - step) - scores(u + step) for step in steps], axis=1)
        curvatures = changes / (2 * _SCORE_STEP)
        return RowInformation(matrix_roots((curvatures + curvatures.mT) / 2), here)

    def cluster_information(self, u: Floats, clusterings: Sequence[Ints]) -> RowInformation:
        """Return the same, less any eliminated parameters that each concern only one cluster."""
        return self.row_information(u)

    def restricted(self) -> "RestrictedLikelihood | None":
        """Return the likelihood that ``adjust=True`` uses in place of this one, if it has one."""
        return None


def estimable(likelihood: Likelihood, weights: Floats) -> Bools:
    """Tell which rows of weights give the same value whichever aliased columns are dropped."""
    aliases = likelihood.aliases
    return (np.abs(weights @ aliases) <= CANCELLED * (np.abs(weights) @ np.abs(aliases))).all(
        axis=-1
    )


class FixedCovariance(NamedTuple):
    """The covariance of the fixed effects' coordinates, and how uncertain it is."""

    plain: Floats  # Phi.
    inflated: Floats  # It allows for the error in the weights that the groups get.
    errors: Floats  # The error in Phi is the sum of these, each times a standard normal.
    unknown: Floats  # The data say nothing of changes in Phi by multiples of these.


class RestrictedLikelihood(Likelihood):
    """One that is quadratic in the fixed effects, which come first, with an estimated variance."""

    covariance: FixedCovariance
    by_design: FixedCovariance  # What it would be if every random effect were large.
