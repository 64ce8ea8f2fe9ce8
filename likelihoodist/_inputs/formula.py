"""Formulas and data, turned into responses and designs on one shared set of rows.

A design's size is limited, since the usual cause of a huge one is a column of ids.
"""

import copy
import inspect
from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import patsy

from likelihoodist._errors import InfiniteValue, InputError, listed, plural
from likelihoodist._inputs.containers import UNITS, TimeKind, as_frame, numbers_or_days, time_kind
from likelihoodist._inputs.design import Coding, Design
from likelihoodist._inputs.factors import Factor, Levels
from likelihoodist._inputs.matching import AMOUNTS, named_columns, row_option
from likelihoodist._inputs.syntax import mentions, parse, refuse_habits_of_r
from likelihoodist._types import Bools, Floats


def caller_namespace() -> Mapping[str, Any]:
    """Return the variables of the first frame outside the package, for formulas to use."""
    frame = inspect.currentframe()
    while frame is not None:
        module = frame.f_globals.get("__name__", "")
        # A doctest runs with its module's name, but from no file.
        if not module.startswith("likelihoodist.") or frame.f_code.co_filename.startswith("<"):
            return ChainMap(dict(frame.f_locals), frame.f_globals)
        frame = frame.f_back
    return {}


def factor_codes(terms: Iterable[patsy.Term]) -> list[str]:
    """List the code of each factor in the terms, once."""
    return list(dict.fromkeys(factor.code for term in terms for factor in term.factors))


def variables(formula: str) -> set[str]:
    """Return the names that a formula takes values from."""
    parsed = parse(formula)
    codes = factor_codes(parsed.lhs_termlist + parsed.rhs_termlist)
    return {name for code in codes for name in mentions(code).values}


@dataclass(frozen=True)
class Response:
    """The left side of a formula: a vector, a matrix, or a label for each row."""

    name: str
    values: Floats | pd.Categorical
    # The numbers that its code takes from the caller, as c in log(y + c). NaN if one is not known.
    numbers: Mapping[str, float] = field(default_factory=dict)


