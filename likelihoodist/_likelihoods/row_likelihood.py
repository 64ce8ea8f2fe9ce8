"""Likelihoods of independent rows, each a function of a few linear predictors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import linalg

from likelihoodist._likelihoods.basis import Basis, orthonormal_basis
from likelihoodist._likelihoods.jets import Jet
from likelihoodist._likelihoods.likelihood import (
    CACHE_SIZE,
    Likelihood,
    RowInformation,
    few_at_a_time,
    matrix_roots,
)
from likelihoodist._likelihoods.row_model import RowModel, Rows
from likelihoodist._types import Floats


@dataclass(frozen=True)
class Predictor:
    """A linear predictor, with its coefficients' names and a first guess at its value."""

    names: list[str]
    basis: Basis
    guess: Any
    offset: Any = 0.0

    @property
    def rank(self) -> int:
        """How many of its coefficients are not aliased."""
        return self.basis.columns.shape[1]

    @classmethod
    def of(
        cls, names: Sequence[str], design: Floats, guess: Any, offset: Floats | None = None
    ) -> "Predictor":
        """Make the predictor of a design."""
        return cls(list(names), orthonormal_basis(design), guess, 0.0 if offset is None else offset)

    @classmethod
    def scalar(cls, name: str, guess: float) -> "Predictor":
        """Make a parameter that all rows share. Its design has one row, which broadcasts."""
        return cls.of([name], np.ones((1, 1)), guess)


class RowLikelihood(Likelihood):
    """The sum over rows of ``row_loglike(*predictors)``, with the coefficients in that order.

    A row's value may be that of some `copies` of it. `traits` are the keywords of `Likelihood`.
    To take random terms, `row_loglike` must be `Rows`, so that some rows can be taken alone.
    """

    location = 0  # The predictor that random effects shift.

    def __init__(
        self,
        predictors: Sequence[Predictor],
        row_loglike: Callable[..., Jet],
        nobs: int,
        *,
        copies: Floats | float = 1.0,
        **traits: Any,
    ) -> None:
        self._row_loglike = row_loglike
        self._offsets = [predictor.offset for predictor in predictors]
        self._columns = [predictor.basis.columns for predictor in predictors]
        edges = np.cumsum([0, *(columns.shape[1] for columns in self._columns)])
        self.spans = [slice(a, b) for a, b in pairwise(edges)]
        guesses = [
            np.broadcast_to(p.guess - p.offset, len(p.basis.columns)) @ p.basis.columns
            for p in predictors
        ]

        # The scores' squares at the guess say how much one unit of each predictor matters.
        scores = self._evaluate(np.concatenate(guesses), 1).first
        sizes = [
            np.sqrt(np.sum(np.broadcast_to(scores[k], nobs) ** 2 / copies) / len(block))
            for k, block in enumerate(self._columns)
        ]
        sizes = [size if 1e-3 < size < np.inf else 1.0 for size in sizes]
        self._columns = [columns / size for columns, size in zip(self._columns, sizes, strict=True)]
        matrix = linalg.block_diag(
            *(p.basis.to_coefficients / size for p, size in zip(predictors, sizes, strict=True))
        )
        super().__init__(
            [name for predictor in predictors for name in predictor.names], matrix, nobs, **traits
        )
        self.start = np.concatenate(
            [guess * size for guess, size in zip(guesses, sizes, strict=True)]
        )
        first = 0
        for predictor in predictors:
            self.note_aliases(predictor.basis, first)
            first += len(predictor.names)

    def predictor(self, k: int, u: Floats) -> Floats:
        """Return one predictor, for a point or for each row of several."""
        return u[..., self.spans[k]] @ self._columns[k].T + self._offsets[k]

    def with_predictor(self, u: Floats, k: int, value: float) -> Floats:
        """Return the point with one predictor as near to a constant as it can be."""
        moved, columns = u.copy(), self._columns[k]
        target = np.broadcast_to(value - self._offsets[k], len(columns))
        moved[self.spans[k]] = target @ columns / (columns**2).sum(axis=0)
        return moved

    def row_model(self) -> RowModel:
        """Describe the rows, for a model with random terms."""
        assert isinstance(self._row_loglike, Rows)
        size = len(self.start)
        return RowModel(
            rows=self._row_loglike,
            columns=[
                np.pad(columns, [(0, 0), (span.start, size - span.stop)])
                for columns, span in zip(self._columns, self.spans, strict=True)
            ],
            offsets=self._offsets,
            location=self.location,
            span=self.spans[self.location],
            constant=self.constant,
        )

    def _evaluate(self, u: Floats, order: int) -> Jet:
        return self._row_loglike(
            *(Jet.variable(self.predictor(k, u), k, order) for k in range(len(self.spans)))
        )

    def _pulled_back(self, k: int, rows: Floats) -> Floats:
        """Multiply values for each row, along the last axis, by a predictor's columns."""
        columns = self._columns[k]
        return (rows.sum(axis=-1, keepdims=True) if len(columns) == 1 else rows) @ columns

    def _gradient(self, rows: Jet) -> Floats:
        shape = rows.value.shape
        parts = [
            self._pulled_back(k, np.broadcast_to(rows.first[k], shape))
            for k in range(len(self.spans))
        ]
        return np.concatenate(parts, axis=-1)

    def objective(self, u: Floats) -> float:
        return float(self._evaluate(u, 0).value.sum())

    def derivatives(self, u: Floats) -> tuple[float, Floats, Floats]:
        rows = self._evaluate(u, 2)
        information = np.zeros((len(u), len(u)))
        for (i, j), curvature in (rows.second or {}).items():
            block = -self._pulled_back(
                j, self._columns[i].T * np.broadcast_to(curvature, rows.value.shape)
            )
            information[self.spans[i], self.spans[j]] = block
            information[self.spans[j], self.spans[i]] = block.T
        return float(rows.value.sum()), self._gradient(rows), information

    def slopes(self, points: Floats) -> tuple[Floats, Floats]:
        return few_at_a_time(self._some_slopes, points, CACHE_SIZE / self.nobs)

    def _some_slopes(self, points: Floats) -> tuple[Floats, Floats]:
        rows = self._evaluate(points, 1)
        return rows.value.sum(axis=1), self._gradient(rows)

    def row_information(self, u: Floats) -> RowInformation:
        rows, size = self._evaluate(u, 2), len(self.spans)
        curvatures = np.zeros((len(rows.value), size, size))
        for (i, j), curvature in (rows.second or {}).items():
            curvatures[:, i, j] = curvatures[:, j, i] = -curvature
        roots = matrix_roots(curvatures)
        parts = [roots[:, :, k, None] * block[:, None] for k, block in enumerate(self._columns)]
        return RowInformation(np.concatenate(parts, axis=2), self.row_scores(u))

    def row_scores(self, u: Floats) -> Floats:
        rows = self._evaluate(u, 1)
        each = enumerate(self._columns)
        return np.hstack(
            [np.broadcast_to(rows.first[k], rows.value.shape)[:, None] * block for k, block in each]
        )
