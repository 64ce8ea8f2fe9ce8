"""The best point of a statement about several rows of one regression, by one joint refit.

Rows depend on each other: of the contrasts b - a, c - b and c - a, any two fix the third. So a
statement is first rewritten, in exact fractions, in terms of quantities that can vary freely.
That decides whether it can hold at all, and how many dimensions it takes away. Where curved rows
fix each other there are no such quantities, and the statement is refused.
"""

from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from functools import reduce
from operator import and_

import numpy as np

from likelihoodist._errors import InputError, listed
from likelihoodist._evidence.common.grades import ActiveConstraints
from likelihoodist._evidence.common.matrices import orthonormal_rows
from likelihoodist._evidence.fits.quantity import Quantity
from likelihoodist._evidence.quantities.features import RowFeatures
from likelihoodist._evidence.quantities.one_row import Found, unrestricted
from likelihoodist._evidence.regression.terms import Terms
from likelihoodist._hypotheses.geometry import satisfied, with_equations, witness
from likelihoodist._hypotheses.parser import Expression
from likelihoodist._hypotheses.pieces import Piece
from likelihoodist._hypotheses.tree import Linear
from likelihoodist._solvers.region import NonlinearFunction, Region
from likelihoodist._types import Floats

_DEPENDENT = 1e-7  # A unit vector with less than this outside a span lies inside it.
_DIGITS = 9  # A row's weights on the rows that fix it are rounded, so that 1 - 1e-16 is 1.
_NEVER = Linear((), "<", Fraction(0))
_ALWAYS = Linear((), "<=", Fraction(0))


def _rounded(value: float, size: float) -> Fraction:
    """Round a number, which is 0 if it is only the rounding error of numbers of this size."""
    return Fraction(f"{value:.{_DIGITS}g}") if abs(value) > _DEPENDENT * size else Fraction(0)


class _FreeQuantities:
    """A growing list of quantities that do not fix each other."""

    def __init__(self, u: Floats, refusal: InputError) -> None:
        self.u, self._refusal = u, refusal
        self.quantities: list[Quantity] = []
        self._gradients = np.zeros((0, len(u)))
        self._known: dict[int, tuple[Quantity, Expression]] = {}

    def express(self, quantity: Quantity) -> Expression:
        """Write a quantity in terms of the list, to which it is added if it is new."""
        if id(quantity) not in self._known:
            self._known[id(quantity)] = quantity, self._expressed(quantity)
        return self._known[id(quantity)][1]

    def _expressed(self, quantity: Quantity) -> Expression:
        gradient = quantity.gradient(self.u)
        length, lengths = np.linalg.norm(gradient), np.linalg.norm(self._gradients, axis=1)
        units = self._gradients / lengths[:, None]
        shares = np.linalg.lstsq(units.T, gradient / length)[0]
        if np.linalg.norm(gradient / length - shares @ units) > _DEPENDENT:
            self.quantities.append(quantity)
            self._gradients = np.vstack([self._gradients, gradient])
            return Expression(weights={len(self.quantities) - 1: Fraction(1)})
        used = np.flatnonzero(np.abs(shares) > _DEPENDENT).tolist()
        if quantity.curve or any(self.quantities[j].curve for j in used):
            raise self._refusal
        weights = shares[used] * length / lengths[used]
        shifts = np.append(-weights * [self.quantities[j].shift for j in used], quantity.shift)
        return Expression(
            _rounded(shifts.sum(), np.abs(shifts).sum()),
            {j: _rounded(weight, 0) for j, weight in zip(used, weights, strict=True)},
        )


