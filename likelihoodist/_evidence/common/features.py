"""Features and their statuses: what terms, scans and lists of estimates have in common."""

from abc import ABC, abstractmethod
from enum import IntEnum
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from likelihoodist._likelihoods.adjustment import Adjustment
from likelihoodist._models.profile_table import ProfileTable
from likelihoodist._types import Bools, Floats, Ints


class Status(IntEnum):
    """The state of a feature. Tables show the name in lower case, with spaces."""

    OK = 0
    SEPARATED = 1  # The estimate is infinite or undetermined; the weight is finite and exact.
    OUTLIER = 2  # One wild count was left out.
    AT_BOUND = 3
    PERFECT_FIT = 4
    NOT_IDENTIFIABLE = 5
    CONSTANT = 6
    EMPTY = 7
    TOO_FEW_SAMPLES = 8
    FAILED = 9
    SEVERAL_COLUMNS = 10  # A null other than 0 has no meaning for such a term.
    NO_ROBUST_VARIANCE = 11
    NO_STANDARD_ERROR = 12  # It was given as 0 or as infinite.
    INFINITE_VALUE = 13
    NULL_NOT_REACHED = 14  # A function such as 1 / b never has the value 0, nor a chance -1.
    UNDEFINED_AT_NULL = 15  # As a curve with dose / ec50 is at ec50 = 0.
    NO_NULL = 16  # No value of one group's median, say, means no effect.
    TOO_FEW_STUDIES = 17  # Of those that were combined, too few have a likelihood for it.


LABELS = [status.name.lower().replace("_", " ") for status in Status]
_LABEL_TYPE = pd.CategoricalDtype(LABELS)

UNDEFINED_CURVE = (
    "The curve is undefined, or jumps, at a value that this hypothesis names, or its profile does "
    "not reach that value, so there is no weight. Name a value that it can have, such as the "
    "smallest that would matter."
)

# A fall in log-likelihood below this is no fall.
NO_FALL = 1e-8
# A value this small, relative to the numbers that were added to give it, is shown as 0.
ROUNDS_TO_ZERO = 1e-11


def labelled(codes: Any) -> pd.Categorical:
    """Turn status codes into a table's column."""
    return pd.Categorical.from_codes(codes, dtype=_LABEL_TYPE, validate=False)


def settle_estimate(stand_in: Any, drop_beyond: Any, drop_at_zero: Any) -> Floats:
    """Decide an estimate that has almost no curvature, from two points of its profile.

    If the profile has fallen at `beyond(stand_in)`, the estimate is finite after all. Otherwise it
    is infinite, or undetermined (NaN) if the profile is as high at zero.
    """
    escaped = np.where(drop_at_zero > NO_FALL, np.copysign(np.inf, stand_in), np.nan)
    return np.where(drop_beyond > NO_FALL, stand_in, escaped)


def beyond(stand_in: Any, unit: Any) -> Floats:
    """Return a value well past an estimate; `unit` is an ordinary standard error for it."""
    return 2 * stand_in + np.copysign(10 * unit, stand_in)


if TYPE_CHECKING:
    from scipy.sparse import csr_array

ALL = slice(None)

# A feature with fewer counts than this in all is sparse. Its p-value is too coarse to become small,
# and its residuals say little about its correlation with other features.
SPARSE_TOTAL = 40
# Among fewer features than this, the sparse ones cost the others little, and are not set apart.
ENOUGH_TO_STRATIFY = 100


class Test(NamedTuple):
    """Each feature's evidence against one value. Both are NaN for a feature that has none."""

    log_ratio: Floats  # The fall of its profile there, after any adjustment.
    z: Floats  # The calibrated z, which `adjust` leaves alone.


class ResidualSums(NamedTuple):
    """For each of some sets, the sum of its members' residuals, each scaled to length 1."""

    sums: Floats  # Sets by samples.
    df: int  # The residual degrees of freedom.


class Peaks(NamedTuple):
    """Some local maxima of profiles: the feature of each, and where it lies."""

    features: Ints
    values: Floats


