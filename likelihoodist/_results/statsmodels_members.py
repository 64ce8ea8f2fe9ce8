"""The members of a regression's result that users of statsmodels know."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from likelihoodist._calls import ignoring_warnings, numerical, restartable
from likelihoodist._errors import InputError
from likelihoodist._evidence.regression.fitted_model import FittedModel
from likelihoodist._results import wald
from likelihoodist._results.evidence_results import (
    OF_ROWS,
    OF_THE_LIKELIHOOD,
    OF_THE_WHOLE,
    MissingMember,
)
from likelihoodist._results.pure_results import PureResults
from likelihoodist._types import Floats


class StatsmodelsMembers(PureResults):
    """Each has statsmodels' meaning. One that does not apply to the model says which do.

    Examples
    --------
    >>> import statsmodels.api as sm
    >>> import likelihoodist as lk
    >>> data = {"x": [0, 1, 2, 3], "y": [1, 3, 2, 6], "hit": [0, 1, 0, 1]}
    >>> res = lk.evidence("y ~ x", data)
    >>> res.fittedvalues.tolist(), res.resid.tolist()
    ([0.9, 2.3, 3.7, 5.1], [0.1, 0.7, -1.7, 0.9])
    >>> res.rsquared, res.rsquared_adj, res.scale
    (0.70, 0.55, 2.10)
    >>> res = lk.evidence("hit ~ x", data, model=sm.Logit)
    >>> res.llnull, res.llr, res.llr_pvalue, res.prsquared
    (-2.773, 0.850, 0.357, 0.153)
    >>> res.deviance, res.null_deviance, res.pearson_chi2
    (4.695, 5.545, 3.662)
    >>> [float(r[0]) for r in (res.resid_response, res.resid_pearson, res.resid_generalized)]
    [-0.204, -0.506, -0.204]
    >>> [float(r[0]) for r in (res.resid_deviance, res.resid_dev, res.resid_working)]
    [-0.675, -0.675, -1.256]
    >>> float(res.resid_anscombe[0])
    -0.724
    >>> lk.evidence("hit ~ x", data, model=sm.MNLogit).resid_misclassified.tolist()
    [0.0, 1.0, 1.0, 0.0]
    >>> from statsmodels.miscmodels.ordinal_model import OrderedModel
    >>> float(lk.evidence("hit ~ x", data, model=OrderedModel, distr="logit").resid_prob[0])
    -0.204
    >>> sites = {"y": [1, 2, 4, 6, 8, 9], "site": ["a", "a", "b", "b", "c", "c"]}
    >>> lk.evidence("y ~ (1 | site)", sites).random_effects["c"].tolist()
    [3.286]
    >>> cox = lk.evidence("y ~ x", data, model=sm.PHReg)
    >>> float(cox.martingale_residuals.sum().round(9)) + 0, cox.schoenfeld_residuals.shape
    (0.0, (4, 1))
    >>> times, hazard, survival = cox.baseline_cumulative_hazard[0]
    >>> bool(cox.baseline_cumulative_hazard_function[0](2.5) == hazard[1])
    True
    """

    _belongs_to = "one regression, from lk.evidence()"
    _fitted: FittedModel

    def _why_not(self, name: str) -> str | None:
        """Say why one of statsmodels' members does not apply to this model, if it does not."""
        fitted = self._fitted
        statistics = fitted.adapter.statistics_of(fitted.spec)
        if name in (*OF_ROWS, *OF_THE_WHOLE) and not hasattr(statistics, name):
            kin = OF_ROWS if name in OF_ROWS else OF_THE_WHOLE
            others = [f"`{other}`" for other in kin if hasattr(statistics, other)]
            return (
                f"`{name}` does not apply to this {fitted.declaration.model_class.__name__} model. "
                + f"It has {', '.join(others)}. " * bool(others)
                + ("For its means, use predict()." if name in OF_ROWS else "See also summary().")
            )
        if name in OF_THE_LIKELIHOOD and fitted.fit.likelihood.adjustment.is_quasi:
            return (
                f"A quasi-likelihood has no log-likelihood, and so no `{name}`. Use `deviance` and "
                "`null_deviance`."
            )
        return None

    def _can_answer(self, name: str) -> bool:
        return self._why_not(name) is None

    @restartable
    @numerical
    def _statistic(self, name: str) -> Any:
        if cause := self._why_not(name):
            raise MissingMember(cause)
        with ignoring_warnings():
            return getattr(self._fitted.statistics(), name)

    def _of_rows(self, name: str) -> Any:
        values = self._statistic(name)
        if isinstance(values, pd.Series | pd.DataFrame):
            return values
        return pd.Series(values, self._fitted.declaration.index)

    @property
    def fittedvalues(self) -> pd.Series | pd.DataFrame:
        """The fitted means, with a mixed model's predicted random effects.

        As in statsmodels, for Logit, Probit, MNLogit and the count classes without random terms
        this is instead the linear predictor, without any offset. `predict` gives their means.
        """
        return self._of_rows("fittedvalues")

    @property
    def resid(self) -> pd.Series:
        """The response less its fitted mean. A GLM or binary model has only the named kinds."""
        return self._of_rows("resid")

    @property
    def resid_response(self) -> pd.Series:
        """The response less its fitted mean; in successes, for a response of two columns."""
        return self._of_rows("resid_response")

    @property
    def resid_pearson(self) -> pd.Series:
        """Residuals over their standard deviations. As in statsmodels, a GLM's omit the scale."""
        return self._of_rows("resid_pearson")

    @property
    def resid_normalized(self) -> pd.Series:
        """With ``us()`` or ``ar1()``, each residual given its subject's earlier ones, standardised.

        They are independent standard normals if the model is right, as nlme's of that name are.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> data = {"id": [1, 1, 2, 2, 3, 3], "week": [2, 6] * 3, "y": [1, 1, 2, 5, 3, 3]}
        >>> float(lk.evidence("y ~ C(week) + us(week | id)", data).resid_normalized[0])
        -1.225
        """
        return self._of_rows("resid_normalized")

    @property
    def resid_deviance(self) -> pd.Series:
        """The signed root of each row's share of the deviance."""
        return self._of_rows("resid_deviance")

    @property
    def resid_dev(self) -> pd.Series:
        """The same as `resid_deviance`, by the name that Logit and Probit give it."""
        return self._of_rows("resid_dev")

    @property
    def resid_working(self) -> pd.Series:
        """The residuals of a GLM on the scale of its linear predictor."""
        return self._of_rows("resid_working")

    @property
    def resid_anscombe(self) -> pd.Series:
        """Anscombe's residuals of a GLM, over the root of the scale."""
        return self._of_rows("resid_anscombe")

    @property
    def resid_generalized(self) -> pd.Series:
        """For Logit and Probit, the slope of each row's log-likelihood in its predictor."""
        return self._of_rows("resid_generalized")

    @property
    def resid_prob(self) -> pd.Series:
        """For OrderedModel, the chance of a level below the one seen, less that of one above."""
        return self._of_rows("resid_prob")

    @property
    def resid_misclassified(self) -> pd.Series:
        """For MNLogit, 1 where the likeliest level is not the one seen, and 0 elsewhere."""
        return self._of_rows("resid_misclassified")

    @property
    def martingale_residuals(self) -> pd.Series:
        """For a Cox model, each row's events less those expected of it while it was at risk."""
        return self._of_rows("martingale_residuals")

    @property
    def schoenfeld_residuals(self) -> pd.DataFrame:
        """For a Cox model, each event's columns less their means at risk; NaN if censored."""
        return self._of_rows("schoenfeld_residuals")

    @property
    def baseline_cumulative_hazard(self) -> list[list[Floats]]:
        """For each stratum of a Cox model, in order: its event times, hazard and survival.

        The hazard is that of a row whose columns and offset are all 0. As in R, and unlike
        statsmodels', it includes the events at each time.
        """
        return self._statistic("baseline_cumulative_hazard")

    @property
    def baseline_cumulative_hazard_function(self) -> dict[Any, Callable[[Any], Floats]]:
        """That hazard as a function of time, by the stratum's label, which is 0 without strata."""
        return self._statistic("baseline_cumulative_hazard_function")

    @property
    def random_effects(self) -> dict[Any, pd.Series]:
        """Each group's predicted random effects, by its label. `group_effects` adds intervals.

        With several groupings, a key is the pair of a grouping's name and a label.
        """
        return self._statistic("random_effects")

    @property
    def llnull(self) -> float:
        """The log-likelihood with only constants, and the same offsets and weights.

        Like `llf` it is the true maximum. statsmodels' is not for a GLM with a scale, where it
        keeps the full model's scale, or for OrderedModel with an offset.
        """
        return float(self._statistic("llnull"))

    @property
    def llr(self) -> float:
        """Twice the difference between `llf` and `llnull`."""
        return float(self._statistic("llr"))

    @property
    def llr_pvalue(self) -> float:
        """The large-sample p-value of `llr`. As in statsmodels, it ignores `cov_type`."""
        return float(self._statistic("llr_pvalue"))

    @property
    def prsquared(self) -> float:
        """McFadden's pseudo R-squared; for BetaModel, as in statsmodels, Cox and Snell's."""
        return float(self._statistic("prsquared"))

    @property
    def rsquared(self) -> float:
        """The share of variance that a linear model explains; uncentred without a constant."""
        return float(self._statistic("rsquared"))

    @property
    def rsquared_adj(self) -> float:
        """`rsquared`, adjusted for the number of coefficients."""
        return float(self._statistic("rsquared_adj"))

    @property
    def deviance(self) -> float:
        """The deviance of a GLM, Logit, Probit or Poisson; a linear model's sum of squares."""
        return float(self._statistic("deviance"))

    @property
    def null_deviance(self) -> float:
        """The deviance of the model with only a constant."""
        return float(self._statistic("null_deviance"))

    @property
    def pearson_chi2(self) -> float:
        """Pearson's statistic for a GLM, Logit, Probit or Poisson."""
        return float(self._statistic("pearson_chi2"))

    @property
    def scale(self) -> float:
        """The residual variance or dispersion, and 1 for a model that has none.

        As in statsmodels, a linear model or GLM divides by the residual degrees of freedom, so
        this is not the peak of ``profile("scale")``.
        """
        return float(self._statistic("scale"))

    @numerical
    def residual_covariance(self, *, reml: bool = False) -> pd.DataFrame:
        """With ``us()`` or ``ar1()``, return the covariance of a subject's residuals, by visit.

        Under ``us()`` it is NaN for two visits that nobody attended both of.

        Parameters
        ----------
        reml : bool, default False
            Give REML's estimate, on which the intervals rest and which R's mmrm and SAS print, in
            place of that of maximum likelihood.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> data = {"id": [1, 1, 2, 2, 3, 3], "week": [2, 6] * 3, "y": [1, 1, 2, 5, 3, 3]}
        >>> res = lk.evidence("y ~ C(week) + us(week | id)", data)
        >>> res.residual_covariance(reml=True).loc[6].tolist()
        [1.0, 4.0]
        """
        return self._statistic("residual_covariance")(reml)

    @numerical
    def residual_correlation(self, *, reml: bool = False) -> pd.DataFrame:
        """Return the correlations of `residual_covariance`.

        Parameters
        ----------
        reml : bool, default False
            Give REML's estimate, in place of that of maximum likelihood.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> data = {"id": [1, 1, 2, 2, 3, 3], "week": [2, 6] * 3, "y": [1, 1, 2, 5, 3, 3]}
        >>> lk.evidence("y ~ C(week) + us(week | id)", data).residual_correlation()[6].tolist()
        [0.5, 1.0]
        """
        return self._statistic("residual_correlation")(reml)

    @restartable
    @numerical
    def t_test(self, r_matrix: Any, *, use_t: bool | None = None) -> Any:
        """Return statsmodels' Wald test of each linear equation. `weigh` gives the evidence.

        Parameters
        ----------
        r_matrix : str, array_like or tuple
            Equations such as ``"a = b, c = 1"``, a matrix R for R b = 0, or (R, q) for R b = q.
        use_t : bool, optional
            Whether to refer to t or to the normal distribution; by default, as statsmodels does.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> res = lk.evidence("y ~ x", {"x": [0, 1, 2, 3], "y": [1, 3, 2, 6]})
        >>> float(res.t_test("x = 1").pvalue)
        0.600
        """
        return wald.t_test(self._fitted, r_matrix, use_t)

    @restartable
    @numerical
    def wald_test(self, r_matrix: Any, *, use_f: bool | None = None, scalar: bool = True) -> Any:
        """Return statsmodels' Wald test of some linear equations together.

        Parameters
        ----------
        r_matrix : str, array_like or tuple
            As in `t_test`.
        use_f : bool, optional
            Whether to refer to F or to chi-square; by default, as statsmodels does.
        scalar : bool, default True
            Whether the statistic is a number, or an array that holds one.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> res = lk.evidence("y ~ x", {"x": [0, 1, 2, 3], "y": [1, 3, 2, 6]})
        >>> float(res.wald_test("Intercept = 0, x = 0").pvalue)
        0.084
        """
        return wald.wald_test(self._fitted, r_matrix, use_f, scalar)

    @restartable
    @numerical
    def get_margeff(
        self,
        at: str = "overall",
        method: str = "dydx",
        atexog: Any = None,
        dummy: bool = False,
        count: bool = False,
    ) -> Any:
        """Return statsmodels' marginal effects, with Wald's errors. The arguments are its own.

        It moves each column of the design by itself, even one of an interaction or a square, and
        takes any exposure to be 1. `effects` moves a variable wherever it appears, and is exact.

        Examples
        --------
        >>> import statsmodels.api as sm
        >>> import likelihoodist as lk
        >>> res = lk.evidence("y ~ x", {"x": [0, 1, 2, 3], "y": [0, 1, 0, 1]}, model=sm.Logit)
        >>> res.get_margeff().margeff.tolist()
        [0.182]
        """
        at_parameters = self._statistic("get_margeff")
        try:
            return wald.marginal_effects(
                self._fitted, at_parameters, at, method, atexog, dummy, count
            )
        except ValueError as error:
            raise InputError(str(error)) from None
