"""A table's columns: what people read in each cell, and the number behind it."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from likelihoodist._display.labels import one_line
from likelihoodist._display.numbers import decimal_weight, weight_text


@dataclass(frozen=True)
class Column:
    """A heading and its cells. `exact` holds numbers in full, and is None for words."""

    heading: str
    cells: list[str]
    exact: list[str] | None = None
    only_exported: bool = False  # Whether it is left out of everything but CSV.
    only_printed: bool = False  # Whether it is left out of CSV.

    @property
    def is_numeric(self) -> bool:
        """Whether the cells are numbers."""
        return self.exact is not None


def words(heading: str, labels: Iterable[object]) -> Column:
    """Make a column of names or words."""
    return Column(one_line(heading), [one_line(label) for label in labels])


def figures(
    heading: str, values: Iterable[float], write: Callable[..., str], *more: Iterable[float]
) -> Column:
    """Make a column of numbers. `write` takes a value, and one from each of `more`."""
    rows = list(zip(values, *more, strict=True))
    return Column(
        heading,
        ["" if math.isnan(row[0]) else write(*row) for row in rows],
        ["" if math.isnan(row[0]) else repr(float(row[0])).removesuffix(".0") for row in rows],
    )


def weights(heading: str, logs: Iterable[float]) -> Column:
    """Make a column of weights. A spreadsheet would read 1/12 as a date, so it gets decimals."""
    logs = list(logs)
    cells = figures(heading, logs, weight_text).cells
    return Column(heading, cells, ["" if math.isnan(log) else decimal_weight(log) for log in logs])
