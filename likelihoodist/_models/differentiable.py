"""Exact derivatives of a user's NumPy expression, by running it on jets."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from scipy import special

from likelihoodist._likelihoods.jets import Jet
from likelihoodist._likelihoods.links import WithDerivatives
from likelihoodist._types import Floats

# Each function's first and second derivatives, from its argument x and its value y.
_DERIVATIVES: dict[Any, Callable[[Floats, Floats], tuple[Any, Any]]] = {
    np.negative: lambda x, y: (-1.0, 0.0),
    np.positive: lambda x, y: (1.0, 0.0),
    np.absolute: lambda x, y: (np.sign(x), 0.0),
    np.reciprocal: lambda x, y: (-y * y, 2 * y**3),
    np.square: lambda x, y: (2 * x, 2.0),
    np.sqrt: lambda x, y: (0.5 / y, -0.25 / y**3),
    np.exp: lambda x, y: (y, y),
    np.expm1: lambda x, y: (y + 1, y + 1),
    np.log: lambda x, y: (1 / x, -1 / x**2),
    np.log1p: lambda x, y: (1 / (1 + x), -1 / (1 + x) ** 2),
    np.log2: lambda x, y: (1 / (np.log(2) * x), -1 / (np.log(2) * x**2)),
    np.log10: lambda x, y: (1 / (np.log(10) * x), -1 / (np.log(10) * x**2)),
    np.sin: lambda x, y: (np.cos(x), -y),
    np.cos: lambda x, y: (-np.sin(x), -y),
    np.tan: lambda x, y: (1 + y * y, 2 * y * (1 + y * y)),
    np.arctan: lambda x, y: (1 / (1 + x * x), -2 * x / (1 + x * x) ** 2),
    np.arcsin: lambda x, y: ((1 - x * x) ** -0.5, x * (1 - x * x) ** -1.5),
    np.arccos: lambda x, y: (-((1 - x * x) ** -0.5), -x * (1 - x * x) ** -1.5),
    np.sinh: lambda x, y: (np.cosh(x), y),
    np.cosh: lambda x, y: (np.sinh(x), y),
    np.tanh: lambda x, y: (1 - y * y, -2 * y * (1 - y * y)),
    special.expit: lambda x, y: (y * (1 - y), y * (1 - y) * (1 - 2 * y)),
    special.logit: lambda x, y: (d := 1 / (x * (1 - x)), (2 * x - 1) * d * d),
    special.ndtri: lambda x, y: (d := np.exp(y * y / 2) * np.sqrt(2 * np.pi), y * d * d),
    special.ndtr: lambda x, y: (d := np.exp(-x * x / 2) / np.sqrt(2 * np.pi), -x * d),
    special.erf: lambda x, y: (d := 2 * np.exp(-x * x) / np.sqrt(np.pi), -2 * x * d),
}
_COMPARISONS = (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)


def _with_derivatives(function: Any, x: Floats) -> WithDerivatives:
    value = function(x)
    return value, *_DERIVATIVES[function](x, value)


def _unary(function: Any, x: Any) -> Any:
    return x.through(_with_derivatives(function, x.value)) if isinstance(x, Jet) else function(x)


def _value(x: Any) -> Any:
    return x.value if isinstance(x, Jet) else x


def _power(base: Any, exponent: Any) -> Jet:
    value = _value(base) ** _value(exponent)
    if isinstance(exponent, Jet):
        return _limit(exponent * _limit(_unary(np.log, base))).through((value, value, value))
    x = base.value
    slope, curvature = x ** (exponent - 1), (exponent - 1) * x ** (exponent - 2)
    return base.through((value, exponent * slope, exponent * curvature))


def _where(condition: Any, one: Any, other: Any) -> Jet:
    second: Any = None if (one if isinstance(one, Jet) else other).second is None else {}
    one, other = (x if isinstance(x, Jet) else Jet(x, {}, second) for x in (one, other))
    return one.where(condition, other)


def _limit(x: Any) -> Any:
    """Take 0 times an infinity as 0: at a dose of 0, ``dose ** h`` does not change with h."""
    orders: list[Any] = [x.first, x.second or {}] if isinstance(x, Jet) else []
    for parts in orders:
        for key, part in parts.items():
            if math.isnan(part if isinstance(part, float) else np.vdot(part, part)):
                parts[key] = np.where(np.isnan(part), 0.0, part)
    return x


_BINARY: dict[Any, Callable[[Any, Any], Jet]] = {
    np.add: lambda a, b: a + b,
    np.subtract: lambda a, b: a + -b,
    np.multiply: lambda a, b: a * b,
    np.divide: lambda a, b: a * _limit(_unary(np.reciprocal, b)),
    np.power: _power,
    np.float_power: _power,
    np.minimum: lambda a, b: _where(_value(a) <= _value(b), a, b),
    np.maximum: lambda a, b: _where(_value(a) >= _value(b), a, b),
}


def as_operand(x: Any) -> Any:
    """Return the jet of a value that depends on the parameters, and any other as floats."""
    return x.jet if isinstance(x, Differentiable) else np.asarray(x, dtype=float)


class Differentiable(np.lib.mixins.NDArrayOperatorsMixin):
    """A jet that NumPy's operators and smooth functions accept.

    The jets of one expression share `switches`, which gathers those whose zeros are its kinks.
    """

    def __init__(self, jet: Jet, switches: list[Jet]) -> None:
        self.jet, self.switches = jet, switches

    def __array_ufunc__(self, function: Any, method: str, *inputs: Any, **options: Any) -> Any:
        operands = list(map(as_operand, inputs))
        # For ``a += b``, Python binds a to the result, so `out` need not be written to.
        in_place = all(isinstance(out, Differentiable) for out in options.pop("out", ()))
        if method == "__call__" and in_place and not options:
            if function in (np.absolute, np.minimum, np.maximum, *_COMPARISONS):
                self.switches.append(reduce(lambda a, b: a + -b, operands))
            if function in _DERIVATIVES:
                return Differentiable(_limit(_unary(function, *operands)), self.switches)
            if function in _BINARY:
                return Differentiable(_limit(_BINARY[function](*operands)), self.switches)
            if function in _COMPARISONS:
                return function(*map(_value, operands))
        raise TypeError(f"the derivative of {function.__name__} is not known")

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function is not np.where:
            raise TypeError(f"the derivative of {function.__name__} is not known")
        return Differentiable(_where(args[0], *map(as_operand, args[1:])), self.switches)
