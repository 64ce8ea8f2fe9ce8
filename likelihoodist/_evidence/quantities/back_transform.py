"""Undoing a transform on the left of a formula, so that means are on the scale of the response.

The left side is read from the outside in, as monotone steps around a core: ``np.log(y + 1)`` is a
logarithm around a shift around ``y``. The core is the response. It may be made from several
columns, as ``post - pre`` is. A left side that only changes units, as ``y / 1000`` does, is itself
the response.

A mean is taken on the scale that was fitted and then carried back, as in emmeans. With a
logarithm it is therefore the geometric mean, and with a reciprocal the harmonic mean.
"""

import ast
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from likelihoodist._errors import InputError
from likelihoodist._evidence.regression.fitted_model import FittedModel
from likelihoodist._likelihoods.links import Link, Log, Logit, Power, Probit, WithDerivatives
from likelihoodist._types import Floats

Span = tuple[float, float]

_ANY, _POSITIVE, _SHARE = (-np.inf, np.inf), (0.0, np.inf), (0.0, 1.0)
# These functions and methods make a response from columns, and change no scale.
_RECODINGS = {"Q", "abs", "astype", "clip", "diff", "fillna", "maximum", "minimum", "round"}
_RECODINGS |= {"shift", "to_numpy", "total_seconds", "where"}
_SUMMARIES = {"max", "mean", "median", "min", "nanmean", "nanstd", "std", "sum"}
# These change only the origin and the unit, by amounts that the fit does not record.
_RESCALINGS = {"center", "scale", "standardize", "zscore"}


@dataclass(frozen=True)
class _Step:
    """A monotone function on a `domain`, and its inverse with two derivatives."""

    forward: Callable[[Any], Any]
    inverse: Callable[[Floats], WithDerivatives]
    domain: Span = _ANY
    affine: tuple[float, float] | None = None  # Its slope and intercept, if it is a line.
    power: float | None = None  # Set if it is a power of positive values.


def _line(slope: float, intercept: float = 0.0) -> _Step:
    return _Step(
        lambda y: slope * y + intercept,
        lambda t: ((t - intercept) / slope, np.full_like(t, 1 / slope), np.zeros_like(t)),
        affine=(slope, intercept),
    )


def _is_change_of_units(step: _Step) -> bool:
    return step.affine is not None and step.affine[0] > 0 and not step.affine[1]


def _power(power: float, domain: Span = _POSITIVE) -> _Step:
    def inverse(t: Floats) -> WithDerivatives:
        sign = np.sign(t) if domain == _ANY else 1
        value, first, second = Power(power).mean(np.abs(t))
        return sign * value, first, sign * second

    stated = power if domain == _POSITIVE else None
    return _Step(lambda y: np.copysign(np.abs(y) ** power, y), inverse, domain, power=stated)


def _of_link(link: Link) -> _Step:
    if isinstance(link, Power):
        return _line(1.0) if link.power == 1 else _power(link.power)
    return _Step(link.predictor, link.mean, _POSITIVE if isinstance(link, Log) else _SHARE)


def _tanh(t: Floats) -> WithDerivatives:
    return np.tanh(t), np.cosh(t) ** -2, -2 * np.tanh(t) * np.cosh(t) ** -2


_LOG, _LOGIT, _RECIPROCAL = _of_link(Log()), _of_link(Logit()), _power(-1)
_ODDS = _Step(
    lambda p: np.divide(p, 1 - p),
    lambda t: (special.expit(np.log(t)), (1 + t) ** -2, -2 * (1 + t) ** -3),
    _SHARE,
)
# The steps of each function of one argument, from the outside in.
_FUNCTIONS: dict[str, list[_Step]] = {
    "I": [],
    "array": [],
    "asarray": [],
    "log": [_LOG],
    "log2": [_line(1 / np.log(2)), _LOG],
    "log10": [_line(1 / np.log(10)), _LOG],
    "log1p": [_LOG, _line(1, 1)],
    "sqrt": [_power(0.5)],
    "cbrt": [_power(1 / 3, _ANY)],
    "reciprocal": [_RECIPROCAL],
    "logit": [_LOGIT],
    "ndtri": [_of_link(Probit())],
    "exp": [_Step(np.exp, lambda t: (np.log(t), 1 / t, -(t**-2)))],
    "arcsin": [_Step(np.arcsin, lambda t: (np.sin(t), np.cos(t), -np.sin(t)), (-1.0, 1.0))],
    "arcsinh": [_Step(np.arcsinh, lambda t: (np.sinh(t), np.cosh(t), np.sinh(t)))],
    "arctanh": [_Step(np.arctanh, _tanh, (-1.0, 1.0))],
}
_FUNCTIONS |= {f"a{name}": _FUNCTIONS[f"arc{name}"] for name in ("sin", "sinh", "tanh")}


