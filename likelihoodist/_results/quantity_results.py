"""The result for some quantities of a regression, such as contrasts or effects."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._calls import numerical, restartable
from likelihoodist._display.canvas import Span
from likelihoodist._evidence.common.nulls import Null
from likelihoodist._evidence.common.weighing import Description
from likelihoodist._evidence.quantities.quantity_weighing import Quantities, QuantityWeighing
from likelihoodist._evidence.regression.intervals import Confidence, refuse_parallel
from likelihoodist._results.parameters import COARSE_GRID, Parameters, Surface
from likelihoodist._results.profile import Profile, estimand_profile
from likelihoodist._results.pure_results import PureResults
from likelihoodist._types import Floats, Ints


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
    _fitted: Quantities
    _takes_separate_nulls = True

    @property
    def _no_effect(self) -> Null:
        return self._fitted.null

    @cached_property
    def _layout(self) -> Parameters:
        quantities, about = self._fitted, self._fitted.description
        is_known = np.array([one.quantity is not None for one in quantities.estimands])
        is_ratio = np.array(
            [
                known and one.null == 1 and one.bounds == (0, np.inf)
                for one, known in zip(quantities.estimands, is_known, strict=True)
            ]
        )
        return Parameters(
            quantities.names,
            about.ratio_name,
            about.estimate_name,
            are_logs=about.ratio_name is not None,
            is_ratio=is_ratio | (~is_known & is_ratio.any()),
            designs=quantities.fitted.designs,
            comparison=quantities.comparison,
            cells=quantities.cells,
        )

    def _weighing_for(self, null: Null) -> QuantityWeighing:
        return QuantityWeighing(self._fitted, null)

    def _description(self) -> Description:
        stated, fit = self._fitted.description, self._fitted.fitted.describe()
        notes = stated.notes + self._fitted.status_notes() + fit.notes
        return replace(stated, facts=fit.facts + stated.facts, notes=notes)

    def _estimates(self) -> Floats:
        return self._fitted.features().estimate

    def _errors(self) -> Floats:
        return self._fitted.features().se

    def _sizes(self) -> dict[str, Any]:
        # Beside a subgroup or a cell, a bare "n" would be taken for its own.
        return {f"total {name}": size for name, size in self._fitted.fitted.spec.sizes.items()}

    def _wald_df(self) -> float:
        return self._fitted.fitted.wald_df()

    def _is_adjusted(self) -> bool:
        return self._fitted.regression.adjust

    def _ends(self, level: float | Confidence, chosen: Ints | slice) -> tuple[Floats, Floats]:
        estimands = self._fitted.estimands
        wanted = [estimands[i] for i in np.arange(len(estimands))[chosen]]
        return self._fitted.fitted.interval_ends(wanted, level)

    def _profile(self, what: Hashable | Callable[[pd.Series], float]) -> Profile:
        return estimand_profile(self._fitted.regression, self._fitted.find(what))

    def _surface(self, pair: tuple[Any, Any], frames: list[Span], log_k: float) -> Surface:
        first, second = map(self._fitted.find, pair)
        refuse_parallel(pair, first.known, second.known, self._fitted.fit.interior_point())
        x, y = (np.linspace(*frame, COARSE_GRID) for frame in frames)
        logs = -self._fitted.joint_profile(first, second, x, y)
        x, y = np.meshgrid(x, y, indexing="ij")
        return x, y, logs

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
        return (self.params - self._no_effect.point) / self.bse
