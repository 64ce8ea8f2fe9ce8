"""What a fitted model predicts at some rows, whether for a user, a marginal mean or an effect."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import product
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, special

from likelihoodist._errors import InputError
from likelihoodist._evidence.fits.quantity import (
    Invertible,
    Quantity,
    estimable,
    linear_quantity,
    smooth_quantity,
)
from likelihoodist._evidence.quantities.back_transform import BackTransform, back_transform
from likelihoodist._evidence.regression.estimands import Estimand
from likelihoodist._evidence.regression.fitted_model import FittedModel
from likelihoodist._evidence.regression.intervals import Confidence
from likelihoodist._inputs.design import Design
from likelihoodist._inputs.variables import Variables, coded_designs
from likelihoodist._likelihoods.links import Link, Power
from likelihoodist._models.absorbed_factors import NO_MEANS
from likelihoodist._models.adapter import LinearMeans, SmoothMeans, SurvivalChances
from likelihoodist._models.cox import first_episodes
from likelihoodist._solvers.differences import gradient
from likelihoodist._solvers.region import NonlinearFunction, Region
from likelihoodist._types import Bools, Floats

Means = LinearMeans | SmoothMeans

_INSIDE = 1e-7  # A row with a smaller share outside the span of the design's rows lies inside it.
_NO_OFFSET = {"offset": 0.0, "exposure": 1.0}
# A row with a smaller share than this along a separating direction has it only by rounding.
_ROUNDING = 1e-6
_REACH = 4  # A mean that no parameter moves, over so many standard errors, is known exactly.
_STEP = 1e-3  # In standard errors, for the slope of a mean.

EXP = Invertible.of(np.exp, np.log)
EXPIT = Invertible.of(special.expit, special.logit)


def link_transform(link: Link, *, is_negative: bool = False) -> Invertible | None:
    """Return the map from a linear predictor to its mean, unless that is the identity.

    A power is monotone only on one side of 0, which `is_negative` chooses.
    """
    domain = link.domain if isinstance(link, BackTransform) else (-np.inf, np.inf)
    if isinstance(link, Power):
        if link.power == 1:
            return None
        domain = (-np.inf, -0.0) if is_negative else (0.0, np.inf)
    return Invertible.of(
        lambda eta: link.mean(np.asarray(eta, dtype=float))[0],
        lambda mean: float(link.predictor(np.array([mean]))[0]),
        domain,
    )


def link_transforms(link: Link, predictors: Floats) -> list[Invertible | None]:
    """Return the `link_transform` that suits each of some linear predictors."""
    above, below = (link_transform(link, is_negative=side) for side in (False, True))
    return [below if eta < 0 and isinstance(link, Power) else above for eta in predictors.tolist()]


def means_at(
    fitted: FittedModel,
    variables: Variables,
    rows: pd.DataFrame,
    options: Mapping[str, Any],
    *,
    are_observed: bool,
    for_difference: bool = False,
) -> Means:
    """Describe the means of some rows. Those that stand for observed ones keep their offsets."""
    declaration, given = fitted.declaration, dict(options)
    for name in _NO_OFFSET.keys() & declaration.per_row.keys() - given.keys():
        neutral = np.full(len(rows), _NO_OFFSET[name])
        given[name] = declaration.per_row[name] if are_observed else neutral
    if fitted.spec.link is None:  # Otherwise no second design enters the mean.
        given |= variables.matrices(rows, options)
    means = fitted.adapter.means(declaration, fitted.spec, rows, given)
    if fitted.fit.likelihood.n_absorbed:
        if not for_difference:
            raise InputError(NO_MEANS)
    elif fitted.adapter.absorbs_intercept and isinstance(means, LinearMeans):
        raise InputError(
            f"{declaration.model_class.__name__} has no intercept, so it predicts no mean. Compare "
            "levels with contrasts()"
            + ", or give a `time` to survive to" * ("status" in fitted.adapter.row_options)
            + "."
        )
    return means


def back_transformed(means: Means, transform: BackTransform | None) -> Means:
    """Put each of some means on the scale of the response."""
    if transform is None or isinstance(means, SurvivalChances):
        return means
    if isinstance(means, LinearMeans):
        link, slope, intercept = transform.after(means.link)
        shift = slope * means.shift + intercept
        return replace(means, weights=slope * means.weights, shift=shift, link=link)
    low, high = np.sort(transform.mean(np.array(means.bounds))[0])
    return replace(
        means,
        function=lambda parameters, rows: transform.mean(means.function(parameters, rows))[0],
        bounds=(low, high),
    )


def describe_means(
    fitted: FittedModel, scope: str, undo: BackTransform | None, options: Mapping[str, Any]
) -> tuple[list[tuple[str, str]], list[str]]:
    """Return the facts and the notes that say which predictions have been averaged."""
    facts = [(name, f"{value}") for name, value in options.items() if isinstance(value, Real)]
    notes = [f"They are the predictions {scope}."] * bool(scope)
    if undo is not None:
        notes.append(
            f"Means of {fitted.declaration.response.name} are carried back to the scale of "
            f"{undo.response}. They are {undo.noun}, not arithmetic ones."
        )
    return facts, notes


def has_offset(fitted: FittedModel) -> bool:
    """Tell whether the model has an offset or an exposure."""
    return not _NO_OFFSET.keys().isdisjoint(fitted.declaration.per_row)


def are_probabilities(fitted: FittedModel, means: Means) -> bool:
    """Tell whether means lie between 0 and 1, by their link or by the response's distribution."""
    if isinstance(means, SmoothMeans):
        return means.bounds == (0, 1)
    return is_binomial(fitted) or keeps_within_one(means.link)


