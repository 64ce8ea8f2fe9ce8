"""ConditionalLogit and ConditionalPoisson. Given each group's total, its intercept drops out."""

from abc import abstractmethod
from typing import Any

import numpy as np
from scipy import special

from likelihoodist._errors import NothingToFit, plural
from likelihoodist._inputs.declaration import Declaration
from likelihoodist._likelihoods.adjustment import CountAdjustment
from likelihoodist._likelihoods.basis import centred_basis
from likelihoodist._likelihoods.likelihood import UNIMODAL, Likelihood
from likelihoodist._likelihoods.special_functions import ROUNDING
from likelihoodist._models.adapter import Adapter, ModelSpec, count_response
from likelihoodist._models.fit_statistics import WithoutScale
from likelihoodist._types import Bools, Floats, Ints

_NEGLIGIBLE = 42  # A term below exp(-42) is lost in rounding, even beside a chance of 1 in 1,000.
_MOST_SHIFTS = 200  # Halving alone would need fewer steps, for any predictors that a fit reaches.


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
        adjustment = CountAdjustment(n_trials or len(y), basis.columns.shape[1], n_trials)
        super().__init__(
            names, basis.to_coefficients / size, len(y), search=UNIMODAL, adjustment=adjustment
        )
        self.note_aliases(basis)
        self._y, self._offset = y, np.zeros(len(y)) if offset is None else offset
        self._columns = basis.columns / size
        self.noise = ROUNDING * float(y.sum())
        order, sizes = np.argsort(groups, kind="stable"), np.bincount(groups)
        starts, totals = np.cumsum(sizes) - sizes, np.bincount(groups, y)
        classes = np.ceil(np.log2(sizes))
        self._batches = []
        for members in (classes == one for one in np.unique(classes)):
            places = np.arange(sizes[members].max())
            rows = order[np.minimum(starts[members, None] + places, len(y) - 1)]
            self._batches.append((rows, places < sizes[members, None], totals[members]))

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


def _multinomial(eta: Floats, columns: Floats, totals: Floats) -> tuple[float, Floats, Floats]:
    """Return the log normaliser of multinomial counts, with its two derivatives."""
    largest = eta.max(axis=1)
    shares = np.exp(eta - largest[:, None])
    sums = shares.sum(axis=1)
    shares /= sums[:, None]
    means = (shares[:, None] @ columns)[:, 0]
    spread = ((columns - means[:, None]) * np.sqrt(shares * totals[:, None])[:, :, None]).reshape(
        shares.size, -1
    )
    return float(totals @ (largest + np.log(sums))), totals @ means, spread.T @ spread


class ConditionalPoissonLikelihood(_Conditional):
    """Given their total, a group's counts are multinomial."""

    def _normaliser(
        self, eta: Floats, columns: Floats, totals: Floats, order: int
    ) -> tuple[float, Floats, Floats]:
        return _multinomial(eta, columns, totals)


def _independent_logits(eta: Floats, totals: Floats) -> tuple[Floats, Floats]:
    """Shift each group's predictors until it expects its number of cases, to within a half.

    Returns the shifts and the chances. Newton's method is kept inside a shrinking bracket.
    """
    real = eta > -np.inf
    sizes = real.sum(axis=1)
    even = special.logit(totals / sizes)
    low, high = even - eta.max(axis=1), even - eta.min(axis=1, where=real, initial=np.inf)
    shift = even - eta.sum(axis=1, where=real) / sizes
    for _ in range(_MOST_SHIFTS):
        chances = special.expit(eta + shift[:, None])
        excess = chances.sum(axis=1) - totals
        if not (is_off := np.abs(excess) > 0.5).any():
            break
        low, high = np.where(excess < 0, shift, low), np.where(excess > 0, shift, high)
        step = excess / (chances * (1 - chances)).sum(axis=1)
        moved = np.where(np.abs(step) < (high - low) / 2, shift - step, (low + high) / 2)
        shift = np.where(is_off, moved, shift)
    return shift, chances


def _fourier_nodes(variances: Floats, reaches: Floats) -> tuple[Floats, Floats]:
    """Return the angles and weights that invert each group's characteristic function.

    A sum over N equally spaced angles gives the chance of the observed total, plus those of totals
    a multiple of N away. These are impossible if N passes the group's reach, and negligible beyond
    Bernstein's bound. The function itself is below exp(-variance * (1 - cos(angle))), so few of
    the angles count. N is odd, to miss a possible zero at pi, and opposite angles share a term.
    """
    third = _NEGLIGIBLE / 3
    bound = third + np.sqrt(third**2 + 2 * _NEGLIGIBLE * variances)
    counts = 2 * np.ceil(np.fmin(reaches, bound) / 2) + 1
    widest = np.arccos(np.fmax(1 - _NEGLIGIBLE / variances, -1))
    last = np.floor(widest * counts / (2 * np.pi))
    k = np.arange(last.max() + 1)
    weights = (k <= last[:, None]) * np.where(k, 2, 1) / counts[:, None]
    return 2 * np.pi * k / counts[:, None], weights


