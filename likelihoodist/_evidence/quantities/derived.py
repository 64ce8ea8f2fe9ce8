"""Estimands from a user's expressions and functions of the parameters."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._errors import InputError
from likelihoodist._evidence.common.nulls import Null
from likelihoodist._evidence.common.numerics import orthonormal_rows
from likelihoodist._evidence.common.weighing import Description
from likelihoodist._evidence.fits.quantity import (
    Monotone,
    Quantity,
    extra_quantity,
    smooth_quantity,
    used_parameters,
)
from likelihoodist._evidence.quantities.quantity_weighing import Quantities
from likelihoodist._evidence.regression.estimands import Estimand
from likelihoodist._evidence.regression.fitted_model import FittedModel
from likelihoodist._evidence.regression.log_ratios import Regression
from likelihoodist._evidence.regression.term_weighing import RegressionWeighing
from likelihoodist._evidence.regression.terms import Terms
from likelihoodist._expressions import Operation
from likelihoodist._hypotheses.arithmetic import (
    compiled,
    divides,
    linear_parts,
    parse_arithmetic,
    zero_factor,
)
from likelihoodist._hypotheses.parser import Expression
from likelihoodist._hypotheses.tokens import Vocabulary
from likelihoodist._hypotheses.tree import as_names
from likelihoodist._likelihoods.likelihood import Likelihood
from likelihoodist._types import Floats, Ints


def of_parameters(
    regression: Regression, what: Callable[[pd.Series], Any]
) -> Callable[[Floats], float]:
    """Make a user's function of the params Series one of an array, and NaN outside its domain."""
    likelihood = regression.likelihood
    names = pd.Index(likelihood.names)

    def labelled(parameters: Floats) -> pd.Series:
        values = np.where(
            likelihood.aliased, np.nan, parameters.clip(likelihood.lower, likelihood.upper)
        )
        return pd.Series(values + 0.0, names, copy=False)  # The sum turns -0 into 0.

    def function(parameters: Floats) -> float:
        try:
            return float(what(labelled(parameters)))
        except (ArithmeticError, ValueError):
            return np.nan

    first = what(labelled(likelihood.parameters(regression.fit.optimum.u)))
    if np.ndim(first) or np.isnan(first):
        raise InputError(f"The function must give one number at the estimates; got {first!r}.")
    return function


def derived_estimand(terms: Terms, name: str, what: Any) -> Estimand:
    """Read an expression, or a function of the params Series."""
    likelihood = terms.regression.likelihood
    if callable(what):
        return _function_estimand(terms, name, of_parameters(terms.regression, what))
    if not isinstance(what, str):
        raise TypeError(
            "A quantity is a parameter's name, an expression such as 'exp(a - b)', or a function "
            f"of the params Series; got {type(what).__name__}."
        )
    vocabulary = RegressionWeighing(terms, Null()).vocabulary
    if what in likelihood.extras and what not in vocabulary.names:
        return Estimand(name, extra_quantity(likelihood, what))
    return _expression_estimand(terms, vocabulary, name, what)


def _linear(regression: Regression, part: Expression) -> Quantity:
    return regression.quantity(part.weights.items(), float(part.constant))


def _linear_estimand(terms: Terms, name: str, part: Expression) -> Estimand:
    terms.refuse_unidentified(part.weights.items())
    return Estimand(name, _linear(terms.regression, part), parameters=tuple(part.weights))


def _transformed(
    terms: Terms, estimand: Estimand, function: Callable[[float], float]
) -> Estimand | None:
    """Apply a function to a linear estimand, if it is monotone."""
    quantity = estimand.known
    centre = quantity.value(terms.fit.interior_point())
    transform = Monotone.find(function, centre, quantity.unit, quantity.bounds)
    return None if transform is None else replace(estimand, transform=transform)


def _null(terms: Terms, function: Callable[[Floats], float]) -> float:
    """Return a function's value where every parameter is 0, which is 1 for a ratio; or else 0."""
    likelihood = terms.regression.likelihood
    if np.isfinite(value := function(np.zeros(len(likelihood.names)))):
        return value + 0.0
    # A scale cannot be 0, but its size may not matter, as in exp(-b / sigma).
    one, two = (function(size * (likelihood.lower == 0)) for size in (1.0, 2.0))
    return one + 0.0 if np.isfinite(one) and one == two else 0.0


