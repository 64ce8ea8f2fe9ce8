"""What linear statements about named, independent features cost each of them."""

from itertools import product
from math import prod

import numpy as np

from likelihoodist._errors import FitError, InputError, listed
from likelihoodist._evidence.common.nulls import NullTests
from likelihoodist._evidence.independent.tied_features import TiedFeatures
from likelihoodist._hypotheses.polyhedra import (
    Piece,
    meet,
    one_equation_each,
    pieces,
    refuse_past_limit,
    witness,
)
from likelihoodist._types import Floats, Ints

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
        value = 0.0 if np.isnan(estimate) else estimate
        for constraint in piece.constraints:
            weight = constraint.weights[0][1]
            end = float(constraint.constant / weight)
            value = end if constraint.relation == "=" else (min if weight > 0 else max)(value, end)
        if value == estimate:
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
        own = set(single.parameters)
        touching = [(features, part) for features, part in parts if features & own]
        parts = [(features, part) for features, part in parts if not features & own]
        own = own.union(*(features for features, _ in touching))
        parts.append((own, meet(single, *(part for _, part in touching))))
    return [part for _, part in parts]
