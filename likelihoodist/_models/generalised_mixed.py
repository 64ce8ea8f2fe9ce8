"""Random terms in a formula, and the binomial and count models that have them."""

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, special

from likelihoodist._errors import FitError, InputError, NothingToFit, listed
from likelihoodist._inputs.containers import collected
from likelihoodist._inputs.declaration import Declaration
from likelihoodist._inputs.formula import ModelFrame
from likelihoodist._inputs.random_terms import MixedFormula
from likelihoodist._likelihoods import links
from likelihoodist._likelihoods.adjustment import Adjustment
from likelihoodist._likelihoods.basis import orthonormal_basis
from likelihoodist._likelihoods.families import Binomial, NegativeBinomial
from likelihoodist._likelihoods.likelihood import (
    DegreesOfFreedom,
    FixedCovariance,
    Likelihood,
    estimable,
    few_at_a_time,
)
from likelihoodist._likelihoods.special_functions import log_rising
from likelihoodist._models.adapter import Adapter, LinearMeans, ModelSpec, SmoothMeans
from likelihoodist._models.fit_statistics import FitStatistics
from likelihoodist._models.generalised_linear import GLMLikelihood
from likelihoodist._models.integration import (
    ACCURACY,
    POINT_COUNTS,
    Integral,
    Responses,
    hermite_rule,
    integrate,
)
from likelihoodist._models.kenward_roger import (
    LARGE_EFFECTS,
    ClusterData,
    cluster_covariances,
    scoring_step,
)
from likelihoodist._models.linear_mixed import (
    LinearMixedStatistics,
    MixedLMAdapter,
    covariance_names,
    linear_mixed_spec,
    root_weights,
)
from likelihoodist._models.random_effects import (
    ZERO_EFFECT,
    EffectInformation,
    Effects,
    RandomEffects,
)
from likelihoodist._solvers.newton import Unconverged, maximise
from likelihoodist._solvers.region import Region
from likelihoodist._types import Floats

# These are standard deviations on the scale of the linear predictor.
_FIRST_GUESS = 0.6
_LARGE = 2.5  # A second maximum, if there is one, is reached from here or from the first guess.
_DIVERGED = 100.0  # Nearly every group is then certain of its outcomes.
_STEP = 1e-5  # In standard errors. A difference of the gradient is then right to about six digits.
# Louis's information is a difference, which loses its digits if groups are more precise than this.
_MOST_PRECISION = 1e5
# If Laplace's maximum is further than this below a nested model's, its error is a likelihood ratio
# of e or more, and larger than all that the further effects explain.
_MOST_SHORTFALL = 1.0
_NEGLIGIBLE_ERROR = 0.1  # In log-likelihood. It changes a likelihood ratio by a tenth.
AVERAGE = "average_over_groups"  # The option of predictions.
_AVERAGING_POINTS = 201  # A mean probability is then right to 1e-5 up to a variance of 50.
_SUPPORTED = (
    "Random terms work with linear models, with binomial models (logit, probit, cloglog and "
    "log-log links), and with Poisson and negative binomial (NB2) models on the log link."
)


