"""Fitted values, residuals and measures of fit, for each family of statsmodels classes.

A family has a class here, whose members are those that apply to it. statsmodels does the work
where it can, on a model of our own making: a user's is never touched. This module imports much of
statsmodels, so it is itself imported only on first use.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, special
from scipy.sparse.linalg import spsolve
from statsmodels.base.model import LikelihoodModelResults
from statsmodels.discrete.discrete_margins import DiscreteMargins
from statsmodels.discrete.discrete_model import MultinomialResults
from statsmodels.genmod import families
from statsmodels.genmod.generalized_linear_model import GLM, GLMResults
from statsmodels.regression.linear_model import RegressionResults

from likelihoodist._adapters import (
    beta,
    categories,
    conditional,
    counts,
    glm,
    linear,
    mixed,
    nonlinear,
    random_terms,
    state_space,
    survival,
)
from likelihoodist._adapters.base import Adapter, LinearMeans
from likelihoodist._adapters.nonlinear import NonlinearAdapter
from likelihoodist._errors import InputError, listed
from likelihoodist._evidence.common.matrices import covariance_root
from likelihoodist._evidence.fits.fit import Fit
from likelihoodist._evidence.quantities.predictions import sample_sizes
from likelihoodist._inputs.design import Design
from likelihoodist._results.sources.regression import RegressionSource
from likelihoodist._solvers.differences import gradient
from likelihoodist._types import Floats, Ints

_MEAN_COLUMNS = ("mean", "mean_se", "mean_ci_lower", "mean_ci_upper")
_STEP = 1e-4  # In standard errors, for the slope of a marginal effect.
_HALF = 1e-12  # A running total of shares this near a half is a half, but for rounding.


class FitStatistics:
    """What the families share. A model of no known family has no statistics."""

    prediction_columns: tuple[str, ...] = ("predicted", "se", "ci_lower", "ci_upper")

    def __init__(self, source: RegressionSource) -> None:
        self._source, self._declaration = source, source.declaration
        # Aliased coefficients are 0 here, and separated ones are large but finite.
        self._parameters = source.fit.likelihood.parameters(source.fit.optimum.u)

    def error_variance(self, rows: pd.Index) -> Floats | float | None:
        """Return the variance of one more observation on each row, if the errors are normal."""
        return None

    def forecast_errors(self) -> Floats | None:
        """Return the errors that statsmodels gives predictions, if they are not the estimates'."""
        return None

    @cached_property
    def _model(self) -> Any:
        return self._source.adapter.statsmodels(self._declaration)

    @property
    def _y(self) -> Floats:
        return self._declaration.vector()[0]

    @property
    def _means(self) -> Floats:
        source = self._source
        means = source.adapter.means(self._declaration, source.spec, None, {})
        if isinstance(means, LinearMeans):
            return means.link.mean(means.weights @ self._parameters + means.shift)[0]
        return means.function(self._parameters, slice(None))

    @property
    def _linear_predictor(self) -> Floats:
        """The design times its coefficients. As in statsmodels, an offset is left out."""
        matrix = self._declaration.design.matrix
        return matrix @ self._parameters[: matrix.shape[1]]


class _NullComparison(FitStatistics):
    """The comparison with the model that has only constants, and the same offset and weights."""

    @cached_property
    def _null(self) -> Fit:
        adapter, rows = self._source.adapter, len(self._declaration.index)
        names = [] if adapter.absorbs_intercept else ["const"]
        design = Design.of_columns(np.ones((rows, len(names))), names)
        declaration = replace(self._declaration, design=design, designs={})
        return Fit(adapter.build(declaration).likelihood)

    @property
    def llnull(self) -> float:
        return self._null.likelihood.loglike(self._null.optimum.value)

    @property
    def llr(self) -> float:
        return 2 * (self._source.llf - self.llnull)

    @property
    def llr_pvalue(self) -> float:
        df = len(self._source.fit.optimum.u) - len(self._null.optimum.u)
        return special.chdtrc(df, max(self.llr, 0)) if df > 0 else np.nan


class _WithoutScale(_NullComparison):
    scale = 1.0


class _McFadden(_NullComparison):
    @property
    def prsquared(self) -> float:
        return 1 - self._source.llf / self.llnull


class _ResponseResiduals(FitStatistics):
    @property
    def fittedvalues(self) -> Any:
        return self._means

    @property
    def resid(self) -> Any:
        return self._y - self.fittedvalues

    resid_response = resid


