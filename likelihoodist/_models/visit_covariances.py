"""The covariance V of each subject's residuals over the visits: unstructured, or autoregressive.

A `Structure` holds some columns D, the design and then the response. At any parameters it gives a
`Whitening`, which has all that the likelihood, REML and Kenward and Roger (1997) need to know of V.
V_k is the derivative of V in parameter k. A matrix called `columns` picks combinations of D's.

An unstructured V is inverted once for each pattern of visits. An autoregressive one is never
formed, since each residual depends on the past only through the one before it.
"""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import linalg

from likelihoodist._errors import InputError, NothingToFit, plural
from likelihoodist._types import Floats, Ints

# With so many visits an unstructured covariance has 465 parameters, and a fit takes some seconds.
_MOST_VISITS = 30
# The information of the covariances loses twice as many digits as this share of a variance has.
_SINGULAR = 1e-6
_NO_VARIANCE = 1e-16  # A smaller share of the mean square of all the residuals is rounding error.
_LARGEST_LOG = 200.0  # Of a variance, so that products of several neither overflow nor vanish.
_ONE = 1e-9  # A correlation this near to 1 or -1 is on its way there.
_MOST_SCORINGS = 100
_NEAR = 1e-2  # From within this gain in log-likelihood, Newton's method is quicker than scoring.
_WHOLE = 1e-6  # A lag that is this near a whole number of steps differs from it only by rounding.
# The correlations, at the median lag, from which the search for an autoregression's maximum starts.
_GRID = np.tanh([0.15, 0.5, 1.0, 1.6, 2.5, 4.0])


class Whitening(ABC):
    """The data under one covariance.

    Attributes
    ----------
    whitened : ndarray
        Its cross-products are D' V^-1 D.
    log_det : float
        The logarithm of the determinant of V.
    """

    whitened: Floats
    log_det: float

    @cached_property
    def least_squares(self) -> tuple[Floats, Floats]:
        """The columns that make the design orthonormal, and those of the residuals."""
        triangle = np.asarray(np.linalg.qr(self.whitened, mode="r"))
        root = np.linalg.inv(triangle[:-1, :-1])
        design = np.vstack([root, np.zeros(len(root))])
        return design, np.append(-root @ triangle[:-1, -1], 1.0)[:, None]

    def value(self, residuals: Floats) -> float:
        """Return the log-likelihood, without its constant, given the columns of the residuals."""
        return -(self.log_det + float(((self.whitened @ residuals) ** 2).sum())) / 2

    @abstractmethod
    def log_det_slopes(self) -> Floats:
        """Return the gradient of `log_det`."""

    @abstractmethod
    def changes(self, left: Floats, right: Floats) -> Floats:
        """Return each D' V^-1 V_k V^-1 D, between two sets of columns."""

    @abstractmethod
    def curvature(self, columns: Floats) -> Floats:
        """Return the Hessian of `log_det` plus the columns' whitened sum of squares."""

    @abstractmethod
    def expected_information(self) -> Floats:
        """Return Fisher's information for the parameters, if the mean were known."""

    @abstractmethod
    def squared_changes(self, steps: Floats, columns: Floats) -> Floats:
        """Sum D' V^-1 S V^-1 S V^-1 D over the change S in V that each row of `steps` makes."""


class Structure(ABC):
    """A family of covariances, for rows that are sorted by subject and then by time."""

    description: str
    # The parameters that users see, each with its position and its bounds.
    shown: tuple[tuple[str, int, float, float], ...] = ()
    variance_names: tuple[str, ...]  # Those of the values that `variances` returns.

    @abstractmethod
    def at(self, theta: Floats) -> Whitening | None:
        """Whiten the data, unless the parameters give no covariance."""

    @abstractmethod
    def starts(self) -> list[Floats]:
        """Return parameters near each local maximum of the likelihood, the highest first."""

    @abstractmethod
    def matrix(self, theta: Floats, times: Floats) -> Floats:
        """Return the covariance of the residuals at some of the data's times."""

    @abstractmethod
    def variances(self, theta: Floats) -> Floats:
        """Return the variance at each visit, or the one that they share."""

    @abstractmethod
    def refuse_singular(self, theta: Floats) -> None:
        """Refuse parameters at which a search has ended because the likelihood is unbounded."""

    @abstractmethod
    def normalised(self, theta: Floats, columns: Floats, data: Floats) -> Floats:
        """Return each row's residual given its subject's earlier ones, over its standard error."""


