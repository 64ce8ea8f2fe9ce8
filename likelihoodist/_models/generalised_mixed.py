"""The likelihood of any model of independent rows, with random effects in its location."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import linalg

from likelihoodist._errors import FitError, InputError
from likelihoodist._likelihoods.families import Binomial
from likelihoodist._likelihoods.likelihood import (
    DegreesOfFreedom,
    FixedCovariance,
    Likelihood,
    few_at_a_time,
)
from likelihoodist._likelihoods.links import Link, Log, WithDerivatives
from likelihoodist._likelihoods.row_model import RowModel
from likelihoodist._models.integration import (
    ACCURACY,
    Integral,
    Modes,
    Responses,
    find_modes,
    integrate,
)
from likelihoodist._models.mixed_covariance import ReducedData, large_effects
from likelihoodist._models.random_effects import (
    ZERO_EFFECT,
    EffectInformation,
    Effects,
    RandomEffects,
)
from likelihoodist._solvers.newton import Unconverged, maximise
from likelihoodist._solvers.region import Region
from likelihoodist._types import Floats

# These are standard deviations on the scale of the linear predictor.
_FIRST_GUESS = 0.6
_LARGE = 2.5  # A second maximum, if there is one, is reached from here or from the first guess.
_DIVERGED = 100.0  # Nearly every group is then certain of its outcomes.
_LONGEST_STEP = 2.0  # The quadratic model of a row holds over about this change in its location.
_STEP = 1e-5  # In standard errors. A difference of the gradient is then right to about six digits.
_LEAST_CURVATURE = 1e-7  # A fit still counts a direction with so little as flat.
# Louis's information is a difference, which loses its digits if groups are more precise than this.
_MOST_PRECISION = 1e5
_EXACT_FIT = 1e10  # With rows that are more precise than this, rounding swamps the likelihood.
# If Laplace's maximum is further than this below a nested model's, its error is a likelihood ratio
# of e or more, and larger than all that the further effects explain.
_MOST_SHORTFALL = 1.0
_OVERSHOOT = 100.0  # In log-likelihood. It is far beyond any support set.
_NEGLIGIBLE_ERROR = 0.1  # In log-likelihood. It changes a likelihood ratio by a tenth.


class GeneralisedMixedLikelihood(Likelihood):
    """The parameters of `fixed`, with the random terms' covariances before any dispersion.

    `model` describes the rows of `fixed`, and `has_dispersion` says that a last parameter measures
    their spread. The coordinates are the location's coefficients, the others of `fixed`, and then
    the entries of L. `n_points` is as in `integrate`.

    `nested` has models with one of the random effects each, by its name. They can be integrated
    exactly, so their maxima are lower bounds on this one's, and a check on Laplace's approximation.

    Attributes
    ----------
    variances : slice
        Where the random terms' covariances are among the parameters.
    n_coefficients : int
        How many coordinates come before those of any dispersion and of L.
    """

    def __init__(
        self,
        fixed: Likelihood,
        model: RowModel,
        variances: list[str],
        terms: list[Effects],
        *,
        has_dispersion: bool,
        n_points: int | None,
        nested: Mapping[str, Likelihood] | None = None,
    ) -> None:
        self._nested_maxima = {name: _highest(other) for name, other in (nested or {}).items()}
        # Quadrature needs the groups in runs.
        self._order = order = np.argsort(terms[0].levels, kind="stable")
        self._effects = effects = RandomEffects(
            [replace(t, columns=t.columns[order], levels=t.levels[order]) for t in terms]
        )
        self._model, self._rows, self.n_points = model, model.rows.take(order), n_points
        self._prior = np.ones(len(order)) if model.weights is None else model.weights[order]
        self._has_dispersion, dispersion, self._guide = has_dispersion, model.dispersion, None
        if model.ambiguous is not None:
            is_ambiguous, guide = model.ambiguous
            if not all(np.bincount(term.levels, ~is_ambiguous).all() for term in terms):
                self._guide = guide.take(order)

        size = model.columns[0].shape[1]
        own = np.arange(size)[model.span]
        self._rank, self._entries = len(own), slice(size + (dispersion is not None), None)
        # These turn our coordinates into those of `fixed`.
        axes = np.eye(size, self._entries.start)[
            :, [*own, *np.delete(range(self._entries.start), own)]
        ]
        predictors = [
            (
                columns @ axes if len(columns) == 1 else columns[order] @ axes,
                offset[order] if np.ndim(offset) else offset,
            )
            for columns, offset in zip(model.columns, model.offsets, strict=True)
        ]
        predictors.insert(0, predictors.pop(model.location))
        self._curves: dict[int, tuple[Link, float]] = {
            int(axes[j].argmax()): (Log(), unit) for j, unit in model.exponents.items()
        }
        start, names = fixed.start[:size] @ axes, fixed.names
        if dispersion is not None:
            predictors.append((np.eye(1, size + 1, size), 0.0))
            self._curves[size] = dispersion.link, 1 / np.sqrt(fixed.nobs)
            start[size] = dispersion.link.predictor(dispersion.guess) * np.sqrt(fixed.nobs)
            names = names if len(fixed.start) > size else [*names, dispersion.name]
        self._columns, self._offsets = map(list, zip(*predictors, strict=True))
        self._other_starts = [other[:size] @ axes for other in model.other_starts]
        start[: self._rank], root = self._first_step(start)
        for columns in (axes, *self._columns):
            columns[:, : self._rank] = columns[:, : self._rank] @ root

        self.n_coefficients = self._entries.start - has_dispersion
        first = len(names) - has_dispersion
        self.variances = slice(first, first + len(variances))
        dimension = len(start) + len(variances)
        # The parameters of `fixed` that are linear in its coordinates, and where they go.
        n_linear = len(names) - (dispersion is not None)
        places = np.delete(np.arange(len(names) + len(variances)), self.variances)[:n_linear]
        matrix = np.zeros((len(names) + len(variances), dimension))
        matrix[places, : len(start)] = fixed.matrix[:n_linear, :size] @ axes
        super().__init__(
            [*names[:first], *variances, *names[first:]],
            matrix,
            fixed.nobs,
            df=DegreesOfFreedom(fixed.df.model, fixed.df.resid, dimension, fixed.nobs),
            adjustment=fixed.adjustment,
        )
        self.aliases = np.zeros((len(matrix), fixed.aliases.shape[1]))
        for name in ("aliased", "aliases", "lower", "upper"):
            getattr(self, name)[places] = getattr(fixed, name)[:n_linear]
        self.curved[:] = True
        self.curved[places] = False
        self.lower[self.variances][effects.factor.is_variance] = 0
        self.random_units[self._entries] = effects.units * effects.factor.entry_sizes
        if dispersion is not None:
            self.lower[-1] = 0
        self.start = self._with_spread(start, _FIRST_GUESS)
        self._record = -np.inf  # The highest value at which derivatives have been taken.
        self.constant, self._last_modes = model.constant, dict[bytes, Floats]()
        # Where a group's number of points changes, the value can jump by this much. A scale can
        # end far below its guess, which magnifies the rounding of each row.
        self.noise = fixed.noise * (1 if fixed.scale is None else 100) + 1e-9 * (n_points is None)

    def _bent(self, points: Floats) -> WithDerivatives:
        """Return the w in which the predictors are linear, and two derivatives of each in its u."""
        w = points[:, : self._entries.start].copy()
        first, second = np.ones(w.shape), np.zeros(w.shape)
        for j, (link, unit) in self._curves.items():
            w[:, j], slope, bend = link.mean(unit * points[:, j])
            first[:, j], second[:, j] = unit * slope, unit**2 * bend
        return w, first, second

    def _responses(self, w: Floats) -> tuple[Responses, Floats]:
        """Return the rows' distribution at some points, and their locations without effects."""
        pairs = zip(self._columns, self._offsets, strict=True)
        eta, *others = (w @ columns.T + offset for columns, offset in pairs)
        return Responses(self._rows, self._model.location, others, self._guide), eta

    def _even_precisions(self, weights: Floats) -> Floats:
        """Share the rows' observed information among them, as their prior weights do."""
        return self._prior * max(weights.sum(), np.abs(weights).sum() / 2) / self._prior.sum()

    def _first_step(self, start: Floats) -> tuple[Floats, Floats]:
        """Fit working responses on the scale of the location, by generalised least squares.

        Return that fit in coordinates where its covariance is the identity, and their axes.
        """
        effects, columns, prior = self._effects, self._columns[0][:, : self._rank], self._prior
        if self._model.kernel is None:
            responses, eta = self._responses(self._bent(start[None])[0])
            rows = responses.jet(eta, 2)
            weights = self._even_precisions(-(rows.second or {})[0, 0])
            steps = (rows.first[0][0] / weights).clip(-_LONGEST_STEP, _LONGEST_STEP)
            working = columns @ start[: self._rank] + steps
        else:
            family, y = self._model.kernel[0](_FIRST_GUESS**2), self._model.kernel[1][self._order]
            inside = (prior * y + 0.5) / (prior + 1) if isinstance(family, Binomial) else y + 0.5
            eta = family.link.predictor(inside)
            working, weights = eta - self._offsets[0], prior * family.fisher(eta)
        data = np.column_stack([columns, working])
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
        effects = self._effects
        return np.append(
            u[: self._entries.start], size * effects.factor.is_variance / effects.units
        )

    def _roots(self, u: Floats) -> Floats:
        """Return the entries of L."""
        return u[..., self._entries] * self._effects.units

    def parameters(self, u: Floats) -> Floats:
        values = super().parameters(u)
        values[self.variances] = self._effects.factor.covariances(self._roots(u))
        if self._model.dispersion is not None:
            link, unit = self._curves[self.n_coefficients]
            values[-1] = link.mean(unit * u[self.n_coefficients])[0]
        return values

    def level_set(self, index: int, value: float) -> Region | None:
        factor, which = self._effects.factor, index - self.variances.start
        # The two signs of a root are mirror images.
        if index == self.variances.stop:
            link, unit = self._curves[self.n_coefficients]
            row, root = np.eye(1, len(self.start), self.n_coefficients), link.predictor(value)
            if not np.isfinite(root):  # No point has a scale of 0.
                return Region.empty(len(self.start))
            return Region.subspace(row * unit, np.array([root]))
        if (scale := factor.lone_scale(which)) is not None and value >= 0:
            row = np.eye(1, len(self.start), self._entries.start + which)
            return Region.subspace(row * self._effects.units[which] * scale, np.sqrt([value]))
        if value != 0 or not factor.is_variance[which]:
            return None
        rows = np.pad(factor.zero_variance(which), [(0, 0), (self._entries.start, 0)])
        return Region.subspace(rows, np.zeros(len(rows)))

    def _integrate(
        self, points: Floats, *, laplace: bool = False, **options: Any
    ) -> tuple[Floats, Floats, Integral]:
        """Return the values and the gradients at some points, and the integral behind them."""
        effects, (w, stretch, bend) = self._effects, self._bent(points)
        loadings, n_points = effects.loadings(self._roots(points)), 1 if laplace else self.n_points
        integral = integrate(effects, *self._responses(w), loadings, n_points, **options)
        values, in_w, dispersion = integral.values, np.zeros(w.shape), self._model.dispersion
        if dispersion is not None and dispersion.common is not None:
            common, in_w[:, -1], curvature = dispersion.common(w[:, -1])
            values = values + common
            if integral.information is not None:
                integral.information[-2, -2] -= curvature[0]
        if not integral.in_predictors:
            return values, in_w, integral
        for slopes, columns in zip(integral.in_predictors, self._columns, strict=True):
            in_w += (slopes.sum(axis=1, keepdims=True) if len(columns) == 1 else slopes) @ columns
        if integral.information is not None:
            units = np.append(stretch, effects.units)
            information = integral.information * np.outer(units, units)
            information -= np.diag(np.append(bend * in_w, 0))
            integral = integral._replace(information=information)
        in_entries = effects.entry_slopes(integral.in_loadings) * effects.units
        return values, np.hstack([in_w * stretch, in_entries]), integral

    def slopes(self, points: Floats, start: Floats | None = None) -> tuple[Floats, Floats]:
        most = 20_000 / self._effects.cost if self.n_points == 1 else 3_000 / len(self._order)
        return few_at_a_time(lambda some: self._integrate(some, start=start)[:2], points, most)

    def objective(self, u: Floats) -> float:
        values, _, integral = self._integrate(u[None], slopes=False)
        # A search nearly always wants the derivatives at the point whose value it has just seen.
        self._last_modes = {u.tobytes(): integral.modes.effects}
        return float(values[0])

    def derivatives(self, u: Floats) -> tuple[float, Floats, Floats]:
        designs = self._columns if self.n_points is None else None
        start = self._last_modes.get(u.tobytes())
        values, gradients, integral = self._integrate(u[None], designs=designs, start=start)
        self._refuse_exact_fit(float(values[0]), integral.modes)
        information = integral.information
        # A search will reject a full step that falls so far, so a rough information will do.
        is_overshoot = start is None and values[0] < self._record - _OVERSHOOT
        if (
            information is None
            or not (integral.errors[0] < ACCURACY or is_overshoot)
            or integral.modes.information.log_det.max() > np.log(_MOST_PRECISION)
        ):
            information = np.zeros((len(u), len(u)))
            if np.isfinite(values[0]):  # The gradient is exact, so differences of it lose little.
                ahead = self.slopes(u + _STEP * np.eye(len(u)), integral.modes.effects)[1]
                information = _without_noise((gradients - ahead) / _STEP)
        information = np.tril(information)
        return float(values[0]), gradients[0], information + np.tril(information, -1).T

    def is_ordinary(self, u: Floats) -> bool:
        # A zero in L is stationary by symmetry, and stays so when it stops being a maximum. So is
        # the zero of a dispersion that can vanish.
        roots = u[self._entries][self._effects.factor.is_variance]
        if (dispersion := self._model.dispersion) and dispersion.link.predictor(0.0) == 0:
            roots = np.append(roots, u[self.n_coefficients])
        return bool(np.abs(roots).min() > ZERO_EFFECT)

    def fresh_starts(self) -> list[Floats]:
        return [self.start]

    def other_starts(self, u: Floats) -> list[Floats]:
        wide = self._with_spread(u, _LARGE)
        dispersion = slice(self.n_coefficients, self._entries.start)
        wide[dispersion] = self.start[dispersion]
        starts = [wide]
        for other in self._other_starts:
            starts.append(self._with_spread(u, _FIRST_GUESS))
            starts[-1][self._rank : len(other)] = other[self._rank :]
            starts[-1][dispersion] = self.start[dispersion]
        return starts

    def _refuse_exact_fit(self, value: float, modes: Modes) -> None:
        """Stop a search whose best point so far leaves the rows next to no spread."""
        if value > self._record:
            self._record = value
            if self._has_dispersion and (modes.weight / self._prior).mean() > _EXACT_FIT:
                raise FitError(
                    "The fixed and random effects fit every row exactly, or to five digits, so "
                    "the likelihood has no maximum that can be found. Use fewer terms."
                )

    def refuse_degenerate(self, u: Floats) -> None:
        integral = self._integrate(u[None], slopes=False)[2]
        is_inexact = self.n_points is None and integral.errors[0] > 100 * ACCURACY
        if is_inexact or np.abs(self._roots(u)).max() > _DIVERGED:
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
        rough = self._integrate(u[None], laplace=True, slopes=False)[0]
        return self.objective(u) - float(rough[0])

    def _modes(self, u: Floats) -> Modes:
        loadings = self._effects.loadings(self._roots(u[None]))
        return find_modes(self._effects, *self._responses(self._bent(u[None])[0]), loadings)

    def group_effects(self, u: Floats) -> list[tuple[Floats, Floats]]:
        """Return each term's conditional modes and standard errors, as `MixedLikelihood` does."""
        effects, modes, found = self._effects, self._modes(u), []
        factor = linalg.block_diag(*effects.to_effects) @ effects.factor.matrices(self._roots(u))
        covariances = modes.information.row_covariances()[0]
        of_rows = np.array(
            [
                factor @ effects.of_rows(modes.effects)[0],
                np.sqrt(np.einsum("ka,abi,kb->ki", factor, covariances, factor).clip(0)),
            ]
        )
        edges = np.cumsum(effects.factor.widths)[:-1]
        for term, own in zip(effects.terms, np.split(of_rows, edges, axis=1), strict=True):
            estimates, errors = own[..., np.unique(term.levels, return_index=True)[1]].mT
            found.append((estimates, errors))
        return found

    def random_part(self, u: Floats) -> Floats:
        """Return the predicted random effects' share of each row's location."""
        shares = self._modes(u).locations - self._responses(self._bent(u[None])[0])[1]
        return shares[0, np.argsort(self._order)]

    def _precisions(self, u: Floats) -> Floats:
        """Return how precise the rows would be at the mean response.

        The fitted means would give separated rows no precision at all.
        """
        if self._model.kernel is None:
            return self._even_precisions(self._modes(u).weight)
        family, y = self._model.kernel[0](self.parameters(u)[-1]), self._model.kernel[1]
        prior, offset = self._prior, np.broadcast_to(self._offsets[0], len(y))
        level = family.link.predictor((prior @ y[self._order] + 0.5) / (prior.sum() + 1))
        return prior * family.fisher(level + offset - np.average(offset, weights=prior))

    def fixed_covariances(self, u: Floats) -> tuple[FixedCovariance, FixedCovariance]:
        """Return the fixed effects' covariance at a point, and if every random effect were large.

        They are those of a linear mixed model whose rows are as precise as these.
        """
        weights, columns = self._precisions(u), self._columns[0][:, : self._rank]
        # No response is needed, so any column stands for it.
        data = ReducedData(np.column_stack([columns, self._order]), self._effects, weights)
        data.nobs = int(self.nobs)  # Each copy of a row with a frequency weight informs the scale.
        large = large_effects(self._effects, columns) / np.sqrt(weights.mean())
        estimated, by_design = (
            data.fixed_covariance(entries, free_scale=self._has_dispersion)
            for entries in (self._roots(u), large)
        )
        return estimated, by_design


def _without_noise(information: Floats) -> Floats:
    """Give a least curvature to the directions in which differences cannot tell it from 0.

    Under separation, its inverse would otherwise magnify their noise into every standard error.
    """
    if not np.isfinite(information).all():
        return information
    values, vectors = np.linalg.eigh(information)
    is_noise = (values > -_STEP) & (values < _LEAST_CURVATURE)
    return information + (vectors * is_noise * (_LEAST_CURVATURE - values)) @ vectors.T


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
