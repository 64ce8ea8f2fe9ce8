"""Reading the response and the design of a statsmodels model, which is never changed."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import patsy

from likelihoodist._errors import InputError, plural
from likelihoodist._inputs.design import Coding, Design
from likelihoodist._inputs.factors import Factor
from likelihoodist._inputs.formula import Response
from likelihoodist._inputs.tables import as_frame, numbers
from likelihoodist._types import Floats


def read_response(model: Any) -> Response:
    """Return the response. A formula spreads one with levels over dummy columns: undo that."""
    data = model.data
    if data.orig_endog is None or model.endog is None:
        raise InputError("The model's data were removed. Fit it again, without remove_data.")
    original = data.orig_endog
    names = [str(name) for name in np.atleast_1d(getattr(original, "columns", data.ynames))]
    if isinstance(original, pd.Series) and isinstance(original.dtype, pd.CategoricalDtype):
        return Response(names[0], original.array.copy())
    values = np.asarray(original)
    if values.ndim == 1 and values.dtype.kind in "bOUS" and not pd.api.types.is_float(values[0]):
        return Response(names[0], pd.Categorical(values))
    values = numbers(names[0], values).copy()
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
        return Response(dummies[0][1], pd.Categorical.from_codes(values.argmax(axis=1), levels))  # type: ignore[index]
    return Response(" + ".join(names), values)


def read_index(model: Any) -> pd.Index:
    """Return the labels of the rows."""
    labels = model.data.row_labels
    return pd.RangeIndex(len(model.data.orig_endog)) if labels is None else pd.Index(labels)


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
        return Design.of_columns(np.zeros((len(data.orig_endog), 0)), [])
    matrix = np.array(numbers("exog", np.asarray(original)), order="F").reshape(
        len(original), -1, order="A"
    )
    if isinstance(original, pd.DataFrame):
        columns = [str(name) for name in original.columns]
    columns = list(columns or data.xnames[: matrix.shape[1]])
    spec = getattr(data, "model_spec", None) or getattr(data, "design_info", None)
    frame = getattr(data, "frame", None)
    if spec is None or frame is None or not set(columns) <= set(spec.column_names):
        return Design.of_columns(matrix, columns)
    # Some classes drop the intercept, but keep the description that has it.
    whole = np.ones((len(matrix), len(spec.column_names)), order="F")
    whole[:, [list(spec.column_names).index(name) for name in columns]] = matrix
    design = described(whole, spec, frame)
    return design if design.columns == columns else design.keeping(columns)


def described(matrix: Floats, spec: Any, data: Any) -> Design:
    """Attach a description by patsy or formulaic, made from these data, to a matrix."""
    if not isinstance(spec, patsy.DesignInfo):
        terms = {
            str(term) if term.degree else "Intercept": (
                frozenset(map(str, term.factors if term.degree else ())),
                span,
            )
            for term, span in spec.term_slices.items()
        }
        return Design.with_terms(matrix, spec.column_names, terms, _FormulaicCoding(spec))
    frame = as_frame(data)
    factors = {}
    for source, about in spec.factor_infos.items():
        namespace: Mapping[str, Any] = about.state["eval_env"].namespace
        factor = factors[source.name()] = Factor(source.name(), frame, namespace)
        if factor.stateful:
            factor.train(frame)
    return Design.of_patsy(matrix, spec, Coding.of(spec, factors))


@dataclass(frozen=True)
class _FormulaicCoding:
    spec: Any

    def __call__(self, data: Any) -> pd.DataFrame:
        frame = as_frame(data)
        coded = self.spec.get_model_matrix(frame.reset_index(drop=True), context={"np": np})
        return pd.DataFrame(coded).reindex(range(len(frame))).set_axis(frame.index)