class GeneralisedMixedLikelihood(Likelihood):
    """Parameters: the fixed effects, each term's covariances, and a negative binomial's alpha.

    The coordinates after the fixed effects are the entries of L, and then the square root of
    alpha, which is free in sign as they are. `n_points` is as in `integrate`. `constant` completes
    the log-likelihood, given that each row's is measured from its saturated value.

    `nested` has models with one of the random effects each, by its name. They can be integrated
    exactly, so their maxima are lower bounds on this one's, and a check on Laplace's approximation.
    """

    def __init__(
        self,
        responses: Responses,
        design: Floats,
        names: list[str],
        terms: list[Effects],
        *,
        offset: Floats | None,
        nobs: float,
        adjustment: Adjustment,
        constant: float,
        has_alpha: bool,
        n_points: int | None,
        nested: Mapping[str, Likelihood] | None = None,
    ) -> None:
        self._nested_maxima = {name: _highest(model) for name, model in (nested or {}).items()}
        order = np.argsort(terms[0].levels, kind="stable")  # Quadrature needs the groups in runs.
        self._effects = effects = RandomEffects(
            [Effects(t.columns[order], t.levels[order]) for t in terms]
        )
        self._responses = responses.at(order, order)
        self._offset = np.zeros(len(order)) if offset is None else offset[order]
        self.n_points, self._has_alpha = n_points, has_alpha
        family, y, weights = responses.family, self._responses.y, self._responses.weights
        self._prior = prior = np.ones(len(y)) if weights is None else weights
        self._counts, which = np.unique(y, return_inverse=True)
        self._count_weights = np.bincount(which, prior)
        self._saturated = float(prior @ family.saturated(y))

        basis = orthonormal_basis(design[order])
        start, root = self._first_step(basis.columns)
        self._columns, self._rank = basis.columns @ root, len(root)
        rank, n_entries = self._rank, len(effects.units)
        self._units = np.append(effects.units, [1 / np.sqrt(nobs)] * has_alpha)
        self._is_variance = np.append(
            effects.factor.is_variance, np.ones(int(has_alpha), dtype=bool)
        )
        self._entries = slice(0, n_entries)
        # A search nearly always wants the derivatives at the point whose value it has just seen.
        self._last_modes: dict[bytes, Floats] = {}
        n_fixed, n_variances = design.shape[1], len(self._units)
        super().__init__(
            names,
            linalg.block_diag(basis.to_coefficients @ root, np.zeros((n_variances, n_variances))),
            nobs,
            df=DegreesOfFreedom(rank - 1, nobs - rank, rank + n_variances, nobs),
            adjustment=adjustment,
        )
        self.note_aliases(basis)
        self.curved[n_fixed:] = True
        self.lower[n_fixed:][self._is_variance] = 0
        self.start = self._with_spread(np.append(start, np.zeros(n_variances)), _FIRST_GUESS)
        self.constant = constant
        # Where a group's number of points changes, the value can jump by this much.
        self.noise = 1e-15 * float(prior @ np.abs(family.saturated(y))) + 1e-9 * (n_points is None)

    def _first_step(self, columns: Floats) -> tuple[Floats, Floats]:
        """Fit the responses on the scale of the link, by generalised least squares.

        Return that fit in coordinates where its covariance is the identity, and their axes.
        """
        family, y, effects = self._responses.family, self._responses.y, self._effects
        inside = (
            (self._prior * y + 0.5) / (self._prior + 1) if isinstance(family, Binomial) else y + 0.5
        )
        eta = family.link.predictor(inside)
        weights = self._prior * family.fisher(eta)
        if self._has_alpha:
            weights = self._prior * inside / (1 + _FIRST_GUESS**2 * inside)
        data = np.column_stack([columns, eta - self._offset])
        loadings = effects.loadings(_FIRST_GUESS * effects.factor.is_variance[None])
        information = EffectInformation(effects, loadings, weights[None])
        totals = effects.totals(loadings * (data.T * weights)[:, None])
        modes = np.moveaxis(information.solve(np.moveaxis(totals, 0, -1)[None])[0], -1, 0)
        left = data.T - (loadings * effects.of_rows(modes)).sum(axis=1)
        modes = modes.reshape(len(modes), -1)
        products = (left * weights) @ left.T + modes @ modes.T
        root = np.linalg.inv(np.linalg.cholesky(products[:-1, :-1])).T
        return products[-1, :-1] @ root, root

    def _with_spread(self, u: Floats, size: float) -> Floats:
        return np.append(u[: self._rank], size * self._is_variance / self._units)

    def _roots(self, u: Floats) -> Floats:
        """Return the entries of L, and then the square root of alpha."""
        return u[..., self._rank :] * self._units

    def parameters(self, u: Floats) -> Floats:
        roots, values = self._roots(u), super().parameters(u)
        covariances = self._effects.factor.covariances(roots[self._entries])
        values[self.curved] = np.append(covariances, roots[self._entries.stop :] ** 2)
        return values

    def level_set(self, index: int, value: float) -> Region | None:
        which = index - int(np.argmax(self.curved))
        is_alpha = which == self._entries.stop
        scale = 1.0 if is_alpha else self._effects.factor.lone_scale(which)
        if scale is not None and value >= 0:  # The two signs of a root are mirror images.
            row = np.eye(1, len(self.start), self._rank + which) * self._units[which] * scale
            return Region.subspace(row, np.sqrt([value]))
        if value != 0 or not self._is_variance[which]:
            return None
        rows = self._effects.factor.zero_variance(which)
        rows = np.pad(rows, [(0, 0), (self._rank, int(self._has_alpha))])
        return Region.subspace(rows, np.zeros(len(rows)))

    def _integrate(
        self, points: Floats, *, laplace: bool = False, **options: Any
    ) -> tuple[Floats, Floats, Integral]:
        """Return the values and the gradients at some points, and the integral behind them."""
        roots, responses, effects = self._roots(points), self._responses, self._effects
        if self._has_alpha:
            responses = replace(responses, alpha=roots[:, -1:] ** 2)
        eta = points[:, : self._rank] @ self._columns.T + self._offset
        loadings = effects.loadings(roots[:, self._entries])
        n_points = 1 if laplace else self.n_points
        integral = integrate(effects, responses, eta, loadings, n_points, **options)
        values, slopes = (
            integral.values - self._saturated,
            effects.entry_slopes(integral.in_loadings),
        )
        if self._has_alpha:
            rising, slope, _ = (
                np.array(log_rising(self._counts, responses.alpha)) @ self._count_weights
            )
            values += rising
            slopes = np.column_stack([slopes, 2 * roots[:, -1] * (integral.in_alpha + slope)])
        return (
            values,
            np.hstack([integral.in_predictors @ self._columns, slopes * self._units]),
            integral,
        )

    def slopes(self, points: Floats, start: Any = 0.0) -> tuple[Floats, Floats]:
        most = 20_000 / self._effects.cost if self.n_points == 1 else 3_000 / len(self._offset)
        return few_at_a_time(lambda some: self._integrate(some, start=start)[:2], points, most)

    def objective(self, u: Floats) -> float:
        values, _, integral = self._integrate(u[None])
        self._last_modes = {u.tobytes(): integral.modes}
        return float(values[0])

    def derivatives(self, u: Floats) -> tuple[float, Floats, Floats]:
        design = self._columns if self.n_points is None else None
        start = self._last_modes.get(u.tobytes(), 0.0)
        values, gradients, integral = self._integrate(u[None], design=design, start=start)
        information, known = np.zeros((len(u), len(u))), 0
        if (
            integral.information is not None
            and integral.errors[0] < ACCURACY
            and integral.log_precision < np.log(_MOST_PRECISION)
        ):
            known, units = self._rank + 1, np.append(np.ones(self._rank), self._units[0])
            information[:known, :known] = integral.information * np.outer(units, units)
        if known < len(u) and np.isfinite(values[0]):
            # The gradient is exact, so differences of it lose little.
            shifts = _STEP * np.eye(len(u))[known:]
            ahead = self.slopes(u + shifts, integral.modes)[1]
            information[known:] = (gradients - ahead) / _STEP
        information = np.tril(information)
        return float(values[0]), gradients[0], information + np.tril(information, -1).T

    def is_ordinary(self, u: Floats) -> bool:
        # A zero in L is stationary by symmetry, and stays so when it stops being a maximum.
        return bool(np.abs(u[self._rank :][self._is_variance]).min() > ZERO_EFFECT)

    def fresh_starts(self) -> list[Floats]:
        return [self.start]

    def other_starts(self, u: Floats) -> list[Floats]:
        return [self._with_spread(u, _LARGE)]

    def refuse_degenerate(self, u: Floats) -> None:
        is_inexact = (
            self.n_points is None and self._integrate(u[None])[2].errors[0] > 100 * ACCURACY
        )
        if is_inexact or np.abs(self._roots(u)[self._entries]).max() > _DIVERGED:
            raise FitError(
                "The likelihood keeps rising as a random effect's variance grows, since the "
                "outcomes within nearly every group are all alike, or are separated by the "
                "predictors. Analyse one outcome for each group, or use fewer terms."
            )
        for name, exact in self._nested_maxima.items():
            if (shortfall := exact - self.objective(u) - self.constant) > _MOST_SHORTFALL:
                raise InputError(
                    "Several random effects need Laplace's approximation, which is too rough for "
                    f"groups with so little information. The model with only the effect {name!r} "
                    f"can be integrated exactly, and fits better by {shortfall:.3g} in "
                    "log-likelihood. Use that one, or accept the error with n_quadrature=1."
                )

    def loglike(self, value: float) -> float:
        return max([super().loglike(value), *self._nested_maxima.values()])

    def laplace_error(self, u: Floats) -> float:
        """Return by how much Laplace's approximation falls short of the value at a point."""
        return self.objective(u) - float(self._integrate(u[None], laplace=True)[0][0])

    def fixed_covariances(self, u: Floats) -> tuple[FixedCovariance, FixedCovariance]:
        """Return the fixed effects' covariance at a point, and if every random effect were large.

        They are those of a linear mixed model whose rows are as precise as these would be at the
        mean response. The fitted means would give separated rows no precision at all.
        """
        family, y, prior, roots = (
            self._responses.family,
            self._responses.y,
            self._prior,
            self._roots(u),
        )
        if self._has_alpha:
            family = NegativeBinomial(family.link, roots[-1] ** 2)
        level = family.link.predictor((prior @ y + 0.5) / (prior.sum() + 1))
        weights = prior * family.fisher(
            level + self._offset - np.average(self._offset, weights=prior)
        )
        data = ClusterData(np.column_stack([self._columns, y]), self._effects, weights)
        large = LARGE_EFFECTS / np.sqrt(weights.mean()) * self._effects.factor.is_variance
        estimated, by_design = (
            scoring_step(
                data, cluster_covariances(data, entries, 1.0), 1.0, free_scale=self._has_alpha
            )[0]
            for entries in (roots[self._entries], large)
        )
        return estimated, by_design