class ModelFrame:
    """The variables of some formulas, and per-row options, on the rows where all are present.

    Attributes
    ----------
    data : any table
        The data as they were given.
    labels : Index
        The labels of all their rows.
    kept : ndarray of bool
        Which of them are complete.
    index : Index
        The labels of those.
    rows : DataFrame
        The data on those rows.
    options : dict
        Each per-row option, as a Series or DataFrame on those rows.
    units : dict
        For each option that was given as dates or durations, and is now in days, which it was.
    values : dict
        Each factor's value on those rows, by its code.
    layouts : dict or None
        If it is set, the columns that patsy chose for some terms, for frames that are coded alike.
    """

    layouts: dict[tuple[patsy.Term, ...], patsy.DesignInfo] | None = None

    def __init__(
        self,
        data: Any,
        formulas: Iterable[str],
        namespace: Mapping[str, Any],
        options: Mapping[str, Any] | None = None,
        shown_as: Mapping[str, str] | None = None,
    ) -> None:
        options, shown_as = options or {}, shown_as or {}
        formulas = list(formulas)
        parsed = [parse(formula) for formula in formulas]
        codes = factor_codes(t for f in parsed for t in f.lhs_termlist + f.rhs_termlist)
        wanted = set().union(*map(variables, formulas), *map(named_columns, options.values()))
        # The ids by which something with labels is matched can be in any column.
        labelled = (*options.values(), *(namespace.get(name) for name in wanted))
        needs_ids = any(isinstance(v, pd.Series | pd.DataFrame | Mapping) for v in labelled)
        frame = as_frame(data, None if needs_ids else wanted)
        refuse_habits_of_r(codes, frame.columns, namespace)
        self.data, self.labels = data, frame.index
        # A factor that the namespace holds under its code keeps what it has learnt from other rows.
        trained = {c: found for c in codes if isinstance(found := namespace.get(c), Factor)}
        self.factors = {code: trained.get(code) or Factor(code, frame, namespace) for code in codes}
        self.options = {name: row_option(name, value, frame) for name, value in options.items()}
        self.units: dict[str, TimeKind | None] = {}
        for name, given in self.options.items():
            if name in AMOUNTS and given.ndim == 1 and (kind := time_kind(given)):
                days = numbers_or_days(name, given, dates=name == "entry")
                self.options[name], self.units[name] = pd.Series(days, given.index), kind
        whole = frame

        # Lags and the like need all the rows, so only stateful factors wait for the drop.
        values = {c: f.evaluate(frame) for c, f in self.factors.items() if not f.stateful}
        gaps = {name: _missing(value) for name, value in {**values, **self.options}.items()}
        for code, factor in self.factors.items():
            gaps[code] = gaps.get(code, False) | factor.missing_inputs(frame)
        self.kept = ~np.logical_or.reduce([np.zeros(len(frame), dtype=bool), *gaps.values()])
        self.incomplete = list({shown_as.get(k, k): 0 for k, gap in gaps.items() if gap.any()})
        if not self.kept.any():
            cause = (
                f"each lacks a value of {listed(self.incomplete)}"
                if len(frame)
                else "there are none"
            )
            raise InputError(f"No row of the data can be used: {cause}.")
        if self.incomplete:
            frame = frame.iloc[self.kept]
            values = {code: _on_rows(value, self.kept) for code, value in values.items()}
            self.options = {name: value.iloc[self.kept] for name, value in self.options.items()}
        for code, factor in self.factors.items():
            if factor.stateful:
                # One infinite value would spoil all that is learnt, and so every row.
                _refuse_infinite(code, _infinite_inputs(factor, frame), frame.index)
                if code not in trained:
                    factor.train(frame)
                values[code] = factor.evaluate(frame)
        responses = factor_codes(term for formula in parsed for term in formula.lhs_termlist)
        values = {c: v if c in responses else _with_a_reference(v) for c, v in values.items()}
        self.index, self.rows = frame.index, frame
        self.values = values
        for code, value in values.items():
            if not isinstance(value, Levels) and not np.isfinite(value).all():
                # An infinite input is to blame if there is one, as in I(x - x.mean()).
                for rows in (frame, whole):
                    _refuse_infinite(code, _infinite_inputs(self.factors[code], rows), rows.index)
                _refuse_infinite(code, ~np.isfinite(value).all(axis=1), self.index)

    @property
    def notes(self) -> list[str]:
        """Say which rows were dropped, and the units of dates and durations."""
        dropped = int((~self.kept).sum())
        causes = listed(self.incomplete)
        notes = [f"Dropped {plural(dropped, 'row')} with missing values in {causes}."] * (
            dropped > 0
        )
        kinds = {code: factor.unit for code, factor in self.factors.items()} | self.units
        for factor in self.factors.values():
            kinds |= factor.times if factor.stateful else {}
        return notes + [f"{k!r} is measured in {UNITS[kind]}." for k, kind in kinds.items() if kind]

    def response(self, formula: str) -> Response:
        """Return the left side of one of the formulas."""
        terms = parse(formula).lhs_termlist
        if not terms or any(len(term.factors) != 1 for term in terms):
            raise InputError(f"The formula {formula!r} needs a response, as in 'y ~ x'.")
        codes = factor_codes(terms)
        parts = [self.values[code] for code in codes]
        if len(parts) == 1 and isinstance(parts[0], Levels):
            return Response(codes[0], parts[0].values.copy())
        columns = [part for part in parts if not isinstance(part, Levels)]
        if len(columns) < len(parts):
            raise InputError(f"A response of several columns must be numeric: {listed(codes)}.")
        matrix = np.hstack(columns)
        outside = self.factors[codes[0]].namespace.items()
        numbers = {name: float(value) for name, value in outside if isinstance(value, Real)}
        values = matrix[:, 0] if matrix.shape[1] == 1 else matrix
        return Response(" + ".join(codes), values, numbers)

    def design(self, formula: str, *, absorbs_intercept: bool = False) -> Design:
        """Return the right side of one of the formulas.

        For a model that absorbs the intercept, as Cox's does, factors are coded as if there
        were one, and its column is left out.
        """
        terms = list(parse(formula).rhs_termlist)
        if absorbs_intercept and patsy.INTERCEPT not in terms:
            terms.insert(0, patsy.INTERCEPT)
        if patsy.INTERCEPT in terms and any(t.factors and t.name() == "Intercept" for t in terms):
            raise InputError(
                "The column 'Intercept' has the name of the formula's own intercept. Leave it out "
                "if it is all ones, and otherwise write Q('Intercept')."
            )
        layouts = {} if self.layouts is None else self.layouts
        if (key := tuple(terms)) not in layouts:
            layouts[key] = self._layout(formula, terms)
        info = layouts[key]
        coding = Coding.of(info, self.factors)
        try:
            matrix = coding.matrix(self.values, len(self.index))
        except MemoryError:
            widths = {name: s.stop - s.start for name, s in info.term_name_slices.items()}
            raise InputError(
                f"There is too little memory for a design of {len(self.index):,} rows and "
                f"{len(coding.columns):,} columns. Its largest term is "
                f"{max(widths, key=widths.__getitem__)!r}. {ID_ADVICE}"
            ) from None
        design = replace(
            Design.of_patsy(matrix, info, coding), variables=coding.variables(self.rows)
        )
        return design.keeping(design.columns[1:]) if absorbs_intercept else design

    def _layout(self, formula: str, terms: Sequence[patsy.Term]) -> patsy.DesignInfo:
        """Let patsy choose the columns."""
        refuse_large_design(terms, self.values, len(self.index))
        lookups = {code: patsy.LookupFactor(code) for code in factor_codes(terms)}
        examples = {code: _example(self.values[code]) for code in lookups}
        termlist = [patsy.Term([lookups[factor.code] for factor in term.factors]) for term in terms]
        try:
            return patsy.design_matrix_builders(
                [termlist], lambda: iter([examples]), patsy.EvalEnvironment([])
            )[0]
        except patsy.PatsyError as error:
            raise InputError(f"Cannot code the formula {formula!r}: {error}") from None


