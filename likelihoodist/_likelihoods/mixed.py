"""The linear mixed model, by maximum likelihood.

A group's responses have covariance s**2 (I + Z L L' Z'). With Z = Q R, only the few residuals
Q'r meet the random effects, through W = I + R L L' R', and the rest are independent. So a group
costs one small matrix, whatever its size, and nothing is subtracted that could lose digits.

The entries of L are free in sign. A variance of zero, or a correlation of one, is then an
ordinary point of a smooth function, and no boundary that a search can stall on.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import linalg

from likelihoodist._errors import InputError, UnboundedLikelihood
from likelihoodist._likelihoods.base import Likelihood, RestrictedLikelihood, few_at_a_time
from likelihoodist._likelihoods.basis import orthonormal_basis
from likelihoodist._likelihoods.linear import PERFECT_FIT
from likelihoodist._likelihoods.traits import DegreesOfFreedom, SmallSample
from likelihoodist._solvers.region import Region
from likelihoodist._types import Floats, Ints

_RANK = 1e-12  # A smaller share of a group's largest singular value is rounding error.
_NO_RESIDUAL = 1e-11  # So is a smaller share of the residuals that is left within groups.
_STEP = 1e-5  # A central difference is most accurate near the cube root of machine epsilon.
_ZERO_EFFECT = 1e-3  # In standard errors. A search can stop this far from a variance of 0.


class MixedLikelihood(Likelihood):
    """Parameters: the fixed effects, the lower triangle of the covariance of the `correlated`
    effects, and a variance for each of the `components`, all in the units of the data.
    """  # noqa: D205

    def __init__(
        self,
        y: Floats,
        design: Floats,
        names: list[str],
        groups: Ints,
        correlated: Floats,
        components: Sequence[Floats],
    ) -> None:
        basis, effects = orthonormal_basis(design), orthonormal_basis(correlated)
        if effects.aliased.any() or not all(component.any() for component in components):
            raise InputError(
                "A random effect's column is empty, or repeats the others. Leave it out."
            )
        nobs, n_groups, rank = len(y), groups.max() + 1, basis.columns.shape[1]
        fit = basis.columns.T @ y
        residuals = y - basis.columns @ fit
        self._spread = float(np.sqrt(np.mean(residuals**2)))
        # Each random effect is scaled so that a 1 in L gives it about the residuals' variance.
        self._to_effects = effects.to_coefficients * np.sqrt(nobs)
        self._sizes = np.array([np.sqrt((component**2).sum() / nobs) for component in components])
        random = np.hstack(
            [
                effects.columns * np.sqrt(nobs),
                *(c / size for c, size in zip(components, self._sizes, strict=True)),
            ]
        )
        if self._spread <= PERFECT_FIT * np.abs(y).max():
            raise UnboundedLikelihood
        self._split(np.column_stack([basis.columns, residuals / self._spread]), random, groups)

        n_random = self._index_factor(correlated.shape[1], [c.shape[1] for c in components])
        self._rank, self._random = rank, slice(rank, rank + n_random)
        self._unit, self._log_unit = 1 / np.sqrt(n_groups), 1 / np.sqrt(nobs)

        matrix = linalg.block_diag(
            basis.to_coefficients * self._spread, np.zeros((n_random, n_random + 1))
        )
        df = DegreesOfFreedom(rank - 1, nobs - rank, matrix.shape[1], nobs)
        small_sample = SmallSample("dispersion", nobs, rank)
        super().__init__(names, matrix, nobs, df=df, small_sample=small_sample)
        self.note_aliases(basis)
        n_fixed = design.shape[1]
        self.origin[:n_fixed] = basis.to_coefficients @ fit
        self.curved[n_fixed:] = True
        self.lower[n_fixed:][self._is_variance] = 0
        self.start = self._with_effects(self.start, 0.7)
        self.constant = -nobs * np.log(self._spread * np.sqrt(2 * np.pi))
        self.extras["scale"] = self._scale

    def _index_factor(self, n_effects: int, widths: list[int]) -> int:
        """Record which parameter each entry of L holds, and count those parameters."""
        self._rows, self._cols = np.tril_indices(n_effects)
        n_triangle = len(self._rows)
        owners = np.repeat(np.arange(len(widths)), widths).astype(int)
        diagonal = n_effects + np.arange(len(owners))
        self._entries = np.append(self._rows, diagonal), np.append(self._cols, diagonal)
        self._owners = np.append(np.arange(n_triangle), n_triangle + owners)
        self._is_variance = np.append(self._rows == self._cols, np.ones(len(widths), dtype=bool))
        return len(self._is_variance)

    def _split(self, data: Floats, random: Floats, groups: Ints) -> None:
        """Split the columns and residuals into their parts along each group's Z, and the rest."""
        order, sizes = np.argsort(groups, kind="stable"), np.bincount(groups)
        starts, depth = np.cumsum(sizes) - sizes, min(random.shape[1], sizes.max())
        self._triangles = np.zeros((len(sizes), depth, random.shape[1]))
        self._along = np.zeros((len(sizes), depth, data.shape[1]))
        rest, spare = data.copy(), 0
        for size in np.unique(sizes):
            own = np.flatnonzero(sizes == size)
            rows = order[starts[own, None] + np.arange(size)]
            axes, singular, turn = np.linalg.svd(random[rows], full_matrices=False)
            real = singular > _RANK * singular[:, :1]
            along = (axes.mT @ data[rows]) * real[:, :, None]
            self._triangles[own, : real.shape[1]] = singular[:, :, None] * turn
            self._along[own, : real.shape[1]] = along
            rest[rows] -= axes @ along
            spare += rows.size - real.sum()
        self._rest = np.asarray(np.linalg.qr(rest, mode="r"))
        within = (
            linalg.lstsq(self._rest[:, :-1], self._rest[:, -1], cond=1e-10)[0]
            if data.shape[1] > 1
            else np.zeros(0)
        )
        left = self._rest[:, -1] - self._rest[:, :-1] @ within
        if not spare:
            raise InputError(
                "No group has more rows than random effects, so their variances cannot be told "
                "from the residual variance. Use fewer random effects, or OLS."
            )
        if np.linalg.norm(left) < _NO_RESIDUAL * np.sqrt(len(data)):
            raise UnboundedLikelihood

    def _with_effects(self, u: Floats, size: float) -> Floats:
        moved = u.copy()
        moved[self._random] = size * self._is_variance / self._unit
        return moved

    def _factors(self, points: Floats) -> Floats:
        size = self._triangles.shape[2]
        factors = np.zeros((len(points), size, size))
        factors[:, *self._entries] = self._unit * points[:, self._random][:, self._owners]
        return factors

    def _scale(self, u: Floats) -> float:
        return float(self._spread**2 * np.exp(2 * self._log_unit * u[-1]))

    def parameters(self, u: Floats) -> Floats:
        n_effects, n_triangle = len(self._to_effects), len(self._rows)
        entries = self._unit * u[self._random]
        factor = np.zeros((n_effects, n_effects))
        factor[self._rows, self._cols] = entries[:n_triangle]
        factor = self._to_effects @ factor
        relative = np.append(
            (factor @ factor.T)[self._rows, self._cols], (entries[n_triangle:] / self._sizes) ** 2
        )
        values = super().parameters(u)
        values[self.curved] = relative * self._scale(u)
        return values

    def level_set(self, index: int, value: float) -> Region | None:
        which = index - int(np.argmax(self.curved))
        if value != 0 or not self._is_variance[which]:
            return None
        rows = np.eye(1, len(self.start), self._rank + which)
        if which < len(self._rows):
            rows = np.zeros((len(self._to_effects), len(self.start)))
            own = self._to_effects[self._rows[which], self._rows]
            rows[self._cols, self._rank + np.arange(len(self._rows))] = own
        return Region.subspace(rows, np.zeros(len(rows)))

    def slopes(self, points: Floats) -> tuple[Floats, Floats]:
        return few_at_a_time(self._some_slopes, points, 200_000 / self._triangles.size)

    def _solved(self, points: Floats, sides: Floats) -> tuple[Floats, Floats, Floats]:
        """Return each group's R L, W**-1 times the sides and then R L, and the sum of log |W|."""
        _, depth, width = self._triangles.shape
        loadings = (self._triangles.reshape(-1, width) @ self._factors(points)).reshape(
            len(points), *self._triangles.shape
        )
        solved, log_det = _solve(
            loadings @ loadings.mT + np.eye(depth), np.concatenate([sides, loadings], axis=-1)
        )
        return loadings, solved, log_det.sum(axis=1)

    def _random_slopes(self, pull: Floats) -> Floats:
        """Turn the gradient in each group's R L into that in the entries of L."""
        width = pull.shape[-1]
        entries = self._triangles.reshape(-1, width).T @ pull.reshape(len(pull), -1, width)
        owned = self._owners[:, None] == np.arange(self._owners[-1] + 1)
        return self._unit * entries[:, *self._entries] @ owned

    def _some_slopes(self, points: Floats) -> tuple[Floats, Floats]:
        n_groups, depth, _ = self._triangles.shape
        flat_along = self._along.reshape(n_groups * depth, -1)
        weights = np.column_stack([-points[:, : self._rank], np.ones(len(points))])
        residuals = (weights @ flat_along.T).reshape(len(points), n_groups, depth, 1)
        loadings, solved, log_det = self._solved(points, residuals)
        whitened, rest = solved[..., :1], weights @ self._rest.T
        squares = (rest**2).sum(axis=1) + (residuals * whitened).sum(axis=(1, 2, 3))
        log_spread = self._log_unit * points[:, -1]
        precision = np.exp(-2 * log_spread)

        fixed = (rest @ self._rest + whitened.reshape(len(points), -1) @ flat_along)[
            :, :-1
        ] * precision[:, None]
        pull = (
            whitened
            * (whitened * loadings).sum(axis=2, keepdims=True)
            * precision[:, None, None, None]
            - solved[..., 1:]
        )
        random = self._random_slopes(pull)
        spread = self._log_unit * (squares * precision - self.nobs)
        values = -log_det / 2 - self.nobs * log_spread - squares * precision / 2
        return values, np.column_stack([fixed, random, spread])

    def objective(self, u: Floats) -> float:
        return float(self._some_slopes(u[None])[0][0])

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
        return bool(np.abs(u[self._random][self._is_variance]).min() > _ZERO_EFFECT)

    def fresh_starts(self) -> list[Floats]:
        return [self.start, self._with_effects(self.start, 5.0)]

    def other_starts(self, u: Floats) -> list[Floats]:
        return [self._with_effects(u, size) for size in (0.1, 5.0)]


def _solve(matrices: Floats, sides: Floats) -> tuple[Floats, Any]:
    """Solve positive definite systems, and return their log determinants too."""
    depth = matrices.shape[-1]
    if depth > 4:
        if not np.isfinite(matrices).all():
            return sides * np.nan, np.full(matrices.shape[:-2], np.nan)
        return np.linalg.solve(matrices, sides), np.linalg.slogdet(matrices)[1]
    # For many tiny systems, elimination across all of them beats a LAPACK call for each.
    work = np.moveaxis(np.concatenate([matrices, sides], axis=-1), (-2, -1), (0, 1)).copy()
    log_det = 0.0
    for i in range(depth):
        log_det = log_det + np.log(work[i, i])
        work[i] /= work[i, i].copy()
        for j in range(depth):
            if j != i:
                work[j] -= work[j, i].copy() * work[i]
    return np.moveaxis(work[:, depth:], (0, 1), (-2, -1)), log_det
