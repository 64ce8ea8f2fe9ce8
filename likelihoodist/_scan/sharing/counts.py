"""What scans of counts add: moderated dispersions, totals, and a check of the library sizes."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from likelihoodist._adapters.base import Adapter
from likelihoodist._adapters.glm import GLM
from likelihoodist._errors import InputError
from likelihoodist._evidence.common.calibration import calibrated_z
from likelihoodist._evidence.common.status import Status
from likelihoodist._inputs.declaration import Declaration
from likelihoodist._likelihoods.dispersion import log_rising
from likelihoodist._scan.design.groups import Long
from likelihoodist._scan.design.model import Model
from likelihoodist._scan.design.shapes import Wide
from likelihoodist._scan.kernels.batch import PENDING, pick, product, total
from likelihoodist._scan.kernels.newton import maximise
from likelihoodist._scan.reading.blocks import Record
from likelihoodist._scan.sharing.dispersion_prior import GRID
from likelihoodist._scan.solving.glm import GLMSolver
from likelihoodist._scan.solving.study import Question, Study
from likelihoodist._types import Floats

# Totals plainly differ if they span this ratio, and features shift by this many standard errors.
_MOST_UNEVEN, _CLEAR_SPREAD = 1.25, 8


def census(solver: GLMSolver, profiled: bool, block: Any, arguments: Record) -> Record:
    """Return each feature's residual degrees of freedom, and the likelihood of its dispersion."""
    block, memo = solver.shape.read(block, arguments)
    batch = solver.batch(block, arguments)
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
        optima = maximise(own, u, 1e-12 if u is None else 0.02)
        u, lower = optima.u, optima.factor.lower
        # A separated direction has no information, and must add the same at every alpha.
        log_determinant = np.log(np.einsum("jjb->jb", lower) ** 2 + 1e-6)
        correction = total(log_determinant * ~problem.aliased) / 2
        profiles.append(optima.value - correction + total(rising[which], problem.weights))
    return profiles - np.max(profiles, axis=0)


class ModeratedSolver(GLMSolver):
    """Fits each feature at its argument ``alpha``, and tests against F on its ``df_total``.

    The adjusted log ratio is that of the t likelihood with the same p-value, so that the
    uncertainty of a dispersion counts as that of a variance does.
    """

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
        return self._calibrated(super().solve(block, question, arguments), arguments)

    def _single(self, model: Model, question: Question, arguments: Record) -> Record:
        if np.isnan(arguments["alpha"]):
            model.adapter.build(model.declare())  # Names an impossible count.
            return {"status": Status.FAILED, "reason": "Its dispersion could not be estimated."}
        if question.kind == "ends":
            question = replace(question, log_k=float(self.level(question, arguments)))
        return self._calibrated(super()._single(model, question, arguments), arguments)

    def level(self, question: Question, arguments: Record) -> Any:
        if question.log_k is None or not self.rules.adjust:
            return super().level(question, arguments)
        df = arguments["df_total"]
        return df / 2 * np.expm1(2 * question.log_k / (df + 1))

    def _calibrated(self, record: Record, arguments: Record) -> Record:
        if "log_ratio" not in record:
            return record
        log_ratio, df = record["log_ratio"], arguments["df_total"]
        score = calibrated_z("quasi", log_ratio, record.get("df", 1), None, df)
        if self.rules.adjust:
            log_ratio = (df + 1) / 2 * np.log1p(2 * log_ratio / df)
        return record | {"log_ratio": log_ratio, "z": score}


def feature_totals(study: Study) -> Floats:
    """Return each feature's total count. Refuse libraries of uneven size that have no exposure."""
    shape = study.solver.shape
    if isinstance(shape, Long):
        counts = product(shape.fixed_response()[0], shape.template.numeric("freq_weights"))
        sums = np.append(0, np.cumsum(np.nan_to_num(counts[shape.members.order], posinf=0)))
        return sums[shape.members.starts + shape.members.sizes] - sums[shape.members.starts]
    assert isinstance(shape, Wide)
    found = study.run(partial(_sums, shape), np.arange(len(study.names)))
    if "total" in found:
        depths, relative, squares = found["total"]
        # A few abundant features can move the totals. Depth moves most features the same way.
        systematic = np.ptp(relative) > _CLEAR_SPREAD * np.sqrt(squares.mean())
        if systematic and (ratio := depths.max() / depths.min()) > _MOST_UNEVEN:
            raise InputError(
                f"The samples' total counts differ by a factor of up to {ratio:.3g}, which would "
                "look like an effect in every feature. Pass exposure=lk.size_factors(counts), or "
                "exposure=1 if the totals are part of the effect."
            )
    return found["sum"]


def _sums(shape: Wide, block: Any, arguments: Record) -> Record:
    counts = shape.read(block, arguments)[0][shape.rows]
    present = np.isfinite(counts)
    known = np.where(present, counts, 0)
    record = {"sum": total(known, shape.per_row["repeats"])}
    if shape.per_row["offset"] is None:
        mean = known.sum(axis=0) / np.maximum(present.sum(axis=0), 1)
        counts = np.where(present, counts, mean)
        relative = counts[:, mean > 0] / mean[mean > 0] - 1
        record["total"] = np.array([part.sum(axis=1) for part in (counts, relative, relative**2)])
    return record
