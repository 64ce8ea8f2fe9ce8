"""Responses with several levels, unordered (MNLogit) or ordered (OrderedModel)."""

import ast
import itertools
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, special, stats

from likelihoodist._errors import InputError, listed
from likelihoodist._inputs.declaration import Declaration
from likelihoodist._inputs.formula import ModelFrame
from likelihoodist._likelihoods import links
from likelihoodist._likelihoods.adjustment import CountAdjustment
from likelihoodist._likelihoods.basis import centred_basis, orthonormal_basis
from likelihoodist._likelihoods.jets import Jet
from likelihoodist._likelihoods.likelihood import (
    CACHE_SIZE,
    UNIMODAL,
    DegreesOfFreedom,
    Likelihood,
    RowInformation,
    SearchPolicy,
    count_random_starts,
    few_at_a_time,
    matrix_roots,
)
from likelihoodist._likelihoods.links import Link, SymmetricLink, WithDerivatives, signed
from likelihoodist._likelihoods.row_likelihood import Predictor, RowLikelihood
from likelihoodist._likelihoods.row_model import RowModel, Rows
from likelihoodist._likelihoods.special_functions import times
from likelihoodist._likelihoods.strata import StrataBias, find_strata
from likelihoodist._models.adapter import Adapter, LinearMeans, ModelSpec, SmoothMeans, choice
from likelihoodist._models.fit_statistics import MarginalEffects, McFadden, WithoutScale
from likelihoodist._types import Bools, Floats, Ints

_STEP = 1e-5  # A central difference is most accurate near the cube root of machine epsilon.
MOST_LEVELS = 100
# The types of levels that order themselves.
_NUMBERS = ("integer", "floating", "mixed-integer-float", "boolean")
_STRATA = StrataBias(
    inflation=1.3,
    z_per_row=0.5,
    advice="Split the response into two levels, and pass the factor as `groups` with "
    "model=ConditionalLogit. Or, for an effect on the whole population, leave the factor out and "
    "cluster on it with cov_type='cluster'.",
)


def multinomial_likelihood(
    codes: Ints, design: Floats, names: Sequence[Sequence[str]]
) -> RowLikelihood:
    """Make the multinomial logit. `names` has the coefficients of each level after the first."""
    chosen = [codes == level for level in range(1, len(names) + 1)]

    def row_loglike(*predictors: Jet) -> Jet:
        etas = np.array([np.zeros_like(predictors[0].value), *(jet.value for jet in predictors)])
        etas -= etas.max(axis=0)
        odds = np.exp(etas)
        total = odds.sum(axis=0)
        of_level = np.take_along_axis(etas, np.broadcast_to(codes, (1, *total.shape)), axis=0)[0]
        value = of_level - np.log(total)
        shares = odds[1:] / total
        first = {k: chosen[k] - share for k, share in enumerate(shares)}
        if predictors[0].second is None:
            return Jet(value, first, None)
        return Jet(
            value,
            first,
            {(i, j): shares[i] * (shares[j] - (i == j)) for i in first for j in first if i <= j},
        )

    basis, counts = orthonormal_basis(design), np.bincount(codes)
    predictors = [
        Predictor(list(of_level), basis, np.log(count / counts[0]))
        for of_level, count in zip(names, counts[1:], strict=True)
    ]
    nobs, dimension = len(codes), len(names) * basis.columns.shape[1]
    n_trials = nobs * len(names)  # Each level's coefficients have all the rows.
    return RowLikelihood(
        predictors,
        row_loglike,
        nobs,
        search=UNIMODAL,
        df=DegreesOfFreedom.of(nobs, dimension, len(names)),
        adjustment=CountAdjustment(nobs, dimension, n_trials),
    )


def thresholds(steps: Floats) -> Floats:
    """Convert the first threshold and the logs of the increments, along the last axis."""
    return np.cumsum(np.concatenate([steps[..., :1], np.exp(steps[..., 1:])], axis=-1), axis=-1)


def level_probabilities(link: Link, eta: Floats, steps: Floats) -> Floats:
    """Return each row's probability of each ordered level."""
    gaps = thresholds(steps) - eta[..., None]
    below, above = link.mean(gaps)[0], np.exp(link.log_complement(gaps)[0])
    # A small chance keeps its digits only as a difference within the nearer tail.
    return np.where(
        np.insert(below, 0, 0, axis=-1) < 0.5,
        np.diff(below, prepend=0, append=1),
        0.0 - np.diff(above, prepend=1, append=0),
    )