def fieller_ratio(
    likelihood: Likelihood, top: Quantity, bottom: Quantity, parameters: Sequence[int] | Ints
) -> tuple[Quantity, Quantity] | None:
    """Return the two sides of a ratio, if they are linear and nothing limits their `parameters`.

    Within limits, the subspace of an impossible value could still hold the point 0 / 0.
    """
    is_bounded = np.isfinite([likelihood.lower[parameters], likelihood.upper[parameters]]).any()
    if is_bounded or len(likelihood.inequalities[1]) or likelihood.limits:
        return None
    sides = np.array([np.append(q.row, q.shift) for q in (top, bottom)])
    return None if top.curve or bottom.curve or len(orthonormal_rows(sides)) < 2 else (top, bottom)


def _ratio(regression: Regression, node: Operation) -> tuple[Quantity, Quantity] | None:
    parts = [part for part in node.arguments if isinstance(part, Expression)]
    if node.function is not np.divide or len(parts) < 2:
        return None
    top, bottom = (_linear(regression, part) for part in parts)
    used = [j for part in parts for j in part.weights]
    return fieller_ratio(regression.likelihood, top, bottom, used)


def _curved(terms: Terms, node: Operation, function: Callable[[Floats], float]) -> Quantity:
    regression = terms.regression
    quantity = smooth_quantity(regression.likelihood, function, terms.fit.interior_point())
    if (factor := zero_factor(node)) is not None:  # At a kink, as of abs, a search would stall.
        zero = _linear(regression, factor).region(0.0)
        quantity = replace(quantity, level_set=lambda x: None if x else zero)
    return replace(quantity, ratio=_ratio(regression, node))


def _expression_estimand(terms: Terms, vocabulary: Vocabulary, name: str, source: str) -> Estimand:
    regression, node = terms.regression, parse_arithmetic(source, vocabulary)
    likelihood, parts = regression.likelihood, linear_parts(node)
    if not parts:
        raise InputError(f"{source!r} does not depend on the parameters, so it has no profile.")
    estimands, of_parts = (
        [_linear_estimand(terms, name, part) for part in parts],
        compiled(node, parts),
    )
    if isinstance(node, Expression):
        return estimands[0]
    weights = np.array([regression.dense(part.weights.items()) for part in parts])
    constants = np.array([float(part.constant) for part in parts])

    def function(parameters: Floats) -> float:
        parameters = parameters.clip(likelihood.lower, likelihood.upper)
        return float(of_parts(weights @ parameters + constants))

    if np.isnan(function(likelihood.parameters(terms.fit.optimum.u))):
        raise InputError(f"{source!r} has no value at the estimates. Check its logs and roots.")
    estimand = (
        _transformed(terms, estimands[0], lambda x: float(of_parts([x])))
        if len(parts) == 1
        else None
    )
    if estimand is None:
        estimand = Estimand(name, _curved(terms, node, function), has_poles=divides(node))
    return replace(estimand, null=_null(terms, function), is_derived=True)


def _function_estimand(terms: Terms, name: str, function: Callable[[Floats], float]) -> Estimand:
    likelihood, interior = terms.regression.likelihood, terms.fit.interior_point()
    used, estimand = np.flatnonzero(used_parameters(likelihood, function, interior)), None
    if len(used) == 1:
        others, is_used = likelihood.parameters(interior), np.arange(len(likelihood.names)) == used
        alone = Estimand(name, terms.regression.quantity([(used[0], 1)]))
        estimand = _transformed(terms, alone, lambda x: function(np.where(is_used, x, others)))
    if estimand is None:
        estimand = Estimand(name, smooth_quantity(likelihood, function, interior), has_poles=True)
    return replace(estimand, null=_null(terms, function), is_derived=True)


def derive(fitted: FittedModel, wanted: Any) -> Quantities:
    """Make the quantities of `RegressionResults.derive`."""
    if not isinstance(wanted, Mapping):
        wanted = {what: what for what in as_names(wanted)}
    if not all(isinstance(name, str) for name in wanted):
        raise TypeError("Give each quantity a name, as in derive({'ratio': function}).")
    if not wanted:
        raise InputError("There is nothing to derive. Give a mapping such as {'or': 'exp(x)'}.")
    estimands = [derived_estimand(fitted.terms, name, what) for name, what in wanted.items()]
    notes = [
        f"{name} is {what}."
        for name, what in wanted.items()
        if isinstance(what, str) and what != name
    ]
    are_linear = all(one.parameters and one.transform is None for one in estimands)
    title = "Evidence about quantities of one regression"
    description = Description(title, [], notes, "exp(estimate)" if are_linear else None)
    return Quantities(fitted, estimands, description)
