"""OLS, WLS and GLS: rows are whitened, and the likelihood is a function of one quadratic form."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg

from likelihoodist._errors import InputError, UnboundedLikelihood, plural
from likelihoodist._inputs.containers import as_frame, as_pandas, has_labels, numbers
from likelihoodist._inputs.declaration import Declaration
from likelihoodist._inputs.formula import ModelFrame
from likelihoodist._inputs.matching import align, n_shared, on_rows_of
from likelihoodist._likelihoods.adjustment import Adjustment, LinearAdjustment
from likelihoodist._likelihoods.basis import orthonormal_basis
from likelihoodist._likelihoods.free_scales import NormalScale
from likelihoodist._likelihoods.likelihood import (
    UNIMODAL,
    DegreesOfFreedom,
    Likelihood,
    RowInformation,
)
from likelihoodist._likelihoods.links import Power
from likelihoodist._models.adapter import Adapter, ModelSpec
from likelihoodist._models.fit_statistics import (
    MEAN_COLUMNS,
    FitStatistics,
    NullComparison,
    ResponseResiduals,
)
from likelihoodist._types import Floats

# Residuals this small, relative to the numbers that were subtracted, are rounding error.
PERFECT_FIT = 1e-14


class LinearLikelihood(Likelihood):
    """Least squares on whitened rows, in coordinates that are centred on the fit.

    `log_jacobian` is that of the whitening. `repeats` are frequency weights, by whose roots the
    rows have also been multiplied. `known_scale` fixes the variance.
    """

    quadratic = has_linear_mean = True

    def __init__(
        self,
        y: Floats,
        design: Floats,
        names: list[str],
        *,
        log_jacobian: float = 0.0,
        repeats: Floats | None = None,
        known_scale: float | None = None,
        has_constant: bool = False,
        n_absorbed: int = 0,
    ) -> None:
        basis = orthonormal_basis(design)
        columns = basis.columns
        # A second pass makes the columns orthonormal, and the residuals exact, to rounding.
        polish = (
            linalg.inv(np.linalg.cholesky(columns.T @ columns).T) if columns.size else np.eye(0)
        )
        fit, residuals = np.zeros(columns.shape[1]), y
        for _ in range(2):
            step = polish @ (polish.T @ (columns.T @ residuals))
            fit, residuals = fit + step, residuals - columns @ step
        coefficients = basis.to_coefficients @ fit
        self.rss = float(residuals @ residuals)
        nobs = float(len(y) if repeats is None else repeats.sum())

        size = np.linalg.norm(y) + np.sqrt(np.einsum("ij,ij->j", design, design)) @ abs(
            coefficients
        )
        if known_scale is None and np.sqrt(self.rss) <= PERFECT_FIT * size:
            raise UnboundedLikelihood
        self.unit = self.rss / nobs if known_scale is None else known_scale
        self._rotation = polish * np.sqrt(self.unit)
        self.n_absorbed, rank = n_absorbed, len(fit) + n_absorbed
        super().__init__(
            names,
            basis.to_coefficients @ self._rotation,
            nobs,
            search=UNIMODAL,
            df=DegreesOfFreedom.of(nobs, rank, has_constant),
            adjustment=(LinearAdjustment if known_scale is None else Adjustment)(nobs, rank),
        )
        self.origin = coefficients
        self.note_aliases(basis)
        self._columns, self._residuals = columns, residuals
        self.constant = -self.rss / (2 * self.unit)
        scale = NormalScale(nobs, log_jacobian)
        if known_scale is None:
            self.scale = scale
        else:
            self.constant += float(scale.normaliser(known_scale))

    def objective(self, u: Floats) -> float:
        return -0.5 * float(u @ u)

    def derivatives(self, u: Floats) -> tuple[float, Floats, Floats]:
        return self.objective(u), -u, np.eye(len(u))

    def slopes(self, points: Floats) -> tuple[Floats, Floats]:
        return -0.5 * (points * points).sum(axis=1), -points

    def wald_root(self, u: Floats, observed: Floats) -> Floats:
        return observed if self.scale is None else observed * np.sqrt(self.nobs / self.df.resid)

    def row_information(self, u: Floats) -> RowInformation:
        return RowInformation(self.whitened_design[:, None], self.row_scores(u))

    def row_scores(self, u: Floats) -> Floats:
        return self._columns @ self._rotation * (self._residuals / self.unit)[:, None]

    @property
    def whitened_design(self) -> Floats:
        """The design in u, over the errors' standard deviation. Its columns are orthonormal."""
        return self._columns @ self._rotation / np.sqrt(self.unit)

    @property
    def leverage(self) -> Floats:
        """The diagonal of the hat matrix."""
        return (self.whitened_design**2).sum(axis=1)


