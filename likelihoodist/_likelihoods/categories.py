"""Likelihoods of a response with several levels, ordered or not."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import linalg

from likelihoodist._likelihoods.adjustment import CountAdjustment
from likelihoodist._likelihoods.base import CACHE_SIZE, Likelihood, few_at_a_time
from likelihoodist._likelihoods.basis import centred_basis, orthonormal_basis
from likelihoodist._likelihoods.information import RowInformation, matrix_roots
from likelihoodist._likelihoods.jets import Jet
from likelihoodist._likelihoods.links import Link, SymmetricLink, WithDerivatives, signed
from likelihoodist._likelihoods.rows import Predictor, RowLikelihood
from likelihoodist._likelihoods.special import times
from likelihoodist._likelihoods.traits import (
    UNIMODAL,
    DegreesOfFreedom,
    SearchPolicy,
    count_random_starts,
)
from likelihoodist._types import Floats, Ints

_STEP = 1e-5  # A central difference is most accurate near the cube root of machine epsilon.


def multinomial_likelihood(
    codes: Ints, design: Floats, names: Sequence[Sequence[str]]
) -> RowLikelihood:
    """Make the multinomial logit. `names` has the coefficients of each level after the first."""
    chosen = [codes == level for level in range(1, len(names) + 1)]

    def row_loglike(*predictors: Jet) -> Jet:
        etas = np.array([np.zeros_like(predictors[0].value), *(jet.value for jet in predictors)])
        etas -= etas.max(axis=0)
        odds = np.exp(etas)
        total = odds.sum(axis=0)
        own = np.take_along_axis(etas, np.broadcast_to(codes, (1, *total.shape)), axis=0)[0]
        value = own - np.log(total)
        shares = odds[1:] / total
        first = {k: chosen[k] - share for k, share in enumerate(shares)}
        if predictors[0].second is None:
            return Jet(value, first, None)
        return Jet(
            value,
            first,
            {(i, j): shares[i] * (shares[j] - (i == j)) for i in first for j in first if i <= j},
        )

    basis, counts = orthonormal_basis(design), np.bincount(codes)
    predictors = [
        Predictor(list(own), basis, np.log(count / counts[0]))
        for own, count in zip(names, counts[1:], strict=True)
    ]
    nobs, dimension = len(codes), len(names) * basis.columns.shape[1]
    n_trials = nobs * len(names)  # Each level's coefficients have all the rows.
    return RowLikelihood(
        predictors,
        row_loglike,
        nobs,
        search=UNIMODAL,
        df=DegreesOfFreedom.of(nobs, dimension, len(names)),
        adjustment=CountAdjustment(nobs, dimension, n_trials),
    )


def thresholds(steps: Floats) -> Floats:
    """Convert the first threshold and the logs of the increments, along the last axis."""
    return np.cumsum(np.concatenate([steps[..., :1], np.exp(steps[..., 1:])], axis=-1), axis=-1)


def level_probabilities(link: Link, eta: Floats, steps: Floats) -> Floats:
    """Return each row's probability of each ordered level."""
    gaps = thresholds(steps) - eta[:, None]
    below, above = link.mean(gaps)[0], np.exp(link.log_complement(gaps)[0])
    # A small chance keeps its digits only as a difference within the nearer tail.
    return np.where(
        np.pad(below, ((0, 0), (1, 0))) < 0.5,
        np.diff(below, prepend=0, append=1, axis=1),
        0.0 - np.diff(above, prepend=1, append=0, axis=1),
    )


