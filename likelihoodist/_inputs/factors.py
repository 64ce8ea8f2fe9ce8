"""The factors of a formula (``age``, ``np.log(x)``, ``C(race)``), each evaluated once."""

import ast
import builtins
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import patsy
import patsy.builtins
from patsy.util import SortAnythingKey

from likelihoodist._errors import InputError, suggestion
from likelihoodist._inputs.tables import column, per_row, plain, refuse_numbers_as_text
from likelihoodist._process_state import ignoring_warnings
from likelihoodist._types import Bools, Floats

_ALWAYS_KNOWN = {"np": np, "pd": pd}
# A factor that calls one of these deals with missing values itself.
_HANDLES_MISSING = {"isna", "isnan", "isnull", "notna", "notnull", "fillna", "nan_to_num"}


@dataclass(frozen=True)
class Mentions:
    """The names that a factor's code uses, by role."""

    values: frozenset[str]
    called: frozenset[str] = frozenset()
    handles_missing: bool = False


def mentions(code: str) -> Mentions:
    """Find the names in a factor's code, those quoted by ``Q()`` included."""
    if code.isidentifier():
        return Mentions(frozenset([code]))
    try:
        nodes = list(ast.walk(ast.parse(code.strip(), mode="eval")))
    except SyntaxError:
        raise InputError(
            f"Cannot read {code!r} in the formula. Quote an unusual column name as Q('name')."
        ) from None
    for node in nodes:
        # Python would take R's syntax for bitwise arithmetic, and fit nonsense without complaint.
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitOr) and node is nodes[1]:
            raise InputError(
                f"{code!r} looks like a random effect of lme4's. Use model=sm.MixedLM with "
                f"`groups` and `re_formula`, or write I({code}) for a logical or."
            )
        if (
            isinstance(node, ast.BinOp)
            and isinstance(node.op, ast.BitXor)
            and isinstance(node.right, ast.Constant)
        ):
            raise InputError(f"In {code!r}, ^ is not a power. Write it as I(x**2).")
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    functions = {id(call.func): call.func.id for call in calls if isinstance(call.func, ast.Name)}
    values = {n.id for n in nodes if isinstance(n, ast.Name) and id(n) not in functions}
    for call in calls:
        if functions.get(id(call.func)) == "Q" and call.args:
            values.add(str(getattr(call.args[0], "value", "")))
    attributes = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    called = frozenset(functions.values())
    return Mentions(frozenset(values), called, bool((attributes | called) & _HANDLES_MISSING))


@dataclass(frozen=True)
class Levels:
    """A categorical factor's value on each row."""

    values: pd.Categorical
    contrast: Any = None
    declared: bool = False  # The levels were listed, so that unused ones stay.


