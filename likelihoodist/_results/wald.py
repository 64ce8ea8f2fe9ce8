"""Wald's tests and intervals, as statsmodels makes them. No weight rests on them."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
import patsy

from likelihoodist._calls import ignoring_warnings
from likelihoodist._errors import InputError, listed, warn
from likelihoodist._evidence.common.numerics import covariance_root, deficit_root
from likelihoodist._evidence.fits.quantity import estimable
from likelihoodist._evidence.quantities.predicted_means import sample_sizes
from likelihoodist._evidence.regression.fitted_model import FittedModel
from likelihoodist._solvers.differences import gradient
from likelihoodist._types import Floats

_STEP = 1e-4  # In standard errors, for the slope of a marginal effect.
_HALF = 1e-12  # A running total of shares this near a half is a half, but for rounding.


def _constraints(fitted: FittedModel, r_matrix: Any) -> tuple[Floats, Floats]:
    """Read linear constraints as statsmodels does, and refuse those that Wald cannot test."""
    names, columns = list(fitted.names), fitted.declaration.design.columns
    # A mixed model's matrix has a column for each fixed effect only.
    is_matrix = not isinstance(r_matrix, tuple) and np.asarray(r_matrix).dtype.kind in "biuf"
    is_short = is_matrix and np.shape(r_matrix)[-1:] == (len(columns),)
    known = columns if is_short and names[: len(columns)] == columns else names
    try:
        constraint = patsy.DesignInfo(known).linear_constraint(r_matrix)
    except (patsy.PatsyError, ValueError) as error:
        raise InputError(
            f"Cannot read linear equations in {listed(names, 12)}: {error}\n"
            "For an inequality or a whole term, use weigh()."
        ) from None
    rows = np.pad(constraint.coefs, ((0, 0), (0, len(names) - len(known))))
    likelihood, used = fitted.fit.likelihood, rows.any(axis=0)
    if not estimable(likelihood, rows).all():
        raise InputError(
            f"{listed(fitted.names[used & likelihood.aliased])} is not identifiable, so it cannot "
            "be tested. Its column is empty, or earlier columns explain it."
        )
    variances = np.diag(fitted.regression.parameter_covariance())
    if (irregular := used & ~np.isfinite(variances) & ~likelihood.aliased).any():
        raise InputError(
            f"The estimate of {listed(fitted.names[irregular])} is infinite or at a bound, so it "
            "has no Wald test. Use weigh(), which is exact."
        )
    return rows, constraint.constants


def _results(fitted: FittedModel) -> Any:
    """Make a statsmodels result that holds only the estimates and their covariance."""
    from statsmodels.base.model import LikelihoodModelResults

    estimates, covariance = (
        np.nan_to_num(values, posinf=0, neginf=0)
        for values in (fitted.estimates(), fitted.regression.parameter_covariance())
    )
    model = SimpleNamespace(data=SimpleNamespace(cov_names=list(fitted.names)))
    df = fitted.wald_df()
    results = LikelihoodModelResults(model, estimates, covariance, use_t=bool(np.isfinite(df)))
    results.df_resid = df if np.isfinite(df) else fitted.fit.likelihood.df.resid
    return results


def t_test(fitted: FittedModel, r_matrix: Any, use_t: bool | None) -> Any:
    """Test each constraint by itself."""
    return _results(fitted).t_test(_constraints(fitted, r_matrix), use_t=use_t)


def wald_test(fitted: FittedModel, r_matrix: Any, use_f: bool | None, scalar: bool) -> Any:
    """Test the constraints together."""
    (rows, constants), results = _constraints(fitted, r_matrix), _results(fitted)
    # In standard errors, the rank that statsmodels finds does not depend on the predictors' units.
    errors = np.sqrt(np.abs(np.diag(results.cov_params(r_matrix=rows))))[:, None]
    errors[errors == 0] = 1.0
    rows, constants = rows / errors, constants / errors
    if (
        fitted.regression.wald_deficit().size
        and deficit_root(results.cov_params(r_matrix=rows)).size
    ):
        raise InputError(
            "The robust variance of these constraints, or of a combination of them, is negative, "
            "so they have no Wald test. Use weigh()."
        )
    if (rank := np.linalg.matrix_rank(results.cov_params(r_matrix=rows))) < len(rows):
        warn(f"The covariance of these {len(rows)} constraints has rank {rank}, which is used.")
    with ignoring_warnings():
        return results.wald_test((rows, constants), use_f=use_f, scalar=scalar)


def marginal_effects(fitted: FittedModel, at_parameters: Callable[..., Any], *options: Any) -> Any:
    """Return statsmodels' marginal effects, giving the rows their shares of each average.

    `at_parameters` is the `get_margeff` of the model's statistics, which counts each row once.
    """
    if "offset" in fitted.declaration.per_row:
        raise InputError("statsmodels has no marginal effects with an offset. Use effects().")
    if len(unknown := fitted.names[~np.isfinite(fitted.estimates())]):
        raise InputError(
            f"There is no finite estimate of {listed(unknown)}, so Wald's marginal effects "
            "do not exist. Use effects()."
        )
    # Only a dispersion at its bound has NaN here, and no mean depends on it.
    covariance = np.nan_to_num(fitted.regression.parameter_covariance())
    best, sizes = fitted.fit.likelihood.parameters(fitted.fit.optimum.u), sample_sizes(fitted)
    if np.ptp(sizes) == 0:
        return at_parameters(best, covariance, options)
    (at, method, atexog, *kinds), shares = options, sizes / sizes.sum()
    if (at := at.lower()) in ("mean", "median") and not isinstance(atexog, np.ndarray):
        rows = fitted.declaration.design.matrix.copy()
        for column, values in (atexog or {}).items():
            rows[:, column] = values
        typical = shares @ rows if at == "mean" else [_median(x, shares) for x in rows.T]
        atexog = np.array([typical])
    margins = at_parameters(best, covariance, (at, method, atexog, *kinds))
    if at != "overall" or isinstance(atexog, np.ndarray):
        return margins

    def average(parameters: Floats) -> Floats:
        return (
            shares @ at_parameters(parameters, covariance, ("all", method, atexog, *kinds)).margeff
        )

    roots = [covariance_root(covariance)]
    if fitted.regression.wald_deficit().size:
        roots.append(covariance_root(-covariance))
    slopes = gradient(average, best, _STEP * np.hstack(roots).T) / _STEP
    plus, minus = np.split(slopes, [roots[0].shape[1]])
    margins.margeff, margins.margeff_cov = average(best), plus.T @ plus - minus.T @ minus
    margins.margeff_se = np.sqrt(np.diag(margins.margeff_cov))
    return margins


def _median(values: Floats, shares: Floats) -> float:
    """Return the median that the values would have if each were repeated by its share."""
    order = np.argsort(values)
    middle = np.searchsorted(np.cumsum(shares[order]), [0.5 - _HALF, 0.5 + _HALF])
    return float(values[order[middle]].mean())
