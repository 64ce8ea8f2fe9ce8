"""Leverage-corrected scores of clusters, and the degrees of freedom of their sandwich.

This is the method of Bell and McCaffrey (2002). A row is a cluster of one. In coordinates where
the information is the identity, cluster g has a share H_g of it, and fitting shrinks the variance
of its score by I - H_g. So the score is multiplied by (I - H_g) ** -0.5, which gives HC2 and CR2.
Along an eigenvalue of 1 the score is always 0, and nothing can be recovered.

If the model's own variances hold, the corrected scores of clusters g and h, along contrasts C,
have the covariance P_gg = C H_g C', and P_gh = -b_g' b_h with b_g = H_g (I - H_g) ** -0.5 C'. The
degrees of freedom are those of the Wishart matrix that varies as much as their sum of squares
(Pustejovsky and Tipton, 2018).

Each H_g is kept as its eigenvectors, of which there are no more than the cluster has rows or the
model has parameters. So nothing here is larger than the design matrix.
"""

from collections.abc import Iterable, Iterator

import numpy as np
from scipy import sparse

from likelihoodist._types import Floats, Ints

# A leverage this near 1 is 1: information that comes from differences is no more accurate.
_FULL_LEVERAGE = 1 - 1e-4
# A contrast has no variance if more than this share of it lies where the leverage is 1.
_MOST_LOST = 1e-3
# The P_gh are summed over pairs of so many of the most influential clusters, or of fewer if the
# matrix would pass this order. The rest matter only where the degrees of freedom are many.
_MOST_PAIRED, _LARGEST_ORDER = 400, 2_000


class Clusters:
    """Rows gathered by `codes` from 0. `roots` and `scores` are in the coordinates above.

    Attributes
    ----------
    scores : ndarray
        The corrected score of each cluster.
    """

    def __init__(self, roots: Floats, scores: Floats, codes: Ints) -> None:
        self._axes, self._owners = _eigenvectors(roots, codes)
        self._summing = _summing(self._owners)
        leverage = np.einsum("ij,ij->i", self._axes, self._axes)
        self._is_full = leverage > _FULL_LEVERAGE
        self._inflation = np.where(self._is_full, 0.0, 1 / np.sqrt(np.abs(1 - leverage)))
        totals = _summing(codes) @ scores
        along = np.einsum("ij,ij->i", self._axes, totals[self._owners])
        growth = (self._inflation - 1) / np.maximum(leverage, 1e-300)
        self.scores = totals + self._summing @ (self._axes * (along * growth)[:, None])

    def rests_on_one(self, contrasts: Floats) -> bool:
        """Tell whether one cluster alone decides a part of some orthonormal contrasts."""
        lost = self._axes[self._is_full] @ contrasts.T
        return bool(lost.size) and bool(np.linalg.norm(lost, 2) ** 2 > _MOST_LOST)

    def _loadings(self, contrasts: Floats) -> Floats:
        return self._axes @ contrasts.T * ~self._is_full[:, None]

    def shares(self, contrasts: Floats) -> Floats:
        """Return each cluster's share of the variance of each contrast."""
        return self._summing @ self._loadings(contrasts) ** 2

    def spread(self, contrasts: Floats) -> Floats:
        """Return the sum of the P_gg, each weighted by its trace."""
        loadings = self._loadings(contrasts)
        traces = self._summing @ (loadings**2).sum(axis=1)
        return (loadings.T * traces[self._owners]) @ loadings

    def linked(self, pairs: Iterable[tuple[Ints, Ints]]) -> Iterator[Floats]:
        """For each list of pairs of clusters, yield the Q whose c Q c' is the sum of their P_gh."""
        order, depths = np.argsort(self._owners, kind="stable"), np.bincount(self._owners)
        layers = np.arange(len(order)) - np.repeat(np.cumsum(depths) - depths, depths)
        padded = np.zeros((len(depths), depths.max(), self._axes.shape[1]))
        padded[self._owners[order], layers] = (self._axes * self._inflation[:, None] ** 0.5)[order]
        for first, second in pairs:
            one, other = padded[first], padded[second]
            yield -np.tensordot(one, one @ other.mT @ other, ([0, 1], [0, 1]))

    def covariances(self, contrasts: Floats) -> tuple[Ints, Floats]:
        """Return the most influential clusters, and their P_gh for g other than h.

        The axes run over the contrasts, g, the contrasts, and h.
        """
        loadings, size = self._loadings(contrasts), len(contrasts)
        corrected = loadings * self._inflation[:, None]
        influence = self._summing @ (corrected**2 - loadings**2).sum(axis=1)
        count = min(len(influence), _MOST_PAIRED, max(_LARGEST_ORDER // size, 1))
        chosen = np.argpartition(-influence, count - 1)[:count]
        summing = self._summing[chosen]
        b = np.vstack([summing.multiply(column) @ self._axes for column in corrected.T])
        pairs = -(b @ b.T).reshape(size, count, size, count)
        pairs[:, np.arange(count), :, np.arange(count)] = 0
        return chosen, pairs

    def df(self, contrasts: Floats) -> float:
        """Return the degrees of freedom of the covariance of some orthonormal contrasts."""
        loadings, size = self._loadings(contrasts), len(contrasts)
        traces = self._summing @ (loadings**2).sum(axis=1)
        variance = traces @ traces
        for column in loadings.T:
            variance += ((self._summing @ (loadings * column[:, None])) ** 2).sum()
        pairs = self.covariances(contrasts)[1]
        variance += (np.einsum("sgsh->gh", pairs) ** 2).sum() + np.einsum("sgth,tgsh", pairs, pairs)
        return float(size * (size + 1) * (traces.sum() / size) ** 2 / variance)


def _summing(codes: Ints) -> sparse.csr_array:
    """Return the matrix that sums rows by their codes."""
    return sparse.csr_array((np.ones(len(codes)), (codes, np.arange(len(codes)))))


def _eigenvectors(roots: Floats, codes: Ints) -> tuple[Floats, Ints]:
    """Return each H_g's eigenvectors, times the roots of their eigenvalues, and whose they are."""
    order, sizes, width = np.argsort(codes, kind="stable"), np.bincount(codes), roots.shape[2]
    starts = np.cumsum(sizes) - sizes
    axes, owners = [], []
    for size in np.unique(sizes):  # Clusters of one size are factored together.
        own = np.flatnonzero(sizes == size)
        rows = roots[order[starts[own, None] + np.arange(size)]]
        rows = rows.reshape(len(own), size * roots.shape[1], width)
        if rows.shape[1] > width > 0:
            rows = np.linalg.qr(rows, mode="r")
        if rows.shape[1] > 1:
            rows = np.linalg.eigh(rows @ rows.mT)[1].mT @ rows
        axes.append(rows.reshape(len(own) * rows.shape[1], width))
        owners.append(own.repeat(rows.shape[1]))
    return np.vstack(axes), np.concatenate(owners)
