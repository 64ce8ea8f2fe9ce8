"""What an adapter does: it turns a declaration of one family of models into a likelihood."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._errors import InputError, listed, suggestion
from likelihoodist._inputs.containers import collected, table_of_numbers
from likelihoodist._inputs.declaration import Declaration
from likelihoodist._inputs.design import Design
from likelihoodist._inputs.formula import ModelFrame
from likelihoodist._inputs.matching import check_labels
from likelihoodist._inputs.statsmodels_data import (
    dropped_rows,
    read_design,
    read_index,
    read_response,
    refuse_removed_data,
)
from likelihoodist._likelihoods.families import is_fraction
from likelihoodist._likelihoods.likelihood import Likelihood
from likelihoodist._likelihoods.links import Link
from likelihoodist._likelihoods.strata import Strata
from likelihoodist._models.fit_statistics import FitStatistics
from likelihoodist._types import Floats, Ints

ROUND = "round counts that were estimated"


@dataclass(frozen=True)
class ModelSpec:
    """A likelihood, with what it takes to present it."""

    likelihood: Likelihood
    terms: dict[str, list[int]]  # The parameters of each term.
    features: list[str]  # The terms that have a null hypothesis of their own.
    # Two models can be compared only if they have the same kind of likelihood ("density",
    # "probability", ..., or "" if unknown) for the same `observed` values on each row.
    kind: str
    observed: np.ndarray
    facts: list[tuple[str, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    ratio_name: str | None = None
    link: Link | None = None  # Set if the mean is a function of the design's linear predictor.
    uses_t: bool = False  # Whether statsmodels refers Wald's statistics to t.
    scale_note: str | None = None  # The note that is untrue once a scan moderates the scale.
    strata: Strata | None = None  # A factor whose many levels bias the other coefficients.
    # What comes before a column's name in that of its coefficient, for each outcome that has some.
    outcome_prefixes: Sequence[str] = ("",)
    dispersion: str | None = None  # The parameter, if any, that measures the spread about the mean.
    llf_shift: float = 0.0  # What statsmodels' `llf` lacks: the binomial coefficients of weights.
    # The number of "events", where there are such, and "n" if it counts trials and not rows.
    counts: dict[str, float] = field(default_factory=dict)
    # These tell a scan which of its batched solvers and checks suit the model.
    is_least_squares: bool = False  # Of independent rows, perhaps weighted.
    is_nb2: bool = False  # A plain negative binomial with variance mean + alpha * mean**2.
    models_rates: bool = False  # The response is a count, and coefficients are log rate ratios.
    intercept_groups: Ints | None = None  # Of a linear model with one random effect, an intercept.

    @property
    def sizes(self) -> dict[str, float]:
        """The numbers of observations and of any events, as a paper gives them."""
        return {"n": self.likelihood.nobs} | self.counts


@dataclass(frozen=True)
class LinearMeans:
    """Means that are a monotone function of ``weights @ parameters + shift``."""

    index: pd.Index
    weights: Floats
    shift: Floats
    link: Link
    scope: str = ""  # With random effects, which groups the means are for.

    def values(self, parameters: Floats) -> Floats:
        """Return every row's mean."""
        return self.link.mean(self.weights @ parameters + self.shift)[0]


@dataclass(frozen=True)
class SmoothMeans:
    """Any other means: ``function(parameters, rows)`` gives those of some rows.

    With `columns`, each row has one for each, as the outcomes of a multinomial model do.
    """

    index: pd.Index
    function: Callable[[Floats, slice], Floats]
    columns: pd.Index | None = None
    bounds: tuple[float, float] = (0.0, np.inf)
    scope: str = ""  # With random effects, which groups the means are for.
    # The same function with a shift of the rows' locations, whose leading axes broadcast.
    shifted: Callable[[Floats, slice, Floats], Floats] | None = None

    def values(self, parameters: Floats) -> Floats:
        """Return every row's mean, or its means."""
        return self.function(parameters, slice(None))


