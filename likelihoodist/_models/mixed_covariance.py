"""The covariance V = I + Z G Z' of a linear mixed model, factorised without ever being formed.

The grouping with the most effects is eliminated first. For each of its levels Z = Q R, so only the
few residuals Q'r meet its effects, through the small matrix W = I + R G R'. A level costs that one
matrix, whatever its size. With one grouping, that is all. Where it saves work, a grouping that
holds that one is eliminated in its place: a household's effects are then its own and its members'.

The other groupings' columns are B along those Q, and what is left of them has the cross-products C.
Their effects then have the information M = C + B' W^-1 B, which has a dense block for each cluster:
a tiny one if the groupings are nested, and one of the size of the smaller factor if two are
crossed. With their G = T J T', where J holds signs, only S = J + T'M T has to be inverted.

V is linear in the entries g of G. They need not make G positive, so long as they make V so.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from likelihoodist._errors import InputError
from likelihoodist._likelihoods.likelihood import FixedCovariance
from likelihoodist._likelihoods.special_functions import ROUNDING
from likelihoodist._models.kenward_roger import Expansion, gls_basis, kenward_roger
from likelihoodist._models.random_effects import (
    Effects,
    RandomDesign,
    inverses,
    linked_clusters,
    ranks_in_clusters,
)
from likelihoodist._types import Floats, Ints

# In a row's standard deviations. With effects this large, groups of any size weigh about alike.
LARGE_EFFECTS = 5.0
_DOMINANCE = 10.0  # Effects this many times smaller than others add a hundredth to their variance.
_RANK = 1e-12  # A smaller share of the largest singular value, or eigenvalue, is rounding error.
# The small-sample variances need about ten dense matrices of this width, which is 2 GB in all.
_MOST_EFFECTS = 5_000
# T must have an inverse, so a variance of 0 is raised to this. It changes no digit of V, and S is
# scaled in its rows and columns alike, which costs a Cholesky factor no accuracy.
_LEAST_VARIANCE = 1e-40
_FILLED = 0.2  # A matrix with a larger share of its entries is quicker to multiply as a dense one.
_NEARLY_SINGULAR = 1e-8  # Negative variances may bring an eigenvalue of V no nearer to 0.
_LITTLE_WORK = 1e7  # A dense product takes so many steps in about a millisecond.
_SLOW_STEP = 30  # A step in a stack of small matrices takes as long as so many in a large one.
_LISTED_PAIR = 64  # So does a pair of links in a list.


def large_effects(random: RandomDesign, design: Floats) -> Floats:
    """Return entries of L at which the degrees of freedom are those that the design assures.

    Every effect is large, and a grouping with fewer degrees of freedom has far larger ones. A mean
    over crossed factors then has those of the smaller factor. With equal variances it would have
    up to the sum of both, which is too many if in truth only one factor varies.
    """
    axes, counts = np.linalg.qr(design)[0], {}
    for group in random.groupings:
        levels = random.terms[group[0]].levels
        rows = np.bincount(levels)
        used = sum(np.bincount(levels, axis) ** 2 @ (1 / rows) for axis in axes.T)
        for i, term in ((i, random.terms[i]) for i in group):
            # Effects that are alike are as many levels as they have columns in each group.
            key = i if term.alike else -1 - group[0]
            counts[i] = used - len(rows) * (term.columns.shape[1] if term.alike else 1), key
    order = sorted(set(counts.values()))
    steps = np.geomspace(1, _DOMINANCE ** min(len(order) - 1, 2), len(order))
    sizes = LARGE_EFFECTS * steps[[order.index(counts[i]) for i in range(len(counts))]]
    return sizes[random.owners] * random.factor.is_variance


def _times(small: Floats, sides: Floats) -> Floats:
    """Multiply stacks of matrices. For single numbers, `matmul` is several times slower."""
    return small * sides if small.shape[-1] == 1 else small @ sides


def _each_times(matrix: sparse.sparray | Floats, stack: Floats) -> Floats:
    """Multiply each of a stack of matrices by one that may be sparse."""
    product = matrix @ stack.transpose(1, 0, 2).reshape(stack.shape[1], -1)
    return product.reshape(len(product), len(stack), -1).transpose(1, 0, 2)


def _inner(one: Floats, other: Floats) -> Floats:
    """Return the inner product of each array of one stack with each of another."""
    return one.reshape(len(one), -1) @ other.reshape(len(other), -1).T


def _counts_in(clusters: Ints, terms: Sequence[Effects]) -> tuple[list[Ints], list[int]]:
    """Number each term's levels within some clusters, and give the edges of the terms' effects."""
    ranks = [ranks_in_clusters(term.levels, clusters) for term in terms]
    sizes = [(r.max() + 1) * term.columns.shape[1] for r, term in zip(ranks, terms, strict=True)]
    return ranks, [0, *np.cumsum(sizes).tolist()]


def _of_levels(values: Ints, levels: Ints) -> Ints:
    """Return the value in one row of each level."""
    found = np.zeros(levels.max() + 1, dtype=np.intp)
    found[levels] = values
    return found


def _work(terms: Sequence[Effects], levels: Ints, held: list[int]) -> float:
    """Estimate the steps of a factorisation that begins with some levels and the terms in them."""
    count, depth = int(levels.max()) + 1, _counts_in(levels, [terms[i] for i in held])[1][-1]
    others = [term for i, term in enumerate(terms) if i not in held]
    if not others or count * depth**2 > _MOST_EFFECTS**2:
        return np.inf
    clusters = linked_clusters([levels, *(term.levels for term in others)], pads_first=False)
    width = _counts_in(clusters, others)[1][-1]
    links = min(depth * width**2, _LISTED_PAIR * (depth * len(levels) / count) ** 2)
    return count * (_SLOW_STEP * depth**3 + links) + (int(clusters.max()) + 1.0) * width**3


def _first_levels(random: RandomDesign) -> tuple[Ints, list[int]]:
    """Return the levels that are best eliminated first, and the terms whose effects they hold."""
    terms, largest = random.terms, random.groupings[0]
    plans = [(terms[largest[0]].levels, largest)]
    if len(random.groupings) < 3 or _work(terms, *plans[0]) < _LITTLE_WORK:
        return plans[0]
    for outer in (terms[group[0]].levels for group in random.groupings[1:]):
        held = [
            i for i, t in enumerate(terms) if (_of_levels(outer, t.levels)[t.levels] == outer).all()
        ]
        if largest[0] in held:
            plans.append((outer, held))
    return min(plans, key=lambda plan: _work(terms, *plan))


def _side_by_side(terms: Sequence[Effects], levels: Ints) -> tuple[Floats, list[Ints], Ints, Ints]:
    """Give a column to each effect of some terms that one of the `levels` can hold.

    Return the columns, and for each term the places of its levels' effects among them. Then, for
    each column, return which of the terms' own it is, and which of a term's levels.
    """
    ranks, edges = _counts_in(levels, terms)
    columns, places, start = np.zeros((len(levels), edges[-1])), [], 0
    sources, copies = np.zeros((2, edges[-1]), dtype=np.intp)
    for term, rank, edge in zip(terms, ranks, edges[:-1], strict=True):
        own, number = np.arange(term.columns.shape[1]), _of_levels(rank, term.levels)[:, None]
        places.append(edge + number * len(own) + own)
        np.put_along_axis(columns, places[-1][term.levels], term.columns, axis=1)
        sources[places[-1]], copies[places[-1]], start = start + own, number, start + len(own)
    return columns, places, sources, copies


def _level_axes(columns: Floats, levels: Ints) -> tuple[sparse.csr_array, Floats, int]:
    """Return Q for all the levels, each level's R, and the rank. Unused axes are zero."""
    order, sizes = np.argsort(levels, kind="stable"), np.bincount(levels)
    starts, depth = np.cumsum(sizes) - sizes, min(columns.shape[1], sizes.max())
    roots = np.zeros((len(sizes), depth, columns.shape[1]))
    axes, rank = np.zeros((len(levels), depth)), 0
    for size in np.unique(sizes):
        members = np.flatnonzero(sizes == size)
        rows = order[starts[members, None] + np.arange(size)]
        left, singular, turn = np.linalg.svd(columns[rows], full_matrices=False)
        real = singular > _RANK * singular[:, :1]
        roots[members, : real.shape[1]] = singular[:, :, None] * turn
        axes[rows, : real.shape[1]] = left * real[:, None]
        rank += real.sum()
    return (
        _by_rows(axes, levels[:, None] * depth + np.arange(depth), len(sizes) * depth),
        roots,
        rank,
    )


