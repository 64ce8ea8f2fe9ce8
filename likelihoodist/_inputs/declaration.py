"""A model as the user declared it: clean arrays, whether they came from a formula or a fit."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._errors import BadValue, InputError, NothingToFit, listed
from likelihoodist._inputs.containers import (
    as_frame,
    collected,
    is_table,
    numbers,
    numbers_or_days,
    without_labels,
)
from likelihoodist._inputs.design import Design
from likelihoodist._inputs.formula import Response
from likelihoodist._inputs.matching import ABSORBED, per_row
from likelihoodist._types import Bools, Floats, Ints


@dataclass(frozen=True)
class Declaration:
    """Everything that defines a likelihood. All that has rows has the same, complete, ones."""

    model_class: type
    response: Response
    design: Design
    index: pd.Index  # The rows' labels.
    per_row: dict[str, np.ndarray] = field(default_factory=dict)  # Weights, groups and the like.
    designs: dict[str, Design] = field(default_factory=dict)  # Of further formulas.
    options: dict[str, Any] = field(default_factory=dict)
    column_names: dict[str, str] = field(default_factory=dict)  # Per-row options given by name.
    formula: str | None = None
    notes: list[str] = field(default_factory=list)
    # The first imputation's `designs`, by which all of them orient their random effects.
    first_designs: dict[str, Design] = field(default_factory=dict)

    def reference(self, design: str, columns: list[int] | slice = slice(None)) -> Floats | None:
        """Return some columns of a further design in the first imputation, if there is one."""
        first = self.first_designs.get(design)
        return None if first is None else first.matrix[:, columns]

    def on_rows(self, rows: Bools, note: str) -> "Declaration":
        """Keep some rows, and say why."""
        options = dict(self.options)
        if np.ndim(options.get("sigma", 0)) == 2:  # The covariance of the rows, in GLS.
            options["sigma"] = options["sigma"][np.ix_(rows, rows)]
        return replace(
            self,
            response=replace(self.response, values=self.response.values[rows]),
            design=self.design.on_rows(rows),
            index=self.index[rows],
            per_row={name: values[rows] for name, values in self.per_row.items()},
            designs={name: design.on_rows(rows) for name, design in self.designs.items()},
            options=options,
            notes=[*self.notes, note],
        )

    def refuse_rows(self, bad: Any, name: str, values: Any, requirement: str) -> None:
        """Name the first value that breaks a requirement."""
        if np.any(bad):
            row = int(np.nonzero(bad)[0][0])
            raise BadValue(
                f"{name} must be {requirement}, but is {values[row]} on the row labelled "
                f"{self.index[row]}."
            )

    def numeric(self, name: str) -> Floats | None:
        """Return a per-row option as finite floats, if it was given."""
        if name not in self.per_row:
            return None
        values = numbers(name, self.per_row[name])
        if values.size != len(values):
            raise InputError(
                f"`{name}` must have one value for each row; got shape {values.shape}."
            )
        self.refuse_rows(~np.isfinite(values), f"`{name}`", values, "finite")
        return values.ravel()

    def labels(self, name: str) -> Ints:
        """Return a per-row option that labels groups, as codes from 0."""
        if name not in self.per_row:
            raise TypeError(
                f"{self.model_class.__name__} needs `{name}`: a column name, or a label for each "
                "row."
            )
        if self.per_row[name].ndim == 1:
            return pd.factorize(self.per_row[name], use_na_sentinel=False)[0]
        if (values := self.per_row[name]).dtype.kind == "i" and values.size == len(values):
            return pd.factorize(values.ravel())[0]  # The same, in a twentieth of the time.
        table = pd.DataFrame(values)
        return table.groupby(list(table.columns), sort=False, dropna=False).ngroup().to_numpy()

    def absorbed(self) -> dict[str, Ints]:
        """Return the codes of each factor that is adjusted for, and has no coefficients."""
        names = [name for name in self.per_row if name.startswith(ABSORBED)]
        return {name.removeprefix(ABSORBED): self.labels(name) for name in names}

    def group_fingerprints(self, groups: Ints) -> Floats:
        """Return a fingerprint of each row's group, whatever the order of rows or the labels."""
        marks = pd.util.hash_pandas_object(self.index).to_numpy() % 2**20
        return np.bincount(groups, marks.astype(float))[groups] * groups.any()

    def rows_of(self, design: Design, data: Any) -> pd.DataFrame:
        """Return a design's columns for new data, or for the model's own rows if that is None."""
        return (
            pd.DataFrame(design.matrix, self.index, design.columns)
            if data is None
            else design.rows_to_predict(data)
        )

    def offset(self) -> Floats | None:
        """Return the offset plus the log of the exposure, if either was given."""
        offset, exposure = self.numeric("offset"), self.numeric("exposure")
        if exposure is None:
            return offset
        self.refuse_rows(exposure <= 0, "`exposure`", exposure, "positive")
        return np.log(exposure) + (0 if offset is None else offset)

    def new_offset(self, data: Any, index: pd.Index, given: dict[str, Any]) -> Floats:
        """Return the offset of new rows: from the call, or else from the column that set it."""
        if unknown := set(given) - {"offset", "exposure"}:
            raise TypeError(f"Predictions from this model do not take {listed(unknown)}.")
        rows = pd.DataFrame(index=index)
        values: dict[str, Any]
        if data is None:
            values = {k: self.per_row[k] for k in ("offset", "exposure") if k in self.per_row}
        else:
            rows = as_frame(data) if is_table(data := collected(data)) else without_labels(rows)
            labels = rows if is_table(data) or not isinstance(data, dict | pd.Series) else data
            values = {
                k: labels[name]
                for k, name in self.column_names.items()
                if k in ("offset", "exposure") and name in labels
            }
        values |= {name: value for name, value in given.items() if value is not None}
        arrays = {
            name: numbers_or_days(name, per_row(name, value, rows))
            for name, value in values.items()
        }
        return arrays.get("offset", np.zeros(len(index))) + np.log(arrays.get("exposure", 1.0))

    def comparison(self, levels: tuple[Any, Any] | None) -> dict[str, str]:
        """Put into words the `levels` that an effect compares, and the event if there is one."""
        values, pairs = self.response.values, {"comparison": levels}
        if isinstance(values, pd.Categorical):
            used = values.remove_unused_categories().categories
            pairs["event"] = (used[1], used[0]) if len(used) == 2 else None
        return {k: "'{}' against '{}'".format(*pair) for k, pair in pairs.items() if pair}

    def comparison_of(self, column: Any) -> dict[str, str]:
        """Do the same for the coefficient of one column."""
        return self.comparison(self.design.compared_levels(column))

    def vector(self) -> tuple[Floats, list[str]]:
        """Return a response of one column as floats, with a note if it has two levels."""
        name, values = self.response.name, self.response.values
        if not isinstance(values, pd.Categorical):
            if values.ndim > 1:
                raise InputError(
                    f"The response {name!r} has {values.shape[1]} columns, and this model takes "
                    "one. Successes and failures need sm.GLM with a Binomial family; write a sum "
                    "as I(a + b)."
                )
            return values, []
        if len(values.categories) > 2:
            values = values.remove_unused_categories()
        if len(values.categories) != 2:
            raise (InputError if len(values.categories) > 2 else NothingToFit)(
                f"The response {name!r} has the levels {listed(values.categories)}, and this model "
                "takes numbers or two levels. For more levels use MNLogit or OrderedModel."
            )
        other, event = values.categories
        return values.codes.astype(float), [f"The event is {name} = {event}, against {other}."]
