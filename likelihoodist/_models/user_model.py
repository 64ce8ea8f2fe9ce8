"""A user's likelihood: a GenericLikelihoodModel, or any class that redefines `loglike`.

It is known only by its values. Differences are accurate only along directions in which it is evenly
curved, so the coordinates are found by experiment: measure, turn to the principal axes, and measure
again.
"""

import contextlib
import copy
import inspect
import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from likelihoodist._calls import ignoring_warnings
from likelihoodist._errors import FitError, InputError, UnboundedLikelihood
from likelihoodist._inputs.containers import as_frame
from likelihoodist._inputs.declaration import Declaration
from likelihoodist._likelihoods.adjustment import Adjustment, CountAdjustment, DispersionAdjustment
from likelihoodist._likelihoods.basis import Basis, orthonormal_basis
from likelihoodist._likelihoods.likelihood import (
    DegreesOfFreedom,
    Likelihood,
    SearchPolicy,
    count_random_starts,
)
from likelihoodist._models.adapter import Adapter, LinearMeans, ModelSpec, SmoothMeans, read_bounds
from likelihoodist._solvers import differences
from likelihoodist._solvers.newton import maximise
from likelihoodist._solvers.quadratic_steps import nearest_point
from likelihoodist._types import Floats

# In standard errors. Second differences are best at the fourth root of the noise, within these.
_LEAST_STEP, _MOST_STEP = 1e-3, 3e-2
_ROUGH = 1e-2  # A gain in log-likelihood too small to change the choice of coordinates.
_FLOAT_SPACING = 1e-13  # A standard error that is a smaller share of its estimate is rounding.
_SINGULAR = 1e8  # With a larger condition number, the information has no digits left.
_ON_BOUND = 1e-8  # In standard errors: how far past a bound the solvers' rounding can go.
_ENDLESS = 1e12  # A likelihood that has not fallen by this distance is constant.
_FORMULA_STATE = ("design_info", "model_spec", "frame", "formula")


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
        basis, span = orthonormal_basis(design), slice(first, first + design.shape[1])
        if not basis.aliased.any():
            return self
        directions = basis.aliases / np.diag(basis.aliases[basis.aliased])
        cleared, tried = self.parameters.copy(), self.parameters.copy()
        cleared[span] -= directions @ cleared[span][basis.aliased]
        tried[span] = cleared[span] + directions.sum(axis=1)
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


@contextlib.contextmanager
def without_warnings() -> Iterator[None]:
    """Keep statsmodels' warnings about trial values from reaching the user."""
    with ignoring_warnings(), np.errstate(all="ignore"):
        yield


def nan_on_error(function: Callable[[Floats], Any]) -> Callable[[Floats], float]:
    """Make a log-likelihood NaN, where it would raise or warn outside its domain."""

    def value(parameters: Floats) -> float:
        with without_warnings():
            try:
                return float(np.sum(function(parameters.copy())))
            except (ArithmeticError, ValueError):
                return np.nan

    return value


def _private_copy(model: Any) -> Any:
    """Copy a model, with new `data`: a copy of those would evaluate the formula again."""
    copied, data = copy.copy(model), model.data
    for name, value in vars(model).items():
        if name in _FORMULA_STATE:
            delattr(copied, name)
        elif isinstance(value, list | dict | np.ndarray):
            setattr(copied, name, copy.copy(value))
    # A copy of a frame also sheds patsy's description of it.
    endog, exog = (copy.copy(part) for part in (data.orig_endog, data.orig_exog))
    copied.data = type(data)(endog, exog, hasconst=bool(data.k_constant))
    for name in ("ynames", "xnames", "param_names"):
        setattr(copied.data, name, copy.copy(getattr(data, name)))
    return copied


def _adjustment(y: np.ndarray, nobs: int, start: Guess, width: int | None) -> Adjustment:
    """Decide whether a scale is estimated. The first `width` parameters are the design's.

    Any parameter beyond those counts as a scale or a shape. If they are unknown, a model of
    measurements, as against counts, is taken to have a scale among its several parameters.
    """
    size = len(start.parameters) - start.n_aliased
    if width is None:
        if size > 1 and (y % 1).any():
            return DispersionAdjustment.of(y.size, size - 1)
        return Adjustment(nobs, size)
    if len(start.parameters) > width:
        return DispersionAdjustment.of(len(y), width - start.n_aliased)
    return CountAdjustment(nobs, size, len(y) if np.isin(y, (0, 1)).all() else None)


def _feasible(
    loglike: Callable[[Floats], float], guesses: list[Floats], lower: Floats, upper: Floats
) -> Floats:
    """Return the first guess with a likelihood, once it is within the bounds; or else ones."""
    margin = np.minimum(upper - lower, 1) / 100
    for guess in guesses:
        inside = (guess >= lower) & (guess <= upper)
        moved = np.where(inside, guess, np.clip(guess, lower + margin, upper - margin))
        if np.isfinite(loglike(moved)):
            return moved
    return np.clip(1.0, lower + margin, upper - margin)


