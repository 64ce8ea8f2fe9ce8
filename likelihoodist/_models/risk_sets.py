"""Sums over the risk sets of a partial likelihood.

A row is at risk over a run of event times. Running sums give every risk set at once, but by
subtraction, which fails at the large slopes that profiles reach. There each run is instead cut
into the nodes of a binary tree over the times. A risk set is then the nodes above one time, and
its sum is two log-sum-exps, rows into nodes and nodes into risk sets, with nothing subtracted.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from likelihoodist._types import Bools, Floats, Ints

# Running sums are used while the largest so far is, on average, within this multiple of a risk set.
_MOST_CANCELLED = 100
_LEAST_SUM = 1e-200  # A smaller share of the largest risk is too near underflow.


class RiskSums(NamedTuple):
    """The log of each risk set's sum, and the products with each row's share of each set."""

    logs: Floats
    means: Callable[[Floats], Floats]  # From columns of the rows to their means in each set.
    spread: Callable[[Floats], Floats]  # From columns of the sets to each row's shares of them.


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


class RiskSets:
    """A row is at risk after its `entry`, up to and including its `time`.

    Breslow's rule has one set for each event time. Efron's has one for each event, in which the
    tied events count less and less. A row stands for `copies` rows, each with the sampling weight
    `weights` / `copies`. As in R, each of Efron's sets has the mean weight of its tied events.

    Attributes
    ----------
    times, strata : ndarray
        The value and the stratum of each event time, in order of stratum and then of time.
    events, event_slots : ndarray
        The rows that are events, and the position of each one's time among `times`.
    slots, counts : ndarray
        The position of each set's time, and how many events the set stands for.
    at_risk : ndarray
        Marks the rows that are in any set.
    """

    def __init__(
        self,
        time: Floats,
        event: Bools,
        strata: Ints,
        entry: Floats | None,
        *,
        efron: bool,
        weights: Floats,
        copies: Floats,
    ) -> None:
        # One ordering of (stratum, time) serves all the strata.
        moments, rank = np.unique(
            time if entry is None else np.append(time, entry), return_inverse=True
        )
        base = strata * (len(moments) + 1)
        exits = base + 1 + rank[: len(time)]
        entries = base if entry is None else np.minimum(base + 1 + rank[len(time) :], exits - 1)
        self.events = np.flatnonzero(event)
        keys, self.event_slots = np.unique(exits[event], return_inverse=True)
        self.strata, ranks = np.divmod(keys, len(moments) + 1)
        self.times = moments[ranks - 1]
        first, stop = (np.searchsorted(keys, key, side="right") for key in (entries, exits))
        self.at_risk = first < stop
        # A row's run leaves out its own event, which Efron's rule counts in part.
        self._first, self._stop = first, stop - event
        ties = np.bincount(self.event_slots, copies[event] * efron).round().astype(int).clip(1)
        self.slots = np.repeat(np.arange(len(keys)), ties)
        turns = np.arange(len(self.slots)) - (np.cumsum(ties) - ties)[self.slots]
        self._fractions = 1 - turns / ties[self.slots]
        self.counts = (np.bincount(self.event_slots, weights[event]) / ties)[self.slots]
        self.subtracts = bool(first.any())

    def by_time(self, values: Floats) -> Floats:
        """Sum the values of each event time's sets."""
        return np.add.reduceat(values, self._firsts_of_times) if self._has_ties else values

    @cached_property
    def _firsts_of_times(self) -> Ints:
        return np.flatnonzero(np.diff(self.slots, prepend=-1))

    @property
    def _has_ties(self) -> bool:
        return len(self.slots) > len(self.times)

    def at_events(self, values: Floats) -> Floats:
        """Give each event the mean of the columns of its time's sets."""
        return (self.by_time(values) / np.bincount(self.slots)[:, None])[self.event_slots]

    def chains(self) -> Ints:
        """Label the rows at risk alike if a chain of risk sets joins them."""
        last, size = self._stop - 1, len(self.times)
        last[self.events] += 1
        starts, ends = (np.bincount(x[self.at_risk], minlength=size) for x in (self._first, last))
        is_break = np.cumsum(starts - ends) == 0
        return np.append(0, np.cumsum(is_break))[self._first]

    @cached_property
    def _steps(self) -> tuple[sparse.csc_array, sparse.csc_array]:
        """What each row adds to a sum that runs back in time, and to the events of a time."""
        runs = np.flatnonzero(self._first < self._stop)
        late, shape = runs[self._first[runs] > 0], (len(self.times), len(self._first))
        places = np.append(self._stop[runs], self._first[late]) - 1, np.append(runs, late)
        signs = np.repeat([1.0, -1.0], [len(runs), len(late)])
        tied = np.ones(len(self.events)), (self.event_slots, self.events)
        return sparse.csc_array((signs, places), shape), sparse.csc_array(tied, shape)

    def sums(self, log_risks: Floats) -> RiskSums:
        """Add up the rows' risks in each set."""
        (steps, tied), fractions = self._steps, self._fractions[:, None]
        risks = np.exp(log_risks - (top := log_risks.max()))[:, None]

        def added(values: Floats) -> Floats:
            others, events = np.cumsum((steps @ values)[::-1], axis=0)[::-1], tied @ values
            if self._has_ties:
                return others[self.slots] + fractions * events[self.slots]
            return others + events

        totals = added(risks)
        if not totals.min() > _LEAST_SUM or (
            self.subtracts
            and (np.maximum.accumulate(totals[::-1]) / totals[::-1]).mean() > _MOST_CANCELLED
        ):
            return self._tree_sums(log_risks)

        def spread(values: Floats) -> Floats:
            rates = values / totals
            so_far = np.cumsum(self.by_time(rates), axis=0)
            return risks * (steps.T @ so_far + tied.T @ self.by_time(fractions * rates))

        return RiskSums(top + np.log(totals[:, 0]), lambda x: added(risks * x) / totals, spread)

    @cached_property
    def _tree(self) -> tuple[_Pool, _Pool]:
        leaves = 1 << len(self.times).bit_length()
        nodes, owners = _tree_nodes(self._first, self._stop, leaves)
        # The events of each time go in a node apart.
        nodes = np.append(nodes, 2 * leaves + self.event_slots)
        used, nodes = np.unique(nodes, return_inverse=True)
        above = (self.slots[:, None] + leaves) >> np.arange(leaves.bit_length())
        paths = np.column_stack([above, 2 * leaves + self.slots])
        log_weights = np.zeros(paths.shape)
        log_weights[:, -1] = np.log(self._fractions)
        held = np.isin(paths, used)
        sources = np.searchsorted(used, paths[held])
        return (
            _Pool(nodes, np.append(owners, self.events), len(self._first)),
            _Pool(np.nonzero(held)[0], sources, len(used), log_weights[held]),
        )

    def _tree_sums(self, log_risks: Floats) -> RiskSums:
        into_nodes, into_sets = self._tree
        node_sums, in_nodes = into_nodes(log_risks)
        logs, in_sets = into_sets(node_sums)
        return RiskSums(
            logs, lambda x: in_sets @ (in_nodes @ x), lambda x: in_nodes.T @ (in_sets.T @ x)
        )


