"""The chances of surviving that a Cox model predicts.

The partial likelihood says nothing of the baseline hazard. Given the slopes b, Breslow's or Efron's
estimate of its cumulative logarithm at a time is nearly normal, and nearly independent of their
estimates. So near the fit a row's log cumulative hazard is

    a + (x - m) b + s v,

where m is the mean of the columns among those at risk until then, s is the standard error for known
slopes, and v is standard normal. Each v joins the slopes as a parameter. That gives an ordinary
model with a log-log link, whose slopes keep their exact profiles, and whose Wald's errors are those
of Tsiatis (1981), as in R's survfit.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg

from likelihoodist._errors import InputError, listed
from likelihoodist._evidence.imputation.imputed_model import ImputedModel
from likelihoodist._evidence.quantities.predicted_means import PredictedMeans
from likelihoodist._evidence.regression.fitted_model import FittedModel
from likelihoodist._evidence.regression.intervals import Confidence
from likelihoodist._inputs.containers import as_frame, collected, is_table, without_labels
from likelihoodist._inputs.declaration import Declaration
from likelihoodist._inputs.matching import per_row
from likelihoodist._likelihoods.likelihood import Likelihood, RowInformation, estimable
from likelihoodist._likelihoods.links import CLogLog, Reflected
from likelihoodist._models.adapter import Adapter, LinearMeans, ModelSpec
from likelihoodist._models.cox import (
    CoxLikelihood,
    read_lifetimes,
    read_strata,
    read_times,
    stratum_labels,
)
from likelihoodist._types import Floats, Ints

_LINK = Reflected("loglog", CLogLog(), -1)  # Its predictor is minus the log cumulative hazard.
_CERTAIN = 40.0  # With this predictor, the chance of surviving rounds to 1.
_MOST_STRATA = 100  # Each is a parameter of every refit.
_SAME = 1e-11  # A value that differs from a mean by this share of its column's range equals it.
_FIRST_STEPS = 50  # Newton's method needs fewer steps than this, even under separation.
_NOTE = (
    "The slopes have their partial likelihood. The baseline hazard has a normal approximation, on "
    "the log scale, so intervals are rough where few events came before the time."
)


def asks_cox_survival(fitted: FittedModel, options: Mapping[str, Any]) -> bool:
    """Tell whether some options ask a Cox model for chances of surviving."""
    return isinstance(fitted.spec.likelihood, CoxLikelihood) and options.get("time") is not None


class _Level(NamedTuple):
    """The a, m and s of one stratum, at each of some times. Before any event, s is 0.

    There a and m are those that one event would give, at the time of the first.
    """

    log_hazard: Floats
    centre: Floats
    error: Floats


class _Baseline:
    """The baseline hazards of a Cox model's strata."""

    def __init__(self, fitted: FittedModel) -> None:
        cox = fitted.fit.likelihood
        assert isinstance(cox, CoxLikelihood)
        self.fitted, self.cox, declaration = fitted, cox, fitted.declaration
        self.sums, matrix = cox.risk_sums(u := fitted.fit.optimum.u), declaration.design.matrix
        self._origin, self._ranges = matrix.mean(axis=0), np.ptp(matrix, axis=0)
        self._means = self.sums.means(np.column_stack([matrix - self._origin, cox.columns @ u]))
        self.codes, self.labels = read_strata(declaration)
        self.exits, self.last_times = read_lifetimes(declaration)[0], np.zeros(len(self.labels))
        np.maximum.at(self.last_times, self.codes, self.exits)
        self._times = cox.sets.times[cox.sets.slots]
        self._edges = np.searchsorted(cox.sets.strata[cox.sets.slots], range(len(self.labels) + 1))
        self.first_steps: dict[bytes, tuple[float, Floats, Floats]] = {}

    def _sets(self, stratum: int) -> tuple[slice, Floats]:
        """Return a stratum's risk sets, and their inverse sums as shares of the first one's."""
        logs = self.sums.logs[span := slice(*self._edges[stratum : stratum + 2])]
        return span, np.exp(logs[:1] - logs)

    def level(self, stratum: int, times: Floats) -> _Level:
        span, rates = self._sets(stratum)
        if not len(rates):  # A stratum without events says nothing of the slopes or its hazard.
            nothing = np.full(len(times), np.nan)
            return _Level(nothing, nothing[:, None] + self._origin, np.zeros(len(times)))
        jumps, last = (
            self.cox.sets.counts[span] * rates,
            np.searchsorted(self._times[span], times, "right") - 1,
        )
        hazard, variance, sums = (
            np.cumsum(values, axis=0)[last.clip(0)]
            for values in (jumps, jumps * rates, jumps[:, None] * self._means[span])
        )
        means, has_events = sums / hazard[:, None], last >= 0
        log_hazard = np.log(hazard) * has_events - self.sums.logs[span][0] + means[:, -1]
        return _Level(
            log_hazard, self._origin + means[:, :-1], np.sqrt(variance) / hazard * has_events
        )

    def gaps(self, columns: Floats, centre: Floats) -> Floats:
        """Return x - m. What is constant in a stratum has no slope, and must cancel exactly."""
        gaps, rounding = columns - centre, _SAME * self._ranges + 4 * np.spacing(abs(self._origin))
        return np.where(np.abs(gaps) <= rounding, 0, gaps)

    def influences(self, strata: Ints, time: float) -> tuple[Floats, Floats]:
        """Return each row's score for the v of some strata, and its share of the information."""
        sets, rates = self.cox.sets, np.zeros((len(self._times), len(strata)))
        for column, stratum in enumerate(strata):
            span, inverses = self._sets(stratum)
            rates[span, column] = inverses * (self._times[span] <= time)
        counts = sets.counts[:, None]
        rates /= np.sqrt((counts * rates**2).sum(axis=0))
        scores = -self.sums.spread(counts * rates)
        scores[sets.events] += self.cox.weights[sets.events, None] * sets.at_events(rates)
        return scores, self.sums.spread(counts * rates**2).clip(0)

    def strata_of(self, data: Any, index: pd.Index, given: Any, are_observed: bool = False) -> Ints:
        """Find the stratum of each row: as `given`, or else in its columns. -1 is a missing one."""
        declaration = self.fitted.declaration
        if "strata" not in declaration.per_row:
            if given is not None:
                raise TypeError("This model has no strata, so leave out `strata`.")
            return np.zeros(len(index), dtype=int)
        if data is None and given is None:
            return self.codes
        rows = as_frame(data) if is_table(data) else without_labels(pd.DataFrame(index=index))
        names = declaration.options.get("strata_names", [])
        if given is None and are_observed:
            values = pd.DataFrame(declaration.per_row["strata"])
            for j, name in enumerate(names):  # The variable that is set may be one of these.
                values[j] = rows[name].to_numpy() if name in rows else values[j]
        elif given is None and names and all(name in rows for name in names):
            values = rows[names]
        elif given is None:
            raise InputError(
                "Each stratum has a baseline hazard of its own, so say which the rows are in: "
                + f"give them {listed(names)}, or " * bool(names)
                + "pass `strata`."
            )
        elif isinstance(given, str | tuple) and given in self.labels:
            return np.full(len(index), self.labels.get_loc(given))
        else:
            values = per_row("strata", given, rows)
        codes = self.labels.get_indexer(labels := stratum_labels(values))
        if (unknown := (codes < 0) & pd.DataFrame(values).notna().all(axis=1).to_numpy()).any():
            raise InputError(
                f"No fitted row is in the stratum {listed(labels[unknown].unique())}. The strata "
                f"are {listed(self.labels)}."
            )
        return codes

    def hazards(self, data: Any, options: Mapping[str, Any]) -> LinearMeans:
        """Describe the log hazard ratios of some rows."""
        fitted, others = (
            self.fitted,
            {k: v for k, v in options.items() if k not in ("time", "strata")},
        )
        rows = fitted.adapter.means(fitted.declaration, fitted.spec, data, others)
        assert isinstance(rows, LinearMeans)
        return rows

    def model(self, strata: Ints, time: float, are_observed: bool = False) -> FittedModel:
        """Return the model that has a v for each of some strata, all with events by the time."""
        fitted = self.fitted
        return FittedModel(
            _SurvivalAdapter(self, strata, time, are_observed),
            fitted.declaration,
            adjust=fitted.regression.adjust,
            wald_df=fitted.wald_df(),
        )


