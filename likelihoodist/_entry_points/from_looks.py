"""The entry point for data that accrue, and the order of their looks."""

import re
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from numbers import Real
from operator import lt
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._calls import numerical, restartable, run_with_restarts
from likelihoodist._entry_points.from_model import default_model
from likelihoodist._errors import (
    BadValue,
    FitError,
    InputError,
    NothingToFit,
    UnboundedLikelihood,
    listed,
    warn,
)
from likelihoodist._evidence.common.features import Status
from likelihoodist._evidence.common.weighing import Description
from likelihoodist._evidence.regression.averaged_likelihood import Look, weigh_look
from likelihoodist._evidence.regression.estimands import Estimand
from likelihoodist._evidence.regression.fitted_model import FittedModel, declare
from likelihoodist._inputs.containers import as_frame, collected, is_table, refuse_dates_as_text
from likelihoodist._inputs.declaration import Declaration
from likelihoodist._inputs.design import Design
from likelihoodist._inputs.formula import caller_namespace
from likelihoodist._inputs.matching import per_row
from likelihoodist._models.adapter import Adapter, ModelSpec
from likelihoodist._models.cox import read_lifetimes
from likelihoodist._models.registry import formula_adapter
from likelihoodist._results.monitor_results import MonitorResults
from likelihoodist._scan.targets import Target

_FEWEST_KEPT = 0.9  # Cleaning can cost a later look a few rows or events, but hardly a tenth.
_ROUNDING = 1e-9  # The same times can have a slightly different sum in another order.


@restartable
@numerical
def monitor(
    formula: str,
    data: Any,
    *,
    by: Any = None,
    effect: float,
    term: str | None = None,
    model: type | None = None,
    adjust: bool = True,
    **model_options: Any,
) -> MonitorResults:
    """Weigh one effect at each look at accruing data, in a way that allows any stopping rule.

    The weight of `evidence` is maximised, so with enough looks it reaches any size by chance. This
    one averages the likelihood over effects that are normal about the null. If the null is true,
    the chance that it ever reaches k is at most 1/k. That is exact where no other parameter is
    estimated, and otherwise approximate.

    Parameters
    ----------
    formula : str
        As in `evidence`.
    data : table, or mapping from look to table
        All the rows so far, with `by`. Or, without `by`, all the data as they stood at each look,
        which is needed where a row changes with time, as a patient's follow-up does.
    by : str or array_like, optional
        The look at which each row arrived: numbers, dates or an ordered categorical. A look uses
        its own rows and all the earlier ones.
    effect : float
        The standard deviation of the effects, in the units of the coefficient, so ``log(1.5)`` for
        odds or hazard ratios of about 1.5 or 1/1.5. The distance from the null of the effect that
        the study was planned for is a good choice. State it before seeing the data.
    term : str, optional
        A term of one column, a coefficient or a linear contrast. It may be left out if the formula
        has only one term.
    model, adjust, **model_options
        As in `evidence`, with ``cov_type`` and ``cov_kwds``.

    See Also
    --------
    sample_size : With ``looks``, the size of a study that will be monitored.

    Examples
    --------
    >>> import likelihoodist as lk
    >>> rows = {"week": [1] * 4 + [2] * 4, "arm": [0, 1] * 4, "y": [1, 4, 2, 3, 0, 5, 1, 4]}
    >>> lk.monitor("y ~ arm", rows, by="week", effect=2).look_table()["grade"].to_dict()
    {1: 'weak', 2: 'strong'}
    """
    if not isinstance(formula, str):
        raise TypeError(f"monitor() takes a formula, and refits it; got {type(formula).__name__}.")
    if (
        isinstance(effect, bool)
        or not isinstance(effect, Real)
        or not 0 < abs(float(effect)) < np.inf
    ):
        raise InputError(
            f"effect={effect!r} cannot be used. Give the size of a plausible effect, in the units "
            "of the coefficient."
        )
    model_class = default_model() if model is None else model
    adapter, fixed = formula_adapter(model_class, formula, model_options)
    read = partial(
        declare, adapter, model_class, fixed, namespace=caller_namespace(), options=model_options
    )
    if by is None:
        labels, stood = _snapshots(data, read)
        _check_growth(labels, stood, "status" in adapter.row_options)
        last = stood[-1]
    else:
        labels, last, arrivals = _arrivals(data, by, read)
    target, names, description = _read_last_look(adapter, last, term, adjust)

    def declared(look: int) -> Declaration | Look:
        if by is None:
            return _coded_like(last, stood[look], target)
        if not (rows := arrivals <= look).any():
            return Look(0, Status.EMPTY)
        return last.on_rows(rows, "These are the rows of one look.")

    looks = _Looks(adapter, adjust, target, names, declared)
    return MonitorResults(labels, looks.weigh, target.label, abs(float(effect)), description)


