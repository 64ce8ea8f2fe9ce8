"""The quantities of a regression as features: each one's estimate, and its test at a value."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from likelihoodist._evidence.common.features import ALL, Features, Rows, Test
from likelihoodist._evidence.common.status import Status
from likelihoodist._evidence.fits.constrained_fits import on_subspaces
from likelihoodist._evidence.fits.quantity import Quantity
from likelihoodist._evidence.quantities.rows import Row
from likelihoodist._evidence.regression.log_ratios import Regression, Restricted
from likelihoodist._evidence.regression.profiles import ProfilePath, adjustment_of, held_at
from likelihoodist._solvers.newton import Unconverged
from likelihoodist._types import Floats, Ints

_SLOPE_STEP = 1e-4  # In standard errors: the step that differentiates a transform.


class RowFeatures(Features):
    """Some rows at the maximum.

    Attributes
    ----------
    sources : ndarray
        The estimate of each row's quantity, before any transform.
    gradients : ndarray
        The gradient of each quantity in u.
    testable : ndarray
        Marks the rows that have a likelihood.
    """

    def __init__(self, regression: Regression, rows: Sequence[Row]) -> None:
        self.regression, self.rows = regression, rows
        self._fits: dict[tuple[int, float], tuple[float, Floats]] = {}
        u, size = regression.fit.optimum.u, len(rows)
        self.sources, self.gradients = np.full(size, np.nan), np.zeros((size, len(u)))
        status = np.full(size, Status.NOT_IDENTIFIABLE)
        self.testable = np.zeros(size, dtype=bool)
        for i, row in enumerate(rows):
            if (quantity := row.quantity) is not None:
                self.sources[i] = regression.estimate(quantity)
                self.gradients[i] = quantity.gradient(u)
                status[i], self.testable[i] = self._status(quantity, self.sources[i])
        estimate = np.array([row.shown(x) for row, x in zip(rows, self.sources, strict=True)])
        errors = np.linalg.norm(self.gradients @ regression.wald_root(), axis=1)
        se = np.array([*map(_error, rows, self.sources, errors)])
        se[np.isin(status, (Status.NOT_IDENTIFIABLE, Status.AT_BOUND))] = np.nan
        names = pd.Index([row.name for row in rows], dtype=object, name="feature")
        super().__init__(names, estimate, se, 1, status)
        self.score_df = np.array(
            [
                np.inf if row.quantity is None else adjustment_of(regression, row.quantity).test_df
                for row in rows
            ]
        )

    def _status(self, quantity: Quantity, estimate: float) -> tuple[Status, bool]:
        regression = self.regression
        if quantity.unit == 0:
            return Status.CONSTANT, False
        status = Status.AT_BOUND if estimate in quantity.bounds else Status.OK
        status = status if np.isfinite(estimate) else Status.SEPARATED
        if np.isnan(adjustment_of(regression, quantity).factor):
            return status or regression.without_variance()[0], False
        return status, True

    def restricted(self, index: int, drop: float, u: Floats, *, is_equation: bool) -> Restricted:
        """Describe a fit that holds one row at a value, with its adjustment there."""
        quantity = self.rows[index].quantity
        assert quantity is not None
        return held_at(self.regression, quantity, drop, u, is_equation=is_equation)

    def fit_at(self, index: int, x: float) -> tuple[float, Floats]:
        """Return the drop and the best point where a row's quantity has a value."""
        if (index, x) not in self._fits:  # A table and its summary ask for the same null.
            self._fits[index, x] = self._fit_at(index, x)
        return self._fits[index, x]

    def _fit_at(self, index: int, x: float) -> tuple[float, Floats]:
        fit, quantity = self.regression.fit, self.rows[index].quantity
        assert quantity is not None
        if x == self.sources[index]:
            return 0.0, fit.optimum.u
        if not (np.isfinite(x) and quantity.bounds[0] <= x <= quantity.bounds[1]):
            return np.inf, fit.optimum.u
        if quantity.curve is None and x not in quantity.bounds:
            value, every = np.array([x - quantity.shift]), np.ones((1, 1), dtype=bool)
            drops, points = on_subspaces(fit, quantity.row[None], value, every)
            return float(drops[0]), points[0]
        path = ProfilePath(self.regression, quantity)
        if (drop := path(x)) == np.inf:
            return drop, fit.optimum.u
        return drop, (path.found.get(x) or fit.within(quantity.region(x))).u

    def misses_null(self, index: int, x: float) -> bool:
        """Tell whether x stands for a null that the row only tends to, as 1 / b does to 0.

        The likelihood in that limit can be high or low, and no search is sure to find it.
        """
        row = self.rows[index]
        assert row.quantity is not None
        if not row.is_derived or x != row.source(row.null) or x == self.sources[index]:
            return False
        if row.quantity.curve is None:
            return bool(np.isinf(x))
        try:
            return self.fit_at(index, x)[0] == np.inf
        except Unconverged as error:
            return error.optimum.value == -np.inf

    def is_undefined_at(self, index: int, x: float) -> bool:
        """Tell whether the row is one of a curve's parameters, and x leaves the curve undefined."""
        quantity = self.rows[index].quantity
        assert quantity is not None
        is_linear = quantity.curve is None and bool(np.isfinite(x))
        return is_linear and self.regression.likelihood.is_undefined_on(quantity.region(x))

    def status_against(self, value: float | Floats) -> Ints:
        status, values = self.status.copy(), np.broadcast_to(value, len(self.rows))
        for i in np.flatnonzero(self.testable).tolist():
            if self.misses_null(i, x := self.rows[i].source(values[i])):
                status[i] = Status.NULL_NOT_REACHED
            elif self.is_undefined_at(i, x):
                status[i] = Status.UNDEFINED_AT_NULL
        return status

    def against(self, value: float | Floats, rows: Rows = ALL) -> Test:
        chosen = np.arange(len(self.names))[rows]
        values = np.broadcast_to(value, len(chosen))
        log_ratio, z = np.full((2, len(chosen)), np.nan)
        for place in np.flatnonzero(self.testable[chosen]):
            index = chosen[place]
            x = self.rows[index].source(float(values[place]))
            if self.misses_null(index, x) or self.is_undefined_at(index, x):
                continue
            drop, u = self.fit_at(index, x)
            log_ratio[place] = z[place] = np.inf
            if drop < np.inf:
                best = self.restricted(index, drop, u, is_equation=True)
                log_ratio[place], z[place] = best.log_ratio, self.regression.z_value(best, 1)
        return Test(log_ratio, z)

    def correlations(self, members: Ints) -> Floats:
        """Return the correlations of some rows' estimates."""
        root = self.regression.robust_root()
        spread = self.gradients[members] @ (self.regression.fit.root if root is None else root)
        spread = np.nan_to_num(spread / np.linalg.norm(spread, axis=1, keepdims=True))
        return spread @ spread.T


def _error(row: Row, estimate: float, error: float) -> float:
    """Carry a quantity's standard error over to the scale that users see."""
    if not np.isfinite(estimate):
        return np.inf if np.isinf(row.shown(estimate)) else np.nan
    if row.transform is None:
        return error
    step = _SLOPE_STEP * min(error, max(abs(estimate), 1.0))
    if not step:
        return 0.0
    return abs(row.shown(estimate + step) - row.shown(estimate - step)) / (2 * step) * error
