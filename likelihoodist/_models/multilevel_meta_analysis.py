"""A meta-analysis whose effects come in groups, such as several from each study.

Each grouping adds a normal deviation that the effects of one group share, so normal estimates have
the covariance V = D + tau^2 I + sum of sigma_t^2 Z_t Z_t', where D holds their known variances.
V has a block for each cluster, a set of effects that shares no group with the others. With
W = (D + tau^2 I)^-1, and S holding the variance of each column of Z, a block's inverse is
W - W Z (I + S Z'W Z)^-1 S Z'W. So a cluster costs a matrix only as wide as its number of groups.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import product

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from likelihoodist._errors import InputError
from likelihoodist._models.meta_analysis import PooledLikelihood
from likelihoodist._models.study_integrals import Studies
from likelihoodist._types import Floats, Ints

# Past these, each of the many fits behind an interval would take seconds.
_MOST_LINKED, _MOST_CELLS = 300, 5_000_000
_EXPLAINED = 1e-8  # The moderators explain a grouping if they leave a smaller share of it.
# The likelihood is first tried with each standard deviation at these multiples of a rough total.
_TRIAL_SIZES = (0.0, 0.25, 1.0)
_MOST_GROUPINGS = 3  # The starts grow as a power of their number.


class Clusters:
    """The effects by cluster, padded to the size of the largest.

    Attributes
    ----------
    indicators : ndarray
        Z, with shape (clusters, effects, groups).
    owners : ndarray
        A row for each column of Z, which marks its grouping.
    """

    def __init__(self, groupings: Sequence[Ints]) -> None:
        size = len(groupings[0])
        links = sparse.hstack(
            [sparse.coo_array((np.ones(size), (np.arange(size), codes))) for codes in groupings]
        )
        graph = sparse.block_array([[None, links], [links.T, None]])
        cluster = connected_components(graph, directed=False)[1][:size]
        ranks = pd.DataFrame(np.column_stack([np.arange(size), *groupings])).groupby(cluster)
        place, *slots = ranks.rank(method="dense").to_numpy(dtype=int).T - 1
        widths = np.max(slots, axis=1) + 1
        self._cells, self._shape = (cluster, place), (cluster.max() + 1, place.max() + 1)
        if widths.sum() > _MOST_LINKED or np.prod(self._shape) * widths.sum() > _MOST_CELLS:
            raise InputError(
                f"The random terms link up to {widths.sum():,} groups and {self._shape[1]:,} "
                f"effects to one another, and the limits are {_MOST_LINKED} groups, and "
                f"{_MOST_CELLS:,} for groups times effects times clusters. Leave out a grouping."
            )
        self.indicators = self.arranged(
            np.hstack([np.eye(width)[slot] for width, slot in zip(widths, slots, strict=True)])
        )
        self.owners = np.repeat(np.eye(len(widths)), widths, axis=0)

    def arranged(self, columns: Floats) -> Floats:
        """Lay out columns that have a row for each effect, with zeros as padding."""
        out = np.zeros((*columns.shape[:-2], *self._shape, columns.shape[-1]))
        out[..., self._cells[0], self._cells[1], :] = columns
        return out


class Covariance:
    """V, for the effects' own `squares`, and the `variances` of the groupings and then of any tau.

    The variances may have leading axes, for several points. V_k is the derivative by the k-th.
    """

    def __init__(self, clusters: Clusters, squares: Floats, variances: Floats) -> None:
        self._z, self._owners = clusters.indicators, clusters.owners
        self._count, n_groupings = variances.shape[-1], self._owners.shape[1]
        weights = 1 / (squares + variances[..., n_groupings:].sum(axis=-1, keepdims=True))
        self._weights = clusters.arranged(weights[..., None])
        weighted = self._weights * self._z
        self._shared = (
            weighted * (variances[..., :n_groupings] @ self._owners.T)[..., None, None, :]
        )
        inner = np.eye(len(self._owners)) + self._shared.mT @ self._z
        self._solved = weighted @ np.linalg.inv(inner)  # This is V^-1 Z.
        # It is measured from the determinant of D.
        self.log_det = np.linalg.slogdet(inner)[1].sum(axis=-1)
        self.log_det -= np.log(weights * squares).sum(axis=-1)

    def solve(self, columns: Floats) -> Floats:
        """Return V^-1 times some arranged columns."""
        return self._weights * columns - self._solved @ (self._shared.mT @ columns)

    def changes(self, columns: Floats) -> Floats:
        """Return each V_k times some arranged columns, along a new first axis."""
        sums = self._z.mT @ columns
        shared = [self._z @ (sums * owned[:, None]) for owned in self._owners.T]
        return np.array([*shared, columns][: self._count])

    def variance_slopes(self, pulls: Floats) -> Floats:
        """Return the log-likelihood's slopes by the variances, given V^-1 times the residuals."""
        groups = (pulls.mT @ self._z) ** 2 - (self._z * self._solved).sum(axis=-2, keepdims=True)
        own = pulls**2 - self._weights + (self._solved * self._shared).sum(axis=-1, keepdims=True)
        slopes = groups.sum(axis=(-3, -2)) @ self._owners, own.sum(axis=(-3, -2))
        return np.concatenate(slopes, axis=-1)[..., : self._count] / 2

    def variance_information(self) -> Floats:
        """Return the expected information of the variances, tr(V^-1 V_k V^-1 V_l) / 2."""
        solved, owners, weights = self._solved, self._owners, self._weights
        traces = np.empty((owners.shape[1] + 1,) * 2)
        traces[:-1, :-1] = owners.T @ ((self._z.mT @ solved) ** 2).sum(axis=0) @ owners
        traces[-1, :-1] = traces[:-1, -1] = (solved**2).sum(axis=(0, 1)) @ owners
        inner = self._shared.mT @ solved
        traces[-1, -1] = (weights**2).sum() - 2 * (weights * solved * self._shared).sum()
        traces[-1, -1] += (inner * inner.mT).sum()
        return traces[: self._count, : self._count] / 2


