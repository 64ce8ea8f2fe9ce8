"""A block of regressions in one set of arrays, and the linear algebra that runs across them.

Rows are samples and the last axis is the feature, so that every step of a small factorisation is
one vector operation. An array that all features share has a last axis of length 1.

The design is rewritten so that the target is its last coordinates, and then made orthonormal in
that order. This leaves the target's meaning alone: if it is one coefficient, that equals the last
coordinate divided by `Columns.length`.
"""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from likelihoodist._types import Bools, Floats, Ints

PENDING = -1  # The status of a feature that is left to `Single`.
# The share of a column that the earlier ones leave unexplained. Below the first it is rounding
# error, and above the second it has half its digits. In between, `Single` decides.
_ALIASED, _INDEPENDENT = 1e-14, 1e-8
# The same for a pivot of orthonormal columns, which is such a share squared.
_ZERO_PIVOT, WEAK_PIVOT = 1e-12, 1e-6
_EXACT_ALIAS = 1e-22  # The sum of squares that rounding leaves in the rows of an exact alias.


def dot(a: Floats, b: Floats) -> Floats:
    """Sum a product over the first axis."""
    if b.shape[1] == 1:
        return b[:, 0] @ a
    return a[:, 0] @ b if a.shape[1] == 1 else np.einsum("ij,ij->j", a, b)


def total(values: Floats, weights: Floats | None = None) -> Floats:
    """Sum over the samples."""
    return np.ones(len(values)) @ values if weights is None else dot(values, weights)


def product(*factors: Any) -> Any:
    """Multiply arrays, with None for 1."""
    given = [factor for factor in factors if factor is not None]
    for factor in given[1:]:
        given[0] = given[0] * factor
    return given[0] if given else None


def pick(values: Any, features: Any) -> Any:
    """Take some features from an array, unless they all share it."""
    if values is None or values.shape[-1] == 1:
        return values
    return values.take(features, axis=-1)


def log_rates(
    counts: Floats, offset: Floats | None, repeats: Floats | None
) -> tuple[Floats, Floats]:
    """Return log((count + 0.5) / exposure), and the same with minus infinity in missing rows."""
    logs = np.log(counts + 0.5) - (0 if offset is None else offset)
    return logs, logs if repeats is None else np.where(repeats > 0, logs, -np.inf)


@dataclass(frozen=True)
class Columns:
    """A design for each feature: the `shared` columns, and then the `varying` ones."""

    shared: Floats  # Samples by columns.
    varying: Floats  # Columns by samples by features.
    length: Floats

    @property
    def size(self) -> int:
        """The number of columns."""
        return self.shared.shape[1] + len(self.varying)

    def take(self, features: Any) -> "Columns":
        """Keep some features."""
        return Columns(self.shared, pick(self.varying, features), pick(self.length, features))

    def first(self, count: int) -> "Columns":
        """Keep the leading columns."""
        n_varying = max(count - self.shared.shape[1], 0)
        return Columns(self.shared[:, :count], self.varying[:n_varying], self.length)

    @property
    def last(self) -> Floats:
        """The last column."""
        return self.varying[-1] if len(self.varying) else self.shared[:, -1:]

    def predict(self, coordinates: Floats) -> Floats:
        """Return X u."""
        p = self.shared.shape[1]
        fitted = np.dot(self.shared, coordinates[:p])
        for column, coordinate in zip(self.varying, coordinates[p:], strict=True):
            fitted += column * coordinate
        return fitted

    def project(self, values: Floats) -> Floats:
        """Return X' v."""
        if not len(self.varying):
            return self.shared.T @ values
        parts = [self.shared.T @ values, *(dot(column, values)[None] for column in self.varying)]
        width = max(part.shape[1] for part in parts)
        return np.concatenate([np.broadcast_to(part, (len(part), width)) for part in parts])

    def gram(self, weights: Floats | None) -> Floats:
        """Return the lower triangle of X' W X."""
        (n_rows, p), shared = self.shared.shape, self.shared
        weights = np.ones((n_rows, 1)) if weights is None else weights
        width = max(weights.shape[1], self.varying.shape[2] if len(self.varying) else 1)
        gram = np.zeros((self.size, self.size, width))
        if p > weights.shape[1]:
            gram[:p, :p] = np.stack([(shared.T * w) @ shared for w in weights.T], axis=-1)
        else:
            for j in range(p):
                gram[j:p, j] = (shared[:, j:].T * shared[:, j]) @ weights
        for j, column in enumerate(self.varying):
            weighted = column * weights
            gram[p + j, :p] = shared.T @ weighted
            for k in range(j + 1):
                gram[p + j, p + k] = dot(self.varying[k], weighted)
        return gram


