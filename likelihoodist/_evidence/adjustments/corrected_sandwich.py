"""Robust covariances for small samples: corrected for leverage, with degrees of freedom."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import linalg, ndimage

from likelihoodist._evidence.adjustments.clusters import Clusters
from likelihoodist._evidence.adjustments.sandwich import Sandwich
from likelihoodist._evidence.adjustments.t_likelihood import (
    NO_VARIANCE,
    EstimatedVariance,
    Reference,
    orthonormal_rows,
)
from likelihoodist._evidence.common.matrices import covariance_root
from likelihoodist._evidence.common.status import Status
from likelihoodist._evidence.fits.fit import Fit
from likelihoodist._types import Floats, Ints

# Nearer 1, the long-run variance that an autocorrelation implies is too unstable to use.
_MOST_AUTOCORRELATION = 0.95
_LEAST_INFORMATION = 1e-12  # It keeps a direction that no row informs from dividing by 0.
# A uniform kernel over the whole series sums the scores to 0, and finds none of the variance.
_LEAST_SHARE = 1e-6


def corrected_sandwich(
    sandwich: Sandwich, fit: Fit, per_row: Mapping[str, Any]
) -> EstimatedVariance:
    """Return the small-sample form of a robust covariance."""
    if sandwich.has_lags:
        return _Serial(sandwich, fit, per_row)
    if sandwich.kind == "cluster" and sandwich.groups(per_row).shape[1] == 2:
        return _TwoWay(sandwich, fit, per_row)
    return _OneWay(sandwich, fit, per_row)


class _Corrected(EstimatedVariance):
    """The rows of a fit, in coordinates where their information sums to the identity."""

    status = Status.NO_ROBUST_VARIANCE
    cause = (
        "The estimate rests on a single row or cluster, whose residual is then 0, or it is "
        "separated, or there are too few clusters to test so many contrasts together. Use more "
        "rows or clusters, or leave out `cov_type` and rely on the model's own variance."
    )

    def __init__(self, sandwich: Sandwich, fit: Fit, name: str) -> None:
        self.note = (
            "This is the t likelihood for a robust covariance. Weights, intervals and the "
            f"table's p-values rest on {name}, with degrees of freedom for each contrast (Bell "
            f"and McCaffrey, 2002). Standard errors are statsmodels' ({sandwich.name})."
        )
        self._scaling = sandwich.keywords.get("scaling_factor", 1.0)
        roots, scores = fit.likelihood.row_information(fit.optimum.u)
        # Separated directions have no variance to correct; `Regression` gives them no weight.
        separated = np.linalg.norm(fit.weak.T @ fit.root, axis=0)
        root = fit.root[:, separated < 0.5 * np.linalg.norm(fit.root, axis=0)]
        root = linalg.block_diag(root, np.eye(scores.shape[1] - len(root)))
        rows = roots.reshape(-1, len(root)) @ root
        values, vectors = np.linalg.eigh(rows.T @ rows)
        lengths = np.sqrt(np.maximum(values, _LEAST_INFORMATION))
        self._roots = (rows @ (vectors / lengths)).reshape(*roots.shape[:2], len(values))
        self._scores = scores @ (root @ (vectors / lengths))
        # These take a contrast of u to the new coordinates, and a score in them to a step in u.
        self._whiten = (root @ (vectors / lengths))[: len(fit.root)]
        self._bread = (root @ (vectors * lengths))[: len(fit.root)]

    def _clusters(self, codes: Ints) -> Clusters:
        return Clusters(self._roots, self._scores, codes)

    def _finish(self, meat: Floats) -> None:
        self._meat = meat
        self.root = covariance_root(self._scaling * self._bread @ meat @ self._bread.T)
        del self._roots, self._scores

    def _contrasts(self, normals: Floats, *clusterings: Clusters) -> Floats | None:
        """Return contrasts as orthonormal rows, or None if they have no robust variance."""
        contrasts = orthonormal_rows(normals @ self._whiten)
        if not len(contrasts) or any(own.rests_on_one(contrasts) for own in clusterings):
            return None
        return contrasts


def _hotelling(df: float, size: int, factor: float = 1.0) -> Reference:
    return Reference(df, df - size + 1, factor)


class _OneWay(_Corrected):
    """Independent rows, or independent clusters."""

    def __init__(self, sandwich: Sandwich, fit: Fit, per_row: Mapping[str, Any]) -> None:
        clustered = sandwich.kind == "cluster"
        name = f"the leverage-corrected variance {'CR2' if clustered else 'HC2'}"
        super().__init__(sandwich, fit, name)
        self._units = self._clusters(
            sandwich.groups(per_row)[:, 0] if clustered else np.arange(len(self._scores))
        )
        self._finish(self._units.scores.T @ self._units.scores)

    def reference(self, normals: Floats) -> Reference:
        if (contrasts := self._contrasts(normals, self._units)) is None:
            return NO_VARIANCE
        return _hotelling(self._units.df(contrasts), len(contrasts))


class _TwoWay(_Corrected):
    """Two crossed clusterings.

    The usual variance is the sum of the one-way variances, less that of the cells. With few
    clusters it is often near 0, or negative. So a contrast gets the largest of it and the two
    one-way variances, and the fewer of their degrees of freedom.
    """

    def __init__(self, sandwich: Sandwich, fit: Fit, per_row: Mapping[str, Any]) -> None:
        name = "the largest of the two-way and the one-way leverage-corrected variances"
        super().__init__(sandwich, fit, name)
        groups = sandwich.groups(per_row)
        cells = np.unique(groups @ [groups[:, 1].max() + 1, 1], return_inverse=True)[1]
        *self._ways, both = map(self._clusters, (*groups.T, cells))
        first, second, shared = (own.scores.T @ own.scores for own in (*self._ways, both))
        self._candidates = np.array([first, second, first + second - shared])
        self._finish(first + second)

    def reference(self, normals: Floats) -> Reference:
        if (contrasts := self._contrasts(normals, *self._ways)) is None:
            return NO_VARIANCE
        # Each candidate is measured against the sum, which is what `root` holds.
        rows = orthonormal_rows(normals @ self._bread)
        inverse = np.linalg.pinv(rows @ self._meat @ rows.T, hermitian=True)
        largest = (rows @ self._candidates @ rows.T * inverse).sum(axis=(1, 2)).max() / len(rows)
        df = min(own.df(contrasts) for own in self._ways)
        return _hotelling(df, len(contrasts), 1 / largest)


class _Serial(_Corrected):
    """Rows, or the sums of periods, that are correlated in time.

    With the kernel's weights K between them, and P as in `Clusters`, the variance estimate has
    the mean tr(K P) and the variance 2 tr(K P K P). These give its bias from fitting, and its
    degrees of freedom. The kernel also discounts real autocorrelation. That bias is taken to be
    what it would be if the contrast's scores were a first-order autoregression. Their squares are
    then correlated too, which leaves fewer degrees of freedom.
    """

    def __init__(self, sandwich: Sandwich, fit: Fit, per_row: Mapping[str, Any]) -> None:
        name = "a variance that is corrected for leverage and for the kernel's bias"
        super().__init__(sandwich, fit, name)
        codes, times, lengths = sandwich.periods(per_row, len(self._scores))
        self._units = self._clusters(codes)
        self._kernel = sandwich.lag_weights()[: lengths.max()]
        # Panels are laid end to end, with gaps that the kernel cannot reach across.
        gaps = len(self._kernel) * np.repeat(np.arange(len(lengths)), lengths)
        self._places: Ints = times + gaps if len(lengths) > 1 else times
        # How many pairs of periods there are at each lag, in both orders.
        longer = np.cumsum(np.bincount(lengths)[::-1])[::-1]
        self._pairs = 2.0 * np.cumsum(longer[:0:-1])[::-1]
        self._pairs[0] /= 2
        lags = range(1, len(self._kernel))
        linked = list(self._units.linked(map(self._apart, lags)))
        # The sums of P_gh over neighbouring periods, and over all that the kernel reaches.
        self._adjacent = 2 * sum(linked[:1], np.zeros((self._whiten.shape[1],) * 2))
        self._reached = sum(map(np.multiply, 2 * self._kernel[1:], linked), 0 * self._adjacent)
        self._finish(self._units.scores.T @ self._lagged(self._units.scores, self._kernel))

    def _apart(self, lag: int) -> tuple[Ints, Ints]:
        """Return the pairs of periods that are a lag apart."""
        places = self._places
        return np.intersect1d(places + lag, places, assume_unique=True, return_indices=True)[1:]

    def _lagged(self, values: Floats, weights: Floats) -> Floats:
        """Replace each period's values by the sum of its neighbours', weighted by lag."""
        spaced = np.zeros((self._places[-1] + 1, *values.shape[1:]))
        spaced[self._places] = values
        both_ways = np.concatenate([weights[:0:-1], weights])
        return ndimage.convolve1d(spaced, both_ways, axis=0, mode="constant")[self._places]

    def _moments(self, contrast: Floats) -> tuple[float, float]:
        """Return the share of a variance that the estimate finds, and the share of df it keeps."""
        kernel, shares = self._kernel, self._units.shares(contrast[None])[:, 0]
        mean = kernel[0] * shares.sum() + contrast @ self._reached @ contrast
        # P is taken to be diagonal, except among the most influential periods.
        chosen, pairs = self._units.covariances(contrast[None])
        lags = np.abs(np.subtract.outer(self._places[chosen], self._places[chosen]))
        weights, between = np.append(kernel, 0)[lags.clip(max=len(kernel))], pairs[0, :, 0]
        within, across = weights * shares[chosen], weights @ between
        square = shares @ self._lagged(shares, kernel**2) + ((2 * within + across) * across.T).sum()
        kept = mean**2 / square * (shares @ shares + (between**2).sum()) / shares.sum() ** 2
        if len(kernel) > 1:
            scores = self._units.scores @ contrast
            products = scores @ self._lagged(scores, np.array([0.0, 1.0])) / (scores @ scores)
            # Fitting alone makes neighbouring scores covary, which is taken off.
            products -= contrast @ self._adjacent @ contrast
            # The correlation r of n neighbours falls short by about 4 r / n (Kendall's bias).
            neighbours = self._pairs[1] / 2
            correlation = products / 2 * self._pairs[0] / neighbours * (1 + 4 / neighbours)
            correlation = np.clip(correlation, 0, _MOST_AUTOCORRELATION)
            covariances = self._pairs * correlation ** np.arange(len(self._pairs))
            mean *= covariances[: len(kernel)] @ kernel / kernel[0] / covariances.sum()
            kept *= (1 - correlation**2) / (1 + correlation**2)
        return mean, kept

    def reference(self, normals: Floats) -> Reference:
        if (contrasts := self._contrasts(normals, self._units)) is None:
            return NO_VARIANCE
        # Several contrasts are averaged along axes that do not depend on how they were written.
        axes = np.linalg.eigh(self._units.spread(contrasts))[1].T @ contrasts
        found, kept = np.mean([self._moments(axis) for axis in axes], axis=0)
        if not found > _LEAST_SHARE:
            return NO_VARIANCE
        return _hotelling(kept * self._units.df(contrasts), len(contrasts), found)
