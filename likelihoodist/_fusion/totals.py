"""The total of several blocks' counts: a group's strata, or a study's groups."""

from collections.abc import Sequence
from functools import reduce
from itertools import accumulate

import numpy as np

from likelihoodist._evidence.common.grades import FAIRLY_STRONG
from likelihoodist._evidence.common.sets import Row
from likelihoodist._evidence.common.weighing import PureWeighing
from likelihoodist._fusion.cells import FusedBlock, FusionOptions, count_columns
from likelihoodist._types import Floats, Ints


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
    counts = [int(own.argmax()) for own in supports]
    if low <= sum(counts) <= high:
        return counts
    running = list(accumulate(supports, best_totals))
    total = low + int(running[-1][low : high + 1].argmax())
    for i in range(len(supports) - 1, 0, -1):
        before, own = running[i - 1], supports[i]
        shares = np.arange(max(total - len(before) + 1, 0), min(total, len(own) - 1) + 1)
        counts[i] = int(shares[(own[shares] + before[total - shares]).argmax()])
        total -= counts[i]
    return [total, *counts[1:]]


def whole_row(pure: PureWeighing, blocks: Sequence[FusedBlock], options: FusionOptions) -> Row:
    """Return the aggregate row of all the features of some blocks. It speaks of counts alone."""
    members = members_of(blocks)
    supports = [fused.block.best_by_count() + fused.count_term for fused in blocks]
    # Only counts inside each block's own interval can put the total inside its interval.
    inside = [np.flatnonzero(fused.log_g >= -FAIRLY_STRONG) for fused in blocks]
    cores = (fused.log_g[k[0] : k[-1] + 1] for fused, k in zip(blocks, inside, strict=True))
    # Each block's best support is 1, so one block alone has to depart from "none", or from "all".
    return {
        "size": len(members),
        "log_w_any": float(max(s[1:].max() for s in supports) - sum(s[0] for s in supports)),
        "log_w_all": float(sum(s[-1] for s in supports) - max(s[:-1].max() for s in supports)),
        "pvalue": pure.set_pvalue(members, options.design_effect),
    } | count_columns(reduce(best_totals, cores), first=int(sum(k[0] for k in inside)))
