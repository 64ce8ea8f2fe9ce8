"""Likelihoods conditional on each group's total, which removes the groups' intercepts."""

from abc import abstractmethod

import numpy as np

from likelihoodist._likelihoods.base import Likelihood
from likelihoodist._likelihoods.basis import centred_basis
from likelihoodist._likelihoods.special import ROUNDING
from likelihoodist._likelihoods.traits import UNIMODAL, SmallSample
from likelihoodist._types import Floats, Ints


class _Conditional(Likelihood):
    """y @ eta, less each group's log normaliser. Groups of like size are padded into arrays."""

    is_binary = False

    def __init__(
        self, y: Floats, design: Floats, names: list[str], groups: Ints, offset: Floats | None
    ) -> None:
        basis = centred_basis(design, groups)
        size = np.sqrt(
            np.mean((y - (np.bincount(groups, y) / np.bincount(groups))[groups]) ** 2)
            + y.mean() / 100
        )
        # With binary outcomes, each group's total decides one of them.
        n_trials = len(y) - len(np.unique(groups)) if self.is_binary else None
        small_sample = SmallSample("count", n_trials or len(y), basis.columns.shape[1], n_trials)
        super().__init__(
            names, basis.to_coefficients / size, len(y), search=UNIMODAL, small_sample=small_sample
        )
        self.note_aliases(basis)
        self._y, self._offset = y, np.zeros(len(y)) if offset is None else offset
        self._columns = basis.columns / size
        self.noise = ROUNDING * float(y.sum())
        order, sizes = np.argsort(groups, kind="stable"), np.bincount(groups)
        starts, totals = np.cumsum(sizes) - sizes, np.bincount(groups, y)
        classes = np.ceil(np.log2(sizes))
        self._batches = []
        for own in (classes == one for one in np.unique(classes)):
            places = np.arange(sizes[own].max())
            rows = order[np.minimum(starts[own, None] + places, len(y) - 1)]
            self._batches.append((rows, places < sizes[own, None], totals[own]))

    @abstractmethod
    def _normaliser(
        self, eta: Floats, columns: Floats, totals: Floats, order: int
    ) -> tuple[float, Floats, Floats]:
        """Return the summed log normaliser of some groups, with `order` derivatives."""

    def _evaluate(self, u: Floats, order: int) -> tuple[float, Floats, Floats]:
        eta = self._columns @ u + self._offset
        value, gradient = float(self._y @ eta), self._y @ self._columns
        information = np.zeros((len(u), len(u)))
        for rows, real, totals in self._batches:
            padded = np.where(real, eta[rows], -np.inf)
            log_sum, mean, spread = self._normaliser(padded, self._columns[rows], totals, order)
            value, gradient, information = value - log_sum, gradient - mean, information + spread
        return value, gradient, information

    def objective(self, u: Floats) -> float:
        return self._evaluate(u, 0)[0]

    def slope(self, u: Floats) -> tuple[float, Floats]:
        return self._evaluate(u, 1)[:2]

    def derivatives(self, u: Floats) -> tuple[float, Floats, Floats]:
        return self._evaluate(u, 2)


class ConditionalPoissonLikelihood(_Conditional):
    """Given their total, a group's counts are multinomial."""

    def _normaliser(
        self, eta: Floats, columns: Floats, totals: Floats, order: int
    ) -> tuple[float, Floats, Floats]:
        largest = eta.max(axis=1)
        shares = np.exp(eta - largest[:, None])
        sums = shares.sum(axis=1)
        shares /= sums[:, None]
        means = (shares[:, None] @ columns)[:, 0]
        spread = (
            (columns - means[:, None]) * np.sqrt(shares * totals[:, None])[:, :, None]
        ).reshape(shares.size, -1)
        return float(totals @ (largest + np.log(sums))), totals @ means, spread.T @ spread


class ConditionalLogitLikelihood(_Conditional):
    """Given their number, a group's cases are any subset of that size."""

    is_binary = True

    def _normaliser(
        self, eta: Floats, columns: Floats, totals: Floats, order: int
    ) -> tuple[float, Floats, Floats]:
        # Rows join one at a time. For each size of subset so far, keep the log of the summed
        # weights, and the mean and covariance of the subset's total of the columns.
        n_groups, _, width = columns.shape
        cases = totals.astype(int)
        most = cases.max()
        logs = np.full((n_groups, most + 1), -np.inf)
        logs[:, 0] = 0
        means = np.zeros((n_groups, most + 1, width))
        spreads = np.zeros((n_groups, most + 1, width, width if order > 1 else 0))
        for row in range(eta.shape[1]):
            old, new = slice(0, min(row + 1, most)), slice(1, min(row + 1, most) + 1)
            joined = logs[:, old] + eta[:, row, None]
            logs[:, new] = np.logaddexp(logs[:, new], joined)
            if order:
                share = np.where(joined > -np.inf, np.exp(joined - logs[:, new]), 0)[:, :, None]
                change = means[:, old] + columns[:, row, None] - means[:, new]
                means[:, new] += share * change
            if order > 1:
                between = ((1 - share) * change)[..., None] * change[:, :, None]
                spreads[:, new] += share[..., None] * (spreads[:, old] - spreads[:, new] + between)
        own = np.arange(n_groups), cases
        return (
            float(logs[own].sum()),
            means[own].sum(axis=0),
            spreads[own].sum(axis=0) if order > 1 else np.zeros(1),
        )
