"""GLM, and the discrete classes that are GLMs: Logit, Probit and Poisson."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._errors import BadValue, FitError, InputError, UnboundedLikelihood, plural
from likelihoodist._inputs.declaration import Declaration
from likelihoodist._likelihoods import links
from likelihoodist._likelihoods.adjustment import (
    Adjustment,
    CountAdjustment,
    DispersionAdjustment,
    QuasiAdjustment,
)
from likelihoodist._likelihoods.basis import orthonormal_basis
from likelihoodist._likelihoods.families import (
    Binomial,
    Family,
    NegativeBinomial,
    PowerVariance,
    RowTerms,
    is_fraction,
    kernel_family,
)
from likelihoodist._likelihoods.free_scales import GammaScale, NormalScale, Scale, TweedieScale
from likelihoodist._likelihoods.likelihood import (
    CACHE_SIZE,
    UNIMODAL,
    DegreesOfFreedom,
    Likelihood,
    RowInformation,
    SearchPolicy,
    count_random_starts,
    inverse_root,
)
from likelihoodist._likelihoods.links import Cauchit, Foreign, Log, Power
from likelihoodist._likelihoods.row_model import RowModel
from likelihoodist._likelihoods.special_functions import ROUNDING
from likelihoodist._likelihoods.strata import Strata, StrataBias, find_strata
from likelihoodist._models.adapter import ROUND, Adapter, ModelSpec
from likelihoodist._models.fit_statistics import (
    MEAN_COLUMNS,
    FitStatistics,
    MarginalEffects,
    McFadden,
    NullComparison,
)
from likelihoodist._models.linear_regression import known_scale, least_squares, without_weightless
from likelihoodist._solvers.quadratic_steps import nearest_point
from likelihoodist._types import Floats

# The deviance is 0 to rounding below these shares of the saturated terms and of its start.
_EXACT_FIT, _EXACT_FIT_FROM_START = 1e-14, 1e-24
_EXACT_IN_THE_LIMIT = 1e-6  # Newton's method stops with less deviance than this still to lose.
_SAME_SCALE = 1e-8  # A relative change in the scale that is too small to show in any result.
_ON_BOUNDARY = 1e-12  # A predictor this near the end of its range, for its size, is at it.
_LEAST_BLOCK = 128  # With fewer rows or points in a block, Python's overhead would dominate.
_STATSMODELS_SCALE = 1e-6  # statsmodels' own scale agrees with its formula at least this well.
_RATIOS = {
    ("Binomial", "logit"): "odds ratio",
    ("Binomial", "log"): "risk ratio",
    ("Binomial", "cloglog"): "hazard ratio",
}
_BINOMIAL_STRATA = StrataBias(
    inflation=1.3,
    z_per_row=0.42,
    advice="Leave it out of the formula, and pass it as `groups` with model=ConditionalLogit. "
    "Unless the rows were matched on their outcomes, a random term (1 | factor) will do too.",
)
_FRACTION_STRATA = StrataBias(
    inflation=0.22, z_per_row=0.8, advice="Fit the fraction, or its logit, by OLS."
)
# With the log link a level multiplies the means, and the slopes are all but unbiased.
_OTHER_LINK_STRATA = StrataBias(inflation=0.3, z_per_row=0.4, advice="Use the log link.")
# In a small stratum no residual can be large beside its fitted mean, so Pearson's scale is too low.
_QUASI_STRATA = StrataBias(
    inflation=0.0,
    z_per_row=0.0,
    advice="Cluster on the factor, with cov_type='cluster'.",
    fewest_rows=6,
)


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

    def score_and_information(self, u: Floats) -> tuple[Floats, Floats]:
        return self.slopes(u[None])[1][0], self._expected_information(u)

    def row_information(self, u: Floats) -> RowInformation:
        fisher = self._weighted(self.family.fisher(self.predictor(u)))
        # A row whose mean is at the end of its range has infinite information, and no residual.
        sizes = np.sqrt(np.nan_to_num(fisher, posinf=0) / self.unit)
        return RowInformation((self.columns * sizes[:, None])[:, None], self.row_scores(u))

    def row_model(self) -> RowModel:
        """Describe the rows, for a model with random terms."""
        family = self.family
        if self.adjustment.is_quasi:
            raise InputError(
                "A quasi-likelihood takes no random terms, since it is no distribution. For "
                "overdispersed counts, use model=sm.NegativeBinomial or a random term for each row."
            )
        # A normal effect can take a predictor anywhere, and a pole would give it several modes.
        if np.isfinite(self._range).any() or isinstance(family.link, Power | Cauchit | Foreign):
            choices = "a logit, probit, cloglog or log-log link"
            if not isinstance(family, Binomial):
                choices = "link=sm.families.links.Log()"
            raise InputError(
                f"The {family.name} family with the {family.link.name} link takes no random terms. "
                f"Give the family {choices}."
            )
        model = RowModel.of_family(
            family, self.y, self.weights, self.columns, self.offset, self.constant
        )
        return model if self.scale is None else model.with_scale(self.scale, self.unit)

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


class _GLMStatistics(MarginalEffects, NullComparison):
    prediction_columns: tuple[str, ...] = MEAN_COLUMNS

    def _as_glm(self) -> Any:
        return self._model

    @cached_property
    def _results(self) -> Any:
        from statsmodels.genmod.generalized_linear_model import GLMResults

        return GLMResults(self._as_glm(), self._parameters, None, 1.0)

    @property
    def scale(self) -> float:
        if self._likelihood.scale is None:
            return self._likelihood.unit
        by_deviance = str(self._declaration.options.get("scale")).lower() == "dev"
        return (self.deviance if by_deviance else self.pearson_chi2) / self._likelihood.df.resid

    @property
    def null_deviance(self) -> float:
        (null, u), model = self._null, self._results.model
        ones, offset = np.ones((len(model.endog), 1)), self._declaration.offset()
        means = model.predict(null.parameters(u), ones, offset=offset)
        return model.family.deviance(model.endog, means, model.var_weights, model.freq_weights)

    @property
    def resid_anscombe(self) -> Floats:
        return self._results.resid_anscombe_unscaled / np.sqrt(self.scale)

    deviance = property(lambda self: self._results.deviance)
    pearson_chi2 = property(lambda self: self._results.pearson_chi2)
    resid_response = property(lambda self: self._results.resid_response)
    resid_pearson = property(lambda self: self._results.resid_pearson)
    resid_deviance = resid_dev = property(lambda self: self._results.resid_deviance)
    resid_working = property(lambda self: self._results.resid_working)
    fittedvalues = property(lambda self: self._means)


class _ProbabilityStatistics(_GLMStatistics, McFadden):
    pass


class _DiscreteStatistics(_ProbabilityStatistics):
    """Logit, Probit or Poisson. The equivalent GLM's residuals stay finite under separation."""

    prediction_columns = FitStatistics.prediction_columns
    fittedvalues = property(lambda self: self._linear_predictor)

    def _family(self) -> Any:
        return self._model.family

    def _as_glm(self) -> Any:
        from statsmodels.genmod.generalized_linear_model import GLM

        matrix, offset = self._declaration.design.matrix, self._declaration.offset()
        return GLM(self._y, matrix, self._family(), offset=offset)


