"""Linear models with `absorb=`: factors that are adjusted for, and not reported.

By the theorem of Frisch, Waugh and Lovell, the other coefficients and the residuals are those of
a fit to what the factors leave of each column. The levels' rank still counts in the degrees of
freedom, so every answer is the one that the factors would give in the formula.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, sparse

from likelihoodist._errors import InputError, UnboundedLikelihood, listed
from likelihoodist._inputs.containers import as_frame
from likelihoodist._inputs.declaration import Declaration
from likelihoodist._inputs.design import Design
from likelihoodist._inputs.formula import MOST_COLUMNS, ModelFrame
from likelihoodist._inputs.matching import ABSORBED
from likelihoodist._likelihoods.likelihood import Likelihood, RowInformation
from likelihoodist._models.adapter import Adapter, ModelSpec
from likelihoodist._models.fit_statistics import NullComparison, ResponseResiduals
from likelihoodist._models.linear_regression import (
    PERFECT_FIT,
    LinearLikelihood,
    OLSAdapter,
    known_scale,
)
from likelihoodist._types import Floats, Ints

# A level is explained by others if they leave a smaller share of its sum of squares. Rounding
# leaves about 1e-13, and one row that links two parts of a panel leaves 1 over the level's size.
_EXPLAINED_LEVEL = 1e-10
_EXPLAINED_COLUMN = 1e-9  # The same share of a column's spread as aliases it in a plain design.
# Leverages need a dense column for each level that clusters cut across, and several copies of
# those. So many numbers take 400 MB.
_MOST_NUMBERS = 50_000_000
NO_MEANS = (
    "The absorbed factors hold the level of the response, so this model has no predicted mean. "
    "Use contrasts() or `fittedvalues`. For means, ratios, or the effects() of a transformed "
    "response such as np.log(y), put the factors in the formula."
)


def _indicators(factors: Sequence[Ints], roots: Floats) -> sparse.csr_array:
    """Return a column of length 1 for each level of some factors, on rows weighted by `roots`."""
    shape, n_levels = (len(roots), len(factors)), 0
    values, places = np.empty(shape), np.empty(shape, dtype=np.int32)
    for j, codes in enumerate(factors):
        lengths = np.sqrt(np.bincount(codes, roots**2))
        values[:, j], places[:, j] = roots / lengths[codes], codes + n_levels
        n_levels += len(lengths)
    starts = np.arange(len(roots) + 1, dtype=np.int32) * len(factors)
    return sparse.csr_array((values.ravel(), places.ravel(), starts), (len(roots), n_levels))


def _orthonormalising(gram: Floats) -> Floats:
    """Return the combinations of some columns that are an orthonormal basis, given X'X."""
    # LAPACK takes its first pivot however small it is.
    if gram.diagonal().max(initial=0) <= _EXPLAINED_LEVEL:
        return np.zeros((len(gram), 0))
    root, order, rank, _ = linalg.lapack.dpstrf(gram, tol=_EXPLAINED_LEVEL)
    combinations = np.zeros((len(gram), rank))
    combinations[order[:rank] - 1] = np.triu(linalg.lapack.dtrtri(root[:rank, :rank])[0])
    return combinations


class Within:
    """The projection that takes the effects of some factors out of weighted rows.

    The largest factor's levels are orthogonal, so they are eliminated by their means. What that
    leaves of the other levels is solved for directly, which also gives their exact `rank`.
    """

    def __init__(self, factors: Sequence[Ints], roots: Floats) -> None:
        factors = sorted(factors, key=np.max, reverse=True)
        self._largest, self._others = (_indicators(f, roots) for f in (factors[:1], factors[1:]))
        across = self._others.T.tocsr()
        self._overlap = across @ self._largest
        left = (across @ self._others).toarray() - (self._overlap @ self._overlap.T).toarray()
        self._basis = _orthonormalising(left)
        self.rank = self._largest.shape[1] + self._basis.shape[1]

    def remove(self, columns: Floats) -> Floats:
        """Subtract the levels' effects from some columns, in place."""
        means = self._largest.T @ columns
        if self._basis.size:
            left = self._others.T @ columns - self._overlap @ means
            effects = self._basis @ (self._basis.T @ left)
            means -= self._overlap.T @ effects
            columns -= self._others @ effects
        columns -= self._largest @ means
        return columns


