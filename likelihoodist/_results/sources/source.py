"""What a result is evidence from: one regression, or many features."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._errors import InputError, listed, plural
from likelihoodist._evidence.common.calibration import pvalue, t_pvalue
from likelihoodist._evidence.common.features import ALL, IndependentFeatures, Rows
from likelihoodist._evidence.common.nulls import Null
from likelihoodist._evidence.common.status import LABELS, Status
from likelihoodist._evidence.common.weighing import Description, PureWeighing
from likelihoodist._evidence.independent.weighing import FeatureWeighing
from likelihoodist._results.parts.profile import Profile
from likelihoodist._solvers.crossings import End
from likelihoodist._types import Floats


class Source(ABC):
    """The estimates and profiles behind a result, which fusion and nulls leave as they are."""

    names: pd.Index

    @abstractmethod
    def estimates(self) -> Floats: ...

    @abstractmethod
    def errors(self) -> Floats:
        """Return Wald's standard errors."""

    @abstractmethod
    def wald_pvalues(self) -> Floats: ...

    @abstractmethod
    def support_ends(self, log_k: float, rows: Rows) -> tuple[Floats, Floats]: ...

    @abstractmethod
    def confidence_ends(self, alpha: float, rows: Rows) -> tuple[Floats, Floats]: ...

    @abstractmethod
    def profile(self, what: Hashable | Callable[[pd.Series], float]) -> Profile: ...

    @abstractmethod
    def weighing(self, null: Null) -> PureWeighing: ...

    @abstractmethod
    def describe(self) -> Description: ...

    @abstractmethod
    def statistic(self, name: str) -> Any:
        """Return one of statsmodels' attributes, or else raise AttributeError."""


class FeatureSource(Source):
    """A scan, or a list of estimates.

    `statistics` holds those of statsmodels' attributes that apply: each a value, an array with
    one for each feature, or a function that makes either.
    """

    def __init__(
        self,
        features: IndependentFeatures,
        description: Description,
        statistics: dict[str, Any] | None = None,
    ) -> None:
        self.features, self.names = features, features.names
        self._description, self._statistics = description, statistics or {}

    def estimates(self) -> Floats:
        return self.features.estimate

    def errors(self) -> Floats:
        return self.features.se

    def wald_pvalues(self) -> Floats:
        features = self.features
        if not features.has_values:
            return pvalue(features.against(0.0).z)
        return t_pvalue(features.estimate / features.se, features.wald_df())

    def support_ends(self, log_k: float, rows: Rows = ALL) -> tuple[Floats, Floats]:
        return self.features.support_ends(log_k, rows)

    def confidence_ends(self, alpha: float, rows: Rows = ALL) -> tuple[Floats, Floats]:
        return self.features.confidence_ends(alpha, rows)

    def profile(self, what: Hashable | Callable[[pd.Series], float]) -> Profile:
        features = self.features
        if callable(what):
            raise InputError(
                "These features have separate likelihoods, so profile() takes one's name."
            )
        rows = self.weighing(Null()).positions([what])
        (row,) = rows
        if (
            features.status[row] > Status.AT_BOUND
            or features.df[row] > 1
            or not features.has_values
        ):
            cause = (
                LABELS[features.status[row]]
                if features.status[row] > Status.AT_BOUND
                else "it has no single estimate"
            )
            raise InputError(f"The feature {what!r} has no profile: {cause}.")

        def as_set(ends: tuple[Floats, Floats]) -> list[tuple[End, End]]:
            low, high = (
                End(float(end[0]), "unbounded" if np.isinf(end[0]) else "crossed") for end in ends
            )
            return [] if np.isnan(low.value + high.value) else [(low, high)]

        def log_ratios(values: Floats) -> Floats:
            finite = np.isfinite(values)
            out = np.where(
                np.isnan(values), np.nan, np.where(values == features.estimate[row], 0, np.inf)
            )
            out[finite] = features.against(values[finite], np.repeat(rows, finite.sum())).log_ratio
            return out

        return Profile(
            str(what),
            lambda: float(features.estimate[row]),
            log_ratios,
            lambda log_k: as_set(features.support_ends(log_k, rows)),
            lambda alpha: as_set(features.confidence_ends(alpha, rows)),
        )

    def weighing(self, null: Null) -> PureWeighing:
        if null != Null() and not self.features.has_values:
            raise InputError(
                "A bare p-value tests one null only. Use from_estimates to try others."
            )
        return FeatureWeighing(self.features, null)

    def describe(self) -> Description:
        base, status = self._description, self.features.status
        notes = [
            f"Status {LABELS[code]!r}, {plural(count, 'feature')}: "
            f"{listed(self.names[status == code], 3)}."
            for code, count in enumerate(np.bincount(status))
            if code and count
        ]
        if (status == Status.PERFECT_FIT).any():
            notes.append(
                "A perfect fit has no finite weight, so the row 'all' and counts leave it out."
            )
        facts = [*base.facts, ("Features", f"{len(self.names):,}")]
        return Description(base.title, facts, base.notes + notes, base.ratio_name)

    def statistic(self, name: str) -> Any:
        if name not in self._statistics:
            raise AttributeError(
                f"`{name}` belongs to one regression, and this result has separate features."
            )
        value = self._statistics[name]
        value = value() if callable(value) and not isinstance(value, type) else value
        return pd.Series(value, self.names, copy=True) if isinstance(value, np.ndarray) else value
