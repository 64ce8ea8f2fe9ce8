"""Several imputations of one data set: the tables, their shared coding, and all their rows.

A coefficient can be combined only if it means the same in each. So they get the same levels in
the same order, and a stateful transform such as ``center`` or ``bs`` learns from them all.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, ValuesView
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from pandas.api.typing import DataFrameGroupBy

from likelihoodist._errors import FitError, InputError, listed, warn
from likelihoodist._inputs.containers import as_frame, collected, is_table
from likelihoodist._inputs.declaration import Declaration
from likelihoodist._inputs.design import Design
from likelihoodist._inputs.factors import Factor, Levels, recode
from likelihoodist._inputs.formula import ModelFrame

R = TypeVar("R")


def read_imputations(data: Any) -> list[pd.DataFrame] | None:
    """Return the tables that some data hold, with their rows in one order; None for one table."""
    if isinstance(data, DataFrameGroupBy):
        data = (table for _, table in data)
    elif isinstance(data, Mapping) and data and all(map(is_table, data.values())):
        data = data.values()
    if not isinstance(data, list | tuple | Iterator | ValuesView):
        return None
    # statsmodels' imputer yields one frame again and again, changed in place.
    is_lazy = isinstance(data, Iterator)
    tables = [_table(item, number).copy(deep=is_lazy) for number, item in enumerate(data, 1)]
    if len(tables) < 2:
        raise InputError(
            "Several tables are read as imputations, and it takes two or more to see how they "
            f"vary; got {len(tables)}. For complete data, pass the table by itself."
        )
    tables = [_in_order(table, tables[0], number) for number, table in enumerate(tables, 1)]
    _warn_if_no_imputations(tables)
    return tables


def _table(item: Any, number: int) -> pd.DataFrame:
    if is_table(item := collected(item)):
        return as_frame(item)
    advice = "If these are rows, convert them with pandas.DataFrame(data)."
    if isinstance(item, np.ndarray) and item.ndim == 2:
        advice = "Name its columns, as scikit-learn's set_output(transform='pandas') does."
    raise TypeError(
        "`data` must be a DataFrame or a dict of columns, or a list of those that are imputations. "
        f"Its item {number} is a {type(item).__name__} that is no table. {advice}"
    )


def _in_order(table: pd.DataFrame, first: pd.DataFrame, number: int) -> pd.DataFrame:
    """Match rows by label, or by position if no label is shared, as in the parts of long data."""
    if len(table) == len(first):
        if table.index.equals(first.index) or not (shared := table.index.isin(first.index)).any():
            return table
        if shared.all() and table.index.is_unique:
            return table.loc[first.index]
    raise InputError(
        f"Imputations 1 and {number} have different rows ({len(first):,} and {len(table):,} of "
        "them). Each must be a completed copy of the same data. For separate studies, use "
        "lk.scan(..., by=...) and pool()."
    )


def _warn_if_no_imputations(tables: Sequence[pd.DataFrame]) -> None:
    first = tables[0]
    if all(table.set_axis(first.index).equals(first) for table in tables[1:]):
        warn(
            "The imputations are all the same, so the result is that of one, as if nothing were "
            "missing. Copy each of MICEData's samples, or give scikit-learn's IterativeImputer "
            "sample_posterior=True and a new random_state for each."
        )
    second = tables[1].set_axis(first.index)
    if first.columns.equals(second.columns) and not _overlap(first, second):
        warn(
            "The first two tables have no measurement in common, so they may not be imputations of "
            "one data set. For separate studies, use lk.scan(..., by=...) and pool()."
        )


def _overlap(one: pd.DataFrame, other: pd.DataFrame) -> bool:
    """Tell whether two tables may be copies: they share a measurement, or else a whole column."""
    pairs = [(a, b) for (_, a), (_, b) in zip(one.items(), other.items(), strict=True)]
    measured = [(a, b) for a, b in pairs if a.dtype == b.dtype == np.float64]
    is_shared = not measured or any((a.to_numpy() == b.to_numpy()).any() for a, b in measured)
    return is_shared or any(a.equals(b) for a, b in pairs)


def for_each_imputation(work: Callable[[Any], R], items: Iterable[Any]) -> list[R]:
    """Do some work, and say where any error is. The first one's is usually that of them all."""
    done: list[R] = []
    try:
        done.extend(map(work, items))
    except (InputError, FitError) as error:
        if not done:
            raise
        kind = InputError if isinstance(error, InputError) else FitError
        raise kind(f"In imputation {len(done) + 1}: {error}") from None
    return done


