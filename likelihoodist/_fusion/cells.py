"""The coarse model's side of a fusion over counts: its options, its cells and their totals."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import accumulate
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._errors import InputError
from likelihoodist._evidence.common.grades import FAIRLY_STRONG
from likelihoodist._evidence.common.patterns import Block
from likelihoodist._evidence.common.sets import Row
from likelihoodist._evidence.common.weighing import PureWeighing
from likelihoodist._inputs.containers import as_pandas, has_labels, numbers
from likelihoodist._inputs.matching import align
from likelihoodist._types import Bools, Floats, Ints

_EPSILON = 1e-16  # The relative rounding error of a float.
_TOLERANCE = 1e-3  # The relative error that log g can bear: less than that of its own computation.


@dataclass(frozen=True)
class FusionOptions:
    """The options of `fuse` that apply to each group alike."""

    partition: Any = None
    min_effect: float | None = None
    design_effect: float | None = None
    count_loglike: Any = None
    stratify: bool = True
    margin: float | None = None

    def __post_init__(self) -> None:
        if self.margin is not None and not (
            isinstance(self.margin, Real) and self.margin is not True and 0 < self.margin < np.inf
        ):
            raise InputError(
                f"`margin` is one positive number, on the estimates' scale; got {self.margin!r}."
            )
        least = self.min_effect
        if least is not None and not (isinstance(least, Real) and 0.1 <= least <= 10):
            raise InputError(
                f"`min_effect` is in standard errors, from 0.1 to 10; got {self.min_effect!r}. "
                "Without a floor, no data could tell a null from a vanishing effect."
            )
        effect = self.design_effect
        if effect is not None and not (isinstance(effect, Real) and 1 <= effect < np.inf):
            raise InputError(f"`design_effect` must be a number, 1 or more; got {effect!r}.")
        if effect is not None and self.count_loglike is not None:
            raise InputError("`count_loglike` is used untempered, so leave out `design_effect`.")
        if not isinstance(self.stratify, bool | np.bool_):
            raise InputError(f"`stratify` is True or False; got {self.stratify!r}.")
        self.cell_starts(0)

    def least_effect(self, n_features: int) -> float:
        """Return `min_effect`, or its default among so many fused features.

        A larger study can only resolve larger effects. A lower floor would leave it unable to tell
        its nulls from many small effects, and so with no evidence for any null.
        """
        return self.min_effect or float(np.clip(np.log10(n_features) - 0.5, 1.5, 2.5))

    def cell_starts(self, size: int) -> Ints | None:
        """Return the count at which each cell starts, or None if each count is its own cell."""
        if self.partition is None:
            return None
        if isinstance(self.partition, str) and self.partition == "doubling":
            return np.concatenate([[0], 2 ** np.arange(int(size).bit_length())]).astype(int)
        cuts = np.asarray(self.partition)
        if (
            cuts.ndim != 1
            or cuts.dtype.kind not in "iuf"
            or (cuts % 1 != 0).any()
            or (cuts < 0).any()
            or (np.diff(cuts.astype(float)) <= 0).any()
        ):
            raise InputError(
                "`partition` lists, in increasing order, the whole counts at which a new cell "
                f"starts, or is 'doubling'; got {self.partition!r}."
            )
        return np.union1d([0], cuts[cuts <= size]).astype(int)

    def users_log_g(self, size: int) -> Floats:
        """Return the user's count likelihood."""
        given = as_pandas(self.count_loglike)
        if isinstance(given, pd.Series) and has_labels(given):
            given = align(
                "count_loglike", given, pd.Index(np.arange(size + 1)), "the counts", one_to_one=True
            )
        log_g = numbers("count_loglike", given)
        if log_g.shape != (size + 1,):
            raise InputError(
                f"`count_loglike` needs {size + 1:,} values, one for each count from 0 to "
                f"{size:,}; got shape {log_g.shape}."
            )
        if not np.isfinite(log_g.max()):
            raise InputError("`count_loglike` must have a finite maximum, and no NaN.")
        return log_g - log_g.max()


