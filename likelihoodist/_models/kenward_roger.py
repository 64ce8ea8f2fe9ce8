"""A mixed model's data by cluster, and how uncertain the covariance of its fixed effects is.

A cluster's responses have covariance s**2 (I + Z L L' Z'). With Z = Q R, only the few residuals
Q'r meet the random effects, through W = I + R L L' R', and the rest are independent. So a cluster
costs one small matrix, whatever its size, and nothing is subtracted that could lose digits.

Crossed factors make one cluster with very many effects. There W is never formed: its inverse is
I - R L H^-1 L'R', where H = I + L'Z'Z L is sparse, and its determinant is that of H.

As Kenward and Roger (1997) use it, a cluster's covariance is linear in the variance parameters:
V = sum of theta_k V_k. The fixed effects have the covariance Phi = (X' V^-1 X)^-1, whose
derivatives are Phi P_k Phi with P_k = X' V^-1 V_k V^-1 X. A variance that is estimated as 0 is
still uncertain, and still costs degrees of freedom.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from likelihoodist._errors import InputError
from likelihoodist._likelihoods.likelihood import FixedCovariance
from likelihoodist._models.random_effects import (
    EffectInformation,
    RandomDesign,
    RandomEffects,
    solve_small,
)
from likelihoodist._types import Floats, Ints

# Up to this many effects in a cluster, dense matrices are quicker than sparse ones.
_NARROW = 16
_RANK = 1e-12  # A smaller share of the largest singular value, or eigenvalue, is rounding error.
# The sparse solution loses twice as many digits as the largest entry of R L has.
_LARGEST_LOADING = 300.0
# The small-sample variances need about ten dense matrices of this width, which is 2 GB in all.
_MOST_EFFECTS = 5_000
# In a row's standard deviations. With effects this large, groups of any size weigh about alike.
LARGE_EFFECTS = 5.0


class Solved(NamedTuple):
    """The inverse of W times some columns, and log |W| with its gradient in the entries of L."""

    whitened: Floats
    log_det: Floats
    log_det_slopes: Floats


class ClusterData:
    """Some columns, split into their parts along each cluster's Z, and the rest.

    `weights`, if given, are the rows' precisions.

    Attributes
    ----------
    roots : ndarray
        Each cluster's R, with shape (clusters, depth, width). Unused rows are zero.
    along : ndarray
        Each cluster's Q' times the columns, with shape (clusters, depth, columns).
    rest : ndarray
        A square root of the cross-products of what is left.
    n_rest : int
        The number of dimensions in which that lies.
    """

    def __init__(
        self, columns: Floats, random: RandomDesign, weights: Floats | None = None
    ) -> None:
        if random.width > _MOST_EFFECTS:
            raise InputError(
                f"The random terms link {random.width:,} effects to one another, and the limit is "
                f"{_MOST_EFFECTS:,}. Leave out a grouping, or analyse parts of the data apart."
            )
        self.random, self.n_rows, matrix = random, len(columns), random.matrix
        if weights is not None:
            scaling = sparse.diags_array(np.sqrt(weights))
            columns, matrix = scaling @ columns, scaling @ matrix
        is_wide = random.width > _NARROW and isinstance(random, RandomEffects)
        self._is_sparse = is_wide and weights is None
        split = _split_wide if is_wide else _split_narrow
        self.roots, self.along, rest, rank = split(columns, matrix, random.clusters)
        self.rest, self.n_rest = np.asarray(np.linalg.qr(rest, mode="r")), self.n_rows - rank
        self._largest_entry = _LARGEST_LOADING / np.abs(self.roots).max()

    def loadings(self, entries: Floats) -> Floats:
        """Return each cluster's R L at several points."""
        return self.random.times_factor(entries, self.roots.mT[None], transposed=True).mT

    def solve(self, entries: Floats, sides: Floats) -> Solved:
        """Solve with W at several points, for sides of shape (points, clusters, depth, columns)."""
        if self._is_sparse and np.abs(entries).max() < self._largest_entry:
            return self._solve_sparse(entries, sides)
        loadings = self.loadings(entries)
        solved, log_det = solve_small(
            loadings @ loadings.mT + np.eye(loadings.shape[2]),
            np.concatenate([sides, loadings], axis=-1),
        )
        whitened, pull = np.split(solved, [sides.shape[-1]], axis=-1)
        width = self.random.width
        products = self.roots.reshape(-1, width).T @ pull.reshape(len(pull), -1, width)
        slopes = [products[:, rows, columns].sum(axis=1) for rows, columns in self.random.pairs]
        return Solved(whitened, log_det.sum(axis=1), 2 * np.column_stack(slopes))

    def _solve_sparse(self, entries: Floats, sides: Floats) -> Solved:
        random = self.random
        assert isinstance(random, RandomEffects)
        information = EffectInformation(random, random.loadings(entries), np.ones((1, self.n_rows)))
        pull = random.times_factor(entries, self.roots.mT @ sides, transposed=True)
        whitened = sides - self.roots @ random.times_factor(entries, information.solve(pull))
        slopes = 2 * random.entry_slopes(information.solved_loadings())
        return Solved(whitened, information.log_det.sum(axis=1), slopes)

    def square_slopes(self, entries: Floats, whitened: Floats) -> Floats:
        """Return the gradient, in the entries of L, of the sum of x'W x / 2 over some columns x."""
        pull = self.roots.mT @ whitened
        effects = self.random.times_factor(entries, pull, transposed=True)
        return np.column_stack(
            [(pull[:, :, i] * effects[:, :, j]).sum(axis=(1, 2, 3)) for i, j in self.random.pairs]
        )


