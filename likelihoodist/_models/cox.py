"""Cox's proportional hazards model (PHReg), with strata, late entry, weights and tied times.

The other models of lifetimes, and Kaplan and Meier's curves, read their times as it does.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from likelihoodist._errors import Aside, InputError, NothingToFit, listed, plural
from likelihoodist._inputs.containers import numbers_or_days
from likelihoodist._inputs.declaration import Declaration
from likelihoodist._inputs.formula import ModelFrame
from likelihoodist._likelihoods.adjustment import CountAdjustment
from likelihoodist._likelihoods.basis import centred_basis
from likelihoodist._likelihoods.families import is_fraction
from likelihoodist._likelihoods.likelihood import UNIMODAL, Likelihood, RowInformation
from likelihoodist._likelihoods.links import Log, Power
from likelihoodist._likelihoods.special_functions import ROUNDING
from likelihoodist._likelihoods.strata import StrataBias, find_strata
from likelihoodist._models.adapter import Adapter, LinearMeans, ModelSpec, choice, numeric_response
from likelihoodist._models.fit_statistics import WithoutScale
from likelihoodist._models.risk_sets import RiskSets, RiskSums
from likelihoodist._types import Bools, Floats, Ints

# More strata than this share one intercept, so that matched sets do not cost a column each.
_MOST_STRATA = 50
_STRATA = StrataBias(1.3, 0.8, "Leave it out of the formula, and pass it as `strata`.")
_SAMPLING = "for sampling weights, add cov_type='HC0' or 'cluster'"
# Times that differ by a smaller share are tied. One day, as a difference of two decimal years, has
# an error of a tenth of this.
_TIED = 1e-9
_ROUND_TIME = 1e-12  # A time that is within this share of one with six decimals is that one.
_LATE_ENTRY = (
    "As in R, a row is not at risk at its own entry time, so split episodes do not overlap. In "
    "statsmodels it is."
)


class RowWeights(NamedTuple):
    """Each row stands for some `copies` of itself, which have the weight `values` in all.

    Sampling weights have been divided by their `mean`, so that their unit does not matter.
    """

    values: Floats
    copies: Floats
    mean: float = 1.0

    @classmethod
    def of(cls, declaration: Declaration) -> "RowWeights":
        """Read those of a declaration that has been through `weighted_rows`."""
        ones = np.ones(len(declaration.index))
        if (sampling := declaration.numeric("weights")) is not None:
            return cls(sampling / sampling.mean(), ones, float(sampling.mean()))
        copies = declaration.numeric("freq_weights")
        return cls(ones, ones) if copies is None else cls(copies, copies)

    def fingerprint(self) -> list[Floats]:
        """Return the column, if any, by which fits with other weights are told apart."""
        given = self.values * self.mean
        return [] if (given == 1).all() else [given]


class CoxLikelihood(Likelihood):
    """A row is at risk after its `entry`, up to and including its `time`.

    `columns` is the design in the coordinates u, and `weights` are those of the rows.
    """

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
        weights: RowWeights,
    ) -> None:
        self.weights, self._mean_weight = weights.values, weights.mean
        self.sets = sets = RiskSets(
            time, event, strata, entry, efron=efron, weights=self.weights, copies=weights.copies
        )
        basis = centred_basis(design, strata, sets.at_risk)
        size = np.sqrt(sets.counts.sum() / len(time))
        self.columns = np.ascontiguousarray(basis.columns / size)
        self._offset = np.zeros(len(time)) if offset is None else offset
        self._log_risks = self._offset + np.log(self.weights)
        nobs = float(weights.copies.sum())
        # The baseline hazard has an intercept.
        adjustment = CountAdjustment(nobs, basis.columns.shape[1] + 1, nobs)
        super().__init__(
            names, basis.to_coefficients / size, nobs, search=UNIMODAL, adjustment=adjustment
        )
        self.note_aliases(basis)
        self._events = self.weights * event
        self._observed = self._events @ self.columns
        self._observed_offset = float(self._events @ self._offset)
        # A running sum's rounding error grows as a random walk, and enters every risk set.
        self.noise = ROUNDING * sets.counts.sum() * np.sqrt(len(sets.times)) * sets.subtracts

    def risk_sums(self, u: Floats) -> RiskSums:
        """Return the sums over the risk sets, whose risks are relative to centred columns."""
        return self.sets.sums(self.columns @ u + self._log_risks)

    def _value(self, u: Floats, sums: RiskSums) -> float:
        return float(
            self._observed @ u + self._observed_offset - (self.sets.counts * sums.logs).sum()
        )

    def _expected(self, sums: RiskSums) -> Floats:
        return sums.spread(self.sets.counts[:, None])[:, 0]

    def objective(self, u: Floats) -> float:
        return self._value(u, self.risk_sums(u))

    def loglike(self, value: float) -> float:
        return self._mean_weight * float(value - self._events.sum() * np.log(self._mean_weight))

    def slope(self, u: Floats) -> tuple[float, Floats]:
        sums = self.risk_sums(u)
        return self._value(u, sums), self._observed - self._expected(sums) @ self.columns

    def derivatives(self, u: Floats) -> tuple[float, Floats, Floats]:
        sums = self.risk_sums(u)
        expected, means = self._expected(sums), sums.means(self.columns)
        information = (self.columns.T * expected) @ self.columns
        information -= (means.T * self.sets.counts) @ means
        return self._value(u, sums), self._observed - expected @ self.columns, information

    def martingale_residuals(self, u: Floats) -> Floats:
        """Return each row's events less those expected of it, for one unit of its weight."""
        return (self._events - self._expected(self.risk_sums(u))) / self.weights

    def schoenfeld_residuals(self, u: Floats, columns: Floats) -> Floats:
        """Return each event's values of some columns, less their means among those at risk."""
        return columns[self.sets.events] - self.sets.at_events(self.risk_sums(u).means(columns))

    def row_information(self, u: Floats) -> RowInformation:
        # The leverage is that of the matching Poisson regression, whose intercepts give the level
        # of each stratum's baseline hazard, and have the martingale residuals as their scores.
        expected, strata = self._expected(self.risk_sums(u)).clip(0), self.sets.chains()
        at_risk = np.unique(strata[expected > 0])
        if len(at_risk) > _MOST_STRATA:
            intercepts = np.ones((len(strata), 1))
        else:
            intercepts = 1.0 * (strata[:, None] == at_risk)
        intercepts /= np.sqrt(expected @ intercepts)
        columns = self.columns - intercepts @ ((intercepts.T * expected) @ self.columns)
        return RowInformation(
            (np.hstack([columns, intercepts]) * np.sqrt(expected)[:, None])[:, None],
            np.hstack([self.row_scores(u), intercepts * (self._events - expected)[:, None]]),
        )

    def row_scores(self, u: Floats, by_time: Floats | None = None) -> Floats:
        """Return the score residuals of Lin and Wei (1989), perhaps with a factor for each time."""
        sets, sums = self.sets, self.risk_sums(u)
        factors = np.ones(len(sets.times)) if by_time is None else by_time
        counts, means = (sets.counts * factors[sets.slots])[:, None], sums.means(self.columns)
        scores = sums.spread(counts * means) - sums.spread(counts) * self.columns
        sizes = self.weights[sets.events] * factors[sets.event_slots]
        scores[sets.events] += sizes[:, None] * (self.columns[sets.events] - sets.at_events(means))
        return scores


