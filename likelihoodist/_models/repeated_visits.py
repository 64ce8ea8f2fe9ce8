"""The linear model for repeated visits (MMRM): ``us(visit | id)`` and ``ar1(visit | id)``.

Subjects are independent, and each one's residuals have a covariance from `visit_covariances.py`.
Small samples are treated as in `linear_mixed.py`: the covariance has its profile likelihood,
and the coefficients a quadratic one, with Kenward and Roger's (1997) covariance at REML's fit.
Its variance parameters have their observed information, as they do in SAS and in R's mmrm. The
expected information would be biased where dropout depends on earlier responses.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg

from likelihoodist._errors import BadValue, InputError, UnboundedLikelihood, listed
from likelihoodist._inputs.declaration import Declaration
from likelihoodist._inputs.formula import ModelFrame
from likelihoodist._inputs.random_terms import MixedFormula
from likelihoodist._inputs.visits import read_visits
from likelihoodist._likelihoods.adjustment import Adjustment, DispersionAdjustment
from likelihoodist._likelihoods.basis import orthonormal_basis
from likelihoodist._likelihoods.likelihood import (
    DegreesOfFreedom,
    FixedCovariance,
    Likelihood,
    RestrictedLikelihood,
)
from likelihoodist._models.adapter import Adapter, ModelSpec
from likelihoodist._models.fit_statistics import ResponseResiduals
from likelihoodist._models.kenward_roger import fixed_covariance
from likelihoodist._models.linear_mixed import root_weights
from likelihoodist._models.linear_regression import PERFECT_FIT
from likelihoodist._models.visit_covariances import (
    Autoregressive,
    Structure,
    Unstructured,
    Whitening,
)
from likelihoodist._solvers.newton import Optimum, Unconverged, maximise
from likelihoodist._solvers.region import Region
from likelihoodist._types import Floats, Ints

# Within so many standard errors of a point, its quadratic expansion is exact to rounding.
_SAME_POINT = 1e-6
_MOST_COMPOUNDED = 0.8  # An estimate of b can pass 1. This one makes an error five times as large.
_MOST_SHOWN = 2_000  # The covariance matrix of more visits would be of no use to a reader.
_LINEAR_ONLY = "us() and ar1() are for a linear model: sm.OLS, which is the default, or sm.WLS."


class CovarianceProfile(Likelihood):
    """The likelihood of the covariance alone, whose parameters are those of the structure.

    The coefficients are maximised out, or for REML `integrated` out.
    """

    def __init__(
        self, structure: Structure, centre: Floats, matrix: Floats, nobs: int, *, integrated: bool
    ) -> None:
        super().__init__([""] * len(centre), matrix, nobs)
        self.structure, self.origin, self._integrated = structure, centre, integrated
        self._last: tuple[bytes, Whitening | None] = b"", None
        for _, position, lower, upper in structure.shown:
            self.lower[position], self.upper[position] = lower, upper

    def at(self, u: Floats) -> Whitening | None:
        """Whiten the data, unless the point is outside the domain."""
        if (last := self._last)[0] != u.tobytes():
            last = self._last = u.tobytes(), self.structure.at(self.parameters(u))
        return last[1]

    def _value(self, here: Whitening, design: Floats, residuals: Floats) -> float:
        volume = float(np.log(np.abs(np.diag(design))).sum())
        return here.value(residuals) + self._integrated * volume

    def objective(self, u: Floats) -> float:
        return -np.inf if (here := self.at(u)) is None else self._value(here, *here.least_squares)

    def derivatives(self, u: Floats) -> tuple[float, Floats, Floats]:
        if (here := self.at(u)) is None:
            return _outside(u)
        design, residuals = here.least_squares
        both = np.hstack([design, residuals])
        summed = both if self._integrated else residuals  # REML's trace is a sum over the design.
        changes = here.changes(both, summed)
        squares = np.einsum("kii->k", changes[:, -summed.shape[1] :])
        across, slopes = changes[:, :-1, -1], changes[:, :-1, :-1].reshape(len(changes), -1)
        information = (here.curvature(summed) - slopes @ slopes.T) / 2 - across @ across.T
        return (
            self._value(here, design, residuals),
            (squares - here.log_det_slopes()) @ self.matrix / 2,
            self.matrix.T @ information @ self.matrix,
        )

    def maximum(self, start: Floats) -> Optimum:
        """Return the local maximum to which a start leads."""
        # The likelihood itself is 0 at a correlation of 1 or -1, and a free search is the quicker.
        region = self.domain() if (self.lower == 0).any() else Region.whole(len(start))
        try:
            optimum = maximise(self, start, region)
        except Unconverged as error:
            self.structure.refuse_singular(self.parameters(error.optimum.u))
            raise
        self.structure.refuse_singular(self.parameters(optimum.u))
        return optimum


def _outside(u: Floats) -> tuple[float, Floats, Floats]:
    return -np.inf, np.full(len(u), np.nan), np.full((len(u), len(u)), np.nan)


class VisitData:
    """The rows by subject and time, with the maxima of the covariance's likelihood.

    Attributes
    ----------
    columns : ndarray
        The design made orthonormal, and the residuals of least squares over their `spread`.
    to_columns : ndarray
        It takes the coefficients' coordinates to the weights of those columns.
    """

    def __init__(self, declaration: Declaration, kind: str | None) -> None:
        subjects, times = declaration.labels("subjects"), declaration.per_row["visits"]
        self.order = order = np.lexsort((times, subjects))
        self.n_subjects = subjects.max() + 1
        self.times, labels = np.unique(times), declaration.options["visits"]
        self.labels = _whole(self.times) if labels is None else labels[self.times.astype(int)]
        _refuse_repeats(declaration, subjects, order, self)
        offset, roots = declaration.offset(), root_weights(declaration)
        y = (declaration.vector()[0] - (0 if offset is None else offset)) * roots
        self.basis = basis = orthonormal_basis(declaration.design.matrix * roots[:, None])
        self.fit, self.log_jacobian = basis.columns.T @ y, float(np.log(roots).sum())
        residuals = y - basis.columns @ self.fit
        self.spread = float(np.sqrt(np.mean(residuals**2)))
        if self.spread <= PERFECT_FIT * np.abs(y).max():
            raise UnboundedLikelihood
        self.columns = np.column_stack([basis.columns, residuals / self.spread])[order]
        rows = self.columns, subjects[order], times[order]
        self.structure = Unstructured(*rows, self.labels) if kind == "us" else Autoregressive(*rows)

        starts = self.structure.starts()
        here = self.structure.at(starts[0])
        assert here is not None
        self.to_columns = here.least_squares[0]
        lower = np.linalg.cholesky(here.expected_information())
        profile = partial(
            CovarianceProfile, self.structure, starts[0], np.linalg.inv(lower).T, len(y)
        )
        self.profile, self._reml = profile(integrated=False), profile(integrated=True)
        optima = [self.profile.maximum((start - starts[0]) @ lower) for start in starts]
        self.maxima = [optimum.u for optimum in sorted(optima, key=lambda one: -one.value)]

    def best_coefficients(self, u: Floats) -> Floats:
        """Return the coefficients' coordinates that are best, given those of the covariance."""
        here = self.profile.at(u)
        assert here is not None
        return np.linalg.solve(self.to_columns[:-1], -here.least_squares[1][:-1, 0])

    def residual_columns(self, coefficients: Floats) -> Floats:
        """Return the weights of the columns that give the residuals."""
        return np.append(-self.to_columns[:-1] @ coefficients, 1.0)[:, None]

    @cached_property
    def reml(self) -> Floats:
        """The covariance's coordinates at the maximum of REML's likelihood."""
        return max(map(self._reml.maximum, self.maxima), key=lambda optimum: optimum.value).u

    @cached_property
    def covariance(self) -> FixedCovariance:
        """Kenward and Roger's covariance of the coefficients' coordinates."""
        u, matrix, here = self.reml, self.profile.matrix, self._reml.at(self.reml)
        assert here is not None
        design = here.least_squares[0]
        slopes = np.tensordot(matrix.T, here.changes(design, design), 1)
        known = matrix.T @ here.expected_information() @ matrix
        _, gradient, information = self._reml.derivatives(u)

        def bias(steps: Floats) -> Floats:
            moves = np.tensordot(steps, slopes, 1)
            squares = here.squared_changes(steps @ matrix.T, design)
            return compounded(squares - (moves @ moves).sum(axis=0))

        if np.abs(gradient).max() > _SAME_POINT**0.5:
            # At the bound of a correlation the curvature can have any sign, so its mean is used.
            def squared(step: Floats) -> float:
                return np.trace(here.squared_changes((matrix @ step)[None], design))

            axes, flat = np.eye(len(u)), slopes.reshape(len(u), -1)
            traces = np.array([[squared(a + b) - squared(a - b) for a in axes] for b in axes]) / 4
            information = known - traces + flat @ flat.T / 2
        root = np.linalg.solve(self.to_columns[:-1], design[:-1])
        return fixed_covariance(root, slopes, information, 2 * np.diag(known), bias)[0]


