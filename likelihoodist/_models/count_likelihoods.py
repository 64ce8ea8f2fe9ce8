"""Distributions of counts as functions of jets, and the likelihoods that are built from them."""

import copy
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, Literal

import numpy as np
from scipy import linalg, special

from likelihoodist._errors import FitError, InputError
from likelihoodist._inputs.design import Design
from likelihoodist._likelihoods.adjustment import Adjustment, CountAdjustment, DispersionAdjustment
from likelihoodist._likelihoods.families import NegativeBinomial, PowerVariance
from likelihoodist._likelihoods.jets import Jet
from likelihoodist._likelihoods.likelihood import (
    DegreesOfFreedom,
    SearchPolicy,
    count_random_starts,
    random_rays,
)
from likelihoodist._likelihoods.links import Link, Log, WithDerivatives
from likelihoodist._likelihoods.row_likelihood import Predictor, RowLikelihood
from likelihoodist._likelihoods.row_model import Dispersion, RowModel, Rows, SquaredSinh
from likelihoodist._likelihoods.special_functions import ROUNDING, log1p_over, log_rising
from likelihoodist._models.generalised_linear import GLMLikelihood
from likelihoodist._solvers.newton import maximise
from likelihoodist._solvers.region import Region
from likelihoodist._types import Bools, Floats, Ints

_TAIL_TERMS = 25
# Separation can send a log mean anywhere. Beyond this, derivatives would overflow, and each log
# probability is already constant or straight.
_FAR = 250.0
_ZERO = 1e-9  # In a predictor or a unit vector, anything smaller is rounding error.
_ENDLESS_ALPHA = 1e3  # A dispersion this large is on its way to infinity.
_SEPARATED = -15  # A log mean that falls this far in the Poisson fit is on its way to infinity.
_LEAST_ALPHA = 1e-100  # The negative binomial's formula needs 1 / alpha. This is Poisson's limit.


def _capped(eta: Jet, side: int) -> Jet:
    far = side * eta.value > _FAR
    return (eta * 0.0 + side * _FAR).where(far, eta) if far.any() else eta


class Counts:
    """Observed counts, with what every evaluation needs of them."""

    def __init__(self, y: Any) -> None:
        self.y = np.atleast_1d(np.asarray(y, dtype=float))
        self.distinct, self.which = np.unique(self.y, return_inverse=True)
        self.log_factorial = special.gammaln(self.y + 1)
        self._are_small = self.distinct[-1] < 200 and not (self.distinct % 1).any()

    def __getitem__(self, rows: Ints) -> "Counts":
        some = copy.copy(self)
        some.y, some.which = self.y[rows], self.which[rows]
        some.log_factorial = self.log_factorial[rows]
        return some

    def log_rising(self, alpha: Floats) -> WithDerivatives:
        """Return `log_rising` for a dispersion that all rows share."""
        if self._are_small:  # Its terms are then quicker to add than its formula is to work out.
            steps = np.arange(-1.0, self.distinct[-1]).clip(0)
            slopes = steps / (1 + steps * alpha)
            terms = np.log1p(steps * alpha), slopes, -slopes * slopes
            value, first, second = np.cumsum(terms, axis=-1)[..., self.y.astype(int)]
        else:
            value, first, second = np.array(log_rising(self.distinct, alpha))[..., self.which]
        return value, first, second


