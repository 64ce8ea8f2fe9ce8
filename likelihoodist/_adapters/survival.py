"""PHReg: Cox's proportional hazards model."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from likelihoodist._adapters.base import Adapter, LinearMeans, ModelSpec, choice
from likelihoodist._adapters.fit_statistics import WithoutScale
from likelihoodist._adapters.responses import numeric_response
from likelihoodist._errors import InputError, plural
from likelihoodist._inputs.declaration import Declaration
from likelihoodist._inputs.formula import ModelFrame
from likelihoodist._likelihoods.cox import CoxLikelihood
from likelihoodist._likelihoods.links import Log, Power
from likelihoodist._likelihoods.strata import StrataBias, find_strata
from likelihoodist._types import Floats

_STRATA = StrataBias(1.3, 0.8, "Leave it out of the formula, and pass it as `strata`.")
_LATE_ENTRY = (
    "As in R, a row is not at risk at its own entry time, so split episodes do not overlap. In "
    "statsmodels it is."
)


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
        efron = choice(declaration.options, "ties", {"breslow": False, "efron": True})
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
