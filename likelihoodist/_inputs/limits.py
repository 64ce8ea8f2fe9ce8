"""The largest designs that are built. Past these sizes the usual cause is a column of ids."""

from collections.abc import Mapping, Sequence
from math import prod

import numpy as np
import patsy

from likelihoodist._errors import InputError
from likelihoodist._inputs.factors import Levels
from likelihoodist._inputs.syntax import mentions
from likelihoodist._types import Floats

# A dense fit takes time in the cube of its columns. This is above a level for each US county.
MOST_COLUMNS = 5_000
# A term's indicator columns may take 4 GB as doubles, and a fit holds a few copies of them.
MOST_NUMBERS = 500_000_000
# A saturated model of a small table has a level for each row on purpose.
MOST_LEVELS_OF_ONE_ROW = 200
MOST_LEVELS_OF_ONE_ROW_WITHOUT_C = 30

ID_ADVICE = (
    "If it is an id, leave it out. To allow for many groups, use MixedLM, a conditional model or "
    "cov_type='cluster'."
)


def refuse_large_design(
    terms: Sequence[patsy.Term], values: Mapping[str, Floats | Levels], n_rows: int
) -> None:
    """Refuse a design that is too large, from its factors alone, before anything is built."""
    widths = {}
    for term in terms:
        own = [values[factor.code] for factor in term.factors]
        levels = [len(v.values.categories) for v in own if isinstance(v, Levels)]
        numeric = prod(v.shape[1] for v in own if not isinstance(v, Levels))
        # A term brings at least its contrasts, and with its margins a column for every cell.
        widths[term.name()] = numeric * prod(count - 1 for count in levels)
        cells = numeric * prod(levels)
        if cells > MOST_COLUMNS:
            raise InputError(
                f"The term {term.name()!r} needs {cells:,} columns, and the limit for a design is "
                f"{MOST_COLUMNS:,}. {ID_ADVICE}"
            )
        asked = any("C" in mentions(factor.code).called for factor in term.factors)
        most = MOST_LEVELS_OF_ONE_ROW if asked else MOST_LEVELS_OF_ONE_ROW_WITHOUT_C
        used = [
            len(np.unique(v.values.codes)) for v in own if isinstance(v, Levels) and cells > most
        ]
        if len(used) == 1 and used[0] > max(most, 0.9 * n_rows):
            raise InputError(
                f"The term {term.name()!r} has {used[0]:,} levels for {n_rows:,} rows, so it would "
                "fit nearly every row exactly. The limit for such a factor is "
                f"{MOST_LEVELS_OF_ONE_ROW_WITHOUT_C} levels, or {MOST_LEVELS_OF_ONE_ROW} inside "
                f"C(). {ID_ADVICE}"
            )
        if levels and cells * n_rows > MOST_NUMBERS:
            raise InputError(
                f"The term {term.name()!r} needs {cells:,} columns of {n_rows:,} rows, and the "
                f"limit for a factor is {MOST_NUMBERS:,} numbers. {ID_ADVICE}"
            )
    if sum(widths.values()) > MOST_COLUMNS:
        widest = max(widths, key=widths.__getitem__)
        raise InputError(
            f"The design needs at least {sum(widths.values()):,} columns, and the limit is "
            f"{MOST_COLUMNS:,}. Its largest term is {widest!r}. {ID_ADVICE}"
        )
