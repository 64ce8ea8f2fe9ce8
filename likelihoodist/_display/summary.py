"""A summary: which tables it has, and the four formats in which each can be written."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from likelihoodist._display import to_csv, to_html, to_latex, to_text
from likelihoodist._display.estimate_scale import EstimateScale
from likelihoodist._display.findings import Findings, strongest
from likelihoodist._display.formatting import (
    Column,
    figures,
    number_text,
    one_line,
    pvalue_text,
    weights,
    words,
)
from likelihoodist._display.prose import LOWERED, has_intervals, notes
from likelihoodist._errors import Aside, plural
from likelihoodist._evidence.common.features import LABELS, Status
from likelihoodist._evidence.common.grades import is_lowered
from likelihoodist._evidence.common.weighing import Description


class Printable(ABC):
    """Something that prints as text, and shows as HTML in a notebook."""

    @abstractmethod
    def as_text(self) -> str:
        """Return plain text, at most 100 columns wide. Long names lose their middle."""

    @abstractmethod
    def as_html(self) -> str:
        """Return a fragment of HTML."""

    @abstractmethod
    def as_latex(self) -> str:
        """Return a fragment of LaTeX, which needs the booktabs package."""

    @abstractmethod
    def as_csv(self) -> str:
        """Return CSV, with numbers unrounded and weights as decimals beside their logs."""

    def __repr__(self) -> str:
        return self.as_text()

    def _repr_html_(self) -> str:
        return self.as_html()


class Facts(Printable):
    """The header block. `data` holds its rows."""

    def __init__(self, title: str, facts: Sequence[tuple[str, str]]) -> None:
        self.title = one_line(title)
        self.data = [(one_line(name), one_line(value)) for name, value in facts]

    def lines(self, page: int) -> list[str]:
        """Lay it out on a page of some width."""
        return [self.title.center(page).rstrip(), "=" * page, *to_text.fact_lines(self.data, page)]

    def as_text(self) -> str:
        return "\n".join(self.lines(to_text.NARROWEST))

    def as_html(self) -> str:
        return to_html.facts(self.title, self.data)

    def as_latex(self) -> str:
        return to_latex.facts(self.title, self.data)

    def as_csv(self) -> str:
        return to_csv.rows(self.data)


class Table(Printable):
    """One table of a summary. Its first column names the rows."""

    def __init__(self, title: str, columns: Sequence[Column]) -> None:
        self.title = title
        self._exported = [column for column in columns if not column.only_printed]
        self._columns = [column for column in columns if not column.only_exported]

    @property
    def data(self) -> list[list[str]]:
        """The headings and then each row, as they print."""
        cells = ([column.heading, *column.cells] for column in self._columns)
        return [list(row) for row in zip(*cells, strict=True)]

    @property
    def page(self) -> int:
        """The width of the page that suits it."""
        wanted = max(to_text.natural_width(self._columns), len(self.title), to_text.NARROWEST)
        return min(wanted, to_text.WIDEST)

    def lines(self, page: int) -> list[str]:
        """Lay it out on a page of some width."""
        return ["=" * page, self.title, *to_text.table_lines(self._columns, page)]

    def as_text(self) -> str:
        return "\n".join([*self.lines(self.page), "=" * self.page])

    def as_html(self) -> str:
        return to_html.table(self.title, self._columns)

    def as_latex(self) -> str:
        return to_latex.table(self.title, self._columns)

    def as_csv(self) -> str:
        return to_csv.table(self._exported)


class Summary(Printable):
    """A result's header, tables and notes. `EvidenceResults.summary` makes it.

    Attributes
    ----------
    tables : list
        The header block and then each table. Like the summary, each prints and has `as_text`,
        `as_html`, `as_latex` and `as_csv`; it also has a `title`, and its rows as `data`.
    notes : list of str
        All the notes. Those that a reader can do without, such as on the method, come last. Text
        and LaTeX leave them out, and HTML folds them away, unless the summary is ``full``.

    Examples
    --------
    >>> import likelihoodist as lk
    >>> summary = lk.from_estimates({"a": 4.0, "b": 0.5}, 1.0).summary()
    >>> summary.tables[1].data[1]
    ['a', '4.0000', '1.9607', '6.0393', '1', '2981', '8.00', '6.3e-05', 'strong']
    >>> print(summary.tables[0].as_csv())
    Likelihood,normal
    Features,2
    >>> "<table" in summary.as_html(), "toprule" in summary.as_latex(), "=" in summary.as_text()
    (True, True, True)
    """

    def __init__(
        self, facts: Facts, tables: Sequence[Table], notes: Sequence[str], *, full: bool = True
    ) -> None:
        self.tables: list[Facts | Table] = [facts, *tables]
        ranked = sorted(notes, key=lambda note: isinstance(note, Aside))
        self.notes = [one_line(note) for note in ranked]
        n_shown = sum(full or not isinstance(note, Aside) for note in notes)
        self._shown, self._folded = self.notes[:n_shown], self.notes[n_shown:]

    def as_text(self) -> str:
        pages = [table.page for table in self.tables if isinstance(table, Table)]
        page = max(pages, default=to_text.NARROWEST)
        lines = [line for table in self.tables for line in table.lines(page)]
        lines += ["=" * page, "Notes:", *to_text.note_lines(self._shown, page)]
        if self._folded:
            lines.append(f"summary(full=True) has {plural(len(self._folded), 'more note')}.")
        return "\n".join(lines)

    def _notes_html(self) -> str:
        return to_html.notes(self._shown, self._folded)

    def as_html(self) -> str:
        return "\n".join([*(table.as_html() for table in self.tables), self._notes_html()])

    def as_latex(self) -> str:
        parts = [*(table.as_latex() for table in self.tables), to_latex.notes(self._shown)]
        return "\n".join(parts) + "\n"

    def as_csv(self) -> str:
        blocks = [to_csv.rows([[table.title]]) + table.as_csv() for table in self.tables]
        return "\n".join([*blocks, to_csv.rows([note] for note in ["Notes", *self.notes])])


MOST_LINES = 79
_FEWEST_ROWS = 3
# The numbers in a row already show these statuses.
_EVIDENT = [
    LABELS[status] for status in (Status.OK, Status.SEPARATED, Status.AT_BOUND, Status.PERFECT_FIT)
]


def _estimates(rows: pd.DataFrame, name: str, heading: str, ends: str = "") -> Column:
    # Enough digits to tell the ends of the row's interval apart.
    widths = rows[f"upper{ends}"] - rows[f"lower{ends}"]
    return figures(heading, rows[name], number_text, widths)


def _interval(rows: pd.DataFrame, k: float, ends: str = "") -> list[Column]:
    return [_estimates(rows, end + ends, f"1/{k:g} {end}", ends) for end in ("lower", "upper")]


def _counts(heading: str, values: pd.Series) -> Column:
    return figures(heading, values, "{:,.0f}".format)


def _weights(heading: str, logs: pd.Series, *, show_log: bool = False) -> list[Column]:
    column = figures(
        f"log {heading}", logs, lambda log: f"{log:z.2f}" if abs(log) < 1e6 else f"{log:.2e}"
    )
    return [weights(heading, logs), replace(column, only_exported=not show_log)]


def _marks(grade: pd.Series, logs: pd.Series) -> list[str]:
    return [LOWERED * bool(lowered) for lowered in is_lowered(grade, logs)]


def _grades(heading: str, grades: Iterable[str], marks: list[str]) -> list[Column]:
    """Print each grade with its mark. CSV keeps them apart, so that grades can be filtered."""
    plain = words(heading, grades)
    if not any(marks):
        return [plain]
    marked = [grade + mark for grade, mark in zip(plain.cells, marks, strict=True)]
    return [
        Column(heading, marked, only_printed=True),
        replace(plain, only_exported=True),
        Column("mark", [mark.strip() for mark in marks], only_exported=True),
    ]


def _feature_grades(rows: pd.DataFrame) -> list[Column]:
    """Give the grades. A status stands in for a missing one, or beside one that it qualifies."""
    weighed, status = rows["log_w"].notna(), "(" + rows["status"].astype(str) + ")"
    beside = np.where(weighed & ~rows["status"].isin(_EVIDENT), " " + status, "")
    marks = [a + b for a, b in zip(_marks(rows["grade"], rows["log_w"]), beside, strict=True)]
    return _grades("grade", np.where(weighed, rows["grade"], status), marks)


def _facts(found: Findings) -> Facts:
    facts = list(found.description.facts)
    if found.margin is not None:
        unit = " (natural log)" * bool(found.scale.conversion)
        facts.append(("Margin", f"{found.margin:.3g}{unit}"))
    if (checks := found.checks) is not None:
        if checks.inflation is not None:
            facts.append(("Inflation", f"{checks.inflation:.2f}"))
        if found.fused:
            facts.append(("Hits (fused W >= 8)", f"{found.n_hits:,}"))
        if checks.weakest_q is not None:
            facts.append(("BH q at weakest hit", pvalue_text(checks.weakest_q)))
    return Facts(found.description.title, facts)


def _df_text(df: float) -> str:
    return f"{df:,.0f}" if df >= 100 else f"{df:.1f}"


def _parameter_table(title: str, rows: pd.DataFrame, k: float, ratio: str | None) -> Table:
    columns = [words("parameter", rows.index), _estimates(rows, "estimate", ratio or "estimate")]
    if ratio is None:
        columns.append(figures("std err", rows["se"], number_text))
        if "df" in rows:
            columns.append(figures("df", rows["df"], _df_text))
    # A blank would look like an oversight, where a regression has a row for every parameter.
    cells = np.where(rows["is_folded"], "", [cell or "nan" for cell in columns[1].cells])
    columns[1] = replace(columns[1], cells=cells.tolist())
    return Table(title, [*columns, *_interval(rows, k)])


def _parameter_tables(found: Findings) -> list[Table]:
    if found.parameters is None:
        return []
    names = {term: f"{term} ({size:,} coefficients)" for term, size in found.folded.items()}
    rows = found.parameters.assign(is_folded=found.parameters.index.isin(list(names)))
    rows = rows.rename(index=names)
    parts = [("Coefficients", rows, found.converted_name)]
    if conversion := found.scale.conversion:
        parts = [
            (f"Coefficients, {conversion}", rows[rows["in_term"]], found.scale.label),
            ("Other parameters, on their own scale", rows[~rows["in_term"]], None),
        ]
    return [
        _parameter_table(title, part, found.k, ratio) for title, part, ratio in parts if len(part)
    ]


def _feature_columns(found: Findings) -> list[Column]:
    rows = found.features
    columns = [words(found.noun, rows.index)]
    if found.parameters is None and has_intervals(found):
        columns.append(_estimates(rows, "estimate", found.converted_name or "estimate"))
        columns += _interval(rows, found.k)
    if found.are_unweighed:
        return columns
    if "lower_8" in rows and rows["lower_8"].notna().any():
        columns += _interval(rows, 8, "_8")
    if own := list(found.null.columns):
        nulls = (", ".join(f"{end:.4g}" for end in ends) for ends in rows[own].to_numpy())
        columns.append(words("null", [f"[{text}]" if len(own) > 1 else text for text in nulls]))
    if "sign" in rows:  # The features are replications, which have no estimates to show it.
        columns.append(words("sign", rows["sign"].map({1: "up", -1: "down", 0: ""})))
    columns.append(_counts("df", rows["df"]))
    if found.fused:
        columns += _weights("pure W", rows["log_w_pure"])
        columns += _weights("fused W", rows["log_w"], show_log=len(columns) < 5)
    else:
        columns += _weights("W", rows["log_w"], show_log=True)
    return [*columns, figures("p-value", rows["pvalue"], pvalue_text), *_feature_grades(rows)]


def _feature_table(found: Findings) -> Table:
    rows, columns = found.features, _feature_columns(found)
    title = f"Evidence that each {found.noun} is not null"
    if found.are_unweighed:
        title = "Estimates" + f": {len(rows):,} of {found.n_features:,}" * found.ranked
    elif found.ranked:
        title += f": the {len(rows):,} largest weights of {found.n_features:,}"
    return Table(title, columns)


def _set_table(found: Findings) -> Table:
    rows = found.sets
    columns = [words("set", rows.index), _counts("size", rows["size"])]
    columns += _weights("W any", rows["log_w_any"], show_log="count" not in rows)
    if "grade" in rows:
        columns += _grades("grade of any", rows["grade"], _marks(rows["grade"], rows["log_w_any"]))
    columns += _weights("W all", rows["log_w_all"], show_log="count" not in rows)
    columns.append(figures("p-value", rows["pvalue"], pvalue_text))
    if "count" in rows:
        columns.append(_counts("count", rows["count"]))
        columns += [_counts(f"1/8 {end}", rows[f"count_{end}"]) for end in ("lower", "upper")]
    title = f"Evidence that any, and that all, of the {found.noun}s are not null"
    if len(rows) < found.n_sets:
        title += f": the top {len(rows) - 1:,} of {found.n_sets - 1:,} groups"
    return Table(title, columns)


def _cell_table(cells: pd.DataFrame) -> Table:
    columns = [
        words("cell", cells.index),
        *_weights("L_g", cells["log_l_g"]),
        *_weights("L_f", cells["log_l_f"]),
        words('decides "not null" for', cells["decides_not_null"]),
        words('decides "null" for', cells["decides_null"]),
    ]
    return Table("Cells of the partition", columns)


def summarise(found: Findings, *, full: bool = False) -> Summary:
    """Lay out all the findings."""
    tables = _parameter_tables(found)
    if len(found.features):
        tables.append(_feature_table(found))
    if found.main_effects is not None:
        columns = _feature_columns(replace(found, features=found.main_effects))
        tables.append(Table("Evidence for each main effect, without its interactions", columns))
    if len(found.sets):
        tables.append(_set_table(found))
    if found.cells is not None:
        tables.append(_cell_table(found.cells))
    return Summary(_facts(found), tables, notes(found), full=full)


def summarise_on_one_page(found: Findings) -> Summary:
    """Lay out the findings, less the groups and features that the page has no room for."""
    while (summary := summarise(found)).as_text().count("\n") >= MOST_LINES:
        features, sets = found.features, found.sets
        if len(sets) > max(len(features) // 2, _FEWEST_ROWS):
            weakest = 1 + np.argsort(-sets["log_w_any"].to_numpy()[1:], kind="stable")[-1]
            found = replace(found, sets=sets[np.arange(len(sets)) != weakest])
        elif len(features) > _FEWEST_ROWS:
            kept = strongest(features, len(features) - 1)
            found = replace(found, features=features.iloc[kept], ranked=True)
        else:
            break
    return summary


_MOST_LOOKS = 40


def summarise_looks(
    rows: pd.DataFrame,
    reasons: Sequence[str],
    k: float,
    null: float,
    scale: EstimateScale,
    about: Description,
) -> Summary:
    """Lay out a table of looks. `reasons` has, for each, any cause of its having no weight.

    The `rows` and the `null` are already on the `scale`.
    """
    labels = [one_line(label) for label in rows.index.astype(str)]
    reached = np.flatnonzero(rows["log_w"] >= np.log(k))[:1]
    name = scale.label if scale.conversion else "estimate"
    # With separated data the estimate can be undetermined, but the interval still has a side.
    sides = np.select(
        [
            rows[["estimate", "lower"]].max(axis=1) > null,
            rows[["estimate", "upper"]].min(axis=1) < null,
        ],
        ["above", "below"],
        "",
    )
    verdict = f"The weight has not reached {k:g}."
    if len(reached):
        verdict = (
            f"The weight first reached {k:g} at the look {labels[reached[0]]}, with the {name} "
            f"{sides[reached[0]]} the null of {null:.4g}."
        )
    if sides[-1] and sides[-1] not in sides[reached]:
        verdict += f" At the last look the {name} is {sides[-1]} the null of {null:.4g}."
    remarks = [
        verdict,
        "W is the likelihood averaged over effects that are normal about the null, over that at "
        "the null. A W below 1 favours the null over effects of that size, not over tiny ones.",
        f"However often one looks, the chance that W ever reaches {k:g} under the null is at most "
        f"1/{k:g}, as is the chance that the interval ever misses. That is approximate where other "
        "parameters are estimated.",
    ]
    first_with = {reason: label for label, reason in reversed([*zip(labels, reasons, strict=True)])}
    remarks += [f"At the look {v}: {why}" for why, v in reversed(first_with.items()) if why][:3]
    spread = np.linspace(0, len(rows) - 1, _MOST_LOOKS).round().astype(int)
    shown = rows.set_axis(labels).iloc[np.union1d(spread, reached)]
    columns = [
        words(rows.index.name, shown.index),
        _counts("n", shown["nobs"]),
        _estimates(shown, "estimate", name),
        *_interval(shown, k),
        *_weights("W", shown["log_w"], show_log=True),
        *_feature_grades(shown),
    ]
    title = "Evidence that the term is not null, on either side"
    if len(shown) < len(rows):
        title += f": {len(shown):,} of {len(rows):,} looks"
    return Summary(Facts(about.title, about.facts), [Table(title, columns)], remarks + about.notes)