def _split_narrow(
    columns: Floats, matrix: sparse.csr_array, clusters: Ints
) -> tuple[Floats, Floats, Floats, int]:
    """Split by the singular value decomposition, for all the clusters of one size at once."""
    random, order, sizes = (
        matrix.toarray(),
        np.argsort(clusters, kind="stable"),
        np.bincount(clusters),
    )
    starts, depth = np.cumsum(sizes) - sizes, min(random.shape[1], sizes.max())
    roots = np.zeros((len(sizes), depth, random.shape[1]))
    along, rest, rank = np.zeros((len(sizes), depth, columns.shape[1])), columns.copy(), 0
    for size in np.unique(sizes):
        members = np.flatnonzero(sizes == size)
        rows = order[starts[members, None] + np.arange(size)]
        axes, singular, turn = np.linalg.svd(random[rows], full_matrices=False)
        real = singular > _RANK * singular[:, :1]
        parts = (axes.mT @ columns[rows]) * real[:, :, None]
        roots[members, : real.shape[1]] = singular[:, :, None] * turn
        along[members, : real.shape[1]] = parts
        rest[rows] -= axes @ parts
        rank += real.sum()
    return roots, along, rest, rank


def _split_wide(
    columns: Floats, matrix: sparse.csr_array, clusters: Ints
) -> tuple[Floats, Floats, Floats, int]:
    """Split by the eigenvectors of each Z'Z, so that Z itself stays sparse."""
    count, width, cells = clusters.max() + 1, matrix.shape[1], matrix.tocoo()
    places = cells.row, cells.col + width * clusters[cells.row]
    whole = sparse.csr_array((cells.data, places), shape=(len(clusters), count * width))
    values, vectors = np.linalg.eigh((whole.T @ matrix).toarray().reshape(count, width, width))
    real = values > _RANK * values[:, -1:]
    singular = np.sqrt(np.where(real, values, 0))[:, :, None]
    inverse = vectors.mT / np.where(singular > 0, singular, np.inf)
    along, rest = np.zeros((count, width, columns.shape[1])), columns
    for _ in range(2):  # The second pass removes the rounding error of the first.
        parts = inverse @ (whole.T @ rest).reshape(along.shape)
        along, rest = along + parts, rest - whole @ (inverse.mT @ parts).reshape(count * width, -1)
    depth = real.sum(axis=1).max()
    return (singular * vectors.mT)[:, -depth:], along[:, -depth:], rest, real.sum()


def cluster_covariances(split: ClusterData, entries: Floats, scale: float) -> Floats:
    """Return each cluster's covariance along its random effects, given the residual variance."""
    loadings = split.loadings(entries[None])[0]
    return scale * (loadings @ loadings.mT + np.eye(loadings.shape[1]))


def scoring_step(
    split: ClusterData, groups: Floats, scale: float, *, free_scale: bool = True
) -> tuple[FixedCovariance, tuple[Floats, float], float]:
    """Return the covariance at some variances, and their next step of REML's Fisher scoring.

    That is the variances to which it leads, and twice the gain that it expects. The last column
    of the data is the response. Without a `free_scale`, the residual variance counts as known.
    """
    n_groups, depth, rank = np.subtract(split.along.shape, (0, 0, 1))
    lower = np.linalg.cholesky(groups)
    inverse = np.linalg.inv(lower)
    effects = inverse @ split.roots
    # The V_k, whitened. The last is the residual variance's, which the `rest` has too.
    parts = (
        effects[:, :, rows] @ effects[:, :, columns].mT for rows, columns in split.random.pairs
    )
    changes = np.array([*(part + part.mT for part in parts), free_scale * (inverse @ inverse.mT)])
    size = n_groups * depth
    data = np.vstack([(inverse @ split.along).reshape(size, -1), split.rest / np.sqrt(scale)])
    # In these coordinates Phi is the identity. The last column becomes the residuals.
    root = np.linalg.inv(np.linalg.cholesky(data[:, :rank].T @ data[:, :rank])).T
    design = data[:, :rank] = data[:, :rank] @ root
    data[:, rank] -= design @ (design.T @ data[:, rank])
    moved = np.zeros((len(changes), *data.shape))
    moved[:, :size] = (changes @ data[:size].reshape(n_groups, depth, -1)).reshape(
        len(changes), size, -1
    )
    moved[-1, size:] = free_scale * data[size:] / scale
    slopes = design.T @ moved[:, :, :rank]
    left = moved[:, :, :rank] - design @ slopes

    def products(stack: Floats) -> Floats:
        rows = stack.reshape(len(stack), -1)
        return rows @ rows.T

    known_effects = products(changes)
    known_effects[-1, -1] += free_scale * (split.n_rows - size) / scale**2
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
    traces[-1] += free_scale * (split.n_rows - size) / scale
    score = steps @ (moved[:, :, rank] @ data[:, rank] - traces) / 2
    step = score @ steps
    stepped = groups + lower @ np.tensordot(step, changes, 1) @ lower.mT, scale + step[-1]
    return covariance, stepped, float(score @ score)
