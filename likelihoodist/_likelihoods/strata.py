"""Many small strata as a factor, and the bias that they cause (Neyman and Scott, 1948).

With m rows in each stratum, fitting a level for each inflates the other coefficients by about
c / (m - 1), however many strata there are. For a logit c is near 1, and matched pairs double the
estimate. Standard errors shrink as strata are added, so a coefficient that is z of them from 0 is
biased by z c / (m - 1) of them, and its interval comes to miss. No factor on the log ratios puts
that right, since it leaves the estimate where it was.

The refusal depends on the design alone. If it depended on the estimates too, the fits that got
through would be those that had happened to understate an effect.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from likelihoodist._errors import InputError, listed, warn
from likelihoodist._inputs.design import Design
from likelihoodist._types import Floats, Ints

_FEWEST_STRATA = 5  # Fewer make a small model like any other, whose p-values allow for its size.
_MOST_INFLATION = 0.24  # With more, even the weight against 0 is a quarter too large.
_TINY_SIZE = 7  # No model has that much inflation in strata of this size.
# With so many strata of up to so many rows, a design must do for any ordinary effect. In larger
# strata only an effect of many standard errors is harmed, and that one gets a warning.
_MANY_STRATA, _SMALL_SIZE = 20, 20
# In standard errors. A 95% interval then covers 93%, which leaves room for the formula's error.
_MOST_BIAS = 0.4
# A coefficient is named in a warning from this bias, which leaves 92%, and from so many strata.
_HARMFUL_BIAS, _FEWEST_WARNED = 0.5, 10


@dataclass(frozen=True)
class StrataBias:
    """How strata bias one kind of model, as `tests/benchmarks/strata_coverage.py` measures it."""

    inflation: float  # The c of c / (m - 1).
    # The z of an ordinary strong effect, 1 for each standard deviation, over the root of the rows.
    z_per_row: float
    advice: str  # How to fit such strata properly.
    fewest_rows: float = 0  # In smaller strata, the model's estimate of its scale is too low.


@dataclass(frozen=True)
class Strata:
    """Those levels of a factor that have two rows or more."""

    name: str
    count: int
    rows: float
    bias: StrataBias

    @property
    def inflation(self) -> float:
        """The share by which the other coefficients are too far from 0."""
        return self.bias.inflation * self.count / (self.rows - self.count)

    def _levels(self) -> str:
        size = self.rows / self.count
        return f"With {self.count:,} levels of about {size:.3g} rows each, {self.name}"

    def _cause(self) -> str:
        return f"{self._levels()} biases the other coefficients by roughly {self.inflation:.0%}"

    def refuse_if_small(self) -> None:
        """Refuse a design in which an ordinary effect's interval would miss too often."""
        is_small = self.count >= _MANY_STRATA and self.rows <= _SMALL_SIZE * self.count
        bias = self.inflation * self.bias.z_per_row * np.sqrt(self.rows)
        if self.inflation > _MOST_INFLATION or (is_small and bias > _MOST_BIAS):
            cause = self._cause()
        elif is_small and self.rows < self.bias.fewest_rows * self.count:
            cause = f"{self._levels()} makes the coefficients' estimated variances too small"
        else:
            return
        raise InputError(
            f"{cause}, so that their intervals miss too often. {self.bias.advice} For the plain "
            "profile likelihood in spite of that, pass adjust=False."
        )

    def warn_of_precise(self, z_values: dict[str, float]) -> None:
        """Name the coefficients that are so precise that even a small inflation matters."""
        harmed = [name for name, z in z_values.items() if abs(z) * self.inflation > _HARMFUL_BIAS]
        if harmed and self.count >= _FEWEST_WARNED:
            warn(
                f"{self._cause()}. That is a good part of a standard error for {listed(harmed)}, "
                f"whose interval is too likely to miss. {self.bias.advice}"
            )


def find_strata(design: Design, bias: StrataBias, sizes: Floats | None = None) -> Strata | None:
    """Find the factor with the smallest levels, within which some other column varies.

    `sizes` say how many observations each row stands for.
    """
    if design.units is not None:
        totals = np.bincount(design.units + 1, sizes)[1:]
        totals = totals[totals > 1]
        strata = Strata("the factor in `by`", len(totals), float(totals.sum()), bias)
        return strata if len(totals) >= _FEWEST_STRATA else None
    found = [
        Strata(name, count, rows, bias)
        for name, count, rows, representatives in _factors(design, sizes)
        if (design.matrix != design.matrix[representatives]).any()
    ]
    return max(found, key=lambda strata: strata.inflation, default=None)


