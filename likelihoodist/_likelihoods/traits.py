"""What is known of a likelihood besides its objective. Each value is fixed when it is made."""

from dataclasses import dataclass
from typing import Literal

import numpy as np


@dataclass(frozen=True)
class SearchPolicy:
    """How widely the search for a maximum must look."""

    unimodal: bool = False  # If true, a local maximum over a convex set is the only one.
    n_random_starts: int = 0
    # Where random starts are known to miss maxima, so that the user is warned: once several are
    # about as high, or in constrained fits far from the estimates.
    unreliable: Literal["never", "near ties", "far out"] = "never"
    # If true, every constrained maximum is found by following the profile from the fit, since
    # other maxima may be mirror images in which the parameters have swapped their meanings.
    follows_profile: bool = False


UNIMODAL = SearchPolicy(unimodal=True)


def count_random_starts(nobs: float, most: int) -> int:
    """Return `most` for up to 30 rows. More rows cost more, and leave fewer rival maxima."""
    return int(np.clip(most * np.sqrt(30 / nobs), 4, most))


@dataclass(frozen=True)
class DegreesOfFreedom:
    """The counts that results report, as statsmodels makes them for the class."""

    model: float
    resid: float
    n_penalised: int  # The parameters that count in AIC and BIC.
    bic_nobs: float

    @classmethod
    def of(cls, nobs: float, dimension: int, n_constants: int = 0) -> "DegreesOfFreedom":
        """Count the usual way. `n_constants` are intercepts and the like, which `model` omits."""
        return cls(float(dimension - n_constants), nobs - dimension, dimension, nobs)
