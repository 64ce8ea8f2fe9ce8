"""Random effects: their covariance, and the sparse equations that they lead to.

Each term gives every level of a grouping a few effects L b, where b is standard normal and L is
lower triangular. The entries of L are free in sign. A variance of zero, or a correlation of one,
is then an ordinary point of a smooth function, and no boundary that a search can stall on.

A row meets only K of the b, through its loadings a = L'z. With a weight w for each row, the b
have the information H = I + sum of w a a'. That matrix has a block for each cluster, a set of
rows that shares no level with the others. Within a cluster, the grouping with the most effects
has a small block for each level. Those are eliminated first, so that only the other groupings
need a dense matrix: none with one grouping, a tiny one if they are nested, and one of the size of
the smaller factor if two are crossed.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import connected_components

from likelihoodist._errors import InputError
from likelihoodist._likelihoods.basis import orthonormal_basis
from likelihoodist._types import Floats, Ints

ZERO_EFFECT = 1e-3  # In standard errors. A search can stop this far from a variance of 0.
_EMPTY_EFFECT = "A random effect's column is empty, or repeats the others. Leave it out."
# Clusters are padded to the size of the largest. Past this much waste, small ones are joined.
_MOST_PADDING = 4
# Up to this size, elimination across all the matrices at once beats a LAPACK call for each.
_TINY_MATRIX = 4
_SMALL_MATRIX = 12  # Up to this size, a loop over Cholesky factors costs more than they save.
# Links between groupings are multiplied as a sparse matrix if a dense product would take at least
# so many steps, and at most this share of the pairs of levels is linked.
_LARGE_PRODUCT, _FEW_LINKS = 3_000_000, 0.08


@dataclass(frozen=True)
class Effects:
    """The columns of one random term, and each row's level.

    Its effects are correlated, unless they are `alike`: independent, with one variance. Given
    `reference` columns, its own are combined in the way that makes those orthogonal.
    """

    columns: Floats
    levels: Ints
    alike: bool = False
    reference: Floats | None = None


class CovarianceFactor:
    """The factor L of all the terms, for columns that are scaled to a mean square of 1.

    `to_effects` has a matrix for each term, which turns effects of its scaled columns into those
    of its own. The free entries of L are at `rows` and `columns`, term by term and row by row.
    """

    def __init__(self, to_effects: Sequence[Floats]) -> None:
        self.widths = [len(group) for group in to_effects]
        self._to_effects = linalg.block_diag(*to_effects)
        self.rows, self.columns = np.nonzero(
            linalg.block_diag(*(np.tri(width) for width in self.widths))
        )
        self.is_variance = self.rows == self.columns
        self.entry_sizes = np.abs(self._to_effects.diagonal())[self.rows]  # In the effects' units.
        # The second derivatives of each entry of L L', in the entries of L.
        half = (self.rows[:, None, None] == self.rows[:, None]) & (
            (self.columns[:, None, None] == self.rows) & (self.columns[:, None] == self.columns)
        )
        self.curvatures = half.astype(float) + half.mT

    def matrices(self, entries: Floats) -> Floats:
        """Return L, for the entries along the last axis."""
        factors = np.zeros((*entries.shape[:-1], *self._to_effects.shape))
        factors[..., self.rows, self.columns] = entries
        return factors

    def covariances(self, entries: Floats) -> Floats:
        """Return the lower triangle of each term's covariance, in the units of its own columns."""
        factor = self._to_effects @ self.matrices(entries)
        return (factor @ factor.T)[self.rows, self.columns]

    def lone_scale(self, which: int) -> float | None:
        """Return the standard deviation for an entry of 1, if its term has only one effect."""
        row = self.rows[which]
        is_lone = np.repeat(self.widths, self.widths)[row] == 1
        return abs(float(self._to_effects[row, row])) if is_lone else None

    def zero_variance(self, which: int) -> Floats:
        """Return rows that the entries are orthogonal to just when a variance is zero."""
        rows = np.zeros((len(self._to_effects), len(self.rows)))
        rows[self.columns, np.arange(len(self.rows))] = self._to_effects[
            self.rows[which], self.rows
        ]
        return rows[rows.any(axis=1)]