def keeps_within_one(link: Link) -> bool:
    """Tell whether a link's means run from 0 to 1, as a logit's do and a log's do not."""
    return set(link.mean(np.array([-np.inf, np.inf]))[0]) == {0, 1}


def is_binomial(fitted: FittedModel) -> bool:
    """Tell whether the response counts outcomes among trials."""
    return fitted.fit.likelihood.adjustment.n_trials is not None


def complements(means: SmoothMeans, parameters: Floats) -> Floats:
    """Return 1 less each of some probabilities, with all its digits where they are near 1."""
    if isinstance(means, SurvivalChances):
        eta = means.location.weights @ parameters + means.location.shift
        z = (means.log_times - eta[:, None]) / parameters[-1]
        chances = np.where(np.isinf(z), z > 0, np.exp(means.link.log_mean(z)[0]))
        return chances[:, 0] if means.columns is None else chances
    chances = means.values(parameters)
    return 1 - chances if means.columns is None else chances @ (1 - np.eye(len(means.columns)))


def sample_sizes(fitted: FittedModel) -> Floats:
    """Return how many observations each row stands for, so that grouping them changes nothing.

    Trials and frequency weights always count. Other weights do in a model of counts, and under a
    robust covariance, where they are sampling weights. Elsewhere they only state precisions.
    A subject whose follow-up is split into episodes counts once, by the first of them.
    """
    declaration = fitted.declaration
    sizes, response = np.ones(len(declaration.index)), declaration.response.values
    if is_binomial(fitted) and np.ndim(response) == 2:
        sizes = np.asarray(response).sum(axis=1)
    if declaration.per_row.keys() & {"entry", "subject"}:
        sizes = first_episodes(declaration)
    names = ["freq_weights"]
    if fitted.sandwich or fitted.spec.kind == "probability":
        names += ["var_weights", "weights"]
    for name in names:
        if (weights := declaration.numeric(name)) is not None:
            sizes = sizes * weights
    return sizes


def is_estimable_at(fitted: FittedModel, rows: Any) -> Bools:
    """Mark the rows whose predictions do not depend on which aliased columns were dropped."""
    known = np.array(True)
    if fitted.fit.likelihood.aliased.any():
        for design in coded_designs(fitted.declaration):
            if design.features:
                known = known & _is_in_span(design, design.new_rows(rows).to_numpy())
    return known