@dataclass(frozen=True, kw_only=True)
class SurvivalChances(SmoothMeans):
    """The chances 1 - F(z) at some times, for z = (log time - location) / sigma.

    `link` has F as its mean, and sigma is the last parameter.
    """

    location: LinearMeans
    log_times: Floats
    link: Link

    def at(self, z: Floats) -> Floats:
        """Return the chances at some values of z."""
        chances = np.exp(self.link.log_complement(z)[0])
        return np.where(np.isinf(z), z < 0, chances)


class Adapter(ABC):
    """The quirks of one family of statsmodels classes."""

    row_options: tuple[str, ...] = ()  # Constructor options with a value for each row.
    other_options: tuple[str, ...] = ()
    fit_options: tuple[str, ...] = ()  # Those of the others that can also go with a ready model.
    corrects_for_leverage = False  # Whether statsmodels tells HC1, HC2 and HC3 from HC0.
    absorbs_intercept = False
    has_linear_predictor = True  # If false, the columns of the design have no coefficients.
    has_predictions = True
    predicts = "mean"  # The noun for what `means` describes.
    statistics: type[FitStatistics] = FitStatistics  # Its residuals and measures of fit.
    qualifier = ""  # What a summary adds to the name of the class.
    takes_random_terms = False  # Whether a formula for this class may have any.
    mishandles_exposure = False  # If true, statsmodels is given the offset that it stands for.
    has_fixed_parameters = False  # If true, they are the same whatever the response's values.
    # The option, if any, that gives a second design: as a formula, column names or a matrix.
    second_design: str | None = None

    def known_options(self, model_class: type) -> Sequence[str]:
        """List the options that a class takes."""
        return self.row_options + self.other_options

    def check_options(self, model_class: type, options: Mapping[str, Any]) -> None:
        """Refuse an unknown option, which statsmodels would often ignore."""
        known = self.known_options(model_class)
        for name in options:
            if name not in known:
                raise TypeError(
                    f"{model_class.__name__} has no option {name!r}. {suggestion(name, known)}"
                )

    def is_per_row(self, name: str, value: Any) -> bool:
        """Tell whether an option has a value for each row."""
        return name in self.row_options and not (
            name == self.second_design and isinstance(value, str)
        )

    def per_row_names(self, options: Mapping[str, Any], data: Any) -> list[str]:
        """List the options that have a value for each row of the data."""
        return [name for name, value in options.items() if self.is_per_row(name, value)]

    def translate(
        self, formula: str, options: dict[str, Any], data: Any, namespace: Mapping[str, Any]
    ) -> tuple[str, dict[str, Any]]:
        """Return a formula that patsy can read, and options that hold whatever it leaves out."""
        return formula, options

    def formulas(self, options: Mapping[str, Any]) -> dict[str, str]:
        """Return the further formulas among the options, by the names that their designs get."""
        name = self.second_design
        return {name: options[name]} if name and isinstance(options.get(name), str) else {}

    def declare(
        self, model_class: type, formula: str, frame: ModelFrame, options: dict[str, Any]
    ) -> Declaration:
        """Declare a model from a formula. `options` holds those that are not per row."""
        designs = {name: frame.design(text) for name, text in self.formulas(options).items()}
        per_row = dict(frame.options)
        if self.second_design in per_row:
            table = pd.DataFrame(per_row.pop(self.second_design))
            matrix = table_of_numbers(self.second_design, table).copy()
            constant = (matrix == matrix[0]).all(axis=0)
            # Columns without names get those that statsmodels would give them.
            unnamed = np.where(constant, "const", [f"x{j}" for j in np.cumsum(~constant)])
            designs[self.second_design] = Design.of_columns(
                matrix, unnamed if isinstance(table.columns, pd.RangeIndex) else table.columns
            )
        return Declaration(
            model_class,
            frame.response(formula),
            frame.design(formula, absorbs_intercept=self.absorbs_intercept),
            frame.index,
            per_row={name: values.to_numpy(copy=True) for name, values in per_row.items()},
            designs=designs,
            options=options,
            formula=formula,
            notes=frame.notes,
        )

    def read_options(self, model: Any, results: Any | None) -> dict[str, Any]:
        """Return the options, as `evidence` takes them, of a user's model."""
        options: dict[str, Any] = {
            name: getattr(model, name, None) for name in self.row_options + self.other_options
        }
        if options.get("exposure") is not None:
            options["exposure"] = np.exp(options["exposure"])  # statsmodels keeps its logarithm.
        return options

    def read_second_design(self, model: Any) -> Design | None:
        """Return the second design of a user's model."""
        return None

    def read(self, model: Any, results: Any | None) -> Declaration:
        """Declare the model that a user has built, and perhaps fitted."""
        refuse_removed_data(model)
        options = {k: v for k, v in self.read_options(model, results).items() if v is not None}
        response = read_response(model)
        options.pop(self.second_design or "", None)
        second, formula = self.read_second_design(model), getattr(model, "formula", None)
        declaration = Declaration(
            type(model),
            response,
            read_design(model),
            read_index(model),
            per_row={
                k: np.array(np.broadcast_to(v, len(response.values)) if np.ndim(v) == 0 else v)
                for k, v in options.items()
                if self.is_per_row(k, v)
            },
            options={k: v for k, v in options.items() if not self.is_per_row(k, v)},
            formula=formula if isinstance(formula, str) else None,
            designs={self.second_design: second} if second and self.second_design else {},
            notes=dropped_rows(model),
        )
        for name, labels in declaration.per_row.items():
            if labels.dtype.kind in "OU":
                check_labels(name, labels)
        advice = "present and finite (build the model with missing='drop')"
        values, matrix = response.values, declaration.design.matrix
        gaps = pd.isna(values) if isinstance(values, pd.Categorical) else ~np.isfinite(values)
        declaration.refuse_rows(gaps, "The response", values, advice)
        declaration.refuse_rows(~np.isfinite(matrix), "Each predictor", matrix, advice)
        return declaration

    def read_covariance(self, results: Any) -> tuple[str | None, Mapping[str, Any] | None]:
        """Return the `cov_type` and `cov_kwds` of a user's fit."""
        return getattr(results, "cov_type", None), getattr(results, "cov_kwds", None)

    def rows(self, declaration: Declaration) -> Declaration:
        """Drop the rows that the likelihood does not use."""
        return declaration

    @abstractmethod
    def build(self, declaration: Declaration) -> ModelSpec:
        """Check the data, and make the likelihood."""

    def fitted_parameters(self, results: Any) -> Floats:
        """Return a user's estimates, laid out as the likelihood's parameters are."""
        # The wrapper labels them from the user's frame, and fails if that has gained a column.
        params = getattr(results, "_results", results).params
        return np.asarray(params, dtype=float).ravel(order="F")

    def disagreement(self, declaration: Declaration, results: Any) -> str | None:
        """Say why a user's fit differs from ours, if the reason is not that it stopped short."""
        return None

    def endog(self, declaration: Declaration) -> pd.Series | pd.DataFrame:
        """Return the response as statsmodels takes it."""
        name, values = declaration.response.name, declaration.response.values
        if np.ndim(values) == 1:
            return pd.Series(declaration.vector()[0], declaration.index, name=name)
        names = name.split(" + ")
        return pd.DataFrame(
            values, declaration.index, names if len(names) == values.shape[1] else None
        )

    def why_no_model(self, declaration: Declaration) -> str | None:
        """Say why statsmodels has no model for a declaration, if it has none."""
        return None

    def statsmodels(self, declaration: Declaration) -> Any:
        """Make the statsmodels model of a declaration, if `why_no_model` allows one."""
        options: dict[str, Any] = {
            k: v for k, v in declaration.per_row.items() if k in self.row_options
        }
        if self.mishandles_exposure and options.pop("exposure", None) is not None:
            options["offset"] = declaration.offset()
        options |= {
            name: declaration.rows_of(design, None) for name, design in declaration.designs.items()
        }
        exog = declaration.rows_of(declaration.design, None)
        return declaration.model_class(
            self.endog(declaration), exog, **options, **self.constructor_options(declaration)
        )

    def constructor_options(self, declaration: Declaration) -> dict[str, Any]:
        """Return the other options that statsmodels' constructor needs."""
        return {k: v for k, v in declaration.options.items() if k in self.other_options}

    def statistics_of(self, spec: ModelSpec) -> type[FitStatistics]:
        """Return the class of a model's statistics. Override this if it depends on the options."""
        return self.statistics

    def means(
        self, declaration: Declaration, spec: ModelSpec, data: Any, options: dict[str, Any]
    ) -> LinearMeans | SmoothMeans:
        """Describe the predicted means of new rows, or of the model's own if `data` is None."""
        if spec.link is None:
            raise InputError(f"{declaration.model_class.__name__} has no predicted mean.")
        data = collected(data)
        rows = declaration.rows_of(declaration.design, data)
        index, matrix = rows.index, rows.to_numpy()
        weights = np.pad(matrix, ((0, 0), (0, len(spec.likelihood.names) - matrix.shape[1])))
        return LinearMeans(index, weights, declaration.new_offset(data, index, options), spec.link)

    def prediction(
        self, declaration: Declaration, spec: ModelSpec, data: Any, which: str, options: Any
    ) -> tuple[LinearMeans, str] | None:
        """Describe and name a prediction that is no mean, if the model makes only such ones."""
        return None


