"""Each feature's evidence against its null, which is a point or an interval."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from likelihoodist._distributions import pvalue
from likelihoodist._errors import InputError
from likelihoodist._evidence.common.features import ENOUGH_TO_STRATIFY, Features, Status
from likelihoodist._evidence.common.multiplicity import qvalues
from likelihoodist._hypotheses.tree import And, Hypothesis, compare
from likelihoodist._types import Bools, Floats, Ints


@dataclass(frozen=True)
class Null:
    """The closed interval of values that count as no effect."""

    low: float = 0.0
    high: float = 0.0

    @classmethod
    def read(cls, null: Any) -> "Null":
        """Check a user's number or pair."""
        ends = np.atleast_1d(null)
        if ends.dtype.kind in "fiu" and ends.shape in ((1,), (2,)):
            low, high = float(ends[0]), float(ends[-1])
            if low <= high and (np.isfinite(low) or np.isfinite(high)):
                return cls(low, high)
        raise InputError(
            f"A null is a finite number, or a pair (low, high) with low <= high; got {null!r}."
        )

    @property
    def is_point(self) -> bool:
        """Whether it is a single value."""
        return self.low == self.high

    @property
    def point(self) -> float | Floats:
        """The value of a point null, or each feature's if they differ."""
        return self.low

    def nearest(self, estimates: Floats) -> float | Floats:
        """Return the null value that is nearest each estimate."""
        return self.point if self.is_point else np.clip(estimates, self.low, self.high)

    def holds_for(self, index: int) -> Hypothesis:
        """State that a parameter is null."""
        if self.is_point:
            return compare(index, "=", self.low)
        limits = [compare(index, ">=", self.low)] if self.low > -np.inf else []
        return And((*limits, *([compare(index, "<=", self.high)] if self.high < np.inf else [])))

    def __str__(self) -> str:
        return f"{self.low:g}" if self.is_point else f"[{self.low:g}, {self.high:g}]"


@dataclass(frozen=True)
class SeparateNulls(Null):
    """A point null for each feature, where they differ: 0 for a difference, and 1 for a ratio."""

    values: dict[str, float] = field(default_factory=dict)

    @classmethod
    def of(cls, values: dict[Any, float]) -> Null:
        """Return the nulls of some features, which may turn out to be the same."""
        first, *others = set(values.values())
        return cls(np.nan, np.nan, values) if others else Null(first, first)

    @property
    def is_point(self) -> bool:
        return True

    @property
    def point(self) -> Floats:
        return np.array(list(self.values.values()))

    def holds_for(self, index: int) -> Hypothesis:
        return compare(index, "=", self.point[index])

    def __str__(self) -> str:
        return ", ".join(f"{value:g} for {name}" for name, value in self.values.items())


class NullTests:
    """Features weighed against a null.

    Attributes
    ----------
    log_w : ndarray
        The pure log weight for "not null". It is negative for an estimate inside an interval.
    gain : ndarray
        The same for the model that sees each feature through its z.
    z : ndarray
        The calibrated z against the nearer end, or 0 for an estimate inside.
    """

    def __init__(self, features: Features, null: Null) -> None:
        self.features, self.null = features, null
        self.status = features.status
        if null.is_point:
            self.log_w, self.z = features.against(null.point)
            self.status = features.status_against(null.point)
            self.gain: Floats = 0.5 * self.z * self.z
        else:
            ends = [end for end in (null.low, null.high) if np.isfinite(end)]
            tests = [features.against(end) for end in ends]
            estimate = features.estimate
            inside = (null.low <= estimate) & (estimate <= null.high)

            def nearer(values: list[Floats]) -> Floats:
                outside = np.where(estimate < null.low, values[0], values[-1])
                return np.where(inside, np.minimum(values[0], values[-1]), outside)

            log_ratio, z = (nearer(list(values)) for values in zip(*tests, strict=True))
            sign = np.where(inside, -1.0, 1.0)
            self.log_w, self.gain = sign * log_ratio, sign * z * z / 2
            self.z = np.where(inside & ~np.isnan(z), 0, z)
            if np.isnan(z).any():
                at_ends = np.max([features.status_against(end) for end in ends], axis=0)
                self.status = np.where(np.isnan(z), at_ends, self.status)
        if null != Null():
            several = ~features.is_single & (self.status <= Status.PERFECT_FIT)
            self._leave_unweighed(several, Status.SEVERAL_COLUMNS)
            least, most = features.bounds().T
            low, high = (null.point, null.point) if null.is_point else (null.low, null.high)
            self._leave_unweighed((high < least) | (low > most), Status.NULL_NOT_REACHED)

    def _leave_unweighed(self, marked: Bools, status: Status) -> None:
        self.status = np.where(marked, status, self.status)
        self.log_w, self.gain, self.z = (
            np.where(marked, np.nan, values) for values in (self.log_w, self.gain, self.z)
        )

    @cached_property
    def usable(self) -> Ints:
        """The features that have a finite weight: those that N counts."""
        return np.flatnonzero(np.isfinite(self.log_w))

    @cached_property
    def pvalues(self) -> Floats:
        """Each feature's p-value."""
        return pvalue(self.z)

    def qvalues(self, chosen: Ints | slice) -> Floats:
        """Return the q-values among some features. Sparse ones do not raise those of the others."""
        pvalues = self.pvalues[chosen]
        adjusted = qvalues(pvalues)
        is_sparse = self.features.is_sparse(np.arange(len(self.z))[chosen])
        if is_sparse.any() and len(self.usable) >= ENOUGH_TO_STRATIFY:
            adjusted[~is_sparse] = qvalues(pvalues[~is_sparse])
        return adjusted

    @property
    def graded(self) -> Floats:
        """The pure log weights, less what free parameters gain by chance."""
        return np.where(
            self.log_w > 0, np.minimum(self.log_w, self.gain), np.maximum(self.log_w, self.gain)
        )
