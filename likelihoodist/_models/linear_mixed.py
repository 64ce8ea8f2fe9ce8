"""The linear mixed model (MixedLM), by maximum likelihood.

The responses have covariance s**2 I + Z L L' Z' = s**2 V. `random_effects.py` describes L, and
`mixed_covariance.py` how V is factorised. The log-likelihood needs only two sums, log |V| and the
residuals' squares weighted by V^-1, and one factorisation gives two exact derivatives of each.

Maximum likelihood understates the variances of few groups, and often puts them at 0. So for small
samples the log-likelihood is the sum of two parts, with the same maximum as the plain one:

- for the variances, their plain profile log-likelihood;
- for the fixed effects, a quadratic whose covariance is that of Kenward and Roger (1997), at the
  REML estimates. It is read as a t likelihood, on Satterthwaite's degrees of freedom.
"""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg

from likelihoodist._errors import FitError, InputError, UnboundedLikelihood
from likelihoodist._inputs.declaration import Declaration
from likelihoodist._inputs.design import Design
from likelihoodist._likelihoods.adjustment import Adjustment, DispersionAdjustment
from likelihoodist._likelihoods.basis import orthonormal_basis
from likelihoodist._likelihoods.likelihood import (
    DegreesOfFreedom,
    Likelihood,
    RestrictedLikelihood,
    few_at_a_time,
    inverse_root,
)
from likelihoodist._likelihoods.links import Power
from likelihoodist._likelihoods.special_functions import ROUNDING
from likelihoodist._models.adapter import Adapter, ModelSpec
from likelihoodist._models.fit_statistics import ResponseResiduals
from likelihoodist._models.group_effects import EffectLabels, GroupStatistics, sorted_levels
from likelihoodist._models.kenward_roger import Expansion, Scoring, kenward_roger
from likelihoodist._models.linear_regression import PERFECT_FIT
from likelihoodist._models.mixed_covariance import (
    LARGE_EFFECTS,
    Covariance,
    Fitted,
    ReducedData,
    large_effects,
)
from likelihoodist._models.random_effects import (
    ZERO_EFFECT,
    RandomDesign,
    component_design,
    solve_small,
)
from likelihoodist._solvers.newton import maximise
from likelihoodist._solvers.region import Region
from likelihoodist._types import Floats, Ints

MOST_CELLS = 100_000  # So many elements of the matrices are worked on at once, over all the points.
_NO_RESIDUAL = 1e-11  # A smaller share of the residuals, left within groups, is rounding error.
_NO_GAIN = 1e-9  # In log-likelihood: a hundred times that at which the search for a maximum stops.
# These are sizes of the random effects, in a row's standard deviations.
_SMALL_EFFECTS, _MODERATE_EFFECTS, _LEAST_START = 0.1, 0.7, 0.01
# An expansion serves where V has changed by less than these shares. The first leaves a value right
# to rounding error, and a gradient to ten digits. The second leaves a curvature eight.
_NEAR, _SAME = 1e-5, 1e-8
_NEAR_ENTRIES = 1e-3  # Such a change in V seldom moves an entry of G by a larger share.
_MOST_NOISE = 2e-6  # A log-likelihood with more rounding error than this is refused.
_N_REMEMBERED = 6  # The fit's expansion then outlasts the few steps to the REML estimates.
_MANY_ROWS = 1000  # With fewer, searches are cheap and rival maxima can lie close, so all are made.
_AGREEMENT = 1.5  # Estimates agree if the variances of a typical level's mean are in this ratio.
_REFITTED = "The fit that was passed was by REML, so the model was refitted by maximum likelihood."
_COMPONENT = "vc:"  # The prefix of a variance component among the declaration's designs.


