"""The linear mixed model, by maximum likelihood.

A cluster's responses have covariance s**2 (I + Z L L' Z'). `random_effects.py` describes L, and
`cluster_data.py` how the data are reduced so that an evaluation is quick.
"""

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import spsolve

from likelihoodist._errors import InputError, UnboundedLikelihood
from likelihoodist._likelihoods.adjustment import Adjustment, DispersionAdjustment
from likelihoodist._likelihoods.base import Likelihood, RestrictedLikelihood, few_at_a_time
from likelihoodist._likelihoods.basis import orthonormal_basis
from likelihoodist._likelihoods.cluster_data import ClusterData
from likelihoodist._likelihoods.linear import PERFECT_FIT
from likelihoodist._likelihoods.random_effects import ZERO_EFFECT, RandomDesign
from likelihoodist._likelihoods.traits import DegreesOfFreedom
from likelihoodist._solvers.region import Region
from likelihoodist._types import Floats

MOST_CELLS = 200_000  # So many elements of R are worked on at once, over all the points.
_NO_RESIDUAL = 1e-11  # A smaller share of the residuals, left within groups, is rounding error.
_STEP = 1e-5  # A central difference is most accurate near the cube root of machine epsilon.


class MixedData:
    """The design made orthonormal, and the residuals of least squares with a mean square of 1."""

    def __init__(
        self, y: Floats, design: Floats, random: RandomDesign, log_jacobian: float
    ) -> None:
        self.basis = basis = orthonormal_basis(design)
        self.fit, self.log_jacobian = basis.columns.T @ y, log_jacobian
        residuals = y - basis.columns @ self.fit
        self.spread = float(np.sqrt(np.mean(residuals**2)))
        if self.spread <= PERFECT_FIT * np.abs(y).max():
            raise UnboundedLikelihood
        self.clusters = ClusterData(
            np.column_stack([basis.columns, residuals / self.spread]), random
        )
        _refuse_no_residuals(self.clusters)


