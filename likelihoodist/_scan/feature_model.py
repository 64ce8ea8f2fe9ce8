"""The model that every feature gets.

A scan learns its rows, terms and columns by declaring that model for one *template* feature.
"""

import copy
from collections.abc import Callable, Iterator, Mapping
from itertools import chain
from typing import Any, Self

import numpy as np
import pandas as pd

from likelihoodist._errors import FitError, InputError, listed
from likelihoodist._evidence.adjustments.sandwich import PER_ROW_KEYWORDS
from likelihoodist._evidence.regression.fitted_model import declare
from likelihoodist._inputs.containers import as_frame, as_pandas, counts_rows, has_labels
from likelihoodist._inputs.declaration import Declaration
from likelihoodist._inputs.factors import Factor, Levels
from likelihoodist._inputs.formula import ModelFrame, factor_codes, parse
from likelihoodist._inputs.matching import AMOUNTS, align, per_row, row_option
from likelihoodist._inputs.syntax import mentions, refuse_habits_of_r
from likelihoodist._models.adapter import ModelSpec
from likelihoodist._models.linear_regression import without_weightless
from likelihoodist._models.registry import formula_adapter
from likelihoodist._scan.feature_matrix import FeatureMatrix
from likelihoodist._scan.targets import Target, Weighed
from likelihoodist._types import Floats, Ints

FEATURE = "feature"


def mentions_feature(code: str) -> bool:
    """Tell whether a factor is a function of the feature."""
    return FEATURE in mentions(code).values


def _shares_labels(labels: pd.Index, samples: pd.Index, rows: pd.Index) -> bool:
    """Tell whether an option is labelled as the features' `samples` are, and not as the `rows`."""
    if counts_rows(labels) or not labels.isin(samples).any():
        return False
    # Whole numbers can be both, and then only the name of the index tells.
    return not rows.isin(labels).all() or (labels.name is not None and labels.name == samples.name)


