"""The results of features that each have a likelihood of their own: many, or just one quantity."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from likelihoodist._calls import numerical, restartable
from likelihoodist._display import canvas
from likelihoodist._display.canvas import Axes, Figure, Span
from likelihoodist._display.estimate_scale import EstimateScale
from likelihoodist._display.findings import Findings
from likelihoodist._display.scatter_plots import draw_trend
from likelihoodist._errors import Aside, InputError, listed, plural
from likelihoodist._evidence.common.features import LABELS, IndependentFeatures, Status
from likelihoodist._evidence.common.nulls import Null
from likelihoodist._evidence.common.sets import Sets
from likelihoodist._evidence.common.weighing import Description, PureWeighing, positions
from likelihoodist._evidence.independent.enrichment import enrichment
from likelihoodist._evidence.independent.feature_weighing import (
    FeatureWeighing,
    refuse_shared_samples,
)
from likelihoodist._evidence.independent.one_question import OneQuestionWeighing
from likelihoodist._evidence.independent.shrinkage import shrunken
from likelihoodist._evidence.pooling.pooled_model import PooledModel, StudyLikelihoods
from likelihoodist._evidence.regression.intervals import Confidence
from likelihoodist._inputs.formula import caller_namespace
from likelihoodist._likelihoods.strata import Strata
from likelihoodist._results import funnels, plotting
from likelihoodist._results.evidence_results import MissingMember
from likelihoodist._results.gathering import converted
from likelihoodist._results.parameters import FINE_GRID, Parameters, Surface, Wording, error_rate
from likelihoodist._results.pooled_results import PooledResults
from likelihoodist._results.profile import Profile
from likelihoodist._results.pure_results import PureResults
from likelihoodist._results.scan_members import ScanMembers
from likelihoodist._scan.scanner import Scanner
from likelihoodist._scan.target_labels import TargetLabel
from likelihoodist._scan.targets import Weighed
from likelihoodist._scan.variance_moderation import Trend
from likelihoodist._solvers.root_finding import End
from likelihoodist._types import Floats, Ints

# Bare p-values have no effects for these to work on.
_NEED_VALUES = {"pool", "shrink", "enrichment", "profile", "with_null"}
_NEED_VALUES |= {"plot_forest", "plot_funnel", "plot_volcano", "plot_contours"}


@dataclass(frozen=True)
class FittedFeatures:
    """Features with what is known of where they came from.

    Attributes
    ----------
    statistics : mapping
        Those of statsmodels' attributes that apply: each a value, an array with one for each
        feature, or a function that makes either.
    check_studies : callable
        It refuses features that are not studies of one effect, and returns any strata that bias it.
    null : Null
        What means no effect.
    trend : Trend or None
        The prior of the variances or dispersions, if they are moderated.
    comparison : callable
        Given a feature's name, it says which levels its effect compares, and what the event is.
    target : TargetLabel or None
        The words for what a scan estimates.
    """

    features: IndependentFeatures
    description: Description
    statistics: Mapping[str, Any] = field(default_factory=lambda: {"df_resid": np.inf})
    check_studies: Callable[[], Strata | None] = lambda: None
    null: Null = field(default_factory=Null)
    adjust: bool = True
    trend: Trend | None = None
    comparison: Callable[[Any], dict[str, str]] = lambda name: {}
    target: TargetLabel | None = None


@dataclass(frozen=True, kw_only=True)
class FittedScan(FittedFeatures):
    """Features that can be fitted again.

    `with_term` gives the same scan of another term. Where that would be another model, as with
    latent factors, `one_model` takes several terms, and returns a `with_term` that suits them all.
    """

    with_term: Callable[[Weighed], "FittedScan"]
    one_model: Callable[[Weighed], Callable[[Weighed], "FittedScan"]] | None = None
    scanner: Scanner
    latent: pd.DataFrame | None = None


class SeparateResults(PureResults):
    """What the results of features that each have a likelihood of their own have in common."""

    _fitted: FittedFeatures

    @property
    def _no_effect(self) -> Null:
        return self._fitted.null

    @cached_property
    def _layout(self) -> Parameters:
        fitted, about = self._fitted, self._fitted.description
        return Parameters(
            fitted.features.names,
            about.ratio_name,
            about.estimate_name,
            comparison=fitted.comparison,
            target=fitted.target,
        )

    def _weighing_for(self, null: Null) -> PureWeighing:
        if null != Null() and not self._fitted.features.has_values:
            raise InputError(
                "A bare p-value tests one null only. Use from_estimates to try others."
            )
        return FeatureWeighing(self._fitted.features, null)

    def _description(self) -> Description:
        base, status = self._fitted.description, self._fitted.features.status
        notes: list[str] = [
            Aside(
                f"Status {LABELS[code]!r}, {plural(count, 'feature')}: "
                f"{listed(self._layout.names[status == code], 3)}."
            )
            for code, count in enumerate(np.bincount(status))
            if code and count
        ]
        if (status == Status.PERFECT_FIT).any():
            notes.append(
                "A perfect fit has no finite weight, so the row 'all' and counts leave it out."
            )
        facts = [*base.facts, ("Features", f"{len(self._layout.names):,}")]
        return replace(base, facts=facts, notes=base.notes + notes)

    def _estimates(self) -> Floats:
        return self._fitted.features.estimate

    def _errors(self) -> Floats:
        return self._fitted.features.se

    def _wald_df(self) -> float | Floats:
        return self._fitted.features.wald_df()

    def _is_adjusted(self) -> bool:
        return self._fitted.adjust

    def _ends(self, level: float | Confidence, chosen: Ints | slice) -> tuple[Floats, Floats]:
        if isinstance(level, Confidence):
            return self._fitted.features.confidence_ends(level.alpha, chosen)
        return self._fitted.features.support_ends(level, chosen)

    def _profile(self, what: Hashable | Callable[[pd.Series], float]) -> Profile:
        features = self._fitted.features
        if callable(what):
            raise InputError(
                "These features have separate likelihoods, so profile() takes one's name."
            )
        rows = positions(self._weighing, [what])
        (row,) = rows
        failed = features.status[row] > Status.AT_BOUND
        if failed or features.df[row] > 1 or not features.has_values:
            cause = LABELS[features.status[row]] if failed else "it has no single estimate"
            raise InputError(f"The feature {what!r} has no profile: {cause}.")

        def as_set(ends: tuple[Floats, Floats]) -> list[tuple[End, End]]:
            low, high = (
                End(
                    float(x),
                    "unbounded" if np.isinf(x) else "at_bound" if x == bound else "crossed",
                )
                for (x,), bound in zip(ends, features.bounds()[row], strict=True)
            )
            return [] if np.isnan(low.value + high.value) else [(low, high)]

        def tested(part: str, values: Floats) -> Floats:
            finite = np.isfinite(values)
            out = np.where(
                np.isnan(values), np.nan, np.where(values == features.estimate[row], 0, np.inf)
            )
            test = features.against(values[finite], np.repeat(rows, finite.sum()))
            out[finite] = getattr(test, part)
            return out

        return Profile(
            str(what),
            lambda: float(features.estimate[row]),
            partial(tested, "log_ratio"),
            lambda log_k: as_set(features.support_ends(log_k, rows)),
            lambda alpha: as_set(features.confidence_ends(alpha, rows)),
            partial(tested, "z"),
            lambda: float(np.broadcast_to(features.score_df, len(self._layout.names))[row]),
            is_costly=features.is_costly,
        )

    def _surface(self, pair: tuple[Any, Any], frames: list[Span], log_k: float) -> Surface:
        refuse_shared_samples(self._fitted.features, positions(self._weighing, pair).tolist())
        x, y = (np.linspace(*frame, FINE_GRID) for frame in frames)
        # The likelihoods of independent features multiply.
        logs = np.add.outer(self._profile(pair[0])(x), self._profile(pair[1])(y))
        return x[:, None] + 0 * logs, y + 0 * x[:, None], logs


class FeatureResults(SeparateResults):
    """The evidence about features that each have a likelihood of their own.

    `from_estimates`, `from_profiles` and `from_pvalues` return one.

    Examples
    --------
    >>> import likelihoodist as lk
    >>> lk.from_estimates({"a": 4.0, "b": 0.5}, 1.0, df_resid=[5, 9]).df_resid.to_dict()
    {'a': 5.0, 'b': 9.0}
    """

    _belongs_to = "many features, from lk.scan(), lk.from_estimates() or lk.from_pvalues()"
    _takes_separate_nulls = True

    def _can_answer(self, name: str) -> bool:
        features = self._fitted.features
        if name in _NEED_VALUES and not features.has_values:
            return False
        if name in ("pool", "shrink") and not features.is_single.any():
            return False
        return not (name == "pool" and features.share_samples)

    def _sizes(self) -> dict[str, Any]:
        return (
            {"n": self._statistic("nobs").to_numpy()} if "nobs" in self._fitted.statistics else {}
        )

    def _statistic(self, name: str) -> pd.Series:
        value = self._fitted.statistics[name]
        return self._series(value() if callable(value) else value)

    @property
    def df_resid(self) -> pd.Series:
        """Each feature's residual degrees of freedom: infinite for a normal likelihood."""
        return self._statistic("df_resid")

    @cached_property
    def _study_likelihoods(self) -> StudyLikelihoods:
        """They are kept, since tabulating them takes about a hundred refits of each study."""
        return StudyLikelihoods(self._fitted.features, is_moderated=self._fitted.trend is not None)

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
            A one-sided formula for the mean of the true effects, such as ``"~ latitude"``. With
            several effects from each study, add ``(1 | study)``, as for a mixed model. The
            standard deviation between studies is then ``tau_study``, and ``tau`` that within one.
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
        null, strata = self._weighing.null, self._fitted.check_studies()
        if null.columns:
            raise InputError(
                "Each study has a null of its own, and their pooled effect can have only one. Pool "
                "the result that you had before with_null()."
            )
        if adjust and strata is not None:
            strata.refuse_if_small()
        model = PooledModel(
            self._fitted.features,
            self._study_likelihoods,
            moderators,
            data,
            caller_namespace(),
            description=self._fitted.description,
            heterogeneity=bool(heterogeneity),
            adjust=adjust,
        )
        if model.has_moderators and null != Null():
            raise InputError(
                f"The null {null} is about the studies' effects, and not their moderators' "
                "coefficients. Pool the result that you had before with_null(). Then weigh a "
                "hypothesis, or call with_null() for the coefficients."
            )
        result = PooledResults(model, null)
        model.regression.warn_of_small_studies()
        if adjust and strata is not None:
            strata.warn_of_precise(
                (result.params / result.bse)[result._layout.is_coefficient].to_dict()
            )
        return result

    def plot_funnel(
        self,
        k: funnels.Levels = None,
        *,
        alpha: funnels.Levels = None,
        labels: int | Mapping[Hashable, str] | None = None,
        exponentiate: bool = False,
        log2: bool = False,
        ax: Axes | None = None,
    ) -> Figure:
        """Draw each estimate against its standard error, within limits about the null.

        This is the fair picture of a league table: small units scatter widely by chance, and only
        those beyond the limits stand out. They are named, and coloured by grade. After `fuse`, the
        colours and names follow the fused grades. Set the target by `with_null`. For limits about
        the units' own mean, which allow for their real spread, draw the funnel of `pool`.

        Parameters
        ----------
        k : float or sequence of float, default (8, 32)
            The limits are where a normal estimate has these weights.
        alpha : float or sequence of float, optional
            Draw them at these p-values instead, such as ``(0.05, 0.002)``.
        labels : int or mapping, optional
            How many of the largest weights to name, where there is room; by default, up to 30 that
            are fairly strong or strong. A mapping gives your own words.
        exponentiate, log2, ax
            As in `plot_volcano`.

        Examples
        --------
        >>> import matplotlib.pyplot as plt
        >>> import likelihoodist as lk
        >>> schools = lk.from_estimates({"small": 6.0, "large": 3.0}, [4.0, 1.0])
        >>> figure = schools.plot_funnel()
        >>> [text.get_text() for text in figure.axes[0].texts]
        ['large']
        >>> plt.close(figure)
        """
        options: dict[str, Any] = {"exponentiate": exponentiate, "log2": log2, "ax": ax}
        features = self._fitted.features
        return funnels.of_features(features, self, k, alpha=alpha, labels=labels, **options)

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
        found, about = enrichment(self._fitted.features, self._weighing.tests(), sets, correlation)
        return FeatureResults(FittedFeatures(found, about, {"df_resid": found.df_resid}))

    @restartable
    @numerical
    def shrink(
        self, alpha: float = 0.05, *, exponentiate: bool = False, log2: bool = False
    ) -> pd.DataFrame:
        """Return each effect shrunk towards the others, for ranking and plotting.

        A distribution of effects is learnt from all the features, which must be 8 or more and have
        their effects in one unit. For 100 or more it is symmetric about a peak at 0 (Stephens,
        2017). For fewer, or if nine in ten estimates have one sign, as in a league table, it has a
        centre of its own, and the intervals allow for how little is known of it.

        Each feature enters with its own likelihood, so a noisy estimate shrinks most, and an
        infinite one becomes finite. These are Bayesian summaries, not weights of evidence, and
        `with_null` does not change them.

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
        scale = self._layout.scale(exponentiate, log2)
        return converted(shrunken(self._fitted.features, error_rate(alpha)), scale)


class ScanResults(ScanMembers, FeatureResults):
    """The evidence from fitting one model to each of many features. `scan` returns one.

    Examples
    --------
    >>> import likelihoodist as lk
    >>> res = lk.scan("feature ~ x", {"x": [0, 1, 2, 3]}, features=[[1], [3], [2], [6]])
    >>> [float(each[0]) for each in (res.llf, res.aic, res.bic, res.nobs, res.df_model)]
    [-5.77, 15.55, 14.32, 4.0, 1.0]
    """

    _belongs_to = "the result of lk.scan()"
    _fitted: FittedScan

    def _can_answer(self, name: str) -> bool:
        scan = self._fitted
        needs = {
            "latent": scan.latent,
            "plot_trend": scan.trend,
            "plot_ma": scan.features.columns.get("mean"),
        }
        return needs.get(name, True) is not None and super()._can_answer(name)

    @numerical
    def with_term(self, term: str | Sequence[str]) -> "ScanResults":
        """Return the same scan for another term, coefficient or contrast.

        It equals a new `scan` with this `term`, and keeps any null from `with_null`. The moderated
        variances or dispersions and the wild counts are not sought again, so the features are read
        only once.

        Parameters
        ----------
        term : str or list of str
            As in `scan`.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> data, values = {"g": list("aabbcc")}, [[1], [2], [3], [5], [9], [8]]
        >>> res = lk.scan("feature ~ g", data, features=values)
        >>> res.with_term("g[T.c] - g[T.b]").params.round(2).to_list()
        [4.5]
        """
        return ScanResults(self._fitted.with_term(term), self._weighing.null)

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
        if self._fitted.latent is None:
            raise MissingMember("This scan has no latent factors. Scan again with latent='auto'.")
        return self._fitted.latent.copy()

    @restartable
    @numerical
    def plot_ma(
        self,
        *,
        shrink: bool = False,
        labels: int | Wording | None = None,
        log2: bool = False,
        ax: Axes | None = None,
    ) -> Figure:
        """Draw each estimate of a scan against the mean response, coloured by grade: an MA plot.

        The cloud should lie along 0. One that lies off it, or bends, points to poor normalisation.

        Parameters
        ----------
        shrink : bool, default False
            Draw the estimates of `FeatureResults.shrink`, which are all finite.
        labels, log2, ax
            As in `plot_volcano`.

        Examples
        --------
        >>> import matplotlib.pyplot as plt
        >>> import likelihoodist as lk
        >>> samples, expression = lk.datasets.load_golub()
        >>> figure = lk.scan("feature ~ leukemia", samples, features=expression).plot_ma()
        >>> figure.axes[0].get_xlabel()
        'mean'
        >>> plt.close(figure)
        """
        return plotting.ma(
            self._fitted.features, self, shrink=shrink, labels=labels, log2=log2, ax=ax
        )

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
        if (trend := self._fitted.trend) is None:
            raise InputError(
                "This scan has no prior to draw: it is not moderated, or it has random terms. For "
                "linear or negative binomial responses, scan again with moderate=True."
            )
        columns = {"own": trend.unmoderated, "prior": trend.prior, "moderated": trend.moderated}
        table = pd.DataFrame({"mean": self._fitted.features.columns["mean"]} | columns)
        draw_trend(ax := canvas.axes(ax), table, trend.name)
        return canvas.figure_of(ax)

    @property
    def llf(self) -> pd.Series:
        """Each feature's log-likelihood at its maximum."""
        return self._statistic("llf")

    @property
    @numerical
    def aic(self) -> pd.Series:
        """Each feature's Akaike criterion."""
        return self._statistic("aic")

    @property
    @numerical
    def bic(self) -> pd.Series:
        """Each feature's Schwarz criterion."""
        return self._statistic("bic")

    @property
    def nobs(self) -> pd.Series:
        """The number of rows that each feature used."""
        return self._statistic("nobs")

    @property
    def df_model(self) -> pd.Series:
        """The degrees of freedom of each feature's model."""
        return self._statistic("df_model")


