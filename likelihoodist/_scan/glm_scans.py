"""The batched solver of generalised linear models."""

from dataclasses import replace
from typing import Any

import numpy as np

from likelihoodist._errors import FitError
from likelihoodist._evidence.common.features import Status
from likelihoodist._inputs.declaration import Declaration
from likelihoodist._likelihoods.adjustment import Adjustment, TAdjustment
from likelihoodist._likelihoods.families import NegativeBinomial, PowerVariance
from likelihoodist._likelihoods.links import Log
from likelihoodist._likelihoods.strata import most_rows_refused
from likelihoodist._models.adapter import Adapter, ModelSpec
from likelihoodist._models.generalised_linear import GLMAdapter, GLMLikelihood
from likelihoodist._scan.batched_algebra import PENDING, Batch, pick, product
from likelihoodist._scan.batched_newton import GLMBlock
from likelihoodist._scan.data_shapes import Shape
from likelihoodist._scan.glm_fits import GLMMaxima, Rules
from likelihoodist._scan.parallel_blocks import Load, share
from likelihoodist._scan.random_intercepts import InflationPrior
from likelihoodist._scan.scanner import (
    Arguments,
    Ends,
    Estimated,
    Question,
    Single,
    Solver,
    Tested,
    for_batch,
)
from likelihoodist._scan.targets import Target
from likelihoodist._types import Bools, Floats, Ints

# Each step of Newton's method holds the GIL for a fixed time, which only a large block repays, and
# a block of long features must also be wide. The upper limit bounds each thread's memory.
_BLOCK_RANGE, _LEAST_WIDTH = (96_000, 320_000), 100
_WHOLE = 1e-8  # How far rounding can move a proportion times its trials from a whole number.


def batched_rules(shape: Shape, spec: ModelSpec) -> Rules | None:
    """Describe a model that can be batched: one whose maximum is unique and never on a boundary."""
    likelihood, options = spec.likelihood, shape.template.options
    adjustment = replace(likelihood.adjustment, adjust=shape.model.adjust)
    constant = shape.target.constant
    if "alpha" in shape.target.parameters:
        return None
    if spec.is_nb2:
        return Rules(NegativeBinomial(Log(), 1.0), adjustment, False, constant, free_alpha=True)
    if not isinstance(likelihood, GLMLikelihood) or not likelihood.search.unimodal:
        return None
    family = likelihood.family
    power = family.power if isinstance(family, PowerVariance) else None
    if power == 2:  # Gamma.
        plain = likelihood.scale is not None
    else:
        bounded = np.isfinite(family.predictor_range).any()
        known = likelihood.quasi_scale is not None or "scale" not in options
        plain = power in (None, 1) and known and not bounded  # Binomial or counts.
    if not plain:
        return None
    rules = Rules(family, adjustment, likelihood.expected_information, constant)
    estimator = likelihood.wald_scale if power == 2 else likelihood.quasi_scale
    return replace(rules, quasi_scale=estimator, free_scale=power == 2)