def _between(
    link: Link, is_top: Bools, is_bottom: Bools, upper: Floats, lower: Floats
) -> tuple[Floats, list[Any], list[Any]]:
    """Return log probabilities, and the density and its slope at both ends, over them."""
    # Work in whichever tail the row lies, where probabilities keep their digits.
    right = is_top | (~is_bottom & (upper + lower > 0))
    near, far = np.where(right, lower, upper), np.where(right, upper, lower)
    big, small = (_log_tail(link, x, right) for x in (near, far))
    gap = np.where(is_top | is_bottom, -np.inf, small[0] - big[0])
    share = -np.expm1(gap)
    weights = 1 / share, -np.exp(gap) / share
    slopes = [times(w, end[1]) for w, end in zip(weights, (big, small), strict=True)]
    curvatures = [
        times(w, end[2] + end[1] ** 2) for w, end in zip(weights, (big, small), strict=True)
    ]

    def by_end(pair: list[Any]) -> list[Any]:
        return [np.where(right, pair[1], pair[0]), np.where(right, pair[0], pair[1])]

    return big[0] + np.log(share), by_end(slopes), by_end(curvatures)


def _ordinal_rows(link: Link, is_top: Bools, is_bottom: Bools, excess: Jet, width: Jet) -> Jet:
    """Return log probabilities, by the excess over the lower threshold and the level's width."""
    value, (upper, lower), bends = _between(
        link, is_top, is_bottom, width.value - excess.value, -excess.value
    )
    both, second = upper + lower, None
    if excess.second is not None:
        second = {
            (0, 0): bends[0] + bends[1] - both * both,
            (0, 1): both * upper - bends[0],
            (1, 1): bends[0] - upper * upper,
        }
    return Jet(value, {0: -both, 1: upper}, second)


