"""LaTeX that needs only the booktabs package, with every piece of text escaped."""

import re
import textwrap
import unicodedata
from collections.abc import Sequence

from likelihoodist._display.formatting import Column, spans

_CHARACTERS_IN_A_LINE = 100
_SMALL = r"\footnotesize\setlength{\tabcolsep}{4pt}"
_ALWAYS_FITS = 64  # So many characters, with three for each gap, fit a line at the usual size.
_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi omicron pi rho "
    "varsigma sigma tau upsilon phi chi psi omega"
)
_LATIN_CAPITALS = "AB..EZH.IK.MN.O.P..T..X."  # The Greek capitals that LaTeX writes as Latin ones.
_SYMBOLS = {
    "MINUS SIGN": "-",
    "GREATER-THAN OR EQUAL TO": r"\geq",
    "GREATER-THAN OR SLANTED EQUAL TO": r"\geq",
    "LESS-THAN OR EQUAL TO": r"\leq",
    "LESS-THAN OR SLANTED EQUAL TO": r"\leq",
    "NOT EQUAL TO": r"\neq",
    "ALMOST EQUAL TO": r"\approx",
    "TILDE OPERATOR": r"\sim",
    "MULTIPLICATION SIGN": r"\times",
    "DOT OPERATOR": r"\cdot",
    "INFINITY": r"\infty",
    "SQUARE ROOT": r"\surd",
    "INCREMENT": r"\Delta",
    "N-ARY SUMMATION": r"\Sigma",
    "ELEMENT OF": r"\in",
    "PRIME": "'",
    "LEFT RIGHT ARROW": r"\leftrightarrow",
    "FRACTION SLASH": "/",
    "DIVISION SLASH": "/",
}
_SCRIPTS = {"<sub>": "textsubscript", "<super>": "textsuperscript"}
_NUMBER = re.compile(r"<?(1/)?(e\^)?[-+]?(\d[\d,]*\.?\d*(e[-+]?\d+)?|inf)")
_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    # After a row break or \item, a bare [ or * would be read as an option.
    | {character: f"{{{character}}}" for character in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        "'": r"\textquotesingle{}",
        '"': r"\texttt{\char34}",
    }
    # pdfLaTeX stops at a Greek letter, and names such as IL-1 beta are common.
    | {
        chr(0x3B1 + i): "o" if name == "omicron" else f"\\ensuremath{{\\{name}}}"
        for i, name in enumerate(_GREEK.split())
    }
    | {
        chr(0x391 + i): f"\\ensuremath{{\\{name.title()}}}"
        for i, name in enumerate(_GREEK.split())
        if name in "gamma delta theta lambda xi pi sigma upsilon phi psi omega".split()  # noqa: SIM905
    }
    | {chr(0x391 + i): letter for i, letter in enumerate(_LATIN_CAPITALS) if letter != "."}
    | {unicodedata.lookup(name): f"\\ensuremath{{{code}}}" for name, code in _SYMBOLS.items()}
)


def _character(character: str) -> str:
    """Write a subscript, a thin space or the like, which stop pdfLaTeX, by its plain form."""
    kind, plain = (
        unicodedata.decomposition(character).partition(" ")[0],
        unicodedata.normalize("NFKC", character),
    )
    plain = plain.translate(_ESCAPES)
    return f"\\{_SCRIPTS[kind]}{{{plain}}}" if kind in _SCRIPTS else plain


def _text(text: str) -> str:
    written = "".join(map(_character, unicodedata.normalize("NFC", text)))
    return re.sub("-(?=-)", "-{}", written)  # Two hyphens would make a dash.


def caption(text: str) -> str:
    """Leave a caption as LaTeX, but for signs that could only stop it, as that of "95% CI" does."""
    return re.sub(r"(?<!\\)[%&#]|[^\x00-\x7f]+", lambda found: _text(found[0]), text)


def _number(text: str) -> str:
    """Write a number as mathematics. What a user's format puts around it, such as %, is text."""
    if not (found := _NUMBER.search(text)):
        return _text(text)
    return _text(text[: found.start()]) + _mathematics(found[0]) + _text(text[found.end() :])


