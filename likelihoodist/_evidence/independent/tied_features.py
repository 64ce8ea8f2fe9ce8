"""The best values of a few independent features that a hypothesis ties together, as in A > B."""

from collections.abc import Callable, Iterator

import numpy as np

from likelihoodist._errors import FitError
from likelihoodist._evidence.common.features import Features
from likelihoodist._evidence.common.status import ROUNDS_TO_ZERO
from likelihoodist._hypotheses.polyhedra import Piece
from likelihoodist._solvers.newton import maximise
from likelihoodist._solvers.quadratic_steps import nearest_point
from likelihoodist._solvers.region import Region
from likelihoodist._types import Floats, Ints

_DIFFERENCE_STEP = 1e-3  # In standard errors: wide enough that a refit's error does not show.
_FAR = 30.0  # So many standard errors out, a heavy tail is plainly not normal.


class TiedFeatures:
    """The sum of some features' log-likelihoods, in standard errors u from their estimates."""

    nobs, tolerance, noise, quadratic = 100.0, 1e-10, 1e-11, False

    def __init__(
        self, features: Features, rows: Ints, losses: Callable[[Floats, Ints], Floats]
    ) -> None:
        self.rows, self._losses_at = rows, losses
        self.centre, self.se = features.estimate[rows], features.se[rows]

    def _losses(self, u: Floats) -> Floats:
        points = self.centre + self.se * u
        rows = np.broadcast_to(self.rows, points.shape)
        return self._losses_at(points.ravel(), rows.ravel()).reshape(points.shape)

    def objective(self, u: Floats) -> float:
        return -float(self._losses(u).sum())

    def derivatives(self, u: Floats) -> tuple[float, Floats, Floats]:
        step = _DIFFERENCE_STEP * np.maximum(np.abs(u), 1)
        left, here, right = self._losses(u + step * np.array([[-1], [0], [1]]))
        curvature = (left + right - 2 * here) / step**2
        return -float(here.sum()), (left - right) / (2 * step), np.diag(curvature)

    def is_near_singular_corner(self, u: Floats) -> bool:
        return False

    def best(self, piece: Piece) -> Floats:
        """Return the best values in the closure of a piece."""
        constraints = piece.constraints
        weights = np.array(
            [[dict(c.weights).get(j, 0) for j in self.rows] for c in constraints], dtype=float
        ).reshape(-1, len(self.rows))
        region = Region(
            weights * self.se,
            np.array([float(c.constant) for c in constraints]) - weights @ self.centre,
            np.array([c.relation == "=" for c in constraints], dtype=bool),
        )
        origin = np.zeros(len(self.rows))
        if not region.violations(origin).any():
            return self.centre
        optima = [maximise(self, origin, region)]
        # Normal likelihoods have one maximum. Their losses are quadratic, however far out.
        if not np.allclose(self._losses(origin + _FAR), _FAR**2 / 2, rtol=1e-6):
            optima += [maximise(self, start, region) for start in self._uneven_starts(region)]
        optimum = max(optima, key=lambda optimum: optimum.value)
        if not np.isfinite(optimum.value):
            raise FitError("The fit under this hypothesis did not converge.")
        values = self.centre + self.se * optimum.u
        return np.where(
            np.abs(values) < ROUNDS_TO_ZERO * (np.abs(self.centre) + self.se), 0, values
        )

    def _uneven_starts(self, region: Region) -> Iterator[Floats]:
        """Yield the points at which one feature gives way alone, or alone stands firm.

        With heavy tails that can cost less than sharing the distance out.
        """
        rows = np.vstack([region.rows, -region.rows[region.equal]])
        values = np.concatenate([region.values, -region.values[region.equal]])
        size = len(self.rows)
        for j in range(size):
            for loose in (np.arange(size) == j, np.arange(size) != j)[: size - 1]:
                scale = np.where(loose, _FAR, 1.0) * self.se.max() / self.se
                if (found := nearest_point(np.zeros(size), rows * scale, values)) is not None:
                    yield found[0] * scale
