"""Evidence from pooled studies: the fit, its adjustment, and the effect in a new study."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import optimize

from likelihoodist._errors import FitError, listed
from likelihoodist._evidence.adjustments.few_studies import unequal_weights_factor
from likelihoodist._evidence.fits.fit import Fit, per_optimum
from likelihoodist._evidence.fits.quantity import Quantity
from likelihoodist._evidence.pooling.normal_ends import normal_ends
from likelihoodist._evidence.regression.intervals import Confidence, end_drop, support_sets
from likelihoodist._evidence.regression.log_ratios import Regression
from likelihoodist._likelihoods.adjustment import Adjustment
from likelihoodist._likelihoods.pooled import MOST_UNKNOWN, PooledLikelihood
from likelihoodist._solvers.newton import Optimum
from likelihoodist._solvers.region import Region
from likelihoodist._types import Floats

_ON_THE_EDGE = 1e-6  # A point that is no further outside a support region counts as inside.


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

    @per_optimum
    def _factor(self) -> float:
        likelihood = self.fit.likelihood
        if not self.adjusted:
            return 1.0
        weights = 1 / (likelihood.studies.se**2 + likelihood.tau(self.fit.optimum.u) ** 2)
        return unequal_weights_factor(likelihood.columns, weights)

    @property
    def adjusted(self) -> bool:
        """Whether it allows for tau's being estimated."""
        return self.adjust and self.fit.likelihood.heterogeneity

    def adjustment(self, region: Region | None = None) -> Adjustment:
        return super().adjustment(region).times(self._factor())

    def notes(self) -> list[str]:
        if self.adjusted:
            return [
                "This is the adjusted profile likelihood, which allows for tau's being estimated "
                "from few studies, or from unequal ones: log ratios are multiplied by "
                f"{self.adjustment().log_ratio(1.0):.3g}."
            ]
        if self.fit.likelihood.heterogeneity:
            return ["This is the plain profile likelihood, which overstates with few studies."]
        return []

    def typical_variance(self) -> float:
        """Return the variance within a typical study (Higgins and Thompson, 2002)."""
        likelihood = self.fit.likelihood
        weights = likelihood.studies.se**-2
        basis = np.linalg.qr(likelihood.columns * np.sqrt(weights)[:, None])[0]
        return float(likelihood.df.resid / (weights @ (1 - (basis**2).sum(axis=1))))

    def _drop(self, level: float | Confidence) -> float:
        return float(end_drop(self.adjustment(), level))

    def quick_ends(
        self, quantities: Sequence[Quantity], level: float | Confidence
    ) -> Floats | None:
        """Return the lower and the upper ends, if the studies are normal and the sets are plain."""
        fit, likelihood, drop = self.fit, self.fit.likelihood, self._drop(level)
        suits = likelihood.studies.is_normal and likelihood.heterogeneity and len(quantities)
        if not suits or fit.other_maxima(drop) or any(own.curve for own in quantities):
            return None
        rows = np.array([own.row for own in quantities])
        of_tau = rows[:, -1] / likelihood.tau_unit
        if rows[of_tau != 0, :-1].any():
            return None
        found = normal_ends(likelihood, fit.optimum.u, fit.optimum.value - drop, rows[:, :-1])
        if found is None:
            return None
        ends = found[0] + np.sort(found[1][:, None] * of_tau, axis=0)
        return ends + [own.shift for own in quantities]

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
        for mean, own in zip(means, ends, strict=True):
            for end, side in enumerate((-1, 1)):
                if np.isfinite(own[end]):
                    furthest = self._furthest(mean, spread[0], side, drop, taus)
                    own[end] = side * max(side * own[end], furthest)  # That is the end at z = 0.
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
        inside = [own for own in found if own.success and slack(own.x) > -_ON_THE_EDGE]
        if not inside:
            raise FitError(
                "The prediction interval could not be found. The studies may say too little of "
                "tau: look at profile('tau')."
            )
        best = min(inside, key=lambda own: own.fun)
        fit.check(Optimum(best.x[:-1], likelihood.objective(best.x[:-1])))
        return float(side * mean.shift - best.fun * unit)