class Unstructured(Structure):
    """A parameter for each variance, and for each pair of visits that some subject attended.

    The data have the shape (subjects, visits, columns), with zeros at missed visits.
    """

    def __init__(self, data: Floats, subjects: Ints, times: Floats, labels: pd.Index) -> None:
        self._times, visits = np.unique(times, return_inverse=True)
        size, self._labels = len(self._times), labels
        if size > _MOST_VISITS:
            raise InputError(
                f"There are {size:,} different visits, and the limit for us() is {_MOST_VISITS}. "
                "Give it the scheduled visit and not the exact time, or use ar1()."
            )
        self._cells = subjects, visits
        seen = self._by_subject(np.ones((len(data), 1)))[:, :, 0] > 0
        _, first, self._pattern_of, self.counts = np.unique(
            seen @ 2 ** np.arange(size), return_index=True, return_inverse=True, return_counts=True
        )
        self.seen = seen[first]
        self._together = self.seen.T @ (self.seen * self.counts[:, None])
        self._pairs = rows, columns = np.nonzero(np.tril(self._together))
        unit = np.zeros((len(rows), size, size))
        unit[np.arange(len(rows)), rows, columns] = unit[np.arange(len(rows)), columns, rows] = 1
        self.slopes = unit.reshape(len(rows), -1)  # Each V_k, flattened.
        order = np.argsort(self._pattern_of, kind="stable")
        blocks = list(
            map(_fewer, np.split(self._by_subject(data)[order], self.counts.cumsum()[:-1]))
        )
        lengths = np.array([len(block) for block in blocks])
        self.data, self.firsts = np.concatenate(blocks), lengths.cumsum() - lengths
        self.patterns = np.repeat(np.arange(len(blocks)), lengths)
        self.variance_names = tuple(f"{label} Var" for label in labels)
        self.description = f"unstructured, with {plural(len(rows), 'parameter')}"

    def _by_subject(self, data: Floats) -> Floats:
        table = np.zeros((self._cells[0][-1] + 1, len(self._times), data.shape[1]))
        table[self._cells] = data
        return table

    def _full(self, theta: Floats) -> Floats:
        return (theta @ self.slopes).reshape(self._together.shape)

    def _roots(self, theta: Floats) -> Floats:
        """Factor each pattern's covariance, in which a missed visit is an independent unit."""
        both = self.seen[:, :, None] & self.seen[:, None]
        return np.linalg.cholesky(np.where(both, self._full(theta), np.eye(len(self._times))))

    def at(self, theta: Floats) -> "_ByPattern | None":
        try:
            return _ByPattern(self, self._roots(theta))
        except np.linalg.LinAlgError:
            return None

    def starts(self) -> list[Floats]:
        # Fisher scoring is generalised least squares for V, and with complete data needs one step.
        variances = (self.data[:, :, -1] ** 2).sum(axis=0) / np.diag(self._together)
        theta = np.diag(variances.clip(_NO_VARIANCE / 2))[self._pairs]
        here = self.at(theta)
        for _ in range(_MOST_SCORINGS):
            assert here is not None
            self._refuse_exact(theta, here)
            residuals = here.least_squares[1]
            score = (here.changes(residuals, residuals)[:, 0, 0] - here.log_det_slopes()) / 2
            step, height = (
                np.linalg.solve(here.expected_information(), score),
                here.value(residuals),
            )
            if score @ step / 2 < _NEAR:
                break
            for share in 0.5 ** np.arange(50):
                # A step that might reach a singular matrix stops well short of it.
                there = self.at(theta + share * step)
                is_clear = self.at(theta + share * step * (1 + _SINGULAR / 10)) is not None
                if there is not None and is_clear and there.value(residuals) > height:
                    theta, here = theta + share * step, there
                    break
        return [theta]

    def matrix(self, theta: Floats, times: Floats) -> Floats:
        places = np.searchsorted(self._times, times)
        return np.where(self._together, self._full(theta), np.nan)[np.ix_(places, places)]

    def variances(self, theta: Floats) -> Floats:
        return theta[self._pairs[0] == self._pairs[1]]

    def _refuse_exact(self, theta: Floats, here: "_ByPattern") -> None:
        """Refuse a covariance under which some visit's response is known without error."""
        variances, counts = self.variances(theta), np.diag(self._together)
        explained = np.einsum("gii->gi", here.precisions).max(axis=0) * variances > 1 / _SINGULAR
        if (exact := explained | (variances < _NO_VARIANCE)).any():
            visit = min(np.flatnonzero(exact)[::-1], key=counts.__getitem__)
            raise NothingToFit(
                f"The response at visit {self._labels.tolist()[visit]!r} is fitted exactly by the "
                f"mean and the other visits, so the covariance ({self.description}) has no "
                f"estimate. {plural(counts[visit], 'subject')} attended that visit, and "
                f"{self.counts @ self.seen.all(axis=1):,} attended all. If those are too few, use "
                "ar1(), (1 | id) or fewer visits. If the response is constant there, as a change "
                "from baseline is at baseline, leave that visit out."
            )

    def refuse_singular(self, theta: Floats) -> None:
        if (here := self.at(theta)) is not None:
            self._refuse_exact(theta, here)
        # If nobody attended every visit, the patterns' own matrices need not fit into one.
        if self._together.all() and np.linalg.eigvalsh(self._full(theta))[0] < 0:
            raise NothingToFit(
                "Nobody attended every visit, and the correlations of those that were seen "
                "together contradict each other. Use ar1(), (1 | id) or fewer visits."
            )

    def normalised(self, theta: Floats, columns: Floats, data: Floats) -> Floats:
        inverses = np.linalg.inv(self._roots(theta))[self._pattern_of]
        return (inverses @ self._by_subject(data @ columns))[self._cells]


