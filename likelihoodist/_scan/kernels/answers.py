"""What a scan asks of its features, and their answers: arrays, or numbers for a single feature."""

from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar

import numpy as np

from likelihoodist._distributions import t_quantile
from likelihoodist._likelihoods.adjustment import Adjustment
from likelihoodist._scan.reading.records import placed
from likelihoodist._types import Bools, Floats, Ints

_UNKNOWN: Any = np.float64(np.nan)
_OK: Any = np.int8(0)


@dataclass
class Arguments:
    """What each feature is given along with its data."""

    position: Ints
    name: np.ndarray | None = None
    checksum: Floats | None = None  # Of its values, when they were first read.
    outlier: Bools | None = None  # Whether its largest count is left out.
    alpha: Floats | None = None  # Its moderated dispersion.
    variance: Floats | None = None  # Its moderated variance within the groups of a mixed model.
    df_total: Floats | None = None  # The degrees of freedom of either, its own and the prior's.
    estimate: Floats | None = None
    value: Floats | None = None  # The value of the target to test.


@dataclass
class Answer:
    """How each feature's fit ended."""

    status: Ints = _OK
    reason: np.ndarray | None = None  # Why it failed.
    checksum: Floats | None = None

    @classmethod
    def unknown(cls, status: Ints) -> Self:
        """Make room for the answers of features with this status."""
        return placed(None, cls(status), slice(None), len(status))


@dataclass
class Ends(Answer):
    """The outermost ends of a support set or a confidence set."""

    lower: Floats = _UNKNOWN
    upper: Floats = _UNKNOWN

    def pair(self) -> list[Floats]:
        """Return the two numbers that were asked for."""
        return [self.lower, self.upper]


@dataclass
class Tested(Answer):
    """The test of the target at a value."""

    log_ratio: Floats = _UNKNOWN
    z: Floats = _UNKNOWN
    score_df: Floats = _UNKNOWN  # Of the t or F behind z.

    @classmethod
    def of(
        cls, status: Ints, adjustment: Adjustment, drop: Floats, n_tested: Any, rao: Any = np.inf
    ) -> "Tested":
        """Test features by their drops."""
        z, df = adjustment.z(drop, n_tested, rao), np.asarray(adjustment.test_df)
        return Tested(status, log_ratio=adjustment.log_ratio(drop), z=z, score_df=df)

    def pair(self) -> list[Floats]:
        """Return the two numbers that were asked for."""
        return [self.log_ratio, self.z]


@dataclass
class Estimated(Tested):
    """The fit, with its test at 0."""

    estimate: Floats = _UNKNOWN
    se: Floats = _UNKNOWN
    df: Floats = _UNKNOWN
    nobs: Floats = _UNKNOWN
    df_resid: Floats = _UNKNOWN
    llf: Floats = _UNKNOWN
    df_model: Floats = _UNKNOWN  # This and the next come only from fits of single features.
    n_penalised: Floats = _UNKNOWN
    mean: Floats = _UNKNOWN  # Of the response.
    rss: Floats = _UNKNOWN  # This and the rest come only from least squares.
    rounding: Floats = _UNKNOWN  # The largest `rss` that rounding error could give.
    wald_df: Floats | None = None  # Of estimate / se. Only a moderated mixed model gives it.


A = TypeVar("A", bound=Ends | Tested)


@dataclass(frozen=True)
class Question(Generic[A]):
    """The answer that is wanted. `Ends` are those for `log_k` if it is given, and else `alpha`."""

    wants: type[A]
    log_k: float | None = None
    alpha: float = 0.05

    def drop(self, adjustment: Adjustment) -> Floats:
        """Return the drop at the ends that are asked for."""
        if self.log_k is None:
            return adjustment.drop_at(self.alpha)
        return adjustment.drop_for(self.log_k)

    def further_z(self, adjustment: Adjustment) -> float | None:
        """Return the z that the ends must reach as well, if they may lie past that drop."""
        is_wanted = self.log_k is None and adjustment.widens
        return float(t_quantile(np.inf, self.alpha)) if is_wanted else None