class GLMSolver(Solver):
    """Fits a block by Newton's method. The argument ``alpha`` fixes each feature's dispersion."""

    batched = drops_outliers = True
    load: Load = "heavy"

    def __init__(self, shape: Shape, rules: Rules) -> None:
        super().__init__(shape)
        self.rules, self.can_share = rules, "dispersions" if rules.free_alpha else None
        # A unit's own rows may be few enough to make small strata, which `Single` refuses.
        checks = shape.model.adjust and not shape.shares_samples
        checks = checks and rules.adjustment.n_trials is not None
        self._fewest_rows = most_rows_refused(shape.template.design) if checks else 0
        self.needs_events = rules.free_alpha  # With a large dispersion, any mean explains none.
        self.block_size = int(np.clip(_LEAST_WIDTH * len(shape.rows), *_BLOCK_RANGE))

    def with_target(self, target: Target) -> Solver:
        # A subclass may rely on what the target is. The argument ``alpha`` still fixes dispersions.
        return GLMSolver(
            self.shape.with_target(target), replace(self.rules, constant=target.constant)
        )

    def moderated(self, arguments: Arguments, inflations: InflationPrior | None) -> Solver:
        return self if arguments.alpha is None else ModeratedSolver(self)

    def impossible(self, batch: Batch) -> Bools:
        """Mark features with a value that the family cannot have. `Single` names it."""
        rules, y = self.rules, batch.y
        bad: Any = rules.family.invalid(y)
        weighted = any(self.shape.per_row[name] is not None for name in ("repeats", "precision"))
        if not (rules.free_scale or rules.quasi_scale or weighted):
            counts = product(y, batch.trials)
            bad = bad | (np.abs(counts - np.round(counts)) > _WHOLE)
        return (bad if batch.repeats is None else bad & (batch.repeats > 0)).any(axis=0)

    def problem(self, batch: Batch, aliased: Bools, alpha: Floats | None = None) -> GLMBlock:
        """State a batch's likelihoods."""
        # Aliases that all features share leave their null fits shared too.
        aliased = aliased[:, :1] if (aliased == aliased[:, :1]).all() else aliased
        y, family = np.ascontiguousarray(batch.y), self.rules.family
        return GLMBlock(family, y, batch.columns, aliased, batch.weights, batch.offset, alpha)

    def fit(self, batch: Batch, arguments: Arguments) -> tuple[Ints, GLMMaxima | None]:
        """Fit the features that can be batched, and mark the others' status in the batch."""
        status = batch.status
        if self.needs_events:
            status[(status == Status.OK) & (batch.mean == 0)] = Status.CONSTANT
        _, aliased, doubtful = batch.rank()
        unclear = doubtful | aliased[-batch.n_tested :].any(axis=0) | self.impossible(batch)
        unclear |= batch.nobs <= self._fewest_rows
        status[unclear & (status == Status.OK)] = PENDING
        some = np.flatnonzero(status == Status.OK)
        if not len(some):
            return some, None
        if len(some) < len(status):
            batch, aliased = batch.take(some), pick(aliased, some)
        problem = self.problem(batch, aliased, share(arguments.alpha, some))
        return some, GLMMaxima(batch, problem, self.rules)

    def solve(self, block: Any, question: Question[Any], arguments: Arguments) -> Any:
        batch = self.batch(block, arguments)
        some, fits = self.fit(batch, arguments)
        found = None
        if fits is not None:
            found = self._answer(fits, question, share(arguments, some))
            found.status = np.where(np.isnan(found.pair()).any(axis=0), PENDING, found.status)
        return for_batch(question, batch, found, some)

    def _answer(self, fits: GLMMaxima, question: Question[Any], given: Arguments) -> Ends | Tested:
        adjustment = self._adjustment(fits, given)
        if question.wants is Ends:
            assert given.estimate is not None
            drop = np.broadcast_to(question.drop(adjustment), len(given.position))
            ends, z = fits.ends(drop, given.estimate), question.further_z(adjustment)
            return ends if z is None else fits.widened(ends, adjustment, z)
        value = np.zeros(len(given.position)) if given.value is None else given.value
        tested = fits.against(value, adjustment)
        return fits.summary(tested, tested.log_ratio) if question.wants is Estimated else tested

    def _adjustment(self, fits: GLMMaxima, arguments: Arguments) -> Adjustment:
        return fits.adjustment

    def coordinates(self, batch: Batch, aliased: Bools, arguments: Arguments) -> tuple[Floats, Any]:
        problem = self.problem(batch, aliased, arguments.alpha)
        fits = GLMMaxima(batch, problem, self.rules)
        status = np.where(fits.is_weak, Status.SEPARATED, Status.OK)
        return np.nan_to_num(fits.optima.u), np.where(np.isnan(fits.optima.value), PENDING, status)

    def residuals(self, batch: Batch, arguments: Arguments) -> Floats:
        residuals = np.zeros((len(batch.y), len(batch.status)))
        some, fits = self.fit(batch, arguments)
        if fits is not None:
            residuals[:, some] = fits.residuals()
        return residuals


class ModeratedSolver(GLMSolver):
    """Fits each feature at its argument ``alpha``, and tests against F on its ``df_total``.

    The adjusted log ratio is that of the t likelihood with the same p-value, so that the
    uncertainty of a dispersion counts as that of a variance does.
    """

    has_shared_df = True

    def __init__(self, solver: GLMSolver) -> None:
        rules = replace(
            solver.rules, adjustment=Adjustment(), expected_information=True, free_alpha=False
        )
        super().__init__(solver.shape, rules)
        # With the prior's dispersion, no events say that a rate is low, but nothing of a ratio.
        self.needs_events = self.shape.shares_samples or self.shape.layout.has_free_intercept

    def declared(self, model: Declaration, arguments: Arguments) -> tuple[Adapter, Declaration]:
        from statsmodels.genmod import families
        from statsmodels.genmod.generalized_linear_model import GLM

        if arguments.alpha is None or np.isnan(arguments.alpha):
            self.shape.model.adapter.build(model)  # Names an impossible count.
            raise FitError("Its dispersion could not be estimated.")
        family = families.NegativeBinomial(alpha=float(arguments.alpha))
        return GLMAdapter(), replace(model, model_class=GLM, options={"family": family})

    def _adjustment(self, fits: GLMMaxima | None, arguments: Arguments) -> Adjustment:
        return TAdjustment(variance_df=arguments.df_total, adjust=self.shape.model.adjust)

    def ask_one(self, single: Single, question: Question[Any], arguments: Arguments) -> Any:
        # With its dispersion fixed, the single fit's log ratios are its drops.
        adjustment = self._adjustment(None, arguments)
        if question.wants is Ends:
            question = replace(question, log_k=float(question.drop(adjustment)))
        found = super().ask_one(single, question, arguments)
        if not isinstance(found, Tested):
            return found
        n_tested = found.df if isinstance(found, Estimated) else 1
        return found.with_test(Tested.of(found.status, adjustment, found.log_ratio, n_tested))