def _fewer(subjects: Floats) -> Floats:
    """Replace many subjects who share a pattern by a few that have the same cross-products."""
    flat = subjects.reshape(len(subjects), -1)
    if len(flat) <= flat.shape[1]:
        return subjects
    return np.asarray(np.linalg.qr(flat, mode="r")).reshape(-1, *subjects.shape[1:])


class _ByPattern(Whitening):
    """An unstructured covariance, given the Cholesky factor of each pattern's."""

    def __init__(self, structure: Unstructured, roots: Floats) -> None:
        self._structure, self._size = structure, roots.shape[1]
        self._inverses = np.linalg.inv(roots) * structure.seen[:, None]
        self._each = self._inverses[structure.patterns] @ structure.data
        self.whitened = self._each.reshape(-1, structure.data.shape[2])
        self.log_det = 2 * float(structure.counts @ np.log(np.einsum("gii->gi", roots)).sum(axis=1))

    @cached_property
    def precisions(self) -> Floats:
        """The inverse of each pattern's covariance, with zeros at its missed visits."""
        return self._inverses.mT @ self._inverses

    @cached_property
    def _solved(self) -> Floats:
        return self._inverses.mT[self._structure.patterns] @ self._each

    @cached_property
    def _summed(self) -> Floats:
        return self.precisions * self._structure.counts[:, None, None]

    def log_det_slopes(self) -> Floats:
        return self._structure.slopes @ self._summed.sum(axis=0).ravel()

    def changes(self, left: Floats, right: Floats) -> Floats:
        one, other = ((self._solved @ side).reshape(len(self._each), -1) for side in (left, right))
        size, shape = self._size, (left.shape[1], right.shape[1])
        products = (one.T @ other).reshape(size, shape[0], size, shape[1]).transpose(0, 2, 1, 3)
        slopes = self._structure.slopes
        return (slopes @ products.reshape(size**2, -1)).reshape(len(slopes), *shape)

    def _traces(self, middles: Floats) -> Floats:
        """Sum the trace of V^-1 V_k M V_l over the patterns, given a symmetric M for each."""
        count, size, slopes = len(middles), self._size, self._structure.slopes
        products = self.precisions.reshape(count, -1).T @ middles.reshape(count, -1)
        return slopes @ products.reshape([size] * 4).swapaxes(1, 2).reshape(size**2, -1) @ slopes.T

    def curvature(self, columns: Floats) -> Floats:
        solved = self._solved @ columns
        squares = np.add.reduceat(solved @ solved.mT, self._structure.firsts)
        return self._traces(2 * squares - self._summed)

    def expected_information(self) -> Floats:
        return self._traces(self._summed) / 2

    def squared_changes(self, steps: Floats, columns: Floats) -> Floats:
        size, moves, solved = self._size, steps @ self._structure.slopes, self._solved @ columns
        pairs = (moves.T @ moves).reshape([size] * 4).swapaxes(1, 2).reshape(size**2, -1)
        middles = (self.precisions.reshape(-1, size**2) @ pairs).reshape(self.precisions.shape)
        return np.tensordot(solved, middles[self._structure.patterns] @ solved, ((0, 1), (0, 1)))


