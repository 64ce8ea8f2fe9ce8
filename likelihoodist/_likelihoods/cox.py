"""Cox's partial likelihood, with strata, late entry and both rules for ties.

A row is at risk over a run of event times. Running sums would get each risk set by subtraction,
which fails at the large slopes that profiles reach. Instead each run is cut into the nodes of a
binary tree over the times. A risk set is then the nodes above one time, and its sum is two
log-sum-exps, rows into nodes and nodes into events, with nothing subtracted.
"""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from likelihoodist._likelihoods.adjustment import CountAdjustment
from likelihoodist._likelihoods.base import Likelihood
from likelihoodist._likelihoods.basis import centred_basis
from likelihoodist._likelihoods.information import RowInformation
from likelihoodist._likelihoods.traits import UNIMODAL
from likelihoodist._types import Bools, Floats, Ints

# More strata than this share one intercept, so that matched sets do not cost a column each.
_MOST_STRATA = 50


class _Pool:
    """Sums, on the log scale, of some values into bins. No bin is empty."""

    def __init__(
        self, bins: Ints, sources: Ints, n_sources: int, log_weights: Floats | None = None
    ) -> None:
        order = np.argsort(bins, kind="stable")
        self.sources, self.sizes = sources[order], np.bincount(bins)
        self.log_weights = None if log_weights is None else log_weights[order]
        self.edges = np.concatenate([[0], np.cumsum(self.sizes)])
        self.shape = (len(self.sizes), n_sources)

    def __call__(self, logs: Floats) -> tuple[Floats, sparse.csr_array]:
        """Return each bin's log sum, and each source's share of it."""
        entries = (
            logs[self.sources]
            if self.log_weights is None
            else logs[self.sources] + self.log_weights
        )
        largest = np.maximum.reduceat(entries, self.edges[:-1])
        shares = np.exp(entries - np.repeat(largest, self.sizes))
        totals = np.add.reduceat(shares, self.edges[:-1])
        shares /= np.repeat(totals, self.sizes)
        return largest + np.log(totals), sparse.csr_array(
            (shares, self.sources, self.edges), self.shape
        )


def _tree_nodes(first: Ints, stop: Ints, leaves: int) -> tuple[Ints, Ints]:
    """Cut each run [first, stop) into nodes of a tree. Return the nodes, and whose they are."""
    low, high, rows = first + leaves, stop + leaves, np.arange(len(first))
    nodes, owners = [rows[:0]], [rows[:0]]
    while (live := low < high).any():
        low, high, rows = low[live], high[live], rows[live]
        left, right = low % 2 == 1, high % 2 == 1
        nodes += [low[left], high[right] - 1]
        owners += [rows[left], rows[right]]
        low, high = (low + 1) // 2, high // 2
    return np.concatenate(nodes), np.concatenate(owners)


