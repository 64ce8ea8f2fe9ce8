"""Evidence from pooled studies: the fit, its adjustment, and quick intervals.

At a fixed tau the likelihood is that of weighted least squares. If its maximum there is b above
the level of the interval, a contrast with estimate m and variance V reaches m +- sqrt(2 b V). So
each end is the extreme of a function of tau alone, and tau's own ends are the roots of b. All are
found together on a grid of tau, which then closes in on each.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import and_

import numpy as np
import pandas as pd
from scipy import optimize

from likelihoodist._errors import FitError, listed, plural, warn
from likelihoodist._evidence.adjustments.few_groups_of_studies import MultilevelVariance
from likelihoodist._evidence.adjustments.few_studies import (
    FewStudiesAdjustment,
    leverages,
    pooled_calibration,
    small_studies_factor,
    spurious_heterogeneity,
    trust_in_weights,
)
from likelihoodist._evidence.fits.fit import Fit, per_optimum
from likelihoodist._evidence.fits.quantity import Quantity
from likelihoodist._evidence.regression.intervals import Confidence, end_drop
from likelihoodist._evidence.regression.log_ratios import Regression, Restricted
from likelihoodist._likelihoods.adjustment import Adjustment, CountAdjustment
from likelihoodist._models.meta_analysis import MOST_UNKNOWN, PooledLikelihood
from likelihoodist._solvers.newton import Optimum
from likelihoodist._solvers.region import Region
from likelihoodist._types import Floats

_STEPS = 0.05 * 1.35 ** np.arange(40)  # From the best tau, in about its standard errors.
_SMALL_TAUS = 0.1 * 1.35 ** np.arange(16)  # In the smallest standard error of a study.
# Four rounds narrow a bracket 4,096 times, and an end's error falls as the square of that.
_ZOOM, _N_ROUNDS = np.linspace(0, 1, 17), 4


def normal_ends(
    likelihood: PooledLikelihood, best: Floats, level: float, rows: Floats
) -> tuple[Floats, Floats] | None:
    """Return where the objective is at least `level`, or None if that is not one bounded piece.

    The first array has the lower and the upper end of each of ``rows @ u``, which leave out tau.
    The second has those of tau.
    """

    def reaches(taus: Floats) -> tuple[Floats, Floats]:
        """Return b, and in a last axis the upper ends of the rows' negatives and of the rows."""
        heights, centres, covariances = likelihood.least_squares(taus.ravel())
        spare, middle = heights - level, centres @ rows.T
        half = np.sqrt(2 * spare[:, None] * ((covariances @ rows.T) * rows.T).sum(axis=1))
        ends = np.hstack([half - middle, half + middle])
        ends[spare < 0] = -np.inf
        return spare.reshape(taus.shape), ends.reshape(*taus.shape, -1)

    tau, steps = likelihood.tau(best), likelihood.tau_unit * _STEPS
    small = likelihood.studies.se.min() * _SMALL_TAUS
    taus = np.unique(np.concatenate([[0], tau, tau + steps, (tau - steps).clip(0), small]))
    spare, ends = reaches(taus)
    inside = np.flatnonzero(spare >= 0)
    if not len(inside) or inside[-1] == len(taus) - 1 or np.ptp(inside) >= len(inside):
        return None
    # An end can have a local extreme at a small tau and another at a large one. Each is followed.
    edge = np.full(ends[:1].shape, -np.inf)
    padded = np.vstack([edge, ends, edge])
    places, owners = np.nonzero((ends > padded[:-2]) & (ends >= padded[2:]))
    low = taus[np.append(places - 1, [inside[0] - 1, inside[-1]]).clip(0)]
    high = taus[np.append(places + 1, [inside[0], inside[-1] + 1])]
    peaks, each = np.arange(len(owners)), np.arange(len(low))
    for _ in range(_N_ROUNDS):
        taus = low[:, None] + (high - low)[:, None] * _ZOOM
        spare, ends = reaches(taus)
        peak_ends = ends[peaks, :, owners]
        places, crossings = (
            peak_ends.argmax(axis=1),
            ((spare[-2] < 0).sum(), (spare[-1] >= 0).sum()),
        )
        first = (np.append(places, crossings) - 1).clip(0)
        last = np.append(places + 1, crossings).clip(max=len(_ZOOM) - 1)
        low, high = taus[each, first], taus[each, last]
    furthest = np.full(2 * len(rows), -np.inf)
    np.maximum.at(furthest, owners, peak_ends.max(axis=1))
    before, after = spare[each, first][-2:], spare[each, last][-2:]
    share = np.where(before == after, 0, before / (before - after))
    return furthest.reshape(2, -1) * [[-1], [1]], low[-2:] + share * (high - low)[-2:]