def without_weightless(declaration: Declaration, *names: str) -> Declaration:
    """Drop rows of weight zero, which carry no information and must not count towards n."""
    weightless = np.zeros(len(declaration.index), dtype=bool)
    for name in names:
        if (weights := declaration.numeric(name)) is not None:
            declaration.refuse_rows(weights < 0, f"`{name}`", weights, "zero or more")
            weightless |= weights == 0
    if weightless.all():
        raise InputError("Every row has weight 0, so there is nothing to fit.")
    note = f"Dropped {plural(weightless.sum(), 'row')} of weight 0."
    return declaration.on_rows(~weightless, note) if weightless.any() else declaration


def least_squares(
    declaration: Declaration, y: Floats, precision: Floats | None, root: Floats | None = None
) -> LinearLikelihood:
    """Whiten the rows, by their weights or by the Cholesky `root` of their covariance."""
    design, offset = declaration.design, declaration.offset()
    y, matrix, log_jacobian = y if offset is None else y - offset, design.matrix, 0.0
    repeats = declaration.numeric("freq_weights")
    if root is not None:
        y, matrix = (linalg.solve_triangular(root, part, lower=True) for part in (y, matrix))
        log_jacobian = -float(np.log(np.diag(root)).sum())
    if precision is not None:
        log_jacobian = float((np.log(precision) * (1 if repeats is None else repeats)).sum()) / 2
    for weights in (precision, repeats):
        if weights is not None:
            y, matrix = y * np.sqrt(weights), matrix * np.sqrt(weights)[:, None]
    return LinearLikelihood(
        y,
        matrix,
        design.columns,
        log_jacobian=log_jacobian,
        repeats=repeats,
        known_scale=known_scale(declaration.options),
        has_constant=_has_constant(declaration),
    )


def known_scale(options: dict[str, Any]) -> float | None:
    """Return a scale that the user has fixed."""
    scale = options.get("scale")
    if scale is None or (isinstance(scale, str) and scale.lower() in ("x2", "dev")):
        return None
    if isinstance(scale, str) or np.ndim(scale) or not 0 < scale < np.inf:
        raise InputError(f"`scale` is a positive number, 'X2' or 'dev'; got {scale!r}.")
    return float(scale)


class _LinearStatistics(ResponseResiduals, NullComparison):
    prediction_columns = (*MEAN_COLUMNS, "obs_ci_lower", "obs_ci_upper")

    def error_variance(self, rows: pd.Index) -> Floats | float:
        declaration = self._declaration
        are_fitted = rows is declaration.index
        return self.scale / declaration.per_row.get("weights", 1) if are_fitted else self.scale

    @property
    def scale(self) -> float:
        return self._likelihood.unit if self._likelihood.scale is None else self._results.scale

    @cached_property
    def _results(self) -> Any:
        from statsmodels.regression.linear_model import RegressionResults

        # statsmodels ignores an offset here, so it is given the response less the offset.
        declaration, per_row = self._declaration, dict(self._declaration.per_row)
        response = replace(declaration.response, values=self._y - per_row.pop("offset", 0))
        model = self._adapter.statsmodels(replace(declaration, response=response, per_row=per_row))
        model.df_resid, model.df_model = self._likelihood.df.resid, self._likelihood.df.model
        return RegressionResults(model, self._parameters)

    resid_pearson = property(lambda self: self._results.wresid / np.sqrt(self.scale))
    rsquared = property(lambda self: self._results.rsquared)
    rsquared_adj = property(lambda self: self._results.rsquared_adj)
    deviance = property(lambda self: self._results.ssr)


