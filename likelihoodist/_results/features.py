"""The results of many features."""

from functools import cached_property
from typing import Any

import pandas as pd

from likelihoodist._calls import numerical, restartable
from likelihoodist._display import canvas
from likelihoodist._display.canvas import Axes, Figure
from likelihoodist._display.mean_plots import draw_trend
from likelihoodist._errors import InputError
from likelihoodist._evidence.common.nulls import Null
from likelihoodist._evidence.common.sets import Sets
from likelihoodist._evidence.independent.enrichment import enrichment
from likelihoodist._evidence.independent.shrinkage import shrunken
from likelihoodist._evidence.pooling.study_likelihoods import StudyLikelihoods
from likelihoodist._inputs.formula import caller_namespace
from likelihoodist._results.parts.levels import error_rate
from likelihoodist._results.pooled import PooledResults
from likelihoodist._results.presenting.gathering import converted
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
        source = self._source
        is_moderated = isinstance(source, ScanSource) and source.trend is not None
        return StudyLikelihoods(source.features, is_moderated=is_moderated)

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
        that says nothing of its effect is left out, and the summary names it. A null from
        `with_null` becomes that of the pooled effect.

        Parameters
        ----------
        moderators : str, optional
            A one-sided formula for the mean of the true effects, such as ``"~ latitude"``.
        data : DataFrame, optional
            The moderators, with a row for each study, and its name in the index or in a column.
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
        null, strata = self._weighing.null, self._source.check_studies()
        if adjust and strata is not None:
            strata.refuse_if_small()
        source = PooledSource(
            self._source,
            self._study_likelihoods,
            moderators,
            data,
            caller_namespace(),
            heterogeneity=bool(heterogeneity),
            adjust=adjust,
        )
        if source.has_moderators and null != Null():
            raise InputError(
                f"The null {null} is about the studies' effects, and not their moderators' "
                "coefficients. Pool the result that you had before with_null(). Then weigh a "
                "hypothesis, or call with_null() for the coefficients."
            )
        result = PooledResults(source, source.weighing(null))
        source.regression.warn_of_small_studies()
        if adjust and strata is not None:
            strata.warn_of_precise((result.params / result.bse)[source.is_coefficient()].to_dict())
        return result

    @restartable
    @numerical
    def enrichment(self, sets: Sets, *, correlation: float | None = None) -> "FeatureResults":
        """Weigh whether each set of features is shifted, up or down, compared with the rest.

        This is the question of a gene set analysis, by Wu and Smyth's (2012) method, as in limma's
        ``camera``. `fuse_sets` asks another: whether a set holds any effect at all.

        Parameters
        ----------
        sets : mapping
            From each set's name to its features; sets may overlap. Members that are not in the
            data, or have no finite weight, are left out with a warning.
        correlation : float, optional
            The mean correlation between members of a set. By default a scan of `features`
            estimates it for each set, from the residuals. Any other result needs it stated.

        Returns
        -------
        FeatureResults
            Its features are the sets, in input order, to be weighed, plotted and fused. An
            estimate is the members' mean signed score (z) less that of the other features. The
            feature table adds each set's ``size`` and ``correlation``.

        Examples
        --------
        >>> import numpy as np
        >>> import likelihoodist as lk
        >>> res = lk.from_estimates(np.linspace(-2, 2, 101), 1.0)
        >>> members = {"top": range(91, 101), "spread": range(1, 101, 10)}
        >>> sets = res.enrichment(members, correlation=0.05)
        >>> sets.feature_table()["log_w"].round(1).to_dict()
        {'top': 11.6, 'spread': 0.1}
        """
        found, about = enrichment(self._source.features, self._weighing.tests(), sets, correlation)
        return FeatureResults(FeatureSource(found, about, {"df_resid": found.df_resid}))

    @restartable
    @numerical
    def shrink(
        self, alpha: float = 0.05, *, exponentiate: bool = False, log2: bool = False
    ) -> pd.DataFrame:
        """Return each effect shrunk towards 0, for ranking and plotting (Stephens, 2017).

        A distribution of effects that is symmetric about a peak at 0 is fitted to all the features,
        which must be 100 or more and have their effects in one unit. Each enters with its own
        likelihood, so a noisy estimate shrinks most, and an infinite one becomes finite. These are
        empirical Bayes summaries, not weights of evidence, and `with_null` does not change them.

        Parameters
        ----------
        alpha : float, default 0.05
            One minus the probability of the intervals.
        exponentiate, log2 : bool, default False
            As in `feature_table`. A ratio is then the exponential of the posterior mean.

        Returns
        -------
        DataFrame
            The posterior mean ``estimate``, the credible interval ``lower`` to ``upper``, and
            ``lfsr``: the chance that the effect is 0 or has the other sign. A feature without an
            estimate and a profile has NaN.

        Examples
        --------
        >>> import numpy as np
        >>> import likelihoodist as lk
        >>> estimates = np.append([8.0, 2.0], np.linspace(-1.5, 1.5, 98))
        >>> lk.from_estimates(estimates, 1.0).shrink()["estimate"].head(2).round(1).tolist()
        [7.8, 0.0]
        """
        scale = self._source.estimate_scale(exponentiate, log2)
        return converted(shrunken(self._source.features, error_rate(alpha)), scale)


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
    def latent(self) -> pd.DataFrame:
        """The latent factors, a row for each row of the data, the strongest first.

        Each has a mean square of 1. It is NaN in rows that the scan left out.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> samples, expression = lk.datasets.load_golub()
        >>> res = lk.scan("feature ~ leukemia", samples, features=expression, latent=2)
        >>> res.latent.columns.tolist()
        ['latent1', 'latent2']
        """
        if self._source.latent is None:
            raise InputError("This scan has no latent factors. Scan again with latent='auto'.")
        return self._source.latent.copy()

    @numerical
    def plot_trend(self, *, ax: Axes | None = None) -> Figure:
        """Draw each variance or dispersion against the mean, with its prior and moderated value.

        The prior should run through the middle of the features' own estimates. Those of low counts
        are often 0, so there it runs through the upper part.

        Parameters
        ----------
        ax : Axes, optional
            Where to draw; by default, on a new figure.

        Examples
        --------
        >>> import matplotlib.pyplot as plt
        >>> import likelihoodist as lk
        >>> samples, expression = lk.datasets.load_golub()
        >>> res = lk.scan("feature ~ leukemia", samples, features=expression, moderate=True)
        >>> figure = res.plot_trend()
        >>> figure.axes[0].get_ylabel()
        'residual variance'
        >>> plt.close(figure)
        """
        if (trend := self._source.trend) is None:
            raise InputError(
                "This scan has no prior to draw: it is not moderated, or it has random terms. For "
                "linear or negative binomial responses, scan again with moderate=True."
            )
        columns = {"own": trend.own, "prior": trend.prior, "moderated": trend.moderated}
        table = pd.DataFrame({"mean": self._source.features.columns["mean"]} | columns)
        draw_trend(ax := canvas.axes(ax), table, trend.name)
        return canvas.figure_of(ax)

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
