"""Each feature's evidence against its null, which is a point or an interval."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from likelihoodist._distributions import pvalue
from likelihoodist._errors import InputError
from likelihoodist._evidence.common.features import ENOUGH_TO_STRATIFY, Features, Peaks, Status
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

    @property
    def ends(self) -> tuple[Any, Any]:
        """The lower and the upper end: each a number, or an array with one for each feature."""
        return self.low, self.high

    @property
    def columns(self) -> dict[str, Any]:
        """What the feature table must show of it."""
        return {}

    def of_feature(self, index: int) -> "Null":
        """Return the null of one feature."""
        low, high = (float(end[index] if np.ndim(end) else end) for end in self.ends)
        return Null(low, high)

    def nearest(self, estimates: Floats) -> float | Floats:
        """Return the null value that is nearest each estimate."""
        return self.point if self.is_point else np.clip(estimates, *self.ends)

    def holds_for(self, index: int) -> Hypothesis:
        """State that a parameter is null."""
        if self.is_point:
            return compare(index, "=", self.low)
        limits = [compare(index, ">=", self.low)] if self.low > -np.inf else []
        return And((*limits, *([compare(index, "<=", self.high)] if self.high < np.inf else [])))

    def in_words(self, units: str) -> str:
        """Say what it states. `units` names the scale of any number in that."""
        if self == Null():
            return "no effect"
        return f"{'a value of' if self.is_point else 'a value in'} {self}{units}"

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

    @property
    def ends(self) -> tuple[Any, Any]:
        return self.point, self.point

    def holds_for(self, index: int) -> Hypothesis:
        return compare(index, "=", self.point[index])

    def __str__(self) -> str:
        return ", ".join(f"{value:g} for {name}" for name, value in self.values.items())


@dataclass(frozen=True, eq=False)
class FeatureNulls(Null):
    """The user's null for each feature, as metrics in different units need."""

    lows: Floats = field(default_factory=lambda: np.zeros(0))
    highs: Floats = field(default_factory=lambda: np.zeros(0))

    @property
    def is_point(self) -> bool:
        return not (self.lows < self.highs).any()

    @property
    def point(self) -> Floats:
        return self.lows

    @property
    def ends(self) -> tuple[Any, Any]:
        return self.lows, self.highs

    @property
    def columns(self) -> dict[str, Any]:
        if self.is_point:
            return {"null": self.lows}
        return {"null_lower": self.lows, "null_upper": self.highs}

    def holds_for(self, index: int) -> Hypothesis:
        return self.of_feature(index).holds_for(index)

    def in_words(self, units: str) -> str:
        return "a value of its own" if self.is_point else "a value in its own interval"

    def __str__(self) -> str:
        return "each feature's own"


def _rivals(peaks: Peaks, null: Null, inside: Bools) -> Peaks:
    """Return the points, on the losing side of an interval, that may outdo its nearer end."""
    low, high = (np.broadcast_to(end, len(inside))[peaks.features] for end in null.ends)
    within, is_inside = np.clip(peaks.values, low, high), inside[peaks.features]
    kept = ~is_inside | (within != peaks.values)
    return Peaks(peaks.features[kept], np.where(is_inside, peaks.values, within)[kept])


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
    columns : dict
        Further columns of the feature table.
    is_candidate : ndarray or None
        Where most null scores run far below |N(0, 1)|, it marks the features whose scores need not.
        The count is learnt from those.
    """

    is_candidate: Bools | None = None

    def __init__(self, features: Features, null: Null) -> None:
        self.features, self.null = features, null
        self.status, self.columns = features.status, features.columns | null.columns
        if null.is_point:
            self.log_w, self.z = features.against(null.point)
            self.status = features.status_against(null.point)
            self.gain: Floats = 0.5 * self.z * self.z
        else:
            (low, high), estimate = null.ends, features.estimate
            # An infinite end is never the nearer one, so the other stands in for it.
            ends = [
                np.where(np.isfinite(end), end, other)[()]
                for end, other in ((low, high), (high, low))
                if np.isfinite(end).any()
            ]
            tests = [features.against(end) for end in ends]
            inside = (low <= estimate) & (estimate <= high)

            def nearer(values: list[Floats]) -> Floats:
                outside = np.where(estimate < low, values[0], values[-1])
                return np.where(inside, np.minimum(values[0], values[-1]), outside)

            log_ratio, z = (nearer(list(values)) for values in zip(*tests, strict=True))
            if len(features.lesser_peaks.features):
                some, rivals = _rivals(features.lesser_peaks, null, inside)
                for values, other in zip(
                    (log_ratio, z), features.against(rivals, some), strict=True
                ):
                    np.minimum.at(values, some, other)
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
            low, high = null.ends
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
    def inside(self) -> Floats:
        """The log weight for an interval null that each feature's own data bear out."""
        return -self.log_w

    @property
    def graded(self) -> Floats:
        """The pure log weights, less what free parameters gain by chance."""
        log_w, inside = self.log_w, np.flatnonzero(self.log_w < 0)
        graded = np.where(log_w > 0, np.minimum(log_w, self.gain), np.maximum(log_w, self.gain))
        graded[inside[self.features.has_conflict(inside)]] = 0
        return graded