class LifeTable(NamedTuple):
    """One group's event times, with how many rows were at risk at each, and how many had events."""

    times: Floats
    at_risk: Floats
    events: Floats
    exits: tuple[Floats, Floats]  # The distinct times, and how many left before each and in all.
    entries: tuple[Floats, Floats]  # The same for times of entry.

    @classmethod
    def of(cls, time: Floats, event: Bools, entry: Floats | None, copies: Floats) -> "LifeTable":
        """Count some rows, each of which stands for a whole number of `copies`."""
        moments, rank = np.unique(time, return_inverse=True)
        exits = moments, np.append(0, np.cumsum(np.bincount(rank, copies)))
        entries = np.array([-np.inf]), np.array([0, copies.sum()])
        if entry is not None:
            # As in a Cox model, an event at a row's own entry has that row at risk for an instant.
            entry = np.where(event & (entry == time), np.nextafter(time, -np.inf), entry)
            order = np.argsort(entry)
            entries = entry[order], np.append(0, np.cumsum(copies[order]))
        events = np.bincount(rank, copies * event)
        table = cls(moments[events > 0], events, events[events > 0], exits, entries)
        return table._replace(at_risk=table.n_at_risk(table.times))

    def n_at_risk(self, times: Floats) -> Floats:
        """Count the rows that entered before each of some times, and had not left before it."""
        entered, left = (n[np.searchsorted(at, times)] for at, n in (self.entries, self.exits))
        return entered - left

    def censored(self) -> Floats:
        """Return the times at which rows left without an event, and no others went on from them."""
        (times, left), (starts, entered) = self.exits, self.entries
        counts = np.diff(left)
        counts[np.searchsorted(times, self.times)] -= self.events
        before, after = (
            entered[np.searchsorted(starts, times, side)] for side in ("left", "right")
        )
        return times[counts > after - before]

    @property
    def last_time(self) -> float:
        """The end of follow-up."""
        return float(self.exits[0][-1])

    @property
    def survival(self) -> Floats:
        """Kaplan and Meier's estimate, just after each event time."""
        return np.cumprod(1 - self.events / self.at_risk)