def weighted_rows(declaration: Declaration, advice: str = _SAMPLING) -> Declaration:
    """Drop rows of weight 0. Without a robust covariance, `weights` become `freq_weights`."""
    if (weights := declaration.numeric("weights")) is None:
        return declaration
    declaration.refuse_rows(weights < 0, "`weights`", weights, "zero or more")
    if "cov_type" not in declaration.options:
        requirement = f"a whole number, since it counts observations ({advice})"
        declaration.refuse_rows(is_fraction(weights), "`weights`", weights, requirement)
        per_row = {k: v for k, v in declaration.per_row.items() if k != "weights"}
        weights = weights.round()
        declaration = replace(declaration, per_row=per_row | {"freq_weights": weights})
    if not weights.any():
        raise InputError("Every one of `weights` is 0, so there is nothing to fit.")
    note = f"Dropped {plural((weights == 0).sum(), 'row')} of weight 0."
    return declaration if weights.all() else declaration.on_rows(weights > 0, note)


def _rounded(times: Floats) -> Floats:
    """Undo the rounding error of round times, so that tables and plots have them as round."""
    short = times.round(6)
    return np.where(np.abs(times - short) <= _ROUND_TIME * np.abs(times), short, times)


def _tolerance(at: Floats, times: Floats) -> Floats:
    # Calendar times are far from 0, so it is their range that says what a small gap is.
    return _TIED * np.minimum(np.abs(at), np.ptp(times))


