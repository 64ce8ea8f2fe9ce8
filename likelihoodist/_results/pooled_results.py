"""The result of a meta-analysis."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._calls import numerical, restartable
from likelihoodist._display import canvas
from likelihoodist._display.canvas import Axes, Figure
from likelihoodist._display.estimate_scale import EstimateScale
from likelihoodist._display.findings import Findings
from likelihoodist._display.forest_plot import (
    FIGURES_WIDTH,
    draw_forest,
    forest_height,
    forest_width,
    mark_fitted,
    mark_pooled,
)
from likelihoodist._display.report import Picture
from likelihoodist._errors import InputError, listed
from likelihoodist._evidence.common.nulls import Null
from likelihoodist._evidence.common.weighing import (
    feature_table,
)
from likelihoodist._evidence.independent.feature_weighing import FeatureWeighing
from likelihoodist._evidence.pooling.leave_one_out import leave_one_out
from likelihoodist._evidence.pooling.pooled_model import PooledModel
from likelihoodist._evidence.quantities.predicted_means import PredictedMeans
from likelihoodist._evidence.regression.intervals import Confidence
from likelihoodist._results import funnels
from likelihoodist._results.evidence_results import MissingMember
from likelihoodist._results.gathering import converted
from likelihoodist._results.parameters import Parameters, Wording, error_rate, log_level
from likelihoodist._results.plotting import MOST_FOREST_ROWS, forest, forest_levels
from likelihoodist._results.profile import Profile
from likelihoodist._results.regression_results import RegressionResults

_MOST_STUDIES_IN_REPORT = 100  # A longer forest plot would not fit on a page.
_FEWEST_IN_FUNNEL = 10  # Among fewer studies, chance alone makes a funnel lopsided.


class PooledResults(RegressionResults):
    """The evidence from a meta-analysis. `FeatureResults.pool` returns one.

    It is a regression with a row for each study. Its parameters are ``Intercept``, the moderators'
    coefficients, and ``tau``. Without moderators, ``Intercept`` is the pooled effect. A random
    term such as ``(1 | study)`` adds ``tau_study``.

    Examples
    --------
    >>> import likelihoodist as lk
    >>> lk.from_estimates([1.0, 3.0, 5.0, 7.0], 1.0).pool().params.round(3).to_dict()
    {'Intercept': 4.0, 'tau': 2.0}
    """

    _belongs_to = "a meta-analysis, from pool()"
    _models_responses = False
    _fitted: PooledModel

    def _can_answer(self, name: str) -> bool:
        return self._fitted.heterogeneity if name == "i_squared" else super()._can_answer(name)

    def _profile(self, what: Hashable | Callable[[pd.Series], float]) -> Profile:
        is_i_squared = what == "i_squared" and what not in self._fitted.names
        return super()._profile(self._fitted.i_squared() if is_i_squared else what)

    def _sizes(self) -> dict[str, Any]:
        return {"effects pooled": self.nobs}  # A reader would take "n" for the participants.

    def _main_effects(
        self, is_fused: bool, is_ratio: bool
    ) -> tuple[pd.DataFrame | None, list[str]]:
        # Without moderators the intercept is the pooled effect, and no baseline.
        return super()._main_effects(is_fused, is_ratio and self._fitted.has_moderators)

    @property
    @restartable
    @numerical
    def i_squared(self) -> float:
        """The share, from 0 to 1, of a typical study's variance that is due to tau, at all levels.

        ``profile("i_squared")`` gives its intervals.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> round(lk.from_estimates([1.0, 3.0, 5.0, 7.0], 1.0).pool().i_squared, 3)
        0.8
        """
        try:
            return self._fitted.i_squared()(self.params)
        except InputError as error:
            raise MissingMember(str(error)) from None

    @restartable
    @numerical
    def prediction_int(
        self,
        exog: Any = None,
        *,
        alpha: float | None = None,
        k: float | None = None,
        exponentiate: bool = False,
    ) -> pd.DataFrame:
        """Return the interval for the true effect in a new study, as ``lower`` and ``upper``.

        It allows for the spread of true effects, and for the uncertainty of both their mean and
        ``tau``. `get_prediction` gives intervals for the mean alone.

        Parameters
        ----------
        exog : DataFrame or dict, optional
            The moderators of new studies. By default, those of the studies that were pooled.
        alpha : float, optional
            The share of new studies that fall outside; by default 0.05.
        k : float, optional
            Give the 1/k support interval instead.
        exponentiate : bool, default False
            Give the ends as ratios.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> lk.from_estimates([1.0, 3.0, 5.0, 7.0], 0.01).pool().prediction_int().round(2)
                   lower  upper
        new study  -5.19  13.19
        """
        ends = self._fitted.new_study_ends(exog, _level(alpha, k))
        return np.exp(ends) if exponentiate else ends

    @restartable
    @numerical
    def cochran_q(self) -> pd.Series:
        """Return Cochran's test that the true effects do not vary, beyond any moderators.

        Studies that are not normal each add the square of their calibrated z against the fit with
        ``heterogeneity=False``. ``weigh("tau > 0")`` gives the weight of evidence.

        Returns
        -------
        Series
            The ``statistic``, its ``df``, and its ``pvalue`` from chi-square.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> lk.from_estimates([1.0, 2.0, 3.0], 1.0).pool().cochran_q().round(3).to_dict()
        {'statistic': 2.0, 'df': 2.0, 'pvalue': 0.368}
        """
        return pd.Series(self._fitted.cochran_q(), name="Cochran's Q")

    @restartable
    @numerical
    def leave_one_out(
        self,
        term: str | None = None,
        *,
        alpha: float | None = None,
        k: float | None = None,
        exponentiate: bool = False,
    ) -> pd.DataFrame:
        """Fit the model again without each study in turn, to see whether one decides the result.

        With a random term a whole group is left out, from the grouping that has the fewest.

        Parameters
        ----------
        term : str, optional
            The coefficient to follow. By default the pooled effect, or that of the only moderator.
        alpha, k, exponentiate
            As in `prediction_int`. The default is the 95% confidence interval.

        Returns
        -------
        DataFrame
            A row for each study that is left out, with the ``estimate``, ``lower``, ``upper``,
            ``log_w``, ``grade``, ``pvalue``, ``tau``, ``i_squared`` and ``status`` of the rest.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> pooled = lk.from_estimates({"a": 1.0, "b": 2.0, "c": 3.0, "d": 10.0}, 1.0).pool()
        >>> pooled.leave_one_out()["estimate"].round(2).to_dict()
        {'a': 5.0, 'b': 4.67, 'c': 4.33, 'd': 2.0}
        """
        model, level = self._fitted, _level(alpha, k)
        columns = model.declaration.design.columns
        slopes = [name for name in columns if name != "Intercept"] or columns
        name = slopes[0] if term is None and len(slopes) == 1 else term
        if name is None or name not in columns:
            raise InputError(f"`term` is the coefficient to follow: one of {listed(columns)}.")
        null = self._weighing.null if name in slopes else Null()
        table = leave_one_out(model, name, null, level)
        return converted(table, self._layout.scale(exponentiate))

    @cached_property
    def _studies_layout(self) -> Parameters:
        about = self._fitted.studies_description
        return Parameters(self._fitted.studies.names, about.ratio_name, about.estimate_name)

    @restartable
    @numerical
    def plot_funnel(
        self,
        k: funnels.Levels = None,
        *,
        alpha: funnels.Levels = None,
        labels: int | Wording | None = None,
        exponentiate: bool = False,
        log2: bool = False,
        ax: Axes | None = None,
    ) -> Figure:
        """Draw each study against its standard error, within limits about the pooled effect.

        The limits allow for heterogeneity, and the shaded funnel does not. Studies beyond the
        limits are named. A gap on one side among the small studies suggests that some went
        unpublished. With moderators, each study is measured from its fitted mean. The arguments
        are as in `FeatureResults.plot_funnel`.

        Examples
        --------
        >>> import matplotlib.pyplot as plt
        >>> import likelihoodist as lk
        >>> figure = lk.from_estimates([1.0, 3.0, 6.0], [1.0, 2.0, 3.0]).pool().plot_funnel()
        >>> figure.axes[0].get_ylabel()
        'standard error'
        >>> plt.close(figure)
        """
        layout = self._studies_layout
        scale = layout.scale(exponentiate, log2)
        return funnels.of_studies(self._fitted, layout, k, alpha, labels, scale, ax)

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
        """Draw each study's support intervals, above those of the pooled effect and a new study.

        Each estimate is written out, with its narrowest interval. `alpha` gives confidence
        intervals in place of those at 1/`k`, and `labels` maps studies to your own words.

        With moderators there is no one pooled effect, so each study's fitted mean is marked. With
        `cols` or `top`, the coefficients are drawn instead, as in `EvidenceResults.plot_forest`.

        Examples
        --------
        >>> import matplotlib.pyplot as plt
        >>> import likelihoodist as lk
        >>> figure = lk.from_estimates({"a": 1.0, "b": 3.0, "c": 6.0}, 1.0).pool().plot_forest()
        >>> [label.get_text() for label in figure.axes[0].get_yticklabels()]
        ['a', 'b', 'c', 'Pooled', 'New study']
        >>> plt.close(figure)
        """
        levels = forest_levels(k, alpha)
        if cols is None and top is None:
            return _forest(self, levels, self._studies_layout.scale(exponentiate, log2), labels, ax)
        return forest(self, levels, cols, top, exponentiate, log2, ax, labels)

    def _pictures(self, found: Findings, top: int | None) -> Iterator[Picture]:
        model, levels = self._fitted, (found.k, 8, 32)
        if len(model.study_rows) <= _MOST_STUDIES_IN_REPORT:
            yield Picture(
                "Each study's support intervals, "
                + ("with its fitted mean." if model.has_moderators else "and the pooled effect's.")
                + " An arrow marks an end that is infinite, or off the scale.",
                partial(self.plot_forest, levels, **found.scale.options),
                forest_height(len(model.study_rows) + 2),
                forest_width(model.declaration.index) + FIGURES_WIDTH,
            )
        if len(model.study_rows) >= _FEWEST_IN_FUNNEL:
            yield Picture(
                "Each study against its standard error. A gap on one side among the least precise "
                "suggests that some studies are missing.",
                partial(self.plot_funnel, **found.scale.options),
            )
        # A `top` makes the usual forest plot that of the coefficients.
        yield from super()._pictures(found, top or found.n_features)


def _level(alpha: float | None, k: float | None) -> float | Confidence:
    """Read the level of an interval, which by default is 95% confidence."""
    if alpha is not None and k is not None:
        raise TypeError("`alpha` and `k` both set the level. Give one of them.")
    return Confidence(error_rate(0.05 if alpha is None else alpha)) if k is None else log_level(k)


def _forest(
    result: PooledResults,
    levels: dict[Any, float | Confidence],
    scale: EstimateScale,
    labels: Wording | None,
    ax: Axes | None,
) -> Figure:
    """Draw `PooledResults.plot_forest`."""
    model, weighing, first = result._fitted, result._weighing, np.array([0])
    studies, rows = model.studies, model.study_rows
    if len(rows) > MOST_FOREST_ROWS:
        raise InputError(
            f"A forest plot has at most {MOST_FOREST_ROWS} rows; got {len(rows):,} studies. Draw "
            "the coefficients, by naming them in `cols`."
        )
    levels = {name: x if isinstance(x, Confidence) else log_level(x) for name, x in levels.items()}
    null = Null() if model.has_moderators else weighing.null  # A moderator's null is no effect's.
    tables = [feature_table(FeatureWeighing(studies, null)).iloc[rows]]
    names = result._studies_layout.labels(tables[0].index.tolist(), labels)
    if model.is_multilevel and pd.api.types.is_integer_dtype(studies.names):
        # A row's number tells a reader nothing, and its group does.
        groups = model.units()
        names = [
            f"{groups.name} {group}: {name}" if name == row else name
            for group, name, row in zip(groups, names, studies.names[rows], strict=True)
        ]
    ends = {
        name: [
            np.array(
                studies.confidence_ends(level.alpha, rows)
                if isinstance(level, Confidence)
                else studies.support_ends(level, rows)
            )
        ]
        for name, level in levels.items()
    }
    if not model.has_moderators:
        tables.append(pooled := feature_table(weighing))
        names.append("Pooled")
        if model.heterogeneity:
            tables.append(pooled.assign(log_w=np.nan))
            names.append("New study")
        for name, level in levels.items():
            ends[name].append(np.array(model.parameter_ends(level, first)))
            if model.heterogeneity:
                ends[name].append(model.new_study_ends(None, level).to_numpy().T)
    table = pd.concat([part[["df", "log_w", "grade", "estimate"]] for part in tables])
    n_out = len(studies.names) - len(rows)
    draw_forest(
        ax := canvas.axes(ax, forest_height(len(table)), forest_width(names) + FIGURES_WIDTH),
        table.set_axis(pd.Index(names, tupleize_cols=False)),
        {name: np.hstack(parts) for name, parts in ends.items()},
        null,
        scale,
        f"Left out: {n_out:,} of {len(studies.names):,} studies." * (n_out > 0),
        of_studies=True,
    )
    if model.has_moderators:
        means = model.adapter.means(model.declaration, model.spec, None, {})
        mark_fitted(ax, scale(PredictedMeans(model, means).estimates()))
    else:
        mark_pooled(ax, len(rows), float(scale(model.estimates()[0])))
    return canvas.figure_of(ax)