class MixedData:
    """The design made orthonormal, and the residuals of least squares with a mean square of 1.

    Attributes
    ----------
    within : float
        The residual variance, if the random effects were fixed ones.
    large : ndarray
        The entries of G at which every random effect is large.
    by_design : Scoring
        The fixed effects' covariance there, and the step from there towards the estimates.
    guess, scale : ndarray, float
        First estimates of the entries of L, and of the residual variance.
    sampling : ndarray
        What the residuals add to the entries of G, in the mean of a level of typical size.
    units : ndarray
        A rough standard error of each entry of L, given those.
    """

    def __init__(
        self, y: Floats, design: Floats, random: RandomDesign, log_jacobian: float
    ) -> None:
        self.basis = basis = orthonormal_basis(design)
        self.fit, self.log_jacobian = basis.columns.T @ y, log_jacobian
        residuals = y - basis.columns @ self.fit
        self.spread = float(np.sqrt(np.mean(residuals**2)))
        if self.spread <= PERFECT_FIT * np.abs(y).max():
            raise UnboundedLikelihood
        self.reduced = ReducedData(
            np.column_stack([basis.columns, residuals / self.spread]), random
        )
        self.within = _variance_within(self.reduced)
        self._last: Covariance | None = None
        self._known: list[tuple[Floats, Expansion]] = []
        self.large = large_effects(random, basis.columns) ** 2
        self.by_design = self.scoring(self.large, 1.0)
        self.guess, self.scale = self._first_guess()
        self.sampling = random.factor.is_variance / (len(y) * random.units**2)
        variances = (random.factor.matrices(self.guess) ** 2).sum(axis=1)
        of_means = variances + self.scale * self.sampling[random.factor.is_variance]
        self.units = random.units * np.sqrt(of_means[random.factor.rows])

    def _first_guess(self) -> tuple[Floats, float]:
        """Return where a step of scoring leads from large effects, with its variances positive."""
        factor, step = self.reduced.random.factor, self.by_design.step
        # The step is a difference, which leaves fewer than seven digits of a tiny scale.
        scale = 1 + step[-1] if 1 + step[-1] > _NO_GAIN else self.within
        values, vectors = np.linalg.eigh(factor.matrices(self.large * (1 + step[-1]) + step[:-1]))
        sizes = np.sqrt(np.maximum(np.abs(values), _LEAST_START**2 * scale))
        root = np.linalg.qr((vectors * sizes).T).R.T
        return (root * np.sign(np.diag(root)))[factor.rows, factor.columns], scale

    @cached_property
    def from_large(self) -> Floats:
        """The entries of G to which a step of scoring leads, if all groups weigh alike."""
        return _stepped(self.large, 1.0, self.by_design.step)[0]

    @cached_property
    def from_small(self) -> Floats:
        """The same, if groups weigh by their sizes."""
        small = _SMALL_EFFECTS**2 * self.reduced.random.factor.is_variance
        return _stepped(small, 1.0, self.scoring(small, 1.0).step)[0]

    def factorised(self, covariances: Floats) -> Covariance:
        """Return V at some entries of G. A search asks for a value, and then for derivatives."""
        last = self._last
        if last is None or not np.array_equal(last.covariances[0], covariances):
            self._last = last = Covariance(self.reduced, covariances[None])
        return last

    def remembered(self, covariances: Floats, share: float) -> tuple[Floats, Expansion] | None:
        """Return a point with its expansion, whose V is within a share of that of each row."""
        for known in self._known:
            gaps = covariances - known[0]
            # Far out the traces underflow, so the entries must be near one another too.
            if (np.abs(gaps) <= _NEAR_ENTRIES * (1 + np.abs(covariances))).all() and (
                np.abs(np.vecdot(gaps @ known[1].trace_products, gaps)) <= share**2
            ).all():
                self._known = [known, *(other for other in self._known if other is not known)]
                return known
        return None

    def expansion_near(self, covariances: Floats) -> tuple[Floats, Expansion]:
        """Return a point at or very near some entries of G, with its expansion."""
        if (known := self.remembered(covariances, _SAME)) is None:
            known, self._last = (covariances, self.factorised(covariances).expansion()), None
            self._known = [known, *self._known[: _N_REMEMBERED - 1]]
        return known

    def scoring(self, covariances: Floats, scale: float) -> Scoring:
        """Return the fixed effects' covariance, at some entries of G and a residual variance."""
        return kenward_roger(self.expansion_near(covariances)[1].with_scale(), scale)


def _stepped(covariances: Floats, scale: float, step: Floats) -> tuple[Floats, float]:
    """Return the entries of G and the residual variance, after a step of scoring."""
    return covariances + step[:-1] / (1 + step[-1]), scale * (1 + step[-1])


class Sums(NamedTuple):
    """log |V| and the weighted squares, with derivatives in the fixed effects and then in G."""

    values: Floats
    gradients: Floats
    curvatures: Floats


