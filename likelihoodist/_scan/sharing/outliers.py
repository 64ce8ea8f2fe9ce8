"""Finding the features of a count scan that have one wild count, which is then left out.

A count model follows the mean, so one huge count looks like an effect in that sample's group.
A count is wild if, for its sample's exposure,

- it is over three times every other count of its feature, and
- a linear model of the others' logs, with a moderated variance, predicts it very badly.

The first condition keeps a stray zero from making an ordinary count in its group look wild.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from likelihoodist._evidence.common.status import Status
from likelihoodist._scan.design.shapes import Shape
from likelihoodist._scan.kernels.answers import (
    Arguments,
)
from likelihoodist._scan.kernels.batch import dot, log_rates, product, total
from likelihoodist._scan.sharing.variance_trend import trend_prior
from likelihoodist._scan.solving.scanner import Scanner
from likelihoodist._types import Bools, Floats

_LEAST_GAP = np.log(3)
_LEVEL = 0.01  # Of the test of a feature's largest count, after allowing for its number of samples.
_LEAST_FREEDOM = 1e-6  # One minus the leverage of a sample that has a coefficient to itself.


@dataclass
class _LogFits:
    """The least-squares fit of each feature's log counts, and its largest count's place in it."""

    usable: Bools
    nobs: Floats
    df_resid: Floats
    rss: Floats
    mean: Floats  # Of the other logs.
    gap: Floats  # From the next largest log.
    count: Floats
    residual: Floats
    freedom: Floats  # One minus the leverage.


def has_wild_count(scanner: Scanner) -> Bools:
    """Mark the features whose largest count is wild."""
    found = scanner.run(partial(_largest, scanner.solver.shape))
    rss, df, freedom = found.rss, found.df_resid, found.freedom
    usable = found.usable & (df > 0) & np.isfinite(rss)
    suspect = usable & (found.gap > _LEAST_GAP) & (freedom > _LEAST_FREEDOM)
    if not suspect.any() or usable.sum() < 2:
        return np.zeros(len(suspect), dtype=bool)
    excess = np.where(suspect, found.residual / freedom, 0)  # Over what the others predict.
    rss, df = np.maximum(rss - excess * found.residual, 0), df - suspect
    if (known := usable & (df > 0)).sum() < 2 or not rss[known].any():
        return np.zeros(len(suspect), dtype=bool)
    variance, df_total = trend_prior(rss, df, found.mean, known).moderated(rss, df)
    # Among zeros the logs hardly vary, although a count of a few would be no surprise.
    variance = np.maximum(variance, 1 / (1 + found.count * np.exp(-excess)))
    chance = special.stdtr(df_total, -excess * np.sqrt(freedom / variance))
    return suspect & (chance * found.nobs < _LEVEL)


def _largest(shape: Shape, block: Any, arguments: Arguments) -> _LogFits:
    """Fit each feature's logs by least squares, and describe its largest count."""
    batch = shape.batch(shape.read(block, arguments.checksum))
    logs, ranked = log_rates(batch.y, batch.offset, batch.repeats)
    top = ranked.argmax(axis=0), np.arange(ranked.shape[1])
    is_top = np.arange(len(logs))[:, None] == top[0]
    count = batch.y[top]
    batch = replace(batch, y=logs, offset=None, precision=None)
    factor, aliased, _ = batch.rank()
    residuals = batch.least_squares(factor)[1]
    row = factor.forward(batch.columns.project(is_top.astype(float)))
    # A row that stands for several samples is not one wild count.
    alone = True if batch.repeats is None else total(is_top * batch.repeats) == 1
    usable, df = (batch.status == Status.OK) & (count > 0), batch.df_resid(aliased)
    rss = dot(product(residuals, batch.repeats), residuals)
    mean = (total(logs, batch.repeats) - logs[top]) / (batch.nobs - 1)
    gap = (logs[top] - np.where(is_top, -np.inf, ranked).max(axis=0)) * alone
    return _LogFits(
        usable, batch.nobs, df, rss, mean, gap, count, residuals[top], 1 - dot(row, row)
    )
