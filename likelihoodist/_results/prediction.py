"""Predicted means, with support intervals."""

from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._calls import numerical, restartable
from likelihoodist._display import canvas
from likelihoodist._display.canvas import Axes, Figure
from likelihoodist._display.likelihood_plots import draw_bands
from likelihoodist._distributions import t_quantile
from likelihoodist._errors import InputError, plural
from likelihoodist._evidence.quantities.predicted_means import PredictedMeans
from likelihoodist._evidence.regression.intervals import Confidence
from likelihoodist._inputs.containers import numbers
from likelihoodist._inputs.readable_names import reworded
from likelihoodist._results.parameters import Wording, error_rate, log_level
from likelihoodist._results.portable import Portable


class Prediction(Portable):
    """The predicted means of some rows. Get one from `RegressionResults.get_prediction`.

    A row is NaN if it has a missing value, or if the data cannot estimate its mean. Where each
    row has several outcomes, intervals are indexed by row and outcome.

    Examples
    --------
    >>> import likelihoodist as lk
    >>> res = lk.evidence("y ~ x", {"x": [0, 1, 2, 3], "y": [1, 3, 2, 6]})
    >>> prediction = res.get_prediction({"x": [1.5]})
    >>> prediction.predicted_mean.tolist()
    [3.0]
    >>> prediction.support_int(8).join(prediction.conf_int()).round(2)
       lower  upper     0     1
    0   1.23   4.77 -0.12  6.12
    """

    def __init__(self, predicted: PredictedMeans) -> None:
        self._predicted = predicted

    @property
    @restartable
    @numerical
    def predicted_mean(self) -> pd.Series | pd.DataFrame:
        """The best supported mean of each row."""
        predicted, means = self._predicted, self._predicted.means
        if predicted.columns is None:
            return pd.Series(predicted.estimates(), means.index, name=means.scope or None)
        return pd.DataFrame(predicted.estimates(), means.index, predicted.columns)

    @restartable
    @numerical
    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the predictions with Wald's standard errors and intervals, as statsmodels does.

        `conf_int` is the more accurate, and exists under separation, where these are NaN.

        Returns
        -------
        DataFrame
            For a linear model or GLM: ``mean``, ``mean_se``, ``mean_ci_lower`` and
            ``mean_ci_upper``. A linear model adds ``obs_ci_lower`` and ``obs_ci_upper``, for one
            more observation; a new row has weight 1. A state-space model has the first four,
            for the next observation. For other classes: ``predicted``, ``se``, ``ci_lower`` and
            ``ci_upper``.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> res = lk.evidence("y ~ x", {"x": [0, 1, 2, 3], "y": [1, 3, 2, 6]})
        >>> res.get_prediction({"x": [1.5]}).summary_frame().round(2)
           mean  mean_se  mean_ci_lower  mean_ci_upper  obs_ci_lower  obs_ci_upper
        0   3.0     0.72          -0.12           6.12         -3.97          9.97
        """
        predicted = self._predicted
        return predicted.wald_table(
            float(t_quantile(predicted.fitted.wald_df(), error_rate(alpha)))
        )

    @restartable
    @numerical
    def support_int(self, k: float = 8) -> pd.DataFrame:
        """Return the 1/k support interval of each mean, in the columns ``lower`` and ``upper``."""
        ends = self._predicted.interval_ends(log_level(k))
        return pd.DataFrame(ends, self._predicted.index, ["lower", "upper"])

    @restartable
    @numerical
    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the profile-likelihood confidence interval of each mean."""
        ends = self._predicted.interval_ends(Confidence(error_rate(alpha)))
        return pd.DataFrame(ends, self._predicted.index)

    @restartable
    @numerical
    def plot(
        self, x: Any = None, *, k: float = 8, labels: Wording | None = None, ax: Axes | None = None
    ) -> Figure:
        """Draw the predictions as curves, each with a band of its 1/k support intervals.

        Parameters
        ----------
        x : array or Series, optional
            Each row's place along the horizontal axis. Leave it out for predictions at several
            times, to draw each row's survival curve.
        k : float, default 8
            The level of support.
        labels : mapping, optional
            Your own words for the name of `x`, the response, and the rows or outcomes.
        ax : matplotlib Axes, optional
            Where to draw. By default, in a new figure.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> res = lk.evidence("y ~ x", {"x": [0, 1, 2, 3], "y": [1, 3, 2, 6]})
        >>> res.get_prediction({"x": [0, 1.5, 3]}).plot([0, 1.5, 3]).axes[0].get_ylabel()
        'mean of y'
        """
        best = pd.DataFrame(self.predicted_mean)
        if isinstance(x, str) or (x is None and best.columns.name is None):
            raise TypeError(
                "Give `x`, the place of each row along the horizontal axis, such as rows['dose']."
            )
        places = best.columns if x is None else pd.Series(x)
        if x is not None and len(places) != len(best):
            raise InputError(f"`x` has {len(places):,} values, for {plural(len(best), 'row')}.")
        values = np.dstack([best, self.support_int(k).to_numpy().reshape(*best.shape, 2)])
        names, curves = (best.index, values) if x is None else (best.columns, values.swapaxes(0, 1))
        wording = {} if labels is None else dict(labels)
        across, *words = (wording.get(name, name) for name in [places.name or "", *names])
        titles, ax = (across, reworded(self._predicted.label, wording)), canvas.axes(ax)
        draw_bands(ax, numbers("x", places), zip(words, curves, strict=True), titles, k)
        return canvas.figure_of(ax)

    def __repr__(self) -> str:
        means = self._predicted.means
        what = f"{plural(len(means.index), self._predicted.noun)} {means.scope}"
        return f"<Prediction of {what.strip()}>"