@dataclass(frozen=True)
class Distribution:
    """A count with mean exp(eta).

    The negative binomial has variance mean + alpha * mean**power, and the generalised Poisson
    has mean * (1 + alpha * mean**(power - 1))**2.
    """

    kind: Literal["poisson", "negbin", "geometric", "generalised"]
    power: float = 2

    @property
    def has_alpha(self) -> bool:
        """Whether it has a free dispersion."""
        return self.kind in ("negbin", "generalised")

    def log_probability(self, counts: Counts, eta: Jet, alpha: Jet | None = None) -> Jet:
        """Return the log probability of each count."""
        whole, eta = eta, _capped(eta, 1)
        y, mean = counts.y, eta.exp()
        common = eta * y - counts.log_factorial
        if self.kind == "poisson":
            return common - mean
        if alpha is None:
            return eta * (y + 1) - mean.log1p() * (y + 1) - whole
        # The dispersion that would give the same variance with power 2.
        nb2_alpha = alpha if self.power == 2 else alpha * (eta * (self.power - 2)).exp()
        excess = nb2_alpha * mean
        if self.kind == "generalised":
            log_spread = excess.log1p()
            return (
                common
                + (nb2_alpha * (y * (y > 1))).log1p() * (y - 1)
                - log_spread * y
                - (mean + excess * y) * (-log_spread).exp()
            )
        log_zero = mean * excess.through(log1p_over(excess.value, 1.0))
        if (large := excess.value > 1e3).any():  # That product's derivatives would cancel.
            inverse = 1 / nb2_alpha.value
            log_spread = excess.log1p() if whole is eta else excess.log1p() + (whole - eta)
            size = nb2_alpha.through((inverse, -(inverse**2), 2 * inverse**3))
            log_zero = (log_spread * size).where(large, log_zero)
        common = common - log_zero
        if not y.any():
            return common
        rising = (
            counts.log_rising(nb2_alpha.value)
            if self.power == 2
            else log_rising(y, nb2_alpha.value)
        )
        return common + nb2_alpha.through(rising) - excess.log1p() * y

    def log_above(self, limit: int, eta: Jet, alpha: Jet | None = None) -> Jet:
        """Return the log probability of a count above `limit`."""

        def terms(values: range) -> list[Jet]:
            return [self.log_probability(Counts(value), eta, alpha) for value in values]

        above = reduce(Jet.log_add_exp, terms(range(limit + 1))).log1m_exp()
        faint = ~(above.value > -7)
        if limit == 0 or not faint.any():
            return above
        # One minus a sum near one has few digits, but then the tail is usually short.
        tail = terms(range(limit + 1, limit + 1 + _TAIL_TERMS))
        tail = [term.where(np.isfinite(term.value), eta * 0.0 - 1e4) for term in tail]
        return reduce(Jet.log_add_exp, tail).where(
            faint & (tail[-1].value < tail[0].value - 32), above
        )

    def log_given_above(
        self, limit: int, counts: Counts, eta: Jet, alpha: Jet | None = None
    ) -> Jet:
        """Return the log probability of each count, given that it is above `limit`."""
        near = _capped(eta, -1)
        given = self.log_probability(counts, near, alpha) - self.log_above(limit, near, alpha)
        rate = min(self.power - 1, 1) if self.has_alpha else 1
        return given if near is eta else given + (eta - near) * (rate * (counts.y - limit - 1))

    def mean_above(self, limit: int, eta: Floats, alpha: Floats | None) -> Floats:
        """Return the mean of the counts above `limit`."""
        jets = [
            Jet.variable(np.atleast_1d(value), 0, 0) for value in (eta, alpha) if value is not None
        ]
        below = sum(
            k * np.exp(self.log_probability(Counts(k), *jets).value) for k in range(1, limit + 1)
        )
        mean = (np.exp(eta) - below) * np.exp(-self.log_above(limit, *jets).value)
        return np.maximum(mean, limit + 1)

    def guess_alpha(self, y: Floats, mean: Floats) -> float:
        """Return a moment estimate of the dispersion, kept a little above zero."""
        ratio = max(float(((y - mean) ** 2 / (mean + 0.5)).mean()) - 1, 0.1)
        excess = np.sqrt(1 + ratio) - 1 if self.kind == "generalised" else ratio
        # A typical mean, since a few huge counts that Poisson fits by force would hide the rest.
        return float(excess / np.exp(np.log(mean + 0.5).mean()) ** (self.power - 1))