def _read_last_look(
    adapter: Adapter, last: Declaration, term: str | None, adjust: bool
) -> tuple[Target, pd.Index, Description]:
    """Refuse a faulty model or term, but not data that are still too few to fit."""
    spec: ModelSpec | Design = last.design
    names = last.design.columns
    try:
        fitted = FittedModel(adapter, last, adjust=adjust)
    except (NothingToFit, FitError):
        with suppress(NothingToFit, FitError):
            spec = adapter.build(adapter.rows(last))
            names = spec.likelihood.names
        facts = [("Model", last.model_class.__name__), ("Formula", str(last.formula))]
        target = _one_number(Target.parse(term, names, spec, []), names, spec)
        return target, pd.Index(names), Description("", facts, last.notes)
    if adjust:
        fitted.warn_of_strata()
    spec, names = fitted.spec, fitted.spec.likelihood.names
    target = _one_number(Target.parse(term, names, spec, []), names, spec)
    # More rows can mend a column that has not yet varied, but not one that repeats another.
    matrix = last.design.matrix
    columns = matrix[:, np.isin(last.design.columns, list(target.weights or ()))]
    is_early = len(matrix) <= matrix.shape[1] or not np.ptp(columns, axis=0).all()
    if target.identifiable(spec):
        _estimand(fitted, target)  # So that a parameter which has no profile is refused now.
    elif not is_early and spec.terms.get(target.label) != []:
        Target.read(term, spec, [], last)  # This refuses it.
    return target, fitted.names, fitted.describe()


@dataclass(frozen=True)
class _Looks:
    """Fits each look when it is asked for, since all their fits together can fill the memory."""

    adapter: Adapter
    adjust: bool
    target: Target
    names: pd.Index  # Of the parameters at the last look.
    declared: Callable[[int], Declaration | Look]

    def weigh(self, look: int, null: float, effect: float, log_k: float) -> Look:
        """Weigh one look, or say why that cannot be done."""
        if isinstance(declaration := self.declared(look), Look):
            return declaration
        repeats = declaration.numeric("freq_weights")
        nobs = len(declaration.index) if repeats is None else repeats.sum()
        try:
            fitted = FittedModel(self.adapter, declaration, adjust=self.adjust)
            # A coefficient of one level of the response may depend on which others have been seen.
            is_plain = set(self.target.weights or ()) <= set(declaration.design.columns)
            keeps_meaning = is_plain or fitted.names.equals(self.names)
            if not (keeps_meaning and self.target.weights) or not self.target.identifiable(
                fitted.spec
            ):
                return Look(nobs, Status.NOT_IDENTIFIABLE)
            estimand = _estimand(fitted, self.target)
            return run_with_restarts(lambda: weigh_look(fitted, estimand, null, effect, log_k))
        except UnboundedLikelihood:
            return Look(nobs, Status.PERFECT_FIT)
        except (BadValue, FitError) as error:
            return Look(nobs, Status.FAILED, reason=str(error))
        except InputError as error:  # The model was accepted, so this look has too little.
            return Look(nobs, Status.TOO_FEW_SAMPLES, reason=str(error))


