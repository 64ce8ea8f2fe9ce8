"""The factors of a formula (``age``, ``np.log(x)``, ``C(race)``), each run once through patsy.

Dates and whole numbers are needed as they are for ``date.dt.month`` and ``table[g]``. But
``np.log(duration)`` needs floats, and so does ``np.power(v, 3)``, which overflows without a sign.
Code that has such variables is therefore run on them as they are, on floats, or on both.
"""

import ast
import builtins
import copy
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import patsy
import patsy.builtins
from patsy.util import SortAnythingKey

from likelihoodist._calls import ignoring_warnings
from likelihoodist._errors import InputError, suggestion
from likelihoodist._inputs.containers import (
    TimeKind,
    as_pandas,
    column,
    counts_rows,
    has_labels,
    in_days,
    in_zone,
    plain,
    raw_column,
    refuse_doubtful_levels,
    refuse_numbers_as_text,
    refuse_rounded_ids,
    time_kind,
    time_zone,
    unmasked,
)
from likelihoodist._inputs.matching import align, per_row
from likelihoodist._inputs.syntax import mentions, refuse_output_arguments
from likelihoodist._types import Bools, Floats, Ints

_PATSY_NAMES = frozenset(patsy.builtins.__all__)
# A hyphen that joins a number to a word, as in "week-2", is no minus sign.
_NUMBER = re.compile(r"((?:(?<!\w)-)?\d+(?:\.\d+)?)")


def spelling(name: str) -> str:
    """Return a name as Python reads it, which turns the micro sign into a Greek mu, say."""
    return unicodedata.normalize("NFKC", name)


def unboxed(value: Any) -> Any:
    """Return the values inside a result of ``C()``, or any other result as it is."""
    table = isinstance(value, pd.Series | pd.DataFrame)
    return value.data if not table and hasattr(value, "contrast") else value


def _is_integer(values: Any) -> bool:
    return np.asarray(values).dtype.kind in "iu"


def _widened(value: Any) -> Any:
    narrow = isinstance(value, pd.Series | np.ndarray) and value.dtype.kind in "iu"
    return value.astype(np.int64) if narrow and value.dtype.itemsize < 8 else value


class _Widening(ast.NodeTransformer):
    """Widens what attributes give: ``day.dt.year`` has 32 bits, too few for its cube."""

    def visit_Attribute(self, node: ast.Attribute) -> ast.Call:
        return ast.Call(ast.Name(_widened.__name__), [self.generic_visit(node)], [])  # type: ignore[list-item]


