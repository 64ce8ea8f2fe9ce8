"""What every result can do. The subclasses beside this file add what only some can."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

import numpy as np
import pandas as pd

from likelihoodist._calls import numerical, restartable
from likelihoodist._display import canvas
from likelihoodist._display.canvas import Axes, Figure
from likelihoodist._display.estimate_scale import EstimateScale
from likelihoodist._display.findings import Findings
from likelihoodist._display.formatting import one_line, shortened
from likelihoodist._display.opening import opening
from likelihoodist._display.paper_table import PaperTable
from likelihoodist._display.report import Picture, check_replaceable, page, save
from likelihoodist._display.scatter_plots import draw_along, draw_qq, draw_volcano
from likelihoodist._display.summary import Summary, summarise, summarise_on_one_page
from likelihoodist._errors import InputError
from likelihoodist._evidence.common.sets import Sets
from likelihoodist._evidence.common.weighing import (
    Description,
    Weighing,
    aggregate_table,
    bind,
    feature_table,
)
from likelihoodist._evidence.regression.intervals import Confidence
from likelihoodist._hypotheses.tree import TRUE, Hypothesis
from likelihoodist._results import plotting
from likelihoodist._results.gathering import (
    FEW_FEATURES,
    are_plain_means,
    converted,
    gather,
    intervals,
    quantiles,
    with_every_level,
    with_labels,
)
from likelihoodist._results.journal_table import paper_table
from likelihoodist._results.parameters import Parameters, Wording, error_rate, log_level
from likelihoodist._results.plotting import figures, pictures
from likelihoodist._results.portable import Portable
from likelihoodist._results.profile import Profile
from likelihoodist._results.weight import Weight, weigh

if TYPE_CHECKING:
    from likelihoodist._results.pure_results import PureResults

PerFeature: TypeAlias = pd.Series | Mapping[Hashable, Any] | Sequence[Any] | np.ndarray

# The members that a regression borrows from statsmodels, by kind.
OF_ROWS = (
    *("fittedvalues", "resid", "resid_response", "resid_pearson", "resid_deviance", "resid_dev"),
    *("resid_working", "resid_anscombe", "resid_generalized", "resid_prob", "resid_misclassified"),
    *("martingale_residuals", "schoenfeld_residuals", "resid_normalized"),
)
OF_THE_LIKELIHOOD = ("llnull", "llr", "llr_pvalue", "prsquared")
OF_THE_WHOLE = (
    *OF_THE_LIKELIHOOD,
    *("rsquared", "rsquared_adj", "deviance", "null_deviance", "pearson_chi2", "scale"),
    *("get_margeff", "baseline_cumulative_hazard", "baseline_cumulative_hazard_function"),
    *("residual_covariance", "residual_correlation", "random_effects"),
)
STATSMODELS_MEMBERS = {*OF_ROWS, *OF_THE_WHOLE, "t_test", "wald_test"}


class MissingMember(InputError, AttributeError):
    """A result was asked for something that only another kind of result has."""


class EvidenceResults(Portable):
    """The evidence that some data give about a model's parameters, or about many features.

    This is the base of every result. A *feature* is anything with a null hypothesis of its own: a
    column of a scan, an estimate, or a term of a regression. All logarithms are natural. Plots need
    matplotlib. A result can be pickled, but only to pass it to another process of the same version:
    what you keep are its tables and reports.

    Examples
    --------
    >>> import likelihoodist as lk
    >>> res = lk.from_estimates({"a": 3.0}, 2.0)
    >>> [float(column["a"]) for column in (res.params, res.bse, res.tvalues, res.pvalues)]
    [3.0, 2.0, 1.5, 0.1336]
    """

    # Each subclass ends the sentence "It belongs to ...", for users who ask the wrong result.
    _belongs_to: ClassVar[str]

    _weighing: Weighing

    @property
    @abstractmethod
    def _pure(self) -> "PureResults":
        """The result before any fusion, which changes weights and leaves the estimates alone."""

    @property
    def _parameters(self) -> Parameters:
        return self._pure._layout

    def _can_answer(self, name: str) -> bool:
        """Tell whether one of the class's members applies to this result."""
        return True

    def __dir__(self) -> list[str]:
        return [name for name in super().__dir__() if self._can_answer(name)]

    if not TYPE_CHECKING:  # A type checker would take this to mean that every name exists.

        def __getattr__(self, name):
            if not hasattr(type(self), name) and name[0] != "_":
                return self._missing_member(name)
            return object.__getattribute__(self, name)

    def _missing_member(self, name: str) -> Any:
        kinds = EvidenceResults.__subclasses__()
        for kind in kinds:
            kinds += kind.__subclasses__()
        places = dict.fromkeys(kind._belongs_to for kind in kinds if name in vars(kind))
        if not places:
            return object.__getattribute__(self, name)
        raise MissingMember(
            f"This result has no `{name}`. It belongs to {'; or to '.join(places)}."
        )

    def _describe(self) -> Description:
        return self._weighing.describe(self._pure._description())

    @restartable
    @numerical
    def __repr__(self) -> str:
        description = self._describe()
        facts = "; ".join(f"{name}: {value}" for name, value in description.facts)
        return f"<{description.title} ({shortened(one_line(facts), 300)}). See summary().>"

    def _series(self, values: Any) -> pd.Series:
        return pd.Series(values, self._parameters.names, copy=True)

    def _findings(self, k: float, scale: EstimateScale, top: int | None) -> Findings:
        return gather(self, k, scale, top)

    def _pictures(self, found: Findings, top: int | None) -> Iterator[Picture]:
        return pictures(self, found, top)

    @property
    @restartable
    @numerical
    def params(self) -> pd.Series:
        """The best supported values: infinite under separation, and NaN if not identifiable."""
        return self._series(self._pure._estimates())

    @property
    @restartable
    @numerical
    def bse(self) -> pd.Series:
        """Wald's standard errors, as in statsmodels. A summary has those behind the intervals."""
        return self._series(self._pure._errors())

    @property
    @restartable
    @numerical
    def tvalues(self) -> pd.Series:
        """Each estimate over its standard error."""
        return self._series(self._pure._estimates() / self._pure._errors())

    @property
    @restartable
    @numerical
    def pvalues(self) -> pd.Series:
        """Each parameter's p-value against its null, as in `feature_table` and `conf_int`.

        With ``adjust=False`` they are Wald's, as in statsmodels.
        """
        return self._series(self._pure._pvalues())

    @restartable
    @numerical
    def support_int(
        self,
        k: float = 8,
        cols: Iterable[Hashable] | None = None,
        *,
        exponentiate: bool = False,
        log2: bool = False,
    ) -> pd.DataFrame:
        """Return where each profile likelihood is at least 1/k of its maximum.

        Parameters
        ----------
        k : float, default 8
            Values outside are less supported than the best by a factor of at least `k`.
        cols : iterable, optional
            The names of the parameters, terms or features wanted; by default, all.
        exponentiate, log2 : bool, default False
            As in `summary`.

        Returns
        -------
        DataFrame
            With the columns ``lower`` and ``upper``. An end is infinite if the likelihood never
            falls that far, and is the parameter's bound if that comes first.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> lk.evidence("y ~ 1", {"y": [1, 2, 6]}).support_int(8).round(3)
                   lower  upper
        Intercept -0.742  6.742
        """
        chosen = self._parameters.find(cols)
        ends = self._pure._ends(log_level(k), chosen)
        shown = intervals(self._parameters, ends, chosen, exponentiate, log2)
        return pd.DataFrame(shown, self._parameters.names[chosen], ["lower", "upper"])

    @restartable
    @numerical
    def conf_int(
        self,
        alpha: float = 0.05,
        cols: Iterable[Hashable] | None = None,
        *,
        exponentiate: bool = False,
        log2: bool = False,
    ) -> pd.DataFrame:
        """Return confidence intervals, which end where the p-value is `alpha`.

        They come from the profile likelihood, and are exact t intervals for linear models. With
        ``adjust=False`` they are those of R's ``confint``.

        Parameters
        ----------
        alpha : float, default 0.05
            One minus the confidence level.
        cols : iterable, optional
            The names of the parameters, terms or features wanted; by default, all.
        exponentiate, log2 : bool, default False
            As in `summary`.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> lk.evidence("y ~ 1", {"y": [1, 2, 6]}).conf_int().round(3)
                       0      1
        Intercept -3.572  9.572
        """
        chosen = self._parameters.find(cols)
        ends = self._pure._ends(Confidence(error_rate(alpha)), chosen)
        return pd.DataFrame(
            intervals(self._parameters, ends, chosen, exponentiate, log2),
            self._parameters.names[chosen],
        )

    @restartable
    @numerical
    def profile(self, what: Hashable | Callable[[pd.Series], float]) -> Profile:
        """Return the profile likelihood of one quantity.

        Parameters
        ----------
        what : str or callable
            A parameter or feature. A regression also takes an expression such as
            ``"exp(a - b)"``, a smooth function of the `params` Series, or ``"scale"`` for a
            variance or dispersion that is otherwise maximised out.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> res = lk.evidence("y ~ x", {"x": [0, 1, 2, 3], "y": [1, 3, 2, 6]})
        >>> res.profile("Intercept + 2 * x").mle
        3.7
        >>> res.profile(lambda b: -b["Intercept"] / b["x"]).mle
        -0.643
        """
        profile = self._pure._profile(what)
        profile._scale = partial(self._parameters.profile_scale, profile.name, what)
        profile._meaning = partial(self._parameters.meaning, what)
        return profile

    @restartable
    @numerical
    def support(self, h: str | Hypothesis, given: str | Hypothesis | None = None) -> float:
        """Return log L(h | given): the best likelihood under `h`, over the best under `given`.

        The arguments are those of `weigh`. The value is at most 0, and minus infinity for a
        hypothesis that is impossible.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> lk.from_estimates({"a": 3.0}, 1.0).support("a <= 1")
        -2.0
        """
        weighing = self._weighing
        condition = TRUE if given is None else weighing.bind_given(given)
        return float(weighing.best(bind(weighing, h), condition).log)

    @restartable
    @numerical
    def weigh(
        self,
        h: str | Hypothesis,
        against: str | Hypothesis | None = None,
        given: str | Hypothesis | None = None,
    ) -> Weight:
        """Return the weight of evidence L(h | given) / L(against | given).

        Parameters
        ----------
        h : str or Hypothesis
            Such as ``"exp(smoke) > 1.5"``, ``"abs(a - b) < 0.1 and c != 0"``, ``"C(race) = 0"``
            or ``lk.any_of(["a", "b"])``. Backticks quote any name.
        against : str or Hypothesis, optional
            By default, the negation of `h`.
        given : str or Hypothesis, optional
            What both sides take for granted. On a fused result it is a statement about the count,
            such as ``~lk.at_least(51)``, or about the second model's parameters.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> lk.from_estimates({"a": 3.0}, 1.0).weigh("a > 2", against="a = 0").log
        4.5
        """
        return weigh(self._weighing, h, against, given)

    @restartable
    @numerical
    def feature_table(self, *, exponentiate: bool = False, log2: bool = False) -> pd.DataFrame:
        """Return each feature's evidence against its null, in input order.

        Parameters
        ----------
        exponentiate, log2 : bool, default False
            As in `summary`. Ratios have no column ``se``.

        Returns
        -------
        DataFrame
            ``estimate`` and ``se`` (NaN for a term of several columns), ``df``, ``log_w`` (positive
            for "not null"), ``grade`` (see `Weight`), ``pvalue`` and ``status``. Many features
            add ``qvalue``, Benjamini and Hochberg's adjusted p-value, and a fused result adds
            ``log_w_pure``. A scan of responses adds each one's ``mean``. A regression adds
            ``parameter``, the name in `params` of a term's one coefficient, so that
            ``table.join(res.conf_int(), on="parameter")`` works.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> lk.from_estimates({"a": 4.0}, 1.0).feature_table()
                 estimate   se  df  log_w   grade    pvalue    qvalue status
        feature
        a             4.0  1.0   1    8.0  strong  0.000063  0.000063     ok
        """
        table = self._parameters.joinable(feature_table(self._weighing))
        if exponentiate or log2:
            return converted(table, self._parameters.scale(exponentiate, log2))
        return table

    @restartable
    @numerical
    def table(
        self,
        k: float | None = None,
        *,
        alpha: float | None = None,
        cols: Iterable[Hashable] | None = None,
        exponentiate: bool = False,
        log2: bool = False,
        labels: Wording | None = None,
        top: int | None = None,
    ) -> PaperTable:
        """Return a table for a paper: each estimate with its interval, weight and grade.

        Rows are labelled for readers, as in ``sex: female vs male``, and intercepts are left out.
        A coefficient inside an interaction says where it holds. A term of several columns has one
        row for its weight, above those of its estimates. A factor of more than ten levels has only
        that row, unless it is in `cols` or the model has nothing else. A null from `with_null` has
        a column, or two for an interval. In LaTeX and HTML a fused weight is headed ``fused W``.

        Parameters
        ----------
        k : float, optional
            Give 1/k support intervals. Without `alpha` the default is 8.
        alpha : float, optional
            Give the intervals of `conf_int` (95% for 0.05), their p-values, and the numbers of
            rows and events that the model was fitted to. None of these is changed by fusion.
        cols : iterable, optional
            The terms, parameters or features to list, in order.
        exponentiate, log2
            As in `summary`.
        labels : mapping, optional
            Your own words for some variables, or for whole rows by their names in `params`.
        top : int, optional
            Keep only so many features or terms, those with the largest weights.

        Returns
        -------
        PaperTable
            A DataFrame, whose ``to_latex``, ``to_html`` and ``to_csv`` keep any name as text.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> data = {"g": list("aaabbb"), "y": [1, 3, 2, 6, 5, 7]}
        >>> lk.evidence("y ~ C(g)", data).table(labels={"g": "diet"}).iloc[:, :4].round(1)
                      change in y  1/8 lower  1/8 upper      W
        term
        diet: b vs a          4.0        2.1        5.9  129.6
        """
        return paper_table(self, k, alpha, cols, exponentiate, log2, labels, top)

    @restartable
    @numerical
    def aggregate_table(self, sets: Sets | None = None) -> pd.DataFrame:
        """Return the evidence that any, and that all, of a set of features are not null.

        Parameters
        ----------
        sets : mapping, optional
            From each set's name to its features; sets may overlap. Members that are not in the
            data are left out, with a warning, and listed in the table's ``attrs["missing"]``.
            By default there is a row ``all``, and one for each fused group.

        Returns
        -------
        DataFrame
            ``size``, ``log_w_any``, ``log_w_all``, and the ``pvalue`` for no effect in the set.
            By default a fused result adds the best supported ``count`` and its 1/8 interval.

        See Also
        --------
        PureResults.fuse_sets : Fuses each set by itself. Inside one big fusion, a large set without
            effects borrows the study's count.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> lk.from_estimates({"a": 4.0, "b": 1.0}, 1.0).aggregate_table()
             size  log_w_any  log_w_all    pvalue
        set
        all     2        8.5        0.5  0.000253
        """
        return aggregate_table(self._weighing, sets)

    @restartable
    @numerical
    def summary(
        self,
        k: float = 8,
        *,
        exponentiate: bool = False,
        log2: bool = False,
        top: int | None = None,
        full: bool = False,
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
        log2 : bool, default False
            Show logarithms of ratios to base 2, as for fold changes. Hypotheses and nulls are
            still in natural logarithms.
        top : int, optional
            List at most this many features, and as many groups, by weight. By default a regression
            lists all its terms, and separate features are kept under 80 lines.
        full : bool, default False
            Print every note, and every level of a factor that has more than ten.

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
        found = self._findings(k, self._parameters.scale(exponentiate, log2), top)
        if full:
            return summarise(with_every_level(self, found), full=True)
        if top is None and found.parameters is None:
            return summarise_on_one_page(found)
        return summarise(found)

    @restartable
    @numerical
    def report(
        self,
        path: str | PathLike[str],
        *,
        title: str | None = None,
        k: float = 8,
        exponentiate: bool = False,
        log2: bool = False,
        top: int | None = None,
        labels: Wording | None = None,
    ) -> Path:
        """Write one HTML page with the finding in plain words, the plots, and the summary.

        The page needs no network and runs no script. It takes the file's place only once it is
        wholly written, so a failure leaves an earlier file as it was. Without matplotlib it has no
        plots, and there is a warning.

        Parameters
        ----------
        path : str or path-like
            The file to write. An existing one is replaced only if it is HTML, or empty.
        title : str, optional
            The page's heading; by default, the summary's.
        k, exponentiate, log2, top
            As in `summary`.
        labels : mapping, optional
            Your own words for the opening and the plots, as in `table`.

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
        found = self._findings(k, self._parameters.scale(exponentiate, log2), top)
        found = with_labels(self, found, labels)
        heading = one_line(found.description.title if title is None else title)
        drawn = figures(self._pictures(found, top))
        text = page(heading, opening(found), summarise(found), drawn, version("likelihoodist"))
        save(text, path)
        return path

    @restartable
    @numerical
    def plot(
        self,
        *,
        exponentiate: bool = False,
        log2: bool = False,
        labels: Wording | None = None,
        ax: Axes | None = None,
    ) -> Figure:
        """Draw the plot that suits the result, on `ax` or a new figure, and return the figure.

        It is `plot_forest` for a regression or up to 30 features, `plot_volcano` for more, and
        `plot_along` where there are no estimates, as with bare p-values. Marginal means are drawn
        over the factor's levels, with a line for each level of `by`; but a number with three or
        more levels, such as a visit, always takes the axis. Plots need matplotlib. `exponentiate`,
        `log2` and `labels` are as in `table`.

        See Also
        --------
        plot_contours, plot_ma, plot_qq, FusedResults.plot_count, Profile.plot

        Examples
        --------
        >>> import matplotlib.pyplot as plt
        >>> import likelihoodist as lk
        >>> figure = lk.from_estimates({"a": 4.0, "b": 0.5}, 1.0).plot()
        >>> figure.axes[0].get_xlabel()
        'estimate'
        >>> plt.close(figure)
        """
        if are_plain_means(self):
            return plotting.means(self, 8, exponentiate, log2, labels, ax)
        if not self._pure._has_estimates():
            return self.plot_along(labels=labels, ax=ax)
        is_few = len(self._parameters.names[self._weighing.shown()]) <= FEW_FEATURES
        is_forest = is_few or self._parameters.has_terms
        draw: Callable[..., Figure] = self.plot_forest if is_forest else self.plot_volcano
        return draw(exponentiate=exponentiate, log2=log2, labels=labels, ax=ax)

    @restartable
    @numerical
    def plot_forest(
        self,
        k: float | Sequence[float] = (8, 32),
        *,
        alpha: float | None = None,
        cols: Iterable[Hashable] | None = None,
        top: int | None = None,
        exponentiate: bool = False,
        log2: bool = False,
        labels: Wording | None = None,
        ax: Axes | None = None,
    ) -> Figure:
        """Draw support intervals, with each weight beside them. An infinite end is an arrow.

        The rows and their labels are those of `table`.

        Parameters
        ----------
        k : float or sequence of float, default (8, 32)
            The intervals are at 1/k.
        alpha : float, optional
            Draw confidence intervals instead, such as 0.05 for 95%.
        cols : iterable, optional
            The terms, parameters or features to show, in order. By default, a regression's
            coefficients without the intercept; or all of up to 30 features, and of more the top 15.
        top : int, optional
            Show only this many features or terms, those with the largest weights.
        exponentiate : bool, default False
            Show odds, rate or hazard ratios, on a logarithmic axis.
        log2 : bool, default False
            Show logarithms of ratios to base 2.
        labels : mapping, optional
            As in `table`.
        ax : Axes, optional
            Where to draw; by default, on a new figure.

        Examples
        --------
        >>> import matplotlib.pyplot as plt
        >>> import likelihoodist as lk
        >>> figure = lk.from_estimates({"a": 0.5, "b": 4.0, "c": 3.0}, 1.0).plot_forest(top=2)
        >>> [label.get_text() for label in figure.axes[0].get_yticklabels()]
        ['b', 'c']
        >>> plt.close(figure)
        """
        levels = plotting.forest_levels(k, alpha)
        return plotting.forest(self, levels, cols, top, exponentiate, log2, ax, labels)

    @restartable
    @numerical
    def plot_contours(
        self,
        x: Hashable | Callable[[pd.Series], float],
        y: Hashable | Callable[[pd.Series], float],
        k: float | Sequence[float] = (8, 32),
        *,
        exponentiate: bool = False,
        labels: Wording | None = None,
        ax: Axes | None = None,
    ) -> Figure:
        """Draw the joint support regions of two parameters, with all others maximised out.

        The profile is exact on a grid, and the outlines are interpolated between its points. The
        shadow of the 1/k region on either axis is that parameter's 1/k support interval.

        Parameters
        ----------
        x, y : str or callable
            Parameters, or features that have samples of their own. A regression also takes linear
            expressions, and smooth functions of the `params` Series.
        k : float or sequence of float, default (8, 32)
            The regions are at 1/k.
        exponentiate : bool, default False
            Show both as ratios, on logarithmic axes.
        labels : mapping, optional
            As in `table`.
        ax : Axes, optional
            Where to draw; by default, on a new figure.

        Examples
        --------
        >>> import matplotlib.pyplot as plt
        >>> import likelihoodist as lk
        >>> res = lk.evidence("y ~ x", {"x": [0, 1, 2, 3], "y": [1, 3, 2, 6]})
        >>> figure = res.plot_contours("Intercept", "x")
        >>> figure.axes[0].get_ylabel()
        'x (change in y)'
        >>> plt.close(figure)
        """
        return plotting.contours(self, x, y, k, exponentiate, labels, ax)

    @restartable
    @numerical
    def plot_volcano(
        self,
        *,
        labels: int | Wording | None = None,
        exponentiate: bool = False,
        log2: bool = False,
        ax: Axes | None = None,
    ) -> Figure:
        """Draw each feature's weight against its estimate, coloured by grade.

        Parameters
        ----------
        labels : int or mapping, optional
            How many of the largest weights to name, where there is room. By default all of up to
            30 features, and of more the top 5. A mapping gives your own words, as in `table`.
        exponentiate, log2 : bool, default False
            As in `summary`.
        ax : Axes, optional
            Where to draw; by default, on a new figure.

        Examples
        --------
        >>> import matplotlib.pyplot as plt
        >>> import likelihoodist as lk
        >>> figure = lk.from_estimates({"a": 4.0, "b": 0.5}, 1.0).plot_volcano(labels=1)
        >>> [text.get_text() for text in figure.axes[0].texts]
        ['a']
        >>> plt.close(figure)
        """
        table = feature_table(self._weighing)
        if table["estimate"].isna().all():
            raise InputError("No feature has a single estimate to draw. Use plot_along().")
        table, named = plotting.named_points(self, table, labels)
        scale = self._parameters.scale(exponentiate, log2, labels=labels)
        draw_volcano(ax := canvas.axes(ax), table, self._weighing.null, scale, named)
        return canvas.figure_of(ax)

    @restartable
    @numerical
    def plot_along(
        self,
        position: PerFeature | None = None,
        *,
        groups: PerFeature | None = None,
        labels: int | Wording | None = None,
        ax: Axes | None = None,
    ) -> Figure:
        """Draw the weights along an ordering, such as position in the genome.

        A fused result draws its pure weights, and marks its hits. The variants of PLINK's files
        are by default at their positions, by chromosome.

        Parameters
        ----------
        position : Series, mapping or array_like, optional
            A number for each feature; by default, the input order. A Series is aligned by index.
        groups : Series, mapping or array_like, optional
            Each feature's group, such as its chromosome; by default, the groups that were fused.
            They stand side by side, with chr2 before chr10, or in a categorical's own order.
        labels : int or mapping, optional
            As in `plot_volcano`.
        ax : Axes, optional
            Where to draw; by default, on a new figure.

        Examples
        --------
        >>> import matplotlib.pyplot as plt
        >>> import likelihoodist as lk
        >>> res = lk.from_pvalues([0.5, 1e-9, 0.1])
        >>> figure = res.plot_along([10, 40, 25], groups=["chr10", "chr2", "chr2"])
        >>> [label.get_text() for label in figure.axes[0].get_xticklabels()]
        ['chr2', 'chr10']
        >>> plt.close(figure)
        """
        table = feature_table(self._weighing)
        if table.empty:
            raise InputError("This model has no features, so it has no weights. Use plot_forest().")
        if position is None and groups is None and "chromosome" in table:
            position, groups = table["position"], table["chromosome"]
        places, labelled = plotting.ordering(self._weighing, position, groups)
        table, named = plotting.named_points(self, table, labels)
        draw_along(ax := canvas.axes(ax), table, places, labelled, named)
        return canvas.figure_of(ax)

    @restartable
    @numerical
    def plot_qq(self, *, labels: int | Wording = 1, ax: Axes | None = None) -> Figure:
        """Draw the p-values against those expected if every feature is null, coloured by grade.

        A few real effects lift only the right end of this quantile-quantile plot. A rise from the
        start means either very many effects, or p-values that are too small, as with a hidden
        batch. The band holds 95% of independent nulls at each rank; correlated ones stray further.
        A count scan leaves out its sparse features, whose p-values are too coarse to compare.

        Parameters
        ----------
        labels : int or mapping, default 1
            How many of the largest weights to name, where there is room.
        ax : Axes, optional
            Where to draw; by default, on a new figure.

        Examples
        --------
        >>> import matplotlib.pyplot as plt
        >>> import likelihoodist as lk
        >>> figure = lk.from_pvalues({"a": 0.5, "b": 1e-6, "c": 0.2}).plot_qq()
        >>> [text.get_text() for text in figure.axes[0].texts][0]
        'b'
        >>> plt.close(figure)
        """
        table, band, remark = quantiles(self._weighing)
        table, named = plotting.named_points(self, table, labels)
        draw_qq(ax := canvas.axes(ax), table, band, named, remark)
        return canvas.figure_of(ax)
