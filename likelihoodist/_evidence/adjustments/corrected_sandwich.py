"""The robust covariance for small samples: corrected for leverage, with its degrees of freedom.

A meat is the covariance of the total score. Its rows are in coordinates where their information
sums to the identity. Leading axes, if the arrays have any, run over the features of a scan.
"""

from abc import ABC, abstractmethod
from functools import reduce
from typing import Any

import numpy as np
from scipy import linalg

from likelihoodist._evidence.adjustments.clusters import Clusters, row_products
from likelihoodist._evidence.adjustments.estimated_variance import NO_VARIANCE, EstimatedVariance
from likelihoodist._evidence.adjustments.sandwich import Lags, Units
from likelihoodist._evidence.common.features import Status
from likelihoodist._evidence.common.numerics import covariance_root, deficit_root, orthonormal_rows
from likelihoodist._evidence.fits.fit import Fit
from likelihoodist._likelihoods.adjustment import TAdjustment
from likelihoodist._types import Floats

# Nearer 1, the long-run variance that an autocorrelation implies is too unstable to use.
_MOST_AUTOCORRELATION = 0.95
# A uniform kernel over the whole series sums the scores to 0, and finds none of the variance.
_LEAST_SHARE = 1e-6
_LEAST_INFORMATION = 1e-12  # It keeps a direction that no row informs from dividing by 0.


class CorrectedMeat(ABC):
    """The `meat`, and how well it is estimated along any contrasts."""

    name: str
    meat: Floats
    _clusterings: list[Clusters]

    @abstractmethod
    def _quality(self, contrasts: Floats, influences: Floats) -> tuple[Any, Any]:
        """Return the degrees of freedom, and the factor that undoes any bias."""

    def adjustment(self, contrasts: Floats, influences: Floats) -> TAdjustment:
        """Return the adjustment of some orthonormal contrasts, less the robust factor.

        The rows of `influences` span the scores that move their estimates. They differ from the
        contrasts only where the observed information is not the expected.
        """
        df, factor = self._quality(contrasts, influences)
        lost = reduce(
            np.logical_or, (clustering.rests_on_one(contrasts) for clustering in self._clusterings)
        )
        df = np.where(lost | np.isnan(factor), np.nan, df)
        return TAdjustment(
            variance_df=df,
            hotelling_df=df - contrasts.shape[-2] + 1,
            factor=np.where(np.isnan(df), np.nan, factor),
        )


def corrected_meat(units: Units, roots: Floats, scores: Floats) -> CorrectedMeat:
    """Return the small-sample form of a robust covariance, given the rows of a fit."""
    clusterings = [Clusters(roots, scores, grouping) for grouping in units.groupings]
    if units.lags is not None:
        return _Serial(clusterings[0], units.lags)
    if len(clusterings) > 1:
        return _TwoWay(clusterings)
    return _OneWay(clusterings[0], "CR2" if units.sandwich.kind == "cluster" else "HC2")


class _OneWay(CorrectedMeat):
    """Independent rows, or independent clusters."""

    def __init__(self, clusters: Clusters, estimator: str) -> None:
        self.name = f"the leverage-corrected variance {estimator}"
        self._clusterings, self.meat = [clusters], clusters.scores.mT @ clusters.scores

    def _quality(self, contrasts: Floats, influences: Floats) -> tuple[Any, Any]:
        return self._clusterings[0].df(contrasts), 1.0


class _TwoWay(CorrectedMeat):
    """Two crossed clusterings, followed by their cells.

    The usual variance is the sum of the one-way variances, less that of the cells. With few
    clusters it is often near 0, or negative. So a contrast gets the largest of it and the two
    one-way variances, and the fewer of their degrees of freedom.
    """

    name = "the largest of the two-way and the one-way leverage-corrected variances"

    def __init__(self, clusterings: list[Clusters]) -> None:
        first, second, shared = (
            clustering.scores.mT @ clustering.scores for clustering in clusterings
        )
        self._candidates = np.array([first, second, first + second - shared])
        self._clusterings, self.meat = clusterings[:2], first + second

    def _quality(self, contrasts: Floats, influences: Floats) -> tuple[Any, Any]:
        # Each candidate is measured against the sum, which is what `meat` holds.
        inverse = np.linalg.pinv(influences @ self.meat @ influences.mT, hermitian=True)
        traces = (influences @ self._candidates @ influences.mT * inverse).sum(axis=(-1, -2))
        df = np.minimum(*(clustering.df(contrasts) for clustering in self._clusterings))
        return df, influences.shape[-2] / traces.max(axis=0)


