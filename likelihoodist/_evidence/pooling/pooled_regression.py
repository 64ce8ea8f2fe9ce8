"""Evidence from pooled studies: the fit, its adjustment, and the effect in a new study.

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

from likelihoodist._errors import FitError, listed, warn
from likelihoodist._evidence.adjustments.few_studies import (
    leverages,
    pooled_calibration,
    small_studies_factor,
    spurious_heterogeneity,
    unequal_weights_factor,
)
from likelihoodist._evidence.fits.fit import Fit, per_optimum
from likelihoodist._evidence.fits.quantity import Quantity
from likelihoodist._evidence.regression.intervals import Confidence, end_drop, support_sets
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


_ON_THE_EDGE = 1e-6  # A point that is no further outside a support region counts as inside.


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


class PooledRegression(Regression):
    """A meta-analysis, adjusted as a linear model with a row for each study is."""

    fit: PooledFit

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

    @per_optimum
    def _shared_adjustment(self) -> Adjustment:
        likelihood, u = self.fit.likelihood, self.fit.optimum.u
        if not (self.adjust and likelihood.heterogeneity):
            return self._with_known_tau(u)
        weights = 1 / (likelihood.studies.se**2 + likelihood.tau(u) ** 2)
        return likelihood.adjustment.times(unequal_weights_factor(likelihood.columns, weights))

    def _calibration(self, u: Floats) -> float:
        likelihood = self.fit.likelihood
        shares = likelihood.studies.calibration(likelihood.means(u))
        return pooled_calibration(*self._shares(u), shares)

    def _score_statistic(self, u: Floats, free: Floats) -> float:
        drop = self.fit.optimum.value - self.fit.likelihood.objective(u)
        return 2 * float(self.adjustment().fall(drop)) * self._calibration(u)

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
        estimated = super().z_value(null, df, outer)
        if outer is None or not (share := outer.known_share) or np.isinf(estimated):
            return estimated
        adjustment, drop = self._with_known_tau(outer.u), max(null.drop - outer.drop, 0.0)
        statistic = 2 * adjustment.fall(drop) * self._calibration(null.u)
        return share * float(adjustment.z(drop, df, statistic)) + (1 - share) * estimated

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

    def notes(self) -> list[str]:
        factor, is_random = self.adjustment().log_ratio(1.0), self.fit.likelihood.heterogeneity
        if not self.adjust:
            plain = "This is the plain profile likelihood, which overstates with few studies."
            return [plain] * is_random
        cause = "each study's variance being estimated"
        if is_random:
            cause = "tau's being estimated from few studies, or from unequal ones"
        note = (
            f"This is the adjusted profile likelihood, which allows for {cause}: log ratios are "
            f"multiplied by {factor:.3g}."
        )
        return [note] if is_random or round(float(factor), 3) < 1 else []

    def typical_variance(self) -> float:
        """Return the variance within a typical study (Higgins and Thompson, 2002)."""
        likelihood = self.fit.likelihood
        weights = likelihood.studies.se**-2
        spare = 1 - leverages(likelihood.columns, weights)
        return float(likelihood.df.resid / (weights @ spare))

    def _drop(self, level: float | Confidence) -> float:
        return float(end_drop(self.adjustment(), level))

    def quick_ends(
        self, quantities: Sequence[Quantity], level: float | Confidence
    ) -> Floats | None:
        """Return the lower and the upper ends, if the studies are normal and the sets are plain."""
        fit, likelihood, drop = self.fit, self.fit.likelihood, self._drop(level)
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

    def new_study_ends(self, means: Sequence[Quantity], level: float | Confidence) -> Floats:
        """Return a row with the ends of the true effect in a new study, for each of some means.

        That effect is mean + tau z. It is profiled as any quantity is, with the likelihood
        exp(-z^2 / 2) for z. Among equal studies that gives the exact t interval of prediction.
        """
        likelihood = self.fit.likelihood
        spread = [self.quantity([(-1, 1)])] if likelihood.heterogeneity else []
        sets = support_sets(self, [*means, *spread], level)
        ends = np.array([(pieces[0][0].value, pieces[-1][1].value) for pieces in sets])
        if not spread:
            return ends
        ends, taus = ends[:-1], ends[-1]
        if taus[1] == np.inf:
            return np.tile([-np.inf, np.inf], (len(means), 1))
        drop = self._drop(level)
        for mean, pair in zip(means, ends, strict=True):
            for end, side in enumerate((-1, 1)):
                if np.isfinite(pair[end]):
                    furthest = self._furthest(mean, spread[0], side, drop, taus)
                    pair[end] = side * max(side * pair[end], furthest)  # That is the end at z = 0.
        return ends

    def _furthest(
        self, mean: Quantity, tau: Quantity, side: int, drop: float, taus: Floats
    ) -> float:
        """Maximise side * mean + tau z, where z^2 / 2 and the likelihood's fall add to `drop`."""
        fit, likelihood = self.fit, self.fit.likelihood
        unit = mean.unit + taus[1]

        def loss(point: Floats) -> tuple[float, Floats]:
            u, z = point[:-1], point[-1]
            gradient = np.append(side * mean.row + z * tau.row, tau.value(u))
            return -(side * mean.row @ u + z * tau.value(u)) / unit, -gradient / unit

        def slack(point: Floats) -> float:
            fall = fit.optimum.value - likelihood.objective(point[:-1])
            return drop - fall - point[-1] ** 2 / 2

        def slack_gradient(point: Floats) -> Floats:
            return np.append(likelihood.slope(point[:-1])[1], -point[-1])

        # The region can have a lobe at a small tau and another at a large one.
        found = [
            optimize.minimize(
                loss,
                np.append(likelihood.at_tau(taus[0] + share * np.ptp(taus)), np.sqrt(drop)),
                method="SLSQP",
                jac=True,
                constraints={"type": "ineq", "fun": slack, "jac": slack_gradient},
                options={"ftol": 1e-10, "maxiter": 200},
            )
            for share in (0.25, 0.75)
        ]
        inside = [search for search in found if search.success and slack(search.x) > -_ON_THE_EDGE]
        if not inside:
            raise FitError(
                "The prediction interval could not be found. The studies may say too little of "
                "tau: look at profile('tau')."
            )
        best = min(inside, key=lambda search: search.fun)
        fit.check(Optimum(best.x[:-1], likelihood.objective(best.x[:-1])))
        return float(side * mean.shift - best.fun * unit)