def compounded(bias: Floats) -> Floats:
    """Turn Kenward and Roger's inflation of a variance, 1 + 2 b, into 1 / (1 - b)**2.

    Theirs is the first term of that series. Take an effect that q + 1 complete visits share, and an
    unstructured covariance on d degrees of freedom, so that b is about q / d. The effect's variance
    is estimated too small by a factor of 1 - b, and the error in the visits' weights raises it by
    (d - 1) / (d - 1 - q), which is nearly 1 / (1 - b). With 6 visits of 20 subjects, 95% intervals
    for such an effect cover 87% of the time by the first term, and 95% by the whole.
    """
    values, vectors = np.linalg.eigh(bias)
    whole = ((1 - np.minimum(values, _MOST_COMPOUNDED)) ** -2 - 1) / 2
    return (vectors * np.maximum(whole, values)) @ vectors.T


def _whole(times: Floats) -> pd.Index:
    """Label visits by their times, without decimals if none has any."""
    return pd.Index(times.astype(int) if (times == times.round()).all() else times)


def _refuse_repeats(declaration: Declaration, subjects: Ints, order: Ints, data: VisitData) -> None:
    times = declaration.per_row["visits"]
    repeats = np.flatnonzero((np.diff(subjects[order]) == 0) & (np.diff(times[order]) == 0))
    if len(repeats):
        rows = order[repeats[0] : repeats[0] + 2]
        label = data.labels.tolist()[np.searchsorted(data.times, times[rows[0]])]
        raise BadValue(
            f"The rows labelled {listed(declaration.index[rows])} are both one subject's visit "
            f"{label!r}. Keep one row for each visit, or their mean. If ids repeat from arm to "
            "arm or site to site, name the subjects as in (visit | site:id)."
        )