class ConditionalLogitLikelihood(_Conditional):
    """Given their number, a group's cases are any subset of that size.

    The sum over subsets is a multiple of the chance that independent rows give that number of
    cases. Fourier inversion gives that chance to rounding error from a few dozen terms at most,
    so the work grows only as the number of rows.
    """

    is_binary = True

    def _normaliser(
        self, eta: Floats, columns: Floats, totals: Floats, order: int
    ) -> tuple[float, Floats, Floats]:
        if (totals == 1).all():  # A single case is a multinomial count.
            return _multinomial(eta, columns, totals)
        shift, p = _independent_logits(eta, totals)
        reaches = np.maximum(totals, (eta > -np.inf).sum(axis=1) - totals)
        angles, weights = _fourier_nodes((p * (1 - p)).sum(axis=1), reaches)
        # The axes are groups, angles and rows.
        cases = p[:, None] * np.exp(1j * angles)[:, :, None]
        factors = cases + (1 - p)[:, None]
        terms = weights * factors.prod(axis=2) * np.exp(-1j * angles * totals[:, None])
        chance = terms.sum(axis=1).real
        value = np.logaddexp(0, eta + shift[:, None]).sum() - totals @ shift + np.log(chance).sum()
        if not order:
            return float(value), np.zeros(1), np.zeros(1)
        # Each term is that of independent rows with complex chances, and the terms are a mixture.
        shares, tilted = terms / chance[:, None], cases / factors
        means = (shares[:, None] @ tilted).real @ columns
        spread = np.zeros(1)
        if order > 1:
            flat = columns.reshape(eta.size, -1)
            within = (shares[:, None] @ (tilted * (1 - tilted))).real.ravel()
            between = (tilted @ columns - means).reshape(shares.size, -1)
            spread = (flat.T * within) @ flat + ((between.T * shares.ravel()) @ between).real
        return float(value), means.sum(axis=(0, 1)), spread


class _ConditionalAdapter(Adapter):
    absorbs_intercept = True
    has_predictions = False
    statistics = WithoutScale
    likelihood: type[ConditionalLogitLikelihood | ConditionalPoissonLikelihood]
    ratio_name: str
    models_rates = False

    @abstractmethod
    def response(self, declaration: Declaration) -> tuple[Floats, list[str]]:
        """Return the checked response, with notes."""

    @abstractmethod
    def informative(self, totals: Floats, sizes: Floats) -> Bools:
        """Mark the groups whose total leaves something to chance."""

    def rows(self, declaration: Declaration) -> Declaration:
        groups, y = declaration.labels("groups"), self.response(declaration)[0]
        kept = self.informative(np.bincount(groups, y), np.bincount(groups))
        if not kept.any():
            raise NothingToFit(
                "In every group the total decides all the responses, so there is nothing to fit."
            )
        note = f"Dropped {plural((~kept).sum(), 'group')} whose total decides all of the responses."
        return declaration if kept.all() else declaration.on_rows(kept[groups], note)

    def build(self, declaration: Declaration) -> ModelSpec:
        y, notes = self.response(declaration)
        design, groups = declaration.design, declaration.labels("groups")
        likelihood = self.likelihood(y, design.matrix, design.columns, groups, declaration.offset())
        notes.append(
            "The likelihood is conditional on each group's total, which removes its intercept."
        )
        observed = np.column_stack([y, declaration.group_fingerprints(groups)])
        facts = [("Groups", f"{groups.max() + 1:,}")]
        return ModelSpec(
            likelihood,
            design.terms,
            design.features,
            f"conditional likelihood of {self.ratio_name}s",
            observed,
            facts,
            notes,
            self.ratio_name,
            counts={} if self.models_rates else {"events": float(y.sum())},
            models_rates=self.models_rates,
        )


class ConditionalLogitAdapter(_ConditionalAdapter):
    """Matched sets of cases and controls."""

    row_options = ("groups", "offset")
    likelihood = ConditionalLogitLikelihood
    ratio_name = "odds ratio"

    def response(self, declaration: Declaration) -> tuple[Floats, list[str]]:
        y, notes = declaration.vector()
        declaration.refuse_rows(
            (y != 0) & (y != 1), f"The response {declaration.response.name!r}", y, "0 or 1"
        )
        return y, notes

    def informative(self, totals: Floats, sizes: Floats) -> Bools:
        return (totals > 0) & (totals < sizes)


class ConditionalPoissonAdapter(_ConditionalAdapter):
    """Counts with an intercept for each group."""

    row_options = ("groups", "offset", "exposure")
    likelihood = ConditionalPoissonLikelihood
    ratio_name = "rate ratio"
    models_rates = mishandles_exposure = True

    def read_options(self, model: Any, results: Any | None) -> dict[str, Any]:
        # This class keeps an exposure as it was given, and then ignores it.
        return {name: getattr(model, name, None) for name in self.row_options}

    def response(self, declaration: Declaration) -> tuple[Floats, list[str]]:
        return count_response(declaration), []

    def informative(self, totals: Floats, sizes: Floats) -> Bools:
        # statsmodels drops groups of equal counts too, although they are informative.
        return (totals > 0) & (sizes > 1)