def _by_rows(values: Floats, places: Ints, width: int) -> sparse.csr_array:
    """Make the sparse matrix in which each row has its `values` at its `places`."""
    starts = np.arange(len(values) + 1) * values.shape[1]
    return sparse.csr_array((values.ravel(), places.ravel(), starts), (len(values), width))


class Links:
    """The matrix B, with its products B' D B for block-diagonal D, and the reverse of those.

    Both are linear in the products of pairs of a level's links. A level with few links has those
    pairs listed once, and the levels with many are multiplied as dense matrices.
    """

    def __init__(self, matrix: sparse.csr_array, depth: int, clusters: Ints, width: int) -> None:
        """Take B, the rows of each level, each level's cluster, and the columns of each cluster."""
        self._shape, self._depth = (matrix.shape[1] // width, width, width), depth
        counts = np.diff(matrix.indptr).reshape(-1, depth).sum(axis=1)
        # The second bound keeps the list from outgrowing the dense rows by much, and the last lists
        # a tiny cluster's.
        is_dense = counts**2 > depth * max(min(width**2 / _LISTED_PAIR, 16 * width), 64)
        self._levels = np.flatnonzero(is_dense)
        self._n_blocks = len(counts)
        owners = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
        in_dense = is_dense[owners // depth]
        self._pairs = self._listed(matrix, owners[~in_dense], np.flatnonzero(~in_dense))
        self._reversed = self._pairs.T
        if len(self._levels):
            places = np.zeros(len(counts), dtype=np.intp)
            places[is_dense] = ranks_in_clusters(self._levels, clusters[is_dense])
            self._places = clusters[is_dense], places[is_dense]
            self._dense = np.zeros((self._shape[0], places.max() + 1, depth, width))
            levels, axes = np.divmod(owners[in_dense], depth)
            cells = clusters[levels], places[levels], axes, matrix.indices[in_dense] % width
            self._dense[cells] = matrix.data[in_dense]

    def _listed(self, matrix: sparse.csr_array, owners: Ints, chosen: Ints) -> sparse.csr_array:
        """Return a row for each entry of D, with what it adds to each entry of B' D B."""
        depth, width = self._depth, self._shape[1]
        # Each chosen link meets every row of its own level.
        entries = (owners[:, None] * depth + np.arange(depth)).ravel()
        order = np.argsort(entries, kind="stable")
        entries, chosen = entries[order], chosen[order // depth]
        met = matrix[entries // depth**2 * depth + entries % depth]
        sizes, columns = np.diff(met.indptr), matrix.indices[chosen].astype(np.intp)
        met.data *= np.repeat(matrix.data[chosen], sizes)
        cells = np.repeat(columns * width - columns // width * width, sizes)
        cells += met.indices
        starts = met.indptr[np.searchsorted(entries, np.arange(matrix.shape[0] * depth + 1))]
        return sparse.csr_array((met.data, cells, starts), (len(starts) - 1, np.prod(self._shape)))

    def weighted(self, blocks: Floats) -> Floats:
        """Return each cluster's B' D B, for D of shape (points, levels, depth, depth)."""
        count, (n_clusters, width, _) = len(blocks), self._shape
        sums = np.zeros((1, 1, 1, 1))
        if len(self._levels) < self._n_blocks:
            sums = (self._reversed @ blocks.reshape(count, -1).T).T.reshape(count, *self._shape)
        if not len(self._levels):
            return np.ascontiguousarray(sums)
        padded = np.zeros((count, *self._dense.shape[:3], self._depth))
        padded[:, self._places[0], self._places[1]] = blocks[:, self._levels]
        sides = _times(padded, self._dense).reshape(count, n_clusters, -1, width)
        products = self._dense.reshape(n_clusters, -1, width).mT @ sides
        products += sums
        return products

    def blocks(self, matrices: Floats) -> Floats:
        """Return each level's block of B A B', for A of shape (points, clusters, width, width)."""
        count, (n_clusters, width, _) = len(matrices), self._shape
        blocks = (self._pairs @ matrices.reshape(count, -1).T).T
        blocks = blocks.reshape(count, self._n_blocks, self._depth, self._depth)
        if len(self._levels):
            sides = self._dense.reshape(n_clusters, -1, width) @ matrices
            padded = sides.reshape(count, *self._dense.shape) @ self._dense.mT
            blocks[:, self._levels] = padded[:, self._places[0], self._places[1]]
        return blocks


class OtherGroupings:
    """The effects that are not eliminated first. A cluster has them term by term, level last.

    Attributes
    ----------
    places : list of ndarray
        For each term, the place of each level's effects among those of all the clusters.
    spans : list of (slice, slice)
        For each term, its columns among those of all the terms, and its places in a cluster.
    within : ndarray
        Each cluster's C.
    roots : ndarray
        A square root of each C, with as many rows as the highest rank.
    """

    def __init__(
        self, terms: Sequence[Effects], levels: Ints, axes: sparse.csr_array, depth: int
    ) -> None:
        """Take the other terms, and the first grouping's levels and Q."""
        clusters = linked_clusters([levels, *(term.levels for term in terms)], pads_first=False)
        ranks, edges = _counts_in(clusters, terms)
        widths = np.array([term.columns.shape[1] for term in terms])
        counts = np.diff(edges) // widths
        self.n_clusters, self.width = int(clusters.max()) + 1, edges[-1]
        if self.width > _MOST_EFFECTS:
            raise InputError(
                f"Besides the grouping with the most levels, the random terms link {self.width:,} "
                f"effects to one another, and the limit is {_MOST_EFFECTS:,}. Leave out a "
                "grouping, or analyse parts of the data apart."
            )
        own = pairwise([0, *np.cumsum(widths).tolist()])
        self.spans = [(slice(*a), slice(*b)) for a, b in zip(own, pairwise(edges), strict=True)]
        self.repeats, self.places = np.repeat(counts, widths), []
        for term, rank, edge, count in zip(terms, ranks, edges[:-1], counts, strict=True):
            first = _of_levels(clusters * self.width + edge + rank, term.levels)
            self.places.append(first[:, None] + count * np.arange(term.columns.shape[1]))
        values = np.hstack([term.columns for term in terms])
        places = np.hstack([p[term.levels] for p, term in zip(self.places, terms, strict=True)])
        self._matrix = _by_rows(values, places, self.n_clusters * self.width)
        along = sparse.csr_array(axes.T @ self._matrix)
        self._along = along.toarray() if along.nnz > _FILLED * np.prod(along.shape) else along
        self._along_transposed = self._along.T
        of_levels = _of_levels(clusters, levels)
        self.links = Links(along, depth, of_levels, self.width)

        cells = places[:, :, None] * self.width + places[:, None] % self.width
        products = values[:, :, None] * values[:, None]
        whole = np.bincount(cells.ravel(), products.ravel(), self.n_clusters * self.width**2)
        self.within = whole.reshape(self.n_clusters, self.width, self.width)
        self._sizes = np.sqrt(np.einsum("cii->ci", self.within))
        identity = np.broadcast_to(np.eye(depth), (1, len(of_levels), depth, depth))
        self.within -= self.links.weighted(identity)[0]
        # Nothing but rounding error is left of a column that the first grouping is nested in.
        self._is_left = np.einsum("cii->ci", self.within) > _RANK * self._sizes**2
        self.within *= self._is_left[:, :, None] & self._is_left[:, None]

    def split(self, rest: Floats, axes: sparse.csr_array) -> tuple[Floats, Floats, int]:
        """Split what the first grouping leaves of some columns, as it was split itself.

        Return their parts along `roots`, which this finds, what is left, and the rank of C.
        """
        depth, rank = self._is_left.sum(axis=1).max(), 0
        self.roots, inverse = np.zeros((2, self.n_clusters, depth, self.width))
        for cluster in np.flatnonzero(self._is_left.any(axis=1)).tolist():
            sizes = np.where(self._is_left[cluster], self._sizes[cluster], 1.0)
            scaled = self.within[cluster] / sizes / sizes[:, None]
            upper, order, found, _ = linalg.lapack.dpstrf(scaled.T, _RANK, overwrite_a=True)
            upper, order, rank = np.triu(upper[:found]), order - 1, rank + found
            self.roots[cluster, :found] = upper.take(np.argsort(order), axis=1) * sizes
            pivots, undone = order[:found], linalg.lapack.dtrtri(upper[:, :found])[0]
            inverse[cluster, :found].T[pivots] = undone / sizes[pivots, None]
        along = np.zeros((self.n_clusters, depth, rest.shape[1]))
        for _ in range(2 * bool(rank)):  # The second pass removes the rounding error of the first.
            totals = self._matrix.T @ rest - self._along_transposed @ (axes.T @ rest)
            parts = inverse @ totals.reshape(self.n_clusters, self.width, -1)
            effects = (inverse.mT @ parts).reshape(totals.shape)
            along += parts
            rest = rest - (self._matrix @ effects - axes @ (self._along @ effects))
        return along.reshape(-1, rest.shape[1]), rest, rank

    def totals(self, sides: Floats) -> Floats:
        """Return Z' times reduced columns, with shape (points, clusters, width, columns)."""
        (count, _, n_columns), start = sides.shape, self._along.shape[0]
        n_clusters, depth, _ = self.roots.shape
        totals = _each_times(self._along_transposed, sides[:, :start])
        totals = totals.reshape(count, n_clusters, self.width, n_columns)
        if not depth:
            return totals
        own = sides[:, start : start + n_clusters * depth]
        return totals + self.roots.mT @ own.reshape(count, n_clusters, depth, n_columns)

    def spread(self, effects: Floats, n_rows: int) -> Floats:
        """Return Z times some effects, as reduced columns with so many rows."""
        (count, *_, n_columns), start = effects.shape, self._along.shape[0]
        columns = np.zeros((count, n_rows, n_columns))
        columns[:, :start] = _each_times(self._along, effects.reshape(count, -1, n_columns))
        if self.roots.size:
            own = (self.roots @ effects).reshape(count, -1, n_columns)
            columns[:, start : start + own.shape[1]] = own
        return columns

    def times(self, small: Floats, sides: Floats) -> Floats:
        """Multiply each level's effects by its term's block of `small`, for each point."""
        if len(self.spans) == len(self.repeats):
            diagonal = np.repeat(np.einsum("pii->pi", small), self.repeats, axis=1)
            return diagonal[:, None, :, None] * sides
        parts = []
        for own, places in self.spans:
            flat = sides[:, :, places].reshape(*sides.shape[:2], own.stop - own.start, -1)
            product = _times(small[:, None, own, own], flat)
            parts.append(product.reshape(*product.shape[:2], -1, sides.shape[-1]))
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=2)

    def sandwich(self, small: Floats, symmetric: Floats) -> Floats:
        """Multiply as `times` does, and then by the transpose on the other side."""
        product = self.times(small, self.times(small, symmetric).mT)
        return product if product.flags.c_contiguous else product.mT

    def level_sums(self, matrices: Floats) -> Floats:
        """Add up each term's diagonal blocks, over its levels and the clusters."""
        sums = np.zeros((len(matrices), len(self.repeats), len(self.repeats)))
        for own, places in self.spans:
            shape = (own.stop - own.start, self.repeats[own.start])
            block = matrices[:, :, places, places].reshape(*matrices.shape[:2], *shape, *shape)
            sums[:, own, own] = np.einsum("pcalbl->pab", block)
        return sums


class ReducedData:
    """Some columns, the last of which is the response, in as few rows as V can tell apart.

    `weights`, if given, are the rows' precisions.

    Attributes
    ----------
    levels : ndarray
        Each row's level of the first grouping, which holds the `first_terms`.
    roots, changes : ndarray
        Each level's R, and for each of the first grouping's entries of G, the change in its W.
    columns : ndarray
        Their parts along each level's Q, then along the other groupings, and then `rest`.
    rest : ndarray
        A square root of the cross-products of what is left.
    n_rest : int
        The number of dimensions in which that lies.
    cost : int
        The size of the arrays that one point needs.
    """

    def __init__(
        self, columns: Floats, random: RandomDesign, weights: Floats | None = None
    ) -> None:
        self.random, self.nobs = random, len(columns)
        scaling = 1.0 if weights is None else np.sqrt(weights)[:, None]
        self.levels, self.first_terms = levels, held = _first_levels(random)
        self.other_terms = [i for i in range(len(random.terms)) if i not in held]
        first, others = (
            [Effects(random.terms[i].columns * scaling, random.terms[i].levels) for i in chosen]
            for chosen in (held, self.other_terms)
        )
        side_by_side, self.first_places, sources, copies = _side_by_side(first, levels)
        axes, self.roots, rank = _level_axes(side_by_side, levels)
        self.of_first, patterns = random.patterns(held)
        self.first_patterns = patterns[:, sources[:, None], sources] * (copies[:, None] == copies)
        columns = columns * scaling
        self.changes = self.roots @ self.first_patterns[:, None] @ self.roots.mT
        parts = [axes.T @ columns]
        rest, self.others, self.cost = columns - axes @ parts[0], None, self.changes[0].size
        if others:
            self.of_others, self.other_patterns = random.patterns(self.other_terms)
            self.others = OtherGroupings(others, levels, axes, self.roots.shape[1])
            along, rest, further = self.others.split(rest, axes)
            parts, rank = [*parts, along], rank + further
            self.cost += self.others.within.size
        self.rest, self.n_rest = np.asarray(np.linalg.qr(rest, mode="r")), self.nobs - rank
        self.columns = np.vstack([*parts, self.rest])

    def fixed_covariance(self, entries: Floats, *, free_scale: bool) -> FixedCovariance:
        """Return the fixed effects' covariance at some entries of L, and a residual variance of 1.

        Without a `free_scale`, that variance counts as known.
        """
        covariances = self.random.factor.curvatures @ entries @ entries / 2
        expansion = Covariance(self, covariances[None]).expansion()
        return kenward_roger(expansion.with_scale() if free_scale else expansion).covariance


def _signed_inverses(matrices: Floats, n_negative: int) -> tuple[Floats, Floats]:
    """Invert as `inverses` does, where V is positive only with so many negative eigenvalues."""
    values, vectors = np.linalg.eigh(matrices)
    is_valid = ((values < 0).sum(axis=-1) == n_negative) & (
        np.abs(values).min(axis=-1) > _NEARLY_SINGULAR
    )
    values = np.where(is_valid[..., None], values, np.nan)
    return vectors / values[..., None, :] @ vectors.mT, np.log(np.abs(values)).sum(axis=-1)


class Fitted(NamedTuple):
    """The part of an `Expansion` that has no derivatives."""

    log_det: float
    basis: Floats
    products: Floats


class Covariance:
    """V at several points, each a row of entries of G, factorised.

    Only a single point may have negative variances, and it must say so. Its `log_det` is NaN if V
    is not positive.
    """

    def __init__(self, data: ReducedData, covariances: Floats, *, signed: bool = False) -> None:
        self._data, self._others, self.covariances = data, data.others, covariances
        n_entries, n_levels, depth, _ = data.changes.shape
        self._n_first = n_levels * depth
        blocks = covariances[:, data.of_first] @ data.changes.reshape(n_entries, -1)
        blocks = blocks.reshape(-1, n_levels, depth, depth) + np.eye(depth)
        self._small, log_dets = _signed_inverses(blocks, 0) if signed else inverses(blocks)
        self.log_det = log_dets.sum(axis=1)
        if (others := data.others) is None:
            return
        self._find_root(others, signed)
        information = others.links.weighted(np.nan_to_num(self._small) if signed else self._small)
        information += others.within
        self._scaled = others.sandwich(self._root.mT, information)
        diagonal = np.einsum("pcii->pci", self._scaled)
        self._diagonal = diagonal.copy()
        diagonal += self._signs
        self._dense, log_dets = (
            _signed_inverses(self._scaled, (self._signs < 0).sum())
            if signed
            else inverses(self._scaled)
        )
        diagonal[:] = self._diagonal
        self.log_det += log_dets.sum(axis=1)

    def _find_root(self, others: OtherGroupings, signed: bool) -> None:
        """Find T, its inverse and J, from each term's principal axes."""
        patterns = self._data.other_patterns
        flat = self.covariances[:, self._data.of_others] @ patterns.reshape(len(patterns), -1)
        axes = flat.reshape(-1, *patterns.shape[1:])
        variances = np.einsum("pii->pi", axes).copy()
        for own, _ in others.spans:
            if own.stop - own.start == 1:
                axes[:, own, own] = 1
            else:
                block = np.where(np.isfinite(axes[:, own, own]), axes[:, own, own], 0)
                found, axes[:, own, own] = np.linalg.eigh(block)
                variances[:, own] = np.where(np.isfinite(variances[:, own]), found, np.nan)
        signs = np.where(signed & (variances < 0), -1.0, 1.0)
        sizes = np.sqrt(np.maximum(signs * variances, _LEAST_VARIANCE))[:, None]
        self._root, self._unscale = axes * sizes, (axes / sizes).mT
        self._signed_unscale = signs[:, :, None] * self._unscale
        self._signs = np.repeat(signs, others.repeats, axis=1)[:, None]

    def _by_level(self, sides: Floats) -> Floats:
        return sides[:, : self._n_first].reshape(len(sides), *self._small.shape[1:3], -1)

    def _weigh(self, sides: Floats) -> Floats:
        """Multiply by the inverse of what V would be with only the first grouping."""
        weighted = np.empty((len(self._small), *sides.shape[1:]))
        first = _times(self._small, self._by_level(sides))
        weighted[:, : self._n_first] = first.reshape(len(first), self._n_first, -1)
        weighted[:, self._n_first :] = sides[:, self._n_first :]
        return weighted

    def solve(self, sides: Floats) -> tuple[Floats, Floats]:
        """Return two arrays whose cross-products are those of some columns, weighted by V^-1.

        The shape is (points, rows, columns). Their rows are what the other groupings' predicted
        effects leave of the columns, and then those effects, so no large terms have to cancel. The
        second array begins with V^-1 times the columns.
        """
        if (others := self._others) is None:
            return sides, self._weigh(sides)
        effects = self._dense @ others.times(self._root.mT, others.totals(self._weigh(sides)))
        left = sides - others.spread(others.times(self._root, effects), sides.shape[1])
        shape = len(effects), -1, sides.shape[-1]
        signed = (effects * self._signs[..., None]).reshape(shape)
        return (
            np.concatenate([left, effects.reshape(shape)], axis=1),
            np.concatenate([self._weigh(left), signed], axis=1),
        )

    def _other_pull(self, others: OtherGroupings, weighted: Floats) -> Floats:
        """Return Z'V^-1 times some columns, for the other groupings."""
        effects = weighted[:, len(self._data.columns) :]
        shape = len(weighted), others.n_clusters, others.width, -1
        return others.times(self._unscale.mT, effects.reshape(shape))

    def square_slopes(self, weighted: Floats) -> Floats:
        """Return r'V^-1 V_k V^-1 r, given what `solve` made of one column r at each point."""
        data, slopes = self._data, np.empty(self.covariances.shape)
        first = self._by_level(weighted)
        slopes[:, data.of_first] = _inner(first * first.mT, data.changes)
        if (others := self._others) is not None:
            pull, sums = self._other_pull(others, weighted), np.zeros(self._root.shape)
            for own, places in others.spans:
                part = pull[:, :, places].reshape(*pull.shape[:2], own.stop - own.start, -1)
                sums[:, own, own] = np.einsum("pcal,pcbl->pab", part, part)
            slopes[:, data.of_others] = _inner(sums, data.other_patterns)
        return slopes

    @cached_property
    def _shared(self) -> Floats:
        """The covariance that the other groupings' uncertain effects give each level's Q'r."""
        assert self._others is not None
        return self._others.links.blocks(self._others.sandwich(self._root, self._dense))

    @cached_property
    def _explained(self) -> Floats:
        """J - S^-1, which is T'Z'V^-1 Z T but for signs."""
        explained = -self._dense
        # Where a variance is small, the difference on the diagonal would lose its digits.
        summed = self._signs * np.vecdot(self._dense, self._scaled)
        diagonal = np.einsum("pcii->pci", explained)
        diagonal[:] = np.where(np.abs(self._diagonal) < 1, summed, diagonal + self._signs)
        return explained

    def traces(self) -> Floats:
        """Return tr(V^-1 V_k), which is the gradient of `log_det`."""
        data, small, traces = self._data, self._small, np.empty(self.covariances.shape)
        if (others := self._others) is not None:
            small = small - _times(_times(small, self._shared), small)
            unscale = self._signed_unscale
            sums = unscale.mT @ others.level_sums(self._explained) @ unscale
            traces[:, data.of_others] = _inner(sums, data.other_patterns)
        traces[:, data.of_first] = _inner(small, data.changes)
        return traces

    def _trace_products(self) -> Floats:
        """Return tr(V^-1 V_k V^-1 V_l), at a single point."""
        data, small = self._data, self._small
        moved = _times(small, data.changes)
        if (others := self._others) is None:
            return _inner(moved, moved.mT)
        inner = _times(moved, small)
        passed = self._dense @ others.sandwich(self._root.mT, others.links.weighted(inner))
        first = _inner(moved, (moved - 2 * _times(inner, self._shared)).mT)
        first += _inner(passed, passed.mT)
        patterns = self._signed_unscale @ data.other_patterns @ self._signed_unscale.mT
        between = _inner(others.times(patterns, self._dense), passed)
        own = others.times(patterns, self._explained)
        products = np.empty((self.covariances.size,) * 2)
        products[data.of_first[:, None], data.of_first] = first
        products[data.of_others[:, None], data.of_first] = between
        products[data.of_first[:, None], data.of_others] = between.T
        products[data.of_others[:, None], data.of_others] = _inner(own, own.mT)
        return products

    def rounding(self) -> float:
        """Return the error in `log_det`, at a single point.

        Crossed factors can trade a constant between their effects. Only the variances limit that,
        so where both are huge, S has an eigenvalue that is far smaller than its entries.
        """
        if self._others is None:
            return 0.0
        return ROUNDING * float(np.vdot(self._diagonal, np.einsum("pcii->pci", self._dense)))

    @cached_property
    def _solved(self) -> tuple[Fitted, Floats]:
        left, weighted = (part[0] for part in self.solve(self._data.columns[None]))
        basis = gls_basis(left.T @ weighted)
        weighted = weighted @ basis
        return Fitted(float(self.log_det[0]), basis, (left @ basis).T @ weighted), weighted[None]

    def fitted(self) -> Fitted:
        """Return the fit by generalised least squares, at a single point."""
        return self._solved[0]

    def expansion(self) -> Expansion:
        """Return the traces and the cross-products, at a single point."""
        data, count = self._data, self.covariances.size
        (n_rows, size), (fitted, weighted) = data.columns.shape, self._solved
        moved, first = np.zeros((count, n_rows, size)), np.empty((count, size, size))
        shifts = _times(data.changes, self._by_level(weighted)).reshape(-1, self._n_first, size)
        moved[data.of_first, : self._n_first] = shifts
        first[data.of_first] = weighted[0, : self._n_first].T @ shifts
        if (others := self._others) is not None:
            pull = self._other_pull(others, weighted)
            shifts = others.times(data.other_patterns, pull)
            moved[data.of_others] = others.spread(shifts, n_rows)
            first[data.of_others] = pull.reshape(-1, size).T @ shifts.reshape(len(shifts), -1, size)
        one, other = self.solve(moved.transpose(1, 0, 2).reshape(1, n_rows, -1))
        second = (one[0].T @ other[0]).reshape(count, size, count, size).swapaxes(1, 2)
        return Expansion(
            data.nobs,
            fitted.log_det,
            fitted.basis,
            self.traces()[0],
            self._trace_products(),
            fitted.products,
            first,
            second,
        )

    def conditional(self, residuals: Floats) -> list[tuple[Floats, Floats]]:
        """Return each term's predicted effects and their covariances, level by level.

        This is at a single point, given a reduced column of residuals from the fixed effects. The
        effects are those of the term's scaled columns, and the residual variance is 1.
        """
        data, found = self._data, {}
        left, weighted = self.solve(residuals[None, :, None])
        covariance = np.tensordot(self.covariances[0, data.of_first], data.first_patterns, 1)
        values, vectors = np.linalg.eigh(covariance)
        root = vectors * np.sqrt(values.clip(0))
        loadings = data.roots @ root
        spreads = root @ inverses(loadings.mT @ loadings + np.eye(len(root)))[0] @ root.T
        reach = covariance @ data.roots.mT
        modes = (reach @ self._by_level(weighted)[0])[..., 0]
        if (others := self._others) is not None:
            reach = reach @ self._small[0]
            spreads += reach @ self._shared[0] @ reach.mT
            scaled = left[:, len(residuals) :].reshape(1, others.n_clusters, others.width, 1)
            effects = others.times(self._root, scaled).ravel()
            whole = others.sandwich(self._root, self._dense).reshape(-1, others.width)
            for i, places in zip(data.other_terms, others.places, strict=True):
                found[i] = (
                    effects[places],
                    whole[places[:, :, None], places[:, None] % others.width],
                )
        for i, places in zip(data.first_terms, data.first_places, strict=True):
            owners = _of_levels(data.levels, data.random.terms[i].levels)[:, None]
            found[i] = (
                modes[owners, places],
                spreads[owners[:, None], places[:, :, None], places[:, None]],
            )
        return [found[i] for i in sorted(found)]
