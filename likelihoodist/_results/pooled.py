"""The result of a meta-analysis."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._calls import numerical, restartable
from likelihoodist._display.canvas import Axes, Figure
from likelihoodist._display.findings import Findings
from likelihoodist._display.forest_plot import forest_height
from likelihoodist._display.report import Picture
from likelihoodist._evidence.regression.intervals import Confidence
from likelihoodist._results.parts.levels import error_rate, log_level
from likelihoodist._results.presenting.pooled_plot import pooled_forest
from likelihoodist._results.regression import RegressionResults
from likelihoodist._results.sources.pooled import PooledSource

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
    _source: PooledSource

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
        return self._source.i_squared()(self.params)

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
        ends = self._source.new_study_ends(exog, confidence if k is None else log_level(k))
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
        scale = self._source.studies.estimate_scale(exponentiate, log2)
        return pooled_forest(self._source, self._weighing, k, scale, ax)

    def _pictures(self, found: Findings, top: int | None) -> Iterator[Picture]:
        source, levels = self._source, (found.k, 8, 32)
        if len(source.study_rows) <= _MOST_STUDIES_IN_REPORT:
            yield Picture(
                "Each study's support intervals, "
                + ("with its fitted mean." if source.has_moderators else "and the pooled effect's.")
                + " An arrow marks an end that is infinite, or off the scale.",
                partial(self.plot_forest, levels, **found.scale.options),
                forest_height(len(source.study_rows) + 2),
            )
        # A `top` makes the usual forest plot that of the coefficients.
        yield from super()._pictures(found, top or found.n_features)