def _infinite_inputs(factor: Factor, frame: pd.DataFrame) -> Bools:
    rows = np.zeros(len(frame), dtype=bool)
    for values in factor.inputs(frame).values():
        if values.ndim == 1 and values.dtype.kind == "f":
            rows |= np.isinf(np.asarray(values))
    return rows


def _refuse_infinite(code: str, rows: Any, index: pd.Index) -> None:
    if rows.any():
        error = InfiniteValue(
            f"{code!r} is not finite on the row labelled {index[rows][0]}. "
            "Change the transformation, or drop such rows."
        )
        error.labels = index[rows]
        raise error


def _missing(value: Any) -> Any:
    gaps = np.asarray(pd.isna(value.values if isinstance(value, Levels) else value))
    return gaps if gaps.ndim == 1 else gaps[:, 0] if gaps.shape[1] == 1 else gaps.any(axis=1)


def _on_rows(value: Floats | Levels, rows: Any) -> Floats | Levels:
    if not isinstance(value, Levels):
        return value[rows]
    kept = value.values[rows]
    return replace(value, values=kept if value.declared else kept.remove_unused_categories())


def _with_a_reference(value: Floats | Levels) -> Floats | Levels:
    """Make the first level that occurs the reference, as R does. Those before it go last."""
    if not isinstance(value, Levels) or value.contrast is not None or not value.declared:
        return value
    levels, first = value.values.categories, value.values.codes.min()
    if first == 0 or levels.inferred_type == "boolean":
        return value
    return replace(
        value, values=value.values.reorder_categories(levels[first:].append(levels[:first]))
    )


def _example(value: Floats | Levels) -> Any:
    """Show patsy a factor's shape, levels and contrast, which are all that its coding needs."""
    if not isinstance(value, Levels):
        return value[:1]
    example = copy.copy(value.values[:1])
    example.contrast = value.contrast
    return example


# A dense fit takes time in the cube of its columns. This is above a level for each US county.
MOST_COLUMNS = 5_000
# A term's indicator columns may take 4 GB as doubles, and a fit holds a few copies of them.
MOST_NUMBERS = 500_000_000
# A saturated model of a small table has a level for each row on purpose.
MOST_LEVELS_OF_ONE_ROW = 200
MOST_LEVELS_OF_ONE_ROW_WITHOUT_C = 30

ID_ADVICE = (
    "If it is an id, leave it out. To allow for many groups, use `absorb`, MixedLM, a conditional "
    "model or cov_type='cluster'."
)


def refuse_large_design(
    terms: Sequence[patsy.Term], values: Mapping[str, Floats | Levels], n_rows: int
) -> None:
    """Refuse a design that is too large, from its factors alone, before anything is built."""
    widths = {}
    for term in terms:
        factors = [values[factor.code] for factor in term.factors]
        levels = [len(v.values.categories) for v in factors if isinstance(v, Levels)]
        numeric = prod(v.shape[1] for v in factors if not isinstance(v, Levels))
        # A term brings at least its contrasts, and with its margins a column for every cell.
        widths[term.name()] = numeric * prod(count - 1 for count in levels)
        cells = numeric * prod(levels)
        if cells > MOST_COLUMNS:
            raise InputError(
                f"The term {term.name()!r} needs {cells:,} columns, and the limit for a design is "
                f"{MOST_COLUMNS:,}. {ID_ADVICE}"
            )
        asked = any("C" in mentions(factor.code).called for factor in term.factors)
        most = MOST_LEVELS_OF_ONE_ROW if asked else MOST_LEVELS_OF_ONE_ROW_WITHOUT_C
        used = [
            len(np.unique(v.values.codes))
            for v in factors
            if isinstance(v, Levels) and cells > most
        ]
        if len(used) == 1 and used[0] > max(most, 0.9 * n_rows):
            raise InputError(
                f"The term {term.name()!r} has {used[0]:,} levels for {n_rows:,} rows, so it would "
                "fit nearly every row exactly. The limit for such a factor is "
                f"{MOST_LEVELS_OF_ONE_ROW_WITHOUT_C} levels, or {MOST_LEVELS_OF_ONE_ROW} inside "
                f"C(). {ID_ADVICE}"
            )
        if levels and cells * n_rows > MOST_NUMBERS:
            raise InputError(
                f"The term {term.name()!r} needs {cells:,} columns of {n_rows:,} rows, and the "
                f"limit for a factor is {MOST_NUMBERS:,} numbers. {ID_ADVICE}"
            )
    if sum(widths.values()) > MOST_COLUMNS:
        widest = max(widths, key=widths.__getitem__)
        raise InputError(
            f"The design needs at least {sum(widths.values()):,} columns, and the limit is "
            f"{MOST_COLUMNS:,}. Its largest term is {widest!r}. {ID_ADVICE}"
        )
