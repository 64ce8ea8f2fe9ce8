"""The sets of quantities that a regression offers, each with what a summary says of it."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

from likelihoodist._adapters.base import choice
from likelihoodist._errors import InputError
from likelihoodist._evidence.common.weighing import Description
from likelihoodist._evidence.quantities.back_transform import BackTransform, back_transform
from likelihoodist._evidence.quantities.effects import MEASURES, Effects
from likelihoodist._evidence.quantities.marginal import ReferenceGrid, contrast_rows, mean_rows
from likelihoodist._evidence.quantities.predictions import has_offset
from likelihoodist._hypotheses.tree import as_names
from likelihoodist._results.sources.quantities import QuantitySource
from likelihoodist._results.sources.regression import RegressionSource


def derived(fitted: RegressionSource, quantities: Any) -> QuantitySource:
    """Make the rows of `RegressionResults.derive`."""
    if not isinstance(quantities, Mapping):
        quantities = {what: what for what in as_names(quantities)}
    if not all(isinstance(name, str) for name in quantities):
        raise TypeError("Give each quantity a name, as in derive({'ratio': function}).")
    if not quantities:
        raise InputError("There is nothing to derive. Give a mapping such as {'or': 'exp(x)'}.")
    rows = [fitted.row(name, what) for name, what in quantities.items()]
    notes = [
        f"{name} is {what}."
        for name, what in quantities.items()
        if isinstance(what, str) and what != name
    ]
    are_linear = all(row.parameters and row.transform is None for row in rows)
    title = "Evidence about quantities of one regression"
    return QuantitySource(
        fitted, rows, Description(title, [], notes, "exp(estimate)" if are_linear else None)
    )


def _option_facts(options: Mapping[str, Any]) -> list[tuple[str, str]]:
    return [(name, f"{value}") for name, value in options.items() if isinstance(value, Real)]


def _grid_notes(grid: ReferenceGrid, weights: str) -> list[str]:
    notes = []
    if grid.averaged:
        names = ", ".join(one.name for one in grid.averaged)
        notes.append(f"These are averaged over {names}, with {weights!r} weights.")
    for inner, outer in grid.nesting.items():
        notes.append(f"{inner} is nested in {', '.join(outer)}, so only its levels there count.")
    if grid.held:
        values = (
            f"{one.name} = {one.levels[0]:{'.6g' if isinstance(one.levels[0], float) else ''}}"
            for one in grid.held
        )
        notes.append(f"They hold {', '.join(values)}.")
    return notes


def _back_transform_notes(fitted: RegressionSource, undo: BackTransform | None) -> list[str]:
    if undo is None:
        return []
    return [
        f"Means of {fitted.declaration.response.name} are carried back to the scale of "
        f"{undo.response}. They are {undo.noun}, not arithmetic ones."
    ]


def marginal_means(
    fitted: RegressionSource,
    factors: Any,
    by: Any,
    at: Any,
    weights: str,
    scale: str,
    options: Mapping[str, Any],
) -> QuantitySource:
    """Make the rows of `RegressionResults.marginal_means`."""
    on_response_scale = choice({"scale": scale}, "scale", {"link": False, "response": True})
    grid = ReferenceGrid(fitted, factors, by, at, weights)
    undo = back_transform(fitted) if on_response_scale and options.get("time") is None else None
    rows = mean_rows(grid, options, undo, on_response_scale=on_response_scale)
    notes = _grid_notes(grid, weights) + _back_transform_notes(fitted, undo)
    notes += [f"They are the predictions {grid.scope}."] * bool(grid.scope)
    if has_offset(fitted):
        notes.append("They have no offset, so a rate is that of one unit of exposure.")
    if fitted.adapter.absorbs_intercept and not on_response_scale:
        notes.append("The linear predictor has no intercept, so only their differences matter.")
    notes.append("Each is weighed against a fixed value. To compare them, use contrasts().")
    ratio_name = None if on_response_scale else "exp(estimate)"
    title = "Evidence about marginal means"
    return QuantitySource(
        fitted,
        rows,
        Description(
            title,
            [("Means on", f"the {scale} scale"), *_option_facts(options)],
            notes,
            ratio_name,
            f"marginal mean, on the {scale} scale",
        ),
    )


def contrasts(
    fitted: RegressionSource, factors: Any, by: Any, reference: Any, at: Any, weights: str
) -> QuantitySource:
    """Make the rows of `RegressionResults.contrasts`."""
    grid = ReferenceGrid(fitted, factors, by, at, weights)
    notes = _grid_notes(grid, weights)
    if fitted.spec.link is None:
        notes.append("They compare the main formula's linear predictor. For means, see effects().")
    description = Description(
        "Evidence about contrasts", [], notes, fitted.ratio_name(), "difference of marginal means"
    )
    return QuantitySource(fitted, contrast_rows(grid, reference), description)


def effects(
    fitted: RegressionSource,
    variable: str,
    measure: str,
    by: Any,
    values: Sequence[Any] | None,
    options: Mapping[str, Any],
) -> QuantitySource:
    """Make the rows of `RegressionResults.effects`."""
    choice({"measure": measure}, "measure", dict.fromkeys(MEASURES))
    found = Effects(fitted, variable, measure, by, options)
    rows = found.rows(values)
    over = "each subgroup's rows" if found.by else "the observed rows"
    notes = [f"Predictions are averaged over {over}, whose other variables are taken as fixed."]
    notes += [f"They are the predictions {found.scope}."] * bool(found.scope)
    facts = [("Effect", found.kind)] + [("Against", found.reference)] * bool(found.reference)
    facts += _option_facts(options)
    notes += _back_transform_notes(fitted, found.undo)
    return QuantitySource(
        fitted,
        rows,
        Description("Evidence about standardised effects", facts, notes, None, found.kind),
    )