class _BinaryStatistics(_DiscreteStatistics):
    def _family(self) -> Any:
        from statsmodels.genmod.families import Binomial

        return Binomial(self._model.link)

    @property
    def resid_generalized(self) -> Floats:
        return self._results.model.score_factor(self._parameters, scale=1.0)


class _PoissonStatistics(_DiscreteStatistics):
    resid = _DiscreteStatistics.resid_response


class GLMAdapter(Adapter):
    """Every family and link. `scale` is the option of statsmodels' ``fit``."""

    takes_random_terms = True
    row_options: tuple[str, ...] = ("offset", "exposure", "freq_weights", "var_weights")
    other_options: tuple[str, ...] = ("family", "scale")
    fit_options: tuple[str, ...] = ("scale",)
    has_fixed_parameters = True
    statistics: type[FitStatistics] = _ProbabilityStatistics
    expected_information = True  # Whether statsmodels' standard errors use it, or the observed.

    def family(self, options: dict[str, Any]) -> Family:
        """Return the kernel's family."""
        return kernel_family(options.get("family"))

    def read_options(self, model: Any, results: Any | None) -> dict[str, Any]:
        options = super().read_options(model, results) | {"scale": None}
        for name in ("freq_weights", "var_weights"):
            if options.get(name) is not None and np.all(options[name] == 1):
                options[name] = None
        if "family" in options:
            options["family"] = copy.deepcopy(options["family"])
            if results is not None:
                options["scale"] = self._fitted_scale(self.family(options), model, results)
        return {name: value for name, value in options.items() if value is not None}

    def _fitted_scale(self, family: Family, model: Any, results: Any) -> float | str | None:
        """Work out `scale` from the result itself: the model remembers only its latest fit."""
        scale, mean = results.scale, np.asarray(results.mu)
        if scale == 1 and not _has_scale(family):
            return None
        # With two columns, statsmodels' Pearson scale leaves out the numbers of trials.
        pearson = np.sum(model.iweights * (model.endog - mean) ** 2 / family.variance(mean))
        for name, total in (
            ("X2", pearson),
            ("X2", results.pearson_chi2),
            ("dev", results.deviance),
        ):
            if not abs(scale * results.df_resid - total) > _STATSMODELS_SCALE * total:
                return name
        return float(scale)

    def rows(self, declaration: Declaration) -> Declaration:
        declaration = without_weightless(declaration, "freq_weights", "var_weights")
        values = declaration.response.values
        if np.ndim(values) == 2 and (empty := (values == 0).all(axis=1)).any():
            return declaration.on_rows(
                ~empty, f"Dropped {plural(empty.sum(), 'row')} with no trials."
            )
        return declaration

    def build(self, declaration: Declaration) -> ModelSpec:
        family, design = self.family(declaration.options), declaration.design
        if "exposure" in declaration.per_row and not isinstance(family.link, links.Log):
            raise InputError("`exposure` needs the log link. For another link, give an `offset`.")
        y, trials, notes = _read_response(declaration, family)
        _refuse_sampling_weights(declaration, family, y, trials)
        is_least_squares = family.name == "Gaussian" and family.link.name == "identity"
        if is_least_squares:
            # statsmodels counts an intercept in every GLM, whether or not the design has one.
            counted = replace(declaration, options=declaration.options | {"hasconst": True})
            likelihood: Likelihood = least_squares(counted, y, declaration.numeric("var_weights"))
        else:
            likelihood = self._likelihood(declaration, family, y, trials)
        scale_note = None if likelihood.scale is None else "The scale is maximised out."
        if scale_note:
            notes.append(scale_note)
        elif likelihood.adjustment.is_quasi:
            notes.append(
                "This is a quasi-likelihood: deviances are divided by the scale, and there is no "
                "log-likelihood."
            )
        elif _has_scale(family):
            notes.append(f"The scale is fixed at {likelihood.unit:g}.")

        counts = family.name in ("Poisson", "NegativeBinomial")
        kind, observed, llf_shift = _observed(declaration, family, y, trials)
        ratio = _RATIOS.get((family.name, family.link.name))
        if ratio is None and isinstance(family.link, links.Log):
            ratio = "rate ratio" if counts else "ratio of means"
        facts = [("Family", f"{family.name}, {family.link.name} link")]
        return ModelSpec(
            likelihood,
            design.terms,
            design.features,
            kind,
            observed,
            facts if "family" in self.other_options else [],
            notes,
            ratio,
            family.link,
            scale_note=scale_note,
            llf_shift=llf_shift,
            counts=_counts(declaration, y, trials) if isinstance(family, Binomial) else {},
            strata=None
            if is_least_squares
            else _strata(declaration, family, likelihood, y, trials),
            is_least_squares=is_least_squares,
            models_rates=counts and isinstance(family.link, links.Log),
        )

    def _likelihood(
        self, declaration: Declaration, family: Family, y: Floats, trials: Floats | None
    ) -> Likelihood:
        options, design = declaration.options, declaration.design
        repeats, precision = (declaration.numeric(name) for name in ("freq_weights", "var_weights"))
        given = [weights for weights in (repeats, precision, trials) if weights is not None]
        weights = np.prod(given, axis=0) if given else None
        repeats = np.ones(len(y)) if repeats is None else repeats
        precision = np.ones(len(y)) if precision is None else precision
        fixed, asked = known_scale(options), options.get("scale")

        scale: Scale | None = None
        constant, quasi = np.nan, None
        if _has_scale(family):
            scale = _scale(family, y, precision, repeats, options.get("family"))
            if scale is None:
                quasi = asked or "X2"
            elif fixed is not None:
                constant = float(scale.normaliser(fixed))
                scale = None
        elif (asked is not None and fixed != 1) or (
            hasattr(options.get("family"), "var_power") and fixed != 1
        ):
            quasi = asked or "X2"
        else:
            if not given and "cov_type" not in options:
                _refuse_fractions(declaration, family, y)
            saturated = family.saturated(y) * (1.0 if trials is None else trials)
            left_out = family.left_out(y, trials)
            constant = float((repeats * precision) @ (saturated + left_out))
        adjustment = CountAdjustment() if family.name in ("Binomial", "Poisson") else Adjustment()
        if scale is not None:
            adjustment = DispersionAdjustment()
        elif quasi is not None:
            adjustment = QuasiAdjustment(is_fixed=not isinstance(quasi, str))
        n_trials = None
        # A fraction that has no number of trials is a measurement, not a count of outcomes.
        if isinstance(family, Binomial) and (given or not (y * (1 - y)).any()):
            n_trials = float(len(y) if weights is None else weights.sum())
        return GLMLikelihood(
            family,
            y,
            design.matrix,
            design.columns,
            offset=declaration.offset(),
            weights=weights,
            nobs=float(repeats.sum()),
            scale=scale,
            unit=fixed or 1.0,
            constant=0.0 if scale is not None else constant,
            quasi_scale=quasi.lower() if isinstance(quasi, str) else None,
            expected_information=self.expected_information,
            wald_scale="dev" if str(asked).lower() == "dev" else "x2",
            adjustment=replace(adjustment, n_trials=n_trials),
        )

    def statistics_of(self, spec: ModelSpec) -> type[FitStatistics]:
        return self.statistics if spec.kind == "probability" else _GLMStatistics

    def disagreement(self, declaration: Declaration, results: Any) -> str | None:
        if (
            isinstance(declaration.response.values, pd.Categorical)
            and np.ndim(results.model.data.endog) == 2
        ):
            return (
                "statsmodels took the response's first level as the event. Here it is the "
                "second, as in R, so the signs differ."
            )
        return None

    def constructor_options(self, declaration: Declaration) -> dict[str, Any]:
        # A Binomial family stores its model's trial counts, so it cannot be shared.
        if (family := copy.deepcopy(declaration.options.get("family"))) is None:
            return {}
        family.n = 1
        return {"family": family}


