"""A formula with random terms, for a linear, binomial, Poisson or negative binomial class."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from likelihoodist._adapters.base import Adapter, LinearMeans, ModelSpec, SmoothMeans
from likelihoodist._adapters.fit_statistics import FitStatistics
from likelihoodist._adapters.mixed import (
    LinearMixedStatistics,
    MixedLMAdapter,
    covariance_names,
    linear_mixed_spec,
    root_weights,
)
from likelihoodist._errors import InputError, listed
from likelihoodist._inputs.declaration import Declaration
from likelihoodist._inputs.formula import ModelFrame
from likelihoodist._inputs.random_terms import MixedFormula
from likelihoodist._inputs.tables import collected
from likelihoodist._likelihoods import links
from likelihoodist._likelihoods.base import estimable
from likelihoodist._likelihoods.families import Binomial, NegativeBinomial
from likelihoodist._likelihoods.generalised_mixed import GeneralisedMixedLikelihood
from likelihoodist._likelihoods.glm import GLMLikelihood
from likelihoodist._likelihoods.integration import POINT_COUNTS, Responses, hermite_rule
from likelihoodist._likelihoods.random_effects import Effects, RandomEffects
from likelihoodist._types import Floats

AVERAGE = "average_over_groups"  # The option of predictions.
_AVERAGING_POINTS = 201  # A mean probability is then right to 1e-5 up to a variance of 50.
_SUPPORTED = (
    "Random terms work with linear models, with binomial models (logit, probit, cloglog and "
    "log-log links), and with Poisson and negative binomial (NB2) models on the log link."
)


class _Block(NamedTuple):
    """Effects that are correlated with one another, and with no others."""

    effects: Effects
    group: str
    design: str  # Their key among the declaration's designs,
    columns: list[int]  # and their columns in that design.
    names: list[str]


class RandomTermsAdapter(Adapter):
    """Adds random terms to the model of the adapter `fixed`, which reads and checks the rest."""

    has_fixed_parameters = True

    def __init__(self, fixed: Adapter, formula: MixedFormula) -> None:
        self._fixed, self._terms, self._text = fixed, formula.random, formula.text
        self._is_mixed_lm = isinstance(fixed, MixedLMAdapter)
        if not fixed.takes_random_terms:
            raise InputError(f"This model class takes no random terms. {_SUPPORTED}")
        if not self._is_mixed_lm:
            self.row_options = fixed.row_options
            self.other_options = tuple(name for name in fixed.other_options if name != "scale")
        self.other_options += ("n_quadrature",)

    def known_options(self, model_class: type) -> Sequence[str]:
        own = self.row_options + self.other_options
        return [
            *(name for name in self._fixed.known_options(model_class) if name in own),
            "n_quadrature",
        ]

    def check_options(self, model_class: type, options: Mapping[str, Any]) -> None:
        unused = set(self._fixed.known_options(model_class)) - set(self.known_options(model_class))
        if given := sorted(unused & options.keys()):
            raise TypeError(f"A formula with random terms does not go with {listed(given)}.")
        super().check_options(model_class, options)
        count = options.get("n_quadrature", 1)
        if (
            isinstance(count, bool)
            or not isinstance(count, Integral)
            or not 1 <= int(count) <= POINT_COUNTS[-1]
        ):
            raise InputError(
                f"`n_quadrature` is a whole number of points from 1 to {POINT_COUNTS[-1]}; got "
                f"{count!r}. Leave it out to get as many as are needed."
            )

    def formulas(self, options: Mapping[str, Any]) -> dict[str, str]:
        effects = {f"effects {i}": term.effects for i, term in enumerate(self._terms)}
        return effects | {
            f"groups {i}": " + ".join(term.factors) for i, term in enumerate(self._terms)
        }

    def declare(
        self, model_class: type, formula: str, frame: ModelFrame, options: dict[str, Any]
    ) -> Declaration:
        declaration = self._fixed.declare(model_class, formula, frame, options)
        designs = {f"effects {i}": frame.design(t.effects) for i, t in enumerate(self._terms)}
        groups = {f"groups {i}": t.group_codes(frame) for i, t in enumerate(self._terms)}
        per_row = declaration.per_row | groups
        return replace(declaration, designs=designs, per_row=per_row, formula=self._text)

    def rows(self, declaration: Declaration) -> Declaration:
        return self._fixed.rows(declaration)

    def _blocks(self, declaration: Declaration) -> list[_Block]:
        """Split the terms into blocks. Each column before a double bar is a block of its own."""
        is_one_grouping = len({term.group_name for term in self._terms}) == 1
        blocks: list[_Block] = []
        for i, term in enumerate(self._terms):
            design, levels = declaration.designs[f"effects {i}"], declaration.labels(f"groups {i}")
            if not levels.any():
                raise InputError(
                    f"{term.group_name!r} has only one level, so it has no variance. Leave its "
                    "random term out."
                )
            suffix = "" if is_one_grouping else f"|{term.group_name}"
            names = [term.group_name if c == "Intercept" else c + suffix for c in design.columns]
            every = list(range(len(names)))
            for own in [every] if term.correlated else [[j] for j in every]:
                effects = Effects(design.matrix[:, own], levels)
                blocks.append(
                    _Block(effects, term.group_name, f"effects {i}", own, [names[j] for j in own])
                )
        _refuse_repeats(blocks)
        return blocks

    def build(self, declaration: Declaration) -> ModelSpec:
        if "cov_type" in declaration.options:
            raise InputError(
                "The random terms already allow for the groups, and such a model has no robust "
                "covariance. Leave out `cov_type`, or the random terms."
            )
        blocks = self._blocks(declaration)
        variances = [name for block in blocks for name in covariance_names(block.names)]
        counts = {block.group: f"{block.effects.levels.max() + 1:,}" for block in blocks}
        facts = [(f"Groups ({name})", count) for name, count in counts.items()]
        fixed = None if self._is_mixed_lm else self._fixed.build(declaration)
        if fixed is not None and not fixed.is_least_squares:
            return _generalised_spec(declaration, fixed, blocks, variances, facts)
        given = declaration.per_row.keys() | declaration.options.keys()
        if unused := sorted(given & {"freq_weights", "n_quadrature"}):
            raise InputError(f"A linear model with random terms does not take {listed(unused)}.")
        roots = root_weights(declaration)[:, None]
        random = RandomEffects(
            [replace(b.effects, columns=b.effects.columns * roots) for b in blocks]
        )
        return linear_mixed_spec(declaration, random, variances, facts)

    def statistics_of(self, spec: ModelSpec) -> type[FitStatistics]:
        return LinearMixedStatistics if spec.likelihood.has_linear_mean else FitStatistics

    def statsmodels(self, declaration: Declaration) -> Any:
        raise InputError(
            "statsmodels does not read random terms, so this result has no `model`. Its estimates "
            "are in `params`, and its predictions come from `predict`."
        )

    def means(
        self, declaration: Declaration, spec: ModelSpec, data: Any, options: dict[str, Any]
    ) -> LinearMeans | SmoothMeans:
        options, data = dict(options), collected(data)
        average = options.pop(AVERAGE, False)
        if not isinstance(average, bool | np.bool_):
            raise TypeError(f"`{AVERAGE}` is True or False; got {average!r}.")
        typical = super().means(declaration, spec, data, options)
        assert isinstance(typical, LinearMeans)
        link, scope = typical.link, "averaged over groups" if average else "for a typical group"
        if not average or link.name == "identity":
            return replace(typical, scope=scope)
        # The variance of a row's predictor is linear in the covariances among the parameters.
        spread, first = np.zeros(typical.weights.shape), len(declaration.design.columns)
        for block in self._blocks(declaration):
            z = declaration.rows_of(declaration.designs[block.design], data).to_numpy()[
                :, block.columns
            ]
            i, j = np.tril_indices(z.shape[1])
            spread[:, first : first + len(i)] = z[:, i] * z[:, j] * np.where(i == j, 1, 2)
            first += len(i)
        points, weights = hermite_rule(_AVERAGING_POINTS)
        shift = np.where(estimable(spec.likelihood, typical.weights), typical.shift, np.nan)

        def mean(parameters: Floats, rows: slice) -> Floats:
            eta = typical.weights[rows] @ parameters + shift[rows]
            deviation = np.sqrt(np.maximum(spread[rows] @ parameters, 0))
            return link.mean(eta[:, None] + deviation[:, None] * points)[0] @ weights

        bounds = (0.0, np.inf if isinstance(link, links.Log) else 1.0)
        return SmoothMeans(typical.index, mean, bounds=bounds, scope=scope)


def _refuse_repeats(blocks: list[_Block]) -> None:
    """Refuse an effect that two terms give to the same groups, whatever those are called."""
    seen: dict[bytes, str] = {}
    for block in blocks:
        for name, column in zip(block.names, block.effects.columns.T, strict=True):
            key = block.effects.levels.tobytes() + column.tobytes()
            if key in seen:
                raise InputError(
                    f"The random effects {seen[key]!r} and {name!r} have the same groups and the "
                    "same column, so their variances cannot be told apart. Leave one out. A term "
                    "has an intercept unless it is written as (0 + x | g)."
                )
            seen[key] = name


def _responses(fixed: ModelSpec) -> tuple[Responses, float]:
    """Return the distribution of the rows given the effects, and the log-likelihood's constant."""
    likelihood, y = fixed.likelihood, fixed.observed[:, 0]
    if isinstance(likelihood, GLMLikelihood):
        family, link = likelihood.family, likelihood.family.link
        # Each row must be log-concave on the whole line, so that the effects have one mode.
        is_concave = likelihood.search.unimodal and np.isinf(family.predictor_range).all()
        if is_concave and fixed.kind == "probability" and np.isfinite(likelihood.constant):
            return Responses(family, y, likelihood.weights), likelihood.constant
        raise InputError(
            f"The {family.name} family with the {link.name} link takes no random terms. "
            + _SUPPORTED
        )
    if not fixed.is_nb2:
        raise InputError(f"This distribution of counts takes no random terms. {_SUPPORTED}")
    family = NegativeBinomial(links.Log(), 1.0)
    return Responses(family, y), float((family.saturated(y) - special.gammaln(y + 1)).sum())