def scaled_columns(columns: Floats, reference: Floats | None) -> tuple[Floats, Floats]:
    """Return a term's columns made orthogonal with a mean square of 1, and its `to_effects`."""
    basis, size = orthonormal_basis(columns), np.sqrt(len(columns))
    if basis.aliased.any():
        raise InputError(_EMPTY_EFFECT)
    if reference is None:
        return basis.columns * size, basis.to_coefficients * size
    turn = scaled_columns(reference, None)[1]
    turn *= size / np.linalg.norm(columns @ turn, axis=0)
    return columns @ turn, turn


class RandomDesign:
    """Some random terms, with their columns scaled.

    Attributes
    ----------
    terms : list of Effects
        The terms, with their scaled columns.
    to_effects : list of ndarray
        For each term, the matrix that turns effects of those into effects of its own columns.
    groupings : list of list of int
        The terms that have the same levels. The grouping with the most effects comes first.
    owners : ndarray
        The term of each entry of L.
    units : ndarray
        A rough standard error of each entry of L.
    """

    def __init__(self, terms: Sequence[Effects]) -> None:
        self.terms: list[Effects] = []
        self.to_effects: list[Floats] = []
        groupings: dict[bytes, list[int]] = {}
        for i, term in enumerate(terms):
            if term.alike:
                size = np.sqrt((term.columns**2).sum() / len(term.columns))
                columns, to_effects = term.columns / size, np.array([[1 / size]])
            else:
                columns, to_effects = scaled_columns(term.columns, term.reference)
            self.terms.append(replace(term, columns=columns))
            self.to_effects.append(to_effects)
            groupings.setdefault(term.levels.astype(np.intp).tobytes(), []).append(i)
        self.factor = CovarianceFactor(self.to_effects)
        n_levels = np.array([term.levels.max() + 1 for term in terms])
        counts = n_levels * [term.columns.shape[1] for term in terms]
        self.groupings = sorted(groupings.values(), key=lambda group: -counts[group].sum())
        self.owners = np.repeat(np.arange(len(terms)), self.factor.widths)[self.factor.rows]
        self.units = 1 / np.sqrt(n_levels[self.owners])

    def patterns(self, chosen: Sequence[int]) -> tuple[Ints, Floats]:
        """Return the entries of L L' that some terms have, and a matrix for each entry.

        That is the derivative of the covariance of those terms' effects, at one level.
        """
        entries = np.flatnonzero(np.isin(self.owners, chosen))
        size = sum(self.terms[i].columns.shape[1] for i in chosen)
        patterns, start, k = np.zeros((len(entries), size, size)), 0, 0
        for term in (self.terms[i] for i in chosen):
            own = start + np.arange(term.columns.shape[1])
            pairs = [(i, j) for i in own for j in own if j <= i] if not term.alike else [(own, own)]
            for rows, columns in pairs:
                patterns[k, rows, columns] = patterns[k, columns, rows] = 1
                k += 1
            start += len(own)
        return entries, patterns


def component_design(
    groups: Ints, correlated: Floats, components: Sequence[Floats], reference: Floats | None = None
) -> RandomDesign:
    """Make the design of correlated effects, and of components whose columns share a variance."""
    if not all(component.any() for component in components):
        raise InputError(_EMPTY_EFFECT)
    terms = [Effects(correlated, groups, reference=reference)] if correlated.size else []
    if any(np.count_nonzero(component, axis=1).max() > 1 for component in components):
        return RandomDesign([*terms, *(Effects(one, groups, alike=True) for one in components)])
    for component in components:  # Each is a grouping of its own, within the groups.
        labels = groups * component.shape[1] + (component != 0).argmax(axis=1)
        levels = np.unique(labels, return_inverse=True)[1]
        terms.append(Effects(component.sum(axis=1, keepdims=True), levels))
    return RandomDesign(terms)


