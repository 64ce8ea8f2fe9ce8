"""Random terms in a formula, added to the model that the rest of the formula declares."""

import numbers
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from likelihoodist._errors import Aside, InputError, NothingToFit, listed
from likelihoodist._inputs.containers import collected
from likelihoodist._inputs.declaration import Declaration
from likelihoodist._inputs.formula import ModelFrame
from likelihoodist._inputs.random_terms import MixedFormula
from likelihoodist._likelihoods import links
from likelihoodist._likelihoods.likelihood import estimable
from likelihoodist._likelihoods.row_model import RowModel
from likelihoodist._models.adapter import (
    Adapter,
    LinearMeans,
    ModelSpec,
    SmoothMeans,
    SurvivalChances,
)
from likelihoodist._models.fit_statistics import FitStatistics
from likelihoodist._models.generalised_mixed import GeneralisedMixedLikelihood
from likelihoodist._models.group_effects import (
    EffectLabels,
    conditional_statistics,
)
from likelihoodist._models.integration import POINT_COUNTS, hermite_rule
from likelihoodist._models.linear_mixed import (
    LinearMixedStatistics,
    MixedLMAdapter,
    covariance_names,
    linear_mixed_spec,
    root_weights,
)
from likelihoodist._models.random_effects import Effects, RandomDesign
from likelihoodist._types import Floats

AVERAGE = "average_over_groups"  # The option of predictions.
_LEVELS = "levels of groups"  # The option of a declaration that has the labels of its codes.
_AVERAGING_POINTS = 201  # A mean probability is then right to 1e-5 up to a variance of 50.


class _Block(NamedTuple):
    """Effects that are correlated with one another, and with no others."""

    effects: Effects
    group: str
    design: str  # Their key among the declaration's designs,
    columns: list[int]  # and their columns in that design.
    names: list[str]
    term: int  # Its place among the formula's random terms.


