"""The linear mixed model (MixedLM), by maximum likelihood.

A cluster's responses have covariance s**2 (I + Z L L' Z'). `random_effects.py` describes L, and
`kenward_roger.py` how the data are reduced so that an evaluation is quick.

Maximum likelihood understates the variances of few groups, and often puts them at 0. So for small
samples the log-likelihood is the sum of two parts, with the same maximum as the plain one:

- for the variances, their plain profile log-likelihood;
- for the fixed effects, a quadratic whose covariance is that of Kenward and Roger (1997), at the
  REML estimates. It is read as a t likelihood, on Satterthwaite's degrees of freedom.
"""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, sparse
from scipy.sparse.linalg import spsolve

from likelihoodist._errors import InputError, UnboundedLikelihood
from likelihoodist._inputs.declaration import Declaration
from likelihoodist._inputs.design import Design
from likelihoodist._likelihoods.adjustment import Adjustment, DispersionAdjustment
from likelihoodist._likelihoods.basis import orthonormal_basis
from likelihoodist._likelihoods.likelihood import (
    DegreesOfFreedom,
    Likelihood,
    RestrictedLikelihood,
    few_at_a_time,
    inverse_root,
)
from likelihoodist._likelihoods.links import Power
from likelihoodist._models.adapter import Adapter, ModelSpec
from likelihoodist._models.fit_statistics import ResponseResiduals
from likelihoodist._models.kenward_roger import (
    LARGE_EFFECTS,
    ClusterData,
    cluster_covariances,
    scoring_step,
)
from likelihoodist._models.linear_regression import PERFECT_FIT
from likelihoodist._models.random_effects import ZERO_EFFECT, RandomDesign, component_design
from likelihoodist._solvers.newton import maximise
from likelihoodist._solvers.region import Region
from likelihoodist._types import Floats, Ints

MOST_CELLS = 200_000  # So many elements of R are worked on at once, over all the points.
_NO_RESIDUAL = 1e-11  # A smaller share of the residuals, left within groups, is rounding error.
_STEP = 1e-5  # A central difference is most accurate near the cube root of machine epsilon.
_NO_GAIN = 1e-9  # In log-likelihood: a hundred times that at which the search for a maximum stops.
_REFITTED = "The fit that was passed was by REML, so the model was refitted by maximum likelihood."
_COMPONENT = "vc:"  # The prefix of a variance component among the declaration's designs.


class MixedData:
    """The design made orthonormal, and the residuals of least squares with a mean square of 1."""

    def __init__(
        self, y: Floats, design: Floats, random: RandomDesign, log_jacobian: float
    ) -> None:
        self.basis = basis = orthonormal_basis(design)
        self.fit, self.log_jacobian = basis.columns.T @ y, log_jacobian
        residuals = y - basis.columns @ self.fit
        self.spread = float(np.sqrt(np.mean(residuals**2)))
        if self.spread <= PERFECT_FIT * np.abs(y).max():
            raise UnboundedLikelihood
        self.clusters = ClusterData(
            np.column_stack([basis.columns, residuals / self.spread]), random
        )
        _refuse_no_residuals(self.clusters)


