"""Independent features as the studies of a meta-analysis, fitted as a regression on them."""

import copy
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy import special

from likelihoodist._calls import ignoring_warnings
from likelihoodist._errors import FitError, InputError, listed, plural, warn
from likelihoodist._evidence.adjustments.few_studies import typical_variance
from likelihoodist._evidence.common.features import LABELS, IndependentFeatures, Status
from likelihoodist._evidence.common.weighing import BASELINE_NAMES, UNNAMED_RATIO, Description
from likelihoodist._evidence.fits.quantity import estimable, linear_quantity
from likelihoodist._evidence.independent.tabulated_features import tabulate
from likelihoodist._evidence.pooling.new_study import new_study_ends
from likelihoodist._evidence.pooling.pooled_regression import (
    MultilevelRegression,
    PooledFit,
    PooledRegression,
    StudiesRegression,
)
from likelihoodist._evidence.regression.estimands import Estimand
from likelihoodist._evidence.regression.fitted_model import FittedModel
from likelihoodist._evidence.regression.intervals import Confidence
from likelihoodist._inputs.declaration import Declaration
from likelihoodist._inputs.factors import Levels
from likelihoodist._inputs.formula import ModelFrame, Response, factor_codes, variables
from likelihoodist._inputs.matching import table_per_feature
from likelihoodist._inputs.random_terms import RandomTerm, split_formula
from likelihoodist._inputs.syntax import parse
from likelihoodist._models.adapter import LinearMeans
from likelihoodist._models.meta_adapter import MetaAnalysis
from likelihoodist._models.meta_analysis import PooledLikelihood
from likelihoodist._models.multilevel_meta_analysis import MultilevelLikelihood
from likelihoodist._models.profile_table import ProfileTable
from likelihoodist._models.study_integrals import NormalStudies, Studies, TabulatedStudies
from likelihoodist._types import Bools, Floats, Ints

# The support intervals that mark out the middle of a profile. The last is for one that is open.
_LEVELS = np.log([100, 1.2])
# A study's calibration can have a corner, and matters only in a small pool, which gets finer grids.
_N_MIDDLE, _FEWEST_POINTS = 17, 150
_N_STAGES = 5  # The tables then reach up to 3,000 standard errors.
# Such a feature has no likelihood that depends on its effect, so it is left out with just a note.
_UNINFORMATIVE = (Status.SEPARATED, Status.CONSTANT, Status.NOT_IDENTIFIABLE)
_MEANING_OF_TAU = (
    "Each study's likelihood is averaged over a normal distribution of true effects, whose "
    "standard deviation is tau."
)
_PLAIN = "This is the plain profile likelihood, which overstates with few studies."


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
        grids = [_middle(ends[np.isfinite(ends)], size) for ends in marks]
        scores: list[dict[float, float]] = [{} for _ in rows]

        def evaluate(values: Floats, which: Ints) -> Floats:
            test = features.against(values, rows[which])
            for study, value, z in zip(which.tolist(), values.tolist(), test.z, strict=True):
                scores[study][value] = z
            return -test.log_ratio

        with ignoring_warnings():  # A refit that fails ends its table, and the fit checks for that.
            tables = tabulate(evaluate, grids, _N_STAGES, is_costly=features.is_costly)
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


def _read_formula(moderators: str | None, data: Any) -> tuple[str, str, tuple[RandomTerm, ...]]:
    """Check the moderators. Return them as a one-sided formula, its fixed part and the rest."""
    if moderators is None:
        if data is not None:
            raise TypeError("`data` holds moderators, so it needs a formula, such as '~ dose'.")
        return "~ 1", "~ 1", ()
    if not isinstance(moderators, str):
        raise TypeError(
            f"`moderators` is a formula, such as '~ dose'; got {type(moderators).__name__}. Give "
            "their values as `data`."
        )
    parts = split_formula(moderators)
    parsed = parse(parts.fixed)
    if parsed.lhs_termlist:
        raise InputError(
            f"The studies' effects are the response, so {moderators!r} needs no left side. Write "
            "it as in '~ dose'."
        )
    if not parsed.rhs_termlist:
        raise InputError(f"The formula {moderators!r} has no terms. Keep its intercept.")
    if data is None and (variables(parts.fixed) or parts.random):
        raise TypeError("Moderators need `data`: a table with a row for each study, by its name.")
    if slopes := [term for term in parts.random if term.effects != "1"]:
        raise InputError(
            f"A meta-analysis has no random slopes, such as ({slopes[0].effects} | "
            f"{slopes[0].group_name}). Write (1 | {slopes[0].group_name}), and add a second "
            "grouping if the effects of one kind in a group should share more."
        )
    whole, fixed = (
        f"~ {text.strip().removeprefix('~').strip()}" for text in (moderators, parts.fixed)
    )
    return whole, fixed, parts.random


def _labels(term: RandomTerm, frame: ModelFrame) -> pd.Index:
    """Return each row's group, as the data name it."""
    codes = factor_codes(parse(" + ".join(term.factors)).rhs_termlist)
    columns = [np.asarray(cast(Levels, frame.values[code]).values) for code in codes]
    labels = columns[0] if len(columns) == 1 else list(zip(*columns, strict=True))
    return pd.Index(labels, name=term.group_name, tupleize_cols=False)