class VisitsLikelihood(Likelihood):
    """Parameters: the coefficients, and any that the structure shows. The rest are not named."""

    has_linear_mean = True
    adjustment_type: type[Adjustment] = DispersionAdjustment

    def __init__(self, data: VisitData, coefficients: list[str]) -> None:
        self.data, self._coefficients = data, coefficients
        basis, profile, structure = data.basis, data.profile, data.structure
        nobs, self._rank = basis.columns.shape
        names, shown = [one[0] for one in structure.shown], [one[1] for one in structure.shown]
        of_mean = data.spread * basis.to_coefficients @ data.to_columns[:-1]
        matrix = linalg.block_diag(of_mean, profile.matrix[shown])
        df = DegreesOfFreedom(self._rank - 1, nobs - self._rank, matrix.shape[1], nobs)
        adjustment = self.adjustment_type(nobs, self._rank)
        super().__init__([*coefficients, *names], matrix, nobs, df=df, adjustment=adjustment)
        self.note_aliases(basis)
        self.origin = np.append(basis.to_coefficients @ data.fit, profile.origin[shown])
        self.lower[len(of_mean) :] = profile.lower[shown]
        self.upper[len(of_mean) :] = profile.upper[shown]
        self.start, *self._others = (np.append(data.best_coefficients(u), u) for u in data.maxima)
        self.constant = data.log_jacobian - nobs * np.log(data.spread * np.sqrt(2 * np.pi))
        for i, name in enumerate(structure.variance_names):
            self.extras[name] = partial(self._variance, i)

    def theta(self, u: Floats) -> Floats:
        """Return the structure's parameters."""
        return self.data.profile.parameters(u[self._rank :])

    def _variance(self, which: int, u: Floats) -> float:
        return float(self.data.spread**2 * self.data.structure.variances(self.theta(u))[which])

    def objective(self, u: Floats) -> float:
        here = self.data.profile.at(u[self._rank :])
        return -np.inf if here is None else here.value(self.data.residual_columns(u[: self._rank]))

    def derivatives(self, u: Floats) -> tuple[float, Floats, Floats]:
        data, rank = self.data, self._rank
        if (here := data.profile.at(u[rank:])) is None:
            return _outside(u)
        residuals, matrix = data.residual_columns(u[:rank]), data.profile.matrix
        both = np.hstack([data.to_columns, residuals])
        whitened, changes = here.whitened @ both, here.changes(both, residuals)[:, :, 0]
        products, across = whitened.T @ whitened, matrix.T @ changes[:, :-1]
        gradient = np.append(
            products[-1, :-1], (changes[:, -1] - here.log_det_slopes()) @ matrix / 2
        )
        curvature = matrix.T @ here.curvature(residuals) @ matrix / 2
        information = np.block([[products[:-1, :-1], across.T], [across, curvature]])
        return here.value(residuals), gradient, information

    def other_starts(self, u: Floats) -> list[Floats]:
        return self._others

    def wald_root(self, u: Floats, observed: Floats) -> Floats:
        # As in least squares, standard errors allow for the coefficients that were estimated.
        root = np.linalg.cholesky(self.data.covariance.inflated)
        return linalg.block_diag(root, observed[self._rank :])

    def restricted(self) -> RestrictedLikelihood:
        return RestrictedVisitsLikelihood(self.data, self._coefficients)


