"""The result that every entry point returns."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from likelihoodist._calls import public
from likelihoodist._errors import InputError
from likelihoodist._evidence.common.nulls import Null
from likelihoodist._evidence.common.weighing import Weighing
from likelihoodist._fusion.cells import FusionOptions
from likelihoodist._fusion.fuse import fuse, fuse_sets
from likelihoodist._fusion.models import ModelFusion
from likelihoodist._hypotheses.tree import TRUE, Hypothesis
from likelihoodist._results.parts.weight import Weight, weigh
from likelihoodist._results.reporting import Reporting
from likelihoodist._results.sources.source import Source

Sets = Mapping[Hashable, Iterable[Hashable]]


class EvidenceResults(Reporting):
    """The evidence that some data give about a model's parameters, or about many features.

    `evidence`, `scan`, `from_estimates`, `from_pvalues` and `fuse_models` return one. A *feature*
    is anything with a null hypothesis of its own: a column of a scan, an estimate, or a term of a
    regression. All logarithms are natural. A result can be pickled, but only to pass it to another
    process of the same version: what you keep are its tables and reports.

    Examples
    --------
    >>> import likelihoodist as lk
    >>> lk.from_estimates({"a": 4.0, "b": 0.5}, 1.0).feature_table()[["log_w", "grade"]]
             log_w   grade
    feature
    a        8.000  strong
    b        0.125    weak
    """

    def __init__(self, source: Source, weighing: Weighing | None = None) -> None:
        self._source = source
        self._weighing = source.weighing(Null()) if weighing is None else weighing

    @public
    def support(self, h: str | Hypothesis, given: str | Hypothesis | None = None) -> float:
        """Return log L(h | given): the best likelihood under `h`, over the best under `given`.

        The arguments are those of `weigh`. The value is at most 0, and minus infinity for a
        hypothesis that is impossible.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> lk.from_estimates({"a": 3.0}, 1.0).support("a <= 1")
        -2.0
        """
        weighing = self._weighing
        condition = TRUE if given is None else weighing.bind_given(given)
        return float(weighing.best(weighing.bind(h), condition).log)

    @public
    def weigh(
        self,
        h: str | Hypothesis,
        against: str | Hypothesis | None = None,
        given: str | Hypothesis | None = None,
    ) -> Weight:
        """Return the weight of evidence L(h | given) / L(against | given).

        Parameters
        ----------
        h : str or Hypothesis
            Such as ``"exp(smoke) > 1.5"``, ``"abs(a - b) < 0.1 and c != 0"``, ``"C(race) = 0"``
            or ``lk.any_of(["a", "b"])``. Backticks quote any name.
        against : str or Hypothesis, optional
            By default, the negation of `h`.
        given : str or Hypothesis, optional
            What both sides take for granted. On a fused result it is a statement about the count,
            such as ``~lk.at_least(51)``, or about the second model's parameters.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> lk.from_estimates({"a": 3.0}, 1.0).weigh("a > 2", against="a = 0").log
        4.5
        """
        return weigh(self._weighing, h, against, given)

    @public
    def with_null(self, null: float | tuple[float, float]) -> "EvidenceResults":
        """Return the same fit, with another null hypothesis for every feature.

        Parameters
        ----------
        null : float or (float, float)
            A point, or a closed interval of effects too small to matter. Tables, `any_of` and its
            kin, and `fuse` follow it.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> res = lk.from_estimates({"a": 4.0, "b": 0.0}, 0.25).with_null((-1, 1))
        >>> res.feature_table()["log_w"].to_dict()
        {'a': 72.0, 'b': -8.0}
        """
        if self._weighing.fused:
            raise InputError("Set the null before fusing: res.with_null(...).fuse().")
        return EvidenceResults(self._source, self._source.weighing(Null.read(null)))

    @public
    def feature_table(self) -> pd.DataFrame:
        """Return each feature's evidence against its null, in input order.

        Returns
        -------
        DataFrame
            ``estimate`` and ``se`` (NaN for a term of several columns), ``df``, ``log_w`` (positive
            for "not null"), ``grade`` (see `Weight`), ``pvalue`` and ``status``. Many features
            add ``qvalue``, Benjamini and Hochberg's adjusted p-value, and a fused result adds
            ``log_w_pure``.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> lk.from_estimates({"a": 4.0}, 1.0).feature_table()
                 estimate   se  df  log_w   grade    pvalue    qvalue status
        feature
        a             4.0  1.0   1    8.0  strong  0.000063  0.000063     ok
        """
        return self._weighing.feature_table()

    @public
    def aggregate_table(self, sets: Sets | None = None) -> pd.DataFrame:
        """Return the evidence that any, and that all, of a set of features are not null.

        Parameters
        ----------
        sets : mapping, optional
            From each set's name to its features; sets may overlap. Members that are not in the
            data are left out, with a warning, and listed in the table's ``attrs["missing"]``.
            By default there is a row ``all``, and one for each fused group.

        Returns
        -------
        DataFrame
            ``size``, ``log_w_any``, ``log_w_all``, and the ``pvalue`` for no effect in the set.
            By default a fused result adds the best supported ``count`` and its 1/8 interval.

        See Also
        --------
        fuse_sets : The table for gene sets. Inside one big fusion, a large set without effects
            borrows the study's count.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> lk.from_estimates({"a": 4.0, "b": 1.0}, 1.0).aggregate_table()
             size  log_w_any  log_w_all    pvalue
        set
        all     2        8.5        0.5  0.000203
        """
        return self._weighing.aggregate_table(sets)

    @public
    def fuse(
        self,
        *,
        subset: Iterable[Hashable] | None = None,
        groups: pd.Series | Mapping[Hashable, Hashable] | None = None,
        partition: Sequence[int] | str | None = None,
        min_effect: float = 1.5,
        design_effect: float | None = None,
        count_loglike: Any = None,
        stratify: bool = True,
    ) -> "EvidenceResults":
        """Fuse the features with a model for how many of them are not null (Bickel, 2015).

        Fused weights allow for how many features were tried, and can favour a point null.

        Parameters
        ----------
        subset : iterable, optional
            The features to fuse. Other terms of a regression stay in the model.
        groups : Series or mapping, optional
            Each feature's group. Each group has a count of its own, and together they take one
            chance of a false alarm.
        partition : list of int or "doubling", optional
            The counts at which a new cell starts: ``[1, 4]`` is {0}, {1, 2, 3}, {4, ...}. By
            default each count is a cell. Wider cells shrink less.
        min_effect : float, default 1.5
            The smallest effect that counts as one, in standard errors.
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
        options = FusionOptions(partition, min_effect, design_effect, count_loglike, stratify)
        return EvidenceResults(self._source, fuse(self._weighing, subset, groups, options))

    @public
    def fuse_sets(
        self,
        sets: Sets,
        *,
        partition: Sequence[int] | str | None = None,
        min_effect: float = 1.5,
        design_effect: float | None = None,
    ) -> pd.DataFrame:
        """Fuse each set of features by itself, and return the ``all`` row of each.

        `sets` is as in `aggregate_table`, and the options are as in `fuse`.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> res = lk.from_estimates({"a": 5.0, "b": 0.2, "c": 0.4}, 1.0)
        >>> res.fuse_sets({"ab": ["a", "b"], "bc": ["b", "c"]})["count"].to_dict()
        {'ab': 1, 'bc': 0}
        """
        return fuse_sets(self._weighing, sets, FusionOptions(partition, min_effect, design_effect))

    @public
    def count_profile(self, group: Hashable | None = None) -> pd.Series:
        """Return the log support for each number of features that are not null, after `fuse`.

        Parameters
        ----------
        group : hashable, optional
            One of the fused groups; by default, the total.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> lk.from_estimates([3.0], 1.0).fuse().count_profile().round(1).tolist()
        [-3.8, 0.0]
        """
        return self._count_fusion().count_profile(group)

    @public
    def cell_table(self) -> pd.DataFrame:
        """Return the cells of a result of `fuse_models`.

        Returns
        -------
        DataFrame
            Each cell's log support under g and under f, and the features for which it decides
            the support of "not null" and of "null".

        Examples
        --------
        >>> import likelihoodist as lk
        >>> f, g = lk.from_estimates({"b": 1.0}, 1.0), lk.from_estimates({"c": 3.0}, 1.0)
        >>> lk.fuse_models(f, g, phi={"c": "b"}, partition=[0]).cell_table()["log_l_g"].to_dict()
        {'c <= 0': -4.5, 'c > 0': 0.0}
        """
        if not isinstance(self._weighing, ModelFusion):
            raise InputError("Only the result of fuse_models() has a table of cells.")
        return self._weighing.cell_table()
