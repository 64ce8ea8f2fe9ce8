"""Constrained maxima by the dozen: batched where the likelihood allows, and else one by one."""

from collections.abc import Sequence

import numpy as np

from likelihoodist._evidence.fits.fit import RELEVANT_DROP, Fit
from likelihoodist._evidence.fits.search import SAME_HEIGHT
from likelihoodist._solvers.newton import Optimum
from likelihoodist._solvers.quasi_newton import maximise_on_subspaces
from likelihoodist._solvers.region import Region
from likelihoodist._types import Bools, Floats


def on_subspaces(
    fit: Fit, rows: Floats, values: Floats, chosen: Bools, *, continuous: bool = False
) -> tuple[Floats, Floats]:
    """Maximise on subspaces: each row of `chosen` picks equations of ``rows @ u == values``.

    Returns each fall from the maximum, and each point. `continuous` is as in `over_regions`.
    """
    drops, points = np.full(len(chosen), np.nan), np.tile(fit.optimum.u, (len(chosen), 1))
    sizes = chosen.sum(axis=1)
    drops[sizes == 0] = 0
    whitened = None if fit.other_maxima(RELEVANT_DROP) else fit.whitened
    if whitened is not None and (fit.likelihood.search.unimodal or continuous):
        normals, gaps = rows @ whitened.root, values - rows @ whitened.centre
        lengths = np.linalg.norm(normals, axis=1)
        normals, gaps = normals / lengths[:, None], gaps / lengths
        for size in np.unique(sizes[sizes > 0]):
            batch = np.flatnonzero(sizes == size)
            picks = np.nonzero(chosen[batch])[1].reshape(-1, size)
            axes, triangles = np.linalg.qr(normals[picks].mT)
            starts = (axes @ np.linalg.solve(triangles.mT, gaps[picks][:, :, None]))[:, :, 0]
            if fit.likelihood.quadratic:
                drops[batch], found = (starts**2).sum(axis=1) / 2, starts
            else:
                drops[batch], found = maximise_on_subspaces(whitened, starts, axes.mT)
            points[batch] = whitened.points(found)
    if np.isnan(drops).any() or not fit.likelihood.search.unimodal:
        regions = [Region.subspace(rows[own], values[own]) for own in chosen]
        return over_regions(fit, regions, (drops, points), continuous=continuous)
    return _checked(fit, drops, points)


def over_regions(
    fit: Fit,
    regions: Sequence[Region],
    known: tuple[Floats, Floats] | None = None,
    *,
    continuous: bool = False,
) -> tuple[Floats, Floats]:
    """Return the fall and the best point for each region, where `known` has NaN.

    The regions of a curve or a surface are `continuous`. Each fit then follows on from its
    neighbour's, and only a few, the outermost among them, are tried from every start to check that.
    """
    drops, points = known or (
        np.full(len(regions), np.nan),
        np.tile(fit.optimum.u, (len(regions), 1)),
    )
    continuous &= not fit.likelihood.search.follows_profile  # Each is followed from the maximum.
    follow = continuous and not fit.other_maxima(RELEVANT_DROP)
    for i in np.flatnonzero(np.isnan(drops)).tolist():
        solved = points[np.isfinite(drops)][-50:] if continuous else points[:0]
        nearest = np.argsort([np.abs(regions[i].gaps(u)).sum() for u in solved])[:1]
        optimum = fit.within(regions[i], solved[nearest], local=follow)
        drops[i], points[i] = fit.optimum.value - optimum.value, optimum.u
    if follow and len(drops) and not fit.likelihood.search.unimodal:
        widest = points[:, np.argsort(points.std(axis=0))[-2:]]
        shares = np.linspace(0, 1, 7 if fit.likelihood.search.n_random_starts else 2)
        ranks = (shares * (len(drops) - 1)).round().astype(int)
        tried = set(widest.argsort(axis=0)[ranks].ravel().tolist())
        heights = fit.optimum.value - drops
        if any(fit.within(regions[i]).value > heights[i] + SAME_HEIGHT for i in tried):
            for i, region in enumerate(regions):
                optimum = fit.within(region, [points[i]])
                drops[i], points[i] = fit.optimum.value - optimum.value, optimum.u
    return _checked(fit, drops, points)


def _checked(fit: Fit, drops: Floats, points: Floats) -> tuple[Floats, Floats]:
    if len(drops):
        fit.check(Optimum(points[drops.argmin()], fit.optimum.value - drops.min()))
    return np.maximum(drops, 0), points
