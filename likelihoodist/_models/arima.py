"""ARIMA and SARIMAX: their lag polynomials, and a likelihood without Kalman's filter.

Take a regression with stationary ARMA errors and no gaps. After its first p values, the series
filtered by its autoregressive polynomial is a moving average. Its covariance matrix is therefore
banded, and factorises in linear time (Ansley, 1979).
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from scipy import linalg
from scipy.linalg import lapack

from likelihoodist._errors import FitError
from likelihoodist._likelihoods.likelihood import SearchPolicy, count_random_starts
from likelihoodist._models.user_model import NumericLikelihood
from likelihoodist._solvers import differences
from likelihoodist._types import Floats

_UNIT_ROOT = 1e-10  # Nearer to the unit circle, the stationary variance has too few digits.
_ZERO = 1e-9  # In a unit vector, anything smaller is rounding error.


def whitened(errors: Floats, ar: Floats, ma: Floats) -> tuple[Floats, float]:
    """Return a series, or each column, without its correlation, and the log Jacobian of that.

    The lag polynomials start with 1. The Jacobian is NaN if they give no covariance matrix.
    """
    size, p, q = len(errors), len(ar) - 1, len(ma) - 1
    bands = np.zeros((max(p, q + 1), size), order="F")
    bands[: q + 1] = np.correlate(ma, ma, "full")[q:, None]
    if p:
        # Each shock's effect on later values, and so a value's covariance with later averages.
        response = ma.copy()
        for lag in range(1, q + 1):
            reach = min(lag, p)
            response[lag] -= ar[1 : reach + 1] @ response[lag - reach : lag][::-1]
        cross = np.zeros(max(p, q) + 1)
        cross[: q + 1] = np.correlate(ma, response, "full")[q:]
        lags, system = np.arange(p + 1), np.zeros((p + 1, p + 1))
        np.add.at(system, (lags[:, None], np.abs(lags[:, None] - lags)), ar)
        autocovariances = np.zeros(len(cross))
        autocovariances[: p + 1] = lapack.dgesv(system, cross[: p + 1])[2]
        offsets = np.arange(len(bands))[:, None]
        bands[:, :p] = np.where(offsets + lags[:p] < p, autocovariances[offsets], cross[offsets])
        lagged = sum(ar[lag] * errors[p - lag : size - lag] for lag in np.flatnonzero(ar))
        errors = np.concatenate([errors[:p], lagged])
    root, failed = lapack.dpbtrf(bands, lower=1, overwrite_ab=1)
    if failed:
        return errors, np.nan
    return lapack.dtbtrs(root, errors, uplo="L")[0], float(-np.log(root[0]).sum())


class ArmaRegression:
    """Its parameters are an optional intercept, the slopes, any others, and last the variance.

    The intercept is that of the autoregression, so it gives a mean over the polynomial's sum. A
    `concentrated` model has no parameter for the variance.
    """

    def __init__(
        self,
        y: Floats,
        design: Floats,
        polynomials: Callable[[Floats], tuple[Floats, Floats]],
        *,
        has_intercept: bool,
        concentrated: bool,
    ) -> None:
        self._y, self._polynomials = y.copy(), polynomials
        self._design = np.asfortranarray(np.hstack([np.ones((len(y), int(has_intercept))), design]))
        self._has_intercept, self.concentrated = has_intercept, concentrated
        self.n_means = self._design.shape[1]

    def _means(self, parameters: Floats, ar: Floats) -> Floats:
        slopes = parameters[: self.n_means].copy()
        slopes[: self._has_intercept] /= ar.sum()
        return self._design @ slopes

    def _loglike(self, shocks: Floats, jacobian: float, parameters: Floats) -> float:
        size, squares = len(shocks), float(shocks @ shocks)
        variance = squares / size if self.concentrated else parameters[-1]
        return float(jacobian - (size * np.log(2 * np.pi * variance) + squares / variance) / 2)

    def __call__(self, parameters: Floats) -> float:
        ar, ma = self._polynomials(parameters)
        return self._loglike(*whitened(self._y - self._means(parameters, ar), ar, ma), parameters)

    def partials(self, parameters: Floats) -> tuple[float, Floats, Floats]:
        """Return the value, and the gradient and Hessian with zeros for the polynomials' terms."""
        ar, ma = self._polynomials(parameters)
        columns = np.column_stack([self._design, self._y - self._means(parameters, ar)])
        columns[:, : self._has_intercept] /= ar.sum()
        columns, jacobian = whitened(columns, ar, ma)
        products, means, variance = columns.T @ columns, slice(self.n_means), parameters[-1]
        gradient, hessian = np.zeros(len(parameters)), np.zeros((len(parameters),) * 2)
        size, squares = len(columns), products[-1, -1] / variance
        gradient[means], gradient[-1] = products[-1, :-1], (squares - size) / 2
        hessian[means, means], hessian[-1, -1] = (
            -products[:-1, :-1],
            (size / 2 - squares) / variance,
        )
        hessian[-1, means] = hessian[means, -1] = -gradient[means] / variance
        value = self._loglike(columns[:, -1], jacobian, parameters)
        return value, gradient / variance, hessian / variance

    def refitted(self, parameters: Floats, moves: Floats, rescale: bool) -> tuple[float, Floats]:
        """Maximise along some columns that move only the mean, and maybe over the variance."""
        ar, ma = self._polynomials(parameters)
        columns = np.column_stack([self._means(moves, ar), self._y - self._means(parameters, ar)])
        columns, jacobian = whitened(columns, ar, ma)
        if not np.isfinite(columns.sum() + jacobian):
            return -np.inf, parameters
        steps = np.linalg.lstsq(columns[:, :-1], columns[:, -1])[0]
        best, shocks = parameters + moves @ steps, columns @ np.append(-steps, 1)
        if rescale and not self.concentrated:
            best[-1] = shocks @ shocks / len(shocks)
        return self._loglike(shocks, jacobian, best), best


