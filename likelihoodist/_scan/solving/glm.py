"""The batched solver of generalised linear models."""

from dataclasses import replace
from typing import Any

import numpy as np

from likelihoodist._adapters.base import ModelSpec
from likelihoodist._evidence.common.features import t_quantile
from likelihoodist._evidence.common.status import Status
from likelihoodist._likelihoods.families import NegativeBinomial
from likelihoodist._likelihoods.glm import GLMLikelihood
from likelihoodist._likelihoods.links import Log
from likelihoodist._scan.design.shapes import Shape
from likelihoodist._scan.kernels.batch import PENDING, Batch, pick, product
from likelihoodist._scan.kernels.newton import Problem
from likelihoodist._scan.kernels.regressions import Regressions, Rules
from likelihoodist._scan.reading.blocks import Load, Record, share
from likelihoodist._scan.solving.study import Question, Solver
from likelihoodist._types import Bools, Floats, Ints


def batched_rules(shape: Shape, spec: ModelSpec) -> Rules | None:
    """Describe a model that can be batched: one whose maximum is unique and never on a wall."""
    likelihood, options = spec.likelihood, shape.template.options
    adapter, shared = (
        type(shape.model.adapter).__name__,
        (shape.model.adjust, shape.target.constant),
    )
    if shape.model.adjust and likelihood.strata is not None:
        likelihood.strata.refuse_or_warn()  # Once, in place of a failure for every feature.
        return None
    if "alpha" in (shape.target.weights or {}):
        return None
    if (adapter, options.get("loglike_method", "nb2"), options.get("p", 2)) == (
        "NegativeBinomial",
        "nb2",
        2,
    ):
        return Rules(NegativeBinomial(Log(), 1.0), "dispersion", False, *shared, free_alpha=True)
    if not isinstance(likelihood, GLMLikelihood) or not likelihood.unimodal:
        return None
    family = likelihood.family
    if family.name == "Gamma":
        plain = likelihood.scale is not None
    else:
        walled = np.isfinite(family.predictor_range).any()
        known = likelihood.quasi_scale is not None or "scale" not in options
        plain = family.name in ("Binomial", "Poisson", "NegativeBinomial") and known and not walled
    if not plain:
        return None
    rules = Rules(family, likelihood.calibration, likelihood.expected_information, *shared)
    has_trials = likelihood.n_trials is not None
    return replace(rules, quasi_scale=likelihood.quasi_scale, has_trials=has_trials)


class GLMSolver(Solver):
    """Fits a block by Newton's method. The argument ``alpha`` fixes each feature's dispersion."""

    batched = True
    extra_fields = ()
    block_size = 48_000
    load: Load = "heavy"

    def __init__(self, shape: Shape, rules: Rules) -> None:
        super().__init__(shape)
        self.rules = rules

    def impossible(self, batch: Batch) -> Bools:
        """Mark features with a value that the family cannot have. `Single` names it."""
        rules, y = self.rules, batch.y
        bad: Any = rules.family.invalid(y)
        weighted = any(self.shape.per_row[name] is not None for name in ("repeats", "precision"))
        if not (rules.free_scale or rules.quasi_scale or weighted):
            counts = product(y, batch.trials)
            bad |= np.abs(counts - np.round(counts)) > 1e-8
        return (bad if batch.repeats is None else bad & (batch.repeats > 0)).any(axis=0)

    def problem(self, batch: Batch, aliased: Bools, arguments: Record) -> Problem:
        """State a batch's likelihoods."""
        # Aliases that all features share leave their null fits shared too.
        aliased = aliased[:, :1] if (aliased == aliased[:, :1]).all() else aliased
        y = np.ascontiguousarray(batch.y)
        problem = Problem(self.rules.family, y, batch.columns, aliased, batch.weights, batch.offset)
        return replace(problem, alpha=arguments.get("alpha"))

    def _fit(self, batch: Batch, arguments: Record) -> tuple[Ints, Regressions | None]:
        """Fit the features that can be batched, and mark the others' status in the batch."""
        status = batch.status
        _, aliased, doubtful = batch.rank()
        unclear = doubtful | aliased[-batch.n_tested :].any(axis=0) | self.impossible(batch)
        status[unclear & (status == Status.OK)] = PENDING
        some = np.flatnonzero(status == Status.OK)
        if not len(some):
            return some, None
        if len(some) < len(status):
            batch, aliased, arguments = (
                batch.take(some),
                pick(aliased, some),
                share(arguments, some),
            )
        return some, Regressions(batch, self.problem(batch, aliased, arguments), self.rules)

    def solve(self, block: Any, question: Question, arguments: Record) -> Record:
        batch = self.batch(block, arguments)
        some, fits = self._fit(batch, arguments)
        record = {name: np.full(len(batch.status), np.nan) for name in self.fields(question)}
        if fits is not None:
            answers = self._answer(fits, question, share(arguments, some))
            for name, values in answers.items():
                record[name][some] = values
            essential = question.fields if question.kind == "ends" else ("log_ratio", "z")
            unsettled = np.isnan([answers[name] for name in essential]).any(axis=0)
            batch.status[some] = np.where(unsettled, PENDING, fits.status)
        return record | {"status": batch.status}

    def _answer(self, fits: Regressions, question: Question, arguments: Record) -> Record:
        if question.kind == "summary":
            sizes = {"df": fits.batch.n_tested, "nobs": fits.nobs, "df_resid": fits.df_resid}
            return fits.summary() | sizes
        if question.kind == "against":
            return fits.against(arguments["value"])
        return fits.ends(
            self.level(question, arguments) / fits.df_adjustment, arguments["estimate"]
        )

    def level(self, question: Question, arguments: Record) -> Any:
        """Return the log ratio at the ends that are asked for."""
        if question.log_k is not None:
            return question.log_k
        return t_quantile(arguments.get("df_total", np.inf), question.alpha) ** 2 / 2

    def residuals(self, batch: Batch, arguments: Record) -> Floats:
        residuals = np.zeros((len(batch.y), len(batch.status)))
        some, fits = self._fit(batch, arguments)
        if fits is not None:
            residuals[:, some] = fits.residuals()
        return residuals
