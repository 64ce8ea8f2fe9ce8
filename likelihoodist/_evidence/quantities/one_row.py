"""The best point at which one row of a regression lies in an interval, from its profile."""

from contextlib import suppress

import numpy as np

from likelihoodist._errors import FitError, InputError
from likelihoodist._evidence.common.grades import ActiveConstraints
from likelihoodist._evidence.common.status import UNDEFINED_CURVE
from likelihoodist._evidence.quantities.features import RowFeatures
from likelihoodist._evidence.regression.log_ratios import Restricted
from likelihoodist._hypotheses.pieces import Piece

Found = tuple[Restricted, ActiveConstraints]

_POLE = 1e9  # So many standard errors out, a ratio's profile has the height that it has at a pole.


def unrestricted(features: RowFeatures) -> Found:
    """Return the maximum, as the best point of a set that holds it."""
    u = features.regression.fit.optimum.u
    return Restricted(0.0, u, np.zeros((0, len(u))), np.zeros((0, len(u)))), ActiveConstraints(0, 0)


def best_of_one_row(features: RowFeatures, index: int, piece: Piece) -> Found:
    """Return the best point of a piece that is not empty, and speaks of one row.

    It is at a maximum of the likelihood, or else on the boundary of the set: at an end of the
    interval, or at a pole.
    """
    row, fit = features.rows[index], features.regression.fit
    quantity = row.quantity
    assert quantity is not None
    low, high = row.bounds
    for constraint in piece.constraints:
        weight = constraint.weights[0][1]
        end = float(constraint.constant / weight)
        if constraint.relation == "=" or weight > 0:
            high = min(high, end)
        if constraint.relation == "=" or weight < 0:
            low = max(low, end)
    is_equation = low == high
    low, high = sorted((row.source(low), row.source(high)))
    if is_equation and features.misses_null(index, low):
        raise InputError(
            f"{row.name!r} never reaches {row.null:g}, so that value has no likelihood. Weigh "
            "another value, or set another null with `with_null`."
        )
    estimate = features.sources[index]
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
    if row.has_poles:
        for end in filter(np.isinf, ends):
            far = quantity.value(fit.interior_point()) + np.sign(end) * _POLE * quantity.unit
            with suppress(FitError):  # A function without a pole has no point so far out.
                fits += [features.fit_at(index, far)] if low < far < high else []
    drop, u = min(fits, key=lambda found: found[0])
    if drop == np.inf and any(features.is_undefined_at(index, end) for end in ends):
        raise InputError(UNDEFINED_CURVE)
    best = features.restricted(index, drop, u, is_equation=is_equation)
    return best, ActiveConstraints(int(is_equation), 1, (index,))
