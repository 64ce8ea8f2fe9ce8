"""The best point of a statement about some estimands of one regression.

For one estimand it comes from the profile. For several it takes a joint refit, and they may depend
on each other: of the contrasts b - a, c - b and c - a, any two fix the third. So such a statement
is first rewritten, in exact fractions, in terms of quantities that can vary freely. That decides
whether it can hold at all, and how many dimensions it takes away. Where curved estimands fix each
other there are no such quantities, and the statement is refused.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from functools import reduce
from operator import and_

import numpy as np
from scipy import linalg
from scipy.sparse.csgraph import connected_components

from likelihoodist._errors import FitError, InputError, listed
from likelihoodist._evidence.common.features import UNDEFINED_CURVE, Status
from likelihoodist._evidence.common.grades import ActiveConstraints
from likelihoodist._evidence.common.numerics import orthonormal_rows
from likelihoodist._evidence.fits.quantity import Quantity
from likelihoodist._evidence.regression.estimands import EstimandFeatures
from likelihoodist._evidence.regression.log_ratios import Restricted
from likelihoodist._evidence.regression.profiles import held_at
from likelihoodist._evidence.regression.terms import Terms
from likelihoodist._hypotheses.parser import Expression
from likelihoodist._hypotheses.polyhedra import Piece, satisfied, with_equations, witness
from likelihoodist._hypotheses.tree import Linear
from likelihoodist._solvers.region import NonlinearFunction, Region
from likelihoodist._types import Floats

Found = tuple[Restricted, ActiveConstraints]

_POLE = 1e9  # So many standard errors out, a ratio's profile has the height that it has at a pole.
_DEPENDENT = 1e-7  # A unit vector with less than this outside a span lies inside it.
_IMPLIED = 1e-10  # An equation follows from earlier ones if they leave a smaller share of it.
_DIGITS = 9  # An estimand's weights on those that fix it are rounded, so that 1 - 1e-16 is 1.
_NEVER = Linear((), "<", Fraction(0))
_ALWAYS = Linear((), "<=", Fraction(0))


def unrestricted(features: EstimandFeatures) -> Found:
    """Return the maximum, as the best point of a set that holds it."""
    u = features.regression.fit.optimum.u
    return Restricted(0.0, u, np.zeros((0, len(u))), np.zeros((0, len(u)))), ActiveConstraints(0, 0)


def _refuse_if_missed(features: EstimandFeatures, index: int, x: float, value: float) -> None:
    """Refuse a value that an estimand only tends to, which is `x` before any transform."""
    if features.obstacle(index, x) == Status.NULL_NOT_REACHED:
        raise InputError(
            f"{features.names[index]!r} never reaches {value:g}, so that value has no "
            "likelihood. Weigh another value, or set another null with `with_null`."
        )


def best_of_one(features: EstimandFeatures, index: int, piece: Piece) -> Found:
    """Return the best point of a piece that is not empty, and speaks of one estimand.

    It is at a maximum of the likelihood, or else on the boundary of the set: at an end of the
    interval, or at a pole.
    """
    estimand, fit = features.estimands[index], features.regression.fit
    quantity, (low, high) = estimand.known, estimand.bounds
    for constraint in piece.constraints:
        weight = constraint.weights[0][1]
        end = float(constraint.constant / weight)
        if constraint.relation == "=" or weight > 0:
            high = min(high, end)
        if constraint.relation == "=" or weight < 0:
            low = max(low, end)
    is_equation, value = low == high, low
    low, high = sorted((estimand.untransformed(low), estimand.untransformed(high)))
    if is_equation:
        _refuse_if_missed(features, index, low, value)
    estimate = features.best_quantities[index]
    is_free = np.isnan(estimate) and np.isinf(low) and np.isinf(high)
    if not is_equation and (low <= estimate <= high or is_free):
        return unrestricted(features)
    ends = {low, high}
    if not np.isnan(estimate) and len(fit.modes) == 1 and quantity.centre is None:
        ends = {float(np.clip(estimate, low, high))}
    fits = [features.fit_at(index, end) for end in ends]
    fits += [
        (fit.optimum.value - mode.value, mode.u)
        for mode in fit.modes[1:]
        if low <= quantity.value(mode.u) <= high
    ]
    if estimand.has_poles:
        for end in filter(np.isinf, ends):
            far = quantity.value(fit.interior_point()) + np.sign(end) * _POLE * quantity.unit
            with suppress(FitError):  # A function without a pole has no point so far out.
                fits += [features.fit_at(index, far)] if low < far < high else []
    drop, u = min(fits, key=lambda found: found[0])
    if drop == np.inf and quantity.curve is not None:
        for end in filter(np.isfinite, ends):
            _refuse_if_missed(features, index, end, estimand.shown(end))
    nearest = (end for end in ends if features.fit_at(index, end)[0] == drop < np.inf)
    if any(features.obstacle(index, end) for end in nearest):
        raise InputError(UNDEFINED_CURVE)
    best = held_at(features.regression, quantity, drop, u, is_equation=is_equation)
    return best, ActiveConstraints(int(is_equation), 1, (index,))


def _rounded(value: float, size: float) -> Fraction:
    """Round a number, which is 0 if it is only the rounding error of numbers of this size."""
    return Fraction(f"{value:.{_DIGITS}g}") if abs(value) > _DEPENDENT * size else Fraction(0)


def _split(vector: Floats, span: Floats) -> tuple[Floats, Floats]:
    """Return a vector's coordinates along some orthonormal columns, and what is left of it."""
    along = vector @ span
    across = vector - span @ along
    again = across @ span  # The second pass removes the rounding error of the first.
    return along + again, across - span @ again


