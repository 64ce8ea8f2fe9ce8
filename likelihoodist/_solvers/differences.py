"""Derivatives by central differences, for functions whose argument is well scaled."""

from collections.abc import Callable
from typing import Any

import numpy as np

from likelihoodist._types import Floats


def gradient(function: Callable[[Floats], Any], x: Floats, steps: Floats) -> Floats:
    """Return the change in a function for each row of `steps`, to second order."""
    return np.array([(function(x + step) - function(x - step)) / 2 for step in steps])


def quadratic(
    function: Callable[[Floats], float], x: Floats, steps: Floats
) -> tuple[float, Floats, Floats]:
    """Return a function's value, and its first and second derivatives along the rows of `steps`."""
    centre = function(x)
    ahead, behind = (np.array([function(x + sign * step) for step in steps]) for sign in (1, -1))
    second = np.diag(ahead + behind - 2 * centre)
    for i in range(len(steps)):
        for j in range(i):
            both = (
                function(x + steps[i] + steps[j]) + function(x - steps[i] - steps[j]) - 2 * centre
            )
            second[i, j] = second[j, i] = (both - second[i, i] - second[j, j]) / 2
    return centre, (ahead - behind) / 2, second
