"""The count models beyond Poisson: overdispersed, zero-inflated, truncated and hurdle.

statsmodels' own likelihoods for these lose their accuracy as alpha nears 0, clamp impossible
values, or mishandle exposure, so they are written anew in `count_likelihoods.py`.
"""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.discrete import count_model, discrete_model, truncated_model

from likelihoodist._errors import InputError, NothingToFit, listed, plural
from likelihoodist._inputs.containers import as_frame, collected, is_table
from likelihoodist._inputs.declaration import Declaration
from likelihoodist._inputs.design import Design
from likelihoodist._inputs.matching import on_rows_of
from likelihoodist._inputs.statsmodels_data import read_design
from likelihoodist._likelihoods import links
from likelihoodist._likelihoods.strata import StrataBias, find_strata
from likelihoodist._models.adapter import (
    Adapter,
    LinearMeans,
    ModelSpec,
    SmoothMeans,
    choice,
    count_response,
    prefixed_terms,
)
from likelihoodist._models.count_likelihoods import (
    CountLikelihood,
    Distribution,
    hurdle,
    inflated,
    truncated,
)
from likelihoodist._models.fit_statistics import (
    MarginalEffects,
    McFadden,
    PearsonResiduals,
    WithoutScale,
)
from likelihoodist._types import Floats

_WITH_GENERALISED = (
    count_model.ZeroInflatedGeneralizedPoisson,
    truncated_model.TruncatedLFGeneralizedPoisson,
)
_WITH_NEGBIN = (
    discrete_model.NegativeBinomialP,
    count_model.ZeroInflatedNegativeBinomialP,
    truncated_model.TruncatedLFNegativeBinomialP,
)
_ALPHA = "The dispersion alpha is maximised out of the other parameters' profiles."
_USE_POISSON = (
    "For the mean count, use model=sm.Poisson, which they do not bias, and cluster on the factor "
    "with cov_type='cluster'."
)
_NB2_STRATA = StrataBias(inflation=0.03, z_per_row=0.7, advice=_USE_POISSON)
# In any other model with an alpha, the equations for the means depend on it, and it is understated.
_DISPERSION_STRATA = StrataBias(inflation=0.18, z_per_row=1.1, advice=_USE_POISSON)
_TRUNCATED_STRATA = StrataBias(inflation=0.03, z_per_row=1.3, advice=_USE_POISSON)
_INFLATED_STRATA = StrataBias(inflation=0.1, z_per_row=1.0, advice=_USE_POISSON)
# Whether a count is zero is a binary outcome.
_HURDLE_STRATA = StrataBias(
    inflation=1.3,
    z_per_row=0.5,
    advice="For whether the count is zero, pass the factor as `groups` with "
    f"model=ConditionalLogit. {_USE_POISSON}",
)


class _CountStatistics(PearsonResiduals, WithoutScale, McFadden):
    """Of a model in two parts, no one linear predictor is the `fittedvalues`."""


class _HurdleStatistics(_CountStatistics):
    @cached_property
    def _model(self) -> Any:
        # The model learns how many parameters each part has only when it is fitted.
        model = self._adapter.statsmodels(self._declaration)
        model.k_extra1, model.k_extra2 = model.model1.k_extra, model.model2.k_extra
        return model


class _OnePartStatistics(_CountStatistics):
    fittedvalues = property(lambda self: self._linear_predictor)


class _OverdispersedStatistics(_OnePartStatistics, MarginalEffects):
    pass


