"""The entry points that take several results: fusing two models, and comparing any number."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from likelihoodist._calls import numerical, restartable
from likelihoodist._entry_points.from_model import evidence
from likelihoodist._errors import InputError
from likelihoodist._evidence.imputation.imputed_model import ImputedModel
from likelihoodist._evidence.regression.fitted_model import FittedModel
from likelihoodist._fusion.model_fusion import ModelFusion
from likelihoodist._hypotheses.tree import Hypothesis
from likelihoodist._inputs.matching import match
from likelihoodist._models.generalised_mixed import refuse_unlike_integrals
from likelihoodist._results.evidence_results import EvidenceResults
from likelihoodist._results.fused_results import Before, ModelFusionResults
from likelihoodist._results.regression_results import RegressionResults
from likelihoodist._scan.feature_fits import ModeratedFit

# Responses that differ by a smaller share than this are the same data, computed in two ways.
_ROUNDING = 1e-12


def _as_evidence(result: Any) -> Any:
    return result if isinstance(result, EvidenceResults) else evidence(result)


@restartable
@numerical
def fuse_models(
    f: Before,
    g: EvidenceResults,
    *,
    phi: Mapping[Any, str],
    partition: Sequence[str | Hypothesis] | Sequence[float],
) -> ModelFusionResults[Before]:
    """Fuse a detailed model with a coarser one (Bickel, 2015, equations 16 to 22).

    The coarser model weighs the cells of a partition, and the detailed model weighs hypotheses
    within each cell: L(H) is the largest, over the cells I, of L_f(H | I) L_g(I).

    Parameters
    ----------
    f, g : EvidenceResults
        The detailed model, and the coarser one.
    phi : mapping
        From parameters of `g` to linear expressions in the parameters of `f`.
    partition : list
        Hypotheses about the keys of `phi`, which must be disjoint and cover the space. If `phi`
        has one key, cut points will do: ``[0]`` is ``["x <= 0", "x > 0"]``.

    Returns
    -------
    ModelFusionResults
        Hypotheses use the names of `f`, and ``given`` those of `g`. Estimates and intervals are
        those of `f`.

    Examples
    --------
    >>> import likelihoodist as lk
    >>> trial = lk.from_estimates({"young": 0.4, "old": 0.2}, 0.3)
    >>> published = lk.from_estimates({"total": 0.9}, 0.3)
    >>> fused = lk.fuse_models(trial, published, phi={"total": "young + old"}, partition=[0])
    >>> fused.weigh("young + old > 0").log
    4.5
    """
    f, g = _as_evidence(f), _as_evidence(g)
    return ModelFusionResults(
        f, ModelFusion(f._weighing, g._weighing, phi, partition, g._describe())
    )


@numerical
def compare(*models: Any, names: Sequence[str] | None = None) -> pd.DataFrame:
    """Compare regressions, nested or not, that were fitted to the same rows and response.

    Parameters
    ----------
    *models : RegressionResults, or statsmodels models or results
        Two or more. Each is taken at its true maximum, whatever its ``adjust``.
    names : list of str, optional
        Labels for the rows. By default, the formulas.

    Returns
    -------
    DataFrame
        ``llf``; ``n_params``, which counts a free scale; ``log_lr``, the log likelihood ratio
        against the first model; ``aic`` and ``bic`` from those; and ``aic_weight`` and
        ``bic_weight``, which sum to 1. A likelihood ratio favours the larger of two nested
        models by chance alone, and the weights allow for that. For proportions with their trials
        as ``var_weights``, this ``llf`` has the binomial coefficients, which statsmodels' lacks.

    Examples
    --------
    >>> import likelihoodist as lk
    >>> data = {"x": [0, 1, 2, 3], "y": [1, 3, 2, 6]}
    >>> table = lk.compare(lk.evidence("y ~ 1", data), lk.evidence("y ~ x", data))
    >>> table[["log_lr", "aic_weight"]].round(2)
           log_lr  aic_weight
    model
    y ~ 1    0.00         0.2
    y ~ x    2.41         0.8
    """
    if len(models) < 2 or (names is not None and len(names) != len(models)):
        raise InputError("compare() takes two or more models, and as many `names` if any.")
    fits = [_comparable(_as_evidence(model), number) for number, model in enumerate(models, 1)]
    for number, fitted in enumerate(fits[1:], 2):
        _check_same_data(fits[0], fitted, number)
    refuse_unlike_integrals([(fitted.fit.likelihood, fitted.fit.optimum.u) for fitted in fits])
    llf = np.array([fitted.llf + fitted.spec.llf_shift for fitted in fits])
    likelihoods = [fitted.fit.likelihood for fitted in fits]
    size = np.array(
        [len(one.start) + one.n_absorbed + (one.scale is not None) for one in likelihoods]
    )
    table = {"llf": llf, "n_params": size, "log_lr": llf - llf[0]}
    for name, price in (("aic", 2), ("bic", np.log(likelihoods[0].nobs))):
        table[name] = price * size - 2 * llf
        table[f"{name}_weight"] = special.softmax(-table[name] / 2)
    return pd.DataFrame(table, pd.Index(names or _labels(fits), name="model"))


def _comparable(result: EvidenceResults, number: int) -> FittedModel:
    if not isinstance(result, RegressionResults):
        raise InputError(
            f"Model {number} is not a pure regression, so it has no one likelihood to compare."
        )
    fitted = result._fitted
    if isinstance(fitted, ImputedModel):
        raise InputError(
            f"Model {number} combines imputations, which have no one likelihood to compare. Fit "
            "the larger model, and weigh the terms in which they differ."
        )
    if isinstance(fitted, ModeratedFit):
        raise InputError(
            f"Model {number} has a moderated variance, whose ratios hold only within one model. "
            "Scan the larger model, and weigh the terms in which they differ."
        )
    if fitted.sandwich or fitted.fit.likelihood.adjustment.is_quasi:
        raise InputError(
            f"Model {number} has a robust or quasi-likelihood, whose ratios hold only "
            "within one model. Fit the larger model, and weigh the terms in which they differ."
        )
    return fitted


def _check_same_data(first: FittedModel, other: FittedModel, number: int) -> None:
    labels, other_labels = first.declaration.index, other.declaration.index
    one, two = (
        np.reshape(fitted.spec.observed, (len(fitted.spec.observed), -1))
        for fitted in (first, other)
    )
    # Rows that were never labelled can be matched by position only.
    labelled = not any(
        fitted.declaration.formula is None and isinstance(fitted.declaration.index, pd.RangeIndex)
        for fitted in (first, other)
    )
    try:
        given, wanted = (ids if labelled else len(ids) for ids in (other_labels, labels))
        places = match("model", given, wanted, one_to_one=True)
    except InputError:
        raise InputError(
            f"Models 1 and {number} were fitted to different rows ({len(labels):,} and "
            f"{len(other_labels):,} of them). Drop the rows that either lacks, and fit both again."
        ) from None
    two = two if places is None else two[places]
    if first.spec.kind and other.spec.kind and first.spec.kind != other.spec.kind:
        raise InputError(
            f"Model 1 gives the response a {first.spec.kind}, and model {number} a "
            f"{other.spec.kind}, so their likelihoods are in different units. Compare models of "
            "one kind."
        )
    if one.shape != two.shape or not np.allclose(one, two, rtol=_ROUNDING, atol=0, equal_nan=True):
        raise InputError(
            f"Models 1 and {number} have different responses, weights or strata "
            f"({first.declaration.response.name!r} and {other.declaration.response.name!r}). "
            "Likelihoods of different data cannot be compared."
        )


def _labels(fits: Sequence[FittedModel]) -> list[str]:
    formulas = [fitted.declaration.formula or "" for fitted in fits]
    classes = [
        " ".join([s.declaration.model_class.__name__, *(value for _, value in s.spec.facts[:1])])
        for s in fits
    ]
    both = [f"{name}: {formula}" for name, formula in zip(classes, formulas, strict=True)]
    for labels in (formulas, classes, both):
        if all(labels) and len(set(labels)) == len(labels):
            return labels
    return [f"model {number}" for number in range(1, len(fits) + 1)]