def _without_inestimable(fitted: FittedModel, means: SmoothMeans, rows: Any) -> SmoothMeans:
    """Make NaN the means of new rows that the data cannot estimate, such as an empty cell's."""
    if not fitted.adapter.has_linear_predictor or (known := is_estimable_at(fitted, rows)).all():
        return means
    gaps = np.where(known, 0.0, np.nan)
    gaps = gaps if means.columns is None else gaps[:, None]
    return replace(means, function=lambda at, some: means.function(at, some) + gaps[some])


def _is_in_span(design: Design, new: Floats) -> Bools:
    lengths = np.linalg.norm(design.matrix, axis=0)
    lengths[lengths == 0] = 1.0
    aliases = linalg.null_space(np.linalg.qr(design.matrix / lengths, mode="r"), _INSIDE**1.5)
    new = new / lengths
    return np.linalg.norm(new @ aliases, axis=1) <= _INSIDE * np.linalg.norm(new, axis=1)


def outcomes(
    means: SmoothMeans, function: Callable[[Floats], Floats]
) -> dict[str, Callable[[Floats], float]]:
    """Split a function of some means by outcome, keyed by the prefix of each outcome's name."""

    def of(position: int) -> Callable[[Floats], float]:
        return lambda parameters: float(np.ravel(function(parameters))[position])

    prefixes = [""] if means.columns is None else [f"{level}:" for level in means.columns]
    return {prefix: of(position) for position, prefix in enumerate(prefixes)}


