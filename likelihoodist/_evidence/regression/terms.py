"""The terms of one regression, as features."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._errors import InputError, listed
from likelihoodist._evidence.common.features import ALL, Features, Rows, Test
from likelihoodist._evidence.common.status import Status
from likelihoodist._evidence.fits.constrained_fits import on_subspaces
from likelihoodist._evidence.fits.fit import per_optimum
from likelihoodist._evidence.fits.quantity import estimable
from likelihoodist._evidence.regression.identifiability import confounded_with, estimable_contrasts
from likelihoodist._evidence.regression.interactions import Interaction
from likelihoodist._evidence.regression.log_ratios import Regression, Restricted
from likelihoodist._hypotheses.pieces import Piece
from likelihoodist._hypotheses.tree import Weights, each_alone
from likelihoodist._likelihoods.adjustment import Adjustment
from likelihoodist._solvers.region import Region
from likelihoodist._types import Bools, Floats, Ints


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
            k: [j for j in own if not aliased[j]] or list(own) for k, own in terms.items()
        }
        self.term_of = {j: name for name, own in terms.items() for j in own}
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
            self.partial.get(name, []) if name in self.confounded else each_alone(own)
            for name, own in zip(features, self.columns, strict=True)
        ]
        self.df = np.array([len(own) for own in self.contrasts], dtype=int)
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
        return ~aliased & [self.term_of.get(j) not in self.replaced for j in range(len(aliased))]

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
        """Return rows and values that set these terms to zero, and which rows each term has."""
        likelihood = self.regression.likelihood
        each = [self.regression.dense(one) for term in terms for one in self.contrasts[term]]
        weights = np.reshape(each, (len(each), len(likelihood.names)))
        owners = np.repeat(np.arange(len(terms)), self.df[terms])
        return (
            weights @ likelihood.matrix,
            -weights @ likelihood.origin,
            owners == np.arange(len(terms))[:, None],
        )

    def without(self, terms: Ints, dropped: Bools, value: float = 0.0) -> list[Restricted]:
        """Refit with some of `terms` set to a value, as one block, for each row of `dropped`."""
        regression = self.regression
        rows, values, owned = self.equations(terms)
        chosen = dropped @ owned
        drops, points = on_subspaces(self.fit, rows, values + value, chosen)
        subspaces = [Region.subspace(rows[own], values[own] + value) for own in chosen]
        each = Adjustment.stacked([regression.adjustment(subspace) for subspace in subspaces])
        return [
            Restricted(
                log_ratio, u, subspace.rows, subspace.rows, drop, regression.robust_factor(subspace)
            )
            for log_ratio, u, subspace, drop in zip(
                each.log_ratio(drops).tolist(), points, subspaces, drops, strict=True
            )
        ]

    def test(self, value: float, terms: Ints) -> Test:
        """Test each of some terms at a value."""
        fits = self.without(terms, np.eye(len(terms), dtype=bool), value)
        z = map(self.regression.z_value, fits, self.df[terms])
        return Test(np.array([fit.log_ratio for fit in fits]), np.array(list(z)))

    @per_optimum
    def features(self) -> "TermFeatures":
        """Return the terms with their estimates."""
        return TermFeatures(self)


class TermFeatures(Features):
    """The terms of a regression, for the tables that it shares with scans."""

    share_units = False

    def __init__(self, terms: Terms) -> None:
        self._terms, regression = terms, terms.regression
        estimates = regression.estimates()
        errors = np.sqrt(np.diag(regression.parameter_covariance()))
        first = np.array([own[0] if own else 0 for own in terms.columns], dtype=int)
        shown = terms.is_single
        at_bound = regression.at_bound()
        status = np.select(
            [
                ~terms.identifiable,
                np.array(
                    [not np.isfinite(estimates[own]).all() for own in terms.columns], dtype=bool
                ),
                np.array([at_bound[own].any() for own in terms.columns], dtype=bool),
            ],
            [Status.NOT_IDENTIFIABLE, Status.SEPARATED, Status.AT_BOUND],
            Status.OK,
        )
        self._testable = terms.identifiable.copy()
        score_df = np.full(len(status), regression.adjustment().test_df, dtype=float)
        for term in np.flatnonzero(terms.identifiable & regression.is_corrected):
            rows, values, _ = terms.equations(np.array([term]))
            adjustment = regression.adjustment(Region.subspace(rows, values))
            score_df[term] = adjustment.test_df
            if np.isnan(adjustment.factor):
                self._testable[term] = False
                status[term] = status[term] or regression.without_variance()[0]
        estimate, se = (np.where(shown, values[first], np.nan) for values in (estimates, errors))
        super().__init__(terms.names, estimate, se, terms.df, status)
        self.is_single = terms.is_single | ~terms.identifiable
        self.score_df: Floats = score_df

    def _is_undefined_at(self, terms: Ints, values: Floats) -> Bools:
        regression, found = self._terms.regression, np.zeros(len(terms), dtype=bool)
        for i in np.flatnonzero(
            self._testable[terms] & regression.likelihood.search.follows_profile
        ):
            rows, zeros, _ = self._terms.equations(terms[[i]])
            found[i] = regression.likelihood.is_undefined_on(
                Region.subspace(rows, zeros + values[i])
            )
        return found

    def status_against(self, value: float | Floats) -> Ints:
        terms = np.arange(len(self.names))
        undefined = self._is_undefined_at(terms, np.broadcast_to(value, len(terms)))
        return np.where(undefined, Status.UNDEFINED_AT_NULL, self.status)

    def against(self, value: float | Floats, rows: Rows = ALL) -> Test:
        terms = np.arange(len(self.names))[rows]
        values = np.broadcast_to(value, len(terms))
        log_ratio, z = np.full((2, len(terms)), np.nan)
        testable = self._testable[terms] & ((values == 0) | self.is_single[terms])
        testable &= ~self._is_undefined_at(terms, values)
        for one in np.unique(values[testable & np.isfinite(values)]):
            which = testable & (values == one)
            log_ratio[which], z[which] = self._terms.test(float(one), terms[which])
        return Test(log_ratio, z)
