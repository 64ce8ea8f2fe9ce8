"""Derivatives by central differences, for functions whose argument is well scaled."""

from collections.abc import Callable
from typing import Any

import numpy as np

from likelihoodist._types import Floats


def gradient(function: Callable[[Floats], Any], x: Floats, steps: Floats) -> Floats:
    """Return the change in a function for each row of `steps`, to second order."""
    return np.array([(function(x + step) - function(x - step)) / 2 for step in steps])


def hessian(function: Callable[[Floats], float], x: Floats, steps: Floats) -> Floats:
    """Return the second derivatives of a function along the rows of `steps`."""
    centre = function(x)

    def bend(step: Floats) -> float:
        return function(x + step) + function(x - step) - 2 * centre

    out = np.diag([bend(step) for step in steps]).reshape(len(steps), len(steps))
    for i in range(len(steps)):
        for j in range(i):
            out[i, j] = out[j, i] = (bend(steps[i] + steps[j]) - out[i, i] - out[j, j]) / 2
    return out