class LagPolynomial:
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
        is_finite = np.isfinite(companion).all()
        return np.abs(np.linalg.eigvals(companion)).max() - 1 if is_finite else np.nan

    def with_root(self, parameters: Floats, radius: float, angle: float) -> Floats:
        """Return the coefficients with the inverse roots nearest to a new one replaced by it."""
        new = radius * np.exp(1j * angle * np.array([1, -1] if angle % np.pi else [1]))
        if len(new) > self.order:
            return parameters[self.positions]
        if self.order == 1:
            return -self.sign * new.real
        roots = list(np.roots(self.coefficients(parameters)[:: self._period]))
        for root in new:
            roots.remove(min(roots, key=lambda other: abs(other - root)))
        return self.sign * np.poly([*roots, *new]).real[self.lags // self._period]

    def inequalities(self, size: int) -> Floats:
        """Return rows with ``rows @ parameters <= 1``, which are the whole space up to order 2."""
        rows = np.zeros((3, size))
        rows[:2, self.positions] = -self.sign * np.array([[1], [-1]]) ** (self.lags // self._period)
        rows[2, self.last] = self.sign
        return rows


def _is_as_built(model: Any) -> bool:
    """Tell whether a user has left the start, and the observation equation, as they were made.

    By default the states that undo differences are diffuse, and the rest are stationary.
    """
    ssm, burn = model.ssm, model.loglikelihood_burn
    kinds = [ssm.initialization.initialization_type] * ssm.k_states
    for states, block in ssm.initialization.blocks.items():
        for state in states:
            kinds[state] = block.initialization_type
    return (
        kinds == ["diffuse"] * burn + ["stationary"] * (ssm.k_states - burn)
        and not ssm.obs_cov.any()
        and (model.exog is not None or not ssm.obs_intercept.any())
    )


def _lag_polynomials(model: Any, side: str, sign: int) -> list[LagPolynomial]:
    """Return the ordinary and the seasonal polynomial of one side, where the model has them."""
    names, found = list(model.param_names), []
    for part in (side, f"seasonal_{side}"):
        lags = np.flatnonzero(getattr(model, f"polynomial_{part}"))[1:].tolist()
        if lags and set(coefficients := model.model_names[part]) <= set(names):
            found.append(LagPolynomial([names.index(name) for name in coefficients], lags, sign))
    return found


class Arima:
    """The polynomials of a model, and those among them that it constrains."""

    def __init__(self, model: Any) -> None:
        self.names = [str(name) for name in model.param_names]
        self.ar, self.ma = _lag_polynomials(model, "ar", -1), _lag_polynomials(model, "ma", 1)
        # The positions of all the lags' coefficients, and of the two at lag 1.
        self.lags = np.array(sorted(j for p in self.ar + self.ma for j in p.positions), dtype=int)
        self.first_lags = [p.positions[0] for p in self.ar + self.ma if p.lags[0] == 1]
        self.stationary = self.ar if model.enforce_stationarity else []
        self.invertible = self.ma if model.enforce_invertibility else []
        self.direct = self._direct(model)

    def is_stationary(self, parameters: Floats) -> bool:
        """Tell whether the parameters are as stationary as the model requires."""
        return all(polynomial.excess(parameters) < -_UNIT_ROOT for polynomial in self.stationary)

    def polynomials(self, parameters: Floats) -> tuple[Floats, Floats]:
        """Return the coefficients of each side, with its seasonal part multiplied in."""
        ar, ma = (
            reduce(np.convolve, [p.coefficients(parameters) for p in side] or [np.ones(1)])
            for side in (self.ar, self.ma)
        )
        return ar, ma

    def _direct(self, model: Any) -> ArmaRegression | None:
        """Return the likelihood without the far slower Kalman filter, where the model allows."""
        has_mean = self.names[0] == "intercept" and model.k_trend == 1
        in_state = model.k_trend - has_mean and not hasattr(model, "_spec_arima")
        plain = model.enforce_stationarity and type(model).__module__.startswith("statsmodels.")
        if (
            not plain
            or in_state
            or not _is_as_built(model)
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
        return ArmaRegression(
            data[:, 0],
            data[:, 1:],
            self.polynomials,
            has_intercept=bool(has_mean),
            concentrated=model.concentrate_scale,
        )


class ArimaLikelihood(NumericLikelihood):
    """A likelihood whose other maxima have roots near the unit circle, often nearly cancelling."""

    def __init__(self, arima: Arima, *arguments: Any, **options: Any) -> None:
        self.arima, self._lags = arima, arima.lags
        can_cancel = arima.ar and arima.ma and len(self._lags) > 2
        search = SearchPolicy(False, 8 if arima.ma else 0, "near ties" if can_cancel else "never")
        super().__init__(*arguments, search=search, **options)

    def _gaps(self, parameters: Floats) -> Floats:
        """Return how near the unit circle the stationary roots come, and the moving average's."""
        sides = self.arima.stationary, self.arima.ma
        return np.array([min((-p.excess(parameters) for p in side), default=1) for side in sides])

    def _cancel_within(self, u: Floats, gap: float) -> bool:
        """Tell whether a root is this near the unit circle, with a moving average's beside it."""
        if not self._gaps(self.parameters(u))[0] < gap:
            return False
        ar, ma = map(np.roots, self.arima.polynomials(self.parameters(u)))
        return bool((np.abs(ar[np.abs(ar) > 1 - gap, None] - ma) ** 2 < gap).any())

    def is_near_singular_corner(self, u: Floats) -> bool:
        # A root within about 1 / n of the unit circle cannot be told from one on it.
        gap = self._gaps(self.parameters(u))[0]
        return gap < 0.02 / self.nobs or self._cancel_within(u, 0.3 / self.nobs)

    def derivatives(self, u: Floats) -> tuple[float, Floats, Floats]:
        # Only the lags need differences, in steps that are small beside the roots' gaps.
        direct, here, lags = self.arima.direct, self.parameters(u), self._lags
        gaps = self._gaps(here)
        if not direct or direct.concentrated or not len(lags) or min(here[-1], gaps[0]) <= 0:
            return super().derivatives(u)
        steps = np.zeros((len(lags), len(here)))
        steps[:, lags] = self._step * np.linalg.qr(self.matrix[lags].T).R
        changes = np.abs([self._gaps(here + step) - gaps for step in steps])
        room = 3e-3 * (np.abs(gaps) + np.array([0, 1 / self.nobs]))
        steps /= (changes / room).max(axis=1, keepdims=True).clip(1)
        value, gradient, hessian = direct.partials(here)
        back = np.linalg.inv(steps[:, lags])
        _, first, second = differences.quadratic(direct, here, steps)
        if not np.isfinite(second).all():
            return super().derivatives(u)
        crossed = back @ differences.gradient(lambda p: direct.partials(p)[1], here, steps)
        hessian[lags] += crossed
        hessian[:, lags] += crossed.T
        gradient[lags], hessian[np.ix_(lags, lags)] = back @ first, back @ second @ back.T
        return value, gradient @ self.matrix, -self.matrix.T @ hessian @ self.matrix

    def refuse_degenerate(self, u: Floats) -> None:
        if self._cancel_within(u, 1e-3 / self.nobs):
            raise FitError(
                "The likelihood is highest where an autoregressive root cancels a moving-average "
                "one on the unit circle, so neither can be estimated. Lower both orders."
            )

    def other_starts(self, u: Floats) -> list[Floats]:
        if len(self.arima.first_lags) < 2:
            return []
        starts = np.tile(self.parameters(u), (2, 1))
        starts[:, self._lags] = 0
        starts[:, self.arima.first_lags] = [0.9, -0.85], [-0.9, 0.85]
        return self._in_u(list(starts))

    def _with_other_roots(self, best: Floats, rng: np.random.Generator) -> Floats:
        point, arima = best.copy(), self.arima
        paired = max(p.order for p in arima.ma) > 1 and rng.uniform() < 0.6
        angle = rng.uniform(0, np.pi) if paired else rng.choice([0, np.pi])
        at_edge = rng.uniform() < 0.6
        for polynomial in arima.ar + arima.ma:
            radius = 1 - 10 ** rng.uniform(-2.5, -0.3) if at_edge else rng.uniform(-0.3, 0.9)
            point[polynomial.positions] = polynomial.with_root(best, radius, angle)
        return point

    def draw_starts(self, best: Floats, free: Floats, rng: np.random.Generator) -> Floats:
        # A gradient costs many values, so only the local maxima of a survey of lags are starts.
        count, here = count_random_starts(self.nobs, 160), self.parameters(best)
        points = self._in_u([self._with_other_roots(here, rng) for _ in range(count)])
        starts = best + (np.reshape([best, *points], (-1, len(best))) - best) @ free @ free.T
        starts = starts[self._domain.holds(starts) | (np.arange(len(starts)) == 0)]
        heights, points, depth = self._survey(starts, free)
        lags = np.array(points)[:, self._lags]
        neighbours = np.linalg.norm(lags[:, None] - lags, axis=2).argsort(axis=1)[:, :5]
        is_maximum = (heights >= heights[neighbours].max(axis=1)) & (heights > heights[0] - depth)
        maxima = [i for i in np.argsort(-heights) if is_maximum[i] and i][
            : self.search.n_random_starts
        ]
        return np.reshape(self._in_u([points[i] for i in maxima]), (-1, len(best)))

    def _survey(self, starts: Floats, free: Floats) -> tuple[Floats, list[Floats], float]:
        """Return heights, parameters, and how far below the first a height is still of interest."""
        points, direct = list(map(self.parameters, starts)), self.arima.direct
        if direct is None:
            return np.array(list(map(self.objective, starts))), points, 10.0
        units = np.linalg.norm(self.matrix, axis=1).clip(1e-300)[:, None]
        moves = self.matrix / units @ free
        of_mean = units * moves @ linalg.null_space(moves[direct.n_means :], rcond=_ZERO)
        rescale = bool(np.abs(moves[-1] @ linalg.null_space(moves[:-1], rcond=_ZERO)).sum() > _ZERO)
        heights, better = zip(*(direct.refitted(p, of_mean, rescale) for p in points), strict=True)
        # Without a constraint, lower maxima are wanted too, for the pieces of support sets.
        return np.array(heights), list(better), 3.0 if free.shape[1] < len(free) else 12.0
