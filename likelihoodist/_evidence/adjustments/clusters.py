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

Leading axes, if the arrays have any, run over the features of a scan. Features that share their
design share all but their scores.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from likelihoodist._evidence.adjustments.sandwich import Grouping
from likelihoodist._types import Bools, Floats, Ints

# A leverage this near 1 is 1: information that comes from differences is no more accurate.
_FULL_LEVERAGE = 1 - 1e-4
# The correction is right to first order along any rows that make up H_g. Where a cluster's
# leverages sum to less than this, the rest is under 2e-6 of its score, so its own rows serve as
# eigenvectors.
_SLIGHT_LEVERAGE = 2e-3
# A contrast has no variance if more than this share of it lies where the leverage is 1.
_MOST_LOST = 1e-3
# The P_gh are summed over pairs of all the clusters, if that takes no more than so many products.
# Otherwise so many of the most influential are paired, or fewer if their matrix would pass this
# order. The rest matter only where the degrees of freedom are many.
_MOST_PRODUCTS, _MOST_PAIRED, _LARGEST_ORDER = 4_000_000, 400, 2_000


class Clusters:
    """Rows, gathered by a `grouping`. `roots` and `scores` are in the coordinates above.

    Attributes
    ----------
    scores : ndarray
        The corrected score of each cluster.
    """

    def __init__(self, roots: Floats, scores: Floats, grouping: Grouping) -> None:
        self._axes, self._owners = _eigenvectors(roots, grouping)
        leverage = row_products(self._axes, self._axes)[..., None]
        self._is_full = leverage > _FULL_LEVERAGE
        self._inflation = np.where(self._is_full, 0.0, 1 / np.sqrt(np.abs(1 - leverage)))
        totals = grouping.sums(scores)
        along = row_products(self._axes, self._owners.repeated(totals))[..., None]
        growth = (self._inflation - 1) / np.maximum(leverage, 1e-300)
        self.scores = totals + self._owners.weighted_sums(self._axes, (along * growth)[..., 0])

    def rests_on_one(self, contrasts: Floats) -> Bools:
        """Tell whether one cluster alone decides a part of some orthonormal contrasts."""
        if not self._is_full.any():
            return np.array(False)
        lost = self._axes @ contrasts.mT * self._is_full
        return np.linalg.eigvalsh(lost.mT @ lost)[..., -1] > _MOST_LOST

    def _loadings(self, contrasts: Floats) -> Floats:
        return self._axes @ contrasts.mT * ~self._is_full

    def shares(self, contrasts: Floats) -> Floats:
        """Return each cluster's share of the variance of each contrast."""
        return self._owners.sums(self._loadings(contrasts) ** 2)

    def _traces(self, loadings: Floats) -> Floats:
        return self._owners.sums(row_products(loadings, loadings)[..., None])

    def spread(self, contrasts: Floats) -> Floats:
        """Return the sum of the P_gg, each weighted by its trace."""
        loadings = self._loadings(contrasts)
        return (loadings * self._owners.repeated(self._traces(loadings))).mT @ loadings

    def linked(self, pairs: Iterable[tuple[Ints, Ints]]) -> Iterator[Floats]:
        """For each list of pairs of clusters, yield the Q whose c Q c' is the sum of their P_gh."""
        owners, (*features, _, width) = self._owners.codes, self._axes.shape
        order, depths = np.argsort(owners, kind="stable"), np.bincount(owners)
        layers = np.arange(len(order)) - np.repeat(np.cumsum(depths) - depths, depths)
        padded = np.zeros((*features, len(depths), depths.max(), width))
        padded[..., owners[order], layers, :] = (self._axes * self._inflation**0.5)[..., order, :]
        for first, second in pairs:
            one, other = padded[..., first, :, :], padded[..., second, :, :]
            shape = (*features, len(first) * depths.max(), width)
            yield -one.reshape(shape).mT @ (one @ other.mT @ other).reshape(shape)

    def couplings(self, contrasts: Floats) -> tuple[Ints, Floats]:
        """Return the most influential clusters, in order, and the transposes of their b_g."""
        return self._couplings(self._loadings(contrasts))

    def _couplings(self, loadings: Floats) -> tuple[Ints, Floats]:
        size, width = loadings.shape[-1], self._axes.shape[-1]
        axes, corrected, owners = self._axes, loadings * self._inflation, self._owners
        chosen = np.broadcast_to(np.arange(owners.count), (*axes.shape[:-2], owners.count))
        count = min(_MOST_PAIRED, max(_LARGEST_ORDER // size, 1))
        if owners.count > max(count, _MOST_PRODUCTS / (size * width) ** 2):
            influence = (self._traces(corrected) - self._traces(loadings))[..., 0]
            chosen = np.sort(np.argpartition(-influence, count - 1)[..., :count])
            places = np.full(influence.shape, -1)
            np.put_along_axis(places, chosen, np.arange(chosen.size).reshape(chosen.shape), -1)
            is_kept = (places := places[..., owners.codes]) >= 0
            axes, corrected, owners = axes[is_kept], corrected[is_kept], Grouping(places[is_kept])
        b = np.stack([owners.weighted_sums(axes, corrected[..., j]) for j in range(size)], -2)
        return chosen, b.reshape(*chosen.shape, size, width)

    def df(self, contrasts: Floats) -> Floats:
        """Return the degrees of freedom of the covariance of some orthonormal contrasts."""
        loadings, size = self._loadings(contrasts), contrasts.shape[-2]
        traces = self._traces(loadings)
        variance = _squares(traces) + _paired_variance(self._couplings(loadings)[1])
        for j in range(size):
            variance += _squares(self._owners.sums(loadings * loadings[..., j, None]))
        return size * (size + 1) * (traces.sum(axis=(-1, -2)) / size) ** 2 / variance


def row_products(first: Floats, second: Floats) -> Floats:
    """Sum a product over the last axis."""
    return np.einsum("...j,...j->...", first, second)


def _squares(matrices: Floats) -> Floats:
    return np.einsum("...ij,...ij->...", matrices, matrices)


def _paired_variance(b: Floats) -> Floats:
    """Sum tr(P_gh) ** 2 + tr(P_gh ** 2) over all g and h that differ."""
    same = np.einsum("...gsi,...gti->...gst", b, b)
    unpaired = _squares(np.einsum("...ss->...", same)[..., None]) + _squares(same).sum(axis=-1)
    # With g = h included, the products can be taken over clusters or over parameters.
    is_small = b.shape[-3] <= b.shape[-1]
    *features, count, size, width = (b := b if is_small else b.swapaxes(-3, -1)).shape
    rows = b.reshape(*features, count * size, width)
    pairs = (gram := rows @ rows.mT).reshape(*features, count, size, count, size)
    traces = _squares(np.einsum("...gshs->...gh", pairs) if is_small else gram)
    return traces + np.einsum("...gsht,...gths->...", pairs, pairs) - unpaired


def _eigenvectors(roots: Floats, grouping: Grouping) -> tuple[Floats, Grouping]:
    """Return each H_g's eigenvectors, times the roots of their eigenvalues, and whose they are."""
    (*features, n_rows, depth, width), codes = roots.shape, grouping.codes
    if depth == 1 and (
        grouping.count == n_rows
        or grouping.sums(row_products(roots, roots)).max() < _SLIGHT_LEVERAGE
    ):
        return roots[..., 0, :], grouping
    sizes = np.bincount(codes)
    order, starts = np.argsort(codes, kind="stable"), np.cumsum(sizes) - sizes
    axes, owners = [], []
    for size in np.unique(sizes):  # Clusters of one size are factored together.
        of_size = np.flatnonzero(sizes == size)
        rows: Any = roots[..., order[starts[of_size, None] + np.arange(size)], :, :]
        rows = rows.reshape(*features, len(of_size), size * depth, width)
        if rows.shape[-2] > width > 0:
            rows = np.linalg.qr(rows, mode="r")
        if rows.shape[-2] > 1:
            is_large = _squares(rows) >= _SLIGHT_LEVERAGE
            large = rows[is_large]
            rows[is_large] = np.linalg.eigh(large @ large.mT)[1].mT @ large
        axes.append(rows.reshape(*features, len(of_size) * rows.shape[-2], width))
        owners.append(of_size.repeat(rows.shape[-2]))
    return np.concatenate(axes, axis=-2), Grouping(np.concatenate(owners))
