"""Binomial, Poisson and negative binomial models with normal random effects."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import linalg

from likelihoodist._errors import FitError, InputError
from likelihoodist._likelihoods.adjustment import Adjustment
from likelihoodist._likelihoods.base import FixedCovariance, Likelihood, few_at_a_time
from likelihoodist._likelihoods.basis import orthonormal_basis
from likelihoodist._likelihoods.cluster_data import ClusterData
from likelihoodist._likelihoods.dispersion import log_rising
from likelihoodist._likelihoods.families import Binomial, NegativeBinomial
from likelihoodist._likelihoods.integration import ACCURACY, Integral, Responses, integrate
from likelihoodist._likelihoods.kenward_roger import (
    LARGE_EFFECTS,
    cluster_covariances,
    scoring_step,
)
from likelihoodist._likelihoods.random_effects import (
    ZERO_EFFECT,
    EffectInformation,
    Effects,
    RandomEffects,
)
from likelihoodist._likelihoods.traits import DegreesOfFreedom
from likelihoodist._solvers.newton import Unconverged, maximise
from likelihoodist._solvers.region import Region
from likelihoodist._types import Floats

# These are standard deviations on the scale of the linear predictor.
_FIRST_GUESS = 0.6
_LARGE = 2.5  # A second maximum, if there is one, is reached from here or from the first guess.
_DIVERGED = 100.0  # Nearly every group is then certain of its outcomes.
_STEP = 1e-5  # In standard errors. A difference of the gradient is then right to about six digits.
# Louis's information is a difference, which loses its digits if groups are more precise than this.
_MOST_PRECISION = 1e5
# If Laplace's maximum is further than this below a nested model's, its error is a likelihood ratio
# of e or more, and larger than all that the further effects explain.
_MOST_SHORTFALL = 1.0
_NEGLIGIBLE_ERROR = 0.1  # In log-likelihood. It changes a likelihood ratio by a tenth.


class GeneralisedMixedLikelihood(Likelihood):
    """Parameters: the fixed effects, each term's covariances, and a negative binomial's alpha.

    The coordinates after the fixed effects are the entries of L, and then the square root of
    alpha, which is free in sign as they are. `n_points` is as in `integrate`. `constant` completes
    the log-likelihood, given that each row's is measured from its saturated value.

    `nested` has models with one of the random effects each, by its name. They can be integrated
    exactly, so their maxima are lower bounds on this one's, and a check on Laplace's approximation.
    """

    def __init__(
        self,
        responses: Responses,
        design: Floats,
        names: list[str],
        terms: list[Effects],
        *,
        offset: Floats | None,
        nobs: float,
        adjustment: Adjustment,
        constant: float,
        has_alpha: bool,
        n_points: int | None,
        nested: Mapping[str, Likelihood] | None = None,
    ) -> None:
        self._nested_maxima = {name: _highest(model) for name, model in (nested or {}).items()}
        order = np.argsort(terms[0].levels, kind="stable")  # Quadrature needs the groups in runs.
        self._effects = effects = RandomEffects(
            [Effects(t.columns[order], t.levels[order]) for t in terms]
        )
        self._responses = responses.at(order, order)
        self._offset = np.zeros(len(order)) if offset is None else offset[order]
        self.n_points, self._has_alpha = n_points, has_alpha
        family, y, weights = responses.family, self._responses.y, self._responses.weights
        self._prior = prior = np.ones(len(y)) if weights is None else weights
        self._counts, which = np.unique(y, return_inverse=True)
        self._count_weights = np.bincount(which, prior)
        self._saturated = float(prior @ family.saturated(y))

        basis = orthonormal_basis(design[order])
        start, root = self._first_step(basis.columns)
        self._columns, self._rank = basis.columns @ root, len(root)
        rank, n_entries = self._rank, len(effects.units)
        self._units = np.append(effects.units, [1 / np.sqrt(nobs)] * has_alpha)
        self._is_variance = np.append(
            effects.factor.is_variance, np.ones(int(has_alpha), dtype=bool)
        )
        self._entries = slice(0, n_entries)
        # A search nearly always wants the derivatives at the point whose value it has just seen.
        self._last_modes: dict[bytes, Floats] = {}
        n_fixed, n_variances = design.shape[1], len(self._units)
        super().__init__(
            names,
            linalg.block_diag(basis.to_coefficients @ root, np.zeros((n_variances, n_variances))),
            nobs,
            df=DegreesOfFreedom(rank - 1, nobs - rank, rank + n_variances, nobs),
            adjustment=adjustment,
        )
        self.note_aliases(basis)
        self.curved[n_fixed:] = True
        self.lower[n_fixed:][self._is_variance] = 0
        self.start = self._with_spread(np.append(start, np.zeros(n_variances)), _FIRST_GUESS)
        self.constant = constant
        # Where a group's number of points changes, the value can jump by this much.
        self.noise = 1e-15 * float(prior @ np.abs(family.saturated(y))) + 1e-9 * (n_points is None)

    def _first_step(self, columns: Floats) -> tuple[Floats, Floats]:
        """Fit the responses on the scale of the link, by generalised least squares.

        Return that fit in coordinates where its covariance is the identity, and their axes.
        """
        family, y, effects = self._responses.family, self._responses.y, self._effects
        inside = (
            (self._prior * y + 0.5) / (self._prior + 1) if isinstance(family, Binomial) else y + 0.5
        )
        eta = family.link.predictor(inside)
        weights = self._prior * family.fisher(eta)
        if self._has_alpha:
            weights = self._prior * inside / (1 + _FIRST_GUESS**2 * inside)
        data = np.column_stack([columns, eta - self._offset])
        loadings = effects.loadings(_FIRST_GUESS * effects.factor.is_variance[None])
        information = EffectInformation(effects, loadings, weights[None])
        totals = effects.totals(loadings * (data.T * weights)[:, None])
        modes = np.moveaxis(information.solve(np.moveaxis(totals, 0, -1)[None])[0], -1, 0)
        left = data.T - (loadings * effects.of_rows(modes)).sum(axis=1)
        modes = modes.reshape(len(modes), -1)
        products = (left * weights) @ left.T + modes @ modes.T
        root = np.linalg.inv(np.linalg.cholesky(products[:-1, :-1])).T
        return products[-1, :-1] @ root, root

    def _with_spread(self, u: Floats, size: float) -> Floats:
        return np.append(u[: self._rank], size * self._is_variance / self._units)

    def _roots(self, u: Floats) -> Floats:
        """Return the entries of L, and then the square root of alpha."""
        return u[..., self._rank :] * self._units

    def parameters(self, u: Floats) -> Floats:
        roots, values = self._roots(u), super().parameters(u)
        covariances = self._effects.factor.covariances(roots[self._entries])
        values[self.curved] = np.append(covariances, roots[self._entries.stop :] ** 2)
        return values

    def level_set(self, index: int, value: float) -> Region | None:
        which = index - int(np.argmax(self.curved))
        is_alpha = which == self._entries.stop
        scale = 1.0 if is_alpha else self._effects.factor.lone_scale(which)
        if scale is not None and value >= 0:  # The two signs of a root are mirror images.
            row = np.eye(1, len(self.start), self._rank + which) * self._units[which] * scale
            return Region.subspace(row, np.sqrt([value]))
        if value != 0 or not self._is_variance[which]:
            return None
        rows = self._effects.factor.zero_variance(which)
        rows = np.pad(rows, [(0, 0), (self._rank, int(self._has_alpha))])
        return Region.subspace(rows, np.zeros(len(rows)))

    def _integrate(
        self, points: Floats, *, laplace: bool = False, **options: Any
    ) -> tuple[Floats, Floats, Integral]:
        """Return the values and the gradients at some points, and the integral behind them."""
        roots, responses, effects = self._roots(points), self._responses, self._effects
        if self._has_alpha:
            responses = replace(responses, alpha=roots[:, -1:] ** 2)
        eta = points[:, : self._rank] @ self._columns.T + self._offset
        loadings = effects.loadings(roots[:, self._entries])
        n_points = 1 if laplace else self.n_points
        integral = integrate(effects, responses, eta, loadings, n_points, **options)
        values, slopes = (
            integral.values - self._saturated,
            effects.entry_slopes(integral.in_loadings),
        )
        if self._has_alpha:
            rising, slope, _ = (
                np.array(log_rising(self._counts, responses.alpha)) @ self._count_weights
            )
            values += rising
            slopes = np.column_stack([slopes, 2 * roots[:, -1] * (integral.in_alpha + slope)])
        return (
            values,
            np.hstack([integral.in_predictors @ self._columns, slopes * self._units]),
            integral,
        )

    def slopes(self, points: Floats, start: Any = 0.0) -> tuple[Floats, Floats]:
        most = 20_000 / self._effects.cost if self.n_points == 1 else 3_000 / len(self._offset)
        return few_at_a_time(lambda some: self._integrate(some, start=start)[:2], points, most)

    def objective(self, u: Floats) -> float:
        values, _, integral = self._integrate(u[None])
        self._last_modes = {u.tobytes(): integral.modes}
        return float(values[0])

    def derivatives(self, u: Floats) -> tuple[float, Floats, Floats]:
        design = self._columns if self.n_points is None else None
        start = self._last_modes.get(u.tobytes(), 0.0)
        values, gradients, integral = self._integrate(u[None], design=design, start=start)
        information, known = np.zeros((len(u), len(u))), 0
        if (
            integral.information is not None
            and integral.errors[0] < ACCURACY
            and integral.log_precision < np.log(_MOST_PRECISION)
        ):
            known, units = self._rank + 1, np.append(np.ones(self._rank), self._units[0])
            information[:known, :known] = integral.information * np.outer(units, units)
        if known < len(u) and np.isfinite(values[0]):
            # The gradient is exact, so differences of it lose little.
            shifts = _STEP * np.eye(len(u))[known:]
            ahead = self.slopes(u + shifts, integral.modes)[1]
            information[known:] = (gradients - ahead) / _STEP
        information = np.tril(information)
        return float(values[0]), gradients[0], information + np.tril(information, -1).T

    def is_ordinary(self, u: Floats) -> bool:
        # A zero in L is stationary by symmetry, and stays so when it stops being a maximum.
        return bool(np.abs(u[self._rank :][self._is_variance]).min() > ZERO_EFFECT)

    def fresh_starts(self) -> list[Floats]:
        return [self.start]

    def other_starts(self, u: Floats) -> list[Floats]:
        return [self._with_spread(u, _LARGE)]

    def refuse_degenerate(self, u: Floats) -> None:
        is_inexact = (
            self.n_points is None and self._integrate(u[None])[2].errors[0] > 100 * ACCURACY
        )
        if is_inexact or np.abs(self._roots(u)[self._entries]).max() > _DIVERGED:
            raise FitError(
                "The likelihood keeps rising as a random effect's variance grows, since the "
                "outcomes within nearly every group are all alike, or are separated by the "
                "predictors. Analyse one outcome for each group, or use fewer terms."
            )
        for name, exact in self._nested_maxima.items():
            if (shortfall := exact - self.objective(u) - self.constant) > _MOST_SHORTFALL:
                raise InputError(
                    "Several random effects need Laplace's approximation, which is too rough for "
                    f"groups with so little information. The model with only the effect {name!r} "
                    f"can be integrated exactly, and fits better by {shortfall:.3g} in "
                    "log-likelihood. Use that one, or accept the error with n_quadrature=1."
                )

    def loglike(self, value: float) -> float:
        return max([super().loglike(value), *self._nested_maxima.values()])

    def laplace_error(self, u: Floats) -> float:
        """Return by how much Laplace's approximation falls short of the value at a point."""
        return self.objective(u) - float(self._integrate(u[None], laplace=True)[0][0])

    def fixed_covariances(self, u: Floats) -> tuple[FixedCovariance, FixedCovariance]:
        """Return the fixed effects' covariance at a point, and if every random effect were large.

        They are those of a linear mixed model whose rows are as precise as these would be at the
        mean response. The fitted means would give separated rows no precision at all.
        """
        family, y, prior, roots = (
            self._responses.family,
            self._responses.y,
            self._prior,
            self._roots(u),
        )
        if self._has_alpha:
            family = NegativeBinomial(family.link, roots[-1] ** 2)
        level = family.link.predictor((prior @ y + 0.5) / (prior.sum() + 1))
        weights = prior * family.fisher(
            level + self._offset - np.average(self._offset, weights=prior)
        )
        data = ClusterData(np.column_stack([self._columns, y]), self._effects, weights)
        large = LARGE_EFFECTS / np.sqrt(weights.mean()) * self._effects.factor.is_variance
        estimated, by_design = (
            scoring_step(
                data, cluster_covariances(data, entries, 1.0), 1.0, free_scale=self._has_alpha
            )[0]
            for entries in (roots[self._entries], large)
        )
        return estimated, by_design


def _highest(likelihood: Likelihood) -> float:
    """Return the highest log-likelihood that one search reaches. Any is a bound on the maximum."""
    try:
        optimum = maximise(likelihood, likelihood.start, likelihood.domain())
    except Unconverged as error:
        optimum = error.optimum
    return likelihood.loglike(optimum.value)


def refuse_unlike_integrals(fits: Sequence[tuple[Likelihood, Floats]]) -> None:
    """Refuse to compare maxima by quadrature and by Laplace's approximation, where those differ."""
    mixed = {
        number: (likelihood, u)
        for number, (likelihood, u) in enumerate(fits, 1)
        if isinstance(likelihood, GeneralisedMixedLikelihood)
    }
    rough = [number for number, (likelihood, _) in mixed.items() if likelihood.n_points == 1]
    for number, (likelihood, u) in mixed.items() if rough else ():
        if (error := abs(likelihood.laplace_error(u))) > _NEGLIGIBLE_ERROR:
            raise InputError(
                f"Model {rough[0]} is fitted by Laplace's approximation, and model {number} by "
                f"quadrature. For model {number} the two differ by {error:.3g} in log-likelihood, "
                "which would be taken for a difference between the models. Fit each mixed model "
                "with n_quadrature=1."
            )