class _ImputedBaseline(_Baseline):
    """The baseline hazards of several imputations, at the first one's centres m."""

    def __init__(self, fitted: ImputedModel) -> None:
        super().__init__(fitted.each[0])
        self._each = [_Baseline(one) for one in fitted.each]
        if not all(one.labels.equals(self.labels) for one in self._each):
            raise InputError("The imputations have different strata. Merge the rare ones.")
        self.fitted, self.codes = fitted, np.concatenate([one.codes for one in self._each])
        self.last_times = np.min([one.last_times for one in self._each], axis=0)

    def level(self, stratum: int, times: Floats) -> _Level:
        first, *others = (one.level(stratum, times) for one in self._each)
        if any(((one.error > 0) != (first.error > 0)).any() for one in others):
            raise InputError(
                "Only some of the imputations have an event by then, so their baseline hazards "
                "cannot be combined. Give a later `time`."
            )
        return first

    def model(self, strata: Ints, time: float, are_observed: bool = False) -> FittedModel:
        each, width = [one.model(strata, time) for one in self._each], len(self.cox.names)
        centres = np.array(
            [[one.level(j, np.array([time])).centre[0] for j in strata] for one in self._each]
        )
        for model, gaps in zip(each, centres[0] - centres, strict=True):
            likelihood = model.fit.likelihood
            likelihood.matrix[width:] += gaps @ likelihood.matrix[:width]
            likelihood.origin[width:] += gaps @ likelihood.origin[:width]
        combined = ImputedModel(each)
        combined.adapter = _SurvivalAdapter(self, strata, time, are_observed)
        return combined