class _CountAdapter(Adapter):
    takes_random_terms = True
    row_options: tuple[str, ...] = ("offset", "exposure")

    def distribution(self, declaration: Declaration) -> Distribution:
        """Return the distribution of the counts."""
        cls, options = declaration.model_class, declaration.options
        if issubclass(cls, discrete_model.GeneralizedPoisson):
            return Distribution("generalised", options.get("p", 1))
        if issubclass(cls, _WITH_GENERALISED):
            return Distribution("generalised", options.get("p", 2))
        if issubclass(cls, _WITH_NEGBIN):
            return Distribution("negbin", options.get("p", 2))
        return Distribution("poisson")

    def check_options(self, model_class: type, options: Mapping[str, Any]) -> None:
        super().check_options(model_class, options)
        if "p" in options and "p" not in inspect.signature(model_class).parameters:
            raise TypeError(f"{model_class.__name__} has no option 'p'.")

    def read_options(self, model: Any, results: Any | None) -> dict[str, Any]:
        options = super().read_options(model, results)
        main = getattr(model, "model_main", model)
        if "p" in options and hasattr(main, "parameterization"):
            options["p"] = main.parameterization + isinstance(
                main, discrete_model.GeneralizedPoisson
            )
        return options

    def counts(self, declaration: Declaration) -> Floats:
        """Return the response, which must be counts."""
        y = count_response(declaration)
        if not y.any():
            raise NothingToFit(
                f"The count {declaration.response.name!r} is zero on every row, so this model has "
                "nothing to fit. Try sm.Poisson."
            )
        return y

    def spec(
        self, likelihood: CountLikelihood, y: Floats, parts: Mapping[str, Design], *notes: str
    ) -> ModelSpec:
        """Name the terms of each part of the model, by the prefix that its parameters have."""
        terms, features = prefixed_terms(likelihood.names, parts)
        has_alpha = len(likelihood.names) > sum(len(part.columns) for part in parts.values())
        scale_note = _ALPHA if has_alpha else None
        return ModelSpec(
            likelihood,
            terms,
            features,
            "probability",
            y[:, None],
            notes=[*notes, scale_note] if scale_note else list(notes),
            ratio_name="rate ratio",
            scale_note=scale_note,
            dispersion="alpha" if likelihood.distribution.has_alpha else None,
            models_rates=True,
        )

    def smooth_means(
        self,
        declaration: Declaration,
        data: Any,
        options: dict[str, Any],
        mean: Callable[[Floats, Floats, Floats, slice], Floats],
    ) -> SmoothMeans:
        """Describe means that are ``mean(parameters, design, offset, rows)``."""
        rows = declaration.rows_of(declaration.design, data)
        matrix, offset = rows.to_numpy(), declaration.new_offset(data, rows.index, options)

        def means(parameters: Floats, some: slice, shift: Any = 0.0) -> Floats:
            return mean(parameters, matrix[some], offset[some] + shift, some)

        return SmoothMeans(rows.index, means, shifted=means)


class OverdispersedAdapter(_CountAdapter):
    """NegativeBinomialP and GeneralizedPoisson."""

    other_options: tuple[str, ...] = ("p",)
    statistics = _OverdispersedStatistics

    def build(self, declaration: Declaration) -> ModelSpec:
        y, design = self.counts(declaration), declaration.design
        likelihood = truncated(self.distribution(declaration), y, design, declaration.offset(), -1)
        is_quadratic = likelihood.distribution in (
            Distribution("negbin"),
            Distribution("geometric"),
        )
        strata = find_strata(design, _NB2_STRATA if is_quadratic else _DISPERSION_STRATA)
        return replace(self.spec(likelihood, y, {"": design}), link=links.Log(), strata=strata)


class NegativeBinomialAdapter(OverdispersedAdapter):
    """The class that names its variance function."""

    other_options = ("loglike_method",)
    has_fixed_parameters = True

    def build(self, declaration: Declaration) -> ModelSpec:
        is_nb2 = self.distribution(declaration) == Distribution("negbin", 2)
        return replace(super().build(declaration), is_nb2=is_nb2)

    def distribution(self, declaration: Declaration) -> Distribution:
        methods = {
            "nb2": Distribution("negbin"),
            "nb1": Distribution("negbin", 1),
            "geometric": Distribution("geometric"),
        }
        return choice(declaration.options, "loglike_method", methods)


