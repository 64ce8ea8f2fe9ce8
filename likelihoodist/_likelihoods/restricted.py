"""The mixed model for small samples, where the fixed effects' variance comes from REML.

Maximum likelihood understates the variances of few groups, and often puts them at 0. So here the
log-likelihood is the sum of two parts, with the same maximum as the plain one:

- for the variances, their plain profile log-likelihood;
- for the fixed effects, a quadratic whose covariance is that of Kenward and Roger (1997), at the
  REML estimates. It is read as a t likelihood, on Satterthwaite's degrees of freedom.

A group's covariance is linear in the variance parameters: V = sum of theta_k V_k. The fixed
effects have the covariance Phi = (X' V^-1 X)^-1, whose derivatives are Phi P_k Phi with
P_k = X' V^-1 V_k V^-1 X. A variance that REML puts at 0 is still uncertain, and still costs
degrees of freedom.
"""

import copy
from dataclasses import replace

import numpy as np

from likelihoodist._likelihoods.base import FixedCovariance, RestrictedLikelihood
from likelihoodist._likelihoods.information import inverse_information
from likelihoodist._likelihoods.mixed import MixedLikelihood
from likelihoodist._solvers.newton import maximise
from likelihoodist._solvers.region import Region
from likelihoodist._types import Floats

# In residual standard deviations. Groups of any size then get nearly the same weight.
_LARGE_EFFECTS = 5.0
_NO_GAIN = 1e-9  # In log-likelihood: a hundred times that at which the search for a maximum stops.