class OrdinalLikelihood(Likelihood):
    """P(level <= k) = F(threshold k - predictor).

    As in statsmodels, the parameters are the slopes, the first threshold, and the logs of the
    increments between thresholds.
    """

    def __init__(
        self,
        link: Link,
        codes: Ints,
        design: Floats,
        names: list[str],
        offset: Floats | None,
    ) -> None:
        self.link, self.codes = link, codes
        basis = centred_basis(design)
        counts = np.bincount(codes)
        self._offset = 0.0 if offset is None else offset
        cuts = link.predictor(np.cumsum(counts)[:-1] / len(codes)) + np.mean(self._offset)
        self._units = 2 / np.sqrt(np.concatenate([[len(codes)], counts[1:-1]]))
        self._columns = 2 * basis.columns
        self._rank = rank = basis.columns.shape[1]
        matrix = linalg.block_diag(2 * basis.to_coefficients, np.diag(self._units))
        # The design is centred, which moves the thresholds.
        matrix[design.shape[1], :rank] = design.mean(axis=0) @ matrix[: design.shape[1], :rank]
        nobs, dimension = len(codes), matrix.shape[1]
        wide_search = SearchPolicy(n_random_starts=count_random_starts(nobs, 64))
        super().__init__(
            names,
            matrix,
            nobs,
            search=wide_search if isinstance(link, ScipyLink) else UNIMODAL,
            df=DegreesOfFreedom(rank, nobs - dimension, dimension, nobs),
            # The thresholds hold an intercept.
            adjustment=CountAdjustment(nobs, rank + 1, nobs),
        )
        self.note_aliases(basis)
        self.start[rank:] = np.concatenate([cuts[:1], np.log(np.diff(cuts))]) / self._units
        last = len(cuts)
        self._above, self._below = np.minimum(codes, last - 1), np.maximum(codes - 1, 0)
        self._is_top, self._is_bottom = codes == last, codes == 0
        # Which steps add up to each row's upper threshold, and to its lower one.
        self._sums = [
            (np.arange(last) <= own[:, None]).astype(float) for own in (self._above, self._below)
        ]

    def _rows(self, u: Floats) -> tuple[Floats, list[Any], list[Any]]:
        """Return log probabilities, and the density and its slope at both ends, over them."""
        eta = u[..., : self._rank] @ self._columns.T + self._offset
        cuts = thresholds(u[..., self._rank :] * self._units)
        upper, lower = cuts[..., self._above] - eta, cuts[..., self._below] - eta
        # Work in whichever tail the row lies, where probabilities keep their digits.
        right = self._is_top | (~self._is_bottom & (upper + lower > 0))
        near, far = np.where(right, lower, upper), np.where(right, upper, lower)
        big, small = (_log_tail(self.link, x, right) for x in (near, far))
        gap = np.where(self._is_top | self._is_bottom, -np.inf, small[0] - big[0])
        share = -np.expm1(gap)
        weights = 1 / share, -np.exp(gap) / share
        slopes = [times(w, end[1]) for w, end in zip(weights, (big, small), strict=True)]
        curvatures = [
            times(w, end[2] + end[1] ** 2) for w, end in zip(weights, (big, small), strict=True)
        ]

        def by_end(pair: list[Any]) -> list[Any]:
            return [np.where(right, pair[1], pair[0]), np.where(right, pair[0], pair[1])]

        return big[0] + np.log(share), by_end(slopes), by_end(curvatures)

    def _stretch(self, u: Floats) -> Floats:
        """Return the derivative of each step, the first threshold or an increment, in its u."""
        return self._units * np.exp(u[..., self._rank :] * np.append(0, self._units[1:]))

    def _ends(self, u: Floats) -> list[Floats]:
        """Return the gradients of each row's distances to its upper and its lower threshold."""
        return [np.hstack([-self._columns, sums * self._stretch(u)]) for sums in self._sums]

    def objective(self, u: Floats) -> float:
        return float(self._rows(u)[0].sum())

    def _scores(self, u: Floats, slopes: list[Any]) -> Floats:
        steps = self._sums[0] * slopes[0][:, None] + self._sums[1] * slopes[1][:, None]
        return np.hstack(
            [-self._columns * (slopes[0] + slopes[1])[:, None], steps * self._stretch(u)]
        )

    def row_information(self, u: Floats) -> RowInformation:
        # A row's likelihood is a function of its distances to the thresholds above and below it.
        slopes, seconds = (np.column_stack(pair) for pair in self._rows(u)[1:])
        curvatures = slopes[:, :, None] * slopes[:, None] - seconds[:, :, None] * np.eye(2)
        return RowInformation(
            matrix_roots(curvatures) @ np.stack(self._ends(u), axis=1), self.row_scores(u)
        )

    def row_scores(self, u: Floats) -> Floats:
        return self._scores(u, self._rows(u)[1])

    def slopes(self, points: Floats) -> tuple[Floats, Floats]:
        return few_at_a_time(self._some_slopes, points, CACHE_SIZE / self.nobs)

    def _some_slopes(self, points: Floats) -> tuple[Floats, Floats]:
        values, slopes, _ = self._rows(points)
        steps = slopes[0] @ self._sums[0] + slopes[1] @ self._sums[1]
        return values.sum(axis=1), np.hstack(
            [-(slopes[0] + slopes[1]) @ self._columns, steps * self._stretch(points)]
        )

    def derivatives(self, u: Floats) -> tuple[float, Floats, Floats]:
        values, slopes, curvatures = self._rows(u)
        scores = self._scores(u, slopes)
        gradient, information = scores.sum(axis=0), scores.T @ scores
        for end, curvature in zip(self._ends(u), curvatures, strict=True):
            information -= (end.T * curvature) @ end
        increments = np.arange(self._rank + 1, len(u))
        information[increments, increments] -= gradient[increments] * self._units[1:]
        return float(values.sum()), gradient, information


class ScipyLink(Link):
    """The distribution function of any continuous distribution of SciPy's."""

    def __init__(self, distribution: Any) -> None:
        self.distribution = distribution
        self.name = getattr(getattr(distribution, "dist", distribution), "name", None) or "custom"

    def predictor(self, mean: Any) -> Floats:
        return self.distribution.ppf(mean)

    def _tail(self, eta: Floats, log_p: Floats, sign: int) -> WithDerivatives:
        log_density = self.distribution.logpdf
        ratio = sign * np.exp(log_density(eta) - log_p)
        score = np.nan_to_num((log_density(eta + _STEP) - log_density(eta - _STEP)) / (2 * _STEP))
        return log_p, ratio, ratio * (score - ratio)

    def log_mean(self, eta: Floats) -> WithDerivatives:
        return self._tail(eta, self.distribution.logcdf(eta), 1)

    def log_complement(self, eta: Floats) -> WithDerivatives:
        return self._tail(eta, self.distribution.logsf(eta), -1)


def _log_tail(link: Link, x: Floats, right: Any) -> WithDerivatives:
    """Return log F(x), or log(1 - F(x)) where `right`."""
    if isinstance(link, SymmetricLink):
        return signed(link.log_mean, np.where(right, -1.0, 1.0), x)
    value, first, second = np.where(right, link.log_complement(x), link.log_mean(x))
    return value, first, second
