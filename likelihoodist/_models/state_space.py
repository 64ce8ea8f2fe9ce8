"""ARIMA, SARIMAX and the other state-space models, through statsmodels' Kalman filter.

Outside the parameter space that filter can return values far above the true maximum, so the
space is worked out here and never left.
"""

import copy
import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import patsy
from statsmodels.tsa.arima.model import ARIMA
from statsmodels.tsa.statespace.sarimax import SARIMAX

from likelihoodist._errors import InputError, UnboundedLikelihood
from likelihoodist._inputs.declaration import Declaration
from likelihoodist._inputs.design import Design
from likelihoodist._inputs.formula import ModelFrame, Response, parse
from likelihoodist._inputs.statsmodels_data import refuse_removed_data
from likelihoodist._likelihoods.adjustment import DispersionAdjustment
from likelihoodist._likelihoods.likelihood import DegreesOfFreedom
from likelihoodist._models.adapter import (
    Adapter,
    LinearMeans,
    ModelSpec,
    SmoothMeans,
    prefixed_terms,
)
from likelihoodist._models.arima import Arima, ArimaLikelihood
from likelihoodist._models.fit_statistics import MEAN_COLUMNS, FitStatistics
from likelihoodist._models.user_model import (
    Guess,
    NumericLikelihood,
    nan_on_error,
    without_warnings,
)
from likelihoodist._types import Bools, Floats

_DIFFUSE_VARIANCE = 1e6  # statsmodels' default. A user who sets a smaller one means it.
_FAR, _NO_BOUND = 1e9, 1e6  # A transform that takes the first beyond the second sets no bound.
_LEAST_VARIANCE = 1e-8  # Not far below this, the Kalman filter takes a variance for 0.
_NO_NULL = re.compile(r"const|(intercept|frequency|damping|initial_\w+|(sqrt\.)?var)(\..*)?")


def _probed_bounds(model: Any, guess: Floats) -> tuple[Floats, Floats]:
    """Read bounds off the model's transform, for each parameter that it treats by itself."""
    base = np.clip(np.nan_to_num(model.untransform_params(guess)), -1e3, 1e3) + 0.1
    steps = np.eye(len(base), dtype=bool)
    probes = np.array(
        [
            [model.transform_params(np.where(picked, x, base)) for x in (-_FAR, 0.0, _FAR)]
            for picked in steps
        ]
    )
    moved = (probes != model.transform_params(base)).any(axis=1)
    picked = probes[np.arange(len(base)), :, np.arange(len(base))]
    alone = ~(moved & ~steps).any(axis=0) & ~np.isnan(picked).any(axis=1)
    lower, upper = picked.min(axis=1), picked.max(axis=1)
    has_lower, has_upper = alone & (lower > -_NO_BOUND), alone & (upper < _NO_BOUND)
    return np.where(has_lower, lower, -np.inf), np.where(has_upper, upper, np.inf)


def _starts(initialization: Any) -> list[Any]:
    """List a model's initialisation and its blocks, if it has one."""
    if initialization is None:
        return []
    return [
        initialization,
        *(part for block in initialization.blocks.values() for part in _starts(block)),
    ]


class _Filter:
    """A private copy of a model, which stays sound when it is copied or pickled.

    A model's compiled filter keeps views of its matrices. A copy of it has arrays of its own
    instead, and gives one likelihood whatever the parameters, so the filter is made anew.
    """

    def __init__(self, model: Any) -> None:
        self.__setstate__({"model": copy.deepcopy(model)})

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.model = state["model"]
        for name, cache in vars(self.model.ssm).items():
            if name in ("_representations", "_statespaces", "_kalman_filters", "_kalman_smoothers"):
                cache.clear()
        for start in _starts(self.model.ssm.initialization):
            start._representations.clear()
            start._initializations.clear()


class _StateSpaceStatistics(FitStatistics):
    prediction_columns = MEAN_COLUMNS

    def forecast_errors(self) -> Floats:
        return np.sqrt(self._results.forecasts_error_cov[0, 0])

    @cached_property
    def _results(self) -> Any:
        return self._model.filter(self._parameters, cov_type="none")

    def _labelled(self, values: Any) -> pd.Series | pd.DataFrame:
        # Differencing can drop the first rows.
        values, index = np.asarray(values), self._declaration.index[-len(values) :]
        if values.ndim == 1:
            return pd.Series(values, index)
        return pd.DataFrame(values, index, self._model.endog_names)

    fittedvalues = property(lambda self: self._labelled(self._results.fittedvalues))
    resid = resid_response = property(lambda self: self._labelled(self._results.resid))
    scale = property(lambda self: self._results.scale)