class StandaloneAdapter(Adapter):
    """The adapter of a class that statsmodels lacks. The class holds one as its `adapter`."""

    def why_no_model(self, declaration: Declaration) -> str | None:
        return f"statsmodels has no {declaration.model_class.__name__} class"


def choice(options: Mapping[str, Any], name: str, choices: Mapping[Any, Any]) -> Any:
    """Look an option up among its choices, of which the first is the default."""
    value = options.get(name, next(iter(choices)))
    if value not in choices:
        raise InputError(f"`{name}` cannot be {value!r}. {suggestion(value, choices)}")
    return choices[value]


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
    for name, given in (bounds or {}).items():
        if name not in names:
            raise InputError(f"`bounds` names no parameter: {name!r}. {suggestion(name, names)}")
        j = names.index(name)
        pair: Any = (None, None) if given is None else given
        if np.shape(pair) != (2,) or not all(end is None or isinstance(end, Real) for end in pair):
            raise InputError(f"The bounds of {name!r} must be two numbers or None; got {pair!r}.")
        low, high = pair
        lower[j], upper[j] = -np.inf if low is None else low, np.inf if high is None else high
        if not lower[j] < upper[j]:
            raise InputError(
                f"The bounds of {name!r} must be (low, high) with low < high; got {pair!r}."
            )
    return lower, upper


def prefixed_terms(
    names: list[str], parts: Mapping[str, Design]
) -> tuple[dict[str, list[int]], list[str]]:
    """Return the terms and features of several designs, each known by its parameters' prefix."""
    terms = {
        prefix + term: [names.index(prefix + design.columns[j]) for j in positions]
        for prefix, design in parts.items()
        for term, positions in design.terms.items()
    }
    return terms, [prefix + term for prefix, design in parts.items() for term in design.features]


def numeric_response(declaration: Declaration, what: str) -> Floats:
    """Return a response of one column. `what` says what the model takes it for."""
    name, values = declaration.response.name, declaration.response.values
    if isinstance(values, pd.Categorical):
        raise InputError(
            f"The response {name!r} has the levels {listed(values.categories)}, but "
            f"{declaration.model_class.__name__} takes {what}. Convert it to numbers."
        )
    return declaration.vector()[0]


def count_response(declaration: Declaration) -> Floats:
    """Return a response of counts."""
    y, name = numeric_response(declaration, "counts"), f"The count {declaration.response.name!r}"
    declaration.refuse_rows(y < 0, name, y, "a whole number, zero or more")
    declaration.refuse_rows(is_fraction(y), name, y, f"a whole number ({ROUND})")
    return np.round(y)