def _tied(times: Floats) -> Floats:
    """Give times that differ only by rounding error the least of their values."""
    values = np.unique(times := _rounded(times))
    is_new = np.diff(values) > _tolerance(values[1:], values)
    if is_new.all():
        return times
    kept = values[np.append(True, is_new)]
    return kept[np.searchsorted(kept, times, "right") - 1]


def read_lifetimes(
    declaration: Declaration, *, needs_events: bool = True
) -> tuple[Floats, Floats, Floats | None]:
    """Return the checked times, statuses and times of entry, with near ties made exact."""
    time = numeric_response(declaration, "times, with the events as `status`")
    given = np.ravel(declaration.per_row.get("status", []))
    if given.dtype.kind in "OU" and (words := [x for x in given.tolist() if isinstance(x, str)]):
        raise InputError(
            f"`status` is text, with the values {listed(sorted(set(words)))}. Say which is the "
            'event by comparing its column with it, as in status=data["outcome"] == "dead".'
        )
    status, entry = declaration.numeric("status"), declaration.numeric("entry")
    status = np.ones(len(time)) if status is None else status
    if not np.isin(status, (0, 1)).all():
        coding = "/".join(f"{value:g}" for value in np.unique(status)[:6])
        raise InputError(
            f"`status` is coded {coding}, but must be 1 for an event and 0 for censoring. "
            "Compare its column with the event's code: for R's 1/2 coding, "
            'status=data["status"] == 2.'
        )
    declaration.refuse_rows(
        time < 0, f"The time {declaration.response.name!r}", time, "zero or more"
    )
    if not declaration.options.get("exact_times"):
        both = _tied(time if entry is None else np.append(time, entry))
        time, entry = both[: len(time)], None if entry is None else both[len(time) :]
    if entry is not None:
        declaration.refuse_rows(entry > time, "`entry`", entry, "no later than the row's time")
    if needs_events and not status.any():
        raise NothingToFit("`status` marks no event, so there is nothing to fit.")
    return time, status, entry


def read_times(time: Any, observed: Floats | None = None) -> Floats:
    """Check the time or times at which a user asks about survival.

    One that differs only by rounding error from an `observed` time becomes that time.
    """
    times = numbers_or_days("time", pd.Series(time))
    if not len(times) or not (np.isfinite(times) & (times >= 0)).all():
        raise InputError(f"`time` must be finite, and zero or more; got {time!r}.")
    if observed is None:
        return times
    known = np.unique(observed)
    nearest = known[np.searchsorted((known[:-1] + known[1:]) / 2, times)]
    is_tied = np.abs(nearest - times) <= _tolerance(times, known) + _ROUND_TIME * times
    return np.where(is_tied, nearest, times)


def status_notes(declaration: Declaration) -> list[str]:
    """Say so if no row can be censored, since forgetting `status` is an easy mistake."""
    is_given = "status" in declaration.per_row
    return [] if is_given else ["No `status` was given, so every row counts as an event."]