class BackTransform(Link):
    """The map from the scale that was fitted to that of the `response`.

    Attributes
    ----------
    domain : tuple of float
        The values that the left side can have. Beyond them a mean stays at its limit.
    power : float or None
        Set if the left side is just a power of a positive response.
    """

    name = "back-transform"

    def __init__(self, steps: Sequence[_Step], response: str) -> None:
        self._steps, self.response, ends = list(steps), response, np.array(_ANY)
        for step in reversed(steps):
            ends = np.sort(step.forward(ends.clip(*step.domain)))
        self.domain: Span = (float(ends[0]), float(ends[1]))
        self.power = steps[0].power if all(map(_is_change_of_units, steps[1:])) else None

    @property
    def noun(self) -> str:
        """What its means are called."""
        curved = [step for step in self._steps if step.affine is None]
        inner = self._steps[self._steps.index(curved[0]) + 1 :]
        if all(map(_is_change_of_units, inner)):
            known = {_LOG: "geometric means", _RECIPROCAL: "harmonic means"}
            return known.get(curved[0], "back-transformed means")
        return "back-transformed means"

    def predictor(self, mean: Any) -> Floats:
        for step in reversed(self._steps):
            mean = step.forward(np.asarray(mean, dtype=float))
        return mean

    def mean(self, eta: Floats) -> WithDerivatives:
        value = np.clip(eta, *self.domain)
        first, second, is_outside = np.ones_like(value), np.zeros_like(value), value != eta
        for step in self._steps:
            value, slope, bend = step.inverse(value)
            first, second = slope * first, bend * first**2 + slope * second
        return value, np.where(is_outside, 0.0, first), np.where(is_outside, 0.0, second)

    def after(self, link: Link) -> tuple[Link, float, float]:
        """Undo a model's link and then the transform.

        The link that is returned applies to a multiple of the linear predictor, plus a constant,
        which come with it. So a logarithm to any base becomes `Log`, whose ratios are linear.
        """
        steps, slope, intercept = [_of_link(link), *self._steps], 1.0, 0.0
        while (line := steps[0].affine) is not None:
            slope, intercept, steps = slope / line[0], (intercept - line[1]) / line[0], steps[1:]
        link = BackTransform(steps, self.response)
        if steps[0] is _LOG and all(map(_is_change_of_units, steps[1:])):
            return Log(), slope, intercept + float(np.log(link.mean(np.zeros(1))[0][0]))
        return link, slope, intercept


def _function_name(node: ast.AST) -> str:
    function = node.func if isinstance(node, ast.Call) else None
    return function.attr if isinstance(function, ast.Attribute) else getattr(function, "id", "")


def _constant(node: ast.expr) -> float | None:
    """Return the value of a number, which may be written as -1 / 3 or as np.log(2)."""
    match node:
        case ast.Constant(value=int() | float() as value):
            return float(value)
        case ast.Attribute(value=ast.Name(id="np" | "numpy" | "math"), attr="pi" | "e" as name):
            return getattr(np, name)
    steps, inner = _outer_steps(node) or ([], None)
    if inner is None or (number := _constant(inner)) is None:
        return None
    for step in reversed(steps):
        number = float(step.forward(np.float64(number)))
    return number


def _raised(power: float) -> list[_Step] | None:
    if power % 2 == 0:  # An even power has lost the response's sign.
        return None
    if power in (1, -1):
        return [] if power == 1 else [_RECIPROCAL]
    return [_power(power, _ANY if power > 0 and power % 2 == 1 else _POSITIVE)]


def _arithmetic(node: ast.BinOp) -> tuple[list[_Step] | None, ast.expr]:
    left, right = _constant(node.left), _constant(node.right)
    match node.op, left, right:
        case ast.Add() | ast.Sub(), _, float(number):
            return [_line(1, number if isinstance(node.op, ast.Add) else -number)], node.left
        case ast.Add() | ast.Sub(), float(number), _:
            return [_line(1 if isinstance(node.op, ast.Add) else -1, number)], node.right
        case ast.Mult() | ast.Div(), _, float(number):
            return [_line(number if isinstance(node.op, ast.Mult) else 1 / number)], node.left
        case ast.Mult(), float(number), _:
            return [_line(number)], node.right
        case ast.Div(), float(number), _:
            return [_line(number), _RECIPROCAL], node.right
        case ast.Pow(), _, float(number):
            return _raised(number), node.left
    match node:  # Odds, as in p / (1 - p) or percent / (100 - percent).
        case ast.BinOp(part, ast.Div(), ast.BinOp(total, ast.Sub(), again)):
            if ast.dump(part) == ast.dump(again) and (whole := _constant(total)):
                return [_ODDS, _line(1 / whole)], part
        case ast.BinOp(ast.Call(args=[top]) as one, ast.Sub(), ast.Call(args=[bottom]) as other):
            name = _function_name(one)  # A difference of logarithms is that of a ratio.
            if name == _function_name(other) and name in ("log", "log2", "log10"):
                return _FUNCTIONS[name], ast.BinOp(top, ast.Div(), bottom)
    return None, node


