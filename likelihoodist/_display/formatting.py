"""Names, numbers and a table's columns, as people read them."""

import math
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby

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


# Past these a float is about to underflow, or its exponential to overflow.
_SMALLEST_PVALUE, _LARGEST_LOG = 1e-300, 700


def weight_text(log_weight: float) -> str:
    """Write a weight from its log: 12.3, 1/12.3, 4.5e+07, or e^5000."""
    if math.isnan(log_weight):
        return "nan"
    if math.isinf(log_weight):
        return "inf" if log_weight > 0 else "0"
    size = abs(log_weight)
    if size > math.log(1e99):
        text = f"e^{size:.0f}" if size < 1e6 else f"e^{size:.2e}"
    else:
        ratio = math.exp(size)
        # The limits are where rounding would add a digit.
        text = format(ratio, ".1e" if ratio >= 99_999.5 else ".0f" if ratio >= 99.95 else "#.3g")
    return text if log_weight >= 0 or text == "1.00" else f"1/{text}"


def pvalue_text(p: float) -> str:
    """Write a p-value."""
    if p < _SMALLEST_PVALUE:
        return f"<{_SMALLEST_PVALUE}"
    return format(p, ".1e" if p < 0.001 else ".3f" if p >= 0.01 else ".4f")


def number_text(value: float, precision: float = math.nan) -> str:
    """Write an estimate, with enough digits to tell apart values `precision` away."""
    if not math.isfinite(value):
        return str(value)
    size = abs(value)
    if (size == 0 or 1e-3 <= size < 1e4) and not 0 < precision < 2e-3:
        return f"{value + 0.0:.4f}"
    digits = max(4, _digits_needed(size, precision))
    if 1e4 <= size < 1e7:
        return f"{value:.{max(digits - 1 - int(math.log10(size)), 0)}f}"
    return f"{value:#.{digits}g}".rstrip(".")


def decimal_weight(log_weight: float) -> str:
    """Write a weight as a decimal number, even one that no float holds."""
    if not abs(log_weight) > _LARGEST_LOG or math.isinf(log_weight):
        return repr(math.exp(log_weight))
    exponent, rest = divmod(log_weight / math.log(10), 1)
    return f"{10**rest:.6f}e{exponent:+.0f}"


def brief_text(value: float, precision: float = math.nan, *, keep_zeros: bool = False) -> str:
    """Write a number for a plot or a sentence: three digits, or more if `precision` needs them."""
    if math.isinf(value):
        return "\N{INFINITY}" if value > 0 else "-\N{INFINITY}"
    size = abs(value)
    whole = len(f"{size:.0f}") if size < 1e6 else 0
    digits = max(3, whole, _digits_needed(size, precision))
    return f"{value:z{'#' * keep_zeros}.{digits}g}".rstrip(".")


def _digits_needed(size: float, precision: float) -> int:
    return min(math.ceil(math.log10(size / precision)) + 2, 12) if 0 < precision < size else 0


@dataclass(frozen=True)
class Column:
    """A heading and its cells. `exact` holds numbers in full, and is None for words."""

    heading: str
    cells: list[str]
    exact: list[str] | None = None
    only_exported: bool = False  # Whether it is left out of everything but CSV.
    only_printed: bool = False  # Whether it is left out of CSV.
    group: str = ""  # A heading above this one, which neighbours can share.

    @property
    def is_numeric(self) -> bool:
        """Whether the cells are numbers."""
        return self.exact is not None


def spans(columns: Sequence[Column]) -> list[tuple[str, int]]:
    """Return each upper heading with the number of columns below it; nothing if there are none."""
    runs = [(group, len(list(run))) for group, run in groupby(c.group for c in columns)]
    return runs if any(group for group, _ in runs) else []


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
