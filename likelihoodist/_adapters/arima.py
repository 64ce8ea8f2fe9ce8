"""What is particular to ARIMA and SARIMAX among state-space models: their lag polynomials."""

import re
from collections.abc import Callable
from functools import reduce
from itertools import islice
from typing import Any

import numpy as np

from likelihoodist._errors import FitError
from likelihoodist._likelihoods.arma import arma_loglike
from likelihoodist._likelihoods.numeric import NumericLikelihood
from likelihoodist._types import Floats

_LAG = re.compile(r"(ar|ma)\.(S\.)?L(\d+)")


class Polynomial:
    """1 + sign * (c1 z + c2 z**2 + ...), whose roots must not be inside the unit circle."""

    def __init__(self, positions: list[int], lags: list[int], sign: int) -> None:
        self.positions, self.lags, self.sign = np.array(positions), np.array(lags), sign
        self._period = int(np.gcd.reduce(lags))
        self.order, self.last = max(lags) // self._period, positions[int(np.argmax(lags))]

    def coefficients(self, parameters: Floats) -> Floats:
        """Return the coefficient of each lag, from 0."""
        coefficients = np.zeros(self.order * self._period + 1)
        coefficients[0], coefficients[self.lags] = 1, self.sign * parameters[self.positions]
        return coefficients

    def excess(self, parameters: Floats) -> float:
        """Return the largest inverse root's modulus, less 1."""
        if self.order == 1:
            return abs(parameters[self.last]) - 1
        companion = np.eye(self.order, k=-1)
        companion[0] = -self.coefficients(parameters)[self._period :: self._period]
        return (
            np.abs(np.linalg.eigvals(companion)).max() - 1
            if np.isfinite(companion).all()
            else np.nan
        )

    def with_root(self, parameters: Floats, radius: float, angle: float) -> Floats:
        """Return the coefficients with the inverse roots nearest to a new one replaced by it."""
        new = radius * np.exp(1j * angle * np.array([1, -1] if angle % np.pi else [1]))
        if len(new) > self.order:
            return parameters[self.positions]
        roots = list(np.roots(self.coefficients(parameters)[:: self._period]))
        for root in new:
            roots.remove(min(roots, key=lambda other: abs(other - root)))
        return self.sign * np.poly([*roots, *new]).real[self.lags // self._period]

    def walls(self, size: int) -> Floats:
        """Return rows with ``rows @ parameters <= 1``, which are the whole space up to order 2."""
        rows = np.zeros((3, size))
        rows[:2, self.positions] = -self.sign * np.array([[1], [-1]]) ** (self.lags // self._period)
        rows[2, self.last] = self.sign
        return rows


class Arima:
    """The polynomials of a model, and those among them that it constrains."""

    def __init__(self, model: Any) -> None:
        self.names = [str(name) for name in model.param_names]
        lags: dict[tuple[str, str], dict[int, int]] = {}
        for position, name in enumerate(self.names):
            if match := _LAG.fullmatch(name):
                lags.setdefault((match[1], match[2]), {})[position] = int(match[3])
        self.ar, self.ma = (
            [
                Polynomial(list(own), list(own.values()), sign)
                for key, own in lags.items()
                if key[0] == kind
            ]
            for kind, sign in (("ar", -1), ("ma", 1))
        )
        self.stationary = self.ar if model.enforce_stationarity else []
        self.invertible = self.ma if model.enforce_invertibility else []

    def is_stationary(self, parameters: Floats) -> bool:
        """Tell whether the parameters are as stationary as the model requires."""
        return all(polynomial.excess(parameters) < -1e-10 for polynomial in self.stationary)

    def direct_loglike(self, model: Any) -> Callable[[Floats], float] | None:
        """Return the likelihood without the far slower Kalman filter, where the model allows."""
        has_mean = self.names[0] == "intercept" and model.k_trend == 1
        in_state = model.k_trend - has_mean and not hasattr(model, "_spec_arima")
        plain = model.enforce_stationarity and type(model).__module__.startswith("statsmodels.")
        if (
            not plain
            or in_state
            or model.measurement_error
            or model.state_regression
            or np.isnan(model.endog).any()
        ):
            return None
        data = np.column_stack([model.endog, *([] if model.exog is None else [model.exog])])
        if not model.simple_differencing:
            for lag in [1] * model.k_diff + [model.seasonal_periods] * model.k_seasonal_diff:
                data = data[lag:] - data[:-lag]
        reach = sum(polynomial.lags.max() for polynomial in self.ar + self.ma)
        if len(data) + model.loglikelihood_burn != model.nobs or len(data) <= reach:
            return None
        y, design = data[:, 0].copy(), np.asfortranarray(data[:, 1:])
        slopes, concentrated = slice(has_mean, has_mean + design.shape[1]), model.concentrate_scale

        def loglike(parameters: Floats) -> float:
            ar, ma = (
                reduce(np.convolve, [p.coefficients(parameters) for p in own] or [np.ones(1)])
                for own in (self.ar, self.ma)
            )
            errors = y - design @ parameters[slopes]
            if has_mean:
                errors -= parameters[0] / ar.sum()
            return arma_loglike(errors, ar, ma, None if concentrated else parameters[-1])

        return loglike


class ArimaLikelihood(NumericLikelihood):
    """A likelihood whose other maxima have roots near the unit circle, often nearly cancelling."""

    def __init__(self, arima: Arima, *arguments: Any, **options: Any) -> None:
        self.arima = arima
        super().__init__(*arguments, **options)
        self.n_scouts = 4 * bool(arima.ma)

    def _nearness(self, u: Floats) -> tuple[float, float]:
        """Return how near the unit circle each side's roots come, in units that data resolve."""
        parameters, sides = self.parameters(u), (self.arima.stationary, self.arima.ma)
        ar, ma = (min((-p.excess(parameters) for p in side), default=np.inf) for side in sides)
        return ar * self.nobs, ma * abs(ma) * self.nobs

    def is_cornered(self, u: Floats) -> bool:
        ar, ma = self._nearness(u)
        return ar < 0.02 or max(ar, ma) < 0.3

    def refuse_degenerate(self, u: Floats) -> None:
        if max(self._nearness(u)) < 1e-3:
            raise FitError(
                "The likelihood is highest where an autoregressive root cancels a moving-average "
                "one on the unit circle, so neither can be estimated. Lower both orders."
            )

    def other_starts(self, u: Floats) -> list[Floats]:
        names = self.names
        if not {"ar.L1", "ma.L1"} <= set(names):
            return []
        is_lag = [bool(_LAG.fullmatch(name)) for name in names]
        starts = np.tile(np.where(is_lag, 0, self.parameters(u)), (2, 1))
        starts[:, [names.index("ar.L1"), names.index("ma.L1")]] = [0.9, -0.85], [-0.9, 0.85]
        return self._in_u(list(starts))

    def _with_other_roots(self, best: Floats, rng: np.random.Generator) -> Floats:
        point, arima = best.copy(), self.arima
        paired = max(p.order for p in arima.ma) > 1 and rng.uniform() < 0.6
        angle = rng.uniform(0, np.pi) if paired else rng.choice([0, np.pi])
        for polynomial in arima.ar + arima.ma:
            on_circle = polynomial in arima.ma and rng.uniform() < 0.3
            radius = 1 - 10 ** (-9 if on_circle else rng.uniform(-2.5, -0.2))
            point[polynomial.positions] = polynomial.with_root(best, radius, angle)
        return point

    def scatter(self, best: Floats, free: Floats, rng: np.random.Generator) -> Floats:
        points = self._in_u([self._with_other_roots(self.parameters(best), rng) for _ in range(48)])
        moves = (np.reshape(points, (-1, len(best))) - best) @ free @ free.T
        # A gradient costs many values, so only those that are high, yet behind a dip, are sent.
        heights = np.array([self.value(best + move) for move in moves])
        order = np.argsort(-heights)[: (heights > self.value(best) - 10).sum()]
        behind = (
            i
            for i in order
            if not all(self.value(best + share * moves[i]) > heights[i] for share in (0.6, 0.9))
        )
        return best + moves[list(islice(behind, self.n_scouts))]
