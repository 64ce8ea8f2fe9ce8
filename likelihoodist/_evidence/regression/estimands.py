"""A scalar of a fit, with its estimate, status, test and interval.

A coefficient, a contrast, an effect, a derived function and a predicted mean are all an `Estimand`:
a function of the likelihood's coordinates, perhaps shown through a monotone transform. Whatever
makes one only says what it is. All that is then known of it is worked out here, and those that are
linear are fitted together. A refit that fails gives its estimand NaN, and spoils no other.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from likelihoodist._errors import FitError, listed, warn
from likelihoodist._evidence.common.features import ALL, Features, Status, Test
from likelihoodist._evidence.fits.fit import on_subspaces
from likelihoodist._evidence.fits.quantity import Monotone, Quantity, estimable, linear_quantity
from likelihoodist._evidence.regression.intervals import Confidence, SupportSet, support_sets
from likelihoodist._evidence.regression.log_ratios import Regression
from likelihoodist._evidence.regression.profiles import (
    ProfilePath,
    adjustment_of,
    held_at,
    held_fits,
    z_values,
)
from likelihoodist._likelihoods.likelihood import Likelihood
from likelihoodist._solvers.newton import Unconverged
from likelihoodist._solvers.root_finding import End
from likelihoodist._types import Floats, Ints

Question = TypeVar("Question")
Answer = TypeVar("Answer")

_SLOPE_STEP = 1e-4  # In standard errors: the step that differentiates a transform.
_REACHED = 1e-7  # In standard errors: a fit that is further from a value does not have it.


@dataclass(frozen=True)
class Estimand:
    """A `quantity`, or a monotone `transform` of one, which then has the same profile.

    Attributes
    ----------
    quantity : Quantity or None
        It is None if the design cannot estimate it.
    null : float
        The value that means no effect, on the scale that users see.
    at_null : Quantity or None
        For a curve, a linear quantity that always has the sign of the estimand less its null, if
        there is one. It makes statements about the null exact, however estimands depend on each
        other.
    has_poles : bool
        Whether it may pass through infinity, as a ratio of two coefficients does.
    is_derived : bool
        Whether it is a user's nonlinear function, which may never have its null value.
    parameters : tuple of int
        Those that it is a linear combination of.
    is_parameter : bool
        Whether it is just the one of them, whose estimate the regression already has.
    """

    name: Hashable
    quantity: Quantity | None
    transform: Monotone | None = None
    null: float = 0.0
    at_null: Quantity | None = None
    has_poles: bool = False
    is_derived: bool = False
    parameters: tuple[int, ...] = ()
    is_parameter: bool = False

    @classmethod
    def of_parameter(cls, name: Hashable, regression: Regression, position: int) -> "Estimand":
        """Make the estimand of one parameter."""
        quantity = regression.quantity([(position, 1)])
        return cls(name, quantity, parameters=(position,), is_parameter=True)

    @classmethod
    def linear(
        cls,
        name: Hashable,
        likelihood: Likelihood,
        weights: Floats,
        constant: float = 0.0,
        transform: Monotone | None = None,
    ) -> "Estimand":
        """Make ``constant + weights @ parameters``, which is null where that is 0."""
        null = no_effect(transform)
        if not (np.isfinite(weights).all() and estimable(likelihood, weights)):
            return cls(name, None, null=null)
        quantity = linear_quantity(likelihood, weights, constant)
        return cls(name, quantity, transform, null, parameters=tuple(np.flatnonzero(weights)))

    @property
    def known(self) -> Quantity:
        """The quantity, of an estimand that is known to have one."""
        assert self.quantity is not None
        return self.quantity

    @property
    def rises(self) -> bool:
        """Whether it increases with its quantity."""
        return self.transform is None or self.transform.rises

    @property
    def bounds(self) -> tuple[float, float]:
        """The least and the greatest value that it can have or approach."""
        low, high = sorted(map(self.shown, self.known.bounds))
        return low, high

    def shown(self, x: float) -> float:
        """Convert a value of the quantity to the scale that users see."""
        return x if self.transform is None or np.isnan(x) else float(self.transform(x))

    def untransformed(self, value: float) -> float:
        """Convert a user's value to the scale of the quantity; NaN if it cannot have it."""
        if self.transform is None:
            return value
        # A search for the inverse would miss 0 by a rounding error.
        is_origin = self.transform.grid[0] <= 0 <= self.transform.grid[-1]
        return 0.0 if is_origin and self.transform(0.0) == value else self.transform.inverse(value)

    def best_quantity(self, regression: Regression) -> float:
        """Return the estimate before any transform; NaN if there is none."""
        if self.is_parameter:
            return float(regression.estimates()[self.parameters[0]])
        return np.nan if self.quantity is None else regression.estimate(self.quantity)

    def at_values(self, function: Callable[[Floats], Floats], values: Floats) -> Floats:
        """Apply a profile of the quantity to a user's values. One that it cannot have gets inf."""
        if self.transform is None:
            return function(values)
        inner = np.array([*map(self.untransformed, values)])
        return np.where(np.isnan(inner) & ~np.isnan(values), np.inf, function(inner))

    def support_set(self, regression: Regression, level: float | Confidence) -> SupportSet:
        """Return where its profile has fallen by at most `level`, with how each end arose."""
        (pieces,) = support_sets(regression, [self.known], level)
        return pieces if self.transform is None else self.transform.image(pieces)