def _highest(likelihood: Likelihood) -> float:
    """Return the highest log-likelihood that one search reaches. Any is a bound on the maximum."""
    try:
        optimum = maximise(likelihood, likelihood.start, likelihood.domain())
    except Unconverged as error:
        optimum = error.optimum
    return likelihood.loglike(optimum.value)


def refuse_unlike_integrals(fits: Sequence[tuple[Likelihood, Floats]]) -> None:
    """Refuse to compare maxima by quadrature and by Laplace's approximation, where those differ."""
    mixed = {
        number: (likelihood, u)
        for number, (likelihood, u) in enumerate(fits, 1)
        if isinstance(likelihood, GeneralisedMixedLikelihood)
    }
    rough = [number for number, (likelihood, _) in mixed.items() if likelihood.n_points == 1]
    for number, (likelihood, u) in mixed.items() if rough else ():
        if (error := abs(likelihood.laplace_error(u))) > _NEGLIGIBLE_ERROR:
            raise InputError(
                f"Model {rough[0]} is fitted by Laplace's approximation, and model {number} by "
                f"quadrature. For model {number} the two differ by {error:.3g} in log-likelihood, "
                "which would be taken for a difference between the models. Fit each mixed model "
                "with n_quadrature=1."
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
        kept = self.row_options + self.other_options
        return [
            *(name for name in self._fixed.known_options(model_class) if name in kept),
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
            or not isinstance(count, numbers.Integral)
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
                raise NothingToFit(
                    f"{term.group_name!r} has only one level, so it has no variance. Leave its "
                    "random term out."
                )
            suffix = "" if is_one_grouping else f"|{term.group_name}"
            names = [term.group_name if c == "Intercept" else c + suffix for c in design.columns]
            every = list(range(len(names)))
            for together in [every] if term.correlated else [[j] for j in every]:
                effects = Effects(design.matrix[:, together], levels)
                blocks.append(
                    _Block(
                        effects,
                        term.group_name,
                        f"effects {i}",
                        together,
                        [names[j] for j in together],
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

    def why_no_model(self, declaration: Declaration) -> str | None:
        return "statsmodels does not read random terms"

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
        raise NothingToFit(
            f"No level of {block.group!r} has both outcomes, so the variance between its levels "
            "has no finite estimate. Analyse one outcome for each level, without that random term."
        )
