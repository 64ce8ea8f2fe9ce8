"""The batched solver of moderated linear models with a random intercept."""

from typing import Any

import numpy as np

from likelihoodist._evidence.common.status import Status
from likelihoodist._likelihoods.adjustment import TAdjustment
from likelihoodist._scan.design.shapes import Shape, Wide
from likelihoodist._scan.kernels.answers import Arguments, Ends, Estimated, Question, Tested
from likelihoodist._scan.kernels.batch import PENDING, Batch
from likelihoodist._scan.kernels.inflation_prior import InflationPrior
from likelihoodist._scan.kernels.random_intercept import Fits, GroupedRows
from likelihoodist._scan.kernels.t_mixture import matching_t
from likelihoodist._scan.solving.linear import has_variance
from likelihoodist._scan.solving.scanner import Solver
from likelihoodist._types import Floats, Ints


def suits_repeated(shape: Shape) -> bool:
    """Tell whether the features are responses with one design, and the target a fixed effect."""
    is_fixed = set(shape.target.weights or ()) <= set(shape.template.design.columns)
    return isinstance(shape, Wide) and not shape.varies.any() and is_fixed


class RepeatedSolver(Solver):
    """Gives each feature the t likelihood that its posterior distribution of variances implies.

    The argument ``variance`` is a feature's moderated variance within the groups, on its
    ``df_total``. A feature that is left to `Single` gets the row of `evidence`, unmoderated.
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

    def solve(self, block: Any, question: Question[Any], arguments: Arguments) -> Any:
        batch = self.shape.batch(block)
        rows, count, status = GroupedRows(batch, self.groups), batch.n_tested, batch.status
        lost = (status == Status.OK) & rows.aliased[-count:].any(axis=0)
        status[lost] = Status.NOT_IDENTIFIABLE if count == 1 else PENDING
        status[has_variance(status) & rows.doubtful] = PENDING
        fits, variances, df, likelihoods = integrated(rows, self.prior.inflations, arguments)
        assert arguments.variance is not None
        shares = self.prior.posterior(likelihoods, arguments.variance)
        if count > 1:
            # The statistic is taken as one fixed sum of squares, over a variance that is uncertain.
            squares = (fits.effects**2).sum(axis=1) + np.finfo(float).tiny
            mean = (shares * squares).sum(axis=0)
            variance, df = matching_t(shares, variances * mean / squares, df)
            estimate = se = np.full(len(df), np.nan)
            statistic = mean / variance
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
        row = Estimated(**vars(test), estimate=estimate, se=se, df=np.array(float(count)))
        row.nobs, row.df_resid = batch.nobs, batch.df_resid(rows.aliased)
        row.wald_df, row.mean = np.where(status == PENDING, np.inf, df), batch.mean
        return row

    def residuals(self, batch: Batch, arguments: Arguments) -> Floats:
        rows = GroupedRows(batch, self.groups)
        likelihoods = integrated(rows, self.prior.inflations, arguments)[-1]
        assert arguments.variance is not None
        shares = self.prior.posterior(likelihoods, arguments.variance)
        return rows.whitened_residuals(1 / ((1 / self.prior.inflations) @ shares))


def integrated(
    rows: GroupedRows, inflations: Floats, arguments: Arguments
) -> tuple[Fits, Floats, Floats, Floats]:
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