class _DiscreteAdapter(GLMAdapter):
    """A class of statsmodels' `discrete` module, which is a GLM with one family and no scale."""

    row_options: tuple[str, ...] = ("offset",)
    other_options = fit_options = ()
    expected_information = False
    statistics: type[FitStatistics] = _BinaryStatistics


class LogitAdapter(_DiscreteAdapter):
    """The logistic model."""

    def family(self, options: dict[str, Any]) -> Family:
        return Binomial(links.Logit())


class ProbitAdapter(_DiscreteAdapter):
    """The probit model."""

    def family(self, options: dict[str, Any]) -> Family:
        return Binomial(links.Probit())


class PoissonAdapter(_DiscreteAdapter):
    """The log-linear model."""

    row_options = ("offset", "exposure")
    statistics = _PoissonStatistics

    def family(self, options: dict[str, Any]) -> Family:
        return PowerVariance(links.Log(), 1)


def _has_scale(family: Family) -> bool:
    return isinstance(family, PowerVariance) and family.power != 1


def _strata(
    declaration: Declaration,
    family: Family,
    likelihood: Likelihood,
    y: Floats,
    trials: Floats | None,
) -> Strata | None:
    """Find strata, if they harm this kind of model, and count their observations."""
    repeats, precision = (declaration.numeric(name) for name in ("freq_weights", "var_weights"))
    if not isinstance(family, Binomial):
        if not isinstance(family.link, links.Log):
            return find_strata(declaration.design, _OTHER_LINK_STRATA, repeats)
        rests_on_scale = likelihood.adjustment.is_quasi and "cov_type" not in declaration.options
        return find_strata(declaration.design, _QUASI_STRATA, repeats) if rests_on_scale else None
    is_binary = not (y * (1 - y)).any()
    if is_binary and "cov_type" in declaration.options:
        precision = None  # These are sampling weights, and each row is one observation.
    counts = [np.maximum(part, 1) for part in (repeats, precision, trials) if part is not None]
    if not counts and not is_binary:  # Fractions without trials are measurements.
        return find_strata(declaration.design, _FRACTION_STRATA)
    sizes = np.prod(counts, axis=0) if counts else None
    return find_strata(declaration.design, _BINOMIAL_STRATA, sizes)


