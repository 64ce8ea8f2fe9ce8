"""The part of a result that mirrors statsmodels: estimates, intervals and predictions."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._adapters.base import LinearMeans
from likelihoodist._calls import public
from likelihoodist._errors import InputError, suggestion
from likelihoodist._evidence.common.features import ALL, Rows
from likelihoodist._hypotheses.tree import as_names
from likelihoodist._likelihoods.links import Power
from likelihoodist._results.parts.levels import error_rate, log_level
from likelihoodist._results.parts.portable import Portable
from likelihoodist._results.parts.profile import Profile
from likelihoodist._results.sources.prediction import Prediction
from likelihoodist._results.sources.regression import RegressionSource
from likelihoodist._results.sources.source import Source


def _statistic(name: str, meaning: str, shown: str, expression: str = "") -> Any:
    """Make the property for one of statsmodels' scalar attributes."""
    example = (
        ">>> import likelihoodist as lk\n"
        '>>> res = lk.evidence("y ~ x", {"x": [0, 1, 2, 3], "y": [1, 3, 2, 6]})\n'
        f">>> res.{name}{expression}\n{shown}"
    )
    return property(
        public(lambda self: self._source.statistic(name)),
        doc=f"{meaning}\n\nExamples\n--------\n{example}\n",
    )


