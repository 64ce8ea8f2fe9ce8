"""One feature of a scan as a regression of its own, with whatever it has shared with the others.

A moderated variance or dispersion is held fixed, and the log ratios get the t likelihood of its
degrees of freedom. So any contrast of the regression has the weight that a scan for it would give.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg

from likelihoodist._errors import InputError
from likelihoodist._evidence.adjustments.estimated_variance import EstimatedVariance
from likelihoodist._evidence.common.features import LABELS, Features, Status
from likelihoodist._evidence.common.numerics import orthonormal_rows
from likelihoodist._evidence.common.weighing import Description
from likelihoodist._evidence.fits.fit import Fit
from likelihoodist._evidence.regression.fitted_model import FittedModel
from likelihoodist._evidence.regression.log_ratios import Falls, Regression
from likelihoodist._inputs.declaration import Declaration
from likelihoodist._likelihoods.adjustment import TAdjustment
from likelihoodist._models.adapter import Adapter, ModelSpec
from likelihoodist._models.linear_regression import WLSAdapter
from likelihoodist._scan.batched_algebra import PENDING, product
from likelihoodist._scan.glm_scans import ModeratedSolver
from likelihoodist._scan.parallel_blocks import share
from likelihoodist._scan.random_intercepts import joint_t, matching_t
from likelihoodist._scan.repeated_measures import RepeatedSolver, integrated
from likelihoodist._scan.scan_features import LinearFeatures, RefittedFeatures
from likelihoodist._scan.scanner import Arguments, Scanner, with_scale
from likelihoodist._scan.targets import Target
from likelihoodist._solvers.region import Region
from likelihoodist._types import Floats


class FeatureFit(FittedModel):
    """The fit that `evidence` makes of one feature, whose `name` its summary gives."""

    def __init__(self, name: Any, adapter: Adapter, declaration: Declaration, **options: Any):
        self.name = name
        super().__init__(adapter, declaration, **options)

    def describe(self) -> Description:
        about = super().describe()
        return replace(about, facts=[("Feature", str(self.name)), *about.facts])


@dataclass(frozen=True)
class Moderated:
    """What a feature has from the others, and how its scan counts its fit."""

    what: str  # As in "variance 0.3".
    df: float  # Its own degrees of freedom and the prior's.
    llf: float
    n_variances: int  # Those that count in AIC and BIC.


class _TRegression(Regression):
    """Its likelihood fixes a variance that is in truth estimated, on `wald_df`."""

    def _shared_adjustment(self) -> TAdjustment:
        return TAdjustment(variance_df=self.wald_df, adjust=self.adjust)


class ModeratedFit(FeatureFit):
    """A fit whose declaration fixes the variance or dispersion that was `moderated`."""

    def __init__(self, *declared: Any, moderated: Moderated, adjust: bool) -> None:
        self.moderated = moderated
        super().__init__(*declared, adjust=adjust, wald_df=moderated.df)

    def _regression(self, adjust: bool) -> Regression:
        fit, design = Fit(self.spec.likelihood), self.declaration.design
        return _TRegression(fit, adjust=adjust, wald_df=self.moderated.df, design=design)

    @property
    def llf(self) -> float:
        return self.moderated.llf

    @property
    def aic(self) -> float:
        return super().aic + 2 * self.moderated.n_variances

    @property
    def bic(self) -> float:
        return super().bic + float(np.log(self.fit.likelihood.nobs)) * self.moderated.n_variances

    def describe(self) -> Description:
        about, moderated = super().describe(), self.moderated
        note = (
            f"This feature has its scan's moderated {moderated.what}, on {moderated.df:.3g} "
            "degrees of freedom."
        )
        # The model's own note would call that variance known.
        notes = [each for each in about.notes if "variance is fixed" not in each]
        return replace(about, notes=[note, *notes])


@dataclass(frozen=True)
class Mixture:
    """The posterior of the coefficients, given a random intercept: a t for each inflation."""

    shares: Floats
    centres: Floats  # Inflations by coordinates.
    covariances: Floats  # At unit residual variance.
    variances: Floats  # The residual ones,
    df: float  # and their degrees of freedom.

    def mapped(self, matrix: Floats, shift: Floats | float = 0.0) -> "Mixture":
        """Return the posterior of ``matrix @ coordinates - shift``."""
        covariances = matrix @ self.covariances @ matrix.T
        return replace(self, centres=self.centres @ matrix.T - shift, covariances=covariances)

    @property
    def mean(self) -> Floats:
        return self.shares @ self.centres

    def spreads(self) -> Floats:
        """Return the squared scales about the mean, as a matrix for each inflation."""
        gaps = self.centres - self.mean
        return self.variances[:, None, None] * self.covariances + gaps[:, None] * gaps[:, :, None]

    def marginals(self) -> tuple[Floats, Floats]:
        """Return the squared scale and degrees of freedom of each coordinate's t."""
        diagonals = np.einsum("gjj->gj", self.spreads())
        return matching_t(self.shares[:, None], diagonals, np.full(len(self.mean), self.df))

    def against_zero(self) -> tuple[float, float]:
        """Return the statistic T of all the coordinates, and its degrees of freedom."""
        scaled = np.linalg.solve(self.covariances, self.centres[:, :, None])[:, :, 0]
        squares = (self.centres * scaled).sum(axis=1, keepdims=True)
        shares, variances = self.shares[:, None], self.variances[:, None]
        (statistic,), (df,) = joint_t(shares, squares, variances, np.array([self.df]))
        return float(statistic), float(df)


