"""A meta-analysis, declared as a regression whose rows are studies."""

import numpy as np

from likelihoodist._adapters.base import ModelSpec, StandaloneAdapter
from likelihoodist._inputs.declaration import Declaration
from likelihoodist._likelihoods.links import Power
from likelihoodist._likelihoods.pooled import PooledLikelihood


class PooledAdapter(StandaloneAdapter):
    """The options are ``studies``, ``heterogeneity``, ``adjust`` and ``ratio_name``."""

    def build(self, declaration: Declaration) -> ModelSpec:
        design, options = declaration.design, declaration.options
        studies, heterogeneity = options["studies"], options["heterogeneity"]
        likelihood = PooledLikelihood(
            studies,
            design.matrix,
            design.columns,
            heterogeneity=heterogeneity,
            adjust=options["adjust"],
        )
        return ModelSpec(
            likelihood,
            design.terms,
            # Without moderators, the intercept is the pooled effect, whose null is the question.
            design.features or list(design.terms),
            "likelihood of an effect",
            np.column_stack([studies.centre, studies.se, studies.constant]),
            [("Effects", "random" if heterogeneity else "fixed")],
            ratio_name=options["ratio_name"],
            link=Power(1),
        )


class MetaAnalysis:
    """The model class of pooled studies."""

    adapter = PooledAdapter()
