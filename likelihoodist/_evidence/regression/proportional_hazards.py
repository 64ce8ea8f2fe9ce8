"""Whether a Cox model's hazard ratios change with time (Grambsch and Therneau, 1994).

Each slope b is given the form b + c g(t), and c = 0 gets Rao's score test. The clock g is 1 less
the Kaplan-Meier curve of all the rows, just before t, so that a few late events do not decide.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg

from likelihoodist._distributions import pvalue
from likelihoodist._errors import InputError, listed, suggestion
from likelihoodist._evidence.adjustments.sandwich import Units, unit_labels
from likelihoodist._evidence.regression.fitted_model import FittedModel
from likelihoodist._likelihoods.adjustment import TAdjustment
from likelihoodist._models.cox import CoxLikelihood, RowWeights, read_lifetimes
from likelihoodist._models.risk_sets import LifeTable
from likelihoodist._types import Floats

_NO_INFORMATION = 1e-9  # A smaller share of a slope's information is rounding error.
_DEGREE = 3  # A cubic in the clock can rise and fall, and is still steady at its ends.


class SlopeOverTime(NamedTuple):
    """What a plot shows of one coefficient. `trend` has its value and error at each event."""

    name: str
    estimate: float
    residuals: Floats
    trend: Floats


class ProportionalHazards:
    """The checks of one fit. `times` and `clock` are those of its events."""

    def __init__(self, fitted: FittedModel) -> None:
        cox, declaration = fitted.fit.likelihood, fitted.declaration
        if not isinstance(cox, CoxLikelihood):
            raise InputError(
                f"Proportional hazards are checked in a Cox model, and this is "
                f"{declaration.model_class.__name__}. Fit the formula with model=sm.PHReg."
            )
        if not len(cox.start):
            raise InputError("This model has no slope, so there is no hazard ratio to check.")
        if (separated := ~np.isfinite(fitted.estimates()) & ~cox.aliased).any():
            raise InputError(
                f"There is no finite estimate of {listed(fitted.names[separated])}, so it cannot "
                "be checked for a change with time. Pass its variable as `strata`, or leave it out."
            )
        self._fitted, self._cox, self._u = fitted, cox, fitted.fit.optimum.u
        time, status, entry = read_lifetimes(declaration)
        table = LifeTable.of(time, status == 1, entry, RowWeights.of(declaration).copies)
        sets = cox.sets
        self._clock = 1 - np.append(1.0, table.survival)[np.searchsorted(table.times, sets.times)]
        self.times, self.clock = sets.times[sets.event_slots], self._clock[sets.event_slots]

    def _scores(self) -> tuple[Floats, Floats, Floats]:
        """Return the scores of c, their covariance once b is fitted, and b's information."""
        cox, u, fitted = self._cox, self._u, self._fitted
        sets, sums = cox.sets, cox.risk_sums(u)
        clock = self._clock - np.average(self._clock[sets.slots], weights=sets.counts)
        means = sums.means(cox.columns)
        counts = sets.counts[:, None] * clock[sets.slots, None] ** np.arange(3)
        plain, mixed, timed = (
            (cox.columns.T * expected) @ cox.columns - (means.T * count) @ means
            for expected, count in zip(sums.spread(counts).T, counts.T, strict=True)
        )
        explained = np.linalg.solve(plain, mixed)
        rows = cox.row_scores(u, clock)
        if fitted.sandwich is None:
            return rows.sum(axis=0), timed - mixed @ explained, plain
        rows -= cox.row_scores(u) @ explained
        units = Units(fitted.sandwich, unit_labels(fitted.declaration), len(rows))
        return rows.sum(axis=0), units.meat(rows, np.full(len(rows), True), len(u), None), plain

    def _variance_df(self) -> float:
        """Count the degrees of freedom of a robust variance, from Kish's effective events."""
        if (sandwich := self._fitted.sandwich) is None:
            return np.inf
        cox, events = self._cox, self._cox.sets.events
        units = Units(sandwich, unit_labels(self._fitted.declaration), len(cox.weights))
        sizes = [np.bincount(unit.codes[events], cox.weights[events]) for unit in units.groupings]
        return max(min(size.sum() ** 2 / (size @ size) for size in sizes) - 2 * len(self._u), 1)

    def table(self) -> pd.DataFrame:
        """Test each term, and then all of them."""
        scores, covariance, information = self._scores()
        cox, rows, reference = self._cox, {}, TAdjustment(variance_df=self._variance_df())
        # Column j of this is the direction of u in which only the jth coefficient moves.
        kept = np.flatnonzero(~cox.aliased)
        sizes = np.linalg.norm(cox.matrix[kept], axis=1)
        directions = np.linalg.inv(cox.matrix[kept] / sizes[:, None])
        for name, columns in [*self._fitted.spec.terms.items(), ("GLOBAL", kept.tolist())]:
            span = np.linalg.qr(directions[:, np.isin(kept, columns)])[0]
            values, vectors = np.zeros(0), np.zeros((0, 0))
            if span.size:
                values, vectors = linalg.eigh(
                    span.T @ covariance @ span, span.T @ information @ span
                )
            is_known = values > _NO_INFORMATION
            df, along = int(is_known.sum()), (scores @ span @ vectors)[is_known]
            statistic = float(along**2 @ (1 / values[is_known])) if df else np.nan
            rows[name] = statistic, df, float(pvalue(reference.z_of_statistic(statistic, df)))
        table = pd.DataFrame.from_dict(rows, orient="index", columns=["chi2", "df", "pvalue"])
        return table.rename_axis("term")

    def slopes(self, name: str | None) -> list[SlopeOverTime]:
        """Scale the Schoenfeld residuals to estimate each coefficient at each event, and smooth."""
        cox, fitted = self._cox, self._fitted
        terms = {key: [j] for j, key in enumerate(cox.names)} | fitted.spec.terms
        if name is not None and name not in terms:
            raise InputError(f"There is no term {name!r}. {suggestion(name, terms)}")
        chosen = range(len(cox.names)) if name is None else terms[name]
        if not (chosen := [j for j in chosen if not cox.aliased[j]]):
            raise InputError(f"{name!r} is not identifiable, so there is nothing to draw.")
        weights, root = cox.weights[cox.sets.events], fitted.fit.root
        steps = weights.sum() * root @ (cox.matrix @ root).T
        scaled, estimates = (
            cox.schoenfeld_residuals(self._u, cox.columns) @ steps,
            fitted.estimates(),
        )
        degree = min(_DEGREE, len(np.unique(self.clock)) - 1)
        powers = np.vander(self.clock - self.clock.mean(), degree + 1)
        inverse = np.linalg.inv((powers.T * weights) @ powers)
        trends = powers @ (inverse @ ((powers.T * weights) @ scaled))
        # A residual's variance is the number of events times that of the estimate.
        shares = np.sqrt(weights.sum() * ((powers @ inverse) * powers).sum(axis=1))
        errors = fitted.errors()
        return [
            SlopeOverTime(
                cox.names[j],
                estimates[j],
                estimates[j] + scaled[:, j],
                np.column_stack([estimates[j] + trends[:, j], shares * errors[j]]),
            )
            for j in chosen
        ]