class CoxLikelihood(Likelihood):
    """A row is at risk after its `entry`, up to and including its `time`."""

    def __init__(
        self,
        time: Floats,
        event: Bools,
        design: Floats,
        names: list[str],
        *,
        strata: Ints,
        entry: Floats | None,
        offset: Floats | None,
        efron: bool,
    ) -> None:
        at_risk = self._index_risk_sets(time, event, strata, entry, efron)
        basis = centred_basis(design, strata, at_risk)
        size = np.sqrt(len(self._events) / len(time))
        self._columns = basis.columns / size
        self._offset = 0.0 if offset is None else offset
        nobs, width = len(time), basis.columns.shape[1] + 1  # The baseline hazard has an intercept.
        adjustment = CountAdjustment(nobs, width, nobs)
        super().__init__(
            names, basis.to_coefficients / size, nobs, search=UNIMODAL, adjustment=adjustment
        )
        self.note_aliases(basis)
        self._observed = self._columns[self._events].sum(axis=0)

    def _index_risk_sets(
        self, time: Floats, event: Bools, strata: Ints, entry: Floats | None, efron: bool
    ) -> Bools:
        """Set up the sums over risk sets, and mark the rows that are in any."""
        # One ordering of (stratum, time) serves all the strata.
        moments, rank = np.unique(
            np.append(time, time if entry is None else entry), return_inverse=True
        )
        base = strata * (len(moments) + 1)
        exits = base + 1 + rank[: len(time)]
        entries = base if entry is None else np.minimum(base + 1 + rank[len(time) :], exits - 1)
        times, self._time_of, ties = np.unique(
            exits[event], return_inverse=True, return_counts=True
        )
        first, stop = (np.searchsorted(times, key, side="right") for key in (entries, exits))
        self._events, self._ties = np.flatnonzero(event), ties

        # A row's own event goes in a node apart, which Efron's rule counts in part.
        leaves = 1 << len(times).bit_length()
        nodes, owners = _tree_nodes(first, stop - event, leaves)
        used, nodes = np.unique(np.append(nodes, 2 * leaves + self._time_of), return_inverse=True)
        self._into_nodes = _Pool(nodes, np.append(owners, self._events), len(time))
        paths = np.column_stack(
            [
                (self._time_of[:, None] + leaves) >> np.arange(leaves.bit_length()),
                2 * leaves + self._time_of,
            ]
        )
        log_weights = np.zeros(paths.shape)
        if efron:
            order = np.argsort(self._time_of, kind="stable")
            turn = np.arange(len(order)) - np.repeat(np.cumsum(ties) - ties, ties)
            log_weights[order, -1] = np.log1p(-turn / np.repeat(ties, ties))
        held = np.isin(paths, used)
        self._into_events = _Pool(
            np.nonzero(held)[0], np.searchsorted(used, paths[held]), len(used), log_weights[held]
        )
        return first < stop

    def _shares(self, u: Floats) -> tuple[float, sparse.csr_array, sparse.csr_array]:
        eta = self._columns @ u + self._offset
        node_sums, in_nodes = self._into_nodes(eta)
        risk_sums, in_events = self._into_events(node_sums)
        return float((eta[self._events] - risk_sums).sum()), in_nodes, in_events

    def objective(self, u: Floats) -> float:
        return self._shares(u)[0]

    def slope(self, u: Floats) -> tuple[float, Floats]:
        value, in_nodes, in_events = self._shares(u)
        return value, self._observed - (in_events.sum(axis=0) @ in_nodes) @ self._columns

    def derivatives(self, u: Floats) -> tuple[float, Floats, Floats]:
        value, in_nodes, in_events = self._shares(u)
        expected, means = in_events.sum(axis=0) @ in_nodes, in_events @ (in_nodes @ self._columns)
        information = (self._columns.T * expected) @ self._columns - means.T @ means
        return value, self._observed - expected @ self._columns, information

    def row_information(self, u: Floats) -> RowInformation:
        # The leverage is that of the matching Poisson regression, whose intercepts give the level
        # of each stratum's baseline hazard, and have the martingale residuals as their scores.
        _, in_nodes, in_events = self._shares(u)
        expected = in_events.sum(axis=0) @ in_nodes
        residuals = np.bincount(self._events, minlength=len(expected)) - expected
        # Rows are in one stratum if a chain of risk sets joins them.
        links = sparse.hstack([in_nodes, in_events.T])
        graph = sparse.block_array([[None, links.T], [links, None]])
        strata = csgraph.connected_components(graph, directed=False)[1][: len(expected)]
        at_risk = np.unique(strata[expected > 0])
        if len(at_risk) > _MOST_STRATA:
            intercepts = np.ones((len(strata), 1))
        else:
            intercepts = 1.0 * (strata[:, None] == at_risk)
        intercepts /= np.sqrt(expected @ intercepts)
        columns = self._columns - intercepts @ ((intercepts.T * expected) @ self._columns)
        return RowInformation(
            (np.hstack([columns, intercepts]) * np.sqrt(expected)[:, None])[:, None],
            np.hstack([self.row_scores(u), intercepts * residuals[:, None]]),
        )

    def row_scores(self, u: Floats) -> Floats:
        # The score residuals of Lin and Wei (1989).
        _, in_nodes, in_events = self._shares(u)
        expected, means = in_events.sum(axis=0) @ in_nodes, in_events @ (in_nodes @ self._columns)
        scores = in_nodes.T @ (in_events.T @ means) - expected[:, None] * self._columns
        tied = np.zeros((len(self._ties), len(u)))
        np.add.at(tied, self._time_of, means)
        scores[self._events] += (
            self._columns[self._events] - (tied / self._ties[:, None])[self._time_of]
        )
        return scores