class MixedLikelihood(Likelihood):
    """Parameters: the fixed effects, and each random term's covariances in the data's units."""

    has_linear_mean = True
    adjustment_type: type[Adjustment] = DispersionAdjustment

    def __init__(self, data: MixedData, names: list[str]) -> None:
        self._whole, self._data, self._spread = data, data.clusters, data.spread
        basis, random = data.basis, data.clusters.random
        nobs, rank = basis.columns.shape
        self._factor, n_random = random.factor, len(random.units)
        self._rank, self._random = rank, slice(rank, rank + n_random)
        self._units, self._log_unit = random.units, 1 / np.sqrt(nobs)

        matrix = linalg.block_diag(
            basis.to_coefficients * self._spread, np.zeros((n_random, n_random + 1))
        )
        df = DegreesOfFreedom(rank - 1, nobs - rank, matrix.shape[1], nobs)
        super().__init__(names, matrix, nobs, df=df, adjustment=self.adjustment_type(nobs, rank))
        self.note_aliases(basis)
        n_fixed = len(basis.aliased)
        self.origin[:n_fixed] = basis.to_coefficients @ data.fit
        self.curved[n_fixed:] = True
        self._is_variance = random.factor.is_variance
        self.lower[n_fixed:][self._is_variance] = 0
        self.start = self._with_effects(self.start, 0.7)
        self.constant = data.log_jacobian - nobs * np.log(self._spread * np.sqrt(2 * np.pi))
        self.extras["scale"] = self.residual_variance

    def _with_effects(self, u: Floats, size: float) -> Floats:
        moved = u.copy()
        moved[self._random] = size * self._is_variance / self._units
        return moved

    def _entries(self, u: Floats) -> Floats:
        """Return the entries of L, for a point or for each row of several."""
        return self._units * u[..., self._random]

    def residual_variance(self, u: Floats) -> float:
        """Return the scale, which is no parameter."""
        return float(self._spread**2 * np.exp(2 * self._log_unit * u[-1]))

    def random_part(self, u: Floats, residuals: Floats) -> Floats:
        """Return the predicted random effects' share of the residuals from the fixed effects."""
        random, entries = self._data.random, self._entries(u)
        z = random.matrix.tocoo()
        places = random.clusters[z.row] * random.width + z.col
        size = random.n_clusters * random.width
        rows, columns = (np.concatenate(side) for side in zip(*random.pairs, strict=True))
        values = np.repeat(entries, [len(pair[0]) for pair in random.pairs])
        factor = sparse.coo_array((values, (rows, columns)), (random.width, random.width))
        factors = sparse.kron(sparse.eye_array(random.n_clusters), factor)
        loadings = sparse.csr_array((z.data, (z.row, places)), (len(residuals), size)) @ factors
        information = loadings.T @ loadings + sparse.eye_array(size)
        return loadings @ spsolve(information.tocsc(), loadings.T @ residuals)

    def parameters(self, u: Floats) -> Floats:
        values = super().parameters(u)
        values[self.curved] = self._factor.covariances(self._entries(u)) * self.residual_variance(u)
        return values

    def level_set(self, index: int, value: float) -> Region | None:
        which = index - int(np.argmax(self.curved))
        if value != 0 or not self._is_variance[which]:
            return None
        rows = np.pad(self._factor.zero_variance(which), [(0, 0), (self._rank, 1)])
        return Region.subspace(rows, np.zeros(len(rows)))

    def slopes(self, points: Floats) -> tuple[Floats, Floats]:
        return few_at_a_time(self._some_slopes, points, MOST_CELLS / self._data.roots.size)

    def _some_slopes(self, points: Floats) -> tuple[Floats, Floats]:
        n_groups, depth, _ = self._data.along.shape
        flat_along, entries = self._data.along.reshape(n_groups * depth, -1), self._entries(points)
        weights = np.column_stack([-points[:, : self._rank], np.ones(len(points))])
        residuals = (weights @ flat_along.T).reshape(len(points), n_groups, depth, 1)
        whitened, log_det, log_det_slopes = self._data.solve(entries, residuals)
        rest = weights @ self._data.rest.T
        squares = (rest**2).sum(axis=1) + (residuals * whitened).sum(axis=(1, 2, 3))
        log_spread = self._log_unit * points[:, -1]
        precision = np.exp(-2 * log_spread)

        fixed = (rest @ self._data.rest + whitened.reshape(len(points), -1) @ flat_along)[
            :, :-1
        ] * precision[:, None]
        pull = self._data.square_slopes(entries, whitened) * precision[:, None]
        random = self._units * (pull - log_det_slopes / 2)
        spread = self._log_unit * (squares * precision - self.nobs)
        values = -log_det / 2 - self.nobs * log_spread - squares * precision / 2
        return values, np.column_stack([fixed, random, spread])

    def objective(self, u: Floats) -> float:
        return float(self.slopes(u[None])[0][0])

    def derivatives(self, u: Floats) -> tuple[float, Floats, Floats]:
        # The gradient is exact, so differences of it lose little. The fixed effects' are exact.
        steps = _STEP * (1 + np.abs(u) * (np.arange(len(u)) < len(u) - 1) / 10)
        shifts = np.diag(steps)
        values, gradients = self.slopes(
            u + np.vstack([np.zeros(len(u)), shifts, -shifts[self._rank :]])
        )
        behind = np.vstack([np.tile(gradients[0], (self._rank, 1)), gradients[len(u) + 1 :]])
        information = (behind - gradients[1 : len(u) + 1]) / (
            steps * (1 + (np.arange(len(u)) >= self._rank))
        )[:, None]
        information = np.tril(information)
        return float(values[0]), gradients[0], information + np.tril(information, -1).T

    def restricted(self) -> RestrictedLikelihood:
        return RestrictedMixedLikelihood(self)

    def is_ordinary(self, u: Floats) -> bool:
        # A zero in L is stationary by symmetry, and stays so when it stops being a maximum.
        return bool(np.abs(u[self._random][self._is_variance]).min() > ZERO_EFFECT)

    def fresh_starts(self) -> list[Floats]:
        return [self.start, self._with_effects(self.start, 5.0)]

    def other_starts(self, u: Floats) -> list[Floats]:
        return [self._with_effects(u, size) for size in (0.1, 5.0)]