class Model:
    """A call of `evidence` that lacks only its feature. It holds copies of all that it uses.

    `samples` are the labels that `features` has for the rows of the data, if it has any.
    """

    def __init__(
        self,
        model_class: type,
        formula: str,
        data: Any,
        namespace: Mapping[str, Any],
        options: Mapping[str, Any],
        adjust: bool,
        samples: pd.Index | None = None,
    ) -> None:
        self.model_class, self.written_formula, self.adjust = model_class, formula, adjust
        # This formula lacks the random terms.
        self.adapter, self.formula = formula_adapter(model_class, formula, options)
        options = {name: value for name, value in options.items() if value is not None}
        frame = as_frame(data)
        columns = frame.iloc[:0].assign(**{FEATURE: 0.0})
        self.formula, options = self.adapter.translate(self.formula, options, columns, namespace)
        self.formulas = [self.formula, *self.adapter.formulas(options).values()]
        self.codes = factor_codes(
            term
            for text in self.formulas
            for term in parse(text).lhs_termlist + parse(text).rhs_termlist
        )
        used = {name for code in self.codes for name in mentions(code).values}
        called = {name for code in self.codes for name in mentions(code).called}
        refuse_habits_of_r(self.codes, frame.columns, namespace)
        if any(name not in frame and name not in namespace for name in used - {FEATURE}):
            for code in self.codes:  # Refuses a misspelling while all the columns are at hand.
                Factor(code, frame.assign(**{FEATURE: 0.0}), namespace)
        self.known_columns = frame.columns
        # Rows are traced by label, so labels that repeat give way to positions.
        index = frame.index if frame.index.is_unique else pd.RangeIndex(len(frame))

        def aligned(name: str, value: Any, read: Callable[..., Any] = row_option) -> Any:
            # What was worked out from the features, as size factors are, has their labels.
            if samples is not None and isinstance(value, pd.Series | pd.DataFrame):
                of_data = value.index.equals(frame.index) and value.index.names == frame.index.names
                if not of_data and _shares_labels(value.index, samples, frame.index):
                    value = align(name, value, samples, "`features`").set_axis(frame.index)
            return read(name, value, frame).set_axis(index).copy()

        self.data = frame.loc[:, frame.columns.isin(used)].set_axis(index).copy()
        outside = ((used - set(frame.columns)) | called) - {FEATURE}
        self._copy_variables(
            {name: namespace[name] for name in outside if name in namespace}, aligned
        )
        self._copy_options(options, aligned)

    def _copy_variables(self, variables: dict[str, Any], aligned: Callable[..., Any]) -> None:
        """Keep the caller's variables that the formula uses, each `aligned` with the data."""
        self.namespace = variables
        self._tables = []  # The caller's frames and matrices that have a row for each of ours.
        for name, value in variables.items():
            if isinstance(value, np.ndarray | pd.Series | pd.DataFrame):
                self.namespace[name] = value.copy()
                if value.shape == (len(self.data),):
                    self.data[name] = aligned(name, value, per_row)
                elif value.shape[:1] == (len(self.data),):
                    self._tables.append(name)
                    if isinstance(value, pd.DataFrame):
                        self.namespace[name] = aligned(name, value, per_row)

    def _copy_options(self, options: dict[str, Any], aligned: Callable[..., Any]) -> None:
        """Keep the options, with those that have a value for each row set apart."""
        by_row = {k: v for k, v in options.items() if self.adapter.is_per_row(k, v)}
        for name in by_row.keys() & AMOUNTS:
            shape: Any = getattr(options[name], "shape", ())
            if len(shape) == 2 and shape[1] > 1:
                raise InputError(
                    f"`{name}` must have one value for each row; got shape {shape}. Only "
                    "`weights`, `var_weights`, `offset` and `exposure` can be matrices, and only "
                    "beside `features`. With `by`, make it a column of the long data."
                )
        self.per_row = {k: aligned(k, v) for k, v in by_row.items()}
        self.options = {k: copy.deepcopy(v) for k, v in options.items() if k not in by_row}
        self.unlabelled = [  # Amounts whose order cannot be told from themselves.
            name
            for name, values in self.per_row.items()
            if name in AMOUNTS and values.ndim == 1 and values.nunique() > 1
            if not isinstance(options[name], str) and not has_labels(as_pandas(options[name]))
        ]
        keywords = self.options["cov_kwds"] = dict(self.options.get("cov_kwds", {}))
        self.cov_rows = {k: aligned(k, keywords.pop(k)) for k in PER_ROW_KEYWORDS if k in keywords}

    def on_rows(self, rows: Ints) -> Self:
        """Return the model of some rows."""
        other = copy.copy(self)
        other.data = self.data.iloc[rows]
        tables = {name: self.namespace[name].take(rows, axis=0) for name in self._tables}
        other.namespace = self.namespace | tables
        other.per_row = {name: values.iloc[rows] for name, values in self.per_row.items()}
        other.cov_rows = {name: values.iloc[rows] for name, values in self.cov_rows.items()}
        return other

    def with_feature(self, values: Floats) -> Self:
        """Return the model of one feature."""
        other = copy.copy(self)
        other.data = self.data.assign(**{FEATURE: values})
        return other

    def frame(self) -> ModelFrame:
        """Read the model's variables."""
        return ModelFrame(self.data, self.formulas, self.namespace, self.per_row | self.cov_rows)

    def with_shared_transforms(self) -> Self:
        """Return the model whose covariates keep the knots, centres and scales of these rows.

        If each feature learnt its own from the rows where it has values, one coefficient or
        contrast would mean something else for each.
        """
        codes = [code for code in self.codes if not mentions_feature(code)]
        if not (learnt := [c for c in codes if Factor(c, self.data, self.namespace).stateful]):
            return self
        other, factors = copy.copy(self), self.frame().factors
        other.namespace = self.namespace | {code: factors[code] for code in learnt}
        return other

    def with_amounts(self, amounts: Mapping[str, Floats]) -> Self:
        """Return the model with one feature's own weights, offset or exposure."""
        other = copy.copy(self)
        columns = {name: pd.Series(values, self.data.index) for name, values in amounts.items()}
        other.per_row = self.per_row | columns
        return other

    def with_covariates(self, columns: pd.DataFrame) -> Self:
        """Return the model with more terms. `columns` has the same rows as its data."""
        if taken := [name for name in columns if name in self.data or name in self.namespace]:
            raise InputError(
                f"The formula uses {listed(taken)}, the name of a latent factor. Rename it."
            )
        other = copy.copy(self)
        other.data = pd.concat([self.data, columns], axis=1)
        other.formula = " + ".join([self.formula, *columns])
        other.formulas, other.codes = [other.formula, *self.formulas[1:]], [*self.codes, *columns]
        return other

    def declare(self) -> Declaration:
        """Declare the model as `evidence` would."""
        options = (
            self.options | self.per_row | {"cov_kwds": self.options["cov_kwds"] | self.cov_rows}
        )
        return declare(
            self.adapter, self.model_class, self.formula, self.data, self.namespace, options
        )

    def template(self) -> tuple[Declaration, ModelSpec]:
        """Declare the model on the rows that any feature might use, and build it."""
        declaration = self.declare()
        used = self.adapter.rows(declaration)
        if self.is_response:  # Rows with no trials, say, are lost by this feature alone.
            declaration = without_weightless(declaration, "weights", "freq_weights", "var_weights")
        return declaration if self.is_response else used, self.adapter.build(used)

    @property
    def is_response(self) -> bool:
        """Whether the feature enters the left of the formula."""
        return any(map(mentions_feature, factor_codes(parse(self.formula).lhs_termlist)))

    def terms_with_feature(self) -> list[str]:
        """Name the terms on the right of the formula that the feature enters."""
        return [
            term.name()
            for term in parse(self.formula).rhs_termlist
            if any(mentions_feature(factor.code) for factor in term.factors)
        ]