def _is_nested(codes: Ints, clusters: Ints) -> bool:
    """Tell whether each level of a factor lies in one cluster."""
    homes = np.empty(codes.max() + 1, dtype=clusters.dtype)
    homes[codes] = clusters
    return np.array_equal(homes[codes], clusters)


class AbsorbedLikelihood(LinearLikelihood):
    """Least squares within the levels of a declaration's absorbed factors."""

    def __init__(self, declaration: Declaration, y: Floats) -> None:
        design, offset = declaration.design, declaration.offset()
        weights = declaration.numeric("weights")
        self._roots = np.ones(len(y)) if weights is None else np.sqrt(weights)
        self._factors = declaration.absorbed()
        self.n_levels = {name: int(codes.max()) + 1 for name, codes in self._factors.items()}
        if (n_others := sum(sorted(self.n_levels.values())[:-1])) > MOST_COLUMNS:
            raise InputError(
                f"Apart from the largest, the factors in `absorb` have {n_others:,} levels, and "
                f"the limit is {MOST_COLUMNS:,}. Absorb fewer, or merge some levels."
            )
        within = Within(list(self._factors.values()), self._roots)
        raw = np.vstack([y if offset is None else y - offset, design.matrix.T]) * self._roots
        sizes = np.linalg.norm(raw, axis=1)
        raw -= np.outer(raw @ self._roots / (self._roots @ self._roots), self._roots)
        noise = np.maximum(_EXPLAINED_COLUMN * np.linalg.norm(raw, axis=1), PERFECT_FIT * sizes)
        left = np.ascontiguousarray(within.remove(np.ascontiguousarray(raw.T)).T)
        left[1:][(np.linalg.norm(left, axis=1) <= noise)[1:]] = 0
        self.within_squares = float(left[0] @ left[0])
        super().__init__(
            left[0],
            left[1:].T,
            design.columns,
            log_jacobian=float(np.log(self._roots).sum()),
            known_scale=known_scale(declaration.options),
            has_constant=True,
            n_absorbed=within.rank,
        )
        if self.scale is not None and np.sqrt(self.rss) <= noise[0]:
            raise UnboundedLikelihood

    @property
    def residuals(self) -> Floats:
        """The response less its fitted values, which include the levels' effects."""
        return self._residuals / self._roots

    def _crossing(self, clusterings: Sequence[Ints]) -> Floats:
        """Return orthonormal columns for the levels that reach beyond one cluster.

        A factor that is nested in the clusters changes neither the corrected variance nor its
        degrees of freedom (Pustejovsky and Tipton, 2018, Theorem 2), so it needs none.
        """
        crossing = [
            name
            for name, codes in self._factors.items()
            if not all(_is_nested(codes, clusters) for clusters in clusterings)
        ]
        n_levels, n_rows = sum(map(self.n_levels.__getitem__, crossing)), len(self._roots)
        if n_levels > MOST_COLUMNS or n_levels * n_rows > _MOST_NUMBERS:
            raise InputError(
                f"This robust covariance needs the leverage of {n_levels:,} levels of "
                f"{listed(crossing)} on {n_rows:,} rows. The limits are {MOST_COLUMNS:,} levels "
                f"and {_MOST_NUMBERS:,} for the product. A factor that is nested in the clusters "
                f"needs none, so cluster by {max(crossing, key=self.n_levels.__getitem__)!r} "
                "alone. Or pass adjust=False, for statsmodels' large-sample covariance of any "
                "type but HC2 and HC3."
            )
        nested = [codes for name, codes in self._factors.items() if name not in crossing]
        levels = _indicators([self._factors[name] for name in crossing], self._roots).toarray()
        Within(nested, self._roots).remove(levels)
        return levels @ _orthonormalising(levels.T @ levels)

    def cluster_information(self, u: Floats, clusterings: Sequence[Ints]) -> RowInformation:
        roots = np.hstack([self.whitened_design, self._crossing(clusterings)])
        errors = self._residuals / np.sqrt(self.unit)
        return RowInformation(roots[:, None], roots * errors[:, None])

    @property
    def leverage(self) -> Floats:
        return super().leverage + (self._crossing([np.arange(len(self._roots))]) ** 2).sum(axis=1)


