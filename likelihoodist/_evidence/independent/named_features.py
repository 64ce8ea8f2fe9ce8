"""What linear statements cost named, independent features, alone or tied together as in A > B."""

from collections.abc import Callable, Iterator
from itertools import product
from math import prod

import numpy as np

from likelihoodist._errors import FitError, InputError, listed
from likelihoodist._evidence.common.features import ROUNDS_TO_ZERO, Features
from likelihoodist._evidence.common.nulls import NullTests
from likelihoodist._hypotheses.polyhedra import (
    Piece,
    meet,
    one_equation_each,
    pieces,
    refuse_past_limit,
    witness,
)
from likelihoodist._solvers.newton import maximise
from likelihoodist._solvers.quadratic_steps import nearest_point
from likelihoodist._solvers.region import Region
from likelihoodist._types import Floats, Ints

_DIFFERENCE_STEP = 1e-3  # In standard errors: wide enough that a refit's error does not show.
_FAR = 30.0  # So many standard errors out, a heavy tail is plainly not normal.


class TiedFeatures:
    """The sum of some features' log-likelihoods, in standard errors u from their estimates."""

    nobs, tolerance, noise, quadratic = 100.0, 1e-10, 1e-11, False

    def __init__(
        self, features: Features, rows: Ints, losses: Callable[[Floats, Ints], Floats]
    ) -> None:
        self.rows, self._losses_at = rows, losses
        self.centre, self.se = features.estimate[rows], features.se[rows]

    def _losses(self, u: Floats) -> Floats:
        points = self.centre + self.se * u
        rows = np.broadcast_to(self.rows, points.shape)
        return self._losses_at(points.ravel(), rows.ravel()).reshape(points.shape)

    def objective(self, u: Floats) -> float:
        return -float(self._losses(u).sum())

    def derivatives(self, u: Floats) -> tuple[float, Floats, Floats]:
        step = _DIFFERENCE_STEP * np.maximum(np.abs(u), 1)
        left, here, right = self._losses(u + step * np.array([[-1], [0], [1]]))
        curvature = (left + right - 2 * here) / step**2
        return -float(here.sum()), (left - right) / (2 * step), np.diag(curvature)

    def is_near_singular_corner(self, u: Floats) -> bool:
        return False

    def best(self, piece: Piece) -> Floats:
        """Return the best values in the closure of a piece."""
        constraints = piece.constraints
        weights = np.array(
            [[dict(c.weights).get(j, 0) for j in self.rows] for c in constraints], dtype=float
        ).reshape(-1, len(self.rows))
        region = Region(
            weights * self.se,
            np.array([float(c.constant) for c in constraints]) - weights @ self.centre,
            np.array([c.relation == "=" for c in constraints], dtype=bool),
        )
        origin = np.zeros(len(self.rows))
        if not region.violations(origin).any():
            return self.centre
        optima = [maximise(self, origin, region)]
        # Normal likelihoods have one maximum. Their losses are quadratic, however far out.
        if not np.allclose(self._losses(origin + _FAR), _FAR**2 / 2, rtol=1e-6):
            optima += [maximise(self, start, region) for start in self._uneven_starts(region)]
        optimum = max(optima, key=lambda optimum: optimum.value)
        if not np.isfinite(optimum.value):
            raise FitError("The fit under this hypothesis did not converge.")
        values = self.centre + self.se * optimum.u
        return np.where(
            np.abs(values) < ROUNDS_TO_ZERO * (np.abs(self.centre) + self.se), 0, values
        )

    def _uneven_starts(self, region: Region) -> Iterator[Floats]:
        """Yield the points at which one feature gives way alone, or alone stands firm.

        With heavy tails that can cost less than sharing the distance out.
        """
        rows = np.vstack([region.rows, -region.rows[region.equal]])
        values = np.concatenate([region.values, -region.values[region.equal]])
        size = len(self.rows)
        for j in range(size):
            for loose in (np.arange(size) == j, np.arange(size) != j)[: size - 1]:
                scale = np.where(loose, _FAR, 1.0) * self.se.max() / self.se
                if (found := nearest_point(np.zeros(size), rows * scale, values)) is not None:
                    yield found[0] * scale


# For each named feature, its (loss, best value) if it is null, and if it is not.
State = tuple[float, float]
Choice = dict[int, tuple[State, State]]
_RULED_OUT: State = (np.inf, np.nan)
# Where counts matter, each pattern of null and non-null tied features is a fit of its own.
MOST_TIED, MOST_TIED_FITS = 50, 256