def dispersion_bias(
    parameter: str, design: Design, sizes: Floats | None, absorbed: Mapping[str, Ints]
) -> str | None:
    """Say why a scale or dispersion has no profile, if a factor's many levels bias it.

    K levels take K / N from a variance, whose standard error is a share sqrt(2 / N) of it.
    """
    totals = {repr(name): np.bincount(codes) for name, codes in absorbed.items()}
    factors = [(name, int((n > 1).sum()), float(n[n > 1].sum())) for name, n in totals.items()]
    if len(design.columns) >= _MANY_STRATA - 1:
        factors += [found[:3] for found in _factors(design, sizes)]
    for name, count, rows in factors:
        if count >= _MANY_STRATA and count / np.sqrt(2 * rows) > _MOST_BIAS:
            return (
                f"There is no interval or weight for {parameter!r}: with {count:,} levels of about "
                f"{rows / count:.3g} rows each, {name} makes the spread about the mean seem "
                f"roughly {count / rows:.0%} smaller in variance. The coefficients' intervals "
                "allow for that. To estimate the spread, make the factor a random term "
                "(1 | factor) where the model takes one, or else pass adjust=False."
            )
    return None


def distinct_rows(columns: Floats) -> tuple[Ints, Ints]:
    """Return where each distinct row first occurs, and which of those each row is."""
    # Rows are equal just if a random combination of the columns is, and that is quicker to sort.
    marks = (columns * np.random.default_rng(0).uniform(1, 2, columns.shape[1])).sum(axis=1)
    return np.unique(marks, return_index=True, return_inverse=True)[1:]


def _factors(design: Design, sizes: Floats | None) -> Iterator[tuple[str, int, float, Ints]]:
    """Yield each factor's name, numbers of levels and rows, and a row from each row's level."""
    matrix = design.matrix
    for name, columns in _possible_factors(design):
        if len(matrix) > _SMALL_SIZE * (len(columns) + 1) ** 2:
            continue  # No effect is precise enough for so small a bias to matter.
        first, strata = distinct_rows(matrix[:, columns])
        totals = np.bincount(strata, sizes)
        shared = totals > 1  # A level with one row fits it exactly, and inflates nothing.
        # A spline can have few rows at each value too, but has no coefficient for each.
        if len(first) <= matrix.shape[1] + 1 and shared.sum() >= _FEWEST_STRATA:
            yield name, int(shared.sum()), float(totals[shared].sum()), first[strata]


def most_rows_refused(design: Design) -> int:
    """Return a number of rows above which no subset of a design's rows has strata to refuse."""
    counts = [len(columns) + 1 for _, columns in _possible_factors(design)]
    count = max(counts, default=0)
    return count * (_SMALL_SIZE if count >= _MANY_STRATA else _TINY_SIZE)


def _possible_factors(design: Design) -> Iterable[tuple[str, Sequence[int]]]:
    """List the sets of columns that may code strata: terms, and dummies made by hand."""
    factors = {repr(name): columns for name, columns in design.terms.items()}
    singles = {name: columns[0] for name, columns in design.terms.items() if len(columns) == 1}
    if len(singles) >= _FEWEST_STRATA - 1 and len(design.matrix) <= _SMALL_SIZE * len(singles) ** 2:
        dummies = _disjoint_columns(design.matrix, singles)
        if dummies:
            factors[f"the set of dummies from {next(iter(dummies))!r} on"] = list(dummies.values())
    return [item for item in factors.items() if len(item[1]) >= _FEWEST_STRATA - 1]


def _disjoint_columns(matrix: Floats, columns: dict[str, int]) -> dict[str, int]:
    """Pick columns of which no two are nonzero on one row, the sparsest first."""
    is_used, chosen = np.zeros(len(matrix), dtype=bool), set()
    counts = np.count_nonzero(matrix, axis=0)
    for j in sorted(columns.values(), key=lambda j: counts[j]):
        if counts[j] and not is_used[rows := matrix[:, j] != 0].any():
            is_used |= rows
            chosen.add(j)
    return {name: j for name, j in columns.items() if j in chosen}
