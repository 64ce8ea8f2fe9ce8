"""The results of one regression on several imputations, and of its quantities."""

from abc import abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pandas as pd

from likelihoodist._calls import numerical, restartable
from likelihoodist._errors import InputError
from likelihoodist._evidence.common.weighing import Description
from likelihoodist._evidence.imputation.imputed_model import ImputedModel
from likelihoodist._evidence.quantities.quantity_weighing import Quantities
from likelihoodist._results.evidence_results import MissingMember
from likelihoodist._results.prediction import Prediction
from likelihoodist._results.profile import Profile
from likelihoodist._results.pure_results import PureResults
from likelihoodist._results.quantity_results import QuantityResults
from likelihoodist._results.regression_results import RegressionResults
from likelihoodist._types import Floats, Ints

_WEIGH = "To test some terms or to compare nested models, use weigh() on the larger one."
_EACH = "Each result in `imputations` has its own, as in res.imputations[0]."
_OF_ALL = {"nobs", "df_model", "df_resid", "cov_params", "predict", "get_prediction", "term_table"}
_OF_ALL |= {"derive", "marginal_means", "contrasts", "effects"}
# Any other member of a regression is refused, so that a new one cannot be quietly wrong here.
_OF_ONE = {name for name in dir(RegressionResults) if name[0] != "_"} - {
    *dir(PureResults),
    *_OF_ALL,
}
_TESTS = ("llf", "aic", "bic", "llr", "llr_pvalue", "t_test", "wald_test")


class _WithMissingInformation(PureResults):
    """What a regression on imputations has in common with its quantities."""

    _belongs_to = "multiple imputations, from lk.evidence(formula, [frame, ...])"

    @abstractmethod
    def _missing(self) -> pd.DataFrame:
        """Return the model's `missing_information` of this result's rows."""

    def _wald_df(self) -> Any:
        return self._missing()["wald_df"].to_numpy()

    def _with_fraction(self, description: Description) -> Description:
        fractions = self._missing()["fmi"].dropna()
        most = f"up to {fractions.max():.0%}"
        if len(fractions) > 1 and fractions.max():
            most += f" ({fractions.idxmax()})"
        facts = [("Missing information", most)] * bool(len(fractions))
        return replace(description, facts=description.facts + facts)

    @restartable
    @numerical
    def missing_information(self) -> pd.DataFrame:
        """Return how much the missing values cost each estimate, by the names that R's mice uses.

        Returns
        -------
        DataFrame
            ``riv`` is the relative increase in variance, and ``lambda`` the share of the total
            variance that lies between imputations. ``fmi`` is the fraction of missing information,
            and ``df`` are Barnard and Rubin's degrees of freedom. A common rule is to make at least
            100 times as many imputations as the largest fraction.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> frames = [{"y": [1, 3, 2, 6, last]} for last in (2, 5, 4)]
        >>> lk.evidence("y ~ 1", frames).missing_information().round(2)
                    riv  lambda   fmi    df
        Intercept  0.16    0.14  0.46  2.41
        """
        return self._missing().drop(columns="wald_df")


def _refuse_of_one_data_set(name: str) -> None:
    if name in _OF_ONE:
        advice = _WEIGH if name in _TESTS else _EACH
        raise MissingMember(f"Imputations have no one `{name}`. {advice}")


class ImputedResults(_WithMissingInformation, RegressionResults):
    """The evidence about one regression, from several imputations of its data.

    ``evidence(formula, [frame, ...])`` returns one. It weighs, profiles and derives as any
    regression's result does. What belongs to one data set, such as residuals, is in `imputations`.

    Examples
    --------
    >>> import likelihoodist as lk
    >>> res = lk.evidence("y ~ 1", [{"y": [1, 3, 2, 6, last]} for last in (2, 5, 4)])
    >>> float(res.params["Intercept"]), [float(one.params.iloc[0]) for one in res.imputations]
    (3.133, [2.8, 3.4, 3.2])
    """

    _fitted: ImputedModel

    if not TYPE_CHECKING:  # A type checker would take these to mean that every name exists.

        def __getattribute__(self, name):
            _refuse_of_one_data_set(name)
            return super().__getattribute__(name)

        def __getattr__(self, name):  # Python comes here next, and the base class would go on.
            _refuse_of_one_data_set(name)
            return super().__getattr__(name)

    def _can_answer(self, name: str) -> bool:
        return name not in _OF_ONE and super()._can_answer(name)

    def _missing(self) -> pd.DataFrame:
        return self._fitted.missing_of_parameters()

    def _description(self) -> Description:
        return self._with_fraction(super()._description())

    def _profile(self, what: Hashable | Callable[[pd.Series], float]) -> Profile:
        is_free = self._fitted.each[0].fit.likelihood.scale is not None
        if what == "scale" and is_free and what not in self._fitted.names:
            raise InputError(f"The scale is maximised out of each imputation. {_EACH}")
        return super()._profile(what)

    def _listed_errors(self, chosen: Ints) -> dict[str, Floats]:
        if self._fitted.each[0].regression.variance() is None:  # Rubin's errors are then `bse`.
            return {"se": self._errors()[chosen]}
        return super()._listed_errors(chosen)

    def _results_of(self, quantities: Quantities) -> QuantityResults:
        return ImputedQuantities(quantities)

    @property
    def imputations(self) -> list[RegressionResults]:
        """The result of each imputation by itself, for its residuals and checks of the model."""
        return [RegressionResults(one) for one in self._fitted.each]

    def get_prediction(
        self, exog: Any = None, *, which: str = "mean", **options: Any
    ) -> Prediction:
        """Return the predicted means of new rows, as `RegressionResults.get_prediction` does.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> frames = [{"x": [0, 1, 2, 3], "y": [1, 3, 2, last]} for last in (5, 6, 7)]
        >>> lk.evidence("y ~ x", frames).get_prediction({"x": [10]}).predicted_mean.tolist()
        [14.9]
        """
        if exog is None:
            raise InputError(
                f"The imputations have different values, so give the rows to predict. {_EACH}"
            )
        return super().get_prediction(exog, which=which, **options)


class ImputedQuantities(_WithMissingInformation, QuantityResults):
    """Some quantities of a regression on several imputations."""

    def _missing(self) -> pd.DataFrame:
        quantities, model = self._fitted, self._fitted.fitted
        assert isinstance(model, ImputedModel)
        table = model.missing_information([one.quantity for one in quantities.estimands])
        return table.set_axis(quantities.names)

    def _description(self) -> Description:
        return self._with_fraction(super()._description())