class NamedFeatures:
    """Losses under statements about values, in the pure model or as seen through z."""

    def __init__(self, tests: NullTests, *, by_z: bool) -> None:
        self.tests, self.features, self.by_z = tests, tests.features, by_z

    def losses(self, values: Floats, rows: Ints) -> Floats:
        """Return how far each feature's log-likelihood has fallen at a value."""
        test = self.features.against(values, rows)
        return test.z**2 / 2 if self.by_z else test.log_ratio

    def choices(self, piece: Piece, *, counted: bool) -> list[Choice]:
        """List the ways to meet a piece. Within each, the features are independent again.

        Unless features are `counted`, it does not matter which of them are null.
        """
        out: list[Choice] = []
        for simple in one_equation_each(piece):
            options = [
                self._alone(part) if len(part.parameters) == 1 else self._tied(part, counted)
                for part in _components(simple)
            ]
            refuse_past_limit(len(out) + prod(map(len, options)))
            out += [
                {j: s for choice in chosen for j, s in choice.items()}
                for chosen in product(*options)
            ]
        return out

    def _states(self, feature: int, non_null: bool) -> list[Piece]:
        return pieces(self.tests.null.holds_for(feature), holds=not non_null)

    def _alone(self, part: Piece) -> list[Choice]:
        (feature,) = part.parameters

        def best(non_null: bool) -> State:
            cases = (meet(part, state) for state in self._states(feature, non_null))
            found = [self._nearest(feature, case) for case in cases if witness(case) is not None]
            return min(found, key=lambda state: state[0], default=_RULED_OUT)

        states = best(False), best(True)
        return [{feature: states}] if min(states[0][0], states[1][0]) < np.inf else []

    def _nearest(self, feature: int, piece: Piece) -> State:
        """Return the best point in the closure of a piece that speaks of one feature."""
        estimate = float(self.features.estimate[feature])
        if not piece.constraints:  # This also serves a feature that has no single estimate.
            return 0.0, estimate
        others = self.features.lesser_peaks
        peaks = [estimate, *others.values[others.features == feature].tolist()]
        return min(self._nearest_to(peak, feature, piece) for peak in peaks)

    def _nearest_to(self, peak: float, feature: int, piece: Piece) -> State:
        value = 0.0 if np.isnan(peak) else peak
        for constraint in piece.constraints:
            weight = constraint.weights[0][1]
            end = float(constraint.constant / weight)
            value = end if constraint.relation == "=" else (min if weight > 0 else max)(value, end)
        if value == self.features.estimate[feature]:
            return 0.0, value
        loss = float(self.losses(np.array([value]), np.array([feature]))[0])
        if np.isnan(loss):
            raise FitError(
                f"The fit of {self.features.names[feature]!r} at {value:g} did not converge. Try a "
                "value nearer its estimate."
            )
        return loss, value

    def _tied(self, part: Piece, counted: bool) -> list[Choice]:
        rows = part.parameters
        names = listed(self.features.names[rows], 8)
        if not np.isfinite(self.features.se[rows]).all():
            raise InputError(f"One of {names} has no finite estimate, so they cannot be compared.")
        ways = 1 + len(self._states(0, True))
        limit = int(np.log(MOST_TIED_FITS + 0.5) / np.log(ways)) if counted else MOST_TIED
        if len(rows) > limit:
            raise InputError(
                f"The hypothesis ties together {names}, and the limit here is {limit} features. "
                "To compare more, put them in one regression."
            )
        tied = TiedFeatures(self.features, np.array(rows), self.losses)
        each = [
            [(flag, state) for flag in (False, True) for state in self._states(j, flag)]
            if counted
            else [(True, Piece())]
            for j in rows
        ]
        out = []
        for chosen in product(*each):
            flags, states = zip(*chosen, strict=True)
            if witness(case := meet(part, *states)) is not None:
                values = tied.best(case)
                found = zip(self.losses(values, tied.rows).tolist(), values.tolist(), strict=True)
                out.append(
                    {
                        j: (_RULED_OUT, state) if flag else (state, _RULED_OUT)
                        for j, flag, state in zip(rows, flags, found, strict=True)
                    }
                )
        return out


def _components(piece: Piece) -> list[Piece]:
    """Split a piece into parts that share no feature."""
    parts: list[tuple[set[int], Piece]] = []
    for single in piece.statements():
        tied = set(single.parameters)
        touching = [(features, part) for features, part in parts if features & tied]
        parts = [(features, part) for features, part in parts if not features & tied]
        tied = tied.union(*(features for features, _ in touching))
        parts.append((tied, meet(single, *(part for _, part in touching))))
    return [part for _, part in parts]
