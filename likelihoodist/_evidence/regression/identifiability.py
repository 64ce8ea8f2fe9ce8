"""Terms whose columns the other terms of a regression could replace."""

from collections.abc import Collection, Mapping, Sequence
from fractions import Fraction

import numpy as np

from likelihoodist._hypotheses.tree import Weights
from likelihoodist._likelihoods.likelihood import Likelihood
from likelihoodist._types import Floats

TermColumns = Mapping[str, Sequence[int]]

_CANCELLED = 1e-8  # Aliases are right to about 1e-9, so a smaller share of a sum is rounding error.
_DIGITS = 10  # Weights are rounded, so that a contrast such as a - b is the one that a user types.


def confounded_with(
    likelihood: Likelihood, terms: TermColumns, name: str, interactions: Collection[str] = ()
) -> list[str]:
    """Name the later terms whose aliased columns could take the place of some of a term's.

    Setting its columns to 0 would test their effect along with its own. The `interactions` that
    contain the term do not count: their aliased columns are empty cells.
    """
    aliased, own = likelihood.aliased, list(terms[name])
    touching = np.flatnonzero(aliased)[likelihood.aliases[own].any(axis=0)].tolist()
    if aliased[own].all() or not touching:
        return []
    term_of = {j: term for term, columns in terms.items() for j in columns}
    owners = dict.fromkeys(term_of.get(j, likelihood.names[j]) for j in touching)
    return [owner for owner in owners if owner != name and owner not in interactions]


def is_estimable(likelihood: Likelihood, terms: TermColumns, name: str) -> bool:
    """Tell whether a term has columns that are not aliased, and no other term can replace them."""
    has_columns = not likelihood.aliased[list(terms[name])].all()
    return has_columns and not confounded_with(likelihood, terms, name)


def estimable_contrasts(
    likelihood: Likelihood, columns: Sequence[int], ignored: Collection[int] = ()
) -> list[Weights]:
    """Return independent contrasts of a term's coefficients that no other term can replace.

    They are all 0 just where the model without the term fits as well, so theirs is the test of R's
    ``drop1``. A contrast is estimable if it is orthogonal to every alias, so each alias eliminates
    one. The aliases of the columns `ignored` are left out.
    """
    counted = ~np.isin(np.flatnonzero(likelihood.aliased), list(ignored))
    contrasts = np.eye(len(columns))
    for alias in likelihood.aliases[list(columns)][:, counted].T:
        overlaps = _cancelled(contrasts @ alias, np.abs(contrasts) @ np.abs(alias))
        if overlaps.any():
            last = np.flatnonzero(overlaps)[-1]
            change = np.outer(overlaps / overlaps[last], contrasts[last])
            contrasts = np.delete(_cancelled(contrasts - change, np.abs(change)), last, axis=0)
    return [
        tuple((j, Fraction(f"{w:.{_DIGITS}g}")) for j, w in zip(columns, row, strict=True) if w)
        for row in contrasts.tolist()
    ]


def _cancelled(sums: Floats, sizes: Floats) -> Floats:
    """Set to 0 the sums that are only the rounding error of terms of these sizes."""
    return np.where(np.abs(sums) <= _CANCELLED * sizes, 0.0, sums)
