"""Every coefficient of every feature.

A column of the table equals the estimates of a scan for that coefficient. Most features need only
one fit for them all. One that may be separated is scanned for each coefficient in turn, since only
its profiles tell which are infinite.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._calls import ignoring_warnings, run_with_restarts
from likelihoodist._evidence.common.features import Status
from likelihoodist._evidence.regression.fitted_model import FittedModel
from likelihoodist._scan.batched_algebra import PENDING, Batch, dot, pick, product
from likelihoodist._scan.parallel_blocks import Job, Load, share, spans
from likelihoodist._scan.scanner import Arguments, Estimated, Question, Scanner, Solver
from likelihoodist._scan.targets import Target
from likelihoodist._types import Bools, Floats, Ints

_ESTIMABLE = 1e-7  # A coefficient with a larger share in a unit alias is not identifiable.
_BLOCK_OF_SINGLES = 16  # Features that are fitted one by one. Small blocks spread evenly.


@dataclass
class _Coefficients:
    values: Floats  # Coefficients by features.
    status: Ints  # SEPARATED or PENDING where the values are still to be found.


def coefficient_table(scanner: Scanner, status: Ints) -> pd.DataFrame:
    """Return a row for each feature, given its status in the scan."""
    solver, spec = scanner.solver, scanner.solver.shape.built()
    likelihood = spec.likelihood
    columns = sorted(j for term in spec.terms.values() for j in term)
    names = [likelihood.names[j] for j in columns]
    values = np.full((len(names), len(status)), np.nan)
    lacking = (Status.CONSTANT, Status.EMPTY, Status.INFINITE_VALUE, Status.FAILED)
    left = np.flatnonzero(~np.isin(status, lacking))
    if solver.batched and len(left):
        values[:, left], is_pending = _in_batches(scanner, names, left)
        left = left[is_pending]
    if len(left):
        dropped = [name for name, j in zip(names, columns, strict=True) if likelihood.aliased[j]]
        job, plan = (
            partial(_single_job, solver, names, dropped),
            spans(len(left), _BLOCK_OF_SINGLES),
        )
        values[:, left] = _run(scanner, job, left, plan, "python")
    return pd.DataFrame(values.T, scanner.names, names)


def _run(scanner: Scanner, job: Job, features: Ints, plan: list[Any], load: Load) -> Any:
    given = share(scanner.arguments, features)
    return scanner.runner.run(job, scanner.source, features, given, plan, load)


def _in_batches(scanner: Scanner, names: list[str], features: Ints) -> tuple[Floats, Bools]:
    """Return some features' coefficients, and mark those that must be fitted alone."""
    solver = scanner.solver
    plan = solver.shape.plan(features, solver.block_size)
    found = _run(scanner, partial(_batch_job, solver), features, plan, solver.load)
    values, is_pending = found.values, found.status == PENDING
    for name, row in zip(names, values, strict=True):
        if len(some := np.flatnonzero((found.status == Status.SEPARATED) & ~np.isnan(row))):
            other = solver.with_target(Target(name, {name: 1.0}))
            job = partial(other.batch_job, Question(Estimated))
            fits = _run(scanner, job, features[some], other.plan(features[some]), other.load)
            row[some] = fits.estimate
            is_pending[some] |= fits.status == PENDING
    return values, is_pending


def _batch_job(solver: Solver, block: Any, arguments: Arguments) -> _Coefficients:
    batch = solver.batch(solver.shape.read(block, arguments.checksum), arguments)
    _, aliased, doubtful = batch.rank()
    status = np.where((batch.status == PENDING) | doubtful, PENDING, Status.OK).astype(np.int8)
    kept = solver.shape.layout.kept
    values = np.full((len(kept), len(status)), np.nan)
    if len(some := np.flatnonzero(status == Status.OK)):
        design = [pick(batch.design[j], some) for j in np.flatnonzero(kept).tolist()]
        part, aliased = batch.take(some), pick(aliased, some)
        u, status[some] = solver.coordinates(part, aliased, share(arguments, some))
        values[np.ix_(kept, some)] = _from_coordinates(part, aliased, design, u)
    return _Coefficients(values, status)


def _from_coordinates(batch: Batch, aliased: Bools, design: list[Floats], u: Floats) -> Floats:
    """Return the coefficients of the `design` that give each feature the same predictor as u."""
    columns, weights = batch.columns, batch.weights
    squares = np.array(np.broadcast_arrays(*(dot(product(x, weights), x) for x in design)))
    lengths = np.sqrt(np.where(squares > 0, squares, 1))
    products = np.broadcast_arrays(*(columns.project(product(x, weights)) for x in design))
    left, sizes, right = np.linalg.svd((np.array(products) / lengths[:, None]).T)
    is_null = np.arange(len(design)) >= (~aliased).sum(axis=0)[:, None]
    fitted = columns.project(product(columns.predict(u), weights))
    scaled = np.where(is_null, 0, (fitted.T[:, None] @ left)[:, 0] / sizes)
    is_known = np.abs(right * is_null[:, :, None]).max(axis=1) < _ESTIMABLE
    return np.where(is_known, (scaled[:, None] @ right)[:, 0], np.nan).T / lengths


def _single_job(
    solver: Solver, names: list[str], dropped: list[str], block: Any, arguments: Arguments
) -> Floats:
    """Fit features one by one. The coefficients `dropped` are aliased in the whole design."""
    shape = solver.shape
    targets = [Target(name, {name: 1.0}) for name in names]
    values = np.full((len(names), len(arguments.position)), np.nan)
    for j, (model, _) in enumerate(shape.models(shape.read(block, arguments.checksum))):
        given = share(arguments, j)
        try:
            with ignoring_warnings():
                own = solver.declaration_of(model, given, targets[0])
                fit = partial(FittedModel, *solver.declared(own, given), adjust=False)
                fitted = run_with_restarts(fit)
                estimates = run_with_restarts(fitted.estimates)
        except (ValueError, ArithmeticError, LookupError, RuntimeError):
            continue  # As a perfect fit does, which has a status in the scan.
        likelihood = fitted.fit.likelihood
        is_own = ~fitted.names[likelihood.aliased].isin(dropped)
        estimates = np.where(likelihood.aliases[:, is_own].any(axis=1), np.nan, estimates)
        values[:, j] = pd.Series(estimates, fitted.names).reindex(names)
        values[[shape.lacks_reference(own, target) for target in targets], j] = np.nan
    return values