def no_effect(transform: Monotone | None) -> float:
    """Return what a transform makes of 0, or 0 if that is not finite."""
    null = 0.0 if transform is None else transform(0.0)
    return null if np.isfinite(null) else 0.0


def despite_failures(
    work: Callable[[list[Question]], Iterable[Answer]],
    questions: list[Question],
    on_failure: Callable[[Question, FitError], Answer],
) -> list[Answer]:
    """Answer some questions together, or one by one if a refit fails."""
    try:
        return list(work(questions))
    except FitError as error:
        if len(questions) == 1:
            return [on_failure(questions[0], error)]
    return [despite_failures(work, [question], on_failure)[0] for question in questions]


def parameter_z(regression: Regression, positions: Ints, values: Floats) -> Floats:
    """Return the z against the value of each of some parameters. `values` has one for them all."""

    def work(some: list[int]) -> Floats:
        paths = [ProfilePath(regression, regression.quantity([(j, 1)])) for j in some]
        return z_values(regression, paths, values[some])

    def failed(j: int, error: FitError) -> float:
        warn(f"The p-value of {regression.likelihood.names[j]!r} is NaN. {error}")
        return np.nan

    return np.array(despite_failures(work, positions.tolist(), failed))


def interval_ends(
    regression: Regression, estimands: Sequence[Estimand], level: float | Confidence
) -> tuple[Floats, Floats]:
    """Return the outermost ends of each support set, with a warning where it has gaps."""

    def work(some: list[int]) -> list[SupportSet]:
        return support_sets(regression, [estimands[i].known for i in some], level)

    def failed(index: int, error: FitError) -> SupportSet:
        warn(f"The interval of {listed([estimands[index].name])} is NaN. {error}")
        return []

    units = {i: one.quantity.unit for i, one in enumerate(estimands) if one.quantity is not None}
    varying = [i for i, unit in units.items() if unit]
    sets = dict(zip(varying, despite_failures(work, varying, failed), strict=True))
    for i in units.keys() - sets.keys():  # What no parameter moves needs no variance.
        sets[i] = [(end := End(estimands[i].known.shift, "crossed"), end)]
    ends, broken = np.full((len(estimands), 2), np.nan), []
    alike: dict[int, tuple[Monotone, list[int]]] = {}  # Many predictions share one link.
    for i, pieces in sets.items():
        if (transform := estimands[i].transform) is not None:
            pieces = transform.reached(pieces)
            alike.setdefault(id(transform), (transform, []))[1].append(i)
        if pieces:
            ends[i] = pieces[0][0].value, pieces[-1][1].value
        broken += [estimands[i].name] * (len(pieces) > 1)
    for transform, members in alike.values():
        ends[members] = np.sort(transform.each(ends[members]), axis=1)
    if broken:
        warn(
            f"The support set of {listed(broken)} has gaps, and these are its outermost ends. "
            "See profile().support_set()."
        )
    return ends[:, 0], ends[:, 1]


