"""The mean of the log-likelihoods of several imputations, in coordinates that they share.

It has the information of one complete data set. `between_imputations.py` takes off what is missing.

Where the response is normal around a linear predictor, each imputation's likelihood is first moved
so that its coefficients peak at the mean of all their estimates, which is Rubin's (1987). Other
likelihoods are averaged where they stand, as Chan and Meng (2022) do. That is the same in large
samples, and an estimate that is huge or infinite in some imputations cannot spoil it.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from likelihoodist._errors import InputError, listed
from likelihoodist._evidence.fits.fit import Fit
from likelihoodist._likelihoods.likelihood import Likelihood
from likelihoodist._models.generalised_linear import GLMLikelihood
from likelihoodist._solvers.region import Region
from likelihoodist._types import Bools, Floats

_SAME_LIMIT = 9  # Limits that agree to so many decimals, in standard errors, are one limit.
_SAME_ROW = 1e-13  # Rows that differ by a smaller share of a column differ by rounding.


class Imputation(NamedTuple):
    """One imputation's likelihood, whose own coordinates are ``shift + turn @ u``."""

    likelihood: Likelihood
    shift: Floats
    turn: Floats
    turn_back: Floats

    def own(self, u: Floats) -> Floats:
        """Convert a point, or points in rows."""
        return self.shift + u @ self.turn.T

    def shared(self, own: Floats) -> Floats:
        """Convert a point back."""
        return self.turn_back @ (own - self.shift)

    def own_region(self, region: Region) -> Region:
        """Convert the flat constraints of a region."""
        rows, count = region.rows @ self.turn_back, len(region.rows)
        return Region(rows, region.values[:count] + rows @ self.shift, region.equal[:count])

    def derivatives(self, u: Floats) -> tuple[float, Floats, Floats]:
        value, gradient, information = self.likelihood.derivatives(self.own(u))
        return value, gradient @ self.turn, self.turn.T @ information @ self.turn


def _shortest(matrices: Floats, changes: Floats) -> Floats:
    """Return the shortest steps in u that make some changes to the parameters, in columns."""
    used = np.asarray(matrices.any(axis=tuple(range(matrices.ndim - 1))))
    axes, triangles = np.linalg.qr(matrices[..., used].mT)
    steps = np.zeros((*changes.shape[:-2], len(used), changes.shape[-1]))
    steps[..., used, :] = axes @ np.linalg.solve(triangles.mT, changes)
    return steps


def _merged(imputations: Sequence[Imputation]) -> Imputation | None:
    """Write the sum of some GLMs as one, in which a row that was not imputed is worked on once."""
    tables, weights = [], []
    for glm, shift, turn, _ in imputations:
        if type(glm) is not GLMLikelihood or len(glm.inequalities[1]) or not len(shift):
            return None
        family = glm.family
        tables.append(np.column_stack([glm.y, glm.predictor(shift), glm.columns @ turn]))
        prior = np.ones(len(glm.y)) if glm.weights is None else glm.weights
        weights.append(prior / glm.unit)
    if len({table.shape for table in tables}) > 1:  # A row can have no trials in only some.
        return None
    rows, shares = np.array(tables), np.array(weights)
    is_repeat = (np.abs(rows - rows[0]) <= _SAME_ROW * np.abs(rows[0]).max(axis=0)).all(axis=2)
    is_repeat &= rows[..., 0] == rows[0, :, 0]
    shares[0], is_repeat[0] = (shares * is_repeat).sum(axis=0), False
    y, offset, *columns = rows[~is_repeat].T.copy()
    names = [""] * len(columns)
    whole = GLMLikelihood(
        family, y, np.array(columns).T, names, offset=offset, weights=shares[~is_repeat]
    )
    if whole.aliased.any():
        return None
    return Imputation(whole, np.zeros(len(columns)), np.linalg.inv(whole.matrix), whole.matrix)


def _refuse_unlike(likelihoods: Sequence[Likelihood]) -> None:
    first = likelihoods[0]
    for number, other in enumerate(likelihoods, 1):
        if other.names != first.names:
            raise InputError(
                f"Only one of imputations 1 and {number} has the parameters "
                f"{listed(sorted({*first.names} ^ {*other.names}))}. Impute the response with "
                "values that were observed, as predictive mean matching does."
            )
        if (unlike := other.aliased != first.aliased).any():
            raise InputError(
                f"{listed(np.array(first.names)[unlike])} is not identifiable in one of "
                f"imputations 1 and {number}, and is in the other, so only imputed values say "
                "anything of it. Merge rare levels, or leave that term out."
            )
        if other.matrix.shape != first.matrix.shape or (other.curved != first.curved).any():
            raise InputError(
                f"The model takes different forms in imputations 1 and {number}, so they cannot "
                "be combined. Simplify it."
            )