class Program:
    """A factor's code, with the caller's names that it uses.

    Attributes
    ----------
    training : dict
        The variables from which a stateful transform learns.
    learnt : dict or None
        In their place, the attributes of each transform as patsy left them in a user's fit.
    """

    def __init__(self, code: str, namespace: Mapping[str, Any]) -> None:
        self.code, self.namespace, self.mentions = code, namespace, mentions(code)
        self.training: dict[str, Any] = {}
        self.learnt: dict[str, dict[str, Any]] | None = None
        self._compiled: dict[bool, tuple[patsy.EvalFactor, dict[str, Any]]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_compiled": {}}  # patsy's objects refuse to be pickled.

    @property
    def stateful(self) -> bool:
        """Whether the code learns from the data, as ``center`` and ``bs`` do."""
        functions = (
            self.namespace.get(n, getattr(patsy.builtins, n, None)) for n in self.mentions.called
        )
        return any(hasattr(function, "__patsy_stateful_transform__") for function in functions)

    def __call__(self, inputs: dict[str, Any]) -> Any:
        """Return the code's value for some variables."""
        if any(isinstance(v, pd.Series) and time_kind(v) for v in inputs.values()):
            # A stateful transform would read a date as ticks of its clock, without complaint.
            try:
                return self._run(inputs, floats=self.stateful)
            except patsy.PatsyError:
                return self._run(inputs, floats=not self.stateful)
        if not (self._may_overflow() and any(map(self._is_whole, inputs.values()))):
            return self._run(inputs, floats=False)
        try:
            rounded = self._run(inputs, floats=True)
        except patsy.PatsyError:
            return self._run(inputs, floats=False)
        try:
            exact = self._run(inputs, floats=False)
        except patsy.PatsyError:
            return rounded
        return rounded if self._overflowed(exact, rounded, inputs) else exact

    def _may_overflow(self) -> bool:
        """Tell whether the code computes, and does not read digits, which floats would spoil."""
        used = self.mentions
        if ast.Mod in used.operators or re.search(r"\b(str|string)\b", self.code):
            return False
        return bool(used.operators or used.attributes or used.called - _PATSY_NAMES)

    def _overflowed(self, exact: Any, rounded: Any, inputs: dict[str, Any]) -> bool:
        one, other = (np.asarray(unboxed(value)) for value in (exact, rounded))
        if one.dtype.kind not in "fiub" or other.dtype.kind not in "fiub":
            return False
        largest = np.abs(other[np.isfinite(other)], dtype=float).max(initial=0)
        # The slack covers the rounding of whole numbers that have more digits than a float.
        if np.allclose(one, other, rtol=0, atol=1e-6 * largest, equal_nan=True):
            return False
        # The floats may be the ones at fault, if they have lost digits, or if the user's own
        # function treats whole numbers differently on purpose.
        long = any(np.abs(np.asarray(v)).max() > 2**53 for v in inputs.values() if _is_integer(v))
        if largest < 2**63 and (long or self.mentions.called & self.namespace.keys()):
            raise InputError(
                f"{self.code!r} gives other values for whole numbers than for the same numbers as "
                "floats, as happens when they overflow. Convert its columns with .astype(float), "
                "or compute it beforehand."
            )
        return True

    def _is_whole(self, values: Any) -> bool:
        # A sum of booleans overflows too: in NumPy, True + True is True. A mask must stay one.
        kinds = "iub" if ast.Add in self.mentions.operators and "[" not in self.code else "iu"
        dtypes = values.dtypes if isinstance(values, pd.DataFrame) else [values.dtype]
        return any(dtype.kind in kinds for dtype in dtypes)

    def _as_floats(self, values: Any) -> Any:
        if isinstance(values, pd.DataFrame):
            return values.apply(self._as_floats) if self._is_whole(values) else values
        if isinstance(values, pd.Series) and time_kind(values):
            return in_days(values)
        return values.astype(float) if self._is_whole(values) else values

    def _run(self, inputs: dict[str, Any], *, floats: bool) -> Any:
        def variables(given: dict[str, Any]) -> dict[str, Any]:
            named = {k: self._as_floats(v) if floats else v for k, v in given.items()}
            spelt = {spelling(name): values for name, values in named.items()}
            if "Q" in self.mentions.called:
                spelt["Q"] = {**self.namespace, **named}.__getitem__
            return spelt

        if floats not in self._compiled:
            code = self.code.strip()
            if self.mentions.attributes:
                code = ast.unparse(_Widening().visit(ast.parse(code, mode="eval")))
            factor = patsy.EvalFactor(code)
            state: dict[str, Any] = {}
            names = {spelling(name): found for name, found in self.namespace.items()}
            names[_widened.__name__] = _widened
            passes = factor.memorize_passes_needed(state, patsy.EvalEnvironment([names]))
            for name, learnt in (self.learnt or {}).items():
                vars(state["transforms"][name]).update(learnt)
            for step in range(passes if self.learnt is None else 0):
                factor.memorize_chunk(state, step, variables(self.training))
                factor.memorize_finish(state, step)
            self._compiled[floats] = factor, state
        factor, state = self._compiled[floats]
        return factor.eval(state, variables(inputs))


_ALWAYS_KNOWN = {"np": np, "pd": pd}
_CONTAINERS = np.ndarray | pd.Series | pd.DataFrame | list


@dataclass(frozen=True)
class Levels:
    """A categorical factor's value on each row."""

    values: pd.Categorical
    contrast: Any = None
    declared: bool = False  # The levels were listed, so that unused ones stay.


class Factor:
    """One factor: its code, the caller's names that it uses, and what it has memorised.

    Attributes
    ----------
    columns : list of str
        The columns of the data that it uses.
    stateful : bool
        Whether it learns from the data, as ``center`` and ``bs`` do.
    times : dict
        Those of them that hold dates or durations, and which.
    unit : str or None
        Whether its own values, when last evaluated, were dates or durations.
    """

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
            found = namespace.get(name, namespace.get(spelling(name), _ALWAYS_KNOWN.get(name)))
            if found is not None and (name not in used.called or callable(found)):
                self.namespace[name] = copy.copy(found) if isinstance(found, _CONTAINERS) else found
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
        if used.called or used.attributes:
            refuse_output_arguments(code, self.namespace)
        # A variable of the caller's with a value for each row is read as a column would be.
        self._labels, self._outside = frame.index, []
        for name, found in list(self.namespace.items()):
            labelled = isinstance(found, pd.Series | pd.DataFrame)
            if labelled and (name == code or len(found) == len(frame)):
                self.namespace[name] = per_row(name, found, frame)
            elif isinstance(found, np.ndarray) and found.shape[:1] == (len(frame),):
                self.namespace[name] = unmasked(found)
            else:
                continue
            self._outside.append(name)
        self._read_times(frame)
        self.unit: TimeKind | None = None
        self._program = Program(code, self.namespace)
        self.stateful = self._program.stateful

    @classmethod
    def of_patsy(cls, code: str, state: Mapping[str, Any], frame: pd.DataFrame) -> Self:
        """Take a factor as patsy stored it for a fit. The `frame` may have changed since."""
        namespace, names = state["eval_env"].namespace, mentions(code).values
        columns = [n for n in names if n in frame.columns or namespace.get(spelling(n)) is None]
        factor = cls(code, pd.DataFrame(columns=columns), namespace)
        factor._read_times(frame)
        factor._program.learnt = {k: copy.deepcopy(vars(v)) for k, v in state["transforms"].items()}
        return factor

    def _read_times(self, frame: pd.DataFrame) -> None:
        """Note which variables hold times, and the time zone of each that holds dates."""
        self.times = self._times(frame)
        dates = {k: column(frame, k) for k, kind in self.times.items() if kind == "dates"}
        for name, found in self.namespace.items():
            if isinstance(found, pd.Series) and time_kind(found) == "dates":
                dates[name] = found
        self._zones = {name: time_zone(values) for name, values in dates.items()}

    def _times(self, frame: pd.DataFrame) -> dict[str, TimeKind]:
        columns = {name: raw_column(frame, name) for name in self.columns if name in frame}
        kinds = {k: time_kind(getattr(v.dtype, "categories", v)) for k, v in columns.items()}
        return {name: kind for name, kind in kinds.items() if kind}

    def train(self, frame: pd.DataFrame) -> None:
        """Set the rows from which a stateful factor learns."""
        self._program.training = {
            name: values.copy() for name, values in self.inputs(frame).items()
        }

    @staticmethod
    def train_together(factors: Sequence["Factor"]) -> None:
        """Make trained copies of one factor share what is learnt from all their rows."""
        first, each = factors[0]._program, [factor._program.training for factor in factors]
        shared = Program(first.code, first.namespace)
        for name, values in first.training.items():
            parts, is_array = [training[name] for training in each], isinstance(values, np.ndarray)
            if not all(np.array_equal(part, values) for part in parts):
                values = np.concatenate(parts) if is_array else pd.concat(parts, ignore_index=True)
            shared.training[name] = values
        for factor in factors:
            factor._program = shared

    def inputs(self, frame: pd.DataFrame) -> dict[str, Any]:
        """Return the variables that have a value for each row, on the rows of a frame."""
        columns = {name: column(frame, name) for name in self.columns}
        for name in self._zones.keys() & columns.keys():
            columns[name] = in_zone(name, columns[name], self._zones[name])
        return columns | self._outside_on(frame)

    def _outside_on(self, frame: pd.DataFrame) -> dict[str, Any]:
        inputs = {}
        for name in self._outside:
            values = self.namespace[name]
            if not frame.index.equals(self._labels):
                rows = align(name, pd.Series(range(len(values)), self._labels), frame.index)
                values = values.take(rows.to_numpy(), axis=0)
            inputs[name] = values
        return inputs

    def for_new_rows(self, frame: pd.DataFrame) -> "Factor":
        """Return the factor as it reads new rows, which must be like the model's own."""
        if not self._labels.equals(frame.index):
            for name in self._outside:
                if name not in frame.columns:
                    raise InputError(
                        f"The formula takes {name!r} from outside the data, so the new rows lack "
                        "it. Make it a column of the data and of the new rows."
                    )
        new = self._times(frame)
        for name in self.columns:
            ours, theirs = self.times.get(name), new.get(name)
            days = ours == "durations" and theirs is None
            if ours != theirs and not days and column(frame, name).notna().any():
                raise InputError(
                    f"Column {name!r} holds {theirs or 'no dates'} in the new rows, but "
                    f"{ours or 'no ' + str(theirs)} in the model's. Give it the same type in both, "
                    "as with pandas.to_datetime."
                )
        given = [k for k, v in self.namespace.items() if isinstance(v, _CONTAINERS) and k in frame]
        if not given:
            return self
        other = copy.copy(self)
        other.columns = sorted([*self.columns, *given])
        other._outside = [name for name in self._outside if name not in given]
        return other

    def missing_inputs(self, frame: pd.DataFrame) -> Bools:
        """Mark rows where a variable is missing: ``I(x > 0)`` would read NaN as False."""
        missing = np.zeros(len(frame), dtype=bool)
        if not self.mentions.handles_missing and self.columns != [self.code]:
            columns = [raw_column(frame, name) for name in self.columns]
            for values in (*columns, *self._outside_on(frame).values()):
                if isinstance(values, pd.DataFrame):  # Only its columns that the code names count.
                    quoted = re.findall(r"""['"](.*?)['"]""", self.code)
                    used = values.columns.isin([*self.mentions.attributes, *quoted])
                    missing |= values.loc[:, used].isna().any(axis=1).to_numpy()
                elif values.ndim == 1:
                    missing |= np.asarray(pd.isna(values))
        return missing

    def evaluate(self, frame: pd.DataFrame, *, as_labels: bool = False) -> Floats | Levels:
        """Return a matrix with a row for each of the frame's, or the levels.

        `as_labels` is for new rows of a factor whose levels are already settled.
        """
        inputs = self.inputs(frame)
        if self.code in inputs:
            return self._settle(inputs[self.code], frame, as_labels=as_labels)
        if self.mentions.called or self.mentions.attributes:
            # A function can write into its argument, as np.nan_to_num(x, 0) does.
            inputs = {name: values.copy() for name, values in inputs.items()}
        try:
            with ignoring_warnings(RuntimeWarning):  # NaN rows are dropped and counted.
                value = self._program(inputs)
        except InputError:
            raise
        except Exception as error:
            self._refuse_text(frame)
            cause = error.__cause__ or error
            raise InputError(f"Cannot evaluate {self.code!r} in the formula: {cause}") from cause
        if isinstance(value, pd.Series) and value.dtype.kind == "O" and {"*", "+"} & set(self.code):
            self._refuse_text(frame)  # Text can be added and multiplied without complaint.
        return self._settle(value, frame, as_labels=as_labels)

    def _refuse_text(self, frame: pd.DataFrame) -> None:
        """Name a column of text that was meant as numbers or dates, the usual cause of failure."""
        for name in self.columns:
            self._settle(column(frame, name), frame, name)

    def _settle(
        self, value: Any, frame: pd.DataFrame, name: str | None = None, *, as_labels: bool = False
    ) -> Floats | Levels:
        name = name or self.code
        data = unboxed(value)
        boxed = data is not value
        data = as_pandas(data)
        if np.ndim(data) == 0 or len(data) != len(frame):
            raise InputError(f"{name!r} in the formula does not have one value for each row.")
        if isinstance(data, pd.Series | pd.DataFrame) and has_labels(data):
            self._refuse_other_rows(name, data.index, frame)
        if np.ndim(data) == 2:
            return np.asarray(data, dtype=float)
        series = plain(data)
        if not (boxed or as_labels):
            if unit := time_kind(series):
                self.unit, series = unit, in_days(series)
            if series.dtype.kind in "fiu":
                return series.to_numpy(dtype=float)[:, None]
        if boxed and value.levels is not None:
            return Levels(recode(name, series, list(value.levels)), value.contrast, declared=True)
        contrast = value.contrast if boxed else None
        refuse_rounded_ids(name, series)
        codes, found = pd.factorize(series)
        checked, counts = not (boxed or as_labels), np.bincount(codes[codes >= 0])
        if checked:
            refuse_doubtful_levels(name, found, counts)
        if isinstance(series.dtype, pd.CategoricalDtype):
            return Levels(series.array, contrast, declared=True)
        kind = pd.api.types.infer_dtype(found)
        if kind == "boolean":
            return Levels(recode(name, series, [False, True]), contrast, declared=True)
        if checked:
            if kind.startswith(("time", "period", "complex")):
                raise InputError(
                    f"Column {name!r} holds values such as {found[0]}, which are neither real "
                    f"numbers nor labels. Convert it to numbers, or write C({name}) for a factor."
                )
            refuse_numbers_as_text(name, found, counts, f"write C({name}) if it is a factor")
        keys = found.tolist() if kind == "string" else list(map(SortAnythingKey, found.tolist()))
        order = np.array(sorted(range(len(keys)), key=keys.__getitem__), dtype=int)
        return Levels(_categorical(codes, np.argsort(order), found[order]), contrast)

    def _refuse_other_rows(self, name: str, labels: pd.Index, frame: pd.DataFrame) -> None:
        """Refuse values whose labels contradict their positions, as either could be meant."""
        if labels.equals(frame.index) or not labels.is_unique:
            return
        # A lookup, such as ages[id], is labelled by its keys, and a new Series by a count.
        if any(labels.equals(pd.Index(column(frame, key))) for key in self.columns):
            return
        if not counts_rows(labels) or labels.isin(frame.index).all():
            raise InputError(
                f"{name!r} in the formula has other labels than the data, or has them in another "
                "order. Make it a column of the data to match by label, or add .values to match "
                "by position."
            )


def recode(name: str, values: Any, levels: list[Any]) -> pd.Categorical:
    """Express values by the given levels, and name a value that is none of them."""
    codes, found = pd.factorize(pd.Series(values))
    found, known = found.astype(object), pd.Index(levels, dtype=object, tupleize_cols=False)
    if len(strays := found[(places := known.get_indexer(found)) < 0]):
        raise InputError(
            f"{name!r} has the value {strays[0]!r}, which is not one of its levels. "
            + suggestion(strays[0], levels)
        )
    return _categorical(codes, places, known)


def _categorical(codes: Ints, places: Ints, levels: pd.Index) -> pd.Categorical:
    """Move each code to its place among some levels. A missing value keeps the code -1."""
    return pd.Categorical.from_codes(np.append(places, -1)[codes], levels)


def natural_order(label: object) -> list[Any]:
    """Split a label into words and numbers, as a key that puts "Week 2" before "Week 12"."""
    return [float(part) if i % 2 else part for i, part in enumerate(_NUMBER.split(str(label)))]
