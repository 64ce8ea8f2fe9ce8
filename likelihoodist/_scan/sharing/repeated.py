"""Learning the priors of a linear scan with a random intercept, in two passes over its features."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from likelihoodist._errors import InputError
from likelihoodist._scan.kernels.answers import Arguments
from likelihoodist._scan.kernels.batch import total
from likelihoodist._scan.kernels.inflation_prior import InflationPrior, inflation_grid
from likelihoodist._scan.kernels.random_intercept import GroupedRows
from likelihoodist._scan.sharing.moderation import Moderation
from likelihoodist._scan.sharing.variance_trend import variance_prior
from likelihoodist._scan.solving.linear import ROUNDING, has_variance
from likelihoodist._scan.solving.repeated import RepeatedSolver, integrated
from likelihoodist._scan.solving.scanner import Scanner
from likelihoodist._types import Bools, Floats

# The prior of the inflations is fitted to this many features at most, evenly spaced. More would
# hardly change it, and their likelihoods must all be held at once.
_MOST_FEATURES = 50_000


@dataclass
class _Strata:
    """Each feature's residual sums of squares, within the groups and between them."""

    usable: Bools
    mean: Floats
    rss_within: Floats
    df_within: Floats
    rss_between: Floats
    df_between: Floats


def share_correlations(
    scanner: Scanner, moderation: Moderation
) -> tuple[InflationPrior, list[tuple[str, str]], list[str]] | None:
    """Give each feature its moderated variance within the groups, if that is wanted.

    Return the prior of the inflations, with the summary's facts and notes.
    """
    if not moderation.shares_among(len(scanner.names)):
        return None
    solver = scanner.solver
    assert isinstance(solver, RepeatedSolver)
    found = scanner.run(partial(_strata, solver))
    within, between = (found.usable & (df > 0) for df in (found.df_within, found.df_between))
    count = min((within & (found.rss_within > 0)).sum(), between.sum())
    if not moderation.shares_among(count):
        return None
    if count < 2:
        raise InputError(
            "Moderation with a random intercept needs at least two features that have residual "
            "variation both within the groups and between them. Pass moderate=False."
        )
    prior, typical_df, note = variance_prior(
        moderation, found.rss_within, found.df_within, found.mean, within
    )
    variance, df = prior.moderated(found.rss_within, found.df_within)
    scanner.arguments.variance, scanner.arguments.df_total = variance, df

    estimates = (found.rss_between / found.df_between / variance)[between]
    error = np.sqrt(2 / found.df_between[between].max() + 2 / df[between].max())
    inflations = inflation_grid(estimates, error)
    some = np.flatnonzero(between)[:: -(-between.sum() // _MOST_FEATURES)]
    likelihoods = scanner.run(partial(_likelihoods, solver, inflations), some)
    shared = InflationPrior.fit(inflations, likelihoods, variance[some])

    excess = shared.quantiles([0.1, 0.5, 0.9]) - 1
    low, median, high = excess / (excess + len(solver.groups) / (solver.groups.max() + 1))
    notes = [
        f"{note} These are the variances within the groups.",
        f"The correlation within a group is moderated too. Its prior has the median {median:.2f}, "
        f"and 80% of it lies between {low:.2f} and {high:.2f}. Each feature has a t likelihood "
        "that allows for the uncertainty of both.",
    ]
    return shared, [("Moderation", f"prior df {typical_df:.3g}")], notes


class MaximumLoglikes:
    """When called, completes `llf` with the `lacking` features' own maxima, which take a search."""

    def __init__(self, scanner: Scanner, llf: Floats, lacking: Bools) -> None:
        self._scanner, self._llf, self._lacking = scanner, llf, np.flatnonzero(lacking)

    def __call__(self) -> Floats:
        if len(lacking := self._lacking):
            self._llf[lacking] = self._scanner.run(partial(_maxima, self._scanner.solver), lacking)
            self._lacking = lacking[:0]
        return self._llf


def _grouped(solver: RepeatedSolver, block: Any, arguments: Arguments) -> GroupedRows:
    batch = solver.shape.batch(solver.shape.read(block, arguments.checksum))
    return GroupedRows(batch, solver.groups)


def _strata(solver: RepeatedSolver, block: Any, arguments: Arguments) -> _Strata:
    rows = _grouped(solver, block, arguments)
    batch, (rss, df) = rows.batch, rows.within()
    rss = np.where((rss <= ROUNDING * rows.total_squares) | (df <= 0), 0, rss)
    mean = total(batch.y, batch.repeats) / batch.nobs
    df_between = batch.df_resid(rows.aliased) - df
    usable = has_variance(batch.status) & ~rows.doubtful
    return _Strata(usable, mean, rss, df, rows.plain_rss - rss, df_between)


def _likelihoods(
    solver: RepeatedSolver, inflations: Floats, block: Any, arguments: Arguments
) -> Floats:
    return integrated(_grouped(solver, block, arguments), inflations, arguments)[-1]


def _maxima(solver: Any, block: Any, arguments: Arguments) -> Floats:
    return _grouped(solver, block, arguments).maximum(solver.prior.inflations)
