"""How uncertain the covariance of a mixed model's fixed effects is (Kenward and Roger, 1997).

A cluster's covariance is linear in the variance parameters: V = sum of theta_k V_k. The fixed
effects have the covariance Phi = (X' V^-1 X)^-1, whose derivatives are Phi P_k Phi with
P_k = X' V^-1 V_k V^-1 X. A variance that is estimated as 0 is still uncertain, and still costs
degrees of freedom.
"""

import numpy as np

from likelihoodist._likelihoods.base import FixedCovariance
from likelihoodist._likelihoods.cluster_data import ClusterData
from likelihoodist._types import Floats

# In a row's standard deviations. With effects this large, groups of any size weigh about alike.
LARGE_EFFECTS = 5.0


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