class RandomTermsAdapter(Adapter):
    """Adds random terms to the model of the adapter `fixed`, which reads and checks the rest."""

    def __init__(self, fixed: Adapter, formula: MixedFormula) -> None:
        self.fixed, self._terms, self._text = fixed, formula.random, formula.text
        self._is_mixed_lm = isinstance(fixed, MixedLMAdapter)
        self.qualifier = "" if self._is_mixed_lm else ", mixed"
        if not fixed.takes_random_terms:
            raise InputError(
                "This model class takes no random terms. They work with linear models, GLMs, "
                "binary, count, ordinal and beta models, and the lifetimes of lk.models. To allow "
                "for groups in another way, use cov_type='cluster'."
            )
        self.has_fixed_parameters = self._is_mixed_lm or fixed.has_fixed_parameters
        self.absorbs_intercept, self.predicts = fixed.absorbs_intercept, fixed.predicts
        if not self._is_mixed_lm:
            self.row_options, self.second_design = fixed.row_options, fixed.second_design
            self.other_options = tuple(name for name in fixed.other_options if name != "scale")
        self.other_options += ("n_quadrature",)

    def known_options(self, model_class: type) -> Sequence[str]:
        kept = self.row_options + self.other_options
        return [
            *(name for name in self.fixed.known_options(model_class) if name in kept),
            "n_quadrature",
        ]

    def check_options(self, model_class: type, options: Mapping[str, Any]) -> None:
        unused = set(self.fixed.known_options(model_class)) - set(self.known_options(model_class))
        if given := sorted(unused & options.keys()):
            raise TypeError(f"A formula with random terms does not go with {listed(given)}.")
        super().check_options(model_class, options)
        self.fixed.check_options(
            model_class, {k: options[k] for k in options if k != "n_quadrature"}
        )
        count = options.get("n_quadrature", 1)
        if (
            isinstance(count, bool)
            or not isinstance(count, numbers.Integral)
            or not 1 <= int(count) <= POINT_COUNTS[-1]
        ):
            raise InputError(
                f"`n_quadrature` is a whole number of points from 1 to {POINT_COUNTS[-1]}; got "
                f"{count!r}. Leave it out to get as many as are needed."
            )

    def formulas(self, options: Mapping[str, Any]) -> dict[str, str]:
        effects = {f"effects {i}": term.effects for i, term in enumerate(self._terms)}
        return (
            self.fixed.formulas(options)
            | effects
            | {f"groups {i}": " + ".join(term.factors) for i, term in enumerate(self._terms)}
        )

    def declare(
        self, model_class: type, formula: str, frame: ModelFrame, options: dict[str, Any]
    ) -> Declaration:
        declaration = self.fixed.declare(model_class, formula, frame, options)
        designs = {f"effects {i}": frame.design(t.effects) for i, t in enumerate(self._terms)}
        groups = [term.groups(frame) for term in self._terms]
        per_row = declaration.per_row | {
            f"groups {i}": np.column_stack([column.codes for column in columns])
            for i, columns in enumerate(groups)
        }
        levels = [[column.categories for column in columns] for columns in groups]
        return replace(
            declaration,
            designs=declaration.designs | designs,
            per_row=per_row,
            options=declaration.options | {_LEVELS: levels},
            formula=self._text,
        )

    def rows(self, declaration: Declaration) -> Declaration:
        return self.fixed.rows(declaration)

    def _blocks(self, declaration: Declaration) -> list[_Block]:
        """Split the terms into blocks. Each column before a double bar is a block of its own."""
        is_one_grouping = len({term.group_name for term in self._terms}) == 1
        blocks: list[_Block] = []
        for i, term in enumerate(self._terms):
            design, levels = declaration.designs[f"effects {i}"], declaration.labels(f"groups {i}")
            if not levels.any():
                raise NothingToFit(
                    f"{term.group_name!r} has only one level, so it has no variance. Leave its "
                    "random term out."
                )
            suffix = "" if is_one_grouping else f"|{term.group_name}"
            names = [term.group_name if c == "Intercept" else c + suffix for c in design.columns]
            every = list(range(len(names)))
            for together in [every] if term.correlated else [[j] for j in every]:
                reference = declaration.reference(f"effects {i}", together)
                effects = Effects(design.matrix[:, together], levels, reference=reference)
                blocks.append(
                    _Block(
                        effects,
                        term.group_name,
                        f"effects {i}",
                        together,
                        [names[j] for j in together],
                        i,
                    )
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
        fixed = None if self._is_mixed_lm else self.fixed.build(declaration)
        if fixed is not None and not fixed.is_least_squares:
            return _generalised_spec(declaration, fixed, blocks, variances, facts)
        given = declaration.per_row.keys() | declaration.options.keys()
        if unused := sorted(given & {"freq_weights", "n_quadrature"}):
            raise InputError(f"A linear model with random terms does not take {listed(unused)}.")
        roots = root_weights(declaration)[:, None]
        random = RandomDesign(
            [replace(b.effects, columns=b.effects.columns * roots) for b in blocks]
        )
        return linear_mixed_spec(declaration, random, variances, facts)

    def statistics_of(self, spec: ModelSpec) -> type[FitStatistics]:
        if spec.likelihood.has_linear_mean:
            return LinearMixedStatistics
        return conditional_statistics(self.fixed.statistics_of(spec))

    def effect_labels(self, declaration: Declaration) -> Iterator[EffectLabels]:
        """Name the effects of each block. A group of ``a:b`` has its labels joined by a colon."""
        for position, block in enumerate(self._blocks(declaration)):
            codes = declaration.per_row[f"groups {block.term}"]
            distinct, rows = np.unique(codes, axis=0, return_index=True)
            known = declaration.options[_LEVELS][block.term]
            levels, *inner = (labels[used] for labels, used in zip(known, distinct.T, strict=True))
            if inner:
                levels = pd.Index(
                    [":".join(map(str, one)) for one in zip(levels, *inner, strict=True)]
                )
            for j, column in enumerate(block.columns):
                effect = declaration.designs[block.design].columns[column]
                name = block.group if effect == "Intercept" else effect
                places = block.effects.levels[rows]
                yield EffectLabels(block.group, levels, effect, name, position, places, j)

    def why_no_model(self, declaration: Declaration) -> str | None:
        return "statsmodels does not read random terms"

    def means(
        self, declaration: Declaration, spec: ModelSpec, data: Any, options: dict[str, Any]
    ) -> LinearMeans | SmoothMeans:
        options, data = dict(options), collected(data)
        average = options.pop(AVERAGE, False)
        if not isinstance(average, bool | np.bool_):
            raise TypeError(f"`{AVERAGE}` is True or False; got {average!r}.")
        likelihood, scope = (
            spec.likelihood,
            "averaged over groups" if average else "for a typical group",
        )
        if not isinstance(likelihood, GeneralisedMixedLikelihood):
            return replace(super().means(declaration, spec, data, options), scope=scope)
        typical = self.fixed.means(declaration, spec, data, options)
        if isinstance(typical, SmoothMeans) and not isinstance(typical, SurvivalChances):
            typical = _without_variances(typical, likelihood.variances)
        if not average:
            return replace(typical, scope=scope)
        if isinstance(typical, LinearMeans):
            if self.predicts != "mean":
                raise InputError(
                    f"The mean of the groups' {self.predicts}s is no {self.predicts} of them all. "
                    f"Give a `time` to survive to, or leave out `{AVERAGE}`."
                )
            typical = _as_smooth(typical, likelihood)
        # The variance of a row's predictor is linear in the covariances among the parameters.
        spread, first = (
            np.zeros((len(typical.index), len(likelihood.names))),
            likelihood.variances.start,
        )
        for block in self._blocks(declaration):
            z = declaration.rows_of(declaration.designs[block.design], data).to_numpy()[
                :, block.columns
            ]
            i, j = np.tril_indices(z.shape[1])
            spread[:, first : first + len(i)] = z[:, i] * z[:, j] * np.where(i == j, 1, 2)
            first += len(i)
        (points, weights), shifted = hermite_rule(_AVERAGING_POINTS), typical.shifted
        assert shifted is not None

        def mean(parameters: Floats, rows: slice) -> Floats:
            deviation = np.sqrt(np.maximum(spread[rows] @ parameters, 0))
            return np.tensordot(weights, shifted(parameters, rows, points[:, None] * deviation), 1)

        return SmoothMeans(typical.index, mean, typical.columns, typical.bounds, scope)


def _without_variances(means: SmoothMeans, variances: slice) -> SmoothMeans:
    """Let means that know only the fixed model's parameters take the mixed model's."""
    of_fixed = means.shifted
    assert of_fixed is not None

    def shifted(parameters: Floats, rows: slice, shift: Any = 0.0) -> Floats:
        return of_fixed(np.delete(parameters, variances), rows, shift)

    return replace(means, function=shifted, shifted=shifted)


def _as_smooth(means: LinearMeans, likelihood: GeneralisedMixedLikelihood) -> SmoothMeans:
    known = np.where(estimable(likelihood, means.weights), means.shift, np.nan)

    def shifted(parameters: Floats, rows: slice, shift: Any = 0.0) -> Floats:
        return means.link.mean(means.weights[rows] @ parameters + known[rows] + shift)[0]

    bounds = (0.0, np.inf if isinstance(means.link, links.Log) else 1.0)
    return SmoothMeans(means.index, shifted, bounds=bounds, shifted=shifted)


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


def _generalised_spec(
    declaration: Declaration,
    fixed: ModelSpec,
    blocks: list[_Block],
    variances: list[str],
    facts: list[tuple[str, str]],
) -> ModelSpec:
    rows: RowModel = fixed.likelihood.row_model()  # type: ignore[attr-defined]
    dispersion = rows.dispersion.name if rows.dispersion else fixed.dispersion
    if dispersion in declaration.design.columns:
        raise InputError(f"The column {dispersion!r} has the name of a parameter. Rename it.")
    for block in blocks:
        _refuse_uniform_groups(fixed, rows, block)
    is_scalar = len(variances) == 1
    n_points = declaration.options.get("n_quadrature", None if is_scalar else 1)
    if not is_scalar and n_points != 1:
        raise InputError(
            "Quadrature needs a single random effect, such as (1 | g). Leave out `n_quadrature` "
            "to get Laplace's approximation."
        )

    def model(names: list[str], terms: list[Effects], **options: Any) -> GeneralisedMixedLikelihood:
        return GeneralisedMixedLikelihood(
            fixed.likelihood, rows, names, terms, has_dispersion=bool(dispersion), **options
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
        Aside(
            f"The random effects are integrated out by {method}. Their variances are on the scale "
            "of the linear predictor."
        ),
        "Coefficients compare rows that have the same random effects. Predictions are for a "
        f"typical group, whose effects are 0, unless {AVERAGE}=True.",
    ]
    if declaration.designs.keys() & {"exog_precision"} or rows.location:
        notes.append("The random effects act on the mean, and on no other part of the model.")
    return replace(
        fixed,
        likelihood=likelihood,
        facts=[*fixed.facts, *facts, ("Approximation", name)],
        notes=[*fixed.notes, *notes],
        dispersion=dispersion,
        is_nb2=False,
    )


def _refuse_uniform_groups(fixed: ModelSpec, rows: RowModel, block: _Block) -> None:
    """Refuse an intercept for groups within each of which the responses are all alike."""
    y, levels, columns = fixed.observed[:, 0], block.effects.levels, block.effects.columns
    one_each = np.empty(levels.max() + 1)
    one_each[levels] = y
    if (y != one_each[levels]).any() or not (columns == columns[0]).all(axis=0).any():
        return
    if rows.has_levels and not (y % 1).any():
        raise NothingToFit(
            f"No level of {block.group!r} has two different outcomes, so the variance between its "
            "levels has no finite estimate. Analyse one outcome for each level, without that "
            "random term."
        )
    if fixed.kind != "probability":
        raise NothingToFit(
            f"No level of {block.group!r} has two different responses, so the spread within its "
            "levels cannot be estimated. Analyse one response for each level, without that "
            "random term."
        )
