"""A DataFrame whose exports are fit for a paper, and keep users' text as text."""

import csv
from collections.abc import Callable
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

from likelihoodist._display import to_csv, to_html, to_latex
from likelihoodist._display.formatting import (
    Column,
    brief_text,
    figures,
    one_line,
    pvalue_text,
    weights,
    words,
)
from likelihoodist._types import Floats

_Target = str | PathLike[str] | IO[str] | None
_Format = str | Callable[[float], str] | None


def _written(text: str, buf: _Target) -> str | None:
    if buf is None:
        return text
    if isinstance(buf, str | PathLike):
        Path(buf).expanduser().write_text(text + "\n", encoding="utf-8")
    else:
        buf.write(text + "\n")
    return None


def _inert(value: Any) -> Any:
    return to_csv.inert(one_line(value)) if isinstance(value, str | tuple) else value


def _floats(values: pd.Series) -> Floats:
    """Read a column of any type as floats: NaN where a value is missing, or is no number."""
    if values.dtype.kind not in "fiu":
        return np.full(len(values), np.nan)
    return values.to_numpy(float, na_value=np.nan)


def _widths(headings: list[str], values: list[pd.Series], j: int) -> Floats:
    """Return the widths of the intervals that a column is an end of, or stands just before."""
    for i in (j, j - 1, j + 1):
        ends = [heading.rpartition(" ")[2] for heading in headings[max(i, 0) : i + 2]]
        if ends == ["lower", "upper"]:
            return _floats(values[i + 1]) - _floats(values[i])
    return np.full(len(values[j]), np.nan)


@np.errstate(all="ignore")  # Both ends of an interval may be infinite, and a weight may be 0.
def _column(headings: list[str], values: list[pd.Series], j: int, float_format: _Format) -> Column:
    """Write one column. A fixed number of decimals would spoil a weight or a small p-value."""
    heading, column, numbers = headings[j], values[j], _floats(values[j])
    if column.dtype.kind not in "fiu":
        return words(heading, column.astype(object).where(column.notna(), ""))
    if heading == "W":  # Its logarithm does not overflow.
        has_logs = headings[j + 1 : j + 2] == ["log W"]
        return weights(heading, _floats(values[j + 1]) if has_logs else np.log(numbers))
    if heading in ("p-value", "q-value"):
        return figures(heading, numbers, pvalue_text)
    if column.dtype.kind != "f":
        return figures(heading, numbers, "{:.0f}".format)
    if isinstance(float_format, str):
        return figures(
            heading, numbers, float_format.format if "{" in float_format else float_format.__mod__
        )
    if float_format is not None or heading == "log W":
        return figures(heading, numbers, float_format or "{:z.2f}".format)
    return figures(heading, numbers, _with_zeros, _widths(headings, values, j))


class PaperTable(pd.DataFrame):
    r"""A DataFrame of estimates, intervals and weights. `EvidenceResults.table` makes it.

    Select, rename, sort and join it as any other. In its three exports a name such as ``<b>``,
    ``50% & up`` or ``=1+1`` stays text.

    Examples
    --------
    >>> import likelihoodist as lk
    >>> table = lk.from_estimates({"=A & B": 3.0}, 1.0).table()[["estimate", "W"]]
    >>> print(table.to_latex().splitlines()[4])
    =A \& B & $3.00$ & $90.0$ \\
    >>> print(table.round(1).to_csv(lineterminator=" "))
    "feature","estimate","W" "'=A & B",3.0,90.0
    >>> "=A &amp; B" in table.to_html()
    True
    """

    @property
    def _constructor(self) -> type["PaperTable"]:
        return PaperTable

    def _as_columns(self, index: bool, float_format: _Format) -> list[Column]:
        levels = [self.index.get_level_values(i) for i in range(self.index.nlevels)] * index
        # Tables that stand side by side can repeat a name, so columns go by their positions.
        names = [name if isinstance(name, tuple) else (name,) for name in self.columns]
        headings = [one_line(name[-1]) for name in names]
        values = [column for _, column in self.items()]
        columns = [
            replace(_column(headings, values, j, float_format), group=one_line(name[:-1]))
            for j, name in enumerate(names)
        ]
        longer = self.attrs.get("headings", {})
        columns = [replace(c, heading=one_line(longer.get(c.heading, c.heading))) for c in columns]
        return [words(level.name or "", level) for level in levels] + columns

    def to_latex(
        self,
        buf: _Target = None,
        *,
        caption: str | None = None,
        label: str | None = None,
        index: bool = True,
        float_format: _Format = None,
    ) -> str | None:
        """Return a ``tabular``, which needs the booktabs package, or write it to a file.

        With a `caption` or a `label`, which are LaTeX as in pandas, it is inside a ``table``.
        There a wide one is set small, and shrinks to the line if the document loads graphicx.
        A bare ``%``, ``&`` or ``#`` in the caption is escaped.
        Numbers have three digits, or more where an interval is narrow, unless `float_format` is
        given, such as ``"%.2f"``. Weights and p-values keep their own form.
        With ``index=False`` the rows' labels are left out.
        """
        write = to_latex.fitted_table if caption or label else to_latex.bare_table
        text = write(self._as_columns(index, float_format))
        caption = caption and to_latex.caption(caption)
        if heads := [f"\\{k}{{{v}}}" for k, v in (("caption", caption), ("label", label)) if v]:
            text = "\n".join([r"\begin{table}", r"\centering", *heads, text, r"\end{table}"])
        return _written(text, buf)

    def to_html(
        self,
        buf: _Target = None,
        *,
        caption: str = "",
        index: bool = True,
        float_format: _Format = None,
    ) -> str | None:
        """Return a table in HTML, or write it to a file. Numbers are as in `to_latex`."""
        return _written(to_html.table(caption, self._as_columns(index, float_format)), buf)

    def _repr_html_(self) -> str | None:
        most = pd.options.display.max_rows or len(self)
        return pd.DataFrame(self)._repr_html_() if len(self) > most else self.to_html()

    def to_csv(self, *args: Any, **options: Any) -> str | None:
        """Do as pandas does, but quote text, with an apostrophe before a would-be formula."""
        plain = pd.DataFrame(self).rename(index=_inert, columns=_inert)
        for j, (_, column) in enumerate(self.items()):
            if column.dtype.kind not in "fiu":
                plain.isetitem(j, column.astype(object).map(_inert).to_numpy())
        plain = plain.rename_axis(columns=[_inert(name) for name in plain.columns.names])
        plain = plain.rename_axis([_inert(name) for name in plain.index.names])
        return plain.to_csv(*args, **{"quoting": csv.QUOTE_NONNUMERIC} | options)


def _with_zeros(value: float, precision: float) -> str:
    return brief_text(value, precision, keep_zeros=True) if np.isfinite(value) else str(value)
