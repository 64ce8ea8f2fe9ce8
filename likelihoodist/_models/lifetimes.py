"""Weibull, log-normal and log-logistic regression: log T = eta + sigma * e, for a known error e.

With z = (log t - eta) / sigma, an event at t contributes the density f(z) / (sigma t), and a row
censored at t the survivor function S(z). A row that entered late is divided by S at its entry.

Without late entry the log-likelihood is concave in the coefficients over sigma and 1 / sigma
(Pratt, 1981). That change of variables keeps sets convex, so there is one maximum on each. Since
sigma itself is a coordinate, the logarithm of every quantile is linear in the coordinates.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, optimize

from likelihoodist._errors import FitError, InputError, UnboundedLikelihood, plural
from likelihoodist._inputs.declaration import Declaration
from likelihoodist._inputs.formula import ModelFrame
from likelihoodist._likelihoods.adjustment import DispersionAdjustment
from likelihoodist._likelihoods.jets import Jet
from likelihoodist._likelihoods.likelihood import DegreesOfFreedom, SearchPolicy
from likelihoodist._likelihoods.links import (
    CLogLog,
    Link,
    Log,
    Logit,
    Power,
    Probit,
    WithDerivatives,
)
from likelihoodist._likelihoods.row_likelihood import Predictor, RowLikelihood
from likelihoodist._likelihoods.row_model import RowModel, Rows
from likelihoodist._likelihoods.special_functions import ROUNDING
from likelihoodist._likelihoods.strata import StrataBias, find_strata
from likelihoodist._models.adapter import (
    LinearMeans,
    ModelSpec,
    SmoothMeans,
    StandaloneAdapter,
    SurvivalChances,
)
from likelihoodist._models.cox import (
    RowWeights,
    last_episodes,
    read_lifetimes,
    read_times,
    refuse_dates,
    status_notes,
    weighted_rows,
)
from likelihoodist._types import Bools, Floats

_EXACT = 1e-10  # A smaller residual in log time is rounding error.
_ENDLESS_SIGMA = 1e3  # Lifetimes with a larger sigma would span more than the range of a float.
_STRATA = StrataBias(
    inflation=0.14,
    z_per_row=0.7,
    advice="Leave it out of the formula, and pass it as `strata` with model=sm.PHReg.",
)


@dataclass(frozen=True)
class Errors:
    """A distribution of errors in log time. `link` has its distribution function as the mean."""

    link: Link
    log_density: Callable[[Floats], WithDerivatives]


def _extreme_value(z: Floats) -> WithDerivatives:
    rate = np.exp(z)
    return z - rate, 1 - rate, -rate


def _normal(z: Floats) -> WithDerivatives:
    return -(z * z + np.log(2 * np.pi)) / 2, -z, np.full_like(z, -1.0)


def _logistic(z: Floats) -> WithDerivatives:
    log_p, complement, curvature = Logit().log_mean(z)
    return 2 * log_p - z, 2 * complement - 1, 2 * curvature


EXTREME_VALUE = Errors(CLogLog(), _extreme_value)
NORMAL = Errors(Probit(), _normal)
LOGISTIC = Errors(Logit(), _logistic)


def _fits_exactly(columns: Floats, y: Floats, event: Bools) -> bool:
    """Tell whether some predictor passes through every event, and below no censored time."""
    through = np.linalg.lstsq(columns[event], y[event], rcond=_EXACT)[0]
    gaps = columns @ through - y
    if np.abs(gaps[event]).max() > _EXACT:
        return False
    free = columns[~event] @ linalg.null_space(columns[event].T @ columns[event], rcond=_EXACT)
    if not free.size:
        return bool(gaps.min() >= -_EXACT)
    return optimize.linprog(
        np.zeros(free.shape[1]), -free, gaps[~event], bounds=(None, None)
    ).success


def _lifetime_rows(
    errors: Errors,
    log_time: Floats,
    event: Bools,
    entry: Floats,
    weights: Floats | None,
    eta: Jet,
    sigma: Jet,
) -> Jet:
    """Apply the chain rule by hand, since every derivative is a multiple of a few sums."""
    inverse = 1 / sigma.value
    z = (log_time - eta.value) * inverse
    value, slope, curvature = parts = np.empty((3, *z.shape))
    for some, function in (
        (np.flatnonzero(event), errors.log_density),
        (np.flatnonzero(~event), errors.link.log_complement),
    ):
        for part, term in zip(parts, function(z[..., some]), strict=True):
            part[..., some] = term
    wants_second = eta.second is not None

    def moments(z: Floats, value: Floats, slope: Floats, curvature: Floats) -> list[Floats]:
        first = [value, slope, slope * z]
        return first + ([curvature, curvature * z, curvature * z * z] if wants_second else [])

    sums = moments(z, value, slope, curvature)
    if len(late := np.flatnonzero(entry)):
        z = (np.log(entry[late]) - eta.value[..., late]) * inverse
        for total, term in zip(sums, moments(z, *errors.link.log_complement(z)), strict=True):
            total[..., late] -= term
    value, slope, slope_z, *rest = sums
    first = {0: -slope * inverse, 1: -(slope_z + event) * inverse}
    second = None
    if wants_second:
        curvature, curvature_z, curvature_zz = rest
        second = {
            (0, 0): curvature * inverse**2,
            (0, 1): (curvature_z + slope) * inverse**2,
            (1, 1): (curvature_zz + 2 * slope_z + event) * inverse**2,
        }
    rows = Jet(value + event * np.log(inverse), first, second)
    return rows if weights is None else rows * weights


class LifetimeLikelihood(RowLikelihood):
    """The likelihood of the times themselves. `entry` is 0 for a row seen from its start."""

    def __init__(
        self,
        errors: Errors,
        time: Floats,
        event: Bools,
        entry: Floats,
        design: Floats,
        names: list[str],
        offset: Floats | None,
        weights: RowWeights,
    ) -> None:
        log_time, late = np.log(time), entry > 0
        location = Predictor.of(names, design, log_time, offset)
        columns, y = location.basis.columns, log_time - location.offset
        if _fits_exactly(columns, y, event):
            raise UnboundedLikelihood
        residuals = y - columns @ (y @ columns)
        # No row starts more than three sigmas out, where a Weibull likelihood falls very steeply.
        spread = max(np.sqrt(np.mean(residuals**2)), residuals.max() / 3)
        n_events, nobs = int(weights.copies @ event), float(weights.copies.sum())
        self._is_weighted, self._has_entry = bool(weights.fingerprint()), late.any()
        self._mean_weight = weights.mean
        data = log_time, event, entry, weights.values if self._is_weighted else None
        super().__init__(
            [location, Predictor.scalar("sigma", spread)],
            Rows(partial(_lifetime_rows, errors), data),
            len(time),
            copies=weights.copies,
            search=SearchPolicy(unimodal=not late.any()),
            df=DegreesOfFreedom.of(nobs, location.rank + 1, 2),
            # A censored row says little of sigma, and splitting a row at a time adds no event.
            adjustment=DispersionAdjustment.of(n_events, location.rank),
        )
        self.nobs, self.lower[-1] = nobs, 0
        self.constant = -float((weights.values * log_time)[event].sum())
        size = float(np.linalg.norm(weights.values))
        self.noise = ROUNDING * size * (1 + np.abs(log_time).max() / spread)

    def loglike(self, value: float) -> float:
        return self._mean_weight * super().loglike(value)

    def row_model(self) -> RowModel:
        if self._is_weighted or self._has_entry:
            raise InputError(
                "Random terms do not go with `weights` or a late `entry`, since which rows were "
                "seen then depends on their groups' effects. Leave the random terms out, and "
                "cluster on the groups with cov_type='cluster'."
            )
        return super().row_model()

    def refuse_degenerate(self, u: Floats) -> None:
        if self.predictor(1, u)[0] > _ENDLESS_SIGMA:
            raise FitError(
                "The likelihood keeps rising as sigma grows without end: after their entry these "
                "rows' hazards fall faster than this distribution allows. Try another, or "
                "model=sm.PHReg."
            )


class LifetimeAdapter(StandaloneAdapter):
    """Right-censored times, perhaps with late entry, whose logarithms have linear means."""

    row_options = ("status", "entry", "offset", "weights", "subject")
    has_fixed_parameters = takes_random_terms = True
    predicts = "quantile"

    def __init__(self, errors: Errors) -> None:
        self.errors = errors

    def declare(
        self, model_class: type, formula: str, frame: ModelFrame, options: dict[str, Any]
    ) -> Declaration:
        declaration = super().declare(model_class, formula, frame, options)
        refuse_dates(declaration.response.name, frame)
        if "sigma" in declaration.design.columns:
            raise InputError("The column 'sigma' has the name of this model's scale. Rename it.")
        return declaration

    def rows(self, declaration: Declaration) -> Declaration:
        declaration = weighted_rows(declaration)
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
        weights = RowWeights.of(declaration)
        likelihood = LifetimeLikelihood(
            self.errors,
            time,
            status == 1,
            entry,
            design.matrix,
            design.columns,
            declaration.offset(),
            weights,
        )
        # Times that are all seen in full can be compared with any other model's density.
        is_complete = status.all() and not entry.any()
        # Uncensored, this is a regression with additive errors, whose slopes strata do not bias.
        sizes = weights.copies * last_episodes(time, status, entry)
        strata = None if is_complete else find_strata(design, _STRATA, sizes)
        # Other models know the response as it was given, before near ties were made exact.
        observed = [declaration.vector()[0], *[status, entry] * (not is_complete)]
        note = (
            "Coefficients are on log time, so a positive one means a longer life. The scale of "
            "log time is sigma. In the adjustment for small samples, n counts the events."
        )
        return ModelSpec(
            likelihood,
            design.terms,
            design.features,
            "density",
            np.column_stack([*observed, *weights.fingerprint()]),
            [("Events", f"{weights.copies @ status:,.0f}")],
            [note, *status_notes(declaration)],
            "time ratio",
            Log(),
            strata=strata,
            dispersion="sigma",
            counts={"events": float(weights.copies @ status)},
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
        times = read_times(time)
        columns = pd.Index(times, name="time") if np.ndim(time) else None

        def function(parameters: Floats, rows: slice, shift: Any = 0.0) -> Floats:
            eta = location.weights[rows] @ parameters + location.shift[rows] + shift
            values = chances.at((chances.log_times - eta[..., None]) / parameters[-1])
            return values[..., 0] if columns is None else values

        chances = SurvivalChances(
            location.index,
            function,
            columns,
            (0.0, 1.0),
            shifted=function,
            location=location,
            log_times=np.log(times),
            link=self.errors.link,
        )
        return chances