class PredictedMeans:
    """The means of some rows, as `get_prediction` gives them. `noun` says what each is.

    There can be as many as the data have rows, so their estimates and Wald's errors are found
    together. They become estimands only for their intervals.
    """

    def __init__(self, fitted: FittedModel, means: Means, noun: str = "mean") -> None:
        self.fitted, self.means, self.noun = fitted, means, noun
        self.columns = means.columns if isinstance(means, SmoothMeans) else None
        self.label = f"{noun} of {fitted.declaration.response.name}"

    @classmethod
    def of(
        cls, fitted: FittedModel, rows: Any, which: str, options: dict[str, Any]
    ) -> "PredictedMeans":
        """Predict new rows, or those that were fitted if they are None."""
        adapter, declaration = fitted.adapter, fitted.declaration
        if found := adapter.prediction(declaration, fitted.spec, rows, which, options):
            return cls(fitted, *found)
        means = adapter.means(declaration, fitted.spec, rows, options)
        if isinstance(means, SmoothMeans) and rows is not None:
            means = _without_inestimable(fitted, means, rows)
        if which == "linear" and isinstance(means, LinearMeans):
            means = replace(means, link=Power(1))
        elif which not in ("mean", "response"):
            raise InputError(
                f"This model has no prediction {which!r}. For statsmodels' other kinds, use "
                "res.model.predict(res.params, ...)."
            )
        if isinstance(means, SurvivalChances):
            return _PredictedSurvival(fitted, means)
        predicted = cls(fitted, means, adapter.predicts)
        undo = back_transform(fitted) if which == "response" else None
        return predicted if undo is None else _BackTransformed(predicted, undo)

    @property
    def index(self) -> pd.Index:
        """The label of each mean: its row's, and then its outcome's if there are several."""
        if self.columns is None:
            return self.means.index
        return pd.MultiIndex.from_product([self.means.index, self.columns])

    @property
    def _parameters(self) -> Floats:
        fit = self.fitted.fit
        return fit.likelihood.parameters(fit.optimum.u)

    def _predictors(self, means: LinearMeans) -> Floats:
        """Return the linear predictors at the last point of the fit; NaN for unknown ones."""
        is_known = np.isfinite(means.weights.sum(axis=1) + means.shift)
        is_known &= estimable(self.fitted.fit.likelihood, means.weights)
        return np.where(is_known, means.weights @ self._parameters + means.shift, np.nan)

    def _is_separated(self, slopes: Floats) -> Bools:
        along = np.linalg.norm(slopes @ self.fitted.fit.weak, axis=1)
        return along > _ROUNDING * np.linalg.norm(slopes, axis=1)

    def estimates(self) -> Floats:
        """Return the best supported means, with a column for each outcome if there are several."""
        means, fit = self.means, self.fitted.fit
        if isinstance(means, SmoothMeans):
            return means.values(self._parameters)
        eta = self._predictors(means)
        # Under separation some predictors are infinite, or undetermined. Rows of the data that are
        # fitted perfectly need no refit to tell which way they go.
        if fit.weak.size and means.index is not self.fitted.declaration.index:
            is_separated = self._is_separated(means.weights @ fit.likelihood.matrix)
            for i in np.flatnonzero(is_separated & ~np.isnan(eta)):
                quantity = linear_quantity(fit.likelihood, means.weights[i], means.shift[i])
                eta[i] = self.fitted.regression.estimate(quantity)
        return means.link.mean(eta)[0]

    def estimands(self) -> list[Estimand]:
        """Return an estimand for each label of `index`."""
        means, likelihood = self.means, self.fitted.fit.likelihood
        if isinstance(means, SmoothMeans):
            return self._smooth_estimands(means)
        eta = self._predictors(means)
        each = zip(means.index, means.weights, means.shift, np.isnan(eta), strict=True)
        return [
            Estimand(
                name, None if is_unknown else linear_quantity(likelihood, weights, shift), link
            )
            for (name, weights, shift, is_unknown), link in zip(
                each, link_transforms(means.link, eta), strict=True
            )
        ]

    def _smooth_estimands(self, means: SmoothMeans) -> list[Estimand]:
        fit, width = self.fitted.fit, 1 if self.columns is None else len(self.columns)
        likelihood, u = fit.likelihood, fit.interior_point()
        axes = likelihood.matrix[~likelihood.aliased] @ fit.root
        steps = _REACH * (axes / np.linalg.norm(axes, axis=1)[:, None]) @ fit.root.T
        around = list(map(likelihood.parameters, [u, *(u + steps), *(u - steps)]))

        def quantity(row: int, outcome: int) -> Quantity:
            def mean(parameters: Floats) -> float:
                return float(means.function(parameters, slice(row, row + 1)).ravel()[outcome])

            best = mean(around[0])
            if all(mean(parameters) == best for parameters in around):  # As at a dose of 0.
                return Quantity(0 * u, best)
            return smooth_quantity(likelihood, mean, u, bounds=means.bounds)

        is_known = np.isfinite(self.estimates().ravel())
        return [
            Estimand(name, quantity(*divmod(i, width)) if is_known[i] else None)
            for i, name in enumerate(self.index)
        ]

    def interval_ends(self, level: float | Confidence) -> Floats:
        """Return the ends of each mean's interval, in two columns."""
        return np.column_stack(self.fitted.interval_ends(self.estimands(), level))

    def _wald_errors(self) -> Floats:
        """Return the standard errors of the linear predictors, or else of the means."""
        means, likelihood, u = self.means, self.fitted.fit.likelihood, self.fitted.fit.optimum.u
        if isinstance(means, LinearMeans):
            slopes = means.weights @ likelihood.matrix
        else:
            steps = _STEP * np.eye(len(u))
            slopes = gradient(lambda at: means.values(likelihood.parameters(at)).ravel(), u, steps)
            slopes = slopes.T / _STEP
        errors = self.fitted.regression.wald_errors(slopes)
        return np.where(self._is_separated(slopes), np.nan, errors)

    def wald_table(self, quantile: float) -> pd.DataFrame:
        """Return statsmodels' `summary_frame`, with intervals of `quantile` standard errors."""
        means, statistics, best = self.means, self.fitted.statistics(), self.estimates().ravel()
        errors, reach = statistics.forecast_errors(), quantile * np.array([-1, 1])
        errors = np.where(np.isnan(best), np.nan, self._wald_errors() if errors is None else errors)
        if isinstance(means, LinearMeans):
            eta = self._predictors(means)
            ends = eta[:, None] + errors[:, None] * reach
            for side in (False, True):
                if (transform := link_transform(means.link, is_negative=side)) is not None:
                    rows = np.flatnonzero((eta < 0) == side)
                    ends[rows] = transform.each(ends.take(rows, axis=0))[
                        :, :: 1 if transform.rises else -1
                    ]
            errors = errors * np.abs(means.link.mean(eta)[1])
        else:
            ends = (best[:, None] + errors[:, None] * reach).clip(*means.bounds)
        columns = [best, errors, ends]
        if (noise := statistics.error_variance(means.index)) is not None:
            columns.append(best[:, None] + np.sqrt(errors**2 + noise)[:, None] * reach)
        return pd.DataFrame(np.column_stack(columns), self.index, statistics.prediction_columns)