class BasicResults(SeparateResults):
    """The evidence about one quantity, or about one comparison on several scales.

    `proportion`, `two_proportions`, `two_means` and `correlation` return one.

    Examples
    --------
    >>> import likelihoodist as lk
    >>> lk.proportion(9, 10).with_null(0.6).feature_table()["log_w"].tolist()
    [2.26]
    """

    _belongs_to = "the result of lk.proportion() and the like"

    @cached_property
    def _layout(self) -> Parameters:
        bounds = self._fitted.features.bounds()
        is_ratio = (bounds == (0, np.inf)).all(axis=1)
        return replace(super()._layout, are_logs=not np.isfinite(bounds).any(), is_ratio=is_ratio)

    def _weighing_for(self, null: Null) -> PureWeighing:
        if not null.is_point:
            # Nothing lies beyond a bound, so an interval that reaches one has no end there.
            bounds = self._fitted.features.bounds()
            low = -np.inf if null.low <= bounds.min() and null.high < bounds.max() else null.low
            high = np.inf if null.high >= bounds.max() and null.low > bounds.min() else null.high
            null = Null(low, high)
        return OneQuestionWeighing(self._fitted.features, null)

    def _description(self) -> Description:
        return self._fitted.description

    def _surface(self, *arguments: object) -> NoReturn:
        raise InputError("This result has one quantity, so it has no contours. Use plot().")

    def _can_answer(self, name: str) -> bool:
        is_single = len(self._layout.names) == 1
        return name != "plot_contours" and (is_single or name not in ("fuse", "fuse_sets"))

    def _findings(self, k: float, scale: EstimateScale, top: int | None) -> Findings:
        found = super()._findings(k, scale, top)
        return replace(found, sets=pd.DataFrame(), n_sets=0, is_one_question=True)

    def plot(
        self,
        *,
        exponentiate: bool = False,
        log2: bool = False,
        labels: Wording | None = None,
        ax: Axes | None = None,
    ) -> Figure:
        """Draw the likelihood of the first row, and return the figure. See `Profile.plot`.

        Examples
        --------
        >>> import matplotlib.pyplot as plt
        >>> import likelihoodist as lk
        >>> figure = lk.proportion(9, 10).plot()
        >>> figure.axes[0].get_xlabel()
        'p'
        >>> plt.close(figure)
        """
        return self.profile(self._layout.names[0]).plot(
            exponentiate=exponentiate, log2=log2, labels=labels, ax=ax
        )
