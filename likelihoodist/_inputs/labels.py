"""Text that would become levels or groups, but was most likely meant as something else."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._errors import InputError
from likelihoodist._inputs.tables import LONG_ID

_NUMBER = re.compile(r"\s*[-+\u2212(]?\s*[$€£]?\s*[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?\s*[%$€£)]?\s*")
_BAND = re.compile(r"\s*([<>≤≥]=?\s*\d+|\d+\s*(\+|or more)|\d+\s*(-|\u2013|to)\s*\d+)\s*")
_MOST_CLASSES = 12  # More whole numbers than this, beside a ">20", are censored measurements.
_MONTH = (
    r"(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?"
    r"|oct(ober)?|nov(ember)?|dec(ember)?)\.?"
)
_DAY, _YEAR = r"([0-2]?\d|3[01])(st|nd|rd|th)?", r"(1[6-9]|2[01])\d\d"
_DATE = re.compile(
    rf"""\s*(
        {_YEAR} [-/.] ({_DAY}|{_MONTH}) [-/.] {_DAY}                 # 2021-03-04
      | {_DAY} [-/.] {_DAY} [-/.] ({_YEAR}|\d\d)                     # 4/3/21
      | {_DAY} [-/\ ]? {_MONTH} [-/,\ ]* ({_YEAR}|\d\d)              # 04MAR2021
      | {_MONTH} [-/\ ] ({_DAY} ,? [-/\ ])? {_YEAR}                  # March 4, 2021
    ) ([T,\ ]+ \d\d?:\d\d .*)? \s*""",
    re.IGNORECASE | re.VERBOSE,
)


def _most(marked: Any, counts: Any) -> bool:
    # Counted by level as well as by row, since "n/a" can fill most of a column.
    return bool(marked.any()) and (
        2 * marked.sum() > len(marked) or 2 * counts @ marked >= sum(counts)
    )


def _are_classes(levels: pd.Index) -> bool:
    """Tell whether labels are a run of whole numbers with bands beside it, as 0, 1, 2, 3+ are."""
    rest = [str(level) for level in levels if not _BAND.fullmatch(str(level))]
    if not len(rest) < len(levels) <= _MOST_CLASSES or not all(map(str.isdecimal, rest)):
        return False
    return bool((np.diff(sorted(map(int, rest))) == 1).all())


def refuse_numbers_as_text(name: str, levels: pd.Index, counts: Any, otherwise: str) -> None:
    """Stop a column of numbers that are stored as text from becoming a factor."""
    # "10 mg" is a fair label for one of a few doses, but not for one of dozens of weights.
    unit = re.compile(r"(?<=[\d ])[^\W\d]{1,5}(/[^\W\d]{1,3})?$" if len(levels) > 20 else "$^")
    texts = (unit.sub("", str(level)) for level in levels)
    if not _most(np.array([bool(_NUMBER.fullmatch(text)) for text in texts]), counts):
        return
    if _are_classes(levels):
        return
    unreadable = levels[pd.to_numeric(pd.Series(levels, dtype=object), errors="coerce").isna()]
    example = (unreadable if len(unreadable) else levels)[0]
    raise InputError(
        f"Column {name!r} holds numbers stored as text, with values such as {example!r}. "
        f"Convert it with pandas.to_numeric, or {otherwise}."
    )


def refuse_dates_as_text(name: str, levels: pd.Index, counts: Any, otherwise: str) -> None:
    """Stop dates that are stored as text from being taken in alphabetical order."""
    if not any(isinstance(level, str) for level in levels):
        return
    # Real dates count too, when a word such as "n/a" among them has made the column text.
    dates = np.array([bool(_DATE.fullmatch(str(level))) for level in levels], dtype=bool)
    if _most(dates, counts):
        raise InputError(
            f"Column {name!r} holds dates stored as text, with values such as "
            f"{str(levels[dates][0])!r}. Convert it with pandas.to_datetime, or {otherwise}."
        )


def refuse_slips(name: str, levels: Iterable[Any], otherwise: str) -> None:
    """Refuse a blank label, and labels that differ only by case or by outer spaces."""
    seen: dict[str, str] = {}
    for level in levels:
        if not isinstance(level, str):
            continue
        if not (key := level.strip().casefold()):
            raise InputError(
                f"{name!r} has the blank label {level!r}. Replace it by None if it means a "
                f"missing value, or {otherwise}."
            )
        if seen.setdefault(key, level) != level:
            raise InputError(
                f"{name!r} has the labels {seen[key]!r} and {level!r}, which differ only by case "
                f"or outer spaces. Make them one, as .str.strip().str.lower() does, or {otherwise}."
            )


def refuse_rounded_ids(name: str, labels: pd.Series) -> None:
    """Refuse labels that were long ids until they became floats, as beside a gap in a CSV file."""
    if labels.dtype.kind != "f":
        return
    for value in np.unique(labels[labels.abs() >= LONG_ID]):
        if float(f"{value:.12g}") != value:  # A round number, such as a dose of 1e17, is no id.
            raise InputError(
                f"{name!r} has labels such as {value:.0f}, which are too long to tell apart as "
                "floats. Read the column as text, as pandas.read_csv(..., dtype=str) does."
            )


def refuse_doubtful_levels(name: str, levels: pd.Index, counts: Any) -> None:
    """Check the levels of a variable of a formula that `C()` does not declare a factor."""
    otherwise = f"write C({name}) to keep every label as a level"
    refuse_dates_as_text(name, levels, counts, otherwise)
    refuse_slips(name, levels, otherwise)
