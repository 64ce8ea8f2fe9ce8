"""Well-conditioned coordinates for a design, with aliased columns set aside as R does."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from likelihoodist._types import Bools, Floats, Ints

_WELL_CONDITIONED = 1e-5  # With no smaller eigenvalue, the cross-products keep 11 digits.
_EXPLAINED = 1e-9  # A column is aliased if earlier ones leave a smaller share of its spread.


@dataclass(frozen=True)
class Basis:
    """A design X in other coordinates: ``X @ (to_coefficients @ u) == columns @ u``."""

    columns: Floats  # Orthonormal, in the weights that were given.
    to_coefficients: Floats  # An aliased column's row is zero.
    aliases: Floats  # A column for each aliased column: the combination that X sends to zero.
    aliased: Bools


def orthonormal_basis(design: Floats, weights: Floats | None = None) -> Basis:
    """Orthonormalise a design. A column that earlier ones explain is aliased."""
    weighted = design if weights is None else design * np.sqrt(weights)[:, None]
    gram = weighted.T @ weighted
    norms = np.sqrt(np.diag(gram))
    norms = np.where(norms > 0, norms, 1.0)
    size = len(norms)
    unit = gram / np.outer(norms, norms)
    aliased = np.zeros(size, dtype=bool)
    aliases = np.zeros((size, 0))
    # The cross-products are several times cheaper than QR, but square the condition number.
    if size == 0 or np.linalg.eigvalsh(unit)[0] > _WELL_CONDITIONED:
        inverse = np.linalg.inv(np.linalg.cholesky(unit).T)
    else:
        triangle = linalg.qr(weighted / norms, mode="raw", check_finite=False)[1]
        spread = design.std(axis=0) / np.maximum(np.sqrt((design**2).mean(axis=0)), 1e-300)
        inverse, aliases, aliased = _skip_aliased(triangle, spread, len(design))
    to_coefficients = inverse / norms[:, None]
    columns = (to_coefficients.T @ design.T).T  # Keeps each column contiguous.
    return Basis(columns, to_coefficients, aliases / norms[:, None], aliased)


def _skip_aliased(triangle: Floats, spread: Floats, n_rows: int) -> tuple[Floats, Floats, Bools]:
    """Run Gram-Schmidt in the order of the design, on the small factor of its QR."""
    size = triangle.shape[1]
    directions, recipes = np.zeros((len(triangle), size)), np.zeros((size, size))
    aliased = np.zeros(size, dtype=bool)
    aliases = []
    for j in range(size):
        residual, recipe = triangle[:, j].copy(), np.eye(1, size, j)[0]
        for _ in range(2):
            overlap = directions.T @ residual
            residual -= directions @ overlap
            recipe -= recipes @ overlap
        length = np.linalg.norm(residual)
        # Measured against the column's spread, so that a shift by 1e6 aliases nothing, and
        # against the rounding error of the combination that explains it.
        rounding = 4e-15 * np.sqrt(n_rows) * np.abs(recipe).sum()
        if length <= max(_EXPLAINED * spread[j], rounding):
            aliased[j] = True
            aliases.append(np.where(np.abs(recipe) > _EXPLAINED * np.abs(recipe).max(), recipe, 0))
        else:
            directions[:, j], recipes[:, j] = residual / length, recipe / length
    return recipes[:, ~aliased], np.array(aliases).reshape(-1, size).T, aliased


def centred_basis(design: Floats, groups: Ints | None = None, used: Bools | None = None) -> Basis:
    """Orthonormalise a design for a model that absorbs a constant in each group.

    Only the `used` rows count towards the rank.
    """
    groups = np.zeros(len(design), dtype=int) if groups is None else groups
    weights = np.ones(len(design)) if used is None else used.astype(float)
    sizes = np.maximum(np.bincount(groups, weights), 1)
    centred = np.array(design, order="F")
    for column in centred.T:
        size = np.abs(column).max()
        for _ in range(2):  # The second pass removes the rounding error of the first.
            column -= (np.bincount(groups, column * weights) / sizes)[groups]
        column *= np.abs(column * weights).max() > 1e-14 * size
    return orthonormal_basis(centred, weights)
