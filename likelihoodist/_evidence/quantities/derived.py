"""Estimands from a user's expressions and functions of the parameters."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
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
    WithExtras,
    linear_quantity,
    of_variances,
    smooth_quantity,
    used_parameters,
)
from likelihoodist._evidence.quantities.quantity_weighing import Quantities
from likelihoodist._evidence.regression.estimands import Estimand
from likelihoodist._evidence.regression.fitted_model import FittedModel
from likelihoodist._evidence.regression.term_weighing import RegressionWeighing
from likelihoodist._evidence.regression.terms import Terms
from likelihoodist._expressions import Operation
from likelihoodist._hypotheses.arithmetic import (
    Arithmetic,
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
    terms: Terms, what: Callable[[pd.Series], Any]
) -> tuple[Likelihood, Callable[[Floats], float]]:
    """Make a user's function of the params Series one of an array, and NaN outside its domain.

    It is of the parameters of the likelihood that comes with it. That has any `extras` only if the
    function asks for them, since it may well take the Series as a whole.
    """
    likelihood, u = terms.regression.likelihood, terms.fit.optimum.u
    try:
        return likelihood, _of_array(likelihood, u, what)
    except (KeyError, AttributeError):
        if not likelihood.extras:
            raise
    extended = WithExtras(likelihood)
    return extended, _of_array(extended, u, what)


def _of_array(
    likelihood: Likelihood, u: Floats, what: Callable[[pd.Series], Any]
) -> Callable[[Floats], float]:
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

    first = what(labelled(likelihood.parameters(u)))
    if np.ndim(first) or np.isnan(first):
        raise InputError(f"The function must give one number at the estimates; got {first!r}.")
    return function


def derived_estimand(terms: Terms, name: str, what: Any) -> Estimand:
    """Read an expression, or a function of the params Series."""
    if callable(what):
        return _function_estimand(terms, name, *of_parameters(terms, what))
    if not isinstance(what, str):
        raise TypeError(
            "A quantity is a parameter's name, an expression such as 'exp(a - b)', or a function "
            f"of the params Series; got {type(what).__name__}."
        )
    vocabulary = RegressionWeighing(terms, Null()).vocabulary
    likelihood = terms.regression.likelihood
    if likelihood.extras:
        likelihood = WithExtras(likelihood)
        vocabulary = Vocabulary(pd.Index(likelihood.names), vocabulary.terms, vocabulary.contrasts)
    return _expression_estimand(terms, likelihood, parse_arithmetic(what, vocabulary), name, what)


def _dense(likelihood: Likelihood, part: Expression) -> Floats:
    return np.array([float(part.weights.get(j, 0)) for j in range(len(likelihood.names))])


def _linear_estimand(terms: Terms, likelihood: Likelihood, name: str, part: Expression) -> Estimand:
    own = {j: weight for j, weight in part.weights.items() if j < len(terms.fit.likelihood.names)}
    terms.refuse_unidentified(own.items())
    if len(own) == len(part.weights):
        quantity = terms.regression.quantity(own.items(), float(part.constant))
        return Estimand(name, quantity, parameters=tuple(own))
    return Estimand(
        name, linear_quantity(likelihood, _dense(likelihood, part), float(part.constant))
    )


def _transformed(
    terms: Terms, estimand: Estimand, function: Callable[[float], float]
) -> Estimand | None:
    """Apply a function to a linear estimand, if it is monotone."""
    quantity = estimand.known
    centre = quantity.value(terms.fit.interior_point())
    transform = Monotone.find(function, centre, quantity.unit, quantity.bounds)
    return None if transform is None else replace(estimand, transform=transform)


def _null(likelihood: Likelihood, function: Callable[[Floats], float]) -> float:
    """Return a function's value where every parameter is 0, which is 1 for a ratio; or else 0."""
    size = len(likelihood.names)
    if np.isfinite(value := function(np.zeros(size))):
        return value + 0.0
    # A scale cannot be 0, but its size may not matter, as in exp(-b / sigma). The sizes are out
    # of proportion, since a share of one variance among several depends on them all the same.
    one, two = (function(sizes * (likelihood.lower == 0)) for sizes in (1, 2 + np.arange(size)))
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


def _curved(
    terms: Terms, likelihood: Likelihood, node: Operation, function: Callable[[Floats], float]
) -> Quantity:
    def linear(part: Expression) -> Quantity:
        return _linear_estimand(terms, likelihood, "", part).known

    quantity = smooth_quantity(likelihood, function, terms.fit.interior_point())
    if (factor := zero_factor(node)) is not None:  # At a kink, as of abs, a search would stall.
        zero = linear(factor).region(0.0)
        quantity = replace(quantity, level_set=lambda x: None if x else zero)
    parts = [part for part in node.arguments if isinstance(part, Expression)]
    if node.function is not np.divide or len(parts) < 2:
        return quantity
    used = [j for part in parts for j in part.weights]
    return replace(
        quantity, ratio=fieller_ratio(likelihood, linear(parts[0]), linear(parts[1]), used)
    )


def _expression_estimand(
    terms: Terms, likelihood: Likelihood, node: Arithmetic, name: str, source: str
) -> Estimand:
    if not (parts := linear_parts(node)):
        raise InputError(f"{source!r} does not depend on the parameters, so it has no profile.")
    estimands = [_linear_estimand(terms, likelihood, name, part) for part in parts]
    if isinstance(node, Expression):
        return estimands[0]
    of_parts = compiled(node, parts)
    weights = np.array([_dense(likelihood, part) for part in parts])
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
    if estimand is None and (
        bounded := of_variances(likelihood, function, terms.fit.interior_point())
    ):
        estimand = Estimand(name, bounded)
    if estimand is None:
        estimand = Estimand(
            name, _curved(terms, likelihood, node, function), has_poles=divides(node)
        )
    return replace(estimand, null=_null(likelihood, function), is_derived=True)


def _function_estimand(
    terms: Terms, name: str, likelihood: Likelihood, function: Callable[[Floats], float]
) -> Estimand:
    interior = terms.fit.interior_point()
    used, estimand = np.flatnonzero(used_parameters(likelihood, function, interior)), None
    if len(used) == 1:
        others, is_used = likelihood.parameters(interior), np.arange(len(likelihood.names)) == used
        parameter = Expression(weights={int(used[0]): Fraction(1)})
        alone = replace(_linear_estimand(terms, likelihood, name, parameter), parameters=())
        estimand = _transformed(terms, alone, lambda x: function(np.where(is_used, x, others)))
    if estimand is None and (bounded := of_variances(likelihood, function, interior)):
        estimand = Estimand(name, bounded)
    if estimand is None:
        estimand = Estimand(name, smooth_quantity(likelihood, function, interior), has_poles=True)
    return replace(estimand, null=_null(likelihood, function), is_derived=True)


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