class RestrictedVisitsLikelihood(VisitsLikelihood, RestrictedLikelihood):
    """The covariance's profile likelihood, times a quadratic in the coefficients."""

    adjustment_type = Adjustment  # The t likelihood does the calibrating.

    def __init__(self, data: VisitData, coefficients: list[str]) -> None:
        super().__init__(data, coefficients)
        self.covariance = self.by_design = data.covariance
        self._information = np.linalg.inv(self.covariance.inflated)
        self._centre_on(data.maxima[0])

    def _centre_on(self, top: Floats) -> None:
        self._top, self._expansion = top, self.data.profile.derivatives(top)
        self._centre = self.data.best_coefficients(top)

    def rescale(self, u: Floats) -> bool:
        if has_moved := bool(np.abs(u[self._rank :] - self._top).max() > _SAME_POINT**0.5):
            self._centre_on(u[self._rank :])
        return has_moved

    def objective(self, u: Floats) -> float:
        return self.slope(u)[0]

    def _of_covariance(self, u: Floats) -> tuple[float, Floats, Floats]:
        """Return the profile's derivatives. Questions about coefficients stay at its maximum."""
        if np.abs(move := u - self._top).max() > _SAME_POINT:
            return self.data.profile.derivatives(u)
        value, gradient, information = self._expansion
        pull = information @ move
        return value + (gradient - pull / 2) @ move, gradient - pull, information

    def slope(self, u: Floats) -> tuple[float, Floats]:
        return self.derivatives(u)[:2]

    def derivatives(self, u: Floats) -> tuple[float, Floats, Floats]:
        rank, information = self._rank, np.zeros((len(u), len(u)))
        value, gradient, information[rank:, rank:] = self._of_covariance(u[rank:])
        gap, information[:rank, :rank] = u[:rank] - self._centre, self._information
        pull = self._information @ gap
        return value - gap @ pull / 2, np.append(-pull, gradient), information

    def bias(self) -> tuple[Floats, Floats]:
        """Return a root of the covariance of u, and the way to REML's maximum in its units."""
        profile, here = self.data.profile, self.data.profile.at(self._top)
        assert here is not None
        # Unlike the observed information, this is positive even at a bound.
        lower = np.linalg.cholesky(profile.matrix.T @ here.expected_information() @ profile.matrix)
        root = linalg.block_diag(np.linalg.cholesky(self.covariance.plain), np.linalg.inv(lower).T)
        return root, np.append(np.zeros(self._rank), (self.data.reml - self._top) @ lower)

    def is_concave_for(self, region: Region) -> bool:
        return not region.curves and not region.rows[:, self._rank :].any()


class VisitStatistics(ResponseResiduals):
    """Fitted values are the means, since the model has no effects of its own for a subject."""

    _likelihood: VisitsLikelihood

    @property
    def resid_pearson(self) -> Floats:
        data, times = self._likelihood.data, self._declaration.per_row["visits"]
        variances = data.structure.variances(self._likelihood.theta(self._u))
        errors = data.spread * np.sqrt(np.broadcast_to(variances, len(data.times)))
        return self.resid * root_weights(self._declaration) / errors[data.times.searchsorted(times)]

    @property
    def resid_normalized(self) -> Floats:
        data, theta = self._likelihood.data, self._likelihood.theta(self._u)
        columns = data.residual_columns(self._u[: data.to_columns.shape[1]])
        return data.structure.normalised(theta, columns, data.columns)[data.order.argsort(), 0]

    def residual_covariance(self, reml: bool) -> pd.DataFrame:
        """Return the covariance of one subject's residuals, with a row for each visit."""
        data = self._likelihood.data
        if len(data.times) > _MOST_SHOWN:
            raise InputError(
                f"There are {len(data.times):,} different times, and the limit for this matrix is "
                f"{_MOST_SHOWN:,}. Use params['rho'] and profile('scale')."
            )
        theta = data.profile.parameters(data.reml) if reml else self._likelihood.theta(self._u)
        matrix = data.spread**2 * data.structure.matrix(theta, data.times)
        return pd.DataFrame(matrix, data.labels, data.labels)

    def residual_correlation(self, reml: bool) -> pd.DataFrame:
        """Return the correlations of that covariance."""
        covariance = self.residual_covariance(reml)
        return covariance / np.sqrt(np.outer(np.diag(covariance), np.diag(covariance)))


