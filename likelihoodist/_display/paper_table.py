"""A DataFrame whose exports are fit for a paper, and keep users' text as text."""

import csv
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

from likelihoodist._display import to_csv, to_html, to_latex
from likelihoodist._display.formatting import Column, brief_text, figures, one_line, weights, words

_Target = str | PathLike[str] | IO[str] | None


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


class PaperTable(pd.DataFrame):
    r"""A DataFrame of estimates, intervals and weights. `EvidenceResults.table` makes it.

    Select, rename and sort it as any other. In its three exports a name such as ``<b>``,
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

    def _as_columns(
        self, index: bool, float_format: str | Callable[[float], str] | None
    ) -> list[Column]:
        columns = [words(self.index.name or "", self.index)] if index else []
        # Enough digits to tell the ends of each row's interval apart.
        lower, upper = (self.filter(regex=f" {end}$").to_numpy() for end in ("lower", "upper"))
        has_ends = (
            lower.shape[1] == upper.shape[1] == 1 and lower.dtype.kind == upper.dtype.kind == "f"
        )
        with np.errstate(all="ignore"):  # Both ends may be infinite.
            widths = (upper - lower)[:, 0] if has_ends else np.full(len(self), np.nan)
        for name, values in self.items():
            heading = one_line(name)
            if values.dtype.kind not in "fiu":
                columns.append(words(heading, values.astype(object).where(values.notna(), "")))
            elif float_format is not None:
                write = float_format.__mod__ if isinstance(float_format, str) else float_format
                columns.append(figures(heading, values, write))
            elif name == "W":  # Its logarithm does not overflow.
                with np.errstate(all="ignore"):
                    columns.append(weights(heading, self.get("log W", np.log(values))))
            elif name == "log W" or values.dtype.kind != "f":
                columns.append(
                    figures(heading, values, ("{:z.2f}" if name == "log W" else "{}").format)
                )
            else:
                columns.append(figures(heading, values, _with_zeros, widths))
        return columns

    def to_latex(
        self,
        buf: _Target = None,
        *,
        caption: str | None = None,
        label: str | None = None,
        index: bool = True,
        float_format: str | Callable[[float], str] | None = None,
    ) -> str | None:
        """Return a ``tabular``, which needs the booktabs package, or write it to a file.

        With a `caption` or a `label`, which are LaTeX as in pandas, it is inside a ``table``.
        Numbers have three digits, or more where an interval is narrow, unless `float_format` is
        given, such as ``"%.2f"``. With ``index=False`` the rows' labels are left out.
        """
        text = to_latex.bare_table(self._as_columns(index, float_format))
        if heads := [f"\\{k}{{{v}}}" for k, v in (("caption", caption), ("label", label)) if v]:
            text = "\n".join([r"\begin{table}", r"\centering", *heads, text, r"\end{table}"])
        return _written(text, buf)

    def to_html(
        self,
        buf: _Target = None,
        *,
        caption: str = "",
        index: bool = True,
        float_format: str | Callable[[float], str] | None = None,
    ) -> str | None:
        """Return a table in HTML, or write it to a file. Numbers are as in `to_latex`."""
        return _written(to_html.table(caption, self._as_columns(index, float_format)), buf)

    def _repr_html_(self) -> str | None:
        most = pd.options.display.max_rows or len(self)
        return pd.DataFrame(self)._repr_html_() if len(self) > most else self.to_html()

    def to_csv(self, *args: Any, **options: Any) -> str | None:
        """Do as pandas does, but quote text, with an apostrophe before a would-be formula."""
        plain = pd.DataFrame(self).map(_inert).rename(index=_inert, columns=_inert)
        plain = plain.rename_axis([_inert(name) for name in plain.index.names])
        return plain.to_csv(*args, **{"quoting": csv.QUOTE_NONNUMERIC} | options)


def _with_zeros(value: float, precision: float) -> str:
    return brief_text(value, precision, keep_zeros=True) if np.isfinite(value) else str(value)
