"""What scans of counts add: moderated dispersions, and a check of the library sizes."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from likelihoodist._adapters.base import Adapter
from likelihoodist._adapters.glm import GLM
from likelihoodist._evidence.calibration import calibrated_score
from likelihoodist._evidence.status import Status
from likelihoodist._inputs.declaration import Declaration
from likelihoodist._likelihoods.dispersion import log_rising
from likelihoodist._scan.batch import PENDING, pick, total
from likelihoodist._scan.blocks import Record
from likelihoodist._scan.dispersion_prior import GRID
from likelihoodist._scan.glm import GLMSolver
from likelihoodist._scan.model import Model
from likelihoodist._scan.newton import maximise
from likelihoodist._scan.shapes import Wide
from likelihoodist._scan.study import Question, Study
from likelihoodist._types import Floats


def census(solver: GLMSolver, profiled: bool, block: Any, arguments: Record) -> Record:
    """Return each feature's residual degrees of freedom, and the likelihood of its dispersion."""
    block, memo = solver.shape.read(block, arguments)
    batch = solver.shape.batch(block)
    aliased = batch.rank()[1]
    usable = np.isin(batch.status, (Status.OK, PENDING, Status.NOT_IDENTIFIABLE))
    usable &= ~solver.impossible(batch)
    record = memo | {"usable": usable, "df_resid": batch.nobs - (~aliased).sum(axis=0)}
    if not profiled:
        return record
    profiles = np.full((len(GRID), len(usable)), np.nan)
    if len(some := np.flatnonzero(usable)):
        profiles[:, some] = _profiles(solver.problem(batch.take(some), pick(aliased, some), {}))
    return record | {
        "profile": profiles,
        "level": np.log(total(batch.y, batch.repeats) / batch.nobs),
    }


def _profiles(problem: Any) -> Floats:
    """Return the Cox-Reid log-likelihood of each feature, at each log alpha of the grid."""
    counts, which = np.unique(problem.y, return_inverse=True)
    risings = log_rising(counts, np.exp(GRID)[:, None])[0]
    profiles, u = [], None
    for alpha, rising in zip(np.exp(GRID), risings, strict=True):
        # The gain that Newton's method predicts is nearly exact, so later fits can stop early.
        own = replace(problem, alpha=np.array([alpha]))
        peaks = maximise(own, u, 1e-12 if u is None else 0.02)
        u, lower = peaks.u, peaks.factor.lower
        # A separated direction has no information, and must add the same at every alpha.
        log_determinant = np.log(np.einsum("jjb->jb", lower) ** 2 + 1e-6)
        correction = total(log_determinant * ~problem.aliased) / 2
        profiles.append(peaks.value - correction + total(rising[which], problem.weights))
    return profiles - np.max(profiles, axis=0)


class ModeratedSolver(GLMSolver):
    """Fits each feature at its argument ``alpha``, and tests against F on its ``df_total``."""

    def __init__(self, solver: GLMSolver) -> None:
        rules = replace(
            solver.rules, calibration="chi2", expected_information=True, free_alpha=False
        )
        super().__init__(solver.shape, rules)

    def declared(self, declaration: Declaration, arguments: Record) -> tuple[Adapter, Declaration]:
        from statsmodels.genmod.families import NegativeBinomial

        family = NegativeBinomial(alpha=float(arguments["alpha"]))
        return GLM(), replace(declaration, options={"family": family})

    def solve(self, block: Any, question: Question, arguments: Record) -> Record:
        return _calibrated(super().solve(block, question, arguments), arguments)

    def _single(self, model: Model, question: Question, arguments: Record) -> Record:
        if np.isnan(arguments["alpha"]):
            model.adapter.build(model.declare())  # Names an impossible count.
            return {"status": Status.FAILED, "reason": "Its dispersion could not be estimated."}
        if question.kind == "ends":
            question = replace(question, log_k=float(self.level(question, arguments)))
        return _calibrated(super()._single(model, question, arguments), arguments)


def _calibrated(record: Record, arguments: Record) -> Record:
    if "log_ratio" not in record:
        return record
    df, df_total = record.get("df", 1), arguments["df_total"]
    return record | {"score": calibrated_score("quasi", record["log_ratio"], df, None, df_total)}


def uneven_libraries(study: Study) -> float | None:
    """Return the largest total count of a sample over the smallest, if they plainly differ."""
    shape = study.solver.shape
    assert isinstance(shape, Wide)
    sums = study.run(partial(_depths, shape), np.arange(len(study.names)))["total"]
    totals, relative, squares = sums
    # A few abundant features can move the totals. Depth moves most features the same way.
    systematic = np.ptp(relative) > 8 * np.sqrt(squares.mean())
    ratio = totals.max() / totals.min()
    return float(ratio) if systematic and ratio > 1.25 else None


def _depths(shape: Wide, block: Any, arguments: Record) -> Record:
    counts = shape.read(block, arguments)[0][shape.rows]
    present = np.isfinite(counts)
    mean = np.where(present, counts, 0).sum(axis=0) / np.maximum(present.sum(axis=0), 1)
    counts = np.where(present, counts, mean)
    relative = counts[:, mean > 0] / mean[mean > 0] - 1
    return {"total": np.array([part.sum(axis=1) for part in (counts, relative, relative**2)])}
