"""Refits of a regression to every subset of some of its terms.

Subset s keeps term j if bit j of s is set. A linear model needs no refits: dropping a term
conditions the normal distribution of the other estimates on its being zero, and keeping it
marginalises it. Both are done on a triangular root of the covariance, which unlike the covariance
itself keeps its digits when terms are nearly collinear.
"""

from collections.abc import Sequence
from functools import cache, reduce
from operator import and_
from typing import NamedTuple

import numpy as np
from scipy import linalg

from likelihoodist._errors import InputError
from likelihoodist._evidence.fits.constrained_fits import on_subspaces
from likelihoodist._evidence.regression.terms import Terms
from likelihoodist._progress import progress_bar
from likelihoodist._solvers.region import Region
from likelihoodist._types import Floats, Ints

MOST_LINEAR_TERMS, MOST_TERMS = 22, 16


def refuse_too_many(terms: Terms, size: int) -> None:
    """Refuse a search through too many subsets."""
    limit = MOST_LINEAR_TERMS if terms.regression.likelihood.quadratic else MOST_TERMS
    if size > limit:
        raise InputError(
            f"Fusing {size} terms exactly takes 2**{size} fits, and the limit for this model is "
            f"{limit} terms. Pass `subset` with the terms that you set out to weigh, chosen "
            "before seeing their results (the others stay in the model), or split them by `groups`."
        )


def subset_fits(
    terms: Terms, members: Ints, held: Sequence[Region], watched: Floats
) -> tuple[Floats, Floats]:
    """Return each subset's log ratio, and ``watched @ u`` at its fit.

    The subspaces `held`, which must meet, apply to every subset. Each is one block of constraints.
    """
    rows, _, owned = terms.equations(members)
    blocks = [rows[own] for own in owned] + [subspace.rows for subspace in held]

    @cache
    def fitted(*holding: int) -> tuple[Floats, Floats, Floats]:
        subspace = reduce(and_, (held[i] for i in holding), Region.whole(rows.shape[1]))
        normals, values = subspace.rows, subspace.values
        if holding:  # The equations may repeat one another.
            normals = linalg.orth(subspace.rows.T).T
            values = np.linalg.lstsq(subspace.rows @ normals.T, subspace.values)[0]
        return _falls(terms, members, (normals, values), watched)

    drops, factors, seen = fitted(*range(len(held)))

    def falls(chosen: list[int]) -> tuple[Floats, Floats]:
        if len(chosen) == len(blocks):
            return drops, factors
        # With only some blocks imposed, each subset has the fit of the one that keeps the others.
        kept = sum(1 << j for j in range(len(members)) if j not in chosen)
        subsets = np.arange(len(drops)) | kept
        own = fitted(*(i - len(members) for i in chosen if i >= len(members)))
        return own[0][subsets], own[1][subsets]

    log_ratios = np.broadcast_to(terms.regression.joint_log_ratio(blocks, falls), len(drops))
    if terms.regression.is_corrected and np.isnan(log_ratios).any():
        raise terms.regression.no_weight()
    return log_ratios, seen


def _falls(
    terms: Terms, members: Ints, held: tuple[Floats, Floats], watched: Floats
) -> tuple[Floats, Floats, Floats]:
    """Return each subset's drop, its robust factor, and ``watched @ u`` at its fit."""
    regression, fit = terms.regression, terms.fit
    term_rows, term_values, owned = terms.equations(members)
    rows, values = np.vstack([held[0], term_rows]), np.concatenate([held[1], term_values])
    if np.isnan(regression.robust_factor(Region.subspace(rows, values))):
        raise InputError(
            "These terms have no joint robust covariance: there are too few clusters for them. "
            "Fuse fewer terms with `subset`."
        )
    n_held, widths, centre = len(held[1]), terms.df[members], fit.optimum.u
    everything = np.vstack([rows, watched])
    means = everything @ centre - np.append(values, np.zeros(len(watched)))

    def swept(root: Floats) -> tuple[Floats, Floats]:
        return _sweep(means, everything @ root, n_held, widths)

    if regression.likelihood.quadratic:
        distances, seen = swept(fit.root)
        drops = distances / 2
    else:
        total = 2 ** len(members)
        drops, seen = np.empty(total), np.empty((len(watched), total))
        batch = 512 if fit.whitened is not None and regression.likelihood.search.unimodal else 8
        batch = max(1, min(batch, 4_000_000 // max(rows.size, 1)))
        # Subsets of one size are solved together.
        order = np.argsort(np.bitwise_count(np.arange(total)), kind="stable")
        with progress_bar(total, "fits") as bar:
            for first in range(0, total, batch):
                subsets = order[first : first + batch]
                dropped = (subsets[:, None] >> np.arange(len(members))) & 1 == 0
                chosen = np.hstack([np.ones((len(subsets), n_held), dtype=bool), dropped @ owned])
                drops[subsets], points = on_subspaces(fit, rows, values, chosen)
                seen[:, subsets] = watched @ points.T
                bar.update(len(subsets))
    if (robust_root := regression.robust_root()) is None:
        return drops, np.broadcast_to(1.0, len(drops)), seen
    robust, model = swept(robust_root)[0], swept(fit.root)[0]
    return drops, np.where(model > 0, robust / model, 1.0), seen


class _Normal(NamedTuple):
    """The variables that are still to be dealt with. The last axis runs over subsets."""

    distance: Floats  # The squared Wald distance of those set to zero so far.
    mean: Floats
    root: Floats  # Lower triangular.

    def first_zeroed(self) -> "_Normal":
        step = self.mean[0] / self.root[0, 0]
        mean = self.mean[1:] - self.root[1:, 0] * step
        return _Normal(self.distance + step**2, mean, self.root[1:, 1:])

    def first_free(self) -> "_Normal":
        # Givens rotations fold the first column into the others.
        extra, root = self.root[1:, 0].copy(), self.root[1:, 1:].copy()
        for i in range(len(root)):
            column, rest = root[i:, i], extra[i:]
            length = np.hypot(column[0], rest[0])
            cos = np.where(length > 0, column[0] / length, 1)
            sin = np.where(length > 0, rest[0] / length, 0)
            column[:], rest[:] = cos * column + sin * rest, cos * rest - sin * column
        return _Normal(self.distance, self.mean[1:], root)


def _sweep(means: Floats, spread: Floats, n_held: int, widths: Ints) -> tuple[Floats, Floats]:
    """Return each subset's squared Wald distance, and the means of the variables left over."""
    root = np.zeros((len(means), len(means), 1))
    root[:, : min(spread.shape), 0] = np.linalg.qr(spread.T).R.T
    state = _Normal(np.zeros(1), means[:, None], root)
    for _ in range(n_held):
        state = state.first_zeroed()
    for width in widths:
        dropped = kept = state
        for _ in range(width):
            dropped, kept = dropped.first_zeroed(), kept.first_free()
        state = _Normal(
            *(np.concatenate(pair, axis=-1) for pair in zip(dropped, kept, strict=True))
        )
    return state.distance, state.mean