class OrdinalLikelihood(Likelihood):
    """P(level <= k) = F(threshold k - predictor).

    As in statsmodels, the parameters are the slopes, the first threshold, and the logs of the
    increments between thresholds.
    """

    def __init__(
        self,
        link: Link,
        codes: Ints,
        design: Floats,
        names: list[str],
        offset: Floats | None,
    ) -> None:
        self.link, self.codes = link, codes
        basis = centred_basis(design)
        counts = np.bincount(codes)
        self._offset = 0.0 if offset is None else offset
        cuts = link.predictor(np.cumsum(counts)[:-1] / len(codes)) + np.mean(self._offset)
        self._units = 2 / np.sqrt(np.concatenate([[len(codes)], counts[1:-1]]))
        self._columns = 2 * basis.columns
        self._rank = rank = basis.columns.shape[1]
        matrix = linalg.block_diag(2 * basis.to_coefficients, np.diag(self._units))
        # The design is centred, which moves the thresholds.
        matrix[design.shape[1], :rank] = design.mean(axis=0) @ matrix[: design.shape[1], :rank]
        nobs, dimension = len(codes), matrix.shape[1]
        wide_search = SearchPolicy(n_random_starts=count_random_starts(nobs, 64))
        super().__init__(
            names,
            matrix,
            nobs,
            search=wide_search if isinstance(link, ScipyLink) else UNIMODAL,
            df=DegreesOfFreedom(rank, nobs - dimension, dimension, nobs),
            # The thresholds hold an intercept.
            adjustment=CountAdjustment(nobs, rank + 1, nobs),
        )
        self.note_aliases(basis)
        self.start[rank:] = np.concatenate([cuts[:1], np.log(np.diff(cuts))]) / self._units
        last = len(cuts)
        self._above, self._below = np.minimum(codes, last - 1), np.maximum(codes - 1, 0)
        self._is_top, self._is_bottom = codes == last, codes == 0
        # Which steps add up to each row's upper threshold, and to its lower one.
        self._sums = [
            (np.arange(last) <= ends[:, None]).astype(float) for ends in (self._above, self._below)
        ]

    def row_model(self) -> RowModel:
        """Describe the rows, for a model with random terms. The first threshold is an intercept."""
        above, below = (
            sums * np.append(self._units[0], np.ones(len(self._units) - 1)) for sums in self._sums
        )
        return RowModel(
            rows=Rows(partial(_ordinal_rows, self.link), (self._is_top, self._is_bottom)),
            columns=[
                np.hstack([self._columns, -below]),
                np.hstack([0 * self._columns, above - below]),
            ],
            offsets=[self._offset, 0.0],
            span=slice(0, self._rank + 1),
            exponents=dict(enumerate(self._units[1:].tolist(), self._rank + 1)),
            has_levels=True,
        )

    def _rows(self, u: Floats) -> tuple[Floats, list[Any], list[Any]]:
        eta = u[..., : self._rank] @ self._columns.T + self._offset
        cuts = thresholds(u[..., self._rank :] * self._units)
        upper, lower = cuts[..., self._above] - eta, cuts[..., self._below] - eta
        return _between(self.link, self._is_top, self._is_bottom, upper, lower)

    def _stretch(self, u: Floats) -> Floats:
        """Return the derivative of each step, the first threshold or an increment, in its u."""
        return self._units * np.exp(u[..., self._rank :] * np.append(0, self._units[1:]))

    def _ends(self, u: Floats) -> list[Floats]:
        """Return the gradients of each row's distances to its upper and its lower threshold."""
        return [np.hstack([-self._columns, sums * self._stretch(u)]) for sums in self._sums]

    def objective(self, u: Floats) -> float:
        return float(self._rows(u)[0].sum())

    def _scores(self, u: Floats, slopes: list[Any]) -> Floats:
        steps = self._sums[0] * slopes[0][:, None] + self._sums[1] * slopes[1][:, None]
        return np.hstack(
            [-self._columns * (slopes[0] + slopes[1])[:, None], steps * self._stretch(u)]
        )

    def row_information(self, u: Floats) -> RowInformation:
        # A row's likelihood is a function of its distances to the thresholds above and below it.
        slopes, seconds = (np.column_stack(pair) for pair in self._rows(u)[1:])
        curvatures = slopes[:, :, None] * slopes[:, None] - seconds[:, :, None] * np.eye(2)
        return RowInformation(
            matrix_roots(curvatures) @ np.stack(self._ends(u), axis=1), self.row_scores(u)
        )

    def row_scores(self, u: Floats) -> Floats:
        return self._scores(u, self._rows(u)[1])

    def slopes(self, points: Floats) -> tuple[Floats, Floats]:
        return few_at_a_time(self._some_slopes, points, CACHE_SIZE / self.nobs)

    def _some_slopes(self, points: Floats) -> tuple[Floats, Floats]:
        values, slopes, _ = self._rows(points)
        steps = slopes[0] @ self._sums[0] + slopes[1] @ self._sums[1]
        return values.sum(axis=1), np.hstack(
            [-(slopes[0] + slopes[1]) @ self._columns, steps * self._stretch(points)]
        )

    def derivatives(self, u: Floats) -> tuple[float, Floats, Floats]:
        values, slopes, curvatures = self._rows(u)
        scores = self._scores(u, slopes)
        gradient, information = scores.sum(axis=0), scores.T @ scores
        for end, curvature in zip(self._ends(u), curvatures, strict=True):
            information -= (end.T * curvature) @ end
        increments = np.arange(self._rank + 1, len(u))
        information[increments, increments] -= gradient[increments] * self._units[1:]
        return float(values.sum()), gradient, information


class ScipyLink(Link):
    """The distribution function of any continuous distribution of SciPy's."""

    def __init__(self, distribution: Any) -> None:
        self.distribution = distribution
        self.name = getattr(getattr(distribution, "dist", distribution), "name", None) or "custom"

    def predictor(self, mean: Any) -> Floats:
        return self.distribution.ppf(mean)

    def _tail(self, eta: Floats, log_p: Floats, sign: int) -> WithDerivatives:
        log_density = self.distribution.logpdf
        ratio = sign * np.exp(log_density(eta) - log_p)
        score = np.nan_to_num((log_density(eta + _STEP) - log_density(eta - _STEP)) / (2 * _STEP))
        return log_p, ratio, ratio * (score - ratio)

    def log_mean(self, eta: Floats) -> WithDerivatives:
        return self._tail(eta, self.distribution.logcdf(eta), 1)

    def log_complement(self, eta: Floats) -> WithDerivatives:
        return self._tail(eta, self.distribution.logsf(eta), -1)


