"""The methods of a result that write it up."""

from importlib.metadata import version
from os import PathLike
from pathlib import Path

from likelihoodist._calls import public
from likelihoodist._display.labels import one_line, shortened
from likelihoodist._display.prose import paragraph
from likelihoodist._display.report import page
from likelihoodist._display.saving import check_replaceable, save
from likelihoodist._display.summary import Summary
from likelihoodist._display.tables import summarise, summarise_on_one_page
from likelihoodist._evidence.common.weighing import Description
from likelihoodist._results.plotting import Plotting
from likelihoodist._results.presenting.gathering import describe, gather
from likelihoodist._results.presenting.pictures import figures


class Reporting(Plotting):
    """The summary and the report."""

    def _describe(self) -> Description:
        return describe(self._source, self._weighing)

    def __repr__(self) -> str:
        description = self._describe()
        facts = "; ".join(f"{name}: {value}" for name, value in description.facts)
        return f"<{description.title} ({shortened(one_line(facts), 300)}). See summary().>"

    @public
    def summary(
        self, k: float = 8, *, exponentiate: bool = False, top: int | None = None
    ) -> Summary:
        """Return the header, tables and notes, to print, show in a notebook or export.

        Parameters
        ----------
        k : float, default 8
            The support intervals are at 1/k. A weight that favours the null always has the 1/8
            interval beside it.
        exponentiate : bool, default False
            Show odds, rate or hazard ratios, or else ``exp(estimate)``. Parameters that belong to
            no term, such as variances and thresholds, stay on their own scale.
        top : int, optional
            List at most this many features, and as many groups, by weight. By default a regression
            lists all its terms, and separate features are kept under 80 lines.

        Returns
        -------
        Summary
            With ``as_text()``, ``as_html()``, ``as_latex()``, ``as_csv()`` and ``tables``, as in
            statsmodels.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> res = lk.evidence("y ~ x", {"x": [0, 1, 2, 3], "y": [1, 3, 2, 6]})
        >>> res.summary().tables[1].data[2]
        ['x', '1.4000', '0.6481', '-0.1875', '2.9875']
        """
        found = gather(self._source, self._weighing, k, exponentiate, top)
        if top is None and found.parameters is None:
            return summarise_on_one_page(found)
        return summarise(found)

    @public
    def report(
        self,
        path: str | PathLike[str],
        *,
        title: str | None = None,
        k: float = 8,
        exponentiate: bool = False,
        top: int | None = None,
    ) -> Path:
        """Write one HTML page with the model, the tables, plots and a paragraph in plain words.

        The page needs no network and runs no script. It takes the file's place only once it is
        wholly written, so a failure leaves an earlier file as it was. Without matplotlib it has no
        plots, and there is a warning.

        Parameters
        ----------
        path : str or path-like
            The file to write. An existing one is replaced only if it is HTML, or empty.
        title : str, optional
            The page's heading; by default, the summary's.
        k, exponentiate, top
            As in `summary`.

        Returns
        -------
        Path
            The file.

        Examples
        --------
        >>> from tempfile import TemporaryDirectory
        >>> import likelihoodist as lk
        >>> res = lk.from_estimates({"a": 4.0, "b": 0.5}, 1.0)
        >>> with TemporaryDirectory() as folder:
        ...     res.report(f"{folder}/evidence.html").read_bytes()[:15]
        b'<!DOCTYPE html>'
        """
        path = Path(path).expanduser()
        check_replaceable(path)
        found = gather(self._source, self._weighing, k, exponentiate, top)
        heading = one_line(found.description.title if title is None else title)
        plots = figures(self, found, top)
        text = page(heading, paragraph(found), summarise(found), plots, version("likelihoodist"))
        save(text, path)
        return path
