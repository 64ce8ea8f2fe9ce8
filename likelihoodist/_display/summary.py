"""A summary and its tables, each of which can be written in four formats."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from likelihoodist._display import to_csv, to_html, to_latex, to_text
from likelihoodist._display.columns import Column
from likelihoodist._display.labels import one_line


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
        The notes below the tables.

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

    def __init__(self, facts: Facts, tables: Sequence[Table], notes: Sequence[str]) -> None:
        self.tables: list[Facts | Table] = [facts, *tables]
        self.notes = [one_line(note) for note in notes]

    def as_text(self) -> str:
        pages = [table.page for table in self.tables if isinstance(table, Table)]
        page = max(pages, default=to_text.NARROWEST)
        lines = [line for table in self.tables for line in table.lines(page)]
        return "\n".join([*lines, "=" * page, "Notes:", *to_text.note_lines(self.notes, page)])

    def as_html(self) -> str:
        return "\n".join([*(table.as_html() for table in self.tables), to_html.notes(self.notes)])

    def as_latex(self) -> str:
        parts = [*(table.as_latex() for table in self.tables), to_latex.notes(self.notes)]
        return "\n".join(parts) + "\n"

    def as_csv(self) -> str:
        blocks = [to_csv.rows([[table.title]]) + table.as_csv() for table in self.tables]
        return "\n".join([*blocks, to_csv.rows([note] for note in ["Notes", *self.notes])])
