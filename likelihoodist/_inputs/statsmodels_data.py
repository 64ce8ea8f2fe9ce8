"""Reading the response and the design of a statsmodels model, which is never changed."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import patsy

from likelihoodist._errors import InputError, plural
from likelihoodist._inputs.containers import (
    as_frame,
    column,
    has_labels,
    in_zone,
    numbers,
    refuse_doubtful_levels,
    time_kind,
    time_zone,
)
from likelihoodist._inputs.design import Coding, Design
from likelihoodist._inputs.factors import Factor
from likelihoodist._inputs.formula import Response
from likelihoodist._inputs.matching import align
from likelihoodist._inputs.syntax import check_left_side
from likelihoodist._types import Floats

_CHANGED = (
    "The frame that this model was built from has since lost rows or columns, so its data cannot "
    "be labelled. Build the model again."
)


def refuse_removed_data(model: Any) -> None:
    """Refuse a model whose result's `remove_data` has been called."""
    if model.data.orig_endog is None or model.endog is None:
        raise InputError(
            "The model's data were removed, and weighing needs them. Fit it again, without "
            "remove_data(), or pass its estimates and standard errors to from_estimates."
        )


def _stored(name: str, stored: np.ndarray, original: Any) -> Floats:
    """Copy the array that statsmodels fits. The `original` is the user's, and may have changed."""
    values = np.array(numbers(name, stored), order="F")
    if np.ma.is_masked(original):  # statsmodels fits whatever lies under a mask.
        values[np.ma.getmaskarray(original).reshape(values.shape)] = np.nan
    return values


def _column_names(stored: Floats, original: pd.DataFrame) -> list[str]:
    """Name the stored columns, though the user's frame may since have gained or lost some."""
    names = [str(name) for name in original.columns]
    if len(names) == stored.shape[1]:
        return names
    left, found = dict(zip(names, original.to_numpy().T, strict=True)), []
    for values in stored.T:
        found.append(next((k for k, column in left.items() if np.array_equal(column, values)), ""))
        if left.pop(found[-1], None) is None:
            raise InputError(_CHANGED)
    return found


def read_response(model: Any) -> Response:
    """Return the response. A formula spreads one with levels over dummy columns: undo that."""
    data = model.data
    check_left_side(getattr(model, "formula", None))
    original, values = data.orig_endog, np.asarray(data.endog)
    if values.size > len(values) == np.size(original):
        values = np.asarray(original)  # MNLogit stores only dummies for a column of labels.
    if isinstance(original, pd.DataFrame):
        names = _column_names(values.reshape(len(values), -1), original)
    else:
        names = [str(name) for name in np.atleast_1d(data.ynames)]
    if isinstance(original, pd.Series) and isinstance(original.dtype, pd.CategoricalDtype):
        return Response(names[0], original.array.copy())
    if values.ndim == 1 and values.dtype.kind in "bOUS" and not pd.api.types.is_float(values[0]):
        return Response(names[0], pd.Categorical(values))
    values = _stored(names[0], values, original)
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    dummies = [re.fullmatch(r"(.+?)\[(.*)\]", name) for name in names]
    if (
        values.ndim == 2
        and all(dummies)
        and np.isin(values, (0, 1)).all()
        and (values.sum(axis=1) == 1).all()
    ):
        levels = [match[2] for match in dummies if match]
        name = dummies[0][1]  # type: ignore[index]
        _check_levels(name, levels)
        return Response(name, pd.Categorical.from_codes(values.argmax(axis=1), levels))
    return Response(" + ".join(names), values, dict.fromkeys(_outside_names(model), np.nan))


def _outside_names(model: Any) -> set[str]:
    """Return the names in a left side that are no columns, if it has a column too."""
    formula, frame = getattr(model, "formula", None), getattr(model.data, "frame", None)
    if not isinstance(formula, str) or not isinstance(frame, pd.DataFrame | dict):
        return set()
    names = set(re.findall(r"[^\W\d]\w*", formula.partition("~")[0])) - {"float", "int"}
    outside = {name for name in names if name not in frame}
    return outside if outside != names else set()


