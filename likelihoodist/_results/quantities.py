"""The result for some quantities of a regression, such as contrasts or effects."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._calls import numerical, restartable
from likelihoodist._display.canvas import Span
from likelihoodist._errors import InputError
from likelihoodist._evidence.common.nulls import Null
from likelihoodist._evidence.common.weighing import Description, Weighing
from likelihoodist._evidence.quantities.quantity_weighing import Quantities, QuantityWeighing
from likelihoodist._evidence.regression.estimands import Estimand
from likelihoodist._evidence.regression.intervals import Confidence
from likelihoodist._inputs.design import Design
from likelihoodist._results.parts.profile import Profile
from likelihoodist._results.pure import PureResults
from likelihoodist._results.sources.regression import RegressionSource, refuse_parallel
from likelihoodist._results.sources.regression_profiles import estimand_profile
from likelihoodist._results.sources.source import COARSE_GRID, Source, Surface
from likelihoodist._types import Floats, Ints


class QuantitySource(Source):
    """Some quantities of a fitted regression."""

    def __init__(self, fitted: RegressionSource, quantities: Quantities) -> None:
        self.fitted, self.quantities, self.adjust = fitted, quantities, fitted.regression.adjust
        self.names, self.null = quantities.names, quantities.null

    def _chosen(self, chosen: Ints | slice) -> list[Estimand]:
        return [self.quantities.estimands[i] for i in np.arange(len(self.names))[chosen]]

    def estimates(self) -> Floats:
        return self.quantities.features().estimate

    def errors(self) -> Floats:
        return self.quantities.features().se

    def wald_df(self) -> float:
        return self.fitted.wald_df()

    def support_ends(
        self, log_k: float | Confidence, chosen: Ints | slice
    ) -> tuple[Floats, Floats]:
        return self.fitted.interval_ends(self._chosen(chosen), log_k)

    def confidence_ends(self, alpha: float, chosen: Ints | slice) -> tuple[Floats, Floats]:
        return self.support_ends(Confidence(alpha), chosen)

    def profile(self, what: Hashable | Callable[[pd.Series], float]) -> Profile:
        return estimand_profile(self.fitted.regression, self.quantities.find(what))

    def weighing(self, null: Null) -> QuantityWeighing:
        return QuantityWeighing(self.quantities, null)

    def surface(self, pair: tuple[Any, Any], frames: list[Span], log_k: float) -> Surface:
        first, second = map(self.quantities.find, pair)
        refuse_parallel(pair, first.known, second.known, self.fitted.fit.interior_point())
        x, y = (np.linspace(*frame, COARSE_GRID) for frame in frames)
        logs = -self.quantities.joint_profile(first, second, x, y)
        x, y = np.meshgrid(x, y, indexing="ij")
        return x, y, logs

    def are_ratios(self, chosen: Ints | slice) -> bool:
        known = [one for one in self._chosen(chosen) if one.quantity is not None]
        return bool(known) and all(one.null == 1 and one.bounds == (0, np.inf) for one in known)

    def designs(self) -> list[Design]:
        return self.fitted.designs()

    def ratio_name(self) -> str:
        if (name := self.quantities.description.ratio_name) is None:
            raise InputError("These quantities are not logarithms, so leave out `exponentiate`.")
        return name

    def describe(self) -> Description:
        stated, fit = self.quantities.description, self.fitted.describe()
        notes = stated.notes + self.quantities.status_notes() + fit.notes
        return replace(stated, facts=fit.facts + stated.facts, notes=notes)


class QuantityResults(PureResults):
    """The evidence about some quantities of one regression, such as contrasts or a risk ratio.

    `RegressionResults.derive`, `marginal_means`, `contrasts` and `effects` return one. Each row is
    both a parameter and a feature, and its null suits its scale: 0 for a difference, and 1 for a
    ratio. The rows come from one likelihood, so a hypothesis about several of them is weighed by a
    joint refit. A fusion allows for their correlation, and weighs them one at a time.

    Examples
    --------
    >>> import likelihoodist as lk
    >>> res = lk.evidence("y ~ x", {"x": [0, 1, 2, 3], "y": [1, 3, 2, 6]})
    >>> isinstance(res.derive({"at 10": "Intercept + 10 * x"}), lk.QuantityResults)
    True
    """

    _belongs_to = "the quantities of a regression, from derive(), contrasts() and the like"
    _source: QuantitySource

    def __init__(self, source: QuantitySource, weighing: Weighing | None = None) -> None:
        super().__init__(source, source.weighing(source.null) if weighing is None else weighing)

    @property
    @restartable
    @numerical
    def tvalues(self) -> pd.Series:
        """Each estimate less the null that suits its scale, over its standard error.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> res = lk.evidence("y ~ x", {"x": [0, 1, 2, 3], "y": [1, 3, 2, 6]})
        >>> res.derive("exp(x)").tvalues.round(2).tolist()
        [1.16]
        """
        return (self.params - self._source.null.point) / self.bse