def _log_tail(link: Link, x: Floats, right: Any) -> WithDerivatives:
    """Return log F(x), or log(1 - F(x)) where `right`."""
    if isinstance(link, SymmetricLink):
        return signed(link.log_mean, np.where(right, -1.0, 1.0), x)
    value, first, second = np.where(right, link.log_complement(x), link.log_mean(x))
    return value, first, second


def _lists_levels(code: str) -> bool:
    """Tell whether a formula's factor is a call such as ``C(y, levels=[...])``."""
    call = ast.parse(code, mode="eval").body
    return isinstance(call, ast.Call) and "levels" in [keyword.arg for keyword in call.keywords]


class _LevelsAdapter(Adapter):
    def outcome(self, declaration: Declaration) -> pd.Categorical:
        """Return the response by the levels that occur."""
        name, values = declaration.response.name, declaration.response.values
        if not isinstance(values, pd.Categorical):
            if values.ndim > 1:
                raise InputError(f"The response {name!r} must be one column of labels.")
            values = pd.Categorical(values.astype(int) if (values % 1 == 0).all() else values)
        values = values.remove_unused_categories()
        if not 2 <= len(values.categories) <= MOST_LEVELS:
            raise InputError(
                f"The response {name!r} has {len(values.categories):,} levels, and this model "
                f"takes from 2 to the limit of {MOST_LEVELS}."
            )
        return values

    def endog(self, declaration: Declaration) -> pd.Series:
        return pd.Series(
            self.outcome(declaration).as_ordered(),
            declaration.index,
            name=declaration.response.name,
        )


class _MultinomialStatistics(WithoutScale, McFadden, MarginalEffects):
    def _by_level(self, parameters: Floats) -> Floats:
        return parameters.reshape(-1, len(self._declaration.design.columns)).T

    def _as_results(self, parameters: Floats, covariance: Floats) -> Any:
        from statsmodels.discrete.discrete_model import MultinomialResults

        fit = super()._as_results(self._by_level(parameters), covariance)
        fit.mle_retvals = {"converged": True}
        return MultinomialResults(self._model, fit)

    @property
    def fittedvalues(self) -> pd.DataFrame:
        declaration, slopes = self._declaration, self._by_level(self._parameters)
        levels = self._adapter.endog(declaration).cat.categories
        return pd.DataFrame(declaration.design.matrix @ slopes, declaration.index, levels[1:])

    @property
    def resid_misclassified(self) -> Floats:
        return 1.0 * (self._means.argmax(axis=1) != self._spec.observed[:, 0])


class MNLogitAdapter(_LevelsAdapter):
    """The multinomial logit. A term's feature is its columns for all the levels together."""

    statistics = _MultinomialStatistics

    def build(self, declaration: Declaration) -> ModelSpec:
        outcome, design = self.outcome(declaration), declaration.design
        reference, *levels = outcome.categories
        names = [[f"{level}:{column}" for column in design.columns] for level in levels]
        likelihood = multinomial_likelihood(outcome.codes.astype(int), design.matrix, names)
        firsts = len(design.columns) * np.arange(len(levels))
        terms = {
            name: np.add.outer(firsts, positions).ravel().tolist()
            for name, positions in design.terms.items()
        }
        note = f"Each level of {declaration.response.name} is compared with {reference}."
        return ModelSpec(
            likelihood,
            terms,
            design.features,
            "probability",
            outcome.codes[:, None],
            notes=[note],
            ratio_name="odds ratio",
            outcome_prefixes=[f"{level}:" for level in levels],
            strata=find_strata(design, _STRATA),
        )

    def means(
        self, declaration: Declaration, spec: ModelSpec, data: Any, options: dict[str, Any]
    ) -> LinearMeans | SmoothMeans:
        if options:
            raise TypeError(f"Predictions from MNLogit do not take {listed(options)}.")
        rows = declaration.rows_of(declaration.design, data)
        matrix = rows.to_numpy()

        def probabilities(parameters: Floats, some: slice) -> Floats:
            etas = matrix[some] @ parameters.reshape(-1, matrix.shape[1]).T
            return special.softmax(np.pad(etas, ((0, 0), (1, 0))), axis=1)

        return SmoothMeans(
            rows.index, probabilities, self.outcome(declaration).categories, (0.0, 1.0)
        )


class _OrdinalStatistics(WithoutScale, McFadden):
    @property
    def resid_prob(self) -> Floats:
        chances, seen = self._means, self._spec.observed
        return (chances * np.sign(seen - np.arange(chances.shape[1]))).sum(axis=1)


