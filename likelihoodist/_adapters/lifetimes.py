"""Weibull, log-normal and log-logistic regression."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._adapters.base import (
    LinearMeans,
    ModelSpec,
    SmoothMeans,
    StandaloneAdapter,
    SurvivalChances,
)
from likelihoodist._adapters.survival import (
    kind_of_time,
    last_episodes,
    read_lifetimes,
    refuse_mixed_times,
)
from likelihoodist._errors import InputError, plural
from likelihoodist._inputs.declaration import Declaration
from likelihoodist._inputs.formula import ModelFrame
from likelihoodist._inputs.tables import numbers_or_days
from likelihoodist._likelihoods.lifetimes import Errors, LifetimeLikelihood
from likelihoodist._likelihoods.links import Log, Power
from likelihoodist._likelihoods.strata import StrataBias, find_strata
from likelihoodist._types import Floats

_STRATA = StrataBias(
    inflation=0.14,
    z_per_row=0.7,
    advice="Leave it out of the formula, and pass it as `strata` with model=sm.PHReg.",
)


class LifetimeAdapter(StandaloneAdapter):
    """Right-censored times, perhaps with late entry, whose logarithms have linear means."""

    row_options = ("status", "entry", "offset")
    has_fixed_parameters = True
    predicts = "quantile"

    def __init__(self, errors: Errors) -> None:
        self.errors = errors

    def declare(
        self, model_class: type, formula: str, frame: ModelFrame, options: dict[str, Any]
    ) -> Declaration:
        declaration = super().declare(model_class, formula, frame, options)
        name = declaration.response.name
        if kind_of_time(name, frame) == "dates":
            raise InputError(
                f"The time {name!r} holds dates, and this model needs the time since each row's "
                "start. Subtract the start, from `entry` too."
            )
        refuse_mixed_times(name, frame)
        if "sigma" in declaration.design.columns:
            raise InputError("The column 'sigma' has the name of this model's scale. Rename it.")
        return declaration

    def rows(self, declaration: Declaration) -> Declaration:
        time, status, entry = read_lifetimes(declaration)
        if entry is not None:
            declaration.refuse_rows(entry < 0, "`entry`", entry, "zero or more")
        never_at_risk = time == (0 if entry is None else entry)
        declaration.refuse_rows(
            never_at_risk & (status == 1),
            f"At an event, the time {declaration.response.name!r}",
            time,
            "later than 0 and than any `entry` (add half of the unit to which it was rounded)",
        )
        note = f"Dropped {plural(never_at_risk.sum(), 'censored row')} with no time at risk."
        return declaration.on_rows(~never_at_risk, note) if never_at_risk.any() else declaration

    def build(self, declaration: Declaration) -> ModelSpec:
        (time, status, entry), design = read_lifetimes(declaration), declaration.design
        entry = np.zeros(len(time)) if entry is None else entry
        likelihood = LifetimeLikelihood(
            self.errors,
            time,
            status == 1,
            entry,
            design.matrix,
            design.columns,
            declaration.offset(),
        )
        # Times that are all seen in full can be compared with any other model's density.
        is_complete = status.all() and not entry.any()
        # Uncensored, this is a regression with additive errors, whose slopes strata do not bias.
        sizes = last_episodes(time, status, entry)
        strata = None if is_complete else find_strata(design, _STRATA, sizes)
        note = (
            "Coefficients are on log time, so a positive one means a longer life. The scale of "
            "log time is sigma. In the adjustment for small samples, n counts the events."
        )
        return ModelSpec(
            likelihood,
            design.terms,
            design.features,
            "density",
            time[:, None] if is_complete else np.column_stack([time, status, entry]),
            [("Events", f"{int(status.sum()):,}")],
            [note],
            "time ratio",
            Log(),
            strata=strata,
            dispersion="sigma",
        )

    def means(
        self, declaration: Declaration, spec: ModelSpec, data: Any, options: dict[str, Any]
    ) -> LinearMeans | SmoothMeans:
        options = dict(options)
        time, quantile = options.pop("time", None), options.pop("quantile", None)
        location = super().means(declaration, spec, data, options)
        assert isinstance(location, LinearMeans)
        if time is not None:
            if quantile is not None:
                raise TypeError("Give `time` for a chance of surviving, or `quantile` for a time.")
            return self._chances(replace(location, link=Power(1)), time)
        quantile = 0.5 if quantile is None else quantile
        if np.ndim(quantile) or not 0 < quantile < 1:
            raise InputError(f"`quantile` is one share between 0 and 1; got {quantile!r}.")
        location.weights[:, -1] = self.errors.link.predictor(quantile)
        return location

    def _chances(self, location: LinearMeans, time: Any) -> SurvivalChances:
        times = numbers_or_days("time", pd.Series(time))
        if not len(times) or not (np.isfinite(times) & (times >= 0)).all():
            raise InputError(f"`time` must be finite, and zero or more; got {time!r}.")
        columns = pd.Index(times, name="time") if np.ndim(time) else None

        def function(parameters: Floats, rows: slice) -> Floats:
            eta = location.weights[rows] @ parameters + location.shift[rows]
            values = chances.at((chances.log_times - eta[:, None]) / parameters[-1])
            return values[:, 0] if columns is None else values

        chances = SurvivalChances(
            location.index,
            function,
            columns,
            (0.0, 1.0),
            location=location,
            log_times=np.log(times),
            link=self.errors.link,
        )
        return chances
