"""The result of one regression."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._calls import numerical, restartable
from likelihoodist._display.canvas import Axes, Figure, Span
from likelihoodist._display.caterpillar_plot import draw_caterpillars
from likelihoodist._display.survival_plots import draw_slopes
from likelihoodist._distributions import pvalue
from likelihoodist._errors import FitError, InputError, listed
from likelihoodist._evidence.common.nulls import Null
from likelihoodist._evidence.common.weighing import Description
from likelihoodist._evidence.fits.quantity import Quantity, smooth_quantity
from likelihoodist._evidence.quantities import derived, reference_grid, standardised_effects
from likelihoodist._evidence.quantities.cox_survival import (
    CoxSurvival,
    asks_cox_survival,
    survival_model,
)
from likelihoodist._evidence.quantities.derived import derived_estimand, of_parameters
from likelihoodist._evidence.quantities.predicted_means import PredictedMeans
from likelihoodist._evidence.quantities.quantity_weighing import Quantities
from likelihoodist._evidence.regression.estimands import parameter_z
from likelihoodist._evidence.regression.fitted_model import FittedModel
from likelihoodist._evidence.regression.intervals import (
    Confidence,
    is_batched,
    joint_log_ratios,
    principal_band,
    refuse_parallel,
)
from likelihoodist._evidence.regression.main_effects import main_effects, term_table
from likelihoodist._evidence.regression.proportional_hazards import ProportionalHazards
from likelihoodist._evidence.regression.term_weighing import RegressionWeighing
from likelihoodist._models.cox import CoxLikelihood
from likelihoodist._results.evidence_results import MissingMember
from likelihoodist._results.parameters import (
    COARSE_GRID,
    FINE_GRID,
    Parameters,
    Surface,
    Wording,
    log_level,
)
from likelihoodist._results.prediction import Prediction
from likelihoodist._results.profile import Profile, estimand_profile, scale_profile
from likelihoodist._results.quantity_results import QuantityResults
from likelihoodist._results.statsmodels_members import StatsmodelsMembers
from likelihoodist._types import Floats, Ints

# What these return has nulls of its own, so it could not heed one from `with_null`.
_WITH_OTHER_NULLS = ("derive", "marginal_means", "contrasts", "effects", "term_table")


class RegressionResults(StatsmodelsMembers):
    """The evidence about one regression, whose features are its terms. `evidence` returns one.

    Examples
    --------
    >>> import likelihoodist as lk
    >>> res = lk.evidence("y ~ x", {"x": [0, 1, 2, 3], "y": [1, 3, 2, 6]})
    >>> res.llf, res.aic, res.bic
    (-5.77, 15.55, 14.32)
    >>> res.nobs, res.df_model, res.df_resid, res.model.exog_names
    (4.0, 1.0, 2.0, ['Intercept', 'x'])
    >>> res.predict({"x": [0, 10]}).tolist()
    [0.9, 14.9]
    """

    _belongs_to = "one regression, from lk.evidence()"
    _models_responses = True  # If it models effects instead, even its cell means are ratios.

    @cached_property
    def _layout(self) -> Parameters:
        fitted = self._fitted
        spec, response = fitted.spec, fitted.declaration.response
        is_other, is_intercept = np.full(len(fitted.names), True), np.full(len(fitted.names), False)
        for name, columns in spec.terms.items():
            is_other[list(columns)] = False
            is_intercept[list(columns)] = (
                name not in spec.features and name not in fitted.terms.interactions
            )
        is_linear = spec.link is not None and spec.link.name == "identity"
        estimate_name = f"change in {response.name}" if is_linear else "coefficient"
        aliased, aliases = spec.likelihood.aliased, None
        if aliased.any():  # A term that others can replace has a status that says so instead.
            aliases = spec.likelihood.aliases / spec.likelihood.aliases[aliased].diagonal()
            aliases *= fitted.terms.has_profile[:, None]
        cells = fitted.declaration.design.baseline_columns() if self._models_responses else []
        return Parameters(
            fitted.names,
            spec.ratio_name,
            estimate_name if spec.ratio_name is None else None,
            is_other=is_other,
            is_intercept=is_intercept,
            is_aliased=aliased,
            aliases=aliases,
            terms=[fitted.terms.all_terms[name] for name in fitted.terms.names],
            all_terms=fitted.terms.all_terms,
            designs=fitted.designs,
            comparison=fitted.declaration.comparison_of,
            is_cell_mean=fitted.names.isin(cells) & ~is_intercept,
        )

    def _can_answer(self, name: str) -> bool:
        fitted = self._fitted
        if name in (*_WITH_OTHER_NULLS, "fuse", "fuse_sets") and self._weighing.null != Null():
            return False
        if name in ("predict", "get_prediction", "effects"):
            has_differences = name == "effects" and fitted.fit.likelihood.n_absorbed > 0
            return fitted.adapter.has_predictions or has_differences
        if name in ("check_ph", "plot_ph"):
            return isinstance(fitted.fit.likelihood, CoxLikelihood)
        if name in ("group_effects", "plot_group_effects"):
            return super()._can_answer("random_effects")
        if name == "model":
            return fitted.adapter.why_no_model(fitted.declaration) is None
        return super()._can_answer(name)

    def _refuse_other_null(self, member: str) -> None:
        if (null := self._weighing.null) != Null():
            step = "" if member == "term_table" else ", and then with_null() on what it returns"
            raise InputError(
                f"{member}() would not heed the null {null}, which is about this result's terms. "
                f"Call it on the result from before with_null(){step}."
            )

    def _weighing_for(self, null: Null) -> RegressionWeighing:
        if null != Null() and not (len(self._layout.slopes) or len(self._fitted.terms.names)):
            raise InputError(
                f"The null {null} would apply to nothing, since this model has no terms. Weigh a "
                "hypothesis such as 'Intercept != 1', or use derive('Intercept').with_null()."
            )
        return RegressionWeighing(self._fitted.terms, null)

    def _description(self) -> Description:
        return self._fitted.describe()

    def _estimates(self) -> Floats:
        return self._fitted.estimates()

    def _errors(self) -> Floats:
        return self._fitted.errors()

    def _listed_errors(self, chosen: Ints) -> dict[str, Floats]:
        if self._fitted.regression.variance() is None:
            return super()._listed_errors(chosen)
        errors, df = self._errors()[chosen], np.full(len(chosen), np.nan)
        # A variance has its plain profile, which no correction touches.
        fixed = self._layout.is_coefficient[chosen] | (self._fitted.sandwich is not None)
        errors[fixed], df[fixed] = self._fitted.corrected_errors(chosen[fixed])
        return {"se": errors, "df": df}

    def _wald_df(self) -> float:
        return self._fitted.wald_df()

    def _is_adjusted(self) -> bool:
        return self._fitted.regression.adjust

    def _ends(self, level: float | Confidence, chosen: Ints | slice) -> tuple[Floats, Floats]:
        return self._fitted.parameter_ends(level, chosen)

    def _nulls(self) -> Floats:
        """Return what each parameter is tested against: the null for a slope, and otherwise 0."""
        estimates, slopes = self._estimates(), self._layout.slopes
        values = np.zeros(len(estimates))
        values[slopes] = self._weighing.null.nearest(estimates[slopes])
        return values

    def _pvalues(self) -> Floats:
        if not self._fitted.regression.adjust:
            return self._wald_pvalues(self._nulls())
        return self._profile_pvalues(np.arange(len(self._fitted.names)))

    def _profile_pvalues(self, chosen: Ints) -> Floats:
        estimates, values, terms = self._estimates(), self._nulls(), self._fitted.terms
        z, is_left = np.full(len(values), np.nan), terms.has_profile & ~np.isnan(values)
        features = self._layout.firsts[terms.is_single]
        z[features], is_left[features] = self._weighing.tests().z[terms.is_single], False
        z[is_left & (values == estimates)] = 0
        others = np.intersect1d(np.flatnonzero(is_left & (values != estimates)), chosen)
        z[others] = parameter_z(self._fitted.regression, others, values)
        return pvalue(z[chosen])

    def _sizes(self) -> dict[str, Any]:
        return self._fitted.spec.sizes

    def _quantity(self, what: Any) -> Quantity:
        """Read one side of a joint profile."""
        if callable(what):
            likelihood, function = of_parameters(self._fitted.terms, what)
            return smooth_quantity(likelihood, function, self._fitted.fit.interior_point())
        estimand = derived_estimand(self._fitted.terms, str(what), what)
        if estimand.transform is not None:
            raise InputError(f"To draw {what!r} against another quantity, pass both to derive().")
        return estimand.known

    def _profile(self, what: Hashable | Callable[[pd.Series], float]) -> Profile:
        if (
            what == "scale"
            and "scale" not in self._fitted.names
            and self._fitted.fit.likelihood.scale is not None
        ):
            if cause := self._fitted.dispersion_bias("scale"):
                raise InputError(cause)
            return scale_profile(self._fitted.regression)
        name = getattr(what, "__name__", "function") if callable(what) else str(what)
        estimand = derived_estimand(self._fitted.terms, name.replace("<lambda>", "function"), what)
        return estimand_profile(self._fitted.regression, estimand)

    def _surface(self, pair: tuple[Any, Any], frames: list[Span], log_k: float) -> Surface:
        regression, (first, second) = self._fitted.regression, map(self._quantity, pair)
        refuse_parallel(pair, first, second, self._fitted.fit.optimum.u)
        size = FINE_GRID if is_batched(regression, first, second) else COARSE_GRID
        slope, low, high = principal_band(regression, first, second, log_k) or (0.0, *frames[1])
        x, across = np.meshgrid(
            np.linspace(*frames[0], size), np.linspace(low, high, size), indexing="ij"
        )
        y = across + slope * x
        return x, y, 0.0 - joint_log_ratios(regression, first, second, x, y)

    def _main_effects(
        self, is_fused: bool, is_ratio: bool
    ) -> tuple[pd.DataFrame | None, list[str]]:
        is_baseline = is_ratio and bool(np.any(self._layout.is_intercept))
        notes = ["An exponentiated intercept is a baseline, not a ratio."] * is_baseline
        if not (inner := list(self._fitted.terms.interactions)):
            return None, notes
        if not is_fused and self._weighing.null == Null():
            with suppress(FitError, InputError):
                return main_effects(self._weighing_for(Null())), [
                    "A main effect is weighed after all the terms that do not contain it (Type "
                    "II), and is not in the row 'all'. Its coefficient holds only where table() "
                    "says. Where an interaction matters, see contrasts() with `by`.",
                    *notes,
                ]
        unlisted = f"No weight is listed for {listed(inner)}, inside an interaction."
        return None, [unlisted + " See term_table()." * self._can_answer("term_table"), *notes]

    @property
    @numerical
    def llf(self) -> float:
        """The log-likelihood at its true maximum, over the scale too."""
        return self._fitted.llf

    @property
    @numerical
    def aic(self) -> float:
        """Akaike's criterion, with parameters counted as statsmodels does."""
        return self._fitted.aic

    @property
    @numerical
    def bic(self) -> float:
        """Schwarz's criterion, from the log-likelihood."""
        return self._fitted.bic

    @property
    def nobs(self) -> float:
        """The number of rows used, with their frequency weights."""
        return float(self._fitted.fit.likelihood.nobs)

    @property
    def df_model(self) -> float:
        """The model's degrees of freedom, by rank."""
        return float(self._fitted.fit.likelihood.df.model)

    @property
    def df_resid(self) -> float:
        """The residual degrees of freedom, by rank."""
        return float(self._fitted.fit.likelihood.df.resid)

    @property
    @numerical
    def model(self) -> Any:
        """The statsmodels model: the user's own, if one was passed."""
        if cause := self._fitted.adapter.why_no_model(self._fitted.declaration):
            raise MissingMember(
                f"{cause}, so this result has no `model`. Its estimates are in `params`, and its "
                "predictions come from `predict`."
            )
        return self._fitted.model

    @restartable
    @numerical
    def cov_params(self) -> pd.DataFrame:
        """Return Wald's covariance matrix of the parameters.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> lk.evidence("y ~ x", {"x": [0, 1, 2, 3], "y": [1, 3, 2, 6]}).cov_params().round(2)
                   Intercept     x
        Intercept       1.47 -0.63
        x              -0.63  0.42
        """
        names = self._fitted.names
        return pd.DataFrame(self._fitted.regression.parameter_covariance(), names, names, copy=True)

    @numerical
    def get_prediction(
        self, exog: Any = None, *, which: str = "mean", **options: Any
    ) -> Prediction:
        """Return the predicted means, with their support intervals.

        Parameters
        ----------
        exog : DataFrame or dict, optional
            New rows, with the formula's variables. By default, the rows that were fitted.
        which : {"mean", "linear", "response", "hr"}
            The mean of the formula's left side, or the linear predictor of a model that has one
            alone. For a Cox model both are log hazard ratios, and ``"hr"`` gives the hazard
            ratios. ``"response"`` undoes a transform such as ``np.log(y)``.
        **options
            ``offset`` and ``exposure`` for the new rows. If the model named a column for one,
            that column of `exog` is the default. Otherwise, as in statsmodels, there is none.
            A Cox model also takes ``reference``, the one row that the hazards are relative to.
            With random terms, means are for a typical group unless ``average_over_groups=True``.
            As in statsmodels, the default is a row whose every column of the design is 0.
            A model of lifetimes predicts the median, whose logarithm is ``"linear"``. With
            ``quantile=0.1`` it gives the time by which a tenth have failed, and with ``time`` the
            chance of surviving to a time, or to each of a list of times. A Cox model takes
            ``time`` too, with ``strata`` if `exog` lacks their columns. Its slopes then keep their
            likelihood, and its baseline hazard has a normal approximation.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> res = lk.evidence("y ~ x", {"x": [0, 1, 2, 3], "y": [1, 3, 2, 6]})
        >>> res.get_prediction({"x": [1.5]}).support_int(8).round(2)
           lower  upper
        0   1.23   4.77
        """
        predict = CoxSurvival if asks_cox_survival(self._fitted, options) else PredictedMeans.of
        return Prediction(predict(self._fitted, exog, which, options))

    def predict(self, exog: Any = None, **options: Any) -> pd.Series | pd.DataFrame:
        """Return the predicted means. The arguments are those of `get_prediction`."""
        return self.get_prediction(exog, **options).predicted_mean

    @restartable
    @numerical
    def derive(
        self, quantities: Mapping[str, str | Callable[[pd.Series], float]] | Iterable[str] | str
    ) -> QuantityResults:
        """Return a result with a row for each of some functions of the parameters.

        Parameters
        ----------
        quantities : mapping, or one or more strings
            From each row's name to a smooth function of the `params` Series, or to an expression
            with arithmetic and functions such as ``exp``, ``expit`` and ``log``, as in a curve. A
            bare expression names its own row. A row's null is its value where every parameter is
            0, so 1 for ``"exp(smoke)"``. It is 0 if there is no such value, or the expression is
            linear.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> res = lk.evidence("y ~ x", {"x": [0, 1, 2, 3], "y": [1, 3, 2, 6]})
        >>> res.derive({"root": "-Intercept / x", "growth": "exp(x)"}).params.to_dict()
        {'root': -0.643, 'growth': 4.055}
        """
        self._refuse_other_null("derive")
        return self._results_of(derived.derive(self._fitted, quantities))

    @restartable
    @numerical
    def marginal_means(
        self,
        factors: str | Sequence[str],
        *,
        by: str | Sequence[str] | None = None,
        at: Mapping[str, Any] | None = None,
        weights: str = "equal",
        scale: str = "link",
        **options: Any,
    ) -> QuantityResults:
        """Return the predictions at each level of some factors, averaged over the other factors.

        These are the estimated marginal means of R's emmeans. Covariates are held at their means,
        and one with only two values counts as a factor. There is no offset. A mean that needs an
        empty cell has the status ``"not identifiable"``.

        Parameters
        ----------
        factors, by : str or sequence of str
            Variables of the formula. There is a row for each combination of their levels, in which
            the first varies fastest, named as in ``"tension[L]:wool[A]"``.
        at : mapping, optional
            For some variables, the value or values to use.
        weights : {"equal", "proportional", "cells"}
            How the other factors' combinations are weighted: equally, by how often each occurs in
            the data, or by how often it occurs along with the row's own levels.
        scale : {"link", "response"}
            The averaged linear predictor, or the mean that it stands for. Where the mean is no
            function of one linear predictor, the predicted means are averaged. ``"response"``
            also undoes a transform such as ``np.log(y)``, which gives geometric means.
        **options
            Those of `get_prediction`, such as ``average_over_groups`` and ``time``.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> res = lk.evidence("y ~ g", {"g": list("aabbcc"), "y": [1, 3, 2, 6, 7, 9]})
        >>> res.marginal_means("g").params.to_dict()
        {'g[a]': 2.0, 'g[b]': 4.0, 'g[c]': 8.0}
        """
        self._refuse_other_null("marginal_means")
        fitted = self._model_of_means(options, are_observed=False)
        grid = reference_grid.ReferenceGrid(fitted, factors, by, at, weights)
        return self._results_of(reference_grid.marginal_means(grid, scale, options))

    @restartable
    @numerical
    def contrasts(
        self,
        factor: str | Sequence[str],
        *,
        by: str | Sequence[str] | None = None,
        ref: Any = None,
        at: Mapping[str, Any] | None = None,
        weights: str = "equal",
    ) -> QuantityResults:
        """Return the differences between a factor's `marginal_means`, on the scale of the link.

        Their weights make no allowance for how many there are until they are fused.

        Parameters
        ----------
        factor : str or sequence of str
            A variable of the formula. With several, their combinations are compared.
        by : str or sequence of str, optional
            Compare within each level of these.
        ref : optional
            The level to take from each of the others. By default each level less each earlier
            one: 2 - 1, 3 - 1, 3 - 2, 4 - 1 and so on.
        at, weights
            As in `marginal_means`.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> res = lk.evidence("y ~ g", {"g": list("aabbcc"), "y": [1, 3, 2, 6, 7, 9]})
        >>> res.contrasts("g").params.to_dict()
        {'g[b - a]': 2.0, 'g[c - a]': 6.0, 'g[c - b]': 4.0}
        """
        self._refuse_other_null("contrasts")
        grid = reference_grid.ReferenceGrid(
            self._fitted, factor, by, at, weights, for_contrasts=True
        )
        return self._results_of(reference_grid.contrasts(grid, ref))

    @restartable
    @numerical
    def effects(
        self,
        variable: str,
        *,
        measure: str = "difference",
        by: str | Sequence[str] | None = None,
        values: Sequence[Any] | None = None,
        **options: Any,
    ) -> QuantityResults:
        """Return a variable's effect on the mean prediction over the observed rows.

        Every row is predicted with the variable set to each level, and the means are compared with
        that at the reference level. For a binary response this gives the standardised risk
        difference, risk ratio or odds ratio. The other variables stay as they were observed, and
        are taken as fixed. Rows count as often as their trials and their frequency or sampling
        weights. A transform such as ``np.log(y)`` is undone, so geometric means are compared. Each
        effect is named as its coefficient is. In a model of survival, a subject with several
        episodes counts once, by the first.

        Parameters
        ----------
        variable : str
            A variable of the formula. A number with more than two values gives the mean slope.
        measure : {"difference", "ratio", "odds ratio"}
            How the two means are compared. The null of a ratio is 1.
        by : str or sequence of str, optional
            Factors of the formula. Each of their subgroups has an effect, over its own rows.
        values : sequence, optional
            The values to set, the reference first.
        **options
            Those of `get_prediction`.

        Examples
        --------
        >>> import statsmodels.api as sm
        >>> import likelihoodist as lk
        >>> trial = {"trt": [0, 1], "cured": [60, 66], "failed": [20, 14]}
        >>> binomial = sm.families.Binomial()
        >>> res = lk.evidence("cured + failed ~ trt", trial, model=sm.GLM, family=binomial)
        >>> res.effects("trt").params.to_dict()
        {'trt': 0.075}
        >>> res.effects("trt").weigh("trt > -0.1").grade
        'strong'
        """
        self._refuse_other_null("effects")
        fitted = self._model_of_means(options, are_observed=True)
        return self._results_of(
            standardised_effects.effects(fitted, variable, measure, by, values, options)
        )

    def _model_of_means(self, options: Mapping[str, Any], *, are_observed: bool) -> FittedModel:
        """Return the fit, with its baseline hazard if a Cox model is asked about a time."""
        if asks_cox_survival(self._fitted, options):
            return survival_model(self._fitted, options, are_observed=are_observed)
        return self._fitted

    def _results_of(self, quantities: Quantities) -> QuantityResults:
        return QuantityResults(quantities)

    @restartable
    @numerical
    def term_table(self) -> pd.DataFrame:
        """Return `feature_table`'s columns for every term against 0, main effects too.

        Each term is weighed after all the terms that do not contain it, as in the Type II table
        of R's ``car::Anova``, so the coding of the factors does not matter. A main effect is
        therefore weighed as if its interactions were 0, with the scale of the whole model.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> plots = {"a": list("xxxxyyyy"), "b": list("uuvvuuvv"), "y": [1, 2, 2, 4, 6, 7, 9, 8]}
        >>> lk.evidence("y ~ a * b", plots).term_table()["pvalue"].round(3).to_dict()
        {'a': 0.001, 'b': 0.057, 'a:b': 0.725}
        """
        self._refuse_other_null("term_table")
        return self._layout.joinable(term_table(self._weighing_for(Null())))

    @restartable
    @numerical
    def group_effects(self, k: float = 8) -> pd.DataFrame:
        """Return each group's predicted random effects, as lme4's ``ranef`` does.

        They are on the scale of the linear predictor, and are shrunk towards 0. As in lme4, the
        errors take the fixed effects and the variances as known, so with few groups they are too
        small, and a variance of 0 makes them 0.

        Parameters
        ----------
        k : float, default 8
            The level of support of the intervals, which are the estimate plus and minus
            ``sqrt(2 log k)`` standard errors.

        Returns
        -------
        DataFrame
            A row for each ``grouping``, ``level`` and ``effect``, with the conditional mode as its
            ``estimate``, its conditional ``se``, and the interval's ``lower`` and ``upper`` ends.

        Examples
        --------
        >>> import likelihoodist as lk
        >>> data = {"y": [1, 2, 4, 6, 8, 9], "site": ["a", "a", "b", "b", "c", "c"]}
        >>> lk.evidence("y ~ (1 | site)", data).group_effects().round(2)
          grouping level     effect  estimate    se  lower  upper
        0     site     a  Intercept     -3.29  0.69  -4.68  -1.89
        1     site     b  Intercept      0.00  0.69  -1.40   1.40
        2     site     c  Intercept      3.29  0.69   1.89   4.68
        """
        if not self._can_answer("group_effects"):
            raise MissingMember(
                "This result has no random effects to predict. They are those of evidence() with "
                "a random term, as in 'y ~ x + (1 | group)'."
            )
        table = self._statistic("group_effects")
        reach = np.sqrt(2 * log_level(k)) * table["se"]
        return table.assign(lower=table["estimate"] - reach, upper=table["estimate"] + reach)

    @restartable
    @numerical
    def plot_group_effects(
        self,
        grouping: str | None = None,
        effect: str | None = None,
        *,
        k: float = 8,
        ax: Axes | None = None,
    ) -> Figure:
        """Draw a caterpillar plot of `group_effects`, and return the figure.

        Parameters
        ----------
        grouping, effect : str, optional
            Those to draw. By default each effect of each grouping has a panel.
        k : float, default 8
            The level of support of the intervals.
        ax : matplotlib Axes, optional
            Where to draw one panel. By default, in a new figure.

        Examples
        --------
        >>> import matplotlib.pyplot as plt
        >>> import likelihoodist as lk
        >>> data = {"y": [1, 2, 4, 6, 8, 9], "site": ["a", "a", "b", "b", "c", "c"]}
        >>> figure = lk.evidence("y ~ (1 | site)", data).plot_group_effects()
        >>> len(figure.axes)
        1
        >>> plt.close(figure)
        """
        table = self.group_effects(k)
        for column, chosen in (("grouping", grouping), ("effect", effect)):
            if chosen is not None and chosen not in (known := table[column].unique().tolist()):
                raise InputError(f"There is no {column} {chosen!r}. Choose from {listed(known)}.")
            table = table if chosen is None else table[table[column] == chosen]
        if ax is not None and table.groupby(["grouping", "effect"]).ngroups > 1:
            raise InputError("One `ax` holds one panel. Name a `grouping` and an `effect`.")
        return draw_caterpillars(ax, table, k)

    @restartable
    @numerical
    def check_ph(self) -> pd.DataFrame:
        """Test whether each of a Cox model's hazard ratios drifts with time, as R's ``cox.zph``.

        It is the score test of a slope that is linear in the Kaplan-Meier curve of all the rows.
        With `cov_type` the score has its robust variance, which ``cox.zph`` does not use, and the
        p-value comes from F, since that variance is estimated.

        Returns
        -------
        DataFrame
            ``chi2``, ``df`` and ``pvalue`` for each term, and for them all in the row ``GLOBAL``.

        Examples
        --------
        >>> import statsmodels.api as sm
        >>> import likelihoodist as lk
        >>> heart = lk.datasets.load_heart()
        >>> options = {"model": sm.PHReg, "status": "died", "entry": "start"}
        >>> lk.evidence("stop ~ age + surgery", heart, **options).check_ph().index.tolist()
        ['age', 'surgery', 'GLOBAL']
        """
        return ProportionalHazards(self._fitted).table()

    @restartable
    @numerical
    def plot_ph(
        self,
        term: str | None = None,
        *,
        k: float = 8,
        labels: Wording | None = None,
        ax: Axes | None = None,
    ) -> Figure:
        """Draw how a Cox model's log hazard ratios change with time, and return the figure.

        Parameters
        ----------
        term : str, optional
            A term or a coefficient. By default every coefficient has a panel.
        k : float, default 8
            The level of support of the band, which is a normal approximation.
        labels : mapping, optional
            As in `table`.
        ax : matplotlib Axes, optional
            Where to draw one coefficient. By default, in a new figure.

        Examples
        --------
        >>> import matplotlib.pyplot as plt
        >>> import statsmodels.api as sm
        >>> import likelihoodist as lk
        >>> options = {"model": sm.PHReg, "status": "died", "entry": "start"}
        >>> res = lk.evidence("stop ~ age + surgery", lk.datasets.load_heart(), **options)
        >>> figure = res.plot_ph()
        >>> len(figure.axes)
        2
        >>> plt.close(figure)
        """
        check, reach = ProportionalHazards(self._fitted), np.sqrt(2 * log_level(k))
        slopes, time_name = check.slopes(term), self._fitted.declaration.response.name
        if ax is not None and len(slopes) > 1:
            names = listed([slope.name for slope in slopes])
            raise InputError(f"One `ax` holds one coefficient. Name one of {names}.")
        words = self._layout.labels([slope.name for slope in slopes], labels)
        slopes = [slope._replace(name=word) for slope, word in zip(slopes, words, strict=True)]
        return draw_slopes(ax, slopes, (check.times, check.clock), time_name, reach)
