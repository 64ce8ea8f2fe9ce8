"""Each row's share of the information, from which the leverage of a row or a cluster comes."""

from functools import singledispatch
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from likelihoodist._likelihoods.base import Likelihood
from likelihoodist._likelihoods.categories import OrdinalLikelihood
from likelihoodist._likelihoods.cox import CoxLikelihood
from likelihoodist._likelihoods.glm import GLMLikelihood
from likelihoodist._likelihoods.linear import LinearLikelihood
from likelihoodist._likelihoods.rows import RowLikelihood
from likelihoodist._types import Floats

# In standard errors. The scores may be differences themselves, so a smaller step would be noisy.
_STEP = 1e-2
# More strata than this share one intercept, so that matched sets do not cost a column each.
_MOST_STRATA = 50


class RowInformation(NamedTuple):
    """Row i has the information ``roots[i].T @ roots[i]``, and the score ``scores[i]``.

    The last axis runs over u, and then over any parameters that the likelihood has eliminated.
    """

    roots: Floats
    scores: Floats


@singledispatch
def row_information(likelihood: Likelihood, u: Floats) -> RowInformation:
    """Return each row's information and score at a maximum."""
    scores, steps = likelihood.row_scores, _STEP * np.eye(len(u))
    here = scores(u)
    bends = np.stack([scores(u - step) - scores(u + step) for step in steps], axis=1) / (2 * _STEP)
    return RowInformation(_roots((bends + bends.mT) / 2), here)


def _roots(curvatures: Floats) -> Floats:
    """Factor symmetric matrices. One row's likelihood need not be concave, so signs are dropped."""
    values, vectors = np.linalg.eigh(np.nan_to_num(curvatures, posinf=0, neginf=0))
    return np.sqrt(np.abs(values))[:, :, None] * vectors.mT


@row_information.register
def _linear(likelihood: LinearLikelihood, u: Floats) -> RowInformation:
    return RowInformation(likelihood.whitened_design[:, None], likelihood.row_scores(u))


@row_information.register
def _generalised(likelihood: GLMLikelihood, u: Floats) -> RowInformation:
    fisher = likelihood._weighted(likelihood.family.fisher(likelihood.predictor(u)))
    # A row whose mean is at the end of its range has infinite information, and no residual.
    sizes = np.sqrt(np.nan_to_num(fisher, posinf=0) / likelihood.unit)
    return RowInformation((likelihood.columns * sizes[:, None])[:, None], likelihood.row_scores(u))


@row_information.register
def _several_predictors(likelihood: RowLikelihood, u: Floats) -> RowInformation:
    rows, size = likelihood._evaluate(u, 2), len(likelihood.spans)
    curvatures = np.zeros((len(rows.value), size, size))
    for (i, j), curvature in (rows.second or {}).items():
        curvatures[:, i, j] = curvatures[:, j, i] = -curvature
    roots = _roots(curvatures)
    parts = [roots[:, :, k, None] * own[:, None] for k, own in enumerate(likelihood._columns)]
    return RowInformation(np.concatenate(parts, axis=2), likelihood.row_scores(u))


@row_information.register
def _ordinal(likelihood: OrdinalLikelihood, u: Floats) -> RowInformation:
    # A row's likelihood is a function of its distances to the thresholds above and below it.
    slopes, bends = (np.column_stack(pair) for pair in likelihood._rows(u)[1:])
    curvatures = slopes[:, :, None] * slopes[:, None] - bends[:, :, None] * np.eye(2)
    ends = [
        np.hstack([-likelihood._columns, sums * likelihood._stretch(u)])
        for sums in likelihood._sums
    ]
    return RowInformation(_roots(curvatures) @ np.stack(ends, axis=1), likelihood.row_scores(u))


@row_information.register
def _cox(likelihood: CoxLikelihood, u: Floats) -> RowInformation:
    # The leverage is that of the matching Poisson regression. Its intercepts stand for the level
    # of each stratum's baseline hazard, and have the martingale residuals as their scores.
    _, in_nodes, in_events = likelihood._shares(u)
    expected = in_events.sum(axis=0) @ in_nodes
    residuals = np.bincount(likelihood._events, minlength=len(expected)) - expected
    # Rows are in one stratum if a chain of risk sets joins them.
    links = sparse.hstack([in_nodes, in_events.T])
    graph = sparse.block_array([[None, links.T], [links, None]])
    strata = csgraph.connected_components(graph, directed=False)[1][: len(expected)]
    at_risk = np.unique(strata[expected > 0])
    if len(at_risk) > _MOST_STRATA:
        intercepts = np.ones((len(strata), 1))
    else:
        intercepts = 1.0 * (strata[:, None] == at_risk)
    intercepts /= np.sqrt(expected @ intercepts)
    columns = likelihood._columns - intercepts @ ((intercepts.T * expected) @ likelihood._columns)
    return RowInformation(
        (np.hstack([columns, intercepts]) * np.sqrt(expected)[:, None])[:, None],
        np.hstack([likelihood.row_scores(u), intercepts * residuals[:, None]]),
    )
