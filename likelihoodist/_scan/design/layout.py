"""How a design's columns are rearranged so that the target comes last."""

import numpy as np

from likelihoodist._inputs.design import Design
from likelihoodist._likelihoods.basis import orthonormal_basis
from likelihoodist._scan.design.model import Target
from likelihoodist._types import Bools, Floats


class Layout:
    """The columns that a batch uses: nuisance ones, and then those of the target.

    For a contrast c'b, one column x_p with c_p != 0 becomes x_p / c_p, and each other column x_j
    becomes x_j - c_j x_p / c_p. The contrast is then the coefficient of the first.

    Attributes
    ----------
    common : list of int
        Nuisance columns that are the same for every feature.
    recipes : list of dict
        The remaining columns, each as weights on columns of the design.
    """

    def __init__(self, design: Design, target: Target, varies: Bools, *, long: bool) -> None:
        # What is aliased in all the rows is aliased for every feature, and is left out as in R.
        kept = np.ones(len(varies), dtype=bool)
        kept[~varies] = ~orthonormal_basis(design.matrix[:, ~varies]).aliased
        self.rank = int(kept.sum())
        if target.weights is None:
            row = np.zeros(len(kept))
            # Last first: if a feature lacks the reference level, the next level takes its place.
            tested = [j for j in reversed(design.terms[target.label]) if kept[j]]
            last = [{j: 1.0} for j in tested]
        else:
            row = target.row(design.columns) * kept
            # A shared column as the pivot keeps the other shared columns shared.
            pivot = int(np.argmax(np.abs(row) * np.where(varies, 1e-3, 1)))
            tested, last = [pivot], [{pivot: 1 / row[pivot]}]
        nuisance = [
            {j: 1.0} | ({tested[0]: -row[j] / row[tested[0]]} if row[j] else {})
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

    def own(self, columns: dict[int, Floats]) -> Floats:
        """Make the columns of the recipes from the design's, which are samples by features."""
        made = [
            columns[next(iter(recipe))]
            if list(recipe.values()) == [1.0]
            else np.asarray(sum(weight * columns[j] for j, weight in recipe.items()))
            for recipe in self.recipes
        ]
        return made[0][None] if len(made) == 1 else np.stack(np.broadcast_arrays(*made))