def orthonormalised(
    shared: Floats, shared_weights: Floats | None, varying: Floats, weights: Floats | None
) -> tuple[Columns, Bools]:
    """Run Gram-Schmidt on each feature's own columns, after orthonormal shared ones.

    An aliased column becomes zero. Also marks the features for which that is too close to call.
    """
    out = np.empty(varying.shape)
    doubtful, length = np.zeros(varying.shape[2], dtype=bool), np.ones(1)
    dual = product(shared, shared_weights).T
    for j, column in enumerate(varying):
        before = np.sqrt(dot(product(column, weights), column))
        column = column - shared @ (dual @ column)
        for earlier in out[:j]:
            column -= earlier * dot(product(earlier, weights), column)
        length = np.sqrt(dot(product(column, weights), column))
        aliased = length <= _ALIASED * before
        doubtful |= ~aliased & ~(length > _INDEPENDENT * before)
        np.multiply(column, np.where(aliased, 0, 1 / length), out=out[j])
    return Columns(shared, out, length), doubtful


class Cholesky:
    """The factor L of each feature's matrix. Only one that `of` has found knows its `pivots`."""

    def __init__(self, lower: Floats, pivots: Any = None) -> None:
        self.lower, self.pivots = lower, pivots

    @classmethod
    def of(cls, gram: Floats, floor: Any = _ZERO_PIVOT, fill: float | None = None) -> "Cholesky":
        """Factor matrices that are given by their lower triangles.

        A pivot that is at most `floor` is replaced by `fill`, or else by the floor itself.
        """
        lower, pivots = np.zeros(gram.shape), np.empty(gram.shape[1:])
        for j in range(len(gram)):
            column = gram[j:, j] - np.einsum("ikb,kb->ib", lower[j:, :j], lower[j, :j])
            pivots[j] = column[0]
            column[0] = np.where(column[0] <= floor, fill or floor, column[0])
            lower[j:, j] = column / np.sqrt(column[0])
        return cls(lower, pivots)

    def forward(self, values: Floats) -> Floats:
        """Solve L x = v."""
        out, lower = np.empty(np.broadcast_shapes(values.shape, self.lower.shape[1:])), self.lower
        for j in range(len(out)):
            out[j] = (values[j] - dot(lower[j, :j], out[:j])) / lower[j, j]
        return out

    def backward(self, values: Floats) -> Floats:
        """Solve L' x = v."""
        out, lower = np.empty(values.shape), self.lower
        for j in reversed(range(len(out))):
            out[j] = (values[j] - dot(lower[j + 1 :, j], out[j + 1 :])) / lower[j, j]
        return out

    def solve(self, values: Floats) -> Floats:
        """Solve L L' x = v."""
        return self.backward(self.forward(values))