def _range_of_last(region: Region) -> tuple[float, float]:
    """Return how low and how high a flat region lets the last coordinate go."""
    lengths = np.linalg.norm(region.rows, axis=1).clip(1e-300)  # A tangent's normal can be 0.
    rows, values = region.rows / lengths[:, None], region.values / lengths
    equal, last = region.equal, np.eye(rows.shape[1])[-1]
    limits = rows[~equal], values[~equal], rows[equal], values[equal]
    low, high = (optimize.linprog(side * last, *limits, bounds=(None, None)) for side in (1, -1))
    return low.fun if low.success else -np.inf, -high.fun if high.success else np.inf


class PooledFit(Fit):
    """A fit that refuses any maximum that rests on a part of a study's profile that is unknown."""

    likelihood: PooledLikelihood

    def __init__(self, likelihood: PooledLikelihood, studies: pd.Index) -> None:
        self._studies = studies
        super().__init__(likelihood)
        self.check(self.optimum)

    def check(self, optimum: Optimum) -> None:
        shares = self.likelihood.share_unknown(optimum.u[None])[0]
        if shares.sum() > MOST_UNKNOWN:
            short = self._studies[shares > shares.max() / 10]
            raise FitError(
                f"The profile of {listed(short)} does not reach far enough: the answer would "
                "depend on values beyond its table. Call to_frame() without `values`, or with "
                "wider ones, and pool on a scale without bounds, such as a log ratio."
            )
        super().check(optimum)


class StudiesRegression(Regression):
    """What meta-analyses with and without groups have in common."""

    fit: PooledFit

    def warn_of_small_studies(self) -> None:
        """Warn if their uncertain variances alone would put tau a standard error above 0."""
        likelihood = self.fit.likelihood
        bias = spurious_heterogeneity(likelihood.studies.se, likelihood.studies.df)
        if self.adjust and likelihood.heterogeneity and bias > 1:
            warn(
                "So many studies estimate their variances from so few rows that tau, and the "
                "evidence that it is above 0, are overstated. The other coefficients are not. For "
                "tau, fit all the rows at once with a random slope, as in y ~ x + (x | study)."
            )


class MultilevelRegression(StudiesRegression):
    """A meta-analysis with groups, in which each contrast has degrees of freedom of its own."""

    def __init__(self, fit: PooledFit, *, adjust: bool) -> None:
        super().__init__(fit, adjust=adjust, variance=MultilevelVariance if adjust else None)

    def wald_root(self) -> Floats:
        # The variances count as known in the coefficients' standard errors, even if one is 0.
        likelihood, u = self.likelihood, self.fit.optimum.u
        return likelihood.wald_root(u, self.fit.root)