def _mathematics(text: str) -> str:
    text = re.sub(r"([\d.]+)e\+?(-?)0*(\d+)", r"\1{\\times}10^{\2\3}", text)
    text = re.sub(r"e\^(.+)", r"e^{\1}", text)
    text = re.sub(r"^1/([\d.]+\{.+)", r"1/(\1)", text)
    return "$" + text.replace("inf", r"\infty").replace(",", "{,}") + "$"


def _tabular(alignment: str, blocks: Sequence[Sequence[Sequence[str]]]) -> str:
    body = "\\midrule\n".join(
        "".join(" & ".join(row) + " \\\\\n" for row in block) for block in blocks
    )
    return f"\\begin{{tabular}}{{{alignment}}}\n\\toprule\n{body}\\bottomrule\n\\end{{tabular}}"


def _titled(title: str, tabular: str) -> str:
    return (
        f"\\begin{{center}}{_SMALL}\n"
        f"\\textbf{{{_text(title)}}}\\par\\nopagebreak\\smallskip\n"
        # The box centres a wide table over both margins.
        f"\\makebox[\\linewidth]{{{tabular}}}\n"
        "\\end{center}"
    )


def _left(cells: Sequence[str], share: float) -> str:
    """Specify a column of words, which wraps if it would take more than a share of the line."""
    is_long = any(len(cell) > share * _CHARACTERS_IN_A_LINE for cell in cells)
    return f"p{{{share}\\linewidth}}" if is_long else "l"


def table(title: str, columns: Sequence[Column]) -> str:
    """Write a table under its title."""
    return _titled(title, bare_table(columns))


def bare_table(columns: Sequence[Column]) -> str:
    """Write a ``tabular`` alone."""
    return _bare(columns, [_text(column.heading) for column in columns])


def fitted_table(columns: Sequence[Column]) -> str:
    """Write a ``tabular``. A wide one is set small, and shrinks if the document has graphicx."""
    size = sum(max(map(len, [column.heading, *column.cells])) + 3 for column in columns)
    if size <= _ALWAYS_FITS:
        return bare_table(columns)
    return "\n".join(
        [
            rf"{{\noindent{_SMALL}\sbox0{{%",
            _bare(columns, list(map(_stacked, columns))) + "}%",
            r"\ifdim\wd0>\linewidth\ifdefined\resizebox",
            r"\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi",
            r"\makebox[\linewidth]{\usebox0}\par}",
        ]
    )


def _stacked(column: Column) -> str:
    """Break a heading that is wider than the numbers below it."""
    longest = max([*map(len, column.cells), len(column.heading) // 2 + 1, len("log W")])
    lines = textwrap.wrap(column.heading, longest, break_long_words=False, break_on_hyphens=False)
    if len(lines) < 2 or not column.is_numeric:
        return _text(column.heading)
    return r"\shortstack[r]{" + r"\\".join(rf"{_text(line)}\strut" for line in lines) + "}"


def _bare(columns: Sequence[Column], head: Sequence[str]) -> str:
    cells = [list(map(_number if c.is_numeric else _text, c.cells)) for c in columns]
    kinds = ["r" if c.is_numeric else _left(c.cells, 0.3) for c in columns]
    for j, kind in enumerate(kinds[:-1]):  # In the last column this would undo the row's break.
        if kind.startswith("p"):
            cells[j] = [rf"\raggedright\hangindent1em {cell}" for cell in cells[j]]
    upper = [f"\\multicolumn{{{size}}}{{c}}{{{_text(group)}}}" for group, size in spans(columns)]
    heads = [upper, head] if upper else [head]
    return _tabular("".join(kinds), [heads, list(zip(*cells, strict=True))])


def facts(title: str, entries: Sequence[tuple[str, str]]) -> str:
    """Write the header block."""
    rows = [[_text(name), _text(value)] for name, value in entries]
    return _titled(title, _tabular("l" + _left([value for _, value in entries], 0.7), [rows]))


def notes(texts: Sequence[str]) -> str:
    """Write numbered notes."""
    items = "".join(f"\\item {_text(text)}\n" for text in texts)
    return f"\\begin{{enumerate}}\\footnotesize\n{items}\\end{{enumerate}}"
