"""Independent features as the studies of a meta-analysis, fitted as a regression on them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._calls import ignoring_warnings
from likelihoodist._errors import InputError, listed, plural, warn
from likelihoodist._evidence.common.features import LABELS, IndependentFeatures, Status
from likelihoodist._evidence.common.weighing import UNNAMED_RATIO, Description
from likelihoodist._evidence.fits.quantity import estimable, linear_quantity
from likelihoodist._evidence.independent.tabulated_features import tabulate
from likelihoodist._evidence.pooling.pooled_regression import PooledFit, PooledRegression
from likelihoodist._evidence.regression.estimands import Estimand
from likelihoodist._evidence.regression.fitted_model import FittedModel
from likelihoodist._evidence.regression.intervals import Confidence
from likelihoodist._inputs.declaration import Declaration
from likelihoodist._inputs.formula import ModelFrame, Response, variables
from likelihoodist._inputs.matching import table_per_feature
from likelihoodist._inputs.syntax import parse
from likelihoodist._models.adapter import LinearMeans
from likelihoodist._models.meta_analysis import MetaAnalysis, PooledLikelihood
from likelihoodist._models.profile_table import ProfileTable
from likelihoodist._models.study_integrals import NormalStudies, Studies, TabulatedStudies
from likelihoodist._types import Floats, Ints

# The support intervals that mark out the middle of a profile. The last is for one that is open.
_LEVELS = np.log([100, 1.2])
# A study's calibration can have a corner, and matters only in a small pool, which gets finer grids.
_N_MIDDLE, _FEWEST_POINTS = 17, 150
_N_STAGES = 5  # The tables then reach up to 3,000 standard errors.
# Such a feature has no likelihood that depends on its effect, so it is left out with just a note.
_UNINFORMATIVE = (Status.SEPARATED, Status.CONSTANT, Status.NOT_IDENTIFIABLE)


class StudyLikelihoods:
    """The features that say something of their effect, each with its likelihood.

    Attributes
    ----------
    rows : ndarray
        Their positions among the features.
    notes : list of str
        Which others were left out, and why.
    warnings : list of str
        Those of the notes that are about data which might have said something.
    """

    def __init__(self, features: IndependentFeatures, *, is_moderated: bool = False) -> None:
        _refuse_unsuitable(features)
        self.features, status = features, features.status
        self.rows: Ints = np.flatnonzero((status <= Status.AT_BOUND) & ~np.isnan(features.estimate))
        # Given its prior, a moderated likelihood is exact, and no estimate of a variance.
        self._df = np.broadcast_to(np.inf if is_moderated else features.score_df, len(status))
        self._tables: dict[int, ProfileTable] = {}
        if not features.is_normal and len(self.rows):
            tables = dict(zip(self.rows.tolist(), self._tabulated(), strict=True))
            if lost := [row for row, table in tables.items() if len(table.values) < 2]:
                raise InputError(
                    f"The profile of {listed(features.names[lost])} could not be computed, so it "
                    "cannot be pooled. Look at that study by itself, or leave it out."
                )
            self._tables = {row: table for row, table in tables.items() if not table.is_flat}
            self.rows = np.array(list(self._tables), dtype=int)
        self.warnings: list[str] = []
        self.notes = [] if len(self.rows) == len(status) else self._left_out()
        if not len(self.rows):
            raise InputError(
                f"No study says anything of the effect. {' '.join(self.notes)} If each has too few "
                "rows for a fit of its own, as matched pairs do, fit all the rows at once with "
                "lk.evidence, and add a term for the study, such as (1 | study)."
            )

    def _tabulated(self) -> list[ProfileTable]:
        features, rows = self.features, self.rows
        if (given := features.tables(rows)) is not None:
            return given
        marks = np.vstack([features.support_ends(level, rows) for level in _LEVELS]).T
        size = max(_N_MIDDLE, _FEWEST_POINTS // len(rows) ** 2)
        scores: list[dict[float, float]] = [{} for _ in rows]

        def evaluate(values: Floats, which: Ints) -> Floats:
            test = features.against(values, rows[which])
            for study, value, z in zip(which.tolist(), values.tolist(), test.z, strict=True):
                scores[study][value] = z
            return -test.log_ratio

        with ignoring_warnings():  # A refit that fails ends its table, and the fit checks for that.
            tables = tabulate(
                evaluate, [_middle(ends[np.isfinite(ends)], size) for ends in marks], _N_STAGES
            )
        return [
            ProfileTable(table.values, table.logs, np.array([z[x] for x in table.values]), df)
            for table, z, df in zip(tables, scores, self._df[rows], strict=True)
        ]

    def _left_out(self) -> list[str]:
        names, status = self.features.names, self.features.status.copy()
        status[np.setdiff1d(np.flatnonzero(status <= Status.AT_BOUND), self.rows)] = Status.CONSTANT
        is_out = status > Status.AT_BOUND
        notes = []
        if (flat := is_out & np.isin(status, _UNINFORMATIVE)).any():
            notes.append(
                "Left out, since they have a flat likelihood or a constant response, as a trial "
                f"with no events in either arm has: {listed(names[flat])}."
            )
        for code in np.unique(status[is_out & ~flat]):
            left_out = names[status == code]
            notes.append(
                f"Left out {plural(len(left_out), 'feature')} with no likelihood, and the status "
                f"{LABELS[code]!r}: {listed(left_out)}."
            )
            self.warnings.append(notes[-1])
        return notes

    def of(self, rows: Ints) -> Studies:
        """Return the likelihoods of some of the `rows`."""
        if self.features.is_normal:
            return NormalStudies(self.features.estimate[rows], self.features.se[rows])
        return TabulatedStudies([self._tables[row] for row in rows.tolist()])


def _middle(marks: Floats, size: int) -> Floats:
    """Return a grid over the finite ends of a profile's support intervals."""
    low, high = (marks.min(), marks.max()) if len(marks) else (0.0, 0.0)
    margin = 0.0 if high > low else max(abs(low), 1.0)
    return np.linspace(low - margin, high + margin, size)


def _refuse_unsuitable(features: IndependentFeatures) -> None:
    if not features.has_values:
        raise InputError(
            "Bare p-values have no effects to pool. Give estimates and their standard errors to "
            "lk.from_estimates."
        )
    if features.share_samples:
        raise InputError(
            "These features were measured on the same samples, so they are not independent "
            "studies and cannot be pooled. For studies in long data, use lk.scan(..., by=...)."
        )
    if (features.df > 1).any():
        raise InputError(
            "The term has several columns, so there is no one effect to pool. Scan again with one "
            "coefficient or contrast as the `term`."
        )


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