class TruncatedAdapter(_CountAdapter):
    """Counts that are seen only above a limit."""

    other_options = ("truncation", "p")
    mishandles_exposure = True
    statistics = _OnePartStatistics

    def read(self, model: Any, results: Any | None) -> Declaration:
        # The model has dropped rows from its offsets, but not from its data.
        declaration = super().read(model, results)
        return replace(self.rows(replace(declaration, per_row={})), per_row=declaration.per_row)

    def _limit(self, declaration: Declaration) -> int:
        limit = declaration.options.get("truncation", 0)
        if limit not in range(-1, 101):
            raise InputError(
                f"`truncation` must be a whole number from -1 to the limit of 100; got {limit!r}."
            )
        return int(limit)

    def rows(self, declaration: Declaration) -> Declaration:
        limit = self._limit(declaration)
        seen = self.counts(declaration) > limit
        if not seen.any():
            raise NothingToFit(
                f"No count is above the truncation point of {limit}, so there is nothing to fit."
            )
        note = (
            f"Dropped {plural((~seen).sum(), 'row')} with counts at or below the truncation point "
            f"of {limit}."
        )
        return declaration if seen.all() else declaration.on_rows(seen, note)

    def build(self, declaration: Declaration) -> ModelSpec:
        y, design, limit = self.counts(declaration), declaration.design, self._limit(declaration)
        likelihood = truncated(
            self.distribution(declaration), y, design, declaration.offset(), limit
        )
        bias = _DISPERSION_STRATA if likelihood.distribution.has_alpha else _TRUNCATED_STRATA
        return replace(self.spec(likelihood, y, {"": design}), strata=find_strata(design, bias))

    def means(
        self, declaration: Declaration, spec: ModelSpec, data: Any, options: dict[str, Any]
    ) -> LinearMeans | SmoothMeans:
        distribution, limit = self.distribution(declaration), self._limit(declaration)

        def mean(parameters: Floats, design: Floats, offset: Floats, _: slice) -> Floats:
            eta = design @ parameters[: design.shape[1]] + offset
            alpha = parameters[-1:] if distribution.has_alpha else None
            return np.exp(eta) if limit < 0 else distribution.mean_above(limit, eta, alpha)

        return self.smooth_means(declaration, data, options, mean)


class ZeroInflatedAdapter(_CountAdapter):
    """Counts with extra zeros. `exog_infl` may be a formula, column names or a matrix."""

    row_options = ("offset", "exposure", "exog_infl")
    other_options = ("inflation", "p")
    second_design = "exog_infl"
    statistics = _CountStatistics

    def _link(self, declaration: Declaration) -> links.Link:
        return choice(
            declaration.options, "inflation", {"logit": links.Logit(), "probit": links.Probit()}
        )

    def read(self, model: Any, results: Any | None) -> Declaration:
        # The names of an array's columns come after those of the inflation.
        names = model.exog_names[model.k_inflate :][: model.exog.shape[1]]
        return replace(super().read(model, results), design=read_design(model, names))

    def read_second_design(self, model: Any) -> Design:
        return Design.of_columns(
            np.array(model.exog_infl, dtype=float), model.model_infl.data.param_names
        )

    def _inflation(self, declaration: Declaration) -> Design:
        return declaration.designs.get("exog_infl") or Design.of_columns(
            np.ones((len(declaration.index), 1)), ["const"]
        )

    def build(self, declaration: Declaration) -> ModelSpec:
        y, design = self.counts(declaration), declaration.design
        extra, link = self._inflation(declaration), self._link(declaration)
        likelihood = inflated(
            self.distribution(declaration), link, y, design, extra, declaration.offset()
        )
        bias = _DISPERSION_STRATA if likelihood.distribution.has_alpha else _INFLATED_STRATA
        note = "Parameters named inflate_ give the chance of an extra zero."
        return replace(
            self.spec(likelihood, y, {"inflate_": extra, "": design}, note),
            ratio_name="rate or odds ratio" if link.name == "logit" else None,
            models_rates=False,
            strata=find_strata(extra, _HURDLE_STRATA) or find_strata(design, bias),
        )

    def means(
        self, declaration: Declaration, spec: ModelSpec, data: Any, options: dict[str, Any]
    ) -> LinearMeans | SmoothMeans:
        options, link, extra = dict(options), self._link(declaration), self._inflation(declaration)
        given = options.pop("exog_infl", None)
        data = as_frame(data) if is_table(data := collected(data)) else data
        if isinstance(given, pd.DataFrame) and (data is None or is_table(data)):
            rows = pd.DataFrame(index=declaration.index) if data is None else data
            given = on_rows_of("exog_infl", given, rows)
        if not extra.features and len(extra.columns) == 1:
            inflation = None
        elif given is None and data is not None and not _holds(data, extra, declaration.design):
            raise InputError(
                "Predictions for new rows need their `exog_infl` too, with the columns "
                f"{listed(extra.columns)}."
            )
        else:
            inflation = declaration.rows_of(extra, data if given is None else given).to_numpy()
        first = len(extra.columns)

        def mean(parameters: Floats, design: Floats, offset: Floats, rows: slice) -> Floats:
            zero = (extra.matrix[:1] if inflation is None else inflation[rows]) @ parameters[:first]
            return np.exp(
                link.log_complement(zero)[0]
                + design @ parameters[first : first + design.shape[1]]
                + offset
            )

        means = self.smooth_means(declaration, data, options, mean)
        if inflation is not None and len(inflation) != len(means.index):
            raise InputError(
                f"`exog_infl` has {plural(len(inflation), 'row')}, but there are "
                f"{len(means.index):,} to predict. Give it one for each."
            )
        return means


