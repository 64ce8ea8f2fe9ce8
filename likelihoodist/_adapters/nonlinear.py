"""Nonlinear least squares, with the parameters named in the formula."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from likelihoodist._adapters.base import ModelSpec, SmoothMeans, StandaloneAdapter
from likelihoodist._adapters.fit_statistics import ResponseResiduals
from likelihoodist._adapters.linear import without_weightless
from likelihoodist._adapters.responses import numeric_response
from likelihoodist._errors import InputError, listed, suggestion
from likelihoodist._inputs.curve import Curve, read_curve
from likelihoodist._inputs.declaration import Declaration
from likelihoodist._inputs.design import Coding, Design
from likelihoodist._inputs.factors import Levels
from likelihoodist._inputs.formula import ModelFrame, factor_codes
from likelihoodist._inputs.syntax import parse
from likelihoodist._inputs.tables import as_frame, collected
from likelihoodist._likelihoods.nonlinear import NonlinearLikelihood, WeightedCurve
from likelihoodist._types import Floats

_TRUE_IS_ONE = np.array([[0.0], [1.0]])


def _variables(formula: str, frame: ModelFrame) -> Design:
    """Return a column for each variable, with true and false as 1 and 0."""
    codes = factor_codes(parse(formula).rhs_termlist)
    levels: dict[str, list[Any]] = {}
    for code in codes:
        if isinstance(value := frame.values[code], Levels):
            levels[code] = list(value.values.categories)
            if value.values.categories.inferred_type != "boolean":
                raise InputError(
                    f"{code!r} has the levels {listed(levels[code])}, and a curve takes numbers. "
                    f"Give a level a parameter, as in (a + d * ({code} == {levels[code][-1]!r}))."
                )
        elif value.shape[1] != 1:
            raise InputError(f"{code!r} has several columns, and a curve's variable must have one.")
    blocks = [
        [(code, _TRUE_IS_ONE[np.array(levels[code], dtype=int)] if code in levels else None)]
        for code in codes
    ]
    coding = Coding({code: frame.factors[code] for code in codes}, levels, blocks, codes)
    terms = {code: [j] for j, code in enumerate(codes)}
    return Design(coding.matrix(frame.values, len(frame.index)), codes, terms, [], coding)


def _bounds(given: Any, start: dict[str, float]) -> tuple[Floats, Floats]:
    if not isinstance(given, Mapping):
        raise TypeError("`bounds` maps parameters to pairs, as in bounds={'K': (0, None)}.")
    limits = dict.fromkeys(start, (-np.inf, np.inf))
    for name, pair in given.items():
        if name not in start:
            raise InputError(
                f"`bounds` has {name!r}, which is no parameter. {suggestion(name, start)}"
            )
        if np.shape(pair) != (2,) or not all(end is None or isinstance(end, Real) for end in pair):
            raise InputError(f"The bounds of {name!r} must be two numbers or None; got {pair!r}.")
        low, high = (
            own if end is None else end for own, end in zip(limits[name], pair, strict=True)
        )
        if not (low < high and low <= start[name] <= high):
            raise InputError(
                f"The bounds of {name!r} must rise, and hold its start of {start[name]:g}; got "
                f"{pair!r}."
            )
        limits[name] = (low, high)
    lower, upper = np.array(list(limits.values()), dtype=float).T
    return lower, upper


def _check_start(curve: WeightedCurve, start: dict[str, float], declaration: Declaration) -> None:
    guess = np.array(list(start.values()))
    try:
        means, _ = curve.y - curve.residuals(guess), curve.jet(np.array([guess, guess]), 2)
    except Exception as error:
        raise InputError(
            f"Cannot evaluate the curve and its slopes: {error}. Write it with arithmetic, "
            "np.where, and NumPy's functions of each value, such as np.exp."
        ) from error
    shown = ", ".join(f"{name} = {value:g}" for name, value in start.items())
    if (undefined := ~np.isfinite(means**2)).any():
        raise InputError(
            f"At `start` ({shown}) the curve is {means[undefined][0]:.3g} on the row labelled "
            f"{declaration.index[undefined][0]}. Give a start whose curve passes near the data."
        )


class NonlinearAdapter(StandaloneAdapter):
    """Each parameter is a term of its own. Once the formula is read, `start` holds its `Curve`."""

    row_options = ("weights",)
    other_options = ("start", "bounds")
    has_linear_predictor = False
    statistics = ResponseResiduals

    def translate(
        self, formula: str, options: dict[str, Any], data: Any, namespace: Mapping[str, Any]
    ) -> tuple[str, dict[str, Any]]:
        if not isinstance(curve := options.get("start"), Curve):
            curve = read_curve(formula, curve, as_frame(data, set()).columns, namespace)
        return curve.data_formula, options | {"start": curve}

    def declare(
        self, model_class: type, formula: str, frame: ModelFrame, options: dict[str, Any]
    ) -> Declaration:
        design = _variables(formula, frame)
        declaration = super().declare(model_class, formula, frame, options)
        design = replace(design, variables=declaration.design.variables)
        return replace(declaration, design=design, formula=options["start"].formula)

    def rows(self, declaration: Declaration) -> Declaration:
        return without_weightless(declaration, "weights")

    def build(self, declaration: Declaration) -> ModelSpec:
        y, weights = numeric_response(declaration, "numbers"), declaration.numeric("weights")
        curve: Curve = declaration.options["start"]
        lower, upper = _bounds(declaration.options.get("bounds", {}), curve.start)
        mean = partial(curve, matrix=declaration.design.matrix)
        weighted = WeightedCurve(mean, y, np.ones(len(y)) if weights is None else weights)
        _check_start(weighted, curve.start, declaration)
        likelihood = NonlinearLikelihood(weighted, curve.start, lower, upper)
        notes = ["The errors are normal, and their variance is maximised out."]
        if fixed := curve.fixed:
            notes.append(f"Held fixed: {', '.join(f'{k} = {v}' for k, v in fixed.items())}.")
        if not likelihood.start_sufficed:
            notes.append("`start` led to a worse fit than this, which is from another start.")
        terms = {name: [j] for j, name in enumerate(curve.start)}
        return ModelSpec(
            likelihood, terms, list(terms), "density", y[:, None], [], notes, uses_t=True
        )

    def means(
        self, declaration: Declaration, spec: ModelSpec, data: Any, options: dict[str, Any]
    ) -> SmoothMeans:
        if options:
            raise TypeError(f"Predictions from this model do not take {listed(options)}.")
        curve: Curve = declaration.options["start"]
        table = declaration.rows_of(declaration.design, collected(data))
        matrix = table.to_numpy()
        gaps = 0 * matrix.sum(axis=1)  # NaN for a row with a missing value.

        def function(parameters: Floats, rows: slice) -> Floats:
            return (curve(list(parameters), matrix) + gaps)[rows]

        return SmoothMeans(table.index, function, bounds=(-np.inf, np.inf))