class RandomEffects(RandomDesign):
    """A design in which each row has one level of each term, so that H is sparse.

    Attributes
    ----------
    columns : ndarray
        The scaled columns z of all the terms, with shape (K, rows).
    clusters : ndarray
        Each row's cluster.
    width : int
        The number of places among a cluster's effects.
    """

    def __init__(self, terms: Sequence[Effects]) -> None:
        super().__init__(terms)
        self.columns = np.ascontiguousarray(np.hstack([term.columns for term in self.terms]).T)
        owners = np.repeat(np.arange(len(terms)), self.factor.widths)
        levels = [terms[group[0]].levels for group in self.groupings]
        self.clusters = clusters = linked_clusters(levels)
        places, shapes, width = np.zeros(self.columns.shape, dtype=np.intp), [], 0
        for group, own in zip(self.groupings, levels, strict=True):
            ranks, members = ranks_in_clusters(own, clusters), np.isin(owners, group)
            count = int(members.sum())
            places[members] = width + np.arange(count)[:, None] + count * ranks
            shapes.append((int(ranks.max()) + 1, count))
            width += shapes[-1][0] * count
        self.n_clusters, self.width = int(clusters.max()) + 1, width
        self._index = clusters * width + places
        # The first grouping's most levels in a cluster, and the effects of each level.
        self.first_shape = shapes[0]
        self.n_first = self.first_shape[0] * self.first_shape[1]
        self.n_dense = width - self.n_first
        self.cells, self.cell_edges = self._cells(places)

    def _cells(self, places: Ints) -> tuple[Ints, Ints]:
        """Find where each pair of a row's effects is stored, among the three parts of H.

        They are the first grouping's small blocks, its links to the others, and the others' block.
        """
        block, first, dense = self.first_shape[1], self.n_first, self.n_dense
        edges = self.n_clusters * np.cumsum([0, first * block, first * dense, dense * dense])
        i, j, cluster = places[:, None], places[None], self.clusters
        low, high = np.minimum(i, j), np.maximum(i, j)
        cells = np.select(
            [high < first, low < first],
            [
                (cluster * first + i) * block + j % block,
                edges[1] + (cluster * first + low) * dense + high - first,
            ],
            edges[2] + (cluster * dense + i - first) * dense + j - first,
        )
        return cells, edges

    @cached_property
    def _few_links(self) -> tuple[Ints, Ints, Ints] | None:
        """The links' places in their part of H, with their CSR indices, if sparsity pays."""
        (start, end), first, dense = self.cell_edges[1:3], self.n_first, self.n_dense
        if first * dense**2 < _LARGE_PRODUCT:
            return None
        places = np.unique(self.cells[(self.cells >= start) & (self.cells < end)]) - start
        if len(places) > _FEW_LINKS * (end - start):
            return None
        rows, columns = np.divmod(places, dense)
        starts = np.searchsorted(rows, np.arange(self.n_clusters * first + 1))
        return places, rows // first * dense + columns, starts

    def times_links(self, links: Floats, sides: Floats, *, transposed: bool = False) -> Floats:
        """Multiply by matrices that are 0 wherever no row links two effects."""
        if self._few_links is None:
            return (links.mT if transposed else links) @ sides
        (places, *indices), products = self._few_links, []
        shape = self.n_clusters * self.n_first, self.n_clusters * self.n_dense
        for link, side in zip(links, sides, strict=True):
            matrix = sparse.csr_array((link.take(places), *indices), shape)
            products.append((matrix.T if transposed else matrix) @ side.reshape(-1, side.shape[-1]))
        return np.reshape(products, (*sides.shape[:2], -1, sides.shape[-1]))

    @property
    def cost(self) -> int:
        """The size of the arrays that one point needs."""
        return int(self.cells.size + self.cell_edges[-1])

    def loadings(self, entries: Floats) -> Floats:
        """Return the loadings at several points, with shape (points, K, rows)."""
        return self.factor.matrices(entries).mT @ self.columns

    def entry_slopes(self, slopes: Floats) -> Floats:
        """Turn a gradient in the loadings into that in the entries of L."""
        return (self.columns @ slopes.mT)[:, self.factor.rows, self.factor.columns]

    def of_rows(self, effects: Floats) -> Floats:
        """Pick each row's own from effects of shape (points, clusters, width)."""
        return effects.reshape(len(effects), -1).take(self._index, axis=1)

    def totals(self, values: Floats) -> Floats:
        """Add up values of shape (points, K, rows) for each effect."""
        sums = add_up(values, self._index, self.n_clusters * self.width)
        return sums.reshape(len(values), self.n_clusters, self.width)


