"""Patterns of the terms of one regression. They are correlated, so each subset is a real refit.

Subset s keeps term j if bit j of s is set. A linear model needs no refits: dropping a term
conditions the normal distribution of the other estimates on its being zero, and keeping it
marginalises it. Both are done on a triangular root of the covariance, which unlike the covariance
itself keeps its digits when terms are nearly collinear.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, reduce
from itertools import product
from operator import and_
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from likelihoodist._errors import FitError, InputError, listed
from likelihoodist._evidence.common.patterns import IMPOSSIBLE, Block, Limit, Pattern, Search
from likelihoodist._evidence.fits.fit import on_subspaces
from likelihoodist._evidence.regression.log_ratios import blocks_of
from likelihoodist._evidence.regression.terms import Terms
from likelihoodist._hypotheses.polyhedra import Piece, meet, witness
from likelihoodist._hypotheses.tree import Linear, all_zero
from likelihoodist._progress import progress_bar
from likelihoodist._solvers.quadratic_steps import solve_equalities
from likelihoodist._solvers.region import Region
from likelihoodist._types import Bools, Floats, Ints

MOST_LINEAR_TERMS, MOST_TERMS = 22, 16


def refuse_too_many(terms: Terms, size: int) -> None:
    """Refuse a search through too many subsets."""
    limit = MOST_LINEAR_TERMS if terms.regression.likelihood.quadratic else MOST_TERMS
    if size > limit:
        raise InputError(
            f"Fusing {size} terms exactly takes 2**{size} fits, and the limit for this model is "
            f"{limit} terms. Pass `subset` with the terms that you set out to weigh, chosen "
            "before seeing their results (the others stay in the model), or split them by `groups`."
        )


def subset_fits(
    terms: Terms, members: Ints, held: Sequence[Region], watched: Floats
) -> tuple[Floats, Floats]:
    """Return each subset's log ratio, and ``watched @ u`` at its fit.

    The subspaces `held`, which must meet, apply to every subset. Each is one block of constraints.
    """
    rows, _, owned = terms.equations(members)
    blocks = [rows[is_owned] for is_owned in owned] + [subspace.rows for subspace in held]

    @cache
    def fitted(*holding: int) -> tuple[Floats, Floats, Floats]:
        subspace = reduce(and_, (held[i] for i in holding), Region.whole(rows.shape[1]))
        normals, values = subspace.rows, subspace.values
        if holding:  # The equations may repeat one another.
            normals = linalg.orth(subspace.rows.T).T
            values = np.linalg.lstsq(subspace.rows @ normals.T, subspace.values)[0]
        return _falls(terms, members, (normals, values), watched)

    drops, factors, seen = fitted(*range(len(held)))

    def falls(chosen: list[int]) -> tuple[Floats, Floats]:
        if len(chosen) == len(blocks):
            return drops, factors
        # With only some blocks imposed, each subset has the fit of the one that keeps the others.
        kept = sum(1 << j for j in range(len(members)) if j not in chosen)
        subsets = np.arange(len(drops)) | kept
        shared = fitted(*(i - len(members) for i in chosen if i >= len(members)))
        return shared[0][subsets], shared[1][subsets]

    log_ratios = np.broadcast_to(terms.regression.joint_log_ratio(blocks, falls), len(drops))
    if terms.regression.is_corrected and np.isnan(log_ratios).any():
        raise terms.regression.no_weight()
    return log_ratios, seen


def _falls(
    terms: Terms, members: Ints, held: tuple[Floats, Floats], watched: Floats
) -> tuple[Floats, Floats, Floats]:
    """Return each subset's drop, its robust factor, and ``watched @ u`` at its fit."""
    regression, fit = terms.regression, terms.fit
    term_rows, term_values, owned = terms.equations(members)
    rows, values = np.vstack([held[0], term_rows]), np.concatenate([held[1], term_values])
    if np.isnan(regression.robust_factor(Region.subspace(rows, values))):
        raise InputError(
            "These terms have no joint robust covariance: there are too few clusters for them. "
            "Fuse fewer terms with `subset`."
        )
    n_held, widths, centre = len(held[1]), terms.df[members], fit.optimum.u
    everything = np.vstack([rows, watched])
    means = everything @ centre - np.append(values, np.zeros(len(watched)))

    def swept(root: Floats) -> tuple[Floats, Floats]:
        return _sweep(means, everything @ root, n_held, widths)

    if regression.likelihood.quadratic:
        distances, seen = swept(fit.root)
        drops = distances / 2
    else:
        total = 2 ** len(members)
        drops, seen = np.empty(total), np.empty((len(watched), total))
        batch = 512 if fit.whitened is not None and regression.likelihood.search.unimodal else 8
        batch = max(1, min(batch, 4_000_000 // max(rows.size, 1)))
        # Subsets of one size are solved together.
        order = np.argsort(np.bitwise_count(np.arange(total)), kind="stable")
        with progress_bar(total, "fits") as bar:
            for first in range(0, total, batch):
                subsets = order[first : first + batch]
                dropped = (subsets[:, None] >> np.arange(len(members))) & 1 == 0
                chosen = np.hstack([np.ones((len(subsets), n_held), dtype=bool), dropped @ owned])
                drops[subsets], points = on_subspaces(fit, rows, values, chosen)
                seen[:, subsets] = watched @ points.T
                bar.update(len(subsets))
    if regression.robust_root() is None:
        return drops, np.broadcast_to(1.0, len(drops)), seen
    robust = _sweep(means[: len(rows)], regression.spread(rows), n_held, widths)[0]
    model = swept(fit.root)[0]
    return drops, np.where(model > 0, robust / model, 1.0), seen


class _Normal(NamedTuple):
    """The variables that are still to be dealt with. The last axis runs over subsets."""

    distance: Floats  # The squared Wald distance of those set to zero so far.
    mean: Floats
    root: Floats  # Lower triangular.

    def first_zeroed(self) -> "_Normal":
        step = self.mean[0] / self.root[0, 0]
        mean = self.mean[1:] - self.root[1:, 0] * step
        return _Normal(self.distance + step**2, mean, self.root[1:, 1:])

    def first_free(self) -> "_Normal":
        # Givens rotations fold the first column into the others.
        extra, root = self.root[1:, 0].copy(), self.root[1:, 1:].copy()
        for i in range(len(root)):
            column, rest = root[i:, i], extra[i:]
            length = np.hypot(column[0], rest[0])
            cos = np.where(length > 0, column[0] / length, 1)
            sin = np.where(length > 0, rest[0] / length, 0)
            column[:], rest[:] = cos * column + sin * rest, cos * rest - sin * column
        return _Normal(self.distance, self.mean[1:], root)


def _sweep(means: Floats, spread: Floats, n_held: int, widths: Ints) -> tuple[Floats, Floats]:
    """Return each subset's squared Wald distance, and the means of the variables left over."""
    root = np.zeros((len(means), len(means), 1))
    root[:, : min(spread.shape), 0] = np.linalg.qr(spread.T).R.T
    state = _Normal(np.zeros(1), means[:, None], root)
    for _ in range(n_held):
        state = state.first_zeroed()
    for width in widths:
        dropped = kept = state
        for _ in range(width):
            dropped, kept = dropped.first_zeroed(), kept.first_free()
        state = _Normal(
            *(np.concatenate(pair, axis=-1) for pair in zip(dropped, kept, strict=True))
        )
    return state.distance, state.mean


MOST_INEQUALITIES, MOST_NAMED_TERMS = 4, 6
_ROUNDING = 1e-9  # In standard errors: a fit on the boundary of an inequality still meets it.


class TermBlock(Block):
    """Some terms, with the maximised log-likelihood of each subset of them.

    A term of q columns pays half the excess of its 5% chi-square point over one column's. Without
    that, a many-level factor of pure noise would crowd real slopes out of the best subsets.
    """

    refits_all_parameters = True

    def __init__(self, terms: Terms, members: Ints) -> None:
        # The widest terms are swept first, while there are few subsets to carry them.
        self.terms, self.members = terms, members[np.argsort(-terms.df[members], kind="stable")]
        self._subsets = np.arange(2 ** len(members), dtype=np.uint32)
        self._counts = np.bitwise_count(self._subsets)
        self._penalties = np.zeros(1)
        for df in terms.df[self.members]:
            penalty = (special.chdtri(df, 0.05) - special.chdtri(1, 0.05)) / 2
            self._penalties = np.concatenate([self._penalties, self._penalties + penalty])
        nothing = np.zeros((0, len(terms.fit.optimum.u)))
        self._fits = -subset_fits(terms, self.members, [], nothing)[0] - self._penalties

    def z_values(self) -> Floats:
        """Return g's z-values, largest first, by dropping the weakest term and refitting in turn.

        A term's z is the largest seen up to its own drop: two terms that matter only together
        both get a large z, and of two that stand in for each other, one does.
        """
        terms, members = self.terms, self.members
        dropped, outer, scores = np.zeros(len(members), dtype=bool), None, []
        while not dropped.all():
            left = np.flatnonzero(~dropped)
            fits = terms.without(members, dropped | np.eye(len(members), dtype=bool)[left])
            each = zip(fits, terms.df[members[left]], strict=True)
            tried = [terms.regression.z_value(fit, df, outer) for fit, df in each]
            weakest = int(np.argmin(tried))
            dropped[left[weakest]], outer = True, fits[weakest]
            scores.append(tried[weakest])
        if not np.isfinite(scores).all():
            raise FitError(
                "Without some of these terms the model gives the data no likelihood at all. Leave "
                "those terms out of `subset`."
            )
        return np.maximum.accumulate(scores)[::-1]

    def best_by_count(self) -> Floats:
        best = np.full(len(self.members) + 1, -np.inf)
        np.maximum.at(best, self._counts, self._fits)
        return best

    def supports(self, count_term: Floats) -> tuple[Floats, Floats]:
        fused = self._fits + count_term[self._counts]
        sides = []
        for _ in self.members:  # Peel off the highest bit.
            halves = fused.reshape(2, -1)
            sides.append(halves.max(axis=1))
            fused = halves.max(axis=0)
        null, non_null = np.array(sides[::-1]).T
        return null, non_null

    def searcher(self, piece: Piece, count_term: Floats | None) -> Search:
        scores = self._fits_within(piece) if piece.parameters else self._fits
        fused = scores if count_term is None else scores + count_term[self._counts]
        bits = 1 << np.arange(len(self.members), dtype=np.uint32)

        def search(limits: Sequence[Limit]) -> Pattern:
            allowed = fused
            for limit in limits:
                count = np.bitwise_count(self._subsets & bits[limit.mask].sum(dtype=np.uint32))
                allowed = np.where((count >= limit.low) & (count <= limit.high), allowed, -np.inf)
            best = int(allowed.argmax())
            if allowed[best] == -np.inf:
                return IMPOSSIBLE
            return Pattern(float(allowed[best]), self.members[best & bits > 0])

        return search

    def _named_terms(self, piece: Piece) -> Bools:
        """Mark the members that a piece names, or refuse it."""
        regression = self.terms.regression
        self.terms.refuse_replaced(piece)
        for statement in piece.linear_statements:
            if regression.quantity(statement.weights).curve is not None:
                names = listed(regression.likelihood.names[j] for j, _ in statement.weights)
                raise InputError(f"A fusion of terms cannot weigh {names}. Use the pure result.")
        parameters = set(piece.parameters)
        named = np.array([not parameters.isdisjoint(self.terms.columns[t]) for t in self.members])
        inequalities = sum(c.relation != "=" for c in piece.constraints)
        if named.sum() > MOST_NAMED_TERMS or inequalities > MOST_INEQUALITIES:
            raise InputError(
                "On a fusion of terms, the limit for statements joined by 'and' is "
                f"{MOST_NAMED_TERMS} terms and {MOST_INEQUALITIES} inequalities. For statements "
                "about nulls use any_of, all_of or at_least."
            )
        return named

    def _fits_within(self, piece: Piece) -> Floats:
        """Score each subset within a piece, for each pattern of the terms that it names."""
        named, size = self._named_terms(piece), len(self.members)
        bounds = Piece(self.terms.regression.bounds(piece.parameters))
        nulls = [all_zero(self.terms.contrasts[term]) for term in self.members[named]]
        # One axis for each term, the last member's first.
        free, penalties = (values.reshape((2,) * size) for values in (self._fits, self._penalties))
        fits = np.full(free.shape, -np.inf)
        for kept in product((0, 1), repeat=len(nulls)):
            pattern = meet(
                *(
                    Piece(excluded=(n,)) if keep else Piece(n)
                    for n, keep in zip(nulls, kept, strict=True)
                )
            )
            if witness(meet(case := meet(piece, pattern), bounds)) is None:
                continue
            place = np.full(size, slice(None), dtype=object)
            place[named] = kept
            subsets = tuple(place[::-1])
            if set(piece.constraints) <= set(pattern.constraints):  # These are fitted already.
                fits[subsets] = free[subsets]
            else:
                found = self._best_face(case.constraints, bounds, self.members[~named])
                fits[subsets] = -found.reshape(np.shape(penalties[subsets])) - penalties[subsets]
        return fits.ravel()

    def _best_face(self, constraints: Sequence[Linear], bounds: Piece, others: Ints) -> Floats:
        """Maximise over a polyhedron: its best point is the best of the plane of some face."""
        constraints = self.terms.regression.respelt(constraints)
        quantities = [self.terms.regression.quantity(c.weights) for c in constraints]
        rows = np.array([q.row / q.unit for q in quantities])
        each = zip(constraints, quantities, strict=True)
        values = np.array([(float(c.constant) - q.shift) / q.unit for c, q in each])
        best, grouped = (
            np.full(2 ** len(others), np.inf),
            blocks_of(constraints, self.terms.term_of),
        )
        for tight in product(
            *([True] if c.relation == "=" else [False, True] for c in constraints)
        ):
            sides = zip(constraints, tight, strict=True)
            exact = tuple(replace(c, relation="=" if on else "<=") for c, on in sides)
            if witness(meet(Piece(exact), bounds)) is None:
                continue
            face = np.array(tight)
            if solve_equalities(rows[face], values[face]) is None:
                continue
            blocks = ([i for i in block if face[i]] for block in grouped)
            held = [Region.subspace(rows[block], values[block]) for block in blocks if block]
            log_ratios, seen = subset_fits(self.terms, others, held, rows[~face])
            limits = values[~face, None]
            inside = (seen <= limits + _ROUNDING * (1 + np.abs(limits))).all(axis=0)
            best = np.minimum(best, np.where(inside, log_ratios, np.inf))
        return best