def _generalised_spec(
    declaration: Declaration,
    fixed: ModelSpec,
    blocks: list[_Block],
    variances: list[str],
    facts: list[tuple[str, str]],
) -> ModelSpec:
    (responses, constant), design = _responses(fixed), declaration.design
    if isinstance(responses.family, Binomial):
        for block in blocks:
            _refuse_uniform_groups(responses.y, block)
    is_scalar = len(variances) == 1
    n_points = declaration.options.get("n_quadrature", None if is_scalar else 1)
    if not is_scalar and n_points != 1:
        raise InputError(
            "Quadrature needs a single random effect, such as (1 | g). Leave out `n_quadrature` "
            "to get Laplace's approximation."
        )
    dispersion = fixed.likelihood.names[len(design.columns) :]

    def model(names: list[str], terms: list[Effects], **options: Any) -> GeneralisedMixedLikelihood:
        return GeneralisedMixedLikelihood(
            responses,
            design.matrix,
            [*design.columns, *names, *dispersion],
            terms,
            offset=declaration.offset(),
            nobs=fixed.likelihood.nobs,
            adjustment=fixed.likelihood.adjustment,
            constant=constant,
            has_alpha=bool(dispersion),
            **options,
        )

    nested = {}
    if not is_scalar and "n_quadrature" not in declaration.options:
        nested = {
            name: model([name], [Effects(column[:, None], block.effects.levels)], n_points=None)
            for block in blocks
            for name, column in zip(block.names, block.effects.columns.T, strict=True)
        }
    terms = [block.effects for block in blocks]
    likelihood = model(variances, terms, n_points=n_points, nested=nested)
    if n_points == 1:
        name, method = "Laplace", "Laplace's approximation"
    else:
        count = (
            "as many points as keep the log-likelihood right to 1e-4"
            if n_points is None
            else f"{n_points} points"
        )
        name, method = "Quadrature", f"adaptive Gauss-Hermite quadrature, with {count}"
    notes = [
        f"The random effects are integrated out by {method}. Their variances are on the scale of "
        "the linear predictor.",
        "Coefficients compare rows that have the same random effects. Predictions are for a "
        f"typical group, whose effects are 0, unless {AVERAGE}=True.",
    ]
    return replace(
        fixed,
        likelihood=likelihood,
        facts=[*fixed.facts, *facts, ("Approximation", name)],
        notes=[*fixed.notes, *notes],
        is_nb2=False,
    )


def _refuse_uniform_groups(y: Floats, block: _Block) -> None:
    """Refuse an intercept for groups of which none has both outcomes."""
    levels, columns = block.effects.levels, block.effects.columns
    has_both = (np.bincount(levels, y) > 0) & (np.bincount(levels, 1 - y) > 0)
    if not has_both.any() and (columns == columns[0]).all(axis=0).any():
        raise InputError(
            f"No level of {block.group!r} has both outcomes, so the variance between its levels "
            "has no finite estimate. Analyse one outcome for each level, without that random term."
        )