@dataclass(frozen=True)
class Batch:
    """The data of a block of regressions. A row that a feature lacks has `repeats` of 0."""

    y: Floats
    columns: Columns
    n_tested: int
    status: Ints  # OK, PENDING, or what is already known to be wrong.
    offset: Floats | None = None
    repeats: Floats | None = None
    precision: Floats | None = None
    trials: Floats | None = None
    # The design's own columns, by position. Few jobs need them, so `take` leaves them behind.
    design: dict[int, Floats] = field(default_factory=dict)

    @classmethod
    def on_basis(cls, y: Floats, basis: Floats, present: Floats | None) -> "Batch":
        """Return the regressions of some responses on orthonormal columns, with nothing tested."""
        columns = Columns(basis, np.zeros((0, len(y), 1)), np.ones(1))
        return cls(y, columns, 0, np.zeros(y.shape[1], dtype=np.int8), repeats=present)

    @property
    def less_offset(self) -> Floats:
        """The responses that least squares fits."""
        return self.y if self.offset is None else self.y - self.offset

    @property
    def log_jacobian(self) -> Any:
        """What the precisions add to a normal log-likelihood."""
        return 0.0 if self.precision is None else total(np.log(self.precision), self.repeats) / 2

    @property
    def weights(self) -> Floats | None:
        """What multiplies each row's deviance."""
        return product(self.precision, self.trials, self.repeats)

    @property
    def nobs(self) -> Floats:
        """The number of rows of each feature."""
        count = len(self.y) if self.repeats is None else total(self.repeats)
        return np.broadcast_to(np.asarray(count, dtype=float), len(self.status))

    def df_resid(self, aliased: Bools) -> Floats:
        """Return each feature's residual degrees of freedom, given its aliased columns."""
        return self.nobs - (~aliased).sum(axis=0)

    @property
    def mean(self) -> Floats:
        """The mean response of each feature."""
        return total(self.y, self.repeats) / self.nobs

    def take(self, features: Ints) -> "Batch":
        """Keep some features."""
        names = ("y", "offset", "repeats", "precision", "trials")
        arrays = {name: pick(getattr(self, name), features) for name in names}
        columns, status = self.columns.take(features), self.status[features]
        return replace(self, columns=columns, status=status, design={}, **arrays)

    def without_largest(self, features: Bools) -> "Batch":
        """Leave out the largest count, for its exposure, of some features."""
        if not features.any():
            return self
        top = log_rates(self.y, self.offset, self.repeats)[1].argmax(axis=0)
        kept = ~features | (np.arange(len(self.y))[:, None] != top)
        return replace(self, repeats=product(self.repeats, kept.astype(float)))

    def rank(self) -> tuple[Cholesky, Bools, Bools]:
        """Factor X' W X. Mark aliased columns, and features that need `Single` to tell."""
        weights = self.weights
        factor = Cholesky.of(self.columns.gram(weights), fill=1.0)
        aliased = factor.pivots <= _ZERO_PIVOT
        doubtful: Any = (~aliased & ~(factor.pivots > WEAK_PIVOT)).any(axis=0)
        if aliased.any():
            # Cross-products cannot tell an exact alias from a near one, but the rows can.
            mix = aliased * np.sqrt(np.arange(2, len(aliased) + 2))[:, None]
            doubtful |= total(self.columns.predict(factor.solve(mix)) ** 2, weights) > _EXACT_ALIAS
        return factor, aliased, doubtful

    def lacks_target(self) -> tuple[Bools, Bools]:
        """Mark features whose rows do not determine the target, and those too close to call.

        Cross-products have half the digits of the rows. So where they leave a doubt, as a spline
        at a few of its points does, the rows' singular values decide.
        """
        _, aliased, doubtful = self.rank()
        shape = len(self.status)
        lacks = np.broadcast_to(aliased[-self.n_tested :].any(axis=0), shape).copy()
        doubtful = np.broadcast_to(doubtful, shape).copy()
        if len(some := np.flatnonzero(doubtful)):
            part = self.take(some)
            roots = np.sqrt(product(np.ones((len(self.y), len(some))), part.weights))
            columns = [*part.columns.shared.T[:, :, None], *part.columns.varying]
            rows = np.array([column * roots for column in columns]).T
            every, others = (
                np.linalg.svdvals(each) for each in (rows, rows[..., : -self.n_tested])
            )
            ranks = [(sizes > _INDEPENDENT).sum(axis=1) for sizes in (every, others)]
            lacks[some], sizes = ranks[0] - ranks[1] < self.n_tested, np.hstack([every, others])
            doubtful[some] = ((sizes > _ZERO_PIVOT) & (sizes <= _INDEPENDENT)).any(axis=1)
        return lacks, doubtful

    def least_squares(self, factor: Cholesky) -> tuple[Floats, Floats]:
        """Return the effects and the residuals, given the factor from `rank`."""
        columns, weights, residuals = self.columns, self.weights, self.less_offset
        effects: Any = 0
        for _ in range(2):  # The second pass removes the first's rounding error.
            step = factor.forward(columns.project(product(residuals, weights)))
            effects, residuals = effects + step, residuals - columns.predict(factor.backward(step))
        return effects, residuals


class SandwichInputs(NamedTuple):
    """What a robust covariance needs of a batch's maxima. All but `scale` is at unit scale."""

    u: Floats
    scale: Floats
    rank: Floats
    slopes: Floats  # Of each row's log-likelihood, in its predictor.
    information: Floats | None  # Each row's expected curvature, if it is not 1.
    design: Cholesky  # The factors of X' W X, and of the expected and the observed information.
    expected: Cholesky
    observed: Cholesky
