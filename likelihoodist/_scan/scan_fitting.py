"""Choosing a scan's solver, running it, and sharing variances where that is asked for."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from likelihoodist._errors import Aside, InputError, plural
from likelihoodist._evidence.common.features import Status
from likelihoodist._likelihoods.adjustment import QuasiAdjustment
from likelihoodist._models.adapter import ModelSpec
from likelihoodist._models.linear_regression import known_scale
from likelihoodist._scan.count_checks import feature_totals, has_wild_count, refuse_uneven_depths
from likelihoodist._scan.data_shapes import Shape
from likelihoodist._scan.dispersion_moderation import (
    DispersionPrior,
    dispersion_data,
    unmoderated_dispersions,
)
from likelihoodist._scan.glm_scans import GLMSolver, batched_rules
from likelihoodist._scan.least_squares import LinearSolver, has_variance, residual_squares
from likelihoodist._scan.parallel_blocks import Blocks, Runner
from likelihoodist._scan.predictor_scans import (
    LinearPredictorSolver,
    PredictorSolver,
    suits_expansion,
    suits_sums,
)
from likelihoodist._scan.random_intercepts import InflationPrior
from likelihoodist._scan.repeated_measures import (
    MaximumLoglikes,
    RepeatedSolver,
    share_correlations,
    suits_repeated,
)
from likelihoodist._scan.robust_scans import robust_solver
from likelihoodist._scan.scan_features import LinearFeatures, RefittedFeatures
from likelihoodist._scan.scanner import Arguments, Estimated, Scanner, Solver
from likelihoodist._scan.variance_moderation import Moderation, Trend, VariancePrior, variance_prior
from likelihoodist._types import Bools, Floats

_MOST_SAMPLES = 0.9  # A share of them.


@dataclass
class Shared:
    """What the features have learnt from each other. None of it depends on the target."""

    solver_type: type[Solver]  # It holds for any scan that starts with this kind of solver.
    arguments: Arguments
    totals: Floats | None = None
    variances: VariancePrior | None = None
    inflations: InflationPrior | None = None
    trend: Trend | None = None
    facts: list[tuple[str, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass
class ScanOutput:
    """A scan's features, and what its summary should say."""

    features: LinearFeatures | RefittedFeatures
    scanner: Scanner
    shared: Shared
    facts: list[tuple[str, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    statistics: dict[str, Any] = field(default_factory=dict)
    failure: str = ""


def fit_study(
    source: Blocks,
    shape: Shape,
    spec: ModelSpec,
    runner: Runner,
    moderation: Moderation,
    earlier: Shared | None = None,
) -> ScanOutput:
    """Fit every feature. `earlier` comes from the same scan of another target."""
    scanner = Scanner(source, _solver(shape, spec, len(source.names)), runner)
    is_moderable = _is_moderable(scanner.solver, moderation)
    if earlier is not None and earlier.solver_type is type(scanner.solver):
        shared, is_new = earlier, False
    else:
        scanner.arguments.checksum = None if earlier is None else earlier.arguments.checksum
        shared, is_new = _share(scanner, spec, moderation), True
    if shared.totals is not None:
        refuse_uneven_depths(scanner, shared.totals)
    scanner.solver = scanner.solver.moderated(shared.arguments, shared.inflations)
    # Strata are refused once, not for every feature. They do not understate a shared dispersion.
    checks_strata = shape.model.adjust and not scanner.solver.has_shared_df
    if checks_strata and spec.strata is not None and shape.shares_samples:
        spec.strata.refuse_if_small()
    scanner.arguments, scanner.totals = replace(shared.arguments, estimate=None), shared.totals
    fits = scanner.summary()
    shared.arguments.checksum = scanner.arguments.checksum
    features: LinearFeatures | RefittedFeatures
    if scanner.solver.has_unit_variance:
        if is_new and is_moderable:  # These variances are a by-product of the fits.
            _share_variances(shared, fits, moderation)
        scale = known_scale(shape.template.options)
        features = LinearFeatures(scanner, fits, shared.variances, scale, spec.uses_t)
    else:
        features = RefittedFeatures(scanner, fits, _wald_df(scanner, fits, spec))
    if shape.has_responses and scanner.solver.has_means(spec):
        features.columns["mean"] = np.where(fits.status == Status.EMPTY, np.nan, fits.mean)
    output = ScanOutput(features, scanner, shared, list(shared.facts), list(shared.notes))
    _describe(output, scanner, fits, spec)
    return output


def _is_moderable(solver: Solver, moderation: Moderation) -> bool:
    """Tell whether there is anything to moderate. If not, refuse a user who insists."""
    if solver.can_share and solver.shape.has_responses:
        return True
    if moderation.moderate and moderation.moderate != "auto":
        raise InputError(
            "Only responses with an estimated variance can be moderated: those of OLS, WLS or "
            "NegativeBinomial, without a robust covariance or a fixed scale, and with `by` only "
            "if the formula works row by row. Random terms must be one intercept, in a linear "
            "model of `features`. Leave out `moderate`."
        )
    return False


def _share(scanner: Scanner, spec: ModelSpec, moderation: Moderation) -> Shared:
    """Make the passes that must come before the fits."""
    solver = scanner.solver
    shared = Shared(type(solver), scanner.arguments)
    if solver.shape.has_responses and spec.models_rates:
        shared.totals = feature_totals(scanner)
        if solver.drops_outliers and moderation.shares_among(len(scanner.names)):
            scanner.arguments.outlier = has_wild_count(scanner)
    if solver.can_share == "dispersions" and solver.shape.has_responses:
        _share_dispersions(shared, scanner, moderation)
    if solver.can_share == "correlations" and (found := share_correlations(scanner, moderation)):
        shared.inflations, shared.facts, shared.notes = found
    return shared


def _wald_df(scanner: Scanner, fits: Estimated, spec: ModelSpec) -> Any:
    if fits.wald_df is not None:
        return fits.wald_df
    if scanner.arguments.df_total is not None:
        return scanner.arguments.df_total
    return fits.df_resid if spec.uses_t and not scanner.solver.shape.sandwich else np.inf


def _solver(shape: Shape, spec: ModelSpec, n_features: int) -> Solver:
    if not shape.can_batch:
        return Solver(shape)
    if shape.sandwich:
        return robust_solver(shape, spec)
    if spec.intercept_groups is not None and suits_repeated(shape):
        return RepeatedSolver(shape, spec.intercept_groups)
    if spec.is_least_squares:
        return LinearPredictorSolver(shape) if suits_sums(shape) else LinearSolver(shape)
    rules = batched_rules(shape, spec)
    if rules is None:
        return Solver(shape)
    if suits_expansion(shape, rules):
        return PredictorSolver(shape, rules, n_features)
    return GLMSolver(shape, rules)


def _share_dispersions(shared: Shared, scanner: Scanner, moderation: Moderation) -> None:
    """Give the study each feature's moderated dispersion, if that is wanted, and describe it."""
    solver = scanner.solver
    assert isinstance(solver, GLMSolver)
    if not moderation.shares_among(len(scanner.names)):
        return
    found = scanner.run(partial(dispersion_data, solver))
    profiles, levels, df = found.profiles, found.log_mean, found.df_resid
    known = np.isfinite(profiles).all(axis=0)
    # A group with no events says nothing of its dispersion, and takes the prior's.
    df = np.where(levels == -np.inf, 0, df)
    if not moderation.shares_among((known & (df > 0)).sum()):
        return
    if (known & (df > 0)).sum() < 2:
        scanner.summary()  # Names an impossible count, the likely cause.
    alpha, df_total = np.full((2, len(df)), np.nan)
    some, constant = known & (df > 0), moderation.prior == "constant"
    prior = DispersionPrior.fit(profiles[:, some], levels[some], constant=constant)
    alpha[known], df_total[known] = prior.moderated(profiles[:, known], levels[known], df[known])
    scanner.arguments.alpha, scanner.arguments.df_total = alpha, df_total
    trend, means = np.exp(prior.heights), np.exp(prior.knots)
    centre = f"{trend[0]:.3g}"
    if len(trend) > 1:
        centre = f"a trend from {centre} at a mean count of {means[0]:.3g} to {trend[-1]:.3g} at "
        centre += f"{means[-1]:,.0f}"
    note = f"Dispersions are moderated, with {prior.df:.3g} prior degrees of freedom, around "
    shared.facts, shared.notes = (
        [("Moderation", f"prior df {prior.df:.3g}")],
        [Aside(f"{note}{centre}.")],
    )
    shared.trend = Trend(
        "dispersion", unmoderated_dispersions(profiles), np.exp(prior.trend(levels)), alpha
    )


def _share_variances(shared: Shared, fits: Estimated, moderation: Moderation) -> None:
    """Estimate the prior of a linear scan's variances, if that is wanted, and describe it."""
    status, df, rss = fits.status, fits.df_resid, residual_squares(fits)
    usable = has_variance(status) & (df > 0)
    all_perfect = moderation.moderate == "auto" and not rss[usable].any()
    if not all_perfect and moderation.shares_among(usable.sum()):
        shared.variances, typical_df, note = variance_prior(moderation, rss, df, fits.mean, usable)
        shared.facts, shared.notes = [("Moderation", f"prior df {typical_df:.3g}")], [Aside(note)]
        unmoderated, prior = np.where(usable, rss / df, np.nan), shared.variances
        moderated = prior.moderated(rss, df)[0]
        shared.trend = Trend("residual variance", unmoderated, prior.variance, moderated)


def _describe(output: ScanOutput, scanner: Scanner, fits: Estimated, spec: ModelSpec) -> None:
    """Add what every scan reports."""
    shape, status = scanner.solver.shape, output.features.status
    output.failure, moderated = scanner.failure, bool(output.facts)
    unfitted = (status > Status.NOT_IDENTIFIABLE) | np.isnan(fits.df_resid)
    output.statistics = _statistics(output.features.llf, fits, unfitted, scanner, spec)
    on_scale = [Aside(spec.scale_note)] if spec.scale_note and not moderated else []
    output.notes[:0] = [note for note in spec.notes if note != spec.scale_note] + on_scale
    repeats = shape.per_row["repeats"]
    most = len(shape.rows) if repeats is None else repeats.sum()
    if (outliers := status == Status.OUTLIER).any():
        output.notes.append(Aside("An outlier has one wild count, and is weighed without it."))
    short = int(((fits.nobs + outliers)[~unfitted] < most * (1 - 1e-12)).sum())  # For rounding.
    if shape.shares_samples and short:
        note = (
            f"For {plural(short, 'feature')}, further rows were missing or of no use: see `nobs`."
        )
        # While every feature keeps most of the samples, the header's count gives the right idea.
        is_slight = fits.nobs[~unfitted].min() >= _MOST_SAMPLES * most
        output.notes.append(Aside(note) if is_slight else note)
    if shape.sandwich:
        output.facts.append(("Covariance", shape.sandwich.kind))
    output.notes += _likelihood_notes(scanner.solver, spec, moderated)
    if scanner.failure:
        output.notes.append(f"The first feature to fail did so thus: {scanner.failure}")


def _statistics(
    llf: Any, fits: Estimated, unfitted: Bools, scanner: Scanner, spec: ModelSpec
) -> dict[str, Any]:
    """Return each feature's statistics, by their names in statsmodels."""
    nobs, df_resid, llf = (np.where(unfitted, np.nan, v) for v in (fits.nobs, fits.df_resid, llf))
    df_model, count = fits.df_model, fits.n_penalised
    if scanner.solver.batched:  # Each column that a feature's own rows alias is a parameter fewer.
        df = spec.likelihood.df
        lost = spec.likelihood.nobs - df.resid - (nobs - df_resid)
        df_model, count = df.model - lost, df.n_penalised - lost
    if not scanner.solver.gives_maxima:
        llf = MaximumLoglikes(scanner, llf, ~unfitted & np.isnan(llf))
    aic, bic = (partial(_criterion, llf, count, n) for n in (None, nobs))
    return dict(nobs=nobs, df_resid=df_resid, df_model=df_model, llf=llf, aic=aic, bic=bic)


def _likelihood_notes(solver: Solver, spec: ModelSpec, moderated: bool) -> list[str]:
    """Name the likelihood, where `adjust` or a robust covariance gives a choice."""
    adjust = solver.shape.model.adjust
    if solver.shape.sandwich:
        kind = "a t" if adjust else "Royall and Tsou's (2003) large-sample"
        return [f"Each feature has {kind} likelihood for its robust covariance."]
    if not adjust or (moderated and not solver.has_shared_df):
        return []
    note = (QuasiAdjustment() if moderated else spec.likelihood.adjustment).scan_note()
    return [Aside(note)] if note else []


def _criterion(llf: Any, count: Floats, nobs: Floats | None) -> Floats:
    return (2 if nobs is None else np.log(nobs)) * count - 2 * (llf() if callable(llf) else llf)