def _one_number(target: Target, parameters: list[str], spec: ModelSpec | Design) -> Target:
    """Name a term by its one coefficient."""
    if target.weights is not None:
        return target
    if not (names := [parameters[j] for j in spec.terms[target.label]]):
        return target  # A factor has no coefficient until its second level arrives.
    if len(names) > 1:
        raise InputError(
            f"The term {target.label!r} has several coefficients, and monitor() follows one "
            f"number. As `term`, give a contrast, or one of {listed(names)}."
        )
    return Target(names[0], {names[0]: 1.0})


def _estimand(fitted: FittedModel, target: Target) -> Estimand:
    weights = enumerate(target.contrast(fitted.fit.likelihood.names))
    return Estimand(target.label, fitted.regression.quantity(weights, target.constant))


def _in_order(labels: pd.Index, name: str) -> pd.Index:
    """Sort distinct labels that have an order of their own, and refuse any others."""
    if isinstance(labels, pd.CategoricalIndex) and not labels.ordered:
        labels = pd.Index(labels.tolist())
    if labels.inferred_type not in ("string", "bytes", "mixed", "mixed-integer"):
        return labels.sort_values()
    raise InputError(
        f"The looks in {name} have labels such as {listed(labels, 3)}, whose order in time is not "
        "known. Number them, convert dates with pandas.to_datetime, or give the order by "
        "pd.Categorical(values, looks, ordered=True)."
    )


def _arrivals(
    data: Any, by: Any, read: Callable[..., Declaration]
) -> tuple[pd.Index, Declaration, np.ndarray]:
    """Return the looks in order, all the rows, and the position of each row's look."""
    if _are_snapshots(data := collected(data)):
        raise TypeError("`data` already has a table for each look, so leave out `by`.")
    values = per_row("by", by, as_frame(data, {by} if isinstance(by, str) else None))
    if values.ndim > 1:
        raise InputError("`by` must be one column, which has each row's look.")
    name = by if isinstance(by, str) else "look"
    labels = _in_order(pd.Index(values.dropna().unique()), "`by`").rename(name)
    places = labels.get_indexer(values)
    if values.hasnans and labels.dtype.kind == "f" and (labels % 1 == 0).all():
        labels = labels.astype(np.int64)  # Only the gaps made floats of them.
    declaration = read(
        data,
        labels={"by": np.where(places < 0, np.nan, places)},
        shown_as={"by": by} if isinstance(by, str) else None,
    )
    options = dict(declaration.per_row)
    arrivals = options.pop("by")
    return labels, replace(declaration, per_row=options), arrivals


def _are_snapshots(data: Any) -> bool:
    tables = data.values() if isinstance(data, Mapping) else ()
    # A lazy table has a schema, and warns if it is asked for its columns.
    return bool(tables) and all(hasattr(one, "collect_schema") or is_table(one) for one in tables)


def _snapshots(data: Any, read: Callable[..., Declaration]) -> tuple[pd.Index, list[Any]]:
    """Return the looks in order, and each one's declaration, or else why it has none."""
    if not _are_snapshots(data):
        raise TypeError(
            "Give `by`, the column that has each row's look. Or give `data` as a dict, from each "
            "look to a table of all the data as they then stood."
        )
    labels = pd.Index(list(data), tupleize_cols=False)
    if labels.hasnans:
        raise InputError("A look in `data` has a missing label. Give it its number or date.")
    tables = list(data.values())
    if labels.inferred_type == "string":
        _check_written_order(labels)
    else:
        ordered = _in_order(labels, "`data`")
        labels, tables = ordered, [tables[i] for i in labels.get_indexer(ordered)]
    last = read(tables[-1])

    def earlier(label: Hashable, table: Any) -> Declaration | Look:
        try:
            return read(table)
        except InputError as error:
            if not len(as_frame(table, set())):
                return Look(0, Status.EMPTY)
            warn(f"The data of the look {listed([label])} cannot be used. {error}")
            return Look(0, Status.FAILED, reason=str(error))

    return labels.rename("look"), [*map(earlier, labels[:-1], tables), last]