def _baseline_of(fitted: FittedModel) -> _Baseline:
    return _ImputedBaseline(fitted) if isinstance(fitted, ImputedModel) else _Baseline(fitted)


class _WithBaseline(Likelihood):
    """The partial likelihood, times a standard normal one for the v of each of some strata.

    The parameter that users' quantities rest on is a + s v.
    """

    def __init__(self, baseline: _Baseline, strata: Ints, time: float) -> None:
        self._baseline, self._strata, self._time = baseline, strata, time
        self._cox = cox = baseline.cox
        self._width, extra = len(cox.start), len(strata)
        levels = [baseline.level(stratum, np.array([time])) for stratum in strata]
        super().__init__(
            cox.names + [f"baseline hazard {stratum}" for stratum in strata],
            linalg.block_diag(cox.matrix, np.diag([level.error[0] for level in levels])),
            cox.nobs,
            search=cox.search,
            df=cox.df,
            adjustment=cox.adjustment,
        )
        self.origin[len(cox.names) :] = [level.log_hazard[0] for level in levels]
        self.aliased, self.noise = np.pad(cox.aliased, (0, extra)), cox.noise
        self.aliases = np.pad(cox.aliases, ((0, extra), (0, 0)))

    def loglike(self, value: float) -> float:
        return self._cox.loglike(value)

    def objective(self, u: Floats) -> float:
        slopes, v = np.split(u, [self._width])
        return self._cox.objective(slopes) - float(v @ v) / 2

    def slope(self, u: Floats) -> tuple[float, Floats]:
        slopes, v = np.split(u, [self._width])
        value, gradient = self._cox.slope(slopes)
        return value - float(v @ v) / 2, np.append(gradient, -v)

    def derivatives(self, u: Floats) -> tuple[float, Floats, Floats]:
        slopes, v = np.split(u, [self._width])
        # A curve has a model for each time, and all of them climb to the maximum by the same steps.
        known, key = self._baseline.first_steps, slopes.tobytes()
        value, gradient, information = found = known.get(key) or self._cox.derivatives(slopes)
        if len(known) < _FIRST_STEPS:
            known[key] = found
        information = linalg.block_diag(information, np.eye(len(v)))
        return value - float(v @ v) / 2, np.append(gradient, -v), information

    def row_scores(self, u: Floats) -> Floats:
        scores = self._baseline.influences(self._strata, self._time)[0]
        return np.hstack([self._cox.row_scores(u[: self._width]), scores])

    def row_information(self, u: Floats) -> RowInformation:
        roots, scores = self._cox.row_information(u[: self._width])
        more, shares = self._baseline.influences(self._strata, self._time)
        places = np.full(len(self._strata), self._width)
        roots = np.concatenate(
            [np.insert(part, places, 0, axis=2) for part in (roots, 0 * roots)], 1
        )
        roots[:, 1, self._width : len(u)] = np.sqrt(shares)
        return RowInformation(roots, np.insert(scores, places, more, axis=1))