class RestrictedMixedLikelihood(MixedLikelihood, RestrictedLikelihood):
    """Until `rescale` has centred it on a maximum, its quadratic part is a stand-in."""

    def __init__(self, plain: MixedLikelihood) -> None:
        # The same data, in the same coordinates. The t likelihood does the calibrating.
        vars(self).update(vars(plain), small_sample=replace(plain.small_sample, calibration="chi2"))
        self._plain = plain
        self._integrated = False  # If true, the variances' part is REML's log-likelihood.
        self._quadratic: tuple[Floats, Floats] | None = None  # Its centre and its information.

    def _profiled(self, points: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the variances' part, its gradient, and the best fixed effects at each point."""
        rank, (n_groups, depth, _) = self._rank, self._triangles.shape
        loadings, solved, log_det = self._solved(
            points, np.broadcast_to(self._along, (len(points), *self._along.shape))
        )
        whitened = solved[..., : rank + 1]
        flat = (n_groups * depth, rank + 1)
        products = self._along.reshape(flat).T @ whitened.reshape(len(points), *flat)
        products += self._rest.T @ self._rest
        # Far out the information can underflow. Such points are given no likelihood.
        sizes, axes = np.linalg.eigh(np.nan_to_num(products[:, :rank, :rank]))
        root = axes / np.sqrt(np.where(sizes > 0, sizes, np.nan))[:, None]
        best = (root @ (root.mT @ products[:, :rank, rank:]))[:, :, 0]
        weights = np.column_stack([-best, np.ones(len(points))])
        residuals = whitened @ weights[:, None, :, None]
        squares = ((weights @ self._rest.T) ** 2).sum(axis=1) + (
            residuals * (self._along @ weights[:, None, :, None])
        ).sum(axis=(1, 2, 3))
        log_spread, count = self._log_unit * points[:, -1], self.nobs
        precision = np.exp(-2 * log_spread)
        pulling = residuals * np.sqrt(precision)[:, None, None, None]
        if self._integrated:
            pulling = np.concatenate([pulling, whitened[..., :rank] @ root[:, None]], axis=-1)
            log_det, count = log_det + np.log(sizes).sum(axis=1), count - rank
        random = self._random_slopes(pulling @ (pulling.mT @ loadings) - solved[..., rank + 1 :])
        values = -log_det / 2 - count * log_spread - squares * precision / 2
        spread = self._log_unit * (squares * precision - count)
        return values, np.column_stack([random, spread]), best

    def _some_slopes(self, points: Floats) -> tuple[Floats, Floats]:
        # Points that differ only in their fixed effects share the costly part.
        _, first, which = np.unique(
            points[:, self._rank :], axis=0, return_index=True, return_inverse=True
        )
        values, gradients, _ = (part[which.ravel()] for part in self._profiled(points[first]))
        centre, information = self._quadratic or (np.zeros(self._rank), np.eye(self._rank))
        gaps = points[:, : self._rank] - centre
        pull = gaps @ information
        return values - (gaps * pull).sum(axis=1) / 2, np.hstack([-pull, gradients])

    def rescale(self, u: Floats) -> bool:
        best = self._profiled(u[None])[2][0]
        if self._quadratic is not None and np.allclose(best, self._quadratic[0], 0, 1e-6):
            return False
        restricted = copy.copy(self)
        restricted._integrated = True
        # A variance of 0 is a stationary point, so the search must not start only from there.
        starts = [u] if self.is_ordinary(u) else [u, *self.fresh_starts()]
        optima = [maximise(restricted, start, Region.whole(len(u))) for start in starts]
        self.covariance, stepped, gain = self._scored(
            *self._variances(max(optima, key=lambda optimum: optimum.value).u)
        )
        # In a balanced design one step of Fisher scoring lands on the estimates of the analysis
        # of variance. They give exact tests, even where they make a variance negative.
        if gain > _NO_GAIN and np.linalg.eigvalsh(stepped[0]).min() > 1e-8 * stepped[1] > 0:
            unbounded, _, gain = self._scored(*stepped)
            self.covariance = unbounded if gain < _NO_GAIN else self.covariance
        self.by_design = self._scored(*self._variances(self._with_effects(u, _LARGE_EFFECTS)))[0]
        self._quadratic = best, np.linalg.inv(self.covariance.inflated)
        return True

    def _variances(self, u: Floats) -> tuple[Floats, float]:
        """Return each group's covariance along its random effects, and the residual variance."""
        loadings = self._triangles @ self._factors(u[None])
        scale = np.exp(2 * self._log_unit * u[-1])
        return scale * (loadings @ loadings.mT + np.eye(loadings.shape[1])), scale

    def _scored(
        self, groups: Floats, scale: float
    ) -> tuple[FixedCovariance, tuple[Floats, float], float]:
        """Return the covariance at some variances, and their next step of REML's Fisher scoring.

        That is the variances to which it leads, and twice the gain that it expects.
        """
        rank, (n_groups, depth, _) = self._rank, self._triangles.shape
        lower = np.linalg.cholesky(groups)
        inverse = np.linalg.inv(lower)
        effects = inverse @ self._triangles
        # The V_k, whitened. The last is the residual variance's, which the `_rest` has too.
        parts = []
        for k in range(self._owners[-1] + 1):
            rows, columns = (own[self._owners == k] for own in self._entries)
            part = effects[:, :, rows] @ effects[:, :, columns].mT
            parts.append(part + part.mT)
        changes = np.array([*parts, inverse @ inverse.mT])
        size = n_groups * depth
        data = np.vstack([(inverse @ self._along).reshape(size, -1), self._rest / np.sqrt(scale)])
        # In these coordinates Phi is the identity. The last column becomes the residuals.
        root = np.linalg.inv(np.linalg.cholesky(data[:, :rank].T @ data[:, :rank])).T
        design = data[:, :rank] = data[:, :rank] @ root
        data[:, rank] -= design @ (design.T @ data[:, rank])
        moved = np.zeros((len(changes), *data.shape))
        moved[:, :size] = (changes @ data[:size].reshape(n_groups, depth, -1)).reshape(
            len(changes), size, -1
        )
        moved[-1, size:] = data[size:] / scale
        slopes = design.T @ moved[:, :, :rank]
        left = moved[:, :, :rank] - design @ slopes

        def products(stack: Floats) -> Floats:
            rows = stack.reshape(len(stack), -1)
            return rows @ rows.T

        known_effects = products(changes)
        known_effects[-1, -1] += (self.nobs - size) / scale**2
        information = (known_effects - 2 * products(left) - products(slopes)) / 2
        sizes = np.sqrt(np.diag(known_effects)).clip(1e-150)
        values, vectors = np.linalg.eigh(information / np.outer(sizes, sizes))
        informed, vectors = values > 1e-10, vectors.T / sizes
        steps = vectors[informed] / np.sqrt(values[informed])[:, None]
        lost = np.tensordot(steps, left, 1).reshape(len(steps) * len(design), rank)
        covariance = FixedCovariance(
            root @ root.T,
            root @ (np.eye(rank) + 2 * lost.T @ lost) @ root.T,
            root @ np.tensordot(steps, slopes, 1) @ root.T,
            root @ np.tensordot(vectors[~informed], slopes, 1) @ root.T,
        )
        traces = np.einsum("kgii->k", changes) - np.einsum("kii->k", slopes)
        traces[-1] += (self.nobs - size) / scale
        score = steps @ (moved[:, :, rank] @ data[:, rank] - traces) / 2
        step = score @ steps
        stepped = groups + lower @ np.tensordot(step, changes, 1) @ lower.mT, scale + step[-1]
        return covariance, stepped, float(score @ score)

    def wald_covariance(self, u: Floats, observed: Floats) -> Floats:
        return inverse_information(np.nan_to_num(self._plain.derivatives(u)[2]))