def _check_growth(labels: pd.Index, stood: list[Any], has_lifetimes: bool) -> None:
    """Refuse a table that has less than an earlier one, beyond what cleaning can explain."""
    seen = [
        (label, len(one.index), *_events_and_follow_up(one, has_lifetimes))
        for label, one in zip(labels, stood, strict=True)
        if isinstance(one, Declaration)
    ]
    most = 0
    for (before, rows, events, spans), (label, new_rows, new_events, new_spans) in pairwise(seen):
        most, lost = max(most, rows), max(rows - new_rows, 0)
        total = spans.sum()
        # The rows that were removed may have been those with events, and the longest followed.
        least_total = np.sort(spans)[: max(len(spans) - lost, 0)].sum() * (1 - _ROUNDING)
        for noun, later, earlier, least in [
            ("rows", new_rows, most, _FEWEST_KEPT * most),
            ("events", new_events, events, min(np.floor(_FEWEST_KEPT * events), events - lost)),
            ("units of follow-up", new_spans.sum(), total, least_total),
        ]:
            if later < least:
                source = "an earlier one" if noun == "rows" else listed([before])
                raise InputError(
                    f"The look {listed([label])} has {later:,.10g} {noun}, and {source} has "
                    f"{earlier:,.10g}. List the looks in order, each with all the data so far, and "
                    "make any correction in all of them. If each table has only the new rows, "
                    "join them and use `by`."
                )


def _events_and_follow_up(one: Declaration, has_lifetimes: bool) -> tuple[float, np.ndarray]:
    """Return the number of events and each row's time at risk, or NaN where they are not known."""
    with suppress(InputError):  # Bad values are reported when the look is fitted.
        if has_lifetimes:
            time, status, entry = read_lifetimes(one, needs_events=False)
            return status.sum(), time if entry is None else time - entry
        if (exposure := one.numeric("exposure")) is not None:
            return one.vector()[0].sum(), exposure
    return np.nan, np.array([np.nan])


def _check_written_order(labels: pd.Index) -> None:
    """Let looks named in words keep the order of the dict, unless their numbers deny it."""
    refuse_dates_as_text("look", labels, np.ones(len(labels)), "number the looks")
    latest: dict[str, list[list[float]]] = {}
    for label in labels:
        stem, runs = re.sub(r"\d+", "", label), re.findall(r"\d+", label)
        # A year counts first wherever it stands. Without one, "Q4 23" and "1.25" are ambiguous.
        if years := [run for run in runs if re.fullmatch(r"(19|20)\d\d", run)]:
            texts = [years + runs, years + runs[::-1]]
        else:
            texts = [runs, runs[::-1], re.findall(r"\d+(?:\.\d+)?", label)]
        readings = [[*map(float, text)] for text in texts]
        if stem in latest and all(map(lt, readings, latest[stem])):
            raise InputError(
                f"In `data`, the look {label!r} comes after one with a higher number, so their "
                "order is in doubt. List them in order, or label them by numbers or dates."
            )
        latest[stem] = readings


def _coded_like(last: Declaration, one: Declaration | Look, target: Target) -> Declaration | Look:
    """Keep the target's meaning at a look that lacks some levels, or has them in another order."""
    if isinstance(one, Look):
        return one
    values, final = one.response.values, last.response.values
    if isinstance(values, pd.Categorical) and isinstance(final, pd.Categorical):
        levels = final.categories.union(values.categories, sort=False)
        one = replace(one, response=replace(one.response, values=values.set_categories(levels)))
    rows = pd.DataFrame(one.design.variables, pd.RangeIndex(len(one.index)))
    try:
        return target.recoded(replace(one, index=rows.index), last, rows)
    except InputError as error:
        return Look(len(rows), Status.FAILED, reason=str(error))
