"""The mixed model for small samples, where the fixed effects' variance comes from REML.

Maximum likelihood understates the variances of few groups, and often puts them at 0. So here the
log-likelihood is the sum of two parts, with the same maximum as the plain one:

- for the variances, their plain profile log-likelihood;
- for the fixed effects, a quadratic whose covariance is that of Kenward and Roger (1997), at the
  REML estimates. It is read as a t likelihood, on Satterthwaite's degrees of freedom.
"""

import copy

import numpy as np

from likelihoodist._likelihoods.adjustment import Adjustment
from likelihoodist._likelihoods.base import RestrictedLikelihood, few_at_a_time
from likelihoodist._likelihoods.information import inverse_root
from likelihoodist._likelihoods.kenward_roger import (
    LARGE_EFFECTS,
    cluster_covariances,
    scoring_step,
)
from likelihoodist._likelihoods.mixed import MOST_CELLS, MixedLikelihood
from likelihoodist._solvers.newton import maximise
from likelihoodist._solvers.region import Region
from likelihoodist._types import Floats

_NO_GAIN = 1e-9  # In log-likelihood: a hundred times that at which the search for a maximum stops.


class RestrictedMixedLikelihood(MixedLikelihood, RestrictedLikelihood):
    """Until `rescale` has centred it on a maximum, its quadratic part is a stand-in."""

    adjustment_type = Adjustment  # The t likelihood does the calibrating.

    def __init__(self, plain: MixedLikelihood) -> None:
        super().__init__(plain._whole, plain.names)  # The same data, in the same coordinates.
        self._plain = plain
        self._integrated = False  # If true, the variances' part is REML's log-likelihood.
        self._quadratic: tuple[Floats, Floats] | None = None  # Its centre and its information.

    def _profiled(self, entries: Floats) -> tuple[Floats, Floats]:
        """Return the best fixed effects for each row of entries of L, and two sums there.

        The sums are the log determinant and the residuals' squares, each followed by its gradient.
        """
        data, rank = self._data, self._rank
        n_groups, depth, _ = data.along.shape
        whitened, log_det, log_det_slopes = data.solve(
            entries, np.broadcast_to(data.along, (len(entries), *data.along.shape))
        )
        flat = (n_groups * depth, rank + 1)
        products = data.along.reshape(flat).T @ whitened.reshape(len(entries), *flat)
        products += data.rest.T @ data.rest
        # Far out the information can underflow. Such points are given no likelihood.
        sizes, axes = np.linalg.eigh(np.nan_to_num(products[:, :rank, :rank]))
        root = axes / np.sqrt(np.where(sizes > 0, sizes, np.nan))[:, None]
        best = (root @ (root.mT @ products[:, :rank, rank:]))[:, :, 0]
        weights = np.column_stack([-best, np.ones(len(entries))])
        residuals = whitened @ weights[:, None, :, None]
        squares = ((weights @ data.rest.T) ** 2).sum(axis=1) + (
            residuals * (data.along @ weights[:, None, :, None])
        ).sum(axis=(1, 2, 3))
        if self._integrated:
            log_det = log_det + np.log(sizes).sum(axis=1)
            log_det_slopes -= 2 * data.square_slopes(entries, whitened[..., :rank] @ root[:, None])
        of_squares = np.column_stack([squares, -2 * data.square_slopes(entries, residuals)])
        return best, np.stack([np.column_stack([log_det, log_det_slopes]), of_squares], axis=1)

    def slopes(self, points: Floats) -> tuple[Floats, Floats]:
        # Points that differ only in their fixed effects or their scale share the costly part.
        entries, which = np.unique(self._entries(points), axis=0, return_inverse=True)
        sums = few_at_a_time(self._profiled, entries, MOST_CELLS / self._data.roots.size)[1][
            which.ravel()
        ]
        log_spread, count = (
            self._log_unit * points[:, -1],
            self.nobs - self._integrated * self._rank,
        )
        squares = sums[:, 1] * np.exp(-2 * log_spread)[:, None]
        halves = -(sums[:, 0] + squares) / 2
        values, spread = halves[:, 0] - count * log_spread, self._log_unit * (squares[:, 0] - count)
        gradients = np.column_stack([self._units * halves[:, 1:], spread])
        centre, information = self._quadratic or (np.zeros(self._rank), np.eye(self._rank))
        gaps = points[:, : self._rank] - centre
        pull = gaps @ information
        return values - (gaps * pull).sum(axis=1) / 2, np.hstack([-pull, gradients])

    def is_concave_for(self, region: Region) -> bool:
        return not region.curves and not region.rows[:, self._rank :].any()

    def rescale(self, u: Floats) -> bool:
        best = self._profiled(self._entries(u[None]))[0][0]
        if self._quadratic is not None and np.allclose(best, self._quadratic[0], 0, 1e-6):
            return False
        restricted = copy.copy(self)
        restricted._integrated = True
        # A variance of 0 is a stationary point, so the search must not start only from there.
        starts = [u] if self.is_ordinary(u) else [u, *self.fresh_starts()]
        optima = [maximise(restricted, start, Region.whole(len(u))) for start in starts]
        variances = self._variances(max(optima, key=lambda optimum: optimum.value).u)
        self.covariance, stepped, gain = scoring_step(self._data, *variances)
        # In a balanced design one step of Fisher scoring lands on the estimates of the analysis
        # of variance. They give exact tests, even where they make a variance negative.
        if gain > _NO_GAIN and np.linalg.eigvalsh(stepped[0]).min() > 1e-8 * stepped[1] > 0:
            unbounded, _, gain = scoring_step(self._data, *stepped)
            self.covariance = unbounded if gain < _NO_GAIN else self.covariance
        large = self._variances(self._with_effects(u, LARGE_EFFECTS))
        self.by_design = scoring_step(self._data, *large)[0]
        self._quadratic = best, np.linalg.inv(self.covariance.inflated)
        return True

    def _variances(self, u: Floats) -> tuple[Floats, float]:
        """Return each group's covariance along its random effects, and the residual variance."""
        scale = np.exp(2 * self._log_unit * u[-1])
        return cluster_covariances(self._data, self._entries(u), scale), scale

    def wald_root(self, u: Floats, observed: Floats) -> Floats:
        return inverse_root(np.nan_to_num(self._plain.derivatives(u)[2]))