class _SurvivalAdapter(Adapter):
    """A Cox model, seen as a model of the chance of surviving to one time."""

    def __init__(self, baseline: _Baseline, strata: Ints, time: float, are_observed: bool) -> None:
        self._baseline, self._strata, self._time = baseline, strata, time
        self._are_observed = are_observed

    def build(self, declaration: Declaration) -> ModelSpec:
        spec = self._baseline.fitted.spec
        likelihood = _WithBaseline(self._baseline, self._strata, self._time)
        # As in any model of probabilities, a transform of the response is not undone.
        changes: dict[str, Any] = {"link": _LINK, "kind": "probability", "strata": None}
        return replace(spec, likelihood=likelihood, notes=[_NOTE, *spec.notes], **changes)

    def means(
        self, declaration: Declaration, spec: ModelSpec, data: Any, options: dict[str, Any]
    ) -> LinearMeans:
        rows = self._baseline.hazards(data, options)
        given = options.get("strata")
        codes = self._baseline.strata_of(data, rows.index, given, self._are_observed)
        if self._are_observed and given is None:
            # A chance of 1 cancels within a stratum. Between strata it would pass for a known one.
            moved = codes[codes != self._baseline.codes]
            if len(empty := np.setdiff1d(moved, self._strata)):
                raise InputError(
                    f"The stratum {listed(self._baseline.labels[empty])} had no event by "
                    f"{self._time:g}, so it has no baseline hazard to compare. Give a later "
                    "`time`, or compare the strata with lk.kaplan_meier(...).at(time)."
                )
        return self.chances(rows, codes)

    def chances(self, rows: LinearMeans, codes: Ints) -> LinearMeans:
        """Describe some rows' chances. Outside the model's strata, no event has yet been seen.

        Such a stratum adds nothing to an effect, and has no marginal mean.
        """
        baseline, width = self._baseline, rows.weights.shape[1]
        weights = np.zeros((len(codes), width + len(self._strata)))
        for column, stratum in enumerate(self._strata, width):
            centre, inside = (
                baseline.level(stratum, np.array([self._time])).centre,
                codes == stratum,
            )
            weights[inside, :width] = -baseline.gaps(rows.weights[inside], centre)
            weights[inside, column] = -1
        has_events = np.isin(codes, self._strata)
        weights[~has_events] = 0 if self._are_observed else np.nan
        return LinearMeans(rows.index, weights, np.where(has_events, -rows.shift, _CERTAIN), _LINK)


def _some(rows: LinearMeans, chosen: Any) -> LinearMeans:
    return replace(
        rows, index=rows.index[chosen], weights=rows.weights[chosen], shift=rows.shift[chosen]
    )


def survival_model(
    fitted: FittedModel, options: Mapping[str, Any], *, are_observed: bool
) -> FittedModel:
    """Return the model whose means are the chances of surviving to ``options["time"]``."""
    if np.ndim(options["time"]):
        raise InputError("For a Cox model's effects and marginal means, `time` is one time.")
    baseline = _baseline_of(fitted)
    (time,) = read_times(options["time"], baseline.exits)
    strata, given = np.arange(len(baseline.labels)), options.get("strata")
    if given is not None and (np.ndim(given) == 0 or isinstance(given, tuple)):
        strata = baseline.strata_of(None, pd.RangeIndex(1), given)
    if time > (last := baseline.last_times[strata].min()):
        where = " in every stratum" * (len(strata) > 1)
        raise InputError(
            f"Follow-up{where} lasts only until {last:g}, and a Cox model says nothing of later "
            "times. Give an earlier `time`, or use a model such as lk.models.Weibull."
        )
    strata = strata[[baseline.level(j, np.array([time])).error[0] > 0 for j in strata.tolist()]]
    if not len(strata):
        raise InputError(
            f"No event was seen by {time:g}, so the baseline hazard has no estimate. Give a later "
            "`time`."
        )
    if len(strata) > _MOST_STRATA:
        raise InputError(
            f"That needs the baseline hazards of {len(strata):,} strata, and the limit is "
            f"{_MOST_STRATA}. Use the hazard ratio, or fewer strata."
        )
    return baseline.model(strata, time, are_observed)