def share_coding(frames: Sequence[ModelFrame]) -> None:
    """Change some imputations' factors so that each is coded alike in them all."""
    first = frames[0]
    first.layouts = {}
    for number, frame in enumerate(frames, 1):
        frame.layouts = first.layouts
        if not np.array_equal(frame.kept, first.kept):
            gappy, which = (frame, number) if frame.kept.sum() < first.kept.sum() else (first, 1)
            raise InputError(
                f"Imputation {which} has missing values in {listed(gappy.incomplete)}, on rows "
                "that another has completed. Leave out the data from before the imputing, and "
                "complete the same rows in each."
            )
    for code, factor in first.factors.items():
        for number, frame in enumerate(frames, 1):
            if unshared := set(factor.columns) ^ set(frame.factors[code].columns):
                raise InputError(f"Only one of imputations 1 and {number} has {listed(unshared)}.")
        if factor.stateful:
            Factor.train_together([frame.factors[code] for frame in frames])
            for frame in frames:
                frame.values[code] = frame.factors[code].evaluate(frame.rows)
        for number, frame in enumerate(frames[1:], 2):
            frame.values[code] = _coded_as(code, frame.values[code], first.values[code], number)


def _coded_as(code: str, value: Any, first: Any, number: int) -> Any:
    if isinstance(value, Levels) != isinstance(first, Levels):
        raise InputError(
            f"{code!r} holds numbers in one of imputations 1 and {number}, and labels in the "
            "other. Give it one type in them all."
        )
    if not isinstance(first, Levels):
        if value.shape != first.shape:
            raise InputError(
                f"{code!r} makes different columns in imputations 1 and {number}. State how many "
                "it has, or write C() for a factor."
            )
        return value
    ours, theirs = (set(one.values.unique()) for one in (first, value))
    if unshared := ours ^ theirs:
        raise InputError(
            f"{code!r} has {listed(sorted(unshared, key=str))} in only one of imputations 1 and "
            f"{number}, so its levels cannot be combined. Impute a factor with values that were "
            "observed, as predictive mean matching does, and cut a number at fixed points."
        )
    if value.values.categories.equals(levels := first.values.categories):
        return value
    recoded = recode(code, value.values, list(levels))
    return replace(first, values=pd.Categorical.from_codes(recoded.codes, dtype=first.values.dtype))


def stacked(declarations: Sequence[Declaration]) -> Declaration:
    """Return a declaration with the rows of every imputation, over which means are taken."""
    first = declarations[0]
    response = _joined([one.response.values for one in declarations])
    return replace(
        first,
        response=replace(first.response, values=response),
        design=_stacked_design([one.design for one in declarations]),
        index=pd.RangeIndex(len(response)),
        per_row={k: _joined([one.per_row[k] for one in declarations]) for k in first.per_row},
        designs={
            k: _stacked_design([one.designs[k] for one in declarations]) for k in first.designs
        },
    )


def _stacked_design(designs: Sequence[Design]) -> Design:
    first = designs[0]
    variables = {k: _joined([one.variables[k] for one in designs]) for k in first.variables}
    return replace(first, matrix=np.vstack([one.matrix for one in designs]), variables=variables)


def _joined(parts: Sequence[Any]) -> Any:
    if isinstance(parts[0], np.ndarray | pd.arrays.NumpyExtensionArray):
        return np.concatenate(parts)
    return pd.concat(map(pd.Series, parts)).array
