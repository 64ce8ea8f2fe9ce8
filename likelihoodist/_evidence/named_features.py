"""What linear statements about named, independent features cost each of them."""

from itertools import product
from math import prod

import numpy as np

from likelihoodist._errors import FitError, InputError, listed
from likelihoodist._evidence.nulls import NullTests
from likelihoodist._hypotheses.geometry import witness
from likelihoodist._hypotheses.pieces import (
    Piece,
    meet,
    one_equation_each,
    pieces,
    refuse_past_limit,
)
from likelihoodist._solvers.newton import maximise
from likelihoodist._solvers.region import Region
from likelihoodist._types import Floats

# For each named feature, its (loss, best value) if it is null, and if it is not.
State = tuple[float, float]
Choice = dict[int, tuple[State, State]]
_RULED_OUT: State = (np.inf, np.nan)
MOST_TIED = 6


class NamedFeatures:
    """Losses under statements about values, in the pure model or as seen through the scores."""

    def __init__(self, tests: NullTests, *, by_score: bool) -> None:
        self.tests, self.features, self.by_score = tests, tests.features, by_score

    def losses(self, values: Floats, rows: np.ndarray) -> Floats:
        """Return how far each feature's log-likelihood has fallen at a value."""
        test = self.features.against(values, rows)
        return test.score**2 / 2 if self.by_score else test.log_ratio

    def choices(self, piece: Piece) -> list[Choice]:
        """List the ways to meet a piece. Within each, the features are independent again."""
        out: list[Choice] = []
        for simple in one_equation_each(piece):
            options = [
                self._alone(part) if len(part.parameters) == 1 else self._tied(part)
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
        estimate = float(self.features.estimate[feature])

        def best(non_null: bool) -> State:
            found = [_RULED_OUT]
            for state in self._states(feature, non_null):
                if (point := witness(both := meet(part, state))) is not None:
                    value = _clipped(
                        float(point.get(feature, 0)) if np.isnan(estimate) else estimate, both
                    )
                    loss = (
                        0.0
                        if value == estimate
                        else self.losses(np.array([value]), np.array([feature]))[0]
                    )
                    found.append((float(loss), value))
            return min(found, key=lambda state: state[0])

        states = best(False), best(True)
        return [{feature: states}] if min(states[0][0], states[1][0]) < np.inf else []

    def _tied(self, part: Piece) -> list[Choice]:
        rows = part.parameters
        names = listed(self.features.names[rows], 8)
        if not np.isfinite(self.features.se[rows]).all():
            raise InputError(f"One of {names} has no finite estimate, so they cannot be compared.")
        if len(rows) > MOST_TIED:
            raise InputError(
                f"The hypothesis ties together {names}, and the limit is {MOST_TIED} features. "
                "To compare more, put them in one regression."
            )
        joint = _Joint(self, np.array(rows))
        out = []
        for flags in product((False, True), repeat=len(rows)):
            for states in product(*map(self._states, rows, flags)):
                if witness(both := meet(part, *states)) is not None:
                    values = joint.best(both)
                    found = zip(
                        self.losses(values, joint.rows).tolist(), values.tolist(), strict=True
                    )
                    each = zip(rows, flags, found, strict=True)
                    out.append(
                        {j: (_RULED_OUT, s) if flag else (s, _RULED_OUT) for j, flag, s in each}
                    )
        return out


def _clipped(value: float, piece: Piece) -> float:
    """Move a value into the closure of a piece that speaks of one feature."""
    for constraint in piece.constraints:
        weight = constraint.weights[0][1]
        end = float(constraint.constant / weight)
        value = (
            end
            if constraint.relation == "="
            else min(value, end)
            if weight > 0
            else max(value, end)
        )
    return value


def _components(piece: Piece) -> list[Piece]:
    """Split a piece into parts that share no feature."""
    parts: list[Piece] = []
    for single in [Piece((c,)) for c in piece.constraints] + [
        Piece(excluded=(e,)) for e in piece.excluded
    ]:
        own = set(single.parameters)
        touching = [part for part in parts if own.intersection(part.parameters)]
        parts = [part for part in parts if part not in touching] + [meet(single, *touching)]
    return parts


class _Joint:
    """The sum of a few features' log-likelihoods, in standard errors from their estimates."""

    nobs, tolerance, noise, quadratic = 100.0, 1e-10, 1e-11, False
    _STEP = 1e-3

    def __init__(self, named: NamedFeatures, rows: np.ndarray) -> None:
        self.named, self.rows = named, rows
        self.centre, self.se = named.features.estimate[rows], named.features.se[rows]

    def value(self, u: Floats) -> float:
        return -float(self.named.losses(self.centre + self.se * u, self.rows).sum())

    def derivatives(self, u: Floats) -> tuple[float, Floats, Floats]:
        points = self.centre + self.se * (u + self._STEP * np.array([[-1], [0], [1]]))
        left, here, right = self.named.losses(points.ravel(), np.tile(self.rows, 3)).reshape(3, -1)
        bend = (left + right - 2 * here) / self._STEP**2
        return -float(here.sum()), (left - right) / (2 * self._STEP), np.diag(bend)

    def best(self, piece: Piece) -> Floats:
        """Return the best values in the closure of a piece."""
        size = len(self.rows)
        weights = np.array(
            [[dict(c.weights).get(j, 0) for j in self.rows] for c in piece.constraints], dtype=float
        )
        weights = weights.reshape(-1, size)
        values = np.array([float(c.constant) for c in piece.constraints]) - weights @ self.centre
        region = Region(
            weights * self.se,
            values,
            np.array([c.relation == "=" for c in piece.constraints], dtype=bool),
        )
        # With heavy tails it can be best for one feature to move all the way, so try each.
        broken = np.flatnonzero(region.violations(np.zeros(size)))
        starts = [np.zeros(size)] + [
            np.eye(size)[j] * values[i] / region.rows[i, j]
            for i in broken
            for j in np.flatnonzero(weights[i])
            if np.count_nonzero(weights[i]) > 1
        ]
        peak = max((maximise(self, start, region) for start in starts), key=lambda peak: peak.value)
        if not np.isfinite(peak.value):
            raise FitError("The fit under this hypothesis did not converge.")
        values = self.centre + self.se * peak.u
        return np.where(np.abs(values) < 1e-11 * (np.abs(self.centre) + self.se), 0, values)