def _holds(data: Any, inflation: Design, design: Design) -> bool:
    """Tell whether new rows name the inflation's variables, which are never taken by position."""
    if inflation.coding is not None:
        return not isinstance(data, np.ndarray | list)
    # Two matrices can use one name, such as x1, for different columns.
    shared = [name for name in inflation.columns if name in design.columns]
    return (
        isinstance(data, pd.DataFrame)
        and set(inflation.columns) <= set(data.columns)
        and np.array_equal(inflation.keeping(shared).matrix, design.keeping(shared).matrix)
    )


class HurdleAdapter(_CountAdapter):
    """One model for whether a count is zero, and another for its size if it is not."""

    row_options = ()
    other_options = ("dist", "zerodist", "p", "pzero")
    statistics = _HurdleStatistics

    def read(self, model: Any, results: Any | None) -> Declaration:
        # Fitting renames an array's columns after the zero part. The count part keeps them.
        names = model.model2.exog_names[: model.exog.shape[1]]
        return replace(super().read(model, results), design=read_design(model, names))

    def read_options(self, model: Any, results: Any | None) -> dict[str, Any]:
        options = {}
        for part, kind, power in ((model.model1, "zerodist", "pzero"), (model.model2, "dist", "p")):
            options[power] = getattr(part.model_main, "parameterization", None)
            options[kind] = "poisson" if options[power] is None else "negbin"
        return options

    def _parts(self, declaration: Declaration) -> list[Distribution]:
        options = declaration.options
        parts = []
        for kind, power in (("zerodist", "pzero"), ("dist", "p")):
            negbin = Distribution("negbin", options.get(power, 2))
            parts.append(
                choice(options, kind, {"poisson": Distribution("poisson"), "negbin": negbin})
            )
        return parts

    def build(self, declaration: Declaration) -> ModelSpec:
        y, design = self.counts(declaration), declaration.design
        zero, positive = self._parts(declaration)
        note = "Parameters named zm_ give the chance that a count is above zero."
        likelihood = hurdle(zero, positive, y, design)
        spec = self.spec(likelihood, y, {"zm_": design, "": design}, note)
        return replace(spec, strata=find_strata(design, _HURDLE_STRATA))

    def means(
        self, declaration: Declaration, spec: ModelSpec, data: Any, options: dict[str, Any]
    ) -> LinearMeans | SmoothMeans:
        parts = self._parts(declaration)

        def mean(parameters: Floats, design: Floats, offset: Floats, _: slice) -> Floats:
            width = design.shape[1]
            blocks = np.split(parameters, [width + parts[0].has_alpha])
            etas = [design @ block[:width] for block in blocks]
            # Above zero, the mean is exp(eta) over the chance of being there.
            means = [
                part.mean_above(0, eta, block[width:] if part.has_alpha else None)
                for part, eta, block in zip(parts, etas, blocks, strict=True)
            ]
            return np.exp(etas[0]) / means[0] * means[1]

        if options:
            raise TypeError(f"Predictions from a hurdle model do not take {listed(options)}.")
        return self.smooth_means(declaration, data, options, mean)