@dataclass(frozen=True)
class FusedBlock:
    """Features with a count of their own: their patterns under f, and the count under g."""

    block: Block
    log_g: Floats
    starts: Ints | None
    design_effect: float
    uncharged: "FusedBlock | None" = None  # The same, were it the study's only chance of a hit.

    def count_term_given(self, allowed: Bools) -> Floats:
        """Return log L_g(cell | S) less f's best in the cell within S, for each count."""
        log_g, best = (np.where(allowed, values, -np.inf) for values in (self.log_g, self._best))
        if self.starts is not None:
            widths = np.diff(self.starts, append=len(log_g))
            log_g, best = (
                np.repeat(np.maximum.reduceat(values, self.starts), widths)
                for values in (log_g, best)
            )
        return np.where(allowed & np.isfinite(best), log_g - log_g.max() - best, -np.inf)

    @cached_property
    def _best(self) -> Floats:
        best = self.block.best_by_count()
        # log g is added to f's best and taken off again, so it must not be lost in the rounding.
        if (
            np.isfinite(best) & (_EPSILON * np.abs(best) > _TOLERANCE * (1 + np.abs(self.log_g)))
        ).any():
            raise InputError(
                "A feature lies millions of standard errors from the edge of its null, so its "
                "side is certain, and it would swamp the digits of the count. Leave it out with "
                "`subset`."
            )
        return best

    @cached_property
    def count_term(self) -> Floats:
        """What each count adds to log f when nothing is given."""
        if self.starts is None:
            return np.where(np.isfinite(self._best), self.log_g - self._best, -np.inf)
        return self.count_term_given(np.ones(len(self.log_g), dtype=bool))

    @cached_property
    def supports(self) -> tuple[Floats, Floats]:
        """The fused support for each member's being null, and for its not being null."""
        return self.block.supports(self.count_term)


def members_of(blocks: Sequence[FusedBlock]) -> Ints:
    """Return the features of some blocks, in input order."""
    return np.sort(np.concatenate([fused.block.members for fused in blocks]))


def best_totals(first: Floats, second: Floats) -> Floats:
    """Return the best support for each total of two independent counts."""
    short, long = sorted((first, second), key=len)
    out = np.full(len(short) + len(long) - 1, -np.inf)
    for count, value in enumerate(short):
        window = out[count : count + len(long)]
        np.maximum(window, long + value, out=window)
    return out


def best_split(supports: Sequence[Floats], low: int, high: int) -> list[int]:
    """Return the best supported counts whose total lies in a range that some total reaches."""
    counts = [int(support.argmax()) for support in supports]
    if low <= sum(counts) <= high:
        return counts
    running = list(accumulate(supports, best_totals))
    total = low + int(running[-1][low : high + 1].argmax())
    for i in range(len(supports) - 1, 0, -1):
        before, support = running[i - 1], supports[i]
        shares = np.arange(max(total - len(before) + 1, 0), min(total, len(support) - 1) + 1)
        counts[i] = int(shares[(support[shares] + before[total - shares]).argmax()])
        total -= counts[i]
    return [total, *counts[1:]]


def count_columns(blocks: Sequence[FusedBlock]) -> dict[str, int]:
    """Return the best supported total of some blocks' counts, and the ends of its 1/8 interval."""
    # Only counts inside each block's interval can put the total inside its interval.
    inside = [np.flatnonzero(fused.log_g >= -FAIRLY_STRONG) for fused in blocks]
    cores = (fused.log_g[k[0] : k[-1] + 1] for fused, k in zip(blocks, inside, strict=True))
    totals, first = reduce(best_totals, cores), int(sum(k[0] for k in inside))
    lower, upper = (first + np.flatnonzero(totals >= -FAIRLY_STRONG)[[0, -1]]).tolist()
    return {"count": first + int(totals.argmax()), "count_lower": lower, "count_upper": upper}


def whole_row(pure: PureWeighing, blocks: Sequence[FusedBlock], options: FusionOptions) -> Row:
    """Return the aggregate row of all the features of some blocks. It speaks of counts alone."""
    members = members_of(blocks)
    supports = [fused.block.best_by_count() + fused.count_term for fused in blocks]
    # Each block's best support is 1, so one block alone has to depart from "none", or from "all".
    return {
        "size": len(members),
        "log_w_any": float(max(s[1:].max() for s in supports) - sum(s[0] for s in supports)),
        "log_w_all": float(sum(s[-1] for s in supports) - max(s[:-1].max() for s in supports)),
        "pvalue": pure.set_pvalue(members, options.design_effect),
    } | count_columns(blocks)
