"""The result of a meta-analysis."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._calls import numerical, restartable
from likelihoodist._display import canvas
from likelihoodist._display.canvas import Axes, Figure
from likelihoodist._display.findings import Findings
from likelihoodist._display.forest_plot import draw_forest, forest_height, mark_fitted, mark_pooled
from likelihoodist._display.report import Picture
from likelihoodist._errors import InputError
from likelihoodist._evidence.common.nulls import Null
from likelihoodist._evidence.common.weighing import (
    feature_table,
)
from likelihoodist._evidence.independent.feature_weighing import FeatureWeighing
from likelihoodist._evidence.pooling.pooled_model import PooledModel
from likelihoodist._evidence.quantities.predicted_means import PredictedMeans
from likelihoodist._evidence.regression.intervals import Confidence
from likelihoodist._results.evidence_results import MissingMember
from likelihoodist._results.parameters import Parameters, error_rate, log_level
from likelihoodist._results.plotting import MOST_FOREST_ROWS, weights_by_parameter
from likelihoodist._results.profile import Profile, plotted_levels
from likelihoodist._results.regression_results import RegressionResults

_MOST_STUDIES_IN_REPORT = 100  # A longer forest plot would not fit on a page.


class PooledResults(RegressionResults):
    """The evidence from a meta-analysis. `FeatureResults.pool` returns one.

    It is a regression with a row for each study. Its parameters are ``Intercept``, the moderators'
    coefficients, and ``tau``. Without moderators, ``Intercept`` is the pooled effect.

    Examples
    --------
    >>> import likelihoodist as lk
    >>> lk.from_estimates([1.0, 3.0, 5.0, 7.0], 1.0).pool().params.round(3).to_dict()
    {'Intercept': 4.0, 'tau': 2.0}
    """

    _belongs_to = "a meta-analysis, from pool()"
    _fitted: PooledModel

    def _can_answer(self, name: str) -> bool:
        return self._fitted.heterogeneity if name == "i_squared" else super()._can_answer(name)

    def _profile(self, what: Hashable | Callable[[pd.Series], float]) -> Profile:
        is_i_squared = what == "i_squared" and what not in self._fitted.names
        return super()._profile(self._fitted.i_squared() if is_i_squared else what)

    def _main_effects(
        self, is_fused: bool, is_ratio: bool
    ) -> tuple[pd.DataFrame | None, list[str]]:
        # Without moderators the intercept is the pooled effect, and no baseline.
        return super()._main_effects(is_fused, is_ratio and self._fitted.has_moderators)

    @property
    @restartable
    @numerical
    def i_squared(self) -> float:
        """The share, from 0 to 1, of a typical study's variance that is due to tau.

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
        if alpha is not None and k is not None:
            raise TypeError("`alpha` and `k` both set the level. Give one of them.")
        confidence = Confidence(error_rate(0.05 if alpha is None else alpha))
        ends = self._fitted.new_study_ends(exog, confidence if k is None else log_level(k))
        return np.exp(ends) if exponentiate else ends

    @restartable
    @numerical
    def plot_forest(
        self,
        k: float | Sequence[float] = (8, 32),
        *,
        cols: Iterable[Hashable] | None = None,
        top: int | None = None,
        exponentiate: bool = False,
        log2: bool = False,
        ax: Axes | None = None,
    ) -> Figure:
        """Draw each study's support intervals, above those of the pooled effect and a new study.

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
        if cols is not None or top is not None:
            return super().plot_forest(
                k, cols=cols, top=top, exponentiate=exponentiate, log2=log2, ax=ax
            )
        return _forest(self, k, exponentiate, log2, ax)

    def _pictures(self, found: Findings, top: int | None) -> Iterator[Picture]:
        model, levels = self._fitted, (found.k, 8, 32)
        if len(model.study_rows) <= _MOST_STUDIES_IN_REPORT:
            yield Picture(
                "Each study's support intervals, "
                + ("with its fitted mean." if model.has_moderators else "and the pooled effect's.")
                + " An arrow marks an end that is infinite, or off the scale.",
                partial(self.plot_forest, levels, **found.scale.options),
                forest_height(len(model.study_rows) + 2),
            )
        # A `top` makes the usual forest plot that of the coefficients.
        yield from super()._pictures(found, top or found.n_features)


def _forest(
    result: PooledResults,
    k: float | Sequence[float],
    exponentiate: bool,
    log2: bool,
    ax: Axes | None,
) -> Figure:
    """Draw `PooledResults.plot_forest`."""
    model, weighing, first = result._fitted, result._weighing, np.array([0])
    studies, rows, about = model.studies, model.study_rows, model.studies_description
    scale = Parameters(studies.names, about.ratio_name, about.estimate_name).scale(
        exponentiate, log2
    )
    if len(rows) > MOST_FOREST_ROWS:
        raise InputError(
            f"A forest plot has at most {MOST_FOREST_ROWS} rows; got {len(rows):,} studies. Draw "
            "the coefficients, by naming them in `cols`."
        )
    null = Null() if model.has_moderators else weighing.null  # A moderator's null is no effect's.
    tables = [feature_table(FeatureWeighing(studies, null)).iloc[rows][["df", "log_w", "estimate"]]]
    levels = {level: log_level(level) for level in plotted_levels(k)}
    ends = {level: [np.array(studies.support_ends(log_k, rows))] for level, log_k in levels.items()}
    if not model.has_moderators:
        tables.append(pooled := weights_by_parameter(result, first).set_axis(["Pooled"]))
        if model.heterogeneity:
            tables.append(pooled.assign(log_w=np.nan).set_axis(["New study"]))
        for level, log_k in levels.items():
            ends[level].append(np.array(model.parameter_ends(log_k, first)))
            if model.heterogeneity:
                ends[level].append(model.new_study_ends(None, log_k).to_numpy().T)
    table, n_out = pd.concat(tables), len(studies.names) - len(rows)
    draw_forest(
        ax := canvas.axes(ax, forest_height(len(table))),
        table,
        {level: np.hstack(parts) for level, parts in ends.items()},
        null,
        scale,
        f"Left out: {n_out:,} of {len(studies.names):,} studies" * (n_out > 0),
    )
    if model.has_moderators:
        means = model.adapter.means(model.declaration, model.spec, None, {})
        mark_fitted(ax, scale(PredictedMeans(model, means).estimates()))
    else:
        mark_pooled(ax, len(rows), float(scale(model.estimates()[0])))
    return canvas.figure_of(ax)