class _BackTransformed(PredictedMeans):
    """Predictions that are carried back from the scale that was fitted to that of the response."""

    def __init__(self, plain: PredictedMeans, undo: BackTransform) -> None:
        super().__init__(plain.fitted, back_transformed(plain.means, undo), plain.noun)
        self.label, self._plain, self._undo = f"{undo.noun} of {undo.response}", plain, undo

    def wald_table(self, quantile: float) -> pd.DataFrame:
        # An observation's error is normal only on the scale that was fitted.
        table = self._plain.wald_table(quantile)
        values, slopes, _ = self._undo.mean(table.to_numpy())
        values[:, 1] = table.iloc[:, 1] * np.abs(slopes[:, 0])
        values[:, 2:] = np.sort(values[:, 2:].reshape(len(table), -1, 2)).reshape(len(table), -1)
        return pd.DataFrame(values, table.index, table.columns)


class _PredictedSurvival(PredictedMeans):
    """The chances that some rows survive to some times.

    A chance is a falling function of z = (log time - location) / sigma, so its interval is found
    for z, which never saturates. Each value of z is a linear constraint on the parameters.
    """

    means: SurvivalChances

    def __init__(self, fitted: FittedModel, means: SurvivalChances) -> None:
        super().__init__(fitted, means, "chance")
        self.label, self._location = "chance of surviving", PredictedMeans(fitted, means.location)

    def estimates(self) -> Floats:
        gaps = self.means.log_times - self._location.estimates()[:, None]
        chances = self.means.at(gaps / self.fitted.estimates()[-1])
        return chances[:, 0] if self.columns is None else chances

    def estimands(self) -> list[Estimand]:
        link = self.means.link
        chance = Invertible.of(self.means.at, lambda survival: float(link.predictor(1 - survival)))
        pairs = product(self._location.estimands(), self.means.log_times)
        return [
            Estimand(name, location.quantity and self._z(location.quantity, log_time), chance)
            for name, (location, log_time) in zip(self.index, pairs, strict=True)
        ]

    def _z(self, location: Quantity, log_time: float) -> Quantity:
        fit = self.fitted.fit
        sigma, gap = fit.likelihood.matrix[-1], log_time - location.shift
        if np.isinf(gap):  # At time 0 the chance is 1, whatever the parameters.
            return Quantity(0 * sigma, gap)

        def z(u: Floats) -> float:
            return float((gap - location.row @ u) / (sigma @ u))

        def level_set(value: float) -> Region:
            return Region.subspace((location.row + value * sigma)[None], np.array([gap]))

        u = fit.interior_point()
        unit = float(np.linalg.norm(location.row + z(u) * sigma) / (sigma @ u))
        # The location and sigma have separate coordinates, so these are at right angles.
        axes = np.array([way / np.linalg.norm(way) for way in (location.row, sigma) if way.any()])
        return Quantity(0 * sigma, curve=NonlinearFunction(z, axes, unit), level_set=level_set)