class _AbsorbedStatistics(ResponseResiduals, NullComparison):
    _likelihood: AbsorbedLikelihood

    @cached_property
    def _null(self) -> tuple[Likelihood, Floats]:
        ones = Design.of_columns(np.ones((len(self._y), 1)), ["const"])
        null = OLSAdapter().likelihood(replace(self._declaration, design=ones), self._y)
        return null, null.start

    @property
    def fittedvalues(self) -> Floats:
        return self._y - self._likelihood.residuals

    @property
    def scale(self) -> float:
        likelihood = self._likelihood
        return likelihood.unit if likelihood.scale is None else likelihood.rss / likelihood.df.resid

    @property
    def resid_pearson(self) -> Floats:
        return self.resid * np.sqrt(self._declaration.per_row.get("weights", 1) / self.scale)

    @property
    def deviance(self) -> float:
        return self._likelihood.rss

    @property
    def rsquared(self) -> float:
        null = self._null[0]
        assert isinstance(null, LinearLikelihood)
        return 1 - self.deviance / null.rss

    @property
    def rsquared_adj(self) -> float:
        return 1 - (1 - self.rsquared) * (self._likelihood.nobs - 1) / self._likelihood.df.resid


class AbsorbingAdapter(OLSAdapter):
    """OLS or WLS, with the option `absorb`."""

    other_options = ("scale", "absorb")
    absorbs_intercept = True
    has_predictions = False
    statistics = _AbsorbedStatistics

    def __init__(self, plain: Adapter, has_random_terms: bool) -> None:
        if has_random_terms or not (isinstance(plain, OLSAdapter) and plain.has_independent_rows):
            raise InputError(
                "`absorb` is for sm.OLS and sm.WLS without random terms. Put the factors in the "
                "formula. For many small groups, use (1 | group) or a conditional model."
            )
        self.row_options = plain.row_options

    def check_options(self, model_class: type, options: Mapping[str, Any]) -> None:
        super().check_options(model_class, {k: 0 for k in options if not k.startswith(ABSORBED)})

    def is_per_row(self, name: str, value: Any) -> bool:
        return name.startswith(ABSORBED) or super().is_per_row(name, value)

    def translate(
        self, formula: str, options: dict[str, Any], data: Any, namespace: Mapping[str, Any]
    ) -> tuple[str, dict[str, Any]]:
        """Make each factor an option with a value for each row. ``a:b`` has a level for a pair."""
        if "absorb" not in options:  # A scan has translated them already.
            return formula, options
        given = (options := dict(options)).pop("absorb")
        names = [given] if isinstance(given, str) else given
        if not isinstance(names, list | tuple | pd.Index) or set(map(type, names)) != {str}:
            raise TypeError("`absorb` names columns of the data, as in absorb=['unit', 'year'].")
        for name in names:
            is_pair = ":" in name and name not in as_frame(data, {name})
            options[ABSORBED + name] = [*map(str.strip, name.split(":"))] if is_pair else name
        return formula, options

    def declare(
        self, model_class: type, formula: str, frame: ModelFrame, options: dict[str, Any]
    ) -> Declaration:
        declaration = super().declare(model_class, formula, frame, options)
        if not declaration.design.columns:
            raise InputError("With `absorb`, the formula needs a predictor, as in 'y ~ x'.")
        return declaration

    def likelihood(self, declaration: Declaration, y: Floats) -> AbsorbedLikelihood:
        return AbsorbedLikelihood(declaration, y)

    def build(self, declaration: Declaration) -> ModelSpec:
        spec = super().build(declaration)
        assert isinstance(spec.likelihood, AbsorbedLikelihood)
        levels = (f"{name} ({count:,})" for name, count in spec.likelihood.n_levels.items())
        facts = [("Absorbed", ", ".join(levels))]
        if total := spec.likelihood.within_squares:
            facts.append(("Within R-squared", f"{1 - spec.likelihood.rss / total:z.4f}"))
        return replace(spec, facts=facts, is_least_squares=False)

    def why_no_model(self, declaration: Declaration) -> str | None:
        return "statsmodels has no model that absorbs factors"

    def prediction(
        self, declaration: Declaration, spec: ModelSpec, data: Any, which: str, options: Any
    ) -> None:
        raise InputError(NO_MEANS)