class Estimates(Portable):
    """What a result says of its parameters. Fusion and `with_null` change none of it."""

    _source: Source

    llf = _statistic("llf", "The log-likelihood at its true maximum, over the scale too.", "-5.77")
    aic = _statistic(
        "aic", "Akaike's criterion, with parameters counted as statsmodels does.", "15.55"
    )
    bic = _statistic("bic", "Schwarz's criterion, from the log-likelihood.", "14.32")
    nobs = _statistic("nobs", "The number of rows used, with their frequency weights.", "4.0")
    df_model = _statistic("df_model", "The model's degrees of freedom, by rank.", "1.0")
    df_resid = _statistic("df_resid", "The residual degrees of freedom, by rank.", "2.0")
    model = _statistic(
        "model",
        "The statsmodels model: the user's own, if one was passed.",
        "['Intercept', 'x']",
        ".exog_names",
    )

    def _series(self, values: Any) -> pd.Series:
        return pd.Series(values, self._source.names, copy=True)

    @property
    @public
    def params(self) -> pd.Series:
        """The best supported values: infinite under separation, and NaN if not identifiable.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> lk.evidence("y ~ x", {"x": [0, 1, 2, 3], "y": [1, 3, 2, 6]}).params.to_dict()
        {'Intercept': 0.9, 'x': 1.4}
        """
        return self._series(self._source.estimates())

    @property
    @public
    def bse(self) -> pd.Series:
        """Wald's standard errors, as in statsmodels. No interval or weight rests on them.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> lk.evidence("y ~ x", {"x": [0, 1, 2, 3], "y": [1, 3, 2, 6]}).bse.to_dict()
        {'Intercept': 1.212, 'x': 0.648}
        """
        return self._series(self._source.errors())

    @property
    @public
    def tvalues(self) -> pd.Series:
        """Each estimate over its standard error.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> lk.from_estimates({"a": 3.0}, 2.0).tvalues.to_dict()
        {'a': 1.5}
        """
        return self._series(self._source.estimates() / self._source.errors())

    @property
    @public
    def pvalues(self) -> pd.Series:
        """Wald's p-values, as in statsmodels. `feature_table` has better calibrated ones.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> lk.from_estimates({"a": 3.0}, 2.0).pvalues.to_dict()
        {'a': 0.1336}
        """
        return self._series(self._source.wald_pvalues())

    @public
    def cov_params(self) -> pd.DataFrame:
        """Return Wald's covariance matrix of a regression's parameters.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> lk.evidence("y ~ x", {"x": [0, 1, 2, 3], "y": [1, 3, 2, 6]}).cov_params().round(2)
                   Intercept     x
        Intercept       1.47 -0.63
        x              -0.63  0.42
        """
        return self._source.statistic("cov_params")

    def _rows(self, cols: Iterable[Hashable] | None) -> Rows:
        if cols is None:
            return ALL
        names, wanted = self._source.names, list(as_names(cols))
        rows = names.get_indexer(pd.Index(wanted, tupleize_cols=isinstance(names, pd.MultiIndex)))
        if (rows < 0).any():
            unknown = wanted[int(np.argmax(rows < 0))]
            raise InputError(f"No parameter {unknown!r}. {suggestion(unknown, names)}")
        return rows

    @public
    def support_int(self, k: float = 8, cols: Iterable[Hashable] | None = None) -> pd.DataFrame:
        """Return where each profile likelihood is at least 1/k of its maximum.

        Parameters
        ----------
        k : float, default 8
            Values outside are less supported than the best by a factor of at least `k`.
        cols : iterable, optional
            The names of the parameters or features wanted; by default, all.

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
        rows = self._rows(cols)
        lower, upper = self._source.support_ends(log_level(k), rows)
        return pd.DataFrame({"lower": lower, "upper": upper}, self._source.names[rows])

    @public
    def conf_int(self, alpha: float = 0.05, cols: Iterable[Hashable] | None = None) -> pd.DataFrame:
        """Return profile-likelihood confidence intervals; exact t intervals for linear models.

        Parameters
        ----------
        alpha : float, default 0.05
            One minus the confidence level.
        cols : iterable, optional
            The names of the parameters or features wanted; by default, all.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> lk.evidence("y ~ 1", {"y": [1, 2, 6]}).conf_int().round(3)
                       0      1
        Intercept -3.572  9.572
        """
        rows = self._rows(cols)
        ends = self._source.confidence_ends(error_rate(alpha), rows)
        return pd.DataFrame(np.column_stack(ends), self._source.names[rows])

    @public
    def profile(self, what: Hashable | Callable[[pd.Series], float]) -> Profile:
        """Return the profile likelihood of one quantity.

        Parameters
        ----------
        what : str or callable
            A parameter or feature. A regression also takes a linear expression such as
            ``"a - b"``, a smooth function of the `params` Series, or ``"scale"`` for a variance
            or dispersion that is otherwise maximised out.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> res = lk.evidence("y ~ x", {"x": [0, 1, 2, 3], "y": [1, 3, 2, 6]})
        >>> res.profile("Intercept + 2 * x").mle
        3.7
        >>> res.profile(lambda b: -b["Intercept"] / b["x"]).mle
        -0.643
        """
        return self._source.profile(what)

    @public
    def get_prediction(
        self, exog: Any = None, *, which: str = "mean", **options: Any
    ) -> Prediction:
        """Return a regression's predicted means, with their support intervals.

        Parameters
        ----------
        exog : DataFrame or dict, optional
            New rows, with the formula's variables. By default, the rows that were fitted.
        which : {"mean", "linear"}
            The mean, or the linear predictor of a model that has one alone.
        **options
            ``offset`` and ``exposure`` for the new rows. If the model named a column for one,
            that column of `exog` is the default. Otherwise, as in statsmodels, there is none.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> res = lk.evidence("y ~ x", {"x": [0, 1, 2, 3], "y": [1, 3, 2, 6]})
        >>> res.get_prediction({"x": [1.5]}).support_int(8).round(2)
           lower  upper
        0   1.23   4.77
        """
        source = self._source
        if not isinstance(source, RegressionSource):
            raise InputError(
                "Predictions come from one regression. Call lk.evidence on the feature that you "
                "want."
            )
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
        """Return a regression's predicted means. The arguments are those of `get_prediction`.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> res = lk.evidence("y ~ x", {"x": [0, 1, 2, 3], "y": [1, 3, 2, 6]})
        >>> res.predict({"x": [0, 10]}).tolist()
        [0.9, 14.9]
        """
        return self.get_prediction(exog, **options).predicted_mean