def _observed(
    declaration: Declaration, family: Family, y: Floats, trials: Floats | None
) -> tuple[str, Floats, float]:
    """Return the kind of likelihood, the values of each row that it is of, and its `llf_shift`."""
    repeats, precision = (declaration.numeric(name) for name in ("freq_weights", "var_weights"))
    sizes, copies = (np.ones(len(y)) if part is None else part for part in (trials, repeats))
    kind, shift = "density", 0.0
    if family.name in ("Poisson", "NegativeBinomial", "Binomial"):
        kind = "probability"
        if precision is not None:
            are_trials = not is_fraction(np.append(precision, precision * y)).any()
            if family.name == "Binomial" and trials is None and are_trials:
                sizes, counted = precision, precision * family.left_out(y, None)
                shift = float(copies @ (family.left_out(y, sizes) - counted))
            else:
                copies = copies * precision
    elif family.name.startswith("Tweedie") and (y == 0).any():
        kind = "density with a mass at zero"
    # Trials that all end alike are so many copies of one, however they were given.
    columns = np.where(y * (1 - y) == 0, [np.ones(len(y)), sizes * copies], [sizes, copies])
    return kind, y[:, None] if (columns == 1).all() else np.column_stack([y, *columns]), shift


def _counts(declaration: Declaration, y: Floats, trials: Floats | None) -> dict[str, float]:
    """Count a binomial model's trials and events. Shares of no whole number of trials have none."""
    repeats, precision = (declaration.numeric(name) for name in ("freq_weights", "var_weights"))
    sizes = np.ones(len(y)) if trials is None else trials
    # With a robust covariance, the weights of single trials are sampling weights.
    if precision is not None and (
        "cov_type" not in declaration.options or is_fraction(sizes * y).any()
    ):
        sizes = sizes * precision
    if is_fraction(np.append(sizes, sizes * y)).any():
        return {}
    copies = np.ones(len(y)) if repeats is None else repeats
    return {"n": float(copies @ sizes), "events": float(copies @ np.round(sizes * y))}