class PooledRegression(StudiesRegression):
    """A meta-analysis, adjusted as a linear model with a row for each study is."""

    def _shares(self, u: Floats) -> tuple[Floats, Floats]:
        """Return each study's leverage at a point's tau, and its se^2 / (se^2 + tau^2)."""
        likelihood = self.fit.likelihood
        squares = likelihood.studies.se**2
        weights = 1 / (squares + likelihood.tau(u) ** 2)
        return leverages(likelihood.columns, weights), squares * weights

    def _with_known_tau(self, u: Floats) -> Adjustment:
        """Return the adjustment of a model that fixes tau where a point has it."""
        studies = self.fit.likelihood.studies
        if studies.is_normal or not self.adjust:
            return Adjustment(adjust=self.adjust)
        # In place of Rao's statistic, the studies' own calibrations give one.
        return CountAdjustment(factor=small_studies_factor(*self._shares(u), studies.df))

    def _adjustment_at(self, u: Floats) -> Adjustment:
        """Return the adjustment of a model whose maximum is at a point."""
        likelihood, known = self.fit.likelihood, self._with_known_tau(u)
        if not (self.adjust and likelihood.heterogeneity):
            return known
        squares, variance = likelihood.studies.se**2, likelihood.tau(u)[None] ** 2
        weights = 1 / (squares + variance[0])
        logs, _, by_variance = likelihood.studies.marginal(likelihood.means(u)[None], variance, 1)
        # The first measure is 1 wherever tau is above 0, so the scatter rises to 1 without a jump.
        # It heeds little but the most precise study, whereas Cochran's Q over k heeds them all.
        by_slope = 1 + 2 * by_variance.sum() / weights.sum()
        by_residuals = np.mean(np.log(weights * squares) - 2 * logs)
        return FewStudiesAdjustment(
            likelihood.nobs,
            likelihood.rank,
            known=known,
            scatter=float(np.clip(max(by_slope, by_residuals), 0, 1)),
            trust=trust_in_weights(likelihood.columns, weights),
        )

    @per_optimum
    def _shared_adjustment(self) -> Adjustment:
        return self._adjustment_at(self.fit.optimum.u)

    def _calibration(self, u: Floats) -> float:
        likelihood = self.fit.likelihood
        shares = likelihood.studies.calibration(likelihood.means(u))
        return pooled_calibration(*self._shares(u), shares)

    def _score_statistic(self, u: Floats, free: Floats) -> float:
        drop = self.fit.optimum.value - self.fit.likelihood.objective(u)
        return 2 * float(self._with_known_tau(self.fit.optimum.u).fall(drop)) * self._calibration(u)

    def within(self, blocks: Sequence[Region], hints: Sequence[Floats] = ()) -> Restricted:
        """Where a region fixes tau, the rest of its drop needs no allowance for estimating it.

        The allowance returns in proportion as the region lets the variance of the most precise
        study grow, and is whole once that can double. So a narrow range of tau weighs as a point.
        """
        found, likelihood = super().within(blocks, hints), self.fit.likelihood
        if not (self.adjust and likelihood.heterogeneity and found.drop < np.inf):
            return found
        region = reduce(and_, blocks)
        normals = region.normals(found.u)  # A curve is replaced by its tangent.
        if not normals[:, -1].any():
            return found
        flat = Region(normals, normals @ found.u + region.gaps(found.u), region.equal)
        ends = np.array(_range_of_last(flat & self.fit.domain))
        tau = self.quantity([(-1, 1)])
        least, most = likelihood.studies.se.min() ** 2 + (tau.shift + tau.row[-1] * ends) ** 2
        if (share := min(2 - most / least, 1.0)) <= 0:
            return found
        last = np.eye(len(found.u))[-1]
        limits = Region(np.array([-last, last]), ends * [-1, 1], np.zeros(2, dtype=bool))
        known = super().within([limits if share < 1 else Region.subspace(last[None], ends[1:])])
        further = self._with_known_tau(known.u).log_ratio(max(found.drop - known.drop, 0.0))
        log_ratio = share * (known.log_ratio + float(further)) + (1 - share) * found.log_ratio
        return replace(found, log_ratio=log_ratio, known_share=share)

    def z_value(self, null: Restricted, df: int, outer: Restricted | None = None) -> float:
        if outer is None or np.isinf(null.drop):
            return super().z_value(null, df, outer)
        known, drop = self._with_known_tau(outer.u), max(null.drop - outer.drop, 0.0)
        statistic = 2 * known.fall(drop) * self._calibration(null.u)
        # The outer model has a scatter and weights of its own.
        estimated = self._adjustment_at(outer.u).holding(len(outer.pinned))
        z = [float(adjustment.z(drop, df, statistic)) for adjustment in (known, estimated)]
        return outer.known_share * z[0] + (1 - outer.known_share) * z[1]

    def notes(self) -> list[str]:
        if isinstance(adjustment := self.adjustment(), FewStudiesAdjustment):
            return [
                f"This is the t likelihood on {plural(adjustment.df, 'degree')} of freedom, which "
                "allows for tau's being estimated from few studies, or from unequal ones."
            ]
        note = (
            "This is the adjusted profile likelihood, which allows for each study's variance being "
            f"estimated: log ratios are multiplied by {adjustment.factor:.3g}."
        )
        return [note] if round(adjustment.factor, 3) < 1 else []

    def quick_ends(
        self, quantities: Sequence[Quantity], level: float | Confidence
    ) -> Floats | None:
        """Return the lower and the upper ends, if the studies are normal and the sets are plain."""
        fit, likelihood = self.fit, self.fit.likelihood
        drop = float(end_drop(self.adjustment(), level))
        suits = likelihood.studies.is_normal and likelihood.heterogeneity and len(quantities)
        if not suits or fit.other_maxima(drop) or any(quantity.curve for quantity in quantities):
            return None
        rows = np.array([quantity.row for quantity in quantities])
        of_tau = rows[:, -1] / likelihood.tau_unit
        if rows[of_tau != 0, :-1].any():
            return None
        found = normal_ends(likelihood, fit.optimum.u, fit.optimum.value - drop, rows[:, :-1])
        if found is None:
            return None
        ends = found[0] + np.sort(found[1][:, None] * of_tau, axis=0)
        return ends + [quantity.shift for quantity in quantities]