def last_episodes(time: Floats, status: Floats, entry: Floats | None) -> Floats:
    """Count a lifetime that was split into episodes once: 0 for a row that another continues."""
    if entry is None:
        return np.ones(len(time))
    starts, rows = np.sort(entry), np.flatnonzero(status == 0)
    rows = rows[np.argsort(time[rows], kind="stable")]
    # Of the rows that are censored at one time, as many go on as there are entries at it.
    turns = np.arange(len(rows)) - np.searchsorted(time[rows], time[rows])
    n_entries = np.searchsorted(starts, time[rows], "right") - np.searchsorted(starts, time[rows])
    counts = np.ones(len(time))
    counts[rows[turns < n_entries]] = 0
    return counts


def first_episodes(declaration: Declaration) -> Floats:
    """Return each row's share of a subject, who is counted at the start of their follow-up."""
    time, _, entry = read_lifetimes(declaration)
    entry = np.zeros(len(time)) if entry is None else entry
    if "subject" in declaration.per_row:
        subjects = declaration.labels("subject")
        is_first = entry == pd.Series(entry).groupby(subjects).transform("min").to_numpy()
        return is_first / np.bincount(subjects, is_first)[subjects]
    # A row can continue only one that ends as it enters. That may be at an event, if they recur.
    is_late, copies = entry > entry.min(), RowWeights.of(declaration).copies
    entering = pd.Series(copies[is_late]).groupby(entry[is_late]).sum()
    leaving = pd.Series(copies * (entry < time)).groupby(time).sum()
    leaving = leaving.reindex(entering.index, fill_value=0)
    if not leaving.any():
        return np.ones(len(time))
    if (entering <= leaving).all():
        return 1.0 * ~is_late
    raise InputError(
        "An average counts each subject once, but some rows enter late and others enter just as a "
        "row ends, so it is unclear which are later episodes of one subject. Fit the formula "
        "again with `subject`, a column that labels them. If no one has two rows, pass "
        "subject=np.arange(len(data))."
    )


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


def refuse_dates(name: str, frame: ModelFrame) -> None:
    """Refuse times that are not counted from each row's start."""
    if kind_of_time(name, frame) == "dates":
        raise InputError(
            f"The time {name!r} holds dates, and this model needs the time since each row's "
            "start. Subtract the start, from `entry` too."
        )
    refuse_mixed_times(name, frame)


def read_strata(declaration: Declaration) -> tuple[Ints, pd.Index]:
    """Return each row's stratum as a code, and the labels in order. No strata are one, named 0."""
    if "strata" not in declaration.per_row:
        return np.zeros(len(declaration.index), dtype=int), pd.Index([0])
    return pd.factorize(stratum_labels(declaration.per_row["strata"]), sort=True)


def stratum_labels(values: Any) -> pd.Index:
    """Label each row by its values in one column or several."""
    table = pd.DataFrame(values)
    return pd.MultiIndex.from_frame(table) if table.shape[1] > 1 else pd.Index(table.iloc[:, 0])


def _step(times: Floats, values: Floats, at: Any) -> Floats:
    return np.append(0.0, values)[np.searchsorted(times, at, side="right")] + 0 * np.sign(at)


