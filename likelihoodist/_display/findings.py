"""What a result hands over to be shown, and the order in which its features are listed."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._display.estimate_scale import EstimateScale
from likelihoodist._evidence.common.nulls import Null
from likelihoodist._evidence.common.weighing import Description
from likelihoodist._types import Floats, Ints

# Fused weights that are equal in theory come from different sums, and differ by rounding.
_DECIMALS = 9


def largest(values: Floats, count: int, tie_breaker: Floats | None = None) -> Ints:
    """Find the largest values in order, with NaN last and remaining ties in input order."""
    keys = np.where(np.isnan(values), np.inf, -np.round(values, _DECIMALS))
    cut = np.partition(keys, count - 1)[count - 1] if count < len(keys) else np.inf
    candidates = np.flatnonzero(keys <= cut)
    second = keys if tie_breaker is None else -tie_breaker
    return candidates[np.lexsort((second[candidates], keys[candidates]))[:count]]


def strongest(table: pd.DataFrame, count: int) -> Ints:
    """Find the rows with the largest weights, breaking ties in fused weight by the pure one."""
    pure = table.get("log_w_pure", table["log_w"])
    return largest(table["log_w"].to_numpy(), count, pure.to_numpy())


@dataclass(frozen=True)
class Checks:
    """What shows whether the evidence about many features can be trusted.

    Attributes
    ----------
    inflation : float or None
        The median squared score over its null value. An interval null has none.
    n_sparse : int
        How many features the inflation leaves out for having few counts.
    weakest_q : float or None
        The largest of the hits' q-values, if there are any. Pure weights have no hits.
    is_grouped : bool
        Whether those q-values are taken within the fused groups.
    """

    inflation: float | None
    n_sparse: int
    weakest_q: float | None
    is_grouped: bool


@dataclass(frozen=True)
class Findings:
    """The tables of one result, ready to lay out.

    Attributes
    ----------
    k : float
        The level of the columns ``lower`` and ``upper``.
    scale : EstimateScale
        How the estimates and interval ends have been converted.
    parameters : DataFrame or None
        A regression's ``estimate``, ``se``, ``lower``, ``upper``, and whether each is ``in_term``.
        One that is in no term is never converted. Where each has a t likelihood of its own, ``se``
        is its scale and ``df`` its degrees of freedom.
    features : DataFrame
        The rows of the feature table to list, with ``lower`` and ``upper``. If a weight favours the
        null, ``lower_8`` and ``upper_8`` hold the 1/8 interval, unless it is beside it already.
    ranked : bool
        Whether these are the largest weights, in order, or all of them in input order.
    grade_counts : Series
        How many of all the features have each grade.
    sets : DataFrame
        The aggregate table's first row, and its groups with the largest weights. A fused count
        adds the ``grade`` of "any".
    n_sets : int
        How many rows the whole aggregate table has.
    cells : DataFrame or None
        The cells of two fused models.
    checks : Checks or None
        Those of many separate features.
    main_effects : DataFrame or None
        The rows of a regression's term table for the terms that lie inside an interaction.
    is_one_question : bool
        Whether the features are one quantity on several scales, so that only one thing was tried.
    margin : float or None
        The effect that a fused feature must rule out to be graded as evidence for a point null.
    has_term_margins : bool
        Whether each term has a margin of its own instead.
    folded : mapping
        The number of coefficients of each term that has too many levels for `parameters` to list.
    causes : list of str
        The statuses of the features that have no weight.
    are_plain_means : bool
        Whether the features are marginal means, to which the user has given no null.
    are_unweighed : bool
        Whether no feature has a null, as with those or with the medians of survival curves.
    wording : mapping or None
        The user's own words, from which a report's labels are made.
    """

    description: Description
    null: Null
    fused: bool
    k: float
    scale: EstimateScale
    parameters: pd.DataFrame | None
    features: pd.DataFrame
    ranked: bool
    grade_counts: pd.Series
    sets: pd.DataFrame
    n_sets: int
    checks: Checks | None
    cells: pd.DataFrame | None = None
    is_one_question: bool = False
    main_effects: pd.DataFrame | None = None
    margin: float | None = None
    has_term_margins: bool = False
    folded: Mapping[str, int] = field(default_factory=dict)
    causes: list[str] = field(default_factory=list)
    are_plain_means: bool = False
    are_unweighed: bool = False
    wording: Mapping[Any, str] | None = None

    @property
    def converted_name(self) -> str | None:
        """What the estimates are called, if they have been converted."""
        return self.scale.conversion and self.scale.label

    @property
    def n_features(self) -> int:
        """How many rows the whole feature table has."""
        return int(self.grade_counts.sum())

    @property
    def n_hits(self) -> int:
        """How many features have fairly strong or strong evidence against their nulls."""
        return int(self.grade_counts[["fairly strong", "strong"]].sum())

    @property
    def n_against(self) -> int:
        """How many have such evidence for their nulls."""
        return int(self.grade_counts[["fairly strong against", "strong against"]].sum())

    @property
    def is_counted(self) -> bool:
        """Whether the features were fused with a model of their count."""
        return self.fused and self.cells is None

    @property
    def noun(self) -> str:
        """What a feature is called."""
        return "feature" if self.parameters is None else "term"