class JointFit:
    """One piece that speaks of several rows, rewritten so that it can be fitted."""

    def __init__(self, features: RowFeatures, terms: Terms, piece: Piece) -> None:
        self.features, self.terms, self.piece = features, terms, piece
        self.regression, self.rows = features.regression, features.rows
        self._names = listed(features.names[piece.parameters])
        self._refusal = InputError(
            f"{self._names} depend on each other in a way that is not linear, so a statement "
            "about them together has no exact weight. Weigh fewer of them, or one at a time."
        )
        self._free = _FreeQuantities(self.regression.fit.interior_point(), self._refusal)
        self._combinations: dict[object, Quantity] = {}
        self._is_rounded = False

    def _quantity(self, index: int) -> Quantity:
        quantity = self.rows[index].quantity
        assert quantity is not None
        return quantity

    def _about_one(self, statement: Linear) -> Expression | Linear:
        """Return what stands to 0 as the statement says, or else whether it always holds."""
        ((index, weight),) = statement.weights
        row, value = self.rows[index], statement.constant / weight
        if row.at_null is not None and float(value) == row.null:
            return self._free.express(row.at_null) * weight
        if row.transform is not None:
            low, high = row.bounds
            if not low < value < high:
                if self.features.estimate[index] == float(value):
                    raise self._refusal
                inner = {index: Fraction(row.shown(self._quantity(index).value(self._free.u)))}
                return _ALWAYS if satisfied(statement, inner) else _NEVER
            value, weight = Fraction(row.source(float(value))), weight * (1 if row.rises else -1)
            self._is_rounded |= statement.relation == "=" and bool(value)
        return (self._free.express(self._quantity(index)) + Expression(-value)) * weight

    def _about_several(self, statement: Linear) -> Expression:
        """Return what stands to 0 as the statement says."""
        indices, weights = zip(*statement.weights, strict=True)
        rows, quantities = [self.rows[j] for j in indices], list(map(self._quantity, indices))
        transform = rows[0].transform
        # Two values of one monotone function are in the order of its arguments.
        is_order = len(rows) == 2 and not sum(weights) and not statement.constant
        if all(row.transform is transform for row in rows) and (transform is None or is_order):
            parts = (self._free.express(q) * w for q, w in zip(quantities, weights, strict=True))
            return sum(parts, Expression(-statement.constant)) * (1 if rows[0].rises else -1)
        shares = tuple(float(weight / weights[0]) for weight in weights)

        def combination(u: Floats) -> float:
            each = zip(shares, rows, quantities, strict=True)
            return sum(share * row.shown(quantity.value(u)) for share, row, quantity in each)

        if (indices, shares) not in self._combinations:
            self._combinations[indices, shares] = self._curve(combination, quantities)
        free = self._free.express(self._combinations[indices, shares])
        return free * weights[0] + Expression(-statement.constant)

    def _curve(self, function: Callable[[Floats], float], parts: list[Quantity]) -> Quantity:
        """Express a function of u that depends only on some quantities."""
        span = orthonormal_rows(
            np.vstack([q.curve.directions if q.curve else q.row for q in parts])
        )
        unit = float(np.linalg.norm(NonlinearFunction(function, span, 1.0).gradient(self._free.u)))
        return Quantity(np.zeros(span.shape[1]), curve=NonlinearFunction(function, span, unit))

    def _rewritten(self, statement: Linear) -> Linear:
        if statement.relation != "=" and any(self.rows[j].has_poles for j, _ in statement.weights):
            raise InputError(
                f"One of {self._names} may pass through infinity, as a ratio can, so inequalities "
                "about them together have no exact weight. Weigh one at a time."
            )
        is_one = len(statement.weights) == 1
        side = self._about_one(statement) if is_one else self._about_several(statement)
        if isinstance(side, Linear):
            return side
        return Linear(tuple(sorted(side.weights.items())), statement.relation, -side.constant)

    def _region(self, statement: Linear) -> Region:
        weights = [float(weight) for _, weight in statement.weights]
        quantities = [self._free.quantities[j] for j, _ in statement.weights]
        value, is_equation = float(statement.constant), statement.relation == "="
        pairs = list(zip(weights, quantities, strict=True))
        if not any(quantity.curve for quantity in quantities):
            row, shift = sum(w * q.row for w, q in pairs), sum(w * q.shift for w, q in pairs)
            return Quantity(np.asarray(row), shift).region(value, is_equation)
        if len(pairs) == 1 and is_equation:
            return quantities[0].region(value / weights[0])
        total = self._curve(lambda u: sum(w * q.value(u) for w, q in pairs), quantities)
        return total.region(value, is_equation)

    def _block(self, statement: Linear, position: int) -> object:
        """Label equations about the same terms alike, as `blocks_of` does for coefficients."""
        if statement.relation != "=":
            return position
        parameters = (j for i, _ in statement.weights for j in self.rows[i].parameters)
        return frozenset(self.terms.term_of.get(j, j) for j in parameters)

    def best(self) -> Found | None:
        """Return the best point, or None if the piece is empty."""
        piece = Piece(
            tuple(map(self._rewritten, self.piece.constraints)),
            tuple(tuple(map(self._rewritten, subspace)) for subspace in self.piece.excluded),
        )
        # Elimination is slow for many inequalities, which usually leave room around 0.
        has_room = not piece.excluded and all(
            c.relation != "=" and c.constant > 0 for c in piece.constraints
        )
        if not has_room:
            if witness(piece) is None:
                if self._is_rounded:  # Equations that agree can differ once they are logarithms.
                    raise self._refusal
                return None
            piece = with_equations(piece)
        blocks: dict[object, list[Region]] = {}
        equations = np.zeros((0, len(self._free.quantities)))
        for i, constraint in enumerate(piece.constraints):
            if constraint.relation == "=":
                weights = np.zeros(equations.shape[1])
                for j, weight in constraint.weights:
                    weights[j] = weight * self._free.quantities[j].unit
                rank, equations = len(equations), orthonormal_rows(np.vstack([equations, weights]))
                if len(equations) == rank:  # It follows from the earlier ones.
                    continue
            if constraint.weights:
                label = self._block(
                    replace(self.piece.constraints[i], relation=constraint.relation), i
                )
                blocks.setdefault(label, []).append(self._region(constraint))
        if not blocks:
            return unrestricted(self.features)
        best = self.regression.within([reduce(and_, block) for block in blocks.values()])
        if np.isnan(best.log_ratio):
            raise self.regression.no_weight()
        if best.log_ratio < np.inf and len(best.pinned) < len(equations):
            raise self._refusal  # Curves that were free at the estimates have met.
        binding = len(orthonormal_rows(best.binding))
        return best, ActiveConstraints(len(equations), max(binding, len(equations)))