class VisitsAdapter(Adapter):
    """Adds a covariance to the linear model of the adapter `fixed`, which reads the rest."""

    has_fixed_parameters = True
    statistics = VisitStatistics

    def __init__(self, fixed: Adapter, formula: MixedFormula) -> None:
        if len(formula.random) > 1:
            raise InputError(
                "us() or ar1() states the whole covariance of a subject's visits, so it does not "
                "go with another such term or with random terms. us() already includes (1 | id). "
                "Make a site or centre a fixed term."
            )
        self._fixed, self._term, self._text = fixed, formula.random[0], formula.text
        self.row_options = tuple(name for name in fixed.row_options if name != "freq_weights")
        self.other_options = tuple(name for name in fixed.other_options if name != "scale")
        if not fixed.takes_random_terms or "groups" in fixed.row_options:
            raise InputError(_LINEAR_ONLY)

    def check_options(self, model_class: type, options: Mapping[str, Any]) -> None:
        if given := sorted({"scale", "freq_weights"} & options.keys()):
            raise TypeError(f"{self._term.structure}() does not go with {listed(given)}.")
        super().check_options(model_class, options)

    def formulas(self, options: Mapping[str, Any]) -> dict[str, str]:
        return {"visits": self._term.effects, "subjects": " + ".join(self._term.factors)}

    def declare(
        self, model_class: type, formula: str, frame: ModelFrame, options: dict[str, Any]
    ) -> Declaration:
        declaration, term = self._fixed.declare(model_class, formula, frame, options), self._term
        visits = read_visits(frame, term.effects, needs_order=term.structure == "ar1")
        return replace(
            declaration,
            per_row=declaration.per_row
            | {"subjects": term.group_codes(frame), "visits": visits.times},
            options=declaration.options | {"visits": visits.labels},
            formula=self._text,
        )

    def rows(self, declaration: Declaration) -> Declaration:
        return self._fixed.rows(declaration)

    def build(self, declaration: Declaration) -> ModelSpec:
        if "cov_type" in declaration.options:
            raise InputError(
                f"{self._term.structure}() already allows for the subjects, and such a model has "
                "no robust covariance. Leave out `cov_type`, or that term."
            )
        if not (fixed := self._fixed.build(declaration)).is_least_squares:
            raise InputError(f"{_LINEAR_ONLY} For another model, write (1 | id).")
        data = VisitData(declaration, self._term.structure)
        likelihood = VisitsLikelihood(data, list(declaration.design.columns))
        if len(set(likelihood.names)) < len(likelihood.names):
            raise InputError("ar1() has a parameter 'rho'. Rename the column of that name.")
        note = (
            f"The fit is by maximum likelihood. The covariance of a subject's visits is "
            f"{data.structure.description}{self._spacing(declaration, data)}."
        )
        return replace(
            fixed,
            likelihood=likelihood,
            facts=[
                (f"Subjects ({self._term.group_name})", f"{data.n_subjects:,}"),
                ("Visits", f"{len(data.times):,}"),
            ],
            notes=[*declaration.vector()[1], note],
            scale_note=None,
            uses_t=False,
            is_least_squares=False,
        )

    def _spacing(self, declaration: Declaration, data: VisitData) -> str:
        """Say what an autoregression's rho is the correlation of."""
        if not isinstance(data.structure, Autoregressive):
            return ""
        step, labels = data.structure.step, declaration.options["visits"]
        scale = self._term.effects if labels is None else f"the order {listed(labels, 12)}"
        return f", and rho is the correlation of two that are {step:g} apart in {scale}"

    def why_no_model(self, declaration: Declaration) -> str | None:
        return f"statsmodels does not read {self._term.structure}()"
