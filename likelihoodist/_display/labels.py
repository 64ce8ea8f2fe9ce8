"""Users' names as one line of text, measured and cut in a terminal's columns."""

import unicodedata
from collections.abc import Iterable
from itertools import accumulate

# Control and format characters, lone surrogates, and line and paragraph separators.
_INVISIBLE = {"Cc", "Cf", "Cs", "Zl", "Zp"}


def one_line(label: object) -> str:
    """Write any label, with escapes for the characters that would move the cursor."""
    text = ", ".join(map(str, label)) if isinstance(label, tuple) else str(label)
    return "".join(
        ascii(character)[1:-1] if unicodedata.category(character) in _INVISIBLE else character
        for character in text
    )


def _widths(text: Iterable[str]) -> list[int]:
    return [
        0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1
        for c in text
    ]


def width(text: str) -> int:
    """Count the columns that a line takes."""
    return len(text) if text.isascii() else sum(_widths(text))


def shortened(text: str, most: int) -> str:
    """Cut out the middle, since names such as ``C(site)[T.north]`` differ at either end."""
    if width(text) <= most:
        return text
    head = sum(used <= (most - 3) // 2 for used in accumulate(_widths(text)))
    tail = sum(used <= (most - 2) // 2 for used in accumulate(_widths(reversed(text))))
    return f"{text[:head]}...{text[len(text) - tail :]}"
