"""The residuals of a scan's features, and what they say of the features' correlation."""

from functools import partial
from typing import Any

import numpy as np

from likelihoodist._evidence.common.features import SPARSE_TOTAL, ResidualSums, Status
from likelihoodist._evidence.common.multiplicity import (
    design_effect,
    mean_squared_correlation,
    smaller_gram,
)
from likelihoodist._scan.batched_algebra import dot
from likelihoodist._scan.data_shapes import Wide
from likelihoodist._scan.parallel_blocks import Total, spans
from likelihoodist._scan.scanner import Arguments, Scanner, Solver
from likelihoodist._types import Floats, Ints

_MOST_KEPT = 2**24  # Residuals that are kept for later sets of features.
_SUBSAMPLE, _MOST_PRODUCTS = 2000, 4e9  # A subsample has this many features, or this much work.
_FEW_SAMPLES = 500  # Up to this, each block can return a matrix of samples by samples.
_ENOUGH_TO_CHOOSE = 100  # Among so many counts, the well expressed ones can speak for the rest.
_CAUTIOUS_SQUARE = 0.1  # This mean squared correlation is more than real studies of genes have.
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

    @property
    def df(self) -> int:
        """The degrees of freedom of the residuals, or 0 if the features share no samples."""
        return self.scanner.solver.shape.shared_df(of_fit=_uses_fit(self.scanner.solver))

    def residual_sums(self, members: Any) -> ResidualSums | None:
        """Sum the unit residuals in each set. `members` is a sparse matrix of sets by features."""
        if self.df < 1:
            return None
        n_samples = len(self.scanner.solver.shape.rows)
        used = np.flatnonzero(np.bincount(members.indices))
        sums = np.zeros((members.shape[0], n_samples))
        for some in spans(len(used), max(_MOST_KEPT // n_samples, 1)):
            sums += members[:, used[some]] @ self._residuals(used[some])
        return ResidualSums(sums, self.df)

    def design_effect(self, features: Ints) -> float:
        """Return D for these features."""
        members = features[self.has_residuals[features]]
        if self.scanner.totals is not None and len(members) >= _ENOUGH_TO_CHOOSE:
            members = _well_expressed(members, self.scanner.totals[members])
        if self.df < 1 or len(members) < 2:
            return 1.0
        if self.df == 1:  # Any two residuals are then parallel, whatever the correlation.
            return max(1.0, _CAUTIOUS_SQUARE * len(features))
        if self._latest is None or not np.array_equal(self._latest[0], members):
            self._latest = members, mean_squared_correlation(self._gram(members))
        return design_effect(len(features), self._latest[1], self.df)

    @property
    def _keeps(self) -> bool:
        size = len(self.scanner.solver.shape.rows) * len(self.scanner.names)
        return size <= _MOST_KEPT and not self.scanner.source.is_dask

    def _residuals(self, members: Ints) -> Floats:
        """Return some features' unit residuals, as features by samples."""
        scanner = self.scanner
        job = partial(_unit_residuals, scanner.solver)
        if not self._keeps:
            return scanner.run(job, members).T
        if self._kept is None:
            usable, n_samples = np.flatnonzero(self.has_residuals), len(scanner.solver.shape.rows)
            kept = np.zeros((len(scanner.names), n_samples), dtype=np.float32)
            kept[usable] = scanner.run(job, usable).T
            self._kept = kept
        return self._kept.take(members, axis=0)

    def _gram(self, members: Ints) -> Floats:
        scanner, n_samples = self.scanner, len(self.scanner.solver.shape.rows)
        # A subsample's noise is multiplied by N / d, so with few samples all features are used.
        if len(members) > (most := max(_SUBSAMPLE, int(_MOST_PRODUCTS // n_samples**2))):
            members = np.sort(np.random.default_rng(0).choice(np.sort(members), most, False))
        if not self._keeps and n_samples <= min(len(members), _FEW_SAMPLES):
            return scanner.run(partial(_samples_gram, scanner.solver), members).value
        unit = self._residuals(members)
        return smaller_gram(unit.astype(float) if len(unit) > _MANY else unit)


def _well_expressed(members: Ints, totals: Floats) -> Ints:
    """Return the upper half of the features that are not sparse, or of all if nearly all are.

    Low counts each weight the samples in their own way, so their residuals lie in different spaces.
    Their r^2 then falls below 1 / d, and would hide the correlation of the others.
    """
    ample = totals[totals >= SPARSE_TOTAL]
    return members[totals >= np.median(ample if len(ample) >= _ENOUGH_TO_CHOOSE else totals)]


def _uses_fit(solver: Solver) -> bool:
    """Tell whether the residuals are the model's own, rather than those of least squares."""
    return solver.batched and solver.shape.has_responses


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