class MixtureVariance(EstimatedVariance):
    """Gives contrasts the t that a scan would, where the likelihood is a unit quadratic in u."""

    note = (
        "The random intercept is integrated out, so the variance between groups has no row. Each "
        "contrast has a t likelihood of its own."
    )
    status, cause = Status.TOO_FEW_SAMPLES, ""  # The prior gives every contrast a variance.

    def __init__(self, mixture: Mixture, zero: Floats, fit: Fit) -> None:
        super().__init__()
        self._mixture, self._zero = mixture, zero  # There, all the coefficients are 0.

    def _adjustment(self, normals: Floats) -> TAdjustment:
        return self.through(normals, self._zero)

    def through(self, normals: Floats, point: Floats) -> TAdjustment:
        """Return the adjustment of some contrasts, held at their values at a point."""
        rows = orthonormal_rows(normals)
        values = rows @ point
        if len(rows) == 1:
            (variance,), (df,) = self._mixture.mapped(rows).marginals()
            return TAdjustment(variance_df=df, hotelling_df=df, factor=1 / variance)
        statistic, df = self._mixture.mapped(rows, values).against_zero()
        factor = statistic / (values @ values) if values.any() else 1.0
        return TAdjustment(variance_df=df, hotelling_df=df, factor=factor)


class _MixtureRegression(Regression):
    """Weighs several constraints as one block, as a scan of several terms does."""

    def robust_factor(self, region: Region) -> float:
        variance = self.variance()
        assert isinstance(variance, MixtureVariance)
        if len(region.values) < 2 or region.curves:
            return 1.0
        # The variance's factor for several contrasts is that of their test against 0.
        point = np.linalg.lstsq(region.rows, region.values)[0]
        factor = variance.through(region.rows, point).factor if region.equal.all() else 1.0
        return float(factor / variance.adjustment(region.rows).factor)

    def joint_log_ratio(self, blocks: Any, falls: Falls) -> Floats:
        everything = list(range(len(blocks)))
        return super().joint_log_ratio([np.vstack(blocks)], lambda _: falls(everything))


class _FixedEffectsAdapter(WLSAdapter):
    """The mean of a linear model whose random intercept is integrated out."""

    def why_no_model(self, declaration: Declaration) -> str | None:
        return "statsmodels cannot moderate a mixed model"

    def build(self, declaration: Declaration) -> ModelSpec:
        return super().build(_as_wls(declaration))

    def statsmodels(self, declaration: Declaration) -> Any:
        return super().statsmodels(_as_wls(declaration))


def _as_wls(declaration: Declaration) -> Declaration:
    from statsmodels.regression.linear_model import WLS

    return replace(declaration, model_class=WLS)