class Features(ABC):
    """Things with a null hypothesis each. A profile rises to its estimate and then falls.

    `estimate` and `se` are NaN for a term of several columns, which can be tested at 0 only.
    """

    has_values = True  # False for bare p-values, which can also be tested at 0 only.
    # True for the columns of one matrix, whose estimates can be correlated. Each profile is then
    # right by itself, but the product of two is not their joint likelihood.
    share_samples = False
    has_qvalues = False  # Whether the feature table shows false discovery rates.
    is_symmetric = False  # Whether each profile falls alike on both sides of its estimate.
    share_units = True  # False for the terms of a regression, each of which has its own.
    score_df: float | Floats = np.inf  # The denominator's, of the t or F statistic behind each z.
    lesser_peaks = Peaks(np.zeros(0, dtype=int), np.zeros(0))  # Any maxima but the estimates.

    def __init__(
        self, names: pd.Index, estimate: Floats, se: Floats, df: Any, status: Ints
    ) -> None:
        self.names, self.estimate, self.se, self.status = names, estimate, se, status
        self.columns: dict[str, np.ndarray] = {}  # Further columns of the feature table.
        self.df: Ints = np.broadcast_to(df, len(names))
        self.is_single = self.df <= 1  # False for a term of several columns.

    @abstractmethod
    def against(self, value: float | Floats, chosen: Ints | slice = ALL) -> Test:
        """Test features at a value, or at one value each. `chosen` may repeat a feature."""

    def status_against(self, value: float | Floats) -> Ints:
        """Return each feature's status when it is tested at a value."""
        return self.status

    def bounds(self) -> Floats:
        """Return the least and the greatest value of each feature, in two columns."""
        return np.broadcast_to([-np.inf, np.inf], (len(self.names), 2))

    def null_inflation(self, chosen: Ints) -> float:
        """Return how much larger than the others' these features' squared scores are, if null."""
        return 1.0

    def has_conflict(self, chosen: Ints) -> Bools:
        """Mark features whose studies disagree. Effects that cancel are no evidence for a null."""
        return np.zeros(len(chosen), dtype=bool)

    def is_sparse(self, chosen: Ints) -> Bools:
        """Mark the responses of a count scan that have fewer than `SPARSE_TOTAL` counts."""
        return np.zeros(len(chosen), dtype=bool)


class IndependentFeatures(Features):
    """Features that each have data, and so a likelihood, of their own."""

    has_qvalues = True
    is_costly = False  # If true, each value of a profile takes a search of its own.
    is_normal = False  # If true, each likelihood is the normal one of its `estimate` and `se`.

    @abstractmethod
    def support_ends(self, log_k: float, chosen: Ints | slice = ALL) -> tuple[Floats, Floats]:
        """Return where each profile, after any adjustment, has fallen by `log_k`."""

    @abstractmethod
    def confidence_ends(self, alpha: float, chosen: Ints | slice = ALL) -> tuple[Floats, Floats]:
        """Return exact t intervals for linear models, and profile intervals otherwise."""

    def wald_df(self) -> float | Floats:
        """Return the degrees of freedom of ``estimate / se``."""
        return np.inf

    def tables(self, chosen: Ints) -> list[ProfileTable] | None:
        """Return the tables of some features' profiles, if tables are all that is known of them."""
        return None

    def design_effect(self, chosen: Ints) -> float:
        """Return 1 + (N - 1) times the mean squared correlation of these features, at least 1."""
        return 1.0

    def residual_sums(self, members: "csr_array") -> ResidualSums | None:
        """Sum the residuals of each row's `members`, if the features share samples and have any."""
        return None


class TFeatures(IndependentFeatures):
    """Features that are known by a t statistic, or by a normal one, and its `adjustment`."""

    is_symmetric = True

    def __init__(
        self, names: pd.Index, estimate: Floats, se: Floats, status: Ints, adjustment: Adjustment
    ) -> None:
        super().__init__(names, estimate, se, 1, status)
        self.adjustment, self.is_normal = adjustment, bool(np.isinf(adjustment.df).all())
        self.df_resid: Floats = np.broadcast_to(adjustment.df, len(names))
        self.score_df = self.df_resid

    def against(self, value: float | Floats, chosen: Ints | slice = ALL) -> Test:
        t = np.abs((self.estimate[chosen] - value) / self.se[chosen])
        if self.is_normal:
            return Test(0.5 * t * t, t)
        return Test(*self.adjustment.take(chosen).test(t * t))

    def support_ends(self, log_k: float, chosen: Ints | slice = ALL) -> tuple[Floats, Floats]:
        adjustment = self.adjustment.take(chosen)
        return self._around(np.sqrt(adjustment.statistic(adjustment.drop_for(log_k))), chosen)

    def confidence_ends(self, alpha: float, chosen: Ints | slice = ALL) -> tuple[Floats, Floats]:
        return self._around(self.adjustment.take(chosen).critical_t(alpha), chosen)

    def _around(self, t: Floats, chosen: Ints | slice) -> tuple[Floats, Floats]:
        reach = t * self.se[chosen]
        return self.estimate[chosen] - reach, self.estimate[chosen] + reach

    def wald_df(self) -> Floats:
        return self.df_resid
