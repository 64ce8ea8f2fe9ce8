"""The variables of a model's formula, so that it can be asked what it predicts at other values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._errors import InputError, listed, suggestion
from likelihoodist._inputs.declaration import Declaration
from likelihoodist._inputs.design import LOOKS_AT_OTHER_ROWS, Coding, Design, agree
from likelihoodist._inputs.factors import Levels, natural_order, recode
from likelihoodist._types import Floats, Ints


@dataclass(frozen=True)
class Variable:
    """A variable, with the values at which it is to be set.

    Attributes
    ----------
    label : str
        What the formula's columns call it, such as ``C(race)`` for ``race``.
    values : list
        For a factor, a value that gives each of the levels that occur.
    levels : list
        What each value is called.
    codes : ndarray
        Which of them each row of the data has, or -1.
    reference : int or None
        The position of the level with which coefficients compare. None if it is coded as a number.
    is_factor : bool
        False for a covariate that is set to some values.
    """

    name: str
    label: str
    values: list[Any]
    levels: list[Any]
    codes: Ints
    reference: int | None = None
    is_factor: bool = True

    def position(self, level: Any) -> int:
        """Find a level."""
        if level not in self.levels:
            raise InputError(
                f"{self.name!r} has no level {level!r} here. {suggestion(level, self.levels)}"
            )
        return self.levels.index(level)

    def level_name(self, position: int) -> str:
        """Name a level as patsy does."""
        return f"{self.label}[{self.levels[position]}]"


def coded_designs(declaration: Declaration) -> list[Design]:
    """Return the main design, and any others that a formula makes from variables."""
    others = (one for one in declaration.designs.values() if one.features and one.variables)
    return [declaration.design, *others]


class _MatrixColumns:
    """Works out how a design that came as a matrix, such as ``exog_infl``, follows the variables.

    A column is a combination of the main design's columns, or else one of its variables. Any other
    could be a function of them that nothing records.
    """

    def __init__(self, option: str, design: Design, main: Design, frame: pd.DataFrame) -> None:
        self._option, self._design, self._main = option, design, main
        basis = _with_ones(main.matrix)
        lengths = np.linalg.norm(basis, axis=0).clip(min=np.finfo(float).tiny)
        self._combinations = np.linalg.lstsq(basis / lengths, design.matrix)[0] / lengths[:, None]
        self._variables: list[str] = []
        self._unknown: list[str] = []
        for name, values, combination in zip(
            design.columns, design.matrix.T, self._combinations.T, strict=True
        ):
            if agree(basis @ combination, values):
                continue
            if name in frame and np.array_equal(frame[name], values):
                self._variables.append(name)
            else:
                self._unknown.append(name)

    def __call__(self, rows: pd.DataFrame, given: Any) -> pd.DataFrame:
        design, advice = self._design, f"Fit the model with `{self._option}` as a formula."
        if self._unknown:
            raise InputError(
                f"`{self._option}` was given as a matrix, so it is not known how "
                f"{listed(self._unknown)} would change with the variables. {advice}"
            )
        if given is not None and not np.array_equal(design.new_rows(given), design.matrix):
            raise InputError(f"Leave out `{self._option}`: it has to follow the variables.")
        matrix = _with_ones(_coded(self._main, rows)) @ self._combinations
        table = pd.DataFrame(matrix, rows.index, design.columns)
        return table.assign(**{name: rows[name].astype(float) for name in self._variables})


def _with_ones(matrix: Floats) -> Floats:
    return np.column_stack([np.ones(len(matrix)), matrix])


class Variables:
    """The variables of a declared model, in `frame`, on its rows."""

    def __init__(self, declaration: Declaration) -> None:
        self._designs = coded_designs(declaration)
        self._codings = [one.coding for one in self._designs if isinstance(one.coding, Coding)]
        if len(self._codings) < len(self._designs):
            raise InputError(
                "This needs to know how each column is made from the variables. Give evidence() "
                "the formula and the data."
            )
        columns = {k: v for design in self._designs for k, v in design.variables.items()}
        self.frame = pd.DataFrame(columns, pd.RangeIndex(len(declaration.index)))
        if not all(design.variables for design in self._designs if design.features):
            raise _changed()
        self._are_rows_checked = False
        self._matrices = {
            name: _MatrixColumns(name, design, declaration.design, self.frame)
            for name, design in declaration.designs.items()
            if design.coding is None and design.features
        }

    def matrices(self, rows: pd.DataFrame, options: Mapping[str, Any]) -> dict[str, pd.DataFrame]:
        """Return, for some rows, each design that the user gave as a matrix."""
        return {name: made(rows, options.get(name)) for name, made in self._matrices.items()}

    def check_rows(self, new: pd.DataFrame) -> None:
        """Refuse a formula that would code some new rows differently beside the model's own."""
        for design, coding in zip(self._designs, self._codings, strict=True):
            if coding.has_functions:
                together = _coded(design, pd.concat([self.frame, new], ignore_index=True))
                if not agree(together, np.vstack([design.matrix, _coded(design, new)])):
                    if design.codes_rows_alone(_coded(design, self.frame)):
                        self._check_fitted_rows(design)
                    raise InputError(LOOKS_AT_OTHER_ROWS)
            elif not self._are_rows_checked:
                self._check_fitted_rows(design)
        self._are_rows_checked = True

    def _check_fitted_rows(self, design: Design) -> None:
        if not agree(_coded(design, self.frame), design.matrix):
            raise _changed()

    @cached_property
    def _uses(self) -> dict[str, dict[str, Coding]]:
        """For each variable, the codes of the factors that use it."""
        uses: dict[str, dict[str, Coding]] = {name: {} for name in self.frame}
        for coding in self._codings:
            for code, factor in coding.factors.items():
                for name in uses.keys() & {*factor.columns, *factor.mentions.values}:
                    uses[name][code] = coding
        return uses

    def _only_input(self, code: str) -> str | None:
        names = [name for name, codes in self._uses.items() if code in codes]
        return names[0] if len(names) == 1 else None

    def find(self, name: Any) -> str:
        """Return the variable that a user means, who may write ``race`` or ``C(race)``."""
        if not isinstance(name, str):
            raise TypeError(f"Name a variable of the formula, as a string; got {name!r}.")
        if name in self.frame:
            return name
        for coding in self._codings:
            for code in coding.levels:
                if code.replace(" ", "") == name.replace(" ", "") and self._only_input(code):
                    return str(self._only_input(code))
        raise InputError(f"The formula has no variable {name!r}. {suggestion(name, self.frame)}")

    def find_all(self, names: str | Sequence[str] | None) -> list[str]:
        """Find one variable, or several."""
        return [self.find(name) for name in ([names] if isinstance(names, str) else names or [])]

    def factor(self, name: str) -> Variable | None:
        """Describe a variable that has levels. A number with only two values counts as one."""
        column = self.frame[name]
        codes, distinct = pd.factorize(column, sort=column.dtype.kind != "O")
        for code, coding in self._uses[name].items():
            if code in coding.levels and self._only_input(code):
                value = coding.factors[code].evaluate(self.frame, as_labels=True)
                labels = value.values if isinstance(value, Levels) else value[:, 0]
                positions = recode(code, labels, coding.levels[code]).codes
                seen, first, places = np.unique(positions, return_index=True, return_inverse=True)
                if len(seen) == len(distinct) or len(self._uses[name]) == 1:
                    levels = [coding.levels[code][i] for i in seen]
                    reference = int(np.argmax(seen == _reference(coding, code)))
                    values = column.iloc[first].tolist()
                    return Variable(name, code, values, levels, places, reference)
        if len(distinct) > 2 and column.dtype.kind in "fiumM":
            return None
        levels = [_short(value) for value in distinct.tolist()]
        return Variable(name, name, distinct.tolist(), levels, codes)

    def listed(self, name: str) -> Variable | None:
        """Do the same, with levels in the order for a table, where "Week 2" precedes "Week 12"."""
        factor = self.factor(name)
        if factor is None or factor.reference is None:
            return factor
        levels = factor.levels
        is_alphabetical = all(isinstance(x, str) for x in levels) and levels == sorted(levels)
        return self.at(name, sorted(levels, key=natural_order)) if is_alphabetical else factor

    def products(self, variable: str) -> list[set[str]]:
        """Name the variables of each term of the main formula that uses one."""
        products = [
            {name for name, codes in self._uses.items() for code, _ in block if code in codes}
            for block in self._codings[0].blocks
        ]
        return [names for names in products if variable in names]

    def nesting_in_formula(self, factor: Variable) -> set[str]:
        """Name the variables within whose levels alone a factor enters, as b does in ``a / b``."""
        design, products = self._designs[0], self.products(factor.name)
        outer = set.intersection(*products) - {factor.name} if products else set()
        has_main_effect = any(code in design.terms for name in outer for code in self._uses[name])
        return outer if has_main_effect else set()

    def is_bare(self, name: str) -> bool:
        """Tell whether the formula applies no function to a variable."""
        return self._uses[name].keys() <= {name}

    def is_cut(self, name: str) -> bool:
        """Tell whether the formula makes levels from a variable."""
        return any(code in coding.levels for code, coding in self._uses[name].items())

    def at(self, name: str, given: Any) -> Variable:
        """Describe a variable at the values that a user gives."""
        values = list(given) if np.ndim(given) else [given]
        if not values or pd.isna(values).any():
            raise InputError(f"Give {name!r} one or more values, none missing; got {given!r}.")
        if (factor := self.factor(name)) is None or factor.reference is None:
            if self.frame[name].dtype.kind in "fiu" and np.asarray(values).dtype.kind not in "fiub":
                raise InputError(f"{name!r} is a number, so it cannot be {listed(values)}.")
            codes = pd.Index(pd.Series(values).unique()).get_indexer(pd.Index(self.frame[name]))
            return Variable(name, name, values, [*map(_short, values)], codes, None, bool(factor))
        kept = [factor.position(value) for value in values]
        places = np.full(len(factor.values), -1)
        places[kept] = np.arange(len(kept))
        values, levels = ([every[i] for i in kept] for every in (factor.values, factor.levels))
        return Variable(name, factor.label, values, levels, places[factor.codes], 0)

    def column(self, variable: Variable, positions: Ints) -> Any:
        """Return a variable's values at some positions, with the type that it has in the data."""
        dtype = self.frame[variable.name].dtype
        keeps_type = isinstance(dtype, pd.CategoricalDtype)
        return pd.Series(variable.values, dtype=dtype if keeps_type else None).array.take(positions)

    def with_value(self, variable: Variable, position: int) -> pd.DataFrame:
        """Return the model's rows with one variable set to one of its values."""
        frame = self.frame.copy()
        frame[variable.name] = self.column(variable, np.full(len(frame), position))
        return frame


def _changed() -> InputError:
    return InputError(
        "The data of this model have been changed since it was built, or its formula takes a "
        "table from outside them. Give evidence() the formula, and data that hold every variable."
    )


def _short(value: Any) -> Any:
    """Write a whole number without its decimal point."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _coded(design: Design, frame: pd.DataFrame) -> Floats:
    return design.new_rows(frame).to_numpy()


def _reference(coding: Coding, code: str) -> int:
    """Return the level whose columns are all 0, or else the first."""
    for block in coding.blocks:
        for factor, contrast in block:
            if factor == code and contrast is not None and not contrast.any(axis=1).all():
                is_treatment = np.isin(contrast, (0, 1)).all()
                return int(np.argmin(contrast.any(axis=1))) if is_treatment else 0
    return 0
