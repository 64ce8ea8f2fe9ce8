"""A meta-analysis, declared and fitted as a regression with a row for each study."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._errors import InputError, warn
from likelihoodist._evidence.common.features import IndependentFeatures
from likelihoodist._evidence.common.weighing import UNNAMED_RATIO, Description
from likelihoodist._evidence.fits.quantity import estimable, linear_quantity
from likelihoodist._evidence.pooling.regression import PooledFit, PooledRegression
from likelihoodist._evidence.pooling.study_likelihoods import StudyLikelihoods
from likelihoodist._evidence.regression.estimands import Estimand
from likelihoodist._evidence.regression.fitted_model import FittedModel
from likelihoodist._evidence.regression.intervals import Confidence
from likelihoodist._inputs.declaration import Declaration
from likelihoodist._inputs.formula import ModelFrame, Response, variables
from likelihoodist._inputs.matching import table_per_feature
from likelihoodist._inputs.syntax import parse
from likelihoodist._models.adapter import LinearMeans
from likelihoodist._models.meta_analysis import MetaAnalysis, PooledLikelihood
from likelihoodist._types import Floats


def _formula(moderators: str | None, data: Any) -> str:
    """Check the moderators, and return them as a one-sided formula."""
    if moderators is None:
        if data is not None:
            raise TypeError("`data` holds moderators, so it needs a formula, such as '~ dose'.")
        return "~ 1"
    if not isinstance(moderators, str):
        raise TypeError(
            f"`moderators` is a formula, such as '~ dose'; got {type(moderators).__name__}. Give "
            "their values as `data`."
        )
    parsed = parse(moderators)
    if parsed.lhs_termlist:
        raise InputError(
            f"The studies' effects are the response, so {moderators!r} needs no left side. Write "
            "it as in '~ dose'."
        )
    if not parsed.rhs_termlist:
        raise InputError(f"The formula {moderators!r} has no terms. Keep its intercept.")
    if data is None and variables(moderators):
        raise TypeError("Moderators need `data`: a table with a row for each study, by its name.")
    return f"~ {moderators.strip().removeprefix('~').strip()}"


class PooledModel(FittedModel):
    """A meta-analysis of some `studies`, which come with their `description`."""

    regression: PooledRegression

    def __init__(
        self,
        studies: IndependentFeatures,
        likelihoods: StudyLikelihoods,
        moderators: str | None,
        data: Any,
        namespace: Mapping[str, Any],
        *,
        description: Description,
        heterogeneity: bool,
        adjust: bool,
    ) -> None:
        formula = _formula(moderators, data)
        for warning in likelihoods.warnings:
            warn(warning)
        table = pd.DataFrame(index=studies.names[likelihoods.rows])
        if data is not None:
            table = table_per_feature(
                "data", data, studies.names, likelihoods.rows, variables(formula)
            )
        frame = ModelFrame(table, [formula], namespace)
        design = frame.design(formula)
        if heterogeneity and "tau" in design.columns:
            raise InputError("A moderator has the name of the parameter 'tau'. Rename it.")
        self.studies, self.studies_description = studies, description
        self.study_rows = likelihoods.rows[frame.kept]
        options = {
            "studies": likelihoods.of(self.study_rows),
            "heterogeneity": heterogeneity,
            "adjust": adjust,
            "ratio_name": description.ratio_name or UNNAMED_RATIO,
        }
        declaration = Declaration(
            MetaAnalysis,
            Response("effect", studies.estimate[self.study_rows]),
            design,
            frame.index,
            options=options,
            formula=formula,
            notes=likelihoods.notes + frame.notes,
        )
        self.has_moderators = design.columns != ["Intercept"]
        super().__init__(MetaAnalysis.adapter, declaration, adjust=adjust)

    def _regression(self, adjust: bool) -> PooledRegression:
        likelihood = self.spec.likelihood
        assert isinstance(likelihood, PooledLikelihood)
        self.heterogeneity = likelihood.heterogeneity
        return PooledRegression(PooledFit(likelihood, self.declaration.index), adjust=adjust)

    def interval_ends(
        self, estimands: Sequence[Estimand], level: float | Confidence
    ) -> tuple[Floats, Floats]:
        ends = None
        if all(one.quantity and one.quantity.unit and not one.transform for one in estimands):
            ends = self.regression.quick_ends([one.known for one in estimands], level)
        return super().interval_ends(estimands, level) if ends is None else (ends[0], ends[1])

    def i_squared(self) -> Callable[[pd.Series], float]:
        """Return I squared as a function of the parameters."""
        if not self.heterogeneity:
            raise InputError("This fit assumes that tau is 0. Leave out heterogeneity=False.")
        typical = self.regression.typical_variance()

        def i_squared(params: pd.Series) -> float:
            return float(1 - typical / (typical + params["tau"] ** 2))

        return i_squared

    def new_study_ends(self, exog: Any, level: float | Confidence) -> pd.DataFrame:
        """Return the interval of the true effect in a new study like each row of `exog`."""
        if exog is None and not self.has_moderators:
            exog = pd.DataFrame(index=["new study"])
        means, likelihood = (
            self.adapter.means(self.declaration, self.spec, exog, {}),
            self.fit.likelihood,
        )
        assert isinstance(means, LinearMeans)
        known = np.isfinite(means.weights).all(axis=1) & estimable(likelihood, means.weights)
        ends = np.full((len(known), 2), np.nan)
        distinct, which = np.unique(means.weights[known], axis=0, return_inverse=True)
        if len(distinct):
            quantities = [linear_quantity(likelihood, row) for row in distinct]
            ends[known] = self.regression.new_study_ends(quantities, level)[which.ravel()]
        return pd.DataFrame(ends, means.index, ["lower", "upper"])

    def describe(self) -> Description:
        base, likelihood = super().describe(), self.fit.likelihood
        facts = [*self.spec.facts, ("Studies", f"{likelihood.nobs:,}")]
        if self.has_moderators:
            facts.append(("Moderators", str(self.declaration.formula)))
        notes = [] if self.has_moderators else ["The Intercept is the pooled effect."]
        if self.heterogeneity:
            share = self.i_squared()(pd.Series(self.estimates(), self.names))
            facts.append(("I-squared", f"{share:.1%}"))
            notes.append(
                "Each study's likelihood is averaged over a normal distribution of true effects, "
                "whose standard deviation is tau."
            )
        else:
            notes.append("The studies' true effects are taken to follow the model exactly.")
        facts += [("Log-likelihood", f"{self.llf:.3f}"), ("AIC", f"{self.aic:.2f}")]
        return Description(
            "Evidence from pooled studies", facts, notes + base.notes, base.ratio_name
        )
