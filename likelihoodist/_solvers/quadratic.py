"""Quadratic programmes: the building block of every constrained step."""

import numpy as np
from scipy import optimize

from likelihoodist._types import Floats, Ints

_RANK = 1e-13  # Among rows of length 1, a smaller singular value is rounding error.
_INCONSISTENT = 1e-7  # Equations that disagree by a larger share of their size have no solution.
_INFEASIBLE = 1e-10  # A smaller dual residual puts the point 1e10 times as far as any row needs.


def solve_equalities(rows: Floats, values: Floats) -> tuple[Floats, Floats] | None:
    """Return the shortest solution and an orthonormal basis of the rest, or None."""
    size = rows.shape[1]
    if not len(rows):
        return np.zeros(size), np.eye(size)
    lengths = np.linalg.norm(rows, axis=1)
    lengths[lengths == 0] = 1
    left, singular, right = np.linalg.svd(rows / lengths[:, None])
    rank = int((singular > _RANK).sum())
    rotated = left.T @ (values / lengths)
    if (np.abs(rotated[rank:]) > _INCONSISTENT * (1 + np.abs(rotated).max())).any():
        return None
    return right[:rank].T @ (rotated[:rank] / singular[:rank]), right[rank:].T


def nearest_point(target: Floats, rows: Floats, values: Floats) -> tuple[Floats, Ints] | None:
    """Project onto ``rows @ x <= values``. Return the point and its active rows, or None.

    The dual of this problem is non-negative least squares (Lawson and Hanson, 1974, chapter 23).
    """
    lengths = np.linalg.norm(rows, axis=1)
    excess = (rows @ target - values) / lengths
    worst = excess.max(initial=0.0)
    if not worst > 0:
        return target, np.zeros(0, dtype=int)
    normals = rows / lengths[:, None]
    system = np.vstack([normals.T, np.maximum(excess / worst, -1e12)])  # It must be finite.
    goal = np.eye(1, len(system), len(system) - 1)[0]
    multipliers, residual = optimize.nnls(system, goal, maxiter=30 * sum(system.shape))
    active = np.flatnonzero(multipliers > 0)
    # The dual names the active rows; solving them directly keeps all the digits.
    move = np.linalg.lstsq(normals[active], -excess[active], rcond=_RANK)[0]
    # Rounding error grows with the move and with the target.
    allowed = 1e-9 * (worst + 1e-6 * np.linalg.norm(target)) + 1e-12
    if residual < _INFEASIBLE or (normals @ move + excess).max() > allowed:
        return None
    return target + move, active