class EffectInformation:
    """The matrix H at several points, factorised. `log_det` has a value for each cluster."""

    def __init__(self, effects: RandomEffects, loadings: Floats, weights: Floats) -> None:
        self._effects, self._loadings = effects, loadings
        (levels, block), dense = effects.first_shape, effects.n_dense
        shape, edges = (len(loadings), effects.n_clusters), effects.cell_edges
        products = (loadings * weights[:, None])[:, :, None] * loadings[:, None]
        sums = add_up(products, effects.cells, edges[-1])
        small, links, rest = (sums[:, start:end] for start, end in pairwise(edges.tolist()))
        small = small.reshape(*shape, levels, block, block) + np.eye(block)
        self._small, log_dets = inverses(small)
        self.log_det = log_dets.sum(axis=2)
        if dense:
            links = links.reshape(*shape, effects.n_first, dense) / 2  # Each was added twice.
            self._regression = self._times_small(links)
            rest = rest.reshape(*shape, dense, dense) + np.eye(dense)
            rest -= effects.times_links(links, self._regression, transposed=True)
            self._dense, log_det = inverses(rest)
            self.log_det += log_det

    def _times_small(self, sides: Floats) -> Floats:
        blocks = sides.reshape(*self._small.shape[:-1], -1)
        product = self._small * blocks if self._small.shape[-1] == 1 else self._small @ blocks
        return product.reshape(*product.shape[:2], *sides.shape[2:])

    def solve(self, sides: Floats) -> Floats:
        """Multiply by the inverse of H. The shape is (points, clusters, width, columns)."""
        first, rest = sides[:, :, : self._effects.n_first], sides[:, :, self._effects.n_first :]
        solved = self._times_small(first)
        if not rest.size:
            return solved
        rest = self._dense @ (rest - self._regression.mT @ first)
        return np.concatenate([solved - self._regression @ rest, rest], axis=2)

    def solved_loadings(self) -> Floats:
        """Return, for each row, its own K entries of the inverse of H times its loadings.

        Twice this, times the row's weight, is the gradient of log |H| in its loadings.
        """
        return (self.row_covariances() * self._loadings[:, None]).sum(axis=2)

    def row_covariances(self) -> Floats:
        """Return the inverse of H among each row's own effects, with shape (points, K, K, rows)."""
        parts = [self._small]
        if self._effects.n_dense:
            links = self._effects.times_links(self._regression, self._dense)
            shape = (*self._small.shape[:-1], -1)
            small = self._small + links.reshape(shape) @ self._regression.reshape(shape).mT
            parts = [small, -links, self._dense]
        inverse = np.hstack([part.reshape(len(part), -1) for part in parts])
        return inverse.take(self._effects.cells, axis=1)