class MixedLikelihood(Likelihood):
    """Parameters: the fixed effects, and each random term's covariances in the data's units.

    The coordinates are the fixed effects, the entries of L, and the logarithm of s.
    """

    has_linear_mean = True
    adjustment_type: type[Adjustment] = DispersionAdjustment

    def __init__(self, data: MixedData, names: list[str]) -> None:
        self._whole, self._data, self._spread = data, data.reduced, data.spread
        basis, random = data.basis, data.reduced.random
        nobs, rank = basis.columns.shape
        self._factor, n_random = random.factor, len(random.units)
        self._rank, self._random, self._count = rank, slice(rank, rank + n_random), nobs
        self._units, self._log_unit = data.units, 1 / np.sqrt(nobs)
        self._curvatures = random.factor.curvatures * np.outer(self._units, self._units)

        matrix = linalg.block_diag(
            basis.to_coefficients * self._spread, np.zeros((n_random, n_random + 1))
        )
        df = DegreesOfFreedom(rank - 1, nobs - rank, matrix.shape[1], nobs)
        super().__init__(names, matrix, nobs, df=df, adjustment=self.adjustment_type(nobs, rank))
        self.note_aliases(basis)
        n_fixed = len(basis.aliased)
        self.origin[:n_fixed] = basis.to_coefficients @ data.fit
        self.curved[n_fixed:] = True
        self._is_variance = random.factor.is_variance
        self.lower[n_fixed:][self._is_variance] = 0
        self.random_units[self._random] = self._spread * self._units * random.factor.entry_sizes
        self.start[rank:] = [*data.guess / self._units, np.log(data.scale) / 2 / self._log_unit]
        self.noise = data.factorised(self._covariances(self.start)[0]).rounding()
        if not self.noise < _MOST_NOISE:
            raise FitError(
                "The residual variance is so small beside those of two crossed groupings that "
                "rounding would spoil the likelihood. Make one of them a fixed factor, as C(g)."
            )
        # Residuals are differences of responses, which can be far larger than they are.
        self.noise += ROUNDING * np.sqrt(nobs / data.within)
        self.tolerance = max(self.tolerance, self.noise**2)
        self.constant = data.log_jacobian - nobs * np.log(self._spread * np.sqrt(2 * np.pi))
        self.extras["scale"] = self.residual_variance

    def _with_effects(self, u: Floats, size: float) -> Floats:
        """Make each random effect a multiple of a row's standard deviation."""
        moved = u.copy()
        moved[self._random] = size * np.sqrt(self._scale(u)) * self._is_variance / self._units
        return moved

    def _scale(self, u: Floats) -> Floats:
        return np.exp(2 * self._log_unit * u[..., -1])

    def _covariances(self, u: Floats) -> tuple[Floats, Floats]:
        """Return the entries of G = L L' / s**2 and their gradients in those of L.

        This is for a point, or for each row of several.
        """
        entries = u[..., self._random]
        slopes = np.inner(entries / self._scale(u)[..., None], self._curvatures)
        return np.vecdot(slopes, entries[..., None, :]) / 2, slopes

    def residual_variance(self, u: Floats) -> float:
        """Return the scale, which is no parameter."""
        return float(self._spread**2 * self._scale(u))

    def _conditional(self, u: Floats) -> list[tuple[Floats, Floats]]:
        residuals = self._data.columns @ np.append(-u[: self._rank], 1)
        return Covariance(self._data, self._covariances(u)[0][None]).conditional(residuals)

    def group_effects(self, u: Floats) -> list[tuple[Floats, Floats]]:
        """Return each term's conditional modes and standard errors, in the units of its columns.

        Each array has a row for each level, and a column for each of the term's. As in lme4, the
        errors take the fixed effects and the variances as known.
        """
        found, random = [], self._data.random
        for (modes, spreads), turn in zip(self._conditional(u), random.to_effects, strict=True):
            turn = np.kron(np.eye(modes.shape[1] // len(turn)), turn)  # For effects that are alike.
            variances = np.einsum("ia,lab,ib->li", turn, spreads, turn) * self.residual_variance(u)
            found.append((self._spread * modes @ turn.T, np.sqrt(variances.clip(0))))
        return found

    def random_part(self, u: Floats) -> Floats:
        """Return the predicted random effects' share of each row, times its `root_weights`."""
        pairs = zip(self._data.random.terms, self._conditional(u), strict=True)
        parts = [np.vecdot(term.columns, modes[term.levels]) for term, (modes, _) in pairs]
        return self._spread * np.sum(parts, axis=0)

    def parameters(self, u: Floats) -> Floats:
        values = super().parameters(u)
        entries = self._spread * self._units * u[self._random]
        values[self.curved] = self._factor.covariances(entries)
        return values

    def level_set(self, index: int, value: float) -> Region | None:
        which = index - int(np.argmax(self.curved))
        scale = self._factor.lone_scale(which)
        if scale is not None and value >= 0:  # The two signs of a root are mirror images.
            row = np.eye(1, len(self.start), self._rank + which) * self._units[which]
            return Region.subspace(row, np.sqrt([value]) / (scale * self._spread))
        if value != 0 or not self._is_variance[which]:
            return None
        rows = np.pad(self._factor.zero_variance(which) * self._units, [(0, 0), (self._rank, 1)])
        return Region.subspace(rows, np.zeros(len(rows)))

    def _residual_weights(self, fitted: Fitted | Expansion, fixed: Floats) -> tuple[Floats, Floats]:
        """Return the residuals' weights on the columns D, and minus their gradient."""
        turn = np.linalg.inv(fitted.basis)[:, :-1]
        return np.append(turn[:-1] @ (-fitted.basis[:-1, -1] - fixed), 1), turn

    def _values(self, fitted: Fitted | Expansion, fixed: Floats) -> Floats:
        """Return the two sums, at the variances of a fit and at some fixed effects."""
        weights = self._residual_weights(fitted, fixed)[0]
        return np.array([fitted.log_det, weights @ fitted.products @ weights])

    def _sums(self, expansion: Expansion, fixed: Floats) -> Sums:
        """Return the sums with their derivatives."""
        rank, size = self._rank, self._rank + len(self._units)
        weights, turn = self._residual_weights(expansion, fixed)
        pull, moved = expansion.products @ weights, expansion.first @ weights
        gradients, curvatures = np.zeros((2, size)), np.zeros((2, size, size))
        gradients[0, rank:], curvatures[0, rank:, rank:] = (
            expansion.traces,
            -expansion.trace_products,
        )
        gradients[1, :rank], gradients[1, rank:] = -2 * pull @ turn, -moved @ weights
        curvatures[1, :rank, :rank] = 2 * turn.T @ expansion.products @ turn
        curvatures[1, rank:, :rank] = between = 2 * moved @ turn
        curvatures[1, :rank, rank:] = between.T
        curvatures[1, rank:, rank:] = 2 * expansion.second @ weights @ weights
        return Sums(self._values(expansion, fixed), gradients, curvatures)

    def _shifted(self, sums: Sums, gaps: Floats) -> tuple[Floats, Floats]:
        """Return the sums and their gradients, after each row of tiny changes in G."""
        changes = np.inner(gaps, sums.curvatures[:, :, self._rank :])
        slopes = (sums.gradients + changes / 2)[:, :, self._rank :]
        return sums.values + np.vecdot(slopes, gaps[:, None]), sums.gradients + changes

    def _factorised_sums(self, covariances: Floats, fixed: Floats) -> tuple[Floats, Floats]:
        """Return the sums and their gradients, at each row of entries of G and fixed effects."""
        columns, covariance = self._data.columns, Covariance(self._data, covariances)
        left, weighted = covariance.solve((columns[:, -1] - fixed @ columns[:, :-1].T)[:, :, None])
        values, gradients = self._sums_of_residuals(covariance, left, weighted)
        gradients[:, 1, : self._rank] = -2 * weighted[:, : len(columns), 0] @ columns[:, :-1]
        return values, gradients

    def _sums_of_residuals(
        self, covariance: Covariance, left: Floats, weighted: Floats
    ) -> tuple[Floats, Floats]:
        """Return the sums and their gradients in G, from what `solve` made of the residuals."""
        gradients = np.zeros((len(weighted), 2, self._rank + len(self._units)))
        gradients[:, 0, self._rank :] = covariance.traces()
        gradients[:, 1, self._rank :] = -covariance.square_slopes(weighted)
        squares = np.vecdot(left[:, :, 0], weighted[:, :, 0])
        return np.column_stack([covariance.log_det, squares]), gradients

    def _many_sums(self, covariances: Floats, fixed: Floats) -> tuple[Floats, Floats]:
        def some(rows: Floats) -> tuple[Floats, Floats]:
            return self._factorised_sums(rows[:, self._rank :], rows[:, : self._rank])

        return few_at_a_time(some, np.hstack([fixed, covariances]), MOST_CELLS / self._data.cost)

    def _combined(
        self, points: Floats, at: tuple[Floats, Floats], sums: Floats, slopes: Floats
    ) -> tuple[Floats, Floats]:
        """Make values and gradients in u, from the `_covariances` at some points and the sums."""
        precision, rank = 1 / self._scale(points), self._rank
        squares, halves = sums[:, 1] * precision, slopes[:, 0] + slopes[:, 1] * precision[:, None]
        gradients = np.empty(points.shape)
        gradients[:, :rank] = -halves[:, :rank] / 2
        gradients[:, rank:-1] = (halves[:, None, rank:] @ at[1])[:, 0] / -2
        spread = squares - self._count + np.vecdot(halves[:, rank:], at[0])
        gradients[:, -1] = self._log_unit * spread
        return -(sums[:, 0] + squares) / 2 - self._count * self._log_unit * points[:, -1], gradients

    def slopes(self, points: Floats) -> tuple[Floats, Floats]:
        at = self._covariances(points)
        return self._combined(points, at, *self._many_sums(at[0], points[:, : self._rank]))

    def objective(self, u: Floats) -> float:
        at, fixed = self._covariances(u[None]), u[: self._rank]
        if (known := self._whole.remembered(at[0], _NEAR)) is not None:
            sums = self._shifted(self._sums(known[1], fixed), at[0] - known[0])[0]
        else:
            sums = self._values(self._whole.factorised(at[0][0]).fitted(), fixed)[None]
        return float(self._combined(u[None], at, sums, np.zeros((1, 2, len(u) - 1)))[0][0])

    def derivatives(self, u: Floats) -> tuple[float, Floats, Floats]:
        rank, unit, precision = self._rank, self._log_unit, 1 / self._scale(u)
        at = self._covariances(u[None])
        covariances, jacobian = at[0][0], at[1][0]
        centre, expansion = self._whole.expansion_near(covariances)
        sums = self._sums(expansion, u[:rank])
        totals, slopes = self._shifted(sums, at[0] - centre)
        values, gradients = self._combined(u[None], at, totals, slopes)
        # The chain rule, for half of log |V| + squares / s**2, in which G depends on s too.
        chain = np.eye(len(u) - 1, len(u))
        chain[rank:, rank:-1], chain[rank:, -1] = jacobian, -2 * unit * covariances
        information = chain.T @ (sums.curvatures[0] + precision * sums.curvatures[1]) @ chain / 2
        pull = (slopes[0, 0, rank:] + precision * slopes[0, 1, rank:]) / 2
        information[rank:-1, rank:-1] += precision * (self._curvatures.T @ pull)
        with_scale = -unit * precision * slopes[0, 1] @ chain
        with_scale[rank:-1] -= 2 * unit * pull @ jacobian
        with_scale[-1] += unit**2 * (2 * pull @ covariances + precision * totals[0, 1])
        information[-1] += with_scale
        information[:, -1] += with_scale
        return float(values[0]), gradients[0], (information + information.T) / 2

    def restricted(self) -> RestrictedLikelihood:
        return RestrictedMixedLikelihood(self)

    def is_ordinary(self, u: Floats) -> bool:
        # A zero in L is stationary by symmetry, and stays so when it stops being a maximum.
        return bool(np.abs(u[self._random][self._is_variance]).min() > ZERO_EFFECT)

    def fresh_starts(self) -> list[Floats]:
        # Effects that are far larger than the residuals would take too many steps to grow back.
        own = np.maximum(self._units / self._data.random.units, np.sqrt(self._whole.scale))
        entries, fixed = own * self._is_variance / self._units, self.start[: self._rank]
        sizes = _MODERATE_EFFECTS, LARGE_EFFECTS
        return [np.concatenate([fixed, size * entries, self.start[-1:]]) for size in sizes]

    def other_starts(self, u: Floats) -> list[Floats]:
        # Rival maxima arise where small and large groups disagree about a variance. If one step of
        # scoring leads to this maximum from either side, there is no other to look for.
        whole, is_costly = self._whole, self.nobs >= _MANY_ROWS
        if is_costly and self._agrees(u, whole.from_large) and self._agrees(u, whole.from_small):
            return []
        return [self._with_effects(u, size) for size in (_SMALL_EFFECTS, LARGE_EFFECTS)]

    def _agrees(self, u: Floats, covariances: Floats) -> bool:
        """Tell whether some entries of G, with no variance left negative, are near those at u."""
        if not np.isfinite(covariances).all():
            return False
        sampling = self._factor.matrices(self._whole.sampling)
        values, vectors = np.linalg.eigh(self._factor.matrices(covariances))
        stepped = vectors * values.clip(0) @ vectors.T + sampling
        here = self._factor.matrices(self._covariances(u)[0]) + sampling
        gaps = np.array([_AGREEMENT * here - stepped, _AGREEMENT * stepped - here])
        return bool(np.linalg.eigvalsh(gaps).min() > 0)


def _variance_within(data: ReducedData) -> float:
    """Return the mean square that the fixed and random effects leave, or refuse if it is none."""
    if data.n_rest <= 0:
        raise InputError(
            "No group has more rows than random effects, so their variances cannot be told "
            "from the residual variance. Use fewer random effects, or OLS."
        )
    design, left = data.rest[:, :-1], data.rest[:, -1]
    if design.size:
        left = left - design @ linalg.lstsq(design, left, cond=1e-10)[0]
    if np.linalg.norm(left) < _NO_RESIDUAL * np.sqrt(data.nobs):
        raise UnboundedLikelihood
    return float(left @ left) / data.n_rest


class RestrictedMixedLikelihood(MixedLikelihood, RestrictedLikelihood):
    """Until `rescale` has centred it on a maximum, its quadratic part is a stand-in."""

    adjustment_type = Adjustment  # The t likelihood does the calibrating.

    def __init__(self, plain: MixedLikelihood) -> None:
        super().__init__(plain._whole, plain.names)  # The same data, in the same coordinates.
        self._plain = plain
        self._integrated = False  # If true, the variances' part is REML's log-likelihood.
        self._quadratic: tuple[Floats, Floats] | None = None  # Its centre and its information.
        self.by_design = plain._whole.by_design.covariance

    def _values(self, fitted: Fitted | Expansion, fixed: Floats) -> Floats:
        """Return the sums at the best fixed effects, whatever those of the point."""
        of_design = -2 * np.log(np.diag(fitted.basis)).sum()  # REML adds this log |X' V^-1 X|.
        return np.array([fitted.log_det + self._integrated * of_design, fitted.products[-1, -1]])

    def _sums(self, expansion: Expansion, fixed: Floats) -> Sums:
        rank, size, first = self._rank, self._rank + len(self._units), expansion.first
        gradients, curvatures = np.zeros((2, size)), np.zeros((2, size, size))
        gradients[:, rank:] = expansion.traces, -first[:, -1, -1]
        curvatures[:, rank:, rank:] = (
            -expansion.trace_products,
            2 * (expansion.second[:, :, -1, -1] - first[:, -1, :-1] @ first[:, -1, :-1].T),
        )
        if self._integrated:
            slopes, second = first[:, :-1, :-1], expansion.second[:, :, :-1, :-1]
            gradients[0, rank:] -= np.einsum("kii->k", slopes)
            curvatures[0, rank:, rank:] += 2 * np.einsum("klii->kl", second)
            curvatures[0, rank:, rank:] -= np.einsum("kij,lij->kl", slopes, slopes)
        return Sums(self._values(expansion, fixed), gradients, curvatures)

    def _profiled_sums(self, covariances: Floats) -> tuple[Floats, Floats]:
        covariance = Covariance(self._data, covariances)
        left, weighted = covariance.solve(self._data.columns[None])
        products, weights = left.mT @ weighted, np.ones((len(covariances), self._rank + 1, 1))
        weights[:, :-1] = -solve_small(products[:, :-1, :-1], products[:, :-1, -1:])[0]
        return self._sums_of_residuals(covariance, left @ weights, weighted @ weights)

    def _many_sums(self, covariances: Floats, fixed: Floats) -> tuple[Floats, Floats]:
        # The profiles of fixed effects leave the variances at the fit, and need no factorisation.
        if (known := self._whole.remembered(covariances, _NEAR)) is not None:
            return self._shifted(self._sums(known[1], fixed), covariances - known[0])
        most = MOST_CELLS / (self._data.cost + self._data.columns.size)
        return few_at_a_time(self._profiled_sums, covariances, most)

    def _combined(
        self, points: Floats, at: tuple[Floats, Floats], sums: Floats, slopes: Floats
    ) -> tuple[Floats, Floats]:
        values, gradients = super()._combined(points, at, sums, slopes)
        gaps = points[:, : self._rank]
        if self._quadratic is None:
            pull = gaps
        else:
            gaps = gaps - self._quadratic[0]
            pull = gaps @ self._quadratic[1]
        gradients[:, : self._rank] = -pull
        return values - np.vecdot(gaps, pull) / 2, gradients

    def derivatives(self, u: Floats) -> tuple[float, Floats, Floats]:
        value, gradient, information = super().derivatives(u)
        fixed = np.eye(self._rank) if self._quadratic is None else self._quadratic[1]
        information[: self._rank, : self._rank] = fixed
        return value, gradient, information

    def is_concave_for(self, region: Region) -> bool:
        return not region.curves and not region.rows[:, self._rank :].any()

    def rescale(self, u: Floats) -> bool:
        whole, covariances = self._whole, self._covariances(u)[0]
        centre, expansion = whole.expansion_near(covariances)
        shift = (covariances - centre) @ expansion.first[:, :-1, -1]
        best = -expansion.basis[:-1, -1] - expansion.basis[:-1, :-1] @ shift
        if self._quadratic is not None and np.allclose(best, self._quadratic[0], 0, 1e-6):
            return False
        restricted = copy.copy(self)
        restricted._integrated, restricted._count = True, self._count - self._rank
        # A variance of 0 is a stationary point, so the search must not start only from there.
        starts = [u] if self.is_ordinary(u) else [u, *self.fresh_starts()]
        optima = [maximise(restricted, start, Region.whole(len(u))) for start in starts]
        reml = max(optima, key=lambda optimum: optimum.value).u
        variances = self._covariances(reml)[0], float(self._scale(reml))
        self.covariance, step, gain = whole.scoring(*variances)
        # In a balanced design one step of Fisher scoring lands on the estimates of the analysis
        # of variance. They give exact tests, even where they make a variance negative.
        covariances, scale = _stepped(*variances, step)
        if gain > _NO_GAIN and scale > 0:
            stepped = Covariance(self._data, covariances[None], signed=True)
            if np.isfinite(stepped.log_det[0]):
                unbounded, _, gain = kenward_roger(stepped.expansion().with_scale(), scale)
                self.covariance = unbounded if gain < _NO_GAIN else self.covariance
        self._quadratic = best, np.linalg.inv(self.covariance.inflated)
        return True

    def wald_root(self, u: Floats, observed: Floats) -> Floats:
        return inverse_root(np.nan_to_num(self._plain.derivatives(u)[2]))


class LinearMixedStatistics(ResponseResiduals, GroupStatistics):
    """Fitted values add the predicted random effects. statsmodels cannot at a variance of 0."""

    _likelihood: MixedLikelihood

    @property
    def scale(self) -> float:
        return self._likelihood.residual_variance(self._u)

    @property
    def fittedvalues(self) -> Floats:
        return self._means + self._likelihood.random_part(self._u) / root_weights(self._declaration)

    @property
    def resid_pearson(self) -> Floats:
        return self.resid * root_weights(self._declaration) / np.sqrt(self.scale)


class MixedLMAdapter(Adapter):
    """Random intercepts, slopes and variance components.

    Variances are in the units of the data, as in statsmodels' summary. Its `params` divides them
    by the residual variance.
    """

    row_options = ("groups", "exog_re")
    other_options = ("re_formula", "vc_formula")
    second_design = "exog_re"
    takes_random_terms = True
    statistics = LinearMixedStatistics

    def formulas(self, options: Mapping[str, Any]) -> dict[str, str]:
        components = options.get("vc_formula", {})
        if not isinstance(components, Mapping):
            raise TypeError("`vc_formula` maps names to formulas, as in {'room': '0 + C(room)'}.")
        formulas = super().formulas(options) | {
            _COMPONENT + name: components[name] for name in sorted(components)
        }
        return formulas | ({"exog_re": options["re_formula"]} if "re_formula" in options else {})

    def read_options(self, model: Any, results: Any | None) -> dict[str, Any]:
        # Nothing marks the result of `fit_regularized`, except that it lacks what `fit` records.
        regularized = results is not None and not hasattr(results, "reml")
        penalties = (getattr(model, name, None) for name in ("cov_pen", "fe_pen"))
        if regularized or any(penalty is not None for penalty in penalties):
            raise InputError(
                "This fit is penalised, so it is not the maximum of a likelihood. Pass its "
                "estimates and standard errors to lk.from_estimates instead."
            )
        if getattr(results, "freepat", None) is not None:
            raise InputError(
                "This fit is constrained by `free`, and its model is not. State independent "
                "effects with `vc_formula`, or use lk.from_estimates."
            )
        return {"groups": model.groups}

    def read_second_design(self, model: Any) -> Design | None:
        if not model.k_re:
            return None
        names = [name.removesuffix(" Var") for name in model.data.exog_re_names]
        return Design.of_columns(np.array(model.exog_re, dtype=float), names)

    def read(self, model: Any, results: Any | None) -> Declaration:
        declaration = super().read(model, results)
        designs = dict(declaration.designs)
        for name, blocks in zip(model.exog_vc.names, model.exog_vc.mats, strict=True):
            matrix = np.zeros((len(declaration.index), max(block.shape[1] for block in blocks)))
            for label, block in zip(model.group_labels, blocks, strict=True):
                matrix[model.row_indices[label], : block.shape[1]] = (
                    block.toarray() if hasattr(block, "toarray") else block
                )
            designs[_COMPONENT + name] = Design.of_columns(
                matrix, [str(j) for j in range(matrix.shape[1])]
            )
        return replace(declaration, designs=designs)

    def random_columns(self, declaration: Declaration) -> tuple[pd.DataFrame, dict[str, Floats]]:
        """Return the correlated effects' columns, and each component's."""
        groups, designs = declaration.labels("groups"), declaration.designs
        components = {
            name.removeprefix(_COMPONENT): _packed(design.matrix, groups)
            for name, design in designs.items()
            if name.startswith(_COMPONENT)
        }
        label = declaration.column_names.get("groups", "Group")
        if "exog_re" in designs:
            names = [name.replace("Intercept", label) for name in designs["exog_re"].columns]
            return pd.DataFrame(designs["exog_re"].matrix, columns=names), components
        return pd.DataFrame(1.0, range(len(groups)), [] if components else [label]), components

    def build(self, declaration: Declaration) -> ModelSpec:
        groups, (effects, components) = (
            declaration.labels("groups"),
            self.random_columns(declaration),
        )
        columns, reference = effects.to_numpy(dtype=float), declaration.reference("exog_re")
        random = component_design(groups, columns, list(components.values()), reference)
        names = [*covariance_names(list(effects.columns)), *(f"{name} Var" for name in components)]
        return linear_mixed_spec(declaration, random, names, [("Groups", f"{groups.max() + 1:,}")])

    def effect_labels(self, declaration: Declaration) -> Iterator[EffectLabels]:
        """Name the correlated effects, and then each column that a component has in each group."""
        groups, labels = declaration.labels("groups"), declaration.per_row["groups"]
        grouping = declaration.column_names.get("groups", "Group")
        effects, components = self.random_columns(declaration)
        levels, places = sorted_levels(labels, groups)
        for j, (name, column) in enumerate(effects.items()):
            effect = "Intercept" if (column == 1).all() else str(name)
            yield EffectLabels(grouping, levels, effect, str(name), 0, places, j)
        random = component_design(groups, effects.to_numpy(dtype=float), list(components.values()))
        for i, name in enumerate(components, len(random.terms) - len(components)):
            design, term = declaration.designs[_COMPONENT + name], random.terms[i]
            packed = np.zeros(groups.max() + 1, dtype=np.intp)  # Where each group's next column is.
            for text, column in zip(design.columns, design.matrix.T, strict=True):
                rows = np.flatnonzero(column)
                levels, rows = sorted_levels(labels[rows], rows)
                effect, columns = f"{name}[{text}]", packed[groups[rows]] * term.alike
                yield EffectLabels(grouping, levels, effect, effect, i, term.levels[rows], columns)
                packed[groups[rows]] += 1

    def fitted_parameters(self, results: Any) -> Floats:
        covariance = np.asarray(results.cov_re)
        return np.concatenate(
            [results.fe_params, covariance[np.tril_indices(len(covariance))], results.vcomp]
        )

    def disagreement(self, declaration: Declaration, results: Any) -> str | None:
        return _REFITTED if results.method == "REML" else None

    def statsmodels(self, declaration: Declaration) -> Any:
        from statsmodels.regression.mixed_linear_model import VCSpec

        effects, components = self.random_columns(declaration)
        groups, design = declaration.per_row["groups"], declaration.design
        blocks = [
            [matrix[groups == label] for label in np.unique(groups)]
            for matrix in components.values()
        ]
        columns = [
            [[str(j) for j in range(block.shape[1])] for block in component] for component in blocks
        ]
        return declaration.model_class(
            self.endog(declaration),
            declaration.rows_of(design, None),
            groups,
            exog_re=effects.set_axis(declaration.index) if effects.shape[1] else None,
            exog_vc=VCSpec(list(components), columns, blocks),
        )


def covariance_names(effects: list[str]) -> list[str]:
    """Name the lower triangle of some effects' covariance, as statsmodels does."""
    return [
        f"{effects[i]} Var" if i == j else f"{effects[j]} x {effects[i]} Cov"
        for i in range(len(effects))
        for j in range(i + 1)
    ]


def root_weights(declaration: Declaration) -> Floats:
    """Return the square root of each row's precision weight."""
    given = (declaration.numeric(name) for name in ("weights", "var_weights"))
    return np.sqrt(
        next((weights for weights in given if weights is not None), np.ones(len(declaration.index)))
    )


def linear_mixed_spec(
    declaration: Declaration, random: RandomDesign, names: list[str], facts: list[tuple[str, str]]
) -> ModelSpec:
    """Make a linear mixed model from its covariances' `names`, and Z times `root_weights`."""
    (y, notes), design = declaration.vector(), declaration.design
    offset, roots = declaration.offset(), root_weights(declaration)
    whitened = (y if offset is None else y - offset) * roots, design.matrix * roots[:, None]
    data = MixedData(*whitened, random, np.log(roots).sum())
    likelihood = MixedLikelihood(data, [*design.columns, *names])
    notes.append(
        "The fit is by maximum likelihood, not REML. The residual variance is maximised out, "
        "and the other variances are in the units of the data."
    )
    return ModelSpec(
        likelihood,
        design.terms,
        design.features,
        "density",
        y[:, None],
        facts,
        notes,
        link=Power(1),
        scale_note=notes[-1],
        intercept_groups=_intercept_groups(random, roots),
    )


def _intercept_groups(random: RandomDesign, roots: Floats) -> Ints | None:
    """Return each row's group, if the only random effect is an intercept."""
    term = random.terms[0]
    if len(random.terms) > 1 or term.columns.shape[1] > 1:
        return None
    z = term.columns[:, 0] / roots
    return term.levels if np.allclose(z, z[0], rtol=1e-10, atol=0) else None


def _packed(matrix: Floats, groups: Ints) -> Floats:
    """Move each group's columns that are not empty to the left, so that few are needed."""
    rows, columns = np.nonzero(matrix)
    used = np.zeros((groups.max() + 1, matrix.shape[1]), dtype=bool)
    used[groups[rows], columns] = True
    places = np.cumsum(used, axis=1) - 1
    packed = np.zeros((len(matrix), max(places.max(initial=0) + 1, 1)))
    packed[rows, places[groups[rows], columns]] = matrix[rows, columns]
    return packed
