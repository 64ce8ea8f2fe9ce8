"""A meta-analysis, as a regression whose rows are studies.

Study i has the true effect x_i' beta + tau z_i, with z_i standard normal. Its own likelihood is
averaged over z_i, and the averages are multiplied. The coordinates are those of beta, and then
tau. The likelihood is even in tau, so tau = 0 is always a stationary point, and it can be a local
maximum beside another inside.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from likelihoodist._errors import FitError, InputError, plural
from likelihoodist._likelihoods.basis import orthonormal_basis
from likelihoodist._likelihoods.likelihood import (
    CACHE_SIZE,
    DegreesOfFreedom,
    Likelihood,
    SearchPolicy,
    few_at_a_time,
    inverse_root,
)
from likelihoodist._models.study_integrals import Studies
from likelihoodist._types import Floats

_N_RANDOM_STARTS = 8  # For studies with heavy tails, each of which can hold a maximum of its own.
_N_TAUS = 32  # The values of tau at which the normal approximation is tried for a start.
_NODES_PER_STUDY = 100  # It sets how many points are integrated at once.
_ENDLESS_TAU = 1e3  # So many times the range of the studies, a search for tau has run off.
# The most that unknown parts of the studies' likelihoods may add to a log-likelihood.
MOST_UNKNOWN = 2e-3


class PooledLikelihood(Likelihood):
    """Studies whose true effects follow a linear model, exactly or with normal deviations.

    `tau_names` are those of the standard deviations: here one or none, but more in a subclass.
    """

    def __init__(
        self, studies: Studies, design: Floats, names: Sequence[str], tau_names: Sequence[str]
    ) -> None:
        self.studies, self.n_taus = studies, len(tau_names)
        self.heterogeneity = heterogeneity = self.n_taus > 0
        n_studies, self.noise = len(design), studies.noise
        basis = orthonormal_basis(design, studies.se**-2)
        self.rank = rank = basis.columns.shape[1]
        if n_studies < (dimension := rank + self.n_taus) and heterogeneity:
            raise InputError(
                f"Estimating {' and '.join(tau_names)} beside {plural(rank, 'coefficient')} takes "
                f"at least {dimension} informative studies; got {n_studies}. Use fewer moderators, "
                "or heterogeneity=False."
            )
        taus = _rough_maxima(studies, basis.columns) if heterogeneity else np.zeros(1)
        weights = 1 / (studies.se**2 + taus[0] ** 2)
        root = np.linalg.cholesky(basis.columns.T @ (basis.columns * weights[:, None]))
        turn = np.linalg.inv(root).T
        self.columns = basis.columns @ turn
        # One unit of tau is about its standard error, unless tau is near 0.
        self.tau_unit = float(4 * n_studies * (weights**2).sum()) ** -0.25
        matrix = np.zeros((len(names) + self.n_taus, dimension))
        matrix[: len(names), :rank] = basis.to_coefficients @ turn
        matrix[len(names) :, rank:] = self.tau_unit * np.eye(self.n_taus)
        super().__init__(
            [*names, *tau_names],
            matrix,
            n_studies,
            search=SearchPolicy(
                unimodal=studies.is_log_concave and not heterogeneity,
                n_random_starts=0 if studies.is_log_concave else _N_RANDOM_STARTS,
            ),
            df=replace(
                DegreesOfFreedom.of(n_studies, dimension),
                model=float(rank - ("Intercept" in names)),
                resid=float(n_studies - rank),
            ),
        )
        self.note_aliases(basis)
        self.lower[len(names) :] = 0
        self.constant = float(studies.constant.sum())
        # The coefficients are measured from their start, so that a large effect costs no digits.
        first = self.columns.T @ (weights * studies.centre)
        self._offset = self.columns @ first
        self.origin[: len(names)] = matrix[: len(names), :rank] @ first
        self.start[rank:] = taus[0] / self.tau_unit
        self._rough_taus = taus

    def taus(self, u: Floats) -> Floats:
        """Return the standard deviations, along the last axis."""
        return self.tau_unit * u[..., self.rank :]

    def tau(self, u: Floats) -> Floats:
        """Return the standard deviation of the true effects, in a last axis of length 1."""
        return self.taus(u).sum(axis=-1, keepdims=True)

    def means(self, u: Floats) -> Floats:
        """Return the mean of each study's true effect."""
        return self._offset + u[..., : self.rank] @ self.columns.T

    def _marginal(self, points: Floats, order: int) -> list[Floats]:
        return self.studies.marginal(self.means(points), self.tau(points) ** 2, order)

    def objective(self, u: Floats) -> float:
        return float(self._marginal(u[None], 0)[0].sum())

    def _gradients(self, points: Floats, by_mean: Floats, by_variance: Floats) -> Floats:
        gradients = np.empty(points.shape)
        gradients[:, : self.rank] = by_mean @ self.columns
        stretch = 2 * self.tau_unit * self.tau(points)
        gradients[:, self.rank :] = stretch * by_variance.sum(axis=1, keepdims=True)
        return gradients

    def _some_slopes(self, points: Floats) -> tuple[Floats, Floats]:
        logs, *slopes = self._marginal(points, 1)
        values = logs.sum(axis=1)
        if not self.studies.is_normal:
            # The batched solvers check nothing, so they must leave such points to those that do.
            values[self.share_unknown(points).sum(axis=1) > MOST_UNKNOWN] = np.nan
        return values, self._gradients(points, *slopes)

    def slopes(self, points: Floats) -> tuple[Floats, Floats]:
        size = self.nobs * (1 if self.studies.is_normal else _NODES_PER_STUDY)
        return few_at_a_time(self._some_slopes, points, CACHE_SIZE / size)

    def derivatives(self, u: Floats) -> tuple[float, Floats, Floats]:
        logs, m, v, mm, mv, vv = self._marginal(u[None], 2)
        rank, unit, information = self.rank, self.tau_unit, np.empty((len(u), len(u)))
        information[:rank, :rank] = (self.columns.T * -mm) @ self.columns
        if self.heterogeneity:
            stretch = 2 * unit**2 * u[-1]
            information[-1, :rank] = information[:rank, -1] = -stretch * mv[0] @ self.columns
            information[-1, -1] = -(stretch**2) * vv.sum() - 2 * unit**2 * v.sum()
        return float(logs.sum()), self._gradients(u[None], m, v)[0], information

    def share_unknown(self, points: Floats) -> Floats:
        """Return the share of each study's likelihood that comes from beyond its table."""
        return self.studies.share_unknown(self.means(points), self.tau(points) ** 2)

    def least_squares(self, taus: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the normal approximation's maximum at each tau, its place and its covariance."""
        studies = self.studies
        return _least_squares(studies.centre - self._offset, studies.se, self.columns, taus)

    def at_tau(self, tau: float) -> Floats:
        """Return the best point with this tau, by the normal approximation."""
        return np.append(self.least_squares(np.array([tau]))[1], tau / self.tau_unit)

    @cached_property
    def _extremes(self) -> list[Floats]:
        """Starts at tau = 0, and at a tau that is large beside all the studies' differences."""
        studies = self.studies
        taus = (0.0, np.ptp(studies.centre) + studies.se.min()) if self.heterogeneity else ()
        return list(map(self.at_tau, taus))

    def other_starts(self, u: Floats) -> list[Floats]:
        starts = list(map(self.at_tau, self._rough_taus[1:]))
        return starts if self.studies.is_normal else starts + self._extremes

    def fresh_starts(self) -> list[Floats]:
        return self._extremes or [self.start]

    def refuse_degenerate(self, u: Floats) -> None:
        if self.tau(u)[0] > _ENDLESS_TAU * (np.ptp(self.studies.centre) + self.studies.se.max()):
            raise FitError(
                "There is no finite estimate of tau: each study bounds its effect on one side "
                "only, as with no events in one arm, and they disagree. Use heterogeneity=False."
            )

    def wald_root(self, u: Floats, observed: Floats) -> Floats:
        # As in metafor, the coefficients' standard errors treat tau as known.
        rank, root = self.rank, np.diag(np.linalg.norm(observed, axis=1))
        root[:rank, :rank] = inverse_root(self.derivatives(u)[2][:rank, :rank])
        return root


def _least_squares(
    y: Floats, se: Floats, columns: Floats, taus: Floats
) -> tuple[Floats, Floats, Floats]:
    (n_studies, rank), weights = columns.shape, 1 / (se**2 + taus[:, None] ** 2)
    products = (columns[:, :, None] * columns[:, None]).reshape(n_studies, -1)
    covariances = np.linalg.inv((weights @ products).reshape(-1, rank, rank))
    best = np.vecdot(covariances, (weights @ (columns * y[:, None]))[:, None])
    logs = np.log(weights * se**2) - weights * (y - best @ columns.T) ** 2
    return logs.sum(axis=1) / 2, best, covariances


def _rough_maxima(studies: Studies, columns: Floats) -> Floats:
    """Return each tau at which the normal approximation has a local maximum, the highest first."""
    y, se = studies.centre, studies.se
    residuals = y - columns @ (columns.T @ (y / se**2))
    # No maximum lies beyond the largest residual, and a smaller tau than this changes no weight.
    least, most = se.min() / 10, np.abs(residuals).max() + se.min()
    taus = np.append(0, least * (most / least) ** np.linspace(0, 1, _N_TAUS))
    heights = _least_squares(residuals, se, columns, taus)[0]
    padded = np.concatenate([[-np.inf], heights, [-np.inf]])
    peaks = np.flatnonzero((heights >= padded[:-2]) & (heights > padded[2:]))
    return taus[peaks[np.argsort(-heights[peaks])]]