class CountLikelihood(RowLikelihood):
    """A likelihood whose last predictors are a log mean and, if it has one, a dispersion.

    Above a truncation point, a negative binomial can be best as alpha grows without end and the
    mean falls in step. That path is straight in log(1 + alpha), so `stretched` uses it for u.
    Each of the `alternatives` is another start: a value for some predictors, by their positions.
    """

    def __init__(
        self,
        predictors: list[Predictor],
        row_loglike: Rows,
        y: Floats,
        distribution: Distribution,
        *,
        alternatives: list[dict[int, float]],
        stretched: bool = False,
        **traits: Any,
    ) -> None:
        self._stretched = stretched = stretched and distribution.kind == "negbin"

        def with_alpha(*arguments: Any) -> Jet:
            return row_loglike.function(*arguments[:-1], arguments[-1].exp() - 1)

        if stretched:
            predictors = [
                *predictors[:-1],
                Predictor.scalar("alpha", np.log1p(predictors[-1].guess)),
            ]
        self._y, self.distribution, self._alternatives = y, distribution, alternatives
        self._rows = row_loglike
        rows = replace(row_loglike, function=with_alpha) if stretched else row_loglike
        super().__init__(predictors, rows, len(y), **traits)
        self.noise = ROUNDING * float(y @ np.log1p(y))
        if distribution.kind == "negbin":
            self.lower[-1] = 0
        if distribution.kind == "generalised" and (y == 1).any():
            # A negative alpha must leave each count possible. Only a 1 keeps a finite likelihood
            # up to the edge, which is therefore declared.
            def impossible(rows: Ints, u: Floats) -> float:
                eta, alpha = self.predictor(-2, u)[rows], self.predictor(-1, u)[0]
                return float(-alpha - np.exp((2 - distribution.power) * eta).min())

            # A minimum has a kink where two rows tie, so the likeliest get a limit each.
            ones = np.flatnonzero(y == 1)
            guess = (2 - distribution.power) * self.predictor(-2, self.start)[ones]
            turns = np.unique(guess, return_inverse=True)[1] % 4
            self.limits = [partial(impossible, ones[turns == k]) for k in np.unique(turns)]
        if stretched:
            self.curved[-1] = True
            self.inequalities = -self.matrix[-1:], np.zeros(1)

    def parameters(self, u: Floats) -> Floats:
        values = super().parameters(u)
        return np.append(values[:-1], np.expm1(values[-1])) if self._stretched else values

    def level_set(self, index: int, value: float) -> Region | None:
        return Region.subspace(self.matrix[-1:], np.log1p([value]))

    def other_starts(self, u: Floats) -> list[Floats]:
        starts = []
        for values in self._alternatives:
            starts.append(self.start)
            for k, value in values.items():
                starts[-1] = self.with_predictor(starts[-1], k, value)
        return starts

    def row_model(self) -> RowModel:
        if self.distribution.kind == "generalised":
            raise InputError(
                "A generalised Poisson model takes no random terms: with too little dispersion, "
                "some effects would make the counts impossible. Use NegativeBinomial or Poisson."
            )
        model = replace(super().row_model(), rows=self._rows)
        if not self.distribution.has_alpha:
            return model
        return replace(
            model,
            columns=[columns[:, :-1] for columns in model.columns[:-1]],
            offsets=model.offsets[:-1],
            dispersion=Dispersion("alpha", SquaredSinh(), self.parameters(self.start)[-1]),
        )


class NB2Likelihood(CountLikelihood):
    """The plain negative binomial, whose rows under random effects have a quicker form."""

    def row_model(self) -> RowModel:
        model, y = super().row_model(), self._y
        counts, sizes = np.unique(y, return_counts=True)

        def rising(alpha: Floats) -> WithDerivatives:
            value, first, second = np.array(log_rising(counts, alpha[:, None])) @ sizes
            return value, first, second

        assert model.dispersion is not None
        return replace(
            model,
            rows=Rows(_nb2_rows, (y,)),
            dispersion=model.dispersion._replace(common=rising),
            constant=-float(special.gammaln(y + 1).sum()),
            kernel=(partial(NegativeBinomial, Log()), y),
        )