def _refuse_sampling_weights(
    declaration: Declaration, family: Family, y: Floats, trials: Floats | None
) -> None:
    """Refuse weights that are not whole numbers, where each unit would count as an observation."""
    options = declaration.options
    if "cov_type" in options:
        return
    counted = {"`freq_weights`": declaration.numeric("freq_weights")}
    # Only a scale that is estimated absorbs the size of the weights.
    scale = options.get("scale", "X2" if hasattr(options.get("family"), "var_power") else 1)
    if not (_has_scale(family) or isinstance(scale, str)):
        counted["The number of trials"], precision = trials, declaration.numeric("var_weights")
        if precision is not None and not (family.name == "Poisson" and _are_rates(y, precision)):
            counted["`var_weights`"] = precision
    advice = "for sampling weights, pass them as `var_weights` with cov_type='HC0' or 'cluster'"
    advice += "; for rates, model the counts with `exposure`" * (family.name == "Poisson")
    for name, values in counted.items():
        if values is not None:
            requirement = f"a whole number, since it counts observations ({advice})"
            declaration.refuse_rows(is_fraction(values), name, values, requirement)


def _are_rates(y: Floats, exposure: Floats) -> bool:
    """Tell whether responses are counts over an exposure, perhaps rounded to some decimals.

    Weighted by that exposure, they have the likelihood of the counts.
    """
    decimals = next((d for d in range(9) if not is_fraction(y * 10**d).any()), None)
    slack = 0.5 * exposure / 10**decimals if decimals else 0.0
    counts = y * exposure
    return bool((np.abs(counts - np.round(counts)) <= slack + 1e-6 * (1 + counts)).all())


