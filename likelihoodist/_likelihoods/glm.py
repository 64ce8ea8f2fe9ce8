"""One generalised linear model, on the exponential-family kernel."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from likelihoodist._errors import FitError, UnboundedLikelihood
from likelihoodist._likelihoods.adjustment import Adjustment
from likelihoodist._likelihoods.base import CACHE_SIZE, Likelihood
from likelihoodist._likelihoods.basis import orthonormal_basis
from likelihoodist._likelihoods.families import Binomial, Family, NegativeBinomial, RowTerms
from likelihoodist._likelihoods.information import RowInformation, inverse_root
from likelihoodist._likelihoods.links import Cauchit, Foreign, Log, Power
from likelihoodist._likelihoods.scales import Scale
from likelihoodist._likelihoods.special import ROUNDING
from likelihoodist._likelihoods.traits import (
    UNIMODAL,
    DegreesOfFreedom,
    SearchPolicy,
    count_random_starts,
)
from likelihoodist._solvers.quadratic import nearest_point
from likelihoodist._types import Floats

# The deviance is 0 to rounding below these shares of the saturated terms and of its start.
_EXACT_FIT, _EXACT_FIT_FROM_START = 1e-14, 1e-24
_EXACT_IN_THE_LIMIT = 1e-6  # Newton's method stops with less deviance than this still to lose.
_SAME_SCALE = 1e-8  # A relative change in the scale that is too small to show in any result.
_ON_BOUNDARY = 1e-12  # A predictor this near the end of its range, for its size, is at it.
_LEAST_BLOCK = 128  # With fewer rows or points in a block, Python's overhead would dominate.


class GLMLikelihood(Likelihood):
    """Minus half the deviance, over `unit`.

    `weights` multiply each row's deviance. With a `scale` it is maximised out; without one the
    deviance is divided by `unit`, and `constant` completes the log-likelihood. A `quasi_scale` of
    "x2" or "dev" estimates `unit`. Wald's covariance uses the expected information or the observed,
    and in place of a free scale the estimate that `wald_scale` names.
    The `adjustment` is given its counts of rows and coefficients here.
    """

    def __init__(
        self,
        family: Family,
        y: Floats,
        design: Floats,
        names: list[str],
        *,
        offset: Floats | None = None,
        weights: Floats | None = None,
        nobs: float | None = None,
        scale: Scale | None = None,
        unit: float = 1.0,
        constant: float = 0.0,
        quasi_scale: str | None = None,
        expected_information: bool = True,
        wald_scale: str = "x2",
        adjustment: Adjustment | None = None,
    ) -> None:
        self.family, self.y, self.offset, self.weights = family, y, offset, weights
        self.scale, self.unit, self.constant = scale, unit, constant
        self.quasi_scale, self.expected_information = quasi_scale, expected_information
        self.wald_scale = wald_scale
        prior = np.ones(len(y)) if weights is None else weights
        saturated = family.saturated(y)
        self._saturated = saturated if saturated.any() else None
        self._range = family.predictor_range

        level = _typical_predictor(family, y, prior)
        if scale is not None:
            spread = saturated - family.terms(y, np.full(len(y), level), 0)[0]
            self.unit = max(float(2 * prior @ spread / len(y)), 1e-200)
        self._magnitude = float(prior @ np.abs(saturated))
        self.noise = ROUNDING * self._magnitude / self.unit
        information = float(family.fisher(np.array([level]))[0]) / self.unit
        basis = orthonormal_basis(design, weights)
        self.columns = basis.columns / np.sqrt(information)
        nobs, rank = nobs or len(y), self.columns.shape[1]
        super().__init__(
            names,
            basis.to_coefficients / np.sqrt(information),
            nobs,
            search=_search_policy(family, len(y)),
            df=DegreesOfFreedom.of(nobs, rank, 1),
            adjustment=replace(adjustment or Adjustment(), nobs=nobs, n_coefficients=rank),
        )
        self.note_aliases(basis)

        shift = np.zeros(len(y)) if offset is None else offset
        self._slack = _ON_BOUNDARY * (abs(level) + np.abs(shift).max())
        self.inequalities = self._predictor_limits(shift, 0.0)
        self.start = self.columns.T @ (prior * (level - shift)) * information
        if len(self.inequalities[1]) and not np.isfinite(self.objective(self.start)):
            self.start = self._inside(shift, level)

    def _predictor_limits(self, shift: Floats, margin: float) -> tuple[Floats, Floats]:
        """Keep each row's predictor where the link gives a possible mean."""
        rows, values = [self.columns[:0]], [shift[:0]]
        for sign, end in zip((-1, 1), self._range, strict=True):
            if np.isfinite(end):
                rows.append(sign * self.columns)
                values.append(sign * (end - shift) - margin)
        return np.vstack(rows), np.concatenate(values)

    def _inside(self, shift: Floats, level: float) -> Floats:
        room = min(abs(level - end) for end in self._range)
        for margin in room * np.array([0.5, 1e-2, 1e-4, 1e-8]):
            found = nearest_point(self.start, *self._predictor_limits(shift, margin))
            if found is not None:
                return found[0]
        raise FitError(
            f"No coefficients give every row a possible mean under the {self.family.link.name} "
            "link. Add an intercept, or choose another link."
        )

    def predictor(self, u: Floats) -> Floats:
        """Return each row's linear predictor."""
        eta = self.columns @ u
        return eta if self.offset is None else eta + self.offset

    def _terms(self, rows: slice, eta: Floats, order: int) -> RowTerms:
        """Evaluate the kernel on a block of rows, which lie along the last axis."""
        if self.offset is not None:
            eta = eta + self.offset[rows]
        low, high = self._range
        is_limited = low > -np.inf or high < np.inf
        if is_limited:
            # A point on a limit is on it only to rounding.
            for end in self._range:
                eta = np.where(np.abs(eta - end) < self._slack, end, eta)
        value, slope, curvature = self.family.terms(self.y[rows], eta, max(order, is_limited))
        if is_limited:
            # A limit with an infinite slope, as at an infinite mean, never has the best point.
            value = np.where((eta < low) | (eta > high) | ~np.isfinite(slope), -np.inf, value)
        if self._saturated is not None:
            value = value - self._saturated[rows]
        if self.weights is None:
            return value, slope, curvature
        weights = self.weights[rows]
        return (
            value * weights,
            slope * weights if order else None,
            curvature * weights if order > 1 else None,
        )

    def row_terms(self, eta: Floats) -> list[Floats]:
        """Return each row's objective, slope and information, at predictors less the offset."""
        return [part / self.unit for part in self._terms(slice(None), eta, 2)]

    def row_fisher(self, eta: Floats) -> Floats:
        """Return each row's expected information, at predictors less the offset."""
        eta = eta if self.offset is None else eta + self.offset
        return self._weighted(self.family.fisher(eta)) / self.unit

    def _blocks(self, width: int) -> Iterator[slice]:
        size = max(CACHE_SIZE // width, _LEAST_BLOCK)
        return (slice(first, first + size) for first in range(0, len(self.y), size))

    def objective(self, u: Floats) -> float:
        parts = (self._terms(rows, self.columns[rows] @ u, 0)[0].sum() for rows in self._blocks(1))
        return float(sum(parts)) / self.unit

    def derivatives(self, u: Floats) -> tuple[float, Floats, Floats]:
        value, gradient, information = 0.0, np.zeros(len(u)), np.zeros((len(u), len(u)))
        for rows in self._blocks(4):
            columns = self.columns[rows]
            values, slope, curvature = self._terms(rows, columns @ u, 2)
            value += values.sum()
            gradient += slope @ columns
            information += (columns.T * curvature) @ columns
        return value / self.unit, gradient / self.unit, information / self.unit

    def slopes(self, points: Floats) -> tuple[Floats, Floats]:
        values, gradients = np.zeros(len(points)), np.zeros(points.shape)
        for first in range(0, len(points), _LEAST_BLOCK):
            some = slice(first, first + _LEAST_BLOCK)
            for rows in self._blocks(len(points[some])):
                columns = self.columns[rows]
                value, slope, _ = self._terms(rows, points[some] @ columns.T, 1)
                values[some] += value.sum(axis=1)
                gradients[some] += slope @ columns
        return values / self.unit, gradients / self.unit

    def rescale(self, u: Floats) -> bool:
        if self.scale is None and self.quasi_scale is None:
            return False
        deviance = -2 * self.unit * self.objective(u)
        rounding = _EXACT_FIT * self._magnitude + _EXACT_FIT_FROM_START * self.unit * self.nobs
        # Responses that are all at an end of their range are fitted exactly only in the limit.
        if np.isin(self.y, self.family.mean_range).all():
            rounding = max(rounding, _EXACT_IN_THE_LIMIT * self.unit)
        if deviance <= rounding or self.df.resid <= 0:
            raise UnboundedLikelihood
        if self.scale is not None:
            best = float(self.scale.best(deviance))
        else:
            best = (self.pearson(u) if self.quasi_scale == "x2" else deviance) / self.df.resid
        if abs(best / self.unit - 1) < _SAME_SCALE + self.noise:
            return False
        self.unit, self.noise = best, self.noise * self.unit / best
        return True

    def _weighted(self, values: Any) -> Floats:
        return values if self.weights is None else values * self.weights

    def _expected_information(self, u: Floats) -> Floats:
        return (self.columns.T * self.row_fisher(self.columns @ u)) @ self.columns

    def pearson(self, u: Floats) -> float:
        """Return Pearson's chi-square."""
        mean = self.family.link.mean(self.predictor(u))[0]
        squares = np.nan_to_num((self.y - mean) ** 2 / self.family.variance(mean))
        return float(self._weighted(squares).sum())

    def wald_root(self, u: Floats, observed: Floats) -> Floats:
        if not self.expected_information:
            return observed
        dispersion = 1.0
        if self.scale is not None:
            by_deviance = self.wald_scale == "dev"
            squares = -2 * self.objective(u) if by_deviance else self.pearson(u) / self.unit
            dispersion = squares / self.df.resid
        return np.sqrt(dispersion) * inverse_root(self._expected_information(u))

    def score_statistic(self, u: Floats, free: Floats) -> float:
        gradient = self.slopes(u[None])[1][0] @ free
        scaled = gradient @ inverse_root(free.T @ self._expected_information(u) @ free)
        return float(scaled @ scaled)

    def row_information(self, u: Floats) -> RowInformation:
        fisher = self._weighted(self.family.fisher(self.predictor(u)))
        # A row whose mean is at the end of its range has infinite information, and no residual.
        sizes = np.sqrt(np.nan_to_num(fisher, posinf=0) / self.unit)
        return RowInformation((self.columns * sizes[:, None])[:, None], self.row_scores(u))

    def row_scores(self, u: Floats) -> Floats:
        slope = self._terms(slice(None), self.columns @ u, 1)[1]
        return self.columns * (slope / self.unit)[:, None]


def _typical_predictor(family: Family, y: Floats, weights: Floats) -> float:
    """Return the predictor of the mean response, kept off the edge of its range."""
    mean = float(weights @ y / weights.sum())
    nudge = 0.5 / (len(y) + 1)
    low, high = family.mean_range
    mean = mean + nudge if mean <= low else mean - nudge if mean >= high else mean
    level = float(family.link.predictor(mean))
    if not np.isfinite(level):  # A Gaussian mean that its link cannot give.
        level = float(family.link.predictor(np.abs(y).mean() or 1.0))
    return level


def _search_policy(family: Family, n_rows: int) -> SearchPolicy:
    if _is_concave(family):
        return UNIMODAL
    # There can be a maximum for each choice of rows to fit badly.
    count, link = count_random_starts(n_rows, 400), family.link
    if family.predictor_range[0] == -np.inf and getattr(link, "power", 0) < 0:
        # With a pole in the link, there is one for each pattern of signs of the means.
        return SearchPolicy(False, count, "near ties")
    has_bounded_loss = getattr(family, "power", 0) > 2 and isinstance(link, Power)
    return SearchPolicy(False, count, "far out" if has_bounded_loss else "never")


def _is_concave(family: Family) -> bool:
    link = family.link
    if isinstance(family, Binomial):
        return not isinstance(link, Cauchit | Foreign | Power) or link.name == "identity"
    if isinstance(family, NegativeBinomial):
        return isinstance(link, Log)
    power = getattr(family, "power", np.nan)
    if isinstance(link, Power):
        return link.power == 1 - power or (power == 1 and 0 < link.power <= 1)
    return isinstance(link, Log) and 1 <= power <= 2
