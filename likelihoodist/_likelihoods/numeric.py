"""A likelihood that is known only by its values, such as a user's own.

Differences are accurate only along directions in which the likelihood is evenly curved, so the
coordinates are found by experiment: measure, turn to the principal axes, and measure again.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from likelihoodist._errors import FitError, InputError, UnboundedLikelihood
from likelihoodist._likelihoods.base import Likelihood
from likelihoodist._likelihoods.basis import Basis, orthonormal_basis
from likelihoodist._solvers import differences
from likelihoodist._solvers.newton import maximise
from likelihoodist._solvers.quadratic import nearest_point
from likelihoodist._types import Floats

# In standard errors. Second differences are best at the fourth root of the noise, within these.
_LEAST_STEP, _MOST_STEP = 1e-3, 3e-2
_ROUGH = 1e-2  # A gain in log-likelihood too small to change the choice of coordinates.
_FLOAT_SPACING = 1e-13  # A standard error that is a smaller share of its estimate is rounding.
_SINGULAR = 1e8  # With a larger condition number, the information has no digits left.
_ON_BOUND = 1e-8  # In standard errors: how far past a bound the solvers' rounding can go.
_ENDLESS = 1e12  # A likelihood that has not fallen by this distance is constant.


class Guess(NamedTuple):
    """Starting values. If some from `first` on are aliased, `basis` is that of their design."""

    parameters: Floats
    basis: Basis | None = None
    first: int = 0

    @property
    def n_aliased(self) -> int:
        """How many parameters are left out."""
        return int(self.basis.aliased.sum()) if self.basis else 0

    def unaliased(self, loglike: Callable[[Floats], float], first: int, design: Floats) -> "Guess":
        """Find aliased columns, if they enter as a linear predictor, and move off them."""
        basis, own = orthonormal_basis(design), slice(first, first + design.shape[1])
        if not basis.aliased.any():
            return self
        directions = basis.aliases / np.diag(basis.aliases[basis.aliased])
        cleared, tried = self.parameters.copy(), self.parameters.copy()
        cleared[own] -= directions @ cleared[own][basis.aliased]
        tried[own] = cleared[own] + directions.sum(axis=1)
        is_linear = np.isclose(loglike(tried), loglike(cleared), rtol=1e-8)
        return Guess(cleared, basis, first) if is_linear else self


class NumericLikelihood(Likelihood):
    """`loglike` of the parameters, within bounds and ``rows @ parameters <= values``.

    `limits` are functions of the parameters that must not be positive. Differences may reach past
    those and the inequalities, but never past the bounds. `guesses` suggests other starts, given
    the best parameters. `traits` are the keywords of `Likelihood`.
    """

    def __init__(
        self,
        loglike: Callable[[Floats], float],
        start: Guess,
        names: Sequence[str],
        nobs: float,
        *,
        bounds: tuple[Floats, Floats],
        inequalities: tuple[Floats, Floats] | None = None,
        limits: Sequence[Callable[[Floats], float]] = (),
        row_loglike: Callable[[Floats], Floats] | None = None,
        guesses: Callable[[Floats], list[Floats]] | None = None,
        **traits: Any,
    ) -> None:
        guess, basis, first = start
        dropped: Any = first + np.flatnonzero(basis.aliased) if basis else []
        super().__init__(names, np.delete(np.eye(len(guess)), dropped, axis=1), nobs, **traits)
        if basis:
            self.note_aliases(basis, first)
        self._loglike, self._row_loglike = loglike, row_loglike
        self._parameter_inequalities = inequalities or (np.zeros((0, len(guess))), np.zeros(0))
        self.lower, self.upper = self._bounds = bounds
        self.limits = [lambda u, limit=limit: limit(self.parameters(u)) for limit in limits]  # type: ignore[misc]
        self._guesses = guesses or self._scan
        self._step = _LEAST_STEP
        self._move(guess, self.matrix * 1e-2 / np.abs(self.matrix).max(axis=0))
        if not np.isfinite(self.objective(self.start)):
            raise InputError(
                "The log-likelihood is not finite at the starting values. Pass `start_params` at "
                "which it is, and `bounds` if it has any."
            )
        self._guess = guess
        self._approach_maximum()
        self._measure_noise()

    def _approach_maximum(self) -> None:
        """Maximise and even out in turn, since the right coordinates change on the way."""
        self._even_out()
        self.tolerance = _ROUGH
        for _ in range(8):
            before = self.objective(self.start)
            with suppress(FitError):  # Better coordinates may yet help, and the real fit will tell.
                self._move(self.parameters(maximise(self, self.start, self._domain).u), self.matrix)
            settled = self._even_out() or self.objective(self.start) < before + _ROUGH
            errors = np.linalg.norm(self.matrix, axis=1)
            if ((errors > 0) & (errors < _FLOAT_SPACING * np.abs(self.origin))).any():
                break  # The maximum is narrower than the spacing of floats.
            if np.linalg.cond(self.matrix[errors > 0] / errors[errors > 0, None]) > _SINGULAR:
                raise FitError(
                    "The likelihood is flat along a combination of its parameters, so they are "
                    "not identifiable. Leave one out."
                )
            if settled:
                return
        raise UnboundedLikelihood

    def _move(self, origin: Floats, matrix: Floats) -> None:
        self.origin, self.matrix = origin, matrix
        rows, values = self._parameter_inequalities
        self.inequalities = rows @ matrix, values - rows @ origin
        self._domain = self.domain()

    def _length(self, direction: Floats, length: float) -> float:
        """Return about one standard error along a direction, from the side that falls sooner."""
        centre, short, long = self.objective(self.start), 0.0, np.inf
        for _ in range(40):
            ends = [sign * length * direction for sign in (1, -1)]
            falls = [
                centre - self.objective(end)
                for end in ends
                if not self._domain.violations(end).any()
            ]
            curvature = abs(sum(falls)) if len(falls) == 2 else abs(falls[0]) if falls else np.inf
            if 0.3 < curvature < 3 or long < 1.5 * short:
                return length
            short, long = (length, long) if curvature <= 0.3 else (short, length)
            length *= float(
                np.clip(1 / np.sqrt(np.nan_to_num(curvature, nan=np.inf) + 1e-300), 0.03, 30)
            )
            length = length if short < length < long else float(np.sqrt(short * long))
            if length > _ENDLESS:
                break
        return 1.0

    def _even_out(self) -> bool:
        """Make the information about the identity at the origin. Tell whether it already was."""
        axes, lengths = np.eye(len(self.start)), np.ones(len(self.start))
        for turn in range(6):
            found = np.array([self._length(*pair) for pair in zip(axes.T, lengths, strict=True)])
            self._move(self.origin, self.matrix @ (axes * found))
            information = self.derivatives(self.start)[2]
            if not np.isfinite(information).all():
                break
            values, axes = np.linalg.eigh(information)
            lengths = 1 / np.sqrt(np.maximum(np.abs(values), 1e-6))
            if (np.abs(np.log(lengths)) < 1).all() or (turn and (np.abs(np.log(found)) < 1).all()):
                return turn == 0 and bool((np.abs(np.log(found)) < 1).all())
        return False

    def _measure_noise(self) -> None:
        line = np.linspace(-1e-6, 1e-6, 7)[:, None] * np.ones(len(self.start))
        centre = self._inside(self.start, self._step * np.eye(len(self.start)))
        jitter = np.abs(np.diff([self.objective(centre + u) for u in line], 3))
        self.noise = float(np.nan_to_num(np.median(jitter), posinf=0))
        self._step = float(np.clip(self.noise**0.25, _LEAST_STEP, _MOST_STEP))
        self.tolerance = max(
            Likelihood.tolerance, 10 * len(self.start) * (self.noise / self._step) ** 2
        )

    def objective(self, u: Floats) -> float:
        parameters = self.parameters(u)
        clipped = np.minimum(np.maximum(parameters, self._bounds[0]), self._bounds[1])
        if (gaps := clipped - parameters).any():  # A point on a bound is on it only to rounding.
            slack = _ON_BOUND * np.abs(self.matrix).sum(axis=1) * (1 + np.abs(u).max(initial=0))
            if not (np.abs(gaps) <= slack).all():
                return -np.inf
        value = self._loglike(clipped)
        return value if np.isfinite(value) else -np.inf

    def _inside(self, u: Floats, steps: Floats) -> Floats:
        """Return the nearest point around which differences stay within the bounds."""
        bounds = slice(len(self.inequalities[1]), len(self._domain.rows))
        rows, values = self._domain.rows[bounds], self._domain.values[bounds]
        # Nearest in units of the steps, since the slope at u is extrapolated from there.
        rows, room = rows @ steps.T, values - rows @ u
        found = nearest_point(
            np.zeros(len(u)), rows, room - 2.01 * np.abs(rows).max(axis=1, initial=0)
        )
        return u if found is None or not len(found[1]) else u + found[0] @ steps

    def derivatives(self, u: Floats) -> tuple[float, Floats, Floats]:
        steps = self._step * np.eye(len(u))
        for turn in range(6):
            centre = self._inside(u, steps)
            value, first, second = differences.quadratic(self.objective, centre, steps)
            if turn == 5 or (centre is u and not np.isfinite(value)):
                break
            if not np.isfinite(second).all():  # An edge of the domain that no bound declares.
                steps = steps / 20
                continue
            # Near an edge the likelihood can curve far more sharply, and the steps must follow.
            curvatures, axes = np.linalg.eigh(second / self._step**2)
            if np.abs(curvatures).max(initial=0) < 100:
                break
            steps = (axes / np.sqrt(np.abs(curvatures).clip(1))).T @ steps
        back = np.linalg.inv(steps)
        information = -back @ second @ back.T
        return (
            value if centre is u else self.objective(u),
            back @ first - information @ (u - centre),
            information,
        )

    def slope(self, u: Floats) -> tuple[float, Floats]:
        # One side will do: the curvature is about 1, and an interval's end forgives a small error.
        value, step = self.objective(u), max(1e-5, np.sqrt(self.noise))
        ahead = np.array([self.objective(u + step * axis) for axis in np.eye(len(u))])
        return value, (ahead - value) / step + step / 2

    def row_scores(self, u: Floats) -> Floats:
        if (row_loglike := self._row_loglike) is None:
            return super().row_scores(u)
        steps = self._step * np.eye(len(u))
        return (
            differences.gradient(
                lambda v: row_loglike(self.parameters(v)), self._inside(u, steps), steps
            ).T
            / self._step
        )

    def _in_u(self, guesses: list[Floats]) -> list[Floats]:
        lengths = np.linalg.norm(self.matrix, axis=1).clip(1e-300)
        points = (
            np.linalg.lstsq(self.matrix / lengths[:, None], (guess - self.origin) / lengths)[0]
            for guess in guesses
        )
        return [u for u in points if not self._domain.violations(u).any()]

    def other_starts(self, u: Floats) -> list[Floats]:
        return self._in_u(self._guesses(self.parameters(u)))

    def fresh_starts(self) -> list[Floats]:
        return [u for u in self._in_u([self._guess]) if np.linalg.norm(u) > 1]

    def _scan(self, best: Floats) -> list[Floats]:
        """Look far out along each parameter, for places where the likelihood rises again."""
        found = []
        distances = 1.3 ** np.arange(48)  # From one standard error to about 200,000.
        for j, error in enumerate(np.linalg.norm(self.matrix, axis=1)):
            for side in (-error, error) if error else ():
                points = best + distances[:, None] * side * np.eye(1, len(best), j)
                points = points[(points[:, j] > self.lower[j]) & (points[:, j] < self.upper[j])]
                values = np.nan_to_num(
                    [self._loglike(point) for point in points], nan=-np.inf, posinf=-np.inf
                )
                is_maximum = (values[1:-1] > values[:-2] + 1e-6) & (values[1:-1] > values[2:])
                found += list(zip(values[1:-1][is_maximum], points[1:-1][is_maximum], strict=True))
        return [point for _, point in sorted(found, key=lambda pair: -pair[0])[:10]]