class GenericAdapter(Adapter):
    """Uses only the model's `loglike`. `bounds` and `start_params` may go with a ready model."""

    fit_options = other_options = ("bounds", "start_params")

    def known_options(self, model_class: type) -> list[str]:
        # The base class turns any keyword into an attribute, so see what the subclass reads.
        known = {*self.other_options, "extra_params_names", "hasconst"}
        for cls in model_class.__mro__:
            methods = [member for member in vars(cls).values() if inspect.isfunction(member)]
            known.update(
                name
                for method in methods
                if method.__name__ == "__init__"
                for name in inspect.signature(method).parameters
            )
            if not cls.__module__.startswith("statsmodels."):
                known.update(
                    name
                    for method in methods
                    for name in (*method.__code__.co_names, *method.__code__.co_consts)
                    if isinstance(name, str)
                )
        return sorted(known)

    def per_row_names(self, options: Mapping[str, Any], data: Any) -> list[str]:
        frame = as_frame(data, set())
        return [
            name
            for name, value in options.items()
            if name not in (*self.other_options, "extra_params_names")
            and (
                value in frame.columns
                if isinstance(value, str)
                else isinstance(value, pd.Series) or np.shape(value)[:1] == (len(frame),)
            )
        ]

    def read_options(self, model: Any, results: Any | None) -> dict[str, Any]:
        start = None if results is None else np.array(results.params, dtype=float).ravel()
        return {"model": _private_copy(model), "fitted": start}

    def statsmodels(self, declaration: Declaration) -> Any:
        if "model" in declaration.options:
            return _private_copy(declaration.options["model"])
        options = {
            k: v
            for k, v in declaration.options.items()
            if k not in (*self.other_options, "cov_type")
        }
        options |= {k: v for k, v in declaration.per_row.items() if not k.startswith("cov_")}
        exog = declaration.rows_of(declaration.design, None) if declaration.design.columns else None
        return declaration.model_class(self.endog(declaration), exog, **options)

    def _guess(self, model: Any, options: Mapping[str, Any]) -> tuple[list[Floats], list[str]]:
        """Return starting values, and the names, which many subclasses settle only in `fit`."""
        given = options.get("start_params")
        guesses = [
            np.array(start, dtype=float)
            for start in (given, options.get("fitted"))
            if start is not None
        ]
        named = model
        if "fitted" not in options:
            named = _private_copy(model)
            with without_warnings(), contextlib.redirect_stdout(io.StringIO()):
                try:
                    fit = (
                        named.fit() if given is None else named.fit(start_params=guesses[0].copy())
                    )
                    guesses.append(np.array(fit.params, dtype=float).ravel())
                except Exception as error:
                    if not guesses and not hasattr(model, "start_params"):
                        raise InputError(
                            "The model's own fit() failed, so pass `start_params`. It raised "
                            f"{error!r}."
                        ) from error
        if getattr(model, "start_params", None) is not None:
            guesses.append(np.array(model.start_params, dtype=float))
        size = len(guesses[0])
        names = [str(name) for name in named.exog_names or ()][:size]
        names += [f"par{j}" for j in range(size - len(names))]
        if len(set(names)) < size:
            raise InputError(f"The model's parameters need different names; they are {names}.")
        return [guess for guess in guesses if guess.shape == (size,)], names

    def build(self, declaration: Declaration) -> ModelSpec:
        options, design = declaration.options, declaration.design
        with without_warnings():
            model = self.statsmodels(declaration)
        guesses, names = self._guess(model, options)
        bounds = read_bounds(options.get("bounds", getattr(model, "bounds", None)), names)
        loglike, width, nobs = (
            nan_on_error(model.loglike),
            len(design.columns),
            len(declaration.index),
        )
        start = Guess(_feasible(loglike, guesses, *bounds))
        if has_terms := width > 0 and names[:width] == design.columns:
            start = start.unaliased(loglike, 0, design.matrix)
        values, size = declaration.response.values, len(names) - start.n_aliased
        observed = values.codes if isinstance(values, pd.Categorical) else values
        df_model = width - start.n_aliased - 1 if width else np.nan

        def row_loglike(parameters: Floats) -> Floats:
            try:
                with without_warnings():
                    return np.asarray(model.loglikeobs(parameters), dtype=float)
            except (AttributeError, NotImplementedError):
                raise InputError(
                    "A robust covariance needs the model to define `loglikeobs` or `nloglikeobs`."
                ) from None

        likelihood = NumericLikelihood(
            loglike,
            start,
            names,
            nobs,
            bounds=bounds,
            row_loglike=row_loglike,
            search=SearchPolicy(n_random_starts=count_random_starts(nobs, 16)),
            df=DegreesOfFreedom(df_model, nobs - size, size, nobs),
            adjustment=_adjustment(observed, nobs, start, width if has_terms else None),
        )
        note = "The likelihood is the model's own."
        return ModelSpec(
            likelihood,
            design.terms if has_terms else {},
            design.features if has_terms else [],
            "",
            observed,
            notes=[note],
        )

    def means(
        self, declaration: Declaration, spec: ModelSpec, data: Any, options: dict[str, Any]
    ) -> LinearMeans | SmoothMeans:
        rows = declaration.rows_of(declaration.design, data)
        with without_warnings():
            model, matrix = self.statsmodels(declaration), rows.to_numpy()

        def mean(parameters: Floats, some: slice) -> Floats:
            try:
                return np.asarray(model.predict(parameters, matrix, **options))[some]
            except NotImplementedError:
                raise InputError(
                    f"{type(model).__name__} defines no predict(params, exog), so it has no means."
                ) from None

        return SmoothMeans(rows.index, mean, bounds=(-np.inf, np.inf))
