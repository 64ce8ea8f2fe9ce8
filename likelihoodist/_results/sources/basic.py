"""The source of the result of a basic analysis."""

from typing import NoReturn

import numpy as np

from likelihoodist._display.canvas import Span
from likelihoodist._errors import InputError
from likelihoodist._evidence.common.features import Rows
from likelihoodist._evidence.common.nulls import Null
from likelihoodist._evidence.common.weighing import Description, PureWeighing
from likelihoodist._evidence.independent.one_question import BasicFeatures, OneQuestionWeighing
from likelihoodist._results.sources.source import FeatureSource


class BasicSource(FeatureSource):
    """One quantity, or one comparison on several scales. `null` means no effect."""

    features: BasicFeatures

    def __init__(self, features: BasicFeatures, description: Description, null: Null) -> None:
        super().__init__(features, description)
        self.null = null

    def weighing(self, null: Null) -> PureWeighing:
        if not null.is_point:
            # Nothing lies beyond a bound, so an interval that reaches one has no end there.
            bounds = self.features.bounds()
            low = -np.inf if null.low <= bounds.min() and null.high < bounds.max() else null.low
            high = np.inf if null.high >= bounds.max() and null.low > bounds.min() else null.high
            null = Null(low, high)
        return OneQuestionWeighing(self.features, null)

    def _range(self, row: int) -> Span:
        return tuple(self.features.bounds()[row])

    def surface(self, *arguments: object) -> NoReturn:
        raise InputError("This result has one quantity, so it has no contours. Use plot().")

    def are_ratios(self, rows: Rows) -> bool:
        return bool((self.features.bounds()[rows] == (0, np.inf)).all())

    def ratio_name(self) -> str:
        if np.isfinite(self.features.bounds()).any():
            raise InputError("These estimates are not logarithms, so they are shown as they are.")
        return super().ratio_name()

    def describe(self) -> Description:
        return self._description
