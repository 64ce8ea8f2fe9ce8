"""What every likelihood offers.

A likelihood is a function of internal coordinates `u`, which it chooses so that the information
is roughly the identity matrix: one unit is about one standard error, whatever the units of the
data. The parameters that users see are ``origin + matrix @ u``, except for `curved` ones.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from likelihoodist._errors import InputError, UnboundedLikelihood
from likelihoodist._likelihoods.basis import Basis
from likelihoodist._likelihoods.scales import Scale
from likelihoodist._likelihoods.strata import TinyStrata
from likelihoodist._solvers.region import NonlinearFunction, Region
from likelihoodist._types import Floats

# Which rule turns a log ratio into a p-value: see `_evidence/calibration.py`.
Calibration = Literal["linear", "dispersion", "count", "quasi", "chi2"]

UNBOUNDED = str(UnboundedLikelihood())


def count_random_starts(nobs: float, most: int) -> int:
    """Return how many scouts to send. More rows cost more, and leave fewer rival maxima."""
    return int(np.clip(most * np.sqrt(30 / nobs), 4, most))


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

    unimodal = False  # If true, a local maximum over a convex set is the only one.
    n_random_starts = 0  # How many scattered starts are tried, if it can have many maxima.
    elusive = False  # If true, scouts are known to miss maxima once several are about as high.
    sure_depth = np.inf  # Scouts are known to miss maxima of constrained fits that fall further.
    quadratic = False  # If true, `value` is exactly -|u|**2 / 2.
    calibration: Calibration = "chi2"
    n_trials: float | None = None  # How many outcomes were seen, if they are categories or ranks.
    strata: TinyStrata | None = None  # Set if a factor's many levels inflate the log ratios.
    tolerance = 1e-11  # The gain in log-likelihood at which Newton's method stops.
    noise = 0.0  # Rounding error in `value`, beyond that of a number of its size.

    # ``value(u) + constant`` is the log-likelihood. With a free `scale`, it is instead minus
    # half the deviance over `unit`, and `loglike` maximises the scale out.
    constant = 0.0
    scale: Scale | None = None
    unit = 1.0

    def __init__(self, names: Sequence[str], matrix: Floats, nobs: float) -> None:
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
        self.n_informative = nobs  # The n of n - p: the values that say something of the scale.
        self.n_coefficients = dimension  # The p of n - p: the rank of the mean.
        self.df_model = float(dimension)
        self.df_resid = nobs - dimension
        self.n_penalised = dimension  # The parameters that statsmodels counts in AIC.
        self.bic_nobs = nobs

    def note_aliases(self, basis: Basis, first: int = 0) -> None:
        """Record the aliased columns of a design whose coefficients start at `first`."""
        own = slice(first, first + len(basis.aliased))
        self.aliased[own] = basis.aliased
        aliases = np.zeros((len(self.names), basis.aliases.shape[1]))
        aliases[own] = basis.aliases
        self.aliases = np.hstack([self.aliases, aliases])

    @abstractmethod
    def value(self, u: Floats) -> float:
        """Return the log-likelihood; minus infinity or NaN outside its domain."""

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

    def domain(self) -> Region:
        """Return the parameter space, in u."""
        rows, values = [self.inequalities[0]], [self.inequalities[1]]
        for sign, bounds in ((-1, self.lower), (1, self.upper)):
            bounded = np.isfinite(bounds) & ~self.curved & ~self.aliased
            rows.append(sign * self.matrix[bounded])
            values.append(sign * (bounds - self.origin)[bounded])
        curves = tuple(
            NonlinearFunction(limit, np.eye(len(self.start)), 1e-2) for limit in self.limits
        )
        limits = np.concatenate([*values, np.zeros(len(curves))])
        return Region(np.vstack(rows), limits, np.zeros(len(limits), dtype=bool), curves)

    def rounding(self, u: Floats) -> float:
        """Return the error in the value at a point, which grows where huge coefficients cancel."""
        return self.noise + 1e-15 * float(np.abs(u).max(initial=0))

    def is_ordinary(self, u: Floats) -> bool:
        """Tell whether profiles can be followed from an interior maximum by gradients alone."""
        return True

    def is_near_singular_corner(self, u: Floats) -> bool:
        """Tell whether a point is near a corner of the domain at which derivatives blow up."""
        return False

    def refuse_degenerate(self, u: Floats) -> None:  # noqa: B027
        """Raise `FitError` if a maximum is at a limit that is no longer the model."""

    def parameters(self, u: Floats) -> Floats:
        """Return the parameters. Override this if some are `curved`."""
        return self.origin + self.matrix @ u

    def level_set(self, index: int, value: float) -> Region | None:
        """Return the points where a curved parameter has a value, if they make a flat."""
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
        """Return starts for scouts, on the flat through `best` along orthonormal columns."""
        neutral = self._nearest_to_start(best, free)
        # Most long rays leave a walled domain, so there are spares to take their place.
        shape = (
            self.n_random_starts * (8 if len(self.inequalities[1]) > len(best) else 1),
            free.shape[1],
        )
        centres = np.array([neutral, best])[np.arange(shape[0]) % 2]
        rays = random_rays(rng, shape)
        # At a length of sqrt(nobs), each row has moved by about its own standard deviation.
        least, most = np.sqrt(self.nobs) * np.array([0.1, 30])
        most += 3 * np.linalg.norm(neutral - self.start)
        lengths = np.exp(rng.uniform(np.log(least), np.log(most), len(rays)))
        starts = centres + (rays * (lengths / np.linalg.norm(rays, axis=1))[:, None]) @ free.T
        outside = (starts @ self.inequalities[0].T > self.inequalities[1]).any(axis=1)
        outside[: self.n_random_starts // 2] = (
            False  # These are drawn in, to search near the walls.
        )
        return starts[np.argsort(outside, kind="stable")[: self.n_random_starts]]

    def loglike(self, value: float) -> float:
        """Convert a `value` to the log-likelihood, with its constants and its best scale."""
        if self.scale is None:
            return value + self.constant
        return float(self.scale.loglike(self.deviance(value)))

    def deviance(self, value: float) -> float:
        """Convert a `value` to the deviance, where there is a free scale."""
        return -2 * self.unit * (value + self.constant)

    def wald_covariance(self, u: Floats, observed: Floats) -> Floats:
        """Return the covariance of u that statsmodels reports, given the inverse information."""
        return observed

    def score_statistic(self, u: Floats, free: Floats) -> float:
        """Return Rao's statistic at a null fit, in the model that frees these directions.

        This one is from the observed information, and is infinite where that is not positive.
        """
        _, gradient, information = self.derivatives(u)
        values, vectors = np.linalg.eigh(free.T @ information @ free)
        top = values.max(initial=1e-200)
        if values.min(initial=0) < -1e-8 * top:
            return np.inf
        return float((gradient @ free @ vectors) ** 2 @ (1 / np.maximum(values, 1e-15 * top)))

    def row_scores(self, u: Floats) -> Floats:
        """Return each independent row's share of the gradient, for a sandwich covariance."""
        raise InputError(
            "This model class has no robust covariance, since its rows are not independent. "
            "Leave out `cov_type`."
        )
