"""ARIMA, SARIMAX and the other state-space models, through statsmodels' Kalman filter.

Outside the parameter space that filter can return values far above the true maximum, so the
space is worked out here and never left.
"""

import copy
import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import patsy

from likelihoodist._adapters.base import Adapter, Built, LinearMeans, SmoothMeans
from likelihoodist._adapters.generic import guarded, hushed
from likelihoodist._errors import FitError, InputError, suggestion
from likelihoodist._inputs.declaration import Declaration
from likelihoodist._inputs.design import Design
from likelihoodist._inputs.formula import ModelFrame, Response, parse
from likelihoodist._likelihoods.base import UNBOUNDED
from likelihoodist._likelihoods.numeric import NumericLikelihood
from likelihoodist._types import Floats

_LAG = re.compile(r"(ar|ma)\.(S\.)?L(\d+)")
_NO_NULL = re.compile(r"const|intercept|Intercept|frequency|damping")


class _Polynomial:
    """1 + sign * (c1 z + c2 z**2 + ...), whose roots must not be inside the unit circle."""

    def __init__(self, positions: list[int], lags: list[int], sign: int) -> None:
        self.positions, self.sign = positions, sign
        self.lags = np.array(lags) // np.gcd.reduce(lags)
        self.order = int(self.lags.max())

    def excess(self, parameters: Floats) -> float:
        """Return the largest inverse root's modulus, less 1."""
        coefficients = np.eye(1, self.order + 1)[0]
        coefficients[self.lags] = self.sign * parameters[self.positions]
        if not np.isfinite(coefficients).all():
            return np.nan
        return (
            float(
                abs(coefficients[1])
                if self.order == 1
                else np.abs(np.roots(coefficients)).max(initial=0)
            )
            - 1
        )

    def walls(self, size: int) -> Floats:
        """Return rows with ``rows @ parameters <= 1``: no root passes through 1 or -1."""
        rows = np.zeros((2, size))
        rows[:, self.positions] = -self.sign * np.array([[1], [-1]]) ** self.lags
        return rows


def _polynomials(model: Any, names: list[str]) -> dict[str, list[_Polynomial]]:
    """Find the autoregressive and moving-average polynomials that an ARIMA model constrains."""
    lags: dict[tuple[str, str], dict[int, int]] = {}
    for position, name in enumerate(names):
        if match := _LAG.fullmatch(name):
            lags.setdefault((match[1], match[2]), {})[position] = int(match[3])
    enforced = {"ar": model.enforce_stationarity, "ma": model.enforce_invertibility}
    return {
        kind: [
            _Polynomial(list(own), list(own.values()), sign)
            for (which, _), own in lags.items()
            if which == kind and enforced[kind]
        ]
        for kind, sign in (("ar", -1), ("ma", 1))
    }


def _probed_bounds(model: Any, guess: Floats) -> tuple[Floats, Floats]:
    """Read bounds off the model's transform, for each parameter that it treats by itself."""
    base = np.clip(np.nan_to_num(model.untransform_params(guess)), -1e3, 1e3) + 0.1
    steps = np.eye(len(base), dtype=bool)
    probes = np.array(
        [
            [model.transform_params(np.where(own, x, base)) for x in (-1e9, 0.0, 1e9)]
            for own in steps
        ]
    )
    moved = (probes != model.transform_params(base)).any(axis=1)
    own = probes[np.arange(len(base)), :, np.arange(len(base))]
    alone = ~(moved & ~steps).any(axis=0) & ~np.isnan(own).any(axis=1)
    lower, upper = own.min(axis=1), own.max(axis=1)
    return np.where(alone & (lower > -1e6), lower, -np.inf), np.where(
        alone & (upper < 1e6), upper, np.inf
    )


def _exactly_diffuse(initialization: Any) -> None:
    """Take the limit of a start with a large variance, which else depends on the data's units."""
    if initialization.initialization_type == "approximate_diffuse":
        initialization.initialization_type = "diffuse"
    for block in initialization.blocks.values():
        _exactly_diffuse(block)