class PooledModel(FittedModel):
    """A meta-analysis of some `studies`, which come with their `description`."""

    regression: StudiesRegression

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
        formula, fixed, random = _read_formula(moderators, data)
        formulas = [fixed, *(" + ".join(term.factors) for term in random)]
        for warning in likelihoods.warnings:
            warn(warning)
        table = pd.DataFrame(index=studies.names[likelihoods.rows])
        if data is not None:
            used = set().union(*map(variables, formulas))
            table = table_per_feature("data", data, studies.names, likelihoods.rows, used)
        frame = ModelFrame(table, formulas, namespace)
        design = frame.design(fixed)
        self._likelihoods = likelihoods
        self._groups = {term.group_name: _labels(term, frame) for term in random}
        self.studies, self.studies_description = studies, description
        self.study_rows = likelihoods.rows[frame.kept]
        name = description.ratio_name or UNNAMED_RATIO
        if design.columns != design.baseline_columns():  # A moderator of odds has an odds ratio.
            name = next((ratio for ratio, own in BASELINE_NAMES.items() if own == name), name)
        options = {
            "studies": likelihoods.of(self.study_rows),
            "heterogeneity": heterogeneity,
            "ratio_name": name,
        }
        declaration = Declaration(
            MetaAnalysis,
            Response("effect", studies.estimate[self.study_rows]),
            design,
            frame.index,
            per_row={term.group_name: term.group_codes(frame) for term in random},
            options=options,
            formula=formula,
            notes=likelihoods.notes + frame.notes,
        )
        self.has_moderators = design.columns != ["Intercept"]
        super().__init__(MetaAnalysis.adapter, declaration, adjust=adjust)

    def _regression(self, adjust: bool) -> StudiesRegression:
        likelihood = self.spec.likelihood
        assert isinstance(likelihood, PooledLikelihood)
        self.likelihood, self.heterogeneity = likelihood, likelihood.heterogeneity
        self.tau_names = likelihood.names[len(likelihood.names) - likelihood.n_taus :]
        fit = PooledFit(likelihood, self.declaration.index)
        self.is_multilevel = isinstance(likelihood, MultilevelLikelihood)
        if self.is_multilevel:
            return MultilevelRegression(fit, adjust=adjust)
        return PooledRegression(fit, adjust=adjust)

    def on_rows(self, rows: Bools) -> "PooledModel":
        """Fit the same model to some of the studies, with the same coding of the moderators."""
        model, declaration = copy.copy(self), self.declaration.on_rows(rows, "")
        model.study_rows = self.study_rows[rows]
        model._groups = {name: labels[rows] for name, labels in self._groups.items()}
        options = declaration.options | {"studies": self._likelihoods.of(model.study_rows)}
        declaration = replace(declaration, options=options)
        FittedModel.__init__(model, self.adapter, declaration, adjust=self.regression.adjust)
        return model

    def units(self) -> pd.Index:
        """Label each study by its group in the grouping with the fewest, or else by its name."""
        if not self.is_multilevel:
            return self.declaration.index
        return min(self._groups.values(), key=pd.Index.nunique)

    def interval_ends(
        self, estimands: Sequence[Estimand], level: float | Confidence
    ) -> tuple[Floats, Floats]:
        ends = None
        if isinstance(self.regression, PooledRegression) and all(
            one.quantity and one.quantity.unit and not one.transform for one in estimands
        ):
            ends = self.regression.quick_ends([one.known for one in estimands], level)
        return super().interval_ends(estimands, level) if ends is None else (ends[0], ends[1])

    def cochran_q(self) -> dict[str, float]:
        """Return the sum of the studies' squared scores against the fit without heterogeneity."""
        studies, design = self.likelihood.studies, self.declaration.design
        common = PooledLikelihood(studies, design.matrix, design.columns, [])
        # Least squares is the maximum for normal studies.
        u = (
            common.start
            if studies.is_normal
            else PooledFit(common, self.declaration.index).optimum.u
        )
        means = common.means(u)
        logs = studies.marginal(means[None], np.zeros((1, 1)), 0)[0][0]
        q, df = max(float(-2 * logs @ studies.calibration(means)), 0.0), common.df.resid
        return {"statistic": q, "df": df, "pvalue": float(special.chdtrc(df, q)) if df else np.nan}

    def i_squared(self) -> Callable[[pd.Series], float]:
        """Return I squared as a function of the parameters."""
        if not self.heterogeneity:
            raise InputError("This fit assumes that tau is 0. Leave out heterogeneity=False.")
        typical = typical_variance(self.likelihood.columns, self.likelihood.studies.se**-2)
        names = self.tau_names

        def i_squared(params: pd.Series) -> float:
            return float(1 - typical / (typical + sum(params[name] ** 2 for name in names)))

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
            ends[known] = new_study_ends(self.regression, quantities, level)[which.ravel()]
        return pd.DataFrame(ends, means.index, ["lower", "upper"])

    def describe(self) -> Description:
        base, likelihood = super().describe(), self.fit.likelihood
        facts = [
            *self.spec.facts,
            ("Estimates" if self.is_multilevel else "Studies", f"{likelihood.nobs:,}"),
        ]
        if self.has_moderators:
            facts.append(("Moderators", str(self.declaration.formula)))
        notes = [] if self.has_moderators else ["The Intercept is the pooled effect."]
        if self.heterogeneity:
            share = self.i_squared()(pd.Series(self.estimates(), self.names))
            facts.append(("I-squared", f"{share:.1%}"))
            with suppress(FitError):  # A short table may not reach the common effect.
                q = self.cochran_q()
                facts.append(("Cochran's Q", f"{q['statistic']:.2f} on {q['df']:,.0f} df"))
            notes += [_MEANING_OF_TAU] * (not self.is_multilevel)
            notes += [_PLAIN] * (not self.regression.adjust)
        else:
            notes.append("The studies' true effects are taken to follow the model exactly.")
        facts += [("Log-likelihood", f"{self.llf:.3f}"), ("AIC", f"{self.aic:.2f}")]
        return Description(
            "Evidence from pooled studies", facts, notes + base.notes, base.ratio_name
        )
