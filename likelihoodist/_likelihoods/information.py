"""Information matrices: their inverses, and each row's share, from which its leverage comes."""

from typing import NamedTuple

import numpy as np

from likelihoodist._likelihoods.special import ROUNDING
from likelihoodist._types import Floats


class RowInformation(NamedTuple):
    """Row i has the information ``roots[i].T @ roots[i]``, and the score ``scores[i]``.

    The last axis runs over u, and then over any parameters that the likelihood has eliminated.
    """

    roots: Floats
    scores: Floats


def matrix_roots(curvatures: Floats) -> Floats:
    """Factor symmetric matrices. One row's likelihood need not be concave, so signs are dropped."""
    values, vectors = np.linalg.eigh(np.nan_to_num(curvatures, posinf=0, neginf=0))
    return np.sqrt(np.abs(values))[:, :, None] * vectors.mT


def floored(eigenvalues: Floats) -> Floats:
    """Raise eigenvalues to the rounding error of the largest, so that they can be inverted."""
    return np.maximum(eigenvalues, ROUNDING * eigenvalues.max(initial=1e-200))


def inverse_root(information: Floats) -> Floats:
    """Return R for which R R' inverts an information matrix, even if separation made it singular.

    The inverse itself would then be so large that the other directions would lose their digits.
    """
    values, vectors = np.linalg.eigh(information)
    return vectors / np.sqrt(floored(values))
