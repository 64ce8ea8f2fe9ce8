"""The result of one regression."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from likelihoodist._calls import numerical, restartable
from likelihoodist._evidence.common.nulls import Null
from likelihoodist._evidence.quantities import derived, reference_grid, standardised_effects
from likelihoodist._evidence.quantities.predicted_means import PredictedMeans
from likelihoodist._evidence.quantities.quantity_weighing import Quantities
from likelihoodist._evidence.regression.main_effects import term_table
from likelihoodist._results.prediction import Prediction
from likelihoodist._results.quantities import QuantityResults, QuantitySource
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
        which : {"mean", "linear", "response", "hr"}
            The mean of the formula's left side, or the linear predictor of a model that has one
            alone. For a Cox model both are log hazard ratios, and ``"hr"`` gives the hazard
            ratios. ``"response"`` undoes a transform such as ``np.log(y)``.
        **options
            ``offset`` and ``exposure`` for the new rows. If the model named a column for one,
            that column of `exog` is the default. Otherwise, as in statsmodels, there is none.
            A Cox model also takes ``reference``, the one row that the hazards are relative to.
            With random terms, means are for a typical group unless ``average_over_groups=True``.
            As in statsmodels, the default is a row whose every column of the design is 0.
            A model of lifetimes predicts the median, whose logarithm is ``"linear"``. With
            ``quantile=0.1`` it gives the time by which a tenth have failed, and with ``time`` the
            chance of surviving to a time, or to each of a list of times.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> res = lk.evidence("y ~ x", {"x": [0, 1, 2, 3], "y": [1, 3, 2, 6]})
        >>> res.get_prediction({"x": [1.5]}).support_int(8).round(2)
           lower  upper
        0   1.23   4.77
        """
        return Prediction(PredictedMeans.of(self._source, exog, which, options))

    def predict(self, exog: Any = None, **options: Any) -> pd.Series | pd.DataFrame:
        """Return the predicted means. The arguments are those of `get_prediction`."""
        return self.get_prediction(exog, **options).predicted_mean

    @restartable
    @numerical
    def derive(
        self, quantities: Mapping[str, str | Callable[[pd.Series], float]] | Iterable[str] | str
    ) -> QuantityResults:
        """Return a result with a row for each of some functions of the parameters.

        Parameters
        ----------
        quantities : mapping, or one or more strings
            From each row's name to a smooth function of the `params` Series, or to an expression
            with arithmetic and functions such as ``exp``, ``expit`` and ``log``, as in a curve. A
            bare expression names its own row. A row's null is its value where every parameter is
            0, so 1 for ``"exp(smoke)"``. It is 0 if there is no such value, or the expression is
            linear.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> res = lk.evidence("y ~ x", {"x": [0, 1, 2, 3], "y": [1, 3, 2, 6]})
        >>> res.derive({"root": "-Intercept / x", "growth": "exp(x)"}).params.to_dict()
        {'root': -0.643, 'growth': 4.055}
        """
        return self._results_of(derived.derive(self._source, quantities))

    @restartable
    @numerical
    def marginal_means(
        self,
        factors: str | Sequence[str],
        *,
        by: str | Sequence[str] | None = None,
        at: Mapping[str, Any] | None = None,
        weights: str = "equal",
        scale: str = "link",
        **options: Any,
    ) -> QuantityResults:
        """Return the predictions at each level of some factors, averaged over the other factors.

        These are the estimated marginal means of R's emmeans. Covariates are held at their means,
        and one with only two values counts as a factor. There is no offset. A mean that needs an
        empty cell has the status ``"not identifiable"``.

        Parameters
        ----------
        factors, by : str or sequence of str
            Variables of the formula. There is a row for each combination of their levels, in which
            the first varies fastest, named as in ``"tension[L]:wool[A]"``.
        at : mapping, optional
            For some variables, the value or values to use.
        weights : {"equal", "proportional", "cells"}
            How the other factors' combinations are weighted: equally, by how often each occurs in
            the data, or by how often it occurs along with the row's own levels.
        scale : {"link", "response"}
            The averaged linear predictor, or the mean that it stands for. Where the mean is no
            function of one linear predictor, the predicted means are averaged. ``"response"``
            also undoes a transform such as ``np.log(y)``, which gives geometric means.
        **options
            Those of `get_prediction`, such as ``average_over_groups`` and ``time``.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> res = lk.evidence("y ~ g", {"g": list("aabbcc"), "y": [1, 3, 2, 6, 7, 9]})
        >>> res.marginal_means("g").params.to_dict()
        {'g[a]': 2.0, 'g[b]': 4.0, 'g[c]': 8.0}
        """
        grid = reference_grid.ReferenceGrid(self._source, factors, by, at, weights)
        return self._results_of(reference_grid.marginal_means(grid, scale, options))

    @restartable
    @numerical
    def contrasts(
        self,
        factor: str | Sequence[str],
        *,
        by: str | Sequence[str] | None = None,
        ref: Any = None,
        at: Mapping[str, Any] | None = None,
        weights: str = "equal",
    ) -> QuantityResults:
        """Return the differences between a factor's `marginal_means`, on the scale of the link.

        Their weights make no allowance for how many there are until they are fused.

        Parameters
        ----------
        factor : str or sequence of str
            A variable of the formula. With several, their combinations are compared.
        by : str or sequence of str, optional
            Compare within each level of these.
        ref : optional
            The level to take from each of the others. By default each level less each earlier
            one: 2 - 1, 3 - 1, 3 - 2, 4 - 1 and so on.
        at, weights
            As in `marginal_means`.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> res = lk.evidence("y ~ g", {"g": list("aabbcc"), "y": [1, 3, 2, 6, 7, 9]})
        >>> res.contrasts("g").params.to_dict()
        {'g[b - a]': 2.0, 'g[c - a]': 6.0, 'g[c - b]': 4.0}
        """
        grid = reference_grid.ReferenceGrid(self._source, factor, by, at, weights)
        return self._results_of(reference_grid.contrasts(grid, ref))

    @restartable
    @numerical
    def effects(
        self,
        variable: str,
        *,
        measure: str = "difference",
        by: str | Sequence[str] | None = None,
        values: Sequence[Any] | None = None,
        **options: Any,
    ) -> QuantityResults:
        """Return a variable's effect on the mean prediction over the observed rows.

        Every row is predicted with the variable set to each level, and the means are compared with
        that at the reference level. For a binary response this gives the standardised risk
        difference, risk ratio or odds ratio. The other variables stay as they were observed, and
        are taken as fixed. Rows count as often as their trials and their frequency or sampling
        weights. A transform such as ``np.log(y)`` is undone, so geometric means are compared. Each
        effect is named as its coefficient is.

        Parameters
        ----------
        variable : str
            A variable of the formula. A number with more than two values gives the mean slope.
        measure : {"difference", "ratio", "odds ratio"}
            How the two means are compared. The null of a ratio is 1.
        by : str or sequence of str, optional
            Factors of the formula. Each of their subgroups has an effect, over its own rows.
        values : sequence, optional
            The values to set, the reference first.
        **options
            Those of `get_prediction`.

        Examples
        --------
        >>> import statsmodels.api as sm
        >>> import likelihoodist as lk
        >>> trial = {"trt": [0, 1], "cured": [60, 66], "failed": [20, 14]}
        >>> binomial = sm.families.Binomial()
        >>> res = lk.evidence("cured + failed ~ trt", trial, model=sm.GLM, family=binomial)
        >>> res.effects("trt").params.to_dict()
        {'trt': 0.075}
        >>> res.effects("trt").weigh("trt > -0.1").grade
        'strong'
        """
        return self._results_of(
            standardised_effects.effects(self._source, variable, measure, by, values, options)
        )

    def _results_of(self, quantities: Quantities) -> QuantityResults:
        return QuantityResults(QuantitySource(self._source, quantities))

    @restartable
    @numerical
    def term_table(self) -> pd.DataFrame:
        """Return `feature_table`'s columns for every term against 0, main effects too.

        Each term is weighed after all the terms that do not contain it, as in the Type II table
        of R's ``car::Anova``, so the coding of the factors does not matter. A main effect is
        therefore weighed as if its interactions were 0, with the scale of the whole model.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> plots = {"a": list("xxxxyyyy"), "b": list("uuvvuuvv"), "y": [1, 2, 2, 4, 6, 7, 9, 8]}
        >>> lk.evidence("y ~ a * b", plots).term_table()["pvalue"].round(3).to_dict()
        {'a': 0.001, 'b': 0.057, 'a:b': 0.725}
        """
        return term_table(self._source.weighing(Null()))