class StateSpaceAdapter(Adapter):
    """Any subclass of MLEModel. A row with a missing value stays, as a gap in the series."""

    statistics = _StateSpaceStatistics

    def known_options(self, model_class: type) -> list[str]:
        names = inspect.signature(model_class).parameters
        return [name for name in names if name not in ("endog", "exog", "kwargs")]

    def declare(
        self, model_class: type, formula: str, frame: ModelFrame, options: dict[str, Any]
    ) -> Declaration:
        declaration = super().declare(model_class, formula, frame, options)
        design, values = declaration.design, declaration.response.values
        values = declaration.vector()[0] if np.ndim(values) == 1 else values
        is_sarimax, is_arima = issubclass(model_class, SARIMAX), issubclass(model_class, ARIMA)
        orders = (options.get(name, (0, 0)) for name in ("order", "seasonal_order"))
        differenced = is_sarimax and any(order[1] for order in orders)
        has_intercept = patsy.INTERCEPT in parse(formula).rhs_termlist
        if is_arima and not has_intercept:
            options = {"trend": "n"} | options
        # These have a level of their own, or difference a constant away.
        if has_intercept and (not is_sarimax or is_arima or "trend" in options or differenced):
            design = design.keeping(design.columns[1:])
        endog = np.full((len(frame.kept), *values.shape[1:]), np.nan)
        exog = np.zeros((len(frame.kept), len(design.columns)))
        endog[frame.kept], exog[frame.kept] = values, design.matrix
        notes = [
            note.replace("Dropped", "Left gaps in the series for") for note in declaration.notes
        ]
        return replace(
            declaration,
            response=replace(declaration.response, values=endog),
            design=replace(design, matrix=exog),
            index=frame.labels,
            options=options,
            notes=notes,
        )

    def read(self, model: Any, results: Any | None) -> Declaration:
        refuse_removed_data(model)
        values = np.array(model.endog, dtype=float)
        values = values[:, 0] if values.shape[1] == 1 else values
        labels = model.data.row_labels
        index = (
            pd.RangeIndex(len(values))
            if labels is None
            else pd.Index(labels[len(labels) - len(values) :])
        )
        options = {"model": _Filter(model)} | (
            {} if results is None else {"fitted": np.array(results.params)}
        )
        name = " + ".join(map(str, np.atleast_1d(model.endog_names)))
        return Declaration(
            type(model),
            Response(name, values),
            Design.of_columns(np.zeros((len(values), 0)), []),
            index,
            options=options,
        )

    def read_covariance(self, results: Any) -> tuple[str | None, Mapping[str, Any] | None]:
        return "HC0" if results.cov_type.startswith("robust") else None, None

    def statsmodels(self, declaration: Declaration) -> Any:
        if "model" in declaration.options:
            return _Filter(declaration.options["model"].model).model
        design = declaration.design
        options = {k: v for k, v in declaration.options.items() if k != "cov_type"}
        if design.columns:
            options["exog"] = pd.DataFrame(design.matrix, columns=design.columns)
        return declaration.model_class(self.endog(declaration).reset_index(drop=True), **options)

    def build(self, declaration: Declaration) -> ModelSpec:
        with without_warnings():
            kalman = _Filter(self.statsmodels(declaration))
            likelihood, diffuse = _likelihood(kalman, declaration.options.get("fitted"))
        model, names, design = kalman.model, likelihood.names, declaration.design
        burn = model.loglikelihood_burn
        known = set(design.columns) <= set(names)
        terms, features = prefixed_terms(names, {"": design} if known else {})
        for j, name in enumerate(names):
            has_null = likelihood.lower[j] < 0 < likelihood.upper[j]
            if has_null and not _NO_NULL.fullmatch(name) and name not in design.columns:
                terms[name] = [j]
                features.append(name)
        kind = f"density given its first {burn} values" if burn else "density"
        kind += f" with {diffuse - burn} diffuse steps" * (diffuse > burn)
        notes = [
            "This is the exact Gaussian likelihood, with any diffuse start taken to its limit."
        ]
        return ModelSpec(likelihood, terms, features, kind, np.asarray(model.endog), notes=notes)

    def means(
        self, declaration: Declaration, spec: ModelSpec, data: Any, options: dict[str, Any]
    ) -> LinearMeans | SmoothMeans:
        if data is not None or options or np.ndim(declaration.response.values) > 1:
            raise InputError(
                "For a state-space model, predictions are one step ahead within one series. To "
                "forecast, use res.model.filter(res.params)."
            )
        with without_warnings():
            kalman = _Filter(self.statsmodels(declaration))
        model = kalman.model

        def mean(parameters: Floats, rows: slice) -> Floats:
            with without_warnings():
                return kalman.model.filter(parameters, return_ssm=True).forecasts[0][rows]

        return SmoothMeans(
            declaration.index[len(declaration.index) - model.nobs :], mean, bounds=(-np.inf, np.inf)
        )


def _free_of_units(model: Any, spread: float) -> int:
    """Make the filter independent of the data's units. Count its exactly diffuse states."""
    model.ssm.tolerance *= min(spread, 1) ** 2  # It says, in the data's units, when to settle.
    starts = _starts(model.ssm.initialization)
    n_exact = sum(start.k_states for start in starts if start.initialization_type == "diffuse")
    for start in starts:
        # A start with a large variance depends on the data's units. Its limit does not.
        is_vague = start.approximate_diffuse_variance >= _DIFFUSE_VARIANCE
        if start.initialization_type == "approximate_diffuse" and is_vague:
            start.initialization_type = "diffuse"
    return n_exact


