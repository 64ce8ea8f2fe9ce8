"""What a result can do until it is fused."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from likelihoodist._calls import numerical, restartable
from likelihoodist._display.canvas import Span
from likelihoodist._distributions import t_pvalue
from likelihoodist._errors import InputError
from likelihoodist._evidence.common.nulls import Null
from likelihoodist._evidence.common.sets import Sets
from likelihoodist._evidence.common.weighing import Description, PureWeighing
from likelihoodist._evidence.regression.intervals import Confidence
from likelihoodist._fusion.cells import FusionOptions
from likelihoodist._fusion.fuse import fuse, fuse_sets
from likelihoodist._results.evidence_results import EvidenceResults, PerFeature
from likelihoodist._results.fused_results import FusedResults
from likelihoodist._results.null_option import feature_nulls, separate_ends
from likelihoodist._results.parameters import Parameters, Surface
from likelihoodist._results.profile import Profile
from likelihoodist._types import Floats, Ints


class PureResults(EvidenceResults):
    """A result that is not fused, so its weights make no allowance for how many were tried.

    Examples
    --------
    >>> import likelihoodist as lk
    >>> isinstance(lk.from_pvalues([0.5]), lk.PureResults)
    True
    """

    _belongs_to = "a pure result, and this one is already fused. Use it before fusing"
    _weighing: PureWeighing
    _takes_separate_nulls = False

    def __init__(self, fitted: Any, null: Null | None = None) -> None:
        """Each kind of result wraps what was `fitted`, and answers the questions below from it."""
        self._fitted, self._has_given_null = fitted, null is not None
        self._weighing = self._weighing_for(self._no_effect if null is None else null)

    @property
    def _pure(self) -> "PureResults":
        return self

    @property
    def _no_effect(self) -> Null:
        return Null()

    @cached_property
    @abstractmethod
    def _layout(self) -> Parameters:
        """What kind of number each parameter is."""

    @abstractmethod
    def _weighing_for(self, null: Null) -> PureWeighing:
        """Return the support for hypotheses, when each feature has this null."""

    @abstractmethod
    def _description(self) -> Description:
        """Return what a summary says of the fit."""

    @abstractmethod
    def _estimates(self) -> Floats: ...

    @abstractmethod
    def _errors(self) -> Floats: ...

    @abstractmethod
    def _wald_df(self) -> float | Floats:
        """Return the degrees of freedom of Wald's statistics: infinite if they are normal."""

    @abstractmethod
    def _is_adjusted(self) -> bool:
        """Tell whether the user left `adjust` on."""

    @abstractmethod
    def _ends(self, level: float | Confidence, chosen: Ints | slice) -> tuple[Floats, Floats]:
        """Return the ends of some parameters' intervals, at a log k or a confidence level."""

    @abstractmethod
    def _profile(self, what: Hashable | Callable[[pd.Series], float]) -> Profile: ...

    @abstractmethod
    def _surface(self, pair: tuple[Any, Any], frames: list[Span], log_k: float) -> Surface:
        """Return a grid over the 1/k region of two quantities, and the log support on it."""

    def _has_estimates(self) -> bool:
        return self._layout.has_terms or not np.isnan(self._estimates()).all()

    def _pvalues(self) -> Floats:
        """Return the p-values of the feature table, or without `adjust` Wald's."""
        if self._is_adjusted():
            return self._weighing.tests().pvalues
        return self._wald_pvalues(self._weighing.null.nearest(self._estimates()))

    def _profile_pvalues(self, chosen: Ints) -> Floats:
        """Return the p-values that go with some parameters' confidence intervals."""
        return self._weighing.tests().pvalues[chosen]

    def _listed_errors(self, chosen: Ints) -> dict[str, Floats]:
        """Return the ``se`` to print beside some intervals, with any ``df`` that each has."""
        return {"se": self._errors()[chosen]}

    def _sizes(self) -> dict[str, Any]:
        """Return the numbers of rows and events where they are known: in all, or by feature."""
        return {}

    def _wald_pvalues(self, values: float | Floats) -> Floats:
        return t_pvalue((self._estimates() - values) / self._errors(), self._wald_df())

    def _main_effects(
        self, is_fused: bool, is_ratio: bool
    ) -> tuple[pd.DataFrame | None, list[str]]:
        """Return the weights of any terms inside interactions, and a summary's notes on terms."""
        return None, []

    @restartable
    @numerical
    def with_null(self, null: float | tuple[Any, Any] | PerFeature | pd.DataFrame) -> Self:
        """Return the same fit, with another null hypothesis for every feature.

        Parameters
        ----------
        null : float, (float, float), Series, mapping or DataFrame
            A point, or a closed interval of effects too small to matter. Tables, `any_of` and its
            kin, and `fuse` follow it. A regression's `derive`, `marginal_means`, `contrasts`,
            `effects` and `term_table` refuse it, since their rows are other quantities.

            Many features, or derived quantities, can each have their own, matched by name. Give a
            Series for either end, as in ``(-margins, margins)``; a mapping from each name to a
            point or a pair; or a table of the two ends. The feature table then shows them.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> res = lk.from_estimates({"a": 4.0, "b": 0.0}, 0.25).with_null((-1, 1))
        >>> res.feature_table()["log_w"].to_dict()
        {'a': 72.0, 'b': -8.0}
        >>> res.with_null({"a": (-5, 5), "b": (-0.5, 0.5)}).feature_table()["log_w"].to_dict()
        {'a': -8.0, 'b': -2.0}
        """
        if (ends := separate_ends(null, self._layout.names)) is None:
            return type(self)(self._fitted, Null.read(null))
        if not self._takes_separate_nulls:
            raise InputError(
                "This result takes one null: a number, or a pair (low, high). To give each of a "
                "regression's coefficients its own, call derive() for them, and then with_null()."
            )
        return type(self)(self._fitted, feature_nulls(ends, self._weighing.tests().features))

    @restartable
    @numerical
    def fuse(
        self,
        *,
        subset: Iterable[Hashable] | None = None,
        groups: pd.Series | Mapping[Hashable, Hashable] | None = None,
        covariate: pd.Series | Mapping[Hashable, float] | None = None,
        partition: Sequence[int] | str | None = None,
        min_effect: float | None = None,
        margin: float | None = None,
        design_effect: float | None = None,
        count_loglike: Any = None,
        stratify: bool = True,
    ) -> FusedResults[Self]:
        """Fuse the features with a model for how many of them are not null (Bickel, 2015).

        Fused weights allow for how many features were tried, and can favour a point null.

        Parameters
        ----------
        subset : iterable, optional
            The features to fuse. Other terms of a regression stay in the model.
        groups : Series or mapping, optional
            Each feature's group. Each group has a count of its own, and together they take one
            chance of a false alarm.
        covariate : Series or mapping, optional
            A number for each feature that says where effects are likelier or easier to see, such
            as its mean or variance over all the samples. It must say nothing of a null feature's
            p-value. Up to five of its quantile classes become the groups.
        partition : list of int or "doubling", optional
            The counts at which a new cell starts: ``[1, 4]`` is {0}, {1, 2, 3}, {4, ...}. By
            default each count is a cell. Wider cells shrink less.
        min_effect : float, optional
            The smallest effect that is counted, in standard errors. For N fused features it is by
            default log10(N) - 0.5, kept between 1.5 and 2.5.
        margin : float, optional
            On the estimates' scale. A feature is graded "against" only if its own data rule out an
            effect this large, either way. By default it is three times the median standard error,
            or for a regression's term three times its own. No weight depends on it.
        design_effect : float, optional
            How much the count is tempered; 1 asserts that the scores are independent and exact.
            By default a scan estimates it, and any features get a safeguard against scores that
            spread a little too widely.
        count_loglike : array_like, optional
            Your own log-likelihood of each count from 0 to N, used untempered.
        stratify : bool, default True
            Among 100 or more responses that are counts, give those with fewer than 40 in all a
            count of their own, so that they do not dilute the others. That is not done with
            `partition` or `count_loglike`.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> fused = lk.from_estimates([10, 10, 0.3, 1, -0.5, 0.1, 1.2, -0.8], 1.0).fuse()
        >>> fused.feature_table()["log_w"].round(1).tolist()
        [47.4, 47.4, -2.0, -1.6, -2.0, -2.1, -1.4, -1.8]
        """
        options = FusionOptions(
            partition, min_effect, design_effect, count_loglike, stratify, margin
        )
        return FusedResults(self, fuse(self._weighing, subset, groups, covariate, options))

    @restartable
    @numerical
    def fuse_sets(
        self,
        sets: Sets,
        *,
        partition: Sequence[int] | str | None = None,
        min_effect: float | None = None,
        design_effect: float | None = None,
    ) -> pd.DataFrame:
        """Fuse each set of features by itself, and return the ``all`` row of each.

        It asks whether a set holds any effect, and how many. Where effects are common, every large
        set does. For gene sets, `FeatureResults.enrichment` asks whether a set stands out from the
        other features. `sets` is as in `aggregate_table`, and the options are as in `fuse`.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> res = lk.from_estimates({"a": 5.0, "b": 0.2, "c": 0.4}, 1.0)
        >>> res.fuse_sets({"ab": ["a", "b"], "bc": ["b", "c"]})["count"].to_dict()
        {'ab': 1, 'bc': 0}
        """
        return fuse_sets(self._weighing, sets, FusionOptions(partition, min_effect, design_effect))
