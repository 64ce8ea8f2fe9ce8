"""A user's own likelihood: a GenericLikelihoodModel, or any class that redefines `loglike`."""

import contextlib
import copy
import inspect
import io
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._adapters.base import Adapter, LinearMeans, ModelSpec, SmoothMeans
from likelihoodist._errors import InputError, suggestion
from likelihoodist._inputs.declaration import Declaration
from likelihoodist._inputs.tables import as_frame
from likelihoodist._likelihoods.adjustment import Adjustment, CountAdjustment, DispersionAdjustment
from likelihoodist._likelihoods.numeric import Guess, NumericLikelihood
from likelihoodist._likelihoods.traits import DegreesOfFreedom, SearchPolicy, count_random_starts
from likelihoodist._process_state import ignoring_warnings
from likelihoodist._types import Floats

_FORMULA_STATE = ("design_info", "model_spec", "frame", "formula")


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


def read_bounds(bounds: Any, names: list[str]) -> tuple[Floats, Floats]:
    """Read a mapping from names to (low, high), or a pair for each parameter. None is no bound."""
    lower, upper = np.full(len(names), -np.inf), np.full(len(names), np.inf)
    if bounds is not None and not isinstance(bounds, Mapping):
        if len(bounds) != len(names):
            raise InputError(
                f"`bounds` has {len(bounds)} pairs for {len(names)} parameters. Give one each, or "
                "map names to pairs."
            )
        bounds = dict(zip(names, bounds, strict=True))
    for name, pair in (bounds or {}).items():
        if name not in names:
            raise InputError(f"`bounds` names no parameter: {name!r}. {suggestion(name, names)}")
        j = names.index(name)
        low, high = (None, None) if pair is None else pair
        lower[j], upper[j] = -np.inf if low is None else low, np.inf if high is None else high
        if not lower[j] < upper[j]:
            raise InputError(
                f"The bounds of {name!r} must be (low, high) with low < high; got {pair!r}."
            )
    return lower, upper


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

        def mean(parameters: Floats, own: slice) -> Floats:
            try:
                return np.asarray(model.predict(parameters, matrix, **options))[own]
            except NotImplementedError:
                raise InputError(
                    f"{type(model).__name__} defines no predict(params, exog), so it has no means."
                ) from None

        return SmoothMeans(rows.index, mean, bounds=(-np.inf, np.inf))