class CoxSurvival(PredictedMeans):
    """The chances that some rows survive to some times. They are NaN after follow-up has ended."""

    def __init__(
        self, fitted: FittedModel, data: Any, which: str, options: Mapping[str, Any]
    ) -> None:
        if which not in ("mean", "response"):
            raise InputError(
                f"With `time` the prediction is a chance, so leave out which={which!r}."
            )
        self._baseline, data = _baseline_of(fitted), collected(data)
        self._rows, asked = self._baseline.hazards(data, options), read_times(options["time"])
        self._times = read_times(asked, self._baseline.exits)
        self._codes = self._baseline.strata_of(data, self._rows.index, options.get("strata"))
        scope = "of surviving, with a normal approximation for the baseline hazard"
        super().__init__(fitted, replace(self._rows, scope=scope), "chance")
        self.label = "chance of surviving"
        self.columns = pd.Index(asked, name="time") if np.ndim(options["time"]) else None

    def _cells(self) -> Iterator[tuple[Ints, int, _Level, int]]:
        """Yield the rows and the position of a time, with their stratum's level and code."""
        for stratum in np.unique(self._codes[self._codes >= 0]):
            rows = np.flatnonzero(self._codes == stratum)
            level = self._baseline.level(stratum, self._times)
            for time in np.flatnonzero(self._times <= self._baseline.last_times[stratum]).tolist():
                yield rows, time, level, stratum

    def _log_hazards(self, rows: Ints, time: int, level: _Level) -> Floats:
        gaps = self._baseline.gaps(self._rows.weights[rows], level.centre[time])
        logs = level.log_hazard[time] + gaps @ self._parameters + self._rows.shift[rows]
        return np.where(estimable(self.fitted.fit.likelihood, gaps), logs, np.nan)

    def _estimates(self) -> Floats:
        chances = np.full((len(self._codes), len(self._times)), np.nan)
        for rows, time, level, stratum in self._cells():
            hazards = np.exp(self._log_hazards(rows, time, level)) if level.error[time] else 0
            chances[rows, time] = np.exp(-hazards)
            if level.error[time] and isinstance(self.fitted, ImputedModel):
                chances[rows, time] = self._predicted(rows, time, stratum).estimates()
        return chances + 0 * (self._rows.weights.sum(axis=1) + self._rows.shift)[:, None]

    def estimates(self) -> Floats:
        return self._estimates()[:, 0] if self.columns is None else self._estimates()

    def _predicted(self, rows: Ints, time: int, stratum: int) -> PredictedMeans:
        model = self._baseline.model(np.array([stratum]), self._times[time])
        assert isinstance(model.adapter, _SurvivalAdapter)
        return PredictedMeans(
            model, model.adapter.chances(_some(self._rows, rows), self._codes[rows])
        )

    def interval_ends(self, level: float | Confidence) -> Floats:
        ends, plain = (
            np.repeat(self._estimates()[..., None], 2, axis=2),
            self._baseline.cox.adjustment,
        )
        drop = plain.drop_at(level.alpha) if isinstance(level, Confidence) else level
        for rows, time, baseline, stratum in self._cells():
            if baseline.error[time]:
                ends[rows, time] = self._predicted(rows, time, stratum).interval_ends(level)
            elif self._times[time] > 0:
                # With no event yet, the log-likelihood falls by the number that are expected.
                ends[rows, time, 0] = np.exp(
                    -drop * np.exp(self._log_hazards(rows, time, baseline))
                )
        return ends.reshape(-1, 2)

    def wald_table(self, quantile: float) -> pd.DataFrame:
        table = self._estimates()[..., None] * [1, 0, 1, 1]
        for rows, time, level, stratum in self._cells():
            if level.error[time]:
                table[rows, time] = self._predicted(rows, time, stratum).wald_table(quantile)
            elif self._times[time] > 0:  # With no event yet, Wald's method has no error to give.
                table[rows, time, 1:] = np.nan
        columns = self.fitted.statistics().prediction_columns
        return pd.DataFrame(table.reshape(-1, 4), self.index, columns)
