"""Predicted means, with support intervals."""

from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._adapters.base import LinearMeans, SmoothMeans
from likelihoodist._calls import numerical, restartable
from likelihoodist._display import canvas
from likelihoodist._display.band_plot import draw_bands
from likelihoodist._display.canvas import Axes, Figure
from likelihoodist._distributions import t_quantile
from likelihoodist._errors import InputError, plural
from likelihoodist._evidence.fits.quantity import (
    Quantity,
    estimable,
    linear_quantity,
    smooth_quantity,
)
from likelihoodist._evidence.regression.intervals import Confidence
from likelihoodist._inputs.tables import numbers
from likelihoodist._results.parts.levels import error_rate, log_level
from likelihoodist._results.parts.portable import Portable
from likelihoodist._results.sources.regression import RegressionSource
from likelihoodist._solvers.differences import gradient
from likelihoodist._types import Floats

# A row with a smaller share than this along a separating direction has it only by rounding.
_ROUNDING = 1e-6
_REACH = 4  # A mean that no parameter moves, over so many standard errors, is known exactly.
_STEP = 1e-3  # In standard errors, for the slope of a mean.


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

    def __init__(
        self, source: RegressionSource, means: LinearMeans | SmoothMeans, noun: str = "mean"
    ) -> None:
        self._source, self._means, self._noun = source, means, noun

    @property
    @restartable
    @numerical
    def predicted_mean(self) -> pd.Series | pd.DataFrame:
        """The best supported mean of each row."""
        means, fit = self._means, self._source.fit
        parameters = fit.likelihood.parameters(fit.optimum.u)
        if isinstance(means, SmoothMeans):
            values = means.function(parameters, slice(None))
            return (
                pd.Series(values, means.index, name=means.scope or None)
                if means.columns is None
                else pd.DataFrame(values, means.index, means.columns)
            )
        eta = np.where(self._known(means), means.weights @ parameters + means.shift, np.nan)
        if fit.weak.size:  # Under separation some predictors are infinite, or undetermined.
            rows = means.weights @ fit.likelihood.matrix
            is_separated = np.linalg.norm(rows @ fit.weak, axis=1) > _ROUNDING * np.linalg.norm(
                rows, axis=1
            )
            # Rows of the data that are fitted perfectly need no refit to tell which way they go.
            if means.index is not self._source.declaration.index:
                for i in np.flatnonzero(is_separated & ~np.isnan(eta)):
                    eta[i] = self._source.regression.estimate(
                        linear_quantity(fit.likelihood, means.weights[i], means.shift[i])
                    )
        return pd.Series(means.link.mean(eta)[0], means.index, name=means.scope or None)

    def _known(self, means: LinearMeans) -> np.ndarray:
        complete = np.isfinite(means.weights.sum(axis=1) + means.shift)
        return complete & estimable(self._source.fit.likelihood, means.weights)

    def _ends(self, level: float | Confidence) -> tuple[Floats, pd.Index]:
        means, source = self._means, self._source
        likelihood, index = source.fit.likelihood, means.index
        quantities: list[Quantity] = []
        if isinstance(means, LinearMeans):
            # A row without weights, such as a Cox model's reference, is known exactly.
            is_exact = self._known(means) & ~means.weights.any(axis=1)
            known = self._known(means) & ~is_exact
            quantities = [
                linear_quantity(likelihood, means.weights[i], means.shift[i])
                for i in np.flatnonzero(known)
            ]
        else:
            width = 1 if means.columns is None else len(means.columns)
            known = np.isfinite(self.predicted_mean.to_numpy().ravel())
            if means.columns is not None:
                index = pd.MultiIndex.from_product([index, means.columns])
            u, root = source.fit.interior_point(), source.fit.root
            axes = likelihood.matrix[~likelihood.aliased] @ root
            steps = _REACH * (axes / np.linalg.norm(axes, axis=1)[:, None]) @ root.T
            around = list(map(likelihood.parameters, [u, *(u + steps), *(u - steps)]))
            for row, outcome in (divmod(int(i), width) for i in np.flatnonzero(known)):

                def mean(parameters: Floats, row: int = row, outcome: int = outcome) -> float:
                    return float(means.function(parameters, slice(row, row + 1)).ravel()[outcome])

                best = mean(around[0])
                if all(mean(parameters) == best for parameters in around):  # As at a dose of 0.
                    quantities.append(Quantity(0 * u, best))
                else:
                    quantities.append(smooth_quantity(likelihood, mean, u, bounds=means.bounds))
        ends = np.full((len(known), 2), np.nan)
        ends[known] = np.column_stack(source.hulls(quantities, level, index[known]))
        if isinstance(means, LinearMeans):
            ends[is_exact] = means.shift[is_exact, None]
            ends = self._as_means(means, ends)
        return ends, index

    def _predictor(self, means: LinearMeans) -> Floats:
        fit = self._source.fit
        return means.weights @ fit.likelihood.parameters(fit.optimum.u) + means.shift

    def _as_means(self, means: LinearMeans, ends: Floats) -> Floats:
        """Turn the ends of linear predictors into those of means."""
        # A mean goes to infinity as its inverse nears 0.
        if getattr(means.link, "power", 1) < 0:
            positive = self._predictor(means)[:, None] > 0
            ends = np.where(positive, np.maximum(ends, 0.0), np.where(ends >= 0, -0.0, ends))
        return np.sort(means.link.mean(ends)[0], axis=1)

    def _wald_errors(self) -> Floats:
        """Return the standard errors of the linear predictors, or else of the means."""
        means, source = self._means, self._source
        likelihood, u = source.fit.likelihood, source.fit.optimum.u
        if isinstance(means, LinearMeans):
            slopes = means.weights @ likelihood.matrix
        else:
            slopes = (
                gradient(
                    lambda at: means.function(likelihood.parameters(at), slice(None)).ravel(),
                    u,
                    _STEP * np.eye(len(u)),
                ).T
                / _STEP
            )
        errors = np.linalg.norm(slopes @ source.regression.wald_root(), axis=1)
        along = np.linalg.norm(slopes @ source.fit.weak, axis=1)
        return np.where(along > _ROUNDING * np.linalg.norm(slopes, axis=1), np.nan, errors)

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
        means, source, best = self._means, self._source, self.predicted_mean
        statistics, index = source.statistics(), best.index
        if isinstance(best, pd.DataFrame):
            index = pd.MultiIndex.from_product([index, best.columns])
        best = best.to_numpy().ravel()
        errors = statistics.forecast_errors()
        errors = np.where(np.isnan(best), np.nan, self._wald_errors() if errors is None else errors)
        reach = t_quantile(source.wald_df(), error_rate(alpha)) * np.array([-1, 1])
        if isinstance(means, LinearMeans):
            eta = self._predictor(means)
            ends = self._as_means(means, eta[:, None] + errors[:, None] * reach)
            errors = errors * np.abs(means.link.mean(eta)[1])
        else:
            ends = (best[:, None] + errors[:, None] * reach).clip(*means.bounds)
        columns = [best, errors, ends]
        if (noise := statistics.error_variance(means.index)) is not None:
            columns.append(best[:, None] + np.sqrt(errors**2 + noise)[:, None] * reach)
        return pd.DataFrame(np.column_stack(columns), index, statistics.prediction_columns)

    @restartable
    @numerical
    def support_int(self, k: float = 8) -> pd.DataFrame:
        """Return the 1/k support interval of each mean, in the columns ``lower`` and ``upper``."""
        return pd.DataFrame(*self._ends(log_level(k)), columns=["lower", "upper"])

    @restartable
    @numerical
    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the profile-likelihood confidence interval of each mean."""
        return pd.DataFrame(*self._ends(Confidence(error_rate(alpha))))

    @restartable
    @numerical
    def plot(self, x: Any = None, *, k: float = 8, ax: Axes | None = None) -> Figure:
        """Draw the predictions as curves, each with a band of its 1/k support intervals.

        Parameters
        ----------
        x : array or Series, optional
            Each row's place along the horizontal axis. Leave it out for predictions at several
            times, to draw each row's survival curve.
        k : float, default 8
            The level of support.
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
        name = self._label
        if x is None and best.columns.name is None:
            raise TypeError("Give `x`, the place of each row along the horizontal axis.")
        places = best.columns if x is None else pd.Series(x)
        if x is not None and len(places) != len(best):
            raise InputError(f"`x` has {len(places):,} values, for {plural(len(best), 'row')}.")
        values = np.dstack([best, self.support_int(k).to_numpy().reshape(*best.shape, 2)])
        labels, curves = (
            (best.index, values) if x is None else (best.columns, values.swapaxes(0, 1))
        )
        ax = canvas.axes(ax)
        draw_bands(
            ax, numbers("x", places), zip(labels, curves, strict=True), (places.name or "", name), k
        )
        return canvas.figure_of(ax)

    @property
    def _label(self) -> str:
        return f"{self._noun} of {self._source.declaration.response.name}"

    def __repr__(self) -> str:
        what = f"{plural(len(self._means.index), self._noun)} {self._means.scope}"
        return f"<Prediction of {what.strip()}>"