def read_index(model: Any) -> pd.Index:
    """Return the labels of the rows."""
    labels = model.data.row_labels
    if labels is not None and len(labels) != len(model.data.endog):
        raise InputError(_CHANGED)
    return pd.RangeIndex(len(model.data.endog)) if labels is None else pd.Index(labels)


def dropped_rows(model: Any) -> list[str]:
    """Say how many rows statsmodels dropped."""
    count = len(getattr(model.data, "missing_row_idx", ()))
    return [f"statsmodels dropped {plural(count, 'row')} with missing values."] * (count > 0)


def read_design(model: Any, columns: list[str] | None = None) -> Design:
    """Return the design, with its terms if it came from a formula.

    `columns` names it, for classes whose `exog_names` hold other parameters too.
    """
    data = model.data
    original = data.orig_exog
    if original is None:
        return Design.of_columns(np.zeros((len(data.endog), 0)), [])
    matrix = _stored("exog", data.exog, original).reshape(len(data.exog), -1, order="A")
    if isinstance(original, pd.DataFrame):
        columns = _column_names(matrix, original)
    columns = list(columns or data.xnames[: matrix.shape[1]])
    spec = getattr(data, "model_spec", None) or getattr(data, "design_info", None)
    frame = getattr(data, "frame", None)
    if spec is None or frame is None or not set(columns) <= set(spec.column_names):
        return Design.of_columns(matrix, columns)
    # Some classes drop the intercept, but keep the description that has it.
    whole = np.ones((len(matrix), len(spec.column_names)), order="F")
    whole[:, [list(spec.column_names).index(name) for name in columns]] = matrix
    design = described(whole, spec, frame)
    design = replace(design, variables=_variables(design, model))
    return design if design.columns == columns else design.keeping(columns)


def _variables(design: Design, model: Any) -> dict[str, Any]:
    """Copy the formula's variables on the model's rows; none if its frame has since lost some."""
    frame, labels = as_frame(model.data.frame), read_index(model)
    if not isinstance(design.coding, Coding):
        return {}
    with suppress(InputError, IndexError):
        if frame.index.is_unique and has_labels(frame):
            return design.coding.variables(align("data", frame, labels))
        kept = np.delete(np.arange(len(frame)), getattr(model.data, "missing_row_idx", []))
        return design.coding.variables(frame.iloc[kept]) if len(kept) == len(labels) else {}
    return {}


def described(matrix: Floats, spec: Any, data: Any) -> Design:
    """Attach a description by patsy or formulaic, made from these data, to a matrix."""
    if not isinstance(spec, patsy.DesignInfo):
        terms = {
            str(term) if term.degree else "Intercept": (
                tuple(map(str, term.factors if term.degree else ())),
                span,
            )
            for term, span in spec.term_slices.items()
        }
        return Design.with_terms(matrix, spec.column_names, terms, _FormulaicCoding.of(spec, data))
    frame = as_frame(data)
    factors = {}
    for source, about in spec.factor_infos.items():
        code = source.name()
        factors[code] = Factor.of_patsy(code, about.state, frame)
        if about.type == "categorical":
            _check_levels(code, about.categories)
    return Design.of_patsy(matrix, spec, Coding.of(spec, factors))


def _check_levels(code: str, levels: Any) -> None:
    if not re.search(r"\bC\(", code):
        known = pd.Index(levels, dtype=object, tupleize_cols=False)
        refuse_doubtful_levels(code, known, np.ones(len(known)))


@dataclass(frozen=True)
class _FormulaicCoding:
    spec: Any
    zones: dict[str, Any]  # The time zone of each variable that holds dates.

    @classmethod
    def of(cls, spec: Any, data: Any) -> "_FormulaicCoding":
        frame = as_frame(data)
        used = {name: column(frame, name) for name in spec.required_variables if name in frame}
        return cls(spec, {k: time_zone(v) for k, v in used.items() if time_kind(v) == "dates"})

    def __call__(self, data: Any) -> pd.DataFrame:
        frame = as_frame(data)
        dates = {k: in_zone(k, column(frame, k), zone) for k, zone in self.zones.items()}
        frame = frame.assign(**dates)
        coded = self.spec.get_model_matrix(frame.reset_index(drop=True), context={"np": np})
        return pd.DataFrame(coded).reindex(range(len(frame))).set_axis(frame.index)
