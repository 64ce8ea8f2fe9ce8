"""Design matrices. patsy chooses the columns, but building them here is several times faster."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import patsy

from likelihoodist._errors import InputError
from likelihoodist._inputs.containers import (
    as_frame,
    as_pandas,
    collected,
    is_table,
    numbers,
    table_of_numbers,
)
from likelihoodist._inputs.factors import Factor, Levels, recode
from likelihoodist._inputs.matching import match
from likelihoodist._types import Floats, Ints

_SAME = 1e-9  # Two codings of a row that differ by a smaller share of a column are the same.
LOOKS_AT_OTHER_ROWS = (
    "The formula codes each row by looking at the others, as x - x.mean() does, so it cannot be "
    "set to other values. Use center(x) or standardize(x), or make a column of the result."
)


def agree(one: Floats, other: Floats) -> bool:
    """Tell whether two codings of some rows are the same."""
    slack = _SAME * np.nanmax(np.abs(other), axis=0, initial=0)
    return bool(((np.abs(one - other) <= slack) | (np.isnan(one) & np.isnan(other))).all())


@dataclass(frozen=True)
class Coding:
    """How factors become columns, in a form that can be pickled and used on new rows."""

    factors: Mapping[str, Factor]
    levels: Mapping[str, list[Any]]
    # Each block is a product of factors; a categorical one comes with its contrast matrix.
    blocks: Sequence[Sequence[tuple[str, Floats | None]]]
    columns: Sequence[str]

    @classmethod
    def of(cls, info: patsy.DesignInfo, factors: Mapping[str, Factor]) -> "Coding":
        """Read the coding that patsy chose."""
        blocks = [
            [
                (factor.name(), getattr(subterm.contrast_matrices.get(factor), "matrix", None))
                for factor in subterm.factors
            ]
            for subterms in info.term_codings.values()
            for subterm in subterms
        ]
        infos = {factor.name(): about for factor, about in info.factor_infos.items()}
        levels = {k: list(v.categories) for k, v in infos.items() if v.type == "categorical"}
        return cls({code: factors[code] for code in infos}, levels, blocks, info.column_names)

    @property
    def has_functions(self) -> bool:
        """Whether it may look at other rows, as ``I(x - x.mean())`` and a lag do."""
        mentions = (factor.mentions for factor in self.factors.values())
        return any(one.attributes or one.called - {"C"} for one in mentions)

    def matrix(self, values: Mapping[str, Floats | Levels], n_rows: int) -> Floats:
        """Build the matrix, with contiguous columns, from the value of each factor."""
        transposed = np.empty((len(self.columns), n_rows))
        start = 0
        for block in self.blocks:
            product: Any = None
            for code, contrast in block:
                value = values[code]
                if isinstance(value, Levels):
                    assert contrast is not None
                    padded = np.vstack([contrast, np.full(contrast.shape[1], np.nan)])
                    part = padded.T.take(value.values.codes, axis=1)  # Code -1 is missing.
                else:
                    part = value.T
                # In patsy's order the columns of the leftmost factor vary fastest.
                product = part if product is None else (part[:, None] * product).reshape(-1, n_rows)
            width = 1 if product is None else len(product)
            transposed[start : start + width] = 1.0 if product is None else product
            start += width
        return transposed.T

    def variables(self, frame: pd.DataFrame) -> dict[str, Any]:
        """Copy the variables of one column that the factors are made from."""
        found = {k: v for factor in self.factors.values() for k, v in factor.inputs(frame).items()}
        return {k: getattr(v, "array", v).copy() for k, v in found.items() if v.ndim == 1}

    def __call__(self, data: Any) -> pd.DataFrame:
        """Code new rows. One with a missing value has NaN."""
        frame = as_frame(data)
        values: dict[str, Floats | Levels] = {}
        missing = np.zeros(len(frame), dtype=bool)
        for code, factor in self.factors.items():
            factor = factor.for_new_rows(frame)
            value = factor.evaluate(frame, as_labels=code in self.levels)
            missing |= factor.missing_inputs(frame)
            if code in self.levels:
                labels = value.values if isinstance(value, Levels) else value[:, 0]
                value = Levels(recode(code, labels, self.levels[code]))
            elif isinstance(value, Levels):
                value = numbers(code, value.values.astype(object))[:, None]
            values[code] = value
        matrix = self.matrix(values, len(frame))
        matrix[missing] = np.nan
        return pd.DataFrame(matrix, index=frame.index, columns=list(self.columns))


@dataclass(frozen=True)
class Design:
    """A design matrix with its names."""

    matrix: Floats
    columns: list[str]
    terms: dict[str, list[int]]  # The columns of each term, the intercept among them.
    features: list[str]  # The terms that are neither the intercept nor inside an interaction.
    coding: Callable[[Any], pd.DataFrame] | None = None
    # What the formula's factors are made from, on the same rows, as arrays by name.
    variables: Mapping[str, Any] = field(default_factory=dict)
    # Set if groups of rows are to be fitted apart and then pooled: each row's group, or else -1.
    units: Ints | None = None
    factors: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # Of a formula's terms.

    @classmethod
    def with_terms(
        cls,
        matrix: Floats,
        columns: Sequence[str],
        terms: Mapping[str, tuple[tuple[str, ...], slice]],
        coding: Callable[[Any], pd.DataFrame],
    ) -> "Design":
        """Make a design from each term's factors and columns."""
        factors = {name: parts for name, (parts, _) in terms.items()}
        wide = [set(parts) for parts in factors.values() if len(parts) > 1]
        features = [n for n, f in factors.items() if f and not any(set(f) < o for o in wide)]
        spans = {name: list(range(len(columns))[span]) for name, (_, span) in terms.items()}
        return cls(matrix, list(columns), spans, features, coding, factors=factors)

    @classmethod
    def of_patsy(cls, matrix: Floats, info: patsy.DesignInfo, coding: Coding) -> "Design":
        """Make a design with the terms that patsy found."""
        terms = {
            term.name(): (tuple(factor.name() for factor in term.factors), span)
            for term, span in info.term_slices.items()
        }
        return cls.with_terms(matrix, info.column_names, terms, coding)

    @classmethod
    def of_columns(cls, matrix: Floats, labels: Iterable[Any]) -> "Design":
        """Make a design without a formula: each column but the constant is a feature."""
        columns = [str(name) for name in labels]
        if len(set(columns)) < len(columns):
            repeated = next(name for name in columns if columns.count(name) > 1)
            raise InputError(f"Two columns of the design are named {repeated!r}. Rename one.")
        constant = np.flatnonzero((matrix == matrix[:1]).all(axis=0) & matrix[:1].any(axis=0))
        features = [name for j, name in enumerate(columns) if j not in constant[:1]]
        return cls(matrix, columns, {name: [j] for j, name in enumerate(columns)}, features)

    def baseline_columns(self) -> list[str]:
        """Name the columns that make up the constant: the intercept, or the cells of ``0 + g``."""
        for columns in self.terms.values():
            if agree(self.matrix[:, columns].sum(axis=1), np.ones(len(self.matrix))):
                return [self.columns[j] for j in columns]
        return []

    def compared_levels(self, column: Any) -> tuple[Any, Any] | None:
        """Return the level whose coefficient a column has, and the reference level, if any."""
        if not isinstance(self.coding, Coding) or column not in self.columns:
            return None
        for code, contrast in (block[0] for block in self.coding.blocks if len(block) == 1):
            names = [self.columns[j] for j in self.terms.get(code, [])]
            if contrast is not None and column in names and len(names) == contrast.shape[1]:
                levels, is_reference = self.coding.levels[code], ~contrast.any(axis=1)
                if is_reference.sum() == 1:
                    level = contrast[:, names.index(column)].argmax()
                    return levels[level], levels[is_reference.argmax()]
        return None

    def keeping(self, columns: Sequence[str]) -> "Design":
        """Return the design with only these columns."""
        old = [self.columns.index(name) for name in columns]
        terms = {k: [old.index(j) for j in places if j in old] for k, places in self.terms.items()}
        terms = {name: places for name, places in terms.items() if places}
        features = [name for name in self.features if name in terms]
        return replace(
            self, matrix=self.matrix[:, old], columns=list(columns), terms=terms, features=features
        )

    def on_rows(self, rows: Any) -> "Design":
        """Return the design on some of its rows."""
        variables = {name: values[rows] for name, values in self.variables.items()}
        units = None if self.units is None else self.units[rows]
        return replace(self, matrix=self.matrix[rows], variables=variables, units=units)

    def _as_rows(self, data: Any) -> Any:
        data = collected(data)
        if isinstance(data, pd.Series) and (self.coding is not None or len(self.columns) > 1):
            data = data.to_dict()  # One row.
        if isinstance(data, Mapping) and not is_table(data):
            return {name: [value] for name, value in data.items()}
        return data

    def new_rows(self, data: Any) -> pd.DataFrame:
        """Return the design's columns for new data, or for a ready matrix."""
        data = self._as_rows(data)
        if self.coding is not None and (is_table(data) or not isinstance(data, np.ndarray | list)):
            return self.coding(data)[self.columns]
        if isinstance(data := as_pandas(data), pd.DataFrame):
            data = self._by_name(data)
        matrix = table_of_numbers("exog", data)
        matrix = matrix.reshape(-1, 1) if len(self.columns) == 1 else np.atleast_2d(matrix)
        if matrix.shape[1] != len(self.columns):
            raise InputError(
                f"The new rows have {matrix.shape[1]} columns, but the model has "
                f"{len(self.columns)}."
            )
        index = data.index if isinstance(data, pd.DataFrame) else None
        return pd.DataFrame(matrix, index=index, columns=self.columns)

    def codes_rows_alone(self, matrix: Floats) -> bool:
        """Tell whether the first and last rows, each by itself, are coded as in a `matrix`."""
        alone = matrix.copy()
        for i in (0, len(matrix) - 1):
            row = pd.DataFrame({name: values[i : i + 1] for name, values in self.variables.items()})
            try:
                alone[i] = self.new_rows(row).to_numpy()[0]
            except InputError:
                return False
        return agree(alone, matrix)

    @cached_property
    def _looks_at_other_rows(self) -> bool:
        has_functions = isinstance(self.coding, Coding) and self.coding.has_functions
        return bool(has_functions and self.variables) and not self.codes_rows_alone(self.matrix)

    def rows_to_predict(self, data: Any) -> pd.DataFrame:
        """Return `new_rows`, unless they would be coded differently beside the design's own."""
        rows = self.new_rows(data)
        if self._looks_at_other_rows and is_table(data := self._as_rows(data)):
            own, new = pd.DataFrame(self.variables), as_frame(data)
            if own.columns.isin(new.columns).all():
                together = self.new_rows(pd.concat([own, new[own.columns]], ignore_index=True))
                # A lag leaves the first of the new rows missing, which is not wrong.
                beside = np.where(rows.isna(), np.nan, together.to_numpy()[len(own) :])
                if not agree(beside, rows.to_numpy()):
                    raise InputError(LOOKS_AT_OTHER_ROWS)
        return rows

    def _by_name(self, table: pd.DataFrame) -> pd.DataFrame:
        """Put a table's columns in the design's order, if both have names for them."""
        given, wanted = table.columns.astype(str), pd.Index(self.columns)
        slopes = wanted.drop("const", errors="ignore")
        # statsmodels makes up the names const, x1, x2 and so on for the columns of an array.
        made_up = slopes.str.fullmatch(r"x?\d+").all() and not slopes.isin(given).any()
        numbered = table.columns.equals(pd.RangeIndex(len(given)))
        if (made_up or numbered) and not wanted.isin(given).all():
            return table
        places = match("exog", given, wanted, "the model's columns")
        return table if places is None else table.iloc[:, places]