class ImputedLikelihood(Likelihood):
    """The mean objective of some fits. A `total` is their sum, in a form that is quicker.

    Attributes
    ----------
    imputations : list of Imputation
        Each fit's likelihood, with the way to its coordinates.
    is_variance : ndarray
        Marks the coordinates of the covariances of random terms or of repeated visits. Those
        of residuals are in units that each imputation has chosen for itself.
    moves : ndarray
        A row for each imputation: how far its coefficients' peak was from the shared one.
    """

    def __init__(self, fits: Sequence[Fit], total: Likelihood | None = None) -> None:
        each = [fit.likelihood for fit in fits]
        _refuse_unlike(each)
        first, rows = each[0], each[0].matrix.any(axis=1)
        is_moved = rows & np.isinf(first.lower) & ~first.curved & first.has_linear_mean
        plain = first.matrix[is_moved if first.has_linear_mean else rows]
        self.is_variance: Bools = ~np.asarray(plain.any(axis=0))
        # At u = 0 each imputation has these parameters. They all then change alike.
        estimates = np.array([fit.likelihood.parameters(fit.optimum.u) for fit in fits])
        centres = np.where(is_moved, estimates, first.origin)
        matrices = np.array([one.matrix[rows] for one in each])
        gaps = (centres - [one.origin for one in each])[:, rows, None]
        changes = _shortest(matrices, np.concatenate([gaps, matrices[0] - matrices], axis=2))
        shifts, turns = changes[..., 0], changes[..., 1:] + np.eye(len(first.start))
        # Random terms have one covariance in them all, so a variance is 0 in all or in none.
        units = np.array([one.random_units for one in each])
        turns *= (units.mean(axis=0) / units)[:, None]
        # A unit is then one standard error on average. A triangular root keeps zeros exact.
        whiten = np.linalg.inv(np.linalg.cholesky((turns.mT @ turns).mean(axis=0)).T)
        super().__init__(
            first.names,
            first.matrix @ whiten,
            first.nobs,
            search=replace(first.search, unimodal=all(one.search.unimodal for one in each)),
            df=first.df,
            adjustment=first.adjustment,
        )
        self.origin, turns = centres[0] + (centres - centres[0]).mean(axis=0), turns @ whiten
        self.moves = _shortest(self.matrix[rows], (centres - self.origin)[:, rows].T).T
        self.imputations = [*map(Imputation, each, shifts, turns, np.linalg.inv(turns))]
        merged = _merged(self.imputations)
        if total is not None:  # It has the same parameters, with no origin.
            turn = _shortest(total.matrix[rows], self.matrix[rows])
            merged = Imputation(total, np.zeros(len(turn)), turn, np.linalg.inv(turn))
        self._parts = self.imputations if merged is None else [merged]
        self.quadratic, self.has_linear_mean = first.quadratic, first.has_linear_mean
        self.tolerance, self.noise = first.tolerance, max(one.noise for one in each)
        self.unit, self.n_absorbed = float(np.mean([one.unit for one in each])), first.n_absorbed
        self.curved, self.lower, self.upper = first.curved, first.lower, first.upper
        self.aliased, self.aliases = first.aliased, first.aliases
        self.extras = {name: partial(self._extra, name) for name in first.extras}
        self._share_limits()
        if not self.quadratic:
            starts = [one.shared(one.likelihood.start) for one in self.imputations]
            starts.insert(0, np.mean(starts, axis=0))
            self.start = next((u for u in starts if np.isfinite(self.objective(u))), starts[0])

    def _share_limits(self) -> None:
        """Keep to the domain of every imputation."""
        limits = []
        for one in self.imputations:
            rows, values = one.likelihood.inequalities
            limits.append(np.column_stack([rows @ one.turn, values - rows @ one.shift]))
        table = np.vstack(limits)
        units = np.nan_to_num(table / np.linalg.norm(table[:, :-1], axis=1, keepdims=True))
        table = table[np.unique(units.round(_SAME_LIMIT), axis=0, return_index=True)[1]]
        self.inequalities = table[:, :-1], table[:, -1]
        count = max(len(one.likelihood.limits) for one in self.imputations)
        self.limits = [partial(self._limit, position) for position in range(count)]

    def _each(self, u: Floats) -> Iterator[tuple[Likelihood, Floats]]:
        return ((one.likelihood, one.own(u)) for one in self.imputations)

    def _mean(self, work: Callable[[Imputation], Sequence[Any]]) -> Any:
        return tuple(
            sum(parts) / len(self.imputations)
            for parts in zip(*map(work, self._parts), strict=True)
        )

    def _limit(self, position: int, u: Floats) -> float:
        return max(one.limits[position](at) for one, at in self._each(u) if one.limits[position:])

    def _extra(self, name: str, u: Floats) -> float:
        return float(np.mean([one.extras[name](at) for one, at in self._each(u)]))

    def objective(self, u: Floats) -> float:
        if self.quadratic:
            return -0.5 * float(u @ u)
        return self._mean(lambda one: [one.likelihood.objective(one.own(u))])[0]

    def derivatives(self, u: Floats) -> tuple[float, Floats, Floats]:
        if self.quadratic:
            return self.objective(u), -u, np.eye(len(u))
        return self._mean(lambda one: one.derivatives(u))

    def slope(self, u: Floats) -> tuple[float, Floats]:
        values, gradients = self.slopes(u[None])
        return float(values[0]), gradients[0]

    def slopes(self, points: Floats) -> tuple[Floats, Floats]:
        def of(one: Imputation) -> tuple[Floats, Floats]:
            values, gradients = one.likelihood.slopes(one.own(points))
            return values, gradients @ one.turn

        if self.quadratic:
            return -0.5 * (points * points).sum(axis=1), -points
        return self._mean(of)

    def score_and_information(self, u: Floats) -> tuple[Floats, Floats]:
        def of(one: Imputation) -> tuple[Floats, Floats]:
            gradient, information = one.likelihood.score_and_information(one.own(u))
            return gradient @ one.turn, one.turn.T @ information @ one.turn

        return self._mean(of)

    def wald_root(self, u: Floats, observed: Floats) -> Floats:
        roots = [
            one.turn_back @ one.likelihood.wald_root(one.own(u), one.turn @ observed)
            for one in self.imputations
        ]
        return mean_root(roots)

    def parameters(self, u: Floats) -> Floats:
        values = super().parameters(u)
        if self.curved.any():
            each = [one.parameters(at)[self.curved] for one, at in self._each(u)]
            values[self.curved] = np.mean(each, axis=0)
        return values

    def level_set(self, index: int, value: float) -> Region | None:
        first = self.imputations[0]
        if (own := first.likelihood.level_set(index, value)) is None:
            return None
        return Region.subspace(own.rows @ first.turn, own.values - own.rows @ first.shift)

    def rounding(self, u: Floats) -> float:
        first, at = next(self._each(u))
        return max(self.noise, first.rounding(at))

    def is_ordinary(self, u: Floats) -> bool:
        return all(one.is_ordinary(at) for one, at in self._each(u))

    def is_near_singular_corner(self, u: Floats) -> bool:
        first, at = next(self._each(u))
        return first.is_near_singular_corner(at)

    def refuse_degenerate(self, u: Floats) -> None:
        for one, at in self._each(u):
            one.refuse_degenerate(at)

    def n_unidentified(self, u: Floats) -> int:
        return max(one.n_unidentified(at) for one, at in self._each(u))

    def is_concave_for(self, region: Region) -> bool:
        first = self.imputations[0]
        return not region.curves and first.likelihood.is_concave_for(first.own_region(region))

    def is_undefined_on(self, region: Region) -> bool:
        first = self.imputations[0]
        return first.likelihood.is_undefined_on(first.own_region(region))

    def other_starts(self, u: Floats) -> list[Floats]:
        first = self.imputations[0]
        return [*map(first.shared, first.likelihood.other_starts(first.own(u)))]

    def fresh_starts(self) -> list[Floats]:
        first = self.imputations[0]
        return [self.start, *map(first.shared, first.likelihood.fresh_starts()[1:])]


def mean_root(roots: Sequence[Floats]) -> Floats:
    """Return a root of the mean of some covariances, which may be too large to form."""
    return np.linalg.qr(np.hstack(roots).T).R.T / np.sqrt(len(roots))