class MixedLikelihood(Likelihood):
    """Parameters: the fixed effects, and each random term's covariances in the data's units."""

    has_linear_mean = True
    adjustment_type: type[Adjustment] = DispersionAdjustment

    def __init__(self, data: MixedData, names: list[str]) -> None:
        self._whole, self._data, self._spread = data, data.clusters, data.spread
        basis, random = data.basis, data.clusters.random
        nobs, rank = basis.columns.shape
        self._factor, n_random = random.factor, len(random.units)
        self._rank, self._random = rank, slice(rank, rank + n_random)
        self._units, self._log_unit = random.units, 1 / np.sqrt(nobs)

        matrix = linalg.block_diag(
            basis.to_coefficients * self._spread, np.zeros((n_random, n_random + 1))
        )
        df = DegreesOfFreedom(rank - 1, nobs - rank, matrix.shape[1], nobs)
        super().__init__(names, matrix, nobs, df=df, adjustment=self.adjustment_type(nobs, rank))
        self.note_aliases(basis)
        n_fixed = len(basis.aliased)
        self.origin[:n_fixed] = basis.to_coefficients @ data.fit
        self.curved[n_fixed:] = True
        self._is_variance = random.factor.is_variance
        self.lower[n_fixed:][self._is_variance] = 0
        self.start = self._with_effects(self.start, 0.7)
        self.constant = data.log_jacobian - nobs * np.log(self._spread * np.sqrt(2 * np.pi))
        self.extras["scale"] = self.residual_variance

    def _with_effects(self, u: Floats, size: float) -> Floats:
        moved = u.copy()
        moved[self._random] = size * self._is_variance / self._units
        return moved

    def _entries(self, u: Floats) -> Floats:
        """Return the entries of L, for a point or for each row of several."""
        return self._units * u[..., self._random]

    def residual_variance(self, u: Floats) -> float:
        """Return the scale, which is no parameter."""
        return float(self._spread**2 * np.exp(2 * self._log_unit * u[-1]))

    def random_part(self, u: Floats, residuals: Floats) -> Floats:
        """Return the predicted random effects' share of the residuals from the fixed effects."""
        random, entries = self._data.random, self._entries(u)
        z = random.matrix.tocoo()
        places = random.clusters[z.row] * random.width + z.col
        size = random.n_clusters * random.width
        rows, columns = (np.concatenate(side) for side in zip(*random.pairs, strict=True))
        values = np.repeat(entries, [len(pair[0]) for pair in random.pairs])
        factor = sparse.coo_array((values, (rows, columns)), (random.width, random.width))
        factors = sparse.kron(sparse.eye_array(random.n_clusters), factor)
        loadings = sparse.csr_array((z.data, (z.row, places)), (len(residuals), size)) @ factors
        information = loadings.T @ loadings + sparse.eye_array(size)
        return loadings @ spsolve(information.tocsc(), loadings.T @ residuals)

    def parameters(self, u: Floats) -> Floats:
        values = super().parameters(u)
        values[self.curved] = self._factor.covariances(self._entries(u)) * self.residual_variance(u)
        return values

    def level_set(self, index: int, value: float) -> Region | None:
        which = index - int(np.argmax(self.curved))
        if value != 0 or not self._is_variance[which]:
            return None
        rows = np.pad(self._factor.zero_variance(which), [(0, 0), (self._rank, 1)])
        return Region.subspace(rows, np.zeros(len(rows)))

    def slopes(self, points: Floats) -> tuple[Floats, Floats]:
        return few_at_a_time(self._some_slopes, points, MOST_CELLS / self._data.roots.size)

    def _some_slopes(self, points: Floats) -> tuple[Floats, Floats]:
        n_groups, depth, _ = self._data.along.shape
        flat_along, entries = self._data.along.reshape(n_groups * depth, -1), self._entries(points)
        weights = np.column_stack([-points[:, : self._rank], np.ones(len(points))])
        residuals = (weights @ flat_along.T).reshape(len(points), n_groups, depth, 1)
        whitened, log_det, log_det_slopes = self._data.solve(entries, residuals)
        rest = weights @ self._data.rest.T
        squares = (rest**2).sum(axis=1) + (residuals * whitened).sum(axis=(1, 2, 3))
        log_spread = self._log_unit * points[:, -1]
        precision = np.exp(-2 * log_spread)

        fixed = (rest @ self._data.rest + whitened.reshape(len(points), -1) @ flat_along)[
            :, :-1
        ] * precision[:, None]
        pull = self._data.square_slopes(entries, whitened) * precision[:, None]
        random = self._units * (pull - log_det_slopes / 2)
        spread = self._log_unit * (squares * precision - self.nobs)
        values = -log_det / 2 - self.nobs * log_spread - squares * precision / 2
        return values, np.column_stack([fixed, random, spread])

    def objective(self, u: Floats) -> float:
        return float(self.slopes(u[None])[0][0])

    def derivatives(self, u: Floats) -> tuple[float, Floats, Floats]:
        # The gradient is exact, so differences of it lose little. The fixed effects' are exact.
        steps = _STEP * (1 + np.abs(u) * (np.arange(len(u)) < len(u) - 1) / 10)
        shifts = np.diag(steps)
        values, gradients = self.slopes(
            u + np.vstack([np.zeros(len(u)), shifts, -shifts[self._rank :]])
        )
        behind = np.vstack([np.tile(gradients[0], (self._rank, 1)), gradients[len(u) + 1 :]])
        information = (behind - gradients[1 : len(u) + 1]) / (
            steps * (1 + (np.arange(len(u)) >= self._rank))
        )[:, None]
        information = np.tril(information)
        return float(values[0]), gradients[0], information + np.tril(information, -1).T

    def restricted(self) -> RestrictedLikelihood:
        # It is a subclass, so it cannot be imported before this class exists.
        from likelihoodist._likelihoods.restricted import RestrictedMixedLikelihood

        return RestrictedMixedLikelihood(self)

    def is_ordinary(self, u: Floats) -> bool:
        # A zero in L is stationary by symmetry, and stays so when it stops being a maximum.
        return bool(np.abs(u[self._random][self._is_variance]).min() > ZERO_EFFECT)

    def fresh_starts(self) -> list[Floats]:
        return [self.start, self._with_effects(self.start, 5.0)]

    def other_starts(self, u: Floats) -> list[Floats]:
        return [self._with_effects(u, size) for size in (0.1, 5.0)]


def _refuse_no_residuals(data: ClusterData) -> None:
    """Refuse data that leave nothing, after the fixed and random effects, to estimate a scale."""
    if not data.n_rest:
        raise InputError(
            "No group has more rows than random effects, so their variances cannot be told "
            "from the residual variance. Use fewer random effects, or OLS."
        )
    design, left = data.rest[:, :-1], data.rest[:, -1]
    if design.size:
        left = left - design @ linalg.lstsq(design, left, cond=1e-10)[0]
    if np.linalg.norm(left) < _NO_RESIDUAL * np.sqrt(data.n_rows):
        raise UnboundedLikelihood
