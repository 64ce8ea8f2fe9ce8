"""Whether the groups of long data can be pooled, as the studies of one effect."""

from dataclasses import replace

import numpy as np
import pandas as pd

from likelihoodist._errors import InputError, listed, warn
from likelihoodist._evidence.common.features import Features
from likelihoodist._evidence.common.status import Status
from likelihoodist._likelihoods.strata import Strata
from likelihoodist._models.adapter import ModelSpec
from likelihoodist._scan.design.groups import Long


def check_studies(shape: Long, features: Features) -> Strata | None:
    """Refuse groups whose pooled effect would mislead. Return them as strata, if those bias it."""
    fitted = np.flatnonzero(features.status <= Status.AT_BOUND).tolist()
    design, adapter = shape.template.design, shape.model.adapter
    units = np.full(len(design.matrix), -1)
    for group in fitted:
        units[shape.members[group]] = group
    spec = adapter.build(adapter.rows(replace(shape.template, design=replace(design, units=units))))
    _refuse_different_comparisons(shape, spec, features.names, fitted)
    _check_constants(shape, spec, features.names[features.status == Status.CONSTANT])
    if (strata := spec.strata) is None:
        return None
    # Each group fits every other coefficient for itself. Thresholds stand for one intercept.
    ranks = [np.linalg.matrix_rank(design.matrix[shape.members[group]]) for group in fitted]
    has_thresholds = adapter.absorbs_intercept and len(spec.likelihood.names) > len(design.columns)
    others = np.mean(ranks) - 1 + has_thresholds
    spare = max(strata.rows - others * strata.count, strata.count)
    inflation = strata.bias.inflation * others * (strata.rows - strata.count) / spare
    return replace(strata, bias=replace(strata.bias, inflation=inflation))


def _refuse_different_comparisons(
    shape: Long, spec: ModelSpec, names: pd.Index, groups: list[int]
) -> None:
    """A group that lacks some levels of a term compares those that it has."""
    target, template = shape.target, shape.template
    if target.weights is not None or len(spec.terms[target.label]) == 1 or not groups:
        return
    columns = template.design.terms[target.label]
    coded = [template.design.matrix[:, columns]] * (len(columns) > 1)
    if len(spec.terms[target.label]) > len(columns):  # Each level of the response has its own.
        coded.append(pd.factorize(template.response.values)[0][:, None])
    for values in coded:
        first, *rest = (np.unique(values[shape.members[group]], axis=0) for group in groups)
        for group, levels in zip(groups[1:], rest, strict=True):
            if not np.array_equal(first, levels):
                coefficient = spec.likelihood.names[spec.terms[target.label][0]]
                raise InputError(
                    f"The studies {listed(names[[groups[0], group]])} compare different levels, "
                    f"so their effects of {target.label!r} are not one effect. Scan again with "
                    f"one coefficient or contrast, such as term={coefficient!r}: only the studies "
                    "that can estimate it are then pooled."
                )


def _check_constants(shape: Long, spec: ModelSpec, names: pd.Index) -> None:
    """A group with one response has no likelihood if it must estimate a scale."""
    if not len(names):
        return
    weights = shape.target.weights or {}
    total = sum(weights.values())  # Without an intercept, the weights of a contrast sum to 0.
    is_level = "Intercept" in weights or ("Intercept" not in spec.terms and total != 0)
    if spec.is_least_squares:
        warn(f"Left out {listed(names)}, whose one value of the response gives no variance.")
    elif is_level and not shape.model.adapter.absorbs_intercept:
        raise InputError(
            f"The response of {listed(names)} has one value, as when there are no events, and "
            "this model then has no likelihood. To leave such studies out would bias the pooled "
            "level. Scan with a plain Poisson or Binomial model, which keeps them."
        )
