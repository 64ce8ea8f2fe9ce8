"""Piecewise cubic interpolation over the integers, with an estimate of its own error.

Each interval between knots takes the cubic through its two ends and their neighbours. Unlike a
spline, this keeps the damage from a kink local. The next term of Newton's series estimates the
error, and so says where more knots are needed.
"""

import numpy as np

from likelihoodist._fusion.count_bernoulli import Floats

_MOST_PIECES = 4


def extra_knots(knots: Floats, values: Floats, allowed: Floats) -> Floats:
    """Return new integer knots for the intervals whose error may exceed what each is allowed."""
    widths = np.diff(knots)
    if widths.max() == 1:
        return np.empty(0)
    fourth = np.abs(_divided_differences(knots, values, 4)[-1])
    first = _stencil_starts(knots)
    steepest = np.maximum(
        fourth[np.maximum(first - 1, 0)], fourth[np.minimum(first, first[-1] - 1)]
    )
    distances = (knots[:-1] + widths / 2)[:, None] - knots[first[:, None] + np.arange(4)]
    error = steepest * np.abs(distances.prod(axis=1))
    pieces = np.minimum(np.ceil((error / allowed) ** 0.25), np.minimum(widths, _MOST_PIECES))
    interval, cut = np.nonzero(np.arange(1, _MOST_PIECES) < pieces[:, None])
    return knots[interval] + np.floor(widths[interval] * (cut + 1) / pieces[interval])


def interpolated_steps(knots: Floats, values: Floats) -> Floats:
    """Return the curve's rise at each integer after the first knot, up to the last."""
    widths = np.diff(knots).astype(np.intp)
    if widths.max() == 1:
        return np.diff(values)
    first = _stencil_starts(knots)
    slope, curvature, twist = (order[first] for order in _divided_differences(knots, values, 3))
    # In powers of x, the distance from the interval's left end.
    a, b, c = (knots[first + i] - knots[:-1] for i in range(3))
    linear = slope - curvature * (a + b) + twist * (a * b + a * c + b * c)
    square = curvature - twist * (a + b + c)
    # The rise from x to x + 1 is a quadratic in x.
    coefficients = np.column_stack([3 * twist, 3 * twist + 2 * square, twist + square + linear])
    x = np.arange(float(widths.max()))
    return np.concatenate(
        [
            (second * x[:width] + once) * x[:width] + constant
            for (second, once, constant), width in zip(
                coefficients.tolist(), widths.tolist(), strict=True
            )
        ]
    )


def _stencil_starts(knots: Floats) -> np.ndarray:
    """Return the first of the four knots that each interval's cubic passes through."""
    return np.minimum(np.maximum(np.arange(-1, knots.size - 2), 0), knots.size - 4)


def _divided_differences(knots: Floats, values: Floats, highest: int) -> list[Floats]:
    orders = [values]
    for order in range(1, highest + 1):
        orders.append((orders[-1][1:] - orders[-1][:-1]) / (knots[order:] - knots[:-order]))
    return orders[1:]