class Autoregressive(Structure):
    """The parameters are the logarithm of the variance, and the correlation rho at one `step`.

    The step is the shortest time between two visits of one subject, so that the unit of time does
    not matter. rho can be negative only if every lag is a whole number of steps.
    """

    variance_names = ("scale",)
    description = "autoregressive"

    def __init__(self, data: Floats, subjects: Ints, times: Floats) -> None:
        self.later = np.flatnonzero(np.diff(subjects) == 0) + 1  # All but each subject's first row.
        if not len(self.later):
            raise NothingToFit(
                "No subject has two visits, so there is no correlation to estimate. Leave out "
                "ar1(), or check the column of subjects."
            )
        gaps = times[self.later] - times[self.later - 1]
        self.data, self.step = data, float(gaps.min())
        lags = gaps / self.step
        self._is_whole = bool(np.abs(lags - lags.round()).max() < _WHOLE)
        self.lags = lags.round() if self._is_whole else lags
        self.shown = (("rho", 1, -1.0 if self._is_whole else 0.0, 1.0),)

    def at(self, theta: Floats) -> "_Innovations | None":
        if not (abs(theta[0]) < _LARGEST_LOG and abs(self._rho(theta)) < 1):
            return None
        return _Innovations(self, self.data, theta[0], self._rho(theta))

    def _rho(self, theta: Floats) -> float:
        # A search that ends on the bound at 0 can pass it by a rounding error.
        return theta[1] if self._is_whole else max(theta[1], 0.0)

    def starts(self) -> list[Floats]:
        grid = _GRID ** (1 / np.median(self.lags))
        grid = np.concatenate([-grid[3::-2], grid]) if self._is_whole else grid
        heights, points = np.zeros(len(grid)), np.column_stack([grid, grid])
        for i, rho in enumerate(grid):
            here = _Innovations(self, self.data, 0.0, rho)
            points[i, 0] = np.log(np.mean((here.whitened @ here.least_squares[1]) ** 2))
            heights[i] = -here.log_det - len(self.data) * points[i, 0]
        sides = np.pad(heights, 1, constant_values=-np.inf)
        peaks = np.flatnonzero((heights > sides[:-2]) & (heights >= sides[2:]))
        starts = list(points[peaks[np.argsort(-heights[peaks])]])
        # The bound at 0 can be a maximum beside another, which is too near for the grid to show.
        return starts if self._is_whole else [*starts, np.zeros(2)]

    def matrix(self, theta: Floats, times: Floats) -> Floats:
        lags = np.abs(np.subtract.outer(times, times)) / self.step
        # A negative rho has only whole powers, which rounding must not spoil.
        lags = np.where(np.abs(lags - lags.round()) < _WHOLE, lags.round(), lags)
        return np.exp(theta[0]) * self._rho(theta) ** lags

    def variances(self, theta: Floats) -> Floats:
        return np.exp(theta[:1])

    def refuse_singular(self, theta: Floats) -> None:
        if 1 - abs(theta[1]) ** self.lags.max() < _ONE:
            raise NothingToFit(
                "Each subject's residuals are fixed by its first one, so the likelihood has no "
                "maximum. Analyse one row for each subject, or check the response."
            )

    def normalised(self, theta: Floats, columns: Floats, data: Floats) -> Floats:
        return _Innovations(self, data @ columns, theta[0], self._rho(theta)).whitened