def _loglike(kalman: _Filter, arima: Arima | None, free: Bools) -> Callable[[Floats], float]:
    """Return the log-likelihood, NaN outside the space. `free` parameters have no bounds."""

    def inside(parameters: Floats) -> bool:
        if arima:
            return arima.is_stationary(parameters)
        again = kalman.model.transform_params(kalman.model.untransform_params(parameters))
        return bool(np.allclose(again[free], parameters[free], rtol=1e-6, atol=1e-9))

    if arima and (direct := arima.direct):
        return lambda parameters: direct(parameters) if inside(parameters) else np.nan
    # The filter skips a step with no variance, and returns exactly 0 if it skips them all.
    return nan_on_error(
        lambda point: (kalman.model.loglike(point) or np.nan) if inside(point) else np.nan
    )


def _guess(model: Any, loglike: Callable[[Floats], float], guesses: list[Floats]) -> Guess:
    """Return the first guess that has a likelihood, without any aliased regressors."""
    guess = Guess(next((one for one in guesses if np.isfinite(loglike(one))), guesses[-1]))
    names = [str(name).removeprefix("beta.") for name in model.param_names]
    if model.exog is None or not model.exog_names or str(model.exog_names[0]) not in names:
        return guess
    return guess.unaliased(loglike, names.index(str(model.exog_names[0])), model.exog)


def _likelihood(kalman: _Filter, fitted: Floats | None) -> tuple[NumericLikelihood, int]:
    """Return the likelihood, and how many steps its diffuse start takes."""
    model = kalman.model
    spread = float(np.nanvar(np.diff(model.endog, axis=0), axis=0).min())
    if not np.nanvar(model.endog, axis=0).min() > 0:
        raise UnboundedLikelihood
    n_exact = _free_of_units(model, spread)
    guesses = [
        np.array(guess, dtype=float) for guess in (fitted, model.start_params) if guess is not None
    ]
    lower, upper = bounds = _probed_bounds(model, guesses[-1])
    arima = Arima(model) if isinstance(model, SARIMAX) else None
    if not (arima and arima.direct) and 0 < spread < _LEAST_VARIANCE:
        raise InputError(
            "The series changes by less than 1e-4 a step, and the Kalman filter takes so small a "
            "variance for 0. Give it in smaller units."
        )
    loglike = _loglike(kalman, arima, np.isinf(lower) & np.isinf(upper))
    stationary, invertible = (arima.stationary, arima.invertible) if arima else ([], [])
    # A moving average is often best on the edge of its space, and is smooth beyond it.
    hard, soft = ([polynomial.last for polynomial in part] for part in (stationary, invertible))
    lower[hard], upper[hard], lower[soft], upper[soft] = -1, 1, -np.inf, np.inf
    inequalities = [
        (1 + 1e-8 * (p in stationary)) * p.inequalities(len(lower)) for p in stationary + invertible
    ]
    rows = np.reshape(inequalities, (-1, len(lower)))

    start, burn = _guess(model, loglike, guesses), model.loglikelihood_burn
    diffuse = 0
    if np.isfinite(loglike(start.parameters)):  # Otherwise the likelihood refuses its start.
        diffuse = model.filter(start.parameters, return_ssm=True).nobs_diffuse
    # Lags, and ratios of variances, use up degrees of freedom as coefficients do.
    n_parameters = len(lower) - start.n_aliased + model.ssm.filter_concentrated
    n_observed = int(np.isfinite(model.endog[max(burn, diffuse) :]).sum())
    # statsmodels counts a state as a parameter if its start is exactly diffuse.
    size, nobs = n_parameters + n_exact, model.nobs - burn

    def even_variances(best: Floats) -> list[Floats]:
        is_variance = lower == 0
        return [
            guesses[-1],
            np.where(is_variance, best @ is_variance / max(is_variance.sum(), 1), best),
        ]

    likelihood = (partial(ArimaLikelihood, arima) if arima else NumericLikelihood)(
        loglike,
        start,
        [str(name) for name in model.param_names],
        model.nobs,
        bounds=bounds,
        inequalities=(rows, np.ones(len(rows))),
        limits=[polynomial.excess for polynomial in invertible if polynomial.order > 2],
        row_loglike=lambda parameters: kalman.model.loglikeobs(parameters),
        guesses=even_variances,
        df=DegreesOfFreedom(size, nobs - size, size, nobs),
        adjustment=DispersionAdjustment.of(n_observed, n_parameters - 1),
    )
    likelihood.lower, likelihood.upper = lower.copy(), upper.copy()
    likelihood.lower[soft], likelihood.upper[soft] = -1, 1
    return likelihood, diffuse
