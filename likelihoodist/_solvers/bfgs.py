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

    `evaluate` takes the numbers of some searches and their points in rows, and returns drops and
    gradients. Here a search is a column, which is much quicker where there are few parameters.
    Each inverse information is ``scale * I + left.T @ right``, which stays small where there are
    many. No update is ever forgotten, since a limited memory stalls on ill-conditioned problems.
    """

    def __init__(
        self, evaluate: Callable[[Ints, Floats], tuple[Floats, Floats]], v: Floats, noise: float
    ) -> None:
        self._evaluate, self._noise = evaluate, noise
        self.live: Ints = np.arange(len(v))
        self.drop, gradient = evaluate(self.live, v)
        self.v, self.gradient = v.T.copy(), gradient.T.copy()
        self.scale, self.length = np.ones((2, len(v)))
        self._left = self._right = np.zeros((0, *self.v.shape))

    def solve(self, columns: Floats) -> Floats:
        """Multiply each search's column by its inverse information."""
        shares = np.einsum("kin,in->kn", self._right, columns)
        return self.scale * columns + np.einsum("kin,kn->in", self._left, shares)

    def step(self, full: Floats) -> Floats:
        """Try a share of each `full` step. Return the gain that the slope predicted for it."""
        move = self.length * full
        predicted, trial = (move * self.gradient).sum(axis=0), self.v + move
        drop, gradient = self._evaluate(self.live, trial.T)
        better = drop < self.drop - _SUFFICIENT * predicted + self._noise
        change = np.where(better, self.gradient - gradient.T.copy(), 0)
        curvature, solved = (move * change).sum(axis=0), self.solve(change)
        weight = np.where(curvature > _LEAST_CURVATURE * predicted, 1 / curvature, 0)
        half = weight * (move * ((1 + weight * (change * solved).sum(axis=0)) / 2) - solved)
        self._left = np.concatenate([self._left, half[None], move[None]])
        self._right = np.concatenate([self._right, move[None], half[None]])
        if (convex := better & (weight == 0)).any():  # With no curvature, the steps lengthen.
            growth = np.where(convex, _GROW, 1.0)
            self.scale, self._left = self.scale * growth, self._left * growth
        self.v, self.gradient = np.where(better, trial, self.v), self.gradient - change
        self.drop = np.where(better, drop, self.drop)
        self.length = np.where(better, np.minimum(_GROW * self.length, 1), self.length / _SHRINK)
        return predicted

    def keep(self, going: Bools) -> None:
        """End the other searches."""
        for name in ("live", "v", "drop", "gradient", "scale", "length", "_left", "_right"):
            setattr(self, name, getattr(self, name).compress(going, axis=-1))
