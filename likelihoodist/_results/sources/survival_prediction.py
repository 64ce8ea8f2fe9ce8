"""The chance of surviving to a time, with its support interval.

The chance is a falling function of z = (log time - location) / sigma, so the interval is found for
z, which never saturates. Each value of z is a linear constraint on the parameters.
"""

import numpy as np
import pandas as pd

from likelihoodist._adapters.base import SurvivalChances
from likelihoodist._calls import numerical, restartable
from likelihoodist._evidence.fits.quantity import Quantity, linear_quantity
from likelihoodist._evidence.regression.intervals import Confidence
from likelihoodist._results.sources.prediction import Prediction
from likelihoodist._solvers.region import NonlinearFunction, Region
from likelihoodist._types import Floats


class SurvivalPrediction(Prediction):
    """The chances that some rows survive to some times."""

    _means: SurvivalChances

    @property
    def _label(self) -> str:
        return "chance of surviving"

    def _best_z(self) -> Floats:
        location = Prediction(self._source, self._means.location).predicted_mean.to_numpy()
        return (self._means.log_times - location[:, None]) / self._source.estimates()[-1]

    @property
    @restartable
    @numerical
    def predicted_mean(self) -> pd.Series | pd.DataFrame:
        """The best supported chance for each row and time."""
        means = self._means
        chances = pd.DataFrame(means.at(self._best_z()), means.index, means.columns)
        return chances[0].rename(None) if means.columns is None else chances

    def _z(self, row: int, log_time: float) -> Quantity:
        fit, means = self._source.fit, self._means.location
        location = linear_quantity(fit.likelihood, means.weights[row], means.shift[row])
        sigma, gap = fit.likelihood.matrix[-1], log_time - location.shift

        def z(u: Floats) -> float:
            return float((gap - location.row @ u) / (sigma @ u))

        def level_set(value: float) -> Region:
            return Region.subspace((location.row + value * sigma)[None], np.array([gap]))

        u = fit.interior_point()
        unit = float(np.linalg.norm(location.row + z(u) * sigma) / (sigma @ u))
        # The location and sigma have coordinates of their own, so these are at right angles.
        axes = np.array([own / np.linalg.norm(own) for own in (location.row, sigma) if own.any()])
        return Quantity(0 * sigma, curve=NonlinearFunction(z, axes, unit), level_set=level_set)

    def _ends(self, level: float | Confidence) -> tuple[Floats, pd.Index]:
        means, best = self._means, self._best_z()
        index = means.index
        if means.columns is not None:
            index = pd.MultiIndex.from_product([index, means.columns])
        # At time 0 the chance is 1, whatever the parameters.
        known = Prediction(self._source, means.location)._known(means.location)
        wanted = known[:, None] & np.isfinite(means.log_times)
        quantities = [self._z(i, means.log_times[j]) for i, j in np.argwhere(wanted)]
        ends = np.repeat(best.reshape(-1, 1), 2, axis=1)
        found = self._source.hulls(quantities, level, index[wanted.ravel()])
        ends[wanted.ravel()] = np.column_stack(found)
        return means.at(ends[:, ::-1]), index