class Factor:
    """One factor: its code, the caller's names that it uses, and what it has memorised."""

    def __init__(self, code: str, frame: pd.DataFrame, namespace: Mapping[str, Any]) -> None:
        self.code = code
        self.mentions = used = mentions(code)
        self.columns = sorted(name for name in used.values if name in frame.columns)
        if clash := used.called.intersection(self.columns):
            raise InputError(
                f"In {code!r}, {min(clash)!r} is both a function and a column. Rename the column."
            )
        self.namespace: dict[str, Any] = {}
        for name in (used.values - set(self.columns)) | used.called:
            found = namespace.get(name, _ALWAYS_KNOWN.get(name))
            if found is not None and (name not in used.called or callable(found)):
                self.namespace[name] = found
            elif (
                (
                    code.isidentifier()
                    or not (hasattr(patsy.builtins, name) or hasattr(builtins, name))
                )
                and "lambda" not in code
                and " for " not in code
            ):
                raise InputError(
                    f"No column or variable {name!r} for the formula. "
                    + suggestion(name, frame.columns)
                )
        for name, found in list(self.namespace.items()):
            # A variable of the caller's with a value for each row is one more column.
            if isinstance(found, pd.Series) and (name == code or len(found) == len(frame)):
                self.namespace[name] = per_row(name, found, frame)
        self._training = pd.DataFrame()

    @property
    def stateful(self) -> bool:
        """Whether the factor learns from the data, as ``center`` and ``bs`` do."""
        functions = (
            self.namespace.get(n, getattr(patsy.builtins, n, None)) for n in self.mentions.called
        )
        return any(hasattr(function, "__patsy_stateful_transform__") for function in functions)

    def train(self, frame: pd.DataFrame) -> None:
        """Set the rows from which a stateful factor learns."""
        self._training = frame[self.columns].copy()

    @cached_property
    def _program(self) -> tuple[patsy.EvalFactor, dict[str, Any]]:
        factor = patsy.EvalFactor(self.code)
        state: dict[str, Any] = {}
        for step in range(
            factor.memorize_passes_needed(state, patsy.EvalEnvironment([self.namespace]))
        ):
            factor.memorize_chunk(state, step, self._inputs(self._training))
            factor.memorize_finish(state, step)
        return factor, state

    def __getstate__(self) -> dict[str, Any]:
        # patsy's objects refuse to be pickled; they are rebuilt from the training rows.
        return {key: value for key, value in vars(self).items() if key != "_program"}

    def _inputs(self, frame: pd.DataFrame) -> dict[str, Any]:
        inputs: dict[str, Any] = {name: column(frame, name) for name in self.columns}
        if "*" in self.code and "C" not in self.mentions.called:
            # Powers and products of integers overflow without a sign.
            inputs = {k: v.astype(float) if v.dtype == np.int64 else v for k, v in inputs.items()}
        if "Q" in self.mentions.called:
            inputs["Q"] = {**self.namespace, **inputs}.__getitem__
        return inputs

    def missing_inputs(self, frame: pd.DataFrame) -> Bools:
        """Mark rows where a column is missing: ``I(x > 0)`` would read NaN as False."""
        missing = np.zeros(len(frame), dtype=bool)
        if not self.mentions.handles_missing and self.columns != [self.code]:
            for name in self.columns:
                missing |= frame[name].isna().to_numpy()
        return missing

    def evaluate(self, frame: pd.DataFrame) -> Floats | Levels:
        """Return a matrix with a row for each of the frame's, or the levels."""
        if self.columns == [self.code]:
            return self._settle(column(frame, self.code), frame)
        try:
            with ignoring_warnings(RuntimeWarning):  # NaN rows are dropped and counted.
                factor, state = self._program
                value = factor.eval(state, self._inputs(frame))
        except InputError:
            raise
        except Exception as error:
            self._refuse_text(frame)
            cause = error.__cause__ or error
            raise InputError(f"Cannot evaluate {self.code!r} in the formula: {cause}") from cause
        if isinstance(value, pd.Series) and value.dtype.kind == "O" and {"*", "+"} & set(self.code):
            self._refuse_text(frame)  # Text can be added and multiplied without complaint.
        return self._settle(value, frame)

    def _refuse_text(self, frame: pd.DataFrame) -> None:
        """Name a column of text that was meant as numbers, the usual cause of a failure."""
        for name in self.columns:
            self._settle(column(frame, name), frame, name)

    def _settle(self, value: Any, frame: pd.DataFrame, name: str | None = None) -> Floats | Levels:
        name = name or self.code
        boxed = hasattr(value, "contrast") and hasattr(value, "levels")  # The result of C().
        data = value.data if boxed else value
        if np.ndim(data) == 0 or len(data) != len(frame):
            raise InputError(f"{name!r} in the formula does not have one value for each row.")
        if np.ndim(data) == 2:
            return np.asarray(data, dtype=float)
        series = plain(data if isinstance(data, pd.Series) else pd.Series(data))
        if not boxed and series.dtype.kind in "fiu":
            return series.to_numpy(dtype=float)[:, None]
        if boxed and value.levels is not None:
            return Levels(recode(name, series, list(value.levels)), value.contrast, declared=True)
        contrast = value.contrast if boxed else None
        if isinstance(series.dtype, pd.CategoricalDtype):
            return Levels(series.array, contrast, declared=True)
        codes, found = pd.factorize(series)
        kind = pd.api.types.infer_dtype(found)
        if kind == "boolean":
            return Levels(recode(name, series, [False, True]), contrast, declared=True)
        if not boxed:
            if kind.startswith(("date", "time", "period", "complex")):
                raise InputError(
                    f"Column {name!r} holds values such as {found[0]}, which are neither real "
                    f"numbers nor labels. Convert it to numbers, or write C({name}) for a factor."
                )
            refuse_numbers_as_text(name, found, np.bincount(codes[codes >= 0]))
        ordered = sorted(found.tolist(), key=SortAnythingKey)
        return Levels(pd.Categorical.from_codes(codes, found).reorder_categories(ordered), contrast)


def recode(name: str, values: Any, levels: list[Any]) -> pd.Categorical:
    """Express values by the given levels, and name a value that is none of them."""
    values = pd.Series(values).astype(object)
    known = pd.Index(levels, dtype=object, tupleize_cols=False)
    codes = known.get_indexer(values)
    strays = values[(codes < 0) & values.notna().to_numpy()]
    if len(strays):
        raise InputError(
            f"{name!r} has the value {strays.iloc[0]!r}, which is not one of its levels. "
            + suggestion(strays.iloc[0], levels)
        )
    return pd.Categorical.from_codes(codes, known)
