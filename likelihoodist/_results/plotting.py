"""The methods of a result that draw it."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from likelihoodist._calls import public
from likelihoodist._display import canvas
from likelihoodist._display.canvas import Axes, Figure
from likelihoodist._display.contour_plot import Side, draw_contours
from likelihoodist._display.count_plot import draw_count
from likelihoodist._display.forest_plot import draw_forest, forest_height
from likelihoodist._display.qq_plot import draw_qq
from likelihoodist._display.scatter_plots import draw_along, draw_fusion, draw_volcano
from likelihoodist._errors import InputError, listed, warn
from likelihoodist._evidence.common.weighing import Weighing
from likelihoodist._fusion.cells import count_columns
from likelihoodist._fusion.counts import CountFusion
from likelihoodist._results.estimates import Estimates
from likelihoodist._results.parts.profile_grid import Extent, plotted_levels
from likelihoodist._results.presenting import plot_data
from likelihoodist._results.presenting.diagnostics import quantiles
from likelihoodist._results.presenting.gathering import (
    FEW_FEATURES,
    in_term,
    interval_ends,
    ratio_name,
)
from likelihoodist._results.sources.regression import RegressionSource

_MOST_FOREST_ROWS = 500

PerFeature: TypeAlias = pd.Series | Mapping[Hashable, Any] | Sequence[Any] | np.ndarray


class Plotting(Estimates):
    """The plots. Each draws on `ax` or on a new figure, and returns the figure."""

    _weighing: Weighing

    def _has_estimates(self) -> bool:
        return not np.isnan(self._source.estimates()).all()

    def _count_fusion(self) -> CountFusion:
        if not isinstance(self._weighing, CountFusion):
            raise InputError(
                "Only the result of fuse() has a likelihood for the count. Call fuse() first."
            )
        return self._weighing

    def plot(self, *, ax: Axes | None = None) -> Figure:
        """Draw the plot that suits the result, on `ax` or a new figure, and return the figure.

        It is `plot_forest` for a regression or up to 30 features, `plot_volcano` for more, and
        `plot_along` where there are no estimates, as with bare p-values. Plots need matplotlib.

        See Also
        --------
        plot_contours, plot_qq, plot_fusion, plot_count, Profile.plot

        Examples
        --------
        >>> import matplotlib.pyplot as plt
        >>> import likelihoodist as lk
        >>> figure = lk.from_estimates({"a": 4.0, "b": 0.5}, 1.0).plot()
        >>> figure.axes[0].get_xlabel()
        'estimate'
        >>> plt.close(figure)
        """
        if isinstance(self._source, RegressionSource):
            return self.plot_forest(ax=ax)
        if not self._has_estimates():
            return self.plot_along(ax=ax)
        is_few = len(self._source.names[self._weighing.shown()]) <= FEW_FEATURES
        return self.plot_forest(ax=ax) if is_few else self.plot_volcano(ax=ax)

    @public
    def plot_forest(
        self,
        k: float | Sequence[float] = (8, 32),
        *,
        cols: Iterable[Hashable] | None = None,
        top: int | None = None,
        exponentiate: bool = False,
        ax: Axes | None = None,
    ) -> Figure:
        """Draw support intervals, with each weight beside them. An infinite end is an arrow.

        Parameters
        ----------
        k : float or sequence of float, default (8, 32)
            The intervals are at 1/k.
        cols : iterable, optional
            The parameters or features to show, in order. By default, a regression's coefficients
            without the intercept; or all of up to 30 features, and of more the top 15.
        top : int, optional
            Show only this many features or terms, those with the largest weights.
        exponentiate : bool, default False
            Show odds, rate or hazard ratios, on a logarithmic axis.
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
        source, weighing = self._source, self._weighing
        if cols is None:
            rows, remark = plot_data.forest_rows(source, weighing, top)
        elif top is None:
            rows, remark = np.asarray(self._rows(cols)), ""
        else:
            raise InputError("`cols` and `top` both choose the rows. Give one of them.")
        if not 0 < len(rows) <= _MOST_FOREST_ROWS:
            raise InputError(
                f"A forest plot has from 1 to {_MOST_FOREST_ROWS} rows; got {len(rows):,}. Choose "
                "them with `cols` or `top`."
            )
        if not isinstance(source, RegressionSource) and not self._has_estimates():
            raise InputError("These features have no estimates to draw. Use plot_along().")
        if exponentiate and len(others := rows[~in_term(source)[rows]]):
            raise InputError(
                f"{listed(source.names[others])} is no coefficient, so it has no ratio. Leave it "
                "out with `cols`, or leave out `exponentiate`."
            )
        intervals = {}
        for level in plotted_levels(k):
            intervals[level], failures = interval_ends(source, level, rows)
            for failure in failures:
                warn(failure)
        table = plot_data.weights_by_parameter(source, weighing, rows)
        ratio = ratio_name(source) if exponentiate else None
        ax = canvas.axes(ax, forest_height(len(rows)))
        draw_forest(ax, table, intervals, weighing.null, ratio, remark)
        return canvas.figure_of(ax)

    @public
    def plot_contours(
        self,
        x: Hashable | Callable[[pd.Series], float],
        y: Hashable | Callable[[pd.Series], float],
        k: float | Sequence[float] = (8, 32),
        *,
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
        ax : Axes, optional
            Where to draw; by default, on a new figure.

        Examples
        --------
        >>> import matplotlib.pyplot as plt
        >>> import likelihoodist as lk
        >>> res = lk.evidence("y ~ x", {"x": [0, 1, 2, 3], "y": [1, 3, 2, 6]})
        >>> figure = res.plot_contours("Intercept", "x")
        >>> figure.axes[0].get_ylabel()
        'x'
        >>> plt.close(figure)
        """
        if x == y:
            raise InputError(f"`x` and `y` are both {x!r}. Use profile() for one parameter.")
        levels, profiles = plotted_levels(k), [self.profile(x), self.profile(y)]
        extents = [Extent(profile.support_set, profile.mle, levels) for profile in profiles]
        frames = [extent.frame for extent in extents]
        *grid, logs = plot_data.surface(self._source, (x, y), frames, np.log(extents[0].depth))
        sides = [
            Side(profile.name, extent.mle, extent.frame, extent.open_ends(levels[-1]), values)
            for profile, extent, values in zip(profiles, extents, grid, strict=True)
        ]
        draw_contours(ax := canvas.axes(ax), sides, logs, levels)
        return canvas.figure_of(ax)

    @public
    def plot_volcano(self, *, labels: int | None = None, ax: Axes | None = None) -> Figure:
        """Draw each feature's weight against its estimate, coloured by grade.

        Parameters
        ----------
        labels : int, optional
            How many of the largest weights to name, where there is room. By default all of up to
            30 features, and of more the top 5.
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
        table = self._weighing.feature_table()
        if table["estimate"].isna().all():
            raise InputError("No feature has a single estimate to draw. Use plot_along().")
        named = plot_data.points_to_name(table, labels)
        draw_volcano(ax := canvas.axes(ax), table, self._weighing.null, named)
        return canvas.figure_of(ax)

    @public
    def plot_along(
        self,
        position: PerFeature | None = None,
        *,
        groups: PerFeature | None = None,
        labels: int | None = None,
        ax: Axes | None = None,
    ) -> Figure:
        """Draw the weights along an ordering, such as position in the genome.

        Parameters
        ----------
        position : Series, mapping or array_like, optional
            A number for each feature; by default, the input order. A Series is aligned by index.
        groups : Series, mapping or array_like, optional
            Each feature's group, such as its chromosome; by default, the groups that were fused.
            They stand side by side, with chr2 before chr10, or in a categorical's own order.
        labels : int, optional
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
        table = self._weighing.feature_table()
        if table.empty:
            raise InputError("This model has no features, so it has no weights. Use plot_forest().")
        places, labelled = plot_data.ordering(self._weighing, position, groups)
        named = plot_data.points_to_name(table, labels)
        draw_along(ax := canvas.axes(ax), table, places, labelled, named)
        return canvas.figure_of(ax)

    @public
    def plot_qq(self, *, labels: int = 1, ax: Axes | None = None) -> Figure:
        """Draw the p-values against those expected if every feature is null, coloured by grade.

        A few real effects lift only the right end of this quantile-quantile plot. A rise from the
        start means either very many effects, or p-values that are too small, as with a hidden
        batch. The band holds 95% of independent nulls at each rank; correlated ones stray further.
        A count scan leaves out its sparse features, whose p-values are too coarse to compare.

        Parameters
        ----------
        labels : int, default 1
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
        named = plot_data.points_to_name(table, labels)
        draw_qq(ax := canvas.axes(ax), table, band, named, remark)
        return canvas.figure_of(ax)

    @public
    def plot_fusion(self, *, labels: int | None = None, ax: Axes | None = None) -> Figure:
        """Draw each fused weight against the pure one. The arguments are as in `plot_volcano`.

        Examples
        --------
        >>> import matplotlib.pyplot as plt
        >>> import likelihoodist as lk
        >>> figure = lk.from_estimates({"a": 4.0, "b": 0.5}, 1.0).fuse().plot_fusion()
        >>> figure.axes[0].get_ylabel()
        'fused weight of evidence'
        >>> plt.close(figure)
        """
        if not self._weighing.fused:
            raise InputError("This result has only pure weights. Call fuse() first.")
        table = self._weighing.feature_table()
        named = plot_data.points_to_name(table, labels)
        draw_fusion(ax := canvas.axes(ax), table, named)
        return canvas.figure_of(ax)

    @public
    def plot_count(self, group: Hashable | None = None, *, ax: Axes | None = None) -> Figure:
        """Draw `count_profile`: the support for each number of features that are not null.

        Parameters
        ----------
        group : hashable, optional
            One of the fused groups; by default, the total.
        ax : Axes, optional
            Where to draw; by default, on a new figure.

        Examples
        --------
        >>> import matplotlib.pyplot as plt
        >>> import likelihoodist as lk
        >>> figure = lk.from_estimates({"a": 4.0, "b": 0.5}, 1.0).fuse().plot_count()
        >>> figure.axes[0].get_xlabel()
        'number of features that are not null, of 2'
        >>> plt.close(figure)
        """
        profile = self._count_fusion().count_profile(group)
        label = "terms" if isinstance(self._source, RegressionSource) else "features"
        label += "" if group is None else f" in {group}"
        draw_count(ax := canvas.axes(ax), profile, count_columns(profile.to_numpy()), label)
        return canvas.figure_of(ax)