class CoxStatistics(WithoutScale):
    """These have statsmodels' names and R's values.

    statsmodels' cumulative hazard leaves out the events at each time, and its residuals ignore late
    entry and Efron's rule.
    """

    _likelihood: CoxLikelihood

    @property
    def martingale_residuals(self) -> Floats:
        return self._likelihood.martingale_residuals(self._u)

    @property
    def schoenfeld_residuals(self) -> pd.DataFrame:
        likelihood, design = self._likelihood, self._declaration.design
        values = np.full(design.matrix.shape, np.nan)
        centred = design.matrix - design.matrix.mean(axis=0)
        values[likelihood.sets.events] = likelihood.schoenfeld_residuals(self._u, centred)
        return pd.DataFrame(values, self._declaration.index, design.columns)

    def _baselines(self) -> dict[Any, tuple[Floats, Floats]]:
        """Return each stratum's event times, and its cumulative hazard where all columns are 0."""
        likelihood, (codes, labels) = self._likelihood, read_strata(self._declaration)
        sets, centres = likelihood.sets, np.zeros(len(labels))
        centres[codes] = self._linear_predictor - likelihood.columns @ self._u
        logs = likelihood.risk_sums(self._u).logs + centres[sets.strata[sets.slots]]
        jumps = sets.by_time(sets.counts * np.exp(-logs))
        edges = np.searchsorted(sets.strata, np.arange(1, len(labels)))
        parts = zip(labels, np.split(sets.times, edges), np.split(jumps, edges), strict=True)
        return {label: (times.copy(), np.cumsum(part)) for label, times, part in parts}

    @property
    def baseline_cumulative_hazard(self) -> list[list[Floats]]:
        return [[times, hazard, np.exp(-hazard)] for times, hazard in self._baselines().values()]

    @property
    def baseline_cumulative_hazard_function(self) -> dict[Any, Callable[[Any], Floats]]:
        return {label: partial(_step, *pair) for label, pair in self._baselines().items()}


class PHRegAdapter(Adapter):
    """The partial likelihood. Predictions are log hazard ratios, as statsmodels' are by default."""

    row_options = ("status", "entry", "strata", "offset", "weights", "subject")
    other_options = ("ties",)
    absorbs_intercept = True
    statistics = CoxStatistics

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

    def read_options(self, model: Any, results: Any | None) -> dict[str, Any]:
        # statsmodels keeps any keyword as an attribute, and fits without weights all the same.
        # It also ties only the times that are exactly equal.
        options = {"weights": None, "subject": None, "exact_times": True}
        return super().read_options(model, results) | options

    def statsmodels(self, declaration: Declaration) -> Any:
        time, _, entry = read_lifetimes(declaration)
        per_row = {k: v for k, v in declaration.per_row.items() if k != "subject"}
        per_row |= {} if entry is None else {"entry": entry}
        response = replace(declaration.response, values=time)
        return super().statsmodels(replace(declaration, response=response, per_row=per_row))

    def rows(self, declaration: Declaration) -> Declaration:
        return weighted_rows(declaration)

    def why_no_model(self, declaration: Declaration) -> str | None:
        has_weights = declaration.per_row.keys() & {"weights", "freq_weights"}
        return "statsmodels' PHReg takes no weights" if has_weights else None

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
        if "entry" not in declaration.per_row:
            return False
        time, status, entry = read_lifetimes(declaration)
        assert entry is not None
        return bool(np.isin(entry[entry < time], time[status == 1]).any())

    def build(self, declaration: Declaration) -> ModelSpec:
        (time, status, entry), design = read_lifetimes(declaration), declaration.design
        strata, weights = read_strata(declaration)[0], RowWeights.of(declaration)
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
            weights=weights,
        )
        ties = "Efron" if efron else "Breslow"
        notes = [
            Aside("This is Cox's partial likelihood, which leaves the baseline hazard free."),
            *[_LATE_ENTRY] * self._entry_ties(declaration),
            *status_notes(declaration),
        ]
        observed = np.column_stack(
            [
                time,
                status,
                declaration.group_fingerprints(strata),
                np.zeros(len(time)) if entry is None else entry,
                *weights.fingerprint(),
            ]
        )
        facts = [("Ties", ties), ("Events", f"{weights.copies @ status:,.0f}")]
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
            counts={"events": float(weights.copies @ status)},
            strata=find_strata(
                design, _STRATA, weights.copies * last_episodes(time, status, entry)
            ),
        )

    def prediction(
        self, declaration: Declaration, spec: ModelSpec, data: Any, which: str, options: Any
    ) -> tuple[LinearMeans, str]:
        """Compare each row's hazard with that of a `reference` row, since the baseline is free."""
        if which not in ("mean", "linear", "hr"):
            raise InputError(
                f"A Cox model has no prediction {which!r}. Leave out `which` for log hazard "
                "ratios, pass 'hr' for hazard ratios, or give `time` for a chance of surviving."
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