def _refuse_fractions(declaration: Declaration, family: Family, y: Floats) -> None:
    step = "give its trials as `var_weights`" if isinstance(family, Binomial) else ROUND
    quasi = "for a quasi-likelihood pass cov_type='HC0', or scale='X2' to a GLM"
    declaration.refuse_rows(
        is_fraction(y), "The response", y, f"a whole number ({step}, or {quasi})"
    )


def _read_response(
    declaration: Declaration, family: Family
) -> tuple[Floats, Floats | None, list[str]]:
    """Return the response, the numbers of trials if it has two columns, and notes."""
    name, values = declaration.response.name, declaration.response.values
    if isinstance(family, Binomial) and np.ndim(values) == 2 and values.shape[1] == 2:
        declaration.refuse_rows(values < 0, "Successes and failures", values, "zero or more")
        trials = values.sum(axis=1)
        note = f"The response {name} is read as successes, then failures."
        return values[:, 0] / trials, None if (trials == 1).all() else trials, [note]
    y, notes = declaration.vector()
    if isinstance(family, Binomial) and (y == 2).any() and np.isin(y, (1, 2, 0, -9)).all():
        raise BadValue(
            f"For the Binomial family, {name!r} must be {family.requirement}, but is 2 in places. "
            "If it is coded as PLINK does, with 1 for a control, 2 for a case and 0 or -9 if "
            "missing, recode it with .map({1: 0, 2: 1})."
        )
    declaration.refuse_rows(
        family.invalid(y), f"For the {family.name} family, {name!r}", y, family.requirement
    )
    return y, None, notes


def _scale(
    family: Any, y: Floats, precision: Floats, repeats: Floats, original: Any
) -> Scale | None:
    """Return the free scale, or None where statsmodels knows no density for the family."""
    power = family.power
    if getattr(original, "eql", False):
        return None
    if power in (0, 3):
        log_y = 3 * np.log(y) if power == 3 else 0
        return NormalScale(repeats.sum(), float(repeats @ (np.log(precision) - log_y)) / 2)
    if power == 2:
        weights, which = np.unique(precision, return_inverse=True)
        return GammaScale(np.bincount(which, repeats), weights, -float(repeats @ np.log(y)))
    return TweedieScale(y, power, precision, repeats) if 1 < power < 2 else None
