"""HTML, with every piece of text escaped."""

from collections.abc import Sequence
from html import escape

from likelihoodist._display.formatting import Column, spans
from likelihoodist._errors import plural

# The two classes keep a notebook's MathJax from reading a name with dollar signs as mathematics.
_LITERAL = "tex2jax_ignore mathjax_ignore"


def _cell(tag: str, text: str, numeric: bool = False, scope: str = "") -> str:
    attributes = f' scope="{scope}"' if scope else ""
    attributes += ' class="number"' if numeric else ""
    side = "right" if numeric else "left"
    return f'<{tag}{attributes} style="text-align: {side}">{escape(text)}</{tag}>'


def _table(title: str, head: str, rows: Sequence[Sequence[str]]) -> str:
    body = "".join(f"<tr>{''.join(row)}</tr>\n" for row in rows)
    return (
        f'<table class="simpletable {_LITERAL}">\n<caption>{escape(title)}</caption>\n'
        f"{head}<tbody>\n{body}</tbody>\n</table>"
    )


def table(title: str, columns: Sequence[Column]) -> str:
    """Write a table whose first column names the rows."""
    head = "".join(_cell("th", column.heading, column.is_numeric, "col") for column in columns)
    if upper := [
        f'<th colspan="{n}" style="text-align: center">{escape(g)}</th>' for g, n in spans(columns)
    ]:
        head = f"{''.join(upper)}</tr>\n<tr>{head}"
    names = [_cell("th", name, scope="row") for name in columns[0].cells]
    rest = [[_cell("td", text, c.is_numeric) for text in c.cells] for c in columns[1:]]
    rows = list(zip(names, *rest, strict=True))
    return _table(title, f"<thead>\n<tr>{head}</tr>\n</thead>\n", rows)


def facts(title: str, entries: Sequence[tuple[str, str]]) -> str:
    """Write the header block."""
    rows = [[_cell("th", name, scope="row"), _cell("td", value)] for name, value in entries]
    return _table(title, "", rows)


def _list(texts: Sequence[str], start: int) -> str:
    items = "".join(f"<li>{escape(text)}</li>\n" for text in texts)
    return f'<ol class="{_LITERAL}" start="{start}">\n{items}</ol>'


def notes(texts: Sequence[str], folded: Sequence[str]) -> str:
    """Write numbered notes, and below them those that open with a click."""
    more = f"<summary>{plural(len(folded), 'more note')}</summary>\n{_list(folded, len(texts) + 1)}"
    return _list(texts, 1) + f"\n<details>{more}</details>" * bool(folded)
