"""Plain text, never wider than 100 columns."""

from collections.abc import Sequence
from itertools import zip_longest

from likelihoodist._display.formatting import Column, shortened, width

NARROWEST, WIDEST = 78, 100
_GAP = 2
_LEAST_FOR_WORDS = 32  # The longest grade, with its mark and a status, which must never be cut.
_LEAST_FOR_NAMES = 14
_LONGEST_WORD, _LONGEST_NOTE = 44, 420


def _width_of(column: Column) -> int:
    return max(map(width, [column.heading, *column.cells]))


def natural_width(columns: Sequence[Column]) -> int:
    """Return the width of a table in which nothing is cut."""
    return sum(map(_width_of, columns)) + _GAP * (len(columns) - 1)


def _fitted(columns: Sequence[Column], page: int) -> list[int] | None:
    """Narrow the widest columns of words until the table fits, or return None if it cannot."""
    widths = [min(_width_of(column), page) for column in columns]
    floors = [page if column.is_numeric else _LEAST_FOR_WORDS for column in columns]
    floors[0] = _LEAST_FOR_NAMES
    while sum(widths) + _GAP * (len(widths) - 1) > page:
        loose = [i for i, floor in enumerate(floors) if widths[i] > floor]
        if not loose:
            return None
        widths[max(loose, key=widths.__getitem__)] -= 1
    return widths


def _padded(text: str, room: int, right: bool) -> str:
    text = shortened(text, room)
    padding = " " * (room - width(text))
    return padding + text if right else text + padding


def table_lines(columns: Sequence[Column], page: int) -> list[str]:
    """Lay out a table. Columns that do not fit go on below, beside the names again."""
    taken = len(columns)
    while (widths := _fitted(columns[:taken], page)) is None:
        taken -= 1
    spare = page - sum(widths) - _GAP * (taken - 1)
    gap = " " * (_GAP + min(spare // max(taken - 1, 1), 4))
    laid = [
        [_padded(text, room, column.is_numeric) for text in (column.heading, *column.cells)]
        for column, room in zip(columns[:taken], widths, strict=True)
    ]
    heading, *rows = (gap.join(row).rstrip() for row in zip(*laid, strict=True))
    lines = [heading, "-" * page, *rows]
    if taken < len(columns):
        lines += ["", *table_lines([columns[0], *columns[taken:]], page)]
    return lines


def fact_lines(facts: Sequence[tuple[str, str]], page: int) -> list[str]:
    """Lay out facts in two blocks, as statsmodels does. A long one gets a line of its own."""
    half = (page - 4) // 2
    entries = [(f"{name}: ", value) for name, value in facts]
    long = [entry for entry in entries if width("".join(entry)) > half]
    short = [
        name + _padded(value, half - width(name), True)
        for name, value in entries
        if (name, value) not in long
    ]
    middle = (len(short) + 1) // 2
    gap = " " * (page - 2 * half)
    pairs = zip_longest(short[:middle], short[middle:], fillvalue="")
    return [name + shortened(value, page - width(name)) for name, value in long] + [
        (left + gap + right).rstrip() for left, right in pairs
    ]


def note_lines(notes: Sequence[str], page: int) -> list[str]:
    """Number and wrap notes. `textwrap` would not do, since it counts wide characters as one."""
    lines = []
    for number, note in enumerate(notes, 1):
        lines.append(label := f"[{number}]")
        brief = " ".join(shortened(word, _LONGEST_WORD) for word in note.split())
        for word in shortened(brief, _LONGEST_NOTE).split():
            if width(lines[-1]) + 1 + width(word) > page:
                lines.append(" " * len(label))
            lines[-1] += f" {word}"
    return lines