def _nb2_rows(y: Floats, eta: Jet, alpha: Jet) -> Jet:
    """Return the terms of the log probability that the mean enters."""
    family = NegativeBinomial(Log(), np.maximum(alpha.value, _LEAST_ALPHA))
    order = 1 if eta.second is None else 2
    (value, slope, weight), (mean, _, shrink) = family.of_log_link(y, eta.value, order)
    rows = Jet(value, {0: slope}, None if eta.second is None else {(0, 0): -weight})
    if alpha.first:
        share, (_, first, second) = mean * shrink, log1p_over(alpha.value, mean)
        rows.first[1] = -y * share - first
        if rows.second is not None:
            rows.second |= {(0, 1): -slope * share, (1, 1): y * share * share - second}
    return rows


class InflatedLikelihood(CountLikelihood):
    """A count likelihood whose first predictor gives the chance of an extra zero.

    With covariates for that chance, the supremum can be a step: certain inflation beyond a plane
    that has only zeros behind it. Few starts lead there, so some are put beside such planes.
    """

    location = 1

    def row_model(self) -> RowModel:
        def never_extra(counts: Counts, _: Jet, *mean: Jet) -> Jet:
            return self.distribution.log_probability(counts, *mean)

        return replace(
            super().row_model(),
            other_starts=self.other_starts(self.start),
            ambiguous=(self._y == 0, replace(self._rows, function=never_extra)),
        )

    def draw_starts(self, best: Floats, free: Floats, rng: np.random.Generator) -> Floats:
        starts, inflation, zeros = super().draw_starts(best, free, rng), self.spans[0], self._y == 0
        # The free directions that move nothing but the inflation.
        axes = free @ linalg.null_space(free[inflation.stop :], rcond=_ZERO)
        if not axes.size or zeros.all() or not zeros.any():
            return starts
        columns = self.predictor(0, axes.T).T
        rays = random_rays(rng, (512, axes.shape[1]))
        level = np.linalg.lstsq(columns, np.ones(len(columns)))[0]
        if (rise := columns @ level).min() > 0:  # Shift each plane to the last positive count.
            rays -= np.outer((rays @ columns[~zeros].T / rise[~zeros]).max(axis=1), level)
        heights = rays @ columns.T
        cut_off = heights[:, zeros] > _ZERO
        neutral = self._nearest_to_start(best, free)
        surprise = -self._evaluate(self.with_predictor(neutral, 0, -30.0), 0).value[zeros]
        gains = np.where(heights[:, ~zeros].max(axis=1) < _ZERO, cut_off @ surprise, 0)
        chosen = np.unique(-gains.round(9), return_index=True)[1][: len(starts) // 4]
        chosen = chosen[gains[chosen] > 0]
        # Each plane goes half way to the nearest zero, and is as steep as makes that nearly sure.
        gaps = np.where(cut_off[chosen], heights[chosen][:, zeros], np.inf).min(axis=1)
        steps = rays[chosen] / gaps[:, None] - level * (rise.min() > 0) / 2
        moved = neutral - axes @ (neutral @ axes) + np.vstack([8 * steps, 2 * steps]) @ axes.T
        starts[: len(moved)] = moved
        return starts


class HurdleLikelihood(CountLikelihood):
    """A count likelihood whose first predictors give the chance of a zero."""

    has_zero_alpha = False  # If true, the second predictor is the dispersion of that part.

    def row_model(self) -> RowModel:
        raise InputError(
            "A hurdle model takes no random terms, since each of its parts would need its own. Fit "
            "them apart, each with its random terms: a binomial model of whether the count is "
            "zero, and TruncatedLFPoisson or TruncatedLFNegativeBinomialP."
        )

    def refuse_degenerate(self, u: Floats) -> None:
        if self.has_zero_alpha and self.predictor(1, u)[0] > _ENDLESS_ALPHA:
            raise FitError(
                "The likelihood keeps rising as zm_alpha grows without end: whether counts are "
                "zero says too little of their dispersion. Use zerodist='poisson'."
            )


def _mean_predictors(
    distribution: Distribution, y: Floats, design: Design, offset: Floats | None
) -> list[Predictor]:
    """Start from the Poisson fit, unless separation sends that to infinity."""
    poisson = GLMLikelihood(
        PowerVariance(Log(), 1), y, design.matrix, design.columns, offset=offset
    )
    plain = poisson.predictor(poisson.start)
    fitted = poisson.predictor(maximise(poisson, poisson.start, poisson.domain()).u)
    guess = plain if (fitted - plain).min() < _SEPARATED else fitted
    predictors = [Predictor.of(design.columns, design.matrix, guess, offset)]
    if distribution.has_alpha:
        predictors.append(Predictor.scalar("alpha", distribution.guess_alpha(y, np.exp(guess))))
    return predictors


def _search_policy(distribution: Distribution, informative: Bools, design: Design) -> SearchPolicy:
    """Say how widely a fit must search.

    With few counts above the least possible, a tight fit to the largest of them competes with a
    loose fit to all. In simulations that was seen with up to 30 rows.
    """
    spare = informative.sum() - len(design.columns) if distribution.kind == "negbin" else np.inf
    return SearchPolicy(bool(spare >= 100), 24 if spare < 5 else 0)


def _adjustment(
    distribution: Distribution, y: Floats, rank: int, *, separate_zeros: bool
) -> Adjustment:
    """Describe counts. Zeros that have a part to themselves say little of a dispersion."""
    n_trials = len(y) if separate_zeros else None
    if not distribution.has_alpha:
        kind = Adjustment if distribution.kind == "geometric" else CountAdjustment
        return kind(len(y), rank, n_trials)
    n_informative = max(int(np.count_nonzero(y)), rank + 1) if separate_zeros else len(y)
    return DispersionAdjustment(n_informative, rank, n_trials)


def truncated(
    distribution: Distribution, y: Floats, design: Design, offset: Floats | None, limit: int
) -> CountLikelihood:
    """Make the likelihood of counts that are seen only above `limit`; -1 sees them all."""

    def row_loglike(counts: Counts, *mean: Jet) -> Jet:
        if limit < 0:
            return distribution.log_probability(counts, *mean)
        return distribution.log_given_above(limit, counts, *mean)

    predictors = _mean_predictors(distribution, y, design, offset)
    search, rank = _search_policy(distribution, y > limit + 1, design), predictors[0].rank
    alternatives: list[dict[int, float]] = []
    if distribution.kind == "negbin":
        # The Poisson limit can be a second maximum, beside one with a real dispersion.
        alternatives = [{1: 0.0}, {1: 10 * predictors[1].guess if limit < 0 else 2.0}]
        if not search.unimodal:  # A loose fit can lie far from the Poisson one.
            alternatives.append({0: np.log(y.mean() + 0.01), 1: 2.0})
    df_resid = len(y) - rank - (distribution.has_alpha and limit >= 0)  # As statsmodels counts.
    is_nb2 = limit < 0 and distribution == Distribution("negbin", 2)
    return (NB2Likelihood if is_nb2 else CountLikelihood)(
        predictors,
        Rows(row_loglike, (Counts(y),)),
        y,
        distribution,
        alternatives=alternatives,
        stretched=limit >= 0,
        search=search,
        df=DegreesOfFreedom(rank - 1, df_resid, rank + distribution.has_alpha, len(y)),
        adjustment=_adjustment(distribution, y, rank, separate_zeros=False),
    )


def inflated(
    distribution: Distribution,
    link: Link,
    y: Floats,
    design: Design,
    extra: Design,
    offset: Floats | None,
) -> CountLikelihood:
    """Make the likelihood of counts that are replaced by zero with a modelled chance."""

    def row_loglike(counts: Counts, zero: Jet, *mean: Jet) -> Jet:
        counted = zero.through(link.log_complement(zero.value)) + distribution.log_probability(
            counts, *mean
        )
        either = counted.log_add_exp(zero.through(link.log_mean(zero.value)))
        return either.where(counts.y == 0, counted)

    zeros = float(np.clip(np.mean(y == 0), 0.02, 0.98))
    inflation = Predictor.of(
        [f"inflate_{name}" for name in extra.columns], extra.matrix, link.predictor(zeros / 2)
    )
    predictors = [inflation, *_mean_predictors(distribution, y, design, offset)]
    # Zeros can be put down to inflation or to dispersion, and each explanation may be a maximum.
    mostly_inflation = {0: float(link.predictor(zeros))}
    if distribution.has_alpha:
        mostly_inflation[2] = 0.1 * predictors[2].guess
    n_starts = count_random_starts(len(y), 64) if np.ptp(extra.matrix, axis=0).any() else 0
    rank = predictors[1].rank
    return InflatedLikelihood(
        predictors,
        Rows(row_loglike, (Counts(y),)),
        y,
        distribution,
        alternatives=[mostly_inflation, {0: float(link.predictor(zeros / 20))}],
        search=SearchPolicy(n_random_starts=n_starts),
        df=DegreesOfFreedom(rank - 1, len(y) - rank, sum(p.rank for p in predictors), len(y)),
        adjustment=_adjustment(distribution, y, rank, separate_zeros=True),
    )


def hurdle(
    zero: Distribution, positive: Distribution, y: Floats, design: Design
) -> CountLikelihood:
    """Make the likelihood of whether a count is zero, times that of the counts that are not."""
    above, counts, split = y > 0, Counts(y), 1 + zero.has_alpha

    def row_loglike(*jets: Jet) -> Jet:
        none = zero.log_probability(Counts(0), *jets[:split])
        size = positive.log_given_above(0, counts, *jets[split:])
        return (none.log1m_exp() + size).where(above, none)

    guess = np.log(-np.log1p(-min(above.mean(), 0.98)))
    predictors = [Predictor.of([f"zm_{name}" for name in design.columns], design.matrix, guess)]
    predictors += [Predictor.scalar("zm_alpha", 0.5)] * zero.has_alpha
    # Rows with a zero say nothing of the sizes, so they do not count towards that part's rank.
    mean = y[above].mean()
    predictors.append(Predictor.of(design.columns, design.matrix * above[:, None], np.log(mean)))
    if positive.has_alpha:
        alpha = positive.guess_alpha(y[above], np.full(above.sum(), mean))
        predictors.append(Predictor.scalar("alpha", alpha))
    alternatives = [{1: 0.0}, {1: 4.0}, {0: 30 * np.exp(guess), 1: 30.0}] * zero.has_alpha
    if positive.kind == "negbin":
        alternatives += [{len(predictors) - 1: value} for value in (0.0, 2.0)]
    search, rank = _search_policy(positive, y > 1, design), predictors[split].rank
    both = rank + predictors[0].rank
    likelihood = HurdleLikelihood(
        predictors,
        Rows(row_loglike),
        y,
        positive,
        alternatives=alternatives,
        stretched=True,
        search=replace(search, unimodal=search.unimodal and not zero.has_alpha),
        df=DegreesOfFreedom(both - 2, len(y) - both, sum(p.rank for p in predictors), len(y)),
        adjustment=_adjustment(positive, y, rank, separate_zeros=True),
    )
    if zero.has_alpha:
        likelihood.has_zero_alpha = True
        likelihood.lower[len(design.columns)] = 0
    return likelihood