class _MarginalEffects(FitStatistics):
    def _with_covariance(self, covariance: Floats) -> Any:
        return LikelihoodModelResults(self._model, self._parameters, covariance)

    def get_margeff(self, *options: Any) -> DiscreteMargins:
        source, given = self._source, self._declaration.per_row
        if "offset" in given:
            raise InputError("statsmodels has no marginal effects with an offset. Use effects().")
        if len(unknown := source.names[~np.isfinite(source.estimates())]):
            raise InputError(
                f"There is no finite estimate of {listed(unknown)}, so Wald's marginal effects "
                "do not exist. Use effects()."
            )
        # Only a dispersion at its bound has NaN here, and no mean depends on it.
        covariance = np.nan_to_num(source.regression.parameter_covariance())
        sizes = sample_sizes(source)
        if np.ptp(sizes) == 0:
            return DiscreteMargins(self._with_covariance(covariance), options)
        return self._weighted_margins(covariance, sizes / sizes.sum(), *options)

    def _weighted_margins(
        self, covariance: Floats, shares: Floats, at: str, method: str, atexog: Any, *kinds: bool
    ) -> DiscreteMargins:
        """Give the rows their shares of the average, where statsmodels would count each once."""
        results, at = self._with_covariance(covariance), at.lower()
        if at in ("mean", "median") and not isinstance(atexog, np.ndarray):
            rows = self._declaration.design.matrix.copy()
            for column, values in (atexog or {}).items():
                rows[:, column] = values
            typical = shares @ rows if at == "mean" else [_median(x, shares) for x in rows.T]
            atexog = np.array([typical])
        margins = DiscreteMargins(results, (at, method, atexog, *kinds))
        if at != "overall" or isinstance(atexog, np.ndarray):
            return margins

        def average(parameters: Floats) -> Floats:
            moved = LikelihoodModelResults(self._model, parameters, covariance)
            return shares @ DiscreteMargins(moved, ("all", method, atexog, *kinds)).margeff

        steps = _STEP * covariance_root(covariance).T
        slopes = gradient(average, self._parameters, steps) / _STEP
        margins.margeff, margins.margeff_cov = average(self._parameters), slopes.T @ slopes
        margins.margeff_se = np.linalg.norm(slopes, axis=0)
        return margins


def _median(values: Floats, shares: Floats) -> float:
    """Return the median that the values would have if each were repeated by its share."""
    order = np.argsort(values)
    middle = np.searchsorted(np.cumsum(shares[order]), [0.5 - _HALF, 0.5 + _HALF])
    return float(values[order[middle]].mean())


class _Linear(_ResponseResiduals, _NullComparison):
    prediction_columns = (*_MEAN_COLUMNS, "obs_ci_lower", "obs_ci_upper")

    def error_variance(self, rows: pd.Index) -> Floats | float:
        declaration = self._declaration
        are_fitted = rows is declaration.index
        return self.scale / declaration.per_row.get("weights", 1) if are_fitted else self.scale

    @property
    def scale(self) -> float:
        likelihood = self._source.fit.likelihood
        return likelihood.unit if likelihood.scale is None else self._results.scale

    @cached_property
    def _results(self) -> RegressionResults:
        # statsmodels ignores an offset here, so it is given the response less the offset.
        own = self._declaration
        per_row = {name: values for name, values in own.per_row.items() if name != "offset"}
        response = replace(own.response, values=self._y - own.per_row.get("offset", 0))
        model = self._source.adapter.statsmodels(replace(own, response=response, per_row=per_row))
        model.df_resid = self._source.fit.likelihood.df.resid
        model.df_model = self._source.fit.likelihood.df.model
        return RegressionResults(model, self._parameters)

    resid_pearson = property(lambda self: self._results.wresid / np.sqrt(self.scale))
    rsquared = property(lambda self: self._results.rsquared)
    rsquared_adj = property(lambda self: self._results.rsquared_adj)
    deviance = property(lambda self: self._results.ssr)