def add_up(values: Floats, index: Ints, size: int) -> Floats:
    """Add up values by an index, separately for each point along the first axis."""
    if len(values) == 1:  # The usual case needs no index of its own.
        return np.bincount(index.ravel(), values.ravel(), size).astype(float, copy=False)[None]
    shifted = index.ravel() + size * np.arange(len(values))[:, None]
    sums = np.bincount(shifted.ravel(), values.ravel(), size * len(values))
    return np.asarray(sums, dtype=float).reshape(-1, size)


def linked_clusters(groupings: Sequence[Ints], *, pads_first: bool = True) -> Ints:
    """Label the sets of rows that share no level with other rows.

    Unless the caller `pads_first`, the first grouping's levels do not count in a cluster's size.
    """
    if len(groupings) == 1:
        return groupings[0]
    edges = np.cumsum([0, *(levels.max() + 1 for levels in groupings)])
    nodes = np.array(groupings) + edges[:-1, None]
    ends = np.tile(nodes[0], len(nodes) - 1), nodes[1:].ravel()
    graph = sparse.coo_array((np.ones(len(ends[0])), ends), shape=(edges[-1], edges[-1]))
    labels = connected_components(graph, directed=False)[1]
    sizes = np.bincount(labels[0 if pads_first else edges[1] :])
    if len(sizes) * sizes.max() > _MOST_PADDING * sizes.sum():
        labels = ((np.cumsum(sizes) - 1) // sizes.max())[labels]
    return labels[nodes[0]].astype(np.intp)


def ranks_in_clusters(levels: Ints, clusters: Ints) -> Ints:
    """Number the levels from 0 within each cluster."""
    owners = np.full(levels.max() + 1, -1)
    owners[levels] = clusters
    order, ranks = np.argsort(owners, kind="stable"), np.empty(len(owners), dtype=np.intp)
    ranks[order] = np.arange(len(order)) - np.searchsorted(owners[order], owners[order])
    return ranks[levels]


def inverses(matrices: Floats) -> tuple[Floats, Floats]:
    """Invert positive definite matrices, and return their log determinants too."""
    size = matrices.shape[-1]
    if size == 1:
        return 1 / matrices, np.log(matrices[..., 0, 0])
    if size <= _SMALL_MATRIX:
        return solve_small(matrices, np.broadcast_to(np.eye(size), matrices.shape))
    found, log_dets = np.empty(matrices.shape), np.full(matrices.shape[:-2], np.nan)
    for at in np.ndindex(log_dets.shape):
        root, failed = linalg.lapack.dpotrf(matrices[at].T)
        if failed:
            found[at] = np.nan
        else:
            log_dets[at] = 2 * np.log(root.diagonal()).sum()
            upper = linalg.lapack.dpotri(root, overwrite_c=True)[0]
            np.add(upper, upper.T, out=found[at])
            np.fill_diagonal(found[at], upper.diagonal())
    return found, log_dets


def solve_small(matrices: Floats, sides: Floats) -> tuple[Floats, Floats]:
    """Solve many small positive definite systems, and return their log determinants too."""
    depth = matrices.shape[-1]
    if depth > _TINY_MATRIX:
        # Far out in a search, rounding can leave a matrix singular. That point gets no value.
        sign, log_det = np.linalg.slogdet(matrices)
        if (sound := (sign > 0) & np.isfinite(log_det)).all():
            return np.linalg.solve(matrices, sides), log_det
        solved = np.full(sides.shape, np.nan)
        solved[sound] = np.linalg.solve(matrices[sound], sides[sound])
        return solved, np.where(sound, log_det, np.nan)
    work = np.moveaxis(np.concatenate([matrices, sides], axis=-1), (-2, -1), (0, 1)).copy()
    log_det = np.zeros(matrices.shape[:-2])
    for i in range(depth):
        log_det += np.log(work[i, i])
        work[i] /= work[i, i].copy()
        for j in range(depth):
            if j != i:
                work[j] -= work[j, i].copy() * work[i]
    return np.moveaxis(work[:, depth:], (0, 1), (-2, -1)), log_det
