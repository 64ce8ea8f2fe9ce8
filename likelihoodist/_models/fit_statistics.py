"""What the models' fitted values, residuals and measures of fit have in common.

Each model's home has a class whose public members are those that apply to it, by statsmodels'
names. statsmodels does the work where it can, on a model of our own making: a user's is never
touched.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from likelihoodist._inputs.declaration import Declaration
from likelihoodist._inputs.design import Design
from likelihoodist._likelihoods.likelihood import Likelihood
from likelihoodist._types import Floats

if TYPE_CHECKING:
    from likelihoodist._models.adapter import Adapter, ModelSpec

MEAN_COLUMNS = ("mean", "mean_se", "mean_ci_lower", "mean_ci_upper")


class FitStatistics:
    """The statistics of a model at its maximum `u`. This class has none, and subclasses add them.

    `maximum_of` finds the maximum of another likelihood, such as the null model's.
    """

    prediction_columns: tuple[str, ...] = ("predicted", "se", "ci_lower", "ci_upper")

    def __init__(
        self,
        adapter: "Adapter",
        declaration: Declaration,
        spec: "ModelSpec",
        u: Floats,
        maximum_of: Callable[[Likelihood], Floats],
    ) -> None:
        self._adapter, self._declaration, self._spec = adapter, declaration, spec
        self._likelihood, self._u, self._maximum_of = spec.likelihood, u, maximum_of
        # Aliased coefficients are 0 here, and separated ones are large but finite.
        self._parameters = spec.likelihood.parameters(u)

    def error_variance(self, rows: pd.Index) -> Floats | float | None:
        """Return the variance of one more observation on each row, if the errors are normal."""
        return None

    def forecast_errors(self) -> Floats | None:
        """Return the errors that statsmodels gives predictions, if they are not the estimates'."""
        return None

    @cached_property
    def _model(self) -> Any:
        return self._adapter.statsmodels(self._declaration)

    @property
    def _y(self) -> Floats:
        return self._declaration.vector()[0]

    @property
    def _means(self) -> Floats:
        return self._adapter.means(self._declaration, self._spec, None, {}).values(self._parameters)

    @property
    def _linear_predictor(self) -> Floats:
        """The design times its coefficients. As in statsmodels, an offset is left out."""
        matrix = self._declaration.design.matrix
        return matrix @ self._parameters[: matrix.shape[1]]


class NullComparison(FitStatistics):
    """The comparison with the model that has only constants, and the same offset and weights."""

    @cached_property
    def _null(self) -> tuple[Likelihood, Floats]:
        names = [] if self._adapter.absorbs_intercept else ["const"]
        design = Design.of_columns(np.ones((len(self._declaration.index), len(names))), names)
        null = self._adapter.build(replace(self._declaration, design=design, designs={})).likelihood
        return null, self._maximum_of(null)

    @property
    def _llf(self) -> float:
        return self._likelihood.loglike(self._likelihood.objective(self._u))

    @property
    def llnull(self) -> float:
        null, u = self._null
        return null.loglike(null.objective(u))

    @property
    def llr(self) -> float:
        return 2 * (self._llf - self.llnull)

    @property
    def llr_pvalue(self) -> float:
        df = len(self._u) - len(self._null[1])
        return special.chdtrc(df, max(self.llr, 0)) if df > 0 else np.nan


class WithoutScale(NullComparison):
    """A model whose scale statsmodels reports as 1."""

    scale = 1.0


class McFadden(NullComparison):
    """A model whose likelihood is a probability, so that McFadden's ratio is free of units."""

    @property
    def prsquared(self) -> float:
        return 1 - self._llf / self.llnull


class ResponseResiduals(FitStatistics):
    """A model whose fitted values are its means."""

    @property
    def fittedvalues(self) -> Any:
        return self._means

    @property
    def resid(self) -> Any:
        return self._y - self.fittedvalues

    resid_response = resid


class PearsonResiduals(FitStatistics):
    """A model for whose responses statsmodels predicts a variance."""

    resid = resid_response = property(lambda self: self._y - self._means)

    @property
    def resid_pearson(self) -> Any:
        return self.resid / np.sqrt(self._model.predict(self._parameters, which="var"))


class MarginalEffects(FitStatistics):
    """A model whose marginal effects statsmodels can work out."""

    def _as_results(self, parameters: Floats, covariance: Floats) -> Any:
        from statsmodels.base.model import LikelihoodModelResults

        return LikelihoodModelResults(self._model, parameters, covariance)

    def get_margeff(self, parameters: Floats, covariance: Floats, options: tuple[Any, ...]) -> Any:
        """Return statsmodels' marginal effects at any parameters, counting each row once."""
        from statsmodels.discrete.discrete_margins import DiscreteMargins

        return DiscreteMargins(self._as_results(parameters, covariance), options)
