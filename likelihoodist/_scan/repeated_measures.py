"""Moderated linear scans with a random intercept: their solver, and the passes for its priors."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from likelihoodist._errors import InputError
from likelihoodist._evidence.common.features import Status
from likelihoodist._likelihoods.adjustment import TAdjustment
from likelihoodist._scan.batched_algebra import PENDING, Batch
from likelihoodist._scan.data_shapes import Shape
from likelihoodist._scan.least_squares import ROUNDING, has_variance
from likelihoodist._scan.random_intercepts import (
    GLSSolution,
    GroupedRows,
    InflationPrior,
    inflation_grid,
    joint_t,
    matching_t,
)
from likelihoodist._scan.scanner import (
    Arguments,
    Ends,
    Estimated,
    Question,
    Scanner,
    Solver,
    Tested,
)
from likelihoodist._scan.variance_moderation import Moderation, variance_prior
from likelihoodist._types import Bools, Floats, Ints


def suits_repeated(shape: Shape) -> bool:
    """Tell whether the features are responses with one design, and the target a fixed effect."""
    is_fixed = shape.target.parameters <= set(shape.template.design.columns)
    return shape.shares_samples and shape.has_responses and is_fixed


class RepeatedSolver(Solver):
    """Gives each feature the t likelihood that its posterior distribution of variances implies.

    The argument ``variance`` is a feature's moderated variance within the groups, on its
    ``df_total``. A feature that is left to `Single` gets the answer of `evidence`, unmoderated.
    """

    batched, gives_maxima = True, False
    can_share = "correlations"
    prior: InflationPrior

    def __init__(self, shape: Shape, groups: Ints) -> None:
        super().__init__(shape)
        self.groups = groups

    def moderated(self, arguments: Arguments, inflations: InflationPrior | None) -> Solver:
        if inflations is None:
            return Solver(self.shape)
        self.prior = inflations
        return self

    def correlation(self, inflations: Floats) -> Floats:
        """Convert inflations to correlations within a group of the average size."""
        return (inflations - 1) / (inflations - 1 + len(self.groups) / (self.groups.max() + 1))

    def grouped(self, block: Any) -> GroupedRows:
        """Return a block's rows, and mark in their batch the features that it cannot weigh."""
        batch = self.shape.batch(block)
        rows, count, status = GroupedRows(batch, self.groups), batch.n_tested, batch.status
        lost = (status == Status.OK) & rows.aliased[-count:].any(axis=0)
        status[lost] = Status.NOT_IDENTIFIABLE if count == 1 else PENDING
        status[has_variance(status) & rows.doubtful] = PENDING
        return rows

    def solve(self, block: Any, question: Question[Any], arguments: Arguments) -> Any:
        rows = self.grouped(block)
        batch, count, status = rows.batch, rows.batch.n_tested, rows.batch.status
        fits, variances, df, likelihoods = integrated(rows, self.prior.inflations, arguments)
        assert arguments.variance is not None
        shares = self.prior.posterior(likelihoods, arguments.variance)
        if count > 1:
            statistic, df = joint_t(shares, (fits.effects**2).sum(axis=1), variances, df)
            estimate = se = np.full(len(df), np.nan)
        else:
            estimates = fits.effects[:, 0] * fits.unit_se + self.shape.target.constant
            estimate = (shares * estimates).sum(axis=0)
            variances = variances * fits.unit_se**2 + (estimates - estimate) ** 2
            variance, df = matching_t(shares, variances, df)
            se, value = np.sqrt(variance), 0 if arguments.value is None else arguments.value
            statistic = (estimate - value) ** 2 / variance
        adjustment = TAdjustment(variance_df=df)
        if question.wants is Ends:
            reach = se * np.sqrt(2 * question.drop(adjustment))
            return Ends(batch.status, lower=estimate - reach, upper=estimate + reach)
        test = Tested.of(batch.status, adjustment, statistic / 2, count)
        if question.wants is Tested:
            return test
        found = Estimated(estimate=estimate, se=se, df=np.array(float(count))).with_test(test)
        found.nobs, found.df_resid = batch.nobs, batch.df_resid(rows.aliased)
        found.wald_df, found.mean = np.where(status == PENDING, np.inf, df), batch.mean
        return found

    def _posterior(self, batch: Batch, arguments: Arguments) -> tuple[GroupedRows, Floats]:
        rows = GroupedRows(batch, self.groups)
        likelihoods = integrated(rows, self.prior.inflations, arguments)[-1]
        assert arguments.variance is not None
        return rows, self.prior.posterior(likelihoods, arguments.variance)

    def coordinates(self, batch: Batch, aliased: Bools, arguments: Arguments) -> tuple[Floats, Any]:
        rows, shares = self._posterior(batch, arguments)
        each = np.array([rows.coordinates(inflation)[0] for inflation in self.prior.inflations])
        return np.nan_to_num((shares[:, None] * each).sum(axis=0)), Status.OK

    def residuals(self, batch: Batch, arguments: Arguments) -> Floats:
        rows, shares = self._posterior(batch, arguments)
        return rows.whitened_residuals(1 / ((1 / self.prior.inflations) @ shares))


def integrated(
    rows: GroupedRows, inflations: Floats, arguments: Arguments
) -> tuple[GLSSolution, Floats, Floats, Floats]:
    """Integrate the residual variance out, at each inflation.

    Return the fits, that variance's posterior scale and degrees of freedom, and the likelihood
    relative to its largest.
    """
    assert arguments.variance is not None
    assert arguments.df_total is not None
    fits, (rss, df_within) = rows.at_each(inflations), rows.within()
    df = arguments.df_total + rows.batch.df_resid(rows.aliased) - df_within
    variances = (np.maximum(fits.rss - rss, 0) + arguments.variance * arguments.df_total) / df
    logs = -(fits.log_volume + fits.log_information + df * np.log(variances)) / 2
    return fits, variances, df, np.exp(logs - logs.max(axis=0))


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

    low, median, high = solver.correlation(shared.quantiles([0.1, 0.5, 0.9]))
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
    df_between = batch.df_resid(rows.aliased) - df
    usable = has_variance(batch.status) & ~rows.doubtful
    return _Strata(usable, batch.mean, rss, df, rows.plain_rss - rss, df_between)


def _likelihoods(
    solver: RepeatedSolver, inflations: Floats, block: Any, arguments: Arguments
) -> Floats:
    return integrated(_grouped(solver, block, arguments), inflations, arguments)[-1]


def _maxima(solver: Any, block: Any, arguments: Arguments) -> Floats:
    return _grouped(solver, block, arguments).maximum(solver.prior.inflations)