class _FreeQuantities:
    """A growing list of quantities that do not fix each other."""

    def __init__(self, u: Floats, refusal: InputError) -> None:
        self.u, self._refusal = u, refusal
        self.quantities: list[Quantity] = []
        # Their gradients' lengths, and the QR factors of their directions.
        self._lengths, self._span, self._triangle = np.zeros(0), np.zeros((len(u), 0)), np.eye(0)
        self._known: dict[int, tuple[Quantity, Expression]] = {}

    def express(self, quantity: Quantity) -> Expression:
        """Write a quantity in terms of the list, to which it is added if it is new."""
        if id(quantity) not in self._known:
            self._known[id(quantity)] = quantity, self._expressed(quantity)
        return self._known[id(quantity)][1]

    def _expressed(self, quantity: Quantity) -> Expression:
        gradient = quantity.gradient(self.u)
        length, lengths = np.linalg.norm(gradient), self._lengths
        along, across = _split(gradient / length, self._span)
        if (distance := np.linalg.norm(across)) > _DEPENDENT:
            self.quantities.append(quantity)
            self._lengths = np.append(lengths, length)
            self._span = np.column_stack([self._span, across / distance])
            self._triangle = np.pad(self._triangle, (0, 1))
            self._triangle[:, -1] = np.append(along, distance)
            return Expression(weights={len(self.quantities) - 1: Fraction(1)})
        shares = linalg.solve_triangular(self._triangle, along, check_finite=False)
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
    """One piece that speaks of several estimands, rewritten so that it can be fitted."""

    def __init__(self, features: EstimandFeatures, terms: Terms, piece: Piece) -> None:
        self.features, self.terms, self.piece = features, terms, piece
        self.regression, self.estimands = features.regression, features.estimands
        self._names = listed(features.names[piece.parameters])
        self._refusal = InputError(
            f"{self._names} depend on each other in a way that is not linear, so a statement "
            "about them together has no exact weight. Weigh fewer of them, or one at a time."
        )
        u = self.regression.fit.interior_point()
        at_bound = [j for j in piece.parameters if features.status[j] == Status.AT_BOUND]
        if any(self.estimands[j].known.curve for j in at_bound):
            u = self.regression.likelihood.start  # At 0, a variance has no gradient to compare.
        self._free = _FreeQuantities(u, self._refusal)
        self._combinations: dict[object, Quantity] = {}
        self._is_rounded = False

    def _about_one(self, statement: Linear) -> Expression | Linear:
        """Return what stands to 0 as the statement says, or else whether it always holds."""
        ((index, weight),) = statement.weights
        estimand, value = self.estimands[index], statement.constant / weight
        if estimand.at_null is not None and float(value) == estimand.null:
            return self._free.express(estimand.at_null) * weight
        if estimand.transform is not None:
            (low, high), x = estimand.bounds, estimand.untransformed(float(value))
            # An end of its range may be a value that it has, as 0 is of a standard deviation.
            if not low < value < high and not np.isfinite(x):
                if self.features.estimate[index] == float(value):
                    raise self._refusal
                if statement.relation == "=" and np.isinf(x):
                    _refuse_if_missed(self.features, index, x, float(value))
                inner = {index: Fraction(estimand.shown(estimand.known.value(self._free.u)))}
                return _ALWAYS if satisfied(statement, inner) else _NEVER
            value, weight = Fraction(x), weight * (1 if estimand.rises else -1)
            self._is_rounded |= statement.relation == "=" and bool(value)
        return (self._free.express(estimand.known) + Expression(-value)) * weight

    def _about_several(self, statement: Linear) -> Expression:
        """Return what stands to 0 as the statement says."""
        indices, weights = zip(*statement.weights, strict=True)
        estimands = [self.estimands[j] for j in indices]
        quantities, transform = [estimand.known for estimand in estimands], estimands[0].transform
        # Two values of one monotone function are in the order of its arguments.
        is_order = len(estimands) == 2 and not sum(weights) and not statement.constant
        if all(estimand.transform is transform for estimand in estimands) and (
            transform is None or is_order
        ):
            parts = (self._free.express(q) * w for q, w in zip(quantities, weights, strict=True))
            return sum(parts, Expression(-statement.constant)) * (1 if estimands[0].rises else -1)
        shares = tuple(float(weight / weights[0]) for weight in weights)

        def combination(u: Floats) -> float:
            each = zip(shares, estimands, quantities, strict=True)
            return sum(
                share * estimand.shown(quantity.value(u)) for share, estimand, quantity in each
            )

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
        if statement.relation != "=" and any(
            self.estimands[j].has_poles for j, _ in statement.weights
        ):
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
            normal, shift = sum(w * q.row for w, q in pairs), sum(w * q.shift for w, q in pairs)
            return Quantity(np.asarray(normal), shift).region(value, is_equation)
        if len(pairs) == 1:
            # A curve is flat at its bound, so a search needs what the quantity knows of that.
            quantity, limit = quantities[0], value / weights[0]
            if is_equation or (weights[0] > 0 and quantity.centre is None):
                return quantity.region(limit, is_equation)
            if weights[0] < 0 and limit <= quantity.bounds[0]:
                return Region.whole(len(quantity.row))
        total = self._curve(lambda u: sum(w * q.value(u) for w, q in pairs), quantities)
        return total.region(value, is_equation)

    def _block(self, statement: Linear, position: int) -> object:
        """Label equations about the same terms alike, as `blocks_of` does for coefficients."""
        if statement.relation != "=":
            return position
        parameters = (j for i, _ in statement.weights for j in self.estimands[i].parameters)
        return frozenset(self.terms.term_of.get(j, j) for j in parameters)

    def _respelt(self, blocks: list[Region]) -> list[Region]:
        """Regroup linear equations by the terms that they tie together, however they are written.

        They then have the blocks, and the adjustments, of the same statement about coefficients.
        """
        if self.regression.variance() is None:
            return blocks
        likelihood = self.regression.likelihood
        used = np.flatnonzero(~likelihood.aliased & ~likelihood.curved)
        axes = likelihood.matrix[used] / np.linalg.norm(likelihood.matrix[used], axis=1)[:, None]
        flat: list[Region] = []
        others: list[Region] = []
        for block in blocks:
            # A variance of 0 is a subspace too, but in coordinates that no coefficient has.
            is_flat = block.equal.all() and not block.curves
            (flat if is_flat and not block.rows[:, ~axes.any(axis=0)].any() else others).append(
                block
            )
        if sum(len(block.values) for block in flat) < 2:
            return blocks
        whole = reduce(and_, flat)
        weights = orthonormal_rows(np.linalg.lstsq(axes.T, whole.rows.T)[0].T)
        terms = np.array([self.terms.term_of.get(j, j) for j in used.tolist()], dtype=object)
        # The projection onto the equations links two coefficients just if the equations do.
        links = (np.abs(weights.T @ weights) > _DEPENDENT) | (terms[:, None] == terms)
        count, groups = connected_components(links)
        parts = []
        for group in range(count):
            _, sizes, turn = np.linalg.svd(weights[:, groups == group], full_matrices=False)
            parts.append(turn[sizes > 0.5] @ axes[groups == group])  # Each size is 0 or 1.
        rank = len(orthonormal_rows(np.vstack([whole.rows, *parts])))
        if not rank == len(whole.values) == sum(map(len, parts)):
            return blocks  # Nearly collinear columns have left the weights too few digits.
        point = np.linalg.lstsq(whole.rows, whole.values)[0]
        return [Region.subspace(rows, rows @ point) for rows in parts if len(rows)] + others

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
                across = _split(weights, equations.T)[1]
                if not (distance := np.linalg.norm(across)) > _IMPLIED * np.linalg.norm(weights):
                    continue
                equations = np.vstack([equations, across / distance])
            if constraint.weights:
                label = self._block(
                    replace(self.piece.constraints[i], relation=constraint.relation), i
                )
                blocks.setdefault(label, []).append(self._region(constraint))
        if not blocks:
            return unrestricted(self.features)
        regions = [reduce(and_, block) for block in blocks.values()]
        best = self.regression.within(self._respelt(regions))
        if np.isnan(best.log_ratio):
            raise self.regression.no_weight()
        if best.drop == np.inf and any(region.curves for region in regions):
            raise InputError(
                f"No fit was found at which this statement about {self._names} holds, and it may "
                "yet be possible, so it has no weight. State it in terms of the parameters."
            )
        if best.log_ratio < np.inf and len(best.pinned) < len(equations):
            raise self._refusal  # Curves that were free at the estimates have met.
        binding = len(orthonormal_rows(best.binding))
        return best, ActiveConstraints(len(equations), max(binding, len(equations)))
