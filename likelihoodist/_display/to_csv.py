"""CSV in which numbers are exact, and no cell starts a spreadsheet formula."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Sequence

from likelihoodist._display.formatting import Column

_NUMBER = re.compile(r"-?\d+(\.\d*)?(e[+-]?\d+)?")


def inert(cell: str) -> str:
    """Mark a cell as text, if a spreadsheet would take it for a formula."""
    if cell == "-inf":
        return f" {cell}"  # Still a number to float(), and text to a spreadsheet.
    # Some spreadsheets take the full-width signs for the ordinary ones.
    first = unicodedata.normalize("NFKC", cell).lstrip()[:1]
    return f"'{cell}" if first in tuple("=+-@") and not _NUMBER.fullmatch(cell) else cell


def rows(cells: Iterable[Iterable[str]]) -> str:
    """Write rows."""
    lines = []
    for row in cells:
        row = [inert(cell) for cell in row]
        # Where the separator is a semicolon, the text after a bare one would start a cell.
        quote_all = any(";" in cell for cell in row)
        csv.writer(
            stream := io.StringIO(),
            lineterminator="\n",
            quoting=csv.QUOTE_ALL if quote_all else csv.QUOTE_MINIMAL,
        ).writerow(row)
        lines.append(stream.getvalue())
    return "".join(lines)


def table(columns: Sequence[Column]) -> str:
    """Write a heading row, and then the table's."""
    cells = [[c.heading, *(c.cells if c.exact is None else c.exact)] for c in columns]
    return rows(zip(*cells, strict=True))
