"""Many tiny strata as a factor, in a model of categories or ranks (Neyman and Scott, 1948).

With m rows in each stratum, fitting a level for each inflates the other coefficients and their log
ratios by about m / (m - 1), however many strata there are. Matched pairs double both. A smaller
log ratio puts the weight against 0 right, but leaves the estimate where it was.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from likelihoodist._errors import InputError, warn
from likelihoodist._types import Floats, Ints

_FEWEST_STRATA = 5  # Fewer make a small model like any other, whose p-values allow for its size.
_LARGEST_SIZE = 6  # In larger strata the inflation is under 20%.
_SMALLEST_ADJUSTED = 4  # In smaller strata the estimates are too far out to be of use.

USE_CONDITIONAL = (
    "Leave it out of the formula, and pass it as `groups` with model=ConditionalLogit."
)
SPLIT_AND_CONDITION = (
    "Split the response into two levels, and pass the factor as `groups` with "
    "model=ConditionalLogit."
)


@dataclass(frozen=True)
class TinyStrata:
    """Those levels of a factor that have two rows or more."""

    name: str
    count: int
    rows: float
    is_matched: bool  # Each has the same outcomes, as sets of cases and controls do by design.
    advice: str  # How to fit such strata properly.

    def refuse_or_warn(self) -> None:
        """Refuse the model if an adjusted log ratio cannot save it, and otherwise warn."""
        size = self.rows / self.count
        cause = (
            f"With {self.count:,} levels of about {size:.2g} rows each, {self.name} inflates the "
            f"other coefficients by about {1 / (size - 1):.0%} or more"
        )
        if size < _SMALLEST_ADJUSTED or self.is_matched:
            raise InputError(
                f"{cause}, and their log weights too. {self.advice} For the plain profile "
                "likelihood in spite of that, pass adjust=False."
            )
        warn(
            f"{cause}. Their weights against 0 allow for that, but their intervals do not. "
            f"{self.advice}"
        )


def tiny_strata(
    design: Floats,
    terms: dict[str, list[int]],
    outcome: Floats | Ints,
    advice: str,
    weights: Floats | None = None,
) -> TinyStrata | None:
    """Find a factor with many tiny levels, within which some other column varies.

    `weights` say how many observations each row stands for.
    """
    if len(design) > _LARGEST_SIZE * (design.shape[1] + 1):
        return None
    sizes = np.ones(len(design)) if weights is None else np.maximum(weights, 1)
    for name, columns in _factors(design, terms):
        # Rows fall in the same stratum just if a random combination of the columns is equal.
        marks = (design[:, columns] * np.random.default_rng(0).uniform(1, 2, len(columns))).sum(1)
        _, first, strata = np.unique(marks, return_index=True, return_inverse=True)
        totals = np.bincount(strata, sizes)
        shared = totals > 1  # A level with one row fits it exactly, and inflates nothing.
        count, rows = int(shared.sum()), float(totals[shared].sum())
        # A spline can have few rows at each value too, but has no coefficient for each.
        is_factor = len(first) <= design.shape[1] + 1
        is_tiny = count >= _FEWEST_STRATA and rows <= _LARGEST_SIZE * count
        if is_factor and is_tiny and (design != design[first[strata]]).any():
            events = np.bincount(strata, sizes * outcome)[shared]
            return TinyStrata(name, count, rows, bool(np.ptp(events) < 1e-8), advice)
    return None


def _factors(design: Floats, terms: dict[str, list[int]]) -> Iterable[tuple[str, Sequence[int]]]:
    """List the sets of columns that may code tiny strata: terms, and dummies made by hand."""
    singles = {name: own[0] for name, own in terms.items() if len(own) == 1}
    factors = {repr(name): own for name, own in terms.items()}
    if len(singles) >= _FEWEST_STRATA - 1:
        rare = np.count_nonzero(design, axis=0) <= _LARGEST_SIZE
        if dummies := {name: j for name, j in singles.items() if rare[j]}:
            factors[f"the set of dummies from {next(iter(dummies))!r} on"] = list(dummies.values())
    return [(name, own) for name, own in factors.items() if len(own) >= _FEWEST_STRATA - 1]
