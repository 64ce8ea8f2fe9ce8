"""The terms of one regression as features, and those that the others could replace."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._errors import FitError, InputError, listed
from likelihoodist._evidence.common.features import ALL, Status, Test
from likelihoodist._evidence.fits.fit import on_subspaces, per_optimum
from likelihoodist._evidence.fits.quantity import estimable
from likelihoodist._evidence.regression.estimands import (
    Estimand,
    EstimandFeatures,
    despite_failures,
    status_of,
)
from likelihoodist._evidence.regression.interactions import Interaction
from likelihoodist._evidence.regression.log_ratios import Regression, Restricted
from likelihoodist._hypotheses.polyhedra import Piece
from likelihoodist._hypotheses.tree import Weights, each_alone
from likelihoodist._likelihoods.adjustment import Adjustment
from likelihoodist._likelihoods.likelihood import Likelihood
from likelihoodist._solvers.region import Region
from likelihoodist._types import Bools, Floats, Ints

TermColumns = Mapping[str, Sequence[int]]

_CANCELLED = 1e-8  # Aliases are right to about 1e-9, so a smaller share of a sum is rounding error.
_DIGITS = 10  # Weights are rounded, so that a contrast such as a - b is the one that a user types.


def confounded_with(
    likelihood: Likelihood, terms: TermColumns, name: str, interactions: Collection[str] = ()
) -> list[str]:
    """Name the later terms whose aliased columns could take the place of some of a term's.

    Setting its columns to 0 would test their effect along with its own. The `interactions` that
    contain the term do not count: their aliased columns are empty cells.
    """
    aliased, term_columns = likelihood.aliased, list(terms[name])
    touching = np.flatnonzero(aliased)[likelihood.aliases[term_columns].any(axis=0)].tolist()
    if aliased[term_columns].all() or not touching:
        return []
    term_of = {j: term for term, columns in terms.items() for j in columns}
    owners = dict.fromkeys(term_of.get(j, likelihood.names[j]) for j in touching)
    return [owner for owner in owners if owner != name and owner not in interactions]


def is_estimable(likelihood: Likelihood, terms: TermColumns, name: str) -> bool:
    """Tell whether a term has columns that are not aliased, and no other term can replace them."""
    has_columns = not likelihood.aliased[list(terms[name])].all()
    return has_columns and not confounded_with(likelihood, terms, name)


def estimable_contrasts(
    likelihood: Likelihood, columns: Sequence[int], ignored: Collection[int] = ()
) -> list[Weights]:
    """Return independent contrasts of a term's coefficients that no other term can replace.

    They are all 0 just where the model without the term fits as well, so theirs is the test of R's
    ``drop1``. A contrast is estimable if it is orthogonal to every alias, so each alias eliminates
    one. The aliases of the columns `ignored` are left out.
    """
    counted = ~np.isin(np.flatnonzero(likelihood.aliased), list(ignored))
    contrasts = np.eye(len(columns))
    for alias in likelihood.aliases[list(columns)][:, counted].T:
        overlaps = _cancelled(contrasts @ alias, np.abs(contrasts) @ np.abs(alias))
        if overlaps.any():
            last = np.flatnonzero(overlaps)[-1]
            change = np.outer(overlaps / overlaps[last], contrasts[last])
            contrasts = np.delete(_cancelled(contrasts - change, np.abs(change)), last, axis=0)
    return [
        tuple((j, Fraction(f"{w:.{_DIGITS}g}")) for j, w in zip(columns, row, strict=True) if w)
        for row in contrasts.tolist()
    ]


def _cancelled(sums: Floats, sizes: Floats) -> Floats:
    """Set to 0 the sums that are only the rounding error of terms of these sizes."""
    return np.where(np.abs(sums) <= _CANCELLED * sizes, 0.0, sums)


class Terms:
    """Which parameters each term has, and the test of each with the others left free.

    Attributes
    ----------
    confounded : dict
        For each term that later terms could replace, wholly or in part, their names.
    replaced : dict
        Those that can be replaced wholly, and so have no weight.
    partial : dict
        For the others, the contrasts that cannot be replaced, which are all that is tested.
    contrasts : list
        For each feature, the linear combinations that are 0 under its null.
    is_single : ndarray
        Marks the features that are one coefficient, and so have an estimate.
    """

    def __init__(
        self,
        regression: Regression,
        terms: Mapping[str, Sequence[int]],
        features: Sequence[str],
        interactions: Mapping[str, Sequence[Interaction]] | None = None,
    ) -> None:
        self.regression, self.fit = regression, regression.fit
        self.interactions = interactions or {}
        aliased = regression.likelihood.aliased
        # A term that is wholly aliased keeps its columns, so that naming it gives the right error.
        self.all_terms = {
            k: [j for j in columns if not aliased[j]] or list(columns)
            for k, columns in terms.items()
        }
        self.term_of = {j: name for name, columns in terms.items() for j in columns}
        self.names = pd.Index(list(features), dtype=object, name="feature")
        self.columns = [[j for j in terms[name] if not aliased[j]] for name in features]
        self.confounded: dict[str, list[str]] = {}
        self.partial: dict[str, list[Weights]] = {}
        for name in [*features, *self.interactions]:
            around = [outer.name for outer in self.interactions.get(name, ())]
            if others := confounded_with(regression.likelihood, terms, name, around):
                self.confounded[name] = others
                ignored = [j for outer in around for j in terms[outer]]
                if left := estimable_contrasts(regression.likelihood, terms[name], ignored):
                    self.partial[name], self.all_terms[name] = left, list(terms[name])
        self.replaced = {
            k: others for k, others in self.confounded.items() if k not in self.partial
        }
        self.contrasts = [
            self.partial.get(name, []) if name in self.confounded else each_alone(columns)
            for name, columns in zip(features, self.columns, strict=True)
        ]
        self.df = np.array([len(each) for each in self.contrasts], dtype=int)
        self.identifiable = self.df > 0
        self.is_single = (self.df == 1) & ~self.names.isin(list(self.partial))

    def refuse_replaced(self, piece: Piece) -> None:
        """Refuse statements about a term that others could replace, unless they are estimable."""
        for statement in piece.linear_statements if self.confounded else ():
            self._refuse_inestimable(statement.weights, self.confounded)

    @property
    def has_profile(self) -> Bools:
        """Marks the parameters that are not aliased, refused, or in a term that others replace."""
        aliased = self.regression.likelihood.aliased.copy()
        aliased[list(self.regression.refused)] = True
        is_kept = [self.term_of.get(j) not in self.replaced for j in range(len(aliased))]
        return ~aliased & np.array(is_kept, dtype=bool)

    def refuse_unidentified(self, weights: Iterable[tuple[int, Any]]) -> None:
        """Refuse a combination that is not estimable because a whole term can be replaced."""
        self._refuse_inestimable(weights, self.replaced)

    def _refuse_inestimable(
        self, weights: Iterable[tuple[int, Any]], confounded: Mapping[str, list[str]]
    ) -> None:
        dense = self.regression.dense(weights)
        for name in (self.term_of.get(j, "") for j in np.flatnonzero(dense).tolist()):
            if name in confounded and not estimable(self.regression.likelihood, dense):
                raise InputError(
                    f"{name!r} is not identifiable: the data cannot tell its effect from that of "
                    f"{listed(confounded[name])}. Leave one of them out of the model, or use a "
                    "contrast that the data can estimate."
                )

    def equations(self, terms: Ints) -> tuple[Floats, Floats, Bools]:
        """Return the equations that set these terms to zero, and which of them each term has."""
        likelihood = self.regression.likelihood
        each = [self.regression.dense(one) for term in terms for one in self.contrasts[term]]
        weights = np.reshape(each, (len(each), len(likelihood.names)))
        term_at = np.repeat(np.arange(len(terms)), self.df[terms])
        return (
            weights @ likelihood.matrix,
            -weights @ likelihood.origin,
            term_at == np.arange(len(terms))[:, None],
        )

    def without(self, terms: Ints, dropped: Bools) -> list[Restricted]:
        """Refit with some of `terms` set to 0, as one block, for each choice in `dropped`."""
        regression = self.regression
        normals, values, belongs = self.equations(terms)
        chosen = dropped @ belongs
        drops, points = on_subspaces(self.fit, normals, values, chosen)
        subspaces = [Region.subspace(normals[some], values[some]) for some in chosen]
        each = Adjustment.stacked([regression.adjustment(subspace) for subspace in subspaces])
        return [
            Restricted(
                log_ratio, u, subspace.rows, subspace.rows, drop, regression.robust_factor(subspace)
            )
            for log_ratio, u, subspace, drop in zip(
                each.log_ratio(drops).tolist(), points, subspaces, drops, strict=True
            )
        ]

    @per_optimum
    def features(self) -> "TermFeatures":
        """Return the terms with their estimates."""
        return TermFeatures(self)


class TermFeatures(EstimandFeatures):
    """The terms of a regression. One of several columns is no estimand, and is tested at 0 only."""

    share_units = False

    def __init__(self, terms: Terms) -> None:
        self._terms, regression = terms, terms.regression
        estimands = [
            Estimand.of_parameter(name, regression, columns[0]) if single else Estimand(name, None)
            for name, columns, single in zip(
                terms.names, terms.columns, terms.is_single, strict=True
            )
        ]
        super().__init__(regression, estimands)
        self.df, self.is_single = terms.df, terms.is_single | ~terms.identifiable
        self._is_joint = ~self.is_single  # Of several columns, and with a variance.
        self._joint_tests: dict[int, tuple[float, float]] = {}
        is_finite, at_bound = np.isfinite(regression.estimates()), regression.at_bound()
        for term in np.flatnonzero(self._is_joint):
            region, columns = None, terms.columns[term]
            if regression.is_corrected:
                region = Region.subspace(*terms.equations(np.array([term]))[:2])
            adjustment = regression.adjustment(region)
            self.score_df[term] = adjustment.test_df
            self._is_joint[term] = has_variance = not np.isnan(adjustment.factor)
            self.status[term] = status_of(
                regression, is_finite[columns].all(), at_bound[columns].any(), has_variance
            )

    def _test_jointly(self, chosen: Ints, value: float | Floats) -> Ints:
        """Test at 0 those of some terms that have several columns, and return their places."""

        def work(some: list[int]) -> Iterable[tuple[float, float]]:
            fits = self._terms.without(np.array(some), np.eye(len(some), dtype=bool))
            z = map(self.regression.z_value, fits, self.df[some])
            return zip((fit.log_ratio for fit in fits), z, strict=True)

        def failed(term: int, error: FitError) -> tuple[float, float]:
            self.failures[term, 0.0] = error.with_traceback(None)
            return np.nan, np.nan

        places = np.flatnonzero(self._is_joint[chosen] & (value == 0))
        if new := sorted(set(chosen[places].tolist()) - self._joint_tests.keys()):
            self._joint_tests.update(zip(new, despite_failures(work, new, failed), strict=True))
        return places

    def status_against(self, value: float | Floats) -> Ints:
        status = super().status_against(value)
        for term in self._test_jointly(np.arange(len(status)), value).tolist():
            status[term] = Status.FAILED if (term, 0.0) in self.failures else status[term]
        return status

    def against(self, value: float | Floats, chosen: Ints | slice = ALL) -> Test:
        test, chosen = super().against(value, chosen), np.arange(len(self.names))[chosen]
        for place in self._test_jointly(chosen, value):
            test.log_ratio[place], test.z[place] = self._joint_tests[chosen[place]]
        return test