def _outer_steps(node: ast.expr) -> tuple[list[_Step], ast.expr] | None:
    """Return the steps of the outermost operation, and what it is applied to, if it is known."""
    steps, inner, name = None, node, _function_name(node)
    match node:
        case ast.UnaryOp(ast.USub(), inner):
            steps = [_line(-1)]
        case ast.Attribute(inner, "values") | ast.Call(
            ast.Attribute(inner, "to_numpy" | "astype"), [] | [ast.Name("float")], []
        ):
            steps = []
        case ast.BinOp():
            steps, inner = _arithmetic(node)
        case ast.Call(args=[inner], keywords=[]):
            steps = _FUNCTIONS.get(name)
        case (
            ast.Call(args=[inner, second], keywords=[])
            | ast.Call(args=[inner], keywords=[ast.keyword("lmbda", second)])
        ):
            if (power := _constant(second)) is not None and name in ("power", "pow"):
                steps = _raised(power)
            elif power is not None and name == "boxcox":
                steps = [_line(1 / power, -1 / power), _power(power)] if power else [_LOG]
    return None if steps is None else (steps, inner)


def _columns(node: ast.AST) -> set[str]:
    """Name the columns that some code is made from."""
    name = _function_name(node)
    if isinstance(node, ast.Call) and name not in ("Q", "shift"):  # A lag is another column.
        parts = node.args
        if isinstance(node.func, ast.Attribute) and name in _RECODINGS:  # As in y.clip(0).
            parts = [*parts, node.func.value]
        return set().union(*map(_columns, parts)) - {"np", "numpy"}
    if isinstance(node, ast.Call | ast.Name | ast.Attribute | ast.Subscript):
        return {ast.unparse(node)} if _constant(node) is None else set()
    return set().union(*map(_columns, ast.iter_child_nodes(node)))


def _is_a_response(core: ast.expr) -> bool:
    """Tell whether code makes a variable from columns, and is no unknown change of one's scale."""
    if isinstance(core, ast.BinOp):
        return len(_columns(core)) > 1
    calls = {_function_name(node) for node in ast.walk(core) if isinstance(node, ast.Call)}
    return isinstance(core, ast.Compare) or calls <= _RECODINGS


class _Numbers(ast.NodeTransformer):
    """Writes in the numbers that code takes from the caller, or learns from the data.

    The fit records none of the latter, so they get a stand-in, and the code is marked `is_inexact`.
    """

    def __init__(self, numbers: Mapping[str, float]) -> None:
        self._numbers, self.is_inexact = numbers, False

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id not in self._numbers:
            return node
        return (
            self._stand_in() if np.isnan(value := self._numbers[node.id]) else ast.Constant(value)
        )

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if _function_name(node) in _SUMMARIES and all(k.arg != "axis" for k in node.keywords):
            return self._stand_in()
        if _function_name(node) in _RESCALINGS and node.args:
            return ast.BinOp(self.visit(node.args[0]), ast.Div(), self._stand_in())
        node.args = [*map(self.visit, node.args)]
        node.keywords = [*map(self.visit, node.keywords)]
        node.func = node.func if isinstance(node.func, ast.Name) else self.visit(node.func)
        return node

    def visit_Attribute(self, node: ast.Attribute | ast.Subscript) -> ast.AST:
        # A bare name here is a module or a table.
        return node if isinstance(node.value, ast.Name) else self.generic_visit(node)

    visit_Subscript = visit_Attribute

    def _stand_in(self) -> ast.expr:
        self.is_inexact = True
        return ast.Constant(0.5)


def back_transform(fitted: FittedModel, *, for_difference: bool = False) -> BackTransform | None:
    """Return what undoes a model's left side, or None if that is the response itself.

    A difference needs no origin, so with `for_difference` a standardised response is left in its
    standard deviations.
    """
    response = fitted.declaration.response
    is_measured = fitted.spec.kind != "probability" and isinstance(response.values, np.ndarray)
    if fitted.declaration.formula is None or not is_measured or response.values.ndim > 1:
        return None
    numbers, steps = _Numbers(response.numbers), list[_Step]()
    core = numbers.visit(ast.parse(response.name.strip(), mode="eval").body)
    while (found := _outer_steps(core)) is not None:
        steps, core = steps + found[0], found[1]
    if _is_a_response(core):
        if all(step.affine for step in steps):
            if for_difference or not numbers.is_inexact:
                return None
        elif not numbers.is_inexact:
            transform = BackTransform(steps, ast.unparse(core))
            low, high = transform.domain
            if low <= response.values.min() and response.values.max() <= high:
                return transform
    raise InputError(
        f"The left side {response.name} cannot be undone, so its means cannot be put on the scale "
        "of the response. Logarithms, roots, reciprocals of positive values, logit, arcsin and "
        "arcsinh can, with their constants written as numbers. To stay on this scale, use "
        "contrasts(), or make it a column of the data."
    )