def _refuse_no_residuals(data: ClusterData) -> None:
    """Refuse data that leave nothing, after the fixed and random effects, to estimate a scale."""
    if not data.n_rest:
        raise InputError(
            "No group has more rows than random effects, so their variances cannot be told "
            "from the residual variance. Use fewer random effects, or OLS."
        )
    design, left = data.rest[:, :-1], data.rest[:, -1]
    if design.size:
        left = left - design @ linalg.lstsq(design, left, cond=1e-10)[0]
    if np.linalg.norm(left) < _NO_RESIDUAL * np.sqrt(data.n_rows):
        raise UnboundedLikelihood


class RestrictedMixedLikelihood(MixedLikelihood, RestrictedLikelihood):
    """Until `rescale` has centred it on a maximum, its quadratic part is a stand-in."""

    adjustment_type = Adjustment  # The t likelihood does the calibrating.

    def __init__(self, plain: MixedLikelihood) -> None:
        super().__init__(plain._whole, plain.names)  # The same data, in the same coordinates.
        self._plain = plain
        self._integrated = False  # If true, the variances' part is REML's log-likelihood.
        self._quadratic: tuple[Floats, Floats] | None = None  # Its centre and its information.

    def _profiled(self, entries: Floats) -> tuple[Floats, Floats]:
        """Return the best fixed effects for each row of entries of L, and two sums there.

        The sums are the log determinant and the residuals' squares, each followed by its gradient.
        """
        data, rank = self._data, self._rank
        n_groups, depth, _ = data.along.shape
        whitened, log_det, log_det_slopes = data.solve(
            entries, np.broadcast_to(data.along, (len(entries), *data.along.shape))
        )
        flat = (n_groups * depth, rank + 1)
        products = data.along.reshape(flat).T @ whitened.reshape(len(entries), *flat)
        products += data.rest.T @ data.rest
        # Far out the information can underflow. Such points are given no likelihood.
        sizes, axes = np.linalg.eigh(np.nan_to_num(products[:, :rank, :rank]))
        root = axes / np.sqrt(np.where(sizes > 0, sizes, np.nan))[:, None]
        best = (root @ (root.mT @ products[:, :rank, rank:]))[:, :, 0]
        weights = np.column_stack([-best, np.ones(len(entries))])
        residuals = whitened @ weights[:, None, :, None]
        squares = ((weights @ data.rest.T) ** 2).sum(axis=1) + (
            residuals * (data.along @ weights[:, None, :, None])
        ).sum(axis=(1, 2, 3))
        if self._integrated:
            log_det = log_det + np.log(sizes).sum(axis=1)
            log_det_slopes -= 2 * data.square_slopes(entries, whitened[..., :rank] @ root[:, None])
        of_squares = np.column_stack([squares, -2 * data.square_slopes(entries, residuals)])
        return best, np.stack([np.column_stack([log_det, log_det_slopes]), of_squares], axis=1)

    def slopes(self, points: Floats) -> tuple[Floats, Floats]:
        # Points that differ only in their fixed effects or their scale share the costly part.
        entries, which = np.unique(self._entries(points), axis=0, return_inverse=True)
        sums = few_at_a_time(self._profiled, entries, MOST_CELLS / self._data.roots.size)[1][
            which.ravel()
        ]
        log_spread, count = (
            self._log_unit * points[:, -1],
            self.nobs - self._integrated * self._rank,
        )
        squares = sums[:, 1] * np.exp(-2 * log_spread)[:, None]
        halves = -(sums[:, 0] + squares) / 2
        values, spread = halves[:, 0] - count * log_spread, self._log_unit * (squares[:, 0] - count)
        gradients = np.column_stack([self._units * halves[:, 1:], spread])
        centre, information = self._quadratic or (np.zeros(self._rank), np.eye(self._rank))
        gaps = points[:, : self._rank] - centre
        pull = gaps @ information
        return values - (gaps * pull).sum(axis=1) / 2, np.hstack([-pull, gradients])

    def is_concave_for(self, region: Region) -> bool:
        return not region.curves and not region.rows[:, self._rank :].any()

    def rescale(self, u: Floats) -> bool:
        best = self._profiled(self._entries(u[None]))[0][0]
        if self._quadratic is not None and np.allclose(best, self._quadratic[0], 0, 1e-6):
            return False
        restricted = copy.copy(self)
        restricted._integrated = True
        # A variance of 0 is a stationary point, so the search must not start only from there.
        starts = [u] if self.is_ordinary(u) else [u, *self.fresh_starts()]
        optima = [maximise(restricted, start, Region.whole(len(u))) for start in starts]
        variances = self._variances(max(optima, key=lambda optimum: optimum.value).u)
        self.covariance, stepped, gain = scoring_step(self._data, *variances)
        # In a balanced design one step of Fisher scoring lands on the estimates of the analysis
        # of variance. They give exact tests, even where they make a variance negative.
        if gain > _NO_GAIN and np.linalg.eigvalsh(stepped[0]).min() > 1e-8 * stepped[1] > 0:
            unbounded, _, gain = scoring_step(self._data, *stepped)
            self.covariance = unbounded if gain < _NO_GAIN else self.covariance
        large = self._variances(self._with_effects(u, LARGE_EFFECTS))
        self.by_design = scoring_step(self._data, *large)[0]
        self._quadratic = best, np.linalg.inv(self.covariance.inflated)
        return True

    def _variances(self, u: Floats) -> tuple[Floats, float]:
        """Return each group's covariance along its random effects, and the residual variance."""
        scale = np.exp(2 * self._log_unit * u[-1])
        return cluster_covariances(self._data, self._entries(u), scale), scale

    def wald_root(self, u: Floats, observed: Floats) -> Floats:
        return inverse_root(np.nan_to_num(self._plain.derivatives(u)[2]))


