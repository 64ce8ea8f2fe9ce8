"""Declaring a model from a formula and the options of `evidence`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from likelihoodist._errors import InputError, listed
from likelihoodist._evidence.adjustments.sandwich import PER_ROW_KEYWORDS, Sandwich
from likelihoodist._inputs.declaration import Declaration
from likelihoodist._inputs.formula import ModelFrame
from likelihoodist._models.adapter import Adapter

# Covariance types that are estimates of the model's own information, or that fix its scale.
_NOT_ROBUST = {"nonrobust", "fixed scale", "fixed_scale", "opg", "oim", "eim", "approx", "none"}


def declare(
    adapter: Adapter,
    model_class: type,
    formula: str,
    data: Any,
    namespace: Mapping[str, Any],
    options: Mapping[str, Any],
) -> Declaration:
    """Declare a model from a formula, with the options that `evidence` takes."""
    options = {name: value for name, value in options.items() if value is not None}
    sandwich, rows = read_sandwich(
        adapter, options.pop("cov_type", None), options.pop("cov_kwds", None), strict=True
    )
    missing = options.pop("missing", "drop")
    adapter.check_options(model_class, options)
    formula, options = adapter.translate(formula, options, data, namespace)
    rows |= {name: options.pop(name) for name in adapter.per_row_names(options, data)}
    frame = ModelFrame(data, [formula, *adapter.formulas(options).values()], namespace, rows)
    if missing != "drop" and not frame.kept.all():
        raise InputError(
            f"There are missing values in {listed(frame.incomplete)}, and missing={missing!r}."
        )
    declaration = adapter.declare(model_class, formula, frame, options)
    named = {name: value for name, value in rows.items() if isinstance(value, str)}
    return replace(declaration, options=declaration.options | sandwich, column_names=named)


def read_sandwich(
    adapter: Adapter, cov_type: str | None, cov_kwds: Mapping[str, Any] | None, *, strict: bool
) -> tuple[dict[str, Sandwich], dict[str, Any]]:
    """Return the option that asks for a robust covariance, and its per-row keywords."""
    if cov_type is None or str(cov_type).lower() in (_NOT_ROBUST if not strict else {"nonrobust"}):
        if strict and cov_kwds:
            raise InputError("`cov_kwds` needs a robust `cov_type`, such as 'cluster'.")
        return {}, {}
    sandwich = Sandwich.checked(cov_type, cov_kwds or {}, strict=strict)
    keywords = dict(sandwich.keywords) | {"leverage": adapter.corrects_for_leverage}
    rows = {f"cov_{name}": keywords.pop(name) for name in PER_ROW_KEYWORDS if name in keywords}
    return {"cov_type": replace(sandwich, keywords=keywords)}, rows
