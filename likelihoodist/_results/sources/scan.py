"""A scan, as the source of a result."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import pandas as pd

from likelihoodist._evidence.common.features import IndependentFeatures
from likelihoodist._evidence.common.weighing import Description
from likelihoodist._likelihoods.strata import Strata
from likelihoodist._results.sources.source import FeatureSource
from likelihoodist._scan.design.groups import Long
from likelihoodist._scan.design.studies import check_studies
from likelihoodist._scan.sharing.moderation import Trend


class ScanSource(FeatureSource):
    """Features that can be fitted again. `with_term` gives the same scan of another term."""

    def __init__(
        self,
        features: IndependentFeatures,
        description: Description,
        statistics: dict[str, Any],
        with_term: Callable[[str], "ScanSource"],
        trend: Trend | None,
        latent: pd.DataFrame | None = None,
        groups: Long | None = None,
        *,
        adjust: bool,
    ) -> None:
        super().__init__(features, description, statistics)
        self.with_term, self.trend, self.latent = with_term, trend, latent
        self.adjust = adjust
        self._groups = groups

    def check_studies(self) -> Strata | None:
        return None if self._groups is None else check_studies(self._groups, self.features)

    def with_latent(
        self, factors: pd.DataFrame, with_term: Callable[[str], "ScanSource"]
    ) -> "ScanSource":
        """Return this scan, with the latent factors that its model has as covariates."""
        about, note = self._description, "Latent factors assume that most features are null."
        facts = [*about.facts, ("Latent factors", str(factors.shape[1]))]
        about = replace(about, facts=facts, notes=[*about.notes, note])
        return ScanSource(
            self.features,
            about,
            self._statistics,
            with_term,
            self.trend,
            factors,
            adjust=self.adjust,
        )