class _Serial(CorrectedMeat):
    """Rows, or the sums of periods, that are correlated in time.

    With the kernel's weights K between them, and P as in `Clusters`, the variance estimate has
    the mean tr(K P) and the variance 2 tr(K P K P). These give its bias from fitting, and its
    degrees of freedom. The kernel also discounts real autocorrelation. That bias is taken to be
    what it would be if the contrast's scores were a first-order autoregression. Their squares are
    then correlated too, which leaves fewer degrees of freedom.
    """

    name = "a variance that is corrected for leverage and for the kernel's bias"

    def __init__(self, periods: Clusters, lags: Lags) -> None:
        self._clusterings, self._periods, self._lags = [periods], periods, lags
        self.meat = lags.meat(periods.scores)
        linked = list(periods.linked(map(lags.apart, range(1, len(lags.kernel)))))
        # The sums of P_gh over neighbouring periods, and over all that the kernel reaches.
        self._adjacent = 2 * sum(linked[:1], np.zeros(self.meat.shape[-2:]))
        self._reached = sum(map(np.multiply, 2 * lags.kernel[1:], linked), 0 * self._adjacent)

    def _moments(self, contrast: Floats) -> tuple[Floats, Floats]:
        """Return the share of a variance that the estimate finds, and the share of df it keeps."""
        lags, shares = self._lags, self._periods.shares(contrast)
        total = shares.sum(axis=(-1, -2))
        mean = lags.kernel[0] * total + (contrast @ self._reached @ contrast.mT)[..., 0, 0]
        # P is taken to be diagonal, except among the most influential periods.
        chosen, b = self._periods.couplings(contrast)
        b, chosen_shares = b[..., 0, :], np.take_along_axis(shares[..., 0], chosen, -1)
        diagonal = shares.copy()  # P is this diagonal matrix less b b'.
        np.put_along_axis(
            diagonal[..., 0], chosen, chosen_shares := chosen_shares + row_products(b, b), -1
        )

        def square(weights: Floats) -> Floats:
            """Return tr(K P K P) for a kernel."""
            near = lags.lagged_among(chosen, b, weights)
            small = b.mT @ near if b.shape[-2] > b.shape[-1] else near @ b.mT
            return (
                (diagonal * lags.lagged(diagonal, weights**2)).sum(axis=(-1, -2))
                - 2 * row_products(chosen_shares, row_products(near, near))
                + (small * small.mT).sum(axis=(-1, -2))
            )

        kept = mean**2 / square(lags.kernel) * square(np.ones(1)) / total**2
        if len(lags.kernel) == 1:
            return mean, kept
        correlation = self._autocorrelation(contrast)
        covariances = lags.pairs * correlation[..., None] ** np.arange(len(lags.pairs))
        found = covariances[..., : len(lags.kernel)] @ lags.kernel / lags.kernel[0]
        squared = correlation**2
        return mean * found / covariances.sum(axis=-1), kept * (1 - squared) / (1 + squared)

    def _autocorrelation(self, contrast: Floats) -> Floats:
        """Estimate the correlation of neighbouring periods' scores along a contrast."""
        lags, scores = self._lags, self._periods.scores @ contrast.mT
        products = scores.mT @ lags.lagged(scores, np.array([0.0, 1.0])) / (scores.mT @ scores)
        # Fitting alone makes neighbouring scores covary, which is taken off.
        products = (products - contrast @ self._adjacent @ contrast.mT)[..., 0, 0]
        # The correlation r of n neighbours falls short by about 4 r / n (Kendall's bias).
        neighbours = lags.pairs[1] / 2
        correlation = products / 2 * lags.pairs[0] / neighbours * (1 + 4 / neighbours)
        return np.clip(correlation, 0, _MOST_AUTOCORRELATION)

    def _quality(self, contrasts: Floats, influences: Floats) -> tuple[Any, Any]:
        # Several contrasts are averaged along axes that do not depend on how they were written.
        axes = np.linalg.eigh(self._periods.spread(contrasts))[1].mT @ contrasts
        moments = [self._moments(axes[..., j, None, :]) for j in range(axes.shape[-2])]
        found, kept = np.mean(moments, axis=0)
        return kept * self._periods.df(contrasts), np.where(found > _LEAST_SHARE, found, np.nan)


class CorrectedSandwich(EstimatedVariance):
    """It takes the rows of a fit to coordinates where their information sums to the identity."""

    status = Status.NO_ROBUST_VARIANCE
    cause = (
        "The estimate rests on a single row or cluster, whose residual is then 0, or it is "
        "separated, or there are too few clusters to test so many contrasts together. A factor "
        "that is only adjusted for, such as a panel's units, needs no weight, and a linear model "
        "can take it in `absorb`. Any other effect needs more rows or clusters."
    )

    def __init__(self, units: Units, fit: Fit) -> None:
        super().__init__()
        clusterings = [grouping.codes for grouping in units.groupings]
        roots, scores = fit.likelihood.cluster_information(fit.optimum.u, clusterings)
        # Separated directions have no variance to correct; `Regression` gives them no weight.
        separated = np.linalg.norm(fit.weak.T @ fit.root, axis=0)
        root = fit.root[:, separated < 0.5 * np.linalg.norm(fit.root, axis=0)]
        root = linalg.block_diag(root, np.eye(scores.shape[1] - len(root)))
        rows = roots.reshape(-1, len(root)) @ root
        values, vectors = np.linalg.eigh(rows.T @ rows)
        lengths = np.sqrt(np.maximum(values, _LEAST_INFORMATION))
        roots = (rows @ (vectors / lengths)).reshape(*roots.shape[:2], len(values))
        self._corrected = corrected_meat(units, roots, scores @ (root @ (vectors / lengths)))
        # These take a contrast of u to the new coordinates, and a score in them to a step in u.
        self._whiten = (root @ (vectors / lengths))[: len(fit.root)]
        self._bread = (root @ (vectors * lengths))[: len(fit.root)]
        meat = units.sandwich.scaling * self._corrected.meat
        covariance = self._bread @ meat @ self._bread.T
        self.root, self.deficit = covariance_root(covariance), deficit_root(covariance)
        if self.deficit.size:
            self.cause += " The kernel can also make a variance negative, as Bartlett's cannot."
        self.note = (
            "This is the t likelihood for a robust covariance. Weights, intervals and the table's "
            f"p-values rest on {self._corrected.name}, with degrees of freedom for each contrast "
            f"(Bell and McCaffrey, 2002). `bse` is statsmodels' ({units.sandwich.name})."
        )

    def _adjustment(self, normals: Floats) -> TAdjustment:
        if not len(contrasts := orthonormal_rows(normals @ self._whiten)):
            return NO_VARIANCE
        influences = orthonormal_rows(normals @ self._bread)
        return self._corrected.adjustment(contrasts, influences)
