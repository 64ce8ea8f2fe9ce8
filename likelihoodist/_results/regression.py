"""The result of one regression."""

from dataclasses import replace
from typing import Any

import pandas as pd

from likelihoodist._adapters.base import LinearMeans
from likelihoodist._adapters.survival import PHRegAdapter
from likelihoodist._calls import numerical, restartable
from likelihoodist._errors import InputError
from likelihoodist._likelihoods.links import Power
from likelihoodist._results.sources.hazard_ratios import hazard_ratios
from likelihoodist._results.sources.prediction import Prediction
from likelihoodist._results.sources.regression import RegressionSource
from likelihoodist._results.statsmodels_members import StatsmodelsMembers


class RegressionResults(StatsmodelsMembers):
    """The evidence about one regression, whose features are its terms. `evidence` returns one.

    Examples
    --------
    >>> import likelihoodist as lk
    >>> res = lk.evidence("y ~ x", {"x": [0, 1, 2, 3], "y": [1, 3, 2, 6]})
    >>> res.llf, res.aic, res.bic
    (-5.77, 15.55, 14.32)
    >>> res.nobs, res.df_model, res.df_resid, res.model.exog_names
    (4.0, 1.0, 2.0, ['Intercept', 'x'])
    >>> res.predict({"x": [0, 10]}).tolist()
    [0.9, 14.9]
    """

    _belongs_to = "one regression, from lk.evidence()"
    _source: RegressionSource

    @property
    @numerical
    def llf(self) -> float:
        """The log-likelihood at its true maximum, over the scale too."""
        return self._source.llf

    @property
    @numerical
    def aic(self) -> float:
        """Akaike's criterion, with parameters counted as statsmodels does."""
        return self._source.aic

    @property
    @numerical
    def bic(self) -> float:
        """Schwarz's criterion, from the log-likelihood."""
        return self._source.bic

    @property
    def nobs(self) -> float:
        """The number of rows used, with their frequency weights."""
        return float(self._source.fit.likelihood.nobs)

    @property
    def df_model(self) -> float:
        """The model's degrees of freedom, by rank."""
        return float(self._source.fit.likelihood.df.model)

    @property
    def df_resid(self) -> float:
        """The residual degrees of freedom, by rank."""
        return float(self._source.fit.likelihood.df.resid)

    @property
    @numerical
    def model(self) -> Any:
        """The statsmodels model: the user's own, if one was passed."""
        return self._source.model

    @restartable
    @numerical
    def cov_params(self) -> pd.DataFrame:
        """Return Wald's covariance matrix of the parameters.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> lk.evidence("y ~ x", {"x": [0, 1, 2, 3], "y": [1, 3, 2, 6]}).cov_params().round(2)
                   Intercept     x
        Intercept       1.47 -0.63
        x              -0.63  0.42
        """
        names = self._source.names
        return pd.DataFrame(self._source.regression.parameter_covariance(), names, names, copy=True)

    @numerical
    def get_prediction(
        self, exog: Any = None, *, which: str = "mean", **options: Any
    ) -> Prediction:
        """Return the predicted means, with their support intervals.

        Parameters
        ----------
        exog : DataFrame or dict, optional
            New rows, with the formula's variables. By default, the rows that were fitted.
        which : {"mean", "linear", "hr"}
            The mean, or the linear predictor of a model that has one alone. For a Cox model both
            are log hazard ratios, and ``"hr"`` gives the hazard ratios.
        **options
            ``offset`` and ``exposure`` for the new rows. If the model named a column for one,
            that column of `exog` is the default. Otherwise, as in statsmodels, there is none.
            A Cox model also takes ``reference``, the one row that the hazards are relative to.
            As in statsmodels, the default is a row whose every column of the design is 0.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> res = lk.evidence("y ~ x", {"x": [0, 1, 2, 3], "y": [1, 3, 2, 6]})
        >>> res.get_prediction({"x": [1.5]}).support_int(8).round(2)
           lower  upper
        0   1.23   4.77
        """
        source = self._source
        if isinstance(source.adapter, PHRegAdapter):
            return hazard_ratios(source, exog, which, **options)
        means = source.adapter.means(source.declaration, source.spec, exog, options)
        if which == "linear" and isinstance(means, LinearMeans):
            means = replace(means, link=Power(1))
        elif which != "mean":
            raise InputError(
                f"This model has no prediction {which!r}. For statsmodels' other kinds, use "
                "res.model.predict(res.params, ...)."
            )
        return Prediction(source, means)

    def predict(self, exog: Any = None, **options: Any) -> pd.Series | pd.DataFrame:
        """Return the predicted means. The arguments are those of `get_prediction`."""
        return self.get_prediction(exog, **options).predicted_mean