class StateSpace(Adapter):
    """Any subclass of MLEModel. A row with a missing value stays, as a gap in the series."""

    def check_options(self, model_class: type, options: Mapping[str, Any]) -> None:
        known = [
            name
            for name in inspect.signature(model_class).parameters
            if name not in ("endog", "exog", "kwargs")
        ]
        for name in set(options) - set(known):
            raise TypeError(
                f"{model_class.__name__} has no option {name!r}. {suggestion(name, known)}"
            )

    def declare(
        self, model_class: type, formula: str, frame: ModelFrame, options: dict[str, Any]
    ) -> Declaration:
        declaration = super().declare(model_class, formula, frame, options)
        design, values = declaration.design, declaration.response.values
        values = declaration.vector()[0] if np.ndim(values) == 1 else values
        bases = {cls.__name__ for cls in model_class.__mro__}
        differenced = (
            any(options.get(name, (0, 0))[1] for name in ("order", "seasonal_order"))
            if "SARIMAX" in bases
            else False
        )
        has_intercept = patsy.INTERCEPT in parse(formula).rhs_termlist
        if "ARIMA" in bases and not has_intercept:
            options = {"trend": "n"} | options
        # These have a level of their own, or difference a constant away.
        if has_intercept and (
            "SARIMAX" not in bases or "ARIMA" in bases or "trend" in options or differenced
        ):
            design = design.keeping(design.columns[1:])
        endog, exog = (
            np.full((len(frame.kept), *values.shape[1:]), np.nan),
            np.zeros((len(frame.kept), len(design.columns))),
        )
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
        values = np.array(model.endog, dtype=float)
        values = values[:, 0] if values.shape[1] == 1 else values
        labels = model.data.row_labels
        index = (
            pd.RangeIndex(len(values))
            if labels is None
            else pd.Index(labels[len(labels) - len(values) :])
        )
        options = {"model": copy.deepcopy(model)} | (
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
            return copy.deepcopy(declaration.options["model"])
        design, options = (
            declaration.design,
            {k: v for k, v in declaration.options.items() if k != "cov_type"},
        )
        if design.columns:
            options["exog"] = pd.DataFrame(design.matrix, columns=design.columns)
        return declaration.model_class(self.endog(declaration).reset_index(drop=True), **options)

    def build(self, declaration: Declaration) -> Built:
        with hushed():
            return self._build(declaration, self.statsmodels(declaration))

    def _build(self, declaration: Declaration, model: Any) -> Built:
        names = [str(name) for name in model.param_names]
        spread = float(np.nanvar(np.diff(model.endog, axis=0), axis=0).min())
        if not np.nanvar(model.endog, axis=0).min() > 0:
            raise FitError(UNBOUNDED)
        if 0 < spread < 1e-8:
            raise InputError(
                "The series changes by less than 1e-4 a step, and the Kalman filter takes so "
                "small a variance for 0. Give it in smaller units."
            )
        model.ssm.tolerance *= (
            min(spread, 1) ** 2
        )  # It decides, in the data's units, that the filter has settled.
        if model.ssm.initialization is not None:
            _exactly_diffuse(model.ssm.initialization)
        guesses = [
            np.array(guess, dtype=float)
            for guess in (declaration.options.get("fitted"), model.start_params)
            if guess is not None
        ]
        lower, upper = bounds = _probed_bounds(model, guesses[-1])

        walls, limits = [np.zeros((0, len(names)))], []
        inside: Callable[[Floats], bool]
        if is_arima := any(cls.__name__ == "SARIMAX" for cls in type(model).__mro__):
            found = _polynomials(model, names)
            for polynomial in found["ar"] + found["ma"]:
                last = polynomial.positions[int(polynomial.lags.argmax())]
                lower[last], upper[last] = -1, 1
            # A moving average is often best on the edge of its space, so that edge is declared.
            walls += [
                polynomial.walls(len(names)) for polynomial in found["ma"] if polynomial.order > 1
            ]
            limits = [polynomial.excess for polynomial in found["ma"] if polynomial.order > 2]

            def inside(parameters: Floats) -> bool:
                return all(polynomial.excess(parameters) < -1e-10 for polynomial in found["ar"])
        else:

            def inside(parameters: Floats) -> bool:
                again = model.transform_params(model.untransform_params(parameters))
                free = np.isinf(lower) & np.isinf(upper)
                return bool(np.allclose(again[free], parameters[free], rtol=1e-6, atol=1e-9))

        def value(parameters: Floats) -> float:
            # The filter skips a step with no variance, and returns exactly 0 if it skips them all.
            return (model.loglike(parameters) or np.nan) if inside(parameters) else np.nan

        loglike = guarded(value)
        guess = next((one for one in guesses if np.isfinite(loglike(one))), guesses[-1])
        rows = np.vstack(walls)
        likelihood = NumericLikelihood(
            loglike,
            guess,
            names,
            model.nobs,
            bounds=bounds,
            walls=(rows, np.ones(len(rows))),
            limits=limits,
            row_loglike=model.loglikeobs,
        )
        likelihood.guesses = lambda best: _other_guesses(best, guesses[-1], names, is_arima, lower)
        likelihood.n_penalised += model.ssm.filter_concentrated
        likelihood.df_model = likelihood.n_penalised
        likelihood.df_resid = model.nobs - model.loglikelihood_burn - likelihood.df_model
        likelihood.bic_nobs = model.nobs - model.loglikelihood_burn

        design = declaration.design
        terms = {
            name: [names.index(design.columns[j]) for j in own]
            for name, own in design.terms.items()
            if {design.columns[j] for j in own} <= set(names)
        }
        features = [name for name in design.features if name in terms]
        owned = {j for own in terms.values() for j in own}
        for j, name in enumerate(names):
            if (
                j not in owned
                and lower[j] < 0 < upper[j]
                and not _NO_NULL.match(name)
                and "var" not in name
            ):
                terms[name] = [j]
                features.append(name)
        kind = (
            "density"
            if not model.loglikelihood_burn
            else f"density given its first {model.loglikelihood_burn} values"
        )
        notes = [
            "The likelihood comes from statsmodels' Kalman filter, with any diffuse start made "
            "exact."
        ]
        return Built(likelihood, terms, features, kind, np.asarray(model.endog), notes=notes)

    def means(
        self, declaration: Declaration, built: Built, data: Any, options: dict[str, Any]
    ) -> LinearMeans | SmoothMeans:
        if data is not None or options or np.ndim(declaration.response.values) > 1:
            raise InputError(
                "For a state-space model, predictions are one step ahead within one series. To "
                "forecast, use res.model.filter(res.params)."
            )
        with hushed():
            model = self.statsmodels(declaration)

        def mean(parameters: Floats, own: slice) -> Floats:
            with hushed():
                return model.filter(parameters, return_ssm=True).forecasts[0][own]

        return SmoothMeans(
            declaration.index[len(declaration.index) - model.nobs :], mean, bounds=(-np.inf, np.inf)
        )


def _other_guesses(
    best: Floats, default: Floats, names: list[str], is_arima: bool, lower: Floats
) -> list[Floats]:
    """Suggest other starts. An ARMA model's further maxima lie where two roots nearly cancel."""
    if not is_arima:
        variances = np.flatnonzero(lower == 0)
        even = np.where(lower == 0, best[variances].mean() if len(variances) else 0, best)
        return [default, even]
    lags = np.array([bool(_LAG.fullmatch(name)) for name in names])
    if not {"ar.L1", "ma.L1"} <= set(names):
        return []
    starts = [np.where(lags, 0, best) for _ in range(2)]
    for start, sign in zip(starts, (1, -1), strict=True):
        start[[names.index("ar.L1"), names.index("ma.L1")]] = 0.9 * sign, -0.85 * sign
    return starts