class LinearMixedStatistics(ResponseResiduals):
    """Fitted values add the predicted random effects. statsmodels cannot at a variance of 0."""

    _likelihood: MixedLikelihood

    @property
    def scale(self) -> float:
        return self._likelihood.residual_variance(self._u)

    @property
    def fittedvalues(self) -> Floats:
        fixed, roots = self._means, root_weights(self._declaration)
        return fixed + self._likelihood.random_part(self._u, (self._y - fixed) * roots) / roots


class MixedLMAdapter(Adapter):
    """Random intercepts, slopes and variance components.

    Variances are in the units of the data, as in statsmodels' summary. Its `params` divides them
    by the residual variance.
    """

    row_options = ("groups", "exog_re")
    other_options = ("re_formula", "vc_formula")
    second_design = "exog_re"
    takes_random_terms = True
    statistics = LinearMixedStatistics

    def formulas(self, options: Mapping[str, Any]) -> dict[str, str]:
        components = options.get("vc_formula", {})
        if not isinstance(components, Mapping):
            raise TypeError("`vc_formula` maps names to formulas, as in {'room': '0 + C(room)'}.")
        formulas = super().formulas(options) | {
            _COMPONENT + name: components[name] for name in sorted(components)
        }
        return formulas | ({"exog_re": options["re_formula"]} if "re_formula" in options else {})

    def read_options(self, model: Any, results: Any | None) -> dict[str, Any]:
        # Nothing marks the result of `fit_regularized`, except that it lacks what `fit` records.
        regularized = results is not None and not hasattr(results, "reml")
        penalties = (getattr(model, name, None) for name in ("cov_pen", "fe_pen"))
        if regularized or any(penalty is not None for penalty in penalties):
            raise InputError(
                "This fit is penalised, so it is not the maximum of a likelihood. Pass its "
                "estimates and standard errors to lk.from_estimates instead."
            )
        if getattr(results, "freepat", None) is not None:
            raise InputError(
                "This fit is constrained by `free`, and its model is not. State independent "
                "effects with `vc_formula`, or use lk.from_estimates."
            )
        return {"groups": model.groups}

    def read_second_design(self, model: Any) -> Design | None:
        if not model.k_re:
            return None
        names = [name.removesuffix(" Var") for name in model.data.exog_re_names]
        return Design.of_columns(np.array(model.exog_re, dtype=float), names)

    def read(self, model: Any, results: Any | None) -> Declaration:
        declaration = super().read(model, results)
        designs = dict(declaration.designs)
        for name, blocks in zip(model.exog_vc.names, model.exog_vc.mats, strict=True):
            matrix = np.zeros((len(declaration.index), max(block.shape[1] for block in blocks)))
            for label, block in zip(model.group_labels, blocks, strict=True):
                matrix[model.row_indices[label], : block.shape[1]] = (
                    block.toarray() if hasattr(block, "toarray") else block
                )
            designs[_COMPONENT + name] = Design.of_columns(
                matrix, [str(j) for j in range(matrix.shape[1])]
            )
        return replace(declaration, designs=designs)

    def random_columns(self, declaration: Declaration) -> tuple[pd.DataFrame, dict[str, Floats]]:
        """Return the correlated effects' columns, and each component's."""
        groups, designs = declaration.labels("groups"), declaration.designs
        components = {
            name.removeprefix(_COMPONENT): _packed(design.matrix, groups)
            for name, design in designs.items()
            if name.startswith(_COMPONENT)
        }
        label = declaration.column_names.get("groups", "Group")
        if "exog_re" in designs:
            names = [name.replace("Intercept", label) for name in designs["exog_re"].columns]
            return pd.DataFrame(designs["exog_re"].matrix, columns=names), components
        return pd.DataFrame(1.0, range(len(groups)), [] if components else [label]), components

    def build(self, declaration: Declaration) -> ModelSpec:
        groups, (effects, components) = (
            declaration.labels("groups"),
            self.random_columns(declaration),
        )
        random = component_design(groups, effects.to_numpy(dtype=float), list(components.values()))
        names = [*covariance_names(list(effects.columns)), *(f"{name} Var" for name in components)]
        return linear_mixed_spec(declaration, random, names, [("Groups", f"{groups.max() + 1:,}")])

    def fitted_parameters(self, results: Any) -> Floats:
        covariance = np.asarray(results.cov_re)
        return np.concatenate(
            [results.fe_params, covariance[np.tril_indices(len(covariance))], results.vcomp]
        )

    def disagreement(self, declaration: Declaration, results: Any) -> str | None:
        return _REFITTED if results.method == "REML" else None

    def statsmodels(self, declaration: Declaration) -> Any:
        from statsmodels.regression.mixed_linear_model import VCSpec

        effects, components = self.random_columns(declaration)
        groups, design = declaration.per_row["groups"], declaration.design
        blocks = [
            [matrix[groups == label] for label in np.unique(groups)]
            for matrix in components.values()
        ]
        columns = [
            [[str(j) for j in range(block.shape[1])] for block in component] for component in blocks
        ]
        return declaration.model_class(
            self.endog(declaration),
            declaration.rows_of(design, None),
            groups,
            exog_re=effects.set_axis(declaration.index) if effects.shape[1] else None,
            exog_vc=VCSpec(list(components), columns, blocks),
        )


