"""A scan, as the source of a result."""

from collections.abc import Callable
from typing import Any

from likelihoodist._evidence.common.features import IndependentFeatures
from likelihoodist._evidence.common.weighing import Description
from likelihoodist._results.sources.source import FeatureSource


class ScanSource(FeatureSource):
    """Features that can be fitted again. `with_term` gives the same scan of another term."""

    def __init__(
        self,
        features: IndependentFeatures,
        description: Description,
        statistics: dict[str, Any],
        with_term: Callable[[str], "ScanSource"],
    ) -> None:
        super().__init__(features, description, statistics)
        self.with_term = with_term