class _Innovations(Whitening):
    """With the correlation a, a row's innovation is e = d - a * (the row before).

    Its precision is f = 1 / (1 - a**2), over the variance. A subject's first row has a = 0.
    """

    def __init__(
        self, structure: Autoregressive, data: Floats, log_variance: float, rho: float
    ) -> None:
        self._structure, self._rho = structure, rho
        self._a = a = self._on_rows(rho**structure.lags)
        self._f = 1 / ((1 - a) * (1 + a))
        self._weights = np.sqrt(self._f * np.exp(-log_variance))[:, None]
        self._before = np.roll(data, 1, axis=0) * self._weights
        self.whitened = data * self._weights - a[:, None] * self._before
        self.log_det = float(len(a) * log_variance - np.log(self._f).sum())

    def _on_rows(self, values: Floats) -> Floats:
        every = np.zeros(len(self._structure.data))
        every[self._structure.later] = values
        return every

    @cached_property
    def _slope(self) -> Floats:
        """The derivative of each a in rho."""
        lags = self._structure.lags
        return self._on_rows(lags * self._rho ** (lags - 1))

    @cached_property
    def _pull(self) -> Floats:
        """The derivative of the whitened rows in rho, with its sign changed."""
        return self._slope[:, None] * (self._before - (self._a * self._f)[:, None] * self.whitened)

    def log_det_slopes(self) -> Floats:
        return np.array([len(self._a), -2 * (self._a * self._f) @ self._slope])

    def changes(self, left: Floats, right: Floats) -> Floats:
        one, other = self.whitened @ left, self.whitened @ right
        return np.array(
            [one.T @ other, one.T @ (self._pull @ right) + (self._pull @ left).T @ other]
        )

    def curvature(self, columns: Floats) -> Floats:
        a, f, lags = self._a, self._f, self._structure.lags
        # At rho = 0, a lag between one step and two has an infinite second derivative.
        bend = self._on_rows(lags * (lags - 1) * (self._rho or _SINGULAR) ** (lags - 2))
        e, before = self.whitened @ columns, self._before @ columns
        ee, eb, bb = np.vecdot(e, e), np.vecdot(e, before), np.vecdot(before, before)
        # These are the derivatives in a of each row's squares, and then of its log determinant too.
        of_squares = 2 * (a * f * ee - eb)
        first = of_squares - 2 * a * f
        second = (2 * f + 8 * (a * f) ** 2) * ee - 8 * a * f * eb + 2 * bb - 2 * (1 + a**2) * f**2
        across = -of_squares @ self._slope
        return np.array([[ee.sum(), across], [across, second @ self._slope**2 + first @ bend]])

    def expected_information(self) -> Floats:
        count, across = self.log_det_slopes() / 2
        of_rho = (1 + self._a**2) @ (self._f * self._slope) ** 2
        return np.array([[count, across], [across, of_rho]])

    def squared_changes(self, steps: Floats, columns: Floats) -> Floats:
        # With the whitening W and M = -dW W^-1, the change in V is M + M' in whitened coordinates.
        e, weights, slope = self.whitened @ columns, self._weights, self._slope[:, None]
        back = np.roll(slope * weights * e, -1, axis=0)
        own = (self._a * self._f)[:, None] * slope * e
        bands = np.array([-self._a, np.ones(len(e))]) * weights.T
        of_rho = self._pull @ columns + linalg.solve_banded((0, 1), bands, back) - own
        moved = np.tensordot(steps, np.array([e, of_rho]), 1)
        return np.tensordot(moved, moved, ((0, 1), (0, 1)))
