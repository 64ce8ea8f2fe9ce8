"""Cox's proportional hazards model (PHReg), with strata, late entry and both rules for ties.

A row is at risk over a run of event times. Running sums would get each risk set by subtraction,
which fails at the large slopes that profiles reach. Instead each run is cut into the nodes of a
binary tree over the times. A risk set is then the nodes above one time, and its sum is two
log-sum-exps, rows into nodes and nodes into events, with nothing subtracted.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from likelihoodist._errors import InputError, plural
from likelihoodist._inputs.declaration import Declaration
from likelihoodist._inputs.formula import ModelFrame
from likelihoodist._likelihoods.adjustment import CountAdjustment
from likelihoodist._likelihoods.basis import centred_basis
from likelihoodist._likelihoods.likelihood import UNIMODAL, Likelihood, RowInformation
from likelihoodist._likelihoods.links import Log, Power
from likelihoodist._likelihoods.strata import StrataBias, find_strata
from likelihoodist._models.adapter import Adapter, LinearMeans, ModelSpec, choice, numeric_response
from likelihoodist._models.fit_statistics import WithoutScale
from likelihoodist._types import Bools, Floats, Ints

# More strata than this share one intercept, so that matched sets do not cost a column each.
_MOST_STRATA = 50
_STRATA = StrataBias(1.3, 0.8, "Leave it out of the formula, and pass it as `strata`.")
_LATE_ENTRY = (
    "As in R, a row is not at risk at its own entry time, so split episodes do not overlap. In "
    "statsmodels it is."
)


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


def read_lifetimes(declaration: Declaration) -> tuple[Floats, Floats, Floats | None]:
    """Return the checked times, statuses and times of entry."""
    time = numeric_response(declaration, "times, with the events as `status`")
    status, entry = declaration.numeric("status"), declaration.numeric("entry")
    status = np.ones(len(time)) if status is None else status
    if not np.isin(status, (0, 1)).all():
        coding = "/".join(f"{value:g}" for value in np.unique(status)[:6])
        raise InputError(
            f"`status` is coded {coding}, but must be 1 for an event and 0 for censoring. "
            "With R's 1/2 coding, pass `status == 2`."
        )
    if not status.any():
        raise InputError("`status` marks no event, so there is nothing to fit.")
    declaration.refuse_rows(
        time < 0, f"The time {declaration.response.name!r}", time, "zero or more"
    )
    if entry is not None:
        declaration.refuse_rows(entry > time, "`entry`", entry, "no later than the row's time")
    return time, status, entry


def status_notes(declaration: Declaration) -> list[str]:
    """Say so if no row can be censored, since forgetting `status` is an easy mistake."""
    is_given = "status" in declaration.per_row
    return [] if is_given else ["No `status` was given, so every row counts as an event."]


def last_episodes(time: Floats, status: Floats, entry: Floats | None) -> Floats | None:
    """Count a lifetime that was split into episodes once: 0 for a row that another continues."""
    if entry is None:
        return None
    starts, rows = np.sort(entry), np.flatnonzero(status == 0)
    rows = rows[np.argsort(time[rows], kind="stable")]
    # Of the rows that are censored at one time, as many go on as there are entries at it.
    turns = np.arange(len(rows)) - np.searchsorted(time[rows], time[rows])
    n_entries = np.searchsorted(starts, time[rows], "right") - np.searchsorted(starts, time[rows])
    counts = np.ones(len(time))
    counts[rows[turns < n_entries]] = 0
    return counts


def kind_of_time(name: str, frame: ModelFrame) -> str | None:
    """Tell whether the response was given as dates or as durations."""
    return frame.factors[name].unit if name in frame.factors else None


def refuse_mixed_times(name: str, frame: ModelFrame) -> None:
    """Refuse times of entry that are of another kind than the response."""
    kind, entry = kind_of_time(name, frame), frame.units.get("entry")
    if "entry" in frame.options and entry != kind:
        raise InputError(
            f"The time {name!r} holds {kind or 'numbers'}, but `entry` holds "
            f"{entry or 'numbers'}. Make them the same kind."
        )


class PHRegAdapter(Adapter):
    """The partial likelihood. Predictions are log hazard ratios, as statsmodels' are by default."""

    row_options = ("status", "entry", "strata", "offset")
    other_options = ("ties",)
    absorbs_intercept = True
    statistics = WithoutScale

    def declare(
        self, model_class: type, formula: str, frame: ModelFrame, options: dict[str, Any]
    ) -> Declaration:
        # statsmodels defaults to Breslow's rule, which shrinks slopes where many times are tied.
        options = {"ties": "efron", **options}
        if (strata := frame.options.get("strata")) is not None:
            names = [strata.name] if strata.ndim == 1 else strata.columns
            options["strata_names"] = [name for name in names if isinstance(name, str)]
        declaration = super().declare(model_class, formula, frame, options)
        name = declaration.response.name
        if kind_of_time(name, frame) == "dates" and "entry" not in frame.options:
            raise InputError(
                f"The time {name!r} holds dates. Subtract each row's start, or for calendar "
                "time give the dates of `entry` too."
            )
        refuse_mixed_times(name, frame)
        return declaration

    def read_covariance(self, results: Any) -> tuple[str | None, Mapping[str, Any] | None]:
        # The model remembers only its latest fit, so see whether this one is the plain one.
        model = results.model
        plain = np.linalg.pinv(-model.hessian(results.params), hermitian=True)
        if np.allclose(np.diag(plain), np.diag(results.cov_params()), rtol=1e-5, atol=0):
            return None, None
        if model.groups is None:
            if np.linalg.cond(plain) > 1e12:  # A singular covariance agrees with nothing.
                return None, None
            raise InputError(
                "This fit is clustered, but its model has since been fitted without `groups`. "
                "Fit it again."
            )
        return "cluster", {"groups": model.groups, "use_correction": False}

    def _entry_ties(self, declaration: Declaration) -> bool:
        entry, status = declaration.numeric("entry"), declaration.numeric("status")
        time = declaration.vector()[0]
        return entry is not None and bool(
            np.isin(entry[entry < time], time if status is None else time[status == 1]).any()
        )

    def build(self, declaration: Declaration) -> ModelSpec:
        (time, status, entry), design = read_lifetimes(declaration), declaration.design
        strata = (
            declaration.labels("strata")
            if "strata" in declaration.per_row
            else np.zeros(len(time), dtype=int)
        )
        efron = choice(declaration.options, "ties", {"efron": True, "breslow": False})
        likelihood = CoxLikelihood(
            time,
            status == 1,
            design.matrix,
            design.columns,
            strata=strata,
            entry=entry,
            offset=declaration.offset(),
            efron=efron,
        )
        ties = "Efron" if efron else "Breslow"
        notes = [
            "This is Cox's partial likelihood, which leaves the baseline hazard free.",
            *[_LATE_ENTRY] * self._entry_ties(declaration),
            *status_notes(declaration),
        ]
        observed = np.column_stack(
            [
                time,
                status,
                declaration.group_fingerprints(strata),
                np.zeros(len(time)) if entry is None else entry,
            ]
        )
        facts = [("Ties", ties), ("Events", f"{int(status.sum()):,}")]
        if "strata" in declaration.per_row:
            names = " and ".join(declaration.options.get("strata_names", []))
            facts.append(("Strata", f"{strata.max() + 1:,}" + f", by {names}" * bool(names)))
        return ModelSpec(
            likelihood,
            design.terms,
            design.features,
            f"partial likelihood ({ties})",
            observed,
            facts,
            notes,
            "hazard ratio",
            Power(1),
            strata=find_strata(design, _STRATA, last_episodes(time, status, entry)),
        )

    def prediction(
        self, declaration: Declaration, spec: ModelSpec, data: Any, which: str, options: Any
    ) -> tuple[LinearMeans, str]:
        """Compare each row's hazard with that of a `reference` row, since the baseline is free."""
        if which not in ("mean", "linear", "hr"):
            raise InputError(
                f"A Cox model has no prediction {which!r}. Leave out `which` for log hazard "
                "ratios, or pass 'hr' for hazard ratios."
            )

        def log_hazards(rows: Any, options: dict[str, Any]) -> LinearMeans:
            means = self.means(declaration, spec, rows, options)
            assert isinstance(means, LinearMeans)
            return means

        options = dict(options)
        reference = options.pop("reference", None)
        means, against = log_hazards(data, options), "a row whose covariates are all 0"
        if reference is not None:
            base = log_hazards(reference, {})
            if (count := len(base.index)) != 1:
                raise InputError(f"`reference` must be one row; got {plural(count, 'row')}.")
            if not np.isfinite(base.weights.sum() + base.shift).all():
                raise InputError("`reference` has a missing value. Give it every variable.")
            weights, shift = means.weights - base.weights, means.shift - base.shift
            means = replace(means, weights=weights, shift=shift)
            values = zip(spec.likelihood.names, base.weights[0], strict=True)
            against = ", ".join(f"{name} = {value:g}" for name, value in values)
        scope = f"relative to {against}" + ", in the same stratum" * (
            "strata" in declaration.per_row
        )
        if which == "hr":
            return replace(means, link=Log(), scope=scope), "hazard ratio"
        return replace(means, scope=scope), "log hazard ratio"

    def disagreement(self, declaration: Declaration, results: Any) -> str | None:
        return _LATE_ENTRY if self._entry_ties(declaration) else None
