"""The entry point for one regression."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._calls import numerical, restartable
from likelihoodist._errors import InputError, listed
from likelihoodist._evidence.imputation.imputed_model import ImputedModel
from likelihoodist._evidence.regression.fitted_model import (
    FittedModel,
    declare,
    read_frame,
    read_sandwich,
)
from likelihoodist._inputs.containers import as_frame, without_labels
from likelihoodist._inputs.declaration import Declaration
from likelihoodist._inputs.formula import caller_namespace
from likelihoodist._inputs.imputations import read_imputations
from likelihoodist._inputs.matching import align, row_option
from likelihoodist._models.registry import USE_ESTIMATES, adapter_for, formula_adapter
from likelihoodist._results.evidence_results import EvidenceResults
from likelihoodist._results.imputed_results import ImputedResults
from likelihoodist._results.regression_results import RegressionResults


@restartable
@numerical
def evidence(
    formula: Any,
    data: Any = None,
    *,
    model: type | None = None,
    adjust: bool = True,
    cov_type: str | None = None,
    cov_kwds: Mapping[str, Any] | None = None,
    **model_options: Any,
) -> RegressionResults:
    """Weigh the evidence about the parameters of one regression.

    Parameters
    ----------
    formula : str, or a statsmodels model or result
        A patsy formula, which may have random terms such as ``(1 | g)``, as in lme4, or
        ``us(visit | id)`` or ``ar1(visit | id)`` for repeated visits, as in mmrm. A model or
        result brings its own rows, weights, offsets and covariance type. It is never changed, and
        is refitted if it is not at the maximum.
    data : DataFrame, Polars frame or dict of columns, or a list of them
        For a formula. Rows with a missing value are dropped once, for every comparison. Several
        tables are multiple imputations of one data set, and give `ImputedResults`.
    model : type, optional
        A statsmodels class; by default ``OLS``.
    adjust : bool, default True
        Use the likelihood that allows for a small sample. Where a scale is estimated, log ratios
        are multiplied by (n - p + 1) / n, for p coefficients. Robust fits and mixed models get a
        t likelihood, with degrees of freedom for each contrast. False gives the plain profile
        likelihood. ``params``, ``bse``, ``llf`` and `compare` never depend on it.
    cov_type, cov_kwds : optional
        A robust covariance, as in statsmodels' ``fit``: ``"HC0"`` to ``"HC3"``, ``"cluster"``,
        ``"HAC"``, ``"hac-panel"`` or ``"hac-groupsum"``. The likelihood is adjusted to match.
    **model_options
        Those of the class's constructor, such as ``family``, ``offset`` or ``groups``. One with a
        value for each row may be a column name, and a Series is aligned by its index. Linear
        models and GLMs also take ``scale``: a known value, or ``"X2"`` for a quasi-likelihood.
        With random terms, ``n_quadrature`` fixes the number of points; 1 is Laplace's method.
        OLS and WLS take ``absorb``: a list of factors to adjust for, and not to report.

    Examples
    --------
    >>> import statsmodels.api as sm
    >>> import likelihoodist as lk
    >>> voters = sm.datasets.anes96.load_pandas().data
    >>> res = lk.evidence("vote ~ selfLR + income", voters, model=sm.Logit)
    >>> res.weigh("exp(selfLR) > 2.5").grade
    'strong'
    """
    if isinstance(formula, str):
        if data is None:
            raise TypeError("A formula needs `data`.")
        model_class = default_model() if model is None else model
        adapter, fixed = formula_adapter(model_class, formula, model_options)
        options = model_options | {"cov_type": cov_type, "cov_kwds": cov_kwds}
        namespace = caller_namespace()
        if (tables := read_imputations(data)) is not None:
            read = partial(
                read_frame, adapter, model_class, fixed, namespace=namespace, options=options
            )
            return _results(ImputedModel.of_tables(adapter, read, tables, adjust=adjust), adjust)
        declaration = declare(adapter, model_class, fixed, data, namespace, options)
        return _results(FittedModel(adapter, declaration, adjust=adjust), adjust)

    results, given = (
        (formula, formula.model)
        if "params" in dir(formula) and hasattr(formula, "model")
        else (None, formula)
    )
    if not hasattr(given, "endog") or isinstance(formula, EvidenceResults):
        raise TypeError(
            "evidence() takes a formula, or a statsmodels model or result; got "
            f"{type(formula).__name__}."
        )
    adapter = adapter_for(type(given))
    extra = [name for name, value in (("data", data), ("model", model)) if value is not None]
    if extra := extra + [name for name in model_options if name not in adapter.fit_options]:
        raise TypeError(
            f"A statsmodels model brings its own data and options, so leave out {listed(extra)}."
        )
    _refuse_restricted(results)
    declaration = adapter.read(given, results)
    strict = cov_type is not None or cov_kwds is not None
    if not strict and results is not None:
        cov_type, cov_kwds = adapter.read_covariance(results)
    sandwich, rows = read_sandwich(adapter, cov_type, cov_kwds, strict=strict)
    if not strict:  # statsmodels matched these by position, whatever their labels.
        rows = {name: np.asarray(value) for name, value in rows.items()}
    arrays = {
        name: row_option(name, value, _own_rows(given, declaration, value)).to_numpy(copy=True)
        for name, value in rows.items()
    }
    declaration = replace(
        declaration,
        per_row=declaration.per_row | arrays,
        options=declaration.options | model_options | sandwich,
    )
    wald_df = None if strict or results is None else _wald_df(results)
    fitted = FittedModel(adapter, declaration, adjust=adjust, model=given, wald_df=wald_df)
    if results is not None:
        fitted.compare_with(results)
    return _results(fitted, adjust)


def _results(fitted: FittedModel, adjust: bool) -> RegressionResults:
    if adjust:
        fitted.warn_of_strata()
    return (ImputedResults if isinstance(fitted, ImputedModel) else RegressionResults)(fitted)


def default_model() -> type:
    """Return statsmodels' OLS, which is imported late because that takes most of a second."""
    from statsmodels.regression.linear_model import OLS

    return OLS


def _wald_df(results: Any) -> float:
    """Return the degrees of freedom to which a fit refers its statistics, as its `use_t` says."""
    if not getattr(results, "use_t", False):
        return np.inf
    return float(getattr(results, "df_resid_inference", results.df_resid))


def _own_rows(model: Any, declaration: Declaration, value: Any) -> pd.DataFrame:
    """Return the model's rows, with their columns if an option names one."""
    frame = getattr(model.data, "frame", None)
    if frame is not None and isinstance(value, str | list) and np.size(value) <= 2:
        return align("data", as_frame(frame), declaration.index)
    rows = pd.DataFrame(index=declaration.index)
    return without_labels(rows) if model.data.row_labels is None else rows


def _refuse_restricted(results: Any) -> None:
    inner = getattr(results, "_results", results)
    penalised = any(cls.__name__.startswith(("L1", "Regularized")) for cls in type(inner).__mro__)
    if penalised or getattr(inner, "regularized", False):
        raise InputError(
            f"This fit is penalised, so it is not the maximum of a likelihood. {USE_ESTIMATES}"
        )
    if getattr(inner, "constraints", None) is not None or getattr(inner, "fixed_params", None):
        raise InputError(
            f"This fit is constrained, and its model is not. {USE_ESTIMATES} Or pass the "
            "unconstrained fit, and state the constraint as `given`."
        )