def covariance_names(effects: list[str]) -> list[str]:
    """Name the lower triangle of some effects' covariance, as statsmodels does."""
    return [
        f"{effects[i]} Var" if i == j else f"{effects[j]} x {effects[i]} Cov"
        for i in range(len(effects))
        for j in range(i + 1)
    ]


def root_weights(declaration: Declaration) -> Floats:
    """Return the square root of each row's precision weight."""
    given = (declaration.numeric(name) for name in ("weights", "var_weights"))
    return np.sqrt(
        next((weights for weights in given if weights is not None), np.ones(len(declaration.index)))
    )


def linear_mixed_spec(
    declaration: Declaration, random: RandomDesign, names: list[str], facts: list[tuple[str, str]]
) -> ModelSpec:
    """Make a linear mixed model from its covariances' `names`, and Z times `root_weights`."""
    (y, notes), design = declaration.vector(), declaration.design
    offset, roots = declaration.offset(), root_weights(declaration)
    whitened = (y if offset is None else y - offset) * roots, design.matrix * roots[:, None]
    data = MixedData(*whitened, random, np.log(roots).sum())
    likelihood = MixedLikelihood(data, [*design.columns, *names])
    notes.append(
        "The fit is by maximum likelihood, not REML. The residual variance is maximised out, "
        "and the other variances are in the units of the data."
    )
    return ModelSpec(
        likelihood,
        design.terms,
        design.features,
        "density",
        y[:, None],
        facts,
        notes,
        link=Power(1),
        scale_note=notes[-1],
        intercept_groups=_intercept_groups(random, roots),
    )


def _intercept_groups(random: RandomDesign, roots: Floats) -> Ints | None:
    """Return each row's group, if the only random effect is an intercept."""
    z = random.matrix
    if len(random.pairs) > 1 or (np.diff(z.indptr) != 1).any():
        return None
    if not np.allclose(z.data / roots, z.data[0] / roots[0], rtol=1e-10, atol=0):
        return None
    return np.unique(random.clusters * random.width + z.indices, return_inverse=True)[1]


def _packed(matrix: Floats, groups: Ints) -> Floats:
    """Move each group's columns that are not empty to the left, so that few are needed."""
    rows, columns = np.nonzero(matrix)
    used = np.zeros((groups.max() + 1, matrix.shape[1]), dtype=bool)
    used[groups[rows], columns] = True
    places = np.cumsum(used, axis=1) - 1
    packed = np.zeros((len(matrix), max(places.max(initial=0) + 1, 1)))
    packed[rows, places[groups[rows], columns]] = matrix[rows, columns]
    return packed