class OLSAdapter(Adapter):
    """Ordinary least squares. Unlike statsmodels' fit, it honours an offset."""

    takes_random_terms = True
    row_options: tuple[str, ...] = ("offset",)
    other_options: tuple[str, ...] = ("scale", "hasconst")
    fit_options = ("scale",)
    corrects_for_leverage = has_fixed_parameters = True
    has_independent_rows = True
    statistics: type[FitStatistics] = _LinearStatistics

    def read_options(self, model: Any, results: Any | None) -> dict[str, Any]:
        options = {name: getattr(model, name, None) for name in self.row_options}
        if results is not None and results.cov_type in ("fixed scale", "fixed_scale"):
            options["scale"] = results.cov_kwds["scale"]
        return options | {"hasconst": bool(model.k_constant)}

    def rows(self, declaration: Declaration) -> Declaration:
        return without_weightless(declaration, "weights")

    def likelihood(self, declaration: Declaration, y: Floats) -> LinearLikelihood:
        """Whiten the rows."""
        return least_squares(declaration, y, declaration.numeric("weights"))

    def build(self, declaration: Declaration) -> ModelSpec:
        from statsmodels.regression import linear_model

        known = (linear_model.OLS.whiten, linear_model.WLS.whiten, linear_model.GLS.whiten)
        if getattr(declaration.model_class, "whiten", None) not in known:
            raise InputError(
                f"{declaration.model_class.__name__} has its own `whiten`, so its likelihood is "
                "not known. State the errors' covariance as `sigma` to sm.GLS, or pass the "
                "model's `wendog` and `wexog` to sm.OLS."
            )
        y, notes = declaration.vector()
        likelihood, design = self.likelihood(declaration, y), declaration.design
        free = likelihood.scale is not None
        notes.append(
            "The error variance is maximised out."
            if free
            else f"The error variance is fixed at {likelihood.unit:g}."
        )
        return ModelSpec(
            likelihood,
            design.terms,
            design.features,
            "density",
            y,
            notes=notes,
            link=Power(1),
            uses_t=free,
            scale_note=notes[-1] if free else None,
            is_least_squares=self.has_independent_rows,
        )

    def constructor_options(self, declaration: Declaration) -> dict[str, Any]:
        return {k: v for k, v in declaration.options.items() if k in ("hasconst", "sigma")}


def _has_constant(declaration: Declaration) -> bool:
    if (stated := declaration.options.get("hasconst")) is not None:
        return stated
    matrix, ones = declaration.design.matrix, np.ones(len(declaration.index))
    return "Intercept" in declaration.design.terms or bool(
        np.allclose(matrix @ np.linalg.lstsq(matrix, ones)[0], ones, rtol=1e-9)
    )


class WLSAdapter(OLSAdapter):
    """Weighted least squares."""

    row_options = ("weights", "offset")


class GLSAdapter(OLSAdapter):
    """Generalised least squares, with a covariance that is known up to a factor."""

    takes_random_terms = False
    row_options = ("sigma", "offset")
    has_independent_rows = False

    def is_per_row(self, name: str, value: Any) -> bool:
        return super().is_per_row(name, value) and not (name == "sigma" and np.ndim(value) == 2)

    def declare(
        self, model_class: type, formula: str, frame: ModelFrame, options: dict[str, Any]
    ) -> Declaration:
        if "sigma" in options:
            sigma, size = options["sigma"], len(frame.kept)
            if isinstance(sigma := as_pandas(sigma), pd.DataFrame) and has_labels(sigma):
                # Columns that are labelled otherwise than the rows are taken to be in their order.
                if n_shared(sigma.columns, sigma.index):
                    sigma = align("sigma", sigma.T, sigma.index, "its rows").T
                if len(sigma) == sigma.shape[1]:
                    places = pd.Series(range(len(sigma)), sigma.index)
                    rows = on_rows_of("sigma", places, as_frame(frame.data)).to_numpy()
                    sigma = sigma.iloc[rows, rows]
            sigma = numbers("sigma", sigma)
            if sigma.shape != (size, size):
                raise InputError(
                    f"`sigma` has shape {sigma.shape}, but the data have {size:,} rows."
                )
            options = options | {"sigma": sigma[np.ix_(frame.kept, frame.kept)]}
        return super().declare(model_class, formula, frame, options)

    def likelihood(self, declaration: Declaration, y: Floats) -> LinearLikelihood:
        sigma = declaration.options.get("sigma")
        if sigma is None:
            if (variances := declaration.numeric("sigma")) is not None:
                declaration.refuse_rows(variances <= 0, "`sigma`", variances, "positive")
            return least_squares(declaration, y, None if variances is None else 1 / variances)
        try:
            if not np.allclose(sigma, sigma.T, rtol=1e-8, atol=1e-12 * np.abs(sigma).max()):
                raise ValueError
            root = linalg.cholesky(sigma, lower=True)
        except ValueError:
            raise InputError("`sigma` must be finite, symmetric and positive definite.") from None
        return least_squares(declaration, y, None, root)
