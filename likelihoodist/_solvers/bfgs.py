"""The BFGS quasi-Newton method, for many maximisations at once."""

from collections.abc import Callable

import numpy as np

from likelihoodist._types import Bools, Floats, Ints

MOST_STEPS = 60
_SUFFICIENT = 1e-4  # A step must gain this share of what its slope predicts (Armijo's condition).
_LEAST_CURVATURE = 1e-8  # An update divides by the curvature, so a smaller share of it is skipped.
_GROW, _SHRINK = 3, 4  # A step's length is multiplied after a success, and divided after a failure.


class BatchedBFGS:
    """The searches that are still `live`, each with its point `v`, `drop` and `gradient`.

    `evaluate` takes the numbers of some searches and their points, and returns drops and
    gradients. Each inverse information is ``scale * I + left.T @ right``, which stays small with
    many parameters. No update is ever forgotten, since a limited memory stalls on narrow ridges.
    """

    def __init__(
        self, evaluate: Callable[[Ints, Floats], tuple[Floats, Floats]], v: Floats, noise: float
    ) -> None:
        self._evaluate, self._noise = evaluate, noise
        self.live: Ints = np.arange(len(v))
        self.v, (self.drop, self.gradient) = v, evaluate(self.live, v)
        self.scale, self.length = np.ones((2, len(v), 1))
        self._left = self._right = np.zeros((len(v), 0, v.shape[1]))

    def solve(self, rows: Floats) -> Floats:
        """Multiply each search's row by its inverse information."""
        return self.scale * rows + (rows[:, None] @ self._right.mT @ self._left)[:, 0]

    def step(self, full: Floats) -> Floats:
        """Try a share of each `full` step. Return the gain that the slope predicted for it."""
        move = self.length * full
        predicted = np.vecdot(move, self.gradient)
        drop, gradient = self._evaluate(self.live, self.v + move)
        better = (drop < self.drop - _SUFFICIENT * predicted + self._noise)[:, None]
        change = np.where(better, self.gradient - gradient, 0)
        curvature = np.vecdot(move, change)
        weight = np.where(curvature > _LEAST_CURVATURE * predicted, 1 / curvature, 0)[:, None]
        solved = self.solve(change)
        half = weight * (move * (1 + weight * np.vecdot(change, solved)[:, None]) / 2 - solved)
        self._left = np.concatenate([self._left, half[:, None], move[:, None]], axis=1)
        self._right = np.concatenate([self._right, move[:, None], half[:, None]], axis=1)
        if (convex := better[:, 0] & (weight[:, 0] == 0)).any():  # No top is in sight, so speed up.
            self.scale[convex] *= _GROW
            self._left[convex] *= _GROW
        self.v, self.gradient = np.where(better, self.v + move, self.v), self.gradient - change
        self.drop = np.where(better[:, 0], drop, self.drop)
        self.length = np.where(better, np.minimum(_GROW * self.length, 1), self.length / _SHRINK)
        return predicted

    def keep(self, going: Bools) -> None:
        """End the other searches."""
        for name in ("live", "v", "drop", "gradient", "scale", "length", "_left", "_right"):
            setattr(self, name, getattr(self, name)[going])
