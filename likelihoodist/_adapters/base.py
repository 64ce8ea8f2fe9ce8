"""What an adapter does: it turns a declaration of one statsmodels family into a likelihood."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._errors import InputError, suggestion
from likelihoodist._inputs.declaration import Declaration
from likelihoodist._inputs.fitted import dropped_rows, read_design, read_index, read_response
from likelihoodist._inputs.formula import ModelFrame
from likelihoodist._likelihoods.base import Likelihood
from likelihoodist._likelihoods.links import Link
from likelihoodist._types import Floats


@dataclass(frozen=True)
class Built:
    """A likelihood, with what it takes to present it."""

    likelihood: Likelihood
    terms: dict[str, list[int]]  # The parameters of each term.
    features: list[str]  # The terms that have a null hypothesis of their own.
    # Two models can be compared only if they have the same kind of likelihood ("density",
    # "probability", ...) for the same `observed` array, which has a row for each row of data.
    kind: str
    observed: np.ndarray
    facts: list[tuple[str, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    ratio_name: str | None = None
    link: Link | None = None  # Set if the mean is a function of the design's linear predictor.
    uses_t: bool = False  # Whether statsmodels refers Wald's statistics to t.


@dataclass(frozen=True)
class LinearMeans:
    """Means that are a monotone function of ``weights @ parameters + shift``."""

    index: pd.Index
    weights: Floats
    shift: Floats
    link: Link


@dataclass(frozen=True)
class SmoothMeans:
    """Any other means: ``function(parameters, rows)`` gives those of some rows.

    With `columns`, each row has one for each, as the outcomes of a multinomial model do.
    """

    index: pd.Index
    function: Callable[[Floats, slice], Floats]
    columns: pd.Index | None = None
    bounds: tuple[float, float] = (0.0, np.inf)


class Adapter(ABC):
    """The quirks of one family of statsmodels classes."""

    row_options: tuple[str, ...] = ()  # Constructor options with a value for each row.
    other_options: tuple[str, ...] = ()
    fit_options: tuple[str, ...] = ()  # Those of the others that can also go with a ready model.
    corrects_for_leverage = False  # Whether statsmodels tells HC1, HC2 and HC3 from HC0.
    absorbs_intercept = False

    def check_options(self, model_class: type, options: Mapping[str, Any]) -> None:
        """Refuse an unknown option, which statsmodels would often ignore."""
        known = self.row_options + self.other_options
        for name in options:
            if name not in known:
                raise TypeError(
                    f"{model_class.__name__} has no option {name!r}. {suggestion(name, known)}"
                )

    def is_per_row(self, name: str, value: Any) -> bool:
        """Tell whether an option has a value for each row."""
        return name in self.row_options

    def formulas(self, options: Mapping[str, Any]) -> dict[str, str]:
        """Return the further formulas among the options, by the names that their designs get."""
        return {}

    def declare(
        self, model_class: type, formula: str, frame: ModelFrame, options: dict[str, Any]
    ) -> Declaration:
        """Declare a model from a formula. `options` holds those that are not per row."""
        return Declaration(
            model_class,
            frame.response(formula),
            frame.design(formula, absorbs_intercept=self.absorbs_intercept),
            frame.index,
            per_row={name: values.to_numpy() for name, values in frame.options.items()},
            designs={name: frame.design(text) for name, text in self.formulas(options).items()},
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

    def read(self, model: Any, results: Any | None) -> Declaration:
        """Declare the model that a user has built, and perhaps fitted."""
        options = {k: v for k, v in self.read_options(model, results).items() if v is not None}
        response = read_response(model)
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
            formula=formula
            if isinstance(formula := getattr(model, "formula", None), str)
            else None,
            notes=dropped_rows(model),
        )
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
    def build(self, declaration: Declaration) -> Built:
        """Check the data, and make the likelihood."""

    def fitted_parameters(self, results: Any) -> Floats:
        """Return a user's estimates, laid out as the likelihood's parameters are."""
        return np.asarray(results.params, dtype=float).ravel(order="F")

    def disagreement(self, declaration: Declaration, results: Any) -> str | None:
        """Say why a user's fit differs from ours, if the reason is not that it stopped short."""
        return None

    def statsmodels(self, declaration: Declaration) -> Any:
        """Make the statsmodels model of a declaration."""
        values, design, index = declaration.response.values, declaration.design, declaration.index
        if isinstance(values, pd.Categorical):
            values = declaration.vector()[0]
        endog = (
            pd.Series(values, index, name=declaration.response.name)
            if values.ndim == 1
            else pd.DataFrame(values, index, _column_names(declaration))
        )
        options = {k: v for k, v in declaration.per_row.items() if k in self.row_options}
        exog = pd.DataFrame(design.matrix, index, design.columns)
        return declaration.model_class(
            endog, exog, **options, **self.constructor_options(declaration)
        )

    def constructor_options(self, declaration: Declaration) -> dict[str, Any]:
        """Return the other options that statsmodels' constructor needs."""
        return {k: v for k, v in declaration.options.items() if k in self.other_options}

    def means(
        self, declaration: Declaration, built: Built, data: Any, options: dict[str, Any]
    ) -> LinearMeans | SmoothMeans:
        """Describe the predicted means of new rows, or of the model's own if `data` is None."""
        if built.link is None:
            raise InputError(f"{declaration.model_class.__name__} has no predicted mean.")
        design = declaration.design
        index, matrix = declaration.index, design.matrix
        if data is not None:
            rows = design.new_rows(data)
            index, matrix = rows.index, rows.to_numpy()
        weights = np.pad(matrix, ((0, 0), (0, len(built.likelihood.names) - matrix.shape[1])))
        return LinearMeans(index, weights, declaration.new_offset(data, index, options), built.link)


def _column_names(declaration: Declaration) -> list[str] | None:
    names = declaration.response.name.split(" + ")
    return names if len(names) == np.shape(declaration.response.values)[1] else None
