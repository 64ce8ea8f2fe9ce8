"""Terms whose columns the other terms of a regression could replace."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from likelihoodist._likelihoods.base import Likelihood

TermColumns = Mapping[str, Sequence[int]]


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
