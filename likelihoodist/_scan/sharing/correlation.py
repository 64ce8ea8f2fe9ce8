"""The design effect of correlated features: D = 1 + (N - 1) * mean of r^2 over pairs.

r is the correlation of two features' residuals. With d residual degrees of freedom, r^2 has mean
1 / d for independent features, so it is debiased as (r^2 - 1/d) / (1 - 1/d). If U has the unit
residuals as columns, the sum of all r^2 is the squared norm of U'U, and so of the smaller UU'.
"""

from functools import partial
from typing import Any

import numpy as np

from likelihoodist._evidence.common.features import SPARSE_TOTAL
from likelihoodist._evidence.common.status import Status
from likelihoodist._scan.design.shapes import Wide
from likelihoodist._scan.kernels.answers import (
    Arguments,
)
from likelihoodist._scan.kernels.batch import dot
from likelihoodist._scan.reading.records import Total
from likelihoodist._scan.solving.scanner import Scanner, Solver
from likelihoodist._types import Floats, Ints

_MOST_KEPT = 2**24  # Residuals that are kept for later sets of features.
_SUBSAMPLE, _MOST_PRODUCTS = 2000, 4e9  # A subsample has this many features, or this much work.
_FEW_SAMPLES = 500  # Up to this, each block can return a matrix of samples by samples.
_ENOUGH_TO_CHOOSE = 100  # Among so many counts, the well expressed ones can speak for the rest.
_MANY = 2000  # Residuals are kept in single precision, and longer sums than this need double.


class Correlation:
    """Estimates the design effect of any set of a study's features, when first asked."""

    def __init__(self, scanner: Scanner, status: Ints) -> None:
        self.scanner = scanner
        self.has_residuals = status <= Status.AT_BOUND
        self._kept: Floats | None = None
        self._latest: tuple[Ints, float] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_kept": None}

    def design_effect(self, features: Ints) -> float:
        """Return D for these features."""
        shape = self.scanner.solver.shape
        if not isinstance(shape, Wide):
            return 1.0
        df = len(shape.rows) - (
            shape.rank if _uses_fit(self.scanner.solver) else shape.covariates.shape[1]
        )
        members = features[self.has_residuals[features]]
        if self.scanner.totals is not None and len(members) >= _ENOUGH_TO_CHOOSE:
            members = _well_expressed(members, self.scanner.totals[members])
        if df < 2 or len(members) < 2:
            return 1.0
        if self._latest is None or not np.array_equal(self._latest[0], members):
            gram = self._gram(members, len(shape.rows)).astype(float, copy=False)
            count = float(gram.trace())  # A residual of zero does not count.
            squares = np.einsum("ij,ij", gram, gram)
            mean = (squares - count) / (count * (count - 1)) if count > 1.5 else 0.0
            self._latest = members, float(mean)
        return max(1.0, 1 + (len(features) - 1) * (self._latest[1] - 1 / df) / (1 - 1 / df))

    def _gram(self, members: Ints, n_samples: int) -> Floats:
        scanner = self.scanner
        job = partial(_unit_residuals, scanner.solver)
        # A subsample's noise is multiplied by N / d, so with few samples all features are used.
        if len(members) > (most := max(_SUBSAMPLE, int(_MOST_PRODUCTS // n_samples**2))):
            members = np.sort(np.random.default_rng(0).choice(np.sort(members), most, False))
        if n_samples * len(scanner.names) <= _MOST_KEPT and not scanner.source.is_dask:
            if self._kept is None:
                usable = np.flatnonzero(self.has_residuals)
                self._kept = np.zeros((len(scanner.names), n_samples), dtype=np.float32)
                self._kept[usable] = scanner.run(job, usable).T
            unit = self._kept.take(members, axis=0)
        elif n_samples <= min(len(members), _FEW_SAMPLES):
            return scanner.run(partial(_samples_gram, scanner.solver), members).value
        else:
            unit = scanner.run(job, members).T
        if len(unit) > _MANY:
            unit = unit.astype(float)
        unit = unit if len(unit) < n_samples else unit.T
        return unit @ unit.T


def _well_expressed(members: Ints, totals: Floats) -> Ints:
    """Return the upper half of the features that are not sparse, or of all if nearly all are.

    Low counts each weight the samples in their own way, so their residuals lie in different spaces.
    Their r^2 then falls below 1 / d, and would hide the correlation of the others.
    """
    ample = totals[totals >= SPARSE_TOTAL]
    return members[totals >= np.median(ample if len(ample) >= _ENOUGH_TO_CHOOSE else totals)]


def _uses_fit(solver: Solver) -> bool:
    """Tell whether the residuals are the model's own, rather than those of least squares."""
    shape = solver.shape
    return solver.batched and isinstance(shape, Wide) and not shape.varies.any()


def _unit_residuals(solver: Solver, block: Any, arguments: Arguments) -> Any:
    shape = solver.shape
    assert isinstance(shape, Wide)
    block = shape.read(block, arguments.checksum)
    residuals = (
        solver.residuals(solver.batch(block, arguments), arguments)
        if _uses_fit(solver)
        else shape.residuals(block)
    )
    lengths = np.sqrt(dot(residuals, residuals))
    usable = (lengths > 0) & np.isfinite(lengths)
    residuals /= lengths
    residuals[:, ~usable] = 0
    return residuals.astype(np.float32)


def _samples_gram(solver: Solver, block: Any, arguments: Arguments) -> Total:
    unit = _unit_residuals(solver, block, arguments).astype(float)
    return Total(unit @ unit.T)