def template_feature(
    model: Model, matrix: FeatureMatrix, order: Ints | None, term: Weighed | None
) -> tuple[Model, Declaration, ModelSpec, Target]:
    """Declare the model for a feature that costs it no rows, and can estimate the target."""
    if order is not None and model.unlabelled:
        raise InputError(
            f"`features` and the data have their samples in different orders, and "
            f"`{model.unlabelled[0]}` could be in either. Pass a pandas Series or a column name."
        )
    codes = [code for code in model.codes if mentions_feature(code)]
    is_predictor = bool(model.terms_with_feature())
    made_up, real = _made_up(len(model.data), is_predictor), _real(matrix, order)
    plain = codes == [FEATURE] and (is_predictor or model.adapter.has_fixed_parameters)
    errors: list[Exception] = []
    for values in chain(made_up, real) if plain else chain(real, made_up):
        candidate = model.with_feature(values)
        try:
            if all(_is_complete(code, candidate) for code in codes if code != FEATURE):
                template, spec = candidate.template()
                target = Target.read(term, spec, model.terms_with_feature(), template)
                return candidate.with_shared_transforms(), template, spec, target
        except (InputError, FitError) as error:
            errors.append(error)
    if errors:
        # A made-up feature may be at fault itself, but the model's fault recurs with other values.
        messages = [*map(str, errors)]
        raise max(errors, key=lambda error: messages.count(str(error))) if plain else errors[0]
    raise InputError(
        "The formula's transformation of `feature` leaves missing values in every feature that "
        "was tried. Transform the matrix before the scan."
    )


def _made_up(size: int, is_predictor: bool) -> Iterator[Floats]:
    rng = np.random.default_rng(0)
    if not is_predictor:
        yield rng.integers(1, 1000, size).astype(float)
        yield np.resize([0.0, 1.0, 1.0], size)
    yield rng.uniform(0.1, 0.9, size)
    yield rng.uniform(10, 1000, size)
    yield rng.normal(size=size) * 10 ** rng.uniform(-1, 3, size)


def _real(matrix: FeatureMatrix, order: Ints | None) -> Iterator[Floats]:
    block = matrix.floats(slice(0, 32))
    block = block if order is None else block[order]
    # The feature with most values is the likeliest to have every level.
    for values in sorted(block.T, key=lambda column: -len(np.unique(column[np.isfinite(column)]))):
        if (present := np.isfinite(values)).any():
            yield np.where(present, values, values[present].min())


def _is_complete(code: str, model: Model) -> bool:
    """Tell whether a factor has a value wherever its inputs do."""
    factor = Factor(code, model.data, model.namespace)
    frame = model.data.iloc[~factor.missing_inputs(model.data)]
    factor.train(frame)
    value = factor.evaluate(frame)
    return not (value.values.isna() if isinstance(value, Levels) else np.isnan(value)).any()
