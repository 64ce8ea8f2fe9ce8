"""The columns of a block's designs: those that the feature enters, and their order."""

import ast
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from likelihoodist._errors import InputError
from likelihoodist._inputs.design import Coding, Design
from likelihoodist._inputs.factors import Factor, Levels
from likelihoodist._likelihoods.basis import orthonormal_basis
from likelihoodist._scan.feature_model import FEATURE, Model, mentions_feature
from likelihoodist._scan.targets import Target
from likelihoodist._types import Bools, Floats, Ints

_ROW_BY_ROW = (
    *(ast.Expression, ast.BinOp, ast.UnaryOp, ast.Compare, ast.Constant, ast.Name, ast.Load),
    *(ast.operator, ast.unaryop, ast.cmpop, ast.keyword, ast.List),
)
_NOTATION = {"I", "C", "Q", "Treatment", "Sum", "Poly", "Helmert", "Diff", "abs"}


def is_elementwise(factor: Factor) -> bool:
    """Tell whether each row's value of a factor is sure to depend on that row alone."""

    def function(node: ast.AST) -> Any:
        if isinstance(node, ast.Attribute):
            return getattr(function(node.value), node.attr, None)
        name = getattr(node, "id", "")
        return factor.namespace.get(name, np.positive if name in _NOTATION else None)

    def check(node: ast.AST) -> bool:
        if isinstance(node, ast.Call):
            called = function(node.func)
            plain = isinstance(called, np.ufunc) and called.signature is None
            plain = plain or called is np.where or called is np.clip
            return plain and all(map(check, [*node.args, *node.keywords]))
        if isinstance(node, ast.Name) and np.ndim(factor.namespace.get(node.id, 0)):
            return False
        allowed = isinstance(node, _ROW_BY_ROW) and not isinstance(node, ast.MatMult)
        return allowed and all(map(check, ast.iter_child_nodes(node)))

    return check(ast.parse(factor.code.strip(), mode="eval"))


class FeatureFactors:
    """Evaluates the factors that involve the feature, on the `rows` that all features share."""

    def __init__(self, model: Model, coding: Coding, rows: Ints) -> None:
        self.data, self.rows, self.coding = model.data, rows, coding
        self.factors = {
            code: Factor(code, model.data, model.namespace)
            for code in model.codes
            if mentions_feature(code)
        }
        self.namespace = model.namespace
        self.elementwise = {code: is_elementwise(f) for code, f in self.factors.items()}
        self.stateful = any(factor.stateful for factor in self.factors.values())
        # Coding's blocks with a feature in them, and the other factors' values that they need.
        partners = {c for b in coding.blocks if any(c in self.factors for c, _ in b) for c, _ in b}
        self.values: Mapping[str, Any] = {}
        if partners - {FEATURE}:
            frame = model.frame()
            used = frame.index.get_indexer(self.data.index[rows])
            self.values = {code: _on_rows(frame.values[code], used) for code in partners}
        self.widths = {
            c: 1 if isinstance(v, Levels) else v.shape[1] for c, v in self.values.items()
        }
        self.blocks = [b for b in coding.blocks if any(c in self.factors for c, _ in b)]

    def evaluate(self, block: Floats, gaps: Bools | None) -> tuple[dict[str, Floats], Bools]:
        """Return each factor as samples by features by columns, and the features that failed.

        A categorical factor is given by the positions of its levels. Missing values are NaN.
        """
        failed = np.zeros(block.shape[1], dtype=bool)
        found = {}
        for code, factor in self.factors.items():
            if code == FEATURE:
                values = (block if len(self.rows) == len(block) else block[self.rows])[:, :, None]
            else:
                values = self._evaluate(factor, block)[self.rows]
                if gaps is not None and not factor.mentions.handles_missing:
                    values[gaps[self.rows]] = np.nan
                failed |= np.isinf(values).any(axis=(0, 2))
            found[code] = values
        return found, failed

    def _evaluate(self, factor: Factor, block: Floats) -> Floats:
        n_rows, width = block.shape
        data = self.data[factor.columns]
        if self.elementwise[factor.code]:
            long = {name: data[name].array.repeat(width) for name in data if name != FEATURE}
            value = factor.evaluate(pd.DataFrame(long | {FEATURE: block.ravel()}))
            return np.array(self._numbers(factor.code, value)).reshape(n_rows, width, -1)
        out = np.full((n_rows, width, self.widths.get(factor.code, 1)), np.inf)
        for j, values in enumerate(block.T):
            frame = data.assign(**{FEATURE: values})
            try:
                if not factor.stateful:
                    out[:, j] = self._numbers(factor.code, factor.evaluate(frame))
                    continue
                rows = self.rows[~np.isnan(values[self.rows])]
                trained = Factor(factor.code, frame, self.namespace)
                trained.train(frame.iloc[rows])
                found = self._numbers(factor.code, trained.evaluate(frame.iloc[rows]))
                out[:, j], out[rows, j] = np.nan, np.where(np.isnan(found), np.inf, found)
            except (InputError, ValueError):
                out[:, j] = np.inf
        return out

    def _numbers(self, code: str, value: Floats | Levels) -> Floats:
        """Code levels by their positions, with infinity for one that the template lacks."""
        if not isinstance(value, Levels):
            return value
        known = pd.Index(self.coding.levels.get(code, [False, True]), dtype=object)
        positions = known.get_indexer(value.values.categories.astype(object))
        positions = np.append(np.where(positions < 0, np.inf, positions), np.nan)
        return positions[value.values.codes, None]

    def design_columns(self, found: dict[str, Floats], count: int) -> Floats:
        """Return the `count` columns of the design that vary, as columns by samples by features."""
        n_rows, width, _ = next(iter(found.values())).shape
        if not self.values:
            return found[FEATURE].transpose(2, 0, 1)
        each = np.repeat(np.arange(n_rows), width)
        values = {c: _on_rows(v, each) for c, v in self.values.items() if c not in found}
        for code, value in found.items():
            values[code] = flat = value.reshape(n_rows * width, -1)
            if levels := self.coding.levels.get(code):
                codes = np.nan_to_num(flat[:, 0], nan=-1, posinf=-1).astype(int)
                values[code] = Levels(pd.Categorical.from_codes(codes, range(len(levels))))
        part = replace(self.coding, blocks=self.blocks, columns=[""] * count)
        return part.matrix(values, n_rows * width).T.reshape(count, n_rows, width)