class EstimandFeatures(Features):
    """Some estimands at the maximum, as features.

    Attributes
    ----------
    best_quantities : ndarray
        The estimate of each one's quantity, before any transform.
    gradients : ndarray
        The gradient of each quantity in u.
    testable : ndarray
        Marks those that have a likelihood.
    failures : dict
        The error of each refit that has failed, by the estimand's position and the value held.
    """

    def __init__(self, regression: Regression, estimands: Sequence[Estimand]) -> None:
        self.regression, self.estimands = regression, estimands
        self._fits: dict[tuple[int, float], tuple[float, Floats]] = {}
        self.failures: dict[tuple[int, float], FitError] = {}
        u, size = regression.fit.optimum.u, len(estimands)
        self.best_quantities = np.array([one.best_quantity(regression) for one in estimands])
        self.gradients, self.testable = np.zeros((size, len(u))), np.zeros(size, dtype=bool)
        status = np.full(size, Status.NOT_IDENTIFIABLE)
        score_df = np.full(size, regression.adjustment().test_df, dtype=float)
        for i, estimand in enumerate(estimands):
            if (quantity := estimand.quantity) is None:
                continue
            if quantity.unit == 0:
                status[i] = Status.CONSTANT
                continue
            best, adjustment = self.best_quantities[i], adjustment_of(regression, quantity)
            self.gradients[i], score_df[i] = quantity.gradient(u), adjustment.test_df
            self.testable[i] = not np.isnan(adjustment.factor)
            status[i] = status_of(
                regression, np.isfinite(best), best in quantity.bounds, self.testable[i]
            )
        estimate = np.array([*map(Estimand.shown, estimands, self.best_quantities)])
        errors = regression.wald_errors(self.gradients)
        se = np.array([*map(_error, estimands, self.best_quantities, errors)])
        se[(status == Status.NOT_IDENTIFIABLE) | (status == Status.AT_BOUND)] = np.nan
        names = pd.Index([one.name for one in estimands], dtype=object, name="feature")
        super().__init__(names, estimate, se, 1, status)
        self.score_df: Floats = score_df

    def fit_at(self, index: int, x: float) -> tuple[float, Floats]:
        """Return the drop and the best point where an estimand's quantity has a value."""
        self._fit([(index, x)])
        if (index, x) in self.failures:
            raise self.failures[index, x]
        return self._fits[index, x]

    def _fit(self, wanted: Sequence[tuple[int, float]]) -> None:
        """Hold each of some quantities at a value. A table and its summary share these fits."""
        regression, u = self.regression, self.regression.fit.optimum.u

        def work(pairs: list[tuple[int, float]]) -> list[tuple[float, Floats]]:
            paths = [ProfilePath(regression, self.estimands[index].known) for index, _ in pairs]
            return held_fits(regression, paths, np.array([x for _, x in pairs]))

        def failed(pair: tuple[int, float], error: FitError) -> tuple[float, Floats]:
            self.failures[pair] = error.with_traceback(None)
            return np.nan, u

        self._fits |= {(i, x): (0.0, u) for i, x in wanted if x == self.best_quantities[i]}
        if new := [pair for pair in dict.fromkeys(wanted) if pair not in self._fits]:
            self._fits.update(zip(new, despite_failures(work, new, failed), strict=True))

    def trace(self, index: int, values: Floats) -> None:
        """Fit a linear estimand at many values, each from its neighbour's fit, for later tests."""
        estimand, fit = self.estimands[index], self.regression.fit
        if not self.testable[index] or estimand.transform or (quantity := estimand.known).curve:
            return
        values = values[(quantity.bounds[0] < values) & (values < quantity.bounds[1])]
        values = values[np.argsort(np.abs(values - quantity.value(fit.optimum.u)))]
        rows, each = np.tile(quantity.row, (len(values), 1)), np.eye(len(values), dtype=bool)
        drops, points = on_subspaces(fit, rows, values - quantity.shift, each, continuous=True)
        for x, drop, u in zip(values.tolist(), drops.tolist(), points, strict=True):
            self._fits[index, x] = drop, u

    def obstacle(self, index: int, x: float) -> Status:
        """Return why a value of an estimand's quantity has no likelihood, or else `Status.OK`.

        A function may only tend to its null, as 1 / b does to 0. The likelihood in that limit can
        be high or low, and no search is sure to find it.
        """
        estimand, likelihood = self.estimands[index], self.regression.likelihood
        quantity = estimand.known
        is_null = estimand.is_derived and x == estimand.untransformed(estimand.null)
        if is_null and x != self.best_quantities[index]:
            is_missed = np.isinf(x)
            if quantity.curve is not None:
                self._fit([(index, x)])
                error = self.failures.get((index, x))
                is_lost = isinstance(error, Unconverged) and error.optimum.value == -np.inf
                is_missed = is_lost or self._fits[index, x][0] == np.inf
            if is_missed:
                return Status.NULL_NOT_REACHED
        is_flat = quantity.curve is None and np.isfinite(x)
        if is_flat and likelihood.is_undefined_on(quantity.region(x)):
            return Status.UNDEFINED_AT_NULL
        if likelihood.search.follows_profile:
            self._fit([(index, x)])
            drop, u = self._fits[index, x]
            # Normal errors give every curve some likelihood, so none means that none was found. An
            # effect tends to 0 as a sigmoid turns into a step on either side, and a path sees one.
            is_limit = quantity.curve is not None and x == estimand.untransformed(estimand.null)
            is_limit &= drop > 0 and abs(quantity.value(u) - x) > _REACHED * quantity.unit
            if is_limit or not drop < np.inf:
                return Status.NULL_NOT_REACHED
        return Status.OK

    def _prepared(self, chosen: Ints, value: float | Floats) -> dict[int, tuple[float, Status]]:
        """Fit the testable ones at their values. Return each one's value and obstacle, by place."""
        values, found = np.broadcast_to(value, len(chosen)).tolist(), {}
        for place in np.flatnonzero(self.testable[chosen]).tolist():
            x = self.estimands[index := int(chosen[place])].untransformed(values[place])
            found[place] = x, self.obstacle(index, x)
        self._fit([(int(chosen[i]), x) for i, (x, obstacle) in found.items() if not obstacle])
        return found

    def status_against(self, value: float | Floats) -> Ints:
        status, regression = self.status.copy(), self.regression
        for index, (x, obstacle) in self._prepared(np.arange(len(status)), value).items():
            has_failed = (index, x) in self.failures
            status[index] = obstacle or (Status.FAILED if has_failed else status[index])
            if status[index] == Status.OK and regression.is_corrected and regression.fit.weak.size:
                # A finite effect has no robust variance at a null that fixes a separated contrast.
                held = held_at(regression, self.estimands[index].known, *self._fits[index, x])
                if np.isnan(held.log_ratio):
                    status[index] = regression.without_variance()[0]
        return status

    def against(self, value: float | Floats, chosen: Ints | slice = ALL) -> Test:
        chosen, regression = np.arange(len(self.names))[chosen], self.regression
        log_ratio, z = np.full((2, len(chosen)), np.nan)
        for place, (x, obstacle) in self._prepared(chosen, value).items():
            if not obstacle:
                drop, u = self._fits[int(chosen[place]), x]
                log_ratio[place] = z[place] = drop
                if drop < np.inf:
                    best = held_at(regression, self.estimands[chosen[place]].known, drop, u)
                    log_ratio[place], z[place] = best.log_ratio, regression.z_value(best, 1)
        return Test(log_ratio, z)

    def correlation_root(self, members: Ints) -> Floats:
        """Return a row for each of some estimates. Their inner products are the correlations."""
        regression, gradients = self.regression, self.gradients[members]
        spread, root = regression.spread(gradients), regression.robust_root()
        # The positive part serves if the estimates have no joint covariance.
        if root is not None and np.isnan(spread).any():
            spread = gradients @ root
        return np.nan_to_num(spread / np.linalg.norm(spread, axis=1, keepdims=True))


def status_of(
    regression: Regression, is_finite: Any, is_at_bound: Any, has_variance: Any
) -> Status:
    """Return the status of something that the design can estimate."""
    if not is_finite:
        return Status.SEPARATED
    if is_at_bound:
        return Status.AT_BOUND
    return Status.OK if has_variance else regression.without_variance()[0]


def _error(estimand: Estimand, best: float, error: float) -> float:
    """Carry a quantity's standard error over to the scale that users see."""
    if not np.isfinite(best):
        return np.inf if np.isinf(estimand.shown(best)) else np.nan
    if estimand.transform is None:
        return error
    step = _SLOPE_STEP * min(error, max(abs(best), 1.0))
    if not step:
        return 0.0
    return abs(estimand.shown(best + step) - estimand.shown(best - step)) / (2 * step) * error