class OrderedModelAdapter(_LevelsAdapter):
    """Cumulative link models. As in statsmodels, the default is the probit."""

    takes_random_terms = True
    row_options = ("offset",)
    other_options = ("distr",)
    absorbs_intercept = True
    statistics = _OrdinalStatistics

    def _link(self, declaration: Declaration) -> links.Link:
        distr = declaration.options.get("distr", "probit")
        known = {"probit": links.Probit(), "logit": links.Logit()}
        if isinstance(distr, str):
            return choice(declaration.options, "distr", known)
        by_class = {type(stats.norm): known["probit"], type(stats.logistic): known["logit"]}
        return by_class.get(type(distr)) or ScipyLink(distr)

    def declare(
        self, model_class: type, formula: str, frame: ModelFrame, options: dict[str, Any]
    ) -> Declaration:
        declaration = super().declare(model_class, formula, frame, options)
        name, values = declaration.response.name, declaration.response.values
        if isinstance(values, pd.Categorical) and not (values.ordered or _lists_levels(name)):
            levels = values.categories
            if levels.inferred_type not in _NUMBERS or not levels.is_monotonic_increasing:
                raise InputError(
                    f"The response {name!r} is text or an unordered categorical, so the order of "
                    f"{listed(levels)} is not known. Give it by pd.Categorical(values, levels, "
                    f"ordered=True), or in the formula by C({name}, levels=[...])."
                )
        return declaration

    def read(self, model: Any, results: Any | None) -> Declaration:
        # statsmodels has replaced the response by codes, and keeps the levels apart.
        declaration = super().read(model, results)
        labels = pd.Index(model.labels)
        # Only with a formula does statsmodels insist on an order. Otherwise it keeps no record.
        is_text = labels.inferred_type == "string"
        if declaration.formula is None and is_text and labels.is_monotonic_increasing:
            raise InputError(
                f"The levels {listed(labels)} are in alphabetical order, which pandas gives to a "
                "categorical that has none. Set their order, and fit again. If this one is right, "
                "fit the model to the response's `.cat.codes`, or with a formula."
            )
        values = pd.Categorical.from_codes(np.asarray(model.endog, dtype=int), labels)
        return replace(declaration, response=replace(declaration.response, values=values))

    def build(self, declaration: Declaration) -> ModelSpec:
        outcome, link = self.outcome(declaration), self._link(declaration)
        design = declaration.design
        levels = list(outcome.categories)
        if declaration.formula and not isinstance(declaration.response.values, pd.Categorical):
            levels = list(map(float, levels))  # As statsmodels labels a formula's numbers.
        names = [*design.columns, *(f"{low}/{high}" for low, high in itertools.pairwise(levels))]
        likelihood = OrdinalLikelihood(
            link, outcome.codes.astype(int), design.matrix, names, declaration.offset()
        )
        notes = [
            f"Positive slopes favour later levels of {declaration.response.name}, in the order "
            f"{listed(outcome.categories, 10)}.",
            "As in statsmodels, each threshold after the first is shown as the log of its step "
            "from the one before.",
        ]
        ratio = "odds ratio" if link.name == "logit" else None
        return ModelSpec(
            likelihood,
            design.terms,
            design.features,
            "probability",
            outcome.codes[:, None],
            [("Link", link.name)],
            notes,
            ratio,
            strata=find_strata(design, _STRATA),
        )

    def disagreement(self, declaration: Declaration, results: Any) -> str | None:
        if len(results.model.labels) > len(self.outcome(declaration).categories):
            return (
                "Levels of the response that never occur were left out, and the model was refitted."
            )
        return None

    def means(
        self, declaration: Declaration, spec: ModelSpec, data: Any, options: dict[str, Any]
    ) -> LinearMeans | SmoothMeans:
        rows, link = declaration.rows_of(declaration.design, data), self._link(declaration)
        matrix, offset = rows.to_numpy(), declaration.new_offset(data, rows.index, options)

        def chances(parameters: Floats, some: slice, shift: Any = 0.0) -> Floats:
            slopes, steps = np.split(parameters, [matrix.shape[1]])
            return level_probabilities(link, matrix[some] @ slopes + offset[some] + shift, steps)

        levels = self.outcome(declaration).categories
        return SmoothMeans(rows.index, chances, levels, (0.0, 1.0), shifted=chances)