def cross_products(left: Floats, right: Floats) -> Floats:
    """Multiply two sets of arranged columns, and sum over the clusters."""
    return (left.mT @ right).sum(axis=-3)


class MultilevelLikelihood(PooledLikelihood):
    """Normal estimates in groups. The first `tau_names` are those of the `groupings`."""

    def __init__(
        self,
        studies: Studies,
        design: Floats,
        names: Sequence[str],
        tau_names: Sequence[str],
        groupings: Sequence[Ints],
    ) -> None:
        if not studies.is_normal:
            raise InputError(
                "Random terms need normal estimates, and these studies have likelihoods of their "
                "own. With all the rows, fit one mixed model, as in y ~ x + (x | study). If each "
                "study is large, pool lk.from_estimates(res.params, res.bse)."
            )
        if len(groupings) > _MOST_GROUPINGS:
            raise InputError(
                f"A meta-analysis takes at most {_MOST_GROUPINGS} groupings; got {len(groupings)}. "
                "Leave one out, or make it a moderator."
            )
        self.clusters = Clusters(groupings)
        super().__init__(studies, design, names, tau_names)
        basis = np.linalg.qr(self.columns)[0]
        for name, codes in zip(tau_names, groupings, strict=False):
            sums = pd.DataFrame(basis).groupby(codes).sum().to_numpy()
            if (sums**2).sum() > (1 - _EXPLAINED) * len(codes):
                raise InputError(
                    f"There is nothing from which to estimate {name!r}: the coefficients fit the "
                    f"mean of each of its groups, of which there are {len(sums)}. Leave out that "
                    "random term, or moderators that are constant within a group."
                )
        self.arranged_columns = self.clusters.arranged(self.columns)
        residuals = studies.centre - self._offset
        self._residuals = self.clusters.arranged(residuals[:, None])
        # The inverse is a difference, which loses the digits of the largest weighted residuals.
        self.noise += 1e-16 * float(np.sum((residuals / studies.se) ** 2))
        self.start = self._trials[0]

    def covariance(self, points: Floats) -> Covariance:
        """Return V at one point, or at several."""
        return Covariance(self.clusters, self.studies.se**2, self.taus(points) ** 2)

    def _value(self, points: Floats, covariance: Covariance) -> tuple[Floats, Floats]:
        """Return the log-likelihood, and V^-1 times the residuals."""
        residuals = self._residuals - self.arranged_columns @ points[..., None, : self.rank, None]
        pulls = covariance.solve(residuals)
        return -(covariance.log_det + (pulls * residuals).sum(axis=(-3, -2, -1))) / 2, pulls

    def objective(self, u: Floats) -> float:
        return float(self._value(u, self.covariance(u))[0])

    def _some_slopes(self, points: Floats) -> tuple[Floats, Floats]:
        values, pulls = self._value(points, covariance := self.covariance(points))
        by_means = cross_products(self.arranged_columns, pulls)[..., 0]
        by_taus = 2 * self.tau_unit * self.taus(points) * covariance.variance_slopes(pulls)
        return values, np.hstack([by_means, by_taus])

    def derivatives(self, u: Floats) -> tuple[float, Floats, Floats]:
        value, pulls = self._value(u, covariance := self.covariance(u))
        rank, slopes = self.rank, covariance.variance_slopes(pulls)
        columns = np.concatenate([self.arranged_columns, *covariance.changes(pulls)], axis=-1)
        information = cross_products(columns, covariance.solve(columns))
        information[rank:, rank:] -= covariance.variance_information()
        gradient = np.append(cross_products(self.arranged_columns, pulls), slopes)
        return float(value), *self._by_taus(u, gradient, information)

    def _by_taus(self, u: Floats, gradient: Floats, information: Floats) -> tuple[Floats, Floats]:
        """Convert derivatives by the variances to those by the coordinates."""
        stretch = np.append(np.ones(self.rank), 2 * self.tau_unit * self.taus(u))
        bend = np.append(np.zeros(self.rank), 2 * self.tau_unit**2 * gradient[self.rank :])
        return gradient * stretch, information * np.outer(stretch, stretch) - np.diag(bend)

    def _at_taus(self, taus: Floats) -> Floats:
        """Return the best point for each row of standard deviations, by least squares."""
        solved = Covariance(self.clusters, self.studies.se**2, taus**2).solve(self.arranged_columns)
        sides = (cross_products(solved, part) for part in (self.arranged_columns, self._residuals))
        return np.hstack([np.linalg.solve(*sides)[..., 0], taus / self.tau_unit])

    def at_tau(self, tau: float) -> Floats:
        return self._at_taus(np.full((1, self.n_taus), tau / np.sqrt(self.n_taus)))[0]

    @cached_property
    def _trials(self) -> Floats:
        """The best trial point on each face, where some variances are 0, the highest first.

        A search cannot leave a variance of 0 that is a local maximum, so each face needs a start.
        """
        total = max(self._rough_taus.max(), np.median(self.studies.se))
        taus = total * np.array(list(product(_TRIAL_SIZES, repeat=self.n_taus)))
        points = self._at_taus(taus)
        order = np.argsort(-self._value(points, self.covariance(points))[0])
        firsts = np.unique(taus[order] > 0, axis=0, return_index=True)[1]
        return points[order[np.sort(firsts)]]

    def other_starts(self, u: Floats) -> list[Floats]:
        return [*self._trials[1:], self._extremes[-1]]