class _ExponentialFamily(_MarginalEffects, _NullComparison):
    def _as_glm(self) -> GLM:
        return self._model

    @cached_property
    def _results(self) -> GLMResults:
        return GLMResults(self._as_glm(), self._parameters, None, 1.0)

    @property
    def scale(self) -> float:
        likelihood = self._source.fit.likelihood
        if likelihood.scale is None:
            return likelihood.unit
        by_deviance = str(self._declaration.options.get("scale")).lower() == "dev"
        return (self.deviance if by_deviance else self.pearson_chi2) / likelihood.df.resid

    @property
    def null_deviance(self) -> float:
        null, model = self._null, self._results.model
        means = model.predict(
            null.likelihood.parameters(null.optimum.u),
            np.ones((len(model.endog), 1)),
            offset=self._declaration.offset(),
        )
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


class _GLM(_ExponentialFamily):
    prediction_columns = _MEAN_COLUMNS
    fittedvalues = property(lambda self: self._means)


class _DiscreteGLM(_GLM, _McFadden):
    """A GLM whose likelihood is a probability, so that McFadden's ratio is free of units."""


class _Discrete(_ExponentialFamily, _McFadden):
    """Logit, Probit or Poisson. The equivalent GLM's residuals stay finite under separation."""

    def __init__(self, source: RegressionSource, family: families.Family) -> None:
        super().__init__(source)
        self._family = family

    def _as_glm(self) -> GLM:
        own = self._declaration
        return GLM(self._y, own.design.matrix, self._family, offset=own.offset())

    fittedvalues = property(lambda self: self._linear_predictor)


class _Binary(_Discrete):
    @property
    def resid_generalized(self) -> Floats:
        return self._results.model.score_factor(self._parameters, scale=1.0)


class _Poisson(_Discrete):
    resid = _Discrete.resid_response


class _Counts(_WithoutScale, _McFadden):
    """Of a model in two parts, no one linear predictor is the `fittedvalues`."""

    resid = resid_response = property(lambda self: self._y - self._means)

    @property
    def resid_pearson(self) -> Any:
        return self.resid / np.sqrt(self._model.predict(self._parameters, which="var"))


class _Hurdle(_Counts):
    @cached_property
    def _model(self) -> Any:
        # The model learns how many parameters each part has only when it is fitted.
        model = self._source.adapter.statsmodels(self._declaration)
        model.k_extra1, model.k_extra2 = model.model1.k_extra, model.model2.k_extra
        return model


class _OnePartCounts(_Counts):
    fittedvalues = property(lambda self: self._linear_predictor)


class _Overdispersed(_OnePartCounts, _MarginalEffects):
    pass


class _Multinomial(_WithoutScale, _McFadden, _MarginalEffects):
    @property
    def _coefficients(self) -> Floats:
        return self._parameters.reshape(-1, len(self._declaration.design.columns)).T

    def _with_covariance(self, covariance: Floats) -> MultinomialResults:
        fit = LikelihoodModelResults(self._model, self._coefficients, covariance)
        fit.mle_retvals = {"converged": True}
        return MultinomialResults(self._model, fit)

    @property
    def fittedvalues(self) -> pd.DataFrame:
        own = self._declaration
        levels = self._source.adapter.endog(own).cat.categories
        return pd.DataFrame(own.design.matrix @ self._coefficients, own.index, levels[1:])

    @property
    def resid_misclassified(self) -> Floats:
        return 1.0 * (self._means.argmax(axis=1) != self._source.spec.observed[:, 0])


class _Ordered(_WithoutScale, _McFadden):
    @property
    def resid_prob(self) -> Floats:
        chances, seen = self._means, self._source.spec.observed
        return (chances * np.sign(seen - np.arange(chances.shape[1]))).sum(axis=1)


class _Beta(_ResponseResiduals, _WithoutScale):
    @property
    def resid_pearson(self) -> Any:
        return self.resid / np.sqrt(self._model.predict(self._parameters, which="var"))

    @property
    def prsquared(self) -> float:
        return -np.expm1(-self.llr / len(self._y))


