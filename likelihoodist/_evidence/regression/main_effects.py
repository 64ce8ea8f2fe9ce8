"""Each term after all the terms that do not contain it: the Type II table of R's ``car::Anova``.

A main effect is weighed by how far the likelihood falls when it leaves the model that already
lacks its interactions. Any scale is that of the whole model. Where each contrast has a variance of
its own, as in a robust fit or a mixed model, the fall gets the adjustment of the contrasts that
those two fits compare. A linear model tests those contrasts in the whole model, which is exact.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._distributions import pvalue
from likelihoodist._evidence.common.features import Status, labelled
from likelihoodist._evidence.common.grades import grades
from likelihoodist._evidence.common.numerics import orthonormal_rows
from likelihoodist._evidence.common.weighing import feature_table
from likelihoodist._evidence.regression.log_ratios import Regression, Restricted
from likelihoodist._evidence.regression.term_weighing import RegressionWeighing
from likelihoodist._evidence.regression.terms import estimable_contrasts
from likelihoodist._likelihoods.likelihood import inverse_root
from likelihoodist._solvers.region import Region
from likelihoodist._types import Floats

_SEPARATED = 1e3  # A standard error so many times the ordinary one is that of an infinite estimate.


def _without(regression: Regression, columns: Sequence[int]) -> Region:
    """Return the model that lacks some columns."""
    likelihood = regression.likelihood
    contrasts = [regression.dense(one) for one in estimable_contrasts(likelihood, columns)]
    weights = np.reshape(contrasts, (len(contrasts), len(likelihood.names)))
    return Region.subspace(weights @ likelihood.matrix, -weights @ likelihood.origin)


def _beyond(outer: Region, region: Region, root: Floats) -> Region:
    """Take out of some equations what those of `outer` predict, under a covariance's root."""
    shares = np.linalg.lstsq((outer.rows @ root).T, (region.rows @ root).T)[0].T
    return Region.subspace(region.rows - shares @ outer.rows, region.values - shares @ outer.values)


def _by_contrasts(regression: Regression, outer: Region, null: Region) -> tuple[float, float]:
    """Return the log ratio and the z of the part of `null` that `outer` says nothing of."""
    root, df = regression.fit.root, len(null.values) - len(outer.values)
    rest = _beyond(outer, null, root)
    lengths = np.linalg.norm(null.rows @ root, axis=1, keepdims=True)
    mixes = np.linalg.svd(rest.rows @ root / lengths)[0][:, :df].T / lengths.T
    contrasts = Region.subspace(mixes @ rest.rows, mixes @ rest.values)
    best, within = regression.within([contrasts]), None
    if not regression.likelihood.has_linear_mean:  # The contrasts then only approximate the fall.
        wider, narrower = regression.fit.within(outer), regression.fit.within(null)
        drop = max(wider.value - narrower.value, 0.0)
        adjustment = regression.adjustment(contrasts)
        best = replace(best, log_ratio=float(adjustment.log_ratio(drop)), drop=drop, u=narrower.u)
        if adjustment.needs_score_statistic:  # Rao's statistic is for the wider model.
            within = Restricted(0.0, wider.u, orthonormal_rows(outer.rows), outer.rows)
    if np.isnan(best.log_ratio):
        return np.nan, np.nan
    return best.log_ratio, regression.z_value(best, df, within)


def _by_refits(regression: Regression, outer: Region, null: Region) -> tuple[float, float]:
    """Return the log ratio and the z of the fall from one model to the other."""
    wider, narrower = regression.within([outer]), regression.within([null])
    adjustment, drop = regression.adjustment(), max(narrower.drop - wider.drop, 0.0)
    # Rao's statistic is for the wider model. A scale's degrees of freedom are the whole model's.
    within = replace(wider, drop=0.0) if adjustment.needs_score_statistic else None
    df = len(null.values) - len(outer.values)
    z = regression.z_value(replace(narrower, drop=drop), df, within)
    return float(adjustment.log_ratio(drop)), z


def _estimate(regression: Regression, outer: Region, column: int) -> tuple[float, float]:
    """Return a coefficient, with its standard error, in a model that lacks some others."""
    likelihood, fit = regression.likelihood, regression.fit
    column_null = Region.subspace(likelihood.matrix[[column]], -likelihood.origin[[column]])
    u, root, wald_root = fit.optimum.u, fit.root, None
    is_refitted = not (regression.is_corrected and likelihood.has_linear_mean)
    if is_refitted:
        u = fit.within(outer).u
    if is_refitted and regression.robust is None:
        root = inverse_root(likelihood.derivatives(u)[2])
        wald_root = likelihood.wald_root(u, root)
    contrast = _beyond(outer, column_null, root)
    estimate, row = -float(contrast.gaps(u)[0]), contrast.rows[0]
    if np.linalg.norm(row @ root) > _SEPARATED * np.linalg.norm(column_null.rows):
        return np.copysign(np.inf, estimate), np.inf
    error = regression.wald_errors(row) if wald_root is None else np.linalg.norm(row @ wald_root)
    return estimate, float(error)


def _row(weighing: RegressionWeighing, name: str) -> dict[str, Any]:
    terms, regression = weighing.terms, weighing.regression

    def columns(term: str) -> list[int]:
        return [j for j, owner in terms.term_of.items() if owner == term]

    around = [j for outer in terms.interactions[name] for j in columns(outer.name)]
    outer, null = _without(regression, around), _without(regression, columns(name) + around)
    df, status = len(null.values) - len(outer.values), Status.NOT_IDENTIFIABLE
    estimate = se = log_w = z = np.nan
    if df:
        weigh = _by_contrasts if regression.is_corrected else _by_refits
        log_w, z = weigh(regression, outer, null)
        status = regression.without_variance()[0] if np.isnan(log_w) else Status.OK
    if df == len(columns(name)) == 1:
        estimate, se = _estimate(regression, outer, columns(name)[0])
        status = Status.SEPARATED if np.isinf(estimate) else status
    return {"estimate": estimate, "se": se, "df": df, "log_w": log_w, "z": z, "status": status}


def main_effects(weighing: RegressionWeighing) -> pd.DataFrame:
    """Return the feature table's columns for the terms that lie inside an interaction."""
    terms = weighing.terms
    names = [name for name in terms.all_terms if name in terms.interactions]
    index = pd.Index(names, dtype=object, name="feature")
    rows = pd.DataFrame([_row(weighing, name) for name in names], index)
    return rows.drop(columns=["z", "status"]).assign(
        grade=grades(np.minimum(rows["log_w"], rows["z"] ** 2 / 2).to_numpy()),
        pvalue=pvalue(rows["z"]),
        status=labelled(rows["status"].to_numpy(dtype=np.int8)),
    )


def term_table(weighing: RegressionWeighing) -> pd.DataFrame:
    """Return the feature table with the main effects, in the order of the model's terms."""
    table = feature_table(weighing)
    if weighing.terms.interactions:
        table = pd.concat([main_effects(weighing), table])
    return table.loc[[name for name in weighing.terms.all_terms if name in table.index]]