def _on_rows(value: Floats | Levels, rows: Ints) -> Any:
    return replace(value, values=value.values[rows]) if isinstance(value, Levels) else value[rows]


class Layout:
    """The columns that a batch uses: nuisance ones, and then those of the target.

    For a contrast c'b, one column x_p with c_p != 0 becomes x_p / c_p, and each other column x_j
    becomes x_j - c_j x_p / c_p. The contrast is then the coefficient of the first. Several
    contrasts are first combined, so that each has a column x_p to itself.

    Attributes
    ----------
    kept : ndarray
        Marks the design's columns that are not aliased for every feature.
    common : list of int
        Nuisance columns that are the same for every feature.
    recipes : list of dict
        The remaining columns, each as weights on columns of the design.
    """

    def __init__(self, design: Design, target: Target, varies: Bools, *, long: bool) -> None:
        # What is aliased in all the rows is aliased for every feature, and is left out as in R.
        kept = np.ones(len(varies), dtype=bool)
        kept[~varies] = ~orthonormal_basis(design.matrix[:, ~varies]).aliased
        self.kept, self.rank = kept, int(kept.sum())
        contrasts = target.matrix(design.columns) * kept
        if target.weights is None:
            # Last first: if a feature lacks the reference level, the next level takes its place.
            tested = [j for j in reversed(target.columns(design.terms)) if kept[j]]
            last = [{j: 1.0} for j in tested]
        else:
            tested = []
            for i, row in enumerate(contrasts):
                # A shared column as the pivot keeps the other shared columns shared.
                tested.append(pivot := int(np.argmax(np.abs(row) * np.where(varies, 1e-3, 1))))
                others = np.arange(len(contrasts)) != i
                contrasts[others] -= np.outer(contrasts[others, pivot], row / row[pivot])
            last = [{p: 1 / row[p]} for p, row in zip(tested, contrasts, strict=True)]
        nuisance = [
            {j: 1.0}
            | {p: -row[j] / row[p] for p, row in zip(tested, contrasts, strict=False) if row[j]}
            for j in np.flatnonzero(kept).tolist()
            if j not in tested
        ]
        plain = [
            len(recipe) == 1 and not long and not varies[list(recipe)][0] for recipe in nuisance
        ]
        self.common = [next(iter(r)) for r, shared in zip(nuisance, plain, strict=True) if shared]
        self.recipes = [r for r, shared in zip(nuisance, plain, strict=True) if not shared] + last
        self.tested = tested
        intercept = design.terms.get("Intercept")
        self.has_free_intercept = intercept is not None and {intercept[0]: 1.0} in nuisance

    def made_columns(self, columns: dict[int, Floats]) -> Floats:
        """Make the columns of the recipes from the design's, which are samples by features."""
        made = [
            columns[next(iter(recipe))]
            if list(recipe.values()) == [1.0]
            else np.asarray(sum(weight * columns[j] for j, weight in recipe.items()))
            for recipe in self.recipes
        ]
        return made[0][None] if len(made) == 1 else np.stack(np.broadcast_arrays(*made))