class _LinearMixed(_ResponseResiduals):
    def _random_terms(self) -> Iterator[tuple[Floats, Ints, bool]]:
        """Yield each term's columns and levels, and whether its effects share one variance."""
        adapter, own = self._source.adapter, self._declaration
        if isinstance(adapter, random_terms.RandomTermsAdapter):
            yield from ((b.effects.columns, b.effects.levels, False) for b in adapter.blocks(own))
        elif isinstance(adapter, mixed.MixedLMAdapter):
            groups, (effects, components) = own.labels("groups"), adapter.random_columns(own)
            if effects.shape[1]:
                yield effects.to_numpy(dtype=float), groups, False
            yield from ((columns, groups, True) for columns in components.values())

    @property
    def scale(self) -> float:
        fit = self._source.fit
        return fit.likelihood.extras["scale"](fit.optimum.u)

    @property
    def fittedvalues(self) -> Floats:
        """Add the predicted random effects. statsmodels cannot where a variance is 0."""
        designs, covariances = [], []
        left = self._parameters[len(self._declaration.design.columns) :]
        for columns, levels, is_shared in self._random_terms():
            width, lower = columns.shape[1], np.tril_indices(columns.shape[1])
            own, left = np.split(left, [1 if is_shared else len(lower[0])])
            covariance = own[0] * np.eye(width)
            if not is_shared:
                covariance[lower] = covariance[lower[::-1]] = own
            places = (width * levels[:, None] + np.arange(width)).ravel()
            starts = np.arange(0, columns.size + 1, width)
            designs.append(sparse.csr_array((columns.ravel(), places, starts)))
            covariances.append(sparse.kron(sparse.eye_array(levels.max() + 1), covariance))
        z, g, fixed = sparse.hstack(designs), sparse.block_diag(covariances), self._means
        pull = g @ z.T @ sparse.diags_array(mixed.root_weights(self._declaration) ** 2)
        system = pull @ z + self.scale * sparse.eye_array(z.shape[1])
        return fixed + z @ spsolve(system.tocsc(), pull @ (self._y - fixed))


class _StateSpace(FitStatistics):
    prediction_columns = _MEAN_COLUMNS

    def forecast_errors(self) -> Floats:
        return np.sqrt(self._results.forecasts_error_cov[0, 0])

    @cached_property
    def _results(self) -> Any:
        return self._model.filter(self._parameters, cov_type="none")

    def _labelled(self, values: Any) -> pd.Series | pd.DataFrame:
        # Differencing can drop the first rows.
        values, index = np.asarray(values), self._declaration.index[-len(values) :]
        if values.ndim == 1:
            return pd.Series(values, index)
        return pd.DataFrame(values, index, self._model.endog_names)

    fittedvalues = property(lambda self: self._labelled(self._results.fittedvalues))
    resid = resid_response = property(lambda self: self._labelled(self._results.resid))
    scale = property(lambda self: self._results.scale)


def _of_glm(source: RegressionSource) -> FitStatistics:
    return (_DiscreteGLM if source.spec.kind == "probability" else _GLM)(source)


def _of_random_terms(source: RegressionSource) -> FitStatistics:
    return (_LinearMixed if source.spec.kind == "density" else FitStatistics)(source)


_FAMILIES: dict[type[Adapter], Callable[[RegressionSource], FitStatistics]] = {
    linear.OLSAdapter: _Linear,
    glm.GLMAdapter: _of_glm,
    glm.LogitAdapter: lambda source: _Binary(source, families.Binomial()),
    glm.ProbitAdapter: lambda source: _Binary(source, families.Binomial(families.links.Probit())),
    glm.PoissonAdapter: lambda source: _Poisson(source, families.Poisson()),
    counts.OverdispersedAdapter: _Overdispersed,
    counts.TruncatedAdapter: _OnePartCounts,
    counts.ZeroInflatedAdapter: _Counts,
    counts.HurdleAdapter: _Hurdle,
    categories.MNLogitAdapter: _Multinomial,
    categories.OrderedModelAdapter: _Ordered,
    beta.BetaModelAdapter: _Beta,
    NonlinearAdapter: _ResponseResiduals,
    survival.PHRegAdapter: _WithoutScale,
    conditional.ConditionalLogitAdapter: _WithoutScale,
    conditional.ConditionalPoissonAdapter: _WithoutScale,
    mixed.MixedLMAdapter: _LinearMixed,
    random_terms.RandomTermsAdapter: _of_random_terms,
    nonlinear.NonlinearAdapter: _ResponseResiduals,
    state_space.StateSpaceAdapter: _StateSpace,
}


def fit_statistics(source: RegressionSource) -> FitStatistics:
    """Return the statistics of a fitted model, by the family that its adapter serves."""
    known = (_FAMILIES[kind] for kind in type(source.adapter).__mro__ if kind in _FAMILIES)
    return next(known, FitStatistics)(source)
