"""The results of many features."""

from functools import cached_property
from typing import Any

import pandas as pd

from likelihoodist._calls import numerical, restartable
from likelihoodist._evidence.pooling.study_likelihoods import StudyLikelihoods
from likelihoodist._inputs.formula import caller_namespace
from likelihoodist._results.pooled import PooledResults
from likelihoodist._results.pure import PureResults
from likelihoodist._results.sources.pooled import PooledSource
from likelihoodist._results.sources.scan import ScanSource
from likelihoodist._results.sources.source import FeatureSource


class FeatureResults(PureResults):
    """The evidence about features that each have a likelihood of their own.

    `from_estimates`, `from_profiles` and `from_pvalues` return one.

    Examples
    --------
    >>> import likelihoodist as lk
    >>> lk.from_estimates({"a": 4.0, "b": 0.5}, 1.0, df_resid=[5, 9]).df_resid.to_dict()
    {'a': 5.0, 'b': 9.0}
    """

    _belongs_to = "many features, from lk.scan(), lk.from_estimates() or lk.from_pvalues()"
    _source: FeatureSource

    @property
    def df_resid(self) -> pd.Series:
        """Each feature's residual degrees of freedom: infinite for a normal likelihood."""
        return self._series(self._source.statistic("df_resid"))

    @cached_property
    def _study_likelihoods(self) -> StudyLikelihoods:
        """They are kept, since tabulating them takes about a hundred refits of each study."""
        return StudyLikelihoods(self._source.features)

    @restartable
    @numerical
    def pool(
        self,
        moderators: str | None = None,
        data: Any = None,
        *,
        heterogeneity: bool = True,
        adjust: bool = True,
    ) -> PooledResults:
        """Combine the features, as the independent studies of a meta-analysis.

        Each study enters with its own likelihood, averaged over a normal distribution of true
        effects whose standard deviation is ``tau``. So a zero cell needs no correction. A study
        that says nothing of its effect is left out, and the summary names it.

        Parameters
        ----------
        moderators : str, optional
            A one-sided formula for the mean of the true effects, such as ``"~ latitude"``.
        data : DataFrame, optional
            The moderators, with a row for each study, indexed by its name.
        heterogeneity : bool, default True
            False fixes ``tau`` at 0, so that the studies' likelihoods are simply multiplied.
        adjust : bool, default True
            Allow for ``tau``'s being estimated from few studies. False gives the plain profile
            likelihood. ``params``, ``bse``, ``llf`` and `compare` never depend on it.

        Returns
        -------
        PooledResults

        Examples
        --------
        >>> import likelihoodist as lk
        >>> studies = lk.from_estimates([1.0, 3.0, 5.0, 7.0], 1.0)
        >>> studies.pool().conf_int().round(2)
                      0     1
        Intercept -0.11  8.11
        tau        0.56  7.30
        """
        source = PooledSource(
            self._source,
            self._study_likelihoods,
            moderators,
            data,
            caller_namespace(),
            heterogeneity=bool(heterogeneity),
            adjust=adjust,
        )
        return PooledResults(source)


class ScanResults(FeatureResults):
    """The evidence from fitting one model to each of many features. `scan` returns one.

    Examples
    --------
    >>> import likelihoodist as lk
    >>> res = lk.scan("feature ~ x", {"x": [0, 1, 2, 3]}, features=[[1], [3], [2], [6]])
    >>> [float(each[0]) for each in (res.llf, res.aic, res.bic, res.nobs, res.df_model)]
    [-5.77, 15.55, 14.32, 4.0, 1.0]
    """

    _belongs_to = "the result of lk.scan()"
    _source: ScanSource

    @numerical
    def with_term(self, term: str) -> "ScanResults":
        """Return the same scan for another term, coefficient or contrast.

        It equals a new `scan` with this `term`, and keeps any null from `with_null`. The moderated
        variances or dispersions and the wild counts are not sought again, so the features are read
        only once.

        Parameters
        ----------
        term : str
            As in `scan`.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> data, values = {"g": list("aabbcc")}, [[1], [2], [3], [5], [9], [8]]
        >>> res = lk.scan("feature ~ g", data, features=values)
        >>> res.with_term("g[T.c] - g[T.b]").params.round(2).to_list()
        [4.5]
        """
        source = self._source.with_term(term)
        return ScanResults(source, source.weighing(self._weighing.null))

    @property
    def llf(self) -> pd.Series:
        """Each feature's log-likelihood at its maximum."""
        return self._series(self._source.statistic("llf"))

    @property
    @numerical
    def aic(self) -> pd.Series:
        """Each feature's Akaike criterion."""
        return self._series(self._source.statistic("aic"))

    @property
    @numerical
    def bic(self) -> pd.Series:
        """Each feature's Schwarz criterion."""
        return self._series(self._source.statistic("bic"))

    @property
    def nobs(self) -> pd.Series:
        """The number of rows that each feature used."""
        return self._series(self._source.statistic("nobs"))

    @property
    def df_model(self) -> pd.Series:
        """The degrees of freedom of each feature's model."""
        return self._series(self._source.statistic("df_model"))