class RepeatedFit(ModeratedFit):
    """A moderated fit with a random intercept. The `mixture` is that of the fitted values."""

    def __init__(self, *declared: Any, moderated: Moderated, mixture: Mixture, basis: Floats):
        self._mixture, self._basis = mixture, basis
        super().__init__(*declared, moderated=moderated, adjust=True)

    def _regression(self, adjust: bool) -> Regression:
        likelihood = self.spec.likelihood
        kept = ~likelihood.aliased
        columns, triangle = np.linalg.qr(self.declaration.design.matrix[:, kept])
        orthogonal = self._mixture.mapped(columns.T @ self._basis)
        to_coefficients = linalg.inv(triangle)
        root = to_coefficients @ np.linalg.cholesky(
            np.tensordot(orthogonal.shares, orthogonal.spreads(), 1)
        )
        # Each coefficient then has the standard error that a scan for it reports.
        mixture = orthogonal.mapped(to_coefficients)
        variances, self._dfs = mixture.marginals()
        root *= np.sqrt(variances / (root**2).sum(axis=1))[:, None]
        likelihood.origin[kept], likelihood.matrix[kept] = mixture.mean, root
        zero = -np.linalg.solve(root, mixture.mean)
        in_u = orthogonal.mapped(np.linalg.solve(root, to_coefficients), -zero)
        variance = partial(MixtureVariance, in_u, zero)
        return _MixtureRegression(Fit(likelihood), adjust=True, variance=variance)

    def wald_df(self) -> float:
        return float(self._dfs.min())


def feature_fit(scanner: Scanner, features: Features, position: int) -> FittedModel:
    """Fit one feature of a scan again."""
    assert isinstance(features, LinearFeatures | RefittedFeatures)
    solver, name = scanner.solver, scanner.names[position]
    shape, status = solver.shape, features.status[position]
    if status in (Status.CONSTANT, Status.EMPTY, Status.INFINITE_VALUE):
        raise InputError(
            f"The feature {name!r} has no regression: its status is {LABELS[status]!r}."
        )
    given = share(scanner.arguments, np.array([position]))
    block = shape.read(scanner.source.take(given.position), given.checksum)
    ((model, _),) = shape.models(block)
    own = share(given, 0)
    declaration = solver.declaration_of(model, own, Target(""))  # With the levels that it has.
    llf, adapter = float(features.llf[position]), shape.model.adapter
    if isinstance(solver, ModeratedSolver):
        moderated = Moderated(f"dispersion, {own.alpha:.4g}", float(own.df_total), llf, 1)
        declared = solver.declared(declaration, own)
        return ModeratedFit(name, *declared, moderated=moderated, adjust=model.adjust)
    if isinstance(features, LinearFeatures) and features.moderated is not None:
        variance, df = (float(values[position]) for values in features.moderated)
        if not variance > 0:
            raise InputError(f"The feature {name!r} has no regression: it has no variance.")
        moderated = Moderated(f"variance, {variance:.4g}", df, llf, 0)
        declaration = with_scale(declaration, variance)
        return ModeratedFit(name, adapter, declaration, moderated=moderated, adjust=True)
    if isinstance(solver, RepeatedSolver) and (
        fitted := _repeated_fit(name, solver, block, given, declaration)
    ):
        return fitted
    fitted = FeatureFit(name, adapter, declaration, adjust=model.adjust)
    if model.adjust:
        fitted.warn_of_strata()
    return fitted


def _repeated_fit(
    name: Any, solver: RepeatedSolver, block: Any, given: Arguments, declaration: Declaration
) -> FittedModel | None:
    """Return the moderated fit, or None for a feature that the scan fitted alone."""
    rows, inflations = solver.grouped(block), solver.prior.inflations
    if rows.batch.status[0] == PENDING:
        return None
    assert given.variance is not None
    _, variances, (df,), likelihoods = integrated(rows, inflations, given)
    shares = solver.prior.posterior(likelihoods, given.variance)[:, 0]
    centres, factors = zip(*map(rows.coordinates, inflations), strict=True)
    roots = np.linalg.inv([factor.lower[..., 0] for factor in factors])
    mixture = Mixture(shares, np.array(centres)[..., 0], roots.mT @ roots, variances[:, 0], df)

    variance = float(np.exp(shares @ np.log(mixture.variances)))
    correlation = shares @ solver.correlation(inflations)
    what = f"variance within a group, {variance:.4g}, and correlation, {correlation:.2f}"
    moderated = Moderated(what, df, float(rows.maximum(inflations)[0]), 2)
    amounts = {
        "weights": product(declaration.numeric("weights"), declaration.numeric("var_weights")),
        "offset": declaration.offset(),
    }
    fixed = replace(
        declaration,
        per_row={key: values for key, values in amounts.items() if values is not None},
        designs={},
        options={"scale": variance},
        formula=solver.shape.model.written_formula,
    )
    adapter = _FixedEffectsAdapter()
    basis = rows.batch.columns.shared[
        solver.shape.template.index.get_indexer(adapter.rows(fixed).index)
    ]
    return RepeatedFit(name, adapter, fixed, moderated=moderated, mixture=mixture, basis=basis)
